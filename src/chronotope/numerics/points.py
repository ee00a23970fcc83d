"""`Points`: the weighted delay windows on which kernels are evaluated."""

import functools
import itertools
import operator
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import spans
from chronotope.numerics.arrays import Array, is_lazy
from chronotope.numerics.windows import Tracks, Windows

MAX_ALL_PAIRS_POINTS = 100_000
"""The maximum number of points for a solve over all pairs. A pass then takes about 1 s, and a solve 100 passes."""
MAX_EXTREME_POINTS = 2**17
"""The number of extreme points that are ranked, which is more than any candidate pool uses."""
MAX_CACHED_ENTRIES = 2**23
"""The maximum total size of the compressed vectors that a set of points caches for its subsets."""


@attrs.define(eq=False)
class GeometryCache:
    """Values derived from the tracks and times of a set of points. Each is None until it is first needed."""

    coordinates: tuple[Array, Array] | None = None
    """The vectors and their squared norms."""
    left_factor: Array | None = None
    right_factor: Array | None = None
    """d² is the product of the rows' left factor and the columns' right factor."""
    sorted_keys: tuple[Array, Array] | None = None
    """The points' flat (track, time) indices in ascending order, and the permutation that sorts them."""
    track_ends: Array | None = None
    extremes: Array | None = None
    compressed: "Points | None" = None
    active_fraction: float | None = None
    is_intermittent: bool | None = None


