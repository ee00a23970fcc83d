"""Simulated and public fields on which the default settings are evaluated. Time is the first axis."""

import functools
from pathlib import Path

import numpy as np

import chronotope as ct


def _make_noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def _wrap_displacement(displacement, period):
    """Map `displacement` on a periodic axis into [−period / 2, period / 2)."""
    return (displacement + period / 2) % period - period / 2


def simulate_wake():
    """Return the streamwise velocity of a vortex street on a mean deficit, with a slow random walk in its phase."""
    t, y, x = np.ogrid[:400, -3:3:20j, 0:12:36j]
    phase = 1.2 * x - t / 3 + np.cumsum(0.03 * _make_noise(t.shape), axis=0)
    envelope = x * np.exp(-x / 4)
    street = envelope * np.exp(-(y**2)) * (0.3 * y * np.sin(phase) + 0.06 * np.cos(2 * phase))
    mean_flow = 1 - 0.8 * np.exp(-(y**2)) / (1 + x / 4)
    return mean_flow + street + 0.003 * _make_noise(street.shape, 1)


def simulate_vortex():
    """Return a shielded vortex that follows a random path over an otherwise quiescent periodic plane."""
    y, x = np.mgrid[:32, :32]
    heading = 1 + np.cumsum(0.05 * _make_noise(400))
    path = np.cumsum(0.6 * np.exp(1j * heading))[:, None, None]
    squared_radius = (_wrap_displacement(x - path.real, 32) ** 2 + _wrap_displacement(y - path.imag, 32) ** 2) / 9
    return (1 - squared_radius) * np.exp(-squared_radius)


def simulate_kdv_solitons():
    """Return three solitons of the Korteweg–de Vries equation on a periodic domain, which overtake one another."""
    site_count = 256
    time_step = 2e-3
    x = np.arange(site_count) * 80 / site_count
    k = 2 * np.pi * np.fft.rfftfreq(site_count, 80 / site_count)
    initial_field = sum(
        speed / 2 / np.cosh(np.sqrt(speed) / 2 * _wrap_displacement(x - centre, 80)) ** 2
        for speed, centre in ((2, 10), (1.4, 35), (0.9, 60))
    )
    half_step_propagator = np.exp(0.5j * k**3 * time_step)

    def compute_nonlinear_increment(spectrum):
        return -3j * k * time_step * np.fft.rfft(np.fft.irfft(spectrum) ** 2)

    state = np.fft.rfft(initial_field)
    frames = []
    for step in range(600 * 100):
        midpoint = half_step_propagator * (state + compute_nonlinear_increment(state) / 2)
        state = half_step_propagator * (half_step_propagator * state + compute_nonlinear_increment(midpoint))
        if step % 100 == 0:
            frames.append(np.fft.irfft(state))
    return np.array(frames)


def simulate_spiral():
    """Return a meandering spiral wave in Barkley's excitable medium."""
    u = np.zeros((64, 64))
    v = np.zeros((64, 64))
    u[:, :32] = 1
    v[:32] = 0.3
    frames = []
    for step in range(2000 + 400 * 20):
        padded = np.pad(u, 1, "edge")
        diffusion = (padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 4 * u) / 0.25
        reaction = u * (1 - u) * (u - (v + 0.05) / 0.6) / 0.02
        recovery = u - v
        u = u + 0.01 * (diffusion + reaction)
        v = v + 0.01 * recovery
        if step >= 2000 and step % 20 == 0:
            frames.append(u[::2, ::2])
    return np.array(frames)


def simulate_kuramoto_sivashinsky():
    return ct.create("source", "kuramoto-sivashinsky", n_samples=3000).sample()


def simulate_irregular_street():
    """Return the vorticity of Gaussian vortices that are shed at irregular intervals and decay downstream."""
    t, y, x = np.ogrid[:500, -2:2:16j, 0:24:64j]
    shedding_times = np.cumsum(9 + 2 * _make_noise(80)) - 120
    field = 0.3 * y * np.exp(-(y**2)) + 0.004 * _make_noise((500, 16, 64), 1)
    for index, shedding_time in enumerate(shedding_times):
        sign = (-1) ** index
        squared_distance = (x - 0.25 * (t - shedding_time)) ** 2 + (y - 0.6 * sign) ** 2
        field = field + sign * np.exp(-x / 30 - squared_distance / 0.5)
    return field


