"""The candidate shapes of a patch, from the correlation length along each axis."""

import itertools
from collections.abc import Mapping

import numpy as np

from chronotope.analysis.regimes import spectra
from chronotope.analysis.regimes.coherent_functions import PatchShape
from chronotope.models.regime_raster import flag_observed
from chronotope.numerics.arrays import Array

RADIUS_PER_CORRELATION_LENGTH = 1.5
"""For a wave this is a fifth of a cycle: about the least distance over which smoothing removes its phase."""
MIN_RADIUS = 2
RADIUS_FACTORS = (1, 2, 4, 1 / 4, 1 / 16)
"""The multiples of that radius to try. Larger patches suit noisy fields. Smaller ones suit regimes that differ in
level, whose own extent sets the correlation length, and are never tried along an axis with an oscillation."""
MAX_TAPS = 625
"""The most samples in a patch: 25² on a line, 7³ on a plane and 5⁴ in a volume. A wider patch is subsampled."""


def _list_taps(radius: int, max_count: int) -> Array:
    return np.rint(np.linspace(-radius, radius, min(2 * radius + 1, max_count))).astype(int)


def list_patch_shapes(
    blocks: Array, is_periodic: tuple[bool, ...], fixed_radii: Mapping[int, int], fixed_taps: Mapping[int, Array]
) -> list[PatchShape]:
    """List the distinct shapes to try on `blocks` (block, time, *space, channel), the likeliest first.

    `fixed_radii` and `fixed_taps` hold the half-widths and the offsets that are not to be chosen, by axis.
    """
    is_observed = flag_observed(blocks)
    centred = spectra.centre_blocks(blocks, is_observed)
    sizes = np.array(blocks.shape[1:-1])
    autocovariances = [spectra.compute_autocovariance(centred, (axis,), is_periodic) for axis in range(len(sizes))]
    lengths = [spectra.find_correlation_length(item, int(is_observed.sum())) for item in autocovariances]
    has_oscillation = [np.isfinite(spectra.find_peak_frequency(item)[0]) for item in autocovariances]
    base_radii = np.maximum(RADIUS_PER_CORRELATION_LENGTH * np.array(lengths), MIN_RADIUS)
    # An axis holds at least four patches, unless it is too short for that at the least radius.
    max_radii = np.maximum(sizes // 8, np.minimum(sizes // 4, MIN_RADIUS))

    shapes = {}
    for factor in RADIUS_FACTORS:
        factors = np.where(has_oscillation, max(factor, 1), factor)
        radii = np.minimum(np.rint(base_radii * factors).clip(MIN_RADIUS).astype(int), max_radii)
        radii[list(fixed_radii)] = list(fixed_radii.values())
        max_tap_count = int(MAX_TAPS ** (1 / max(int(np.count_nonzero(radii)), 2)) + 1e-6)
        max_tap_count -= 1 - max_tap_count % 2
        taps = [fixed_taps.get(axis, _list_taps(radius, max(max_tap_count, 3))) for axis, radius in enumerate(radii)]
        shapes[tuple(radii)] = PatchShape(offsets=np.array(list(itertools.product(*taps))), radii=radii)
    return list(shapes.values())
