"""The `Eigensolver` interface, which computes the leading eigenpairs of a symmetric operator."""

from abc import abstractmethod

import numpy as np

from chronotope.base.errors import ConvergenceError
from chronotope.base.interface import Interface
from chronotope.numerics.eigenproblem import Eigenpairs, Eigenproblem


class Eigensolver(Interface, kind="eigensolver"):
    """Computes the leading eigenpairs of a symmetric operator.

    Laws: the eigenvalues are the largest, in descending order and with multiplicity; the eigenvectors are orthonormal,
    and orthogonal to the problem's known eigenvector; and the residuals are within the problem's limits.
    """

    @abstractmethod
    def eigenpairs(self, problem: Eigenproblem, rng: np.random.Generator) -> Eigenpairs:
        """Compute the eigenpairs that `problem` requests. `rng` draws any starting vectors.

        `problem.pairs(vectors)` builds the result from vectors that span the eigenvectors.
        """

    def check_size(self, size: int) -> None:
        """Raise an error, before any computation, if an operator of this `size` is too large for this solver."""
        return

    def solve(self, problem: Eigenproblem, rng: np.random.Generator) -> Eigenpairs:
        """Return `eigenpairs(problem, rng)`, or raise a `ConvergenceError` if a residual is too large."""
        pairs = self.eigenpairs(problem, rng)
        converged_count = problem.settled(pairs)
        if converged_count < problem.count:
            raise ConvergenceError(
                f"The eigensolver {type(self).__name__} did not converge: {converged_count} of "
                f'{problem.count} eigenpairs met their residual limit. Try eigensolver="auto", more '
                "iterations, fewer modes or, with a kernel, a wider bandwidth."
            )
        return pairs
