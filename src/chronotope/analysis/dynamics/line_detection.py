"""Detection of spectral lines by prewhitened periodogram peaks, harmonic regression and likelihood-ratio tests.

A line is a cycle, such as the annual one, that keeps its phase for much longer than a window. In red noise, a linear
system that is fitted to windows misses such a cycle or estimates it as damped. Lines are therefore detected first, as
exponentials in autoregressive noise, and each exponent is estimated from the full record. A transient, which decays
from the start of a run or grows until its end, is such an exponential too.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.special

from chronotope.analysis.dynamics import variable_projection
from chronotope.analysis.dynamics.demodulation import (
    MAX_GROWTH_RATE,
    MIN_BLOCKS,
    Demodulator,
    LinePosterior,
    compute_block_length,
    remove_lag1_autocorrelation,
)
from chronotope.analysis.dynamics.harmonic_regression import MAX_NOISE_ORDER, HarmonicModel, HarmonicRegression
from chronotope.analysis.dynamics.term_statistics import BACKGROUND_BINS, compute_term_statistics
from chronotope.analysis.timeseries.segments import drop_short_segments, get_segment_length
from chronotope.numerics.arrays import Array

FALSE_ALARM_RATE = 1e-3
"""Probability of detecting at least one spectral line in pure noise."""
MAX_LINES = 12
"""Maximum number of lines in a model."""
MAX_REJECTED_PEAKS = 3
"""The search for lines stops after this many candidate frequencies have been rejected."""
MIN_CYCLES = 3
"""Minimum number of cycles in the longest run. Slower variation is treated as drift."""
MIN_CYCLES_PER_SERIES = 2
"""With fewer cycles than this per series, some combination of red-noise series is nearly sinusoidal."""
MAX_BLOCK_EXPONENT = 0.4
"""A forced peak whose exponent per block is larger than this is not a line, and demodulation cannot measure it."""
TRANSIENT_E_FOLDINGS = 4
"""A transient is searched for in this many e-folding times, which hold all but 0.03% of its energy."""
MIN_TRANSIENT_LENGTH = 16
"""Minimum number of samples in which a transient is searched for, so that an outlier is not one."""


class SpectralLine(NamedTuple):
    """One spectral line or transient. For real series, one that oscillates also represents its conjugate."""

    exponent: complex
    error: complex
    """The standard errors of the exponent's real and imaginary parts, as one complex number."""
    function: Array
    """The eigenfunction (time,), which is 0 where the series are missing."""
    pattern: Array
    """The loadings (series,). The line contributes `function` times `pattern`, plus any conjugate."""


def _wrap_angles(angles: Array) -> Array:
    return np.asarray(np.angle(np.exp(1j * angles)))


def _is_resolved(regression: HarmonicRegression, exponents: Array, excluded: Array) -> Array:
    """Test whether `exponents` are resolved from 0, from their conjugates and from those in `excluded`."""
    run_length = regression.max_run_length
    differences = exponents[:, None] - np.append(0, excluded)
    cycles = np.hypot(differences.real, _wrap_angles(differences.imag)) * run_length / (2 * np.pi)
    is_resolved = (cycles[:, 0] > MIN_CYCLES) & (cycles[:, 1:] > 1).all(axis=1)
    if regression.exponents_per_line == 2:
        max_frequency = np.pi - 2 * np.pi * MIN_CYCLES / run_length
        oscillates = (exponents.imag > np.abs(exponents.real)) & (exponents.imag < max_frequency)
        is_resolved &= oscillates | (exponents.imag == 0)
    return np.asarray(is_resolved)


def _compute_power_threshold(regression: HarmonicRegression) -> float:
    """Return the power, summed over whitened series and runs, that noise exceeds with `FALSE_ALARM_RATE`."""
    gamma_shape = regression.series.shape[1] * len(regression.runs) + 1
    return float(scipy.special.gammainccinv(gamma_shape, FALSE_ALARM_RATE / regression.max_run_length))