def simulate_eddies():
    """Return eddies of both signs and several sizes that drift west at different speeds, with observation noise."""
    t, y, x = np.ogrid[:400, :28, :48]
    field = 0.02 * _make_noise((400, 28, 48), 1)
    for start_x, start_y, size, speed, drift, sign in np.random.default_rng(2).random((6, 6)):
        dx = _wrap_displacement(x - 48 * start_x + (0.3 + 0.3 * speed) * t, 48)
        dy = _wrap_displacement(y - 28 * start_y - (drift - 0.5) * t / 4, 28)
        field = field + np.sign(sign - 0.5) * np.exp(-(dx**2 + dy**2) / (4 + 5 * size))
    return field


def simulate_bright_solitons():
    """Return the intensity of four solitons of the nonlinear Schrödinger equation, which pass through one another."""
    x = np.arange(384) * 100 / 384
    k = 2 * np.pi * np.fft.fftfreq(384, 100 / 384)
    pulses = ((1.0, 10, 16), (0.9, 35, -13), (1.1, 60, 21), (0.8, 85, -18))
    wave = sum(
        amplitude / np.cosh(amplitude * _wrap_displacement(x - centre, 100)) * np.exp(0.02j * np.pi * wavenumber * x)
        for amplitude, centre, wavenumber in pulses
    )
    frames = []
    for step in range(600 * 30):
        wave = wave * np.exp(0.01j * np.abs(wave) ** 2)
        wave = np.fft.ifft(np.exp(-0.005j * k**2) * np.fft.fft(wave))
        if step % 30 == 0:
            frames.append(np.abs(wave) ** 2)
    return np.array(frames)


def simulate_spiral_turbulence():
    """Return the real part of defect turbulence in the complex Ginzburg–Landau equation."""
    k = 2 * np.pi * np.fft.fftfreq(48, 1.0)
    linear_propagator = np.exp(0.05 * (1 - (k**2 + k[:, None] ** 2)))
    wave = 0.1 * (_make_noise((48, 48)) + 1j * _make_noise((48, 48), 1))
    frames = []
    for step in range(1000 + 400 * 8):
        wave = wave * np.exp(-0.05 * (1 - 1.9j) * np.abs(wave) ** 2)
        wave = np.fft.ifft2(linear_propagator * np.fft.fft2(wave))
        if step >= 1000 and step % 8 == 0:
            frames.append(wave.real[::2, ::2])
    return np.array(frames)


def simulate_plume():
    """Return a warm plume with two sharp fronts, which moves at a varying speed along a mean temperature gradient."""
    t, x = np.ogrid[:1500, :150]
    centre = np.cumsum(0.6 + 0.3 * np.sin(t / 37) + 0.1 * _make_noise(t.shape), axis=0)
    plume = 1.5 * np.tanh((12 - np.abs(_wrap_displacement(x - centre, 150))) / 2)
    return 280 + x / 15 + plume + 0.03 * _make_noise((1500, 150), 1)


def simulate_point_vortices():
    """Return the vorticity of four Gaussian cores that advect one another as point vortices."""
    y, x = np.ogrid[-3:3:36j, -3:3:36j]

    def compute_velocity(positions):
        # The infinite diagonal removes each vortex's interaction with itself.
        separations = positions[:, None] - positions + np.diag([np.inf] * 4)
        return np.conj((1 / separations).sum(axis=1) / (2j * np.pi))

    centres = np.array([1.8, -1.2 + 0.4j, 0.3 + 1.5j, -0.6 - 1.7j])
    frames = []
    for step in range(500 * 20):
        midpoints = centres + 0.01 * compute_velocity(centres)
        centres = centres + 0.02 * compute_velocity(midpoints)
        if step % 20 == 0:
            frames.append(sum(np.exp(-(np.abs(x + 1j * y - centre) ** 2) / 0.12) for centre in centres))
    return np.array(frames) + 0.005 * _make_noise((500, 36, 36))


