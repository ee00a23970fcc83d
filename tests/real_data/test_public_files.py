"""The command line gives correct results on public data sets. A test is skipped if its data file is absent."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from eofs.standard import Eof
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import chronotope as ct
from samples import compute_nino34, get_data_file


@pytest.fixture
def decompose_command(shell, tmp_path):
    """Return a function that runs `chronotope decompose` on a public data file and loads the saved result."""

    def run_decompose(name, arguments=""):
        outputs = ["-o", "out.nc", "--include-data", "--plot", "out.png"]
        process = shell("decompose", get_data_file(name), *arguments.split(), *outputs)
        assert process.returncode == 0, process.stderr
        return ct.load(tmp_path / "out.nc")

    return run_decompose


def compute_variance_fractions(values, mode_count):
    """Return the variance fractions of the first `mode_count` principal components of the complete rows of `values`."""
    values = np.asarray(values, float)
    anomalies = values - np.nanmean(values, axis=0)
    is_complete_row = ~np.isnan(values).any(axis=1)
    variances = np.linalg.svd(anomalies[is_complete_row], compute_uv=False) ** 2
    return variances[:mode_count] / variances.sum()


@pytest.mark.long
def test_vsa_reconstructs_el_nino_from_kaplan_anomalies(decompose_command):
    result = decompose_command("kaplan_sst_pacific.nc", "--method vsa --delays 24 --modes 10")
    sst = xr.load_dataarray(get_data_file("kaplan_sst_pacific.nc"))
    assert xr.corr(compute_nino34(result.reconstruct()), compute_nino34(sst)) > 0.85
    assert np.array_equal(result.modes[0, 0].isnull(), sst[0].isnull())
    assert result.diagnostics["participation"].min() > 0.02


def test_dominant_el_nino_oscillation_has_period_of_3_to_7_years():
    oscillations = ct.decompose(ct.read(get_data_file("kaplan_sst_pacific.nc")), "nlsa").koopman()
    modes = oscillations.periods["mode"]
    nino34_variances = [float(compute_nino34(oscillations.reconstruct(int(mode))).var()) for mode in modes]
    assert 3 < oscillations.periods[np.argmax(nino34_variances)] / 365.25 < 7


def test_nlsa_el_nino_forecast_outperforms_baselines_at_9_months():
    sst = ct.read(get_data_file("kaplan_sst_pacific.nc"))
    nino34_mask = (abs(sst["lat"]) <= 5) & (sst["lon"] >= -170) & (sst["lon"] <= -120)
    scores = ct.decompose(sst[:1400], "nlsa").backtest(sst[1400:], 9, index=nino34_mask).sel(lead=9)
    assert scores["forecast"] < 0.85 * scores["persistence"]
    assert scores["forecast"] < scores["climatology"]


@pytest.mark.long
def test_leading_pod_mode_of_ersst_correlates_with_nino34(decompose_command):
    result = decompose_command("ersst_sst.mnmean.nc", "--method pod --anomalies seasonal")
    nino34_by_month = compute_nino34(ct.read(get_data_file("ersst_sst.mnmean.nc"))).groupby("time.month")
    nino34_anomalies = nino34_by_month - nino34_by_month.mean()
    assert xr.corr(result.modes[:2], nino34_anomalies, "time").max() > 0.85


@pytest.mark.long
def test_vsa_on_raw_ersst_finds_annual_cycle_and_no_static_leading_mode(decompose_command):
    result = decompose_command("ersst_sst.mnmean.nc")
    assert (result.modes[0].mean("time") ** 2).mean() < 0.05
    oscillations = result.koopman()
    min_residual_mode = int(oscillations.residuals.where(oscillations.frequencies > 0).idxmin())
    assert oscillations.periods.sel(mode=min_residual_mode) == pytest.approx(365.25, rel=0.01)


def test_pod_of_geopotential_height_matches_eofs(decompose_command):
    result = decompose_command("hgt_djf.nc", "--method pod")
    height = xr.load_dataset(get_data_file("hgt_djf.nc"), decode_times=False)["z"][:, 0]
    latitudes = height["latitude"].to_numpy().astype(float)
    latitude_bounds = np.radians(np.clip(latitudes[:, None] + [-1.25, 1.25], -90, 90))
    solver = Eof(height.to_numpy(), np.sqrt(np.diff(np.sin(latitude_bounds))), ddof=0)
    assert_allclose(result.explained_variance, solver.varianceFraction(10), rtol=1e-6)
    assert_allclose(abs(result.modes), np.abs(solver.pcs(1, 10).T), atol=1e-5)
    expected_patterns = np.einsum("tk,tij->kij", solver.pcs(1, 10), height - height.mean("time")) / 65
    assert_allclose(abs(result.spatial_patterns[:, 0]), np.abs(expected_patterns), atol=1e-3)


@pytest.mark.long
def test_model_calendar_from_year_zero_yields_dates_and_annual_period(decompose_command):
    result = decompose_command("b003_TS_200-299.nc", "--method mssa --delays 12 --modes 4")
    assert result.data["time"].dt.strftime("%Y%m%d")[0] == "00161001"
    assert result.koopman().periods[0] == pytest.approx(365, rel=0.01)


def test_missing_leading_and_trailing_time_steps_are_skipped(decompose_command):
    result = decompose_command("chi200_ud_smooth.nc", "--method pod --modes 4")
    assert result.diagnostics["skipped_windows"] == 6
    values = xr.load_dataset(get_data_file("chi200_ud_smooth.nc"), decode_times=False)["CHI"]
    assert_allclose(result.explained_variance, compute_variance_fractions(values, 4), rtol=1e-4)


def test_matlab_field_with_leading_space_axis_is_transposed(decompose_command):
    result = decompose_command("KS_chaotic.mat", "--method pod")
    values = scipy.io.loadmat(get_data_file("KS_chaotic.mat"))["usol"].T
    assert_allclose(result.explained_variance, compute_variance_fractions(values, 10), rtol=1e-6)
    assert result.modes["t"][-1] == pytest.approx(100)


def test_nino34_index_in_matlab_73_file_has_el_nino_period(decompose_command):
    result = decompose_command("nlsa_nino34_dataX.mat", "--method mssa --delays 48 --modes 4")
    assert result.data.shape == (602,)
    assert 36 < result.koopman().periods[0] < 84


@pytest.mark.long
def test_irish_wind_results_agree_with_and_without_missing_values(decompose_command):
    complete_result = decompose_command("irish_wind.csv", "--method pod")
    incomplete_result = decompose_command("irish_wind.data", "--method pod")
    values = pd.read_csv(get_data_file("irish_wind.csv"), index_col=0)
    assert_allclose(complete_result.explained_variance, compute_variance_fractions(values, 10))
    assert np.array_equal(complete_result.modes["time"], incomplete_result.modes["time"])
    assert incomplete_result.diagnostics["skipped_windows"] == 28
    assert xr.corr(complete_result.modes[0], incomplete_result.modes[0]) > 0.9999


def test_nlsa_finds_annual_cycle_in_climate_index_table(decompose_command):
    periods = decompose_command("enso_data.csv", "--method nlsa --delays 24").koopman().periods
    assert abs(periods - 365.25).min() < 4


def test_faculty_network_partition_matches_school_labels(decompose_command):
    node_result = decompose_command("UKfaculty_nodes.csv", "--method pod --modes 1 --variable Group --time-dim id")
    school_labels = node_result.data[:, 0].round().astype(int)
    partition = decompose_command("UKfaculty_edges.csv", "--sets 3").partition(3)
    assert adjusted_rand_score(school_labels, partition.present) > 0.7
    assert partition.present.sel(state=10) == -1


@pytest.mark.long
def test_alanine_dipeptide_partition_matches_three_basins(decompose_command):
    arguments = f"--method coherent-sets --kernel gaussian --period {2 * np.pi} --sets 3"
    partition = decompose_command("alanine_dipeptide_phi_psi.csv", arguments).partition(3)
    _, phi, psi = pd.read_csv(get_data_file("alanine_dipeptide_phi_psi.csv")).to_numpy().T
    basins = np.where((phi > 0) & (phi < 2), 2, (psi > -2) & (psi < 1.2))
    confusion_matrix = pd.crosstab(basins, partition.present.to_numpy(), normalize="index")
    assert confusion_matrix.max(axis=1).min() > 0.95
    assert adjusted_rand_score(basins, partition.present) > 0.97


@pytest.mark.long
def test_bickley_jet_partition_contains_six_vortices(decompose_command):
    labels = decompose_command("bickley.mat", "--period 20,none --sets 10").partition(10).present.to_numpy()
    x, y = scipy.io.loadmat(get_data_file("bickley.mat"))["X"]
    phasors = np.exp(2j * np.pi * x / 20)
    centres = []
    for label in range(10):
        is_member = labels == label
        mean_phasor = phasors[is_member].mean()
        is_compact = abs(mean_phasor) > 0.97
        if is_compact:
            centre_x = (np.angle(mean_phasor) * 10 / np.pi + 1) % 20 - 1
            centres.append((centre_x, y[is_member].mean()))
    centres.sort()
    # The vortices form two staggered rows of three, with one vortex in each sixth of the channel.
    assert [round(centre[0] * 6 / 20) for centre in centres] == list(range(6))
    assert np.sign([centre[1] for centre in centres]).tolist() == [-1, 1] * 3
