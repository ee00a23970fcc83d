"""Stratified sampling of equal blocks in time and space, which bounds the cost of a fit."""

import itertools
import math

import attrs
import numpy as np

from chronotope.base.integers import ceil_div
from chronotope.data.geometry.lattice import NO_SITE
from chronotope.models.regime_raster import Raster, list_segments
from chronotope.numerics.arrays import Array, computed

MAX_SAMPLE_VALUES = 2**22
"""A field with more values is sampled."""
BLOCK_SAMPLES = 2**18
"""The size of a sampled block: 512² on a line, and 64³ on a plane."""
MIN_BLOCKS = 4


@attrs.frozen(kw_only=True, eq=False)
class BlockSample:
    """The positions of the blocks. A block has no jump in time, and one from a short segment is padded with NaN."""

    raster: Raster
    shape: tuple[int, ...]
    """The size of a block in time and along each axis of the raster."""
    windows: list[tuple[slice, ...]]
    """The slices of each block, along the same axes."""

    @classmethod
    def draw(cls, raster: Raster, follows: Array, width: int, rng: np.random.Generator) -> "BlockSample":
        """Tile a field that has `width` values at each sample, and keep as many tiles as `MAX_SAMPLE_VALUES` allows."""
        segments = list_segments(follows)
        lengths = np.array([segment.stop - segment.start for segment in segments])
        shape = np.array([np.median(lengths.repeat(lengths)), *raster.cells.shape], int)
        if shape.prod() * width > MAX_SAMPLE_VALUES:
            caps = np.arange(1, shape.max() + 1)
            volumes = np.minimum(shape, caps[:, None]).prod(axis=1)
            shape = np.minimum(shape, caps[volumes <= BLOCK_SAMPLES][-1])

        time_tiles = [tile for segment in segments for tile in _list_tiles(segment, int(shape[0]))]
        axis_tiles = map(_list_tiles, (slice(0, size) for size in raster.cells.shape), shape[1:].tolist())
        space_tiles = list(itertools.product(*axis_tiles))
        site_counts = [np.count_nonzero(raster.cells[tile] != NO_SITE) for tile in space_tiles]
        sizes = np.outer([tile.stop - tile.start for tile in time_tiles], site_counts).ravel()
        block_count = max(MAX_SAMPLE_VALUES // (math.prod(shape.tolist()) * width), MIN_BLOCKS)
        indices = np.flatnonzero(sizes)
        if len(indices) > block_count:
            quantiles = (np.arange(block_count) + rng.random(block_count)) / block_count
            indices = np.unique(np.searchsorted(np.cumsum(sizes), quantiles * sizes.sum(), side="right"))
        windows = [(time_tiles[index // len(space_tiles)], *space_tiles[index % len(space_tiles)]) for index in indices]
        return cls(raster=raster, shape=tuple(shape.tolist()), windows=windows)

    @property
    def is_periodic(self) -> tuple[bool, ...]:
        """For each axis, whether a block spans all of a periodic axis."""
        is_whole = np.equal(self.shape, (0, *self.raster.cells.shape))
        return tuple((is_whole & self.raster.is_periodic).tolist())

    def extract_blocks(self, values: Array) -> Array:
        """Load the blocks (block, time, *space, channel) of `values` (time, site, channel)."""
        parts = computed(*(self.raster.arrange_values(values[window[0]], window[1:]) for window in self.windows))
        blocks = np.full((len(parts), *self.shape, values.shape[2]), np.nan, values.dtype)
        for block, part in zip(blocks, parts, strict=True):
            block[: len(part)] = part
        return blocks

    def extract_weights(self, site_weights: Array) -> Array:
        """Return the `site_weights` in each block, shaped (block, 1, *space), with 0 at masked cells."""
        cell_weights = np.where(self.raster.cells == NO_SITE, 0, site_weights[self.raster.cells])
        return np.stack([cell_weights[window[1:]] for window in self.windows])[:, None]


def _list_tiles(extent: slice, size: int) -> list[slice]:
    """Cover `extent` with the fewest evenly spaced slices of `size`, or with itself if it is shorter."""
    count = ceil_div(extent.stop - extent.start, size)
    starts = np.linspace(extent.start, extent.stop - size, count).round().astype(int).tolist()
    return [slice(start, min(start + size, extent.stop)) for start in starts]
