"""The persistence and climatology forecasts, which are the reference for forecast skill."""

from typing import ClassVar, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit


@final
@attrs.frozen(kw_only=True, eq=False)
class PersistenceRule(toolkit.Rule):
    """Forecasts the anomaly at the origin, at every lead."""

    @property
    def span(self) -> int:
        return 1

    @property
    def uses_clock(self) -> bool:
        return False

    def predict(self, past: toolkit.Past, origins: ct.Array, steps: int) -> ct.Array:
        return np.broadcast_to(past.values[origins], (steps, len(origins), *past.values.shape[1:]))


@final
@attrs.frozen(kw_only=True, eq=False)
class ClimatologyRule(toolkit.Rule):
    """Forecasts an anomaly of zero, at every lead."""

    @property
    def span(self) -> int:
        return 1

    @property
    def uses_clock(self) -> bool:
        return False

    def predict(self, past: toolkit.Past, origins: ct.Array, steps: int) -> ct.Array:
        return np.broadcast_to(0.0, (steps, len(origins), *past.values.shape[1:]))


@final
@attrs.frozen(kw_only=True)
class Persistence(ct.Forecaster):
    """Forecasts that the newest departure from the baseline stays as it is."""

    fitted_class: ClassVar[type[toolkit.Rule] | None] = PersistenceRule

    def fit(self, past: toolkit.Past, steps: int, memory: int) -> PersistenceRule:
        return PersistenceRule()


@final
@attrs.frozen(kw_only=True)
class Climatology(ct.Forecaster):
    """Forecasts the baseline: each site's mean, with any seasonal cycle or trend that the field's options removed."""

    fitted_class: ClassVar[type[toolkit.Rule] | None] = ClimatologyRule

    def fit(self, past: toolkit.Past, steps: int, memory: int) -> ClimatologyRule:
        return ClimatologyRule()
