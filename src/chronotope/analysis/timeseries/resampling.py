"""Linear interpolation between the uneven times of a record and a grid of whole steps."""

from typing import NamedTuple

import numpy as np

from chronotope.analysis.timeseries.segments import find_segments
from chronotope.data.cube import count_contiguous_samples
from chronotope.numerics.arrays import Array


def _interpolate_columns(values: Array, times: Array, new_times: Array) -> Array:
    return np.column_stack([np.interp(new_times, times, column) for column in values.T])


class StepGrid(NamedTuple):
    """The whole steps that are less than one step from a sample, so that no long gap is interpolated."""

    run_indices: list[Array]
    """The indices of each run's usable samples."""
    run_times: list[Array]
    """The times of those samples, in steps."""
    run_grids: list[Array]
    sample_count: int

    @classmethod
    def from_times(cls, times: Array, is_usable: Array) -> "StepGrid":
        """Build the grid of `times` (time,), which are in steps and are 0 at the start of each run."""
        run_indices = [run.start + np.flatnonzero(is_usable[run]) for run in find_segments(times > 0, is_usable)]
        # Rounding keeps even times on the grid.
        run_times = [np.round(times[indices] - times[indices[0]], 9) for indices in run_indices]
        run_grids = [np.union1d(np.floor(steps), np.ceil(steps).clip(max=steps[-1] // 1)) for steps in run_times]
        return cls(run_indices, run_times, run_grids, len(times))

    @property
    def contiguous_counts(self) -> Array:
        """The number of consecutive grid points that end at each grid point."""
        is_consecutive = np.concatenate([np.diff(grid, prepend=-2) == 1 for grid in self.run_grids])
        return count_contiguous_samples(True, is_consecutive)

    def interpolate_to_grid(self, values: Array) -> Array:
        """Convert `values` (time, column) to the shape (grid point, column)."""
        runs = zip(self.run_indices, self.run_times, self.run_grids, strict=True)
        return np.vstack([_interpolate_columns(values[indices], times, grid) for indices, times, grid in runs])

    def interpolate_to_samples(self, values: Array) -> Array:
        """Convert `values` (grid point, column) to the shape (time, column), with 0 at unusable times."""
        result = np.zeros((self.sample_count, values.shape[1]), values.dtype)
        run_values = np.split(values, np.cumsum([len(grid) for grid in self.run_grids])[:-1])
        runs = zip(self.run_indices, self.run_times, self.run_grids, run_values, strict=True)
        for indices, times, grid, grid_values in runs:
            result[indices] = _interpolate_columns(grid_values, grid, times)
        return result
