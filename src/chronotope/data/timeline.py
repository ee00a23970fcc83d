"""`Timeline`: the time coordinates of a field's runs, which its cube concatenates."""

import functools
from typing import Any, TypeVar

import attrs
import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.geometry.grid import get_missing_value
from chronotope.data.time import time_axis
from chronotope.data.time.sampling_interval import STEP_TOLERANCE, Cadence
from chronotope.numerics.arrays import Array

LabelledT = TypeVar("LabelledT", bound=xr.DataArray | xr.Dataset)

RUN_DIM = "run"
"""The name of the dimension that a list of runs becomes."""
MAX_MEAN_STEP_ERROR = 0.1
"""The mean relative error of even steps. The 1st and 15th of each month give 0.085, and random times 0.25."""
DRIFT_WINDOW = 100
"""Even times drift by less than one step in this many samples, so a frequency per sample is right to 1%."""


@attrs.frozen(kw_only=True, eq=False)
class Timeline:
    """The coordinates along the time and run dimensions."""

    dim: str
    named: str | None
    """The user's `time_dim`, which is also looked up in new data."""
    runs: tuple[xr.Dataset, ...]
    """The coordinates in time of each run."""
    cadence: Cadence
    run_dim: str | None
    """The dimension of runs. It is None if there is one run, or if outputs concatenate the runs in time."""
    run_labels: xr.Dataset
    """The coordinates along the input's dimension of runs. It is empty for a list."""

    @functools.cached_property
    def times(self) -> Array:
        """The time of each sample, with the runs concatenated."""
        return np.concatenate([time_axis.get_times(run, self.dim) for run in self.runs])

    @functools.cached_property
    def labels(self) -> Array:
        """The user's label of each sample, with the runs concatenated."""
        return np.concatenate([run[self.dim].to_numpy() for run in self.runs])

    @property
    def lengths(self) -> list[int]:
        """The number of samples in each run."""
        return [run.sizes[self.dim] for run in self.runs]

    @property
    def is_consecutive(self) -> Array:
        """Whether each sample is one step after the previous one in the same run, shaped (time)."""
        return np.concatenate(
            [self.cadence.flag_consecutive_times(time_axis.get_times(run, self.dim)) for run in self.runs]
        )

    def _compute_step_ratios(self) -> list[Array]:
        """Return the intervals between the successive samples of each run, in steps."""
        return [self.cadence._compute_step_ratios(time_axis.get_times(run, self.dim)) for run in self.runs]

    @property
    def elapsed_steps(self) -> Array:
        """The time of each sample since the start of its run, in steps, shaped (time)."""
        return np.concatenate([np.cumsum(np.append(0.0, ratios)) for ratios in self._compute_step_ratios()])

    @functools.cached_property
    def has_even_steps(self) -> bool:
        """Whether the samples lie on a uniform grid, which may have missing rows and may restart after a jump."""
        ratios = np.concatenate(self._compute_step_ratios())
        if not len(ratios):
            return True
        is_unit_step = np.abs(ratios - 1) <= STEP_TOLERANCE
        is_restart = ~is_unit_step & np.append(is_unit_step[1:], True)
        step_errors = np.abs(ratios - np.rint(ratios).clip(min=1))[~is_restart]
        drift = np.cumsum(np.where(is_unit_step, ratios - 1, 0))
        windows = np.lib.stride_tricks.sliding_window_view(drift, min(DRIFT_WINDOW, len(drift)))
        return bool(step_errors.mean() < MAX_MEAN_STEP_ERROR and np.abs(windows[:, -1] - windows[:, 0]).max() < 1)

    def require_even_steps(self, subject: str) -> None:
        """Raise an error if the steps are uneven. `subject` names what needs even steps, such as "SPOD"."""
        if self.has_even_steps:
            return
        low, high = self.cadence.step * np.quantile(np.concatenate(self._compute_step_ratios()), [0.05, 0.95])
        raise ChronotopeError(
            f"{subject} needs even time steps, but those of `{self.dim}` vary from {low:.4g} to {high:.4g} "
            f"{self.unit}. Interpolate the data to even times, as with xarray's `interp`, or drop the coordinate to "
            'count samples. "pod" takes uneven times, and so does "dmd" with its default algorithm.'
        )

    @property
    def is_chronological(self) -> bool:
        """Whether there is one run, or a list of runs of which each starts after the previous one ends."""
        if self.run_dim in self.run_labels.dims:
            return False
        times = time_axis.to_numeric_times(self.times)
        run_starts = np.cumsum(self.lengths)[:-1]
        return bool(np.all(times[run_starts] > times[run_starts - 1]))

    @property
    def unit(self) -> str:
        """The unit of the time step."""
        if time_axis.is_date_array(self.times) or self.times.dtype.kind == "m":
            return "business days" if self.cadence.business else "days"
        return str(time_axis.get_time_coordinate(self.runs[0], self.dim).attrs.get("units", "time units"))

    def select_display_unit(self, duration: float) -> tuple[str, float]:
        """Select the unit in which to display `duration`, and return it with its size. Both numbers are in `unit`."""
        if self.unit != "days":
            return self.unit, 1.0
        calendar = getattr(self.times[0], "calendar", "")
        days_per_year = {"360_day": 360, "noleap": 365, "all_leap": 366}.get(calendar, 365.25)
        is_monthly = self.cadence.step > 27
        # Each row holds a unit, the minimum duration that uses it, and its size, both in days.
        candidates = [
            ("years", 720, days_per_year),
            ("months", 0 if is_monthly else np.inf, days_per_year / 12),
            ("days", 2, 1),
            ("hours", 2 / 24, 1 / 24),
            ("minutes", 2 / 1440, 1 / 1440),
        ]
        for unit, min_duration, size in candidates:
            if duration >= min_duration:
                return unit, size
        return "seconds", 1 / 86400

    def format_duration(self, duration: float) -> str:
        """Format `duration`, which is in `unit`, in its display unit."""
        unit, size = self.select_display_unit(duration)
        suffix = "" if unit == "time units" or np.isinf(duration) else f" {unit}"
        return f"{duration / size:.4g}{suffix}"

    @functools.cached_property
    def run_numbers(self) -> Array:
        """The zero-based index of each sample's run, shaped (time)."""
        return np.repeat(np.arange(len(self.runs)), self.lengths)

    def get_kept_indices(self, skip: int) -> Array:
        """Return the indices of the samples that remain after the first `skip` of each run are dropped."""
        indices_in_run = np.concatenate([np.arange(length) for length in self.lengths])
        return np.flatnonzero(indices_in_run >= skip)

    @functools.cached_property
    def _has_identical_runs(self) -> bool:
        """Whether every run has the same labels, as an ensemble's members do."""
        return all(run.equals(self.runs[0]) for run in self.runs[1:])

    def _build_run_index(self, skip: int) -> tuple[Array, Any]:
        """Return the sample index at each (run, time) of the union of the runs' times, or −1, and those times."""
        kept_indices = self.get_kept_indices(skip)
        first_run = self.runs[0]
        if self._has_identical_runs:
            coordinates = _get_output_coordinates(first_run.isel({self.dim: slice(skip, None)}))
            return kept_indices.reshape(len(self.runs), -1), coordinates
        has_separate_times = time_axis.TIME_COORDINATE in first_run
        labels = self.times if has_separate_times else self.labels
        unique_labels, columns = np.unique(labels[kept_indices], return_inverse=True)
        sample_indices = np.full((len(self.runs), len(unique_labels)), -1)
        sample_indices[self.run_numbers[kept_indices], columns] = kept_indices
        attributes = {} if has_separate_times else first_run[self.dim].attrs
        return sample_indices, {self.dim: (self.dim, unique_labels, attributes)}

    def concatenate_sparse_runs(self) -> "Timeline":
        """Return this timeline with concatenated runs, if a (run, time) array would be mostly padding."""
        is_sparse = self.run_dim is not None and len(self.runs) * len(np.unique(self.times)) > 2 * len(self.times)
        return attrs.evolve(self, run_dim=None) if is_sparse else self

    def label_times(self, data: xr.DataArray, skip: int = 0) -> xr.DataArray:
        """Label the time axis of `data`, drop the first `skip` samples of each run, and unstack the runs."""
        if self.run_dim is None and len(self.runs) == 1:
            selection = {self.dim: slice(skip, None)}
            return data.isel(selection).assign_coords(_get_output_coordinates(self.runs[0].isel(selection)))
        if self.run_dim is None:
            kept_indices = self.get_kept_indices(skip)
            labels = {self.dim: self.labels[kept_indices], RUN_DIM: (self.dim, self.run_numbers[kept_indices])}
            return data.isel({self.dim: kept_indices}).assign_coords(labels)
        sample_indices, time_coordinates = self._build_run_index(skip)
        axis = data.dims.index(self.dim)
        is_identity = sample_indices.size == data.shape[axis] and self._has_identical_runs
        values = data.data if is_identity else np.take(data.data, sample_indices.clip(0).ravel(), axis)
        values = values.reshape(*data.shape[:axis], *sample_indices.shape, *data.shape[axis + 1 :])
        if sample_indices.min(initial=0) < 0:
            trailing_shape = [1] * (data.ndim - axis - 1)
            is_valid = (sample_indices >= 0).reshape(*sample_indices.shape, *trailing_shape)
            values = np.where(is_valid, values, get_missing_value(data))
        dims = (*data.dims[:axis], self.run_dim, *data.dims[axis:])
        run_coordinates = {RUN_DIM: np.arange(len(self.runs))} if self.run_dim == RUN_DIM else {}
        labelled = xr.DataArray(values, data.coords, dims, data.name, data.attrs)
        labelled = labelled.assign_coords(run_coordinates).assign_coords(self.run_labels.coords)
        return labelled.assign_coords(time_coordinates)

    def mark_jumps(self, data: LabelledT) -> LabelledT:
        """Insert a NaN sample one step into each jump in time, so that no window spans a jump undetected."""
        times = data[self.dim].to_numpy()
        if time_axis.TIME_COORDINATE in self.runs[0] or len(times) < 2:
            return data
        markers = []
        for index in np.flatnonzero(~self.cadence.flag_consecutive_times(times)[1:]):
            marker = self.cadence.advance_time(times[index : index + 1], np.ones(1, int))
            if marker[0] < times[index + 1]:
                markers.append(marker)
        if not markers:
            return data
        return data.reindex({self.dim: np.sort(np.concatenate([times, *markers]))})  # type: ignore[return-value]

    def concatenate_run_values(self, values: Array, skip: int, has_run_axis: bool) -> Array:
        """Invert `label_times` on unlabelled `values` (function, [run,] time, …). The skipped samples are NaN."""
        sample_indices = self._build_run_index(skip)[0].ravel() if has_run_axis else self.get_kept_indices(skip)
        values = values.reshape(len(values), len(sample_indices), -1)
        is_valid = sample_indices >= 0
        source_indices = np.full(len(self.times), -1)
        source_indices[sample_indices[is_valid]] = np.flatnonzero(is_valid)
        return np.where(source_indices[:, None] >= 0, values[:, source_indices.clip(0)], np.nan)


def _get_output_coordinates(run: xr.Dataset) -> xr.Coordinates:
    return run.drop_vars(time_axis.TIME_COORDINATE, errors="ignore").coords
