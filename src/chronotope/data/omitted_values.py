"""`OmittedValues`: the placeholder for the values of a training field that a saved file does not contain."""

from typing import Any, NoReturn

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.numerics.arrays import Array, computed, map_over_time, reduce_over_time

MIN_CHECKSUM_TERMS = 1024
"""The minimum number of values in one checksum, so that the checksums do not disclose a field of few sites."""
CHECKSUM_TOLERANCE = 1e-3
"""The root mean square difference, in standard deviations, that is attributed to rounding in the preprocessing."""
START_LENGTH = 3
"""The number of snapshots that identify the start of a record without times."""


def compute_site_statistics(values: Array, sites: Array | slice = slice(None)) -> Array:
    """Return the peak magnitude and the root mean square of some `sites` of `values`, shaped (2, site, channel)."""
    if isinstance(values, OmittedValues):
        return values.site_statistics[:, sites].astype(float)

    def reduce_block(times: slice) -> tuple[Array, Array]:
        block = values[times][:, sites].astype(float)
        return np.abs(block).max(axis=0), np.square(block).sum(axis=0)

    peaks, square_sums = reduce_over_time(reduce_block, values, [np.maximum, np.add])
    return np.stack([peaks, np.sqrt(square_sums / len(values))])


def _compute_checksum_weights(count: int) -> Array:
    """Return `count` weights of ±1. They follow a chirp, so no smooth pattern cancels them."""
    return np.asarray(np.sign(np.cos(np.arange(count, dtype=float) ** 2)))


def _compute_snapshot_checksums(values: Array) -> Array:
    """Return a weighted sum (time) of each snapshot, scaled like the root mean square of its values."""
    weights = _compute_checksum_weights(values[0].size) / np.sqrt(values[0].size)
    snapshots = values.reshape(len(values), -1)
    return computed(map_over_time(lambda times: snapshots[times] @ weights, snapshots, (len(values),), float))[0]


def _compute_block_checksums(values: Array) -> Array:
    """Combine the snapshots' checksums over blocks of times that hold at least `MIN_CHECKSUM_TERMS` values."""
    terms = _compute_snapshot_checksums(values) * _compute_checksum_weights(len(values))
    block_count = int(np.clip(values.size // MIN_CHECKSUM_TERMS, 1, len(values)))
    return np.array([block.sum() / np.sqrt(len(block)) for block in np.array_split(terms, block_count)])


def _compute_start_checksums(values: Array) -> Array:
    if isinstance(values, OmittedValues):
        return values.start_checksums
    return _compute_snapshot_checksums(values[:START_LENGTH])


def _are_checksums_equal(first: Array, second: Array, variance: float) -> bool:
    return bool(np.allclose(first, second, rtol=0, atol=CHECKSUM_TOLERANCE * variance**0.5))


def has_same_start(values: Array, training_values: Array, variance: float) -> bool:
    """Return whether `values` start with the same snapshots as `training_values`, which have this `variance`."""
    count = min(len(values), len(training_values))
    checksums = [_compute_start_checksums(item)[:count] for item in (values, training_values)]
    return _are_checksums_equal(checksums[0], checksums[1], variance)


@attrs.frozen(kw_only=True, eq=False)
class OmittedValues:
    """The shape and the checksums of an array (time, site, channel). Reading its values raises an error.

    The checksums are linear in the values, since another machine may round the preprocessing differently.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    checksums: Array
    start_checksums: Array
    site_statistics: Array
    """The result of `compute_site_statistics`, with which new data are compared."""

    @classmethod
    def from_values(cls, values: Array) -> "OmittedValues":
        return cls(
            shape=tuple(map(int, values.shape)),
            dtype=values.dtype,
            checksums=_compute_block_checksums(values),
            start_checksums=_compute_start_checksums(values),
            site_statistics=compute_site_statistics(values).astype(values.dtype),
        )

    def verify_values(self, values: Array, variance: float) -> None:
        """Raise an error unless `values` are those that were omitted, which had this `variance`."""
        if len(values) != len(self):
            reason = f"it has {len(values):,} times, not {len(self):,}"
        elif not _are_checksums_equal(_compute_block_checksums(values), self.checksums, variance):
            reason = "its values have another checksum"
        else:
            return
        raise ChronotopeError(
            f"`data` (--data) is not the field that this result was fitted to: {reason}. To apply the result to other "
            "data, pass those to `transform`."
        )

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, *shape: int) -> "OmittedValues":
        return attrs.evolve(self, shape=np.broadcast_to(0, self.shape).reshape(*shape).shape)

    def raise_error(self, *_: object, **__: object) -> NoReturn:
        raise ChronotopeError(
            "This needs the training field, which the saved result does not contain. Supply it with "
            "ct.load(path, data=...) (--data FILE), or save the result with include_data=True (--include-data)."
        )

    __array__ = __getitem__ = __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = raise_error

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        self.raise_error()
