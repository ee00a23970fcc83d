"""The sampling error of a transfer operator's projection on its slow functions, by a Bayesian block bootstrap.

The projection is C₀⁻¹ C₁, where C₀ sums g(x) f(x)ᵀ and C₁ sums g(x) f(y)ᵀ over the transitions from x to y. If the
trial functions f and the test functions g span the right and the left invariant subspace, holding them fixed is exact
to first order. Each block gets an exponential weight and is never dropped, so a process that was seen once survives.

An interval covers those of three schemes. Blocks of one lag separate the entry to a rare state from the exit, and so
give the error of a few events. Blocks of five lags allow for the overlap of transitions, and long segments for memory.
"""

from collections.abc import Callable

import numpy as np

from chronotope.base.integers import ceil_div
from chronotope.numerics.arrays import Array

LAGS_PER_BLOCK = 5
"""The length of a block in lags. A Markov chain's prediction errors are uncorrelated once they are one lag apart."""
MIN_BLOCKS = 8
"""With fewer blocks, there is no interval."""
SEGMENT_COUNT = 32
"""The number of long segments."""
GROUPS_PER_SEGMENT = 6 * LAGS_PER_BLOCK
"""The lags of a segment are dealt in turn into this many groups. A block is a run of groups that share a weight."""
RESAMPLE_COUNT = 400
"""The number of resamples in each scheme."""
CONFIDENCE_LEVEL = 0.95
"""The nominal coverage of an interval."""


def sum_group_moments(test: Array, trial: Array, before: Array, after: Array, lag: int) -> Array:
    """Return C₀ and C₁ of each group of transitions, shaped (2, segment, group, test function, trial function).

    `test` and `trial` are shaped (state, function). `before` and `after` hold the states of each transition, in order.
    """
    block_length = LAGS_PER_BLOCK * lag
    block_count = ceil_div(len(before), block_length)
    segment_count = min(SEGMENT_COUNT, block_count)
    edges = np.arange(segment_count + 1) * block_count // segment_count * block_length
    moments = np.zeros((2, segment_count, GROUPS_PER_SEGMENT, test.shape[1], trial.shape[1]))
    for segment in range(segment_count):
        start, stop = edges[segment], min(edges[segment + 1], len(before))
        # The indices are shaped (group, transition). Those that pad the last cycle of groups get no weight.
        cycle_count = ceil_div(int(stop - start), GROUPS_PER_SEGMENT * lag)
        indices = start + np.arange(cycle_count * GROUPS_PER_SEGMENT * lag).reshape(cycle_count, -1, lag)
        indices = indices.swapaxes(0, 1).reshape(GROUPS_PER_SEGMENT, -1)
        weights = (indices < stop).astype(float)[..., None]
        indices = indices.clip(max=stop - 1)
        test_values = (weights * test[before[indices]]).mT
        moments[:, segment] = [test_values @ trial[states[indices]] for states in (before, after)]
    return moments


def solve_projection(moments: Array) -> Array:
    """Return C₀⁻¹ C₁ for the stacked `moments` (2, …, test function, trial function)."""
    return np.asarray(np.linalg.pinv(moments[0]) @ moments[1])


def resample_operator(
    operator: Array, moments: Array, rng: np.random.Generator, constrain: Callable[[Array], Array] = np.asarray
) -> Array | None:
    """Return replicates (scheme, resample, …) of the estimate `operator`, or None if the record is too short.

    `moments` is from `sum_group_moments`. The fluctuation of their projection is added to `operator`. If that is a
    constrained fit, `constrain` imposes the constraint on a stack of projections.
    """
    segment_count = moments.shape[1]
    if segment_count < MIN_BLOCKS:
        return None
    draws = rng.exponential(size=(RESAMPLE_COUNT, segment_count, GROUPS_PER_SEGMENT))
    weights = [draws[..., ::size].repeat(size, axis=2) for size in (1, LAGS_PER_BLOCK, GROUPS_PER_SEGMENT)]
    resampled = np.moveaxis(np.tensordot(np.array(weights), moments, ([2, 3], [1, 2])), 2, 0)
    centre = constrain(solve_projection(moments.sum(axis=(1, 2))))
    return np.asarray(operator + constrain(solve_projection(resampled)) - centre)


def stack_interval(estimate: Array, replicates: Array | None) -> Array:
    """Return `estimate` with the lower and the upper bound of its percentile interval, shaped (3, …).

    `replicates` is shaped (scheme, resample, …), and a NaN among them counts as infinite. Without replicates, the
    bounds are NaN.
    """
    if replicates is None:
        return np.array([estimate, *np.full((2, *estimate.shape), np.nan)])
    tail = (1 - CONFIDENCE_LEVEL) / 2
    replicates = np.where(np.isnan(replicates), np.inf, replicates)
    lower = np.quantile(replicates, tail, axis=1, method="nearest").min(axis=0)
    upper = np.quantile(replicates, 1 - tail, axis=1, method="nearest").max(axis=0)
    return np.array([estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)])
