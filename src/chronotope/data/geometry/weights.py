"""Quadrature weights of the sites, proportional to cell size, with a description of their source."""

import functools
import itertools
import operator
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.base.logs import get_logger
from chronotope.data.geometry import coordinates, curvilinear, grid_mappings, unstructured
from chronotope.data.geometry.cell_measures import CORNER_AREA_NAME, PLANAR_AREA_NAME, find_measure_names
from chronotope.data.geometry.spacing import MIN_GAP_RATIO, compute_cell_extents, compute_latitude_weights
from chronotope.data.geometry.ugrid import MESH_SIZE_NAME
from chronotope.numerics.arrays import Array

logger = get_logger(__name__)

MESH_DIM_PATTERN = r"(n_?|grid_?)?(cell|col|node|nod2|element|elem|face|vertex|vertices|pixel|value|rgrid)s?"
"""Names that models give to the cell dimension of an unstructured mesh."""
COMPUTED_MEASURE_SOURCES = {
    CORNER_AREA_NAME: "the cells' corners",
    PLANAR_AREA_NAME: "the cells' corners",
    MESH_SIZE_NAME: "the mesh topology",
}
"""The description of each cell measure that `with_cells` computes."""


class CellSizes(NamedTuple):
    """The cell sizes along some of the dimensions, and a description of their source."""

    sizes: xr.Variable
    source: str
    is_on_map: bool = False
    """Whether the sizes follow from x and y coordinates, which a map projection may distort."""


def _read_cell_measures(grid: xr.DataArray, has_data: xr.Variable) -> list[CellSizes]:
    """Return the first cell measure of `grid` that is positive wherever there are data, or an empty list."""
    for name in find_measure_names(grid, grid.coords):
        sizes = grid[name].variable.astype(float).compute()
        if ((sizes > 0) | ~has_data).all():
            source = COMPUTED_MEASURE_SOURCES.get(str(name), f"the cell sizes in `{name}`")
            is_planar_mesh = name == MESH_SIZE_NAME and coordinates.find_angle(grid, "latitude") is None
            return [CellSizes(sizes, source, is_on_map=name == PLANAR_AREA_NAME or is_planar_mesh)]
    if str(grid.attrs.get("location")) == "volume" and "mesh" in grid.attrs:
        raise ChronotopeError(
            f'`{grid.name}` has the UGRID location "volume", whose cell sizes are not computed. Give the volumes as '
            "weights= (--weights), or use weights=None for equal weights."
        )
    return []


def _compute_band_sizes(grid: xr.DataArray, latitude: xr.DataArray) -> CellSizes:
    dim = latitude.dims[0]
    if f"{dim}_band" in grid.coords:
        return CellSizes(grid[f"{dim}_band"].variable, f"the bounds of `{latitude.name}`")
    areas = compute_latitude_weights(_interpolate_missing_angles(latitude))
    return CellSizes(xr.Variable(dim, areas), f"the bands of latitude of `{latitude.name}`")


def _interpolate_missing_angles(angle: xr.DataArray) -> Array:
    values = angle.to_numpy()
    valid_indices = np.flatnonzero(np.isfinite(values))
    return np.asarray(np.interp(np.arange(len(values)), valid_indices, values[valid_indices]))


def _compute_unstructured_sizes(dim: Hashable, latitude: Array, longitude: Array) -> CellSizes:
    """Compute the areas of cells that are listed along `dim`. Stations and scattered points get equal sizes."""
    equal_sizes = CellSizes(xr.Variable(dim, np.ones(len(latitude))), "")
    if coordinates.is_station_name(dim):
        return equal_sizes
    areas = np.full(len(latitude), np.nan)
    is_valid = np.isfinite(latitude + longitude)
    latitude = latitude[is_valid]
    longitude = longitude[is_valid]
    row_areas = unstructured.compute_row_areas(latitude, longitude)
    if row_areas is not None:
        areas[is_valid] = row_areas
        return CellSizes(xr.Variable(dim, areas), f"the rows of latitude along `{dim}`")
    points = coordinates.to_unit_vectors(latitude, longitude)
    if re.fullmatch(MESH_DIM_PATTERN, str(dim).lower()) or unstructured.is_mesh(points):
        areas[is_valid] = unstructured.compute_voronoi_areas(points)
        return CellSizes(xr.Variable(dim, areas), f"the Voronoi cells along `{dim}`")
    return equal_sizes


def _reduce_to_axis(angle: xr.DataArray) -> xr.DataArray | None:
    """Reduce a multidimensional `angle` to the only dimension along which it varies, or return None."""
    for dim in angle.dims:
        other_dims = [other_dim for other_dim in angle.dims if other_dim != dim]
        if not (angle.max(other_dims) - angle.min(other_dims) > 1e-5).any():
            return angle.max(other_dims)
    return None


