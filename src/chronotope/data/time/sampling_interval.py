"""`Cadence`: the sampling interval of a record, which defines consecutive samples and future times."""

import attrs
import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import counted
from chronotope.data.time import date_parsing, time_axis
from chronotope.numerics.arrays import Array

STEP_TOLERANCE = 0.25
"""A step that differs from the typical one by more than this fraction is a jump. Month lengths differ by less."""
DAYS_PER_MONTH = 30.44
MAX_SAMPLES_PER_MONTH = 6
"""The maximum number of samples on fixed days of each month. Pentads are the finest such division in use."""
SECONDS_PER_UNIT = {"day": 86400, "hour": 3600, "minute": 60, "second": 1, "millisecond": 1e-3, "microsecond": 1e-6}


def _has_only_weekdays(times: Array) -> bool:
    return times.dtype.kind == "M" and bool(np.is_busday(times.astype("M8[D]")).all())


def _get_day_of_month(times: Array) -> Array:
    return xr.DataArray(times).dt.day.to_numpy()


def _is_month_end(times: Array) -> Array:
    return np.asarray(_get_day_of_month(date_parsing.add_seconds(times, np.array(86400))) == 1)


def _find_monthly_schedule(times: Array, step: float) -> Array:
    """Return the fixed days of the month on which unevenly spaced `times` fall, as half months and dekads do.

    The last day of a month is represented by 31. The result is empty if there is no such schedule.
    """
    samples_per_month = round(DAYS_PER_MONTH / step)
    if not time_axis.is_date_array(times) or not 1 < samples_per_month < min(len(times), MAX_SAMPLES_PER_MONTH + 1):
        return np.empty(0, int)
    days = _get_day_of_month(times)
    is_month_end = _is_month_end(times)
    schedule = np.unique(days[~is_month_end])
    if is_month_end.any() and schedule.max(initial=0) < days[is_month_end].max():
        schedule = np.append(schedule, 31)
    if len(schedule) == samples_per_month and np.ptp(time_axis.compute_time_steps(times)) > 0.5:
        return schedule
    return np.empty(0, int)


def _advance_on_schedule(start: Array, step_counts: Array, schedule: Array) -> Array | None:
    """Return the dates `step_counts` entries after `start` in a monthly `schedule`, or None if `start` is not in it."""
    month_start = date_parsing.add_seconds(start, 86400 * (1 - _get_day_of_month(start)))

    def compute_dates(indices: Array) -> Array:
        months, entries = np.divmod(indices, len(schedule))
        month_ends = date_parsing.add_seconds(date_parsing.add_months(month_start, months + 1), np.array(-86400))
        dates = date_parsing.add_seconds(date_parsing.add_months(month_start, months), 86400 * (schedule[entries] - 1))
        return np.asarray(np.minimum(dates, month_ends))

    first_month_dates = compute_dates(np.arange(len(schedule)))
    matches = np.flatnonzero(_get_day_of_month(first_month_dates) == _get_day_of_month(start))
    return compute_dates(matches[0] + step_counts) if len(matches) else None


def _find_yearly_schedule(times: Array) -> Array:
    """Return the days of the year, from 0, of composites that restart each 1 January, as 8-day satellite products do.

    The result is empty unless every one of `times` is on such a day, and a restart shortens one of their steps.
    """
    if not time_axis.is_date_array(times) or len(times) < 3:
        return np.empty(0, int)
    steps = np.rint(time_axis.compute_time_steps(times))
    step_days = int(np.quantile(steps, 0.5, method="higher"))
    if step_days > 1:
        days = xr.DataArray(times).dt.dayofyear.to_numpy() - 1
        is_restart = (np.diff(days) < 0) & (steps % step_days != 0)
        if is_restart.any() and not np.ptp(days % step_days):
            return np.arange(days[0] % step_days, 365, step_days)
    return np.empty(0, int)


def _advance_on_yearly_schedule(start: Array, step_counts: Array, schedule: Array) -> Array | None:
    """Return the dates `step_counts` entries after `start` in a yearly `schedule`, or None if `start` is not in it."""
    day = xr.DataArray(start).dt.dayofyear.to_numpy() - 1
    if day[0] not in schedule:
        return None
    years, entries = np.divmod(np.searchsorted(schedule, day) + step_counts, len(schedule))
    year_starts = date_parsing.add_months(date_parsing.add_seconds(start, -86400 * day), 12 * years)
    return date_parsing.add_seconds(year_starts, 86400 * schedule[entries])


