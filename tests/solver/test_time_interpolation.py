"""Tests that interpolating an extension along time matches evaluating it at every point."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.solver.time_interpolation import evaluate_with_interpolation


@attrs.frozen
class RowCountingKernel(ct.Kernel):
    """A Gaussian kernel that records the number of rows in each block that it evaluates."""

    row_counts: list[int] = attrs.Factory(list)

    def block(self, rows, columns):
        self.row_counts.append(len(rows))
        return ct.gaussian(rows, columns, 1.0)


def make_smooth_series(time):
    return np.sin(time / 40 + np.arange(3)[:, None]) + 0.5 * np.sin(time / 23)


@pytest.mark.parametrize(
    ("make_series", "max_evaluated_fraction"),
    [
        (make_smooth_series, 0.4),
        (lambda time: make_smooth_series(time) + 2 * (time % 1700 > 900), 0.5),
        (lambda time: make_smooth_series(time) + 100 * (np.abs(time - 3000) < 30), 0.5),
        # Subsampled with a stride of 4, this series is as smooth as the first case.
        (lambda time: make_smooth_series(time) + np.sin(np.pi * time / 2), 1.1),
        (lambda time: np.random.default_rng(0).standard_normal((3, len(time))), 1.1),
    ],
    ids=["smooth", "discontinuous", "outside support", "aliased", "noise"],
)
def test_interpolation_matches_direct_evaluation_with_bounded_cost(make_series, max_evaluated_fraction):
    rng = np.random.default_rng(0)
    time = np.arange(12_000)
    contiguous_counts = np.tile(np.where(time < 5003, time + 1, time - 5003), (3, 1))
    tracks = ct.Tracks(series=np.float32(make_series(time))[..., None], weights=np.ones(3), age=contiguous_counts)
    points = ct.Points.of_windows(tracks, 4)
    kernel = RowCountingKernel()
    extension = ct.toolkit.Extension(
        kernel=kernel, support=points[100:2000:50], coefficients=3 * rng.standard_normal((38, 5)), masses=np.ones(38)
    )
    values, totals = evaluate_with_interpolation(extension, points, "")
    assert sum(kernel.row_counts) < max_evaluated_fraction * len(points)
    expected = extension.evaluate(points)
    assert_allclose(values, expected[0], atol=1e-3)
    assert_allclose(totals, expected[1], rtol=1e-3)
