"""Records are split before they are classified, identifiers stay text, and the summary counts every excluded line."""

import datetime
import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct
from chronotope.data.annotations import get_notes
from chronotope_readers import excel
from chronotope_readers.text import blocks

VALUES = np.random.default_rng(0).normal(size=(210, 3)).round(3)
TABLE = pd.DataFrame(VALUES, pd.date_range("2011-03-01", periods=210, name="date"), ["a", "b", "c"])


def make_long_table(stations):
    """Return a long table that is sorted by station, so that later stations are outside the sampled rows."""
    table = TABLE.set_axis(stations, axis=1).reset_index().melt("date", var_name="station", value_name="level")
    return table[["station", "date", "level"]]


def read_text(tmp_path, text, **options):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8")
    return ct.read(tmp_path / "table.csv", **options)


def read_workbook(tmp_path, rows, epoch=datetime.datetime(1899, 12, 30), merged_ranges=(), **options):
    workbook = openpyxl.Workbook()
    workbook.epoch = epoch
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    workbook.save(tmp_path / "table.xlsx")
    return ct.read(tmp_path / "table.xlsx", **options)


@pytest.mark.parametrize(
    "stations",
    [
        ["#1", "#2", "#3"],
        ["# 4", "% full", "north"],
        ["10001", "10002", "00417"],
        ["10001", "10002", "2E3"],
        ["1E5", "2E3", "3D1"],
        ["1.1", "1.10", "2.0"],
        ["east\npier", "east", "#west\n# pier"],
    ],
    ids=repr,
)
@pytest.mark.parametrize("separator", [",", "\t"])
def test_station_labels_are_read_verbatim(tmp_path, stations, separator):
    data = read_text(tmp_path, make_long_table(stations).to_csv(index=False, sep=separator))
    assert_array_equal(data.sel(station=stations), VALUES)
    assert not get_notes(data, "left_out")


def test_rows_with_text_labels_before_numeric_labels_are_data(tmp_path):
    table = make_long_table(["north", "41", "42"])
    data = read_text(tmp_path, table[table["date"] < "2011-04"].to_csv(index=False))
    assert_array_equal(data.sel(station=["north", "41", "42"]), VALUES[:31])


def test_long_integer_labels_keep_every_digit(tmp_path):
    stations = [2**53 + 1, 2**53 + 2, 2**53 + 3]
    assert read_text(tmp_path, make_long_table(stations).to_csv())["station"].to_numpy().tolist() == stations


def test_node_numbers_in_exponent_notation_are_integers(tmp_path):
    assert read_text(tmp_path, "from,to\n1E+01,1.2E+01\n12,10\n").states.tolist() == [10, 12]


def test_equivalent_accents_are_merged_and_similar_labels_warn(tmp_path):
    assert len(read_text(tmp_path, "from,to\nJos\u00e9,b\nb,Jose\u0301\n")) == 2
    with pytest.warns(ct.ChronotopeWarning, match=r"'Ann', 'ann'.* letter case"):
        assert len(read_text(tmp_path, "from,to\nAnn,b\nb,ann\nann,Ann\n")) == 3


@pytest.mark.parametrize("text", ["#a #b\n#b #c\n#c #a\n", "a b\nb c\nc a\n", "# graph\n#from to\n7 007\n007 8\n8 7\n"])
def test_edge_list_without_row_of_names_keeps_every_edge(tmp_path, text):
    chain = read_text(tmp_path, text, kind="edges")
    assert_array_equal(np.linalg.matrix_power(chain.matrix, 3), np.eye(3))
    assert np.trace(chain.matrix) == 0


@pytest.mark.parametrize(("row", "line_number"), [("x,y,heavy", 2), ("a,b,", 2), ("a,b", 2), ("c,a,<1", 5)])
def test_invalid_edge_at_either_end_is_rejected(tmp_path, row, line_number):
    lines = ["source,target,weight", "a,b,1", "b,c,2", "c,a,3"]
    lines.insert(line_number - 1, row)
    with pytest.raises(ct.ChronotopeError, match=f"Line {line_number}"):
        read_text(tmp_path, "\n".join(lines))


@pytest.mark.filterwarnings("ignore:The columns")
@pytest.mark.parametrize("block_size", [300, 2**18])
def test_quoted_line_breaks_preserve_rows_and_line_numbers(tmp_path, monkeypatch, block_size):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", block_size)
    text = TABLE.rename(columns={"a": "a\n(mm)"}).assign(remark='5" gauge\n\n,,,\n# moved').to_csv()
    data = read_text(tmp_path, text)
    assert_array_equal(data, VALUES)
    assert data["column"].to_numpy().tolist() == ["a (mm)", "b", "c"]
    with pytest.raises(ct.ChronotopeError, match=f"Line {2 + 4 * 210 + 1}: 'oops'"):
        read_text(tmp_path, text + "2012-01-01,1,oops,3,\n")


