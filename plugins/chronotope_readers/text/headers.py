"""Detection of the column names of a table among the titles, units and comments above its data."""

import itertools
import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

import chronotope as ct
from chronotope import toolkit
from chronotope_readers.text.records import Columns, count_filled_cells, is_missing_cell, is_numeric_cell

UNITS_REGEX = re.compile(
    r"[(\[].*|deg.*|°.*|%|(?-i:[kcm]?m|s|sec)|h?pa|k|utc|volts|\w{1,4}/\w{1,4}|\d+[sdn]", re.IGNORECASE
)
"""A cell in a row of units. USGS files have the width and type of each column there, as in 14n."""
MAX_HEADER_ROWS = 4
"""The number of header rows that a Campbell Scientific logger writes."""
MIN_DATA_PROBABILITY = 0.05
"""A first row of integers may be a header if a row of data has that form with a smaller probability."""


class Header(NamedTuple):
    """The header of a table, and its location among the rows."""

    name_row: int | None
    """The index of the row of names, or None if there is none."""
    names: list[str] | None
    first_data_row: int


def _is_units_row(row: list[str]) -> bool:
    unit_count = sum(bool(UNITS_REGEX.fullmatch(cell)) for cell in row)
    filled_count = count_filled_cells(row)
    return unit_count >= max(filled_count / 4, min(filled_count / 2, 2), 1)


def _has_unique_names(row: list[str], width: int) -> bool:
    return len(set(row[:width])) == len(row[:width]) and all(row[1:width])


def is_edge_header(row: list[str]) -> bool:
    """Return whether two of the first four cells of `row` name identifiers, such as `source` and `target`."""
    return sum(toolkit.is_identifier_name(cell.lstrip("#")) for cell in row[:4]) > 1


def select_name_row(header_rows: list[list[str]], columns: Columns) -> int:
    """Return the index of the names in `header_rows`, which are ordered upwards and may contain units or bad data."""
    upper_rows = itertools.takewhile(lambda row: len(row) == columns.width, header_rows[1:MAX_HEADER_ROWS])
    scores = []
    for row in [header_rows[0], *upper_rows]:
        is_unique = _has_unique_names(row, columns.width)
        is_edge_list = is_unique and is_edge_header(row)
        scores.append((not _is_units_row(row), is_edge_list, not columns.has_data_cell(row), is_unique))
    return scores.index(max(scores))


def _build_unique_names(rows: list[list[str]], name_row: int, first_data_row: int) -> list[str]:
    """Return the names in `name_row`. Duplicates are prefixed with the group names of a two-level header."""
    names = rows[name_row]
    # pandas writes the name of the index on a separate row below the column names.
    if name_row + 1 < first_data_row and not any(rows[name_row + 1][1:]):
        names = [rows[name_row + 1][0], *names[1:]]
    if name_row and len(set(names)) < len(names) == len(rows[name_row - 1]):
        groups = pd.Series(rows[name_row - 1][1:]).replace("", None).ffill().fillna("")
        prefixed = [names[0], *(f"{group} {name}".strip() for group, name in zip(groups, names[1:], strict=True))]
        if len(set(prefixed)) == len(prefixed):
            return prefixed
    return names


def _find_text_table_header(rows: list[list[str]], full_rows: list[int]) -> Header:
    """Find the header of a table without numbers. The first full row is data if one of its cells recurs."""
    top_row = next((index for index in full_rows[:MAX_HEADER_ROWS] if is_edge_header(rows[index])), full_rows[0])
    top_cells = rows[top_row]
    later_cells = {cell for row in rows[top_row + 1 :] if row != top_cells or len(row) == 1 for cell in row if cell}
    if is_edge_header(top_cells) or later_cells.isdisjoint(top_cells):
        return Header(top_row, top_cells, top_row + 1)
    return Header(None, None, top_row)


