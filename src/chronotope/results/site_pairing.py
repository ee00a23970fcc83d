"""Pairing of the sites of a second field with the sites of modes that vary in space."""

import contextlib
import re
from collections.abc import Hashable

import attrs
import numpy as np
import xarray as xr

from chronotope.analysis.timeseries.aligned_field import AlignedField
from chronotope.base.errors import ChronotopeError
from chronotope.data import units
from chronotope.data.geometry import coordinates
from chronotope.data.geometry.grid import COMPLEX_PART_DIM, Grid
from chronotope.numerics.arrays import Array
from chronotope.plots.cell_coordinates import find_cell_coordinates, locate_on_axis

UNLABELLED_DIM_PATTERN = r"space(_\d+)?"
"""The names that the space dimensions of an unlabelled array are given."""
PAIRING_REMEDY = (
    "Give `other` the coordinates of the modes, interpolate it to their grid, pass one of its series at a time, or "
    "use NLSA, MSSA or POD, whose modes do not vary in space."
)


def _label_cell_indices(grid: Grid) -> xr.DataArray:
    """Return the flat index of each cell of `grid`, with the grid's coordinates."""
    return xr.DataArray(np.arange(grid.size).reshape(grid.shape), grid.labels.coords, grid.space)


def _has_coordinates(cells: xr.DataArray, dim: Hashable) -> bool:
    return any(dim in coordinate.dims for coordinate in cells.coords.values())


