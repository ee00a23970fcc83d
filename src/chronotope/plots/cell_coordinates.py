"""`CellCoordinates`: the positions of a snapshot's cells, on the sphere or in a plane, and point location in them."""

import functools
import re
from collections.abc import Hashable
from typing import Literal

import attrs
import numpy as np
import xarray as xr

from chronotope.data.geometry import coordinates, unstructured
from chronotope.data.geometry.spacing import compute_cell_extents, unwrap_longitudes
from chronotope.data.geometry.weights import MESH_DIM_PATTERN
from chronotope.numerics.arrays import Array

MIN_PLANAR_MESH_POINTS = 150
"""Number of points in a plane from which they are drawn as a mesh however they are spaced, rather than as stations."""
MAX_ASPECT_RATIO = 12
"""Largest ratio of length to width of a planar map. At equal aspect, a longer domain would be drawn as a line."""
_AXIS_NAME_PATTERNS = {
    "X": r"(\w+_)?x(c|_?coords?|_\w+|cell)?|easting|rlon",
    "Y": r"(\w+_)?y(c|_?coords?|_\w+|cell)?|northing|rlat",
}


def locate_on_axis(
    centres: Array, positions: Array, kind: Literal["latitude", "longitude", "vertical", "distance"]
) -> Array:
    """Return the index of the cell of one axis that contains each of the `positions`, or −1."""
    is_longitude = kind == "longitude"
    extents = compute_cell_extents(centres, kind)
    if is_longitude:
        centres = unwrap_longitudes(centres)
    order = np.argsort(centres, kind="stable")
    lower = (centres - extents.below)[order]
    upper = (centres + extents.above)[order]
    # Close the small gaps between cells that nearly touch, as on a Gaussian grid or where longitudes wrap around.
    next_lower = np.append(lower[1:], lower[0] + 360 if is_longitude else np.inf)
    upper = np.where(next_lower - upper < 0.1 * (upper - lower), next_lower, upper)
    if is_longitude:
        positions = (positions - lower[0]) % 360 + lower[0]
    indices = np.searchsorted(lower, positions, side="right") - 1
    return np.where((indices >= 0) & (positions <= upper[indices]), order[indices], -1)


@attrs.frozen(kw_only=True, eq=False)
class CellCoordinates:
    """The positions of the cells along `dims`. On the sphere, x is the longitude and y the latitude, in degrees."""

    dims: tuple[Hashable, ...]
    x: xr.DataArray
    y: xr.DataArray
    is_geographic: bool
    kind: Literal["rectangles", "cells", "stations"]
    """A rectilinear grid, a curvilinear grid or a mesh, or isolated points."""

    @functools.cached_property
    def centres(self) -> tuple[Array, Array]:
        """The x and the y of each cell, flattened in the order of `dims`."""
        x, y = (axis.transpose(*self.dims).to_numpy().astype(float).ravel() for axis in xr.broadcast(self.x, self.y))
        return x, y

    def _to_cartesian(self, x: Array, y: Array) -> Array:
        return coordinates.to_unit_vectors(y, x) if self.is_geographic else np.stack([x, y], axis=-1)

    def is_mesh(self) -> bool:
        """Return whether cells that are listed along one dimension cover a region, rather than being stations."""
        (dim,) = self.dims
        points = self._to_cartesian(*self.centres)
        points = points[np.isfinite(points).all(axis=1)]
        if coordinates.is_station_name(dim) or len(points) < 30:
            return False
        if np.linalg.matrix_rank(points - points[0]) < points.shape[1]:
            return False
        if not self.is_geographic and len(points) >= MIN_PLANAR_MESH_POINTS:
            return True
        return bool(re.fullmatch(MESH_DIM_PATTERN, str(dim).lower())) or unstructured.is_mesh(points)

    def _compute_grid_radii(self, points: Array) -> Array:
        """Compute each cell's radius as 0.65 of its diagonal, using the nearer neighbour along each axis."""
        sizes = {**self.x.sizes, **self.y.sizes}
        grid = points.reshape(*(sizes[dim] for dim in self.dims), -1)
        side_lengths = []
        for axis in (0, 1):
            steps = np.linalg.norm(np.diff(grid, axis=axis, prepend=np.nan, append=np.nan), axis=-1).swapaxes(0, axis)
            steps[steps == 0] = np.nan
            side_lengths.append(np.fmin(steps[:-1], steps[1:]).swapaxes(0, axis))
        return np.asarray(0.65 * np.hypot(*side_lengths).ravel())

    def _compute_mesh_radii(self, points: Array) -> Array:
        """Compute each cell's radius from the longest edges of its Delaunay triangles."""
        import scipy.spatial

        if self.is_geographic:
            triangles = unstructured.triangulate_sphere(points)
        else:
            triangles = scipy.spatial.Delaunay(points).simplices
        vertices = triangles.ravel()
        longest_edges = np.linalg.norm(points[triangles] - points[np.roll(triangles, 1, axis=1)], axis=-1).max(axis=1)
        # The geometric mean is insensitive to a single triangle that spans a gap.
        counts = np.bincount(vertices, minlength=len(points))
        log_sums = np.bincount(vertices, np.log(longest_edges).repeat(3), len(points))
        log_means = log_sums / np.where(counts, counts, np.nan)
        scales = np.nan_to_num(np.exp(log_means), nan=float(np.median(longest_edges)))
        # A cell on the boundary has many such triangles, so the scales of its neighbours limit its scale.
        min_neighbour_scales = scales.copy()
        np.minimum.at(min_neighbour_scales, vertices, scales[triangles].min(axis=1).repeat(3))
        scales = np.minimum(scales, 1.6 * min_neighbour_scales)
        is_interior = longest_edges < 3 * scales[triangles].min(axis=1)
        radii = 0.5 * scales
        np.maximum.at(radii, triangles[is_interior].ravel(), 0.58 * longest_edges[is_interior].repeat(3))
        return np.asarray(radii)

    def locate_cells(self, x: Array, y: Array) -> Array:
        """Return the flat index of the cell that contains each point (`x`, `y`), or −1."""
        if self.kind != "rectangles":
            return self._locate_nearest_cells(x, y)
        columns = locate_on_axis(self.x.to_numpy().astype(float), x, "longitude" if self.is_geographic else "distance")
        rows = locate_on_axis(self.y.to_numpy().astype(float), y, "latitude" if self.is_geographic else "distance")
        return np.where((columns >= 0) & (rows >= 0), rows * self.x.size + columns, -1)

    def _locate_nearest_cells(self, x: Array, y: Array) -> Array:
        """Return the flat index of the nearest cell to each point, or −1 if the point is outside that cell's radius."""
        import scipy.spatial

        points = self._to_cartesian(*self.centres)
        queries = self._to_cartesian(x, y)
        valid_cells = np.flatnonzero(np.isfinite(points).all(axis=1))
        is_valid_query = np.isfinite(queries).all(axis=-1)
        if len(self.dims) == 2:
            radii = self._compute_grid_radii(points)[valid_cells]
        else:
            radii = self._compute_mesh_radii(points[valid_cells])
        radii = np.nan_to_num(radii)
        tree = scipy.spatial.KDTree(points[valid_cells])
        distances, nearest = tree.query(queries[is_valid_query], distance_upper_bound=radii.max(), workers=-1)
        # For a query without a neighbour, the tree returns the index one past the end, hence the appended elements.
        is_inside = distances <= np.append(radii, 0)[nearest]
        indices = np.full(is_valid_query.shape, -1)
        indices[is_valid_query] = np.where(is_inside, np.append(valid_cells, -1)[nearest], -1)
        return indices


