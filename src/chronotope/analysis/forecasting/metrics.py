"""Backtest scores: the root mean square error (RMSE) and the anomaly correlation coefficient at each lead.

The correlation is a partial one, given the harmonics of the calendar cycles, so predicting the seasons earns nothing.
"""

import attrs
import numpy as np

from chronotope.analysis.forecasting.seasonal_baseline import drift_terms
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import spans, tracked
from chronotope.interfaces.forecast_data import Past
from chronotope.interfaces.forecaster import Rule, predict_and_check
from chronotope.numerics.arrays import Array
from chronotope.numerics.seasonal_fit import COLLINEARITY_CUTOFF, build_harmonic_terms, fit_terms
from chronotope.numerics.whitening import compute_whitening_matrix

MAX_BATCH_VALUES = 2**22
"""The number of forecast values that are held in memory at once."""
HARMONIC_COUNT = 6
"""The number of harmonics of each calendar cycle. Six span the means of the twelve months."""
MIN_CYCLES = 2
"""The number of periods from which a cycle is fitted. In a single one, it cannot be told from the anomalies."""


def _list_cycle_frequencies(past: Past, time_steps: Array) -> Array:
    """Return the frequencies of the harmonics of the calendar cycles that `time_steps` repeat."""
    periods = [period for period in past.cycles.values() if len(np.unique(time_steps)) >= MIN_CYCLES * period]
    return np.array([order / period for period in periods for order in range(1, HARMONIC_COUNT + 1)])


def predict_seasonal_cycle(training: Past, test: Past) -> Array:
    """Return the calendar cycles that `training.values` hold, at the times of `test`, shaped like `test.values`."""
    time_steps = training.clock[training.seen]
    frequencies = _list_cycle_frequencies(test, time_steps)
    if not len(frequencies):
        return np.broadcast_to(0.0, test.values.shape)
    terms = np.hstack([build_harmonic_terms(time_steps, frequencies), drift_terms(time_steps, 1 / frequencies.min())])
    coefficients = fit_terms(terms, training.snapshots[training.seen])[: 2 * len(frequencies)]
    return np.asarray(build_harmonic_terms(test.clock, frequencies) @ coefficients).reshape(test.values.shape)


