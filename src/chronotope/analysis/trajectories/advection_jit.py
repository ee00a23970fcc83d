"""The compiled loop of `ct.advect`: fourth-order Runge–Kutta, with velocities linear in time and bilinear in space."""

import math

import numpy as np

from chronotope.numerics.arrays import Array
from chronotope.numerics.jit import jit

DEGREES_PER_RADIAN = 180 / math.pi


@jit
def _find_cell(axis: Array, period: float, coordinate: float) -> tuple[int, float]:
    """Return the cell index of `coordinate` on the ascending `axis`, or −1, and its fractional offset in that cell."""
    last = len(axis) - 1
    if period > 0:
        coordinate -= period * math.floor((coordinate - axis[0]) / period + 1e-15)
    if not axis[0] - 1e-12 * (axis[last] - axis[0]) <= coordinate <= axis[last]:
        return -1, 0.0
    # Assume uniform spacing first, and fall back to a binary search.
    cell = min(int((coordinate - axis[0]) / (axis[last] - axis[0]) * last), last - 1)
    if not axis[cell] <= coordinate <= axis[cell + 1]:
        cell = min(max(int(np.searchsorted(axis, coordinate)) - 1, 0), last - 1)
    return cell, (coordinate - axis[cell]) / (axis[cell + 1] - axis[cell])


@jit
def integrate_rk4(
    vectors: Array,
    axes: tuple[Array, Array],
    periods: Array,
    sphere: bool,
    velocities: Array,
    is_land: Array,
    time_fractions: tuple[float, float],
    duration: float,
    step_count: int,
) -> None:
    """Advance `vectors` (particle, 3) in place by `duration`, in `step_count` steps.

    A particle becomes NaN if it leaves the grid, or if its nearest node is land. `velocities` (y, x, snapshot, 3)
    holds two snapshots, and `time_fractions` gives the weight of the later one at the start and at the end. On the
    `sphere`, `vectors` are unit vectors and `velocities` are their time derivatives.

    Each stage loops over all particles, so that the processor can overlap their work. One extra stage after the last
    step detects the particles that this step moved onto land.
    """
    step_size = duration / max(step_count, 1)
    particle_count = len(vectors)
    stage_vectors = vectors.copy()
    increments = np.zeros((particle_count, 3))
    for step in range(step_count + 1):
        for stage in range(4 if step < step_count else 1):
            stage_time = step + (0.0, 0.5, 0.5, 1.0)[stage]
            blend = time_fractions[0] + (time_fractions[1] - time_fractions[0]) * stage_time / max(step_count, 1)
            stage_weight = step_size * (1.0, 2.0, 2.0, 1.0)[stage] / 6
            next_stage_step = step_size * (0.5, 0.5, 1.0, 0.0)[stage]
            for particle in range(particle_count):
                x, y, z = stage_vectors[particle, 0], stage_vectors[particle, 1], stage_vectors[particle, 2]
                if math.isnan(x):
                    continue
                if sphere:
                    latitude = math.asin(max(min(z / math.sqrt(x * x + y * y + z * z), 1.0), -1.0))
                    x = DEGREES_PER_RADIAN * math.atan2(y, x)
                    y = max(min(DEGREES_PER_RADIAN * latitude, 90.0), -90.0)
                column, x_fraction = _find_cell(axes[0], periods[0], x)
                row, y_fraction = _find_cell(axes[1], periods[1], y)
                if column < 0 or row < 0 or is_land[row + (y_fraction > 0.5), column + (x_fraction > 0.5)]:
                    for component in range(3):
                        vectors[particle, component] = stage_vectors[particle, component] = math.nan
                    continue
                for component in range(3):
                    velocity = 0.0
                    for dy in range(2):
                        for dx in range(2):
                            earlier = velocities[row + dy, column + dx, 0, component]
                            value = earlier + blend * (velocities[row + dy, column + dx, 1, component] - earlier)
                            y_weight = y_fraction if dy else 1 - y_fraction
                            x_weight = x_fraction if dx else 1 - x_fraction
                            velocity += y_weight * x_weight * value
                    increments[particle, component] += stage_weight * velocity
                    if stage == 3:
                        vectors[particle, component] += increments[particle, component]
                        increments[particle, component] = 0
                    stage_vectors[particle, component] = vectors[particle, component] + next_stage_step * velocity
