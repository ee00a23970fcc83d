"""Detection and parsing of tables that contain an edge list, a transition matrix or particle pairs."""

import re

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import format_names
from chronotope.data.markov_chain import ROW_SUM_TOLERANCE, MarkovChain
from chronotope.data.tables import cell_parsing
from chronotope.data.tables.column_names import ENDPOINT_PATTERNS
from chronotope.data.tables.table import Table
from chronotope.io.trajectory_tables import find_position_names
from chronotope.numerics.arrays import Array

EDGE_WEIGHT_PATTERN = "weights?|count|value|flow|strength|probability|w"
"""The names of the weight column of an edge list."""
EDGE_METADATA_PATTERN = r".*time.*|unixts|.*date|(edge)?[_ ]?id|year|sign|type|label|index|"
"""The names of numeric columns of an edge list that are not weights."""
START_PATTERN = "start|begin|initial|release|deploy(?:ment)?"
"""The affixes that mark a start position."""
END_PATTERN = "end|final|recovery"
"""The affixes that mark an end position."""
PAIR_COLUMN_PATTERNS = (
    tuple(rf"([xyz]|lon|lat)_?{number}" for number in (0, 1)),
    tuple(rf"(lon|lat)_?{number}" for number in (1, 2)),
    tuple(rf"(?:{affixes})[_ ]?(.+)|(.+?)[_ ]?(?:{affixes})" for affixes in (START_PATTERN, END_PATTERN)),
)
"""The naming conventions of start and end columns. The groups capture the name of the coordinate."""
OTHER_COORDINATE_PATTERN = r"pos(ition)?|r|theta|phi|psi|depth|easting|northing"
"""The names of coordinates other than x, y, z, longitude and latitude."""
PAIR_AFFIX_PATTERN = rf"^({START_PATTERN}|{END_PATTERN})[_ ]?|[_ ]?({START_PATTERN}|{END_PATTERN}|[012])$"
"""The prefix or suffix that marks a column as a start or an end."""


