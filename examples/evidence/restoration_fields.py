"""Noise-free simulated fields, and public records, on which denoising and gap filling are scored. Time is first."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.ndimage
import xarray as xr

import chronotope as ct

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
import fields


def simulate_vortices():
    """Return five shielded vortices of both signs and several sizes, on random paths over a periodic plane."""
    rng = np.random.default_rng(0)
    y, x = np.ogrid[:40, :40]
    field = np.zeros((120, 40, 40))
    for sign in (1, -1, 1, -1, 1):
        heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.05, 120))
        path = (40 * rng.random(2) @ [1, 1j] + np.cumsum(0.5 * np.exp(1j * heading)))[:, None, None]
        squared_distance = ((x - path.real + 20) % 40 - 20) ** 2 + ((y - path.imag + 20) % 40 - 20) ** 2
        squared_radius = squared_distance / rng.uniform(6, 12)
        field += sign * (1 - squared_radius) * np.exp(-squared_radius)
    return field


def simulate_dispersive_wave():
    """Return water waves from three impacts, which spread at a speed that depends on their wavelength."""
    time, x = np.ogrid[:500, :160]
    wavenumbers = 2 * np.pi * np.fft.rfftfreq(160)
    spectrum = 0
    for start, centre in ((-20, 30), (140, 110), (310, 70)):
        age = (time - start).clip(0)
        response = np.sin(0.5 * np.sqrt(wavenumbers) * age) * np.exp(-0.004 * age)
        spectrum = spectrum + response * np.exp(-2 * wavenumbers**2 - 1j * wavenumbers * centre)
    return np.fft.irfft(spectrum, x.size)


def simulate_kinks():
    """Return the sine of four kinks of the sine-Gordon equation, which collide and reflect from the ends."""
    x = np.arange(140) * 0.4
    kinks = ((8, 0.6, 1), (22, -0.4, -1), (35, 0.3, 1), (48, -0.7, -1))

    def place_kinks(time):
        return sum(
            4 * sign * np.arctan(np.exp((x - start - speed * time) / (1 - speed**2) ** 0.5))
            for start, speed, sign in kinks
        )

    previous = place_kinks(-0.1)
    angle = place_kinks(0)
    frames = []
    for step in range(600 * 5):
        curvature = scipy.ndimage.laplace(angle, mode="nearest") / 0.16
        previous, angle = angle, 2 * angle - previous + 0.01 * (curvature - np.sin(angle))
        if step % 5 == 0:
            frames.append(np.sin(angle))
    return np.array(frames)


def simulate_spots():
    """Return spots that divide and fill a periodic plane, in the Gray–Scott reaction."""
    rng = np.random.default_rng(0)
    catalyst = 0.3 * (scipy.ndimage.gaussian_filter(rng.standard_normal((36, 36)), 2, mode="wrap") > 0.15)
    substrate = 1 - 2 * catalyst
    frames = []
    for step in range(80 * 20):
        reaction = substrate * catalyst**2
        substrate = (
            substrate + 0.16 * scipy.ndimage.laplace(substrate, mode="wrap") - reaction + 0.022 * (1 - substrate)
        )
        catalyst = catalyst + 0.08 * scipy.ndimage.laplace(catalyst, mode="wrap") + reaction - 0.078 * catalyst
        if step % 20 == 0:
            frames.append(catalyst)
    return np.array(frames)


def simulate_stirred_dye():
    """Return stripes of dye that an unsteady cellular flow folds, by tracing each cell back to its origin."""
    frames = []
    for end in np.arange(90) * 0.04:
        y, x = np.mgrid[:32, :32] * 2 * np.pi / 32
        for time in np.linspace(end, 0, 40):
            x = x - end / 40 * np.sin(y + 2 * np.sin(2 * time))
            y = y - end / 40 * np.sin(x + 3 * time)
        frames.append(np.tanh(2 * np.sin(2 * x)))
    return np.array(frames)


def simulate_lorenz96():
    """Return the chaotic waves of the Lorenz 96 model, which are only five sites long."""
    return ct.create("source", "lorenz96", n_samples=2000).sample().values


TUNING_FIELDS = {
    "pulses that cross": lambda: fields.simulate_bright_solitons()[:, ::2],
    "Burgers shocks": fields.simulate_shocks,
    "Kuramoto–Sivashinsky": lambda: ct.create("source", "kuramoto-sivashinsky", n_samples=9600).sample().values[::8],
    "vortices": simulate_vortices,
    "spiral": lambda: fields.simulate_spiral()[:120],
}
"""The fields on which the methods were developed."""

HELD_OUT_FIELDS = {
    "water waves": simulate_dispersive_wave,
    "kinks": simulate_kinks,
    "Lorenz 96": simulate_lorenz96,
    "dividing spots": simulate_spots,
    "stirred dye": simulate_stirred_dye,
}
"""The fields that were written after the methods were fixed."""

DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"


def read_traffic():
    """Return the speeds on a freeway, with their few gaps interpolated so that every rival accepts them."""
    return pd.DataFrame(np.load(DATA_DIRECTORY / "NGSIM_full.npy").T).interpolate(limit_direction="both").to_numpy()


def read_variable(file_name, variable):
    return xr.load_dataset(DATA_DIRECTORY / file_name, decode_times=False)[variable].to_numpy()


def read_retina():
    """Return the first quarter of an hour of the spike counts on a retina."""
    return read_variable("retinal_waves_binned.nc", "spikes")[:450]


PUBLIC_FIELDS = {
    "equatorial OLR": lambda: read_variable("olr_equatorial_hovmoller.nc", "olr"),
    "traffic": read_traffic,
    "sea ice": lambda: read_variable("fice.nc", "fice")[:, :12],
    "retina": read_retina,
}
"""Public records. The first two were used in development. The sea ice is the Antarctic's."""


def iterate_fields(names):
    """Yield the name, the group and the values, with mean 0 and variance 1, of the fields in `names`, or of all."""
    groups = {"tuning": TUNING_FIELDS, "held out": HELD_OUT_FIELDS}
    if DATA_DIRECTORY.exists():
        groups["public"] = PUBLIC_FIELDS
    for group, makers in groups.items():
        for name, make_field in makers.items():
            if not names or name in names or group in names:
                values = np.asarray(make_field(), float)
                yield name, group, (values - values.mean()) / values.std()


def compute_rms(values):
    return float(np.sqrt(np.mean(np.square(np.asarray(values)))))
