"""The variable-bandwidth estimate of the density σ in the VSA authors' code (dg227/NLSA, `examples/ks_spacetime`).

σ = Σ ρ′ exp(−d²/(ε₀ r r′)) / rᵐ, where a point's radius r is the root mean square distance to its nearest neighbours.
The module also has the max-slope rule over pairs of neighbours, which that code uses for both bandwidths. The cost is
that of all pairs, because the neighbours in a sample are further apart than those in the data.
"""

import weakref

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_kernels.density import SELF_DISTANCE_TOLERANCE, compute_kernel_sums
from chronotope_kernels.max_slope_bandwidth import OCTAVES, bin_distances, compute_curve_from_histogram

RADIUS_NEIGHBOUR_COUNT = 7
"""The number of other points that define r, as in the authors' script."""
MIN_RELATIVE_RADIUS = 0.1
"""The floor on r / mean r. Duplicates, such as calm cells, would otherwise have r = 0 and an infinite density."""
BLOCK_ROWS = 256
BLOCK_COLUMNS = 4096

_radius_cache: weakref.WeakKeyDictionary[ct.Points, ct.Array] = weakref.WeakKeyDictionary()
"""r by points. Bandwidth selection and every discretization level calibrate on the same points."""


@attrs.frozen(kw_only=True)
class _VariableBandwidthGaussian(ct.Kernel):
    """The kernel exp(−d²/(ε₀ r r′)), on points that have a `radius`."""

    bandwidth: float

    def block(self, rows: ct.Points, columns: ct.Points) -> ct.Array:
        return ct.gaussian(rows, columns, 1 / (self.bandwidth * rows.values["radius"]), 1 / columns.values["radius"])


def _compute_scaled_distances(rows: ct.Points, columns: ct.Points) -> ct.Array:
    """Return s s′ d², where s is each point's `scale`."""
    distances = ct.squared_distances(rows, columns)
    distances *= rows.values["scale"][:, None].astype(distances.dtype)
    distances *= columns.values["scale"].astype(distances.dtype)
    return distances


def _summarise_nearest(terms: ct.Points, points: ct.Points, count: int) -> tuple[ct.Array, ct.Array]:
    """Return, for each of `points`, the sum and the maximum of its `count` smallest values of s s′ d² to `terms`."""
    blocks = toolkit.column_blocks(terms, BLOCK_COLUMNS)

    def summarise_rows(rows: slice) -> ct.Array:
        row_points = points[rows]
        smallest = np.empty((len(row_points), 0), points.dtype)
        for _, load_column_points in blocks:
            smallest = np.hstack([smallest, _compute_scaled_distances(row_points, load_column_points())])
            if smallest.shape[1] > count:
                smallest.partition(count - 1, axis=1)
                smallest = smallest[:, :count]
        return np.stack([smallest.sum(axis=1, dtype=float), smallest.max(axis=1)])

    sums, maxima = np.hstack(list(toolkit.parallel(summarise_rows, points.blocks(BLOCK_ROWS), "Finding neighbours")))
    return sums, maxima


def _compute_radii(terms: ct.Points, points: ct.Points) -> ct.Array:
    """Return r at arbitrary `points`, without a floor, where `terms` holds all the training points."""
    neighbour_count = max(min(RADIUS_NEIGHBOUR_COUNT, len(terms) - 1), 1)
    terms = terms.with_values(scale=np.ones(len(terms)))
    points = points.in_basis(terms.windows.basis).with_values(scale=np.ones(len(points)))
    # The extra term is a training point's zero distance to itself. New points have it too, so that r is continuous.
    sums, _ = _summarise_nearest(terms, points, neighbour_count + 1)
    return np.asarray(np.sqrt(sums / neighbour_count))


def compute_training_radii(points: ct.Points) -> ct.Array:
    """Return r at each of `points`, from its neighbours among them. The result is cached."""
    if points not in _radius_cache:
        radii = _compute_radii(points, points)
        # If every point has duplicates, as in an exactly periodic field, the mean of r is itself rounding error.
        rounding_radius = np.sqrt(SELF_DISTANCE_TOLERANCE * (points.weights @ points.energies))
        _radius_cache[points] = np.maximum(radii, max(MIN_RELATIVE_RADIUS * (points.weights @ radii), rounding_radius))
    return _radius_cache[points]


def compute_knn_density(terms: ct.Points, bandwidth: float, dimension: float, points: ct.Points) -> ct.Array:
    """Return σ at arbitrary `points`, up to a constant. `terms` holds all the training points and their `radius`.

    A new point's r is at least the minimum in training.
    """
    min_radius = terms.values["radius"].min()
    if points is not terms:
        points = points.with_values(radius=np.maximum(_compute_radii(terms, points), min_radius))
    sums = compute_kernel_sums(_VariableBandwidthGaussian(bandwidth=bandwidth), terms, points)
    # The ratio keeps the power within range, whatever the units of the field.
    return np.asarray(sums * (min_radius / points.values["radius"]) ** dimension)


def compute_neighbour_slope_curve(points: ct.Points, scales: ct.Array, neighbour_count: int) -> ct.Array:
    """Return an array of two rows: the bandwidths ε, and the slopes d log κ / d log ε.

    κ sums ρ ρ′ exp(−s s′ d²/ε), where s is `scales`, over the pairs in which either point is among the other's
    `neighbour_count` nearest in s s′ d². A point is its own nearest, as in the `sparse` discretizer.
    """
    points = points.with_values(scale=scales)
    _, thresholds = _summarise_nearest(points, points, neighbour_count)
    has_distinct_neighbours = thresholds > SELF_DISTANCE_TOLERANCE * scales**2 * (points.weights @ points.energies)
    if not has_distinct_neighbours.any():
        raise ct.ChronotopeError(
            f"With neighbors={neighbour_count}, each point's neighbours are its duplicates, so no bandwidth can be "
            "selected. Increase the kernel's `neighbors`, or leave it out."
        )
    mean_threshold = float(np.average(thresholds, weights=points.weights * has_distinct_neighbours))
    blocks = toolkit.column_blocks(points, BLOCK_COLUMNS)

    def compute_histogram(rows: slice) -> ct.Array:
        """Sum the weights of the kept pairs of distinct points, in bins of s s′ d². Bin 0 holds a distance of 0."""
        row_points = points[rows]
        histogram = np.zeros(len(OCTAVES) + 1)
        for columns, load_column_points in blocks:
            distances = _compute_scaled_distances(row_points, load_column_points())
            is_kept = (distances <= thresholds[rows, None]) | (distances <= thresholds[columns])
            row_indices, column_indices = np.nonzero(is_kept)
            pair_weights = points.weights[rows][row_indices] * points.weights[columns][column_indices]
            pair_weights[row_indices + rows.start == column_indices + columns.start] = 0
            histogram += bin_distances(distances[is_kept] / mean_threshold, pair_weights)
        return histogram

    histogram = np.sum(list(toolkit.parallel(compute_histogram, points.blocks(BLOCK_ROWS))), axis=0)
    histogram[0] += points.weights @ points.weights
    return compute_curve_from_histogram(histogram, mean_threshold)
