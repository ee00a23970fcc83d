"""The exact kernel operator on all points."""

from collections.abc import Iterator
from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_discretizers.full_discretization import discretize_all_points
from chronotope_discretizers.landmarks import Landmarks

WARM_START_LANDMARKS = 8192
"""The number of landmarks whose solution initialises the eigensolver when the matrix is not stored."""


@final
@attrs.frozen(kw_only=True)
class Exact(ct.Discretizer):
    """Evaluates the kernel on every pair of points, with no approximation.

    The time grows as the square of the number of points.

    Parameters
    ----------
    memory
        The gigabytes that the stored matrix may take. A larger one is computed afresh in each pass.
    """

    memory: float = attrs.field(default=1.0, validator=ct.validators.between(0))

    def can_store_matrix(self, points: ct.Points) -> bool:
        """Return whether one triangle of the matrix fits in `memory` and in half of the free memory."""
        required_bytes = len(points) ** 2 / 2 * points.dtype.itemsize
        return bool(required_bytes <= min(self.memory * 1e9, toolkit.free_memory() / 2))

    def levels(self, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator) -> Iterator[ct.Discretization]:
        if not self.can_store_matrix(points) and len(points) > 4 * WARM_START_LANDMARKS:
            # A warm start from the landmark solution saves passes over all pairs.
            yield attrs.evolve(Landmarks().build_level(kernel, points, WARM_START_LANDMARKS, rng), is_warm_start=True)
        yield discretize_all_points(kernel, points, "exact", stored=self.can_store_matrix(points))
