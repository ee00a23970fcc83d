"""Bandwidth selection by split-sample validation.

Trials at doubling bandwidths score whether the leading modes are delocalised and are reproduced on an independent
sample. The selection is a continuous function of the scores, so their sampling error changes it little.
"""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from chronotope.base import defaults, settings
from chronotope.base.errors import ChronotopeError, ConvergenceError
from chronotope.base.logs import get_logger
from chronotope.base.runtime import parallel, tracked
from chronotope.interfaces.discretizer import Discretization
from chronotope.numerics.arrays import Array
from chronotope.numerics.compression import compressed
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.numerics.stratified_sampling import Strata, stratified
from chronotope.numerics.tiles import kernel_matrix, self_similarities
from chronotope.solver.localization import estimate_active_fraction, estimate_static_fraction, is_intermittent
from chronotope.solver.spectral_problems import SpectralProblem
from chronotope.solver.spectrum import Spectrum

logger = get_logger(__name__)

MIN_POINTS = 16
"""The number of points below which no trials are run."""
FALLBACK_FACTOR = 4.0
"""The factor on the initial bandwidth if there are too few points for trials."""
SAMPLE_SIZE = 2048
"""The number of points in each of the two trial samples."""
MIN_NEIGHBOURS = 8
"""The number of neighbours that the median point needs for a sample to resolve the kernel, and be worth solving on."""
MIN_NEIGHBOURS_IF_NUMEROUS = 32
"""The same limit if there are too many points for an exact solve, so that a few thousand landmarks must suffice."""
MARGIN_IF_NUMEROUS = 0.75
"""The octaves by which the first trial then exceeds that limit. At the limit, the solve needs many more landmarks."""
EXPONENT_STEP = 0.25
"""The resolution of the bandwidth in octaves. It prevents rounding errors in the scores from changing the result."""
OCTAVES_PER_DEFICIT = 20
"""The widening for a trial's relative score deficit. A sampling error of 0.02 in a score is then 0.4 octaves."""
MAX_SCORE = 0.98
"""The upper bound of a score. The remaining deficit is within the sampling error."""
LINEAR_EIGENVALUE = 0.2
"""The λ₁ below which the modes approach those of linear PCA. The score's bound then falls by 3.4% as λ₁ halves."""
MIN_EIGENVALUE = 0.005
"""The λ₁ below which a wider kernel no longer changes the modes."""
TRIAL_MODE_COUNT = 20
"""The number of modes that are scored. It is fixed, so that the bandwidth does not depend on `n_modes`."""
MIN_PARTICIPATION = 0.05
"""The participation ratio that a trial mode needs. It is well above that of a spike, to allow for sampling error."""
MAX_INTERMITTENT_EIGENVALUE = 0.25
"""The largest λ₁ for a field that is mostly at rest.

A narrower kernel disconnects each passing structure from the rest state and from its own other phases. Ten modes then
leave a residual of 0.4 for a vortex or for solitons, against 0.3 at this limit.
"""
MAX_STATIC_FRACTION = 0.15
"""The fraction of a leading trial mode's variance that may be constant in time. A sample's estimate errs by a third."""
MIN_PAIRS_PER_SET = 20
"""The number of particle pairs over which a singular function must be spread to count as a coherent set."""
MIN_REPRODUCED_FRACTION = 0.95
"""The fraction of the trial modes' energy that must lie in the span of the other sample's modes."""
MIN_REPRODUCED_FRACTION_FOR_SETS = 0.75
"""The same limit for coherent sets. It is lower, because all but the first few singular functions are noise."""
MIN_USABLE_SCORE = 0.02
"""The score below which every mode is a spike."""
MIN_SPECTRAL_GAP = 3e-5
"""The minimum of 1 − λ₁. Below it, the sample is disconnected, or rounding alone would exceed the tolerance."""
MAX_DOUBLINGS = 24
"""The limit of the search. Heavy tails give localised modes at every bandwidth, so the search needs one."""
OUTLIER_ADVICE = (
    "Some points lie far from all the others. Look for outliers, or for fill values that should be NaN. If the data "
    'have a heavy tail, give rescale="rank" (--rescale).'
)


class BandwidthChoice(NamedTuple):
    """The result of bandwidth selection."""

    factor: float
    """The factor by which to multiply the fitted kernel's bandwidth."""
    reason: str
    """The explanation for the log."""


