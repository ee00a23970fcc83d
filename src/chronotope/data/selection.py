"""Selection of a region or a period by text such as `lat=-20:20`, for the command line and pipeline files."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import attrs
import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError, unknown
from chronotope.data.field import Field
from chronotope.data.geometry.coordinates import is_angle
from chronotope.data.layout import Labelled
from chronotope.data.time import time_axis
from chronotope.numerics.arrays import Array

Selectable: TypeAlias = Labelled | Field | list[Any]


def _flag_dates(dates: Array, bounds: list[str]) -> Array:
    """Flag the `dates` from the start of the first of `bounds` to the end of the last, which may be years or months."""
    order = np.argsort(dates, axis=None, kind="stable")
    indices = xr.DataArray(order, {"time": dates.ravel()[order]}, "time")
    selected = indices.sel(time=slice(bounds[0] or None, bounds[-1] or None))
    return np.isin(np.arange(dates.size), selected).reshape(dates.shape)


def _flag_numbers(values: Array, low: float, high: float) -> Array:
    # A bound such as 0.1 must match a coordinate that was stored in float32.
    is_at_bound = np.isclose(values[..., None], [low, high], rtol=1e-6, atol=0).any(axis=-1)
    return np.asarray((values >= low) & (values <= high) | is_at_bound)


def _select_longitudes(data: Labelled, name: str, west: float, east: float) -> tuple[Labelled, Array]:
    """Return `data` with longitudes that rise from `west` if the range needs that, and the mask of the range."""
    longitudes = data[name].to_numpy()
    east = east if east >= west else east + 360
    shifted = longitudes - 360 * np.floor((longitudes - west) / 360).astype(longitudes.dtype)
    is_selected = _flag_numbers(shifted, west, east)
    if np.array_equal(shifted[is_selected], longitudes[is_selected]):
        return data, is_selected
    data = data.assign_coords({name: data[name].variable.copy(data=shifted)})
    data = data.sortby(name) if name in data.dims else data
    return data, _flag_numbers(data[name].to_numpy(), west, east)


def _flag_selection(data: Labelled, name: str, bounds: list[str]) -> tuple[Labelled, Array]:
    """Return `data`, whose longitudes may be shifted, and the mask of its coordinate `name` within `bounds`."""
    values = data[name].to_numpy()
    if time_axis.is_date_array(values):
        return data, _flag_dates(values, bounds)
    if values.dtype.kind not in "iuf":
        return data, np.isin(values.astype(str), ":".join(bounds).split(","))
    first = float(bounds[0] or -np.inf)
    last = float(bounds[-1] or np.inf)
    if is_angle(name, data[name].attrs, "longitude") and all(bounds):
        return _select_longitudes(data, name, first, last)
    return data, _flag_numbers(values, min(first, last), max(first, last))


def _apply_selection(data: Labelled, selection: str) -> Labelled:
    name, equals, text = (part.strip() for part in selection.partition("="))
    bounds = text.split(":")
    usage = f"`select` (--select) takes NAME=FIRST:LAST or NAME=VALUE, such as lat=-20:20, not {selection!r}."
    if not equals or not text or len(bounds) > 2:
        raise ChronotopeError(usage)
    if name not in (*data.coords, *data.dims):
        raise unknown("coordinate to select", name, {*data.coords, *data.dims})
    try:
        data, is_selected = _flag_selection(data, name, bounds)
    except (ValueError, TypeError, KeyError) as error:
        raise ChronotopeError(f"{usage} ({error})") from error
    coordinate = data[name]
    if not is_selected.any():
        values = np.unique(coordinate)
        raise ChronotopeError(
            f"The selection {selection} is empty: `{name}` has {len(values):,} values, from {values[0]} to "
            f"{values[-1]}. Give one of them exactly, or a wider range."
        )
    if coordinate.ndim > 1:
        return data.where(xr.DataArray(is_selected, dims=coordinate.dims), drop=True)
    return data.isel(dict.fromkeys(coordinate.dims, is_selected))


def select_region(data: Selectable, selections: Iterable[str]) -> Selectable:
    """Select part of a field by its coordinates.

    Parameters
    ----------
    data
        A field as `ct.read` returns it: a DataArray, a Dataset, a list of these, or a `Field`.
    selections
        Texts such as `"lat=-20:20"`, `"time=1980:"`, `"level=500"` or `"station=a,b"`. A range includes both ends, and
        one of longitudes runs eastwards.

    Returns
    -------
    xarray.DataArray, xarray.Dataset, list or Field
        The selected part, of the same type as `data`.
    """
    for selection in selections:
        if isinstance(data, list):
            data = [select_region(run, [selection]) for run in data]
        elif isinstance(data, Field):
            weights = data.weights
            if isinstance(weights, xr.DataArray) and selection.partition("=")[0].strip() in (
                *weights.coords,
                *weights.dims,
            ):
                weights = _apply_selection(weights, selection)
            data = attrs.evolve(data, data=select_region(data.data, [selection]), weights=weights)
        elif isinstance(data, xr.DataArray | xr.Dataset):
            data = _apply_selection(data, selection)
        else:
            raise ChronotopeError(f"`select` (--select) applies to a field, not to {type(data).__name__}.")
    return data
