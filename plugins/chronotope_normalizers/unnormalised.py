"""No normalisation."""

from collections.abc import Callable
from typing import ClassVar, final

import attrs
import numpy as np

import chronotope as ct


@final
@attrs.frozen(kw_only=True)
class Unnormalised(ct.Normalizer):
    """Leaves the kernel as it is. A signed kernel, such as the covariance, needs this."""

    markov: ClassVar[bool] = False

    def scalings(self, integrate: Callable[[ct.Array], ct.Array], weights: ct.Array) -> tuple[ct.Array, ct.Array]:
        return np.ones(len(weights)), np.ones(len(weights))
