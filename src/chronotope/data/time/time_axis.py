"""Detection of the time dimension, and of the time of each sample along it."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base.errors import ChronotopeError, unknown
from chronotope.data.annotations import noted
from chronotope.data.time import date_parsing
from chronotope.numerics.arrays import Array

TIME_NAME_PATTERN = (
    r"times?|tt?|dates?|datetime|timestamp|datum|year|month|day|frame|step|xtime|ymd|yyyy ?mm( ?dd( ?hh\w*)?)?"
)

CALENDAR_UNITS = "microseconds since 1970-01-01"
"""The units in which dates of any calendar are represented as numbers, and saved."""
TIME_COORDINATE = "__clock__"
"""The name of the coordinate that holds each sample's time, if the labels of the time dimension are not times."""
MIDPOINT_SUFFIX = "_middle"
"""The suffix of a coordinate that holds the midpoints of periods whose labels are their ends."""
UNTIMED_NOTE_PREFIX = "positions"
"""The prefix of the note on samples that have no time coordinate."""


def is_time_name(name: Hashable) -> bool:
    """Return whether `name` is a conventional name for time, such as `time`, `Date`, `time_ps` or `run.t`."""
    tokens = re.findall(r"[^\W\d_]+", str(name).lower())
    return bool(tokens) and bool(
        re.fullmatch(TIME_NAME_PATTERN, " ".join(tokens))
        or str(name).endswith((".t", ".tt"))
        or tokens[0] in ("time", "date", "datetime")
        or tokens[-1] in ("time", "date")
    )


def is_cftime(labels: Array) -> bool:
    """Return whether `labels` are `cftime` dates."""
    return labels.dtype == object and labels.size > 0 and isinstance(labels.flat[0], cftime.datetime)


def is_date_array(labels: Array) -> bool:
    """Return whether `labels` are dates, in any calendar."""
    return labels.dtype.kind == "M" or is_cftime(labels)


def is_quantitative(labels: Array) -> bool:
    """Return whether `labels` can be subtracted, which holds for numbers, durations and dates."""
    return labels.dtype.kind in "iufm" or is_date_array(labels)


def is_time_variable(variable: xr.DataArray | xr.Variable) -> bool:
    """Return whether the CF attributes or the dtype of `variable` identify it as time."""
    attributes = variable.attrs
    has_cf_marker = str(attributes.get("axis")) == "T" or str(attributes.get("standard_name")) == "time"
    has_dates = variable.dtype.kind == "M" or (variable.dtype == object and is_cftime(variable.to_numpy()))
    return has_cf_marker or has_dates or " since " in str(attributes.get("units"))


def find_time_dim_candidates(data: xr.DataArray) -> set[Hashable]:
    """Find the best candidates for the time dimension: by CF attributes or dtype, and otherwise by name."""
    axes = [item for item in data.coords.values() if item.ndim == 1]
    # The candidate sets are in decreasing order of evidence.
    candidate_sets = (
        {item.dims[0] for item in axes if is_time_variable(item) and item.name in data.dims},
        {item.dims[0] for item in axes if is_time_variable(item)},
        set(filter(is_time_name, data.dims)),
        {item.dims[0] for item in axes if item.dtype.kind == "m"},
        {item.dims[0] for item in axes if is_time_name(item.name)},
    )
    nonsingleton_sets = [{dim for dim in dims if data.sizes[dim] > 1} for dims in candidate_sets]
    for dims in (*nonsingleton_sets, *candidate_sets):
        if len(dims) == 1:
            return dims
    return next(filter(None, nonsingleton_sets), set())


def find_time_dim(data: xr.DataArray, time_name: Hashable | None = None) -> Hashable:
    """Find the time dimension. `time_name` names that dimension or a coordinate along it, or is None to detect it."""
    if time_name is not None:
        if time_name not in data.dims and not (time_name in data.coords and data[time_name].ndim == 1):
            raise unknown("time dimension", time_name, data.dims)
        return data[time_name].dims[0]
    candidates = find_time_dim_candidates(data)
    # A series needs no time coordinate, but one with a single date is a snapshot, such as a vertical profile.
    has_single_date = any(not item.ndim and is_time_variable(item) for item in data.coords.variables.values())
    if not candidates and data.ndim == 1 and not has_single_date:
        return data.dims[0]
    if len(candidates) == 1:
        return candidates.pop()
    raise ChronotopeError(
        f"Cannot tell which of the dimensions {dict(data.sizes)} is time. Name it with time_dim=, in ct.Field "
        "or ct.read, or with --time-dim on the command line."
    )


