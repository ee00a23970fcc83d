"""Tests for the handling of labels, masks, weights, gaps and multiple runs in inputs and outputs."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from samples import SCALED_KERNEL, fit_small_decomposition, make_sst_field, make_wave_field


def compute_weights(data, **options):
    return fit_small_decomposition(ct.Field(data, **options), "pod", n_modes=1).weights


def test_result_preserves_input_labels_and_mask(method):
    data = make_sst_field().transpose("lon", "time", "lat")
    result = fit_small_decomposition(data, method)
    reconstruction = result.reconstruct()
    first_time_index = 0 if method == "pod" else 3
    assert result.modes.dims == (("mode", "time", "lon", "lat") if method == "vsa" else ("mode", "time"))
    assert result.modes["mode"].to_numpy().tolist() == [1, 2, 3]
    assert np.array_equal(result.modes["time"], data["time"][first_time_index:])
    assert (reconstruction.dims, reconstruction.name, reconstruction.attrs) == (data.dims, "sst", {"units": "K"})
    assert np.array_equal(reconstruction.isnull(), data.sel(time=reconstruction["time"]).isnull())
    assert (reconstruction - data).std() < 0.7 * data.std()
    with pytest.raises(ValueError, match="read-only"):
        result.modes.data[0] = 0


def test_result_is_unaffected_by_mutating_input(method):
    data = make_wave_field()
    result = fit_small_decomposition(data, method)
    expected_forecast = result.forecast(make_wave_field(), 1)
    data[:] = 0
    assert_allclose(result.data, make_wave_field())
    assert_allclose(result.forecast(make_wave_field(), 1), expected_forecast)


def test_area_weight_precedence_is_cell_measures_then_bounds_then_spacing():
    data = make_sst_field().fillna(290)
    cosines = np.cos(np.radians([-30, 0, 30, 60]))
    assert_allclose(compute_weights(data).sum("lon"), cosines / cosines.sum())

    nonuniform = data.assign_coords(lon=("lon", [340.0, 350, 0, 20, 40], data["lon"].attrs))
    assert_allclose(compute_weights(nonuniform).sum("lat"), np.array([10, 10, 15, 20, 20]) / 75)

    with_bounds = data.to_dataset().assign(lat_bnds=(("lat", "nv"), [[-50, -10], [-10, 10], [10, 50], [50, 70]]))
    with_bounds["lat"].attrs["bounds"] = "lat_bnds"
    band_areas = np.diff(np.sin(np.radians([-50, -10, 10, 50, 70])))
    assert_allclose(compute_weights(with_bounds).sum("lon"), band_areas / band_areas.sum())

    with_measures = with_bounds.assign(area=(("lon", "lat"), np.arange(1.0, 21).reshape(5, 4)))
    with_measures["sst"].attrs["cell_measures"] = "area: area"
    assert_allclose(compute_weights(with_measures), with_measures["area"].T / 210)

    assert_allclose(compute_weights(data, weights=None), 1 / 20)


def test_rotated_grid_weights_match_native_cell_areas():
    grid_lat, grid_lon = np.meshgrid(np.radians(np.arange(-40, 41, 2)), np.radians(np.arange(0, 60, 2)), indexing="ij")
    x = np.cos(grid_lat) * np.cos(grid_lon)
    y = np.cos(grid_lat) * np.sin(grid_lon)
    z = np.sin(grid_lat)
    coords = {"lat": (("j", "i"), np.degrees(np.arcsin(y))), "lon": (("j", "i"), np.degrees(np.arctan2(z, -x)))}
    data = xr.DataArray(make_wave_field(8, grid_lat.size).reshape(8, *grid_lat.shape), coords, ("time", "j", "i"))
    assert_allclose(compute_weights(data), np.cos(grid_lat) / np.cos(grid_lat).sum(), rtol=2e-3)


@pytest.mark.parametrize("coords", [{}, {"lat": np.arange(89)}, {"lat": np.arange(1.0, 90)}])
def test_index_coordinates_are_not_interpreted_as_degrees(coords):
    result = fit_small_decomposition(xr.DataArray(make_wave_field(20, 89), coords, ("time", "lat")), "pod")
    assert_allclose(result.weights, 1 / 89)
    assert result.diagnostics["anomalies"] is None


def test_station_identifiers_are_not_interpreted_as_distances():
    data = xr.DataArray(make_wave_field(20, 3), {"station": [3, 17, 1002]}, ("time", "station"))
    assert_allclose(compute_weights(data), 1 / 3)


def test_zero_weight_site_has_modes_but_does_not_affect_eigenvalues(method):
    weights = [0, 1, 1, 1, 1, 1]
    options = {"kernel": SCALED_KERNEL} if method in ("vsa", "nlsa") else {}
    result = fit_small_decomposition(ct.Field(make_wave_field(), weights=weights), method, **options)
    assert_allclose(
        result.eigenvalues, fit_small_decomposition(make_wave_field()[:, 1:], method, **options).eigenvalues, atol=1e-8
    )
    assert_allclose(result.transform(make_wave_field()), result.modes, atol=1e-4)


def test_missing_values_are_skipped_not_zero_filled(method):
    data = 300 + make_wave_field(200)
    data[100, 2] = np.nan
    result = fit_small_decomposition(data, method)
    skipped_count = 1 if method == "pod" else 4
    assert result.diagnostics["skipped_windows"] == int(result.modes[0].isnull().sum()) == skipped_count
    assert_allclose(
        result.eigenvalues, fit_small_decomposition(300 + make_wave_field(200), method).eigenvalues, rtol=0.15
    )
    assert result.reconstruct().min() > 297
    assert_allclose(result.transform(ct.Field(data, missing="skip")), result.modes, atol=1e-4)


def test_skipping_most_windows_raises_and_suggested_interpolation_succeeds(method):
    data = make_sst_field()
    incomplete_data = data.copy()
    incomplete_data[1:-1:3, 1:] = np.nan
    incomplete_data[2:-1:3, 1:] = np.nan
    with pytest.raises(ct.ChronotopeError, match='missing="interpolate"'):
        fit_small_decomposition(ct.Field(incomplete_data, missing="skip"), method)

    result = fit_small_decomposition(
        ct.Field(incomplete_data.drop_isel(time=[10, 11]), missing="interpolate", anomalies="mean"), method
    )
    assert np.array_equal(result.data["time"], data["time"])
    assert (result.data - (data - data.mean("time"))).std() < 0.25


def test_delay_windows_do_not_span_time_gaps_or_run_boundaries(method):
    first_run = make_wave_field(60)
    second_run = 1 + make_wave_field(45, seed=1)
    concatenated = xr.DataArray(np.vstack([first_run, second_run]), {"time": np.r_[:60, 100:145]}, ("time", "x"))
    options = {"kernel": SCALED_KERNEL} if method in ("vsa", "nlsa") else {}
    result = fit_small_decomposition([first_run, second_run], method, **options)
    swapped_result = fit_small_decomposition([second_run, first_run], method, **options)
    concatenated_result = fit_small_decomposition(concatenated, method, **options)

    skipped_count = 0 if method == "pod" else 3
    assert_allclose(result.eigenvalues, swapped_result.eigenvalues)
    assert_allclose(result.eigenvalues, concatenated_result.eigenvalues)
    assert concatenated_result.diagnostics["skipped_windows"] == skipped_count * (6 if method == "vsa" else 1)
    assert result.modes.dims[:3] == ("mode", "run", "time")
    window_counts = result.modes.count("time").to_numpy().reshape(3, 2, -1)[0, :, 0]
    assert window_counts.tolist() == [60 - skipped_count, 45 - skipped_count]
    assert_allclose(result.transform(second_run), result.modes.sel(run=1).dropna("time"), atol=1e-4)
    assert result.reconstruct().dims[0] == "run"


def test_descending_times_are_sorted_and_duplicate_times_are_rejected():
    assert_allclose(
        fit_small_decomposition(make_sst_field()[::-1], "mssa").modes,
        fit_small_decomposition(make_sst_field(), "mssa").modes,
    )
    with pytest.raises(ct.ChronotopeError, match=r"repeated times.*2000-03-01"):
        fit_small_decomposition(make_sst_field().isel(time=[0, 1, 2, 2, *range(3, 40)]), "pod")


@pytest.mark.parametrize(("index", "missing_value"), [(0, np.nan), (5, np.nan), (39, None)])
def test_missing_cftime_date_raises_error_with_its_index(index, missing_value):
    times = xr.date_range("2000", periods=40, freq="MS", calendar="noleap").to_numpy().copy()
    times[index] = missing_value
    with pytest.raises(ct.ChronotopeError, match=f"no value at position {index}"):
        fit_small_decomposition(make_sst_field(40).assign_coords(time=times), "pod")


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian"])
@pytest.mark.parametrize("frequency", ["MS", "5D"])
def test_seasonal_cycle_and_trend_are_removed_and_restored_in_every_calendar(calendar, frequency):
    time = xr.DataArray(
        xr.date_range("0850-01-01", periods=300, freq=frequency, calendar=calendar, use_cftime=True), dims="time"
    )
    year_fraction = (time.dt.month - 1) / 12 if frequency == "MS" else (time.dt.dayofyear - 1) / time.dt.days_in_year
    phase = 2 * np.pi * year_fraction
    elapsed_days = np.array([(date - time.item(0)).days for date in time.to_numpy()])
    signal = xr.DataArray(make_wave_field(300, 3), {"time": time}, ("time", "x"))
    signal[5, 0] = np.nan
    data = signal + (9 * np.sin(phase) + elapsed_days / 100).to_numpy()[:, None]

    result, expected = (
        fit_small_decomposition(ct.Field(field, anomalies="seasonal", detrend=True), "pod") for field in (data, signal)
    )
    assert_allclose(result.eigenvalues, expected.eigenvalues)
    assert result.diagnostics["skipped_windows"] == 1
    assert_allclose(result.reconstruct()[6:], data[6:], atol=1e-8)
    assert result.forecast(data[:200], 3)["time"].to_numpy().tolist() == time[200:203].to_numpy().tolist()


def test_variables_with_same_units_use_common_scale(method):
    def make_dataset(wind_scale, pressure_scale):
        variables = {
            "u": (make_wave_field(), "m/s"),
            "v": (wind_scale * make_wave_field(seed=1) ** 3, "m/s"),
            "p": (1e5 + pressure_scale * make_wave_field(seed=2) ** 2, "Pa"),
        }
        return xr.Dataset(
            {name: (("time", "x"), values, {"units": units}) for name, (values, units) in variables.items()}
        )

    result = fit_small_decomposition(make_dataset(1, 1), method)
    assert_allclose(fit_small_decomposition(make_dataset(1, 500), method).eigenvalues, result.eigenvalues, rtol=1e-5)
    assert not np.allclose(
        fit_small_decomposition(make_dataset(5, 1), method).eigenvalues, result.eigenvalues, rtol=1e-2
    )
    reconstruction = result.reconstruct()
    assert list(reconstruction) == ["u", "v", "p"]
    assert float(reconstruction["p"].mean()) == pytest.approx(float(make_dataset(1, 1)["p"].mean()), abs=0.1)
    assert_allclose(result.transform(make_dataset(1, 1)[["p", "v", "u"]]), result.modes, atol=1e-4)
    assert set(result.forecast(make_dataset(1, 1), 2).coords) >= {"u_error", "p_error"}


def test_single_mode_reconstructs_weighted_rank_one_field_at_original_scale():
    field = 7 + np.outer(np.sin(np.arange(50)), [1, -3, 20])
    result = ct.decompose(ct.Field(field, weights=[5, 1, 0.1]), "pod", n_modes=1)
    assert_allclose(result.reconstruct(1), field)


def test_transform_preserves_dates_of_new_data_for_any_axis_order(method):
    data = make_sst_field(90)
    result = fit_small_decomposition(data[:60], method)
    new_data = data[50:].transpose("lon", "lat", "time").isel(lat=slice(None, None, -1))
    transformed = result.transform(new_data)
    assert transformed["time"][-1] == data["time"][-1]
    assert_allclose(
        transformed.sel(time=slice("2004-08", "2004-12")), result.modes.sel(time=slice("2004-08", "2004-12")), atol=1e-4
    )
    assert not transformed["outside"].any()
    assert result.transform(data + 50)["outside"].any()


@pytest.mark.parametrize(
    ("modify_data", "message"),
    [
        (lambda data: data.isel(lon=slice(4)), "another grid: `lon`"),
        (lambda data: data.assign_coords(lat=data["lat"] + 1), "another grid.*`lat`"),
        (lambda data: data.rename(lon="x"), "space dimensions"),
        (lambda data: data.fillna(0).drop_vars("lat"), "another mask"),
        (lambda data: data * np.nan, "all missing"),
        (lambda data: data[::3], "time step"),
    ],
)
def test_transform_rejects_mismatched_grid_mask_or_time_step(method, modify_data, message):
    # Site means tie VSA to its grid, as the patterns of the other methods do.
    result = fit_small_decomposition(ct.Field(make_sst_field(), anomalies="mean"), method)
    with pytest.raises(ct.ChronotopeError, match=message):
        result.transform(modify_data(make_sst_field()))


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 50), st.integers(1, 9))
def test_time_coordinate_is_preserved_exactly_for_any_step_and_origin(origin, step, delays):
    times = origin + step * np.arange(40)
    result = ct.decompose(xr.DataArray(make_wave_field(40), {"t": times}, ("t", "x")), "mssa", delays=delays, n_modes=2)
    assert np.array_equal(result.modes["t"], times[delays - 1 :])
    assert np.array_equal(result.reconstruct()["t"], times)
    assert result.diagnostics["skipped_windows"] == 0


@pytest.mark.parametrize("method", ["pod", "mssa", "nlsa"])
def test_field_with_few_times_and_many_sites_does_not_allocate_site_by_site_matrix(method):
    data = make_wave_field(40, 40**3).reshape(40, 40, 40, 40)
    tracemalloc.start()
    result = fit_small_decomposition(data, method)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.spatial_patterns.shape[-3:] == (40, 40, 40)
    assert peak_bytes < 8 * (40**3) ** 2 / 50


def test_dataframe_dates_and_column_names_are_preserved():
    table = pd.DataFrame(make_wave_field(50, 3), columns=["a", "b", "c"]).assign(
        date=pd.date_range("2001-01-01", periods=50, tz="UTC")
    )
    result = fit_small_decomposition(table, "pod")
    assert result.spatial_patterns["column"].to_numpy().tolist() == ["a", "b", "c"]
    assert result.modes["date"][0] == np.datetime64("2001-01-01")
    assert_allclose(result.transform(table[["c", "date", "a", "b"]]), result.modes, atol=1e-9)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (make_wave_field(10), {"delays": 10}, "too few samples"),
        (make_wave_field(10), {"delays": 10**9}, "too few samples"),
        (make_wave_field(10), {"n_modes": 100}, "hold only"),
        (np.tile(make_wave_field(3, 1), (30, 1)), {"n_modes": 8}, "hold only"),
        (np.where(np.eye(30, 3), np.inf, make_wave_field(30, 3)), {}, "infinite"),
        (np.full((30, 3), 0.1), {}, "constant"),
        (np.tile([1.0, 2, 3], (30, 1)), {}, "constant"),
        (np.full((30, 3), np.nan), {}, "all missing"),
        (make_wave_field() * (1 + 1j), {}, "complex"),
        (np.empty((0, 3)), {}, "must be numbers"),
        ("sst.nc", {}, "ct.read"),
        (xr.DataArray(make_wave_field(), dims=("a", "b")), {}, "time_dim"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), {}, "not numbers"),
        (ct.Field(make_wave_field(), weights=[1, 2]), {}, "do not fit"),
        (ct.Field(make_wave_field(), weights=-np.ones(6)), {}, "not negative"),
        (ct.Field(make_wave_field(), anomalies="seasonal"), {}, "needs dates"),
    ],
)
@pytest.mark.parametrize("method", ["vsa", "nlsa", "mssa"])
def test_invalid_input_raises_descriptive_error(method, data, options, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        fit_small_decomposition(data, method, **options)


def test_complex_data_with_zero_imaginary_part_are_treated_as_real():
    assert_allclose(
        fit_small_decomposition(make_wave_field() + 0j, "pod").eigenvalues,
        fit_small_decomposition(make_wave_field(), "pod").eigenvalues,
    )


def test_prepared_data_have_time_dimension_first_and_options_applied():
    data = make_sst_field().transpose("lon", "time", "lat")[:, ::-1]
    prepared = ct.Field(data).prepared()
    xr.testing.assert_allclose(prepared, make_sst_field().transpose("time", "lon", "lat"))
    assert prepared.attrs["units"] == "K"

    anomalies = make_sst_field().groupby("time.month") - make_sst_field().groupby("time.month").mean()
    standardized = ct.Field(data, anomalies="seasonal", standardize=True).prepared()
    assert_allclose(
        standardized.transpose(*anomalies.dims), anomalies / np.sqrt((anomalies**2).mean("time")), atol=1e-9
    )
    assert "units" not in standardized.attrs

    dataset = xr.Dataset({"sst": make_sst_field(), "depth": 1000 * make_sst_field().drop_attrs()})
    xr.testing.assert_allclose(ct.Field(dataset, anomalies=None).prepared(), dataset)
    xr.testing.assert_identical(ct.Field(data).site_weights(), fit_small_decomposition(data, "pod").weights)


def test_transform_rejects_data_from_different_pressure_level():
    result = fit_small_decomposition(make_sst_field().assign_coords(plev=500.0, height_note="x"), "pod")
    with pytest.raises(ct.ChronotopeError, match="`plev` is 850"):
        result.transform(make_sst_field().assign_coords(plev=850))
    assert_allclose(result.transform(make_sst_field().assign_coords(plev=500)), result.transform(make_sst_field()))


def test_prepared_data_mark_time_gap_with_one_nan_snapshot():
    prepared = ct.Field(make_sst_field().drop_isel(time=range(10, 18))).prepared()
    is_empty_snapshot = prepared.isnull().all(["lat", "lon"])
    assert prepared["time"][is_empty_snapshot].equals(make_sst_field()["time"][10:11])
