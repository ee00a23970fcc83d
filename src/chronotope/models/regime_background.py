"""The slow background of a field, such as a trend or a seasonal cycle, under which its regimes may lie."""

import numpy as np
import scipy

from chronotope.numerics.arrays import Array

WINDOW_REACH = 3
"""The number of standard deviations at which the window in time is truncated."""
PASS_COUNT = 2
"""A second fit, to the residual, squares the fraction of a strong slow cycle that is left (Tukey's twicing)."""
BACKGROUND_REACH = PASS_COUNT * WINDOW_REACH
RIDGE = 1e-3
"""The penalty on the slope, relative to the window's weight. It makes the fit to a lone sample a constant."""


def subtract_background(blocks: Array, width: int) -> Array:
    """Subtract from `blocks` (block, time, …) their local linear fit in time (Cleveland, 1979). NaN is ignored.

    The Gaussian window has a standard deviation of `width` steps, and 0 subtracts nothing. Unlike a running mean, the
    fit follows a trend up to the ends of a block.
    """
    if not width:
        return blocks
    reach = WINDOW_REACH * width
    lags = np.arange(-reach, reach + 1, dtype=blocks.dtype).reshape(1, -1, *[1] * (blocks.ndim - 2)) / width
    window = np.exp(-np.square(lags) / 2)

    def sum_moment(values: Array, order: int) -> Array:
        return np.asarray(scipy.signal.fftconvolve(values, window * lags**order, "same", axes=1))

    is_observed = np.isfinite(blocks).astype(blocks.dtype)
    weights, lag_sums, lag_squares = (sum_moment(is_observed, order) for order in range(3))
    lag_squares += RIDGE * weights
    determinants = np.where(is_observed, weights * lag_squares - np.square(lag_sums), np.nan)
    for _ in range(PASS_COUNT):
        totals, lag_totals = (sum_moment(np.nan_to_num(blocks), order) for order in range(2))
        blocks = blocks - (lag_squares * totals - lag_sums * lag_totals) / determinants
    return blocks
