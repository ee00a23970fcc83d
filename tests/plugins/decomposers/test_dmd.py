"""Tests of DMD on systems with known eigenvalues."""

import re

import numpy as np
import pytest
import scipy.signal
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from samples import make_ar1_noise, make_forced_oscillator, make_sst_field, make_wave_field

TIME = np.arange(300)[:, None]
X = np.linspace(0, 1, 24)
EXPONENTS = np.array([0.003 + 0.13j, -0.006 + 0.23j])
WAVE_COMPONENTS = [
    np.exp(exponent * TIME - 1j * wavenumber * X) for exponent, wavenumber in zip(EXPONENTS, (12, 31), strict=True)
]


def compute_exponents(result):
    return result.growth_rates.to_numpy() + 2j * np.pi * result.frequencies.to_numpy()


def compute_exponent_errors(result, expected):
    """Compare each exponent in `expected` with the nearest exponent of `result`.

    Return the absolute errors, and the errors of the real and imaginary parts divided by their reported errors.
    """
    exponents = compute_exponents(result)
    nearest_indices = abs(exponents[:, None] - expected).argmin(axis=0)
    errors = exponents[nearest_indices] - expected
    reported_errors = result.growth_rate_errors[nearest_indices], 2 * np.pi * result.frequency_errors[nearest_indices]
    z_scores = np.abs([errors.real, errors.imag]) / np.maximum(reported_errors, 1e-300)
    return abs(errors), z_scores


def compute_least_squares_errors(field, rank, expected):
    """Return the absolute errors of the exponents that ordinary least-squares DMD estimates from `field`."""
    modes = np.linalg.svd(field - field.mean(axis=0), full_matrices=False)[0][:, :rank]
    propagator = np.linalg.lstsq(modes[:-1], modes[1:])[0]
    exponents = np.log(np.linalg.eigvals(propagator).astype(complex))
    return abs(exponents[:, None] - expected).min(axis=0)


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 8), st.booleans())
def test_dmd_recovers_exponents_and_reconstructs_noise_free_linear_data(seed, mode_count, site_count, is_complex):
    rng = np.random.default_rng(seed)
    growth_rates = rng.uniform(-0.05, 0.02, mode_count)
    angular_frequencies = 0.3 + 0.8 * np.arange(mode_count) + rng.uniform(0, 0.4, mode_count)
    signs = rng.choice([-1, 1], mode_count) if is_complex else 1
    expected = growth_rates + 1j * angular_frequencies * signs
    patterns = rng.normal(size=(mode_count, site_count, 2)) @ [1, 1j]
    field = np.exp(TIME[:60] * expected) @ patterns + 10 * rng.normal(size=site_count)
    if not is_complex:
        field = field.real
    result = ct.decompose(field, "dmd")
    assert_allclose(np.sort_complex(compute_exponents(result)), np.sort_complex(expected), atol=1e-7)
    assert_allclose(result.reconstruct(mean=True), field, atol=1e-5)


def test_dmd_is_unbiased_with_calibrated_errors_for_noisy_unforced_waves():
    fields = [sum(WAVE_COMPONENTS).real + 0.7 * make_ar1_noise(300, 24, 0, seed) for seed in range(20)]
    comparisons = [compute_exponent_errors(ct.decompose(field, "dmd"), EXPONENTS) for field in fields]
    errors, z_scores = map(np.array, zip(*comparisons, strict=True))
    assert (errors.mean(axis=0) < compute_least_squares_errors(fields[0], 4, EXPONENTS) / 20).all()
    assert 0.7 < np.sqrt(np.mean(z_scores**2)) < 1.3


def test_dmd_is_unbiased_with_calibrated_errors_for_noisy_forced_oscillator():
    expected = np.array([-0.05 + 2j * np.pi / 30])
    results = [ct.decompose(make_forced_oscillator(seed, 1), "dmd") for seed in range(15)]
    comparisons = [compute_exponent_errors(result, expected) for result in results]
    errors, z_scores = map(np.array, zip(*comparisons, strict=True))
    assert errors.mean() < compute_least_squares_errors(make_forced_oscillator(0, 1), 2, expected) / 5
    assert 0.6 < np.sqrt(np.mean(z_scores**2)) < 1.4
    assert {result.diagnostics["dynamics"] for result in results} == {"forced"}


