"""Tiles of squared Euclidean distances between delay windows.

Each tile uses the cheapest of three methods: a table lookup, a recurrence along its diagonals, or a matrix product of
the windows' vectors.
"""

from collections.abc import Iterator

import numpy as np

from chronotope.base.runtime import require_memory
from chronotope.numerics.arrays import Array, computed, is_lazy
from chronotope.numerics.distance_table import DistanceTable, copy_submatrix, is_range
from chronotope.numerics.points import Points
from chronotope.numerics.windows import Windows, compute_window_sums

MAX_DIAGONAL_LENGTH = 2048
"""The number of steps after which a running sum restarts, which bounds its rounding error."""
SUBTRACTION_COST = 32
"""The cost of one more pass over a tile, for each entry, in multiply-adds of a matrix product."""


def squared_distances(rows: Points, columns: Points) -> Array:
    """Return d² from each point of `rows` to each of `columns`, in a new array that you may overwrite.

    d² is the mean over a window of the squared difference between two points' values.
    """
    tile = _compute_unclipped_distances(rows, columns)
    # `np.maximum` is twice as fast with a row of zeros as with a scalar zero.
    return np.maximum(tile, np.zeros(tile.shape[1], tile.dtype), out=tile)


def decay(distances: Array, row_rates: Array | float, column_rates: Array | float = 1.0) -> Array:
    """Write exp(−d² · row rate · column rate) over `distances`, which holds d², and return it.

    `row_rates` and `column_rates` are each one number, or one for every row or column. In float32, values under e⁻⁴⁰
    are 0.
    """
    row_count, column_count = distances.shape
    row_factors = np.full(row_count, row_rates, distances.dtype)
    column_factors = np.full(column_count, column_rates, distances.dtype)
    if distances.dtype != np.float32:
        distances *= -row_factors[:, None]
        distances *= column_factors
        np.clip(distances, -300, 0, out=distances)
        return np.exp(distances, out=distances)

    from chronotope.numerics import jit

    jit.apply_exponential_decay(distances, row_factors, column_factors)
    return distances


def gaussian(rows: Points, columns: Points, row_rates: Array | float, column_rates: Array | float = 1.0) -> Array:
    """Return exp(−d² · row rate · column rate) from each point of `rows` to each of `columns`.

    The result equals `decay(squared_distances(rows, columns), row_rates, column_rates)`, and takes fewer passes.
    """
    return decay(_compute_unclipped_distances(rows, columns), row_rates, column_rates)


def _compute_unclipped_distances(rows: Points, columns: Points) -> Array:
    """Compute d² by the cheapest method. Rounding may leave entries slightly negative."""
    windows = rows.windows
    table = windows.cache.distances if windows is columns.windows else None
    if table is None and (is_lazy(windows.tracks.series) or is_lazy(columns.windows.tracks.series)):
        table = compute_chunked_table(windows, columns.windows)
    if table is not None:
        first_end_time = windows.span - 1
        return table.read_tile(rows.time - first_end_time, columns.time - first_end_time)
    if _is_recurrence_cheaper(rows, columns):
        return _compute_by_recurrence(rows, columns)
    if columns.geometry.right_factor is None:
        columns.geometry.right_factor = _build_right_factor(columns.vectors, columns.squares)
    if rows.geometry.left_factor is None:
        rows.geometry.left_factor = _build_left_factor(rows.vectors, rows.squares)
    return rows.geometry.left_factor @ columns.geometry.right_factor.T


def _build_left_factor(vectors: Array, squared_norms: Array) -> Array:
    """Build the rows [x, |x|², 1], whose product with the right factor is |x|² + |y|² − 2 x·y."""
    return np.column_stack([vectors, squared_norms, np.ones_like(squared_norms)])


def _build_right_factor(vectors: Array, squared_norms: Array) -> Array:
    """Build the rows [−2 y, 1, |y|²]."""
    return np.column_stack([-2 * vectors, np.ones_like(squared_norms), squared_norms])


