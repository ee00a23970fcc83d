"""Tests of Koopman frequencies, growth rates, spatial patterns and composites."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from samples import fit_small_decomposition, make_ar1_noise, make_forced_oscillator, make_sst_field, make_wave_field

FREQUENCIES = np.array([0.11, 0.11 * 5**0.5])


def make_travelling_waves(time_count=1500, site_count=16):
    """Return the noisy sum of two travelling waves, followed by each noise-free wave."""
    time = 0.25 * np.arange(time_count)[:, None]
    x = np.arange(site_count) / site_count
    components = [
        amplitude * np.cos(2 * np.pi * (frequency * time - wavenumber * x))
        for amplitude, frequency, wavenumber in zip((1, 0.8), FREQUENCIES, (1, -3), strict=True)
    ]
    noise = 0.4 * np.random.default_rng(0).standard_normal((time_count, site_count))
    field = sum(components) + noise
    return [xr.DataArray(values, {"time": time[:, 0]}, ("time", "x")) for values in (field, *components)]


def make_fit_options(method):
    """Return the options for two modes, with 21 delays if `method` accepts delays."""
    return {"n_modes": 2} | ({} if method == "pod" else {"delays": 21})


@pytest.mark.parametrize(
    ("method", "delays"), [("vsa", 60), ("nlsa", 60), ("mssa", 60), ("vsa", "auto"), ("nlsa", "auto")]
)
def test_koopman_separates_two_noisy_waves(method, delays):
    field, *components = make_travelling_waves()
    spectrum = ct.decompose(field, method, delays=delays).koopman()
    for frequency, wave in zip(FREQUENCIES, components, strict=True):
        mode = int(abs(spectrum.frequencies - frequency).idxmin())
        assert spectrum.frequencies.sel(mode=mode) == pytest.approx(frequency, rel=0.005)
        assert spectrum.residuals.sel(mode=mode) < 0.35
        assert (spectrum.reconstruct(mode) - wave).std() < 0.25 * wave.std()
    assert np.iscomplexobj(spectrum.modes)


def test_koopman_recovers_growth_rate_and_frequency_of_damped_rotation():
    data = ct.create("source", "ornstein-uhlenbeck", drift=0.3, rotation=2, n_samples=200_000).sample()
    spectrum = ct.decompose(data, "pod", n_modes=2).koopman()
    actual = [spectrum.frequencies[0], spectrum.growth_rates[0], spectrum.periods[0]]
    assert_allclose(actual, [1 / np.pi, -0.3, np.pi], rtol=0.04)
    assert spectrum.residuals[0] == pytest.approx(np.sqrt(1 - np.exp(-0.06)), rel=0.04)


@pytest.mark.parametrize("method", ["vsa", "nlsa", "mssa"])
def test_residuals_are_large_for_white_noise_with_overlapping_windows(method):
    noise = np.random.default_rng(0).standard_normal((2000, 3))
    assert ct.decompose(noise, method, delays=30).koopman().residuals.min() > 0.8


@pytest.mark.parametrize("method", ["vsa", "nlsa", "mssa"])
def test_koopman_reconstruction_equals_decomposition_reconstruction_with_delays(method):
    result = fit_small_decomposition(make_sst_field(), method)
    assert_allclose(result.koopman().reconstruct(mean=True), result.reconstruct())


def test_koopman_reconstruction_of_pod_recovers_noise_free_field():
    clean = 5 + make_wave_field(200, noise=0)
    assert_allclose(ct.decompose(clean, "pod").koopman().reconstruct(mean=True), clean, atol=1e-8)

    noisy = 5 + make_wave_field(200, noise=0.5)
    result = ct.decompose(noisy, "pod", n_modes=4)
    koopman_error = (result.koopman().reconstruct(mean=True) - clean).std()
    pod_error = (result.reconstruct() - clean).std()
    assert koopman_error < pod_error / 3


@pytest.mark.parametrize("method", ["vsa", "nlsa", "mssa", "pod"])
def test_pattern_phase_and_composite_match_input_wave(method):
    time, x = np.ogrid[:400, :6]
    amplitudes = np.ones(6) if method == "vsa" else np.linspace(1, 2, 6)
    wave = amplitudes * np.exp(1j * (0.3 * time - 0.7 * x))
    noise = 0.1 * np.random.default_rng(0).standard_normal(wave.shape)
    spectrum = fit_small_decomposition(wave.real + noise, method, **make_fit_options(method)).koopman()

    mode = int(abs(spectrum.periods - 2 * np.pi / 0.3).idxmin())
    series = (spectrum.amplitudes * np.exp(1j * spectrum.phases)).sel(mode=mode)
    pattern = spectrum.spatial_patterns.sel(mode=mode)
    assert abs(series * pattern - wave[-len(series) :]).mean() < 0.12

    composite = spectrum.composite(wave.real, mode)
    # The mean of a cosine over an eighth of its period is sinc(1/8) times its value at the midpoint.
    expected = (np.exp(1j * np.radians(composite["phase"])) * pattern).real * np.sinc(1 / 8)
    assert abs(composite - expected).max() < 0.15
    assert composite["count"].sum() == len(series)


@pytest.mark.parametrize("method", ["pod", "mssa", "nlsa"])
def test_growth_rate_matches_forced_oscillator_without_spurious_slow_modes(method):
    spectrum = ct.decompose(make_forced_oscillator(0), method).koopman()
    mode = spectrum.to_dataset().sel(mode=abs(spectrum.periods - 30).idxmin())
    assert abs(mode["growth_rates"] + 0.05) < min(3 * mode["growth_rate_errors"], 0.02)
    assert not (spectrum.growth_rates > -0.03).any()


@pytest.mark.parametrize("method", ["pod", "mssa", "dmd"])
def test_high_dimensional_red_noise_has_no_undamped_oscillation(method):
    result = ct.decompose(make_ar1_noise(200, 500, 0.9), method)
    spectrum = result if method == "dmd" else result.koopman()
    is_oscillatory = spectrum.frequencies > 3 * spectrum.frequency_errors
    assert not (is_oscillatory & (spectrum.growth_rates > -0.03)).any()


def test_composite_aligns_months_with_different_days_and_calendars():
    field = make_sst_field(120)
    spectrum = ct.decompose(field, "dmd")
    other_field = field.isel(time=slice(30, None), lat=[2]).fillna(0)
    phase_bins = np.rint(spectrum.phases[0, 30:] * 4 / np.pi) % 8
    expected = other_field.groupby(phase_bins.rename("phase")).mean()
    timestamps = xr.date_range("2002-07-01", periods=90, freq="ME", calendar="360_day")
    assert_allclose(spectrum.composite(other_field.assign_coords(time=timestamps), 1), expected)

    for invalid_field, message in [(other_field[::2], "time steps"), (other_field.to_numpy(), "all 120")]:
        with pytest.raises(ct.ChronotopeError, match=message):
            spectrum.composite(invalid_field, 1)


def test_summary_formats_periods_in_unit_matching_their_magnitude():
    time = np.arange(240)[:, None]
    values = np.cos(2 * np.pi * time / 48 - np.arange(4)) + np.cos(2 * np.pi * time / 12 + np.arange(4))
    periods_by_time_step = {"MS": ["12 months", "4 years"], "h": ["12 hours"], "D": ["48 days"]}
    for time_step, expected_periods in periods_by_time_step.items():
        times = xr.date_range("2000", periods=240, freq=time_step, calendar="360_day")
        field = xr.DataArray(values, {"time": times}, ("time", "x"))
        summary = str(ct.decompose(field, "pod").koopman())
        assert all(period in summary for period in expected_periods)


@pytest.mark.parametrize("rescale", ["sqrt", "log1p", "rank"])
def test_spatial_patterns_of_rescaled_field_have_original_units(rescale):
    time, x = np.ogrid[:400, :6]
    amplitudes = np.linspace(20, 40, 6)
    values = 100 + amplitudes * np.cos(0.3 * time - x) + 10 * make_ar1_noise(400, 6, 0)
    field = xr.DataArray(values, dims=("time", "x"), attrs={"units": "mm"})
    pattern = ct.decompose(ct.Field(field, rescale=rescale), "dmd").spatial_patterns.sel(mode=1)
    assert pattern.attrs["units"] == "mm"
    assert_allclose(abs(pattern), amplitudes, rtol=0.1)


@pytest.mark.parametrize("spin_up", [10, 30])
def test_limit_cycle_harmonics_are_sorted_before_weak_transients(spin_up):
    field = ct.create("source", "lorenz96", n_samples=3000, n_sites=4, spin_up=spin_up).sample()
    anomalies = (field - field.mean("time")).to_numpy()
    power = np.square(abs(np.fft.rfft(anomalies, 2**17, axis=0))).sum(axis=1)
    fundamental_frequency = np.fft.rfftfreq(2**17, 0.05)[power.argmax()]
    spectrum = ct.decompose(field, "pod").koopman()
    assert_allclose(spectrum.frequencies[:5], fundamental_frequency * np.arange(1, 6), rtol=2e-3)
    assert_allclose(spectrum.growth_rates[:5], 0, atol=0.01)


@pytest.mark.parametrize(("method", "autocorrelation"), [("mssa", 0), ("mssa", 0.8), ("nlsa", 0.95)])
def test_koopman_reports_no_frequency_of_window_for_noise(method, autocorrelation):
    spectrum = ct.decompose(make_ar1_noise(300, 5, autocorrelation, 3), method, delays=25).koopman()
    assert (spectrum.frequencies == 0).all()
    assert spectrum.frequency_errors.isnull().any()


@pytest.mark.long
def test_koopman_reports_frequency_for_few_noise_records_and_most_forced_oscillators():
    def count_records_with_frequency(fields):
        return sum(ct.decompose(field, "mssa").koopman().frequencies.any().item() for field in fields)

    # At a rate of 5%, more than 5 of 40 records have a probability of 1.4%.
    assert count_records_with_frequency(make_ar1_noise(200, 4, 0.95, seed) for seed in range(40)) <= 5
    assert count_records_with_frequency(make_forced_oscillator(seed)[:400] for seed in range(5)) == 5


@pytest.mark.parametrize("period", [21.6, 58.2])
def test_default_window_resolves_harmonics_of_pulse_train(period):
    pulses = np.exp(30 * (np.cos(2 * np.pi * np.arange(420)[:, None] / period) - 1))
    result = ct.decompose(pulses + 0.05 * make_ar1_noise(420, 3, 0), "mssa", n_modes=8)
    spectrum = result.koopman()
    assert period <= result.diagnostics["delays"] < period + 2
    assert_allclose(np.sort(spectrum.frequencies) * period, [1, 2, 3, 4], rtol=0.005)
    assert spectrum.residuals.max() < 0.5


def test_koopman_amplitudes_cover_transient_within_first_window():
    time, x = np.ogrid[:300, :8]
    envelope = 4 * np.exp(-time / 12)
    field = envelope * np.cos(0.7 * time - x) + 0.05 * make_ar1_noise(300, 8, 0)
    spectrum = ct.decompose(field, "mssa", delays=60, n_modes=2).koopman()
    amplitudes = spectrum.amplitudes[0] * abs(spectrum.spatial_patterns[0]).mean()
    assert_allclose(amplitudes[:20], envelope[:20, 0], rtol=0.1)


def test_growth_rate_is_that_of_field_before_rescaling():
    time, x = np.ogrid[:300, :6]
    field = 12 * np.exp(-time / 25) * np.cos(0.6 * time - x) + 0.3 * make_ar1_noise(300, 6, 0)
    spectrum = ct.decompose(ct.Field(field, rescale="rank"), "mssa", n_modes=2).koopman()
    assert spectrum.growth_rates[0] == pytest.approx(-1 / 25, rel=0.05)


def test_summary_reports_amplitude_relative_to_field():
    time, x = np.ogrid[:200, :8]
    summary = str(ct.decompose(3 * np.cos(0.1 * np.pi * time - x) + 4 * np.cos(0.3 * np.pi * time + x), "dmd"))
    assert "relative amplitude" in summary
    assert [float(row.split()[-2]) for row in summary.splitlines()[-2:]] == pytest.approx([0.8, 0.6], abs=1e-3)


def test_koopman_does_not_log_delays_of_inner_dmd(caplog):
    result = ct.decompose(make_wave_field(100), "mssa", delays=10, n_modes=4)
    with caplog.at_level("INFO", "chronotope"):
        result.koopman()
    assert "Selected eigenvalues=" in caplog.text
    assert "delays=" not in caplog.text
