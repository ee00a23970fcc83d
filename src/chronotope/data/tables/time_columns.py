"""Detection of the time of each table row, and of the columns that duplicate it."""

import itertools
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import format_names
from chronotope.data.tables import cell_parsing
from chronotope.data.tables.table import Table
from chronotope.data.time import date_parsing, time_axis
from chronotope.numerics.arrays import Array


class DatePart(NamedTuple):
    """The column names and the valid range of one component of a date."""

    name_pattern: str
    abbreviation_pattern: str
    """Abbreviated and translated names, which are ambiguous: such a column may also be a station or a wind variable."""
    min_value: int
    max_value: int


DATE_PARTS = {
    "year": DatePart("years?", "yr|yy|yyyy|jahr|année|año|anno|ano|jaar", 0, 9999),
    "month": DatePart("month|season", "mon|mo|mm|mth|seas|monat|mois|m[eê]se?|maand", 1, 12),
    "dayofyear": DatePart("day.?of.?year", "doy|yday|jday|ddd|day", 1, 366),
    "day": DatePart("day", "dy|dd|da|tag|jour|d[ií]a|giorno|dag", 1, 31),
    "hour": DatePart("hour", "hr|hh|stunde|heure|h?ora|uur", 0, 24),
    "minute": DatePart("minute", "min|mn|mi|mm", 0, 59),
    "second": DatePart("second", "sec|ss", 0, 60),
}
"""The components of a date, keyed by the attribute names of xarray's `dt` accessor."""
CALENDAR_NAME_PATTERN = "|".join(
    [
        r"week|weekday|day.?of.?week|quarter|dec(imal)?.?(year|date)|obs.?time",
        *(part.name_pattern for part in DATE_PARTS.values()),
    ]
)
"""The unabbreviated names of the columns that are derived from a date."""
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
SEASONS = ("djf", "jfm", "fma", "mam", "amj", "mjj", "jja", "jas", "aso", "son", "ond", "ndj")
"""The names of three-month running means. Each is assigned to its middle month."""
LEADING_COLUMN_COUNT = 6
"""The number of leading columns that are searched for times regardless of their names."""
ROW_INDEX_PATTERN = "|unnamed: 0|#"
"""The names, including the empty one, of the row index that pandas and R write."""
TIME_OF_DAY_PATTERN = r"(?:(\d+) days?,? )?(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*([ap]m|[AP][Mm])?"
"""A time of day or a duration. The groups are the days, hours, minutes, seconds and meridiem."""
SERIAL_DATE_EPOCH = "1899-12-30"
"""The date from which spreadsheets count days, unless the reader sets `frame.attrs["serial_epoch"]`."""
SERIAL_DATE_RANGE = (1e4, 8e4)
"""The range of plausible spreadsheet day numbers, which covers the years 1927 to 2119."""
COUNT_FORMATS = ("serial", "unix")
"""The values of `date_format` that denote a count from an epoch."""
UNIX_TIME_RANGE = (3e8, 2.5e9)
"""The range of plausible Unix times in seconds, which covers the years 1979 to 2049."""
UNIX_NAME_PATTERN = r"(.*[\W_])?(unix|posix|epoch)(time(stamp)?|ts)?([\W_].*)?"
"""The names of a column that states that it contains Unix times."""
PACKED_DATE_FORMATS = ("%y%m%d", "%d%m%y", "%m%d%y", "%d%m%Y", "%m%d%Y", "%Y.%m", "%m.%Y")
"""The formats of dates that look like plain numbers, as which they would be unevenly spaced or out of order."""


class RowTimes(NamedTuple):
    """The time of each row of a table."""

    values: Array
    columns: list[int]
    """The indices of the columns that `values` was parsed from."""


class _PartColumn(NamedTuple):
    """A column that contains one component of a date."""

    column: int
    values: Array
    has_full_name: bool


def parse_month(name: object) -> float:
    """Return the month number, 1 to 12, of a name such as `Jan`, `March` or `DJF`, or NaN for any other name."""
    text = str(name).strip().lower()
    if text in SEASONS:
        return SEASONS.index(text) + 1
    is_month = text[:3] in MONTHS and re.fullmatch(r"...(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?", text)
    return MONTHS.index(text[:3]) + 1 if is_month else np.nan


