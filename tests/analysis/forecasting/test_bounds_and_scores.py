"""Tests of the clamp at zero, the extrapolation flag, forecast dates and anomaly correlations."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct
from samples import fit_small_decomposition


def make_falling_series(units):
    values = 16.5 - 0.2 * np.arange(80.0)[:, None] + 0.05 * np.random.default_rng(0).standard_normal((80, 2))
    return xr.DataArray(values, {"time": np.arange(80)}, ("time", "x"), attrs={"units": units})


@pytest.mark.parametrize(
    ("units", "expected"), [("", -2.3), ("degC", -2.3), ("m s-1", -2.3), ("m/kg", -2.3), ("mm/day", 0), ("kg m-3", 0)]
)
def test_forecast_is_clamped_only_for_nonnegative_units(units, expected):
    forecast = fit_small_decomposition(make_falling_series(units), "pod", n_modes=1).forecast(None, 15, "linear")
    assert_allclose(forecast[-1], expected, atol=0.15)


@pytest.mark.parametrize("attributes", [{"units": "K"}, {"units": "mm", "long_name": "Sea level anomaly"}])
def test_forecast_of_difference_passes_through_zero(attributes):
    result = fit_small_decomposition(make_falling_series("").assign_attrs(attributes), "pod", n_modes=1)
    assert_allclose(result.forecast(None, 15, "linear")[-1], -2.3, atol=0.15)


def test_forecast_from_history_outside_training_range_is_flagged():
    values = 288 + np.random.default_rng(4).standard_normal((100, 3))
    result = fit_small_decomposition(values, "pod")
    assert result.forecast(values - 288, 3, "climatology")["extrapolated"].all()
    assert not result.forecast(values, 3, "climatology")["extrapolated"].any()


def test_ensemble_is_clamped_for_point_mass_at_zero_but_not_for_constant_zero_site():
    rain = np.random.default_rng(1).standard_normal((100, 3)).clip(0).astype(np.float32)
    assert fit_small_decomposition(rain, "pod").forecast(None, 2, "linear", members=50).min() == 0
    walled = make_falling_series("").pad(x=(0, 1), constant_values=0)
    assert fit_small_decomposition(walled, "pod", n_modes=1).forecast(None, 15, "linear").min() < -2


def test_forecast_flags_values_outside_training_range():
    falling = make_falling_series("")
    data = xr.Dataset({"falling": falling, "steady": falling.copy(data=np.random.default_rng(2).random((80, 2)))})
    result = fit_small_decomposition(data, "pod", n_modes=1)
    forecast = result.forecast(None, 5, "linear", members=3)
    assert forecast["falling_extrapolated"].all()
    assert not forecast["steady_extrapolated"].any()
    assert not result.forecast(None, 5, "persistence")["falling_extrapolated"].any()


@pytest.mark.parametrize(("step_days", "sample_count"), [(8, 135), (16, 67)])
def test_forecast_dates_of_composites_restart_each_year(step_days, sample_count):
    days = pd.date_range("2014", "2018-12-31")
    times = days[(days.day_of_year - 1) % step_days == 0]
    values = np.random.default_rng(3).standard_normal((sample_count, 2))
    data = xr.DataArray(values, {"time": times[:sample_count]}, ("time", "x"))
    forecast = fit_small_decomposition(data, "pod", n_modes=1).forecast(None, 8, "persistence")
    assert_array_equal(forecast["time"], times[sample_count:][:8])


def test_forecast_rejects_uneven_time_steps():
    rng = np.random.default_rng(4)
    data = xr.DataArray(rng.standard_normal((80, 2)), {"time": np.cumsum(rng.uniform(0.5, 1.5, 80))}, ("time", "x"))
    with pytest.raises(ct.ChronotopeError, match="even time steps"):
        ct.decompose(data, "pod", n_modes=1).forecast(None, 2)


@pytest.mark.parametrize(("frequency", "period", "test_length"), [("MS", 12, 360), ("6h", 4, 360), ("MS", 12, 23)])
def test_anomaly_correlation_excludes_calendar_cycle(frequency, period, test_length):
    """The anomalies are AR(1) with coefficient 0.6, so the correlation at lead h is at most 0.6^h."""
    time = np.arange(480 + test_length)[:, None]
    noise = scipy.signal.lfilter([1], [1, -0.6], np.random.default_rng(5).standard_normal((len(time), 8)), axis=0)
    times = pd.date_range("1950", periods=len(time), freq=frequency)
    data = xr.DataArray(noise + 20 * np.cos(2 * np.pi * time / period), {"time": times}, ("time", "x"))
    result = fit_small_decomposition(data[:480], "pod", n_modes=1)
    scores = result.backtest(data[480:], 2, forecaster={"name": "linear", "lags": 1})
    assert_allclose(scores["forecast_correlation"], [0.6, 0.36], atol=1.2 / test_length**0.5)
    if test_length > 2 * period:
        assert not scores["climatology_correlation"].any()
