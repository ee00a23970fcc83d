"""Tests of mathematical invariants over the valid combinations of stages, against the naive reference."""

import functools
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
import naive
from samples import SCALED_KERNEL, make_wave_field

FIELD = 288 + make_wave_field() + np.linspace(0, 0.4, 6)
WEIGHTS = np.linspace(1, 3, 6)
KERNELS = [
    SCALED_KERNEL,
    SCALED_KERNEL | {"speed": False},
    {"name": "gaussian", "bandwidth": 0.8},
    {"name": "covariance"},
]
NORMALIZERS = [
    {"name": "diffusion-maps"},
    {"name": "diffusion-maps", "alpha": 0.5},
    {"name": "bistochastic"},
    {"name": "two-step"},
    {"name": "none"},
]
DISCRETIZERS = ["auto", "exact", {"name": "exact", "memory": 0}, "landmarks", "pivoted", "sparse"]
SOLVERS = ["auto", "arpack", "lobpcg", "dense"]


def select_pairwise_cover(combinations):
    """Yield a greedy subset of `combinations` that contains every pair of choices that occurs in any of them.

    Pairwise coverage is sufficient because each stage interacts only with the adjacent stages.
    """
    pair_sets = [set(itertools.combinations(enumerate(map(str, combination)), 2)) for combination in combinations]
    uncovered_pairs = set().union(*pair_sets)
    while uncovered_pairs:
        best_index = max(range(len(pair_sets)), key=lambda index: len(pair_sets[index] & uncovered_pairs))
        uncovered_pairs -= pair_sets[best_index]
        yield combinations[best_index]


VALID_COMBINATIONS = [
    (method, kernel, normalizer, discretizer, solver)
    for method, kernel, normalizer, discretizer, solver in itertools.product(
        ["vsa", "nlsa"], KERNELS, NORMALIZERS, DISCRETIZERS, SOLVERS
    )
    if kernel["name"] != "covariance" or (normalizer["name"] == "none" and discretizer != "sparse")
]
PAIRWISE_COMBINATIONS = list(select_pairwise_cover(VALID_COMBINATIONS))


@functools.cache
def compute_reference_spectrum(method, kernel_json, normalizer_json):
    """Return the naive eigenvalues, modes and measure of `FIELD`. The stages are JSON strings, which are hashable."""
    return naive.compute_spectrum(
        FIELD, WEIGHTS, 4, method == "vsa", 3, json.loads(kernel_json), json.loads(normalizer_json)
    )


def flatten_modes(modes):
    """Return `modes` as a matrix of shape (point, mode)."""
    return modes.to_numpy().reshape(len(modes), -1).T


