"""Errors of principal patterns, by the circular block bootstrap (Politis and Romano, 1992).

Each resample is a set of weights on the times. Its eigenproblem is solved among the leading principal components, and
the whole field is then regressed on its modes, which restores the effect of the others.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize

from chronotope.base.logs import get_logger
from chronotope.base.runtime import spans, tracked
from chronotope.numerics.arrays import Array
from chronotope.numerics.hankel import Trajectory
from chronotope.numerics.pca import compute_principal_axes

logger = get_logger(__name__)

EXTRA_COMPONENTS = 15
"""The number of components beyond the modes, with which those may mix."""
SUBSPACE_ITERATIONS = 2
BLOCK_LENGTH_FACTOR = 2
"""The block length over the one with the least squared error in a variance. An interval needs less bias than that."""
MIN_BLOCK_COUNT = 4
MAX_BATCH_VALUES = 2**24
"""The number of entries of resampled patterns, or of their series, that are held in memory at once."""


class PatternErrors(NamedTuple):
    errors: Array
    """The standard errors, shaped (lag, column, mode)."""
    block_length: int
    degrees_of_freedom: float
    """Those of each squared error, for Student's t."""


def select_block_length(series: Array, min_length: int) -> int:
    """Select the block length for covariances of standardized `series` (time, series), by the rule for an AR(1)."""
    time_count = len(series)
    # A product of two series has the product of their autocorrelations. Later lags reveal a short period.
    autocorrelation = max(
        (np.abs(np.vecdot(series[lag:].T, series[:-lag].T)).max() / time_count) ** (2 / lag) for lag in (1, 2, 3)
    )
    bias_length = 2 * autocorrelation / max(1 - autocorrelation**2, 1 / time_count)
    length = max(BLOCK_LENGTH_FACTOR * (1.5 * time_count * bias_length**2) ** (1 / 3), min_length)
    return int(np.clip(np.ceil(length), 1, max(time_count // MIN_BLOCK_COUNT, 1)))


def _draw_weights(time_count: int, block_length: int, rng: np.random.Generator) -> Array:
    """Return the fraction (time) of one resample that each time makes up."""
    starts = rng.integers(time_count, size=time_count // block_length + 1)
    times = (starts[:, None] + np.arange(block_length)).ravel()[:time_count] % time_count
    return np.bincount(times, minlength=time_count) / time_count


def _compute_components(
    trajectory: Trajectory, column_scales: Array, is_usable: Array, modes: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return orthonormal axes (lag · column, component) that span the patterns of `modes`, and the series on them."""
    series = np.hstack([modes, rng.standard_normal((len(modes), EXTRA_COMPONENTS))])
    for _ in range(SUBSPACE_ITERATIONS):
        functions = np.zeros((len(is_usable), min(series.shape)))
        functions[is_usable] = np.linalg.qr(series)[0]
        images = (trajectory.project(functions) * column_scales).reshape(-1, functions.shape[1])
        variances, directions = compute_principal_axes(images.T @ images, np.finfo(trajectory.snapshots.dtype).eps * 10)
        axes = images @ (directions / np.sqrt(variances))
        series = trajectory.apply(axes.reshape(trajectory.delays, len(column_scales), -1) * column_scales)[is_usable]
    return axes, series.astype(float)


def compute_pattern_errors(
    trajectory: Trajectory,
    column_weights: Array,
    is_usable: Array,
    duals: Array,
    *,
    output: Trajectory,
    rotate: Callable[[Array], Array] | None,
    resample_count: int,
    block_length: int | None,
    rng: np.random.Generator,
) -> PatternErrors:
    """Estimate the errors of the patterns that `duals` (usable time, mode) give, as projections of `output`.

    The modes are the leading principal components of `trajectory` under `column_weights`, at the times that
    `is_usable`. If they were rotated, `rotate` maps loadings (row, mode) to their rotation matrix.
    """
    time_count, mode_count = duals.shape
    axes, series = _compute_components(trajectory, np.sqrt(column_weights)[:, None], is_usable, duals, rng)
    if block_length is None:
        block_length = select_block_length((duals - duals.mean(axis=0)) / duals.std(axis=0), 2 * trajectory.span - 1)
        logger.info("Selected block_length=%d: from the autocorrelation of %d samples.", block_length, time_count)
    reference = series.T @ duals
    reference /= np.linalg.norm(reference, axis=0)

    def draw_deviations() -> Array:
        """Return the functions (usable time, mode) on which the field projects to a resample's errors."""
        weights = _draw_weights(time_count, block_length, rng)
        centred = series - weights @ series
        variances, vectors = np.linalg.eigh(centred.T * weights @ centred)
        deviations = np.sqrt(variances[::-1].clip(np.finfo(float).eps * variances[-1]))
        vectors = vectors[:, ::-1]
        loadings, filters = vectors * deviations, vectors / deviations
        if rotate is not None:
            rotation = rotate(axes @ loadings[:, :mode_count])
            loadings, filters = loadings[:, :mode_count] @ rotation, filters[:, :mode_count] @ rotation
        cosines = reference.T @ loadings / np.linalg.norm(loadings, axis=0)
        rows, matches = scipy.optimize.linear_sum_assignment(np.abs(cosines), maximize=True)
        signs = np.where(cosines[rows, matches] < 0, -1, 1)
        return np.asarray(weights[:, None] * (centred @ (filters[:, matches] * signs)) - duals / time_count)

    square_sums = np.zeros((output.delays, len(column_weights), mode_count))
    batch_size = max(MAX_BATCH_VALUES // max(square_sums.size, duals.size), 1)
    for batch in tracked(spans(resample_count, batch_size), "Resampling"):
        functions = np.zeros((len(is_usable), (batch.stop - batch.start) * mode_count))
        functions[is_usable] = np.hstack([draw_deviations() for _ in range(batch.start, batch.stop)])
        differences = output.project(functions).reshape(*square_sums.shape[:2], -1, mode_count)
        square_sums += np.einsum("lcbm,lcbm->lcm", differences, differences, dtype=float)
    # Blocks vary about the record's own mean, and overlapping ones have 3/2 of the degrees of freedom of disjoint ones.
    block_count = time_count / block_length
    variances = square_sums / resample_count * block_count / (block_count - 1)
    return PatternErrors(np.sqrt(variances), block_length, 1 / (1 / (1.5 * (block_count - 1)) + 1 / resample_count))
