"""The kernel operator on all points through a low-rank factor, which gives hundreds of modes at once."""

import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_discretizers.exact import Exact
from chronotope_discretizers.full_discretization import discretize_all_points
from chronotope_discretizers.pivot_selection import fit_low_rank_factor

MIN_RANK = 1024
"""The minimum initial rank for `rank="auto"`."""
MAX_RANK = 8192
"""With `rank="auto"`, the rank is not doubled beyond this value."""
RANK_PER_MODE = 1.5
"""The initial rank for `rank="auto"`, divided by the number of modes."""
MIN_CALIBRATION_BUDGET = 8192
"""The minimum sample size for the kernel's sums over the data, such as a density, when the points are `numerous`."""
SAMPLES_PER_PIVOT = 4
"""The factor is fitted on this many points for each pivot."""


@final
@attrs.frozen(kw_only=True)
class Pivoted(ct.Discretizer):
    """Approximates the kernel in low rank, from its columns at some of the points, the pivots.

    Hundreds of modes then cost little more than ten. It gives no coherent sets.

    Parameters
    ----------
    rank
        The number of pivots. `"auto"` starts at one and a half for each mode, or at 1,024 if that is more, and doubles
        until the eigenvalues are within `tolerance`.
    tolerance
        The error allowed in an eigenvalue, as for `"landmarks"`.

    References
    ----------
    It adapts the low-rank method of Vales and Giannakis, arXiv:2510.26574, to kernels that are not positive definite.
    """

    samples: ClassVar[bool] = True

    rank: int | Literal["auto"] = attrs.field(default="auto", validator=ct.validators.whole(2, "auto"))
    tolerance: float = attrs.field(default=0.01, validator=ct.validators.positive())

    def levels(self, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator) -> Iterator[ct.Discretization]:
        return self.levels_for(1, kernel, points, rng)

    def levels_for(
        self, count: int, kernel: ct.Kernel, points: ct.Points, rng: np.random.Generator
    ) -> Iterator[ct.Discretization]:
        if self.rank != "auto" and self.rank <= count:
            raise ct.ChronotopeError(
                f'A factor of rank {self.rank} cannot hold {count} modes. Set `rank` above {count}, or to "auto".'
            )
        rank = compute_initial_rank(count) if self.rank == "auto" else self.rank
        while 2 * rank <= len(points):
            yield self.build_level(kernel, points, rank, rng)
            rank *= 2
            if self.rank != "auto" or rank > MAX_RANK:
                return
        # A factor whose rank exceeds half the number of points would save nothing.
        level = discretize_all_points(kernel, points, "pivoted", stored=Exact().can_store_matrix(points))
        yield attrs.evolve(level, notes={"rank": len(points)})

    def build_level(
        self, kernel: ct.Kernel, points: ct.Points, rank: int, rng: np.random.Generator
    ) -> ct.Discretization:
        """Build one level, whose factor has at most `rank` pivots."""
        sample_size = min(SAMPLES_PER_PIVOT * rank, len(points))
        required_bytes = sample_size * (sample_size + 3 * rank) * points.dtype.itemsize + 64 * rank**2
        toolkit.require_memory(required_bytes, f"A factor of rank {rank:,}", "Ask for fewer modes, or a lower `rank`.")
        points = toolkit.compressed(points)
        budget = max(MIN_CALIBRATION_BUDGET, 2 * sample_size) if points.numerous else len(points)
        calibrated = kernel.calibrate(points, budget, rng)
        nodes = calibrated.prepare(points)

        if sample_size < len(nodes):
            strata = toolkit.stratified(calibrated, points, sample_size, rng)
            sample_indices = strata.members
            sample_weights = strata.weights
        else:
            sample_indices = np.arange(len(nodes))
            sample_weights = nodes.weights
        sample = attrs.evolve(nodes[sample_indices], weights=sample_weights)

        estimate_error = None
        if budget < len(points):
            refined = kernel.calibrate(points, 4 * budget, rng)
            if refined is not kernel:
                calibrations = ((calibrated, sample), (refined, refined.prepare(sample)))
                estimate_error = functools.partial(_estimate_calibration_error, calibrations, sample_indices)

        factor = fit_low_rank_factor(calibrated, nodes, sample, min(rank, len(sample)), rng)
        return ct.Discretization(
            name="pivoted",
            kernel=calibrated,
            nodes=nodes,
            matrix=factor.operator(),
            factor=factor,
            accuracy=1e-4,
            error=estimate_error,
            tolerance=self.tolerance if self.rank == "auto" else np.inf,
            notes={"rank": len(factor.pivots)},
        )


def compute_initial_rank(mode_count: int) -> int:
    """Return the rank from which `rank="auto"` starts for `mode_count` modes."""
    return max(MIN_RANK, round(RANK_PER_MODE * mode_count))


def _estimate_calibration_error(
    calibrations: Sequence[tuple[ct.Kernel, ct.Points]],
    sample_indices: ct.Array,
    eigenvalues: ct.Array,
    side: toolkit.Side,
) -> ct.Array:
    """Return three times the change in each mode's Rayleigh quotient on a sample between two `calibrations`.

    Each calibration is a kernel with the sample that it prepared. The normalisation of a Markov operator depends on
    the kernel, so the diffusion-maps normalisation is recomputed for each.
    """
    functions = side.functions[sample_indices].astype(float)
    quotients = []
    for kernel, sample in calibrations:
        matrix = ct.kernel_operator(kernel, sample, stored=False)
        masses = sample.weights
        measure = masses
        if side.extension.is_markov:
            masses = masses / (matrix @ masses)
            measure = masses * (matrix @ masses)
            functions = functions - measure @ functions / measure.sum()
        weighted = masses[:, None] * functions
        quotients.append(np.sum(weighted * (matrix @ weighted), axis=0) / (measure @ functions**2))
    relative_changes = quotients[0] / quotients[1] - 1
    return np.asarray(3 * np.abs(eigenvalues) * toolkit.pooled_over_modes(relative_changes))
