"""Tests of coherent sets computed from full trajectories with the dynamic Laplacian."""

import functools

import numpy as np
import pytest
import scipy.linalg
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from sklearn.metrics import adjusted_rand_score

import chronotope as ct
from chronotope.analysis.trajectories.coherent_cores import detect_cores
from chronotope.analysis.trajectories.core_isolation import is_core_isolated
from chronotope.analysis.trajectories.domain_checks import has_left_initial_region
from chronotope.analysis.trajectories.particle_mesh import Mesh
from chronotope.analysis.trajectories.point_cloud import PointCloud
from chronotope.analysis.trajectories.rim_strays import remove_stray_rims

pytestmark = pytest.mark.filterwarnings("ignore::chronotope.ChronotopeWarning")


@functools.cache
def sample_double_gyre(**options):
    return ct.create("source", "double-gyre", **options).sample()


@functools.cache
def sample_shear_flow(*eddy_centres):
    """Return trajectories in a steady shear with Gaussian eddies, and the stream function at each initial position."""
    axes = {"x": np.arange(-30, 30, 0.1), "y": np.arange(-4, 4, 0.1)}
    x, y = xr.broadcast(*(xr.DataArray(values, {name: values}) for name, values in axes.items()))
    stream_function = sum(np.exp(-((x - centre) ** 2) - y**2) for centre in eddy_centres) - 0.15 * y**2
    velocity = (stream_function.differentiate("y"), -stream_function.differentiate("x"))
    start = np.random.default_rng(0).uniform([-5, -3], [5, 3], (3000, 2))
    trajectories = ct.advect(velocity, start, np.arange(0, 21, 2))
    stream_values = stream_function.interp(x=xr.DataArray(start[:, 0]), y=xr.DataArray(start[:, 1])).to_numpy()
    return trajectories, stream_values


def make_gaussian_spec(bandwidth):
    return {"name": "gaussian", "bandwidth": bandwidth}


def compute_kernel_matrices(positions, bandwidth):
    """Return the Gaussian kernel matrices (time, particle, particle), with 0 where a position is missing."""
    displacements = positions.swapaxes(0, 1)[:, :, None] - positions.swapaxes(0, 1)[:, None]
    return np.nan_to_num(np.exp(-np.square(displacements).sum(axis=-1) / bandwidth))


def compute_reference_spectrum(positions, bandwidth):
    """Return the nontrivial eigenpairs of the operator that the manual defines, using dense matrices."""
    kernel_matrices = compute_kernel_matrices(positions, bandwidth) * (1 - np.eye(len(positions)))
    scales = (kernel_matrices.sum(axis=2) + 0.1) ** -0.5
    affinity = np.einsum("ti,tij,tj->ij", scales, kernel_matrices, scales)
    degrees = affinity.sum(axis=1)
    affinity += np.diag(0.01 * degrees) + 1e-4 * np.outer(degrees, degrees) / degrees.sum()
    affinity /= np.sqrt(np.outer(affinity.sum(axis=1), affinity.sum(axis=1)))
    eigenvalues, eigenvectors = scipy.linalg.eigh(affinity, np.diag(affinity.sum(axis=1)))
    return eigenvalues[::-1][1:], eigenvectors[:, ::-1][:, 1:]


def project_to_sphere(positions, centre):
    """Map `positions` in the unit square to a patch 1,000 km wide around `centre`, a longitude and a latitude."""
    east, north = np.moveaxis((positions - 0.5) * 1000 / 6371, -1, 0)
    unit_vectors = np.stack([np.sqrt(1 - east**2 - north**2), east, north], axis=-1)
    rotation = Rotation.from_euler("yz", [-centre[1], centre[0]], True).as_matrix()
    x, y, z = np.moveaxis(unit_vectors @ rotation.T, -1, 0)
    return np.degrees(np.stack([np.arctan2(y, x), np.arcsin(z)], axis=-1))


