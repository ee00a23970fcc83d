"""`View`: the mapping from a field to embedded points, with one track for each site or one track of snapshots."""

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError, GapsError
from chronotope.base.logs import demote_logs
from chronotope.data.cube import Cube
from chronotope.data.layout import Layout
from chronotope.interfaces.embedding import Embedding
from chronotope.numerics.arrays import Array, computed, is_safe_in_float32, map_over_time
from chronotope.numerics.points import Points
from chronotope.numerics.windows import Tracks

MAX_FLOAT64_POINTS = 2048
"""The number of points up to which float64 tiles take less time than loading the compiled float32 loops."""


def select_dtype(point_count: int, variance: float, offset_variance: float) -> str:
    """Return the dtype of the points.

    It is float32, unless the problem is small, or `variance` is outside the range of float32 or is far smaller than
    `offset_variance`, the mean square of the site offsets.
    """
    use_float32 = point_count > MAX_FLOAT64_POINTS and is_safe_in_float32(variance) and offset_variance < 100 * variance
    return "float32" if use_float32 else "float64"


@attrs.frozen(kw_only=True, eq=False)
class View:
    """Converts a cube to points. New data are converted by the view that was fitted to the training data."""

    embedding: Embedding
    """The fitted embedding."""
    per_site: bool
    """Whether there is a point for each time and site, as in VSA, or one for each time."""
    offsets: Array
    """(site, channel): the offsets that are added to the cube. Their mean is zero, to limit float32 cancellation."""
    dtype: str
    """The precision of the points."""

    @classmethod
    def fit(cls, cube: Cube, embedding: Embedding, *, per_site: bool, centred: bool = True) -> "View":
        """Fit an `embedding` to a `cube`, and select the precision.

        With `per_site` there is a point for each time and site, and otherwise one for each time. `centred` removes the
        site means.
        """
        offsets = np.zeros_like(cube.offsets) if centred else cube.offsets - cube.weights @ cube.offsets
        track_count = len(cube.weights) if per_site else 1
        offset_variance = float(cube.column_weights @ offsets.ravel() ** 2)
        dtype = select_dtype(len(cube.values) * track_count, cube.variance, offset_variance)
        return cls(embedding=embedding.fit(cube, per_site), per_site=per_site, offsets=offsets, dtype=dtype)

    def tracks(self, cube: Cube) -> Tracks:
        """Return the series of `cube`, shaped (track, time, feature) and scaled for Euclidean distances."""
        if self.per_site:
            series = self._build_site_series(cube)
            weights = cube.weights
        else:
            series = self._build_snapshot_series(cube)
            weights = np.ones(1)
        return Tracks(series=series, weights=weights, age=cube.ages(self.per_site), wanted=cube.wanted)

    def _build_site_series(self, cube: Cube) -> Array:
        channel_count = cube.values.shape[2]
        site_values = cube.values.transpose(1, 0, 2)
        return map_over_time(
            lambda block: (site_values[block] + self.offsets[block, None]) / channel_count**0.5,
            site_values,
            site_values.shape,
            self.dtype,
        )

    def _build_snapshot_series(self, cube: Cube) -> Array:
        snapshots = cube.snapshots
        sqrt_weights = np.sqrt(cube.column_weights).astype(cube.values.dtype)
        shape = (len(cube.values), len(sqrt_weights))
        return map_over_time(lambda block: snapshots[block] * sqrt_weights, snapshots, shape, self.dtype)[None]

    def points(self, cube: Cube) -> Points:
        """Return a point for each usable window of `cube`."""
        tracks = self.tracks(cube if self.embedding.plain_windows else cube.loaded())
        points = self.embedding.embed(tracks)
        features = points.windows.tracks.series
        if features.shape[:2] != tracks.age.shape:
            raise ChronotopeError(
                f"The embedding must preserve the (track, time) shape {tracks.age.shape} of its input, but its points "
                f"lie on {features.shape[:2]}. To exclude some windows, lower their `age`."
            )
        if not self.embedding.plain_windows and (features.dtype.kind != "f" or not np.isfinite(features).all()):
            raise ChronotopeError(
                "The embedding's features must be real and finite. It receives anomalies, which may be 0 or negative."
            )
        return points

    def outline(self, cube: Cube) -> Points:
        """Return the usable windows of the snapshots of `cube`. With `plain_windows`, they hold no values."""
        if not self.embedding.plain_windows:
            return self.points(cube)
        empty_series = np.zeros((1, len(cube.values), 0))
        tracks = Tracks(series=empty_series, weights=np.ones(1), age=cube.ages(False), wanted=cube.wanted)
        return self.embedding.embed(tracks)

    def require_plain_windows(self, cube: Cube) -> None:
        """Raise an error if the embedding changes the values of `cube`, since a linear method would ignore that."""
        if self.embedding.plain_windows:
            return
        points = self.points(cube)
        features = points.windows.tracks.series
        if np.ptp(points.weights) or not np.array_equal(features, self.tracks(cube.loaded()).series):
            raise ChronotopeError(
                f"This method is linear in the windows of the field, but the embedding {type(self.embedding).__name__} "
                'changes their values or weights. Use embedding="delay", or a method with a kernel, such as "nlsa".'
            )


