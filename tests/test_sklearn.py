"""Tests of the scikit-learn transformer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import chronotope as ct
from samples import make_wave_field


@parametrize_with_checks([ct.sklearn.Modes("pod")])
def test_transformer_passes_estimator_checks(estimator, check):
    check(estimator)


def test_pod_matches_whitened_pca():
    training_data = make_wave_field(50)
    test_data = make_wave_field(9, seed=1)
    pod = ct.sklearn.Modes("pod", n_modes=3).fit(training_data)
    pca = PCA(3, whiten=True).fit(training_data)
    pod_scores = pod.transform(test_data)
    pca_scores = pca.transform(test_data)
    assert_allclose(abs(pod_scores), abs(pca_scores) * np.sqrt(50 / 49))
    assert_allclose(pod.inverse_transform(pod_scores), pca.inverse_transform(pca_scores))


@pytest.mark.parametrize("method", ["mssa", "nlsa", "vsa"])
def test_delay_method_returns_one_row_per_sample(method):
    model = ct.sklearn.Modes(method, delays=4, n_modes=4)
    modes = model.fit_transform(make_wave_field(120))
    assert modes.shape == (120, len(model.get_feature_names_out()))
    assert_allclose(model.inverse_transform(modes)[3:], model.result_.reconstruct(direct=True), atol=1e-3)


def test_grid_search_selects_mode_count():
    samples = make_wave_field(200)
    pipeline = make_pipeline(ct.sklearn.Modes("pod"), LinearRegression())
    search = GridSearchCV(pipeline, {"modes__n_modes": [1, 4]}, cv=TimeSeriesSplit(2))
    search.fit(samples[:-3], samples[3:, 0])
    assert search.best_params_ == {"modes__n_modes": 4}


def test_options_are_attributes():
    transformer = ct.sklearn.Modes("pod", n_modes=3)
    transformer.set_params(anomalies="mean").n_modes -= 1
    assert transformer.fit_transform(np.asarray(make_wave_field())).shape == (70, 2)
    assert transformer.get_params() == {"method": "pod", "n_modes": 2, "anomalies": "mean"}
