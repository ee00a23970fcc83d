"""Particle advection in a gridded velocity field by the classical fourth-order Runge–Kutta method.

The integration error is estimated by step halving on a sample of the particles.
"""

import itertools

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import each, spans, tracked
from chronotope.data.particles.positions import (
    EARTH_RADIUS,
    embed_positions,
    infer_min_longitude,
    to_longitude_latitude,
)
from chronotope.data.velocity import Velocity
from chronotope.numerics.arrays import Array

PROBE_COUNT = 200
"""The number of particles that are integrated a second time with half the step size, to estimate the error."""
MAX_STEPS = 10**6
"""The maximum number of steps between two times. A velocity that needs more has wrong units."""


@attrs.frozen(eq=False)
class _VelocityInterval:
    """The velocity field between two consecutive snapshots."""

    flow: Velocity
    time_bounds: Array
    """The times of the two snapshots."""
    velocities: Array
    """The velocities, shaped (y, x, snapshot, 3)."""
    is_land: Array
    """A mask (y, x) of the nodes that are land in either snapshot."""

    def count_steps(self, duration: float, max_step: float | None) -> int:
        """Return the number of steps for `duration`: each within `max_step` or, by default, a Courant number of 1."""
        if max_step:
            steps_per_time = 1 / max_step
        else:
            cell_size = min(np.median(np.diff(axis)) for axis in self.flow.axes)
            if self.flow.is_spherical:
                cell_size = cell_size * (np.pi / 180)
            max_speed = np.sqrt(np.einsum("...i,...i", self.velocities, self.velocities).max())
            steps_per_time = max_speed / cell_size
        step_count = duration * steps_per_time
        if step_count > MAX_STEPS:
            raise ChronotopeError(
                f"It would take {step_count:.1g} steps from one time to the next, and the limit is {MAX_STEPS:,}. "
                "Check the units of the velocity and of the times, and that land is NaN."
            )
        return max(int(np.ceil(step_count - 1e-9)), 1)

    def advance_particles(self, vectors: Array, start_time: float, end_time: float, step_count: int) -> None:
        """Integrate `vectors` (particle, 3) in place from `start_time` to `end_time`."""
        from chronotope.analysis.trajectories import advection_jit

        elapsed = np.array([start_time, end_time]) - self.time_bounds[0]
        start_fraction, end_fraction = elapsed / np.ptp(self.time_bounds)

        def integrate_batch(batch: slice) -> None:
            advection_jit.integrate_rk4(
                vectors[batch],
                self.flow.axes,
                self.flow.period,
                self.flow.is_spherical,
                self.velocities,
                self.is_land,
                (start_fraction, end_fraction),
                end_time - start_time,
                step_count,
            )

        each(integrate_batch, spans(len(vectors), 1024))


@attrs.frozen(eq=False)
class AdvectionResult:
    """The trajectories of advected particles, with an estimate of the integration error."""

    positions: Array
    """The positions, shaped (particle, time, 2)."""
    step_count: int
    """The total number of integration steps."""
    position_errors: Array
    """The change in the final position when the step size is halved, for the probes that stayed in the domain."""


def advect_particles(
    flow: Velocity, start: Array, snapshot_times: Array, output_times: Array, max_step: float | None
) -> AdvectionResult:
    """Advect particles from the positions `start` at the first of `output_times` through the other output times.

    The velocity `flow` is known at the ascending `snapshot_times`. `max_step` limits the step size, if it is given.
    """
    vectors = (
        embed_positions(start, flow.period, True) / EARTH_RADIUS
        if flow.is_spherical
        else np.pad(start, ((0, 0), (0, 1)))
    )
    probes = np.unique(np.linspace(0, len(start) - 1, PROBE_COUNT).astype(int))
    probe_vectors = vectors[probes]
    positions = np.empty((len(start), len(output_times), 2))

    is_interior = (snapshot_times > output_times.min()) & (snapshot_times < output_times.max())
    breakpoints = np.union1d(output_times, snapshot_times[is_interior])
    is_forward = output_times[1] > output_times[0]
    if not is_forward:
        breakpoints = breakpoints[::-1]

    snapshots: dict[int, tuple[Array, Array]] = {}
    loaded_index = -1
    total_steps = 0
    output_index = 0
    for start_time, end_time in tracked([*itertools.pairwise(breakpoints)], "Advecting"):
        interval_index = int(np.searchsorted(snapshot_times, (start_time + end_time) / 2)) - 1
        if interval_index != loaded_index:
            loaded_index = interval_index
            indices = (0, 0) if flow.times is None else (interval_index, interval_index + 1)
            snapshots = {index: snapshots.get(index) or flow.load_snapshot(index) for index in set(indices)}
            earlier_velocity, earlier_land = snapshots[indices[0]]
            later_velocity, later_land = snapshots[indices[1]]
            interval = _VelocityInterval(
                flow,
                snapshot_times[interval_index : interval_index + 2],
                np.stack([earlier_velocity, later_velocity], axis=2),
                earlier_land | later_land,
            )
        if not total_steps:
            # A call with no steps sets the particles that start on land or outside the grid to NaN.
            interval.advance_particles(vectors, start_time, start_time, 0)
            positions[:, 0] = np.where(np.isnan(vectors[:, :1]), np.nan, start)
        step_count = interval.count_steps(abs(end_time - start_time), max_step)
        interval.advance_particles(vectors, start_time, end_time, step_count)
        interval.advance_particles(probe_vectors, start_time, end_time, 2 * step_count)
        total_steps += step_count
        if end_time == output_times[output_index + 1]:
            output_index += 1
            positions[:, output_index] = _convert_to_positions(flow, vectors, infer_min_longitude(start[:, 0]))
    errors = np.linalg.norm(probe_vectors - vectors[probes], axis=1) * (EARTH_RADIUS if flow.is_spherical else 1)
    return AdvectionResult(positions, total_steps, errors[np.isfinite(errors)])


def _convert_to_positions(flow: Velocity, vectors: Array, min_longitude: float) -> Array:
    """Convert `vectors` (particle, 3) to grid coordinates (particle, 2), wrapped to one period of any periodic axis."""
    if flow.is_spherical:
        return to_longitude_latitude(vectors, min_longitude)
    positions = vectors[:, :2].copy()
    for axis in np.flatnonzero(flow.period):
        origin = flow.axes[axis][0]
        positions[:, axis] = origin + (positions[:, axis] - origin) % flow.period[axis]
    return positions
