"""Tests that the default weights equal the normalised cell areas on each supported grid type."""

import itertools

import numpy as np
import pytest
import scipy.io
import scipy.spatial
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct


def make_noise_field(sizes, coords, seed=0):
    values = np.random.default_rng(seed).standard_normal((8, *sizes.values()))
    return xr.DataArray(values, coords, ("time", *sizes), "v")


def make_rectilinear_field(lat, lon):
    return make_noise_field({"lat": len(lat), "lon": len(lon)}, {"lat": lat, "lon": lon})


def make_field_at_coordinates(dims, lat, lon):
    """Return a noise field whose `lat` and `lon` are auxiliary coordinates over `dims`."""
    sizes = dict(zip(dims, lat.shape, strict=True))
    return make_noise_field(sizes, {"lat": (dims, lat), "lon": (dims, lon)})


def compute_weights(data):
    return ct.decompose(data, "pod", n_modes=1).weights


def normalize_areas(areas):
    return np.asarray(areas) / np.nansum(areas)


def compute_band_areas(latitude_edges):
    return np.diff(np.sin(np.radians(np.clip(latitude_edges, -90, 90))))


def convert_to_lat_lon(points):
    """Return the latitudes and longitudes, in degrees, of the Cartesian `points`."""
    unit_vectors = points / np.linalg.norm(points, axis=-1, keepdims=True)
    x, y, z = np.moveaxis(unit_vectors, -1, 0)
    return np.degrees(np.arcsin(z)), np.degrees(np.arctan2(y, x))


def make_fibonacci_lattice(point_count):
    """Return `point_count` nearly uniformly spaced points on the unit sphere."""
    z = 1 - (2 * np.arange(point_count) + 1) / point_count
    azimuth = np.pi * (1 + 5**0.5) * np.arange(point_count)
    return np.column_stack([np.sqrt(1 - z**2) * np.cos(azimuth), np.sqrt(1 - z**2) * np.sin(azimuth), z])


def test_pole_weight_equals_polar_cap_area():
    weights = compute_weights(make_rectilinear_field(np.arange(-90, 91, 30), np.arange(0, 360, 60)))
    assert_allclose(weights.sum("lon"), normalize_areas(compute_band_areas(np.arange(-105, 106, 30))))


@pytest.mark.parametrize(
    "lon", [[-175, -165, 155, 165, 175], [5, 15, 335, 345, 355], [10, 20, 30, 100, 110], [350, 360, 370, 380, 390]]
)
def test_cell_widths_are_unaffected_by_longitude_wraparound_or_gaps(lon):
    weights = compute_weights(make_rectilinear_field([-10.0, 0, 10], lon))
    assert_allclose(weights.sum("lat"), 0.2)


def test_duplicate_meridian_is_counted_once():
    weights = compute_weights(make_rectilinear_field([-10.0, 10], [0, 90, 180, 270, 360]))
    assert_allclose(weights.sum("lat"), normalize_areas([1, 2, 2, 2, 1]))


def test_stretched_grid_has_cell_edges_at_midpoints():
    lat = np.array([0.0, 2, 4.5, 7.5, 11, 15, 20])
    edges = np.r_[-1, (lat[1:] + lat[:-1]) / 2, 22.5]
    weights = compute_weights(make_rectilinear_field(lat, [10, 20]))
    assert_allclose(weights.sum("lon"), normalize_areas(compute_band_areas(edges)))


def test_full_and_reduced_gaussian_grids_use_quadrature_weights():
    nodes, quadrature_weights = np.polynomial.legendre.leggauss(16)
    lat = np.degrees(np.arcsin(nodes))
    full_field = make_rectilinear_field(lat.astype("f4"), np.arange(0, 360, 45))
    assert_allclose(compute_weights(full_field).sum("lon"), quadrature_weights / 2)

    lon_counts = 20 + 4 * np.r_[:8, 7:-1:-1]
    lon = np.concatenate([np.arange(count) * 360 / count for count in lon_counts])
    reduced_field = make_field_at_coordinates(("values",), lat.repeat(lon_counts), lon)
    assert_allclose(compute_weights(reduced_field), (quadrature_weights / 2 / lon_counts).repeat(lon_counts))


