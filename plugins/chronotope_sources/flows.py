"""The base class of particle sources: advection by the classical Runge–Kutta scheme, with missing positions."""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_sources.simulation import Simulation

Velocity = Callable[[float, ct.Array], ct.Array]
"""Maps a time and positions (2, particle) to velocities of the same shape."""


@attrs.frozen(kw_only=True)
class Flow(Simulation):
    """Particles in a plane, advected by an analytic velocity field.

    Parameters
    ----------
    n_particles
        The number of particles.
    missing
        The probability that a position is missing.
    """

    n_particles: int
    missing: float = attrs.field(default=0.0, validator=ct.validators.between(0, 1))

    def advect_particles(
        self,
        velocity: Velocity,
        box: tuple[Sequence[float], Sequence[float]],
        times: ct.Array,
        max_time_step: float,
        period: float | None = None,
    ) -> ct.Array:
        """Return the observed positions (particle, time, 2) at the evenly spaced `times`, with noise and gaps.

        The particles start uniformly in `box`, which holds the lower and the upper corner. `period` is that of x.
        """
        required_bytes = 80 * self.n_particles * len(times)
        toolkit.require_memory(required_bytes, f"{self.n_particles:,} particles", "Lower `n_particles`.")
        initial_positions = np.random.default_rng(self.seed).uniform(*box, (self.n_particles, 2))

        def integrate_batch(batch: slice) -> ct.Array:
            return _integrate_paths(velocity, initial_positions[batch], times, max_time_step, period)

        with toolkit.running():
            batches = toolkit.spans(self.n_particles, 8192)
            exact_positions = np.hstack(list(toolkit.parallel(integrate_batch, batches, "Simulating")))
        centre = np.mean(box, axis=0)
        positions = self.add_noise(exact_positions - centre) + centre
        if period:
            positions[..., 0] %= period
        is_missing = np.random.default_rng([self.seed, 2]).random(positions.shape[:2]) < self.missing
        positions[is_missing] = np.nan
        return np.ascontiguousarray(positions.swapaxes(0, 1))


def _integrate_paths(
    velocity: Velocity, initial_positions: ct.Array, times: ct.Array, max_time_step: float, period: float | None
) -> ct.Array:
    """Return the positions (time, particle, 2) at `times`, by the classical fourth-order Runge–Kutta scheme."""
    interval = times[1] - times[0]
    substeps = int(np.ceil(interval / max_time_step))
    step = interval / substeps
    positions = initial_positions.T.copy()
    snapshots = [initial_positions]
    for start_time in times[:-1]:
        for time in (start_time + step * np.arange(substeps)).tolist():
            k1 = velocity(time, positions)
            k2 = velocity(time + step / 2, positions + step / 2 * k1)
            k3 = velocity(time + step / 2, positions + step / 2 * k2)
            k4 = velocity(time + step, positions + step * k3)
            positions += step / 6 * (k1 + 2 * (k2 + k3) + k4)
            if period:
                positions[0] -= period * np.floor(positions[0] / period)
        snapshots.append(positions.T.copy())
    return np.stack(snapshots)
