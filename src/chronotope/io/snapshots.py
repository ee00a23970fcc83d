"""Stacking of files that each hold one snapshot into a record, and the times of a record that states none."""

import logging
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory
from chronotope.data.annotations import copy_notes, counted, format_names, get_notes, noted
from chronotope.data.particles.resampling import Duration
from chronotope.data.read_options import ReadOptions
from chronotope.data.time import time_axis
from chronotope.io.concatenation import align_grids
from chronotope.io.file_sequences import compute_sequence_indices, parse_file_labels, parse_file_times
from chronotope.io.plain_datasets import PARTIAL_AXIS_KEY
from chronotope.numerics.arrays import Array, is_lazy

logger = logging.getLogger(__name__)

Labelled = xr.DataArray | xr.Dataset
Record = TypeVar("Record", bound=Labelled)
ReadFile = Callable[[Path, ReadOptions], Any]

TIME_DIM = "time"
"""The dimension along which snapshots are stacked."""
INTERVAL_NAME = "frame_interval"
"""The scalar coordinate in which a reader states the seconds between frames, so that several stacks can be joined."""
STACKED_NOTE_SUFFIX = ", with one snapshot in each"


@attrs.frozen(eq=False)
class _Snapshot:
    """The `values` of one variable in the file `path`, and a `template` that has their labels."""

    values: Any
    template: xr.DataArray
    path: Path

    def to_array(self) -> xr.DataArray:
        array = self.template.copy(deep=False, data=self.values)
        array.encoding = {"source": str(self.path)}
        return array


def _get_arrays(data: Labelled) -> list[xr.DataArray]:
    return list(data.values()) if isinstance(data, xr.Dataset) else [data]


def list_scalar_times(data: Labelled, time_name: str | None) -> list[Hashable]:
    """List the scalars of `data` that may be its time: `time_name`, or else those that CF or their names identify."""
    variables = data.variables if isinstance(data, xr.Dataset) else data.coords.variables
    scalar_names = [name for name, variable in variables.items() if not variable.ndim]
    if time_name is not None:
        return [name for name in scalar_names if name == time_name]
    return [
        name
        for name in scalar_names
        if name == "t" or str(name).lower() == "time" or time_axis.is_time_variable(data[name])
    ]


def is_snapshot(part: object, time_name: str | None) -> bool:
    """Return whether `part` is a field without a time dimension or a date. `time_name` is the option `time_dim`."""
    if not isinstance(part, Labelled):
        return False
    scalar_times = list_scalar_times(part, time_name)
    if any(time_axis.is_date_array(part[name].to_numpy()) for name in scalar_times):
        return False
    if time_name is not None:
        return bool(scalar_times)
    return not any(map(time_axis.find_time_dim_candidates, _get_arrays(part)))


def is_stacked(part: Labelled) -> bool:
    """Return whether `part` is a result of `stack_snapshots`."""
    return any(note.endswith(STACKED_NOTE_SUFFIX) for note in get_notes(part, "time"))


def _make_time_coordinate(step_counts: Array, step: Duration) -> xr.Variable:
    """Convert `step_counts` to multiples of `step`. A duration gives seconds, and a number has no units."""
    if step is None:
        return xr.Variable(TIME_DIM, step_counts)
    is_number = np.asarray(step).dtype.kind in "iuf"
    length: Any = step if is_number else pd.to_timedelta(step, errors="coerce") / pd.Timedelta(seconds=1)
    if np.ndim(length) or not 0 < length < np.inf:
        raise ChronotopeError(f'`step` must be a positive number, or a duration such as "2ms", not {step!r}.')
    return xr.Variable(TIME_DIM, step_counts * length, {} if is_number else {"units": "s"})


def get_frame_interval(parts: Sequence[Labelled]) -> pd.Timedelta | None:
    """Return the time between frames that the files `parts` state, or None. Different intervals raise an error."""
    intervals = {float(part[INTERVAL_NAME]) if INTERVAL_NAME in part.coords else None for part in parts}
    if len(intervals) > 1:
        raise ChronotopeError(
            f"The files state different frame intervals, in seconds: {intervals}. Use a narrower pattern, or override "
            "them with step= (--step)."
        )
    interval = intervals.pop()
    return None if interval is None else pd.Timedelta(round(1e9 * interval), "ns")


def apply_step(record: Record, step: Duration, time_name: str | None) -> Record:
    """Label the samples of `record`, which must have no times, with multiples of `step`."""
    dim = time_axis.find_time_dim(_get_arrays(record)[0], time_name)
    if any(coord.dims == (dim,) for coord in record.coords.values()):
        raise ChronotopeError(
            f"The data were read as a field with its own times, which takes no step={step!r}. If they are particles, "
            'pass kind="trajectories" (--kind).'
        )
    times = _make_time_coordinate(np.arange(record.sizes[dim]), step)
    labelled = record.drop_vars(INTERVAL_NAME, errors="ignore").assign_coords({dim: (dim, times.data, times.attrs)})
    return copy_notes(record, labelled)  # type: ignore[return-value]


