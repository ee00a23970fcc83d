"""Canonical correlation analysis (CCA) of the past and future windows of a time series, also known as linear VAMP."""

from collections.abc import Callable

import numpy as np

import chronotope as ct
from chronotope import toolkit

RANK_TOLERANCE = 1e-10
"""A direction with less than this fraction of the correlation matrix's largest eigenvalue is rounding error."""


def compute_canonical_correlations(
    series: toolkit.Series, resolve_mode_count: Callable[[int], int], stages: ct.Stages
) -> ct.CoherentSets:
    """Compute the SVD of C₀₀^−½ C₀τ Cττ^−½ for centred delay vectors.

    `resolve_mode_count` maps the number of available modes to the number to compute.
    """
    cube = series.flat
    series.view.require_plain_windows(cube)
    windows = series.view.outline(cube).windows
    pair_count = len(series.past)
    dimension = windows.delays * cube.snapshots.shape[1]
    if dimension > max(2 * pair_count, 2000):
        raise _make_dimension_error(dimension, pair_count)
    toolkit.require_memory(
        100 * dimension**2, f"Covariances of {dimension:,} columns", "Use fewer delays or fewer columns."
    )

    past_moments, future_moments, cross_moments = _compute_moments(series, cube, windows.delays, windows.stride)
    means = [past_moments[0], future_moments[0]]
    past_whitening = _compute_whitening_matrix(past_moments[1:], past_moments[0])
    future_whitening = _compute_whitening_matrix(future_moments[1:], future_moments[0])
    if past_whitening.shape[1] + future_whitening.shape[1] >= pair_count:
        raise _make_dimension_error(dimension, pair_count)
    matrix = past_whitening.T @ (cross_moments - np.outer(*means)) @ future_whitening
    values, left, right, errors = toolkit.whitened_svd(
        matrix.__matmul__,
        matrix.T.__matmul__,
        matrix.shape[1],
        resolve_mode_count(min(matrix.shape)),
        stages.eigensolver,
        stages.rng(),
        constants=None,
        accuracy=1e-9,
    )
    filters = [
        vectors.reshape(windows.delays, -1, len(values))
        for vectors in (past_whitening @ left, future_whitening @ right)
    ]
    window_means = [mean.reshape(windows.delays, -1) for mean in means]
    return toolkit.filter_result(series, values, filters, window_means, errors, stages)


def _make_dimension_error(dimension: int, pair_count: int) -> ct.ChronotopeError:
    return ct.ChronotopeError(
        f"Windows of {dimension:,} values are too large for {pair_count:,} pairs: every correlation would be 1 by "
        "construction. Use fewer delays, or decompose the leading POD modes instead of the field."
    )


def _compute_moments(
    series: toolkit.Series, cube: ct.Cube, delays: int, stride: int
) -> tuple[ct.Array, ct.Array, ct.Array]:
    """Return the moments of the past windows, those of the future windows, and their mean cross products.

    Each of the first two has the mean in its first row, and the mean products in the other rows.
    """
    dimension = delays * cube.snapshots.shape[1]
    pair_count = len(series.past)
    shift = int(series.future[0] - series.past[0])

    def extract_windows(times: ct.Array) -> ct.Array:
        lagged = [cube.snapshots[_to_slice_if_contiguous(times - lag * stride)] for lag in range(delays)]
        return np.asarray(lagged[0] if len(lagged) == 1 else np.hstack(lagged), float)

    def sum_moments(times: ct.Array) -> ct.Array:
        return _sum_values_and_products(extract_windows(times))

    def sum_moments_and_cross_products(times: ct.Array) -> ct.Array:
        block = extract_windows(times)
        return np.vstack([_sum_values_and_products(block), toolkit.gram(block, extract_windows(times + shift))])

    def average_over_pairs(times: ct.Array, sum_terms: Callable[[ct.Array], ct.Array]) -> ct.Array:
        batches = toolkit.spans(len(times), max(2**18 // dimension, 2 * dimension))
        sums = toolkit.parallel(lambda batch: sum_terms(times[batch]), batches, "Summing covariances")
        return np.asarray(sum(sums) / pair_count)

    past, cross = np.split(average_over_pairs(series.past, sum_moments_and_cross_products), [dimension + 1])
    # Nearly every future window is also a past window, so only the difference of the two sets is summed again.
    count_changes = np.zeros(len(cube.values), np.int8)
    count_changes[series.future] = 1
    count_changes[series.past] -= 1
    future = past + average_over_pairs(np.flatnonzero(count_changes > 0), sum_moments)
    future -= average_over_pairs(np.flatnonzero(count_changes < 0), sum_moments)
    return past, future, cross


def _sum_values_and_products(block: ct.Array) -> ct.Array:
    """Return the column sums of `block`, stacked above its Gram matrix."""
    return np.vstack([np.ones(len(block)) @ block, block.T @ block])


def _to_slice_if_contiguous(times: ct.Array) -> slice | ct.Array:
    """Convert ascending `times` to a slice if they are contiguous, so that indexing makes no copy."""
    return slice(times[0], times[-1] + 1) if times[-1] - times[0] == len(times) - 1 else times


def _compute_whitening_matrix(second_moments: ct.Array, mean: ct.Array) -> ct.Array:
    """Return C^−½ on the directions with non-zero variance. It uses correlations, so the columns' units cancel."""
    covariance = second_moments - np.outer(mean, mean)
    is_varying = covariance.diagonal() > RANK_TOLERANCE * second_moments.diagonal()
    scales = np.where(is_varying, 1 / np.sqrt(np.where(is_varying, covariance.diagonal(), 1)), 0)
    correlations = covariance * np.outer(scales, scales)
    whitening = toolkit.interruptible(
        lambda: toolkit.compute_whitening_matrix(correlations, relative_cutoff=RANK_TOLERANCE)
    )
    return np.asarray(scales[:, None] * whitening)
