"""Tables that hold one snapshot, with a row for each point: columns of positions and of values, and no times."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import copy_notes, format_names, noted
from chronotope.data.geometry.coordinates import is_axis_name
from chronotope.data.read_options import ReadOptions
from chronotope.data.tables import time_columns
from chronotope.data.tables.long_format import MIN_GRID_OCCUPANCY
from chronotope.data.tables.table import Table
from chronotope.data.time import time_axis
from chronotope.io.plain_datasets import NODE_DIM, locate_on_grid, split_units
from chronotope.io.trajectory_tables import find_position_names
from chronotope.io.transition_tables import find_pair_columns
from chronotope.numerics.arrays import Array

AXIS_ALIAS_PATTERNS = {axis: rf"(?i)points[:_]{index}|coordinate{axis}|{axis}/\w" for index, axis in enumerate("xyz")}
"""The names of each axis in ParaView and CGNS, and scaled ones such as x/D."""


def _get_column_names(table: Table, dims: Sequence[str] | None) -> list[str]:
    """Return the names of the columns without their units. Without a header, the first are `dims`, or x and y."""
    if not table.has_header:
        leading_names = list(dims or "xy")
        return (leading_names + [f"column_{name}" for name in table.names[len(leading_names) :]])[: len(table.names)]
    names = [split_units(label)[0] for label in table.names]
    return [
        next((axis for axis, pattern in AXIS_ALIAS_PATTERNS.items() if re.fullmatch(pattern, name)), name)
        for name in names
    ]


def _list_time_columns(table: Table) -> list[int]:
    # `T` is a temperature far more often than a time.
    names = [split_units(label)[0] for label in table.names]
    return [column for column, name in enumerate(names) if time_axis.is_time_name(name) and name != "T"]


def _has_duplicates(positions: Array) -> bool:
    sorted_positions = positions[np.lexsort(positions.T)]
    return bool(np.all(sorted_positions[1:] == sorted_positions[:-1], axis=1).any())


def _find_position_columns(table: Table, dims: Sequence[str] | None) -> dict[str, int]:
    """Return the index of each position column, by the name of its axis.

    These are `dims`, or else two horizontal axes and any further axes that are needed to distinguish the rows.
    """
    names = _get_column_names(table, dims)
    if dims:
        return {dim: names.index(dim) if dim in names else table.find_column(dim) for dim in reversed(dims)}
    axis_columns, is_spherical = find_position_names(names)
    columns = [column for column in axis_columns if column not in table.text_columns][:2]
    extra_columns = [column for column, name in enumerate(names) if column in axis_columns or is_axis_name(name)]
    for column in extra_columns:
        if columns and column not in (*columns, *table.text_columns) and _has_duplicates(table.to_numbers(columns)):
            columns.append(column)
    return {
        names[column]
        if is_spherical or column not in axis_columns
        else re.findall("[xyz]", names[column].lower())[0]: column
        for column in columns
    }


def is_snapshot_table(table: Table, options: ReadOptions, *, has_siblings: bool) -> bool:
    """Return whether the rows of `table` are points in space. `has_siblings` is True for one of several files.

    Points on a grid always are. So are other points in one of several files, if the table has further values.
    """
    time_indices = _list_time_columns(table)
    if options.time_dim is not None or len(time_indices) > 1:
        return False
    if any(column in table.text_columns or table.get_column(column).nunique() > 1 for column in time_indices):
        return False
    columns = list(_find_position_columns(table, options.dims).values())
    if not columns or len(columns) == len(table.names) or set(columns) & set(table.text_columns):
        return False
    positions = np.column_stack([table.parse_column(column)[0] for column in columns])
    if find_pair_columns(table) or _has_duplicates(positions):
        return False
    # Dates, or their components, may have any names.
    row_times = None if time_indices or options.dims else time_columns.find_times(table, None, options.date_format)
    if row_times and [table.names[column] for column in row_times.columns] != ["T"]:
        return False
    if len(columns) == 1:
        steps = np.diff(positions[:, 0])
        return has_siblings and bool(np.all(steps > 0) or np.all(steps < 0))
    if locate_on_grid(list(positions.T), MIN_GRID_OCCUPANCY if has_siblings and table.has_header else 1):
        if not (table.has_header or has_siblings or options.dims):
            raise ChronotopeError(
                "The table has no header, and its first two columns form a grid. If they are x and y, pass "
                'kind="snapshots"; if each row is a time, pass kind="field"; if it is an edge, kind="edges" (--kind).'
            )
        return True
    # The columns x, y and z alone are more likely the state of a system.
    has_values = len(table.names) > len(find_position_names(_get_column_names(table, None))[0])
    return has_siblings and (bool(options.dims) or (table.has_header and has_values))


def convert_snapshot_table(table: Table, path: Path, options: ReadOptions) -> xr.Dataset:
    """Convert `table` to variables along `NODE_DIM`, with the rows sorted by position."""
    columns_by_axis = _find_position_columns(table, options.dims)
    if not columns_by_axis:
        raise ChronotopeError(
            f"Cannot tell which of the columns {format_names(table.names, 12)} of {path} are positions. Name them "
            "with dims= (--dims)."
        )
    position_columns = list(columns_by_axis.values())
    positions = table.to_numbers(position_columns)
    is_invalid = ~np.isfinite(positions).all(axis=1)
    if is_invalid.any():
        raise ChronotopeError(f"Line {table.frame.index[is_invalid.argmax()]} of {path} has no position.")
    order = np.lexsort(positions.T)
    coords = {
        f"{NODE_DIM}_{axis} [{split_units(table.names[column])[1]}]": xr.Variable(NODE_DIM, values[order])
        for (axis, column), values in zip(columns_by_axis.items(), positions.T, strict=True)
    }
    time_indices = _list_time_columns(table)
    if time_indices and time_indices[0] not in table.text_columns:
        units = split_units(table.names[time_indices[0]])[1]
        coords["time"] = xr.Variable((), table.to_numbers(time_indices[:1])[0, 0], {"units": units} if units else {})
    used_columns = {*position_columns, *time_indices, *table.text_columns}
    value_columns = [column for column in range(len(table.names)) if column not in used_columns]
    labels = table.names if table.has_header else _get_column_names(table, options.dims)
    if len({labels[column] for column in value_columns}) < len(value_columns):
        raise ChronotopeError(f"{path} has several columns of one name among {format_names(labels, 12)}. Rename them.")
    # Beyond two components, unnamed columns are as often a mask or a signal-to-noise ratio as a measurement.
    if not (table.has_header or options.variables) and len(value_columns) > max(len(position_columns), 2):
        raise ChronotopeError(
            f"{path} has no header, so the measurements among {format_names([labels[i] for i in value_columns], 12)} "
            'are unknown. Choose with variable= (--variable), as in "column_[23]", or "*" for all.'
        )
    variables = {
        labels[column]: xr.Variable(NODE_DIM, values[order])
        for column, values in zip(value_columns, table.to_numbers(value_columns).T, strict=True)
    }
    dataset = copy_notes(table.frame, xr.Dataset(variables, coords))
    text_names = [table.names[column] for column in table.text_columns]
    return noted(dataset, "left_out", f"{format_names(text_names)} (text)") if text_names else dataset
