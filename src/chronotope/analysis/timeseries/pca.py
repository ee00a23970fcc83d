"""Approximate PCA of a field by randomised subspace iteration, with optional autoregressive prewhitening.

It takes only a few passes over the data, and serves analyses that need a good subspace rather than exact modes.
"""

import math
from typing import NamedTuple

import numpy as np

from chronotope.base.logs import get_logger
from chronotope.data.cube import Cube
from chronotope.numerics import complex_packing
from chronotope.numerics.arrays import Array, computed, sum_over_time
from chronotope.numerics.hankel import Trajectory
from chronotope.numerics.pca import compute_principal_axes

logger = get_logger(__name__)

OVERSAMPLING = 6
"""Number of vectors that the subspace iteration carries beyond the requested components."""
DEFAULT_ITERATIONS = 3
"""Number of subspace iterations for an approximate subspace."""
ACCURATE_ITERATIONS = 8
"""Number of subspace iterations after which the components hardly depend on the seed."""
MAX_DIRECT_COLUMNS = 512
"""Up to this many columns, their covariance matrix costs less than subspace iteration."""
NEGLIGIBLE_VARIANCE_FRACTION = 1e-5
"""Components that leave less than this fraction of the variance span the field, so they have no selection bias."""
MIN_GAP_RATIO = 5
"""Ratio of successive variances that separates components from a continuum. A random walk's largest is about 4."""
MIN_STEEPNESS = 2
"""A decrease in variance this many times a random walk's also separates components, if there is a noise floor."""
MAX_FLOOR_RATIO = 2.5
"""The variances have a noise floor if their second half decreases by less than this factor."""
MAX_SAMPLED_VALUES = 2**20
"""Approximate limit on the number of residual values from which the prewhitening filter is estimated."""
MAX_WHITENING_ORDER = 16
"""Maximum order of the autoregression that whitens the residual field."""
MAX_WHITE_AUTOCORRELATION = 0.02
"""The residual field is treated as white if its autocorrelations are smaller than this."""


class Components(NamedTuple):
    """Principal components in order of decreasing variance, excluding those at the level of rounding error."""

    patterns: Array
    """Orthonormal (column, component), including the square roots of the weights. A complex cell is one column."""
    series: Array
    """The projection (time, component) of the full record, in units of the field's standard deviation."""
    is_whitened: bool


def _apply_filter(series: Array, taps: Array, contiguous_counts: Array) -> Array:
    """Return the centred output of an FIR filter at the times that have a complete window, and 0 elsewhere."""
    end_indices = np.flatnonzero(contiguous_counts >= len(taps))
    result = np.zeros_like(series)
    outputs = np.asarray(sum(tap * series[end_indices - lag] for lag, tap in enumerate(taps)))
    result[end_indices] = outputs - outputs.mean(axis=0)
    return result


def _apply_adjoint_filter(series: Array, taps: Array, contiguous_counts: Array) -> Array:
    """Apply the adjoint of `_apply_filter`."""
    end_indices = np.flatnonzero(contiguous_counts >= len(taps))
    result = np.zeros_like(series)
    outputs = series[end_indices] - series[end_indices].mean(axis=0)
    for lag, tap in enumerate(taps):
        result[end_indices - lag] += np.conj(tap) * outputs
    return result


def _get_rounding_cutoff(cube: Cube) -> float:
    """Return the fraction of the largest variance that rounding error reaches in the precision of `cube`."""
    return 1e-9 if cube.values.itemsize == 4 else 1e-13


def run_subspace_iteration(
    cube: Cube,
    contiguous_counts: Array,
    count: int,
    rng: np.random.Generator,
    *,
    is_complex: bool = False,
    taps: Array | None = None,
    iterations: int = DEFAULT_ITERATIONS,
) -> Components:
    """Estimate `count` leading components from the times at which `contiguous_counts` is positive.

    If `taps` are given, the patterns are those of the field after that FIR filter in time.
    """
    trajectory = Trajectory(cube.snapshots)
    channel_count = cube.values.shape[2]
    column_scales = np.sqrt(cube.column_weights / cube.variance)
    taps = np.ones(1) if taps is None else taps
    max_rank = len(column_scales) // 2 if is_complex else len(column_scales)
    series = rng.standard_normal((len(contiguous_counts), min(count + OVERSAMPLING, max_rank)))
    if is_complex:
        series = series + 1j * rng.standard_normal(series.shape)
    for _ in range(iterations):
        basis = np.linalg.qr(_apply_filter(series, taps, contiguous_counts))[0]
        basis = _apply_adjoint_filter(basis, taps, contiguous_counts)
        images = trajectory.project(basis.conj())[0].T * column_scales
        if is_complex:
            images = complex_packing.to_complex_cells(images, channel_count)
        variances, axes = compute_principal_axes(images @ images.conj().T, _get_rounding_cutoff(cube))
        patterns = (axes / np.sqrt(variances)).conj().T @ images
        columns = complex_packing.to_site_pairs(patterns, channel_count) if is_complex else patterns
        series = trajectory.apply((columns.conj() * column_scales).T[None]).astype(basis.dtype)
    return Components(patterns[:count].T, series[:, :count], is_whitened=len(taps) > 1)


