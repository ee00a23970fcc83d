"""Detection of the id, time and position columns in tables with one row for each position fix of a particle."""

import contextlib
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from chronotope.base.errors import ChronotopeError
from chronotope.data.geometry.coordinates import is_angle, is_station_name
from chronotope.data.particles.positions import SPHERICAL_COORDINATES
from chronotope.data.read_options import ReadOptions
from chronotope.data.tables import cell_parsing, time_columns
from chronotope.data.tables.column_names import PARTICLE_ID_PATTERN
from chronotope.data.tables.local_times import resolve_local_times
from chronotope.data.tables.long_format import combine_key_codes, strip_units
from chronotope.data.tables.table import Table
from chronotope.numerics.arrays import Array

MOORING_ID_PATTERN = "buoy|platform|wmo"
"""The prefixes of the particle id names that moored instruments also use."""
CARTESIAN_NAME_TEMPLATE = r"(pos(ition)?[-_ .]?)?{}([-_ .]?(pos(ition)?|coord(inate)?|[kcmu]?m|px))?"
"""The names of a Cartesian coordinate, to be formatted with x, y or z."""
LOOSE_ANGLE_PATTERNS = tuple(
    rf"(gps|.*[-_ .])?({stems})([-_ .].*|\d|dd|deg)?" for stems in ("lon(g|gitude)?|lng", "lat(itude)?")
)
"""Less strict names of a longitude and a latitude, such as `GPS_Lon`. Each must match exactly one column."""
HEMISPHERE_LETTERS = (("E", "W"), ("N", "S"))
"""The letters for the positive and the negative sign of a longitude, and of a latitude."""
MAX_STATION_DRIFT_FRACTION = 0.02
"""The largest displacement of a mooring or a resurveyed station, as a fraction of the extent of all positions."""
MAX_STATION_DRIFT_DEGREES = 0.05
"""The largest displacement of a mooring or a resurveyed station, in degrees."""


def _match_names(names: Sequence[str], pattern: str) -> list[int]:
    return [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]


def find_position_names(names: Sequence[str]) -> tuple[list[int], bool]:
    """Return the indices in `names` of a longitude and a latitude, and True; or those of x, y and z, and False."""
    stems = [re.sub(r"^location[-_ .]", "", strip_units(name).strip().lower()) for name in names]
    angle_matches = [
        [index for index, stem in enumerate(stems) if is_angle(stem, {}, angle_name)]
        for angle_name in SPHERICAL_COORDINATES
    ]
    if all(angle_matches):
        return [min(indices, key=lambda index: len(stems[index])) for indices in angle_matches], True
    angle_matches = [_match_names(stems, pattern) for pattern in LOOSE_ANGLE_PATTERNS]
    if all(len(indices) == 1 for indices in angle_matches):
        return [indices[0] for indices in angle_matches], True
    axis_matches = [_match_names(stems, CARTESIAN_NAME_TEMPLATE.format(axis)) for axis in "xyz"]
    return [indices[0] for indices in axis_matches if indices], False


def _parse_angle_column(table: Table, column: int, positive: str, negative: str) -> tuple[Array, list[int]]:
    """Parse an angle whose sign may be the letter `positive` or `negative`, in the same cell or in another column.

    Return the signed angles (fix,), and the other columns that contain these letters.
    """
    letters = None
    magnitudes = table.frame.iloc[:, [column]]
    if column in table.text_columns:
        text = cell_parsing.to_text(table.get_column(column))
        groups = text.str.extract(rf"(?i)^(.*?)[°\s]*([{positive}{negative}]?)$")
        letters = groups[1]
        magnitudes = groups[[0]].set_axis(magnitudes.columns, axis=1)
    letter_columns = []
    for text_column in table.text_columns:
        unique_cells = table.factorize_column(text_column)[1]
        if set(cell_parsing.to_text(unique_cells).str.upper()) <= {positive, negative, ""}:
            letters = cell_parsing.to_text(table.get_column(text_column))
            letter_columns.append(text_column)
    magnitudes.attrs = table.frame.attrs
    angles = Table(magnitudes).to_numbers([0])[:, 0].astype(float)
    if letters is not None:
        angles = np.where(letters.str.upper() == negative, -np.abs(angles), angles)
    return angles, letter_columns


