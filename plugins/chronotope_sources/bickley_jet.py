"""The Bickley jet of Rypina and others (2007): a stratospheric jet between two rows of vortices."""

from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope_sources.flows import Flow

# Lengths are in thousands of kilometres, and times in days.
JET_SPEED = 5.4138
"""The peak speed U of the jet."""
JET_WIDTH = 1.77
"""The width L of the jet."""
EARTH_RADIUS = 6.371
PERIOD = np.pi * EARTH_RADIUS
"""The length of the periodic domain in x."""
WAVE_AMPLITUDES = (0.0075, 0.15, 0.3)
"""The amplitudes Aₙ of the three Rossby waves."""
WAVE_SPEEDS = (0.1446, 0.205, 0.461)
"""The phase speeds cₙ of those waves, relative to `JET_SPEED`."""
MAX_TIME_STEP = 0.1


@final
@attrs.frozen(kw_only=True)
class BickleyJet(Flow):
    """Particles in the Bickley jet, a model of a stratospheric jet between two rows of vortices.

    They start uniformly in [0, 20) × [−3, 3], in thousands of kilometres. x is periodic.

    Parameters
    ----------
    n_particles
        The number of particles.
    duration
        The duration of the advection, in days.
    n_times
        The number of evenly spaced observation times. Two give `Pairs`, and more give `Trajectories`.
    missing
        The probability that a position is missing.
    seed
        The seed of the random numbers, which draw the initial state and any noise.
    noise
        The standard deviation of white noise that is added to the data, relative to that of the data.

    References
    ----------
    The flow is that of Rypina and others (2007).
    """

    n_particles: int = attrs.field(default=5000, validator=ct.validators.whole(2))
    duration: float = attrs.field(default=40.0, validator=ct.validators.positive())
    n_times: int = attrs.field(default=2, validator=ct.validators.whole(2))

    def sample(self) -> ct.Pairs | ct.Trajectories:
        times = np.linspace(0, self.duration, self.n_times)
        positions = self.advect_particles(compute_velocity, ([0, -3], [PERIOD, 3]), times, MAX_TIME_STEP, PERIOD)
        if self.n_times == 2:
            return ct.Pairs(positions[:, 0], positions[:, 1], period=(PERIOD, None))
        return ct.Trajectories(positions, times, period=(PERIOD, None))


def compute_velocity(time: float, positions: ct.Array) -> ct.Array:
    """Return (−ψ_y, ψ_x) at `positions` (2, particle), where ψ = U L (−tanh(y/L) + sech²(y/L) Σ Aₙ cos kₙ(x − cₙ t)).

    float32 is several times as fast here, and its rounding error is below the truncation error of the time step.
    """
    x, y = positions.astype(np.float32)
    wave_sum = np.zeros_like(x)
    wave_derivative = np.zeros_like(x)
    for order, (amplitude, speed) in enumerate(zip(WAVE_AMPLITUDES, WAVE_SPEEDS, strict=True), start=1):
        wavenumber = 2 * order / EARTH_RADIUS
        phase = wavenumber * x - wavenumber * speed * JET_SPEED * time % (2 * np.pi)
        wave_sum += amplitude * np.cos(phase)
        wave_derivative -= amplitude * wavenumber * np.sin(phase)
    tanh = np.tanh(y / JET_WIDTH)
    jet_profile = JET_SPEED * (1 - tanh * tanh)
    return np.asarray(jet_profile * np.stack([1 + 2 * tanh * wave_sum, JET_WIDTH * wave_derivative]))
