"""Compression of long delay windows by principal component analysis, with the loss measured on a held-out sample."""

import attrs
import numpy as np

from chronotope.base.logs import get_logger
from chronotope.base.runtime import spans, tracked
from chronotope.numerics.arrays import Array
from chronotope.numerics.hankel import Trajectory
from chronotope.numerics.pca import fit_pca
from chronotope.numerics.points import GeometryCache, Points
from chronotope.numerics.windows import LONG_WINDOW_SIZE, Windows

logger = get_logger(__name__)

MAX_LOST_VARIANCE = 2e-4
"""The maximum fraction of the temporal variance that compression may discard, measured on a held-out sample."""
MAX_PROJECTED_WINDOWS = 2**18
"""The number of windows up to which all are projected once. The samples of an automatic fit draw about as many."""
MAX_PROJECTED_ENTRIES = 2**26
"""The largest total size of those vectors, which is 0.27 GB in float32."""
PILOT_SAMPLE_SIZE = 512
"""The number of windows in the first sample. Its PCA takes a sixtieth of the time for 2,048 windows."""
NOISE_FLOOR_RATIO = 0.8
"""The ratio of the loss at 256 directions to the loss at 128 above which the remainder counts as noise.

Three more doublings at this ratio would not even halve the loss.
"""


def compressed(points: Points) -> Points:
    """Express points in the leading principal directions of their windows.

    Parameters
    ----------
    points
        The points to compress.

    Returns
    -------
    Points
        The points with shorter vectors, or with unchanged ones if the data are too noisy to compress.
    """
    windows = points.windows
    if windows.basis is not None or windows.size <= 32 or points.tabulated:
        return points
    if windows.cache.compressed is None:
        basis = _fit_basis(points)
        windows.cache.compressed = windows.to_basis(basis)
        if basis is not None:
            windows.cache.compressed.cache.coordinates = _project_all_windows(windows.cache.compressed, basis)
    if points.geometry.compressed is None:
        points.geometry.compressed = attrs.evolve(points, windows=windows.cache.compressed, geometry=GeometryCache())
    return points.geometry.compressed


def _fit_basis(points: Points) -> Array | None:
    """Return the fewest principal directions that lose at most `MAX_LOST_VARIANCE`, or None if none suffice.

    A small pilot sample decides if it shows a low rank or a noise floor. Otherwise a large sample does.
    """
    window_size = points.windows.size
    full_size = int(np.clip(2**26 // window_size, 256, 2048))
    use_pilot = min(full_size, window_size) >= 2 * PILOT_SAMPLE_SIZE
    sample_sizes = [PILOT_SAMPLE_SIZE, full_size] if use_pilot else [full_size]
    for sample_size in sample_sizes:
        directions, losses = _fit_sample_pca(points, sample_size)
        max_rank = None if sample_size == full_size else sample_size // 4
        sufficient_indices = np.flatnonzero(losses[:max_rank] <= MAX_LOST_VARIANCE)
        if len(sufficient_indices):
            rank = sufficient_indices[0] + 1
            logger.debug(
                "Selected compression rank=%d of %d: it loses %.2g of the held-out variance (at most %.2g).",
                rank,
                window_size,
                losses[rank - 1],
                MAX_LOST_VARIANCE,
            )
            return np.ascontiguousarray(directions[:, :rank])
        # Noise sets a floor on the loss, which twice as many directions hardly lower.
        if len(losses) and losses[-1] > max(NOISE_FLOOR_RATIO * losses[len(losses) // 2], 10 * MAX_LOST_VARIANCE):
            break
    return None


def _compute_principal_directions(sample: Array) -> Array:
    """Compute the leading principal directions of `sample` (window, coordinate), as orthonormal columns."""
    sample_size, window_size = sample.shape
    is_wide = sample_size < window_size
    # A wide sample's directions are combinations of its rows, which become linearly dependent at the rounding level.
    cutoff = max(10 * float(np.finfo(sample.dtype).eps), 1e-9) if is_wide else 1e-9
    max_rank = min(window_size * 2 // 3, sample_size // 2)
    return fit_pca(sample, max_rank, cutoff)


def _fit_sample_pca(points: Points, sample_size: int) -> tuple[Array, Array]:
    """Return a sample's principal directions, as columns, and the fraction of held-out variance lost at each rank."""
    windows = points.windows
    series = windows.tracks.series
    rng = np.random.default_rng(0)
    training = points.spread(sample_size, rng)
    test = points.spread(sample_size // 2, rng)
    directions = _compute_principal_directions(windows.gather_rows(series, training.track, training.time))
    held_out = windows.gather_rows(series, test.track, test.time)
    captured_energy = np.cumsum(np.square(held_out @ directions).sum(axis=0, dtype=float))
    lost_energy = (np.square(held_out).sum(dtype=float) - captured_energy) / (len(test) * windows.delays)
    # The loss is relative to the temporal variance, because differences between sites can be far larger.
    time_stride = max(1, series.shape[1] // 1024)
    subsample = series[:, ::time_stride][np.unique(training.track[::8])]
    temporal_variance = subsample.var(axis=1, dtype=float).sum(axis=1).mean()
    return directions, lost_energy / max(temporal_variance, 1e-300)


def _project_all_windows(windows: Windows, basis: Array) -> tuple[Array, Array] | None:
    """Return the vectors and the squared norms of all `windows`, by `Windows.get_indices`, or None if too many."""
    series = windows.tracks.series
    end_times = np.arange(windows.span - 1, series.shape[1])
    if len(series) == 1 and windows.size > LONG_WINDOW_SIZE:
        hankel_matrix = Trajectory(series[0], windows.delays, windows.stride)
        filters = basis.reshape(windows.delays, series.shape[2], -1)[::-1] * windows.delays**-0.5
        vectors = np.empty((len(end_times), windows.rank), series.dtype)
        for columns in tracked(spans(windows.rank, 64), "Compressing windows"):
            vectors[:, columns] = hankel_matrix.apply(filters[..., columns])[end_times[0] :]
        return vectors, np.vecdot(vectors, vectors)
    window_count = len(series) * len(end_times)
    if window_count > min(MAX_PROJECTED_WINDOWS, MAX_PROJECTED_ENTRIES // windows.rank):
        return None
    tracks = np.arange(len(series)).repeat(len(end_times))
    return windows.compute_coordinates(series, tracks, np.tile(end_times, len(series)))
