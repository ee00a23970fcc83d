"""Bayesian vector autoregression, with a prior variance for each group of coefficients that maximises the evidence.

The prior is the Minnesota prior of Litterman (1986): a series' own lags have more prior variance than those of other
series, and longer lags have less. The variances are estimated by the fixed-point iteration of MacKay (1992).
"""

from typing import NamedTuple

import numpy as np

import chronotope as ct
from chronotope import toolkit

EVIDENCE_ITERATIONS = 6
MIN_NOISE_VARIANCE = 1e-10
"""The lower bound of the noise variance, relative to that of a series. It keeps a noise-free fit well posed."""

OWN_NEWEST, OWN_RECENT, OWN_OLD, OWN_SEASONAL, CROSS_NEWEST, CROSS_RECENT, CROSS_OLD, CROSS_SEASONAL = range(8)
"""The indices of the groups of coefficients: own-lag and cross-lag coefficients, each grouped by lag."""
INITIAL_VARIANCES = np.array([1, 0.03, 0.03, 0.01, 0.01, 0.003, 0.003, 0.003])
"""The initial prior variance of each group."""
PSEUDO_COUNTS = np.array([0, 0, 3, 0, 0, 4, 4, 0])
"""The number of zero pseudo-coefficients that each group's variance estimate includes. Low-frequency noise biases the
coefficients of long lags: without these, the cross-validated error on 26 years of ten climate indices was 4% higher."""
PSEUDO_COUNT_SAMPLES = 250
"""The sample size beyond which `PSEUDO_COUNTS` decay as 1/n, like the ratio of that squared bias to the variance."""
FIRST_OLD_LAG = 3


class Autoregression(NamedTuple):
    """z(t + 1) = Σ z(t − lag) @ lagged[lag] + Σ sinusoid(t) · z(t) @ seasonal[sinusoid]."""

    lagged: ct.Array
    seasonal: ct.Array


def fit_autoregression(
    series: ct.Array,
    origins: ct.Array,
    lag_count: int,
    sinusoids: ct.Array,
    harmonic_orders: ct.Array,
    cross_scales: ct.Array,
) -> Autoregression:
    """Fit the one-step model of `series` (time, series), which have unit variance, at the time indices `origins`.

    `sinusoids` (time, sinusoid), of the `harmonic_orders`, modulate the coefficients of the newest sample.
    `cross_scales` (series) multiply the prior variance of the effect of each series on the others.
    """
    series_count = series.shape[1]
    lag_blocks = _build_lag_blocks(lag_count)
    history = series[origins[:, None] - np.arange(lag_count)]
    block_means = (lag_blocks @ history).reshape(len(origins), -1)
    modulated = (sinusoids[origins, :, None] * history[:, :1]).reshape(len(origins), -1)
    shared_regressors = np.hstack([block_means, modulated])
    shared_count = shared_regressors.shape[1]
    shared_gram = toolkit.gram(shared_regressors)

    block_groups, block_scales = _compute_lag_priors(lag_blocks.argmax(axis=1))
    sinusoid_scales = harmonic_orders**-2.0
    shared_groups = np.append(CROSS_NEWEST + block_groups, np.full(len(sinusoid_scales), CROSS_SEASONAL))
    shared_scales = np.append(block_scales * np.count_nonzero(lag_blocks, axis=1), sinusoid_scales)
    own_groups, own_scales = _compute_lag_priors(np.arange(2, lag_count))

    def fit_equation(index: int) -> tuple[ct.Array, ct.Array]:
        # The blocks resolve lags 0 and 1. The longer own lags are added individually, since an oscillation needs them.
        own_regressors = history[:, 2:, index]
        target = series[origins + 1, index]
        is_own = np.arange(series_count) == index
        cross_gram = shared_regressors.T @ own_regressors
        coefficients = _compute_posterior_mean(
            gram=np.block([[shared_gram, cross_gram], [cross_gram.T, own_regressors.T @ own_regressors]]),
            target_products=np.append(target @ shared_regressors, target @ own_regressors),
            target_squares=float(target @ target),
            sample_count=len(origins),
            groups=np.append(shared_groups[:, None] - CROSS_NEWEST * is_own, own_groups),
            prior_scales=np.append(shared_scales[:, None] * np.where(is_own, 1, cross_scales), own_scales),
        )
        shared_coefficients = coefficients[:shared_count].reshape(-1, series_count)
        block_coefficients, seasonal_coefficients = np.split(shared_coefficients, [len(lag_blocks)])
        lag_coefficients = lag_blocks.T @ block_coefficients
        lag_coefficients[2:, index] += coefficients[shared_count:]
        return lag_coefficients, seasonal_coefficients

    lagged, seasonal = zip(*toolkit.parallel(fit_equation, range(series_count)), strict=True)
    return Autoregression(np.stack(lagged, axis=-1), np.stack(seasonal, axis=-1))


def _build_lag_blocks(lag_count: int) -> ct.Array:
    """Return the matrix (block, lag) that averages over the dyadic blocks of lags 0, 1, 2–3, 4–7, ….

    The lags of other series enter an equation only through these means.
    """
    block_indices = np.frexp(np.arange(lag_count))[1]
    is_member = block_indices == np.arange(block_indices[-1] + 1)[:, None]
    return np.asarray(is_member / is_member.sum(axis=1, keepdims=True))


def _compute_lag_priors(lags: ct.Array) -> tuple[ct.Array, ct.Array]:
    """Return the own-lag group of each of `lags`, and the factor 1/lag² on its prior variance."""
    groups = np.minimum(lags, 1) + (lags >= FIRST_OLD_LAG)
    return groups, np.maximum(lags, 1) ** -2.0


def _compute_posterior_mean(
    *,
    gram: ct.Array,
    target_products: ct.Array,
    target_squares: float,
    sample_count: int,
    groups: ct.Array,
    prior_scales: ct.Array,
) -> ct.Array:
    """Return the coefficients of one equation, from XᵀX (`gram`), Xᵀy (`target_products`) and yᵀy (`target_squares`).

    The prior variance of a coefficient is that of its entry in `groups`, times its entry in `prior_scales`.
    """
    group_count = len(INITIAL_VARIANCES)
    group_variances = INITIAL_VARIANCES.copy()
    noise_variance = 0.1 * target_squares / sample_count + MIN_NOISE_VARIANCE
    pseudo_counts = PSEUDO_COUNTS * min(PSEUDO_COUNT_SAMPLES / sample_count, 1)
    for _ in range(EVIDENCE_ITERATIONS):
        prior_std = np.sqrt(group_variances[groups] * prior_scales)
        covariance = np.linalg.inv(gram * np.outer(prior_std, prior_std / noise_variance) + np.eye(len(prior_std)))
        standardized = covariance @ (prior_std * target_products) / noise_variance
        coefficients = standardized * prior_std

        degrees_of_freedom = (1 - covariance.diagonal()).clip(0)
        residual_squares = target_squares - 2 * coefficients @ target_products + coefficients @ gram @ coefficients
        noise_variance = max(residual_squares / max(sample_count - degrees_of_freedom.sum(), 1), MIN_NOISE_VARIANCE)
        group_squares = np.bincount(groups, standardized**2, group_count) + 1e-9
        group_degrees_of_freedom = np.bincount(groups, degrees_of_freedom, group_count) + 1e-9
        group_variances = (group_variances * group_squares / (group_degrees_of_freedom + pseudo_counts)).clip(1e-12, 10)
    return np.asarray(coefficients)
