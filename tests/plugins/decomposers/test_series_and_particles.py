"""Tests of coherent sets for time series and for particle pairs."""

import numpy as np
import pytest
import scipy.linalg
from deeptime.decomposition import VAMP
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import chronotope as ct
import naive
from samples import make_wave_field


def fit_coherent_sets(data, **options):
    return ct.decompose(data, "coherent-sets", **options)


def sample_ornstein_uhlenbeck(sample_count, **settings):
    return ct.create("source", "ornstein-uhlenbeck", n_samples=sample_count, **settings).sample()


@pytest.mark.parametrize("rotation", [0, 3])
def test_ornstein_uhlenbeck_singular_values_converge_to_closed_form(rotation):
    drift = np.array([[0.5, rotation], [-rotation, 2]])
    sqrt_covariance = scipy.linalg.sqrtm(scipy.linalg.solve_continuous_lyapunov(drift, 2 * np.eye(2)))
    whitened_propagator = np.linalg.solve(sqrt_covariance, scipy.linalg.expm(-0.4 * drift) @ sqrt_covariance)
    expected = np.linalg.svd(whitened_propagator, compute_uv=False)

    def compute_max_error(sample_count):
        series = sample_ornstein_uhlenbeck(sample_count, drift=[0.5, 2], rotation=rotation)
        return np.abs(fit_coherent_sets(series, lag=4).singular_values - expected).max()

    small_sample_error = compute_max_error(1000)
    large_sample_error = compute_max_error(1_000_000)
    assert large_sample_error < min(small_sample_error, 0.005)


def test_kernel_singular_values_of_ornstein_uhlenbeck_are_powers_of_decay_factor():
    series = sample_ornstein_uhlenbeck(8000, step=0.3)
    result = fit_coherent_sets(series, kernel={"name": "gaussian", "bandwidth": 0.1}, n_modes=2)
    # Smoothing both ends of a pair with variance ε/2 divides the correlation by at most 1 + ε/2.
    assert_allclose(result.singular_values, (np.exp(-0.3) / 1.05) ** np.array([1, 2]), atol=0.05)


def test_singular_values_of_white_noise_with_delays_are_near_zero():
    white_noise = np.random.default_rng(0).standard_normal((50_000, 2))
    assert fit_coherent_sets(white_noise, delays=5).singular_values.max() < 0.04


@pytest.mark.parametrize(("lag", "delays"), [(1, 1), (5, 1), (2, 3)])
def test_cca_matches_deeptime(lag, delays):
    series = sample_ornstein_uhlenbeck(5000, drift=[0.3, 1, 2], rotation=1, noise=0.2).to_numpy()
    delay_vectors = naive.build_windows(series, delays).reshape(5001 - delays, -1)
    shift = lag + delays - 1
    reference = VAMP(lagtime=shift).fit(delay_vectors).fetch_model()
    result = fit_coherent_sets(series, lag=lag, delays=delays, n_modes=3)
    assert_allclose(result.singular_values, reference.singular_values[:3], atol=1e-6)
    assert abs(np.corrcoef(result.present[0], reference.transform(delay_vectors)[:, 0])[0, 1]) > 1 - 1e-6
    lagged_products = result.present.to_numpy()[:, :-shift] * result.future.to_numpy()[:, shift:]
    assert_allclose(np.mean(lagged_products, axis=1), result.singular_values)
    assert_allclose(result.transform(series), result.present)


def test_cca_is_invariant_to_collinear_constant_and_rescaled_columns():
    series = sample_ornstein_uhlenbeck(3000, drift=[0.3, 1]).to_numpy()
    augmented = np.column_stack([1e-6 * series[:, 0], 1e5 * series[:, 1], series.sum(axis=1), np.full(3000, 0.1)])
    assert_allclose(fit_coherent_sets(augmented).singular_values, fit_coherent_sets(series).singular_values, atol=1e-8)


def test_lagged_pairs_do_not_cross_run_boundaries():
    offsets = np.random.default_rng(0).standard_normal(30)
    runs = [np.full((3, 1), offset) + 1e-3 * np.arange(3)[:, None] for offset in offsets]
    result = fit_coherent_sets(runs)
    assert result.singular_values[0] > 0.9999
    assert result.present["run"].max() == 29


