"""Writes the experiments' tables and figures, as `chronotope compare` does."""

from chronotope.cli.comparison.output import format_markdown, write_file, write_table

__all__ = ["format_markdown", "write_file", "write_table"]
