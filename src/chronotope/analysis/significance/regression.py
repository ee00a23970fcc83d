"""Least-squares regression of a field on series, with t-tests that use Bartlett's effective sample size.

The Benjamini–Hochberg procedure controls the false discovery rate of each map. The last axis of a predictor's array is
the field's column, and has length 1 if all the columns share that predictor.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.special

from chronotope.base.runtime import parallel, spans
from chronotope.data.cube import Cube
from chronotope.numerics.arrays import Array, computed, is_lazy

FALSE_DISCOVERY_RATE = 0.05
"""The expected fraction of a map's significant sites that are false positives."""
RESIDUAL_SAFETY_FACTOR = 3
"""The factor by which the residuals' Bartlett sum is increased.

A site that follows a slow mode inherits its autocorrelation, which would hide even a perfect correlation. The
residuals' sum is therefore used where it is this many times smaller than the site's. It is biased low in short records,
and with this factor 3 to 8% of the p-values of unrelated red-noise series are below 0.05.
"""
SINUSOID_BARTLETT_FRACTION = 3 / 8
"""Σ ρ(k)² (1 − |k|/T) over the T lags up to half of the record, for a sinusoid, divided by T."""
MIN_SAMPLES = 4
"""Minimum number of common samples for a regression."""
TILE_SIZE = 2**18
"""The number of values that one task regresses."""


class RegressionFit(NamedTuple):
    """Regression statistics of shape (series, column). They are NaN where there are too few samples."""

    slopes: Array
    correlations: Array
    p_values: Array
    slope_errors: Array


class _PredictorSpectra(NamedTuple):
    """Frequency-domain representations (series, frequency, column) of the predictors."""

    bartlett_weights: Array
    """The weights that map another series' power spectrum to its sum of squares times Bartlett's sum Σ ρ(k) ρ′(k).

    That sum runs over lags up to half of the record.
    """
    transforms: Array
    fft_length: int
    sample_counts: Array
    """The number of samples (column,) at which the predictors are defined."""


def _sum_products(predictors: Array, values: Array) -> Array:
    """Sum `predictors` (series, row, column) times `values` (row, column) over the rows."""
    if predictors.shape[2] == 1:
        return np.asarray(predictors[..., 0] @ values)
    return np.asarray(np.einsum("src,rc->sc", predictors, values))


