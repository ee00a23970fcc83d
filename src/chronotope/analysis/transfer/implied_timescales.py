"""Implied time scales of a transfer operator, with confidence intervals from a block bootstrap.

The time scale of an eigenvalue λ is −1/log|λ| transitions. Singular values are unsuitable unless the chain is
reversible: kernel smoothing lowers them, and a state that is observed only once has σ = 1.
"""

from collections.abc import Iterable

import numpy as np

from chronotope.analysis.transfer.block_bootstrap import resample_operator, stack_interval, sum_group_moments
from chronotope.analysis.transfer.dominant_subspace import select_dominant_subspace
from chronotope.analysis.transfer.lagged_pairs import Series
from chronotope.analysis.transfer.microstates import discretize_series
from chronotope.analysis.transfer.slow_model import SlowModel
from chronotope.analysis.transfer.spectral_gap import compute_noise_level
from chronotope.base.logs import get_logger
from chronotope.data.markov_chain import MarkovChain
from chronotope.interfaces.coupling import Coupling
from chronotope.numerics.arrays import Array, invert_positive
from chronotope.numerics.whitening import compute_whitening_matrix

logger = get_logger(__name__)

DEFAULT_MODE_COUNT = 5
"""The number of time scales of a chain of states, if `n_modes` is not given."""
MIN_WINDOWS_FOR_STATES = 400
"""A shorter series is never discretized. The noise level of its chain would be near the limit of its formula."""


def convert_to_timescales(eigenvalues: Array) -> Array:
    """Return the time scale of each of `eigenvalues`, in transitions. It is infinite if |λ| ≥ 1."""
    moduli = np.abs(eigenvalues)
    with np.errstate(divide="ignore"):
        return np.where(moduli > 1 - 1e-14, np.inf, -1 / np.log(moduli))


def _track_eigenvalues(eigenvectors: Array, replicates: Array) -> Array:
    """Return the eigenvalues of each of `replicates`, in the order of the `eigenvectors` that they resemble most."""
    import scipy.optimize

    values, vectors = np.linalg.eig(replicates.reshape(-1, *eigenvectors.shape))
    coefficients = np.linalg.pinv(eigenvectors) @ vectors
    # These participation factors do not depend on the scale of either set of eigenvectors.
    similarities = np.abs(coefficients * np.linalg.pinv(coefficients).mT)
    orders = [scipy.optimize.linear_sum_assignment(similarity, maximize=True)[1] for similarity in similarities]
    return np.take_along_axis(values, np.array(orders), axis=1).reshape(replicates.shape[:-1])


def estimate_timescales(operator: Array, replicates: Array | None, count: int, noise_level: float = 0) -> Array:
    """Return the `count` longest time scales of a projected `operator`, with the bounds of their intervals (3, mode).

    The constant function's is excluded, and missing ones are NaN. An interval follows its process through the
    `replicates`, whatever that process's rank, so an uncertain process does not widen the intervals of the others. It
    starts at 0 if the eigenvalue is below the `noise_level`.
    """
    values, vectors = np.linalg.eig(operator)
    nontrivial = np.delete(np.arange(len(values)), np.abs(values - 1).argmin())
    selected = nontrivial[np.argsort(-np.abs(values[nontrivial]), kind="stable")][:count]
    if replicates is not None:
        replicates = convert_to_timescales(_track_eigenvalues(vectors, replicates)[..., selected])
    estimates = stack_interval(convert_to_timescales(values[selected]), replicates)
    estimates[1, (np.abs(values[selected]) < noise_level) & (replicates is not None)] = 0
    return np.pad(estimates, [(0, 0), (0, count - len(selected))], constant_values=np.nan)


def estimate_chain_timescales(chain: MarkovChain, count: int, rng: np.random.Generator | None) -> Array:
    """Return `estimate_timescales` for an irreducible `chain`. Without `rng` there are no intervals."""
    model = SlowModel.from_chain(chain, count + 1)
    noise_level = compute_noise_level(len(chain), len(chain), chain.observations or np.inf)
    return estimate_timescales(model.operator, None if rng is None else model.resample(rng), count, noise_level)


