"""Tests that each source satisfies its governing equations."""

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from numpy.testing import assert_allclose

import chronotope as ct


def sample_source(name, **settings):
    return ct.create("source", name, **settings).sample()


def integrate_ode(compute_tendency, data, **options):
    """Integrate an autonomous ODE from the first sample of `data`, and return the states at the times of `data`."""
    times = data["time"].to_numpy()
    solution = scipy.integrate.solve_ivp(
        lambda _, x: compute_tendency(x), times[[0, -1]], data[0], t_eval=times, rtol=1e-10, atol=1e-10, **options
    )
    return solution.y.T


@pytest.mark.parametrize("site_count", [65, 48])
def test_kuramoto_sivashinsky_matches_reference_integration(site_count):
    data = sample_source("kuramoto-sivashinsky", n_samples=80, n_sites=site_count, spin_up=100, step=0.05)
    wavenumbers = 2 * np.pi / 22 * np.arange(site_count // 2 + 1)

    def compute_tendency(u):
        linear_term = (wavenumbers**2 - wavenumbers**4) * np.fft.rfft(u)
        advection_term = 0.5j * wavenumbers * np.fft.rfft(u**2)
        return np.fft.irfft(linear_term - advection_term, site_count)

    assert_allclose(data, integrate_ode(compute_tendency, data, method="Radau"), atol=1e-4)
    assert_allclose(data.mean("x"), 0, atol=1e-12)


def test_kuramoto_sivashinsky_initial_state_has_documented_amplitudes():
    initial_state = sample_source("kuramoto-sivashinsky", n_samples=1, spin_up=0)[0]
    amplitudes = np.fft.rfft(initial_state) / 65
    assert_allclose(amplitudes, np.r_[0, 0.6 + 0.6j, 0.6 + 0.6j, np.zeros(30)], atol=1e-12)


def test_lorenz_models_match_reference_integration():
    def compute_lorenz63_tendency(x):
        return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]

    def compute_lorenz96_tendency(x):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8

    data = sample_source("lorenz63", n_samples=100)
    assert_allclose(data, integrate_ode(compute_lorenz63_tendency, data), atol=2e-3)
    data = sample_source("lorenz96", n_samples=15)
    assert_allclose(data, integrate_ode(compute_lorenz96_tendency, data), atol=2e-3)


def test_ornstein_uhlenbeck_matches_stationary_and_lagged_covariances():
    drift = np.array([[1.0, 2.0], [-0.5, 1.5]])
    values = sample_source("ornstein-uhlenbeck", drift=drift, n_samples=400_000, step=0.3).to_numpy()
    covariance = scipy.linalg.solve_continuous_lyapunov(drift, 2 * np.eye(2))
    lagged_covariance = scipy.linalg.expm(-0.3 * drift) @ covariance
    assert_allclose(values.T @ values / len(values), covariance, atol=0.02)
    assert_allclose(values[1:].T @ values[:-1] / len(values), lagged_covariance, atol=0.02)


def test_bickley_jet_trajectories_match_stream_function():
    def evaluate_stream_function(time, x, y):
        perturbation = sum(
            amplitude * np.cos(2 * harmonic / 6.371 * (x - phase_speed * 5.4138 * time))
            for harmonic, amplitude, phase_speed in [(1, 0.0075, 0.1446), (2, 0.15, 0.205), (3, 0.3, 0.461)]
        )
        return 5.4138 * 1.77 * (perturbation / np.cosh(y / 1.77) ** 2 - np.tanh(y / 1.77))

    def compute_velocity(time, position):
        """Differentiate the stream function by the complex-step method."""
        x, y = position
        x_increment = evaluate_stream_function(time, x + 1e-20j, y).imag
        y_increment = evaluate_stream_function(time, x, y + 1e-20j).imag
        return np.array([-y_increment, x_increment]) * 1e20

    pairs = sample_source("bickley-jet", n_particles=5, duration=3)
    end_positions = np.array(
        [scipy.integrate.solve_ivp(compute_velocity, (0, 3), start, rtol=1e-10).y[:, -1] for start in pairs.start]
    )
    expected = np.column_stack([end_positions[:, 0] % pairs.period[0], end_positions[:, 1]])
    assert_allclose(pairs.end, expected, atol=0.02)


def test_finite_chain_sample_estimates_lagged_transition_matrix():
    transition_matrix = sample_source("finite-chain", chain="ring").matrix
    estimate = sample_source("finite-chain", chain="ring", n_samples=100_000, lag=2).matrix
    assert_allclose(estimate, transition_matrix @ transition_matrix, atol=0.015)


@pytest.mark.parametrize("name", ["kuramoto-sivashinsky", "lorenz63", "lorenz96", "ornstein-uhlenbeck"])
def test_noise_preserves_orbit_and_seed_changes_orbit(name):
    noise_free, noisy, reseeded = (
        sample_source(name, n_samples=3000, **settings) for settings in ({}, {"noise": 0.3}, {"seed": 1})
    )
    assert float((noisy - noise_free).std() / noise_free.std()) == pytest.approx(0.3, rel=0.05)
    assert float(abs(reseeded - noise_free).mean()) > 0.1


def test_file_chain_and_particle_sources_accept_seed_and_noise(tmp_path):
    np.save(tmp_path / "u.npy", np.arange(4000.0).reshape(-1, 2))
    noise_free, noisy = (sample_source("file", path=tmp_path / "u.npy", seed=1, noise=noise) for noise in (0, 0.1))
    assert float((noisy - noise_free).std() / noise_free.std()) == pytest.approx(0.1, rel=0.05)

    assert_allclose(sample_source("finite-chain", n_samples=40_000, noise=1, seed=2).matrix, 0.25, atol=0.02)

    noise_free_pairs, noisy_pairs = (
        sample_source("bickley-jet", n_particles=2000, duration=1, seed=1, noise=noise) for noise in (0, 0.01)
    )
    assert np.std(noisy_pairs.end[:, 1] - noise_free_pairs.end[:, 1]) == pytest.approx(0.043, rel=0.1)


def test_double_gyre_trajectories_match_stream_function():
    def evaluate_stream_function(time, x, y):
        final_weight = time**2 * (3 - 2 * time)
        initial_term = (1 - final_weight) * np.sin(2 * np.pi * x) * np.sin(np.pi * y)
        final_term = final_weight * np.sin(np.pi * x) * np.sin(2 * np.pi * y)
        return initial_term + final_term

    def compute_velocity(time, position):
        """Differentiate the stream function by the complex-step method."""
        x_perturbed = evaluate_stream_function(time, *(position + np.array([1e-20j, 0])))
        y_perturbed = evaluate_stream_function(time, *(position + np.array([0, 1e-20j])))
        return np.imag([y_perturbed, -x_perturbed]) * 1e20

    paths = sample_source("double-gyre", n_particles=3, n_times=5)
    for trajectory in paths.positions:
        solution = scipy.integrate.solve_ivp(
            compute_velocity, (0, 1), trajectory[0], t_eval=paths.times, rtol=1e-10, atol=1e-10
        )
        assert_allclose(trajectory, solution.y.T, atol=1e-3)
