"""Oscillations on new data, their forecasts, DMD with control, and inputs for the linear forecaster."""

import numpy as np
import pytest
import scipy.signal
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from samples import fit_small_decomposition, make_wave_field

MULTIPLIER = 0.93 * np.exp(0.5j)


def simulate_system(seed, time_count, *, input_gain=0.0, forcing=1.0, noise=0.3, site_count=40):
    """Return a damped wave in noise, the same without noise, and the red input that drives it one step later."""
    rng = np.random.default_rng(seed)
    inputs = scipy.signal.lfilter([0.5], [1, -0.85], rng.standard_normal(time_count))
    drive = input_gain * inputs + forcing * rng.standard_normal((time_count, 2)) @ [1, 1j]
    states = scipy.signal.lfilter([0, 1], [1, -MULTIPLIER], drive)
    clean = 5 + np.outer(states, np.exp(-1j * np.linspace(0, 5, site_count))).real
    return clean + noise * clean.std() * rng.standard_normal(clean.shape), clean, inputs


def to_complex(arrays):
    return (arrays["amplitudes"] * np.exp(1j * arrays["phases"])).to_numpy()


def compute_multipliers(result, step=1):
    return np.exp(step * (result.growth_rates + 2j * np.pi * result.frequencies)).to_numpy()


@pytest.mark.parametrize(
    "name", ["dmd", "exact", "pod", "mssa", "vsa", pytest.param("complex", marks=pytest.mark.long)]
)
def test_transform_of_the_end_of_the_training_data_gives_their_phases(tmp_path, name):
    data = make_wave_field(120) if name == "vsa" else simulate_system(0, 400)[0]
    if name == "complex":
        data = scipy.signal.hilbert(data, axis=0)
    if name in ("dmd", "exact", "complex"):
        result = ct.decompose(data, "dmd", **({"algorithm": "exact", "rank": 3} if name == "exact" else {}))
    else:
        result = fit_small_decomposition(data, name).koopman()
    result.save(tmp_path / "result.nc")
    transformed = ct.load(tmp_path / "result.nc").transform(data[-60:])
    assert_allclose(to_complex(transformed)[0, -20:], to_complex(result.to_dataset())[0, -20:], atol=0.02)


def test_phase_index_is_causal_and_follows_the_true_phase():
    data, clean, _ = simulate_system(1, 900, site_count=3)
    result = ct.decompose(data[:600], "dmd")
    index = to_complex(result.transform(data[500:]))[0]
    assert_allclose(to_complex(result.transform(data[500:700]))[0, 100:], index[100:200], atol=1e-9)
    waves = np.outer(index[100:], result.spatial_patterns[0]).real
    assert np.std(waves + 5 - clean[600:]) < 0.3 * clean.std()


def test_single_snapshot_gives_a_phase_with_a_warning():
    data = simulate_system(2, 600, site_count=1)[0]
    with pytest.warns(ct.ChronotopeWarning, match="single snapshots"):
        assert ct.decompose(data, "dmd").transform(data[-1:])["phases"].notnull().all()


def test_forecast_continues_a_transient_from_other_initial_conditions():
    times = xr.date_range("2001", periods=70, freq="D")
    pattern = np.exp(-1j * np.arange(6))
    first, second = (
        xr.DataArray(3 + np.outer(start * MULTIPLIER ** np.arange(70), pattern).real, {"time": times}, ("time", "x"))
        for start in (1, -2 + 1j)
    )
    result = ct.decompose(first[:60], "dmd")
    assert_allclose(result.forecast(None, 10), first[60:], atol=1e-7)
    forecast = result.forecast(second[:5], 20)
    assert_allclose(forecast, second[5:25], atol=1e-6)
    assert_allclose(forecast["anomaly"], second[5:25] - first[:60].mean("time"), atol=1e-6)
    assert (forecast["time"].to_numpy() == times[5:25]).all()


@pytest.mark.parametrize("name", ["mssa", "vsa"])
def test_forecast_of_koopman_modes_continues_a_wave(name):
    wave = np.cos(2 * np.pi * (np.arange(130)[:, None] / 12 - np.arange(6) / 6.3))
    forecast = fit_small_decomposition(wave[:100], name, n_modes=2).koopman().forecast(wave[:125], 5)
    assert np.std(forecast - wave[125:]) < 0.15


