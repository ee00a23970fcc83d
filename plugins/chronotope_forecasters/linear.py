"""The linear forecaster: Bayesian vector autoregression of the leading principal components.

A harmonic regression removes the cycles and the trend first. The residual outside the components follows an AR(2) model
at each site.
"""

from collections.abc import Iterator
from typing import ClassVar, Literal, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_forecasters.autoregression import fit_autoregression
from chronotope_forecasters.linear_inputs import InputRule, fit_input_rule
from chronotope_forecasters.pca import compute_principal_patterns
from chronotope_forecasters.seasonal_regression import (
    SeasonalModel,
    compute_harmonic_frequencies,
    evaluate_seasonal_model,
    fit_seasonal_model,
    subtract_seasonal_model,
)

logger = toolkit.get_logger("chronotope.forecaster")

MAX_COMPONENTS = 16
MAX_LAGS = 24
MODULATION_HARMONICS = 2
"""The number of harmonics of the year and of the day that modulate the coefficients."""
MIN_MODULATION_CYCLES = 5
"""The number of periods that a record must span for a cycle to modulate the coefficients."""
MAX_ORIGINS = 20_000
POOLED_PSEUDO_COUNT = 100
"""The weight, in samples, of the pooled autocorrelation in the estimate for each site."""
CLIP_FACTOR = 2.0
"""A component is clipped at this multiple of its largest magnitude in training, so that no forecast diverges."""


@final
@attrs.frozen(kw_only=True, eq=False)
class LinearRule(toolkit.Rule):
    """The sum of a seasonal model, a vector autoregression of the components, and an autoregression of the residual."""

    calendar: SeasonalModel
    filters: ct.Array
    """(column, component): maps the anomalies to components of unit variance."""
    patterns: ct.Array
    """(component, column): maps the components back to the anomalies."""
    lagged: ct.Array
    """(lag, component, component): see `Autoregression`."""
    seasonal: ct.Array
    """(sinusoid, component, component): see `Autoregression`."""
    frequencies: ct.Array
    """The frequencies of those sinusoids, in cycles per step."""
    memory: ct.Array
    """(site, channel): the lag-1 autocorrelation, by which an anomaly is multiplied at each step of a gap."""
    limits: ct.Array
    """(component): the magnitude at which each component is clipped."""
    fading: ct.Array
    """(lag, column): the autoregression coefficients of the residual. It has no rows if there is no residual."""

    @property
    def span(self) -> int:
        return len(self.lagged)

    @property
    def uses_clock(self) -> bool:
        return bool(len(self.frequencies) or self.calendar["coefficients"][1:].any())

    def predict(self, past: toolkit.Past, origins: ct.Array, steps: int) -> ct.Array:
        components, residuals = self._project_history(past, origins)
        time_steps = past.clock[origins] + np.arange(steps + 1)[:, None]
        forecast = self._forecast_components(components, time_steps[:-1]) @ self.patterns
        forecast += evaluate_seasonal_model(self.calendar, time_steps[1:])
        if residuals:
            for lead in range(steps):
                next_residual = np.einsum("lc,loc->oc", self.fading, residuals)
                forecast[lead] += next_residual
                residuals = [next_residual, *residuals[:-1]]
        return np.asarray(forecast.reshape(steps, len(origins), *past.values.shape[1:]))

    def _project_history(self, past: toolkit.Past, origins: ct.Array) -> tuple[ct.Array, list[ct.Array]]:
        """Return the components (lag, origin, component), and the residuals at the lags of `fading`, newest first."""
        components: list[ct.Array] = []
        recent_anomalies: list[ct.Array] = []
        for anomalies in self._iterate_anomalies(past, origins):
            components.insert(0, anomalies @ self.filters)
            recent_anomalies = [anomalies, *recent_anomalies][: len(self.fading)]
        residuals = [
            anomalies - scores @ self.patterns for anomalies, scores in zip(recent_anomalies, components, strict=False)
        ]
        return np.array(components), residuals

    def _iterate_anomalies(self, past: toolkit.Past, origins: ct.Array) -> Iterator[ct.Array]:
        """Yield the anomalies (origin, column) from the seasonal model, oldest lag first. AR(1) imputes the gaps."""
        shape = (len(origins), *past.values.shape[1:])
        anomalies = np.zeros(shape)
        for time_indices in origins - np.arange(self.span)[::-1, None]:
            seasonal_values = evaluate_seasonal_model(self.calendar, past.clock[time_indices]).reshape(shape)
            is_observed = past.present[time_indices, :, None]
            anomalies = np.where(is_observed, past.values[time_indices] - seasonal_values, self.memory * anomalies)
            yield anomalies.reshape(len(origins), -1)

    def _forecast_components(self, history: ct.Array, time_steps: ct.Array) -> ct.Array:
        """Iterate the autoregression from `history` (lag, origin, component), and return (lead, origin, component).

        `time_steps` (lead, origin) are the times at the start of each step.
        """
        coefficients = np.concatenate([self.lagged, self.seasonal]).reshape(-1, history.shape[2])
        window = history.transpose(1, 0, 2)
        states = []
        for sinusoids in toolkit.build_harmonic_terms(time_steps, self.frequencies):
            regressors = np.concatenate([window, sinusoids[..., None] * window[:, :1]], axis=1)
            state = np.clip(regressors.reshape(len(regressors), -1) @ coefficients, -self.limits, self.limits)
            states.append(state)
            window = np.concatenate([state[:, None], window[:, :-1]], axis=1)
        return np.array(states)


