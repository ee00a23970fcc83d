"""`Stack`: a weighted mean of several estimates, and its error, fitted to held-out values (Wolpert, 1992)."""

import attrs
import numpy as np
import scipy.special

from chronotope.numerics.arrays import Array

MAX_FITTED_VALUES = 20_000
MIN_SAMPLED_FRACTION = 0.02
COVERAGE = 0.9
"""The interval whose coverage the errors are scaled to meet. Errors in gaps have heavy tails, so one must be chosen."""
MAX_LEVEL_BINS = 10
MIN_BIN_VALUES = 200
"""The number of independent values that measure that coverage to about 2%."""
PRIOR_DEVIATION = 3.0
"""The standard deviation of the Gaussian prior on each coefficient, which matters where few values are held out."""
MIN_VARIANCE = 1e-12
"""The least variance, relative to the field's."""


def _compute_weights(log_variances: Array, coefficients: Array) -> Array:
    """Return the weights (value, method), whose logs are linear in each method's own log variance."""
    return np.asarray(scipy.special.softmax(coefficients[0] - (1 + coefficients[1]) * log_variances, axis=1))


def _build_variance_terms(variances: Array, min_variances: Array) -> Array:
    """Return the predictors (value, term) of one method's log squared error: 1, and each method's log variance."""
    return np.column_stack([np.ones(len(variances)), np.log(np.maximum(variances / min_variances, 1))])


def _build_error_terms(estimates: Array, log_variances: Array, weights: Array) -> Array:
    """Return the predictors (value, term) of the log squared error: 1, the methods' variances and their spread."""
    spreads = np.vecdot(weights, np.square(estimates - np.vecdot(weights, estimates)[:, None]))
    typical_spreads = np.exp(np.vecdot(weights, log_variances))
    return np.column_stack([np.ones(len(weights)), log_variances, np.log(spreads + 0.01 * typical_spreads)])


def _fit_weights(residuals: Array, log_variances: Array, precisions: Array) -> Array:
    """Return the coefficients (2, method) that minimise the squared `residuals`, weighted by `precisions`."""

    def compute_cost(parameters: Array) -> tuple[float, Array]:
        weights = _compute_weights(log_variances, parameters.reshape(2, -1))
        errors = np.vecdot(weights, residuals)
        total = precisions @ errors**2 + MIN_VARIANCE
        slopes = (precisions * errors * len(errors) / total)[:, None] * weights * (residuals - errors[:, None])
        gradient = np.append(slopes.sum(axis=0), -np.sum(slopes * log_variances, axis=0))
        cost = len(errors) / 2 * np.log(total) + parameters @ parameters / PRIOR_DEVIATION**2 / 2
        return cost, gradient + parameters / PRIOR_DEVIATION**2

    method_count = residuals.shape[1]
    bounds = [(None, None)] * method_count + [(-1, 1)] * method_count
    # The cost is flat where a weight vanishes, so the search starts from equal weights too.
    starts = [np.repeat([0.0, slope], method_count) for slope in (0, -1)]
    fits = [scipy.optimize.minimize(compute_cost, start, jac=True, bounds=bounds) for start in starts]
    return np.asarray(min(fits, key=lambda fit: fit.fun).x.reshape(2, -1))


def _fit_log_variance(terms: Array, errors: Array) -> Array:
    """Return the coefficients of `terms` in the log variance of `errors`, by the likelihood of a Laplace law."""
    sizes = np.abs(errors) + MIN_VARIANCE**0.5

    def compute_cost(coefficients: Array) -> tuple[float, Array]:
        log_scales = terms @ coefficients / 2
        ratios = sizes * np.exp(-log_scales.clip(-50))
        return np.mean(log_scales + ratios), (1 - ratios) @ terms / 2 / len(sizes)

    initial = np.append(2 * np.log(sizes.mean()), np.zeros(terms.shape[1] - 1))
    bounds = [(None, None)] + [(0, 1.5)] * (terms.shape[1] - 1)
    return np.asarray(scipy.optimize.minimize(compute_cost, initial, jac=True, bounds=bounds).x)


