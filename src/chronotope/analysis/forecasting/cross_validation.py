"""Rolling-origin cross-validation of a forecaster (Tashman, 2000).

Each fold is trained on the samples before its origins. The held-out errors give the error model, and the perturbations
of an ensemble.
"""

import functools

import attrs
import numpy as np
import scipy.special

from chronotope.analysis.forecasting import error_model, seasonal_baseline
from chronotope.analysis.forecasting.error_model import SeasonalFactors
from chronotope.base.errors import ChronotopeError
from chronotope.base.integers import ceil_div
from chronotope.base.runtime import require_memory
from chronotope.interfaces.forecast_data import Past
from chronotope.interfaces.forecaster import Fold, Forecaster, Rule, Trial, predict_and_check
from chronotope.numerics.arrays import Array, invert_positive

FOLD_COUNT = 5
MIN_PAIRS = 8
"""The number of (origin, target) pairs that the training data must hold for the longest lead."""
MIN_TRAINING_CYCLES = 1.5
"""The number of periods from which a regression can tell a calendar cycle from a trend."""
MIN_ORIGINS = 30
"""The minimum number of origins in a cross-validation. Thirty independent errors give their RMSE to 13%."""
MAX_ORIGINS = 2000
"""The maximum number of origins in a cross-validation."""
MAX_ERROR_VALUES = 2**21
"""The number of held-out errors that are computed and stored, unless the minimum number of origins needs more."""
ERRORS_PER_DEGREE_OF_FREEDOM = 3
"""The independent errors that add one degree of freedom to an ensemble's Student's t. It exceeds 1, since the same
record also selects the rule and fits the factors of the RMSE. It is chosen by `examples/calibration/forecasts.py`."""
MIN_RELATIVE_FACTOR = 0.2
"""The least divisor of a held-out error, relative to the RMS factor of its site. Where a site is constant in a season,
as under ice, the fitted factor tends to 0, and one error there would otherwise dominate the perturbations."""
MAX_RESIDUAL_LEAD = 8
"""The longest lead at which the residuals of the final rule are computed."""


@attrs.frozen(kw_only=True, eq=False)
class ValidatedForecaster:
    """A fitted forecaster, with its cross-validation errors and its error model."""

    rule: Rule
    errors: Array
    """(lead, site, channel): the RMSE where the factors of the level and the seasons are 1."""
    misses: Array
    """(lead, origin, site, channel): held-out errors at evenly distributed origins, each divided by its own RMSE."""
    seasons: SeasonalFactors
    growth: Array | None = None
    """The dependence of the RMSE on the level. See `error_model.compute_level_factors`."""

    @property
    def steps(self) -> int:
        return len(self.errors)

    @property
    def uses_clock(self) -> bool:
        return bool(self.seasons) or self.rule.uses_clock

    def compute_expected_rmse(self, forecast: Array, past: Past) -> Array:
        """Return the expected RMSE of a `forecast` (lead, site, channel) from the last sample of `past`.

        At a site whose newest samples are missing, the lead is counted from its last observation.
        """
        steps = len(forecast)
        site_indices = np.arange(len(past.weights))
        leads = np.arange(1, steps + 1)
        trailing_gap_lengths = np.argmax(np.vstack([past.present[::-1], np.ones(len(site_indices))]), axis=0)
        lead_indices = np.minimum(np.arange(steps)[:, None] + trailing_gap_lengths, self.steps - 1)
        seasonal_factors = error_model.compute_seasonal_factors(self.seasons, past.clock[-1] + leads)
        rmse = self.errors[lead_indices, site_indices] * seasonal_factors
        levels = _compute_levels(forecast, len(past.values) - 1 + leads, past)
        min_rmse = self.rule.compute_min_rmse(past, np.array([len(past.values) - 1]), forecast[:, None])[:, 0]
        return np.asarray(np.maximum(rmse * error_model.compute_level_factors(self.growth, levels), min_rmse))

    def draw_perturbations(self, rmse: Array, member_count: int, rng: np.random.Generator) -> Array:
        """Draw ensemble perturbations (lead, member, site, channel) for a forecast whose expected RMSE is `rmse`.

        This is a smoothed bootstrap. Each perturbation mixes the complete error of one held-out forecast with a
        Gaussian combination of them all, so it is coherent in space and time. The fewer errors are independent, the
        larger is the Gaussian part, and the more the spread is widened to Student's t.
        """
        misses = self.misses[: len(rmse)]
        origin_count = misses.shape[1]
        draws = misses[:, np.resize(rng.permutation(origin_count), member_count)]
        filled = np.nan_to_num(misses)
        norms = np.linalg.norm(filled, axis=1, keepdims=True)
        mixing = rng.standard_normal((member_count, origin_count), np.float32)
        gaussian_draws = (mixing @ filled.reshape(len(rmse), origin_count, -1)).reshape(draws.shape)
        gaussian_draws = np.where(norms > 0, gaussian_draws * invert_positive(norms), mixing[:, :1, None])

        sample_counts = error_model.count_independent_errors(misses)[:, None]
        bootstrap_shares = np.isfinite(draws) * sample_counts / (sample_counts + MIN_ORIGINS)
        draws = np.sqrt(bootstrap_shares) * np.nan_to_num(draws) + np.sqrt(1 - bootstrap_shares) * gaussian_draws
        t_quantiles = scipy.special.stdtrit(2 + sample_counts / ERRORS_PER_DEGREE_OF_FREEDOM, 0.95)
        return np.asarray(draws * (rmse[:, None] * t_quantiles / scipy.special.ndtri(0.95)))


