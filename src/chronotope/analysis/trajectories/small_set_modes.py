"""Detection of the modes of small coherent sets beyond a spectral gap.

A small eddy leaks faster than a large one, so its mode lies among the inner modes of the large eddy, after the gap.
Unlike those, it is localised where the earlier modes are level.
"""

import numpy as np

from chronotope.interfaces.coupling import Coupling
from chronotope.numerics.arrays import Array

MIN_SUPPORT = 20
"""The fewest particles over which the mode of a set is spread, by its participation ratio."""
MAX_SUPPORT_FRACTION = 0.1
"""The largest fraction of the particles over which it is spread. The smooth modes of a basin cover over a fifth."""
MIN_RELATIVE_OBSERVATIONS = 0.8
"""Its particles need this fraction of the mean number of observations. Rarely seen ones have slow modes by chance."""
MAX_LEAKAGE = 0.25
"""The largest 1 − σ of such a set."""
MIXED_LEAKAGE_RATIO = 1.5
"""Sets whose leakages are within this ratio may share their modes. An inner mode leaks twice as fast as its set."""


def find_small_set_modes(coupling: Coupling, leading_count: int, observation_counts: Array) -> list[int]:
    """Return the indices of the modes, after the first `leading_count`, that each mark a further set.

    `observation_counts` holds the number of times at which each particle is observed.
    """
    is_known = coupling.known[0]
    squares = np.square(coupling.functions[0][is_known], dtype=float)
    fractions = squares / squares.sum(axis=0)
    supports = 1 / np.square(fractions).sum(axis=0)
    leakages = 1 - coupling.values
    observation_counts = observation_counts[is_known]
    is_candidate = (supports >= MIN_SUPPORT) & (supports <= MAX_SUPPORT_FRACTION * len(squares))
    is_candidate &= observation_counts @ fractions >= MIN_RELATIVE_OBSERVATIONS * observation_counts.mean()
    is_candidate &= leakages <= MAX_LEAKAGE
    selected: list[int] = []
    for mode in np.flatnonzero(is_candidate[leading_count:]) + leading_count:
        slower_modes = [item for item in selected if MIXED_LEAKAGE_RATIO * leakages[item] < leakages[mode]]
        earlier_fractions = fractions[:, [*range(leading_count), *slower_modes]]
        # The overlap is 1 for independent modes, and far more for two modes of one set.
        overlaps = len(squares) * fractions[:, mode] @ earlier_fractions
        if overlaps.mean() < 1:
            selected.append(int(mode))
    return selected