def _is_integer_in_range(values: Array, min_value: int, max_value: int) -> Array:
    return np.asarray((values >= min_value) & (values <= max_value) & (values % 1 == 0))


def _has_duplicates(values: Array) -> bool:
    return len(pd.unique(values)) < len(values)


def _list_leading_numeric_columns(table: Table) -> list[int]:
    return [column for column in range(len(table.names))[:LEADING_COLUMN_COUNT] if column not in table.text_columns]


def _find_part_column(table: Table, part_name: str, used_columns: list[int]) -> _PartColumn | None:
    """Find the column, outside `used_columns`, that contains the date component `part_name`."""
    part = DATE_PARTS[part_name]
    full_name_columns = table.match_columns(part.name_pattern)
    for column in full_name_columns + table.match_columns(part.abbreviation_pattern):
        if column in used_columns:
            continue
        if part_name == "month" and column in table.text_columns:
            codes, month_names = table.factorize_column(column)
            values = np.array([parse_month(name) for name in month_names], float)[codes]
        else:
            values = table.parse_column(column)[0]
        # Accept a few invalid cells here, so that they are later reported with their line numbers.
        if np.mean(_is_integer_in_range(values, part.min_value, part.max_value)) > 0.9:
            return _PartColumn(column, values, column in full_name_columns)
    return None


def _is_time_of_day_column(table: Table, column: int) -> bool:
    """Return whether `column` has durations, or begins with text such as `13:30`, `1:30 PM` or `1 days 06:00:00`."""
    cells = table.get_column(column)
    return cells.dtype.kind == "m" or bool(re.fullmatch(TIME_OF_DAY_PATTERN, cell_parsing.to_text(cells[:1]).iloc[0]))


def _parse_time_of_day(table: Table, column: int) -> Array:
    """Parse a column that `_is_time_of_day_column` accepts as seconds since midnight."""
    codes, unique_cells = table.factorize_column(column)
    if unique_cells.dtype.kind == "m":
        seconds = unique_cells.dt.total_seconds().to_numpy()
    else:
        groups = cell_parsing.to_text(unique_cells).str.extract(f"^{TIME_OF_DAY_PATTERN}$")
        day, hour, minute, second = (
            pd.to_numeric(groups[index]).to_numpy(float, na_value=np.nan) for index in range(4)
        )
        meridiem = groups[4]
        hour = np.where(meridiem.isna(), hour, hour % 12 + 12 * meridiem.isin(["pm", "PM", "Pm"]))
        seconds = 86400 * np.nan_to_num(day) + 3600 * hour + 60 * minute + np.nan_to_num(second)
    if np.isnan(seconds).any():
        raise table.make_cell_error(column, np.isnan(seconds)[codes], "is not a time of day.")
    return np.asarray(seconds[codes])


def _add_time_of_day(table: Table, times: RowTimes) -> RowTimes:
    """Add the time of day in other columns to the dates in `times`. Times that are not dates are unchanged."""
    dates, used_columns = times
    if not time_axis.is_date_array(dates):
        return times
    for column in table.text_columns:
        if column in used_columns or not _is_time_of_day_column(table, column):
            continue
        if _has_duplicates(dates) or time_axis.is_time_name(table.names[column]):
            return RowTimes(date_parsing.add_seconds(dates, _parse_time_of_day(table, column)), [*used_columns, column])
    for column in table.match_columns("time"):
        if column in used_columns or not _has_duplicates(dates):
            continue
        # A spreadsheet stores a time of day as a fraction of a day.
        day_fractions = table.parse_column(column)[0]
        if np.all((day_fractions >= 0) & (day_fractions < 1)):
            return RowTimes(date_parsing.add_seconds(dates, np.rint(86400 * day_fractions)), [*used_columns, column])
    return _add_time_of_day_parts(table, times)


