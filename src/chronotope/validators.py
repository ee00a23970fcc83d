"""Validators for the parameters of attrs components."""

import itertools
import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, TypeVar

from chronotope.base.errors import ChronotopeError
from chronotope.base.limits import free_memory

__all__ = ["between", "one_of", "positive", "require_between", "require_whole", "whole"]

Validator = Callable[[Any, Any, Any], None]
Item = TypeVar("Item")

LIST_ITEM_BYTES = 100
"""The memory for one listed number: 40 bytes for a Python integer and its pointer, and more for copies in arrays."""


def _check_value(
    name: str, value: object, requirement: str, predicate: Callable[[Any], bool], allowed_literals: tuple[object, ...]
) -> None:
    """Raise an error unless `value` is one of `allowed_literals`, or is not a Boolean and satisfies `predicate`."""
    if any(isinstance(value, type(literal)) and value == literal for literal in allowed_literals):
        return
    if isinstance(value, bool) or not predicate(value):
        options = " or ".join(filter(None, [requirement, *map(repr, allowed_literals)]))
        raise ChronotopeError(f"`{name}` must be {options}, not {value!r}.")


def _make_validator(
    requirement: str, predicate: Callable[[Any], bool], allowed_literals: tuple[object, ...]
) -> Validator:
    return lambda _, attribute, value: _check_value(attribute.name, value, requirement, predicate, allowed_literals)


def require_whole(name: str, value: object, least: int, *words: object) -> None:
    """Raise an error unless `value` is an integer of at least `least`, or one of the literals `words`.

    The error message gives the argument's `name` and its `value`.
    """

    def is_valid(number: object) -> bool:
        return isinstance(number, Integral) and int(number) >= least

    _check_value(name, value, f"an integer of at least {least}", is_valid, words)


def require_between(name: str, value: object, low: float, high: float = math.inf, *words: object) -> None:
    """Raise an error unless `value` is a finite number from `low` to `high` inclusive, or one of the literals `words`.

    The error message gives the argument's `name` and its `value`.
    """

    def is_valid(number: object) -> bool:
        return isinstance(number, Real) and math.isfinite(number) and low <= float(number) <= high

    requirement = f"a number of at least {low:g}" if high == math.inf else f"a number from {low:g} to {high:g}"
    _check_value(name, value, requirement, is_valid, words)


def convert_to_list(name: str, items: Iterable[Item]) -> list[Item]:
    """List `items`, the value of the argument `name`. Raise an error if a lazy iterable would not fit in memory."""
    max_count = free_memory() // LIST_ITEM_BYTES
    is_long_range = isinstance(items, range) and bool(items[max_count:])
    listed_items = [] if is_long_range else list(itertools.islice(items, max_count + 1))
    if is_long_range or len(listed_items) > max_count:
        raise ChronotopeError(f"`{name}` has more than the {max_count:,} values that fit in memory. Give fewer.")
    return listed_items


def positive(*words: object) -> Validator:
    """Return an attrs validator that accepts a finite positive number, or a literal in `words`, such as `"auto"`."""
    return _make_validator("a positive number", lambda x: isinstance(x, Real) and 0 < float(x) < math.inf, words)


def whole(least: int, *words: object) -> Validator:
    """Return an attrs validator that accepts an integer of at least `least`, or one of the literals `words`."""
    return lambda _, attribute, value: require_whole(attribute.name, value, least, *words)


def between(low: float, high: float = math.inf, *words: object) -> Validator:
    """Return an attrs validator that accepts a number from `low` to `high` inclusive, or a literal in `words`."""
    return lambda _, attribute, value: require_between(attribute.name, value, low, high, *words)


def one_of(*words: object) -> Validator:
    """Return an attrs validator that accepts only the literals `words`."""
    return _make_validator("", lambda _: False, words)
