"""The length of a classic netCDF file, from its header. The netCDF library reads a truncated one as zeros.

The grammar is that of the NetCDF User's Guide, "File Format Specifications", with the 64-bit counts of CDF-5.
"""

import math
import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

import chronotope as ct

CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
ITEM_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}
"""The size in bytes of each `nc_type`."""


class _Extent(NamedTuple):
    """The bytes of a variable, or of its first record."""

    offset: int
    size: int
    has_records: bool


def _pad_size(size: int) -> int:
    return size + -size % 4


class _HeaderParser:
    """A cursor in the header of a classic file, which starts after the signature."""

    def __init__(self, file: BinaryIO, version: int) -> None:
        self._file = file
        self._count_size = 8 if version == 5 else 4
        self._offset_size = 4 if version == 1 else 8

    def _read_integer(self, size: int) -> int:
        content = self._file.read(size)
        if len(content) < size:
            raise EOFError
        return int.from_bytes(content, "big")

    def _read_count(self) -> int:
        return self._read_integer(self._count_size)

    def _read_list_length(self) -> int:
        self._read_integer(4)  # The tag of the list.
        return self._read_count()

    def _skip_values(self, item_size: int) -> None:
        self._file.seek(_pad_size(item_size * self._read_count()), os.SEEK_CUR)

    def _skip_attributes(self) -> None:
        for _ in range(self._read_list_length()):
            self._skip_values(1)
            self._skip_values(ITEM_SIZES[self._read_integer(4)])

    def _read_dimension_length(self) -> int:
        self._skip_values(1)
        return self._read_count()

    def _read_extent(self, dimension_lengths: list[int]) -> _Extent:
        self._skip_values(1)
        shape = [dimension_lengths[self._read_count()] for _ in range(self._read_count())]
        self._skip_attributes()
        item_size = ITEM_SIZES[self._read_integer(4)]
        self._read_count()  # `vsize` is redundant, and overflows for a large variable.
        offset = self._read_integer(self._offset_size)
        # The record dimension has the length 0.
        return _Extent(offset, item_size * math.prod(filter(None, shape)), has_records=0 in shape)

    def compute_file_size(self) -> int:
        """Parse the header, and return the offset of the end of the last value."""
        record_count = self._read_count()
        dimension_lengths = [self._read_dimension_length() for _ in range(self._read_list_length())]
        self._skip_attributes()
        extents = [self._read_extent(dimension_lengths) for _ in range(self._read_list_length())]
        slab_sizes = [extent.size for extent in extents if extent.has_records]
        # The records of a single record variable are not padded.
        record_size = slab_sizes[0] if len(slab_sizes) == 1 else sum(map(_pad_size, slab_sizes))
        ends = [
            extent.offset + extent.size + extent.has_records * (record_count - 1) * record_size
            for extent in extents
            if record_count or not extent.has_records
        ]
        return max(ends, default=0)


def check_classic_file_size(path: Path) -> None:
    """Raise an error if `path` is a classic netCDF file that is shorter than its header states."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        signature = file.read(4)
        if signature not in CLASSIC_SIGNATURES:
            return
        message = f"{path} is truncated: it was cut short at {file_size:,}"
        try:
            expected_size = _HeaderParser(file, signature[3]).compute_file_size()
        except EOFError:
            raise ct.ChronotopeError(f"{message} bytes, inside its header. Copy or download it again.") from None
    if file_size < expected_size:
        raise ct.ChronotopeError(f"{message} of {expected_size:,} bytes. Copy or download it again.")