def simulate_shocks():
    """Return the sawtooth waves of a randomly forced Burgers flow, advected by a mean current."""
    k = np.arange(97)
    forcings = _make_noise((800 * 50, 3)) + 1j * _make_noise((800 * 50, 3), 1)
    linear_propagator = np.exp((-0.04 * k**2 - 1.5j * k) * 1e-3)
    state = np.zeros(97, complex)
    frames = []
    for step, forcing in enumerate(forcings):
        state = linear_propagator * (state - 0.5e-3j * k * np.fft.rfft(np.fft.irfft(state) ** 2))
        state[1:4] += 0.7 * forcing
        if step % 50 == 0:
            frames.append(np.fft.irfft(state))
    return np.array(frames)


def simulate_wave_packets():
    """Return wave packets that enter a channel at random times and grow as they cross it."""
    t, x = np.ogrid[:2000, :100]
    field = 0.01 * _make_noise((2000, 100))
    entry_times = np.cumsum(40 + 90 * np.random.default_rng(1).random(26)) - 100
    for entry_time in entry_times:
        envelope = (0.5 + x / 100) * np.exp(-(((x - 0.8 * (t - entry_time)) / 7) ** 2))
        field = field + envelope * np.cos(0.7 * x - 0.4 * t)
    return field


def simulate_target_waves():
    """Return circular waves that spread from random points, as in excitable tissue or a chemical reaction."""
    t, y, x = np.ogrid[:400, :36, :36]
    field = np.zeros((400, 36, 36))
    for index, (source_x, source_y, delay) in enumerate(np.random.default_rng(3).random((15, 3))):
        emission_time = 30 * (index + delay / 3 - 1)
        travel_time = np.hypot(x - 36 * source_x, y - 36 * source_y) / 0.7
        time_since_arrival = np.maximum(t - emission_time - travel_time, 0)
        field = np.maximum(field, time_since_arrival / 3 * np.exp(1 - time_since_arrival / 3))
    return field


def simulate_pulses():
    """Two Gaussian pulses that overtake each other on a ring."""
    time, x = np.ogrid[:500, :64]
    paths = (10 + 0.5 * time, 30 + 0.31 * time)
    return sum(np.exp(-((_wrap_displacement(x - path, 64) / 3) ** 2)) for path in paths)


TUNING_FIELDS = {
    "Kuramoto–Sivashinsky": simulate_kuramoto_sivashinsky,
    "wake": simulate_wake,
    "vortex": simulate_vortex,
    "solitons": simulate_kdv_solitons,
    "spiral": simulate_spiral,
    "eddies": simulate_eddies,
    "plume": simulate_plume,
}
"""The fields on which the default heuristics were tuned."""

HELD_OUT_FIELDS = {
    "uneven street": simulate_irregular_street,
    "bright solitons": simulate_bright_solitons,
    "spiral turbulence": simulate_spiral_turbulence,
    "point vortices": simulate_point_vortices,
    "shocks": simulate_shocks,
    "wave packets": simulate_wave_packets,
    "target waves": simulate_target_waves,
}
"""The fields that were not used to tune the default heuristics."""

PUBLIC_FILES = {
    "Kaplan SST anomalies": ("kaplan_sst_pacific.nc", {}),
    "ERSST": ("ersst_sst.mnmean.nc", {}),
    "ERSST, less its seasons": ("ersst_sst.mnmean.nc", {"anomalies": "seasonal"}),
    "sea ice": ("fice.nc", {}),
    "rain": ("ahccd_1950-2013.nc", {"variable": "pr"}),
    "Irish wind": ("irish_wind.csv", {}),
    "winter height at 500 hPa": ("hgt_djf.nc", {}),
    "a model's surface temperature": ("b003_TS_200-299.nc", {"variable": "TS"}),
    "velocity potential": ("chi200_ud_smooth.nc", {"variable": "CHI"}),
    "Raissi's chaotic field": ("KS_chaotic.mat", {}),
}
"""The file name and the options of `ct.read` for each public field."""


def make_public_readers(data_directory: Path):
    """Return a reader function for each of the `PUBLIC_FILES` that exists in `data_directory`."""
    return {
        name: functools.partial(ct.read, data_directory / file_name, **options)
        for name, (file_name, options) in PUBLIC_FILES.items()
        if (data_directory / file_name).exists()
    }
