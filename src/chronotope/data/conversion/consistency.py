"""Consistency checks of further runs, and of new data, against a reference field."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data import units
from chronotope.data.annotations import format_names
from chronotope.data.geometry.grid import Grid, GridMismatchError
from chronotope.data.time import time_axis
from chronotope.numerics.arrays import Array


def match_variables(
    run: Mapping[Hashable, xr.DataArray],
    variables: Sequence[Mapping[str, Any]],
    grids: Sequence[Grid],
    time_dim: str,
    *,
    by_name: bool,
    reference_label: str,
) -> list[xr.DataArray]:
    """Return the arrays of `run` in the order of `variables`, with the dimension names of their `grids`.

    `by_name` is false for an unlabelled array, whose axes are matched by position. `reference_label` names the source
    of `variables` and `grids` in error messages.
    """
    names = [variable["name"] for variable in variables]
    if len(run) == len(names) == 1:
        arrays = list(run.values())
    elif set(names) <= set(run):
        arrays = [run[name] for name in names]
    else:
        raise ChronotopeError(f"The data must be a Dataset with the variables {format_names(names, 30)}.")
    renamed_arrays = []
    for array, variable, grid in zip(arrays, variables, grids, strict=True):
        units.require_same_units(
            array.attrs.get("units"), variable["attrs"].get("units"), variable["name"], reference_label
        )
        new_names = {array.dims[0]: time_dim}
        if not by_name and array.ndim - 1 == len(grid.space):
            new_names |= dict(zip(array.dims[1:], grid.space, strict=True))
        if array.dims[0] != time_dim:
            array = array.drop_vars(time_dim, errors="ignore")
        renamed_arrays.append(array.rename({old: new for old, new in new_names.items() if old != new}))
    return renamed_arrays


def align_run(
    run: Mapping[Hashable, xr.DataArray],
    variables: Sequence[Mapping[str, Any]],
    grids: Sequence[Grid],
    time_dim: str,
    *,
    by_name: bool,
    reference_label: str,
) -> list[xr.DataArray]:
    """Apply `match_variables`, and align each array with its grid in `grids`."""
    arrays = match_variables(run, variables, grids, time_dim, by_name=by_name, reference_label=reference_label)
    return [grid.align_data(array) for array, grid in zip(arrays, grids, strict=True)]


def unify_run_times(runs: list[xr.DataArray], time_dim: str) -> list[xr.DataArray]:
    """Convert the times of `runs` to one type. Raise if their units or calendars differ."""
    if len(runs) == 1:
        return runs
    coordinates = [time_axis.get_time_coordinate(run, time_dim) for run in runs]
    for other in coordinates[1:]:
        units.require_same_units(other.attrs.get("units"), coordinates[0].attrs.get("units"), time_dim, "the first run")
    run_times = time_axis.unify_time_types([time_axis.get_times(run, time_dim) for run in runs])
    unified_runs = []
    for run, times, coordinate in zip(runs, run_times, coordinates, strict=True):
        was_converted = times.dtype != coordinate.dtype and time_axis.is_date_array(times)
        unified_runs.append(run.assign_coords({coordinate.name: (time_dim, times)}) if was_converted else run)
    return unified_runs


def require_same_mask(has_data: Array, grid: Grid) -> None:
    """Raise unless the cells at which `has_data` is true are exactly the sites of `grid`."""
    sites = np.flatnonzero(has_data)
    if not np.array_equal(sites, grid.sites):
        raise GridMismatchError(
            f"The data have another mask: {len(np.setdiff1d(grid.sites, sites))} of the training sites are "
            f"missing, and {len(np.setdiff1d(sites, grid.sites))} masked sites have data."
        )