def check_window_length(layout: Layout, span: int) -> None:
    """Raise an error if every run of new data is shorter than one window of `span` samples, or has uneven steps."""
    if span > 1:
        layout.timeline.require_even_steps(f"A window of {span} samples")
    max_length = max(layout.timeline.lengths)
    if max_length < span:
        raise ChronotopeError(f"A window spans {span} samples, but the data have only {max_length}.")


def check_window_coverage(cube: Cube, view: View, unfitted_embedding: Embedding) -> None:
    """Raise a `GapsError` if scattered gaps have shortened an automatic window, so that the caller can fill them."""
    if cube.present is None or unfitted_embedding is view.embedding:
        return
    gap_free_cube = attrs.evolve(cube, present=None)
    with demote_logs():
        gap_free_embedding = unfitted_embedding.fit(gap_free_cube, view.per_site)
    span = attrs.evolve(view, embedding=gap_free_embedding).outline(gap_free_cube).windows.span
    site_sample = slice(None, None, max(cube.present.size // 2**22, 1)) if view.per_site else slice(None)
    usable_count = np.count_nonzero(cube.at_sites(site_sample).ages(view.per_site) >= span)
    possible_count = np.count_nonzero(gap_free_cube.at_sites(site_sample).ages(view.per_site) >= span)
    if 2 * usable_count < possible_count and computed((cube.present.any(axis=1) & ~cube.present.all(axis=1)).any())[0]:
        raise GapsError(f'Gaps touch most windows of {span} samples. Use missing="fill" (--missing fill).')


def count_skipped_windows(usable_count: float, span: int, run_lengths: list[int], track_count: int) -> int:
    """Count the windows that gaps and uneven time steps exclude.

    Raise an error if the runs hold fewer than two windows of `span` samples, or if more than half are excluded.
    """
    windows_per_track = sum(max(length - span + 1, 0) for length in run_lengths)
    if windows_per_track < 2:
        raise ChronotopeError(
            f"There are too few samples for the delays: a window spans {span} samples, and the longest run has "
            f"{max(run_lengths)}. Use fewer delays or a longer record."
        )
    possible_count = windows_per_track * track_count
    skipped_count = max(round(possible_count - usable_count), 0)
    if 2 * skipped_count > possible_count:
        raise GapsError(
            f"{skipped_count:,} of {possible_count:,} windows touch a gap or an uneven step in time. Use "
            'missing="fill" (--missing) for gaps at some sites, or missing="interpolate" for whole times; or use fewer '
            "delays."
        )
    return skipped_count
