"""Weights follow the cell corners, grid mappings and mesh topologies that a dataset declares."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct

NODE_X = np.array([0.0, 2, 2, 0, 5, 1, 1])
NODE_Y = np.array([0.0, 0, 2, 2, 0, 2.5, 4])
FACES = np.array([[0, 1, 2, 3], [1, 4, 2, -1], [3, 5, 2, 6]])
"""A square of area 4, a triangle of area 3, and a concave quadrilateral of area 1.5."""


def compute_weights(dataset, dims, **attributes):
    values = np.random.default_rng(0).normal(size=(6, *(dataset.sizes[dim] for dim in dims)))
    field = ct.Field(dataset.assign(v=(("time", *dims), values, attributes)))
    return field.site_weights().to_numpy()


def make_mesh(units, scale=1.0):
    topology = {
        "cf_role": "mesh_topology",
        "topology_dimension": 2,
        "node_coordinates": "east north",
        "face_node_connectivity": "corners",
        "face_dimension": "face",
        "edge_node_connectivity": "ends",
    }
    variables = {
        "mesh": ((), 0, topology),
        "corners": (("corner", "face"), np.where(FACES < 0, 99, FACES + 1).T, {"start_index": 1, "_FillValue": 99}),
        "ends": (("edge", "two"), [[2, 1], [0, 1], [2, 4], [6, 3]]),
        "east": ("node", scale * NODE_X, {"units": units[0]}),
        "north": ("node", scale * NODE_Y, {"units": units[1]}),
    }
    return xr.Dataset(variables)


@pytest.mark.parametrize("units", [("m", "m"), ("degrees_east", "degrees_north")])
@pytest.mark.parametrize(
    ("location", "expected"),
    [("face", [4, 3, 1.5]), ("node", [1, 2, 2.375, 1.375, 1, 0.375, 0.375]), ("edge", [2, 1, 1, 0.375])],
)
def test_ugrid_weights_share_the_face_areas(units, location, expected):
    weights = compute_weights(make_mesh(units, 0.01), [location], mesh="mesh", location=location)
    assert_allclose(weights, np.divide(expected, np.sum(expected)), rtol=1e-5)


def test_ugrid_subset_has_its_own_areas_and_volumes_are_rejected():
    mesh = make_mesh(("m", "m"))
    subset = ("part", [2, 0], {"cf_role": "location_index_set", "mesh": "mesh", "location": "face"})
    assert_allclose(compute_weights(mesh.assign(wet=subset), ["part"], location_index_set="wet"), [3 / 11, 8 / 11])
    with pytest.raises(ct.ChronotopeError, match="volume"):
        compute_weights(mesh, ["face"], mesh="mesh", location="volume")


def test_planar_polygons_give_their_areas():
    dataset = xr.Dataset()
    for name, nodes in (("x", 4e5 + NODE_X), ("y", 6e6 + NODE_Y)):
        dataset[f"{name}_vertices"] = ("cell", "corner"), np.where(FACES < 0, np.nan, nodes[FACES])
        dataset.coords[name] = dataset[f"{name}_vertices"].mean("corner").assign_attrs(bounds=f"{name}_vertices")
    assert_allclose(compute_weights(dataset, ["cell"]), np.array([4, 3, 1.5]) / 8.5)


def test_planar_polar_grid_has_areas_proportional_to_radius():
    radius, angle = np.meshgrid(np.arange(3.0, 8), np.linspace(0, 0.2, 9), indexing="ij")
    dataset = xr.Dataset(coords={"x": (("i", "j"), radius * np.cos(angle)), "y": (("i", "j"), radius * np.sin(angle))})
    assert_allclose(compute_weights(dataset, ["i", "j"]), radius / radius.sum(), rtol=1e-3)


@pytest.mark.parametrize(
    "definition",
    [
        "+proj=merc +lat_ts=20",
        "+proj=tmerc +k=0.9996 +x_0=500000",
        "+proj=stere +lat_0=-90 +lat_ts=-71",
        "+proj=stere +lat_0=40 +k=0.99",
        "+proj=lcc +lat_1=30 +lat_2=60 +lat_0=35 +y_0=200000",
        "+proj=lcc +lat_1=-35 +lat_2=-35 +lat_0=-20",
        "+proj=laea +lat_0=90",
    ],
)
def test_grid_mapping_weights_match_proj(definition):
    pyproj = pytest.importorskip("pyproj")
    projection = pyproj.Proj(f"{definition} +ellps=WGS84")
    x, y = np.linspace(-2e6, 2e6, 6), np.linspace(-1e6, 3e6, 4)
    expected = 1 / projection.get_factors(*projection(*np.meshgrid(x, y), inverse=True)).areal_scale
    coordinates = {"x": ("x", x, {"units": "m"}), "y": ("y", y, {"units": "metre"})}
    dataset = xr.Dataset({"crs": ((), 0, projection.crs.to_cf())}, coordinates)
    assert_allclose(compute_weights(dataset, ["y", "x"], grid_mapping="crs"), expected / expected.sum(), rtol=4e-3)


def test_unsupported_grid_mapping_is_rejected_by_name():
    coordinates = {"x": np.linspace(0, 0.1, 4), "y": np.linspace(0, 0.1, 3)}
    dataset = xr.Dataset({"crs": ((), 0, {"grid_mapping_name": "geostationary"})}, coordinates)
    with pytest.raises(ct.ChronotopeError, match="geostationary"):
        compute_weights(dataset, ["y", "x"], grid_mapping="crs: x y")


def test_unstacked_stations_have_equal_weights_and_a_sparse_grid_does_not():
    rng = np.random.default_rng(0)
    values = np.where(np.eye(40)[rng.permutation(40)], rng.normal(size=(6, 40, 40)), np.nan)
    stations = {"time": np.arange(6), "lat": np.sort(rng.uniform(0, 70, 40)), "lon": np.sort(rng.uniform(0, 40, 40))}
    assert_allclose(ct.Field(xr.DataArray(values, stations)).site_weights().sum("lon"), 1 / 40)

    grid = stations | {"lat": np.arange(0.0, 80, 2), "lon": np.arange(40.0)}
    cosines = np.cos(np.radians(grid["lat"]))
    assert_allclose(ct.Field(xr.DataArray(values, grid)).site_weights().sum("lon"), cosines / cosines.sum())
