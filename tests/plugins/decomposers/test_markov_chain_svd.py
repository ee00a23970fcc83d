"""Tests of finite Markov chains: worked examples, identities on random chains, and edge cases."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import chronotope as ct
import naive

ROUNDINGS = ["refined", "sign", "kmeans", "seba"]


def make_example_chain(name):
    return ct.create("source", "finite-chain", chain=name).sample()


def group_states(labels):
    """Return the set of states that have each label, in increasing order of label."""
    states = labels["state"].to_numpy()
    return [set(states[labels == label].tolist()) for label in range(int(labels.max()) + 1)]


def test_three_state_chain_pullback_pushforward_and_reversal_match_worked_example():
    chain = make_example_chain("three-state")
    assert_allclose(chain.stationary, [0.25, 0.5, 0.25])
    assert_allclose(chain.pull_back([0, 0, 1]), [0, 0.1, 0.8])
    assert_allclose(chain.push_forward(chain.stationary), chain.stationary)
    assert chain.probability({3}, given={1, 2}) == pytest.approx(1 / 15)
    assert chain.probability({1, 2}, given={3}) == pytest.approx(0.2)
    assert chain.stationary @ (np.array([1, 1, 0]) * chain.pull_back([0, 0, 1])) == pytest.approx(0.05)
    assert chain.stationary @ (np.array([0, 0, 1]) * chain.pull_back([1, 1, 0])) == pytest.approx(0.05)
    assert chain.is_reversible
    assert_allclose(chain.reversed().matrix, chain.matrix)
    sqrt_stationary = np.sqrt(chain.stationary)
    whitened = sqrt_stationary[:, None] * chain.matrix / sqrt_stationary
    assert_allclose(whitened, whitened.T)


def test_partition_of_two_weakly_coupled_pairs_attains_bound():
    chain = make_example_chain("two-pairs")
    result = ct.decompose(chain)
    assert_allclose(chain.stationary, 0.25)
    assert_allclose(result.singular_values, [0.98, 0.82, 0.80])
    assert_allclose(result.present[0], [1, 1, -1, -1])
    assert_allclose(result.future, result.present, atol=1e-9)
    for rounding in ROUNDINGS:
        partition = result.partition(2, rounding)
        assert group_states(partition.present) == group_states(partition.future) == [{1, 2}, {3, 4}]
        assert_allclose([partition.coherence, partition.score, partition.bound, chain.coherence({1, 2}, {1, 2})], 1.98)
    assert_allclose(result.membership(), [[1, 1, 0, 0], [0, 0, 1, 1]], atol=1e-9)


def test_future_sets_of_ring_are_shifted_by_one_state():
    chain = make_example_chain("ring")
    result = ct.decompose(chain)
    joint = chain.joint.toarray()
    assert_allclose(chain.stationary, [0.219, 0.281, 0.219, 0.281], atol=5e-4)
    assert not chain.is_reversible
    assert np.abs(joint - joint.T).max() == pytest.approx(0.197, abs=5e-4)
    assert_allclose(result.singular_values, [0.9185, 0.7185, 0.6], atol=5e-5)
    assert_allclose(result.present[0] / result.present[0, 1], [0.88, 1, -0.88, -1], atol=5e-3)
    assert_allclose(result.future[0] / result.future[0, 1], [-0.88, 1, 0.88, -1], atol=5e-3)
    partition = result.partition(rounding="sign")
    assert group_states(partition.present) == [{1, 2}, {3, 4}]
    assert group_states(partition.future) == [{2, 3}, {1, 4}]
    assert partition.coherence == pytest.approx(1.9125)
    assert chain.coherence({1, 2}, {1, 2}) == pytest.approx(1.2125)
    assert partition.bound == pytest.approx(1.919, abs=5e-4)


def test_refined_rounding_improves_on_sign_rounding_for_slow_ring():
    result = ct.decompose(make_example_chain("slow-ring"))
    assert_allclose(result.singular_values, [0.9185, 0.7185, 0.6], atol=5e-5)
    assert_allclose(result.present[0] / -result.present[0, 1], [-0.19, -1, 0.19, 1], atol=6e-3)
    assert_allclose(result.future[0] / -result.future[0, 1], [0.19, -1, -0.19, 1], atol=6e-3)
    assert result.partition(rounding="sign").coherence == pytest.approx(1.65)
    assert result.partition().score == pytest.approx(1.85)
    assert make_example_chain("slow-ring").coherence({1, 2}, {1, 2}) == pytest.approx(1.85)


def test_coherence_of_balanced_sets_equals_one_plus_correlation():
    chain = make_example_chain("ring")
    centred_present_indicator = np.array([1, 1, 0, 0]) - 0.5
    centred_future_indicator = np.array([0, 1, 1, 0]) - 0.5
    covariance = chain.stationary @ (centred_present_indicator * chain.pull_back(centred_future_indicator))
    assert chain.coherence({1, 2}, {2, 3}) == pytest.approx(1 + covariance / 0.25)


def test_leading_singular_function_of_undirected_graph_is_fiedler_vector():
    weights = np.random.default_rng(0).uniform(size=(10, 10)) * np.kron([[1, 0.05], [0.05, 1]], np.ones((5, 5)))
    weights += weights.T
    degrees = weights.sum(axis=1)
    chain = ct.MarkovChain.from_graph(weights)
    assert_allclose(chain.matrix, weights / degrees[:, None])
    assert_allclose(chain.stationary, degrees / degrees.sum())
    assert chain.is_reversible
    laplacian = np.eye(10) - weights / np.sqrt(np.outer(degrees, degrees))
    eigenvalues, eigenvectors = np.linalg.eigh(laplacian)
    result = ct.decompose(chain)
    assert result.singular_values[0] == pytest.approx(1 - eigenvalues[1])
    assert naive.compute_min_cosine(result.present[:1], [eigenvectors[:, 1] / np.sqrt(degrees)]) == pytest.approx(1)


@given(st.integers(0, 10**6), st.integers(2, 8), st.sampled_from([0.3, 1.0]), st.booleans())
def test_operator_identities_and_score_bounds_hold_for_random_chains(seed, state_count, density, is_sparse):
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=(state_count, state_count))
    has_edge = rng.random((state_count, state_count)) < density
    matrix = np.where(has_edge, weights, 0) + 0.1 * np.eye(state_count)[rng.permutation(state_count)]
    matrix /= matrix.sum(axis=1, keepdims=True)
    chain = ct.MarkovChain(scipy.sparse.csr_array(matrix) if is_sparse else matrix)
    present_marginal = chain.present_law
    future_marginal = chain.future_law
    f, g = rng.standard_normal((2, state_count))
    assert present_marginal @ chain.pull_back(f) == pytest.approx(chain.push_forward(present_marginal) @ f)
    adjoint_product = future_marginal @ (chain.reversed().pull_back(f) * g)
    assert present_marginal @ (f * chain.pull_back(g)) == pytest.approx(adjoint_product)

    result = ct.decompose(chain)
    present_functions = result.present.to_numpy().T
    future_functions = result.future.to_numpy().T
    singular_values = result.singular_values.to_numpy()
    whitened = np.sqrt(present_marginal)[:, None] * matrix / np.sqrt(future_marginal)
    assert_allclose(singular_values, np.linalg.svd(whitened, compute_uv=False)[1:], atol=1e-9)
    assert_allclose(chain.pull_back(future_functions), present_functions * singular_values, atol=1e-8)
    assert_allclose(chain.reversed().pull_back(present_functions), future_functions * singular_values, atol=1e-6)
    # By the law of total variance, a squared singular value is 1 minus the mean conditional variance of its function.
    conditional_variances = matrix @ future_functions**2 - (matrix @ future_functions) ** 2
    assert_allclose(singular_values**2, 1 - present_marginal @ conditional_variances, atol=1e-8)

    joint = present_marginal[:, None] * matrix
    assert naive.find_best_score(joint) <= 1 + singular_values[0] + 1e-9
    for set_count in range(2, min(state_count, 4) + 1):
        partitions = {rounding: result.partition(set_count, rounding) for rounding in ROUNDINGS}
        for partition in partitions.values():
            expected_score = naive.score_partition(joint, partition.present.to_numpy(), partition.future.to_numpy())
            assert partition.score == pytest.approx(expected_score)
            assert partition.score <= partition.bound + 1e-9
            assert all(group_states(partition.present) + group_states(partition.future))
        assert partitions["refined"].score >= partitions["sign"].score - 1e-12
        assert result.membership(set_count).min() >= 0


@pytest.mark.parametrize("solver", ["auto", "arpack", "lobpcg"])
@pytest.mark.parametrize(("state_count", "block_count"), [(400, 2), (6000, 5)])
def test_partition_recovers_planted_cyclic_blocks(solver, state_count, block_count):
    rng = np.random.default_rng(0)
    sources = np.repeat(np.arange(state_count), 30)
    edge_count = len(sources)
    is_cyclic_edge = rng.random(edge_count) < 0.9
    target_blocks = np.where(is_cyclic_edge, sources + 1, rng.integers(block_count, size=edge_count)) % block_count
    targets = block_count * rng.integers(state_count // block_count, size=edge_count) + target_blocks
    chain = ct.MarkovChain.from_edges(sources, targets)
    result = ct.decompose(chain, n_modes=block_count - 1, eigensolver=solver)
    for rounding in ("refined", "kmeans", "seba"):
        partition = result.partition(block_count, rounding)
        assert adjusted_rand_score(partition.present, np.arange(state_count) % block_count) > 0.99
        assert np.mean(partition.future[1:].to_numpy() == partition.present[:-1].to_numpy()) > 0.99


def test_spectral_gap_of_slowly_mixing_chain_matches_closed_form():
    state_count = 20_000
    matrix = scipy.sparse.diags_array(
        [0.25, 0.25, 0.5, 0.25, 0.25],
        offsets=[1 - state_count, -1, 0, 1, state_count - 1],
        shape=(state_count, state_count),
    )
    result = ct.decompose(ct.MarkovChain(matrix), n_modes=2)
    assert_allclose(1 - result.singular_values, np.sin(np.pi / state_count) ** 2, rtol=1e-2)


def test_stationary_distribution_of_biased_random_walk_is_geometric():
    state_count = 3000
    matrix = scipy.sparse.diags_array([0.49, 0.51], offsets=[-1, 1], shape=(state_count, state_count)).tolil()
    matrix[0, 0] = 0.49
    matrix[-1, -1] = 0.51
    geometric_weights = (51 / 49) ** np.arange(state_count)
    assert_allclose(ct.MarkovChain(matrix).stationary, geometric_weights / geometric_weights.sum(), rtol=1e-6)


def test_sink_and_source_states_are_unassigned_where_marginal_is_zero():
    chain = ct.MarkovChain.from_edges(["in", "a", "a", "b", "c", "d", "d"], ["a", "a", "b", "a", "d", "d", "out"])
    partition = ct.decompose(chain).partition()
    assert group_states(partition.present) == [{"a", "b", "in"}, {"c", "d"}]
    assert group_states(partition.future) == [{"a", "b"}, {"d", "out"}]
    assert partition.present.sel(state="out") == partition.future.sel(state="in") == -1
    assert partition.coherence == pytest.approx(2)


def test_transient_states_are_assigned_to_absorbing_class():
    chain = ct.MarkovChain([[1, 0, 0, 0], [0.9, 0, 0, 0.1], [0.1, 0, 0, 0.9], [0, 0, 0, 1]], "wxyz")
    partition = ct.decompose(chain).partition()
    assert group_states(partition.present) == [{"w", "x"}, {"y", "z"}]
    assert group_states(partition.future) == [{"w"}, {"z"}]
    with pytest.raises(ct.ChronotopeError, match="only 2 can be filled"):
        ct.decompose(chain).partition(3)
    with pytest.raises(ct.ChronotopeError, match="2 closed classes"):
        _ = chain.stationary


@pytest.mark.parametrize("shift", [0, 1])
def test_disconnected_components_and_periodic_classes_have_maximal_coherence(shift):
    matrix = np.kron(np.roll(np.eye(3), shift, axis=1), np.full((2, 2), 0.5))
    result = ct.decompose(ct.MarkovChain(matrix))
    assert_allclose(result.singular_values, [1, 1, 0, 0, 0], atol=1e-12)
    partition = result.partition(3)
    assert partition.coherence == pytest.approx(3)
    assert partition.future.to_numpy().tolist() == np.roll([0, 0, 1, 1, 2, 2], 2 * shift).tolist()
    assert result.partition(2).coherence == pytest.approx(2)


def test_from_labels_counts_transitions_per_sequence_and_keeps_states_observed_once():
    chain = ct.MarkovChain.from_labels([list("aabab"), ["c", "c", None, "a", "c", "z"]])
    assert chain.states.tolist() == ["a", "b", "c", "z"]
    assert_allclose(chain.joint.toarray() * 7, [[1, 2, 1, 0], [1, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]])
    partition = ct.decompose(chain).partition()
    assert partition.present.sel(state="z") == -1
    assert partition.future.sel(state="z") == partition.present.sel(state="c")
    assert_allclose(ct.MarkovChain.from_labels([0, 1, 0, 1, 0], lag=2).matrix, np.eye(2))


def test_markov_chain_aligns_dataframe_columns_with_index():
    chain = ct.MarkovChain(pd.DataFrame({"wet": [0.3, 0.6], "dry": [0.7, 0.4]}, ["dry", "wet"]))
    assert chain.probability("wet", given="dry") == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1.2, -0.2], [0.5, 0.5]], "not stochastic.*negative"),
        ([[0.9, 0.5], [0.1, 0.5]], "columns sum to 1 instead of its rows"),
        ([[3, 1], [1, 3]], "not stochastic.*from_graph"),
        ([[0.5, 0.5]], "square"),
        ([[np.nan, 1], [0, 1]], "NaN"),
    ],
)
def test_markov_chain_rejects_non_stochastic_matrix(matrix, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        ct.MarkovChain(matrix)


@pytest.mark.parametrize("component_count", [3, 40])
def test_disconnected_chain_matches_dense_svd(component_count):
    rng = np.random.default_rng(0)
    blocks = [rng.random((size, size)) ** 9 for size in rng.integers(2, 60, component_count)]
    adjacency = scipy.sparse.block_diag(blocks, "csr")
    result = ct.decompose(ct.MarkovChain.from_graph(adjacency), n_modes=component_count + 2)
    joint = adjacency.toarray() / adjacency.sum()
    present_marginal = joint.sum(axis=1)
    future_marginal = joint.sum(axis=0)
    whitened = joint / np.sqrt(np.outer(present_marginal, future_marginal))
    expected = np.linalg.svd(whitened, compute_uv=False)[1 : component_count + 3]
    assert_allclose(result.singular_values, expected, atol=1e-6)
    present_functions = result.present.to_numpy()
    future_functions = result.future.to_numpy()
    assert_allclose(present_functions @ joint @ future_functions.T, np.diag(expected), atol=1e-5)
    assert_allclose(present_functions @ present_marginal, 0, atol=1e-6)


@pytest.mark.parametrize("rounding", ["kmeans", "seba", "refined"])
def test_partition_recovers_sixty_blocks_of_unequal_size(rounding):
    rng = np.random.default_rng(0)
    block_labels = np.arange(60).repeat(rng.integers(3, 13, 60))
    weights = rng.random((len(block_labels),) * 2) * np.where(block_labels[:, None] == block_labels, 1, 0.004)
    result = ct.decompose(ct.MarkovChain.from_graph(weights + weights.T), n_modes=60)
    assert np.array_equal(result.partition(60, rounding).present, block_labels)
