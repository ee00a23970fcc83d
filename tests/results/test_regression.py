"""Tests for regressions and composites of a second field on the modes, and for the metadata of outputs."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from samples import fit_small_decomposition, make_ar1_noise, make_sst_field, make_wave_field


@given(st.integers(-5, 5), st.integers(0, 20), st.booleans())
def test_slopes_and_correlations_use_overlapping_times(lag, start, is_lazy):
    result = fit_small_decomposition(make_sst_field(60)[:50], "pod")
    target = 3 * make_sst_field(60, seed=1)[start:, 1:3]
    target = target.where(np.random.default_rng(start).random(target.shape) > 0.1)
    regression = result.regress(target.chunk(time=15) if is_lazy else target, lag)

    lagged_target = target.reindex(time=make_sst_field(60)["time"]).shift(time=-lag)
    modes, lagged_target = xr.align(result.modes, lagged_target)
    modes = modes.where(lagged_target.notnull())
    assert_allclose(regression["correlation"], xr.corr(modes, lagged_target, "time"), atol=1e-9)
    assert_allclose(regression["slope"], xr.cov(modes, lagged_target, "time", ddof=0) / modes.var("time"), atol=1e-9)


@pytest.mark.parametrize(
    ("time_count", "autocorrelation", "noise_std"), [(65, 0, 0), (100, 0.8, 0), (400, 0.95, 0), (300, 0.9, 2)]
)
def test_false_positive_rate_is_5_percent_for_independent_ar1_series(time_count, autocorrelation, noise_std):
    def make_series(site_count, seed):
        white_noise = make_ar1_noise(time_count, site_count, 0, seed + 500)
        return make_ar1_noise(time_count, site_count, autocorrelation, seed) + noise_std * white_noise

    trials = [ct.decompose(make_series(1, seed), "pod").regress(make_series(150, 100 + seed)) for seed in range(20)]
    regressions = xr.concat(trials, "trial")
    assert 0.03 < (regressions["p_value"] < 0.05).mean() < 0.08
    assert regressions["significant"].any("space").mean() <= 0.15


@pytest.mark.parametrize(
    ("period", "mode_noise_std", "target_noise_std"), [(12, 0, 0.01), (17.3, 0.05, 0.3), (12, 0.1, 1)]
)
def test_false_positive_rate_is_bounded_for_common_cycle_with_independent_phases(
    period, mode_noise_std, target_noise_std
):
    angles = 2 * np.pi * np.arange(360)[:, None] / period
    result = ct.decompose(np.cos(angles) + mode_noise_std * make_ar1_noise(360, 1, 0), "pod")
    phases = np.pi * (np.arange(1000) + 0.5) / 1000
    target = np.cos(angles + phases) + target_noise_std * make_ar1_noise(360, 1000, 0, seed=1)
    p_values = result.regress(target)["p_value"][0]
    assert (p_values < 0.05).mean() < 0.07
    if not mode_noise_std:
        # The correlation is the cosine of a uniformly distributed phase, so the p-value is the fraction of phases
        # with a larger absolute correlation.
        assert_allclose(p_values, np.minimum(phases, np.pi - phases) / (np.pi / 2), atol=0.02)


def test_sites_strongly_correlated_with_slow_mode_are_significant():
    result = ct.decompose(make_ar1_noise(300, 1, 0.98), "pod")
    target = result.modes[0].to_numpy()[:, None] + 0.3 * make_ar1_noise(300, 20, 0, seed=1)
    assert result.regress(target)["significant"].all()


def test_significance_matches_benjamini_hochberg_for_each_mode():
    result = ct.decompose(make_ar1_noise(200, 2, 0.3, seed=2), "pod", n_modes=2)
    target = make_ar1_noise(200, 60, 0) + result.modes[0].to_numpy()[:, None] * np.linspace(0, 0.4, 60)
    regression = result.regress(target)
    adjusted_p_values = scipy.stats.false_discovery_control(regression["p_value"], axis=1)
    assert np.array_equal(regression["significant"], adjusted_p_values <= 0.05)
    assert 10 < regression["significant"][0].sum() < (regression["p_value"][0] < 0.05).sum()


def test_delayed_field_peaks_at_positive_lag_for_winter_only_modes():
    series = xr.DataArray(
        make_ar1_noise(240, 1, 0)[:, 0], {"time": pd.date_range("1990", periods=240, freq="MS")}, "time"
    )
    is_winter = series["time"].dt.month.isin([12, 1, 2])
    result = ct.decompose(series[is_winter], "pod")
    regression = result.regress(series.shift(time=5), range(-7, 8))
    assert regression["correlation"].sel(mode=1, lag=5) == pytest.approx(1)
    assert abs(regression["correlation"].drop_sel(lag=5)).max() < 0.5


def test_composite_matches_conditional_mean_and_t_test_p_value():
    result = ct.decompose(make_ar1_noise(400, 1, 0), "pod")
    target = 7 + make_ar1_noise(400, 5, 0, seed=1)
    for thresholds, is_selected in [({}, result.modes[0] > 1), ({"below": -0.5}, result.modes[0] < -0.5)]:
        composite = result.composite(target, 1, **thresholds)
        assert_allclose(composite, target[is_selected].mean(axis=0))
        assert_allclose(composite["anomaly"], composite - target.mean(axis=0))
        assert composite["count"] == is_selected.sum()
        # White noise has a small nonzero sample autocorrelation, which can only increase a p-value.
        p_value_ratios = composite["p_value"] / scipy.stats.ttest_ind(target[is_selected], target[~is_selected]).pvalue
        assert p_value_ratios.min() == pytest.approx(1)
        assert p_value_ratios.max() < 1.3
    with pytest.raises(ct.ChronotopeError, match="none of"):
        result.composite(target, 1, above=9)


@pytest.mark.parametrize("method", ["nlsa", "mssa", "dmd", "coherent-sets"])
def test_regress_supports_variables_on_different_grids(method):
    field = make_sst_field(60)
    result = (
        ct.decompose(field, method) if method in ("dmd", "coherent-sets") else fit_small_decomposition(field, method)
    )
    target = xr.Dataset({"sst": field, "air": (("time", "station"), make_wave_field(60, 3), {"units": "hPa"})})
    regression = result.regress(target, [0, 1])
    assert regression["air_slope"].dims == ("mode", "lag", "station")
    assert regression["air_slope"].attrs["units"] == "hPa"
    assert abs(regression["sst_correlation"][0]).max() > 0.75


def test_regress_of_vsa_supports_variables_on_different_grids_only_if_coordinates_locate_them():
    field = make_sst_field(60)
    result = fit_small_decomposition(field, "vsa")
    target = xr.Dataset({"sst": field, "air": (("time", "station"), make_wave_field(60, 3), {"units": "hPa"})})
    with pytest.raises(ct.ChronotopeError, match="no coordinate locates"):
        result.regress(target)
    positions = {"latitude": ("station", [1.0, 28, 55]), "longitude": ("station", [9.0, 22, 41])}
    regression = result.regress(target.assign_coords(positions), [0, 1])
    assert regression["air_slope"].dims == ("mode", "lag", "station")
    assert regression["air_slope"].attrs["units"] == "hPa"
    assert regression["air_slope"].notnull().all()
    assert abs(regression["sst_correlation"][0]).max() > 0.75


def test_regress_aligns_ensemble_members_by_label():
    ensemble = xr.concat([make_sst_field(40, seed) for seed in range(3)], pd.Index(list("abc"), name="member"))
    result = fit_small_decomposition(ensemble, "pod")
    assert_allclose(result.regress(ensemble.sel(member=list("cab")))["slope"], result.spatial_patterns, atol=1e-8)


@pytest.mark.parametrize("method", ["mssa", "vsa"])
def test_centred_modes_have_same_values_with_times_half_a_window_earlier(method, tmp_path):
    runs = [make_sst_field(40), make_sst_field(40, seed=1)]
    result = fit_small_decomposition(runs, method, delays=7)
    centred = result.centred()
    assert_allclose(centred.modes, result.modes)
    assert np.array_equal(centred.modes["time"], runs[0]["time"][3:-3])
    assert np.array_equal(centred.transform(runs[0])["time"], runs[0]["time"][3:-3])
    assert_allclose(centred.regress(runs)["slope"], result.regress(runs)["slope"])
    centred.save(tmp_path / "centred.nc")
    xr.testing.assert_identical(ct.load(tmp_path / "centred.nc").modes, centred.modes)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"rescale": "sqrt"}, {"rescale": "rank"}])
def test_spatial_patterns_are_in_field_units_per_standard_deviation_of_mode(options):
    rainfall = (make_sst_field(60) - 288).clip(0) ** 2 * xr.DataArray([1, 2, 5, 9], dims="lat")
    rainfall = rainfall.rename("pr").assign_attrs(units="mm", long_name="rain", standard_name="rainfall_amount")
    result = fit_small_decomposition(ct.Field(rainfall, **options), "pod")
    assert_allclose(result.spatial_patterns, xr.cov(result.modes, rainfall, "time", ddof=0), atol=1e-8)
    assert result.spatial_patterns.attrs == {"units": "mm", "long_name": "rain for one standard deviation of the mode"}


@pytest.mark.parametrize("method", ["pod", "mssa", "dmd", "spod", "mca"])
def test_to_dataset_sets_long_names_and_units(method):
    data = xr.Dataset({"sst": make_sst_field(), "wind": make_sst_field(seed=1).assign_attrs(units="m/s")})
    dataset = ct.decompose(data, method).to_dataset()
    assert all("long_name" in array.attrs for array in dataset.values())
    if method == "mca":
        assert dataset["right_spatial_patterns"].attrs["units"] == "m/s"
    elif method != "spod":
        assert dataset["units"].to_numpy().tolist() == ["K", "m/s"]


def test_regress_rejects_partially_overlapping_ensemble_members():
    ensemble = xr.concat([make_sst_field(40, seed) for seed in range(3)], pd.Index(list("abc"), name="member"))
    with pytest.raises(ct.ChronotopeError, match="only some"):
        fit_small_decomposition(ensemble[:2], "pod").regress(ensemble[1:])


def test_regress_aligns_integer_years_with_annual_dates():
    result = fit_small_decomposition(make_sst_field(240).resample(time="YE").mean(), "pod")
    regression = result.regress(make_sst_field(240).groupby("time.year").mean())
    assert_allclose(regression["slope"], result.spatial_patterns, atol=1e-8)


def make_time_series(values, times):
    return xr.DataArray(values, {"time": times}, ("time", "x"))


@pytest.mark.parametrize(("step", "offset"), [("7D", "1D"), ("5D", "-1D"), ("6h", "-30min")])
def test_regress_aligns_slightly_offset_timestamps_across_month_boundaries(step, offset):
    times = pd.date_range("2001-01-01", periods=400, freq=step)
    target = make_ar1_noise(400, 1, 0, seed=1)
    result = fit_small_decomposition(make_time_series(make_ar1_noise(400, 1, 0), times), "pod", n_modes=1)
    regression = result.regress(make_time_series(target, times + pd.Timedelta(offset)))
    assert_allclose(regression["correlation"].item(), np.corrcoef(result.modes[0], target[:, 0])[0, 1])


@pytest.mark.parametrize("lag", [-5, -1, 1, 2, 4])
@pytest.mark.parametrize("days_of_month", [(1, 16), (1, 11, 21)])
def test_lag_counts_samples_for_semimonthly_and_dekadal_data(days_of_month, lag):
    dates = pd.date_range("2001", "2006-12-31")
    times = dates[dates.day.isin(days_of_month)]
    data = make_time_series(make_ar1_noise(len(times), 1, 0), times)
    result = fit_small_decomposition(data[10:-10], "pod", n_modes=1)
    target = make_ar1_noise(len(times), 1, 0, seed=1)
    regression = result.regress(make_time_series(target, times), lag)
    lagged_target = target[10 + lag : lag - 10, 0]
    assert_allclose(regression["correlation"].item(), np.corrcoef(result.modes[0], lagged_target)[0, 1])
