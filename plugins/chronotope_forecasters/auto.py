"""Forecast combination by stacking: convex weights at each lead that minimise the cross-validated squared error.

The weights are shrunk towards the best single member, according to the significance of the gain over that member,
and then likewise towards the weights of the previous lead. Members that tie with the blend set a floor on its error.
"""

import functools
import itertools
import logging
from collections.abc import Sequence
from typing import ClassVar, final

import attrs
import numpy as np
import scipy.optimize

import chronotope as ct
from chronotope import toolkit

logger = toolkit.get_logger("chronotope.forecaster")

BLOCKS_PER_FOLD = 3
"""The number of blocks of origins in each fold. The variance between blocks gives the sampling error of a gain."""
MIN_BLEND_T_SQUARED = 3.0
"""The squared t-statistic that the gain of a blend must exceed. It is above 1, since the weights are fitted to the same
errors that measure the gain."""
MIN_RELATIVE_GAIN = 0.005
"""The reduction of the mean squared error, as a fraction, below which a further member is not worth its cost."""
MAX_RMSE_RATIO = 2.0
"""The largest RMSE, relative to the best member, of a member of a blend. A worse one cancels errors only by chance."""
MAX_RETAINED_LOSS = 0.05
"""The relative excess MSE beyond which the previous lead's weights fade, even if it is not significant: a short record
cannot prove that persistence loses its skill. Values of 0.03 to 0.1 have equal skill in simulations."""
MAX_TIED_LOSS = 1.0
"""The largest relative excess MSE of a member that ties with a blend. Up to this, their RMS difference is at most the
blend's RMSE. The t-statistic alone is 1 for any loss, however large, that is confined to one block."""
MAX_TIED_T = 1.645
"""The t-statistic up to which the loss of a member against the blend is not significant, at 5% on one side."""
POOLING_SAMPLE_COUNT = 2.0
"""The number of times that the held-out samples span a lead at which it shares its weights with most shorter leads. It
is chosen by `examples/calibration/forecasts.py`."""


@final
@attrs.frozen(kw_only=True, eq=False)
class Blend(toolkit.Rule):
    """A weighted mean of other rules."""

    names: list[str]
    rules: list[toolkit.Rule]
    shares: ct.Array
    """(lead, rule): the weights, which sum to 1 at each lead."""
    ties: ct.Array | None = None
    """(lead, rule): whether cross-validation could not tell a rule from the blend."""

    @property
    def span(self) -> int:
        return max(rule.span for rule in self.rules)

    @property
    def uses_clock(self) -> bool:
        return any(rule.uses_clock for rule in self.rules)

    def predict(self, past: toolkit.Past, origins: ct.Array, steps: int) -> ct.Array:
        forecast = np.zeros((steps, len(origins), *past.values.shape[1:]))
        for rule, weights in zip(self.rules, self.shares[:steps].T, strict=True):
            horizon = len(np.trim_zeros(weights, "b"))
            if horizon:
                forecast[:horizon] += weights[:horizon, None, None, None] * rule.predict(past, origins, horizon)
        return forecast

    def compute_min_rmse(self, past: toolkit.Past, origins: ct.Array, forecast: ct.Array) -> ct.Array:
        """Return the RMSE if the blend and its most distant tied rule are equally likely to be right."""
        distances = np.zeros(forecast.shape)
        if self.ties is not None:
            for rule, is_tied in zip(self.rules, self.ties[: len(forecast)].T, strict=True):
                leads = np.flatnonzero(is_tied)
                if len(leads):
                    alternative = rule.predict(past, origins, leads[-1] + 1)[leads]
                    distances[leads] = np.maximum(distances[leads], np.abs(alternative - forecast[leads]))
        return np.asarray(distances / np.sqrt(2))

    def choices(self, steps: int) -> list[str]:
        return [self._format_weights(weights) for weights in self.shares[:steps]]

    def _format_weights(self, weights: ct.Array) -> str:
        indices = [int(index) for index in np.argsort(-weights, kind="stable") if weights[index] >= 0.005]
        if len(indices) > 1:
            return " + ".join(f"{weights[index]:.2f} {self.names[index]}" for index in indices)
        return self.names[indices[0]]


