"""Coercion of every accepted input type to one form: a DataArray (time, *space) for each run and variable."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base.atomic import protect_inputs
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory
from chronotope.data import dimensions
from chronotope.data.annotations import copy_notes, format_names, get_notes, noted
from chronotope.data.conversion import packing, variables
from chronotope.data.geometry.cell_measures import group_by_cells, with_cells
from chronotope.data.geometry.grid import COMPLEX_PART_DIM, extract_coordinates
from chronotope.data.tables.wide_format import convert_frame_to_field
from chronotope.data.time import time_axis
from chronotope.data.time.sampling_interval import Cadence
from chronotope.data.timeline import RUN_DIM, Timeline

IMAGINARY_TOLERANCE = 1e-6
"""An imaginary part below this fraction of the real part's range is treated as rounding, as from an inverse FFT."""
SAMPLE_INDEX_NAME = "__sample_index__"
"""The name of a temporary coordinate that records how sorting by time reorders the samples."""


@attrs.frozen(kw_only=True, eq=False)
class CoercedInput:
    """The user's data, split into runs and variables."""

    runs: list[Mapping[Hashable, xr.DataArray]]
    """For each run, each variable as real numbers (time, *space), in increasing order of time."""
    dim_orders: Mapping[Hashable, tuple[str, ...]]
    """Each variable's dimensions, in the input's order."""
    run_dim: str | None
    run_labels: xr.Dataset
    is_dataset: bool
    is_labelled: bool
    """Whether the input was an xarray object, so that the names of the dimensions are the user's."""
    has_times: bool
    """Whether the input has a time coordinate. Otherwise the times are sample indices."""
    requested_time_dim: Hashable | None

    @classmethod
    def from_data(
        cls, data: Any, time_dim: Hashable | None, run_dim: Hashable | None, spatial_dims: Collection[Hashable] = ()
    ) -> "CoercedInput":
        """Split `data` into runs and variables. No dimension in `spatial_dims` is treated as a dimension of runs."""
        if is_run_list(data):
            items = [cls.from_data(item, time_dim, run_dim, spatial_dims) for item in data]
            runs = [run for item in items for run in item.runs]
            _require_field_memory(array for run in runs for array in run.values())
            return attrs.evolve(items[0], runs=runs, run_dim=RUN_DIM, run_labels=xr.Dataset())
        requested_time_dim = time_dim
        is_labelled = isinstance(data, xr.DataArray | xr.Dataset)
        labelled = _to_xarray(data, time_dim)
        if not is_labelled:
            time_dim = next(iter(labelled.values())).dims[0] if isinstance(labelled, xr.Dataset) else labelled.dims[0]

        arrays, groups = _extract_variables(labelled, time_dim)
        _require_field_memory(arrays.values())
        reference = max(arrays.values(), key=lambda array: array.ndim)
        dim = time_axis.find_time_dim(reference, time_dim)
        candidates = [other for other in reference.dims if other != dim and other not in spatial_dims]
        run_dim = dimensions.find_run_dim(reference, run_dim, candidates)

        normalized = dict(arrays)
        for names in groups:
            normalized |= _normalize_variables([arrays[name] for name in names], dim, run_dim, time_dim)
        if any(array.dtype.kind == "c" for array in normalized.values()):
            normalized = {name: _split_complex_parts(array) for name, array in normalized.items()}
        if run_dim is None:
            run_labels = xr.Dataset()
        else:
            run_labels = extract_coordinates(reference.assign_coords({run_dim: reference[run_dim]}), [run_dim], False)
        time_notes = get_notes(normalized[reference.name], "time")
        return cls(
            runs=_split_runs(normalized, run_dim),
            dim_orders={name: tuple(map(str, array.dims)) for name, array in arrays.items()},
            run_dim=None if run_dim is None else str(run_dim),
            run_labels=run_labels,
            is_dataset=isinstance(labelled, xr.Dataset),
            is_labelled=is_labelled,
            has_times=not any(text.startswith(time_axis.UNTIMED_NOTE_PREFIX) for text in time_notes),
            requested_time_dim=requested_time_dim,
        )

    def build_timeline(self, runs: list[xr.DataArray], cadence: Cadence) -> Timeline:
        """Build the timeline from the `runs` of one variable."""
        dim = str(runs[0].dims[0])
        return Timeline(
            dim=dim,
            named=None if self.requested_time_dim is None else str(self.requested_time_dim),
            runs=tuple(extract_coordinates(run, [dim], include_scalars=False) for run in runs),
            cadence=cadence,
            run_dim=self.run_dim,
            run_labels=self.run_labels,
        )


