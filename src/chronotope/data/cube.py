"""`Cube`: the values of a field as an unlabelled (time, site, channel) array."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

from chronotope.base.runtime import require_memory
from chronotope.data.geometry.lattice import Lattice
from chronotope.data.omitted_values import OmittedValues
from chronotope.numerics.arrays import Array, computed, is_lazy, is_safe_in_float32, map_over_time

ARRAYS_BY_TIME = ("values", "present", "present_channels")
"""The fields of a cube that may be Dask arrays. Time is their first axis."""


def compute_column_weights(weights: Array, channel_count: int) -> Array:
    """Divide the site `weights` equally among each site's channels, giving the shape (site · channel)."""
    return np.repeat(weights / channel_count, channel_count)


def count_contiguous_samples(is_observed: Array | bool, is_consecutive: Array) -> Array:
    """Count the observed, consecutive samples that end at each time.

    `is_observed` is (…, time) or a scalar, `is_consecutive` is (time), and the result is (…, time).
    """
    end = np.arange(1, len(is_consecutive) + 1, dtype=np.int32)
    # A segment starts at a sample that follows a jump, or just after a missing sample.
    start_at_jump = np.where(is_consecutive, 0, end - 1)
    return np.asarray(end - np.maximum.accumulate(np.where(is_observed, start_at_jump, end), axis=-1))


