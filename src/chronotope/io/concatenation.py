"""Concatenation of the files of one record along time."""

from collections.abc import Hashable

import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data import units
from chronotope.data.annotations import copy_notes, format_names
from chronotope.data.geometry.grid import Grid
from chronotope.data.time import time_axis


def _find_time_name(part: xr.DataArray, time_dim: Hashable | None) -> Hashable:
    """Return the time dimension of `part`, or its scalar time coordinate if it is a single snapshot."""
    if time_dim not in part.coords and time_dim not in part.dims:
        time_dim = None
    scalar_dates = [
        name for name, coord in part.coords.items() if not coord.ndim and time_axis.is_date_array(coord.to_numpy())
    ]
    if time_dim in scalar_dates:
        return time_dim
    if time_dim is None and scalar_dates and not time_axis.find_time_dim_candidates(part):
        return "valid_time" if "valid_time" in scalar_dates else scalar_dates[0]
    return time_axis.find_time_dim(part, time_dim)


def align_grids(parts: list[xr.DataArray], dim: Hashable) -> list[xr.DataArray]:
    """Align `parts` with the grid and the dimension order of the first. Different grids or units raise an error."""
    first = parts[0]
    grid = Grid.from_snapshot(time_axis.get_first_snapshot(first, dim), ())
    aligned_parts = [first]
    for part in parts[1:]:
        source = part.encoding.get("source", "a later file")
        try:
            units.require_same_units(part.attrs.get("units"), first.attrs.get("units"), first.name, "the first file")
        except ChronotopeError as error:
            raise ChronotopeError(f"In {source}: {error}") from None
        try:
            aligned_parts.append(grid.align_data(part.transpose(dim, ...)).transpose(*first.dims))
        except ChronotopeError as error:
            raise ChronotopeError(f"The files are not on one grid. In {source}: {error}") from error
    return aligned_parts


def _unify_time_coordinates(parts: list[xr.DataArray], dim: Hashable) -> list[xr.DataArray]:
    """Convert the dates of all `parts` to one type. Numeric times must have the same units."""
    if len({part[dim].attrs.get("units") for part in parts}) > 1:
        raise ChronotopeError(f"The files give `{dim}` in different units, which could not be decoded as dates.")
    if not any(time_axis.is_date_array(part[dim].to_numpy()) for part in parts):
        return parts
    times_by_part = time_axis.unify_time_types([part[dim].to_numpy() for part in parts])
    return [
        part.assign_coords({dim: (dim, times, part[dim].attrs)})
        for part, times in zip(parts, times_by_part, strict=True)
    ]


def _concatenate_variable(parts: list[xr.DataArray], time_dim: Hashable | None) -> xr.DataArray:
    """Concatenate the `parts` of one variable along the time dimension of the first."""
    time_names = [_find_time_name(part, time_dim) for part in parts]
    dim = time_names[0]
    parts = [part if name == dim else part.rename({name: dim}) for part, name in zip(parts, time_names, strict=True)]
    parts = [part if dim in part.dims else part.expand_dims(dim) for part in parts]
    parts = align_grids(parts, dim)
    parts = _unify_time_coordinates(parts, dim)
    record = xr.concat(parts, dim, coords="minimal", compat="override", join="override")
    for part in parts:
        record = copy_notes(part, record)
    return record


def concatenate_files(
    parts: list[xr.DataArray | xr.Dataset], time_dim: Hashable | None, has_multiple_variables: bool
) -> xr.DataArray | xr.Dataset:
    """Concatenate the variables of several files into one record. Different grids or units raise an error.

    If `has_multiple_variables` is True, the user named several variables, and each may be stored in separate files.
    """
    parts_by_name: dict[Hashable, list[xr.DataArray]] = {}
    for part in parts:
        arrays = part.values() if isinstance(part, xr.Dataset) else [part]
        for array in arrays:
            # An array from a NumPy file is named after the file, so its name does not identify a variable.
            has_variable_name = has_multiple_variables or "source" in array.encoding or isinstance(part, xr.Dataset)
            parts_by_name.setdefault(array.name if has_variable_name else None, []).append(array)
    if not has_multiple_variables and any(len(group) < len(parts) for group in parts_by_name.values()):
        raise ChronotopeError(
            f"The files contain different variables: {format_names(parts_by_name)}. Choose one or more with variable= "
            "(--variable)."
        )
    records = {name: _concatenate_variable(group, time_dim) for name, group in parts_by_name.items()}
    if len(records) == 1:
        return records.popitem()[1]
    named_records = [record.rename(name) for name, record in records.items()]
    return copy_notes(parts[0], xr.merge(named_records, join="outer", compat="override"))
