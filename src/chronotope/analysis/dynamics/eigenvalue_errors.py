"""Block-jackknife standard errors of Koopman eigenvalues, and Löwdin orthogonalisation of unresolved eigenfunctions."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse.csgraph

from chronotope.numerics.arrays import Array

JACKKNIFE_BLOCKS = 12
"""Number of blocks of the record that the jackknife leaves out in turn."""
MAX_CLUSTER_SEPARATION = 3
"""Eigenvalues within this many standard errors form a cluster, whose eigenfunctions are decorrelated.

Sampling mixes two eigenfunctions by about their error divided by their gap, and within a cluster that is as large as
the change that decorrelates them. On random forced systems, values of 2 to 4 gave the most accurate reconstructions.
"""
MIN_PATTERN_OVERLAP = 0.5
"""The squared cosine above which two patterns have more in common than not."""


def compute_exponents(multipliers: Array) -> Array:
    """Return the complex logarithms of `multipliers`. The result is finite for a multiplier of 0."""
    return np.asarray(np.log(np.abs(multipliers).clip(1e-300)) + 1j * np.angle(multipliers))


def find_nearest_indices(candidates: Array, multipliers: Array) -> Array:
    """Return the index in `candidates` of the value that is closest to each of the `multipliers`."""
    return np.asarray(np.abs(candidates[:, None] - multipliers).argmin(axis=0))


def compute_jackknife_errors(multipliers: Array, replicates: Iterable[Array]) -> Array:
    """Return the standard errors of each exponent's real and imaginary parts, as one complex number.

    Each of the `replicates` holds the multipliers that were estimated with one block of the record left out.
    """
    matched = np.array([replicate[find_nearest_indices(replicate, multipliers)] for replicate in replicates])
    relative_changes = (matched - multipliers) / np.where(np.abs(multipliers) < 1e-12, 1e-12, multipliers)
    # An oscillation has similar errors in both parts, and pooling them is more reliable than a dozen values of one.
    pooled_deviation = relative_changes.std(axis=0) / np.sqrt(2) * (multipliers.imag != 0)
    real = np.maximum(relative_changes.real.std(axis=0), pooled_deviation)
    imaginary = np.maximum(relative_changes.imag.std(axis=0), pooled_deviation)
    errors = (real + 1j * imaginary) * np.sqrt(len(matched) - 1)
    # A negative multiplier that is within its error of 0 may as well be positive, or have any other angle.
    errors.imag = np.where(np.angle(multipliers) == np.pi, np.maximum(errors.imag, np.pi * errors.real), errors.imag)
    return np.asarray(errors)


def _compute_exponent_differences(multipliers: Array) -> Array:
    """Return the differences (eigenvalue, eigenvalue) of the exponents, with imaginary parts from −π to π."""
    exponents = compute_exponents(multipliers)
    differences = exponents[:, None] - exponents
    return np.asarray(differences.real + 1j * np.angle(np.exp(1j * differences.imag)))


def inflate_unresolved_errors(multipliers: Array, errors: Array) -> Array:
    """Add to `errors` the displacement of each eigenvalue by its neighbours, which the jackknife misses.

    To second order in the error of a matrix, two eigenvalues repel by their squared error over their gap. That spreads
    a multiple eigenvalue, as of red noise at several sites, into a disc with false frequencies at its edge.
    """
    magnitudes = np.abs(errors).clip(1e-100)
    differences = _compute_exponent_differences(multipliers)
    couplings = np.minimum.outer(magnitudes, magnitudes) ** 2
    displacements = np.abs(np.sum(couplings * differences / (np.abs(differences) ** 2 + couplings), axis=1))
    return np.asarray(errors * np.hypot(1, displacements / magnitudes))


def compute_decorrelation_matrix(covariance: Array, multipliers: Array, errors: Array) -> Array:
    """Return the matrix that decorrelates eigenfunctions, as columns with this `covariance`, within each cluster.

    A record determines only the span of a cluster of unresolved eigenvalues. The estimated eigenfunctions in that span
    are nearly parallel, with large patterns that cancel. Each cluster is therefore replaced by the nearest uncorrelated
    functions (Löwdin, 1950). An isolated eigenfunction is only scaled to unit variance.
    """
    gaps = np.abs(_compute_exponent_differences(multipliers))
    # The geometric mean of two errors keeps an imprecise eigenvalue from absorbing a precise one into its cluster.
    is_close = gaps < MAX_CLUSTER_SEPARATION * np.sqrt(np.abs(np.outer(errors, errors)))
    cluster_count, labels = scipy.sparse.csgraph.connected_components(is_close)

    deviations = np.sqrt(covariance.diagonal().real.clip(1e-300))
    correlations = covariance / np.outer(deviations, deviations)
    mixing = np.zeros(covariance.shape, complex)
    for cluster in range(cluster_count):
        block = np.ix_(labels == cluster, labels == cluster)
        variances, axes = np.linalg.eigh(correlations[block])
        mixing[block] = axes / np.sqrt(variances.clip(1e-12)) @ axes.conj().T
    return np.asarray(mixing / deviations[:, None])


def compute_modulation_errors(multipliers: Array, functions: Array, patterns: Array, run_length: int) -> Array:
    """Return the errors of exponents whose terms may only approximate the envelope of one wave, and 0 for the others.

    `functions` (time, term) times `patterns` (term, series) are the terms. Those that share a pattern and overlap in
    frequency are one wave z(t), as where an instability saturates: any smooth envelope is close to such a sum, whose
    exponents depend on the record. Each error is the RMS distance from the local exponent z'/z, weighted by |z|².
    """
    exponents = compute_exponents(multipliers)
    norms = np.linalg.norm(patterns, axis=1).clip(1e-150)
    products = patterns @ patterns.conj().T
    shares_pattern = np.abs(products / np.outer(norms, norms)) ** 2 > MIN_PATTERN_OVERLAP
    half_widths = np.abs(exponents.real) + 2 * np.pi / run_length
    overlaps = np.abs(_compute_exponent_differences(multipliers).imag) < half_widths[:, None] + half_widths
    has_same_sign = np.outer(multipliers.imag, multipliers.imag) > 0
    labels = scipy.sparse.csgraph.connected_components(shares_pattern & overlaps & has_same_sign)[1]

    errors = np.zeros(len(multipliers), complex)
    for label in np.flatnonzero(np.bincount(labels) > 1):
        indices = np.flatnonzero(labels == label)
        terms = functions[:, indices] * products[indices, indices[norms[indices].argmax()]]
        wave = terms.sum(axis=1, keepdims=True)
        derivative = terms @ exponents[indices, None]
        distances = (derivative - wave * exponents[indices]) * np.exp(-1j * np.angle(wave)) / np.linalg.norm(wave)
        errors[indices] = np.linalg.norm(distances.real, axis=0) + 1j * np.linalg.norm(distances.imag, axis=0)
    return errors
