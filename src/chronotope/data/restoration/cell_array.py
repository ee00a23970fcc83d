"""`CellArray`: the columns of a cube arranged on their grid, where patches can be cut from them."""

from collections.abc import Sequence

import attrs
import numpy as np
import scipy

from chronotope.data.cube import Cube
from chronotope.data.geometry.grid import Grid
from chronotope.data.geometry.lattice import NO_SITE, Lattice
from chronotope.numerics.arrays import Array
from chronotope.numerics.patches import PatchGrid, select_patch_shape

MAX_CHANNELS = 6
"""The most variables that share a patch: two vector fields in three dimensions. More are restored one by one."""
MAX_WINDOW_LENGTH = 48
"""The longest side of a patch, in samples."""
MAP_SMOOTHING_SCALE = 2
"""The width, in cells, of the Gaussian that separates the large scales of the map of means."""
INTERPOLATION_SCALES = (1, 2, 4)
"""The widths, in cells, of the Gaussian kernels of a first guess at the gaps."""


def _arrange_columns(grids: Sequence[Grid], channel_count: int) -> tuple[Array, bool]:
    """Return a cube's column at each (*space, channel), and whether adjacent cells are adjacent in space."""
    lattices = [Lattice(grid=grid) for grid in grids]
    site_counts = [len(grid.sites) for grid in grids]
    if len({grid.space for grid in grids}) > 1:
        return np.arange(sum(site_counts))[:, None], False
    first_sites = np.cumsum(site_counts) - site_counts
    columns = [
        np.where(lattice.cells == NO_SITE, NO_SITE, (first_site + lattice.cells) * channel_count + channel)
        for lattice, first_site in zip(lattices, first_sites, strict=True)
        for channel in range(channel_count)
    ]
    return np.stack(columns, axis=-1), lattices[0].is_spatial and not grids[0].is_complex


def _smooth_map(values: Array, columns: Array, is_adjacent: Sequence[bool]) -> Array:
    """Smooth `values` (column) over the unmasked cells of `columns`, along the axes that `is_adjacent` flags."""
    is_valid = columns != NO_SITE
    widths = MAP_SMOOTHING_SCALE * np.array([*is_adjacent, False])
    totals, weights = (scipy.ndimage.gaussian_filter(item * is_valid, widths) for item in (values[columns], 1.0))
    smoothed = np.empty(len(values))
    smoothed[columns[is_valid]] = totals[is_valid] / weights[is_valid]
    return smoothed


def list_segment_lengths(is_consecutive: Array) -> Array:
    """Return the lengths of the stretches of time that have no jump."""
    return np.diff(np.flatnonzero(np.append(~is_consecutive[1:], True)), prepend=-1)


