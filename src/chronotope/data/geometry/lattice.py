"""`Lattice`: the adjacency of the sites of a grid, and the detection of periodic axes."""

import functools
import itertools

import attrs
import numpy as np

from chronotope.base.integers import ceil_div
from chronotope.data.geometry.coordinates import find_angle, is_station_name
from chronotope.data.geometry.grid import Grid
from chronotope.data.geometry.grid_mappings import find_planar_coordinates
from chronotope.data.geometry.spacing import unwrap_longitudes
from chronotope.data.geometry.ugrid import MESH_SIZE_NAME
from chronotope.numerics.arrays import Array, computed

NO_SITE = -1
"""Site index of a cell that is masked or outside the grid."""
MAX_WRAP_RATIO = 2.0
"""An axis is periodic if the mean squared difference between its last and first cells is below this multiple of the
mean for the two adjacent pairs. On a smooth field, one missing cell would make the ratio 4."""
MIN_CORRELATION_DROP = 0.15
"""The fall in correlation across the ends of an axis that sampling may explain: three standard errors on a line."""
MAX_PERIODICITY_SAMPLES = 512
"""Maximum number of times that the periodicity test uses."""


def is_spatial_axis(dim: str, labels: Array) -> bool:
    """Return whether the `labels` of the dimension `dim` are positions, and not names or station numbers."""
    # The name `site` does not imply stations: a model on a ring may use it too.
    return labels.dtype.kind in "iuf" and (dim == "site" or not is_station_name(dim))


@attrs.frozen(kw_only=True, eq=False)
class Lattice:
    """The sites arranged on their grid, with each axis sorted by its coordinate."""

    grid: Grid
    """The grid that the sites lie on."""

    @property
    def cells(self) -> Array:
        """The site index of each cell, or −1 where it is masked. Axes longer than 1 are kept, sorted by name."""
        return self._arrangement[0]

    @property
    def dims(self) -> list[str]:
        """The name of each axis of `cells`."""
        sizes = dict(zip(self.grid.space, self.grid.shape, strict=True))
        return sorted(dim for dim, size in sizes.items() if size > 1) or [*sizes][:1]

    @property
    def is_spatial(self) -> bool:
        """Whether adjacent cells are adjacent in space. It is False for stations, names and unstructured cells."""
        return self._arrangement[1]

    @functools.cached_property
    def _arrangement(self) -> tuple[Array, bool]:
        """The values of `cells` and `is_spatial`."""
        grid = self.grid
        cells = np.full(grid.size, NO_SITE)
        cells[grid.sites] = np.arange(len(grid.sites))
        cells = cells.reshape(grid.shape)
        template = grid.label_values(np.zeros(len(grid.sites), bool), [])
        longitude = find_angle(template, "longitude")
        latitude = find_angle(template, "latitude")
        # Cells whose two horizontal coordinates lie along one dimension are a list, in no spatial order.
        horizontal = (
            find_planar_coordinates(template) if longitude is None or latitude is None else [longitude, latitude]
        )
        is_spatial = not horizontal or horizontal[0].ndim > 1 or horizontal[0].dims != horizontal[1].dims
        is_spatial &= MESH_SIZE_NAME not in template.coords
        for axis, dim in enumerate(grid.space):
            labels = template[dim].to_numpy()
            if not is_spatial_axis(dim, labels):
                is_spatial &= len(labels) == 1
                continue
            if longitude is not None and longitude.name == dim and np.ptp(labels) < 360:
                labels = unwrap_longitudes(labels)
            cells = cells.take(np.argsort(labels, kind="stable"), axis)
        cells = cells.transpose(np.argsort(grid.space)).squeeze()
        return np.atleast_1d(cells), is_spatial

    def periods(self, values: Array) -> tuple[int, ...]:
        """Estimate the period of each axis, in cells, from `values` (time, site, channel). It is 0 if there is none."""
        stride = ceil_div(len(values), MAX_PERIODICITY_SAMPLES)
        (sample,) = computed(values[::stride])
        return tuple(_estimate_period(np.moveaxis(self.cells, axis, 0), sample) for axis in range(self.cells.ndim))

    def offsets(self, radius: float) -> Array:
        """List the offsets (neighbour, axis) of the cells within `radius` cells, by distance, starting with zero."""
        axis_radii = [min(int(radius), size - 1) for size in self.cells.shape]
        axis_ranges = [range(-axis_radius, axis_radius + 1) for axis_radius in axis_radii]
        offsets = np.array(list(itertools.product(*axis_ranges)))
        squared_lengths = np.square(offsets).sum(axis=1)
        neighbour_count = np.count_nonzero(squared_lengths <= radius**2)
        return offsets[np.argsort(squared_lengths, kind="stable")[:neighbour_count]]

    def neighbours(self, offsets: Array, periods: tuple[int, ...]) -> Array:
        """Return the site at each of the `offsets` from each site, or −1 if that cell is masked or outside the grid.

        The shape is (site, neighbour). An axis wraps where its entry in `periods` is not 0.
        """
        indices = self._locate_sites()[:, None] + offsets
        axis_periods = np.array(periods)
        is_wrapped = np.outer(np.any(offsets, axis=1), axis_periods > 0)
        indices = np.where(is_wrapped, indices % np.maximum(axis_periods, 1), indices)
        is_inside = np.asarray(np.all((indices >= 0) & (indices < self.cells.shape), axis=2))
        neighbour_sites = self.cells[tuple(np.moveaxis(np.where(is_inside[..., None], indices, 0), 2, 0))]
        return np.where(is_inside, neighbour_sites, NO_SITE)

    def infer_offsets(self, neighbours: Array) -> Array:
        """Return the offset (neighbour, axis) of each column of `neighbours` (site, neighbour): its commonest one.

        Entries that are the site itself stand for a missing neighbour, and are ignored.
        """
        site_cells = self._locate_sites()
        offsets = np.zeros((neighbours.shape[1], self.cells.ndim), int)
        for column, sites in enumerate(neighbours.T):
            differences = (site_cells[sites] - site_cells)[sites != np.arange(len(sites))]
            if len(differences):
                candidates, counts = np.unique(differences, axis=0, return_counts=True)
                offsets[column] = candidates[counts.argmax()]
        return offsets

    def _locate_sites(self) -> Array:
        """Return the index (site, axis) of each site in `cells`."""
        site_cells = np.argwhere(self.cells != NO_SITE)
        return np.asarray(site_cells[np.argsort(self.cells[tuple(site_cells.T)])])


