"""`NetcdfFile` shares one handle for each path."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import chronotope as ct
from chronotope.base.netcdf_files import NetcdfFile


def test_handle_is_shared_and_closes_with_last_instance(tmp_path):
    xr.Dataset({"v": ("x", np.arange(3.0))}, {"x": list("abc")}).to_netcdf(tmp_path / "a.nc")
    (tmp_path / "link.nc").symlink_to(tmp_path / "a.nc")
    first, second = NetcdfFile(tmp_path / "a.nc"), NetcdfFile(tmp_path / "link.nc")
    handle = first.get_handle()
    assert second.get_handle() is handle
    second.close()
    second.close()
    assert handle.isopen()
    first.close()
    assert not handle.isopen()


def test_oversized_coordinate_is_rejected_before_it_is_loaded(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 10**13)
        file.createVariable("x", "f4", ("x",), chunksizes=(1000,))
    with pytest.raises(ct.ChronotopeError, match=r"coordinates of .* GB"):
        NetcdfFile(tmp_path / "a.nc").open_group(None)
