"""Complex demodulation of one spectral line, and a Kalman filter on its amplitudes that estimates its exponent.

Demodulation gives the line's complex amplitude in successive blocks of time. The state-space model of those amplitudes
is z = s + noise, with s(b + 1) = exp(exponent) s(b) + forcing, so that amplitude and phase may drift. Any smooth
spectrum is white near one frequency, so the model holds for any noise spectrum. A steady cycle has no forcing.

The estimate is the posterior mean by adaptive Gauss–Hermite quadrature. The forcing is marginalised, so the standard
errors include the uncertainty of both the exponent and the forcing.
"""

from typing import NamedTuple

import numpy as np

from chronotope.base.integers import ceil_div
from chronotope.numerics.arrays import Array
from chronotope.numerics.autocorrelation import estimate_autocorrelation

MIN_BLOCKS = 8
"""Minimum number of blocks per run. Between this and `MAX_BLOCKS`, a block is one cycle long."""
MAX_BLOCKS = 64
"""Maximum number of blocks per run."""
UNFORCED_PRIOR = 0.5
"""Prior probability of zero forcing. The remainder is uniform in the logarithm of the forcing variance."""
FORCING_GRID_SIZE = 12
"""Number of non-zero forcing variances at which the posterior is evaluated."""
MAX_GROWTH_RATE = 0.25
"""Maximum growth rate per block. Above it, the joint covariance of noise and forcing is not positive definite."""
QUADRATURE_NODES = 7
"""Number of Gauss–Hermite nodes in each of the exponent's real and imaginary parts."""
QUADRATURE_ITERATIONS = 8
"""Number of times that the quadrature rule is adapted to the posterior."""


class LinePosterior(NamedTuple):
    """The posterior of a line's state-space model. The unit of time is one block."""

    exponent: complex
    error: complex
    """The standard errors of the exponent's real and imaginary parts, as one complex number."""
    noise_variance: float
    """The variance of the observation noise in a block of weight 1."""
    states: Array
    """The smoothed amplitudes (block, run)."""
    log_likelihood: float
    """The maximum over the quadrature nodes."""
    block_count: int
    """The number of blocks that contain samples."""
    unexplained_fraction: float
    """The likelihood ratio of pure noise to the line, expressed as the residual variance fraction of a regression."""


def remove_lag1_autocorrelation(
    runs: list[Array], coefficients: Array | float | None = None
) -> tuple[list[Array], Array | float]:
    """Prewhiten `runs` (time, …) with an AR(1) filter, and return the filtered runs and the filter's `coefficients`.

    By default the coefficients are the lag-1 autocorrelations, clipped at 0. The first sample of each run becomes NaN.
    """
    if coefficients is None:
        # A row of zeros after each run keeps any pair from spanning two runs.
        joined = np.concatenate([part for run in runs for part in (run, np.zeros_like(run[:1]))])
        joined[np.isnan(joined)] = 0
        coefficients = estimate_autocorrelation(joined).clip(min=0)
    return [np.concatenate([np.nan * run[:1], run[1:] - coefficients * run[:-1]]) for run in runs], coefficients


def compute_block_length(run_length: int, angular_frequency: float) -> int:
    """Return the number of samples in a block, which is one cycle as far as `MIN_BLOCKS` and `MAX_BLOCKS` allow."""
    cycle_count = abs(angular_frequency) * run_length / (2 * np.pi)
    return max(round(run_length / float(np.clip(cycle_count, MIN_BLOCKS, MAX_BLOCKS))), 1)


