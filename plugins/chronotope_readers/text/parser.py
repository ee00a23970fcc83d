"""Parsing of a text table: detection of its separator, and conversion of its rows by pandas."""

import collections
import contextlib
import io
import itertools
import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

import chronotope as ct
from chronotope import toolkit
from chronotope_readers.text.blocks import RowStream, read_blocks
from chronotope_readers.text.layout import MAX_SAMPLE_COLUMNS, MAX_SAMPLE_ROWS, Layout, is_empty_cell, sample_rows
from chronotope_readers.text.records import MARKER_REGEX, NUMERIC_REGEX, Record, is_missing_cell, split_records
from chronotope_readers.text.vendor_headers import MONTHS, OPENFOAM_VECTOR_ROW_REGEX, find_preamble_end

logger = logging.getLogger("chronotope.reader")

SEPARATORS = ("\t", ";", "|", ",", " ")
"""The candidate separators in order of priority: a table with semicolons may contain commas, but rarely the reverse."""
COMMON_NA_VALUES = ["NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "-", "***"]
"""The missing-value markers that pandas parses. A column with any other remains text, which is slower to convert."""
MAX_PREAMBLE_LINES = 20_000
"""The largest number of comment lines before the table, which allows for a file that lists every station."""
MAX_LINE_SAMPLE_SIZE = 5000
"""A line counts towards the sample once for each of this many characters, so that a wide table has a short sample."""


def _read_head(blocks: Iterator[str]) -> tuple[list[str], str]:
    """Return the leading lines of `blocks` that contain a sample of the rows, and all the text that was read."""
    lines: list[str] = []
    text = ""
    sample_size = 0
    for block in blocks:
        text += block
        for line in io.StringIO(block):
            lines.append(line)
            if line.strip() and not MARKER_REGEX.match(line):
                sample_size += 1 + min(len(line) // MAX_LINE_SAMPLE_SIZE, 19)
            if sample_size > MAX_SAMPLE_ROWS or len(lines) > MAX_PREAMBLE_LINES:
                return lines, text
    return lines, text


def _has_spaced_decimal_commas(rows: list[list[str]]) -> bool:
    """Return whether `rows`, which were split at commas, are space-separated numbers with decimal commas."""
    cells = [cell for row in rows for cell in row[:MAX_SAMPLE_COLUMNS]]
    return len([*filter(re.compile(r"\S*\d\s+[-+]?\d+").fullmatch, cells)]) > len(cells) / 4


def _detect_separator(lines: list[str]) -> str:
    """Return the first of `SEPARATORS` that splits most `lines` into the same number of cells, or else a tab."""
    lines = lines[find_preamble_end(lines[:MAX_SAMPLE_ROWS]) :]
    for separator in SEPARATORS:
        # A wrong separator can make a cell longer than the limit of `csv`.
        with contextlib.suppress(ct.ChronotopeError):
            is_present = separator == " " or any(separator in line for line in lines)
            rows = sample_rows(list(split_records(lines, separator))) if is_present else []
            for width, row_count in collections.Counter(map(len, rows)).most_common(1):
                if (
                    width > 1
                    and 2 * row_count > len(rows)
                    and not (separator == "," and _has_spaced_decimal_commas(rows))
                ):
                    logger.debug("Selected separator=%r: it gives %d cells in %d rows.", separator, width, row_count)
                    return separator
    return "\t"


def _select_text_dtypes(layout: Layout, rows: list[list[str]], options: ct.ReadOptions) -> dict[int, Any]:
    """Return the dtypes of the columns that must not become numbers: identifiers, text, and zero-padded integers."""
    dtypes: dict[int, Any] = {}
    # pandas converts categories to numbers if they all are numbers, so only these columns can be categorical.
    unique_counts = {}
    sample_width = min(layout.width, MAX_SAMPLE_COLUMNS)
    names = layout.names or [""] * sample_width
    for column, name, cells in zip(
        range(sample_width), names, itertools.zip_longest(*rows, fillvalue=""), strict=False
    ):
        is_label = name == options.run_dim or (column < 2 and options.kind in ("edges", "labels"))
        text = "\n".join(["", *cells, ""])
        has_words = not all(map(is_missing_cell, itertools.filterfalse(NUMERIC_REGEX.fullmatch, cells)))
        if has_words or is_label or toolkit.is_identifier_name(name) or re.search(r"\n0\d+\n", text):
            dtypes[column] = str
        if has_words or re.match(r"\n\d+[-/:]", text):
            unique_counts[column] = len(set(cells))
    is_long_format = min(unique_counts.values(), default=len(rows)) < len(rows) / 4
    return dtypes | dict.fromkeys(unique_counts if is_long_format else (), "category")


def _check_unterminated_row(row: Record, layout: Layout) -> None:
    """Raise an error if `row`, which ends the file without a line break, lacks cells. Warn if it lacks digits."""
    description = f"The file may be truncated: its last line, {row.line_number}, has no line break"
    remedy = "Remove that line or, if it is complete, end it with a line break."
    if len(row.cells) < layout.columns.width:
        raise ct.ChronotopeError(f"{description}, and {len(row.cells)} of {layout.columns.width} cells. {remedy}")
    final_cells = [cells[-1] for cells in layout.first_rows[:-1] if cells[-1:] and NUMERIC_REGEX.fullmatch(cells[-1])]
    *fraction_lengths, last_length = (len(re.sub(r"^[^.,]*", "", cell)) for cell in [*final_cells, row.cells[-1]])
    has_fixed_format = len(set(fraction_lengths)) == 1 and NUMERIC_REGEX.fullmatch(row.cells[-1])
    if has_fixed_format and last_length < fraction_lengths[0]:
        message = f"{description}, and {row.cells[-1]} has fewer decimals than the values above it. {remedy}"
        warnings.warn(message, ct.ChronotopeWarning, stacklevel=2)


def _parse_rows(
    stream: RowStream, layout: Layout, separator: str, decimal: str, dtypes: dict[int, Any]
) -> pd.DataFrame:
    """Parse `stream` into a DataFrame that is indexed by line number, and check the widths of its rows."""
    width = layout.width

    def make_width_error(row: int, cell_count: str) -> ct.ChronotopeError:
        line_number = stream.line_numbers[row]
        return ct.ChronotopeError(f"Line {line_number} has {cell_count} cells, but the table has {width} columns.")

    # Additional columns receive trailing empty cells. They also reveal a long row at the start of one of pandas'
    # chunks, which it truncates without an error.
    padded_width = max([width, *(len(row) for row in layout.first_rows if not any(row[width:]))]) + 1
    # Whitespace cannot delimit an empty cell, so there an empty string marks a short row.
    markers = COMMON_NA_VALUES if separator == " " else ["", *COMMON_NA_VALUES]
    na_values = {column: [] if column in dtypes else markers for column in range(padded_width)}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("ignore", pd.errors.ParserWarning)
            frame = pd.read_csv(
                stream,
                sep=r"\s+" if separator == " " else separator,
                names=range(padded_width),
                index_col=False,
                decimal=decimal,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=na_values if dtypes else markers,
                dtype=dtypes or None,
            )
    except pd.errors.ParserError as error:
        match = re.search(r"in line (\d+), saw (\d+)", str(error))
        if not match:
            raise
        raise make_width_error(int(match[1]) - 1, match[2]) from error
    for column in reversed(range(width, padded_width)):
        for row in np.flatnonzero(~is_empty_cell(frame[column]))[:1]:
            raise make_width_error(row, f"at least {column + 1}")
        del frame[column]
    # The last year of a monthly table may be incomplete.
    has_months = [name[:3].title() for name in (layout.names or [])[1:13]] == MONTHS
    last_line = stream.unterminated_line
    if last_line and last_line.line_number in stream.line_numbers[-1:] and not has_months:
        _check_unterminated_row(last_line, layout)
    if separator == " ":
        for row in np.flatnonzero(frame[width - 1].iloc[: len(frame) - has_months] == "")[:1]:
            raise make_width_error(row, "too few")
    frame.index = stream.line_numbers
    return frame


def sample_text_cells(frame: pd.DataFrame) -> list[str]:
    """Return the strings with a comma or a point in the first rows of the non-numeric columns of `frame`."""
    columns = [frame[column].iloc[:100_000] for column, dtype in frame.dtypes.items() if dtype.kind == "O"]
    cells = (cell for column in columns for cell in column.unique().tolist() if isinstance(cell, str))
    return [cell.strip() for cell in cells if "," in cell or "." in cell]


def _remove_parentheses(text: str) -> str:
    """Remove the parentheses from the lines of `text` that are not comments."""
    return re.sub(r"^[^#].*", lambda row: row[0].replace("(", "").replace(")", ""), text, flags=re.MULTILINE)


def parse_table(file: IO[str], path: Path, options: ct.ReadOptions, *, integer_ids: bool = True) -> pd.DataFrame:
    """Parse the table in `file` into a DataFrame that is indexed by line number. `path` is for error messages.

    With `integer_ids`, identifiers that start as plain integers are parsed as such, which is several times faster. If
    that may have lost a later spelling, such as 007, the file is parsed again.
    """
    blocks = read_blocks(file, path)
    lines, text = _read_head(blocks)
    if any(map(OPENFOAM_VECTOR_ROW_REGEX.match, lines)):
        blocks = map(_remove_parentheses, itertools.chain([text], blocks))
        lines, text = _read_head(blocks)
    separator_hint = re.match(r'"?sep=(.)"?\s*\n', text)
    separator = options.separator or (separator_hint[1] if separator_hint else _detect_separator(lines))
    head = list(split_records(lines, separator))
    if separator_hint:
        head[0].cells.clear()
    layout = Layout.from_records(head, options.header, separator == " ", path)

    rows = list(filter(layout.columns.is_table_row, layout.first_rows))
    sample_cells = [cell for row in rows for cell in row[:200]]
    decimal = options.decimal or toolkit.decimal_mark(sample_cells, separator, refuse=True)
    body_text = text[sum(len(record.text) for record in layout.preamble) :]
    first_line_number = head[len(layout.preamble)].line_number
    dtypes = _select_text_dtypes(layout, rows, options)
    is_plain_integer = re.compile(r"0|[1-9]\d*").fullmatch
    candidates = dtypes if integer_ids and all(len(row) >= layout.width for row in rows) else {}
    integer_columns = [column for column in candidates if all(is_plain_integer(row[column]) for row in rows)]
    stream = RowStream(
        itertools.chain([body_text], blocks), first_line_number, layout, separator, bool(integer_columns)
    )
    dtypes = {column: dtype for column, dtype in dtypes.items() if column not in integer_columns}
    frame = _parse_rows(stream, layout, separator, decimal or ".", dtypes)
    if integer_columns and (stream.has_padded_integer or any(frame.dtypes[integer_columns] != np.int64)):
        file.seek(0)
        return parse_table(file, path, options, integer_ids=False)
    decimal = decimal or toolkit.decimal_mark(sample_text_cells(frame), separator, refuse=True)
    return layout.annotate_frame(frame, decimal)
