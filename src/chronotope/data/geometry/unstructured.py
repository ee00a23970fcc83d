"""Areas of cells that are listed along one dimension: reduced grids, and spherical Voronoi cells of any mesh."""

import numpy as np

from chronotope.data.geometry.spacing import compute_cell_extents, compute_latitude_weights
from chronotope.numerics.arrays import Array

SCALE_NEIGHBOUR_RANK = 4
"""The local scale of a mesh is the distance to this neighbour, which is one step on square and hexagonal meshes."""
MAX_CIRCUMRADIUS = 3
"""A triangle with a larger circumradius, in local scales, is outside the mesh. Interior triangles have about 0.7."""
MAX_BOUNDARY_CIRCUMRADIUS = 0.8
"""The same limit for a triangle that touches the boundary of the mesh."""
MAX_NEIGHBOUR_RATIO = 1.6
"""Limit on the ratio of the third to the first neighbour distance: 1 to 1.4 on meshes, and 2 for random points."""


def compute_row_areas(latitude: Array, longitude: Array) -> Array | None:
    """Compute the areas of cells in rows of constant latitude, as on a stacked or a reduced Gaussian grid.

    Return None if the cells do not form such rows.
    """
    row_latitudes, row_indices = np.unique(latitude.round(5), return_inverse=True)
    row_count = len(row_latitudes)
    if row_count < 2 or len(latitude) < 2 * row_count:
        return None
    band_areas = compute_latitude_weights(row_latitudes)[row_indices]
    column_longitudes, column_indices = np.unique((longitude % 360).round(4), return_inverse=True)
    columns = compute_cell_extents(column_longitudes, "longitude")
    if row_count * len(column_longitudes) == len(latitude):
        return np.asarray(band_areas * columns.widths[column_indices])

    cells_by_row = np.split(np.argsort(row_indices, kind="stable"), np.cumsum(np.bincount(row_indices))[:-1])
    has_step = np.array([len(cells) > 1 for cells in cells_by_row])
    row_extents = [compute_cell_extents(longitude[cells], "longitude") for cells in cells_by_row if len(cells) > 1]
    row_steps = np.array([extents.step or np.nan for extents in row_extents])
    if columns.step is not None and np.mean(np.abs(row_steps / columns.step - 1) < 0.1) > 0.5:
        return np.asarray(band_areas * columns.step)
    if np.isnan(row_steps).any() or len(latitude) < 4 * row_count:
        return None
    is_polar_cap = ~has_step & (np.abs(row_latitudes) > 89.99)
    widths = np.where(is_polar_cap, 360, np.interp(row_latitudes, row_latitudes[has_step], row_steps))
    return np.asarray(band_areas * widths[row_indices])


def _compute_neighbour_distances(points: Array) -> Array:
    """Compute the distances (point, neighbour) to the nearest `SCALE_NEIGHBOUR_RANK` other points."""
    import scipy.spatial

    distances, _ = scipy.spatial.KDTree(points).query(points, SCALE_NEIGHBOUR_RANK + 1)
    return np.asarray(distances[:, 1:])


def is_mesh(points: Array) -> bool:
    """Return whether the unit vectors `points` are locally as evenly spaced as the cells of a model."""
    if len(points) < 30:
        return False
    distances = _compute_neighbour_distances(points)
    return bool(np.mean(distances[:, 2] < MAX_NEIGHBOUR_RATIO * distances[:, 0]) > 0.6)


def triangulate_sphere(points: Array) -> Array:
    """Compute the spherical Delaunay triangles (triangle, 3) of unit vectors, as the faces of their convex hull."""
    import scipy.spatial

    # A small region is too flat for Qhull. Whitening fixes that, and an affine map preserves the faces of a hull.
    whitened, singular_values, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    if singular_values[2] < 1e-12 * singular_values[0]:
        return np.empty((0, 3), int)  # The points lie on one circle.
    return np.asarray(scipy.spatial.ConvexHull(whitened).simplices)


