"""The `FileFixes` class, and assembly of the position fixes in files into `Trajectories` or `Pairs`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import counted, format_names, get_notes
from chronotope.data.conversion import fill_values
from chronotope.data.conversion.cell_statistics import CellStatistics
from chronotope.data.geometry.coordinates import MAX_ABS_DEGREES
from chronotope.data.particles.pairs import Pairs
from chronotope.data.particles.positions import SPHERICAL_COORDINATES
from chronotope.data.particles.trajectories import Trajectories
from chronotope.data.read_options import ReadOptions
from chronotope.data.tables.table import Table
from chronotope.data.tables.time_columns import describe_time_source
from chronotope.data.time import time_axis
from chronotope.io.trajectory_tables import find_fix_columns, find_position_names, parse_positions
from chronotope.numerics.arrays import Array

ORIGIN_TOLERANCE_DEGREES = 5
"""A receiver without a fix reports 0°, 0°. That position is valid only if the particle has another fix this close."""


@attrs.frozen(kw_only=True, eq=False)
class FileFixes:
    """The position fixes of one file, before resampling."""

    ids: Array | None
    """The particle id of each fix, shaped (fix,), or None if the file contains one unnamed particle."""
    times: Array
    """The time of each fix, shaped (fix,)."""
    positions: Array
    """The positions, shaped (fix, coordinate)."""
    coordinate_names: list[str]
    sphere: bool
    exclusion_notes: list[str] = attrs.field(factory=list)
    """Descriptions of the contents of the file that were not read."""
    notes: Mapping[str, str] = attrs.field(factory=dict)
    """Descriptions of how the fixes were read, for the summary of a result."""

    @classmethod
    def from_table(cls, table: Table, options: ReadOptions) -> "FileFixes":
        """Read the fixes from a table with one row for each fix."""
        id_column, times, position_columns, sphere = find_fix_columns(table, options)
        positions, parsed_columns = parse_positions(table, position_columns, sphere)
        used_columns = (id_column, *times.columns, *parsed_columns)
        unused_names = [name for column, name in enumerate(table.names) if column not in used_columns]
        return cls(
            ids=None if id_column is None else table.to_labels([id_column])[0],
            times=times.values,
            positions=positions,
            coordinate_names=[table.names[column] for column in position_columns],
            sphere=sphere,
            exclusion_notes=[*get_notes(table.frame, "left_out"), format_names(unused_names)],
            notes={"times_from": describe_time_source(table, times)},
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], options: ReadOptions) -> "FileFixes":
        """Read the fixes from one array (particle, time, coordinate), or one (particle, time) for each coordinate."""
        names, sphere = _select_position_arrays(arrays, options.variables)
        positions = np.dstack([arrays[name] for name in names]).astype(float)
        times = _select_time_array(arrays, options.time_dim, positions.shape[:2])
        if times.ndim == 2:
            # Each particle has its own times, and the time axis is the one along which they increase most often.
            if np.mean(times[1:] > times[:-1]) > np.mean(times[:, 1:] > times[:, :-1]):
                times = times.T
                positions = positions.swapaxes(0, 1)
        elif len(times) != positions.shape[1]:
            positions = positions.swapaxes(0, 1)
        particle_count, time_count, coordinate_count = positions.shape
        if times.shape[-1] != time_count:
            raise ChronotopeError(f"The {len(times):,} times match the length of no axis of {format_names(names)}.")
        return cls(
            ids=np.arange(particle_count).repeat(time_count),
            times=np.broadcast_to(times, (particle_count, time_count)).ravel(),
            positions=positions.reshape(-1, coordinate_count),
            coordinate_names=names,
            sphere=sphere,
        )


def _select_position_arrays(arrays: Mapping[str, Array], requested: list[str]) -> tuple[list[str], bool]:
    """Return the names of the position arrays, and whether they are a longitude and a latitude."""
    candidates = requested or [name for name, values in arrays.items() if values.ndim == 2]
    indices, sphere = find_position_names(candidates)
    names = [candidates[index] for index in indices] if sphere or not requested else candidates
    names = names or [name for name, values in arrays.items() if values.ndim == 3]
    shapes = {np.shape(arrays.get(name, ())) for name in names}
    allowed_ndims = (2,) if len(names) > 1 else (2, 3)
    if len(shapes) != 1 or len(shapes.pop()) not in allowed_ndims:
        raise ChronotopeError(
            "Trajectories need one array (particle, time, coordinate), or one (particle, time) for each "
            f"coordinate. Choose among {format_names(arrays)} with variable= (--variable)."
        )
    return names, sphere


def _select_time_array(arrays: Mapping[str, Array], time_dim: str | None, shape: tuple[int, ...]) -> Array:
    """Return a time vector, or else a time array of the given `shape`, or else the indices along its second axis."""
    time_arrays = [values for name, values in arrays.items() if name == time_dim or time_axis.is_time_name(name)]
    candidates = [values for values in time_arrays if values.ndim == 1 or values.shape == shape]
    return min(candidates, key=np.ndim, default=np.arange(shape[1]))


def _mask_fill_values(positions: Array, ids: Array, sphere: bool, options: ReadOptions) -> tuple[Array, Array]:
    """Return `positions` with NaN for `options.codes`, and a mask (fix,) of the fixes with an undeclared fill value."""
    positions = fill_values.mask_fill_values(positions, options.codes or ())
    if sphere:
        is_fill = np.abs(positions) > [MAX_ABS_DEGREES[angle_name] for angle_name in SPHERICAL_COORDINATES]
        is_fill[is_fill] = fill_values.is_conventional_fill_value(positions[is_fill])
        is_origin = (positions == 0).all(axis=1)
        if is_origin.any():
            is_near_origin = (np.abs((positions + 180) % 360 - 180) < ORIGIN_TOLERANCE_DEGREES).all(axis=1)
            ids_near_origin = ids[~is_origin & is_near_origin]
            is_fill[is_origin] = ~np.isin(ids[is_origin], ids_near_origin)[:, None]
        return positions, np.asarray(is_fill.any(axis=1))
    if options.codes is None:
        undeclared_values = fill_values.detect_fill_values(positions, CellStatistics.from_values(positions))
        if undeclared_values:
            raise fill_values.make_fill_value_error(undeclared_values, None)
    return positions, np.zeros(len(positions), bool)


def _build_particle_ids(part: FileFixes, file: Path, files_are_runs: bool) -> Array:
    """Return the id of each fix. The stem of `file` names an unnamed particle, and prefixes the ids of a run."""
    if part.ids is None:
        return np.full(len(part.times), file.stem, object)
    if files_are_runs:
        return np.char.add(f"{file.stem} ", part.ids.astype(str))
    return part.ids


def assemble_trajectories(
    parts: Sequence[FileFixes], files: Sequence[Path], options: ReadOptions
) -> Trajectories | Pairs:
    """Combine the fixes of `files` into trajectories, or into their first and last positions for `kind="pairs"`."""
    first = parts[0]
    if any(part.coordinate_names != first.coordinate_names for part in parts):
        raise ChronotopeError(
            f"The files must all have the positions {format_names(first.coordinate_names)}, as {files[0]} has."
        )
    ids = np.concatenate(
        [_build_particle_ids(part, file, options.runs) for part, file in zip(parts, files, strict=True)]
    )
    sphere = first.sphere if options.sphere is None else options.sphere
    positions = np.concatenate([part.positions for part in parts])
    # A constant third coordinate means that the motion is planar.
    if positions.shape[1] == 3 and not options.variables and len(np.unique(positions[:, 2])) == 1:
        positions = positions[:, :2]
    positions, has_fill_value = _mask_fill_values(positions, ids, sphere and positions.shape[1] == 2, options)
    is_valid = ~has_fill_value
    trajectories = Trajectories.from_fixes(
        ids[is_valid],
        np.concatenate(time_axis.unify_time_types([part.times for part in parts]))[is_valid],
        positions[is_valid],
        options.period,
        sphere,
        step=options.step,
        max_gap=options.max_gap,
    )
    if len(trajectories.ids) == 1:
        raise ChronotopeError(
            f"{files[0]} contains only one particle. Name the column of ids with run_dim= (--run-dim), or read the "
            "files of many particles with a glob pattern."
        )
    exclusion_notes = [note for note in first.exclusion_notes if note]
    if has_fill_value.any():
        exclusion_notes.append(f"{counted(int(has_fill_value.sum()), 'position')} with a code for missing")
    trajectories = trajectories.described(
        positions=format_names(first.coordinate_names[: positions.shape[1]]),
        left_out="; ".join(exclusion_notes),
        **first.notes,
    )
    return trajectories.pairs() if options.kind == "pairs" else trajectories
