"""Tests of the folds and of the regression of the log variance, against known variances."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope import toolkit
from chronotope.analysis.forecasting import error_model
from samples import fit_small_decomposition


@pytest.mark.parametrize(("run_count", "forwards"), [(1, False), (3, False), (3, True)])
def test_each_fold_is_trained_only_on_samples_before_its_origins(run_count, forwards):
    runs = list(np.random.default_rng(0).standard_normal((run_count, 60, 3)))
    past = fit_small_decomposition(runs, "pod", n_modes=1).past()
    positions = past.clock if forwards else np.arange(len(past.values))
    trial = toolkit.trial_of(past, np.ones((len(positions), 1)), 4, 2, forwards=forwards)
    assert len(trial.folds) == 5
    for fold in trial.folds:
        assert positions[fold.training().seen].max() == positions[fold.origins].min()


@pytest.mark.parametrize(("sign", "offset"), [(1, 0), (-1, 273.15)])
def test_regression_recovers_level_and_seasonal_factors(sign, offset):
    time_steps = np.arange(600)[None]
    amplitudes = np.linspace(1, 8, 600)[None, :, None, None] * np.ones((10, 1))
    expected = 0.05 * amplitudes * np.exp(0.6 * np.sin(np.pi * time_steps / 6))[..., None, None]
    errors = expected * np.random.default_rng(1).standard_normal(expected.shape)
    levels = offset + sign * amplitudes
    level_model, seasonal_factors = error_model.fit_variance_factors(errors, levels, time_steps, [12], levels[0])
    factors = error_model.compute_level_factors(level_model, levels)
    factors *= error_model.compute_seasonal_factors(seasonal_factors, time_steps)
    assert np.std(np.log(factors / expected), axis=1).max() < 0.07


def test_regression_gives_nearly_constant_factors_for_homoscedastic_errors():
    errors, levels = np.random.default_rng(2).standard_normal((2, 1, 200, 20, 1))
    time_steps = np.arange(200)[None]
    level_model, ((_, table),) = error_model.fit_variance_factors(errors, levels, time_steps, [12], levels[0])
    assert np.std(error_model.compute_level_factors(level_model, levels)) < 0.03
    assert np.std(table) < 0.05


def test_level_factors_are_bounded_where_sampled_values_differ_only_by_rounding():
    rng = np.random.default_rng(3)
    levels = 1e-3 * rng.random((1, 60, 5, 1))
    errors = 1e-17 * rng.integers(3, size=levels.shape) - levels
    record = np.concatenate([np.full((1, 5, 1), 0.1), np.zeros((90, 5, 1))])
    level_model, _ = error_model.fit_variance_factors(errors, levels, np.arange(60)[None], [], record)
    assert np.ptp(np.log(error_model.compute_level_factors(level_model, levels))) < np.log(100)


@pytest.mark.parametrize("exponent", [0, 0.5, 1])
def test_leads_without_errors_continue_power_law(exponent):
    expected = np.arange(1.0, 41)[:, None, None] ** exponent
    is_measured = np.arange(40)[:, None, None] < 10
    actual = error_model.estimate_lead_rmse(expected * is_measured, 20.0 * is_measured, np.ones((1, 1)))
    assert_allclose(actual, expected)


def test_errors_stay_calibrated_where_sites_are_constant_for_a_season():
    months = np.arange(156)[:, None]
    rng = np.random.default_rng(0)
    cover = (np.cos(2 * np.pi * months / 12) + np.linspace(-1, 0.6, 16) + rng.normal(0, 0.15, (156, 16))).clip(0, 1)
    ice = xr.DataArray(cover, {"time": xr.date_range("2000", periods=156, freq="MS")}, ("time", "x"))
    forecast = ct.decompose(ct.Field(ice[:144], anomalies="seasonal"), "pod", n_modes=3).forecast(None, 12)
    actual_error = np.sqrt(np.mean((forecast.to_numpy() - cover[144:]) ** 2))
    assert 0.6 < np.sqrt(np.mean(forecast["error"].to_numpy() ** 2)) / actual_error < 1.6
