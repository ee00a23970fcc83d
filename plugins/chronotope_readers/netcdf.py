"""The reader of netCDF and HDF5 files."""

import contextlib
from pathlib import Path
from typing import final

import attrs
import xarray as xr

import chronotope as ct
from chronotope import toolkit
from chronotope_readers.groups import NO_DECODING, select_data_group
from chronotope_readers.netcdf_classic import CLASSIC_SIGNATURES, check_classic_file_size


@final
@attrs.frozen(kw_only=True)
class Netcdf(ct.Reader):
    """Reads netCDF, classic or with groups, and the HDF5 files that the netCDF library opens."""

    suffixes = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".he5")
    signatures = (*CLASSIC_SIGNATURES, b"\x89HDF")
    extra = "dask"

    def read(self, path: Path, options: ct.ReadOptions) -> xr.Dataset:
        check_classic_file_size(path)
        with toolkit.NETCDF_LOCK, contextlib.ExitStack() as cleanup:
            file = cleanup.enter_context(contextlib.closing(toolkit.NetcdfFile(path)))
            groups = {name: file.open_group(name, chunks=options.chunks, **NO_DECODING) for name in file.list_groups()}
            dataset = select_data_group(groups, path, options)
            # Only the netCDF library initializes integers to its default fill value. HDF5 uses 0.
            handle = file.get_handle()
            is_netcdf = handle.disk_format != "HDF5" or bool(handle.getncattr("_IsNetcdf4"))
            for variable in dataset.variables.values():
                variable.encoding["has_netcdf_fill"] = is_netcdf
            cleanup.pop_all()
        return dataset