@final
@attrs.frozen(kw_only=True)
class Linear(ct.Forecaster):
    """Steps the leading principal components forward from their lags, with coefficients that follow the season.

    A seasonal cycle and a trend are fitted first, where they are significant, and are extrapolated. With
    `inputs`, it is a least-squares regression on the lags, the inputs and the calendar.

    Parameters
    ----------
    n_components
        The number of components to forecast. `"auto"` is up to 16, or fewer on a short record. With no more sites than
        that, the sites themselves are the components.
    lags
        The number of past samples that it reads. `"auto"` is up to 24.
    """

    fitted_class: ClassVar[type[toolkit.Rule] | None] = LinearRule
    takes_inputs: ClassVar[bool] = True

    n_components: int | Literal["auto"] = attrs.field(default="auto", validator=ct.validators.whole(1, "auto"))
    lags: int | Literal["auto"] = attrs.field(default="auto", validator=ct.validators.whole(1, "auto"))

    def fit(self, past: toolkit.Past, steps: int, memory: int) -> LinearRule | InputRule:
        rule = self._fit_rule(past, past, memory)
        if "auto" in (self.lags, self.n_components):
            logger.info(
                "Selected lags=%d, n_components=%d for the linear forecaster: %d training samples of %d columns, with "
                "a history of at most %d samples.",
                rule.span,
                len(rule.patterns),
                past.seen.sum(),
                len(rule.filters),
                memory,
            )
        return rule

    def validated(self, past: toolkit.Past, trial: toolkit.Trial) -> tuple[LinearRule | InputRule, ct.Array]:
        fold_rules = [self._fit_rule(fold.training(), past, trial.memory) for fold in trial.folds]
        return self.fit(past, trial.steps, trial.memory), trial.misses(fold_rules)

    def _fit_rule(self, past: toolkit.Past, full_record: toolkit.Past, memory: int) -> LinearRule | InputRule:
        if past.inputs is None:
            return self.fit_fold(past, full_record, memory)
        sample_count = int(past.seen.sum())
        filters, patterns, _ = _fit_components(past, self._select_component_count(sample_count))
        lag_count = self._select_lag_count(sample_count, memory)
        return fit_input_rule(past, filters, patterns, lag_count, is_fixed=self.lags != "auto")

    def fit_fold(self, past: toolkit.Past, full_record: toolkit.Past, max_history_length: int) -> LinearRule:
        """Fit a rule to `past`, which is `full_record` or a fold of it, with the cycles that `full_record` resolves."""
        sample_count = int(past.seen.sum())
        lag_count = self._select_lag_count(sample_count, max_history_length)
        component_count = self._select_component_count(sample_count)

        seasonal_model = fit_seasonal_model(past, full_record)
        deseasonalized, lag1_autocorrelation = _deseasonalize_record(past, seasonal_model)
        anomalies = deseasonalized.snapshots
        filters, patterns, relative_variances = _fit_components(deseasonalized, component_count)
        components = anomalies @ filters

        origins = past.origins(lag_count, 1)
        # An odd stride cannot be a multiple of an even period, such as 12 months or 24 hours.
        stride = toolkit.ceil_div(len(origins), MAX_ORIGINS) | 1
        frequencies, harmonic_orders = _select_modulation_frequencies(past, sample_count)
        sinusoids = toolkit.build_harmonic_terms(past.clock, frequencies)
        autoregression = fit_autoregression(
            components, origins[::stride], lag_count, sinusoids, harmonic_orders, relative_variances
        )

        residual_coefficients = np.empty((0, len(filters)))
        if len(patterns) < len(filters):
            residual_coefficients = _fit_residual_autoregression(
                past, anomalies, anomalies - components @ patterns, len(patterns), lag_count
            )
        return LinearRule(
            calendar=seasonal_model,
            filters=filters,
            patterns=patterns,
            lagged=autoregression.lagged,
            seasonal=autoregression.seasonal,
            frequencies=frequencies,
            memory=lag1_autocorrelation,
            limits=CLIP_FACTOR * np.abs(components).max(axis=0),
            fading=residual_coefficients,
        )

    def _select_lag_count(self, sample_count: int, max_history_length: int) -> int:
        lag_count = max(min(max_history_length, MAX_LAGS, sample_count // 10), 1) if self.lags == "auto" else self.lags
        if lag_count > max_history_length:
            raise ct.ChronotopeError(
                f"The linear forecaster has lags={lag_count}, but the data allow a history of at most "
                f"{max_history_length} samples. Lower `lags`."
            )
        return lag_count

    def _select_component_count(self, sample_count: int) -> int:
        count = min(MAX_COMPONENTS, sample_count // 12 + 1) if self.n_components == "auto" else self.n_components
        required_bytes = 8 * (12 * count) ** 2 * 16
        toolkit.require_memory(required_bytes, f"A regression on {count:,} components", "Lower `n_components`.")
        return count


def _deseasonalize_record(past: toolkit.Past, seasonal_model: SeasonalModel) -> tuple[toolkit.Past, ct.Array]:
    """Return `past` minus `seasonal_model`, with gaps imputed, and its lag-1 autocorrelation (site, channel)."""
    record = subtract_seasonal_model(seasonal_model, past)
    lag1_autocorrelation = _estimate_autocorrelations(past, record.snapshots)[0].clip(0).reshape(past.values.shape[1:])
    if not past.present[past.seen].all():
        imputed = toolkit.guessed_at_gaps(record.values, past.present, past.follows, lag1_autocorrelation)
        record = attrs.evolve(record, values=imputed * past.seen[:, None, None])
    return record, lag1_autocorrelation


def _select_modulation_frequencies(past: toolkit.Past, sample_count: int) -> tuple[ct.Array, ct.Array]:
    """Return the frequencies that modulate the coefficients, and the harmonic order of each cosine and sine."""
    frequencies = []
    harmonic_orders = []
    for name, period in past.cycles.items():
        if name != "week" and sample_count >= MIN_MODULATION_CYCLES * period:
            harmonics = compute_harmonic_frequencies(period, MODULATION_HARMONICS)
            frequencies += harmonics
            harmonic_orders += [frequency / harmonics[0] for frequency in harmonics]
    return np.array(frequencies), np.array(harmonic_orders).repeat(2)


def _fit_components(anomalies: toolkit.Past, count: int) -> tuple[ct.Array, ct.Array, ct.Array]:
    """Return the filters of up to `count` unit-variance components, their patterns, and their relative variances.

    With at most `count` columns, the standardized columns are the components.
    """
    values = anomalies.snapshots[anomalies.seen]
    if values.shape[1] <= count:
        deviations = np.sqrt(np.mean(np.square(values), axis=0)).clip(1e-100)
        return np.diag(1 / deviations), np.diag(deviations), np.ones(len(deviations))
    patterns = compute_principal_patterns(anomalies, count)
    filters = patterns * anomalies.column_weights[:, None]
    variances = np.mean(np.square(values @ filters), axis=0).clip(1e-200)
    deviations = np.sqrt(variances)
    return filters / deviations, (patterns * deviations).T, variances / variances[0]


def _estimate_autocorrelations(past: toolkit.Past, values: ct.Array) -> ct.Array:
    """Return the autocorrelations (2, column) of `values` at lags 1 and 2, shrunk towards the pooled estimate."""
    estimates = np.array([toolkit.estimate_autocorrelation(values, lag, past.ages[lag:] > lag) for lag in (1, 2)])
    energies = toolkit.sum_lagged_products(values, 0) * past.column_weights
    pooled_estimates = estimates @ energies / max(energies.sum(), 1e-300)
    sample_count = past.seen.sum()
    weight = sample_count / (sample_count + POOLED_PSEUDO_COUNT)
    return np.asarray(weight * estimates + (1 - weight) * pooled_estimates[:, None]).clip(-0.999, 0.999)


def _fit_residual_autoregression(
    past: toolkit.Past, anomalies: ct.Array, residuals: ct.Array, component_count: int, lag_count: int
) -> ct.Array:
    """Return the Yule–Walker coefficients (lag, column) of a stable AR(1) or AR(2) model of `residuals`.

    In sample, the components absorb the slowest variability. Out of sample they absorb less, the smaller the effective
    sample size is, so the autocorrelations of `residuals` are shrunk towards those of `anomalies`.
    """
    field_correlations = _estimate_autocorrelations(past, anomalies)
    residual_correlations = _estimate_autocorrelations(past, residuals)
    pooled_lag1 = max(float(residual_correlations[0] @ past.column_weights), 0)
    overfit_fraction = component_count * (1 + pooled_lag1) / (1 - pooled_lag1) / past.seen.sum()
    residual_weight = max(1 - overfit_fraction, 0) ** 2
    lag1, lag2 = residual_weight * residual_correlations + (1 - residual_weight) * field_correlations
    if lag_count == 1:
        return np.asarray(lag1[None])
    partial_lag2 = ((lag2 - lag1**2) / (1 - lag1**2)).clip(-0.99, 0.99)
    return np.array([lag1 * (1 - partial_lag2), partial_lag2])
