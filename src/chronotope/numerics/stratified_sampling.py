"""Stratified sampling of points, as a quadrature rule for a kernel's integral operator."""

from collections.abc import Callable

import attrs
import numpy as np

from chronotope.base.runtime import parallel, spans
from chronotope.numerics.arrays import Array
from chronotope.numerics.distances import squared_distances
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.operators import Operator, kernel_operator
from chronotope.numerics.pca import fit_pca_by_svd
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import self_similarities, similarities
from chronotope.numerics.windows import LONG_WINDOW_SIZE

CANDIDATES_PER_STRATUM = 10
"""The size of the candidate pool, as a multiple of the sample size."""
PILOT_SIZE = 256
"""The number of points from which the kernel density at each candidate is estimated."""
SPLIT_AXIS_COUNT = 12
"""The number of principal directions along which strata are split."""


@attrs.frozen(kw_only=True, eq=False)
class Strata:
    """Compact strata that partition the points, each represented by one random member."""

    members: Array
    """The index of each stratum's representative among the points, in ascending order."""
    twins: Array
    """The index of a second random member of each stratum."""
    weights: Array
    """Each stratum's fraction of the total weight."""

    def prepare_nodes(self, kernel: Kernel, points: Points) -> Points:
        """Return the representatives among `points`, with the weights of their strata, prepared by `kernel`."""
        return kernel.prepare(attrs.evolve(points[self.members], weights=self.weights))

    def build_operator(
        self, kernel: Kernel, points: Points, nodes: Points, *, stored: bool, label: str | None = None
    ) -> Operator:
        """Build the matrix of `kernel` on the sample `nodes`.

        Each diagonal entry is the similarity of a node to its twin. The node's self-similarity would be weighted by
        the entire stratum, and would turn each rare point into a spurious mode.
        """
        twins = points[self.twins].with_values(**nodes.values)
        diagonal_blocks = parallel(
            lambda rows: similarities(kernel, nodes[rows], twins[rows]).diagonal(), spans(len(nodes), 128)
        )
        diagonal = np.concatenate(list(diagonal_blocks))
        return kernel_operator(kernel, nodes, stored=stored, diagonal=diagonal, label=label)


def stratified(kernel: Kernel, points: Points, size: int, rng: np.random.Generator) -> Strata:
    """Partition points into compact strata, and draw a member of each.

    Strata are small where the points are dense, and also where Markov normalisation gives a few points a large weight.

    Parameters
    ----------
    kernel
        The calibrated kernel for which the sample is a quadrature.
    points
        The points to sample.
    size
        The number of strata. There are fewer if there are too few distinct points.
    rng
        The source of all random draws.

    Returns
    -------
    Strata
        The indices of two random members of each stratum, and the weight of each stratum.
    """
    from chronotope.numerics import jit

    indices, weights, arrival_times = _draw_pool(points, CANDIDATES_PER_STRATUM * size, rng)
    pool = attrs.evolve(points[indices], weights=weights)
    kernel = kernel.rough()
    pilot = kernel.prepare(points.spread(PILOT_SIZE, rng))
    project_points = _fit_principal_projection(pilot)
    pilot_weights = pilot.weights.astype(pool.dtype)

    def compute_features(rows: slice) -> Array:
        """Compute a block's coordinates and its density together, because its vectors may cost more than either."""
        block = pool[rows]
        coordinates = project_points(block)
        densities = similarities(kernel, kernel.prepare(block), pilot) @ pilot_weights
        return np.column_stack([coordinates, densities])

    features = np.concatenate(list(parallel(compute_features, spans(len(pool), 1024))))
    importance = weights
    if kernel.nonnegative:
        density_floor = self_similarities(kernel, pilot).mean() / (2 * size)
        markov_weights = weights / (features[:, -1] + density_floor)
        importance = weights + markov_weights / markov_weights.sum()
    # Replace the density by the speed: a kernel may depend on it, and a window does not fully determine it.
    speed_scale = 10 * float(pool.speeds.mean()) or 1
    features[:, -1] = pool.speeds / speed_scale
    labels = jit.partition_points(features.astype(np.float32, copy=False), importance / importance.mean(), size)
    members = _find_earliest_members(labels, arrival_times)
    twins = _find_earliest_members(labels, _draw_arrival_times(weights, rng))
    order = np.argsort(members)
    return Strata(
        members=indices[members[order]], twins=indices[twins[order]], weights=np.bincount(labels, weights)[order]
    )


