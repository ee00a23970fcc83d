"""Fill values, which stand for missing data: masking of declared ones, and heuristic detection of undeclared ones."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.data.conversion.cell_statistics import CellStatistics
from chronotope.numerics.arrays import Array, computed, find_nearest_indices

NETCDF_DEFAULT_FILL_VALUE = 9.969209968386869e36
"""The value of a netCDF float that was never written. It is never a measurement."""
RELATIVE_TOLERANCE = 1e-6
"""The relative error of a fill value after conversion to float32, or after packing."""

_REPEATED_DIGITS = [
    digit * (10**length - 1) / 9 / 10**decimals
    for digit in (9, 8, 7)
    for length in range(2, 11)
    for decimals in range(4)
]
_MAGNITUDES = [
    *(value for value in _REPEATED_DIGITS if value > 770 or str(value).startswith(("9.", "99."))),
    *(10.0**power for power in range(9, 39)),
]
_INTEGER_CODES = (-9, 255, 32766, 32767, -32767, -32768, 65535, 2**31 - 1, 1 - 2**31, -(2**31))
CONVENTIONAL_FILL_VALUES = np.unique(
    [*(sign * value for value in _MAGNITUDES for sign in (1, -1)), *_INTEGER_CODES, NETCDF_DEFAULT_FILL_VALUE]
)
"""Common fill values, such as −999, 99.99, 32767 and 10²⁰, in increasing order."""

MIN_SEPARATION_IN_DEVIATIONS = 3
"""A repeated conventional value is a fill value if it is this many standard deviations from every other value."""
MIN_SEPARATION_IN_RANGES = 5
"""Any other repeated value is a fill value if its distance from the other values is this many times their range."""
MAX_CANDIDATES = 8
"""The number of conventional values that are tested in one variable, most frequent first."""
MAX_SAMPLE_SIZE = 2**22
"""The number of values that are sampled from the cells that hold a candidate, to test it."""


def _is_close(values: Array, code: float) -> Array:
    """Return where `values` equal `code` within `RELATIVE_TOLERANCE`."""
    tolerance = RELATIVE_TOLERANCE * abs(code)
    return (values >= code - tolerance) & (values <= code + tolerance)


def mask_fill_values(values: Array, codes: Sequence[float]) -> Array:
    """Replace each of `codes` in the floating-point `values` with NaN."""
    for code in codes:
        values = np.where(_is_close(values, np.float64(code)), np.nan, values).astype(values.dtype, copy=False)
    return values


def get_declared_fill_values(attributes: Mapping[Hashable, Any]) -> list[float]:
    """Return the fill values in a variable's `attributes`, which remain there if xarray has not decoded it."""
    declared = [np.ravel(attributes.get(key, [])) for key in ("_FillValue", "missing_value")]
    return [float(code) for codes in declared if codes.dtype.kind in "iuf" for code in codes if np.isfinite(code)]


def is_conventional_fill_value(values: Array) -> Array:
    """Return whether each value is one of `CONVENTIONAL_FILL_VALUES`."""
    nearest = CONVENTIONAL_FILL_VALUES[find_nearest_indices(CONVENTIONAL_FILL_VALUES, values)]
    return np.asarray(np.abs(values - nearest) <= RELATIVE_TOLERANCE * np.abs(nearest))


def _list_candidates(statistics: CellStatistics) -> list[float]:
    """List the conventional fill values among the cells' extremes, then the global minimum and maximum."""
    has_data = statistics.has_data
    extremes = np.concatenate([statistics.minima[has_data], statistics.maxima[has_data]]).astype(float)
    values, counts = np.unique(extremes[is_conventional_fill_value(extremes)], return_counts=True)
    candidates: list[float] = values[np.argsort(-counts, kind="stable")][:MAX_CANDIDATES].tolist()
    global_extremes = dict.fromkeys([float(extremes.min()), float(extremes.max())])
    return candidates + [value for value in global_extremes if value not in candidates]


