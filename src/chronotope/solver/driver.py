"""The driver of a kernel eigenproblem. It selects the bandwidth, then refines the discretization to its tolerance."""

import contextlib
import logging
from collections.abc import Sequence

import attrs

from chronotope.base.errors import ChronotopeError, ConvergenceError, warn
from chronotope.base.logs import get_logger
from chronotope.base.runtime import require_memory
from chronotope.interfaces.decomposer import Stages
from chronotope.numerics.arrays import Array, Facts
from chronotope.numerics.distance_cache import cache_distances
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.numerics.stratified_sampling import sort_segments_by_value
from chronotope.solver.bandwidth_selection import OUTLIER_ADVICE, select_bandwidth
from chronotope.solver.connectivity import count_connected_components
from chronotope.solver.extension import ExtendedFunctions, extend_to_all_points
from chronotope.solver.refinement import DisconnectedGraphError, is_within_tolerance, refine_discretization
from chronotope.solver.spectral_problems import EigenfunctionProblem, SpectralProblem, TransferProblem
from chronotope.solver.spectrum import Spectrum

logger = get_logger(__name__)

COMMON_DIAGNOSTICS = ("bandwidth", "density_bandwidth", "dimension", "discretizer")
"""The diagnostics that every decomposition has. Those that do not apply are None."""
MAX_RETRIES = 8
"""How many times an automatic bandwidth may be doubled, if the full data need a wider one than the trial samples."""
MIN_RETRY_TOLERANCE = 0.01
"""The tightest tolerance that a bandwidth is widened to meet."""


@attrs.frozen(kw_only=True, eq=False)
class Solution:
    """The leading values of a kernel's spectral problem, with one set of functions for each view."""

    values: Array
    """(mode): the eigenvalues or the singular values, in descending order."""
    functions: tuple[ExtendedFunctions, ...]
    """One set for eigenfunctions, and two for the singular functions of the present and the future."""
    kernel: Kernel
    """The fitted kernel with its final bandwidth. It is no longer tunable."""
    diagnostics: Facts
    """The automatically selected settings, and the error estimates."""


def solve_kernel(
    points: Points, stages: Stages, count: int, *, fewer: bool = False, avoid_maps: bool = False
) -> Solution:
    """Compute the leading eigenfunctions of a normalised kernel, excluding the constant one.

    Parameters
    ----------
    points
        The points on which to solve.
    stages
        The kernel, normalizer, discretizer and eigensolver to use.
    count
        The number of eigenfunctions.
    fewer
        Whether to return fewer than `count` if the data support no more, instead of raising an error.
    avoid_maps
        Whether to widen an automatic bandwidth until no leading mode is a spatial map that is constant in time.

    Returns
    -------
    Solution
        The eigenvalues, and one set of functions.
    """
    return _solve_problem([points], EigenfunctionProblem(stages.normalizer, avoid_maps), stages, count, fewer)


def solve_transfer(present: Points, future: Points, stages: Stages, count: int, *, fewer: bool = False) -> Solution:
    """Compute the leading singular functions of the transfer operator between paired points.

    Parameters
    ----------
    present
        The initial point of each pair.
    future
        The final point of each pair, in the same order.
    stages
        The kernel, discretizer and eigensolver to use. The kernel smooths both ends of each pair.
    count
        The number of singular functions.
    fewer
        Whether to return fewer than `count` if the data support no more, instead of raising an error.

    Returns
    -------
    Solution
        The singular values, and the functions on `present` and on `future`.
    """
    return _solve_problem([present, future], TransferProblem(), stages, count, fewer)


def too_many_modes(count: int, available: int) -> ChronotopeError:
    """Create the error for a request for more modes than the data support.

    Parameters
    ----------
    count
        The number of modes requested.
    available
        The number of modes that the data support.

    Returns
    -------
    ChronotopeError
        The error, which the caller raises.
    """
    return ChronotopeError(
        f"{count} modes were requested, but the data hold only {available}. Reduce n_modes (--modes)."
    )


def _limit_mode_count(count: int, available: int, allow_fewer: bool) -> int:
    """Return `count`, reduced to `available` if `allow_fewer`. Raise an error if it still exceeds `available`."""
    if allow_fewer:
        count = max(min(count, available), 1)
    if count > available:
        raise too_many_modes(count, available)
    return count


def _check_resources(views: Sequence[Points], stages: Stages, count: int) -> None:
    """Raise an error if `count` modes on `views` would not fit in memory, or are too large for the eigensolver."""
    point_count = len(views[0])
    required_bytes = len(views) * point_count * (3 * count * views[0].dtype.itemsize + 64)
    require_memory(
        required_bytes, f"{count} modes at {point_count:,} points", "Ask for fewer modes, or open the data in chunks."
    )
    if not stages.discretizer.samples:
        stages.eigensolver.check_size(point_count)