@attrs.frozen
class _BandwidthTrial:
    """The evaluation of one candidate bandwidth."""

    score: float
    """A number from 0 to `max_score`, which it equals if the modes meet every criterion."""
    max_score: float = MAX_SCORE
    """The upper bound of the score at this bandwidth and at any wider one."""
    first_eigenvalue: float = 1.0
    is_connected: bool | None = None
    """Whether the kernel graph is connected on both samples, or None if no modes were computed."""

    def has_reached(self, score: float) -> bool:
        """Return whether the kernel graph is connected and the trial's score is at least `score`."""
        return bool(self.is_connected) and self.score >= score


def _draw_trial_sample(kernel: Kernel, points: Points, sample_index: int, rng: np.random.Generator) -> Strata:
    """Draw trial sample 0 or 1: a stratified sample of many `points`, or one random half of few."""
    if len(points) > 2 * SAMPLE_SIZE:
        return stratified(kernel, points, SAMPLE_SIZE, rng)
    halves = np.array_split(np.random.default_rng(0).permutation(len(points)), 2)
    members = np.sort(halves[sample_index])
    # Each member represents itself and one other point, which the next point on its track resembles.
    successors = np.minimum(members + 1, len(points) - 1)
    twins = np.where(rng.random(len(members)) < 0.5, members, successors)
    weights = points.weights[members]
    return Strata(members=members, twins=twins, weights=weights / weights.sum())


def _solve_trial_samples(
    kernels: Sequence[Kernel], views: Sequence[Points], problem: SpectralProblem, count: int
) -> list[Spectrum]:
    """Solve `problem` on two samples. Their seeds are fixed, so that the bandwidth depends only on the data."""
    seeds = (0, 1)
    rngs = [np.random.default_rng(seed) for seed in seeds]
    samples = list(parallel(lambda seed: _draw_trial_sample(kernels[0], views[0], seed, rngs[seed]), seeds))
    if min(len(sample.members) for sample in samples) < 2:
        raise ConvergenceError("The trial sample has fewer than two distinct points.")
    # Prepare the samples serially, because a kernel may cache the points that it prepares, with their rounding errors.
    prepared_nodes = [
        [sample.prepare_nodes(kernel, view) for kernel, view in zip(kernels, views, strict=True)] for sample in samples
    ]

    def solve_sample(seed: int) -> Spectrum:
        levels = []
        for kernel, view, nodes in zip(kernels, views, prepared_nodes[seed], strict=True):
            matrix = samples[seed].build_operator(kernel, view, nodes, stored=True)
            # In float64, the solver would fail on eigenvalues near 1e-10, which say nothing about the bandwidth.
            matrix = attrs.evolve(matrix, dtype=np.dtype(np.float32))
            levels.append(Discretization(name="trial", kernel=kernel, nodes=nodes, matrix=matrix, accuracy=2e-2))
        solver = settings.resolve_component("eigensolver", defaults.TRIAL_EIGENSOLVER)
        return problem.solve(levels, min(count, len(levels[-1].nodes) - 1), solver, rngs[seed])

    return list(parallel(solve_sample, seeds))


def _compute_reproduced_fraction(first: Spectrum, second: Spectrum, count: int) -> float:
    """Compute the fraction of each of `count` modes of `first` in the span of those of `second`, averaged by λ²."""
    reference = second.sides[0]
    extended_modes = first.sides[0].roughly_at(reference.level.nodes)[:, :count]
    measure = reference.level.nodes.weights * reference.density
    overlaps = (reference.functions[:, : second.resolved_count].T * measure) @ extended_modes
    fractions = np.square(overlaps).sum(axis=0) / np.maximum(measure @ extended_modes**2, 1e-300)
    return float(np.average(fractions, weights=first.values[:count] ** 2))


def _compute_participation_ratios(functions: Array, weights: Array) -> Array:
    """Compute (Σρφ²)²/Σρφ⁴ for each function. The mean is removed first, so that an offset cannot hide a spike."""
    squares = np.square(functions - weights @ functions, dtype=float)
    return np.asarray((weights @ squares) ** 2 / np.maximum(weights @ squares**2, 1e-300))


