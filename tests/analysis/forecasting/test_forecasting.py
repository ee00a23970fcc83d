"""Tests of forecasts, error estimates and ensembles that apply to every forecaster."""

import attrs
import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.stats
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.analysis.forecasting import driver
from samples import fit_small_decomposition, make_sst_field, make_wave_field


def make_persistent_noise(time_count, site_count, autocorrelation=0.8, seed=0):
    """Return an independent AR(1) series for each site, with innovations of variance 1."""
    innovations = np.random.default_rng(seed).standard_normal((time_count + 100, site_count))
    return scipy.signal.lfilter([1], [1, -autocorrelation], innovations, axis=0)[100:]


def make_daily_field(time_count, site_count=3):
    """Return daily station data that are a seasonal cycle plus AR(1) noise, and the seasonal cycle."""
    seasonal_cycle = 10 * np.sin(2 * np.pi * np.arange(time_count) / 365.2425)[:, None]
    noise = make_persistent_noise(time_count, site_count, autocorrelation=0.5)
    coords = {"time": pd.date_range("2000", periods=time_count)}
    return xr.DataArray(seasonal_cycle + noise, coords, ("time", "station")), seasonal_cycle


@pytest.mark.parametrize("forecaster", ["auto", "analog"])
def test_forecast_extrapolates_waves_with_calibrated_error(method, forecaster):
    data = 280 + make_wave_field(900, 8, noise=0.2)
    options = {} if method == "pod" else {"delays": 40}
    result = fit_small_decomposition(data[:600], method, n_modes=6, **options)
    forecast = result.forecast(data[600:700], 12, forecaster)
    assert forecast.dims == ("lead", "space")
    assert forecast["lead"].to_numpy().tolist() == list(range(1, 13))
    assert np.sqrt(np.mean((forecast.to_numpy() - data[700:712]) ** 2)) < 0.35

    scores = result.backtest(data[600:], 12, forecaster=forecaster)
    assert_allclose(np.sqrt((forecast["error"] ** 2).mean("space")), scores["forecast"], rtol=0.25)
    baseline_rmse = np.minimum(scores["persistence"], scores["climatology"])
    assert np.all(scores["forecast"][3:] < 0.5 * baseline_rmse[3:])


def test_backtest_equals_forecasts_from_truncated_histories(method):
    data = make_sst_field(75)
    result = fit_small_decomposition(ct.Field(data[:60], detrend=True), method)
    origins = range(60 + result.backtest(data[60:], 2).attrs["history"], 74)
    equator_weights = (data["lat"] == 0) * xr.ones_like(data["lon"])
    forecast_errors = [
        (result.forecast(data[60:origin], 2)[1] - data[origin + 1]).sel(lat=0).mean() for origin in origins
    ]
    expected_rmse = np.sqrt(np.mean(np.square(forecast_errors)))
    scores = result.backtest(data[60:], 2, index=equator_weights)
    assert scores["forecast"][1] == pytest.approx(expected_rmse, rel=1e-6)
    assert result.forecast(data[:70], 2)["time"][1] == data["time"][71]

    baseline_scores = (
        fit_small_decomposition(data[:60], method).backtest(data[60:], 1, index=equator_weights).isel(lead=0)
    )
    equator_mean = data.sel(lat=0).mean("lon").to_numpy()
    first_origin = 60 + baseline_scores.attrs["history"]
    persistence_errors = np.diff(equator_mean[first_origin - 1 :])
    climatology_errors = equator_mean[first_origin:] - equator_mean[:60].mean()
    assert baseline_scores["persistence"] == pytest.approx(np.sqrt(np.mean(persistence_errors**2)))
    assert baseline_scores["climatology"] == pytest.approx(np.sqrt(np.mean(climatology_errors**2)))


