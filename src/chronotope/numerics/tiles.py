"""Kernel matrices and matrix products, computed tile by tile on the thread pool."""

import functools
from collections.abc import Callable

import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import each, parallel, spans
from chronotope.numerics.arrays import Array, split_rows
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points, cache_vectors

TILE_ROWS = 512
"""The height of a tile. A tile is large enough to amortise Python's overhead, and small enough to stay in cache."""
TILE_COLUMNS = 1024
"""The width of a tile."""
MAX_SMALL_PRODUCT_TERMS = 10**6
"""The number of multiply-adds up to which BLAS skips its packing, which up to doubles its speed on thin matrices."""
BATCH_ROWS = 256
"""The number of rows in each of the small products into which `product` splits a thin one."""
MAX_CACHED_BLOCK_ENTRIES = 2**24
"""The maximum total size of the vectors that blocks cache between tiles."""


def similarities(kernel: Kernel, rows: Points, columns: Points) -> Array:
    """Evaluate one tile of a kernel matrix, and check its shape.

    Parameters
    ----------
    kernel
        A kernel that is fitted and calibrated.
    rows
        The prepared points of the tile's rows.
    columns
        The prepared points of the tile's columns.

    Returns
    -------
    numpy.ndarray
        The similarities, shaped (rows, columns), in the precision of the points.
    """
    tile = np.asarray(kernel.block(rows, columns), rows.dtype)
    expected_shape = (len(rows), len(columns))
    if tile.shape != expected_shape:
        raise ChronotopeError(f"{type(kernel).__name__}.block returned the shape {tile.shape}, not {expected_shape}.")
    return tile


def column_blocks(points: Points, size: int = TILE_COLUMNS) -> list[tuple[slice, Callable[[], Points]]]:
    """Split points into blocks, which are cached with their vectors if those are small enough.

    Parameters
    ----------
    points
        The points to split.
    size
        The maximum number of points in a block.

    Returns
    -------
    list of tuple
        The slice of each block, and a function without arguments that returns the block's points.
    """
    if len(points) * points.windows.rank > MAX_CACHED_BLOCK_ENTRIES:
        return [(index, functools.partial(points.__getitem__, index)) for index in points.blocks(size)]
    if size not in points.kept_blocks:
        points.kept_blocks[size] = [(index, cache_vectors(points)[index]) for index in points.blocks(size)]
    return [(index, functools.partial(lambda block: block, block)) for index, block in points.kept_blocks[size]]


def kernel_matrix(kernel: Kernel, rows: Points, columns: Points, label: str | None = None) -> Array:
    """Compute the full kernel matrix between two sets of points.

    Parameters
    ----------
    kernel
        A kernel that is fitted and calibrated.
    rows
        The prepared points of the matrix's rows.
    columns
        The prepared points of the matrix's columns.
    label
        The text of a progress bar.

    Returns
    -------
    numpy.ndarray
        The similarities, shaped (rows, columns), in the precision of the points.
    """
    matrix = np.empty((len(rows), len(columns)), rows.dtype)
    blocks = column_blocks(columns)

    def fill_rows(row_slice: slice) -> None:
        row_block = rows[row_slice]
        for column_slice, get_column_block in blocks:
            matrix[row_slice, column_slice] = similarities(kernel, row_block, get_column_block())

    each(fill_rows, rows.blocks(TILE_ROWS), label)
    return matrix


def product(matrix: Array, vectors: Array) -> Array:
    """Compute `matrix @ vectors` on the thread pool.

    Parameters
    ----------
    matrix
        The left operand, shaped (row, inner).
    vectors
        The right operand, shaped (inner) or (inner, column). It is cast to the dtype of `matrix`.

    Returns
    -------
    numpy.ndarray
        The product, with the dtype of `matrix`.
    """
    operand = np.ascontiguousarray(vectors, matrix.dtype)
    result = np.empty((len(matrix), *vectors.shape[1:]), matrix.dtype)
    is_thin = vectors.ndim == 2 and 0 < BATCH_ROWS * vectors.size <= MAX_SMALL_PRODUCT_TERMS

    def fill_rows(rows: slice) -> None:
        batch_count = (rows.stop - rows.start) // BATCH_ROWS if is_thin else 0
        batched_stop = rows.start + batch_count * BATCH_ROWS
        if batch_count:
            batches = matrix[rows.start : batched_stop].reshape(-1, BATCH_ROWS, len(operand))
            np.matmul(batches, operand, out=result[rows.start : batched_stop].reshape(batch_count, BATCH_ROWS, -1))
        np.matmul(matrix[batched_stop : rows.stop], operand, out=result[batched_stop : rows.stop])

    each(fill_rows, split_rows(matrix))
    return result


def scale_columns(matrix: Array, factors: Array) -> None:
    """Multiply each column of `matrix` by its entry of `factors`, in place."""
    factors = factors.astype(matrix.dtype)
    each(lambda rows: np.multiply(matrix[rows], factors, out=matrix[rows]), split_rows(matrix, 2**18))


def gram(left: Array, right: Array | None = None, weights: Array | None = None) -> Array:
    """Compute `left.T @ diag(weights) @ right` on the thread pool.

    Parameters
    ----------
    left
        A matrix shaped (row, left column). Each block of rows is multiplied in its dtype.
    right
        A matrix shaped (row, right column). The default is `left`.
    weights
        The weight of each row. The default is 1.

    Returns
    -------
    numpy.ndarray
        The product, shaped (left column, right column), accumulated over the blocks in float64.
    """
    # BLAS halves the work for a matrix times its own transpose, so weight both sides by the square roots.
    use_sqrt_weights = right is None and weights is not None and left.shape[1] > 100 and bool(weights.min() >= 0)
    weight_exponent = 0.5 if use_sqrt_weights else 1
    right_column_count = left.shape[1] if right is None else right.shape[1]
    total = np.zeros((left.shape[1], right_column_count))
    batch_rows = MAX_SMALL_PRODUCT_TERMS // max(total.size, 1)

    def multiply_rows(rows: slice) -> Array:
        left_block = left[rows]
        right_block = left_block if right is None else right[rows].astype(left.dtype, copy=False)
        if weights is not None:
            right_block = right_block * (weights[rows, None] ** weight_exponent).astype(left.dtype)
            if use_sqrt_weights:
                left_block = right_block
        use_batches = right_block is not left_block and batch_rows >= 100
        batch_count = len(left_block) // batch_rows if use_batches else 0
        batched_stop = batch_count * batch_rows
        result: Array = left_block[batched_stop:].T @ right_block[batched_stop:]
        if batch_count:
            left_batches = left_block[:batched_stop].reshape(batch_count, batch_rows, left_block.shape[1])
            right_batches = right_block[:batched_stop].reshape(batch_count, batch_rows, right_block.shape[1])
            result += (left_batches.swapaxes(1, 2) @ right_batches).sum(axis=0)
        return result

    for term in parallel(multiply_rows, split_rows(left, max(2**19, 2 * total.size))):
        total += term
    return total


def self_similarities(kernel: Kernel, points: Points) -> Array:
    """Compute the diagonal of a kernel matrix.

    Parameters
    ----------
    kernel
        A kernel that is fitted and calibrated.
    points
        Points that the kernel has prepared.

    Returns
    -------
    numpy.ndarray
        The value k(x, x) for each point, in float64.
    """

    def compute_diagonal(rows: slice) -> Array:
        block = points[rows]
        return similarities(kernel, block, block).diagonal().astype(float)

    return np.concatenate(list(parallel(compute_diagonal, spans(len(points), 128))))