def _is_fill_value(candidate: float, values: Array, statistics: CellStatistics) -> bool:
    """Return whether `candidate` is an outlier in the cells of `values` (time, cell) that have it as an extreme."""
    minima = statistics.minima
    maxima = statistics.maxima
    is_extreme = (minima == candidate) | (maxima == candidate)
    # A value inside the range of many other cells is a measurement that happens to be some cell's extreme.
    interior_minima = minima[(minima < candidate) & (maxima > candidate)]
    interior_count = np.count_nonzero(~is_conventional_fill_value(interior_minima)) if len(interior_minima) else 0
    if interior_count > 2 * is_extreme.sum():
        return False
    is_conventional = bool(is_conventional_fill_value(np.array(candidate)))
    varying_cells = np.flatnonzero(is_extreme & (minima < maxima))
    if not np.any(minima < maxima):
        # In a single snapshot every cell is constant, so the candidate is compared with the other cells.
        return not is_extreme[statistics.has_data].all() and _is_outlier(
            candidate, minima, is_conventional=is_conventional
        )
    if not len(varying_cells):
        is_in_every_cell = is_extreme[statistics.has_data].all()
        return is_conventional and abs(candidate) > 90 and not interior_count and not is_in_every_cell
    max_cell_count = max(MAX_SAMPLE_SIZE // len(values), 1)
    (sample,) = computed(values[:, varying_cells[:max_cell_count]])
    return _is_outlier(candidate, sample, is_conventional=is_conventional)


def _is_outlier(candidate: float, sample: Array, *, is_conventional: bool) -> bool:
    """Return whether `candidate` is far from the other values in `sample`. A conventional value need be less far."""
    is_candidate = sample == candidate
    others = sample[~is_candidate & ~np.isnan(sample)].astype(float)
    if is_conventional:
        # Measurements may surround the candidate within the tolerance, so only values beyond it are other codes.
        is_other_code = is_conventional_fill_value(others) & (np.abs(others) > 90) & ~_is_close(others, candidate)
        if not is_other_code.all():
            others = others[~is_other_code]
    value_range = np.ptp(others) if len(others) else 0
    if not value_range:
        return is_conventional and abs(candidate) > 900
    distance = np.abs(others - candidate).min()
    is_repeated = is_candidate.sum() > 1
    if is_conventional and is_repeated:
        return bool(distance > min(MIN_SEPARATION_IN_DEVIATIONS * others.std(), value_range))
    if is_conventional:
        return bool(distance > value_range and abs(candidate) > 90)
    is_repeated_outlier = (
        is_repeated and distance > MIN_SEPARATION_IN_RANGES * value_range and is_candidate.mean() < 0.5
    )
    return bool(is_repeated_outlier or distance > 1e6 * value_range)


def detect_fill_values(values: Array, statistics: CellStatistics) -> list[float]:
    """Find the numbers in `values` (time, cell) that can only be fill values."""
    if not statistics.has_data.any():
        return []
    return [candidate for candidate in _list_candidates(statistics) if _is_fill_value(candidate, values, statistics)]


def is_missing_by_convention(code: float, attributes: Mapping[Hashable, Any]) -> bool:
    """Return whether `code` is netCDF's default fill value or is outside the valid range. xarray masks neither."""
    valid_min, valid_max = np.resize(attributes.get("valid_range", [-np.inf, np.inf]), 2)
    valid_min = attributes.get("valid_min", valid_min)
    valid_max = attributes.get("valid_max", valid_max)
    is_invalid = np.asarray([valid_min, valid_max]).dtype.kind in "iuf" and not valid_min <= code <= valid_max
    return is_invalid or bool(_is_close(np.array(code), NETCDF_DEFAULT_FILL_VALUE))


def make_fill_value_error(codes: Sequence[float], name: Hashable) -> ChronotopeError:
    """Make the error for the undeclared fill values `codes` of the variable `name`."""
    text = ", ".join(f"{code:.7g}" for code in codes)
    subject = "The data hold" if name is None else f"`{name}` holds"
    return ChronotopeError(
        f"{subject} the value {text}, far from all other values, as a code "
        f"for missing data would be. If it is one, give fill_values=[{text}] to ct.Field or ct.read "
        f"(--fill-values={text.replace(' ', '')}). If it is a measurement, give fill_values=[] (--fill-values=none)."
    )
