"""Singular value decomposition of the whitened transition matrix of a finite Markov chain."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.connected_components import ConnectedComponents

logger = toolkit.get_logger("chronotope.decomposer")

MAX_DENSE_STATES = 300
"""Up to this many states, a dense solver resolves repeated singular values of any multiplicity."""
MAX_SMALL_STATES = 2000
"""Up to this many states, the tightest tolerance is used and no sparse normal matrix is offered to the solver."""
MAX_MEDIUM_STATES = 50_000
"""Above this many states, the tolerance is loose, because the bulk of the spectrum is too dense to resolve."""
PSEUDOCOUNT = 3
"""Added to each state's visits. It shrinks σ = 1 to 0.4 for a state with two visits, and to 0.94 for fifty."""

SingularTriples = tuple[ct.Array, ct.Array, ct.Array, ct.Array]
"""The singular values, the left vectors, the right vectors, and the errors of the values."""


def decompose_chain(
    chain: ct.MarkovChain, resolve_mode_count: Callable[[int], int], stages: ct.Stages
) -> ct.CoherentSets:
    """Compute the SVD of diag(p)^½ P diag(q)^−½ on the states with positive probability, and undo the scaling.

    `resolve_mode_count` maps the number of available modes to the number to compute.
    """
    distributions = (chain.present_law, chain.future_law)
    supports = [np.flatnonzero(distribution > 0) for distribution in distributions]
    min_support_size = min(map(len, supports))
    mode_count = resolve_mode_count(min_support_size - 1)
    root_masses = (np.sqrt(distributions[0][supports[0]]), np.sqrt(distributions[1][supports[1]]))
    matrix = chain.transitions if min_support_size == len(chain) else chain.transitions[supports[0]][:, supports[1]]
    whitened = toolkit.sparse_scaled(matrix, root_masses[0], 1 / root_masses[1])
    components = ConnectedComponents.from_transitions(whitened, root_masses)
    values, left, right, errors = _compute_singular_triples(whitened, root_masses, components, mode_count, stages)

    def to_functions(vectors: ct.Array, side: int) -> ct.Array:
        """Undo the scaling of `vectors` in place, and insert NaN for the states with zero probability."""
        vectors /= root_masses[side][:, None]
        if len(supports[side]) == len(chain):
            return vectors
        functions = np.full((len(chain), mode_count), np.nan)
        functions[supports[side]] = vectors
        return functions

    if len(components) > 1:
        chain = chain.described(
            pieces=f"{len(components):,} pairs of sets that leak nothing; the largest holds {components.masses[0]:.1%}"
        )
    present = to_functions(left, 0)
    future = to_functions(right, 1)
    regularised_functions = None
    is_localised = toolkit.are_lucky(present, distributions[0], chain.observations or np.inf)
    if chain.observations and is_localised.any():
        localised_modes = (np.flatnonzero(is_localised) + 1).tolist()
        logger.info(
            "Selected pseudocount=%d for the partition: modes %s are supported on a few of the %d observations.",
            PSEUDOCOUNT,
            localised_modes,
            chain.observations,
        )
        left, right = _compute_regularised_vectors(whitened, root_masses, chain.observations, mode_count, stages)
        regularised_functions = (to_functions(left, 0), to_functions(right, 1))
        chain = chain.described(rare_states=f"the modes {localised_modes} mark a few samples, and no set")
    return toolkit.chain_result(chain, values, present, future, errors, stages, regularised_functions)


def _compute_singular_triples(
    whitened: csr_array,
    root_masses: tuple[ct.Array, ct.Array],
    components: ConnectedComponents,
    count: int,
    stages: ct.Stages,
) -> SingularTriples:
    """Return `count` non-constant triples, using the closed form for σ = 1 where the solver needs or allows it."""
    use_closed_form = len(components) > count or len(root_masses[1]) > MAX_DENSE_STATES
    contrast_count = min(len(components) - 1, count) if use_closed_form else 0
    if not contrast_count:
        return _solve_deflated_svd(whitened, root_masses, None, count, stages)
    contrasts = (
        np.ones(contrast_count),
        components.compute_contrasts(0, contrast_count),
        components.compute_contrasts(1, contrast_count),
        np.zeros(contrast_count),
    )
    if contrast_count == count:
        return contrasts
    computed = _solve_deflated_svd(whitened, root_masses, components, count - contrast_count, stages)
    values, left, right, errors = (np.hstack(arrays) for arrays in zip(contrasts, computed, strict=True))
    return values, left, right, errors


def _compute_regularised_vectors(
    whitened: csr_array, root_masses: tuple[ct.Array, ct.Array], observation_count: int, count: int, stages: ct.Stages
) -> tuple[ct.Array, ct.Array]:
    """Return the leading singular vectors after adding `PSEUDOCOUNT` uninformative visits to each state."""
    present_roots, future_roots = (roots[:, None] for roots in root_masses)
    row_shrinkage, column_shrinkage = (
        roots / np.sqrt(roots**2 + PSEUDOCOUNT / observation_count) for roots in (present_roots, future_roots)
    )

    def apply_operator(block: ct.Array) -> ct.Array:
        block = column_shrinkage * block
        return np.asarray(row_shrinkage * (whitened @ block - present_roots * (future_roots.T @ block)))

    def apply_adjoint(block: ct.Array) -> ct.Array:
        block = row_shrinkage * block
        return np.asarray(column_shrinkage * (whitened.T @ block - future_roots * (present_roots.T @ block)))

    _, left, right, _ = toolkit.whitened_svd(
        apply_operator,
        apply_adjoint,
        len(future_roots),
        count,
        stages.eigensolver,
        stages.rng(),
        constants=None,
        accuracy=1e-3,
    )
    left = row_shrinkage * left
    right = column_shrinkage * right
    return left / np.linalg.norm(left, axis=0), right / np.linalg.norm(right, axis=0)


def _select_tolerance(state_count: int) -> float:
    if state_count <= MAX_SMALL_STATES:
        return 1e-10
    return 1e-6 if state_count <= MAX_MEDIUM_STATES else 1e-2


def _solve_deflated_svd(
    whitened: csr_array,
    root_masses: tuple[ct.Array, ct.Array],
    components: ConnectedComponents | None,
    count: int,
    stages: ct.Stages,
) -> SingularTriples:
    """Return the leading triples after deflating the constant pair, or the constants of all `components` if given."""
    state_count = len(root_masses[1])
    apply_operator = toolkit.sparse_product(whitened)
    # The sum of the squared row lengths bounds the number of non-zeros in the normal matrix.
    has_sparse_normal_matrix = (
        components is None
        and state_count > MAX_SMALL_STATES
        and np.square(np.diff(whitened.indptr), dtype=float).sum() < 5e7
    )
    return toolkit.whitened_svd(
        apply_operator if components is None else lambda block: components.remove_means(0, apply_operator(block)),
        toolkit.sparse_product(whitened.T.tocsr()),
        state_count,
        count,
        stages.eigensolver,
        stages.rng(),
        constants=root_masses,
        accuracy=_select_tolerance(state_count),
        by_block=state_count <= MAX_MEDIUM_STATES // 10,
        sparse=(lambda: (whitened.T @ whitened).tocsr()) if has_sparse_normal_matrix else None,
    )
