"""Masking of the missing values that xarray ignores: netCDF default fill values, flag values and the valid range."""

import contextlib
import itertools
import logging
import re
from collections import Counter
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base.errors import ChronotopeError, warn
from chronotope.base.runtime import parallel, running
from chronotope.data.annotations import counted, noted
from chronotope.data.conversion.packing import PACKING_DEFAULTS, is_scaled, unpack_dataset, unpack_variable
from chronotope.numerics.arrays import Array, is_lazy

logger = logging.getLogger(__name__)

SLAB_SIZE = 2**22
"""The number of values that are read at once."""
MIN_TAIL_VALUES = 10
"""The number of distinct values just outside a valid range that indicates a tail of the data, and not fill values."""
CF_NAMES_BY_HDF_NAME = {"slope": "scale_factor", "intercept": "add_offset", "fillvalue": "missing_value"}
"""The CF attribute for each of those in NASA's ocean colour and FengYun products."""
NON_CF_PACKING_PATTERNS = {r"slope|gain|scal(e|ing)[ _]?(factor)?": 1, r"intercept|offset": 0}
"""The other names of a scale and an offset, and the value of each that has no effect."""


class _ValidRange(NamedTuple):
    """The valid range of a variable."""

    low: float
    high: float
    applies_to: Literal["stored", "unsigned", "unpacked"]
    """The representation of the values that is compared with the limits."""
    tolerance: float = 0.0

    def find_invalid_values(self, raw_values: Array, values: Array) -> Array:
        """Return a mask of the `values` that are outside the range and are not NaN already."""
        if self.applies_to == "stored":
            compared = raw_values
        elif self.applies_to == "unpacked":
            compared = values
        else:
            compared = raw_values.astype(f"u{raw_values.dtype.itemsize}")
        return ((compared < self.low - self.tolerance) | (compared > self.high + self.tolerance)) & ~np.isnan(values)


class _SlabMask(NamedTuple):
    """The values of one slab that are missing for one reason."""

    reason: str
    rows: slice
    missing_count: int
    packed_mask: Array


def _parse_numeric_attributes(name: Hashable, raw: xr.Variable) -> dict[str, Any]:
    """Return the packing attributes and fill values of `raw` that are stored as text, as numbers."""
    numbers = {}
    for key in ("scale_factor", "add_offset", "missing_value"):
        text = raw.attrs.get(key)
        if isinstance(text, str):
            try:
                numbers[key] = np.float64(text.removesuffix("f"))
            except ValueError:
                logger.info("Ignored the attribute %s=%r of `%s`: it is not a number.", key, text, name)
    if "missing_value" in numbers and raw.dtype.kind == "f":
        numbers["missing_value"] = raw.dtype.type(numbers["missing_value"])
    return numbers


def _rename_hdf_attributes(raw: xr.Variable) -> dict[str, Any]:
    """Return the attributes of `raw`, with CF's names for the linear packing of integers in HDF satellite products."""
    lowercase = {str(key).lower(): value for key, value in raw.attrs.items()}
    is_linear = str(lowercase.get("scaling", "linear")).lower() == "linear" and np.size(lowercase.get("slope", ())) == 1
    if raw.dtype.kind == "f" or not is_linear or raw.attrs.keys() & {"scale_factor", "add_offset"}:
        return raw.attrs
    return {CF_NAMES_BY_HDF_NAME.get(str(key).lower(), key): value for key, value in raw.attrs.items()}


def _warn_of_unapplied_packing(name: str, raw: xr.Variable) -> None:
    """Warn if `raw` has no CF packing, but other attributes that may be a scale or an offset of unknown convention."""
    if raw.attrs.keys() & {"scale_factor", "add_offset"}:
        return
    descriptions = [
        f"{key}={value}"
        for key, value in raw.attrs.items()
        for pattern, identity in NON_CF_PACKING_PATTERNS.items()
        if re.fullmatch(pattern, str(key).lower())
        and np.asarray(value).dtype.kind in "iuf"
        and np.any(np.asarray(value) != identity)
    ]
    if descriptions:
        warn(
            f"`{name}` has {', '.join(descriptions)}, which CF does not define, so its values are read as stored. If "
            "they are packed, convert them by the product's formula."
        )


def normalize_attributes(dataset: xr.Dataset) -> xr.Dataset:
    """Give the packing attributes and fill values of the undecoded `dataset` their CF names and numeric types."""
    dataset = dataset.copy()
    for name, raw in dataset.variables.items():
        if raw.dtype.kind in "iuf":
            raw.attrs = _rename_hdf_attributes(raw)
            raw.attrs |= _parse_numeric_attributes(name, raw)
    return dataset


def _list_reserved_codes(raw: xr.Variable) -> Array:
    """List the `flag_values` of a measurement, such as the code for land in sea-ice data, in the type of `raw`."""
    codes = np.ravel(raw.attrs.get("flag_values", []))
    return codes.astype(raw.dtype) if codes.dtype.kind in "iu" and is_scaled(raw) else np.empty(0, raw.dtype)


