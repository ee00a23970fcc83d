"""Unix times, and local times that change with daylight saving time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import chronotope as ct

VALUES = np.random.default_rng(0).normal(size=(40, 2)).round(3)


def read_frame(directory, frame, **options):
    frame.to_csv(directory / "table.csv", index=False)
    return ct.read(directory / "table.csv", **options)


def make_wide_frame(name, times):
    return pd.DataFrame({name: times, "north": VALUES[:, 0], "south": VALUES[:, 1]})


def make_times(start, frequency, zone):
    """Return evenly spaced times in UTC, and as a clock in `zone` shows them."""
    times = pd.date_range(start, periods=len(VALUES), freq=frequency, tz="UTC")
    return times.tz_localize(None), times.tz_convert(zone).tz_localize(None)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("name", ["timestamp", "Date", "counter"])
def test_unix_times_need_an_option(tmp_path, name, unit):
    dates = pd.date_range("1998-05-03 01:00:07", periods=len(VALUES), freq="10min", unit=unit)
    frame = make_wide_frame(name, dates.asi8)
    with pytest.raises(ct.ChronotopeError, match=r'Unix time of 1998-05-03 01:00:07, pass date_format="unix"'):
        read_frame(tmp_path, frame)
    assert_array_equal(read_frame(tmp_path, frame, date_format="unix")["time"], dates)
    assert_array_equal(read_frame(tmp_path, frame, time_dim=name)["time"], dates.asi8)


@pytest.mark.parametrize("name", ["unixtime", "epoch_s", "Time (POSIX)"])
def test_column_named_as_unix_time_gives_dates(tmp_path, name):
    dates = pd.date_range("2021-05-03", periods=len(VALUES), freq="250ms", unit="ms")
    field = read_frame(tmp_path, make_wide_frame(name, dates.asi8 / 1000).iloc[:, [1, 2, 0]])
    assert_array_equal(field["time"], dates)
    assert_array_equal(field, VALUES)


@pytest.mark.parametrize("row_step", [1, -1])
@pytest.mark.parametrize(
    ("start", "frequency", "zone"),
    [
        ("2022-11-05 20:00", "h", "America/Chicago"),
        ("2021-10-30 22:00", "7min", "Europe/Dublin"),
        ("2023-04-01 12:00", "30min", "Australia/Sydney"),
    ],
)
def test_repeated_hour_needs_a_time_zone(tmp_path, start, frequency, zone, row_step):
    utc_times, local_times = make_times(start, frequency, zone)
    frame = make_wide_frame("time", local_times)[::row_step]
    with pytest.raises(ct.ChronotopeError, match=r"daylight saving.*time_zone="):
        read_frame(tmp_path, frame)
    field = read_frame(tmp_path, frame, time_zone=zone)[::row_step]
    assert_array_equal(field["time"], utc_times)
    assert_array_equal(field, VALUES)


@pytest.mark.parametrize("is_sorted_by_station", [False, True])
def test_each_station_passes_through_the_repeated_hour(tmp_path, is_sorted_by_station):
    utc_times, local_times = make_times("2020-10-24 12:00", "h", "Europe/Oslo")
    frame = make_wide_frame("time", local_times).melt("time", var_name="station", ignore_index=False)
    frame = frame if is_sorted_by_station else frame.sort_index()
    with pytest.raises(ct.ChronotopeError, match="daylight saving"):
        read_frame(tmp_path, frame)
    field = read_frame(tmp_path, frame, time_zone="Europe/Oslo")
    assert_array_equal(field["time"], utc_times)
    assert_array_equal(field, VALUES)


def test_fixes_in_the_repeated_hour_need_a_time_zone(tmp_path):
    utc_times, local_times = make_times("2020-10-24 20:00", "20min", "Europe/Oslo")
    frame = pd.concat(make_wide_frame("time", local_times).assign(track=track) for track in "ab")
    frame = frame.rename(columns={"north": "y", "south": "x"})
    with pytest.raises(ct.ChronotopeError, match="daylight saving"):
        read_frame(tmp_path, frame)
    assert_array_equal(read_frame(tmp_path, frame, time_zone="Europe/Oslo").times, utc_times)


def test_shuffled_rows_are_not_taken_for_a_repeated_hour(tmp_path):
    frame = make_wide_frame("time", pd.date_range("2020-10-25", periods=len(VALUES), freq="5min"))
    assert_array_equal(read_frame(tmp_path, frame.sample(frac=1, random_state=0)).sortby("time"), VALUES)


@pytest.mark.parametrize(
    ("zone", "suffix", "message"),
    [("Oslo", "", "IANA name"), ("Europe/Oslo", "", "02:00:00 does not exist"), ("Europe/Oslo", "+01:00", "offset")],
)
def test_inapplicable_time_zone_is_rejected(tmp_path, zone, suffix, message):
    times = pd.date_range("2021-03-27 12:00", periods=len(VALUES), freq="h").astype(str) + suffix
    with pytest.raises(ct.ChronotopeError, match=message):
        read_frame(tmp_path, make_wide_frame("time", times), time_zone=zone)
