"""A cache of the pairwise distances between all windows of one track, which lasts for one solve."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from chronotope.base.runtime import each, free_memory, spans
from chronotope.numerics.arrays import is_lazy
from chronotope.numerics.compression import compressed
from chronotope.numerics.distance_table import DistanceTable
from chronotope.numerics.distances import MAX_DIAGONAL_LENGTH, compute_chunked_table, squared_distances
from chronotope.numerics.points import Points
from chronotope.numerics.windows import LONG_WINDOW_SIZE

MAX_UNCACHED_VECTOR_SIZE = 256
"""Multiplying vectors of up to this many entries is about as fast as building and reading a table."""
MAX_UNPACKED_WINDOWS = 16_000
"""The maximum number of windows in an unpacked table, which then takes 1 GB."""
MAX_PACKED_WINDOWS = 50_000
"""The maximum number of windows in a packed table, which then takes 5 GB."""


@contextlib.contextmanager
def cache_distances(points: Points) -> Iterator[None]:
    """Cache all pairwise distances during a `with` block, if the windows are long enough and few enough to benefit."""
    cache = points.windows.cache
    if points.tabulated:
        yield
        return
    try:
        cache.distances = _build_table(points)
        yield
    finally:
        cache.clear()


def _build_table(points: Points) -> DistanceTable | None:
    """Build a full-precision or a packed table, or return None if neither fits in memory and saves time."""
    windows = points.windows
    series = windows.tracks.series
    window_count = series.shape[1] - windows.span + 1
    if is_lazy(series):
        return compute_chunked_table(windows, windows)
    if len(series) > 1 or windows.size <= MAX_UNCACHED_VECTOR_SIZE:
        return None
    if window_count <= MAX_UNPACKED_WINDOWS and 3 * series.itemsize * window_count**2 < free_memory():
        return _fill_table(DistanceTable(np.empty((window_count, window_count), series.dtype)), points)
    if window_count > MAX_PACKED_WINDOWS or series.dtype != np.float32 or 4 * window_count**2 > free_memory():
        return None
    if windows.size <= LONG_WINDOW_SIZE and compressed(points).windows.rank <= MAX_UNCACHED_VECTOR_SIZE:
        return None
    max_distance = 4 * float(windows.energies.max())
    return _fill_table(DistanceTable.allocate_packed(window_count, max_distance), points)


def _fill_table(table: DistanceTable, points: Points) -> DistanceTable:
    """Fill `table` with the squared distances between all windows on the track of `points`, and return it."""
    from chronotope.numerics import jit

    entries = table.entries
    window_count = len(entries)
    end_times = np.arange(window_count) + points.windows.span - 1
    all_points = points.elsewhere(np.zeros(window_count, int), end_times)

    def fill_tile(tile_slices: tuple[slice, slice]) -> None:
        rows, columns = tile_slices
        tile = table.encode_tile(squared_distances(all_points[rows], all_points[columns]))
        entries[rows, columns] = tile
        if rows != columns:
            jit.write_transpose(entries, tile, columns.start, rows.start)

    # A smaller tile uses the CPU cache better, but every diagonal starts with a sum over a full window.
    tile_size = MAX_DIAGONAL_LENGTH // 2 if points.windows.delays < 100 else MAX_DIAGONAL_LENGTH
    slices = spans(window_count, min(tile_size, window_count // 2 + 1))
    each(fill_tile, list(itertools.combinations_with_replacement(slices, 2)), "Measuring distances")
    np.fill_diagonal(entries, 0)
    return table
