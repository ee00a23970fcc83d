"""Simulated fields whose regimes are known, and null fields that have only one.

Each regime has unit variance, and white noise of standard deviation 0.3 is added. The regions are random and smooth,
and no axis is periodic unless a docstring says so.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import xarray as xr

NOISE_STD = 0.3
LINE = (600, 256)
PLANE = (120, 56, 56)


class Simulated(NamedTuple):
    """A field with the true label of each sample."""

    field: xr.DataArray | xr.Dataset
    labels: np.ndarray
    velocities: dict[int, Sequence[float]]
    """The true velocity of each regime that travels, in cells per step."""


def draw_smooth_noise(shape: Sequence[int], widths: float | Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """Draw Gaussian noise of unit variance, filtered by a Gaussian of standard deviation `widths`."""
    noise = rng.normal(size=[3 * size // 2 for size in shape])
    spectrum = scipy.ndimage.fourier_gaussian(np.fft.rfftn(noise), widths, noise.shape[-1])
    values = np.fft.irfftn(spectrum, noise.shape, range(noise.ndim))[tuple(map(slice, shape))]
    return (values - values.mean()) / values.std()


def draw_regions(shape: Sequence[int], count: int, widths: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """Label each sample by the largest of `count` smooth random fields."""
    return np.argmax([draw_smooth_noise(shape, widths, rng) for _ in range(count)], axis=0)


def draw_phase(
    shape: Sequence[int], period: float, wavelengths: Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """Return the phase of a plane wave with a slow random drift. A negative wavelength reverses the direction."""
    time, *positions = np.indices(shape)
    cycles = sum(position / wavelength for position, wavelength in zip(positions, wavelengths, strict=True))
    return 2 * np.pi * (cycles - time / period) + 0.5 * draw_smooth_noise(shape, 2 * period, rng)


def label_field(values: np.ndarray) -> xr.DataArray:
    dims = ("time", *("x", "y", "z")[: values.ndim - 1])
    return xr.DataArray(values, {dim: np.arange(size) for dim, size in zip(dims, values.shape, strict=True)}, dims, "u")


def combine_patterns(
    patterns: Sequence[np.ndarray],
    widths: Sequence[float],
    velocities: dict[int, Sequence[float]],
    rng: np.random.Generator,
) -> Simulated:
    """Show each of `patterns` at unit variance in its own random regions, and add noise."""
    labels = draw_regions(patterns[0].shape, len(patterns), widths, rng)
    values = np.choose(labels, [pattern / pattern.std() for pattern in patterns])
    return Simulated(label_field(values + NOISE_STD * rng.normal(size=values.shape)), labels, velocities)


def simulate_opposite_waves(rng: np.random.Generator) -> Simulated:
    """Line: left- and right-going waves."""
    patterns = [np.cos(draw_phase(LINE, 10, [wavelength], rng)) for wavelength in (12, -12)]
    return combine_patterns(patterns, (50, 30), {0: [1.2], 1: [-1.2]}, rng)


def simulate_four_on_line(rng: np.random.Generator) -> Simulated:
    """Line: those, standing waves and turbulence."""
    right, left = (np.cos(draw_phase(LINE, 10, [wavelength], rng)) for wavelength in (12, -12))
    standing = np.cos(draw_phase(LINE, 10, [np.inf], rng)) * np.cos(2 * np.pi * np.arange(LINE[1]) / 12)
    turbulence = draw_smooth_noise(LINE, 1.5, rng)
    return combine_patterns([right, left, standing, turbulence], (50, 30), {0: [1.2], 1: [-1.2]}, rng)


def simulate_two_waveforms(rng: np.random.Generator) -> Simulated:
    """Line: two waveforms with one power spectrum."""
    phase = draw_phase(LINE, 14, [16], rng)
    sawtooth = sum(np.sin(order * phase) / order for order in (1, 2, 3))
    cusp = sum(np.cos(order * phase) / order for order in (1, 2, 3))
    return combine_patterns([sawtooth, cusp], (50, 30), {0: [16 / 14], 1: [16 / 14]}, rng)


def simulate_crossed_waves(rng: np.random.Generator) -> Simulated:
    """Plane: waves along x and along y."""
    patterns = [np.cos(draw_phase(PLANE, 8, wavelengths, rng)) for wavelengths in ([7, np.inf], [np.inf, 7])]
    return combine_patterns(patterns, (30, 16, 16), {0: [7 / 8, 0], 1: [0, 7 / 8]}, rng)


def simulate_four_on_plane(rng: np.random.Generator) -> Simulated:
    """Plane: three directions and turbulence."""
    directions = ([7, np.inf], [-7, np.inf], [np.inf, 7])
    patterns = [np.cos(draw_phase(PLANE, 8, wavelengths, rng)) for wavelengths in directions]
    velocities = {0: [7 / 8, 0], 1: [-7 / 8, 0], 2: [0, 7 / 8]}
    return combine_patterns([*patterns, draw_smooth_noise(PLANE, 1.2, rng)], (30, 16, 16), velocities, rng)


def draw_red_noise(shape: Sequence[int], correlation: float, rng: np.random.Generator) -> np.ndarray:
    """Draw noise that is a stationary autoregression of order 1 along each axis."""
    values = rng.normal(size=shape)
    for axis in range(len(shape)):
        series = np.moveaxis(values, axis, 0)
        for index in range(1, len(series)):
            series[index] = correlation * series[index - 1] + np.sqrt(1 - correlation**2) * series[index]
    return values


def draw_single_wave(
    shape: Sequence[int], period: float, wavelengths: Sequence[float], noise_std: float, rng: np.random.Generator
) -> np.ndarray:
    time, *positions = np.indices(shape)
    cycles = sum(position / wavelength for position, wavelength in zip(positions, wavelengths, strict=True))
    return 2**0.5 * np.cos(2 * np.pi * (cycles - time / period + rng.random())) + noise_std * rng.normal(size=shape)


DEVELOPMENT_FIELDS: list[Callable[[np.random.Generator], Simulated]] = [
    simulate_opposite_waves,
    simulate_four_on_line,
    simulate_two_waveforms,
    simulate_crossed_waves,
    simulate_four_on_plane,
]
"""The fields on which the method was developed."""

NULL_FIELDS: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "white noise, line": lambda rng: rng.normal(size=LINE),
    "white noise, plane": lambda rng: rng.normal(size=PLANE),
    "red noise of correlation 0.8, line": lambda rng: draw_red_noise(LINE, 0.8, rng),
    "red noise of correlation 0.98, line": lambda rng: draw_red_noise(LINE, 0.98, rng),
    "red noise of correlation 0.9, plane": lambda rng: draw_red_noise(PLANE, 0.9, rng),
    "a wave with noise, line": lambda rng: draw_single_wave(LINE, 10, [12], NOISE_STD, rng),
    "a wave without noise, line": lambda rng: draw_single_wave(LINE, 17.3, [23.1], 0, rng),
    "a wave of three periods, line": lambda rng: draw_single_wave(LINE, 200, [256], NOISE_STD, rng),
    "a wave with noise, plane": lambda rng: draw_single_wave(PLANE, 8, [9, 14], NOISE_STD, rng),
}


def simulate_two_speeds(rng: np.random.Generator) -> Simulated:
    """Line: trains of pulses with one spacing and two speeds."""
    patterns = [np.exp(3 * np.cos(draw_phase(LINE, period, [20], rng))) for period in (25, 12.5)]
    return combine_patterns([pattern - pattern.mean() for pattern in patterns], (60, 35), {0: [0.8], 1: [1.6]}, rng)


def simulate_mirrored_waveforms(rng: np.random.Generator) -> Simulated:
    """Line: four waveforms with one power spectrum."""
    phase = draw_phase(LINE, 12, [-18], rng)
    patterns = [np.cos(phase) + 0.7 * np.cos(2 * phase + quarter * np.pi / 2) for quarter in range(4)]
    return combine_patterns(patterns, (60, 35), {regime: [-1.5] for regime in range(4)}, rng)


def simulate_advected_textures(rng: np.random.Generator) -> Simulated:
    """Plane: random textures that drift two ways, around an island, with 5% of the samples missing."""
    velocities = {0: [1, 0], 1: [-1, 1]}
    patterns = []
    for velocity in velocities.values():
        texture = draw_smooth_noise((PLANE[0] + PLANE[1],) * 2, 1.5, rng)
        frames = [np.roll(texture, np.multiply(velocity, time), (0, 1)) for time in range(PLANE[0])]
        patterns.append(np.array(frames)[:, : PLANE[1], : PLANE[2]])
    field, labels, _ = combine_patterns(patterns, (40, 20, 20), velocities, rng)
    is_observed = (np.hypot(field["x"] - 20, field["y"] - 30) > 7) & field.copy(data=rng.random(PLANE) > 0.05)
    return Simulated(field.where(is_observed), np.where(is_observed.transpose(*field.dims), labels, -1), velocities)


def simulate_plane_waveforms(rng: np.random.Generator) -> Simulated:
    """Plane: sharp crests and sharp troughs, with one power spectrum."""
    phase = draw_phase(PLANE, 9, [12, 12], rng)
    patterns = [np.cos(phase) + sign * 0.6 * np.cos(2 * phase) for sign in (1, -1)]
    return combine_patterns(patterns, (40, 20, 20), {regime: [2 / 3, 2 / 3] for regime in range(2)}, rng)


def simulate_four_diagonals(rng: np.random.Generator) -> Simulated:
    """Plane: waves along the four diagonals."""
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    patterns = [np.cos(draw_phase(PLANE, 6, np.multiply(sign, 10), rng)) for sign in signs]
    return combine_patterns(patterns, (40, 20, 20), dict(enumerate(np.multiply(signs, 10 / 12))), rng)


def simulate_two_polarisations(rng: np.random.Generator) -> Simulated:
    """Line, two variables: a vector that turns clockwise or anticlockwise."""
    phase = draw_phase(LINE, 15, [22], rng)
    labels = draw_regions(LINE, 2, (60, 35), rng)
    components = {"u": np.cos(phase), "v": np.where(labels, 1, -1) * np.sin(phase)}
    noisy = {name: label_field(2**0.5 * item + NOISE_STD * rng.normal(size=LINE)) for name, item in components.items()}
    return Simulated(xr.Dataset(noisy), labels, {0: [22 / 15], 1: [22 / 15]})


HELD_OUT_FIELDS: list[Callable[[np.random.Generator], Simulated]] = [
    simulate_two_speeds,
    simulate_mirrored_waveforms,
    simulate_two_polarisations,
    simulate_advected_textures,
    simulate_plane_waveforms,
    simulate_four_diagonals,
]
"""The fields that were written after the method was fixed."""
