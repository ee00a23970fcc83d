"""Unit strings, parsed by Pint after translation from the UDUNITS syntax and the spellings of data files."""

import decimal
import functools
import math
import re
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from chronotope.base.errors import ChronotopeError

_DEGREE = r"(?:\bdeg(?:ree)?s?[_ ]?|°)"
_SUBSTITUTIONS = {
    rf"(?i){_DEGREE}k(elvins?)?\b|\bk\b": "kelvin",
    rf"(?i)({_DEGREE}|\b)(c|celsius|centigrade)\b|℃": "degC",
    rf"(?i)({_DEGREE}|\b)(f|fahrenheit)\b": "degF",
    rf"(?i){_DEGREE}(e|east|n|north)\b|°": "degree",
    r"(?i)\b(mb|mbars?|millibars?|hpa)\b": "hPa",
    r"(?i)\bpa\b": "Pa",
    "%": "percent",
    # UDUNITS multiplies with a full stop, and writes an exponent directly after its symbol.
    r"(?<=\w)\.(?=[^\W\d])": "*",
    r"\b([^\W\d]+)([-+]?\d+)\b": r"\1**\2",
}
"""Regular expressions and their replacements. To Pint, `C` is a coulomb, `mb` a millibarn and `s-1` a difference."""


class _Unit(NamedTuple):
    """A unit, as `offset + scale * value` in base units. A symbol that Pint lacks, such as `psu`, is a base unit."""

    scale: float
    offset: float
    exponents: dict[str, float]


@functools.cache
def _load_registry() -> Any:
    import pint

    return pint.UnitRegistry()


def _find_pint_name(symbol: str) -> str | None:
    """Return the spelling of `symbol` that Pint knows, as written or in lower case, or None."""
    return next((name for name in (symbol, symbol.lower()) if _load_registry().parse_unit_name(name)), None)


def _parse_symbol(symbol: str) -> _Unit:
    name = _find_pint_name(symbol)
    if name is None:
        return _Unit(1.0, 0.0, {symbol.lower(): 1})
    zero, one = (_load_registry().Quantity(value, name).to_base_units() for value in (0.0, 1.0))
    return _Unit(one.magnitude - zero.magnitude, zero.magnitude, dict(one.unit_items()))


@functools.lru_cache(maxsize=256)
def _parse_product(text: str) -> tuple[float, dict[str, float]]:
    """Parse `text` into a number and the exponent of each symbol. Any other text is one unknown symbol."""
    from pint.util import ParserHelper

    expression = text
    for pattern, replacement in _SUBSTITUTIONS.items():
        expression = re.sub(pattern, replacement, expression)
    try:
        # A huge power of a decimal overflows at once, and that of an integer would take hours.
        product = ParserHelper.from_string(expression, decimal.Decimal)
        return float(str(product.scale)), {symbol: float(str(power)) for symbol, power in product.items()}
    except Exception:  # Pint's parser raises many types, including AssertionError.
        return 1.0, {" ".join(text.split()): 1.0}


def _parse_unit(text: str) -> _Unit:
    number, powers = _parse_product(text)
    factors = [(_parse_symbol(symbol), power) for symbol, power in powers.items()]
    exponents = Counter[str]()
    for unit, power in factors:
        exponents.update({base: exponent * power for base, exponent in unit.exponents.items()})
    with np.errstate(all="ignore"):
        scale = number * math.prod(float(np.power(unit.scale, power)) for unit, power in factors)
    # In a product, such as `degC/day`, a temperature is a difference.
    offset = factors[0][0].offset if list(powers.values()) == [1] else 0.0
    return _Unit(scale, offset, {base: exponent for base, exponent in exponents.items() if exponent})


def parse_units(units: object) -> frozenset[tuple[str, float]]:
    """Parse `units` into (symbol, exponent) pairs, so that `m/s`, `m s-1` and `meters s**-1` compare equal."""
    number, powers = _parse_product(str(units))
    pairs = [] if number == 1 else [(f"{number:g}", 1.0)]
    for symbol, power in powers.items():
        name = _find_pint_name(symbol)
        pairs.append((symbol.lower() if name is None else _load_registry().get_symbol(name), power))
    return frozenset(pairs)


def compute_conversion_factor(units: str, target_units: str) -> float | None:
    """Compute the number of `target_units` in one of `units`. Return None if they differ by more than a factor."""
    if units == target_units:
        return 1.0
    source = _parse_unit(units)
    target = _parse_unit(target_units)
    is_convertible = source.exponents == target.exponents and source.offset == target.offset and target.scale
    return source.scale / target.scale if is_convertible else None


def compute_unit_size(name: Hashable, units: object, target_units: str) -> float | None:
    """Compute the number of `target_units` in one of the `units` of the coordinate `name`, or None if it has none."""
    text = str(units or "").partition(" since ")[0].strip()
    if text in ("", "1"):
        return None
    size = compute_conversion_factor(text, target_units) or compute_conversion_factor(text.lower(), target_units)
    if not size:
        raise ChronotopeError(
            f"`{name}` is in {units!r}, which does not convert to {target_units!r}. Correct its `units` attribute."
        )
    return size


def require_same_units(units: object, reference_units: object, name: Hashable, reference_label: str) -> None:
    """Raise if the `units` of the variable `name` differ from `reference_units`. Unstated units match any.

    `reference_label` names the source of `reference_units` in the message. Units are not converted, because the data
    do not state whether kelvins are temperatures or anomalies.
    """
    text = str(units or "").strip()
    reference_text = str(reference_units or "").strip()
    if text and reference_text and not math.isclose(compute_conversion_factor(text, reference_text) or 0, 1):
        subject = "the data" if name is None else f"`{name}`"
        raise ChronotopeError(
            f"The units of {subject} are {units!r}, but {reference_units!r} in {reference_label}. "
            "Convert the values, and set their `units` attribute to match."
        )
