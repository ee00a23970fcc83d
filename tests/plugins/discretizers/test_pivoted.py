"""Tests that the pivoted low-rank factorisation computes many modes for any kernel, with an error estimate for each."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
import naive
from chronotope.interfaces import view
from chronotope.numerics import low_rank_factor, points
from chronotope.numerics.stratified_sampling import pooled
from chronotope_discretizers import pivoted
from samples import make_wave_field, simulate_kuramoto_sivashinsky

GAUSSIAN = {"name": "gaussian", "bandwidth": 0.8}
SCALED = {"name": "scaled-gaussian", "bandwidth": 0.4, "density_bandwidth": 0.1, "dimension": 3}
DELAYS = 12
SITE_COUNT = 7


@pytest.fixture
def single_precision(monkeypatch):
    """Force float32 tiles, which are otherwise used only for large data."""
    monkeypatch.setattr(view, "MAX_FLOAT64_POINTS", 0)


def sample_lorenz96(time_count, site_count):
    """Return a Lorenz 96 field scaled to a standard deviation near 1.

    Its statistics, unlike those of a short Kuramoto-Sivashinsky segment, vary little from one orbit to another.
    """
    return ct.create("source", "lorenz96", n_samples=time_count, n_sites=site_count).sample().to_numpy() / 3.6


@functools.cache
def get_test_field():
    return sample_lorenz96(161, SITE_COUNT)


def compute_reference_spectrum(kernel, normalizer, mode_count):
    """Return the dense operator's minimum eigenvalue, leading eigenvalues, modes and dual modes, and the measure."""
    vectors, speeds, measure = naive.build_points(get_test_field(), np.ones(SITE_COUNT), DELAYS, True)
    matrix = naive.build_kernel_matrix(vectors=vectors, speeds=speeds, measure=measure, **kernel)
    matrix = naive.normalise_kernel(matrix, measure, normalizer)
    symmetriser = np.sqrt(matrix[0] / matrix[:, 0])[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(symmetriser * matrix / symmetriser.T)
    eigenvectors = eigenvectors[:, : -mode_count - 1 : -1]
    # A Markov normalizer gives a trivial leading eigenvalue of 1, which the results omit.
    trivial_count = 0 if normalizer == "none" else 1
    leading_eigenvalues = eigenvalues[::-1][trivial_count:]
    return eigenvalues[0], leading_eigenvalues, eigenvectors / symmetriser, eigenvectors * symmetriser, measure


def decompose_pivoted(values, mode_count, rank, **stages):
    field = ct.Field(values, anomalies=None, standardize=False)
    discretizer = {"name": "pivoted", "rank": rank}
    return ct.decompose(field, delays=DELAYS, n_modes=mode_count, discretizer=discretizer, **stages)


def flatten_modes(modes):
    """Return `modes` as a float64 matrix of shape (point, mode)."""
    return modes.to_numpy().reshape(len(modes), -1).T.astype(float)


@pytest.mark.filterwarnings("ignore:The modes")
@pytest.mark.parametrize(
    ("kernel", "normalizer"),
    [(SCALED, "diffusion-maps"), (GAUSSIAN, "two-step"), (SCALED, "bistochastic"), (GAUSSIAN, "none")],
    ids=str,
)
def test_reported_errors_bound_actual_errors(kernel, normalizer, single_precision):
    min_eigenvalue, exact_eigenvalues, exact_modes, exact_duals, measure = compute_reference_spectrum(
        kernel, normalizer, 100
    )
    assert kernel is GAUSSIAN or min_eigenvalue < -1e-3, "the scaled kernel must be indefinite (no Cholesky factor)"
    result = decompose_pivoted(get_test_field(), 50, 128, kernel=kernel, normalizer=normalizer)
    eigenvalues = result.eigenvalues.to_numpy()
    reported_errors = result.diagnostics["eigenvalue_error"].to_numpy()
    modes = flatten_modes(result.modes)
    assert result.diagnostics["rank"] == 128
    assert np.all(np.abs(eigenvalues - exact_eigenvalues[:50]) <= reported_errors)
    assert reported_errors.max() < 0.01
    assert_allclose(eigenvalues[:10], exact_eigenvalues[:10], rtol=0.02)
    projected_modes = exact_modes @ (exact_duals.T @ modes)
    mode_errors = np.sqrt(measure @ (projected_modes - modes) ** 2)
    assert np.all(mode_errors <= 2 * result.diagnostics["mode_error"].to_numpy())
    assert_allclose((flatten_modes(result.dual_modes).T * measure) @ modes, np.eye(50), atol=1e-4)
    assert_allclose(result.transform(get_test_field()), result.modes, atol=5e-3)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.integers(2, 6))
def test_low_rank_kernel_is_factored_exactly(seed, delays):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((60, 4))
    weights = rng.uniform(0.1, 1, 4)
    result = ct.decompose(
        ct.Field(values, weights=weights, standardize=False),
        delays=delays,
        n_modes=delays,
        kernel="covariance",
        normalizer="none",
        discretizer={"name": "pivoted", "rank": 16},
        seed=seed,
    )
    expected = naive.compute_spectrum(values, weights, delays, True, delays, {"name": "covariance"}, {"name": "none"})[
        0
    ]
    assert result.diagnostics["rank"] == delays
    assert_allclose(result.eigenvalues, expected, rtol=1e-8)


