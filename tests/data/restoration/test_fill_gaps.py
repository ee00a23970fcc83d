"""Tests for `ct.fill_gaps`, and for the use of its methods by `missing="fill"`."""

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct
from chronotope.data.restoration import gap_filler
from chronotope.data.transforms.imputation import fit_filling
from chronotope.numerics.patches_jit import condition_patches


def compute_rms(values):
    return float(np.sqrt(np.mean(np.square(np.asarray(values, float)))))


def make_smooth_noise(shape, width, seed):
    values = scipy.ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), width, mode="wrap")
    return values / values.std()


def make_blobs(shape, fraction, seed=1):
    density = make_smooth_noise(shape, 1.5, seed)
    return density < np.quantile(density, fraction)


def make_pulse(time_count=150, site_count=32):
    time, x = np.ogrid[:time_count, :site_count]
    return np.exp(8 * np.cos(2 * np.pi * (x - 0.6 * time - 4 * np.sin(time / 11)) / site_count) - 8)


def test_conditional_moments_equal_those_of_the_dense_formula():
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((23, 30))
    covariance = factor @ factor.T
    is_missing = rng.random((40, 23)) < np.linspace(0, 1, 40)[:, None]
    patches = rng.standard_normal(is_missing.shape) * ~is_missing
    variances = np.zeros(is_missing.shape)
    condition_patches(covariance, np.linalg.inv(covariance), is_missing, patches, variances)
    for flags, patch, variance in zip(is_missing, patches, variances, strict=True):
        cross_covariance = covariance[np.ix_(~flags, flags)]
        gains = np.linalg.solve(covariance[np.ix_(~flags, ~flags)], cross_covariance)
        assert_allclose(patch[flags], patch[~flags] @ gains, atol=1e-9)
        assert_allclose(variance[flags], np.diag(covariance)[flags] - np.sum(gains * cross_covariance, axis=0))


def test_gaussian_field_is_filled_nearly_as_by_exact_kriging_with_calibrated_errors():
    time_factor, space_factor = (
        np.linalg.cholesky(correlation ** np.abs(np.subtract.outer(range(size), range(size))))
        for size, correlation in ((200, 0.8), (24, 0.9))
    )
    complete = time_factor @ np.random.default_rng(0).standard_normal((200, 24)) @ space_factor.T
    is_missing = make_blobs(complete.shape, 0.2)
    filled = ct.fill_gaps(np.where(is_missing, np.nan, complete))

    time_precision, space_precision = (np.linalg.inv(factor @ factor.T) for factor in (time_factor, space_factor))
    times, sites = np.nonzero(is_missing)
    gap_precision = time_precision[np.ix_(times, times)] * space_precision[np.ix_(sites, sites)]
    kriged = -np.linalg.solve(gap_precision, (time_precision @ (complete * ~is_missing) @ space_precision)[is_missing])
    errors = (filled.to_numpy() - complete)[is_missing]
    assert compute_rms(errors) < 1.2 * compute_rms(kriged - complete[is_missing])
    assert 0.85 < np.mean(np.abs(errors) < 1.645 * filled.error.to_numpy()[is_missing]) < 0.95
    assert_array_equal(filled.to_numpy()[~is_missing], complete[~is_missing])
    assert not filled.error.to_numpy()[~is_missing].any()


def test_white_noise_is_filled_with_its_mean_and_its_deviation():
    complete = np.random.default_rng(2).normal(5, 2, (200, 20))
    is_missing = make_blobs(complete.shape, 0.2)
    filled = ct.fill_gaps(np.where(is_missing, np.nan, complete))
    assert compute_rms(filled.to_numpy()[is_missing] - 5) < 0.3
    assert filled.error.to_numpy()[is_missing].mean() == pytest.approx(2, rel=0.1)


def test_long_outage_of_a_station_is_filled_from_the_others():
    rng = np.random.default_rng(3)
    complete = rng.standard_normal((300, 2)) @ rng.standard_normal((2, 12)) + 0.05 * rng.standard_normal((300, 12))
    data = xr.DataArray(complete.copy(), dims=("time", "station"))
    data[100:220, 4] = np.nan
    assert compute_rms((ct.fill_gaps(data) - complete)[100:220, 4]) < 0.07


