"""Tests that default VSA captures travelling structures, has no static modes, and is invariant to the site order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from samples import compute_static_fraction, fit_small_decomposition, make_wave_field


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0, pytest.param(0.01, marks=pytest.mark.long)])
def test_modes_of_single_vortex_rebuild_it_on_a_new_path_and_ignore_white_noise(noise):
    time, y, x = np.ogrid[:150, :16, :16]
    squared_radius = (((x - 0.47 * time) % 16 - 8) ** 2 + ((y - 0.13 * time) % 16 - 8) ** 2) / 3
    white_noise = np.random.default_rng(0).standard_normal(squared_radius.shape)
    field = np.exp(-squared_radius) + noise * white_noise
    vsa, pod = (ct.decompose(field[:110], method) for method in ("vsa", "pod"))

    def compute_error(result, data):
        return np.std(result.reconstruct(data=data).to_numpy()[-40:] - data[-40:]) / data.std()

    assert compute_error(vsa, field) < compute_error(pod, field) / 2
    # A mode reads the sample that it rebuilds, so the error is evidence only if noise is rebuilt far worse.
    assert compute_error(vsa, field) < compute_error(vsa, field.std() * white_noise) / 2
    assert vsa.diagnostics["dimension"] >= 4


def test_reconstruction_of_pulses_has_less_error_than_any_pointwise_gain():
    """With noise of half the standard deviation, the best gain leaves an error of 1/√5 = 0.447."""
    time, x = np.ogrid[:400, :48]
    clean = np.exp(6 * (np.cos(2 * np.pi * (x - 0.37 * time) / 48) - 1))
    noisy = clean + 0.5 * clean.std() * np.random.default_rng(0).standard_normal(clean.shape)
    error = ct.decompose(noisy).reconstruct().to_numpy() - clean
    assert np.sqrt(np.mean(error**2)) < 0.3 * clean.std()


@pytest.mark.filterwarnings("error")
@pytest.mark.long
def test_leading_modes_of_wake_are_not_static():
    time, y, x = np.ogrid[:160, -2:2:9j, 0:6:8j]
    wave = np.exp(-(y**2)) * (0.3 * y * np.sin(x - time / 3) + 0.06 * np.cos(2 * x - 2 * time / 3))
    field = 1 - np.exp(-(y**2)) + wave + 0.003 * np.random.default_rng(0).standard_normal(wave.shape)
    assert compute_static_fraction(ct.decompose(field)) < 0.2
    assert compute_static_fraction(ct.decompose(ct.Field(field, anomalies=None))) > 0.8


@pytest.mark.parametrize("method", ["vsa", "nlsa"])
@pytest.mark.parametrize("constant", [0, 1.5])
def test_constant_segment_does_not_reduce_dimension_estimate(method, constant):
    field = make_wave_field(400, 12)
    field[100:330] = constant
    result = ct.decompose(field, method, delays=8, n_modes=4)
    assert result.diagnostics["dimension"] >= 4
    reconstruction = result.reconstruct()
    assert (reconstruction - field[-len(reconstruction) :]).std() < 0.6 * field.std()


@pytest.mark.parametrize("method", ["vsa", "nlsa"])
def test_automatic_parameters_and_signs_are_invariant_to_site_and_run_order(method):
    runs = [make_wave_field(130, 24, noise=0.3, seed=seed) for seed in range(2)]
    site_order = np.random.default_rng(0).permutation(24)
    permuted_runs = [run[:, site_order] for run in runs[::-1]]
    original, permuted = (ct.decompose(data, method, n_modes=4) for data in (runs, permuted_runs))
    for key in ("delays", "bandwidth", "density_bandwidth", "dimension"):
        assert permuted.diagnostics[key] == pytest.approx(original.diagnostics[key], rel=1e-5)
    expected = original.modes[:, ::-1]
    if method == "vsa":
        expected = expected[..., site_order]
    assert_allclose(permuted.modes, expected, atol=0.02)


@given(st.integers(0, 9999))
def test_eof_signs_are_invariant_to_time_order(seed):
    rng = np.random.default_rng(seed)
    field = rng.standard_normal((60, 8)) * np.arange(1, 9)
    field -= field.mean(axis=1, keepdims=True)
    assert_allclose(
        fit_small_decomposition(rng.permutation(field), "pod").spatial_patterns,
        fit_small_decomposition(field, "pod").spatial_patterns,
        atol=1e-9,
    )