def check_max_lead(run_lengths: list[int], steps: int) -> None:
    """Raise an error unless runs of `run_lengths` hold enough pairs to measure the error at the lead `steps`."""
    pair_count = sum(max(length - steps, 0) for length in run_lengths)
    if pair_count < MIN_PAIRS:
        raise ChronotopeError(
            f"The training data are too short for steps={steps:,}: measuring the error at that lead needs {MIN_PAIRS} "
            f"pairs of samples, and there are {pair_count}. The longest run has {max(run_lengths):,} samples. "
            "Reduce `steps`."
        )


def trial_of(past: Past, terms: Array, steps: int, memory: int, *, forwards: bool = False) -> Trial:
    """Split a training record into rolling-origin cross-validation folds.

    Parameters
    ----------
    past
        The training record.
    terms
        The regressors of its baseline, shaped (time, term). Each fold refits the baseline without its held-out segment.
    steps
        The longest lead, in samples.
    memory
        The maximum number of samples of history that a rule may read.
    forwards
        Whether runs that cover the same times are all split at one time, as a forecast past their end needs. By default
        they are taken in order, so that a fold is trained on earlier runs. A single history is split alike either way.

    Returns
    -------
    Trial
        The folds, each with the origins from which its held-out segment is forecast.
    """
    origins = past.origins(memory, 1)
    if len(origins) < MIN_PAIRS:
        raise ChronotopeError(
            f"Cross-validation needs {MIN_PAIRS} windows of {memory + 1} consecutive samples without a gap, and the "
            f"training data have {len(origins)}. Use a longer record, or fill the gaps."
        )
    values_per_origin = steps * past.values[0].size
    min_origin_count = np.clip(1440 // steps, MIN_ORIGINS, 120)
    origin_count = int(np.clip(MAX_ERROR_VALUES // values_per_origin, min_origin_count, MAX_ORIGINS))
    required_bytes = 40 * min(origin_count, len(origins)) * values_per_origin + 4 * past.values.nbytes
    require_memory(required_bytes, f"A forecast of {steps:,} steps at {len(past.weights):,} sites", "Reduce `steps`.")

    positions = np.unique(past.clock, return_inverse=True)[1] if forwards else np.arange(len(past.values))
    folds = []
    for fold_positions in _partition_origins(np.unique(positions[origins]), steps, past):
        fold_origins = origins[np.isin(positions[origins], fold_positions)]
        fold_origins = _subsample_evenly(fold_origins, ceil_div(origin_count, FOLD_COUNT))
        folds.append(Fold.of(past, terms, positions > fold_positions[0], fold_origins))
    return Trial(folds=folds, steps=steps, memory=memory, forwards=forwards)


def _partition_origins(origins: Array, steps: int, past: Past) -> list[Array]:
    """Split the later `origins`, which are distinct and sorted, into the origins of each fold.

    They start after a third of the record: earlier if the lead `steps` needs that, and later if the first fold would
    not span a calendar cycle that the record repeats.
    """
    length = origins[-1] + 2
    spans = [MIN_TRAINING_CYCLES * period for period in past.cycles.values()]
    cycle_length = max((span for span in spans if span <= length), default=0)
    start = max(min(length // 3, length - steps - MIN_PAIRS), cycle_length)
    fold_size = ceil_div(len(origins), FOLD_COUNT)
    first_index = np.clip(np.searchsorted(origins, start), fold_size, len(origins) - fold_size)
    return np.array_split(origins[first_index:], min(FOLD_COUNT, len(origins) - first_index))


def _subsample_evenly(items: Array, count: int) -> Array:
    """Select up to `count` of `items` by the golden-ratio sequence, which is uniform and aliases with no cycle."""
    if count >= len(items):
        return items
    priorities = np.arange(len(items)) * (5**0.5 - 1) / 2 % 1
    return items[np.sort(np.argsort(priorities)[:count])]


def cross_validate(
    forecaster: Forecaster, past: Past, terms: Array, trial: Trial, refit_period: float | None
) -> ValidatedForecaster:
    """Fit `forecaster` to all of `past`, and fit the error model to its held-out errors in `trial`.

    `refit_period` is the period, in steps, of a seasonal baseline with the regressors `terms`. Each fold fits it as the
    full record did, by `seasonal_baseline.compute_baseline_correction`.
    """
    if refit_period:
        fit_baseline = functools.partial(seasonal_baseline.compute_baseline_correction, past, terms, refit_period)
        folds = [attrs.evolve(fold, change=fit_baseline(fold.held_out)) for fold in trial.folds]
        trial = attrs.evolve(trial, folds=folds)
    rule, errors = forecaster.validated(past, trial)
    return _fit_error_model(rule, errors, past, trial)


def _fit_variance_factors(rule: Rule, past: Past, trial: Trial) -> tuple[Array, SeasonalFactors]:
    """Fit the level and seasonal terms of the error model to the residuals of `rule` over the whole of `past`.

    Held-out errors span only the later levels, and shrink from fold to fold, which would mask their growth.
    """
    # The errors of neighbouring leads are nearly equal, so one lead per octave holds most of the information.
    leads = 2 ** np.arange(min(trial.steps, MAX_RESIDUAL_LEAD).bit_length())
    origins = _subsample_evenly(past.origins(rule.span, 1), FOLD_COUNT * len(trial.folds[0].origins))
    forecasts = predict_and_check(rule, past, origins, leads[-1])[leads - 1]
    target_indices, is_same_run = (array[leads - 1] for array in past.later(origins, leads[-1]))
    is_observed = is_same_run[..., None] & past.present[target_indices]
    residuals = np.where(is_observed[..., None], past.values[target_indices] - forecasts, np.nan)
    levels = _compute_levels(forecasts, target_indices, past)
    record = _compute_levels(past.values, np.arange(len(past.values)), past)
    return error_model.fit_variance_factors(residuals, levels, past.clock[target_indices], past.cycles.values(), record)


def _compute_learning_factors(rule: Rule, errors: Array, past: Past, trial: Trial, scaled_errors: Array) -> Array:
    """Return the factors (lead, origin) by which each fold's errors exceed the last one's for lack of training data.

    At short leads this is measured against the residuals of `rule` at the same times, so that the noise cancels.
    At any lead it is at most the ratio of the two folds' `scaled_errors`, which is 1 once both have lost all skill.
    """
    fold_indices = np.repeat(np.arange(len(trial.folds)), [len(fold.origins) for fold in trial.folds])
    is_in_fold = fold_indices[:, None] == np.arange(len(trial.folds))

    def compare_with_last_fold(values: Array) -> Array:
        sums_of_squares = np.nansum(np.square(values), axis=-1) @ past.weights @ is_in_fold
        mean_squares = sums_of_squares * invert_positive(np.isfinite(values[..., 0]) @ past.weights @ is_in_fold)
        return np.asarray(np.sqrt(mean_squares * invert_positive(mean_squares[..., -1:])))

    steps = min(trial.steps, MAX_RESIDUAL_LEAD)
    residuals = past.values[past.later(trial.origins, steps)[0]] - predict_and_check(rule, past, trial.origins, steps)
    residuals[np.isnan(errors[:steps])] = np.nan
    excesses = compare_with_last_fold(errors[:steps]) * invert_positive(compare_with_last_fold(residuals))
    excesses = excesses.take(np.arange(trial.steps), axis=0, mode="clip")
    return np.asarray(np.minimum(excesses, compare_with_last_fold(scaled_errors)).clip(1)[:, fold_indices])


def _fit_error_model(rule: Rule, errors: Array, past: Past, trial: Trial) -> ValidatedForecaster:
    level_model, seasonal_factors = _fit_variance_factors(rule, past, trial)
    target_indices, _ = past.later(trial.origins, trial.steps)
    levels = _compute_levels(past.values[target_indices] - errors, target_indices, past)
    factors = error_model.compute_level_factors(level_model, levels)
    factors = factors * error_model.compute_seasonal_factors(seasonal_factors, past.clock[target_indices])
    rms_factors = error_model.compute_rmse(factors)
    scaled_errors = errors / np.maximum(factors, MIN_RELATIVE_FACTOR * rms_factors[:, None])
    learning_factors = _compute_learning_factors(rule, errors, past, trial, scaled_errors)[..., None, None]
    scaled_errors /= learning_factors
    misses = (scaled_errors * invert_positive(error_model.compute_rmse(scaled_errors))[:, None]).astype(np.float32)

    # A ratio of mean squares, unlike a mean of ratios, is insensitive to the smallest factors.
    rmse = error_model.compute_rmse(errors / learning_factors) * invert_positive(rms_factors)
    climatology_rmse = np.sqrt(np.mean(np.square(past.values), axis=0))
    rmse = error_model.estimate_lead_rmse(rmse, error_model.count_independent_errors(misses), climatology_rmse)
    stored_indices = _subsample_evenly(np.arange(misses.shape[1]), max(MAX_ERROR_VALUES // rmse.size, MIN_ORIGINS))
    return ValidatedForecaster(
        rule=rule, errors=rmse, misses=misses[:, stored_indices], seasons=seasonal_factors, growth=level_model
    )


def _compute_levels(values: Array, time_indices: Array, past: Past) -> Array:
    """Add the baseline, without the site means, to `values` (*time_indices, site, channel)."""
    return values if past.baseline is None else values + past.baseline(time_indices)
