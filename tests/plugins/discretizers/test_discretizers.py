"""Tests that the discretizers meet their tolerance, report their error, and raise an error when they fail."""

import re

import numpy as np
import pytest
import scipy.sparse.csgraph
from numpy.testing import assert_allclose

import chronotope as ct
import naive
from chronotope.solver.extension import extend_to_all_points
from chronotope.solver.spectral_problems import EigenfunctionProblem
from samples import SCALED_KERNEL, make_wave_field, simulate_kuramoto_sivashinsky

KERNEL = {"name": "scaled-gaussian", "bandwidth": 0.5, "density_bandwidth": 0.05, "dimension": 4}


@pytest.fixture(scope="module")
def exact_result():
    return ct.decompose(simulate_kuramoto_sivashinsky(700), delays=100, n_modes=12, kernel=KERNEL, discretizer="exact")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.long
def test_landmarks_meet_tolerance_and_reported_error_bounds_actual_error(exact_result, seed):
    result = ct.decompose(simulate_kuramoto_sivashinsky(700), delays=100, kernel=KERNEL, seed=seed)
    errors = np.abs(result.eigenvalues - exact_result.eigenvalues)
    reported_errors = result.diagnostics["eigenvalue_error"]
    assert result.diagnostics["discretizer"] == "landmarks"
    assert result.diagnostics["landmarks"] < result.diagnostics["points"] / 2
    assert np.all(errors <= reported_errors)
    assert np.all(reported_errors <= np.minimum(0.01, (1 - result.eigenvalues) / 10))
    assert naive.compute_min_cosine(result.modes[:8], exact_result.modes) > 0.98
    assert_allclose(result.transform(simulate_kuramoto_sivashinsky(700)), result.modes, atol=1e-3)
    inner_products = (result.dual_modes * result.modes.rename(mode="other")).mean(("time", "x"))
    assert_allclose(inner_products, np.eye(10), atol=1e-4)


@pytest.mark.long
def test_small_eigenvalues_are_resolved_to_one_tenth_of_their_values():
    field = simulate_kuramoto_sivashinsky(700)
    options = {"delays": 15, "kernel": {"name": "gaussian", "bandwidth": 4}}
    result = ct.decompose(field, **options)
    expected = ct.decompose(field, discretizer="exact", **options).eigenvalues
    reported_errors = result.diagnostics["eigenvalue_error"]
    is_resolvable = expected > 0.003
    assert expected[is_resolvable].min() < 0.02
    assert np.all(np.abs(result.eigenvalues - expected) <= reported_errors)
    assert np.all(reported_errors[is_resolvable] <= expected[is_resolvable] / 10)


@pytest.mark.long
def test_smaller_tolerance_increases_landmark_count(exact_result):
    coarse_result, fine_result = (
        ct.decompose(
            simulate_kuramoto_sivashinsky(700),
            delays=100,
            n_modes=5,
            kernel=KERNEL,
            discretizer={"name": "landmarks", "tolerance": tolerance},
        )
        for tolerance in (0.02, 1e-3)
    )
    assert fine_result.diagnostics["landmarks"] > coarse_result.diagnostics["landmarks"]
    assert np.abs(fine_result.eigenvalues - exact_result.eigenvalues).max() < 1e-3


@pytest.mark.parametrize(
    "stages",
    [
        {"normalizer": "bistochastic"},
        {"normalizer": "none"},
        {"eigensolver": "arpack"},
        {"eigensolver": "lobpcg"},
        {"kernel": "covariance", "normalizer": "none"},
    ],
    ids=str,
)
def test_landmarks_match_exact_with_non_default_stages(stages):
    field = make_wave_field(1200, 15, noise=0.3)
    options = {"delays": 6, "n_modes": 3, "kernel": {"name": "gaussian", "bandwidth": 0.5}} | stages
    result = ct.decompose(field, discretizer={"name": "landmarks", "tolerance": 0.02}, **options)
    expected = ct.decompose(field, discretizer="exact", **options | {"eigensolver": "auto"})
    assert result.diagnostics["landmarks"] <= 8192
    assert np.all(np.abs(result.eigenvalues - expected.eigenvalues) <= result.diagnostics["eigenvalue_error"])
    assert naive.compute_min_cosine(result.modes[:2], expected.modes) > 0.99
    assert_allclose(result.transform(field), result.modes, atol=1e-3)


