"""Variable projection for a sum of exponentials (Askham and Kutz, 2018), and the test that a record is such a sum."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.fft

from chronotope.analysis.timeseries.covariance import ROUNDING_VARIANCE, compute_ridge_whitening, fit_least_squares
from chronotope.base.integers import ceil_div
from chronotope.base.runtime import require_memory
from chronotope.numerics.arrays import Array
from chronotope.numerics.autocorrelation import sum_lagged_products

MAX_ITERATIONS = 30
"""Maximum number of Levenberg–Marquardt steps."""
MAX_RUNS = 64
"""Maximum number of runs from which the exponents are estimated."""
CONVERGENCE_TOLERANCE = 0.01
"""The iteration stops when a step would change the exponents by less than this many squared standard errors."""
MAX_ADDED_TERMS = 8
"""Maximum number of exponentials, or conjugate pairs, that are added to the initial set."""
MIN_INITIAL_SAMPLES = 500
"""Minimum number of samples in the first stage of fitting a long record."""
MAX_EXPONENT_VARIANCE = 0.25
"""An exponent whose variance exceeds this is treated as undetermined."""
MIN_CHOLESKY_ROWS = 500
"""Cholesky QR is used only for matrices with more rows than this."""
MIN_CHOLESKY_EIGENVALUE = 0.01
"""Smallest eigenvalue of the columns' correlations for Cholesky QR, whose Q is then orthonormal to about 1e-13."""
TIME_OVERSAMPLING = 4
"""A periodogram rounds uneven times to this many bins per step, which loses at most 5% of a peak's power."""


class Exponentials(NamedTuple):
    """A fitted sum of exponentials."""

    exponents: Array
    """The complex rates per step."""
    variances: Array
    """The mean squared modulus of each exponent's error."""
    series: list[Array]
    """The terms (time, exponent) of each run."""


class AmplitudeFit(NamedTuple):
    """The least-squares amplitudes for fixed exponents, and the Gauss–Newton equations for the exponents."""

    exponents: Array
    residuals: list[Array]
    """The residuals (time, series) of each run."""
    amplitudes: Array
    """The amplitudes (run, exponent + 1, series). The last is that of the constant."""
    normal_matrix: Array
    right_hand_side: Array
    run_times: list[Array]
    """The times of each run in steps, from 0."""
    triangles: list[Array]
    """The factor R in the QR factorisation of each run's terms and constant."""

    @property
    def sum_of_squares(self) -> float:
        return sum(float(np.vdot(residuals, residuals).real) for residuals in self.residuals)

    @property
    def patterns(self) -> Array:
        """The unit vector (exponent, series) that best represents each term's amplitudes in all the runs."""
        return np.asarray(np.linalg.svd(self.amplitudes[:, :-1].swapaxes(0, 1), full_matrices=False)[2][:, 0])

    @property
    def variances(self) -> Array:
        """The variances of the exponents, for noise of unit variance."""
        scales = np.sqrt(self.normal_matrix.diagonal().real + 1e-100)
        whitening = compute_ridge_whitening(self.normal_matrix / np.outer(scales, scales))
        return np.asarray(np.sum(abs(whitening) ** 2, axis=1) / scales**2)


def split_errors(errors: Array | float, is_real: Array | bool) -> Array:
    """Convert the root mean square `errors` of exponents to those of their two parts, as complex numbers."""
    return np.asarray(errors * np.where(is_real, 1, (1 + 1j) / 2**0.5))


def _compute_relative_times(times: Array, exponents: Array) -> Array:
    """Return times (time, exponent) relative to the end at which each term is largest, which prevents overflow."""
    return np.asarray(times[:, None] - times[-1] * (exponents.real > 0))


def _is_uniform(times: Array) -> bool:
    return np.array_equal(times, np.arange(len(times)))


