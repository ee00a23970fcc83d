"""The invariant subspace of a matrix's eigenvalues of largest modulus, by real Schur vectors and deflated Arnoldi.

Arnoldi's method finds one vector for each distinct eigenvalue. It is therefore restarted, with the known subspace
deflated, until no further eigenvalue belongs among the dominant ones.
"""

from collections.abc import Callable

import attrs
import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from chronotope.base.errors import ConvergenceError
from chronotope.base.logs import get_logger
from chronotope.base.runtime import interruptible
from chronotope.numerics.arrays import Array
from chronotope.numerics.markov.linear_solver import estimate_bandwidth, factorise_dominant_matrix, has_sparse_factors

logger = get_logger(__name__)

MAX_DENSE_STATES = 400
"""Up to this number of states, the whole Schur decomposition is computed."""
SHIFT = 1 + 1e-9
"""The modulus of the shifts of inverse iteration, just outside the spectrum of a stochastic matrix."""
TOLERANCE = 1e-9
"""The relative residual of the eigenvectors."""
PROBE_TOLERANCE = 0.01
"""The error, relative to its distance from the unit circle, with which the next eigenvalue is estimated."""
POWER_STEPS = 60
"""The limit of power iteration, which settles a gap of a quarter of the modulus at a million states."""
MIN_COMPONENT = 1e-4
"""A Gaussian vector has a smaller component along a given direction with about this probability."""


@attrs.frozen(eq=False)
class Subspace:
    """An invariant subspace of a matrix P, on which P basis = basis operator."""

    basis: Array
    """Orthonormal real vectors (state, vector)."""
    operator: Array
    """The restriction of P to the subspace (vector, vector)."""

    @property
    def min_modulus(self) -> float:
        """The smallest modulus of its eigenvalues."""
        return float(np.abs(np.linalg.eigvals(self.operator)).min())


def select_dominant_subspace(matrix: Array, count: int) -> Subspace:
    """Return the subspace of the `count` dominant eigenvalues of a dense `matrix`, and the last one's conjugate."""
    triangle, _, real_parts, imaginary_parts, vectors, _, _ = scipy.linalg.lapack.dgees(lambda *_: False, matrix)
    # Among equal moduli, as in a periodic chain, the eigenvalue nearest to 1 comes first.
    order = np.lexsort((-real_parts, -np.hypot(real_parts, imaginary_parts).round(12)))
    is_selected = np.isin(np.arange(len(matrix)), order[:count])
    triangle, vectors, _, _, size, *_ = scipy.linalg.lapack.dtrsen(is_selected, triangle, vectors, job="N")
    return Subspace(vectors[:, :size], triangle[:size, :size])


def _deflate_operator(apply: Callable[[Array], Array], basis: Array) -> scipy.sparse.linalg.LinearOperator:
    """Return the operator `apply` on the orthogonal complement of its invariant `basis`."""

    def project(vector: Array) -> Array:
        return np.asarray(vector - basis @ (vector @ basis))

    shape = (len(basis), len(basis))
    return scipy.sparse.linalg.LinearOperator(shape, lambda vector: project(apply(project(vector))), dtype=float)


def _run_arnoldi(apply: Callable[[Array], Array], basis: Array, count: int, tolerance: float) -> tuple[Array, Array]:
    """Return `count` dominant eigenpairs of the operator `apply`, with the invariant `basis` deflated."""
    operator = _deflate_operator(apply, basis)
    start = np.random.default_rng(basis.shape[1]).standard_normal(len(basis))
    try:
        values, vectors = interruptible(
            lambda: scipy.sparse.linalg.eigs(operator, count, v0=start, ncv=3 * count + 15, tol=tolerance, maxiter=1000)
        )
    except scipy.sparse.linalg.ArpackNoConvergence as error:
        raise ConvergenceError(
            "ARPACK did not converge: the slowest eigenvalues of this chain are too tightly clustered. Ask for fewer "
            "modes or sets."
        ) from error
    return values, vectors


def _extend_subspace(matrix: scipy.sparse.sparray, basis: Array, eigenvectors: Array, count: int) -> Subspace:
    """Return the `count` dominant directions of `matrix` in the span of `basis` and of complex `eigenvectors`."""
    # The real and imaginary parts of a complex eigenvector span its conjugate pair.
    parts = np.hstack([eigenvectors.real, eigenvectors.imag[:, eigenvectors.imag.any(axis=0)]])
    basis = scipy.linalg.orth(np.hstack([basis, parts]), rcond=1e-12)
    projected = select_dominant_subspace(basis.T @ (matrix @ basis), count)
    return Subspace(basis @ projected.basis, projected.operator)


