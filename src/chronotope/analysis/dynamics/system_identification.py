"""Identification of a linear state-space system by DMD, with automatic selection of the estimator.

The estimators are optimised DMD for an unforced record or uneven times, subspace DMD by canonical variate analysis
(CVA) for a forced record, harmonic regression for its steady spectral lines and transients, and on request exact DMD.
`dmd` applies this to a field's leading components, and `koopman` to a result's modes or its field's components.
"""

from typing import Any, NamedTuple

import numpy as np

from chronotope.analysis.dynamics.cva import CanonicalVariates
from chronotope.analysis.dynamics.eigenvalue_errors import (
    JACKKNIFE_BLOCKS,
    compute_decorrelation_matrix,
    compute_exponents,
    compute_jackknife_errors,
    compute_modulation_errors,
    find_nearest_indices,
    inflate_unresolved_errors,
)
from chronotope.analysis.dynamics.exact_dmd import compute_exact_eigenpairs
from chronotope.analysis.dynamics.line_detection import SpectralLine, detect_spectral_lines
from chronotope.analysis.dynamics.optimized_dmd import fit_optimized_dmd
from chronotope.analysis.dynamics.variable_projection import Exponentials, fit_exponentials, split_errors
from chronotope.analysis.timeseries.covariance import Moments, extract_windows, fit_least_squares, multiply_real
from chronotope.analysis.timeseries.order_selection import Autoregression, compute_max_delays, select_autoregression
from chronotope.analysis.timeseries.resampling import StepGrid
from chronotope.analysis.timeseries.segments import find_segments
from chronotope.base.errors import ChronotopeError, warn
from chronotope.base.integers import ceil_div
from chronotope.base.logs import get_logger
from chronotope.base.runtime import parallel, spans
from chronotope.data.cube import count_contiguous_samples
from chronotope.numerics.arrays import Array

logger = get_logger(__name__)

MAX_REGRESSION_WINDOWS = 2**12
"""Maximum number of windows in a regression. With the longest window, they leave its RMS error 2% above the least."""
WINDOW_BATCH_SIZE = 1024
"""The number of windows that are copied at once, so that they stay in the CPU cache."""
MAX_NOISE_FREE_ERROR = 1e-8
"""The variance of the one-step prediction error, relative to the series, below which no noise can hide a line. It is a
few hundred times the ridge of the longest autoregression."""
MIN_EXPONENT_ERROR = 1e-13
"""The error of an exponent that is due to rounding."""
MIN_REDUNDANT_FRACTION = 0.5
"""An eigenfunction lies in the span of other functions if they explain more than this fraction of its variance."""
MAX_LIMIT_CYCLE_RESIDUAL = 1e-6
"""The fraction of the variance that the omitted high harmonics of a limit cycle may account for."""
AGREEMENT_TOLERANCE = 2
"""Two estimates agree if they differ by less than this many standard errors."""
UNEVEN_STEP_REASONS = {
    "optimized": "the time steps are uneven",
    "optimized+subspace": "the time steps are uneven, and the residuals are forced, so those are interpolated",
    "subspace": "the time steps are uneven but no exponential is significant, so the series are interpolated",
}
"""The reason to log for each algorithm that can be selected for uneven times."""


class System(NamedTuple):
    """The eigenpairs of a linear system's one-step propagator. For real series, both conjugates are included."""

    multipliers: Array
    """The eigenvalues, by which each function is multiplied in one step."""
    errors: Array
    """The standard errors of the real and imaginary parts of each eigenvalue's logarithm, as one complex number."""
    functions: Array
    """The eigenfunctions (time, eigenvalue), with a mean of 0 and a variance of 1, and 0 where data are missing."""
    misfits: Array
    """The relative error of predicting each function `delays` steps ahead."""
    delays: int
    """The number of samples in a past window."""
    is_forced: bool
    """False if exponentials in white noise describe the entire record."""
    lines: int = 0
    """The number of leading eigenvalues that are spectral lines of a forced record, which are fitted separately."""
    algorithm: str = "subspace"
    """The estimator: `"exact"`, `"subspace"`, `"optimized"`, or `"optimized+subspace"` if there are `lines`."""
    offsets: Array | None = None
    """The constants that make `functions` proportional to exponentials, or None to estimate them from even steps."""


