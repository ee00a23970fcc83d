"""Coordinate classification: latitude, longitude, vertical, distance or label, from CF attributes and names."""

import re
from collections.abc import Hashable
from typing import Literal, TypeAlias

import numpy as np
import xarray as xr

from chronotope.numerics.arrays import Array

Angle: TypeAlias = Literal["latitude", "longitude"]

ANGLES: tuple[Angle, Angle] = ("latitude", "longitude")
MAX_ABS_DEGREES = {"latitude": 90.001, "longitude": 720}
"""Largest valid absolute value of each angle, in degrees."""

_ANGLE_NAME_PATTERNS = {
    "latitude": r"(nav_|[xtuvrc]|grid_?)?lat(itude)?s?(?!.*(width|band|bnds|bounds))(_\w+|cell)?",
    "longitude": r"(nav_|[xtuvrc]|grid_?)?lon(g|gitude)?s?(?!.*(width|band|bnds|bounds))(_\w+|cell)?",
}
_ANGLE_UNIT_PATTERNS = {"latitude": r"degrees?[_ ]?n(orth)?", "longitude": r"degrees?[_ ]?e(ast)?"}
_STATION_PATTERN = (
    r"(station|stn|site|location|loc|gauge|buoy|float|sensor|probe|channel|column|city|region|basin|well)s?"
)
_AXIS_PATTERN = r"[xyzr][a-z]?_?\d?|radius|dist(ance)?|position|theta|phi|eta|xi"
_VERTICAL_PATTERN = r"depth\w*|[pz]?lev(el)?s?|height|alt(itude)?|pres(sure)?(_level)?|isobaric\w*"


def _is_numeric(coordinate: xr.DataArray) -> bool:
    return coordinate.dtype.kind in "iuf"


def _is_index(coordinate: xr.DataArray) -> bool:
    """Return whether `coordinate` is 0, 1, 2, … or 1, 2, 3, … and has no units."""
    if coordinate.ndim != 1 or "units" in coordinate.attrs:
        return False
    values = np.sort(coordinate.to_numpy().astype(float))
    return bool(values[0] in (0, 1) and np.all(np.diff(values) == 1))


def is_angle(name: Hashable, attributes: dict[Hashable, object], kind: Angle) -> bool:
    """Return whether the CF `attributes`, or else the `name`, identify a variable as the angle `kind`."""
    unit = str(attributes.get("units", "")).lower()
    if re.fullmatch(_ANGLE_UNIT_PATTERNS[kind], unit) or attributes.get("standard_name") in (kind, f"grid_{kind}"):
        return True
    return bool(re.fullmatch(_ANGLE_NAME_PATTERNS[kind], str(name).lower()) and re.match("deg|rad|°|$", unit))


def _list_angle_candidates(grid: xr.DataArray, kind: Angle) -> list[xr.DataArray]:
    """List the coordinates of `grid` that may be the angle `kind`, in order of preference."""
    candidates = [
        coordinate
        for name, coordinate in grid.coords.items()
        if coordinate.size > 1 and _is_numeric(coordinate) and is_angle(name, coordinate.attrs, kind)
    ]
    # The axes of a rotated-pole grid give its areas exactly. The axes of other curvilinear grids are only nominal.
    return sorted(candidates, key=lambda item: (item.attrs.get("standard_name") != f"grid_{kind}", -item.ndim))


def to_degrees(variable: xr.DataArray, units: object) -> Array:
    """Return the values of `variable` as floats, converted to degrees if `units` names radians."""
    factor = 180 / np.pi if str(units).lower().startswith("rad") else 1
    return np.asarray(variable.to_numpy().astype(float) * factor)


def find_angle(grid: xr.DataArray, kind: Angle) -> xr.DataArray | None:
    """Find the latitude or the longitude of `grid`, in degrees, with NaN for values that are out of range.

    Values 0, 1, 2, … without units count as an index, unless the other angle has values that are not an index.
    """
    other_candidates = _list_angle_candidates(grid, "longitude" if kind == "latitude" else "latitude")
    for coordinate in _list_angle_candidates(grid, kind):
        if _is_index(coordinate) and all(map(_is_index, other_candidates)):
            continue
        degrees = to_degrees(coordinate, coordinate.attrs.get("units"))
        is_valid = np.abs(degrees) <= MAX_ABS_DEGREES[kind]
        # Models write fill values into the auxiliary coordinates of land cells, but never into a dimension coordinate.
        if is_valid.all() or (is_valid.any() and coordinate.name not in grid.dims):
            return xr.DataArray(np.where(is_valid, degrees, np.nan), dims=coordinate.dims, name=coordinate.name)
    return None


def to_unit_vectors(latitude: Array, longitude: Array) -> Array:
    """Convert `latitude` and `longitude`, in degrees, to Cartesian points (…, 3) on the unit sphere."""
    phi = np.radians(latitude)
    lam = np.radians(longitude)
    return np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)


def is_station_name(name: Hashable) -> bool:
    """Return whether the `name` of a dimension or a column denotes stations or instruments."""
    pattern = rf"(n_?)?{_STATION_PATTERN}([_ ]?(id|no|num|number|name|code|index))?|(\w+[_ ]|sta|sou)?id"
    return bool(re.fullmatch(pattern, str(name).lower()))


def is_axis_name(name: Hashable) -> bool:
    """Return whether the `name` of a dimension or a column denotes a spatial axis."""
    return bool(re.fullmatch(f"{_AXIS_PATTERN}|{_VERTICAL_PATTERN}", str(name).lower().rpartition(".")[2]))


def is_vertical(coordinate: xr.DataArray) -> bool:
    """Return whether `coordinate` is a height, a depth or a pressure."""
    has_vertical_attribute = coordinate.attrs.get("axis") == "Z" or "positive" in coordinate.attrs
    return has_vertical_attribute or bool(re.fullmatch(_VERTICAL_PATTERN, str(coordinate.name).lower()))


def is_distance(coordinate: xr.DataArray) -> bool:
    """Return whether differences of a dimension's `coordinate` are lengths, unlike differences of station numbers."""
    if not _is_numeric(coordinate) or is_station_name(coordinate.name) or "cf_role" in coordinate.attrs:
        return False
    values = coordinate.to_numpy()
    if not np.isfinite(values).all():
        return False
    has_units = str(coordinate.attrs.get("units", "")).strip() not in ("", "1")
    if has_units or np.any(values % 1):
        return True
    return coordinate.dtype.kind == "f" and is_axis_name(coordinate.name)
