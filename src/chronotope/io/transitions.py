"""Conversion of the arrays or the table of a file to a `MarkovChain` or `Pairs`."""

from collections.abc import Sequence

import attrs
import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError, warn
from chronotope.data.annotations import get_notes
from chronotope.data.conversion import fill_values
from chronotope.data.markov_chain import MarkovChain
from chronotope.data.particles.pairs import Pairs
from chronotope.data.read_options import ReadOptions
from chronotope.data.tables.table import Table
from chronotope.data.time import time_axis
from chronotope.io import transition_tables
from chronotope.io.sequence_tables import extract_sequences
from chronotope.numerics.arrays import Array


def _orient_positions(positions: Array) -> Array:
    """Transpose `positions` to (particle, coordinate) if their shape indicates (coordinate, particle)."""
    is_transposed = positions.ndim == 2 and len(positions) <= 3 < positions.shape[1]
    return positions.T if is_transposed else positions


def _build_pairs(arrays: list[Array], options: ReadOptions) -> Pairs:
    """Build pairs from a start and an end array, or from one array with the start columns before the end columns."""
    first = arrays[0]
    if len(arrays) != 2 and (first.ndim != 2 or first.shape[1] % 2):
        raise ChronotopeError(
            f"Pairs need a start and an end array, or equally many columns of each, but the shape is {first.shape}."
        )
    positions = [fill_values.mask_fill_values(array.astype(float), options.codes or ()) for array in arrays]
    start, end = positions if len(positions) == 2 else np.hsplit(positions[0], 2)
    return Pairs(_orient_positions(start), _orient_positions(end), options.period, bool(options.sphere))


def _build_edge_chain(arrays: list[Array], options: ReadOptions) -> MarkovChain:
    """Build a random walk from the sources, targets and optional weights, as separate arrays or as columns of one."""
    first = arrays[0]
    columns = list(first.T) if len(arrays) == 1 and first.ndim == 2 else arrays
    if len(columns) not in (2, 3):
        raise ChronotopeError(f"Edges need a source, a target and an optional weight, but the shape is {first.shape}.")
    weights = columns[2] if len(columns) > 2 else None
    return MarkovChain.from_edges(columns[0], columns[1], weights, options.directed is not False)


def _split_label_runs(labels: xr.DataArray) -> list[xr.DataArray]:
    """Return each run of `labels` along its time dimension or, if none is marked as time, its last of several items."""
    candidates = time_axis.find_time_dim_candidates(labels)
    time_dim = max(reversed(labels.dims), key=lambda dim: (labels.sizes[dim] > 1, dim in candidates))
    labels = labels.transpose(..., time_dim)
    return [labels[index] for index in np.ndindex(labels.shape[:-1])]


def convert_arrays(kind: str, variables: Sequence[Array | xr.DataArray], options: ReadOptions) -> MarkovChain | Pairs:
    """Convert `variables` according to `kind`, which is `"pairs"`, `"labels"`, `"edges"`, `"matrix"` or `"graph"`."""
    if kind == "labels":
        labelled = [item if isinstance(item, xr.DataArray) else xr.DataArray(item) for item in variables]
        runs = [run for item in labelled for run in _split_label_runs(item if item.ndim else item.expand_dims("time"))]
        return MarkovChain.from_labels(runs, options.lag, options.fill_values)
    arrays = [item.to_numpy() if isinstance(item, xr.DataArray) else item for item in variables]
    if kind == "pairs":
        return _build_pairs(arrays, options)
    if kind == "edges":
        return _build_edge_chain(arrays, options)
    return MarkovChain(arrays[0]) if kind == "matrix" else MarkovChain.from_graph(arrays[0])


def convert_table(kind: str, table: Table, options: ReadOptions) -> MarkovChain | Pairs:
    """Convert `table` according to `kind`, using the columns in `options.variables` or those that `kind` implies."""
    requested_columns = [table.find_column(name) for name in options.variables]
    result: MarkovChain | Pairs
    if kind == "edges":
        directed = "undirected" not in get_notes(table.frame, "kind") if options.directed is None else options.directed
        result = transition_tables.parse_edge_list(table, directed, requested_columns)
    elif kind == "labels":
        sequences, time_step, description = extract_sequences(
            table, requested_columns, options.time_dim, options.date_format, options.run_dim
        )
        result = MarkovChain.from_labels(sequences, options.lag, options.fill_values).described(read_as=description)
        result.time_step = time_step
    elif kind == "pairs":
        columns, sphere = transition_tables.select_pair_columns(table, requested_columns)
        if options.sphere is None:
            options = attrs.evolve(options, sphere=sphere)
        result = _build_pairs([table.to_numbers(columns)], options)
    else:
        result = convert_arrays(kind, [transition_tables.parse_matrix(table)], options)
    exclusions = "; ".join(get_notes(table.frame, "left_out"))
    if isinstance(result, MarkovChain):
        return result.described(left_out=exclusions)
    # Pairs have no summary that could report the excluded lines.
    if exclusions:
        warn(f"The pairs exclude {exclusions}.")
    return result