def _is_locally_significant(regression: HarmonicRegression, posterior: LinePosterior) -> bool:
    """Apply an F-test to a line's block amplitudes, allowing for the series having been combined to maximise it."""
    parameter_count = (regression.series.shape[1] + 1) * len(regression.runs)
    degrees_of_freedom = posterior.block_count - parameter_count
    if degrees_of_freedom <= 0:
        return False
    p_value = scipy.special.betainc(degrees_of_freedom, parameter_count, posterior.unexplained_fraction)
    return bool(p_value < FALSE_ALARM_RATE / regression.max_run_length)


class _Peak(NamedTuple):
    """A candidate exponent, with its power relative to the background."""

    power: float = 0
    exponent: complex = 0


def _sum_periodograms(runs: list[Array], fft_length: int) -> Array:
    """Return the squared Fourier sums (series, frequency) of `runs`, which are NaN at gaps."""
    return np.asarray(sum(np.abs(scipy.fft.fft(np.nan_to_num(run.T), fft_length)) ** 2 for run in runs))


def _estimate_background(powers: Array, run_count: int) -> Array:
    """Estimate the mean power (series, frequency) of noise in one run, from local medians of the summed `powers`."""
    medians = np.array([scipy.ndimage.median_filter(row, 4 * BACKGROUND_BINS + 1, mode="wrap") for row in powers])
    return np.asarray(medians.clip(1e-300) / scipy.special.gammaincinv(run_count, 0.5))


def _find_line_peak(regression: HarmonicRegression, contrasts: Array, excluded: Array, min_cycles: int) -> _Peak:
    """Find the strongest peak in `contrasts` (frequency,) that has over `min_cycles` cycles and is not `excluded`."""
    angular_frequencies = 2 * np.pi * np.fft.fftfreq(len(contrasts))
    peaks = np.flatnonzero((contrasts > np.roll(contrasts, 1)) & (contrasts > np.roll(contrasts, -1)))
    has_enough_cycles = abs(angular_frequencies[peaks]) * regression.max_run_length > 2 * np.pi * min_cycles
    peaks = peaks[_is_resolved(regression, 1j * angular_frequencies[peaks], excluded) & has_enough_cycles]
    if not len(peaks):
        return _Peak()
    best = int(peaks[contrasts[peaks].argmax()])
    # Parabolic interpolation of the amplitude locates the peak between bins.
    below, peak, above = np.sqrt(contrasts.take([best - 1, best, best + 1], mode="wrap"))
    offset = np.pi / len(contrasts) * (above - below) / (2 * peak - below - above)
    return _Peak(float(peak**2), 1j * float(angular_frequencies[best] + offset))


def _find_transient_peaks(
    regression: HarmonicRegression, runs: list[Array], background: Array, excluded: Array
) -> Iterator[_Peak]:
    """Yield the strongest peak of exponentially tapered periodograms, at each of a range of growth rates.

    The abrupt start of a strong transient exceeds the local `background` at every frequency, so a peak must exceed the
    mean power of the whitened `runs` too.
    """
    variances = np.nanmean(np.abs(np.vstack(runs)) ** 2, axis=0)[:, None].clip(1e-300)
    local_variances = background / np.mean([np.isfinite(run[:, 0]).sum() for run in runs])
    length = regression.max_run_length // 2
    while length >= MIN_TRANSIENT_LENGTH:
        rate = TRANSIENT_E_FOLDINGS / length
        taper = np.exp(-rate * np.arange(length))[:, None]
        frequencies = np.fft.fftfreq(scipy.fft.next_fast_len(2 * length))
        noise_variances = local_variances[:, np.rint(frequencies * background.shape[1]).astype(int)]
        starts = [run[:length] * taper[: len(run)] for run in runs]
        ends = [run[-length:] * taper[: len(run)][::-1] for run in runs]
        for growth_rate, segments in ((-rate, starts), (rate, ends)):
            powers = _sum_periodograms(segments, len(frequencies)) / np.sum(taper**2)
            contrasts = np.minimum(np.sum(powers / noise_variances, axis=0), np.sum(powers / variances, axis=0))
            exponents = growth_rate + 2j * np.pi * frequencies
            is_peak = (contrasts >= np.roll(contrasts, 1)) & (contrasts >= np.roll(contrasts, -1))
            if regression.exponents_per_line == 2:
                exponents.imag[np.abs(exponents.imag) <= rate] = 0
            contrasts *= is_peak & _is_resolved(regression, exponents, excluded)
            yield _Peak(float(contrasts.max()), exponents[contrasts.argmax()])
        length //= 2


