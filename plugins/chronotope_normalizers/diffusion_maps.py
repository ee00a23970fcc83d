"""The diffusion-maps normalisation of Coifman and Lafon (2006): equation 44 of the VSA paper."""

from collections.abc import Callable
from typing import final

import attrs
import numpy as np

import chronotope as ct


@final
@attrs.frozen(kw_only=True)
class DiffusionMaps(ct.Normalizer):
    """Turns the kernel into a random walk, from which the density of the points can be taken out.

    The operator is p = k/(l r′^α), where r holds the kernel's row sums and l makes those of p equal 1. It is equation
    44 of the VSA paper.

    Parameters
    ----------
    alpha
        The exponent α, from 0 to 1. At 1 the sampling density has no say in the modes, and at 0 it has its full say.

    References
    ----------
    Coifman and Lafon (2006), Diffusion maps.
    """

    alpha: float = attrs.field(default=1.0, validator=ct.validators.between(0, 1))

    def scalings(self, integrate: Callable[[ct.Array], ct.Array], weights: ct.Array) -> tuple[ct.Array, ct.Array]:
        right_scale = integrate(np.ones(len(weights))) ** -self.alpha
        left_scale = 1 / integrate(right_scale)
        return left_scale, right_scale
