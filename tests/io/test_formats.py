"""Every file format yields the same data, and every reader passes the conformance checks."""

import subprocess
import sys

import attrs
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct
from samples import fit_small_decomposition, make_sst_field, make_wave_field

TABLE = pd.DataFrame(
    make_wave_field(40, 3), pd.date_range("1999-12-10", periods=40, freq="6h", name="date"), ["a", "b", "c"]
)
ARRAY = xr.DataArray(TABLE, name="v").rename(date="time", dim_1="site")
TRANSITION_MATRIX = np.array([[0.5, 0.5, 0], [0, 0.25, 0.75], [1, 0, 0]])

WRITERS = {
    "netcdf": ("t.NC", ARRAY.to_netcdf),
    "zarr": ("t.zarr", lambda path: ARRAY.drop_vars("site").to_dataset().to_zarr(path, consolidated=False)),
    "numpy": ("t.npy", lambda path: np.save(path, TABLE)),
    "matlab": ("t.mat", lambda path: scipy.io.savemat(path, {"v": TABLE.to_numpy(), "t": np.arange(40)})),
    "matrix-market": ("t.mtx", lambda path: scipy.io.mmwrite(path, TABLE.to_numpy())),
    "excel": ("t.xlsx", TABLE.to_excel),
    "parquet": ("t.parquet", TABLE.to_parquet),
    "text": ("t.csv", TABLE.to_csv),
}


@pytest.mark.parametrize("reader", WRITERS)
def test_reader_passes_conformance_checks_and_reads_renamed_file(tmp_path, reader):
    name, write_file = WRITERS[reader]
    path = tmp_path / name
    write_file(path)
    ct.testing.check_reader(ct.create("reader", reader), path)
    assert_allclose(ct.read(path), TABLE)

    renamed_path = path.rename(tmp_path / "renamed")
    assert_allclose(ct.read(renamed_path, reader=reader), TABLE)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.txt.bz2", "t.xz", "t.csv.zip", "t.xlsx", "t.parquet"])
def test_compressed_and_binary_tables_preserve_times_and_column_names(tmp_path, name):
    write_table = {"t.xlsx": TABLE.to_excel, "t.parquet": TABLE.to_parquet}.get(name, TABLE.to_csv)
    write_table(tmp_path / name)
    data = ct.read(tmp_path / name)
    assert_allclose(data, TABLE)
    assert_array_equal(data["time"], TABLE.index)
    assert data["column"].to_numpy().tolist() == ["a", "b", "c"]


def test_excel_reader_handles_title_margin_footer_and_multiple_sheets(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About these data, version", 2])
    sheet = workbook.create_sheet("Winds")
    rows = [[None, *row] for row in [["date", *TABLE], *TABLE.itertuples()]]
    for row in [["Winds at three masts"], [], *rows, [], ["Checked in 2001"]]:
        sheet.append(row)
    workbook.save(tmp_path / "a.xlsx")
    assert_allclose(ct.read(tmp_path / "a.xlsx"), TABLE)

    workbook.copy_worksheet(sheet)["C9"] = "broken"
    workbook.save(tmp_path / "b.xlsx")
    with pytest.raises(ct.ChronotopeError, match="sheet="):
        ct.read(tmp_path / "b.xlsx")
    with pytest.raises(ct.ChronotopeError, match="Line 9: 'broken'"):
        ct.read(tmp_path / "b.xlsx", sheet="Winds Copy")


def test_matrix_market_reads_transition_matrix_and_graph(tmp_path):
    scipy.io.mmwrite(tmp_path / "chain.mtx", scipy.sparse.coo_array(TRANSITION_MATRIX))
    assert_allclose(ct.read(tmp_path / "chain.mtx").matrix.toarray(), TRANSITION_MATRIX)
    (tmp_path / "graph.mtx").write_text("%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 2\n")
    assert_allclose(ct.read(tmp_path / "graph.mtx").matrix.toarray(), [[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]])


def write_grib(path, fields):
    """Write one GRIB message for each (values, keys) in `fields`, on a grid of four latitudes and five longitudes."""
    import eccodes

    grid = {"Nj": 4, "Ni": 5, "jDirectionIncrementInDegrees": 20, "iDirectionIncrementInDegrees": 10}
    for corner, lat, lon in (("First", 60, 0), ("Last", 0, 40)):
        grid[f"latitudeOf{corner}GridPointInDegrees"] = lat
        grid[f"longitudeOf{corner}GridPointInDegrees"] = lon
    with path.open("wb") as file:
        for values, keys in fields:
            message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
            eccodes.codes_set_key_vals(message, grid | {"bitsPerValue": 24, "dataTime": 0} | keys)
            eccodes.codes_set_values(message, values)
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)


