"""Tests that each optimised distance or product computation matches its reference implementation."""

import attrs
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
import naive
from chronotope.numerics import distance_cache, distances
from chronotope.numerics.compression import MAX_LOST_VARIANCE
from chronotope.numerics.distance_table import DistanceTable
from chronotope.numerics.points import draw_sobol_points
from samples import SCALED_KERNEL, make_wave_field, simulate_kuramoto_sivashinsky


def make_window_points(series, delays, stride=1):
    """Return the delay windows of `series` (track, time, channel), which has no gaps."""
    contiguous_counts = np.broadcast_to(np.arange(1, series.shape[1] + 1), series.shape[:2])
    tracks = ct.Tracks(series=series, weights=np.ones(len(series)), age=contiguous_counts)
    return ct.Points.of_windows(tracks, delays, stride)


@given(
    st.integers(1, 9),
    st.integers(1, 4),
    st.integers(1, 5) | st.just(400),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 99),
)
def test_diagonal_vector_and_table_distances_match_reference(delays, stride, channel_count, dtype, seed):
    rng = np.random.default_rng(seed)
    series = (rng.standard_normal((1, 60, channel_count)) * min(1, (5 / channel_count) ** 0.5)).astype(dtype)
    points = make_window_points(series, delays, stride)
    vectors = naive.build_windows(series[0].astype(float), delays, stride).reshape(len(points), -1)
    expected = naive.compute_squared_distances(vectors) / delays
    for rows, columns in [
        (np.s_[:], np.s_[:]),
        (np.s_[3:4], np.s_[1:9]),
        (rng.permutation(len(points))[:7], np.s_[::3]),
    ]:
        for compute_distances in (distances._compute_by_recurrence, ct.squared_distances):
            assert_allclose(compute_distances(points[rows], points[columns]), expected[rows][:, columns], atol=2e-5)

    table = DistanceTable(np.empty(expected.shape, dtype))
    indices = rng.permutation(len(points))[:9]
    assert_allclose(distance_cache._fill_table(table, points).entries, expected, atol=2e-5)
    assert_allclose(table.read_tile(indices, indices[::-1]), expected[indices][:, indices[::-1]], atol=2e-5)


@given(st.integers(0, 99), st.floats(-15, 15))
def test_packed_table_has_bounded_relative_error(seed, log_scale):
    values = np.float32(10**log_scale * 2 ** np.random.default_rng(seed).uniform(-31, 0, (20, 20)))
    values[0, 0] = 0
    table = DistanceTable.allocate_packed(20, float(values.max()))
    table.entries[:] = table.encode_tile(values.copy())
    indices = np.arange(20)
    actual = table.read_tile(indices, indices).ravel()
    assert actual[0] < 1e-9 * values.max()
    assert_allclose(actual[1:], values.ravel()[1:], rtol=2.5e-4)


def test_nlsa_with_packed_table_matches_full_precision_on_noisy_field(monkeypatch):
    field = make_wave_field(2400, 20, noise=1.0)
    options = {"delays": 30, "n_modes": 4, "kernel": SCALED_KERNEL}
    full_precision = ct.decompose(field, "nlsa", **options)
    monkeypatch.setattr(distance_cache, "MAX_UNPACKED_WINDOWS", 100)
    packed = ct.decompose(field, "nlsa", **options)
    assert 0 < np.abs(packed.eigenvalues - full_precision.eigenvalues).max() < 1e-5
    assert naive.compute_min_cosine(packed.modes, full_precision.modes) > 0.99999


@pytest.mark.parametrize("stored", [True, False])
def test_kernel_operator_from_upper_tiles_matches_dense_matrix(stored):
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((2700, 3))
    block = rng.standard_normal((2700, 4))
    diagonal = rng.random(2700)
    expected = np.exp(-naive.compute_squared_distances(vectors) / 2)
    np.fill_diagonal(expected, diagonal)
    points = ct.Points.of_vectors(vectors)
    kernel = ct.create("kernel", "gaussian", bandwidth=2).fit(points)
    matrix = ct.kernel_operator(kernel, points, stored=stored, diagonal=diagonal)
    assert_allclose(matrix @ block, expected @ block, atol=1e-10)
    if stored:
        assert np.abs(matrix.dense() - expected).max() < 1e-12


