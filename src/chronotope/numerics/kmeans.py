"""Weighted k-means: Lloyd's algorithm, and greedy k-means++ (Arthur and Vassilvitskii, 2007)."""

import numpy as np
import scipy.sparse

from chronotope.numerics.arrays import Array

CONVERGENCE_TOLERANCE = 1e-6
"""Lloyd's algorithm stops when the relative gain in the explained mean square, per centre, is at most this value."""


def compute_centre_scores(features: Array, centres: Array) -> Array:
    """Score each row of `features` against each of the `centres`.

    Parameters
    ----------
    features
        The rows x, shaped (row, feature).
    centres
        The centres, shaped (centre, feature).

    Returns
    -------
    numpy.ndarray
        |x|² − |x − centre|², shaped (row, centre), which is largest for the nearest centre.
    """
    scores: Array = features @ (2 * centres.T)
    scores -= np.square(centres).sum(axis=1)
    return scores


def update_centres(features: Array, weights: Array, labels: Array, centres: Array) -> Array:
    """Move each centre to the weighted mean of its rows. A centre without rows stays.

    Parameters
    ----------
    features
        The rows, shaped (row, feature).
    weights
        The weight of each row.
    labels
        The index of each row's centre.
    centres
        The previous centres, shaped (centre, feature).

    Returns
    -------
    numpy.ndarray
        The new centres, in the precision of `features`.
    """
    shape = (len(centres), len(features))
    membership = scipy.sparse.csc_array((weights.astype(features.dtype), labels, np.arange(len(features) + 1)), shape)
    masses = np.bincount(labels, weights, len(centres))[:, None]
    return np.asarray(np.divide(membership @ features, masses, out=centres.astype(features.dtype), where=masses > 0))


def initialise_centres(
    features: Array, weights: Array, centre_count: int, rng: np.random.Generator, candidate_count: int = 1
) -> Array:
    """Select centres by k-means++, which draws each row by its squared distance to the earlier centres.

    Parameters
    ----------
    features
        The rows, shaped (row, feature).
    weights
        The weight of each row. They sum to 1.
    centre_count
        The number of centres.
    rng
        The source of random numbers.
    candidate_count
        The number of rows to draw for each centre, of which the best is kept.

    Returns
    -------
    numpy.ndarray
        The centres, shaped (centre, feature).
    """
    squared_norms = np.square(features).sum(axis=1, keepdims=True)
    centre_indices = [rng.choice(len(features), p=weights)]
    squared_distances = (squared_norms - compute_centre_scores(features, features[centre_indices])).clip(0)
    for _ in range(centre_count - 1):
        sampling_weights = weights * (squared_distances[:, 0] + 1e-30)
        candidates = rng.choice(len(features), candidate_count, p=sampling_weights / sampling_weights.sum())
        scores = compute_centre_scores(features, features[candidates])
        updated_distances = (squared_norms - scores).clip(0, squared_distances)
        best_index = (weights @ updated_distances).argmin()
        centre_indices.append(candidates[best_index])
        squared_distances = updated_distances[:, [best_index]]
    return features[centre_indices]


def run_lloyd(features: Array, weights: Array, centres: Array, max_iterations: int = 100) -> tuple[float, Array]:
    """Run Lloyd's algorithm.

    Parameters
    ----------
    features
        The rows, shaped (row, feature).
    weights
        The weight of each row. They sum to 1.
    centres
        The initial centres, shaped (centre, feature).
    max_iterations
        The largest number of iterations.

    Returns
    -------
    float
        The mean square that the centres explain.
    numpy.ndarray
        The final centres.
    """
    explained = -np.inf
    for _ in range(max_iterations):
        scores = compute_centre_scores(features, centres)
        labels = scores.argmax(axis=1)
        previous_explained = explained
        explained = weights @ scores[np.arange(len(features)), labels]
        centres = update_centres(features, weights, labels, centres)
        if explained - previous_explained <= CONVERGENCE_TOLERANCE * len(centres) * explained:
            break
    return explained, centres
