"""Reading of position fixes from CF trajectory files: padded, contiguous ragged, indexed ragged, or a flat list."""

import re
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError, unknown
from chronotope.base.runtime import require_memory
from chronotope.data.annotations import format_names
from chronotope.data.conversion import fill_values
from chronotope.data.conversion.variables import LAYOUT_ATTRIBUTES, holds_times
from chronotope.data.geometry.coordinates import is_angle, is_vertical, to_degrees
from chronotope.data.geometry.grid_mappings import is_planar_axis
from chronotope.data.particles.positions import SPHERICAL_COORDINATES
from chronotope.data.read_options import ReadOptions
from chronotope.data.tables.column_names import PARTICLE_ID_PATTERN
from chronotope.data.time import date_parsing, time_axis
from chronotope.data.units import compute_conversion_factor
from chronotope.io import cf_masking, cf_ragged, cf_sampling
from chronotope.io.trajectories import FileFixes
from chronotope.io.trajectory_tables import find_position_names
from chronotope.numerics.arrays import Array

ID_NAME_PATTERN = f"id|{PARTICLE_ID_PATTERN}"
"""The names of a variable or a dimension of particle ids."""


def _is_id_name(name: Hashable) -> bool:
    return bool(re.fullmatch(ID_NAME_PATTERN, str(name).lower()))


def _is_measurement(dataset: xr.Dataset, name: str) -> bool:
    """Return whether the variable `name` was measured along trajectories, whose positions are other variables."""
    if name not in dataset.variables:
        return False
    variable = dataset.variables[name]
    is_position = any(is_angle(name, variable.attrs, kind) for kind in SPHERICAL_COORDINATES)
    is_position |= any(is_planar_axis(name, variable.attrs, axis) for axis in "xy")
    units = str(variable.attrs.get("units", ""))
    # A name that is not conventional is still a position if it is a length, or states no units.
    return not is_position and bool(units) and compute_conversion_factor(units, "m") is None


def is_trajectory_dataset(dataset: xr.Dataset, requested: list[str]) -> bool:
    """Return whether to read `dataset` as trajectories, and not as a field of the measurements along them."""
    if len(requested) == 1 or not _has_trajectories(dataset):
        return False
    if not requested:
        return cf_sampling.get_feature_type(dataset) != "trajectoryprofile"
    return not any(_is_measurement(dataset, name) for name in requested)


def _has_trajectories(dataset: xr.Dataset) -> bool:
    """Return whether `dataset` contains trajectories, by its CF attributes or else by the layout of its positions."""
    feature_type = cf_sampling.get_feature_type(dataset)
    if any(str(variable.attrs.get("cf_role")) == "trajectory_id" for variable in dataset.variables.values()):
        return True
    if feature_type:
        return "trajectory" in feature_type
    longitudes = [
        variable for name, variable in dataset.variables.items() if is_angle(name, variable.attrs, "longitude")
    ]
    if any(longitude.ndim == 2 and any(map(_is_id_name, longitude.dims)) for longitude in longitudes):
        return True
    # A saved table of fixes has two positions, an id and a time, and no variable that could be a field.
    names = {str(name).lower() for name in dataset.variables}
    position_indices, _ = find_position_names(list(names))
    has_only_fixes = len(position_indices) == 2 and len(dataset.variables.keys() - dataset.sizes.keys()) == 4
    if has_only_fixes and len(dataset.sizes) == len(longitudes) == 1:
        return _find_ids(dataset, longitudes[0].dims) is not None and any(map(time_axis.is_time_name, names))
    return "traj" in dataset.dims and any(re.fullmatch(cf_ragged.ROW_SIZE_PATTERN, name) for name in names)


