"""Least-squares fits of seasonal and trend terms, through the normal equations."""

import numpy as np

from chronotope.numerics.arrays import Array

COLLINEARITY_CUTOFF = 1e-10
"""Combinations of terms with less than this fraction of the largest sum of squares count as collinear."""


def build_harmonic_terms(times: Array, frequencies: Array) -> Array:
    """Build a cosine and a sine for each frequency.

    Parameters
    ----------
    times
        The times, of any shape.
    frequencies
        The frequencies (frequency), in cycles per unit of `times`.

    Returns
    -------
    numpy.ndarray
        The terms (*times, 2 · frequency). Each cosine is followed by its sine.
    """
    phases = 2 * np.pi * times[..., None] * frequencies
    return np.stack([np.cos(phases), np.sin(phases)], axis=-1).reshape(*times.shape, 2 * len(frequencies))


def invert_normal_matrix(normal_matrix: Array, cutoff: float = COLLINEARITY_CUTOFF) -> Array:
    """Compute the pseudo-inverse of Xᵀ X, which gives collinear terms their minimum-norm coefficients.

    Parameters
    ----------
    normal_matrix
        The products Xᵀ X of the terms, shaped (…, term, term).
    cutoff
        Eigenvalues below this fraction of the largest count as zero.

    Returns
    -------
    numpy.ndarray
        The pseudo-inverse, of the same shape. Times the noise variance, it is the covariance of the coefficients.
    """
    return np.asarray(np.linalg.pinv(normal_matrix, cutoff, hermitian=True))


def fit_terms(terms: Array, values: Array, cutoff: float = COLLINEARITY_CUTOFF) -> Array:
    """Fit the same terms to each column of `values` by least squares.

    Parameters
    ----------
    terms
        The regressors (time, term), such as a constant, harmonics and a trend. A row of zeros excludes that time.
    values
        The series (time, column).
    cutoff
        The collinearity cutoff, as in `invert_normal_matrix`.

    Returns
    -------
    numpy.ndarray
        The coefficients (term, column).
    """
    return np.asarray(invert_normal_matrix(terms.T @ terms, cutoff) @ (terms.T @ values))
