"""Parsing of the cells that pandas leaves as text: locale-specific numbers, and dates."""

import itertools
import numbers
import re
import warnings
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from chronotope.base.errors import ChronotopeError
from chronotope.data.time import date_parsing
from chronotope.data.time.sampling_interval import STEP_TOLERANCE
from chronotope.numerics.arrays import Array

MISSING_CELLS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "missing", "–", "—", ".", "?"}
MISSING_CELLS |= {mark * count for mark in "-*" for count in range(1, 7)}
"""The text, in lower case, of a cell that means a missing value."""
FIRST_TWO_DIGIT_YEAR = 1930
"""The earliest year in which a record with two-digit years can end, as in Excel."""
TIME_OF_DAY_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
"""The `strptime` suffixes that are tried after a date format."""
THOUSANDS_SEPARATOR_PATTERN = "[ \u00a0\u202f'’]"
"""The thousands separators that cannot be a decimal mark."""
NUMBER_PATTERN = "[-+−(]?(?:[0-9.,'’ \u00a0\u202f]+(?:[eEdD][-+−]?[0-9]+)?|(?i:inf(?:inity)?))[)]?"
"""A cell that may be a number in some locale."""
GROUPED_INTEGER_TEMPLATE = r"[-+−]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+"
"""The pattern of an integer with grouped digits, to be formatted with the pattern of the thousands separator."""


def decimal_mark(cells: Iterable[str], separator: str, *, refuse: bool) -> str | None:
    """Infer the decimal mark of a table from the cells that are unambiguous.

    Parameters
    ----------
    cells
        The text of some cells of the table.
    separator
        The character that separates the cells in the file.
    refuse
        Whether to raise `ChronotopeError` if a cell such as `1,234` is ambiguous and no other cell determines the mark.

    Returns
    -------
    str or None
        The decimal mark, `"."` or `","`, or None if no cell determines it.
    """
    text = "\n".join(cells)
    ambiguous_match = None
    for mark, other_mark in (".,", ",."):
        grouped_integer = GROUPED_INTEGER_TEMPLATE.format(re.escape(mark))
        decimal_number = rf"[-+−]?[\d{other_mark}'’ \u00a0\u202f]*[{mark}]\d+(?:[eEdD][-+]?\d+)?"
        if re.search(f"^(?!{grouped_integer}$){decimal_number}$", text, re.MULTILINE):
            return mark
        if mark == "," or separator == ";":
            ambiguous_match = ambiguous_match or re.search(f"^{grouped_integer}$", text, re.MULTILINE)
    if ambiguous_match and refuse:
        raise ChronotopeError(
            f"The value {ambiguous_match[0]!r} may have a decimal mark or a thousands separator. Specify the decimal "
            'mark with decimal="." or decimal="," (--decimal).'
        )
    return None


def to_text(column: pd.Series) -> pd.Series:
    """Convert each cell to text without surrounding whitespace. A missing cell becomes the empty string."""
    if isinstance(column.dtype, pd.StringDtype):
        return column.fillna("").str.strip()
    return column.astype(object).where(column.notna(), "").astype(str).str.strip()


def factorize_cells(column: pd.Series) -> tuple[Array, pd.Series]:
    """Return each cell's index into the unique cells, and the unique cells in order of first appearance."""
    codes, unique_cells = pd.factorize(column, use_na_sentinel=False)
    # A long table has millions of rows and few unique labels, so the indices take the smallest type.
    return codes.astype(np.min_scalar_type(-len(unique_cells) - 1)), pd.Series(unique_cells)


def _normalize_number_text(text: pd.Series, decimal: str) -> pd.Series:
    """Rewrite numbers with the decimal mark `decimal` in the syntax that `pd.to_numeric` accepts."""
    other_mark = "." if decimal == "," else ","
    group_separator = f"(?:{THOUSANDS_SEPARATOR_PATTERN}|{re.escape(other_mark)})"
    is_grouped = text.str.fullmatch(GROUPED_INTEGER_TEMPLATE.format(group_separator) + rf"(?:[{decimal}]\d*)?")
    text = text.mask(is_grouped, text.str.replace(group_separator, "", regex=True))
    text = text.str.replace("−", "-")
    # Accounting notation puts a negative number in parentheses, and Fortran writes exponents with D.
    text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    text = text.str.replace(r"(\d)[dD]([-+]?\d)", r"\1e\2", regex=True)
    if decimal == ",":
        text = text.mask(text.str.contains(".", regex=False), "").str.replace(",", ".")
    return text


