"""`Raster`, which arranges a cube's sites as a dense array, and `PatchReader`, which reads patches from such arrays."""

import attrs
import numpy as np
import scipy

from chronotope.data.cube import Cube
from chronotope.data.geometry.coordinates import find_angle
from chronotope.data.geometry.lattice import NO_SITE, Lattice
from chronotope.numerics.arrays import Array


@attrs.frozen(kw_only=True, eq=False)
class Raster:
    """The cells of a grid, with each axis sorted by its coordinate. Stations lie along one axis that is not spatial."""

    cells: Array
    """The site index of each cell, or −1 where it is masked. The repeated end of a periodic axis is dropped."""
    site_cells: Array
    """(site): the flat index in `cells` of each site."""
    is_periodic: tuple[bool, ...]
    """For time and then each axis of `cells`, whether it wraps."""
    is_spatial: bool

    @classmethod
    def from_lattice(cls, lattice: Lattice, periods: tuple[int, ...]) -> "Raster":
        """Arrange the sites of `lattice`. `periods` has each axis's period in cells, or 0 if it does not wrap."""
        if not lattice.is_spatial:
            sites = np.arange(len(lattice.grid.sites))
            return cls(cells=sites, site_cells=sites, is_periodic=(False, False), is_spatial=False)
        shape = tuple(period or size for period, size in zip(periods, lattice.cells.shape, strict=True))
        indices = np.nonzero(lattice.cells != NO_SITE)
        site_cells = np.ravel_multi_index(indices, shape, mode="wrap")[np.argsort(lattice.cells[indices])]
        return cls(
            cells=lattice.cells[tuple(map(slice, shape))],
            site_cells=site_cells,
            is_periodic=(False, *map(bool, periods)),
            is_spatial=True,
        )

    def arrange_values(self, values: Array, window: tuple[slice, ...] = ()) -> Array:
        """Convert `values` (time, site, channel) to (time, *space, channel) in a `window`, with NaN at masked cells."""
        cells = self.cells[window]
        selected = values[:, cells.clip(0).ravel()].reshape(len(values), *cells.shape, -1)
        return np.where((cells == NO_SITE)[..., None], np.nan, selected)

    def extract_sites(self, values: Array) -> Array:
        """Convert `values` (time, *space, channel) to (time, site, channel)."""
        return values.reshape(len(values), self.cells.size, -1)[:, self.site_cells]


def compute_axis_positions(lattice: Lattice, axis: int) -> Array:
    """Return the coordinate of each cell along an `axis` of a spatial `lattice`, with longitudes unwrapped."""
    grid = lattice.grid
    dim = lattice.dims[axis]
    template = grid.label_values(np.zeros(len(grid.sites), bool), [])
    row_sites = np.moveaxis(lattice.cells, axis, 0).reshape(lattice.cells.shape[axis], -1).max(axis=1)
    rows = np.flatnonzero(row_sites != NO_SITE)
    indices = np.unravel_index(grid.sites[row_sites[rows]], grid.shape)[grid.space.index(dim)]
    positions = template[dim].to_numpy()[indices].astype(float)
    longitude = find_angle(template, "longitude")
    if longitude is not None and longitude.name == dim:
        positions = positions[0] + np.cumsum([0, *np.diff(positions) % 360])
    # A row without a site continues the typical step.
    step = np.median(np.diff(positions) / np.diff(rows)) if len(rows) > 1 else 1.0
    cells = np.arange(len(row_sites))
    return np.asarray(step * cells + np.interp(cells, rows, positions - step * rows))


def compute_spacing(positions: Array) -> float:
    """Return the typical distance between consecutive `positions`."""
    return float(np.median(np.diff(positions)))


def has_spatial_axes(lattice: Lattice) -> bool:
    """Return whether the sites of `lattice` have neighbours in space."""
    return lattice.is_spatial and lattice.cells.size > 1


def list_segments(follows: Array) -> list[slice]:
    """List the stretches of consecutive times, given whether each time `follows` the previous one."""
    bounds = [0, *(1 + np.flatnonzero(~follows[1:])).tolist(), len(follows)]
    return list(map(slice, bounds[:-1], bounds[1:]))


def get_site_values(cube: Cube, offsets: Array, dtype: str) -> Array:
    """Return the values (time, site, channel) of `cube` plus the sites' `offsets`, with NaN at gaps."""
    values: Array = cube.with_gaps().astype(dtype) + offsets.astype(dtype)
    return values


def flag_observed(values: Array) -> Array:
    """Flag the entries of `values` (…, channel) that are finite in every channel."""
    return np.asarray(np.isfinite(values).all(axis=-1))


def list_filter_modes(is_periodic: tuple[bool, ...], edge_mode: str) -> list[str]:
    """List the boundary mode of each axis for `scipy.ndimage` or `numpy.pad`."""
    return ["wrap" if wraps else edge_mode for wraps in is_periodic]


def compute_coverage(is_observed: Array, radii: Array, is_periodic: tuple[bool, ...], edge_mode: str) -> Array:
    """Return the observed fraction of the box of `radii` around each entry of `is_observed` (block, time, *space).

    With `edge_mode="constant"`, the cells beyond an edge count as missing.
    """
    modes = list_filter_modes((False, *is_periodic), edge_mode)
    sizes = [1, *(2 * radii + 1)]
    return np.asarray(scipy.ndimage.uniform_filter(is_observed, sizes, output=np.float32, mode=modes))


class PatchReader:
    """Reads the values at `offsets` (tap, axis) from any entry of `values` (block, time, *space, channel).

    A missing value reads as 0, which is the mean. An axis that is not periodic repeats its edge.
    """

    def __init__(self, values: Array, is_periodic: tuple[bool, ...], offsets: Array) -> None:
        margins = np.abs(offsets).max(axis=0)
        margins[0] += 1  # A patch's velocity needs the adjacent times.
        padded = np.nan_to_num(values)
        for axis, mode in enumerate(list_filter_modes(is_periodic, "edge"), 1):
            widths = np.zeros((values.ndim, 2), int)
            widths[axis] = margins[axis - 1]
            padded = np.pad(padded, widths, mode)  # type: ignore[call-overload]
        self._strides = np.cumprod([1, *padded.shape[-2:0:-1]])[::-1]
        self._rows = padded.reshape(-1, values.shape[-1])
        self._shifts = (offsets + margins) @ self._strides[1:]

    def read_patches(self, indices: Array, time_shift: int = 0) -> Array:
        """Return the patches (point, tap · channel) at `indices` (point, 1 + axis), moved by up to one step in time."""
        starts = indices @ self._strides + time_shift * self._strides[1]
        return np.asarray(self._rows.take(starts[:, None] + self._shifts, axis=0)).reshape(len(indices), -1)
