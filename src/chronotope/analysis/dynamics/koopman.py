"""Koopman mode analysis of a decomposition, with eigenvalues from subspace identification of the field itself."""

from collections.abc import Callable

import attrs
import numpy as np

from chronotope.analysis.dynamics.eigenvalue_errors import compute_exponents
from chronotope.analysis.dynamics.koopman_eigenpairs import KoopmanEigenpairs, estimate_fixed_points
from chronotope.analysis.dynamics.rank_selection import dynamic_components, orthonormalise_series
from chronotope.analysis.dynamics.system_identification import System, identified
from chronotope.analysis.timeseries.covariance import fit_least_squares, multiply_adjoint
from chronotope.analysis.timeseries.pca import compute_prewhitened_components
from chronotope.base.errors import ChronotopeError
from chronotope.base.logs import demote_logs, get_logger
from chronotope.data.cube import Cube
from chronotope.models.basis import Basis
from chronotope.numerics import complex_packing
from chronotope.numerics.arrays import Array

logger = get_logger(__name__)

MIN_COMPONENTS = 12
"""Minimum number of the field's components to compute."""
MAX_COMPONENTS = 30
"""Maximum number of components from which the field's linear system is identified."""
MIN_SUBSPACE_FRACTION = 0.7
"""Minimum fraction of a POD pattern's energy in the prewhitened field's leading subspace. Red noise has far less."""
MIN_SQUARED_CORRELATION = 0.15
"""Minimum squared correlation at which an eigenfunction of the field can be matched with an oscillation."""
FREQUENCY_TOLERANCE = 0.1
"""Relative difference in frequency that a match allows for the bias of the delay window."""
MIN_RESOLVED_ERRORS = 3
"""Two frequencies are distinct if they differ by more than this many standard errors."""


def build_system_eigenpairs(
    system: System, basis: Basis, contiguous_counts: Array, variances: Array
) -> KoopmanEigenpairs:
    """Express the linear modes in `basis` by the eigenfunctions of `system`, in order of decreasing explained variance.

    `variances` (mode,) are the variances that the modes explain.
    """
    is_usable = contiguous_counts > 0
    modes = basis.values[0]
    functions = system.functions
    has_previous = contiguous_counts > 1
    current_means = np.roll(has_previous, -1) @ functions / has_previous.sum()
    future_means = has_previous @ functions / has_previous.sum()
    offsets = system.offsets
    if offsets is None:
        offsets = -estimate_fixed_points(system.multipliers, current_means, future_means, int(is_usable.sum()))
    norms = np.sqrt(1 + np.abs(offsets) ** 2)

    # A weak transient may correlate with a strong cycle, and a large slope may be cancelled by other eigenfunctions.
    # The smaller of the two variance estimates is robust to both.
    usable_rows = slice(None) if is_usable.all() else is_usable
    slopes, _ = fit_least_squares(functions[usable_rows], modes[usable_rows])
    covariances = multiply_adjoint(functions, modes) / is_usable.sum()
    explained = np.minimum(np.abs(covariances) ** 2 @ variances, np.abs(slopes) ** 2 @ variances)
    is_real = not np.iscomplexobj(modes)
    explained *= np.where(is_real & (system.multipliers.imag > 0), 2, 1)
    order = np.argsort(-explained, kind="stable")
    if is_real:
        order = order[system.multipliers[order].imag >= 0]
    eigenpairs = KoopmanEigenpairs(
        basis=attrs.evolve(basis, values=functions[None]),
        multipliers=system.multipliers,
        vectors=np.diag(1 / norms + 0j),
        covectors=slopes * norms[:, None],
        offsets=offsets / norms,
        errors=system.errors,
        has_rate=np.isfinite(system.errors.real),
        has_frequency=np.ones(len(norms), bool),
        misfits=system.misfits / norms,
        lag=system.delays,
    )
    return eigenpairs.select_oscillations(order)