def test_diagonal_recurrence_has_bounded_rounding_error_on_long_series():
    series = simulate_kuramoto_sivashinsky(6000).to_numpy()[None, :, :3].astype(np.float32)
    points = make_window_points(series, 200)
    vectors = naive.build_windows(series[0].astype(float), 200).reshape(len(points), -1) / np.sqrt(200)
    expected = (
        np.square(vectors).sum(axis=1)[::40, None] + np.square(vectors).sum(axis=1) - 2 * vectors[::40] @ vectors.T
    )
    # Rounding error is proportional to the largest distance, which differs between orbits.
    # Without restarts of the recurrence, the root-mean-square error exceeds 3e-7.
    errors = (distances._compute_by_recurrence(points[::40], points) - expected) / expected.max()
    assert np.sqrt(np.mean(errors**2)) < 2.8e-7
    assert np.abs(errors).max() < 2.5e-6


def test_compiled_exponential_is_accurate_and_zero_beyond_cutoff():
    exponents = np.linspace(0, 60, 20_000, dtype=np.float32).reshape(100, -1)
    actual = ct.decay(exponents.copy(), 1.0)
    expected = np.exp(-exponents.astype(float))
    assert_allclose(actual[exponents < 39.9], expected[exponents < 39.9], rtol=5e-6)
    assert np.all(actual[exponents > 40.1] == 0)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_windows_are_compressed_only_when_variance_loss_is_negligible(noise):
    points = make_window_points(
        simulate_kuramoto_sivashinsky(1500, noise=noise).to_numpy().T[:, :, None].astype(np.float32), 300
    )
    compressed_points = ct.toolkit.compressed(points)
    indices = np.arange(0, len(points), 211)
    assert (compressed_points[indices].vectors.shape[1] < 100) == (noise == 0)
    exact_distances = ct.squared_distances(points[indices], points[indices])
    compressed_distances = ct.squared_distances(compressed_points[indices], compressed_points[indices])
    errors = exact_distances - compressed_distances
    assert errors.min() > -1e-5
    assert errors.mean() < 2.5 * MAX_LOST_VARIANCE * points.windows.tracks.series.var()


@given(st.integers(1, 40), st.integers(1, 3), st.integers(0, 400), st.sampled_from([1, 3, 40]), st.integers(0, 99))
def test_hankel_products_match_explicit_matrix(delays, stride, extra_time_count, column_count, seed):
    rng = np.random.default_rng(seed)
    span = (delays - 1) * stride + 1
    time_count = span + extra_time_count
    snapshots = rng.standard_normal((time_count, column_count))
    patterns = rng.standard_normal((delays, column_count, 2))
    window_ends = np.arange(span - 1, time_count)
    is_valid = np.isin(np.arange(time_count), window_ends) & (rng.random(time_count) < 0.8)
    functions = rng.standard_normal((time_count, 2)) * is_valid[:, None]
    window_indices = window_ends[:, None] - stride * np.arange(delays)
    windows = snapshots[window_indices]

    hankel_matrix = ct.toolkit.Trajectory(snapshots, delays, stride)
    assert_allclose(hankel_matrix.apply(patterns)[window_ends], np.tensordot(windows, patterns), atol=1e-9)
    assert_allclose(hankel_matrix.project(functions), np.tensordot(windows, functions[window_ends], (0, 0)), atol=1e-9)

    sums = np.zeros_like(snapshots)
    counts = np.zeros((len(snapshots), 1))
    np.add.at(sums, window_indices, np.tensordot(functions[window_ends], patterns, (1, 2)))
    np.add.at(counts, window_indices, is_valid[window_ends, None, None])
    expected = sums / np.where(counts > 0, counts, np.nan)
    assert_allclose(hankel_matrix.average(functions, patterns, is_valid), expected, atol=1e-9)


@pytest.mark.parametrize("stride", [1, 2])
def test_compression_of_long_windows_matches_projection_and_is_cached(stride):
    points = make_window_points(simulate_kuramoto_sivashinsky(1500).to_numpy()[None].astype(np.float32), 70, stride)
    compressed_points = ct.toolkit.compressed(points)
    indices = np.arange(0, len(points), 9)
    basis = compressed_points.windows.basis
    assert compressed_points.vectors.shape[1] < points.windows.size / 4
    assert_allclose(compressed_points[indices].vectors, points[indices].vectors @ basis, atol=1e-4)
    assert points[indices].in_basis(basis).windows is compressed_points.windows