def _add_time_of_day_parts(table: Table, times: RowTimes) -> RowTimes:
    """Add separate columns of hours, minutes and seconds to the dates in `times`."""
    dates, used_columns = times
    for part_name, unit_seconds in (("hour", 3600), ("minute", 60), ("second", 1)):
        part = _find_part_column(table, part_name, used_columns)
        if part is None:
            break
        # Hourly reports at, say, 50 minutes past the hour have a constant minute column next to the hour column.
        follows_time_column = part.column - 1 in used_columns[3:]
        if not (_has_duplicates(dates) or follows_time_column):
            break
        if np.isnan(part.values).any():
            raise table.make_cell_error(part.column, np.isnan(part.values), f"is not a valid {part_name}.")
        refined_dates = date_parsing.add_seconds(dates, part.values * unit_seconds)
        if len(pd.unique(refined_dates)) == len(pd.unique(dates)) and np.ptp(part.values):
            break  # The dates already include this component.
        dates = refined_dates
        used_columns = [*used_columns, part.column]
    return RowTimes(dates, used_columns)


def _parse_named_parts(table: Table) -> RowTimes | None:
    """Build dates from a year column with a month and an optional day column, or with a day-of-year column."""
    year = _find_part_column(table, "year", [])
    if year is None:
        return None
    years = cell_parsing.expand_two_digit_years(year.values)
    used_columns = [year.column]
    month = _find_part_column(table, "month", used_columns)
    if month is not None:
        dates = date_parsing.assemble_dates(years, month.values, np.array(1))
        used_columns.append(month.column)
        day = _find_part_column(table, "day", used_columns)
        if day is not None and (day.has_full_name or _has_duplicates(dates)):
            dates = date_parsing.assemble_dates(years, month.values, day.values)
            used_columns.append(day.column)
    else:
        day_of_year = _find_part_column(table, "dayofyear", used_columns)
        if day_of_year is None:
            return None
        year_starts = date_parsing.assemble_dates(years, np.array(1), np.array(1))
        dates = year_starts + (day_of_year.values - 1).astype("m8[D]")
        used_columns.append(day_of_year.column)
    return _check_assembled_dates(table, RowTimes(dates, used_columns))


def _check_assembled_dates(table: Table, times: RowTimes) -> RowTimes:
    """Return `times`, or raise an error for the first row whose columns do not form a date."""
    for row in np.flatnonzero(pd.isna(times.values))[:1]:
        names = ", ".join(table.names[column] for column in times.columns)
        raise ChronotopeError(f"Line {table.frame.index[row]}: the columns {names} do not form a valid date.")
    return times


def _parse_listed_parts(table: Table, columns: list[int]) -> RowTimes:
    """Build dates from `columns`, which are the year, the month, and optionally the day, hour, minute and second."""
    parts = np.tile([0.0, 1, 1, 0, 0, 0], (len(table.frame), 1))
    parts[:, : len(columns)] = table.to_numbers(columns)
    dates = date_parsing.assemble_dates(cell_parsing.expand_two_digit_years(parts[:, 0]), parts[:, 1], parts[:, 2])
    return _check_assembled_dates(
        table, RowTimes(date_parsing.add_seconds(dates, parts[:, 3:] @ [3600, 60, 1]), columns)
    )


def _reject_unnamed_parts(table: Table) -> None:
    """Raise an error if two adjacent leading columns advance like a year and a month, whatever their names."""
    for columns in itertools.pairwise(_list_leading_numeric_columns(table)):
        years, months = (table.parse_column(column)[0] for column in columns)
        if years[0] % 1 or not np.all(_is_integer_in_range(years, 0, 2999) & _is_integer_in_range(months, 1, 12)):
            continue
        month_steps = np.diff(12 * years + months) % 1200
        if np.any(month_steps == 1) and np.mean(month_steps <= 1) > 0.9:
            names = [table.names[column] for column in columns]
            raise ChronotopeError(
                f"The columns {format_names(names)} look like a year and a month, but are not named so. List the "
                f'columns of the date from the year down, as in time_dim="{",".join(names)}" (--time-dim), followed '
                'by any day, hour and minute; or pass time_dim="none" if they are data.'
            )