def _parse_limits(attributes: dict[Any, Any]) -> Array | None:
    """Return the lower and upper valid limits in `attributes`, or None if they are absent or not numeric."""
    valid_range = np.ravel(attributes.get("valid_range", []))
    low = np.ravel(attributes.get("valid_min", valid_range[0:1]))
    high = np.ravel(attributes.get("valid_max", valid_range[1:2]))
    if not (low.size or high.size) or any(limit.dtype.kind not in "iuf" for limit in (low, high)):
        return None
    return np.array([low[0] if low.size else -np.inf, high[0] if high.size else np.inf], float)


def _has_unpacked_limits(raw: xr.Variable) -> bool:
    """Return whether an integer variable has float limits, which NCEP's files use for a range in unpacked units.

    CF requires the limits of a packed variable to have the packed type.
    """
    limits = [np.asarray(raw.attrs[key]) for key in ("valid_range", "valid_min", "valid_max") if key in raw.attrs]
    return raw.dtype.kind in "iu" and any(limit.dtype.kind == "f" for limit in limits)


def _parse_valid_range(raw: xr.Variable, unpacked_dtype: np.dtype[Any]) -> _ValidRange | None:
    """Return the valid range in the attributes of `raw`, or None if it has none."""
    limits = _parse_limits(raw.attrs)
    if limits is None:
        return None
    if _has_unpacked_limits(raw):
        low, high = np.sort(limits).astype(unpacked_dtype if unpacked_dtype.kind == "f" else float)
        half_quantization_step = abs(float(raw.attrs.get("scale_factor", 0))) / 2
        return _ValidRange(low, high, "unpacked", half_quantization_step)
    if str(raw.attrs.get("_Unsigned")).lower() == "true" and raw.dtype.kind == "i":
        is_wrapped = np.isfinite(limits) & (limits < 0)
        low, high = np.sort(np.where(is_wrapped, limits + 256**raw.dtype.itemsize, limits))
        return _ValidRange(low, high, "unsigned")
    low, high = np.sort(limits).astype(raw.dtype) if raw.dtype.kind == "f" else np.sort(limits)
    return _ValidRange(low, high, "stored")


