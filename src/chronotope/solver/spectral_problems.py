"""The spectral problems on a discretized kernel: its eigendecomposition, and the SVD of a transfer operator."""

from collections.abc import Sequence
from typing import ClassVar, Protocol

import attrs
import numpy as np

from chronotope.interfaces.discretizer import Discretization, Side
from chronotope.interfaces.eigensolver import Eigensolver
from chronotope.interfaces.normalizer import Normalizer
from chronotope.numerics.arrays import Array
from chronotope.numerics.eigenproblem import MIN_SIGNAL_TO_NOISE, Eigenproblem
from chronotope.numerics.nystrom import Extension
from chronotope.solver.low_rank import solve_low_rank
from chronotope.solver.normalization import Scaling, integrate_kernel
from chronotope.solver.spectrum import Spectrum
from chronotope.solver.whitened_svd import whitened_svd


class SpectralProblem(Protocol):
    """The problem that the driver solves on each level."""

    is_transfer: ClassVar[bool]
    """Whether the problem computes coherent sets, which may be small, and may be disconnected from each other."""

    @property
    def is_markov(self) -> bool:
        """Whether the operator is Markov, and so has a constant eigenfunction that is excluded from the modes."""

    @property
    def avoids_static_modes(self) -> bool:
        """Whether bandwidth selection should penalise leading modes that are constant in time."""

    def solve(
        self,
        levels: Sequence[Discretization],
        count: int,
        solver: Eigensolver,
        rng: np.random.Generator,
        initial_guess: Array | None = None,
    ) -> Spectrum:
        """Compute `count` modes on `levels`, one for each view. `initial_guess` is shaped (node, function)."""


@attrs.frozen
class EigenfunctionProblem:
    """P φ = λ φ for the normalised kernel, solved in its symmetric form (equation 45 of the VSA paper)."""

    normalizer: Normalizer
    avoids_static_modes: bool = False
    is_transfer: ClassVar[bool] = False

    @property
    def is_markov(self) -> bool:
        return self.normalizer.markov

    def solve(
        self,
        levels: Sequence[Discretization],
        count: int,
        solver: Eigensolver,
        rng: np.random.Generator,
        initial_guess: Array | None = None,
    ) -> Spectrum:
        (level,) = levels
        scaling = Scaling.from_normalizer(self.normalizer, level)
        if level.factor is not None:
            return solve_low_rank(level, level.factor, scaling, count, solver, rng)
        weights = scaling.weights
        density = scaling.density
        sqrt_measure = np.sqrt(weights * density)[:, None]
        inner_weights = weights * scaling.left
        unscaled_operator = level.matrix.through(inner_weights) if scaling.is_two_step else level.matrix
        problem = Eigenproblem(
            operator=unscaled_operator.scaled(scaling.symmetric),
            count=count,
            accuracy=level.accuracy,
            known=sqrt_measure[:, 0] if self.is_markov else None,
            start=None if initial_guess is None else sqrt_measure * initial_guess,
        )
        pairs = solver.solve(problem, rng)
        is_resolved = pairs.values > MIN_SIGNAL_TO_NOISE * problem.noise(pairs.values)
        divisors = sqrt_measure * np.where(is_resolved, pairs.values, 1)
        coefficients = (weights * scaling.right)[:, None] * pairs.vectors / divisors
        if scaling.is_two_step:
            coefficients = inner_weights[:, None] * (level.matrix @ coefficients)
        extension = scaling.build_extension(level.kernel, level.nodes, coefficients)
        # Store P φ / λ instead of φ, because that is what the extension gives on the nodes.
        side = Side(
            level=level,
            functions=pairs.images / divisors,
            density=density,
            extension=extension,
            totals=1 / scaling.row_factors,
        )
        return Spectrum(
            values=pairs.values, errors=problem.errors(pairs), sides=(side,), resolved_count=int(is_resolved.sum())
        )


@attrs.frozen
class TransferProblem:
    """P u = σ v, where the transfer operator P applies the kernel to the source and the target of each pair."""

    is_transfer: ClassVar[bool] = True
    is_markov: ClassVar[bool] = True
    avoids_static_modes: ClassVar[bool] = False

    def solve(
        self,
        levels: Sequence[Discretization],
        count: int,
        solver: Eigensolver,
        rng: np.random.Generator,
        initial_guess: Array | None = None,
    ) -> Spectrum:
        present, future = levels
        weights = present.nodes.weights
        row_sums = [integrate_kernel(level, np.ones(len(weights)), require_positive=True) for level in levels]
        densities = [
            integrate_kernel(level, 1 / sums, require_positive=True)
            for level, sums in zip(levels, row_sums, strict=True)
        ]
        pair_weights = (weights / (row_sums[0] * row_sums[1]))[:, None]
        present_scale, future_scale = (np.sqrt(weights / density)[:, None] for density in densities)
        sqrt_measures = [np.sqrt(weights * density) for density in densities]
        present_constant, future_constant = (vector / np.linalg.norm(vector) for vector in sqrt_measures)

        def apply_operator(block: Array) -> Array:
            return present_scale * (present.matrix @ (pair_weights * (future.matrix @ (future_scale * block))))  # type: ignore[no-any-return]

        def apply_transpose(block: Array) -> Array:
            return future_scale * (future.matrix @ (pair_weights * (present.matrix @ (present_scale * block))))  # type: ignore[no-any-return]

        values, left, right, errors = whitened_svd(
            apply_operator,
            apply_transpose,
            len(weights),
            count,
            solver,
            rng,
            constants=(present_constant, future_constant),
            start=None if initial_guess is None else sqrt_measures[1][:, None] * initial_guess,
            accuracy=max(level.accuracy for level in levels),
            dtype=np.float32 if np.float32 in (present.matrix.dtype, future.matrix.dtype) else np.float64,
        )
        is_resolved = values > (3e-3 if present.nodes.dtype == np.float32 else 3e-6)
        # Each side's functions are extended from the smoothed singular vectors of the opposite side.
        opposite_images = (future.matrix @ (future_scale * right), present.matrix @ (present_scale * left))
        sides = []
        for level, images, sums, density in zip(levels, opposite_images, row_sums, densities, strict=True):
            coefficients = pair_weights * images / np.where(is_resolved, values, 1)
            extension = Extension(
                kernel=level.kernel, support=level.nodes, coefficients=coefficients, masses=weights / sums
            )
            functions = level.matrix @ coefficients / density[:, None]
            sides.append(Side(level=level, functions=functions, density=density, extension=extension, totals=density))
        return Spectrum(values=values, errors=errors, sides=tuple(sides), resolved_count=int(is_resolved.sum()))