@attrs.frozen(kw_only=True, eq=False)
class CellArray:
    """Converts between a cube's snapshots (time, column) and a float32 field (time, *space, channel) of variance 1."""

    columns: Array
    """The column in each cell, or −1 where it is masked, shaped (*space, channel)."""
    is_adjacent: tuple[bool, ...]
    """Whether each axis is one of space. A patch does not extend along an axis of stations or of variables."""
    periods: tuple[int, ...]
    """The period of each axis, in cells, or 0."""
    scales: Array
    """The factor of each column."""
    offsets: Array
    """The constant that is added to each column, after its factor."""

    @classmethod
    def fit(cls, cube: Cube, grids: Sequence[Grid], means: Array, deviations: Array | None) -> "CellArray":
        """Arrange an in-memory `cube` on its `grids`.

        The site `means` were subtracted from it, and it was then divided by any `deviations`. Both are in the cube's
        units, shaped (site, channel). They are undone on a grid, where a moving structure has one shape at every site.
        """
        columns, is_spatial = _arrange_columns(grids, cube.values.shape[2])
        periods = (0,) * (columns.ndim - 1)
        if is_spatial:
            periods = Lattice(grid=grids[0]).periods(cube.values[:, : len(grids[0].sites)])
        is_adjacent = (is_spatial,) * len(periods)
        if columns.shape[-1] > MAX_CHANNELS:
            columns = columns[..., None]
            is_adjacent += (False,)
            periods += (0,)

        scales = deviations.ravel() if is_spatial and deviations is not None else np.ones(means.size)
        offsets = means.ravel() * scales
        counts = np.count_nonzero(cube.flag_observed_columns(), axis=0).clip(1)
        variances = np.einsum("tc,tc->c", cube.snapshots, cube.snapshots, dtype=float) / counts * scales**2
        spatial_axes = tuple(np.flatnonzero(is_adjacent))
        is_valid = columns != NO_SITE

        def average_over_space(values: Array) -> Array:
            totals = np.sum(values[columns], axis=spatial_axes, where=is_valid, keepdims=True)
            averages = totals / is_valid.sum(axis=spatial_axes, keepdims=True).clip(1)
            result = np.empty(len(values))
            result[columns[is_valid]] = np.broadcast_to(averages, columns.shape)[is_valid]
            return result

        offsets = offsets - average_over_space(offsets)
        # A fixed map that outweighs the variations would decide the clusters, so it stays out. Its small scales stay in
        # if they can, because they hold most of the noise in the means.
        small_scales = offsets - _smooth_map(offsets, columns, is_adjacent)
        max_variances = average_over_space(variances)
        candidates = [offsets, small_scales]
        offsets = np.select([average_over_space(item**2) < max_variances for item in candidates], candidates)
        divisors = np.sqrt(average_over_space(variances + offsets**2))
        divisors[divisors == 0] = np.sqrt(variances.mean())
        return cls(
            columns=columns,
            is_adjacent=is_adjacent,
            periods=periods,
            scales=scales / divisors,
            offsets=offsets / divisors,
        )

    @property
    def is_valid(self) -> Array:
        """Whether each cell has a column."""
        return np.asarray(self.columns != NO_SITE)

    def arrange(self, column_values: Array, masked_value: float = np.nan) -> Array:
        """Move `column_values` (…, column) to their cells, unchanged."""
        values = column_values[..., self.columns]
        values[..., ~self.is_valid] = masked_value
        return np.ascontiguousarray(values)

    def collect(self, cell_values: Array) -> Array:
        """Move `cell_values` (time, *space, channel) to their columns, unchanged."""
        cells = np.argsort(self.columns, axis=None)[-len(self.scales) :]
        return cell_values.reshape(len(cell_values), -1)[:, cells]

    def to_field(self, snapshots: Array, is_observed: Array | bool = True) -> Array:
        """Convert `snapshots` to a field with NaN at masked cells and at gaps."""
        values = (snapshots * self.scales + self.offsets).astype(np.float32)
        return self.arrange(np.where(is_observed, values, np.nan))

    def to_snapshots(self, field: Array) -> Array:
        """Invert `to_field`."""
        return np.asarray((self.collect(field) - self.offsets) / self.scales)

    def select_patch_shape(
        self, field: Array, segment_lengths: Array, entry_count: int, noise_variance: float = 0
    ) -> list[int]:
        """Select the sides of a patch of about `entry_count` entries, each at most half of its axis or segment."""
        typical_length = np.median(np.repeat(segment_lengths, segment_lengths))
        lengths = np.array([typical_length, *np.where(self.is_adjacent, self.columns.shape[:-1], 1)], int)
        max_sides = np.minimum(lengths, (lengths // 2).clip(3, MAX_WINDOW_LENGTH))
        return select_patch_shape(field, max_sides.tolist(), entry_count, noise_variance)

    def cover(self, segment_lengths: Array, sides: Sequence[int], overlap: float) -> PatchGrid:
        """Return patches with `sides` that cover each sample about `overlap` times."""
        return PatchGrid.cover(self.is_valid, self.periods, segment_lengths, sides, overlap)

    def interpolate(self, field: Array) -> Array:
        """Replace each NaN of `field` by a mean of the values around it, or by 0 if there is none."""
        is_observed = ~np.isnan(field)
        if is_observed.all():
            return field
        modes = ["constant", *("wrap" if period else "constant" for period in self.periods), "constant"]
        is_smoothed = np.array([True, *self.is_adjacent, False])
        smoothed = [np.where(is_observed, field, 0), is_observed.astype(np.float32)]
        totals = [np.zeros_like(field), np.full_like(field, 1e-12)]
        for scale in INTERPOLATION_SCALES:
            for index, total in enumerate(totals):
                smoothed[index] = scipy.ndimage.gaussian_filter(
                    smoothed[index], scale * is_smoothed, mode=modes, truncate=3
                )
                # A wider kernel counts only where the narrower ones reach no value.
                total += smoothed[index] / scale**6
        return np.where(is_observed, field, totals[0] / totals[1])


@attrs.frozen(kw_only=True, eq=False)
class Segments:
    """The stretches of time without a jump, each lengthened by missing snapshots until it holds a patch."""

    lengths: Array
    """The length of each segment, with its padding."""
    times: Array
    """The index of each original time in the padded record."""

    @classmethod
    def from_flags(cls, is_consecutive: Array, min_length: int) -> "Segments":
        """Pad the segments that `is_consecutive` (time) delimits to at least `min_length` samples."""
        lengths = list_segment_lengths(is_consecutive)
        paddings = (min_length - lengths).clip(0)
        shifts = np.cumsum(paddings) - (paddings + 1) // 2
        return cls(lengths=lengths + paddings, times=np.arange(lengths.sum()) + np.repeat(shifts, lengths))

    def pad(self, field: Array) -> Array:
        """Insert the missing snapshots into `field`."""
        if len(field) == self.lengths.sum():
            return field
        padded = np.full((self.lengths.sum(), *field.shape[1:]), np.nan, field.dtype)
        padded[self.times] = field
        return padded