def test_variable_resolution_mesh_uses_voronoi_areas():
    # The offset makes the mesh finer in the northern hemisphere.
    points = make_fibonacci_lattice(1500) + np.array([0, 0, 0.5])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    areas = scipy.spatial.SphericalVoronoi(points).calculate_areas()
    assert areas.max() > 5 * areas.min()
    field = make_field_at_coordinates(("points",), *convert_to_lat_lon(points))
    assert_allclose(compute_weights(field), normalize_areas(areas), rtol=1e-3)


def test_coastal_mesh_cells_exclude_land_area():
    lat, lon = convert_to_lat_lon(make_fibonacci_lattice(4000))
    is_ocean = (np.abs(lat - 20) > 25) | (np.abs(lon) > 50)
    field = make_field_at_coordinates(("ncells",), lat[is_ocean], lon[is_ocean])
    relative_errors = abs(compute_weights(field) * is_ocean.sum() - 1)
    assert relative_errors.quantile(0.99) < 0.03
    assert relative_errors.max() < 0.5  # An unclipped Voronoi cell on this coast is up to 27 times too large.


def test_cubed_sphere_weights_match_cell_areas_when_tiled_or_flattened():
    def compute_solid_angle(x, y):
        return np.arctan(x * y / np.sqrt(1 + x**2 + y**2))

    edge_angles = np.linspace(-np.pi / 4, np.pi / 4, 25)
    centres = np.tan((edge_angles[1:] + edge_angles[:-1]) / 2)
    x, y = np.meshgrid(*[centres] * 2)
    faces = [np.roll(np.dstack([sign + 0 * x, x, y]), shift, 2) for sign, shift in itertools.product((1, -1), range(3))]
    solid_angles = compute_solid_angle(*np.meshgrid(*[np.tan(edge_angles)] * 2))
    face_areas = np.diff(np.diff(solid_angles, axis=0), axis=1)
    areas = normalize_areas([face_areas] * 6)
    lat, lon = convert_to_lat_lon(np.array(faces))

    tiled_field = make_field_at_coordinates(("tile", "y", "x"), lat, lon)
    assert_allclose(compute_weights(tiled_field), areas, rtol=0.04)

    # At the corners of the cube, a Voronoi cell differs from the model's quadrilateral cell.
    flattened_field = make_field_at_coordinates(("ncol",), lat.ravel(), lon.ravel())
    relative_errors = abs(compute_weights(flattened_field) / areas.ravel() - 1)
    assert relative_errors.median() < 0.003
    assert relative_errors.max() < 0.05


def test_rotated_pole_grid_is_weighted_by_grid_latitude():
    rlat = np.arange(-20.0, 21, 5)
    rlon = np.arange(-10.0, 11, 5)
    lat, lon = np.meshgrid(rlat + 55, rlon * 1.7, indexing="ij")
    data = make_field_at_coordinates(("rlat", "rlon"), lat, lon).assign_coords(
        rlat=("rlat", rlat, {"standard_name": "grid_latitude", "units": "degrees"}),
        rlon=("rlon", rlon, {"standard_name": "grid_longitude", "units": "degrees"}),
    )
    assert_allclose(compute_weights(data).sum("rlon"), normalize_areas(np.cos(np.radians(rlat))))


def make_mercator_grid():
    """Return the latitudes, longitudes and cell areas of a Mercator grid, where area is proportional to cos(lat)^2."""
    latitude_axis = np.degrees(np.arctan(np.sinh(np.linspace(0.3, 1.1, 30))))
    lat, lon = np.meshgrid(latitude_axis, np.arange(12.0), indexing="ij")
    return lat, lon, np.cos(np.radians(lat)) ** 2


def test_nemo_weights_ignore_zero_coordinates_over_land():
    lat, lon, areas = make_mercator_grid()
    is_land = (lat > 30) & (lat < 40) & (lon > 7)
    data = make_field_at_coordinates(("y", "x"), np.where(is_land, 0, lat), np.where(is_land, 0, lon)).where(~is_land)
    weights = compute_weights(data.rename(lat="nav_lat", lon="nav_lon"))
    assert_allclose(weights, normalize_areas(np.where(is_land, np.nan, areas)), rtol=0.02)


