"""Assertions and small fixtures that the conformance checks share."""

import contextlib
from collections.abc import Iterator

import attrs
import numpy as np
from numpy.typing import ArrayLike

import chronotope as ct
from chronotope.base.registry import get_registry
from chronotope.numerics.arrays import Array


def assert_law(condition: object, component: object, description: str) -> None:
    """Raise an AssertionError that names `component` and the law's `description`, unless `condition` is true."""
    if not condition:
        raise AssertionError(f"{type(component).__name__} breaks the law: {description.rstrip('.')}.")


def is_close(actual: ArrayLike, expected: ArrayLike, tolerance: float = 1e-6) -> bool:
    """Return whether two arrays have the same shape, and differ by at most `tolerance` · max |`expected`|."""
    actual = np.asarray(actual)
    expected = np.asarray(expected)
    if actual.shape != expected.shape:
        return False
    return bool(np.allclose(actual, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)), equal_nan=True))


def check_component_class(component: object, interface: type) -> None:
    """Check that `component` is an instance of `interface` and of an attrs class."""
    assert_law(isinstance(component, interface), component, f"it is an instance of ct.{interface.__name__}")
    assert_law(attrs.has(type(component)), component, "it is an attrs class, so that its settings can be saved")


def make_small_field() -> ct.Field:
    """Make a field of two travelling waves and noise, with 70 times, 6 sites and unequal weights."""
    time, x = np.ogrid[:70, :6]
    noise = np.random.default_rng(0).standard_normal((70, 6))
    values = np.sin(0.4 * time - x) + 0.5 * np.cos(0.13 * time + 2 * x) + 0.1 * noise
    return ct.Field(values, weights=np.linspace(1, 2, 6))


@attrs.frozen
class ReferenceEmbedding(ct.Embedding):
    """A delay embedding with four delays."""

    def embed(self, tracks: ct.Tracks) -> ct.Points:
        return ct.Points.of_windows(tracks, 4)


def make_small_points() -> ct.Points:
    """Make the delay vectors of each site of `make_small_field`."""
    cube, _ = make_small_field().strip()
    return ct.View.fit(cube, ReferenceEmbedding(), per_site=True).points(cube)


@attrs.frozen
class ReferenceKernel(ct.Kernel):
    """A Gaussian kernel with unit bandwidth."""

    def block(self, rows: ct.Points, columns: ct.Points) -> Array:
        return np.exp(-ct.squared_distances(rows, columns))


@contextlib.contextmanager
def register_temporarily(kind: str, component: object) -> Iterator[None]:
    """Register the class of `component` within a `with` block, if no plugin provides it, so that it can be saved."""
    entries = get_registry().entries
    original_entries = list(entries)
    cls = type(component)
    if not any(entry.is_entry_for(cls) for entry in entries):
        ct.register(kind, cls.__name__, cls)
    try:
        yield
    finally:
        entries[:] = original_entries
