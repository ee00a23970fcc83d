"""The input and the output of an eigensolver: a symmetric eigenproblem and its eigenpairs."""

import functools

import attrs
import numpy as np

from chronotope.numerics.arrays import Array
from chronotope.numerics.operators import Operator
from chronotope.numerics.tiles import gram, product
from chronotope.numerics.whitening import compute_whitening_matrix

MIN_SIGNAL_TO_NOISE = 5
"""The multiple of the rounding noise that an eigenvalue must exceed for its mode to be returned."""


@attrs.frozen(eq=False)
class Eigenpairs:
    """The leading eigenvalues of an operator, with their vectors."""

    values: Array
    """(pair): the eigenvalues, in descending order."""
    vectors: Array
    """(size, pair): the orthonormal eigenvectors."""
    images: Array
    """(size, pair): the operator times the vectors."""

    @functools.cached_property
    def residuals(self) -> Array:
        """‖A v − λ v‖ for each pair, which bounds the error of λ."""
        residual_vectors = self.images - self.vectors * self.values
        return np.sqrt(np.einsum("ij,ij->j", residual_vectors, residual_vectors))  # type: ignore[no-any-return]


@attrs.frozen(kw_only=True, eq=False)
class Eigenproblem:
    """A request for the `count` largest eigenpairs of an `operator`, excluding one that may be known.

    `accuracy` is the maximum residual norm, relative to each eigenvalue.
    """

    operator: Operator
    count: int
    accuracy: float
    known: Array | None = None
    """A unit eigenvector to deflate. Its eigenvalue must be 1, and no other may be larger."""
    start: Array | None = None
    """(size, columns): an initial guess for the eigenvectors."""

    @property
    def dimension(self) -> int:
        """The number of eigenpairs that the operator has, excluding the known one."""
        return self.operator.size if self.known is None else self.operator.size - 1

    def deflate(self, block: Array) -> Array:
        """Project the known eigenvector out of each column of `block`."""
        return block if self.known is None else block - np.multiply.outer(self.known, self.known @ block)

    def apply(self, block: Array) -> Array:
        """Multiply `block` (size, columns) by the operator, and deflate the result."""
        return self.deflate(self.operator @ block)

    def noise(self, values: Array) -> float:
        """Return the rounding level of eigenvalues and residuals, for an operator with the eigenvalues `values`."""
        operator_norm = 1.0 if self.known is not None else float(np.abs(values).max(initial=0))
        precision = 2e-6 if self.operator.dtype == np.float32 else 1e-12
        return operator_norm * precision + 1e-300

    def limits(self, values: Array) -> Array:
        """Return the largest acceptable residual for each of the eigenvalues `values`.

        The limit is relative to the eigenvalue or, near a known eigenvalue of 1, to the distance from 1.
        """
        return np.maximum(self.accuracy * self._compute_scales(values, gap_factor=10), self.noise(values))

    def _compute_scales(self, values: Array, gap_factor: float) -> Array:
        """Return |λ|, capped at `gap_factor` · |1 − λ| if the eigenvalue 1 is known."""
        magnitudes: Array = np.abs(values)
        return magnitudes if self.known is None else np.minimum(magnitudes, gap_factor * np.abs(1 - values))

    def settled(self, pairs: Eigenpairs) -> int:
        """Count the `pairs` that have converged to within `limits`. The problem is solved if the result is `count`."""
        return int(np.sum(pairs.residuals <= self.limits(pairs.values)))

    def errors(self, pairs: Eigenpairs) -> Array:
        """Estimate the error of each eigenvalue in `pairs`.

        The estimate is the rounding error, plus the squared residual divided by the gap to the uncomputed eigenvalues.
        """
        values = pairs.values
        residuals = pairs.residuals
        gaps = values - values[-1] + self._compute_scales(values, gap_factor=1) / 10 + 1e-300
        return np.asarray(residuals * np.minimum(1, residuals / gaps) + self.noise(values) / 2)

    def pairs(self, vectors: Array) -> Eigenpairs:
        """Compute the leading `count` Rayleigh–Ritz pairs in the span of `vectors` (size, columns)."""
        basis = self.deflate(vectors)
        basis = product(basis, compute_whitening_matrix(gram(basis), relative_cutoff=1e-8))
        images = self.apply(basis) if basis.shape[1] else basis
        values, rotation = np.linalg.eigh(gram(basis, images))
        rotation = rotation[:, ::-1][:, : self.count]
        return Eigenpairs(values[::-1][: self.count], product(basis, rotation), product(images, rotation))
