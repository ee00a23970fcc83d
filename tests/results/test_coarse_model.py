"""Tests of coarse-graining, the Chapman–Kolmogorov test and the VAMP-2 score."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.signal
import xarray as xr
from deeptime.decomposition import VAMP
from deeptime.markov import pcca
from numpy.testing import assert_allclose

import chronotope as ct

CYCLE = np.array([[0.96, 0.035, 0.005], [0.005, 0.975, 0.02], [0.05, 0.01, 0.94]])


def simulate_wells(seed, length=8000, probabilities=(0.97, 0.015, 0.015)):
    """Return the labels of a chain that steps by 0, 1 or 2 around three wells, with the given `probabilities`."""
    return np.cumsum(np.random.default_rng(seed).choice(3, length, p=probabilities)) % 3


def simulate_states(seed, **options):
    """Return labels with three states in each well."""
    wells = simulate_wells(seed, **options)
    return 3 * wells + np.random.default_rng(seed + 1000).integers(3, size=len(wells))


@pytest.mark.parametrize("block_size", [1, 4, 150])
def test_lumpable_irreversible_chain_gives_exact_coarse_kinetics(block_size):
    inner = np.random.default_rng(0).dirichlet(np.ones(block_size), block_size)
    model = ct.decompose(ct.MarkovChain(np.kron(CYCLE, inner)), n_modes=2).coarse_grain(3)
    coarse_chain = ct.MarkovChain(CYCLE)
    assert_allclose(model.memberships, np.eye(3).repeat(block_size, axis=1), atol=1e-6)
    assert_allclose(model.transition_matrix, CYCLE, atol=1e-7)
    assert_allclose(model.populations, coarse_chain.stationary, atol=1e-7)
    assert_allclose(model.rates, scipy.linalg.logm(CYCLE) * (1 - np.eye(3)), atol=1e-7)
    assert model.mfpt[0, 2] == pytest.approx(coarse_chain.compute_mfpt(0, 2), rel=1e-5)
    assert model.mfpt.lower.isnull().all()


@pytest.mark.parametrize("well_count", [2, 3, 4])
def test_diffusion_populations_match_deeptime_and_passage_time_matches_chain(well_count):
    axis = (np.arange(48) + 0.5) / 48
    steps = np.diff(2.5 * np.cos(2 * np.pi * well_count * axis) + axis)
    rates = np.diag(np.exp(-steps / 2), 1) + np.diag(np.exp(steps / 2), -1)
    chain = ct.MarkovChain(np.eye(48) + (rates - np.diag(rates.sum(axis=1))) / 4)
    model = ct.decompose(chain).coarse_grain(well_count)
    expected = pcca(chain.matrix, well_count).coarse_grained_stationary_probability
    assert_allclose(np.sort(model.populations), np.sort(expected), atol=0.01)
    assert_allclose(model.memberships.sum("set"), 1)
    assert_allclose(model.populations, model.memberships.to_numpy() @ chain.stationary, atol=1e-9)
    well_bottom = 24 // well_count
    assert model.mfpt[0, -1] == pytest.approx(chain.compute_mfpt(well_bottom, 47 - well_bottom), rel=0.1)


def test_set_count_that_splits_complex_pair_raises_error():
    with pytest.raises(ct.ChronotopeError, match="Use n_sets=3"):
        ct.decompose(ct.MarkovChain(0.9 * np.eye(3) + 0.1 * np.roll(np.eye(3), 1, 1))).coarse_grain(2)


def test_series_with_gaps_gives_rates_in_unit_of_time():
    wells = simulate_wells(0)
    angles = 120.0 * wells + np.random.default_rng(1).normal(0, 12, len(wells))
    angles[500:520] = np.nan
    series = xr.DataArray(angles % 360, {"time": pd.date_range("2000", periods=len(wells), freq="12h")})
    model = ct.decompose(ct.Field(series, missing="skip"), "coherent-sets", lag=2, period=360).coarse_grain(3)
    assert model.rates.attrs["units"] == "1/days"
    assert_allclose(model.rates.sum("target"), 2 * 0.03, rtol=0.3)
    assert np.array_equal(np.flatnonzero(model.labels < 0), np.arange(500, 520))
    assert pd.crosstab(wells, model.labels).max(axis=1).sum() > 0.99 * len(wells)


@pytest.mark.parametrize("is_series", [False, True])
def test_noise_warns_and_scores_near_one(is_series):
    rng = np.random.default_rng(0)
    training, held_out = rng.standard_normal((2, 2000, 3)) if is_series else rng.integers(6, size=(2, 2000))
    result = ct.decompose(
        training if is_series else ct.MarkovChain.from_labels(training, reversible=True), "coherent-sets"
    )
    assert 1 < result.score(held_out) < 1.03
    with pytest.warns(ct.ChronotopeWarning, match="not metastable"):
        result.coarse_grain(2 if not is_series else 3)
    with pytest.raises(ct.ChronotopeError, match="needs a gap"):
        result.coarse_grain()


def test_automatic_set_count_comes_from_recurrent_states_or_microstates():
    states = simulate_states(0)
    with pytest.warns(ct.ChronotopeWarning, match="leaves out 2 states"):
        model = ct.decompose(ct.MarkovChain.from_labels([50] * 200 + [*states] + [60] * 200)).coarse_grain()
    assert model.populations.size == 3
    series = states // 3 + np.random.default_rng(0).normal(0, 0.1, len(states))
    assert ct.decompose(series, "coherent-sets").coarse_grain().populations.size == 3


def test_single_well_warns_of_overlap():
    series = scipy.signal.lfilter([1], [1, -0.95], np.random.default_rng(0).standard_normal(5000))
    with pytest.warns(ct.ChronotopeWarning, match="sets overlap"):
        ct.decompose(series, "coherent-sets").coarse_grain(2)


def test_default_test_lags_reach_slowest_timescale_within_run_length():
    assert not ct.decompose(ct.MarkovChain.from_labels(np.arange(12_000) // 60 % 2)).run_ck_test(2).passed
    test = ct.decompose(ct.MarkovChain.from_labels(np.split(simulate_states(0), 1000))).run_ck_test(3)
    assert test.passed
    assert test.observed["lag"][-1] == 7


def test_ck_test_passes_markov_chain_and_fails_its_projection():
    states = simulate_states(0)
    test = ct.decompose(ct.MarkovChain.from_labels(states, 2)).run_ck_test(3, [2, 20])
    assert test.passed
    assert_allclose(test.predicted.sel(lag=20).to_numpy().diagonal(), (1 + 2 * 0.955**20) / 3, atol=0.06)
    assert not ct.decompose(ct.MarkovChain.from_labels(states < 4, 2)).run_ck_test(2).passed


@pytest.mark.parametrize(("lags", "message"), [([3], "multiples"), ([2], "multiples"), ([4000], "too short")])
def test_ck_test_rejects_invalid_lags(lags, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        ct.decompose(ct.MarkovChain.from_labels(simulate_states(0), 2)).run_ck_test(3, lags)


def test_score_matches_deeptime_and_equals_singular_values_in_sample():
    values = scipy.signal.lfilter([1], [1, -0.8], np.random.default_rng(0).standard_normal((3000, 3)), axis=0)
    training, held_out = np.split(values, 2)
    expected = VAMP(2, dim=2).fit_fetch(training).score(2, test_model=VAMP(2).fit_fetch(held_out))
    assert ct.decompose(training, "coherent-sets", lag=2).score(held_out, 2) == pytest.approx(expected, rel=1e-6)
    states = simulate_states(0)
    result = ct.decompose(ct.MarkovChain.from_labels(states, 3))
    assert result.score(states) == pytest.approx(1 + np.square(result.singular_values).sum().item())


def test_saved_results_give_same_model_test_and_figures(tmp_path):
    result = ct.decompose(ct.MarkovChain.from_labels(np.split(simulate_states(0), 2), 2, reversible=True))
    result.save(tmp_path / "sets.nc")
    model = result.coarse_grain()
    xr.testing.assert_allclose(ct.load(tmp_path / "sets.nc").coarse_grain().to_dataset(), model.to_dataset())
    for item in (model, result.run_ck_test(lags=[4])):
        item.save(tmp_path / "item.nc")
        loaded = ct.load(tmp_path / "item.nc")
        xr.testing.assert_identical(loaded.to_dataset(), item.to_dataset())
        assert str(loaded) == str(item)
    assert f"{model.rates[0, 1].item():.2g}" in [text.get_text() for text in model.plot().axes[0].texts]
    assert_allclose(loaded.plot().axes[0].lines[0].get_ydata(), loaded.predicted[:, 0, 0])


@pytest.mark.long
def test_intervals_cover_near_nominal_rate():
    is_covered = []
    for seed in range(40):
        chain = ct.MarkovChain.from_labels(simulate_states(seed), reversible=bool(seed % 2))
        model = ct.decompose(chain).coarse_grain(3)
        for estimate, expected in ((model.populations, 1 / 3), (model.mfpt[0, 1:], 1 / 0.015)):
            is_covered.extend(((estimate.lower < expected) & (expected < estimate.upper)).to_numpy())
    assert 0.9 < np.mean(is_covered) < 0.99


@pytest.mark.long
def test_cli_writes_coarse_model_and_test(tmp_path, shell):
    pd.DataFrame({"state": simulate_states(0)}).to_csv(tmp_path / "states.csv", index=False)
    process = shell("decompose", "states.csv", "--kind", "labels", "--reversible", "--kinetics", "-o", "a.nc")
    assert "a reversible chain of 9 states" in process.stdout, process.stderr
    assert_allclose(ct.load(tmp_path / "a.coarse.nc").populations, 1 / 3, atol=0.1)
    assert ct.load(tmp_path / "a.ck.nc").passed
