"""The kernel operator on all points, truncated to a sparse matrix."""

from collections.abc import Iterator
from typing import Literal, final

import attrs
import numpy as np
import scipy.sparse

import chronotope as ct
from chronotope import toolkit

PROBE_COUNT = 256
"""The number of rows that are computed in full, to select the cutoff and to measure the mass that it drops."""
BYTES_PER_ENTRY = 48
"""The memory that is budgeted for each nonzero entry."""


@final
@attrs.frozen(kw_only=True)
class Sparse(ct.Discretizer):
    """Keeps the entries above a cutoff, or each point's nearest neighbours. It suits narrow kernels.

    Parameters
    ----------
    cutoff
        The least similarity that is kept. `"auto"` keeps the eigenvalues within `tolerance`.
    neighbors
        Instead, keep an entry that is among this many largest of its row or of its column.
        This changes the operator, often by far: read `dropped_mass` in the diagnostics.
    tolerance
        The error allowed in an eigenvalue, for the automatic cutoff.
    """

    cutoff: float | Literal["auto"] = attrs.field(default="auto", validator=ct.validators.positive("auto"))
    neighbors: int | None = attrs.field(default=None, validator=ct.validators.whole(2, None))
    tolerance: float = attrs.field(default=0.01, validator=ct.validators.positive())

    def __attrs_post_init__(self) -> None:
        if self.neighbors is not None and self.cutoff != "auto":
            raise ct.ChronotopeError(
                f"Give either `cutoff` or `neighbors`, not both: got cutoff={self.cutoff}, neighbors={self.neighbors}."
            )

    def levels(self, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator) -> Iterator[ct.Discretization]:
        if not kernel.nonnegative:
            raise ct.ChronotopeError(
                'discretizer="sparse" needs a non-negative kernel, but got a signed kernel. Use discretizer="auto".'
            )
        row_length = 2 * self.neighbors if self.neighbors else self.estimate_row_length(kernel, points, rng)
        entry_count = len(points) * row_length
        advice = 'Use discretizer="auto", a narrower bandwidth, or a larger cutoff.'
        toolkit.require_memory(entry_count * BYTES_PER_ENTRY, f"A sparse kernel of {entry_count:.1e} entries", advice)
        yield self._build_level(kernel, points, rng)

    def estimate_row_length(self, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator) -> float:
        """Estimate, from random samples of rows and columns, how many entries of a row reach the cutoff."""
        points = toolkit.compressed(points)
        kernel = kernel.calibrate(points, 4096, rng).rough()
        rows = kernel.prepare(points.random(PROBE_COUNT, rng))
        columns = kernel.prepare(points.random(16_384, rng))
        keep_mask = toolkit.kernel_matrix(kernel, rows, columns) >= self._select_cutoff(kernel, rows, columns)
        return max(float(keep_mask.mean()) * len(points), 1.0)

    def _build_level(self, fitted_kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator) -> ct.Discretization:
        kernel = fitted_kernel.calibrate(points, len(points), rng)
        nodes = kernel.prepare(points)
        if len(nodes) > PROBE_COUNT:
            probes = rng.choice(len(nodes), PROBE_COUNT, p=nodes.weights)
            probes.sort()
        else:
            probes = np.arange(len(nodes))
        if self.neighbors is None:
            truncation = toolkit.Truncation(kernel=kernel, cutoff=self._select_cutoff(kernel, nodes[probes], nodes))
        else:
            truncation = toolkit.Truncation(kernel=kernel, neighbors=self.neighbors, among=nodes)
        nodes = truncation.with_thresholds(nodes)
        matrix = _assemble_matrix(truncation, nodes)

        def multiply_full_rows(vectors: ct.Array) -> ct.Array:
            """Multiply the untruncated probe rows by `vectors`."""
            blocks = toolkit.column_blocks(nodes)
            rows = nodes[probes]
            products = toolkit.parallel(
                lambda block: toolkit.similarities(kernel, rows, block[1]()) @ vectors[block[0]], blocks
            )
            return sum(products)  # type: ignore[return-value]

        retained_fractions = matrix[probes] @ nodes.weights / multiply_full_rows(nodes.weights)
        dropped_mass = float(np.mean(1 - retained_fractions).clip(0))

        def estimate_error(eigenvalues: ct.Array, side: toolkit.Side) -> ct.Array:
            """Estimate eigenvalue errors from twice the change that truncation makes in the Dirichlet energy."""
            if not side.extension.is_markov:
                return np.full(len(eigenvalues), 2 * dropped_mass * eigenvalues[0])
            functions = side.functions
            moments = side.masses[:, None] * np.column_stack([np.ones(len(nodes)), functions, functions**2])
            probe_values = functions[probes]
            full_energy = _compute_dirichlet_energy(probe_values, multiply_full_rows(moments), len(eigenvalues))
            sparse_energy = _compute_dirichlet_energy(probe_values, matrix[probes] @ moments, len(eigenvalues))
            errors = 2 * np.abs(full_energy - sparse_energy) + dropped_mass * np.abs(1 - eigenvalues)
            return np.minimum(errors, 1)  # type: ignore[no-any-return]

        notes = {"dropped_mass": dropped_mass, "entries": matrix.nnz}
        if not self.neighbors:
            notes["cutoff"] = truncation.cutoff
        return ct.Discretization(
            name="sparse",
            kernel=truncation,
            nodes=nodes,
            matrix=ct.Operator.of_matrix(matrix),
            accuracy=3e-4,
            on=lambda view: self._build_level(fitted_kernel, view, rng),
            error=estimate_error,
            notes=notes,
        )

    def _select_cutoff(self, kernel: ct.Kernel, probes: ct.Points, columns: ct.Points) -> float:
        """Return the largest cutoff that drops at most `tolerance` / 10 of a row's mass, averaged over `probes`."""
        if self.cutoff != "auto":
            return float(self.cutoff)
        max_similarity = float(toolkit.self_similarities(kernel, probes).max())
        octaves = np.arange(0, 48, 0.25)

        def compute_histogram(batch: slice) -> ct.Array:
            """Sum the mass fractions of a `batch` of rows in bins of a quarter octave below `max_similarity`."""
            rows = toolkit.kernel_matrix(kernel, probes[batch], columns).astype(float) / max_similarity
            fractions = rows * columns.weights
            fractions /= np.maximum(fractions.sum(axis=1, keepdims=True), probes.own_weights[batch, None])
            in_range = rows > 2.0 ** -octaves[-1]
            bins = (-4 * np.log2(rows[in_range])).clip(0).astype(int)
            return np.bincount(bins, fractions[in_range], len(octaves))

        batches = toolkit.spans(len(probes), max(2**21 // len(columns), 1))
        histogram = sum(toolkit.parallel(compute_histogram, batches)) / len(probes)
        tail_masses = np.cumsum(histogram[::-1])[::-1]  # type: ignore[index]
        relative_cutoff = 2.0 ** -octaves[np.argmax(tail_masses <= self.tolerance / 10)]
        # A relative cutoff above 1% could disconnect an isolated point.
        return max_similarity * min(relative_cutoff, 0.01)


def _compute_dirichlet_energy(probe_values: ct.Array, moment_sums: ct.Array, mode_count: int) -> ct.Array:
    """Return the Dirichlet energy of each function f, averaged over the probes.

    `probe_values` (probe, mode) holds f. The columns of `moment_sums` are the kernel-weighted sums of 1, f and f².
    """
    means = moment_sums[:, 1:] / moment_sums[:, :1]
    squared_differences = probe_values**2 - 2 * probe_values * means[:, :mode_count] + means[:, mode_count:]
    return np.asarray(squared_differences.mean(axis=0) / 2)


def _assemble_matrix(kernel: "toolkit.Truncation", nodes: ct.Points) -> scipy.sparse.csr_array:
    """Assemble the nonzero entries of `kernel` on `nodes` into a symmetric CSR array."""
    blocks = toolkit.column_blocks(nodes, 768)

    def assemble_block_row(block_index: int) -> scipy.sparse.csr_array:
        row_range, load_row_points = blocks[block_index]
        row_points = load_row_points()
        triplets = []
        for column_range, load_column_points in blocks[block_index:]:
            rows, columns, values = kernel.entries(row_points, load_column_points())
            if column_range == row_range:
                # The matrix is the upper triangle plus its transpose, so each gets half of the diagonal.
                is_upper = columns >= rows
                values = np.where(rows == columns, values / 2, values)[is_upper]
                rows = rows[is_upper]
                columns = columns[is_upper]
            triplets.append((values, rows.astype(np.int32), (columns + column_range.start).astype(np.int32)))
        values, rows, columns = map(np.concatenate, zip(*triplets, strict=True))
        return scipy.sparse.csr_array((values.astype(float), (rows, columns)), shape=(len(row_points), len(nodes)))

    upper = scipy.sparse.vstack(
        list(toolkit.parallel(assemble_block_row, range(len(blocks)), "Building the sparse kernel")), format="csr"
    )
    return toolkit.interruptible(lambda: upper + upper.T)
