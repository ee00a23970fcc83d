"""A table of squared distances, stored at full precision or packed into 16 bits each."""

import attrs
import numpy as np

from chronotope.numerics.arrays import Array

DROPPED_BITS = 12
"""How many of a float32's 23 mantissa bits packing drops. The relative error is 2.4·10⁻⁴, over a range of 2³²."""
MAX_CODE = 2**16 - 1
"""The largest packed entry."""


def is_range(indices: Array) -> bool:
    """Return whether `indices` are consecutive ascending integers."""
    return bool(indices[-1] - indices[0] + 1 == len(indices) and np.all(indices[1:] > indices[:-1]))


def copy_submatrix(matrix: Array, rows: Array, columns: Array) -> Array:
    """Copy the entries of `matrix` at the indices `rows` and `columns` into a new array."""
    if is_range(columns):
        return matrix[rows, columns[0] : columns[-1] + 1]
    if matrix.dtype == np.float64:
        return matrix[rows][:, columns]

    from chronotope.numerics import jit

    return jit.gather_submatrix(matrix, rows.astype(np.intp), columns.astype(np.intp))


@attrs.frozen(eq=False)
class DistanceTable:
    """The squared distances d² between windows.

    The packed form is more precise than NumPy's float16, and far faster to convert.
    """

    entries: Array
    bit_offset: int | None = None
    """The bit pattern of the float32 that the packed entry 0 represents, or None if the entries are not packed."""

    @classmethod
    def allocate_packed(cls, size: int, max_value: float) -> "DistanceTable":
        """Allocate a packed table shaped (size, size) for float32 values of up to `max_value`."""
        bit_offset = int(np.float32(max_value).view(np.int32)) - (MAX_CODE << DROPPED_BITS)
        return cls(np.empty((size, size), np.uint16), max(bit_offset, 0))

    def encode_tile(self, tile: Array) -> Array:
        """Convert a `tile` of squared distances to the format of `entries`."""
        if self.bit_offset is None:
            return tile

        from chronotope.numerics import jit

        # Half a step makes the truncation round to the nearest code.
        half_step = 1 << (DROPPED_BITS - 1)
        return jit.pack_floats(tile.view(np.int32), self.bit_offset - half_step, DROPPED_BITS)

    def read_tile(self, rows: Array, columns: Array) -> Array:
        """Return d² between the windows at the indices `rows` and `columns`, as a new array."""
        entries = copy_submatrix(self.entries, rows, columns)
        if self.bit_offset is None:
            return entries
        bits = np.left_shift(entries, DROPPED_BITS, dtype=np.int32)
        bits += self.bit_offset
        return bits.view(np.float32)
