"""Tests of each forecaster on time series whose future values are known."""

import itertools

import attrs
import numpy as np
import pandas as pd
import pytest
import scipy.signal
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope import toolkit
from chronotope_forecasters import auto, naive, polynomials
from samples import fit_small_decomposition, make_ar1_noise, make_wave_field


def make_white_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def attach_dates(values, frequency="MS", calendar="standard"):
    times = xr.date_range("1950", periods=len(values), freq=frequency, calendar=calendar)
    return xr.DataArray(values, {"time": times}, ("time", "x"))


@pytest.mark.parametrize(("frequency", "calendar", "steps_per_year"), [("MS", "standard", 12), ("5D", "360_day", 72)])
def test_forecast_extrapolates_trend_and_seasonal_cycle_by_default(frequency, calendar, steps_per_year):
    time = np.arange(11 * steps_per_year)[:, None]
    trend = 100 + 30 * time / steps_per_year * [1, -1]
    annual_cycle = 20 * np.sin(2 * np.pi * time / steps_per_year)
    semiannual_cycle = 8 * np.cos(4 * np.pi * time / steps_per_year)
    signal = trend + annual_cycle + semiannual_cycle
    data = attach_dates(signal + make_white_noise(len(time), 2), frequency, calendar)
    forecast = fit_small_decomposition(data[: 9 * steps_per_year], "pod", n_modes=1).forecast(None, 2 * steps_per_year)
    assert abs(forecast - signal[9 * steps_per_year :]).max() < 2
    assert forecast["time"][-1] == data["time"][-1]


def test_forecast_estimates_seasonal_cycle_from_30_months():
    signal = 5 * np.sin(np.pi * np.arange(36) / 6)[:, None]
    data = attach_dates(signal + make_white_noise(36, 20))
    forecast = fit_small_decomposition(data[:30], "pod").forecast(None, 6)
    assert np.sqrt(np.mean((forecast - signal[30:]) ** 2)) < 0.6
    assert_allclose(forecast["error"].mean("x"), 1.15, rtol=0.3)


def test_linear_forecaster_ignores_insignificant_trend_after_detrending():
    data = attach_dates(make_white_noise(240, 30))
    scores = fit_small_decomposition(ct.Field(data[:48], detrend=True), "pod").backtest(
        data[48:], 1, forecaster="linear"
    )
    assert scores["forecast"] < 1.1
    assert scores["climatology"] > 1.5


def test_forecast_fits_seasonally_varying_coefficients():
    ar_coefficients = 0.9 * np.cos(np.pi * np.arange(1400) / 6)
    values = make_white_noise(1400, 1)
    for time in range(1399):
        values[time + 1] += ar_coefficients[time] * values[time]
    data = attach_dates(values)
    scores = fit_small_decomposition(data[:900], "pod", n_modes=1).backtest(data[900:], 1)
    assert scores["forecast"] == pytest.approx(1, abs=0.07)
    assert scores["linear_inverse"] > 1.25


def test_linear_inverse_forecast_matches_powers_of_one_step_regression():
    data = make_wave_field(200, 5, noise=0.5)
    anomalies = data - data.mean(axis=0)
    propagator = np.linalg.lstsq(anomalies[:-1], anomalies[1:])[0]
    expected = [data.mean(axis=0) + anomalies[-1] @ np.linalg.matrix_power(propagator, lead) for lead in (1, 2, 3)]
    assert_allclose(fit_small_decomposition(data, "pod").forecast(None, 3, "linear-inverse"), expected, atol=1e-8)


def test_analog_forecast_matches_regression_of_future_field_on_modes():
    data = make_wave_field(120)
    result = fit_small_decomposition(data, "mssa")
    design_matrix = np.column_stack([np.ones(117), result.modes.T])
    expected = design_matrix[-1] @ np.linalg.lstsq(design_matrix[:-2], data[5:])[0]
    assert_allclose(result.forecast(None, 2, "analog")[1], expected, atol=1e-6)


def test_auto_selects_climatology_for_white_noise_and_matches_persistence_for_random_walk():
    forecast = fit_small_decomposition(make_white_noise(300, 40), "pod").forecast(None, 4)
    assert set(forecast["forecaster"].to_numpy()) == {"climatology"}
    random_walk = make_white_noise(600, 40).cumsum(axis=0)
    scores = fit_small_decomposition(random_walk[:300], "pod").backtest(random_walk[300:], 8)
    assert (scores["forecast"] < 1.02 * scores["persistence"]).all()


