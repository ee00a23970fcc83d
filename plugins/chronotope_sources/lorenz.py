"""The classical Runge–Kutta scheme for the Lorenz 1963 and 1996 models.

The scheme and both tendencies are in one file, because numba invalidates its cache by file.
"""

import numpy as np

import chronotope as ct
from chronotope_sources.simulation import integrate_orbit

MAX_TIME_STEP = 0.01


def integrate_lorenz(
    initial_state: ct.Array, parameters: list[float], step: float, spin_up: float, sample_count: int
) -> ct.Array:
    """Return an orbit (time, variable) of the 1963 model for `parameters` (σ, ρ, β), or of the 1996 model for (F)."""
    substeps = int(np.ceil(step / MAX_TIME_STEP - 1e-9))
    parameter_array = np.array(parameters, float)
    return integrate_orbit(
        lambda state, out: _advance_rk4(state, out, parameter_array, step / substeps, substeps),
        initial_state,
        round(spin_up / step),
        sample_count,
    )


@ct.exact_jit
def _compute_tendency(x: ct.Array, parameters: ct.Array, out: ct.Array) -> None:
    if len(parameters) == 3:
        out[0] = parameters[0] * (x[1] - x[0])
        out[1] = x[0] * (parameters[1] - x[2]) - x[1]
        out[2] = x[0] * x[1] - parameters[2] * x[2]
        return
    for i in range(len(x)):
        out[i] = (x[i + 1 - len(x)] - x[i - 2]) * x[i - 1] - x[i] + parameters[0]


@ct.exact_jit
def _advance_rk4(state: ct.Array, out: ct.Array, parameters: ct.Array, step: float, substeps: int) -> None:
    """Store `state` in each row of `out`, and advance it in place by `substeps` steps after each row."""
    slopes = np.empty((4, len(state)))
    stage = np.empty(len(state))
    for sample in range(len(out)):
        for i in range(len(state)):
            out[sample, i] = state[i]
        for _ in range(substeps):
            _compute_tendency(state, parameters, slopes[0])
            for k in range(3):
                stage_step = step if k == 2 else step / 2
                for i in range(len(state)):
                    stage[i] = state[i] + stage_step * slopes[k, i]
                _compute_tendency(stage, parameters, slopes[k + 1])
            for i in range(len(state)):
                state[i] += step / 6 * (slopes[0, i] + 2 * slopes[1, i] + 2 * slopes[2, i] + slopes[3, i])
