"""The sample autocorrelation at one lag (the Yule–Walker estimator), for series with gaps and run boundaries."""

import numpy as np

from chronotope.numerics.arrays import Array


def sum_lagged_products(series: Array, lag: int, is_paired: Array | None = None) -> Array:
    """Sum x(t) · conj(x(t − `lag`)) over time, for each series.

    Parameters
    ----------
    series
        Real or complex anomalies shaped (time, …), with 0 at gaps.
    lag
        The lag in samples. A lag of 0 gives the sum of squares.
    is_paired
        A Boolean array (time − `lag`) that is False where a pair spans a jump in time or a run boundary. None counts
        every pair.

    Returns
    -------
    numpy.ndarray
        The sums, shaped like one sample of `series`.
    """
    later = series[lag:]
    earlier = series[: len(later)].conj()
    if is_paired is None:
        return np.asarray(np.einsum("t...,t...->...", later, earlier))
    return np.asarray(np.einsum("t,t...,t...->...", is_paired, later, earlier))


def estimate_autocorrelation(
    series: Array, lag: int = 1, is_paired: Array | None = None, *, pooled_axes: tuple[int, ...] = ()
) -> Array:
    """Estimate the real part of each series' autocorrelation, as its lagged products over its sum of squares.

    Parameters
    ----------
    series
        Real or complex anomalies shaped (time, …), with 0 at gaps. No mean is removed. A series of zeros gives 0.
    lag
        The lag in samples.
    is_paired
        A Boolean array (time − `lag`) that is False where a pair spans a jump in time or a run boundary. None counts
        every pair.
    pooled_axes
        The axes of one sample whose series share an estimate, to which each contributes in proportion to its variance.

    Returns
    -------
    numpy.ndarray
        The autocorrelations, from −1 to 1, shaped like one sample of `series` without the `pooled_axes`.
    """
    lagged_products = sum_lagged_products(series, lag, is_paired).real.sum(axis=pooled_axes)
    sum_of_squares = sum_lagged_products(series, 0).real.sum(axis=pooled_axes)
    return np.asarray(lagged_products / np.where(sum_of_squares > 0, sum_of_squares, 1))
