"""`Velocity`: a gridded two-dimensional velocity field, with its components, axes and units identified."""

import re
from collections.abc import Hashable
from typing import Any

import attrs
import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import format_names
from chronotope.data.conversion import fill_values, packing, variables
from chronotope.data.field import Field
from chronotope.data.geometry.cell_measures import get_cf_attribute, with_grid_mapping
from chronotope.data.geometry.coordinates import MAX_ABS_DEGREES, is_angle, to_degrees
from chronotope.data.geometry.grid_mappings import (
    CONFORMAL_MAPPINGS,
    compute_map_scale,
    find_projection,
    is_planar_axis,
)
from chronotope.data.geometry.spacing import unwrap_longitudes
from chronotope.data.particles.positions import EARTH_RADIUS, SPHERICAL_COORDINATES, Periods, parse_periods
from chronotope.data.time import time_axis
from chronotope.data.units import compute_conversion_factor, compute_unit_size
from chronotope.numerics.arrays import Array

STANDARD_NAME_PATTERNS = (
    r".*(eastward|zonal|(^|_)x_(wind|velocity|sea_water)).*",
    r".*(northward|meridional|(^|_)y_(wind|velocity|sea_water)).*",
)
"""The CF standard names of the x and y components."""
VARIABLE_NAME_PATTERNS = (
    r"(\w+_)?u(?!_?[yv]$)\w*|v(el\w*?)?_?[xe]|east\w*",
    r"(\w+_)?v(?!(el\w*?)?_?[xe]$)\w*|u_?y|north\w*",
)
"""The conventional variable names of the x and y components."""
GEOGRAPHIC_COMPONENT_PATTERN = r"eastward|northward|zonal|meridional"
"""The words in the standard names of components that follow the Earth's axes, and not those of the grid."""
SECONDS_PER_DAY = 86400.0


def _match_component_axes(name: Hashable, attributes: dict[Hashable, object]) -> list[int]:
    """Return the axes, 0 for x and 1 for y, that a variable's standard name matches, or else that `name` matches."""
    standard_name = str(attributes.get("standard_name", ""))
    axes = [axis for axis in (0, 1) if re.fullmatch(STANDARD_NAME_PATTERNS[axis], standard_name)]
    return axes or [axis for axis in (0, 1) if re.fullmatch(VARIABLE_NAME_PATTERNS[axis], str(name).lower())]


def _find_components(data: Any) -> list[xr.DataArray]:
    """Return the eastward and northward components, or those along x and y."""
    if isinstance(data, Field) and data.fill_values is None:
        data = data.data
    if isinstance(data, list | tuple) and len(data) == 2 and all(isinstance(item, xr.DataArray) for item in data):
        if [_match_component_axes(item.name, item.attrs) for item in data] == [[1], [0]]:
            raise ChronotopeError(
                f"`{data[0].name}` and `{data[1].name}` seem to be swapped. Give the eastward component, or the one "
                "along x, first; or rename them if the order is correct."
            )
        return list(data)
    if not isinstance(data, xr.Dataset):
        raise ChronotopeError(
            "`velocity` must be a Dataset with two components, or a pair (u, v) of DataArrays with NaN for land, not "
            f"{type(data).__name__}."
        )
    names = variables.data_names(data)

    def find_candidates(axis: int) -> list[Hashable]:
        matches = [name for name in names if axis in _match_component_axes(name, data[name].attrs)]
        standard_name_matches = [name for name in matches if _match_component_axes("", data[name].attrs)]
        return standard_name_matches or matches

    x_names = find_candidates(0)
    y_names = find_candidates(1)
    if len(x_names) != 1 or len(y_names) != 1 or x_names == y_names:
        raise ChronotopeError(
            f"Cannot tell which of {format_names(names)} are the velocity. Give a pair, (data.u, data.v)."
        )
    return [with_grid_mapping(data, name) for name in (x_names[0], y_names[0])]