def _find_candidate_exponent(regression: HarmonicRegression, model: HarmonicModel, excluded: Array) -> complex | None:
    """Return an exponent at which the residuals of `model` may contain a line or a transient, or None.

    Joint whitening of the series is the most sensitive to a weak line. However, that filter suppresses a strong line,
    and at low frequencies it has enough coefficients to create a line from noise. Each series is therefore also
    whitened separately, by a filter with two real poles.
    """
    residual = attrs.evolve(regression, series=regression.compute_residuals(model.exponents))
    separate_runs = residual.split_runs(residual.series)
    for _ in range(2):
        separate_runs, _coefficients = remove_lag1_autocorrelation(separate_runs)
    min_joint_cycles = MIN_CYCLES_PER_SERIES * residual.series.shape[1]
    peaks = []
    for runs, min_cycles in ((separate_runs, MIN_CYCLES), (residual.filter_runs(model.taps), min_joint_cycles)):
        powers = _sum_periodograms(runs, scipy.fft.next_fast_len(2 * regression.max_run_length))
        background = _estimate_background(powers, len(runs))
        peaks.append(_find_line_peak(regression, np.sum(powers / background, axis=0), excluded, min_cycles))
        peaks.extend(_find_transient_peaks(regression, runs, background, excluded))
    power, exponent = max(peaks, key=lambda peak: peak.power)
    return exponent if power > _compute_power_threshold(regression) else None


class _LineTest(NamedTuple):
    """The result of testing one line of a model."""

    line: SpectralLine
    power: float
    is_significant: bool
    """Whether the line is both narrow and significantly above the noise."""
    sideband_indices: Array
    """The indices of the weaker lines that the modulation of this line explains."""


def _join_runs(regression: HarmonicRegression, run_functions: list[Array]) -> Array:
    """Return the function (time,) that equals `run_functions` in the runs of `regression`, and 0 at all other times."""
    function = np.zeros(len(regression.contiguous_counts), complex)
    for run, values in zip(regression.runs, run_functions, strict=True):
        function[run] = values * (regression.contiguous_counts[run] > 0)
    return function