def to_microseconds(labels: Array) -> Array:
    """Convert `cftime` dates to `CALENDAR_UNITS`. This equals `cftime.date2num`, and is six times as fast."""
    parts = np.array([(day.toordinal(), day.hour, day.minute, day.second, day.microsecond) for day in labels.flat])
    parts[:, 0] -= labels.flat[0].replace(year=1970, month=1, day=1).toordinal()
    return np.asarray(parts @ [86_400 * 10**6, 3600 * 10**6, 60 * 10**6, 10**6, 1]).reshape(labels.shape)


def to_numeric_times(labels: Array) -> Array:
    """Convert `labels` to floats: days since 1970 for dates, days for durations, and the same values for numbers."""
    if labels.dtype.kind in "Mm":
        origin = np.datetime64(0, "D") if labels.dtype.kind == "M" else np.timedelta64(0, "D")
        return np.asarray((labels - origin) / np.timedelta64(1, "D"))
    if is_cftime(labels):
        return to_microseconds(labels) / 86_400e6
    return labels.astype(float)


def compute_time_steps(labels: Array) -> Array:
    """Return the steps between `labels` in the units of `to_numeric_times`, subtracting first to keep microseconds."""
    if is_cftime(labels):
        return np.diff(to_microseconds(labels)) / 86_400e6
    return to_numeric_times(np.diff(labels.astype(np.int64) if labels.dtype.kind in "iu" else labels))


def get_time_coordinate(labelled: xr.DataArray | xr.Dataset, dim: Hashable) -> xr.DataArray:
    """Return the coordinate that holds the times along `dim`."""
    return labelled[TIME_COORDINATE if TIME_COORDINATE in labelled.coords else dim]


def get_times(labelled: xr.DataArray | xr.Dataset, dim: Hashable) -> Array:
    """Return the time of each sample along `dim`, or the sample indices if the labels are categorical."""
    labels = get_time_coordinate(labelled, dim).to_numpy()
    return labels if is_quantitative(labels) else np.arange(len(labels))