def test_errors_of_rain_cover_on_wet_days_and_on_dry_ones():
    rng = np.random.default_rng(4)
    rain = (rng.standard_normal((1500, 1)) + 0.6 * rng.standard_normal((1500, 12)) - 0.3).clip(0) ** 1.5
    is_missing = rng.random(rain.shape) < 0.15
    filled = ct.fill_gaps(xr.DataArray(np.where(is_missing, np.nan, rain), dims=("time", "station")))
    is_covered = (np.abs(filled - rain) <= 1.645 * filled.error).to_numpy()[is_missing]
    is_wet = filled.to_numpy()[is_missing] > 0.3
    assert 0.85 < is_covered[is_wet].mean() < 0.95
    assert 0.85 < is_covered[~is_wet].mean() < 0.95


@pytest.mark.parametrize("chunks", [None, pytest.param(200, marks=pytest.mark.long)])
@pytest.mark.parametrize("outages", [[(start, 12) for start in range(130, 3000, 500)], [(700, 300)]], ids=len)
def test_errors_cover_outages_that_lie_outside_the_fitted_sample(monkeypatch, outages, chunks):
    monkeypatch.setattr(gap_filler, "MAX_FITTED_VALUES", 2**13)
    complete = make_smooth_noise((3000, 16), 1.5, 0)
    data = xr.DataArray(complete.copy(), dims=("time", "x"))
    for start, length in outages:
        data[start : start + length] = np.nan
    filled = ct.fill_gaps(data.chunk(time=chunks) if chunks else data).compute()
    is_covered = (np.abs(filled - complete) <= 1.645 * filled.error).to_numpy()[data.isnull()]
    assert 0.8 < is_covered.mean() < 0.97


def test_each_variable_keeps_its_observed_values_and_gets_an_error():
    pulse = make_pulse(80, 16)
    complete = xr.Dataset({"a": (("time", "x"), pulse), "b": (("time", "x"), 300 - 50 * pulse)})
    data = complete.copy(deep=True)
    data["a"].values[make_blobs(pulse.shape, 0.15)] = np.nan
    data["b"][40] = np.nan
    filled = ct.fill_gaps(data)
    decomposed = ct.decompose(ct.Field(data, missing="fill"), "pod", n_modes=2).filled
    for name, scale in (("a", 1), ("b", 50)):
        assert_array_equal(filled[name].where(data[name].notnull()), data[name])
        assert_array_equal(filled[f"{name}_error"] > 0, data[name].isnull())
        assert_allclose(filled[name], complete[name], atol=0.1 * scale)
        assert_allclose(decomposed[name].where(data[name].notnull()), data[name], atol=1e-9)


def test_missing_fill_uses_patches_and_fills_new_data_after_loading(tmp_path):
    complete = make_pulse() + 0.01 * np.random.default_rng(0).standard_normal((150, 32))
    is_missing = make_blobs(complete.shape, 0.2)
    data = np.where(is_missing, np.nan, complete)
    ct.decompose(ct.Field(data, missing="fill"), "pod", n_modes=3).save(tmp_path / "result.nc", include_data=True)
    result = ct.load(tmp_path / "result.nc")
    error = compute_rms((result.filled.to_numpy() - complete)[is_missing]) / complete.std()
    assert error < 0.12
    assert result.diagnostics["fill_error"] == pytest.approx(error, rel=0.5)
    assert_allclose(result.transform(data), result.modes, atol=1e-3)
    assert_allclose(result.transform(data[60:62]), result.modes[:, 60:62], atol=0.3)


def test_dask_input_is_filled_lazily_in_blocks(monkeypatch):
    complete = make_pulse(300, 16)
    is_missing = make_blobs(complete.shape, 0.1)
    monkeypatch.setattr("chronotope.api.restoration.MAX_LOADED_VALUES", 16 * 100)
    filled = ct.fill_gaps(xr.DataArray(np.where(is_missing, np.nan, complete), dims=("time", "x")).chunk(time=70))
    assert isinstance(filled.data, da.Array)
    assert isinstance(filled.error.data, da.Array)
    assert compute_rms((filled.to_numpy() - complete)[is_missing]) < 0.02