def _rename_unlabelled_dims(cells: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    """Give `cells` the dimension names of `reference` by position, if either came from an unlabelled array."""
    is_unlabelled = any(
        all(re.fullmatch(UNLABELLED_DIM_PATTERN, str(dim)) for dim in array.dims) for array in (cells, reference)
    )
    if not is_unlabelled or cells.ndim != reference.ndim or set(cells.dims) == set(reference.dims):
        return cells
    return cells.rename(dict(zip(cells.dims, reference.dims, strict=True)))


def _locate_on_map(cells: xr.DataArray, reference: xr.DataArray) -> dict[Hashable, xr.Variable]:
    """Return the indices of `cells` along the dimensions of a curvilinear grid or a mesh `reference`, or −1.

    The result is empty if `reference` is neither, or if `cells` has no positions of the same kind.
    """
    reference_map = find_cell_coordinates(reference)
    positions = find_cell_coordinates(cells)
    if reference_map is None or positions is None or reference_map.kind != "cells":
        return {}
    if positions.is_geographic != reference_map.is_geographic or positions.x.name not in cells.coords:
        return {}
    units.require_same_units(positions.x.attrs.get("units"), reference_map.x.attrs.get("units"), "x", "the modes")
    flat_indices = reference_map.locate_cells(*positions.centres).reshape([cells.sizes[dim] for dim in positions.dims])
    indices = np.unravel_index(flat_indices.clip(0), [reference.sizes[dim] for dim in reference_map.dims])
    return {
        dim: xr.Variable(positions.dims, np.where(flat_indices >= 0, index, -1))
        for dim, index in zip(reference_map.dims, indices, strict=True)
    }


def _locate_by_coordinate(positions: xr.DataArray, axis: xr.DataArray) -> Array | None:
    """Return the index on `axis` of each of `positions`, or −1: by distance, or else by label.

    The result is None if the labels of `axis` are not unique.
    """
    are_numeric = positions.dtype.kind in "iuf" and axis.dtype.kind in "iuf"
    if are_numeric and (coordinates.is_distance(axis) or coordinates.is_axis_name(axis.name)):
        units.require_same_units(positions.attrs.get("units"), axis.attrs.get("units"), axis.name, "the modes")
        centres = axis.to_numpy().astype(float)
        return locate_on_axis(
            centres, positions.to_numpy(), "vertical" if coordinates.is_vertical(axis) else "distance"
        )
    labels = axis.to_index()
    return labels.get_indexer(positions.to_numpy().ravel()).reshape(positions.shape) if labels.is_unique else None


def _locate_on_dim(cells: xr.DataArray, reference: xr.DataArray, dim: Hashable) -> xr.Variable:
    """Return the index along `dim` of `reference` of each of `cells`, or −1. Raise if no coordinate determines it."""
    for kind in coordinates.ANGLES:
        axis = coordinates.find_angle(reference, kind)
        if axis is None or axis.name != dim:
            continue
        angles = coordinates.find_angle(cells, kind)
        angles = cells.coords.get(dim) if angles is None and dim in cells.coords else angles
        if angles is not None:
            return xr.Variable(angles.dims, locate_on_axis(axis.to_numpy(), angles.to_numpy(), kind))
    if dim in cells.coords and dim in reference.coords:
        indices = _locate_by_coordinate(cells[dim], reference[dim])
        if indices is not None:
            return xr.Variable(cells[dim].dims, indices)
    size = reference.sizes[dim]
    if cells.sizes.get(dim) == size and not (_has_coordinates(cells, dim) and _has_coordinates(reference, dim)):
        return xr.Variable(dim, np.arange(size))
    if size == 1:
        return xr.Variable((), 0)
    raise ChronotopeError(
        f"The modes of VSA vary along `{dim}`, but no coordinate locates the sites of the other field along it: its "
        f"space dimensions are {dict(cells.sizes)}, and those of the modes are {dict(reference.sizes)}. "
        f"{PAIRING_REMEDY}"
    )


def locate_cells(grid: Grid, reference_grid: Grid) -> Array:
    """Return the flat index of the cell of `reference_grid` that contains each cell of `grid`, or −1."""
    if reference_grid.size == 1:
        # A mode of one cell is one series, to which every site can be related.
        return np.zeros(grid.size, int)
    reference = _label_cell_indices(reference_grid)
    cells = _rename_unlabelled_dims(_label_cell_indices(grid), reference)
    # `align_data` raises unless the two grids have the same cells, in any order.
    with contextlib.suppress(ChronotopeError):
        return np.argsort(reference_grid.align_data(cells.expand_dims("run")).to_numpy().ravel())
    map_indices = _locate_on_map(cells, reference)
    indices = [
        map_indices[dim] if dim in map_indices else _locate_on_dim(cells, reference, dim) for dim in reference.dims
    ]
    cell_indices = np.array(
        [index.set_dims(dict(cells.sizes)).transpose(*cells.dims).values.ravel() for index in indices]
    )
    flat_indices = np.ravel_multi_index(tuple(cell_indices), reference.shape, mode="clip")
    return np.where((cell_indices >= 0).all(axis=0), flat_indices, -1)


def _pair_cells(grid: Grid, mode_grid: Grid) -> tuple[Grid, Array, Array]:
    """Mask the sites of the real `grid` at which there are no modes.

    Also return the indices of the remaining sites in `grid.sites`, and of their counterparts in `mode_grid.sites`.
    """
    # The extra element makes the cell index −1 map to the site index −1.
    sites_by_cell = np.full(mode_grid.size + 1, -1)
    sites_by_cell[mode_grid.sites] = np.arange(len(mode_grid.sites))
    mode_sites = sites_by_cell[locate_cells(grid, mode_grid)[grid.sites]]
    field_sites = np.flatnonzero(mode_sites >= 0)
    if not len(field_sites):
        raise ChronotopeError(
            f"None of the {len(grid.sites):,} sites of the other field lies in a cell that has modes of VSA. "
            f"{PAIRING_REMEDY}"
        )
    return attrs.evolve(grid, sites=grid.sites[field_sites]), field_sites, mode_sites[field_sites]


def _split_complex_cells(grid: Grid, field_sites: Array, mode_sites: Array) -> tuple[Grid, Array, Array]:
    """Convert a pairing of cells to that of a complex field, in which each cell is a real and an imaginary site."""

    def split_indices(indices: Array) -> Array:
        return np.column_stack([2 * indices, 2 * indices + 1]).ravel()

    complex_grid = attrs.evolve(
        grid, space=(*grid.space, COMPLEX_PART_DIM), shape=(*grid.shape, 2), sites=split_indices(grid.sites)
    )
    return complex_grid, split_indices(field_sites), mode_sites.repeat(2)


def pair_with_grid(field: AlignedField, mode_grid: Grid) -> AlignedField:
    """Pair each site of `field` with the site of `mode_grid` whose cell contains it, and mask those that have none.

    A variable with one cell is an index. It is repeated on the grid of the first variable that has more, so that the
    coordinates of a Dataset stay consistent, or else on `mode_grid`.
    """
    cell_grids = [grid.to_cell_grid() for grid in field.layout.grids]
    index_grid = next((grid for grid in cell_grids if grid.size > 1), mode_grid)
    grids = []
    all_field_sites = []
    all_mode_sites = []
    first_site = 0
    for grid, cell_grid in zip(field.layout.grids, cell_grids, strict=True):
        if cell_grid.size > 1:
            paired_grid, field_sites, mode_sites = _pair_cells(cell_grid, mode_grid)
        else:
            paired_grid, _, mode_sites = _pair_cells(index_grid, mode_grid)
            field_sites = np.zeros_like(mode_sites)
        if grid.is_complex:
            paired_grid, field_sites, mode_sites = _split_complex_cells(paired_grid, field_sites, mode_sites)
        grids.append(paired_grid)
        all_field_sites.append(first_site + field_sites)
        all_mode_sites.append(mode_sites)
        first_site += len(grid.sites)
    return field.pair_sites(grids, np.concatenate(all_field_sites), np.concatenate(all_mode_sites))
