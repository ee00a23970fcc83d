"""The files that match a pattern, in the order of the numbers or dates in their names."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from chronotope.base.errors import ChronotopeError
from chronotope.data.time import date_parsing
from chronotope.numerics.arrays import Array

MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTHS_BY_NAME = {name[:length]: month for month, name in enumerate(MONTH_NAMES, 1) for length in (3, None)}

_NUMBER = r"-?\d+(\.\d+)?(e[-+]\d+)?"
_SEPARATOR = r"[-_. /\\]"
_YEAR = r"(?P<year>(?:1[89]|2[01])\d\d)"
_MONTH_NAME = rf"(?<![a-z])(?:{'|'.join(MONTHS_BY_NAME)})(?![a-z])"
_MONTH = rf"(?P<month>\d\d|{_MONTH_NAME})"
_DAY = r"(?P<day>\d\d)"
_MINUTE = r"[-_:.h]?(?P<minute>[0-5]\d)"
_SECOND = r"[-_:.m]?(?P<second>[0-5]\d)(?:[-_.]?(?P<fraction>(?<=\.)\d+|\d{3}|\d{6}))?"
_HOUR = r"(?P<hour>[01]\d|2[0-3])"
_TIME_OF_DAY = rf"(?:[-_. t]?{_HOUR}(?:{_MINUTE}(?:{_SECOND})?)?)?"
ISO_DATE_PATTERN = rf"{_YEAR}{_SEPARATOR}{_MONTH}{_SEPARATOR}{_DAY}"
"""A date that cannot be a counter."""
TIMESTAMP_PATTERNS = (
    rf"{_YEAR}{_SEPARATOR}?{_MONTH}{_SEPARATOR}?{_DAY}{_TIME_OF_DAY}",
    rf"{_DAY}{_SEPARATOR}?{_MONTH}{_SEPARATOR}?{_YEAR}{_TIME_OF_DAY}",
    rf"{_MONTH}{_SEPARATOR}?{_DAY}{_SEPARATOR}?{_YEAR}{_TIME_OF_DAY}",
    rf"{_YEAR}{_SEPARATOR}?(?P<day_of_year>[0-3]\d\d){_TIME_OF_DAY}",
    rf"{_YEAR}{_SEPARATOR}?{_MONTH}",
    rf"{_MONTH}{_SEPARATOR}?{_YEAR}",
    rf"(?P<month>{_MONTH_NAME})",
    rf"{_HOUR}{_MINUTE}{_SECOND}",
)
"""The other forms of a date or a time of day in a file name, most of which a counter may also match."""
TIME_LABEL_REGEX = re.compile(rf"(?<![a-z\d])t(?:ime)?[_=]?((?>{_NUMBER}))(?!_\d)")
"""A number that is marked as a time, as in `t=0.5` or `ts_12_t_600`. That in `t_0_5` is ambiguous."""
COUNTER_LIMITS = (10**3, 10**4, 2**16, 10**5, 10**6)
"""The numbers at which a counter of three to six digits, or of 16 bits, wraps."""
STEP_TOLERANCE = 0.25
"""The relative deviation from the median step up to which a step is regular, which admits calendar months."""


def _pad_numbers(name: str) -> str:
    """Pad each number in `name` with zeros, which gives a key for natural sorting."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _strip_common_text(names: Sequence[str]) -> tuple[str, list[str]]:
    """Return the common prefix of `names`, and each name without it or the common suffix. No digit string is split."""
    prefix = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071 (a prefix of characters is intended)
    reversed_tails = [name[len(prefix) :][::-1] for name in names]
    suffix_length = len(os.path.commonprefix(reversed_tails).rstrip("0123456789"))  # noqa: RUF071
    return prefix, [tail[suffix_length:][::-1] for tail in reversed_tails]


def _are_decimal_fractions(digit_strings: Sequence[str]) -> bool:
    """Return whether `digit_strings` have the form of fractions such as 0, 25 and 5, and not that of a counter."""
    has_mixed_widths = len(set(map(len, digit_strings))) > 1
    return has_mixed_widths and not any(digits.endswith("0") and digits != "0" for digits in digit_strings)


def _replace_decimal_marks(name: str) -> str:
    """Convert each number such as 0p5 in `name` to 0.5."""
    return re.sub(r"(?<=\d)p(?=\d)", ".", name)