def _find_first_data_row(rows: list[list[str]], columns: Columns, first_full_row: int) -> int | None:
    """Return the index of the first row of data, or None if there is none."""
    candidates = (
        index
        for index, row in enumerate(rows)
        if columns.is_data_row(row) and (index >= first_full_row or is_numeric_cell(row[0])) and "".join(row).strip("-")
    )
    first_candidate = next(candidates, None)
    if first_candidate is None:
        return None
    middle_rows = rows[max(len(rows) // 3, 1) : 2 * len(rows) // 3 + 1]
    has_digit_column = 0 in columns.numeric_indices or all(re.search(r"\d", row[0]) for row in middle_rows)
    # Metadata and numeric column names resemble data. Their width or a first cell without a digit gives them away.
    for index in itertools.chain([first_candidate], candidates):
        corner = rows[index][0]
        has_header_corner = has_digit_column and not (re.search(r"\d", corner) or (corner and is_missing_cell(corner)))
        if not (has_header_corner or any(rows[index][columns.width :])):
            follows_header = index == first_candidate + 1 or not columns.has_data_cell(rows[index - 1])
            return index if follows_header else first_candidate
    return first_candidate


def _has_even_steps(cells: list[str]) -> bool:
    steps = np.diff(pd.to_numeric(cells, errors="coerce").astype(float))
    return bool(len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.01, atol=0))


def _may_be_numeric_names(row: list[str], later_rows: list[list[str]], columns: Columns) -> bool:
    """Return whether `row`, unlike `later_rows`, has evenly spaced positions, or distinct integers of some length."""
    cells, *later_cells = (
        [cells[index] for index in columns.numeric_indices]
        for cells in [row, *later_rows]
        if len(cells) >= columns.width
    )
    if later_cells and _has_even_steps(cells) and not _has_even_steps(later_cells[-1]):
        return True
    if not later_cells or not all(map(str.isdigit, cells)) or len(set(cells)) < len(cells):
        return False
    similar_counts = [
        sum(other.lstrip("-").isdigit() and len(other) >= len(cell) - 1 for other in column)
        for cell, column in zip(cells, zip(*later_cells, strict=True), strict=True)
    ]
    # The strongest evidence is omitted, because one column of data often starts at a round number.
    return (
        math.prod((count + 1) / (len(later_cells) + 1) for count in sorted(similar_counts)[1:]) < MIN_DATA_PROBABILITY
    )


def find_header(rows: list[list[str]], columns: Columns, is_spaced: bool, has_header: bool | None) -> Header:
    """Find the header in the first `rows` of a table. `has_header` is the option, which decides a row of numbers."""
    width = columns.width
    max_filled_count = max(count_filled_cells(row[:width]) for row in rows if len(row) <= width + 1)
    min_filled_count = max(max_filled_count - 1, min(max_filled_count, 2))
    full_rows = [
        index for index, row in enumerate(rows) if len(row) >= width - 1 and count_filled_cells(row) >= min_filled_count
    ]
    first_data_row = _find_first_data_row(rows, columns, full_rows[0])
    if first_data_row is None:
        return _find_text_table_header(rows, full_rows)
    # With an explicit separator, a final column of remarks may have a name and no cells.
    max_header_width = width if is_spaced else width + 1
    header_rows = [index for index in full_rows if index < first_data_row and not any(rows[index][max_header_width:])]
    if header_rows:
        name_row = header_rows[-1 - select_name_row([rows[index] for index in reversed(header_rows)], columns)]
        # Include a malformed first row in the data, so that it is later reported with its line number.
        for index in reversed(range(name_row + 1, first_data_row)):
            is_full_row = index in header_rows and rows[index][0] and _has_unique_names(rows[index], width)
            if (is_full_row or columns.has_data_cell(rows[index])) and not _is_units_row(rows[index]):
                first_data_row = index
        return Header(name_row, _build_unique_names(rows, name_row, first_data_row), first_data_row)
    first_cells, *later_rows = rows[first_data_row:]
    has_later_integers = not later_rows or any(cell.isdigit() for row in later_rows for cell in row)
    # pandas names unnamed columns 0, 1, 2, and so on.
    if width > 2 and first_cells == [*map(str, range(width))] and not has_later_integers:
        return Header(first_data_row, first_cells, first_data_row + 1)
    if has_header is None and _may_be_numeric_names(first_cells, later_rows, columns):
        raise ct.ChronotopeError(
            f"The first row, {first_cells[:6]}, has numbers unlike those below it. If they name the columns, pass "
            "header=True (--header); if they are data, pass header=False (--no-header)."
        )
    return Header(None, None, first_data_row)
