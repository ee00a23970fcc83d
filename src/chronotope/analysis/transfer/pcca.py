"""Robust Perron cluster analysis, PCCA+ (Röblitz and Weber 2013), on any real invariant basis (Reuter and others 2018).

The memberships are combinations χ = X A of the basis X that are non-negative and sum to 1. The crispness
Σⱼ ⟨χⱼ, χⱼ⟩/⟨χⱼ, 1⟩ is convex in A, so maximising its linearisation again and again climbs to a local maximum.
"""

import numpy as np
import scipy.linalg
import scipy.sparse

from chronotope.numerics.arrays import Array

MAX_LINEAR_PROGRAMS = 200
"""The iteration limit. Each program either adds the most violated constraints or takes one step."""
TOLERANCE = 1e-5
"""A smaller gain in crispness, or a membership that is less negative, counts as 0."""


def _find_simplex_vertices(basis: Array) -> list[int]:
    """Return one row of `basis` for each column, each as far as possible from the span of the earlier ones."""
    return list(scipy.linalg.qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]])


def _make_feasible(basis: Array, coefficients: Array) -> Array:
    """Shift each membership to a minimum of 0, and scale them to sum to 1. The first column of `basis` is 1."""
    shifted = coefficients.copy()
    shifted[0] -= (basis @ coefficients).min(axis=0)
    return np.asarray(shifted / shifted[0].sum())


def _compute_crispness(coefficients: Array) -> float:
    return float(np.sum(np.square(coefficients) / coefficients[0]))


def _maximise_linearisation(coefficients: Array, constraint_rows: list[Array]) -> Array:
    """Maximise the linearised crispness, such that each set's membership is non-negative on its `constraint_rows`."""
    import scipy.optimize

    set_count = len(coefficients)
    gradient = 2 * coefficients / coefficients[0]
    gradient[0] -= np.square(coefficients / coefficients[0]).sum(axis=0)
    inequalities = scipy.sparse.block_diag(constraint_rows)
    solution = scipy.optimize.linprog(
        -gradient.ravel("F"),
        A_ub=-inequalities,
        b_ub=np.zeros(inequalities.shape[0]),
        A_eq=np.tile(np.eye(set_count), set_count),
        b_eq=np.eye(set_count)[0],
        # A membership of at most 1 has coefficients of at most 1 in an orthonormal basis.
        bounds=(-1, 1),
    )
    return coefficients if solution.x is None else np.asarray(solution.x.reshape(coefficients.shape, order="F"))


def _maximise_crispness(basis: Array) -> Array:
    """Return the coefficients A (function, set), from the inner simplex, by linear programs with cutting planes."""
    vertices = _find_simplex_vertices(basis)
    coefficients = _make_feasible(basis, np.linalg.inv(basis[vertices]))
    if len(vertices) == 2:
        return coefficients
    active_states = [{*vertices, int(state)} for state in (basis @ coefficients).argmin(axis=0)]
    for _ in range(MAX_LINEAR_PROGRAMS):
        proposal = _maximise_linearisation(coefficients, [basis[sorted(states)] for states in active_states])
        memberships = proposal.T @ basis.T
        if memberships.min() < -TOLERANCE:
            for states, state in zip(active_states, memberships.argmin(axis=1), strict=True):
                states.add(int(state))
            continue
        # A set that is nowhere the likeliest has collapsed.
        if len(np.unique(memberships.argmax(axis=0))) < len(vertices):
            break
        proposal = _make_feasible(basis, proposal)
        if _compute_crispness(proposal) < _compute_crispness(coefficients) + TOLERANCE:
            break
        coefficients = proposal
    return coefficients


def compute_membership_coefficients(functions: Array, distribution: Array) -> Array:
    """Return the coefficients (function, set) that combine `functions` (state, function) into memberships.

    The span of `functions` must include the constant, and `distribution` weights the states.
    """
    constant = np.linalg.lstsq(functions, np.ones(len(functions)))[0]
    # Orthonormalise under `distribution`, with the constant first.
    to_basis = np.column_stack([constant, scipy.linalg.null_space(constant[None])])
    triangle = np.asarray(np.linalg.qr(np.sqrt(distribution)[:, None] * (functions @ to_basis), mode="r"))
    to_basis = to_basis @ np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])
    return np.asarray(to_basis @ _maximise_crispness(functions @ to_basis))