def test_each_mode_recovers_amplitude_and_phase_of_one_wave():
    result = ct.decompose(3 + sum(WAVE_COMPONENTS).real + 0.2 * make_ar1_noise(300, 24, 0), "dmd")
    assert result.diagnostics["states"] == 4
    components = result.amplitudes * np.exp(1j * result.phases) * result.spatial_patterns
    for mode, expected in enumerate(WAVE_COMPONENTS, start=1):
        assert abs(components.sel(mode=mode) - expected).mean() < 0.03
        assert_allclose(result.reconstruct(mode), components.sel(mode=mode).real, atol=1e-9)


def test_dmd_selects_sufficient_delays_for_standing_waves():
    field = np.cos(0.3 * TIME) * np.sin(3 * X) + np.cos(0.71 * TIME) * np.sin(6 * X) + 0.2 * make_ar1_noise(300, 24, 0)
    errors, _ = compute_exponent_errors(ct.decompose(field, "dmd"), np.array([0.3j, 0.71j]))
    assert errors.max() < 1e-3


@pytest.mark.parametrize("run_length", [2, 3, 40])
def test_dmd_fits_one_system_to_runs_of_any_length(run_length):
    propagator = np.array([[0.8, 0.3], [-0.3, 0.8]])
    initial_states = np.random.default_rng(0).normal(size=(9, 2))
    runs = [
        np.array([state @ np.linalg.matrix_power(propagator, power) for power in range(run_length)])
        for state in initial_states
    ]
    assert_allclose(compute_exponents(ct.decompose(runs, "dmd")), [np.log(0.8 + 0.3j)], atol=1e-7)


def test_dmd_recovers_leading_eigenvalue_of_forced_ginzburg_landau():
    sources = [
        ct.create("source", "ginzburg-landau", n_sites=120, n_samples=2500, noise=0.3, seed=seed) for seed in range(5)
    ]
    leading_eigenvalue, second_eigenvalue = sources[0].eigenvalues(2)
    results = [ct.decompose(source.sample(), "dmd") for source in sources]
    comparisons = [compute_exponent_errors(result, leading_eigenvalue) for result in results]
    errors, z_scores = zip(*comparisons, strict=True)
    assert np.median(errors) < abs(second_eigenvalue - leading_eigenvalue) / 8
    assert np.mean(np.array(z_scores) < 3) >= 0.9
    # Bagheri et al. (2009) give the instability threshold as mu = 0.397.
    assert ct.create("source", "ginzburg-landau", mu=0.397).eigenvalues(1).real == pytest.approx(0, abs=1e-3)


def test_dmd_fit_is_independent_of_n_modes_and_uses_explicit_rank():
    field = make_wave_field(200)
    expected = compute_exponents(ct.decompose(field, "dmd"))[:1]
    assert_allclose(compute_exponents(ct.decompose(field, "dmd", n_modes=1)), expected)
    result = ct.decompose(field, "dmd", rank=2, delays=3)
    assert result.diagnostics["states"] == 2
    assert result.diagnostics["delays"] == 3


@pytest.mark.parametrize("options", [{"stride": 2}, {"embedding": "patch"}, {"delays": 60}, {"kernel": "gaussian"}])
def test_dmd_rejects_unsupported_options(options):
    with pytest.raises(ct.ChronotopeError):
        ct.decompose(make_wave_field(), "dmd", **options)


@pytest.mark.parametrize("method", ["dmd", "spod"])
def test_result_supports_datasets_masks_chunks_and_serialisation(method, tmp_path):
    data = xr.Dataset({"sst": make_sst_field(96), "air": (("time", "station"), 50 * make_wave_field(96, 3, seed=1))})
    result = ct.decompose(data, method)
    lazy_result = ct.decompose(data.chunk(time=30), method)
    assert result.spatial_patterns["sst"][..., 0, 0].isnull().all()
    assert lazy_result.reconstruct(1)["sst"].chunks
    xr.testing.assert_allclose(lazy_result.reconstruct(1), result.reconstruct(1), atol=1e-6)
    assert abs(result.reconstruct(mean=True) - data)["air"].mean() < 8
    result.save(tmp_path / "result.nc")
    xr.testing.assert_identical(ct.load(tmp_path / "result.nc").to_dataset(), result.to_dataset())
    assert result.plot().axes


def test_dmd_fits_neutral_mode_to_runs_with_different_means():
    runs = [
        2 * member + np.cos(0.3 * TIME - 6 * X + member) + 0.2 * make_ar1_noise(300, 24, 0, member)
        for member in range(4)
    ]
    result = ct.decompose(runs, "dmd")
    errors, _ = compute_exponent_errors(result, np.array([0, 0.3j]))
    assert errors.max() < 1e-3
    assert (result.reconstruct(mean=True) - np.array(runs)).std() < 0.21


