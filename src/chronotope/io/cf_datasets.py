"""Selection and decoding of the variables of a labelled file according to the CF conventions."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory
from chronotope.data.annotations import copy_notes, format_names, noted
from chronotope.data.conversion import variables
from chronotope.data.geometry.cell_measures import with_cells
from chronotope.data.read_options import ReadOptions
from chronotope.data.time import date_parsing, time_axis
from chronotope.io import cf_masking, cf_sampling, cf_trajectories, transitions
from chronotope.io.variable_selection import combine_variables, select_variable_names

NUMERIC_TIME_ATTRIBUTES = ("units", "calendar", "valid_min", "valid_max", "valid_range", "actual_range")
"""The attributes of a time coordinate that describe its stored numbers, and not its dates."""


def _decode_time_coordinate(dataset: xr.Dataset, name: Hashable, coord: xr.DataArray) -> dict[Hashable, xr.Variable]:
    """Decode `coord` and its bounds as dates. If that fails, they stay numbers, which still give the time steps."""
    dates = date_parsing.decode_dates(coord if coord.ndim else coord.expand_dims("one"))
    if dates is None:
        return {}
    attributes = {key: value for key, value in coord.attrs.items() if key not in NUMERIC_TIME_ATTRIBUTES}
    decoded = {name: xr.Variable(coord.dims, dates.reshape(coord.shape), attributes)}
    bounds_name = coord.attrs.get("bounds")
    if bounds_name in dataset.variables:
        bounds = dataset.variables[bounds_name]
        # In CF, bounds inherit the units of their coordinate.
        bound_dates = date_parsing.decode_dates(xr.DataArray(bounds.data.ravel(), attrs=coord.attrs))
        if bound_dates is not None:
            decoded[bounds_name] = xr.Variable(bounds.dims, bound_dates.reshape(bounds.shape))
    return decoded


def _decode_times(dataset: xr.Dataset) -> xr.Dataset:
    """Decode each time coordinate of `dataset`, or else its attribute `time_coverage_start`."""
    decoded: dict[Hashable, xr.Variable] = {}
    for name, coord in dataset.coords.variables.items():
        is_time_dim = name in dataset.dims and (time_axis.is_time_name(name) or time_axis.is_time_variable(coord))
        has_date_units = " since " in str(coord.attrs.get("units"))
        if coord.ndim <= 1 and (is_time_dim or has_date_units):
            decoded |= _decode_time_coordinate(dataset, name, dataset[name])
    if decoded:
        dataset = dataset.assign(decoded)
    # A daily satellite file may give its time only in an attribute.
    start_time = dataset.attrs.get("time_coverage_start")
    if start_time and not any(
        time_axis.find_time_dim_candidates(array) or "time" in array.coords for array in dataset.values()
    ):
        dates = date_parsing.decode_dates(xr.DataArray([start_time]))
        if dates is not None:
            return dataset.assign_coords(time=dates[0])
    return dataset


def _read_variable(raw_dataset: xr.Dataset, dataset: xr.Dataset, name: str, options: ReadOptions) -> xr.DataArray:
    """Decode the values of the variable `name` in `raw_dataset`, and attach the coordinates of `dataset`."""
    labelled = with_cells(dataset, name)
    raw = raw_dataset.variables[name].to_base_variable()
    if not raw.chunks and options.chunks is not None:
        raw = raw.chunk(options.chunks)
    decoded = cf_masking.decode_variable(raw, name, options.valid_range)
    array = variables.label_like(labelled, name, decoded.variable)
    for coordinate in array.coords.variables.values():
        coordinate.load()
    return cf_sampling.convert_sampling_geometry(copy_notes(raw_dataset, array), raw_dataset, options)


def convert_dataset(raw_dataset: xr.Dataset, path: Path, options: ReadOptions) -> Any:
    """Convert `raw_dataset`, which may be packed and on disk, to a field, a `MarkovChain`, `Pairs` or `FileFixes`."""
    raw_dataset = cf_masking.normalize_attributes(raw_dataset)
    may_be_trajectories = options.kind in ("auto", "pairs")
    if options.kind == "trajectories" or (
        may_be_trajectories and cf_trajectories.is_trajectory_dataset(raw_dataset, options.variables)
    ):
        return cf_trajectories.read_fixes(raw_dataset, path, options)
    dataset = variables.promote_time_variables(cf_masking.decode_metadata(raw_dataset))
    if options.time_dim in dataset.data_vars:
        dataset = dataset.set_coords(options.time_dim)
    dataset = _decode_times(dataset)
    candidates = [str(name) for name in variables.list_default_variables(dataset, options.time_dim)]
    names = select_variable_names(options.variables, dataset.variables, candidates, path)
    if options.chunks is None:
        byte_count = sum(dataset.variables[name].nbytes for name in names)
        require_memory(2 * byte_count, f"Reading {path}", 'Open it with chunks="auto" (--chunks auto).')
    arrays = [_read_variable(raw_dataset, dataset, name, options) for name in names]
    if options.kind == "pairs" and any(time_axis.find_time_dim_candidates(array) for array in arrays):
        raise ChronotopeError(
            f"`{names[0]}` is a field in time, and not the start or end positions of particles. Name those with "
            "variable= (--variable), or advect particles through a velocity field with ct.advect."
        )
    if options.kind not in ("auto", "field"):
        return transitions.convert_arrays(options.kind, arrays, options)
    if options.time_dim is not None and options.time_dim not in arrays[0].coords:
        time_axis.find_time_dim(arrays[0], options.time_dim)  # Raises an error if `time_dim` does not exist.
    used_names = {*names, *(key for array in arrays for key in array.coords)}
    omitted_names = variables.list_omitted_variables(dataset, used_names)
    if omitted_names:
        arrays[0] = noted(arrays[0], "left_out", f"{format_names(omitted_names)} (not read)")
    return combine_variables(arrays)
