"""Tests that the kinetics of labels are in the unit of their times."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct

LABELS = np.cumsum(np.random.default_rng(0).random(2000) < 0.05) % 2
INDICES = np.arange(2000)
DATES = pd.date_range("2000-01-01", periods=2000, freq="6h")
PICOSECONDS = xr.DataArray(LABELS, {"time": ("time", 0.2 * INDICES, {"units": "ps"})}, name="state")


@pytest.mark.parametrize(
    ("labels", "duration", "unit"),
    [
        (PICOSECONDS, 0.2, "ps"),
        (PICOSECONDS.swap_dims(time="frame"), 0.2, "ps"),
        (pd.Series(LABELS, DATES), 0.25, "days"),
        (pd.Series(LABELS, DATES.tz_localize("UTC")), 0.25, "days"),
        (pd.Series(LABELS, 5 * INDICES), 5, "time units"),
        (pd.Series(LABELS, INDICES + 1), 1, "steps"),
        (pd.Series(LABELS, np.random.default_rng(0).exponential(3, 2000).cumsum()), 1, "steps"),
    ],
)
def test_times_of_two_states_match_closed_forms_in_unit_of_time_coordinate(labels, duration, unit):
    chain = ct.MarkovChain.from_labels(labels, lag=2)
    forward, backward = chain.matrix[[0, 1], [1, 0]]
    expected_timescale = -2 * duration / np.log(1 - forward - backward)
    for timescales in (ct.decompose(chain).timescales, ct.timescales(labels, [2]).timescales):
        assert_allclose(timescales, expected_timescale)
        assert timescales.attrs["units"] == unit
    assert_allclose(chain.compute_mfpt(0, 1), 2 * duration / forward)
    assert_allclose(chain.compute_reactive_flux(0, 1).rate, forward / (2 * duration))


def test_saved_result_keeps_unit_for_coarse_model_and_its_test(tmp_path):
    ct.decompose(ct.MarkovChain.from_labels(PICOSECONDS, reversible=True)).save(tmp_path / "sets.nc")
    result = ct.load(tmp_path / "sets.nc")
    rates = result.coarse_grain(2).rates
    assert rates.attrs["units"] == "1/ps"
    assert rates.lower[0, 1] < 0.05 / 0.2 < rates.upper[0, 1] < 0.4
    assert_allclose(result.run_ck_test(2, [1, 10]).observed.lag_time, [0.2, 2])


def test_files_give_time_step_and_are_split_at_gaps_and_runs(tmp_path):
    labels = PICOSECONDS.drop_isel(time=range(100, 110))
    labels.to_dataframe().to_csv(tmp_path / "labels.csv")
    chain = ct.read(tmp_path / "labels.csv", kind="labels")
    assert chain.time_step == (pytest.approx(0.2), "time units")
    assert chain.observations == 1988
    labels.expand_dims(run=3, axis=1).to_netcdf(tmp_path / "labels.nc")
    chain = ct.read(tmp_path / "labels.nc", kind="labels")
    assert chain.time_step == (pytest.approx(0.2), "ps")
    assert chain.observations == 3 * 1988


def test_runs_with_different_time_steps_warn_and_count_steps():
    with pytest.warns(ct.ChronotopeWarning, match="0.2 ps and 0.4 ps"):
        assert ct.MarkovChain.from_labels([PICOSECONDS, PICOSECONDS[::2]]).time_step == (1, "steps")
