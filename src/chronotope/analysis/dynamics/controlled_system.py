"""DMD with control, by canonical variate analysis with inputs (Larimore, 1990).

The model is x(t + 1) = A x(t) + B u(t) + forcing, seen through white noise. The states are the combinations of past
samples and inputs that best predict the next samples, given the inputs in between. Their regression gives A. Unlike
least squares on the snapshots (Proctor, Brunton and Kutz, 2016), that is not biased by the noise. Vectors are rows.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from chronotope.analysis.dynamics.eigenvalue_errors import (
    JACKKNIFE_BLOCKS,
    compute_decorrelation_matrix,
    compute_jackknife_errors,
    inflate_unresolved_errors,
)
from chronotope.analysis.dynamics.rank_selection import SIGNIFICANCE_LEVEL
from chronotope.analysis.dynamics.system_identification import System
from chronotope.analysis.timeseries.covariance import (
    Moments,
    compute_ridge_whitening,
    extract_windows,
    fit_least_squares,
)
from chronotope.analysis.timeseries.order_selection import MAX_WINDOW_COLUMNS
from chronotope.analysis.timeseries.varx import MIN_ERROR_VARIANCE, select_varx_order, solve_normal_equations
from chronotope.base.errors import ChronotopeError
from chronotope.base.integers import ceil_div
from chronotope.base.logs import get_logger
from chronotope.data.cube import count_contiguous_samples
from chronotope.numerics.arrays import Array

logger = get_logger(__name__)

WINDOW_FACTOR = 3
"""The past window over the order of the best autoregression, which ends at the last lag that is detectable alone."""
MIN_WINDOWS_PER_COLUMN = 4
"""The number of windows that the record must have for each coefficient of one equation of the autoregression."""
MIN_FUTURE_COLUMNS = 24
"""The number of values in a future window, if the past window is as long. It bounds the states of a few sensors."""
MIN_PREDICTABLE_FRACTION = 0.95
"""The fraction of its variance that earlier inputs explain, above which a combination of inputs counts as periodic."""
NOISE_EDGE_FACTOR = 1.5
"""The factor by which a state exceeds the largest canonical correlation of noise, since the windows overlap."""


class _StateSpace(NamedTuple):
    """The Kalman predictor s(t + 1) = s `predictor` + y `kalman_gain` + inputs, with y(t) ≈ s(t) `observation`."""

    filters: Array
    """The matrix (delay · variable, state) that maps the window that ends at t to s(t + 1)."""
    predictor: Array
    kalman_gain: Array
    observation: Array

    @property
    def transition(self) -> Array:
        """The matrix A."""
        return np.asarray(self.predictor + self.observation @ self.kalman_gain)


def _select_inputs(columns: Array, series_count: int, width: int) -> Array:
    """Keep the inputs among `columns`, of which each sample has `width`: its series and then its inputs."""
    return columns[:, np.arange(columns.shape[1]) % width >= series_count]


def _compute_state_filters(moments: Moments, series_count: int, width: int, delays: int) -> tuple[Array, int]:
    """Return the filters of the canonical variates of the past, and the number whose correlation is significant.

    `moments` are those of a future window and the `delays` samples before it, with `width` variables in a sample.
    """
    covariance = moments.covariance
    identity = np.eye(len(covariance))
    past = identity[:, -delays * width :]
    future = identity.reshape(len(identity), -1, width)[:, :-delays, :series_count].reshape(len(identity), -1)
    future_inputs = _select_inputs(identity[:, width : -delays * width], series_count, width)
    joint = np.hstack([past, future])
    if future_inputs.size:
        _, joint_covariance = solve_normal_equations(covariance, future_inputs, joint)
    else:
        joint_covariance = joint.T @ covariance @ joint + MIN_ERROR_VARIANCE * np.eye(joint.shape[1])
    split = past.shape[1]
    past_whitening = compute_ridge_whitening(joint_covariance[:split, :split])
    future_whitening = compute_ridge_whitening(joint_covariance[split:, split:])
    cross_covariance = past_whitening.T @ joint_covariance[:split, split:] @ future_whitening
    vectors, correlations, _ = np.linalg.svd(cross_covariance, full_matrices=False)
    degrees_of_freedom = max(moments.count - future_inputs.shape[1] - sum(cross_covariance.shape) / 2, 1)
    noise_edge = np.sqrt(cross_covariance.shape).sum() ** 2 / degrees_of_freedom
    significant_count = np.count_nonzero(1 - correlations**2 < np.exp(-NOISE_EDGE_FACTOR * noise_edge))
    return past_whitening @ vectors, max(int(significant_count), 1)


def _fit_state_space(covariance: Array, filters: Array, series_count: int, width: int) -> _StateSpace:
    """Regress the states on their previous values. `covariance` is that of a future window and the past one before it.

    Periodic inputs leave the forced part of the states undetermined, so the predictable inputs are regressors too.
    Other future inputs are not, because they may respond to the noise.
    """
    identity = np.eye(len(covariance))
    future_size = len(covariance) - len(filters)
    states = identity[:, future_size:] @ filters
    next_states = identity[:, future_size - width : -width] @ filters
    newest_sample = identity[:, future_size - width : future_size]
    future_inputs = _select_inputs(identity[:, :future_size], series_count, width)
    past_inputs = _select_inputs(identity[:, future_size:], series_count, width)
    future_inputs = future_inputs @ compute_ridge_whitening(future_inputs.T @ covariance @ future_inputs)
    slopes, _ = solve_normal_equations(covariance, past_inputs, future_inputs)
    fractions, axes = np.linalg.eigh(slopes.T @ past_inputs.T @ covariance @ future_inputs)
    predictable_inputs = future_inputs @ axes[:, fractions > MIN_PREDICTABLE_FRACTION]

    state_count = filters.shape[1]
    slopes, _ = solve_normal_equations(covariance, np.hstack([states, newest_sample, predictable_inputs]), next_states)
    observation, _ = solve_normal_equations(
        covariance, np.hstack([states, predictable_inputs]), newest_sample[:, :series_count]
    )
    return _StateSpace(filters, slopes[:state_count], slopes[state_count:][:series_count], observation[:state_count])


def _select_delays(variables: Array, contiguous_counts: Array, series_count: int, min_delays: int) -> int:
    width = variables.shape[1]
    candidates = np.arange(1, max(MAX_WINDOW_COLUMNS // width, WINDOW_FACTOR) + 1)
    window_counts = np.array([np.count_nonzero(contiguous_counts > delays) for delays in candidates])
    is_feasible = (window_counts >= MIN_WINDOWS_PER_COLUMN * width * candidates) & (
        2 * window_counts > window_counts[0]
    )
    max_delays = int(candidates[is_feasible].max(initial=1))
    moments = Moments.from_windows(variables, np.flatnonzero(contiguous_counts > max_delays), max_delays + 1)
    kept = np.delete(np.arange(len(moments.sums)), np.s_[series_count:width])
    order, _ = select_varx_order(moments.covariance[np.ix_(kept, kept)], moments.count, series_count, width, max_delays)
    delays = max(min(WINDOW_FACTOR * order, max_delays), min_delays)
    logger.info("Selected delays=%d: the best autoregression on the series and the inputs has order %d.", delays, order)
    return delays


def _require_windows(window_count: int, length: int, regressor_count: int) -> None:
    if window_count <= regressor_count:
        raise ChronotopeError(
            f"DMD with control needs over {regressor_count} windows of {length} consecutive samples with their inputs, "
            f"and the data have {window_count}. Use a longer record, or fewer inputs or delays."
        )


def select_driven_components(series: Array, inputs: Array, ages: Array, min_count: int) -> Array:
    """Keep a field's components up to the last that the previous sample and its inputs predict, by an F test.

    Parameters
    ----------
    series
        The components (time, component), from the strongest down.
    inputs
        The inputs (time, input), with NaN where they are unknown.
    ages
        The number of consecutive samples, without a gap or a jump, that end at each time, with shape (time,).
    min_count
        The minimum number of components.

    Returns
    -------
    Array
        The leading columns of `series`.
    """
    times = np.flatnonzero((ages[1:] > 1) & np.isfinite(inputs[:-1]).all(axis=1))
    input_count = inputs.shape[1]
    _require_windows(len(times), 2, 1 + input_count)
    spare_count = len(times) - input_count - 1
    tested_count = series.shape[1] if series.shape[1] < spare_count else max(spare_count // 2, 1)
    targets = series[times + 1, :tested_count]
    scales = inputs[times].std(axis=0)
    regressors = np.hstack([series[times, :tested_count], inputs[times] / np.where(scales > 0, scales, 1)])
    slopes, _ = fit_least_squares(regressors, targets)
    unexplained = np.var(targets - regressors @ slopes, axis=0) / np.var(targets, axis=0)
    degrees_of_freedom = max(spare_count - tested_count, 1)
    p_values = scipy.special.betainc(degrees_of_freedom / 2, len(slopes) / 2, unexplained.clip(0, 1))
    count = max(int(np.flatnonzero(p_values < SIGNIFICANCE_LEVEL).max(initial=0)) + 1, min_count)
    logger.info("Selected components=%d: the previous sample and its inputs predict none after that.", count)
    return series[:, :count]


def identify_controlled_system(
    series: Array, inputs: Array, ages: Array, delays: int | None = None, order: int | None = None
) -> System:
    """Fit x(t + 1) = A x(t) + B u(t) + forcing, where the series are C x + a constant + white noise.

    Parameters
    ----------
    series
        Real values with shape (time, series), each with a variance near 1.
    inputs
        The inputs u, with shape (time, input), and NaN where they are unknown.
    ages
        The number of consecutive samples, without a gap or a jump, that end at each time, with shape (time,).
    delays
        The number of samples in a past window, or None to select it.
    order
        The number of states, or None to select it.

    Returns
    -------
    System
        The eigenvalues of A with their standard errors, and the eigenfunctions in time.
    """
    series_count = series.shape[1]
    has_inputs = np.isfinite(inputs).all(axis=1)
    deviations = inputs[has_inputs].std(axis=0)
    variables = np.hstack([series, np.nan_to_num(inputs[:, deviations > 0] / deviations[deviations > 0])])
    width = variables.shape[1]
    # The newest input of a window is a regressor of the next state, so it must be known too.
    contiguous_counts = count_contiguous_samples((ages > 0) & has_inputs, ages > 1)
    _require_windows(int(np.sum(contiguous_counts > 1)), 2, width)
    delays = delays or _select_delays(variables, contiguous_counts, series_count, ceil_div(order or 1, series_count))
    future_length = min(ceil_div(max(MIN_FUTURE_COLUMNS, order or 1), series_count), delays)
    length = delays + future_length
    end_indices = np.flatnonzero(contiguous_counts >= length)
    _require_windows(len(end_indices), length, (length - 1) * width)

    blocks = np.array_split(end_indices, min(JACKKNIFE_BLOCKS, len(end_indices)))
    block_moments = [Moments.from_windows(variables, block, length) for block in blocks]
    moments = sum(block_moments[1:], block_moments[0])
    filters, significant_count = _compute_state_filters(moments, series_count, width, delays)
    state_count = order or significant_count
    if order is None:
        logger.info(
            "Selected rank=%d: that many of %d canonical correlations are significant.", state_count, filters.shape[1]
        )

    def compute_replicate(omitted_block: Moments) -> Array:
        remainder = moments - omitted_block
        variates = _compute_state_filters(remainder, series_count, width, delays)[0][:, :state_count]
        return np.linalg.eigvals(_fit_state_space(remainder.covariance, variates, series_count, width).transition)

    system = _fit_state_space(moments.covariance, filters[:, :state_count], series_count, width)
    multipliers, vectors = np.linalg.eig(system.transition)
    multipliers = multipliers.astype(complex)
    errors = compute_jackknife_errors(multipliers, map(compute_replicate, block_moments))
    functions, misfits = _evaluate_eigenfunctions(system, variables, ages, multipliers, vectors, errors)
    errors = inflate_unresolved_errors(multipliers, errors)
    offsets = np.zeros(len(multipliers))
    return System(multipliers, errors, functions, misfits, delays, is_forced=True, offsets=offsets)


def _evaluate_eigenfunctions(
    system: _StateSpace, variables: Array, ages: Array, multipliers: Array, vectors: Array, errors: Array
) -> tuple[Array, Array]:
    """Return the standardised eigenfunctions (time, eigenvalue) given the past of each time, and their misfits."""
    series_count = system.observation.shape[1]
    delays = len(system.filters) // variables.shape[1]
    is_usable = ages > 0
    times = np.flatnonzero(ages > delays)
    predicted_states = extract_windows(variables, times - 1, delays) @ system.filters
    predicted_states -= predicted_states.mean(axis=0)
    series = variables[:, :series_count]
    innovations = series[times] - series[times].mean(axis=0) - predicted_states @ system.observation
    # Periodic inputs leave the forced part of the states undetermined, so it is taken from the series.
    past_inputs = extract_windows(variables[:, series_count:], times - 1, delays)
    slopes, intercepts = fit_least_squares(past_inputs, innovations)
    corrections = (past_inputs @ slopes + intercepts) @ np.linalg.pinv(system.observation)
    predicted_states += corrections
    innovations -= corrections @ system.observation
    # The Kalman gain is A times the update of the state. An eigenvalue within its error of 0 cannot be divided out.
    inverses = 1 / (multipliers * (1 + np.abs(errors) ** 2))
    updates = innovations @ system.kalman_gain @ vectors * inverses
    values = predicted_states @ vectors + updates
    mixing = compute_decorrelation_matrix(values.conj().T @ values / len(values), multipliers, errors)
    values, updates = values @ mixing, updates @ mixing
    deviations = values.std(axis=0)
    functions = np.zeros((len(ages), len(multipliers)), complex)
    # The first samples of a run have no past window, so their states are estimated from one snapshot.
    slopes, intercepts = fit_least_squares(series[times], values)
    functions[is_usable] = series[is_usable] @ slopes + intercepts
    functions[times] = values
    functions[is_usable] = (functions[is_usable] - functions[is_usable].mean(axis=0)) / deviations
    decay_sums = np.sum(np.abs(multipliers[:, None]) ** (2 * np.arange(delays)), axis=1)
    return functions, (updates.std(axis=0) / deviations * np.sqrt(decay_sums)).clip(max=1)
