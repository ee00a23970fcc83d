"""Automatic selection of a discretizer from the number of points and the bandwidth of the kernel."""

from collections.abc import Iterator
from typing import ClassVar, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_discretizers.exact import Exact
from chronotope_discretizers.full_discretization import discretize_all_points
from chronotope_discretizers.landmarks import LANDMARK_COUNTS, Landmarks, is_kernel_resolved
from chronotope_discretizers.pivoted import SAMPLES_PER_PIVOT, Pivoted, compute_initial_rank
from chronotope_discretizers.sparse import BYTES_PER_ENTRY, Sparse

logger = toolkit.get_logger("chronotope.discretizer")

MAX_EXACT_POINTS = 12_000
"""Up to this number of points, the exact operator is about as fast as landmarks."""
LOW_RANK_MODE_FACTOR = 0.3
"""A low-rank factor is fastest once the number of modes reaches this factor times √(number of points)."""
MAX_SPARSE_DENSITY = 0.05
"""The sparse operator is used only if it keeps less than this fraction of the matrix entries."""


@final
@attrs.frozen(kw_only=True)
class Auto(ct.Discretizer):
    """Chooses a discretizer from the number of points and the kernel's bandwidth.

    It is `"exact"` up to 12,000 points, and then `"landmarks"`. If landmarks cannot resolve the kernel, it falls back
    to `"sparse"` or `"exact"`. For many modes, it tries `"pivoted"` before any of these.

    Parameters
    ----------
    tolerance
        The maximum eigenvalue error.
    """

    samples: ClassVar[bool] = True

    tolerance: float = attrs.field(default=0.01, validator=ct.validators.positive())

    def levels(self, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator) -> Iterator[ct.Discretization]:
        return self._generate_levels(kernel, points, rng, log_landmarks=True)

    def levels_for(
        self, count: int, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator
    ) -> Iterator[ct.Discretization]:
        min_mode_count = LOW_RANK_MODE_FACTOR * len(points) ** 0.5
        if count >= min_mode_count and not points.windows.tracks.is_pool:
            initial_rank = compute_initial_rank(count)
            for rank in (initial_rank, 2 * initial_rank):
                if SAMPLES_PER_PIVOT * rank < len(points):
                    logger.info(
                        "Selected discretizer=pivoted: %d modes reach the threshold of %.3g for %d points (rank %d).",
                        count,
                        min_mode_count,
                        len(points),
                        rank,
                    )
                    yield Pivoted(tolerance=self.tolerance).build_level(kernel, points, rank, rng)
        has_coarse_level = False
        for level in Landmarks(tolerance=self.tolerance).generate_coarse_levels(kernel, points, rng):
            has_coarse_level = True
            _log_landmarks(level, len(points))
            yield level
            del level
        yield from self._generate_levels(kernel, points, rng, log_landmarks=not has_coarse_level)

    def _generate_levels(
        self, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator, *, log_landmarks: bool
    ) -> Iterator[ct.Discretization]:
        """Yield the levels that do not depend on the number of modes."""
        exact = Exact()
        if len(points) <= MAX_EXACT_POINTS and exact.can_store_matrix(points):
            logger.info(
                "Selected discretizer=exact: %d points are within the limit of %d, and the matrix fits in memory.",
                len(points),
                MAX_EXACT_POINTS,
            )
            yield from exact.levels(kernel, points, rng)
            return
        for landmark_count in LANDMARK_COUNTS:
            if 2 * landmark_count > len(points):
                break
            level = Landmarks(tolerance=self.tolerance).build_level(kernel, points, landmark_count, rng)
            if not is_kernel_resolved(level):
                break
            if log_landmarks and landmark_count == LANDMARK_COUNTS[0]:
                _log_landmarks(level, len(points))
            yield level
            del level  # Release this matrix before the next one is allocated.
        if kernel.tunable and points.numerous:
            return  # The driver then increases the bandwidth.
        yield from self._generate_fallback_levels(kernel, points, rng)

    def _generate_fallback_levels(
        self, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator
    ) -> Iterator[ct.Discretization]:
        """Yield the sparse operator on all points if it is sparse enough and fits in memory, or else the exact one."""
        sparse = Sparse(tolerance=self.tolerance)
        density = sparse.estimate_row_length(kernel, points, rng) / len(points) if kernel.nonnegative else 1
        sparse_bytes = density * len(points) ** 2 * BYTES_PER_ENTRY
        use_sparse = density < MAX_SPARSE_DENSITY and sparse_bytes < toolkit.free_memory() / 2
        logger.info(
            "Selected discretizer=%s: no landmark level was accepted for %d points, and a sparse matrix would keep "
            "%.3g%% of the entries (limit %.3g%%) in %.3g GB (limit half of the free memory).",
            "sparse" if use_sparse else "exact",
            len(points),
            100 * density,
            100 * MAX_SPARSE_DENSITY,
            sparse_bytes / 1e9,
        )
        if use_sparse:
            yield from sparse.levels(kernel, points, rng)
        else:
            yield discretize_all_points(kernel, points, "exact", stored=Exact().can_store_matrix(points))


def _log_landmarks(level: ct.Discretization, point_count: int) -> None:
    logger.info(
        "Selected discretizer=landmarks: %d points exceed the limit of %d or the memory for the exact matrix, and %d "
        "landmarks resolve the kernel.",
        point_count,
        MAX_EXACT_POINTS,
        len(level.nodes),
    )
