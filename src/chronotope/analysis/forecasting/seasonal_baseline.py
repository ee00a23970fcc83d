"""Seasonal regression beside a Legendre polynomial in time, which keeps a drift out of the seasonal terms."""

import numpy as np

from chronotope.interfaces.forecast_data import Past
from chronotope.numerics.arrays import Array
from chronotope.numerics.seasonal_fit import fit_terms

MAX_DRIFT_DEGREE = 8
"""The maximum degree of the drift polynomial. It fits growth by a factor of 1,000 to 0.01% of the range."""


def compute_baseline_correction(past: Past, terms: Array, period: float, held_out: slice | Array = slice(0)) -> Array:
    """Return the increments (term, column) that remove the bias of a drift from the coefficients of a baseline.

    In a rising record, each December is later than its January. Plain seasonal means then form a sawtooth, and the
    anomalies jump once per `period`, always just after the record ends. The seasonal terms are therefore fitted jointly
    with a polynomial in time, by least squares on the times that are not `held_out`. `terms` (time, term) are a
    constant, the seasonal terms and any trend.
    """
    is_training = past.seen.copy()
    is_training[held_out] = False
    regressors = terms[is_training]
    values = past.snapshots[is_training]
    polynomials = drift_terms(past.clock[is_training], period)
    is_seasonal = np.arange(terms.shape[1]) > 0
    is_seasonal[-1] = not np.any(past.slopes)

    correction = np.zeros((terms.shape[1], values.shape[1]))
    joint_coefficients = fit_terms(np.hstack([polynomials, regressors[:, is_seasonal]]), values)
    correction[is_seasonal] = joint_coefficients[polynomials.shape[1] :]
    correction[~is_seasonal] = fit_terms(regressors[:, ~is_seasonal], values - regressors @ correction)
    return correction


def drift_terms(clock: Array, cycle: float) -> Array:
    """Build Legendre polynomial regressors that absorb a drift in a seasonal regression.

    Parameters
    ----------
    clock
        The time of each sample, in steps, shaped (time).
    cycle
        The seasonal period, in steps. The degree is less than the number of periods that `clock` spans, so that the
        polynomials absorb under a tenth of a seasonal cycle. It is at least 1 and at most 8.

    Returns
    -------
    Array
        The polynomials, shaped (time, degree + 1). The first two are a constant and a line.
    """
    cycle_count = min(len(np.unique(clock)), np.ptp(clock) + 1) / cycle
    degree = int(np.clip(cycle_count - 1, 1, MAX_DRIFT_DEGREE))
    scaled_times = 2 * (clock - clock.min()) / max(np.ptp(clock), 1) - 1
    return np.asarray(np.polynomial.legendre.legvander(scaled_times, degree))
