"""Detection of the formulas in an .xlsx workbook that no spreadsheet program has computed.

Libraries such as openpyxl and XlsxWriter store a formula with no value, or with the placeholder 0. calamine returns
those as an empty cell and as 0. The parts and the attributes are those of ECMA-376, SpreadsheetML.
"""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

FORMULA_TAG_REGEX = re.compile(rb"<(?:\w+:)?f[ >]")
VALUELESS_FORMULA_REGEX = re.compile(rb"</(?:\w+:)?f>(?!<(?:\w+:)?v>[^<])")
"""The end of a formula that no value follows. A search is many times faster than parsing the sheet."""


def _find_sheet_part(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet_name: str) -> str:
    """Return the name of the member of `archive` that holds the sheet `sheet_name`."""
    sheet = next(sheet for sheet in workbook.iterfind("{*}sheets/*") if sheet.get("name") == sheet_name)
    relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(item.attrib["Target"] for item in relationships if item.get("Id") == relationship_id)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _parse_reference(reference: str) -> tuple[int, int]:
    """Convert a `reference` such as AB12 to the zero-based indices of its row and its column."""
    letters = reference.rstrip("0123456789")
    column_number = sum(26**power * (ord(letter) - ord("A") + 1) for power, letter in enumerate(reversed(letters)))
    return int(reference[len(letters) :]) - 1, column_number - 1


def find_uncomputed_formulas(path: Path, sheet_name: str) -> dict[tuple[int, int], str]:
    """Return the text of each formula without a computed value, by its row and column indices."""
    with zipfile.ZipFile(path) as archive:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        sheet_xml = archive.read(_find_sheet_part(archive, workbook, sheet_name))
    needs_calculation = any(item.get("fullCalcOnLoad") in ("1", "true") for item in workbook.iterfind("{*}calcPr"))
    if not (FORMULA_TAG_REGEX if needs_calculation else VALUELESS_FORMULA_REGEX).search(sheet_xml):
        return {}
    cells = ElementTree.fromstring(sheet_xml).findall("{*}sheetData/*/*[{*}f]")
    if not (needs_calculation and all(cell.findtext("{*}v") == "0" for cell in cells)):
        # A formula whose result is the empty string has the type `str`.
        cells = [cell for cell in cells if not cell.findtext("{*}v") and cell.get("t") not in ("str", "inlineStr")]
    return {_parse_reference(cell.attrib["r"]): f"={cell.findtext('{*}f')}" for cell in cells}
