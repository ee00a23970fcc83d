"""The signal-to-noise ratio of each term in a sum of exponentials, from the residual spectrum near that term."""

from typing import NamedTuple

import numpy as np

from chronotope.analysis.dynamics.variable_projection import AmplitudeFit, compute_periodogram
from chronotope.numerics.arrays import Array

BACKGROUND_BINS = 16
"""Number of frequency bins on each side of a peak from which the background power is estimated."""
MIN_NOISE_VARIANCE = 1e-6
"""Lower bound on the noise of whitened series. Smaller residuals are rounding errors."""


class TermStatistics(NamedTuple):
    """The statistics (exponent,) of the terms of an `AmplitudeFit`."""

    powers: Array
    """The increase in the sum of squares if a term is removed, over the spectral density of the noise."""
    noise_variances: Array
    """The spectral density of the residuals in a term's pattern and band. It is the variance of white residuals."""


def compute_red_spectrum(residuals: list[Array], exponents: Array) -> Array:
    """Return the mean spectrum in the band of each of `exponents`, for AR(1) noise of variance 1 like `residuals`."""
    lagged_products = sum(np.vdot(run[:-1], run[1:]) for run in residuals)
    coefficient = lagged_products / (sum(np.vdot(run, run).real for run in residuals) + 1e-300)
    poles = coefficient * np.exp(-np.abs(exponents.real) - 1j * exponents.imag)
    return np.asarray((1 - np.abs(poles) ** 2) / np.abs(1 - poles) ** 2)


def _estimate_noise_variances(residuals: list[Array], run_times: list[Array], exponents: Array) -> Array:
    """Average the prewhitened periodogram of `residuals` near each of `exponents`, and restore the colour."""
    sums = np.zeros(len(exponents))
    for run, times in zip(residuals, run_times, strict=True):
        angular_frequencies, powers = compute_periodogram(run, times)
        whitened_powers = powers / compute_red_spectrum(residuals, 1j * angular_frequencies)
        bin_width = 2 * np.pi / (times[-1] + 1)
        half_widths = np.maximum(BACKGROUND_BINS * bin_width, 2 * np.abs(exponents.real)).clip(max=np.pi)
        distances = np.abs((angular_frequencies - exponents.imag[:, None] + np.pi) % (2 * np.pi) - np.pi)
        is_near = distances <= half_widths[:, None]
        # The term's amplitude and exponent have absorbed two bins.
        sums += is_near @ whitened_powers / is_near.sum(axis=1) / (1 - bin_width / half_widths).clip(min=0.5)
    value_count = sum(np.count_nonzero(run) for run in residuals)
    return np.asarray(sums / max(value_count, 1) * compute_red_spectrum(residuals, exponents))


def compute_term_statistics(fit: AmplitudeFit) -> TermStatistics:
    """Compute the statistics of each term of `fit`, whose series have been whitened."""
    reductions = np.zeros(len(fit.exponents))
    for triangle, amplitudes in zip(fit.triangles, fit.amplitudes, strict=True):
        _, singular_values, right = np.linalg.svd(triangle)
        amplitude_variances = singular_values.clip(1e-100) ** -2 @ np.abs(right) ** 2
        reductions += (np.sum(np.abs(amplitudes) ** 2, axis=1) / amplitude_variances)[:-1]
    noise_variances = np.zeros(len(fit.exponents))
    for index, pattern in enumerate(fit.patterns):
        residuals = [run @ pattern.conj()[:, None] for run in fit.residuals]
        (noise_variances[index],) = _estimate_noise_variances(residuals, fit.run_times, fit.exponents[[index]])
    # The amplitudes hold the noise of all the series, and not only that in the term's pattern.
    backgrounds = np.maximum(noise_variances, _estimate_noise_variances(fit.residuals, fit.run_times, fit.exponents))
    return TermStatistics(reductions / (backgrounds + MIN_NOISE_VARIANCE), noise_variances)
