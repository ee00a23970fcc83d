"""The typical patch of a regime: the mean of its most repeated patch and of those that are in phase with it."""

import itertools

import numpy as np

from chronotope.analysis.regimes.coherent_functions import draw_indices
from chronotope.models.regime_raster import PatchReader, compute_coverage
from chronotope.numerics.arrays import Array, invert_positive

WINDOW_RADII = 3
"""The half-width of a waveform in patch radii, which covers one cycle of a wave."""
MAX_WINDOW_SAMPLES = 2**12
"""A larger window is subsampled."""
PATCH_COUNT = 1000
PURITY_EXPONENT = 8
"""A window is drawn by this power of the fraction of it that lies in the regime, which is negligible under a half."""
MATCH_FRACTION = 0.05
"""The fraction of the patches that are averaged. For a wave, they are within 9° of one phase."""


def list_window_offsets(radii: Array, sizes: tuple[int, ...]) -> list[Array]:
    """List a waveform's evenly spaced offsets along each axis, for patches of `radii` in blocks of `sizes`."""
    reaches = np.minimum(WINDOW_RADII * radii, (np.array(sizes) - 1) // 2)
    max_half_count = max(int(MAX_WINDOW_SAMPLES ** (1 / max(int(np.count_nonzero(reaches)), 1)) - 1) // 2, 1)
    steps = np.maximum(-(-reaches // max_half_count), 1)
    return [step * np.arange(-(reach // step), reach // step + 1) for reach, step in zip(reaches, steps, strict=True)]


def compute_waveforms(
    blocks: Array,
    masks: list[Array],
    weights: Array,
    is_periodic: tuple[bool, ...],
    offsets: list[Array],
    rng: np.random.Generator,
) -> Array:
    """Return the waveforms (regime, *window, channel) of `blocks`, for regime `masks` and cell `weights`."""
    reader = PatchReader(blocks, is_periodic, np.array(list(itertools.product(*offsets))))
    waveforms = np.full((len(masks), *map(len, offsets), blocks.shape[-1]), np.nan)
    reaches = np.array([axis_offsets[-1] for axis_offsets in offsets])
    for waveform, mask in zip(waveforms, masks, strict=True):
        regime_weights = weights * mask * compute_coverage(mask, reaches, is_periodic, "constant") ** PURITY_EXPONENT
        if not regime_weights.any():
            continue
        patches = reader.read_patches(draw_indices(regime_weights, PATCH_COUNT, rng)).astype(float)
        directions = patches * invert_positive(np.linalg.norm(patches, axis=1, keepdims=True))
        similarities = directions @ directions.T
        matches = np.argsort(-similarities, axis=1)[:, : max(round(MATCH_FRACTION * len(patches)), 1)]
        mode_index = np.take_along_axis(similarities, matches, axis=1).sum(axis=1).argmax()
        waveform[:] = patches[matches[mode_index]].mean(axis=0).reshape(waveform.shape)
    return waveforms
