"""The compiled loops of the particle-mesh method: scatter and gather with quadratic B-spline weights.

Each particle is assigned to three nodes along each axis. `particle_mesh._MeshChunk` documents the arguments `cells`,
`offsets` and `stencils`.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.extending import intrinsic

from chronotope.numerics.arrays import Array
from chronotope.numerics.jit import jit

LANE_COUNT = 16
"""The number of columns in a block, which are processed as one SIMD vector."""

# These constants are float32, so that numba does not promote the spline weights to float64.
HALF = np.float32(0.5)
ONE = np.float32(1)
THREE_QUARTERS = np.float32(0.75)


def _make_row_intrinsic(*, scatter: bool) -> Any:
    """Build a numba intrinsic between one row of a block and three rows of nodes.

    It computes `nodes += weights · row` if `scatter`, and otherwise `row += weights · nodes`. numba does not vectorise
    a loop of a short, fixed length, so the vector instructions are emitted explicitly.
    """

    def define_intrinsic(
        _: object, block: Any, row: Any, nodes: Any, node_indices: Any, weights: Any
    ) -> tuple[Any, Callable[..., Any]]:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> None:
            vector_type = ir.VectorType(ir.FloatType(), LANE_COUNT)
            broadcast_mask = ir.VectorType(ir.IntType(32), LANE_COUNT)(None)

            def get_row_pointer(argument_index: int, row_index: Any) -> Any:
                array = context.make_array(signature.args[argument_index])(context, builder, arguments[argument_index])
                return builder.gep(builder.bitcast(array.data, vector_type.as_pointer()), [row_index])

            row_pointer = get_row_pointer(0, arguments[1])
            row_values = builder.load(row_pointer, align=4)
            terms = []
            for index in range(3):
                scalar_weight = builder.extract_value(arguments[4], index)
                first_lane = builder.insert_element(vector_type(None), scalar_weight, ir.IntType(32)(0))
                weight = builder.shuffle_vector(first_lane, first_lane, broadcast_mask)
                node_pointer = get_row_pointer(2, builder.extract_value(arguments[3], index))
                node_values = builder.load(node_pointer, align=4)
                if scatter:
                    builder.store(builder.fadd(node_values, builder.fmul(weight, row_values)), node_pointer, align=4)
                else:
                    terms.append(builder.fmul(weight, node_values))
            if terms:
                total = builder.fadd(builder.fadd(terms[0], terms[1]), terms[2])
                builder.store(builder.fadd(row_values, total), row_pointer, align=4)

        return numba.void(block, row, nodes, node_indices, weights), generate_code

    return intrinsic(define_intrinsic)


_scatter_row = _make_row_intrinsic(scatter=True)
_gather_row = _make_row_intrinsic(scatter=False)


@jit
def _compute_spline_weights(offset: Any) -> tuple[Any, Any, Any]:
    """Return the weights of three consecutive nodes for a position at `offset` from the middle one."""
    return (
        HALF * (HALF - offset) * (HALF - offset),
        THREE_QUARTERS - offset * offset,
        HALF * (HALF + offset) * (HALF + offset),
    )


@jit
def accumulate_product(
    cells: Array, offsets: Array, stencils: Array, scales: Array, block: Array, nodes: Array, out: Array
) -> None:
    """Add Σₜ Bₜ Wₜ Wₜᵀ Bₜ · `block` to `out`, where `scales` (particle, time) holds the diagonals of Bₜ.

    `nodes` is a workspace that must start at 0. `block`, `nodes` and `out` have `LANE_COUNT` columns.
    """
    layer_count = stencils.shape[1] // 9
    for is_gather in range(2):
        for particle in range(cells.shape[0]):
            for time in range(cells.shape[1]):
                cell = cells[particle, time]
                if cell < 0:
                    continue
                x_weights = _compute_spline_weights(offsets[particle, time, 0])
                y_weights = _compute_spline_weights(offsets[particle, time, 1])
                for layer in range(layer_count):
                    scale = scales[particle, time] * (
                        _compute_spline_weights(offsets[particle, time, 2])[layer] if layer_count > 1 else ONE
                    )
                    for line in range(3):
                        # Unsigned indices let numba omit its check for negative ones.
                        column = np.uint64(9 * layer + 3 * line)
                        line_weight = scale * y_weights[line]
                        row = np.uint64(cell)
                        node_indices = (
                            stencils[row, column],
                            stencils[row, column + np.uint64(1)],
                            stencils[row, column + np.uint64(2)],
                        )
                        weights = line_weight * x_weights[0], line_weight * x_weights[1], line_weight * x_weights[2]
                        if is_gather:
                            _gather_row(out, particle, nodes, node_indices, weights)
                        else:
                            _scatter_row(block, particle, nodes, node_indices, weights)


@jit
def compute_row_sums(cells: Array, offsets: Array, stencils: Array, node_count: int) -> tuple[Array, Array]:
    """Return the off-diagonal row sums of Wₜ Wₜᵀ and its diagonal, each shaped (particle, time)."""
    node_masses = np.zeros(node_count)
    layer_count = stencils.shape[1] // 9
    row_sums = np.zeros(cells.shape, np.float32)
    diagonal = np.zeros(cells.shape, np.float32)
    for is_gather in range(2):
        for particle in range(cells.shape[0]):
            for time in range(cells.shape[1]):
                cell = cells[particle, time]
                if cell < 0:
                    continue
                x_weights = _compute_spline_weights(offsets[particle, time, 0])
                y_weights = _compute_spline_weights(offsets[particle, time, 1])
                row_sum = 0.0
                square_sum = 0.0
                for layer in range(layer_count):
                    z_weight = _compute_spline_weights(offsets[particle, time, 2])[layer] if layer_count > 1 else ONE
                    for line in range(3):
                        for index in range(3):
                            weight = z_weight * y_weights[line] * x_weights[index]
                            node = stencils[cell, 9 * layer + 3 * line + index]
                            if is_gather:
                                row_sum += weight * (node_masses[node] - weight)
                                square_sum += weight * weight
                            else:
                                node_masses[node] += weight
                row_sums[particle, time] = max(row_sum, 0.0)
                diagonal[particle, time] = square_sum
    return row_sums, diagonal


@jit
def sample_neighbours(
    cells: Array, offsets: Array, stencils: Array, node_count: int, order: Array, uniforms: Array
) -> Array:
    """Return the index of a random neighbour for each (particle, time), or −1 if there is none.

    The particles are visited in `order`. Each draws a node by its spline weights, using the random numbers `uniforms`
    (particle, time, axis), and is paired with the particle that last drew that node.
    """
    last_particle = np.full(node_count, -1, np.int32)
    neighbours = np.full(cells.shape, -1, np.int32)
    for particle in order:
        for time in range(cells.shape[1]):
            if cells[particle, time] < 0:
                continue
            stencil_index = 0
            for axis in range(offsets.shape[2] - 1, -1, -1):
                lower_weight, _, upper_weight = _compute_spline_weights(offsets[particle, time, axis])
                uniform = uniforms[particle, time, axis]
                stencil_index = 3 * stencil_index + (uniform > lower_weight) + (uniform > ONE - upper_weight)
            node = stencils[cells[particle, time], stencil_index]
            neighbours[particle, time] = last_particle[node]
            last_particle[node] = particle
    return neighbours