class Demodulator(NamedTuple):
    """Estimates the complex amplitude at one frequency from means over blocks of time."""

    angular_frequency: float
    """In radians per step."""
    block_length: int
    block_count: int
    lag1_autocorrelation: float
    """The AR(1) coefficient of the noise. Without prewhitening, its strong low frequencies leak into each block."""

    @classmethod
    def from_residuals(cls, residuals: list[Array], angular_frequency: float) -> "Demodulator":
        """Choose the blocks and the prewhitening filter for runs (time,) of `residuals`, which are NaN at gaps."""
        run_length = max(map(len, residuals))
        block_length = compute_block_length(run_length, angular_frequency)
        _, autocorrelation = remove_lag1_autocorrelation(residuals)
        return cls(angular_frequency, block_length, ceil_div(run_length, block_length), float(autocorrelation))

    def fit_line(self, residuals: list[Array], initial_amplitudes: Array, growth_rate: float) -> LinePosterior:
        """Fit the state-space model to the sum of an exponential and its demodulated `residuals`.

        The exponential starts each run at one of the `initial_amplitudes`, and has `growth_rate` per step.
        """
        sums = np.zeros((self.block_count, len(residuals)), complex)
        counts = np.zeros((self.block_count, len(residuals)))
        whitened_runs, _ = remove_lag1_autocorrelation(residuals, self.lag1_autocorrelation)
        filter_response = 1 - self.lag1_autocorrelation * np.exp(-1j * self.angular_frequency)
        for run_index, whitened in enumerate(whitened_runs):
            values = whitened / filter_response
            times = np.flatnonzero(np.isfinite(values))
            block_indices = times // self.block_length
            np.add.at(sums[:, run_index], block_indices, values[times] * np.exp(-1j * self.angular_frequency * times))
            counts[:, run_index] = np.bincount(block_indices, minlength=self.block_count)
        block_centres = self.block_length * np.arange(self.block_count) + (self.block_length - 1) / 2
        amplitudes = sums / counts.clip(1) + np.outer(np.exp(growth_rate * block_centres), initial_amplitudes)
        return _compute_posterior(amplitudes, counts / self.block_length, growth_rate * self.block_length)

    def reconstruct_line(self, posterior: LinePosterior, run_index: int, run_length: int) -> Array:
        """Return the line (time,) in one run, by interpolating the smoothed amplitudes and modulating them."""
        times = np.arange(run_length)
        blocks = np.arange(self.block_count)
        block_times = (times - (self.block_length - 1) / 2) / self.block_length
        envelope = np.interp(block_times, blocks, posterior.states[:, run_index] * np.exp(-posterior.exponent * blocks))
        return np.asarray(envelope * np.exp(posterior.exponent * block_times + 1j * self.angular_frequency * times))


class _LikelihoodTerms(NamedTuple):
    """The terms of the Kalman filter's likelihood at each exponent and forcing, summed over runs."""

    sum_of_squares: Array
    """The sum of the squared standardised innovations."""
    log_determinant: Array
    """The log determinant of the innovations' covariance."""
    log_information: Array
    """The logarithm of the Fisher information about the initial states."""


def _run_kalman_filter(amplitudes: Array, weights: Array, exponents: Array, forcings: Array) -> _LikelihoodTerms:
    """Run the diffuse Kalman filter (de Jong, 1991), in which each run's initial state is a regression coefficient.

    `forcings` are variances in units of the noise variance. A block is a mean over time, so its observation includes
    part of the forcing within that block.
    """
    multipliers = np.exp(exponents)[..., None]
    forcings = forcings[..., None]
    noise_forcing_covariance = np.sqrt(multipliers) * forcings / 2
    state = cross_product = np.zeros((*exponents.shape, amplitudes.shape[1]), complex)
    regressor = state + 1
    variance = sum_of_squares = information = log_determinant = state.real
    for values, weight in zip(amplitudes, weights, strict=True):
        relative_variance = 1 + weight * (variance + forcings / 3)
        precision = weight / relative_variance
        innovation = values - state
        sum_of_squares = sum_of_squares + precision * np.abs(innovation) ** 2
        cross_product = cross_product + precision * regressor.conj() * innovation
        information = information + precision * np.abs(regressor) ** 2
        log_determinant = log_determinant + np.log(relative_variance)

        covariance = multipliers * variance + noise_forcing_covariance
        gain = covariance * precision
        state = multipliers * state + gain * innovation
        regressor = (multipliers - gain) * regressor
        variance = np.abs(multipliers) ** 2 * variance + forcings - precision * np.abs(covariance) ** 2
    residual = np.maximum(sum_of_squares - np.abs(cross_product) ** 2 / information, 1e-15 * sum_of_squares)
    return _LikelihoodTerms(residual.sum(axis=-1), log_determinant.sum(axis=-1), np.log(information).sum(axis=-1))


def _smooth_states(amplitudes: Array, weights: Array, exponent: complex, forcing: float) -> Array:
    """Return the maximum a posteriori states (block, run)."""
    block_count = len(amplitudes)
    if not forcing:
        term = np.exp(exponent * np.arange(block_count))
        return np.outer(term, term.conj() @ (weights * amplitudes) / (np.abs(term) ** 2 @ weights))
    differences = np.eye(block_count - 1, block_count, 1) - np.exp(exponent) * np.eye(block_count - 1, block_count)
    normal_matrices = differences.conj().T @ differences / forcing + weights.T[..., None] * np.eye(block_count)
    return np.asarray(np.linalg.solve(normal_matrices, (weights * amplitudes).T[..., None])[..., 0].T)