def _parse_numbers(names: Sequence[str], *, allow_trailing_text: bool) -> Array | None:
    """Return the number at which `names` first differ. It may have a sign, a fraction (0.5 or 0p5) and an exponent."""
    prefix, texts = _strip_common_text([_replace_decimal_marks(name) for name in names])
    matches = [(re.match if allow_trailing_text else re.fullmatch)(_NUMBER, text) for text in texts]
    texts = [match[0] for match in matches if match]
    if len(texts) < len(names):
        return None
    integer_part = re.search(r"\d+\.$", prefix)
    if integer_part and all(map(str.isdigit, texts)) and _are_decimal_fractions(texts):
        texts = [integer_part[0] + text for text in texts]
    return np.array(texts, float)


def _unwrap_cycle(numbers: Array, period: int) -> Array:
    """Continue `numbers` past `period`, if they are a short range that wraps around it, as 9998, 9999 and 0001 do.

    The range must be under half of `period`, and lack fewer steps at the wrap than it has numbers.
    """
    values = np.sort(numbers)
    steps = np.diff(values)
    wrap_step = values[0] + period - values[-1]
    if values[0] < 0 or len(values) < 3 or steps.max() <= period / 2 or not 0 < wrap_step <= len(values) * steps.min():
        return numbers
    return np.where(numbers <= values[steps.argmax()], numbers + period, numbers)


def _unwrap_counter(numbers: Array) -> Array:
    """Apply `_unwrap_cycle` at the first of `COUNTER_LIMITS` above `numbers`. Cameras skip the number 0."""
    limit = next((limit for limit in COUNTER_LIMITS if limit > numbers.max()), None)
    return numbers if limit is None else _unwrap_cycle(numbers, limit - int(numbers.min() == 1))


def _convert_timestamp(fields: dict[str, str | None]) -> pd.Timestamp:
    """Convert the named groups `fields` of a timestamp pattern. An invalid date raises a ValueError."""
    month = fields.get("month") or "1"
    year, day, day_of_year = (int(fields.get(key) or 1) for key in ("year", "day", "day_of_year"))
    hour, minute, second = (int(fields.get(key) or 0) for key in ("hour", "minute", "second"))
    microsecond = int((fields.get("fraction") or "").ljust(6, "0")[:6])
    start = pd.Timestamp(year, MONTHS_BY_NAME.get(month) or int(month), day, hour, minute, second, microsecond)
    timestamp = start + np.timedelta64(day_of_year - 1, "D")
    if timestamp.year != year:
        raise ValueError(f"The year {year} has no day {day_of_year}.")
    return timestamp


def _parse_timestamps(names: Sequence[str], pattern: str) -> Array | None:
    """Return the last match of `pattern` in each of `names`: a date, a time of day or, failing both, a month's number.

    Names that also differ elsewhere must be in chronological order already.
    """
    regex = re.compile(rf"(?<!\d){pattern}(?!\d)")
    timestamps = []
    for name in names:
        matches = list(regex.finditer(name.lower()))
        try:
            timestamps.append(_convert_timestamp(matches[-1].groupdict()).to_datetime64())
        except (IndexError, ValueError):
            return None
    dates = np.array(timestamps, "datetime64[us]")
    if len({regex.sub("", name.lower()) for name in names}) > 1 and not np.all(dates[1:] > dates[:-1]):
        return None
    if "year" in regex.groupindex:
        return dates.astype("datetime64[ns]")
    if "hour" in regex.groupindex:
        microseconds = (dates - dates.astype("datetime64[D]")).astype(np.int64)
        return _unwrap_cycle(microseconds, 86_400 * 10**6).astype("timedelta64[us]")
    return _unwrap_cycle(dates.astype("datetime64[M]").astype(np.int64) % 12, 12)


