"""Tests of each algorithm of DMD, of uneven times, and of transients."""

import logging

import numpy as np
import pytest
import scipy.signal
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from samples import make_ar1_noise, make_forced_oscillator

EXPONENTS = np.array([-0.01 + 0.4j, 0.002 + 1.1j])


def make_waves(times, exponents=EXPONENTS, site_count=6):
    """Return the complex waves (exponent, time, site), with a random phase at each site."""
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (len(exponents), 1, site_count))
    return np.exp(np.multiply.outer(exponents, times)[..., None] + 1j * phases)


def compute_exponents(result):
    return result.growth_rates.to_numpy() + 2j * np.pi * result.frequencies.to_numpy()


def compute_textbook_multipliers(snapshots, rank):
    """Return the eigenvalues of U* Y V S⁻¹ for `snapshots` (time, site), as in Tu and others (2014)."""
    left, values, right = np.linalg.svd(snapshots[:-1].T, full_matrices=False)
    return np.linalg.eigvals(left[:, :rank].conj().T @ snapshots[1:].T @ right[:rank].conj().T / values[:rank])


@pytest.mark.parametrize(("is_complex", "delays"), [(False, 1), (True, 1), (False, 3)])
def test_exact_algorithm_equals_textbook_dmd_of_uncentred_data(is_complex, delays):
    field = 2 + make_waves(np.arange(80)).sum(axis=0) + 0.2 * make_ar1_noise(80, 6, 0)
    field = field if is_complex else field.real
    windows = np.hstack([field[lag : len(field) - delays + 1 + lag] for lag in range(delays)])
    expected = compute_textbook_multipliers(windows, 5)
    expected = expected[is_complex | (expected.imag >= 0)]
    result = ct.decompose(field, "dmd", algorithm="exact", rank=5, delays=delays)
    assert_allclose(np.sort_complex(np.exp(compute_exponents(result))), np.sort_complex(expected), atol=1e-10)


@pytest.mark.parametrize("algorithm", ["exact", "subspace", "optimized"])
def test_each_algorithm_recovers_noise_free_waves(algorithm):
    field = 3 + make_waves(np.arange(60), site_count=30).sum(axis=0).real
    result = ct.decompose(field, "dmd", algorithm=algorithm)
    assert result.diagnostics["algorithm"] == algorithm
    assert_allclose(np.sort_complex(compute_exponents(result)[:2]), EXPONENTS, atol=1e-7)
    assert_allclose(result.reconstruct(mean=True), field, atol=1e-5)


def test_auto_algorithm_equals_and_logs_subspace_for_forced_record(caplog):
    field = make_forced_oscillator(0)
    with caplog.at_level(logging.INFO, "chronotope"):
        result = ct.decompose(field, "dmd")
    assert "Selected algorithm=subspace: " in caplog.text
    assert_allclose(compute_exponents(result), compute_exponents(ct.decompose(field, "dmd", algorithm="subspace")))


@pytest.mark.parametrize("method", ["dmd", "pod"])
@pytest.mark.parametrize(
    "steps",
    [np.random.default_rng(1).exponential(0.5, 200), np.linspace(0.4, 0.7, 200)],
    ids=["Poisson", "growing step"],
)
def test_uneven_times_give_exact_exponents_and_waves(steps, method):
    times = np.cumsum(steps)
    waves = make_waves(times).real
    result = ct.decompose(xr.DataArray(1 + waves.sum(axis=0), {"time": times}, ("time", "x")), method)
    result = result if method == "dmd" else result.koopman()
    assert_allclose(np.sort_complex(compute_exponents(result)), EXPONENTS, atol=1e-7)
    assert_allclose(result.reconstruct(int(result.frequencies.idxmin())), waves[0], atol=1e-5)


@pytest.mark.long
def test_forced_oscillator_at_uneven_times_is_rarely_a_line_and_keeps_its_damping():
    exponent = -0.04 + 0.4j
    growth_rates = []
    line_count = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        ticks = 3000 + np.cumsum(rng.integers(4, 17, 200))
        forcing = rng.standard_normal((ticks[-1] + 1, 2)) @ [1, 1j]
        state = scipy.signal.lfilter([1], [1, -np.exp(exponent / 10)], forcing)[ticks]
        values = np.outer(state / state.std(), [1, 1j]).real + 0.3 * rng.standard_normal((200, 2))
        result = ct.decompose(xr.DataArray(values, {"time": ticks / 10}, ("time", "x")), "dmd")
        line_count += result.diagnostics["algorithm"] != "subspace"
        growth_rates.append(result.growth_rates[0])
    assert line_count <= 1
    # One record's standard error is at least √(0.04 / 200) = 0.014.
    assert np.median(growth_rates) == pytest.approx(exponent.real, abs=0.015)