def test_unclosed_quotation_mark_is_rejected(tmp_path):
    with pytest.raises(ct.ChronotopeError, match="Line 6 has an unmatched quotation mark"):
        read_text(tmp_path, TABLE.to_csv().replace("2011-03-05,", '2011-03-05,"'))


def test_every_excluded_line_is_counted(tmp_path):
    header, *lines = TABLE.to_csv().splitlines()
    lines[100:100] = [",,,", "#2011-06-08,1,2,3", "# restarted, at, noon, by, hand", f"\ufeff{header}"]
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress("\n".join(["Height,12,m,1", header, *lines, "End"]).encode()))
    data = ct.read(tmp_path / "a.csv.gz")
    assert_array_equal(data, VALUES)
    assert sorted(get_notes(data, "left_out")) == [
        "1 empty row in the table",
        "1 line above the table",
        "1 line below the table",
        "1 repeated header in the table",
        "2 comment lines in the table",
    ]


@pytest.mark.parametrize(
    ("names", "values"),
    [
        ([12, 7, 40], VALUES),
        ([8101, 8102, 9250], (3 * abs(VALUES)).astype(int)),
        ([0.5, 1, 1.5, 2], VALUES[:, [0, 1, 2, 0]]),
    ],
)
def test_first_row_of_numeric_names_requires_header_option(tmp_path, names, values):
    text = pd.DataFrame(values, columns=names).to_csv(index=False)
    with pytest.raises(ct.ChronotopeError, match="header=True"):
        read_text(tmp_path, text)
    assert_array_equal(read_text(tmp_path, text, header=True), values)
    assert_array_equal(read_text(tmp_path, text, header=False), [names, *values])


@pytest.mark.parametrize("offset", ["+09", "-0330", "+05:45", "Z"])
def test_daily_samples_keep_local_dates_and_hourly_samples_take_utc(tmp_path, offset):
    assert_array_equal(read_text(tmp_path, TABLE.to_csv(date_format=f"%F %T{offset}"))["time"], TABLE.index)
    hours = pd.date_range("2011-03-01", periods=210, freq="h", name="date")
    data = read_text(tmp_path, TABLE.set_axis(hours).to_csv(date_format=f"%F %T{offset}"))
    assert_array_equal(data["time"], hours - pd.Timestamp(f"2011-03-01 00:00{offset}").utcoffset())


@pytest.mark.parametrize("first_year", [1925, 1948, 1990, 2005])
def test_two_digit_years_get_one_century_in_dates_and_in_columns(tmp_path, first_year):
    dates = pd.date_range(f"{first_year}-01-01", periods=210, freq="MS", name="date")
    for text in (
        TABLE.set_axis(dates).to_csv(date_format="%d-%b-%y"),
        TABLE.assign(yy=dates.year % 100, mo=dates.month).to_csv(index=False),
    ):
        assert_array_equal(read_text(tmp_path, text)["time"], dates)


def test_frame_with_unnamed_date_parts_requires_time_dim():
    frame = TABLE.assign(p=TABLE.index.year, q=TABLE.index.month, r=TABLE.index.day).reset_index(drop=True)
    with pytest.raises(ct.ChronotopeError, match='time_dim="p,q"'):
        ct.decompose(frame, "pod")
    result = ct.decompose(ct.Field(frame, time_dim="p,q,r"), "pod", n_modes=1)
    assert result.diagnostics["time_axis"].count("2011-03-01") == 1
    assert result.spatial_patterns.size == 3


def test_columns_that_are_constant_at_each_station_are_not_variables():
    table = make_long_table(["x", "y", "z"]).assign(area_km2=np.repeat([5.0, 80, 13], 210), owner="council")
    actual, expected = (ct.decompose(data, "pod", n_modes=2) for data in (table, TABLE))
    assert_allclose(actual.eigenvalues, expected.eigenvalues)
    assert actual.diagnostics["left_out"] == "`area_km2`, `owner` (constant in time)"


@pytest.mark.parametrize("index", [range(1950, 2160), np.arange(210) ** 2])
def test_increasing_unnamed_parquet_index_is_time(tmp_path, index):
    TABLE.set_axis(index).to_parquet(tmp_path / "a.parquet")
    assert_array_equal(ct.read(tmp_path / "a.parquet")["time"], index)
    TABLE.reset_index().set_axis(index).to_parquet(tmp_path / "a.parquet")
    assert_array_equal(ct.read(tmp_path / "a.parquet"), VALUES)


def test_workbook_numbers_ignore_decimal_mark_of_text_cells(tmp_path):
    rows = [[day, 1.001 + day, 123.456] for day in range(6)]
    rows[2][2] = "1.234,5"
    expected = [[1.001 + day, 1234.5 if day == 2 else 123.456] for day in range(6)]
    assert_allclose(read_workbook(tmp_path, [["t", "a", "b"], *rows]), expected)


