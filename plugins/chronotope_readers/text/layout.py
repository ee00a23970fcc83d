"""The layout of a table in a text file or a worksheet: its columns, its header, and the records that are not data."""

import collections
import itertools
import re
from pathlib import Path

import attrs
import pandas as pd

import chronotope as ct
from chronotope import toolkit
from chronotope_readers.text import headers, vendor_headers
from chronotope_readers.text.records import (
    DETACHED_MARKER_REGEX,
    MARKER_REGEX,
    Columns,
    Record,
    count_filled_cells,
    is_missing_cell,
    is_numeric_cell,
)

MAX_SAMPLE_ROWS = 200
"""The number of rows from which the structure of a table is inferred."""
MAX_SAMPLE_COLUMNS = 50
"""The number of leading columns whose cells are classified."""
FOOTER_FILL_VALUE_REGEX = re.compile(r"-9+(\.9*0*)?|9{2,}(\.9*0*)?")
"""The fill value that a NOAA index file declares on the line below the table."""


def sample_rows(records: list[Record]) -> list[list[str]]:
    """Return the cells of the last two thirds of `records`, without empty rows and probable comments."""
    records = [record for record in records if any(record.cells) and not DETACHED_MARKER_REGEX.match(record.text)]
    records = list(itertools.dropwhile(lambda record: MARKER_REGEX.match(record.text), records)) or records
    return [record.cells for record in records[len(records) // 3 :][-MAX_SAMPLE_ROWS:]]


def _infer_columns(rows: list[list[str]]) -> Columns:
    """Infer the structure of a table from those of its `rows` that have the most frequent width."""
    width = collections.Counter(map(len, rows)).most_common(1)[0][0]
    rows = [row[:MAX_SAMPLE_COLUMNS] for row in rows if len(row) == width]
    numeric_indices = []
    for index, cells in enumerate(zip(*rows[:MAX_SAMPLE_COLUMNS], strict=True)):
        present_cells = [cell for cell in cells if not is_missing_cell(cell)]
        if 2 * sum(map(is_numeric_cell, present_cells)) > len(present_cells):
            numeric_indices.append(index)
    text_indices = [index for index in range(len(rows[0])) if index not in numeric_indices]
    data_rows = [row for row in rows if not numeric_indices or any(map(is_numeric_cell, row))]
    return Columns(width, numeric_indices, frozenset(row[index] for row in data_rows for index in text_indices) - {""})


def _find_comment_names(preamble: list[Record], columns: Columns) -> list[str] | None:
    """Return the column names in a vendor's convention, or in the comments that end `preamble`, or else None."""
    comment_rows = []
    for record in itertools.takewhile(columns.is_comment, reversed([row for row in preamble if any(row.cells)])):
        first_cell = record.cells[0].lstrip("#% ")
        cells = [first_cell, *record.cells[1:]]
        if len(cells) != columns.width or (not first_cell and DETACHED_MARKER_REGEX.match(record.text)):
            cells = cells[1:] if len(cells) > 1 and not first_cell else record.text.lstrip("#% ").split()
        if len(cells) != columns.width or is_numeric_cell(cells[0]) or cells[0].startswith("@"):
            break
        comment_rows.append(cells)
    names = vendor_headers.parse_vendor_names([record.text.rstrip("\n") for record in preamble], columns.width)
    return names or (comment_rows[headers.select_name_row(comment_rows, columns)] if comment_rows else None)


@attrs.define(kw_only=True)
class Layout:
    """The layout that is detected from the first records of a table, and a tally of the records that it excludes."""

    columns: Columns
    names: list[str] | None
    preamble: list[Record]
    """The records above the data."""
    header: list[Record]
    """The records of names and units, which recur in a file that was concatenated from several."""
    first_rows: list[list[str]]
    """The cells of the first rows of data."""
    excluded_counts: collections.Counter[tuple[str, str]]
    """The number of excluded lines, by the noun and the location that describe them."""
    fill_value: float | None = None

    @classmethod
    def from_records(cls, head: list[Record], has_header: bool | None, is_spaced: bool, path: Path) -> "Layout":
        """Detect the layout from `head`, the first records of the file `path`, all of whose cells are strings."""
        vendor_length = vendor_headers.find_preamble_end([record.text for record in head[:MAX_SAMPLE_ROWS]])
        sample = sample_rows(head[vendor_length:])
        if not sample:
            raise ct.ChronotopeError(f"{path} contains no rows.")
        columns = _infer_columns(sample)
        content = [
            record
            for record in head[vendor_length:]
            if any(record.cells) and not DETACHED_MARKER_REGEX.match(record.text) and not columns.is_comment(record)
        ]
        rows = [record.cells for record in content]
        if not any(len(row) == columns.width for row in rows):
            raise ct.ChronotopeError(f"{path} contains no rows, apart from comments.")
        name_row, names, first_data_row = headers.find_header(rows, columns, is_spaced, has_header)
        top_row = first_data_row if name_row is None else name_row
        comment_names = _find_comment_names(head[: head.index(content[top_row])], columns)
        has_edge_comment = comment_names and not columns.numeric_indices and headers.is_edge_header(comment_names)
        if has_header is False or name_row is None or (has_edge_comment and not headers.is_edge_header(rows[top_row])):
            names = None if has_header is False else comment_names
            first_data_row = top_row
        if has_header and names is None:
            names = rows[top_row]
            first_data_row = top_row + 1
        first_rows = rows[first_data_row:]
        if not first_rows:
            raise ct.ChronotopeError(f"{path} has a header, but no rows of data, apart from any comments.")

        header = content[top_row:first_data_row]
        if header and names and MARKER_REGEX.match(header[0].text):
            names = [names[0].lstrip("#"), *names[1:]]
        # R omits the column of row names from the header.
        if names is not None and len(names) == columns.width - 1 and any(row[-1] for row in first_rows):
            names = ["", *names]
        preamble = head[: head.index(header[-1]) + 1 if header else head.index(content[top_row])]
        title_count = sum(record.line_count for record in preamble if any(record.cells) and record not in header[:1])
        if names and not header:
            title_count -= 1  # The names are in a comment.
        return cls(
            columns=columns,
            names=names,
            preamble=preamble,
            header=header if columns.width > 1 or columns.numeric_indices else [],
            first_rows=first_rows,
            excluded_counts=collections.Counter({("line", "above"): title_count}),
        )

    @property
    def width(self) -> int:
        """The number of columns, including a final one that has a name and no cells."""
        return max(self.columns.width, len(self.names or ()))

    def _is_empty(self, record: Record) -> bool:
        # In a single column, pandas writes a missing value as two quotation marks.
        return not count_filled_cells(record.cells) and not (self.width == 1 and record.text.strip())

    def _remove_footer(self, records: list[Record]) -> list[Record]:
        """Return `records` without the lines that follow the table, and store the fill value that these declare."""
        stop = None
        for index, record in reversed(list(enumerate(records))):
            if self._is_empty(record) or self.columns.is_comment(record):
                continue
            is_single_cell = self.width > 2 and count_filled_cells(record.cells) == 1
            if is_single_cell and FOOTER_FILL_VALUE_REGEX.fullmatch(str(record.cells[0])):
                self.fill_value = float(record.cells[0])
                stop = None
            elif self.columns.is_table_row(record.cells):
                stop = stop or index + 1
                if self.columns.is_data_row(record.cells) or not self.columns.numeric_indices:
                    break
        footer = records[stop or 0 :]
        self.excluded_counts["line", "below"] += sum(row.line_count for row in footer if not self._is_empty(row))
        return records[: stop or 0]

    def select_rows(self, records: list[Record], is_last: bool) -> list[Record]:
        """Return the `records` that are data, and count the others. `is_last` is True if they end the file."""
        rows = []
        header_cells = [record.cells for record in self.header]
        for record in self._remove_footer(records) if is_last else records:
            if self._is_empty(record):
                # A blank line can stand for a row of missing values only in a single column.
                self.excluded_counts["empty row", "in"] += max(len(record.cells), 1) >= self.columns.width
            elif self.columns.is_comment(record):
                self.excluded_counts["comment line", "in"] += record.line_count
            elif record.cells in header_cells:
                self.excluded_counts["repeated header", "in"] += 1
            else:
                rows.append(record)
        return rows

    def _find_padding_columns(self, frame: pd.DataFrame, names: list[str]) -> list[int]:
        """Return the columns of `frame` that have neither one of `names` nor a value.

        Without a header, a column's position is its identity. So an empty one is a masked site if it spells its missing
        values, or lies between other columns.
        """
        first_cells = self.first_rows[0] + [""] * frame.shape[1]
        candidates = [column for column in frame.columns if not names[column] and is_missing_cell(first_cells[column])]
        empty_columns = [column for column in candidates if is_empty_cell(frame[column]).all()]
        if self.names:
            return empty_columns
        blank_columns = [column for column in empty_columns if not first_cells[column].strip()]
        other_columns = frame.columns.difference(blank_columns)
        first_column, last_column = other_columns.min(), other_columns.max()
        return [column for column in blank_columns if not first_column < column < last_column]

    def annotate_frame(self, frame: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
        """Name the columns of the parsed `frame`, drop its padding, and note the exclusions."""
        notes = [
            f"{toolkit.counted(count, noun)} {location} the table"
            for (noun, location), count in self.excluded_counts.items()
            if count
        ]
        if self.fill_value is not None:
            frame = frame.mask(frame.apply(pd.to_numeric, errors="coerce") == self.fill_value)
            notes.append(f"any value of {self.fill_value:g}, which it says is missing")
        if self.preamble and vendor_headers.DAVIS_HEADER_REGEX.match(self.preamble[0].text):
            vectors = frame.iloc[:, 2:]
            frame = frame.iloc[:, :2].join(vectors.where(vectors.any(axis=1), axis=0))
            notes.append("the zero vectors, which DaVis writes where it has none")
        names = [" ".join(name.split()) for name in self.names or ()] + [""] * frame.shape[1]
        frame = frame.drop(columns=self._find_padding_columns(frame, names))
        frame.columns = [names[column] for column in frame.columns] if self.names else pd.RangeIndex(frame.shape[1])
        frame.attrs["decimal"] = decimal or "."
        if vendor_headers.has_undirected_comment([record.text for record in self.preamble]):
            frame = toolkit.noted(frame, "kind", "undirected")
        return toolkit.noted(frame, "left_out", *notes)


def is_empty_cell(cells: pd.Series) -> pd.Series:
    """Return a mask of the parsed `cells` that are NaN or the empty string."""
    return cells.isna() | (cells == "")