@attrs.frozen(kw_only=True, eq=False, getstate_setstate=False)
class Points:
    """Weighted windows of a field. The object stores their tracks and times, not their values, and slices like a list.

    Use `ct.squared_distances` where it suffices. Use `vectors` and `velocities` on one block at a time.
    """

    windows: Windows
    """The series that the points lie on, with the `delays` and the `stride` of a window."""
    track: Array
    """The index of each point's track."""
    time: Array
    """The time index of each point's newest sample."""
    weights: Array
    """Quadrature weights. In a sample, a point's weight includes that of the points it represents."""
    unit: float
    """The measure ρ of one point on a track of weight 1."""
    values: Mapping[str, Array] = attrs.field(factory=dict)
    """The arrays that a kernel's `prepare` attached, each with one entry for each point."""
    geometry: GeometryCache = attrs.field(factory=GeometryCache, repr=False, metadata={"saved": False})
    """A cache of derived values, which is shared by copies that differ only in `weights` or `values`."""
    kept_blocks: dict[int, list[tuple[slice, "Points"]]] = attrs.field(factory=dict, init=False, repr=False)
    """A cache of blocks with their vectors, keyed by block size, for reuse in the next pass."""

    @classmethod
    def of_windows(cls, tracks: Tracks, delays: int, stride: int = 1) -> "Points":
        """Create a point for every window of `tracks` that contains no gap, ordered by track and then by time.

        A window has `delays` samples, which are `stride` steps apart.
        """
        windows = Windows(tracks=tracks, delays=delays, stride=stride)
        is_window_end = tracks.age >= windows.span
        if tracks.wanted is not None:
            is_window_end &= tracks.wanted
        counts = np.count_nonzero(is_window_end, axis=1)
        track = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        time_indices = np.arange(is_window_end.shape[1], dtype=np.int32)
        time = np.broadcast_to(time_indices, is_window_end.shape)[is_window_end]
        total_weight = float(tracks.weights @ counts) or 1.0
        weights = np.repeat(tracks.weights / total_weight, counts)
        return cls(windows=windows, track=track, time=time, weights=weights, unit=tracks.share / total_weight)

    @classmethod
    def of_vectors(cls, vectors: Array) -> "Points":
        """Create equally weighted points from `vectors` (point, coordinate). Their speeds are 0."""
        contiguous_counts = np.ones((1, len(vectors)), np.int8)
        tracks = Tracks(series=np.ascontiguousarray(vectors)[None], weights=np.ones(1), age=contiguous_counts)
        return cls.of_windows(tracks, 1)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, index: slice | Array) -> "Points":
        if isinstance(index, slice) and index == slice(0, len(self)):
            return self  # This preserves the caches.
        geometry = GeometryCache()
        coordinates = self.geometry.coordinates
        if coordinates is not None:
            vectors, squared_norms = coordinates
            geometry.coordinates = (vectors[index], squared_norms[index])
        return type(self)(
            geometry=geometry,
            windows=self.windows,
            track=self.track[index],
            time=self.time[index],
            weights=self.weights[index],
            unit=self.unit,
            values={name: value[index] for name, value in self.values.items()},
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """The precision of distances and kernel tiles."""
        return self.windows.tracks.series.dtype

    @property
    def own_weights(self) -> Array:
        """The measure ρ of each point alone, excluding the points that it represents in a sample."""
        return np.asarray(self.windows.tracks.weights[self.track] * self.unit)

    def _get_coordinates(self) -> tuple[Array, Array]:
        """Return the vectors and their squared norms, which are computed on first use."""
        if self.geometry.coordinates is None:
            windows = self.windows
            if is_lazy(windows.tracks.series):
                raise ChronotopeError(
                    "This kernel needs the points' vectors, which are not available for a field in Dask chunks. "
                    "Load the field into memory."
                )
            track_coordinates = windows.cache.coordinates
            if track_coordinates is None:
                self.geometry.coordinates = windows.compute_coordinates(windows.tracks.series, self.track, self.time)
            else:
                vectors, squared_norms = track_coordinates
                indices = windows.get_indices(self.track, self.time)
                self.geometry.coordinates = (vectors.take(indices, axis=0), squared_norms[indices])
        return self.geometry.coordinates

    @property
    def vectors(self) -> Array:
        """The points, shaped (point, coordinate), in coordinates where the squared Euclidean distance is d²."""
        return self._get_coordinates()[0]

    @property
    def squares(self) -> Array:
        """The squared norm of each point's vector."""
        if is_lazy(self.windows.tracks.series):
            return self.energies.astype(self.dtype)
        return self._get_coordinates()[1]

    @property
    def energies(self) -> Array:
        """The squared norm of each point's vector before any compression, computed without forming the vector."""
        return np.asarray(self.windows.energies[self.track, self.time])

    @property
    def numerous(self) -> bool:
        """Whether a solve over all pairs would take minutes, so that automatic settings must work on a sample."""
        return len(self) > MAX_ALL_PAIRS_POINTS

    @property
    def tabulated(self) -> bool:
        """Whether all pairwise distances are cached, so that sums over all the points are cheap."""
        return self.windows.cache.distances is not None

    @functools.cached_property
    def velocities(self) -> Array:
        """(point, coordinate): the change of each vector over one time step, in the coordinates of `vectors`."""
        return self.windows.compute_coordinates(self.windows.differences, self.track, self.time)[0]

    @property
    def speeds(self) -> Array:
        """Each point's speed ξ, which is the norm of its velocity."""
        return np.asarray(self.windows.speeds[self.track, self.time])

    def with_values(self, **values: Array) -> "Points":
        """Return a copy of these points with the keyword arguments added to `values`."""
        return attrs.evolve(self, values={**self.values, **values})

    def __getstate__(self) -> dict[str, object]:
        """Return the state to pickle for Dask, without the caches or the unused windows of a pool."""
        compact_points = self.compacted()
        state = {field.name: getattr(compact_points, field.name) for field in attrs.fields(Points)}
        return state | {"geometry": GeometryCache(), "kept_blocks": {}}

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)

    def compacted(self) -> "Points":
        """Return these points without the unused tracks of a pool, which has one track for each window."""
        tracks = self.windows.tracks
        if not tracks.is_pool:
            return self
        used, track = np.unique(self.track, return_inverse=True)
        tracks = attrs.evolve(tracks, series=tracks.series[used], weights=tracks.weights[used], age=tracks.age[used])
        windows = attrs.evolve(self.windows, tracks=tracks)
        return attrs.evolve(self, windows=windows, track=track, geometry=GeometryCache())

    def in_basis(self, basis: Array | None) -> "Points":
        """Return these points with their vectors expressed in `basis`, or uncompressed if `basis` is None."""
        if basis is self.windows.basis:
            return self
        windows = self.windows.to_basis(basis)
        cached = self.geometry.compressed
        geometry = cached.geometry if cached is not None and cached.windows is windows else GeometryCache()
        return attrs.evolve(self, windows=windows, geometry=geometry)

    def elsewhere(self, track: Array, time: Array) -> "Points":
        """Return equally weighted points on the same tracks, at each `track` and newest `time`."""
        return Points(windows=self.windows, track=track, time=time, weights=np.ones(len(time)), unit=self.unit)

    def positions_of(self, others: "Points") -> Array:
        """Return the index among these points of each of `others`, which lie on the same tracks, or −1 if absent."""
        time_count = self.windows.tracks.series.shape[1]
        if self.geometry.sorted_keys is None:
            keys = self.track.astype(np.int64) * time_count + self.time
            order = np.argsort(keys, kind="stable")
            self.geometry.sorted_keys = (keys[order], order)
        sorted_keys, order = self.geometry.sorted_keys
        query_keys = others.track.astype(np.int64) * time_count + others.time
        matches = np.searchsorted(sorted_keys, query_keys).clip(0, len(sorted_keys) - 1)
        return np.where(sorted_keys[matches] == query_keys, order[matches], -1)

    def _build_sample(self, indices: Array) -> "Points":
        """Return the distinct points at `indices`, each weighted by its relative frequency there."""
        unique_indices, counts = np.unique(indices, return_counts=True)
        return attrs.evolve(self[unique_indices], weights=counts / len(indices))

    @functools.cached_property
    def _cumulative_weights(self) -> Array:
        return np.cumsum(self.weights)

    def _get_track_ends(self) -> Array:
        """Return the index that follows the last point of each track."""
        if self.geometry.track_ends is None:
            self.geometry.track_ends = np.append(np.flatnonzero(np.diff(self.track)) + 1, len(self))
        return self.geometry.track_ends

    def random(self, size: int, rng: np.random.Generator) -> "Points":
        """Draw `size` points independently by weight, with `rng`. If there are no more, return them all."""
        if size >= len(self):
            return self
        cumulative_weights = self._cumulative_weights
        return self._build_sample(np.searchsorted(cumulative_weights, rng.random(size) * cumulative_weights[-1]))

    def spread(self, size: int, rng: np.random.Generator) -> "Points":
        """Draw `size` points with `rng`, as `random` does, but quasi-randomly, to cover tracks and times evenly."""
        if size >= len(self):
            return self
        return self._build_sample(self.spread_positions(size, rng))

    def spread_positions(self, size: int, rng: np.random.Generator) -> Array:
        """Return the indices of the `size` points that `spread` draws with `rng`, including any repeats."""
        track_quantiles, time_quantiles = draw_sobol_points(size, rng)
        cumulative_weights = self._cumulative_weights
        track_ends = self._get_track_ends()
        tracks = np.searchsorted(cumulative_weights[track_ends - 1], track_quantiles * cumulative_weights[-1])
        starts = np.concatenate([[0], track_ends])[tracks]
        stops = track_ends[tracks]
        return np.asarray(starts + (time_quantiles * (stops - starts)).astype(int))

    @property
    def extremes(self) -> Array:
        """The indices of the points that are furthest from the mean, in descending order of distance."""
        if self.geometry.extremes is None:
            energies = self.energies
            count = min(len(self) - 1, MAX_EXTREME_POINTS)
            furthest = np.argpartition(-energies, count)[:count]
            self.geometry.extremes = furthest[np.argsort(-energies[furthest], kind="stable")]
        return self.geometry.extremes

    def blocks(self, size: int) -> list[slice]:
        """Split the points into slices of at most `size`.

        If the tracks are long, no slice crosses between two, so that distances can use the diagonal recurrence.
        """
        boundaries = np.concatenate([[0], self._get_track_ends()])
        track_count = len(boundaries) - 1
        if self.windows.basis is not None or len(self) < size * track_count:
            return spans(len(self), size)
        return [
            slice(start + block.start, start + block.stop)
            for start, stop in itertools.pairwise(boundaries)
            for block in spans(stop - start, size)
        ]


