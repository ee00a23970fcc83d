"""The `Table` class, which parses the columns of a DataFrame as numbers or as labels."""

import functools
import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal

import attrs
import numpy as np
import pandas as pd

from chronotope.base.errors import ChronotopeError, unknown, warn
from chronotope.data.tables import cell_parsing
from chronotope.numerics.arrays import Array

INTEGER_LABEL_PATTERN = r"-?(0|[1-9]\d*)([.,]0*)?|-?\d(\.\d+[eE][-+]?|[eE][-+])\d+"
"""An integer as programs write it: 7, 7.0, 7E+00 or 7.000e0. Other spellings, such as 007 or 7E1, are identifiers."""


def _warn_of_similar_labels(labels: pd.Series) -> None:
    """Warn if two of the unique `labels` differ only in letter case, character width or a final full stop."""
    keys = labels.str.normalize("NFKC").str.lower().str.rstrip(".")
    for key in keys[keys.duplicated() & (keys != "")].iloc[:1]:
        warn(
            f"The labels {labels[keys == key].tolist()} differ only in letter case, character width or a final full "
            "stop, and are read as distinct. If they mean the same, spell them alike."
        )


@attrs.frozen(slots=False, eq=False)
class Table:
    """A DataFrame whose columns are addressed by integer index. Error messages use its index as line numbers."""

    frame: pd.DataFrame
    _filtered_columns: dict[object, list[int]] = attrs.field(factory=dict, init=False, repr=False)
    _factorized_columns: dict[int, tuple[Array, pd.Series]] = attrs.field(factory=dict, init=False, repr=False)

    @functools.cached_property
    def names(self) -> list[str]:
        """The column names as strings."""
        return [str(name) for name in self.frame.columns.tolist()]

    @property
    def has_header(self) -> bool:
        """Whether the columns have names, as opposed to a `RangeIndex`."""
        return not isinstance(self.frame.columns, pd.RangeIndex)

    @property
    def decimal(self) -> str:
        """The decimal mark of text cells, which a reader may set in `frame.attrs`."""
        return str(self.frame.attrs.get("decimal", "."))

    @functools.cached_property
    def text_columns(self) -> list[int]:
        """The indices of the columns that contain text or dates, and no numbers."""
        kinds = [dtype.kind for dtype in self.frame.dtypes]
        return [
            column
            for column, kind in enumerate(kinds)
            if kind in "Mm" or (kind not in "biufc" and self._is_text_column(column))
        ]

    def _is_text_column(self, column: int) -> bool:
        # The first cells identify a column of numbers or of dates, which would be slow to parse in full.
        first_cells = self.get_column(column).iloc[:1000].dropna()
        values, is_invalid = cell_parsing.parse_numbers(first_cells, self.decimal)
        if np.isfinite(values).any():
            return False
        if is_invalid.all() and first_cells.nunique() > 100:
            return True
        values, is_invalid = cell_parsing.parse_numbers(self.factorize_column(column)[1], self.decimal)
        return bool(is_invalid.any() and np.isnan(values).all())

    def mask_strings(self, missing_strings: Sequence[str]) -> "Table":
        """Return a copy in which the cells that equal one of `missing_strings` are missing."""
        if not missing_strings:
            return self
        frame = self.frame.copy(deep=False)
        for column, dtype in enumerate(frame.dtypes):
            if dtype.kind == "O":
                cells = self.get_column(column)
                frame.isetitem(column, cells.mask(cell_parsing.to_text(cells).isin(missing_strings)))
        return Table(frame)

    def get_column(self, column: int) -> pd.Series:
        """Return the cells of the column with the index `column`."""
        return self.frame.iloc[:, column]

    def factorize_column(self, column: int) -> tuple[Array, pd.Series]:
        """Return each row's index into the unique cells of `column`, and those cells. The result is cached."""
        if column not in self._factorized_columns:
            self._factorized_columns[column] = cell_parsing.factorize_cells(self.get_column(column))
        return self._factorized_columns[column]

    def find_column(self, name: Hashable) -> int:
        """Return the index of the column `name`, preferring an exact match to a case-insensitive one."""
        lowercase_names = [column_name.lower() for column_name in self.names]
        for names, target in ((self.names, str(name)), (lowercase_names, str(name).lower())):
            if names.count(target) > 1:
                raise ChronotopeError(f"The table has {names.count(target)} columns named {name!r}. Rename them.")
            if target in names:
                return names.index(target)
        raise unknown("column", name, self.names)

    def match_columns(self, pattern: str) -> list[int]:
        """Return the indices of the columns whose names fully match `pattern`, ignoring case."""
        return self.filter_columns(re.compile(pattern, re.IGNORECASE).fullmatch)

    def filter_columns(self, predicate: Callable[[str], object]) -> list[int]:
        """Return the indices of the columns whose names satisfy `predicate`. The result is cached."""
        if predicate not in self._filtered_columns:
            self._filtered_columns[predicate] = [*itertools.compress(itertools.count(), map(predicate, self.names))]
        return list(self._filtered_columns[predicate])

    def parse_column(self, column: int) -> tuple[Array, Array]:
        """Return a column as floats, and a mask of the invalid cells, which are neither numeric nor missing."""
        return cell_parsing.parse_numbers(self.get_column(column), self.decimal)

    def parse_dates(self, column: int, date_format: str | None) -> Array | None:
        """Parse the text of `column` as dates, or return None if its first cell is not a date."""
        cells = self.get_column(column)
        if not cells.iloc[:20_000].duplicated().any():
            return cell_parsing.parse_dates(cells, date_format)
        codes, unique_cells = self.factorize_column(column)
        # The codes are in order of first appearance, so their running maximum locates the line of each unique cell.
        first_rows = np.searchsorted(np.maximum.accumulate(codes), np.arange(len(unique_cells), dtype=codes.dtype))
        dates = cell_parsing.parse_dates(unique_cells.set_axis(cells.index[first_rows]), date_format)
        return None if dates is None else dates[codes]

    def make_cell_error(self, column: int, is_invalid: Array, description: str) -> ChronotopeError:
        """Build the error for the first cell of `column` where `is_invalid` is True. `description` ends the message."""
        row = int(is_invalid.argmax())
        cell = cell_parsing.to_text(self.get_column(column).iloc[row : row + 1]).iloc[0]
        return ChronotopeError(
            f"Line {self.frame.index[row]}: {cell!r} in the column {self.names[column]!r} {description}"
        )

    def to_numbers(self, columns: Sequence[int]) -> Array:
        """Convert `columns` to an array (row, column). An invalid cell raises an error that gives its line number."""
        if not columns:
            raise ChronotopeError(
                'The table has no columns of numbers. If it is a sequence of states, pass kind="labels" (--kind).'
            )
        dtypes = self.frame.dtypes.to_numpy()[list(columns)]
        kinds = {dtype.kind for dtype in dtypes}
        result_dtype: type = float
        if "c" in kinds:
            result_dtype = complex
        elif all(dtype == np.float32 for dtype in dtypes):
            result_dtype = np.float32
        if kinds <= set("biufc"):
            are_numpy_dtypes = all(isinstance(dtype, np.dtype) for dtype in dtypes)
            na_options = {} if are_numpy_dtypes else {"na_value": np.nan}
            return np.asarray(self.frame.iloc[:, list(columns)].to_numpy(result_dtype, **na_options))
        values: Array = np.empty((len(columns), len(self.frame)), result_dtype)
        for index, column in enumerate(columns):
            values[index], is_invalid = self.parse_column(column)
            if is_invalid.any():
                raise self.make_cell_error(
                    column,
                    is_invalid,
                    "is not a number. Correct it; or, if it marks a missing value, add it to fill_values= "
                    "(--fill-values); or select other columns with variable= (--variable).",
                )
        return values.T

    def factorize_labels(self, columns: Sequence[int]) -> tuple[Array, Array]:
        """Concatenate `columns`, and return each cell's index into the unique labels, and the unique labels.

        The labels are integers if every cell is an integer, and strings otherwise. An empty cell has the label None.
        """
        cells = pd.concat([self.get_column(column) for column in columns])
        codes, unique_cells = cell_parsing.factorize_cells(cells) if columns[1:] else self.factorize_column(columns[0])
        if unique_cells.dtype.kind == "i" and not unique_cells.hasnans:
            return codes, unique_cells.to_numpy(np.int64)
        # Cells that differ only in surrounding whitespace or in the composition of their accents are one label.
        text_codes, text = cell_parsing.factorize_cells(cell_parsing.to_text(unique_cells).str.normalize("NFC"))
        codes = text_codes[codes]
        is_integer = text.str.fullmatch(INTEGER_LABEL_PATTERN).to_numpy(bool)
        is_missing = text.str.lower().isin(cell_parsing.MISSING_CELLS).to_numpy()
        if is_integer.any() and np.all(is_integer | is_missing):
            values = [Decimal(cell.replace(",", ".")) for cell in text.where(is_integer, "0").tolist()]
            if all(value == int(value) for value in values):
                labels = np.array([*map(int, values)])
                return codes, np.where(is_missing, np.array(None), labels) if is_missing.any() else labels
        is_word = cell_parsing.parse_numbers(text, self.decimal)[1]
        if np.count_nonzero(is_word[codes]) == 1 and is_integer[codes].mean() > 0.9:
            row = is_word[codes].argmax()
            raise ChronotopeError(
                f"Line {cells.index[row]}: {text.iloc[codes[row]]!r} is the only label that is not a number. Correct "
                "or remove that line."
            )
        _warn_of_similar_labels(text)
        return codes, np.array([cell or None for cell in text.tolist()], object)

    def to_labels(self, columns: Sequence[int]) -> list[Array]:
        """Return one array (row,) of labels for each of `columns`."""
        if all(self.frame.dtypes.iloc[column] == np.int64 for column in columns):
            return [self.get_column(column).to_numpy() for column in columns]
        codes, labels = self.factorize_labels(columns)
        return np.split(labels[codes], len(columns))
