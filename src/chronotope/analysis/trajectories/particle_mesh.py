"""The particle-mesh approximation of a Gaussian kernel at each time, at a cost linear in the number of particles.

A quadratic B-spline (the triangular-shaped cloud scheme) assigns each particle to the surrounding nodes, which gives
the matrix Wₜ (particle, node). With a node spacing of √ε, Wₜ Wₜᵀ has the mean and the variance of exp(−d²/ε). Only
the nodes next to a particle are stored.
"""

import itertools

import attrs
import numpy as np
import pandas as pd

from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import parallel, spans
from chronotope.numerics.arrays import Array

TIMES_PER_CHUNK = 8
"""The number of times in one task. Their nodes stay in cache during the loop over the particles."""
MIN_PERIODIC_NODES = 8
"""The minimum number of nodes along a periodic axis. With fewer, an integer count gives a spacing too far from √ε."""
MESH_SHIFTS = np.array([0.8191725134, 0.6710436067, 0.5497004779])
"""The shift of the mesh between consecutive times, in cells along each axis, so that no position is always at a node.
The multiples form a low-discrepancy sequence in the unit cube."""


@attrs.frozen(eq=False)
class _MeshChunk:
    """The mesh at up to `TIMES_PER_CHUNK` consecutive times, in the form that `particle_mesh_jit` takes."""

    times: slice
    cells: Array
    """The row of `stencils` for each (particle, time), or −1 where the particle is not observed."""
    offsets: Array
    """The offsets (particle, time, axis) from the nearest node, in units of the node spacing."""
    stencils: Array
    """The indices (cell, 9 or 27) of the nodes around each occupied cell."""
    node_count: int

    @classmethod
    def from_positions(cls, positions: Array, times: slice, spacing: Array, periodic_counts: Array) -> "_MeshChunk":
        """Build the mesh at `times`. `periodic_counts` is the node count of each periodic axis, and 0 for any other."""
        is_observed = ~np.isnan(positions[:, times, 0])
        axis_count = len(spacing)
        # A one-dimensional mesh is stored as a two-dimensional one with all particles on one line.
        stencil_axis_count = max(axis_count, 2)
        time_indices = np.arange(times.start, times.stop)
        offsets = np.zeros((*is_observed.shape, stencil_axis_count), np.float32)
        # Each key is the flat index of a time and a nearest node.
        keys = np.broadcast_to(time_indices - times.start, is_observed.shape)
        axis_sizes = []
        for axis in range(axis_count):
            coordinates = positions[:, times, axis] / spacing[axis] + time_indices * MESH_SHIFTS[axis] % 1
            coordinates[~is_observed] = coordinates.flat[is_observed.argmax()] if is_observed.any() else 0
            nearest = np.rint(coordinates)
            offsets[..., axis] = coordinates - nearest
            if periodic_counts[axis]:
                axis_size = int(periodic_counts[axis])
            else:
                nearest -= nearest.min() - 1
                axis_size = int(nearest.max() + 2)
            axis_sizes.append(axis_size)
            if TIMES_PER_CHUNK * np.prod(axis_sizes, dtype=float) > 2**60:
                raise ChronotopeError(
                    "Some positions lie billions of kernel widths from the others, so the mesh index would overflow. "
                    "Look for fill values that should be NaN, or give a wider bandwidth."
                )
            node_indices = nearest.astype(np.int64)
            keys = keys * axis_size + (node_indices % axis_size if periodic_counts[axis] else node_indices)
        cells = np.full(is_observed.shape, -1, np.int32)
        cells[is_observed], cell_keys = pd.factorize(keys[is_observed])

        mesh_shape = (TIMES_PER_CHUNK, *axis_sizes)
        cell_times, *cell_indices = np.unravel_index(cell_keys, mesh_shape)
        steps = np.array([*itertools.product((-1, 0, 1), repeat=stencil_axis_count)])[:, ::-1]
        stencil_indices = [indices[:, None] + steps[:, axis] for axis, indices in enumerate(cell_indices)]
        stencils, node_keys = pd.factorize(
            np.ravel_multi_index((cell_times[:, None], *stencil_indices), mesh_shape, "wrap").ravel()
        )
        stencils = stencils.reshape(-1, len(steps))
        node_count = len(node_keys)
        if axis_count == 1:
            # Give each of the three lines of the stencil its own copy of the nodes.
            stencils += node_count * (steps[:, 1] + 1)
            node_count *= 3
        return cls(times, cells, offsets, stencils.astype(np.int32), node_count)