@final
@attrs.frozen(kw_only=True)
class Auto(ct.Forecaster):
    """At each lead, the blend of other forecasters that did best on held-out stretches of the training record.

    Parameters
    ----------
    among
        The forecasters to try, each a name or a mapping with `name`.
    """

    fitted_class: ClassVar[type[toolkit.Rule] | None] = Blend

    among: Sequence[toolkit.Choice] = attrs.field(
        default=("climatology", "persistence", "linear", "log-linear", "local", "analog"),
        validator=[attrs.validators.instance_of((list, tuple)), attrs.validators.min_len(1)],
    )

    def fit(self, past: toolkit.Past, steps: int, memory: int) -> toolkit.Rule:
        constant_term = np.ones((len(past.values), 1))
        rule, _ = self.validated(past, toolkit.trial_of(past, constant_term, steps, memory))
        return rule

    def validated(self, past: toolkit.Past, trial: toolkit.Trial) -> tuple[toolkit.Rule, ct.Array]:
        candidates = [toolkit.component("forecaster", choice) for choice in self.among]
        members = [member for member in candidates if member.suits(past, trial.steps, trial.memory)] or candidates[:1]
        rules, member_errors = zip(*(member.validated(past, trial) for member in members), strict=True)
        grams = _compute_block_grams(member_errors, past, trial)
        weights, ties = _fit_weights_by_lead(grams, int(past.seen[trial.folds[0].held_out].sum()))
        blend = _build_blend(rules, weights, ties)
        reason = f"stacking of the {len(members)} applicable members of {len(candidates)}"
        _log_selection(blend, reason, rules, grams.sum(axis=1).diagonal(axis1=1, axis2=2), trial)
        error_weights = weights.T[..., None, None, None].astype(np.float32)
        used_indices = np.flatnonzero(weights.any(axis=0))
        return blend, np.asarray(sum(error_weights[index] * member_errors[index] for index in used_indices))


def _build_blend(rules: Sequence[toolkit.Rule], weights: ct.Array, ties: ct.Array) -> Blend:
    """Blend the `rules` with `weights` (lead, member), and keep those with `ties` that need no further history."""
    used_rules = list(itertools.compress(rules, np.asarray(weights.any(axis=0))))
    span = max(rule.span for rule in used_rules)
    uses_clock = any(rule.uses_clock for rule in used_rules)
    ties = ties & [rule.span <= span and rule.uses_clock <= uses_clock for rule in rules]
    is_kept = weights.any(axis=0) | ties.any(axis=0)
    kept_rules = list(itertools.compress(rules, np.asarray(is_kept)))
    names = [_get_forecaster_name(rule) for rule in kept_rules]
    return Blend(names=names, rules=kept_rules, shares=weights[:, is_kept], ties=ties[:, is_kept])


def _log_selection(
    blend: Blend, reason: str, rules: Sequence[toolkit.Rule], squared_errors: ct.Array, trial: toolkit.Trial
) -> None:
    """Log the weights of `blend`, and the scores of all `rules` from their `squared_errors` (lead, member)."""
    if not logger.isEnabledFor(logging.INFO):
        return
    labels = blend.choices(trial.steps)
    error_norms = np.sqrt(squared_errors.sum(axis=0).clip(1e-300))
    scores = [
        f"{_get_forecaster_name(rule)} {norm / error_norms.min():.3g}"
        for rule, norm in zip(rules, error_norms, strict=True)
    ]
    logger.info(
        "Selected forecaster=%s at lead 1, %s at lead %d: %s. RMSE over all leads, relative to the best member, in "
        "cross-validation: %s.",
        labels[0],
        labels[-1],
        trial.steps,
        reason,
        ", ".join(scores),
    )


