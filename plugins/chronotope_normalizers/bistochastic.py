"""Symmetric Sinkhorn scaling."""

from collections.abc import Callable
from typing import final

import attrs
import numpy as np

import chronotope as ct

ROW_SUM_TOLERANCE = 2e-6
"""The allowed deviation of a row sum from 1, which is just above the rounding error of float32 tiles."""


@final
@attrs.frozen(kw_only=True)
class Bistochastic(ct.Normalizer):
    """Scales the kernel until its rows and its columns sum to 1, so that the modes are orthogonal.

    The operator is p = b k b′, and symmetric Sinkhorn iteration finds b.

    Parameters
    ----------
    max_iterations
        The most iterations that are allowed. Each is a pass over the kernel.
    """

    max_iterations: int = attrs.field(default=200, validator=ct.validators.whole(1))

    def scalings(self, integrate: Callable[[ct.Array], ct.Array], weights: ct.Array) -> tuple[ct.Array, ct.Array]:
        scale = integrate(np.ones(len(weights))) ** -0.5
        previous_error = np.inf
        for _ in range(self.max_iterations):
            row_sums = scale * integrate(scale)
            error = np.abs(row_sums - 1).max()
            has_stagnated = previous_error <= error < 100 * ROW_SUM_TOLERANCE
            if error < ROW_SUM_TOLERANCE or has_stagnated:
                return scale / row_sums, scale
            # A positive definite kernel has eigenvalues in [0, 1], for which this exponent divides the error by 3.
            scale = scale * row_sums ** (-2 / 3)
            previous_error = error
        raise ct.ConvergenceError(
            f"Sinkhorn scaling did not converge: the row sums differ from 1 by {error:.1g} after "
            f'{self.max_iterations} iterations. Raise `max_iterations`, or use normalizer="diffusion-maps".'
        )