def _find_geographic_axes(array: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    # The axes of a rotated-pole grid are not geographic coordinates.
    rotated_names = [
        name for name, item in array.coords.items() if str(item.attrs.get("standard_name")).startswith("grid_")
    ]
    array = array.drop_vars(rotated_names)
    longitude = coordinates.find_angle(array, "longitude")
    latitude = coordinates.find_angle(array, "latitude")
    return None if longitude is None or latitude is None else (longitude, latitude)


def _find_named_axis(array: xr.DataArray, axis: Literal["X", "Y"]) -> xr.DataArray | None:
    """Find the numeric coordinate with the most dimensions whose attributes or name identify it as `axis`."""
    candidates = [
        array[name]
        for name in dict.fromkeys([*array.coords, *array.dims])
        if array[name].size > 1 and array[name].dtype.kind in "iuf"
        if array[name].attrs.get("axis") == axis or re.fullmatch(_AXIS_NAME_PATTERNS[axis], str(name).lower())
    ]
    return max(candidates, key=lambda coordinate: coordinate.ndim, default=None)


def _find_planar_axes(array: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """Find the coordinates named x and y, or else two spatial dimensions, of which the last is x by default."""
    x = _find_named_axis(array, "X")
    y = _find_named_axis(array, "Y")
    if x is None or y is None:
        if array.ndim != 2 or not all(re.fullmatch(r"[xzr]|space_\d", str(dim).lower()) for dim in array.dims):
            return None
        y_dim, x_dim = array.dims[::-1] if str(array.dims[0]).lower() == "x" else array.dims
        x = array[x_dim]
        y = array[y_dim]
    if x.dtype.kind not in "iuf" or y.dtype.kind not in "iuf" or x.attrs.get("units") != y.attrs.get("units"):
        return None
    side_lengths = float(x.max() - x.min()), float(y.max() - y.min())
    if not 0 < max(side_lengths) <= MAX_ASPECT_RATIO * min(side_lengths):
        return None
    return x.reset_coords(drop=True), y.reset_coords(drop=True)


def find_cell_coordinates(array: xr.DataArray) -> CellCoordinates | None:
    """Find the positions of the cells of `array` on a map, or return None if its coordinates define no map."""
    geographic_axes = _find_geographic_axes(array)
    axes = geographic_axes or _find_planar_axes(array)
    if axes is None:
        return None
    x, y = (xr.DataArray(axis.variable.to_base_variable(), name=axis.name) for axis in axes)
    dims = tuple(dict.fromkeys([*y.dims, *x.dims]))
    if len(dims) > 2:
        return None
    cells = CellCoordinates(dims=dims, x=x, y=y, is_geographic=geographic_axes is not None, kind="cells")
    if len(dims) == 2:
        is_rectilinear = x.ndim == y.ndim == 1 and bool(np.isfinite(x).all() and np.isfinite(y).all())
        return attrs.evolve(cells, kind="rectangles") if is_rectilinear else cells
    return cells if cells.is_mesh() else attrs.evolve(cells, kind="stations")
