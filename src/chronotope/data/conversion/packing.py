"""Unpacking of values that are stored with a CF scale factor, offset or fill value."""

import warnings
from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError

PACKING_DEFAULTS = {"scale_factor": 1, "add_offset": 0, "_Unsigned": "false"}
"""The attributes of a packed variable, and the value of each that has no effect."""


def is_scaled(variable: xr.Variable) -> bool:
    """Return whether `variable` has or had a scale factor, which shows that it is a measurement and not a flag."""
    return bool(np.any((variable.encoding | variable.attrs).get("scale_factor", 1) != 1))


def unpack_dataset(dataset: xr.Dataset) -> xr.Dataset:
    """Mask the declared fill values of `dataset`, and apply its scale factors and offsets."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "variable .* has multiple fill values")
        # Characters were joined when the file was opened. A second pass would join labels of one character.
        return xr.decode_cf(dataset, concat_characters=False, decode_times=False, decode_timedelta=False)


def unpack_variable(raw: xr.Variable) -> xr.Variable:
    """Apply `unpack_dataset` to one variable."""
    return unpack_dataset(xr.Dataset({"values": raw})).variables["values"]


def _is_packed(name: object, variable: xr.Variable) -> bool:
    """Return whether `variable` is packed. Raise for floats, which may have kept the attributes after unpacking."""
    keys = [key for key in PACKING_DEFAULTS if key in variable.attrs and variable.attrs[key] != PACKING_DEFAULTS[key]]
    if variable.dtype.kind == "f" and set(keys) - {"_Unsigned"}:
        subject = "The data have" if name is None else f"`{name}` has"
        raise ChronotopeError(
            f"{subject} the attribute {keys[0]}={variable.attrs[keys[0]]}, and floating-point values that may or may "
            "not be unpacked. Unpack them with xarray.decode_cf, or delete the attribute if they are unpacked."
        )
    return bool(keys) and variable.dtype.kind in "iu"


def _unpack_packed_variables(variables: Mapping[Hashable, xr.Variable]) -> dict[Hashable, xr.Variable]:
    return {name: unpack_variable(variable) for name, variable in variables.items() if _is_packed(name, variable)}


def unpack_array(data: xr.DataArray) -> xr.DataArray:
    """Unpack the values and coordinates of `data` if xarray did not, as with `mask_and_scale=False`."""
    coordinates = _unpack_packed_variables(data.coords.variables)
    if coordinates:
        data = data.assign_coords(coordinates)
    if not _is_packed(data.name, data.variable):
        return data
    variable = unpack_variable(data.variable)
    unpacked = xr.DataArray(variable, data.coords, name=data.name)
    unpacked.encoding = variable.encoding
    return unpacked


def unpack_remaining_variables(dataset: xr.Dataset) -> xr.Dataset:
    """Unpack the variables of `dataset` that xarray did not."""
    variables = _unpack_packed_variables(dataset.variables)
    return dataset.assign(variables) if variables else dataset
