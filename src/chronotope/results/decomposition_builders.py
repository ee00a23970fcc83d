"""The functions that build a `Decomposition` from a solved eigenproblem, as the last step of a decomposer."""

from typing import NamedTuple

import attrs
import numpy as np

from chronotope.analysis.dynamics.state_estimator import Control
from chronotope.analysis.dynamics.system_identification import System
from chronotope.base.errors import ChronotopeError, warn
from chronotope.data.cube import Cube
from chronotope.data.inputs import Inputs
from chronotope.interfaces.decomposer import Stages
from chronotope.models import dask_sampling
from chronotope.models.basis import Basis
from chronotope.models.expansion import PointwiseExpansion, SeparableExpansion
from chronotope.models.kernel_map import KernelMap
from chronotope.models.normalization import NormalForm, find_peak_rows, normalise_modes
from chronotope.models.out_of_sample import KernelModel, LinearModel, compute_window_energies
from chronotope.models.prepared_field import Prepared
from chronotope.models.waveforms import compute_cube_statistics, compute_pool_statistics
from chronotope.numerics import complex_packing
from chronotope.numerics.arrays import Array, Facts, is_lazy
from chronotope.numerics.hankel import Trajectory
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.windows import compute_window_sums
from chronotope.results.decomposition import Decomposition
from chronotope.results.oscillation_builders import build_oscillations
from chronotope.results.oscillations import Oscillations
from chronotope.solver.driver import COMMON_DIAGNOSTICS, Solution
from chronotope.solver.localization import estimate_active_fraction

MIN_PARTICIPATION = 0.02
"""The participation ratio, relative to that of the field, below which a mode is reported as localised."""


class _NormalisedModes(NamedTuple):
    """Normalised modes, with the expansion of the field in them."""

    normalisation: NormalForm
    basis: Basis
    expansion: PointwiseExpansion | SeparableExpansion
    variance_fractions: Array


def _build_decomposition(
    prepared: Prepared,
    modes: _NormalisedModes,
    model: KernelModel | LinearModel,
    kernel: Kernel | None,
    eigenvalues: Array,
    diagnostics: Facts,
    stages: Stages,
) -> Decomposition:
    return Decomposition(
        record=stages.record(),
        layout=prepared.layout,
        cube=prepared.cube,
        basis=modes.basis,
        model=model,
        expansion=modes.expansion,
        kernel=kernel,
        values=eigenvalues,
        explained=modes.variance_fractions,
        dual_scales=modes.normalisation.dual_scales,
        facts=prepared.facts() | diagnostics | {"participation": modes.normalisation.participation},
    )


def _build_kernel_decomposition(
    prepared: Prepared, modes: _NormalisedModes, model: KernelModel, solution: Solution, stages: Stages
) -> Decomposition:
    """Build the result of a kernel method, and warn about localised modes."""
    threshold = MIN_PARTICIPATION * estimate_active_fraction(prepared.points)
    participation = np.minimum(modes.normalisation.participation, modes.normalisation.centred_participation)
    localised_modes = np.flatnonzero(participation < threshold) + 1
    if len(localised_modes):
        warn(
            f"The modes {localised_modes.tolist()} have a participation under {threshold:.2g}, or are nearly constant: "
            "each marks a few points, such as a rare event. A wider bandwidth may delocalise them."
        )
    return _build_decomposition(prepared, modes, model, solution.kernel, solution.values, solution.diagnostics, stages)


def _build_kernel_model(prepared: Prepared, solution: Solution, normalisation: NormalForm) -> KernelModel:
    functions = KernelMap.from_functions(
        solution.functions[0], prepared.points, normalisation.matrix, normalisation.offsets
    )
    return KernelModel(view=prepared.view, functions=functions)