@pytest.mark.parametrize("discretizer", ["auto", "exact", "sparse"])
def test_discretizer_matches_reference_spectrum_within_reported_error(discretizer):
    trajectories = sample_double_gyre(n_particles=500, n_times=11, missing=0.2)
    eigenvalues, eigenvectors = compute_reference_spectrum(trajectories.positions, 0.008)
    result = ct.decompose(trajectories, kernel=make_gaussian_spec(0.008), discretizer=discretizer, n_modes=4)
    errors = result.diagnostics["eigenvalue_error"].to_numpy()
    assert result.diagnostics["discretizer"] == discretizer.replace("auto", "mesh")
    assert np.all(np.abs(result.singular_values - eigenvalues[:4]) <= errors + 1e-9)
    assert np.all(errors < 0.06 * (1 - eigenvalues[:4]))
    assert abs(np.corrcoef(result.present[0], eigenvectors[:, 0])[0, 1]) > 0.999


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 20))
def test_mesh_operator_is_symmetric_and_matches_gaussian_moments(seed, dimension, column_count):
    rng = np.random.default_rng(seed)
    positions = rng.random((250, 9, dimension))
    positions[rng.random((250, 9)) < 0.2] = np.nan
    mesh = Mesh.from_positions(positions, np.zeros(dimension), 0.03)
    scales = mesh.split_scales(np.ones((250, 9)))
    matrix = mesh.multiply_block(scales, np.eye(250))
    block = rng.standard_normal((250, column_count))
    assert_allclose(matrix, matrix.T, atol=1e-5)
    assert_allclose(mesh.multiply_block(scales, block), matrix @ block, atol=1e-3)
    assert_allclose(sum(mesh.compute_row_sums()).sum(axis=1), matrix.sum(axis=1), rtol=1e-4)

    # Compare the zeroth and second moments of the two kernels at the first time.
    mesh_kernel = mesh.multiply_block(mesh.split_scales(np.eye(9)[[0] * 250]), np.eye(250))
    exact_kernel = compute_kernel_matrices(positions, 0.03)[0]
    squared_distances = np.nan_to_num(np.square(positions[:, None, 0] - positions[:, 0]).sum(axis=-1))
    actual_moments = [mesh_kernel.sum(), (mesh_kernel * squared_distances).sum()]
    expected_moments = [exact_kernel.sum(), (exact_kernel * squared_distances).sum()]
    assert_allclose(actual_moments, expected_moments, rtol=0.05)


def test_double_gyre_partition_matches_with_80_percent_missing_positions():
    complete, incomplete = (ct.decompose(sample_double_gyre(missing=missing)) for missing in (0, 0.8))
    assert complete.suggested_sets == incomplete.suggested_sets == 3
    labels = [result.partition().present for result in (complete, incomplete)]
    assert adjusted_rand_score(*labels) >= 0.9
    is_unobserved = np.isnan(sample_double_gyre(missing=0.8).positions).all(axis=(1, 2))
    assert np.array_equal(labels[1] < 0, is_unobserved)


@pytest.mark.long
def test_partition_matches_with_80_percent_missing_positions_averaged_over_seeds():
    def compute_labels(seed, missing):
        return ct.decompose(sample_double_gyre(seed=seed, missing=missing)).partition(3).present

    scores = [adjusted_rand_score(compute_labels(seed, 0), compute_labels(seed, 0.8)) for seed in range(20)]
    assert np.mean(scores) >= 0.9


@pytest.mark.parametrize("seed", [0, 5])
def test_bickley_jet_partition_has_six_vortices_in_two_rows(seed):
    trajectories = ct.create("source", "bickley-jet", n_particles=3000, n_times=21, seed=seed).sample()
    partition = ct.decompose(trajectories).partition()
    vortex_labels = np.flatnonzero(partition.radii.max("time") < 1.3)
    phasors = np.exp(2j * np.pi * trajectories.positions[:, 0, 0] / trajectories.period[0])
    # The crests and troughs of the third wave are a sixth of the period apart, on alternate sides of the jet.
    # The offsets are therefore measured in sixths of the period.
    offsets = [np.angle(phasors[partition.present == label].mean()) * 3 / np.pi for label in vortex_labels]
    sides = [np.sign(trajectories.positions[partition.present == label, 0, 1].mean()) for label in vortex_labels]
    assert sorted(np.rint(offsets) % 6) == [0, 1, 2, 3, 4, 5]
    assert_allclose(sides, -((-1) ** np.rint(offsets)))


