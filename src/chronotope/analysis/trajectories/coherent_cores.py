"""Detection of coherent cores in an open domain, by a greedy multiscale search on relative dispersion.

A core is a subset of the particles that stays compact while its neighbours disperse. Candidates are discs of nearest
neighbours whose radius of gyration grows little. Each accepted disc is extended to the particles that stay near it, and
is kept if it is isolated from the surrounding fluid.
"""

from collections.abc import Iterator

import attrs
import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

from chronotope.analysis.trajectories.core_isolation import is_core_isolated
from chronotope.analysis.trajectories.domain_checks import RELEASE_TIME_FRACTION, SPACING_RANK
from chronotope.analysis.trajectories.point_cloud import PointCloud, select_spread_indices
from chronotope.numerics.arrays import Array, invert_positive

MIN_DISC_SIZE = 16
"""The minimum number of particles in a disc. Each larger disc size is twice the previous one."""
MAX_CLOUD_TO_DISC_RATIO = 8000
"""The maximum ratio of the number of observed particles to the smallest disc size."""
MIN_OBSERVED_FRACTION = 0.8
"""Discs start at early times that have at least this fraction of the maximum number of observed particles."""
MAX_DISC_SAMPLE_SIZE = 48
"""The number of particles that represent a larger disc."""
MAX_TIME_COUNT = 48
"""The maximum number of times at which a disc is measured."""
SEGMENT_COUNT = 4
"""The number of time segments into which the measurements are pooled, for robustness to missing positions."""
MIN_SEGMENT_OBSERVATIONS = 8
"""The minimum number of observations of a disc in each segment."""
MAX_CORE_GROWTH = 1.3
"""The maximum growth factor of a core's radius. A disc that is stretched to a 3:1 ellipse grows by about this much."""
GROWTH_LIMITS = MAX_CORE_GROWTH ** (0.5 ** np.arange(3, -1, -1))
"""The maximum growth factor of a disc in each pass of the search."""
CONTRAST_EXPONENT = 5
"""The median growth of the discs of one size must be at least a core's growth to this power."""
BACKGROUND_GROWTH_EXPONENT = 0.75
"""The median growth of a disc size must also be at least the median growth of the smallest discs to this power."""
BACKGROUND_GROWTH_BOUNDS = (1.2, 2.5)
"""The bounds to which the threshold from `BACKGROUND_GROWTH_EXPONENT` is clipped."""
VALLEY_EXPONENT = 3
"""A valley is a connected set of discs whose growth is at most the limit for a core to this power. At 2, the sampling
noise of small discs breaks a valley into pieces, and at 3.5 the valleys of real eddies start to merge."""
MAX_VALLEY_RADII = 3
"""A disc is no core if its valley extends farther than this many of its radii. The axis of a jet is such a valley."""
MIN_RETAINED_FRACTION = 0.5
"""A core extends to the largest radius within which this fraction of the particles that start there remain."""
MAX_RELATIVE_RADIUS = 1.5
"""The maximum radius of a core, relative to the radius of its disc."""
MIN_RELATIVE_CORE_SIZE = 0.2
"""Cores below this fraction of the typical size are dropped. Otherwise the count would rise with seeding density."""
MIN_RELATIVE_DISPLACEMENT = 1e-9
"""Particles whose displacement is at most this fraction of the maximum are excluded. Some velocity fields are 0 on
land, where particles then never separate."""


@attrs.frozen(eq=False)
class _Disc:
    """A candidate core."""

    particles: Array
    """The indices of the particles that represent the disc, in order of distance from its centre."""
    radius: float
    growth: float
    """The maximum growth factor of its radius of gyration."""
    times: Array
    """The indices of the time at which it is a disc, and of the later times at which it is measured."""