@attrs.frozen(kw_only=True, eq=False)
class Cube:
    """The unlabelled values of a field, with masked sites dropped and separate runs concatenated in time.

    A site is a location with data, and a channel is one of its variables. `Field.strip` makes a cube.
    """

    values: Array
    """The values minus each site's baseline, shaped (time, site, channel). Gaps hold 0 and are in no usable window."""
    offsets: Array
    """The site means that the field's `anomalies` option retains, shaped (site, channel)."""
    weights: Array
    """The weight of each site, shaped (site). They sum to 1."""
    follows: Array
    """Whether each sample is one step after the previous one in the same run, shaped (time)."""
    present: Array | None = None
    """Whether each value was observed, shaped (time, site), or None if there are no gaps."""
    present_channels: Array | None = attrs.field(default=None, metadata={"saved": False})
    """Whether each (time, site, channel) was observed, if there are gaps and several channels. `present` needs all."""
    wanted: Array | None = None
    """Whether a window may end at each time, shaped (time). None allows every time."""
    still: Array | None = None
    """Whether each site is nearly constant, shaped (site). Such a site has no windows, and keeps its baseline."""
    variance: float = 1.0
    """The weighted mean square of `values`."""
    lattice: Lattice | None = attrs.field(default=None, metadata={"saved": False})
    """The adjacency of the sites, available during a fit. It is None if the variables have separate grids."""

    @functools.cached_property
    def run_contiguous_counts(self) -> Array:
        """The number of samples that end at each time without a jump, ignoring gaps, shaped (time)."""
        return count_contiguous_samples(True, self.follows)

    def ages(self, per_site: bool) -> Array:
        """Count the samples that end at each time without a gap or a jump.

        With `per_site` the shape is (site, time). Otherwise it is (1, time), and a gap at any site counts.
        """
        counts = self.run_contiguous_counts
        if self.present is not None:
            (present,) = computed(self.present.T if per_site else self.present.all(axis=1, keepdims=True).T)
            counts = count_contiguous_samples(present, self.follows)
        if per_site and self.still is not None:
            counts = counts * ~self.still[:, None]
        row_count = len(self.weights) if per_site else 1
        return np.broadcast_to(counts, (row_count, len(self.follows)))

    def ages_apart_from_holes(self) -> Array:
        """Count the samples that end at each time without a jump, or a time at which every site is missing."""
        if self.present is None:
            return count_contiguous_samples(True, self.follows)
        (has_any_site,) = computed(self.present.any(axis=1))
        return count_contiguous_samples(has_any_site, self.follows)

    def flag_observed_columns(self) -> Array:
        """Return whether each entry of `snapshots` was observed."""
        if self.present is None:
            return np.ones_like(self.snapshots, bool)
        is_observed = self.present if self.present_channels is None else self.present_channels
        return np.broadcast_to(is_observed.reshape(*self.present.shape, -1), self.values.shape).reshape(
            len(self.values), -1
        )

    def with_gaps(self) -> Array:
        """Return `values`, with NaN at the gaps."""
        self.require_values()
        return self.values if self.present is None else np.where(self.present[..., None], self.values, np.nan)

    def loaded(self) -> "Cube":
        """Return this cube with its values in memory, if they were in Dask chunks."""
        if not is_lazy(self.values):
            return self
        require_memory(2 * self.values.nbytes, "Loading this field from its chunks", "Take a smaller region.")
        arrays = {name: array for name in ARRAYS_BY_TIME if (array := getattr(self, name)) is not None}
        return attrs.evolve(self, **dict(zip(arrays, computed(*arrays.values()), strict=True)))  # type: ignore[arg-type]

    def in_float64(self) -> "Cube":
        """Return this cube with its values converted to float64."""
        if not is_lazy(self.values):
            require_memory(8 * self.values.size, "This field in float64", "Ask for fewer modes, or open it in chunks.")
        return attrs.evolve(self, values=self.values.astype(float))

    def at_sites(self, sites: slice) -> "Cube":
        """Return the cube of a slice of the `sites`, with their weights summing to 1."""
        return attrs.evolve(
            self,
            values=self.values[:, sites],
            offsets=self.offsets[sites],
            weights=self.weights[sites] / self.weights[sites].sum(),
            present=None if self.present is None else self.present[:, sites],
            present_channels=None if self.present_channels is None else self.present_channels[:, sites],
            still=None if self.still is None else self.still[sites],
            lattice=None,
        )

    def at_times(self, times: slice | Array) -> "Cube":
        """Return the cube of some of the `times`: a slice, or rising indices."""
        arrays = {name: array[times] for name in ARRAYS_BY_TIME if (array := getattr(self, name)) is not None}
        is_consecutive = self.follows[times].copy()
        is_consecutive[:1] = False
        if not isinstance(times, slice):
            is_consecutive[1:] &= np.diff(times) == 1
        return attrs.evolve(self, follows=is_consecutive, **arrays)

    @property
    def has_values(self) -> bool:
        """False for the training field of a result that was saved without it."""
        return not isinstance(self.values, OmittedValues)

    def require_values(self) -> None:
        """Raise an error that names the remedy, unless `has_values`."""
        if isinstance(self.values, OmittedValues):
            self.values.raise_error()

    @property
    def moving(self) -> Array:
        """Whether each site varies, and so is not `still`."""
        return np.ones(len(self.weights), bool) if self.still is None else ~self.still

    @property
    def snapshots(self) -> Array:
        """The values with a row for each time, shaped (time, site · channel)."""
        return self.values.reshape(len(self.values), -1)

    @property
    def column_weights(self) -> Array:
        """The weight of each column of `snapshots`. They sum to 1."""
        return compute_column_weights(self.weights, self.values.shape[2])

    def _compute_block_moments(self, times: slice, dtype: DTypeLike) -> Array:
        weights = self.weights.astype(dtype)
        block = self.values[times].astype(dtype, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            if block.shape[2] == 1 and weights.min() == weights.max() and not is_lazy(block):
                mean_squares = np.vecdot(block[..., 0], block[..., 0])[:, None] * weights[0]
            else:
                mean_squares = np.tensordot(block**2, weights, (1, 0))
            means = np.tensordot(block, weights, (1, 0))
            return np.stack([means, mean_squares], axis=1)

    def _compute_moments(self, write_block: Callable[[slice], object] = id) -> Array:
        """Compute the moments by blocks of times, calling `write_block` just before an in-memory block is read."""
        shape = (len(self.values), 2, self.values.shape[2])

        def process_block(times: slice) -> Array:
            write_block(times)
            return self._compute_block_moments(times, self.values.dtype)

        if not is_lazy(self.values):
            moments = map_over_time(process_block, self.values, shape, float)
            if self.values.dtype != np.float32 or all(map(is_safe_in_float32, moments[:, 1].mean(axis=0))):
                return moments
        compute_in_float64 = functools.partial(self._compute_block_moments, dtype=float)
        return computed(map_over_time(compute_in_float64, self.values, shape, float))[0]

    def fill(self, write: Callable[[slice, Array], object]) -> None:
        """Fill the `snapshots` of a new cube with `write(times, out)`, and compute each block's moments in cache."""
        moments = self._compute_moments(lambda times: write(times, self.snapshots[times]))
        object.__setattr__(self, "_moments", moments)

    @functools.cached_property
    def _moments(self) -> Array:
        """The weighted spatial mean and mean square, shaped (time, 2, channel)."""
        return self._compute_moments()

    @property
    def spatial_means(self) -> Array:
        """Each snapshot's weighted mean, shaped (time)."""
        return np.asarray(self._moments[:, 0].mean(axis=1))

    @functools.cached_property
    def energies(self) -> Array:
        """Each snapshot's weighted mean square, shaped (time)."""
        return np.asarray(self._moments[:, 1].mean(axis=1))

    @property
    def channel_energies(self) -> Array:
        """Each snapshot's weighted mean square in each channel, shaped (time, channel)."""
        return self._moments[:, 1]

    def channel_variances(self) -> Array:
        """Return each channel's weighted mean square, over the values that are present."""
        (count,) = computed(len(self.values) if self.present is None else self.present.sum(axis=0) @ self.weights)
        return np.asarray(self._moments[:, 1].sum(axis=0) / count)

    def _replace_metadata(self, **changes: Any) -> "Cube":
        """Apply `changes`, and keep any cached moments, which cost a pass over the data."""
        cube = attrs.evolve(self, **changes)
        with contextlib.suppress(AttributeError):
            object.__setattr__(cube, "_moments", object.__getattribute__(self, "_moments"))
        return cube

    def with_variance(self, variance: float) -> "Cube":
        """Return this cube with another `variance`."""
        return self._replace_metadata(variance=variance)

    def with_lattice(self, lattice: Lattice | None) -> "Cube":
        """Return this cube with another `lattice`."""
        return self._replace_metadata(lattice=lattice)

    def with_offsets(self, offsets: Array) -> "Cube":
        """Return this cube with other `offsets`."""
        return self._replace_metadata(offsets=offsets)
