"""Declared missing values are masked, undeclared fill values are detected, and valid measurements are preserved."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct
from chronotope.io import cf_masking
from samples import fit_small_decomposition, make_sst_field, make_wave_field


def write_raw_netcdf(path, values, **attributes):
    """Write `values` (time, x) without masking or scaling, and return `path`. The key `fill` sets `_FillValue`."""
    with netCDF4.Dataset(path, "w") as file:
        for name, size in zip(("time", "x"), values.shape, strict=True):
            file.createDimension(name, size)
        fill_value = attributes.pop("fill", None)
        variable = file.createVariable("v", values.dtype, ("time", "x"), fill_value=fill_value)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[:] = values
    return path


@pytest.mark.parametrize("chunks", [None, {"time": 3}])
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("f4", {"valid_range": np.array([0, 100], "f4")}),
        ("f8", {"valid_min": 0.0, "fill": 7.0}),
        ("f4", {"valid_max": np.float32(100), "missing_value": np.float32(-5)}),
        ("i2", {"valid_range": np.array([0, 100], "i2"), "scale_factor": 0.5, "add_offset": 273.0}),
        ("i2", {"scale_factor": np.float32(0.5), "fill": -5}),
        ("i4", {}),
        ("f8", {}),
    ],
)
def test_masking_matches_netcdf4_library(tmp_path, monkeypatch, dtype, attributes, chunks):
    monkeypatch.setattr(cf_masking, "SLAB_SIZE", 8)
    values = np.arange(40).reshape(10, 4).astype(dtype)
    values[[2, 9], 1] = -5, 120
    if "fill" not in attributes:
        values[6, 3] = netCDF4.default_fillvals[dtype]
    path = write_raw_netcdf(tmp_path / "v.nc", values, **attributes)
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(np.nan)
    assert np.isnan(expected).any()
    assert_array_equal(ct.read(path, chunks=chunks), expected)


def test_valid_range_applies_to_unpacked_values_and_unsigned_bytes(tmp_path):
    packed = np.array([[-300, 0, 100, 300]], "i2").T
    path = write_raw_netcdf(tmp_path / "a.nc", packed, scale_factor=0.5, add_offset=300.0, valid_range=[185.0, 350.0])
    assert_array_equal(ct.read(path)[:, 0], [np.nan, 300, 350, np.nan])

    unsigned = np.array([[0, 100, 200, 255]], "u1").T.view("i1")
    unsigned_range = np.array([0, 250], "u1").view("i1")
    path = write_raw_netcdf(tmp_path / "b.nc", unsigned, _Unsigned="true", valid_range=unsigned_range)
    assert_array_equal(ct.read(path)[:, 0], [0, 100, 200, np.nan])
    assert_array_equal(ct.read(path, valid_range=False)[:, 0], [0, 100, 200, 255])


def test_read_rejects_stale_valid_range_on_anomalies(tmp_path):
    (make_sst_field() - 290).assign_attrs(valid_range=[-0.5, 45.0]).to_netcdf(tmp_path / "anomalies.nc")
    with pytest.raises(ct.ChronotopeError, match="valid_range=False"):
        ct.read(tmp_path / "anomalies.nc")
    assert_array_equal(ct.read(tmp_path / "anomalies.nc", valid_range=False), make_sst_field() - 290)


def test_zarr_2_fill_value_of_zero_is_not_masked(tmp_path):
    rain = xr.DataArray(make_wave_field().clip(0), dims=("time", "x"), name="rain")
    rain.to_dataset().to_zarr(tmp_path / "rain.zarr", zarr_format=2, encoding={"rain": {"_FillValue": 0}})
    assert_array_equal(ct.read(tmp_path / "rain.zarr"), rain)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("fill_value", [-999, -99.99, -9999.9, 9999, 32767, 1e20, -1e34, -12345])
def test_fill_value_raises_when_undeclared_and_is_masked_when_declared(fill_value, dtype):
    masked = (15 + 5 * make_wave_field(200)).astype(dtype)
    masked[[20, 21, 150], [1, 1, 4]] = np.nan
    encoded = np.nan_to_num(masked, nan=fill_value)
    with pytest.raises(ct.ChronotopeError, match=rf"fill_values=\[{fill_value:g}\]".replace("+", r"\+")):
        fit_small_decomposition(encoded, "pod")

    result = fit_small_decomposition(ct.Field(encoded, fill_values=[fill_value]), "pod")
    assert_allclose(result.eigenvalues, fit_small_decomposition(masked, "pod").eigenvalues, rtol=1e-5)
    assert_allclose(result.transform(encoded), result.transform(masked), atol=1e-4)

    unmasked_result = fit_small_decomposition(ct.Field(encoded, fill_values=[]), "pod", n_modes=1)
    assert unmasked_result.diagnostics["skipped_windows"] == 0


def test_undeclared_fill_value_in_land_cells_raises():
    with pytest.raises(ct.ChronotopeError, match="-999"):
        fit_small_decomposition(make_sst_field().fillna(-999), "pod")


@given(
    kind=st.sampled_from(["rain", "pressure", "counts", "cover", "heavy", "bytes"]),
    time_count=st.integers(20, 400),
    seed=st.integers(0, 999),
)
def test_fill_value_detection_accepts_valid_measurements(kind, time_count, seed):
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((time_count, 7))
    values_by_kind = {
        "rain": (30 * noise.clip(0.5) ** 3 - 3.75).round(1),
        "pressure": (1010 + 6 * noise).round(),
        "counts": rng.poisson(np.geomspace(0.3, 2000, 7), (time_count, 7)),
        "cover": (80 + 40 * noise).clip(0, 99).round(),
        "heavy": np.exp(3 * noise),
        "bytes": (200 + 60 * noise).clip(0, 255).astype("u1"),
    }
    values = values_by_kind[kind]
    expected = np.linalg.eigvalsh(np.cov(values.T, ddof=0))[-1] / 7
    assert_allclose(fit_small_decomposition(values, "pod", n_modes=1).eigenvalues, expected)


def test_from_labels_counts_no_transition_across_missing_label_minus_one():
    chain = ct.MarkovChain.from_labels([0, 0, 1, -1, 0, 1, 1, 0])
    assert chain.states.tolist() == [0, 1]
    assert_allclose(chain.matrix, [[1 / 3, 2 / 3], [0.5, 0.5]])
    assert ct.MarkovChain.from_labels([0, 0, 1, -1, 0], fill_values=[]).states.tolist() == [-1, 0, 1]
    assert ct.MarkovChain.from_labels([1, -1, -1, 1]).states.tolist() == [-1, 1]


@pytest.mark.parametrize(("level", "spread"), [(1e9, 30), (99999, 0.02), (-9999.9, 0.004), (1e12, 1e4)])
def test_measurements_around_a_conventional_fill_value_are_kept(level, spread):
    values = level + spread * np.random.default_rng(1).normal(size=(150, 5))
    expected = np.linalg.eigvalsh(np.cov(values.T, ddof=0))[-1] / 5
    assert_allclose(fit_small_decomposition(values, "pod", n_modes=1).eigenvalues, expected, rtol=1e-5)
