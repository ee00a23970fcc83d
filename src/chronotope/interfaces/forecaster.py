"""The `Forecaster` and `Rule` interfaces, and the cross-validation folds on which a forecaster is evaluated."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import attrs
import numpy as np

from chronotope.base import settings
from chronotope.base.errors import ChronotopeError
from chronotope.base.interface import Interface
from chronotope.base.runtime import tracked
from chronotope.interfaces.forecast_data import Past
from chronotope.numerics.arrays import Array
from chronotope.numerics.seasonal_fit import fit_terms


class Rule(ABC):
    """A fitted forecaster. Its fields are scalars, arrays, lists of these or other rules, and are saved.

    Laws: a forecast reads only the `span` samples that end at its origin; it does not depend on the other origins in
    the same call; and it is finite at every lead.
    """

    @property
    @abstractmethod
    def span(self) -> int:
        """The number of samples of history that it reads."""

    @abstractmethod
    def predict(self, past: Past, origins: Array, steps: int) -> Array:
        """Forecast `past.values` for 1 to `steps` samples after each of the time indices `origins`.

        The shape is (lead, origin, site, channel).
        """

    def compute_min_rmse(self, past: Past, origins: Array, forecast: Array) -> Array:
        """Return a lower bound on the RMSE of `forecast`, the result of `predict`, in its shape. By default it is 0.

        Held-out errors describe typical origins. A rule can report here that it is less certain at these `origins`
        of the history `past`.
        """
        return np.zeros(forecast.shape)

    def choices(self, steps: int) -> list[str]:
        """Return a short label of the model that makes the forecast, for each lead up to `steps`."""
        component = settings.find_owner_origin("forecaster", "fitted_class", type(self))
        label = component["name"] if component else type(self).__name__
        return [label] * steps

    @property
    def uses_clock(self) -> bool:
        """Whether it may read `past.clock`. Such a rule is refitted for a history without times."""
        return True


def predict_and_check(rule: Rule, past: Past, origins: Array, steps: int) -> Array:
    """Return `rule.predict(past, origins, steps)`, or raise an error if it has the wrong shape or is not finite."""
    forecast = np.asarray(rule.predict(past, origins, steps))
    expected_shape = (steps, len(origins), *past.values.shape[1:])
    if forecast.shape != expected_shape:
        raise ChronotopeError(
            f"{type(rule).__name__}.predict returned the shape {forecast.shape}, not {expected_shape}."
        )
    if not np.isfinite(forecast).all():
        raise ChronotopeError(f"{type(rule).__name__}.predict returned NaN or infinite values.")
    return forecast


@attrs.frozen(kw_only=True, eq=False)
class Fold:
    """The training record with one segment held out, and a baseline that was fitted without that segment."""

    record: Past
    """The full training record."""
    held_out: slice | Array
    """The times of the segment, as a Boolean mask or a slice."""
    origins: Array
    """The time indices from which the segment is forecast."""
    terms: Array
    """(time, term): the regressors of the baseline. Any trend is the last."""
    change: Array
    """(term, site · channel): the increment of the baseline's coefficients when the segment is excluded."""

    @classmethod
    def of(cls, record: Past, terms: Array, held_out: slice | Array, origins: Array) -> Fold:
        """Exclude the segment `held_out` from `record`, to forecast it from `origins`.

        The baseline is refitted to the other times by least squares on the regressors `terms`.
        """
        is_training = record.seen.copy()
        is_training[held_out] = False
        change = fit_terms(terms * is_training[:, None], record.snapshots)
        return cls(record=record, held_out=held_out, origins=origins, terms=terms, change=change)

    def whole(self) -> Past:
        """Return the full record, as anomalies from this fold's baseline."""
        record = self.record
        shape = record.values.shape
        values = record.values - (self.terms @ self.change).reshape(shape)
        means = record.means + (self.terms.mean(axis=0) @ self.change).reshape(shape[1:])
        slopes = record.slopes
        if np.any(slopes):
            slope_change = self.change[-1] * np.ptp(self.terms[:, -1]) / np.ptp(record.clock)
            slopes = slopes + slope_change.reshape(shape[1:])
        baseline = None if record.baseline is None else self._evaluate_baseline
        return attrs.evolve(record, values=values, means=means, slopes=slopes, baseline=baseline)

    def _evaluate_baseline(self, time_indices: Array) -> Array:
        """Implement `Past.baseline`. Beyond the last sample, where nothing is scored, the increment is constant."""
        record = self.record
        centred_terms = self.terms.take(time_indices, axis=0, mode="clip") - self.terms.mean(axis=0)
        increment = (centred_terms @ self.change).reshape(*time_indices.shape, *record.values.shape[1:])
        return np.asarray(increment + record.usual(time_indices) - record.means)

    def training(self) -> Past:
        """Return `whole()` with the held-out segment replaced by a gap."""
        record = self.whole()
        record.values[self.held_out] = 0
        present = self.record.present.copy()
        present[self.held_out] = False
        return attrs.evolve(record, present=present)


