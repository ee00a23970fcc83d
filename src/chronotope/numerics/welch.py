"""Welch's method (Welch, 1967): the Fourier transforms of overlapping, tapered blocks of a time series."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import scipy.fft

from chronotope.base.runtime import parallel, spans
from chronotope.numerics import complex_packing
from chronotope.numerics.arrays import Array, computed, is_lazy

TILE_ENTRIES = 2**19
"""The approximate number of samples that one tile transforms, over all of its blocks and columns."""
MAX_LOADED_ENTRIES = 2**25
"""The approximate number of values that one pass over Dask chunks loads. A pass is costly, so it loads many tiles."""
MAX_DIRECT_LENGTH = 128
"""The block length up to which a product with the DFT matrix is faster than the FFT and the copies that it needs."""


def block_starts(ages: Array, length: int, overlap: float) -> Array:
    """Find the start of each overlapping block that contains no gap.

    Parameters
    ----------
    ages
        The number of contiguous samples that end at each time.
    length
        The number of samples in a block.
    overlap
        The fraction of a block that the next block repeats.

    Returns
    -------
    numpy.ndarray
        The time index of the first sample of each block.
    """
    step = max(length - int(np.ceil(overlap * length)), 1)
    is_block_end = (ages >= length) & ((ages - length) % step == 0)
    return np.asarray(np.flatnonzero(is_block_end) - length + 1)


@attrs.frozen(kw_only=True, eq=False)
class Welch:
    """The overlapping blocks of a field's snapshots (time, column), each multiplied by the same taper."""

    snapshots: Array
    """(time, column): the field."""
    starts: Array
    """The time index of the first sample of each block."""
    window: Array
    """The taper, with a value for each sample of a block."""
    channels: int
    """The number of variables at each site."""
    is_complex: bool
    """Whether the field is complex, with each cell stored as two sites: its real part and its imaginary part."""

    @property
    def frequencies(self) -> Array:
        """The frequencies in cycles per time step, in ascending order. Only a complex field has negative ones."""
        length = len(self.window)
        return np.fft.fftshift(np.fft.fftfreq(length)) if self.is_complex else np.fft.rfftfreq(length)

    @property
    def sides(self) -> Array:
        """(frequency): 2 where a frequency also represents its negative, and 1 elsewhere."""
        is_folded = (self.frequencies % 0.5 > 0) & (not self.is_complex)
        return np.where(is_folded, 2, 1)

    @functools.cached_property
    def independent_blocks(self) -> float:
        """The number of non-overlapping blocks that would give the same variance (Welch, 1967)."""
        length = len(self.window)
        autocorrelation = np.correlate(self.window, self.window, "full")[length - 1 :] / (self.window @ self.window)
        periodogram_correlation = autocorrelation**2
        block_count = len(self.starts)
        total_correlation = float(block_count)
        for block_lag in range(1, block_count):
            offsets = self.starts[block_lag:] - self.starts[:-block_lag]
            overlapping_offsets = offsets[offsets < length]
            if not len(overlapping_offsets):
                break
            total_correlation += 2 * periodogram_correlation[overlapping_offsets].sum()
        return block_count**2 / total_correlation

    @functools.cached_property
    def _taper(self) -> Array:
        """The window, scaled so that the squared transforms sum over the blocks to a two-sided spectral density."""
        scale = np.sqrt(len(self.starts) * (self.window @ self.window))
        return np.asarray(self.window / scale, self.snapshots.dtype)

    @functools.cached_property
    def _dft_matrix(self) -> Array:
        """(frequency · part, sample): the real and imaginary parts of the tapered discrete Fourier transform."""
        length = len(self.window)
        matrix = np.exp(-2j * np.pi * np.outer(self.frequencies, np.arange(length))) * self._taper
        return np.stack([matrix.real, matrix.imag], axis=1).reshape(-1, length).astype(self.snapshots.dtype)

    def _transform_blocks(self, columns: Array, out: Array) -> None:
        """Fill `out` (frequency, part, block, column) with the real and imaginary parts of the blocks' transforms."""
        length = len(self.window)
        if length <= MAX_DIRECT_LENGTH and not self.is_complex and len(self.starts) < columns.shape[1]:
            flat_out = out.reshape(-1, *out.shape[2:])
            for block, start in enumerate(self.starts):
                np.matmul(self._dft_matrix, columns[start : start + length], out=flat_out[:, block])
            return
        if self.is_complex:
            columns = complex_packing.to_complex_cells(columns, self.channels)
        blocks = columns[np.arange(length)[:, None] + self.starts]
        blocks *= self._taper[:, None, None]
        if self.is_complex:
            transforms = scipy.fft.fftshift(scipy.fft.fft(blocks, axis=0), 0)
        else:
            transforms = scipy.fft.rfft(blocks, axis=0)
        out[:, 0] = transforms.real
        out[:, 1] = transforms.imag

    def sum_over_columns(self, work: Callable[[slice, Array], Array | int], *, whole: bool = False) -> Array:
        """Sum `work(columns, transforms)` over tiles of the columns or, with `whole`, call it once on all of them.

        The transforms are shaped (frequency, 2 · block, column): the real parts of all the blocks, then the imaginary
        parts. The real and imaginary parts of a complex variable form one column.
        """
        # A unit is what a tile cannot split: one real column, or all the channels of one complex cell.
        outputs_per_unit = self.channels if self.is_complex else 1
        inputs_per_unit = 2 * self.channels if self.is_complex else 1
        unit_count = self.snapshots.shape[1] // inputs_per_unit
        column_shape = (len(self.frequencies), 2, len(self.starts))
        entries_per_unit = np.prod(column_shape) * outputs_per_unit
        units_per_tile = unit_count
        if not whole:
            units_per_tile = max(TILE_ENTRIES // (len(self.window) * len(self.starts) * outputs_per_unit), 128)
        units_per_load = unit_count
        if is_lazy(self.snapshots):
            units_per_load = max(MAX_LOADED_ENTRIES // (len(self.snapshots) * inputs_per_unit), units_per_tile)

        def sum_tiles(values: Array, first_unit: int, units: slice) -> Any:
            """Sum `work` over the tiles of `units`, a slice of the loaded `values`, which start at `first_unit`."""
            # Allocating memory for each tile would cost as much as its transform.
            buffer = np.empty(entries_per_unit * units_per_tile, values.dtype)
            subtotal: Any = 0
            for start in range(units.start, units.stop, units_per_tile):
                stop = min(start + units_per_tile, units.stop)
                out = buffer[: entries_per_unit * (stop - start)].reshape(*column_shape, -1)
                self._transform_blocks(values[:, start * inputs_per_unit : stop * inputs_per_unit], out)
                columns = slice((first_unit + start) * outputs_per_unit, (first_unit + stop) * outputs_per_unit)
                subtotal += work(columns, out.reshape(column_shape[0], -1, out.shape[-1]))
            return subtotal

        total: Any = 0
        for load in spans(unit_count, units_per_load):
            (values,) = computed(self.snapshots[:, load.start * inputs_per_unit : load.stop * inputs_per_unit])
            tasks = spans(load.stop - load.start, 16 * units_per_tile)
            total = sum(parallel(functools.partial(sum_tiles, values, load.start), tasks), total)
        return np.asarray(total)
