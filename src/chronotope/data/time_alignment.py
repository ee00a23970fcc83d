"""Alignment of the samples of two records by their times."""

import attrs
import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data import units
from chronotope.data.annotations import format_names
from chronotope.data.layout import Layout
from chronotope.data.time import time_axis
from chronotope.data.time.sampling_interval import STEP_TOLERANCE, Cadence
from chronotope.data.timeline import Timeline
from chronotope.numerics.arrays import Array, find_nearest_indices


def _to_month_numbers(times: Array) -> Array:
    dates = xr.DataArray(times).dt
    return np.asarray(12 * dates.year + dates.month - 1)


def _to_step_numbers(times: Array, cadence: Cadence, other_times: Array) -> Array:
    """Express `times` in steps, so that a period has one number however it is stamped, here or in `other_times`."""
    if not time_axis.is_date_array(times):
        return time_axis.to_numeric_times(times) / cadence.step
    if cadence.months:
        return _to_month_numbers(times) // cadence.months
    dates = xr.DataArray(times).dt
    if dates.calendar == xr.DataArray(other_times).dt.calendar:
        days = np.rint(time_axis.to_numeric_times(dates.floor("D").to_numpy()))
    else:
        # Two calendars share their dates, but not the lengths of their months.
        days = 31 * _to_month_numbers(times) + dates.day.to_numpy()
    if cadence.step > 1 + STEP_TOLERANCE:
        return np.asarray(days / cadence.step)
    if cadence.step > 1 - STEP_TOLERANCE:
        return np.asarray(days)
    seconds = np.asarray(3600 * dates.hour + 60 * dates.minute + dates.second + dates.microsecond / 1e6)
    return np.asarray((86400 * days + seconds) / (86400 * cadence.step))