def test_dmd_resolves_five_tidal_constituents_from_two_months_at_one_gauge():
    periods = np.array([12.4206, 12, 23.9345, 25.819, 12.658])
    amplitudes = np.array([1.2, 0.4, 0.3, 0.2, 0.25])
    tide = np.cos(2 * np.pi * np.arange(1440)[:, None] / periods) @ amplitudes
    result = ct.decompose(tide + 0.05 * make_ar1_noise(1440, 1, 0)[:, 0], "dmd")
    assert_allclose(np.sort(result.periods), np.sort(periods), rtol=1e-3)
    assert_allclose(abs(result.spatial_patterns).sortby(result.periods), amplitudes[np.argsort(periods)], rtol=0.05)
    assert result.plot().axes


def test_n_modes_above_default_preserves_leading_modes_unless_rank_must_increase():
    field = make_ar1_noise(600, 50, 0.7) * np.linspace(3, 1, 50)
    expected = compute_exponents(ct.decompose(field, "dmd"))
    assert_allclose(compute_exponents(ct.decompose(field, "dmd", n_modes=16))[:10], expected)

    angular_frequencies = np.linspace(0.2, 2.8, 40)
    patterns = np.random.default_rng(0).standard_normal((40, 100, 2)) @ [1, 1j]
    field = (np.exp(1j * np.outer(np.arange(900), angular_frequencies)) @ patterns).real
    result = ct.decompose(field, "dmd", n_modes=40)
    assert_allclose(np.sort(result.frequencies) * 2 * np.pi, angular_frequencies, atol=1e-6)


@given(st.integers(0, 10**6))
def test_variances_of_unresolved_modes_are_approximately_additive(seed):
    """The true propagator is a multiple of the identity, so any cancellation between eigenvectors is spurious."""
    field = make_ar1_noise(400, 8, 0.8, seed)
    result = ct.decompose(field, "dmd")
    mode_variances = [result.reconstruct(mode).var("time").sum() for mode in result.periods["mode"].values]
    assert sum(mode_variances) < 1.3 * result.reconstruct().var("time").sum()


def test_dmd_recovers_patterns_of_resolved_modes_of_non_normal_system():
    """The two mode series have a correlation of 0.6, so decorrelating them would give pattern errors of 0.3."""
    rng = np.random.default_rng(0)
    multipliers = np.exp(-0.1 + np.array([0.4j, 0.65j]))
    forcing = (rng.standard_normal((20_000, 2, 2)) @ [1, 1j]) @ [[1, 1], [0, 0.3]]
    series = [
        scipy.signal.lfilter([1], [1, -multiplier], mode_forcing)
        for multiplier, mode_forcing in zip(multipliers, forcing.T, strict=True)
    ]
    result = ct.decompose(np.column_stack(series), "dmd")
    patterns = abs(result.spatial_patterns.sortby(result.frequencies).to_numpy())
    assert_allclose(patterns / np.linalg.norm(patterns, axis=1, keepdims=True), np.eye(2), atol=0.06)


def test_summary_reports_rates_in_time_unit_of_first_period():
    months = xr.date_range("1950", periods=600, freq="MS")
    field = xr.DataArray(np.cos(2 * np.pi * np.arange(600)[:, None] / 48 - X), {"time": months}, ["time", "x"])
    summary = str(ct.decompose(field, "dmd"))
    assert "unit of rates: 1/years" in summary
    assert re.search(r"4 years +0\.25 ", summary)


def test_cancelling_modes_of_band_pass_signal_match_partial_fractions_of_filter():
    """The partial fractions of this filter have 1.55 and 0.37 times the variance of their sum."""
    poles = np.array([0.96 * np.exp(0.5j), 0.9 * np.exp(0.6j)])
    denominator = np.poly(np.append(poles, poles.conj())).real
    residues, roots, _ = scipy.signal.residuez([1], denominator)
    impulse_responses = 2 * (residues[:, None] * roots[:, None] ** np.arange(2000))[roots.imag > 0].real
    mode_variances = np.square(impulse_responses).sum(axis=1)
    total_variance = np.square(impulse_responses.sum(axis=0)).sum()
    expected_fractions = np.sort(mode_variances)[::-1] / total_variance
    series = scipy.signal.lfilter([1], denominator, np.random.default_rng(0).standard_normal(20_000))
    result = ct.decompose(series[:, None], "dmd")
    assert_allclose(2 * np.pi * result.frequencies, [0.5, 0.6], atol=0.01)
    assert_allclose(abs(result.spatial_patterns[:, 0]) ** 2 / 2 / series.var(), expected_fractions, rtol=0.2)
