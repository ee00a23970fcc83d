"""Harmonic regression with a linear trend at each site, with positive-part shrinkage against AR(1) noise."""

from collections.abc import Mapping
from typing import TypedDict

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit

MAX_HARMONICS = {"year": 6, "week": 31, "day": 6}
"""The number of harmonics of each cycle. Those of the week extend beyond the fourth harmonic of the day, since weekends
have a different daily cycle."""
MIN_CYCLES = 1.5
"""The number of periods that a record must span for a cycle to be fitted. The week needs twice as many."""
SAMPLES_PER_HARMONIC = 10
MIN_YEARS_FOR_AMPLITUDE_TREND = 4
"""The number of years that a record must span for the annual harmonics to have a trend in their amplitude."""
MIN_TREND_T_SQUARED = 16.0
"""The squared t-statistic below which the trend is dropped. It is high, since low-frequency noise resembles a trend."""
MIN_AMPLITUDE_TREND_T_SQUARED = 8.0
"""The squared t-statistic below which the trend in the amplitude of a harmonic is dropped."""
MIN_HARMONIC_T_SQUARED = 2.0
"""The squared t-statistic below which a harmonic is dropped."""
IMPUTATION_ITERATIONS = 4


class SeasonalModel(TypedDict):
    """A trend and harmonics for each column. It is a mapping, so that a rule that holds it can be saved."""

    frequencies: ct.Array
    """The frequencies of the harmonics, in cycles per step."""
    growing: int
    """The number of leading `frequencies` whose amplitude also has a linear trend."""
    middle: float
    """The mean time of the record, in steps, at which the trend regressor is 0."""
    length: float
    """The duration of the record, in steps, which is the unit of the trend regressor."""
    coefficients: ct.Array
    """(term, column): a constant, the trend, the sinusoids, and the sinusoids multiplied by the trend."""


def compute_harmonic_frequencies(period: float, count: int) -> list[float]:
    """Return the frequencies of the first `count` harmonics of `period`, up to the Nyquist frequency."""
    return [order / period for order in range(1, count + 1) if 2 * order <= period + 1e-9]


def evaluate_seasonal_model(model: SeasonalModel, time_steps: ct.Array) -> ct.Array:
    """Return the values (*time_steps, column) of `model`."""
    return np.asarray(_build_regressors(model, time_steps) @ model["coefficients"])


def subtract_seasonal_model(model: SeasonalModel, past: toolkit.Past) -> toolkit.Past:
    """Return `past` minus `model`, with 0 at its gaps."""
    values = past.values - evaluate_seasonal_model(model, past.clock).reshape(past.values.shape)
    return attrs.evolve(past, values=values * past.present[..., None])


def fit_seasonal_model(past: toolkit.Past, full_record: toolkit.Past) -> SeasonalModel:
    """Fit the model to `past` by least squares, and shrink each term according to its significance.

    `past` is `full_record` or a fold of it. A fold uses the cycles of `full_record`, so that its held-out errors are
    those of the same model.
    """
    time_steps = past.clock[past.seen]
    model = _select_terms(past, full_record)
    regressors = _build_regressors(model, time_steps)
    # The sine at the Nyquist frequency is zero, apart from rounding error.
    regressors[:, np.abs(regressors).max(axis=0) < 1e-6] = 0
    regressors[:, 1] *= past.is_placed
    design = np.hstack([regressors, _build_curvature_regressors(regressors, time_steps, model["frequencies"])])
    inverse_gram = toolkit.invert_normal_matrix(design.T @ design)[: regressors.shape[1]]

    values = past.snapshots[past.seen]
    coefficients = inverse_gram @ (design.T @ values)
    is_present = past.present[past.seen].repeat(past.values.shape[2], axis=1)
    if not is_present.all():
        for _ in range(IMPUTATION_ITERATIONS):
            values = np.where(is_present, values, regressors @ coefficients)
            coefficients = inverse_gram @ (design.T @ values)

    is_consecutive = past.ages[past.seen][1:] > 1
    spectrum = _estimate_ar1_spectrum(values - regressors @ coefficients, is_consecutive, _list_term_frequencies(model))
    variances = spectrum * inverse_gram.diagonal()[:, None]
    # The trend in the baseline is tested too, and the part of it that is not significant is subtracted again.
    baseline_trend = np.ravel(past.slopes) * model["length"] * past.is_placed
    coefficients[1] += baseline_trend
    t_squared = np.square(coefficients) * is_present.mean(axis=0) ** 2 / np.maximum(variances, 1e-300)
    coefficients *= _compute_shrinkage_factors(model, t_squared)
    coefficients[1] -= baseline_trend
    coefficients[0] += values.mean(axis=0) - regressors.mean(axis=0) @ coefficients
    model["coefficients"] = coefficients
    return model


