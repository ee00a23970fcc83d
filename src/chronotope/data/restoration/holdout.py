"""The samples on which a restoration is fitted and judged: blocks of times, and observed values to hide."""

import math

import numpy as np

from chronotope.numerics.arrays import Array

MIN_BLOCK_LENGTH = 32
"""The fewest consecutive times in a block: several patches."""
MAX_BLOCK_COUNT = 8
MIN_HOLDOUT_FRACTION = 0.1
"""The fraction of the observed values to hide, which gives enough separate gaps to calibrate an interval."""
MAX_HOLDOUT_FRACTION = 0.3
"""The most to hide. More would merge with the real gaps, and make them far harder than they are."""
MAX_SHIFT_COUNT = 2000
MAX_OVERLAP_COUNT = 30


def sample_time_blocks(time_weights: Array, column_count: int, max_values: int) -> Array:
    """Return the times of a few blocks that hold about `max_values` values, spread evenly in `time_weights`."""
    time_count = max(max_values // column_count, MIN_BLOCK_LENGTH)
    if time_count >= len(time_weights):
        return np.arange(len(time_weights))
    block_count = min(time_count // MIN_BLOCK_LENGTH, MAX_BLOCK_COUNT)
    length = time_count // block_count
    masses = np.cumsum(time_weights)
    centres = np.searchsorted(masses, masses[-1] * (np.arange(block_count) + 0.5) / block_count)
    starts = (centres - length // 2).clip(0, len(time_weights) - length)
    return np.unique(starts[:, None] + np.arange(length))


def resize_gaps(is_gap: Array, is_observed: Array) -> Array:
    """Return the first gaps of `is_gap` (time, column), in the shape of the sample whose values `is_observed` flags.

    Gaps from elsewhere in the record may be denser than the sample's. They are then cut short in time, which keeps
    them wide, where `draw_holdout` would break them up.
    """
    max_count = max(np.count_nonzero(~is_observed), MAX_HOLDOUT_FRACTION * np.count_nonzero(is_observed))
    time_count = min(int(np.count_nonzero(np.cumsum(is_gap.sum(axis=1)) <= max_count)), len(is_observed))
    return np.pad(is_gap[:time_count], [(0, len(is_observed) - time_count), (0, 0)])


def draw_holdout(is_observed: Array, is_gap: Array) -> Array:
    """Flag observed values to hide, in copies of the gaps (time, *space, channel) shifted in time and space.

    Few gaps are copied several times. Where there are many, only the overlap of several copies is hidden.
    """
    rng = np.random.default_rng(0)
    shape = np.array(is_gap.shape)
    gap_cells = np.argwhere(is_gap) if is_gap.any() else np.zeros((1, len(shape)), int)
    gap_fraction = len(gap_cells) / np.count_nonzero(is_observed | is_gap)

    def copy_gaps(count: int) -> Array:
        # A copy moves along one axis, and may be mirrored along any. So a gap at an edge, which is harder to fill,
        # mostly stays at one. The last axis holds the variables, whose gaps are of different kinds.
        is_movable = np.append(shape[:-1] > 1, False)
        is_shifted = np.arange(len(shape)) == rng.choice(np.flatnonzero(is_movable), (count, 1, 1))
        shifts = is_shifted * rng.integers(shape, size=(count, 1, len(shape)))
        is_mirrored = is_movable & (rng.random(shifts.shape) < 0.5)
        cells = (np.where(is_mirrored, shape - 1 - gap_cells, gap_cells) + shifts) % shape
        is_copy = np.zeros(is_gap.shape, bool)
        is_copy[tuple(cells.reshape(-1, len(shape)).T)] = True
        return is_copy

    is_hidden = is_observed.copy()
    if gap_fraction <= MAX_HOLDOUT_FRACTION:
        # A copy can fall on the gaps themselves, or on masked cells, so the largest of a few draws is taken.
        shift_count = min(math.ceil(MIN_HOLDOUT_FRACTION / gap_fraction), MAX_SHIFT_COUNT)
        is_hidden = max((is_observed & copy_gaps(shift_count) for _ in range(4)), key=np.sum)
    max_count = MAX_HOLDOUT_FRACTION * is_observed.sum()
    for _ in range(MAX_OVERLAP_COUNT):
        if is_hidden.sum() <= max_count:
            break
        overlap = is_hidden & copy_gaps(1)
        is_hidden = overlap if overlap.sum() > MIN_HOLDOUT_FRACTION * is_observed.sum() else is_hidden
    else:
        # Copies of regular gaps overlap wholly or not at all.
        is_hidden[rng.random(len(is_hidden)) > max_count / is_hidden.sum()] = False
    if not is_hidden.any() or np.array_equal(is_hidden, is_observed):
        is_hidden[:] = False
        is_hidden[tuple(rng.choice(np.argwhere(is_observed)))] = True
    return is_hidden
