"""PCA whitening of a covariance or Gram matrix."""

import numpy as np

from chronotope.numerics.arrays import Array


def compute_whitening_matrix(
    covariance: Array, *, relative_cutoff: float = 0.0, absolute_cutoff: float = 0.0, ridge: float = 0.0
) -> Array:
    """Compute W such that W* C W is the identity, on the directions in which C has variance.

    Parameters
    ----------
    covariance
        The Hermitian matrix C, shaped (column, column).
    relative_cutoff
        Directions with at most this fraction of the largest variance are dropped.
    absolute_cutoff
        Directions with at most this variance are dropped.
    ridge
        If positive, no direction is dropped. This fraction of the largest variance, or of 1 if that is larger, is
        added to every variance instead.

    Returns
    -------
    numpy.ndarray
        W, shaped (column, direction), in order of rising variance.
    """
    variances, axes = np.linalg.eigh(covariance)
    max_variance = variances.max(initial=0)
    if ridge > 0:
        return np.asarray(axes / np.sqrt(variances.clip(0) + ridge * max(max_variance, 1)))
    is_kept = variances > max(relative_cutoff * max_variance, absolute_cutoff)
    return np.asarray(axes[:, is_kept] / np.sqrt(variances[is_kept]))
