"""Nearest-neighbour tests of whether a particle cloud leaves its initial region, and of whether it is mixed."""

import numpy as np
import scipy

from chronotope.analysis.trajectories.point_cloud import PointCloud, select_spread_indices, subsample_vectors

RELEASE_TIME_FRACTION = 0.25
"""The initial fraction of the record that counts as the release. The same final fraction counts as the end."""
MIN_RELEASED_FRACTION = 0.7
"""A cloud is released simultaneously if at least this fraction of its particles is observed during the release."""
MIN_PARTICLES = 200
"""The minimum number of particles that outline a region."""
MAX_SAMPLE_SIZE = 8000
"""The maximum number of particles that are used to outline a region."""
MAX_OUTSIDE_FRACTION = 0.1
"""A cloud has left its region if the fractions of the ends outside the initial region and of the starts outside the
final region add up to more than this value."""
MEANDER_TOLERANCE = 0.2
"""A position must be outside by more than this fraction of the median displacement. A nearer one may lie on a boundary
that only meanders, such as the flank of a jet."""
TAIL_QUANTILE = 0.99
"""The quantile of the distances from the ends to the initial region that is compared with `TAIL_TOLERANCE`."""
TAIL_TOLERANCE = 0.4
"""A cloud has also left its region if that quantile exceeds this fraction of the median displacement."""
SPACING_RANK = 6
"""The particle spacing is the distance to the neighbour of this rank. A position is outside a region if it is farther
from every particle there than most spacings."""
DISTANCE_TOLERANCE = 0.05
"""A distance is preserved if its relative change is at most this value."""


def has_left_initial_region(cloud: PointCloud) -> bool:
    """Return whether the particles were released simultaneously over one region, and end up covering another."""
    first_times, last_times = cloud.lifetime_bounds
    time_count = cloud.is_observed.shape[1]
    particles = np.flatnonzero(first_times >= 0)
    if len(particles) < MIN_PARTICLES:
        return False
    # A particle that is first observed later may already have left, so it does not outline the initial region.
    released = particles[first_times[particles] < RELEASE_TIME_FRACTION * time_count]
    if len(released) < MIN_RELEASED_FRACTION * len(particles):
        return False
    survivors = np.flatnonzero(last_times >= (1 - RELEASE_TIME_FRACTION) * (time_count - 1))
    sample_size = min(len(released), len(survivors), MAX_SAMPLE_SIZE)
    if sample_size < MIN_PARTICLES / 2:
        return False

    starts = subsample_vectors(cloud.get_vectors(released, first_times[released]), sample_size)
    ends = subsample_vectors(cloud.get_vectors(survivors, last_times[survivors]), sample_size)
    start_tree, end_tree = (scipy.spatial.KDTree(vectors, balanced_tree=False) for vectors in (starts, ends))
    start_probes, end_probes = (subsample_vectors(vectors, MAX_SAMPLE_SIZE // 8) for vectors in (starts, ends))
    spacings, _ = start_tree.query(start_probes, [SPACING_RANK])
    if not np.median(spacings) > 0:
        return False  # The particles were released from a few points, which outline no region.

    end_distances, _ = start_tree.query(end_probes)
    start_distances, _ = end_tree.query(start_probes)
    median_displacement = np.median(cloud.displacements[survivors])
    outside_threshold = max(np.quantile(spacings, 0.9), MEANDER_TOLERANCE * median_displacement)
    outside_fraction = np.mean(end_distances > outside_threshold) + np.mean(start_distances > outside_threshold)
    if outside_fraction > MAX_OUTSIDE_FRACTION:
        return True
    # In a very large region few particles are near the boundary, but those cross it by a typical displacement.
    tail_threshold = max(np.quantile(spacings, TAIL_QUANTILE), TAIL_TOLERANCE * median_displacement)
    return bool(np.quantile(end_distances, TAIL_QUANTILE) > tail_threshold)


def is_unmixed(cloud: PointCloud) -> bool:
    """Return whether most distances between initial neighbours are preserved at the end, so that nothing is mixed."""
    first_time, last_time = cloud.well_observed_range
    particles = np.flatnonzero(cloud.is_observed[:, first_time] & cloud.is_observed[:, last_time])
    if len(particles) <= SPACING_RANK:
        return False
    particles = particles[select_spread_indices(cloud.get_vectors(particles, first_time), MIN_PARTICLES)]
    starts = cloud.get_vectors(particles, first_time)
    ends = cloud.get_vectors(particles, last_time)
    initial_distances, neighbours = scipy.spatial.KDTree(starts).query(starts, np.arange(SPACING_RANK) + 2)
    final_distances = np.linalg.norm(ends[neighbours] - ends[:, None], axis=2)
    is_preserved = np.abs(final_distances - initial_distances) <= DISTANCE_TOLERANCE * initial_distances
    return bool(np.mean(is_preserved) > 0.5)
