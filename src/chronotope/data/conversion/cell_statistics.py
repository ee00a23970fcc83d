"""Per-cell summary statistics of a variable, computed in one pass."""

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.numerics.arrays import Array, is_lazy, reduce_over_time


@attrs.frozen(kw_only=True, eq=False)
class CellStatistics:
    """The mean, the extremes and the number of gaps of each cell. The mean and extremes of an empty cell are NaN."""

    means: Array
    minima: Array
    maxima: Array
    gap_counts: Array

    @classmethod
    def from_values(cls, values: Array) -> "CellStatistics":
        """Compute the statistics of `values` (time, cell). Raise if any value is infinite."""
        reductions = (np.add, np.add, np.fmin, np.fmax)
        with np.errstate(invalid="ignore"):
            sums, gap_counts, minima, maxima = reduce_over_time(
                lambda times: _summarize_block(values[times]), values, reductions
            )
        if not np.isfinite(sums).all():
            raise ChronotopeError(
                f"The data hold infinite values, at {np.sum(~np.isfinite(sums))} sites. Replace them with NaN to treat "
                "them as gaps."
            )
        counts = np.where(gap_counts < len(values), len(values) - gap_counts, np.nan)
        is_empty = np.isnan(counts)
        return cls(
            means=sums / counts,
            minima=np.where(is_empty, np.nan, minima),
            maxima=np.where(is_empty, np.nan, maxima),
            gap_counts=gap_counts,
        )

    @property
    def has_data(self) -> Array:
        """Whether each cell has at least one value."""
        return np.asarray(np.isfinite(self.means))


def _summarize_block(block: Array) -> tuple[Array, ...]:
    """Return the sum, the gap count, the minimum and the maximum of each column of `block`, ignoring NaN."""
    if is_lazy(block):
        is_gap = np.isnan(block)
        minima = np.where(is_gap, np.inf, block).min(axis=0)
        maxima = np.where(is_gap, -np.inf, block).max(axis=0)
        return np.where(is_gap, 0, block).sum(axis=0, dtype=float), is_gap.sum(axis=0), minima, maxima
    with np.errstate(invalid="ignore", over="ignore"):
        minima = _reduce_columns(np.fmin, block)
        maxima = _reduce_columns(np.fmax, block)
        sums = _reduce_columns(np.add, block, float)
        if not np.isnan(sums).any():
            return sums, np.zeros(len(sums), int), minima, maxima
        is_gap = np.isnan(block)
        return np.where(is_gap, 0, block).sum(axis=0, dtype=float), is_gap.sum(axis=0), minima, maxima


def _reduce_columns(reduction: np.ufunc, block: Array, dtype: type | None = None) -> Array:
    """Compute `reduction.reduce(block)`. NumPy is slow on short rows, so groups of rows are first reshaped into one."""
    width = block.shape[1]
    group_size = 2048 // width
    if group_size < 2 or len(block) < 4 * group_size or not block.flags.c_contiguous:
        return np.asarray(reduction.reduce(block, dtype=dtype))
    grouped_row_count = len(block) // group_size * group_size
    wide_rows = block[:grouped_row_count].reshape(-1, group_size * width)
    partial_results = reduction.reduce(wide_rows, dtype=dtype).reshape(group_size, width)
    return np.asarray(reduction.reduce(np.concatenate([partial_results, block[grouped_row_count:]])))