def _infer_unix_unit(values: Array) -> Any:
    """Return the unit in which all `values` are plausible Unix times, or None if there is none."""
    if values.dtype.kind not in "if":
        return None
    min_seconds, max_seconds = UNIX_TIME_RANGE
    for power, unit in enumerate(("s", "ms", "us", "ns")):
        if min_seconds * 1000**power < values.min() and values.max() < max_seconds * 1000**power:
            return unit
    return None


def _has_stated_unix_times(table: Table, column: int) -> bool:
    has_unix_name = re.fullmatch(UNIX_NAME_PATTERN, table.names[column].lower())
    return bool(has_unix_name and _infer_unix_unit(table.parse_column(column)[0]))


def _parse_date_column(table: Table, column: int, date_format: str | None) -> Array | None:
    """Parse `column` as dates, or return None if it does not contain dates."""
    cells = table.get_column(column)
    if isinstance(cells.dtype, pd.PeriodDtype):
        return np.asarray(cells.dt.to_timestamp().to_numpy())
    if cells.dtype.kind == "M":
        if cells.hasnans:
            raise table.make_cell_error(column, cells.isna().to_numpy(), "is not a date. Correct or remove that line.")
        return date_parsing.remove_time_zone(cells)
    if time_axis.is_cftime(cells.iloc[:1].to_numpy()):
        return np.asarray(cells.to_numpy())
    if _is_time_of_day_column(table, column) and not date_format:
        return None
    if date_format == "serial":
        epoch = np.array(table.frame.attrs.get("serial_epoch", SERIAL_DATE_EPOCH), "M8[us]")
        return date_parsing.add_seconds(epoch, np.rint(86400 * _parse_numeric_times(table, column)))
    if date_format == "unix" or (not date_format and _has_stated_unix_times(table, column)):
        values = _parse_numeric_times(table, column)
        return np.asarray(pd.to_datetime(values, unit=_infer_unix_unit(values) or "s").round("us").as_unit("us"))
    if date_format or column in table.text_columns or cell_parsing.parse_numbers(cells.iloc[:1], table.decimal)[1][0]:
        return table.parse_dates(column, date_format)
    return date_parsing.parse_compact_dates(table.parse_column(column)[0])


def _parse_numeric_times(table: Table, column: int) -> Array:
    """Parse `column` as numbers, or as durations since midnight if it contains times of day."""
    cells = table.get_column(column)
    if cells.dtype.kind == "m" and not cells.hasnans:
        return np.asarray(cells.to_numpy())
    if _is_time_of_day_column(table, column):
        return np.rint(1e6 * _parse_time_of_day(table, column)).astype("m8[us]")
    if cells.dtype.kind in "iu" and not cells.hasnans:
        return np.asarray(cells.to_numpy(np.int64))
    values = table.parse_column(column)[0]
    is_invalid = ~np.isfinite(values)
    if is_invalid.any():
        raise table.make_cell_error(
            column,
            is_invalid,
            "is neither a number nor a date. Correct or remove that line, or pass date_format= (--date-format).",
        )
    return values.astype(int) if np.all(values % 1 == 0) else values


def _is_mostly_monotonic(table: Table, column: int) -> bool:
    """Return whether most steps of `column` have one sign, which also holds for the times of concatenated runs."""
    steps = np.diff(table.parse_column(column)[0])
    minority_count, majority_count = sorted([np.sum(steps > 0), np.sum(steps < 0)])
    return bool(majority_count > 4 * minority_count)


def _find_time_named_columns(table: Table) -> list[int]:
    """Find the columns that are named as a time, best match first.

    A numeric column with an ambiguous name, such as `T` or `travel_time`, must also be mostly monotonic.
    """
    ranked_patterns = ("date.*|.*date", "time(stamp)?|t", "time.*", ".*time", "t+|years?|days?", ".*")

    def rank_column(column: int) -> int:
        name = table.names[column].lower()
        return next(rank for rank, pattern in enumerate(ranked_patterns) if re.fullmatch(pattern, name))

    def is_time_column(column: int) -> bool:
        name = table.names[column]
        is_unambiguous = re.fullmatch(r"(?i:(date|time)(time|stamp|s)?|y+\W?m+\W?d*)|t", name)
        return bool(is_unambiguous or column in table.text_columns or _is_mostly_monotonic(table, column))

    columns = [column for column in table.filter_columns(time_axis.is_time_name) if is_time_column(column)]
    columns += [column for column in table.match_columns(UNIX_NAME_PATTERN) if _has_stated_unix_times(table, column)]
    return sorted(dict.fromkeys(columns), key=rank_column)