@given(st.integers(0, 10**6), st.floats(0, 8))
def test_blend_weights_minimise_squared_error_on_simplex(seed, decades):
    rng = np.random.default_rng(seed)
    error_scales = np.logspace(0, -decades, 4)[:, None]
    forecast_errors = (rng.standard_normal((4, 4)) @ rng.standard_normal((4, 50))) * error_scales
    gram_matrix = forecast_errors @ forecast_errors.T
    weights = auto._minimize_on_simplex(gram_matrix)
    candidate_weights = np.vstack([np.eye(4), rng.dirichlet(np.ones(4) / 3, 500)])
    candidate_losses = np.vecdot(candidate_weights @ gram_matrix, candidate_weights)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert weights @ gram_matrix @ weights <= (1 + 1e-5) * candidate_losses.min()


def test_monomials_are_unique_and_sorted_by_decreasing_magnitude():
    magnitudes = np.array([1, 0.61, 0.13])
    monomials = [(0,), (1,), (2,)]
    for term_index, variable_index in polynomials.rank_monomials(magnitudes, 0.3, 40):
        monomials.append((*monomials[term_index - 1], variable_index))
    all_monomials = [
        monomial for degree in range(2, 9) for monomial in itertools.combinations_with_replacement(range(3), degree)
    ]
    expected = sorted(all_monomials, key=lambda monomial: -np.prod(0.3 * magnitudes[list(monomial)]))
    assert monomials[3:] == expected[:40]


def test_local_forecaster_predicts_lorenz63_for_twenty_lyapunov_times():
    data = ct.create("source", "lorenz63", n_samples=7500).sample()
    forecast = fit_small_decomposition(data[:5000], "pod").forecast(data[:5300], 2200)
    assert abs(forecast.to_numpy() - data[5300:]).max() < 0.3 * data.std()
    assert forecast["forecaster"][0] == "local"


def simulate_coupled_map_lattice(time_count, shape, periodic):
    """Iterate diffusively coupled logistic maps. The boundaries are reflecting unless `periodic` is True."""
    states = [np.random.default_rng(0).uniform(0.2, 0.8, shape)]
    for _ in range(time_count + 20):
        padded = np.pad(3.9 * states[-1] * (1 - states[-1]), 1, "wrap" if periodic else "edge")
        neighbour_sum = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        states.append(0.6 * padded[1:-1, 1:-1] + 0.1 * neighbour_sum)
    return np.array(states[-time_count:])


@pytest.mark.parametrize("periodic", [True, False])
def test_forecast_pools_sites_of_short_two_dimensional_series(periodic):
    data = simulate_coupled_map_lattice(90, (14, 12), periodic)
    forecast = fit_small_decomposition(data[:60], "pod").forecast(data[:75], 10)
    assert_allclose(forecast, data[75:85], atol=1e-6)


def test_local_forecaster_is_bounded_and_outperforms_linear_with_noise():
    data = ct.create("source", "lorenz96", n_sites=12, n_samples=1800, noise=0.01).sample()
    result = fit_small_decomposition(data[:1500], "pod")
    local_errors, linear_errors = (
        result.backtest(data[1500:], 10, forecaster=name)["forecast"] for name in ("local", "linear")
    )
    assert (local_errors < 0.5 * linear_errors).all()
    assert abs(result.forecast(3 * data[-50:], 10, "local")).max() < 1.5 * abs(data).max()