@pytest.mark.parametrize(("duration", "seed"), [(10, 1), (16, 0)])
def test_meandering_jet_is_not_classified_as_open_domain(duration, seed):
    trajectories = ct.create(
        "source", "bickley-jet", n_particles=8000, duration=duration, n_times=3, seed=seed
    ).sample()
    assert not has_left_initial_region(PointCloud(trajectories.positions, np.array([trajectories.period[0], 0])))


@pytest.mark.parametrize("centre", [(180, 20), (0, 90), (33, -89)])
def test_spherical_result_matches_planar_result_at_date_line_and_poles(centre):
    positions = sample_double_gyre(n_particles=1000).positions
    planar = ct.decompose(ct.Trajectories(1000 * positions), kernel=make_gaussian_spec(3000))
    spherical_trajectories = ct.Trajectories(project_to_sphere(positions, centre), sphere=True)
    spherical = ct.decompose(spherical_trajectories, kernel=make_gaussian_spec(3000))
    assert_allclose(1 - spherical.singular_values, 1 - planar.singular_values, rtol=0.04)
    assert adjusted_rand_score(spherical.partition(3).present, planar.partition(3).present) > 0.95

    snapshots = (positions[:300, 0], positions[:300, 3])
    planar_pairs = ct.Pairs(*(1000 * snapshot for snapshot in snapshots))
    spherical_pairs = ct.Pairs(*(project_to_sphere(snapshot, centre) for snapshot in snapshots), sphere=True)
    planar = ct.decompose(planar_pairs, kernel=make_gaussian_spec(2e4))
    spherical = ct.decompose(spherical_pairs, kernel=make_gaussian_spec(2e4))
    assert_allclose(spherical.singular_values, planar.singular_values, atol=3e-3)


def test_periodic_boundary_does_not_split_sets():
    rng = np.random.default_rng(0)
    expected_labels = rng.integers(2, size=600)
    x = (5 * expected_labels[:, None] + np.linspace(0, 7, 8) + rng.uniform(-1.5, 1.5, (600, 8))) % 10
    for positions, period in ((x[..., None], 10), (np.dstack([x, rng.random(x.shape)]), (10, None))):
        result = ct.decompose(ct.Trajectories(positions, period=period), boundary="closed")
        assert adjusted_rand_score(result.partition().present, expected_labels) == 1


@settings(max_examples=4)
@given(st.integers(0, 999), st.sampled_from([1e-6, 1e5]))
def test_defaults_are_invariant_under_permutation_scaling_and_time_reversal(seed, scale):
    trajectories = sample_double_gyre(n_particles=800, n_times=9)
    permutation = np.random.default_rng(seed).permutation(800)
    original = ct.decompose(trajectories)
    transformed = ct.decompose(ct.Trajectories(scale * trajectories.positions[permutation, ::-1]))
    assert transformed.diagnostics["bandwidth"] == pytest.approx(scale**2 * original.diagnostics["bandwidth"], rel=0.03)
    assert_allclose(1 - transformed.singular_values, 1 - original.singular_values, rtol=0.08)


def test_drifters_with_irregular_times_and_lifetimes_match_complete_trajectories():
    trajectories = sample_double_gyre(n_particles=1500, n_times=201)
    rng = np.random.default_rng(0)
    release_indices = rng.integers(-60, 140, 1500)[:, None]
    is_active = (np.arange(201) >= release_indices) & (np.arange(201) < release_indices + 120)
    is_observed = is_active & (rng.random((1500, 201)) < 0.4)
    ids, time_indices = np.nonzero(is_observed)
    jitter = rng.uniform(0, 1e-4, len(ids))
    times = trajectories.times[time_indices] + jitter
    drifters = ct.Trajectories.from_fixes(ids, times, trajectories.positions[is_observed])
    expected = ct.decompose(ct.Trajectories(trajectories.positions[:, ::10]))
    assert abs(np.corrcoef(ct.decompose(drifters).present[0], expected.present[0])[0, 1]) > 0.95