def _reject_stale_range(name: object, raw: xr.Variable, low: float, high: float) -> None:
    """Raise an error if the values of `raw` extend continuously past the valid range from `low` to `high`.

    xarray keeps attributes through arithmetic, so saved anomalies may have the valid range of the original data.
    """
    if raw.dtype.kind != "f" or not np.isnan(raw.attrs.get("_FillValue", 0)):
        return
    # Sample the whole record, because a seasonal cycle may exceed the range in one season only.
    stride = max(raw.size // (4 * SLAB_SIZE), 1)
    values = (raw if raw.chunks else raw.load())[::stride].to_numpy()
    excesses = np.unique(np.concatenate([low - values[values < low], values[values > high] - high]))
    if len(excesses) >= MIN_TAIL_VALUES and excesses[0] < excesses[MIN_TAIL_VALUES - 1] / 2:
        raise ChronotopeError(
            f"The values of `{name}` extend past its valid range of {low:g} to {high:g}, which may be inherited from "
            "the data that it was computed from. To keep them, pass valid_range=False (--no-valid-range); to treat "
            "them as missing, pass valid_range=True (--valid-range)."
        )


def _get_default_fill_value(raw: xr.Variable) -> Any:
    """Return the value that netCDF stores in unwritten cells, or None if `raw` declares a fill value or has none.

    netCDF advises against assuming a default fill value for bytes, because all 256 values may be data. A wider
    integer has one only if its reader states that the netCDF library wrote it.
    """
    if raw.dtype.kind != "f" and not raw.encoding.get("has_netcdf_fill"):
        return None
    type_code = raw.dtype.str[1:]
    if "_FillValue" not in raw.attrs and raw.dtype.itemsize > 1 and type_code in netCDF4.default_fillvals:
        return raw.dtype.type(netCDF4.default_fillvals[type_code])
    return None


def _find_missing_values(
    raw_values: Array, values: Array, fill_value: Any, codes: Array, valid_range: _ValidRange | None
) -> dict[str, Array]:
    """Return masks of the default fill values, the flag `codes` and the values outside `valid_range`, by reason.

    For an array in memory, a mask is omitted if the minimum or the maximum shows that it is all False.
    """

    def may_exceed_limit(limit: float, extremum: np.ufunc, comparison: np.ufunc) -> bool:
        return is_lazy(raw_values) or bool(comparison(extremum.reduce(raw_values, None), limit))

    masks = {}
    if fill_value is not None:
        extremum, comparison = (np.fmax, np.greater_equal) if fill_value > 0 else (np.fmin, np.less_equal)
        if may_exceed_limit(fill_value, extremum, comparison):
            masks["never written"] = raw_values == fill_value
    if valid_range and (
        valid_range.applies_to != "stored"
        or may_exceed_limit(valid_range.low, np.fmin, np.less)
        or may_exceed_limit(valid_range.high, np.fmax, np.greater)
    ):
        reason = f"outside the valid range of {valid_range.low:g} to {valid_range.high:g}"
        masks[reason] = valid_range.find_invalid_values(raw_values, values)
    if codes.size:
        masks["with a flag value"] = np.isin(raw_values, codes) & ~np.isnan(values)
    return masks


def _is_encoded(raw: xr.Variable) -> bool:
    """Return whether `raw` is packed, is unsigned, or declares a fill value other than NaN."""
    fill_values = np.concatenate([np.ravel(raw.attrs.get(key, np.nan)) for key in ("_FillValue", "missing_value")])
    is_packed = any(key in raw.attrs for key in PACKING_DEFAULTS)
    return is_packed or not pd.isna(fill_values).all()


def _load_masked_values(
    raw: xr.Variable, dtype: np.dtype[Any], fill_value: Any, valid_range: _ValidRange | None
) -> tuple[Array, Counter[str]]:
    """Load and decode `raw`, and return its values and the number of values that were masked for each reason.

    Each slab is read while workers decode the preceding slabs, so the encoded array is never in memory in full.
    """
    is_encoded = _is_encoded(raw)
    codes = _list_reserved_codes(raw)
    values = np.empty(raw.shape, dtype) if is_encoded else np.require(raw.to_numpy(), dtype, "W")
    # A slab is a multiple of the file's chunk length, so that each chunk is decompressed once.
    chunk_length = raw.encoding.get("preferred_chunks", {}).get(raw.dims[0], 1)
    slab_length = chunk_length * max(SLAB_SIZE // (chunk_length * values[0].size), 1)
    slab_rows = [slice(start, start + slab_length) for start in range(0, len(values), slab_length)]

    def decode_slab(slab: tuple[slice, Array]) -> list[_SlabMask]:
        rows, raw_values = slab
        if is_encoded:
            values[rows] = unpack_variable(xr.Variable(raw.dims, raw_values, raw.attrs)).to_numpy()
        slab_masks = []
        for reason, mask in _find_missing_values(raw_values, values[rows], fill_value, codes, valid_range).items():
            missing_count = int(np.count_nonzero(mask))
            if missing_count:
                slab_masks.append(_SlabMask(reason, rows, missing_count, np.packbits(mask)))
        return slab_masks

    with running() if len(slab_rows) > 1 else contextlib.nullcontext():
        slabs = ((rows, raw[rows].to_numpy() if is_encoded else values[rows]) for rows in slab_rows)
        masks = list(itertools.chain.from_iterable(parallel(decode_slab, slabs)))
    if masks and dtype.kind != "f":
        values = values.astype(float)
    missing_counts = Counter[str]()
    for reason, rows, missing_count, packed_mask in masks:
        slab = values[rows]
        slab[np.unpackbits(packed_mask, count=slab.size).view(bool).reshape(slab.shape)] = np.nan
        missing_counts[reason] += missing_count
    return values, missing_counts


def decode_variable(raw: xr.Variable, name: str, use_valid_range: bool | None) -> xr.DataArray:
    """Decode `raw`, which may be on disk, to physical units, with NaN for every missing value.

    If `use_valid_range` is None, the valid range is applied unless it appears to be stale, which raises an error.
    """
    _warn_of_unapplied_packing(name, raw)
    unpacked = unpack_variable(raw)
    if raw.dtype.kind not in "iuf" or not raw.size or not raw.ndim:
        return xr.DataArray(unpacked if raw.chunks else unpacked.load(), name=name)
    fill_value = _get_default_fill_value(raw)
    valid_range = None if use_valid_range is False else _parse_valid_range(raw, unpacked.dtype)
    if valid_range and use_valid_range is None:
        _reject_stale_range(name, raw, valid_range.low, valid_range.high)
    if raw.chunks:
        values = unpacked.data
        missing_counts = Counter[str]()
        for mask in _find_missing_values(raw.data, values, fill_value, _list_reserved_codes(raw), valid_range).values():
            values = np.where(mask, np.nan, values)
    else:
        values, missing_counts = _load_masked_values(raw, unpacked.dtype, fill_value, valid_range)
    result = xr.DataArray(xr.Variable(raw.dims, values, unpacked.attrs), name=name)
    result.encoding = unpacked.encoding
    notes = [f"{counted(count, 'value')} of `{name}` {reason}" for reason, count in missing_counts.items()]
    return noted(result, "left_out", *notes)


def load_variable(dataset: xr.Dataset, name: Hashable, use_valid_range: bool | None) -> xr.DataArray:
    """Load the variable `name` of the undecoded `dataset` into memory, and apply `decode_variable`."""
    return decode_variable(dataset.variables[name].to_base_variable().compute(), str(name), use_valid_range)


def decode_metadata(dataset: xr.Dataset) -> xr.Dataset:
    """Decode the undecoded `dataset` lazily, for its coordinates and bounds, with NaN for each unwritten float."""
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        fill_value = _get_default_fill_value(variable)
        if variable.dtype.kind == "f" and fill_value is not None and "missing_value" not in variable.attrs:
            variable.attrs["_FillValue"] = fill_value
    return unpack_dataset(dataset)