def _is_in_serial_date_range(values: Array) -> bool:
    min_day, max_day = SERIAL_DATE_RANGE
    return values.dtype.kind in "if" and bool(np.all((values > min_day) & (values < max_day)))


def _reject_numeric_dates(name: str, values: Array) -> None:
    """Raise an error if `name` is that of a date, and `values` may be spreadsheet day numbers or packed dates."""
    if not re.search("date|datum", name.lower()) or values.dtype.kind not in "if":
        return
    formats = ["serial"] if _is_in_serial_date_range(values) else []
    sample = pd.Series(values[:: max(len(values) // 1000, 1)])
    for candidate in PACKED_DATE_FORMATS:
        if not np.isnat(date_parsing.parse_dates(cell_parsing.format_packed_dates(sample, candidate), candidate)).any():
            formats.append(candidate)
    if formats:
        choices = " or ".join(f'date_format="{candidate}"' for candidate in formats)
        raise ChronotopeError(
            f"The column {name!r} contains numbers such as {values[0]}. If they encode dates, pass {choices} "
            f"(--date-format); to keep them as numbers, pass time_dim={name!r} (--time-dim)."
        )


def describe_time_source(table: Table, times: RowTimes) -> str:
    """Describe the columns that `times` was parsed from, with a hint if the values may be spreadsheet dates."""
    names = [table.names[column] for column in times.columns]
    noun = "columns" if len(names) > 1 else "column"
    source = f"the {noun} {format_names(names)}" if any(names) else "the first column"
    if not _is_in_serial_date_range(times.values):
        return source
    first_date = np.datetime64(SERIAL_DATE_EPOCH) + int(times.values.min())
    return f'{source}, as plain numbers (date_format="serial" reads them as a spreadsheet\'s dates, from {first_date})'


def _find_compact_date_columns(table: Table) -> list[int]:
    """Find the leading columns that are mostly monotonic and contain only compact dates, such as 19800101."""
    return [
        column
        for column in _list_leading_numeric_columns(table)
        if date_parsing.parse_compact_dates(table.parse_column(column)[0]) is not None
        and _is_mostly_monotonic(table, column)
    ]


def _parse_unnamed_date_column(table: Table, column: int, date_format: str | None) -> Array | None:
    """Parse a column of any name as dates. Without `date_format`, a numeric column must be mostly monotonic."""
    if column not in table.text_columns and not date_format and not _is_mostly_monotonic(table, column):
        return None
    if date_format and date_format not in COUNT_FORMATS:
        first_cell = cell_parsing.to_text(table.get_column(column).iloc[:1])
        if np.isnat(date_parsing.parse_dates(first_cell, date_format)[0]):
            return None
    return _parse_date_column(table, column, date_format)


def _infer_dates(table: Table, excluded_columns: list[int], date_format: str | None) -> RowTimes | None:
    """Find dates in named date components, or in one column outside `excluded_columns`."""
    times = _parse_named_parts(table)
    if times is not None:
        return _add_time_of_day(table, times)
    for column in dict.fromkeys([*table.text_columns, 0, *_find_compact_date_columns(table)]):
        if column in excluded_columns:
            continue
        column_format = date_format if date_format not in COUNT_FORMATS or column == 0 else None
        dates = _parse_unnamed_date_column(table, column, column_format)
        if dates is not None:
            return _add_time_of_day(table, RowTimes(dates, [column]))
    return None


def find_times(table: Table, time_dim: Hashable | None, date_format: str | None) -> RowTimes | None:
    """Find the time of each row, or return None if the table has no times.

    The sources are, in order of priority: the column `time_dim`, a column of dates, columns of date components, and a
    numeric column that is named as a time. `time_dim` may also be `"none"`, or the components separated by commas.
    """
    if isinstance(time_dim, str) and time_dim not in table.names:
        if time_dim == "none":
            return None
        if 0 < time_dim.count(",") < 6:
            return _parse_listed_parts(table, [table.find_column(name.strip()) for name in time_dim.split(",")])
    columns = _find_time_named_columns(table) if time_dim is None else [table.find_column(time_dim)]
    for column in columns:
        dates = _parse_date_column(table, column, date_format)
        if dates is not None:
            return _add_time_of_day(table, RowTimes(dates, [column]))
    if time_dim is None:
        times = _infer_dates(table, columns, date_format)
        if times is not None:
            return times
        _reject_unnamed_parts(table)
        year_columns = table.match_columns(DATE_PARTS["year"].abbreviation_pattern)
        columns = columns or [column for column in year_columns if _is_mostly_monotonic(table, column)]
        columns = columns or [
            column for column in table.text_columns[:1] if table.frame.dtypes.iloc[column].kind == "m"
        ]
    if not columns:
        return None
    values = _parse_numeric_times(table, columns[0])
    if time_dim is None:
        _reject_numeric_dates(table.names[columns[0]], values)
    return RowTimes(values, columns[:1])


def find_file_times(table: Table, time_dim: str | None, date_format: str | None) -> RowTimes | None:
    """Return the result of `find_times`, or else a first column that counts the rows."""
    times = find_times(table, time_dim, date_format)
    if time_dim:
        return times
    times = times or _find_counter_times(table)
    if times:
        reject_unix_times(table, times)
    return times


def reject_unix_times(table: Table, times: RowTimes) -> None:
    """Raise an error if `times` may be Unix times. A logger's or a camera's own clock may have the same range."""
    if unit := _infer_unix_unit(times.values):
        name = table.names[times.columns[0]]
        date = time_axis.format_time(pd.Timestamp(times.values[0], unit=unit).to_datetime64())
        raise ChronotopeError(
            f"The column {name!r} contains numbers such as {times.values[0]}. If that is the Unix time of {date}, pass "
            f'date_format="unix" (--date-format); to keep them as numbers, pass time_dim={name!r} (--time-dim).'
        )


def _find_counter_times(table: Table) -> RowTimes | None:
    """Return the first column as times, if it increases in even steps or is a row index."""
    if len(table.names) < 2 or 0 in table.text_columns:
        return None
    values = table.parse_column(0)[0]
    steps = np.diff(values) if np.isfinite(values).all() else np.zeros(1)
    is_evenly_spaced = len(steps) >= 5 and np.ptp(steps) <= 0.02 * steps.mean()
    if (is_evenly_spaced or 0 in table.match_columns(f"{ROW_INDEX_PATTERN}|index|row")) and np.all(steps > 0):
        return RowTimes(_parse_numeric_times(table, 0), [0])
    return None


def _find_decimal_year_columns(table: Table, dates: Array) -> list[int]:
    """Find the leading columns that equal `dates` in decimal years, to within 1.5 months, at 1,000 or more rows."""
    rows = slice(None, None, max(len(dates) // 1000, 1))
    years = 1970 + time_axis.to_numeric_times(dates[rows]) / 365.2425
    columns = _list_leading_numeric_columns(table)
    return [column for column in columns if np.all(np.abs(table.parse_column(column)[0][rows] - years) < 0.125)]


def find_redundant_time_columns(table: Table, times: RowTimes) -> list[int]:
    """Find the columns outside `times.columns` that are named as a time or that equal a component of the dates."""
    columns = [column for column in _find_time_named_columns(table) if table.names[column] != "T"]
    if time_axis.is_date_array(times.values):
        columns += table.match_columns(CALENDAR_NAME_PATTERN)
        columns += _find_compact_date_columns(table)
        columns += _find_decimal_year_columns(table, times.values)
        for part_name, part in DATE_PARTS.items():
            for column in table.match_columns(part.abbreviation_pattern):
                part_values = getattr(xr.DataArray(times.values).dt, part_name).to_numpy()
                if np.array_equal(table.parse_column(column)[0] % 100, part_values % 100):
                    columns.append(column)
    return [column for column in dict.fromkeys(columns) if column not in times.columns]
