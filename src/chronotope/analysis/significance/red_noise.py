"""Monte Carlo test for spectral lines and bands against red noise (Allen and Smith, 1996).

The field's principal components are tested, because a mode is selected for its behaviour in time. Each surrogate's
largest statistic allows for every component and band that was searched (Westfall and Young, 1993).
"""

from typing import NamedTuple

import attrs
import numpy as np
import scipy.fft

from chronotope.analysis.significance.band_scan import BandScan
from chronotope.analysis.significance.jackknife import SIGNIFICANCE_LEVEL
from chronotope.analysis.significance.spectra import NullFamily, Periodogram
from chronotope.analysis.timeseries.pca import compute_principal_components
from chronotope.analysis.timeseries.segments import drop_short_segments, find_segments
from chronotope.base.errors import ChronotopeError
from chronotope.base.integers import ceil_div
from chronotope.base.logs import get_logger
from chronotope.base.runtime import require_memory
from chronotope.data.cube import Cube
from chronotope.numerics.arrays import Array
from chronotope.validators import require_whole

logger = get_logger(__name__)

DEFAULT_SURROGATE_COUNT = 499
NULLS = ("ar1+white", "ar1", "white", "arma")
MIN_COMPONENTS = 12
"""Minimum number of components, since a mode with a window can draw on more components than there are modes."""
CYCLE_RATIO = 15
"""A steady cycle has this multiple of its background's power. Noise has, at one frequency in three million."""
DECISIVE_LOG_ODDS = 8
"""The log odds that about one record of noise in a thousand exceeds."""
MEDIAN_WIDTH = 31
"""Number of frequencies in a running median, several times the width of a line."""
MAX_MISFIT = 0.3
"""The largest mean log ratio of the null to the spectrum beyond that of noise. A running mean gives about 0.6."""
MAX_PREFILTER_LOG_RATIO = 3
"""By Wilks's theorem, under 1% of records have a larger log likelihood ratio against their true prefilter."""
MIN_PEAK_EXCESS = 1 / 3
"""The fraction of the power by which a peak's band, from 2f/3 to f, exceeds the band from f/3 to 2f/3. A decreasing
spectrum has no excess, and sampling error gives this much to about one smoothed series in ten."""


class SignificanceResult(NamedTuple):
    """Each mode's p-value, and the centre of its band in cycles per step."""

    p_values: Array
    frequencies: Array


def _compute_running_median(values: Array) -> Array:
    import scipy.ndimage

    return np.array([scipy.ndimage.median_filter(row, MEDIAN_WIDTH, mode="nearest") for row in values])


def _compute_components(cube: Cube, periodogram: Periodogram, count: int, rng: np.random.Generator) -> Array:
    """Project the field on the leading patterns of its prewhitened values, giving series (component, time).

    Without prewhitening, the leading components of a wide field of red noise would be nearly sinusoidal.
    """
    whitened = np.zeros(cube.snapshots.shape, cube.values.dtype)
    for _, times in periodogram.segments:
        transforms = scipy.fft.dct(cube.snapshots[times] / cube.variance**0.5, axis=0, overwrite_x=True)[1:]
        powers = np.einsum("tc,tc,c->t", transforms, transforms, cube.column_weights)
        transforms /= np.sqrt(_compute_running_median(powers[None]).T + np.finfo(np.float32).eps)
        whitened[times[1:]] = transforms
    whitened_cube = attrs.evolve(cube, values=whitened.reshape(cube.values.shape), variance=1.0)
    patterns = compute_principal_components(whitened_cube, np.ones(len(whitened), bool), count, rng).patterns
    projector = patterns * np.sqrt(cube.column_weights / cube.variance)[:, None]
    series = (cube.snapshots @ projector.astype(cube.values.dtype)).T.astype(float)
    return np.asarray(series[np.argsort(-series.var(axis=1))])


