"""Correlation lengths and spectral peaks of blocks (block, time, *space, channel) whose missing values are 0."""

import math

import numpy as np
import scipy.fft

from chronotope.models.regime_raster import flag_observed
from chronotope.numerics.arrays import Array

DECORRELATION_LEVEL = 0.7
"""The autocorrelation that defines the correlation length. A wave reaches it after an eighth of a cycle."""
LAG_WINDOW_FRACTION = 1 / 6
"""The standard deviation of the Gaussian lag window, relative to the size of a block. It resolves a wave from about
three cycles."""
MIN_PEAK_RATIO = 2
"""A spectral peak is an oscillation if it has this many times the power at half of its frequency."""
MAX_VALLEY_RATIO = 0.25
"""An octave separates two time scales if it has under this fraction of the variance of one on each side."""
MIN_BAND_FRACTION = 0.03
"""The least variance of such an octave, relative to all that is faster than the valley, noise included."""
MIN_FAST_FRACTION = 1e-6
"""What is faster than a valley may be rounding error if it has less of the field's variance."""


def centre_blocks(blocks: Array, mask: Array) -> Array:
    """Return `blocks` minus each channel's mean over `mask` (block, time, *space), with 0 outside `mask`."""
    means = blocks[mask].mean(axis=0, dtype=float).astype(blocks.dtype)
    return np.where(mask[..., None], blocks - means, 0)


def compute_autocovariance(blocks: Array, axes: tuple[int, ...], is_periodic: tuple[bool, ...]) -> Array:
    """Return the sums of lagged products along `axes`, where time is 0, at lags in the order of an FFT.

    A periodic axis has no edge to blur its spectrum, so its lags reach twice around it.
    """
    sizes = [blocks.shape[1 + axis] * (1 if is_periodic[axis] else 2) for axis in axes]
    other_axes = tuple(set(range(blocks.ndim - 1)) - set(axes))
    spectra = (scipy.fft.rfftn(block, sizes, axes) for block in blocks)
    power = sum(np.square(np.abs(spectrum), dtype=float).sum(axis=other_axes) for spectrum in spectra)
    return np.tile(scipy.fft.irfftn(power, sizes), [4 if is_periodic[axis] else 1 for axis in axes])


def find_correlation_length(autocovariance: Array, sample_count: int) -> float:
    """Return the lag at which a one-dimensional `autocovariance` of `sample_count` values has decayed.

    The decay is measured from lag 1, to which white noise does not contribute.
    """
    size = len(autocovariance) // 2
    if size < 3 or autocovariance[1] <= 3 * autocovariance[0] / np.sqrt(sample_count):
        return 1.0
    correlations = np.append(autocovariance[1:size] / autocovariance[1], 0)
    index = int(np.argmax(correlations < DECORRELATION_LEVEL))
    return float(np.interp(DECORRELATION_LEVEL, correlations[[index, index - 1]], [index + 1, index]))


def find_peak_frequency(autocovariance: Array) -> Array:
    """Return the frequency (axis) of the highest spectral peak in cycles per cell, or NaN if it is no oscillation.

    The spectrum is the estimate of Blackman and Tukey (1958) from `autocovariance`.
    """
    axis_lags = [scipy.fft.fftfreq(size, 1 / size) for size in autocovariance.shape]
    windowed = autocovariance
    for lags, size in zip(np.ix_(*axis_lags), autocovariance.shape, strict=True):
        windowed = windowed * np.exp(-0.5 * np.square(2 * lags / (LAG_WINDOW_FRACTION * size)))

    def compute_power(bins: Array) -> float:
        total = windowed
        for lags, bin_index in zip(axis_lags, bins, strict=True):
            total = np.tensordot(np.exp(-2j * np.pi * bin_index * lags / len(lags)), total, 1)
        return float(total.real)

    spectrum = scipy.fft.fftn(windowed).real
    if spectrum.max() <= 0:
        return np.full(spectrum.ndim, np.nan)
    peak_indices = np.unravel_index(spectrum.argmax(), spectrum.shape)
    start = np.array([lags[index] for lags, index in zip(axis_lags, peak_indices, strict=True)])
    peak = scipy.optimize.minimize(lambda bins: -compute_power(bins) / spectrum.max(), start).x
    is_oscillation = compute_power(peak) > MIN_PEAK_RATIO * compute_power(peak / 2)
    return np.asarray(peak / spectrum.shape if is_oscillation else np.full(spectrum.ndim, np.nan))


def list_background_widths(blocks: Array) -> list[int]:
    """List the widths of `subtract_background` that separate two time scales of `blocks`, the largest first.

    They are the valleys of the variance in each octave, above the white floor. Missing values are NaN here.
    """
    # Without a taper, the ends of a trend would leak into every octave.
    taper = np.hanning(blocks.shape[1] + 2)[1:-1].astype(blocks.dtype).reshape(-1, *[1] * (blocks.ndim - 2))
    tapered = taper * centre_blocks(blocks, flag_observed(blocks))
    spectrum = scipy.fft.rfft(compute_autocovariance(tapered, (0,), (False,))).real[1:]
    # The autocovariance is padded, so the first three bins resolve no more than a trend.
    octaves = np.log2(np.arange(1, len(spectrum) + 1).clip(2)).astype(int) - 1
    variances = np.bincount(octaves, spectrum - np.median(spectrum))
    widths = []
    for octave in range(1, len(variances) - 1):
        peak = min(variances[:octave].max(), variances[octave + 1 :].max())
        is_valley = variances[octave] == variances[octave - 1 : octave + 2].min() < MAX_VALLEY_RATIO * peak
        fast_variance = spectrum[octaves > octave].sum()
        if is_valley and peak > MIN_BAND_FRACTION * fast_variance + MIN_FAST_FRACTION * spectrum.sum():
            # The window's gain is a half at the middle of the octave.
            period = 2 * len(spectrum) / 2 ** (octave + 1.5)
            widths.append(math.ceil(period * np.sqrt(np.log(2) / 2) / np.pi))
    return widths


def randomise_phases(blocks: Array, rng: np.random.Generator) -> Array:
    """Return a surrogate of `blocks` with the same cross-spectra and mask (Prichard and Theiler, 1994).

    Missing values are NaN here. The surrogate is nearly Gaussian and homogeneous, so it has one regime.
    """
    is_observed = flag_observed(blocks)
    axes = tuple(range(blocks.ndim - 2))
    surrogate = centre_blocks(blocks, is_observed)
    for block, mask in zip(surrogate, is_observed, strict=True):
        noise_spectrum = scipy.fft.rfftn(rng.standard_normal(mask.shape, np.float32))
        # The gaps' zeros have lowered the spectrum by the observed fraction.
        factors = np.sign(noise_spectrum) * float(max(mask.mean(), 1 / mask.size)) ** -0.5
        block[:] = scipy.fft.irfftn(scipy.fft.rfftn(block, axes=axes) * factors[..., None], mask.shape, axes)
    surrogate += blocks[is_observed].mean(axis=0, dtype=float).astype(blocks.dtype)
    surrogate[~is_observed] = np.nan
    return surrogate
