"""Conversion of a record of state labels to sequences with no break in time."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base.errors import ChronotopeError, warn
from chronotope.data.time import date_parsing, time_axis
from chronotope.data.time.sampling_interval import STEP_TOLERANCE, Cadence
from chronotope.numerics.arrays import Array

MIN_REGULAR_FRACTION = 0.7
"""With a smaller fraction of regular time steps, the rows are events, and a long interval is not a gap."""
MAX_SHORT_RECORD = 10
"""A record of up to this many labels is too short for its states to repeat."""


class TimeStep(NamedTuple):
    """An interval of time. The default is one step of a sequence that has no evenly spaced times."""

    duration: float = 1.0
    unit: str = "steps"


def are_mostly_distinct(distinct_count: int, label_count: int) -> bool:
    """Return whether labels occur less than twice each on average, as measurements do and states do not."""
    return 2 * distinct_count > label_count > MAX_SHORT_RECORD


def _describe_cadence(cadence: Cadence, times: Array, unit: str | None) -> TimeStep:
    """Return the step of `times` in the unit that a time series would have. Row numbers count steps."""
    if times.dtype.kind not in "iuf":
        return TimeStep(cadence.step, "business days" if cadence.business else "days")
    return TimeStep(cadence.step, unit or "time units") if unit or cadence.step != 1 else TimeStep()


def split_at_gaps(row_groups: list[Array], times: Array, unit: str | None = None) -> tuple[list[Array], TimeStep]:
    """Sort the row indices of each group by time, and split them at gaps. Return them with the step of `times`.

    `unit` is that of numeric `times`, if it is known.
    A group with duplicate times contains several runs, so it keeps its order and is split where a run begins.
    """
    row_groups = [
        rows[np.argsort(times[rows])] if len(pd.unique(times[rows])) == len(rows) else rows for rows in row_groups
    ]
    steps_by_group = [time_axis.compute_time_steps(times[rows]) for rows in row_groups]
    if np.mean(np.concatenate([*steps_by_group, [1]]) > 0) < MIN_REGULAR_FRACTION:
        return row_groups, TimeStep()
    cadence = Cadence.from_times([times[rows] for rows in row_groups])
    consecutive_masks = [cadence.flag_consecutive_times(times[rows])[1:] for rows in row_groups]
    if np.mean(np.concatenate([*consecutive_masks, [True]])) >= MIN_REGULAR_FRACTION:
        split_masks = [~is_consecutive for is_consecutive in consecutive_masks]
        time_step = _describe_cadence(cadence, times, unit)
    else:
        split_masks = [steps < 0 for steps in steps_by_group]
        time_step = TimeStep()
    segments = []
    for rows, split_mask in zip(row_groups, split_masks, strict=True):
        segments += np.split(rows, np.flatnonzero(split_mask) + 1)
    return segments, time_step


def _split_run(run: Any) -> tuple[list[Any], TimeStep]:
    """Split one `run` of labels at the gaps in its times or its index, if it has one, and return its step."""
    if isinstance(run, np.ndarray | pd.DataFrame | xr.DataArray) and run.shape[1:] == (1,):
        run = run.iloc[:, 0] if isinstance(run, pd.DataFrame) else run[:, 0]
    unit = None
    if isinstance(run, xr.DataArray) and run.ndim == 1 and run.coords:
        # Repeated times are an error in a field, but here they mark several runs.
        with contextlib.suppress(ChronotopeError):
            run = time_axis.assign_times(run, run.dims[0], None)
        coordinate = time_axis.get_time_coordinate(run, run.dims[0])
        unit = coordinate.attrs.get("units")
        run = pd.Series(run.to_numpy(), coordinate.to_numpy())
    if not isinstance(run, pd.Series) or len(run) < 2 or (isinstance(run.index, pd.RangeIndex) and run.index.step <= 1):
        return [run], TimeStep()
    has_time_zone = isinstance(run.index.dtype, pd.DatetimeTZDtype)
    times = date_parsing.remove_time_zone(run.index) if has_time_zone else run.index.to_numpy()
    if not time_axis.is_quantitative(times):
        return [run], TimeStep()
    segments, time_step = split_at_gaps([np.arange(len(run))], times, unit)
    return [run.iloc[rows] for rows in segments], time_step


def _select_common_step(time_steps: list[TimeStep]) -> TimeStep:
    """Return the first of the runs' `time_steps`. If another differs from it, warn and return the default."""
    first = time_steps[0] if time_steps else TimeStep()
    for other in time_steps:
        if other.unit != first.unit or abs(other.duration / first.duration - 1) > STEP_TOLERANCE:
            warn(
                f"The runs of `labels` have different time steps, such as {first.duration:g} {first.unit} and "
                f"{other.duration:g} {other.unit}, so times are counted in steps. Resample the runs to one step."
            )
            return TimeStep()
    return first


def convert_to_sequences(labels: Any) -> tuple[list[Any], TimeStep]:
    """Convert `labels`, which are one run or several, to a list of sequences. Also return their time step."""
    if isinstance(labels, str):
        return [list(labels)], TimeStep()
    is_column = isinstance(labels, np.ndarray | pd.DataFrame | xr.DataArray) and labels.shape[1:] == (1,)
    first_item = next(iter(labels), None)
    is_nested = isinstance(first_item, list | np.ndarray | pd.Series | xr.DataArray) and np.ndim(first_item) > 0
    runs = [_split_run(run) for run in (labels if is_nested and not is_column else [labels])]
    # A run with no transition has no step to compare.
    time_steps = [time_step for sequences, time_step in runs if any(np.size(item) > 1 for item in sequences)]
    return [sequence for sequences, _ in runs for sequence in sequences], _select_common_step(time_steps)
