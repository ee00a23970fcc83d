"""Automatic selection of an eigensolver from the size and the storage format of the operator."""

from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_eigensolvers.arpack import Arpack
from chronotope_eigensolvers.block_lanczos import run_block_lanczos
from chronotope_eigensolvers.dense import Dense
from chronotope_eigensolvers.lobpcg import Lobpcg

logger = toolkit.get_logger("chronotope.eigensolver")

MAX_DENSE_SIZE = 5000
"""Up to this operator size, the dense solver is the fallback for an iteration that does not converge."""
DEFAULT_MAX_PASSES = 500
"""The default limit on the operator products of block Lanczos, above `MAX_DENSE_SIZE`."""
CLUSTER_WIDTH = 0.02
"""Lanczos iteration stagnates if all requested eigenvalues are within this distance of 1."""
MULTIGRID_RANGE = 0.2
"""The multigrid preconditioner is effective only for eigenvalues within this distance of 1."""


@final
@attrs.frozen(kw_only=True)
class Auto(ct.Eigensolver):
    """Chooses an eigensolver from the size and the kind of the operator.

    It is `"dense"` for a small one, and block Lanczos for a dense kernel. A sparse operator gets `"lobpcg"` if its
    eigenvalues crowd near 1, and otherwise `"arpack"`.

    Parameters
    ----------
    max_passes
        For block Lanczos: the products after which to give up. None allows 500, or hands a
        problem of up to 5,000 points to the dense solver once that would be quicker.
    """

    max_passes: int | None = attrs.field(default=None, validator=ct.validators.whole(1, None))

    def eigenpairs(self, problem: ct.Eigenproblem, rng: np.random.Generator) -> ct.Eigenpairs:
        operator = problem.operator
        size_per_mode = 8 if operator.dense is None else 16
        dense_threshold = max(300, size_per_mode * problem.count)
        if operator.size <= dense_threshold:
            logger.debug(
                "Selected eigensolver=dense: the size %d is within the limit of %d for %d eigenpairs.",
                operator.size,
                dense_threshold,
                problem.count,
            )
            return Dense().eigenpairs(problem, rng)
        if operator.sparse is not None and problem.known is not None and _is_clustered_near_one(problem, rng):
            logger.debug(
                "Selected eigensolver=lobpcg: the sparse Markov operator of size %d has eigenvalues clustered within "
                "%g of 1.",
                operator.size,
                2 * CLUSTER_WIDTH,
            )
            return _solve_clustered_problem(problem, rng)

        has_dense_fallback = operator.size <= MAX_DENSE_SIZE and self.max_passes is None
        if operator.by_block:
            max_passes = max(operator.size // 20, 30) if has_dense_fallback else self.max_passes or DEFAULT_MAX_PASSES
            logger.debug(
                "Selected eigensolver=block Lanczos: the size %d exceeds %d, and the operator multiplies blocks "
                "efficiently (at most %d passes).",
                operator.size,
                dense_threshold,
                max_passes,
            )
            pairs = run_block_lanczos(problem, rng, max_passes)
        else:
            logger.debug(
                "Selected eigensolver=arpack: the size %d exceeds %d, and the operator gains nothing from blocks.",
                operator.size,
                dense_threshold,
            )
            pairs = Arpack().eigenpairs(problem, rng)
        if has_dense_fallback and problem.settled(pairs) < problem.count:
            logger.debug(
                "Selected eigensolver=dense: the iteration did not converge, and the size %d is at most %d.",
                operator.size,
                MAX_DENSE_SIZE,
            )
            return Dense().eigenpairs(problem, rng)
        return pairs


def _solve_clustered_problem(problem: ct.Eigenproblem, rng: np.random.Generator) -> ct.Eigenpairs:
    """Compute the eigenvalues within `MULTIGRID_RANGE` of 1 with LOBPCG, and the others with ARPACK."""

    def is_near_one(pairs: ct.Eigenpairs) -> ct.Array:
        return pairs.values > 1 - MULTIGRID_RANGE

    def has_cluster_converged(pairs: ct.Eigenpairs) -> bool:
        is_converged = pairs.residuals <= problem.limits(pairs.values)
        return bool(is_converged[0] and is_converged[is_near_one(pairs)].all())

    pairs = Lobpcg().iterate_until(has_cluster_converged, problem, rng)
    if problem.settled(pairs) == problem.count or not has_cluster_converged(pairs):
        return pairs
    locked = pairs.vectors[:, is_near_one(pairs)]
    start = pairs.vectors[:, ~is_near_one(pairs)]
    _, remaining = Arpack().run_lanczos(problem, start.shape[1], problem.accuracy / 4, rng, start, locked)
    pairs = problem.pairs(np.hstack([locked, remaining]))
    if problem.settled(pairs) == problem.count:
        return pairs
    return Arpack().eigenpairs(attrs.evolve(problem, start=pairs.vectors), rng)


def _is_clustered_near_one(problem: ct.Eigenproblem, rng: np.random.Generator) -> bool:
    """Return whether the two leading eigenvalues are both near 1. A few Lanczos steps would isolate a single one."""
    values, _ = Arpack().run_lanczos(problem, min(problem.count, 2), CLUSTER_WIDTH, rng)
    return not len(values) or bool(values.min() > 1 - 2 * CLUSTER_WIDTH)