def _compute_mean_and_deviation(values: Array, weights: Array, axis: int | None) -> tuple[Array, Array]:
    """Return the weighted mean, and the standard deviations of the real and imaginary parts as one complex number."""
    weights = weights / weights.sum(axis=axis, keepdims=True)
    mean = np.sum(weights * values, axis=axis, keepdims=True)
    real, imaginary = (
        np.sqrt(np.sum(weights * part(values - mean) ** 2, axis=axis, keepdims=True)) for part in (np.real, np.imag)
    )
    return mean, real + 1j * imaginary


def _make_quadrature_rule() -> tuple[Array, Array, Array]:
    """Return the real nodes, imaginary nodes and weights of a 2-D Gauss–Hermite rule for an unweighted integral."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODES)
    weights = weights * np.exp(nodes**2 / 2)
    real_nodes, imaginary_nodes = np.meshgrid(nodes, nodes)
    return real_nodes.ravel(), imaginary_nodes.ravel(), np.outer(weights, weights).ravel()


def _compute_posterior(amplitudes: Array, weights: Array, initial_growth_rate: float) -> LinePosterior:
    """Fit the state-space model to `amplitudes` (block, run).

    The noise variance is an unknown constant divided by `weights`, which are near 1. `initial_growth_rate` is the
    growth per block of the best fit without forcing.
    """
    block_count, run_count = amplitudes.shape
    # A forcing below the grid's minimum changes a state by less than its noise over an entire run.
    forcings = np.append(0, np.geomspace(10 / block_count**2, 100, FORCING_GRID_SIZE))[:, None]
    priors = np.append(UNFORCED_PRIOR, np.full(FORCING_GRID_SIZE, (1 - UNFORCED_PRIOR) / FORCING_GRID_SIZE))[:, None]
    real_nodes, imaginary_nodes, node_weights = _make_quadrature_rule()
    degrees_of_freedom = np.count_nonzero(weights) - run_count
    total_power = np.sum(weights * np.abs(amplitudes) ** 2)

    centres = np.full(forcings.shape, min(initial_growth_rate, MAX_GROWTH_RATE), complex)
    noise_variances = _run_kalman_filter(amplitudes, weights, centres, forcings).sum_of_squares / degrees_of_freedom
    scales = np.sqrt(noise_variances * (6 / block_count**2 + forcings / 2) / total_power) * (1 + 1j)
    # The initial states are marginalised at exponent 0. Doing so at each exponent would favour decay.
    log_information = _run_kalman_filter(amplitudes, weights, 0 * centres, forcings).log_information
    for _ in range(QUADRATURE_ITERATIONS):
        exponents = centres + scales.real * real_nodes + 1j * scales.imag * imaginary_nodes
        exponents = exponents.real.clip(-5, MAX_GROWTH_RATE) + 1j * exponents.imag
        terms = _run_kalman_filter(amplitudes, weights, exponents, forcings)
        log_likelihoods = -degrees_of_freedom * np.log(terms.sum_of_squares) - terms.log_determinant - log_information
        log_posterior = log_likelihoods + np.log(priors * scales.real * scales.imag * node_weights)
        conditional_posterior = np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
        centres, deviations = _compute_mean_and_deviation(exponents, conditional_posterior, axis=1)
        # A rule that is too wide puts all the mass on one node, so its scale may only shrink gradually.
        scales = deviations.real.clip(scales.real / 3, 0.5) + 1j * deviations.imag.clip(scales.imag / 3, 0.5)

    posterior = np.exp(log_posterior - log_posterior.max())
    mean, deviation = _compute_mean_and_deviation(exponents, posterior, axis=None)
    exponent = complex(mean.item())
    most_probable_forcing = forcings[posterior.sum(axis=1).argmax(), 0]
    return LinePosterior(
        exponent=exponent,
        error=complex(deviation.item()),
        noise_variance=float(np.average(terms.sum_of_squares, weights=posterior)) / (degrees_of_freedom - 1),
        states=_smooth_states(amplitudes, weights, exponent, most_probable_forcing),
        log_likelihood=log_likelihoods.max(),
        block_count=int(np.count_nonzero(weights)),
        unexplained_fraction=min(np.exp(-log_likelihoods.max() / degrees_of_freedom) / total_power, 1),
    )
