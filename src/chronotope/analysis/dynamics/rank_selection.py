"""Selection of the number of predictable components, by a regression F-test and the Box–Pierce portmanteau test."""

import numpy as np
import scipy.special

from chronotope.analysis.timeseries.covariance import fit_least_squares
from chronotope.analysis.timeseries.pca import compute_prewhitened_components
from chronotope.base.logs import get_logger
from chronotope.data.cube import Cube
from chronotope.numerics.arrays import Array
from chronotope.numerics.autocorrelation import sum_lagged_products

logger = get_logger(__name__)

SIGNIFICANCE_LEVEL = 3e-4
"""Level of each test of each component. One in fifty fields of pure noise then retains a trailing component."""
MIN_SAMPLES_PER_COMPONENT = 10
"""With fewer samples per component, a component is retained only if it is nearly deterministic."""
MAX_TESTED_SAMPLES = 2**15
"""Maximum number of samples that the tests use."""


def _is_autocorrelated(series: Array, contiguous_counts: Array) -> Array:
    """Apply the portmanteau test with up to ten lags to each column of `series`."""
    lags = [lag for lag in range(1, 11) if np.count_nonzero(contiguous_counts > lag) > 3 * lag]
    statistics = np.zeros(series.shape[1])
    for lag in lags:
        is_paired = contiguous_counts[lag:] > lag
        lagged_products = sum_lagged_products(series, lag, is_paired)
        statistics += np.abs(lagged_products) ** 2 / np.count_nonzero(is_paired)
    real_dimensions = 2 if np.iscomplexobj(series) else 1
    squared_variances = np.mean(np.abs(series[contiguous_counts > 0]) ** 2, axis=0).clip(1e-300) ** 2
    degrees_of_freedom = real_dimensions * max(len(lags), 1)
    p_values = scipy.special.chdtrc(degrees_of_freedom, real_dimensions * statistics / squared_variances)
    return np.asarray(p_values < SIGNIFICANCE_LEVEL)


def _count_predictable_components(series: Array, contiguous_counts: Array) -> int:
    """Count the columns of `series` up to the last that its own past, or the previous sample of all, predicts.

    The result is at least 1.
    """
    start = max(int(np.argmax(contiguous_counts > 1)) - 1, 0)
    series = series[start:][:MAX_TESTED_SAMPLES]
    contiguous_counts = contiguous_counts[start:][:MAX_TESTED_SAMPLES]
    series = series / np.sqrt(np.mean(np.abs(series) ** 2, axis=0))
    future_indices = np.flatnonzero(contiguous_counts[1:] > 1) + 1
    pair_count = len(future_indices)
    tested_count = series.shape[1] if series.shape[1] < pair_count - 1 else pair_count // 2
    if not tested_count:
        return 1

    current = series[future_indices - 1, :tested_count]
    future = series[future_indices, :tested_count]
    slopes, intercepts = fit_least_squares(current, future)
    unexplained = ((future - current @ slopes - intercepts).var(axis=0) / future.var(axis=0).clip(1e-300)).clip(0, 1)
    degrees_of_freedom = max(pair_count - 1 - tested_count, 1)
    real_dimensions = 2 if np.iscomplexobj(series) else 1
    p_values = scipy.special.betainc(
        real_dimensions * degrees_of_freedom / 2, real_dimensions * tested_count / 2, unexplained
    )
    is_predictable = (p_values < SIGNIFICANCE_LEVEL) | _is_autocorrelated(series[:, :tested_count], contiguous_counts)
    has_enough_samples = np.arange(tested_count) < max(pair_count // MIN_SAMPLES_PER_COMPONENT, 4)
    is_deterministic = unexplained * pair_count < 0.1 * degrees_of_freedom
    return int(np.flatnonzero(is_predictable & (has_enough_samples | is_deterministic)).max(initial=0)) + 1


def orthonormalise_series(series: Array, contiguous_counts: Array) -> Array:
    """Orthogonalise the columns of `series` in order, to a mean square of 1 where `contiguous_counts` is positive."""
    orthonormal = np.linalg.qr(series * (contiguous_counts > 0)[:, None])[0]
    return np.asarray(orthonormal * np.sqrt(np.count_nonzero(contiguous_counts)))


def dynamic_components(
    cube: Cube, ages: Array, most: int, rng: np.random.Generator, is_complex: bool, *, least: int = 1
) -> Array:
    """Compute the leading components of a field that are predictable, as the input to `identified`.

    Parameters
    ----------
    cube
        The field.
    ages
        The number of consecutive samples that end at each time, with shape (time,).
    most
        The maximum number of components.
    rng
        The generator of the subspace iteration's initial vectors.
    is_complex
        Whether the field is complex, as its layout states.
    least
        The minimum number of components, provided that the field has that many.

    Returns
    -------
    Array
        Uncorrelated series of unit mean square, with shape (time, component).
    """
    series = orthonormalise_series(compute_prewhitened_components(cube, ages, most, rng, is_complex).series, ages)
    predictable_count = _count_predictable_components(series, ages)
    selected = series[:, : max(predictable_count, least)]
    logger.info(
        "Selected components=%d: the predictability tests retain %d of %d components at level %g, and least=%d.",
        selected.shape[1],
        predictable_count,
        series.shape[1],
        SIGNIFICANCE_LEVEL,
        least,
    )
    return selected
