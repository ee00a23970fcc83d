"""The names, types and attributes that other programs see in a saved result."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct


def fit_pod(dim="x", **coords):
    values = np.random.default_rng(0).normal(size=(20, 3))
    return ct.decompose(xr.DataArray(values, dims=("time", dim)).assign_coords(coords), "pod", n_modes=2)


def test_coordinates_are_converted_to_forms_that_netcdf_supports(tmp_path):
    coords = {
        "a b": ("x", np.array([1, 2, 3], np.longdouble)),
        "a_b": ("x", np.array([4, 5, 6], np.float16), {"valid_range": [0, 1], "offset": np.float16(2)}),
        "town": ("x", np.char.encode(["Málaga", "Cádiz", "Vigo"], "utf-8")),
    }
    fit_pod(**coords).save(tmp_path / "a.nc")
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        assert file["a_b"][:].tolist() == [4, 5, 6]
        assert file["a_b_"][:].tolist() == [1, 2, 3]
        assert list(file["town"][:]) == ["Málaga", "Cádiz", "Vigo"]


@pytest.mark.parametrize(("dim", "name"), [("x", "explained_variance"), ("weights", "weights")])
def test_input_coordinate_with_the_name_of_an_output_is_prefixed(tmp_path, dim, name):
    result = fit_pod(dim, **{name: (dim, [7, 8, 9])})
    result.save(tmp_path / "a.nc")
    dataset = xr.load_dataset(tmp_path / "a.nc")
    assert_array_equal(dataset[f"input_{name}"], [7, 8, 9])
    assert_allclose(dataset[name], getattr(result, name))


def test_path_that_netcdf_cannot_encode_is_rejected(tmp_path):
    with pytest.raises(ct.ChronotopeError, match="valid UTF-8"):
        fit_pod().save(tmp_path / "\udcff" / "a.nc")