def evaluate_exponentials(times: Array, exponents: Array) -> Array:
    """Return the exponentials (time, exponent) at `times`, which start at 0, each with a maximum modulus of 1."""
    if not _is_uniform(times):
        return np.asarray(np.exp(_compute_relative_times(times, exponents) * exponents))
    length = len(times)
    table_size = math.isqrt(length) + 1
    is_growing = exponents.real > 0
    # The outer product of a coarse table and a fine table avoids nearly all evaluations of exp.
    arguments = np.arange(table_size)[:, None] * np.where(is_growing, -exponents, exponents)
    terms = np.exp(table_size * arguments)[:, None] * np.exp(arguments)
    terms = terms.reshape(table_size**2, len(exponents))[:length]
    terms[:, is_growing] = terms[::-1, is_growing]
    return np.asarray(terms)


def compute_periodogram(values: Array, times: Array) -> tuple[Array, Array]:
    """Return the angular frequencies from −π to π, and the squared Fourier sums of `values` (time, series) at `times`.

    The powers are summed over the series.
    """
    oversampling = 1 if np.array_equal(times, np.rint(times)) else TIME_OVERSAMPLING
    bin_indices = np.rint(oversampling * times).astype(int)
    fft_length = scipy.fft.next_fast_len(2 * int(bin_indices[-1] + 1))
    require_memory(48 * fft_length * values.shape[1], "A periodogram", "Pass distant segments as a list of runs.")
    binned = values
    if not _is_uniform(times):
        binned = np.zeros((bin_indices[-1] + 1, values.shape[1]), values.dtype)
        np.add.at(binned, bin_indices, values)
    powers = np.sum(np.abs(scipy.fft.fft(binned, fft_length, axis=0)) ** 2, axis=1)
    angular_frequencies = 2 * np.pi * oversampling * np.fft.fftfreq(fft_length)
    is_below_nyquist = np.abs(angular_frequencies) <= np.pi
    return angular_frequencies[is_below_nyquist], powers[is_below_nyquist]


def compute_qr(columns: Array) -> tuple[Array, Array]:
    """Return Q and R. Long exponentials are usually nearly orthogonal, and the faster Cholesky QR is then used."""
    if len(columns) > MIN_CHOLESKY_ROWS:
        products = columns.conj().T @ columns
        norms = np.sqrt(products.diagonal().real + 1e-300)
        if np.linalg.eigvalsh(products / np.outer(norms, norms))[0] > MIN_CHOLESKY_EIGENVALUE:
            triangle = np.linalg.cholesky(products, upper=True)
            return columns @ np.linalg.inv(triangle), triangle
    return np.linalg.qr(columns)


def solve_amplitudes(runs: list[Array], exponents: Array, run_times: list[Array] | None = None) -> AmplitudeFit:
    """Fit separate amplitudes and a constant to each of the `runs` (time, series), which are NaN at gaps.

    By default the times are even. The Gauss–Newton equations use Kaufman's approximation of the Jacobian.
    """
    run_times = run_times or [np.arange(len(run)) for run in runs]
    triangles = []
    run_residuals = []
    run_amplitudes = []
    normal_matrix = np.zeros((len(exponents), len(exponents)), complex)
    right_hand_side = np.zeros(len(exponents), complex)
    for run, times in zip(runs, run_times, strict=True):
        series_count = run.shape[1]
        is_observed = np.isfinite(run[:, :1])
        terms = evaluate_exponentials(times, exponents) * is_observed
        basis, triangle = compute_qr(np.hstack([terms, is_observed]))
        # The data and the derivatives of the terms are projected together.
        targets = np.hstack([np.where(is_observed, run, 0), _compute_relative_times(times, exponents) * terms])
        projections = basis.conj().T @ targets
        residuals, derivatives = np.hsplit(targets - basis @ projections, [series_count])
        amplitudes = np.linalg.lstsq(triangle, projections[:, :series_count], rcond=1e-12)[0]
        triangles.append(triangle)
        run_residuals.append(residuals)
        run_amplitudes.append(amplitudes)
        term_amplitudes = amplitudes[:-1]
        normal_matrix += (derivatives.conj().T @ derivatives) * (term_amplitudes.conj() @ term_amplitudes.T)
        right_hand_side += np.sum((derivatives.conj().T @ residuals) * term_amplitudes.conj(), axis=1)
    return AmplitudeFit(
        exponents, run_residuals, np.array(run_amplitudes), normal_matrix, right_hand_side, run_times, triangles
    )


