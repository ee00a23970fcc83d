"""Conversion of the CF discrete sampling geometries (CF chapter 9) to fields on common times and levels."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory
from chronotope.data.annotations import copy_notes, counted, noted
from chronotope.data.conversion.variables import holds_times
from chronotope.data.geometry.coordinates import ANGLES, is_angle, is_station_name, is_vertical
from chronotope.data.read_options import ReadOptions
from chronotope.data.time import date_parsing
from chronotope.io import cf_masking, cf_ragged
from chronotope.numerics.arrays import Array

INSTANCE_ROLES = ("timeseries_id", "trajectory_id")
"""The values of `cf_role` that identify a station or a platform."""
MAX_LEVEL_RATIO = 2
"""Profiles have common levels if there are at most this many times as many as in the longest profile."""


class _Axis(NamedTuple):
    """An axis of the field."""

    dim: Hashable
    indices: xr.Variable
    """The index of each stored value along the axis, or -1 if it has none."""
    size: int
    coords: dict[Hashable, xr.Variable]


def get_feature_type(dataset: xr.Dataset) -> str:
    """Return the CF `featureType` of `dataset` in lower case, or "" if it has none."""
    return str(dataset.attrs.get("featureType", dataset.attrs.get("feature_type", ""))).lower()


def list_time_variables(dataset: xr.Dataset, dims: set[Hashable], time_name: str | None) -> list[Hashable]:
    """List the variables whose dimensions are among `dims` that may hold the times, the most likely first."""

    def rank_variable(name: Hashable) -> tuple[bool, bool, int]:
        variable = dataset.variables[name]
        return variable.attrs.get("standard_name") == "time", str(name).lower() == "time", variable.size

    candidates = {name: item for name, item in dataset.variables.items() if item.dims and set(item.dims) <= dims}
    if time_name in candidates:
        return [time_name]
    names = [name for name, item in candidates.items() if holds_times(name, item)]
    return sorted(names, key=rank_variable, reverse=True)


def _list_id_names(dataset: xr.Dataset, dims: tuple[Hashable, ...]) -> list[Hashable]:
    """List the variables with the dimensions `dims` that identify a station or a platform."""
    return [
        name
        for name, variable in dataset.variables.items()
        if variable.dims == dims and str(variable.attrs.get("cf_role")) in INSTANCE_ROLES
    ]


def _is_position(name: Hashable, variable: xr.Variable) -> bool:
    return any(is_angle(name, variable.attrs, kind) for kind in ANGLES)


def _factorize_variable(name: Hashable, variable: xr.Variable) -> _Axis:
    """Make an axis of the distinct values of `variable`, in increasing order."""
    indices, labels = pd.factorize(variable.to_numpy().ravel(), sort=True)
    coordinate = xr.Variable(name, labels, {key: value for key, value in variable.attrs.items() if key != "bounds"})
    return _Axis(name, xr.Variable(variable.dims, indices.reshape(variable.shape)), len(labels), {name: coordinate})


def _build_time_axis(name: Hashable, times: xr.Variable) -> _Axis:
    axis = _factorize_variable(name, times)
    dates = date_parsing.decode_dates(xr.DataArray(axis.coords[name]))
    return axis if dates is None else axis._replace(coords={name: xr.Variable(name, dates)})


def _build_stored_axis(dataset: xr.Dataset, dim: Hashable, indices: xr.Variable) -> _Axis:
    """Make an axis of a dimension of the file, with every variable along it, such as a station's name, as a label."""
    coords = {
        name: cf_masking.load_variable(dataset, name, use_valid_range=False).variable
        for name, variable in dataset.variables.items()
        if variable.dims == (dim,) and "sample_dimension" not in variable.attrs
    }
    return _Axis(dim, indices, dataset.sizes.get(dim, int(indices.max()) + 1), coords)


def _build_identifier_axis(dataset: xr.Dataset, name: Hashable) -> _Axis:
    """Make an axis of stations from ids that repeat for each sample, as in ERDDAP's tables. Keep their positions."""
    ids = cf_masking.load_variable(dataset, name, use_valid_range=False).variable
    axis = _factorize_variable(name, ids)
    _, first_rows = np.unique(axis.indices, return_index=True)
    for other_name, variable in dataset.variables.items():
        if variable.dims == ids.dims and _is_position(other_name, variable):
            positions = cf_masking.load_variable(dataset, other_name, use_valid_range=False).to_numpy()
            axis.coords[other_name] = xr.Variable(name, positions[first_rows[-axis.size :]], variable.attrs)
    return axis


