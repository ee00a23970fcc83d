"""The base class of simulated sources, with observation noise and labels, and a driver for compiled integrators."""

from collections.abc import Callable

import attrs
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

import chronotope as ct
from chronotope import toolkit


def draw_white_noise(rng: np.random.Generator, template: ct.Array) -> ct.Array:
    """Draw Gaussian white noise of variance 1 with the shape of `template`. It is complex if `template` is."""
    real_part = rng.standard_normal(template.shape)
    if not np.iscomplexobj(template):
        return real_part
    return np.asarray((real_part + 1j * rng.standard_normal(template.shape)) / 2**0.5)


@attrs.frozen(kw_only=True)
class Simulation(ct.DynamicalSource):
    """A source that computes its data.

    Parameters
    ----------
    seed
        The seed that draws the initial state and any noise.
    noise
        The standard deviation of white observation noise, relative to that of the data.
    """

    seed: int = attrs.field(default=0, validator=ct.validators.whole(0))
    noise: float = attrs.field(default=0.0, validator=ct.validators.between(0))

    def add_noise(self, values: ct.Array) -> ct.Array:
        """Add observation noise to `values`, or raise an error if they are not finite.

        The noise has a separate random stream, so the orbit does not depend on `noise`.
        """
        if not np.isfinite(values).all():
            raise ct.ChronotopeError(
                "The simulation diverged to non-finite values. Use a shorter time step, or more sites."
            )
        if not self.noise:
            return values
        rng = np.random.default_rng([self.seed, 1])
        return np.asarray(values + self.noise * values.std() * draw_white_noise(rng, values))

    def build_field(self, values: ct.Array, step: float, name: str, dim: str, labels: ArrayLike) -> xr.DataArray:
        """Add noise to `values` (time, site), and label them with times `step` apart and with `labels` along `dim`."""
        coords = {"time": step * np.arange(len(values)), dim: labels}
        return xr.DataArray(self.add_noise(values), coords, ("time", dim), name)


def integrate_orbit(
    advance_state: Callable[[ct.Array, ct.Array], None], state: ct.Array, spin_up_count: int, sample_count: int
) -> ct.Array:
    """Return `sample_count` states (time, site) that follow `spin_up_count` discarded states.

    The compiled `advance_state(state, out)` fills the rows of `out`, and updates `state` in place. It is called in
    batches, so that Python can handle a `KeyboardInterrupt` between them.
    """
    total_count = spin_up_count + sample_count
    toolkit.require_memory(24 * total_count * len(state), f"{sample_count:,} samples", "Lower `n_samples`.")
    values = np.empty((total_count, len(state)))
    batch_size = max(10**8 // (8 * len(state) ** 2 + 1000), 1)
    for batch in toolkit.tracked(toolkit.spans(total_count, batch_size), "Simulating"):
        advance_state(state, values[batch])
    return values[spin_up_count:]