def count_degrees_of_freedom(runs: list[Array], exponent_count: int) -> int:
    """Return the residual degrees of freedom per series of a fit with `exponent_count` exponents."""
    linear_degrees = sum(int(np.isfinite(run[:, 0]).sum()) - exponent_count - 1 for run in runs)
    return linear_degrees - ceil_div(exponent_count, runs[0].shape[1])


def run_levenberg_marquardt(
    runs: list[Array], exponents: Array, run_times: list[Array] | None = None, conjugate_indices: Array | None = None
) -> AmplitudeFit:
    """Refine `exponents`. Stop early if the mean squared residual exceeds 1 and the steps hardly reduce it.

    `conjugate_indices` holds the index of each exponent's conjugate. Rounding errors otherwise separate weak pairs.
    """
    fit = solve_amplitudes(runs, exponents, run_times)
    damping = 1e-4
    degrees_of_freedom = count_degrees_of_freedom(runs, len(exponents)) * runs[0].shape[1]
    for remaining_steps in range(MAX_ITERATIONS, 0, -1):
        scales = np.diag(fit.normal_matrix.diagonal().real + 1e-300)
        step = np.linalg.lstsq(fit.normal_matrix + damping * scales, fit.right_hand_side, rcond=1e-14)[0]
        if conjugate_indices is not None:
            step = (step + step[conjugate_indices].conj()) / 2
        predicted_reduction = np.vdot(step, fit.right_hand_side).real
        sum_of_squares = fit.sum_of_squares
        noise_variance = max(sum_of_squares / degrees_of_freedom, ROUNDING_VARIANCE)
        has_converged = predicted_reduction < CONVERGENCE_TOLERANCE * noise_variance
        has_stalled = remaining_steps * predicted_reduction < 0.2 * (sum_of_squares - degrees_of_freedom)
        if has_converged or has_stalled:
            break
        candidate = solve_amplitudes(runs, fit.exponents + step / max(np.abs(step).max(), 1), run_times)
        if candidate.sum_of_squares < sum_of_squares:
            fit = candidate
            damping = damping / 10
        else:
            damping = 30 * damping
    return fit


def compute_peak_threshold(runs: list[Array]) -> float:
    """Return the relative power of the strongest peak of noise in `runs`, over all growth rates and frequencies."""
    return float(np.sqrt(len(runs) * runs[0].shape[1]) + np.sqrt(np.log(len(runs[0])) + 5)) ** 2


def find_strongest_residual_term(
    fit: AmplitudeFit, is_real: bool, compute_background: Callable[[Array], Array | float] = lambda _: 1
) -> tuple[Array, float]:
    """Return the exponent, with any conjugate, that best matches the longest run's residuals, and its power.

    The power is relative to `compute_background` of the exponent.
    """
    times = fit.run_times[0]
    growth_rates = np.outer([-1, 1], [0, 3, 10, 30]).ravel()[1:] / (times[-1] + 1)
    peaks = []
    for growth_rate, window in zip(growth_rates, evaluate_exponentials(times, growth_rates).T, strict=True):
        angular_frequencies, powers = compute_periodogram(fit.residuals[0] * window[:, None], times)
        exponents = growth_rate + 1j * angular_frequencies
        powers = powers / (window @ window * compute_background(exponents))
        peaks.append((float(powers.max()), exponents[powers.argmax()]))
    power, exponent = max(peaks, key=lambda peak: peak[0])
    return np.unique([exponent, exponent.conjugate() if is_real else exponent]), power


