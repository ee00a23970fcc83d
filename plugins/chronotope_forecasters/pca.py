"""Weighted principal component analysis of a record, by eigendecomposition of the smaller Gram matrix."""

import numpy as np

import chronotope as ct
from chronotope import toolkit

RANK_TOLERANCE = 1e-12
"""The variance, relative to the largest, below which a component is discarded as rounding error."""


def compute_principal_patterns(past: toolkit.Past, count: int) -> ct.Array:
    """Return up to `count` leading patterns (column, component), which are orthonormal under the column weights."""
    sqrt_weights = np.sqrt(past.column_weights)
    weighted = past.snapshots[past.seen] * sqrt_weights

    def solve_leading_pairs(gram: ct.Array) -> tuple[ct.Array, ct.Array]:
        problem = ct.Eigenproblem(operator=ct.Operator.of_matrix(gram), count=min(count, len(gram)), accuracy=1e-6)
        pairs = ct.create("eigensolver", "auto").eigenpairs(problem, np.random.default_rng(0))
        return pairs.values, pairs.vectors

    axes = toolkit.fit_pca(weighted, count, RANK_TOLERANCE, solve_leading_pairs)
    return np.asarray(axes / np.where(sqrt_weights > 0, sqrt_weights, 1)[:, None])
