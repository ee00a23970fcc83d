"""The Nyström extension, which evaluates functions that are known on a set of points at any other points."""

from collections.abc import Sequence

import attrs
import numpy as np
import scipy.linalg

from chronotope.base.errors import ChronotopeError
from chronotope.base.integers import ceil_div
from chronotope.base.runtime import each
from chronotope.numerics.arrays import Array, invert_positive, split_rows
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import TILE_ROWS, column_blocks, gram, kernel_matrix, product, similarities

LOG_ROUNDING_TOLERANCE = 1e-5
"""The difference in the logarithm that float32 tiles can leave between the sums, or scalings, of two equal points."""


@attrs.frozen(kw_only=True, eq=False)
class RowScale:
    """A normalizer's factor for a point, as a function of one of the point's kernel sums, Σⱼ k(x, xⱼ) masses(j)."""

    masses: Array
    """(support): the weights in the kernel sum."""
    table: Array
    """(2, node): the logarithms of the nodes' sums, in ascending order, and the logarithms of their factors."""

    @classmethod
    def from_integrals(cls, factors: Array, integrals: Sequence[tuple[Array, Array]]) -> "RowScale":
        """Tabulate the nodes' `factors` against the last of the normalizer's `integrals` in which they are monotonic.

        Each integral is a pair of the masses and the resulting kernel sums.
        """
        log_factors = np.log(factors)
        for masses, sums in reversed(integrals):
            order = np.argsort(sums, kind="stable")
            differences = np.diff(log_factors[order])
            is_monotonic = min(differences.max(), -differences.min()) < LOG_ROUNDING_TOLERANCE
            if sums.min() > 0 and is_monotonic:
                return cls(masses=masses, table=np.stack([np.log(sums[order]), log_factors[order]]))
        raise ChronotopeError(
            "The normalizer is not Markov, and its left scaling is not a monotonic function of any kernel sum that it "
            "computed, so the modes cannot be evaluated at new points. Make it a monotonic function of one such sum."
        )

    def interpolate_factors(self, sums: Array) -> Array:
        """Interpolate the factors at `sums`. Outside the range of the nodes' sums, use the nearest end's factor."""
        log_sums = np.log(sums.clip(1e-300))
        return np.asarray(np.exp(np.interp(log_sums, *self.table)))