def _has_enough_samples(runs: list[Array], exponent_count: int) -> bool:
    if len(runs[-1]) <= exponent_count + 1:
        return False
    series_count: int = runs[0].shape[1]
    return count_degrees_of_freedom(runs, exponent_count) >= series_count + exponent_count


def _select_terms(runs: list[Array], fit: AmplitudeFit, is_real: bool) -> AmplitudeFit:
    """Add significant terms to `fit` by forward selection, and then remove those with undetermined exponents."""
    series_count = runs[0].shape[1]
    threshold = compute_peak_threshold(runs[:1])
    for remaining_terms in range(MAX_ADDED_TERMS, 0, -1):
        degrees_of_freedom = count_degrees_of_freedom(runs, len(fit.exponents)) * series_count
        noise_variance = max(fit.sum_of_squares / degrees_of_freedom, 0.01)
        new_exponents, power = find_strongest_residual_term(fit, is_real)
        is_noise = power < threshold * noise_variance
        # In a forced record, the strongest residual term explains only a small part of the excess sum of squares.
        is_forced = 2 * remaining_terms * power * len(runs) < fit.sum_of_squares - degrees_of_freedom
        if is_noise or is_forced or not _has_enough_samples(runs, len(fit.exponents) + len(new_exponents)):
            break
        fit = run_levenberg_marquardt(runs, np.append(fit.exponents, new_exponents))
    final_degrees_of_freedom = count_degrees_of_freedom(runs, len(fit.exponents)) * series_count
    is_determined = fit.variances * fit.sum_of_squares / final_degrees_of_freedom < MAX_EXPONENT_VARIANCE
    if is_determined.all() or not is_determined.any() or fit.sum_of_squares > 2 * degrees_of_freedom:
        return fit
    return run_levenberg_marquardt(runs, fit.exponents[is_determined])


def fit_terms_to_patterns(run: Array, times: Array, exponents: Array, patterns: Array) -> Array:
    """Return the least-squares terms (time, exponent) of `run` for fixed `patterns` (exponent, series), 0 at gaps."""
    terms = evaluate_exponentials(times, exponents) * np.isfinite(run[:, :1])
    normal_matrix = (terms.conj().T @ terms) * (patterns.conj() @ patterns.T)
    right_hand_side = np.sum((terms.conj().T @ np.nan_to_num(run)) * patterns.conj(), axis=1)
    return np.asarray(terms * np.linalg.lstsq(normal_matrix, right_hand_side, rcond=1e-12)[0])


def fit_terms_to_common_patterns(runs: list[Array], fit: AmplitudeFit, run_times: list[Array]) -> list[Array]:
    """Return the terms of each run, with amplitudes refitted to one pattern per exponent for all runs."""
    patterns = fit.patterns
    return [
        fit_terms_to_patterns(run - fit.amplitudes[0, -1], times, fit.exponents, patterns)
        for run, times in zip(runs, run_times, strict=True)
    ]


def _fit_in_stages(
    runs: list[Array], exponents: Array, is_real: bool, select_terms: bool
) -> tuple[AmplitudeFit, int] | None:
    """Fit prefixes of whitened `runs` that grow eightfold, and return the last fit and its degrees of freedom.

    Each stage initialises the next. Return None as soon as the mean squared residual is too large, so that a forced
    record is rejected early.
    """
    series_count = runs[0].shape[1]
    sample_count = sum(map(len, runs))
    prefix_stages = int(np.log(max(sample_count / MIN_INITIAL_SAMPLES, 1)) / np.log(8))
    for fraction in 8.0 ** -np.arange(prefix_stages, -1, -1):
        prefixes = [run[: max(int(fraction * len(run)), 2 * len(exponents) + 3)] for run in runs]
        fit = run_levenberg_marquardt(prefixes, exponents)
        if select_terms:
            fit = _select_terms(prefixes, fit, is_real)
        exponents = fit.exponents
        degrees_of_freedom = count_degrees_of_freedom(prefixes, len(exponents))
        max_mean_square = 1 if fraction == 1 else 1.2
        if fit.sum_of_squares > degrees_of_freedom * series_count * max_mean_square:
            return None
    return fit, degrees_of_freedom


