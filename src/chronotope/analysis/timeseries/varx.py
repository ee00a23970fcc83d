"""Order selection for a vector autoregression with exogenous inputs (VARX), by a penalised log determinant."""

import numpy as np

from chronotope.analysis.timeseries.covariance import compute_ridge_whitening
from chronotope.analysis.timeseries.order_selection import COEFFICIENT_PENALTY
from chronotope.numerics.arrays import Array

MIN_ERROR_VARIANCE = 1e-10
"""The floor on the error variance of a series of variance 1, so that every exact fit has the same score."""


def solve_normal_equations(covariance: Array, regressors: Array, targets: Array) -> tuple[Array, Array]:
    """Regress some linear combinations (variable, target) of variables with this `covariance` on others.

    Return the slopes (regressor, target), and the covariance of the residuals plus `MIN_ERROR_VARIANCE`.
    """
    whitening = compute_ridge_whitening(regressors.T @ covariance @ regressors)
    slopes = whitening @ (whitening.T @ (regressors.T @ covariance @ targets))
    residuals = targets - regressors @ slopes
    return slopes, residuals.T @ covariance @ residuals + MIN_ERROR_VARIANCE * np.eye(targets.shape[1])


def select_varx_order(
    covariance: Array, sample_count: float, output_count: int, lag_width: int, max_order: int
) -> tuple[int, float]:
    """Select the number of lags of a vector autoregression with inputs.

    Parameters
    ----------
    covariance
        The covariance of the outputs, then of any regressors without lags, and then of each lag, newest first. Each
        variable should have a variance near 1.
    sample_count
        The number of samples behind `covariance`.
    output_count
        The number of outputs.
    lag_width
        The number of variables at each lag.
    max_order
        The number of lags in `covariance`.

    Returns
    -------
    int
        The order, from 1 to `max_order`, that minimises the penalised log determinant of the error covariance.
    float
        That minimum, by which other sets of regressors on the same samples can be compared.
    """
    identity = np.eye(len(covariance))

    def compute_score(order: int) -> float:
        regressors = identity[:, output_count : len(covariance) - (max_order - order) * lag_width]
        _, error_covariance = solve_normal_equations(covariance, regressors, identity[:, :output_count])
        regressor_count = regressors.shape[1]
        degrees_of_freedom = max(sample_count - regressor_count - output_count, 1)
        penalty = COEFFICIENT_PENALTY * output_count * regressor_count / degrees_of_freedom
        return float(np.linalg.slogdet(error_covariance)[1] + penalty)

    scores = [compute_score(order) for order in range(1, max_order + 1)]
    return int(np.argmin(scores)) + 1, min(scores)