def _compute_line_ratios(spectra: Array, family: NullFamily) -> Array:
    """Divide `spectra` by the null, or by the local mean where that is higher, as within a broad band."""
    ratios = spectra / family.fit_spectra(spectra)[0]
    return np.asarray(ratios / np.maximum(_compute_running_median(ratios) / np.log(2), 1))


def _find_cycles(components: Array, periodogram: Periodogram, family: NullFamily) -> list[float]:
    """Return the frequencies of the steady cycles in `components`, by subtracting the strongest in turn."""
    import scipy.optimize

    def compute_variance(bin_number: float, series: Array) -> float:
        bases = periodogram.build_bases([bin_number / periodogram.fft_length])
        return float(periodogram.compute_residuals(series, bases).var(dtype=float))

    cycles: list[float] = []
    while len(cycles) < len(periodogram.bins) ** 0.5:
        bases = periodogram.build_bases(cycles)
        ratios = _compute_line_ratios(periodogram.compute_spectra(components, bases), family)
        row, index = np.unravel_index(ratios.argmax(), ratios.shape)
        if ratios[row, index] < CYCLE_RATIO:
            break
        bounds = periodogram.bins[index] + np.array([-1, 1])
        residuals = periodogram.compute_residuals(components[[row]], bases)
        optimum = scipy.optimize.minimize_scalar(compute_variance, bounds=bounds, args=(residuals,))
        cycles.append(optimum.x / periodogram.fft_length)
        logger.info("Selected cycle=%.5g per step: its power is %.3g times the background.", cycles[-1], ratios.max())
    return cycles


def _require_filtered(scan: BandScan) -> None:
    """Refuse the record if its spectra are decisively more likely with half the prefilter's attenuation in decibels."""
    weaker_spectra = scan.spectra * np.sqrt(scan.periodogram.gains)
    log_ratio = scan.family.compute_deviance(scan.spectra) - scan.family.compute_deviance(weaker_spectra)
    if log_ratio > MAX_PREFILTER_LOG_RATIO:
        raise ChronotopeError(
            "`prefilter` does not fit this record, which has power at frequencies that the filter removes (a weaker "
            f"filter gains {log_ratio:.1f} in log likelihood, and at most {MAX_PREFILTER_LOG_RATIO} is allowed), so "
            "that power would be significant. `prefilter` does not filter the data: pass the weights that were applied "
            "to them last, or prefilter=None. If noise or rounding followed the filter, decompose the unfiltered data."
        )


