"""Column subset selection for a kernel matrix, by a blocked, randomly pivoted QR factorisation.

Pivoted Cholesky is cheaper per column, but needs a positive definite kernel, which the scaled Gaussian is not.
Projection on the columns works for any kernel, and needs about half as many columns.
"""

import numpy as np
import scipy.linalg

import chronotope as ct
from chronotope import toolkit

BLOCK_COUNT = 8
"""The number of iterations that reach the requested rank if each accepts a full block of pivots."""
MAX_ITERATIONS = 24
"""The number of iterations after which the pivot search stops."""
OVERSAMPLING = 1.5
"""The number of candidate columns that an iteration draws for each pivot that it may accept."""
MIN_RESIDUAL_BY_ITEMSIZE = {4: 1e-8, 8: 1e-16}
"""The fraction of a pivot's squared norm that must lie outside the span of the other pivots, by bytes per number."""
MIN_RELATIVE_RESIDUAL = 1e-4
"""The minimum of that fraction relative to the largest in its block, so that one Cholesky factorisation
orthonormalises the block."""


def fit_low_rank_factor(
    kernel: ct.Kernel, nodes: ct.Points, sample: ct.Points, rank: int, rng: np.random.Generator
) -> toolkit.Factor:
    """Select at most `rank` pivots from the prepared `sample`, and fit the factor's core to `kernel` on that sample."""
    matrix = toolkit.kernel_matrix(kernel, sample, sample)
    scales = np.sqrt(sample.weights)
    if kernel.nonnegative:
        # Markov normalisation amplifies points with few neighbours, so the fit must be accurate for them too.
        row_sums = toolkit.product(matrix, sample.weights)
        scales = scales / np.sqrt(row_sums * toolkit.product(matrix, sample.weights / row_sums))
    cast_scales = scales.astype(matrix.dtype)
    matrix *= cast_scales
    matrix *= cast_scales[:, None]
    pivots, basis, images = _compute_pivoted_qr(matrix, rank, rng)
    # The pivot columns, with their rows scaled, equal basisᵀ · triangle.
    triangle = np.triu(images[:, pivots]) / scales[pivots]
    core = toolkit.product(basis, images.T).astype(float)
    return toolkit.Factor(
        kernel=kernel, nodes=nodes, pivots=sample[pivots], triangle=triangle, core=(core + core.T) / 2
    )


def _compute_pivoted_qr(matrix: ct.Array, rank: int, rng: np.random.Generator) -> tuple[ct.Array, ct.Array, ct.Array]:
    """Select at most `rank` columns of the symmetric `matrix`.

    Return their indices, an orthonormal basis (pivot, row) of their span, and the product of that basis and `matrix`.
    """
    basis = np.empty((rank, len(matrix)), matrix.dtype)
    images = np.empty((rank, len(matrix)), matrix.dtype)
    squared_norms = np.einsum("ij,ij->i", matrix, matrix).astype(float) + 1e-300
    squared_residuals = squared_norms.copy()
    pivots = np.empty(0, int)
    block_size = toolkit.ceil_div(rank, BLOCK_COUNT)
    min_residual = MIN_RESIDUAL_BY_ITEMSIZE[matrix.dtype.itemsize]
    for _ in range(MAX_ITERATIONS):
        pivot_count = len(pivots)
        # Sample columns without replacement, in proportion to their squared residuals. A residual that is below the
        # rounding error is unreliable, so the column's norm sets a floor.
        sampling_weights = np.maximum(squared_residuals, np.finfo(matrix.dtype).eps * squared_norms)
        sort_keys = rng.exponential(size=len(matrix)) / sampling_weights
        sort_keys[pivots] = np.inf
        candidate_count = min(int(OVERSAMPLING * block_size), len(matrix) - pivot_count)
        candidates = np.argsort(sort_keys)[:candidate_count]

        norms = np.sqrt(squared_norms[candidates, None]).astype(matrix.dtype)
        residuals = matrix[candidates] / norms
        if pivot_count:
            # The second projection removes the rounding error of the first.
            residuals -= toolkit.product(images[:pivot_count, candidates].T / norms, basis[:pivot_count])
            residuals -= toolkit.product(toolkit.product(basis[:pivot_count], residuals.T).T, basis[:pivot_count])
        gram = toolkit.gram(residuals.T)
        max_residual = gram.diagonal().max()
        if max_residual < min_residual:
            break

        relative_tolerance = MIN_RELATIVE_RESIDUAL * max_residual
        cholesky, order, block_rank, _ = scipy.linalg.lapack.dpstrf(gram, tol=max(min_residual, relative_tolerance))
        accepted_count = min(block_rank, block_size, rank - pivot_count)
        accepted = order[:accepted_count] - 1  # LAPACK indices start at 1.
        new_rows = slice(pivot_count, pivot_count + accepted_count)
        orthonormaliser = toolkit.inverse_of_upper(np.triu(cholesky[:accepted_count, :accepted_count])).T
        basis[new_rows] = orthonormaliser.astype(matrix.dtype) @ residuals[accepted]
        images[new_rows] = toolkit.product(matrix, basis[new_rows].T).T
        squared_residuals -= (images[new_rows] ** 2).sum(axis=0)
        pivots = np.append(pivots, candidates[accepted])

        # Few accepted pivots under the absolute tolerance mean that the numerical rank of the matrix is reached.
        is_rank_exhausted = accepted_count < block_size / 4 and relative_tolerance < min_residual
        if len(pivots) == rank or is_rank_exhausted:
            break
    return pivots, basis[: len(pivots)], images[: len(pivots)]