def test_control_without_noise_is_exact_for_each_way_to_give_the_inputs(tmp_path):
    data, _, inputs = simulate_system(3, 60, input_gain=1, forcing=0, noise=0)
    result = ct.decompose({"state": data[:40], "inputs": inputs[:39]}, "dmd")
    assert_allclose(compute_multipliers(result), [MULTIPLIER], atol=1e-6)
    result.save(tmp_path / "result.nc")
    loaded = ct.load(tmp_path / "result.nc")
    assert_allclose(loaded.forecast(None, 20, inputs=inputs[39:]), data[40:], atol=1e-5)
    assert_allclose(loaded.forecast(data[:1], 59, inputs=inputs), data[1:], atol=1e-5)
    history = {"state": data[:50], "inputs": inputs[:50]}
    assert_allclose(loaded.forecast(history, 10, inputs=inputs[50:]), data[50:], atol=1e-5)
    assert_allclose(loaded.forecast(None, 20, inputs=inputs), data[40:], atol=1e-5)
    assert_allclose(loaded.forecast(data[:50], 10, inputs=inputs), data[50:], atol=1e-5)
    with pytest.warns(ct.ChronotopeWarning, match="first row"):
        assert_allclose(loaded.forecast(data[:50], 10, inputs=inputs[49:]), data[50:], atol=1e-5)
    with pytest.raises(ct.ChronotopeError, match="only the future rows"):
        loaded.forecast({"state": data[30:50], "inputs": inputs[30:50]}, 10, inputs=inputs)
    ct.load(tmp_path / "result.nc", {"state": data[:40], "inputs": inputs[:39]}).composite(None, 1)
    with pytest.raises(ct.ChronotopeError, match="first at step 3"):
        loaded.forecast(None, 5, inputs=inputs[39:42])


def test_control_is_not_biased_by_noise_and_pairs_inputs_by_time():
    data, clean, inputs = simulate_system(4, 830, input_gain=1, forcing=0, site_count=4)
    times = xr.date_range("1950", periods=830, freq="MS")
    state = xr.DataArray(data, {"time": times}, ("time", "x"))
    series = xr.DataArray(1e4 * inputs + 7e4, {"time": times})
    result = ct.decompose({"state": state[:800], "inputs": series}, "dmd")
    least_squares = np.linalg.lstsq(np.c_[data, inputs, np.ones(830)][:799], data[1:800])[0][:4]
    rival_error = np.abs(np.linalg.eigvals(least_squares) - MULTIPLIER).min()
    assert_allclose(compute_multipliers(result, 365.25 / 12), [MULTIPLIER], atol=rival_error / 4)
    for history, future in [
        (None, series[800:]),
        ({"state": state[700:800], "inputs": series}, series),
        (state[:800], series),
    ]:
        assert np.std(result.forecast(history, 30, inputs=future) - clean[800:]) < 0.08 * clean.std()


def test_control_with_periodic_inputs_finds_the_eigenvalue_from_the_transient():
    inputs = np.sin(0.21 * np.arange(320)) + np.cos(0.8 * np.arange(320))
    clean = np.outer(scipy.signal.lfilter([0, 1], [1, -MULTIPLIER], inputs), np.exp(-0.6j * np.arange(8))).real
    data = clean + 0.05 * clean.std() * np.random.default_rng(7).standard_normal(clean.shape)
    result = ct.decompose({"state": data[:300], "inputs": inputs[:300]}, "dmd")
    assert_allclose(compute_multipliers(result), [MULTIPLIER], atol=0.01)
    assert np.std(result.forecast(None, 20, inputs=inputs[300:]) - clean[300:]) < 0.03 * clean.std()


def test_control_finds_no_oscillation_in_noise():
    rng = np.random.default_rng(5)
    result = ct.decompose({"state": rng.standard_normal((400, 20)), "inputs": rng.standard_normal((400, 2))}, "dmd")
    assert result.frequencies.size == 1
    assert result.forecast(None, 5, inputs=np.ones((5, 2)))["anomaly"].std() < 0.05


@pytest.mark.parametrize("has_times", [False, True])
def test_linear_forecaster_uses_future_inputs(has_times):
    data, clean, inputs = simulate_system(6, 412, input_gain=1, forcing=0.02, noise=0.05, site_count=5)
    if has_times:
        times = xr.date_range("1970", periods=412, freq="MS")
        data, inputs = xr.DataArray(data, {"time": times}, ("time", "x")), xr.DataArray(inputs, {"time": times})
    result = ct.decompose(ct.Field(data[:400], cycle=12, detrend=has_times), "pod", n_modes=2)
    forecast = result.forecast(None, 12, inputs=inputs)
    assert np.std(forecast - clean[400:]) < 0.08 * clean.std()
    assert 0.04 < forecast["error"][-1].mean() / clean.std() < 0.15
    with pytest.raises(ct.ChronotopeError, match="first at step 6"):
        result.forecast(None, 12, inputs=inputs[:405])
    with pytest.raises(ct.ChronotopeError, match="takes no `inputs`"):
        result.forecast(None, 12, "analog", inputs=inputs)
