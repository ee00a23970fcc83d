"""Rounding by weighted k-means: Lloyd's algorithm, initialised by pivoted QR and by greedy k-means++."""

from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_roundings.feature_matrix import (
    add_constant_column,
    assign_labels,
    compute_pivoted_rotation,
    count_random_starts,
    draw_samples,
    stack_features,
)

MAX_RANDOM_STARTS = 6
"""The maximum number of k-means++ initialisations."""
CANDIDATES_PER_CENTRE = 4
"""The number of rows that greedy k-means++ tries for each centre."""


@final
@attrs.frozen(kw_only=True)
class Kmeans(ct.Rounding):
    """Clusters the states by k-means on their leading functions, keeping the best of several starts."""

    def labels(self, coupling: toolkit.Coupling, count: int) -> toolkit.Labels:
        features, weights = stack_features(coupling, count)
        centres = _fit_centres(features, weights, count)
        return assign_labels(coupling, toolkit.compute_centre_scores(features, centres))


def _fit_centres(features: ct.Array, weights: ct.Array, set_count: int) -> ct.Array:
    """Return the k-means centres (set, function) from the best of several initialisations."""
    rng = np.random.default_rng(0)
    small_sample, large_sample = draw_samples(features, weights, rng)
    basis = add_constant_column(small_sample[0])
    pivoted_labels = (basis @ compute_pivoted_rotation(basis)).argmax(axis=1)
    starts = [toolkit.update_centres(*small_sample, pivoted_labels, np.zeros((set_count, features.shape[1])))]
    random_start_count = max(count_random_starts(set_count, MAX_RANDOM_STARTS), 1)
    starts += [
        toolkit.initialise_centres(*small_sample, set_count, rng, CANDIDATES_PER_CENTRE)
        for _ in range(random_start_count)
    ]
    results = (toolkit.run_lloyd(*small_sample, start) for start in starts)
    _, best_centres = max(results, key=lambda result: result[0])
    _, centres = toolkit.run_lloyd(*large_sample, best_centres)
    return centres
