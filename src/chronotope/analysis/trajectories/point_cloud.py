"""The time-dependent point cloud of a set of trajectories, and its deterministic stratified subsampling."""

import functools

import attrs
import numpy as np

from chronotope.data.particles.positions import embed_periodic_coordinates, embed_positions
from chronotope.numerics.arrays import Array


@attrs.frozen(slots=False, eq=False)
class PointCloud:
    """Particles in a space of Cartesian and periodic coordinates. A sphere is embedded in three Cartesian ones."""

    positions: Array
    """The positions (particle, time, coordinate), with NaN where a particle is not observed."""
    period: Array
    """The period of each coordinate, or 0 if it is not periodic."""

    @classmethod
    def from_positions(cls, positions: Array, period: Array, sphere: bool) -> "PointCloud":
        """Build a cloud from `positions`, which are longitudes and latitudes if `sphere`."""
        return cls(embed_positions(positions, period, True), np.zeros(3)) if sphere else cls(positions, period)

    @functools.cached_property
    def is_observed(self) -> Array:
        """A mask (particle, time) of the observed positions."""
        return ~np.isnan(self.positions[..., 0])

    @functools.cached_property
    def lifetime_bounds(self) -> tuple[Array, Array]:
        """The time indices of each particle's first and last observation. Both are −1 if it is never observed."""
        first_times = self.is_observed.argmax(axis=1)
        last_times = self.is_observed.shape[1] - 1 - self.is_observed[:, ::-1].argmax(axis=1)
        is_ever_observed = self.is_observed.any(axis=1)
        return np.where(is_ever_observed, first_times, -1), np.where(is_ever_observed, last_times, -1)

    @functools.cached_property
    def displacements(self) -> Array:
        """The distance from each particle's first observed position to its last."""
        starts, ends = (self.get_vectors(np.arange(len(times)), times) for times in self.lifetime_bounds)
        return np.asarray(np.linalg.norm(ends - starts, axis=1))

    @functools.cached_property
    def well_observed_range(self) -> list[int]:
        """The first and the last time index with at least half the maximum number of observations.

        The threshold is lowered if necessary, so that at least two times reach it.
        """
        observed_counts = self.is_observed.sum(axis=0)
        min_count = min(observed_counts.max() / 2, np.sort(observed_counts)[-2])
        times = np.flatnonzero(observed_counts >= min_count)
        return [int(times[0]), int(times[-1])]

    def get_vectors(self, particles: Array | slice, times: Array | slice | int) -> Array:
        """Return `positions[particles, times]` as Euclidean vectors, with each periodic coordinate on a circle."""
        return embed_periodic_coordinates(self.positions[particles, times], self.period)

    def get_snapshot(self, time: int) -> tuple[Array, Array]:
        """Return the indices of the particles that are observed at the index `time`, and their vectors."""
        particles = np.flatnonzero(self.is_observed[:, time])
        return particles, self.get_vectors(particles, time)

    def compute_centroids(self, particles: Array) -> Array:
        """Return the mean vector (time, axis) of the observed `particles`, or NaN where none is observed."""
        observed_counts = self.is_observed[particles].sum(axis=0)[:, None]
        sums = np.nansum(self.get_vectors(particles, slice(None)), axis=0)
        return np.asarray(sums / np.where(observed_counts, observed_counts, np.nan))

    def select_quantile_times(self, count: int) -> Array:
        """Return up to `count` time indices, each of which represents an equal fraction of the observations."""
        cumulative_counts = np.cumsum(self.is_observed.sum(axis=0))
        targets = cumulative_counts[-1] * (np.arange(count) + 0.5) / count
        return np.unique(np.searchsorted(cumulative_counts, targets))


def select_spread_indices(vectors: Array, max_count: int) -> Array:
    """Return the indices of up to `max_count` evenly spread `vectors`. The selection does not depend on their order."""
    if len(vectors) <= max_count:
        return np.arange(len(vectors))
    # Strata along an oblique direction, with golden-ratio offsets within them, avoid aliasing with a regular grid.
    order = np.argsort(vectors @ np.sqrt(np.pi + np.arange(vectors.shape[1])))
    fractions = np.arange(max_count) * (5**0.5 - 1) / 2 % 1
    stratum_edges = np.arange(max_count + 1) * len(vectors) // max_count
    ranks = stratum_edges[:-1] + (fractions * np.diff(stratum_edges)).astype(int)
    return np.asarray(order[ranks])


def subsample_vectors(vectors: Array, max_count: int) -> Array:
    """Return the `vectors` that `select_spread_indices` selects."""
    return np.asarray(vectors[select_spread_indices(vectors, max_count)])
