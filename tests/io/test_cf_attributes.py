"""Packing and missing values that a netCDF file declares as text or as flags."""

import netCDF4
import numpy as np
import pytest
from numpy.testing import assert_allclose

import chronotope as ct


def write_variables(path, **variables):
    """Write each (values, attributes) in `variables` without encoding it."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", 2)
        file.createDimension("x", 3)
        for name, (values, attributes) in variables.items():
            variable = file.createVariable(name, values.dtype, ("time", "x"))
            variable[:] = values
            variable.setncatts(attributes)
    return path


@pytest.mark.parametrize("chunks", [None, "auto"])
@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_flag_values_of_a_scaled_variable_are_missing(tmp_path, dtype, chunks):
    stored = np.array([[10, 200, 254], [0, 251, 254]], "u1")
    codes = np.array([251, 254], "u1").view(dtype)
    attributes = {"scale_factor": 0.5, "flag_values": codes, "flag_meanings": "pole land"}
    if dtype == "i1":
        attributes["_Unsigned"] = "true"
    flag_attributes = {"flag_values": np.array([0, 1], "u1"), "flag_meanings": "dry wet"}
    path = write_variables(tmp_path / "a.nc", ice=(stored.view(dtype), attributes), melt=(stored % 2, flag_attributes))
    data = ct.read(path, chunks=chunks)
    assert_allclose(data, [[5, 100, np.nan], [0, np.nan, np.nan]])
    assert_allclose(ct.read(path, "melt"), stored % 2)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_numbers_in_text_attributes_are_applied(tmp_path, dtype):
    stored = np.array([[1, 2, 3], [4, 5, -99.9]]).astype(dtype)
    attributes = {"scale_factor": "0.25", "add_offset": "10.f", "missing_value": str(stored[1, 2])}
    data = ct.read(write_variables(tmp_path / "a.nc", a=(stored, attributes)))
    assert_allclose(data, [[10.25, 10.5, 10.75], [11, 11.25, np.nan]])
