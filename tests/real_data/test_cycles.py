"""Oscillations in real data. The annual cycle is the only one whose period and growth rate are known."""

import numpy as np
import pytest

import chronotope as ct
from samples import get_data_file

DAYS_PER_YEAR = 365.2422


@pytest.mark.parametrize(
    ("name", "variable", "method", "expected_period", "max_period_error"),
    [
        pytest.param("ahccd_1950-2013.nc", "tasmax", "dmd", 365, 0.1, marks=pytest.mark.long),
        pytest.param("ahccd_1950-2013.nc", "tasmax", "mssa", 365, 0.1, marks=pytest.mark.long),
        pytest.param("ahccd_1950-2013.nc", "pr", "dmd", 365, 0.5, marks=pytest.mark.long),
        ("irish_wind.csv", None, "dmd", DAYS_PER_YEAR, 1),
        ("ersst_sst.mnmean.nc", None, "pod", DAYS_PER_YEAR, 0.5),
        ("fice.nc", None, "dmd", 365, 1),
        ("enso_data.csv", None, "dmd", DAYS_PER_YEAR, 0.1),
    ],
)
def test_annual_cycle_is_single_undamped_mode(name, variable, method, expected_period, max_period_error):
    options = {"variable": variable} if variable else {}
    result = ct.decompose(ct.read(get_data_file(name), **options), method)
    oscillations = result if method == "dmd" else result.koopman()
    dataset = oscillations.to_dataset()
    annual_mode = dataset.sel(mode=abs(dataset["periods"] - expected_period) < 2).squeeze("mode")
    period_error = annual_mode["frequency_errors"] * expected_period**2
    assert abs(annual_mode["periods"] - expected_period) < 3 * period_error < 3 * max_period_error
    assert abs(annual_mode["growth_rates"]) < 3 * annual_mode["growth_rate_errors"]


@pytest.mark.parametrize("window_months", [1, 3, 5])
def test_el_nino_band_is_significant_in_running_means(window_months):
    sst = ct.read(get_data_file("kaplan_sst_pacific.nc"))
    smoothed_sst = sst.rolling(time=window_months).mean()[window_months - 1 :]
    p_values = ct.decompose(smoothed_sst, "pod").significance(prefilter=[1] * window_months)
    assert p_values[0] < 0.05
    assert 2.5 < p_values["period"][0] / DAYS_PER_YEAR < 7


@pytest.mark.parametrize(
    ("name", "method"), [("chi200_ud_smooth.nc", "dmd"), ("kaplan_sst_pacific.nc", "dmd"), ("irish_wind.csv", "mssa")]
)
def test_broadband_mode_variance_is_below_total_reconstruction_variance(name, method):
    result = ct.decompose(ct.read(get_data_file(name)), method)
    oscillations = result if method == "dmd" else result.koopman()

    def compute_mean_variance(field):
        # A masked site has no variance, for which `var` warns in older versions of xarray.
        return ((field - field.mean(oscillations.time_dim)) ** 2).mean(oscillations.time_dim).mean()

    modes = oscillations.periods["mode"].values
    mode_variances = [compute_mean_variance(oscillations.reconstruct(mode)) for mode in modes]
    assert max(mode_variances) < 0.6 * compute_mean_variance(oscillations.reconstruct())


def test_lines_of_sea_ice_are_harmonics_of_its_four_year_forcing_cycle():
    ice = ct.read(get_data_file("fice.nc"))
    years = np.nan_to_num(ice.to_numpy()).reshape(10, 12, -1)
    changes = np.diff((years - years.mean(axis=0)).reshape(120, -1), axis=0)
    correlations = [np.corrcoef(changes[lag:].ravel(), changes[:-lag].ravel())[0, 1] for lag in range(12, 72, 12)]
    # The monthly changes of the anomalies repeat after four years, and after no other number.
    assert [correlation > 0 for correlation in correlations] == [False, False, False, True, False]

    result = ct.decompose(ice, "dmd", n_modes=15)
    harmonic_numbers = 4 * 365 * result.frequencies[result.residuals < 0.1]
    assert len(harmonic_numbers) > 5
    np.testing.assert_allclose(harmonic_numbers, harmonic_numbers.round(), atol=0.1)
