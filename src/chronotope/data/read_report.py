"""The report of how a field was read: its time axis, space, runs and weights, and the data that were omitted."""

from collections.abc import Sequence

import numpy as np

from chronotope.data.annotations import counted, format_names, get_notes
from chronotope.data.conversion.flattening import FlatVariable
from chronotope.data.geometry.grid import Grid
from chronotope.data.layout import Layout
from chronotope.data.time import time_axis
from chronotope.data.timeline import RUN_DIM, Timeline


def _describe_time_axis(timeline: Timeline, time_notes: list[str]) -> str:
    times = timeline.times
    source = ", ".join(time_notes) or f"`{timeline.dim}`"
    step = timeline.cadence.format_step(times)
    if times.dtype.kind in "iuf" and timeline.unit != "time units":
        step += f" {timeline.unit}"
    text = f"{source}; {time_axis.format_time_span(times)}, in steps of {step}"
    jump_count = len(times) - len(timeline.runs) - timeline.is_consecutive.sum()
    return f"{text}, with {counted(jump_count, 'jump')}" if jump_count else text


def _describe_space(grid: Grid) -> str:
    if grid.is_complex:
        return f"{_describe_space(grid.to_cell_grid())}, complex"
    if grid.space == ("column",) and "column" in grid.labels:
        noun = "columns" if grid.size > 1 else "column"
        return f"the {noun} {format_names(grid.labels['column'].to_numpy(), 12)}"
    return " x ".join(f"`{dim}` ({size:,})" for dim, size in zip(grid.space, grid.shape, strict=True)) or "one series"


def _describe_runs(timeline: Timeline) -> str:
    if timeline.run_dim is None:
        return "1"
    suffix = "" if timeline.run_dim == RUN_DIM else f", along `{timeline.run_dim}`"
    return f"{len(timeline.runs):,}{suffix}"


def _join_by_variable(layout: Layout, texts: Sequence[str]) -> str:
    """Join `texts`, one for each variable, prefixing each distinct text with the names of its variables."""
    if not layout.is_dataset:
        return texts[0]
    names_by_text: dict[str, list[object]] = {}
    for variable, text in zip(layout.variables, texts, strict=True):
        names_by_text.setdefault(text, []).append(variable["name"])
    return "; ".join(f"{format_names(names, 12)}: {text}" for text, names in names_by_text.items() if text)


def _describe_omissions(variable: FlatVariable, grid: Grid) -> str:
    empty_count = int(np.sum(~variable.statistics.has_data))
    counts_by_reason = {
        "with no data": (empty_count - variable.undefined_baseline_count, "cell"),
        "with no data in the base period, or in one of its seasons": (variable.undefined_baseline_count, "cell"),
        "where another variable has no data": (grid.size - len(grid.sites) - empty_count, "cell"),
        "at the other sites": (int(variable.statistics.gap_counts[grid.sites].sum()), "missing value"),
    }
    sites_per_cell = 2 if grid.is_complex else 1
    texts = [
        f"{counted(count // sites_per_cell, noun)} {reason}"
        for reason, (count, noun) in counts_by_reason.items()
        if count
    ]
    text = ", ".join([*variable.changes, *texts])
    return text if empty_count else text.removesuffix(" at the other sites")


def build_read_report(
    layout: Layout, flat_variables: Sequence[FlatVariable], weight_sources: Sequence[str], inputs: Sequence[object]
) -> dict[str, str]:
    """Build the lines of a summary, by topic. `inputs` are the input arrays, which carry their readers' notes."""
    grids = [part.grid for part in layout.parts]
    reader_notes = dict.fromkeys(text for array in inputs for text in get_notes(array, "left_out"))
    omissions = _join_by_variable(layout, list(map(_describe_omissions, flat_variables, grids)))
    return {
        "time_axis": _describe_time_axis(layout.timeline, get_notes(inputs[0], "time")),
        "space": _join_by_variable(layout, [_describe_space(grid) for grid in grids]),
        "runs": _describe_runs(layout.timeline),
        "weights": weight_sources[0] if len(set(weight_sources)) == 1 else _join_by_variable(layout, weight_sources),
        "left_out": "; ".join(filter(None, [*reader_notes, omissions])) or "nothing",
    }
