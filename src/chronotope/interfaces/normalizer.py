"""The `Normalizer` interface, which scales the rows and the columns of a kernel."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from chronotope.base.interface import Interface
from chronotope.numerics.arrays import Array


class Normalizer(Interface, kind="normalizer"):
    """Scales a kernel to p = left(i) k(i, j) right(j).

    Laws: the scalings are positive, and p has weighted row sums of 1. If `markov` is False, the row sums are free, but
    `left` is constant or is a monotonic function of one result of `integrate`, so that it extends to new points.
    """

    markov: ClassVar[bool] = True
    """False for a normalizer whose operator has no constant eigenfunction."""
    two_step: ClassVar[bool] = False
    """True if the operator is right k left k right, integrated over the intermediate point. Then 1/`right` must be the
    kernel's row sums, and left k right must be Markov."""

    @abstractmethod
    def scalings(self, integrate: Callable[[Array], Array], weights: Array) -> tuple[Array, Array]:
        """Return the positive vectors (left, right), each with a value for every point.

        `integrate(f)` gives Σⱼ k(i, j) w(j) f(j), where w holds the points' `weights`.
        """
