"""CSV output that is safe to open in a spreadsheet."""

import os

import pandas as pd

from chronotope.base.atomic import write_atomically

FORMULA_PREFIXES = tuple("=+-@\t\r")
"""The leading characters that make a spreadsheet evaluate a cell as a formula."""


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `table` atomically, with its index as the first columns."""
    table = table.reset_index()
    text_columns = table.select_dtypes(exclude=["number", "bool", "datetime", "timedelta"]).columns
    table[text_columns] = table[text_columns].map(_escape_formula)
    with write_atomically(path) as temporary_path:
        table.rename(columns=_escape_formula).to_csv(temporary_path, index=False, compression=None)