def _estimate_period(cells: Array, values: Array) -> int:
    """Estimate the period of the first axis of `cells` from `values` (time, site, channel), or return 0."""

    def compare_rows(first_row: int, second_row: int) -> Array:
        """Return the mean squared difference of two rows of cells, and their correlation."""
        first_sites = np.ravel(cells[first_row])
        second_sites = np.ravel(cells[second_row])
        is_pair = (first_sites != NO_SITE) & (second_sites != NO_SITE)
        if not is_pair.any():
            return np.full(2, np.nan)
        first, second = (values[:, sites[is_pair]].astype(float) for sites in (first_sites, second_sites))
        difference = np.mean(np.square(first - second))
        energy = np.mean(np.square(first) + np.square(second))
        return np.array([difference, 1 - difference / energy if energy else 0])

    if len(cells) < 4:
        return 0
    wrap_difference, wrap_correlation = compare_rows(-1, 0)
    adjacent_difference, adjacent_correlation = (compare_rows(0, 1) + compare_rows(-2, -1)) / 2
    # Solvers often write both endpoints of a periodic axis.
    if wrap_difference < 1e-8 * adjacent_difference:
        return len(cells) - 1
    # Noise adds to every difference alike, so the ends must also keep half of the correlation of adjacent cells.
    is_decorrelated = adjacent_correlation - wrap_correlation > max(adjacent_correlation / 2, MIN_CORRELATION_DROP)
    return len(cells) if wrap_difference < MAX_WRAP_RATIO * adjacent_difference and not is_decorrelated else 0
