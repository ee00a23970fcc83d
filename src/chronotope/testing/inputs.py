"""Conformance checks for readers and sources."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

import chronotope as ct
from chronotope.io.read import read_single_file
from chronotope.numerics.arrays import Array
from chronotope.testing.laws import assert_law, check_component_class, is_close


def _extract_values(component: object, produce_data: Callable[[], object]) -> Array:
    """Return the values of the field, chain or particles that `produce_data` gets from `component`."""
    try:
        data = produce_data()
        if isinstance(data, ct.MarkovChain):
            return np.asarray(data.transitions.toarray())
        if isinstance(data, ct.Pairs):
            return np.hstack([data.start, data.end])
        if isinstance(data, ct.Trajectories):
            return data.positions
        field = data if isinstance(data, ct.Field) else ct.Field(data)
        cube, _ = field.strip(complex_values=True)
        return np.asarray(cube.values)
    except ct.ChronotopeError as error:
        raise AssertionError(
            f"{type(component).__name__} breaks the law: it returns a field, a chain or pairs. {error}"
        ) from error


def _get_modification_times(directory: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def check_reader(reader: ct.Reader, path: str | os.PathLike[str]) -> None:
    """Check that a reader matches a file's suffix, reads it reproducibly, and modifies no file in its directory.

    Parameters
    ----------
    reader
        An instance of the reader.
    path
        A file in the reader's format.
    """
    check_component_class(reader, ct.Reader)
    file = Path(path)
    has_valid_suffixes = all(suffix.startswith(".") and suffix == suffix.lower() for suffix in reader.suffixes)
    assert_law(has_valid_suffixes, reader, "`suffixes` is a tuple of lower-case strings that each start with a dot")
    assert_law(file.name.lower().endswith(reader.suffixes), reader, f"one of its suffixes matches {file.name}")
    modification_times = _get_modification_times(file.parent)
    first, second = (
        _extract_values(reader, lambda: read_single_file(reader, file, ct.ReadOptions())) for _ in range(2)
    )
    assert_law(is_close(first, second, 0), reader, "it reads the same data each time")
    assert_law(_get_modification_times(file.parent) == modification_times, reader, "it changes no file")


def check_source(source: ct.DynamicalSource) -> None:
    """Check that a source returns a valid field, chain or set of particles, and the same data each time.

    Parameters
    ----------
    source
        An instance of the source. It is sampled twice, so keep it small.
    """
    check_component_class(source, ct.DynamicalSource)
    first, second = (_extract_values(source, source.sample) for _ in range(2))
    assert_law(is_close(first, second, 0), source, "the same settings give the same data")