def _find_spatial_coordinates(u: xr.DataArray, dims: list[Hashable]) -> tuple[list[xr.DataArray], bool]:
    """Return the coordinates along x and y, and whether they are a longitude and a latitude."""
    axes = [item for item in u.coords.values() if item.ndim == 1 and item.dims[0] in dims and item.dtype.kind in "iuf"]
    angular_axes = [[item for item in axes if is_angle(item.name, item.attrs, kind)] for kind in SPHERICAL_COORDINATES]
    if all(angular_axes):
        coordinates = [matches[0] for matches in angular_axes]
        is_rotated = any(str(item.attrs.get("standard_name")).startswith("grid_") for item in coordinates)
        if not is_rotated:
            return coordinates, True
    planar_axes = [[item for item in axes if is_planar_axis(item.name, item.attrs, axis)] for axis in "xy"]
    is_curvilinear = any(item.ndim > 1 and is_angle(name, item.attrs, "latitude") for name, item in u.coords.items())
    if is_curvilinear or any(angular_axes) or not all(planar_axes):
        raise ChronotopeError(
            f"The velocity needs an axis each of longitude and latitude, or of x and y, with their coordinates, but it "
            f"is on {dict(u.sizes)}. Interpolate a curvilinear, rotated or projected grid to such axes first."
        )
    return [matches[0] for matches in planar_axes], False


def _parse_speed_unit(units: str) -> tuple[float, bool]:
    """Return the size of a unit of speed, in metres or radians per second, and whether it is angular."""
    # In a speed, `ms-1` means metres per second, and not an inverse millisecond.
    text = re.sub(r"m(?=s\W*(-1|⁻¹)$)", "m ", units.strip().lower())
    for target_units in ("m/s", "rad/s"):
        size = compute_conversion_factor(text, target_units)
        if size:
            return size, target_units == "rad/s"
    raise ChronotopeError(f'{units!r} is no known unit of speed. Give units="m/s", "cm/s", "km/day" or "degrees/day".')


def _get_unit_size(coordinate: xr.DataArray, target_units: str) -> float | None:
    return compute_unit_size(coordinate.name, coordinate.attrs.get("units"), target_units)


def _find_length_unit_size(speed_units: str) -> float:
    """Return the metres in the length that `speed_units` starts with, such as the `km` of `km/h`, or else 1."""
    symbol = re.split(r"[\s/*.·]|(?<=m)s\b", speed_units.lower())[0]
    return compute_conversion_factor(symbol, "m") or 1.0


def _get_time_unit_seconds(time_coordinate: xr.DataArray | None, speed_units: str) -> float:
    """Return the seconds in one unit of numeric times: from their `units`, or one day if the speed is per day."""
    seconds = None if time_coordinate is None else _get_unit_size(time_coordinate, "s")
    if seconds:
        return seconds
    if re.search(r"\b(d|days?)\b", speed_units.lower()):
        return SECONDS_PER_DAY
    if time_coordinate is None:
        remedy = 'Give `times` as dates, or as durations such as pd.to_timedelta(times, "D")'
    else:
        remedy = f'Give `{time_coordinate.name}` a `units` attribute such as "days" or "s"'
    raise ChronotopeError(
        f"The velocity is in {speed_units}, but the times are plain numbers, in no stated unit. {remedy}."
    )