def _find_min_exponent(kernel: Kernel, points: Points) -> float:
    """Find the smallest log₂ factor on the bandwidth at which the median point has enough neighbours in a sample."""
    if not kernel.nonnegative or len(points) < 512:
        return -MAX_DOUBLINGS
    rng = np.random.default_rng(0)
    probes = points.random(128, rng)
    sample = points.random(SAMPLE_SIZE, rng)
    min_neighbours = MIN_NEIGHBOURS_IF_NUMEROUS if points.numerous else MIN_NEIGHBOURS
    min_density = min_neighbours / min(SAMPLE_SIZE, len(points) / 2)

    def is_resolved(exponent: float) -> bool:
        approximation = kernel.wider(2**exponent).rough()
        rows = approximation.prepare(probes)
        columns = approximation.prepare(sample)
        densities = kernel_matrix(approximation, rows, columns) @ columns.weights
        return bool(np.mean(densities > min_density * self_similarities(approximation, rows)) >= 0.5)

    exponents = np.arange(-MAX_DOUBLINGS, MAX_DOUBLINGS, EXPONENT_STEP).tolist()
    index = bisect.bisect_left(exponents, True, hi=len(exponents) - 1, key=is_resolved)
    return float(exponents[index]) + (MARGIN_IF_NUMEROUS if points.numerous else 0)


