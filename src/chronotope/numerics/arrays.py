"""The array type of the numerical code, and small operations on NumPy or Dask arrays."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from chronotope.base.runtime import each, parallel, spans

Array: TypeAlias = NDArray[Any]
"""A NumPy array of any type. The docstrings give its shape."""
Facts: TypeAlias = dict[str, Any]
"""Diagnostics by name: numbers, strings, or arrays with an entry for each mode."""


def is_lazy(values: object) -> bool:
    """Return whether an array is a Dask array, which is never loaded in full.

    Parameters
    ----------
    values
        The object to test.

    Returns
    -------
    bool
        True if `values` has a Dask graph.
    """
    return hasattr(values, "__dask_graph__")


def computed(*values: Any) -> tuple[Array, ...]:
    """Convert small NumPy or Dask arrays to NumPy arrays.

    Parameters
    ----------
    *values
        The arrays. All Dask arrays among them are computed together, in one pass over their chunks.

    Returns
    -------
    tuple of numpy.ndarray
        One array for each argument.
    """
    if any(map(is_lazy, values)):
        from dask.base import compute

        values = compute(*values)
    return tuple(map(np.asarray, values))


def invert_positive(values: Array) -> Array:
    """Return `1 / values` where `values` is positive, and 0 elsewhere."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)


def pooled_over_modes(values: Array) -> Array:
    """Compute a moving root mean square over neighbouring modes, because a single estimate can be small by chance.

    Parameters
    ----------
    values
        One value for each mode, such as an error estimate.

    Returns
    -------
    numpy.ndarray
        The root mean square at each mode, under Gaussian weights with a standard deviation of 4 modes.
    """
    radius = 16
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / 4) ** 2)
    weighted_squares = np.convolve(values**2, weights)[radius:-radius]
    total_weights = np.convolve(np.ones(len(values)), weights)[radius:-radius]
    return np.asarray(np.sqrt(weighted_squares / total_weights))


def is_safe_in_float32(variance: float) -> bool:
    """Return whether the squares and products of data with this `variance` stay well inside the range of float32."""
    return bool(1e-20 < variance < 1e20)


def split_rows(values: Array, target_size: int = 2**20, min_rows: int = 128) -> list[slice]:
    """Split the first axis of `values` into slices of about `target_size` entries, or `min_rows` rows if larger."""
    row_size = max(values[:1].size, 1)
    return spans(len(values), max(target_size // row_size, min_rows))


def _split_time_axis(values: Array) -> list[slice]:
    return split_rows(values, target_size=2**18, min_rows=8)


def reduce_over_time(
    work: Callable[[slice], tuple[Array, ...]], values: Array, reductions: Iterable[np.ufunc]
) -> tuple[Array, ...]:
    """Reduce each output of `work(time_slice)` over slices of the first axis of `values`, by its ufunc in `reductions`.

    The slices run on the thread pool. If `values` is lazy, Dask evaluates `work` on the full axis instead.
    """
    if is_lazy(values):
        return computed(*work(slice(None)))
    return functools.reduce(
        lambda totals, terms: tuple(map(operator.call, reductions, totals, terms)),
        parallel(work, _split_time_axis(values)),
    )


def sum_over_time(work: Callable[[slice], tuple[Array, ...]], values: Array) -> tuple[Array, ...]:
    """Sum each output of `work(time_slice)` over slices of the first axis of `values`."""
    return reduce_over_time(work, values, itertools.repeat(np.add))


def map_over_time(work: Callable[[slice], Array], values: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Concatenate `work(time_slice)` over slices of the first axis of `values`. The result is lazy if `values` is."""
    if is_lazy(values):
        return work(slice(None)).astype(dtype)
    result = np.empty(shape, dtype)
    each(lambda times: np.copyto(result[times], work(times), casting="same_kind"), _split_time_axis(values))
    return result


def multiply_factors(left: Array, right: Array, template: Any) -> Array:
    """Compute `left @ right` for two thin factors. If the matrix `template` is lazy, the result has its chunks."""
    if is_lazy(template):
        import dask.array as da

        left = da.from_array(left, (template.chunks[0], -1))
        right = da.from_array(right, (-1, template.chunks[1]))
    result: Array = left @ right
    return result


def chunked_gram(matrix: Array) -> Array:
    """Compute the Gram matrix of a Dask array in one pass over its chunks.

    Parameters
    ----------
    matrix
        A Dask array shaped (row, column).

    Returns
    -------
    numpy.ndarray
        The product `matrix.T @ matrix`, in float64.
    """
    return computed(np.tensordot(matrix.astype(float), matrix.astype(float), axes=(0, 0)))[0]


def find_nearest_indices(sorted_values: Array, queries: Array) -> Array:
    """Find the index of the entry of the ascending `sorted_values` that is nearest to each of `queries`."""
    midpoints = (sorted_values[1:] + sorted_values[:-1]) / 2
    return np.asarray(np.searchsorted(midpoints, queries))
