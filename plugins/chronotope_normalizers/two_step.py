"""The bistochastic form that Vales and Giannakis (arXiv:2510.26574) use with a low-rank factor."""

from collections.abc import Callable
from typing import ClassVar, final

import attrs

import chronotope as ct
from chronotope_normalizers.diffusion_maps import DiffusionMaps


@final
@attrs.frozen(kw_only=True)
class TwoStep(ct.Normalizer):
    """Applies the kernel twice, which gives orthogonal modes without any iteration.

    The operator is D⁻¹ K Q⁻¹ K D⁻¹, where D = diag(K 1) and Q = diag(K D⁻¹ 1). It is Markov and symmetric. No
    eigenvalue is negative, and they are near the squares of the other normalizers'.

    References
    ----------
    Vales and Giannakis, arXiv:2510.26574.
    """

    two_step: ClassVar[bool] = True

    def scalings(self, integrate: Callable[[ct.Array], ct.Array], weights: ct.Array) -> tuple[ct.Array, ct.Array]:
        return DiffusionMaps().scalings(integrate, weights)
