"""Runs a measurement in a subprocess, as `chronotope compare` does."""

from chronotope.cli.comparison.processes import run_in_subprocess

__all__ = ["run_in_subprocess"]
