"""Read-only netCDF files, with one handle for each path.

HDF5 shares the type of a string variable between the handles of one file, and that type keeps a pointer to the handle
that read it last. Closing that handle while another is open makes the next read a segmentation fault.
"""

import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr
from xarray.backends import CachingFileManager, NetCDF4DataStore

from chronotope.base.errors import ChronotopeError
from chronotope.base.netcdf_lock import NETCDF_LOCK
from chronotope.base.runtime import require_memory


def _get_size_and_mtime(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _open_if_unchanged(path: str, size_and_mtime: tuple[int, int], mode: str = "r") -> netCDF4.Dataset:
    """Open `path` for reading, if it still has `size_and_mtime`. `CachingFileManager` may pass the unused `mode`."""
    if not Path(path).exists() or _get_size_and_mtime(Path(path)) != size_and_mtime:
        raise ChronotopeError(f"{path} was replaced or removed after it was opened. Read or load it again.")
    return netCDF4.Dataset(path, "r", auto_complex=True)


def _iterate_group_names(group: Any) -> Iterator[str]:
    yield group.path
    for child in group.groups.values():
        yield from _iterate_group_names(child)


_open_counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_managers_by_file: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()


class NetcdfFile:
    """A netCDF file that is open for reading, through a handle that all instances with its path share.

    The handle stays open until every instance is closed, or no lazy array refers to it, so replacing the path does
    not affect a lazy array. A Dask worker reopens the file, and raises an error if it has changed.

    Parameters
    ----------
    path
        The file to open.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        key = (os.fspath(path.resolve()), _get_size_and_mtime(path))
        lock: Any = NETCDF_LOCK
        opener: Any = _open_if_unchanged
        with NETCDF_LOCK:
            # A fixed `manager_id` makes the copies in a Dask worker share one handle too.
            manager = CachingFileManager(opener, *key, lock=lock, manager_id=__name__)
            self._manager: Any = _managers_by_file.setdefault(key, manager)
            _open_counts[self._manager] = _open_counts.get(self._manager, 0) + 1
        self._is_closed = False

    def get_handle(self) -> netCDF4.Dataset:
        """Return the shared handle. Use it only while holding `NETCDF_LOCK`, and do not close it."""
        handle: netCDF4.Dataset = self._manager.acquire()
        return handle

    def list_groups(self) -> list[str]:
        """List the absolute names of the groups, starting with the root, `"/"`."""
        with NETCDF_LOCK:
            return list(_iterate_group_names(self.get_handle()))

    def open_group(self, name: str | None, **options: Any) -> xr.Dataset:
        """Open a group lazily.

        Parameters
        ----------
        name
            The name of the group, or None for the root.
        **options
            Options of `xarray.open_dataset`. Without any, nothing is decoded.

        Returns
        -------
        xarray.Dataset
            The variables of the group.
        """
        with NETCDF_LOCK:
            store = NetCDF4DataStore(self._manager, group=name, mode="r", lock=NETCDF_LOCK)
            # xarray loads each dimension coordinate at once, and copies it into an index of up to 8 bytes an element.
            variables = store.ds.variables
            index_size = sum(variable.size for key, variable in variables.items() if variable.dimensions == (key,))
            require_memory(16 * index_size, f"Reading the coordinates of {self._path}", "Save a subset of the file.")
            dataset = xr.open_dataset(store, engine="store", cache=False, **(options or {"decode_cf": False}))
        dataset.set_close(self.close)
        return dataset

    def close(self) -> None:
        """Release the handle, and close it if no other instance uses it."""
        with NETCDF_LOCK:
            if not self._is_closed:
                self._is_closed = True
                _open_counts[self._manager] -= 1
            if not _open_counts[self._manager]:
                self._manager.close()
