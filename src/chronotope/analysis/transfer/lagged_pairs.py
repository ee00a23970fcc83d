"""Time-lagged pairs, from particles or from a delay-embedded series, for estimating a transfer operator."""

from typing import Any

import attrs
import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from chronotope.analysis.transfer.wrapped_angles import check_angle_units, reject_wrapped_columns
from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import counted
from chronotope.data.cube import Cube
from chronotope.data.layout import Layout
from chronotope.data.particles.pairs import Pairs
from chronotope.data.particles.positions import (
    Periods,
    check_positions,
    describe_space,
    describe_stray_positions,
    embed_periodic_coordinates,
    embed_positions,
    find_stray_positions,
    parse_periods,
)
from chronotope.data.transform import preprocess_new_data
from chronotope.interfaces.embedding import Embedding
from chronotope.interfaces.view import View, check_window_length, count_skipped_windows, select_dtype
from chronotope.numerics.arrays import Array
from chronotope.numerics.points import Points

MAX_LINEAR_COLUMNS = 50
"""The maximum number of columns that are added to a kernel's functions to estimate time scales. More would overfit."""


def _build_joint_distribution(present: Array, future: Array, state_count: int) -> csr_array:
    """Return the joint distribution of equally likely pairs of states. `present` must be strictly increasing."""
    row_pointers = np.zeros(state_count + 1, future.dtype)
    row_pointers[present + 1] = 1
    np.cumsum(row_pointers, out=row_pointers)
    weights = np.full(len(present), 1 / len(present))
    return csr_array((weights, future, row_pointers), shape=(state_count, state_count))


@attrs.frozen(kw_only=True, eq=False)
class Particles:
    """The start and end positions of particles. Each particle is one state."""

    positions: tuple[Array, Array]
    """The start and the end positions, each (particle, coordinate), with NaN for a particle that lacks either."""
    period: Array
    """The period of each coordinate, or 0 if it is not periodic."""
    sphere: bool
    """Whether the coordinates are longitude and latitude."""
    centres: tuple[Array, Array]
    """The mean of each side's points, which is subtracted from them."""
    dtype: str
    """The floating-point type of the points."""

    @classmethod
    def of(cls, pairs: Pairs) -> "Particles":
        """Build the particles from `pairs`. Raise `ChronotopeError` if they are too few, stray or coincide."""
        period = parse_periods(pairs.period, pairs.start.shape[1])
        for name, side in (("start", pairs.start), ("end", pairs.end)):
            is_stray = find_stray_positions(side, period, pairs.sphere)
            if is_stray.any():
                raise ChronotopeError(
                    f"`{name}` has {describe_stray_positions(side[is_stray])}. The first is that of particle "
                    f"{is_stray.argmax()}. Replace a blunder or a missing position by NaN."
                )
        is_complete = np.isfinite(pairs.start + pairs.end).all(axis=1)
        complete_count = int(is_complete.sum())
        if complete_count < 2:
            raise ChronotopeError(
                f"Only {complete_count} particles have both a start and an end, but at least 2 are required. For "
                'particles with different lifetimes, use ct.Trajectories, or kind="trajectories" (--kind).'
            )
        start, end = (np.where(is_complete[:, None], side, np.nan) for side in (pairs.start, pairs.end))
        start_vectors, end_vectors = (embed_positions(side[is_complete], period, pairs.sphere) for side in (start, end))
        if any(np.ptp(vectors, axis=0).max() == 0 for vectors in (start_vectors, end_vectors)):
            raise ChronotopeError(
                "The particles all start, or all end, at the same position, so there are no sets to find. "
                "Both `start` and `end` must vary between particles."
            )
        dtype = select_dtype(complete_count, float(start_vectors.var(axis=0).sum()), 0)
        centres = (start_vectors.mean(axis=0), end_vectors.mean(axis=0))
        return cls(positions=(start, end), period=period, sphere=pairs.sphere, centres=centres, dtype=dtype)

    @property
    def kept(self) -> Array:
        """The indices of the particles that have a start and an end."""
        return np.flatnonzero(np.isfinite(self.positions[0][:, 0]))

    @property
    def account(self) -> dict[str, str]:
        """A description of how the pairs were read."""
        particle_count, coordinate_count = self.positions[0].shape
        dropped_count = particle_count - len(self.kept)
        space = describe_space(coordinate_count, self.sphere)
        dropped = f"{counted(dropped_count, 'particle')} without a start or an end" if dropped_count else "nothing"
        return {
            "read_as": f"the starts and ends of {counted(particle_count, 'particle')}, {space}",
            "weights": "equal",
            "left_out": dropped,
        }

    @property
    def joint(self) -> csr_array:
        """The joint distribution of the states, which pairs the start of each particle in `kept` with its end."""
        return _build_joint_distribution(self.kept, self.kept, len(self.positions[0]))

    def points_of(self, side: int, data: object = None) -> tuple[Points, Array, xr.Dataset]:
        """Return the points of one `side`, their state indices, and the labels of the states.

        Side 0 is the start, and 1 is the end. If `data` is given, its positions replace those of the particles.
        """
        if isinstance(data, Pairs):
            data = (data.start, data.end)[side]
        positions = self.positions[side] if data is None else np.asarray(data, float)
        positions = positions[:, None] if positions.ndim == 1 and len(self.period) == 1 else np.atleast_2d(positions)
        if positions.shape[1:] != self.period.shape:
            raise ChronotopeError(f"Positions must be (particle, {len(self.period)}), not {positions.shape}.")
        state_indices = np.flatnonzero(np.isfinite(positions).all(axis=1))
        finite_positions = positions[state_indices]
        check_positions(finite_positions, None, self.sphere)
        vectors = (embed_positions(finite_positions, self.period, self.sphere) - self.centres[side]).astype(self.dtype)
        labels = xr.Dataset(coords={"state": np.arange(len(positions))})
        return Points.of_vectors(vectors), state_indices, labels

    def pairs(self) -> tuple[Points, Points]:
        """Return the starts and the ends of the particles in `kept`, as points."""
        return self.points_of(0)[0], self.points_of(1)[0]


