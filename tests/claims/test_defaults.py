"""Tests that VSA is accurate with default settings, on Kuramoto–Sivashinsky orbits from several initial states."""

import warnings

import attrs
import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose

import chronotope as ct
import naive
from samples import fit_small_decomposition, make_wave_field, simulate_kuramoto_sivashinsky


@pytest.mark.long
@pytest.mark.parametrize("orbit_seed", [0, 1])
def test_first_mode_explains_most_variance_with_15_delays(orbit_seed):
    result = ct.decompose(simulate_kuramoto_sivashinsky(1014, orbit_seed), delays=15, n_modes=20)
    assert result.explained_variance[0] > 0.85
    assert result.diagnostics["participation"].min() > 0.02


@pytest.mark.long
@pytest.mark.parametrize("orbit_seed", [0, 1])
def test_modes_at_paper_scale_are_delocalised_and_agree_across_seeds(orbit_seed):
    field = simulate_kuramoto_sivashinsky(10_499, orbit_seed)
    first, second = (ct.decompose(field, delays=500, n_modes=20, seed=seed) for seed in (0, 1))
    assert first.modes.shape == (20, 10_000, 65)
    assert first.eigenvalues[0] > 0.4
    assert first.explained_variance[0] == pytest.approx(0.23, abs=0.06)  # The value in the VSA paper.
    assert first.explained_variance[:5].sum() > 0.17
    assert min(result.diagnostics["participation"].min() for result in (first, second)) > 0.02
    assert_allclose(first.eigenvalues, second.eigenvalues, atol=0.01)
    assert naive.compute_min_cosine(first.modes[:8, ::10], second.modes[:12, ::10]) > 0.98
    assert np.all((first.modes[:2] * second.modes[:2]).mean(("time", "x")) > 0.99)


@pytest.mark.parametrize(("sample_count", "delays"), [(1014, 15), (3000, 200)])
@pytest.mark.long
def test_modes_are_invariant_to_scale_and_offset(sample_count, delays):
    field = simulate_kuramoto_sivashinsky(sample_count)
    original, scaled = (ct.decompose(data, delays=delays, n_modes=5) for data in (field, 1000 * field + 100_000))
    assert scaled.diagnostics["bandwidth"] == pytest.approx(1e6 * original.diagnostics["bandwidth"], rel=1e-4)
    assert_allclose(scaled.eigenvalues, original.eigenvalues, atol=1e-4)
    # Rounding error can replace a landmark by its neighbour. The effect is far smaller than the reported error, and is
    # concentrated at the few points near that landmark. Which landmarks are replaced depends on the processor.
    assert np.all((scaled.modes - original.modes).std(("time", "x")) < original.diagnostics["mode_error"] / 2)
    assert abs(scaled.modes[:4] - original.modes[:4]).quantile(0.99) < 0.02


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_explained_variance_is_invariant_to_extreme_scaling(method, factor):
    field = make_wave_field(400, 7)
    assert_allclose(
        fit_small_decomposition(factor * field, method).explained_variance,
        fit_small_decomposition(field, method).explained_variance,
        atol=1e-3,
    )


@pytest.mark.parametrize("shape", [(3000, 40), (400, 900)], ids=str)
@pytest.mark.parametrize(("method", "delays"), [("pod", 1), ("mssa", 20)])
def test_low_variance_modes_of_float32_data_match_float64_svd(method, delays, shape):
    """The variance decreases by a factor of ten from each pattern to the next, as in a smooth flow."""
    time_count, site_count = shape
    rng = np.random.default_rng(0)
    coefficients = rng.standard_normal((time_count, 8)) * 10 ** (-np.arange(8) / 2)
    field = (coefficients @ rng.random((8, site_count))).astype("f4")
    field[:, 0] += np.linspace(0, 3000, time_count, dtype="f4")
    options = {"delays": delays} if method == "mssa" else {}
    result = ct.decompose(field, method, n_modes=6, **options)

    centred = field - field.mean(axis=0, dtype=float)
    windows = np.hstack([centred[lag : len(field) - delays + 1 + lag] for lag in range(delays)])
    left_vectors, singular_values, _ = np.linalg.svd(windows, full_matrices=False)
    assert_allclose(result.eigenvalues, singular_values[:6] ** 2 / windows.size, rtol=1e-3)
    assert naive.compute_min_cosine(result.modes[:4], left_vectors.T[:6]) > 0.9999
    assert_allclose(result.transform(field), result.modes, atol=1e-3)


@pytest.mark.parametrize("method", ["vsa", "nlsa"])
@pytest.mark.parametrize("repeat_count", [3, 400])
def test_periodic_snapshots_give_periodic_modes(method, repeat_count):
    modes = fit_small_decomposition(np.tile(make_wave_field(40), (repeat_count, 1)), method).modes.to_numpy()
    assert_allclose(modes[:, 1:41], modes[:, 41:81], atol=1e-3)


