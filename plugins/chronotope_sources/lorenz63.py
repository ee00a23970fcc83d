"""Lorenz's 1963 model of convection."""

from typing import final

import attrs
import numpy as np
import xarray as xr

import chronotope as ct
from chronotope_sources.lorenz import integrate_lorenz
from chronotope_sources.simulation import Simulation


@final
@attrs.frozen(kw_only=True)
class Lorenz63(Simulation):
    """Lorenz's 1963 model of convection: three chaotic variables, shaped (time, component).

    Parameters
    ----------
    sigma
        The Prandtl number σ.
    rho
        The Rayleigh number ρ.
    beta
        The aspect ratio β.
    n_samples
        The number of times to return.
    step
        The time between samples, in the equation's units.
    spin_up
        The time that is simulated and discarded first, so that the record starts on the attractor.
    seed
        The seed of the random numbers, which draw the initial state and any noise.
    noise
        The standard deviation of white noise that is added to the data, relative to that of the data.
    """

    sigma: float = attrs.field(default=10.0, validator=ct.validators.positive())
    rho: float = attrs.field(default=28.0, validator=ct.validators.positive())
    beta: float = attrs.field(default=8 / 3, validator=ct.validators.positive())
    n_samples: int = attrs.field(default=10_000, validator=ct.validators.whole(1))
    step: float = attrs.field(default=0.01, validator=ct.validators.positive())
    spin_up: float = attrs.field(default=50.0, validator=ct.validators.between(0))

    def sample(self) -> xr.DataArray:
        initial_state = np.array([1, 1, 20]) + np.random.default_rng(self.seed).standard_normal(3)
        parameters = [self.sigma, self.rho, self.beta]
        values = integrate_lorenz(initial_state, parameters, self.step, self.spin_up, self.n_samples)
        return self.build_field(values, self.step, "lorenz63", "component", ["x", "y", "z"])