def _find_position_variables(dataset: xr.Dataset, requested: list[str], path: Path) -> tuple[list[str], bool]:
    """Return the names of the position variables, and whether they are a longitude and a latitude."""
    for name in set(requested) - set(dataset.variables):
        raise unknown("variable", name, dataset.variables)

    # A deployment location or a position error may also be in degrees, so prefer large, standard, short-named ones.
    def rank_variable(name: str) -> tuple[int, bool, int]:
        return -dataset[name].size, "standard_name" not in dataset[name].attrs, len(name)

    ranked_names = sorted(requested or map(str, dataset.variables), key=rank_variable)
    angle_matches = [
        [name for name in ranked_names if is_angle(name, dataset[name].attrs, angle_name)]
        for angle_name in SPHERICAL_COORDINATES
    ]
    if all(angle_matches) and len(requested) in (0, 2):
        # Parcels labels its coordinates as degrees even on a flat mesh.
        mesh = dataset.attrs.get("parcels_mesh", dataset.attrs.get("parcels_grid_mesh", ""))
        return [matches[0] for matches in angle_matches], not str(mesh).lower().startswith("flat")
    names = requested or [ranked_names[index] for index in find_position_names(ranked_names)[0]]
    if not names:
        raise ChronotopeError(
            f"Cannot identify the positions among {format_names(ranked_names)} in {path}. Pass variable= (--variable)."
        )
    return names, False


def _load_time_variable(dataset: xr.Dataset, dims: set[Hashable], options: ReadOptions, path: Path) -> xr.DataArray:
    """Load the time variable whose dimensions are among `dims`."""
    names = cf_sampling.list_time_variables(dataset, dims, options.time_dim)
    if not names or options.time_dim not in (None, names[0]):
        raise ChronotopeError(
            f"Cannot identify the times of the positions in {path}. Name them with time_dim= (--time-dim)."
        )
    return cf_masking.load_variable(dataset, names[0], options.valid_range)


def _find_ids(dataset: xr.Dataset, dims: tuple[Hashable, ...]) -> Array | None:
    """Return the particle ids with the dimensions `dims`, as numbers or strings, or None if there are none."""
    candidates = [name for name, variable in dataset.variables.items() if variable.dims == dims]
    names = [name for name in candidates if dataset[name].attrs.get("cf_role") == "trajectory_id"]
    names = names or [name for name in candidates if _is_id_name(name)]
    if not names:
        return None
    ids = dataset[names[0]].to_numpy()
    return np.char.strip(np.char.decode(ids, errors="replace")) if ids.dtype.kind == "S" else ids


def _map_indices_to_ids(dataset: xr.Dataset, particle_dim: Hashable, indices: Array) -> Array:
    """Replace `indices` along `particle_dim` with the ids of that dimension, if these exist and are unique."""
    ids = _find_ids(dataset, (particle_dim,))
    if ids is None or len(np.unique(ids)) < len(ids):
        return indices
    return np.asarray(ids[indices])


def _find_fix_ids(
    dataset: xr.Dataset, coordinate: xr.DataArray, particle_indices: dict[Hashable, xr.Variable]
) -> Array | None:
    """Return the particle id of each fix. `coordinate` is one position variable, shaped (particle, time) or (fix,).

    `particle_indices` holds the index of each fix along the instance dimensions of a ragged array.
    """
    if coordinate.ndim == 2:
        particle_count, time_count = coordinate.shape
        return _map_indices_to_ids(dataset, coordinate.dims[0], np.arange(particle_count).repeat(time_count))
    if particle_indices:
        particle_dim = list(particle_indices)[-1]
        return _map_indices_to_ids(dataset, particle_dim, particle_indices[particle_dim].to_numpy())
    ids = _find_ids(dataset, coordinate.dims)
    if ids is not None:
        return ids
    # A file with a single trajectory has a scalar id.
    for variable in dataset.variables.values():
        if variable.attrs.get("cf_role") and variable.size == 1:
            return np.full(coordinate.size, variable.to_numpy().astype(str).item())
    return None


def _stack_positions(coordinates: list[xr.DataArray], times: Array, sphere: bool) -> Array:
    """Stack `coordinates` into an array (fix, coordinate), with NaN for the positions that were never written."""
    positions = np.stack(
        [to_degrees(coordinate, coordinate.attrs.get("units") if sphere else "") for coordinate in coordinates], axis=-1
    )
    if coordinates[0].ndim == 2:
        # Trailing zeros in the row of a particle are padding if the times are zero too.
        is_zero = (positions == 0).all(axis=2) & (times == 0).reshape(positions.shape[:2])
        is_padding = np.logical_and.accumulate(is_zero[:, ::-1], axis=1)[:, ::-1]
        positions[is_padding] = np.nan
    positions = positions.reshape(coordinates[0].size, -1)
    # A position with the same conventional fill value in every coordinate is also padding.
    has_equal_coordinates = (positions == positions[:, :1]).all(axis=1)
    suspect_rows = np.flatnonzero(has_equal_coordinates & (np.abs(positions[:, 0]) > 90))
    positions[suspect_rows[fill_values.is_conventional_fill_value(positions[suspect_rows, 0])]] = np.nan
    return positions


