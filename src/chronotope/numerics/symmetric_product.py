"""Products with a symmetric kernel matrix, from its tiles on and above the diagonal."""

import itertools
from collections.abc import Callable, Iterator

import attrs
import numpy as np

from chronotope.base.runtime import parallel
from chronotope.numerics.arrays import Array
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import column_blocks, similarities

MATRIX_FREE_TILE_SIZE = 1280
"""The side length of a tile that is recomputed in each product. Long diagonals make the distance recurrence cheaper."""

STORED_TILE_SIZE = 1024
"""The side length of a stored tile. A tile then takes 4 MB, the size from which NumPy requests huge pages."""


def symmetric_product(kernel: Kernel, points: Points, vectors: Array, label: str | None = None) -> Array:
    """Multiply a kernel matrix by a block of vectors, without storing the matrix.

    Each pair of points is evaluated once.

    Parameters
    ----------
    kernel
        A kernel that is fitted and calibrated.
    points
        Points that the kernel has prepared.
    vectors
        The right operand, shaped (point, column).
    label
        The text of a progress bar.

    Returns
    -------
    numpy.ndarray
        The product in float64, shaped (point, column).
    """
    blocks = column_blocks(points, MATRIX_FREE_TILE_SIZE)
    slices = [block_slice for block_slice, _ in blocks]
    block_getters = [get_block for _, get_block in blocks]

    def compute_tiles(row: int, columns: range) -> Iterator[Array]:
        row_block = block_getters[row]()
        return (similarities(kernel, row_block, block_getters[column]()) for column in columns)

    return _multiply_upper_tiles(points, slices, compute_tiles, vectors, label)


@attrs.frozen(eq=False)
class UpperTiles:
    """A kernel matrix stored as its tiles on and above the diagonal, which halves the memory and avoids copying."""

    points: Points
    slices: list[slice]
    """The points in each row of tiles, and equally in each column of tiles."""
    tiles: dict[tuple[int, int], Array]

    @classmethod
    def from_kernel(cls, kernel: Kernel, points: Points, diagonal: Array | None, label: str | None) -> "UpperTiles":
        """Compute the tiles of `kernel` on prepared `points`. If `diagonal` is not None, it replaces k(x, x)."""
        blocks = column_blocks(points, STORED_TILE_SIZE)

        def compute_tile(tile_index: tuple[int, int]) -> Array:
            row, column = tile_index
            rows, get_row_block = blocks[row]
            _, get_column_block = blocks[column]
            tile = similarities(kernel, get_row_block(), get_column_block())
            tile = np.require(tile, requirements=["OWNDATA", "WRITEABLE"])
            if diagonal is not None and row == column:
                np.fill_diagonal(tile, diagonal[rows])
            return tile

        tile_indices = list(itertools.combinations_with_replacement(range(len(blocks)), 2))
        tiles = dict(zip(tile_indices, parallel(compute_tile, tile_indices, label), strict=True))
        return cls(points, [block_slice for block_slice, _ in blocks], tiles)

    def multiply_block(self, vectors: Array) -> Array:
        """Multiply the matrix by `vectors` (point, column)."""
        return _multiply_upper_tiles(
            self.points, self.slices, lambda row, columns: (self.tiles[row, column] for column in columns), vectors
        )

    def to_dense(self) -> Array:
        """Assemble the full matrix in float64."""
        matrix = np.empty((len(self.points), len(self.points)))
        for (row, column), tile in self.tiles.items():
            matrix[self.slices[column], self.slices[row]] = tile.T
            matrix[self.slices[row], self.slices[column]] = tile
        return matrix


def _multiply_upper_tiles(
    points: Points,
    slices: list[slice],
    get_tiles: Callable[[int, range], Iterator[Array]],
    vectors: Array,
    label: str | None = None,
) -> Array:
    """Multiply a symmetric matrix by `vectors`. `get_tiles(row, columns)` yields tiles on or above its diagonal."""
    operand = vectors.astype(points.dtype, order="C")
    total = np.zeros(vectors.shape)

    def multiply_strip(strip: tuple[int, range]) -> tuple[slice, Array, slice, Array]:
        """Return the products of a strip of tiles and of its transpose, each after the slice of `total` it adds to."""
        row, columns = strip
        row_slice = slices[row]
        strip_slice = slice(slices[columns[0]].start, slices[columns[-1]].stop)
        direct = np.zeros_like(total[row_slice])
        transposed = np.zeros_like(operand[strip_slice])
        for column, tile in zip(columns, get_tiles(row, columns), strict=True):
            column_slice = slices[column]
            direct += tile @ operand[column_slice]
            if column != row:
                start = column_slice.start - strip_slice.start
                stop = column_slice.stop - strip_slice.start
                transposed[start:stop] = tile.T @ operand[row_slice]
        return row_slice, direct, strip_slice, transposed

    # Longer strips need less accumulation, and more strips balance the load across the workers.
    block_count = len(slices)
    strip_length = int(np.clip(block_count**2 // 128, 1, 64))
    strips = [
        (row, range(first_column, min(first_column + strip_length, block_count)))
        for row in range(block_count)
        for first_column in range(row, block_count, strip_length)
    ]
    for row_slice, direct, strip_slice, transposed in parallel(multiply_strip, strips, label):
        total[row_slice] += direct
        total[strip_slice] += transposed
    return total
