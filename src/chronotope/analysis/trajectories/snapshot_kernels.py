"""The symmetrically normalised snapshot kernels Kₜ of the space-time diffusion map, summed over time.

The sum is evaluated either in dense tiles, for any kernel, or by the particle-mesh method, for a Gaussian.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Protocol

import attrs
import numpy as np

from chronotope.analysis.trajectories.particle_mesh import Mesh
from chronotope.analysis.trajectories.point_cloud import PointCloud
from chronotope.base.runtime import parallel, spans
from chronotope.interfaces.view import select_dtype
from chronotope.numerics.arrays import Array
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import self_similarities, similarities

ROW_SUM_REGULARISATION = 0.1
"""The fraction of a particle's self-similarity that is added to its row sum, so that an outlier's edges stay weak."""
MAX_COLUMNS = 8192
"""With more particles than this, the row sums of tiles are estimated from a sample of the columns."""
TILE_SIZE = 2**20
"""The maximum number of entries in one tile."""


@attrs.frozen(slots=False, eq=False)
class SnapshotKernels:
    """A fitted kernel, with the particles at each time as its points."""

    kernel: Kernel
    cloud: PointCloud
    centre: Array
    """The mean position vector, which is subtracted from the points."""
    variance: float
    """The total variance of the position vectors."""

    @functools.cached_property
    def dtype(self) -> str:
        return select_dtype(len(self.cloud.is_observed), self.variance, 0)

    def prepare_points(self, time: int, particles: Array | slice = slice(None)) -> Points:
        """Return `particles` at `time` as prepared points. An unobserved one is at `centre`, and must get no weight."""
        vectors = np.nan_to_num(self.cloud.get_vectors(particles, time) - self.centre, copy=False)
        return self.kernel.prepare(Points.of_vectors(vectors.astype(self.dtype)))

    @functools.cached_property
    def points_by_time(self) -> list[Points]:
        return [self.prepare_points(time) for time in range(self.cloud.is_observed.shape[1])]

    def sum_over_time(self, rows: Array, columns: Array, scales: Array) -> Array:
        """Return Σₜ Bₜ Kₜ Bₜ between the particles `rows` and `columns`, with 0 between a particle and itself.

        `scales` (particle, time) holds the diagonals of Bₜ.
        """
        total = np.zeros((len(rows), len(columns)), self.dtype)
        for time, points in enumerate(self.points_by_time):
            row_scales = scales[rows, time]
            column_scales = scales[columns, time]
            if row_scales.any() and column_scales.any():
                tile = similarities(self.kernel, points[rows], points[columns])
                tile *= row_scales[:, None]
                tile *= column_scales
                total += tile
        total[rows[:, None] == columns] = 0
        return total


class NeighbourGraph(Protocol):
    """The graph with weights S = Σₜ Bₜ Kₜ Bₜ and no self-loops. Bₜ holds the inverse square roots of Kₜ's row sums."""

    @property
    def scales(self) -> Array:
        """The diagonals (particle, time) of Bₜ, with 0 where a particle is not observed."""

    def compute_degrees(self, keep_mask: Array) -> Array:
        """Return the row sums (particle,) of S over the columns in `keep_mask`."""

    def sample_edges(self, edges_per_particle: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the sources and targets of random edges, weighted by S: about `edges_per_particle` each."""


def _compute_scales(row_sums: Array, diagonal: Array, is_observed: Array) -> Array:
    """Return the diagonals of Bₜ from the off-diagonal `row_sums` and the `diagonal` of Kₜ."""
    root_sums = np.sqrt(row_sums + ROW_SUM_REGULARISATION * diagonal)
    return np.divide(1, root_sums, out=np.zeros_like(row_sums), where=is_observed)


@attrs.frozen(eq=False)
class MeshGraph:
    """The `NeighbourGraph` of a Gaussian in up to three coordinates, at a cost linear in the number of positions."""

    mesh: Mesh
    scales: Array
    multiply: Callable[[Array], Array]
    """Maps a block (particle, column) to S · block."""

    @classmethod
    def from_cloud(cls, cloud: PointCloud, bandwidth: float) -> "MeshGraph":
        mesh = Mesh.from_positions(cloud.positions, cloud.period, bandwidth)
        row_sums, diagonal = mesh.compute_row_sums()
        scales = _compute_scales(row_sums, diagonal, cloud.is_observed)
        chunk_scales = mesh.split_scales(scales)
        self_loops = np.einsum("it,it,it->i", diagonal, scales, scales)[:, None]

        def multiply_block(block: Array) -> Array:
            return mesh.multiply_block(chunk_scales, block) - self_loops * block.astype(np.float32)  # type: ignore[no-any-return]

        return cls(mesh, scales, multiply_block)

    def compute_degrees(self, keep_mask: Array) -> Array:
        return self.multiply(keep_mask[:, None])[:, 0].astype(float)

    def sample_edges(self, edges_per_particle: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.mesh.sample_edges(edges_per_particle, rng)


@attrs.frozen(eq=False)
class TiledGraph:
    """The `NeighbourGraph` of any kernel, evaluated between every particle and up to `MAX_COLUMNS` others."""

    snapshots: SnapshotKernels
    scales: Array
    columns: Array
    """The indices of the sampled particles, in ascending order."""

    @classmethod
    def from_snapshots(cls, snapshots: SnapshotKernels, rng: np.random.Generator) -> "TiledGraph":
        is_observed = snapshots.cloud.is_observed
        columns = np.sort(rng.permutation(len(is_observed))[:MAX_COLUMNS])

        def estimate_row_sums(time: int) -> tuple[Array, Array]:
            """Return the off-diagonal row sums of Kₜ and its diagonal."""
            points = snapshots.points_by_time[time]
            row_sums = np.zeros(len(is_observed), snapshots.dtype)
            rows = np.flatnonzero(is_observed[:, time])
            observed_columns = columns[is_observed[columns, time]]
            column_points = points[observed_columns]
            if len(observed_columns):
                for batch in spans(len(rows), TILE_SIZE // len(observed_columns)):
                    tile = similarities(snapshots.kernel, points[rows[batch]], column_points)
                    sample_sums = np.where(rows[batch, None] == observed_columns, 0, tile).sum(axis=1)
                    row_sums[rows[batch]] = sample_sums * len(rows) / len(observed_columns)
            return row_sums, self_similarities(snapshots.kernel, points).astype(row_sums.dtype)

        results = parallel(estimate_row_sums, range(len(snapshots.points_by_time)), "Counting neighbours")
        row_sums, diagonal = map(np.column_stack, zip(*results, strict=True))
        return cls(snapshots, _compute_scales(row_sums, diagonal, is_observed), columns)

    def _map_row_strips(self, function: Callable[[slice, Array], Array]) -> Iterator[Array]:
        """Yield `function(rows, strip)` for consecutive strips of the rows of S, restricted to `columns`."""
        particles = np.arange(len(self.scales))
        return parallel(
            lambda rows: function(rows, self.snapshots.sum_over_time(particles[rows], self.columns, self.scales)),
            spans(len(particles), TILE_SIZE // len(self.columns)),
            "Averaging over time",
        )

    def compute_degrees(self, keep_mask: Array) -> Array:
        weights = keep_mask[self.columns] * len(keep_mask) / len(self.columns)
        return np.concatenate(list(self._map_row_strips(lambda _, strip: strip @ weights)))

    def sample_edges(self, edges_per_particle: int, rng: np.random.Generator) -> tuple[Array, Array]:
        uniforms = rng.random((len(self.scales), edges_per_particle))

        def sample_columns(rows: slice, strip: Array) -> Array:
            """Draw column indices for each row by inverse transform sampling, and append the row sum."""
            cumulative = np.cumsum(strip, axis=1, dtype=float)
            indices = [
                np.searchsorted(row, row_uniforms * row[-1])
                for row, row_uniforms in zip(cumulative, uniforms[rows], strict=True)
            ]
            return np.column_stack([indices, cumulative[:, -1]])

        samples = np.concatenate(list(self._map_row_strips(sample_columns)))
        column_indices = samples[:, :-1]
        row_sums = samples[:, -1:]
        # Accept each edge with a probability proportional to the sum of its row.
        sources, edge_indices = np.nonzero(rng.random(uniforms.shape) * row_sums.max() < row_sums)
        return sources, self.columns[column_indices[sources, edge_indices].astype(int)]
