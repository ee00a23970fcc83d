"""The error model of every forecast: log variance = a(lead) + 2 log(1 + b · level) + c(season), at each site.

This is Harvey's (1976) multiplicative heteroscedasticity, fitted by Fisher scoring. The level term makes the RMSE
linear in the forecast level, which is exact for multiplicative noise at any offset. The coefficients b and c are pooled
over the sites by random effects (DerSimonian and Laird, 1986). Each a(lead) has a prior from the shorter leads.
"""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from chronotope.base.integers import ceil_div
from chronotope.numerics.arrays import Array, invert_positive
from chronotope.numerics.autocorrelation import estimate_autocorrelation
from chronotope.numerics.seasonal_fit import build_harmonic_terms

SCORING_ITERATIONS = 3
"""The number of passes over the terms, and of steps in each pass for the level term, which is not linear."""
PHASE_BINS = 12
HARMONIC_COUNT = 3

SeasonalFactors: TypeAlias = list[tuple[float, Array]]
"""For each cycle, its period in steps and its factors (phase, site, channel) of the RMSE."""


def compute_level_factors(level_model: Array | None, levels: Array) -> Array | float:
    """Return the factors of the RMSE at `levels`. `level_model` (3, site, channel) is an intercept, slope and floor."""
    if level_model is None:
        return 1.0
    intercept, slope, min_factor = level_model
    return np.asarray(np.maximum(intercept + slope * levels, min_factor))


def compute_seasonal_factors(seasonal_factors: SeasonalFactors, time_steps: Array) -> Array:
    """Return the product of the factors of all cycles at `time_steps`, shaped (*time_steps, site, channel)."""
    factors = np.ones((*time_steps.shape, 1, 1), np.float32)
    for period, table in seasonal_factors:
        factors = factors * table[_compute_phase_bins(time_steps, period)]
    return factors


def _compute_phase_bins(time_steps: Array, period: float) -> Array:
    return np.asarray(np.floor(time_steps * PHASE_BINS / period + 1e-6).astype(int) % PHASE_BINS)


def fit_variance_factors(
    errors: Array, levels: Array, time_steps: Array, periods: Iterable[float], record: Array
) -> tuple[Array, SeasonalFactors]:
    """Regress the log variance of `errors` on the forecast `levels` and on the phases of cycles with these `periods`.

    `errors` and `levels` are shaped (lead, origin, site, channel), and are NaN where the observation is missing.
    `time_steps` (lead, origin) are the times that were forecast. `record` (time, site, channel) holds every training
    level: at a site that is mostly constant, the range of a sample of them can be rounding error.
    The result is the level model and seasonal factors.
    """
    periods = [period for period in periods if np.ptp(time_steps) >= period]
    harmonics = build_harmonic_terms(np.arange(PHASE_BINS) / PHASE_BINS, np.arange(1, HARMONIC_COUNT + 1))
    harmonics = harmonics.T.astype(np.float32)
    terms = [harmonic[_compute_phase_bins(time_steps, period)] for period in periods for harmonic in harmonics]
    lowest = record.min(axis=0)
    inverse_range = invert_positive(record.max(axis=0) - lowest)
    relative_levels = np.nan_to_num((levels - lowest) * inverse_range).clip(0, 1).astype(np.float32)
    log_ratios, slopes = _fit_coefficients(errors, relative_levels, terms)

    low_factor, high_factor = np.exp([-log_ratios / 2, log_ratios / 2], dtype=float)
    level_slope = (high_factor - low_factor) * inverse_range
    level_model = np.array([low_factor - level_slope * lowest, level_slope, np.minimum(low_factor, high_factor)])
    cycle_slopes = slopes.reshape(len(periods), len(harmonics), *log_ratios.shape)
    tables = np.exp(np.einsum("hb,ph...->pb...", harmonics, cycle_slopes))
    return level_model, list(zip(periods, tables, strict=True))


def _fit_coefficients(errors: Array, relative_levels: Array, terms: list[Array]) -> tuple[Array, Array]:
    """Return the log ratio of the RMSE at the relative levels 1 and 0, and the slopes of the log RMSE on `terms`.

    Each coefficient in turn takes one step of Fisher scoring, and is then pooled. The intercepts are profiled out.
    """
    is_valid = np.isfinite(errors)
    inverse_counts = invert_positive(is_valid.sum(axis=1, keepdims=True)).astype(np.float32)
    squares = np.square(np.nan_to_num(errors * invert_positive(compute_rmse(errors))[:, None]), dtype=np.float32)
    log_ratios = np.zeros(errors.shape[2:], np.float32)
    slopes = np.zeros((len(terms), *log_ratios.shape))

    def compute_step(coefficient: Array, gradient: Array, term_count: int) -> Array:
        scores = squares * invert_positive(squares.sum(axis=1, keepdims=True) * inverse_counts).astype(np.float32) - 1
        centred = (gradient - np.sum(gradient * is_valid, axis=1, keepdims=True) * inverse_counts) * is_valid
        inverse_information = invert_positive(2 * np.einsum("lo...,lo...->...", centred, centred))
        influences = np.einsum("lo...,lo...->o...", centred, scores) * inverse_information
        # The errors of all leads at one time can be equal, and then count as one.
        min_variances = len(errors) * inverse_information
        estimates = _pool_coefficients(coefficient + influences.sum(axis=0), influences, min_variances, term_count)
        return np.asarray(np.clip(estimates - coefficient, -1, 1), np.float32)

    for _ in range(SCORING_ITERATIONS):
        for _ in range(SCORING_ITERATIONS):
            factors = 1 + relative_levels * np.expm1(log_ratios)
            log_ratios += compute_step(log_ratios, relative_levels * np.exp(log_ratios) / factors, 1)
            squares *= np.square(factors / (1 + relative_levels * np.expm1(log_ratios)))
        for index, term in enumerate(terms):
            step = compute_step(slopes[index], term[..., None, None], len(terms))
            squares *= np.exp(-2 * term[..., None, None] * step)
            slopes[index] += step
    return log_ratios, slopes


