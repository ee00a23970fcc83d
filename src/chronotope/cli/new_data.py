"""Reading of a file as a result's training data were read, and the job of the command `transform`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
import xarray as xr

from chronotope.base import defaults, settings
from chronotope.base.atomic import check_writable, protect_inputs
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import running
from chronotope.data.layout import Layout
from chronotope.io.file_sequences import find_matching_files
from chronotope.io.read import FIELD_OPTIONS
from chronotope.results.base import Result
from chronotope.results.coupled_modes import CoupledModes
from chronotope.results.labeling import to_mode_table
from chronotope.results.loading import load
from chronotope.results.summary import Summary
from chronotope.storage import store
from chronotope.storage.tables import write_csv
from chronotope.storage.training_data import list_parts

PREPROCESSING_OPTIONS = set(FIELD_OPTIONS) - {"run_dim", "fill_values"}
"""The options whose effect a result has fitted to its training data, and applies to other data itself."""
PRINTED_ROWS = 12
"""The number of the last rows that `transform` prints."""


def read_like_training(path: str | Path, result: Result, options: dict[str, Any], *, is_training: bool = False) -> Any:
    """Read the file at `path` with the options that read the training data of `result`, and then with `options`.

    Unless the file `is_training`, it gets neither the training data's selection of times nor their added noise.
    """
    source = dict(result._record.settings.get("source", {}))
    layout = next(iter(list_parts(result, Layout)), None)
    if source.pop("name", None) != defaults.FILE_SOURCE:
        source = {"variable": [item["name"] for item in layout.variables]} if layout and layout.is_dataset else {}
    source = {name: value for name, value in source.items() if name not in PREPROCESSING_OPTIONS}
    if not is_training:
        time_names = set(layout.timeline.runs[0].coords) if layout else set()
        selections = [text for text in source.get("select") or () if text.partition("=")[0].strip() not in time_names]
        source |= {"select": selections, "noise": 0.0}
    source |= options | {"path": str(path), "select": [*(source.get("select") or ()), *options.get("select", ())]}
    return settings.create_component("source", defaults.FILE_SOURCE, **source).sample()


def _to_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Convert the output of a `transform` to a table, with a column for each mode and each flag."""
    tables = [
        to_mode_table(array, str(name).removesuffix("s")) if "mode" in array.dims else array.to_series()
        for name, array in dataset.items()
    ]
    table = pd.concat(tables, axis=1).dropna(how="all")
    flags = [dataset[name].to_series() for name in ("fraction_used", "outside") if name in dataset.coords]
    return table.join(flags) if flags else table


def apply_saved_result(
    result_path: Path,
    path: str,
    read_options: dict[str, Any],
    side: str | None,
    output: Path | None,
    csv: Path | None,
    **run_options: Any,
) -> None:
    """Apply the result at `result_path` to the data at `path`. Print the last values, and write them all."""
    protect_inputs(result_path, *find_matching_files(path))
    if len({check_writable(item) for item in (output, csv) if item}) < bool(output) + bool(csv):
        raise ChronotopeError("Give --output and --csv different paths.")
    if output:
        store.check_name(output)
    result: Any = load(result_path)
    if isinstance(result, CoupledModes):
        if side not in ("left", "right"):
            raise ChronotopeError("MCA has modes for two fields. Give --side left or --side right.")
        result = getattr(result, side)
    elif side:
        raise ChronotopeError("--side applies to MCA.")
    if not hasattr(result, "transform"):
        raise ChronotopeError(f'The result of "{result._record.method}" has no transform.')

    with running(**run_options):
        arrays = result.transform(read_like_training(path, result, read_options))
    dataset = arrays if isinstance(arrays, xr.Dataset) else arrays.to_dataset()
    if output:
        store.write_dataset(dataset, output)
    if csv:
        write_csv(_to_table(dataset), csv)
    last_values = dataset.isel({dim: slice(-PRINTED_ROWS, None) for dim in dataset.dims if dim != "mode"})
    table = _to_table(last_values).tail(PRINTED_ROWS)
    columns: dict[str, object] = {
        str(name): table.index.get_level_values(name).astype(str) for name in table.index.names
    }
    columns |= {str(name): np.asarray(column) for name, column in table.items()}
    typer.echo(Summary.of(f"The last values for {path}", {}, columns))