def _compute_unit_factors(
    speed_units: list[str],
    coordinates: list[xr.DataArray],
    time_coordinate: xr.DataArray | None,
    *,
    is_spherical: bool,
    has_dates: bool,
) -> tuple[tuple[float, float], bool]:
    """Return `Velocity.unit_factors` and `Velocity.is_angular` for components in `speed_units` along `coordinates`."""
    if all(units in ("", "1") for units in speed_units):
        if is_spherical or has_dates:
            raise ChronotopeError(
                'The velocity states no units. Give units="m/s", or "degrees/day" for the rates of longitude and '
                "latitude, or another."
            )
        return (1.0, 1.0), False
    sizes, are_angular = zip(*map(_parse_speed_unit, speed_units), strict=True)
    if is_spherical:
        lengths = [1.0 if is_angular else 1e3 * EARTH_RADIUS for is_angular in are_angular]
    elif any(are_angular):
        raise ChronotopeError(
            f"A velocity in {speed_units[are_angular.index(True)]} needs a grid of longitudes and latitudes."
        )
    else:
        # An axis without units has those of the other axis, or else the length unit of the first component.
        stated_lengths = [_get_unit_size(coordinate, "m") for coordinate in coordinates]
        default_length = stated_lengths[0] or stated_lengths[1] or _find_length_unit_size(speed_units[0])
        lengths = [length or default_length for length in stated_lengths]
    seconds = SECONDS_PER_DAY if has_dates else _get_time_unit_seconds(time_coordinate, speed_units[0])
    return (sizes[0] * seconds / lengths[0], sizes[1] * seconds / lengths[1]), are_angular[0]


def _compute_speed_scale(components: list[xr.DataArray], x: xr.DataArray, y: xr.DataArray) -> Array | float:
    """Return the ratio (y, x) of speed on the map to true speed. Raise if the grid mapping cannot be honoured."""
    projection = find_projection(components[0])
    mapping_name = None if projection is None else projection["grid_mapping_name"]
    variable_name = get_cf_attribute(components[0], "grid_mapping")
    if projection is None and (not variable_name or variable_name in components[0].coords):
        return 1.0
    if projection is None or mapping_name not in CONFORMAL_MAPPINGS:
        problem = f"`{variable_name}` is absent" if projection is None else f"{mapping_name!r} is not conformal"
        raise ChronotopeError(
            f"The velocity's grid mapping {problem}, so its speed along `{x.name}` and `{y.name}` is unknown. Give a "
            "conformal one as a coordinate, or interpolate to longitudes and latitudes. If the plane is flat "
            "enough, delete the `grid_mapping` attribute and variable."
        )
    for component in components:
        standard_name = str(component.attrs.get("standard_name"))
        if mapping_name != "mercator" and re.search(GEOGRAPHIC_COMPONENT_PATTERN, standard_name):
            raise ChronotopeError(
                f"`{component.name}` is {standard_name!r}, but east is not along `{x.name}` in the grid mapping "
                f"{mapping_name!r}. Rotate the components to the axes, and set their standard names to match."
            )
    shape = {y.dims[0]: y.size, x.dims[0]: x.size}
    return np.asarray(compute_map_scale(projection, x, y).set_dims(shape))


def _build_axis(coordinate: xr.DataArray, period: float, is_spherical: bool) -> tuple[Array, Array]:
    """Return increasing nodes, and the index of each in `coordinate`. A periodic axis ends with its first node."""
    if is_spherical:
        nodes = to_degrees(coordinate, coordinate.attrs.get("units"))
    else:
        nodes = coordinate.to_numpy().astype(float)
    angle_kind = SPHERICAL_COORDINATES[0 if period else 1]
    if not np.isfinite(nodes).all() or (is_spherical and np.abs(nodes).max() > MAX_ABS_DEGREES[angle_kind]):
        raise ChronotopeError(f"The coordinate `{coordinate.name}` holds values that are missing or impossible.")
    if is_spherical and period:
        spacings = np.diff(np.sort(nodes))
        if spacings.max() > 2 * np.median(spacings):
            nodes = unwrap_longitudes(nodes)
    nodes, indices = np.unique(nodes, return_index=True)
    if not period:
        return nodes, indices
    is_in_first_period = nodes < nodes[0] + period - np.diff(nodes).min() / 2
    nodes = nodes[is_in_first_period]
    indices = indices[is_in_first_period]
    if nodes[0] + period - nodes[-1] < 1.5 * np.diff(nodes).max():
        return np.append(nodes, nodes[0] + period), np.append(indices, indices[0])
    if not is_spherical:
        raise ChronotopeError(
            f"`{coordinate.name}` spans {np.ptp(nodes):g}, which does not fill the period {period:g}."
        )
    return nodes, indices


