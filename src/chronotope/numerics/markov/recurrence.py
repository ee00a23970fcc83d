"""The recurrent states of a Markov chain, and its stationary distribution."""

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

from chronotope.base.errors import ChronotopeError
from chronotope.numerics.arrays import Array
from chronotope.numerics.markov.linear_solver import LaplacianSolver, get_row_indices, remove_diagonal
from chronotope.numerics.sparse import sparse_scaled

BALANCE_TOLERANCE = 1e-9
"""The largest relative difference between the flows in the two directions of an edge that counts as rounding error."""
ANCHOR_STEPS = 50
"""The steps of the chain that locate a probable state. Anchoring the system there improves its condition."""
MAX_ANCHOR_RATIO = 1e3
"""If some state is this many times more probable than the anchor, it becomes the anchor."""


def find_recurrent_states(flows: scipy.sparse.csr_array) -> Array:
    """Return a mask of the strongly connected component with the largest internal flow."""
    component_count, components = scipy.sparse.csgraph.connected_components(flows, connection="strong")
    if component_count == 1:
        return np.ones(len(components), bool)
    source_components = components[get_row_indices(flows)]
    is_internal = source_components == components[flows.indices]
    if not is_internal.any():
        raise ChronotopeError("The record never returns to a state, so it has no time scales. Use a shorter lag.")
    component_flows = np.bincount(source_components[is_internal], flows.data[is_internal], component_count)
    # An absorbing state has no dynamics, so it is selected only if no larger component exists.
    is_single = np.bincount(components) == 1
    return np.asarray(components == np.lexsort((component_flows, ~is_single))[-1])


def restrict_to_states(matrix: scipy.sparse.csr_array, mask: Array) -> scipy.sparse.csr_array:
    """Return the rows and columns of `matrix` that `mask` selects."""
    return matrix if mask.all() else matrix[mask][:, mask]


def has_detailed_balance(flows: scipy.sparse.csr_array) -> bool:
    """Return whether `flows` is symmetric, entry by entry, so that rare transitions count as much as common ones."""
    backward = flows.T.tocsr()
    forward = backward.T.tocsr()  # The conversion sorts the indices.
    return bool(
        np.array_equal(forward.indptr, backward.indptr)
        and np.array_equal(forward.indices, backward.indices)
        and np.allclose(forward.data, backward.data, rtol=BALANCE_TOLERANCE, atol=1e-300)
    )


def _integrate_detailed_balance(matrix: scipy.sparse.csr_array) -> Array | None:
    """Return π from π(j)/π(i) = P(i, j)/P(j, i) along a spanning tree, or None if the chain is not reversible."""
    states = np.arange(matrix.shape[0])
    _, parents = scipy.sparse.csgraph.breadth_first_order(matrix, 0)
    parents[0] = 0
    forward = matrix[parents[1:], states[1:]]
    backward = matrix[states[1:], parents[1:]]
    if not backward.all():
        return None
    log_masses = np.append(0, np.log(forward) - np.log(backward))
    # Pointer jumping sums the ratios along every path to the root in a logarithmic number of passes.
    while parents.any():
        log_masses = log_masses + log_masses[parents]
        parents = parents[parents]
    masses = np.exp(log_masses - log_masses.max())
    return masses / masses.sum() if has_detailed_balance(sparse_scaled(matrix, masses)) else None


def solve_stationary_distribution(matrix: scipy.sparse.csr_array) -> Array:
    """Solve π P = π for the irreducible transition `matrix` P."""
    size = matrix.shape[0]
    if size == 1:
        return np.ones(1)
    balanced_masses = _integrate_detailed_balance(matrix)
    if balanced_masses is not None:
        return balanced_masses
    masses = np.ones(size)
    for _ in range(ANCHOR_STEPS):
        masses = masses @ matrix
    # With the mass of one state fixed at 1, the other masses solve a non-singular system.
    for _ in range(3):
        is_free = np.arange(size) != masses.argmax()
        inflows = (~is_free).astype(float) @ remove_diagonal(matrix)
        masses = np.abs(LaplacianSolver(matrix, is_free, transpose=True).solve(inflows)) + ~is_free
        if masses.max() < MAX_ANCHOR_RATIO:
            break
    return np.asarray(masses / masses.sum())
