"""Conformance check for embeddings."""

import attrs
import numpy as np
import xarray as xr

import chronotope as ct
from chronotope.numerics.arrays import Array
from chronotope.testing.laws import assert_law, check_component_class, is_close

TIME_COUNT = 4000
"""Number of samples in the test field."""
GAP_INDEX = 1500
"""Time index at which site 1 of the test field has a missing value."""
JUMP_INDEX = 2500
"""Time index at which the time coordinate of the test field jumps forward."""


def _make_cube() -> ct.Cube:
    """Make a wave of growing amplitude on five sites, with one missing value and one jump in time."""
    amplitudes = np.linspace(1, 2, TIME_COUNT)[:, None]
    values = np.sin(np.arange(TIME_COUNT)[:, None] / 5 + np.arange(5)) * amplitudes
    values[GAP_INDEX, 1] = np.nan
    times = np.r_[:JUMP_INDEX, JUMP_INDEX + 500 : TIME_COUNT + 500]
    cube, _ = ct.Field(xr.DataArray(values, {"time": times}, ("time", "x"))).strip()
    return cube


def check_embedding(embedding: ct.Embedding) -> None:
    """Check that an embedding's weights sum to 1, and that its features read no gap and nothing across a jump.

    Parameters
    ----------
    embedding
        An instance of the embedding, which is fitted for VSA on a small field.
    """
    check_component_class(embedding, ct.Embedding)
    cube = _make_cube()
    view = attrs.evolve(ct.View.fit(cube, embedding, per_site=True), dtype="float64")
    fitted = view.embedding
    tracks = view.tracks(cube)
    has_declared_class = type(fitted) in (type(embedding), embedding.fitted_class)
    assert_law(has_declared_class, embedding, "`fit` returns its class or `fitted_class`")

    points = fitted.embed(attrs.evolve(tracks, series=tracks.series.copy()))
    features = points.windows.tracks.series
    assert_law(features.shape[:2] == tracks.age.shape, embedding, "it keeps the number and the length of the tracks")
    assert_law(
        features.dtype.kind == "f" and np.isfinite(features).all(), embedding, "its features are real and finite"
    )
    weights = points.weights
    has_valid_weights = len(points) and np.isclose(weights.sum(), 1) and weights.min() > 0
    assert_law(has_valid_weights, embedding, "the weights are positive and sum to 1")
    has_complete_windows = np.all(tracks.age[points.track, points.time] >= points.windows.span)
    assert_law(has_complete_windows, embedding, "no point touches a gap or spans a jump")
    if embedding.plain_windows:
        assert_law(np.array_equal(features, tracks.series), embedding, "with `plain_windows`, it changes no value")

    def is_invariant(perturbed_index: tuple[int | slice, int | slice], point_mask: Array) -> bool:
        """Return whether the points in `point_mask` are unchanged when the series change at `perturbed_index`."""
        series = tracks.series.copy()
        series[perturbed_index] += 10
        perturbed_points = fitted.embed(attrs.evolve(tracks, series=series))
        return is_close(perturbed_points[point_mask].vectors, points[point_mask].vectors)

    all_tracks = slice(None)
    all_points = np.ones(len(points), bool)
    is_before_jump = points.time < JUMP_INDEX
    assert_law(is_invariant((all_tracks, slice(0)), all_points), embedding, "the same tracks give the same features")
    assert_law(
        is_invariant((all_tracks, slice(JUMP_INDEX, None)), is_before_jump)
        and is_invariant((all_tracks, slice(JUMP_INDEX)), ~is_before_jump),
        embedding,
        "a point's features read only the past of its own contiguous segment: estimate anything else in `fit`",
    )
    assert_law(
        is_invariant((1, GAP_INDEX), all_points), embedding, "no feature reads a gap: lower the `age` next to each gap"
    )
