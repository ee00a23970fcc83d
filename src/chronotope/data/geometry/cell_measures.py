"""CF cell measures and bounds: cell geometry that a Dataset holds and an extracted DataArray would lose."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from chronotope.data.geometry.coordinates import (
    ANGLES,
    is_angle,
    is_station_name,
    is_vertical,
    to_degrees,
    to_unit_vectors,
)
from chronotope.data.geometry.spacing import compute_band_areas
from chronotope.data.geometry.ugrid import MESH_SIZE_NAME, compute_mesh_coordinates
from chronotope.data.geometry.unstructured import compute_planar_polygon_areas, compute_polygon_areas
from chronotope.data.time import date_parsing, time_axis

AREA_NAME_PATTERN = r"cell_?area|areacell[ao]?|area"
"""Names of the cell area in ICON, CMIP, MPAS and CAM output, which does not always declare it in `cell_measures`."""
THICKNESS_STANDARD_NAMES = ("cell_thickness", "cell_z_size")
"""Standard names of the layer thickness in CF and in MITgcm."""
CORNER_AREA_NAME = "corner_area"
"""Name of the coordinate that holds the areas computed from cell corners."""
PLANAR_AREA_NAME = "planar_corner_area"
"""The same for corners in a plane, which may be that of a map projection."""
GEOMETRY_ATTRIBUTES = ("cell_measures", "grid_mapping", "mesh", "location", "location_index_set")
"""The attributes of a variable that, with its dimensions, determine its cells."""


def get_cf_attribute(variable: xr.DataArray | xr.Variable, key: str) -> str:
    """Return the CF attribute `key`, or "" if it is absent. xarray may have moved it to the encoding."""
    return str(variable.attrs.get(key) or variable.encoding.get(key) or "")


def find_measure_names(data: xr.DataArray, container: xr.Dataset | xr.Coordinates) -> list[Hashable]:
    """Find the variables of `container` that hold the cell sizes of `data`, in order of preference."""
    declaration = get_cf_attribute(data, "cell_measures")
    names: list[Hashable] = re.findall(r"volume:\s*(\S+)", declaration) + re.findall(r"area:\s*(\S+)", declaration)
    names += [
        name
        for name, variable in container.variables.items()
        if set(variable.dims) <= set(data.dims)
        if re.fullmatch(AREA_NAME_PATTERN, str(name).lower())
        or get_cf_attribute(variable, "standard_name") == "cell_area"
        if not any(map(is_station_name, variable.dims))
    ]
    names += [CORNER_AREA_NAME, MESH_SIZE_NAME, PLANAR_AREA_NAME]
    candidates = {name: container.variables[name] for name in names if name in container.variables}
    return [
        name
        for name, variable in candidates.items()
        if name != data.name and variable.ndim and variable.dtype.kind in "iuf" and set(variable.dims) <= set(data.dims)
    ]


def _get_bounds(dataset: xr.Dataset, coordinate: xr.DataArray) -> xr.DataArray | None:
    """Return the numeric bounds of `coordinate`, shaped (*coordinate.dims, vertex), or None."""
    name = get_cf_attribute(coordinate, "bounds")
    if name not in dataset.variables or dataset[name].dtype.kind not in "iuf" or coordinate.dtype.kind not in "iuf":
        return None
    extra_dims = [dim for dim in dataset[name].dims if dim not in coordinate.dims]
    if not extra_dims:
        return None
    # Concatenating files can repeat the bounds along time.
    bounds = dataset[name].isel(dict.fromkeys(extra_dims[:-1], 0))
    return bounds.transpose(*coordinate.dims, ...)


def _compute_sizes_from_bounds(dataset: xr.Dataset, data: xr.DataArray) -> dict[str, xr.Variable]:
    """Compute latitude band areas, axis widths and polygon areas from the bounds of the coordinates of `data`."""
    sizes = {}
    corners = {}
    planar_corners = []
    for name, coordinate in data.coords.items():
        units = coordinate.attrs.get("units")
        if " since " in str(units):
            continue
        bounds = _get_bounds(dataset, coordinate)
        if bounds is None:
            continue
        angle_kind = next((kind for kind in ANGLES if is_angle(name, coordinate.attrs, kind)), None)
        edges = to_degrees(bounds, units if angle_kind else None)
        if angle_kind and edges.shape[-1] > 2:
            corners[angle_kind] = xr.Variable((*coordinate.dims, "corner"), edges)
        elif edges.shape[-1] > 2:
            if not is_vertical(coordinate):
                planar_corners.append(xr.Variable((*coordinate.dims, "corner"), edges))
        elif angle_kind == "latitude" and coordinate.ndim == 1:
            band_areas = compute_band_areas(edges[:, 0], edges[:, -1])
            sizes[f"{coordinate.dims[0]}_band"] = xr.Variable(coordinate.dims, band_areas)
        elif coordinate.dims == (name,):
            widths = np.abs(edges[:, -1] - edges[:, 0])
            is_wrapped = (angle_kind == "longitude") & (widths > 180) & (widths < 360)
            sizes[f"{name}_width"] = xr.Variable(coordinate.dims, np.where(is_wrapped, 360 - widths, widths))
    if len(corners) == 2 and corners["latitude"].dims == corners["longitude"].dims:
        vertices = to_unit_vectors(corners["latitude"].to_numpy(), corners["longitude"].to_numpy())
        sizes[CORNER_AREA_NAME] = xr.Variable(corners["latitude"].dims[:-1], compute_polygon_areas(vertices))
    if len(planar_corners) == 2 and planar_corners[0].dims == planar_corners[1].dims:
        areas = compute_planar_polygon_areas(np.stack(planar_corners, axis=-1))
        sizes[PLANAR_AREA_NAME] = xr.Variable(planar_corners[0].dims[:-1], areas)
    return sizes


def _decode_gathered_coordinates(dataset: xr.Dataset, data: xr.DataArray) -> dict[str, xr.Variable]:
    """Recover the coordinates of cells that are stored with CF compression by gathering."""
    coordinates = {}
    for dim in data.dims:
        if dim not in data.coords:
            continue
        axes = get_cf_attribute(data[dim], "compress").split()
        if axes and set(axes) <= set(dataset.indexes):
            axis_indices = np.unravel_index(data[dim].to_numpy(), [dataset.sizes[axis] for axis in axes])
            for axis, indices in zip(axes, axis_indices, strict=True):
                coordinates[axis] = xr.Variable(dim, dataset[axis].to_numpy()[indices], dataset[axis].attrs)
    return coordinates


def _compute_time_midpoints(dataset: xr.Dataset, data: xr.DataArray) -> dict[str, xr.Variable]:
    """Compute the midpoints of monthly or longer intervals whose timestamps are their upper bounds.

    CESM, for example, labels the January mean with 1 February.
    """
    midpoints = {}
    for dim in data.dims:
        if dim not in data.coords or not time_axis.is_date_array(data[dim].to_numpy()):
            continue
        bounds = dataset.variables.get(get_cf_attribute(data[dim], "bounds"))
        if bounds is None or bounds.dims[:1] != (dim,):
            continue
        edges = bounds.to_numpy()
        if not time_axis.is_date_array(edges):
            continue
        start_days = time_axis.to_numeric_times(edges[:, 0])
        end_days = time_axis.to_numeric_times(edges[:, -1])
        timestamp_days = time_axis.to_numeric_times(data[dim].to_numpy())
        if np.array_equal(timestamp_days, end_days) and np.median(end_days - start_days) > 27:
            half_interval_seconds = 43200 * (end_days - start_days)
            dates = date_parsing.add_seconds(edges[:, 0], half_interval_seconds)
            midpoints[f"{dim}{time_axis.MIDPOINT_SUFFIX}"] = xr.Variable(dim, dates)
    return midpoints


def _assign_coordinates(data: xr.DataArray, coordinates: Mapping[Any, xr.Variable]) -> xr.DataArray:
    # xarray aligns every index even if there is nothing to assign.
    return data.assign_coords(coordinates) if coordinates else data


def with_grid_mapping(dataset: xr.Dataset, name: Hashable) -> xr.DataArray:
    """Extract the variable `name` from `dataset`, with its grid mapping as a scalar coordinate."""
    data = dataset[name]
    # The extended form of the attribute is "mapping: x y other_mapping: lat lon".
    names = [word for word in re.split(r"[\s:]+", get_cf_attribute(data, "grid_mapping")) if word in dataset.variables]
    return _assign_coordinates(data, {key: dataset.variables[key] for key in names if not dataset.variables[key].ndim})


def with_cells(dataset: xr.Dataset, name: Hashable) -> xr.DataArray:
    """Extract a variable from a dataset, with the positions and sizes of its cells attached as coordinates.

    `dataset[name]` alone loses bounds, cell measures, and latitudes and longitudes that are stored as data variables.

    Parameters
    ----------
    dataset
        The dataset that holds the variable and its CF metadata.
    name
        The name of the variable.

    Returns
    -------
    xarray.DataArray
        The variable, with a coordinate for each position, area, width, grid mapping or time midpoint in `dataset`.
    """
    data = with_grid_mapping(dataset, name)
    angle_names = [
        other_name
        for other_name, variable in dataset.variables.items()
        if variable.ndim and set(variable.dims) < set(data.dims) and other_name not in data.coords
        if is_angle(other_name, variable.attrs, "latitude") or is_angle(other_name, variable.attrs, "longitude")
    ]
    attached_names = [*angle_names, *find_measure_names(data, dataset)]
    attached = {other_name: dataset.variables[other_name] for other_name in attached_names}
    data = _assign_coordinates(data, attached | compute_mesh_coordinates(dataset, data))
    thicknesses = {
        f"{variable.dims[0]}_width": variable
        for variable in dataset.variables.values()
        if variable.ndim == 1 and variable.dims[0] in data.dims
        if get_cf_attribute(variable, "standard_name") in THICKNESS_STANDARD_NAMES
    }
    return _assign_coordinates(
        data,
        thicknesses
        | _compute_sizes_from_bounds(dataset, data)
        | _decode_gathered_coordinates(dataset, data)
        | _compute_time_midpoints(dataset, data),
    )


def group_by_cells(dataset: xr.Dataset, names: Iterable[Hashable]) -> list[list[Hashable]]:
    """Group the variables `names` so that `with_cells` of the first of each group has the coordinates of them all."""
    groups: dict[object, list[Hashable]] = {}
    for name in names:
        variable = dataset.variables[name]
        key = (variable.dims, *(get_cf_attribute(variable, key) for key in GEOMETRY_ATTRIBUTES))
        groups.setdefault(key, []).append(name)
    return list(groups.values())
