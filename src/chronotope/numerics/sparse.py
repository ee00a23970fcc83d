"""Parallel operations on CSR matrices, by strips of rows."""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from chronotope.base.runtime import each, parallel, spans
from chronotope.numerics.arrays import Array


def row_strips(matrix: scipy.sparse.csr_array, entries: int = 10**6) -> list[tuple[slice, scipy.sparse.csr_array]]:
    """Split a CSR matrix into strips of consecutive rows, without copying its entries.

    Parameters
    ----------
    matrix
        The matrix to split.
    entries
        The approximate number of stored entries in each strip.

    Returns
    -------
    list of tuple
        The slice of rows of each strip, and a CSR matrix of those rows that shares memory with `matrix`.
    """
    row_count, column_count = matrix.shape
    rows_per_strip = row_count * entries // max(matrix.nnz, 1)
    strips = []
    for rows in spans(row_count, rows_per_strip):
        indptr = matrix.indptr[rows.start : rows.stop + 1]
        entry_slice = slice(indptr[0], indptr[-1])
        # The constructor would copy slices that are much smaller than their base arrays, so assign them afterwards.
        strip = type(matrix)((len(indptr) - 1, column_count))
        strip.data = matrix.data[entry_slice]
        strip.indices = matrix.indices[entry_slice]
        strip.indptr = indptr - indptr[0]
        strips.append((rows, strip))
    return strips


def sparse_product(matrix: scipy.sparse.csr_array) -> Callable[[Array], Array]:
    """Create a function that multiplies by a CSR matrix on the thread pool.

    Parameters
    ----------
    matrix
        The left operand of every product.

    Returns
    -------
    callable
        A function that maps a dense `block` to `matrix @ block`.
    """
    strips = [strip for _, strip in row_strips(matrix)]

    def multiply_block(block: Array) -> Array:
        block = np.ascontiguousarray(block)
        return np.concatenate(list(parallel(lambda strip: strip @ block, strips)))

    return multiply_block


def sparse_scaled(matrix: scipy.sparse.csr_array, rows: Array, columns: Array | None = None) -> scipy.sparse.csr_array:
    """Scale the rows, and optionally the columns, of a CSR matrix.

    Parameters
    ----------
    matrix
        The matrix to scale. It is not modified.
    rows
        The factor for each row.
    columns
        The factor for each column, or None to leave the columns unscaled.

    Returns
    -------
    scipy.sparse.csr_array
        The scaled matrix in float64, which shares its index arrays with `matrix`.
    """
    data = np.empty(matrix.nnz)

    def scale_strip(item: tuple[slice, scipy.sparse.csr_array]) -> None:
        row_slice, strip = item
        strip_data = data[matrix.indptr[row_slice.start] : matrix.indptr[row_slice.stop]]
        np.multiply(strip.data, np.repeat(rows[row_slice], np.diff(strip.indptr)), out=strip_data)
        if columns is not None:
            strip_data *= columns[strip.indices]

    each(scale_strip, row_strips(matrix))
    return type(matrix)((data, matrix.indices, matrix.indptr), shape=matrix.shape)
