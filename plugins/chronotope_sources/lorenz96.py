"""Lorenz's 1996 model of waves around a circle of latitude."""

from typing import final

import attrs
import numpy as np
import xarray as xr

import chronotope as ct
from chronotope_sources.lorenz import integrate_lorenz
from chronotope_sources.simulation import Simulation


@final
@attrs.frozen(kw_only=True)
class Lorenz96(Simulation):
    """Lorenz's 1996 model of chaotic waves around a circle of latitude.

    The field, shaped (time, site), obeys dxᵢ/dt = (xᵢ₊₁ − xᵢ₋₂) xᵢ₋₁ − xᵢ + F on a ring.

    Parameters
    ----------
    n_sites
        The number of sites on the ring.
    forcing
        The forcing F.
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

    n_sites: int = attrs.field(default=40, validator=ct.validators.whole(4))
    forcing: float = attrs.field(default=8.0, validator=ct.validators.positive())
    n_samples: int = attrs.field(default=5000, validator=ct.validators.whole(1))
    step: float = attrs.field(default=0.05, validator=ct.validators.positive())
    spin_up: float = attrs.field(default=50.0, validator=ct.validators.between(0))

    def sample(self) -> xr.DataArray:
        initial_state = self.forcing + np.random.default_rng(self.seed).standard_normal(self.n_sites)
        values = integrate_lorenz(initial_state, [self.forcing], self.step, self.spin_up, self.n_samples)
        return self.build_field(values, self.step, "lorenz96", "site", np.arange(self.n_sites))