def _mask_numbers(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _parse_last_counter(names: Sequence[str]) -> Array | None:
    """Return the last integer that varies among `names`, or None unless they differ in integers alone."""
    if len(set(map(_mask_numbers, names))) > 1:
        return None
    integers = np.array([re.findall(r"\d+", name) for name in names], float)
    varying_columns = integers[:, np.ptp(integers, axis=0) > 0]
    return varying_columns[:, -1] if varying_columns.size else None


def _generate_label_candidates(names: Sequence[str]) -> Iterator[Array | None]:
    """Yield each interpretation of `names` as labels, from the most plausible, or None where one does not apply."""
    yield _parse_timestamps(names, ISO_DATE_PATTERN)
    numbers = _parse_numbers(names, allow_trailing_text=False)
    yield None if numbers is None else date_parsing.parse_compact_dates(numbers)
    has_fixed_width = len(set(map(len, names))) == 1
    yield _unwrap_counter(numbers) if numbers is not None and has_fixed_width else numbers
    for pattern in TIMESTAMP_PATTERNS:
        yield _parse_timestamps(names, pattern)


def _are_distinct(labels: Array) -> bool:
    return len(np.unique(labels)) == len(labels)


def _compute_regularity(labels: Array) -> float:
    """Return the fraction of the steps between the sorted `labels` that are close to their median."""
    steps = np.diff(np.sort(labels)).astype(float)
    return float(np.mean(np.abs(steps / np.median(steps) - 1) <= STEP_TOLERANCE))


def parse_file_labels(paths: Sequence[Path]) -> Array | None:
    """Return a distinct number, date or time of day from each of `paths`, or None if their names have none.

    Of several interpretations, the most evenly spaced is selected: 115950, 120000 and 120010 are times of day.
    """
    names = [str(path) for path in paths]
    candidates = [
        labels for labels in _generate_label_candidates(names) if labels is not None and _are_distinct(labels)
    ]
    if not candidates:
        leading_numbers = _parse_numbers(names, allow_trailing_text=True)
        if leading_numbers is not None and _are_distinct(leading_numbers):
            return leading_numbers
    counter = _parse_last_counter(names)
    if counter is not None and np.all(np.diff(counter) > 0):
        candidates.append(counter)
    return max(candidates, key=_compute_regularity, default=None)


def parse_file_times(paths: Sequence[Path], labels: Array | None) -> Array | None:
    """Return the numbers in the ordered `paths` that are times and not counters, or None if there are none.

    Such numbers are marked `t` or `time`, or else are the `labels` from `parse_file_labels`, if those have fractions.
    """
    if labels is not None and labels.dtype.kind != "f":
        return None
    matches = [TIME_LABEL_REGEX.search(_replace_decimal_marks(path.name.lower())) for path in paths]
    marked_times = np.array([match[1] for match in matches if match], float)
    if len(marked_times) == len(paths) and np.all(np.diff(marked_times) > 0):
        return marked_times
    return labels if labels is not None and np.any(labels % 1) else None


def compute_sequence_indices(paths: Sequence[Path]) -> Array:
    """Return increasing indices for `paths` that have no labels. One index is skipped wherever a counter restarts.

    Raise an error if some names form a numbered sequence and others do not belong to it.
    """
    names = [str(path) for path in paths]
    templates = list(map(_mask_numbers, names))
    common_template, file_count = Counter(templates).most_common(1)[0]
    if 1 < file_count < len(names):
        stray_name = next(name for name in names if _mask_numbers(name) != common_template)
        raise ChronotopeError(
            f"{stray_name} is not named like {names[templates.index(common_template)]}, so the files are not one "
            'sequence of snapshots. Use a narrower pattern, such as "frame[0-9][0-9].png".'
        )
    counter = _parse_last_counter(names)
    if counter is None:
        return np.arange(len(names))
    return np.append(0, np.cumsum(1 + (np.diff(counter) <= 0)))


def find_matching_files(path: str | os.PathLike[str]) -> list[Path]:
    """Return `path` if it exists, or else its matches as a glob pattern, in numeric order: `run2` before `run10`."""
    if not isinstance(path, str | os.PathLike):
        raise ChronotopeError(f'`path` must be one file or a pattern such as "run*.nc", not {path!r}.')
    expanded_path = Path(path).expanduser()
    names = [str(expanded_path)] if expanded_path.exists() else glob.glob(str(expanded_path))  # noqa: PTH207
    paths = [Path(name) for name in sorted(names, key=_pad_numbers)]
    labels = parse_file_labels(paths) if len(paths) > 1 else None
    return paths if labels is None else [paths[index] for index in np.argsort(labels)]
