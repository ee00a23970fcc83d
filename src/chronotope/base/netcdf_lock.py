"""The lock for calls into the netCDF library, which crashes if two threads call it concurrently."""

import threading

from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK


class _NetcdfLock:
    """A re-entrant wrapper of xarray's netCDF lock.

    xarray acquires its lock to read or write values, but not to open a file or read its metadata. Chronotope therefore
    holds the lock for the entire operation, and passes xarray this wrapper, which the same thread can acquire again.
    """

    def __init__(self) -> None:
        self._reentrant_lock = threading.RLock()
        self._depth = 0

    def acquire(self, blocking: bool = True) -> bool:
        if not self._reentrant_lock.acquire(blocking):
            return False
        if self._depth == 0 and not NETCDF4_PYTHON_LOCK.acquire(blocking):
            self._reentrant_lock.release()
            return False
        self._depth += 1
        return True

    def release(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            NETCDF4_PYTHON_LOCK.release()
        self._reentrant_lock.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def __reduce__(self) -> str:
        """Pickle the lock by its global name, so that each Dask worker uses the instance of its own process."""
        return "NETCDF_LOCK"


NETCDF_LOCK = _NetcdfLock()
"""The lock to hold around any call into the netCDF library, which is not thread-safe."""
