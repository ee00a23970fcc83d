"""The diagonal scalings that a normalizer applies to a discretized kernel, and the Nyström extension under them."""

from collections.abc import Callable

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError, ConvergenceError
from chronotope.interfaces.discretizer import Discretization
from chronotope.interfaces.normalizer import Normalizer
from chronotope.numerics.arrays import Array
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.nystrom import Extension, RowScale
from chronotope.numerics.points import Points


def integrate_kernel(level: Discretization, function: Array, *, require_positive: bool) -> Array:
    """Compute Σⱼ k(i, j) weight(j) function(j) at each node i. Check that it is finite and optionally positive."""
    masses = level.nodes.weights * function
    sums = level.matrix @ masses if level.factor is None else level.factor.integral(masses)
    if not np.isfinite(sums).all():
        raise ChronotopeError(f"The kernel {type(level.kernel).__name__} gave NaN or infinite values.")
    if require_positive and sums.min() <= 0:
        raise ConvergenceError(
            f"The kernel's row sums are not positive at {np.sum(sums <= 0)} points with the {level.name!r} "
            'discretizer. Try a wider bandwidth, or discretizer="auto".'
        )
    return sums


@attrs.frozen(kw_only=True, eq=False)
class Scaling:
    """The factors of a normalised kernel p = left k right or, for two steps, p = right k left k right."""

    weights: Array
    left: Array
    right: Array
    is_markov: bool
    is_two_step: bool
    integrals: list[tuple[Array, Array]]
    """The masses and the resulting kernel sums of each integral that the normalizer computed."""

    @classmethod
    def from_normalizer(cls, normalizer: Normalizer, level: Discretization) -> "Scaling":
        """Compute the scalings of `normalizer` on the nodes of `level`."""
        weights = level.nodes.weights
        integrals = []

        def integrate_function(function: Array) -> Array:
            sums = integrate_kernel(level, function, require_positive=normalizer.markov)
            integrals.append((weights * function, sums))
            return sums.copy()

        left, right = normalizer.scalings(integrate_function, weights)
        return cls(
            weights=weights,
            left=left,
            right=right,
            is_markov=normalizer.markov,
            is_two_step=normalizer.two_step,
            integrals=integrals,
        )

    @property
    def row_factors(self) -> Array:
        """The factor of each row of p."""
        return self.right if self.is_two_step else self.left

    @property
    def symmetric(self) -> Array:
        """The factor of both the rows and the columns in the symmetric form of p (equation 45 of the VSA paper)."""
        return np.asarray(np.sqrt(self.weights * self.row_factors * self.right))

    @property
    def density(self) -> Array:
        """The stationary density π, with a weighted mean of 1."""
        ratio = self.right / self.row_factors
        return np.asarray(ratio / (self.weights @ ratio))

    @property
    def masses(self) -> Array:
        """The masses whose kernel sums are 1 / `row_factors`, if p is Markov."""
        return self.weights if self.is_two_step else self.weights * self.right

    def build_extension(
        self,
        kernel: Kernel,
        support: Points,
        coefficients: Array,
        transfer_masses: Callable[[Array], Array] = np.asarray,
    ) -> Extension:
        """Build the extension that multiplies the kernel sums of `coefficients` by `row_factors`.

        `transfer_masses` maps masses on the nodes to equivalent masses on `support`.
        """
        extension = Extension(kernel=kernel, support=support, coefficients=coefficients)
        if self.is_markov:
            return attrs.evolve(extension, masses=transfer_masses(self.masses))
        if np.ptp(self.left) == 0:
            return attrs.evolve(extension, coefficients=self.left[0] * coefficients)
        row_scale = RowScale.from_integrals(self.left, self.integrals)
        row_scale = attrs.evolve(row_scale, masses=transfer_masses(row_scale.masses))
        return attrs.evolve(extension, row_scale=row_scale)
