"""Conversion of year-by-month tables, the usual format of climate indices, to one row for each month."""

import numpy as np
import pandas as pd

from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import copy_notes, format_names, noted
from chronotope.data.geometry.coordinates import is_station_name
from chronotope.data.tables.table import Table
from chronotope.data.tables.time_columns import DATE_PARTS, MONTHS, SEASONS, parse_month
from chronotope.data.time import date_parsing


def _find_year_column(table: Table) -> int | None:
    """Return the column that is named as a year, or else the first column, if it contains four-digit years."""
    year_part = DATE_PARTS["year"]
    named_columns = table.match_columns(f"{year_part.name_pattern}|{year_part.abbreviation_pattern}")
    column = named_columns[0] if named_columns else 0
    years = table.parse_column(column)[0]
    is_year = (years >= 1000) & (years < 3000) & (years % 1 == 0)
    return column if np.mean(is_year) > 0.8 else None


def _find_month_columns(table: Table, year_column: int) -> list[int]:
    """Return the columns of January to December, or an empty list if the names do not identify all twelve."""
    month_by_column = {column: parse_month(name) for column, name in enumerate(table.names) if column != year_column}
    season_columns = [column for column, name in enumerate(table.names) if name.lower() in SEASONS]
    columns = [column for column, month in month_by_column.items() if month > 0 and column not in season_columns]
    columns = columns or season_columns
    if not columns and table.has_header:
        columns = [column for column in table.match_columns(r"\d\d?") if column != year_column]
        month_by_column = {column: int(table.names[column]) for column in columns}
    months = [month_by_column[column] for column in columns]
    if sorted(months) != list(range(1, 13)):
        return []
    if months[0] != 1 and np.all(np.diff(months) % 12 == 1):
        raise ChronotopeError(
            f"The months begin with {table.names[columns[0]]}, so each row spans two calendar years and its year is "
            "ambiguous. Arrange the table from January to December."
        )
    return sorted(columns, key=month_by_column.__getitem__)


def _melt_months(table: Table, year_column: int, month_columns: list[int]) -> Table:
    """Build the table with one row for each year and month. Text and station columns are kept as keys."""
    years = table.parse_column(year_column)[0]
    if np.isnan(years).any():
        raise table.make_cell_error(year_column, np.isnan(years), "is not a year. Correct or remove that line.")
    other_columns = [column for column in range(len(table.names)) if column not in (year_column, *month_columns)]
    key_columns = [
        column for column in other_columns if column in table.text_columns or is_station_name(table.names[column])
    ]
    data = {"date": date_parsing.assemble_dates(years[:, None], np.arange(1, len(MONTHS) + 1), np.array(1)).ravel()}
    for column in key_columns:
        data[table.names[column]] = table.get_column(column).to_numpy().repeat(12)
    data["value"] = table.to_numbers(month_columns).ravel()
    frame = copy_notes(table.frame, pd.DataFrame(data, table.frame.index.repeat(12)))
    frame = noted(frame, "time", "a row for each year and a column for each month")
    unused_names = [table.names[column] for column in other_columns if column not in key_columns]
    if unused_names:
        frame = noted(frame, "left_out", f"{format_names(unused_names)} (beside the months)")
    return Table(frame)


def melt_monthly_table(table: Table, required: bool) -> Table:
    """Convert a year-by-month table to one row for each month.

    A table in another format raises an error if `required` is True, and is returned unchanged otherwise.
    """
    year_column = _find_year_column(table) if 13 <= len(table.names) < 40 else None
    if year_column is not None:
        month_columns = _find_month_columns(table, year_column)
        if month_columns:
            return _melt_months(table, year_column, month_columns)
    has_headerless_layout = year_column == 0 and not table.has_header and len(table.names) in (13, 14)
    if required and has_headerless_layout:
        return _melt_months(table, 0, list(range(1, 13)))
    if required:
        raise ChronotopeError(
            f'kind="months" requires a year column and twelve month columns, not {format_names(table.names)}.'
        )
    if has_headerless_layout and np.all(np.diff(table.parse_column(0)[0]) == 1):
        raise ChronotopeError(
            "The table has no header, and each row is a year with twelve values. If they are months, pass "
            'kind="months"; if they are twelve sites, pass kind="field" (--kind).'
        )
    return table