@pytest.mark.parametrize(
    ("history", "steps", "message"),
    [
        (make_wave_field(2), 1, "must end in 4"),
        (make_wave_field(), 0, "at least 1"),
        (make_wave_field(), 500, "too short"),
        (None, 10**15, "too short"),
    ],
)
def test_forecast_rejects_invalid_history_or_steps(history, steps, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        fit_small_decomposition(make_wave_field(), "nlsa").forecast(history, steps, "analog")


def test_forecast_error_and_correlation_match_ar1_theory():
    data = 50 + 3 * make_persistent_noise(6000, 3)
    leads = np.arange(1, 6)
    result = fit_small_decomposition(data[:3000], "pod")
    forecast = result.forecast(data[:3100], 5)
    scores = result.backtest(data[3000:], 5)
    optimal_rmse = 3 * np.sqrt((1 - 0.64**leads) / 0.36)
    assert_allclose(forecast, 50 + np.outer(0.8**leads, data[3099] - 50), atol=0.8)
    assert_allclose(forecast["error"].mean("space"), optimal_rmse, rtol=0.05)
    for name in ("forecast", "linear_inverse"):
        assert_allclose(scores[name], optimal_rmse, rtol=0.04)
        assert_allclose(scores[f"{name}_correlation"], 0.8**leads, atol=0.04)
    assert not scores["climatology_correlation"].any()


@pytest.mark.parametrize("is_skewed", [False, True])
def test_ensemble_interval_has_nominal_coverage(is_skewed):
    data = np.exp(make_persistent_noise(2400, 4) / 2) if is_skewed else make_persistent_noise(2400, 4)
    result = fit_small_decomposition(data[:1200], "pod")
    is_covered = []
    for origin in range(1230, 2390, 12):
        ensemble = result.forecast(data[origin - 30 : origin], 3, members=200, seed=origin)
        lower, upper = ensemble.quantile([0.05, 0.95], "member").to_numpy()
        is_covered.append((lower <= data[origin : origin + 3]) & (data[origin : origin + 3] <= upper))
    assert ensemble.dims == ("lead", "member", "space")
    assert 0.87 < np.mean(is_covered) < 0.93
    skewness = scipy.stats.skew(ensemble, axis=1).mean()
    assert (skewness > 0.5) == is_skewed


def test_ensemble_preserves_error_correlations_and_is_reproducible():
    data = make_persistent_noise(1500, 1) * [1, -2] + 0.01 * np.random.default_rng(1).standard_normal((1500, 2))
    result = fit_small_decomposition(data, "pod", n_modes=1)
    ensemble = result.forecast(None, 2, members=500)
    assert xr.corr(ensemble[0, :, 0], ensemble[0, :, 1]) < -0.99
    assert xr.corr(ensemble[0, :, 0], ensemble[1, :, 0]) == pytest.approx(0.8 / 1.64**0.5, abs=0.08)
    assert ensemble.equals(result.forecast(None, 2, members=500))
    assert not ensemble.equals(result.forecast(None, 2, members=500, seed=1))


def test_forecast_error_accounts_for_in_sample_climatology():
    """The error variance is the cross-validated one, 5/4 of the noise variance.

    After subtracting monthly means of five years, the residual variance is 4/5 in those years and 6/5 in other
    years. In the held-out year of a cross-validation fold, it is 5/4.
    """
    times = pd.date_range("2000", periods=60, freq="MS")
    noise = xr.DataArray(make_persistent_noise(60, 400, autocorrelation=0), {"time": times}, ("time", "x"))
    result = fit_small_decomposition(ct.Field(noise, anomalies="seasonal"), "pod")
    assert (result.forecast(None, 1, "climatology")["error"] ** 2).mean() == pytest.approx(5 / 4, rel=0.04)


def test_saved_forecaster_is_reused_without_refitting(tmp_path, monkeypatch):
    result = fit_small_decomposition(make_sst_field(90), "nlsa")
    forecast = result.forecast(None, 4, members=5)
    result.save(tmp_path / "out.nc", include_data=True)
    monkeypatch.setattr(driver, "cross_validate", None)
    loaded = ct.load(tmp_path / "out.nc")
    xr.testing.assert_identical(loaded.forecast(None, 4, members=5), forecast)
    xr.testing.assert_allclose(loaded.forecast(None, 2), result.forecast(None, 4)[:2])


def test_forecaster_order_and_error_adapt_to_short_history():
    series = np.sin(0.5 * np.arange(400))[:, None] + 0.01 * make_persistent_noise(400, 1, autocorrelation=0)
    result = fit_small_decomposition(series[:300], "pod", n_modes=1)
    from_long_history, from_short_history = (result.forecast(series[350 - length : 350], 3) for length in (40, 1))
    assert_allclose(from_long_history, series[350:353], atol=0.04)
    # A single sample of a sine does not determine the sign of its derivative.
    assert from_short_history["error"][0] == pytest.approx(np.sin(0.5) / 2**0.5, rel=0.1)


def test_forecast_separates_overlapping_runs_and_joins_disjoint_segments():
    runs = [make_sst_field(60, seed) for seed in range(2)]
    result = fit_small_decomposition(runs, "pod")
    forecasts = result.forecast(None, 2)
    for run_index, run in enumerate(runs):
        assert_allclose(forecasts.sel(run=run_index), result.forecast(run, 2))
    segments = [runs[0][:20], runs[0][25:]]
    xr.testing.assert_allclose(result.forecast(segments, 2), result.forecast(runs[0], 2))


def test_site_with_trailing_missing_values_has_error_of_longer_lead():
    data = make_persistent_noise(900, 3)
    result = fit_small_decomposition(data, "pod")
    history = data[-50:].copy()
    history[-2:, 1] = np.nan
    complete_forecast = result.forecast(None, 5)
    gap_forecast = result.forecast(history, 3)
    assert_allclose(gap_forecast["error"][:, 1], complete_forecast["error"][2:, 1])
    assert_allclose(gap_forecast[:, 1], data[-3, 1] * 0.8 ** np.arange(3, 6), atol=0.35)


@given(st.floats(-30, 30), st.floats(-100, 100), st.permutations(range(4)))
@settings(max_examples=6)
def test_forecast_is_equivariant_under_affine_scaling_and_site_permutation(log_scale, shift, permutation):
    data = make_persistent_noise(120, 4) @ np.triu(np.ones((4, 4)))
    scale = 10**log_scale
    transformed_data = scale * (data[:, permutation] + shift)
    original, transformed = (
        fit_small_decomposition(field, "pod").forecast(None, 3) for field in (data, transformed_data)
    )
    assert_allclose(transformed / scale - shift, original[:, permutation], atol=1e-5)
    assert_allclose(transformed["error"] / scale, original["error"][:, permutation], rtol=1e-4)


def test_forecast_from_undated_history_is_calibrated_with_seasonal_cycle_or_trend():
    seasonal_data, _ = make_daily_field(1800)
    trend_data = np.arange(400.0)[:, None] / 10 + make_persistent_noise(400, 2, autocorrelation=0)
    cases = [
        (seasonal_data[:1500], seasonal_data[1600:].to_numpy(), 60),
        (trend_data[:300], trend_data[320:], 12),
    ]
    for training_data, test_data, steps in cases:
        forecast = fit_small_decomposition(training_data, "pod", n_modes=2).forecast(test_data[:-steps], steps)
        z_scores = (forecast.to_numpy() - test_data[-steps:]) / forecast["error"].to_numpy()
        assert np.sqrt(np.mean(np.square(z_scores))) < 2


@pytest.mark.parametrize("gap_length", [60, 200])
def test_forecast_reverts_to_seasonal_cycle_after_long_gap(gap_length):
    data, seasonal_cycle = make_daily_field(1920)
    history = data[1700:1900].copy()
    history[-gap_length:, 0] = np.nan
    forecast = fit_small_decomposition(data[:1500], "pod").forecast(history, 3)
    assert_allclose(forecast[:, 0], seasonal_cycle[1900:1903, 0], atol=0.4)


def test_random_walk_uses_rolling_origin_validation():
    random_walk = make_persistent_noise(100, 300, autocorrelation=0).cumsum(axis=0)
    forecast = fit_small_decomposition(random_walk, "pod").forecast(None, 20)
    assert np.sqrt((forecast["error"][-1] ** 2).mean()) == pytest.approx(20**0.5, rel=0.1)
    assert np.sqrt(np.mean((forecast[-1] - random_walk[-1]) ** 2)) < 0.1 * 20**0.5
    # No fold reaches this lead, so its error continues the growth of the shorter leads.
    distant_forecast = fit_small_decomposition(random_walk, "pod").forecast(None, 85)
    assert np.sqrt((distant_forecast["error"][-1] ** 2).mean()) == pytest.approx(85**0.5, rel=0.25)


def test_error_and_ensemble_spread_are_seasonal_only_at_heteroscedastic_sites():
    noise_scales = np.exp(1.5 * np.cos(np.pi * np.arange(480) / 6))[:, None] ** [1, 1, 1, 0, 0, 0]
    values = noise_scales * make_persistent_noise(480, 6, autocorrelation=0)
    data = xr.DataArray(values, {"time": pd.date_range("1980", periods=480, freq="MS")}, ("time", "x"))
    ensemble = fit_small_decomposition(data, "pod").forecast(None, 12, members=1000)
    for estimated_scales in (ensemble["error"], ensemble.std("member")):
        assert_allclose(estimated_scales[:, :3].mean("x"), noise_scales[:12, 0], rtol=0.25)
        assert_allclose(estimated_scales[:, 3:], 1, atol=0.17)


def test_reregistered_forecaster_is_refitted(isolated_registry):
    result = fit_small_decomposition(make_persistent_noise(200, 3), "pod")
    for name in ("persistence", "climatology"):
        delegate = ct.create("forecaster", name)
        forecaster_class = type("Custom", (ct.Forecaster,), {"fit": staticmethod(delegate.fit)})
        ct.register("forecaster", "custom", attrs.frozen(forecaster_class))
        for spec in ("custom", {"name": "auto", "among": ["custom"]}):
            assert_allclose(result.forecast(None, 2, spec), result.forecast(None, 2, name))


@pytest.mark.parametrize(
    ("days", "calendar"),
    [
        ((1, 15), "standard"),
        ((1, 16), "noleap"),
        ((15, 31), "standard"),
        ((15, 30), "noleap"),
        ((1, 11, 21), "standard"),
    ],
)
def test_forecast_times_extend_semimonthly_and_dekadal_calendars(days, calendar):
    daily_times = xr.date_range("2001-01-01 12:00", "2004-06-01", calendar=calendar)
    date_fields = xr.DataArray(daily_times).dt
    is_sampled = np.any([date_fields.day == np.minimum(day, date_fields.days_in_month) for day in days], axis=0)
    times = daily_times[is_sampled]
    data = xr.DataArray(make_persistent_noise(len(times), 2), {"time": times}, ("time", "x"))
    result = fit_small_decomposition(
        ct.Field(data[:-12].drop_isel(time=[20, 21]), missing="interpolate"), "pod", n_modes=1
    )
    assert list(result.modes["time"].to_index()) == list(times[:-12])
    for history, origin in ((None, -12), (data[-9:-8], -8)):
        forecast = result.forecast(history, 7, "persistence")
        assert list(forecast["time"].to_numpy()) == list(times.to_numpy()[origin:][:7])


def test_forecast_times_preserve_uniform_15_day_step():
    times = pd.date_range(end="2001-05-16", periods=40, freq="15D")
    data = xr.DataArray(make_persistent_noise(40, 2), {"time": times}, ("time", "x"))
    forecast = fit_small_decomposition(data, "pod", n_modes=1).forecast(data[-4:], 1, "persistence")
    assert forecast["time"] == np.datetime64("2001-05-31")


def test_forecast_of_short_random_walks_is_near_optimal_with_nominal_coverage():
    """A future value is normally distributed about the last observation, with variance equal to the lead."""
    leads = np.arange(1, 61)
    excess_variances = []
    coverages = []
    for seed in range(8):
        random_walk = make_persistent_noise(100, 6, autocorrelation=0, seed=seed).cumsum(axis=0)
        result = fit_small_decomposition(random_walk, "pod")
        excess_variances.append((result.forecast(None, 60) - random_walk[-1]) ** 2 / leads[:, None])
        bounds = result.forecast(None, 60, members=200).quantile([0.05, 0.95], "member").to_numpy()
        probabilities = scipy.stats.norm.cdf(bounds, random_walk[-1], np.sqrt(leads)[:, None])
        coverages.append(np.diff(probabilities, axis=0)[0])
    assert np.mean(excess_variances) < 0.02
    assert_allclose(np.mean(coverages, axis=(0, 2))[[0, 19, 59]], 0.9, atol=0.07)


def test_forecast_extrapolates_drift_of_random_walk():
    random_walk = (1 + make_persistent_noise(100, 6, autocorrelation=0)).cumsum(axis=0)
    forecast = fit_small_decomposition(random_walk, "pod").forecast(None, 20)
    assert ((forecast[-1] - random_walk[-1] - 20) ** 2).mean() < 20**2 / 4


def test_trend_with_missing_second_half_is_validated_on_observed_times():
    data = np.arange(100.0)[:, None] + make_persistent_noise(100, 8, autocorrelation=0)
    data[50:] = np.nan
    forecast = fit_small_decomposition(data, "pod").forecast(None, 3)
    assert_allclose(forecast.mean("space"), [50, 51, 52], atol=0.5)
    assert_allclose(forecast["error"].mean("space"), 1.1, rtol=0.25)


@pytest.mark.parametrize(("sign", "anomalies"), [(1, "auto"), (-1, "auto"), (1, "seasonal")])
def test_forecast_error_scales_with_exponential_growth(sign, anomalies):
    time = np.arange(156)[:, None]
    seasonal_factors = 1 + 0.25 * np.sin(np.pi * time / 6 + np.arange(40))
    noise = 0.04 * make_persistent_noise(156, 40, autocorrelation=0.5)
    sales = sign * 100 * np.exp(0.01 * time + noise) * seasonal_factors
    data = xr.DataArray(sales, {"time": pd.date_range("2000", periods=156, freq="MS")}, ("time", "x"))
    result = fit_small_decomposition(ct.Field(data[:144], anomalies=anomalies), "pod")
    forecast = result.forecast(None, 12)
    expected = sales[144:]
    z_scores = (forecast - expected) / forecast["error"]
    assert np.sqrt((z_scores**2).mean()) == pytest.approx(1, abs=0.2)
    lower, upper = result.forecast(None, 12, members=200).quantile([0.05, 0.95], "member").to_numpy()
    assert 0.82 < np.mean((lower < expected) & (expected < upper)) < 0.96


def test_forecast_error_scales_with_level_only_at_sites_with_multiplicative_noise(tmp_path):
    level = np.linspace(10, 50, 400)[:, None]
    data = level + (level / 50) ** [1, 1, 1, 0, 0, 0] * make_persistent_noise(400, 6, autocorrelation=0)
    result = fit_small_decomposition(data, "pod")
    final_error = result.forecast(None, 1)["error"]
    result.save(tmp_path / "out.nc", include_data=True)
    first_half = xr.DataArray(data[:200], {"time": np.arange(200)}, ("time", "space"))
    midpoint_error = ct.load(tmp_path / "out.nc").forecast(first_half, 1)["error"]
    assert_allclose(final_error, 1, rtol=0.2)
    assert_allclose(midpoint_error[0], [0.6, 0.6, 0.6, 1, 1, 1], rtol=0.2)


@pytest.mark.parametrize("options", [{"anomalies": "seasonal"}, {"cycle": 12}])
def test_seasonal_cycle_excludes_linear_trend(options):
    time = np.arange(66)[:, None]
    values = time + 3 * np.sin(np.pi * time / 6 + np.arange(2))
    data = xr.DataArray(values, {"time": pd.date_range("2000", periods=66, freq="MS")}, ("time", "x"))
    result = ct.decompose(ct.Field(data[:60], **options), "pod", n_modes=1)
    forecast = result.forecast(None, 6, forecaster="persistence")
    # Persistence reproduces the seasonal cycle but not the trend, so its actual and reported errors grow by 1 per step.
    assert_allclose(values[60:] - forecast, np.arange(1, 7)[:, None] * [1, 1], atol=1e-6)
    assert_allclose(forecast["error"], values[60:] - forecast, rtol=1e-3)


@pytest.mark.long
def test_log_linear_error_is_calibrated_for_single_short_exponential_series():
    """Over 48 records, the ratio has a standard error of 0.07 and the coverage one of 0.02.

    The RMS z-score is no test: it exceeds 1 when each record's error is an unbiased but noisy estimate.
    """
    time = np.arange(84)[:, None]
    stated_errors = []
    actual_errors = []
    is_covered = []
    for seed in range(120, 168):
        rng = np.random.default_rng(seed)
        noise = scipy.signal.lfilter([0.03], [1, -0.5], rng.standard_normal((84, 1)), axis=0)
        growth_rate = (1 + 0.1 * rng.standard_normal()) / 24
        phase = rng.uniform(0, 6)
        sales = np.exp(growth_rate * time + 0.2 * np.cos(np.pi * time / 6 + phase) + noise)
        data = xr.DataArray(sales[:72], {"time": pd.date_range("2000", periods=72, freq="MS")}, ("time", "x"))
        result = fit_small_decomposition(data, "pod", n_modes=1)
        forecast = result.forecast(None, 12, "log-linear")
        stated_errors.append(forecast["error"] / forecast)
        actual_errors.append(sales[72:] / forecast - 1)
        lower, upper = result.forecast(None, 12, "log-linear", members=200).quantile([0.05, 0.95], "member")
        is_covered.append((lower < sales[72:]) & (sales[72:] < upper))
    assert np.linalg.norm(stated_errors) / np.linalg.norm(actual_errors) == pytest.approx(1, abs=0.2)
    assert 0.85 < np.mean(is_covered) < 0.95