def parse_numbers(column: pd.Series, decimal: str) -> tuple[Array, Array]:
    """Return the cells as floats, and a mask of the invalid cells, which are neither numeric nor missing."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan), np.zeros(len(column), bool)
    if column.dtype.kind in "Mm":
        return np.full(len(column), np.nan), column.notna().to_numpy()
    # A text column usually repeats a few names or flags, so only its unique cells are parsed.
    codes, unique_cells = factorize_cells(column)
    text = to_text(unique_cells)
    values = np.full(len(text), np.nan)
    is_candidate = text.str.fullmatch(NUMBER_PATTERN).to_numpy(bool)
    if is_candidate.any():
        candidates = pd.to_numeric(_normalize_number_text(text[is_candidate], decimal), errors="coerce")
        values[is_candidate] = candidates.to_numpy(float, na_value=np.nan)
    if unique_cells.dtype == object:
        # A cell that is already a number does not depend on the decimal mark.
        is_number = np.array([isinstance(cell, numbers.Real | Decimal) for cell in unique_cells], bool)
        values = np.where(is_number, unique_cells.where(is_number).to_numpy(float, na_value=np.nan), values)
    is_invalid = np.isnan(values) & ~text.str.lower().isin(MISSING_CELLS).to_numpy()
    return values[codes], is_invalid[codes]


def _list_date_formats(cells: pd.Series) -> list[str]:
    """List the candidate date formats for `cells`, in order of priority."""
    formats = ["ISO8601"]
    sample_cells = cells.iloc[[0, len(cells) // 2, -1]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for cell, dayfirst in itertools.product(sample_cells, (False, True)):
            formats.append(guess_datetime_format(cell, dayfirst=dayfirst))
    has_time_of_day = ":" in cells.iloc[0]
    suffixes = [suffix for suffix in TIME_OF_DAY_FORMATS if bool(suffix) == has_time_of_day]
    for first, second in (("%d", "%m"), ("%m", "%d"), ("%d", "%b")):
        day_formats = [mark.join([first, second, year]) for mark in "/.- " for year in ("%y", "%Y")]
        formats += [day_format + suffix for day_format in day_formats for suffix in suffixes]
    formats += ["%y-%m-%d", "%y/%m/%d", "%b-%y", "%b %y", "%b %Y", "%B %Y", "%m/%Y", "%d%b%Y", "%YM%m"]
    # Exclude the order year-day-month, which is not in use, and formats without a year.
    return [
        candidate
        for candidate in dict.fromkeys(formats)
        if candidate and not re.match("%Y.?%d", candidate) and re.search("ISO|%[yY]", candidate)
    ]


def expand_two_digit_years(years: Array) -> Array:
    """Add the centuries to two-digit `years`, in sequence, so that they end between 1930 and 2029."""
    if np.nanmax(years) >= 100:
        return years
    filled_years = np.nan_to_num(years)
    century_offsets = -np.cumsum(np.rint(np.diff(filled_years, prepend=filled_years[0]) / 100).astype(int))
    years = years + 100 * (century_offsets - century_offsets.max())
    return np.asarray(years + (1900 if np.nanmax(years) >= FIRST_TWO_DIGIT_YEAR % 100 else 2000))


def _compute_irregular_fraction(times: Array) -> float:
    """Return the fraction of the time steps that differ from the median step by more than the tolerance."""
    steps = np.diff(times) / np.timedelta64(1, "s")
    if not len(steps):
        return 0.0
    median_step = np.median(steps)
    return float(np.mean(np.abs(steps - median_step) > STEP_TOLERANCE * np.abs(median_step)))


def format_packed_dates(column: pd.Series, date_format: str) -> pd.Series:
    """Convert numbers to text with the zeros that `date_format` implies, as in 01022023 or 2021.10."""
    example = pd.Timestamp("2000-10-10").strftime(date_format)
    decimal_count = len(example.partition(".")[2])
    text = column.astype(float).map(f"{{:0{len(example)}.{decimal_count}f}}".format)
    return text.where(column.round(decimal_count) == column, to_text(column))


def parse_dates(column: pd.Series, date_format: str | None) -> Array | None:
    """Parse the cells as dates, or return None if the first is not a date. `column` is indexed by line number."""
    cells = format_packed_dates(column, date_format) if date_format and column.dtype.kind in "iuf" else to_text(column)
    if not date_format and not re.search(r"\d\D+\d|[A-Za-z]{3}\W\d\d", cells.iloc[0]):
        return None
    dates_by_format: dict[str, Array] = {}
    failure_index = None
    for candidate in [date_format] if date_format else _list_date_formats(cells):
        if not date_format and np.isnat(date_parsing.parse_dates(cells.iloc[:1], candidate)[0]):
            continue
        dates = date_parsing.parse_dates(cells, candidate)
        if np.isnat(dates).any():
            failure_index = max(failure_index or 0, int(np.isnat(dates).argmax()))
            continue
        if "%y" in candidate:
            years = dates.astype("M8[Y]").astype(int) + 1970
            dates = date_parsing.add_months(dates, 12 * (expand_two_digit_years(years % 100) - years))
        if not any(np.array_equal(dates, other_dates) for other_dates in dates_by_format.values()):
            dates_by_format[candidate] = dates
        if candidate == "ISO8601":
            break
    if not dates_by_format:
        if failure_index is None:
            return None
        raise ChronotopeError(
            f"Line {column.index[failure_index]}: {cells.iloc[failure_index]!r} is not a date in "
            "the format of the preceding lines. Correct or remove that line, or pass date_format= (--date-format)."
        )
    if len(dates_by_format) == 1:
        return next(iter(dates_by_format.values()))
    # Once the dates cross the end of a year, at most one of day-first and month-first gives regular steps.
    irregularity = {candidate: _compute_irregular_fraction(dates) for candidate, dates in dates_by_format.items()}
    best_format, second_format = sorted(irregularity, key=irregularity.__getitem__)[:2]
    if irregularity[best_format] == irregularity[second_format]:
        raise ChronotopeError(
            f"Line {column.index[-1]}: the date {cells.iloc[-1]!r} can be read as {best_format} or as "
            f"{second_format}. Pass one of them as date_format= (--date-format)."
        )
    return dates_by_format[best_format]
