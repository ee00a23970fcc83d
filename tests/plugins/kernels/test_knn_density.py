"""Tests of the scaled Gaussian kernel with `density="knn"`, against a dense reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import chronotope as ct
import naive
from chronotope_kernels import knn_density
from samples import SCALED_KERNEL, make_wave_field

FIELD = 288 + make_wave_field(60, 6, seed=3)
WEIGHTS = np.linspace(1, 3, 6)
KNN_KERNEL = {"name": "scaled-gaussian", "density": "knn"}
FIXED_KERNEL = KNN_KERNEL | {"bandwidth": 0.3, "density_bandwidth": 1.5, "dimension": 2, "speed": False}
NEIGHBOUR_COUNT = 30
AUTHORS_STAGES = {
    "kernel": KNN_KERNEL | {"dimension": 1, "speed": False, "bandwidth": "max-slope", "neighbors": NEIGHBOUR_COUNT},
    "discretizer": {"name": "sparse", "neighbors": NEIGHBOUR_COUNT},
}


def decompose_field(values=FIELD, method="vsa", **stages):
    field = ct.Field(values, weights=WEIGHTS, anomalies=None)
    return ct.decompose(field, method, delays=4, n_modes=3, **stages)


def compute_radii(distances):
    """Return r for each row of d², whose smallest entry is that of the point itself if it is a training point."""
    return np.sqrt(np.sort(distances, axis=1)[:, :8].sum(axis=1) / 7)


def compute_density(distances, row_radii, column_radii, measure, bandwidth, dimension):
    return np.exp(-distances / (bandwidth * np.outer(row_radii, column_radii))) @ measure / row_radii**dimension


def scale_distances(distances, measure, density_bandwidth, dimension, speeds=1):
    """Return s s′ d² for the training points."""
    radii = compute_radii(distances)
    density = compute_density(distances, radii, radii, measure, density_bandwidth, dimension)
    scales = (density * speeds) ** (1 / dimension)
    return distances * np.outer(scales, scales) / (measure @ scales) ** 2


def find_kept_pairs(distances, neighbour_count):
    """Return the mask of the union of each point's nearest neighbours, which include the point."""
    is_neighbour = distances.argsort(axis=1).argsort(axis=1) < neighbour_count
    return is_neighbour | is_neighbour.T


def find_max_slope(distances, measure, neighbour_count):
    """Return the bandwidth at which the kernel sum over the kept pairs has its maximum slope, and that slope."""
    is_kept = find_kept_pairs(distances, neighbour_count or len(distances))
    pair_weights = np.outer(measure, measure)[is_kept]
    kept_distances = distances[is_kept]
    bandwidths = kept_distances.mean() * np.geomspace(1e-2, 3, 200)
    kernel_sums = [pair_weights @ np.exp(-kept_distances / bandwidth) for bandwidth in bandwidths]
    slopes = np.gradient(np.log(kernel_sums), np.log(bandwidths))
    return bandwidths[slopes.argmax()], slopes.max()


def compute_eigenvalues(matrix, measure):
    return np.sort(np.linalg.eigvals(naive.normalise_kernel(matrix, measure)).real)[-2:-5:-1]


@pytest.mark.parametrize("settings", [{}, {"neighbors": 20}, {"dimension": 1, "speed": False}], ids=str)
def test_kernel_passes_conformance_check(settings):
    ct.testing.check_kernel(ct.create("kernel", "scaled-gaussian", density="knn", **settings))


@pytest.mark.parametrize("method", ["vsa", "nlsa"])
@pytest.mark.parametrize("discretizer", ["exact", "landmarks", "pivoted"])
def test_eigenvalues_match_dense_reference(method, discretizer):
    vectors, speeds, measure = naive.build_points(FIELD, WEIGHTS, 4, method == "vsa")
    distances = scale_distances(naive.compute_squared_distances(vectors), measure, 1.5, 2, speeds)
    result = decompose_field(method=method, kernel=FIXED_KERNEL | {"speed": True}, discretizer=discretizer)
    assert_allclose(result.eigenvalues, compute_eigenvalues(np.exp(-distances / 0.3), measure), atol=1e-4)


@pytest.mark.parametrize("neighbour_count", [None, NEIGHBOUR_COUNT, 10_000])
def test_bandwidths_and_dimension_follow_max_slope_rule_over_kept_pairs(neighbour_count, monkeypatch):
    monkeypatch.setattr(knn_density, "BLOCK_ROWS", 50)
    monkeypatch.setattr(knn_density, "BLOCK_COLUMNS", 20)
    kernel = KNN_KERNEL | {"bandwidth": "max-slope", "speed": False, "neighbors": neighbour_count}
    diagnostics = decompose_field(kernel=kernel).diagnostics
    vectors, _, measure = naive.build_points(FIELD, WEIGHTS, 4, True)
    distances = naive.compute_squared_distances(vectors)
    radii = compute_radii(distances)
    density_bandwidth, slope = find_max_slope(distances / np.outer(radii, radii), measure, neighbour_count)
    scaled_distances = scale_distances(distances, measure, diagnostics["density_bandwidth"], diagnostics["dimension"])
    bandwidth, _ = find_max_slope(scaled_distances, measure, neighbour_count)
    assert diagnostics["density_bandwidth"] == pytest.approx(density_bandwidth, rel=0.06)
    assert diagnostics["dimension"] == pytest.approx(2 * slope, rel=0.005)
    assert diagnostics["bandwidth"] == pytest.approx(bandwidth, rel=0.06)


