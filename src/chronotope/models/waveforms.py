"""The waveforms of modes of time and site: projections of the field's windows on the duals, and their overlap-add.

A track's windows never reach into another track, so the tracks of a block are joined end to end, and one Hankel matrix
serves them all. A window's columns are the channels of each site in its patch, and `neighbours` (site, neighbour)
lists those sites, with the site itself first.
"""

from typing import Any, NamedTuple

import numpy as np

from chronotope.base.runtime import parallel, spans
from chronotope.data.cube import Cube
from chronotope.interfaces.view import View
from chronotope.models.basis import Basis
from chronotope.numerics.arrays import Array, computed, is_lazy
from chronotope.numerics.hankel import MAX_DIRECT_DELAYS, Trajectory
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import gram
from chronotope.numerics.whitening import compute_whitening_matrix
from chronotope.numerics.windows import compute_window_sums

BLOCK_SIZE = 2**19
"""The number of values in the largest array of one task."""
LAZY_BLOCK_SIZE = 2**25
"""The number of mode values that one pass over Dask chunks loads."""
REGRESSION_SAMPLE_SIZE = 4096
"""The number of windows on which the modes are regressed. The sampling error of R² is then about 0.02 or less."""
MAX_REGRESSORS = 1024
"""The number of random combinations of sampled windows to which a longer window is reduced before the regression."""


class WindowStatistics(NamedTuple):
    """The relation of some modes to the windows of their field."""

    waveforms: Array
    """The projections (lag, column, mode) of the windows on the dual modes, with the newest lag first."""
    mean: Array
    """The projection (lag, column) on the dual of the constant function."""
    variance_fractions: Array
    """The fraction (mode) of the windows' variance that each mode explains alone."""
    linear_fractions: Array
    """The fraction (mode) of each mode's variance that a linear filter of its window explains."""


class _BlockSums(NamedTuple):
    """What one block of tracks contributes to the statistics."""

    products: Array
    """The products (lag, column + 2, 2 · (mode + 1)) of (window, squares, 1) with (φ, 1) under ρ and under ρπ."""
    sample_windows: Array
    sample_modes: Array
    sample_weights: Array


def _sum_block(series: Array, basis: Basis, sample_rate: float, seed: int) -> _BlockSums:
    """Project the windows of `series` (track, time, column) on the in-memory `basis`, and draw a sample of them."""
    dtype = basis.values.dtype
    modes = basis.values.reshape(basis.usable.size, -1)
    mode_count = modes.shape[1]
    weights = (basis.usable * basis.weights[:, None]).ravel()
    functions = np.empty((len(modes), 2, mode_count + 1), dtype)
    functions[:, 0, -1] = weights
    np.multiply(modes, functions[:, 0, -1:], out=functions[:, 0, :-1])
    np.multiply(functions[:, 0], np.where(basis.usable, basis.density, 0).reshape(-1, 1), out=functions[:, 1])

    samples = series.reshape(len(modes), -1).astype(dtype)
    columns = np.column_stack([samples, np.vecdot(samples, samples), np.ones(len(samples), dtype)])
    products = Trajectory(columns, basis.delays, basis.stride).project(functions.reshape(len(modes), -1))

    is_sampled = np.random.default_rng(seed).random(len(modes), np.float32) < sample_rate
    ends = np.flatnonzero(is_sampled & (weights > 0))
    windows = samples[ends[:, None] - np.arange(0, basis.span, basis.stride)]
    windows = windows.reshape(len(ends), basis.delays * samples.shape[1])
    return _BlockSums(products.astype(float), windows, modes[ends], weights[ends])


def _compute_linear_fractions(windows: Array, modes: Array, weights: Array) -> Array:
    """Return the adjusted R² of the weighted least-squares regression of each of `modes` on `windows`."""
    weights = weights / weights.sum()
    windows = windows - (weights @ windows).astype(windows.dtype)
    modes = modes - weights @ modes
    if windows.shape[1] > MAX_REGRESSORS:
        combinations = np.random.default_rng(0).standard_normal((len(windows), MAX_REGRESSORS)).astype(windows.dtype)
        windows = windows @ gram(windows, combinations).astype(windows.dtype) / len(windows)
    cutoff = 100 * float(np.finfo(windows.dtype).eps)
    whitening = compute_whitening_matrix(gram(windows, weights=weights), relative_cutoff=cutoff)
    explained = np.square(whitening.T @ gram(windows, modes.astype(windows.dtype), weights)).sum(axis=0)
    unexplained = 1 - explained / (weights @ modes**2).clip(1e-300)
    degrees_of_freedom = max(len(windows) - 1 - whitening.shape[1], 1)
    return np.asarray(1 - unexplained * (len(windows) - 1) / degrees_of_freedom).clip(0, 1)


