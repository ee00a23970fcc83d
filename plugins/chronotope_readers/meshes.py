"""Conversion of a mesh to a Dataset, with the position and the size of each node and cell."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import chronotope as ct

Array = NDArray[Any]

TETRAHEDRA_BY_SHAPE = {
    "tetra": [[0, 1, 2, 3]],
    "pyramid": [[0, 1, 2, 4], [0, 2, 3, 4]],
    "wedge": [[0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]],
    "hexahedron": [[0, 1, 2, 6], [0, 2, 3, 6], [0, 3, 7, 6], [0, 7, 4, 6], [0, 4, 5, 6], [0, 5, 1, 6]],
}
"""A partition of each solid into tetrahedra, as indices of its corners in VTK's order."""
CORNERS_BY_SHAPE: dict[str, Any] = {
    "triangle": [0, 1, 2],
    "quad": [0, 1, 2, 3],
    "pixel": [0, 1, 3, 2],
    "polygon": slice(None),
}
"""The corners of each planar shape, in order around its boundary."""


class CellBlock(NamedTuple):
    """Cells of one type."""

    cell_type: str
    """The name that meshio gives the type, such as `"triangle"` or `"tetra10"`."""
    connectivity: Array
    """The indices (cell, node) of the nodes. The corners come first."""


def _compute_cell_sizes(points: Array, block: CellBlock) -> tuple[int, Array]:
    """Return the dimension of the cells in `block`, and their lengths, areas or volumes. Edges count as straight."""
    shape = re.sub(r"\d+$", "", block.cell_type)
    if shape not in ("vertex", "line", *CORNERS_BY_SHAPE, *TETRAHEDRA_BY_SHAPE):
        raise ct.ChronotopeError(f"Cells of the type {block.cell_type!r} are not supported. Tetrahedralise the mesh.")
    nodes = points[block.connectivity]
    if shape == "vertex":
        return 0, np.ones(len(nodes))
    if shape == "line":
        return 1, np.linalg.norm(nodes[:, 1] - nodes[:, 0], axis=-1)
    if shape in CORNERS_BY_SHAPE:
        spokes = nodes[:, CORNERS_BY_SHAPE[shape]][:, 1:] - nodes[:, :1]
        return 2, np.linalg.norm(np.cross(spokes[:, :-1], spokes[:, 1:]).sum(axis=1), axis=-1) / 2
    volumes = np.zeros(len(nodes))
    for apex, *base in TETRAHEDRA_BY_SHAPE[shape]:
        first, second, third = (nodes[:, corner] - nodes[:, apex] for corner in base)
        volumes += np.abs(np.vecdot(first, np.cross(second, third))) / 6
    return 3, volumes


def build_mesh_dataset(
    positions: Mapping[str, Array],
    blocks: Sequence[CellBlock],
    node_data: Mapping[str, Array],
    cell_data: Mapping[str, Array],
) -> xr.Dataset:
    """Label `node_data` (node,) and `cell_data` (cell,) with positions and sizes.

    `positions` holds up to three coordinates of the nodes, by axis. Only the cells of the highest dimension and their
    nodes are kept, since the others are boundary patches. Each cell shares its size equally among its nodes, which is
    the lumped mass matrix of linear elements.
    """
    node_count = len(next(iter(positions.values())))
    points = np.zeros((node_count, 3))
    points[:, : len(positions)] = np.column_stack(list(positions.values()))
    blocks = blocks or [CellBlock("vertex", np.arange(node_count)[:, None])]
    dimensions, sizes_by_block = zip(*(_compute_cell_sizes(points, block) for block in blocks), strict=True)
    node_sizes = np.zeros(node_count)
    cell_sizes = []
    for block, dimension, sizes in zip(blocks, dimensions, sizes_by_block, strict=True):
        cell_sizes.append(sizes if dimension == max(dimensions) else np.zeros_like(sizes))
        nodes_per_cell = block.connectivity.shape[1]
        shares = np.repeat(cell_sizes[-1] / nodes_per_cell, nodes_per_cell)
        node_sizes += np.bincount(block.connectivity.ravel().astype(np.intp), shares, node_count)

    variables = {}
    coords: dict[str, tuple[str, Array]] = {}
    locations = [("node", node_data, points, node_sizes)]
    if cell_data:
        centres = np.concatenate([points[block.connectivity].mean(axis=1) for block in blocks])
        locations.append(("cell", cell_data, centres, np.concatenate(cell_sizes)))
    for dim, data, site_points, sizes in locations:
        is_kept = sizes > 0
        coords |= {f"{dim}_{axis}": (dim, site_points[is_kept, index]) for index, axis in enumerate(positions)}
        coords[f"{dim}_size"] = (dim, sizes[is_kept])
        for name, values in data.items():
            variables[f"{dim}_{name}" if name in variables else name] = (dim, values[is_kept])
    return xr.Dataset(variables, coords)
