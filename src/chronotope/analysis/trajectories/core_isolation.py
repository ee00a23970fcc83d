"""A test of whether a compact group of particles is isolated from the surrounding fluid, or only weakly strained.

A patch on the axis of a jet is compact too, but so is the fluid ahead of it and behind it. It keeps its orientation,
either in space or relative to its path. An eddy rotates in both frames, and a calm region has no such neighbours.
"""

import itertools

import numpy as np

from chronotope.analysis.trajectories.point_cloud import PointCloud, select_spread_indices
from chronotope.numerics.arrays import Array, invert_positive

MIN_ROTATING_EXCURSION = 0.8
"""The median excursion, in radii, of a disc that rotates by 70°. On the axes of simulated jets it is under 0.7."""
MIN_EXCURSION_RATIO = 4
"""The surroundings of a core that does not rotate need this multiple of its median excursion. The ratio is under 3 on
the axes of straight, meandering and circular jets."""
SURROUNDING_RADII = (1.5, 3)
"""The distances from a core's centroid, in its radii, between which particles are its surroundings."""
SURROUNDING_QUANTILE = 0.02
"""The quantile of the excursions that represents the surroundings. The axis of a jet holds 5 to 10% of them."""
MAX_SAMPLE_SIZE = 400
"""The number of particles that represent a larger core, or larger surroundings."""


def _compute_headings(path: Array, min_distance: float) -> Array:
    """Return the unit direction (time, axis) of `path`, between the nearest positions beyond `min_distance`."""
    indices = np.arange(len(path))
    is_distant = np.linalg.norm(path[:, None] - path, axis=2) > min_distance
    previous = np.where(is_distant & (indices < indices[:, None]), indices, 0).max(axis=1)
    following = np.where(is_distant & (indices > indices[:, None]), indices, indices[-1]).min(axis=1)
    chords = path[following] - path[previous]
    return np.asarray(chords * invert_positive(np.linalg.norm(chords, axis=1, keepdims=True)))


def _transport_offsets(offsets: Array, headings: Array) -> Array:
    """Return `offsets` (particle, axis) at each time (particle, time, axis), as they rotate with `headings`."""
    transported = [offsets]
    for before, after in itertools.pairwise(headings):
        # Two reflections compose the smallest rotation from one heading to the next.
        for normal in (before, before + after):
            offsets = offsets - 2 * np.outer(offsets @ normal, normal * invert_positive(np.square(normal).sum()))
        transported.append(offsets)
    return np.stack(transported, axis=1)


def is_core_isolated(cloud: PointCloud, members: Array, times: Array) -> bool:
    """Return whether the compact `members` rotate, or else move far less among themselves than all their surroundings.

    `times` holds the time indices to compare, from the release. A particle's excursion is its largest distance from
    where it would be if the core moved rigidly, either with a fixed orientation or turning with its path.
    """
    particles, starts = cloud.get_snapshot(times[0])
    is_retained = cloud.lifetime_bounds[1][particles] >= times[len(times) // 2]
    is_member = np.isin(particles, members, kind="table") & is_retained
    if is_member.sum() < 2:
        return False
    offsets = starts - starts[is_member].mean(axis=0)
    distances = np.linalg.norm(offsets, axis=1)
    # A uniform disc's radius is √2 times its radius of gyration.
    radius = np.sqrt(2 * np.mean(np.square(distances[is_member])))
    inner_radius, outer_radius = radius * np.array(SURROUNDING_RADII)
    is_surrounding = is_retained & ~is_member & (distances > inner_radius) & (distances < outer_radius)
    inner, outer = (
        np.flatnonzero(mask)[select_spread_indices(starts[mask], MAX_SAMPLE_SIZE)]
        for mask in (is_member, is_surrounding)
    )
    times = times[cloud.is_observed[particles[inner, None], times].any(axis=0)]
    sample = np.concatenate([inner, outer])
    vectors = cloud.get_vectors(particles[sample, None], times)
    path = np.nanmean(vectors[: len(inner)] - offsets[inner, None], axis=0)
    frames = offsets[sample, None], _transport_offsets(offsets[sample], _compute_headings(path, radius))
    for rigid_offsets in frames:
        residuals = vectors - rigid_offsets
        residuals -= np.nanmean(residuals[: len(inner)], axis=0)
        excursions = np.nanmax(np.linalg.norm(residuals, axis=2), axis=1)
        core_excursion = np.median(excursions[: len(inner)])
        outer_excursion = np.quantile(excursions[len(inner) :], SURROUNDING_QUANTILE) if len(outer) else 0
        is_rotating = core_excursion >= MIN_ROTATING_EXCURSION * radius
        if not is_rotating:
            return bool(outer_excursion > MIN_EXCURSION_RATIO * core_excursion)
    return True
