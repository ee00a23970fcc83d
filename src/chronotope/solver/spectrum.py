"""`Spectrum`: the result of solving a spectral problem on one level."""

import attrs

from chronotope.interfaces.discretizer import Side
from chronotope.numerics.arrays import Array


@attrs.frozen(kw_only=True, eq=False)
class Spectrum:
    """Eigenvalues or singular values, with their functions on each view of the data."""

    values: Array
    errors: Array
    """The estimated error of each value on this discretization. Refinement adds the sampling error."""
    sides: tuple[Side, ...]
    resolved_count: int
    """The number of values that are well above the rounding level."""