def _is_recurrence_cheaper(rows: Points, columns: Points) -> bool:
    """Compare the costs of the diagonal recurrence and of the product of vectors, in multiply-adds."""
    windows = rows.windows
    if windows.basis is not None or windows.delays < 3 or np.ptp(rows.track) or np.ptp(columns.track):
        return False
    height = int(np.ptp(rows.time)) + 1
    width = int(np.ptp(columns.time)) + 1
    restart_count = height * (width // MAX_DIAGONAL_LENGTH + 1) + width * (height // MAX_DIAGONAL_LENGTH + 1)
    recurrence_cost = height * width * (2 * windows.size / windows.delays + 20)
    recurrence_cost += 8 * restart_count * windows.stride * windows.size
    product_cost = (len(rows) * len(columns) + 60 * (len(rows) + len(columns))) * windows.size
    return recurrence_cost < product_cost


def _compute_window_updates(windows: Windows, snapshots: Array) -> tuple[Array, Array, Array]:
    """Compare each window with the one `stride` steps earlier.

    Return the snapshot that enters, the snapshot that leaves, and the change in the sum of squares.
    """
    entering = snapshots[windows.span - 1 :]
    leaving = np.zeros_like(entering)
    leaving[windows.stride :] = snapshots[: max(len(entering) - windows.stride, 0)]
    return entering, leaving, np.vecdot(entering, entering) - np.vecdot(leaving, leaving)


def _compute_segment_distances(windows: Windows, row_snapshots: Array, column_snapshots: Array) -> Array:
    """Compute d² between all windows of two contiguous segments of snapshots, each shaped (time, width).

    From (t, t′) to (t + stride, t′ + stride), d² gains one term and loses one. A product of snapshots therefore gives
    every increment, and the cost does not depend on the number of delays.
    """
    from chronotope.numerics import jit

    max_lag = windows.span - 1
    stride = windows.stride
    width = row_snapshots.shape[1]
    row_count = len(row_snapshots) - max_lag
    column_count = len(column_snapshots) - max_lag
    shared_terms_cost = len(row_snapshots) * len(column_snapshots) * (width + SUBTRACTION_COST)
    if shared_terms_cost < row_count * column_count * 2 * width:
        # The term that leaves a window entered an earlier one. With short windows, a product of half the width
        # therefore gives both.
        left = _build_left_factor(row_snapshots, np.vecdot(row_snapshots, row_snapshots)) / windows.delays
        terms = left @ _build_right_factor(column_snapshots, np.vecdot(column_snapshots, column_snapshots)).T
        tile: Array = np.empty((row_count, column_count), terms.dtype)
        increments = tile[stride:, stride:]
        entering_terms = terms[max_lag + stride :, max_lag + stride :]
        leaving_terms = terms[: len(increments), : increments.shape[1]]
        np.subtract(entering_terms, leaving_terms, out=increments)
    else:
        entering, leaving, norm_changes = _compute_window_updates(windows, row_snapshots)
        left = _build_left_factor(np.hstack([entering, -leaving]), norm_changes) / windows.delays
        entering, leaving, norm_changes = _compute_window_updates(windows, column_snapshots)
        tile = left @ _build_right_factor(np.hstack([entering, leaving]), norm_changes).T
    jit.sum_diagonals(tile, row_snapshots, column_snapshots, windows.delays, windows.stride)
    return tile


def _get_snapshots(points: Points, end_times: Array) -> Array:
    """Return the snapshots that the windows with these `end_times` cover, on the single track of `points`."""
    start = end_times.min() - points.windows.span + 1
    return points.windows.tracks.series[points.track[0], start : end_times.max() + 1]


def _split_into_segments(points: Points) -> Iterator[tuple[Array, Array, Array]]:
    """Group `points` by time. Yield each segment's point indices, their time offsets in it, and its snapshots."""
    segment_labels = (points.time - points.time.min()) // MAX_DIAGONAL_LENGTH
    for label in range(segment_labels.max() + 1):
        indices = np.flatnonzero(segment_labels == label)
        if len(indices):
            times = points.time[indices]
            yield indices, times - times.min(), _get_snapshots(points, times)


def _compute_by_recurrence(rows: Points, columns: Points) -> Array:
    """Compute d² by the diagonal recurrence. `rows` and `columns` must each lie on a single track."""
    windows = rows.windows
    if all(len(points) <= MAX_DIAGONAL_LENGTH and is_range(points.time) for points in (rows, columns)):
        return _compute_segment_distances(
            windows, _get_snapshots(rows, rows.time), _get_snapshots(columns, columns.time)
        )
    row_segments = list(_split_into_segments(rows))
    column_segments = list(_split_into_segments(columns))
    tile = np.empty((len(rows), len(columns)), rows.dtype)
    for row_indices, row_offsets, row_snapshots in row_segments:
        for column_indices, column_offsets, column_snapshots in column_segments:
            segment_tile = _compute_segment_distances(windows, row_snapshots, column_snapshots)
            tile[np.ix_(row_indices, column_indices)] = copy_submatrix(segment_tile, row_offsets, column_offsets)
    return tile


def compute_chunked_table(rows: Windows, columns: Windows) -> DistanceTable:
    """Compute d² between all windows of two single tracks, in one pass over their Dask chunks, and cache it."""
    tables = rows.cache.distances_to
    if columns not in tables:
        row_series = rows.tracks.series[0].astype(float)
        column_series = columns.tracks.series[0].astype(float)
        require_memory(32 * len(row_series) * len(column_series), "The table of distances", "Use fewer times.")
        products, row_squares, column_squares = computed(
            row_series @ column_series.T, (row_series**2).sum(axis=1), (column_series**2).sum(axis=1)
        )
        snapshot_distances = row_squares[:, None] + column_squares - 2 * products
        # A step along a diagonal is a constant stride in the flattened matrix.
        diagonal_stride = rows.stride * (snapshot_distances.shape[1] + 1)
        flat_sums = compute_window_sums(snapshot_distances.ravel(), rows.delays, diagonal_stride)
        sums = flat_sums.reshape(snapshot_distances.shape)[rows.span - 1 :, rows.span - 1 :]
        tables[columns] = DistanceTable(np.maximum(sums / rows.delays, 0).astype(rows.tracks.series.dtype))
    return tables[columns]