@pytest.mark.parametrize(
    ("data", "forecaster", "message"),
    [
        (make_wave_field(25), "local", "needs 30 steps"),
        (make_wave_field(), {"name": "local", "lags": 50}, "Lower `lags`"),
        (make_wave_field(), {"name": "linear", "lags": 50}, "Lower `lags`"),
        (
            xr.Dataset({"a": (("time", "x"), make_wave_field(70, 300)), "b": ("time", make_white_noise(70))}),
            "local",
            "one grid",
        ),
        (pd.DataFrame(make_wave_field()), "lineer", "Did you mean 'linear'"),
    ],
)
def test_inapplicable_forecaster_raises_error_with_cause(data, forecaster, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        fit_small_decomposition(data, "pod").forecast(None, 2, forecaster)


def test_forecast_extrapolates_weekly_cycle_and_multiplicative_seasonality():
    hours = np.arange(24 * 7 * 9)[:, None]
    traffic = (25 + 20 * np.sin(np.pi * hours / 12)) * np.where(hours // 24 % 7 < 5, 1, 0.3)
    months = np.arange(168)[:, None]
    sales = (100 + 2 * months) * (1 + 0.3 * np.sin(np.pi * months / 6))
    for signal, frequency, steps in ((traffic, "h", 168), (sales, "MS", 24)):
        data = attach_dates(signal + make_white_noise(len(signal), 2), frequency)
        forecast = fit_small_decomposition(data[:-steps], "pod", n_modes=1).forecast(None, steps)
        assert (forecast - signal[-steps:]).std() < 1.2


def test_local_forecaster_is_accurate_above_training_maximum():
    inflow = scipy.signal.lfilter([0.44], [1, -0.9], make_white_noise(740))
    inflow[700:712] = np.linspace(inflow[699], 1.2 * inflow[:640].max(), 12)
    advected_signal = np.array([inflow[40 - site : 740 - site] for site in range(20)]).T
    data = advected_signal + 0.02 * make_white_noise(700, 20, seed=1)
    forecast = fit_small_decomposition(data[:600], "pod").forecast(data[:674], 8, "local")
    assert_allclose(forecast[-1, 10:], data[681, 10:], atol=0.3)


@given(
    st.integers(14, 130),
    st.integers(1, 3),
    st.sampled_from(["MS", "QS", "YS", "W", "D", "B", "6h", "h"]),
    st.booleans(),
)
def test_linear_forecaster_accepts_any_frequency_and_run_length(time_count, run_count, frequency, has_gaps):
    times = pd.date_range("2000", periods=time_count, freq=frequency)
    runs = [
        xr.DataArray(make_white_noise(time_count, 3, seed=seed), {"time": times}, ("time", "x"))
        for seed in range(run_count)
    ]
    if has_gaps:
        runs = [run.where(abs(run) < 2.2) for run in runs]
    result = fit_small_decomposition(ct.Field(runs, missing="skip"), "pod", n_modes=1)
    forecast = result.forecast(runs[0], 2, "linear", members=3)
    assert np.isfinite(forecast).all()
    assert 0.3 < forecast["error"].mean() < 3


def test_lead_validated_by_one_fold_reports_error_of_selected_forecaster():
    data = attach_dates(2.5 * np.arange(120)[:, None] + make_white_noise(120, 8))
    forecast = fit_small_decomposition(data, "pod").forecast(None, 54)
    assert abs(forecast - 2.5 * np.arange(120, 174)[:, None]).max() < 2
    assert 0.8 < forecast["error"][-1].mean() < 2


@pytest.mark.parametrize(("frequency", "period", "time_count"), [("MS", 12, 20), ("MS", 12, 24), ("h", 24, 40)])
def test_forecast_estimates_cycle_and_noise_level_from_at_most_two_periods(frequency, period, time_count):
    steps = period // 2
    signal = 5 * np.sin(2 * np.pi * np.arange(time_count + steps)[:, None] / period + np.arange(20))
    data = attach_dates(signal + make_white_noise(len(signal), 20), frequency)
    forecast = fit_small_decomposition(data[:time_count], "pod").forecast(None, steps)
    assert np.sqrt(np.mean((forecast - signal[time_count:]) ** 2)) < 0.7
    assert_allclose(np.sqrt((forecast["error"] ** 2).mean("x")), 1.15, rtol=0.35)


def test_nested_blend_is_reported_by_component_name():
    inner_blend = {"name": "auto", "among": ["persistence", "climatology"]}
    result = fit_small_decomposition(scipy.signal.lfilter([1], [1, -0.5], make_white_noise(300, 8), axis=0), "pod")
    assert "+" in result.forecast(None, 1, inner_blend)["forecaster"].item()
    assert result.forecast(None, 1, {"name": "auto", "among": [inner_blend]})["forecaster"].item() == "auto"


def test_blend_validated_on_one_fold_returns_errors_of_best_member():
    training_data = fit_small_decomposition(make_white_noise(200, 4), "pod").past()
    validation = toolkit.trial_of(training_data, np.ones((200, 1)), 2, 1)
    validation = attrs.evolve(validation, folds=validation.folds[:1])
    blend = ct.create("forecaster", "auto", among=["persistence", "climatology"])
    actual = blend.validated(training_data, validation)[1]
    expected = ct.create("forecaster", "climatology").validated(training_data, validation)[1]
    assert_allclose(actual, expected)


def test_analog_error_is_robust_to_mode_localised_in_held_out_fold():
    data = make_white_noise(200, 3) * [1, 1, 1e-3]
    data[105:110, 2] += 3
    error = fit_small_decomposition(data, "pod").forecast(None, 1, "analog")["error"]
    assert_allclose(error[0, :2], 1, rtol=0.2)


@pytest.mark.parametrize("sign", [1, -1])
def test_forecast_of_seasonal_exponential_growth_is_within_noise_level(sign):
    """Ten series grow ninefold in six years, with 4% noise. The linear forecaster alone has an error of 13%."""
    time = np.arange(84)[:, None]
    signal = sign * 100 * np.exp(0.03 * time) * (1 + 0.25 * np.sin(np.pi * time / 6 + np.arange(10)))
    data = attach_dates(signal * np.exp(0.04 * make_white_noise(84, 10)))
    forecast = fit_small_decomposition(data[:72], "pod").forecast(None, 12)
    assert np.sqrt(np.mean(np.log(forecast / signal[72:]) ** 2)) < 0.04
    z_scores = (forecast - data[72:].to_numpy()) / forecast["error"]
    assert np.sqrt(np.mean(z_scores**2)) == pytest.approx(1, abs=0.35)


def test_log_linear_forecaster_matches_linear_for_sites_that_change_sign():
    data = attach_dates(make_wave_field(120, 3))
    result = fit_small_decomposition(data, "pod")
    assert_allclose(result.forecast(None, 3, "log-linear"), result.forecast(None, 3, "linear"), atol=1e-9)


def make_exponential_growth(seed):
    log_growth = [0.02, 0.03, 0.015] * np.arange(168)[:, None] + 0.05 * make_white_noise(168, 3, seed=seed)
    return np.array([10, 50, 200]) * np.exp(log_growth)


@pytest.mark.parametrize("forecaster", ["auto", "log-linear"])
@pytest.mark.parametrize(("time_index", "outlier"), [(-1, 1.0), (-6, 1e-6), (70, 1e-6)])
def test_logarithmic_forecast_is_robust_to_outlier_near_zero(forecaster, time_index, outlier):
    data = attach_dates(make_exponential_growth(0)[:144])
    data[time_index, 0] = outlier
    forecast = fit_small_decomposition(data, "pod").forecast(None, 3, forecaster)[:, 0]
    assert (forecast < 2 * make_exponential_growth(0)[144:147, 0]).all()


@pytest.mark.parametrize("options", [{"anomalies": "seasonal"}, {"detrend": True}, {"cycle": 12, "detrend": True}])
@pytest.mark.parametrize("time_direction", [1, -1])
def test_log_linear_forecast_is_independent_of_baseline(options, time_direction):
    seasonal_factor = 1 + 0.2 * np.sin(np.pi * np.arange(168)[:, None] / 6)
    data = attach_dates(make_exponential_growth(0)[::time_direction] * seasonal_factor)
    expected, forecast = (
        fit_small_decomposition(ct.Field(data[:144], **field_options), "pod").forecast(None, 24, "log-linear")
        for field_options in ({}, options)
    )
    assert_allclose(forecast, expected, rtol=1e-6)
    assert_allclose(forecast["error"], expected["error"], rtol=0.05)
    assert np.sqrt(np.mean(np.log(forecast / data[144:].to_numpy()) ** 2)) < 0.07


@pytest.mark.parametrize(("convert_run", "factor"), [(attach_dates, 1), (np.asarray, 1), (np.asarray, 2.5)])
def test_runs_with_common_growth_are_validated_on_later_times(convert_run, factor):
    runs = np.array([factor**seed * make_exponential_growth(seed) for seed in range(5)])
    expected = runs[:, 144:]
    result = fit_small_decomposition([convert_run(run[:144]) for run in runs], "pod")
    forecast = result.forecast(None, 24).transpose("run", ...)
    assert np.sqrt(np.mean(np.log(forecast / expected) ** 2)) < 0.07
    assert np.mean(abs(forecast - expected) < 2 * forecast["error"]) > 0.85
    z_scores = (forecast - expected) / forecast["error"]
    assert_allclose(np.sqrt((z_scores**2).mean(axis=(1, 2))), 1, atol=0.4)


def test_forecast_reproduces_full_transient_from_repeated_runs():
    signal = 5 * np.exp(-np.arange(80)[:, None] / 30) * [1, -1, 2]
    runs = [signal + 0.2 * make_white_noise(80, 3, seed=seed) for seed in range(6)]
    forecast = fit_small_decomposition(runs, "pod").forecast(runs[0][:10], 65)
    assert (forecast - signal[10:75]).std() < 0.2


@pytest.mark.parametrize("options", [{}, {"detrend": True}, {"anomalies": "seasonal"}])
@pytest.mark.parametrize("run_count", [1, 3])
def test_linear_forecaster_fits_no_seasonal_cycle_to_nonlinear_trend(options, run_count):
    signal = 200 * np.exp(-np.arange(132)[:, None] / 33) - 50
    runs = [attach_dates(signal + 0.5 * make_white_noise(132, 1, seed=seed))[:120] for seed in range(run_count)]
    forecast = (
        fit_small_decomposition(ct.Field(runs, **options), "pod", n_modes=1).forecast(None, 12, "linear").to_numpy()
    )
    assert np.abs(forecast[0] - signal[120]).max() < 1.5
    assert np.abs(np.diff(forecast, axis=0)).max() < 1


def test_forecast_error_is_calibrated_per_run_for_growing_and_decaying_runs():
    growth_rates = np.array([-1.5, -0.5, 0.5, 1.5])[:, None, None] / 132
    log_noise = 0.03 * make_white_noise(4 * 132, 3).reshape(4, 132, 3)
    runs = np.exp(growth_rates * np.arange(132)[:, None] + log_noise) * [1, 2, 0.5]
    forecast = fit_small_decomposition(list(runs[:, :120]), "pod").forecast(None, 12).transpose("run", ...)
    z_scores = (forecast - runs[:, 120:]) / forecast["error"]
    assert_allclose(np.sqrt((z_scores**2).mean(axis=(1, 2))), 1, atol=0.6)


def test_forecast_after_late_jump_is_smooth_and_covers_new_level():
    forecasts = []
    for seed in range(8):
        series = 10 * (np.arange(120) > 112) + np.random.default_rng(seed).standard_normal(120)
        forecasts.append(ct.decompose(series[:, None], "pod").forecast(None, 24))
    values = np.squeeze(forecasts)
    errors = np.squeeze([forecast["error"] for forecast in forecasts])
    assert np.all(np.abs(values - 10) < 1.645 * errors)
    assert errors.max() < 15
    assert np.median(np.abs(np.diff(values)).max(axis=1)) < 3


def test_blend_averages_weights_over_leads_unless_loss_is_significant():
    """Member 1 is worse at lead 1, better by chance at lead 2, and better in every block at lead 3."""
    scatter = np.resize([0.3, -0.3], 12)
    second_errors = np.array([1.5 + scatter / 10, 0.98 + scatter, 0.2 + scatter / 10])
    errors = np.sqrt(np.stack([np.ones((3, 12)), second_errors], axis=-1))
    weights, ties = auto._fit_weights_by_lead(errors[..., None] * errors[..., None, :], 1000)
    assert weights[:, 1] == pytest.approx([0, 0.5, 1], abs=0.01)
    assert ties[:2].tolist() == [[False, False], [True, True]]
    assert not ties[2, 0]


def test_blend_error_is_at_least_that_of_choice_between_tied_rules():
    past = ct.decompose(make_ar1_noise(50, 2, 0), "pod").past()
    rules = [naive.ClimatologyRule(), naive.PersistenceRule()]
    blend = auto.Blend(names=["a", "b"], rules=rules, shares=np.eye(2)[[0, 0]], ties=np.eye(2, dtype=bool))
    origins = np.array([49])
    min_rmse = blend.compute_min_rmse(past, origins, blend.predict(past, origins, 2))
    assert_allclose(min_rmse[:, 0], [0 * past.values[49], np.abs(past.values[49]) / np.sqrt(2)])