def _count_steps(numbers: Array) -> Array | None:
    """Return each of `numbers` as a count of steps from the first, if they are evenly spaced apart from a few gaps."""
    differences = np.diff(numbers)
    multiples = differences / differences.min()
    step_counts = np.rint(multiples).astype(np.int64)
    if not np.allclose(multiples, step_counts, rtol=1e-6) or np.mean(step_counts == 1) <= 0.5:
        return None
    return np.append(0, np.cumsum(step_counts))


def _select_times(
    files: Sequence[Path], stated_times: list[xr.DataArray | None], step: Duration
) -> tuple[xr.Variable, str]:
    """Return the time of each of `files`, and a description of its source."""
    times = [time for time in stated_times if time is not None]
    time_values = np.array([time.to_numpy() for time in times])
    # Some programs write the same placeholder in every file.
    if step is None and len(times) == len(files) and len(np.unique(time_values)) > 1:
        return xr.Variable(TIME_DIM, time_values, times[0].attrs), f"`{times[0].name}` in the files"
    labels = parse_file_labels(files)
    if step is None and (named_times := parse_file_times(files, labels)) is not None:
        return xr.Variable(TIME_DIM, named_times), "the times in the names of the files"
    step_counts: Array | None
    if labels is None:
        step_counts = compute_sequence_indices(files)
    elif labels.dtype.kind in "if":
        step_counts = _count_steps(labels)
    elif step is not None:
        step_counts = None
    elif labels.dtype.kind == "m":
        seconds = labels / np.timedelta64(1, "s")
        return xr.Variable(TIME_DIM, seconds, {"units": "s"}), "the times of day in the names of the files"
    else:
        return xr.Variable(TIME_DIM, labels), "the dates in the names of the files"
    source = "the order" if step_counts is None or labels is None else "the numbering"
    times_variable = _make_time_coordinate(np.arange(len(files)) if step_counts is None else step_counts, step)
    return times_variable, f"{source} of {counted(len(files), 'file')}, {files[0].name} to {files[-1].name}"


def _read_values(read_file: ReadFile, path: Path, options: ReadOptions) -> list[Array]:
    return [array.to_numpy() for array in _get_arrays(read_file(path, options))]


def _defer_values(arrays: list[xr.DataArray], read_file: ReadFile, path: Path, options: ReadOptions) -> list[Any]:
    """Return dask arrays that read the values of `arrays` from `path` again, so that they need not be kept."""
    try:
        import dask.array as da
        from dask.delayed import delayed
    except ImportError as error:
        raise ChronotopeError("Reading in chunks needs Dask: pip install 'chronotope[dask]'.") from error
    values = delayed(_read_values)(read_file, path.resolve(), attrs.evolve(options, chunks=None))
    return [da.from_delayed(values[index], array.shape, array.dtype) for index, array in enumerate(arrays)]


def _are_equal(coord: xr.Variable, other: xr.Variable) -> bool:
    # NumPy's comparison is several times faster than xarray's, which is needed only for NaN.
    return (coord.dims == other.dims and np.array_equal(coord.data, other.data)) or coord.equals(other)


def _has_same_labels(array: xr.DataArray, reference: xr.DataArray) -> bool:
    """Return whether `array` has exactly the dimensions, units and spatial coordinates of `reference`."""
    coords = array.coords.variables
    return (
        (array.dims, array.shape) == (reference.dims, reference.shape)
        and array.attrs.get("units") == reference.attrs.get("units")
        and all(
            name in coords and _are_equal(coord, coords[name])
            for name, coord in reference.coords.variables.items()
            if coord.ndim
        )
    )


def _has_changed(array: xr.DataArray, reference: xr.DataArray) -> bool:
    """Return whether `array` may differ from `reference` at a cell where both have data."""
    if is_lazy(array.data) or array.shape != reference.shape:
        return True
    return bool(np.any((array.data != reference.data) & ~pd.isna(array.data) & ~pd.isna(reference.data)))


def _is_uniform(array: xr.DataArray) -> bool:
    """Return whether `array` is in memory and has one value at all of several sites."""
    values = array.data
    return not is_lazy(values) and values.size > 1 and bool(np.all(values == values.flat[0]))


def _extend_to_common_axes(arrays: list[xr.DataArray]) -> list[xr.DataArray]:
    """Add missing values for the grid lines that some `arrays` lack, as a table that omits invalid vectors does.

    An axis is extended only if every array has over half of its lines, so that different grids stay different.
    """
    axes = {}
    for dim in set.intersection(*(set(array.indexes) for array in arrays)):
        lines = np.unique(np.concatenate([array[dim].to_numpy() for array in arrays]))
        min_size = min(array.sizes[dim] for array in arrays)
        if arrays[0][dim].encoding.get(PARTIAL_AXIS_KEY) and min_size < len(lines) < 2 * min_size:
            axes[dim] = lines
    return [array.reindex(axes) for array in arrays] if axes else arrays


