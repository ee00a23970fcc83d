"""The command `transform`, and the options `--select`, `--data` and `--include-data`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import chronotope as ct
from chronotope.cli.commands import app
from chronotope.data.selection import select_region


def make_global_field():
    coordinates = {
        "time": xr.date_range("2000", periods=72, freq="MS"),
        "lat": np.float32([40, 20.1, 0, -20]),
        "lon": np.arange(0.0, 360, 60),
    }
    return xr.DataArray(np.random.default_rng(0).standard_normal((72, 4, 6)), coordinates, name="sst")


def run_command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("lat=-20:20.1", [20.1, 0, -20]),
        ("lat=0:", [40, 20.1, 0]),
        ("lat=40", [40]),
        ("lon=60:180", [60, 120, 180]),
        ("lon=-70:70", [-60, 0, 60]),
        ("lon=300:60", [300, 360, 420]),
    ],
)
def test_selection_includes_both_ends_and_wraps_longitudes(selection, expected):
    field = make_global_field()
    selected = select_region(field, [selection])
    assert_allclose(selected[selection[:3]], expected, rtol=1e-6)
    assert_allclose(selected, field.sel(lat=selected["lat"], lon=selected["lon"] % 360))


@pytest.mark.parametrize(
    ("selection", "message"),
    [("lat", "NAME=FIRST:LAST"), ("lat=a:b", "NAME=FIRST:LAST"), ("lat=50:60", "empty"), ("lats=0:1", "Did you mean")],
)
def test_invalid_selection_is_rejected(selection, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        select_region(make_global_field(), [selection])


def test_saved_result_is_applied_to_a_longer_file_and_restored_from_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    field = make_global_field()
    field.to_netcdf("sst.nc")
    options = "--method pod --modes 2 --anomalies seasonal --select lat=-20:0 --select time=2000:2003"
    run_command(f"decompose sst.nc {options} --flip 1 -o pod.nc")
    expected = ct.decompose(ct.Field(field[:48, 2:], anomalies="seasonal"), "pod", n_modes=2).flip_signs(1)

    assert "2005-12-01" in run_command("transform pod.nc sst.nc -o index.nc --csv index.csv")
    assert_allclose(xr.load_dataset("index.nc")["modes"], expected.transform(field[:, 2:]))
    assert_allclose(pd.read_csv("index.csv")["mode_1"], expected.transform(field[:, 2:])[0])
    run_command("transform pod.nc sst.nc --select time=2003: --anomalies seasonal -o own.nc")
    assert_allclose(
        xr.load_dataset("own.nc")["modes"], expected.transform(ct.Field(field[36:, 2:], anomalies="seasonal"))
    )

    with pytest.raises(ct.ChronotopeError, match="--data FILE"):
        run_command("show pod.nc --koopman")
    run_command("show pod.nc --data sst.nc --include-data -o whole.nc")
    assert_allclose(ct.load("whole.nc").filled, field[:48, 2:])
