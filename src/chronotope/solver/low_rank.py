"""The eigenproblem of a normalised low-rank kernel, reduced to the span of its factor, with a Monte Carlo error."""

import attrs
import numpy as np

from chronotope.base.errors import ConvergenceError
from chronotope.interfaces.discretizer import Discretization, Side
from chronotope.interfaces.eigensolver import Eigensolver
from chronotope.numerics.arrays import Array, pooled_over_modes
from chronotope.numerics.compression import MAX_LOST_VARIANCE
from chronotope.numerics.eigenproblem import MIN_SIGNAL_TO_NOISE, Eigenproblem
from chronotope.numerics.low_rank_factor import Factor, inverse_of_upper
from chronotope.numerics.operators import Operator
from chronotope.numerics.tiles import kernel_matrix, product
from chronotope.solver.normalization import Scaling
from chronotope.solver.spectrum import Spectrum

PROBE_COUNT = 256
"""The number of rows of the exact operator on which the modes are checked."""


def solve_low_rank(
    level: Discretization, factor: Factor, scaling: Scaling, count: int, solver: Eigensolver, rng: np.random.Generator
) -> Spectrum:
    """Compute the leading eigenpairs of S F core Fᵀ S in an orthonormal basis of S F. S is the symmetric scaling."""
    squared_scaling = scaling.symmetric**2
    cholesky, matrix = _reduce_operator(factor, scaling, squared_scaling)
    pivot_sums: list[Array] = []

    def transfer_masses(masses: Array) -> Array:
        # The sums take a pass over all nodes, so keep them for the stationary eigenvector.
        pivot_sums.append(factor.at_pivots(masses[:, None]))
        return factor.positive(pivot_sums[0])[:, 0]

    unit_extension = scaling.build_extension(level.kernel, factor.pivots, np.ones((len(matrix), 1)), transfer_masses)
    denominators = 1 / scaling.row_factors
    stationary_vector = None
    if unit_extension.masses is not None:
        # The modes are divided by these sums, which are positive at every point and close to 1 / row_factors.
        denominators = factor.at_nodes(unit_extension.masses[:, None])[:, 0]
        stationary_vector = cholesky.T @ factor.in_features(pivot_sums[0])[:, 0]
        stationary_vector /= np.linalg.norm(stationary_vector)
    problem = Eigenproblem(
        operator=Operator.of_matrix(matrix),
        count=min(count, len(matrix) - 1 if scaling.is_markov else len(matrix)),
        accuracy=level.accuracy,
        known=stationary_vector,
    )
    pairs = solver.solve(problem, rng)
    if scaling.is_markov and pairs.values[0] > 1.001:
        raise ConvergenceError('The kernel is too narrow for a low-rank factor. Use discretizer="auto".')

    measure = squared_scaling * denominators**2
    vectors = pairs.vectors * np.sqrt(measure.sum())
    coefficients = factor.whitening @ (inverse_of_upper(cholesky.T) @ vectors)
    extension = attrs.evolve(unit_extension, coefficients=unit_extension.coefficients * coefficients)
    functions = factor.evaluate(extension)

    image_coefficients = factor.whitening @ (factor.core @ (cholesky @ vectors))
    parallel_errors, total_errors = _measure_residuals(
        factor, scaling, functions, squared_scaling * denominators, image_coefficients, rng
    )
    # The eigenvalue of a single step is the square root of the two-step eigenvalue.
    step_values = np.abs(pairs.values) ** (0.5 if scaling.is_two_step else 1) + 1e-300
    noise = attrs.evolve(problem, operator=level.matrix).noise(step_values)
    value_errors, mode_errors = _estimate_errors(factor, scaling, step_values, parallel_errors, total_errors, noise)
    denominator_error = np.sqrt(scaling.weights @ (denominators * scaling.row_factors - 1) ** 2)
    side = Side(
        level=level,
        functions=functions,
        density=measure / measure.sum() / scaling.weights,
        extension=extension,
        totals=denominators,
        misfit=np.hypot(mode_errors, denominator_error),
    )
    is_resolved = (step_values > MIN_SIGNAL_TO_NOISE * noise) & (pairs.values > 0)
    return Spectrum(
        values=pairs.values,
        errors=problem.errors(pairs) + value_errors,
        sides=(side,),
        resolved_count=int(np.sum(is_resolved)),
    )


