"""Evaluation of an extension at every few times, with Lagrange interpolation between them where its error is small.

Consecutive windows of a finely sampled record are nearly the same point, so a kernel's sums are smooth along a track.
The points at which the extension is evaluated exactly are the knots of the interpolation.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chronotope.base.logs import get_logger
from chronotope.base.runtime import each, spans
from chronotope.numerics.arrays import Array
from chronotope.numerics.nystrom import Extension
from chronotope.numerics.points import Points

logger = get_logger(__name__)

TOLERANCE = 1e-3
"""The maximum absolute error for a function of unit root mean square. The extension's fit errs 20 to 70 times more."""
KNOT_SPACINGS = (2, 3, 4, 6, 8, 12)
"""The candidate distances between knots, in time steps."""
STENCIL_SIZE = 8
"""The number of knots of each polynomial. Its difference from the one through the inner six estimates the error."""
SAFETY_FACTOR = 30
"""At a kink, such as a lower bound on the speed causes, the two polynomials may differ by a 27th of their error."""
TRIAL_SEGMENT_COUNT = 12
"""The number of segments that are evaluated exactly, to select the spacing."""
TRIAL_SEGMENT_LENGTH = 256
"""The number of points in each trial segment."""
MAX_EVALUATED_FRACTION = 0.6
"""The fraction of the points that still need exact evaluation above which interpolation saves no time."""


def evaluate_with_interpolation(extension: Extension, points: Points, label: str) -> tuple[Array, Array]:
    """Approximate `extension.evaluate(points, label)` to within `TOLERANCE`.

    The functions must have unit root mean square, and `points` must be ordered by track and then by time.
    """

    def evaluate_exactly(subset: Points) -> Array:
        """Return the functions on `subset`, with the logarithm of the denominator as a last column."""
        values, denominators = extension.evaluate(subset, label)
        # A zero denominator becomes NaN, which invalidates every polynomial whose stencil contains that point.
        return np.column_stack([values, np.log(np.where(denominators > 0, denominators, np.nan))])

    if len(points) < 8 * TRIAL_SEGMENT_COUNT * TRIAL_SEGMENT_LENGTH:
        return extension.evaluate(points, label)
    starts = np.linspace(0, len(points) - TRIAL_SEGMENT_LENGTH, TRIAL_SEGMENT_COUNT).astype(int)
    trial_points = points[(starts[:, None] + np.arange(TRIAL_SEGMENT_LENGTH)).ravel()]
    trial_values = evaluate_exactly(trial_points)
    evaluated_fraction, spacing = min(
        (_estimate_evaluated_fraction(points, trial_points, trial_values, spacing), spacing)
        for spacing in KNOT_SPACINGS
    )
    if evaluated_fraction > MAX_EVALUATED_FRACTION:
        return extension.evaluate(points, label)
    logger.debug(
        "Selected interpolation spacing=%d: it needs the fewest exact evaluations (%.0f%% of the points).",
        spacing,
        100 * evaluated_fraction,
    )
    values, is_accurate = _interpolate_knots(points, evaluate_exactly(points[::spacing]), spacing)
    inaccurate_indices = np.flatnonzero(~is_accurate)
    if len(inaccurate_indices):
        values[inaccurate_indices] = evaluate_exactly(points[inaccurate_indices])
    return values[:, :-1], np.nan_to_num(np.exp(values[:, -1]))


def _find_contiguous_stencils(points: Points, spacing: int) -> Array:
    """Return a mask of the stencils whose knots lie on one track without a gap."""
    track = points.track[::spacing]
    time = points.time[::spacing]
    interval_count = STENCIL_SIZE - 1
    is_same_track = track[interval_count:] == track[:-interval_count]
    has_no_gap = time[interval_count:] - time[:-interval_count] == interval_count * spacing
    return np.asarray(is_same_track & has_no_gap)


def _estimate_evaluated_fraction(points: Points, trial_points: Points, trial_values: Array, spacing: int) -> float:
    """Estimate the fraction of `points` that need exact evaluation at this `spacing`.

    The result is 1 if any interpolated trial value passes the error estimate but exceeds `TOLERANCE`.
    """
    values, is_accurate = _interpolate_knots(trial_points, trial_values[::spacing], spacing)
    is_interpolated = is_accurate & (np.arange(len(trial_points)) % spacing > 0)
    if not is_interpolated.any():
        return 1.0
    max_error = np.abs(values[is_interpolated] - trial_values[is_interpolated]).max()
    if np.isnan(max_error) or max_error > TOLERANCE:
        return 1.0
    contiguous_count = np.sum(_find_contiguous_stencils(trial_points, spacing))
    interpolated_fraction = np.sum(is_interpolated) / contiguous_count / spacing
    return float(1 - interpolated_fraction * np.mean(_find_contiguous_stencils(points, spacing)))


def _compute_lagrange_weights(knot_count: int, offsets: Array) -> Array:
    """Compute the weights (offset, knot) of equispaced knots, at `offsets` from 0 to 1 in their middle interval."""
    knots = np.arange(knot_count) - (knot_count // 2 - 1.0)
    return np.asarray(np.vander(offsets, knot_count) @ np.linalg.inv(np.vander(knots)))


def _build_stencil_weights(spacing: int) -> Array:
    """Build the weights (offset, knot) that interpolate the points of a stencil's middle interval.

    The interval's first point is a knot and needs no weights, so row 0 estimates the error at the midpoint instead.
    """
    midpoint = np.array([0.5])
    lower_order_weights = np.pad(_compute_lagrange_weights(STENCIL_SIZE - 2, midpoint), ((0, 0), (1, 1)))
    error_weights = _compute_lagrange_weights(STENCIL_SIZE, midpoint) - lower_order_weights
    return np.vstack([error_weights, _compute_lagrange_weights(STENCIL_SIZE, np.arange(1, spacing) / spacing)])


def _interpolate_knots(points: Points, knot_values: Array, spacing: int) -> tuple[Array, Array]:
    """Interpolate `knot_values`, which are given at `points[::spacing]`.

    Return the values (point, function), and a mask of the points at which they pass the error estimate.
    """
    knot_count, function_count = knot_values.shape
    values = np.empty((knot_count, spacing, function_count), knot_values.dtype)
    weights = _build_stencil_weights(spacing).astype(knot_values.dtype)
    stencils = sliding_window_view(knot_values, STENCIL_SIZE, axis=0).swapaxes(1, 2)
    middle_intervals = slice(STENCIL_SIZE // 2 - 1, -STENCIL_SIZE // 2)
    middle_values = values[middle_intervals]
    errors = np.empty(len(stencils))

    def fill_intervals(intervals: slice) -> None:
        np.matmul(weights, stencils[intervals], out=middle_values[intervals])
        errors[intervals] = np.abs(middle_values[intervals, 0]).max(axis=1)

    each(fill_intervals, spans(len(stencils), 4096))
    is_contiguous = _find_contiguous_stencils(points, spacing)
    # One estimate can be small by chance, so both of its neighbours must pass too.
    is_smooth = np.pad((errors <= TOLERANCE / SAFETY_FACTOR) | ~is_contiguous, 1, constant_values=True)
    is_accurate = np.zeros((knot_count, spacing), bool)
    is_accurate[middle_intervals] = (is_contiguous & is_smooth[:-2] & is_smooth[1:-1] & is_smooth[2:])[:, None]
    values[:, 0] = knot_values
    is_accurate[:, 0] = True
    return values.reshape(-1, function_count)[: len(points)], is_accurate.ravel()[: len(points)]