def _count_contiguous_samples(cube: Cube) -> Array:
    """Count consecutive snapshots. If few are complete, the zeros at missing cells are treated as observation noise."""
    counts = cube.ages(per_site=False)[0]
    is_mostly_complete = 2 * np.count_nonzero(counts > 2) >= len(counts)
    return np.asarray(counts if is_mostly_complete else cube.ages_apart_from_holes())


def select_dynamic_modes(modes: Array, patterns: Array, cube: Cube, contiguous_counts: Array) -> Array:
    """Select the POD `modes` (time, mode) that are not artefacts of red noise, given their `patterns` (column, mode).

    If every mode is such an artefact, return the leading components of the prewhitened field instead.
    """
    is_complex = np.iscomplexobj(modes)
    mode_count = modes.shape[1]
    component_count = max(2 * mode_count, MIN_COMPONENTS)
    rng = np.random.default_rng(0)
    components = compute_prewhitened_components(cube, contiguous_counts, component_count, rng, is_complex)
    rows = patterns.T * np.sqrt(cube.column_weights)
    if is_complex:
        rows = complex_packing.to_complex_cells(rows.real, cube.values.shape[2])
    cosines = np.linalg.norm(rows @ components.patterns.conj(), axis=1) / np.linalg.norm(rows, axis=1)
    # If the iteration returned too few components, a mode outside their span is below its precision and is not noise.
    is_rank_deficient = components.patterns.shape[1] < component_count
    keep_mask = (cosines**2 > MIN_SUBSPACE_FRACTION) | is_rank_deficient | (not components.is_whitened)
    if not keep_mask.any():
        logger.info("Selected series=prewhitened components: all %d modes are consistent with red noise.", mode_count)
        return orthonormalise_series(components.series[:, :mode_count], contiguous_counts)
    if not keep_mask.all():
        logger.info(
            "Selected modes=%s: the others have at most %.0f%% of their energy in the prewhitened leading subspace.",
            (np.flatnonzero(keep_mask) + 1).tolist(),
            100 * MIN_SUBSPACE_FRACTION,
        )
    return np.asarray(modes[:, keep_mask])


def _match_eigenfunctions(
    eigenpairs: KoopmanEigenpairs, oscillation_series: Array, system: System
) -> tuple[Array, Array]:
    """Return the index of the eigenfunction of `system` that best matches each oscillation, and whether it is valid.

    A valid match has a compatible frequency and a sufficient correlation, and is the best in both directions.
    """
    centred = np.nan_to_num(oscillation_series - np.nanmean(oscillation_series, axis=0))
    functions = system.functions
    is_shared = np.isfinite(oscillation_series[:, 0])
    squared_norms = sum(np.einsum("t,tf,tf->f", is_shared, part, part) for part in (functions.real, functions.imag))
    norms = np.outer(np.linalg.norm(centred, axis=0), np.sqrt(squared_norms)).clip(1e-300)
    squared_correlations = (np.abs(centred.conj().T @ functions) / norms) ** 2

    angular_frequencies = eigenpairs.exponents.imag[:, None]
    system_frequencies = compute_exponents(system.multipliers).imag
    joint_errors = np.hypot(eigenpairs.exponent_errors.imag[:, None], system.errors.imag)
    tolerances = np.maximum(MIN_RESOLVED_ERRORS * joint_errors, FREQUENCY_TOLERANCE * angular_frequencies)
    has_same_sign = np.sign(eigenpairs.multipliers.imag)[:, None] == np.sign(system.multipliers.imag)
    squared_correlations *= has_same_sign & (np.abs(angular_frequencies - system_frequencies) <= tolerances)

    matches = squared_correlations.argmax(axis=1)
    indices = np.arange(len(squared_correlations))
    is_mutual = squared_correlations.argmax(axis=0)[matches] == indices
    return matches, (squared_correlations[indices, matches] > MIN_SQUARED_CORRELATION) & is_mutual