@pytest.mark.parametrize("time_count", [60, 1500])
def test_reconstruction_preserves_constant_sea_ice_sites(time_count):
    field = np.linspace(5, 28, 20) + 2 * make_wave_field(time_count, 20)
    field[:, :3] = -1.8
    reconstruction = ct.decompose(field, delays=6).reconstruct()
    assert np.abs(reconstruction[:, :3] + 1.8).max() < 1
    assert np.sqrt(np.mean((reconstruction.to_numpy() - field) ** 2)) < 2


def test_automatic_delays_scale_with_period_and_are_reported():
    time = np.arange(3000)[:, None]
    noise = 0.5 * np.random.default_rng(0).standard_normal((3000, 4))
    for period in (20, 160):
        field = np.sin(2 * np.pi * time / period + np.arange(4)) + noise
        delays = ct.decompose(field, "mssa", n_modes=2).diagnostics["delays"]
        assert 0.6 * period < delays < 1.2 * period
    assert ct.decompose(noise, "mssa", n_modes=2).diagnostics["delays"] <= 4


def test_automatic_vsa_delays_are_unchanged_by_scattered_gaps():
    field = make_wave_field(400, 60)
    expected = ct.decompose(field, n_modes=2, kernel={"name": "gaussian", "bandwidth": 1}).diagnostics["delays"]
    field[np.random.default_rng(0).random(field.shape) < 0.003] = np.nan
    actual = ct.decompose(field, n_modes=2, kernel={"name": "gaussian", "bandwidth": 1}).diagnostics["delays"]
    assert actual == expected


def test_binary_field_has_hypercube_eigenvalues():
    field = (np.random.default_rng(0).random((3000, 20)) < 0.5).astype(float)
    result = ct.decompose(field, delays=4, n_modes=6, kernel="gaussian")
    # On the vertices of a hypercube the kernel factorises, and each coordinate is an eigenfunction.
    coordinate_eigenvalue = np.tanh(1 / (8 * result.diagnostics["bandwidth"]))
    expected = [coordinate_eigenvalue] * 4 + [coordinate_eigenvalue**2] * 2
    assert_allclose(result.eigenvalues, expected, atol=0.01)


@pytest.mark.parametrize("fill_value", [-999, 1e5])
def test_unmasked_fill_value_is_reported_in_error(fill_value):
    field = make_wave_field(1000, 20)
    field[500, 7] = fill_value
    with pytest.raises(ct.ChronotopeError, match=f"the value {fill_value:g}, .*fill_values"):
        ct.decompose(field, delays=5, kernel="gaussian")


def make_lognormal_field(seed):
    white_noise = np.random.default_rng(seed).standard_normal((5000, 40))
    return np.exp(6 * scipy.ndimage.gaussian_filter(white_noise, (2, 1)))


@pytest.mark.filterwarnings("ignore:The modes")
@pytest.mark.parametrize("seed", [0, 2])
@pytest.mark.long
def test_automatic_bandwidth_avoids_nearly_constant_modes_on_heavy_tailed_data(seed):
    result = ct.decompose(ct.Field(make_lognormal_field(seed), rescale=None), "nlsa", n_modes=2)
    assert result.eigenvalues[0] < 0.99
    assert result.modes.std("time").min() > 0.9


@pytest.mark.long
def test_extremely_heavy_tails_are_rescaled_by_default_and_reported_otherwise():
    field = make_lognormal_field(0)[:1500] ** 1.3
    with warnings.catch_warnings():
        warnings.simplefilter("error", ct.ChronotopeWarning)
        with pytest.raises((ct.ChronotopeError, ct.ChronotopeWarning), match=r"rescale|a few points"):
            ct.decompose(ct.Field(field, rescale=None), delays=5)
    assert ct.decompose(field, delays=5).diagnostics["participation"].min() > 0.02


def test_nearly_constant_mode_emits_warning():
    """With α = 1, a few outliers have as much weight as all the other points together."""
    rng = np.random.default_rng(0)
    values = np.vstack([0.1 * rng.standard_normal((1000, 1)), [[1], [2], [3], [4]]])
    field = ct.Field(values, rescale=None)
    with pytest.warns(ct.ChronotopeWarning, match=r"\[1\].*nearly constant"):
        result = ct.decompose(field, "nlsa", delays=1, n_modes=1, kernel={"name": "gaussian", "bandwidth": 0.3})
    assert result.diagnostics["participation"][0] > 0.02


def test_transform_reproduces_mode_localised_on_outlier_landmark():
    field = make_wave_field(500, 40)
    field[300, 7] = 30
    pipeline = ct.Pipeline(embedding={"name": "delay", "delays": 1}, kernel={"name": "gaussian", "bandwidth": 0.3})
    coarse_stages = attrs.evolve(pipeline.stages(None, 0), rough=True)
    with pytest.warns(ct.ChronotopeWarning, match="each marks a few points"):
        result = ct.create("decomposer", "vsa", n_modes=3).decompose(ct.Field(field, rescale=None), coarse_stages)
    assert abs(result.modes[0]).to_numpy().argmax() == field.argmax()
    assert_allclose(result.transform(field), result.modes, atol=0.01)
