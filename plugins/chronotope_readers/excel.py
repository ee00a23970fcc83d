"""The reader of Excel and OpenDocument spreadsheets."""

import collections
import contextlib
import datetime
import itertools
import re
import zipfile
from pathlib import Path
from typing import Any, final

import attrs
import pandas as pd

import chronotope as ct
from chronotope import toolkit
from chronotope_readers.excel_formulas import find_uncomputed_formulas
from chronotope_readers.text.layout import MAX_SAMPLE_ROWS, Layout
from chronotope_readers.text.parser import sample_text_cells
from chronotope_readers.text.records import Record

EPOCH_1904_PATTERNS = {
    "xl/workbook.xml": rb"date1904=.(1|true)",
    "content.xml": rb"null-date[^>]*date-value=.1904",
    # [MS-XLSB]: the lowest bit of the first byte of the record BrtWbProp, which follows its type and its size.
    "xl/workbook.bin": rb"(?s)\A(?>.*?\x99\x01).[%b]" % re.escape(bytes(range(1, 256, 2))),
}
"""The part of an .xlsx, .ods and .xlsb archive, and the bytes in it, that select the 1904 date system."""
XLS_EPOCH_1904_RECORDS = bytes.fromhex("2200 0200 0100 0e00 0200")
"""[MS-XLS]: the record Date1904 with the value 1, and the start of the record CalcPrecision, which follows it."""


@final
@attrs.frozen(kw_only=True)
class Excel(ct.Reader):
    """Reads a sheet of an Excel or OpenDocument workbook as a table, which may have a title and a footer.

    It needs the extra `chronotope[excel]`.
    """

    suffixes = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
    extra = "excel"

    def read(self, path: Path, options: ct.ReadOptions) -> pd.DataFrame:
        sheet_name, sheet_rows = _read_sheet(path, options.sheet)
        formulas = find_uncomputed_formulas(path, sheet_name) if path.suffix.lower() in (".xlsx", ".xlsm") else {}
        # As text, a formula is an error only in a column that is read.
        for (row_index, column), formula in formulas.items():
            if row_index < len(sheet_rows):
                sheet_rows[row_index][column : column + 1] = [formula]
        records = []
        for line_number, row in enumerate(sheet_rows, 1):
            cells = [cell if type(cell) is float and not cell.is_integer() else _convert_cell(cell) for cell in row]
            records.append(Record(line_number, cells[0].split("\n")[0] if isinstance(cells[0], str) else "", cells))
        # Only the detection of the layout sees cells as text. The table is built from the typed cells.
        head = [record._replace(cells=[*map(str, record.cells)]) for record in records[:MAX_SAMPLE_ROWS]]
        layout = Layout.from_records(head, options.header, False, path)
        rows = layout.select_rows(records[len(layout.preamble) :], is_last=True)
        if not options.variables:
            _reject_uncomputed_formulas(formulas, rows, path)
        frame = pd.DataFrame([row.cells for row in rows], [row.line_number for row in rows], dtype=object)
        frame = frame.mask(frame == "").infer_objects()
        if options.date_format == "serial" and _uses_1904_epoch(path):
            frame.attrs["serial_epoch"] = "1904-01-01"
        decimal = options.decimal or toolkit.decimal_mark(sample_text_cells(frame), "\t", refuse=True)
        return layout.annotate_frame(frame, decimal)


def _reject_uncomputed_formulas(formulas: dict[tuple[int, int], str], rows: list[Record], path: Path) -> None:
    """Raise an error if one of `formulas` is in the data `rows`, as opposed to a title or a footer."""
    line_numbers = {row.line_number for row in rows}
    for (row_index, _), formula in formulas.items():
        if row_index + 1 in line_numbers:
            raise ct.ChronotopeError(
                f"Line {row_index + 1} of {path}: the formula {formula} has no computed value. Open and save the file "
                "in a spreadsheet program, or select other columns with variable= (--variable)."
            )


def _read_sheet(path: Path, sheet_name: str | None) -> tuple[str, list[list[Any]]]:
    """Return the name and the rows of the sheet `sheet_name` or, if it is None, of the only sheet with data."""
    from python_calamine import SheetTypeEnum, load_workbook

    has_merges = path.suffix.lower() != ".ods"  # calamine does not report the merged cells of OpenDocument.
    sheets = {}
    with load_workbook(path) as workbook:
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if sheet_name is not None and sheet_name not in names:
            raise toolkit.unknown("sheet", sheet_name, names)
        for name in names if sheet_name is None else [sheet_name]:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
            sheets[name] = sheet.to_python(skip_empty_area=False)
            _fill_merged_labels(sheets[name], sheet.merged_cell_ranges if has_merges else [])
    candidates = [name for name, rows in sheets.items() if rows]
    if len(candidates) > 1:
        candidates = [name for name in candidates if _has_numeric_column(sheets[name])] or candidates
    if len(candidates) > 1:
        raise ct.ChronotopeError(f"{path} has data in several sheets: {candidates}. Choose with sheet= (--sheet).")
    name = (candidates or list(sheets))[0]
    return name, sheets[name]


def _fill_merged_labels(rows: list[list[Any]], ranges: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """Copy each merged cell to its other rows, in the columns that are mostly merged and therefore label groups."""
    cells = [(top, row, left) for (top, left), (end, _) in ranges if end > top for row in range(top, end + 1)]
    merged_counts = collections.Counter(column for _, _, column in cells)
    for top, row, column in cells:
        if 2 * merged_counts[column] > len(rows) > row and column < len(rows[row]):
            rows[row][column] = rows[top][column]


def _has_numeric_column(rows: list[list[Any]]) -> bool:
    """Return whether a sheet has a column of numbers, as opposed to a few numbers among notes."""
    columns = itertools.zip_longest(*rows[:1000])
    return any(sum(isinstance(cell, int | float) for cell in column) > 3 for column in columns)


def _convert_cell(cell: Any) -> Any:
    """Strip text, and convert a whole number to an integer, a Boolean to a label and a time of day to a duration."""
    if isinstance(cell, float):
        return int(cell)
    if type(cell) is datetime.date:
        return datetime.datetime.combine(cell, datetime.time.min)
    if isinstance(cell, datetime.time):
        return datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    return str(cell).strip() if isinstance(cell, str | bool) else cell


def _uses_1904_epoch(path: Path) -> bool:
    """Return whether the workbook counts days from 1904, which calamine applies only to cells with a date format."""
    # An .xls file may embed a zip archive, such as its theme, which has none of the parts.
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for part in EPOCH_1904_PATTERNS.keys() & set(archive.namelist()):
            return bool(re.search(EPOCH_1904_PATTERNS[part], archive.read(part)))
    return XLS_EPOCH_1904_RECORDS in path.read_bytes()