def _add_poles(latitudes: Array) -> tuple[Array, tuple[int, int]]:
    """Add each pole that is within one grid spacing, and count the rows added in the south and in the north."""
    south, north = (int(0 < 90 - abs(end) <= 1.01 * np.diff(latitudes).max()) for end in latitudes[[0, -1]])
    return np.concatenate([np.full(south, -90.0), latitudes, np.full(north, 90.0)]), (south, north)


@attrs.frozen(kw_only=True, eq=False)
class Velocity:
    """A velocity field on increasing axes, which is loaded one snapshot at a time."""

    components: list[xr.DataArray]
    """The x and y components, each shaped (time, y, x). They may be on disk."""
    times: Array | None
    """The times of the snapshots, or None for a steady flow."""
    axes: tuple[Array, Array]
    """The x and y nodes. A periodic axis ends with its first node, and a global grid includes adjacent poles."""
    pole_row_counts: tuple[int, int]
    """The number of rows that were added in the south and in the north."""
    period: Array
    is_spherical: bool
    unit_factors: tuple[float, float]
    """The factors that convert each component to axis units, or radians, per unit of `times`."""
    is_angular: bool
    """Whether the x component is the rate of the longitude, and not an eastward speed."""
    map_scale: Array | float
    """The ratio of map distance to true distance, shaped (y, x), or 1 without a grid mapping."""
    description: str
    """The names and the units of the components, for a summary."""

    @classmethod
    def from_data(cls, data: Any, units: str | None, period: Periods, has_dates: bool) -> "Velocity":
        """Identify the components, axes and units of `data`, a Dataset or a pair of DataArrays.

        `has_dates` states whether the particles' times are dates or durations. It is used only for a steady flow.
        """
        u, v = (packing.unpack_array(component).squeeze(drop=True) for component in _find_components(data))
        if set(u.dims) != set(v.dims) or not all(u[dim].equals(v[dim]) for dim in u.dims):
            raise ChronotopeError(
                f"The components must share one grid, but are on {dict(u.sizes)} and {dict(v.sizes)}, or have "
                "different coordinates. Interpolate a staggered grid to its cells' centres."
            )
        time_dim = time_axis.find_time_dim(u) if time_axis.find_time_dim_candidates(u) else None
        (x, y), is_spherical = _find_spatial_coordinates(u, [dim for dim in u.dims if dim != time_dim])
        extra_dims = set(u.dims) - {time_dim, *x.dims, *y.dims}
        if extra_dims:
            raise ChronotopeError(
                f"The velocity also varies along {format_names(sorted(map(str, extra_dims)))}. Select one."
            )
        if is_spherical and period is not None:
            raise ChronotopeError("A velocity on longitudes and latitudes takes no `period`.")

        axis_periods = np.array([360.0, 0.0]) if is_spherical else parse_periods(period, 2)
        x_nodes, x_indices = _build_axis(x, axis_periods[0], is_spherical)
        y_nodes, y_indices = _build_axis(y, axis_periods[1], is_spherical)
        pole_row_counts = (0, 0)
        is_global = is_spherical and x_indices[0] == x_indices[-1]
        if is_global:
            y_nodes, pole_row_counts = _add_poles(y_nodes)

        components = [component.isel({x.dims[0]: x_indices, y.dims[0]: y_indices}) for component in (u, v)]
        if time_dim is None:
            components = [component.expand_dims("time") for component in components]
        else:
            components = [time_axis.assign_times(component, time_dim, None) for component in components]
        components = [component.transpose(time_dim or "time", *y.dims, *x.dims) for component in components]
        times = None if time_dim is None else time_axis.get_times(components[0], time_dim)
        if times is not None:
            has_dates = times.dtype.kind not in "iuf"

        speed_units = [str(units or component.attrs.get("units", "")).strip() for component in components]
        time_coordinate = None if time_dim is None else u[time_dim]
        unit_factors, is_angular = _compute_unit_factors(
            speed_units, [x, y], time_coordinate, is_spherical=is_spherical, has_dates=has_dates
        )
        map_scale = 1.0 if is_spherical else _compute_speed_scale([u, v], x[x_indices], y[y_indices])
        names = format_names(component.name or default for component, default in zip(components, "uv", strict=True))
        unit_names = " and ".join(dict.fromkeys(speed_units)) or "the units of the axes and the times"
        return cls(
            components=components,
            times=times,
            axes=(x_nodes, y_nodes),
            pole_row_counts=pole_row_counts,
            period=axis_periods,
            is_spherical=is_spherical,
            unit_factors=unit_factors,
            is_angular=is_angular,
            map_scale=map_scale,
            description=f"{names}, in {unit_names}",
        )

    def load_snapshot(self, index: int) -> tuple[Array, Array]:
        """Load the snapshot `index` as vectors (y, x, 3), which are 0 on land, and the land mask (y, x).

        On the sphere, the vectors are the Cartesian velocity of a point on the unit sphere.
        """
        u, v = (_load_component(component, index) for component in self.components)
        is_land = ~np.isfinite(u + v)
        if is_land.all():
            at_time = "" if self.times is None else f" at the time {time_axis.format_time(self.times[index])}"
            raise ChronotopeError(
                f"The velocity is missing everywhere{at_time}. Drop any such time, and it will be interpolated across."
            )
        u = np.where(is_land, 0, u)
        v = np.where(is_land, 0, v)
        _reject_fill_value(u)
        _reject_fill_value(v)
        u = u * (self.unit_factors[0] * self.map_scale)
        v = v * (self.unit_factors[1] * self.map_scale)
        if not self.is_spherical:
            return np.stack([u, v, np.zeros_like(u)], axis=-1), is_land

        vectors = np.pad(self._to_cartesian(u, v), (self.pole_row_counts, (0, 0), (0, 0)), "edge")
        is_land = np.pad(is_land, (self.pole_row_counts, (0, 0)), "edge")
        for row, row_count in zip((0, -1), self.pole_row_counts, strict=True):
            if row_count:
                # The velocity at a pole is the mean over the adjacent row, projected onto the tangent plane.
                vectors[row] = vectors[row, :-1].mean(axis=0) * [1, 1, 0]
        return vectors, is_land

    def _to_cartesian(self, u: Array, v: Array) -> Array:
        """Convert the eastward and northward components (y, x) to vectors (y, x, 3) on the unit sphere."""
        first_row = self.pole_row_counts[0]
        longitudes = np.radians(self.axes[0])
        latitudes = np.radians(self.axes[1][first_row : first_row + len(u), None])
        if self.is_angular:
            u = u * np.cos(latitudes)
        toward_axis = v * np.sin(latitudes)
        x_velocity = -u * np.sin(longitudes) - toward_axis * np.cos(longitudes)
        y_velocity = u * np.cos(longitudes) - toward_axis * np.sin(longitudes)
        z_velocity = v * np.cos(latitudes)
        return np.stack([x_velocity, y_velocity, z_velocity], -1)


def _load_component(component: xr.DataArray, index: int) -> Array:
    """Load the snapshot `index` in float64, with NaN for declared fill values and for the netCDF default."""
    codes = [*fill_values.get_declared_fill_values(component.attrs), fill_values.NETCDF_DEFAULT_FILL_VALUE]
    return fill_values.mask_fill_values(component[index].to_numpy().astype(float), codes)


def _reject_fill_value(values: Array) -> None:
    extreme = values.flat[np.abs(values).argmax()]
    if abs(extreme) > 900 and fill_values.is_conventional_fill_value(np.array(extreme)):
        raise ChronotopeError(f"The velocity holds {extreme:g}, which looks like a fill value. Replace it with NaN.")