def get_first_snapshot(data: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """Return the first sample of `data` along `dim`, without the coordinates that depend on `dim`."""
    time_dependent_names = [name for name, item in data.coords.variables.items() if dim in item.dims]
    return data.drop_vars(time_dependent_names).isel({dim: 0})


def _decode_times(coordinate: xr.DataArray) -> Array:
    """Return the dates that `coordinate` encodes, or else its values."""
    if isinstance(coordinate.dtype, pd.DatetimeTZDtype):
        return date_parsing.remove_time_zone(coordinate.variable.to_index())
    dates = date_parsing.decode_dates(coordinate)
    return coordinate.to_numpy() if dates is None else dates


def _has_time_labels(data: xr.DataArray, dim: Hashable) -> bool:
    """Return whether the labels of `dim` are times, and not only sample numbers or names."""
    if dim not in data.coords:
        return False
    times = _decode_times(data[dim])
    if not (is_time_name(dim) or is_time_variable(data[dim]) or is_date_array(times)):
        return False
    is_counter = times.dtype.kind in "iuf" and times[0] in (0, 1) and np.all(np.diff(times) == 1)
    return is_quantitative(times) and (not is_counter or "units" in data[dim].attrs)


class _TimeEvidence(NamedTuple):
    """The evidence that a coordinate holds the times, in decreasing order of priority."""

    is_usable: bool
    has_dates: bool
    has_standard_name: bool
    has_time_name: bool


def _collect_time_evidence(coordinate: xr.DataArray) -> _TimeEvidence:
    times = _decode_times(coordinate)
    steps = compute_time_steps(times) if is_quantitative(times) else np.zeros(1)
    has_dates = is_date_array(times) and len(np.unique(times)) > len(times) / 2
    has_time_name = is_time_name(coordinate.name)
    is_declared = is_time_variable(coordinate) or has_time_name
    is_usable = has_dates or (is_declared and (np.all(steps > 0) or np.all(steps < 0)))
    return _TimeEvidence(bool(is_usable), has_dates, coordinate.attrs.get("standard_name") == "time", has_time_name)


def _find_auxiliary_times(data: xr.DataArray, dim: Hashable) -> xr.DataArray | None:
    """Find another coordinate that holds the times, if `dim` only numbers, names or initializes the samples."""
    if f"{dim}{MIDPOINT_SUFFIX}" in data.coords:
        return data[f"{dim}{MIDPOINT_SUFFIX}"]
    is_forecast_start = dim in data.coords and data[dim].attrs.get("standard_name") == "forecast_reference_time"
    if not is_forecast_start and _has_time_labels(data, dim):
        return None
    candidates = [item for name, item in data.coords.items() if item.dims == (dim,) and name != dim]
    best = max(candidates, key=_collect_time_evidence, default=None)
    return best if best is not None and _collect_time_evidence(best).is_usable else None


def _snap_to_month_starts(times: Array) -> Array | None:
    """Round `times` to the starts of months if they fall on both sides of them, as steps of a twelfth of a year do.

    Return None for any other times.
    """
    if not is_date_array(times) or len(times) < 2 or not np.median(np.abs(compute_time_steps(times))) > 27:
        return None
    tolerance_seconds = 4 * 86400
    shifted_times = date_parsing.add_seconds(times, np.array(tolerance_seconds))
    parts = xr.DataArray(shifted_times).dt
    seconds_into_month = (86400 * (parts.day - 1) + 3600 * parts.hour + 60 * parts.minute + parts.second).to_numpy()
    if not seconds_into_month.min() < tolerance_seconds <= seconds_into_month.max() < 2 * tolerance_seconds:
        return None
    return date_parsing.add_seconds(shifted_times, -seconds_into_month - parts.microsecond.to_numpy() / 1e6)


def assign_times(data: xr.DataArray, dim: Hashable, time_name: Hashable | None) -> xr.DataArray:
    """Sort `data` by time, and store the decoded times in the labels of `dim` or else in `TIME_COORDINATE`.

    `time_name` names the coordinate that holds the times, or is None to detect it.
    """
    if TIME_COORDINATE in data.coords:
        return data
    source = data[time_name] if time_name in data.coords and time_name != dim else _find_auxiliary_times(data, dim)
    if source is None and dim not in data.coords:
        return noted(
            data.assign_coords({dim: np.arange(data.sizes[dim])}), "time", f"{UNTIMED_NOTE_PREFIX} along `{dim}`"
        )
    if source is None:
        source = data[dim]
    else:
        data = noted(data, "time", f"`{source.name}`, along `{dim}`")
    times = _decode_times(source)
    if times.dtype == object and is_cftime(times[~pd.isna(times)]):
        _reject_missing_times(times, dim)
    month_starts = _snap_to_month_starts(times)
    if month_starts is not None:
        data = noted(data, "time", f"the starts of the months nearest to `{source.name}`")
        target_name = TIME_COORDINATE if dim in data.coords else dim
        return _sort_by_time(data.assign_coords({target_name: (dim, month_starts)}), dim)
    attributes = {} if is_date_array(times) else {key: value for key, value in source.attrs.items() if key == "units"}
    if dim not in data.coords or isinstance(data[dim].dtype, pd.DatetimeTZDtype):
        data = data.assign_coords({dim: (dim, times, attributes)})
    elif (
        source.name != dim
        or times.dtype != source.dtype
        or (is_date_array(times) and not is_date_array(source.to_numpy()))
    ):
        data = data.assign_coords({TIME_COORDINATE: (dim, times, attributes)})
    return _sort_by_time(data, dim)


def _reject_missing_times(times: Array, dim: Hashable) -> None:
    is_missing = pd.isna(times)
    if is_missing.any():
        raise ChronotopeError(f"`{dim}` has no value at position {is_missing.argmax()}. Drop that sample.")


def _sort_by_time(data: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """Sort `data` in increasing order of time. Raise if a time is repeated or missing."""
    times = get_times(data, dim)
    _reject_missing_times(times, dim)
    if np.all(compute_time_steps(times) > 0):
        return data
    order = np.argsort(times, kind="stable")
    repeats = np.flatnonzero(compute_time_steps(times[order]) == 0)
    if len(repeats):
        raise ChronotopeError(
            f"`{dim}` has repeated times ({len(repeats)}, first {format_time(times[order[repeats[0]]])}). Drop or "
            "average the repeats or, if these are separate runs, pass them as a list or, for files, give runs=True "
            '(--runs). If they are the fixes of particles, give kind="trajectories" (--kind).'
        )
    return data.isel({dim: order})


def format_time(label: object) -> str:
    """Format a time, omitting a time of day of midnight and a zero fraction of a second."""
    value = np.asarray(label)
    if is_date_array(value):
        return re.sub(r"( 00:00:00)?(\.0+)?$", "", str(value).replace("T", " "))
    return f"{value:.10g}" if value.dtype.kind == "f" else str(value)


def format_time_span(times: Array) -> str:
    """Format the earliest and the latest of `times`."""
    return f"{format_time(times.min())} to {format_time(times.max())}"


def unify_time_types(runs: Sequence[Array]) -> list[Array]:
    """Convert the times of several runs or files to one type. xarray decodes dates after 2262 to another type."""
    calendars = {getattr(run[0], "calendar", "standard") if is_date_array(run) else "none" for run in runs}
    if len({name.replace("proleptic_gregorian", "standard") for name in calendars}) > 1:
        if "none" in calendars:
            raise ChronotopeError("Some of the runs have dates and some do not. Give them times of one kind.")
        raise ChronotopeError(
            f"The times are in different calendars: {', '.join(sorted(calendars))}. Use xarray's convert_calendar."
        )
    if len({(run.dtype, type(run[0])) for run in runs}) == 1 or "none" in calendars:
        return list(runs)
    return [(to_microseconds(run) if is_cftime(run) else run).astype("M8[us]") for run in runs]
