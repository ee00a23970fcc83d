"""The discretization of a time series into a Markov chain, by k-means on its singular functions."""

import numpy as np
import pandas as pd

from chronotope.analysis.transfer.lagged_pairs import Series
from chronotope.base.logs import get_logger
from chronotope.base.runtime import spans
from chronotope.data.markov_chain import MarkovChain
from chronotope.interfaces.coupling import Coupling
from chronotope.numerics.arrays import Array
from chronotope.numerics.kmeans import compute_centre_scores, initialise_centres, run_lloyd

logger = get_logger(__name__)

MAX_MICROSTATES = 300
"""The number of microstates is the square root of the number of windows, up to this value."""
MIN_RELATIVE_SIZE = 0.25
"""A microstate needs this fraction of the square root of the number of windows. A rare set has large function values,
and would otherwise be split into single windows, each of which leads to the next with certainty."""
MAX_SAMPLE_SIZE = 20_000
"""The centres are fitted to an importance sample of at most this many windows."""
MAX_ITERATIONS = 20
"""The limit on Lloyd's iterations. The microstates need only be small, and not optimal."""


def _fit_centres(features: Array, centre_count: int, rng: np.random.Generator) -> Array:
    """Return up to `centre_count` k-means centres of `features`, each of which represents enough windows."""
    min_weight = MIN_RELATIVE_SIZE / np.sqrt(len(features))
    weights = np.ones(len(features))
    if len(features) > MAX_SAMPLE_SIZE:
        # The windows of a rare set have large norms, so sampling by norm too keeps that set.
        squared_norms = np.square(features).sum(axis=1)
        probabilities = (1 / len(features) + squared_norms / squared_norms.sum()) / 2
        indices = rng.choice(len(features), MAX_SAMPLE_SIZE, p=probabilities)
        features = features[indices]
        weights = 1 / probabilities[indices]
    weights /= weights.sum()
    _, centres = run_lloyd(features, weights, initialise_centres(features, weights, centre_count, rng), MAX_ITERATIONS)
    scores = compute_centre_scores(features, centres)
    labels = scores.argmax(axis=1)
    is_kept = np.ones(len(centres), bool)
    while True:
        cluster_weights = np.where(is_kept, np.bincount(labels, weights, len(centres)), np.inf)
        smallest = cluster_weights.argmin()
        if cluster_weights[smallest] >= min_weight:
            return np.asarray(centres[is_kept])
        is_kept[smallest] = False
        is_orphan = labels == smallest
        labels[is_orphan] = np.where(is_kept, scores[is_orphan], -np.inf).argmax(axis=1)


def discretize_series(series: Series, coupling: Coupling, rng: np.random.Generator) -> tuple[MarkovChain, Array]:
    """Return the chain among the microstates of `series`, and each window's microstate, or −1 if it is incomplete.

    Each function is scaled by its singular value, so that two windows are near if their futures are alike.
    """
    is_known = coupling.known[0]
    features = coupling.functions[0][is_known] * coupling.values.astype(float)
    centres = _fit_centres(features, min(int(np.sqrt(len(features))), MAX_MICROSTATES), rng)
    clusters = [
        compute_centre_scores(features[rows], centres).argmax(axis=1) for rows in spans(len(features), MAX_SAMPLE_SIZE)
    ]
    labels = np.full(len(is_known), -1)
    # Numbering by first appearance gives the coarse sets the same order as those of a partition.
    labels[is_known], occupied = pd.factorize(np.concatenate(clusters))
    logger.info(
        "Selected microstates=%d: the square root of %d windows, up to %d, less those with too few windows.",
        len(occupied),
        len(features),
        MAX_MICROSTATES,
    )
    chain = MarkovChain._from_sequences(series.split_into_sequences(labels), np.arange(len(occupied)), series.shift)
    return chain, labels
