"""The scale of the map projections that CF grid mappings name.

The formulas are those for a sphere in Snyder, "Map Projections: A Working Manual" (1987), written in map coordinates.
"""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.units import compute_unit_size

MEAN_EARTH_RADIUS = 6_371_008.8
"""The IUGG mean radius in metres, for a mapping that gives no `earth_radius`."""
EQUAL_AREA_MAPPINGS = (
    "albers_conical_equal_area",
    "lambert_azimuthal_equal_area",
    "lambert_cylindrical_equal_area",
    "sinusoidal",
)
CONFORMAL_MAPPINGS = (
    "lambert_conformal_conic",
    "mercator",
    "polar_stereographic",
    "stereographic",
    "transverse_mercator",
)
AXIS_NAME_PATTERNS = {"x": r"x\w?|(\w+_)x|x_\w+|easting", "y": r"y\w?|(\w+_)y|y_\w+|northing"}
"""The conventional names of planar x and y coordinates."""


def is_planar_axis(name: Hashable, attributes: Mapping[Hashable, Any], axis: str) -> bool:
    """Return whether the CF `attributes` or the `name` of a coordinate identify it as the `axis` "x" or "y"."""
    return (
        str(attributes.get("axis")) == axis.upper()
        or str(attributes.get("standard_name")).startswith(f"projection_{axis}_")
        or bool(re.fullmatch(AXIS_NAME_PATTERNS[axis], str(name).lower()))
    )


def find_planar_coordinates(grid: xr.DataArray) -> list[xr.DataArray]:
    """Find the x and y coordinates of `grid`, preferring those with a standard name. Return both or none."""
    numeric = [item for item in grid.coords.values() if item.ndim and item.dtype.kind in "iuf"]
    numeric.sort(key=lambda item: ("standard_name" not in item.attrs, -item.ndim))
    matches = [[item for item in numeric if is_planar_axis(item.name, item.attrs, axis)] for axis in "xy"]
    return [items[0] for items in matches] if all(matches) else []


def find_projection(grid: xr.DataArray) -> Mapping[Hashable, Any] | None:
    """Find the attributes of the grid mapping among the coordinates of `grid`, unless its axes are angles."""
    for variable in grid.coords.variables.values():
        name = variable.attrs.get("grid_mapping_name")
        if name and not str(name).endswith("latitude_longitude"):
            return dict(variable.attrs)
    return None


def _get_parameter(projection: Mapping[Hashable, Any], key: str) -> Any:
    if key not in projection:
        raise ChronotopeError(f"The grid mapping {projection['grid_mapping_name']!r} lacks the attribute `{key}`.")
    return np.ravel(projection[key]).astype(float)


def _compute_conic_scale(projection: Mapping[Hashable, Any], x: xr.Variable, y: xr.Variable) -> Any:
    """Compute the scale of the Lambert conformal conic projection at `x` and `y`, in Earth radii."""
    parallels = np.radians(_get_parameter(projection, "standard_parallel"))[[0, -1]]
    origin = np.radians(_get_parameter(projection, "latitude_of_projection_origin")[0])
    isometric_latitudes = np.arcsinh(np.tan(parallels))
    cone_constant = np.sin(parallels[0])
    if parallels[0] != parallels[1]:
        cone_constant = -np.diff(np.log(np.cos(parallels)))[0] / np.diff(isometric_latitudes)[0]
    # A parallel's radius on the map is proportional to exp(-cone_constant * isometric_latitude).
    equator_radius = np.cos(parallels[0]) * np.exp(cone_constant * isometric_latitudes[0]) / cone_constant
    origin_radius = equator_radius * np.exp(-cone_constant * np.arcsinh(np.tan(origin)))
    radii = np.hypot(x, origin_radius - y)
    return abs(cone_constant) * radii * np.cosh(np.log(radii / abs(equator_radius)) / cone_constant)


def _get_origin_scale(projection: Mapping[Hashable, Any]) -> float:
    """Return the scale at the origin of a Mercator, transverse Mercator or stereographic projection."""
    if "standard_parallel" in projection:
        parallel = np.radians(abs(_get_parameter(projection, "standard_parallel")[0]))
        return float(np.cos(parallel) if projection["grid_mapping_name"] == "mercator" else (1 + np.sin(parallel)) / 2)
    scale = projection.get("scale_factor_at_projection_origin", projection.get("scale_factor_at_central_meridian", 1))
    return float(scale)


def compute_map_scale(projection: Mapping[Hashable, Any], x: xr.DataArray, y: xr.DataArray) -> xr.Variable:
    """Compute the ratio of map distance to true distance at `x` and `y`, for one of `CONFORMAL_MAPPINGS`."""
    radius = float(projection.get("earth_radius", MEAN_EARTH_RADIUS))
    east, north = (
        (axis.variable.to_base_variable().astype(float).compute() - float(projection.get(key, 0)))
        * ((compute_unit_size(axis.name, axis.attrs.get("units"), "m") or 1) / radius)
        for axis, key in ((x, "false_easting"), (y, "false_northing"))
    )
    name = projection["grid_mapping_name"]
    scale: Any
    if name == "lambert_conformal_conic":
        scale = _compute_conic_scale(projection, east, north)
    elif name.endswith("mercator"):
        origin_scale = _get_origin_scale(projection)
        scale = origin_scale * np.cosh((north if name == "mercator" else east) / origin_scale)
    else:
        origin_scale = _get_origin_scale(projection)
        scale = origin_scale + (east**2 + north**2) / (4 * origin_scale)
    return xr.Variable(scale.dims, scale.data)
