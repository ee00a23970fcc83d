"""Events: the connected components of each regime in time and space, with the drift of their centres."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

from chronotope.data.geometry.lattice import NO_SITE
from chronotope.models.regime_raster import Raster, compute_coverage
from chronotope.numerics.arrays import Array

MIN_RESULTANT_LENGTH = 0.3
"""The mean resultant length of an arc over three quarters of a circle. A more even distribution has no centre."""


class Events(NamedTuple):
    """One entry for each event, in units of steps and cells."""

    regimes: Array
    starts: Array
    durations: Array
    sizes: Array
    centres: Array
    """(event, axis): the mean index. On a periodic axis it is the circular mean, or NaN if the event encircles it."""
    drifts: Array
    """(event, axis): the least-squares slope of the centre against time. It is NaN for an event of one step."""


def _label_components(mask: Array, raster: Raster) -> Array:
    """Number the face-connected components of `mask` (time, *space) from 0, and return those of its true entries."""
    structure = scipy.ndimage.generate_binary_structure(mask.ndim, 1)
    if not raster.is_spatial:
        structure[:, [0, 2]] = False
    components, count = scipy.ndimage.label(mask, structure)
    edges = [components.take([0, -1], axis).swapaxes(0, axis) for axis in np.flatnonzero(raster.is_periodic)]
    pairs = np.hstack([np.empty((2, 0), int), *(edge.reshape(2, -1) for edge in edges)])
    pairs = pairs[:, pairs.all(axis=0)] - 1
    graph = scipy.sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    return np.asarray(scipy.sparse.csgraph.connected_components(graph, directed=False)[1][components[mask] - 1])


def fill_missing_labels(labels: Array, raster: Raster, radii: Array) -> Array:
    """Give each −1 of `labels` (time, *space) the commonest label within `radii`, if any. Masked cells keep −1."""
    is_gap = (labels < 0) & (raster.cells != NO_SITE)
    if not is_gap.any():
        return labels
    # Half of one sample allows for rounding error.
    fractions = [np.full(np.count_nonzero(is_gap), 0.5 / np.prod(2 * radii + 1), np.float32)]
    for regime in range(labels.max() + 1):
        fractions.append(compute_coverage(labels[None] == regime, radii, raster.is_periodic, "constant")[0][is_gap])
    filled = labels.copy()
    filled[is_gap] = np.argmax(fractions, axis=0) - 1
    return filled


def _compute_circular_path(indices: Array, frames: Array, size: int) -> Array:
    """Return the unwrapped circular mean of the `indices` of each of the `frames`, or NaN where it is undefined."""
    angles = 2 * np.pi * indices / size
    resultants = np.bincount(frames, np.cos(angles)) + 1j * np.bincount(frames, np.sin(angles))
    has_centre = np.abs(resultants) >= MIN_RESULTANT_LENGTH * np.bincount(frames)
    path = np.full(len(resultants), np.nan)
    path[has_centre] = np.unwrap(np.angle(resultants[has_centre])) * size / (2 * np.pi)
    return path


def _fit_lines(path: Array, times: Array, events: Array, sizes: Array) -> tuple[Array, Array]:
    """Return each event's mean of `path` (frame) and its slope against `times`, with the frames weighted by `sizes`.

    Frames where `path` is NaN are omitted. Both results are NaN if those hold most of the event.
    """
    weights = np.where(np.isnan(path), 0, sizes)
    totals = np.bincount(events, weights)
    totals[2 * totals < np.bincount(events, sizes)] = np.nan

    def average_frames(values: Array) -> Array:
        return np.asarray(np.bincount(events, weights * np.nan_to_num(values)) / totals)

    lags = times - average_frames(times)[events]
    lag_variances = np.where(np.bincount(events, weights > 0) > 1, average_frames(lags**2), np.nan)
    return average_frames(path), average_frames(path * lags) / lag_variances


def find_events(mask: Array, is_observed: Array, regime: int, raster: Raster) -> Events:
    """Find the events of one `regime` in `mask` (time, *space), which has no jump in time and some observed entry.

    The entries that are not observed connect the others, and count in no statistic.
    """
    components = np.unique(_label_components(mask, raster)[is_observed[mask]], return_inverse=True)[1]
    times, cells = np.nonzero((mask & is_observed).reshape(len(mask), -1))
    # A frame is one event at one time. The frames are sorted by event, and then by time.
    frame_keys, frames, frame_sizes = np.unique(components * len(mask) + times, return_inverse=True, return_counts=True)
    frame_events, frame_times = np.divmod(frame_keys, len(mask))
    frame_counts = np.bincount(frame_events)
    last_frames = np.cumsum(frame_counts) - 1
    starts = frame_times[last_frames - frame_counts + 1]

    centres = []
    drifts = []
    for axis, indices in enumerate(np.unravel_index(cells, mask.shape[1:]), 1):
        size = mask.shape[axis]
        if raster.is_periodic[axis]:
            path = _compute_circular_path(indices, frames, size)
        else:
            path = np.bincount(frames, indices) / frame_sizes
        centre, drift = _fit_lines(path, frame_times, frame_events, frame_sizes)
        centres.append(centre % size)
        drifts.append(drift)
    return Events(
        regimes=np.full(len(starts), regime),
        starts=starts,
        durations=frame_times[last_frames] - starts + 1,
        sizes=np.bincount(components),
        centres=np.column_stack(centres),
        drifts=np.column_stack(drifts),
    )