def _decays_faster(apply: Callable[[Array], Array], subspace: Subspace) -> bool:
    """Return whether power iteration shows that every eigenvalue outside `subspace` is smaller than those in it.

    A Gaussian vector has a component of about 1 along any missed direction, which would not decay relative to them.
    """
    operator = _deflate_operator(apply, subspace.basis)
    min_modulus = subspace.min_modulus
    vector = np.random.default_rng(0).standard_normal(len(subspace.basis))
    for step in range(1, POWER_STEPS):
        vector = operator.matvec(vector)
        if np.linalg.norm(vector) < MIN_COMPONENT * min_modulus**step:
            return True
    return False


def _has_missed_eigenvalue(apply: Callable[[Array], Array], subspace: Subspace, shift: float) -> bool:
    """Return whether the next eigenvalue of the shifted inverse `apply` exceeds one in `subspace` in modulus."""
    min_modulus = subspace.min_modulus
    margin = PROBE_TOLERANCE * max(1 - min_modulus, TOLERANCE)
    if shift:
        (value,), _ = _run_arnoldi(apply, subspace.basis, 1, PROBE_TOLERANCE)
        return bool(abs(shift + 1 / value) > min_modulus + margin)
    if _decays_faster(apply, subspace):
        return False
    # Arnoldi's method converges slowly in the bulk of the spectrum, where a rough estimate settles the question.
    tolerance = 1.0
    while True:
        tolerance = max(tolerance / 10, margin)
        (value,), _ = _run_arnoldi(apply, subspace.basis, 1, tolerance)
        if tolerance == margin or abs(value) + 2 * tolerance < min_modulus:
            return bool(abs(value) > min_modulus + margin)


def _search_near_shift(matrix: scipy.sparse.sparray, subspace: Subspace, count: int, shift: float) -> Subspace:
    """Add to `subspace` the dominant eigenvalues that are nearest to `shift` or, for a shift of 0, any."""
    apply = matrix.dot
    if shift:
        apply = factorise_dominant_matrix((matrix - shift * scipy.sparse.eye_array(len(subspace.basis))).tocsc()).solve
    if len(subspace.operator) < count:
        _, vectors = _run_arnoldi(apply, subspace.basis, count - len(subspace.operator), TOLERANCE)
        subspace = _extend_subspace(matrix, subspace.basis, vectors, count)
    for _ in range(count):
        if not _has_missed_eigenvalue(apply, subspace, shift):
            break
        subspace = _extend_subspace(matrix, subspace.basis, _run_arnoldi(apply, subspace.basis, 1, TOLERANCE)[1], count)
    return subspace


def compute_dominant_subspace(matrix: scipy.sparse.csr_array, count: int, stationary: Array | None = None) -> Subspace:
    """Return the subspace of the `count` dominant eigenvalues of an irreducible transition `matrix`, 1 included.

    It has one more dimension if `count` splits a conjugate pair. It is the right subspace or, if the `stationary`
    distribution is given, the left one.
    """
    size = matrix.shape[0]
    operand = matrix if stationary is None else matrix.T
    if size <= max(MAX_DENSE_STATES, 4 * count + 20):
        return select_dominant_subspace(operand.toarray(), count)
    trivial_vector = np.ones(size) if stationary is None else stationary
    subspace = Subspace(trivial_vector[:, None] / np.linalg.norm(trivial_vector), np.ones((1, 1)))
    if not has_sparse_factors(matrix, estimate_bandwidth(matrix)):
        return _search_near_shift(operand, subspace, count, 0)
    logger.debug("Selected eigensolver=shift-invert: the %d states lie on a line or a surface, and mix slowly.", size)
    subspace = _search_near_shift(operand, subspace, count, SHIFT)
    # By Gershgorin's theorem, no eigenvalue is below 2 min P(i, i) − 1.
    if 1 - 2 * matrix.diagonal().min() > subspace.min_modulus:
        subspace = _search_near_shift(operand, subspace, count, -SHIFT)
    return subspace