def is_stochastic(matrix: Array | csr_array) -> bool:
    """Return whether `matrix` is square and real, and either its rows or its columns sum to 1."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind == "c":
        return False
    return any(np.abs(matrix.sum(axis=axis) - 1).max() <= 20 * ROW_SUM_TOLERANCE for axis in (0, 1))


def _find_matrix_columns(table: Table) -> tuple[list[int], int | None]:
    """Return the columns of a square matrix, which are empty if there is none, and the column of row labels."""
    numeric_columns = [column for column in range(len(table.names)) if column not in table.text_columns]
    if len(numeric_columns) == len(table.frame) + 1:
        return numeric_columns[1:], numeric_columns[0]
    matrix_columns = numeric_columns if len(numeric_columns) == len(table.frame) else []
    return matrix_columns, next(iter(table.text_columns), None)


def _map_coordinate_columns(table: Table, pattern: str) -> dict[str, int]:
    """Map the coordinate name that `pattern` captures to each numeric column that it matches."""
    return {
        "".join(re.findall(pattern, table.names[column].lower())[0]): column
        for column in table.match_columns(pattern)
        if column not in table.text_columns
    }


def find_pair_columns(table: Table) -> tuple[list[int], bool] | None:
    """Find the start columns followed by the end columns by their names, and whether they are on a sphere."""
    # Positions with three or more different numbers belong to several bodies, and are not starts and ends.
    suffix_digits = {table.names[column][-1] for column in table.match_columns(r"([xyz]|lon|lat)_?\d")}
    if len(suffix_digits) > 2:
        return None
    for start_pattern, end_pattern in PAIR_COLUMN_PATTERNS:
        start_columns = _map_coordinate_columns(table, start_pattern)
        end_columns = _map_coordinate_columns(table, end_pattern)
        shared_names = [name for name in start_columns if name in end_columns]
        indices, sphere = find_position_names(shared_names)
        names = [shared_names[index] for index in indices]
        names = names or [name for name in shared_names if re.fullmatch(OTHER_COORDINATE_PATTERN, name)]
        if names:
            return [start_columns[name] for name in names] + [end_columns[name] for name in names], sphere
    return None


def select_pair_columns(table: Table, requested_columns: list[int]) -> tuple[list[int], bool]:
    """Return the start columns followed by the end columns, and whether they are on a sphere.

    They are `requested_columns`, or else the result of `find_pair_columns`, or else all columns of a table that has no
    header, no text and no integer column.
    """
    if requested_columns:
        start_names = [re.sub(PAIR_AFFIX_PATTERN, "", table.names[column].lower()) for column in requested_columns[:2]]
        indices, sphere = find_position_names(start_names)
        if sphere and len(requested_columns) == 4:
            return [requested_columns[offset + index] for offset in (0, 2) for index in indices], True
        return requested_columns, False
    named_columns = find_pair_columns(table)
    if named_columns:
        return named_columns
    all_columns = list(range(len(table.names)))
    is_plain_matrix = not table.has_header and len(all_columns) <= 6 and not table.text_columns
    if not is_plain_matrix or np.all(table.to_numbers(all_columns) % 1 == 0, axis=0).any():
        raise ChronotopeError(
            f"Cannot identify the columns {table.names[:12]} as start and end positions. Name them x0, y0, x1, y1 or "
            "start_lon, start_lat, end_lon, end_lat; or list them in that order with variable= (--variable), with "
            "sphere=True (--sphere) for degrees."
        )
    return all_columns, False


def _is_plausible_edge_list(table: Table) -> bool:
    """Return whether `table` has at most three numeric columns, of which the first two are unique integer pairs."""
    if len(table.frame) < 30 or not 2 <= len(table.names) - len(table.text_columns) <= 3:
        return False
    sources, targets = (table.parse_column(column)[0] for column in (0, 1))
    are_nodes = all(np.all((nodes % 1 == 0) & (nodes >= 0)) for nodes in (sources, targets))
    is_time = np.mean(np.diff(sources) > 0) > 0.9
    return bool(are_nodes and not is_time and table.frame.iloc[:100_000, :2].duplicated().mean() < 0.01)


def _has_matching_row_labels(table: Table, label_column: int | None) -> bool:
    """Return whether a text column, or else `label_column`, contains the name of every numeric column."""
    candidates = table.text_columns or ([] if label_column is None else [label_column])
    for candidate in candidates:
        excluded_columns = (candidate, *table.text_columns)
        names = {name.lower() for column, name in enumerate(table.names) if column not in excluded_columns}
        if len(names) > 1 and names <= set(cell_parsing.to_text(table.get_column(candidate)).str.lower()):
            return True
    return False


def infer_table_kind(table: Table) -> str:
    """Classify `table` as `"edges"`, `"pairs"`, `"matrix"` or `"field"`, by its column names and its shape."""
    if all(table.match_columns(pattern) for pattern in ENDPOINT_PATTERNS):
        return "edges"
    if find_pair_columns(table):
        return "pairs"
    columns, label_column = _find_matrix_columns(table)
    if len(columns) > 1 and is_stochastic(np.column_stack([table.parse_column(column)[0] for column in columns])):
        return "matrix"
    # Row labels that equal the column names identify a matrix, even if an extra row makes it non-square.
    if table.has_header and len(table.frame) < 2 * len(table.names) and _has_matching_row_labels(table, label_column):
        return "matrix"
    if not table.has_header and _is_plausible_edge_list(table):
        raise ChronotopeError(
            "The table has no header, and its first two columns look like node numbers. If each row is an edge, pass "
            'kind="edges"; if it is a time, pass kind="field" (--kind).'
        )
    return "field"


def _expand_undirected_edges(
    table: Table, sources: Array, targets: Array, weights: Array
) -> tuple[Array, Array, Array, bool]:
    """Add the reverse of each edge that a Gephi `type` column marks as undirected.

    Return the sources, the targets, the weights, and whether the graph is directed. If every edge is undirected, the
    graph is undirected and no edge is added.
    """
    for column in table.match_columns("type"):
        is_undirected = (cell_parsing.to_text(table.get_column(column)).str.lower() == "undirected").to_numpy()
        if is_undirected.all():
            return sources, targets, weights, False
        needs_reverse = is_undirected & (sources != targets)
        sources, targets = np.append(sources, targets[needs_reverse]), np.append(targets, sources[needs_reverse])
        weights = np.append(weights, weights[needs_reverse])
    return sources, targets, weights, True


def parse_edge_list(table: Table, directed: bool, requested_columns: list[int]) -> MarkovChain:
    """Build the random walk on an edge list. `requested_columns` contains the weight column if the user named it."""
    endpoint_matches = [table.match_columns(pattern) for pattern in ENDPOINT_PATTERNS]
    endpoint_columns = [matches[0] for matches in endpoint_matches] if all(endpoint_matches) else [0, 1]
    other_columns = [column for column in range(len(table.names)) if column not in endpoint_columns]
    metadata_columns = table.match_columns(EDGE_METADATA_PATTERN)
    numeric_columns = [
        column for column in other_columns if column not in metadata_columns and not table.parse_column(column)[1].any()
    ]
    weight_columns = requested_columns or table.match_columns(EDGE_WEIGHT_PATTERN) or numeric_columns
    if len(table.names) < 2 or len(weight_columns) > 1:
        raise ChronotopeError(
            f"An edge list needs a source, a target and at most one `weight`, not {table.names}. Name the column of "
            "weights with variable= (--variable)."
        )
    sources, targets = table.to_labels(endpoint_columns)
    weights = table.to_numbers(weight_columns)[:, 0] if weight_columns else np.ones(len(sources))
    is_incomplete = pd.isna(sources) | pd.isna(targets) | np.isnan(weights)
    if is_incomplete.any():
        raise ChronotopeError(f"Line {table.frame.index[is_incomplete.argmax()]} lacks a source, a target or a weight.")
    if directed:
        sources, targets, weights, directed = _expand_undirected_edges(table, sources, targets, weights)
    source_name, target_name = (table.names[column] for column in endpoint_columns)
    return MarkovChain.from_edges(sources, targets, weights, directed).described(
        read_as=f"{'directed' if directed else 'undirected'} edges from `{source_name}` to `{target_name}`",
        weights=f"the column `{table.names[weight_columns[0]]}`" if weight_columns else "1 for each edge",
        left_out=format_names(table.names[column] for column in other_columns if column not in weight_columns),
    )


def parse_matrix(table: Table) -> pd.DataFrame:
    """Convert a square table to a DataFrame whose index and columns are the state labels."""
    columns, label_column = _find_matrix_columns(table)
    if not columns:
        raise ChronotopeError(f"A matrix must be square, but this table is {table.frame.shape}.")
    row_labels = None if label_column is None else table.to_labels([label_column])[0].tolist()
    if not table.has_header:
        return pd.DataFrame(table.to_numbers(columns), row_labels, row_labels)
    # Parse the header like a column of labels, so that numeric names become integers as the row labels do.
    header = Table(pd.DataFrame({"": [table.names[column] for column in columns]}))
    column_labels = header.to_labels([0])[0].tolist()
    labels_by_lowercase = {str(label).lower(): label for label in row_labels or ()}
    if len(labels_by_lowercase) == len(column_labels):
        column_labels = [labels_by_lowercase.get(str(label).lower(), label) for label in column_labels]
    return pd.DataFrame(table.to_numbers(columns), row_labels or column_labels, column_labels)
