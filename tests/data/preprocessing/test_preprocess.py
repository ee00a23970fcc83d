"""Tests for standardisation, rescaling and gap filling: their effect, automatic selection and inversion."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct
from samples import (
    SCALED_KERNEL,
    fit_small_decomposition,
    make_sst_field,
    make_wave_field,
    simulate_kuramoto_sivashinsky,
)

SITE_SCALES = np.array([1, 30, 0.2, 4, 1, 700])


def make_ar1_series(time_count, site_count, autocorrelation, seed):
    innovations = np.random.default_rng(seed).standard_normal((time_count + 99, site_count))
    return scipy.signal.lfilter([1], [1, -autocorrelation], innovations.T).T[99:]


def make_rainfall(time_count=1200, site_count=6, seed=0):
    return (make_ar1_series(time_count, site_count, 0.6, seed) - 0.3).clip(0) ** 3


def detect_preprocessing(data, **options):
    """Return the anomaly type, whether sites are standardised, and each variable's rescaling kind for `data`."""
    layout = ct.Field(data, **options).strip(per_site=True, light_tails=True)[1]
    is_standardized = layout.deviations is not None
    rescaling_kinds = [rescaling and rescaling.kind for rescaling in layout.rescalings]
    return layout.anomalies, is_standardized, *rescaling_kinds


def test_standardized_pod_matches_correlation_matrix_and_reconstructs_field():
    data = 50 + SITE_SCALES * make_wave_field()
    result = ct.decompose(ct.Field(data, standardize=True), "pod")
    assert_allclose(result.eigenvalues, np.linalg.eigvalsh(np.corrcoef(data.T))[::-1] / 6)
    assert_allclose(result.reconstruct(), data)
    assert_allclose(result.modes.to_numpy().T @ result.spatial_patterns.to_numpy(), data - data.mean(axis=0), atol=1e-9)


def test_vsa_modes_are_invariant_to_site_means_and_scales_and_outputs_restore_them(tmp_path):
    data = 9 * SITE_SCALES + SITE_SCALES * make_wave_field(300)
    reference_field = ct.Field(make_wave_field(300), standardize=True)
    result, expected = (
        fit_small_decomposition(field, "vsa", kernel=SCALED_KERNEL) for field in (data, reference_field)
    )
    assert (result.diagnostics["anomalies"], result.diagnostics["standardized"]) == ("mean", "each site")
    assert_allclose(result.modes, expected.modes, atol=1e-6)

    result.save(tmp_path / "result.nc", include_data=True)
    loaded = ct.load(tmp_path / "result.nc")
    assert_allclose(loaded.reconstruct(data=data), 9 * SITE_SCALES + SITE_SCALES * expected.reconstruct(), rtol=1e-6)

    forecast = loaded.forecast(data, 2)
    reference_forecast = expected.forecast(None, 2)
    assert_allclose(forecast, 9 * SITE_SCALES + SITE_SCALES * reference_forecast, rtol=1e-6)
    assert_allclose(forecast["error"], SITE_SCALES * reference_forecast["error"], rtol=1e-6)

    scores = loaded.backtest(data, 1)
    persistence_errors = np.diff(data[scores.attrs["history"] - 1 :], axis=0)
    assert_allclose(scores["persistence"], np.sqrt(np.mean(persistence_errors**2)))


