"""The reader of MATLAB files."""

import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, final

import attrs
import numpy as np
import scipy.sparse

import chronotope as ct
from chronotope import toolkit

UNIX_EPOCH_DATENUM = 719_529
"""MATLAB's serial day number (datenum) of 1970-01-01."""
DATENUM_RANGE = (657_438, 803_535)
"""The range of plausible serial day numbers, which covers the years 1800 to 2200."""


@final
@attrs.frozen(kw_only=True)
class Matlab(ct.Reader):
    """Reads the arrays in a MATLAB file of any version. The field of a struct is called `struct.field`."""

    suffixes = (".mat",)

    def read(self, path: Path, options: ct.ReadOptions) -> "toolkit.NamedArrays":
        from pymatreader import read_mat

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            arrays = dict(_iterate_numeric_arrays(read_mat(path)))
        has_latitude = any(re.search(r"(^|\.)lat", name.lower()) for name in arrays)
        arrays = {name: _decode_datenums(name, values, has_latitude) for name, values in arrays.items()}
        # Of several vectors that fit an axis the first is used, so those in the struct of the data come first.
        structs = {name.rpartition(".")[0] for name in options.variables}
        arrays = dict(sorted(arrays.items(), key=lambda item: item[0].rpartition(".")[0] not in structs))
        return toolkit.NamedArrays(arrays, time_first=False)


def _iterate_numeric_arrays(contents: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the name and the values of each numeric array in `contents`, including the fields of structs."""
    for name, value in contents.items():
        if isinstance(value, Mapping):
            yield from _iterate_numeric_arrays(value, f"{prefix}{name}.")
        elif _is_numeric_array(value):
            # MATLAB stores doubles with integer values in the smallest integer type.
            is_integer_vector = value.ndim == 1 and value.dtype.kind in "iu"
            yield prefix + name, value.astype(float) if is_integer_vector else value


def _is_numeric_array(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) or scipy.sparse.issparse(value)
    return is_array and value.dtype.kind in "biufc" and value.size > 1


def _decode_datenums(name: str, values: Any, has_latitude: bool) -> Any:
    """Convert serial day numbers to dates, in a vector that is named as a date or, if `has_latitude`, as a time."""
    has_date_name = "date" in name.lower() or (has_latitude and re.search(r"time|(^|\.)t$", name.lower()))
    if not has_date_name or values.ndim != 1 or values.dtype.kind != "f":
        return values
    min_datenum, max_datenum = DATENUM_RANGE
    if not np.all((values > min_datenum) & (values < max_datenum)):
        return values
    milliseconds = np.rint((values - UNIX_EPOCH_DATENUM) * 86_400e3)
    return milliseconds.astype("M8[ms]").astype("M8[us]")