def _select_terms(past: toolkit.Past, full_record: toolkit.Past) -> SeasonalModel:
    """Return a model with the frequencies that the records resolve, and no coefficients."""
    time_steps = past.clock[past.seen]
    record_length = _compute_effective_length(past)
    year = past.cycles.get("year", np.inf)
    has_amplitude_trend = record_length >= MIN_YEARS_FOR_AMPLITUDE_TREND * year
    return SeasonalModel(
        frequencies=np.array(_list_frequencies(_select_cycles(full_record), record_length)),
        growing=len(_list_frequencies({"year": year}, record_length)) if has_amplitude_trend else 0,
        middle=float(time_steps.mean()),
        length=float(np.ptp(time_steps)) + 1,
        coefficients=np.empty(0),
    )


def _compute_effective_length(past: toolkit.Past) -> float:
    """Return the smaller of the duration of `past`, in steps, and its number of observed times."""
    return float(min(np.ptp(past.clock[past.seen]) + 1, past.seen.sum()))


def _select_cycles(past: toolkit.Past) -> dict[str, float]:
    """Return the periods of the cycles that `past` repeats often enough to distinguish from low-frequency noise."""
    return {
        name: period
        for name, period in past.cycles.items()
        if _compute_effective_length(past) >= MIN_CYCLES * period * (2 if name == "week" else 1)
    }


def _list_frequencies(cycles: Mapping[str, float], record_length: float) -> list[float]:
    """Return the distinct frequencies of the harmonics of `cycles`."""
    max_count = int(record_length // SAMPLES_PER_HARMONIC) + 1
    frequencies = [
        frequency
        for name, period in cycles.items()
        for frequency in compute_harmonic_frequencies(period, min(MAX_HARMONICS[name], max_count))
    ]
    return list({round(frequency, 10): frequency for frequency in frequencies}.values())


def _build_regressors(model: SeasonalModel, time_steps: ct.Array) -> ct.Array:
    trend = ((time_steps - model["middle"]) / model["length"])[..., None]
    sinusoids = toolkit.build_harmonic_terms(time_steps, model["frequencies"])
    trending_sinusoids = trend * sinusoids[..., : 2 * model["growing"]]
    return np.concatenate([np.ones_like(trend), trend, sinusoids, trending_sinusoids], axis=-1)


def _build_curvature_regressors(regressors: ct.Array, time_steps: ct.Array, frequencies: ct.Array) -> ct.Array:
    """Return nuisance polynomials of degree 2 and higher, orthogonal to the constant and the trend in `regressors`.

    Without them, a curved drift would be fitted as a trend in the seasonal amplitude, which would jump just after the
    record ends. A model without `frequencies` needs none.
    """
    polynomials = toolkit.drift_terms(time_steps, 1 / frequencies.min(initial=1))
    curvature = polynomials[:, 2:] if len(frequencies) else polynomials[:, :0]
    affine = regressors[:, :2]
    return np.asarray(curvature - affine @ np.linalg.lstsq(affine, curvature)[0])


def _list_term_frequencies(model: SeasonalModel) -> ct.Array:
    """Return the frequency of each regressor. That of the constant and of the trend is 0."""
    frequencies = model["frequencies"]
    return np.concatenate([[0, 0], frequencies.repeat(2), frequencies[: model["growing"]].repeat(2)])


def _estimate_ar1_spectrum(residuals: ct.Array, is_consecutive: ct.Array, frequencies: ct.Array) -> ct.Array:
    """Return the spectrum (frequency, column) of an AR(1) model of `residuals` (time, column)."""
    sample_count = len(residuals)
    sums_of_squares = toolkit.sum_lagged_products(residuals, 0)
    correlation = toolkit.estimate_autocorrelation(residuals, 1, is_consecutive)
    # The lag-1 autocorrelation of regression residuals is biased low in a short record.
    correlation = np.clip(correlation + (2 + 4 * correlation) / sample_count, 0, 1 - 2 / (sample_count + 2))
    cosines = np.cos(2 * np.pi * frequencies[:, None])
    normalized_spectrum = (1 - correlation**2) / (1 - 2 * correlation * cosines + correlation**2)
    return np.asarray(normalized_spectrum * sums_of_squares / max(sample_count - len(frequencies), 1))


def _compute_shrinkage_factors(model: SeasonalModel, t_squared: ct.Array) -> ct.Array:
    """Return the factors max(1 − threshold/t², 0), shaped (term, column). A cosine and its sine share their mean t²."""
    pair_means = t_squared[2:].reshape(-1, 2, t_squared.shape[1]).mean(axis=1)
    t_squared = np.concatenate([t_squared[:2], pair_means.repeat(2, axis=0)])
    thresholds = np.repeat(
        [MIN_TREND_T_SQUARED, MIN_HARMONIC_T_SQUARED, MIN_AMPLITUDE_TREND_T_SQUARED],
        [2, 2 * len(model["frequencies"]), 2 * model["growing"]],
    )[:, None]
    return np.asarray(1 - thresholds / np.maximum(t_squared, thresholds))
