"""Out-of-sample evaluation of modes: the Nyström extension for kernel methods, and FIR filters for linear methods."""

import attrs
import numpy as np

from chronotope.base.runtime import each
from chronotope.data.cube import Cube
from chronotope.interfaces.view import View
from chronotope.models import dask_sampling
from chronotope.models.basis import Basis
from chronotope.models.kernel_map import OUTLIER_FACTOR, KernelMap
from chronotope.numerics.arrays import Array, split_rows
from chronotope.numerics.hankel import Trajectory
from chronotope.numerics.windows import compute_window_sums


@attrs.frozen(kw_only=True, eq=False)
class KernelModel:
    """Evaluates modes on a cube by the Nyström extension (equation 29 of the VSA paper)."""

    view: View
    functions: KernelMap

    def evaluate(self, cube: Cube) -> tuple[Basis, Array]:
        """Return the modes on `cube`, and a mask (track, time) of the points far outside the training data."""
        if dask_sampling.is_applicable(self.view, cube):
            return dask_sampling.evaluate_lazily(self.view, self.functions, cube)
        return self.functions.evaluate_on_cube(self.view, cube)


@attrs.frozen(kw_only=True, eq=False)
class LinearModel:
    """Evaluates modes on a cube as linear filters of its windows."""

    view: View
    filters: Array
    """The filter coefficients (lag, column, mode)."""
    offsets: Array | float = 0.0
    most_energy: float = np.inf
    """The maximum energy over the training windows."""

    def evaluate(self, cube: Cube) -> tuple[Basis, Array]:
        """Return the modes on `cube`, and a mask (1, time) of the windows far outside the training data."""
        points = self.view.outline(cube)
        windows = points.windows
        values = Trajectory(cube.snapshots, windows.delays, windows.stride).apply(self.filters)
        each(lambda rows: np.add(values[rows], self.offsets, out=values[rows]), split_rows(values, 2**18))
        basis = Basis.from_points(points, values if len(points) == len(values) else values[points.time])
        return basis, basis.usable & (compute_window_energies(cube, basis) > OUTLIER_FACTOR * self.most_energy)


def compute_window_energies(cube: Cube, basis: Basis) -> Array:
    """Return the weighted mean square (time,) of the window of snapshots that ends at each time."""
    return compute_window_sums(cube.energies, basis.delays, basis.stride) / basis.delays
