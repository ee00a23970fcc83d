"""The `Basis` class, which holds modes as dense arrays over the tracks and times of a field."""

import attrs
import numpy as np

from chronotope.base.runtime import each
from chronotope.numerics.arrays import Array, computed, split_rows
from chronotope.numerics.points import Points
from chronotope.numerics.windows import compute_window_span


@attrs.frozen(kw_only=True, eq=False)
class Basis:
    """Functions of (track, time), where a track is one site for VSA and the entire field for other methods."""

    values: Array
    """The modes (track, time, mode). They are 0 where no usable window ends."""
    usable: Array
    """A mask (track, time) that is True where a usable window ends."""
    density: Array
    """The density π (track, time). A mode times π is proportional to its dual."""
    weights: Array
    """The quadrature weights (track,)."""
    delays: int
    stride: int

    @classmethod
    def from_points(cls, points: Points, values: Array, density: Array | float = 1.0) -> "Basis":
        """Scatter `values` (point, mode) and `density` (point,) to the tracks and times of `points`."""
        windows = points.windows
        shape = windows.tracks.age.shape
        if len(points) == np.prod(shape):
            is_usable = np.ones(shape, bool)
            grid = values.reshape(*shape, -1)
        else:
            is_usable = np.zeros(shape, bool)
            is_usable[points.track, points.time] = True
            grid = np.zeros((*shape, values.shape[1]), values.dtype)
            grid_rows = grid.reshape(is_usable.size, -1)
            row_indices = np.flatnonzero(is_usable)

            def copy_rows(rows: slice) -> None:
                grid_rows[row_indices[rows]] = values[rows]

            each(copy_rows, split_rows(values))
        densities = np.ones(shape, values.real.dtype)
        densities[is_usable] = density
        return cls(
            values=grid,
            usable=is_usable,
            density=densities,
            weights=windows.tracks.weights,
            delays=windows.delays,
            stride=windows.stride,
        )

    @property
    def span(self) -> int:
        return compute_window_span(self.delays, self.stride)

    @property
    def measure(self) -> Array:
        """The measure ρπ (track, time), up to a constant factor, under which the modes are orthogonal."""
        return np.asarray(self.usable * self.density * self.weights[:, None])

    def select_tracks(self, tracks: slice) -> "Basis":
        """Return a view of some `tracks`."""
        arrays = {name: getattr(self, name)[tracks] for name in ("values", "usable", "density", "weights")}
        return attrs.evolve(self, **arrays)

    def load_arrays(self) -> "Basis":
        """Return a copy in which all Dask arrays have been computed."""
        values, usable, density = computed(self.values, self.usable, self.density)
        return attrs.evolve(self, values=values, usable=usable, density=density)
