"""`RegimeModel`: the fitted map from a field to the memberships of its regimes."""

import attrs
import numpy as np
import scipy

from chronotope.base.runtime import each, spans
from chronotope.data.cube import Cube
from chronotope.interfaces.view import View
from chronotope.models.regime_background import BACKGROUND_REACH, subtract_background
from chronotope.models.regime_raster import (
    PatchReader,
    Raster,
    compute_coverage,
    flag_observed,
    get_site_values,
    list_filter_modes,
    list_segments,
)
from chronotope.numerics.arrays import Array, is_lazy
from chronotope.numerics.nystrom import Extension
from chronotope.numerics.points import Points
from chronotope.numerics.windows import Tracks

TILE_POINTS = 4096
"""The number of patches that one task reads."""
SLAB_SAMPLES = 2**22
"""The number of samples that are labelled at once, apart from the overlap of consecutive slabs."""
SMOOTHING_REACH = 3
"""The number of standard deviations at which the Gaussian smoothing is truncated."""
COVERAGE_EXPONENT = 4
"""A patch's weight in the smoothing is this power of its coverage, so a few gaps matter little and an edge much."""


def compute_features(view: View, cube: Cube) -> Array:
    """Return the features (time, site, feature) that the embedding of `view` gives `cube`, with NaN where undefined."""
    if view.embedding.plain_windows:
        return get_site_values(cube, view.offsets, view.dtype)
    tracks = view.points(attrs.evolve(cube, still=None)).windows.tracks
    return np.where(tracks.age[..., None] > 0, tracks.series, np.nan).swapaxes(0, 1)


def project_patches(patches: Array, projection: Array) -> Array:
    """Return the coordinates of `patches` along the columns of `projection`, and the norm of what those leave out."""
    coordinates = patches @ projection
    residuals = np.vecdot(patches, patches) / len(projection) - np.vecdot(coordinates, coordinates)
    return np.column_stack([coordinates, np.sqrt(residuals.clip(0))])


def build_points(vectors: Array, previous_vectors: Array) -> Points:
    """Create equally weighted points from `vectors`, whose velocities are the changes from `previous_vectors`."""
    tracks = Tracks(
        series=np.stack([previous_vectors, vectors], axis=1),
        weights=np.full(len(vectors), 1 / len(vectors)),
        age=np.tile(np.array([1, 2], np.int8), (len(vectors), 1)),
        wanted=np.array([False, True]),
    )
    return Points.of_windows(tracks, 1)


@attrs.frozen(kw_only=True, eq=False)
class RegimeModel:
    """Evaluates a kernel function of each patch for each regime, and smooths it over the neighbouring points."""

    offsets: Array
    """(tap, axis): the offsets of a patch's samples from its centre, in time and then along each axis of a `Raster`."""
    radii: Array
    """(axis): the half-width of a patch, which is also the standard deviation of the smoothing."""
    projection: Array
    """(tap · feature, component): the principal directions of the patches, shrunk by their Wiener factors."""
    extension: Extension | None
    """The functions whose local means, plus `intercepts`, are the memberships. It is None for one regime."""
    intercepts: Array
    """(regime)"""
    background_width: int = 0
    """The width in steps of the slow background that is subtracted from the features, or 0."""

    def compute_block_memberships(self, features: Array, is_periodic: tuple[bool, ...]) -> Array:
        """Return the memberships (block, time, *space, regime) of `features` (block, time, *space, feature).

        They are NaN where no patch is within reach of the smoothing.
        """
        shape = (*features.shape[:-1], len(self.intercepts))
        extension = self.extension
        if extension is None:
            return np.ones(shape, np.float32)
        is_observed = flag_observed(features)
        weights = compute_coverage(is_observed, self.radii, is_periodic, "constant") ** COVERAGE_EXPONENT
        reader = PatchReader(subtract_background(features, self.background_width), is_periodic, self.offsets)
        observed_indices = np.flatnonzero(is_observed)
        scores = np.zeros(shape, np.float32)

        def score_patches(rows: slice) -> None:
            indices = np.unravel_index(observed_indices[rows], is_observed.shape)
            patches = (reader.read_patches(np.column_stack(indices), shift) for shift in (0, -1))
            points = build_points(*(project_patches(item, self.projection) for item in patches))
            scores[indices] = (extension.evaluate(points)[0] + self.intercepts) * weights[indices][:, None]

        each(score_patches, spans(len(observed_indices), TILE_POINTS), "Labelling the regimes")
        modes = list_filter_modes((False, *is_periodic, False), "constant")
        scipy.ndimage.gaussian_filter(scores, [0, *self.radii, 0], output=scores, mode=modes, truncate=SMOOTHING_REACH)
        scores.clip(0, out=scores)
        with np.errstate(invalid="ignore"):
            scores /= scores.sum(axis=-1, keepdims=True)
        return scores

    def _compute_slab_memberships(self, features: Array, raster: Raster, times: slice) -> Array:
        blocks = raster.arrange_values(features)[None]
        return raster.extract_sites(self.compute_block_memberships(blocks, raster.is_periodic)[0, times])

    def compute_memberships(self, features: Array, cube: Cube, raster: Raster) -> Array:
        """Return the memberships (time, site, regime) of the `features` of `cube`, with NaN at its gaps.

        The result is lazy if `features` is.
        """
        site_count = features.shape[1]
        overlap = int(self.radii[0]) * (SMOOTHING_REACH + 1) + 1 + BACKGROUND_REACH * self.background_width
        slab_length = max(SLAB_SAMPLES // site_count, 4 * overlap)
        slabs = []
        for segment in list_segments(cube.follows):
            segment_features = features[segment]
            for times in spans(len(segment_features), slab_length):
                start = max(times.start - overlap, 0)
                slab = segment_features[start : times.stop + overlap]
                kept_times = slice(times.start - start, times.stop - start)
                if is_lazy(features):
                    import dask.array as da
                    from dask.delayed import delayed

                    task = delayed(self._compute_slab_memberships)(slab, raster, kept_times)
                    shape = (times.stop - times.start, site_count, len(self.intercepts))
                    slabs.append(da.from_delayed(task, shape, np.float32))
                else:
                    slabs.append(self._compute_slab_memberships(slab, raster, kept_times))
        memberships = np.concatenate(slabs)
        return memberships if cube.present is None else np.where(cube.present[..., None], memberships, np.nan)


def compute_labels(memberships: Array) -> Array:
    """Return the regime of largest membership along the last axis, or −1 where the `memberships` are NaN."""
    return np.where(np.isnan(memberships[..., 0]), np.int8(-1), memberships.argmax(axis=-1).astype(np.int8))
