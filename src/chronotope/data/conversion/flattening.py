"""Concatenation of one variable's runs into a (time, cell) array, with NaN for every missing value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import counted
from chronotope.data.conversion import fill_values
from chronotope.data.conversion.cell_statistics import CellStatistics
from chronotope.data.time import time_axis
from chronotope.data.time.sampling_interval import Cadence
from chronotope.data.transforms.baseline import Baseline
from chronotope.data.transforms.rescaling import Rescaling
from chronotope.numerics.arrays import Array


class FlatVariable(NamedTuple):
    """One variable, with its runs concatenated in time."""

    runs: list[xr.DataArray]
    """The labelled runs, including any times that interpolation added."""
    values: Array
    """The values, shaped (time, cell)."""
    statistics: CellStatistics
    changes: list[str]
    """Descriptions of the values that were masked or interpolated."""
    undefined_baseline_count: int = 0
    """The number of cells that were masked because the base period does not define their anomalies."""


def _concatenate_runs(runs: list[xr.DataArray]) -> FlatVariable:
    run_values = [run.data.reshape(len(run), -1) for run in runs]
    values = run_values[0] if len(run_values) == 1 else np.concatenate(run_values)
    return FlatVariable(runs, values, CellStatistics.from_values(values), changes=[])


def rescale_variable(variable: FlatVariable, rescaling: Rescaling | None) -> FlatVariable:
    """Apply `rescaling` to `variable`, unless it is None."""
    if rescaling is None:
        return variable
    values = rescaling.transform_values(variable.values)
    return variable._replace(values=values, statistics=CellStatistics.from_values(values))


def mask_undefined_baseline(variable: FlatVariable, baseline: Baseline, times: Array, base_mask: Array) -> FlatVariable:
    """Mask the cells of `variable` whose `baseline` is not determined by the `times` that `base_mask` selects."""
    has_data = variable.statistics.has_data
    cells_with_gaps = np.flatnonzero(has_data & (variable.statistics.gap_counts > 0))
    undefined_cells = baseline.find_underdetermined_columns(times, variable.values, cells_with_gaps, base_mask)
    if not len(undefined_cells):
        return variable
    if len(undefined_cells) == has_data.sum():
        name = "" if variable.runs[0].name is None else f" of `{variable.runs[0].name}`"
        raise ChronotopeError(
            f"At every site{name}, the base period has no data, or none in a season that the record has, so "
            "anomalies from it are undefined. Choose another base period."
        )
    values = np.where(np.isin(np.arange(len(has_data)), undefined_cells), np.nan, variable.values)
    return variable._replace(
        values=values, statistics=CellStatistics.from_values(values), undefined_baseline_count=len(undefined_cells)
    )


def _mask_runs(runs: list[xr.DataArray], codes: Sequence[float]) -> list[xr.DataArray]:
    return [run.copy(deep=False, data=fill_values.mask_fill_values(run.data, codes)) for run in runs] if codes else runs


def _interpolate_run(run: xr.DataArray, cadence: Cadence) -> xr.DataArray:
    """Fill gaps and jumps by linear interpolation in time. Gaps at either end remain."""
    time_dim = run.dims[0]
    times = time_axis.get_times(run, time_dim)
    regular_times = cadence.fill_jumps(times)
    if len(regular_times) > len(times):
        # The added samples have times, but no other labels.
        if time_axis.TIME_COORDINATE in run.coords:
            run = run.assign_coords({time_dim: run[time_axis.TIME_COORDINATE].variable})
        run = run.drop_vars(time_axis.TIME_COORDINATE, errors="ignore").reindex({time_dim: regular_times})
    if run.chunks:
        # Each site needs its full record in one chunk, which is kept about as large as the input's chunks.
        max_chunk_bytes = max(np.prod(run.data.chunksize) * run.dtype.itemsize, 2**22)
        chunks = (-1, *["auto"] * (run.ndim - 1))
        run = run.copy(data=run.data.rechunk(chunks, block_size_limit=max_chunk_bytes))
    return run.interpolate_na(time_dim, use_coordinate=False, keep_attrs=True)


def _count_values(variable: FlatVariable) -> int:
    return int((len(variable.values) - variable.statistics.gap_counts).sum())


def flatten_runs(
    runs: list[xr.DataArray], user_codes: Sequence[float] | None, missing: str, cadence: Cadence
) -> FlatVariable:
    """Concatenate `runs`, mask their fill values, and interpolate if `missing` is `"interpolate"`.

    The fill values are `user_codes` and those that the attributes declare. Any other apparent fill value is an error,
    unless `user_codes` is empty, or the attribute `fill_values` is `"none"`, as in an image.
    """
    attributes = runs[0].attrs
    codes = [*(user_codes or ()), *fill_values.get_declared_fill_values(attributes)]
    variable = _concatenate_runs(_mask_runs(runs, codes))
    may_have_codes = str(attributes.get("fill_values")) != "none"
    is_detection_enabled = may_have_codes and (user_codes is None or len(user_codes) > 0)
    while is_detection_enabled:
        detected_codes = fill_values.detect_fill_values(variable.values, variable.statistics)
        if not detected_codes:
            break
        unknown_codes = [code for code in detected_codes if not fill_values.is_missing_by_convention(code, attributes)]
        if unknown_codes:
            raise fill_values.make_fill_value_error([*(user_codes or ()), *unknown_codes], runs[0].name)
        codes += detected_codes
        variable = _concatenate_runs(_mask_runs(variable.runs, detected_codes))
    changes = [f"any value of {', '.join(f'{code:.7g}' for code in codes)}"] if codes else []
    if missing != "interpolate":
        return variable._replace(changes=changes)
    interpolated = _concatenate_runs([_interpolate_run(run, cadence) for run in variable.runs])
    interpolated_count = _count_values(interpolated) - _count_values(variable)
    if interpolated_count:
        changes.append(f"{counted(interpolated_count, 'missing value')} (interpolated)")
    return interpolated._replace(changes=changes)
