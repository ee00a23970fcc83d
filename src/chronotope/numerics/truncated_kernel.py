"""Sparsification of a kernel by a cutoff or by nearest neighbours.

The class is in the core, not in a plugin, so that saved results can use it for their Nyström extension.
"""

import attrs
import numpy as np

from chronotope.base.runtime import parallel
from chronotope.numerics.arrays import Array
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import column_blocks, similarities

TAPER_WIDTH = 1e-3
"""The relative range below the threshold over which values taper to 0, so that rounding cannot switch an entry off."""


@attrs.frozen(kw_only=True, eq=False)
class Truncation(Kernel):
    """A kernel that keeps only the values that reach the threshold of at least one of their two points.

    A point's threshold is `cutoff` or, if `neighbors` is set, its `neighbors`-th largest similarity to the points
    `among`.
    """

    kernel: Kernel
    """The kernel whose small values are dropped."""
    cutoff: float = 0.0
    neighbors: int | None = None
    among: Points | None = None

    def prepare(self, points: Points) -> Points:
        return self.with_thresholds(self.kernel.prepare(points))

    def with_thresholds(self, points: Points) -> Points:
        """Attach a threshold to each of `points`, which the inner kernel has prepared."""
        if self.among is None or self.neighbors is None:
            return points.with_values(threshold=np.full(len(points), self.cutoff, points.dtype))
        neighbour_count = min(self.neighbors, len(self.among))
        blocks = column_blocks(self.among, 4096)

        def compute_thresholds(rows: slice) -> Array:
            row_block = points[rows]
            # Each row holds a point's largest similarities so far, with the smallest of them in column 0.
            largest = np.zeros((len(row_block), neighbour_count), points.dtype)
            for _, get_column_block in blocks:
                tile = similarities(self.kernel, row_block, get_column_block())
                updated_rows = np.flatnonzero(tile.max(axis=1) > largest[:, 0])
                largest[updated_rows] = np.partition(
                    np.hstack([largest[updated_rows], tile[updated_rows]]), -neighbour_count, axis=1
                )[:, -neighbour_count:]
            return largest[:, 0]

        thresholds = np.concatenate(list(parallel(compute_thresholds, points.blocks(256), "Finding neighbours")))
        return points.with_values(threshold=np.maximum(thresholds, 1e-17))

    def entries(self, rows: Points, columns: Points) -> tuple[Array, Array, Array]:
        """Return the row indices, column indices and values of the entries kept between `rows` and `columns`."""
        tile = similarities(self.kernel, rows, columns)
        row_thresholds = rows.values["threshold"]
        column_thresholds = columns.values["threshold"]
        thresholds = self.cutoff if self.neighbors is None else np.minimum.outer(row_thresholds, column_thresholds)
        row_indices, column_indices = np.divmod(np.flatnonzero(tile > thresholds * (1 - TAPER_WIDTH)), len(columns))
        values = tile[row_indices, column_indices]
        relative_deficit = 1 - values / np.minimum(row_thresholds[row_indices], column_thresholds[column_indices])
        return row_indices, column_indices, values * np.clip(1 - relative_deficit / TAPER_WIDTH, 0, 1)

    def block(self, rows: Points, columns: Points) -> Array:
        row_indices, column_indices, values = self.entries(rows, columns)
        tile = np.zeros((len(rows), len(columns)), rows.dtype)
        tile[row_indices, column_indices] = values
        return tile
