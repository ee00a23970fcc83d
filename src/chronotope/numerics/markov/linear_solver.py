"""The solver for the linear systems of a Markov chain: sparse LU, or BiCGSTAB with an optional multigrid cycle."""

import functools
from collections.abc import Callable

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
import scipy.sparse.linalg

from chronotope.base.errors import ConvergenceError
from chronotope.base.logs import get_logger
from chronotope.base.runtime import interruptible
from chronotope.numerics.arrays import Array

logger = get_logger(__name__)

MAX_DIRECT_BANDWIDTH = 500
"""The largest bandwidth for LU. On a planar lattice, multigrid is faster above it and needs less memory."""
MAX_KRYLOV_DIAMETER = 50
"""The largest graph diameter for which BiCGSTAB is tried without multigrid. It needs several iterations per level."""
MAX_ITERATIONS = {"bicgstab": 1000, "multigrid": 100}
"""The iteration limit of each iterative method."""
INNER_TOLERANCE = 1e-9
"""The relative residual of one iterative solve."""
TOLERANCE = 1e-7
"""Iterative refinement stops when no entry changes by more than this fraction of itself."""
MAX_REFINEMENTS = 8
"""The maximum number of steps of iterative refinement."""


def remove_diagonal(matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Return `matrix` without its diagonal entries."""
    return scipy.sparse.csr_array(matrix - scipy.sparse.diags_array(matrix.diagonal()))


def get_row_indices(matrix: scipy.sparse.csr_array) -> Array:
    """Return the row index of each stored entry of `matrix`."""
    return np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))


def estimate_bandwidth(matrix: scipy.sparse.csr_array) -> int:
    """Return the bandwidth of `matrix` in reverse Cuthill–McKee order, which is about the size of a graph separator."""
    ranks = np.argsort(scipy.sparse.csgraph.reverse_cuthill_mckee(matrix))
    return max(int(np.abs(ranks[get_row_indices(matrix)] - ranks[matrix.indices]).max()), 1)


def has_sparse_factors(matrix: scipy.sparse.csr_array, bandwidth: int) -> bool:
    """Return whether LU is cheap, as for a planar graph. The factors of `matrix` are dense on a separator."""
    return bool(bandwidth**2 <= 2 * matrix.nnz)


def factorise_dominant_matrix(matrix: scipy.sparse.csc_array) -> scipy.sparse.linalg.SuperLU:
    """Return the LU factors of a diagonally dominant `matrix`, which needs no pivoting."""
    return scipy.sparse.linalg.splu(
        matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, panel_size=4, options={"SymmetricMode": True}
    )


class LaplacianSolver:
    """Solves L x = b, or Lᵀ x = b, for the Laplacian L = diag(W 1) − W on some states, with x = 0 on the others.

    For a transition matrix W, L is I − W. Its diagonal is summed from the other entries, which avoids the cancellation
    in 1 − W(i, i). From every free state, some path must lead to a state that is not free.
    """

    def __init__(self, weights: scipy.sparse.csr_array, is_free: Array, *, transpose: bool = False) -> None:
        self._is_free = is_free
        self._transpose = transpose
        rows = remove_diagonal(weights)[is_free]
        self._inner_weights = rows[:, is_free]
        self._exit_weights = rows @ (~is_free).astype(float)
        self._matrix = scipy.sparse.csr_array(scipy.sparse.diags_array(rows.sum(axis=1)) - self._inner_weights)
        self._methods = self._select_methods() if is_free.any() else []

    def _select_methods(self) -> list[str]:
        """Return the methods to try in order."""
        size = self._matrix.shape[0]
        if size <= MAX_DIRECT_BANDWIDTH:
            return ["lu"]
        bandwidth = estimate_bandwidth(self._matrix)
        if bandwidth <= MAX_DIRECT_BANDWIDTH and has_sparse_factors(self._matrix, bandwidth):
            methods = ["lu"]
        elif size <= MAX_KRYLOV_DIAMETER * bandwidth:
            methods = ["bicgstab", "multigrid", "lu"]
        else:
            methods = ["multigrid", "lu"]
        logger.debug("Selected solver=%s: the system has size %d and bandwidth %d.", methods[0], size, bandwidth)
        return methods

    @functools.cached_property
    def _factors(self) -> scipy.sparse.linalg.SuperLU:
        return factorise_dominant_matrix(self._matrix.T)

    @functools.cached_property
    def _multigrid_cycle(self) -> scipy.sparse.linalg.LinearOperator:
        import pyamg

        matrix = self._matrix
        indices = (matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32))
        hierarchy = pyamg.ruge_stuben_solver(
            scipy.sparse.csr_array((matrix.data, *indices), matrix.shape), max_coarse=500, coarse_solver="splu"
        )
        if self._transpose:
            # The interpolation must be built from L, whose rows sum to 0. The same coarse spaces serve Lᵀ.
            for level in hierarchy.levels:
                level.A = level.A.T.tocsr()
        return hierarchy.aspreconditioner()

    def _solve_once(self, method: str, right_side: Array) -> Array | None:
        """Return an approximate solution on the free states, or None if the iteration of `method` fails."""
        if method == "lu":
            return np.asarray(self._factors.solve(right_side, "N" if self._transpose else "T"))
        operator = self._matrix.T if self._transpose else self._matrix
        jacobi = scipy.sparse.diags_array(1 / self._matrix.diagonal())
        # SciPy's test for a breakdown is absolute, so the right side is normalised.
        scale = np.abs(right_side).max() or 1.0
        with np.errstate(all="ignore"):
            solution, _ = scipy.sparse.linalg.bicgstab(
                operator,
                right_side / scale,
                # A dense initial guess makes the first residual dense. A sparse one causes a breakdown.
                x0=np.random.default_rng(0).random(len(right_side)) * INNER_TOLERANCE**0.5,
                rtol=INNER_TOLERANCE,
                maxiter=MAX_ITERATIONS[method],
                M=self._multigrid_cycle if method == "multigrid" else jacobi,
            )
            residual_norm = np.linalg.norm(operator @ solution - right_side / scale)
        is_useful = residual_norm <= INNER_TOLERANCE**0.5 * np.linalg.norm(right_side / scale)
        return np.asarray(scale * solution) if is_useful else None

    def _compute_residual(self, solution: Array, right_side: Array) -> Array:
        """Return b − L x, from differences of x, which keep their precision within a metastable set."""
        if self._transpose:
            return np.asarray(right_side - solution @ self._matrix)
        weights = self._inner_weights
        rows = get_row_indices(weights)
        flows = np.bincount(rows, weights.data * (solution[rows] - solution[weights.indices]), len(solution))
        return np.asarray(right_side - flows - self._exit_weights * solution)

    def _refine(self, method: str, right_side: Array) -> Array | None:
        """Solve by iterative refinement, or return None if that does not converge."""
        solution = np.zeros(len(right_side))
        residual = right_side
        for _ in range(MAX_REFINEMENTS):
            correction = self._solve_once(method, residual) if residual.any() else residual
            if correction is None:
                return None
            solution = solution + correction
            magnitudes = np.abs(solution)
            if np.all(np.abs(correction) <= TOLERANCE * magnitudes + np.finfo(float).eps * magnitudes.max()):
                return solution
            residual = self._compute_residual(solution, right_side)
        # The residual of Lᵀ has rounding errors, so its refinement cannot converge on an ill-conditioned system.
        return solution if self._transpose and method == "lu" and np.isfinite(solution).all() else None

    def solve(self, right_side: Array, *, refine: bool = True) -> Array:
        """Return x (state) for the `right_side` b (state). Without `refine`, only the norm of its residual is small."""
        solution = np.zeros(len(right_side))
        if not right_side[self._is_free].any():
            return solution
        solve_free: Callable[[str, Array], Array | None] = self._refine if refine else self._solve_once
        while self._methods:
            try:
                free_values = interruptible(lambda: solve_free(self._methods[0], right_side[self._is_free]))
            except RuntimeError:  # SuperLU reports a pivot that has cancelled to 0.
                free_values = None
            if free_values is not None:
                solution[self._is_free] = free_values
                return solution
            logger.debug("The solver %s did not converge.", self._methods.pop(0))
        raise ConvergenceError(
            "The linear system of this chain is singular in float64: some states exchange over 1e15 times more slowly "
            "than others. Merge the states that exchange fastest, or use a longer lag."
        )
