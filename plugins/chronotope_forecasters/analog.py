"""Kernel analog forecasting (Zhao and Giannakis, 2016), by weighted least squares on the modes at each lead."""

from typing import ClassVar, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit

MAX_AUTO_COST = 2**24
"""The number of values times the number of leads up to which `"auto"` tries it. Each lead is a pass over the modes."""
MIN_PAIRS_PER_TERM = 3
"""The training pairs per regressor below which a lead is forecast as the baseline. With about one pair per regressor,
least squares is ill-conditioned."""
MIN_TRAINING_VARIANCE = 0.005
"""The minimum mean square of a combination of modes over the training pairs, relative to that over the full record.
A combination with less is concentrated on held-out times, where its coefficient would be amplified 14 times or more."""


@final
@attrs.frozen(kw_only=True, eq=False)
class AnalogRule(toolkit.Rule):
    """The field at each lead, as a linear combination of the modes at the origin."""

    coefficients: ct.Array
    """(lead, 1 + mode, column), where a column is a channel for VSA, and a site's channel otherwise."""
    window: int

    @property
    def span(self) -> int:
        return self.window

    @property
    def uses_clock(self) -> bool:
        return False

    def predict(self, past: toolkit.Past, origins: ct.Array, steps: int) -> ct.Array:
        modes = _evaluate_modes(past)
        regressors = _prepend_constant(modes.values[:, origins]).transpose(1, 0, 2)
        forecast = regressors.reshape(-1, regressors.shape[2]) @ self.coefficients[:steps]
        forecast = forecast.reshape(steps, len(origins), *past.values.shape[1:])
        if modes.per_site:
            forecast = forecast - modes.offsets
        # A site without modes is forecast as its baseline.
        has_modes = (modes.measure[:, origins] > 0).T[..., None]
        return np.asarray(forecast * has_modes)


@final
@attrs.frozen(kw_only=True)
class Analog(ct.Forecaster):
    """Kernel analog forecasts, which show what the result's modes know of the future.

    The field at each lead is regressed on the modes at the origin, and the fit is evaluated on the newest window.

    References
    ----------
    The method is that of Zhao and Giannakis (2016).
    """

    fitted_class: ClassVar[type[toolkit.Rule] | None] = AnalogRule

    def suits(self, past: toolkit.Past, steps: int, memory: int) -> bool:
        return past.modes is not None and past.modes_span <= memory and steps * past.values.size <= MAX_AUTO_COST

    def fit(self, past: toolkit.Past, steps: int, memory: int) -> AnalogRule:
        modes = _evaluate_modes(past)
        if modes.per_site:
            targets = _flatten_tracks((past.values + modes.offsets).transpose(1, 0, 2))
            is_observed = past.present.T
        else:
            targets = _flatten_tracks(past.snapshots[None])
            is_observed = past.seen[None]
        regressors = _flatten_tracks(_prepend_constant(modes.values))
        measure = modes.measure.ravel()
        second_moments = toolkit.gram(regressors, weights=measure / measure.sum())
        whitening = toolkit.compute_whitening_matrix(second_moments, relative_cutoff=1e-10)

        coefficients = []
        for lead in range(1, steps + 1):
            origins = past.origins(past.modes_span, lead)
            weights = np.zeros(is_observed.shape)
            weights[:, origins] = modes.measure[:, origins] * is_observed[:, origins + lead]
            pair_weights = weights.ravel()[:-lead]
            if np.count_nonzero(pair_weights) < MIN_PAIRS_PER_TERM * regressors.shape[1]:
                pair_weights[:] = 0
            coefficients.append(_solve_least_squares(regressors[:-lead], targets[lead:], pair_weights, whitening))
        return AnalogRule(coefficients=np.array(coefficients), window=past.modes_span)


def _evaluate_modes(past: toolkit.Past) -> toolkit.Modes:
    if past.modes is None:
        raise ct.ChronotopeError("The analog forecaster needs the modes of a decomposition, but `past.modes` is None.")
    return past.modes()


def _prepend_constant(values: ct.Array) -> ct.Array:
    return np.concatenate([np.ones((*values.shape[:2], 1)), values], axis=2)


def _flatten_tracks(values: ct.Array) -> ct.Array:
    """Reshape (track, time, column) to (track · time, column)."""
    return np.ascontiguousarray(values).reshape(-1, values.shape[2])


def _solve_least_squares(regressors: ct.Array, targets: ct.Array, weights: ct.Array, whitening: ct.Array) -> ct.Array:
    """Return the weighted least-squares coefficients, without the directions below `MIN_TRAINING_VARIANCE`."""
    normal_matrix = whitening.T @ toolkit.gram(regressors, weights=weights) @ whitening
    min_variance = MIN_TRAINING_VARIANCE * weights.sum()
    directions = whitening @ toolkit.compute_whitening_matrix(normal_matrix, absolute_cutoff=min_variance)
    return np.asarray(directions @ directions.T @ toolkit.gram(regressors, targets, weights))
