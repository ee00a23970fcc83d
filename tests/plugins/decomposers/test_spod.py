"""Tests of SPOD against the cross-spectral density matrices that SciPy computes."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from samples import make_ar1_noise, make_wave_field


@given(
    st.integers(0, 1000), st.sampled_from([3, 40]), st.sampled_from([8, 15]), st.sampled_from([0, 0.5]), st.booleans()
)
def test_spod_modes_diagonalise_weighted_cross_spectral_matrix(seed, site_count, block_length, overlap, is_complex):
    field = make_ar1_noise(130, site_count, 0.6, seed)
    if is_complex:
        field = field + 1j * make_ar1_noise(130, site_count, 0.3, seed + 1)
    weights = np.random.default_rng(seed).uniform(0.5, 2, site_count)
    result = ct.decompose(ct.Field(field, weights=weights), "spod", block=block_length, overlap=overlap, n_modes=2)
    sqrt_weights = np.sqrt(weights / weights.sum())
    anomalies = (field - field.mean(axis=0)).T
    frequencies, cross_spectra = scipy.signal.csd(
        anomalies[None] * sqrt_weights[:, None],
        anomalies[:, None] * sqrt_weights[:, None, None],
        window=np.hamming(block_length),
        noverlap=int(np.ceil(overlap * block_length)),
        detrend=False,
        return_onesided=not is_complex,
    )
    eigenvalues, eigenvectors = np.linalg.eigh(cross_spectra.transpose(2, 0, 1)[np.argsort(frequencies)])
    assert_allclose(result.frequencies, np.sort(frequencies))
    assert_allclose(result.eigenvalues, eigenvalues[:, :-3:-1])
    assert_allclose(result.spectrum, eigenvalues.sum(axis=1))
    inner_products = np.einsum("fms,fsm->fm", result.spatial_patterns * sqrt_weights, eigenvectors[..., :-3:-1].conj())
    assert_allclose(abs(inner_products), 1)


def test_confidence_interval_has_95_percent_coverage_of_spectral_density():
    eigenvalues = ct.decompose(make_ar1_noise(20_000, 1, 0.5), "spod", block=2048).eigenvalues[1:-1, 0]
    expected = 2 / abs(1 - 0.5 * np.exp(2j * np.pi * eigenvalues["frequency"])) ** 2
    is_covered = (eigenvalues["lower"] < expected) & (expected < eigenvalues["upper"])
    assert is_covered.mean() == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("is_complex", [False, True])
def test_reconstruct_returns_wave_for_one_band_and_field_for_all_bands(is_complex):
    time, x = np.ogrid[:600, :5]
    components = [np.exp(1j * (0.5 * time - x)), np.exp(-1j * (1.3 * time + 2 * x))]
    if not is_complex:
        components = [component.real for component in components]
    field = 4 + sum(components) + 0.3 * make_ar1_noise(600, 5, 0)
    result = ct.decompose(field, "spod")
    assert abs(result.reconstruct(1, periods=(9, 20)) - components[0]).mean() < 0.08
    band = np.array([0.17, 0.25]) * (-1 if is_complex else 1)
    assert abs(result.reconstruct(1, frequencies=band) - components[1]).mean() < 0.08
    assert_allclose(result.reconstruct(mean=True), field, atol=1e-9)
    for invalid_band in ({"periods": (0.1, 1)}, {"periods": 5}, {"periods": (5, 9), "frequencies": (0.1, 0.2)}):
        with pytest.raises(ct.ChronotopeError, match="band"):
            result.reconstruct(**invalid_band)


def test_blocks_do_not_cross_run_boundaries_or_gaps():
    first_run = make_wave_field(64)
    second_run = make_wave_field(64, seed=1)[::-1]
    result_for_runs = ct.decompose([first_run, second_run], "spod", block=16)
    result_with_gap = ct.decompose(np.vstack([first_run, np.full((3, 6), np.nan), second_run]), "spod", block=16)
    assert result_for_runs.diagnostics["blocks"] == 14
    assert_allclose(result_with_gap.eigenvalues, result_for_runs.eigenvalues)


def test_spod_imputes_scattered_gaps_and_rejects_too_few_blocks():
    field = make_wave_field(400, 12)
    field_with_gaps = np.where(np.random.default_rng(0).random(field.shape) < 0.05, np.nan, field)
    expected = float(ct.decompose(field, "spod").eigenvalues.max())
    assert ct.decompose(field_with_gaps, "spod").eigenvalues.max() == pytest.approx(expected, rel=0.02)
    for options in ({"block": 300}, {"n_modes": 13}):
        with pytest.raises(ct.ChronotopeError, match="block"):
            ct.decompose(field, "spod", **options)


def test_to_dataframe_has_one_row_per_frequency():
    result = ct.decompose(make_wave_field(200), "spod", n_modes=3)
    assert_allclose(result.to_dataframe(), result.eigenvalues)
    with pytest.raises(ct.ChronotopeError, match=r"Use result\.plot"):
        ct.plots.spectrum(result)