def _sample_windows(indices: Array) -> Array:
    """Select at most `MAX_REGRESSION_WINDOWS` of `indices` at random, since a stride could alias with a cycle."""
    return np.sort(np.random.default_rng(0).permutation(indices)[:MAX_REGRESSION_WINDOWS])


def _apply_filters(series: Array, contiguous_counts: Array, filters: Array) -> Array:
    """Apply `filters` (delay · series, function) to each past window, and return the values (time, function).

    The first samples of a run have no complete past window, so their values are regressed on future windows.
    """
    delays = len(filters) // series.shape[1]
    end_indices = np.flatnonzero(contiguous_counts >= delays)
    values = np.zeros((len(series), filters.shape[1]), np.result_type(series, filters))
    for batch in spans(len(end_indices), WINDOW_BATCH_SIZE):
        values[end_indices[batch]] = extract_windows(series, end_indices[batch], delays) @ filters
    for length in (1, delays):
        start_indices = np.flatnonzero(contiguous_counts >= length) - length + 1
        has_past_window = contiguous_counts[start_indices] >= delays
        target_times = start_indices[~has_past_window]
        training_times = start_indices[has_past_window]
        if len(target_times) and len(training_times) > 1:
            training_times = _sample_windows(training_times)
            slopes, intercepts = fit_least_squares(
                extract_windows(series, training_times + length - 1, length), values[training_times]
            )
            values[target_times] = extract_windows(series, target_times + length - 1, length) @ slopes + intercepts
    return values


def _compute_prediction_errors(series: Array, contiguous_counts: Array, functions: Array, delays: int) -> Array:
    """Return the relative error of predicting each function from the window that ended `delays` steps earlier."""
    end_indices = _sample_windows(np.flatnonzero(contiguous_counts >= 2 * delays))
    windows = extract_windows(series, end_indices - delays, delays)
    targets = functions[end_indices]
    slopes, intercepts = fit_least_squares(windows, targets)
    degrees_of_freedom = max(len(end_indices) - 1 - len(slopes), 1)
    residuals = targets - multiply_real(windows, slopes) - intercepts
    error_variances = np.sum(np.abs(residuals) ** 2, axis=0) / degrees_of_freedom
    return np.asarray(np.sqrt(error_variances / np.mean(np.abs(targets) ** 2, axis=0).clip(1e-300)).clip(max=1))


def _require_windows(contiguous_counts: Array, length: int, column_count: int) -> None:
    window_count = np.count_nonzero(contiguous_counts >= length)
    if window_count < column_count + 1:
        raise ChronotopeError(
            f"Estimating frequencies needs at least {column_count + 1} windows of {length} consecutive samples, and "
            f"the data have {window_count}. Use a longer record, or fewer modes or delays, or a lower `rank`."
        )


