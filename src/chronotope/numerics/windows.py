"""Time series (`Tracks`) and their delay embedding (`Windows`)."""

import functools

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chronotope.base.runtime import each, spans
from chronotope.numerics.arrays import Array, computed
from chronotope.numerics.distance_table import DistanceTable

LONG_WINDOW_SIZE = 4096
"""The number of entries above which a window is costly to gather or to project."""


@attrs.frozen(kw_only=True, eq=False)
class Tracks:
    """The series from which windows are taken. VSA has a track for each site; NLSA has one track of snapshots."""

    series: Array
    """(track, time, width), scaled so that a sum of squares over `width` is the weighted mean square."""
    weights: Array
    """(track): the weight of each track, which for VSA is the weight of its site."""
    age: Array
    """(track, time): the number of contiguous samples without a gap or a jump that end at each time, or 0 at a gap."""
    wanted: Array | None = None
    """(time): a mask of the times at which a window may end. None allows every time."""
    share: float = 1.0
    """The fraction of the data's windows that these tracks contain."""

    @property
    def is_pool(self) -> bool:
        """Whether each track is one window, sampled from a field that is too large to load."""
        return self.share < 1


@attrs.define(eq=False)
class WindowCache:
    """Values that are computed for all windows at once. Each is None until it is first needed."""

    distances: DistanceTable | None = None
    """(window, window): d² between the windows of a single track."""
    compressed: "Windows | None" = None
    """The same windows, expressed in their principal directions."""
    coordinates: tuple[Array, Array] | None = None
    """The vectors of all windows, in the order of `Windows.get_indices`, and their squared norms."""
    distances_to: "dict[Windows, DistanceTable]" = attrs.Factory(dict)
    """The tables of d² to other windows, for a track in Dask chunks."""

    def clear(self) -> None:
        if self.compressed is not None:
            self.compressed.cache.coordinates = None
        self.distances = None
        self.compressed = None
        self.coordinates = None
        self.distances_to = {}


@attrs.frozen(kw_only=True, eq=False)
class Windows:
    """Every window of `delays` samples, `stride` steps apart, on a set of tracks. The windows are not stored."""

    tracks: Tracks
    delays: int
    stride: int = 1
    basis: Array | None = None
    """(delays · width, rank): orthonormal directions in which to express the windows."""
    cache: WindowCache = attrs.field(factory=WindowCache, init=False, repr=False)

    @property
    def span(self) -> int:
        """The number of time steps that a window covers, from its oldest sample to its newest inclusive."""
        return compute_window_span(self.delays, self.stride)

    @property
    def size(self) -> int:
        """The number of entries in one window."""
        return self.delays * int(self.tracks.series.shape[2])

    @property
    def rank(self) -> int:
        """The number of coordinates in one vector, after any compression."""
        return self.size if self.basis is None else int(self.basis.shape[1])

    def to_basis(self, basis: Array | None) -> "Windows":
        """Return these windows expressed in `basis`, or uncompressed for None. Cached compressed windows are reused."""
        candidate = self.cache.compressed or self
        return candidate if candidate.basis is basis else attrs.evolve(self, basis=basis)

    def get_indices(self, track: Array, time: Array) -> Array:
        """Return the index of the window that ends at each (`track`, `time`), counting by track and then by time."""
        first_end_time = self.span - 1
        return np.asarray(track * (self.tracks.series.shape[1] - first_end_time) + time - first_end_time)

    def gather_rows(self, series: Array, track: Array, time: Array) -> Array:
        """Copy the windows of `series` that end at each (`track`, `time`) into rows, with the oldest sample first."""
        view = sliding_window_view(series, self.span, axis=1)[..., :: self.stride].swapaxes(2, 3)
        start_times = time - (self.span - 1)
        return np.asarray(view[track, start_times]).reshape(len(time), self.size)

    def compute_coordinates(self, series: Array, track: Array, time: Array) -> tuple[Array, Array]:
        """Compute the vectors of the windows of `series` that end at each (`track`, `time`), and their squared norms.

        The vectors are scaled so that their squared Euclidean distances are d².
        """
        vectors = np.empty((len(time), self.rank), series.dtype)
        # Each block reads the entire basis, so a large basis needs many rows to amortise that.
        min_rows = 512 if self.size > LONG_WINDOW_SIZE and self.basis is not None else 64

        def fill_rows(rows: slice) -> None:
            windows = self.gather_rows(series, track[rows], time[rows])
            vectors[rows] = windows if self.basis is None else windows @ self.basis

        each(fill_rows, spans(len(time), max(2**18 // self.size, min_rows)))
        vectors *= self.delays**-0.5
        return vectors, np.vecdot(vectors, vectors)

    def _align_differences(self, differences: Array) -> Array:
        """Assign each sample its backward difference, or its forward difference if it starts a contiguous segment."""
        contiguous_counts = self.tracks.age
        aligned = np.zeros_like(differences, shape=(*contiguous_counts.shape, *differences.shape[2:]))
        aligned[:, 1:] = differences
        aligned[contiguous_counts < 2] = 0
        segment_starts = np.nonzero((contiguous_counts[:, :-1] == 1) & (contiguous_counts[:, 1:] == 2))
        aligned[segment_starts] = differences[segment_starts]
        return aligned

    @functools.cached_property
    def differences(self) -> Array:
        """(track, time, width): the first differences F(t) − F(t − 1)."""
        return self._align_differences(np.diff(self.tracks.series, axis=1))

    @functools.cached_property
    def energies(self) -> Array:
        """(track, time): the mean over lags of the sum of squares, in the window that ends at each time."""
        (squares,) = computed((self.tracks.series**2).sum(axis=2))
        return (compute_window_sums(squares, self.delays, self.stride) / self.delays).astype(squares.dtype)

    @functools.cached_property
    def speeds(self) -> Array:
        """(track, time): the speed ξ, the root mean square of `differences` over the window that ends at each time."""
        (squares,) = computed((np.diff(self.tracks.series, axis=1) ** 2).sum(axis=2))
        mean_squares = compute_window_sums(self._align_differences(squares), self.delays, self.stride) / self.delays
        return np.sqrt(np.maximum(mean_squares, 0)).astype(squares.dtype)


def compute_window_span(delays: int, stride: int) -> int:
    """Return the number of time steps that a window covers, from its oldest sample to its newest inclusive."""
    return (delays - 1) * stride + 1


def compute_window_sums(values: Array, delays: int, stride: int) -> Array:
    """Sum `values` over the window that ends at each index of the last axis, in float64."""
    if delays == 1:
        return values.astype(float)
    sums = np.empty(values.shape)
    for phase in range(stride):
        np.cumsum(values[..., phase::stride], axis=-1, dtype=float, out=sums[..., phase::stride])
    lag = delays * stride
    sums[..., lag:] -= sums[..., :-lag].copy()
    return sums
