"""Time-delay embedding, with the window length selected from the e-folding time of the autocorrelation."""

import math
from typing import ClassVar, Literal, final

import attrs
import numpy as np
import scipy.fft

import chronotope as ct
from chronotope import toolkit

logger = toolkit.get_logger("chronotope.embedding")

EFOLDING_TIMES = 4
"""The number of e-folding times that a window spans. For an oscillation, that is most of a period."""
MAX_DELAYS = 1000
MAX_PERIODIC_COMPONENTS = 2
"""The number of periodic components that may be regressed out: the diurnal and the annual one."""
MAX_HARMONICS = 4
"""The number of harmonics of each such component, as in a seasonal baseline."""
MIN_PERIODS = 4
"""The number of periods of a spectral peak that the record must span. A slower peak may be a drift."""
MIN_LINE_FRACTION = 0.3
"""The fraction of the variance that must lie within one Fourier frequency of a peak. A weaker cycle hardly shortens
the e-folding time."""
MIN_TIMESCALE_RATIO = 2
"""The factor by which the e-folding time of the residuals must be longer to count as a separate time scale."""
MIN_RESIDUAL_FRACTION = 0.01
"""The fraction of the variance below which the residuals may be only the error of the harmonic fit."""
MIN_REPEATED_FRACTION = 0.9
"""The autocovariance of a steady pulse train at its period, over that at lag 1. A record of `MIN_PERIODS` periods can
lower it by 6%."""


@final
@attrs.frozen(kw_only=True)
class Delay(ct.Embedding):
    """Describes each point by a window of its most recent values.

    The window sets the time scales that the modes can separate. `ct.decompose` takes both options directly.

    Parameters
    ----------
    delays
        The number of samples in a window, Q. `"auto"` spans four e-folding times of the autocorrelation, or one
        period of a pulse train. It takes at most 1,000, and few enough to keep three quarters of the windows.
    stride
        The time steps from one sample of a window to the next.
    """

    plain_windows: ClassVar[bool] = True

    delays: int | Literal["auto"] = attrs.field(default="auto", validator=ct.validators.whole(1, "auto"))
    stride: int = attrs.field(default=1, validator=ct.validators.whole(1))

    def fit(self, cube: ct.Cube, per_site: bool) -> "Delay":
        if self.delays != "auto":
            return self
        max_span = _compute_max_span(cube, per_site)
        efolding_time, pulse_period = _estimate_time_scales(cube)
        preferred_span = max(EFOLDING_TIMES * efolding_time, pulse_period)
        span = min(preferred_span, max_span)
        requested_delays = round(span / self.stride)
        delays = int(np.clip(requested_delays, 1, MAX_DELAYS))

        reason = f"{EFOLDING_TIMES} e-folding times of the pooled autocorrelation ({efolding_time} samples each)"
        if preferred_span == pulse_period:
            reason = f"one period of the pulses in the pooled autocorrelation ({pulse_period} samples)"
        limit_description = ""
        if requested_delays > MAX_DELAYS:
            limit_description = f", limited to {MAX_DELAYS} delays"
        elif span < preferred_span:
            limit_description = f", limited to {max_span:.4g} samples to keep three quarters of the windows"
        logger.info("Selected delays=%d: %s at stride=%d%s.", delays, reason, self.stride, limit_description)
        return attrs.evolve(self, delays=delays)

    def embed(self, tracks: ct.Tracks) -> ct.Points:
        if self.delays == "auto":
            raise ct.ChronotopeError('Call `fit` to choose delays="auto" before `embed`.')
        return ct.Points.of_windows(tracks, self.delays, self.stride)


