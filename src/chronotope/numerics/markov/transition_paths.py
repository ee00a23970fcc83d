"""Committors, passage times and transition path theory (Metzner, Schütte and Vanden-Eijnden 2009)."""

import bisect

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

from chronotope.numerics.arrays import Array
from chronotope.numerics.markov.linear_solver import LaplacianSolver, get_row_indices
from chronotope.numerics.sparse import sparse_scaled

MIN_PATHWAY_FRACTION = 1e-9
"""An edge with a smaller fraction of the largest flux holds only rounding error."""


def _search_from(graph: scipy.sparse.csr_array, is_start: Array) -> Array:
    """Search `graph` breadth-first from all states of `is_start`, and return each state's predecessor.

    The predecessor of a start is the number of states, and that of an unreachable state is negative.
    """
    size = len(is_start)
    indices = np.append(graph.indices, np.flatnonzero(is_start).astype(graph.indices.dtype))
    pointers = np.append(graph.indptr, np.array(len(indices), graph.indptr.dtype))
    extended = scipy.sparse.csr_array((np.ones(len(indices)), indices, pointers), (size + 1, size + 1))
    return np.asarray(scipy.sparse.csgraph.breadth_first_order(extended, size)[1][:size])


def _find_ancestors(matrix: scipy.sparse.csr_array, is_goal: Array, is_blocked: Array) -> Array:
    """Return a mask of the states from which a path reaches `is_goal` without passing through `is_blocked`."""
    backward = sparse_scaled(matrix, ~is_blocked).T.tocsr()
    backward.eliminate_zeros()
    return _search_from(backward, is_goal) >= 0


def solve_committor(matrix: scipy.sparse.csr_array, is_source: Array, is_target: Array) -> Array:
    """Return each state's probability of reaching the target before the source. It is 0 if it reaches neither."""
    is_free = _find_ancestors(matrix, is_target, is_source) & ~is_target
    committor = LaplacianSolver(matrix, is_free).solve(matrix @ is_target.astype(float))
    return np.asarray((committor + is_target).clip(0, 1))


def solve_passage_times(matrix: scipy.sparse.csr_array, is_target: Array) -> Array:
    """Return each state's mean number of transitions to the target. It is infinite if the chain may never arrive."""
    is_infinite = ~_find_ancestors(matrix, is_target, is_target)
    if is_infinite.any():
        is_infinite = _find_ancestors(matrix, is_infinite, is_target)
    times = LaplacianSolver(matrix, ~is_target & ~is_infinite).solve(np.ones(len(is_target)))
    return np.where(is_infinite, np.inf, times)


def find_pathways(
    net_flux: scipy.sparse.csr_array, is_source: Array, is_target: Array, max_count: int
) -> list[tuple[Array, float]]:
    """Return up to `max_count` paths from the source to the target, as state indices, each with its flux.

    Each is a shortest path among those with the widest bottleneck, whose flux is then subtracted along it.
    """
    remaining = net_flux.copy()
    rows = get_row_indices(remaining)

    def find_path(min_flux: float) -> list[int]:
        """Return a path whose edges have at least `min_flux`, or an empty list."""
        is_wide = remaining.data >= min_flux
        pointers = np.append(0, np.cumsum(is_wide))[remaining.indptr].astype(remaining.indptr.dtype)
        graph = scipy.sparse.csr_array((remaining.data[is_wide], remaining.indices[is_wide], pointers), remaining.shape)
        predecessors = _search_from(graph, is_source)
        path = np.flatnonzero(is_target & (predecessors >= 0))[:1].tolist()
        while path and not is_source[path[-1]]:
            path.append(predecessors[path[-1]])
        return list(path[::-1])

    pathways = []
    for _ in range(max_count):
        levels = np.unique(remaining.data[remaining.data > MIN_PATHWAY_FRACTION * net_flux.max()])
        connected_count = bisect.bisect(levels, False, key=lambda level: not find_path(level))
        if not connected_count:
            break
        bottleneck = float(levels[connected_count - 1])
        path = np.array(find_path(bottleneck))
        successors = np.full(len(is_source), -1)
        successors[path[:-1]] = path[1:]
        remaining.data[successors[rows] == remaining.indices] -= bottleneck
        pathways.append((path, bottleneck))
    return pathways