def test_sparse_operator_matches_dense_reference():
    result = decompose_field(**AUTHORS_STAGES)
    vectors, _, measure = naive.build_points(FIELD, WEIGHTS, 4, True)
    distances = naive.compute_squared_distances(vectors)
    distances = scale_distances(distances, measure, result.diagnostics["density_bandwidth"], 1)
    matrix = np.exp(-distances / result.diagnostics["bandwidth"]) * find_kept_pairs(distances, NEIGHBOUR_COUNT)
    assert_allclose(1 - result.eigenvalues, 1 - compute_eigenvalues(matrix, measure), rtol=2e-3)


def test_transform_of_new_data_matches_dense_nystrom_extension():
    new_field = 288 + make_wave_field(20, 6, seed=4)
    result = decompose_field(kernel=FIXED_KERNEL, discretizer="exact")
    vectors, _, measure = naive.build_points(FIELD, WEIGHTS, 4, True)
    distances = naive.compute_squared_distances(vectors)
    new_distances = cdist(naive.build_points(new_field, WEIGHTS, 4, True)[0], vectors, "sqeuclidean")
    radii = compute_radii(distances)
    new_radii = np.maximum(compute_radii(new_distances), radii.min())
    scales = compute_density(distances, radii, radii, measure, 1.5, 2) ** 0.5
    new_scales = np.maximum(compute_density(new_distances, new_radii, radii, measure, 1.5, 2) ** 0.5, scales.min())
    rates = scales / (0.3 * (measure @ scales) ** 2)
    row_sums = np.exp(-distances * np.outer(scales, rates)) @ measure
    transitions = np.exp(-new_distances * np.outer(new_scales, rates)) * measure / row_sums
    transitions /= transitions.sum(axis=1, keepdims=True)
    expected = result.modes.to_numpy().reshape(3, -1) @ transitions.T / result.eigenvalues.to_numpy()[:, None]
    assert_allclose(result.transform(new_field).to_numpy().reshape(3, -1), expected, atol=1e-4)


def test_loaded_result_transforms_like_original(tmp_path):
    new_field = 288 + make_wave_field(20, 6, seed=4)
    result = decompose_field(**AUTHORS_STAGES)
    result.save(tmp_path / "result.nc")
    loaded = ct.load(tmp_path / "result.nc")
    assert loaded.pipeline == result.pipeline
    assert_allclose(loaded.transform(new_field), result.transform(new_field), atol=1e-6)
    assert_allclose(loaded.transform(FIELD), result.modes, atol=1e-3)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_eigenvalues_are_invariant_to_scale(factor):
    expected = decompose_field(**AUTHORS_STAGES).eigenvalues
    assert_allclose(decompose_field(factor * FIELD, **AUTHORS_STAGES).eigenvalues, expected, atol=1e-6)


def test_radius_of_duplicates_is_floored_at_tenth_of_mean():
    vectors = np.vstack([np.zeros((20, 3)), np.random.default_rng(0).standard_normal((80, 3))])
    radii = compute_radii(naive.compute_squared_distances(vectors))
    expected = np.maximum(radii, radii.mean() / 10)
    assert_allclose(knn_density.compute_training_radii(ct.Points.of_vectors(vectors)), expected)


def test_exactly_periodic_field_has_circle_harmonics_as_modes():
    field = np.sin(2 * np.pi * (np.arange(75)[:, None] / 12 - np.arange(6) / 6))
    result = ct.decompose(field, delays=6, n_modes=2, kernel=KNN_KERNEL)
    assert float(result.explained_variance.sum()) == pytest.approx(1, abs=0.01)


def test_bandwidth_is_selected_if_only_some_points_are_duplicates():
    vectors = np.vstack([np.zeros((200, 2)), 3 + np.random.default_rng(0).standard_normal((100, 2))])
    scales = np.repeat([1e4, 1.0], [200, 100])
    curve = knn_density.compute_neighbour_slope_curve(ct.Points.of_vectors(vectors), scales, 20)
    distances = naive.compute_squared_distances(vectors) * np.outer(scales, scales)
    is_kept = distances <= np.sort(distances, axis=1)[:, 19]
    exponents = distances[is_kept | is_kept.T] / curve[0, curve[1].argmax()]
    assert curve[1].max() == pytest.approx(np.average(exponents, weights=np.exp(-exponents)), rel=0.01)


def test_neighbours_that_are_all_duplicates_raise_error():
    field = np.sin(2 * np.pi * (np.arange(120)[:, None] / 12 - np.arange(6) / 6))
    with pytest.raises(ct.ChronotopeError, match=r"neighbors=30.*duplicates"):
        decompose_field(field, **AUTHORS_STAGES)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"neighbors": 20}, 'only with density="knn"'), ({"density": "nearest"}, "knn"), ({"neighbors": 1}, "neighbors")],
)
def test_invalid_settings_raise_error(settings, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        ct.create("kernel", "scaled-gaussian", **settings)


def test_pipeline_without_density_parameter_uses_gaussian_density():
    expected = naive.compute_spectrum(FIELD, WEIGHTS, 4, True, 3, SCALED_KERNEL)[0]
    assert_allclose(decompose_field(kernel=SCALED_KERNEL).eigenvalues, expected, atol=1e-6)