def _solve_problem(
    views: Sequence[Points], problem: SpectralProblem, stages: Stages, count: int, allow_fewer: bool
) -> Solution:
    point_count = len(views[0])
    # A Markov operator's constant eigenfunction is not a mode.
    max_count = point_count - 1 if problem.is_markov else point_count
    count = _limit_mode_count(count, max_count, allow_fewer)
    _check_resources(views, stages, count)
    with contextlib.ExitStack() as caches:
        for view in views:
            caches.enter_context(cache_distances(view))
        kernel, spectrum, is_converged = _solve_with_retries(
            _fit_kernel(views, problem, stages), views, problem, stages, count
        )
        count = _limit_mode_count(count, spectrum.resolved_count, allow_fewer)
        level = spectrum.sides[0].level
        if not is_converged:
            warn(
                f"The {level.name!r} discretizer could not meet its tolerance: the eigenvalues may be off by "
                f'{spectrum.errors[:count].max():.2g}. Try discretizer="auto", or a wider bandwidth.'
            )
        functions = tuple(
            extend_to_all_points(side, view, count) for side, view in zip(spectrum.sides, views, strict=True)
        )
    diagnostics = {
        **dict.fromkeys(COMMON_DIAGNOSTICS),
        **kernel.diagnostics(),
        "discretizer": level.name,
        "points": point_count,
        **level.notes,
        "eigenvalue_error": spectrum.errors[:count],
        "mode_error": functions[0].rms_errors,
    }
    return Solution(values=spectrum.values[:count], functions=functions, kernel=kernel.fixed(), diagnostics=diagnostics)


def _fit_kernel(views: Sequence[Points], problem: SpectralProblem, stages: Stages) -> Kernel:
    """Fit the kernel of `stages`, and select its bandwidth if it is tunable."""
    # Settings are selected on samples, which must not depend on the order of the sites and the runs.
    tuning_views = views if problem.is_transfer else [sort_segments_by_value(views[0])]
    kernel = stages.kernel.fit(tuning_views[0])
    if type(kernel) not in (type(stages.kernel), stages.kernel.fitted_class):
        raise ChronotopeError(
            f"{type(stages.kernel).__name__}.fit returned a {type(kernel).__name__}. Return the same class, or "
            "name the other as `fitted_class`, so that results can be saved."
        )
    if not kernel.tunable:
        return kernel
    choice = select_bandwidth(kernel, tuning_views, problem)
    kernel = kernel.wider(choice.factor)
    _log_bandwidth(kernel, f"{choice.factor:.3g} times the initial estimate; {choice.reason}")
    return kernel


def _log_bandwidth(kernel: Kernel, reason: str) -> None:
    """Log the automatic bandwidth of `kernel`."""
    if logger.isEnabledFor(logging.INFO):
        # A plugin's kernel need not report its bandwidth.
        bandwidth = kernel.diagnostics().get("bandwidth")
        text = f"{bandwidth:.3g}" if isinstance(bandwidth, float) else bandwidth
        logger.info("Selected bandwidth=%s: %s.", text, reason)


def _solve_with_retries(
    kernel: Kernel, views: Sequence[Points], problem: SpectralProblem, stages: Stages, count: int
) -> tuple[Kernel, Spectrum, bool]:
    """Refine the discretization, and double an automatic bandwidth after each failure. A user's bandwidth is kept.

    Return the final kernel, its spectrum, and whether the spectrum meets the discretizer's tolerance.
    """
    max_retries = MAX_RETRIES if kernel.tunable else 0
    for attempt in range(max_retries + 1):
        is_last_attempt = attempt == max_retries
        try:
            spectrum, is_converged = refine_discretization(kernel, views, problem, stages, count)
            if is_converged or is_last_attempt or is_within_tolerance(spectrum, MIN_RETRY_TOLERANCE, count, problem):
                break
            failure = f"the eigenvalue error was {spectrum.errors[:count].max():.2g}"
        except DisconnectedGraphError as error:
            if is_last_attempt:
                raise ChronotopeError(f"{error} {_suggest_remedy(kernel, views[0], problem, stages)}") from None
            failure = "the kernel graph was disconnected"
        except ConvergenceError:
            if is_last_attempt:
                raise
            failure = "the solve did not converge"
        kernel = kernel.wider(2)
        _log_bandwidth(kernel, f"twice the previous value, at which {failure}")
    return kernel, spectrum, is_converged


def _suggest_remedy(kernel: Kernel, points: Points, problem: SpectralProblem, stages: Stages) -> str:
    """Return the advice for a `kernel` whose graph is disconnected, with a bandwidth that connects it if possible."""
    if kernel.tunable:
        return OUTLIER_ADVICE
    if kernel.wider(2) is kernel or "bandwidth" not in kernel.diagnostics():
        return "Try a wider kernel."
    factor = select_bandwidth(kernel, [points], problem).factor
    wider_kernel = kernel.wider(max(factor, 2))
    if len(points) <= 20_000:
        wider_kernel = wider_kernel.calibrate(points, len(points), stages.rng())
        prepared_points = wider_kernel.prepare(points)
        for _ in range(4 * MAX_RETRIES):
            if count_connected_components(wider_kernel, prepared_points) == 1:
                break
            wider_kernel = wider_kernel.wider(2)
    return f"Try bandwidth={1.1 * wider_kernel.diagnostics()['bandwidth']:.2g}."
