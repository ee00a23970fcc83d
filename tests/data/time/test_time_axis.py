"""Tests that every time encoding gives the same samples in the same order, and correct forecast timestamps."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct
from chronotope.data.time import time_axis
from samples import fit_small_decomposition, make_wave_field

DAYS = pd.date_range("1979-12-10", periods=70)
MONTHS = pd.date_range("1960-01-01", periods=70, freq="MS")


def make_field(**coords):
    """Return a wave field whose leading dimension is the dimension of the first entry in `coords`."""
    first_coordinate = next(iter(coords.values()))
    time_dim = first_coordinate[0]
    return xr.DataArray(make_wave_field(), coords, (time_dim, "x"), "v")


def get_first_forecast_time(result):
    return result.forecast(None, 1)["time"].to_numpy()[0]


@pytest.mark.parametrize(
    ("coords", "step"),
    [
        ({"time": ("time", DAYS.strftime("%Y%m%d").astype(int))}, "1 day"),
        ({"time": ("time", DAYS.strftime("%Y%m%d.5").astype(float), {"units": "day as %Y%m%d.%f"})}, "1 day"),
        ({"time": ("time", DAYS.strftime("%Y%m%d12").astype(int))}, "1 day"),
        ({"time": ("time", MONTHS.strftime("%Y%m").astype(int))}, "1 month"),
        ({"time": ("time", DAYS.strftime("%Y-%m-%d").to_numpy(str))}, "1 day"),
        ({"T": ("T", np.arange(70) + 0.5, {"units": "months since 1960-01-01", "calendar": "360"})}, "1 month"),
        ({"time": ("time", np.arange(70), {"units": "months since 1960-01-01"})}, "1 month"),
        ({"time": ("time", np.arange(70), {"units": "years since 2250-07-01"})}, "1 year"),
        ({"time": ("time", 2.5e5 + np.arange(70), {"units": "days since 1850-01-01"})}, "1 day"),
        ({"time": ("time", 20 * np.arange(70), {"units": "microseconds since 2024-05-01 12:00"})}, "20 microseconds"),
        ({"when": ("record", DAYS)}, "1 day"),
        ({"index": ("index", np.arange(70)), "valid_time": ("index", DAYS)}, "1 day"),
    ],
)
def test_uniform_time_encodings_have_no_gaps_in_memory_or_from_file(tmp_path, coords, step):
    make_field(**coords).to_netcdf(tmp_path / "v.nc")
    for data in (make_field(**coords), ct.read(tmp_path / "v.nc")):
        result = fit_small_decomposition(data, "mssa")
        assert result.diagnostics["time_axis"].endswith(f"in steps of {step}")
        assert_allclose(result.eigenvalues, fit_small_decomposition(make_wave_field(), "mssa").eigenvalues)


def test_months_since_units_decode_to_calendar_months(tmp_path):
    make_field(time=("time", np.arange(70), {"units": "months since 1960-01-01"})).to_netcdf(tmp_path / "v.nc")
    assert_array_equal(ct.read(tmp_path / "v.nc")["time"], MONTHS)


def test_forecast_time_extends_past_nanosecond_limit_in_2262():
    times = pd.date_range(end="2262-04-01", periods=70, freq="MS").as_unit("ns")
    result = fit_small_decomposition(make_field(time=("time", times)), "pod")
    assert get_first_forecast_time(result) == np.datetime64("2262-05-01")


@pytest.mark.parametrize("frequency", ["h", "D"])
def test_timezone_aware_times_are_uniform_across_daylight_saving_transition(frequency):
    times = pd.date_range("2021-10-30", periods=70, freq=frequency, tz="Europe/Berlin")
    result = fit_small_decomposition(pd.DataFrame(make_wave_field(), times), "mssa")
    assert_allclose(result.eigenvalues, fit_small_decomposition(make_wave_field(), "mssa").eigenvalues)
    assert result.data["time"][0] == np.datetime64("2021-10-29T22" if frequency == "h" else "2021-10-30")


def test_business_days_are_consecutive_across_weekends_but_not_holidays():
    days = pd.bdate_range(end="2024-03-08", periods=70)
    result = fit_small_decomposition(pd.DataFrame(make_wave_field(), days), "mssa")
    assert_allclose(result.eigenvalues, fit_small_decomposition(make_wave_field(), "mssa").eigenvalues)
    assert get_first_forecast_time(result) == np.datetime64("2024-03-11")
    table_with_holiday = pd.DataFrame(make_wave_field(), days).drop(days[30])
    assert fit_small_decomposition(table_with_holiday, "mssa").diagnostics["skipped_windows"] == 3


@pytest.mark.parametrize(
    "index", [np.random.default_rng(0).permutation(70), [f"frame{n}" for n in range(70)], np.arange(70)[::-1]], ids=type
)
def test_non_time_index_preserves_row_order(index):
    assert_allclose(
        fit_small_decomposition(pd.DataFrame(make_wave_field(), index), "mssa").modes,
        fit_small_decomposition(make_wave_field(), "mssa").modes,
    )


def test_files_with_different_epochs_concatenate_in_time_order_and_mixed_calendars_are_rejected(tmp_path):
    for name, start in (("a", 35), ("b", 0)):
        field = make_field(time=("time", np.arange(70) - start, {"units": f"days since {DAYS[start]}"}))
        segment = field[start : start + 35]
        segment.to_netcdf(tmp_path / f"{name}.nc")
    assert_allclose(
        fit_small_decomposition(ct.read(tmp_path / "*.nc"), "mssa").modes,
        fit_small_decomposition(make_wave_field(), "mssa").modes,
    )

    segment["time"].attrs["calendar"] = "noleap"
    segment.to_netcdf(tmp_path / "c.nc")
    with pytest.raises(ct.ChronotopeError, match="different calendars"):
        ct.read(tmp_path / "*.nc")


@given(
    st.sampled_from(["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]), st.integers(0, 99)
)
def test_microsecond_offsets_match_cftime_in_every_calendar(calendar, seed):
    offsets = np.random.default_rng(seed).integers(-6 * 10**16, 10**17, (3, 4))
    dates = cftime.num2date(offsets, time_axis.CALENDAR_UNITS, calendar)
    assert (time_axis.to_microseconds(dates) == offsets).all()