def _find_element_dim(dataset: xr.Dataset, dims: Sequence[Hashable]) -> Hashable:
    """Return the one of `dims` that runs through the samples of an instance, and not through the instances."""

    def rank_dimension(dim: Hashable) -> tuple[bool, bool, bool]:
        has_positions = any(
            item.dims == (dim,) and _is_position(name, item) for name, item in dataset.variables.items()
        )
        return bool(_list_id_names(dataset, (dim,))), has_positions, is_station_name(dim)

    # Without other evidence, the instance dimension comes first, as in the examples of CF.
    return min(reversed(dims), key=rank_dimension)


def _find_level_name(data: xr.DataArray, time_dims: set[Hashable]) -> Hashable | None:
    """Find the vertical coordinate of `data` that varies within a profile, which has one time."""
    names = [
        name
        for name, coordinate in data.coords.items()
        if set(coordinate.dims) - time_dims and coordinate.dtype.kind in "iuf" and is_vertical(coordinate)
    ]
    return max(names, key=lambda name: "axis" in data[name].attrs, default=None)


def _reject_points(data: xr.DataArray, dataset: xr.Dataset) -> None:
    """Raise unless the points of `data` are all at one position, and so form a time series."""
    for name, variable in dataset.variables.items():
        if variable.dims == data.dims and _is_position(name, variable) and len(np.unique(variable)) > 1:
            raise ChronotopeError(
                f'`{data.name}` has the featureType "point", and each value has its own `{name}`, so it is not a '
                "field in time. Average the points on a grid, or assign them to stations."
            )


def _broadcast_indices(data: xr.DataArray, axes: list[_Axis]) -> list[Array]:
    return [axis.indices.set_dims(dict(data.sizes)).to_numpy() for axis in axes]


def _require_common_levels(data: xr.DataArray, axes: list[_Axis]) -> None:
    """Raise unless the profiles of `data` mostly share the levels of the last of `axes`."""
    *profile_indices, level_indices = _broadcast_indices(data, axes)
    profiles = pd.DataFrame(np.column_stack([indices[level_indices >= 0] for indices in profile_indices]))
    max_level_count = profiles.value_counts().max()
    if axes[-1].size > MAX_LEVEL_RATIO * max_level_count:
        raise ChronotopeError(
            f"The profiles of `{data.name}` have {axes[-1].size:,} distinct values of `{axes[-1].dim}`, and at most "
            f"{max_level_count:,} each. Interpolate them to common levels. If they are stored as an array of model "
            'levels, pass kind="field" (--kind).'
        )


def _scatter_values(data: xr.DataArray, axes: list[_Axis]) -> xr.DataArray:
    """Write each value of `data` into a field with `axes`."""
    indices = _broadcast_indices(data, axes)
    shape = tuple(axis.size for axis in axes)
    dtype = np.result_type(data.dtype, np.float32)
    require_memory(
        dtype.itemsize * np.prod(shape, dtype=float), f"A field of shape {shape}", "Resample it to common times."
    )
    stored_values = data.to_numpy()
    has_value = ~np.isnan(stored_values)
    is_used = has_value & np.all([index >= 0 for index in indices], axis=0)
    flat_indices = np.ravel_multi_index([index[is_used] for index in indices], shape)
    if pd.Index(flat_indices).has_duplicates:
        raise ChronotopeError(
            f"`{data.name}` has a duplicate time: several values at one {', '.join(f'`{axis.dim}`' for axis in axes)}. "
            "Drop or average the repeats."
        )
    values = np.full(shape, np.nan, dtype)
    values.flat[flat_indices] = stored_values[is_used]
    coords = {name: coordinate.variable for name, coordinate in data.coords.items() if not coordinate.ndim}
    for axis in axes:
        coords |= axis.coords
    coords.pop(data.name, None)
    field = xr.DataArray(values, coords, [axis.dim for axis in axes], data.name, data.attrs)
    field.encoding = {key: value for key, value in data.encoding.items() if key == "source"}
    field = copy_notes(data, field)
    dropped_count = int(np.count_nonzero(has_value & ~is_used))
    note = f"{counted(dropped_count, 'value')} of `{data.name}` without a time or a level"
    return noted(field, "left_out", note) if dropped_count else field


