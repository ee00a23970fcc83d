"""The rotating double gyre: two gyres side by side that turn into two, one above the other."""

from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope_sources.flows import Flow

MAX_TIME_STEP = 0.01


@final
@attrs.frozen(kw_only=True)
class DoubleGyre(Flow):
    """Trajectories in two gyres side by side, which turn into two gyres one above the other.

    They start uniformly in the unit square, and time runs from 0 to 1.

    Parameters
    ----------
    n_particles
        The number of particles.
    n_times
        The number of evenly spaced observation times.
    missing
        The probability that a position is missing.
    seed
        The seed of the random numbers, which draw the initial state and any noise.
    noise
        The standard deviation of white noise that is added to the data, relative to that of the data.
    """

    n_particles: int = attrs.field(default=4000, validator=ct.validators.whole(2))
    n_times: int = attrs.field(default=21, validator=ct.validators.whole(2))

    def sample(self) -> ct.Trajectories:
        times = np.linspace(0, 1, self.n_times)
        positions = self.advect_particles(compute_velocity, ([0, 0], [1, 1]), times, MAX_TIME_STEP)
        return ct.Trajectories(positions, times)


def compute_velocity(time: float, positions: ct.Array) -> ct.Array:
    """Return (ψ_y, −ψ_x) at `positions` (2, particle).

    The stream function is ψ = (1 − s) sin 2πx sin πy + s sin πx sin 2πy, with the transition s = t²(3 − 2t).
    """
    sin_x, sin_y = np.sin(np.pi * positions)
    cos_x, cos_y = np.cos(np.pi * positions)
    transition = time**2 * (3 - 2 * time)
    y_derivative = sin_x * ((1 - transition) * cos_x * cos_y + transition * (1 - 2 * sin_y**2))
    x_derivative = sin_y * ((1 - transition) * (1 - 2 * sin_x**2) + transition * cos_x * cos_y)
    return np.asarray(2 * np.pi * np.stack([y_derivative, -x_derivative]))