def has_autocorrelated_residuals(fit: AmplitudeFit, degrees_of_freedom: int) -> bool:
    """Test whether the residuals' lag-1 autocorrelation is over three standard errors above its expected value."""
    series_count = fit.amplitudes.shape[2]
    lagged_products = sum(sum_lagged_products(residuals, 1).real.sum() for residuals in fit.residuals)
    autocorrelation = lagged_products / (fit.sum_of_squares + 1e-6 * degrees_of_freedom * series_count)
    bias = np.sum(np.cos(fit.exponents.imag)) / degrees_of_freedom
    return bool(autocorrelation > 3 / np.sqrt(degrees_of_freedom * series_count) - bias)


def _has_common_patterns(run_terms: list[Array], whitened_values: Array) -> bool:
    """Test whether one constant and one pattern per term fit all runs, which were fitted separately."""
    terms = np.vstack(run_terms)
    terms = terms / np.abs(terms).max(axis=0).clip(1e-300)
    slopes, intercepts = fit_least_squares(terms, whitened_values)
    return bool(np.mean(np.abs(whitened_values - terms @ slopes - intercepts) ** 2) < 1.1)


def fit_exponentials(
    runs: list[Array], initial_exponents: Array, reference_covariance: Array, *, select_terms: bool
) -> Exponentials | None:
    """Fit a sum of exponentials to `runs` (time, series). With `select_terms`, the number of terms may change.

    `reference_covariance` is the prediction-error covariance of a competing model. If the residuals are larger than
    that, the record is forced and its phases drift, and the result is None.
    """
    series_count = len(reference_covariance)
    is_real = not np.iscomplexobj(reference_covariance)
    whitening = compute_ridge_whitening(reference_covariance)
    longest_runs = sorted(runs, key=len, reverse=True)[:MAX_RUNS]
    fitted_runs = [run @ whitening for run in longest_runs if len(run) > 2 * len(initial_exponents) + 2]
    if not fitted_runs or not _has_enough_samples(fitted_runs, len(initial_exponents)):
        return None
    staged_fit = _fit_in_stages(fitted_runs, initial_exponents, is_real, select_terms)
    if staged_fit is None:
        return None
    fit, degrees_of_freedom = staged_fit
    # Slow terms can approximate red noise, but the residuals then remain autocorrelated.
    if has_autocorrelated_residuals(fit, degrees_of_freedom):
        return None

    # The residuals estimate the noise covariance better than `reference_covariance` does.
    noise_covariance = sum(residuals.conj().T @ residuals for residuals in fit.residuals) / degrees_of_freedom
    rewhitening = compute_ridge_whitening(np.real(noise_covariance) if is_real else np.asarray(noise_covariance))
    fit = run_levenberg_marquardt([run @ rewhitening for run in fitted_runs], fit.exponents)
    run_times = [np.arange(len(run)) for run in runs]
    run_terms = fit_terms_to_common_patterns([run @ whitening @ rewhitening for run in runs], fit, run_times)
    variances = fit.variances * fit.sum_of_squares / (degrees_of_freedom * series_count)
    if len(runs) > 1 and not _has_common_patterns(run_terms, np.vstack(runs) @ whitening):
        return None
    constant_fit = solve_amplitudes([run @ rewhitening for run in fitted_runs], np.zeros(0, complex))
    is_significant = constant_fit.sum_of_squares - fit.sum_of_squares > 2 * compute_peak_threshold(fitted_runs)
    is_determined = variances.min() < MAX_EXPONENT_VARIANCE
    return Exponentials(fit.exponents, variances, run_terms) if is_significant and is_determined else None