def _reduce_operator(factor: Factor, scaling: Scaling, squared_scaling: Array) -> tuple[Array, Array]:
    """Return the lower Cholesky factor L of Fᵀ S² F, and the operator's matrix in the orthonormal basis S F L⁻ᵀ."""
    if scaling.is_two_step:
        outer_gram, inner_gram = factor.grams(squared_scaling, scaling.weights * scaling.left)
        core = factor.core @ inner_gram @ factor.core
    else:
        (outer_gram,) = factor.grams(squared_scaling)
        core = factor.core
    cholesky = np.linalg.cholesky(outer_gram)
    return cholesky, cholesky.T @ core @ cholesky


def _measure_residuals(
    factor: Factor,
    scaling: Scaling,
    functions: Array,
    masses: Array,
    image_coefficients: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Compare the factor's sums of `masses` · `functions` with the exact kernel's, on an importance sample of rows.

    `image_coefficients` are the pivot coefficients of the factor's sums. Return each mode's relative residual: its
    component parallel to the mode, and its norm.
    """
    weights = scaling.weights
    left = scaling.left
    right = scaling.right
    # Half of the probes are drawn where normalisation amplifies a point, because the factor's error is largest there.
    probabilities = (weights + weights * left * right / (weights @ (left * right))) / 2
    draws = rng.choice(len(factor.nodes), PROBE_COUNT, p=probabilities / probabilities.sum())
    indices, counts = np.unique(draws, return_counts=True)
    probes = factor.nodes[indices]
    exact_sums, row_sums = factor.exact_sums(probes, functions, masses, weights * right)
    exact_row_factors = 1 / row_sums if scaling.is_markov else left[indices]
    images = left[indices, None] * product(kernel_matrix(factor.kernel, probes, factor.pivots), image_coefficients)
    residuals = exact_sums * exact_row_factors[:, None] - images
    measure = counts * (scaling.masses / left / probabilities)[indices]
    if scaling.is_markov:
        residuals = residuals - measure @ residuals / measure.sum()
        images = images - measure @ images / measure.sum()
    squared_norms = measure @ images**2 + 1e-300
    return measure @ (residuals * images) / squared_norms, np.sqrt(measure @ residuals**2 / squared_norms)


def _estimate_errors(
    factor: Factor, scaling: Scaling, step_values: Array, parallel_errors: Array, total_errors: Array, noise: float
) -> tuple[Array, Array]:
    """Convert the relative residuals of `_measure_residuals` to the errors of the eigenvalues and of the modes."""
    parallel_residuals = pooled_over_modes(parallel_errors * step_values)
    residual_norms = pooled_over_modes(total_errors * step_values)
    mode_errors = np.minimum(residual_norms / step_values, 1)
    # The parallel residual shifts the eigenvalue to first order, the remainder shifts it to second order, and the
    # probes add a sampling error.
    step_errors = 2 * parallel_residuals + residual_norms * (2 * mode_errors + 3 * PROBE_COUNT**-0.5) + noise / 2
    if factor.nodes.windows.basis is not None:
        # The probes use the same compressed windows as the factor, so they cannot detect the error of compression.
        # That error has been measured at up to a quarter of this term.
        operator_norm = 1 if scaling.is_markov else step_values[0]
        step_errors += 2 * MAX_LOST_VARIANCE * np.sqrt(step_values * operator_norm)
    value_errors = step_errors * (2 * step_values + step_errors) if scaling.is_two_step else step_errors
    return value_errors, mode_errors
