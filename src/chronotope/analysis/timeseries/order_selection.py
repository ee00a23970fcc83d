"""Order selection for a vector autoregression, by a penalised log-determinant criterion of the AIC type."""

from typing import NamedTuple

import numpy as np

from chronotope.analysis.timeseries.covariance import ROUNDING_VARIANCE, Moments
from chronotope.numerics.arrays import Array

MAX_WINDOW_COLUMNS = 160
"""Limit on the number of series times the number of delays. The cost is cubic in that product."""
COEFFICIENT_PENALTY = 3
"""Penalty per coefficient, in units of chi-square. It is stricter than Akaike's 2, which tends to add delays."""


class Autoregression(NamedTuple):
    """The selected vector autoregression."""

    order: int
    error_covariance: Array
    """The covariance (series, series) of the one-step prediction errors."""


def compute_max_delays(series_count: int, contiguous_counts: Array) -> int:
    """Return the longest past and future windows that retain half of the samples, and two samples per column."""
    descending_counts = np.sort(contiguous_counts[contiguous_counts > 0])[::-1]
    delays = np.arange(2, max(MAX_WINDOW_COLUMNS // series_count, 3) + 1)
    required_windows = np.maximum(2 * delays * series_count + 2, len(descending_counts) // 2)
    available_lengths = np.append(descending_counts, 0)[required_windows.clip(max=len(descending_counts))]
    return int(delays[available_lengths > 2 * delays].max(initial=1))


def _compute_error_covariances(series: Array, contiguous_counts: Array, max_order: int) -> tuple[Array, Array]:
    """Return the unbiased error covariances (order, series, series) and their degrees of freedom (order,)."""
    end_indices = np.flatnonzero(contiguous_counts > max_order)
    series_count = series.shape[1]
    # With the newest sample last, the last rows of the Cholesky factor hold what each additional lag explains.
    covariance = Moments.from_windows(series, end_indices, max_order + 1).covariance
    covariance = np.roll(covariance, (-series_count, -series_count), (0, 1))
    ridge = ROUNDING_VARIANCE * len(covariance) * max(covariance.diagonal().real.max(), 1)
    factor = np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))[-series_count:]
    regressor_counts = series_count * np.arange(1, max_order + 1)
    error_covariances = np.array([factor[:, start:] @ factor[:, start:].conj().T for start in regressor_counts])
    degrees_of_freedom = (len(end_indices) - 1 - regressor_counts).clip(0.5)
    return error_covariances * (len(end_indices) / degrees_of_freedom)[:, None, None], degrees_of_freedom


def select_autoregression(series: Array, contiguous_counts: Array, max_order: int) -> Autoregression:
    """Select the order, up to `max_order`, that minimises the penalised log determinant of the error covariance.

    `contiguous_counts` (time,) is the number of consecutive samples that end at each time.
    """
    series_count = series.shape[1]
    search_order = min(8, max_order)
    while True:
        error_covariances, degrees_of_freedom = _compute_error_covariances(series, contiguous_counts, search_order)
        # The correction for degrees of freedom already contributes a penalty of 1 per coefficient.
        orders = np.arange(1, search_order + 1)
        penalties = (COEFFICIENT_PENALTY - 1) * series_count**2 * orders / (degrees_of_freedom - series_count).clip(1)
        best_index = int(np.argmin(np.linalg.slogdet(error_covariances)[1] + penalties))
        best_order = best_index + 1
        if 2 * best_order <= search_order or search_order == max_order:
            return Autoregression(best_order, error_covariances[best_index])
        search_order = min(2 * search_order, max_order)