def _describe_omitted_variables(dataset: xr.Dataset, position_names: list[str], options: ReadOptions) -> list[str]:
    """Return notes on the vertical coordinates that vary, and on the measurements along the trajectories."""
    dims = set(dataset[position_names[0]].dims)
    names = [
        name
        for name, variable in dataset.variables.items()
        if name not in position_names and dims <= set(variable.dims) and name not in dims
        if not (holds_times(name, variable) or _is_id_name(name) or variable.attrs.keys() & LAYOUT_ATTRIBUTES)
    ]
    vertical_names = [name for name in names if is_vertical(dataset[name])]
    varying_names = [
        name for name in vertical_names if cf_masking.load_variable(dataset, name, options.valid_range).std() > 0
    ]
    notes = [f"{format_names(varying_names)}, along which the particles also move"] if varying_names else []
    return [*notes, format_names(name for name in names if name not in vertical_names)]


def read_fixes(dataset: xr.Dataset, path: Path, options: ReadOptions) -> FileFixes:
    """Read the position fixes of an undecoded `dataset`, and drop the padding."""
    names, sphere = _find_position_variables(dataset, options.variables, path)
    dims = dataset[names[0]].dims
    if len(dims) not in (1, 2) or any(set(dataset[name].dims) != set(dims) for name in names):
        raise ChronotopeError(f"The positions {format_names(names)} in {path} must share one or two dimensions.")
    require_memory(120 * dataset[names[0]].size, f"Reading {path}", "Save fewer of its particles or times.")
    layouts = cf_ragged.find_ragged_layouts(dataset)
    instance_indices = cf_ragged.compose_layouts(layouts, dims)
    time_variable = _load_time_variable(dataset, {*dims, *instance_indices}, options, path)
    # GNOME's rows are times, and not particles.
    time_indexers = {dim: instance_indices[dim] for dim in time_variable.dims if dim in instance_indices}
    particle_indices = {dim: indices for dim, indices in instance_indices.items() if dim not in time_indexers}
    time_variable = xr.DataArray(time_variable.variable.isel(time_indexers))

    def rank_dimension(dim: Hashable) -> tuple[bool, bool]:
        """Return a sort key that puts the particle dimension before the time dimension."""
        is_particle_dim = _is_id_name(dim) or _find_ids(dataset, (dim,)) is not None
        return dim in time_variable.dims, not is_particle_dim

    ordered_dims = sorted(dims, key=rank_dimension)
    coordinates = [
        cf_masking.load_variable(dataset, name, options.valid_range).transpose(*ordered_dims) for name in names
    ]
    template = coordinates[0]
    times = time_variable.broadcast_like(template).transpose(*ordered_dims).to_numpy().ravel()
    positions = _stack_positions(coordinates, times, sphere)
    ids = _find_fix_ids(dataset, template, particle_indices)

    is_valid = ~np.isnan(positions[:, 0])
    if times.dtype.kind in "fM":
        is_valid &= np.isfinite(times)
    for indices in instance_indices.values():
        cf_ragged.require_instances(layouts, is_valid & (indices.to_numpy() < 0), names[0])
    if not is_valid.any():
        raise ChronotopeError(f"{path} contains no position with a time.")
    unique_times, time_indices = np.unique(times[is_valid], return_inverse=True)
    dates = date_parsing.decode_dates(xr.DataArray(unique_times, attrs=time_variable.attrs))
    exclusion_notes = _describe_omitted_variables(dataset, names, options)
    return FileFixes(
        ids=None if ids is None else ids[is_valid],
        times=(unique_times if dates is None else dates)[time_indices],
        positions=positions[is_valid],
        coordinate_names=names,
        sphere=sphere,
        exclusion_notes=exclusion_notes,
    )
