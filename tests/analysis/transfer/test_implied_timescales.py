"""Tests of implied time scales against analytical values and against deeptime."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import xarray as xr
from deeptime.markov import TransitionCountEstimator
from deeptime.markov.msm import MaximumLikelihoodMSM
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct


def simulate_cyclic_walk(seed, length=3000, state_count=12):
    """Return the state labels of a biased random walk on a cycle of `state_count` states."""
    steps = np.random.default_rng(seed).choice([-1, 0, 1], length, p=[0.2, 0.5, 0.3])
    return np.cumsum(steps) % state_count


def simulate_two_state_chain(seed, switch_probability=0.05):
    """Return 4,000 state labels of a symmetric two-state Markov chain."""
    return np.cumsum(np.random.default_rng(seed).random(4000) < switch_probability) % 2


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(2, 9))
def test_markov_chain_timescales_match_eigenvalues(seed, state_count):
    matrix = np.random.default_rng(seed).dirichlet(np.full(state_count, 0.5), state_count)
    moduli = np.sort(np.abs(np.linalg.eigvals(matrix)))
    expected = -1 / np.log(moduli[-2::-1])
    actual = ct.decompose(ct.MarkovChain(matrix)).timescales
    assert_allclose(actual, expected, rtol=1e-6)
    assert actual.attrs["units"] == "transitions"


@pytest.mark.parametrize("reversible", [False, True])
def test_timescales_of_labels_match_deeptime_at_each_lag(reversible):
    runs = [simulate_cyclic_walk(0), simulate_cyclic_walk(1, 500)]
    result = ct.timescales(runs, [4, 1], n_modes=3, reversible=reversible)
    for lag in (1, 4):
        counts = TransitionCountEstimator(lag, "sliding").fit_fetch(runs)
        model = MaximumLikelihoodMSM(reversible=reversible).fit_fetch(counts)
        expected = -lag / np.log(np.abs(model.eigenvalues(4)[1:]))
        assert_allclose(result.timescales.sel(lag=lag), expected, rtol=1e-3)
    if not reversible:
        assert_allclose(ct.decompose(ct.MarkovChain.from_labels(runs, 4), n_modes=3).timescales, expected)


@pytest.mark.parametrize(
    "convert_labels",
    [lambda labels: 1.0 * labels, lambda labels: labels[:, None], xr.DataArray, pd.DataFrame, lambda labels: [labels]],
)
def test_single_integer_column_is_treated_as_labels_in_any_container(convert_labels):
    labels = np.random.default_rng(0).permutation(12)[simulate_cyclic_walk(0, 600)]
    assert_allclose(ct.timescales(convert_labels(labels), [2]).timescales, ct.timescales(labels, [2]).timescales)


def test_kernel_timescales_resolve_slow_direction_with_low_variance():
    noise = np.random.default_rng(0).standard_normal((3, 1500))
    slow_component = scipy.signal.lfilter([1], [1, -np.exp(-1 / 15)], noise[0])
    series = np.column_stack([noise[1] + 0.01 * slow_component, noise[1], noise[2]])
    result = ct.timescales(series, [2], kernel={"name": "gaussian", "bandwidth": 4.0}, n_modes=3)
    assert result.timescales[0, 0] == pytest.approx(15, rel=0.25)


@pytest.mark.parametrize(("angle_range", "period", "unit"), [(2 * np.pi, 360, "radians"), (360, 2 * np.pi, "degrees")])
def test_timescales_warns_when_angles_and_period_have_different_units(angle_range, period, unit):
    with pytest.warns(ct.ChronotopeWarning, match=f"may be in {unit}"):
        ct.timescales(angle_range * np.random.default_rng(0).random((200, 2)), [1], period=period)


def test_long_lag_reports_missing_interval_and_uses_logarithmic_axis():
    result = ct.timescales(simulate_two_state_chain(0), [1, 500])
    assert np.isfinite(result.lower[:, 0]).to_numpy().tolist() == [True, False]
    assert "none from lag 500" in str(result)
    assert result.plot().axes[0].get_xscale() == "log"


def test_states_visited_once_add_no_slow_timescale():
    labels = simulate_two_state_chain(0)
    labels[100:104] = [2, 3, 4, 5]
    result = ct.decompose(ct.MarkovChain.from_labels(labels))
    assert result.singular_values[0] > 0.999
    assert result.timescales[0] == pytest.approx(-1 / np.log(0.9), rel=0.2)


def test_timescales_recovers_slow_process_with_800_states():
    macrostates = simulate_two_state_chain(0, 0.02).repeat(10)
    labels = 400 * macrostates + np.random.default_rng(0).integers(400, size=40_000)
    assert ct.timescales(labels, [1], n_modes=1).timescales.item() == pytest.approx(-1 / np.log(0.996), rel=0.3)


@pytest.mark.long
def test_confidence_intervals_have_near_nominal_coverage():
    expected = -1 / np.log(0.9)
    is_covered = []
    for seed in range(20):
        ar1_series = scipy.signal.lfilter([1], [1, -0.9], np.random.default_rng(seed).standard_normal(4000))
        for result in (ct.timescales(simulate_two_state_chain(seed), [3]), ct.timescales(ar1_series, [3])):
            is_covered.append(result.lower.item() < expected < result.upper.item())
            assert result.upper.item() < 1.8 * result.lower.item()
    assert np.mean(is_covered) >= 0.85


@pytest.mark.parametrize("options", [{}, {"delays": 2}, {"kernel": {"name": "gaussian", "bandwidth": 8.0}}], ids=str)
def test_series_timescale_is_in_days_and_independent_of_smoothing(options):
    values = scipy.signal.lfilter([1], [1, -np.exp(-1 / 5)], np.random.default_rng(0).standard_normal(3000))
    series = xr.DataArray(values, {"time": pd.date_range("2000", periods=3000, freq="12h")})
    timescales = ct.decompose(series, "coherent-sets", lag=2, n_modes=1 + len(options), **options).timescales
    assert timescales.attrs["units"] == "days"
    assert timescales[0] == pytest.approx(2.5, rel=0.15)


@pytest.mark.long
def test_cli_saves_and_plots_timescales(tmp_path, shell):
    pd.DataFrame({"state": simulate_two_state_chain(0)}).to_csv(tmp_path / "states.csv", index=False)
    process = shell(
        "decompose", "states.csv", "--kind", "labels", "--timescales", "1,5", "-o", "a.nc", "--plot", "a.png"
    )
    assert "Implied time scales in steps" in process.stdout, process.stderr
    loaded = ct.load(tmp_path / "a.timescales.nc")
    expected = ct.timescales(simulate_two_state_chain(0), [1, 5])
    xr.testing.assert_allclose(loaded.to_dataset(), expected.to_dataset())
    assert_allclose(loaded.plot().axes[0].lines[0].get_ydata(), expected.timescales[:, 0])


@pytest.mark.parametrize(
    ("data", "lags", "message"),
    [
        (simulate_two_state_chain(0), [0], "an integer"),
        (simulate_two_state_chain(0), [], "an integer"),
        (simulate_two_state_chain(0), [5000], "no sequence has two valid labels"),
        (np.arange(50).astype(str), [1], "never returns"),
        (ct.MarkovChain([[0.5, 0.5], [0.5, 0.5]]), [1], "holds neither"),
    ],
)
def test_timescales_rejects_invalid_data_or_lags(data, lags, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        ct.timescales(data, lags)


@pytest.mark.parametrize(("shape", "stay_probability"), [((30, 30), 0.4), ((10, 10, 10), 0.4), ((800,), 0)])
def test_irreversible_torus_keeps_repeated_and_negative_eigenvalues(shape, stay_probability):
    indices = np.arange(np.prod(shape)).reshape(shape)
    move_probability = (1 - stay_probability) / len(shape)
    moves = [(0, 0, stay_probability)]
    moves += [
        (axis, shift, move_probability * share) for axis in range(len(shape)) for shift, share in ((1, 0.6), (-1, 0.4))
    ]
    targets = np.concatenate([np.roll(indices, shift, axis).ravel() for axis, shift, _ in moves])
    weights = np.repeat([weight for *_, weight in moves], indices.size)
    chain = ct.MarkovChain.from_edges(np.tile(indices.ravel(), len(moves)), targets, weights)
    # The eigenvalues of a circulant matrix are the Fourier transform of its first row.
    moduli = np.sort(np.abs(np.fft.fftn(chain.transitions[[0]].toarray().reshape(shape))).ravel())[::-1]
    assert_allclose(np.exp(-1 / ct.decompose(chain, n_modes=7).timescales), moduli[1:8], rtol=1e-8)


def test_absorbing_state_is_excluded_from_timescales_with_warning():
    chain = ct.MarkovChain([[0.6, 0.4, 0], [0.27, 0.63, 0.1], [0, 0, 1]])
    with pytest.warns(ct.ChronotopeWarning, match="leaves out 1 state"):
        assert ct.decompose(chain).timescales[0] == pytest.approx(-1 / np.log(0.3))


def test_process_seen_once_has_wide_interval_and_leaves_others_narrow():
    labels = simulate_two_state_chain(1)
    labels[2000:2030] = 2
    result = ct.timescales(labels, [2]).to_dataset().isel(lag=0)
    rare_ratio, common_ratio = (result["upper"] / result["lower"]).to_numpy()
    assert rare_ratio > 20
    assert 1.15 < common_ratio < 1.6


@pytest.mark.parametrize(("period", "advice"), [(360, "period=360"), (24, "period=24")])
def test_wrapped_series_is_rejected_without_period(period, advice):
    angles = period * (np.random.default_rng(0).normal(0, 0.04, 4000).cumsum() % 1)
    with pytest.raises(ct.ChronotopeError, match=advice):
        ct.timescales(angles, [1])
    expected = 2 / (2 * np.pi * 0.04) ** 2
    standardised = ct.Field(angles, standardize=True)
    assert ct.timescales(standardised, [1], period=period).timescales[0, 0] == pytest.approx(expected, rel=0.25)


def test_noisy_two_level_signal_is_not_taken_for_wrapped_angle():
    values = simulate_two_state_chain(0) + np.random.default_rng(0).normal(0, 0.01, 4000)
    assert ct.timescales(values, [1]).timescales.item() == pytest.approx(-1 / np.log(0.9), rel=0.2)


def test_integer_measurements_that_seldom_repeat_are_read_as_series():
    values = ct.create("source", "ornstein-uhlenbeck", drift=1, n_samples=2000).sample()
    counts = np.rint(1e4 * np.ravel(values)).astype(int)
    assert ct.timescales(counts, [1]).timescales[0, 0] == pytest.approx(10, rel=0.25)


def test_labels_are_split_at_gaps_in_their_times():
    labels = xr.DataArray(simulate_two_state_chain(0), {"time": 0.5 * np.arange(4000)})
    is_kept = np.arange(4000) % 40 < 10
    expected = 0.5 * ct.timescales(list(labels.to_numpy()[is_kept].reshape(-1, 10)), [2]).timescales
    for data in (labels[is_kept], labels[is_kept].to_series()):
        assert_allclose(ct.timescales(data, [2]).timescales, expected)


def test_series_with_noisy_wells_selects_microstates_over_linear_functions():
    values = simulate_two_state_chain(0, 0.02) + np.random.default_rng(0).normal(0, 0.15, 4000)
    result = ct.timescales(values, [1, 2])
    assert "states from k-means" in str(result)
    assert_allclose(result.timescales.sel(mode=1), -1 / np.log(0.96), rtol=0.25)


def test_timescale_intervals_of_independent_labels_start_at_zero():
    result = ct.timescales(np.random.default_rng(0).integers(12, size=3000), [1, 10])
    assert not result.lower.any()
