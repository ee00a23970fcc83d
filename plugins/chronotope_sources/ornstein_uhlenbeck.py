"""The Ornstein–Uhlenbeck process, sampled without discretization error."""

from typing import final

import attrs
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

import chronotope as ct
from chronotope_sources.linear_sde import sample_linear_sde
from chronotope_sources.simulation import Simulation


@final
@attrs.frozen(kw_only=True)
class OrnsteinUhlenbeck(Simulation):
    """The Ornstein–Uhlenbeck process: red noise in one or more variables, with known time scales.

    The series X, shaped (time, component), obeys dX = −A X dt + √2 dW, and starts from its stationary distribution.
    It is irreversible where A is not symmetric.

    Parameters
    ----------
    drift
        The matrix A: a number, a list of rates for its diagonal, or a full matrix.
    rotation
        An angular speed that is added in the plane of the first two variables.
    n_samples
        The number of times to return.
    step
        The time between samples, in the equation's units.
    seed
        The seed that draws the process and any noise.
    noise
        The standard deviation of white noise that is added to the data, relative to that of the data.
    """

    drift: ArrayLike = 1.0
    rotation: float = 0.0
    n_samples: int = attrs.field(default=10_000, validator=ct.validators.whole(1))
    step: float = attrs.field(default=0.1, validator=ct.validators.positive())

    def __attrs_post_init__(self) -> None:
        min_rate = np.linalg.eigvals(self._build_drift_matrix()).real.min()
        if min_rate <= 0:
            raise ct.ChronotopeError(
                "Every eigenvalue of `drift` needs a positive real part for the process to be stationary, but the "
                f"smallest real part is {min_rate:.3g}."
            )

    def _build_drift_matrix(self) -> ct.Array:
        drift = np.array(self.drift, float)
        if drift.ndim == 0:
            drift = np.full(2 if self.rotation else 1, drift)
        if drift.ndim == 1:
            drift = np.diag(drift)
        if drift.shape != (len(drift), len(drift)) or (self.rotation and len(drift) < 2):
            raise ct.ChronotopeError(f"`drift` must be square, and at least 2 × 2 with a rotation, not {drift.shape}.")
        if self.rotation:
            drift[:2, :2] += [[0, self.rotation], [-self.rotation, 0]]
        return drift

    def sample(self) -> xr.DataArray:
        drift = self._build_drift_matrix()
        values = sample_linear_sde(-drift, 2 * np.eye(len(drift)), self.step, self.n_samples, self.seed)
        return self.build_field(values, self.step, "x", "component", np.arange(len(drift)))