def _estimate_galerkin_timescales(
    series: Series, coupling: Coupling, rng: np.random.Generator, *, is_smoothed: bool
) -> Array:
    """Return `estimate_timescales` for the Galerkin projection of `series` on the present functions of `coupling`.

    `is_smoothed` says that the functions come from a kernel. They can then miss a slow direction of low variance, so
    the standardised values of the series are added to the basis.
    """
    rows, columns = coupling.joint.nonzero()
    present = coupling.functions[0]
    blocks = [np.ones((len(present), 1), present.dtype), present]
    if is_smoothed:
        anomalies = series.linear - series.linear[rows].mean(axis=0)
        blocks.append(anomalies * invert_positive(anomalies[rows].std(axis=0)))
    functions = np.hstack(blocks)
    moments = sum_group_moments(functions, functions, rows, columns, series.shift)
    covariance, lagged_covariance = moments.sum(axis=(1, 2))
    whitening = compute_whitening_matrix(covariance, relative_cutoff=1e-10)
    galerkin_matrix = whitening.T @ lagged_covariance @ whitening
    count = len(coupling.values)
    right, left = (select_dominant_subspace(matrix, count + 1) for matrix in (galerkin_matrix, galerkin_matrix.T))
    slow_moments = (whitening @ left.basis).T @ moments @ (whitening @ right.basis)
    noise_level = compute_noise_level(len(galerkin_matrix), len(galerkin_matrix), len(rows))
    return estimate_timescales(right.operator, resample_operator(right.operator, slow_moments, rng), count, noise_level)


def _compute_slowness_ratio(discrete: Array, linear: Array) -> float:
    """Return the largest ratio of a time scale in `discrete` to the limit that `linear` sets for a Gaussian process.

    The nonlinear eigenvalues of such a process are products of linear ones, with at most half the longest time scale.
    A time scale under one lag may be sampling noise, so it counts by its lower bound.
    """
    timescales = -np.sort(-np.nan_to_num(np.where(discrete[0] > 1, discrete[0], discrete[1])))
    upper_bounds = -np.sort(-np.nan_to_num(linear[2], nan=np.inf, posinf=np.inf))
    limits = np.pad(upper_bounds, (0, len(timescales)))[: len(timescales)].clip(upper_bounds[0] / 2)
    return float(np.max(timescales * invert_positive(limits)))


def estimate_series_timescales(
    decompositions: Iterable[tuple[Series, Coupling]],
    rng: np.random.Generator,
    *,
    has_kernel: bool,
    mode_count: int | None,
) -> tuple[list[Array], str]:
    """Return `estimate_timescales` for each of the `decompositions` of one series, and the name of their basis.

    A poor basis gives time scales that are too short. The slowest function of a Gaussian process is linear, but that of
    a process with wells is not. A chain of microstates therefore replaces the linear functions, at every lag, if it has
    a significantly slower process at any.
    """
    galerkin_estimates = []
    chain_estimates = []
    for series, coupling in decompositions:
        galerkin_estimates.append(_estimate_galerkin_timescales(series, coupling, rng, is_smoothed=has_kernel))
        if not has_kernel and len(series.past) >= MIN_WINDOWS_FOR_STATES:
            chain = discretize_series(series, coupling, rng)[0].restrict_to_recurrent(quiet=True)
            chain_estimates.append(estimate_chain_timescales(chain, mode_count or DEFAULT_MODE_COUNT, rng))
    if has_kernel:
        return galerkin_estimates, "the kernel's functions"
    if len(chain_estimates) == len(galerkin_estimates):
        ratio = max(map(_compute_slowness_ratio, chain_estimates, galerkin_estimates))
        if ratio > 1:
            logger.info("Selected basis=microstates: a time scale is %.3g times what linear ones allow.", ratio)
            return chain_estimates, "states from k-means, which show a slower process than linear functions do"
    logger.info("Selected basis=linear: microstates show no significantly slower process.")
    return galerkin_estimates, "linear functions"
