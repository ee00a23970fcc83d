"""The grid of pipelines in a TOML file, and the job that runs it.

Each cell of the grid runs in a subprocess, which isolates its memory usage and its failures. Finished cells are cached,
so an interrupted grid resumes.
"""

import copy
import hashlib
import itertools
import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from matplotlib.figure import Figure

from chronotope.base import defaults
from chronotope.base.errors import ChronotopeError
from chronotope.base.registry import SLOTS
from chronotope.base.settings import resolve_component
from chronotope.cli.comparison.output import write_file, write_table
from chronotope.cli.comparison.processes import run_in_subprocess
from chronotope.cli.comparison.scores import evaluate_pipeline
from chronotope.interfaces.decomposer import Transitions
from chronotope.io.file_sequences import find_matching_files
from chronotope.pipeline import Pipeline, get_default_method

Table = dict[str, Any]
SETTING_KEYS = (*SLOTS, "seed")
DEFAULT_HELD_OUT_FRACTION = 0.25


def parse_axes(grid: Table) -> dict[str, list[Any]]:
    """Return the lists of the `[grid]` table, keyed by "slot" or "slot.parameter"."""
    axes: dict[str, Any] = {}
    for key, values in grid.get("grid", {}).items():
        if isinstance(values, dict):
            axes |= {f"{key}.{parameter}": choices for parameter, choices in values.items()}
        else:
            axes[key] = values
    for key, values in axes.items():
        if key.partition(".")[0] not in SETTING_KEYS or not isinstance(values, list) or not values:
            raise ChronotopeError(f"`{key}` in [grid] must name a slot or a slot's parameter, and list its values.")
    return axes


def generate_cells(grid: Table) -> Iterator[tuple[Table, Table]]:
    """Yield the label and the pipeline settings of each combination of the `[grid]` lists."""
    if unknown_keys := set(grid) - {*SETTING_KEYS, "grid", "install", "held_out"}:
        raise ChronotopeError(f"Unknown keys {sorted(unknown_keys)}. The slots are {', '.join(SLOTS)}.")
    axes = parse_axes(grid)
    for combination in itertools.product(*axes.values()):
        settings = {
            key: {"name": value} if isinstance(value, str) else copy.deepcopy(value)
            for key, value in grid.items()
            if key in SETTING_KEYS
        }
        label = {}
        for key, value in zip(axes, combination, strict=True):
            label[key] = value if isinstance(value, str | int | float) else json.dumps(value)
            slot, _, parameter = key.partition(".")
            if slot == "seed":
                settings[slot] = value
            elif isinstance(value, dict) and not parameter:
                settings[slot] = dict(value)
            else:
                settings.setdefault(slot, {})[parameter or "name"] = value
        yield label, settings


def build_pipeline(settings: Table, data: object = None) -> Pipeline:
    """Build a cell's pipeline. Slots that its decomposer does not use are ignored, so that methods can share a grid."""
    decomposer = resolve_component("decomposer", {"name": get_default_method(data)} | settings.get("decomposer", {}))
    default_slots = decomposer.slots(data if isinstance(data, Transitions) else None, {})
    slots = {}
    for kind, overrides in settings.items():
        if kind in default_slots:
            default = default_slots[kind]
            slots[kind] = ({"name": default} if isinstance(default, str) else default) | overrides
    return Pipeline(decomposer=decomposer, seed=settings.get("seed", 0), **slots)


def measure_cell(settings: Table, held_out_fraction: float) -> Table:
    data = resolve_component("source", {"name": defaults.FILE_SOURCE} | settings.get("source", {})).sample()
    pipeline = build_pipeline(settings, data)
    return evaluate_pipeline(pipeline, data, held_out_fraction) | {"slots": ["source", "seed", *pipeline.components]}


def load_or_measure_cell(settings: Table, held_out_fraction: float, output_directory: Path) -> Table:
    """Return a cell's measurements, from the cache if it has finished before. Failures are not cached."""
    path = settings.get("source", {}).get("path")
    modification_times = [file.stat().st_mtime for file in find_matching_files(path)] if path else []
    cache_key = json.dumps([settings, held_out_fraction, modification_times], sort_keys=True)
    cache_path = output_directory / "cells" / f"{hashlib.sha256(cache_key.encode()).hexdigest()[:16]}.json"
    if not cache_path.exists():
        try:
            write_file(cache_path, json.dumps(run_in_subprocess(measure_cell, settings, held_out_fraction)))
        except Exception as error:
            return {"failure": str(error) or type(error).__name__}
    measurement: Table = json.loads(cache_path.read_text())
    return measurement


