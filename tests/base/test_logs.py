"""Each automatic choice is logged once, with the value that the result reports."""

import logging
import re

import numpy as np
import pytest

import chronotope as ct
from samples import make_forced_oscillator, make_sst_field, make_wave_field


@pytest.fixture
def choices(caplog):
    """Return a function that maps each setting logged at INFO to the values that were logged for it."""
    caplog.set_level(logging.INFO, logger="chronotope")

    def collect_choices():
        values = {}
        for record in caplog.records:
            name, value = re.fullmatch(r"Selected (\w+)=(.+?): .{10,}\.", record.getMessage()).groups()
            values.setdefault(name, []).append(value.strip("'"))
        return values

    return collect_choices


def test_vsa_logs_each_choice_once_with_its_reported_value(choices):
    diagnostics = ct.decompose(make_sst_field(60) + np.arange(5), n_modes=3).diagnostics
    logged = choices()
    for name in ("delays", "anomalies", "rescale", "discretizer"):
        assert logged[name] == [str(diagnostics[name])]
    assert logged["standardize"] == [str(bool(diagnostics["standardized"]))]
    assert float(logged["bandwidth"][0]) == pytest.approx(diagnostics["bandwidth"], rel=0.01)


def test_explicit_settings_are_not_logged(choices):
    field = ct.Field(make_wave_field(), anomalies="mean", standardize=False, rescale=None)
    ct.decompose(field, delays=4, kernel={"name": "gaussian", "bandwidth": 1.0}, discretizer="exact")
    assert not choices().keys() & {"delays", "anomalies", "standardize", "rescale", "bandwidth", "discretizer"}


def test_dmd_logs_its_algorithm(choices):
    ct.decompose(make_forced_oscillator(0), "dmd")
    assert len(choices()["algorithm"]) == 1


def test_forecast_logs_its_forecaster(choices):
    ct.decompose(make_wave_field(120), "pod").forecast(None, 2)
    assert len(choices()["forecaster"]) == 1


def test_gap_filling_is_logged_and_preprocessing_runs_once(choices):
    field = make_wave_field(200, 12)
    field[np.random.default_rng(0).random(field.shape) < 0.2] = np.nan
    ct.decompose(field, "pod")
    assert choices()["missing"] == ["fill"]
    assert len(choices()["anomalies"]) == 1


def test_jackknife_refits_are_logged_only_at_debug_level(caplog):
    result = ct.decompose(make_wave_field(), "nlsa", delays=4, n_modes=2)
    caplog.set_level(logging.DEBUG, logger="chronotope")
    result.significance(n_surrogates=9)
    assert {record.levelname for record in caplog.records if "discretizer=" in record.getMessage()} == {"DEBUG"}


def test_verbose_option_prints_choices_to_standard_error_only(shell, tmp_path):
    make_sst_field().to_netcdf(tmp_path / "sea.nc")
    quiet = shell("decompose", "sea.nc", "--method", "mssa")
    verbose = shell("decompose", "sea.nc", "--method", "mssa", "--verbose")
    assert verbose.stdout == quiet.stdout
    assert "Selected delays=" in verbose.stderr
    assert "Selected" not in quiet.stderr
