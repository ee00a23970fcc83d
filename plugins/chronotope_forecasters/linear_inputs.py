"""The linear forecaster with known inputs: a vector autoregression with exogenous inputs (VARX), by least squares.

The calendar terms are regressors beside the inputs, since removing them first would also remove part of the response.
"""

from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_forecasters.seasonal_regression import compute_harmonic_frequencies

CALENDAR_HARMONICS = 6
"""The number of harmonics of each calendar cycle among the regressors. Six span the means of twelve months."""
MIN_CYCLES = 2
"""The number of periods that the training samples must span for a cycle to be a regressor."""
MIN_SAMPLES_PER_REGRESSOR = 4
MAX_ORIGINS = 20_000


def _build_exogenous_terms(inputs: ct.Array, clock: ct.Array, frequencies: ct.Array, trend: ct.Array) -> ct.Array:
    """Return the regressors without lags: the `inputs` (origin, input) and the calendar at the target times `clock`."""
    return np.hstack([inputs, toolkit.build_harmonic_terms(clock, frequencies), clock[:, None] * trend])


@final
@attrs.frozen(kw_only=True, eq=False)
class InputRule(toolkit.Rule):
    """Predicts the components from their lags, the inputs at those lags and at the target time, and the calendar."""

    filters: ct.Array
    """(column, component): maps the anomalies to components of unit variance."""
    patterns: ct.Array
    """(component, column): maps the components back to the anomalies."""
    frequencies: ct.Array
    """The frequencies of the calendar terms, in cycles per step."""
    trend: ct.Array
    """One 1 if the time is a regressor, and otherwise empty."""
    lag_count: int
    slopes: ct.Array
    """(regressor, component): for the terms without lags, and then for the components and the inputs at each lag."""
    intercepts: ct.Array
    residual_autocorrelation: ct.Array
    """(column): the factor by which the part of the field outside the components decays in one step."""

    @property
    def span(self) -> int:
        return self.lag_count

    @property
    def uses_clock(self) -> bool:
        return bool(len(self.frequencies) or len(self.trend))

    def choices(self, steps: int) -> list[str]:
        return ["linear"] * steps

    def predict(self, past: toolkit.Past, origins: ct.Array, steps: int) -> ct.Array:
        assert past.inputs is not None
        history = origins[:, None] - np.arange(self.lag_count)
        if np.isnan(past.inputs[history]).any():
            raise ct.ChronotopeError(f"`inputs` must cover the last {self.lag_count} samples of `history`.")
        window = np.concatenate([(past.snapshots @ self.filters)[history], past.inputs[history]], axis=2)
        residuals = past.snapshots[origins] - window[:, 0, : len(self.patterns)] @ self.patterns
        forecasts = []
        for lead in range(1, steps + 1):
            # A validation scores nothing beyond the end of its record.
            inputs = past.inputs.take(origins + lead, axis=0, mode="clip")
            terms = _build_exogenous_terms(inputs, past.clock[origins] + lead, self.frequencies, self.trend)
            components = np.hstack([terms, window.reshape(len(origins), -1)]) @ self.slopes + self.intercepts
            window = np.concatenate([np.hstack([components, inputs])[:, None], window[:, :-1]], axis=1)
            residuals = residuals * self.residual_autocorrelation
            forecasts.append(components @ self.patterns + residuals)
        return np.reshape(forecasts, (steps, len(origins), *past.values.shape[1:]))


def _list_calendars(past: toolkit.Past) -> list[tuple[ct.Array, ct.Array]]:
    """List the candidate `frequencies` and `trend` of a rule. Each has any term that the baseline removed."""
    periods = [period for period in past.cycles.values() if past.seen.sum() >= MIN_CYCLES * period]
    frequencies = np.array(
        [item for period in periods for item in compute_harmonic_frequencies(period, CALENDAR_HARMONICS)]
    )
    has_trend = bool(np.any(past.slopes))
    frequency_sets = [frequencies] if past.baseline is not None else [frequencies[:0], frequencies]
    trend_sizes = [0] if not past.is_placed else [1] if has_trend else [0, 1]
    return [(item, np.ones(size)) for item in frequency_sets for size in trend_sizes]


def fit_input_rule(
    past: toolkit.Past, filters: ct.Array, patterns: ct.Array, lag_count: int, is_fixed: bool
) -> InputRule:
    """Fit the components that `filters` give, with `lag_count` lags if that `is_fixed`, and otherwise up to that."""
    inputs = past.inputs
    assert inputs is not None
    components = past.snapshots @ filters
    variables = np.hstack([components, inputs])
    count = len(patterns)
    width = variables.shape[1]
    if not is_fixed:
        lag_count = int(np.clip(past.seen.sum() // (MIN_SAMPLES_PER_REGRESSOR * width), 1, lag_count))
    origins = past.origins(lag_count, 1)[-MAX_ORIGINS:]
    windows = variables[origins[:, None] - np.arange(lag_count)].reshape(len(origins), lag_count * width)
    residuals = (past.snapshots - components @ patterns) * past.seen[:, None]
    residual_autocorrelation = toolkit.estimate_autocorrelation(residuals, 1, past.ages[1:] > 1).clip(0, 1)

    def fit_calendar(frequencies: ct.Array, trend: ct.Array) -> tuple[float, InputRule]:
        terms = _build_exogenous_terms(inputs[origins + 1], past.clock[origins] + 1, frequencies, trend)
        table = np.hstack([components[origins + 1], terms, windows])
        means = table.mean(axis=0)
        deviations = np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), 1)
        table = (table - means) / deviations
        order, score = toolkit.select_varx_order(toolkit.gram(table) / len(table), len(table), count, width, lag_count)
        order = lag_count if is_fixed else order
        regressors = slice(count, count + terms.shape[1] + order * width)
        slopes = toolkit.fit_terms(table[:, regressors], table[:, :count])
        slopes *= deviations[:count] / deviations[regressors, None]
        return score, InputRule(
            filters=filters,
            patterns=patterns,
            frequencies=frequencies,
            trend=trend,
            lag_count=order,
            slopes=slopes,
            intercepts=means[:count] - means[regressors] @ slopes,
            residual_autocorrelation=residual_autocorrelation,
        )

    return min((fit_calendar(*calendar) for calendar in _list_calendars(past)), key=lambda fit: fit[0])[1]
