"""Tables whose values are not all in the file: truncated text, and formulas that were never computed."""

import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import chronotope as ct

TABLE = pd.DataFrame(
    np.random.default_rng(0).uniform(100, 900, (12, 3)).round(2),
    pd.date_range("2020-01-01", periods=12, name="date"),
    ["a", "b", "c"],
)


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_truncated_last_line_is_reported(tmp_path, separator):
    path = tmp_path / "table.txt"
    text = TABLE.to_csv(sep=separator, float_format="%.2f", lineterminator="\n")
    path.write_text(text[:-10])
    with pytest.raises(ct.ChronotopeError, match=r"truncated: its last line, 13, .* 3 of 4 cells"):
        ct.read(path)
    path.write_text(text[:-5])
    with pytest.warns(ct.ChronotopeWarning, match=r"truncated.*fewer decimals"):
        ct.read(path)
    for complete_text in (text[:-1], text + "End of report"):
        path.write_text(complete_text)
        with warnings.catch_warnings(action="error"):
            assert_array_equal(ct.read(path), TABLE)


def write_workbook(path, cell_ending):
    """Write `TABLE` with formulas in its last column, and replace the empty value of each by `cell_ending`."""
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("R&D")
    sheet.append(["date", *TABLE.columns])
    for line_number, (date, row) in enumerate(TABLE.iterrows(), 2):
        sheet.append([date, row["a"], row["b"], f"=B{line_number}*2"])
    workbook.save(path.with_suffix(".zip"))
    with zipfile.ZipFile(path.with_suffix(".zip")) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name).replace(b"<v></v>", b"<v />").replace(b"<v/>", b"<v />")
            if cell_ending != b"<v>0</v>":
                content = content.replace(b'fullCalcOnLoad="1"', b"")
            target.writestr(name, content.replace(b"<v />", cell_ending))


@pytest.mark.parametrize("cell_ending", [b"", b"<v/>", b"<v>0</v>"])
def test_uncomputed_formula_is_rejected_only_if_it_is_read(tmp_path, cell_ending):
    path = tmp_path / "table.xlsx"
    write_workbook(path, cell_ending)
    with pytest.raises(ct.ChronotopeError, match=r"Line 2 .* formula =B2\*2 has no computed value"):
        ct.read(path)
    with pytest.raises(ct.ChronotopeError, match=r"'=B2\*2' in the column 'c'"):
        ct.read(path, "c")
    assert_array_equal(ct.read(path, ["a", "b"]), TABLE[["a", "b"]])


def test_computed_formula_gives_its_value(tmp_path):
    write_workbook(tmp_path / "table.xlsx", b"<v>2.5</v>")
    assert_array_equal(ct.read(tmp_path / "table.xlsx"), TABLE.assign(c=2.5))


def test_uncomputed_formula_in_a_footer_is_skipped(tmp_path):
    TABLE.to_excel(tmp_path / "table.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "table.xlsx")
    workbook.active.append(["Total", "=SUM(B2:B13)", "=SUM(C2:C13)", "=SUM(D2:D13)"])
    workbook.save(tmp_path / "table.xlsx")
    assert_array_equal(ct.read(tmp_path / "table.xlsx"), TABLE)


@pytest.mark.parametrize(("spelling", "masked_sites"), [("nan", [0, 3, 4, 7]), ("NA", [2, 7]), ("", [3, 4])])
def test_masked_sites_of_table_without_header_keep_their_positions(tmp_path, spelling, masked_sites):
    values = np.random.default_rng(0).normal(size=(50, 8))
    values[:, masked_sites] = np.nan
    pd.DataFrame(values).to_csv(tmp_path / "field.csv", header=False, index=False, na_rep=spelling)
    np.testing.assert_allclose(ct.read(tmp_path / "field.csv"), values)