@given(st.integers(1, 700), st.integers(0, 110), st.integers(1, 110), st.integers(0, 99))
def test_blocked_gram_product_matches_matmul(row_count, left_column_count, right_column_count, seed):
    rng = np.random.default_rng(seed)
    left = rng.standard_normal((row_count, left_column_count))
    right = rng.standard_normal((row_count, right_column_count))
    weights = rng.random(row_count)
    assert_allclose(ct.toolkit.gram(left, right), left.T @ right, atol=1e-10)
    assert_allclose(ct.toolkit.gram(right, weights=weights), (right.T * weights) @ right, atol=1e-10)


def test_compression_of_two_noise_free_waves_has_rank_four():
    points = make_window_points(make_wave_field(1500, 40, noise=0)[None].astype(np.float32), 120)
    compressed_points = ct.toolkit.compressed(points)
    assert compressed_points.vectors.shape[1] == 4
    assert_allclose(compressed_points.squares, points.energies, rtol=1e-4)


def test_compression_skips_all_zero_windows():
    points = make_window_points(np.zeros((2, 900, 1), np.float32), 100)
    assert ct.toolkit.compressed(points).windows.basis is None


def test_velocities_equal_finite_differences_of_vectors():
    points = make_window_points(np.random.default_rng(0).standard_normal((1, 30, 2)), 4)
    assert_allclose(points.velocities[1:], np.diff(points.vectors, axis=0), atol=1e-12)
    assert_allclose(points.speeds, np.linalg.norm(points.velocities, axis=1))


def test_symmetric_product_matches_dense_product():
    points = make_window_points(np.random.default_rng(0).standard_normal((3, 900, 1)), 5)
    kernel = ct.create("kernel", "gaussian", bandwidth=1.0).fit(points)
    block = np.random.default_rng(1).standard_normal((len(points), 3))
    actual = ct.toolkit.symmetric_product(kernel, points, block)
    assert_allclose(actual, kernel.block(points, points) @ block, atol=1e-9)


@given(st.integers(0, 10**6))
def test_lattice_has_one_point_per_dyadic_cell(seed):
    x, y = draw_sobol_points(64, np.random.default_rng(seed))
    for bit_count in range(7):
        row_indices = (x * 2**bit_count).astype(int)
        column_indices = (y * 2 ** (6 - bit_count)).astype(int)
        assert len(set(zip(row_indices, column_indices, strict=True))) == 64


def test_stratified_sample_preserves_track_weights_and_includes_outlier():
    series = np.random.default_rng(0).standard_normal((4, 30_000, 1)).astype(np.float32)
    series[0, 777] = 40
    tracks = attrs.evolve(make_window_points(series, 1).windows.tracks, weights=np.array([0.1, 0.2, 0.3, 0.4]))
    points = ct.Points.of_windows(tracks, 1)
    kernel = ct.create("kernel", "gaussian", bandwidth=0.5).fit(points)
    strata = ct.toolkit.stratified(kernel, points, 2000, np.random.default_rng(0))
    assert_allclose(np.bincount(points.track[strata.members], strata.weights), tracks.weights, atol=0.04)
    assert strata.weights[strata.members == 777] == pytest.approx(points.weights[777])


@pytest.mark.parametrize("column_count", [1, 5, 21])
def test_sparse_and_thin_products_match_matmul(column_count):
    rng = np.random.default_rng(0)
    matrix = rng.random((1500, 1600))
    block = rng.random((1600, column_count))
    assert_allclose(ct.toolkit.sparse_product(scipy.sparse.csr_array(matrix))(block), matrix @ block)
    assert_allclose(ct.toolkit.product(matrix[:, :40], block[:40]), matrix[:, :40] @ block[:40])


@pytest.mark.parametrize("stride", [1, 2])
def test_compression_of_many_tracks_matches_projection(stride):
    points = make_window_points(simulate_kuramoto_sivashinsky(1500).to_numpy().T[:, :, None], 70, stride)
    compressed_points = ct.toolkit.compressed(points)
    indices = np.arange(0, len(points), 9)
    expected = points[indices].vectors @ compressed_points.windows.basis
    assert_allclose(compressed_points[indices].vectors, expected, atol=1e-4)