def test_recomputed_columns_match_stored_columns(monkeypatch, single_precision):
    stored_result = decompose_pivoted(get_test_field(), 10, 100, kernel=SCALED)
    monkeypatch.setattr(low_rank_factor, "MAX_STORED_BYTES", 0)
    recomputed_result = decompose_pivoted(get_test_field(), 10, 100, kernel=SCALED)
    assert_allclose(recomputed_result.eigenvalues, stored_result.eigenvalues, atol=1e-5)
    assert naive.compute_min_cosine(recomputed_result.modes[:8], stored_result.modes) > 0.9999


def test_reported_error_includes_density_sampling_error(monkeypatch):
    expected = compute_reference_spectrum(SCALED, "diffusion-maps", 10)[1][:10]
    exact_density_result = decompose_pivoted(get_test_field(), 10, 128, kernel=SCALED)
    exact_density_errors = exact_density_result.diagnostics["eigenvalue_error"]
    # These sizes emulate a large field, for which the error estimate uses four times the kernel's sample size.
    sample_sizes = iter([250, 1000])
    monkeypatch.setattr(points, "MAX_ALL_PAIRS_POINTS", 0)
    monkeypatch.setattr(pivoted, "MIN_CALIBRATION_BUDGET", 300)
    monkeypatch.setattr(ct.toolkit, "pooled", lambda all_points, _, rng: pooled(all_points, next(sample_sizes), rng))
    result = decompose_pivoted(get_test_field(), 10, 128, kernel=SCALED)
    errors = np.abs(result.eigenvalues - expected)
    assert np.any(errors > exact_density_errors)
    assert np.all(errors <= result.diagnostics["eigenvalue_error"])
    assert_allclose(result.transform(get_test_field()), result.modes, atol=1e-3)


def test_reported_error_includes_window_compression_error():
    smooth_field = simulate_kuramoto_sivashinsky(150)[:, ::4]
    expected, result = (
        ct.decompose(smooth_field, delays=40, kernel=GAUSSIAN | {"bandwidth": 4.0}, discretizer=discretizer)
        for discretizer in ("exact", {"name": "pivoted", "rank": 600})
    )
    errors = np.abs(result.eigenvalues - expected.eigenvalues)
    assert errors.max() > 1e-6
    assert np.all(errors <= result.diagnostics["eigenvalue_error"])


def test_pivoted_matches_exact_with_zero_weight_sites():
    weights = np.arange(SITE_COUNT) % 3
    options = {"delays": DELAYS, "kernel": GAUSSIAN, "normalizer": "two-step"}
    expected, result = (
        ct.decompose(ct.Field(get_test_field(), weights=weights), n_modes=5, discretizer=discretizer, **options)
        for discretizer in ("exact", {"name": "pivoted", "rank": 100})
    )
    assert np.all(np.abs(result.eigenvalues - expected.eigenvalues) <= result.diagnostics["eigenvalue_error"])


def test_transform_matches_exact_operator_or_flags_point_as_outside(single_precision):
    result = decompose_pivoted(get_test_field(), 3, 128, kernel=GAUSSIAN)
    field = ct.Field(get_test_field(), anomalies=None, standardize=False)
    exact_result = ct.decompose(field, delays=DELAYS, n_modes=3, kernel=GAUSSIAN)
    new_data = np.linspace(1, 4, 161)[:, None] * get_test_field()[::-1]
    actual = result.transform(new_data)
    expected = exact_result.transform(new_data)
    assert 0.1 < actual["outside"].mean() < 0.9
    assert np.isfinite(actual).all()
    assert np.abs(actual - expected.to_numpy()).where(~actual["outside"]).max() < 0.05 * np.abs(expected).max()


def test_auto_selects_pivoted_only_for_large_n_modes():
    options = {"delays": 30, "kernel": GAUSSIAN}
    small_result, large_result = (
        ct.decompose(sample_lorenz96(134, 40), n_modes=mode_count, **options) for mode_count in (5, 60)
    )
    assert small_result.diagnostics["discretizer"] == "exact"
    assert large_result.diagnostics["discretizer"] == "pivoted"
    differences = np.abs(large_result.eigenvalues - small_result.eigenvalues)
    assert np.all(differences <= large_result.diagnostics["eigenvalue_error"][:5])


def test_pivoted_rejects_insufficient_rank_and_transfer_operators():
    with pytest.raises(ct.ChronotopeError, match="rank 5 cannot hold 5 modes"):
        decompose_pivoted(make_wave_field(), 5, 5)
    pairs = ct.create("source", "bickley-jet", n_particles=300).sample()
    with pytest.raises(ct.ChronotopeError, match="cannot be used for coherent sets"):
        ct.decompose(pairs, discretizer={"name": "pivoted", "rank": 50})
