"""The time-averaged kernel of the space-time diffusion map, and its particle-mesh discretization."""

import functools
from collections.abc import Iterator

import attrs
import numpy as np
import scipy.sparse

from chronotope.analysis.trajectories.snapshot_kernels import MeshGraph, SnapshotKernels
from chronotope.base.runtime import parallel
from chronotope.interfaces.discretizer import Discretization, Discretizer, Side
from chronotope.numerics.arrays import Array
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.operators import Operator
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import similarities

SELF_LOOP_WEIGHT = 0.01
"""A trajectory's similarity to itself, as a fraction of its degree. The true value would make a set of each outlier."""
TELEPORT_WEIGHT = 1e-4
"""The weight of a rank-one term that joins disconnected components, which then have eigenvalues just below 1."""
PROBE_COUNT = 48
"""The number of rows that are computed with the exact kernel, to estimate the error of the mesh."""


@attrs.frozen(kw_only=True, slots=False, eq=False)
class TimeAveragedKernel(Kernel):
    """The matrix S of a `NeighbourGraph`, plus self-loops, a teleportation term, and edges within any `groups`.

    The `time` of a point is its index in `members`.
    """

    snapshots: SnapshotKernels
    scales: Array
    """The diagonals (particle, time) of Bₜ."""
    members: Array
    """The indices of the particles on which the kernel is defined."""
    degrees: Array
    """The row sums (member,) of S over the members."""
    groups: Array | None
    """In an open domain, the core of each member, or 0 for the background. The edges from a member to its group have
    a total weight equal to its degree."""

    @functools.cached_property
    def teleport_vector(self) -> Array:
        """The vector h (member,), where h hᵀ is the teleportation term."""
        return np.asarray(self.degrees * np.sqrt(TELEPORT_WEIGHT / self.degrees.sum()))

    @functools.cached_property
    def group_factor(self) -> scipy.sparse.csr_array:
        """The matrix H (member, group), where H Hᵀ holds the edges within the groups."""
        if self.groups is None:
            return scipy.sparse.csr_array((len(self.degrees), 1), dtype=np.float32)
        weights = self.degrees / np.sqrt(np.bincount(self.groups, self.degrees))[self.groups]
        return scipy.sparse.csr_array((weights.astype(np.float32), self.groups, np.arange(len(weights) + 1)))

    def block(self, rows: Points, columns: Points) -> Array:
        tile = self.snapshots.sum_over_time(self.members[rows.time], self.members[columns.time], self.scales)
        tile += (rows.time[:, None] == columns.time) * (SELF_LOOP_WEIGHT * self.degrees[rows.time, None])
        tile += np.outer(self.teleport_vector[rows.time], self.teleport_vector[columns.time])
        if self.groups is not None:
            tile += self.group_factor[rows.time] @ self.group_factor[columns.time].T.toarray()
        return tile


@attrs.frozen(eq=False)
class MeshDiscretizer(Discretizer):
    """Discretizes a Gaussian `TimeAveragedKernel` on all its members, through a mesh."""

    graph: MeshGraph

    def levels(self, kernel: Kernel, points: Points, rng: np.random.Generator) -> Iterator[Discretization]:
        assert isinstance(kernel, TimeAveragedKernel)
        teleport_vector = kernel.teleport_vector[:, None].astype(np.float32)
        self_loops = (SELF_LOOP_WEIGHT * kernel.degrees)[:, None].astype(np.float32)

        def multiply_block(block: Array) -> Array:
            block = block.astype(np.float32)
            product = self.graph.multiply(_pad_to_all_particles(kernel, block))
            if len(product) != len(block):
                product = product[kernel.members]
            product += self_loops * block
            product += teleport_vector * (teleport_vector.T @ block)
            if kernel.groups is not None:
                product += kernel.group_factor @ (kernel.group_factor.T @ block)
            return product

        yield Discretization(
            name="mesh",
            kernel=kernel,
            nodes=kernel.prepare(points),
            matrix=Operator(size=len(points), multiply=multiply_block, dtype=np.float32),
            accuracy=3e-3,
            error=lambda _, side: self._estimate_errors(kernel, side, rng),
        )

    def _estimate_errors(self, kernel: TimeAveragedKernel, side: Side, rng: np.random.Generator) -> Array:
        """Estimate each eigenvalue's error as the change in its function's Dirichlet energy under the exact kernel.

        The change is estimated by importance sampling of the rows, and two standard errors are added.
        """
        snapshots = kernel.snapshots
        scales = self.graph.scales
        mode_count = side.functions.shape[1]
        masses = side.masses / side.masses.mean()
        degrees = kernel.degrees * (1 if kernel.groups is None else 2)
        functions = side.functions / np.sqrt((masses**2 * degrees) @ side.functions**2)
        moments = masses[:, None] * np.column_stack([np.ones(len(functions)), functions, functions**2])
        moments = _pad_to_all_particles(kernel, moments)
        functions = _pad_to_all_particles(kernel, functions)

        def compute_row_energies(rows: Array | slice, moment_sums: Array) -> Array:
            """Return the energies (row, mode) from the kernel-weighted sums of 1, f and f² in `moment_sums`."""
            values = functions[rows]
            zeroth, first, second = np.hsplit(moment_sums, [1, mode_count + 1])
            squared_differences = values**2 * zeroth - 2 * values * first + second
            return np.asarray(moments[rows, :1] * squared_differences / 2)

        mesh_energies = compute_row_energies(slice(None), self.graph.multiply(moments))
        energy_totals = mesh_energies.clip(0).sum(axis=0).clip(1e-30)
        probabilities = (mesh_energies.clip(0) / energy_totals).sum(axis=1) + moments[:, 0] / len(moments)
        probabilities = probabilities.astype(float) / probabilities.sum(dtype=float)
        probes = rng.choice(len(probabilities), PROBE_COUNT, p=probabilities)

        def compute_exact_sums(time: int) -> Array:
            observed = np.flatnonzero(scales[:, time])
            if not len(observed):
                return np.zeros((len(probes), moments.shape[1]))
            tile = similarities(
                snapshots.kernel, snapshots.prepare_points(time, probes), snapshots.prepare_points(time, observed)
            )
            return np.asarray(scales[probes, time, None] * (tile @ (scales[observed, time, None] * moments[observed])))

        exact_sums = sum(parallel(compute_exact_sums, range(scales.shape[1])))
        exact_energies = compute_row_energies(probes, exact_sums)  # type: ignore[arg-type]
        changes = (exact_energies - mesh_energies[probes]) / probabilities[probes, None]
        return np.asarray(np.abs(changes.mean(axis=0)) + 2 * changes.std(axis=0) / PROBE_COUNT**0.5)


def _pad_to_all_particles(kernel: TimeAveragedKernel, block: Array) -> Array:
    """Convert `block` (member, column) to float32 (particle, column), with 0 for the particles that are not members."""
    if len(block) == len(kernel.scales):
        return block.astype(np.float32, copy=False)
    padded = np.zeros((len(kernel.scales), block.shape[1]), np.float32)
    padded[kernel.members] = block
    return padded
