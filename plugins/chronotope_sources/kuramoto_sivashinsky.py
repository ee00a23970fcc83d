"""The Kuramoto–Sivashinsky equation, by the ETDRK4 scheme of Cox and Matthews (2002)."""

from typing import final

import attrs
import numpy as np
import xarray as xr

import chronotope as ct
from chronotope_sources.simulation import Simulation, integrate_orbit

MAX_TIME_STEP = 0.25


@final
@attrs.frozen(kw_only=True)
class KuramotoSivashinsky(Simulation):
    """The Kuramoto–Sivashinsky equation on a periodic line, which is chaotic in space and time.

    The field u, shaped (time, x), obeys u_t = −u u_x − u_xx − u_xxxx.

    Parameters
    ----------
    length
        The length L of the line. A longer one holds more cells, and is more chaotic.
    n_samples
        The number of times to return.
    n_sites
        The number of points of the grid.
    step
        The time between samples, in the equation's units.
    spin_up
        The time that is simulated and discarded first, so that the record starts on the attractor.
    seed
        Seed 0 starts with the amplitudes of wavenumbers 1 and 2 at 0.6 + 0.6i. Other seeds perturb that start.
    noise
        The standard deviation of white noise that is added to the data, relative to that of the data.

    References
    ----------
    The time steps follow the ETDRK4 scheme of Cox and Matthews (2002), as Kassam and Trefethen (2005) evaluate it.
    """

    length: float = attrs.field(default=22.0, validator=ct.validators.positive())
    n_samples: int = attrs.field(default=10_499, validator=ct.validators.whole(1))
    n_sites: int = attrs.field(default=65, validator=[ct.validators.whole(8), ct.validators.between(8, 2048)])
    step: float = attrs.field(default=0.25, validator=ct.validators.positive())
    spin_up: float = attrs.field(default=2500.0, validator=ct.validators.between(0))

    def sample(self) -> xr.DataArray:
        site_count = self.n_sites
        # The state holds the real and the imaginary part of each Fourier amplitude. The mean, which would make the
        # pattern drift, and the Nyquist mode, which has no derivative, are omitted.
        orders = np.arange(1, (site_count + 1) // 2)
        wavenumbers = 2 * np.pi * orders / self.length
        phases = 2 * np.pi * np.outer(orders, np.arange(site_count)) / site_count
        synthesis = 2 * np.vstack([np.cos(phases), -np.sin(phases)])
        synthesis_by_site = np.ascontiguousarray(synthesis.T)
        advection = -np.tile(wavenumbers, 2)[:, None] * np.vstack([np.sin(phases), np.cos(phases)]) / (2 * site_count)

        substeps = int(np.ceil(self.step / MAX_TIME_STEP))
        growth_rates = wavenumbers**2 - wavenumbers**4
        coefficients = np.tile(_compute_etdrk4_coefficients(growth_rates, self.step / substeps), 2)
        amplitudes = integrate_orbit(
            lambda state, out: _advance_etdrk4(state, out, synthesis_by_site, advection, coefficients, substeps),
            self._build_initial_state(len(orders)),
            round(self.spin_up / self.step),
            self.n_samples,
        )
        x = np.arange(site_count) * self.length / site_count
        with np.errstate(invalid="ignore", over="ignore"):
            return self.build_field(amplitudes @ synthesis, self.step, "u", "x", x)

    def _build_initial_state(self, mode_count: int) -> ct.Array:
        state = np.zeros((2, mode_count))
        state[:, :2] = 0.6
        if self.seed:
            state[:, :3] += 0.2 * np.random.default_rng(self.seed).standard_normal((2, 3))
        return state.ravel()


def _compute_etdrk4_coefficients(growth_rates: ct.Array, step: float) -> ct.Array:
    """Return the six coefficients of the scheme, shaped (6, mode).

    Contour means in the complex plane avoid cancellation (Kassam and Trefethen, 2005).
    """
    z = step * growth_rates[:, None] + np.exp(1j * np.pi * (np.arange(32) + 0.5) / 32)
    exp_z = np.exp(z)
    integrands = [
        (np.exp(z / 2) - 1) / z,
        (exp_z * (4 - 3 * z + z**2) - 4 - z) / z**3,
        (exp_z * (z - 2) + 2 + z) / z**3,
        (exp_z * (4 - z) - 4 - 3 * z - z**2) / z**3,
    ]
    contour_means = np.mean(integrands, axis=2).real
    return np.vstack([np.exp(step * growth_rates), np.exp(step * growth_rates / 2), step * contour_means])


@ct.jit
def _compute_nonlinear_term(
    state: ct.Array, synthesis: ct.Array, advection: ct.Array, squares: ct.Array, out: ct.Array
) -> None:
    """Write the amplitudes of −(u²)ₓ/2 to `out`. On such small grids, direct sums are faster than an FFT."""
    for site in range(len(squares)):
        total = 0.0
        for mode in range(len(state)):
            total += synthesis[site, mode] * state[mode]
        squares[site] = total * total
    for mode in range(len(state)):
        total = 0.0
        for site in range(len(squares)):
            total += advection[mode, site] * squares[site]
        out[mode] = total


@ct.jit
def _advance_etdrk4(
    state: ct.Array, out: ct.Array, synthesis: ct.Array, advection: ct.Array, coefficients: ct.Array, substeps: int
) -> None:
    """Store `state` in each row of `out`, and advance it in place by `substeps` steps after each row."""
    slopes = np.empty((4, len(state)))
    stages = np.empty((2, len(state)))
    squares = np.empty(len(synthesis))
    for sample in range(len(out)):
        for m in range(len(state)):
            out[sample, m] = state[m]
        for _ in range(substeps):
            _compute_nonlinear_term(state, synthesis, advection, squares, slopes[0])
            for stage in range(2):
                for m in range(len(state)):
                    stages[stage, m] = coefficients[1, m] * state[m] + coefficients[2, m] * slopes[stage, m]
                _compute_nonlinear_term(stages[stage], synthesis, advection, squares, slopes[stage + 1])
            for m in range(len(state)):
                stages[1, m] = coefficients[1, m] * stages[0, m] + coefficients[2, m] * (
                    2 * slopes[2, m] - slopes[0, m]
                )
            _compute_nonlinear_term(stages[1], synthesis, advection, squares, slopes[3])
            for m in range(len(state)):
                midpoint_term = 2 * coefficients[4, m] * (slopes[1, m] + slopes[2, m])
                state[m] = (
                    coefficients[0, m] * state[m]
                    + coefficients[3, m] * slopes[0, m]
                    + midpoint_term
                    + coefficients[5, m] * slopes[3, m]
                )
