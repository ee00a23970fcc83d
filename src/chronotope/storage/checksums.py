"""Two CRC-32 checksums that detect corruption of a saved file.

The checksum of the entire file is verified before netCDF reads it, because HDF5 can loop forever on a corrupt heap.
It is lost when another program edits or compresses the file, and the checksum of each variable is then used instead.
"""

import contextlib
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from chronotope.base.netcdf_files import NetcdfFile
from chronotope.base.netcdf_lock import NETCDF_LOCK
from chronotope.base.runtime import spans

ATTRIBUTE_NAME = "checksums"
"""The group attribute that holds the checksum of each variable, as JSON."""
TRAILER_PREFIX = b"chronotope-crc32:"
"""A file ends in this prefix and eight hexadecimal digits. HDF5 ignores the bytes after its own end of file."""
TRAILER_BYTES = len(TRAILER_PREFIX) + 8
MAX_BLOCK_SIZE = 2**22
"""The maximum number of elements that are read at once, which bounds the memory use of a checksum."""


def _iter_blocks(shape: tuple[int, ...]) -> Iterator[tuple[int | slice, ...]]:
    """Yield indices that cover an array of `shape` in C order, with at most `MAX_BLOCK_SIZE` elements in each."""
    row_size = int(np.prod(shape[1:]))
    if not shape:
        yield ()
    elif row_size > MAX_BLOCK_SIZE:
        for row in range(shape[0]):
            for inner_index in _iter_blocks(shape[1:]):
                yield (row, *inner_index)
    else:
        for rows in spans(shape[0], MAX_BLOCK_SIZE // max(row_size, 1)):
            yield (rows,)


def _compute_variable_checksum(variable: "netCDF4.Variable[Any]") -> int:
    """Compute the CRC-32 of the stored values of `variable`, as little-endian bytes."""
    variable.set_auto_maskandscale(False)
    checksum = 0
    for block_index in _iter_blocks(variable.shape):
        values = np.asarray(variable[block_index])
        if values.dtype.kind in "OU":
            values = np.frombuffer("".join(values.flat).encode(), np.uint8)
        little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        checksum = zlib.crc32(little_endian.data, checksum)
    return checksum


def _compute_trailer(path: Path, length: int) -> bytes:
    """Compute the trailer for the first `length` bytes of the file at `path`."""
    checksum = 0
    with path.open("rb") as file:
        for block in spans(length, MAX_BLOCK_SIZE):
            checksum = zlib.crc32(file.read(block.stop - block.start), checksum)
    return TRAILER_PREFIX + f"{checksum:08x}".encode()


def write_checksums(path: Path, group: str) -> None:
    """Store the checksums of the variables of the root and of `group` in `group`. Then append the file's trailer."""
    with NETCDF_LOCK, netCDF4.Dataset(path, "a") as file:
        names = [*file.variables, *(f"{group}/{name}" for name in file[group].variables)]
        checksums = {name: _compute_variable_checksum(file[name]) for name in names}
        file[group].setncattr(ATTRIBUTE_NAME, json.dumps(checksums))
    trailer = _compute_trailer(path, path.stat().st_size)
    with path.open("ab") as binary_file:
        binary_file.write(trailer)


def verify_trailer(path: Path) -> bool:
    """Return whether the file ends in a checksum trailer. Raise ValueError if that checksum does not match."""
    length = max(path.stat().st_size - TRAILER_BYTES, 0)
    with path.open("rb") as file:
        file.seek(length)
        trailer = file.read()
    if not trailer.startswith(TRAILER_PREFIX):
        return False
    if trailer != _compute_trailer(path, length):
        raise ValueError("its bytes fail their checksum")
    return True


def verify_variables(path: Path, checksums_json: str) -> None:
    """Raise ValueError if a variable does not match the checksum that `write_checksums` stored for it."""
    with NETCDF_LOCK, contextlib.closing(NetcdfFile(path)) as file:
        for name, expected in json.loads(checksums_json).items():
            if _compute_variable_checksum(file.get_handle()[name]) != expected:
                raise ValueError(f"the values of `{name}` fail their checksum")