def is_run_list(data: object) -> bool:
    """Return whether `data` is a list of fields, and not one field written as nested lists."""
    return (
        isinstance(data, list | tuple)
        and len(data) > 0
        and all(getattr(item, "ndim", 0) or isinstance(item, xr.Dataset) for item in data)
    )


def _require_field_memory(arrays: Iterable[xr.DataArray]) -> None:
    """Raise an error unless the `arrays` that are not chunked fit in memory twice, as floats."""
    byte_count = sum(
        array.size * np.result_type(array.dtype, "f4").itemsize
        for array in arrays
        if array.dtype.kind in "biufc" and not array.chunks
    )
    remedy = "Open it in chunks (chunks= in ct.read, or --chunks), or take a smaller region."
    require_memory(2 * byte_count, "This field", remedy)


def _to_xarray(data: Any, time_dim: Hashable | None) -> xr.DataArray | xr.Dataset:
    if isinstance(data, xr.DataArray | xr.Dataset):
        return data
    if isinstance(data, pd.DataFrame | pd.Series):
        return convert_frame_to_field(pd.DataFrame(data), time_dim)
    if isinstance(data, dict):
        raise ChronotopeError(
            'A mapping of two fields is for "mca". For another method, make them a Dataset\'s variables.'
        )
    try:
        values = data if hasattr(data, "__dask_graph__") else np.asanyarray(data)
    except ValueError as error:
        raise ChronotopeError(f"The data are not a rectangular array: {error}") from error
    if values.ndim == 0:
        raise ChronotopeError(
            f"Cannot decompose {data!r:.80}. Pass an array, a table or an xarray object; ct.read opens a file."
        )
    if time_dim not in (None, "time"):
        raise ChronotopeError(f"A bare array has time first, and no time dimension {time_dim!r}. Transpose it instead.")
    space = ["space"] if values.ndim == 2 else [f"space_{axis}" for axis in range(values.ndim - 1)]
    return xr.DataArray(values, dims=["time", *space])


def _extract_variables(
    data: xr.DataArray | xr.Dataset, time_dim: Hashable | None
) -> tuple[dict[Hashable, xr.DataArray], list[list[Hashable]]]:
    """Return the variables of `data`, and their names in groups with the same coordinates. Protect their files."""
    if isinstance(data, xr.DataArray):
        arrays = {data.name: packing.unpack_array(data)}
        groups = [[data.name]]
    else:
        arrays, groups = _extract_dataset_variables(data, time_dim)
    sources = [array.encoding.get("source") for array in arrays.values()]
    protect_inputs(*{Path(source) for source in sources if isinstance(source, str)})
    return {name: dimensions.merge_era5_versions(array) for name, array in arrays.items()}, groups


def _extract_dataset_variables(
    dataset: xr.Dataset, time_dim: Hashable | None
) -> tuple[dict[Hashable, xr.DataArray], list[list[Hashable]]]:
    dataset = variables.promote_time_variables(packing.unpack_remaining_variables(dataset))
    names = variables.varying(dataset, time_dim)
    if not names:
        raise ChronotopeError(f"A Dataset needs a variable of numbers, but it has: {format_names(dataset) or 'none'}.")
    groups = group_by_cells(dataset, names)
    templates: dict[Hashable, xr.DataArray] = {}
    used_names = set(names)
    for group in groups:
        template = with_cells(dataset, group[0])
        templates |= dict.fromkeys(group, template)
        used_names.update(template.coords)
    arrays = {
        name: copy_notes(dataset, variables.label_like(templates[name], name, dataset.variables[name]))
        for name in names
    }
    omitted_names = variables.list_omitted_variables(dataset, used_names)
    if omitted_names:
        arrays[names[0]] = noted(arrays[names[0]], "left_out", f"{format_names(omitted_names)} (not data in time)")
    return arrays, groups


