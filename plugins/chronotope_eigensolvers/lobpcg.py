"""The locally optimal block preconditioned conjugate gradient method of Knyazev."""

import warnings
from collections.abc import Callable
from typing import final

import attrs
import numpy as np
import scipy.sparse.linalg

import chronotope as ct
from chronotope import toolkit
from chronotope_eigensolvers.block_lanczos import make_initial_block
from chronotope_eigensolvers.dense import Dense
from chronotope_eigensolvers.multigrid import build_preconditioner

CHECK_INTERVAL = 12
"""The iterations between convergence checks. SciPy's check includes the guard vectors, which need not converge."""


@final
@attrs.frozen(kw_only=True)
class Lobpcg(ct.Eigensolver):
    """Preconditioned block iteration, which suits narrow kernels whose eigenvalues crowd near 1.

    On a sparse Markov operator, the preconditioner is algebraic multigrid.

    Parameters
    ----------
    max_iterations
        The most iterations that are allowed. Each is a product with a block of vectors.

    References
    ----------
    Knyazev (2001), Toward the optimal preconditioned eigensolver: locally optimal block preconditioned conjugate
    gradient method. SIAM Journal on Scientific Computing 23, 517–541.
    """

    max_iterations: int = attrs.field(default=1000, validator=ct.validators.whole(1))

    def eigenpairs(self, problem: ct.Eigenproblem, rng: np.random.Generator) -> ct.Eigenpairs:
        return self.iterate_until(lambda pairs: problem.settled(pairs) == problem.count, problem, rng)

    def iterate_until(
        self, has_converged: Callable[[ct.Eigenpairs], bool], problem: ct.Eigenproblem, rng: np.random.Generator
    ) -> ct.Eigenpairs:
        """Iterate until `has_converged` accepts the current eigenpairs, or for `max_iterations`."""
        guard_count = max(2, problem.count // 5)
        width = problem.count + guard_count
        if problem.dimension < 6 * width:
            return Dense().eigenpairs(problem, rng)
        known_vector = problem.known
        preconditioner = None
        if known_vector is not None and problem.operator.sparse is not None:
            preconditioner = build_preconditioner(problem.operator.sparse(), known_vector, rng)
        block = make_initial_block(problem, width, rng)
        # SciPy's tolerances are absolute, so divide the operator by an estimate of its norm.
        scale = 1.0
        if known_vector is None:
            scale = float(np.linalg.norm(problem.apply(block)) / np.linalg.norm(block)) or 1.0
        tolerance = problem.noise(np.ones(1))
        for iterations in toolkit.spans(self.max_iterations, CHECK_INTERVAL):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                block = scipy.sparse.linalg.lobpcg(
                    lambda x: x - problem.apply(x) / scale,
                    block,
                    M=None if preconditioner is None else lambda x: preconditioner(problem.deflate(x)),
                    Y=None if known_vector is None else known_vector[:, None],
                    tol=tolerance / 2,
                    maxiter=iterations.stop - iterations.start,
                    largest=False,
                )[1]
            pairs = problem.pairs(block)
            if has_converged(pairs):
                break
            tolerance = problem.limits(pairs.values).min() / scale
        return pairs
