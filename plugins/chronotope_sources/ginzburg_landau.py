"""The linearised complex Ginzburg–Landau equation under random forcing: a model of a wake or a jet."""

from typing import final

import attrs
import numpy as np
import scipy.linalg
import xarray as xr

import chronotope as ct
from chronotope_sources.linear_sde import sample_linear_sde
from chronotope_sources.simulation import Simulation

WAVENUMBER = 0.2
"""The most unstable wavenumber c_u. The coefficients follow Bagheri, Henningson, Hœpffner and Schmid (2009)."""
ADVECTION = 2 + 2j * WAVENUMBER
"""The advection coefficient ν."""
DIFFUSION = 1 - 1j
"""The diffusion coefficient γ."""
CURVATURE = -0.01
"""The second derivative μ₂ of the local growth rate."""
HALF_LENGTH = 60
"""Half the length of the domain. The leading eigenfunctions decay to rounding error there, so it can be periodic."""


@final
@attrs.frozen(kw_only=True)
class GinzburgLandau(Simulation):
    """The linearised Ginzburg–Landau equation under random forcing: a model of a wake or a jet.

    The complex field q, shaped (time, x), obeys q_t = −ν q_x + γ q_xx + (μ₀ − c_u² + μ₂ x²/2) q + white forcing. The
    method `eigenvalues(count)` gives its exact leading eigenvalues.

    Parameters
    ----------
    mu
        The growth parameter μ₀. Disturbances grow as they pass the middle if it is positive, and the flow is stable up
        to 0.397.
    n_sites
        The number of points from x = −60 to 60.
    n_samples
        The number of times to return.
    step
        The time between samples, in the equation's units.
    seed
        The seed that draws the forcing and any noise.
    noise
        The standard deviation of white noise that is added to the data, relative to that of the data.

    References
    ----------
    The other coefficients are those of Bagheri, Henningson, Hœpffner and Schmid (2009).
    """

    mu: float = attrs.field(default=0.38, validator=ct.validators.between(-10, 0.397))
    n_sites: int = attrs.field(default=220, validator=ct.validators.whole(100))
    n_samples: int = attrs.field(default=5000, validator=ct.validators.whole(1))
    step: float = attrs.field(default=0.5, validator=ct.validators.positive())

    def eigenvalues(self, count: int = 10) -> ct.Array:
        """Return the `count` leading eigenvalues in closed form. Each is a growth rate + 2πi · a frequency."""
        spacing = np.sqrt(-2 * CURVATURE * DIFFUSION)
        return np.asarray(self.mu - WAVENUMBER**2 - ADVECTION**2 / (4 * DIFFUSION) - (np.arange(count) + 0.5) * spacing)

    def sample(self) -> xr.DataArray:
        x, cell_width = np.linspace(-HALF_LENGTH, HALF_LENGTH, self.n_sites, endpoint=False, retstep=True)
        wavenumbers = 2 * np.pi * np.fft.fftfreq(self.n_sites, cell_width)
        transport = scipy.linalg.circulant(np.fft.ifft(-1j * ADVECTION * wavenumbers - DIFFUSION * wavenumbers**2))
        generator = transport + np.diag(self.mu - WAVENUMBER**2 + CURVATURE * x**2 / 2)
        forcing_covariance = np.eye(self.n_sites) / cell_width
        values = sample_linear_sde(generator, forcing_covariance, self.step, self.n_samples, self.seed)
        return self.build_field(values, self.step, "q", "x", x)