def _select_delays(autoregression_order: int, series_count: int, max_delays: int, order: int | None) -> int:
    """Select the length of the past window. It has at least as many columns as the `order` states, if that is given."""
    # The autoregression ends at the last detectable lag. With few series, longer windows improve the states.
    preferred_delays = 1
    if autoregression_order > 1:
        preferred_delays = max(autoregression_order, min(4 * autoregression_order, 24 // series_count))
    return max(min(preferred_delays, max_delays), ceil_div(order or 1, series_count))


class _WindowStatistics(NamedTuple):
    """The second-order statistics of a record's joint past and future windows."""

    delays: int
    length: int
    """The number of samples in a joint window: 2 · `delays` + 1 and any gap, or 2 if triples are too few."""
    block_moments: list[Moments]
    """The moments of each jackknife block."""
    variates: CanonicalVariates
    autoregression: Autoregression

    @classmethod
    def from_series(
        cls, series: Array, contiguous_counts: Array, delays: int | None, order: int | None, gap: int = 0
    ) -> "_WindowStatistics":
        """Compute the statistics of `series`, with `gap` samples between past and future. None selects `delays`."""
        series_count = series.shape[1]
        _require_windows(contiguous_counts, 2, series_count)
        max_delays = compute_max_delays(series_count, contiguous_counts)
        autoregression = select_autoregression(series, contiguous_counts, max_delays)
        delays = delays or _select_delays(autoregression.order, series_count, max_delays, order)
        has_triples = np.count_nonzero(contiguous_counts > 2) > series_count + 1
        length = 2 * delays + 1 + gap if delays > 1 or has_triples else 2
        _require_windows(contiguous_counts, length, series_count * delays)
        end_indices = np.flatnonzero(contiguous_counts >= length)
        blocks = np.array_split(end_indices, min(JACKKNIFE_BLOCKS, len(end_indices)))
        block_moments = [Moments.from_windows(series, block, length) for block in blocks]
        variates = CanonicalVariates.from_moments(sum(block_moments[1:], block_moments[0]), series_count, delays)
        return cls(delays, length, block_moments, variates, autoregression)

    def compute_initial_exponents(self, order: int | None) -> Array:
        """Return the exponents from which variable projection starts."""
        state_count = order or self.variates.count_significant_correlations()
        return compute_exponents(self.variates.compute_instrumental_eigenpairs(state_count)[0])


def _standardise_functions(functions: Array, is_usable: Array) -> Array:
    """Give `functions` a mean of 0 and a variance of 1 in place, and return the removed means on that scale."""
    functions[~is_usable] = 0
    means = functions.sum(axis=0) / is_usable.sum()
    functions -= means
    functions[~is_usable] = 0
    squares = sum(np.einsum("tf,tf->f", part, part) for part in (functions.real, functions.imag))
    deviations = np.sqrt(squares / is_usable.sum()).clip(1e-300)
    functions *= 1 / deviations
    return np.asarray(means / deviations)


def _build_system(
    series: Array, contiguous_counts: Array, delays: int, multipliers: Array, errors: Array, functions: Array
) -> System:
    """Standardise `functions` in place, and return them as a forced system with their prediction errors."""
    errors = errors + MIN_EXPONENT_ERROR * (1 + 1j * (multipliers.imag != 0))
    _standardise_functions(functions, contiguous_counts > 0)
    prediction_errors = _compute_prediction_errors(series, contiguous_counts, functions, delays)
    return System(multipliers, errors, functions, prediction_errors, delays, is_forced=True)


def _build_exponential_system(
    series: Array, contiguous_counts: Array, delays: int, fit: Exponentials, functions: Array
) -> System:
    """Return the unforced system of the exponents in `fit` and their terms `functions` (time, exponent)."""
    is_real = (np.abs(np.sin(fit.exponents.imag)) < 1e-7) & (not np.iscomplexobj(series))
    multipliers = np.exp(fit.exponents)
    multipliers = np.where(is_real, multipliers.real, multipliers)
    errors = split_errors(np.sqrt(fit.variances), is_real)
    system = _build_system(series, contiguous_counts, delays, multipliers, errors, functions)
    return system._replace(is_forced=False, algorithm="optimized")


def _fit_unforced_system(
    series: Array, contiguous_counts: Array, statistics: _WindowStatistics, order: int | None
) -> System | None:
    """Fit exponentials in white noise by variable projection. Return None if they do not describe the entire record."""
    runs = [series[segment] for segment in find_segments(contiguous_counts > 1, contiguous_counts > 0)]
    error_covariance = statistics.autoregression.error_covariance
    initial_exponents = statistics.compute_initial_exponents(order)
    fit = fit_exponentials(runs, initial_exponents, error_covariance, select_terms=order is None)
    if fit is None:
        return None
    functions = np.zeros((len(series), len(fit.exponents)), complex)
    functions[contiguous_counts > 0] = np.vstack(fit.series)
    return _build_exponential_system(series, contiguous_counts, statistics.delays, fit, functions)


def _fit_exact_system(series: Array, contiguous_counts: Array, delays: int, order: int | None) -> System:
    """Fit exact DMD to windows of `delays` samples of `series`, which keep their means and their scales."""
    _require_windows(contiguous_counts, delays + 1, 1)
    multipliers, errors, filters = compute_exact_eigenpairs(series, contiguous_counts, delays, order)
    functions = _apply_filters(series, contiguous_counts, filters.astype(complex))
    # The functions stand in for the series, which may be far more numerous.
    system = _build_system(functions, contiguous_counts, delays, multipliers, errors, functions)
    return system._replace(algorithm="exact")


def _fit_forced_system(
    series: Array, contiguous_counts: Array, statistics: _WindowStatistics, order: int | None
) -> System:
    """Fit the propagator of the leading canonical variates, with block-jackknife standard errors."""
    variates = statistics.variates
    blocks = statistics.block_moments
    state_count = order or variates.select_order()
    total = sum(blocks[1:], blocks[0])

    def compute_replicate(omitted_block: Moments) -> Array:
        replicate = CanonicalVariates.from_moments(total - omitted_block, variates.series_count, statistics.delays)
        return replicate.compute_eigenpairs(state_count)[0]

    multipliers, vectors = variates.compute_eigenpairs(state_count)
    errors = compute_jackknife_errors(multipliers, parallel(compute_replicate, blocks))
    states = _apply_filters(series, contiguous_counts, variates.filters[:, :state_count])
    state_covariance = Moments.from_windows(states, np.flatnonzero(contiguous_counts), 1).covariance
    covariance = vectors.conj().T @ state_covariance @ vectors
    functions = multiply_real(states, vectors @ compute_decorrelation_matrix(covariance, multipliers, errors))
    errors = inflate_unresolved_errors(multipliers, errors)
    return _build_system(series, contiguous_counts, statistics.delays, multipliers, errors, functions)


def _has_more_precise_eigenvalue(system: System, line: SpectralLine) -> bool:
    """Test whether `system` has an eigenvalue that agrees with that of `line` and has a smaller standard error."""
    multiplier = np.exp([line.exponent])
    (index,) = find_nearest_indices(system.multipliers, multiplier)
    distance = abs(system.multipliers[index] - multiplier[0])
    return bool(abs(system.errors[index]) < abs(line.error) and distance < AGREEMENT_TOLERANCE * abs(line.error))


def _compute_explained_fractions(inputs: Array, outputs: Array) -> Array:
    """Return the fraction of the variance of each column of `outputs` that a regression on `inputs` explains."""
    slopes, _ = fit_least_squares(inputs, outputs)
    return np.asarray((inputs @ slopes).var(axis=0) / outputs.var(axis=0).clip(1e-300))


def _is_limit_cycle(system: System, series: Array, contiguous_counts: Array) -> bool:
    """Test whether eigenfunctions that persist throughout explain `series`, so that no noise hides a line."""
    is_persistent = (np.abs(compute_exponents(system.multipliers).real) + np.abs(system.errors)) * len(series) < 1
    if not is_persistent.any():
        return False
    is_usable = contiguous_counts > 0
    fractions = _compute_explained_fractions(system.functions[is_usable][:, is_persistent], series[is_usable])
    return bool(fractions.min() > 1 - MAX_LIMIT_CYCLE_RESIDUAL)


def _select_lines_in_span(
    lines: list[SpectralLine], system: System, contiguous_counts: Array, exponents_per_line: int
) -> list[SpectralLine]:
    """Select the `lines` that lie in the span of the states of `system`, without exceeding its order."""
    is_usable = contiguous_counts > 0
    line_functions = np.column_stack([line.function[is_usable] for line in lines])
    fractions = _compute_explained_fractions(system.functions[is_usable], line_functions)
    indices = np.argsort(-fractions)[: len(system.multipliers) // exponents_per_line]
    return [lines[index] for index in indices if fractions[index] > MIN_REDUNDANT_FRACTION]


def _fit_system_with_lines(
    series: Array, contiguous_counts: Array, lines: list[SpectralLine], delays: int | None, order: int | None
) -> tuple[System, _WindowStatistics]:
    """Return `lines` followed by the forced system of their residuals, and the statistics of those residuals."""
    is_usable = contiguous_counts > 0
    exponents, errors, functions, patterns = (np.array(values) for values in zip(*lines, strict=True))
    multipliers = np.exp(exponents)
    functions = functions.T
    if np.iscomplexobj(series):
        residuals = series - functions @ patterns
    else:
        oscillates = exponents.imag != 0
        residuals = series - (functions * (1 + oscillates) @ patterns).real
        multipliers = np.append(multipliers, multipliers[oscillates].conj())
        errors = np.append(errors, errors[oscillates])
        functions = np.hstack([functions, functions[:, oscillates].conj()])
    residual_order = None if order is None else order - len(multipliers)
    residuals = residuals / residuals[is_usable].std(axis=0).clip(1e-300)
    statistics = _WindowStatistics.from_series(residuals, contiguous_counts, delays, residual_order)

    # A line is predicted far better from its own past than from one window of the series.
    lag = statistics.delays
    end_indices = np.flatnonzero(contiguous_counts > lag)
    forecast_errors = functions[end_indices] - functions[end_indices - lag] * multipliers**lag
    relative_errors = np.linalg.norm(forecast_errors, axis=0) / np.linalg.norm(functions[end_indices], axis=0)
    line_system = _build_system(series, contiguous_counts, lag, multipliers, errors, functions)._replace(
        misfits=np.hypot(relative_errors, lag * abs(errors)).clip(max=1), lines=len(multipliers), algorithm="optimized"
    )
    if residual_order == 0:
        return line_system, statistics

    residual_system = _fit_forced_system(residuals, contiguous_counts, statistics, residual_order)
    return _merge_systems(line_system, residual_system, is_usable), statistics


def _merge_systems(line_system: System, residual_system: System, is_usable: Array) -> System:
    """Append the eigenpairs of `residual_system` to those of `line_system`."""
    # If some series are nearly noise-free, the estimation error of a line appears as a state of the residuals.
    fractions = _compute_explained_fractions(line_system.functions[is_usable], residual_system.functions[is_usable])
    is_new = fractions < MIN_REDUNDANT_FRACTION
    merged_fields: dict[str, Any] = {
        name: np.hstack([getattr(line_system, name), getattr(residual_system, name)[..., is_new]])
        for name in ("multipliers", "errors", "functions", "misfits")
    }
    return line_system._replace(**merged_fields, lines=len(line_system.multipliers), algorithm="optimized+subspace")


def _fit_interpolated_system(series: Array, grid: StepGrid, delays: int | None) -> System:
    """Fit subspace DMD to `series` after interpolation to `grid`, and evaluate its eigenfunctions at the samples."""
    grid_series = grid.interpolate_to_grid(series)
    grid_series /= grid_series.std(axis=0).clip(1e-300)
    # Adjacent grid points share the noise of a sample, which would damp the eigenvalues.
    statistics = _WindowStatistics.from_series(grid_series, grid.contiguous_counts, delays, None, gap=1)
    system = _fit_forced_system(grid_series, grid.contiguous_counts, statistics, None)
    functions = grid.interpolate_to_samples(system.functions)
    _standardise_functions(functions, np.isin(np.arange(len(series)), np.concatenate(grid.run_indices)))
    if not statistics.variates.flag_significant_correlations().any():
        # All of the memory may be that of the interpolation, so no decay is too fast to be excluded.
        system.errors.real = np.inf
    return system._replace(functions=functions, offsets=np.zeros(functions.shape[1]))


def _has_lines(grid_series: Array, grid: StepGrid) -> bool:
    """Test whether `grid_series` (grid point, series) have a spectral line or a transient."""
    run_steps = [steps.astype(int) for steps in grid.run_grids]
    stops = np.cumsum([steps[-1] + 1 for steps in run_steps])
    runs = [slice(stop - steps[-1] - 1, stop) for stop, steps in zip(stops, run_steps, strict=True)]
    indices = np.concatenate([run.start + steps for run, steps in zip(runs, run_steps, strict=True)])
    # A line keeps its phase across the gaps, so the steps that the grid omits are restored as missing.
    series = np.zeros((stops[-1], grid_series.shape[1]), grid_series.dtype)
    contiguous_counts = np.zeros(stops[-1], int)
    series[indices] = grid_series
    contiguous_counts[indices] = grid.contiguous_counts
    return bool(detect_spectral_lines(series, contiguous_counts, runs))


def _fit_system_at_times(
    series: Array, is_usable: Array, times: Array, delays: int | None, order: int | None, *, allow_forcing: bool
) -> System:
    """Fit optimised DMD at `times`. With `allow_forcing`, residuals that are not white get a forced system."""
    grid = StepGrid.from_times(times, is_usable)
    grid_series = grid.interpolate_to_grid(series)
    statistics = _WindowStatistics.from_series(grid_series, grid.contiguous_counts, delays, order)
    initial_exponents = statistics.compute_initial_exponents(order)
    if not np.iscomplexobj(series) and any(np.any(steps % 1) for steps in grid.run_times):
        # A negative multiplier has no conjugate, and its exponential is not real between whole steps.
        initial_exponents.imag[np.abs(initial_exponents.imag) == np.pi] = 0
    runs = [series[indices] for indices in grid.run_indices]
    fit = fit_optimized_dmd(runs, grid.run_times, initial_exponents, select_terms=order is None)
    # Exponentials also approximate a forced oscillation, which only demodulation on even steps can tell from a line.
    if not (fit.is_significant and (fit.has_white_residuals or _has_lines(grid_series, grid))):
        if allow_forcing:
            return _fit_interpolated_system(series, grid, delays)
        warn(
            "Optimized DMD found no steady cycle or transient, so its exponentials fit noise or a randomly forced "
            'oscillation, and their errors are too small. Use algorithm="auto" without a `rank`.'
        )

    functions = np.zeros((len(series), len(fit.exponentials.exponents)), complex)
    functions[is_usable] = np.vstack(fit.exponentials.series)
    system = _build_exponential_system(
        grid_series, grid.contiguous_counts, statistics.delays, fit.exponentials, grid.interpolate_to_grid(functions)
    )
    # A term that hardly changes in a run cannot be separated from the constant.
    offsets = _standardise_functions(functions, is_usable) * (np.abs(fit.exponentials.exponents) * times.max() > 1)
    system = system._replace(functions=functions, offsets=offsets, is_forced=not fit.has_white_residuals)
    if not (allow_forcing and system.is_forced):
        return system
    residuals = series - functions @ fit_least_squares(functions[is_usable], series[is_usable])[0]
    residual_system = _fit_interpolated_system(residuals if np.iscomplexobj(series) else residuals.real, grid, delays)
    system = _merge_systems(system, residual_system, is_usable)
    return system._replace(offsets=np.pad(offsets, (0, len(system.multipliers) - len(offsets))))


def _select_lines(
    series: Array, contiguous_counts: Array, is_consecutive: Array, system: System, is_order_fixed: bool
) -> list[SpectralLine]:
    """Return the spectral lines to fit separately, or none if they would not improve on the forced `system`."""
    if _is_limit_cycle(system, series, contiguous_counts):
        return []
    lines = detect_spectral_lines(series, contiguous_counts, find_segments(is_consecutive, contiguous_counts > 0))
    if all(_has_more_precise_eigenvalue(system, line) for line in lines):
        return []
    if is_order_fixed:
        return _select_lines_in_span(lines, system, contiguous_counts, 1 if np.iscomplexobj(series) else 2)
    return lines


def _select_system(
    series: Array,
    contiguous_counts: Array,
    is_consecutive: Array,
    statistics: _WindowStatistics,
    delays: int | None,
    order: int | None,
) -> tuple[System, _WindowStatistics]:
    """Return the unforced system if it fits, or else the forced one with any lines, and its window statistics."""
    system = _fit_unforced_system(series, contiguous_counts, statistics, order)
    if system is not None:
        return system, statistics
    system = _fit_forced_system(series, contiguous_counts, statistics, order)
    if statistics.autoregression.error_covariance.diagonal().real.max() < MAX_NOISE_FREE_ERROR:
        return system, statistics
    lines = _select_lines(series, contiguous_counts, is_consecutive, system, is_order_fixed=order is not None)
    return _fit_system_with_lines(series, contiguous_counts, lines, delays, order) if lines else (system, statistics)


def _allow_for_modulation(system: System, series: Array, contiguous_counts: Array, is_consecutive: Array) -> System:
    """Widen the errors of the exponentials in `system` that together may be one wave with a varying amplitude."""
    count = system.lines if system.is_forced else len(system.multipliers)
    if count < 2:
        return system
    is_usable = contiguous_counts > 0
    functions = system.functions[is_usable, :count]
    patterns, intercepts = fit_least_squares(functions, series[is_usable])
    # A series that holds only noise would otherwise dominate the pattern of a weak term.
    patterns /= np.std(series[is_usable] - functions @ patterns - intercepts, axis=0).clip(MAX_NOISE_FREE_ERROR**0.5)
    if system.offsets is not None:
        functions = functions + system.offsets[:count]
    run_length = int(count_contiguous_samples(True, is_consecutive).max())
    modulation_errors = compute_modulation_errors(system.multipliers[:count], functions, patterns, run_length)
    errors = system.errors.copy()
    errors[:count].real = np.hypot(errors[:count].real, modulation_errors.real)
    errors[:count].imag = np.hypot(errors[:count].imag, modulation_errors.imag)
    return system._replace(errors=errors)


def _describe_algorithm(system: System, statistics: _WindowStatistics) -> str:
    """Return the reason for the selection of the algorithm that gave `system`."""
    if not system.is_forced:
        return (
            "a sum of exponentials leaves white residuals that are no larger than the prediction errors of the "
            f"AR({statistics.autoregression.order}) model, so the record is unforced"
        )
    if system.lines:
        return (
            f"the record is forced, and {system.lines} of {len(system.multipliers)} eigenvalues are spectral lines or "
            "transients, at least one of which a fit to windows misses or estimates less precisely"
        )
    reason = "no sum of exponentials in white noise fits the record, and no spectral line needs a separate fit"
    if statistics.length == 2:
        reason += f"; {statistics.variates.series_count} series have too few triples, so CVA is least squares"
    return reason


def _describe_rank(system: System, statistics: _WindowStatistics, order: int | None) -> str:
    """Return the reason for the number of eigenvalues of `system`."""
    if order is not None:
        return f"the requested rank is {order}"
    significant_count = statistics.variates.count_significant_correlations()
    correlations = f"{significant_count} of {len(statistics.variates.correlations)} canonical correlations"
    if not system.is_forced:
        return f"the search started from {correlations}, added significant terms and removed undetermined ones"
    reason = f"the penalised Kalman prediction error is smallest in a search that started from {correlations}"
    if system.lines:
        return f"{system.lines} eigenvalues are lines, and for their residuals {reason}"
    return reason


def _log_selection(system: System, statistics: _WindowStatistics, delays: int | None, order: int | None) -> None:
    """Log the rank and any automatic `delays` of `system`, each with its reason."""
    logger.info("Selected rank=%d: %s.", len(system.multipliers), _describe_rank(system, statistics, order))
    if delays is None:
        logger.info(
            "Selected delays=%d: the best autoregression of the %d series has order %d; the window is up to 4 times "
            "that for few series, as the sample size and any requested rank allow.",
            system.delays,
            statistics.variates.series_count,
            statistics.autoregression.order,
        )


def identified(
    series: Array,
    ages: Array,
    delays: int | None = None,
    order: int | None = None,
    *,
    follows: Array | None = None,
    algorithm: str = "auto",
    times: Array | None = None,
) -> System:
    """Fit x(t + 1) = A x(t) + forcing, where the series are C x + a constant + white noise.

    The algorithm and the number of states are logged at level INFO, each with the reason for its selection.

    Parameters
    ----------
    series
        Real or complex values with shape (time, series). Each series should have a variance near 1, except
        for `"exact"`, which truncates them by variance and fits no constant.
    ages
        The number of consecutive samples, without a gap or a jump, that end at each time, with shape (time,).
    delays
        The number of samples in a past window, or None to select it.
    order
        The number of states, or None to select it.
    follows
        Whether each time is one step after the previous time, with shape (time,), so that a cycle keeps its phase
        across gaps. With None, every gap may contain a jump.
    algorithm
        `"auto"`, `"exact"`, `"subspace"` or `"optimized"`, as for the decomposer `dmd`.
    times
        For uneven steps, the time of each sample since the start of its run, in steps, with shape (time,). Only
        `"auto"` and `"optimized"` take it.

    Returns
    -------
    System
        The eigenvalues of A with their standard errors, and the eigenfunctions in time.
    """
    allowed = ("auto", "exact", "subspace", "optimized") if times is None else ("auto", "optimized")
    if algorithm not in allowed:
        condition = "" if times is None else " with uneven `times`"
        raise ChronotopeError(f"`algorithm` must be one of {allowed}{condition}, not {algorithm!r}.")
    is_consecutive = ages > 1 if follows is None else follows
    is_automatic = algorithm == "auto" and order is None
    if algorithm == "exact":
        return _fit_exact_system(series, ages, delays or 1, order)
    if times is not None or algorithm == "optimized":
        times = count_contiguous_samples(True, is_consecutive) - 1.0 if times is None else times
        system = _fit_system_at_times(series, ages > 0, times, delays, order, allow_forcing=is_automatic)
        if algorithm == "auto":
            logger.info("Selected algorithm=%s: %s.", system.algorithm, UNEVEN_STEP_REASONS[system.algorithm])
        return _allow_for_modulation(system, series, ages, times > 0) if is_automatic else system

    statistics = _WindowStatistics.from_series(series, ages, delays, order)
    if algorithm == "subspace":
        system = _fit_forced_system(series, ages, statistics, order)
    else:
        system, statistics = _select_system(series, ages, is_consecutive, statistics, delays, order)
        logger.info("Selected algorithm=%s: %s.", system.algorithm, _describe_algorithm(system, statistics))
    _log_selection(system, statistics, delays, order)
    return _allow_for_modulation(system, series, ages, is_consecutive) if is_automatic else system