def _select_interior_triangles(triangles: Array, relative_circumradii: Array) -> Array:
    """Return a mask of the `triangles` inside the mesh, given their circumradii in local scales."""
    is_interior = relative_circumradii <= MAX_CIRCUMRADIUS
    # Smaller triangles span the concavities of an irregular boundary.
    for _ in range(2):
        touches_boundary = np.isin(triangles, triangles[~is_interior]).any(axis=1)
        is_interior &= (relative_circumradii <= MAX_BOUNDARY_CIRCUMRADIUS) | ~touches_boundary
    return is_interior


def compute_voronoi_areas(points: Array) -> Array:
    """Compute the area of the spherical Voronoi cell of each unit vector in `points`, by the cotangent formula.

    A cell on a coast or a boundary has triangles on one side only, and gets the mean area of its interior neighbours.
    """
    points, inverse, multiplicities = np.unique(points.round(12), axis=0, return_inverse=True, return_counts=True)
    if len(points) <= 2 * SCALE_NEIGHBOUR_RANK:
        return np.ones(inverse.size)
    scales = _compute_neighbour_distances(points)[:, -1]
    triangles = triangulate_sphere(points)
    to_next, to_previous = (points[np.roll(triangles, shift, axis=1)] - points[triangles] for shift in (-1, 1))
    twice_area = np.linalg.norm(np.cross(to_next[:, 0], to_previous[:, 0]), axis=-1)[:, None].clip(1e-30)
    cotangents = np.vecdot(to_next, to_previous) / twice_area
    squared_lengths = np.vecdot(to_next, to_next)
    circumradii = np.sqrt(squared_lengths.prod(axis=1)) / (2 * twice_area[:, 0])
    is_interior = _select_interior_triangles(triangles, circumradii / scales[triangles].mean(axis=1))
    # Each edge contributes length² · cot(opposite angle) / 8 to both of its endpoints.
    spherical_correction = 2 * compute_polygon_areas(points[triangles])[:, None] / twice_area
    edge_areas = squared_lengths * np.roll(cotangents, 1, axis=1) / 8 * spherical_correction

    def sum_at_vertices(values: Array) -> Array:
        weights = np.broadcast_to(values, triangles.shape)[is_interior].ravel()
        return np.bincount(triangles[is_interior].ravel(), weights, len(points))

    areas = sum_at_vertices(edge_areas + np.roll(edge_areas, 1, axis=1))
    is_complete = (areas > 0) & (np.bincount(triangles[~is_interior].ravel(), minlength=len(points)) == 0)
    shape_factor = np.median((areas / scales**2)[is_complete]) if is_complete.any() else 1
    default_areas = scales**2 * shape_factor
    neighbour_sums, neighbour_counts = (
        sum_at_vertices(values[triangles].sum(axis=1, keepdims=True)) for values in (areas * is_complete, is_complete)
    )
    boundary_areas = np.divide(neighbour_sums, neighbour_counts, out=default_areas, where=neighbour_counts > 0)
    areas = np.where(is_complete, areas, boundary_areas)
    return np.asarray((areas / multiplicities)[inverse.ravel()])


def compute_polygon_areas(vertices: Array) -> Array:
    """Compute spherical polygon areas from unit vectors (…, vertex, 3), by Van Oosterom and Strackee's formula.

    The triangles have signs, so a polygon may be concave. One with fewer vertices is padded at its end with NaN.
    """
    a = vertices[..., :1, :]
    b = vertices[..., 1:-1, :]
    c = vertices[..., 2:, :]
    triple_products = np.vecdot(a, np.cross(b - a, c - a))
    half_angles = np.arctan2(triple_products, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
    return np.asarray(2 * np.abs(np.nansum(half_angles, -1)))


def compute_planar_polygon_areas(vertices: Array) -> Array:
    """Compute polygon areas from `vertices` (…, vertex, 2), padded at their ends with NaN, by the shoelace formula."""
    x, y = np.moveaxis(vertices - vertices[..., :1, :], -1, 0)
    return np.asarray(np.abs(np.nansum(x[..., :-1] * y[..., 1:] - x[..., 1:] * y[..., :-1], -1)) / 2)
