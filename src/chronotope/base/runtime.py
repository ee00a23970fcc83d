"""The thread pool, progress bars and the memory check.

Work is split into tiles that run on one thread pool, with BLAS limited to one thread for each worker. Results are
combined in order, so they do not depend on the number of workers, and Ctrl-C takes effect between tiles.
"""

import collections
import contextlib
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

import attrs
from threadpoolctl import ThreadpoolController

from chronotope.base.errors import ChronotopeError
from chronotope.base.integers import ceil_div
from chronotope.base.limits import count_usable_cpus
from chronotope.base.limits import free_memory as free_memory

if TYPE_CHECKING:
    from tqdm import tqdm

Item = TypeVar("Item")
Value = TypeVar("Value")


@attrs.define
class _Progress:
    """One progress bar that every task reuses, because a notebook can redraw only the current line."""

    bar: "tqdm | None" = None
    is_active: bool = False

    def start_task(self, label: str, total: int) -> "tqdm":
        from tqdm import tqdm

        if self.bar is None:
            self.bar = tqdm(desc=label, total=total, bar_format="{l_bar}{bar:20}| {elapsed}", miniters=1)
        else:
            self.bar.set_description(label, refresh=False)
            self.bar.reset(total)
        return self.bar

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


@attrs.frozen
class _Runtime:
    worker_count: int
    pool: ThreadPoolExecutor
    progress: _Progress | None


_current_runtime: ContextVar[_Runtime | None] = ContextVar("runtime", default=None)


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (SciPy bundles its own BLAS, which must be loaded to be detected)

    return ThreadpoolController().select(user_api="blas")


def _limit_blas_threads() -> None:
    """Limit BLAS to one thread. MKL and OpenMP builds have a thread-local limit, which new threads do not inherit."""
    for library in _get_blas_controller().lib_controllers:
        library.set_num_threads(1)


def _is_progress_shown(progress: bool | None) -> bool:
    """Resolve the option `progress`. Without a console, as under pythonw, standard error is None or closed."""
    if sys.stderr is None or getattr(sys.stderr, "closed", False):
        return False
    if progress is not None:
        return progress
    # A program may replace standard error by an object that has only `write`.
    return (hasattr(sys.stderr, "isatty") and sys.stderr.isatty()) or "ipykernel" in sys.modules


@contextlib.contextmanager
def running(workers: int | None = None, progress: bool | None = False) -> Iterator[None]:
    """Provide the thread pool and the progress bar for the duration of a `with` block.

    Inside another run, the outer run's pool and progress bar remain in use.

    Parameters
    ----------
    workers
        The number of threads. None uses every CPU that the process's affinity and a container's quota allow.
    progress
        Whether to show a progress bar. None shows it in a terminal or a notebook.

    Yields
    ------
    None
        The context manager has no value.
    """
    if _current_runtime.get() is not None:
        yield
        return
    if workers is None:
        workers = count_usable_cpus()
    pool = ThreadPoolExecutor(workers, initializer=_limit_blas_threads)
    runtime = _Runtime(workers, pool, _Progress() if _is_progress_shown(progress) else None)
    token = _current_runtime.set(runtime)
    try:
        with _get_blas_controller().limit(limits=1):
            yield
    finally:
        _current_runtime.reset(token)
        pool.shutdown(wait=False, cancel_futures=True)
        if runtime.progress is not None:
            runtime.progress.close()


def tracked(items: Sequence[Item], label: str | None) -> Iterator[Item]:
    """Iterate over a sequence with a progress bar.

    Work inside the loop shows no progress bars of its own.

    Parameters
    ----------
    items
        The sequence to iterate over.
    label
        The text of the progress bar, or None for no bar.

    Yields
    ------
    object
        Each element of `items`, in order.
    """
    runtime = _current_runtime.get()
    progress = None if runtime is None else runtime.progress
    if progress is None or label is None or progress.is_active:
        yield from items
        return
    bar = progress.start_task(label, len(items))
    progress.is_active = True
    try:
        for item in items:
            yield item
            bar.update()
    finally:
        bar.update(len(items) - bar.n)
        progress.is_active = False


def parallel(work: Callable[[Item], Value], items: Iterable[Item], label: str | None = None) -> Iterator[Value]:
    """Map a function over items on the thread pool, preserving their order.

    Nested calls run serially.

    Parameters
    ----------
    work
        The function to call on each item.
    items
        The arguments. Only a few are consumed in advance, so they may come from a generator.
    label
        The text of a progress bar, which is shown only if `items` has a length.

    Yields
    ------
    object
        The result of `work(item)` for each item, in order.
    """
    runtime = _current_runtime.get()
    if runtime is None or (isinstance(items, Sized) and len(items) < 2):
        yield from map(work, items)
        return
    futures = (runtime.pool.submit(work, item) for item in items)
    pending = collections.deque(itertools.islice(futures, 3 * runtime.worker_count))
    for _ in tracked(range(len(items)), label) if isinstance(items, Sized) else itertools.count():
        if not pending:
            return
        result = pending.popleft().result()
        pending.extend(itertools.islice(futures, 1))
        yield result


def each(work: Callable[[Item], object], items: Sequence[Item], label: str | None = None) -> None:
    """Call a function on each item for its side effects, on the thread pool.

    Parameters
    ----------
    work
        The function to call on each item. Its results are discarded.
    items
        The arguments.
    label
        The text of a progress bar, or None for no bar.
    """
    collections.deque(parallel(work, items, label), maxlen=0)


def spans(count: int, size: int) -> list[slice]:
    """Split `range(count)` into slices of nearly equal length.

    Parameters
    ----------
    count
        The length of the range.
    size
        The maximum length of a slice. A value below 1 is treated as 1.

    Returns
    -------
    list of slice
        Consecutive slices that cover the range.
    """
    slice_count = ceil_div(count, max(size, 1))
    return [slice(count * index // slice_count, count * (index + 1) // slice_count) for index in range(slice_count)]


def interruptible(work: Callable[[], Value]) -> Value:
    """Run one long library call on a background thread, so that the calling thread still responds to Ctrl-C.

    Parameters
    ----------
    work
        The function to call, without arguments.

    Returns
    -------
    object
        The result of `work()`. An exception that it raises is raised again in the calling thread.
    """
    future: Future[Value] = Future()

    def run_work() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_work, daemon=True).start()
    return future.result()


def require_memory(needed: float, job: str, advice: str) -> None:
    """Raise a `ChronotopeError` if a job needs more memory than is free.

    Parameters
    ----------
    needed
        The number of bytes that the job needs.
    job
        A description of the job, which starts the error message.
    advice
        A sentence with a remedy, which ends the error message.
    """
    free_bytes = free_memory()
    if needed > free_bytes:
        raise ChronotopeError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory, and {free_bytes / 1e9:,.1f} GB is free. {advice}"
        )