@given(st.integers(60, 600), st.integers(2, 200), st.sampled_from([0, 0.6, 0.9]), st.booleans(), st.integers(0, 999))
def test_identically_distributed_sites_are_not_preprocessed(time_count, site_count, autocorrelation, is_smoothed, seed):
    if autocorrelation > 0.7:
        time_count += 100
    data = make_ar1_series(time_count, site_count, autocorrelation, seed)
    if is_smoothed:
        data = sum(np.roll(data, shift, axis=1) for shift in range(site_count // 4 + 1))
    assert detect_preprocessing(290 + data) == (None, False, None)


@pytest.mark.parametrize("seed", range(3))
def test_kuramoto_sivashinsky_field_from_paper_is_not_preprocessed(seed):
    assert detect_preprocessing(simulate_kuramoto_sivashinsky(10_499, seed)) == (None, False, None)


def test_automatic_preprocessing_depends_on_values_not_latitude():
    data = make_ar1_series(400, 40, 0.5, 0)
    field_with_latitude = xr.DataArray(data, {"lat": np.linspace(-70, 70, 40)}, ("time", "lat"))
    assert detect_preprocessing(field_with_latitude) == (None, False, None)
    assert detect_preprocessing(data + np.linspace(0, 3, 40)) == ("mean", False, None)
    assert detect_preprocessing(data * np.linspace(1, 2, 40)) == ("mean", True, None)
    assert detect_preprocessing(data * np.linspace(1, 2, 40), anomalies=None) == (None, False, None)
    assert detect_preprocessing(make_rainfall())[2] == "sqrt"
    assert detect_preprocessing(np.random.default_rng(0).standard_cauchy((400, 40)))[2] == "rank"


@pytest.mark.parametrize("chunks", [None, {"time": 40}])
def test_constant_sites_have_nan_modes_and_reconstruct_to_their_value(chunks):
    data = xr.DataArray(make_wave_field(120, 40), dims=("time", "x"))
    data[:, :15] = -1.8
    result = fit_small_decomposition(data.chunk(chunks) if chunks else data, "vsa", kernel=SCALED_KERNEL)
    assert (result.diagnostics["still_sites"], result.diagnostics["skipped_windows"]) == (15, 0)
    expected = fit_small_decomposition(ct.Field(data[:, 15:], standardize=True), "vsa", kernel=SCALED_KERNEL)
    assert_allclose(result.eigenvalues, expected.eigenvalues, atol=1e-4)
    assert_array_equal(result.transform(data)[0].isnull().all("time"), np.arange(40) < 15)
    for field in (result.reconstruct(), result.forecast(data, 2)):
        assert field.notnull().all()
        assert_allclose(field[:, :15], -1.8)
    assert result.backtest(data, 1)["forecast"] < 0.5 * data[:, 15:].std()


def compute_normal_scores(values):
    ranks = scipy.stats.rankdata(values).reshape(values.shape)
    return scipy.stats.norm.ppf((ranks - 0.5) / values.size)


@pytest.mark.parametrize(
    ("kind", "transform"), [("sqrt", np.sqrt), ("log1p", np.log1p), ("rank", compute_normal_scores)]
)
def test_rescaling_is_applied_before_decomposition_and_inverted_in_reconstruction(kind, transform, tmp_path):
    data = make_rainfall(300)
    ct.decompose(ct.Field(data, rescale=kind), "pod").save(tmp_path / "result.nc", include_data=True)
    result = ct.load(tmp_path / "result.nc")
    assert_allclose(result.eigenvalues, ct.decompose(transform(data), "pod").eigenvalues, rtol=1e-3)
    assert_allclose(result.reconstruct(data=2 * data), 2 * data, atol=1e-8)
    assert_allclose(result.data, data, atol=1e-8)
    assert result.reconstruct([1, 2]).min() >= 0

    centred_result = ct.decompose(ct.Field(data, rescale=kind, anomalies="mean"), "pod")
    for anomalies in (centred_result.data, centred_result.reconstruct(mean=False)):
        assert_allclose(anomalies, data - data.mean(axis=0), atol=1e-8)


@pytest.mark.parametrize("method", ["vsa", "nlsa"])
def test_rescaled_rainfall_stays_nonnegative_and_forecast_estimates_mean_not_median(method):
    data = make_rainfall(1500, 2) ** 1.3
    result = ct.decompose(data, method, delays=2)
    assert result.diagnostics["rescale"] in ("sqrt", "rank")
    assert result.diagnostics["participation"].min() > 0.02
    assert min(result.reconstruct().min(), result.forecast(None, 9).min()) >= 0
    # At a long lead time the best forecast is the mean. The median, which is 0, would have a larger RMSE.
    scores = result.backtest(data, 12).sel(lead=12)
    assert scores["forecast"] <= scores["climatology"]
    # The first origin is at the index `history` − 1, and its target is 12 steps later.
    scored_data = data[scores.attrs["history"] - 1 + 12 :]
    assert scores["climatology"] == pytest.approx(np.sqrt(scored_data.var(axis=0).mean()), rel=1e-3)


def make_low_rank_data(seed=0, noise_std=0.05):
    """Return a signal with rank-3 anomalies, the signal plus noise, and a random mask of 30% of the entries."""
    rng = np.random.default_rng(seed)
    signal = 10 + rng.standard_normal((150, 3)) @ rng.standard_normal((3, 60))
    data = signal + noise_std * rng.standard_normal(signal.shape)
    is_missing = rng.random(signal.shape) < 0.3
    return signal, data, is_missing


def test_fill_of_random_gaps_recovers_rank_and_reports_calibrated_error(tmp_path):
    signal, data, is_missing = make_low_rank_data()
    is_missing[7] = True
    incomplete_data = np.where(is_missing, np.nan, data)
    ct.decompose(incomplete_data, "pod", n_modes=3).save(tmp_path / "result.nc", include_data=True)
    result = ct.load(tmp_path / "result.nc")
    filled = result.filled.to_numpy()
    diagnostics = result.diagnostics

    assert (diagnostics["fill_rank"], diagnostics["skipped_windows"]) == (3, 1)
    assert_allclose(filled[~is_missing], data[~is_missing])
    assert np.sqrt(np.nanmean((filled - signal)[is_missing] ** 2)) < 0.025
    rmse = np.sqrt(np.nanmean((filled - data)[is_missing] ** 2))
    relative_error = rmse / (data - data.mean(axis=0)).std()
    assert diagnostics["fill_error"] == pytest.approx(relative_error, rel=0.2)
    assert_allclose(result.eigenvalues, fit_small_decomposition(np.delete(data, 7, 0), "pod").eigenvalues, rtol=2e-3)
    assert_allclose(result.transform(incomplete_data), result.modes, atol=1e-8)


def test_fill_error_is_calibrated_for_spatially_contiguous_gaps():
    rng = np.random.default_rng(0)
    data = rng.standard_normal((300, 8)) @ rng.standard_normal((8, 60)) + 0.3 * rng.standard_normal((300, 60))
    gap_starts = rng.integers(60, size=(300, 1))
    is_missing = (np.arange(60) - gap_starts) % 60 < 27
    result = fit_small_decomposition(ct.Field(np.where(is_missing, np.nan, data), missing="fill"), "pod")
    rmse = np.sqrt(np.mean((result.filled.to_numpy() - data)[is_missing] ** 2))
    relative_error = rmse / (data - data.mean(axis=0)).std()
    assert result.diagnostics["fill_error"] == pytest.approx(relative_error, rel=0.2)


def test_fill_is_equivariant_to_permuting_sites_and_times():
    _, data, is_missing = make_low_rank_data(1, noise_std=1)
    incomplete_data = np.where(is_missing, np.nan, data)
    row_order, column_order = map(np.random.default_rng(0).permutation, data.shape)
    permuted_data = incomplete_data[row_order][:, column_order]
    filled, permuted_filled = (
        fit_small_decomposition(field, "pod").filled.to_numpy() for field in (incomplete_data, permuted_data)
    )
    assert_allclose(permuted_filled, filled[row_order][:, column_order], atol=1e-8)


def test_few_gaps_are_skipped_by_default_and_missing_skip_rejects_many_gaps():
    _, data, is_missing = make_low_rank_data()
    is_missing_in_first_rows = is_missing & (np.arange(150) < 9)[:, None]
    assert (
        fit_small_decomposition(np.where(is_missing_in_first_rows, np.nan, data), "pod").diagnostics["fill_rank"]
        is None
    )
    with pytest.raises(ct.ChronotopeError, match='missing="fill"'):
        fit_small_decomposition(ct.Field(np.where(is_missing, np.nan, data), missing="skip"), "pod")


def test_default_mode_count_is_ten_or_all_available_modes(method):
    options = {} if method == "pod" else {"delays": 1}
    mode_counts = [
        len(ct.decompose(data, method, **options).eigenvalues)
        for data in (make_wave_field(70, 30), make_wave_field(7, 1))
    ]
    assert mode_counts[0] == 10
    if method in ("pod", "mssa"):
        assert mode_counts[1] == 1
    else:
        assert 1 < mode_counts[1] <= 6


@pytest.mark.parametrize("constant", [0, 271.35, 1e-7 / 3])
def test_constant_site_is_detected_despite_rounding_error(constant):
    data = np.column_stack([make_wave_field(200) * (abs(constant) or 1), np.full(200, constant)])
    assert (
        fit_small_decomposition(ct.Field(data, standardize=True), "vsa", kernel=SCALED_KERNEL).diagnostics[
            "still_sites"
        ]
        == 1
    )


@pytest.mark.parametrize("method", ["vsa", "mssa"])
def test_random_gaps_do_not_reduce_automatic_delay_count(method):
    data = make_wave_field(150, 12)
    incomplete_data = np.where(np.random.default_rng(0).random(data.shape) < 0.1, np.nan, data)
    expected, actual = (ct.decompose(field, method, n_modes=2).diagnostics for field in (data, incomplete_data))
    assert actual["delays"] == expected["delays"] > 8


def test_transform_fills_incomplete_snapshot_after_fit_on_complete_data():
    _, data, is_missing = make_low_rank_data()
    result = fit_small_decomposition(ct.Field(data, missing="fill"), "pod")
    last_snapshot = np.where(is_missing, np.nan, data)[-1:]
    assert_allclose(result.transform(last_snapshot), result.modes[:, -1:], atol=0.05)


def test_fill_and_forecast_of_nonnegative_field_are_nonnegative():
    data = (make_wave_field(300, 20, noise=0.3) - 0.3).clip(0) ** 2
    is_missing = np.random.default_rng(0).random(data.shape) < 0.3
    result = fit_small_decomposition(np.where(is_missing, np.nan, data), "mssa")
    assert result.filled.min() > -1e-12
    assert result.forecast(None, 8).min() == 0


def test_low_amplitude_signal_is_retained_and_low_amplitude_noise_is_treated_as_constant():
    scales = np.geomspace(1e-3, 1e3, 40)
    result, expected = (
        fit_small_decomposition(ct.Field(data, **options), "vsa", kernel=SCALED_KERNEL)
        for data, options in [
            (scales * make_wave_field(100, 40), {}),
            (make_wave_field(100, 40), {"standardize": True}),
        ]
    )
    assert_allclose(result.eigenvalues, expected.eigenvalues, atol=1e-5)
    data_with_noise_sites = np.hstack(
        [make_wave_field(100, 8), 0.01 * np.random.default_rng(1).standard_normal((100, 5))]
    )
    assert fit_small_decomposition(data_with_noise_sites, "vsa", kernel=SCALED_KERNEL).diagnostics["still_sites"] == 5


@pytest.mark.parametrize("chunks", [None, 50])
def test_rank_rescaling_is_invariant_to_large_site_offsets(chunks, tmp_path):
    cauchy_noise = 0.05 * np.random.default_rng(0).standard_cauchy((300, 6))
    heavy_tailed = xr.DataArray(make_wave_field(300) + cauchy_noise, dims=("time", "x"))
    heavy_tailed -= heavy_tailed.median("time")
    heavy_tailed[:, 2] = np.nan
    shifted = heavy_tailed + 40 * np.arange(6)
    result, expected = (
        fit_small_decomposition(
            ct.Field(data.chunk(chunks) if chunks else data, rescale="rank", anomalies="mean"), "pod"
        )
        for data in (shifted, heavy_tailed)
    )
    result.save(tmp_path / "out.nc", include_data=True)
    assert_allclose(result.modes, expected.modes, atol=0.01)
    assert_allclose(ct.load(tmp_path / "out.nc").filled, shifted, atol=1e-6)


@pytest.mark.parametrize("anomalies", ["auto", "seasonal"])
@pytest.mark.parametrize("base_period", [(2001, 2003), ("2001-01", "2003-12-31")])
def test_base_period_defines_anomalies_and_modes_stay_centred(anomalies, base_period):
    data = make_sst_field(72) + np.arange(72)[:, None, None] / 20
    data[[15, 60], 2, 2] = np.nan
    base_data = data.sel(time=slice("2001", "2003"))
    if anomalies == "auto":
        expected_anomalies = data - base_data.mean("time")
    else:
        expected_anomalies = data.groupby("time.month") - base_data.groupby("time.month").mean()

    field = ct.Field(data, anomalies=anomalies, base_period=base_period)
    assert_allclose(field.prepared(), expected_anomalies, atol=1e-9)
    result = fit_small_decomposition(field, "pod")
    reference = fit_small_decomposition(expected_anomalies, "pod")
    assert_allclose(result.modes, reference.modes, atol=1e-7)
    assert_allclose(result.reconstruct() - data, reference.reconstruct() - expected_anomalies, atol=1e-7)


def test_cycle_option_removes_seasonal_cycle_from_data_without_dates():
    field = make_sst_field(60)
    assert_allclose(
        ct.Field(field.to_numpy(), cycle=12).prepared(), ct.Field(field, anomalies="seasonal").prepared(), atol=1e-9
    )
    with pytest.raises(ct.ChronotopeError, match="no time coordinate"):
        fit_small_decomposition(ct.Field(field.to_numpy(), cycle=12), "pod").transform(field.to_numpy()[5:])


@pytest.mark.parametrize(
    "options",
    [
        {"base_period": (1900, 1910)},
        {"base_period": (1971, 2000)},
        {"base_period": 2001},
        {"base_period": (2000, 2001), "detrend": True},
        {"cycle": 40},
        {"base_period": ("2000-01", "2000-05"), "anomalies": "seasonal"},
    ],
)
def test_invalid_base_period_or_cycle_is_rejected(options):
    with pytest.raises(ct.ChronotopeError, match=r"base.period|cycle"):
        ct.Field(make_sst_field(), **options).prepared()


@pytest.mark.parametrize("chunks", [None, {"time": 20}])
@pytest.mark.parametrize(("missing_times", "anomalies"), [(slice(24), "mean"), ([6, 18], "seasonal")])
def test_site_is_excluded_when_its_climatology_is_undefined_in_base_period(chunks, missing_times, anomalies):
    field = make_sst_field(72)
    field[missing_times, 2, 2] = np.nan
    masked_field = make_sst_field(72)
    masked_field[:, 2, 2] = np.nan
    actual, expected = (
        ct.decompose(ct.Field(data, anomalies=anomalies, base_period=(2000, 2001)), "pod", n_modes=2)
        for data in (field.chunk(chunks) if chunks else field, masked_field)
    )
    assert "1 cell with no data in the base period" in actual.diagnostics["left_out"]
    assert_allclose(actual.spatial_patterns, expected.spatial_patterns, atol=1e-6)
    assert_allclose(actual.transform(field), expected.modes, atol=1e-6)


def test_site_missing_one_month_every_year_is_retained_and_empty_base_period_is_rejected():
    field = make_sst_field(72)
    field[6::12, 2, 2] = np.nan
    site_anomalies = ct.Field(field, anomalies="seasonal", base_period=(2000, 2001)).prepared()[:, 2, 2]
    assert_allclose(site_anomalies[:6], -site_anomalies[12:18], atol=1e-9)

    field[:24] = np.nan
    with pytest.raises(ct.ChronotopeError, match=r"At every site.* the base period"):
        ct.Field(field, base_period=(2000, 2001)).prepared()


def test_fill_is_accurate_with_50_percent_missing_and_some_nearly_empty_snapshots():
    rng = np.random.default_rng(2)
    patterns = scipy.ndimage.gaussian_filter(rng.normal(size=(10, 20, 20)), (0, 3, 3))
    field = np.tensordot(rng.normal(size=(150, 10)), patterns, 1)
    field = field / field.std() + 0.1 * rng.normal(size=field.shape)
    cloud_density = scipy.ndimage.gaussian_filter(rng.normal(size=field.shape), (0, 5, 5))
    is_missing = cloud_density > np.median(cloud_density)
    filled = fit_small_decomposition(
        ct.Field(np.where(is_missing, np.nan, field), missing="fill"), "pod"
    ).filled.to_numpy()
    # Imputing the mean of each site would give an RMSE of 1.
    assert np.sqrt(np.nanmean((filled - field)[is_missing] ** 2)) < 0.5


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_fill_with_80_percent_missing_is_close_to_oracle_estimate(seed):
    rng = np.random.default_rng(seed)
    patterns = scipy.ndimage.gaussian_filter(rng.normal(size=(10, 20, 20)), (0, 1.5, 1.5)).reshape(10, -1)
    patterns /= np.sqrt(np.sum(patterns**2) / 400)
    field = rng.normal(size=(250, 10)) @ patterns + 0.1 * rng.normal(size=(250, 400))
    cloud_density = scipy.ndimage.gaussian_filter(rng.normal(size=(250, 20, 20)), (0, 4, 4), mode="wrap")
    cloud_density = cloud_density.reshape(250, -1)
    is_missing = cloud_density < np.quantile(cloud_density, 0.8, axis=1, keepdims=True)

    # The oracle estimate is the posterior mean given the true patterns and the true noise variance.
    normal_matrices = np.einsum("ts,is,js->tij", ~is_missing, patterns, patterns, optimize=True) + 0.1**2 * np.eye(10)
    projections = (field * ~is_missing) @ patterns.T
    oracle_estimate = np.linalg.solve(normal_matrices, projections[..., None])[..., 0] @ patterns

    result = fit_small_decomposition(ct.Field(np.where(is_missing, np.nan, field), missing="fill"), "pod")
    rmse, oracle_rmse = (
        np.sqrt(np.mean((estimate - field)[is_missing] ** 2))
        for estimate in (result.filled.to_numpy(), oracle_estimate)
    )
    assert rmse < 1.6 * oracle_rmse
    assert result.diagnostics["fill_error"] == pytest.approx(rmse / field.std(), rel=0.25)


@pytest.mark.long
def test_fill_uses_all_observations_of_sparsely_observed_stations_in_long_record():
    rng = np.random.default_rng(0)
    field = rng.normal(size=(12_000, 3)) @ rng.normal(size=(3, 30)) + 0.2 * rng.normal(size=(12_000, 30))
    incomplete_field = field.copy()
    incomplete_field[40:, :4] = np.nan
    result = fit_small_decomposition(ct.Field(incomplete_field, missing="fill"), "pod")
    rmse = np.sqrt(np.mean((result.filled.to_numpy() - field)[40:, :4] ** 2))
    # The noise alone gives an RMSE of 0.2. Estimating 4 coefficients from 40 values adds 10% to the squared error.
    assert rmse < 0.25
    assert result.diagnostics["fill_error"] == pytest.approx(rmse / field.std(), rel=0.25)
