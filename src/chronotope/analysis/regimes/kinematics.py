"""The velocity, period and wavelength of one regime, from the space-time covariance of its samples."""

import numpy as np
import scipy.fft

from chronotope.analysis.regimes import spectra
from chronotope.numerics.arrays import Array

VALLEY_FRACTION = 0.25
"""The shifts whose mismatch is within this fraction of the range from the least one are candidates for the drift."""
MIN_RELATIVE_CURVATURE = 0.1
"""A direction in which the mismatch curves less than this, relative to the most, lies along the crests."""
MIN_MATCH_SCORE = 5
"""The number of standard errors by which the best shift must beat the median. The best of thousands has four."""
MAX_DETRENDED_FRACTION = 0.5
"""The fraction of the variance that a dominant trend leaves at most."""
NEWTON_STEPS = 10
SPLINE_MARGIN = 4
"""The number of shifts beyond the candidates. A quintic spline's boundary error falls by a factor of 0.43 per cell."""


def estimate_period(blocks: Array) -> float:
    """Return the period of the centred `blocks` in steps, or NaN if their spectrum in time has no peak."""
    # Detrending a red spectrum makes a peak of its own, so only a line that dominates the variance is removed.
    detrended = scipy.signal.detrend(blocks, axis=1)
    has_trend = np.square(detrended).sum() < MAX_DETRENDED_FRACTION * np.square(blocks).sum()
    autocovariance = spectra.compute_autocovariance(detrended if has_trend else blocks, (0,), (False,))
    return float(1 / abs(spectra.find_peak_frequency(autocovariance)[0]))


def estimate_wavelength(blocks: Array, is_periodic: tuple[bool, ...], spacings: Array) -> float:
    """Return the wavelength of the centred `blocks` in the units of `spacings`, or NaN if there is no spectral peak."""
    autocovariance = spectra.compute_autocovariance(blocks, tuple(range(1, blocks.ndim - 2)), is_periodic)
    return float(1 / np.linalg.norm(spectra.find_peak_frequency(autocovariance) / spacings))


def _compute_mismatch(blocks: Array, mask: Array, lag: int, reaches: Array) -> tuple[Array, Array]:
    """Return 1 − correlation between `blocks` and themselves `lag` steps later, and the pair count, at each shift.

    The shifts extend to `reaches` (axis), and zero is at the centre. Only pairs within `mask` count.
    """
    sizes = [scipy.fft.next_fast_len(int(size), real=True) for size in reaches + mask.shape[2:]]
    axes = tuple(range(1, mask.ndim - 1))

    def correlate_spectra(first: Array, second: Array) -> Array:
        return np.asarray((first[:-lag].conj() * second[lag:]).sum(axis=(0, -1), dtype=complex))

    sums: Array = np.zeros(1)
    for block, block_mask in zip(blocks, mask, strict=True):
        terms = (block, np.square(block).sum(axis=-1, keepdims=True), block_mask[..., None].astype(block.dtype))
        values, squares, ones = (scipy.fft.rfftn(term, sizes, axes) for term in terms)
        energies = (correlate_spectra(squares, ones) + correlate_spectra(ones, squares)) / 2
        sums = sums + np.stack([correlate_spectra(values, values), energies, correlate_spectra(ones, ones)])
    shifts = np.ix_(*(np.arange(-reach, reach + 1) for reach in reaches))
    products, energies, counts = scipy.fft.irfftn(sums, sizes, axes)[:, *shifts]
    # At a shift with few pairs, the correlation may be high by chance.
    return 1 - products / np.maximum(energies, energies.max() / 4), counts


def estimate_velocity(blocks: Array, mask: Array, is_periodic: tuple[bool, ...], spacings: Array) -> Array:
    """Return the velocity (axis) of the pattern in the centred `blocks` within `mask`, in `spacings` per step.

    It is the nearest shift that best matches the field a short time later, as in particle image velocimetry, within
    a quarter of each axis. Straight crests move along their normal. The velocity is NaN if no shift matches.
    """
    sample_count = int(mask.sum())

    def find_length(values: Array, axis: int) -> float:
        autocovariance = spectra.compute_autocovariance(values, (axis,), is_periodic)
        return spectra.find_correlation_length(autocovariance, sample_count)

    space_axes = tuple(range(2, mask.ndim))
    site_counts = mask.sum(axis=space_axes, keepdims=True, dtype=blocks.dtype)[..., None].clip(1)
    pattern = blocks - mask[..., None] * blocks.sum(axis=space_axes, keepdims=True) / site_counts
    lengths = [find_length(pattern, axis) for axis in range(1, mask.ndim - 1)]
    # What all sites share may be far slower than a wave, which must move by at most a quarter of a cycle.
    lag = int(min(find_length(blocks, 0), 2 * find_length(pattern, 0)))
    if not np.any(blocks[:, lag:] * mask[:, :-lag, ..., None]):
        return np.full(len(spacings), np.nan)
    sizes = np.array(mask.shape[2:])
    reaches = sizes // 4
    # A shift beyond half of an axis has few pairs.
    centre = np.minimum(reaches + SPLINE_MARGIN, sizes // 2)
    mismatch, counts = _compute_mismatch(blocks, mask, lag, centre)
    searched = mismatch[tuple(map(slice, centre - reaches, centre + reaches + 1))]
    candidates = centre - reaches + np.argwhere(searched <= searched.min() + VALLEY_FRACTION * np.ptp(searched))
    nearest = candidates[np.square(candidates - centre).sum(axis=1).argmin()]
    typical = np.median(searched)
    if (typical - searched.min()) * np.sqrt(max(counts[*nearest], 0)) <= MIN_MATCH_SCORE * typical:
        return np.full(len(spacings), np.nan)

    coefficients = scipy.ndimage.spline_filter(mismatch, order=5)
    # Differences over part of a correlation length are insensitive to noise, and unbiased in a symmetric valley.
    increment = min(np.compress(reaches, lengths), default=1) / 2
    increments = np.eye(mismatch.ndim) * increment

    def compute_gradient(position: Array) -> Array:
        positions = position + np.concatenate([increments, -increments])
        values = scipy.ndimage.map_coordinates(coefficients, positions.T, order=5, mode="mirror", prefilter=False)
        return np.asarray(np.subtract(*np.split(values, 2)))

    position = nearest.astype(float)
    for _ in range(NEWTON_STEPS):
        hessian = np.array(
            [compute_gradient(position + item) - compute_gradient(position - item) for item in increments]
        )
        curvatures, directions = np.linalg.eigh(hessian)
        is_curved = curvatures > MIN_RELATIVE_CURVATURE * max(curvatures[-1], 0)
        normals = directions[:, is_curved]
        newton_step = normals @ (normals.T @ compute_gradient(position) / curvatures[is_curved])
        position -= increment * (2 * newton_step).clip(-1, 1)
    velocity = (position - centre) * spacings / lag
    crests = directions[:, ~is_curved] * spacings[:, None]
    return np.asarray(velocity - crests @ np.linalg.pinv(crests) @ velocity)
