"""The trajectories that a result stores, with radii of gyration and inverse-distance (Shepard) interpolation."""

import functools

import attrs
import numpy as np
import scipy

from chronotope.analysis.trajectories.point_cloud import PointCloud
from chronotope.base.errors import ChronotopeError, warn
from chronotope.data.annotations import counted
from chronotope.data.particles import resampling
from chronotope.data.particles.positions import (
    check_positions,
    describe_space,
    describe_stray_positions,
    find_stray_positions,
    parse_periods,
    to_positions,
)
from chronotope.data.particles.trajectories import Trajectories
from chronotope.data.time import time_axis
from chronotope.numerics.arrays import Array

NEIGHBOUR_COUNT = 6
"""The number of nearest particles from which a function is interpolated at each time."""
MAX_RELATIVE_DISTANCE = 2
"""A position with no particle within this many kernel radii lies outside the cloud."""


@attrs.frozen(kw_only=True, slots=False, eq=False)
class Paths:
    """Particle trajectories on a common time axis. Each particle is one state."""

    places: Array
    """The positions (particle, time, coordinate), in the coordinates of the input."""
    times: Array
    """The common time axis."""
    period: Array
    """The period of each coordinate, or 0 if it is not periodic."""
    sphere: bool
    """Whether the coordinates are longitude and latitude."""

    @classmethod
    def of(cls, data: Trajectories) -> "Paths":
        """Build the paths from the positions and the times of the trajectories `data`."""
        period = parse_periods(data.period, data.positions.shape[2])
        positions = data.positions
        is_stray = find_stray_positions(positions, period, data.sphere)
        if is_stray.any():
            warn(
                f"Treating as missing {describe_stray_positions(positions[is_stray])}. Use NaN for a missing position."
            )
            positions = np.where(is_stray[..., None], np.nan, positions)
        return cls(places=positions, times=data.times, period=period, sphere=data.sphere)

    @functools.cached_property
    def cloud(self) -> PointCloud:
        """The positions as the solver takes them, with the sphere embedded in three Cartesian coordinates."""
        return PointCloud.from_positions(self.places, self.period, self.sphere)

    @property
    def account(self) -> dict[str, str]:
        """A description of how the trajectories were read."""
        particle_count, time_count, coordinate_count = self.places.shape
        space = describe_space(coordinate_count, self.sphere)
        if self.sphere:
            space += ", with distances in km"
        first, last = map(time_axis.format_time, self.times[[0, -1]])
        observed_fraction = self.cloud.is_observed.mean()
        return {
            "read_as": f"the trajectories of {counted(particle_count, 'particle')}, {space}",
            "time": f"{time_count:,} times from {first} to {last}, with {observed_fraction:.0%} of the positions seen",
            "weights": "equal for each particle",
        }

    def radii(self, labels: Array, count: int) -> Array:
        """Return the root mean square distance of each set's particles from their centroid, shaped (set, time).

        `labels` assigns the particles to `count` sets. The result is NaN where fewer than two are observed.
        """
        radii = np.full((count, len(self.times)), np.nan)
        for label in range(count):
            members = np.flatnonzero(labels == label)
            observed_counts = self.cloud.is_observed[members].sum(axis=0)
            offsets = self.cloud.get_vectors(members, slice(None))
            offsets -= self.cloud.compute_centroids(members)
            np.nan_to_num(offsets, copy=False)
            mean_squares = np.einsum("ptc,ptc->t", offsets, offsets) / observed_counts.clip(1)
            is_valid = observed_counts > 1
            radii[label, is_valid] = np.sqrt(mean_squares)[is_valid]
        return radii

    def like(self, data: object, time: int) -> tuple[PointCloud, list[int], Array]:
        """Convert `data`, which holds new trajectories or positions at the time index `time`, to a cloud.

        Return the cloud, the index in `times` of each of its times, and the ids of its particles.
        """
        if isinstance(data, Trajectories):
            positions = data.positions
            ids = data.ids
            time_indices = self._find_time_indices(data.times)
            if data.sphere != self.sphere:
                raise ChronotopeError(
                    f"The new trajectories must have sphere={self.sphere}, as the training trajectories do, but have "
                    f"sphere={data.sphere}."
                )
        else:
            positions = to_positions(data)  # type: ignore[arg-type]
            if positions.shape == (len(self.period), 1):
                positions = positions.T
            positions = positions[:, None]
            ids = np.arange(len(positions))
            time_indices = [time]
        if positions.ndim != 3 or positions.shape[2:] != self.period.shape:
            raise ChronotopeError(f"Positions must be (particle, {len(self.period)}), or be ct.Trajectories.")
        check_positions(positions, None, self.sphere)
        return PointCloud.from_positions(positions, self.period, self.sphere), time_indices, ids

    def _find_time_indices(self, new_times: Array) -> list[int]:
        """Return the index in `times` of each of `new_times`. Raise `ChronotopeError` if one has no match."""
        indices = [resampling.find_nearest_time_index(self.times, time) for time in new_times]
        elapsed = resampling.compute_time_offsets(self.times, new_times)
        matched_elapsed = resampling.compute_time_offsets(self.times, self.times[indices])
        tolerance = resampling.TIME_TOLERANCE * np.abs(time_axis.compute_time_steps(self.times)).min()
        if np.abs(elapsed - matched_elapsed).max() > tolerance:
            raise ChronotopeError(
                "The times of the new trajectories must be a subset of the times of the training trajectories."
            )
        return indices

    def interpolated(self, functions: Array, others: PointCloud, times: list[int], reach: float) -> tuple[Array, Array]:
        """Interpolate `functions` (particle, mode) to the cloud `others`, with inverse squared distance weights.

        `times` holds the index on this time axis of each time of `others`, and `reach` is the kernel radius. Return
        the values (particle, mode), and a mask of the particles of `others` that are never within two radii of this
        cloud.
        """
        particle_count = len(others.is_observed)
        weighted_sums = np.zeros((particle_count, functions.shape[1]))
        total_weights = np.zeros(particle_count)
        min_distances = np.full(particle_count, np.inf)
        for other_time, time in enumerate(times):
            references = np.flatnonzero(self.cloud.is_observed[:, time] & np.isfinite(functions[:, 0]))
            particles, vectors = others.get_snapshot(other_time)
            if not len(references) or not len(particles):
                continue
            tree = scipy.spatial.KDTree(self.cloud.get_vectors(references, time), balanced_tree=False)
            distances, neighbours = tree.query(vectors, np.arange(min(NEIGHBOUR_COUNT, len(references))) + 1)
            weights = 1 / (np.square(distances / reach) + 1e-12)
            # A position that several particles share, as at a point release, does not distinguish between them.
            weights[np.count_nonzero(distances == 0, axis=1) > 1] = 1e-6
            weighted_sums[particles] += np.einsum("pn,pnm->pm", weights, functions[references[neighbours]])
            total_weights[particles] += weights.sum(axis=1)
            min_distances[particles] = np.minimum(min_distances[particles], distances[:, 0])
        values = weighted_sums / np.where(total_weights > 0, total_weights, np.nan)[:, None]
        return values, min_distances > MAX_RELATIVE_DISTANCE * reach
