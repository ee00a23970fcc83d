"""An algebraic multigrid preconditioner for I − P̂, where P̂ is a sparse Markov operator in symmetric form."""

from collections.abc import Callable

import numpy as np
import scipy.sparse

import chronotope as ct
from chronotope import toolkit

EDGES_PER_ROW = 24
"""The approximate number of entries per row that enter the hierarchy, whose cost is superlinear in that number."""


def _build_sparsified_laplacian(
    matrix: scipy.sparse.csr_array, known_vector: ct.Array, rng: np.random.Generator
) -> scipy.sparse.csr_array:
    """Build a graph Laplacian with few edges that approximates I − P̂ on smooth functions.

    Each edge is kept with a probability proportional to its weight, and reweighted to preserve its expected value.
    """
    degrees = toolkit.sparse_product(matrix)(np.ones(len(known_vector))) - matrix.diagonal()

    def sample_edges(
        task: tuple[tuple[slice, scipy.sparse.csr_array], np.random.Generator],
    ) -> tuple[ct.Array, ct.Array, ct.Array]:
        (row_range, strip), strip_rng = task
        rows = np.repeat(np.arange(row_range.start, row_range.stop), np.diff(strip.indptr))
        upper_entries = np.flatnonzero(strip.indices > rows)
        rows = rows[upper_entries]
        columns = strip.indices[upper_entries]
        weights = strip.data[upper_entries]
        min_degrees = np.maximum(np.minimum(degrees[rows], degrees[columns]), 1e-300)
        probabilities = np.minimum(EDGES_PER_ROW * weights / min_degrees, 1)
        selected = np.flatnonzero(strip_rng.random(len(weights)) < probabilities)
        return weights[selected] / probabilities[selected], rows[selected], columns[selected]

    strips = toolkit.row_strips(matrix, 2**18)
    tasks = list(zip(strips, rng.spawn(len(strips)), strict=True))
    weights, rows, columns = map(np.concatenate, zip(*toolkit.parallel(sample_edges, tasks), strict=True))
    upper = scipy.sparse.csr_array((weights, (rows, columns)), shape=matrix.shape)
    adjacency = upper + upper.T
    # The small shift makes the Laplacian positive definite, and is far below any gap that float64 tiles can resolve.
    diagonal = adjacency @ known_vector / known_vector * (1 + 1e-9) + 1e-12
    laplacian = (scipy.sparse.diags_array(diagonal) - adjacency).tocsr()
    laplacian.indices = laplacian.indices.astype(np.int32)
    laplacian.indptr = laplacian.indptr.astype(np.int32)
    return laplacian


def build_preconditioner(
    matrix: scipy.sparse.csr_array, known_vector: ct.Array, rng: np.random.Generator
) -> Callable[[ct.Array], ct.Array]:
    """Return a function that applies one V-cycle of PyAMG's smoothed-aggregation hierarchy to a block of vectors.

    `matrix` is P̂, and `known_vector` is its eigenvector of eigenvalue 1. PyAMG's own cycle takes only one vector.
    """
    import pyamg

    hierarchy = pyamg.smoothed_aggregation_solver(
        _build_sparsified_laplacian(matrix, known_vector, rng),
        B=known_vector[:, None],
        smooth=("jacobi", {"weighting": "local"}),
        improve_candidates=None,
        max_coarse=1000,
    )
    *fine_levels, coarsest_level = hierarchy.levels
    coarsest_inverse = np.linalg.pinv(coarsest_level.A.toarray(), 1e-12, hermitian=True)
    level_operators = [
        [toolkit.sparse_product(operator.tocsr()) for operator in (level.A, level.R, level.P)] for level in fine_levels
    ]
    jacobi_weights = [1.4 / np.asarray(abs(level.A).sum(axis=1)).reshape(-1, 1) for level in fine_levels]

    def apply_v_cycle(block: ct.Array, depth: int = 0) -> ct.Array:
        if depth == len(fine_levels):
            return np.asarray(coarsest_inverse @ block)
        multiply, restrict, prolong = level_operators[depth]
        solution = jacobi_weights[depth] * block
        solution += prolong(apply_v_cycle(restrict(block - multiply(solution)), depth + 1))
        return np.asarray(solution + jacobi_weights[depth] * (block - multiply(solution)))

    return apply_v_cycle