def _get_forecaster_name(rule: toolkit.Rule) -> str:
    """Return the registered name of the forecaster of `rule`, ignoring any override of `choices`."""
    return toolkit.Rule.choices(rule, 1)[0]


def _compute_block_grams(member_errors: Sequence[ct.Array], past: toolkit.Past, trial: toolkit.Trial) -> ct.Array:
    """Return the Gram matrices (lead, block, member, member) of the errors in all folds.

    The errors of a fold count in proportion to its training size, since a later fold is more like the final fit.
    """
    run_scales = _compute_run_scales(past)
    boundaries = np.cumsum([0, *(len(fold.origins) for fold in trial.folds)])
    grams = []
    for fold, (start, stop) in zip(trial.folds, itertools.pairwise(boundaries), strict=True):
        training_fraction = 1 - past.seen[fold.held_out].sum() / past.seen.sum()
        factors = (training_fraction / run_scales[fold.origins, None, None]).astype(np.float32)
        fold_errors = [errors[:, start:stop] * factors for errors in member_errors]
        grams.append(_compute_error_grams(fold_errors, past.column_weights))
    return np.concatenate(grams, axis=1)


def _compute_run_scales(past: toolkit.Past) -> ct.Array:
    """Return, for each time, the RMS one-step change of its run, relative to that of all runs.

    The errors are divided by these scales, so that the run of the largest amplitude does not determine the weights.
    """
    if not past.has_overlaps:
        return np.ones(len(past.values))
    run_indices = past.histories
    run_count = run_indices[-1] + 1
    origins = past.origins(1, 1)
    squared_steps = np.square(past.snapshots[origins + 1] - past.snapshots[origins]) @ past.column_weights
    sums = np.bincount(run_indices[origins], squared_steps / (squared_steps.mean() or 1), run_count)
    counts = np.bincount(run_indices[origins], minlength=run_count)
    # Each run gets one pseudo-observation of the mean, so that a constant run does not have unbounded weight.
    return np.asarray(np.sqrt((sums + 1) / (counts + 1))[run_indices])


def _compute_error_grams(member_errors: Sequence[ct.Array], column_weights: ct.Array) -> ct.Array:
    """Return the weighted Gram matrices (lead, block, member, member) of the errors, for each block of origins."""
    sqrt_weights = np.sqrt(column_weights)
    steps, origin_count = member_errors[0].shape[:2]
    blocks = toolkit.spans(origin_count, toolkit.ceil_div(origin_count, BLOCKS_PER_FOLD))

    def compute_lead_grams(lead: int) -> list[ct.Array]:
        weighted = np.nan_to_num([errors[lead].reshape(origin_count, -1) * sqrt_weights for errors in member_errors])
        block_errors = (weighted[:, block].reshape(len(weighted), -1) for block in blocks)
        return [errors @ errors.T for errors in block_errors]

    return np.array([compute_lead_grams(lead) for lead in range(steps)])


