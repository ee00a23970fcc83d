"""Tests of `koopman`, `regress` and `composite` on VSA's modes, which have a series at each site."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.analysis.significance.regression import regress_field, regress_site_pairs
from chronotope.data.cube import Cube
from samples import fit_small_decomposition, make_ar1_noise, make_sst_field, make_wave_field

BURSTS = ((25, 1, 0.0), (65, 6, 2.0), (105, 3, 4.5))
"""The central time, the central site and the phase of each burst."""


def make_bursts():
    """Return a complex field (time, x) of bursts with period 12 and unrelated phases."""
    time, x = np.ogrid[:130, :8]
    values = sum(
        np.exp(-(((time - centre) / 16) ** 2) - ((x - site) / 1.2) ** 2 + 1j * (2 * np.pi * time / 12 - x + phase))
        for centre, site, phase in BURSTS
    )
    return xr.DataArray(values, {"time": np.arange(130), "x": np.arange(8.0)})


def compute_waves(oscillations):
    return (oscillations.spatial_patterns * oscillations.amplitudes * np.exp(1j * oscillations.phases)).real


def compute_covariance(first, second):
    """Return the covariance over the times at which both are present, and NaN at a site with no such time."""
    first, second = first.where(second.notnull()), second.where(first.notnull())
    return ((first - first.mean("time")) * (second - second.mean("time"))).mean("time")


def compute_correlation(first, second):
    first, second = first.where(second.notnull()), second.where(first.notnull())
    return compute_covariance(compute_z_scores(first), compute_z_scores(second))


def compute_z_scores(modes):
    return (modes - modes.mean("time")) / np.sqrt(compute_covariance(modes, modes))


def make_cube(values):
    """Convert `values` (time, site), with NaN at gaps, to a cube."""
    time_count, site_count = values.shape
    return Cube(
        values=np.nan_to_num(values)[..., None],
        offsets=np.zeros((site_count, 1)),
        weights=np.full(site_count, 1 / site_count),
        follows=np.arange(time_count) > 0,
        present=np.isfinite(values),
    )


@pytest.fixture(scope="module")
def burst_oscillations():
    field = make_bursts().real + 0.01 * np.random.default_rng(1).normal(size=(130, 8))
    return ct.decompose(ct.Field(field, standardize=False), delays=12, n_modes=4).koopman()


@pytest.fixture(scope="module")
def sst_result():
    field = make_sst_field(80)
    field[30:33, 2, 1] = np.nan
    return fit_small_decomposition(ct.Field(field, missing="skip"), "vsa", delays=5)


def test_local_amplitude_and_phase_follow_each_burst(burst_oscillations):
    mode = int(abs(burst_oscillations.periods - 12).idxmin())
    factors = burst_oscillations.amplitudes * np.exp(1j * burst_oscillations.phases)
    wave = (burst_oscillations.spatial_patterns * factors).sel(mode=mode)
    expected = make_bursts()
    assert abs((wave * expected.conj()).sum()) > 0.9 * np.linalg.norm(wave) * np.linalg.norm(expected)
    for centre, site, _ in BURSTS:
        assert abs(np.angle(wave.sel(time=centre, x=site) / expected.sel(time=centre, x=site))) < 0.15
    assert_allclose((burst_oscillations.amplitudes**2).mean("time"), 1, rtol=1e-5)


@pytest.mark.parametrize("case", ["runs", "gaps", "patch", "stride", "constant site"])
def test_pattern_amplitude_and_phase_equal_reconstruction(case):
    field = make_sst_field(40, seed=2)
    data = {
        "runs": [field, field[:25]],
        "gaps": ct.Field(field.where(np.random.default_rng(0).random(field.shape) > 0.03), missing="skip"),
        "constant site": ct.Field(field.where(field["lon"] != 20, 290), standardize=True),
    }.get(case, field)
    embeddings = {"patch": {"name": "patch", "delays": 4}, "stride": {"name": "delay", "delays": 4, "stride": 2}}
    oscillations = ct.decompose(
        data, embedding=embeddings.get(case, {"name": "delay", "delays": 4}), n_modes=3
    ).koopman()
    for wave in compute_waves(oscillations):
        expected = oscillations.reconstruct(int(wave["mode"]))
        assert_allclose(wave.transpose(*expected.dims), expected, atol=1e-5)


def test_patterns_hold_amplitude_ratio_and_phase_difference_of_two_variables():
    bursts = make_bursts()
    data = xr.Dataset({"u": bursts.real, "v": 3 * bursts.imag})
    oscillations = ct.decompose(ct.Field(data, standardize=False), delays=12, n_modes=3).koopman()
    mode = int(abs(oscillations.periods - 12).idxmin())
    pattern = oscillations.spatial_patterns.sel(mode=mode)
    assert_allclose(pattern.sel(variable="v") / pattern.sel(variable="u"), -3j, atol=0.1)
    expected = oscillations.reconstruct(mode).to_dataarray()
    assert (compute_waves(oscillations).sel(mode=mode) - expected).std() < 0.01 * expected.std()


def test_phase_composite_bins_each_site_by_its_own_phase(burst_oscillations):
    field = make_bursts()
    bin_indices = np.rint(burst_oscillations.phases.sel(mode=1) * 2 / np.pi) % 4
    masks = xr.concat([bin_indices == index for index in range(4)], "phase") & (burst_oscillations.amplitudes[0] > 0.5)
    for data in (field, field.real, field[:, 3], field.real[:, 3]):
        composite = burst_oscillations.composite(data, 1, bins=4, above=0.5)
        assert_allclose(composite, data.where(masks).mean("time").transpose("phase", "x"), atol=1e-9)
        assert_allclose(composite["count"], masks.sum("time").mean("x"), atol=1)


def test_oscillation_regresses_on_its_wave_at_each_site(burst_oscillations):
    wave = burst_oscillations.reconstruct(1)
    regression = burst_oscillations.regress(wave).sel(mode=1)
    assert_allclose(regression["correlation"], 1, atol=1e-5)
    assert_allclose(regression["slope"], wave.std("time"), rtol=1e-4)


def test_oscillations_export_every_time_and_site(tmp_path):
    field = make_sst_field(60)
    oscillations = fit_small_decomposition([field[:20], field[20:40], field[40:]], "vsa").koopman()
    table = oscillations.to_dataframe()
    assert len(table) == 60 * 19
    assert_allclose((table["amplitude_1"] ** 2).mean(), 1, rtol=1e-5)
    oscillations.save(tmp_path / "oscillations.nc")
    xr.testing.assert_allclose(ct.load(tmp_path / "oscillations.nc").amplitudes, oscillations.amplitudes)
    dataset = xr.load_dataset(tmp_path / "oscillations.nc", decode_timedelta=False)
    assert dataset["phases"].count() == oscillations.phases.count()
    assert dataset["modes_real"].count() == oscillations.modes.count()


def test_figure_draws_local_amplitude_against_time_and_space(burst_oscillations):
    (axes,) = [axes for axes in burst_oscillations.plot(1).axes if axes.get_title() == "local amplitude"]
    expected = abs(burst_oscillations.spatial_patterns[0]) * burst_oscillations.amplitudes[0]
    assert_allclose(axes.images[0].get_array(), expected.transpose("x", "time"), rtol=1e-5)


@pytest.mark.parametrize(("lag", "is_centred", "is_lazy"), [(0, False, False), (3, True, False), (-2, False, True)])
def test_regress_and_composite_use_mode_at_same_site(sst_result, lag, is_centred, is_lazy):
    result = sst_result.centred() if is_centred else sst_result
    rng = np.random.default_rng(3)
    other = make_sst_field(80, seed=4).fillna(290 + rng.normal(size=(80, 4, 5)))
    other = other.where(rng.random(other.shape) > 0.1)
    other[:, 3, 3] = np.nan
    shuffled = other.isel(lat=[2, 0, 3, 1]).transpose("lon", "time", "lat")
    shuffled = shuffled.chunk(time=30, lon=2) if is_lazy else shuffled
    modes, lagged = xr.align(compute_z_scores(result.centred().modes), other.shift(time=-lag))

    regression = result.regress(shuffled, lag).sortby("lat").transpose("mode", "lat", "lon")
    paired_modes = modes.where(lagged.notnull())
    assert_allclose(regression["correlation"], compute_correlation(modes, lagged), atol=1e-5)
    expected_slope = compute_covariance(modes, lagged) / compute_covariance(paired_modes, paired_modes)
    assert_allclose(regression["slope"], expected_slope, atol=1e-5)

    composite = result.composite(shuffled, 2, above=0.5, lags=lag).sortby("lat").transpose("lat", "lon")
    expected = lagged.where(modes[1] > 0.5).mean("time")
    assert_allclose(composite, expected)
    assert_allclose(composite["anomaly"], expected - lagged.where(modes[1].notnull()).mean("time"), atol=1e-9)


def test_index_gives_map_on_grid_of_modes(sst_result):
    index = make_sst_field(80, seed=5).isel(lat=1, lon=1)
    expected = compute_correlation(sst_result.centred().modes, index.drop_vars(["lat", "lon"]))
    for data in (index, index.to_numpy(), index.to_series()):
        correlation = sst_result.regress(data)["correlation"]
        assert correlation.dims == ("mode", "lat", "lon")
        assert_allclose(correlation, expected, atol=1e-5)
    coarse = make_sst_field(80)[:, 1:, ::2]
    mixed = sst_result.regress(xr.Dataset({"index": index.drop_vars(["lat", "lon"]), "coarse": coarse}))
    assert_allclose(mixed["correlation"].sel(variable="index"), expected[:, 1:, ::2], atol=1e-5)


def test_other_grid_takes_nearest_cell_in_any_longitude_convention(sst_result):
    latitudes = [-28.0, 10, 50, 85]
    longitudes = [-358.0, -342, -326, -250]
    expected_modes = sst_result.centred().modes.isel(lat=[0, 1, 3], lon=[0, 2, 3]).drop_vars(["lat", "lon"])
    grid = xr.DataArray(
        np.random.default_rng(0).normal(size=(80, 2, 4, 4)),
        {"time": make_sst_field(80)["time"], "level": [850, 500], "latitude": latitudes, "longitude": longitudes},
    )
    correlation = sst_result.regress(grid)["correlation"]
    inside = grid[..., :3, :3].rename(latitude="lat", longitude="lon")
    expected = compute_correlation(expected_modes, inside).transpose("mode", "level", "lat", "lon")
    assert_allclose(correlation[..., :3, :3], expected, atol=1e-5)
    assert correlation[..., 3].isnull().all()
    assert correlation[..., 3, :].isnull().all()

    diagonal = xr.DataArray(np.arange(4), dims="station")
    stations = grid.isel(level=0, latitude=diagonal, longitude=diagonal)
    expected = correlation.isel(level=0, latitude=diagonal, longitude=diagonal)
    assert_allclose(sst_result.regress(stations)["correlation"], expected)


def test_curvilinear_modes_are_located_by_latitude_and_longitude():
    row, column = np.mgrid[:4, :5]
    positions = {"lat": (("j", "i"), 10.0 + 2 * row + column / 2), "lon": (("j", "i"), 350.0 + 2 * column - row / 2)}
    field = xr.DataArray(make_wave_field(60, 20).reshape(60, 4, 5), positions, ("time", "j", "i"))
    result = fit_small_decomposition(field, "vsa")
    cells = {"j": xr.DataArray([3, 0, 1], dims="station"), "i": xr.DataArray([1, 4, 2], dims="station")}
    stations = field.isel(cells)
    stations = stations.assign_coords(lon=stations["lon"] - 360.3)
    assert_allclose(result.regress(stations)["slope"], result.regress(field)["slope"].isel(cells))


def test_named_sites_are_paired_by_label():
    table = pd.DataFrame(make_wave_field(60, 4), columns=list("abcd"))
    result = fit_small_decomposition(table, "vsa")
    slopes = result.regress(table.assign(e=table["a"])[list("dbe")])["slope"]
    assert_allclose(slopes[:, :2], result.regress(table)["slope"][:, [3, 1]])
    assert slopes[:, 2].isnull().all()


def test_unlocated_or_disjoint_field_raises_error_with_remedy(sst_result):
    field = make_sst_field(80)
    assert_allclose(sst_result.regress(field.to_numpy())["slope"], sst_result.regress(field)["slope"])
    with pytest.raises(ct.ChronotopeError, match=r"vary along `lat`.*interpolate"):
        sst_result.regress(make_wave_field(80, 3))
    with pytest.raises(ct.ChronotopeError, match=r"vary along `lon`.*interpolate"):
        sst_result.regress(field.mean("lon"))
    with pytest.raises(ct.ChronotopeError, match="None of the 19 sites"):
        sst_result.composite(field.assign_coords(lon=field["lon"] + 120), 1)


def test_paired_regression_equals_regression_on_each_series():
    series = make_ar1_noise(150, 6, 0.8).reshape(150, 2, 3)
    values = make_ar1_noise(150, 3, 0.5, seed=1) + series[:, 0] * [0, 0.3, 3]
    times = np.arange(150)
    paired = regress_site_pairs(series, np.arange(3), make_cube(values), times)
    for site in range(3):
        expected = regress_field(series[..., site], make_cube(values[:, [site]]), times)
        assert_allclose(np.array(paired)[..., site], np.array(expected)[..., 0], rtol=1e-7)


@pytest.mark.parametrize(("memory", "gap_fraction"), [(0, 0), (0.9, 0), (0.9, 0.3), (0.97, 0)])
def test_paired_p_values_are_calibrated_on_independent_red_noise(memory, gap_fraction):
    rng = np.random.default_rng(2)
    series, values = (make_ar1_noise(300, 2000, memory, seed) for seed in (0, 1))
    series[rng.random((30, 2000)).repeat(10, axis=0) < gap_fraction] = np.nan
    values[rng.random(values.shape) < gap_fraction] = np.nan
    fit = regress_site_pairs(series[:, None], np.arange(2000), make_cube(values), np.arange(300))
    assert 0.03 < np.mean(fit.p_values < 0.05) < 0.08