@attrs.frozen(kw_only=True, eq=False)
class Mesh:
    """The kernels Kₜ among the particles that are observed at each time."""

    chunks: list[_MeshChunk]
    gain: float
    """The factor in Kₜ = gain · Wₜ Wₜᵀ, which gives Kₜ the integral of the Gaussian."""

    @staticmethod
    def is_applicable(period: Array, bandwidth: float) -> bool:
        """Return whether a space can be meshed. `period` holds each coordinate's period, or 0 if it has none."""
        if len(period) > len(MESH_SHIFTS):
            return False
        return bool(np.all(period[period > 0] >= MIN_PERIODIC_NODES * bandwidth**0.5))

    @classmethod
    def from_positions(cls, positions: Array, period: Array, bandwidth: float) -> "Mesh":
        """Build the mesh for `positions` (particle, time, coordinate), which are NaN where unobserved."""
        periodic_counts = np.rint(period / bandwidth**0.5)
        spacing = np.where(periodic_counts > 0, period / np.maximum(periodic_counts, 1), bandwidth**0.5)
        chunks = parallel(
            lambda times: _MeshChunk.from_positions(positions, times, spacing, periodic_counts),
            spans(positions.shape[1], TIMES_PER_CHUNK),
        )
        gain = float(np.prod((np.pi * bandwidth) ** 0.5 / spacing))
        if len(period) == 1:
            # The dummy second axis multiplies Wₜ Wₜᵀ by the sum of the squared spline weights at offset 0.
            gain /= 2 * (1 / 8) ** 2 + (3 / 4) ** 2
        return cls(chunks=list(chunks), gain=gain)

    def compute_row_sums(self) -> tuple[Array, Array]:
        """Return the off-diagonal row sums of Kₜ and its diagonal, each shaped (particle, time)."""
        from chronotope.analysis.trajectories import particle_mesh_jit

        def sum_chunk_rows(chunk: _MeshChunk) -> tuple[Array, Array]:
            return particle_mesh_jit.compute_row_sums(chunk.cells, chunk.offsets, chunk.stencils, chunk.node_count)

        results = parallel(sum_chunk_rows, self.chunks)
        row_sums, diagonal = (self.gain * np.hstack(arrays) for arrays in zip(*results, strict=True))
        return row_sums, diagonal

    def split_scales(self, scales: Array) -> list[Array]:
        """Split the diagonals `scales` (particle, time) of Bₜ by chunk, in the form that `multiply_block` takes."""
        return [np.ascontiguousarray(self.gain**0.5 * scales[:, chunk.times], np.float32) for chunk in self.chunks]

    def multiply_block(self, chunk_scales: list[Array], block: Array) -> Array:
        """Return Σₜ Bₜ Kₜ Bₜ · `block` (particle, column), in float32."""
        from chronotope.analysis.trajectories import particle_mesh_jit

        lane_count = particle_mesh_jit.LANE_COUNT

        def multiply_chunk(task: tuple[_MeshChunk, Array]) -> Array:
            chunk, scales = task
            out = np.zeros_like(padded)
            nodes = _allocate_aligned_zeros(chunk.node_count, lane_count)
            particle_mesh_jit.accumulate_product(chunk.cells, chunk.offsets, chunk.stencils, scales, padded, nodes, out)
            return out

        result = np.zeros(block.shape, np.float32)
        for columns in spans(block.shape[1], lane_count):
            width = columns.stop - columns.start
            padded = np.zeros((len(block), lane_count), np.float32)
            padded[:, :width] = block[:, columns]
            terms = parallel(multiply_chunk, list(zip(self.chunks, chunk_scales, strict=True)))
            total = next(terms)
            for term in terms:
                total += term
            result[:, columns] = total[:, :width]
        return result

    def sample_edges(self, edges_per_particle: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the sources and targets of random edges, weighted by Kₜ: up to about `edges_per_particle` each."""
        from chronotope.analysis.trajectories import particle_mesh_jit

        particle_count = len(self.chunks[0].cells)
        observation_count = sum(np.count_nonzero(chunk.cells >= 0) for chunk in self.chunks)
        edges_per_observation = edges_per_particle * particle_count / observation_count
        pass_count = min(int(np.ceil(edges_per_observation)), edges_per_particle)
        keep_probability = edges_per_observation / pass_count

        def sample_chunk_edges(task: tuple[_MeshChunk, np.random.Generator]) -> tuple[Array, Array]:
            chunk, chunk_rng = task
            order = chunk_rng.permutation(particle_count)
            uniforms = chunk_rng.random(chunk.offsets.shape, np.float32)
            neighbours = particle_mesh_jit.sample_neighbours(
                chunk.cells, chunk.offsets, chunk.stencils, chunk.node_count, order, uniforms
            )
            is_accepted = chunk_rng.random(neighbours.shape, np.float32) < keep_probability
            selected = np.flatnonzero((neighbours >= 0) & is_accepted)
            return (selected // neighbours.shape[1]).astype(np.int32), neighbours.ravel()[selected]

        tasks = list(zip(self.chunks * pass_count, rng.spawn(pass_count * len(self.chunks)), strict=True))
        sources, targets = map(np.concatenate, zip(*parallel(sample_chunk_edges, tasks), strict=True))
        return sources, targets


def _allocate_aligned_zeros(row_count: int, column_count: int) -> Array:
    """Return a float32 array of zeros that is aligned so that each row lies within one cache line."""
    buffer = np.zeros((row_count + 1) * column_count, np.float32)
    start = -buffer.ctypes.data // 4 % column_count
    return buffer[start : start + row_count * column_count].reshape(row_count, column_count)
