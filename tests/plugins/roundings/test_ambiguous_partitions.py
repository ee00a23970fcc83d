"""Tests of coherent sets where sampling error, tied singular values or weak coupling make the partition ambiguous."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import adjusted_rand_score

import chronotope as ct


def test_partition_selects_largest_of_nested_invariant_cores():
    rng = np.random.default_rng(1)
    start = np.sqrt(rng.random(1500)) * np.exp(2j * np.pi * rng.random(1500))
    in_core = abs(start) < 0.6
    end = start * np.exp(6j * abs(start))
    end[~in_core] = rng.permutation(start[~in_core])
    pairs = ct.Pairs(*(np.column_stack([positions.real, positions.imag]) for positions in (start, end)))
    partition = ct.decompose(pairs).partition(2)
    in_central_set = partition.present == partition.present[abs(start).argmin()]
    # The kernel smooths the boundary of the core, so the sizes agree only approximately.
    assert in_central_set.sum() == pytest.approx(in_core.sum(), rel=0.15)
    assert in_core[in_central_set].mean() > 0.98


@pytest.mark.parametrize("rounding", ["refined", "sign", "kmeans"])
def test_partition_forms_no_set_from_states_observed_once(rounding, tmp_path):
    rng = np.random.default_rng(0)
    well_labels = np.cumsum(rng.random(6000) < 0.02) % 2
    states = 10 * well_labels + rng.integers(10, size=6000)
    for pair_index, time_index in enumerate(range(100, 5000, 350)):
        states[time_index : time_index + 2] = 20 + 2 * pair_index + np.arange(2)
    ct.decompose(ct.MarkovChain.from_labels(states)).save(tmp_path / "result.nc")
    result = ct.load(tmp_path / "result.nc")
    assert result.singular_values[0] == pytest.approx(1)
    assert "mark a few samples" in result.diagnostics["rare_states"]
    assert adjusted_rand_score(well_labels, result.partition(2, rounding).present.sel(state=states)) > 0.97


def test_default_solver_converges_on_weakly_coupled_blocks():
    rng = np.random.default_rng(0)
    rows = np.arange(9000).repeat(8)
    edge_count = len(rows)
    target_blocks = np.where(rng.random(edge_count) < 0.002, rng.integers(0, 3, edge_count), rows // 3000)
    columns = target_blocks * 3000 + rng.integers(0, 3000, edge_count)
    adjacency = scipy.sparse.csr_array((np.ones(edge_count), (rows, columns)))
    result = ct.decompose(ct.MarkovChain.from_graph(adjacency))
    partition = result.partition(3)
    assert adjusted_rand_score(np.arange(9000) // 3000, partition.present) == 1
    assert result.diagnostics["supported_sets"].endswith("3")
    assert partition.doubt is None


def test_partition_warns_when_set_count_splits_tied_singular_values():
    ring_matrix = np.eye(12) / 2 + (np.roll(np.eye(12), 1, 0) + np.roll(np.eye(12), -1, 0)) / 4
    result = ct.decompose(ct.MarkovChain(ring_matrix), n_modes=6)
    assert "supported sets: 3, 5" in str(result)
    with pytest.warns(ct.ChronotopeWarning, match="ties with the next"):
        assert "supports: 3, 5" in result.partition(2).doubt
    assert result.partition(3).doubt is None


def test_partition_warns_for_nonrecurrent_sequence():
    increasing_labels = np.arange(600) // 50
    with pytest.warns(ct.ChronotopeWarning, match="never returns"):
        ct.decompose(ct.MarkovChain.from_labels(increasing_labels)).partition(2)
    recurrent_chain = ct.MarkovChain.from_labels([*increasing_labels, *increasing_labels[::-1]])
    assert "returns" not in str(ct.decompose(recurrent_chain).partition(2).doubt)
    assert "singular values tie" in str(ct.decompose(ct.MarkovChain.from_labels(np.arange(40))))


@pytest.mark.filterwarnings("ignore:The last singular value")
def test_sampling_error_rarely_supports_spurious_set_count():
    rng = np.random.default_rng(0)

    def is_bipartition_supported(labels):
        return ct.decompose(ct.MarkovChain.from_labels(labels)).partition(2).doubt is None

    def sample_three_well_labels():
        jumps = np.where(rng.random(5000) < 0.02, rng.integers(1, 3, 5000), 0)
        return np.cumsum(jumps) % 3

    three_well_sequences = [sample_three_well_labels() for _ in range(30)]
    assert sum(map(is_bipartition_supported, three_well_sequences)) <= 3
    independent_sequences = [rng.integers(state_count, size=200) for state_count in [2, 3, 6] * 10]
    assert sum(map(is_bipartition_supported, independent_sequences)) <= 3
    assert ct.decompose(ct.MarkovChain.from_labels(three_well_sequences[0])).diagnostics["supported_sets"] == "3"