def test_workbook_times_of_day_durations_and_1904_serial_dates_are_times(tmp_path):
    times = pd.date_range("1904-02-01", periods=9, freq="8h")
    rows = [[time.date(), time.time(), index**2] for index, time in enumerate(times)]
    assert_array_equal(read_workbook(tmp_path, [["date", "time", "a"], *rows])["time"], times)

    rows = [[duration.to_pytimedelta(), index**2] for index, duration in enumerate(times - times[0])]
    assert_array_equal(read_workbook(tmp_path, [["elapsed", "a"], *rows])["time"], times - times[0])

    rows = [[31 + index / 3, index**2] for index in range(9)]
    data = read_workbook(tmp_path, [["date", "a"], *rows], datetime.datetime(1904, 1, 1), date_format="serial")
    assert_array_equal(data["time"], times)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_zip_directories_and_hidden_files_are_ignored(tmp_path):
    members = {"d/": "", "d/.DS_Store": b"\0", "d/a.csv": TABLE.to_csv(), "__MACOSX/d/._a.csv": b"\0\5"}
    assert_array_equal(ct.read(write_zip(tmp_path / "a.ZIP", members)), VALUES)
    with pytest.raises(ct.ChronotopeError, match=r"one file.*'d/a.csv', 'b.csv'"):
        ct.read(write_zip(tmp_path / "b.zip", members | {"b.csv": TABLE.to_csv()}))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["a.txt", "a.gz", "a.bz2", "a.xz", "a.zip", "a.tar.gz"])
def test_byte_order_mark_selects_utf16(tmp_path, name, encoding):
    # The late zero-padded identifier makes the parser rewind the stream.
    stations = ["10001", "10002", "00417"]
    table = make_long_table(stations).rename(columns={"station": "\ufeffstation"})
    table.to_csv(tmp_path / name, index=False, sep="\t", encoding=encoding)
    assert_array_equal(ct.read(tmp_path / name).sel(station=stations), VALUES)


def test_rows_of_column_statistics_are_a_footer_only_at_the_end(tmp_path):
    footer = [["Total", 1, 2, 3], [], ["MEAN:", 4, 5, 6]]
    text = TABLE.to_csv() + "".join(",".join(map(str, row)) + "\n" for row in footer)
    rows = [["date", *TABLE], *TABLE.itertuples(), *footer]
    for data in (read_text(tmp_path, text), read_workbook(tmp_path, rows)):
        assert_array_equal(data, VALUES)
        assert "2 lines below the table" in get_notes(data, "left_out")
    with pytest.raises(ct.ChronotopeError, match="Line 212: 'Total'"):
        read_text(tmp_path, text + "2012-01-01,1,2,3\n")
    stations = ["Min", "Max", "Total"]
    assert_array_equal(read_text(tmp_path, make_long_table(stations).to_csv(index=False)).sel(station=stations), VALUES)


@pytest.mark.parametrize("date_format", ["%y%m%d", "%d%m%y", "%d%m%Y", "%m%d%Y", "%Y.%m", "%m.%Y"])
def test_dates_that_look_like_numbers_require_date_format(tmp_path, date_format):
    dates = pd.date_range("2005-10-01", periods=210, freq="MS", name="date")
    cells = dates.strftime(date_format)
    for index in (cells, cells.astype(float)):
        text = TABLE.set_axis(index).to_csv()
        with pytest.raises(ct.ChronotopeError, match=f'date_format="{date_format}"'):
            read_text(tmp_path, text)
        assert_array_equal(read_text(tmp_path, text, date_format=date_format)["time"], dates)


@pytest.mark.parametrize("first_time", [1, 1800, 1980.125, 738_000, 2_459_000.5, 17_000_000_000])
def test_plain_numbers_in_date_column_remain_numbers(tmp_path, first_time):
    times = pd.Index(first_time + np.arange(210), name="date")
    assert_array_equal(read_text(tmp_path, TABLE.set_axis(times).to_csv())["time"], times)


@pytest.mark.parametrize("stations", [["x", "y", "z"], [41, 42, 43]])
def test_merged_label_applies_to_each_of_its_rows(tmp_path, stations):
    rows = [["station", "date", "level"], *make_long_table(stations).itertuples(index=False)]
    data = read_workbook(tmp_path, rows, merged_ranges=["A2:A211", "A212:A421", "A422:A631", "C2:C3"])
    expected = VALUES.copy()
    expected[1, 0] = np.nan  # A merged measurement is not repeated.
    assert_array_equal(data.sel(station=stations), expected)


@pytest.mark.parametrize("flag", [0, 1])
def test_date_system_is_read_from_binary_workbooks(tmp_path, flag):
    # BrtBeginBook, BrtWbProp, and later bytes that resemble BrtWbProp.
    records = bytes.fromhex(f"830100 99010c 2{flag}000100 42e50100 00000000 99010c01")
    assert excel._uses_1904_epoch(write_zip(tmp_path / "a.xlsb", {"xl/workbook.bin": records})) == flag
    # HideObj, Date1904 and CalcPrecision.
    (tmp_path / "a.xls").write_bytes(bytes.fromhex(f"8d0002000000 220002000{flag}00 0e0002000100"))
    assert excel._uses_1904_epoch(tmp_path / "a.xls") == flag
