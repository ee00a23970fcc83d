"""Exact sampling of a stable linear stochastic differential equation, without discretization error."""

import numpy as np
import scipy.linalg

import chronotope as ct
from chronotope import toolkit
from chronotope_sources.simulation import draw_white_noise


def sample_linear_sde(
    generator: ct.Array, forcing_covariance: ct.Array, step: float, sample_count: int, seed: int
) -> ct.Array:
    """Return a stationary path (time, variable) of dX = A X dt + dW, sampled at intervals of `step`.

    A is `generator`, and W has the covariance `forcing_covariance` · t.
    """
    toolkit.require_memory(4 * generator[0].nbytes * sample_count, f"{sample_count:,} samples", "Lower `n_samples`.")
    propagator = scipy.linalg.expm(step * generator)
    stationary_covariance = scipy.linalg.solve_continuous_lyapunov(generator, -forcing_covariance)
    innovation_covariance = stationary_covariance - propagator @ stationary_covariance @ propagator.conj().T
    template = np.broadcast_to(generator[0], (sample_count, len(generator)))
    noise = draw_white_noise(np.random.default_rng(seed), template)
    values = noise @ np.linalg.cholesky(innovation_covariance).T
    values[0] = np.linalg.cholesky(stationary_covariance) @ noise[0]
    # This is a prefix scan: after each iteration, a sample holds the propagated innovations of twice as many steps.
    lag = 1
    while lag < len(values) and np.abs(propagator).max() > 1e-18:
        values[lag:] += values[:-lag] @ propagator.T
        propagator = propagator @ propagator
        lag *= 2
    return np.asarray(values)