def _compute_growth_factors(weights: scipy.sparse.csr_array, starts: Array, paths: Array) -> Array:
    """Return the maximum ratio (disc,) of each disc's radius of gyration to that of the same particles at `starts`.

    `weights` is shaped (disc, particle), and `paths` (particle, time, axis). The ratio is infinite for a disc that has
    too few observations in some time segment.
    """

    def compute_scatter(vectors: Array, is_observed: Array, total_weights: Array) -> Array:
        """Return each disc's weighted sum of squared distances from its centroid, summed over time."""
        vectors = np.where(is_observed[..., None], vectors, 0)
        sums = (weights @ vectors.reshape(len(is_observed), -1)).reshape(*total_weights.shape, -1)
        scatter = weights @ np.square(vectors).sum(axis=2) - np.square(sums).sum(axis=2) * invert_positive(
            total_weights
        )
        return np.asarray(scatter.sum(axis=1))

    max_ratios = np.ones(weights.shape[0])
    for segment in np.array_split(paths, min(SEGMENT_COUNT, paths.shape[1]), axis=1):
        is_observed = ~np.isnan(segment[..., 0])
        total_weights = weights @ is_observed
        scatter = compute_scatter(segment, is_observed, total_weights)
        initial_scatter = compute_scatter(starts[:, None], is_observed, total_weights)
        observation_counts = 2 * (total_weights - 1).clip(0).sum(axis=1)
        is_valid = (observation_counts >= MIN_SEGMENT_OBSERVATIONS) & (initial_scatter > 0)
        ratios = np.divide(scatter, initial_scatter, out=np.full_like(scatter, np.inf), where=is_valid)
        max_ratios = np.maximum(max_ratios, ratios)
    return np.sqrt(max_ratios)


def _compute_valley_extents(weights: scipy.sparse.csr_array, centres: Array, is_in_valley: Array) -> Array:
    """Return the largest distance of any centre from the centroid of each disc's valley, or ∞ for a disc in none.

    Two discs of `is_in_valley` are connected if one contains the other's centre, according to `weights`.
    """
    extents = np.full(len(centres), np.inf)
    if is_in_valley.any():
        _, valleys = scipy.sparse.csgraph.connected_components(weights[is_in_valley][:, is_in_valley], directed=False)
        members = centres[is_in_valley]
        centroids = np.column_stack([np.bincount(valleys, axis) for axis in members.T]) / np.bincount(valleys)[:, None]
        max_distances = np.zeros(len(centroids))
        np.maximum.at(max_distances, valleys, np.linalg.norm(members - centroids[valleys], axis=1))
        extents[is_in_valley] = max_distances[valleys]
    return extents