def _fit_weights_by_lead(grams: ct.Array, held_out_length: int) -> tuple[ct.Array, ct.Array]:
    """Return the weights (lead, member) and the `Blend.ties`, from `grams` (lead, block, member, member).

    A long lead has few independent errors, so some member wins there by chance. Each lead therefore adds the evidence
    of the shorter ones, which decays more slowly the fewer times `held_out_length` spans that lead. Its weights are the
    running mean of each lead's best ones, in which the shorter leads fade by the James–Stein factor of their loss.
    """
    weights = np.zeros((len(grams), grams.shape[-1]))
    ties = np.zeros(weights.shape, bool)
    pooled_grams = np.zeros(grams.shape[1:])
    for index, lead_grams in enumerate(grams):
        lead = index + 1
        if total_error := np.trace(lead_grams.sum(axis=0)):
            pooled_grams *= np.exp(-held_out_length / (POOLING_SAMPLE_COUNT * lead**2))
            pooled_grams += lead_grams / total_error
        has_errors = pooled_grams.any(axis=(1, 2))
        block_grams = pooled_grams[has_errors] if has_errors.any() else pooled_grams
        measure_losses = functools.partial(_measure_losses, block_grams, held_out_length / lead)
        weights[index] = _fit_weights(block_grams)
        if index:
            (loss,), (statistic,) = measure_losses(weights[[index - 1]], weights[index])
            retained_share = index / lead / max(statistic, loss / MAX_RETAINED_LOSS, 1) ** 2
            weights[index] += retained_share * (weights[index - 1] - weights[index])
        losses, statistics = measure_losses(np.eye(grams.shape[-1]), weights[index])
        ties[index] = (losses <= MAX_TIED_LOSS) & (statistics < MAX_TIED_T) & (weights[index] < 1)
    return weights, ties


def _measure_losses(
    grams: ct.Array, independent_count: float, alternatives: ct.Array, weights: ct.Array
) -> tuple[ct.Array, ct.Array]:
    """Return the relative excess MSE of `alternatives` (alternative, member) over `weights`, and its t-statistic.

    This is the test of Diebold and Mariano (1995), on blocks of which at most `independent_count` are independent.
    """
    blend_errors = grams @ weights @ weights
    losses = np.einsum("am,bmn,an->ab", alternatives, grams, alternatives) - blend_errors
    degrees_of_freedom = max(len(grams) - 1, 1) * min(independent_count / len(grams), 1)
    statistics = losses.mean(axis=1) * np.sqrt(degrees_of_freedom) / losses.std(axis=1).clip(1e-150)
    return losses.mean(axis=1) / max(blend_errors.mean(), 1e-150), statistics


def _fit_weights(grams: ct.Array) -> ct.Array:
    """Return the optimal convex weights for `grams` (block, member, member), shrunk towards the best single member."""
    total_gram = grams.sum(axis=0)
    best_single = np.eye(len(total_gram))[total_gram.diagonal().argmin()]
    is_competitive = total_gram.diagonal() <= MAX_RMSE_RATIO**2 * total_gram.diagonal().min()
    best_blend = np.zeros(len(total_gram))
    best_blend[is_competitive] = _minimize_on_simplex(total_gram[np.ix_(is_competitive, is_competitive)])
    gains = grams @ best_single @ best_single - grams @ best_blend @ best_blend
    min_squared_gain = MIN_BLEND_T_SQUARED * np.var(gains) / (len(gains) - 1) if len(gains) > 1 else np.inf
    single_error = best_single @ total_gram @ best_single
    if gains.mean() <= min_squared_gain**0.5 or gains.sum() <= MIN_RELATIVE_GAIN * single_error:
        return np.asarray(best_single)
    shrinkage = 1 - min_squared_gain / gains.mean() ** 2
    return np.asarray(best_single + shrinkage * (best_blend - best_single))


def _minimize_on_simplex(gram: ct.Array) -> ct.Array:
    """Minimise wᵀ P w over the probability simplex by nonnegative least squares, where P is `gram`.

    At any scale of P, the solution is v/Σv for the v ≥ 0 that minimises vᵀ P v + (Σv − 1)².
    """
    norms = np.sqrt(gram.diagonal().clip(0))
    if not norms.all():
        return np.asarray(np.eye(len(norms))[norms.argmin()])
    # The errors of the members may differ by ten orders of magnitude, so each is normalised by its own norm.
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(norms, norms))
    square_root = np.sqrt(eigenvalues.clip(0) + 1e-9)[:, None] * eigenvectors.T
    matrix = np.vstack([square_root, norms.min() / norms])
    weights = scipy.optimize.nnls(matrix, np.eye(len(matrix))[-1])[0] / norms
    return np.asarray(weights / weights.sum())