def _align_snapshots(arrays: list[xr.DataArray]) -> list[xr.DataArray]:
    """Align the snapshots `arrays` of one variable on one grid. Different grids or units raise an error."""
    arrays = [array.expand_dims(TIME_DIM) for array in _extend_to_common_axes(arrays)]
    try:
        return [array.isel({TIME_DIM: 0}) for array in align_grids(arrays, TIME_DIM)]
    except ChronotopeError as error:
        if error.__cause__ is None:  # The units differ, and not the grids.
            raise
        raise ChronotopeError(
            f"{error} Each file was read as one snapshot. If it holds several times, name their dimension with "
            'time_dim= (--time-dim) or, for the rows of a table, pass kind="field" (--kind).'
        ) from error


def _stack_variable(
    snapshots: list[_Snapshot], reference: xr.DataArray, times: xr.Variable, options: ReadOptions
) -> xr.DataArray:
    """Stack the `snapshots` of one variable along `times`. `reference` is that variable in the first file."""
    if all(snapshot.template is reference for snapshot in snapshots):
        first = reference
        values = np.stack([snapshot.values for snapshot in snapshots])
    else:
        arrays = _align_snapshots([snapshot.to_array() for snapshot in snapshots])
        first = arrays[0]
        values = np.stack([array.data for array in arrays])
    coords = {name: coord for name, coord in first.coords.variables.items() if coord.ndim}
    record = xr.DataArray(values, {TIME_DIM: times} | coords, (TIME_DIM, *first.dims), first.name, first.attrs)
    if options.chunks is None:
        return record
    # Methods convert integers to floats, so automatic chunks are sized for those.
    return record.chunk(record.astype(float).chunk(options.chunks).chunksizes)


def stack_snapshots(first: Labelled, files: Sequence[Path], read_file: ReadFile, options: ReadOptions) -> Labelled:
    """Stack the snapshots that `read_file` returns for `files`. `first` is that of the first file.

    Variables that are constant in time or in space, such as cell or step numbers, are left out unless
    `options.variable` names them.
    """
    references = _get_arrays(first)
    if options.chunks is None:
        byte_count = 2 * len(files) * sum(array.nbytes for array in references)
        require_memory(byte_count, f"Reading {len(files):,} snapshots", 'Open them with chunks="auto" (--chunks auto).')
    snapshots: list[list[_Snapshot]] = [[] for _ in references]
    stated_times = []
    is_static = np.array([array.name not in options.variables for array in references])
    is_uniform = is_static.copy()
    for file_index, path in enumerate(files):
        part = read_file(path, options) if file_index else first
        arrays = _get_arrays_like(part, references, path, options)
        stated_times.append(next((part[name] for name in list_scalar_times(part, options.time_dim)), None))
        values = [array.data for array in arrays]
        if options.chunks is not None and not is_lazy(values[0]):
            values = _defer_values(arrays, read_file, path, options)
        for index, (array, reference) in enumerate(zip(arrays, references, strict=True)):
            is_static[index] = is_static[index] and not _has_changed(array, reference)
            is_uniform[index] = is_uniform[index] and _is_uniform(array)
            template = reference if _has_same_labels(array, reference) else array.copy(deep=False, data=values[index])
            snapshots[index].append(_Snapshot(values[index], template, path))

    times, time_source = _select_times(files, stated_times, options.step)
    logger.info("Selected time=%s: the files have no time dimension.", time_source)
    is_omitted = next(mask for mask in (is_static | is_uniform, is_static, is_static & False) if not mask.all())
    records = [
        _stack_variable(snapshots[index], references[index], times, options) for index in np.flatnonzero(~is_omitted)
    ]
    record = records[0] if len(records) == 1 else xr.Dataset({record.name: record for record in records})
    for mask, reason in ((is_static, "in every file"), (~is_static, "at every site")):
        names = [references[index].name for index in np.flatnonzero(mask & is_omitted)]
        if names:
            record = noted(record, "left_out", f"{format_names(names)} (the same {reason})")
    return noted(copy_notes(first, record), "time", time_source + STACKED_NOTE_SUFFIX)


def _get_arrays_like(part: Any, references: list[xr.DataArray], path: Path, options: ReadOptions) -> list[xr.DataArray]:
    """Return the variables of `part`, which must be a snapshot with the variables `references` of the first file."""
    if not is_snapshot(part, options.time_dim):
        raise ChronotopeError(f"The first file holds one snapshot, but {path} does not. Use a narrower pattern.")
    arrays = _get_arrays(part)
    names = [array.name for array in arrays]
    expected_names = [array.name for array in references]
    if names != expected_names:
        raise ChronotopeError(
            f"{path} contains {format_names(names)}, but the first file contains {format_names(expected_names)}. "
            "Choose with variable= (--variable), or use a narrower pattern."
        )
    dtypes = (arrays[0].dtype, references[0].dtype)
    if all(dtype.kind in "ub" for dtype in dtypes) and dtypes[0].name != dtypes[1].name:
        raise ChronotopeError(
            f"{path} has values of type {dtypes[0]}, but the first file has {dtypes[1]}, so their scales may differ. "
            "Convert the files to one bit depth, or use a narrower pattern."
        )
    return arrays
