"""Pivoting of long-format tables, which have one row for each time and location."""

import itertools
import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory
from chronotope.data.dimensions import is_run_name
from chronotope.data.geometry.coordinates import is_angle, is_axis_name, is_station_name
from chronotope.data.tables.table import Table
from chronotope.data.tables.time_columns import CALENDAR_NAME_PATTERN
from chronotope.data.time import time_axis
from chronotope.numerics.arrays import Array

QUANTITY_NAME_PATTERN = r"variable|element|parameter|quantity|datatype"
"""The names of a column that identifies the measured quantity of each row."""
MIN_GRID_OCCUPANCY = 0.25
"""Locations that occupy a smaller fraction of the product grid of their coordinates are treated as stations."""


def strip_units(name: str) -> str:
    """Remove the units from a column name such as `latitude (degrees_north)`."""
    return re.sub(r"(?<=\S)\s*[(\[].*[)\]]$", "", name)


def is_spatial_name(name: str) -> bool:
    """Return whether `name` is the name of a spatial coordinate."""
    name = strip_units(name)
    is_axis = is_axis_name(name) or name.lower().startswith("elev")
    return is_axis or is_angle(name, {}, "latitude") or is_angle(name, {}, "longitude")


def _combine_codes(*code_arrays: Array) -> Array:
    """Return one code for each distinct row of `code_arrays`, which are arrays (row,) of non-negative integers."""
    combined_codes = code_arrays[0]
    for codes in code_arrays[1:]:
        combined_codes = combined_codes * np.int64(int(codes.max()) + 1)
        combined_codes += codes
        if combined_codes.max() > 8 * len(combined_codes):
            combined_codes = pd.factorize(combined_codes)[0]
    return combined_codes


def combine_key_codes(table: Table, key_columns: list[int]) -> Array:
    """Return a code for the series of each row, which `key_columns` identify. Without keys there is one series."""
    code_arrays = [table.factorize_column(column)[0] for column in key_columns]
    return _combine_codes(*code_arrays) if code_arrays else np.zeros(len(table.frame), np.int8)


def find_static_columns(table: Table, key_columns: list[int], columns: list[int]) -> list[int]:
    """Find the `columns`, other than coordinates, that are constant at each site while some numbers vary."""
    if len(columns) < 2:
        return []
    site_codes = combine_key_codes(table, key_columns)
    row_by_site = np.zeros(int(site_codes.max()) + 1, int)
    row_by_site[site_codes] = np.arange(len(site_codes))
    arrays = {column: table.get_column(column).array for column in columns}
    static_columns = {column for column, cells in arrays.items() if cells.equals(cells[row_by_site[site_codes]])}
    has_variable = set(columns) - static_columns - set(table.text_columns)
    return sorted(static_columns - set(table.filter_columns(is_spatial_name))) if has_variable else []


def factorize_times(times: Array) -> tuple[Array, Array]:
    """Return each row's index into the unique times, and the sorted unique times."""
    if times.dtype != object and np.all(times[1:] > times[:-1]):
        return np.arange(len(times)), times
    time_indices, unique_times = pd.factorize(times, sort=True, size_hint=2**16)
    return time_indices.astype(np.min_scalar_type(-len(unique_times))), unique_times


def find_key_columns(table: Table, time_indices: Array, used_columns: list[int]) -> list[int]:
    """Find the fewest columns that distinguish the rows with equal times. The list is empty for a wide table."""
    row_count = len(time_indices)
    station_columns = sorted({*table.filter_columns(is_station_name), *table.filter_columns(is_run_name)})
    if row_count < 1.2 * (int(time_indices.max()) + 1):
        # Stations are separate series even if they never report at the same time.
        station_columns = [
            column for column in station_columns if column not in used_columns and column in table.text_columns
        ]
        return [column for column in station_columns if 1 < len(table.factorize_column(column)[1]) < row_count / 2][:1]
    calendar_columns = table.match_columns(CALENDAR_NAME_PATTERN)
    quantity_columns = table.match_columns(QUANTITY_NAME_PATTERN)
    spatial_columns = table.filter_columns(is_spatial_name)
    codes_by_column = {
        column: table.factorize_column(column)[0]
        for column in [*station_columns, *quantity_columns, *spatial_columns, *table.text_columns]
        if column not in used_columns and column not in calendar_columns
    }
    codes_by_column = {column: codes for column, codes in codes_by_column.items() if 0 < codes.max() < row_count / 2}
    candidate_columns = list(codes_by_column)[:8]
    nearly_unique_keys: list[int] = []
    for key_count in (1, 2, 3, 4):
        for keys in itertools.combinations(candidate_columns, key_count):
            codes = _combine_codes(time_indices, *(codes_by_column[column] for column in keys))
            unique_count = np.count_nonzero(np.bincount(codes))
            if unique_count == row_count:
                return sorted(keys)
            if not nearly_unique_keys and unique_count > 0.9 * row_count:
                nearly_unique_keys = list(keys)
    # These keys leave a few duplicate rows, which `pivot_table` reports with their line numbers.
    return nearly_unique_keys


def _factorize_key_column(table: Table, column: int) -> tuple[Array, Array]:
    """Return each row's index into the unique labels of `column`, and the sorted unique labels."""
    if is_spatial_name(table.names[column]) and column not in table.text_columns:
        codes, labels = pd.factorize(table.to_numbers([column])[:, 0], use_na_sentinel=False)
    else:
        codes, labels = table.factorize_labels([column])
    is_missing = pd.isna(labels)
    if is_missing.any():
        raise table.make_cell_error(
            column, is_missing[codes], "is a missing key, so the row has no location. Fill it in, or remove that line."
        )
    ranks, labels = pd.factorize(labels, sort=True)
    return ranks.astype(codes.dtype)[codes], labels


