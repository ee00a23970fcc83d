"""Galerkin approximation of the Koopman operator in a basis of delay-window modes (section 4.3 of the VSA paper)."""

import numpy as np

from chronotope.analysis.dynamics.eigenvalue_errors import (
    JACKKNIFE_BLOCKS,
    compute_decorrelation_matrix,
    compute_jackknife_errors,
)
from chronotope.analysis.dynamics.koopman_eigenpairs import KoopmanEigenpairs, estimate_fixed_points
from chronotope.analysis.timeseries.covariance import Moments
from chronotope.base.errors import ChronotopeError
from chronotope.models.basis import Basis
from chronotope.numerics.arrays import Array
from chronotope.numerics.tiles import gram

COHERENCE_LEVEL = 1e-3
"""Level of the test that an eigenfunction keeps its phase beyond one window."""


def _compute_lagged_moments(basis: Basis, contiguous_counts: Array, lag: int, block_count: int) -> list[Moments]:
    """Return, for each block of the record, the joint moments of the modes at t and at t + `lag` within one run."""
    mode_count = basis.values.shape[2]
    weights = basis.measure[:, :-lag] * (basis.usable[:, lag:] & (contiguous_counts[lag:] > lag))
    pair_count = np.count_nonzero(weights)
    if pair_count <= mode_count:
        raise ChronotopeError(
            f"Estimating frequencies needs runs that are longer than two windows of {basis.span} samples: the data "
            f"have {pair_count} pairs of windows at lag {lag}, and {mode_count} modes need at least {mode_count + 1}. "
            "Use longer runs, or fewer delays or modes."
        )
    times = np.flatnonzero(weights.any(axis=0))
    weights = weights / weights.sum()
    block_moments = []
    for block in np.array_split(times, min(block_count, len(times))):
        current = basis.values[:, block]
        future = basis.values[:, block + lag]
        rows = np.concatenate([current, future, np.ones_like(current[..., :1])], axis=2).reshape(-1, 2 * mode_count + 1)
        products = gram(rows, weights=weights[:, block].ravel())
        block_moments.append(Moments(products[-1, -1], products[-1, :-1], products[:-1, :-1]))
    return block_moments


def _split_joint_matrix(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the current–current, current–future and future–future blocks of a joint second moment."""
    mode_count = len(matrix) // 2
    return matrix[:mode_count, :mode_count], matrix[:mode_count, mode_count:], matrix[mode_count:, mode_count:]


def _estimate_koopman_matrix(moments: Moments) -> Array:
    """Estimate U = ⟨φ′(t), φ(t + 1)⟩ with an intercept. Any constant combination of the modes remains constant."""
    current, cross, _ = _split_joint_matrix(moments.covariance)
    return np.asarray(np.eye(len(current)) + np.linalg.lstsq(current, cross - current, rcond=1e-10)[0])


def _compute_quadratic_forms(vectors: Array, matrix: Array) -> Array:
    """Return v* M v for each column v of `vectors`."""
    return np.asarray(np.sum(vectors.conj() * (matrix @ vectors), axis=0))


def _compute_relative_residuals(vectors: Array, factors: Array, moments: Moments) -> Array:
    """Return ‖ψ(t + lag) − factor · ψ(t)‖ / ‖ψ(t + lag)‖ for each centred eigenfunction ψ."""
    current, cross, future = (
        _compute_quadratic_forms(vectors, matrix) for matrix in _split_joint_matrix(moments.covariance)
    )
    squared_errors = future.real - 2 * (factors.conj() * cross).real + np.abs(factors) ** 2 * current.real
    return np.asarray(np.sqrt(np.maximum(squared_errors, 0) / future.real.clip(1e-12)))


def _is_coherent(multipliers: Array, residuals: Array, basis: Basis, contiguous_counts: Array) -> Array:
    """Test whether each eigenfunction predicts itself a window ahead, which the windows of noise do not."""
    independent_pair_count = np.count_nonzero(contiguous_counts >= 2 * basis.span) / basis.span
    # Under the null hypothesis, the squared residual has the distribution Beta(independent_pair_count − 1, 1).
    p_values = residuals.clip(max=1) ** (2 * max(independent_pair_count - 1, 0))
    # The k-th mode of a wide field of red noise is a coherent wave with k/2 cycles in a run.
    cycle_counts = np.abs(np.angle(multipliers)) * contiguous_counts.max() / (2 * np.pi)
    return np.asarray((p_values < COHERENCE_LEVEL) & (cycle_counts > len(multipliers)))


def compute_galerkin_eigenpairs(basis: Basis, contiguous_counts: Array, kernel_eigenvalues: Array) -> KoopmanEigenpairs:
    """Compute the Koopman eigenpairs in `basis`, smoothest first.

    Overlapping windows make any signal appear persistent, so no eigenpair has a growth rate, and only a coherent one
    has a frequency.
    """
    sample_count = int(basis.usable.any(axis=0).sum())
    # A jackknife block must be longer than a window to be nearly independent of the next block.
    block_count = int(np.clip(sample_count // (2 * basis.span), 4, JACKKNIFE_BLOCKS))
    blocks = _compute_lagged_moments(basis, contiguous_counts, 1, block_count)
    total = sum(blocks[1:], blocks[0])
    multipliers, vectors = (array.astype(complex) for array in np.linalg.eig(_estimate_koopman_matrix(total)))
    if len(blocks) > 1:
        replicates = [np.linalg.eigvals(_estimate_koopman_matrix(total - block)) for block in blocks]
    else:
        replicates = [multipliers]
    errors = compute_jackknife_errors(multipliers, replicates)
    function_products = vectors.conj().T @ _split_joint_matrix(total.products)[0] @ vectors
    vectors = vectors @ compute_decorrelation_matrix(function_products, multipliers, errors)
    current_means, future_means = total.mean.reshape(2, -1) @ vectors

    # Even noise is coherent while windows overlap, so residuals are evaluated one full window ahead.
    (window_lag_moments,) = _compute_lagged_moments(basis, contiguous_counts, basis.span, 1)
    residuals = _compute_relative_residuals(vectors, multipliers**basis.span, window_lag_moments)
    # A mode that loses its phase within a window is part of a broad peak, and the window determines its frequency.
    window_errors = residuals.clip(max=1) ** 2 / basis.span * (multipliers.imag != 0) * (basis.span > 1)
    eigenpairs = KoopmanEigenpairs(
        basis=basis,
        multipliers=multipliers,
        vectors=vectors,
        covectors=np.linalg.pinv(vectors),
        offsets=-estimate_fixed_points(multipliers, current_means, future_means, sample_count),
        errors=errors.real + 1j * np.hypot(errors.imag, window_errors),
        has_rate=np.zeros(len(multipliers), bool),
        has_frequency=(np.angle(multipliers) == 0) | _is_coherent(multipliers, residuals, basis, contiguous_counts),
        misfits=residuals,
        lag=basis.span,
        covers_all_times=True,
    )
    mode_weights = np.abs(vectors) ** 2
    roughness = (kernel_eigenvalues[0] / kernel_eigenvalues) @ mode_weights / mode_weights.sum(axis=0)
    order = np.argsort(roughness, kind="stable")
    return eigenpairs.select_oscillations(order[multipliers[order].imag >= 0])
