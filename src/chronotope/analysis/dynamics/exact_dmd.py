"""Exact DMD: least squares on pairs of snapshots, in their leading singular vectors (Tu and others, 2014)."""

from typing import NamedTuple

import numpy as np

from chronotope.analysis.dynamics.eigenvalue_errors import JACKKNIFE_BLOCKS, compute_jackknife_errors
from chronotope.analysis.timeseries.covariance import extract_windows
from chronotope.base.logs import get_logger
from chronotope.base.runtime import require_memory
from chronotope.numerics.arrays import Array

logger = get_logger(__name__)

THRESHOLD_POLYNOMIAL = (0.56, -0.95, 1.82, 1.43)
"""The optimal hard threshold over the median singular value, in the aspect ratio (Gavish and Donoho, 2014, eq. 5)."""


class ExactEigenpairs(NamedTuple):
    """The eigenpairs of the least-squares propagator."""

    multipliers: Array
    errors: Array
    """The block-jackknife standard errors of the exponents. They exclude the bias that observation noise causes."""
    filters: Array
    """The matrix (delay · series, eigenvalue) that maps a window to the eigenfunctions."""


def _select_rank(singular_values: Array, shape: tuple[int, ...], order: int | None) -> int:
    """Return `order`, or else the rank by the optimal hard threshold. Neither exceeds the numerical rank."""
    numerical_rank = int(np.sum(singular_values > singular_values[0] * max(shape) * np.finfo(float).eps))
    if order is not None:
        return min(order, numerical_rank)
    threshold = np.polyval(THRESHOLD_POLYNOMIAL, min(shape) / max(shape)) * np.median(singular_values)
    rank = int(np.clip(np.sum(singular_values > threshold), 1, numerical_rank))
    logger.info("Selected rank=%d: the optimal hard threshold of the singular values is %.3g.", rank, threshold)
    return rank


def compute_exact_eigenpairs(
    series: Array, contiguous_counts: Array, delays: int, order: int | None
) -> ExactEigenpairs:
    """Fit x(t + 1) = A x(t), without an intercept, to windows of `delays` samples of `series` (time, series)."""
    end_indices = np.flatnonzero(contiguous_counts > delays)
    window_bytes = len(end_indices) * delays * series[0].nbytes
    require_memory(4 * window_bytes, "The SVD of exact DMD", 'Use fewer delays, or algorithm="auto".')
    windows = extract_windows(series, end_indices - 1, delays)
    left, singular_values, right = np.linalg.svd(windows, full_matrices=False)
    rank = _select_rank(singular_values, windows.shape, order)
    projection = right[:rank].conj().T / singular_values[:rank]
    current = left[:, :rank]
    future = extract_windows(series, end_indices, delays) @ projection
    propagator = current.conj().T @ future
    multipliers, vectors = np.linalg.eig(propagator)

    replicates = []
    for block in np.array_split(np.arange(len(current)), min(JACKKNIFE_BLOCKS, len(current))):
        adjoint = current[block].conj().T
        replicate = np.linalg.lstsq(np.eye(rank) - adjoint @ current[block], propagator - adjoint @ future[block])[0]
        replicates.append(np.linalg.eigvals(replicate))
    multipliers = multipliers.astype(complex)
    return ExactEigenpairs(multipliers, compute_jackknife_errors(multipliers, replicates), projection @ vectors)