def _compute_max_span(cube: ct.Cube, per_site: bool) -> float:
    """Return the longest window, in samples, for which three quarters of the windows avoid all gaps and run starts."""
    if per_site and cube.present is not None:
        site_sample = slice(None, None, max(cube.present.size // 2**22, 1))
        contiguous_counts = cube.at_sites(site_sample).ages(per_site=True)
    else:
        contiguous_counts = cube.ages(per_site=False)
    if not contiguous_counts.any():
        return 1
    return float(np.quantile(contiguous_counts[contiguous_counts > 0], 0.25))


def _estimate_time_scales(cube: ct.Cube) -> tuple[int, int]:
    """Return the e-folding time of the autocorrelation, pooled over the sites, and the period of any pulse train.

    A seasonal or daily cycle makes the autocorrelation decay within a quarter of a period, regardless of the other
    components. The strongest cycles are therefore regressed out in turn, and a much longer e-folding time of the
    residuals is used instead.
    """
    columns = _sample_columns(cube)
    weights = cube.column_weights[columns]
    (series,) = toolkit.computed(cube.snapshots[:, columns])
    series = series.astype(float)
    power = _compute_pooled_periodogram(series, weights)
    total_power = power.sum()
    efolding_time = _find_efolding_lag(power, len(columns))
    pulse_period = _find_pulse_period(power)
    for _ in range(MAX_PERIODIC_COMPONENTS):
        frequency = _detect_spectral_line(power, series, weights)
        if frequency is None:
            break
        series = _remove_harmonics(series, frequency)
        power = _compute_pooled_periodogram(series, weights)
        if power.sum() < MIN_RESIDUAL_FRACTION * total_power:
            break
        residual_efolding_time = _find_efolding_lag(power, len(columns))
        if residual_efolding_time >= MIN_TIMESCALE_RATIO * efolding_time:
            efolding_time = residual_efolding_time
    return efolding_time, pulse_period


def _sample_columns(cube: ct.Cube) -> ct.Array:
    """Return the indices of the non-constant columns of `cube.snapshots`, subsampled to about 2²¹ values."""
    columns = np.flatnonzero(cube.moving.repeat(cube.values.shape[2]))
    max_count = max(2**21 // len(cube.values), 16)
    if len(columns) <= max_count:
        return columns
    # Sorting by the first values makes the sample independent of the order of the sites.
    (sort_keys,) = toolkit.computed(cube.snapshots[:16].sum(axis=0))
    columns = columns[np.argsort(sort_keys[columns], kind="stable")]
    ranks = ((np.arange(max_count) + 0.5) * len(columns) / max_count).astype(int)
    return np.sort(columns[ranks])


def _compute_pooled_periodogram(series: ct.Array, weights: ct.Array) -> ct.Array:
    """Return the weighted mean periodogram of `series` (time, column), zero-padded to twice their length."""
    return np.asarray(np.abs(scipy.fft.rfft(series, 2 * len(series), axis=0)) ** 2 @ weights)


def _remove_harmonics(series: ct.Array, frequency: float) -> ct.Array:
    """Return the residuals of `series` after regression on a constant and the harmonics of `frequency`."""
    time_count = len(series)
    orders = np.arange(1, min(0.5 // frequency, MAX_HARMONICS) + 1)
    harmonics = toolkit.build_harmonic_terms(np.arange(time_count), frequency * orders)
    regressors = np.column_stack([np.ones(time_count), harmonics])
    return np.asarray(series - regressors @ toolkit.fit_terms(regressors, series, cutoff=1e-12))


def _detect_spectral_line(power: ct.Array, series: ct.Array, weights: ct.Array) -> float | None:
    """Return the frequency of the highest peak of `power`, in cycles per step, or None if it is not a strong line."""
    time_count = len(series)
    peak_index = int(power.argmax())
    if peak_index < 2 * MIN_PERIODS or power[peak_index - 2 : peak_index + 3].sum() < MIN_LINE_FRACTION * power.sum():
        return None
    # A frequency error of 1/20 cycle over the record would leave 1% of the line in the residuals, so it is refined.
    candidates = (peak_index + np.linspace(-0.6, 0.6, 49)) / (2 * time_count)
    phases = 2 * np.pi * np.outer(candidates, np.arange(time_count))
    candidate_power = ((np.cos(phases) @ series) ** 2 + (np.sin(phases) @ series) ** 2) @ weights
    return min(float(candidates[candidate_power.argmax()]), 0.5)


def _find_efolding_lag(power: ct.Array, column_count: int) -> int:
    """Return the e-folding lag of the autocovariance, from the zero-padded periodogram `power`.

    The decay is measured from lag 1, to which white noise does not contribute.
    """
    time_count = len(power) - 1
    autocovariance = scipy.fft.irfft(power)[:time_count]
    if time_count < 3 or abs(autocovariance[1]) < 3 * autocovariance[0] / np.sqrt(time_count * column_count):
        return 1
    # The autocovariances of centred series sum to zero, so they always cross this threshold.
    threshold = abs(autocovariance[1]) / math.e
    return int(np.argmax(autocovariance[1:] < threshold)) + 1


def _find_pulse_period(power: ct.Array) -> int:
    """Return the period of a pulse train, from the zero-padded periodogram `power`, or 0 if there is none.

    A window that is shorter than the period cannot tell the phase between pulses. The autocorrelation of pulses falls
    below 1/e in modulus and is positive when it next exceeds that, whereas that of a wave is negative.
    """
    time_count = len(power) - 1
    lags = np.arange(time_count // MIN_PERIODS + 1)
    autocovariance = scipy.fft.irfft(power)[lags] / (time_count - lags)
    signs = np.sign(autocovariance) * (np.abs(autocovariance) > autocovariance[0] / math.e)
    lobes = np.split(lags, np.flatnonzero(np.diff(signs)) + 1)
    if len(lobes) < 3 or signs[lobes[1][0]] != 0 or signs[lobes[2][0]] < 0:
        return 0
    period = int(lobes[2][autocovariance[lobes[2]].argmax()])
    # The true period is within half a step of that lag, so it is rounded up.
    return period + 1 if autocovariance[period] > MIN_REPEATED_FRACTION * autocovariance[1] else 0