@attrs.frozen(kw_only=True, eq=False)
class BacktestScorer:
    """A record, with the weights and the scales under which forecasts of it are scored."""

    past: Past
    seasonal_cycle: Array
    """(time, site, channel): the cycle of the training data. It serves where `past` is too short to show its own."""
    weights: Array
    """(site · channel, variable), summing to 1 for each variable."""
    scales: Array
    """The factors that convert `past.values` to anomalies in the units of the input."""
    scores_spatial_mean: bool
    """Whether the weighted mean over the sites is scored, instead of each site."""
    lower_bounds: Array | None
    """(time, site, channel): the lower bound of a forecast."""

    def compute_scores(self, rule: Rule, origins: Array, steps: int) -> tuple[Array, Array]:
        """Return the RMSE and the anomaly correlation, each (lead, variable), of forecasts by `rule` from `origins`."""
        batch_size = max(MAX_BATCH_VALUES // (steps * self.past.values[0].size), 1)
        batches = tracked(spans(len(origins), batch_size), "Backtesting")
        terms = self._build_orthonormal_terms(origins, steps)
        sums = np.asarray(sum(self._sum_moments(rule, origins[batch], terms[:, batch]) for batch in batches))
        error_squares, forecast_squares, observed_squares, products = sums[:4]
        valid_sums, forecast_sums, observed_sums = np.split(sums[4:], 3)
        counts = valid_sums[0]

        weights = np.eye(self.weights.shape[1]) if self.scores_spatial_mean else self.weights
        weighted_counts = counts @ np.abs(weights)
        if not weighted_counts.all():
            lead = int(np.argmin(weighted_counts.all(axis=1))) + 1
            raise ChronotopeError(
                f"Lead {lead} cannot be scored: the data have no two samples {lead} steps apart. Reduce `steps`."
            )
        rmse = np.sqrt(error_squares @ weights / weighted_counts)

        def sum_fitted_products(first_sums: Array, second_sums: Array) -> Array:
            """Return the part of a sum of products that the means and the harmonics explain."""
            first_mean, second_mean = (sums[0] / np.maximum(counts, 1) for sums in (first_sums, second_sums))
            harmonic_products = (first_sums - first_mean * valid_sums) * (second_sums - second_mean * valid_sums)
            return np.asarray(first_mean * second_mean * counts + harmonic_products.sum(axis=0))

        covariance = (products - sum_fitted_products(forecast_sums, observed_sums)) @ weights
        forecast_variance = (forecast_squares - sum_fitted_products(forecast_sums, forecast_sums)) @ weights
        observed_variance = (observed_squares - sum_fitted_products(observed_sums, observed_sums)) @ weights
        # A forecast without anomalies is given a correlation of 0.
        is_defined = (forecast_variance > 1e-9 * observed_variance) & (observed_variance > 0)
        denominator = np.sqrt(np.where(is_defined, forecast_variance * observed_variance, 1))
        return rmse, np.where(is_defined, covariance / denominator, 0)

    def _build_orthonormal_terms(self, origins: Array, steps: int) -> Array:
        """Return (lead, origin, term): ones, then harmonics that are centred and orthonormal over the scored times."""
        target_indices, is_same_run = self.past.later(origins, steps)
        frequencies = _list_cycle_frequencies(self.past, self.past.clock[origins])
        terms = np.zeros((steps, len(origins), 1 + 2 * len(frequencies)))
        terms[..., 0] = 1
        for lead_terms, indices, is_scored in zip(terms, target_indices, is_same_run, strict=True):
            if is_scored.any() and len(frequencies):
                harmonics = build_harmonic_terms(self.past.clock[indices[is_scored]], frequencies)
                harmonics -= harmonics.mean(axis=0)
                whitening = compute_whitening_matrix(harmonics.T @ harmonics, relative_cutoff=COLLINEARITY_CUTOFF)
                lead_terms[is_scored, 1 : 1 + whitening.shape[1]] = harmonics @ whitening
        return terms

    def _sum_moments(self, rule: Rule, origins: Array, terms: Array) -> Array:
        """Return sums (4 + 3 · term, lead, column) over `origins`.

        They are the squared error, three second moments of the anomalies, and the products of `terms` with the mask of
        valid values, with the forecast anomalies and with the observed ones.
        """
        past = self.past
        steps = len(terms)
        target_indices, is_same_run = past.later(origins, steps)
        forecast = predict_and_check(rule, past, origins, steps)
        if self.lower_bounds is not None:
            forecast = np.maximum(forecast, self.lower_bounds[target_indices])

        shape = (steps, len(origins), -1)
        is_valid = is_same_run[..., None] & past.present[target_indices]
        is_valid = np.broadcast_to(is_valid[..., None], forecast.shape).reshape(shape)
        cycle = self.seasonal_cycle[target_indices]
        forecast = ((forecast - cycle) * self.scales).reshape(shape) * is_valid
        observed = ((past.values[target_indices] - cycle) * self.scales).reshape(shape) * is_valid
        if self.scores_spatial_mean:
            valid_weights = is_valid @ self.weights
            is_valid = valid_weights != 0
            divisor = np.where(is_valid, valid_weights, 1)
            forecast = forecast @ self.weights / divisor
            observed = observed @ self.weights / divisor

        errors = forecast - observed
        factor_pairs = [(errors, errors), (forecast, forecast), (observed, observed), (forecast, observed)]
        product_sums = [np.einsum("loc,loc->lc", first, second) for first, second in factor_pairs]
        term_sums = [(terms.swapaxes(1, 2) @ values).swapaxes(0, 1) for values in (is_valid, forecast, observed)]
        return np.concatenate([product_sums, *term_sums])