def test_optimized_algorithm_warns_that_it_fits_red_noise():
    with pytest.warns(ct.ChronotopeWarning, match="no steady cycle"):
        ct.decompose(make_ar1_noise(250, 4, 0.85), "dmd", algorithm="optimized")


def test_optimized_algorithm_finds_nyquist_frequency():
    values = (-1.0) ** np.arange(120)[:, None] * [1, 2] + 0.1 * make_ar1_noise(120, 2, 0)
    assert ct.decompose(values, "dmd", algorithm="optimized").frequencies[0] == pytest.approx(0.5)


def test_optimized_algorithm_fits_complex_runs_with_different_uneven_times():
    exponents = np.array([-0.01 - 0.4j, 0.002 + 1.1j])
    rng = np.random.default_rng(2)
    runs = []
    for start in (0, 31):
        times = start + np.cumsum(rng.uniform(0.3, 1.7, 150))
        values = make_waves(times, exponents).sum(axis=0) + 0.1 * rng.standard_normal((150, 6, 2)) @ [1, 1j]
        runs.append(xr.DataArray(values, {"time": times}, ("time", "x")))
    result = ct.decompose(runs, "dmd", algorithm="optimized")
    assert_allclose(np.sort_complex(compute_exponents(result)), exponents, atol=5e-4)


@pytest.mark.parametrize("transient_exponent", [-0.05 + 0.9j, 0.04 + 0.7j, -0.06])
def test_transient_beside_steady_cycle_in_red_noise_leaves_both_exponents_accurate(transient_exponent):
    exponents = np.array([0.25j, transient_exponent])
    cycle, transient = make_waves(np.arange(500), exponents, site_count=10)
    field = (cycle + 20 * transient / abs(transient).max()).real + 0.15 * make_ar1_noise(500, 10, 0.7)
    estimates = compute_exponents(ct.decompose(field, "dmd"))
    cycle_error, transient_error = abs(estimates[:, None] - exponents).min(axis=0)
    assert cycle_error < 3e-4
    assert transient_error < 0.05 * abs(np.real(transient_exponent))


@pytest.mark.parametrize("noise_std", [0, 0.01, 0.1])
def test_errors_of_saturating_wave_cover_its_frequency_and_local_growth_rates(noise_std):
    """The Stuart–Landau amplitude grows at a rate that falls from 0.02 to 0, at a constant frequency of 0.05."""
    time, x = np.ogrid[:600, :8]
    field = np.cos(2 * np.pi * (time / 20 - x / 8)) / np.sqrt(1 + np.exp(-0.04 * (time - 250)))
    result = ct.decompose(field + noise_std * np.random.default_rng(0).standard_normal(field.shape), "dmd")
    assert np.all(abs(result.frequencies - 0.05) < 3 * result.frequency_errors)
    assert np.all(result.growth_rates > -3 * result.growth_rate_errors)
    assert result.frequency_errors[0] < 0.002
    assert 0.0005 < result.growth_rate_errors[0] < 0.01


def test_close_waves_with_different_patterns_keep_small_errors():
    time, x = np.ogrid[:600, :8]
    field = np.cos(2 * np.pi * (0.05 * time - x / 8)) + np.cos(2 * np.pi * (0.052 * time - x / 4))
    result = ct.decompose(field + 0.1 * np.random.default_rng(0).standard_normal(field.shape), "dmd")
    assert np.sort(result.frequencies) == pytest.approx([0.05, 0.052], abs=1e-5)
    assert result.frequency_errors.max() < 1e-5


def test_white_noise_at_uneven_times_has_no_growth_rate():
    rng = np.random.default_rng(0)
    field = xr.DataArray(rng.standard_normal((300, 4)), {"time": rng.uniform(0.5, 1.5, 300).cumsum()}, ("time", "x"))
    result = ct.decompose(field, "dmd")
    assert result.growth_rates.isnull().all()
    assert result.growth_rate_errors.isnull().all()