def pointwise_result(prepared: Prepared, solution: Solution, stages: Stages) -> Decomposition:
    """Build the result of a kernel method whose modes are functions of time and site, such as VSA.

    Parameters
    ----------
    prepared
        The field, embedded with one point for each time and site.
    solution
        The eigenpairs from `solve_kernel`. The eigenfunctions are normalised in place.
    stages
        The components and the seed of the run, which the result records.

    Returns
    -------
    Decomposition
        The modes, with their waveforms.
    """
    points = prepared.points
    weights = points.weights
    (functions,) = solution.functions
    values = functions.values

    field = prepared.newest_values()
    anomalies = field - weights @ field
    variance = float(weights @ np.square(anomalies).sum(axis=1))
    normalisation = normalise_modes(
        values,
        weights,
        functions.density,
        markov=functions.extension.is_markov,
        reference=anomalies[:, 0] / np.sqrt(variance),
        energies=points.energies,
    )

    cube = prepared.cube
    dual_scales = normalisation.dual_scales
    neighbours = prepared.view.embedding.get_neighbours()
    model = _build_kernel_model(prepared, solution, normalisation)
    if points.windows.tracks.is_pool:
        statistics = compute_pool_statistics(points, values, functions.density, dual_scales, cube.variance**0.5)
        basis = _build_lazy_basis(model, functions.log_density, cube)
    else:
        basis = Basis.from_points(points, values, functions.density)
        statistics = compute_cube_statistics(cube, prepared.view, basis, dual_scales, neighbours)
        if is_lazy(cube.values):
            basis = dask_sampling.chunk_basis(basis, cube)

    expansion = PointwiseExpansion.from_statistics(statistics, prepared.view.offsets, neighbours)
    modes = _NormalisedModes(normalisation, basis, expansion, statistics.variance_fractions)
    solution = attrs.evolve(
        solution, diagnostics=solution.diagnostics | {"linear_fraction": statistics.linear_fractions}
    )
    return _build_kernel_decomposition(prepared, modes, model, solution, stages)


def _build_lazy_basis(model: KernelModel, log_density: Array | None, cube: Cube) -> Basis:
    """Evaluate the modes and their density lazily on a chunked `cube`, by the Nyström extension.

    `log_density` holds the extension coefficients of the log density, which is evaluated as one more function.
    """
    if log_density is None:
        raise ChronotopeError(
            "A chunked field is solved on landmarks, which cannot resolve this kernel or were not chosen. "
            'Use discretizer="auto" with a wider bandwidth, or load the field into memory.'
        )
    extension = model.functions.extension
    extension = attrs.evolve(extension, coefficients=np.column_stack([extension.coefficients, log_density]))
    augmented_model = attrs.evolve(model, functions=attrs.evolve(model.functions, extension=extension))
    basis, _ = augmented_model.evaluate(cube)
    return attrs.evolve(basis, values=basis.values[..., :-1], density=np.exp(basis.values[..., -1]))


def _normalise_real_modes(prepared: Prepared, values: Array, density: Array, is_markov: bool) -> _NormalisedModes:
    """Normalise the temporal functions `values` (point, mode) in place, and project the windows on them."""
    points = prepared.points
    cube = prepared.cube
    reference = cube.spatial_means[points.time] / np.sqrt(cube.variance)
    energies = compute_window_sums(cube.energies, points.windows.delays, points.windows.stride)[points.time]
    normalisation = normalise_modes(
        values, points.weights, density, markov=is_markov, reference=reference, energies=energies
    )
    basis = Basis.from_points(points, values, density)

    mode_count = values.shape[1]
    functions = basis.values[0] / len(points)
    # With uniform density and weights, each function is its own dual, and the mean window is not needed.
    has_duals = is_markov or np.ptp(density) > 0 or np.ptp(points.weights) > 0
    if has_duals:
        measure = np.zeros((len(functions), 1))
        measure[points.time, 0] = points.weights * density
        # One pass over the data projects on the modes, on their duals, and on the constant function.
        functions = np.hstack(
            [functions, basis.values[0] * measure * normalisation.dual_scales, measure / measure.sum()]
        )
    projections = Trajectory(cube.snapshots, basis.delays, basis.stride).project(functions)

    mode_energies = np.einsum("lck,c->k", np.square(projections[..., :mode_count], dtype=float), cube.column_weights)
    variance_fractions = mode_energies / basis.delays / compute_window_energies(cube, basis)[points.time].mean()
    patterns = projections[..., mode_count:-1].copy() if has_duals else projections
    # The mean window is zero unless the kernel is Markov.
    expansion = SeparableExpansion(patterns=patterns, mean=projections[..., -1:] * is_markov)
    return _NormalisedModes(normalisation, basis, expansion, variance_fractions)