def test_wrf_weights_use_coordinates_repeated_at_every_time(tmp_path):
    lat, lon, areas = make_mercator_grid()
    dims = ("Time", "south_north", "west_east")
    dataset = make_noise_field({"south_north": 30, "west_east": 12}, {}).rename(time="Time").to_dataset(name="T2")
    dataset = dataset.assign_coords(
        XLAT=(dims, np.tile(lat, (8, 1, 1)), {"units": "degree_north"}),
        XLONG=(dims, np.tile(lon, (8, 1, 1)), {"units": "degree_east"}),
        XTIME=("Time", 180.0 * np.arange(8), {"units": "minutes since 2005-08-28 00:00:00"}),
    )
    dataset.to_netcdf(tmp_path / "wrfout_d01.nc")
    result = ct.decompose(ct.read(tmp_path / "wrfout_d01.nc"), "pod", n_modes=1)
    assert_allclose(result.weights, normalize_areas(areas), rtol=0.02)
    assert "in steps of 3 hours" in result.diagnostics["time_axis"]


def test_matlab_integer_coordinates_are_treated_as_degrees_and_distances(tmp_path):
    values = np.random.default_rng(0).standard_normal((4, 3, 8))
    axes = {"lat": np.array([0, 20, 40, 60], "u1"), "depth": np.array([0, 10, 50], "u1"), "t": np.arange(8)}
    scipy.io.savemat(tmp_path / "section.mat", {"u": values, **axes})
    weights = compute_weights(ct.read(tmp_path / "section.mat"))
    assert_allclose(weights, normalize_areas(np.outer(compute_band_areas([-10, 10, 30, 50, 70]), [10, 25, 40])))


@pytest.mark.parametrize("dtype", [int, float, "f4", str])
@pytest.mark.parametrize("dim", ["station", "wmo", "gauge_id"])
def test_station_identifiers_give_uniform_weights_for_any_dtype(dtype, dim):
    field = make_noise_field({dim: 3}, {dim: np.array([3, 17, 1002]).astype(dtype)})
    assert_allclose(compute_weights(field), 1 / 3)


def test_scattered_stations_have_uniform_weights_at_any_latitude():
    lat, lon = np.random.default_rng(0).uniform(0, 80, (2, 60))
    assert_allclose(compute_weights(make_field_at_coordinates(("n",), lat, lon)), 1 / 60)


@given(
    step=st.sampled_from([2.5, 5.0, 10.0]),
    lat_offset=st.integers(-9, 0),
    lon_offset=st.integers(0, 35),
    masked_slices=st.sets(st.tuples(st.sampled_from(["lat", "lon"]), st.integers(0, 8)), max_size=3),
    wrap_offset=st.sampled_from([0, 180, 330]),
    dim_order=st.permutations(["time", "lat", "lon"]),
    is_stacked=st.booleans(),
    seed=st.integers(0, 99),
)
def test_pod_is_invariant_to_transposing_permuting_wrapping_and_dropping_masked_cells(
    step, lat_offset, lon_offset, masked_slices, wrap_offset, dim_order, is_stacked, seed
):
    rng = np.random.default_rng(seed)
    lat = 10 * lat_offset + step * np.arange(10)
    lon = 10 * lon_offset + step * np.arange(11)
    data = make_rectilinear_field(lat, lon).assign_coords(time=range(8))
    for dim, index in masked_slices:
        data = data.where(data[dim] != data[dim][index].item())
    data[:, 4:6, 3:5] = np.nan

    rearranged = data.dropna("lat", how="all").dropna("lon", how="all")
    rearranged = rearranged.assign_coords(lon=(rearranged["lon"] + wrap_offset) % 360 - wrap_offset)
    rearranged = rearranged.transpose(*dim_order)
    rearranged = rearranged.isel({dim: rng.permutation(size) for dim, size in rearranged.sizes.items()})
    if is_stacked:
        rearranged = rearranged.stack(cell=("lon", "lat")).dropna("cell")

    expected, actual = (ct.decompose(field, "pod", n_modes=3) for field in (data, rearranged))
    assert_allclose(actual.eigenvalues, expected.eigenvalues)
    assert_allclose(actual.modes, expected.modes, atol=1e-8)

    patterns = actual.spatial_patterns
    if is_stacked:
        patterns = patterns.set_index(cell=["lon", "lat"]).unstack()
    expected_patterns = expected.spatial_patterns.assign_coords(lon=(data["lon"] + wrap_offset) % 360 - wrap_offset)
    expected_patterns = expected_patterns.sel(lon=patterns["lon"], lat=patterns["lat"]).transpose(*patterns.dims)
    xr.testing.assert_allclose(patterns, expected_patterns)