def _test_lines(regression: HarmonicRegression, model: HarmonicModel) -> Iterator[_LineTest]:
    """Demodulate each line of `model`, test its significance, and identify its sidebands."""
    exponents = regression.append_conjugates(model.exponents)
    # Both sets of amplitudes have shape (run, exponent, series).
    fit = variable_projection.solve_amplitudes(regression.filter_runs(model.taps), exponents)
    whitened_amplitudes = fit.amplitudes[:, :-1]
    compute_statistics = functools.cache(lambda: compute_term_statistics(fit))
    inverse_responses = np.linalg.pinv(np.array([model.compute_response(exponent) for exponent in exponents]))
    amplitudes = np.einsum("res,est->ret", whitened_amplitudes, inverse_responses)
    run_terms = [variable_projection.evaluate_exponentials(times, exponents) for times in fit.run_times]
    term_energies = np.array(
        [
            (regression.contiguous_counts[run] > model.order) @ abs(terms) ** 2
            for run, terms in zip(regression.runs, run_terms, strict=True)
        ]
    )
    total_powers = np.sum(term_energies * np.sum(np.abs(whitened_amplitudes) ** 2, axis=2), axis=0)
    run_residuals = [
        run - terms @ run_amplitudes
        for run, terms, run_amplitudes in zip(
            regression.split_runs(regression.series), run_terms, amplitudes, strict=True
        )
    ]

    for index, exponent in enumerate(model.exponents):
        # Combine the series into the one that has the highest signal-to-noise ratio for this line.
        whitened_pattern = fit.patterns[index]
        combination = model.compute_response(exponent) @ whitened_pattern.conj()
        combined_amplitudes = amplitudes @ combination
        powers = np.sum(term_energies * np.abs(combined_amplitudes) ** 2, axis=0)
        pattern = whitened_pattern @ inverse_responses[index]
        error_inflation = regression.compute_error_inflation(model)
        log_likelihood_ratio = regression.compute_log_likelihood_ratio(model, index)

        # Demodulation cannot follow a transient, so it keeps the exponent of the regression.
        if abs(exponent.real) * compute_block_length(regression.max_run_length, exponent.imag) > MAX_GROWTH_RATE:
            statistics = compute_statistics()
            error = error_inflation * np.sqrt(fit.variances[index] * statistics.noise_variances[index])
            is_real = exponent.imag == 0 and regression.exponents_per_line == 2
            run_functions = [
                terms[:, index] * amplitude
                for terms, amplitude in zip(run_terms, combined_amplitudes[:, index], strict=True)
            ]
            function = _join_runs(regression, run_functions)
            line = SpectralLine(exponent, complex(variable_projection.split_errors(error, is_real)), function, pattern)
            is_significant = min(log_likelihood_ratio, statistics.powers[index]) > _compute_power_threshold(regression)
            yield _LineTest(line, powers[index], bool(is_significant), np.zeros(0, int))
            continue

        residuals = [(values - np.nanmean(values, axis=0)) @ combination for values in run_residuals]

        initial_amplitudes = combined_amplitudes[:, index] * [terms[0, index] for terms in run_terms]
        demodulator = Demodulator.from_residuals(residuals, exponent.imag)
        block_length = demodulator.block_length
        posterior = demodulator.fit_line(residuals, initial_amplitudes, exponent.real)
        run_functions = [
            demodulator.reconstruct_line(posterior, run_index, len(run)) for run_index, run in enumerate(residuals)
        ]
        line = SpectralLine(
            exponent=posterior.exponent / block_length + 1j * exponent.imag,
            error=error_inflation * posterior.error / block_length,
            function=_join_runs(regression, run_functions),
            pattern=pattern,
        )

        noise_power = posterior.noise_variance * block_length
        statistic = min(log_likelihood_ratio, powers[index] / noise_power)
        is_detected = statistic > _compute_power_threshold(regression) or _is_locally_significant(regression, posterior)
        is_narrow = abs(posterior.exponent) < MAX_BLOCK_EXPONENT

        is_near = np.abs(_wrap_angles(exponents.imag - exponent.imag)) * block_length < np.pi / 2
        has_similar_pattern = 2 * powers > total_powers
        sidebands = np.flatnonzero((is_near & has_similar_pattern & (powers < powers[index]))[: len(model.exponents)])
        if len(sidebands):
            merged_residuals = [
                values + terms[:, sidebands] @ run_amplitudes[sidebands]
                for values, terms, run_amplitudes in zip(residuals, run_terms, combined_amplitudes, strict=True)
            ]
            merged_posterior = demodulator.fit_line(merged_residuals, initial_amplitudes, exponent.real)
            # The penalty is Schwarz's for one exponent and its amplitudes, plus the prior log odds against a line.
            penalties = (1 + len(residuals)) * np.log1p(powers[sidebands] / noise_power) - np.log(FALSE_ALARM_RATE)
            if posterior.log_likelihood - merged_posterior.log_likelihood > penalties.sum():
                sidebands = sidebands[:0]
        yield _LineTest(line, powers[index], bool(is_detected and is_narrow), sidebands)


