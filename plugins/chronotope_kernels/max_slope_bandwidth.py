"""The max-slope bandwidth rule of Coifman, Shkolnisky, Sigworth and Singer, as the VSA paper uses it."""

import numpy as np

import chronotope as ct
from chronotope import toolkit

TUNING_SAMPLE_SIZE = 2048
"""The number of points whose pairwise distances give the slope curve."""
BINS_PER_OCTAVE = 16
"""The resolution of the histogram of d², and of the grid of bandwidths."""
OCTAVES = np.arange(-17, 4, 1 / BINS_PER_OCTAVE)
"""The grid of log₂(ε / mean d²). Smaller values of d² are float32 rounding error."""
DUPLICATE_TOLERANCE = 1e-4
"""Two points are duplicates if their d² is below this fraction of the mean d²."""
MIN_POINT_MASS = 0.05
"""The fraction of the points that must be duplicates to form a point mass. In a one-dimensional Gaussian sample, a
fraction of 0.01 lies within `DUPLICATE_TOLERANCE` of any one point."""


def draw_tuning_sample(points: ct.Points) -> ct.Points:
    """Draw independent points, since an evenly spread sample has no close pairs. A fixed seed keeps it reproducible."""
    return toolkit.compressed(points).random(TUNING_SAMPLE_SIZE, np.random.default_rng(0))


def find_point_masses(sample: ct.Points) -> tuple[ct.Array, float]:
    """Return a mask of the points of `sample` that lie in a point mass, and the mean of d².

    A point mass is a large group of duplicates, such as calm, dry or frozen cells.
    """
    probes = sample[::8]
    distances = ct.squared_distances(sample, probes)
    probe_weights = probes.weights / probes.weights.sum()
    mean_squared_distance = float(sample.weights @ distances @ probe_weights)
    duplicate_fractions = (distances < DUPLICATE_TOLERANCE * mean_squared_distance) @ probe_weights
    return duplicate_fractions >= MIN_POINT_MASS + probe_weights.max(), mean_squared_distance


def compute_slope_curve(sample: ct.Points, scales: ct.Array | None = None) -> ct.Array:
    """Return an array of two rows: the bandwidths ε, and the slopes d log κ / d log ε.

    κ is the mean of exp(−s s′ d²/ε) over all pairs in `sample`, where s is `scales`, or 1 by default.
    """
    distances = ct.squared_distances(sample, sample)
    if scales is not None:
        distances *= scales
        distances *= scales[:, None]
    weights = sample.weights
    mean_squared_distance = float(weights @ (distances @ weights.astype(distances.dtype)))
    if not mean_squared_distance > 0:
        raise ct.ChronotopeError(
            "The points are all the same, so no bandwidth can be selected and there are no patterns to find. "
            "Check that the data vary."
        )

    def compute_histogram(rows: slice) -> ct.Array:
        pair_weights = np.outer(weights[rows], weights)
        np.fill_diagonal(pair_weights[:, rows], 0)
        return bin_distances(distances[rows] / mean_squared_distance, pair_weights)

    histogram = np.sum(list(toolkit.parallel(compute_histogram, toolkit.spans(len(sample), 128))), axis=0)
    # The zero distance from a point to itself counts with the point's weight in the full data, not in the sample.
    histogram[0] += weights @ sample.own_weights
    return compute_curve_from_histogram(histogram, mean_squared_distance)


def bin_distances(relative_distances: ct.Array, pair_weights: ct.Array) -> ct.Array:
    """Sum `pair_weights` in a bin for each of the `OCTAVES` of `relative_distances`. Bin 0 holds a distance of 0."""
    octaves = np.log2(np.maximum(relative_distances, 2.0**-30))
    bins = np.clip((octaves - float(OCTAVES[0])) * BINS_PER_OCTAVE + 1.5, 0, len(OCTAVES)).astype(np.intp)
    return np.bincount(bins.ravel(), pair_weights.ravel(), len(OCTAVES) + 1)


def compute_curve_from_histogram(histogram: ct.Array, distance_unit: float) -> ct.Array:
    """Return the bandwidths and the slopes for a `histogram` from `bin_distances`, of d² divided by `distance_unit`."""
    exponents = np.outer(2.0**-OCTAVES, np.concatenate([[0], 2.0**OCTAVES]))  # d²/ε, shaped (bandwidth, bin)
    terms = np.exp(-np.minimum(exponents, 300)) * histogram
    slopes = (exponents * terms).sum(axis=1) / terms.sum(axis=1)
    return np.stack([distance_unit * 2.0**OCTAVES, slopes])


def find_max_slope(curve: ct.Array) -> tuple[float, float]:
    """Return the bandwidth at the maximum slope of `curve`, and the intrinsic dimension, which is twice that slope."""
    bandwidth, slope = curve[:, curve[1].argmax()]
    return float(bandwidth), float(2 * slope)
