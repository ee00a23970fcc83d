"""VSA's waveforms, explained variances and reconstructions, against sums over explicit windows."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.models import dask_sampling, waveforms
from samples import make_ar1_noise, make_sst_field, make_wave_field

KERNEL = {"name": "gaussian", "bandwidth": 1.0}


def decompose_plainly(values, weights=None, **options):
    field = ct.Field(values, anomalies=None, standardize=False, rescale=None, missing="skip", weights=weights)
    return ct.decompose(field, **({"kernel": KERNEL, "n_modes": 3} | options))


def compute_reference(values, result, lags, offsets=(0,)):
    """Return the waveforms, explained variances and reconstruction of a periodic field (time, site), by loops."""
    modes = result.modes.to_numpy()
    duals = result.dual_modes.to_numpy()
    rows, sites = np.nonzero(np.isfinite(modes[0]))
    times = rows + lags[-1]
    weights = result.weights.to_numpy()[sites]
    weights = weights / weights.sum()
    covered = (times[:, None, None] - lags[:, None], (sites[:, None, None] + offsets) % values.shape[1])
    windows = values[covered]
    modes = modes[:, rows, sites]
    duals = duals[:, rows, sites]

    density = duals[0] / modes[0]
    mean = np.average(windows, axis=0, weights=weights * density)
    expected_waveforms = np.einsum("kp,p,plo->klo", duals, weights, windows)
    anomalies = windows - np.average(windows, axis=0, weights=weights)
    covariances = np.einsum("kp,p,plo->klo", modes, weights, anomalies)
    variances = np.square(covariances).sum(axis=(1, 2)) / np.einsum("p,plo->", weights, anomalies**2)

    sums = np.zeros(values.shape)
    counts = np.zeros(values.shape)
    np.add.at(sums, covered, mean + np.einsum("kp,klo->plo", modes, expected_waveforms))
    np.add.at(counts, covered, 1)
    return expected_waveforms, variances, sums / np.where(counts > 0, counts, np.nan)


@given(st.integers(0, 10**6), st.sampled_from([1, 3, 18]), st.integers(1, 2), st.booleans())
def test_whole_window_statistics_match_explicit_windows(seed, delays, stride, has_gap):
    values = 5 + make_wave_field(120, 5, seed=seed)
    if has_gap:
        values[60, 2] = np.nan
    result = decompose_plainly(values, np.arange(1.0, 6), delays=delays, stride=stride)
    lags = stride * np.arange(delays)
    expected_waveforms, variances, reconstruction = compute_reference(values, result, lags)
    assert result.waveforms["lag"].to_numpy().tolist() == lags.tolist()
    assert_allclose(result.waveforms, expected_waveforms[..., 0], atol=1e-8)
    assert_allclose(result.coefficients, expected_waveforms[:, 0, 0], atol=1e-8)
    assert_allclose(result.explained_variance, variances, atol=1e-8)
    assert_allclose(result.reconstruct(), reconstruction, atol=1e-8)


def test_patch_waveforms_and_reconstruction_span_the_neighbours():
    values = make_wave_field(60, 12)
    result = decompose_plainly(values, embedding={"name": "patch", "radius": 2}, delays=3)
    expected_waveforms, variances, reconstruction = compute_reference(values, result, np.arange(3), np.arange(-2, 3))
    assert result.waveforms.dims == ("mode", "lag", "space_offset")
    assert_allclose(result.waveforms, expected_waveforms, atol=1e-8)
    assert_allclose(result.explained_variance, variances, atol=1e-8)
    assert_allclose(result.reconstruct(), reconstruction, atol=1e-8)


def test_patch_waveforms_on_a_map_are_nan_outside_the_radius():
    result = ct.decompose(make_sst_field(), embedding="patch", delays=2, n_modes=2)
    assert result.waveforms.dims == ("mode", "lag", "lat_offset", "lon_offset")
    assert result.waveforms.attrs["units"] == "K"
    assert np.isfinite(result.waveforms[0, 0]).to_numpy().tolist() == [[0, 1, 0], [1, 1, 1], [0, 1, 0]]


def test_results_do_not_depend_on_the_block_size(monkeypatch):
    values = make_wave_field(60, 12)
    expected = decompose_plainly(values, embedding="patch", delays=3)
    expected_reconstruction = expected.reconstruct()
    monkeypatch.setattr(waveforms, "BLOCK_SIZE", 1)
    actual = decompose_plainly(values, embedding="patch", delays=3)
    assert_allclose(actual.waveforms, expected.waveforms, atol=1e-10)
    assert_allclose(actual.reconstruct(), expected_reconstruction, atol=1e-10)


def test_direct_reconstruction_is_the_sum_of_coefficients_times_modes():
    result = decompose_plainly(make_wave_field(), delays=6)
    assert_allclose(result.reconstruct(mean=False, direct=True), result.coefficients @ result.modes, atol=1e-10)


def test_waveforms_of_standardized_sites_have_the_root_mean_square_scale():
    values = make_wave_field()
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    scales = np.arange(1.0, 7)
    actual = ct.decompose(ct.Field(values * scales, standardize=True), delays=4, kernel=KERNEL, n_modes=3)
    expected = decompose_plainly(values, delays=4)
    assert_allclose(actual.waveforms, expected.waveforms * np.sqrt(np.mean(scales**2)), atol=1e-7)


def test_linear_fraction_is_the_adjusted_r_squared_of_least_squares():
    values = make_ar1_noise(150, 5, 0.8)
    result = decompose_plainly(values, delays=4, n_modes=6)
    windows = np.lib.stride_tricks.sliding_window_view(values, 4, axis=0).reshape(-1, 4)
    modes = result.modes.to_numpy().reshape(6, -1).T
    residuals = np.linalg.lstsq(np.column_stack([windows, np.ones(len(windows))]), modes)[1]
    expected = 1 - residuals / (len(windows) - 5) / modes.var(axis=0, ddof=1)
    assert_allclose(result.diagnostics["linear_fraction"], expected.clip(0), atol=1e-8)
    assert expected.min() < 0.2 < 0.8 < expected.max()


@pytest.mark.parametrize("max_regressors", [1024, 6])
def test_linear_fraction_of_the_covariance_kernel_is_one(monkeypatch, max_regressors):
    monkeypatch.setattr(waveforms, "MAX_REGRESSORS", max_regressors)
    result = ct.decompose(make_wave_field(noise=0.01), kernel="covariance", normalizer="none", delays=12, n_modes=3)
    assert_allclose(result.diagnostics["linear_fraction"], 1, atol=1e-3)


@pytest.mark.parametrize("embedding", ["delay", "patch"])
@pytest.mark.parametrize("chunk_length", [3, 25, 90])
def test_chunked_reconstruction_is_lazy_and_matches_memory(embedding, chunk_length):
    values = make_wave_field(90, 8)
    values[40, 3] = np.nan
    field = xr.DataArray(values, dims=("time", "x"))
    expected = decompose_plainly(field, embedding=embedding, delays=7)
    actual = decompose_plainly(field.chunk(time=chunk_length, x=3), embedding=embedding, delays=7).reconstruct()
    assert actual.chunks is not None
    assert_allclose(actual, expected.reconstruct(), atol=1e-8)


def test_statistics_of_a_sampled_pool_are_near_those_of_all_windows(monkeypatch):
    field = xr.Dataset({name: (("time", "x"), make_wave_field(3000, 24, seed=seed)) for seed, name in enumerate("uv")})
    expected = decompose_plainly(field, delays=6, n_modes=2)
    monkeypatch.setattr(dask_sampling, "compute_pool_size", lambda span: 2**15)
    actual = decompose_plainly(field.chunk(time=500), delays=6, n_modes=2)
    assert actual.diagnostics["points"] < expected.diagnostics["points"] / 2
    assert_allclose(abs(actual.waveforms), abs(expected.waveforms), atol=0.05)
    assert_allclose(actual.explained_variance, expected.explained_variance, atol=0.03)


def test_summary_shows_linear_fractions_and_waveforms():
    result = decompose_plainly(make_wave_field(), delays=3)
    columns = result.summary().columns
    assert_allclose(np.array(columns["linear fraction"], float), result.diagnostics["linear_fraction"], atol=1e-3)
    # The first mode is the window's mean. Each waveform is drawn from its oldest sample to its newest.
    assert columns["waveform"][0] == "^^^"
    oldest, _, newest = ("_.-~^".index(character) for character in columns["waveform"][1])
    assert np.sign(newest - oldest) == np.sign(result.waveforms[1, 0] - result.waveforms[1, 2])


def test_patch_waveforms_follow_the_order_of_the_fields_axes():
    time, y, x = np.ogrid[:40, :5, :8]
    field = xr.DataArray(np.cos(2 * np.pi * (time / 11 - x / 8)) + 0 * y, dims=("time", "y", "x"))
    result = decompose_plainly(field, embedding="patch", delays=2, n_modes=2)
    assert result.waveforms.dims == ("mode", "lag", "y_offset", "x_offset")
    along_y = result.waveforms.sel(x_offset=0)
    assert_allclose(along_y, along_y.sel(y_offset=[0, 0, 0]), atol=1e-8)
