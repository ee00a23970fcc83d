"""Parsing of dates from numbers and text, and date arithmetic in any calendar."""

import functools
import re
import warnings
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base.runtime import spans
from chronotope.numerics.arrays import Array

CALENDAR_ALIASES = {
    **{f"{days}{suffix}": f"{days}_day" for days in (360, 365, 366) for suffix in ("", "_days")},
    "no_leap": "noleap",
    "gregorian_noleap": "noleap",
}
"""The CF name for each non-standard calendar name that models use."""
COMPACT_DATE_YEARS = range(1000, 3000)
"""The years for which a number such as 19800101 is interpreted as a date."""


def assemble_dates(year: Array, month: Array, day: Array) -> Array:
    """Build dates from integer parts, with NaT where invalid. A 30 February and no day 31 imply a 360-day calendar."""
    year, month, day = (np.nan_to_num(part, nan=-1).astype(np.int64) for part in np.broadcast_arrays(year, month, day))
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    dates = months.astype("M8[D]") + (day - 1)
    is_in_range = (year >= 0) & (month >= 1) & (month <= 12) & (day >= 1)
    if is_in_range.all() and day.max() == 30 and np.any((month == 2) & (day == 30)):
        return np.asarray(cftime.num2date(360 * year + 30 * month + day - 31, "days since 0000-01-01", "360_day"))
    is_valid = is_in_range & (dates.astype("M8[M]") == months)
    return np.where(is_valid, dates, np.datetime64("NaT")).astype("M8[us]")


def add_seconds(dates: Array, seconds: Array) -> Array:
    """Add `seconds`, rounded to microseconds, to `dates` of any calendar."""
    offsets = np.rint(np.asarray(seconds, float) * 1e6).astype("m8[us]")
    return np.asarray(dates + (offsets.astype(object) if dates.dtype == object else offsets))