def test_outliers_are_excluded_without_changing_partition():
    positions = sample_double_gyre(n_particles=1000).positions
    outliers = 3 + np.arange(24)[:, None, None] // 3 + np.random.default_rng(0).uniform(0, 0.02, (24, 21, 2))
    result = ct.decompose(ct.Trajectories(np.vstack([positions, outliers, np.full((1, 21, 2), -40)])))
    labels = result.partition(3).present.to_numpy()
    assert np.all(labels[1000:] == -1)
    assert result.diagnostics["left_out"] == "25 particles with too few neighbours"
    expected_labels = ct.decompose(ct.Trajectories(positions)).partition(3).present
    assert adjusted_rand_score(labels[:1000], expected_labels) > 0.9


@pytest.mark.parametrize("missing_fraction", [0, 0.4])
def test_open_domain_partition_labels_only_eddies(missing_fraction):
    trajectories, stream_values = sample_shear_flow(-2.5, 2.5)
    is_missing = np.random.default_rng(1).random((3000, 11, 1)) < missing_fraction
    result = ct.decompose(ct.Trajectories(np.where(is_missing, np.nan, trajectories.positions)))
    assert result.diagnostics["boundary"].startswith("open")
    labels = result.partition().present.to_numpy()
    final_x = trajectories.positions[:, -1, 0]
    assert sorted(final_x[labels == label].mean() > 0 for label in range(labels.max() + 1)) == [0, 1]
    # The flow is steady, so streamlines are closed where the stream function exceeds its saddle value, about 0.
    assert np.mean(stream_values[labels >= 0] > 0) > 0.85
    assert np.all(np.abs(np.abs(final_x[labels >= 0]) - 2.5) < 2.5)
    assert np.all(labels[stream_values > 0.3] >= 0)
    assert result.membership().sizes["set"] == 2