def plot_comparison(names: list[str], measurements: list[Table]) -> Figure:
    """Plot the time and memory of every cell, below the variance and error curves of those that decompose a field."""
    has_curves = any("errors" in measurement for measurement in measurements)
    row_count = 2 if has_curves else 1
    figure = Figure(figsize=(11, 3.5 * row_count), layout="constrained")
    panels = figure.subplots(row_count, 2, squeeze=False)
    names = [name.replace("$", r"\$") for name in names]
    colours = [f"C{index}" for index in range(len(names))]
    if has_curves:
        variance_axes, error_axes = panels[0]
        legend_labels = []
        for name, colour, measurement in zip(names, colours, measurements, strict=True):
            if "errors" not in measurement:
                continue
            mode_counts = np.arange(1, len(measurement["errors"]) + 1)
            variance_axes.plot(mode_counts, measurement["explained"], "o-", markersize=3, color=colour)
            error_axes.plot(mode_counts, measurement["errors"], "o-", markersize=3, color=colour)
            legend_labels.append(name)
        variance_axes.set(xlabel="mode", ylabel="explained variance")
        error_axes.set(xlabel="number of modes", ylabel="relative error on held-out times", ylim=(0, None))
        error_axes.legend(error_axes.lines, legend_labels, fontsize="small")
    cost_labels = {"seconds": "time to fit (s)", "peak MB": "peak memory (MB)"}
    for axes, (key, label) in zip(panels[-1], cost_labels.items(), strict=True):
        costs = [measurement[key] for measurement in measurements]
        axes.barh(range(len(names)), costs, tick_label=names, color=colours)
        axes.set_xlabel(label)
        axes.invert_yaxis()
    return figure


def format_label(label: Table) -> str:
    return ", ".join(f"{key.rpartition('.')[2]}={value}" if "." in key else str(value) for key, value in label.items())


def compare_pipelines(grid_path: Path, output_directory: Path | None, selections: list[str]) -> None:
    """Run the grid at `grid_path` on the `selections` of its file, and write the scores to `output_directory`."""
    output_directory = output_directory or Path("out", grid_path.stem)
    try:
        grid = tomllib.loads(grid_path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ChronotopeError(f"Cannot read the grid file {grid_path}: {error}") from error
    held_out_fraction = grid.get("held_out", DEFAULT_HELD_OUT_FRACTION)
    if not isinstance(held_out_fraction, float) or not 0 < held_out_fraction < 1:
        raise ChronotopeError(f"`held_out` must be a fraction between 0 and 1, not {held_out_fraction!r}.")

    rows = []
    successful_cells: dict[str, Table] = {}
    for label, settings in list(generate_cells(grid)):
        if "path" in settings.get("source", {}):
            settings["source"]["path"] = str(grid_path.resolve().parent / settings["source"]["path"])
        if selections:
            settings.setdefault("source", {})["select"] = selections
        typer.echo(format_label(label), err=True)
        measurement = load_or_measure_cell(settings, held_out_fraction, output_directory)
        # Slots that the decomposer does not use are dropped from the label, so a cell may duplicate an earlier one.
        used_slots = measurement.get("slots", SETTING_KEYS)
        label = {key: value for key, value in label.items() if key.partition(".")[0] in used_slots}
        name = format_label(label)
        if name in successful_cells:
            continue
        if "failure" not in measurement:
            successful_cells[name] = measurement
        rows.append(label | {key: value for key, value in measurement.items() if not isinstance(value, list)})

    write_table(output_directory / "table", pd.DataFrame(rows))
    if successful_cells:
        figure = plot_comparison(list(successful_cells), list(successful_cells.values()))
        write_file(output_directory / "figure.png", figure)
    if failure_count := sum("failure" in row for row in rows):
        raise ChronotopeError(
            f"{failure_count} of {len(rows)} cells failed. {output_directory / 'table.md'} lists the errors."
        )
