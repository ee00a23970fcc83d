"""The compiled loops over patches. Callers import this module inside functions, since numba is slow to import."""

import numpy as np

from chronotope.numerics.arrays import Array
from chronotope.numerics.jit import jit


@jit
def gather_patches(values: Array, starts: Array, positions: Array, columns: Array, patches: Array) -> None:
    """Copy from `values` (time, column) into `patches` (patch, lag, offset).

    A patch begins at its time in `starts`, and covers the row of `columns` (position, offset) that `positions` names.
    """
    for index in range(len(starts)):
        patch_columns = columns[positions[index]]
        for lag in range(patches.shape[1]):
            source = values[starts[index] + lag]
            target = patches[index, lag]
            for offset in range(len(patch_columns)):
                target[offset] = source[patch_columns[offset]]


@jit
def scatter_patches(
    sums: Array, starts: Array, positions: Array, columns: Array, patches: Array, weights: Array
) -> None:
    """Add the weighted `patches`, and their weights, to `sums` (time, column, 2). Indices are as in `gather_patches`.

    `weights` is shaped (patch or 1, lag, offset).
    """
    for index in range(len(starts)):
        patch_columns = columns[positions[index]]
        for lag in range(patches.shape[1]):
            source = patches[index, lag]
            source_weights = weights[min(index, len(weights) - 1), lag]
            target = sums[starts[index] + lag]
            for offset in range(len(patch_columns)):
                column = patch_columns[offset]
                target[column, 0] += source_weights[offset] * source[offset]
                target[column, 1] += source_weights[offset]


@jit
def _eliminate_rows(work: Array, size: int, first_width: int, width_step: int) -> None:
    """Replace the rows [A | B] of `work` by [U | U⁻ᵀB], where A = UᵀU has `size` rows.

    Row i is nonzero only in the `first_width` + i · `width_step` columns from i on, which is a long contiguous loop.
    """
    for row in range(size):
        width = first_width + row * width_step
        band = slice(row, row + width)
        target = work[row, band]
        unrolled_count = row - row % 4
        for first in range(0, unrolled_count, 4):
            a = work[first, band]
            b = work[first + 1, band]
            c = work[first + 2, band]
            d = work[first + 3, band]
            a0, b0, c0, d0 = a[0], b[0], c[0], d[0]
            for index in range(width):
                target[index] -= a0 * a[index] + b0 * b[index] + c0 * c[index] + d0 * d[index]
        for first in range(unrolled_count, row):
            a = work[first, band]
            a0 = a[0]
            for index in range(width):
                target[index] -= a0 * a[index]
        scale = 1 / np.sqrt(target[0])
        for index in range(width):
            target[index] *= scale


@jit
def _copy_entries(source: Array, entries: Array, target: Array) -> None:
    for index in range(len(entries)):
        target[index] = source[entries[index]]


@jit
def condition_patches(
    covariance: Array, precision: Array, is_missing: Array, anomalies: Array, variances: Array
) -> None:
    """Write the conditional mean and variance of each patch's missing entries to `anomalies` and `variances`.

    The patches are Gaussian with mean 0, a `covariance`, and its inverse `precision`. The other arrays are (patch,
    entry), and `anomalies` is 0 where missing. The system is the precision of the missing entries or the covariance of
    the observed ones, whichever is smaller.
    """
    entry_count = len(precision)
    work = np.empty((entry_count, entry_count + 4))
    for patch in range(len(is_missing)):
        values = anomalies[patch]
        missing = np.flatnonzero(is_missing[patch]).astype(np.uint32)
        observed = np.flatnonzero(~is_missing[patch]).astype(np.uint32)
        uses_precision = len(missing) <= len(observed)
        entries = missing if uses_precision else observed
        size = len(entries)
        for row in range(size):
            source = precision[entries[row]] if uses_precision else covariance[entries[row]]
            _copy_entries(source, entries[row:], work[row, row:])
            if uses_precision:
                right_side = 0.0
                for index in range(entry_count):
                    right_side -= source[index] * values[index]
                work[row, size] = right_side
                work[row, size + 1 : 2 * size + 1] = 0
                work[row, size + 1 + row] = 1
            else:
                work[row, size] = values[entries[row]]
                _copy_entries(source, missing, work[row, size + 1 :])
        if uses_precision:
            _eliminate_rows(work, size, size + 2, 0)
        else:
            _eliminate_rows(work, size, entry_count + 1, -1)
        means = np.zeros(len(missing))
        squares = np.zeros(len(missing))
        for row in range(size):
            gains = work[row, size + 1 :]
            whitened = work[row, size]
            for index in range(len(missing)):
                means[index] += whitened * gains[index]
                squares[index] += gains[index] ** 2
        for index, entry in enumerate(missing):
            values[entry] = means[index]
            variances[patch, entry] = squares[index] if uses_precision else covariance[entry, entry] - squares[index]
