"""The kernel operator on a weighted sample of the points, which is an accurate quadrature for a wide kernel."""

from collections.abc import Iterator
from typing import ClassVar, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_discretizers.full_discretization import discretize_all_points

LANDMARK_COUNTS = (4096, 8192, 16_384, 32_768, 65_536)
"""The number of landmarks at each level. The samples are independent, so the change between two estimates the error."""
COARSE_LANDMARK_COUNT = 2048
"""The size of an additional first level, for eigenfunctions on points that are not `numerous`. A sample is then such a
large fraction of the points that the next level usually meets the tolerance."""
MAX_CENTRES = 4096
"""The maximum number of centres in the fit that extends the modes to all points."""
MAX_STORED_LANDMARKS = 16_384
"""The maximum number of landmarks whose matrix is stored, which takes 0.6 GB."""


@final
@attrs.frozen(kw_only=True)
class Landmarks(ct.Discretizer):
    """Solves on a weighted sample of the points, and extends the modes to all of them.

    The sample doubles from a few thousand points up to 65,536, until the eigenvalues settle. It suits wide kernels
    on large data. The extension is a fit to Nyström's formula (equation 29 of the VSA paper).

    Parameters
    ----------
    tolerance
        The error allowed in an eigenvalue. For a Markov operator it must also be under
        (1 − λ)/10. For any other, it is relative to the largest eigenvalue.
    """

    samples: ClassVar[bool] = True

    tolerance: float = attrs.field(default=0.01, validator=ct.validators.positive())

    def levels(self, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator) -> Iterator[ct.Discretization]:
        for landmark_count in LANDMARK_COUNTS:
            yield self.build_level(kernel, points, landmark_count, rng)
            if 2 * landmark_count > len(points):
                return

    def levels_for(
        self, count: int, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator
    ) -> Iterator[ct.Discretization]:
        yield from self.generate_coarse_levels(kernel, points, rng)
        yield from self.levels(kernel, points, rng)

    def generate_coarse_levels(
        self, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator
    ) -> Iterator[ct.Discretization]:
        """Yield one level of `COARSE_LANDMARK_COUNT` landmarks, if that may make the largest level unnecessary.

        A kernel with an automatic bandwidth gets no such level. Its modes must not depend on the units of the data,
        and a landmark that changes through rounding error has more weight in a small sample.
        """
        if 4 * LANDMARK_COUNTS[0] <= len(points) and not points.numerous and not kernel.tunable:
            level = self.build_level(kernel, points, COARSE_LANDMARK_COUNT, rng)
            if is_kernel_resolved(level):
                yield level

    def build_level(
        self, kernel: ct.Kernel, points: ct.Points, landmark_count: int, rng: np.random.Generator
    ) -> ct.Discretization:
        """Build one level. It uses all points if `landmark_count` exceeds half of them, since sampling saves little."""
        if 2 * landmark_count > len(points):
            level = discretize_all_points(kernel, points, "landmarks", stored=_can_store_matrix(points))
            return attrs.evolve(level, notes={"landmarks": len(points)})
        calibrated = kernel.calibrate(toolkit.compressed(points), landmark_count, rng)
        strata = toolkit.stratified(calibrated, toolkit.compressed(points), landmark_count, rng)
        # Each point has its own sort key, so if rounding error changes one landmark, the others keep their order.
        centre_order = np.argsort(rng.random(len(points), np.float32)[strata.members])

        def discretize_view(view: ct.Points) -> ct.Discretization:
            if view is points:
                view_kernel = calibrated
            else:
                view_kernel = kernel.calibrate(toolkit.compressed(view), landmark_count, rng)
            view = toolkit.compressed(view)
            nodes = strata.prepare_nodes(view_kernel, view)
            matrix = strata.build_operator(
                view_kernel, view, nodes, stored=_can_store_matrix(nodes), label="Solving on landmarks"
            )
            centre_count = max(min(len(nodes) // 4, MAX_CENTRES), min(len(nodes), 1024))
            return ct.Discretization(
                name="landmarks",
                kernel=view_kernel,
                nodes=nodes,
                matrix=matrix,
                accuracy=min(self.tolerance, 0.01),
                on=discretize_view,
                centres=centre_order[:centre_count],
                tolerance=self.tolerance,
                notes={"landmarks": len(nodes)},
            )

        return discretize_view(points)


def is_kernel_resolved(level: ct.Discretization) -> bool:
    """Return whether most landmarks of `level` have enough neighbours for larger samples to be worth trying."""
    if not level.kernel.nonnegative or len(level.nodes) > LANDMARK_COUNTS[0]:
        return True
    row_sums = level.matrix @ np.ones(len(level.nodes))
    has_neighbours = row_sums > 3 * toolkit.self_similarities(level.kernel, level.nodes)
    return bool(np.mean(has_neighbours) > 0.5)


def _can_store_matrix(nodes: ct.Points) -> bool:
    """Return whether to store the matrix on `nodes`. Its upper triangle may take half of the free memory."""
    return len(nodes) <= MAX_STORED_LANDMARKS and len(nodes) ** 2 * nodes.dtype.itemsize < toolkit.free_memory()