@attrs.frozen(kw_only=True, eq=False)
class Extension:
    """f(x) = Σⱼ k(x, xⱼ) coefficients(j), optionally divided by Σⱼ k(x, xⱼ) masses(j) or multiplied by `row_scale`.

    This is the Nyström extension (equation 29 of the VSA paper). It has masses under any Markov normalizer.
    """

    kernel: Kernel
    """The calibrated kernel k."""
    support: Points
    """The points xⱼ, prepared by the kernel."""
    coefficients: Array
    """(support, function): the weights in the numerator."""
    masses: Array | None = None
    """(support): the weights in the denominator, if there is one."""
    row_scale: RowScale | None = None

    @property
    def is_markov(self) -> bool:
        """Whether each value is a weighted mean of the coefficients, so that a constant extends to a constant."""
        return self.masses is not None

    def evaluate(self, points: Points, label: str | None = None) -> tuple[Array, Array]:
        """Return the functions at `points`, shaped (point, function), and their denominators.

        The functions are 0 where the denominator is 0. `label` is the text of a progress bar.
        """
        columns = self.columns.astype(points.dtype)
        support_blocks = column_blocks(self.support, TILE_ROWS)
        points = points.in_basis(self.support.windows.basis)
        values = np.empty((len(points), self.coefficients.shape[1]), points.dtype)
        denominators = np.empty(len(points), points.dtype)

        def fill_block(rows: slice) -> None:
            block = self.kernel.prepare(points[rows])
            sums = np.zeros((len(block), columns.shape[1]))
            for support_slice, get_support_block in support_blocks:
                sums += similarities(self.kernel, block, get_support_block()) @ columns[support_slice]
            values[rows], denominators[rows] = self.normalised(sums)

        # Split even a small set of points into several tasks, because the support may be large.
        block_size = int(np.clip(ceil_div(len(points), 4), 128, 2 * TILE_ROWS))
        each(fill_block, points.blocks(block_size), label)
        return values, denominators

    @property
    def columns(self) -> Array:
        """(support, function + 1): the coefficients, and a last column whose kernel sum gives each row's scale."""
        if self.row_scale is not None:
            masses = self.row_scale.masses
        elif self.masses is not None:
            masses = self.masses
        else:
            masses = np.zeros(len(self.support))
        return np.column_stack([self.coefficients, masses])

    def normalised(self, sums: Array) -> tuple[Array, Array]:
        """Return the functions and the denominators from `sums`, the kernel times `columns`. `sums` is overwritten."""
        values = sums[:, :-1]
        mass_sums = sums[:, -1]
        if self.is_markov:
            values *= invert_positive(mass_sums).astype(sums.dtype)[:, None]
            return values, mass_sums
        if self.row_scale is not None:
            values *= self.row_scale.interpolate_factors(mass_sums).astype(sums.dtype)[:, None]
        return values, np.ones_like(mass_sums)

    def mixed(self, matrix: Array, offsets: Array) -> "Extension":
        """Return the extension of `functions @ matrix + offsets`. `offsets` apply only if there is a denominator."""
        shift = 0 if self.masses is None else np.outer(self.masses, offsets)
        return attrs.evolve(self, coefficients=self.coefficients @ matrix + shift)

    @classmethod
    def fit(
        cls, kernel: Kernel, support: Points, points: Points, values: Array, normalised: bool = True
    ) -> tuple["Extension", Array]:
        """Fit sums of a `kernel` over `support` to `values` (point, function) on prepared `points`.

        Return the weighted least-squares fit, and each function's root mean square residual. A `normalised` fit is a
        weighted mean of its coefficients, so it stays bounded at any distance from the support.
        """
        design = kernel_matrix(kernel, points, support)
        sqrt_weights = np.sqrt(points.weights / points.weights.sum())
        if normalised:
            row_factors = invert_positive(product(design, np.ones(len(support))).astype(float))
            # A wide kernel is nearly constant, and in float32 its constant part would hide the variation.
            column_means = gram(design, (sqrt_weights**2 * row_factors)[:, None])[:, 0].astype(design.dtype)
            value_means = sqrt_weights**2 @ values
        else:
            row_factors = np.ones(len(points))
            column_means = np.zeros(len(support), design.dtype)
            value_means = np.zeros(values.shape[1], np.result_type(sqrt_weights, values))

        def transform_rows(rows: slice) -> None:
            design[rows] *= row_factors[rows, None].astype(design.dtype)
            design[rows] -= column_means
            design[rows] *= sqrt_weights[rows, None].astype(design.dtype)

        each(transform_rows, split_rows(design))
        targets = (values - value_means) * sqrt_weights[:, None]
        coefficients, residuals = _solve_ridge_regression(design, targets)
        coefficients += value_means - column_means @ coefficients
        masses = np.ones(len(support)) if normalised else None
        extension = cls(kernel=kernel, support=support, coefficients=coefficients, masses=masses)
        return extension, np.linalg.norm(residuals, axis=0)


def _solve_ridge_regression(design: Array, targets: Array) -> tuple[Array, Array]:
    """Solve the normal equations with one step of iterative refinement. Return the coefficients and the residuals."""
    normal_matrix = gram(design)
    # The ridge is just above the rounding error of the products, in proportion to each column's magnitude.
    ridge = 4e-7 * np.abs(normal_matrix).sum(axis=1) + 1e-12 * normal_matrix.max() + 1e-300
    normal_matrix[np.diag_indices_from(normal_matrix)] += ridge
    cholesky = scipy.linalg.cho_factor(normal_matrix.T, lower=True, overwrite_a=True, check_finite=False)
    coefficients = np.zeros((design.shape[1], targets.shape[1]))
    residuals = targets
    for _ in range(2):
        coefficients += scipy.linalg.cho_solve(cholesky, gram(design, residuals), check_finite=False)
        residuals = targets - product(design, coefficients)
    return coefficients, residuals
