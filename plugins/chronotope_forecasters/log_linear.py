"""The log-linear forecaster: the linear forecaster on the logarithms, for exponential growth or decay."""

from typing import ClassVar, TypedDict, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_forecasters.linear import Linear, LinearRule

MIN_GROWTH_FACTOR = 1.5
"""The ratio of the levels in the first and the last fifth of a record from which `"auto"` tries this forecaster. Over a
smaller range, the logarithm is nearly linear."""
CLIP_FACTOR = 100.0
"""A level is clipped to within this factor of the training range, so that its logarithm and its forecast are finite."""
MAX_RELATIVE_LOG_STEP = 8.0
"""The largest absolute step of a site's logarithm, relative to its mean absolute step. For Gaussian noise that is over
six standard deviations. A value near zero gives a larger step, which would dominate the fit."""


class LogTransform(TypedDict):
    """A logarithmic transform of each site. It is a mapping, so that a rule that holds it can be saved."""

    signs: ct.Array
    """(site, channel): the constant sign of the level. It is 0 at a site that changes sign or approaches zero, and that
    site is not transformed."""
    bounds: ct.Array
    """(2, site, channel): the lower and upper bounds of the magnitude of the level."""
    centre: ct.Array
    """(site, channel): the mean of the logarithms."""


@final
@attrs.frozen(kw_only=True, eq=False)
class LogLinearRule(toolkit.Rule):
    """A linear rule for the logarithms."""

    scale: LogTransform
    rule: LinearRule

    @property
    def span(self) -> int:
        return self.rule.span

    @property
    def uses_clock(self) -> bool:
        return self.rule.uses_clock

    def predict(self, past: toolkit.Past, origins: ct.Array, steps: int) -> ct.Array:
        transform = self.scale
        forecast = self.rule.predict(_apply_log_transform(transform, past), origins, steps)
        levels = transform["signs"] * np.exp(np.clip(forecast + transform["centre"], *np.log(transform["bounds"])))
        target_indices = origins + np.arange(1, steps + 1)[:, None]
        return np.where(transform["signs"], levels - past.usual(target_indices), forecast)


@final
@attrs.frozen(kw_only=True)
class LogLinear(ct.Forecaster):
    """The linear forecaster on the logarithms, so that the trend, the seasons and the noise multiply one another.

    It suits exponential growth or decay. A site that approaches zero or changes sign is forecast without logarithms.
    """

    fitted_class: ClassVar[type[toolkit.Rule] | None] = LogLinearRule

    def suits(self, past: toolkit.Past, steps: int, memory: int) -> bool:
        signs = _find_constant_signs(past)
        if not (signs.all() and _has_bounded_log_steps(past).all()):
            return False
        logs = _apply_log_transform(_fit_log_transform(past, signs), past).snapshots[past.seen]
        time_order = np.argsort(past.clock[past.seen], kind="stable")
        pooled_change = _compute_level_change(logs[time_order])
        mean_run_change = np.mean([_compute_level_change(run) for run in past.by_history(logs)], axis=0)
        return bool(np.maximum(pooled_change, mean_run_change) @ past.column_weights > np.log(MIN_GROWTH_FACTOR))

    def fit(self, past: toolkit.Past, steps: int, memory: int) -> LogLinearRule:
        return _fit_rule(past, past, _select_transform_signs(past), memory)

    def validated(self, past: toolkit.Past, trial: toolkit.Trial) -> tuple[LogLinearRule, ct.Array]:
        # Every fold transforms the same sites as the full record.
        signs = _select_transform_signs(past)
        rule = _fit_rule(past, past, signs, trial.memory)
        fold_rules = [_fit_rule(fold.training(), past, signs, trial.memory) for fold in trial.folds]
        return rule, trial.misses(fold_rules)


def _fit_rule(past: toolkit.Past, full_record: toolkit.Past, signs: ct.Array, max_history_length: int) -> LogLinearRule:
    """Fit a rule to `past`, which is `full_record` or a fold of it, with logarithms where `signs` is nonzero."""
    transform = _fit_log_transform(past, signs)
    linear_rule = Linear().fit_fold(_apply_log_transform(transform, past), full_record, max_history_length)
    return LogLinearRule(scale=transform, rule=linear_rule)


def _select_transform_signs(past: toolkit.Past) -> ct.Array:
    """Return the `signs` of a `LogTransform` of `past`."""
    return np.asarray(_find_constant_signs(past) * _has_bounded_log_steps(past))


def _find_constant_signs(past: toolkit.Past) -> ct.Array:
    """Return (site, channel): 1 where all observed levels are positive, −1 where all are negative, and otherwise 0."""
    levels = past.levels
    is_missing = ~past.present[..., None]
    is_positive = np.all((levels > 0) | is_missing, axis=0)
    is_negative = np.all((levels < 0) | is_missing, axis=0)
    return np.asarray(is_positive.astype(float) - is_negative)


def _has_bounded_log_steps(past: toolkit.Past) -> ct.Array:
    """Return a mask (site, channel) that is True where no step of the logarithm exceeds `MAX_RELATIVE_LOG_STEP`."""
    is_pair = (past.present[1:] & past.present[:-1] & past.follows[1:, None])[..., None]
    log_steps = np.abs(np.diff(np.log(np.abs(past.levels).clip(1e-300)), axis=0)) * is_pair
    return np.asarray(log_steps.max(axis=0) * is_pair.sum(axis=0) <= MAX_RELATIVE_LOG_STEP * log_steps.sum(axis=0))


def _fit_log_transform(past: toolkit.Past, signs: ct.Array) -> LogTransform:
    magnitudes = np.abs(past.levels)
    is_present = past.present[..., None]
    signs = signs * is_present.any(axis=0)
    lower_bounds = magnitudes.min(0, where=is_present, initial=np.inf) / CLIP_FACTOR
    upper_bounds = magnitudes.max(0, where=is_present, initial=0) * CLIP_FACTOR
    bounds = np.where(signs, (lower_bounds, upper_bounds), 1).clip(1e-300)
    transform = LogTransform(signs=signs, bounds=bounds, centre=0 * signs)
    log_sums = _apply_log_transform(transform, past).values.sum(axis=0)
    transform["centre"] = log_sums / is_present.sum(axis=0).clip(1) * abs(signs)
    return transform


def _apply_log_transform(transform: LogTransform, past: toolkit.Past) -> toolkit.Past:
    signs = transform["signs"]
    logs = np.log(np.clip(past.levels * signs, *transform["bounds"])) - transform["centre"]
    values = np.where(signs, logs * past.present[..., None], past.values)
    return attrs.evolve(past, values=values, slopes=np.where(signs, 0, past.slopes))


def _compute_level_change(values: ct.Array) -> ct.Array:
    """Return the absolute difference (column) between the means of the first and the last fifth of `values`."""
    row_count = toolkit.ceil_div(len(values), 5)
    return np.asarray(np.abs(values[-row_count:].mean(axis=0) - values[:row_count].mean(axis=0)))
