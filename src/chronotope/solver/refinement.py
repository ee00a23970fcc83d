"""Adaptive refinement: solve on successively finer levels, and estimate each level's error from the previous one."""

from collections.abc import Sequence

import attrs
import numpy as np
import scipy.sparse.csgraph

from chronotope.base.errors import ChronotopeError, ConvergenceError
from chronotope.base.logs import get_logger
from chronotope.interfaces.decomposer import Stages
from chronotope.interfaces.discretizer import Discretization, Side
from chronotope.numerics.arrays import Array, invert_positive, pooled_over_modes
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.operators import Operator
from chronotope.numerics.points import Points
from chronotope.solver.connectivity import count_connected_components
from chronotope.solver.spectral_problems import SpectralProblem
from chronotope.solver.spectrum import Spectrum

logger = get_logger(__name__)

EXTRA_SAMPLED_MODES = 4
"""The number of modes that a sampled level computes beyond those requested, to stabilise the error estimate."""

MAX_RELATIVE_AMPLITUDE = 3
"""The typical relative error of a small eigenvalue, times √N. Nine fields gave 0.8 to 1.2 at N = 4,096 and 8,192."""
MAX_TYPICAL_KURTOSIS = 7
"""The number of nodes over the number that carry a mode's energy, which few modes of those fields exceed."""
RELATIVE_MODE_COUNT = 10
"""The number of leading eigenvalues whose errors must be small relative to themselves."""
MAX_RELATIVE_NODES = 16_384
"""The sample from which only the absolute tolerance counts. A larger one costs far more, and gains little."""

_EMPTY_OPERATOR = Operator.of_matrix(np.empty((0, 0)))


class DisconnectedGraphError(ChronotopeError):
    """The kernel graph is disconnected, so the Markov operator has more than one stationary distribution."""


def is_within_tolerance(spectrum: Spectrum, tolerance: float, count: int, problem: SpectralProblem) -> bool:
    """Return whether the errors of the leading `count` values meet `tolerance`.

    For a Markov operator, each error must also be at most (1 − λ)/10. Otherwise `tolerance` is relative to λ₁.
    """
    values = spectrum.values[:count]
    max_errors = np.minimum(tolerance, (1 - values) / 10) if problem.is_markov else tolerance * values[0]
    return bool(np.all(spectrum.errors[:count] <= max_errors))


def _is_spectrum_resolved(spectrum: Spectrum, tolerance: float, count: int) -> bool:
    """Return whether the leading values' errors are within a tenth of those values, or ten times a looser `tolerance`.

    An absolute tolerance says little of an eigenvalue that is as small as it.
    """
    leading = slice(min(count, spectrum.resolved_count, RELATIVE_MODE_COUNT))
    return bool(np.all(spectrum.errors[leading] <= max(10 * tolerance, 0.1) * spectrum.values[leading]))


def refine_discretization(
    kernel: Kernel, views: Sequence[Points], problem: SpectralProblem, stages: Stages, count: int
) -> tuple[Spectrum, bool]:
    """Solve on successively finer levels. Return the last spectrum, and whether it meets the tolerance."""
    if problem.is_transfer:
        candidate_levels = stages.discretizer.levels(kernel, views[0], stages.rng())
    else:
        candidate_levels = stages.discretizer.levels_for(count, kernel, views[0], stages.rng())
    spectrum: Spectrum | None = None
    failure = ConvergenceError(
        f'{count} modes are too many for a sample of the points. Reduce n_modes, or use discretizer="exact".'
    )
    was_low_rank = False
    description = ""
    for level in candidate_levels:
        coarser = None if was_low_rank else spectrum
        levels = _discretize_views(level, views)
        is_sampled = level.is_sampled
        is_refinable = is_sampled and problem.is_markov and len(level.nodes) < MAX_RELATIVE_NODES
        level_count = _count_level_modes(level, problem, count)
        if level_count is None:
            continue
        initial_guess = None
        if coarser is not None and level.matrix.by_block:
            initial_guess = coarser.sides[-1].roughly_at(levels[-1].nodes)[:, : coarser.resolved_count]
        try:
            spectrum = _solve_level(levels, problem, stages, level_count, initial_guess)
            was_low_rank = level.factor is not None
            description = _describe_level(level, len(views[0]))
        except ConvergenceError as error:
            if not is_sampled and level.factor is None:
                raise
            logger.debug("The solve failed at %s: %s", _describe_level(level, len(views[0])), str(error))
            failure = error
            continue
        finally:
            tolerance = level.tolerance
            is_warm_start = level.is_warm_start
            # Free the matrices before the discretizer builds the next level.
            del level, levels
        if is_sampled:
            spectrum = attrs.evolve(spectrum, errors=spectrum.errors + _estimate_sampling_errors(spectrum, coarser))
        max_error = spectrum.errors[:count].max(initial=0)
        logger.debug("Solved at %s, with an estimated eigenvalue error of %.2g.", description, max_error)
        if stages.rough:
            return spectrum, True
        if is_warm_start:
            continue
        if tolerance == np.inf:
            logger.info(
                "Selected %s: this discretization needs no refinement (eigenvalue error %.2g).", description, max_error
            )
            return spectrum, True
        is_resolved = not is_refinable or _is_spectrum_resolved(spectrum, tolerance, count)
        if is_resolved and is_within_tolerance(spectrum, tolerance, count, problem):
            logger.info(
                "Selected %s: the first level whose eigenvalue error (%.2g) meets tolerance=%.2g.",
                description,
                max_error,
                tolerance,
            )
            return spectrum, True
    if spectrum is None:
        raise failure
    logger.info(
        "Selected %s: the finest level that was solved, although its eigenvalue error (%.2g) misses the tolerance.",
        description,
        spectrum.errors[:count].max(initial=0),
    )
    return spectrum, False


