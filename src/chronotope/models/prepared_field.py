"""The `Prepared` class, which holds a preprocessed field with its delay embedding, as the input to a solver."""

from collections.abc import Callable
from typing import TypeVar

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError, GapsError
from chronotope.base.logs import get_logger
from chronotope.data.cube import Cube
from chronotope.data.layout import Layout
from chronotope.data.preprocessing.preprocess import impute_gaps
from chronotope.data.time_alignment import match_samples
from chronotope.interfaces.decomposer import Stages
from chronotope.interfaces.embedding import Embedding
from chronotope.interfaces.view import View, check_window_coverage, count_skipped_windows
from chronotope.models import dask_sampling
from chronotope.numerics.arrays import Array, Facts
from chronotope.numerics.points import Points

logger = get_logger(__name__)

Value = TypeVar("Value")

MIN_SHARED_TIMES = 3
"""Minimum number of times at which two coupled fields must both have a complete snapshot."""


@attrs.frozen(kw_only=True, eq=False)
class Prepared:
    """A field that is ready for a solver: its unlabelled values, its labels and its embedded points."""

    cube: Cube
    """The unlabelled values."""
    layout: Layout
    """The labels and the preprocessing of `cube`."""
    view: View
    """The transformation that converted `cube` to `points`."""
    points: Points
    """The usable windows, or a sample of them for a large Dask array."""
    skipped: int
    """The number of windows that gaps and jumps made unusable."""

    @classmethod
    def of(cls, cube: Cube, layout: Layout, view: View, stages: Stages, *, values: bool = True) -> "Prepared":
        """Extract the windows of a `cube` with its `layout` through a `view`, and raise an error if there are too few.

        `stages` are the stages of the run. With `values=False`, as for a linear method, the points need no values.
        """
        if layout.missing == "auto" and "embedding" in stages.components:
            check_window_coverage(cube, view, stages.embedding)
        if not values:
            view.require_plain_windows(cube)
        points = view.outline(cube)
        span = points.windows.span
        if span > 1:
            layout.timeline.require_even_steps(f"A window of {span} samples")
        usable_count = float(len(points))
        run_lengths = layout.timeline.lengths
        track_count = int(cube.moving.sum()) if view.per_site else 1
        if max(run_lengths) > span and dask_sampling.is_applicable(view, cube):
            max_loaded_size = 2 * dask_sampling.compute_pool_size(span)
            if cube.values.size > max_loaded_size:
                points, usable_count = dask_sampling.sample_windows(cube, view, span, stages.rng())
                logger.info(
                    "Selected sampled_windows=%d: the Dask array has %d values, and at most %d are loaded in full.",
                    len(points),
                    cube.values.size,
                    max_loaded_size,
                )
            else:
                points = view.points(cube.loaded())
                usable_count = len(points)
        elif values and max(run_lengths) >= span and view.embedding.plain_windows:
            points = view.points(cube)
            usable_count = len(points)
        skipped_count = count_skipped_windows(usable_count, span, run_lengths, track_count)
        return cls(cube=cube, layout=layout, view=view, points=points, skipped=skipped_count)

    def newest_values(self) -> Array:
        """Return the field's values (point, channel) at each point of a per-site view, whatever the features are."""
        points = self.points
        tracks = points.windows.tracks if self.view.embedding.plain_windows else self.view.tracks(self.cube.loaded())
        return np.asarray(tracks.series[points.track, points.time] * np.sqrt(self.cube.values.shape[2]))

    def facts(self) -> Facts:
        """Return the diagnostics that describe the data and its embedding."""
        windows = self.points.windows
        has_constant_sites = self.view.per_site and self.cube.still is not None
        return {
            **self.layout.account,
            "delays": windows.delays,
            "stride": windows.stride if windows.stride > 1 else None,
            **self.layout.facts(),
            "still_sites": int(np.sum(~self.cube.moving)) if has_constant_sites else None,
            "skipped_windows": self.skipped,
        }


def prepare_with_auto_fill(prepare: Callable[[Cube, Layout], Value], *fields: tuple[Cube, Layout]) -> list[Value]:
    """Call `prepare` on each field, and fill the gaps if it cannot skip them.

    If any call raises `GapsError`, every field with `missing="auto"` is filled, and all are prepared again.

    Parameters
    ----------
    prepare
        A function of a cube and its layout that finds a method's windows. It should do no costly work.
    *fields
        The cube and the layout of each field, as `Field.strip` returns them.

    Returns
    -------
    list
        The value of `prepare` for each field.
    """
    try:
        return [prepare(cube, layout) for cube, layout in fields]
    except GapsError:
        if all(layout.missing != "auto" for _, layout in fields):
            raise
    logger.info("Selected missing='fill': gaps touch over half of the windows, which are chosen again after filling.")
    filled = [impute_gaps(cube, layout) if layout.missing == "auto" else (cube, layout) for cube, layout in fields]
    return [prepare(cube, layout) for cube, layout in filled]


def prepare_windows(
    cube: Cube,
    layout: Layout,
    embedding: Embedding,
    stages: Stages,
    *,
    per_site: bool = False,
    centred: bool = True,
    values: bool = True,
) -> Prepared:
    """Fit an embedding to a field and extract its windows, after filling gaps where `missing="auto"` calls for it.

    Parameters
    ----------
    cube
        The unlabelled values, from `Field.strip`.
    layout
        Their labels.
    embedding
        The embedding to fit.
    stages
        The stages of the run.
    per_site
        Whether there is a point for each time and site, as in VSA, or one for each time.
    centred
        Whether to remove the sites' means.
    values
        False for a linear method, whose points need no values.

    Returns
    -------
    Prepared
        The field with its points. Use its `cube` and `layout`, which differ from the arguments if gaps were filled.
    """
    if getattr(embedding, "delays", None) == "auto":
        # Uneven steps count as jumps, which would shorten an automatic window to one sample.
        layout.timeline.require_even_steps('delays="auto"')

    def extract_windows(cube: Cube, layout: Layout) -> Prepared:
        view = View.fit(cube, embedding, per_site=per_site, centred=centred)
        return Prepared.of(cube, layout, view, stages, values=values)

    return prepare_with_auto_fill(extract_windows, (cube, layout))[0]


def shared_samples(first: Prepared, second: Prepared) -> Array:
    """Find the times at which two fields both have a complete snapshot.

    Parameters
    ----------
    first
        One of the fields.
    second
        The other field.

    Returns
    -------
    Array
        The sample indices of those times in `first` and in `second`, with shape (2, time).
    """
    return match_times((first.layout, first.points.time), (second.layout, second.points.time))


def match_times(first: tuple[Layout, Array], second: tuple[Layout, Array]) -> Array:
    """Implement `shared_samples`, for the layout of each field and the indices of its complete snapshots."""
    first_layout, first_times = first
    second_layout, second_times = second
    # The field with fewer runs, or else the one without time labels, is looked up on the timeline of the other.
    has_fewer_runs = len(first_layout.timeline.runs) < len(second_layout.timeline.runs)
    if has_fewer_runs or (first_layout.is_untimed and not second_layout.is_untimed):
        return match_times(second, first)[::-1]
    matches = match_samples(first_layout.timeline, second_layout)
    times = first_times[np.isin(matches[first_times], second_times)]
    if len(times) < MIN_SHARED_TIMES:
        raise ChronotopeError(
            f"The two fields have complete snapshots at only {len(times)} shared times, and at least "
            f'{MIN_SHARED_TIMES} are needed. Use records that overlap for longer, or missing="fill".'
        )
    return np.stack([times, matches[times]])