def compute_principal_components(cube: Cube, time_mask: Array, count: int, rng: np.random.Generator) -> Components:
    """Compute `count` components of a real field from the times in `time_mask`, nearly independently of the seed."""
    if len(cube.column_weights) > min(MAX_DIRECT_COLUMNS, int(time_mask.sum())):
        return run_subspace_iteration(cube, time_mask.astype(int), count, rng, iterations=ACCURATE_ITERATIONS)
    column_scales = np.sqrt(cube.column_weights / cube.variance)

    def compute_block_moments(rows: slice) -> tuple[Array, Array]:
        block = cube.snapshots[rows][time_mask[rows]] * column_scales
        return block.sum(axis=0), block.T @ block

    sums, products = sum_over_time(compute_block_moments, cube.snapshots)
    scatter = products - np.outer(sums, sums) / np.count_nonzero(time_mask)
    patterns = compute_principal_axes(scatter, _get_rounding_cutoff(cube))[1][:, :count]
    series = Trajectory(cube.snapshots).apply((patterns * column_scales[:, None])[None]).astype(float)
    return Components(patterns, series, is_whitened=False)


def _sample_residuals(cube: Cube, components: Components, removed_count: int) -> Array:
    """Return sampled columns (time, column) of the weighted field minus its first `removed_count` components."""
    is_complex = np.iscomplexobj(components.series)
    channel_count = cube.values.shape[2]
    # Sampling evenly by the first pattern's magnitude makes the result independent of the order of the sites.
    order = np.argsort(np.abs(components.patterns[:, 0]), kind="stable")
    max_cells = max(MAX_SAMPLED_VALUES // len(cube.values), 32)
    cells = np.sort(order[:: math.ceil(len(order) / max_cells)])
    columns = cells + cells // channel_count * channel_count if is_complex else cells
    real, imaginary = computed(
        cube.snapshots[:, columns], cube.snapshots[:, columns + channel_count] if is_complex else 0
    )
    values = (real + 1j * imaginary if is_complex else real) * np.sqrt(cube.column_weights[columns] / cube.variance)
    return np.asarray(values - components.series[:, :removed_count] @ components.patterns[cells, :removed_count].T)


def _count_separated_components(variances: Array) -> int:
    """Count the leading components that are separated from the continuum.

    A series of harmonics may be separated by a steep decrease, without any single large gap.
    """
    # The variances of a random walk are inversely proportional to the squared mode number.
    compensated = variances * np.arange(1, len(variances) + 1) ** 2
    later_minima = np.minimum.accumulate(compensated[::-1])[::-1][1:]
    is_steep = compensated[:-1] > MIN_STEEPNESS * later_minima
    has_floor = variances[len(variances) // 2] < MAX_FLOOR_RATIO * variances[-1]
    has_gap = variances[:-1] > MIN_GAP_RATIO * variances[1:]
    return int(np.flatnonzero(has_gap | (is_steep & has_floor)).max(initial=-1)) + 1


def _compute_lagged_products(residuals: Array, contiguous_counts: Array, order: int) -> Array:
    """Return the products (lag, lag) of `residuals` (time, column), summed over columns and complete windows."""
    end_indices = np.flatnonzero(contiguous_counts > order)
    moments = np.zeros((order + 1, order + 1), residuals.dtype)
    for offset in range(order + 1):
        products = np.vecdot(residuals[offset:], residuals[: len(residuals) - offset])
        for lag in range(order + 1 - offset):
            moments[lag, lag + offset] = products[end_indices - lag - offset].sum()
    moments += np.triu(moments, 1).conj().T
    return moments


def _fit_whitening_filter(cube: Cube, contiguous_counts: Array, components: Components) -> Array | None:
    """Fit the prediction-error filter of one autoregression to the field minus its separated components.

    Return None if that residual field is white or negligible.
    """
    is_usable = contiguous_counts > 0
    variances = np.mean(np.abs(components.series[is_usable]) ** 2, axis=0)
    sample_count = np.count_nonzero(contiguous_counts)
    if variances.sum() > (1 - NEGLIGIBLE_VARIANCE_FRACTION) * cube.energies[is_usable].mean() / cube.variance:
        logger.debug("Selected prewhitening=None: %d components hold all of the variance.", len(variances))
        return None
    separated_count = _count_separated_components(variances)
    order = sum(
        1
        for lag in range(1, MAX_WHITENING_ORDER + 1)
        if 2 * np.count_nonzero(contiguous_counts > lag) > sample_count > 8 * lag
    )
    residuals = _sample_residuals(cube, components, separated_count)
    moments = _compute_lagged_products(residuals, contiguous_counts, order)
    threshold = MAX_WHITE_AUTOCORRELATION + (1 + separated_count) / sample_count
    if np.abs(moments[0, 1:]).max(initial=0) < threshold * moments[0, 0].real:
        logger.debug("Selected prewhitening=None: the residual autocorrelations are below %.3g.", threshold)
        return None
    logger.info(
        "Selected prewhitening=AR(%d): the field minus %d separated components has an autocorrelation above %.3g.",
        order,
        separated_count,
        threshold,
    )
    return np.append(1, -np.linalg.lstsq(moments[1:, 1:], moments[1:, 0], rcond=1e-10)[0])


def compute_prewhitened_components(
    cube: Cube, contiguous_counts: Array, count: int, rng: np.random.Generator, is_complex: bool
) -> Components:
    """Compute `count` leading components whose dynamics are not an artefact of selection by variance.

    The principal components of a wide field of red noise are smooth waves in time, in which a linear system would find
    steady oscillations. The selection of the prewhitened field's components does not depend on their time dependence.
    """
    components = run_subspace_iteration(cube, contiguous_counts, count, rng, is_complex=is_complex)
    taps = _fit_whitening_filter(cube, contiguous_counts, components)
    if taps is None:
        return components
    return run_subspace_iteration(cube, contiguous_counts, count, rng, is_complex=is_complex, taps=taps)
