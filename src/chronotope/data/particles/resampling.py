"""Resampling of irregularly timed position fixes to common times, by linear interpolation."""

import datetime
import logging
from typing import Any, TypeAlias

import attrs
import cftime
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from chronotope.base.errors import ChronotopeError, warn
from chronotope.base.runtime import require_memory
from chronotope.data.annotations import counted
from chronotope.data.particles.positions import embed_positions, infer_min_longitude, to_longitude_latitude
from chronotope.data.time import date_parsing, time_axis
from chronotope.data.time.sampling_interval import SECONDS_PER_UNIT, STEP_TOLERANCE, Cadence
from chronotope.numerics.arrays import Array

logger = logging.getLogger(__name__)

Duration: TypeAlias = float | str | datetime.timedelta | np.timedelta64 | None
"""A number in the unit of the times, which is days for dates; a duration; or its text, such as `"6h"`."""

DEFAULT_MAX_GAP_INTERVALS = 3
"""The default `max_gap` in typical intervals, which interpolates across up to two consecutive missing fixes."""
BURST_INTERVAL_FRACTION = 0.1
"""Fixes that are closer than this fraction of their particle's mean interval belong to one burst."""
MIN_REGULAR_INTERVALS = 5
"""The number of intervals between bursts that a particle needs for its own sampling interval to be estimated."""
MAX_INTERVAL_RATIO = 8
"""The largest accepted ratio of a particle's sampling interval to the median over all particles."""
MAX_UNUSED_FRACTION = 0.05
"""The fraction of the fixes that the default `max_gap` may exclude without a warning."""
MAX_CONFLICT_FRACTION = 0.02
"""The fraction of the fixes that may repeat a time with a different position, as reports from two satellites do."""
TIME_TOLERANCE = 1e-3
"""The tolerance, as a fraction of the time step, within which a fix is assigned to a common time."""


def parse_times(times: ArrayLike) -> Array:
    """Convert `times`, which may be text, to an array of numbers, durations or dates."""
    if isinstance(getattr(times, "dtype", None), pd.DatetimeTZDtype):
        return date_parsing.remove_time_zone(times)
    values = np.asarray(times)
    if values.dtype == object and values.size and not time_axis.is_cftime(values):
        values = pd.Index(values.ravel()).infer_objects().to_numpy().reshape(values.shape)
    if time_axis.is_quantitative(values):
        return values
    dates = date_parsing.decode_dates(xr.DataArray(values.ravel()))
    if dates is None:
        raise ChronotopeError(f"Times must be numbers, durations or dates such as 2006-11-29, not {times!r:.60}.")
    return dates.reshape(values.shape)


def require_monotonic_times(times: Array) -> None:
    """Raise an error unless `times` is finite and strictly monotonic."""
    steps = time_axis.compute_time_steps(times)
    if not np.isfinite(steps).all() or not (np.all(steps > 0) or np.all(steps < 0)):
        raise ChronotopeError("`times` must be in order (strictly increasing or decreasing), with no missing values.")


def compute_time_offsets(times: Array, query_times: ArrayLike) -> Array:
    """Return the offsets of `query_times` from `times[0]`, in days unless both are numbers.

    If `times` are dates, durations and numbers in `query_times` are already offsets, and numbers are in days.
    """
    queries = np.atleast_1d(parse_times(query_times))
    if time_axis.is_date_array(queries) and not time_axis.is_date_array(times):
        raise ChronotopeError(
            f"The time {time_axis.format_time(queries[0])} is a date, but the data's times are not dates."
        )
    if queries.dtype.kind == "m" and times.dtype.kind in "iuf":
        raise ChronotopeError("The data's times are plain numbers, so pass numbers instead of durations.")
    if time_axis.is_date_array(times) and not time_axis.is_date_array(queries):
        return time_axis.to_numeric_times(queries)
    if time_axis.is_cftime(times):
        cf_units = (f"days since {time_axis.format_time(query)}" for query in queries)
        queries = np.array([cftime.num2date(0, units, times[0].calendar) for units in cf_units])
    return np.asarray(time_axis.to_numeric_times(queries) - time_axis.to_numeric_times(times[:1]))


def add_time_offsets(origin: Array, offsets: Array) -> Array:
    """Add `offsets` to the single time in `origin`. They are in days unless `origin` is numeric."""
    if origin.dtype.kind in "iuf":
        return np.asarray(origin + offsets)
    return date_parsing.add_seconds(origin, 86400 * offsets)


