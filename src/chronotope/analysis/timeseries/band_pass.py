"""Band-pass reconstruction of a field, by Fourier filtering and projection on the SPOD modes of each frequency."""

from collections.abc import Callable

import numpy as np
import scipy.fft

from chronotope.analysis.timeseries.segments import find_segments, get_segment_length
from chronotope.base.runtime import require_memory, spans
from chronotope.data.cube import Cube
from chronotope.data.layout import Layout
from chronotope.numerics import complex_packing
from chronotope.numerics.arrays import Array
from chronotope.numerics.hankel import Trajectory

MAX_BATCH_VALUES = 2**23
"""The number of Fourier coefficients of projected series that are held in memory at once."""


def _list_fft_frequencies(cube: Cube) -> Array:
    # Zero padding keeps the end of each run from wrapping around to its start.
    return np.fft.fftfreq(scipy.fft.next_fast_len(2 * max(map(get_segment_length, find_segments(cube.follows)))))


def _find_nearest_frequencies(fft_frequencies: Array, layout: Layout, frequencies: Array) -> tuple[Array, Array]:
    """Return the frequencies that a band is compared with, and the index of the nearest of `frequencies` to each."""
    folded_frequencies = fft_frequencies if layout.is_complex else np.abs(fft_frequencies)
    return folded_frequencies, np.searchsorted((frequencies[1:] + frequencies[:-1]) / 2, folded_frequencies)


def _to_columns(patterns: Array, layout: Layout) -> Array:
    """Convert `patterns` (frequency, mode, cell · channel) to the shape (column, frequency · mode)."""
    if layout.is_complex:
        patterns = complex_packing.to_site_pairs(patterns, layout.channels)
    return patterns.reshape(-1, patterns.shape[2]).T


def project_spectra(cube: Cube, layout: Layout, frequencies: Array, patterns: Array) -> Array:
    """Project each Fourier component of each run on the patterns of the nearest frequency.

    `patterns` (frequency, mode, cell · channel) are orthonormal at each of the `frequencies`, in cycles per step. The
    result is shaped (run, Fourier component, mode).
    """
    runs = find_segments(cube.follows)
    mode_count = patterns.shape[1]
    _, nearest_indices = _find_nearest_frequencies(_list_fft_frequencies(cube), layout, frequencies)
    weights = cube.column_weights[:, None] * (2 if layout.is_complex else 1)
    coefficients = np.zeros((len(runs), len(nearest_indices), mode_count), patterns.dtype)
    values_per_frequency = mode_count * max(len(nearest_indices), len(cube.values), len(weights))
    for batch in spans(len(frequencies), max(MAX_BATCH_VALUES // values_per_frequency, 1)):
        series = Trajectory(cube.snapshots).apply((_to_columns(patterns[batch], layout).conj() * weights)[None])
        components = np.flatnonzero((nearest_indices >= batch.start) & (nearest_indices < batch.stop))
        for run_coefficients, run in zip(coefficients, runs, strict=True):
            spectra = scipy.fft.fft(series[run], len(nearest_indices), axis=0).reshape(
                len(nearest_indices), -1, mode_count
            )
            run_coefficients[components] = spectra[components, nearest_indices[components] - batch.start]
    return coefficients


def reconstruct_band(
    cube: Cube,
    layout: Layout,
    frequencies: Array,
    patterns: Array,
    coefficients: Array,
    is_in_band: Callable[[Array], Array],
) -> Array:
    """Reconstruct the field (time, site, channel) from the `coefficients` of `project_spectra` that are in the band."""
    fft_frequencies = _list_fft_frequencies(cube)
    folded_frequencies, nearest_indices = _find_nearest_frequencies(fft_frequencies, layout, frequencies)
    one_sided_gains = np.where(fft_frequencies % 0.5 == 0, 1, 2 * (fft_frequencies > 0))
    gains = is_in_band(folded_frequencies) * (1 if layout.is_complex else one_sided_gains)
    used_indices = np.unique(nearest_indices[gains > 0]) if gains.any() else nearest_indices[:1]
    required_bytes = 64 * len(gains) * len(used_indices) * patterns.shape[1]
    require_memory(required_bytes, "Rebuilding this band", "Take fewer modes or frequencies.")

    filters = gains[:, None] * (nearest_indices[:, None] == used_indices)
    series = []
    for run_coefficients, run in zip(coefficients, find_segments(cube.follows), strict=True):
        spectra = (filters[..., None] * run_coefficients[:, None]).reshape(len(gains), -1)
        series.append(scipy.fft.ifft(spectra, axis=0)[: get_segment_length(run)])
    columns = _to_columns(patterns[used_indices], layout)
    is_usable = cube.ages(per_site=False)[0] > 0
    return Trajectory(cube.snapshots).average(np.vstack(series), columns[None], is_usable).reshape(cube.values.shape)