def parse_compact_dates(numbers: Array) -> Array | None:
    """Parse `numbers` such as 198001, 19800101, 19800101.5 or 1980010112. Return None unless all are dates."""
    if numbers.dtype.kind not in "iuf" or not numbers.size or not np.all((numbers > 1e5) & (numbers < 1e14)):
        return None
    integers, day_fractions = np.divmod(numbers.astype(float), 1)
    digit_count = len(str(int(integers.max())))
    if digit_count % 2 or (digit_count != 8 and day_fractions.any()):
        return None
    # Pad to the 14 digits of YYYYMMDDhhmmss.
    padded = integers.astype(np.int64) * 10 ** (14 - digit_count)
    year = padded // 10**10
    month, day, hour, minute, second = (padded // 100**power % 100 for power in range(4, -1, -1))
    has_valid_years = year.min() in COMPACT_DATE_YEARS and year.max() in COMPACT_DATE_YEARS
    has_valid_times = hour.max() <= 24 and max(minute.max(), second.max()) < 60
    if not (has_valid_years and has_valid_times):
        return None
    if digit_count == 6:
        # Six digits of which the last two never change are more likely a count, or a two-digit year with its day.
        if np.ptp(month) == 0:
            return None
        day = day + 1
    dates = assemble_dates(year, month, day)
    if pd.isna(dates).any():
        return None
    return add_seconds(dates, 3600 * hour + 60 * minute + second + np.rint(86400 * day_fractions))


def _decode_cf_times(numbers: Array, units: str, calendar: str) -> Array:
    variable = xr.Variable("time", numbers, {"units": units, "calendar": calendar})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.asarray(xr.coders.CFDatetimeCoder().decode(variable).to_numpy())


def _add_cftime_months(date: Any, month_count: int) -> Any:
    year, month_index = divmod(12 * date.year + date.month - 1 + int(month_count), 12)
    month_start = date.replace(year=year, month=month_index + 1, day=1)
    return month_start.replace(day=min(date.day, month_start.daysinmonth))


def add_months(dates: Array, months: Array) -> Array:
    """Add calendar `months` to `dates`. The time of day is kept, and the day is clipped to the end of the month."""
    if dates.dtype.kind != "M":
        return np.array([_add_cftime_months(*pair) for pair in zip(*np.broadcast_arrays(dates, months), strict=True)])
    dates = dates.astype("M8[us]")
    days = dates.astype("M8[D]")
    source_months = dates.astype("M8[M]")
    target_months = source_months + months
    month_ends = (target_months + 1).astype("M8[D]") - 1
    target_days = np.minimum(target_months.astype("M8[D]") + (days - source_months), month_ends)
    return np.asarray(target_days + (dates - days))


def _decode_offsets(numbers: Array, units: str, calendar: str) -> Array:
    """Decode `numbers` whose `units` are "<unit> since <origin>", including calendar months and years."""
    # Some models count from month 0 and day 0, by which they mean the start of the year.
    units = re.sub(r"-0+-0+\b", "-01-01", units)
    unit, _, origin = units.partition(" since ")
    calendar_unit = re.fullmatch(r"(?:calendar_|common_)?(month|year)s?", unit.strip().lower())
    if not calendar_unit:
        return _decode_cf_times(numbers, units, calendar)
    # CF defines a month as a twelfth of a year, but files with "months since" count calendar months.
    months_per_unit = 12 if calendar_unit[1] == "year" else 1
    months = (numbers.astype(float) * months_per_unit).round(3)
    integer_months = np.floor(months).astype(int)
    origin_date = _decode_cf_times(np.zeros(1, int), f"days since {origin}", calendar)
    starts = add_months(origin_date, integer_months)
    ends = add_months(origin_date, integer_months + 1)
    month_seconds = (ends - starts).astype("m8[us]") / np.timedelta64(1, "s")
    return add_seconds(starts, np.rint(month_seconds * (months % 1)))


def _is_daily_or_coarser(utc_times: Array) -> bool:
    """Return whether the samples are a day or more apart. Such samples keep their local dates, and others take UTC."""
    steps = np.diff(np.unique(utc_times[~np.isnat(utc_times)]))
    return bool(len(steps) and np.median(steps) >= np.timedelta64(23, "h"))


def remove_time_zone(times: Any) -> Array:
    """Convert a pandas index or series of dates, with or without a time zone, to naive dates."""
    index = pd.DatetimeIndex(times)
    if index.tz is not None:
        utc_index = index.tz_convert(None)
        index = index.tz_localize(None) if _is_daily_or_coarser(utc_index.to_numpy()) else utc_index
    return np.asarray(index.to_numpy())


def parse_dates(cells: pd.Series, date_format: str = "ISO8601") -> Array:
    """Parse `cells` with the `strptime` format `date_format`, giving NaT where it does not match."""
    parse_cells = functools.partial(pd.to_datetime, format=date_format, errors="coerce", cache=False)
    # pandas creates a Python string for every cell in one call, so batches limit the memory.
    batches = (parse_cells(cells.iloc[rows], utc=True).dt.tz_convert(None) for rows in spans(len(cells), 2**16))
    times = np.concatenate([batch.to_numpy() for batch in batches])
    if parse_cells(cells.iloc[:1]).dt.tz is not None and _is_daily_or_coarser(times):
        # pandas parses local times for one UTC offset at a time, and cells that end alike have the same offset.
        for rows in cells.groupby(cells.str[-len("+01:00") :].to_numpy()).indices.values():
            times[rows] = parse_cells(cells.iloc[rows]).dt.tz_localize(None).to_numpy()
    return times


def _decode_numbers(values: Array, units: str, calendar: str) -> Array | None:
    if " since " not in units:
        return parse_compact_dates(values) if re.search(r"^\s*$|%Y|(?i:yyyy)", units) else None
    try:
        return _decode_offsets(values, units, calendar) if np.isfinite(values).all() else None
    except (ValueError, OverflowError):
        return None


def _decode_strings(values: Array, calendar: str) -> Array | None:
    # WRF writes 2000-01-01_12:00:00.
    cells = pd.Series(values.astype(str)).str.replace("_", " ").str.strip()
    if not re.match(r"\d{4}-\d\d", cells[0]):
        return None
    if calendar in ("standard", "gregorian", "proleptic_gregorian"):
        dates = parse_dates(cells)
        # pandas 2 supports only the years 1678 to 2261, so other dates fall back to cftime.
        if not np.isnat(dates).any():
            return dates
    try:
        return np.array([cftime.num2date(0, f"days since {cell}", calendar) for cell in cells])
    except (ValueError, TypeError):
        return None


def decode_dates(coordinate: xr.DataArray) -> Array | None:
    """Decode a `coordinate` of numbers, text or Python objects to dates. Return None if it encodes no dates."""
    values = coordinate.to_numpy()
    calendar = str(coordinate.attrs.get("calendar", "standard")).lower()
    calendar = CALENDAR_ALIASES.get(calendar, calendar)
    if values.dtype.kind in "iuf":
        return _decode_numbers(values, str(coordinate.attrs.get("units", "")), calendar)
    if values.dtype.kind not in "OSUT" or not values.size or isinstance(values[0], cftime.datetime):
        return None
    if isinstance(values[0], pd.Period):
        return np.asarray(pd.PeriodIndex(values).to_timestamp().to_numpy())
    return _decode_strings(values, calendar)
