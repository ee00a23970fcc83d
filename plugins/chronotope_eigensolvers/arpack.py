"""The implicitly restarted Lanczos method, from ARPACK."""

from typing import final

import attrs
import numpy as np
import scipy.sparse.linalg

import chronotope as ct
from chronotope_eigensolvers.dense import Dense


@final
@attrs.frozen(kw_only=True)
class Arpack(ct.Eigensolver):
    """ARPACK's restarted Lanczos iteration, which takes one vector at a time and needs the least memory.

    Parameters
    ----------
    max_iterations
        The most restarts that are allowed.
    """

    max_iterations: int = attrs.field(default=1000, validator=ct.validators.whole(1))

    def eigenpairs(self, problem: ct.Eigenproblem, rng: np.random.Generator) -> ct.Eigenpairs:
        if problem.dimension < 2 * problem.count + 3:
            return Dense().eigenpairs(problem, rng)
        tolerance = problem.accuracy / 2
        start = problem.start
        for _ in range(3):
            pairs = problem.pairs(self.run_lanczos(problem, problem.count, tolerance, rng, start)[1])
            if len(pairs.values) < problem.count:
                return pairs
            if problem.settled(pairs) == problem.count:
                break
            residual_limits = problem.limits(pairs.values)
            tolerance = min(tolerance / 10, residual_limits.min() / abs(pairs.values[0]) / 2)
            start = pairs.vectors
        # A single starting vector can miss copies of a repeated eigenvalue, so search the orthogonal complement.
        for _ in range(problem.count):
            coarse_tolerance = 1e-3 * (1 - pairs.values[-1]) if problem.known is not None else 1e-3
            values, vectors = self.run_lanczos(problem, 1, max(tolerance, coarse_tolerance), rng, locked=pairs.vectors)
            if not len(values) or values[0] <= pairs.values[-1] + 2 * problem.limits(pairs.values)[-1]:
                break
            _, vectors = self.run_lanczos(problem, 1, tolerance, rng, vectors, pairs.vectors)
            pairs = problem.pairs(np.hstack([pairs.vectors, vectors]))
        return pairs

    def run_lanczos(
        self,
        problem: ct.Eigenproblem,
        count: int,
        tolerance: float,
        rng: np.random.Generator,
        start: ct.Array | None = None,
        locked: ct.Array | None = None,
    ) -> tuple[ct.Array, ct.Array]:
        """Compute the `count` largest eigenpairs orthogonal to the columns of `locked`. Return those that converge."""
        size = problem.operator.size

        def deflate_locked(vector: ct.Array) -> ct.Array:
            return vector if locked is None else vector - locked @ (vector @ locked)

        initial_vector = rng.standard_normal(size) if start is None else start.sum(axis=1)
        initial_vector = deflate_locked(problem.deflate(initial_vector))
        # ARPACK's stopping test is relative to each eigenvalue, so a small shift lets zero eigenvalues converge.
        operator_scale = float(np.linalg.norm(problem.apply(initial_vector)) / np.linalg.norm(initial_vector))
        shift = 1e-6 * operator_scale or 1.0
        operator = scipy.sparse.linalg.LinearOperator(
            (size, size), lambda x: deflate_locked(problem.deflate(problem.operator @ x + shift * x)), dtype=float
        )
        try:
            values, vectors = scipy.sparse.linalg.eigsh(
                operator, count, which="LA", v0=initial_vector, tol=tolerance, maxiter=self.max_iterations
            )
        except scipy.sparse.linalg.ArpackNoConvergence as error:
            values, vectors = error.eigenvalues, error.eigenvectors
        return values - shift, vectors
