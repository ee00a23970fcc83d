"""A measurement in a subprocess."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

Value = TypeVar("Value")


def run_in_subprocess(function: Callable[..., Value], *arguments: object) -> Value:
    """Call `function` in a new process, so that its peak memory usage excludes that of the caller."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