def compute_window_statistics(
    series: Array, scale: float, basis: Basis, dual_scales: Array, neighbours: Array | None = None
) -> WindowStatistics:
    """Project the windows of `series` (track, time, channel) on the modes in `basis` and on their duals.

    The explained variance is equation 32 of the VSA paper, summed over the whole window. `scale` is the typical size of
    `series`, which keeps float32 squares within range. Dask arrays are loaded a few tracks at a time.
    """
    track_count, time_count, mode_count = basis.values.shape
    (point_count,) = computed(basis.usable.sum())
    sample_rate = REGRESSION_SAMPLE_SIZE / float(point_count)
    tracks_per_block = max(BLOCK_SIZE // (time_count * (mode_count + 1)), 1)
    tracks_per_pass = max(LAZY_BLOCK_SIZE // (time_count * mode_count), 1) if is_lazy(basis.values) else track_count
    if neighbours is not None:
        (series,) = computed(series)

    products: Any = 0
    samples = []
    for group in spans(track_count, tracks_per_pass):
        group_basis = basis.select_tracks(group).load_arrays()
        (group_series,) = computed(series[group])

        def sum_tracks(
            tracks: slice, group: slice = group, basis: Basis = group_basis, values: Array = group_series
        ) -> _BlockSums:
            block = values[tracks] if neighbours is None else series[neighbours[group][tracks]].swapaxes(1, 2)
            return _sum_block(block / scale, basis.select_tracks(tracks), sample_rate, group.start + tracks.start)

        for block_sums in parallel(sum_tracks, spans(len(group_series), tracks_per_block)):
            products = products + block_sums.products
            samples.append(block_sums[1:])

    on_modes, on_duals = np.split(products / products[0, -1, mode_count], 2, axis=2)
    window_mean = on_modes[:, :-2, -1]
    covariances = on_modes[:, :-2, :-1] - window_mean[..., None] * on_modes[0, -1, :-1]
    total_variance = on_modes[:, -2, -1].sum() - np.square(window_mean).sum()
    dual_mean = on_duals[:, :-2, -1] / on_duals[0, -1, -1]
    waveforms = (on_duals[:, :-2, :-1] - dual_mean[..., None] * on_duals[0, -1, :-1]) * dual_scales
    return WindowStatistics(
        waveforms=waveforms * scale,
        mean=dual_mean * scale,
        variance_fractions=np.square(covariances).sum(axis=(0, 1)) / total_variance,
        linear_fractions=_compute_linear_fractions(*(np.concatenate(arrays) for arrays in zip(*samples, strict=True))),
    )


def compute_cube_statistics(
    cube: Cube, view: View, basis: Basis, dual_scales: Array, neighbours: Array | None
) -> WindowStatistics:
    """Apply `compute_window_statistics` to the sites of `cube`, with the offsets of `view`."""
    series = cube.values + view.offsets.astype(cube.values.dtype) if view.offsets.any() else cube.values
    return compute_window_statistics(series.transpose(1, 0, 2), cube.variance**0.5, basis, dual_scales, neighbours)


def compute_pool_statistics(
    points: Points, modes: Array, density: Array, dual_scales: Array, scale: float
) -> WindowStatistics:
    """Apply `compute_window_statistics` to separate windows, each taken as one sample with a column for each lag."""
    windows = points.windows
    series = windows.tracks.series
    lags = np.arange(0, windows.span, windows.stride)
    # The tracks were divided by this factor, to make a distance the mean over the channels.
    samples = series[points.track[:, None], points.time[:, None] - lags] * series.shape[2] ** 0.5
    basis = Basis(
        values=modes[:, None],
        usable=np.ones((len(points), 1), bool),
        density=density[:, None],
        weights=points.weights,
        delays=1,
        stride=1,
    )
    return compute_window_statistics(samples.reshape(len(points), 1, -1), scale, basis, dual_scales)


def _average_in_memory(
    functions: Array, usable: Array, waveforms: Array, stride: int, neighbours: Array | None
) -> Array:
    site_count, time_count, function_count = functions.shape
    delays, patch_size, channel_count, _ = waveforms.shape
    patterns = waveforms.reshape(delays, -1, function_count)
    values_per_time = function_count * (delays if delays <= MAX_DIRECT_DELAYS else 1) + patterns.shape[1]

    def average_sites(sites: slice) -> tuple[Array, Array]:
        """Return the mean over the lags of each column, and the number of windows in that mean."""
        is_usable = usable[sites].ravel()
        trajectory = Trajectory(np.empty((len(is_usable), patterns.shape[1]), patterns.real.dtype), delays, stride)
        means = trajectory.average(functions[sites].reshape(-1, function_count), patterns, is_usable)
        counts = compute_window_sums(is_usable[::-1], delays, stride)[::-1]
        return means.reshape(-1, time_count, patch_size, channel_count), counts.reshape(-1, time_count, 1)

    blocks = spans(site_count, max(BLOCK_SIZE // (time_count * values_per_time), 1))
    if neighbours is None:
        return np.concatenate([means[:, :, 0] for means, _ in parallel(average_sites, blocks)])
    sums = np.zeros((site_count, time_count, channel_count), patterns.real.dtype)
    totals = np.zeros((site_count, time_count, 1), sums.dtype)
    for sites, (means, counts) in zip(blocks, parallel(average_sites, blocks), strict=True):
        for direction, targets in enumerate(neighbours[sites].T):
            # A missing neighbour was replaced by the site itself, and says nothing about it.
            is_valid = (targets != neighbours[sites, 0]) | (direction == 0)
            np.add.at(sums, targets[is_valid], np.nan_to_num(means[is_valid, :, direction]) * counts[is_valid])
            np.add.at(totals, targets[is_valid], counts[is_valid])
    return sums / np.where(totals > 0, totals, np.nan)


def _average_chunk(
    block: Array, chunk_lengths: tuple[int, ...], arguments: tuple[Any, ...], block_id: tuple[int, ...] = ()
) -> Array:
    """Average one chunk whose last column is the mask of usable windows, and drop its halo. Dask passes `block_id`."""
    waveforms, stride, neighbours = arguments
    # The first windows of a chunk reach back into the previous one, so they need room before them.
    margin = (len(waveforms) - 1) * stride
    padded = np.pad(block, ((0, 0), (margin, 0), (0, 0)))
    averages = _average_in_memory(padded[..., :-1], padded[..., -1].real > 0, waveforms, stride, neighbours)
    return averages[:, margin : margin + chunk_lengths[block_id[1]]]


def average_windows(functions: Array, usable: Array, waveforms: Array, stride: int, neighbours: Array | None) -> Array:
    """Rebuild each usable window, and average the windows that cover each sample.

    A window is `functions` (site, time, function) times `waveforms` (lag, neighbour, channel, function), and only its
    real part is kept. The result (site, time, channel) is NaN where no window covers it, and is lazy if `functions` is.
    """
    if not is_lazy(functions):
        return _average_in_memory(functions, np.asarray(usable), waveforms, stride, neighbours)
    import dask.array as da
    from dask.delayed import delayed

    margin = (len(waveforms) - 1) * stride
    packed = da.concatenate([functions, usable[..., None]], axis=2)
    chunk_lengths = da.overlap.ensure_minimum_chunksize(max(margin, 1), packed.chunks[1])
    packed = packed.rechunk((packed.chunks[0] if neighbours is None else -1, chunk_lengths, -1))
    with_halos = da.overlap.overlap(packed, {0: 0, 1: (0, margin), 2: 0}, boundary="none")
    averages: Array = with_halos.map_blocks(
        _average_chunk,
        chunk_lengths,
        delayed((waveforms, stride, neighbours), traverse=False),
        chunks=(packed.chunks[0], chunk_lengths, (waveforms.shape[2],)),
        meta=np.empty((0, 0, 0), waveforms.real.dtype),
    )
    return averages
