"""Dimensions that are neither time nor space: ensemble members, ERA5 versions and forecast leads."""

import functools
import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError, unknown
from chronotope.data.annotations import copy_notes, noted
from chronotope.data.geometry.coordinates import is_angle
from chronotope.data.geometry.grid import RESERVED_DIMS

RUN_NAME_PATTERN = r"(ens(emble)?_?)?(member|run|reali[sz]ation|replica)s?(_?(id|no|number))?|ens|ensembles?|number"
"""The conventional names of an ensemble dimension. ECMWF uses `number`."""
ERA5_VERSION_DIM = "expver"


def is_run_name(name: Hashable) -> bool:
    """Return whether `name` is a conventional name for a dimension or a column of ensemble members."""
    return bool(re.fullmatch(RUN_NAME_PATTERN, str(name).lower()))


def find_run_dim(data: xr.DataArray, run_dim: Hashable | None, candidates: list[Hashable]) -> Hashable | None:
    """Find the dimension of runs among `candidates`. `run_dim` is a name, `"auto"`, or None for no such dimension."""
    if run_dim != "auto":
        if run_dim is not None and run_dim not in candidates:
            raise unknown("dimension of runs", run_dim, candidates)
        return run_dim
    cf_ensemble_dims = {
        item.dims[0]
        for item in data.coords.values()
        if item.ndim == 1 and (item.attrs.get("standard_name") == "realization" or item.attrs.get("axis") == "E")
    }
    matches = [
        dim
        for dim in candidates
        if (dim in cf_ensemble_dims or is_run_name(dim)) and (data.sizes[dim] > 1 or dim in RESERVED_DIMS)
    ]
    if len(matches) > 1:
        raise ChronotopeError(
            f"Each of the dimensions {matches} may index runs. Select along all but one, or stack them into one and "
            "name it with run_dim= (--run-dim)."
        )
    return matches[0] if matches else None


def merge_era5_versions(data: xr.DataArray) -> xr.DataArray:
    """Merge `data` along `expver`, if it has that dimension.

    ERA5 stores each time under one version, 1 for final and 5 for preliminary data, and NaN under the other.
    """
    if ERA5_VERSION_DIM not in data.dims:
        return data
    order = np.argsort(data[ERA5_VERSION_DIM].to_numpy())
    versions = [data.isel({ERA5_VERSION_DIM: index}, drop=True) for index in order]
    merged = functools.reduce(lambda preferred, fallback: preferred.where(preferred.notnull(), fallback), versions)
    return noted(copy_notes(data, merged), "time", f"with its versions along `{ERA5_VERSION_DIM}` merged")


def check_spatial_dims(
    data: xr.DataArray, time_dim: Hashable, spatial_dims: list[Hashable], *, is_time_explicit: bool
) -> None:
    """Raise if one of `spatial_dims` has a reserved name or, unless the user named `time_dim`, holds times."""
    reserved_dims = [dim for dim in spatial_dims if dim in RESERVED_DIMS]
    if reserved_dims:
        raise ChronotopeError(f"Results add a dimension `{reserved_dims[0]}`, so rename that dimension of the data.")
    for dim in spatial_dims:
        if not is_time_explicit and data.sizes[dim] > 1 and data[dim].dtype.kind in "Mm":
            raise ChronotopeError(
                f"Both `{time_dim}` and `{dim}` are times, as in a set of forecasts. Select one value of either, or "
                "name one with time_dim= (--time-dim) and the other with run_dim= (--run-dim)."
            )


def collapse_static_coordinates(data: xr.DataArray, time_dim: Hashable) -> xr.DataArray:
    """Keep one copy of latitudes and longitudes that repeat along `time_dim`, as in WRF and concatenated files."""
    for name, coordinate in list(data.coords.items()):
        is_geographic = is_angle(name, coordinate.attrs, "latitude") or is_angle(name, coordinate.attrs, "longitude")
        if is_geographic and coordinate.ndim > 1 and time_dim in coordinate.dims:
            first = coordinate.variable.isel({time_dim: 0})
            if not first.equals(coordinate.variable.isel({time_dim: -1})):
                raise ChronotopeError(
                    f"`{name}` changes with time, so the sites move, as drifters and moving nests do. To treat the "
                    "sites as fixed, drop that coordinate."
                )
            data = data.assign_coords({name: first})
    return data