@pytest.mark.parametrize(("method", "kernel", "normalizer", "discretizer", "solver"), PAIRWISE_COMBINATIONS, ids=str)
def test_invariants_hold_for_every_pair_of_stages(method, kernel, normalizer, discretizer, solver):
    field = ct.Field(FIELD, weights=WEIGHTS)
    stages = {"kernel": kernel, "normalizer": normalizer, "discretizer": discretizer}
    result = ct.decompose(field, method, delays=4, n_modes=3, eigensolver=solver, **stages)
    expected_eigenvalues, expected_modes, measure = compute_reference_spectrum(
        method, json.dumps(kernel), json.dumps(normalizer)
    )
    modes = flatten_modes(result.modes)
    dual_modes = flatten_modes(result.dual_modes)

    errors = np.abs(result.eigenvalues.to_numpy() - expected_eigenvalues)
    assert errors.max() < (0.01 if discretizer == "sparse" else 1e-4)
    assert np.all(errors <= result.diagnostics["eigenvalue_error"] + 1e-6)
    assert_allclose(np.abs(measure @ (modes * expected_modes)), 1, atol=0.01 if discretizer == "sparse" else 1e-3)
    assert_allclose(measure @ modes**2, 1, atol=1e-6)
    assert_allclose((dual_modes.T * measure) @ modes, np.eye(3), atol=1e-6)
    assert_allclose(result.transform(field), result.modes, atol=1e-3)
    if solver != "dense":
        dense_result = ct.decompose(field, method, delays=4, n_modes=3, eigensolver="dense", **stages)
        assert np.all(measure @ (modes * flatten_modes(dense_result.modes)) > 0.99)


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_eigenvalues_match_reference_for_random_fields(seed, delays, stride, per_site):
    rng = np.random.default_rng(seed)
    values = 300 + rng.standard_normal((36, 4)).cumsum(axis=0) / 4
    weights = rng.uniform(0.1, 1, 4)
    method = "vsa" if per_site else "nlsa"
    kernel = SCALED_KERNEL | {"bandwidth": 2.0}
    field = ct.Field(values, weights=weights, anomalies=None)
    result = ct.decompose(field, method, delays=delays, stride=stride, n_modes=2, kernel=kernel)
    expected = naive.compute_spectrum(values, weights, delays, per_site, 2, kernel, stride=stride)[0]
    assert_allclose(result.eigenvalues, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "shape", "delays"), [("vsa", (400, 6), 40), pytest.param("nlsa", (2200, 12), 30, marks=pytest.mark.long)]
)
@pytest.mark.parametrize("memory_limit", [1, 0])
def test_float32_tiles_match_reference_for_field_in_kelvins(method, shape, delays, memory_limit):
    field = 288 + make_wave_field(*shape, noise=0.3)
    weights = np.linspace(1, 3, shape[1])
    discretizer = {"name": "exact", "memory": memory_limit}
    result = ct.decompose(
        ct.Field(field, weights=weights),
        method,
        delays=delays,
        n_modes=4,
        kernel=SCALED_KERNEL,
        discretizer=discretizer,
    )
    vectors, speeds, measure = naive.build_points(field, weights, delays, method == "vsa")
    matrix = naive.normalise_kernel(
        naive.build_kernel_matrix(vectors=vectors, speeds=speeds, measure=measure, **SCALED_KERNEL), measure
    )
    modes = flatten_modes(result.modes).astype(float)
    assert result.modes.dtype == np.float32
    assert_allclose(result.eigenvalues, np.linalg.eigvalsh(np.sqrt(matrix * matrix.T))[-2:-6:-1], atol=1e-4)
    assert_allclose(matrix @ modes, modes * result.eigenvalues.to_numpy(), atol=5e-3)
    assert_allclose((flatten_modes(result.dual_modes).T * measure) @ modes, np.eye(4), atol=1e-4)
    assert_allclose(result.transform(field), result.modes, atol=1e-3)


def test_vsa_coefficients_variances_and_reconstruction_match_formulas():
    result = ct.decompose(ct.Field(FIELD, weights=WEIGHTS), delays=4, n_modes=3, kernel=SCALED_KERNEL)
    modes = flatten_modes(result.modes)
    dual_modes = flatten_modes(result.dual_modes)
    measure = compute_reference_spectrum("vsa", json.dumps(SCALED_KERNEL), json.dumps(NORMALIZERS[0]))[2]
    window_end_values = FIELD[3:].ravel()
    windows = np.lib.stride_tricks.sliding_window_view(FIELD, 4, axis=0).reshape(-1, 4)
    anomalies = windows - measure @ windows
    explained = np.square((measure * anomalies.T) @ modes).sum(axis=0) / np.sum(measure @ anomalies**2)
    assert_allclose(result.coefficients, (measure * window_end_values) @ dual_modes, atol=1e-7)
    assert_allclose(result.explained_variance, explained, atol=1e-9)
    assert_allclose(result.diagnostics["participation"], 1 / (measure @ modes**4))
    assert_allclose(
        result.reconstruct(2, mean=False, direct=True), result.coefficients[1] * result.modes[1], atol=1e-12
    )


