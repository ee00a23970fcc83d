"""Small sample fields and helper functions shared by the tests."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import xarray as xr

import chronotope as ct

ROOT = Path(__file__).parents[1]
SCALED_KERNEL = {"name": "scaled-gaussian", "bandwidth": 0.7, "density_bandwidth": 0.4, "dimension": 2.5}


def make_wave_field(time_count=70, site_count=6, noise=0.1, seed=0):
    """Return an array (time, site) of two travelling waves plus white noise with standard deviation `noise`."""
    time, x = np.ogrid[:time_count, :site_count]
    signal = np.sin(0.41 * time - 2 * np.pi * x / site_count) + 0.6 * np.cos(0.127 * time + 4 * np.pi * x / site_count)
    return signal + noise * np.random.default_rng(seed).standard_normal((time_count, site_count))


def make_sst_field(time_count=48, seed=0):
    """Return a monthly sea surface temperature field (time, lat, lon) in kelvins, with one land cell of NaN."""
    values = 290 + make_wave_field(time_count, 20, seed=seed).reshape(time_count, 4, 5)
    values[:, 0, 0] = np.nan
    coords = {
        "time": pd.date_range("2000-01-01", periods=time_count, freq="MS"),
        "lat": ("lat", [-30.0, 0, 30, 60], {"units": "degrees_north"}),
        "lon": ("lon", [0.0, 10, 20, 30, 40], {"units": "degrees_east"}),
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", {"units": "K"})


def make_ar1_noise(time_count, site_count, autocorrelation, seed=0):
    """Return an array (time, site) of independent AR(1) series whose lag-1 autocorrelation is `memory`."""
    innovations = np.random.default_rng(seed).standard_normal((time_count + 100, site_count))
    return scipy.signal.lfilter([1], [1, -autocorrelation], innovations, axis=0)[100:]


def make_forced_oscillator(seed, noise=0.5):
    """Return noisy observations, at ten sites, of a stochastically forced linear oscillator.

    Its period is 30 steps, and its decay rate is 0.05 per step.
    """
    rng = np.random.default_rng(seed)
    eigenvalue = np.exp(-0.05 + 2j * np.pi / 30)
    forcing = rng.normal(size=(1600, 2)) @ [1, 1j]
    state = scipy.signal.lfilter([1], [1, -eigenvalue], forcing)[100:]
    field = np.column_stack([state.real, state.imag]) @ rng.normal(size=(2, 10))
    return field + noise * field.std() * rng.normal(size=field.shape)


@functools.cache
def simulate_kuramoto_sivashinsky(sample_count, seed=0, **settings):
    """Return a cached Kuramoto–Sivashinsky simulation of `sample_count` snapshots."""
    return ct.create("source", "kuramoto-sivashinsky", n_samples=sample_count, seed=seed, **settings).sample()


def fit_small_decomposition(data, method, **options):
    """Decompose `data`, by default with three modes, and with four delays unless `method` is POD."""
    defaults = {"n_modes": 3}
    if method != "pod":
        defaults["delays"] = 4
    return ct.decompose(data, method, **(defaults | options))


def get_data_file(name):
    """Return the path of the public data file `name` in ../shared/data, or skip the test if the file is absent."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not available")
    return path


def compute_nino34(sst):
    """Return the mean of `sst` over the Niño 3.4 region."""
    longitude = sst["lon"] % 360
    is_in_region = (abs(sst["lat"]) <= 5) & (longitude >= 190) & (longitude <= 240)
    return sst.where(is_in_region).mean(("lat", "lon"))


def compute_static_fraction(result):
    """Return the maximum, over the three leading VSA modes, of the variance fraction in the mode's time mean."""
    modes = result.modes[:3]
    static_variance = modes.mean("time").var(modes.dims[2:])
    total_variance = modes.var(modes.dims[1:])
    return float((static_variance / total_variance).max())
