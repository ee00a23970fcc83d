"""The job of the commands `denoise` and `fill`: read a field, restore it, and write it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer
import xarray as xr

from chronotope.base import defaults, settings
from chronotope.base.atomic import check_writable, protect_inputs
from chronotope.data.field import Field
from chronotope.data.layout import Labelled
from chronotope.io.file_sequences import find_matching_files
from chronotope.results.summary import Summary
from chronotope.storage import store


def restore_file(restore: Callable[[object], Labelled], path: str, read_options: dict[str, Any], output: Path) -> None:
    """Apply `restore` to the field at `path`, write it to `output`, and print how it was read."""
    protect_inputs(*find_matching_files(path))
    check_writable(output)
    store.check_name(output)
    data = settings.create_component("source", defaults.FILE_SOURCE, path=path, **read_options).sample()
    field = restore(data)
    dataset = field if isinstance(field, xr.Dataset) else field.to_dataset(name=field.name or "field")
    store.write_dataset(dataset, output)
    facts: dict[str, object] = dict(data.account) if isinstance(data, Field) else {}
    for name, variable in dataset.data_vars.items():
        if "noise_std" in variable.attrs:
            facts[f"noise_std of {name}"] = variable.attrs["noise_std"]
    typer.echo(Summary.of(f"Wrote {output}", facts, {}))