def _fit_candidate_lines(regression: HarmonicRegression, max_lines: int) -> HarmonicModel:
    """Add a line at each peak by forward selection. The lines are tested together later, since they mask each other."""
    model = regression.fit_noise_model(np.zeros(0, complex))
    rejected_exponents: list[complex] = []
    while len(model.exponents) < max_lines and len(rejected_exponents) < MAX_REJECTED_PEAKS:
        candidate = _find_candidate_exponent(regression, model, np.append(model.exponents, rejected_exponents))
        if candidate is None:
            break
        extended_model = regression.extend_model(model, candidate)
        exponents = extended_model.exponents
        are_resolved = all(
            _is_resolved(regression, exponents[[index]], exponents[:index])[0] for index in range(len(exponents))
        )
        if are_resolved and np.abs(exponents.real).max() < 2 * TRANSIENT_E_FOLDINGS / MIN_TRANSIENT_LENGTH:
            model = extended_model
        else:
            rejected_exponents.append(candidate)
    return model


def _select_significant_lines(regression: HarmonicRegression, model: HarmonicModel) -> list[SpectralLine]:
    """Remove sidebands and insignificant lines from `model` by backward elimination, and return the other lines."""
    while len(model.exponents):
        tests = list(_test_lines(regression, model))
        significant = [test for test in tests if test.is_significant]
        dropped_indices = np.concatenate([test.sideband_indices for test in tests])
        if not len(dropped_indices):
            # A peak that is stronger than a significant line stays in the model, since it would mask that line.
            min_power = min((test.power for test in significant), default=np.inf)
            dropped_indices = np.flatnonzero([test.power < min_power for test in tests])
        if not len(dropped_indices):
            return [test.line for test in significant]
        exponents = np.delete(model.exponents, dropped_indices)
        if not len(exponents):
            break
        model = regression.refine_model(exponents)
    return []


def detect_spectral_lines(series: Array, contiguous_counts: Array, runs: list[slice]) -> list[SpectralLine]:
    """Detect the spectral lines of `series` (time, series), whose `runs` may contain gaps.

    `contiguous_counts` (time,) is the number of consecutive samples that end at each time.
    """
    longest_runs = sorted(drop_short_segments(runs), key=get_segment_length, reverse=True)
    fitted_runs = [
        run
        for run in longest_runs[: variable_projection.MAX_RUNS]
        if np.count_nonzero(contiguous_counts[run] > MAX_NOISE_ORDER) > MIN_BLOCKS
    ]
    fitted_counts = np.zeros_like(contiguous_counts)
    for run in fitted_runs:
        fitted_counts[run] = contiguous_counts[run]
    regression = HarmonicRegression(series, fitted_counts, fitted_runs)
    # The lines may use up to half of the degrees of freedom that the autoregression leaves.
    degrees_of_freedom = np.count_nonzero(fitted_counts > 1) - 3 * series.shape[1]
    max_lines = degrees_of_freedom // (2 * regression.exponents_per_line * max(len(fitted_runs), 1))
    if max_lines < 1:
        return []
    lines = _select_significant_lines(regression, _fit_candidate_lines(regression, min(MAX_LINES, max_lines)))
    if not lines:
        return []

    # In the other runs, only the amplitudes are fitted.
    line_exponents = np.array([line.exponent for line in lines])
    exponents = regression.append_conjugates(line_exponents)
    patterns = regression.append_conjugates(np.array([line.pattern for line in lines]), line_exponents)
    means = series[contiguous_counts > 0].mean(axis=0)
    for run in runs:
        if run not in fitted_runs:
            values = np.where((contiguous_counts[run] > 0)[:, None], series[run] - means, np.nan)
            terms = variable_projection.fit_terms_to_patterns(values, np.arange(len(values)), exponents, patterns)
            for line, term in zip(lines, terms.T, strict=False):
                line.function[run] = term
    return lines
