"""Cell sizes and positions from the mesh topology of the UGRID conventions."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.geometry.coordinates import is_angle, to_degrees, to_unit_vectors
from chronotope.data.geometry.unstructured import compute_planar_polygon_areas, compute_polygon_areas
from chronotope.numerics.arrays import Array

MESH_SIZE_NAME = "mesh_cell_size"
"""Name of the coordinate that holds the areas or lengths computed from a mesh topology."""


def _get_mesh_variables(dataset: xr.Dataset, mesh: xr.Variable, key: str) -> list[xr.DataArray]:
    """Return the variables that the attribute `key` of `mesh` names, or none unless `dataset` has them all."""
    names = str(mesh.attrs.get(key, "")).split()
    return [dataset[name] for name in names] if set(names) <= set(dataset.variables) else []


def _load_indices(variable: xr.DataArray, count: int) -> Array:
    """Load the zero-based indices in `variable`, which must be below `count`, with -1 for each fill value."""
    values = variable.to_numpy().astype(float)
    indices = values - int(variable.attrs.get("start_index", 0))
    indices = np.where((indices >= 0) & (values != variable.attrs.get("_FillValue")), indices, -1).astype(np.int64)
    if indices.max(initial=0) >= count:
        raise ChronotopeError(
            f"`{variable.name}` refers to index {indices.max()} of {count} mesh elements. Correct its `start_index` "
            "or `_FillValue` attribute."
        )
    return indices


def _load_connectivity(dataset: xr.Dataset, mesh: xr.Variable, location: str, node_count: int) -> Array | None:
    """Load the nodes (element, corner) of each face or edge, or return None if `dataset` lacks them."""
    for variable in _get_mesh_variables(dataset, mesh, f"{location}_node_connectivity"):
        is_transposed = variable.dims[-1] == mesh.attrs.get(f"{location}_dimension")
        return _load_indices(variable.T if is_transposed else variable, node_count)
    return None


def _load_node_points(coordinates: list[xr.DataArray]) -> Array:
    """Load the nodes as unit vectors (node, 3) if their `coordinates` are angles, and otherwise as (node, 2)."""
    latitudes, longitudes = (
        [to_degrees(item, item.attrs.get("units")) for item in coordinates if is_angle(item.name, item.attrs, kind)]
        for kind in ("latitude", "longitude")
    )
    if latitudes and longitudes:
        return to_unit_vectors(latitudes[0], longitudes[0])
    return np.column_stack([item.to_numpy().astype(float) for item in coordinates[:2]])


def _share_among_edges(elements: Array, shares: Array, edges: Array, node_count: int) -> Array:
    """Sum, for each of `edges`, the `shares` (face, corner) of the sides of the faces `elements` that it forms."""
    import scipy.sparse

    next_nodes = np.roll(elements, -1, axis=1)
    next_nodes = np.where(next_nodes < 0, elements[:, :1], next_nodes)
    is_side = elements >= 0
    sides = scipy.sparse.csr_array((shares[is_side], (elements[is_side], next_nodes[is_side])), (node_count,) * 2)
    return np.asarray((sides + sides.T)[edges[:, 0], edges[:, 1]])


def _compute_sizes(dataset: xr.Dataset, mesh: xr.Variable, location: str, points: Array) -> Array | None:
    """Compute the size at each `location`. A face's area, or a network edge's length, is shared equally."""
    element_kind = {1: "edge", 2: "face"}.get(int(mesh.attrs.get("topology_dimension", 2)))
    elements = _load_connectivity(dataset, mesh, element_kind, len(points)) if element_kind else None
    if elements is None:
        return None
    is_corner = elements >= 0
    vertices = np.where(is_corner[..., None], points[elements], np.nan)
    if element_kind == "edge":
        sizes = np.linalg.norm(vertices[:, 1] - vertices[:, 0], axis=-1)
    else:
        sizes = compute_polygon_areas(vertices) if points.shape[1] == 3 else compute_planar_polygon_areas(vertices)
    if location == element_kind:
        return np.asarray(sizes)
    shares = np.broadcast_to((sizes / is_corner.sum(axis=1).clip(1))[:, None], elements.shape)
    if location == "node":
        return np.bincount(elements[is_corner], shares[is_corner], len(points))
    edges = _load_connectivity(dataset, mesh, "edge", len(points))
    return None if edges is None else _share_among_edges(elements, shares, edges, len(points))


def compute_mesh_coordinates(dataset: xr.Dataset, data: xr.DataArray) -> dict[Hashable, xr.Variable]:
    """Compute the positions and the sizes of the cells of `data`, if it refers to a mesh topology in `dataset`."""
    subset_name = data.attrs.get("location_index_set")
    subset = dataset[subset_name] if subset_name in dataset.variables else None
    attributes = data.attrs if subset is None else subset.attrs
    mesh = dataset.variables.get(str(attributes.get("mesh")))
    node_coordinates = [] if mesh is None else _get_mesh_variables(dataset, mesh, "node_coordinates")
    if mesh is None or not node_coordinates:
        return {}
    location = str(attributes.get("location"))
    coordinates = {item.name: item.variable for item in _get_mesh_variables(dataset, mesh, f"{location}_coordinates")}
    sizes = _compute_sizes(dataset, mesh, location, _load_node_points(node_coordinates))
    if sizes is not None:
        connectivity = _get_mesh_variables(dataset, mesh, f"{location}_node_connectivity") or node_coordinates
        dim = mesh.attrs.get(f"{location}_dimension", connectivity[0].dims[0])
        coordinates[MESH_SIZE_NAME] = xr.Variable(dim, sizes)
    if subset is not None:
        coordinates = {
            name: variable[xr.Variable(subset.dims, _load_indices(subset, variable.size))]
            for name, variable in coordinates.items()
        }
    return {name: variable for name, variable in coordinates.items() if set(variable.dims) <= set(data.dims)}
