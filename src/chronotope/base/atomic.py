"""Atomic file writes: write to a temporary file and rename it, so that a failure leaves any existing file intact."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from chronotope.base.errors import ChronotopeError

_protected_file_ids: set[tuple[int, int, int]] = set()


def _get_file_id(path: Path) -> tuple[int, int, int]:
    """Return an identifier that all links to a file share, and that changes when the file is replaced."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_mtime_ns


def protect_inputs(*paths: Path) -> None:
    """Mark files or zarr directories as inputs, which this process will not overwrite or write into."""
    _protected_file_ids.update(_get_file_id(path) for path in paths if path.exists())


def _is_protected(target: Path) -> bool:
    """Return whether `target` is an input, or lies inside an input directory."""
    existing_paths = (path for path in (target, *target.parents) if path.exists())
    return any(_get_file_id(path) in _protected_file_ids for path in existing_paths)


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Resolve the output `path`, and raise an error if it is an input or cannot be written."""
    target = Path(path).expanduser().resolve()
    if _is_protected(target):
        raise ChronotopeError(f"The output {path} would overwrite the input. Choose another name.")
    if target.exists() and not target.is_file():
        raise ChronotopeError(f"The output {path} is a directory or a device, not a file.")
    try:
        probe = _make_temporary_path(target)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise ChronotopeError(f"Cannot write {path}: {error.strerror} ({target.parent}).") from error
    return target


def _make_temporary_path(target: Path) -> Path:
    return target.with_name(f".{target.stem[:100]}.{uuid.uuid4().hex[:8]}.partial{target.suffix}")


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` if the `with` block succeeds."""
    target = check_writable(path)
    temporary_path = _make_temporary_path(target)
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except (OSError, RuntimeError) as error:  # netCDF reports a full disk as a RuntimeError.
        raise ChronotopeError(
            f"Could not write {path} ({error}). Check that the disk is not full. Any existing file is unchanged."
        ) from error
    finally:
        temporary_path.unlink(missing_ok=True)
