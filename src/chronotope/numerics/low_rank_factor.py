"""A low-rank (Nyström) approximation of a kernel matrix, from its columns at a subset of pivot points."""

import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import attrs
import numpy as np
import scipy.linalg

from chronotope.base.integers import ceil_div
from chronotope.base.runtime import free_memory, parallel, spans
from chronotope.numerics.arrays import Array
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.nystrom import Extension
from chronotope.numerics.operators import Operator
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import gram, kernel_matrix, product

Value = TypeVar("Value")

MAX_STORED_BYTES = 10**9
"""The maximum size of the pivot columns that are stored. Larger ones are recomputed in each pass."""
BLOCK_ROWS = 2048
"""The number of nodes in one task."""
PANEL_COUNT = 4
"""The number of column panels in a product with a triangular matrix. The panels skip most of its zeros."""
DEFAULT_FIT_ITERATIONS = 200
"""The number of iterations in the fit of positive masses for the modes' denominators."""
CHECK_FIT_ITERATIONS = 25
"""The number of iterations in the approximate fit of positive masses that bounds the factor's sums."""
MAX_SUM_RATIO = 1.5
"""The maximum ratio, in either direction, between the factor's sum and that of the approximate positive masses."""


@attrs.frozen(kw_only=True, eq=False)
class Factor:
    """K ≈ F · core · Fᵀ, where F · triangle = C, which holds the similarities of every node to the pivots."""

    kernel: Kernel
    """The calibrated kernel K."""
    nodes: Points
    """The points of the matrix, prepared by the kernel."""
    pivots: Points
    """The points at which the columns C are taken, prepared by the kernel."""
    triangle: Array
    """(pivot, pivot), upper triangular. Its inverse makes the columns well enough conditioned for float32."""
    core: Array
    """(pivot, pivot), symmetric. It has negative eigenvalues if the kernel is indefinite."""

    @functools.cached_property
    def whitening(self) -> Array:
        """The inverse of `triangle`."""
        return inverse_of_upper(self.triangle)

    @functools.cached_property
    def _stored_columns(self) -> Array | None:
        """The matrix C, or None if it is too large to store."""
        max_bytes = min(MAX_STORED_BYTES, free_memory() / 4)
        if len(self.nodes) * len(self.pivots) * self.nodes.dtype.itemsize > max_bytes:
            return None
        return kernel_matrix(self.kernel, self.nodes, self.pivots, "Measuring from the pivots")

    @functools.cached_property
    def _column_gram(self) -> Array:
        """Cᵀ C, weighted as in the fit of the factor."""
        return (self.triangle.T @ self.triangle).clip(0)

    def _map_row_blocks(self, work: Callable[[slice, Array], Value], label: str) -> Iterator[Value]:
        """Yield `work(rows, C[rows])` for each slice of the nodes."""
        stored_columns = self._stored_columns

        def process_block(rows: slice) -> Value:
            if stored_columns is None:
                return work(rows, kernel_matrix(self.kernel, self.nodes[rows], self.pivots))
            return work(rows, stored_columns[rows])

        return parallel(process_block, spans(len(self.nodes), BLOCK_ROWS), label)

    def at_pivots(self, block: Array) -> Array:
        """Return Cᵀ times `block`: exact sums over the nodes, shaped (pivot, column)."""
        terms = self._map_row_blocks(lambda rows, tile: gram(tile, block[rows]), "Summing at the pivots")
        return sum(terms)  # type: ignore[return-value]

    def at_nodes(self, coefficients: Array) -> Array:
        """Return C times `coefficients`, shaped (node, column)."""
        blocks = self._map_row_blocks(lambda _, tile: product(tile, coefficients), "Summing at the nodes")
        return np.concatenate(list(blocks), dtype=float)

    def in_features(self, sums: Array) -> Array:
        """Return core · Fᵀ · block, where `sums` is `at_pivots(block)`."""
        return self.core @ (self.whitening.T @ sums)  # type: ignore[no-any-return]

    def carried(self, sums: Array) -> Array:
        """Return the pivot coefficients c for which C · c ≈ K · block, where `sums` is `at_pivots(block)`."""
        return self.whitening @ self.in_features(sums)

    def positive(self, sums: Array, steps: int = DEFAULT_FIT_ITERATIONS) -> Array:
        """Return positive pivot masses that approximate `carried(sums)`, for one column of positive node masses.

        Signed masses could cancel at a distant point, and a Markov operator divides by their sum. The positive masses
        are fitted to the kernel sums of the signed ones by non-negative least squares, in `steps` multiplicative
        updates with Nesterov momentum.
        """
        target = self.triangle.T @ self.in_features(sums)
        target = np.maximum(target, 1e-12 * target.max())
        masses = target / self._column_gram.sum(axis=1, keepdims=True)
        previous_masses = masses
        min_masses = 1e-9 * masses
        for step in range(steps):
            momentum = step / (step + 3)
            extrapolated = masses * (masses / previous_masses) ** momentum
            previous_masses = masses
            masses = np.maximum(extrapolated * target / (self._column_gram @ extrapolated), min_masses)
        return np.asarray(masses)

    def integral(self, masses: Array) -> Array:
        """Return K times `masses`. If both are positive, the result is clipped to near the sums from `positive`."""
        sums = self.at_pivots(masses[:, None])
        if not self.kernel.nonnegative or masses.min() <= 0:
            return self.at_nodes(self.carried(sums))[:, 0]
        coefficients = np.hstack([self.carried(sums), self.positive(sums, CHECK_FIT_ITERATIONS)])
        signed_sums, positive_sums = self.at_nodes(coefficients).T
        return np.asarray(signed_sums.clip(positive_sums / MAX_SUM_RATIO, positive_sums * MAX_SUM_RATIO))

    def exact_sums(self, probes: Points, functions: Array, masses: Array, others: Array) -> tuple[Array, Array]:
        """Return the exact kernel's sums at the nodes `probes`, to measure the approximation error.

        The first array sums `masses` times `functions`, and is shaped (probe, function). The second sums `others`.
        """

        def sum_block(rows: slice) -> Array:
            tile = kernel_matrix(self.kernel, self.nodes[rows], probes)
            return np.hstack([gram(tile, functions[rows], masses[rows]), gram(tile, others[rows, None])])

        terms = parallel(sum_block, spans(len(self.nodes), BLOCK_ROWS), "Measuring the error")
        total = np.asarray(sum(terms))
        return total[:, :-1], total[:, -1]

    def grams(self, *weights: Array) -> list[Array]:
        """Return Fᵀ · diag(w) · F in float64 for each positive vector w in `weights`, from one pass over the nodes."""
        panel_width = ceil_div(len(self.pivots), PANEL_COUNT)
        panels = [
            (columns, self.whitening[: columns.stop, columns].astype(self.nodes.dtype))
            for columns in spans(len(self.pivots), panel_width)
        ]

        def compute_block_grams(rows: slice, tile: Array) -> list[Array]:
            features = np.empty_like(tile)
            for columns, panel in panels:
                features[:, columns] = tile[:, : columns.stop] @ panel
            block_grams = []
            previous_weights = np.ones(1)
            for node_weights in weights:
                # The features are rescaled in place, so divide out the previous weights.
                features *= np.sqrt(node_weights[rows, None] / previous_weights).astype(tile.dtype)
                block_grams.append(features.T @ features)
                previous_weights = node_weights[rows, None]
            return block_grams

        totals = [np.zeros_like(self.core) for _ in weights]
        for terms in self._map_row_blocks(compute_block_grams, "Projecting on the pivots"):
            for total, term in zip(totals, terms, strict=True):
                total += term
        return totals

    def evaluate(self, extension: Extension) -> Array:
        """Evaluate an `extension` whose support is the pivots at every node. The result is shaped (node, function)."""
        values = np.empty((len(self.nodes), extension.coefficients.shape[1]), self.nodes.dtype)
        columns = extension.columns.astype(values.dtype)

        def fill_block(rows: slice, tile: Array) -> None:
            values[rows] = extension.normalised(tile @ columns)[0]

        list(self._map_row_blocks(fill_block, "Extending to every point"))
        return values

    def operator(self) -> Operator:
        """Return the approximate kernel matrix as an `Operator`."""
        return Operator(
            size=len(self.nodes),
            multiply=lambda block: self.at_nodes(self.carried(self.at_pivots(block))),
            dtype=self.nodes.dtype,
        )


def inverse_of_upper(triangle: Array) -> Array:
    """Invert an upper triangular matrix.

    Parameters
    ----------
    triangle
        A square, upper triangular matrix.

    Returns
    -------
    numpy.ndarray
        The upper triangular inverse, in float64.
    """
    return np.asarray(scipy.linalg.lapack.dtrtri(triangle)[0])