def parse_positions(table: Table, columns: list[int], sphere: bool) -> tuple[Array, list[int]]:
    """Return the positions (fix, coordinate) in `columns`, and all columns used, including hemisphere letters."""
    if not sphere:
        return table.to_numbers(columns).astype(float), columns
    coordinates = []
    used_columns = list(columns)
    for column, (positive, negative) in zip(columns, HEMISPHERE_LETTERS, strict=True):
        angles, letter_columns = _parse_angle_column(table, column, positive, negative)
        coordinates.append(angles)
        used_columns += letter_columns
    return np.column_stack(coordinates), used_columns


def find_id_column(table: Table, run_dim: str | None) -> int | None:
    """Return the column of particle ids, which `run_dim` names unless it is `"auto"` or None."""
    if run_dim is None:
        return None
    if run_dim != "auto":
        return table.find_column(run_dim)
    candidates = table.match_columns(PARTICLE_ID_PATTERN)
    candidates += table.filter_columns(is_station_name)
    unique_counts = {column: len(table.factorize_column(column)[1]) for column in candidates}
    # A row counter has too many unique values, and a column that groups particles has fewer than the id column.
    max_unique_count = max(len(table.frame) / 2, 1)
    candidates = [column for column in candidates if unique_counts[column] <= max_unique_count]
    return max(candidates, key=unique_counts.__getitem__, default=None)


def _has_moving_ids(table: Table, id_column: int, position_columns: list[int], sphere: bool) -> bool:
    """Return whether most ids move farther than a station would, by the interdecile range of their positions."""
    positions = pd.DataFrame({column: table.parse_column(column)[0] for column in position_columns[:2]})
    if sphere and set(position_columns) <= set(table.text_columns):
        with contextlib.suppress(ChronotopeError):
            positions = pd.DataFrame(parse_positions(table, position_columns, sphere)[0])
    groups = positions.groupby(table.factorize_column(id_column)[0])
    ranges = groups.quantile(0.9) - groups.quantile(0.1)
    displacements = np.hypot(*ranges.to_numpy().T)[groups.size() > 1]
    extent = np.hypot(*(positions.quantile(0.9) - positions.quantile(0.1)))

    may_be_mooring = re.match(MOORING_ID_PATTERN, table.names[id_column].lower())
    has_particle_name = id_column in table.match_columns(PARTICLE_ID_PATTERN) and not may_be_mooring
    has_only_fix_columns = len(table.names) == len(position_columns) + 2
    if has_particle_name or has_only_fix_columns:
        max_drift = 0.0
    else:
        max_drift = min(MAX_STATION_DRIFT_FRACTION * extent, MAX_STATION_DRIFT_DEGREES if sphere else np.inf)
    return bool(len(displacements) and np.mean(displacements > max_drift) > 0.5)


def is_trajectory_table(table: Table, options: ReadOptions) -> bool:
    """Return whether `table` has ids, times and positions, and most ids move."""
    id_column = find_id_column(table, "auto")
    if id_column is None:
        return False
    position_columns, sphere = find_position_names(table.names)
    if len(position_columns) < 2 or not set(map(table.find_column, options.variables)) <= set(position_columns):
        return False
    if not _has_moving_ids(table, id_column, position_columns, sphere):
        return False
    return time_columns.find_times(table, options.time_dim, options.date_format) is not None


def find_fix_columns(table: Table, options: ReadOptions) -> tuple[int | None, time_columns.RowTimes, list[int], bool]:
    """Return the id column or None, the times, the position columns, and whether the positions are on a sphere."""
    position_columns, sphere = find_position_names(options.variables or table.names)
    if options.variables:
        requested_columns = [table.find_column(name) for name in options.variables]
        sphere = sphere and len(requested_columns) == 2
        position_columns = [requested_columns[index] for index in position_columns] if sphere else requested_columns
    times = time_columns.find_times(table, options.time_dim, options.date_format)
    if not position_columns or times is None:
        missing_role = "time" if position_columns else "position"
        raise ChronotopeError(
            f"Trajectories need columns of id, time and position, but the {missing_role} columns cannot be identified "
            f"among {table.names[:12]}. Name them with run_dim=, time_dim= and variable= (--run-dim, --time-dim, "
            "--variable), and pass sphere=True (--sphere) for degrees."
        )
    if options.time_dim is None:
        time_columns.reject_unix_times(table, times)
    id_column = find_id_column(table, options.run_dim)
    series_codes = combine_key_codes(table, [] if id_column is None else [id_column])
    return id_column, resolve_local_times(table, times, series_codes, options.time_zone), position_columns, sphere
