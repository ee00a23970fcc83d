"""The bounds of a forecast: which variables cannot be negative, and the range of the training data."""

import re

import numpy as np

from chronotope.data.layout import Layout
from chronotope.data.units import parse_units
from chronotope.numerics.arrays import Array

NONNEGATIVE_UNITS = frozenset({"kg", "g", "mg", "ug", "µg", "mol", "mmol", "umol", "ppm", "ppb", "mm", "count"})
"""The units of amounts, concentrations and precipitation, as factors of a variable's units. Kelvin is not among them,
since only a temperature difference comes near 0."""
SIGNED_NAME = re.compile("anomal|differen|change|minus|tendency|net\\b|balance", re.IGNORECASE)
"""Words in a `long_name` or `standard_name` for a quantity that has such units but either sign."""
MIN_ZERO_FRACTION = 0.02
"""The fraction of the values from which zeros are a point mass, and not the end of a series that passes through 0."""
RELATIVE_TOLERANCE = 1e-5
"""The difference, relative to a site's range, that float32 anomalies can lose to rounding."""


def compute_training_range(values: Array) -> Array:
    """Return the bounds (2, site, channel) of `values` (time, site, channel), widened by their rounding errors."""
    lowest = np.fmin.reduce(values)
    highest = np.fmax.reduce(values)
    tolerance = RELATIVE_TOLERANCE * (highest - lowest)
    return np.array([lowest - tolerance, highest + tolerance])


def find_nonnegative_variables(values: Array, layout: Layout) -> tuple[bool, ...]:
    """Return whether each variable cannot be negative, from the training `values` (time, site, channel) in its units.

    That it never was negative is no evidence alone, as for a temperature in °C that is falling towards 0. Its units or
    a point mass at 0 must confirm it.
    """
    ranges = np.fmax.reduce(values) - np.fmin.reduce(values)
    # A site that is always 0, such as a wall or land, says nothing about the others.
    zero_counts = np.sum(np.abs(values) < RELATIVE_TOLERANCE * ranges, axis=0)
    flags = []
    for was_nonnegative, variable, part in zip(layout.nonnegative, layout.variables, layout.parts, strict=False):
        units = parse_units(variable["attrs"].get("units", ""))
        has_nonnegative_units = any(symbol in NONNEGATIVE_UNITS and exponent > 0 for symbol, exponent in units)
        names = " ".join(str(variable["attrs"].get(key, "")) for key in ("long_name", "standard_name"))
        has_nonnegative_units &= not SIGNED_NAME.search(names)
        has_zero_mass = zero_counts[part.sites, part.channel].mean() > max(MIN_ZERO_FRACTION * len(values), 1)
        flags.append(bool(was_nonnegative and (has_nonnegative_units or has_zero_mass)))
    return tuple(flags)