def _compute_spherical_sizes(grid: xr.DataArray, has_data: xr.Variable) -> list[CellSizes]:
    """Compute the factors of the cell area that follow from the latitude and the longitude of `grid`."""
    latitude = coordinates.find_angle(grid, "latitude")
    longitude = coordinates.find_angle(grid, "longitude")
    if latitude is not None and longitude is not None and max(latitude.ndim, longitude.ndim) > 1:
        latitude, longitude = xr.broadcast(latitude, longitude)
        other_dims = [dim for dim in has_data.dims if dim not in latitude.dims]
        column_has_data = has_data.any(other_dims).transpose(*latitude.dims)
        points = coordinates.to_unit_vectors(latitude.to_numpy(), longitude.to_numpy())
        points = curvilinear.mask_placeholder_points(points, column_has_data.to_numpy())
        is_valid = np.isfinite(points[..., 0])
        latitude_axis = _reduce_to_axis(latitude.where(is_valid))
        longitude_axis = _reduce_to_axis((longitude % 360).where(is_valid))
        if latitude_axis is None or longitude_axis is None or latitude_axis.dims == longitude_axis.dims:
            areas = xr.Variable(latitude.dims, curvilinear.compute_cell_areas(points))
            return [CellSizes(areas, f"the cells' areas between `{latitude.name}` and `{longitude.name}`")]
        latitude = latitude_axis
        longitude = longitude_axis
    if latitude is not None and longitude is not None and latitude.dims == longitude.dims:
        return [_compute_unstructured_sizes(latitude.dims[0], latitude.to_numpy(), longitude.to_numpy())]
    return [*_compute_latitude_sizes(grid, latitude), *_compute_longitude_sizes(grid, longitude)]


def _compute_latitude_sizes(grid: xr.DataArray, latitude: xr.DataArray | None) -> list[CellSizes]:
    if latitude is None:
        return []
    if latitude.ndim > 1:
        cosines = xr.Variable(latitude.dims, np.cos(np.radians(latitude.to_numpy())))
        return [CellSizes(cosines, f"the cosine of `{latitude.name}`")]
    if coordinates.is_station_name(latitude.dims[0]):
        return []
    return [_compute_band_sizes(grid, latitude)]


def _compute_longitude_sizes(grid: xr.DataArray, longitude: xr.DataArray | None) -> list[CellSizes]:
    if longitude is None or longitude.ndim != 1:
        return []
    dim = longitude.dims[0]
    if f"{dim}_width" in grid.coords or coordinates.is_station_name(dim):
        return []
    is_valid = np.isfinite(longitude.to_numpy())
    widths = np.full(len(is_valid), np.nan)
    widths[is_valid] = compute_cell_extents(longitude.to_numpy()[is_valid], "longitude").widths
    return [_label_widths(longitude, widths)]


def _label_widths(coordinate: xr.DataArray, widths: Array) -> CellSizes:
    is_uneven = np.nanmax(widths) > np.nanmin(widths)
    source = f"the uneven spacing of `{coordinate.name}`" if is_uneven else ""
    return CellSizes(xr.Variable(coordinate.dims, widths), source)


def _compute_axis_sizes(grid: xr.DataArray, dim: Hashable) -> list[CellSizes]:
    """Compute the cell widths along `dim` from its bounds or its spacing. A dimension of labels has none."""
    if f"{dim}_width" in grid.coords:
        return [CellSizes(grid[f"{dim}_width"].variable, f"the bounds of `{dim}`")]
    if dim not in grid.coords or not coordinates.is_distance(grid[dim]):
        return []
    coordinate = grid[dim]
    extents = compute_cell_extents(
        coordinate.to_numpy(), "vertical" if coordinates.is_vertical(coordinate) else "distance"
    )
    return [_label_widths(coordinate, extents.widths)]


def _find_scattered_dims(grid: xr.DataArray, has_data: xr.Variable) -> list[Hashable]:
    """Find the dimensions that only list the coordinates of scattered stations, as after unstacking a table.

    Two such dimensions are unevenly spaced, each of their labels has a site, and most sites have no adjacent site.
    """
    numeric_dims = [dim for dim in grid.dims if dim in grid.coords and grid[dim].dtype.kind in "iuf"]
    scattered_dims: dict[Hashable, None] = {}
    for pair in itertools.combinations(numeric_dims, 2):
        mask = has_data.any([dim for dim in grid.dims if dim not in pair]).transpose(*pair).to_numpy()
        padded = np.pad(mask, 1)
        has_neighbour = padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
        if has_neighbour[mask].mean() < 0.5 and mask.any(axis=0).all() and mask.any(axis=1).all():
            steps = [np.diff(np.sort(grid[dim].to_numpy())) for dim in pair]
            if all(step.max() > MIN_GAP_RATIO * step.min() for step in steps):
                scattered_dims |= dict.fromkeys(pair)
    return list(scattered_dims)


def _compute_planar_sizes(grid: xr.DataArray) -> list[CellSizes]:
    """Compute the cell areas of a curvilinear grid in a plane, from two-dimensional x and y coordinates."""
    axes = grid_mappings.find_planar_coordinates(grid)
    if not axes or axes[0].ndim != 2 or axes[0].dims != axes[1].dims:
        return []
    x, y = (axis.to_numpy().astype(float) for axis in axes)
    points = np.stack([x - np.nanmin(x), y - np.nanmin(y), np.zeros_like(x)], axis=-1)
    areas = xr.Variable(axes[0].dims, curvilinear.compute_cell_areas(points / np.nanmax(points)))
    return [CellSizes(areas, f"the cells' areas between `{axes[0].name}` and `{axes[1].name}`", is_on_map=True)]


