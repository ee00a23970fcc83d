"""Out-of-core VSA on a Dask array: lattice sampling of windows from its chunks, and a blockwise Nyström extension."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from chronotope.data.cube import Cube
from chronotope.interfaces.view import View
from chronotope.models.basis import Basis
from chronotope.models.kernel_map import KernelMap
from chronotope.numerics.arrays import Array, computed, is_lazy
from chronotope.numerics.points import Points, draw_sobol_points
from chronotope.numerics.windows import Tracks

MAX_BLOCK_POINTS = 2**19
"""Maximum number of points in one task. With their modes, they occupy some tens of megabytes."""


def is_applicable(view: View, cube: Cube) -> bool:
    """Test whether the sites of `cube` can be processed blockwise. An embedding with features needs all at once."""
    return view.per_site and is_lazy(cube.values) and view.embedding.plain_windows


def compute_pool_size(span: int) -> int:
    """Return the number of sampled windows of `span` samples that represent a field in the eigenproblem."""
    return int(np.clip(2**25 // span, 2**15, 2**18))


@attrs.frozen(eq=False)
class _BlockLayout:
    """The block structure of an array with halos, and the metadata that converts one block to a cube and a view."""

    time_edges: Array
    """The edges of the blocks in time, excluding their halos."""
    site_edges: Array
    span: int
    is_consecutive: Array
    weights: Array
    is_varying: Array
    view: View

    def convert_block(self, block: Array, block_index: tuple[int, ...]) -> tuple[Cube, View, int]:
        """Return the cube and the view of `block`, and the time index of its first sample, including the halo."""
        start_time = max(int(self.time_edges[block_index[0]]) - self.span, 0)
        sites = slice(self.site_edges[block_index[1]], self.site_edges[block_index[1] + 1])
        is_consecutive = self.is_consecutive[start_time : start_time + len(block)].copy()
        is_consecutive[0] = False
        is_present = np.asarray(~np.isnan(block).any(axis=2))
        view = attrs.evolve(self.view, offsets=self.view.offsets[sites])
        cube = Cube(
            values=np.nan_to_num(block),
            offsets=view.offsets,
            weights=self.weights[sites],
            follows=is_consecutive,
            present=is_present,
            still=~self.is_varying[sites],
        )
        return cube, view, start_time


def _add_halos(cube: Cube, view: View, span: int) -> tuple[Any, _BlockLayout]:
    """Rechunk `cube` so that each block has the windows that end in it, plus one sample on each side for speeds."""
    import dask.array as da

    values: Any = cube.with_gaps()
    block_length = min(max(max(values.chunks[0]), 4 * span), len(values))
    time_edges = np.linspace(0, len(values), max(len(values) // block_length, 1) + 1).astype(int)
    block_width = min(max(MAX_BLOCK_POINTS // block_length, 1), max(values.chunks[1]))
    values = values.rechunk((tuple(np.diff(time_edges).tolist()), block_width, -1))
    site_edges = np.cumsum([0, *values.chunks[1]])
    layout = _BlockLayout(time_edges, site_edges, span, cube.follows, cube.weights, cube.moving, view)
    depth = {0: (span, 1) if len(time_edges) > 2 else 0, 1: 0, 2: 0}
    return da.overlap.overlap(values, depth, boundary="none"), layout


def _extract_block_windows(
    block: Array, layout: _BlockLayout, block_index: tuple[int, int], sites: Array, times: Array
) -> tuple[Array, Array]:
    """Return the values and contiguous counts of the windows at `sites` and `times`, with one sample on each side."""
    cube, view, start_time = layout.convert_block(block, block_index)
    tracks = view.tracks(cube)
    local_sites = sites[:, None] - layout.site_edges[block_index[1]]
    local_times = times[:, None] - start_time + np.arange(-layout.span, 2)
    clipped_times = local_times.clip(0, len(block) - 1)
    contiguous_counts = tracks.age[local_sites, clipped_times] * (local_times == clipped_times)
    contiguous_counts = np.minimum(contiguous_counts, np.arange(1, layout.span + 3)).astype(np.int32)
    return tracks.series[local_sites, clipped_times], contiguous_counts


def _sort_sites_by_content(cube: Cube) -> Array:
    """Return a site order that depends only on their data, through a fixed random projection of each record."""
    time_count, _, channel_count = cube.values.shape
    projection = np.random.default_rng(0).standard_normal((time_count, 1, channel_count))
    (keys,) = computed((cube.values * projection).sum(axis=(0, 2)))
    return np.lexsort((cube.weights, *cube.offsets.T, keys))


def _sample_window_indices(cube: Cube, window_ends: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the sites and times of `count` windows on a random lattice, with sites in proportion to their weights."""
    site_quantiles, time_quantiles = draw_sobol_points(count, rng)
    site_order = _sort_sites_by_content(cube)
    cumulative_weights = np.cumsum((cube.weights * cube.moving)[site_order])
    ranks = np.searchsorted(cumulative_weights, site_quantiles * cumulative_weights[-1]).clip(0, len(site_order) - 1)
    times = window_ends[(time_quantiles * len(window_ends)).astype(int)]
    order = np.lexsort((times, ranks))
    return site_order[ranks[order]], times[order]