def _convert_annual_dates(timeline: Timeline, other: Timeline) -> Timeline:
    """Convert annual dates to integer years if `other` has integer times of step 1, as after `groupby("time.year")`."""
    other_has_years = other.times.dtype.kind in "iu" and other.cadence.step == 1
    if not (other_has_years and time_axis.is_date_array(timeline.times) and timeline.cadence.months == 12):
        return timeline
    run_years = [_to_month_numbers(time_axis.get_times(run, timeline.dim)) // 12 for run in timeline.runs]
    runs = tuple(xr.Dataset(coords={timeline.dim: years}) for years in run_years)
    return attrs.evolve(timeline, runs=runs, cadence=Cadence(step=1.0))


def _require_compatible_timelines(reference: Timeline, other: Timeline) -> None:
    if time_axis.is_date_array(reference.times) != time_axis.is_date_array(other.times):
        raise ChronotopeError("Only one of the two records has dates. Give both the same kind of time coordinate.")
    if "time units" not in (reference.unit, other.unit) and not time_axis.is_date_array(reference.times):
        units.require_same_units(other.unit, reference.unit, other.dim, "the first record")
    if max(other.lengths) > 1 and abs(other.cadence.step / reference.cadence.step - 1) > STEP_TOLERANCE:
        raise ChronotopeError(
            f"The two records have the time steps {reference.cadence.format_step(reference.times)} and "
            f"{other.cadence.format_step(other.times)}. Average one to the step of the other first, as with "
            "xarray's `resample`."
        )
    if len(other.runs) not in (1, len(reference.runs)) and not (reference.is_chronological and other.is_chronological):
        raise ChronotopeError(
            f"The two records have {len(reference.runs)} and {len(other.runs)} runs. Select the same ones."
        )


def _match_runs(reference: Timeline, other: Timeline) -> Array:
    """Return the run of `other` for each run of `reference`: by label if both have the same labels, or in order."""
    if reference.run_dim in reference.run_labels.indexes and other.run_dim in other.run_labels.indexes:
        reference_labels = reference.run_labels.indexes[reference.run_dim]
        other_labels = other.run_labels.indexes[other.run_dim]
        if other_labels.is_unique and set(reference_labels) == set(other_labels):
            return np.asarray(other_labels.get_indexer(reference_labels))
        if set(reference_labels) & set(other_labels) and not reference_labels.equals(other_labels):
            raise ChronotopeError(
                f"The two records share only some of their runs: {format_names(reference_labels)}, and "
                f"{format_names(other_labels)}. Select the same ones."
            )
    return np.arange(len(reference.runs))


def _find_nearest_steps(queries: Array, sorted_steps: Array) -> Array:
    """Return the index in `sorted_steps` of each query, or −1 if none is within `STEP_TOLERANCE`."""
    indices = find_nearest_indices(sorted_steps, queries)
    return np.where(np.abs(sorted_steps[indices] - queries) <= STEP_TOLERANCE, indices, -1)


def _compute_lagged_times(timeline: Timeline, lag: int) -> Array:
    """Return the time `lag` steps after each sample. Steps may be uneven, so recorded times are used where possible."""
    segments = []
    for times in np.split(timeline.times, np.flatnonzero(~timeline.is_consecutive)[1:]):
        if lag > 0:
            after = timeline.cadence.advance_time(times[-1:], np.arange(1, lag + 1), timeline.times)
            segments.append(np.append(times.astype(after.dtype), after)[lag:])
        else:
            before = timeline.cadence.advance_time(times[:1], np.arange(lag, 0), timeline.times)
            segments.append(np.append(before, times.astype(before.dtype))[:lag])
    return np.concatenate(segments)


def _match_by_index(reference: Timeline, other: Timeline, lag: int) -> Array:
    if other.lengths != reference.lengths:
        raise ChronotopeError(
            f"These data have no time coordinate, so they need all {len(reference.times):,} samples of the first "
            f"record, not {len(other.times):,}. Otherwise give them their times."
        )
    lagged = np.arange(len(reference.times)) + lag
    clipped = lagged.clip(0, len(lagged) - 1)
    segment_ids = np.cumsum(~reference.is_consecutive)
    return np.where((lagged == clipped) & (segment_ids[clipped] == segment_ids), lagged, -1)


def _match_by_time(reference: Timeline, other: Timeline, query_times: Array) -> Array:
    """Return the sample of `other` at each of `query_times`, which has one entry for each sample of `reference`."""
    query_steps = _to_step_numbers(query_times, reference.cadence, other.times)
    other_steps = _to_step_numbers(other.times, reference.cadence, query_times)
    if len(other.runs) == 1 or (reference.is_chronological and other.is_chronological):
        return _find_nearest_steps(query_steps, other_steps)
    matches = np.empty(len(query_steps), int)
    for run, other_run in enumerate(_match_runs(reference, other)):
        is_in_run = reference.run_numbers == run
        other_indices = np.flatnonzero(other.run_numbers == other_run)
        run_matches = _find_nearest_steps(query_steps[is_in_run], other_steps[other_indices])
        matches[is_in_run] = np.append(other_indices, -1)[run_matches]
    return matches


def _format_spans(reference: Timeline, other: Timeline) -> tuple[str, str]:
    return time_axis.format_time_span(reference.times), time_axis.format_time_span(other.times)


def match_samples(reference: Timeline, layout: Layout, lag: int = 0) -> Array:
    """Return, for each sample of `reference`, the index of the sample of `layout` that is `lag` steps later, or −1.

    Monthly samples match regardless of the day, and daily samples regardless of the hour. A single run matches every
    run of `reference`, as a forcing does an ensemble. A field without a time coordinate is matched by index.
    """
    other = layout.timeline
    if layout.is_untimed:
        return _match_by_index(reference, other, lag)
    reference, other = _convert_annual_dates(reference, other), _convert_annual_dates(other, reference)
    _require_compatible_timelines(reference, other)
    query_times = _compute_lagged_times(reference, lag) if lag else reference.times
    matches = _match_by_time(reference, other, query_times)
    is_matched = matches >= 0
    if not is_matched.any() and not lag:
        reference_span, other_span = _format_spans(reference, other)
        raise ChronotopeError(f"The two records share no time: they run from {reference_span}, and from {other_span}.")
    if is_matched.any() and time_axis.is_date_array(reference.times) and reference.cadence.months > 1:
        query_months = _to_month_numbers(query_times[is_matched])
        matched_months = _to_month_numbers(other.times[matches[is_matched]])
        if 2 * np.abs(query_months - matched_months).max() > reference.cadence.months:
            reference_span, other_span = _format_spans(reference, other)
            raise ChronotopeError(
                f"The two records are stamped at opposite ends of their periods ({reference_span}, and {other_span}), "
                "so the pairing of their samples is ambiguous. Give both the same dates."
            )
    return matches