@pytest.mark.parametrize("method", ["vsa", "nlsa"])
def test_reconstruction_from_all_modes_equals_field(method):
    field = 280 + np.random.default_rng(0).standard_normal((12, 3))
    mode_count = 29 if method == "vsa" else 9
    result = ct.decompose(field, method, delays=3, n_modes=mode_count, kernel={"name": "gaussian", "bandwidth": 1.5})
    assert_allclose(result.reconstruct(), field, atol=1e-6)


@pytest.mark.parametrize("method", ["nlsa", "mssa"])
@pytest.mark.parametrize("delays", [5, 60])
def test_patterns_are_projections_on_dual_modes_and_reconstruction_averages_windows(method, delays):
    field = 10 + make_wave_field(200)
    result = ct.decompose(ct.Field(field, weights=WEIGHTS), method, delays=delays, n_modes=3)
    windows = naive.build_windows(field - field.mean(axis=0), delays)
    modes = flatten_modes(result.modes)
    dual_modes = flatten_modes(result.dual_modes)
    patterns = np.einsum("tk,tsl->kls", dual_modes, windows) / len(windows)
    mode_projections = np.einsum("tk,tsl->kls", modes, windows) / len(windows)
    energies = np.einsum("kls,s->k", mode_projections**2, WEIGHTS)
    assert_allclose(result.spatial_patterns, patterns, atol=1e-9)
    assert_allclose(result.explained_variance, energies * len(windows) / np.einsum("tsl,s->", windows**2, WEIGHTS))
    window_average = naive.average_windows(modes[:, ::2], patterns[::2])
    assert_allclose(result.reconstruct([1, 3], mean=False), window_average, atol=1e-9)
    assert_allclose(result.reconstruct(1, mean=False, direct=True), np.outer(modes[:, 0], patterns[0, 0]), atol=1e-9)


@pytest.mark.parametrize(
    ("shape", "delays", "stride"),
    [((50, 400), 1, 1), ((900, 7), 1, 1), ((1300, 1100), 1, 1), ((90, 5), 6, 2), ((700, 9), 64, 1), ((500, 4), 50, 3)],
)
@pytest.mark.parametrize("solver", ["auto", "arpack", "lobpcg"])
def test_pod_and_mssa_match_svd_of_delay_matrix(shape, delays, stride, solver):
    field = 288 + make_wave_field(*shape, noise=0.5)
    weights = np.linspace(1, 3, shape[1])
    options = {"method": "pod"} if delays == 1 else {"method": "mssa", "delays": delays, "stride": stride}
    result = ct.decompose(ct.Field(field, weights=weights), n_modes=4, eigensolver=solver, **options)
    delay_matrix = naive.build_points(field - field.mean(axis=0), weights, delays, False, stride)[0]
    left_vectors, singular_values, _ = np.linalg.svd(delay_matrix, full_matrices=False)
    assert_allclose(result.eigenvalues, singular_values[:4] ** 2 / len(delay_matrix), rtol=1e-8)
    assert_allclose(result.explained_variance, singular_values[:4] ** 2 / np.sum(singular_values**2), rtol=1e-8)
    assert naive.compute_min_cosine(result.modes, left_vectors[:, :4].T) > 1 - 1e-8
    assert_allclose(result.transform(field), result.modes, atol=1e-5)


def test_max_slope_bandwidth_and_dimension_match_published_definition():
    vectors, _, measure = naive.build_points(FIELD, WEIGHTS, 4, True)
    squared_distances = naive.compute_squared_distances(vectors)
    bandwidths = np.geomspace(1e-3, 10, 300)
    kernel_sums = [measure @ np.exp(-squared_distances / bandwidth) @ measure for bandwidth in bandwidths]
    slopes = np.gradient(np.log(kernel_sums), np.log(bandwidths))
    kernel = {"name": "gaussian", "bandwidth": "max-slope"}
    diagnostics = ct.decompose(ct.Field(FIELD, weights=WEIGHTS), delays=4, n_modes=2, kernel=kernel).diagnostics
    assert diagnostics["bandwidth"] == pytest.approx(bandwidths[slopes.argmax()], rel=0.06)
    assert diagnostics["dimension"] == pytest.approx(2 * slopes.max(), rel=0.005)