@pytest.mark.parametrize("lead_count", [1, 4])
def test_grib_time_axis_uses_valid_times(tmp_path, lead_count):
    values = 280 + make_wave_field(12, 20)
    keys = [{"dataDate": 20200101 + index // lead_count, "step": 6 * (index % lead_count)} for index in range(12)]
    write_grib(tmp_path / "t.grib2", zip(values, keys, strict=True))
    ct.testing.check_reader(ct.create("reader", "grib"), tmp_path / "t.grib2")

    result = fit_small_decomposition(ct.read(tmp_path / "t.grib2"), "pod")
    assert_allclose(result.filled.to_numpy().reshape(12, 20), values, atol=1e-4)
    assert result.diagnostics["time_axis"].endswith("1 day" if lead_count == 1 else "6 hours")
    cosines = np.cos(np.radians([60, 40, 20, 0]))
    assert_allclose(result.weights.sum("longitude"), cosines / cosines.sum())


def test_netcdf_group_inherits_coordinates_and_ambiguous_groups_raise(tmp_path):
    path = tmp_path / "g.nc"
    make_sst_field().coords.to_dataset().to_netcdf(path)
    without_coords = make_sst_field().drop_vars(list(make_sst_field().coords))
    without_coords.to_netcdf(path, "a", group="ocean/surface")
    xr.testing.assert_equal(ct.read(path), make_sst_field())

    (2 * without_coords).rename("salt").to_netcdf(path, "a", group="deep")
    with pytest.raises(ct.ChronotopeError, match="group="):
        ct.read(path)
    assert_array_equal(ct.read(path, group="deep"), 2 * make_sst_field())
    assert_array_equal(ct.read(path, "sst"), make_sst_field())


def test_missing_dependency_error_names_package_extra(tmp_path):
    (tmp_path / "t.grib").touch()
    code = "import sys, chronotope as ct; sys.modules['cfgrib'] = None; ct.read('t.grib')"
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "pip install 'chronotope[grib]'" in process.stderr


@pytest.mark.usefixtures("isolated_registry")
def test_third_party_reader_supports_options_and_conformance_checks(tmp_path):
    @attrs.frozen(kw_only=True)
    class JsonLinesReader(ct.Reader):
        suffixes = (".log.csv",)

        def read(self, path, options):
            path.with_suffix(".cache").touch()
            return pd.read_json(path, lines=True)

    TABLE.reset_index().to_json(tmp_path / "a.log.csv", orient="records", lines=True, date_format="iso")
    ct.register("reader", "lines", JsonLinesReader)
    assert_allclose(ct.read(tmp_path / "a.log.csv", "b"), TABLE[["b"]], atol=1e-9)

    (tmp_path / "a.log.cache").unlink()
    with pytest.raises(AssertionError, match="changes no file"):
        ct.testing.check_reader(JsonLinesReader(), tmp_path / "a.log.csv")


def test_grib_without_standard_suffix_merges_forecasts_and_analyses(tmp_path):
    values = 1 + make_wave_field(16, 20) ** 2
    analysis_keys = [
        {"shortName": "2t", "dataDate": 20200101 + hour // 24, "dataTime": hour % 24 * 100} for hour in range(6, 54, 6)
    ]
    forecast_keys = [
        {"shortName": "msl", "dataDate": 20200101 + index // 4, "step": 6 + index % 4 * 6} for index in range(8)
    ]
    write_grib(tmp_path / "gfs.t00z.f000", zip(values, analysis_keys + forecast_keys, strict=True))
    data = ct.read(tmp_path / "gfs.t00z.f000", ["t2m", "msl"])
    assert_allclose(data.to_dataarray().to_numpy().reshape(16, 20), values, atol=1e-5)
    assert_array_equal(data["valid_time"], pd.date_range("2020-01-01 06:00", periods=8, freq="6h"))


def test_grib_forecasts_keep_their_leads_only_if_they_overlap(tmp_path):
    values = 280 + make_wave_field(6, 20)
    keys = [{"dataDate": 20200101 + day, "step": step} for day in range(3) for step in (12, 36)]
    write_grib(tmp_path / "a.grib2", zip(values, keys, strict=True))
    assert ct.read(tmp_path / "a.grib2").dims[:2] == ("time", "step")

    write_grib(tmp_path / "b.grib2", [(values[index], keys[index]) for index in (5, 0, 3, 2)])
    data = ct.read(tmp_path / "b.grib2")
    assert_array_equal(data["time"], pd.date_range("2020-01-01 12:00", periods=4))
    assert_allclose(data.to_numpy().reshape(4, 20), values[[0, 2, 3, 5]], atol=1e-4)

    (tmp_path / "c.grib2").write_bytes((tmp_path / "b.grib2").read_bytes()[:-30])
    with pytest.raises(ct.ChronotopeError, match=r"c\.grib2"):
        ct.read(tmp_path / "c.grib2")
