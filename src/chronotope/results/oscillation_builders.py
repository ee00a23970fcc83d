"""The functions that build `Oscillations` from a linear system, or from the modes of another method."""

import attrs
import numpy as np

from chronotope.analysis.dynamics.galerkin import compute_galerkin_eigenpairs
from chronotope.analysis.dynamics.koopman import (
    build_system_eigenpairs,
    replace_eigenvalues_from_field,
    select_dynamic_modes,
)
from chronotope.analysis.dynamics.rank_one_modes import compute_leading_series, compute_oscillation_factors
from chronotope.analysis.dynamics.system_identification import System, identified
from chronotope.analysis.significance import red_noise
from chronotope.base.logs import demote_logs, get_logger
from chronotope.data.cube import Cube
from chronotope.data.layout import Layout
from chronotope.models.expansion import SeparableExpansion
from chronotope.numerics.arrays import is_lazy
from chronotope.results.field_modes import FieldModes
from chronotope.results.oscillations import Oscillations

logger = get_logger(__name__)


def build_oscillations(
    decomposition: FieldModes, system: System, component_count: int, max_count: int | None = None
) -> Oscillations:
    """Build the `max_count` strongest oscillations of `system`, which was fitted to `component_count` series.

    The oscillations reconstruct the field through the modes of `decomposition`.
    """
    cube = decomposition._cube
    contiguous_counts = cube.ages(per_site=False)[0]
    eigenpairs = build_system_eigenpairs(
        system, decomposition._basis, contiguous_counts, decomposition._variance_fractions
    )
    eigenpairs = eigenpairs.select_oscillations(np.arange(len(eigenpairs.multipliers))[:max_count])
    factors = compute_oscillation_factors(eigenpairs, decomposition._expansion, cube, decomposition._layout.is_complex)
    metadata = {
        "algorithm": system.algorithm,
        "components": component_count,
        "states": len(system.multipliers),
        "delays": system.delays,
        "dynamics": "forced" if system.is_forced else "free",
    }
    return Oscillations(
        record=decomposition._record,
        decomposition=decomposition,
        shift=eigenpairs.scale_functions(factors.phase_factors),
        facts=metadata,
    )


def _undo_rescaling(cube: Cube, layout: Layout) -> Cube:
    """Return `cube` without any nonlinear rescaling, which would bias growth rates."""
    if not any(layout.rescalings):
        return cube
    anomalies = layout.restored(cube.loaded().with_gaps(), layout.timeline.times, baseline=False)
    values = np.nan_to_num(anomalies / layout.site_scales).astype(cube.values.dtype)
    variance = np.mean(np.square(values, dtype=float), axis=0).ravel() @ cube.column_weights
    return attrs.evolve(cube, values=values, variance=float(variance))


def find_oscillations(decomposition: FieldModes) -> Oscillations:
    """Find the Koopman eigenpairs in the span of the modes of `decomposition`.

    Linear modes without delays are passed to system identification. Other modes use a Galerkin projection of the shift
    operator.
    """
    if is_lazy(decomposition._basis.values):
        decomposition = decomposition.compute()
    decomposition = attrs.evolve(decomposition, is_centred=False)
    basis = decomposition._basis
    cube = decomposition._cube
    expansion = decomposition._expansion
    timeline = decomposition._layout.timeline

    if decomposition._kernel is None and basis.span == 1 and isinstance(expansion, SeparableExpansion):
        times = None if timeline.has_even_steps else timeline.elapsed_steps
        contiguous_counts = (cube if times is None else attrs.evolve(cube, follows=times > 0)).ages(per_site=False)[0]
        modes = basis.values[0]
        modes = modes.astype(np.result_type(modes, float))
        series = select_dynamic_modes(modes, expansion.patterns[0], cube, contiguous_counts)
        with demote_logs():
            system = identified(series, contiguous_counts, follows=cube.follows, times=times)
        logger.info("Selected eigenvalues=%s DMD of %d modes: they are linear.", system.algorithm, series.shape[1])
        return build_oscillations(decomposition, system, series.shape[1])

    timeline.require_even_steps(f"koopman() of {decomposition._record.method!r}")
    eigenpairs = compute_galerkin_eigenpairs(basis, cube.run_contiguous_counts, decomposition._eigenvalues)
    factors = compute_oscillation_factors(eigenpairs, expansion, cube, is_complex=False)
    # An eigenfunction of the field is one series, so it is matched with the part that VSA's sites share.
    series = factors.series[0] if isinstance(expansion, SeparableExpansion) else compute_leading_series(eigenpairs)
    eigenpairs = replace_eigenvalues_from_field(
        eigenpairs,
        series,
        _undo_rescaling(cube, decomposition._layout),
        lambda: red_noise.find_significant_peaks(
            cube, factors.compute_weighted_series(cube.column_weights), eigenpairs.exponents.imag / (2 * np.pi)
        ),
    ).scale_functions(factors.phase_factors)
    return Oscillations(record=decomposition._record, decomposition=decomposition, shift=eigenpairs)
