"""Tables as CSV and Markdown, and atomic writing of them and of figures."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from chronotope.base.atomic import write_atomically

MARKUP_CHARACTERS = "|<>&[]*`\\"
FORMULA_PREFIXES = tuple("=+-@")


def _format_cell(value: object) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _escape_markdown(text: str) -> str:
    single_line = " ".join(text.split())
    return "".join(f"&#{ord(character)};" if character in MARKUP_CHARACTERS else character for character in single_line)


def _escape_formula(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value


def format_markdown(table: pd.DataFrame) -> str:
    """Format `table` as Markdown, with the markup characters in its cells escaped."""
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    lines = []
    for row in rows:
        cells = [_escape_markdown(_format_cell(value)) for value in row]
        lines.append(f"| {' | '.join(cells)} |\n")
    return "".join(lines)


def write_file(path: Path, content: str | Figure) -> None:
    """Write text or a figure to `path` atomically, and create its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        if isinstance(content, Figure):
            content.savefig(temporary_path, dpi=110)
        else:
            temporary_path.write_text(content, encoding="utf-8")


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write `table` to `path` as CSV and as Markdown, and print it.

    Text in the CSV file is escaped, so that a spreadsheet evaluates no cell as a formula.
    """
    escaped_table = table.map(_escape_formula).rename(columns=_escape_formula)
    write_file(path.with_suffix(".csv"), escaped_table.to_csv(index=False))
    markdown = format_markdown(table)
    write_file(path.with_suffix(".md"), markdown)
    print(markdown, flush=True)