def test_cellular_flow_partition_has_one_set_per_eddy():
    axis = np.arange(-4, 30, 0.2)
    x, y = xr.broadcast(*(xr.DataArray(axis, {name: axis}) for name in "xy"))
    start = np.mgrid[0:22:0.3, 0:22:0.3].reshape(2, -1).T + 0.1
    # The eddies of sin x sin y occupy squares of side π, and the added current passes between them.
    trajectories = ct.advect((np.sin(x) * np.cos(y) + 0.15, -np.cos(x) * np.sin(y)), start, np.arange(0, 13, 2))
    labels = ct.decompose(trajectories).partition().present.to_numpy()
    cell_indices = (start // np.pi) @ [7, 1]
    assert labels.max() + 1 == 49
    assert adjusted_rand_score(labels[labels >= 0], cell_indices[labels >= 0]) > 0.9


def test_open_domain_spectrum_matches_between_mesh_and_exact_discretizers():
    trajectories = ct.Trajectories(sample_shear_flow(-2.5, 2.5)[0].positions[:900])
    mesh, exact = (ct.decompose(trajectories, discretizer=name, n_modes=3) for name in ("auto", "exact"))
    assert mesh.suggested_sets == exact.suggested_sets == 2
    assert np.all(np.abs(mesh.singular_values - exact.singular_values) <= mesh.diagnostics["eigenvalue_error"])


def test_shear_without_eddies_reports_no_coherent_cores():
    trajectories = sample_shear_flow()[0]
    with pytest.warns(ct.ChronotopeWarning, match="no part of the cloud stays"):
        result = ct.decompose(trajectories)
    assert result.diagnostics["boundary"].startswith("closed, though")
    assert result.suggested_sets is None
    assert "no core" in result.partition().doubt
    with pytest.raises(ct.ChronotopeError, match="gives no sets"):
        ct.decompose(trajectories, boundary="open")


def test_partition_of_stationary_particles_is_flagged_as_ambiguous():
    start = np.random.default_rng(0).random((800, 1, 2)) * [3, 1]
    assert "shape of the cloud" in ct.decompose(ct.Trajectories(start.repeat(4, axis=1))).partition(2).doubt
    assert ct.decompose(sample_double_gyre(n_particles=1000)).partition(3).doubt is None


def test_partition_of_rarely_observed_particles_is_flagged_as_ambiguous():
    assert "at most twice" in ct.decompose(sample_double_gyre(n_particles=1500, missing=0.9)).partition(3).doubt


def test_partition_finds_more_disconnected_eddies_than_default_mode_count():
    expected_labels = np.arange(14).repeat(20)
    rng = np.random.default_rng(0)
    trajectories = ct.Trajectories(10 * expected_labels[:, None, None] + rng.random((280, 6, 2)))
    assert adjusted_rand_score(ct.decompose(trajectories).partition().present, expected_labels) == 1
    assert "larger n_modes" in ct.decompose(trajectories, n_modes=5).partition().doubt


def test_plot_defaults_to_times_with_many_observed_particles():
    positions = sample_double_gyre(n_particles=300, n_times=9).positions.copy()
    positions[3:, [0, 1, 8]] = np.nan
    figure = ct.decompose(ct.Trajectories(positions)).plot(2)
    assert [axes.get_title() for axes in figure.axes[:2]] == ["time 2", "time 7"]


def test_four_dimensional_trajectories_use_exact_discretizer_with_either_kernel():
    rng = np.random.default_rng(0)
    expected_labels = rng.integers(2, size=300)
    trajectories = ct.Trajectories(rng.standard_normal((300, 5, 4)) + 4 * expected_labels[:, None, None])
    for kernel in ("gaussian", {"name": "scaled-gaussian", "speed": False}):
        result = ct.decompose(trajectories, kernel=kernel)
        assert result.diagnostics["discretizer"] == "exact"
        assert adjusted_rand_score(result.partition().present, expected_labels) > 0.98


def test_saved_result_round_trips_and_transforms_new_particles(tmp_path):
    all_trajectories = sample_double_gyre(n_particles=1500)
    dates = np.datetime64("2020-01-01") + np.arange(21)
    ids = [f"buoy {index}" for index in range(1400)]
    training_trajectories = ct.Trajectories(all_trajectories.positions[:1400], dates, ids=ids)
    ct.testing.check_decomposer(ct.create("decomposer", "coherent-sets"), training_trajectories)
    result = ct.decompose(training_trajectories)
    result.save(tmp_path / "sets.nc")
    loaded = ct.load(tmp_path / "sets.nc")
    xr.testing.assert_identical(loaded.partition().radii, result.partition().radii)
    assert_allclose(loaded.positions(time="2020-01-08"), training_trajectories.positions[:, 7])

    expected = ct.decompose(all_trajectories).present[0, 1400:]
    for actual in (
        loaded.transform(ct.Trajectories(all_trajectories.positions[1400:, 5:9], dates[5:9])),
        loaded.transform(all_trajectories.positions[1400:, 10], time=10),
    ):
        assert abs(np.corrcoef(actual[0], expected)[0, 1]) > 0.98
    assert loaded.transform([[0.5, 0.5], [9, 9]])["outside"].to_numpy().tolist() == [False, True]


def test_plot_and_animation_show_particles_at_requested_times(tmp_path):
    trajectories = sample_double_gyre(n_particles=300, n_times=5)
    result = ct.decompose(trajectories)
    for axes, time_index in zip(result.plot(2, times=[0.25, 1]).axes, (1, 4), strict=False):
        plotted_positions = axes.collections[0].get_offsets()
        assert_allclose(np.sort(plotted_positions, axis=0), np.sort(trajectories.positions[:, time_index], axis=0))

    result.animate(2, frames=3).save(tmp_path / "sets.gif", writer="pillow")
    assert pytest.importorskip("PIL.Image").open(tmp_path / "sets.gif").n_frames == 3

    date_line_trajectories = ct.Trajectories(project_to_sphere(trajectories.positions, (180, 0)), sphere=True)
    date_line_axes = ct.decompose(date_line_trajectories).plot(2).axes[0]
    assert np.ptp(date_line_axes.collections[0].get_offsets()[:, 0]) < 10


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: ct.Trajectories(np.zeros((9, 2))), "particle, time, coordinate"),
        (lambda: ct.Trajectories(np.zeros((9, 3, 2)), [0, 2, 1]), "in order"),
        (lambda: ct.Trajectories(np.zeros((9, 3, 2)), np.zeros((9, 3))), "from_fixes"),
        (lambda: ct.Trajectories(np.full((9, 3, 2), 120), sphere=True), "120 is not a valid latitude"),
        (lambda: ct.Pairs(np.zeros((9, 2)), np.zeros((9, 2)), 360, sphere=True), "no `period`"),
        (lambda: ct.decompose(ct.Trajectories(np.zeros((50, 3, 2)))), "same|share their places"),
        (
            lambda: ct.decompose(sample_double_gyre(n_particles=300, n_times=5), kernel=make_gaussian_spec(1e-9)),
            "wider bandwidth",
        ),
        (lambda: ct.decompose(ct.Trajectories(np.where(np.eye(30), np.arange(30), np.nan)[..., None])), "longer step="),
        (lambda: ct.decompose(sample_double_gyre(n_particles=300, n_times=5), "pod"), "needs a field"),
        (lambda: ct.decompose(sample_double_gyre(n_particles=300, n_times=5)).plot(times=7), "outside 0 to 1"),
        (
            lambda: ct.decompose(sample_double_gyre(n_particles=300, n_times=5).pairs(), boundary="open"),
            "is for ct.Trajectories",
        ),
    ],
)
def test_invalid_trajectories_or_options_raise_error(invalid_call, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        invalid_call()


@pytest.mark.parametrize(("stray_count", "removed_count"), [(0, 0), (2, 2), (20, 100)])
def test_rim_loses_its_strays_or_all_of_itself(stray_count, removed_count):
    radii = np.linspace(0, 1, 300) ** 0.5
    angles = np.arange(300)[:, None] + np.arange(10)
    positions = radii[:, None, None] * np.stack([np.cos(angles), np.sin(angles)], axis=2)
    positions[200 : 200 + stray_count, -1] += 5
    core_labels = (np.arange(300) >= 200).astype(int)
    labels = remove_stray_rims(PointCloud(positions, np.zeros(2)), np.zeros(300, int), core_labels)
    assert np.flatnonzero(labels).tolist() == list(range(200, 200 + removed_count))


def test_jet_axes_of_parallel_shear_are_not_cores():
    start = np.random.default_rng(11).uniform(0, 8, (3000, 1, 2))
    positions = start + np.cos(1.5 * start[..., :1]) * np.arange(7)[:, None] * [0, 1]
    with pytest.raises(ct.ChronotopeError, match="gives no sets"):
        ct.decompose(ct.Trajectories(positions), boundary="open")


@pytest.mark.parametrize(
    ("seed", "particle_count", "duration", "wavenumber"), [(1, 4000, 15, 1.2), (3, 4000, 5, 0.7), (5, 2000, 8, 1.2)]
)
def test_sparsely_seeded_jet_axes_are_not_cores(seed, particle_count, duration, wavenumber):
    start = np.random.default_rng(seed).uniform(0, 10, (particle_count, 1, 2))
    positions = start + (2 + np.sin(wavenumber * start[..., 1:])) * np.linspace(0, duration, 21)[:, None] * [1, 0]
    assert not detect_cores(PointCloud(positions, np.zeros(2))).any()


@pytest.mark.parametrize(("motion", "expected"), [("circular jet", False), ("eddy", True), ("calm region", True)])
def test_patch_on_curved_path_is_isolated_only_if_it_rotates_or_is_calm(motion, expected):
    """The whole cloud turns by 170° about the origin, so a patch rotates in space even on the axis of a jet."""
    rng = np.random.default_rng(0)
    offsets = rng.uniform(-4, 4, (1500, 1)) + 1j * rng.uniform(-4, 4, (1500, 1))
    is_member = abs(offsets) < 1
    times = np.linspace(0, 1, 21)
    outside_steps = rng.normal(0, 0.5, (1500, 21, 2)) @ [1, 1j] * (times > 0)
    positions = {
        "circular jet": (15 + offsets) * np.exp(0.1j * times * (abs(15 + offsets) - 15) ** 2),
        "eddy": 15 + offsets * np.exp(8j * times * is_member),
        "calm region": 15 + offsets + outside_steps.cumsum(axis=1) * ~is_member,
    }[motion] * np.exp(3j * times)
    cloud = PointCloud(np.dstack([positions.real, positions.imag]), np.zeros(2))
    assert is_core_isolated(cloud, np.flatnonzero(is_member), np.arange(21)) == expected


@pytest.mark.long
def test_eddies_beside_recirculation_cell_keep_their_own_cores():
    x, y = xr.broadcast(
        xr.DataArray(np.r_[-30:30:0.1], {"x": np.r_[-30:30:0.1]}), xr.DataArray(np.r_[-6:6:0.1], {"y": np.r_[-6:6:0.1]})
    )
    stream = -np.exp(-((x - 3) ** 2) - y**2) - np.exp(-((x + 3) ** 2 + y**2) / 0.6) - 0.06 * y**2
    start = np.random.default_rng(0).uniform([-12, -3], [12, 3], (5000, 2))
    paths = ct.advect((stream.differentiate("y"), -stream.differentiate("x")), start, np.linspace(0, 42, 21))
    labels = detect_cores(PointCloud(paths.positions, np.zeros(2)))
    labels_by_centre = [set(labels[np.hypot(*(start - [centre, 0]).T) < 0.5]) for centre in (-3, 0, 3)]
    assert [len(item - {0}) for item in labels_by_centre] == [1, 1, 1]
    assert len(set.union(*labels_by_centre)) == 3


def test_held_out_times_separate_lasting_eddy_from_dispersing_one():
    trajectories = sample_shear_flow(-2.5, 2.5)[0]
    result = ct.decompose(trajectories.between(last=14))
    assert result.diagnostics["supported_sets"] is None
    positions = trajectories.positions.copy()
    is_dispersed = result.partition().present.to_numpy() == 0
    positions[is_dispersed, -1] += np.random.default_rng(0).normal(0, 3, (is_dispersed.sum(), 2))
    evidence = result.validate_sets(ct.Trajectories(positions, trajectories.times)).to_dataframe()
    assert evidence.loc[0, "stretching"] > 3
    assert evidence.loc[0, "leakage"] > 0.7
    assert evidence.loc[1, "stretching"] < 1.1 < 1.3 < evidence.loc[1, "control_stretching"]
    assert evidence.loc[1, "leakage"] < 0.02
    assert evidence.loc[1, "rank"] < 0.1 < 0.9 < evidence.loc[0, "rank"]
    with pytest.raises(ct.ChronotopeError, match="no times after"):
        result.validate_sets(trajectories.between(last=14))


@pytest.mark.parametrize("code", [-999, 9.97e36])
def test_repeated_fill_value_is_missing_in_trajectories_and_rejected_in_pairs(code):
    positions = sample_double_gyre(n_particles=300, n_times=5).positions
    is_missing = np.random.default_rng(0).random((300, 5, 1)) < 0.1
    coded = ct.Trajectories(np.where(is_missing, code, positions))
    with pytest.warns(ct.ChronotopeWarning, match=f"as missing {is_missing.sum()} positions"):
        actual = ct.decompose(coded).singular_values
    assert_allclose(actual, ct.decompose(ct.Trajectories(np.where(is_missing, np.nan, positions))).singular_values)
    with pytest.raises(ct.ChronotopeError, match="`start` has"):
        ct.decompose(coded.pairs())


def test_sheared_cloud_with_80_percent_missing_positions_has_left_its_region():
    rng = np.random.default_rng(0)
    start = rng.uniform([-10, -3], [10, 3], (5000, 1, 2))
    positions = start + start[..., 1:] * np.linspace(0, 7, 21)[:, None] * [1, 0]
    positions[rng.random((5000, 21)) < 0.8] = np.nan
    assert has_left_initial_region(PointCloud(positions, np.zeros(2)))
