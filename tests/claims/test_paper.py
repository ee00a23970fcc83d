"""Tests of the claims of the VSA paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chronotope as ct
import naive
from samples import simulate_kuramoto_sivashinsky


def test_vsa_commutes_with_spatial_shift_and_nlsa_does_not():
    field = simulate_kuramoto_sivashinsky(1500)
    shifted = field.roll(x=8)
    vsa, nlsa = (ct.decompose(field, method, delays=100, n_modes=4) for method in ("vsa", "nlsa"))
    assert_allclose(vsa.transform(shifted), vsa.modes.roll(x=8), atol=1e-3)
    assert_allclose(vsa.reconstruct(data=shifted), vsa.reconstruct().roll(x=8), atol=1e-3)
    assert (nlsa.reconstruct(data=shifted) - nlsa.reconstruct().roll(x=8)).std() > 0.4 * nlsa.reconstruct().std()


@pytest.mark.long
def test_modes_are_constant_on_level_sets_with_few_delays():
    field = simulate_kuramoto_sivashinsky(1000)

    def compute_within_bin_variance(delays):
        """Return the fraction of each mode's variance that remains within narrow bins of the field's value."""
        modes = ct.decompose(field, delays=delays, n_modes=3).modes.to_numpy().reshape(3, -1)
        order = np.argsort(field.to_numpy()[delays - 1 :].ravel())
        bins = np.array_split(modes[:, order], 200, axis=1)
        return np.mean([bin_values.var(axis=1) for bin_values in bins], axis=0)

    assert compute_within_bin_variance(1).max() < 0.02
    assert compute_within_bin_variance(3)[0] < 0.02
    assert compute_within_bin_variance(300).min() > 0.5


@pytest.mark.parametrize("orbit_seed", [5, pytest.param(6, marks=pytest.mark.long)])
def test_authors_kernel_gives_published_variances_with_15_delays(orbit_seed):
    """The paper has 0.91, 0.0005 and 0.016. The fit uses every eleventh window, and keeps 1.5% of the pairs."""
    field = simulate_kuramoto_sivashinsky(1014, orbit_seed)
    windows = [field[start : start + 15] for start in range(0, 1000, 11)]
    kernel = {"name": "scaled-gaussian", "density": "knn", "dimension": 1, "speed": False, "bandwidth": "max-slope"}
    result = ct.decompose(
        ct.Field(windows),
        delays=15,
        n_modes=3,
        kernel=kernel | {"neighbors": 90},
        discretizer={"name": "sparse", "neighbors": 90},
    )
    first, second, third = result.explained_variance.to_numpy()
    assert first == pytest.approx(0.91, abs=0.04)
    assert second < 0.005
    assert 0.016 / 3 < third < 0.016 * 3


def test_commutation_with_time_shift_improves_with_more_delays():
    def compute_shift_residual(delays):
        """Return the fraction of the squared norm of the time-shifted modes that is outside the span of the modes."""
        result = ct.decompose(
            simulate_kuramoto_sivashinsky(3000),
            delays=delays,
            n_modes=10,
            kernel={"name": "gaussian", "bandwidth": 1.0},
        )
        modes = result.modes.to_numpy()
        unshifted, shifted = (segment.reshape(10, -1).T.astype(float) for segment in (modes[:, :-4], modes[:, 4:]))
        return np.linalg.lstsq(unshifted, shifted)[1].sum() / np.square(shifted).sum()

    short_residual, medium_residual, long_residual = map(compute_shift_residual, (10, 60, 400))
    assert short_residual > 2 * medium_residual > 4 * long_residual


def test_eigenvalues_converge_with_more_times_and_sites():
    def compute_eigenvalues(time_count, site_count):
        time = np.arange(time_count)[:, None]
        x = np.arange(site_count) / site_count
        field = np.sin(0.37 * time) * (1 + 0.6 * np.cos(2 * np.pi * x + 0.4)) + 0.5 * np.exp(np.sin(2 * np.pi * x))
        kernel = {"name": "scaled-gaussian", "bandwidth": 0.5, "density_bandwidth": 0.3, "dimension": 2}
        return ct.decompose(field, delays=4, n_modes=5, kernel=kernel, discretizer="exact").eigenvalues

    reference = compute_eigenvalues(1000, 20)
    coarse_error, medium_error, fine_error = (
        float(abs(compute_eigenvalues(*shape) - reference).max()) for shape in [(25, 3), (90, 6), (400, 12)]
    )
    assert coarse_error > 2 * medium_error > 4 * fine_error
    assert fine_error < 2e-3


def test_covariance_kernel_gives_separable_modes_on_separable_data():
    field = np.outer(np.sin(0.3 * np.arange(200)) + np.cos(0.11 * np.arange(200)), np.linspace(-1, 2, 9))
    for mode in ct.decompose(field, delays=12, n_modes=3, kernel="covariance", normalizer="none").modes:
        singular_values = np.linalg.svd(mode, compute_uv=False)
        assert singular_values[1] < 1e-6 * singular_values[0]


def test_pod_of_translation_invariant_field_gives_fourier_modes():
    snapshots = simulate_kuramoto_sivashinsky(2000).to_numpy()[::20]
    field = np.vstack([np.roll(snapshots, shift, axis=1) for shift in range(65)])
    patterns = ct.decompose(field, "pod", n_modes=6).spatial_patterns
    power = np.abs(np.fft.rfft(patterns)) ** 2
    assert_allclose(power.max(axis=1) / power.sum(axis=1), 1, atol=1e-8)


@pytest.mark.long
@pytest.mark.parametrize("orbit_seed", range(2))
def test_leading_modes_are_robust_to_40_percent_noise_variance(orbit_seed):
    clean, noisy = (
        ct.decompose(simulate_kuramoto_sivashinsky(4000, orbit_seed, noise=noise), delays=500, n_modes=4)
        for noise in (0, 0.4**0.5)
    )
    # On some orbits the second and third eigenvalues are nearly degenerate, so only their eigenspace is determined.
    assert naive.compute_min_cosine(clean.modes[:2], noisy.modes) > 0.97
