"""The local forecaster: one polynomial one-step map for all sites, trained on patches and iterated."""

from typing import ClassVar, Literal, final

import attrs

import chronotope as ct
from chronotope import toolkit
from chronotope_forecasters import seasonal_regression
from chronotope_forecasters.local_model import Hyperparameters, LocalRule, build_untrained_rule, train_rule
from chronotope_forecasters.local_model_selection import HyperparameterSearch

logger = toolkit.get_logger("chronotope.forecaster")


@final
@attrs.frozen(kw_only=True)
class Local(ct.Forecaster):
    """Learns how a site's next value follows from the patch around it, with each site and time as a sample.

    It suits a deterministic flow whose sites obey the same equation. A small system is treated as one patch.

    Parameters
    ----------
    radius
        The radius of a patch, in cells. `"auto"` increases it while that reduces the held-out error.
    lags
        The number of past samples that the rule reads. `"auto"` increases it while that reduces the held-out error.
    """

    fitted_class: ClassVar[type[toolkit.Rule] | None] = LocalRule

    radius: float | Literal["auto"] = attrs.field(default="auto", validator=ct.validators.between(1, 100, "auto"))
    lags: int | Literal["auto"] = attrs.field(default="auto", validator=ct.validators.whole(1, "auto"))

    def suits(self, past: toolkit.Past, steps: int, memory: int) -> bool:
        if past.cycles:
            # A seasonal cycle makes every patch look nonlinear, but is no evidence of a deterministic flow.
            seasonal_model = seasonal_regression.fit_seasonal_model(past, past)
            past = seasonal_regression.subtract_seasonal_model(seasonal_model, past)
        try:
            return self._create_search(past, memory).has_local_structure()
        except ct.ChronotopeError:
            return False

    def fit(self, past: toolkit.Past, steps: int, memory: int) -> LocalRule:
        return _fit_rule(past, self._select_hyperparameters(past, memory))

    def validated(self, past: toolkit.Past, trial: toolkit.Trial) -> tuple[toolkit.Rule, ct.Array]:
        hyperparameters = self._select_hyperparameters(past, trial.memory)
        rule, *fold_rules = toolkit.parallel(
            lambda fold: _fit_rule(past if fold is None else fold.training(), hyperparameters),
            [None, *trial.folds],
            "Fitting the local rule",
        )
        return rule, trial.misses(fold_rules)

    def _create_search(self, past: toolkit.Past, max_history_length: int) -> HyperparameterSearch:
        radius = None if self.radius == "auto" else self.radius
        lags = None if self.lags == "auto" else self.lags
        return HyperparameterSearch.from_record(past, max_history_length, radius, lags)

    def _select_hyperparameters(self, past: toolkit.Past, max_history_length: int) -> Hyperparameters:
        hyperparameters, one_step_error = self._create_search(past, max_history_length).find_best()
        logger.info(
            "Selected local=%s: greedy search on the last fifth of the training data, with a one-step RMSE of %.3g.",
            hyperparameters,
            one_step_error,
        )
        return hyperparameters


def _fit_rule(past: toolkit.Past, hyperparameters: Hyperparameters) -> LocalRule:
    untrained_rule = build_untrained_rule(past, hyperparameters)
    return train_rule(untrained_rule, past, past.origins(hyperparameters.lags, 1), hyperparameters)