def _build_dimensions(
    table: Table, key_columns: list[int]
) -> tuple[dict[Hashable, Array], dict[Hashable, xr.Variable]]:
    """Return the index of each row along each dimension, and the coordinates.

    Spatial keys that do not form a grid are merged into one dimension, `station`.
    """
    indices_by_dim: dict[Hashable, Array] = {}
    coords: dict[Hashable, xr.Variable] = {}
    for column in key_columns:
        name: Hashable = table.names[column]
        indices_by_dim[name], labels = _factorize_key_column(table, column)
        coords[name] = xr.Variable(name, np.array(labels.tolist()))
    quantity_names = [table.names[column] for column in table.match_columns(QUANTITY_NAME_PATTERN)]
    spatial_dims = [dim for dim in indices_by_dim if not is_run_name(dim) and dim not in quantity_names]
    if len(spatial_dims) <= 1:
        return indices_by_dim, coords
    sites, site_indices = np.unique(
        np.column_stack([indices_by_dim[name] for name in spatial_dims]), axis=0, return_inverse=True
    )
    grid_size = np.prod([coords[name].size for name in spatial_dims], dtype=float)
    is_sparse = len(sites) < MIN_GRID_OCCUPANCY * grid_size
    first_key_identifies_sites = len(sites) == coords[spatial_dims[0]].size
    if is_sparse or first_key_identifies_sites:
        for name, label_indices in zip(spatial_dims, sites.T, strict=True):
            coords[name] = xr.Variable("station", coords[name].to_numpy()[label_indices])
            del indices_by_dim[name]
        indices_by_dim["station"] = site_indices.ravel()
        coords = {"station_label" if name == "station" else name: coord for name, coord in coords.items()}
    return indices_by_dim, coords


def _find_auxiliary_coordinates(
    table: Table, columns: list[int], indices_by_dim: dict[Hashable, Array]
) -> dict[int, xr.Variable]:
    """Return the spatial `columns` that are functions of one dimension, as coordinates along that dimension."""
    coords = {}
    for column in filter(columns.__contains__, table.filter_columns(is_spatial_name)):
        row_values = table.parse_column(column)[0]
        for dim, indices in indices_by_dim.items():
            coord_values = np.full(int(indices.max()) + 1, np.nan)
            coord_values[indices] = row_values
            if np.array_equal(coord_values[indices], row_values, equal_nan=True):
                coords[column] = xr.Variable(dim, coord_values)
    return coords


def _reject_duplicate_rows(table: Table, indices: tuple[Array, ...], shape: list[int], unique_times: Array) -> None:
    """Raise an error if two rows have equal `indices` into an array of `shape`, whose first axis is time."""
    flat_indices = np.ravel_multi_index(indices, shape)
    is_occupied = np.zeros(shape, bool)
    is_occupied.ravel()[flat_indices] = True
    if np.count_nonzero(is_occupied) < len(flat_indices):
        row = int(pd.Series(flat_indices).duplicated().to_numpy().argmax())
        first_row = np.argmax(flat_indices == flat_indices[row])
        time = time_axis.format_time(unique_times[indices[0][row]])
        raise ChronotopeError(
            f"Line {table.frame.index[row]} has the same time ({time}) and location as line "
            f"{table.frame.index[first_row]}. Drop or average the duplicate rows."
        )


def pivot_table(
    table: Table,
    time_indices: Array,
    unique_times: Array,
    key_columns: list[int],
    data_columns: list[int],
    time_dim: Hashable,
) -> xr.DataArray | xr.Dataset:
    """Build a variable (time, *keys) from each of `data_columns`, with NaN where the table has no row."""
    indices_by_dim, coords = _build_dimensions(table, key_columns)
    auxiliary_coords = _find_auxiliary_coordinates(table, data_columns, indices_by_dim)
    coords |= {table.names[column]: coord for column, coord in auxiliary_coords.items()}
    coords[time_dim] = xr.Variable(time_dim, unique_times)
    data_columns = [column for column in data_columns if column not in auxiliary_coords]
    indices_by_dim = {time_dim: time_indices} | indices_by_dim
    indices = tuple(indices_by_dim.values())
    shape = [int(dim_indices.max()) + 1 for dim_indices in indices]
    required_bytes = 9 * len(data_columns) * np.prod(shape, dtype=float)
    require_memory(required_bytes, f"A field of shape {shape}", "Resample the rows to common times.")
    _reject_duplicate_rows(table, indices, shape, unique_times)

    variables = {}
    for column, row_values in zip(data_columns, table.to_numbers(data_columns).T, strict=True):
        grid = np.full(shape, np.nan, row_values.dtype)
        grid[indices] = row_values
        variables[table.names[column]] = xr.Variable(list(indices_by_dim), grid)
    dataset = xr.Dataset(variables, coords)
    dataset = dataset.rename(
        {name: strip_units(name) for name in map(str, coords) if strip_units(name) not in dataset.variables}
    )
    if len(variables) > 1:
        return dataset
    variable = dataset[next(iter(variables))]
    quantity_dims = [dim for dim in variable.dims if re.fullmatch(QUANTITY_NAME_PATTERN, str(dim).lower())]
    return variable.to_dataset(quantity_dims[0]) if quantity_dims else variable
