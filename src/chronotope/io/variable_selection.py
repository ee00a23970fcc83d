"""Selection of the variables to read from a file."""

import fnmatch
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from chronotope.base.errors import ChronotopeError, unknown


def has_wildcard(name: str) -> bool:
    """Return whether `name` has a character that is special in a shell pattern."""
    return bool(re.search(r"[*?[]", name))


def expand_wildcards(requested: list[str], available: Collection[str], candidates: list[str]) -> list[str]:
    """Replace each pattern in `requested` by the `candidates` that match it.

    A name that is in `available`, or that matches nothing, is kept as it is.
    """
    names = []
    for name in requested:
        matches = [] if name in available else [item for item in candidates if fnmatch.fnmatchcase(item, name)]
        names += [match for match in matches if match not in names] if matches else [name]
    return names


def select_variable_names(
    requested: list[str], available: Mapping[Any, Any], candidates: list[str], path: Path
) -> list[str]:
    """Return the `requested` names, which must be in `available`, or else the only name in `candidates`."""
    for name in requested:
        if name not in available:
            raise unknown("variable", name, available)
    if requested:
        return requested
    if not candidates:
        raise ChronotopeError(f"{path} contains no numeric data.")
    if len(candidates) > 1:
        shapes = ", ".join(f"{name} {available[name].shape}" for name in candidates)
        raise ChronotopeError(f"{path} has several variables: {shapes}. Choose with variable= (--variable).")
    return candidates


def combine_variables(arrays: list[xr.DataArray]) -> xr.DataArray | xr.Dataset:
    """Return a single array as it is, and several arrays as a Dataset."""
    return arrays[0] if len(arrays) == 1 else xr.Dataset({array.name: array for array in arrays})