def _gather_windows(blocks: Any, layout: _BlockLayout, sites: Array, times: Array) -> tuple[Array, Array]:
    """Apply `_extract_block_windows` with one task per block, and return the results in the order of `sites`."""
    from dask.base import compute
    from dask.delayed import delayed

    rows = np.searchsorted(layout.time_edges, times, "right") - 1
    columns = np.searchsorted(layout.site_edges, sites, "right") - 1
    order = np.lexsort((columns, rows))
    groups = np.split(order, np.flatnonzero(np.diff(rows[order]) | np.diff(columns[order])) + 1)
    delayed_blocks = blocks.to_delayed()
    delayed_layout = delayed(layout, traverse=False)
    tasks = []
    for group in groups:
        block_index = (int(rows[group[0]]), int(columns[group[0]]))
        block = delayed_blocks[*block_index, 0]
        tasks.append(delayed(_extract_block_windows)(block, delayed_layout, block_index, sites[group], times[group]))
    # Later stages sample the pool by index, so its order must not depend on the chunks.
    inverse_order = np.argsort(order)
    series, contiguous_counts = (np.concatenate(arrays)[inverse_order] for arrays in zip(*compute(*tasks), strict=True))
    return series, contiguous_counts


def sample_windows(cube: Cube, view: View, span: int, rng: np.random.Generator) -> tuple[Points, float]:
    """Sample the windows of a lazy `cube` evenly, one per track, and estimate the total number of usable windows."""
    blocks, layout = _add_halos(cube, view, span)
    window_ends = np.flatnonzero(cube.run_contiguous_counts >= span)
    window_count = len(window_ends) * int(cube.moving.sum())
    # Constant sites and several channels make a field large without adding windows. A pool is a proper subset of them.
    pool_size = min(compute_pool_size(span), window_count - 1)
    sites, times = _sample_window_indices(cube, window_ends, pool_size, rng)
    series, contiguous_counts = _gather_windows(blocks, layout, sites, times)
    tracks = Tracks(
        series=series,
        weights=np.ones(len(series)),
        age=contiguous_counts,
        wanted=np.arange(span + 2) == span,
        share=len(series) / window_count,
    )
    points = view.embedding.embed(tracks)
    return points, window_count * len(points) / len(series)


def _evaluate_block(block: Array, layout: _BlockLayout, functions: KernelMap, block_id: tuple[int, ...] = ()) -> Array:
    """Return the modes (time, site, mode + 1) of one block, without its halo. Dask passes `block_id` by name.

    The last column is a status: 0 for no usable window, 1 for a usable window, and 2 for an outlier.
    """
    cube, view, start_time = layout.convert_block(block, block_id)
    start, stop = layout.time_edges[block_id[0] : block_id[0] + 2] - start_time
    cube = attrs.evolve(cube, wanted=np.arange(len(block)) >= start)
    basis, is_outlier = functions.evaluate_on_cube(view, cube)
    status = basis.usable.astype(np.int8) + is_outlier
    packed = np.concatenate([basis.values, status[..., None]], axis=2)
    return packed[:, start:stop].transpose(1, 0, 2)


def evaluate_lazily(view: View, functions: KernelMap, cube: Cube) -> tuple[Basis, Array]:
    """Return the result of `KernelMap.evaluate_on_cube` as Dask arrays, which are computed block by block."""
    from dask.delayed import delayed

    windows = functions.extension.support.windows
    blocks, layout = _add_halos(cube, view, windows.span)
    mode_count = functions.extension.coefficients.shape[1]
    packed = blocks.map_blocks(
        _evaluate_block,
        delayed(layout, traverse=False),
        delayed(functions, traverse=False),
        chunks=(tuple(np.diff(layout.time_edges).tolist()), blocks.chunks[1], (mode_count + 1,)),
        meta=np.empty((0, 0, 0), view.dtype),
    ).transpose(1, 0, 2)
    status = packed[..., -1]
    basis = Basis(
        values=packed[..., :-1],
        usable=status > 0,
        density=np.ones_like(status),
        weights=cube.weights,
        delays=windows.delays,
        stride=windows.stride,
    )
    return basis, status > 1


def chunk_basis(basis: Basis, cube: Cube) -> Basis:
    """Convert the values of an in-memory `basis` to a Dask array with the chunks of the lazy `cube`."""
    import dask.array as da

    chunks = cube.values.chunks[1::-1]  # type: ignore[attr-defined]
    return attrs.evolve(basis, values=da.from_array(basis.values, (*chunks, -1)))
