"""Thread-safe writing of netCDF files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import netCDF4
import xarray as xr
from xarray.backends import NetCDF4DataStore

from chronotope.base.netcdf_lock import NETCDF_LOCK
from chronotope.numerics.arrays import Array


@attrs.frozen
class _VariableWriter:
    """A target of `dask.array.store`. Each write opens the file, so that a worker in any process can perform it."""

    path: Path
    name: str

    def __setitem__(self, region: tuple[slice, ...], values: Array) -> None:
        with NETCDF_LOCK, netCDF4.Dataset(self.path, "a") as file:
            file[self.name][region] = values


def write_groups(path: Path, groups: Mapping[str, xr.Dataset]) -> None:
    """Write a new file, with one Dataset in each group. The root group, `""`, must be the first of `groups`."""
    chunked_arrays: dict[str, Any] = {}
    with NETCDF_LOCK:
        for group, dataset in groups.items():
            store = NetCDF4DataStore.open(path, "a" if group else "w", group=group or None, lock=NETCDF_LOCK)
            try:
                dataset.dump_to_store(store)  # This leaves the chunked variables empty.
            finally:
                store.close()
            for name, variable in dataset.variables.items():
                if variable.chunks:
                    chunked_arrays[f"{group}/{name}"] = variable.data
    # The chunks are written outside the lock, because other threads may need it to read them from a netCDF file.
    if chunked_arrays:
        import dask.array as da

        writers = [_VariableWriter(path, name) for name in chunked_arrays]
        da.store(list(chunked_arrays.values()), writers, lock=True)  # type: ignore[arg-type]
