"""Local times in a table, which repeat an hour at the end of daylight saving time."""

import re
import zoneinfo

import numpy as np
import pandas as pd

from chronotope.base.errors import ChronotopeError
from chronotope.data.tables.table import Table
from chronotope.data.tables.time_columns import RowTimes
from chronotope.data.time import date_parsing, time_axis
from chronotope.numerics.arrays import Array

TRANSITION_HOURS = (23, 0, 1, 2, 3)
"""The local hours that are repeated at the end of daylight saving time, in the zones of the IANA database."""
UTC_OFFSET_PATTERN = r":\d\d(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$"
"""The end of a time of day that states its offset from UTC."""


def may_repeat_hour(times: Array, unique_times: Array) -> bool:
    """Return whether `times` are dates that differ from their sorted `unique_times`, and are an hour or less apart."""
    if times.dtype.kind != "M" or np.array_equal(times, unique_times):
        return False
    return bool(np.any(np.diff(unique_times) <= np.timedelta64(1, "h")))


def _compute_hour_steps(times: Array, series_codes: Array) -> tuple[Array, Array]:
    """Return the rows that follow another of their series, and the hours between the two.

    The sign is reversed if the table is in decreasing order of time.
    """
    order = np.argsort(series_codes, kind="stable")
    is_in_series = np.diff(series_codes[order]) == 0
    steps = np.diff(times[order])[is_in_series] / np.timedelta64(1, "h")
    return order[1:][is_in_series], -steps if steps.sum() < 0 else steps


def _reject_repeated_hour(table: Table, times: Array, series_codes: Array) -> None:
    """Raise an error if a series is in order of time, except that it goes back by one hour at night."""
    rows, steps = _compute_hour_steps(times, series_codes)
    is_reversal = steps <= 0
    if not is_reversal.any():
        return
    median_step = np.median(steps)
    reversal_rows = rows[is_reversal]
    is_at_night = pd.DatetimeIndex(times[reversal_rows]).hour.isin(TRANSITION_HOURS)
    is_one_hour = np.abs(steps[is_reversal] + 1 - median_step) < median_step
    if median_step <= 1 and np.all(is_at_night & is_one_hour):
        row = reversal_rows.min()
        raise ChronotopeError(
            f"Line {table.frame.index[row]}: the hour of {time_axis.format_time(times[row])} has repeated times, as at "
            'the end of daylight saving time. If these are local times, name their zone, as in time_zone="Europe/Paris"'
            " (--time-zone). Otherwise drop or average the duplicate rows."
        )


def _convert_to_utc(table: Table, times: Array, series_codes: Array, time_zone: str) -> Array:
    """Convert the local `times` to UTC. Each series passes through a repeated hour twice, in the order of its rows."""
    try:
        zone = zoneinfo.ZoneInfo(time_zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ChronotopeError(
            f'`time_zone` must be an IANA name, such as "Europe/Paris", not {time_zone!r}.'
        ) from error
    index = pd.DatetimeIndex(times)
    is_repeated = index.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
    rows, steps = _compute_hour_steps(times, series_codes)
    is_reversal = np.zeros(len(times), bool)
    is_reversal[rows[steps <= 0]] = True
    transitions = [series_codes[is_repeated], index.year[is_repeated]]
    is_second_pass = pd.Series(is_reversal[is_repeated]).groupby(transitions).cummax().to_numpy()
    is_descending = np.argmax(times) < np.argmin(times)
    is_daylight_saving = np.ones(len(times), bool)
    is_daylight_saving[is_repeated] = is_second_pass == is_descending
    index = index.tz_localize(zone, ambiguous=is_daylight_saving, nonexistent="NaT")
    for row in np.flatnonzero(index.isna())[:1]:
        raise ChronotopeError(
            f"Line {table.frame.index[row]}: the time {time_axis.format_time(times[row])} does not exist in "
            f"time_zone={time_zone!r}. If the clock ignores daylight saving time, omit `time_zone`."
        )
    return date_parsing.remove_time_zone(index)


def resolve_local_times(table: Table, times: RowTimes, series_codes: Array, time_zone: str | None) -> RowTimes:
    """Convert `times` from `time_zone` to UTC or, if it is None, reject a repeated hour.

    `series_codes` (row,) identifies the station or the particle of each row.
    """
    has_dates = times.values.dtype.kind == "M"
    if time_zone is None:
        if has_dates:
            _reject_repeated_hour(table, times.values, series_codes)
        return times
    first_cell = str(table.get_column(times.columns[0]).iloc[0]).strip()
    if not has_dates or re.search(UTC_OFFSET_PATTERN, first_cell):
        raise ChronotopeError(f"time_zone={time_zone!r} needs dates without an offset from UTC, not {first_cell!r}.")
    return times._replace(values=_convert_to_utc(table, times.values, series_codes, time_zone))
