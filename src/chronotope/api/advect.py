"""`advect`, which integrates particle trajectories in a gridded velocity field."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from chronotope.analysis.trajectories.advection import AdvectionResult, advect_particles
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory, running
from chronotope.data.annotations import counted
from chronotope.data.particles import resampling
from chronotope.data.particles.positions import Periods, check_positions, to_positions
from chronotope.data.particles.trajectories import Trajectories
from chronotope.data.time import time_axis
from chronotope.data.velocity import Velocity
from chronotope.numerics.arrays import Array

TIME_TOLERANCE = 1e-9
"""The fraction of the velocity's time range by which an output time may lie outside that range, for round-off."""


def advect(
    velocity: xr.Dataset | Sequence[xr.DataArray],
    start: ArrayLike,
    times: ArrayLike,
    *,
    units: str | None = None,
    period: Periods = None,
    step: resampling.Duration = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Trajectories:
    """Release particles in a gridded velocity, and follow them.

    The velocity is interpolated linearly in space and time, and the steps are of fourth-order Runge–Kutta.

    Parameters
    ----------
    velocity
        A Dataset with the two components, or a pair (u, v), on longitudes and latitudes or on x and y, with NaN for
        land. One without time is steady. It is read one time at a time, so it may be in chunks.
    start
        The positions at the first of `times`, shaped (particle, 2): x and y, or longitude and latitude in degrees.
    times
        The times at which to record the positions, in rising or falling order. If the velocity has dates, plain numbers
        are days from its first. A steady velocity in m/s needs dates or durations.
    units
        The velocity's units, such as `"m/s"`, in place of its attribute. `"degrees/day"` means the rates of change of
        the longitude and the latitude.
    period
        In a plane, the length of each periodic coordinate, with None for one that is not periodic.
    step
        The longest time step. By default, the fastest water crosses one cell in a step.
    workers
        The number of threads. The default is every usable core.
    progress
        Whether to show progress bars. By default they show in a terminal or a notebook.

    Returns
    -------
    Trajectories
        A particle's position is NaN once it has left the grid or come nearer to land than to water. The `notes` say how
        many did, and how far halving the time step moves the ends.

    Examples
    --------
    Half a turn of a solid rotation takes a particle to the opposite side.

    >>> line = np.linspace(-1, 1, 21)
    >>> x, y = xr.broadcast(xr.DataArray(line, {"x": line}), xr.DataArray(line, {"y": line}))
    >>> ct.advect((-y, x), [[0.3, 0.4]], [0, np.pi]).positions[0, -1].round(3).tolist()
    [-0.3, -0.4]
    """
    output_times = resampling.parse_times(times)
    initial_positions = to_positions(start)
    has_positions = initial_positions.ndim == 2 and initial_positions.shape[1] == 2 and len(initial_positions) > 0
    if not has_positions or output_times.ndim != 1 or len(output_times) < 2:
        raise ChronotopeError(
            f"`start` must be (particle, 2), and `times` at least two times, but their shapes are {np.shape(start)} "
            f"and {output_times.shape}."
        )
    resampling.require_monotonic_times(output_times)
    has_time_units = output_times.dtype.kind not in "iuf"
    flow = Velocity.from_data(velocity, units, period, has_time_units)
    check_positions(initial_positions, period, flow.is_spherical)
    require_memory(
        64 * len(initial_positions) * len(output_times),
        f"{len(initial_positions):,} particles at {len(output_times):,} times",
        "Use fewer particles or fewer times.",
    )

    velocity_times = output_times[[0, -1]] if flow.times is None else flow.times
    velocity_offsets, output_offsets = _compute_time_offsets(velocity_times, output_times)
    clipped_offsets = output_offsets.clip(velocity_offsets.min(), velocity_offsets.max())
    max_step = None if step is None else resampling.parse_duration("step", step, velocity_times)
    with running(workers, progress):
        solution = advect_particles(flow, initial_positions, np.sort(velocity_offsets), clipped_offsets, max_step)
    if np.isnan(solution.positions[:, 0, 0]).all():
        extent = " and ".join(f"{axis[0]:g} to {axis[-1]:g}" for axis in flow.axes)
        raise ChronotopeError(
            f"Every particle starts on land or outside the grid, which spans {extent}. `start` holds x and then y, or "
            "the longitude and then the latitude."
        )

    if time_axis.is_date_array(velocity_times) and not time_axis.is_date_array(output_times):
        output_times = resampling.add_time_offsets(velocity_times[:1], output_offsets)
    notes = _describe_advection(flow, solution)
    return Trajectories(solution.positions, output_times, period, flow.is_spherical, notes=notes)


def _compute_time_offsets(velocity_times: Array, output_times: Array) -> tuple[Array, Array]:
    """Convert both arrays to offsets from the first of `velocity_times`, which must cover `output_times`."""
    velocity_offsets = resampling.compute_time_offsets(velocity_times, velocity_times)
    output_offsets = resampling.compute_time_offsets(velocity_times, output_times)
    tolerance = TIME_TOLERANCE * np.ptp(velocity_offsets)
    starts_too_early = output_offsets.min() < velocity_offsets.min() - tolerance
    ends_too_late = output_offsets.max() > velocity_offsets.max() + tolerance
    if starts_too_early or ends_too_late:
        raise ChronotopeError(
            f"`velocity` runs from {_format_time_range(velocity_times)}, which does not cover `times`, from "
            f"{_format_time_range(output_times)}."
        )
    return velocity_offsets, output_offsets


def _format_time_range(times: Array) -> str:
    return f"{time_axis.format_time(times[0])} to {time_axis.format_time(times[-1])}"


def _describe_advection(flow: Velocity, solution: AdvectionResult) -> dict[str, str]:
    """Describe the velocity, the integration error and the lost particles, for `Trajectories.notes`."""
    notes = {"advected": f"by {flow.description}, in {counted(solution.step_count, 'step')}"}
    if len(solution.position_errors):
        unit = " km" if flow.is_spherical else ""
        median, upper_decile = np.quantile(solution.position_errors, [0.5, 0.9])
        notes["advection_error"] = (
            f"halving the step moves half of the ends by {median:.2g}{unit} or less, "
            f"and 90% by {upper_decile:.2g}{unit}"
        )
    missing_at_start, missing_at_end = np.isnan(solution.positions[:, [0, -1], 0]).sum(axis=0)
    if missing_at_end:
        notes["lost"] = (
            f"{counted(missing_at_start, 'particle')} began on land or off the grid, "
            f"and {missing_at_end - missing_at_start:,} ended there"
        )
    return notes