def _compute_peak_distances(eigenpairs: KoopmanEigenpairs, system: System) -> Array:
    """Return the distances (oscillation, eigenvalue) from the spectral peaks of `system`, or infinity outside them."""
    exponents = compute_exponents(system.multipliers)
    offsets = np.abs(eigenpairs.exponents.imag[:, None] - exponents.imag)
    half_widths = MIN_RESOLVED_ERRORS * eigenpairs.exponent_errors.imag[:, None] + np.abs(exponents.real)
    return np.where((exponents.imag > 0) & (offsets <= half_widths), np.hypot(offsets, system.errors.imag), np.inf)


def replace_eigenvalues_from_field(
    eigenpairs: KoopmanEigenpairs, oscillation_series: Array, cube: Cube, find_significant_peaks: Callable[[], Array]
) -> KoopmanEigenpairs:
    """Replace the eigenvalue of each oscillation by the matching one of the field's linear system, if there is one.

    The system's eigenfunctions are matched with `oscillation_series` (time, oscillation). An oscillation that is
    not coherent keeps its frequency only within a spectral peak of that system. Sampling error splits the equal real
    eigenvalues of red noise into conjugate pairs, so the peak must be resolved from 0, or else be confirmed by the
    mask (oscillation,) that `find_significant_peaks` returns.
    """
    contiguous_counts = _count_contiguous_samples(cube)
    max_count = int(np.clip(2 * len(eigenpairs.multipliers), MIN_COMPONENTS, MAX_COMPONENTS))
    try:
        with demote_logs():
            series = dynamic_components(cube, contiguous_counts, max_count, np.random.default_rng(0), is_complex=False)
            system = identified(series, contiguous_counts, follows=cube.follows)
    except ChronotopeError as error:
        logger.info("Selected eigenvalues=Galerkin: no linear system could be fitted to the field. %s", error)
        return eigenpairs
    matches, is_matched = _match_eigenfunctions(eigenpairs, oscillation_series, system)
    distances = _compute_peak_distances(eigenpairs, system)
    is_resolved = compute_exponents(system.multipliers).imag > MIN_RESOLVED_ERRORS * system.errors.imag
    has_frequency = eigenpairs.has_frequency | (is_matched & is_resolved[matches])
    has_frequency |= np.isfinite(distances[:, is_resolved]).any(axis=1)
    is_undecided = np.isfinite(distances).any(axis=1) & ~has_frequency
    if is_undecided.any():
        has_frequency |= is_undecided & find_significant_peaks()
    # The window divides a broad peak among several oscillations, and their offsets from it are errors.
    peak_distances = np.nan_to_num(distances.min(axis=1), posinf=0)
    errors = eigenpairs.exponent_errors
    errors.imag = np.where(eigenpairs.has_frequency, errors.imag, np.hypot(errors.imag, peak_distances))
    field_multipliers = system.multipliers[matches]
    field_errors = system.errors[matches]
    # The field's frequency is imprecise for a broad peak, and the Galerkin frequency is then retained.
    is_precise = (field_errors.imag <= eigenpairs.exponent_errors.imag) | (matches < system.lines)
    use_field_frequency = is_matched & is_precise
    phase_factors = np.where(use_field_frequency, field_multipliers, eigenpairs.multipliers)
    moduli = np.abs(np.where(is_matched, field_multipliers, eigenpairs.multipliers))
    errors.real = np.where(is_matched, field_errors.real, errors.real)
    errors.imag = np.where(use_field_frequency, field_errors.imag, errors.imag)
    logger.info(
        "Selected eigenvalues=DMD for %d of %d oscillations: they move with modes of the field's own DMD. The window "
        "alone made the frequencies of %d others, which are reported as 0.",
        is_matched.sum(),
        len(is_matched),
        np.count_nonzero(~has_frequency),
    )
    return attrs.evolve(
        eigenpairs,
        multipliers=phase_factors * moduli / np.abs(phase_factors).clip(1e-300),
        errors=errors,
        has_rate=is_matched,
        has_frequency=has_frequency,
    )
