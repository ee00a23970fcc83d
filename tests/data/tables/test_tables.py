"""Tests that common published table layouts parse to the same values as a plain wide table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct
from chronotope_readers.text import blocks
from samples import fit_small_decomposition, make_sst_field, make_wave_field

WIDE_TABLE = pd.DataFrame(
    make_wave_field(40, 3).round(3), pd.date_range("1999-12-10", periods=40, name="date"), ["007", "Cork", "NA"]
)
LONG_TABLE = WIDE_TABLE.rename_axis(columns="station").stack().rename("speed").reset_index()
YEAR_MONTH_TABLE = pd.DataFrame(
    make_wave_field(48, 1).round(2).reshape(4, 12), pd.Index(range(1990, 1994), name="Year")
)
MONTH_NAMES = pd.date_range("2000", periods=12, freq="MS").strftime("%b")


@pytest.fixture
def table_reader(tmp_path):
    """Return a function that writes `text` to a temporary file and parses it with `ct.read`."""

    def read_table(text, **options):
        path = tmp_path / "table.txt"
        path.write_text(text, encoding="utf-8")
        return ct.read(path, **options)

    return read_table


@pytest.mark.parametrize(
    "table",
    [
        LONG_TABLE,
        LONG_TABLE.sample(frac=1, random_state=0),
        LONG_TABLE.sort_values(["station", "date"])[["station", "speed", "date"]],
        LONG_TABLE.assign(qc_flag=np.arange(120) % 2, id=np.arange(120)),
        LONG_TABLE.assign(lat=np.tile([51.8, 52.1, 54.0], 40), lon=np.tile([-8.0, -7, -9], 40)),
    ],
    ids=lambda table: " ".join(table),
)
def test_long_table_matches_wide_table(table_reader, table):
    data = table_reader(table.to_csv(index=False))
    assert_array_equal(data, WIDE_TABLE)
    assert data["station"].to_numpy().tolist() == list(WIDE_TABLE)
    assert_array_equal(data["time"], WIDE_TABLE.index)
    assert_allclose(
        fit_small_decomposition(table, "mssa").eigenvalues, fit_small_decomposition(WIDE_TABLE, "mssa").eigenvalues
    )


def test_long_table_of_grid_recovers_grid_and_area_weights(table_reader):
    data = table_reader(make_sst_field().to_dataframe().dropna().to_csv())
    assert_allclose(data, make_sst_field())
    assert_allclose(
        fit_small_decomposition(data, "pod").weights, fit_small_decomposition(make_sst_field(), "pod").weights
    )


def test_absent_row_becomes_nan_and_duplicate_row_is_rejected(table_reader):
    data = table_reader(LONG_TABLE.drop(7).to_csv(index=False))
    assert np.argwhere(data.isnull().to_numpy()).tolist() == [[2, 1]]
    with pytest.raises(ct.ChronotopeError, match=r"Line 122 has the same time .* as line 9\."):
        table_reader(pd.concat([LONG_TABLE, LONG_TABLE[7:8]]).to_csv(index=False))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (YEAR_MONTH_TABLE.to_csv(header=MONTH_NAMES), {}),
        (YEAR_MONTH_TABLE.to_csv(header=[*range(1, 13)], sep=";", decimal=","), {}),
        (
            "An index\n"
            + YEAR_MONTH_TABLE.set_axis(MONTH_NAMES.str.upper(), axis=1).assign(Annual=1.5).to_csv(sep=" "),
            {},
        ),
        (" 1990 1993\n" + YEAR_MONTH_TABLE.to_csv(header=False, sep=" ") + " -99.99\n From a buoy, 5N-5S\n", {}),
        (YEAR_MONTH_TABLE.to_csv(header=False), {"kind": "months"}),
    ],
)
def test_year_by_month_table_is_read_as_one_series(table_reader, text, options):
    data = table_reader(text, **options)
    assert_array_equal(data.squeeze(), YEAR_MONTH_TABLE.to_numpy().ravel())
    assert_array_equal(data["time"], pd.date_range("1990", periods=48, freq="MS"))


def test_noaa_footer_defines_missing_value_and_headerless_table_is_rejected(table_reader):
    missing_mask = np.arange(48).reshape(4, 12) > 44
    rows = YEAR_MONTH_TABLE.mask(missing_mask, -99.99).to_csv(header=False, sep=" ")
    data = table_reader(f"1990 1993\n{rows}-99.99\n")
    assert np.flatnonzero(data.isnull()).tolist() == [45, 46, 47]
    with pytest.raises(ct.ChronotopeError, match='kind="months"'):
        table_reader(rows)


def test_metadata_columns_and_footer_lines_are_excluded_and_reported(table_reader):
    table = WIDE_TABLE.assign(id=range(40), QC=np.arange(40) % 3, year=WIDE_TABLE.index.year)
    data = table_reader(table.to_csv() + "\nSource: the Met Service, 2001\nAll rights reserved\n")
    result = fit_small_decomposition(data, "pod")
    assert_allclose(result.eigenvalues, fit_small_decomposition(WIDE_TABLE, "pod").eigenvalues)
    assert result.diagnostics["left_out"] == (
        "2 lines below the table; `year` (time again); `QC` (flags); `id` (identifiers)"
    )


@pytest.mark.parametrize(("graph_type", "expected"), [("Directed", [0, 1, 0]), ("Undirected", [0, 1 / 3, 2 / 3])])
def test_snap_edge_list_is_read_as_markov_chain(table_reader, graph_type, expected):
    chain = table_reader(
        f"# {graph_type} graph: a.txt\n# Nodes: 3 Edges: 4\n# FromNodeId\tToNodeId\n5\t7\n7\t30\n30\t5\n30\t5\n"
    )
    assert chain.states.tolist() == [5, 7, 30]
    assert_allclose(chain.transitions.toarray()[0], expected)


@pytest.fixture
def small_blocks(monkeypatch):
    """Reduce the block size so that a table of a few thousand characters uses the code path for large tables."""
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 700)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.filterwarnings("ignore:The columns")
@given(
    column_count=st.sampled_from([1, 4, 301]),
    is_long_format=st.booleans(),
    seed=st.integers(0, 999),
)
def test_multi_block_table_round_trips(table_reader, column_count, is_long_format, seed):
    rng = np.random.default_rng(seed)
    row_count = 40 if column_count > 4 else 500
    integers = rng.integers(-50, 50, (row_count, column_count))
    divisors = np.where(rng.random((row_count, 1)) < 0.01, 4, 1)
    values = integers / divisors
    values[rng.integers(25, row_count, 3), rng.integers(column_count, size=3)] = np.nan

    dates = pd.date_range("2000", periods=row_count, name="date")
    cells = pd.DataFrame(values, dates).add_prefix("s").map("{:g}".format)
    cells = cells.replace("nan", rng.choice(["", "NA", "missing"]))
    if is_long_format and column_count == 4:
        cells = cells.rename_axis(columns="station").stack().to_frame("value")
    header, *lines = cells.assign(remark="fine").to_csv().splitlines()
    lines[30] = lines[30].replace("fine", '"seen,\nand checked"')
    for extra_line in ("", "# restarted", header, ",,"):
        lines.insert(rng.integers(25, len(lines)), extra_line)

    data = table_reader("\n".join([header, *lines, "End of record"]))
    assert_array_equal(data, values)
    data[0] = 0  # This assignment raises if the returned array is read-only.


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("row", "message"), [("1,oops", "'oops'"), ("1,2,3,4,5", "6 cells"), ("1,2,3", "4 cells")])
@pytest.mark.parametrize("line_number", [250, 263, 401])
def test_parse_error_in_later_block_reports_line_number(table_reader, row, message, line_number):
    lines = pd.DataFrame(make_wave_field(400, 2), columns=["a", "b"]).rename_axis("t").to_csv().splitlines()
    lines[100] = ""
    lines[line_number - 1] = f"{line_number - 2},{row}"
    with pytest.raises(ct.ChronotopeError, match=f"Line {line_number}.* {message}"):
        table_reader("\n".join(lines))