def _require_fit(null: str, scan: BandScan, spectra: Array) -> None:
    """Refuse the record if most components' `spectra` depart from the null with one pole without having a peak."""
    ratios = scan.spectra / NullFamily(null, scan.periodogram).fit_spectra(scan.spectra)[0]
    misfits = scan.compute_statistics(ratios)[:, -1] - scan.means[-1] - scan.deviations[-1] / len(spectra) ** 0.5
    fractions = spectra.cumsum(axis=1) / spectra.sum(axis=1, keepdims=True)
    lower, middle = (fractions[:, np.arange(fractions.shape[1]) * thirds // 3] for thirds in (1, 2))
    has_peak = np.max((fractions - middle) - (middle - lower), axis=1) > MIN_PEAK_EXCESS
    if np.mean((misfits > MAX_MISFIT) & ~has_peak) > 1 / 2:
        # At this stride, nine tenths of a typical component's power are below the Nyquist frequency.
        stride = max(round(0.5 / np.median(scan.periodogram.frequencies[np.argmax(fractions > 0.9, axis=1)])), 2)
        raise ChronotopeError(
            f"null={null!r} does not fit this record, which is smoother (the mean log ratio of the spectra is "
            f"{np.median(misfits):.2f}, and at most {MAX_MISFIT} is allowed), so that misfit would be significant. "
            "If the data were filtered, pass the weights, such as prefilter=[1, 1, 1] for a running mean of 3 samples. "
            "For slight smoothing or a strong broad peak, use null='arma', the widest. If the record is "
            f"finely sampled, as a simulation is, decompose data[::{stride}]. If it has no noise, no test against "
            "noise applies: read the `frequency_errors` of koopman() instead."
        )


def _find_loaded_bands(tracks: Array, components: Array, window: int, centres: Array) -> Array:
    """Return a mask (mode, component, band) of the half-power region of each mode's filter on the `components`.

    The filter is the mode's covariance with each component at the lags of its `window`.
    """
    standardized = components / components.std(axis=1, keepdims=True).clip(np.finfo(np.float32).tiny)
    time_count = components.shape[1]
    covariances = np.array([standardized[:, : time_count - lag] @ tracks[:, lag:] for lag in range(window)])
    gains = np.square(np.abs(scipy.fft.rfft(covariances, 8 * window, axis=0))).sum(axis=1).T
    is_loaded = gains > gains.max(axis=(1, 2), keepdims=True) / 2
    return np.asarray(is_loaded[..., np.rint(8 * window * centres).astype(int)])


def _find_promotable_bands(scan: BandScan, is_tested: Array, window: int) -> Array:
    """Return a mask (component, band) of where a peak would have displaced the weakest mode of a windowed method."""
    import scipy.ndimage

    resolution = scan.periodogram.fft_length // window
    levels = scipy.ndimage.uniform_filter1d(scan.nulls * scan.periodogram.gains, resolution)[:, scan.indices]
    weakest_level = min(levels[mask].max(initial=0) for mask in is_tested)
    return np.asarray(levels * (1 + CYCLE_RATIO * window / scan.periodogram.fft_length) > weakest_level)


def _compute_mode_log_odds(scan: BandScan, spectra: Array, is_tested: Array, cycles: list[float]) -> Array:
    """Return the log odds (mode, band) of the components where `is_tested` (mode, component, band).

    A decisive peak or a steady cycle counts only as far as the modes' own `spectra` have it too.
    """
    field_odds = scan.compute_log_odds(scan.statistics, slice(None))
    is_decisive = field_odds.max(axis=1, keepdims=True) > DECISIVE_LOG_ODDS
    log_odds = scan.compute_log_odds(scan.compute_statistics(spectra / scan.family.fit_spectra(spectra)[0]))
    for mode, mask in enumerate(is_tested):
        capped_odds = np.where(is_decisive, np.minimum(field_odds, log_odds[mode]), field_odds)
        log_odds[mode] = capped_odds.max(axis=0, where=mask, initial=-np.inf)
    lines = [np.abs(scan.periodogram.frequencies - cycle).argmin() for cycle in cycles]
    line_odds = scan.compute_log_odds(scan.compute_statistics(_compute_line_ratios(spectra, scan.family)))
    log_odds[:, lines] = np.where(is_tested.any(axis=1), np.maximum(log_odds, line_odds), -np.inf)[:, lines]
    return log_odds


def _compute_step_down_p_values(statistics: Array, maxima: Array) -> Array:
    """Compare each of `statistics` (mode,) with the surrogates' `maxima` (mode, surrogate) over the weaker modes."""
    order = np.argsort(statistics)
    exceedance_counts = np.sum(np.maximum.accumulate(maxima[order]) >= statistics[order, None], axis=1)
    p_values = np.maximum.accumulate(1 + exceedance_counts[::-1])[::-1] / (1 + maxima.shape[1])
    return np.asarray(p_values[np.argsort(order)])


def _validate_options(null: str, prefilter: object, surrogate_count: int) -> Array:
    """Return the weights of `prefilter`, scaled to a unit norm."""
    require_whole("n_surrogates", surrogate_count, 1)
    if null not in NULLS:
        raise ChronotopeError(f"null must be one of {', '.join(map(repr, NULLS))}, not {null!r}.")
    weights = np.asarray([1] if prefilter is None else prefilter)
    if weights.ndim != 1 or weights.dtype.kind not in "iuf" or not 0 < np.linalg.norm(weights) < np.inf:
        raise ChronotopeError(f"prefilter must be a filter's weights, such as [1, 1, 1], or None, not {prefilter!r}.")
    return np.asarray(weights / np.linalg.norm(weights))


def compute_red_noise_p_values(
    cube: Cube,
    modes: Array,
    *,
    surrogate_count: int,
    window: int = 1,
    null: str = NULLS[0],
    prefilter: object = None,
    seed: int = 0,
    frequencies: Array | None = None,
    require_fit: bool = True,
) -> SignificanceResult:
    """Compute the p-values of `modes` (track, time, mode), each of which is a function of the last `window` samples.

    If `frequencies` (mode,) are given, only the bands that contain them count for each mode.
    """
    rng = np.random.default_rng(seed)
    mode_count = modes.shape[2]
    is_usable = cube.ages_apart_from_holes() > 0
    segments = drop_short_segments(find_segments(cube.follows, is_usable))
    periodogram = Periodogram(segments, is_usable, _validate_options(null, prefilter, surrogate_count))
    if len(periodogram.bins) < 2:
        return SignificanceResult(np.ones(mode_count), np.full(mode_count, np.nan))
    needed_bytes = 3 * cube.values.nbytes + 24 * mode_count * surrogate_count
    require_memory(needed_bytes, "The significance test", "Take a smaller region, or reduce n_surrogates.")

    family = NullFamily(null, periodogram, allow_second_pole=null == "arma")
    components = _compute_components(cube.loaded(), periodogram, max(MIN_COMPONENTS, mode_count), rng)
    cycles = _find_cycles(components, periodogram, family)
    scan = BandScan(components, periodogram, family, periodogram.build_bases(cycles), rng)
    trend_bases = periodogram.build_bases([])
    if require_fit:
        _require_filtered(scan)
        _require_fit(null, scan, periodogram.compute_spectra(components, trend_bases))

    tracks = modes[:: ceil_div(len(modes), 64)]
    tracks = np.concatenate([tracks.real, tracks.imag]) if np.iscomplexobj(tracks) else tracks
    is_tested = _find_loaded_bands(tracks, periodogram.compute_residuals(components, trend_bases), window, scan.centres)
    # The allowance includes the bands from which the method could have selected its modes.
    is_searched = np.full(is_tested.shape[1:], frequencies is not None)
    if frequencies is not None:
        distances = np.abs(frequencies[:, None, None] - scan.centres)
        is_tested &= distances <= (scan.widths + 1 / periodogram.fft_length) / 2
    elif window > 1:
        is_searched = _find_promotable_bands(scan, is_tested, window)
    maxima = scan.simulate_maxima(np.vstack([is_searched[None], is_tested]), surrogate_count)

    mode_spectra = np.asarray(sum(periodogram.compute_spectra(track.T, trend_bases) for track in tracks))
    log_odds = _compute_mode_log_odds(scan, mode_spectra, is_tested, cycles)
    best_odds = log_odds.max(axis=1)
    p_values = _compute_step_down_p_values(best_odds, np.maximum(maxima[0], maxima[1:]))
    # A mode's frequency is that of its greatest power among its significant bands, or else that of its best band.
    critical_odds = np.quantile(maxima.max(axis=0), 1 - SIGNIFICANCE_LEVEL, method="higher")
    is_peak = log_odds >= np.minimum(best_odds, critical_odds)[:, None]
    peaks = np.argmax(is_peak * scan.compute_statistics(mode_spectra)[:, :-1], axis=1)
    return SignificanceResult(p_values, np.where(np.isfinite(best_odds), scan.centres[peaks], np.nan))


def find_significant_peaks(cube: Cube, modes: Array, frequencies: Array) -> Array:
    """Return whether each of `modes` (track, time, mode) has a significant peak at its frequency, in cycles per step.

    No record is refused: a smooth one has real memory, and its bands above the null count as peaks. The level of a
    Monte Carlo test is exactly 5% with 39 surrogates.
    """
    result = compute_red_noise_p_values(
        cube, np.nan_to_num(modes), surrogate_count=39, frequencies=frequencies, require_fit=False
    )
    return result.p_values <= SIGNIFICANCE_LEVEL