def cache_vectors(points: Points) -> Points:
    """Compute any compressed vectors of `points` once for all subsets, if they are small enough. Return `points`."""
    if points.windows.basis is not None and len(points) * points.windows.rank <= MAX_CACHED_ENTRIES:
        _ = points.vectors
    return points


def draw_sobol_points(size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw `size` points of a scrambled Sobol sequence in the unit square, and return their two coordinates.

    Every prefix of the sequence is evenly distributed. A fixed stride in time would be as even, but would alias with
    periodic data. SciPy's Sobol sequence is in `scipy.stats`, which takes longer to import than a small fit to run.
    """
    indices = np.arange(size, dtype=np.uint32)
    coordinates = []
    # The first two generator matrices are the identity and Pascal's triangle, modulo 2.
    for is_pascal in (False, True):
        # The scrambling is a random triangular binary matrix, followed by a random digital shift.
        scramble_columns = [1 << (31 - bit) | int(rng.integers(1 << (31 - bit))) for bit in range(32)]
        digits = np.full(size, rng.integers(2**32), np.uint32)
        direction = 1 << 31
        for bit in range(size.bit_length()):
            selected_columns = (scramble_columns[k] for k in range(32) if (direction >> (31 - k)) & 1)
            scrambled_direction = functools.reduce(operator.xor, selected_columns)
            digits ^= ((indices >> bit) & 1) * np.uint32(scrambled_direction)
            direction = direction ^ (direction >> 1) if is_pascal else direction >> 1
        coordinates.append((digits + 0.5) / 2**32)
    return coordinates[0], coordinates[1]
