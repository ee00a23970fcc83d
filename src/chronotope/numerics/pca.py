"""Principal component analysis of in-memory arrays."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from chronotope.base.runtime import parallel, spans
from chronotope.numerics.arrays import Array
from chronotope.numerics.tiles import gram

COLUMNS_PER_TILE = 2048
"""The number of columns that one task maps from sample space back to column space."""

Diagonalizer: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""A function from a Hermitian matrix to its leading eigenvalues, largest first, and their eigenvectors."""


def _diagonalize_dense(matrix: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def compute_principal_axes(
    covariance: Array, relative_cutoff: float, diagonalize: Diagonalizer = _diagonalize_dense
) -> tuple[Array, Array]:
    """Return the variances of `covariance` above `relative_cutoff` times the largest, largest first, and their axes."""
    variances, axes = diagonalize(covariance)
    kept_indices = np.flatnonzero(variances > relative_cutoff * variances[0])
    return variances[kept_indices], axes[:, kept_indices]


def fit_pca(
    samples: Array, max_count: int, relative_cutoff: float, diagonalize: Diagonalizer = _diagonalize_dense
) -> Array:
    """Find the leading principal axes of real samples, from the smaller of their two Gram matrices.

    With fewer samples than columns, this is Sirovich's method of snapshots.

    Parameters
    ----------
    samples
        The samples (sample, column). No mean is removed.
    max_count
        The largest number of axes to return.
    relative_cutoff
        Axes with at most this fraction of the largest variance are dropped.
    diagonalize
        A function from a symmetric matrix to its leading eigenvalues, largest first, and their eigenvectors. The
        default is a dense solver.

    Returns
    -------
    numpy.ndarray
        Orthonormal axes (column, axis) in the precision of `samples`, in order of falling variance.
    """
    is_wide = len(samples) < samples.shape[1]
    _, vectors = compute_principal_axes(gram(samples.T if is_wide else samples), relative_cutoff, diagonalize)
    vectors = vectors[:, :max_count].astype(samples.dtype)
    if not is_wide:
        return vectors
    tiles = parallel(lambda columns: samples[:, columns].T @ vectors, spans(samples.shape[1], COLUMNS_PER_TILE))
    axes = np.vstack(list(tiles))
    # Cholesky QR normalises the axes, and restores the orthogonality that rounding took from the weak ones.
    return np.asarray(axes @ np.linalg.inv(np.linalg.cholesky(gram(axes))).T.astype(samples.dtype))


def fit_pca_by_svd(samples: Array) -> tuple[Array, Array]:
    """Find all the principal axes of real samples by an SVD, which resolves variances that a Gram matrix would lose.

    Parameters
    ----------
    samples
        The samples (sample, column). No mean is removed.

    Returns
    -------
    deviations : numpy.ndarray
        The root mean square along each axis, largest first.
    axes : numpy.ndarray
        The orthonormal axes (column, axis).
    """
    _, singular_values, axes = np.linalg.svd(samples, full_matrices=False)
    return singular_values / np.sqrt(len(samples)), axes.T