def test_nlsa_on_landmarks_matches_exact():
    field = ct.create("source", "lorenz96", n_samples=17_000, n_sites=12).sample()
    options = {"delays": 30, "n_modes": 4, "kernel": {"name": "gaussian", "bandwidth": 12}}
    result, expected = (ct.decompose(field, "nlsa", discretizer=name, **options) for name in ("auto", "exact"))
    assert result.diagnostics["discretizer"] == "landmarks"
    assert np.all(np.abs(result.eigenvalues - expected.eigenvalues) <= result.diagnostics["eigenvalue_error"])
    assert_allclose(result.transform(field), result.modes, atol=1e-3)


def test_increasing_n_modes_preserves_leading_modes():
    small_result, large_result = (
        ct.decompose(simulate_kuramoto_sivashinsky(700), delays=100, n_modes=mode_count) for mode_count in (3, 25)
    )
    assert small_result.diagnostics["bandwidth"] == large_result.diagnostics["bandwidth"]
    differences = np.abs(small_result.eigenvalues - large_result.eigenvalues)
    assert np.all(differences <= small_result.diagnostics["eigenvalue_error"])
    assert (small_result.modes[0] * large_result.modes[0]).mean() > 0.995


def test_result_is_independent_of_worker_count():
    serial_result, parallel_result = (
        ct.decompose(simulate_kuramoto_sivashinsky(700), delays=100, n_modes=3, kernel=KERNEL, workers=worker_count)
        for worker_count in (1, 3)
    )
    assert np.array_equal(serial_result.modes, parallel_result.modes)


def make_circle_points(point_count):
    angles = 2 * np.pi * np.arange(point_count) / point_count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def compute_circle_eigenvalues(point_count, bandwidth):
    """Return the leading eigenvalues of the circulant kernel: the Fourier coefficients of a row, each twice."""
    kernel_row = np.exp(-(1 - make_circle_points(point_count)[:, 0]) / bandwidth)
    return np.repeat(np.fft.rfft(kernel_row).real[1:4] / kernel_row.sum(), 2)


@pytest.mark.long
def test_auto_selects_sparse_for_narrow_kernel_and_resolves_double_eigenvalues():
    kernel = {"name": "gaussian", "bandwidth": 1e-4}
    result = ct.decompose(make_circle_points(14_000), "nlsa", delays=1, n_modes=6, kernel=kernel)
    assert_allclose(1 - result.eigenvalues, 1 - compute_circle_eigenvalues(14_000, 1e-4), rtol=0.1)

    narrow_kernel = {"name": "gaussian", "bandwidth": 3e-7}
    result = ct.decompose(make_circle_points(60_000), "nlsa", delays=1, n_modes=6, kernel=narrow_kernel)
    assert result.diagnostics["discretizer"] == "sparse"
    assert_allclose(1 - result.eigenvalues, 1 - compute_circle_eigenvalues(60_000, 3e-7), rtol=0.1)


@pytest.mark.parametrize("solver", ["auto", "arpack", "lobpcg", "dense"])
@pytest.mark.parametrize("discretizer", ["exact", "sparse"])
def test_eigensolvers_resolve_double_eigenvalues(solver, discretizer):
    field = make_circle_points(1200)
    kernel = {"name": "gaussian", "bandwidth": 2e-3}
    result = ct.decompose(
        field, "nlsa", delays=1, n_modes=6, kernel=kernel, eigensolver=solver, discretizer=discretizer
    )
    assert_allclose(1 - result.eigenvalues, 1 - compute_circle_eigenvalues(1200, 2e-3), rtol=0.02)


@pytest.mark.parametrize("solver", ["arpack", "lobpcg"])
def test_convergence_error_suggests_remedy(solver):
    field = make_circle_points(1200)
    kernel = {"name": "gaussian", "bandwidth": 2e-4}
    with pytest.raises(ct.ConvergenceError, match=r"did not converge.*Try"):
        ct.decompose(field, "nlsa", delays=1, kernel=kernel, eigensolver={"name": solver, "max_iterations": 1})


