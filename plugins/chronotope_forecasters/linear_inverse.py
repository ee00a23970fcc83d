"""The linear inverse model of Penland and Sardeshmukh (1995)."""

from typing import ClassVar, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_forecasters.pca import compute_principal_patterns


@final
@attrs.frozen(kw_only=True, eq=False)
class LinearInverseRule(toolkit.Rule):
    """The one-step propagator of the leading principal components, applied once for each lead."""

    patterns: ct.Array
    """(column, component), orthonormal under the column weights."""
    step: ct.Array
    """(component, component): the propagator, which multiplies a row vector of components from the right."""

    @property
    def span(self) -> int:
        return 1

    @property
    def uses_clock(self) -> bool:
        return False

    def predict(self, past: toolkit.Past, origins: ct.Array, steps: int) -> ct.Array:
        states = [(past.snapshots[origins] * past.column_weights) @ self.patterns]
        for _ in range(steps):
            states.append(states[-1] @ self.step)
        forecast = np.asarray(np.array(states[1:]) @ self.patterns.T)
        return forecast.reshape(steps, len(origins), *past.values.shape[1:])


@final
@attrs.frozen(kw_only=True)
class LinearInverse(ct.Forecaster):
    """The one-step regression of the leading principal components, iterated: the usual yardstick in climate.

    Parameters
    ----------
    n_components
        The number of components to keep. It is limited to one for every five samples.

    References
    ----------
    This is the linear inverse model of Penland and Sardeshmukh (1995).
    """

    fitted_class: ClassVar[type[toolkit.Rule] | None] = LinearInverseRule

    n_components: int = attrs.field(default=15, validator=ct.validators.whole(1))

    def fit(self, past: toolkit.Past, steps: int, memory: int) -> LinearInverseRule:
        origins = past.origins(1, 1)
        component_count = min(self.n_components, max(len(origins) // 5, 1))
        patterns = compute_principal_patterns(past, component_count)
        components = past.snapshots @ (patterns * past.column_weights[:, None])
        propagator = np.linalg.lstsq(components[origins], components[origins + 1])[0]
        # A stationary process has no growing mode, so a spectral radius above 1 is a sampling artefact.
        spectral_radius = np.abs(np.linalg.eigvals(propagator)).max()
        return LinearInverseRule(patterns=patterns, step=propagator / max(spectral_radius, 1))