def _find_compact_discs(cloud: PointCloud, particles: Array, time: int, disc_size: int) -> tuple[float, list[_Disc]]:
    """Return the median growth of the discs of `disc_size` among `particles` at `time`, and the compact discs."""
    starts = cloud.get_vectors(particles, time)
    origin = starts.mean(axis=0)
    neighbour_count = min(disc_size, MAX_DISC_SAMPLE_SIZE)
    sample_indices = select_spread_indices(starts, len(starts) * neighbour_count // disc_size)
    particles = particles[sample_indices]
    starts = starts[sample_indices]
    distances, neighbours = scipy.spatial.KDTree(starts, balanced_tree=False).query(starts, neighbour_count)
    # The weight falls to 0 at the last neighbour, so the result does not depend on how ties are broken.
    weights = 1 - np.square(distances * invert_positive(distances[:, -1:]))
    disc_count = len(neighbours)
    row_pointers = neighbour_count * np.arange(disc_count + 1)
    weight_matrix = scipy.sparse.csr_array(
        (weights.ravel(), neighbours.ravel(), row_pointers), (disc_count, disc_count)
    )

    times = np.unique(np.linspace(time + 1, cloud.is_observed.shape[1] - 1, MAX_TIME_COUNT).astype(int))
    paths = cloud.get_vectors(particles[:, None], times) - origin
    growths = _compute_growth_factors(weight_matrix, starts - origin, paths)
    is_finite = np.isfinite(growths)
    median_growth = float(np.median(growths[is_finite])) if is_finite.any() else 1.0
    max_growth = min(MAX_CORE_GROWTH, median_growth ** (1 / CONTRAST_EXPONENT))
    valley_extents = _compute_valley_extents(weight_matrix, starts, growths <= max_growth**VALLEY_EXPONENT)
    is_candidate = (growths <= max_growth) & (valley_extents <= MAX_VALLEY_RADII * distances[:, -1])
    disc_times = np.append(time, times)
    discs = [
        _Disc(particles[neighbours[index]], distances[index, -1], growths[index], disc_times)
        for index in np.flatnonzero(is_candidate)
    ]
    return median_growth, discs


def _generate_candidates(cloud: PointCloud, particles: Array) -> Iterator[_Disc]:
    """Yield the compact discs at the release, by decreasing size and then by increasing growth.

    If each time has observations of only some of the `particles`, several early times are tried.
    """
    is_observed = cloud.is_observed[particles, : int(np.ceil(RELEASE_TIME_FRACTION * cloud.is_observed.shape[1]))]
    observed_counts = is_observed.sum(axis=0)
    max_count = observed_counts.max()
    time_count = round(len(particles) / max(max_count, 1))
    times = np.flatnonzero(observed_counts >= MIN_OBSERVED_FRACTION * max_count)[:time_count]
    min_size = max(MIN_DISC_SIZE, max_count // MAX_CLOUD_TO_DISC_RATIO)
    disc_sizes = min_size * 2 ** np.arange(MAX_CLOUD_TO_DISC_RATIO.bit_length())
    results_by_size = [
        [_find_compact_discs(cloud, particles[is_observed[:, time]], time, disc_size) for time in times]
        for disc_size in disc_sizes[2 * disc_sizes <= observed_counts[times].min()]
    ]
    if not results_by_size:
        return
    # A disc much larger than the eddies keeps its radius anywhere, so sizes with little median growth are skipped.
    smallest_disc_growth = max(median_growth for median_growth, _ in results_by_size[0])
    min_median_growth = np.clip(smallest_disc_growth**BACKGROUND_GROWTH_EXPONENT, *BACKGROUND_GROWTH_BOUNDS)
    for results in reversed(results_by_size):
        candidates = (disc for median_growth, discs in results if median_growth >= min_median_growth for disc in discs)
        yield from sorted(candidates, key=lambda disc: disc.growth)


def _find_core_members(cloud: PointCloud, disc: _Disc, particles: Array, first_vectors: Array) -> Array:
    """Return the `particles` that stay near the centroid of `disc`, or none if they are fewer than `MIN_DISC_SIZE`.

    `first_vectors` holds the first observed position of each of `particles`.
    """
    members = disc.particles
    max_radius = MAX_RELATIVE_RADIUS * disc.radius
    # The second iteration uses the centroid of the first one's members, which is less sensitive to missing positions.
    for _ in range(2):
        centroids = cloud.compute_centroids(members)
        initial_distances = np.linalg.norm(first_vectors - centroids[cloud.lifetime_bounds[0][particles]], axis=1)
        nearby = np.flatnonzero(initial_distances <= max_radius)
        distances = np.linalg.norm(cloud.get_vectors(particles[nearby], slice(None)) - centroids, axis=2)
        max_distances = np.nanmax(distances, axis=1)
        radii = np.sort(max_distances[max_distances <= max_radius])
        initial_counts = np.searchsorted(np.sort(initial_distances[nearby]), radii, "right")
        retained_counts = np.arange(1, len(radii) + 1)
        core_radius = radii[retained_counts >= MIN_RETAINED_FRACTION * initial_counts].max(initial=0)
        members = particles[nearby][max_distances <= core_radius]
        if len(members) < MIN_DISC_SIZE:
            return np.empty(0, int)
    return np.asarray(members)


def _select_cores(cloud: PointCloud, particles: Array) -> Array:
    """Return a positive label for each of the disjoint cores among `particles`, and 0 for all other particles.

    A large disc can hold both an eddy and the fluid beside it. The most compact discs therefore define cores first, and
    a later disc may only replace the core at its centre with a larger one.
    """
    labels = np.zeros(len(cloud.is_observed), int)
    first_vectors = cloud.get_vectors(particles, cloud.lifetime_bounds[0][particles])
    candidates = list(_generate_candidates(cloud, particles))
    for max_growth in GROWTH_LIMITS:
        is_visited = np.zeros(len(labels), bool)
        for disc in candidates:
            centre = disc.particles[0]
            allowed_labels = [0, labels[centre]]
            is_eligible = disc.growth <= max_growth and not is_visited[centre]
            if not is_eligible or not np.isin(labels[disc.particles], allowed_labels).all():
                continue
            is_visited[disc.particles[: len(disc.particles) // 4]] = True
            members = _find_core_members(cloud, disc, particles, first_vectors)
            replaced = np.flatnonzero((labels == labels[centre]) & (labels > 0))
            is_larger = len(members) > len(replaced) and np.isin(labels[members], allowed_labels).all()
            if is_larger and is_core_isolated(cloud, members, disc.times):
                labels[replaced] = 0
                labels[members] = labels.max() + 1
                is_visited[members] = True
    return labels


def _label_by_nearest_neighbour(cloud: PointCloud, particles: Array, references: Array, core_labels: Array) -> Array:
    """Give each of `particles` the core label of the nearest of `references` at its first observation.

    The label is 0 if that distance exceeds the local spacing of the references.
    """
    first_times = cloud.lifetime_bounds[0][particles]
    labels = np.zeros(len(particles), int)
    for time in np.unique(first_times):
        observed = references[cloud.is_observed[references, time]]
        if len(observed) > SPACING_RANK:
            is_new = first_times == time
            tree = scipy.spatial.KDTree(cloud.get_vectors(observed, time), balanced_tree=False)
            distances, nearest = tree.query(cloud.get_vectors(particles[is_new], time))
            spacings = tree.query(tree.data[nearest], [SPACING_RANK])[0][:, 0]
            labels[is_new] = np.where(distances <= spacings, core_labels[observed[nearest]], 0)
    return labels


def detect_cores(cloud: PointCloud) -> Array:
    """Return the core label of each particle, numbered from 1, or 0 for a particle in no core.

    Only particles whose observations span at least half of the record define the cores.
    """
    first_times, last_times = cloud.lifetime_bounds
    is_short_lived = 2 * (last_times - first_times) < cloud.is_observed.shape[1] - 1
    is_moving = cloud.displacements > MIN_RELATIVE_DISPLACEMENT * np.nanmax(cloud.displacements)
    long_lived = np.flatnonzero(~is_short_lived & is_moving)
    if len(long_lived) < 2 * MIN_DISC_SIZE:
        return np.zeros(len(cloud.is_observed), int)
    labels = _select_cores(cloud, long_lived)
    if labels.any():
        core_sizes = np.bincount(labels)[labels]
        labels[core_sizes < MIN_RELATIVE_CORE_SIZE * compute_typical_core_size(labels)] = 0
        short_lived = np.flatnonzero(is_short_lived & (first_times >= 0))
        labels[short_lived] = _label_by_nearest_neighbour(cloud, short_lived, long_lived, labels)
    # Renumber consecutively. The appended 0 keeps that label reserved even if every particle is in a core.
    _, consecutive_labels = np.unique(np.append(labels, 0), return_inverse=True)
    return consecutive_labels[:-1]


def compute_typical_core_size(labels: Array) -> float:
    """Return the median core size over the particles in cores, capped at the size of the second largest core.

    The cap is needed because a core of stagnant fluid can be very large.
    """
    sizes = np.bincount(labels)
    median_size = np.median(sizes[labels[labels > 0]])
    second_largest_size = np.sort(sizes[1:])[-2:][0]
    return float(min(median_size, second_largest_size))