def test_complete_field_is_returned_with_zero_errors():
    filled = ct.fill_gaps(make_pulse(20, 8))
    assert_array_equal(filled, make_pulse(20, 8))
    assert not filled.error.any()


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_low_rank_fill_of_a_moving_bump_does_not_collapse(seed):
    rng = np.random.default_rng(seed)
    path = np.cumsum(0.5 * np.exp(1j * np.cumsum(rng.normal(0, 0.05, 120))))[:, None, None]
    y, x = np.ogrid[:20, :20]
    squared_radius = ((x - path.real + 10) % 20 - 10) ** 2 + ((y - path.imag + 10) % 20 - 10) ** 2
    complete = ((1 - squared_radius / 8) * np.exp(-squared_radius / 8)).reshape(120, -1)
    is_observed = ~make_blobs((120, 20, 20), 0.1, seed).reshape(120, -1)
    filling, means = fit_filling(complete * is_observed, is_observed, complete.var())
    estimates = filling.predict(complete - means, is_observed)[0] + means
    assert compute_rms((estimates - complete)[~is_observed]) < 0.3 * complete.std()


def make_seasonal_field():
    months = np.arange(144)[:, None]
    cycle = 20 + 6 * np.cos(2 * np.pi * (months - 7) / 12) * np.linspace(1, 1.5, 10)
    times = xr.date_range("2000", periods=144, freq="MS")
    return xr.DataArray(cycle + 0.4 * make_smooth_noise((144, 10), (1, 2), 0), {"time": times}, ("time", "x"))


def test_season_that_a_site_never_observes_is_not_filled_from_another_season():
    complete = make_seasonal_field()
    field = ct.Field(complete.copy(), anomalies="seasonal", missing="fill")
    field.data[7::12, 3] = np.nan
    assert_allclose(ct.fill_gaps(field), complete, atol=0.6)
    # The mean of July and September is 7 (1 − cos 30°) = 0.94 below August.
    assert_allclose(ct.decompose(field, "pod", n_modes=2).filled, complete, atol=1.3)


def test_missing_year_of_dated_field_is_filled_as_well_as_by_its_climatology():
    complete = make_seasonal_field()
    filled = ct.fill_gaps(ct.Field(complete.where(complete["time"].dt.year != 2005), missing="interpolate"))
    assert compute_rms((filled - complete)[60:72]) < 1.3 * 0.4
    assert filled.error[60:72].min() > 0


def test_fill_follows_a_trend_beyond_the_observed_range():
    complete = np.arange(200)[:, None] / 20 + 3 * np.arange(6) + 0.05 * np.random.default_rng(0).normal(size=(200, 6))
    data = xr.DataArray(complete.copy(), dims=("time", "station"))
    data[120:, 5] = np.nan
    assert compute_rms((ct.fill_gaps(data) - complete)[120:, 5]) < 0.15


def test_errors_cover_where_every_second_time_is_missing():
    complete = make_smooth_noise((200, 12), 3, 0) + 0.05 * np.random.default_rng(1).standard_normal((200, 12))
    filled = ct.fill_gaps(np.where(np.arange(200)[:, None] % 2, np.nan, complete))
    assert 0.8 < np.mean((np.abs(filled - complete) < 1.645 * filled.error).to_numpy()[1::2]) < 0.99


@pytest.mark.parametrize("seed", range(12))
def test_tiny_sparse_table_gets_finite_values_and_errors(seed):
    rng = np.random.default_rng(seed)
    data = rng.standard_normal(rng.integers([4, 2], [14, 7]))
    is_missing = rng.random(data.shape) < rng.uniform(0.2, 0.8)
    is_missing[:2] = False
    filled = ct.fill_gaps(np.where(is_missing, np.nan, data))
    assert np.isfinite(filled).all()
    assert np.isfinite(filled.error).all()
    assert_array_equal(filled.to_numpy()[~is_missing], data[~is_missing])