@attrs.frozen(kw_only=True, eq=False)
class Trial:
    """A rolling-origin cross-validation inside the training record."""

    folds: Sequence[Fold]
    """One fold for each held-out segment."""
    steps: int
    """The longest lead."""
    memory: int
    """The maximum number of samples of history that a rule may read."""
    forwards: bool = False
    """Whether runs that overlap in time are all split at one time. Otherwise each fold trains on the earlier runs."""

    @property
    def origins(self) -> Array:
        """The origins of all the folds, concatenated in order."""
        return np.concatenate([fold.origins for fold in self.folds])

    def misses(self, rules: Sequence[Rule]) -> Array:
        """Return the held-out errors, observation minus forecast, of `rules`, which hold one rule for each fold.

        They are shaped (lead, origin, site, channel), in float32, and are NaN where the observation is missing. The
        order of the origins is that of `origins`.
        """
        fold_errors = []
        for fold, rule in zip(tracked(self.folds, "Forecasting held-out times"), rules, strict=True):
            past = fold.whole()
            target_indices, is_same_run = past.later(fold.origins, self.steps)
            errors = (past.values[target_indices] - predict_and_check(rule, past, fold.origins, self.steps)).astype(
                np.float32
            )
            is_observed = is_same_run[..., None] & past.present[target_indices]
            errors[~is_observed] = np.nan
            fold_errors.append(errors)
        return np.concatenate(fold_errors, axis=1)


class Forecaster(Interface, kind="forecaster"):
    """Fits a rule that forecasts a field.

    Laws: the same record gives the same rule; the rule does not depend on the values at times that are not `present`;
    and its span is at most `memory`.
    """

    fitted_class: ClassVar[type[Rule] | None] = None
    """The class that `fit` returns. A saved result stores the rule only if this names its class."""
    takes_inputs: ClassVar[bool] = False
    """Whether it uses `Past.inputs`. A forecast with inputs refuses any other forecaster."""

    @abstractmethod
    def fit(self, past: Past, steps: int, memory: int) -> Rule:
        """Fit to `past` a rule for the leads up to `steps`, which reads at most `memory` samples of history."""

    def suits(self, past: Past, steps: int, memory: int) -> bool:
        """Return, from a cheap test, whether `"auto"` should try `fit(past, steps, memory)`."""
        return True

    def validated(self, past: Past, trial: Trial) -> tuple[Rule, Array]:
        """Return the rule fitted to all of `past`, and `trial.misses` of the rules that are fitted on each fold.

        Override it if those fits can share computation.
        """
        fold_rules = [self.fit(fold.training(), trial.steps, trial.memory) for fold in trial.folds]
        return self.fit(past, trial.steps, trial.memory), trial.misses(fold_rules)