@attrs.frozen(kw_only=True)
class Cadence:
    """The sampling interval of a record."""

    step: float
    """The typical step: in days for dates and durations, and otherwise in the unit of the times."""
    business: bool = False
    """Whether the step is one business day, so that Monday follows Friday."""

    @classmethod
    def from_times(cls, run_times: list[Array]) -> "Cadence":
        """Estimate the step of `run_times`, as the mean of the steps that are within `STEP_TOLERANCE` of the median."""
        steps = np.concatenate([time_axis.compute_time_steps(times) for times in run_times])
        if not len(steps):
            return cls(step=1.0)
        median = np.quantile(steps, 0.5, method="lower")
        ratios = np.concatenate([cls(step=float(median))._compute_step_ratios(times) for times in run_times])
        step = float(steps[np.abs(ratios - 1) <= STEP_TOLERANCE].mean())
        if abs(step - 1) < 0.01 and np.sum(steps > 2.5) > 1 and all(map(_has_only_weekdays, run_times)):
            return cls(step=1.0, business=True)
        return cls(step=step)

    def require_same_step(self, run_times: list[Array]) -> None:
        """Raise if the new `run_times` have another step than this one."""
        step = Cadence.from_times(run_times).step
        if max(map(len, run_times)) > 2 and abs(step / self.step - 1) > STEP_TOLERANCE:
            raise ChronotopeError(f"The time step is {step:g}, but that of the training data was {self.step:g}.")
        if self.business and not all(map(_has_only_weekdays, run_times)):
            raise ChronotopeError(
                "The time step of the training data was a business day, but these data have weekends."
            )

    def _compute_step_ratios(self, times: Array) -> Array:
        """Return the intervals between successive `times`, in steps."""
        if self.business:
            days = times.astype("M8[D]")
            return np.busday_count(days[:-1], days[1:])
        ratios = time_axis.compute_time_steps(times) / self.step
        # The last composite of a year is shorter than the others, and counts as a whole step.
        return np.ceil(ratios - STEP_TOLERANCE).clip(1) if len(_find_yearly_schedule(times)) else ratios

    def flag_consecutive_times(self, times: Array) -> Array:
        """Return whether each of `times` is one step after the previous one."""
        return np.concatenate([[False], np.abs(self._compute_step_ratios(times) - 1) <= STEP_TOLERANCE])

    @property
    def months(self) -> int:
        """The step in months, or 0 if it is not close to an integer number of months."""
        months = round(self.step / DAYS_PER_MONTH)
        return months if months and abs(self.step / months - DAYS_PER_MONTH) < 2.5 else 0

    def advance_time(self, start: Array, step_counts: Array, *records: Array) -> Array:
        """Return the times `step_counts` steps after the single time in `start`.

        Steps of whole months follow the calendar. So do fractions of a month, if the times in one of `records` fall on
        fixed days of the month, and composites that restart each year.
        """
        has_dates = time_axis.is_date_array(start)
        if has_dates:
            for record in records:
                schedule = _find_monthly_schedule(record, self.step)
                dates = _advance_on_schedule(start, step_counts, schedule) if len(schedule) else None
                schedule = _find_yearly_schedule(record)
                if dates is None and len(schedule):
                    dates = _advance_on_yearly_schedule(start, step_counts, schedule)
                if dates is not None:
                    return dates
        if self.business:
            day = start.astype("M8[D]")
            return np.asarray(start + (np.busday_offset(day, step_counts) - day))
        if has_dates and self.months:
            # The end of a month advances to the ends of other months, which are one day before their starts.
            offset_seconds = np.where(_is_month_end(start), 86400, 0)
            dates = date_parsing.add_months(date_parsing.add_seconds(start, offset_seconds), step_counts * self.months)
            return date_parsing.add_seconds(dates, -offset_seconds)
        if start.dtype.kind in "Mm" and self.step * 86400 < 1e-3:
            return np.asarray(start + np.rint(step_counts * self.step * 86400e9).astype("m8[ns]"))
        if start.dtype.kind in "Mm" or time_axis.is_cftime(start):
            # Nanoseconds would overflow in 2262.
            start = start if start.dtype == object else start.astype(f"{start.dtype.kind}8[us]")
            return date_parsing.add_seconds(start, step_counts * self.step * 86400)
        step = int(self.step) if start.dtype.kind in "iu" and self.step % 1 == 0 else self.step
        return np.asarray(start + step_counts * step)

    def fill_jumps(self, times: Array) -> Array:
        """Return `times` with the missing times inserted in each jump of an integer number of steps."""
        ratios = self._compute_step_ratios(times)
        step_counts = np.rint(ratios).astype(int)
        jumps = np.flatnonzero((step_counts > 1) & (np.abs(ratios - step_counts) <= STEP_TOLERANCE))
        if (step_counts[jumps] - 1).sum() > len(times):
            raise ChronotopeError(
                "The jumps in time are longer than the record itself, which is too much to interpolate. Pass the "
                "segments as a list of runs."
            )
        inserted = [self.advance_time(times[jump : jump + 1], np.arange(1, step_counts[jump]), times) for jump in jumps]
        return np.sort(np.concatenate([times, *inserted])) if inserted else times

    def format_step(self, times: Array) -> str:
        """Format the step, with the largest unit that it fills if `times` are dates or durations."""
        if self.business:
            return "1 business day"
        if not time_axis.is_date_array(times) and times.dtype.kind != "m":
            return f"{self.step:.6g}"
        months = self.months
        if months:
            return counted(months // 12, "year") if months % 12 == 0 else counted(months, "month")
        seconds = self.step * 86400
        unit = next((unit for unit, size in SECONDS_PER_UNIT.items() if seconds >= 0.999 * size), "microsecond")
        amount = f"{seconds / SECONDS_PER_UNIT[unit]:.4g}"
        return f"{amount} {unit}{'' if amount == '1' else 's'}"
