"""Conversion of a table to a field: selection of its time and data columns, with a note on every other column."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base.errors import ChronotopeError, unknown, warn
from chronotope.data.annotations import copy_notes, format_names, get_notes, noted
from chronotope.data.geometry.coordinates import is_station_name
from chronotope.data.tables import cell_parsing, local_times, long_format, time_columns
from chronotope.data.tables.monthly_format import melt_monthly_table
from chronotope.data.tables.table import Table
from chronotope.data.tables.time_columns import RowTimes
from chronotope.data.time import date_parsing, time_axis

FLAG_NAME_PATTERN = r"(.*[\W_])?(q?flags?|qc|qa|quality)([\W_].*|\d*)|[msq]flag\d*|qn(_\d)?"
"""The names of quality-flag columns."""
COUNTER_NAME_PATTERN = r"no\.?|n|nr|num(ber)?|obs|record|sample|index|row"
"""The names of columns that may number the rows."""


def _is_integer_column(table: Table, column: int) -> bool:
    return not np.any(np.nan_to_num(table.parse_column(column)[0]) % 1)


def _is_row_counter(table: Table, column: int) -> bool:
    unit_step_count = np.sum(np.diff(table.parse_column(column)[0]) == 1)
    return _is_integer_column(table, column) and bool(unit_step_count >= 0.9 * (len(table.frame) - 1))


def _find_metadata_columns(table: Table, columns: set[int]) -> dict[str, list[int]]:
    """Find the numeric `columns` that are not measurements, grouped by the reason."""
    names = set(table.names)
    flag_columns = table.match_columns(FLAG_NAME_PATTERN)
    flag_columns += [column for column in table.match_columns("q_.+") if table.names[column][2:] in names]

    def select_columns(candidates: list[int], is_metadata: Callable[[Table, int], bool]) -> list[int]:
        return [column for column in candidates if column in columns and is_metadata(table, column)]

    id_columns = [column for column in table.match_columns(time_columns.ROW_INDEX_PATTERN) if column in columns]
    id_columns += select_columns(table.filter_columns(is_station_name), _is_integer_column)
    id_columns += select_columns(table.match_columns(COUNTER_NAME_PATTERN), _is_row_counter)
    spatial_columns = table.filter_columns(long_format.is_spatial_name)
    return {
        "flags": select_columns(flag_columns, _is_integer_column),
        "identifiers": id_columns,
        "a fixed place": select_columns(spatial_columns, lambda _, column: table.get_column(column).nunique() == 1),
    }


def _classify_columns(
    table: Table, times: RowTimes | None, key_columns: list[int]
) -> tuple[list[int], dict[str, list[int]]]:
    """Return the data columns, and the excluded columns grouped by the reason for their exclusion."""
    all_columns = range(len(table.names))
    used_columns = set(key_columns)
    excluded: dict[str, list[int]] = {}
    if times:
        excluded["time again"] = time_columns.find_redundant_time_columns(table, times)
        used_columns.update(times.columns, excluded["time again"])
    if key_columns:
        excluded["empty"] = [column for column in all_columns if not table.get_column(column).count()]
        used_columns.update(excluded["empty"])
        other_columns = [column for column in all_columns if column not in used_columns]
        excluded["constant in time"] = long_format.find_static_columns(table, key_columns, other_columns)
        used_columns.update(excluded["constant in time"])
    excluded["text"] = [column for column in table.text_columns if column not in used_columns]
    used_columns.update(excluded["text"])
    excluded |= _find_metadata_columns(table, set(all_columns) - used_columns)
    used_columns.update(*excluded.values())
    data_columns = [column for column in all_columns if column not in used_columns]
    excluded = {reason: [column for column in group if column not in key_columns] for reason, group in excluded.items()}
    return data_columns, excluded


def _reject_unit_suffixes(table: Table, column: int) -> None:
    """Raise an error if `column` is text only because each number is followed by the same unit."""
    first_cells = cell_parsing.to_text(table.get_column(column).iloc[:50])
    units = first_cells.str.extract(r"^[-+−]?[\d.,]+\s*([^\d\s][^\s]{0,7})$")[0]
    if len(first_cells) > 3 and units.notna().all() and units.nunique() == 1 and first_cells.nunique() > 3:
        raise table.make_cell_error(
            column,
            np.ones(1, bool),
            "has its unit in the cell. Remove the unit, keeping any sign that it implies, or select columns with "
            "variable= (--variable).",
        )


def _select_requested_columns(
    table: Table, variables: Sequence[str], data_columns: list[int], key_columns: list[int]
) -> list[int]:
    """Return the columns named in `variables`, and, for a long table, the coordinates of its stations."""
    site_count = len(table.factorize_column(key_columns[0])[1]) if key_columns else -1
    spatial_columns = filter(data_columns.__contains__, table.filter_columns(long_format.is_spatial_name))
    coordinate_columns = [column for column in spatial_columns if table.get_column(column).nunique() <= site_count]
    return list(dict.fromkeys([*map(table.find_column, variables), *coordinate_columns]))


def _build_wide_array(table: Table, times: RowTimes | None, columns: list[int], time_dim: Hashable) -> xr.DataArray:
    """Build an array (time, column) from `columns`."""
    names = table.frame.columns[columns]
    column_dim = names.name or "column"
    coords = {column_dim: names.to_numpy() if names.dtype.kind in "iu" else np.array([*map(str, names)])}
    if times:
        coords[time_dim] = times.values
    return xr.DataArray(table.to_numbers(columns), coords, (time_dim, column_dim))


def _build_field(
    table: Table, times: RowTimes | None, variables: Sequence[str], time_dim: Hashable, time_zone: str | None = None
) -> tuple[xr.DataArray | xr.Dataset, list[str]]:
    """Return the field of a wide or long table, and the names of the text columns that are excluded from it."""
    time_indices, unique_times = long_format.factorize_times(times.values if times else np.arange(len(table.frame)))
    key_columns = long_format.find_key_columns(table, time_indices, times.columns) if times else []
    data_columns, excluded = _classify_columns(table, times, key_columns)
    if times and times.columns and (time_zone or local_times.may_repeat_hour(times.values, unique_times)):
        series_codes = long_format.combine_key_codes(table, key_columns)
        times = local_times.resolve_local_times(table, times, series_codes, time_zone)
        if time_zone:
            time_indices, unique_times = long_format.factorize_times(times.values)
    # In a long table with a quantity column, `variables` may name values of that column instead of columns.
    has_quantity_key = any(column in key_columns for column in table.match_columns(long_format.QUANTITY_NAME_PATTERN))
    selects_quantities = has_quantity_key and not set(variables) <= set(table.names)
    if variables and not selects_quantities:
        data_columns = _select_requested_columns(table, variables, data_columns, key_columns)
        excluded = {}
    text_columns = excluded.get("text", [])
    for column in text_columns:
        _reject_unit_suffixes(table, column)

    if key_columns:
        field = long_format.pivot_table(table, time_indices, unique_times, key_columns, data_columns, time_dim)
    else:
        field = _build_wide_array(table, times, data_columns, time_dim)
    if selects_quantities and isinstance(field, xr.Dataset):
        for name in set(variables) - set(field):
            raise unknown("variable", name, field)
        field = field[list(variables)] if len(variables) > 1 else field[variables[0]]

    field = copy_notes(table.frame, field)
    if times and not get_notes(field, "time"):
        field = noted(field, "time", time_columns.describe_time_source(table, times))
    notes = [
        f"{format_names(table.names[column] for column in group)} ({reason})"
        for reason, group in excluded.items()
        if group
    ]
    return noted(field, "left_out", *notes), [table.names[column] for column in text_columns]


def convert_table_to_field(
    table: Table, variables: Sequence[str], time_dim: str | None, date_format: str | None, time_zone: str | None
) -> xr.DataArray | xr.Dataset:
    """Convert the table of a file to a field. `variables` names the data columns, or is empty to select them all."""
    times = time_columns.find_file_times(table, time_dim, date_format)
    field, text_names = _build_field(table, times, variables, "time", time_zone)
    if isinstance(field, xr.DataArray):
        # pandas returns a read-only view. Writing to it is safe, because nothing else references this table.
        field.data.flags.writeable = True
    if text_names := [name for name in text_names if name]:
        warn(f"The columns {text_names} contain text, and are excluded.")
    return field


def _parse_index_times(frame: pd.DataFrame, time_dim: Hashable | None) -> np.ndarray | None:
    """Return the times in the index of `frame`, if its dtype, values or name identify it as a time axis."""
    index = frame.index
    if isinstance(index, pd.DatetimeIndex):
        return date_parsing.remove_time_zone(index)
    labels: np.ndarray = index.to_numpy()
    if index.dtype.kind == "m" or time_axis.is_cftime(labels):
        return labels
    if labels.dtype.kind not in "iuf":
        return date_parsing.decode_dates(xr.DataArray(labels))
    if date_parsing.parse_compact_dates(labels) is not None:
        return labels
    has_time_name = index.name is not None and (index.name == time_dim or time_axis.is_time_name(index.name))
    return labels if has_time_name else None


def convert_frame_to_field(frame: pd.DataFrame, time_dim: Hashable | None) -> xr.DataArray | xr.Dataset:
    """Convert a DataFrame to a field. The rows keep their order unless the index or a column contains times."""
    if isinstance(frame.index, pd.MultiIndex):
        frame = frame.reset_index()
    if frame.empty:
        raise ChronotopeError(f"The data must be numbers, but the table is empty: its shape is {frame.shape}.")
    index = frame.index
    table = Table(frame)
    selects_columns = time_dim in frame.columns or time_dim == "none" or "," in str(time_dim)
    time_column_name = time_dim if selects_columns else None
    index_times = None if selects_columns else _parse_index_times(frame, time_dim)

    rows_may_be_years = index_times is None or (
        time_axis.is_quantitative(index_times) and index_times.dtype.kind in "iu"
    )
    if rows_may_be_years and frame.shape[1] >= 12 and table.has_header:
        yearly_table = table if index.name is None else Table(frame.reset_index(allow_duplicates=True))
        monthly_table = melt_monthly_table(yearly_table, required=False)
        if monthly_table is not yearly_table:
            table = monthly_table
            index_times = None

    dim = index.name or time_dim or "time"
    times = None
    if index_times is not None:
        times = RowTimes(index_times, [])
        table = Table(noted(frame, "time", "the index"))
    elif table.has_header:
        times = time_columns.find_times(table, time_column_name, None)
        if times:
            dim = table.frame.columns[times.columns[0]] if len(times.columns) == 1 else time_column_name or "time"

    field, text_names = _build_field(table, times, (), dim)
    if text_names:
        raise ChronotopeError(f"The columns {text_names} are not numbers. Drop them, or set the times as the index.")
    return field if times else _assign_row_labels(field, index, dim)


def _assign_row_labels(field: xr.DataArray | xr.Dataset, index: pd.Index, dim: Hashable) -> xr.DataArray | xr.Dataset:
    """Label `dim` with an `index` that is not a time axis. An increasing numeric index still marks dropped rows."""
    if index.has_duplicates:
        raise ChronotopeError(
            f"The table's index has repeated labels, first {index[index.duplicated()][0]!r}. If these are separate "
            "runs, pass them as a list; if they are one record, use reset_index(drop=True)."
        )
    field = field.assign_coords({dim: index.to_numpy()})
    is_row_counter = index.dtype.kind in "iuf" and index.is_monotonic_increasing and not is_station_name(index.name)
    if not is_row_counter:
        field = field.assign_coords({time_axis.TIME_COORDINATE: (dim, np.arange(len(index)))})
    elif not index.equals(pd.RangeIndex(len(index))):
        return noted(field, "time", "the index")
    return noted(field, "time", f"{time_axis.UNTIMED_NOTE_PREFIX} of the rows")
