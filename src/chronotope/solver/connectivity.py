"""Connected components of a kernel graph, by union–find. A kernel that is too narrow has several."""

import itertools

import numpy as np

from chronotope.base.runtime import parallel
from chronotope.numerics.arrays import Array
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import column_blocks, self_similarities, similarities

MIN_EDGE_WEIGHT = 1e-4
"""The weakest edge, relative to the median self-similarity. A weaker edge leaves an eigenvalue that rounds to 1."""


def count_connected_components(kernel: Kernel, points: Points) -> int:
    """Count the connected components of the graph whose edges are the similarities between prepared `points`."""
    from chronotope.numerics import jit

    blocks = column_blocks(points)
    threshold = MIN_EDGE_WEIGHT * np.median(self_similarities(kernel, points))
    parents = np.arange(len(points))

    def find_edges(tile_index: tuple[int, int]) -> tuple[Array, Array]:
        row, column = tile_index
        rows, get_row_block = blocks[row]
        columns, get_column_block = blocks[column]
        flat_indices = np.flatnonzero(similarities(kernel, get_row_block(), get_column_block()) > threshold)
        row_offsets, column_offsets = np.divmod(flat_indices, columns.stop - columns.start)
        return row_offsets + rows.start, column_offsets + columns.start

    tile_indices = list(itertools.combinations_with_replacement(range(len(blocks)), 2))
    for sources, targets in parallel(find_edges, tile_indices, "Counting pieces"):
        jit.merge_components(parents, sources, targets)
    is_root = parents == np.arange(len(points))
    return int(np.sum(is_root))
