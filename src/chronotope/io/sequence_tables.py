"""Extraction of contiguous sequences of state labels from a table."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from chronotope.data.annotations import counted, format_names
from chronotope.data.dimensions import is_run_name
from chronotope.data.geometry.coordinates import is_station_name
from chronotope.data.label_sequences import TimeStep, split_at_gaps
from chronotope.data.tables import time_columns
from chronotope.data.tables.table import Table
from chronotope.numerics.arrays import Array

SEQUENCE_ID_PATTERN = r"(traj(ectory)?|chain|walker|sequence|trial|particle|subject)([_ ]?(id|no|number))?"
"""The names of a column of sequence ids."""


def _find_key_columns(table: Table, requested_columns: list[int], run_dim: Hashable | None) -> list[int]:
    """Find the columns that identify the sequence of each row."""
    if run_dim is None:
        return []
    if run_dim != "auto":
        return [table.find_column(run_dim)]
    candidates = table.filter_columns(is_run_name) + table.filter_columns(is_station_name)
    candidates += table.match_columns(SEQUENCE_ID_PATTERN)
    return [
        column
        for column in dict.fromkeys(candidates)
        if column not in requested_columns and table.get_column(column).nunique() < len(table.frame)
    ]


def extract_sequences(
    table: Table, requested_columns: list[int], time_dim: str | None, date_format: str | None, run_dim: str | None
) -> tuple[list[Array], TimeStep, str]:
    """Return the sequences in `requested_columns` or in all label columns, their step and their description."""
    times = time_columns.find_file_times(table, time_dim, date_format)
    time_related_columns = [*times.columns, *time_columns.find_redundant_time_columns(table, times)] if times else []
    other_columns = [column for column in range(len(table.names)) if column not in time_related_columns]
    key_columns = [column for column in _find_key_columns(table, requested_columns, run_dim) if column in other_columns]
    non_key_columns = [column for column in other_columns if column not in key_columns]
    label_columns = requested_columns or non_key_columns or other_columns
    key_columns = [column for column in key_columns if column not in label_columns]

    row_groups = [np.arange(len(table.frame))]
    if key_columns:
        key_codes = pd.DataFrame({column: table.factorize_labels([column])[0] for column in key_columns})
        row_groups = list(key_codes.groupby(key_columns, sort=False).indices.values())
    time_step = TimeStep()
    if times:
        row_groups, time_step = split_at_gaps(row_groups, times.values)
    sequences = [labels[rows] for labels in table.to_labels(label_columns) for rows in row_groups]
    column_names = format_names(table.names[column] for column in label_columns)
    return sequences, time_step, f"{counted(len(sequences), 'sequence')} of labels in {column_names}"
