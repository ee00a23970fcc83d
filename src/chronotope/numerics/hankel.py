"""Matrix-free products with the block Hankel (trajectory) matrix, whose rows are the delay windows of a field."""

import functools
import operator
from collections.abc import Iterable

import attrs
import numpy as np

from chronotope.base.runtime import parallel, spans
from chronotope.numerics.arrays import Array, computed, is_lazy, multiply_factors
from chronotope.numerics.complex_packing import from_interleaved, to_interleaved
from chronotope.numerics.convolution import OverlapSave
from chronotope.numerics.tiles import gram, product
from chronotope.numerics.windows import compute_window_span, compute_window_sums

MAX_DIRECT_DELAYS = 16
"""The number of delays up to which one matrix product for each lag is faster than FFT convolution."""


@attrs.frozen(eq=False)
class Trajectory:
    """The block Hankel matrix X(t; lag, column) = snapshots(t − lag · stride, column), for each t with a full window.

    Functions of time are shaped (time, function) on the full time axis, and are zero where no window ends.
    Patterns are shaped (lag, column, function), with the newest lag first.
    """

    snapshots: Array
    """(time, column): the field from which the windows are taken."""
    delays: int = 1
    """The number of samples in a window."""
    stride: int = 1
    """The number of time steps between consecutive samples of a window."""

    @property
    def span(self) -> int:
        """The number of time steps that a window covers, from its oldest sample to its newest inclusive."""
        return compute_window_span(self.delays, self.stride)

    @property
    def _uses_fft(self) -> bool:
        return self.delays > MAX_DIRECT_DELAYS and not is_lazy(self.snapshots)

    def _get_lag_rows(self, lag: int) -> slice:
        """Return the slice of `snapshots` that supplies `lag` to all windows."""
        return slice(self.span - 1 - lag * self.stride, len(self.snapshots) - lag * self.stride)

    def _split_columns(self) -> list[slice]:
        time_count, column_count = self.snapshots.shape
        if self._uses_fft:
            max_block_size = max(2**13 // self.span, 16)
            block_size = int(np.clip(column_count // 8, 16, max_block_size))
        else:
            block_size = max(2**19 // time_count, min(4096, column_count // 8), 512)
        return spans(column_count, block_size)

    @functools.cached_property
    def _convolvers(self) -> list[tuple[slice, OverlapSave]]:
        """Each slice of the columns, with the segment spectra of those columns."""

        def transform_columns(columns: slice) -> tuple[slice, OverlapSave]:
            return columns, OverlapSave.from_series(self.snapshots[:, columns], self.span, self.stride)

        return list(parallel(transform_columns, self._split_columns()))

    def project(self, functions: Array) -> Array:
        """Return Xᵀ times `functions`, as patterns."""
        if np.iscomplexobj(functions):
            return from_interleaved(self.project(to_interleaved(functions)))
        operand = functions[self.span - 1 :].astype(self.snapshots.dtype, copy=False)

        def project_lags(columns: slice) -> list[Array]:
            return [(operand.T @ self.snapshots[self._get_lag_rows(lag), columns]).T for lag in range(self.delays)]

        if is_lazy(self.snapshots):
            return np.stack(computed(*project_lags(slice(None))))
        if self._uses_fft:
            convolvers = [convolver for _, convolver in self._convolvers]
            spectra = convolvers[0].to_frequency_domain(operand)
            blocks = parallel(lambda convolver: convolver.correlate_outputs(spectra), convolvers)
            return np.concatenate(list(blocks), axis=1)
        column_slices = self._split_columns()
        if len(column_slices) > 1:
            blocks = parallel(lambda columns: np.stack(project_lags(columns)), column_slices)
            return np.concatenate(list(blocks), axis=1)
        # A tall matrix has a single column slice, so `gram` parallelises over its rows instead.
        lag_patterns = [gram(self.snapshots[self._get_lag_rows(lag)], operand) for lag in range(self.delays)]
        return np.stack(lag_patterns).astype(operand.dtype, copy=False)

    def apply(self, patterns: Array) -> Array:
        """Return X times `patterns`, as functions of time."""
        if np.iscomplexobj(patterns):
            return from_interleaved(self.apply(to_interleaved(patterns)))
        operand = patterns.astype(self.snapshots.dtype, copy=False)

        def sum_lags(columns: slice) -> Array:
            lag_blocks = [self.snapshots[self._get_lag_rows(lag), columns] for lag in range(self.delays)]
            multiply = np.matmul if is_lazy(self.snapshots) else product
            return _sum_in_place(map(multiply, lag_blocks, operand[:, columns]))

        def filter_columns(item: tuple[slice, OverlapSave]) -> Array:
            columns, convolver = item
            return convolver.apply_filters(operand[:, columns])

        if is_lazy(self.snapshots):
            (total,) = computed(sum_lags(slice(None)))
        elif self._uses_fft:
            spectra = _sum_in_place(parallel(filter_columns, self._convolvers))
            _, first_convolver = self._convolvers[0]
            total = first_convolver.to_time_domain(spectra)
        else:
            # A tall matrix has a single column slice, so `product` parallelises over its rows instead.
            total = _sum_in_place(parallel(sum_lags, self._split_columns()))
        return total if self.span == 1 else np.pad(total, ((self.span - 1, 0), (0, 0)))

    def average(self, functions: Array, patterns: Array, usable: Array) -> Array:
        """Return `functions` times `patterns`, averaged over the `usable` windows that cover each time.

        This is the diagonal averaging of singular spectrum analysis. The result is shaped (time, column), is NaN at
        times that no window covers, and is lazy if the snapshots are. Only the real part of a complex product is kept.
        """
        if np.iscomplexobj(functions) or np.iscomplexobj(patterns):
            functions = to_interleaved(functions.conj() + 0j)
            patterns = to_interleaved(patterns + 0j)
        padded = np.pad(functions.astype(patterns.dtype) * usable[:, None], ((0, self.span - 1), (0, 0)))
        counts = compute_window_sums(usable[::-1], self.delays, self.stride)[::-1, None]
        counts = np.where(counts > 0, counts, np.nan).astype(patterns.dtype)
        filters = patterns.transpose(0, 2, 1)
        if self._uses_fft:
            # In reversed time, the patterns act as filters on the functions.
            convolver = OverlapSave.from_series(padded[::-1], self.span, self.stride)
            blocks = parallel(
                lambda columns: convolver.to_time_domain(convolver.apply_filters(filters[..., columns])),
                self._split_columns(),
            )
            return np.asarray(np.hstack(list(blocks))[::-1] / counts)
        shifted = np.hstack([padded[lag * self.stride :][: len(usable)] for lag in range(self.delays)]) / counts
        stacked = filters.reshape(-1, patterns.shape[1])
        return (
            multiply_factors(shifted, stacked, self.snapshots) if is_lazy(self.snapshots) else product(shifted, stacked)
        )


def _sum_in_place(terms: Iterable[Array]) -> Array:
    """Sum temporary arrays into the first one, which is overwritten."""
    return functools.reduce(operator.iadd, terms)
