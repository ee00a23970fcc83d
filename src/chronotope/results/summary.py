"""`Summary`, the text and HTML representation of a result."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping

import attrs
import numpy as np

from chronotope.numerics.arrays import Array, invert_positive

MAX_ROWS = 40
"""The longest table that is shown in full. A longer one would push its title and notes off the screen."""
HEAD_ROWS = 20
"""The number of leading rows that a truncated table shows."""
TAIL_ROWS = 5
"""The number of trailing rows that a truncated table shows."""
VALUE_DIGITS = 4
"""The number of significant digits of a value."""
ERROR_DIGITS = 2
"""The number of significant digits in a column whose heading contains "error"."""
SPARKLINE_LEVELS = "_.-~^"
"""The characters of a sparkline, from the lowest value to the highest. They are ASCII, which any console prints."""
SPARKLINE_LENGTH = 20
"""The most characters in a sparkline."""


def format_sparklines(curves: Array) -> list[str]:
    """Draw each of `curves` (curve, sample) as a line of text, in which the middle character stands for 0."""
    indices = np.linspace(0, curves.shape[1] - 1, min(curves.shape[1], SPARKLINE_LENGTH)).round().astype(int)
    middle = len(SPARKLINE_LEVELS) // 2
    scaled = curves * invert_positive(np.abs(curves).max(axis=1, keepdims=True))
    levels = middle + np.rint(middle * scaled[:, indices]).astype(int)
    return ["".join(SPARKLINE_LEVELS[level] for level in row) for row in levels]


def format_intervals(estimates: Array) -> list[str]:
    """Format each column of `estimates` (3, item), which holds a value and the bounds of its interval, if any."""
    return [
        f"{value:.4g}" if np.isnan(lower) else f"{value:.4g} ({lower:.3g} to {upper:.3g})"
        for value, lower, upper in estimates.T
    ]


def _format_value(value: object, digits: int) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float | np.floating) else str(value)


def _format_column(heading: str, values: object) -> list[str]:
    digits = ERROR_DIGITS if "error" in heading else VALUE_DIGITS
    return [_format_value(value, digits) for value in np.asarray(values)]


def _format_html_row(cells: Iterable[str], tag: str, alignment: str = "right") -> str:
    content = "".join(f'<{tag} style="text-align:{alignment}">{html.escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{content}</tr>"


@attrs.frozen
class Summary:
    """What a result prints, in a terminal or a notebook.

    Parameters
    ----------
    title
        The first line.
    notes
        Text by topic, on how the data were read and what was chosen.
    columns
        The cells of the table by heading, with every row.
    """

    title: str
    notes: dict[str, str]
    columns: dict[str, list[str]]

    @classmethod
    def of(cls, title: str, notes: Mapping[str, object], columns: Mapping[str, object]) -> Summary:
        """Make a summary from numbers, which are rounded for print.

        Parameters
        ----------
        title
            The first line.
        notes
            Values by topic. Arrays and None are left out.
        columns
            Equally long arrays by heading. One that is None is left out.
        """
        scalars = {key: value for key, value in notes.items() if value is not None and not getattr(value, "ndim", 0)}
        return cls(
            title,
            {key.replace("_", " "): _format_value(value, VALUE_DIGITS) for key, value in scalars.items()},
            {heading: _format_column(heading, values) for heading, values in columns.items() if values is not None},
        )

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """The rows that are shown. A table of over 40 shows its first 20 and its last 5, with a row of dots between."""
        rows = list(zip(*self.columns.values(), strict=True))
        if len(rows) <= MAX_ROWS:
            return rows
        ellipsis_row = ("...",) * len(self.columns)
        return [*rows[:HEAD_ROWS], ellipsis_row, *rows[-TAIL_ROWS:]]

    def __str__(self) -> str:
        widths = [max(map(len, [heading, *cells])) for heading, cells in self.columns.items()]
        table_lines = ["  ".join(map(str.rjust, row, widths)) for row in [tuple(self.columns), *self.rows]]
        note_lines = [f"  {key}: {value}" for key, value in self.notes.items()]
        return "\n".join([self.title, *note_lines, "", *table_lines])

    def as_html(self) -> str:
        """Return the table as HTML, followed by a collapsible list of the notes."""
        header = _format_html_row(self.columns, "th")
        body = "".join(_format_html_row(cells, "td") for cells in self.rows)
        content = f"<p><b>{html.escape(self.title)}</b></p>"
        content += f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"
        if self.notes:
            notes = "".join(_format_html_row(cells, "td", "left") for cells in self.notes.items())
            content += "<details><summary>How the data were read, and what was chosen</summary>"
            content += f"<table>{notes}</table></details>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