@attrs.frozen(kw_only=True, eq=False)
class Series:
    """A time series, whose states are its windows. The future window begins `lag` steps after the past one ends."""

    cube: Cube
    """The unlabelled values."""
    layout: Layout
    """The labels of `cube`."""
    period: Array
    """The period of each column in the units of `cube`, or 0 if it is not an angle."""
    view: View
    """The fitted embedding that converts the cube to windows."""
    lag: int
    """The number of steps from the end of a past window to the start of its future window."""
    span: int
    """The number of samples that a window covers, from its oldest to its newest."""
    past: Array
    """The time index of the newest sample of each past window that has a future window."""
    skipped: int
    """The number of pairs of windows that were dropped because of missing values or discontinuities in time."""

    @classmethod
    def of(cls, cube: Cube, layout: Layout, embedding: Embedding, lag: int, period: Periods) -> "Series":
        """Pair the windows that an `embedding` extracts from a `cube` and its `layout`, `lag` steps apart.

        `period` gives the period of the columns that are angles.
        """
        layout.timeline.require_even_steps(f"A transition over lag={lag} steps")
        cube = cube.loaded()
        column_periods = parse_periods(period, cube.snapshots.shape[1])
        if cube.snapshots.shape[1] <= MAX_LINEAR_COLUMNS or period is not None:
            column_scales = np.broadcast_to(layout.site_scales, cube.values.shape[1:]).ravel()
            check_angle_units(cube.snapshots * column_scales, column_periods)
            if period is None:
                reject_wrapped_columns(cube.snapshots * column_scales, cube.run_contiguous_counts[1:] > 1)
            column_periods = column_periods / column_scales
        euclidean_cube = _embed_angles(cube, column_periods)
        view = View.fit(euclidean_cube, embedding, per_site=False)
        outline = view.outline(euclidean_cube)
        span = outline.windows.span
        shift = lag + span - 1
        is_window_end = np.zeros(len(cube.values), bool)
        is_window_end[outline.time] = True
        past = np.flatnonzero(
            is_window_end[:-shift] & is_window_end[shift:] & (cube.run_contiguous_counts[shift:] > shift)
        )
        skipped = count_skipped_windows(len(past), span + shift, layout.timeline.lengths, 1)
        return cls(
            cube=cube, layout=layout, period=column_periods, view=view, lag=lag, span=span, past=past, skipped=skipped
        )

    @property
    def future(self) -> Array:
        """The time index of the newest sample of each future window, in the order of `past`."""
        return self.past + self.shift

    @property
    def shift(self) -> int:
        """The number of steps from a window to its future window."""
        return self.lag + self.span - 1

    @property
    def duration(self) -> float:
        """The time from a window to its future window, in the unit of the time axis."""
        return self.shift * self.layout.timeline.cadence.step

    @property
    def flat(self) -> Cube:
        """The cube with each angle embedded as a point on a circle."""
        return _embed_angles(self.cube, self.period)

    def _compute_state_mask(self, layout: Layout) -> Array:
        """Return a mask (time,) of the times at which a full window within one run ends."""
        return np.concatenate([np.arange(length) >= self.span - 1 for length in layout.timeline.lengths])

    @property
    def joint(self) -> csr_array:
        """The joint distribution of the states, which pairs each past window with its future window."""
        state_indices = np.cumsum(self._compute_state_mask(self.layout)) - 1
        return _build_joint_distribution(state_indices[self.past], state_indices[self.future], state_indices[-1] + 1)

    def split_into_sequences(self, labels: Array) -> list[Array]:
        """Split `labels` (state) into sequences with no break in time, with −1 at the times that have no state."""
        labels_by_time = np.full(len(self.cube.follows), -1)
        labels_by_time[self._compute_state_mask(self.layout)] = labels
        return np.split(labels_by_time, np.flatnonzero(self.cube.run_contiguous_counts[1:] <= 1) + 1)

    def find_transitions(self, data: object) -> tuple[Array, Array]:
        """Return the state indices before and after each transition in new `data`."""
        cube, state_indices, _ = self.cube_of(data)
        future_times = np.flatnonzero(cube.run_contiguous_counts >= self.shift + self.span)
        return state_indices[future_times - self.shift], state_indices[future_times]

    @property
    def linear(self) -> Array:
        """The newest values (state, column) of each state in `flat`. It has no columns if `flat` has more than 50."""
        values = self.flat.snapshots
        column_count = values.shape[1] if values.shape[1] <= MAX_LINEAR_COLUMNS else 0
        return values[self._compute_state_mask(self.layout), :column_count]

    def cube_of(self, data: object) -> tuple[Cube, Array, xr.Dataset]:
        """Return the `flat` cube of new `data`, the state index of each time, and the labels of the states.

        If `data` is None, the training data are used.
        """
        cube, layout = (self.cube, self.layout) if data is None else preprocess_new_data(data, self.layout, self.cube)
        check_window_length(layout, self.span)
        is_state = self._compute_state_mask(layout)
        labels: dict[str, Any] = {"state": layout.timeline.labels[is_state]}
        if layout.timeline.run_dim is not None:
            labels["run"] = ("state", layout.timeline.run_numbers[is_state])
        return _embed_angles(cube.loaded(), self.period), np.cumsum(is_state) - 1, xr.Dataset(coords=labels)

    def points_of(self, side: int, data: object = None) -> tuple[Points, Array, xr.Dataset]:
        """Return the windows of `data` as points, their state indices, and the labels of the states.

        If `data` is None, the training data are used. The windows are the same for either `side`.
        """
        cube, state_indices, labels = self.cube_of(data)
        points = self.view.points(cube)
        return points, state_indices[points.time], labels

    def pairs(self) -> tuple[Points, Points]:
        """Return the past windows and their future windows, as equally weighted points."""
        points = self.view.points(self.flat)
        weights = np.full(len(self.past), 1 / len(self.past))
        past, future = (
            attrs.evolve(points[np.searchsorted(points.time, times)], weights=weights)
            for times in (self.past, self.future)
        )
        return past, future

    @property
    def positions(self) -> tuple[Array, Array]:
        """The newest values of each state in the first two columns, once for each side, for plots.

        They have no columns if the series was saved without its data.
        """
        is_state = self._compute_state_mask(self.layout)
        if not self.cube.has_values:
            no_positions = np.empty((is_state.sum(), 0))
            return no_positions, no_positions
        values = self.layout.restored(self.cube.values[is_state], self.layout.timeline.times[is_state], baseline=True)
        positions = values.reshape(len(values), -1)[:, :2]
        return positions, positions


def _embed_angles(cube: Cube, period: Array) -> Cube:
    """Replace each periodic column of `cube` by the two coordinates of a point on a circle."""
    if not period.any():
        return cube
    values = embed_periodic_coordinates(cube.snapshots, period)[..., None]
    is_complete = None
    if cube.present is not None:
        is_complete = np.broadcast_to(cube.present.all(axis=1, keepdims=True), values.shape[:2])
    column_count = values.shape[1]
    return attrs.evolve(
        cube,
        values=values,
        offsets=np.zeros((column_count, 1)),
        weights=np.full(column_count, 1 / column_count),
        present=is_complete,
    )