def sort_segments_by_value(points: Points) -> Points:
    """Reorder the contiguous segments of `points` into a canonical order, which depends only on their values."""
    windows = points.windows
    if windows.tracks.is_pool:
        return points
    contiguous_counts = windows.tracks.age[points.track, points.time]
    starts = np.union1d(np.flatnonzero(contiguous_counts == windows.span), [0])
    if len(starts) == 1:
        return points
    lengths = np.diff(starts, append=len(points))
    # Unevenly spaced probes distinguish a segment from its reversal, and from a shifted copy.
    probe_numbers = np.arange(1, 33)
    probes = starts[:, None] + (lengths[:, None] * np.sqrt(probe_numbers / 33)).astype(int)
    probe_index = (points.track[probes], points.time[probes])
    series = windows.tracks.series
    if len(series) > 1:
        probe_values = series[probe_index].sum(axis=2, dtype=float)
    else:
        probe_values = windows.energies[probe_index].astype(float)
    order = np.argsort(probe_values @ np.sqrt(probe_numbers), kind="stable")
    lengths = lengths[order]
    new_starts = np.cumsum(lengths) - lengths
    return points[np.arange(len(points)) + np.repeat(starts[order] - new_starts, lengths)]


def pooled(points: Points, size: int, rng: np.random.Generator) -> Points:
    """Draw a weighted quasi-random sample that includes the most extreme points.

    Parameters
    ----------
    points
        The points to sample.
    size
        The approximate size of the sample.
    rng
        The source of all random draws.

    Returns
    -------
    Points
        The sample with its quadrature weights, or all of `points` if there are fewer than `2 * size`.
    """
    indices, weights, _ = _draw_pool(points, size, rng)
    return points if len(indices) == len(points) else attrs.evolve(points[indices], weights=weights)


def _draw_arrival_times(weights: Array, rng: np.random.Generator) -> Array:
    """Draw the time at which independent sampling by `weights` first selects each point, in units of draws."""
    return np.asarray(rng.exponential(size=len(weights)) / weights)


def _draw_pool(points: Points, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Draw a quasi-random sample, and add all of the most extreme points, which matter for heavy-tailed data.

    Return the indices, the weights and the arrival times. The earliest arrivals are themselves evenly distributed.
    """
    if 2 * size > len(points):
        return np.arange(len(points)), points.weights, _draw_arrival_times(points.weights, rng)
    extreme_indices = points.extremes[: size // 8]
    extreme_weights = points.weights[extreme_indices]
    drawn_indices, first_draws, counts = np.unique(
        points.spread_positions(size, rng), return_index=True, return_counts=True
    )
    is_bulk = ~np.isin(drawn_indices, extreme_indices, kind="table")
    bulk_weights = counts[is_bulk] * (1 - extreme_weights.sum()) / counts[is_bulk].sum()
    indices = np.concatenate([extreme_indices, drawn_indices[is_bulk]])
    weights = np.concatenate([extreme_weights, bulk_weights])
    arrival_times = np.concatenate([_draw_arrival_times(extreme_weights, rng), first_draws[is_bulk]])
    order = np.argsort(indices)
    return indices[order], weights[order], arrival_times[order]


def _fit_principal_projection(pilot: Points) -> Callable[[Points], Array]:
    """Return a function that maps points to the principal components of `pilot`.

    The components are scaled to unit total variance, so that the strata do not depend on the units of the data.
    """
    windows = pilot.windows
    # Very long windows are accessible only through distances, so the distances to the pilot serve as coordinates.
    use_distances = pilot.tabulated or (windows.size > LONG_WINDOW_SIZE and windows.basis is None)

    def compute_coordinates(block: Points) -> Array:
        return squared_distances(block, pilot) if use_distances else block.vectors

    reference = compute_coordinates(pilot).astype(float)
    centre = reference.mean(axis=0)
    deviations, axes = fit_pca_by_svd(reference - centre)
    axes = axes[:, :SPLIT_AXIS_COUNT] / (np.linalg.norm(deviations) or 1)
    centre = centre.astype(pilot.dtype)
    axes = axes.astype(pilot.dtype)
    return lambda block: (compute_coordinates(block) - centre) @ axes


def _find_earliest_members(labels: Array, arrival_times: Array) -> Array:
    """Find the first member to arrive in each stratum. A change to one stratum does not affect the others' choices."""
    earliest_times = np.full(labels.max() + 1, np.inf)
    np.minimum.at(earliest_times, labels, arrival_times)
    members = np.flatnonzero(arrival_times == earliest_times[labels])
    return members[np.argsort(labels[members])]
