"""netCDF, zarr, GRIB and MATLAB files are read as their specifications say."""

import os

import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct
from chronotope_readers.netcdf_classic import check_classic_file_size
from samples import fit_small_decomposition, make_sst_field, make_wave_field


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("record_types", [[], ["i2"], ["i1", "i2", "f4"]])
def test_classic_file_is_rejected_if_any_value_is_truncated(tmp_path, file_format, record_types):
    path = tmp_path / "a.nc"
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.setncatts({"title": "odd", "levels": np.arange(3, dtype="i2")})
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createVariable("x", "f8", "x")[:] = 1
        for dtype in record_types:
            file.createVariable(dtype, dtype, ("time", "x"))[:] = np.ones((6, 3))
    check_classic_file_size(path)
    for size in range(path.stat().st_size - 1, 3, -7):
        os.truncate(path, size)
        with pytest.raises(ct.ChronotopeError, match="cut short"):
            check_classic_file_size(path)


def test_netcdf_default_fill_value_applies_only_to_netcdf_integers(tmp_path):
    import h5py

    counts = np.array([[-32767, 5], [6, 7]], "i2")
    data = xr.DataArray(counts, dims=("time", "x"), name="v")
    data.to_netcdf(tmp_path / "a.nc")
    data.to_zarr(tmp_path / "a.zarr", consolidated=False)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", data=counts, fillvalue=3)
    assert_array_equal(ct.read(tmp_path / "a.nc"), [[np.nan, 5], [6, 7]])
    assert_array_equal(ct.read(tmp_path / "a.zarr"), counts)
    assert_array_equal(ct.read(tmp_path / "a.h5"), counts)


def test_lazy_array_survives_eager_reads_which_release_the_file(tmp_path):
    data = make_sst_field().assign_coords(version=("time", ["0001"] * 48))
    data.to_netcdf(tmp_path / "a.nc")
    ct.read(tmp_path / "a.nc")
    data.to_netcdf(tmp_path / "a.nc")  # This fails if the file is open.
    lazy_data = ct.read(tmp_path / "a.nc", chunks={"time": 12})
    for _ in range(3):
        xr.testing.assert_equal(ct.read(tmp_path / "a.nc"), data)
    xr.testing.assert_equal(lazy_data.compute(), data)


def test_packed_data_in_memory_are_unpacked_or_rejected(tmp_path):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 20.0, "_FillValue": -32768}
    make_sst_field().to_netcdf(tmp_path / "a.nc", encoding={"sst": packing, "lat": packing})
    expected = fit_small_decomposition(xr.load_dataarray(tmp_path / "a.nc"), "pod")
    packed = xr.load_dataarray(tmp_path / "a.nc", mask_and_scale=False)
    assert_allclose(fit_small_decomposition(packed, "pod").eigenvalues, expected.eigenvalues)
    assert_allclose(expected.transform(packed), expected.modes, atol=1e-8)
    with pytest.raises(ct.ChronotopeError, match="scale_factor"):
        fit_small_decomposition(packed.astype(float), "pod")


def test_bookkeeping_variables_are_not_data_and_omitted_variables_are_listed(tmp_path):
    dataset = make_sst_field().to_dataset()
    dataset["qc"] = dataset["sst"].isnull().astype("i1").assign_attrs(flag_meanings="good bad")
    dataset["n"] = dataset["sst"].assign_attrs(standard_name="sea_surface_temperature number_of_observations")
    dataset["index"] = "time", np.linspace(0, 1, 48)
    dataset.to_netcdf(tmp_path / "a.nc")
    result = fit_small_decomposition(ct.read(tmp_path / "a.nc"), "pod")
    assert "`qc`, `n`, `index` (not read)" in result.diagnostics["left_out"]
    assert "`qc`, `n` (not data" in fit_small_decomposition(dataset, "pod").diagnostics["left_out"]


def test_variables_of_a_dataset_are_all_sorted_and_transposed():
    values = make_wave_field(30, 12).reshape(30, 3, 4)
    times = pd.date_range("2000", periods=30)
    dataset = xr.Dataset({name: (("time", "x"), values[:, index]) for index, name in enumerate("abc")}, {"time": times})
    shuffled = dataset.isel(time=np.random.default_rng(0).permutation(30)).transpose("x", "time")
    xr.testing.assert_allclose(ct.Field(shuffled, anomalies=None).prepared(), dataset)


def test_forecasts_at_one_lead_are_indexed_by_valid_time():
    starts = xr.Variable("time", pd.date_range("2000", periods=30), {"standard_name": "forecast_reference_time"})
    valid_times = xr.Variable("time", pd.date_range("2000-01-04", periods=30), {"standard_name": "time"})
    data = xr.DataArray(make_wave_field(30, 4), {"time": starts, "valid_time": valid_times}, ("time", "x"))
    assert "2000-01-04 to 2000-02-02" in fit_small_decomposition(data, "pod").diagnostics["time_axis"]


def test_matlab_struct_uses_its_own_time_vector(tmp_path):
    structs = {
        name: {"u": make_wave_field(20, 6).T, "t": step * np.arange(20)} for name, step in (("a", 0.5), ("b", 3))
    }
    scipy.io.savemat(tmp_path / "a.mat", structs)
    assert ct.read(tmp_path / "a.mat", "b.u")["b.t"][-1] == 57


def test_unwritten_corners_are_padding_and_an_unwritten_time_is_rejected(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, size in (("time", None), ("cell", 2), ("corner", 4)):
            file.createDimension(name, size)
        for name, corners in (("x", [[0, 1, 1, 0], [1, 2, 1, np.nan]]), ("y", [[0, 0, 1, 1], [0, 0, 1, np.nan]])):
            file.createVariable(name, "f8", "cell").bounds = f"{name}_corners"
            file[name][:] = np.nanmean(corners, axis=1)
            file.createVariable(f"{name}_corners", "f8", ("cell", "corner"))[:] = np.ma.masked_invalid(corners)
        file.createVariable("time", "f8", "time").units = "days since 2000-01-01"
        file["time"][:] = np.arange(20)
        file.createVariable("v", "f8", ("time", "cell")).coordinates = "x y"
        file["v"][:] = make_wave_field(20, 2)
    assert_allclose(ct.Field(ct.read(tmp_path / "a.nc")).site_weights(), [2 / 3, 1 / 3])

    with netCDF4.Dataset(tmp_path / "a.nc", "a") as file:
        file["v"][20] = 1
    with pytest.raises(ct.ChronotopeError, match="no value at position 20"):
        ct.Field(ct.read(tmp_path / "a.nc")).prepared()


def test_single_profile_is_not_a_series():
    profile = xr.DataArray(np.arange(9.0), {"z": np.arange(9.0), "time": pd.Timestamp("2000")}, "z")
    with pytest.raises(ct.ChronotopeError, match="time_dim="):
        ct.Field(profile).prepared()
