"""The shared estimators, against independent libraries and their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from statsmodels.tsa.stattools import acf

from chronotope import toolkit

SEEDS = st.integers(0, 10**6)


@given(SEEDS, st.integers(1, 5))
def test_autocorrelation_matches_statsmodels(seed, lag):
    series = np.random.default_rng(seed).normal(size=(40, 3)).cumsum(axis=0)
    series -= series.mean(axis=0)
    expected = [acf(column, nlags=lag)[lag] for column in series.T]
    assert_allclose(toolkit.estimate_autocorrelation(series, lag), expected, atol=1e-12)


@given(SEEDS, st.integers(0, 4))
def test_lagged_products_of_complex_series_skip_unpaired_times(seed, lag):
    rng = np.random.default_rng(seed)
    series = rng.normal(size=(20, 2, 3, 2)) @ [1, 1j]
    is_paired = rng.random(20 - lag) < 0.7
    expected = sum(series[time + lag] * series[time].conj() for time in np.flatnonzero(is_paired))
    assert_allclose(toolkit.sum_lagged_products(series, lag, is_paired), expected, atol=1e-12)


def test_autocorrelation_of_zeros_is_zero():
    assert_allclose(toolkit.estimate_autocorrelation(np.zeros((5, 2))), 0)


@given(SEEDS, st.integers(6, 30), st.integers(4, 30))
def test_both_pca_routes_match_scikit_learn(seed, sample_count, column_count):
    samples = np.random.default_rng(seed).normal(size=(sample_count, column_count))
    samples -= samples.mean(axis=0)
    expected = PCA(3, svd_solver="full").fit(samples)
    deviations, svd_axes = toolkit.fit_pca_by_svd(samples)
    assert_allclose(deviations[:3] ** 2 * sample_count / (sample_count - 1), expected.explained_variance_)
    for axes in (toolkit.fit_pca(samples, 3, 1e-12), svd_axes[:, :3]):
        assert_allclose(abs(expected.components_ @ axes), np.eye(3), atol=1e-7)


@pytest.mark.parametrize("shape", [(50, 8), (8, 50)])
def test_pca_drops_axes_without_variance(shape):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    assert toolkit.fit_pca(samples, 5, 1e-12).shape == (shape[1], 2)


@given(SEEDS, st.integers(1, 6))
def test_whitening_gives_the_identity_on_the_range_of_a_singular_covariance(seed, rank):
    factor = np.random.default_rng(seed).normal(size=(8, rank, 2)) @ [1, 1j]
    covariance = factor @ factor.conj().T
    whitening = toolkit.compute_whitening_matrix(covariance, relative_cutoff=1e-10)
    assert_allclose(whitening.conj().T @ covariance @ whitening, np.eye(rank), atol=1e-9)


def test_whitening_drops_directions_below_the_absolute_cutoff():
    whitening = toolkit.compute_whitening_matrix(np.diag([4.0, 0.01]), absolute_cutoff=0.1)
    assert_allclose(abs(whitening), [[0.5], [0]])


def test_whitening_with_a_ridge_inverts_the_regularised_covariance():
    covariance = np.array([[2.0, 2.0], [2.0, 2.0]])
    whitening = toolkit.compute_whitening_matrix(covariance, ridge=0.1)
    assert_allclose(whitening @ whitening.T, np.linalg.inv(covariance + 0.4 * np.eye(2)))


def test_harmonic_fit_recovers_amplitudes_and_trend_from_uneven_times():
    times = np.sort(np.random.default_rng(0).uniform(0, 60, 80))
    values = 3 + 0.1 * times + 2 * np.cos(2 * np.pi * times / 12) - np.sin(2 * np.pi * times / 6)
    terms = np.column_stack([np.ones(80), times, toolkit.build_harmonic_terms(times, np.array([1 / 12, 1 / 6]))])
    assert_allclose(toolkit.fit_terms(terms, values), [3, 0.1, 2, 0, 0, -1], atol=1e-9)


@given(SEEDS)
def test_collinear_terms_get_minimum_norm_coefficients(seed):
    rng = np.random.default_rng(seed)
    terms = rng.normal(size=(30, 3))
    terms = np.column_stack([terms, terms[:, 0] - terms[:, 1]])
    values = rng.normal(size=(30, 2))
    assert_allclose(toolkit.fit_terms(terms, values), np.linalg.lstsq(terms, values)[0], atol=1e-9)
