"""The `KernelMap` class: the Nyström extension of fitted functions to new points, with outlier detection."""

import attrs
import numpy as np

from chronotope.data.cube import Cube
from chronotope.interfaces.view import View
from chronotope.models.basis import Basis
from chronotope.numerics.arrays import Array
from chronotope.numerics.nystrom import Extension
from chronotope.numerics.points import Points
from chronotope.solver.extension import ExtendedFunctions

OUTLIER_FACTOR = 4
"""An outlier's energy exceeds the training maximum, or its kernel sum is below the training minimum, by this factor."""


@attrs.frozen(kw_only=True, eq=False)
class KernelMap:
    """Functions that the Nyström extension of a kernel evaluates at any point."""

    extension: Extension
    least_total: float
    """The minimum kernel row sum over the training points."""
    most_energy: float
    """The maximum energy over the training points."""

    @classmethod
    def from_functions(cls, functions: ExtendedFunctions, points: Points, matrix: Array, offsets: Array) -> "KernelMap":
        """Build the map to `functions @ matrix + offsets`, for `functions` that were fitted on `points`."""
        return cls(
            extension=functions.extension.mixed(matrix, offsets),
            least_total=functions.min_denominator,
            most_energy=float(points.energies.max()),
        )

    def evaluate(self, points: Points) -> tuple[Array, Array]:
        """Return the values (point, function), and a mask of the points that lie far outside the training data."""
        values, kernel_sums = self.extension.evaluate(points, "Evaluating the modes")
        is_isolated = (kernel_sums * OUTLIER_FACTOR < self.least_total) & self.extension.is_markov
        return values, is_isolated | (points.energies > OUTLIER_FACTOR * self.most_energy)

    def evaluate_on_cube(self, view: View, cube: Cube) -> tuple[Basis, Array]:
        """Return the functions on the windows of `cube`, and a mask (track, time) of the outliers."""
        points = view.points(cube)
        values, is_outlier = self.evaluate(points)
        basis = Basis.from_points(points, values)
        outlier_mask = np.zeros(basis.usable.shape, bool)
        outlier_mask[basis.usable] = is_outlier
        return basis, outlier_mask
