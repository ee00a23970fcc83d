"""Conversion of the arrays in NumPy and MATLAB files, which have names but no named axes."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import scipy.sparse
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory
from chronotope.data.geometry.coordinates import MAX_ABS_DEGREES, Angle, is_angle, is_axis_name, is_station_name
from chronotope.data.read_options import ReadOptions
from chronotope.data.time import time_axis
from chronotope.io import transitions
from chronotope.io.trajectories import FileFixes
from chronotope.io.transition_tables import is_stochastic
from chronotope.io.variable_selection import combine_variables, select_variable_names
from chronotope.numerics.arrays import Array

PAIR_ARRAY_NAMES = (("start", "end"), ("X", "Y"), ("x0", "x1"))
"""The conventional names of the start and end positions of particle pairs."""
ANGLE_UNITS: dict[Angle, str] = {"latitude": "degrees_north", "longitude": "degrees_east"}
"""The CF units of each angle."""


@attrs.frozen(eq=False)
class NamedArrays:
    """The return value of a reader for a format whose arrays have no named axes.

    Attributes
    ----------
    arrays
        Dense or sparse arrays by name. A vector as long as an axis of the data labels that axis.
    time_first
        Whether time is the first axis by the convention of the format, unless a vector identifies another axis.
    """

    arrays: Mapping[str, Any]
    time_first: bool = True


def _infer_angle_units(name: str, values: Array) -> str | None:
    """Return the CF units of an array whose name and range are those of a latitude or a longitude, or else None."""
    if scipy.sparse.issparse(values) or values.dtype.kind not in "iuf":
        return None
    base_name = name.rpartition(".")[2]
    for angle_name, units in ANGLE_UNITS.items():
        if is_angle(base_name, {}, angle_name) and not np.any(np.abs(values) > MAX_ABS_DEGREES[angle_name]):
            return units
    return None


def _is_coordinate(name: str, values: Array) -> bool:
    """Return whether an array is a strictly monotonic vector, or a vector of angles or of station ids."""
    if values.ndim != 1 or values.dtype.kind == "c" or scipy.sparse.issparse(values):
        return False
    steps = time_axis.compute_time_steps(values.astype(int) if values.dtype == bool else values)
    is_monotonic = np.all(steps > 0) or np.all(steps < 0)
    return bool(is_monotonic or _infer_angle_units(name, values) or is_station_name(name))


def _list_data_candidates(arrays: Mapping[str, Array]) -> list[str]:
    """List the arrays with the most axes or, if all are vectors, the longest ones that are not coordinates."""
    arrays = {name: values for name, values in arrays.items() if not _infer_angle_units(name, values)} or arrays
    max_ndim = max((values.ndim for values in arrays.values()), default=0)
    if max_ndim > 1:
        return [name for name, values in arrays.items() if values.ndim == max_ndim]
    max_size = max((values.size for values in arrays.values()), default=0)
    return [
        name
        for name, values in arrays.items()
        if values.size == max_size and (len(arrays) == 1 or not _is_coordinate(name, values))
    ]


def _make_ambiguous_axis_error(name: str, shape: tuple[int, ...], coord_name: str) -> ChronotopeError:
    return ChronotopeError(
        f"`{coord_name}` fits more than one axis of `{name}` {shape}. Name the axes in order with dims= (--dims), as "
        "in lat,lon,time."
    )


def _is_unevenly_spaced(values: Array) -> bool:
    return not np.allclose(np.diff(values), values[1] - values[0], rtol=1e-3, atol=0)


def _infer_dims(arrays: Mapping[str, Array], name: str, time_index: int | None, time_name: str | None) -> list[str]:
    """Name each axis of the array `name` after a coordinate vector whose length matches only that axis."""

    def rank_coordinate(coord_name: str) -> tuple[bool, bool, bool]:
        return coord_name != time_name, not time_axis.is_time_name(coord_name), not is_axis_name(coord_name)

    shape = arrays[name].shape
    dims = [f"axis_{axis}" for axis in range(len(shape))]
    coord_names = [key for key, values in arrays.items() if key != name and _is_coordinate(key, values)]
    coord_names.sort(key=rank_coordinate)
    angle_names = [key for key in coord_names if _infer_angle_units(key, arrays[key])]
    for coord_name in coord_names:
        coord = arrays[coord_name]
        axes = [axis for axis, size in enumerate(shape) if size == coord.size and dims[axis].startswith("axis_")]
        if time_index is not None:
            # The axis `time_index` accepts only a time vector, and a time vector accepts no other axis.
            is_time = coord_name == time_name or time_axis.is_time_name(coord_name)
            axes = [axis for axis in axes if (axis == time_index) == is_time]
        is_angle_vector = coord_name in angle_names
        # A latitude and a longitude of equal length locate stations or cells along one axis, and do not name it.
        is_paired = is_angle_vector and sum(arrays[key].size == coord.size for key in angle_names) > 1
        if len(axes) == 1 and not is_paired:
            dims[axes[0]] = coord_name
        elif len(axes) > 1 and (is_angle_vector or (is_axis_name(coord_name) and _is_unevenly_spaced(coord))):
            raise _make_ambiguous_axis_error(name, shape, coord_name)
    return dims


def _find_angle_coordinates(arrays: Mapping[str, Array], name: str, dims: list[str]) -> dict[str, xr.Variable]:
    """Find the latitudes and longitudes whose shapes match spatial dimensions of the array `name`."""
    sizes = dict(zip(dims, arrays[name].shape, strict=True))
    spatial_dims = [dim for dim in dims if not time_axis.is_time_name(dim)]
    coords = {}
    for coord_name, values in arrays.items():
        units = None if coord_name == name else _infer_angle_units(coord_name, values)
        if not units:
            continue
        candidates = [(coord_name,)] if coord_name in dims else itertools.combinations(spatial_dims, values.ndim)
        matches = [coord_dims for coord_dims in candidates if tuple(sizes[dim] for dim in coord_dims) == values.shape]
        if len(matches) > 1:
            raise _make_ambiguous_axis_error(name, arrays[name].shape, coord_name)
        if matches:
            coords[coord_name] = xr.Variable(matches[0], values, {"units": units})
    return coords


def _build_field(content: NamedArrays, name: str, options: ReadOptions) -> xr.DataArray:
    """Convert the array `name` to a DataArray with a time dimension and the coordinates that match its axes."""
    arrays = content.arrays
    values = arrays[name]
    time_name = options.time_dim
    time_index = None
    if time_name is not None and time_name.isdigit() and int(time_name) < values.ndim:
        time_index = int(time_name)
    if scipy.sparse.issparse(values):
        require_memory(
            8 * np.prod(values.shape, dtype=float), f"`{name}` as a dense field", 'If it is a graph, pass kind="graph".'
        )
        values = values.toarray()
    if options.dims is not None and len(set(options.dims)) != values.ndim:
        raise ChronotopeError(f"`dims` must name each axis of `{name}` {values.shape} once, not {options.dims!r}.")
    dims = list(options.dims or _infer_dims(arrays, name, time_index, time_name))
    coords = {dim: arrays[dim] for dim in dims if dim in arrays and arrays[dim].ndim == 1}
    field = xr.DataArray(values, coords, dims, name)
    if options.kind == "snapshots":
        # The only array of a file may be named after the file.
        field = field.rename(None) if len(arrays) == 1 else field
        return field.assign_coords(_find_angle_coordinates(arrays, name, dims))
    if time_index is not None:
        time_dim = dims[time_index]
    elif time_name is not None or values.ndim == 1 or time_axis.find_time_dim_candidates(field):
        time_dim = str(time_axis.find_time_dim(field, time_name))
    elif content.time_first and not (dims[0] in arrays and _infer_angle_units(dims[0], arrays[dims[0]])):
        time_dim = dims[0]
    else:
        raise ChronotopeError(
            f"Cannot determine which axis of `{name}` {values.shape} is time. Pass its zero-based index as time_dim= "
            '(--time-dim) or, if each file holds one time, kind="snapshots" (--kind).'
        )
    if not time_axis.is_time_name(time_dim):
        field = field.rename({time_dim: "time"})
    return field.assign_coords(_find_angle_coordinates(arrays, name, [*map(str, field.dims)]))


def _infer_array_kind(values: Any) -> str:
    """Classify an array as a transition matrix, as the adjacency matrix of a graph, or as a field."""
    if is_stochastic(values):
        return "matrix"
    is_sparse_square = scipy.sparse.issparse(values) and values.shape[0] == values.shape[1]
    return "graph" if is_sparse_square else "field"


def convert_named_arrays(content: NamedArrays, path: Path, options: ReadOptions) -> Any:
    """Convert `content` to a field, a `MarkovChain`, `Pairs` or `FileFixes`."""
    arrays = content.arrays
    requested = options.variables
    kind = options.kind
    if kind == "trajectories":
        return FileFixes.from_arrays(arrays, options)
    candidates = _list_data_candidates(arrays)
    pair_names = next((list(pair) for pair in PAIR_ARRAY_NAMES if sorted(pair) == sorted(candidates)), None)
    if pair_names and not requested and kind in ("auto", "pairs") and min(arrays[pair_names[0]].shape) <= 3:
        requested = pair_names
        kind = "pairs"
    names = select_variable_names(requested, arrays, candidates, path)
    if kind == "auto" and options.time_dim is None and options.dims is None:
        kind = _infer_array_kind(arrays[names[0]])
    if kind not in ("auto", "field", "snapshots"):
        return transitions.convert_arrays(kind, [arrays[name] for name in names], options)
    return combine_variables([_build_field(content, name, options) for name in names])