def _convert_to_float(data: xr.DataArray) -> xr.DataArray:
    """Convert `data` to floating point. Complex data stay complex, unless the imaginary part is rounding error."""
    if data.dtype.kind == "c" and data.size:
        rounding = 100 * np.finfo(data.dtype).eps * abs(data).max()
        if abs(data.imag).max() > IMAGINARY_TOLERANCE * (data.real.max() - data.real.min()) + rounding:
            return data
        data = noted(data.copy(deep=False, data=data.data.real), "left_out", "an imaginary part of rounding size")
    if data.dtype.kind not in "biuf" or data.size == 0:
        raise ChronotopeError(f"The data must be numbers, but are of type {data.dtype} and shape {data.shape}.")
    return data if data.dtype in (np.float32, np.float64) else data.copy(deep=False, data=data.data.astype(float))


def _split_complex_parts(data: xr.DataArray) -> xr.DataArray:
    """Stack the real and imaginary parts along a new last dimension. A NaN in either part is NaN in both."""
    parts = np.stack([data.data.real, data.data.imag], axis=-1)
    parts = np.where(np.isnan(data.data)[..., None], np.nan, parts)
    return copy_notes(data, xr.DataArray(parts, data.coords, (*data.dims, COMPLEX_PART_DIM), data.name, data.attrs))


def _normalize_variable(
    data: xr.DataArray, time_dim: Hashable, run_dim: Hashable | None, time_name: Hashable | None
) -> xr.DataArray:
    """Convert one variable to floats (time, …) in increasing order of time. `time_name` is an explicit time, if any."""
    if time_dim not in data.dims:
        raise ChronotopeError(
            f"`{data.name}` lacks the time dimension `{time_dim}`. Select the variables that have it."
        )
    data = _convert_to_float(data)
    stacked_dims = [
        name for name, index in data.indexes.items() if isinstance(index, pd.MultiIndex) and name in data.dims
    ]
    if stacked_dims:
        data = copy_notes(data, data.reset_index(stacked_dims))
    data = dimensions.collapse_static_coordinates(data, time_dim)
    spatial_dims = [dim for dim in data.dims if dim not in (time_dim, run_dim)]
    dimensions.check_spatial_dims(data, time_dim, spatial_dims, is_time_explicit=time_name is not None)
    if data.dims[0] != time_dim:
        data = data.transpose(time_dim, ...)
    return time_axis.assign_times(data, time_dim, time_name)


def _normalize_variables(
    arrays: list[xr.DataArray], time_dim: Hashable, run_dim: Hashable | None, time_name: Hashable | None
) -> dict[Hashable, xr.DataArray]:
    """Apply `_normalize_variable` to `arrays`, which have the same coordinates, and process those only once."""
    first = arrays[0]
    if len(arrays) == 1 or time_dim not in first.dims:
        return {first.name: _normalize_variable(first, time_dim, run_dim, time_name)}
    sample_indices = np.arange(first.sizes[time_dim])
    first = first.assign_coords({SAMPLE_INDEX_NAME: (time_dim, sample_indices)})
    template = _normalize_variable(first, time_dim, run_dim, time_name)
    order = template[SAMPLE_INDEX_NAME].to_numpy()
    is_reordered = not np.array_equal(order, sample_indices)
    template = template.drop_vars(SAMPLE_INDEX_NAME)
    normalized = {first.name: template}
    for array in map(_convert_to_float, arrays[1:]):
        variable = array.variable if array.dims == template.dims else array.variable.transpose(*template.dims)
        variable = variable[order] if is_reordered else variable
        normalized[array.name] = copy_notes(template, variables.label_like(template, array.name, variable))
    return normalized


def _split_runs(
    arrays: Mapping[Hashable, xr.DataArray], run_dim: Hashable | None
) -> list[Mapping[Hashable, xr.DataArray]]:
    """Split `arrays` along `run_dim`. A variable that lacks that dimension is repeated in every run."""
    if run_dim is None:
        return [arrays]
    run_count = max(array.sizes.get(run_dim, 0) for array in arrays.values())
    return [
        {name: array.isel({run_dim: run}, drop=True, missing_dims="ignore") for name, array in arrays.items()}
        for run in range(run_count)
    ]