def _normalise_complex_modes(prepared: Prepared, functions: Array) -> _NormalisedModes:
    """Normalise the orthogonal `functions` (point, mode) of a complex field, and project the field on them.

    The phase of each mode makes the largest entry of its pattern real and positive.
    """
    cube = prepared.cube
    points = prepared.points
    channels = prepared.layout.channels
    functions = functions / np.sqrt(np.mean(np.abs(functions) ** 2, axis=0))
    duals = Basis.from_points(points, functions.conj() / len(points)).values[0]
    patterns = complex_packing.to_complex_cells(Trajectory(cube.snapshots).project(duals)[0].T, channels)
    patterns = complex_packing.to_site_pairs(patterns, channels).T

    mode_count = patterns.shape[1]
    peaks = patterns[find_peak_rows(patterns), np.arange(mode_count)]
    phase_factors = np.exp(1j * np.angle(peaks)).astype(patterns.dtype)
    patterns = patterns / phase_factors

    normalisation = NormalForm(
        matrix=np.diag(phase_factors),
        offsets=np.zeros(mode_count),
        dual_scales=np.ones(mode_count),
        participation=1 / np.mean(np.abs(functions) ** 4, axis=0),
        centred_participation=np.ones(mode_count),
    )
    basis = Basis.from_points(points, functions * phase_factors)
    expansion = SeparableExpansion(patterns=patterns[None], mean=np.zeros((1, len(patterns), 1), cube.values.dtype))
    variance_fractions = cube.column_weights @ np.abs(patterns) ** 2 / (2 * cube.energies[points.time].mean())
    return _NormalisedModes(normalisation, basis, expansion, variance_fractions)


def separable_result(prepared: Prepared, solution: Solution, stages: Stages) -> Decomposition:
    """Build the result of a kernel method whose modes are time series with spatial patterns, such as NLSA.

    Parameters
    ----------
    prepared
        The field, embedded with one point for each time.
    solution
        The eigenpairs from `solve_kernel`. The eigenfunctions are normalised in place.
    stages
        The components and the seed of the run, which the result records.

    Returns
    -------
    Decomposition
        The modes, with their spatial patterns.
    """
    (functions,) = solution.functions
    modes = _normalise_real_modes(prepared, functions.values, functions.density, functions.extension.is_markov)
    model = _build_kernel_model(prepared, solution, modes.normalisation)
    return _build_kernel_decomposition(prepared, modes, model, solution, stages)


def linear_result(prepared: Prepared, values: Array, functions: Array, errors: Array, stages: Stages) -> Decomposition:
    """Build the result of a linear method, such as POD or MSSA, from the eigenpairs of the windows' covariance.

    Parameters
    ----------
    prepared
        The field, embedded with one point for each time.
    values
        The eigenvalues, shaped (mode,).
    functions
        The eigenfunctions, shaped (point, mode). For a real field they are normalised in place.
    errors
        The error of each eigenvalue, shaped (mode,).
    stages
        The components and the seed of the run, which the result records.

    Returns
    -------
    Decomposition
        The modes, with their spatial patterns.
    """
    cube = prepared.cube
    if prepared.layout.is_complex:
        modes = _normalise_complex_modes(prepared, functions)
    else:
        modes = _normalise_real_modes(prepared, functions, np.ones(len(functions)), is_markov=False)
    assert isinstance(modes.expansion, SeparableExpansion)
    columns_per_value = 2 if prepared.layout.is_complex else 1
    patterns = modes.expansion.patterns
    filter_scales = columns_per_value * cube.column_weights[:, None] / (modes.basis.delays * values)
    model = LinearModel(
        view=prepared.view,
        filters=(patterns.conj() * filter_scales).astype(patterns.dtype),
        most_energy=float(compute_window_energies(cube, modes.basis)[prepared.points.time].max()),
    )
    diagnostics = dict.fromkeys(COMMON_DIAGNOSTICS) | {"eigenvalue_error": errors}
    return _build_decomposition(prepared, modes, model, None, values, diagnostics, stages)


def system_result(
    prepared: Prepared, series: Array, system: System, count: int, stages: Stages, inputs: Inputs | None = None
) -> Oscillations:
    """Build the result of DMD from a fitted linear system.

    Parameters
    ----------
    prepared
        The field, embedded with one point for each time.
    series
        The uncorrelated components to which `system` was fitted, shaped (time, series).
    system
        The eigenpairs of the linear system, from `identified`.
    count
        The number of oscillations to keep, from the strongest down.
    stages
        The components and the seed of the run, which the result records.
    inputs
        The inputs with which `identify_controlled_system` fitted `system`, if it did.

    Returns
    -------
    Oscillations
        The frequencies, growth rates and patterns of the oscillations.
    """
    component_count = series.shape[1]
    errors = np.full(component_count, np.nan)
    components = linear_result(prepared, np.ones(component_count), series[prepared.points.time], errors, stages)
    components = attrs.evolve(components, values=components._variance_fractions * prepared.cube.variance)
    oscillations = build_oscillations(components, system, component_count, count)
    if inputs is None:
        return oscillations
    return attrs.evolve(
        oscillations, control=Control.fit(inputs, prepared.cube, prepared.layout, oscillations._eigenpairs)
    )