def test_cca_rejects_field_with_more_sites_than_samples():
    with pytest.raises(ct.ChronotopeError, match="every correlation would be 1"):
        fit_coherent_sets(make_wave_field(40, 60))


@pytest.mark.parametrize("kernel", [None, "gaussian"])
def test_partition_of_angles_wraps_at_period(kernel):
    states = ct.create("source", "finite-chain", matrix=[[0.98, 0.02], [0.02, 0.98]], n_samples=3000).sample_path()
    angles = (180 * states + 20 * np.random.default_rng(0).standard_normal(3000)) % 360
    partition = fit_coherent_sets(angles, period=360, kernel=kernel).partition()
    assert adjusted_rand_score(partition.present, states) > 0.98


def test_particle_pairs_match_svd_of_smoothed_transfer_operator():
    rng = np.random.default_rng(0)
    start = rng.standard_normal((300, 2))
    end = start[:, ::-1] + 0.4 * rng.standard_normal((300, 2))
    start_smoother, end_smoother = (
        naive.normalise_kernel(np.exp(-naive.compute_squared_distances(positions) / 0.5), np.ones(300), alpha=0)
        for positions in (start, end)
    )
    joint = start_smoother.T @ end_smoother / 300
    present_marginal = joint.sum(axis=1)
    future_marginal = joint.sum(axis=0)
    expected = np.linalg.svd(joint / np.sqrt(np.outer(present_marginal, future_marginal)), compute_uv=False)[1:5]

    result = fit_coherent_sets(ct.Pairs(start, end), kernel={"name": "gaussian", "bandwidth": 0.5}, n_modes=4)
    assert_allclose(result.singular_values, expected, atol=1e-8)
    present_functions = result.present.to_numpy().T
    future_functions = result.future.to_numpy().T
    present_norms = np.sqrt(present_marginal @ present_functions**2)
    future_norms = np.sqrt(future_marginal @ future_functions**2)
    assert_allclose(
        joint @ future_functions / present_marginal[:, None] / future_norms,
        present_functions / present_norms * result.singular_values.to_numpy(),
        atol=1e-5,
    )
    assert_allclose(result.transform(start), result.present, atol=1e-6)
    assert_allclose(result.transform(end, side="future"), result.future, atol=1e-6)
    assert result.transform([[0, 0], [50, 50]])["outside"].to_numpy().tolist() == [False, True]


@pytest.mark.parametrize(
    ("particle_count", "discretizer"),
    [
        (1500, "exact"),
        (1500, "sparse"),
        pytest.param(20_000, {"name": "landmarks", "tolerance": 0.03}, marks=pytest.mark.long),
    ],
)
def test_partition_recovers_two_gyres_across_periodic_boundary(particle_count, discretizer):
    rng = np.random.default_rng(0)
    gyre_labels = rng.integers(2, size=particle_count)

    def sample_positions(shift):
        x = (gyre_labels * 5 + shift + rng.uniform(-2.5, 2.5, particle_count)) % 10
        return np.column_stack([x, rng.random(particle_count)])

    start = sample_positions(0)
    end = sample_positions(2)
    start[7] = np.nan
    result = fit_coherent_sets(ct.Pairs(start, end, period=(10, None)), discretizer=discretizer, n_modes=2)
    partition = result.partition()
    assert partition.present[7] == partition.future[7] == -1
    assert min(adjusted_rand_score(labels, gyre_labels) for labels in (partition.present, partition.future)) > 0.9
    assert_allclose(result.transform(start), result.present, atol=1e-3)


@pytest.mark.parametrize("stages", [{}, {"kernel": "gaussian"}], ids=str)
def test_transform_rejects_series_shorter_than_delay_window(stages):
    series = np.random.default_rng(0).standard_normal((400, 2)).cumsum(axis=0)
    result = ct.decompose(series, "coherent-sets", delays=20, n_modes=2, **stages)
    with pytest.raises(ct.ChronotopeError, match="spans 20 samples, but the data have only 19"):
        result.transform(series[:19])