def _pool_coefficients(estimates: Array, influences: Array, min_variances: Array, term_count: int) -> Array:
    """Shrink the `estimates` (site, channel) of a coefficient towards their mean, and that mean towards 0.

    `influences` (origin, site, channel) sum to the error of each estimate. They give a sandwich variance, which allows
    for heavy tails and for correlation between origins and between sites.
    """
    influences = influences - influences.mean(axis=0)
    standardized = influences * invert_positive(np.sqrt(min_variances))
    correlation = estimate_autocorrelation(standardized, pooled_axes=(0, 1)).clip(0)
    inflation = (1 + correlation) / (1 - correlation)
    variances = np.maximum(inflation * np.square(influences).sum(axis=0), min_variances)
    precisions = invert_positive(variances)
    if not precisions.any():
        return np.zeros_like(estimates)
    weights = precisions / precisions.sum()
    heterogeneity = np.sum(precisions * (estimates - np.sum(weights * estimates)) ** 2)
    # Without real differences, Cochran's Q has this mean and twice this variance. Two standard deviations are allowed.
    null_mean = np.count_nonzero(precisions) - 1
    excess = max(heterogeneity - null_mean - 2 * np.sqrt(2 * null_mean), 0)
    between_variance = excess * invert_positive(np.sum(precisions * (1 - weights)))

    reliabilities = between_variance * precisions / (1 + between_variance * precisions)
    weights = precisions * (1 - reliabilities) / np.sum(precisions * (1 - reliabilities))
    mean = np.sum(weights * estimates)
    mean_variance = max(inflation * np.square(np.tensordot(influences, weights)).sum(), np.sum(weights**2 * variances))
    # Akaike's penalty of 2, plus the 2 log p that the largest t² of p null terms reaches (Foster and George, 1994).
    min_t_squared = 2 + 2 * np.log(term_count)
    mean *= 1 - (min_t_squared / max(mean**2 / mean_variance, min_t_squared)) ** 2
    return np.asarray(mean + reliabilities * (estimates - mean))


def compute_rmse(errors: Array) -> Array:
    """Return the RMSE (lead, site, channel) of `errors` (lead, origin, site, channel), or 0 where all are NaN."""
    sums_of_squares = np.nansum(np.square(errors, dtype=float), axis=1)
    return np.asarray(np.sqrt(sums_of_squares * invert_positive(np.isfinite(errors).sum(axis=1))))


def count_independent_errors(standardized_errors: Array) -> Array:
    """Return the effective sample size (lead, site, channel) of the variance of `standardized_errors`.

    This is Bartlett's AR(1) formula n (1 − r²) / (1 + r²), for the pooled correlation r between successive origins.
    """
    by_origin = np.nan_to_num(standardized_errors).swapaxes(0, 1)
    squared_correlations = np.square(estimate_autocorrelation(by_origin, pooled_axes=(1, 2)))[:, None, None]
    counts = np.isfinite(standardized_errors).sum(axis=1)
    return np.asarray(counts * (1 - squared_correlations) / (1 + squared_correlations))


def estimate_lead_rmse(rmse: Array, sample_counts: Array, default_rmse: Array) -> Array:
    """Combine the measured `rmse` (lead, site, channel), from `sample_counts` independent errors, with its prior.

    The prior counts as one error. It is the power law through the estimates at a half and a quarter of the lead, with
    an exponent from that of white noise (0) to that of a drift (1). `default_rmse` serves where no shorter lead can.
    """
    estimates = np.where(sample_counts > 0, rmse, default_rmse)
    for lead in range(3, len(rmse) + 1):
        half = ceil_div(lead, 2)
        quarter = ceil_div(lead, 4)
        ratios = np.clip(estimates[half - 1] * invert_positive(estimates[quarter - 1]), 1, half / quarter)
        prior_rmse = estimates[half - 1] * ratios ** (np.log(lead / half) / np.log(half / quarter))
        counts = sample_counts[lead - 1]
        estimates[lead - 1] = np.sqrt((counts * rmse[lead - 1] ** 2 + prior_rmse**2) / (counts + 1))
    return estimates
