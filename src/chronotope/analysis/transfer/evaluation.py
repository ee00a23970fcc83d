"""Out-of-sample evaluation of singular functions on states, by Nyström extension or by linear projection."""

import numpy as np
import xarray as xr

from chronotope.analysis.transfer.lagged_pairs import Particles, Series
from chronotope.models.kernel_map import KernelMap
from chronotope.models.out_of_sample import LinearModel
from chronotope.numerics.arrays import Array

OutOfSampleModel = KernelMap | LinearModel


def evaluate_on_states(
    source: Particles | Series, model: OutOfSampleModel, side: int, data: object
) -> tuple[Array, Array, xr.Dataset]:
    """Evaluate the functions of one `side` on the states of `data`, or of `source` if `data` is None.

    Return the functions (state, mode), with NaN for an incomplete state; a mask of the states that are far from the
    training data; and the labels of the states.
    """
    if isinstance(model, KernelMap):
        points, state_indices, states = source.points_of(side, data)
        values, is_far = model.evaluate(points)
    else:
        assert isinstance(source, Series)
        cube, state_indices, states = source.cube_of(data)
        basis, is_far = model.evaluate(cube)
        usable_times = slice(None) if basis.usable.all() else basis.usable[0]
        state_indices = state_indices[usable_times]
        values = basis.values[0, usable_times]
        is_far = is_far[0, usable_times]
    state_count = states.sizes["state"]
    if len(state_indices) == state_count:
        return values, is_far, states
    functions = np.full((state_count, values.shape[1]), np.nan)
    functions[state_indices] = values
    far_mask = np.zeros(state_count, bool)
    far_mask[state_indices] = is_far
    return functions, far_mask, states
