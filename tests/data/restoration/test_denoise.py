"""Tests for `ct.denoise` and its estimate of the noise."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import scipy.signal
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct


def compute_rms(values):
    return float(np.sqrt(np.nanmean(np.square(np.asarray(values, float)))))


def make_fronts(time_count=240, site_count=48):
    """Return sharp fronts between −1 and 1 that drift around a ring at a varying speed."""
    time, x = np.ogrid[:time_count, :site_count]
    return np.tanh(4 * np.sin(4 * np.pi * (x - 0.4 * time - 6 * np.sin(time / 17)) / site_count))


def make_noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def apply_oracle_wiener_filter(noisy, clean, noise_std):
    """Filter each Fourier coefficient by the smoothed true spectrum: the best stationary filter, nearly."""
    power = scipy.ndimage.uniform_filter(np.abs(np.fft.fftn(clean, norm="ortho")) ** 2, 3, mode="wrap")
    return np.fft.ifftn(np.fft.fftn(noisy) * power / (power + noise_std**2)).real


def test_fronts_have_less_error_than_with_the_oracle_wiener_filter():
    clean = make_fronts()
    noisy = clean + 0.5 * make_noise(clean.shape)
    denoised = ct.denoise(noisy)
    assert denoised.attrs["noise_std"] == pytest.approx(0.5, rel=0.06)
    assert compute_rms(denoised - clean) < 0.8 * compute_rms(apply_oracle_wiener_filter(noisy, clean, 0.5) - clean)


def test_white_noise_becomes_its_mean():
    assert compute_rms(ct.denoise(3 + make_noise((200, 40))) - 3) < 0.08


def test_clean_field_is_unchanged():
    clean = make_fronts(120)
    assert compute_rms(ct.denoise(clean) - clean) < 0.003


@pytest.mark.parametrize("axis", [0, 1])
def test_autoregressive_noise_is_measured_and_removed(axis):
    clean = make_fronts()
    noise = scipy.signal.lfilter([1], [1, -0.45], make_noise(clean.shape), axis=axis)
    denoised = ct.denoise(clean + 0.4 * noise / noise.std())
    assert denoised.attrs["noise_std"] == pytest.approx(0.4, rel=0.12)
    assert compute_rms(denoised - clean) < 0.15


def test_poisson_counts_are_denoised_without_bias():
    rates = 5.2 + 5 * make_fronts()
    denoised = ct.denoise(np.random.default_rng(1).poisson(rates)).to_numpy()
    assert denoised.min() >= 0
    for is_selected in (rates < 1, rates > 9):
        poisson_deviation = np.sqrt(rates[is_selected].mean())
        assert compute_rms((denoised - rates)[is_selected]) < 0.35 * poisson_deviation
        assert abs(np.mean((denoised - rates)[is_selected])) < 0.15 * poisson_deviation


def test_bursts_of_counts_are_kept():
    rng = np.random.default_rng(0)
    rates = 0.05 + (make_fronts() > 0.9) * rng.exponential(8, (240, 48))
    counts = rng.poisson(rates)
    assert compute_rms(ct.denoise(counts) - rates) < 1.05 * compute_rms(counts - rates)


@pytest.mark.parametrize("height", [10, 200])
@pytest.mark.parametrize("width", [0.3, 1])
def test_single_event_loses_only_a_few_noise_deviations_whatever_its_height(height, width):
    time, x = np.ogrid[:200, :40]
    event = height * np.exp(-((time - 90) ** 2 + (x - 11) ** 2) / 2 / width**2)
    assert np.abs(ct.denoise(event + make_noise(event.shape), noise_std=1) - event).max() < 5


def test_spike_of_eight_noise_deviations_is_kept():
    noisy = make_noise((200, 40))
    noisy[90, 11] = 8
    assert ct.denoise(noisy)[90, 11] == pytest.approx(8, abs=1e-3)


def test_result_does_not_depend_on_units_or_axis_order():
    noisy = xr.DataArray(make_fronts(100, 24) + 0.3 * make_noise((100, 24)), dims=("time", "x"))
    converted = ct.denoise((1e-6 * noisy + 0.01).transpose())
    assert converted.dims == ("x", "time")
    assert compute_rms((converted - 0.01) * 1e6 - ct.denoise(noisy)) < 0.01


def test_variables_keep_their_own_masks_gaps_and_noise():
    time, y, x = np.ogrid[:40, :14, :16]
    phase = x / 2 + y / 3 - time / 3
    dims = ("time", "y", "x")
    clean = xr.Dataset(
        {"u": (dims, np.sin(phase), {"units": "m/s"}), "p": (dims, 100 * np.cos(phase), {"units": "Pa"})}
    )
    noisy = clean.copy(
        data={"u": clean.u + 0.5 * make_noise(phase.shape), "p": clean.p + 10 * make_noise(phase.shape, 1)}
    )
    noisy["u"][:, :4, :5] = np.nan
    noisy["p"][7, 5:9] = np.nan
    denoised = ct.denoise(noisy)
    for name, noise_std in (("u", 0.5), ("p", 10)):
        assert denoised[name].isnull().equals(noisy[name].isnull())
        assert denoised[name].attrs == clean[name].attrs | {"noise_std": pytest.approx(noise_std, rel=0.15)}
        assert compute_rms(denoised[name] - clean[name]) < 0.4 * noise_std


def test_stations_of_different_scales_are_each_denoised():
    clean = np.sin(np.arange(600)[:, None] / 4 + np.arange(3)) * [1, 30, 1000]
    table = pd.DataFrame(clean + 0.4 * make_noise(clean.shape) * [1, 30, 1000], columns=["a", "b", "c"])
    errors = np.sqrt(np.mean((ct.denoise(table).to_numpy() - clean) ** 2, axis=0)) / [1, 30, 1000]
    assert errors.max() < 0.2


def test_rough_signal_that_stations_share_is_not_taken_for_noise():
    weather = make_noise((800, 2)) @ (1 + make_noise((2, 12), 1) / 2)
    data = xr.DataArray(weather + 0.3 * make_noise(weather.shape, 2), dims=("time", "station"))
    denoised = ct.denoise(data)
    assert denoised.attrs["noise_std"] == pytest.approx(0.3, rel=0.15)
    # The best filter keeps the noise along 2 of the 12 axes.
    assert compute_rms(denoised - weather) < 1.15 * 0.3 * np.sqrt(2 / 12)


def test_no_patch_spans_two_runs():
    runs = [
        sign * np.ones((length, 16)) + 0.2 * make_noise((length, 16), length)
        for sign, length in ((1, 60), (-1, 50), (1, 2))
    ]
    denoised = ct.denoise(runs, noise_std=0.2)
    assert_allclose(denoised.mean([dim for dim in denoised.dims if dim != "run"]), [1, -1, 1], atol=0.1)
    assert compute_rms(np.abs(denoised) - 1) < 0.05


def test_dask_input_is_lazy_and_equals_memory(monkeypatch):
    clean = make_fronts(400, 24)
    noisy = xr.DataArray(clean + 0.3 * make_noise(clean.shape), dims=("time", "x"))
    lazy = ct.denoise(noisy.chunk(time=90))
    assert isinstance(lazy.data, da.Array)
    assert compute_rms(lazy - ct.denoise(noisy)) < 0.02

    monkeypatch.setattr("chronotope.api.restoration.MAX_LOADED_VALUES", 24 * 200)
    blockwise = ct.denoise(noisy.chunk(time=90))
    assert blockwise.data.numblocks[0] > 1
    assert compute_rms(blockwise - clean) < 0.12


@pytest.mark.parametrize("noise_std", [-1, np.nan, "auto", {"other": 1}])
def test_invalid_noise_std_is_named(noise_std):
    with pytest.raises(ct.ChronotopeError, match="noise_std"):
        ct.denoise(make_fronts(30, 8), noise_std)


@pytest.mark.long
def test_patches_are_clustered_in_the_modes_of_a_given_kernel():
    clean = make_fronts(160, 32)
    noisy = clean + 0.5 * make_noise(clean.shape)
    default, with_kernel = (ct.denoise(noisy, kernel=kernel) for kernel in (None, "scaled-gaussian"))
    assert compute_rms(with_kernel - default) > 0.01
    assert compute_rms(with_kernel - clean) < 1.15 * compute_rms(default - clean)
    is_hidden = make_noise(clean.shape, 1) > 1
    assert compute_rms(ct.fill_gaps(np.where(is_hidden, np.nan, clean), kernel="gaussian") - clean) < 0.01