def _calibrate_levels(means: Array, scores: Array) -> tuple[Array, Array]:
    """Bin `means`, and return each bin's median and the factor by which its absolute `scores` exceed a Gaussian's."""
    bins = np.array_split(np.argsort(means), np.clip(len(means) // MIN_BIN_VALUES, 1, MAX_LEVEL_BINS))
    quantiles = np.array([np.quantile(scores[rows], COVERAGE) for rows in bins])
    factors = quantiles / scipy.special.ndtri((1 + COVERAGE) / 2)
    return np.array([np.median(means[rows]) for rows in bins]), factors.clip(MIN_VARIANCE)


@attrs.frozen(kw_only=True, eq=False)
class Stack:
    """Combines the estimates of several methods, each of which has an uncalibrated measure of its variance."""

    variance_coefficients: Array
    """The regression of each method's log squared error on all the log variances, shaped (1 + method, method).
    One method's variance may miss a difficulty, such as the depth of a gap, that another's shows."""
    min_variances: Array
    """For each method, the least variance that was well sampled. A gap is never taken to be easier than that."""
    weight_coefficients: Array
    """The intercept of each method's log weight, and the excess of its slope over 1, shaped (2, method)."""
    error_coefficients: Array
    """The coefficients of the log of the squared error."""
    levels: Array
    """Rising values of the estimate, between which `level_factors` are interpolated."""
    level_factors: Array
    """The factors of the standard deviation that meet `COVERAGE` at each level. Rain is harder to fill on wet days."""
    mean_square_factor: float
    """The ratio of the actual mean squared error to the stated one, which is over 1 where the tails are heavy."""

    @classmethod
    def fit(cls, estimates: Array, variances: Array, actual: Array) -> "Stack":
        """Fit to the `estimates` and `variances` (value, method) of the `actual` held-out values."""
        rows = slice(None, None, len(actual) // MAX_FITTED_VALUES + 1)
        estimates = estimates[rows].astype(float)
        variances = variances[rows].astype(float) + MIN_VARIANCE
        residuals = estimates - actual[rows, None]
        min_variances = np.quantile(variances, MIN_SAMPLED_FRACTION, axis=0)
        variance_terms = _build_variance_terms(variances, min_variances)
        variance_coefficients = np.column_stack([_fit_log_variance(variance_terms, column) for column in residuals.T])
        log_variances = variance_terms @ variance_coefficients

        # A few hard gaps would decide plain least squares, so it is repeated with each value weighted by its error.
        precisions = np.ones(len(residuals))
        for _ in range(2):
            weight_coefficients = _fit_weights(residuals, log_variances, precisions)
            weights = _compute_weights(log_variances, weight_coefficients)
            errors = np.vecdot(weights, residuals)
            terms = _build_error_terms(estimates, log_variances, weights)
            error_coefficients = _fit_log_variance(terms, errors)
            deviations = np.exp(terms @ error_coefficients / 2)
            precisions = 1 / (deviations + deviations.mean())
        means = np.vecdot(weights, estimates)
        levels, level_factors = _calibrate_levels(means, np.abs(errors) / deviations)
        deviations *= np.interp(means, levels, level_factors)
        return cls(
            variance_coefficients=variance_coefficients,
            min_variances=min_variances,
            weight_coefficients=weight_coefficients,
            error_coefficients=error_coefficients,
            levels=levels,
            level_factors=level_factors,
            mean_square_factor=float(errors @ errors / (deviations @ deviations)),
        )

    def combine(self, estimates: Array, variances: Array) -> tuple[Array, Array, Array]:
        """Return the weighted mean of `estimates` (value, method), its variance, and the weights."""
        log_variances = _build_variance_terms(variances, self.min_variances) @ self.variance_coefficients
        weights = _compute_weights(log_variances, self.weight_coefficients)
        terms = _build_error_terms(estimates, log_variances, weights)
        means = np.vecdot(weights, estimates)
        factors = np.interp(means, self.levels, self.level_factors)
        return means, np.exp(terms @ self.error_coefficients) * factors**2, weights
