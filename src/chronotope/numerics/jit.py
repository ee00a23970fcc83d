"""The inner loops, compiled by numba.

They are serial and release the GIL, because `parallel=True` can abort under threads or fork. They are in one file,
because numba's cache does not detect edits to a callee in another file. Callers import this module inside functions,
because importing numba takes longer than a small job does.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from chronotope.numerics.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

LOG2_E = math.log2(math.e)
UNDERFLOW_THRESHOLD = 40.0
"""The x above which exp(−x) is set to 0, so that no product of two float32 similarities is subnormal, which is slow."""
ROUNDING_OFFSET = 1.5 * 2**23 + 127
"""A float32 sum with this constant has no fractional bits, so its low bits hold the integer nearest to the other term,
plus the exponent bias of 127."""


def _compile_function(function: Function, fastmath_flags: set[str]) -> Function:
    try:
        return numba.njit(cache=True, nogil=True, fastmath=fastmath_flags)(function)  # type: ignore[return-value]
    except RuntimeError:  # No cache directory is writable.
        return numba.njit(nogil=True, fastmath=fastmath_flags)(function)  # type: ignore[return-value]


def jit(function: Function) -> Function:
    """Compile a `function` with numba, to run without the GIL. It is cached on disk if a directory is writable."""
    return _compile_function(function, {"contract", "reassoc", "nsz", "arcp"})


def _compile_without_reassociation(function: Function) -> Function:
    """Compile a `function` as `jit` does, but evaluate its sums in the order in which they are written."""
    return _compile_function(function, {"contract"})


def exact_jit(function: Function) -> Function:
    """Compile a `function` as `jit` does, with every operation rounded as it is written.

    A chaotic simulation needs this: code that may be reordered can round differently when it is loaded from the cache.
    """
    return _compile_function(function, set())


@_compile_without_reassociation
def apply_exponential_decay(tile: Array, row_rates: Array, column_rates: Array) -> None:
    """Replace each float32 x in `tile` by exp(−x · row rate · column rate), with a relative error of 10⁻⁶.

    A negative x is treated as 0. `np.exp` would not be vectorised here, so the value is written as 2ⁿ · 2ᶠ with
    |f| ≤ ½. A minimax polynomial gives 2ᶠ, and n is shifted directly into the exponent bits.
    """
    float32 = np.float32
    min_exponent = float32(-UNDERFLOW_THRESHOLD * LOG2_E)
    rounding_offset = float32(ROUNDING_OFFSET)
    for i in range(tile.shape[0]):
        row = tile[i]
        rate = row_rates[i] * float32(-LOG2_E)
        for j in range(row.size):
            exponent = row[j] * rate * column_rates[j]
            exponent = float32(0) if exponent > 0 else exponent
            rounded = exponent + rounding_offset
            fraction = exponent - (rounded - rounding_offset)
            polynomial = float32(0.0013264729) * fraction + float32(0.0096715126)
            polynomial = polynomial * fraction + float32(0.055507337)
            polynomial = polynomial * fraction + float32(0.24022242)
            polynomial = polynomial * fraction + float32(0.69314698)
            polynomial = polynomial * fraction + float32(1)
            scale = np.int32(float32(rounded).view(np.int32) << np.int32(23)).view(np.float32)
            row[j] = polynomial * scale if exponent > min_exponent else float32(0)


@jit
def gather_submatrix(matrix: Array, rows: Array, columns: Array) -> Array:
    """Return `matrix[rows][:, columns]` without copying the other entries of those rows."""
    result = np.empty((len(rows), len(columns)), matrix.dtype)
    for i in range(len(rows)):
        row = matrix[rows[i]]
        for j in range(len(columns)):
            result[i, j] = row[columns[j]]
    return result


@jit
def pack_floats(bits: Array, bit_offset: int, dropped_bits: int) -> Array:
    """Pack the `bits` of non-negative float32 values into uint16, as `(bits - bit_offset) >> dropped_bits`, clipped."""
    codes = np.empty(bits.shape, np.uint16)
    offset = np.int32(bit_offset)
    shift = np.int32(dropped_bits)
    for i in range(bits.shape[0]):
        for j in range(bits.shape[1]):
            code = np.int32(bits[i, j] - offset) >> shift
            codes[i, j] = min(max(code, np.int32(0)), np.int32(2**16 - 1))
    return codes


@jit
def write_transpose(matrix: Array, tile: Array, first_row: int, first_column: int) -> None:
    """Write the transpose of `tile` into `matrix` at (`first_row`, `first_column`), in cache-sized bands."""
    for band_start in range(0, tile.shape[0], 256):
        band = tile[band_start : band_start + 256]
        for j in range(band.shape[1]):
            row = matrix[first_row + j, first_column + band_start :]
            for i in range(band.shape[0]):
                row[i] = band[i, j]


@jit
def _sum_squared_differences(first: Array, second: Array, run_length: int, run_count: int, step: int) -> float:
    """Sum (first − second)² over `run_count` contiguous runs of `run_length` entries that start `step` apart."""
    total = first.dtype.type(0)
    for run in range(run_count):
        start = run * step
        a = first[start : start + run_length]
        b = second[start : start + run_length]
        for k in range(run_length):
            total += (a[k] - b[k]) * (a[k] - b[k])
    return total  # type: ignore[no-any-return]


@jit
def sum_diagonals(tile: Array, row_snapshots: Array, column_snapshots: Array, delays: int, stride: int) -> None:
    """Accumulate the increments of d² along each diagonal of `tile`, in place, to give d².

    `row_snapshots` and `column_snapshots` are the snapshots (time, width) that the tile's windows cover. The first
    entry of each diagonal is computed directly, so that rounding errors accumulate over one tile at most.
    """
    width = row_snapshots.shape[1]
    flat_rows = row_snapshots.reshape(-1)
    flat_columns = column_snapshots.reshape(-1)
    run_length = delays * width if stride == 1 else width
    run_count = 1 if stride == 1 else delays
    zero = tile.dtype.type(0)
    for i in range(tile.shape[0]):
        direct_count = tile.shape[1] if i < stride else min(stride, tile.shape[1])
        for j in range(direct_count):
            total = _sum_squared_differences(
                flat_rows[i * width :], flat_columns[j * width :], run_length, run_count, stride * width
            )
            tile[i, j] = total / delays
        if i >= stride:
            current = tile[i, direct_count:]
            previous = tile[i - stride]
            for j in range(current.size):
                current[j] = max(current[j] + previous[j], zero)


def partition_points(features: Array, weights: Array, cell_count: int) -> Array:
    """Label the rows of `features` (point, axis) with `cell_count` compact cells, by greedy k-d tree splitting.

    Each step splits the cell with the largest weight times variance, at its mean along its axis of largest variance.
    There are fewer cells if there are too few distinct points.
    """
    order = np.arange(len(features))
    cells = np.zeros((cell_count, 3), np.int64)
    cells[0, 1] = len(order)
    thresholds = np.zeros(cell_count)
    # The last priority is a sentinel, which stays 0. The inner nodes of the tournament tree initially point to it.
    priorities = np.zeros(cell_count + 1)
    tournament = np.concatenate([np.full(cell_count, cell_count), np.arange(cell_count)])
    moments = np.zeros((2, features.shape[1]))
    _split_cells(features, weights, order, cells, thresholds, priorities, tournament, moments)
    cell_order = np.argsort(cells[:, 0], kind="stable")
    cell_sizes = cells[:, 1] - cells[:, 0]
    labels = np.empty_like(order)
    labels[order] = np.repeat(cell_order, cell_sizes[cell_order])
    return labels


@jit
def _split_cells(
    features: Array,
    weights: Array,
    order: Array,
    cells: Array,
    thresholds: Array,
    priorities: Array,
    tournament: Array,
    moments: Array,
) -> None:
    """Run the loops of `partition_points`, without allocations or a heap, which would quadruple the compilation time.

    Each row of `cells` holds a cell's start and stop indices in `order`, and the axis along which to split it at its
    entry of `thresholds`. `tournament` is a tournament tree of the cells by `priorities`. `moments` is scratch space.
    """
    parent = 0
    cell_count = 1
    while True:
        # Update the split and the priority of the two cells that the last split produced.
        for cell in (parent, cell_count - 1):
            start = cells[cell, 0]
            stop = cells[cell, 1]
            mass = 0.0
            total_variance = 0.0
            max_variance = -1.0
            for axis in range(features.shape[1]):
                moments[0, axis] = 0.0
                moments[1, axis] = 0.0
            for index in range(start, stop):
                mass += weights[order[index]]
                for axis in range(features.shape[1]):
                    offset = float(features[order[index], axis] - features[order[start], axis])
                    moments[0, axis] += weights[order[index]] * offset
                    moments[1, axis] += weights[order[index]] * offset * offset
            for axis in range(features.shape[1]):
                mean = moments[0, axis] / mass
                variance = moments[1, axis] / mass - mean * mean
                total_variance += variance
                if variance > max_variance:
                    max_variance = variance
                    cells[cell, 2] = axis
                    thresholds[cell] = features[order[start], axis] + mean
            count_below = 0
            for index in range(start, stop):
                count_below += features[order[index], cells[cell, 2]] < thresholds[cell]
            is_splittable = 0 < count_below < stop - start
            priorities[cell] = mass * total_variance * is_splittable
            node = (len(cells) + cell) // 2
            while node:
                left = tournament[2 * node]
                right = tournament[2 * node + 1]
                tournament[node] = left if priorities[left] >= priorities[right] else right
                node //= 2
        if cell_count == len(cells) or priorities[tournament[1]] <= 0:
            return
        # Partition the cell with the highest priority. Its upper part becomes a new cell.
        parent = tournament[1]
        boundary = cells[parent, 0]
        for index in range(cells[parent, 0], cells[parent, 1]):
            if features[order[index], cells[parent, 2]] < thresholds[parent]:
                order[boundary], order[index] = order[index], order[boundary]
                boundary += 1
        cells[cell_count, 0] = boundary
        cells[cell_count, 1] = cells[parent, 1]
        cells[parent, 1] = boundary
        cell_count += 1


@jit
def _find_root(parents: Array, node: int) -> int:
    """Find the root of `node` in a union–find forest, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@jit
def merge_components(parents: Array, rows: Array, columns: Array) -> None:
    """Merge the components at the two ends of each edge (`rows`, `columns`) in the union–find forest `parents`."""
    for edge in range(len(rows)):
        parents[_find_root(parents, rows[edge])] = _find_root(parents, columns[edge])