def find_nearest_time_index(times: Array, time: Any) -> int:
    """Return the index of the element of `times` that is nearest to `time`, which must lie within their range."""
    offsets = time_axis.to_numeric_times(times) - time_axis.to_numeric_times(times[:1])
    distances = np.abs(offsets - compute_time_offsets(times, time)[0])
    tolerance = np.abs(np.diff(offsets)).max() / 2
    if not distances.min() <= tolerance:
        raise ChronotopeError(
            f"The time {time} lies outside {time_axis.format_time(times[0])} to {time_axis.format_time(times[-1])}."
        )
    return int(distances.argmin())


def parse_duration(name: str, duration: Duration, times: Array) -> float:
    """Convert `duration`, the value of the parameter `name`, to a positive number in the unit of `times`."""
    has_numeric_times = times.dtype.kind in "iuf"
    length = np.nan
    if isinstance(duration, int | float | np.integer | np.floating) and not isinstance(duration, np.timedelta64):
        length = float(duration)
    elif not has_numeric_times:
        length = pd.to_timedelta(duration, errors="coerce") / pd.Timedelta(days=1)
    if not length > 0:
        allowed = "a positive number" if has_numeric_times else 'a positive number of days, or a duration such as "6h"'
        raise ChronotopeError(f"`{name}` must be {allowed}, not {duration!r}.")
    return length


def _round_interval(interval: float, times: Array) -> float:
    """Round `interval` to two significant digits, in the largest time unit that it spans."""
    units = [1.0] if times.dtype.kind in "iuf" else [seconds / 86400 for seconds in SECONDS_PER_UNIT.values()]
    unit = next((unit for unit in units if interval >= 0.97 * unit), units[-1])
    return float(f"{interval / unit:.2g}") * unit


def _estimate_typical_intervals(intervals: Array, particle_indices: Array, particle_count: int) -> tuple[float, Array]:
    """Estimate the sampling interval of all particles, and of each particle, from the `intervals` between fixes.

    The overall interval is the median of the particles' medians, excluding intervals within bursts. The array
    (particle,) contains a particle's median where that is clearly longer, and the overall interval elsewhere.
    """
    interval_counts = np.bincount(particle_indices, minlength=particle_count)
    mean_intervals = np.bincount(particle_indices, intervals, particle_count) / interval_counts.clip(1)
    is_between_bursts = intervals > BURST_INTERVAL_FRACTION * mean_intervals[particle_indices]
    is_regular = np.bincount(particle_indices, is_between_bursts, particle_count) >= MIN_REGULAR_INTERVALS
    keep_mask = is_between_bursts | ~is_regular[particle_indices]
    grouped_intervals = pd.Series(intervals[keep_mask]).groupby(particle_indices[keep_mask])
    medians = grouped_intervals.median().reindex(range(particle_count)).to_numpy()
    typical_interval = float(np.nanmedian(medians))
    is_slower = is_regular & (medians > 1.5 * typical_interval) & (medians <= MAX_INTERVAL_RATIO * typical_interval)
    return typical_interval, np.where(is_slower, medians, typical_interval)


