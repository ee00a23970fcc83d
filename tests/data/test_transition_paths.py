"""Tests of committors, passage times, reactive flux and the reversible estimate, against deeptime and closed forms."""

import numpy as np
import pytest
import scipy.sparse
from deeptime.markov import TransitionCountEstimator
from deeptime.markov.msm import MarkovStateModel, MaximumLikelihoodMSM
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.numerics.markov.linear_solver import LaplacianSolver


def make_random_matrix(is_reversible):
    weights = np.random.default_rng(3).exponential(size=(14, 14)) ** 4
    weights = weights + weights.T if is_reversible else weights
    return weights / weights.sum(axis=1, keepdims=True)


def make_birth_death_chain(energies):
    """Return a Metropolis walk on a line of `energies`."""
    up, down = (np.exp(np.minimum(sign * np.diff(energies), 0)) / 2 for sign in (-1, 1))
    moves = scipy.sparse.diags_array([up, down], offsets=[1, -1])
    return ct.MarkovChain(moves + scipy.sparse.diags_array((1 - moves.sum(axis=1)).clip(0)))


@pytest.mark.parametrize("is_reversible", [False, True])
def test_committor_mfpt_and_flux_match_deeptime(is_reversible):
    matrix = make_random_matrix(is_reversible)
    chain = ct.MarkovChain(matrix)
    source, target = [0, 5], [3, 9, 11]
    model = MarkovStateModel(matrix)
    expected = model.reactive_flux(source, target)
    flux = chain.compute_reactive_flux(source, target, n_pathways=200)
    assert_allclose(chain.compute_committor(source, target), expected.forward_committor, atol=1e-10)
    assert chain.compute_mfpt(source, target) == pytest.approx(model.mfpt(source, target), rel=1e-9)
    assert_allclose(flux.backward_committor, expected.backward_committor, atol=1e-10)
    assert_allclose(flux.net_flux.toarray(), expected.net_flux, atol=1e-12)
    assert_allclose([flux.rate, flux.total_flux], [expected.rate, expected.total_flux], rtol=1e-9)
    assert flux.pathways["fraction"].sum() == pytest.approx(1)
    assert flux.pathways["flux"].is_monotonic_decreasing


def test_pathways_split_flux_by_series_conductance():
    chain = ct.MarkovChain.from_edges([*"aaxyz"], [*"xybzb"], [2, 1, 2, 1, 1], directed=False)
    pathways = chain.compute_reactive_flux("a", "b").pathways
    assert pathways["states"].tolist() == [[*"axb"], [*"ayzb"]]
    assert_allclose(pathways["fraction"], [0.75, 0.25])


def test_high_barrier_matches_closed_form_in_every_entry():
    energies = 12 * (1 - np.cos(np.linspace(0, 2 * np.pi, 700)))
    chain = make_birth_death_chain(energies)
    masses = np.exp(-energies) / np.exp(-energies).sum()
    resistances = 1 / (masses[:-1] * chain.transitions.diagonal(1))
    assert_allclose(chain.stationary, masses, rtol=1e-9)
    assert_allclose(chain.compute_committor(0, 699)[1:], np.cumsum(resistances) / resistances.sum(), rtol=1e-6)
    assert chain.compute_mfpt(0, 699) == pytest.approx(np.cumsum(masses)[:-1] @ resistances, rel=1e-6)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("method", ["bicgstab", "multigrid", "lu"])
def test_each_linear_solver_matches_dense_solution(method, transpose):
    rng = np.random.default_rng(0)
    line = scipy.sparse.diags_array([1.0, 1.0], offsets=[1, -1], shape=(26, 26))
    weights = scipy.sparse.csr_array(scipy.sparse.kronsum(line, line))
    weights.data *= rng.uniform(0.5, 1, weights.nnz)
    is_free = np.arange(676) > 3
    right_side = rng.random(676)
    solver = LaplacianSolver(weights, is_free, transpose=transpose)
    solver._methods = [method]
    laplacian = (np.diag(weights.sum(axis=1)) - weights.toarray())[4:, 4:]
    expected = np.linalg.solve(laplacian.T if transpose else laplacian, right_side[4:])
    assert_allclose(solver.solve(right_side)[4:], expected, rtol=1e-8)


def test_absorbing_chain_has_gamblers_ruin_committor_and_infinite_mfpt():
    matrix = (np.eye(6, k=1) + np.eye(6, k=-1)) / 2
    matrix[[0, 5]] = np.eye(6)[[0, 5]]
    chain = ct.MarkovChain(matrix)
    assert_allclose(chain.compute_committor([0], [5]), np.arange(6) / 5)
    assert chain.compute_mfpt([2], [0, 5]) == pytest.approx(2 * 3)
    with pytest.warns(ct.ChronotopeWarning, match="infinite"):
        assert chain.compute_mfpt([2], [5]) == np.inf
    with pytest.raises(ct.ChronotopeError, match="absorbing target"):
        chain.compute_reactive_flux([0], [5])


def test_last_state_of_record_does_not_absorb_and_times_are_in_steps():
    labels = np.cumsum(np.random.default_rng(0).random(5000) < 0.05) % 2
    chain = ct.MarkovChain.from_labels([*labels, 7], lag=3)
    expected = 3 / ct.MarkovChain.from_labels(labels, lag=3).matrix[0, 1]
    assert chain.compute_mfpt([0], [1]) == pytest.approx(expected)
    assert chain.compute_reactive_flux([0], [1]).rate == pytest.approx(1 / expected)
    assert np.isnan(chain.compute_committor([0], [1]).sel(state=7))


@pytest.mark.parametrize(("source", "target"), [([0, 1], [1]), ([], [1]), ([0], [99])])
def test_invalid_source_or_target_raises_error(source, target):
    with pytest.raises(ct.ChronotopeError, match=r"disjoint|99"):
        ct.MarkovChain(make_random_matrix(False)).compute_committor(source, target)


def test_reversible_estimate_from_short_runs_matches_deeptime():
    steps = np.random.default_rng(1).choice([-1, 0, 1], (300, 12), p=[0.3, 0.2, 0.5])
    runs = [*(steps.cumsum(axis=1) % 9), np.array([20, 0, 1])]
    counts = TransitionCountEstimator(2, "sliding").fit_fetch(runs).submodel_largest()
    expected = MaximumLikelihoodMSM(maxerr=1e-13).fit_fetch(counts)
    chain = ct.MarkovChain.from_labels(runs, 2, reversible=True)
    assert_allclose(chain.matrix, expected.transition_matrix, atol=1e-8)
    assert chain.is_reversible
    assert "1 state" in chain.account["left_out"]
