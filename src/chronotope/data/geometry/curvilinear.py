"""Cell areas of a curvilinear grid, or of each tile of a cubed sphere, by finite differences of the cell centres."""

import numpy as np
import pandas as pd

from chronotope.data.geometry.spacing import MIN_GAP_RATIO
from chronotope.numerics.arrays import Array


def mask_placeholder_points(points: Array, has_data: Array) -> Array:
    """Set the unit vectors `points` (…, 3) to NaN at cells that have no data and share one position.

    NEMO and other models write 0 or −1 as the coordinates of land cells that were assigned to no processor.
    """
    is_masked = ~has_data & np.isfinite(points[..., 0])
    _, inverse, counts = np.unique(points[is_masked].round(9), axis=0, return_inverse=True, return_counts=True)
    is_placeholder = np.zeros(has_data.shape, bool)
    is_placeholder[is_masked] = counts[inverse.ravel()] > 1
    return np.where(is_placeholder[..., None], np.nan, points)


def _compute_side_vectors(points: Array, axis: int) -> Array:
    """Average the steps from each cell to its two neighbours along `axis`, excluding any step that spans a gap."""
    forward_steps = np.diff(points, axis=axis, append=np.nan)
    steps = np.stack([forward_steps, np.roll(forward_steps, 1, axis)])
    lengths = np.linalg.norm(steps, axis=-1, keepdims=True)
    lengths[lengths == 0] = np.nan
    is_usable = lengths < MIN_GAP_RATIO * np.fmin(*lengths)
    counts = is_usable.sum(axis=0)
    return np.asarray(np.where(is_usable, steps, 0).sum(axis=0) / np.where(counts, counts, np.nan))


def _compute_median_step(points: Array, axis: int) -> float:
    lengths = np.linalg.norm(np.diff(points, axis=axis), axis=-1)
    lengths = lengths[lengths > 0]
    return float(np.median(lengths)) if lengths.size else np.inf


def compute_cell_areas(points: Array) -> Array:
    """Compute the area on the unit sphere of each cell, from the unit vectors `points` (…, 3) of the cell centres.

    The two axes with the smallest median step span the cells. Any other axis indexes tiles.
    """
    import scipy.ndimage

    axes = sorted(range(points.ndim - 1), key=lambda axis: _compute_median_step(points, axis))[:2]
    areas = np.linalg.norm(
        np.cross(_compute_side_vectors(points, axes[0]), _compute_side_vectors(points, axes[1])), axis=-1
    )
    # A cell that has no usable neighbour takes the area of the nearest cell that has one.
    nearest = scipy.ndimage.distance_transform_edt(np.isnan(areas), return_distances=False, return_indices=True)
    # Duplicate cells, as in the halo of a periodic ocean grid, divide their area equally.
    position_hashes = points.round(8).reshape(-1, 3) @ np.pi ** np.arange(3)
    position_ids = pd.factorize(position_hashes, use_na_sentinel=False)[0]
    multiplicities = np.bincount(position_ids)[position_ids].reshape(areas.shape)
    multiplicities = np.where(np.isnan(points[..., 0]), 1, multiplicities)
    return np.asarray(areas[tuple(nearest)] / multiplicities)