@attrs.frozen(kw_only=True, eq=False)
class Fixes:
    """Position fixes without missing values or duplicates, sorted by particle and then by time."""

    particle_ids: Array
    """The sorted unique ids, shaped (particle,)."""
    particle_indices: Array
    """The index of each fix into `particle_ids`, shaped (fix,)."""
    times: Array
    """The sorted unique times."""
    time_indices: Array
    """The index of each fix into `times`, shaped (fix,)."""
    positions: Array
    """The positions, shaped (fix, coordinate)."""
    period: Array
    sphere: bool
    exclusion_notes: list[str]
    """Descriptions of the records that were dropped."""

    @classmethod
    def from_records(cls, ids: ArrayLike, times: Array, positions: Array, period: Array, sphere: bool) -> "Fixes":
        """Sort the records, and drop those that are incomplete or duplicated."""
        particle_indices, particle_ids = pd.factorize(np.asarray(ids), sort=True)
        rows = np.flatnonzero((particle_indices >= 0) & ~pd.isna(times) & ~np.isnan(positions).any(axis=1))
        time_indices, unique_times = pd.factorize(times[rows], sort=True)
        keys = particle_indices[rows] * len(unique_times) + time_indices
        order = np.argsort(keys, kind="stable")
        rows = rows[order]
        time_indices = time_indices[order]
        keys = keys[order]

        duplicates = np.flatnonzero(np.diff(keys) == 0) + 1
        conflicts = duplicates[(positions[rows[duplicates]] != positions[rows[duplicates - 1]]).any(axis=1)]
        if len(conflicts) > MAX_CONFLICT_FRACTION * len(rows):
            particle_id = particle_ids[particle_indices[rows[conflicts[0]]]]
            time = time_axis.format_time(unique_times[time_indices[conflicts[0]]])
            raise ChronotopeError(
                f"The particle {particle_id} has two positions at the time {time}, and {len(conflicts):,} fixes "
                "conflict in this way. Give each particle a unique id, and each fix its full time."
            )
        # Neither of two conflicting positions is reliable, so both are dropped.
        dropped = np.union1d(duplicates, np.flatnonzero(np.isin(keys, keys[conflicts])))
        dropped_counts = {
            "with no id, time or position": len(positions) - len(rows),
            "whose particle and time come twice": len(dropped),
        }
        notes = [f"{counted(count, 'record')} {reason}" for reason, count in dropped_counts.items() if count]
        rows = np.delete(rows, dropped)
        time_indices = np.delete(time_indices, dropped)
        if not np.any(np.diff(particle_indices[rows]) == 0):
            raise ChronotopeError("No particle has a position at two times, so there are no trajectories.")
        return cls(
            particle_ids=particle_ids,
            particle_indices=particle_indices[rows],
            times=unique_times,
            time_indices=time_indices,
            positions=positions[rows],
            period=period,
            sphere=sphere,
            exclusion_notes=notes,
        )

    def resample(self, step: Duration, max_gap: Duration) -> tuple[Array, Array, dict[str, str]]:
        """Return the positions (particle, time, coordinate) at common times, those times, and notes for the summary."""
        time_offsets = np.append(0, np.cumsum(time_axis.compute_time_steps(self.times)))
        fix_offsets = time_offsets[self.time_indices]
        is_same_particle = np.diff(self.particle_indices) == 0
        intervals = np.diff(fix_offsets)[is_same_particle]
        if step is None and max_gap is None and self._has_common_times(time_offsets, intervals):
            grid = self._allocate_grid(len(time_offsets))
            grid[self.particle_indices, self.time_indices] = self.positions
            return grid, self.times, {"left_out": "; ".join(self.exclusion_notes)}

        time_step, max_gaps = self._select_step_and_gaps(step, max_gap, intervals, is_same_particle)
        is_interpolated = is_same_particle & (
            np.diff(fix_offsets) <= max_gaps[self.particle_indices[1:]] * (1 + TIME_TOLERANCE)
        )
        has_neighbour = np.append(is_interpolated, False) | np.append(False, is_interpolated)
        # Align the common times with the time that has the most fixes, so that those fixes need no interpolation.
        anchor_index = int(np.bincount(self.time_indices, 1 + has_neighbour).argmax())
        fix_steps = (fix_offsets - time_offsets[anchor_index]) / time_step
        fix_steps = np.where(np.abs(fix_steps - np.rint(fix_steps)) < TIME_TOLERANCE, np.rint(fix_steps), fix_steps)
        first_step, last_step = self._find_step_range(fix_steps, has_neighbour)
        is_on_grid = (fix_steps % 1 == 0) & (first_step <= fix_steps) & (fix_steps <= last_step)

        grid = self._allocate_grid(last_step - first_step + 1)
        self._interpolate_positions(grid, fix_steps - first_step, is_interpolated)
        grid_columns = fix_steps[is_on_grid].astype(int) - first_step
        grid[self.particle_indices[is_on_grid], grid_columns] = self.positions[is_on_grid]
        anchor_time = self.times[anchor_index : anchor_index + 1]
        common_times = add_time_offsets(anchor_time, time_step * np.arange(first_step, last_step + 1))

        gap_count = int(np.sum(is_same_particle & ~is_interpolated))
        unused_count = int(np.sum(~has_neighbour & ~is_on_grid))
        if unused_count > MAX_UNUSED_FRACTION * len(fix_steps) and max_gap is None:
            warn(
                f"{counted(unused_count, 'record')} between long gaps are excluded, out of {len(fix_steps):,}. To use "
                f"them, pass a max_gap= (--max-gap) above {self._format_interval(max_gaps.min())}."
            )
        return grid, common_times, self._describe_resampling(time_step, max_gaps, gap_count, unused_count)

    def _has_common_times(self, time_offsets: Array, intervals: Array) -> bool:
        """Return whether all particles share one schedule, which may be irregular or have many missing fixes."""
        is_consecutive = np.diff(self.time_indices)[np.diff(self.particle_indices) == 0] == 1
        if is_consecutive.mean() > 0.999:
            return True
        return bool(np.diff(time_offsets).min() >= (1 - STEP_TOLERANCE) * np.quantile(intervals, 0.05))

    def _select_step_and_gaps(
        self, step: Duration, max_gap: Duration, intervals: Array, is_same_particle: Array
    ) -> tuple[float, Array]:
        """Return the time step, and each particle's longest interval to interpolate across, in the unit of `times`."""
        typical_interval, particle_intervals = _estimate_typical_intervals(
            intervals, self.particle_indices[1:][is_same_particle], len(self.particle_ids)
        )
        if step is None:
            is_exact = np.isclose(intervals, typical_interval, rtol=1e-6, atol=0).mean() > 0.5
            time_step = typical_interval if is_exact else _round_interval(typical_interval, self.times)
            logger.info(
                "Selected step=%.6g: the median interval between a particle's fixes is %.6g (in days for dates).",
                time_step,
                typical_interval,
            )
        else:
            time_step = parse_duration("step", step, self.times)
        if max_gap is None:
            logger.info(
                "Selected max_gap=%.6g: %d median intervals, and longer for particles that report less often.",
                DEFAULT_MAX_GAP_INTERVALS * typical_interval,
                DEFAULT_MAX_GAP_INTERVALS,
            )
            return time_step, DEFAULT_MAX_GAP_INTERVALS * particle_intervals
        return time_step, np.full_like(particle_intervals, parse_duration("max_gap", max_gap, self.times))

    def _find_step_range(self, fix_steps: Array, has_neighbour: Array) -> tuple[int, int]:
        """Return the first and the last common time, in steps from the anchor time."""
        # Ignore isolated fixes, so that one with a wrong date does not extend the record.
        is_shared_grid_time = (fix_steps % 1 == 0) & (np.bincount(self.time_indices)[self.time_indices] > 1)
        included_steps = fix_steps[has_neighbour | is_shared_grid_time]
        return int(np.ceil(included_steps.min(initial=0))), int(np.floor(included_steps.max(initial=0)))

    def _allocate_grid(self, time_count: int) -> Array:
        """Allocate an array (particle, time, coordinate) of NaN."""
        shape = (len(self.particle_ids), time_count, self.positions.shape[1])
        require_memory(
            32 * np.prod(shape, dtype=float),
            f"{counted(shape[0], 'particle')} at {time_count:,} common times",
            "Pass a longer step= (--step).",
        )
        return np.full(shape, np.nan)

    def _interpolate_positions(self, grid: Array, fix_columns: Array, is_interpolated: Array) -> None:
        """Fill `grid` in place between each fix where `is_interpolated` is True and the next fix.

        `fix_columns` (fix,) is the fractional index of each fix along the time axis of `grid`.
        """
        start_columns = np.floor(fix_columns[:-1]).astype(int) + 1
        counts = np.where(is_interpolated, np.ceil(fix_columns[1:]).astype(int) - start_columns, 0).clip(0)
        previous = np.repeat(np.arange(len(counts)), counts)
        columns = start_columns[previous] + np.arange(len(previous)) - (np.cumsum(counts) - counts)[previous]
        fractions = ((columns - fix_columns[previous]) / (fix_columns[previous + 1] - fix_columns[previous]))[:, None]
        start = self.positions[previous]
        end = self.positions[previous + 1]
        if self.sphere:
            start = embed_positions(start, self.period, True)
            end = embed_positions(end, self.period, True)
            positions = to_longitude_latitude(
                start + fractions * (end - start), infer_min_longitude(self.positions[:, 0])
            )
        else:
            wrap_counts = np.rint(np.divide(end - start, self.period, out=np.zeros_like(start), where=self.period > 0))
            positions = start + fractions * (end - start - wrap_counts * self.period)
        grid[self.particle_indices[previous], columns] = positions

    def _format_interval(self, interval: float) -> str:
        return Cadence(step=interval).format_step(self.times)

    def _describe_resampling(
        self, time_step: float, max_gaps: Array, gap_count: int, unused_count: int
    ) -> dict[str, str]:
        """Build the summary notes on the interpolation and on the excluded records."""
        gap_limit = self._format_interval(max_gaps.min())
        longest_limit = self._format_interval(max_gaps.max())
        if longest_limit != gap_limit:
            gap_limit += f", or {longest_limit} for the particles that report least often"
        description = (
            f"interpolated to steps of {self._format_interval(time_step)}, across intervals of up to {gap_limit}; "
            f"{counted(gap_count, 'longer gap')} left open"
        )
        exclusion_notes = list(self.exclusion_notes)
        if unused_count:
            exclusion_notes.append(f"{counted(unused_count, 'record')} between long gaps")
        return {"fixes": description, "left_out": "; ".join(exclusion_notes)}
