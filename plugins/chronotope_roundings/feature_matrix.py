"""The feature matrix that the roundings cluster, and the conversion of cluster scores to labels."""

from typing import TypeAlias

import numpy as np
import scipy.linalg

import chronotope as ct
from chronotope import toolkit

MAX_ROWS = 20_000
"""A feature matrix with more rows is represented by a weighted sample."""
MIN_SEARCH_ROWS = 2000
"""The minimum size of the sample on which initialisations are compared."""
SEARCH_ROWS_PER_SET = 30
"""The minimum size of that sample for each column of the feature matrix."""
MAX_SETS_FOR_ALL_STARTS = 12
"""Up to this number of sets, every random initialisation is tried."""

Sample: TypeAlias = tuple[ct.Array, ct.Array]
"""Rows of the feature matrix, and their weights, which sum to 1."""


def stack_features(coupling: toolkit.Coupling, set_count: int) -> tuple[ct.Array, ct.Array]:
    """Return the leading `set_count` − 1 functions of both sides as one matrix (row, function), and the row masses.

    The present states come first. A cluster of rows then defines one set on each side.
    """
    features = np.vstack([coupling.leading(side, set_count - 1) for side in (0, 1)])
    return features, np.concatenate(coupling.masses)


def assign_labels(coupling: toolkit.Coupling, scores: ct.Array, assign_mask: ct.Array | bool = True) -> toolkit.Labels:
    """Label each stacked row with the set of its highest score, or with −1 where `assign_mask` is False.

    `scores` is shaped (row, set). An empty set receives the state that loses the least score by moving to it.
    """
    set_count = scores.shape[1]
    scores_by_side = np.split(scores, 2)
    best_sets_by_side = np.split(np.where(assign_mask, scores.argmax(axis=1), -1), 2)
    labels_by_side = []
    for side, side_scores in enumerate(scores_by_side):
        labels = np.where(coupling.known[side], best_sets_by_side[side], -1)
        has_mass = coupling.masses[side] > 0
        for label in range(set_count):
            set_sizes = np.bincount(labels[has_mass] + 1, minlength=set_count + 1)
            if set_sizes[label + 1] == 0:
                is_movable = has_mass & ((set_sizes[labels + 1] > 1) | (labels < 0))
                score_changes = side_scores[:, label] - side_scores.max(axis=1)
                labels[np.where(is_movable, score_changes, -np.inf).argmax()] = label
        labels_by_side.append(labels)
    return labels_by_side[0], labels_by_side[1]


def draw_samples(features: ct.Array, weights: ct.Array, rng: np.random.Generator) -> tuple[Sample, Sample]:
    """Draw two importance samples of rows: a small one to compare initialisations, a large one to refine the best."""
    weights = weights / weights.sum()
    # The rows of a small set have large norms, so sampling by norm too gives every set a similar number of rows.
    squared_norms = weights * np.einsum("ij,ij->i", features, features)
    probabilities = (weights + squared_norms / max(squared_norms.sum(), 1e-300)).astype(float)
    probabilities /= probabilities.sum()

    def draw_sample(size: int) -> Sample:
        if len(features) <= size:
            return features, weights
        indices, draw_counts = np.unique(rng.choice(len(features), size, p=probabilities), return_counts=True)
        sample_weights = draw_counts * weights[indices] / probabilities[indices]
        return features[indices], sample_weights / sample_weights.sum()

    search_size = max(MIN_SEARCH_ROWS, SEARCH_ROWS_PER_SET * features.shape[1])
    return draw_sample(search_size), draw_sample(MAX_ROWS)


def add_constant_column(features: ct.Array) -> ct.Array:
    return np.column_stack([np.ones(len(features)), features])


def compute_pivoted_rotation(basis: ct.Array) -> ct.Array:
    """Return the rotation that best aligns the QR pivot rows of `basis` with the axes (Damle, Minden and Ying, 2019).

    If the sets are well separated, each rotated function indicates one set, for any number of sets.
    """
    pivots = scipy.linalg.qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
    left, _, right = np.linalg.svd(basis[np.resize(pivots, basis.shape[1])].T)
    return np.asarray(left @ right)


def count_random_starts(set_count: int, max_starts: int) -> int:
    """Return how many random initialisations to try. With more sets, each costs more and is less likely to succeed."""
    return min(max_starts, max_starts * MAX_SETS_FOR_ALL_STARTS**2 // set_count**2)