def _compute_predictor_spectra(series: Array, is_present: Array) -> _PredictorSpectra:
    """Transform the centred `series` (series, time, column), which are 0 outside `is_present` (time, column)."""
    time_count = len(is_present)
    fft_length = scipy.fft.next_fast_len(time_count * 3 // 2 + 1, real=True)
    lags = np.minimum(np.arange(fft_length), fft_length - np.arange(fft_length))[:, None]
    transforms = scipy.fft.rfft(series, fft_length, axis=1)
    lagged_products = scipy.fft.irfft(np.abs(transforms) ** 2, fft_length, axis=1)
    autocorrelations = lagged_products / lagged_products[:, :1].clip(1e-300)
    presence_spectra = np.abs(scipy.fft.rfft(is_present, fft_length, axis=0)) ** 2
    pair_counts = np.rint(scipy.fft.irfft(presence_spectra, fft_length, axis=0))
    sample_counts = pair_counts[0].clip(1)
    # Both sample autocorrelations contain the fraction of samples that have a pair at lag k, which is 1 − k/T without
    # gaps, and Bartlett's sum contains it only once.
    corrected = autocorrelations * (2 * lags < time_count) * sample_counts / pair_counts.clip(1)
    multiplicities = np.where(2 * np.arange(fft_length // 2 + 1) % fft_length == 0, 1, 2)
    bartlett_weights = scipy.fft.rfft(corrected, axis=1).real * multiplicities[:, None] / fft_length
    return _PredictorSpectra(bartlett_weights, transforms, fft_length, sample_counts)


def _compute_effective_sample_size(counts: Array, bartlett_sums: Array) -> Array:
    """Return Bartlett's effective sample size, from Σ ρ(k) ρ′(k) over lags up to half of the record.

    For red noise, longer lags would only add variance to the sum. For a sinusoid, whose effective size is 2, they add
    one third. That third is therefore added to the extent that the sum approaches a sinusoid's.
    """
    bartlett_sums = bartlett_sums.clip(min=1)
    periodicity = np.square(bartlett_sums / (SINUSOID_BARTLETT_FRACTION * counts)).clip(max=1)
    return np.asarray(counts / (bartlett_sums * (1 + periodicity / 3)))


def _compute_dutilleul_degrees(counts: Array, bartlett_sums: Array) -> Array:
    """Return the t-test's degrees of freedom. The effective size gains 1 for the removed mean (Dutilleul, 1993)."""
    return np.asarray((np.minimum(_compute_effective_sample_size(counts, bartlett_sums) + 1, counts) - 2).clip(min=1))


def _compute_satterthwaite_degrees(predictor: Array, residuals: Array, bin_fraction: float) -> Array:
    """Return Satterthwaite's degrees of freedom (column,) of a slope's variance, from transforms (frequency, …).

    That variance is the residuals' power weighted by the predictor's. A bin is `bin_fraction` of an independent
    frequency, each of which contributes two degrees of freedom, and the slope uses one. A sinusoid therefore leaves
    one: t is the cotangent of the phase difference, which has exactly Student's distribution if that is uniform.
    """
    contributions = np.abs(predictor * residuals) ** 2
    contributions /= contributions.sum(axis=0).clip(1e-300)
    concentrations = np.square(contributions).sum(axis=0).clip(1 / len(contributions))
    return np.asarray((2 * bin_fraction / concentrations - 1).clip(min=1))


def _compute_p_values(
    series: Array,
    predictors: _PredictorSpectra,
    values: Array,
    counts: Array,
    sums_of_squares: Array,
    slopes: Array,
    correlations: Array,
) -> tuple[Array, Array]:
    """Return the p-values (series, column) of the regression of centred `values` (time, column) on `series`.

    Each is the smaller of two t-tests, which use the autocorrelation of the values and that of the residuals. Also
    return the degrees of freedom of the residuals, which determine the standard errors of the slopes.
    """
    weights = predictors.bartlett_weights
    transforms = scipy.fft.rfft(values, predictors.fft_length, axis=0)
    value_terms = _sum_products(weights.astype(values.dtype), transforms.real**2 + transforms.imag**2)
    cross_terms = _sum_products((weights * predictors.transforms.conj()).astype(transforms.dtype), transforms).real
    predictor_terms = np.sum(weights * np.abs(predictors.transforms) ** 2, axis=1)
    residual_terms = value_terms - 2 * slopes * cross_terms + slopes**2 * predictor_terms
    unexplained = 1 - correlations**2
    residual_bartlett_sums = residual_terms / (sums_of_squares * unexplained.clip(1e-6))
    value_degrees = _compute_dutilleul_degrees(counts, value_terms / sums_of_squares)
    residual_degrees = _compute_dutilleul_degrees(counts, RESIDUAL_SAFETY_FACTOR * residual_bartlett_sums)
    p_values = scipy.special.betainc(value_degrees / 2, 0.5, unexplained)

    # White residuals would give this many degrees of freedom. Any larger estimate is due to sampling error.
    predictor_bartlett_sums = predictor_terms / np.square(series).sum(axis=1).clip(1e-300)
    max_degrees = (_compute_effective_sample_size(predictors.sample_counts, predictor_bartlett_sums) - 1).clip(min=1)
    max_degrees = np.broadcast_to(max_degrees, slopes.shape)
    for row, predictor_transforms in enumerate(predictors.transforms):
        columns = np.flatnonzero(residual_degrees[row] > value_degrees[row])
        sample_sizes = residual_degrees[row, columns]
        fractions = unexplained[row, columns]
        predictor = np.broadcast_to(predictor_transforms, transforms.shape)[:, columns]
        residuals = transforms[:, columns] - predictor * slopes[row, columns]
        degrees = _compute_satterthwaite_degrees(predictor, residuals, len(values) / predictors.fft_length)
        degrees = np.minimum(sample_sizes, degrees.clip(max=max_degrees[row, columns]))
        # This is Student's test of t² = sample_size · r²/(1 − r²).
        beta_arguments = degrees * fractions / (degrees * fractions + sample_sizes * (1 - fractions))
        residual_p_values = scipy.special.betainc(degrees / 2, 0.5, beta_arguments)
        p_values[row, columns] = np.minimum(p_values[row, columns], residual_p_values)
    return np.asarray(p_values), _compute_dutilleul_degrees(counts, residual_bartlett_sums)


def _regress_columns(
    series: Array, values: Array, is_present: Array | None, predictors: _PredictorSpectra
) -> RegressionFit:
    """Regress `values` (time, column), which are 0 at gaps, on each of `series` (series, time, column)."""
    presence = np.ones((len(values), 1)) if is_present is None else is_present.astype(float)
    counts = presence.sum(axis=0)
    counts = np.where(counts >= MIN_SAMPLES, counts, np.nan)
    value_means = values.sum(axis=0, dtype=float) / counts
    magnitudes = np.abs(values).max(axis=0)
    # Dividing by the magnitudes keeps float32 squares within range.
    scaled = (values - np.nan_to_num(value_means).astype(values.dtype)) / np.where(magnitudes > 0, magnitudes, 1)
    if is_present is not None:
        scaled = scaled * is_present

    # A sum of squares at the level of rounding error is replaced by NaN.
    value_squares = np.einsum("tc,tc->c", scaled, scaled, dtype=float)
    value_squares = np.where(value_squares > counts * (10 * np.finfo(values.dtype).eps) ** 2, value_squares, np.nan)
    series_means = _sum_products(series, presence) / counts
    series_squares = _sum_products(series**2, presence) - counts * series_means**2
    series_squares = np.where(series_squares > 1e-12 * counts, series_squares, np.nan)

    products = _sum_products(series.astype(scaled.dtype), scaled)
    correlations = (products / np.sqrt(series_squares * value_squares)).clip(-1, 1)
    slopes = products / series_squares
    p_values, degrees = _compute_p_values(series, predictors, scaled, counts, value_squares, slopes, correlations)
    errors = np.sqrt(value_squares / series_squares * (1 - correlations**2) / degrees)
    return RegressionFit(slopes * magnitudes, correlations, p_values, errors * magnitudes)


def _regress_tiles(
    regress_tile: Callable[[slice, Array, Array | None], RegressionFit],
    cube: Cube,
    sample_indices: Array,
    tile_width: int,
) -> RegressionFit:
    """Join `regress_tile(sites, values, is_present)` over tiles of `tile_width` sites, with arrays (time, column)."""
    _, site_count, channel_count = cube.values.shape
    # A pass over Dask chunks is expensive, so each pass loads many tiles.
    group_width = max(2**25 // (len(cube.values) * channel_count), tile_width) if is_lazy(cube.values) else site_count
    fits: list[RegressionFit] = []
    for group in spans(site_count, group_width):
        values, present = computed(cube.values[:, group], True if cube.present is None else cube.present[:, group])

        def process_tile(
            sites: slice, start: int = group.start, values: Array = values, present: Array = present
        ) -> RegressionFit:
            is_present = present[sample_indices, sites].repeat(channel_count, axis=1) if present.ndim else None
            columns = values[sample_indices, sites].reshape(len(sample_indices), -1)
            return regress_tile(slice(start + sites.start, start + sites.stop), columns, is_present)

        fits += parallel(process_tile, spans(group.stop - group.start, tile_width))
    return RegressionFit(*(np.hstack(tiles) for tiles in zip(*fits, strict=True)))


def regress_field(series: Array, cube: Cube, sample_indices: Array) -> RegressionFit:
    """Regress the samples of `cube` at `sample_indices` on each column of the gap-free `series` (time, series)."""
    centred = (series - series.mean(axis=0)).T[..., None]
    predictors = _compute_predictor_spectra(centred, np.ones((len(series), 1), bool))

    def regress_tile(_: slice, values: Array, is_present: Array | None) -> RegressionFit:
        return _regress_columns(centred, values, is_present, predictors)

    tile_width = max(TILE_SIZE // (len(sample_indices) * cube.values.shape[2]), 16)
    return _regress_tiles(regress_tile, cube, sample_indices, tile_width)


def regress_site_pairs(series: Array, series_sites: Array, cube: Cube, sample_indices: Array) -> RegressionFit:
    """Regress each site of `cube`, at `sample_indices`, on the site `series_sites` (site,) of `series`.

    `series` is shaped (time, series, site), and is NaN at gaps. Each pair uses the times at which both have a value.
    """
    channel_count = cube.values.shape[2]

    def regress_tile(sites: slice, values: Array, is_present: Array | None) -> RegressionFit:
        local_series = series[..., series_sites[sites].repeat(channel_count)].swapaxes(0, 1)
        is_shared = np.asarray(np.isfinite(local_series).all(axis=0))
        if is_present is not None:
            is_shared &= is_present
        means = local_series.sum(axis=1, keepdims=True, where=is_shared) / is_shared.sum(axis=0).clip(1)
        centred = np.where(is_shared, local_series - means, 0)
        return _regress_columns(centred, values * is_shared, is_shared, _compute_predictor_spectra(centred, is_shared))

    tile_width = max(TILE_SIZE // (len(sample_indices) * channel_count * series.shape[1]), 1)
    return _regress_tiles(regress_tile, cube, sample_indices, tile_width)


def find_discoveries(p_values: Array) -> Array:
    """Return a mask of the `p_values` that the Benjamini–Hochberg procedure rejects along the last axis."""
    ascending = np.sort(p_values, axis=-1)
    test_counts = np.isfinite(p_values).sum(axis=-1, keepdims=True)
    is_below_bound = ascending * test_counts <= FALSE_DISCOVERY_RATE * np.arange(1, p_values.shape[-1] + 1)
    thresholds = np.where(is_below_bound, ascending, -1).max(axis=-1, keepdims=True)
    return np.asarray(p_values <= thresholds)