def _find_time_name(
    data: xr.DataArray, dataset: xr.Dataset, dims: set[Hashable], options: ReadOptions
) -> Hashable | None:
    names = [name for name in list_time_variables(dataset, dims, options.time_dim) if name != data.name]
    if "profile" in get_feature_type(dataset):
        # A profile has one nominal time, and may have a precise time for each level too.
        names.sort(key=lambda name: _find_level_name(data, set(dataset.variables[name].dims)) is None)
    return next(iter(names), None)


def _gather_indices(axis: _Axis, instance_indices: dict[Hashable, xr.Variable]) -> _Axis:
    """Repeat the indices of `axis` for each sample of their instance, if they lie along an instance dimension."""
    owners = instance_indices.get(axis.indices.dims[0])
    return axis if owners is None else axis._replace(indices=axis.indices[owners].where(owners >= 0, -1))


def _build_axes(
    data: xr.DataArray,
    dataset: xr.Dataset,
    layouts: dict[Hashable, cf_ragged.RaggedLayout],
    times: xr.DataArray,
    levels: xr.DataArray | None,
) -> list[_Axis]:
    """Build the axes of the field: the distinct `times`, the instances and other dimensions, and the `levels`."""
    instance_indices = cf_ragged.compose_layouts(layouts, data.dims)
    axes = [_build_time_axis(times.name, times.variable)]
    axes += [_build_identifier_axis(dataset, name) for name in _list_id_names(dataset, times.dims)[:1]]
    axes = [_gather_indices(axis, instance_indices) for axis in axes]
    has_time = data.variable.notnull() & (axes[0].indices >= 0)
    for indices in instance_indices.values():
        cf_ragged.require_instances(layouts, (has_time & (indices < 0)).to_numpy(), data.name)

    replaced_dims = {_find_element_dim(dataset, times.dims)}
    if levels is not None:
        replaced_dims.add(_find_element_dim(dataset, [dim for dim in levels.dims if dim not in times.dims]))
    stored_indices = instance_indices | {dim: xr.Variable(dim, np.arange(size)) for dim, size in data.sizes.items()}
    for dim in [dim for dim in stored_indices if dim not in replaced_dims]:
        if dim in layouts:
            raise ChronotopeError(
                f"`{data.name}` has several values along `{dim}` for each `{times.name}`, and no vertical coordinate "
                "that tells them apart. Name one in its `coordinates` attribute."
            )
        axes.append(_build_stored_axis(dataset, dim, stored_indices[dim]))
    if levels is not None:
        axes.append(_factorize_variable(levels.name, levels.variable))
        _require_common_levels(data, axes)
    return axes


def convert_sampling_geometry(data: xr.DataArray, dataset: xr.Dataset, options: ReadOptions) -> xr.DataArray:
    """Put `data`, a variable of the undecoded `dataset`, on common times and levels, with NaN where it has no value.

    The field has the dimensions (time, instance, level), without those that its geometry lacks. A variable on a grid,
    or in the orthogonal representation, is returned unchanged.
    """
    feature_type = get_feature_type(dataset)
    if feature_type == "point":
        _reject_points(data, dataset)
    layouts = cf_ragged.find_ragged_layouts(dataset)
    instance_dims = cf_ragged.compose_layouts(layouts, data.dims).keys()
    if not (feature_type or instance_dims or any(map(is_station_name, data.dims))):
        return data
    time_name = _find_time_name(data, dataset, {*data.dims, *instance_dims}, options)
    if time_name is None and instance_dims:
        raise ChronotopeError(f"Cannot identify the times of `{data.name}`. Name them with time_dim= (--time-dim).")
    if time_name is None:
        return data
    times = cf_masking.load_variable(dataset, time_name, use_valid_range=False)

    levels = None
    level_name = _find_level_name(data, set(times.dims))
    if level_name is not None:
        is_ragged = data[level_name].dims[0] in layouts
        is_incomplete = "profile" in feature_type and data[level_name].ndim > 1 and options.kind != "field"
        if is_ragged or is_incomplete:
            levels = cf_masking.load_variable(dataset, level_name, options.valid_range)
    has_common_times = times.ndim == 1 and not times.isnull().any() and not _list_id_names(dataset, times.dims)
    if has_common_times and levels is None and not instance_dims:
        return data
    return _scatter_values(data, _build_axes(data, dataset, layouts, times, levels))
