"""Tests of the recursive moments of delay windows, against the products of the explicit windows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from chronotope.analysis.timeseries.covariance import Moments, extract_windows


@pytest.mark.parametrize("length", [1, 2, 7])
@pytest.mark.parametrize("imaginary_unit", [0, 1j])
@pytest.mark.parametrize("end_indices", [np.arange(6, 60), np.r_[8:20, 31, 40:55]])
def test_moments_match_explicit_windows(length, imaginary_unit, end_indices):
    series = np.random.default_rng(0).normal(1, size=(60, 3, 2)) @ [1, imaginary_unit]
    windows = extract_windows(series, end_indices, length)
    moments = Moments.from_windows(series, end_indices, length)
    assert moments.count == len(windows)
    assert_allclose(moments.sums, windows.sum(axis=0), atol=1e-12)
    assert_allclose(moments.products, windows.conj().T @ windows, atol=1e-12)
