"""Tests of the detection of spectral lines in red noise."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose

import chronotope as ct
from samples import make_ar1_noise


def make_complex_wave(time_count, site_count, exponent, seed=0):
    """Return exp(`exponent` * time) as an array (time, site), with a random phase at each site."""
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, site_count)
    return np.exp(exponent * np.arange(time_count)[:, None] + 1j * phases)


def compute_exponent_error(spectrum, exponent):
    """Return the absolute error of the estimate nearest to `exponent`, and its z-scores.

    The z-scores are the real and imaginary parts of the error, divided by their reported standard errors.
    """
    errors = spectrum.growth_rates.to_numpy() + 2j * np.pi * spectrum.frequencies.to_numpy() - exponent
    index = np.nanargmin(abs(errors))
    standard_errors = (float(spectrum.growth_rate_errors[index]), 2 * np.pi * float(spectrum.frequency_errors[index]))
    z_scores = np.array([errors[index].real, errors[index].imag]) / standard_errors
    return abs(errors[index]), z_scores


def compute_cramer_rao_bound(time_count, site_count, amplitude, angular_frequency, autocorrelation):
    """Return the Cramér-Rao bound on the standard error of the real or imaginary part of an exponent.

    The model is a real wave in AR(1) noise whose innovations have variance 1.
    """
    white_noise_bound = np.sqrt(24 / (site_count * amplitude**2 * time_count**3))
    return white_noise_bound / abs(1 - autocorrelation * np.exp(1j * angular_frequency))


@pytest.mark.parametrize("amplitude", [1.5, 6])
def test_line_estimate_approaches_cramer_rao_bound_with_calibrated_errors(amplitude):
    fields = [
        amplitude * make_complex_wave(1500, 3, 0.08j, seed).real + make_ar1_noise(1500, 3, 0.8, seed)
        for seed in range(10)
    ]
    spectra = [ct.decompose(field, "dmd") for field in fields]
    errors, z_scores = zip(*(compute_exponent_error(spectrum, 0.08j) for spectrum in spectra), strict=True)
    assert np.sqrt(np.mean(np.square(errors)) / 2) < 1.5 * compute_cramer_rao_bound(1500, 3, amplitude, 0.08, 0.8)
    assert 0.5 < np.sqrt(np.mean(np.square(z_scores))) < 1.4


@pytest.mark.parametrize("method", ["dmd", "pod", "mssa"])
def test_line_fit_is_phase_coherent_across_gaps(method):
    field = 4 * make_complex_wave(1500, 3, 0.08j).real + make_ar1_noise(1500, 3, 0.8)
    field[np.arange(1500) % 300 > 280] = np.nan
    result = ct.decompose(field, method)
    spectrum = result if method == "dmd" else result.koopman()
    error, z_scores = compute_exponent_error(spectrum, 0.08j)
    assert error < 4 * compute_cramer_rao_bound(1500, 3, 4, 0.08, 0.8)
    assert abs(z_scores).max() < 3


def test_dmd_resolves_and_reconstructs_two_close_tidal_lines_in_red_noise():
    angular_frequencies = 2 * np.pi / np.array([12.4206, 12])
    tides = [
        amplitude * make_complex_wave(1440, 1, 1j * angular_frequency).real
        for amplitude, angular_frequency in zip((5, 2), angular_frequencies, strict=True)
    ]
    spectrum = ct.decompose(sum(tides) + make_ar1_noise(1440, 1, 0.9), "dmd")
    for period, tide in zip((12.4206, 12), tides, strict=True):
        mode = int(abs(spectrum.periods - period).idxmin())
        assert_allclose(spectrum.periods.sel(mode=mode), period, rtol=1e-3)
        assert (spectrum.reconstruct(mode) - tide).std() < 0.3


def test_line_fit_uses_common_frequency_and_separate_phase_per_run():
    signals = [3 * (make_complex_wave(length, 3, 0.2j) * np.exp(1j * length)).real for length in (500, 400, 40)]
    runs = [signal + make_ar1_noise(len(signal), 3, 0.8, len(signal)) for signal in signals]
    spectrum = ct.decompose(runs, "dmd")
    _, z_scores = compute_exponent_error(spectrum, 0.2j)
    assert abs(z_scores).max() < 3
    assert np.nanstd(spectrum.reconstruct(1)[2, :40] - signals[2]) < signals[2].std() / 2


def test_dmd_recovers_growth_rate_and_signed_frequency_of_complex_field():
    field = (
        make_complex_wave(800, 3, 0.001 - 0.15j) * 2 + make_ar1_noise(800, 3, 0.8) + 1j * make_ar1_noise(800, 3, 0.8, 1)
    )
    error, z_scores = compute_exponent_error(ct.decompose(field, "dmd"), 0.001 - 0.15j)
    assert error < 5e-4
    assert abs(z_scores).max() < 3


def test_line_with_phase_diffusion_is_single_mode_with_calibrated_errors():
    exponent = -0.001 + 0.16j
    z_scores = []
    for seed in range(6):
        innovations = np.random.default_rng(seed).normal(size=(6000, 2)) @ [1, 1j]
        state = scipy.signal.lfilter([1], [1, -np.exp(exponent)], innovations)[-1500:, None]
        signal = (0.2 * state * make_complex_wave(1, 3, 0)).real
        spectrum = ct.decompose(signal + make_ar1_noise(1500, 3, 0.8, seed), "dmd")
        is_near_line = abs(2 * np.pi * spectrum.frequencies - 0.16) < 0.03
        assert np.sum(is_near_line & (spectrum.growth_rates > -0.01)) == 1
        z_scores.append(compute_exponent_error(spectrum, exponent)[1])
    assert np.sqrt(np.mean(np.square(z_scores))) < 2


def test_explicit_rank_is_preserved_and_allocated_to_line():
    field = 6 * make_complex_wave(1500, 3, 0.08j).real + make_ar1_noise(1500, 3, 0.8)
    spectrum = ct.decompose(field, "dmd", rank=2)
    assert spectrum.diagnostics["states"] == 2
    error, _ = compute_exponent_error(spectrum, 0.08j)
    assert error < 4 * compute_cramer_rao_bound(1500, 3, 6, 0.08, 0.8)


def test_dmd_detects_no_line_in_random_walks():
    for seed in range(3):
        spectrum = ct.decompose(make_ar1_noise(300, 50, 1, seed), "dmd")
        assert not ((spectrum.frequencies > 0) & (spectrum.growth_rate_errors < 2e-3)).any()


def test_dmd_detects_only_true_lines_in_high_dimensional_red_noise():
    angular_frequencies = np.array([0.3, 0.55, 0.9, 1.5])
    signal = sum(
        make_complex_wave(400, 1500, 1j * angular_frequency, index).real / 2**index
        for index, angular_frequency in enumerate(angular_frequencies)
    )
    spectrum = ct.decompose(
        signal + 0.2 * make_ar1_noise(400, 1500, 0.8) + 0.35 * make_ar1_noise(400, 1500, 0, 1), "dmd"
    )
    is_undamped = (spectrum.frequencies > 0) & (spectrum.growth_rates - 2 * spectrum.growth_rate_errors > -0.02)
    assert_allclose(np.sort(2 * np.pi * spectrum.frequencies[is_undamped]), angular_frequencies, rtol=1e-3)
