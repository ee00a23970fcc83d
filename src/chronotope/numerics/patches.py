"""`PatchGrid`: the overlapping boxes in space and time that cover a field, and the choice of their shape."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import attrs
import numpy as np

from chronotope.base.runtime import parallel, spans
from chronotope.numerics.arrays import Array

PATCHES_PER_TASK = 2**15
"""The approximate number of patches that one task on the thread pool handles."""
ROUGHNESS_LAG = 3
"""The lag, in cells, at which axes are compared. At lag 1, the differences of a smooth field are lost in its noise."""
MAX_ROUGHNESS_SAMPLES = 2**19


def _compute_roughness(values: Array, axis: int) -> float:
    """Return half of the mean squared difference of `values` along `axis`, on a regular sample of the other axes."""
    lines = np.moveaxis(values, axis, 0)
    lag = min(ROUGHNESS_LAG, len(lines) - 1)
    step = math.ceil(lines.size / MAX_ROUGHNESS_SAMPLES)
    squares = np.square(lines[lag::step] - lines[: len(lines) - lag : step])
    return float(np.nansum(squares) / max(np.count_nonzero(squares >= 0), 1) / 2)


def select_patch_shape(values: Array, max_sides: Sequence[int], entry_count: int, noise_variance: float) -> list[int]:
    """Select sides in proportion to the correlation length of `values` (time, *space, channel) along each axis.

    The patch has at most `entry_count` entries, unless sides of 3 need more. NaN is ignored in `values`, and
    `noise_variance` is left out of their roughness.
    """
    roughness = np.array([_compute_roughness(values, axis) for axis in range(len(max_sides))]) - noise_variance
    # The floor bounds the aspect ratio where an axis shows no structure above the noise.
    inverse_lengths = np.sqrt(roughness.clip(0.01 * max(noise_variance, roughness.max(), 1e-30)))
    sides = np.minimum(3, max_sides)
    while (sides < max_sides).any():
        axis = np.where(sides < max_sides, sides * inverse_lengths, np.inf).argmin()
        if sides.prod() // sides[axis] * (sides[axis] + 1) * values.shape[-1] > entry_count:
            break
        sides[axis] += 1
    return sides.tolist()  # type: ignore[no-any-return]


def _select_strides(sides: Sequence[int], overlap: float) -> list[int]:
    """Return the largest even spacing of patches at which each sample lies in at least `overlap` of them."""
    strides = np.ones(len(sides), int)
    while True:
        wider = strides.copy()
        wider[np.argmax(sides / strides)] += 1
        if np.prod(sides / wider) < overlap or np.any(wider > sides):
            return strides.tolist()
        strides = wider


def _list_starts(length: int, side: int, stride: int) -> Array:
    """Return the starts of the intervals of `side` cells that cover `length` cells. The last one ends at the edge."""
    return np.append(np.arange(0, length - side, stride), length - side)


def _index_axis(length: int, period: int, side: int, stride: int) -> Array:
    """Return the cells (start, offset) of the intervals that cover an axis. They wrap if `period` is not 0."""
    starts = np.arange(0, period, stride) if period and side > 1 else _list_starts(length, side, stride)
    cells = starts[:, None] + np.arange(side)
    return np.where(cells < length, cells, cells - period)


@attrs.frozen(kw_only=True, eq=False)
class PatchGrid:
    """The patches of a field shaped (time, *space, channel), numbered by time and then by position in space."""

    shape: tuple[int, ...]
    """The shape of a patch: (lag, *offset, channel)."""
    starts: Array
    """The first time of each row of patches."""
    columns: Array
    """The flat indices into a snapshot of each position's entries, shaped (position, offset · channel)."""

    @classmethod
    def cover(
        cls, is_valid: Array, periods: Sequence[int], segment_lengths: Array, sides: Sequence[int], overlap: float
    ) -> "PatchGrid":
        """Cover the cells that `is_valid` (*space, channel) flags, so that each sample is in about `overlap` patches.

        No patch spans two segments of time, and none of the `segment_lengths` may be under the first of `sides`.
        """
        time_stride, *strides = _select_strides(sides, overlap)
        segment_starts = np.cumsum(segment_lengths) - segment_lengths
        starts = [
            start + _list_starts(length, sides[0], time_stride)
            for start, length in zip(segment_starts, segment_lengths, strict=True)
        ]
        axis_cells = [
            *map(_index_axis, is_valid.shape, periods, sides[1:], strides),
            np.arange(is_valid.shape[-1])[None],
        ]
        columns = np.zeros((1, 1), np.uint32)
        for length, cells in zip(is_valid.shape, axis_cells, strict=True):
            columns = columns[:, None, :, None] * np.uint32(length) + cells[None, :, None, :].astype(np.uint32)
            columns = columns.reshape(-1, columns.shape[2] * columns.shape[3])
        columns = columns[is_valid.ravel()[columns].any(axis=1)]
        return cls(shape=(*sides, is_valid.shape[-1]), starts=np.concatenate(starts), columns=columns)

    def __len__(self) -> int:
        return len(self.starts) * len(self.columns)

    @property
    def entry_count(self) -> int:
        """The number of values in a patch."""
        return math.prod(self.shape)

    @property
    def taper(self) -> Array:
        """A weight for each entry, which falls towards the faces of the patch, where an estimate is less accurate."""
        windows = [np.sin(np.pi * np.arange(1, side + 1) / (side + 1)) for side in self.shape[:-1]]
        return functools.reduce(np.kron, [*windows, np.ones(self.shape[-1])]).astype(np.float32)

    def sample(self, max_count: int, rng: np.random.Generator) -> Array:
        """Return the sorted indices of at most `max_count` random patches."""
        return np.sort(rng.choice(len(self), min(max_count, len(self)), replace=False))

    def gather(self, values: Array, indices: Array) -> Array:
        """Copy the patches at `indices` from the contiguous `values`, shaped (patch, entry)."""
        from chronotope.numerics.patches_jit import gather_patches

        rows, positions = np.divmod(indices, len(self.columns))
        patches = np.empty((len(indices), self.shape[0], self.columns.shape[1]), values.dtype)
        gather_patches(values.reshape(len(values), -1), self.starts[rows], positions, self.columns, patches)
        return patches.reshape(len(indices), self.entry_count)

    def average(
        self,
        estimate: Callable[[Array], Iterable[tuple[Array, Array, Array]]],
        field_shape: tuple[int, ...],
        label: str,
    ) -> tuple[Array, Array]:
        """Return the weighted mean of overlapping estimates of a field, and the sum of their weights.

        `estimate(indices)` runs on the thread pool, under a progress bar with `label`. It yields tuples of some of the
        indices, their patches (patch, entry), and weights (patch or 1, entry). The mean is 0 where there is no weight.
        """
        from chronotope.numerics.patches_jit import scatter_patches

        position_count = len(self.columns)
        column_count = math.prod(field_shape[1:])
        tile_shape = (-1, self.shape[0], self.columns.shape[1])

        def sum_rows(rows: slice) -> tuple[int, Array]:
            first_time = self.starts[rows.start]
            time_count = self.starts[rows.stop - 1] + self.shape[0] - first_time
            sums = np.zeros((time_count, column_count, 2), np.float32)
            for indices, patches, weights in estimate(
                np.arange(rows.start * position_count, rows.stop * position_count)
            ):
                row_indices, positions = np.divmod(indices, position_count)
                starts = self.starts[row_indices] - first_time
                scatter_patches(
                    sums, starts, positions, self.columns, patches.reshape(tile_shape), weights.reshape(tile_shape)
                )
            return first_time, sums

        totals = np.zeros((field_shape[0], column_count, 2), np.float32)
        rows_per_task = min(PATCHES_PER_TASK // position_count, math.ceil(len(self.starts) / 4))
        for first_time, sums in parallel(sum_rows, spans(len(self.starts), rows_per_task), label):
            totals[first_time : first_time + len(sums)] += sums
        weights = totals[..., 1].reshape(field_shape)
        return totals[..., 0].reshape(field_shape) / weights.clip(np.finfo(np.float32).tiny), weights
