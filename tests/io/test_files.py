"""`read` returns the same data from common variants of a file, or raises an error that names the cause."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from samples import make_sst_field, make_wave_field

TABLE = pd.DataFrame(
    (1000 * make_wave_field(40, 3)).round(2), pd.date_range("1968-12-10", periods=40, name="date"), ["a", "b", "c"]
)
CSV_TEXT = TABLE.to_csv()


def read_text(tmp_path, text, **options):
    (tmp_path / "data.csv").write_bytes(text.encode())
    return ct.read(tmp_path / "data.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT,
        "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
        CSV_TEXT.replace("\n", "\r"),
        TABLE.to_csv(sep=";", decimal=","),
        TABLE.to_csv(decimal=","),
        TABLE.to_csv(sep="\t", decimal=","),
        TABLE.to_csv(sep=" ", decimal=","),
        TABLE.to_csv(sep="|"),
        TABLE.to_csv(quoting=1),
        TABLE.map("{:,.2f}".format).to_csv(),
        "sep=;\n" + TABLE.to_csv(sep=";"),
        "Winds, 1968 to 1969\n\n" + CSV_TEXT,
        "Winds,,,\nExported 2020-01-01,,,\n,,,\n" + CSV_TEXT.replace("\n", "\n,,,\n\n"),
        "# made by a logger\n# " + CSV_TEXT,
        CSV_TEXT.replace("c\n", "c\n,m/s,m/s,m/s\n"),
        CSV_TEXT.replace("\n", ",\n").replace(",", " , "),
        CSV_TEXT.replace("c\n", "c\n-,-,-,-\n"),
        "Jahr Monat Tag a b c\n" + TABLE.to_csv(sep=" ", header=False, date_format="%y_%m_%d").replace("_", " "),
        CSV_TEXT.replace("date", "DATE"),
        CSV_TEXT.replace("date", "when"),
        CSV_TEXT.replace("date", ""),
        TABLE.reset_index().to_csv(),
        TABLE.reset_index()[["a", "b", "date", "c"]].to_csv(index=False),
        TABLE.assign(Yr=TABLE.index.year % 100, Mo=TABLE.index.month, Dy=TABLE.index.day).to_csv(index=False, sep=" "),
        *(
            TABLE.to_csv(date_format=date_format)
            for date_format in [
                "%d/%m/%Y",
                "%m/%d/%Y",
                "%d.%m.%y",
                "%d-%b-%Y",
                "%B %d, %Y",
                "%Y%m%d",
                "%Y/%m/%d %H:%M",
                "%Y-%m-%dT%H:%M:%SZ",
            ]
        ),
    ],
    ids=lambda text: repr(text[:34]),
)
def test_csv_dialects_parse_to_same_table(tmp_path, text):
    data = read_text(tmp_path, text)
    assert_allclose(data, TABLE)
    assert data["column"].to_numpy().tolist() == ["a", "b", "c"]
    assert np.array_equal(data["time"], TABLE.index)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,a\n01/02/2024,1\n01/03/2024,2\n01/04/2024,3\n", "date_format"),
        ("t;a\n0;1,234\n1;2,345\n", "thousands separator"),
        (CSV_TEXT + "Later,1,2,3\n", "Line 42: 'Later'"),
        (CSV_TEXT + "1969-01-19,1,oops,3\n", "Line 42: 'oops' in the column 'b'"),
        (CSV_TEXT + "1969-01-19,1,2,3,4\n", "Line 42 .* 5 cells"),
        ("t,a\n#DIV/0!,1\n1,2\n2,3\n", "Line 2: '#DIV/0!'"),
        ("date,a\n29952,1\n29953,2\n", 'date_format="serial"'),
        ("source,target\n" + "1,2\n" * 20 + "about 3,1\n", "Line 22: 'about 3'"),
        ("state,a,b\na,0.5,0.5\nb,0.1,0.9\nTotal,0.6,1.4\n", "must be square"),
        (TABLE.assign(b=TABLE["b"].map("{} m/s".format)).to_csv(), "Line 2: .* has its unit in the cell"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_ambiguous_or_malformed_text_raises_specific_error(tmp_path, text, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        read_text(tmp_path, text)


def test_options_resolve_ambiguous_decimal_date_format_and_encoding(tmp_path):
    assert_allclose(read_text(tmp_path, "t;a\n0;1,234\n1;2,345\n", decimal=","), [[1.234], [2.345]])

    data = read_text(tmp_path, "date,a\n01/02/2024,1\n01/03/2024,2\n", date_format="%d/%m/%Y")
    assert data["time"][1] == np.datetime64("2024-03-01")

    (tmp_path / "wide.csv").write_text(CSV_TEXT, "utf-16-le")
    with pytest.raises(ct.ChronotopeError, match="encoding"):
        ct.read(tmp_path / "wide.csv")
    assert_allclose(ct.read(tmp_path / "wide.csv", "B", encoding="utf-16-le"), TABLE[["b"]])


def test_read_handles_serial_dates_text_columns_and_non_breaking_spaces(tmp_path):
    with pytest.warns(ct.ChronotopeWarning, match="Remarks"):
        data = read_text(tmp_path, "date,a,Remarks\n29952,1,checked\n29953,2,\n", date_format="serial")
    assert data.shape == (2, 1)
    assert data["time"][0] == np.datetime64("1982-01-01")
    assert read_text(tmp_path, "t\u00a0a b\n0 1 2\n1 3 4\n").shape == (2, 2)


def test_evenly_spaced_first_column_is_time_without_header(tmp_path):
    np.savetxt(tmp_path / "series.dat", np.column_stack([np.arange(9) / 4, make_wave_field(9, 2)]))
    assert_allclose(ct.read(tmp_path / "series.dat"), make_wave_field(9, 2))
    assert ct.read(tmp_path / "series.dat")["time"][-1] == 2


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_unwritten_netcdf_values_are_missing(tmp_path, dtype):
    with netCDF4.Dataset(tmp_path / "part.nc", "w") as file:
        file.createDimension("time", 5)
        file.createVariable("u", dtype, ("time",))[:3] = [1, 2, 3]
    assert_allclose(ct.read(tmp_path / "part.nc"), [1, 2, 3, np.nan, np.nan])


def test_first_edge_from_0_to_1_is_not_parsed_as_header(tmp_path):
    chain = read_text(tmp_path, "0 1\n1 2\n0 1\n2.0e0 0\n", kind="edges")
    assert chain.present_law.tolist() == [0.5, 0.25, 0.25]


def test_header_detection_keeps_every_numeric_data_row(tmp_path):
    np.savetxt(tmp_path / "plain.txt", make_wave_field(9, 4))
    assert_allclose(ct.read(tmp_path / "plain.txt"), make_wave_field(9, 4))
    assert_allclose(
        read_text(tmp_path, "NaN,2,3\n4,,6\n7,8,NA\n1,1,1\n"),
        [[np.nan, 2, 3], [4, np.nan, 6], [7, 8, np.nan], [1, 1, 1]],
    )
    assert_allclose(read_text(tmp_path, "time,0.5,1.5\n0,1,2\n1,3,4\n2,5,6\n"), [[1, 2], [3, 4], [5, 6]])
    assert_allclose(read_text(tmp_path, pd.DataFrame(make_wave_field(9, 4)).to_csv()), make_wave_field(9, 4))
    assert_allclose(read_text(tmp_path, pd.DataFrame(make_wave_field(9, 4)).to_csv(index=False)), make_wave_field(9, 4))


def test_table_kind_is_inferred_from_column_names_and_row_sums(tmp_path):
    expected = [[0.25, 0.75], [1, 0]]
    for text, options in [
        ("Source;Target;Weight\nNA;NA;0,5\nNA;b;1,5\nb;NA;2\n", {}),
        ("x y\nNA NA\nNA b\nNA b\nNA b\nb NA\n", {"kind": "edges"}),
        (",NA,b\nNA,0.25,0.75\nb,1,0\n", {}),
        ("B,STATE,NA\n0.75,NA,0.25\n0,b,1\n", {}),
        ("state\n" + "\n".join(["NA", "NA", "b", "NA", "b", "NA", "b"]), {"kind": "labels"}),
    ]:
        chain = read_text(tmp_path, text, **options)
        assert chain.states.tolist() == ["NA", "b"]
        assert_allclose(chain.matrix, expected)

    assert_allclose(read_text(tmp_path, "0.25,0.75\n1,0\n").matrix, expected)
    with pytest.raises(ct.ChronotopeError, match="columns sum to 1"):
        read_text(tmp_path, "0.25,1\n0.75,0\n")

    pairs = read_text(tmp_path, "id,x0,y0,y1,x1\n7,1,2,4,3\n8,5,6,8,7\n", period=(9, None))
    assert pairs.start.tolist() == [[1, 2], [5, 6]]
    assert pairs.end.tolist() == [[3, 4], [7, 8]]
    assert pairs.period == (9, None)


def test_netcdf_selects_single_data_variable_and_lists_ambiguous_candidates(tmp_path):
    land_mask = make_sst_field()[0].drop_vars("time").isnull()
    dataset = make_sst_field().to_dataset().assign(crs=0, mask=land_mask, time_bnds=(("time", "nv"), np.zeros((48, 2))))
    dataset.to_netcdf(tmp_path / "one.nc")
    xr.testing.assert_equal(ct.read(tmp_path / "one.nc"), make_sst_field())

    dataset.assign(salt=make_sst_field()).to_netcdf(tmp_path / "two.nc")
    with pytest.raises(ct.ChronotopeError, match=r"several variables: sst .*, salt"):
        ct.read(tmp_path / "two.nc")
    with pytest.raises(ct.ChronotopeError, match=r"Did you mean .*'salt'"):
        ct.read(tmp_path / "two.nc", "slat")
    assert list(ct.read(tmp_path / "two.nc", ["sst", "salt"])) == ["sst", "salt"]


def test_read_supports_zarr_and_glob_as_one_series_or_multiple_runs(tmp_path):
    for name, segment in [("a", make_sst_field()[30:]), ("b", make_sst_field()[:30])]:
        segment.to_netcdf(tmp_path / f"{name}.nc")
    make_sst_field().to_dataset().to_zarr(tmp_path / "sea.zarr", consolidated=False)
    expected = ct.decompose(make_sst_field(), "mssa", delays=3).eigenvalues
    for name in ("*.nc", "sea.zarr"):
        assert_allclose(ct.decompose(ct.read(tmp_path / name), "mssa", delays=3).eigenvalues, expected)
    assert ct.decompose(ct.read(tmp_path / "*.nc", runs=True), "pod").modes.sizes["run"] == 2


def test_undecodable_time_coordinate_stays_numeric(tmp_path):
    data = make_sst_field().assign_coords(time=("time", np.arange(48.0), {"units": "sols since landing"}))
    data.to_netcdf(tmp_path / "months.nc")
    assert ct.decompose(ct.read(tmp_path / "months.nc"), "pod").modes["time"][-1] == 47


def test_array_dimensions_are_inferred_from_coordinate_vectors(tmp_path):
    arrays = {"u": make_wave_field(30, 5).T, "t": np.arange(30) / 4, "x": np.arange(5.0)}
    scipy.io.savemat(tmp_path / "run.mat", arrays)
    np.savez(tmp_path / "run.npz", **arrays)
    for name in ("run.mat", "run.npz"):
        assert ct.read(tmp_path / name).sizes == {"x": 5, "t": 30}

    scipy.io.savemat(tmp_path / "bare.mat", {"u": arrays["u"]})
    with pytest.raises(ct.ChronotopeError, match="--time-dim"):
        ct.read(tmp_path / "bare.mat")
    assert ct.read(tmp_path / "bare.mat", time_dim=1).sizes["time"] == 30

    scipy.sparse.save_npz(tmp_path / "chain.npz", scipy.sparse.eye_array(4, format="csr"))
    assert len(ct.read(tmp_path / "chain.npz")) == 4


@pytest.mark.parametrize("name", ["a.nc", "a.mat", "a.npy", "a.npz", "a.xlsx", "a.csv"])
def test_random_bytes_raise_error_with_file_name(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(4000))
    with pytest.raises(ct.ChronotopeError, match=name):
        ct.read(tmp_path / name)


def test_read_rejects_pickled_array_and_truncated_netcdf(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{"a": 1}]))
    with pytest.raises(ct.ChronotopeError, match="pickle"):
        ct.read(tmp_path / "objects.npy")

    # The missing part of a truncated file must not be read as zeros.
    truncated_path = tmp_path / "cut.nc"
    make_sst_field().to_netcdf(truncated_path, format="NETCDF3_CLASSIC")
    truncated_path.write_bytes(truncated_path.read_bytes()[:5000])
    with pytest.raises(ct.ChronotopeError, match="cut short"):
        ct.read(truncated_path)