def _score_bandwidth(kernels: Sequence[Kernel], views: Sequence[Points], problem: SpectralProblem) -> _BandwidthTrial:
    """Score one bandwidth, as the product of a factor of at most 1 for each criterion."""
    points = views[0]
    count = int(np.clip(len(points) // 32, 1, TRIAL_MODE_COUNT))
    try:
        spectra = _solve_trial_samples(kernels, views, problem, count + count // 2)
    except ConvergenceError:
        return _BandwidthTrial(score=0.0)
    first, second = spectra
    count = min(count, first.resolved_count, second.resolved_count)
    if count == 0:
        return _BandwidthTrial(score=0.0, first_eigenvalue=0.0)
    values = first.values[:count] / (1 if problem.is_markov else first.values[0])
    min_reproduced = MIN_REPRODUCED_FRACTION_FOR_SETS if problem.is_transfer else MIN_REPRODUCED_FRACTION
    score = min(_compute_reproduced_fraction(first, second, count) / min_reproduced, 1)
    score *= _score_participation(spectra, values, points, problem)
    is_diffusion = problem.is_markov and not problem.is_transfer
    if is_diffusion and is_intermittent(points):
        score *= min(MAX_INTERMITTENT_EIGENVALUE / values[0], 1) ** 0.5
    if problem.avoids_static_modes:
        static_fraction = estimate_static_fraction(first, points)
        score *= min(MAX_STATIC_FRACTION / max(static_fraction, 1e-9), 1) ** 0.25
    is_connected = not is_diffusion or all(1 - spectrum.values[0] > MIN_SPECTRAL_GAP for spectrum in spectra)
    # Without Markov normalisation, the first eigenfunction is the counterpart of the constant one.
    first_eigenvalue = float(values[0 if problem.is_markov else min(1, count - 1)])
    max_score = MAX_SCORE * min(first_eigenvalue / LINEAR_EIGENVALUE, 1) ** 0.05
    return _BandwidthTrial(
        score=min(float(score), max_score),
        max_score=max_score,
        first_eigenvalue=first_eigenvalue,
        is_connected=is_connected,
    )


def _score_participation(spectra: Sequence[Spectrum], values: Array, points: Points, problem: SpectralProblem) -> float:
    """Return 1 if the modes of the eigenvalues `values` are delocalised in all `spectra`, and less for each spike."""
    count = len(values)
    sides = [spectrum.sides[0] for spectrum in spectra]
    ratios = [_compute_participation_ratios(side.functions[:, :count], side.level.nodes.weights) for side in sides]
    participation = np.min(ratios, axis=0)
    if problem.is_transfer:
        # A coherent set may be small, but a few isolated pairs are perfectly coherent only because they are isolated.
        min_participation = np.clip(MIN_PAIRS_PER_SET / len(points), 0.002, MIN_PARTICIPATION)
        scores = np.where(values < values[0] / 2, 1, participation / min_participation)
    else:
        scores = participation / (MIN_PARTICIPATION * estimate_active_fraction(points))
    # The leading modes have the largest weights, because every user sees them.
    return float(np.average(np.minimum(scores, 1), weights=1 / np.arange(3, count + 3)))


def select_bandwidth(kernel: Kernel, views: Sequence[Points], problem: SpectralProblem) -> BandwidthChoice:
    """Select the factor by which to multiply the bandwidth of a fitted `kernel`, to solve `problem` on `views`."""
    if len(views[0]) < MIN_POINTS:
        return BandwidthChoice(FALLBACK_FACTOR, f"{len(views[0])} points are too few for trials (minimum {MIN_POINTS})")
    views = [compressed(view) for view in views]
    calibrated_kernels = [kernel.calibrate(view, 2 * SAMPLE_SIZE, np.random.default_rng(0)) for view in views]
    # The keys are exponents: a trial's bandwidth is the initial one times 2**exponent.
    trials: dict[float, _BandwidthTrial] = {}

    def run_trial(exponent: float) -> _BandwidthTrial:
        kernels = [calibrated.wider(2**exponent) for calibrated in calibrated_kernels]
        trials[exponent] = _score_bandwidth(kernels, views, problem)
        logger.debug("Trial at %.3g times the initial bandwidth: %s.", 2**exponent, trials[exponent])
        return trials[exponent]

    min_exponent = _find_min_exponent(calibrated_kernels[0], views[0])
    first_exponent = max(min_exponent, 0)
    # Evenly seeded particles have the same slope at every small scale, so only their initial value may be too wide.
    if not problem.is_transfer:
        min_exponent = first_exponent
    for doubling_count in tracked(range(MAX_DOUBLINGS), "Choosing the bandwidth"):
        widest = run_trial(first_exponent + doubling_count)
        is_best_found = any(trial.has_reached(widest.max_score) for trial in trials.values())
        if is_best_found or widest.first_eigenvalue < MIN_EIGENVALUE:
            break
    narrowest = trials[first_exponent]
    while narrowest.has_reached(narrowest.max_score) and min(trials) - 1 >= min_exponent:
        narrowest = run_trial(min(trials) - 1)
    # Add a trial at the nearest midpoint between two doublings that is below the provisional selection.
    midpoint = first_exponent + math.ceil(_select_exponent(trials) - first_exponent - 0.5) - 0.5
    if midpoint >= min_exponent and not views[0].numerous:
        run_trial(midpoint)
    exponent = EXPONENT_STEP * round(_select_exponent(trials) / EXPONENT_STEP)
    scores = ", ".join(f"{trials[key].score:.2f} at {2**key:.3g}" for key in sorted(trials))
    reason = f"the trial scores for delocalised, reproducible modes were {scores} times that estimate"
    return BandwidthChoice(float(2**exponent), reason)


def _select_exponent(trials: Mapping[float, _BandwidthTrial]) -> float:
    """Select an exponent by `minimise_penalised_exponent`, or the largest one if no trial has usable modes.

    Connected trials are preferred, unless connecting a few outliers lowers the score by much. The final solve then
    reports the outliers.
    """
    best_score = max(trial.score for trial in trials.values())
    if best_score < MIN_USABLE_SCORE:
        if any(trial.is_connected is False for trial in trials.values()):
            raise ChronotopeError(
                f"Bandwidth selection failed: at all {len(trials)} candidate bandwidths, the kernel graph is "
                f"disconnected or the eigenvectors are localised. {OUTLIER_ADVICE}"
            )
        return max(trials)
    scores = {exponent: trial.score for exponent, trial in trials.items() if trial.is_connected}
    if max(scores.values(), default=0) < 0.8 * best_score:
        scores = {exponent: trial.score for exponent, trial in trials.items()}
    return minimise_penalised_exponent(scores)


def minimise_penalised_exponent(scores: Mapping[float, float]) -> float:
    """Return the minimum of exponent + `OCTAVES_PER_DEFICIT` × (best score / score − 1) over `scores`.

    The result is the minimum itself, which is continuous in the scores, and not the minimiser, which would jump where
    they are nearly equal. It lies between the smallest exponent and the first one with the best score.
    """
    best_score = max(scores.values())
    return min(
        exponent + OCTAVES_PER_DEFICIT * (best_score / score - 1) for exponent, score in scores.items() if score > 0
    )