def test_sparse_neighbors_match_truncated_reference_and_report_dropped_mass():
    field = make_wave_field(60)
    vectors, speeds, measure = naive.build_points(field, np.ones(6), 4, True)
    full_matrix = naive.build_kernel_matrix(vectors=vectors, speeds=speeds, measure=measure, **SCALED_KERNEL)
    is_neighbour = full_matrix >= np.sort(full_matrix, axis=1)[:, [-20]]
    truncated_matrix = np.where(is_neighbour | is_neighbour.T, full_matrix, 0)
    truncated_eigenvalues, full_eigenvalues = (
        np.sort(np.linalg.eigvals(naive.normalise_kernel(matrix, measure)).real)[-2:-5:-1]
        for matrix in (truncated_matrix, full_matrix)
    )
    expected_dropped_mass = 1 - np.mean(truncated_matrix.sum(axis=1) / full_matrix.sum(axis=1))

    result = ct.decompose(
        field, delays=4, n_modes=3, kernel=SCALED_KERNEL, discretizer={"name": "sparse", "neighbors": 20}
    )
    assert_allclose(result.eigenvalues, truncated_eigenvalues, atol=1e-3)
    assert result.diagnostics["dropped_mass"] == pytest.approx(expected_dropped_mass, abs=0.02)
    assert np.all(np.abs(truncated_eigenvalues - full_eigenvalues) <= result.diagnostics["eigenvalue_error"])
    assert_allclose(result.transform(field), result.modes, atol=1e-3)


@pytest.mark.parametrize("discretizer", ["auto", "sparse"])
def test_disconnected_kernel_error_suggests_bandwidth_that_connects_graph(discretizer):
    field = (np.repeat([0, 10, 25], 150) + np.random.default_rng(0).uniform(size=450))[:, None]
    adjacency = naive.compute_squared_distances(field) < 4
    assert scipy.sparse.csgraph.connected_components(adjacency)[0] == 3
    with pytest.raises(ct.ChronotopeError, match="3 connected components") as exc_info:
        ct.decompose(field, delays=1, n_modes=3, kernel={"name": "gaussian", "bandwidth": 0.1}, discretizer=discretizer)
    suggested_bandwidth = float(re.search(r"Try bandwidth=(\S+)\.$", str(exc_info.value))[1])
    result = ct.decompose(field, delays=1, n_modes=2, kernel={"name": "gaussian", "bandwidth": suggested_bandwidth})
    assert result.eigenvalues[0] < 1 - 1e-6


@pytest.mark.parametrize(
    "stages",
    [{"discretizer": "exact", "eigensolver": "dense"}, {"discretizer": "sparse"}, {"n_modes": 10_000}],
    ids=str,
)
def test_decompose_rejects_problem_exceeding_memory_before_solving(stages):
    with pytest.raises(ct.ChronotopeError, match=r"needs about [\d,.]+ GB"):
        ct.decompose(make_wave_field(40_000, 50), delays=2, kernel={"name": "gaussian", "bandwidth": 1.0}, **stages)


def test_extension_assigns_mode_means_to_point_outside_landmark_support():
    cube, _ = ct.Field(make_wave_field(500, 40)).strip()
    view = ct.View.fit(cube, ct.create("embedding", "delay", delays=1), per_site=True)
    rng = np.random.default_rng(0)
    points = view.points(cube)
    kernel = ct.create("kernel", "gaussian", bandwidth=0.3).fit(points)
    level = next(ct.create("discretizer", "landmarks").levels(kernel, points, rng))
    problem = EigenfunctionProblem(ct.create("normalizer", "diffusion-maps"))
    (node_functions,) = problem.solve([level], 2, ct.create("eigensolver", "auto"), rng).sides
    cube.values[0, 0] = 30
    with pytest.warns(ct.ChronotopeWarning, match="1 of the points"):
        functions = extend_to_all_points(node_functions, view.points(cube), 2)
    mode_means = np.average(functions.values, axis=0, weights=points.weights * functions.density)
    assert_allclose(functions.values[0], mode_means, atol=1e-7)
    assert functions.min_denominator > 0
