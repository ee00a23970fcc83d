"""Checks that the `period` of a time series agrees with the jumps and the ranges of its columns."""

import numpy as np

from chronotope.base.errors import ChronotopeError, warn
from chronotope.numerics.arrays import Array

MIN_WRAP_COUNT = 3
"""The fewest jumps across a column's whole range that show it to be wrapped."""
MIN_WRAP_FRACTION = 0.8
"""A step that spans more than this fraction of the range is such a jump."""
MAX_WRAPPED_STEP_RATIO = 2
"""Taken around the circle, the median jump is at most this many root mean square steps. The ratio is 1.2 for diffusion
on a circle, and over 2.4 for a signal that switches between two noisy levels."""
ANGLE_PERIODS = {"2 * np.pi": 2 * np.pi, "360": 360.0}
"""The usual periods, as a user writes them."""
PERIOD_TOLERANCE = 0.005
"""A range that is within this fraction of a usual period counts as that period."""


def _infer_period(column: Array, is_step: Array) -> str | None:
    """Return the period at which `column` seems to wrap, or None. `is_step` marks the consecutive pairs of samples."""
    extent = np.ptp(column)
    steps = np.abs(np.diff(column))[is_step]
    is_jump = steps > MIN_WRAP_FRACTION * extent
    jump_count = np.count_nonzero(is_jump)
    if jump_count < MIN_WRAP_COUNT or is_jump.all():
        return None
    for name, period in ANGLE_PERIODS.items():
        if abs(extent / period - 1) < PERIOD_TOLERANCE:
            return name
    # On a circle, jumps across the whole range are short steps, and outnumber the steps across half of it.
    half_range_count = np.count_nonzero(np.abs(steps / extent - 0.5) < (1 - MIN_WRAP_FRACTION) / 2)
    wrapped_step = np.median(extent - steps[is_jump])
    typical_step = np.sqrt(np.mean(np.square(steps[~is_jump])))
    is_wrapped = (
        jump_count > MIN_WRAP_COUNT * half_range_count and 0 < wrapped_step < MAX_WRAPPED_STEP_RATIO * typical_step
    )
    return f"{extent:.3g}" if is_wrapped else None


def reject_wrapped_columns(values: Array, is_step: Array) -> None:
    """Raise an error if a column of `values` (time, column) seems to be an angle, since no period was given."""
    for index, column in enumerate(values.T):
        period = _infer_period(column, is_step)
        if period:
            raise ChronotopeError(
                f"Column {index} of the series jumps across its whole range of {np.ptp(column):.4g}, as a wrapped "
                f"angle does, and each jump would count as a transition. Give period={period} (--period), or one for "
                "each column with None for the others. If no column is an angle, give period=0."
            )


def check_angle_units(values: Array, period: Array) -> None:
    """Warn if angles (time, column) appear to be radians with a `period` of 360, or degrees with a `period` of 2π."""
    ranges = np.ptp(values[:, period > 0], axis=0)
    if not len(ranges):
        return
    angle_periods = period[period > 0]
    if np.all((angle_periods == 360) & (ranges > np.pi) & (ranges < 6.3)):
        warn("The angles span less than 2π, so they may be in radians. If so, give period=2 * np.pi, and not 360.")
    if np.all(np.isclose(angle_periods, 2 * np.pi, atol=0.01) & (ranges > 180) & (ranges <= 360)):
        warn("The angles span nearly 360, so they may be in degrees. If so, give period=360, and not 2π.")
