"""The records of a text file or a worksheet, and the classification of their cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import chronotope as ct
from chronotope import toolkit

MARKER_REGEX = re.compile(r" *(?:#(?!N/A|[A-Z/0]+[!?])|%[\s%]|@(?:\s|TYPE|target|with))")
"""A comment marker: # unless it begins a spreadsheet error such as #DIV/0!, % (MATLAB, KONECT) or @ (GROMACS)."""
DETACHED_MARKER_REGEX = re.compile(r" *(?:[#%]+(?![^\s!])|@(?:\s|TYPE|target|with))")
"""A comment marker that is not part of a word, unlike that of the label `#python`."""
NUMERIC_REGEX = re.compile(
    r"[-+−(]?[.,]?\d[-+−\d.,:/'’\seEdDTZ)%]*|[-+]?inf|\d\d[A-Z]{3}\d{4}|\d+ days?,? [\d:.]+", re.IGNORECASE
)
"""A cell that may be a number, a date, a time of day or a duration."""
STATISTIC_REGEX = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|std|count)\W*")
"""The label of a row of column statistics, which belongs to the footer if it stands in place of a time."""
ADJOINING_MINUS_REGEX = re.compile(r"-(?<=\d-)(?=\d*\.\d)")
"""A minus sign that occupies the space between two fixed-width columns, as in 0.2-999.9."""


class Record(NamedTuple):
    """One row of a file, which spans several lines if a quoted cell contains a line break."""

    line_number: int
    text: str
    """The source text. For a worksheet, it is the first line of the first cell."""
    cells: list[Any]
    """Stripped strings or, in a worksheet, also numbers and dates. An empty cell is the empty string."""

    @property
    def line_count(self) -> int:
        """The number of lines of the file that the record spans."""
        return self.text.count("\n", 0, -1) + 1


def split_records(lines: Iterable[str], separator: str, line_number: int = 1) -> Iterator[Record]:
    """Split `lines`, which start at `line_number`, into records. A space as `separator` matches any whitespace."""
    source_lines: list[str] = []

    def iterate_lines() -> Iterator[str]:
        for line in lines:
            source_lines.append(line)
            if separator != " ":
                yield line
            else:
                is_numeric = re.match(r"\s*-?\d", line)
                yield " ".join((ADJOINING_MINUS_REGEX.sub(" -", line) if is_numeric else line).split()) + "\n"

    try:
        for cells in csv.reader(iterate_lines(), delimiter=separator, skipinitialspace=True):
            yield Record(line_number, "".join(source_lines), [*map(str.strip, cells)])
            line_number += len(source_lines)
            source_lines.clear()
    except csv.Error as error:
        raise ct.ChronotopeError(f"Line {line_number}: {error}. Check that its quotation marks are closed.") from error


def count_filled_cells(cells: list[Any]) -> int:
    """Count the cells that are not empty."""
    return len(cells) - cells.count("")


def is_numeric_cell(cell: object) -> bool:
    """Return whether `cell` may be a number, a date, a time of day or a duration."""
    return not isinstance(cell, str) or bool(NUMERIC_REGEX.fullmatch(cell))


def is_missing_cell(cell: object) -> bool:
    """Return whether `cell` marks a missing value."""
    return isinstance(cell, str) and cell.lower() in toolkit.MISSING_CELLS


class Columns(NamedTuple):
    """The structure that most rows of a table share, against which any record is classified."""

    width: int
    numeric_indices: list[int]
    """The indices of the leading columns that contain numbers or dates."""
    labels: frozenset[str]
    """The cells that were sampled from the other columns."""

    def is_data_row(self, cells: list[Any]) -> bool:
        """Return whether `cells` has full width, and numbers or missing values in half of the numeric columns."""
        if len(cells) < self.width or (0 in self.numeric_indices and STATISTIC_REGEX.fullmatch(str(cells[0]))):
            return False
        selected_cells = [cells[index] for index in self.numeric_indices]
        numeric_count = sum(map(is_numeric_cell, selected_cells))
        valid_count = numeric_count + sum(map(is_missing_cell, selected_cells))
        if numeric_count:
            return 2 * valid_count >= len(selected_cells)
        # A row without numbers is data only if every cell is an explicit marker of a missing value.
        return bool(selected_cells) and all(selected_cells) and valid_count == len(selected_cells)

    def has_data_cell(self, cells: Sequence[Any]) -> bool:
        """Return whether any of `cells` is a known label, or a possibly invalid value in a numeric column."""
        values = [cells[index] for index in self.numeric_indices if index < len(cells)]
        has_value = any(is_numeric_cell(cell) or re.match(r"[<>~]\s*-?\d|#[A-Z]+[/!?]", cell) for cell in values)
        return has_value or not self.labels.isdisjoint(cells)

    def is_table_row(self, cells: list[Any]) -> bool:
        """Return whether `cells` is a row of the table, possibly malformed, as opposed to a line of the footer."""
        if not self.numeric_indices:
            return self.width == 1 or count_filled_cells(cells) > 1 or self.has_data_cell(cells)
        if self.numeric_indices[0] == 0:
            return is_numeric_cell(cells[0]) or self.is_data_row(cells)
        return self.is_data_row(cells) or (len(cells) >= self.width - 1 and self.has_data_cell(cells))

    def is_comment(self, record: Record) -> bool:
        """Return whether `record` is a comment. A marker may also begin a label in the first cell of a full row."""
        if not MARKER_REGEX.match(record.text):
            return False
        cells = record.cells
        is_full_row = len(cells) >= self.width and not count_filled_cells(cells[self.width :])
        if not is_full_row or 0 in self.numeric_indices or not cells[0].strip("#%@!"):
            return True
        if DETACHED_MARKER_REGEX.match(record.text):
            return not (self.is_data_row(cells) or not self.labels.isdisjoint(cells))
        return count_filled_cells(cells) < min(self.width, 2)
