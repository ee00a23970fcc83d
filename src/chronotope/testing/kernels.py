"""Conformance check for kernels, including their tuning and calibration."""

import numpy as np

import chronotope as ct
from chronotope.base.settings import get_parameters
from chronotope.numerics.arrays import Array
from chronotope.testing.laws import assert_law, check_component_class, is_close, make_small_points

SERIALISABLE_TYPES = (np.ndarray, np.generic, ct.Points, bool, int, float, str, list, tuple, dict, type(None))
"""Types that the fields of a fitted kernel may have."""


def check_kernel(kernel: ct.Kernel) -> None:
    """Check that a kernel is finite, symmetric, non-negative if it declares so, and independent of the block partition.

    It must also be possible to save it, and it must satisfy the laws of `Tuning` and `Calibration`.

    Parameters
    ----------
    kernel
        An instance of the kernel, which is fitted on a small set of points.
    """
    check_component_class(kernel, ct.Kernel)
    points = make_small_points()
    fitted = kernel.fit(points)
    has_declared_class = type(fitted) in (type(kernel), kernel.fitted_class)
    assert_law(has_declared_class, kernel, "`fit` returns its own class or its `fitted_class`")
    if fitted.tunable:
        fitted = fitted.wider(16)
        _check_tuning(fitted, kernel, points)
    _check_calibration(fitted, kernel, points)

    fitted = fitted.calibrate(points, len(points), np.random.default_rng(0))
    nodes = fitted.prepare(points)
    rows = np.arange(3, len(points), 7)
    columns = np.arange(0, len(points), 11)
    block = np.asarray(fitted.block(fitted.prepare(points[rows]), nodes[columns]))
    assert_law(block.shape == (len(rows), len(columns)), kernel, "a block is shaped (rows, columns)")
    matrix = np.asarray(fitted.block(nodes, nodes))
    assert_law(np.isfinite(matrix).all(), kernel, "every value is finite")
    assert_law(is_close(matrix.T, matrix), kernel, "it is symmetric, k(x, y) = k(y, x)")
    if kernel.nonnegative:
        assert_law(matrix.min() >= 0, kernel, "it is non-negative, unless it sets `nonnegative = False`")
    is_submatrix = is_close(block, matrix[np.ix_(rows, columns)])
    assert_law(is_submatrix, kernel, "a value depends only on its two points, not on their block")
    is_serialisable = all(isinstance(value, SERIALISABLE_TYPES) for value in get_parameters(fitted).values())
    assert_law(is_serialisable, kernel, "its fields are arrays, scalars or points, so that it can be saved")


def _compute_matrix(calibrated: ct.Kernel, points: ct.Points) -> Array:
    nodes = calibrated.prepare(points)
    return np.asarray(calibrated.block(nodes, nodes))


def _compute_exact_matrix(fitted: ct.Kernel, points: ct.Points) -> Array:
    """Compute the kernel matrix after calibration on all the `points`."""
    return _compute_matrix(fitted.calibrate(points, len(points), np.random.default_rng(0)), points)


def _check_tuning(fitted: ct.Kernel, kernel: ct.Kernel, points: ct.Points) -> None:
    wider = fitted.wider(2)
    fixed = fitted.fixed()
    matrix = _compute_exact_matrix(fitted, points)
    wider_matrix = _compute_exact_matrix(wider, points)
    is_more_similar = wider_matrix.mean() / wider_matrix.trace() > matrix.mean() / matrix.trace()
    assert_law(is_more_similar, kernel, "`wider` increases the mean similarity, relative to the diagonal")
    assert_law(wider.tunable, kernel, "a wider kernel is still `tunable`")
    is_fixed = not fixed.tunable and is_close(_compute_exact_matrix(fixed, points), matrix)
    assert_law(is_fixed, kernel, "`fixed` changes nothing but `tunable`")


def _check_calibration(fitted: ct.Kernel, kernel: ct.Kernel, points: ct.Points) -> None:
    exact_matrix = _compute_exact_matrix(fitted, points)
    half_calibrated = fitted.calibrate(points, len(points) // 2, np.random.default_rng(0))
    for approximation in (half_calibrated, half_calibrated.rough()):
        error = np.linalg.norm(_compute_matrix(approximation, points) - exact_matrix)
        # The negated comparison accepts NaN, because a separate law reports a kernel that is not finite.
        is_accurate = not error > np.linalg.norm(exact_matrix) / 4
        assert_law(is_accurate, kernel, "calibrated on half the points, its matrix has a relative error of at most 25%")
