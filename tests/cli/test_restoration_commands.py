"""Tests for `chronotope denoise` and `chronotope fill`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import chronotope as ct
from chronotope.cli import app

WAVE = np.sin(np.arange(90)[:, None] / 4 - np.arange(12) / 2)


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.mark.parametrize("options", [[], ["--chunks", "auto"]])
def test_denoise_writes_the_field_with_its_labels(tmp_path, options):
    noisy = WAVE + np.random.default_rng(0).normal(0, 0.4, WAVE.shape)
    coordinates = {"time": pd.date_range("2001", periods=90), "x": np.arange(12.0)}
    xr.DataArray(noisy, coordinates, name="u", attrs={"units": "m"}).to_netcdf(tmp_path / "in.nc")
    output = run_command("denoise", tmp_path / "in.nc", "-o", tmp_path / "out.nc", "--noise-std", 0.4, *options)
    denoised = xr.load_dataset(tmp_path / "out.nc")["u"]
    assert "0.4" in output
    assert denoised.attrs["units"] == "m"
    assert_array_equal(denoised["time"], coordinates["time"])
    assert np.std(denoised - WAVE) < 0.15


def test_fill_reads_a_table_with_codes_and_protects_it(tmp_path):
    table = pd.DataFrame(WAVE, pd.date_range("2001", periods=90, name="date"), list("abcdefghijkl"))
    table.iloc[20:24, 3:6] = -999
    table.to_csv(tmp_path / "in.csv")
    run_command("fill", tmp_path / "in.csv", "-o", tmp_path / "out.nc", "--fill-values=-999")
    filled = xr.load_dataarray(tmp_path / "out.nc")
    assert_allclose(filled, WAVE, atol=0.01)
    assert_array_equal(filled["error"] > 0, table == -999)
    with pytest.raises(ct.ChronotopeError, match="overwrite the input"):
        run_command("fill", tmp_path / "out.nc", "-o", tmp_path / "out.nc")