def _compute_projection_factors(grid: xr.DataArray, factors: list[CellSizes]) -> list[CellSizes]:
    """Compute the ratio of true area to map area, if the grid mapping distorts the areas in `factors`."""
    projection = grid_mappings.find_projection(grid)
    if projection is None or projection["grid_mapping_name"] in grid_mappings.EQUAL_AREA_MAPPINGS:
        return []
    axes = grid_mappings.find_planar_coordinates(grid)
    mapped_dims = {dim for factor in factors if factor.is_on_map for dim in factor.sizes.dims}
    if not axes or not {*axes[0].dims, *axes[1].dims} <= mapped_dims:
        return []
    name = projection["grid_mapping_name"]
    if name not in grid_mappings.CONFORMAL_MAPPINGS:
        raise ChronotopeError(
            f"The cell areas of the grid mapping {name!r} are not computed. Add coordinates of latitude and longitude, "
            "give the areas as weights= (--weights), or use weights=None for equal weights."
        )
    return [CellSizes(grid_mappings.compute_map_scale(projection, *axes) ** -2, f"the scale of the {name} projection")]


def _infer_cell_sizes(grid: xr.DataArray, has_data: xr.Variable) -> CellSizes:
    """Infer the cell sizes from cell measures first, then from horizontal geometry, then from each remaining axis."""
    grid = grid.squeeze(drop=True)
    has_data = has_data.squeeze()
    factors = _read_cell_measures(grid, has_data)
    if not factors or factors[0].sizes.ndim != grid.ndim:
        station_sizes = [
            CellSizes(xr.Variable(dim, np.ones(grid.sizes[dim])), "") for dim in _find_scattered_dims(grid, has_data)
        ]
        for factor in (*station_sizes, *_compute_spherical_sizes(grid, has_data), *_compute_planar_sizes(grid)):
            if not any(dim in other.sizes.dims for other in factors for dim in factor.sizes.dims):
                factors.append(factor)
    covered_dims = {dim for factor in factors for dim in factor.sizes.dims}
    for dim in grid.dims:
        if dim not in covered_dims:
            factors += [factor._replace(is_on_map=True) for factor in _compute_axis_sizes(grid, dim)]
    factors += _compute_projection_factors(grid, factors)
    sizes = functools.reduce(operator.mul, (factor.sizes for factor in factors), xr.Variable((), 1.0))
    sources = " and ".join(factor.source for factor in factors if factor.source)
    if not sources:
        logger.info("Selected weights=equal: no coordinate implies unequal sizes for the %d cells.", grid.size)
        return CellSizes(sizes, "equal")
    logger.info("Selected weights=cell sizes: computed for %d cells from %s.", grid.size, sources)
    return CellSizes(sizes, f"from {sources}")


def _resolve_cell_sizes(grid: xr.DataArray, spec: Any, has_data: xr.Variable) -> CellSizes:
    if spec is None:
        return CellSizes(xr.Variable((), 1.0), "equal, as given")
    if isinstance(spec, str):
        return _infer_cell_sizes(grid, has_data)
    if isinstance(spec, xr.DataArray):
        return CellSizes(spec.reindex_like(grid).variable, f"given, as `{spec.name}`" if spec.name else "given")
    return CellSizes(xr.Variable(grid.dims, np.broadcast_to(np.asarray(spec, float), grid.shape)), "given")


def compute_site_weights(grid: xr.DataArray, spec: object, sites: Array) -> tuple[Array, str]:
    """Compute the weights of the `sites`, which sum to 1, and a description of their source.

    `grid` is one snapshot, and `sites` holds the flat indices of its cells that have data. `spec` is None for equal
    weights, a string for weights inferred from the coordinates, or an array of weights.
    """
    has_data = np.zeros(grid.size, bool)
    has_data[sites] = True
    try:
        sizes, source, _ = _resolve_cell_sizes(grid, spec, xr.Variable(grid.dims, has_data.reshape(grid.shape)))
        weights = sizes.set_dims(dict(grid.sizes)).to_numpy().astype(float).ravel()[sites]
    except ChronotopeError:
        raise
    except (ValueError, TypeError) as error:
        raise ChronotopeError(f"The weights do not fit the grid {dict(grid.sizes)}: {error}") from error
    if not np.all(np.isfinite(weights)) or weights.min() < 0 or weights.max() == 0:
        raise ChronotopeError(
            f"The weights ({source}) must be finite, not negative and not all zero wherever the field has data. "
            "Use weights=None for equal weights."
        )
    # The modes at a site are computed by dividing by its weight, so a zero weight is raised to a small positive one.
    weights = np.maximum(weights, 1e-14 * weights.max())
    return weights / weights.sum(), source
