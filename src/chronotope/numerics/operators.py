"""Symmetric linear operators, defined by their products with blocks of vectors."""

import functools
from collections.abc import Callable

import attrs
import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from chronotope.numerics.arrays import Array
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.numerics.sparse import sparse_product, sparse_scaled
from chronotope.numerics.symmetric_product import UpperTiles, symmetric_product
from chronotope.numerics.tiles import kernel_matrix, product, self_similarities

MAX_UNTILED_SIZE = 2048
"""The number of points up to which a matrix is stored as one array, because it has too few tiles to benefit."""


@attrs.frozen(kw_only=True, eq=False)
class Operator:
    """A symmetric matrix that is defined by its products: `operator @ block`, in float64."""

    size: int
    """The number of rows, which is also the number of columns."""
    multiply: Callable[[Array], Array]
    """The product with a block. Its argument and its result are shaped (size, columns)."""
    dtype: DTypeLike = np.float64
    """The precision in which products are computed."""
    sparse: Callable[[], csr_array] | None = None
    """A function that returns the matrix in SciPy's CSR format, if the matrix is sparse."""
    dense: Callable[[], Array] | None = None
    """A function that returns a new float64 copy of the matrix, if the matrix is stored in full."""
    by_block: bool = True
    """Whether a product with many columns costs far less for each column than a product with one."""

    @classmethod
    def of_matrix(cls, matrix: Array | csr_array) -> "Operator":
        """Return the operator of a symmetric `matrix`, which is dense or in SciPy's CSR format."""
        if isinstance(matrix, np.ndarray):
            multiply = functools.partial(product, matrix)
            return cls(size=len(matrix), multiply=multiply, dtype=matrix.dtype, dense=lambda: matrix.astype(float))
        return cls(size=matrix.shape[0], multiply=sparse_product(matrix), sparse=lambda: matrix, by_block=False)

    def __matmul__(self, block: Array) -> Array:
        return np.asarray(self.multiply(block.reshape(self.size, -1)), float).reshape(block.shape)

    def scaled(self, factors: Array) -> "Operator":
        """Return D A D, where A is this operator and D has `factors` on its diagonal."""
        row_factors = factors[:, None]

        def scale_sparse(get_matrix: Callable[[], csr_array]) -> csr_array:
            return sparse_scaled(get_matrix(), factors, factors)

        def scale_dense(copy_matrix: Callable[[], Array]) -> Array:
            matrix = copy_matrix()
            matrix *= row_factors
            matrix *= factors
            return matrix

        return attrs.evolve(
            self,
            multiply=lambda block: row_factors * self.multiply(row_factors * block),
            sparse=None if self.sparse is None else functools.partial(scale_sparse, self.sparse),
            dense=None if self.dense is None else functools.partial(scale_dense, self.dense),
        )

    def through(self, weights: Array) -> "Operator":
        """Return A W A, where A is this operator and W has `weights` on its diagonal."""
        row_weights = weights[:, None]
        return attrs.evolve(
            self, multiply=lambda block: self.multiply(row_weights * self.multiply(block)), sparse=None, dense=None
        )


def kernel_operator(
    kernel: Kernel, nodes: Points, *, stored: bool, diagonal: Array | None = None, label: str | None = None
) -> Operator:
    """Return a kernel's matrix on some points, as an `Operator`.

    Parameters
    ----------
    kernel
        A kernel that is fitted and calibrated.
    nodes
        Points that the kernel has prepared.
    stored
        Whether to keep the matrix in memory. Otherwise each product recomputes it.
    diagonal
        Values that replace k(x, x), one for each node.
    label
        The text of a progress bar.
    """
    if stored and len(nodes) > MAX_UNTILED_SIZE:
        tiles = UpperTiles.from_kernel(kernel, nodes, diagonal, label)
        return Operator(size=len(nodes), multiply=tiles.multiply_block, dtype=nodes.dtype, dense=tiles.to_dense)
    if stored:
        matrix = kernel_matrix(kernel, nodes, nodes, label)
        if diagonal is not None:
            np.fill_diagonal(matrix, diagonal)
        return Operator.of_matrix(matrix)
    diagonal_excess = 0 if diagonal is None else (self_similarities(kernel, nodes) - diagonal)[:, None]

    def multiply_block(block: Array) -> Array:
        return symmetric_product(kernel, nodes, block, label) - diagonal_excess * block  # type: ignore[no-any-return]

    return Operator(size=len(nodes), multiply=multiply_block, dtype=nodes.dtype)