def _describe_level(level: Discretization, point_count: int) -> str:
    """Describe the size of `level` for the log."""
    size = f"nodes={len(level.nodes)}" if level.factor is None else f"rank={len(level.factor.pivots)}"
    return f"{size} ({level.name} discretizer, {point_count} points)"


def _discretize_views(level: Discretization, views: Sequence[Points]) -> list[Discretization]:
    """Return `level`, which discretizes the first view, followed by the other views discretized on the same nodes."""
    levels = [level]
    for view in views[1:]:
        if level.on is None:
            raise ChronotopeError(f"The {level.name!r} discretizer cannot be used for coherent sets.")
        levels.append(level.on(view))
    return levels


def _count_level_modes(level: Discretization, problem: SpectralProblem, count: int) -> int | None:
    """Return the number of modes to compute on `level`, or None if it is too coarse for `count` modes."""
    node_count = len(level.nodes)
    max_count = node_count - 1 if problem.is_markov else node_count
    level_count = min(count + EXTRA_SAMPLED_MODES if level.is_sampled else count, max_count)
    has_too_few_centres = level.centres is not None and len(level.centres) < min(2 * level_count, node_count)
    return None if level_count < count or has_too_few_centres else level_count


def _solve_level(
    levels: Sequence[Discretization], problem: SpectralProblem, stages: Stages, count: int, initial_guess: Array | None
) -> Spectrum:
    """Solve on one level. The result does not refer to the matrices, so that their memory is free for the next."""
    level = levels[0]
    # A disconnected sample may only be too small, unless the bandwidth was selected on a still smaller sample.
    is_conclusive = not level.is_sampled or level.kernel.tunable
    must_be_connected = problem.is_markov and not problem.is_transfer and is_conclusive and not stages.rough
    if must_be_connected and level.matrix.sparse is not None:
        _require_connected(scipy.sparse.csgraph.connected_components(level.matrix.sparse(), connection="strong")[0])
    try:
        spectrum = problem.solve(levels, count, stages.eigensolver, stages.rng(), initial_guess)
    except ConvergenceError:
        if must_be_connected and level.factor is None:
            _require_connected(count_connected_components(level.kernel, level.nodes))
        raise
    min_spectral_gap = 1e-5 if level.matrix.dtype == np.float32 else 1e-7
    if must_be_connected and spectrum.values[0] > 1 - min_spectral_gap:
        _require_connected(count_connected_components(level.kernel, level.nodes))
    bias = sum(side.level.error(spectrum.values, side) for side in spectrum.sides if side.level.error is not None)
    sides = tuple(_remove_matrices(side) for side in spectrum.sides)
    return attrs.evolve(spectrum, sides=sides, errors=spectrum.errors + bias)


def _remove_matrices(side: Side) -> Side:
    level = attrs.evolve(side.level, matrix=_EMPTY_OPERATOR, factor=None, error=None, on=None)
    return attrs.evolve(side, level=level)


def _require_connected(component_count: int) -> None:
    if component_count > 1:
        raise DisconnectedGraphError(
            f"At this bandwidth the kernel graph has {component_count:,} connected components, and the modes would "
            "only be their indicator functions."
        )


def _estimate_sampling_errors(spectrum: Spectrum, coarser: Spectrum | None) -> Array:
    """Estimate each eigenvalue's sampling error from its change since an independent level of half the size.

    A change is about twice the error. One change can be small by chance, so those of neighbouring modes are pooled.
    All of them can be too, so the typical sampling error λ^½ (1 − λ)/√N is added in quadrature. For a small λ
    it falls in proportion to λ, and for a mode on few nodes it rises as the root of the mode's kurtosis.
    """
    values = spectrum.values
    if coarser is None or len(coarser.values) != len(values):
        return np.full(len(values), np.inf)
    changes = np.abs(values - coarser.values)
    # An operator that is not Markov has no eigenvalue of 1, so twice its largest eigenvalue replaces that.
    upper_bound = 1.0 if spectrum.sides[0].extension.is_markov else 2 * values[0]
    side = spectrum.sides[0]
    energies = (side.level.nodes.weights * side.density)[:, None] * np.square(side.functions, dtype=float)
    kurtoses = len(energies) * np.square(energies).sum(axis=0) * invert_positive(np.square(energies.sum(axis=0)))
    fractions = np.abs(values) / upper_bound
    amplitudes = np.sqrt(fractions * np.maximum(kurtoses / MAX_TYPICAL_KURTOSIS, 1))
    # A sample is small only if the data have few distinct points, so it is no less accurate than one of typical size.
    sample_size = max(len(energies), 4096)
    # Sampling turns an eigenvalue of 0 into one of about 1/N, whose change must not be pooled as a relative one.
    amplitudes = np.minimum(amplitudes, np.hypot(MAX_RELATIVE_AMPLITUDE * fractions, sample_size**-0.5))
    scales = amplitudes * np.abs(upper_bound - values) + 1e-12 * upper_bound
    pooled_changes = pooled_over_modes(changes / scales) * scales
    typical_errors = scales / np.sqrt(sample_size)
    return np.asarray(np.maximum(0.6 * changes, 1.3 * np.hypot(pooled_changes, typical_errors)))
