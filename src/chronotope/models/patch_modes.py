"""The VSA modes of patches, in which a restoration clusters them if it is given a kernel."""

from collections.abc import Callable

import numpy as np

from chronotope.interfaces.decomposer import Stages
from chronotope.numerics.arrays import Array
from chronotope.numerics.points import Points
from chronotope.numerics.windows import Tracks
from chronotope.solver.driver import solve_kernel

MODE_COUNT = 30
MAX_POINTS = 4096


def _build_points(pairs: Array) -> Points:
    """Return a point for the second of each of `pairs` (patch, 2, feature). The first gives its velocity."""
    weights = np.full(len(pairs), 1 / len(pairs))
    ages = np.broadcast_to([1, 2], pairs.shape[:2])
    return Points.of_windows(Tracks(series=pairs, weights=weights, age=ages, wanted=np.array([False, True])), 1)


def fit_patch_modes(stages: Stages, pairs: Array) -> Callable[[Array], Array]:
    """Solve for the modes of patches, and return the function that evaluates them, scaled by their eigenvalues.

    `pairs` (patch, 2, feature), in random order, describes each patch one step earlier and at its own time.
    """
    solution = solve_kernel(_build_points(pairs[:MAX_POINTS]), stages, MODE_COUNT, fewer=True)
    (functions,) = solution.functions
    scales = (solution.values / functions.values.std(axis=0)).astype(np.float32)
    return lambda new_pairs: functions.extension.evaluate(_build_points(new_pairs))[0] * scales
