"""Conversion of a Dataset's names, coordinates and attributes to forms that netCDF supports.

Only other programs read the converted forms. `ct.load` reads the originals from the JSON tree.
"""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from chronotope.data.time.time_axis import is_date_array

STATE_GROUP = "chronotope"
"""The netCDF group that holds the internal state of a result."""
MAX_NAME_LENGTH = 60
"""The maximum length of a name in characters. netCDF allows 256 bytes, and a UTF-8 character takes up to four."""

ENCODING_ATTRIBUTES = {"missing_value", "scale_factor", "add_offset", "coordinates", "dtype"}
"""The attributes that describe how the source file stored the values."""
RANGE_ATTRIBUTES = {"valid_min", "valid_max", "valid_range", "actual_range"}
"""The attributes that bound the values as the source file stored them. Other programs mask the values outside them."""
HDF5_ATTRIBUTES = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"}
"""The attribute names that HDF5 reserves."""


def _sanitize_name(name: Hashable) -> str:
    text = unicodedata.normalize("NFC", str(name)).strip()
    text = text[:MAX_NAME_LENGTH].strip()
    text = re.sub(r"[/\x00-\x1f\x7f]", "_", text)
    return text if re.match(r"\w", text) else f"_{text}"


def _assign_unique_names(names: Iterable[Hashable], unspaced_names: Iterable[Hashable] = ()) -> dict[Hashable, str]:
    """Map each of `names` to a distinct valid netCDF name, which has no spaces if it is in `unspaced_names`.

    Valid names are assigned first, so that they are kept.
    """
    valid_names = {name: _sanitize_name(name) for name in names}
    valid_names |= {name: re.sub(r"\s", "_", valid_names[name]) for name in unspaced_names}
    new_names: dict[Hashable, str] = {}
    for name in sorted(valid_names, key=lambda name: valid_names[name] != name):
        new_name = valid_names[name]
        while new_name in new_names.values() or new_name == STATE_GROUP:
            new_name += "_"
        new_names[name] = new_name
    return new_names


def _convert_to_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _convert_precision(values: Any) -> Any:
    """Convert half and extended precision, which netCDF lacks, to double precision."""
    return values.astype(float) if values.dtype.char in "eg" else values


def _sanitize_attribute_value(value: Any) -> object:
    """Return `value` if it is a scalar or a vector of numbers or text, and otherwise its string form."""
    items = value if isinstance(value, list | tuple) else [value]
    is_array_like = isinstance(value, np.ndarray) or all(
        isinstance(item, int | float | str | np.generic) for item in items
    )
    if is_array_like and np.ndim(value) < 2 and np.asarray(value).dtype.kind in "iufU":
        return _convert_precision(value) if isinstance(value, np.ndarray | np.generic) else value
    return _convert_to_text(value)


def _sanitize_attributes(attributes: Mapping[Hashable, object], excluded_keys: set[str]) -> dict[str, object]:
    keys = [key for key in attributes if key not in excluded_keys and not str(key).startswith("_")]
    return {name: _sanitize_attribute_value(attributes[key]) for key, name in _assign_unique_names(keys).items()}


def _sanitize_variable(variable: xr.Variable, new_names: Mapping[Hashable, str]) -> xr.Variable:
    """Rename the dimensions of `variable` by `new_names`, convert its objects to text, and sanitize its attributes."""
    values = variable.data if variable.chunks else variable.to_numpy()
    is_time = values.dtype.kind in "Mm" or (values.dtype == object and is_date_array(values))
    excluded_keys = ENCODING_ATTRIBUTES | RANGE_ATTRIBUTES | HDF5_ATTRIBUTES
    if is_time:
        excluded_keys |= {"units", "calendar"}
    elif values.dtype.kind in "OS":
        values = np.vectorize(_convert_to_text, otypes=[str])(values)
    dims = [new_names[dim] for dim in variable.dims]
    return xr.Variable(dims, _convert_precision(values), _sanitize_attributes(variable.attrs, excluded_keys))


def _split_complex_variables(dataset: xr.Dataset) -> xr.Dataset:
    """Replace each complex data variable by `NAME_real` and `NAME_imag`."""
    for name, array in dataset.data_vars.items():
        if array.dtype.kind == "c":
            stem = str(name)
            while f"{stem}_real" in dataset.variables or f"{stem}_imag" in dataset.variables:
                stem += "_"
            dataset = dataset.drop_vars([name]).assign({f"{stem}_real": array.real, f"{stem}_imag": array.imag})
    return dataset


def sanitize_dataset(dataset: xr.Dataset) -> xr.Dataset:
    """Convert the names, values and attributes of `dataset` to forms that netCDF supports."""
    dataset = _split_complex_variables(dataset)
    # CF lists a variable's auxiliary coordinates separated by spaces, so their names must contain none.
    auxiliary_names = [name for name in dataset.coords if name not in dataset.dims]
    new_names = _assign_unique_names([*dataset.data_vars, *dataset.dims, *dataset.coords], auxiliary_names)
    return xr.Dataset(
        {new_names[name]: _sanitize_variable(array.variable, new_names) for name, array in dataset.data_vars.items()},
        {new_names[name]: _sanitize_variable(array.variable, new_names) for name, array in dataset.coords.items()},
        _sanitize_attributes(dataset.attrs, HDF5_ATTRIBUTES),
    )
