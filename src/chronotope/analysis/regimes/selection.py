"""Selection of the patch size and the number of regimes, by their separation, against phase-randomised surrogates."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np
import scipy.special

from chronotope.analysis.regimes.coherent_functions import (
    CoherentFunctions,
    Partition,
    PatchModes,
    PatchShape,
    fit_patch_modes,
)
from chronotope.analysis.regimes.spectra import randomise_phases
from chronotope.base.errors import ChronotopeError
from chronotope.base.logs import demote_logs, get_logger
from chronotope.base.runtime import tracked
from chronotope.interfaces.decomposer import Stages
from chronotope.interfaces.rounding import Rounding
from chronotope.models.regime_model import RegimeModel
from chronotope.numerics.arrays import Array, Facts

logger = get_logger(__name__)

MAX_AUTOMATIC_COUNT = 10
MIN_COHERENCE = 0.5
"""Neighbouring points must share most of a function's variance. They share at most a quarter of a wave's phase."""
MIN_GAP = 1.5
"""The least ratio of the decay rates, −log(coherence), of the first unused function and the last used one. The sine and
the cosine of a slow wave's phase have a ratio of 1, and cutting between them would make the wave's halves regimes."""
MIN_SEPARATION = 0.75
"""The separation of the two halves of a uniform distribution, which no symmetric unimodal one exceeds. A Gaussian has
2/π."""
CLEAR_SEPARATION = 0.875
"""Halfway from that to 1. A Gaussian field seldom reaches it, even one of very few regions, whose surrogates vary
widely."""
SURROGATE_COUNTS = (3, 8, 32)
"""The stages of a sequential test of −log(1 − separation), which ends as soon as its outcome is plain."""
SIGNIFICANCE_LEVEL = 0.003
"""The level of each stage. Several sizes and counts are tested, so it is low."""
FUTILITY_LEVEL = 0.1
"""From the second stage, a higher p-value rejects a partition, and a lower one suffices for a clear separation."""


class Candidate(NamedTuple):
    """A partition of the coherent functions of one patch size."""

    modes: PatchModes
    functions: CoherentFunctions
    partition: Partition

    @property
    def regime_count(self) -> int:
        return len(self.partition.intercepts)

    @property
    def coherence(self) -> float:
        """The correlation between neighbouring points of the least coherent function that the partition uses."""
        return float(self.functions.coherences[self.regime_count - 2])

    @property
    def quality(self) -> float:
        """The score by which patch sizes are compared. Too large a patch lowers both factors by mixing regimes."""
        return self.coherence * self.partition.separation


@attrs.frozen(kw_only=True, eq=False)
class SelectedModel:
    """The selected model, and the figures behind its selection."""

    model: RegimeModel
    diagnostics: Facts


def _list_plausible_counts(functions: CoherentFunctions) -> list[int]:
    """List the numbers of regimes whose functions are all coherent, and are followed by a gap."""
    coherences = functions.coherences[: MAX_AUTOMATIC_COUNT - 1]
    following = np.append(functions.coherences[1:], 0)[: len(coherences)]
    is_plausible = (coherences > MIN_COHERENCE) & (following < np.abs(coherences) ** MIN_GAP)
    return [int(index) + 2 for index in np.flatnonzero(is_plausible)]


def _find_distinct_candidate(
    candidates: Sequence[Candidate], blocks: Array, rounding: Rounding, seed: int
) -> Candidate | None:
    """Return the candidate with the most regimes that are better separated than a Gaussian field's, if there is one."""

    @functools.cache
    def compute_surrogate_functions(modes: PatchModes, index: int) -> CoherentFunctions:
        return modes.compute_functions(randomise_phases(blocks, np.random.default_rng([seed, index])))

    def compute_surrogate_separation(candidate: Candidate, index: int) -> float:
        functions = compute_surrogate_functions(candidate.modes, index)
        # The weakest direction must also beat a single cut, or the halves of a slow cycle would split true regimes.
        counts = [count for count in {2, candidate.regime_count} if count <= len(functions.coherences) + 1]
        return max((functions.compute_partition(count, rounding).separation for count in counts), default=0)

    def compute_score(separation: float) -> float:
        return float(-np.log(max(1 - separation, np.finfo(float).eps)))

    def is_distinct(candidate: Candidate) -> bool:
        null_scores: list[float] = []
        for count in SURROGATE_COUNTS:
            for index in tracked(range(len(null_scores), count), "Comparing with surrogates"):
                null_scores.append(compute_score(compute_surrogate_separation(candidate, index)))
            excess = compute_score(candidate.partition.separation) - np.mean(null_scores)
            deviation = np.std(null_scores, ddof=1) * np.sqrt(1 + 1 / count) + np.finfo(float).eps
            p_value = scipy.special.stdtr(count - 1, -excess / deviation)
            if p_value < SIGNIFICANCE_LEVEL:
                return True
            is_clear = candidate.partition.separation > CLEAR_SEPARATION
            if count > SURROGATE_COUNTS[0] and (is_clear or p_value > FUTILITY_LEVEL):
                return bool(p_value < FUTILITY_LEVEL)
        return False

    separated = [item for item in candidates if item.partition.separation > MIN_SEPARATION]
    separated.sort(key=lambda item: (item.regime_count, item.quality), reverse=True)
    return next(filter(is_distinct, separated), None)


def _describe_rejected_candidate(candidates: Sequence[Candidate]) -> Facts:
    """Return the diagnostic that names the best of the rejected `candidates` that failed only against surrogates."""
    separated = [item for item in candidates if item.partition.separation > MIN_SEPARATION]
    if not separated:
        return {}
    best = max(separated, key=lambda item: item.quality)
    return {
        "rejected": f"n_regimes={best.regime_count}, whose separation of {best.partition.separation:.2f} is not "
        "significantly above that of surrogates"
    }


def select_model(
    blocks: Array,
    weights: Array,
    is_periodic: tuple[bool, ...],
    shapes: Sequence[PatchShape],
    stages: Stages,
    rounding: Rounding,
    count: int | None,
) -> SelectedModel:
    """Fit each of `shapes` to `blocks`, and select the best separated `count` regimes. None selects the count too."""
    fits = []
    for shape in tracked(shapes, "Fitting patches"):
        with demote_logs():
            modes = fit_patch_modes(blocks, weights, is_periodic, shape, stages)
        if modes is not None:
            fits.append((modes, modes.compute_functions(blocks)))
    if not fits:
        raise ChronotopeError(
            f"The field has too few complete patches of {' × '.join(map(str, 2 * shapes[0].radii + 1))} samples. Use a "
            'longer record or a smaller `radius`, or fill its gaps with missing="fill".'
        )

    candidates = []
    for modes, functions in fits:
        counts = _list_plausible_counts(functions) if count is None else [count]
        counts = [item for item in counts if 2 <= item <= len(functions.coherences) + 1]
        candidates += [Candidate(modes, functions, functions.compute_partition(item, rounding)) for item in counts]
    for candidate in candidates:
        logger.debug(
            "radii=%s, n_regimes=%d: coherence %.2f, separation %.2f.",
            candidate.modes.shape.radii,
            candidate.regime_count,
            candidate.coherence,
            candidate.partition.separation,
        )
    best = max(candidates, key=lambda item: item.quality, default=None)
    selected = _find_distinct_candidate(candidates, blocks, rounding, stages.seed) if count is None else best
    if selected is None and (count or 1) > 1:
        raise ChronotopeError(
            f"n_regimes={count} needs {(count or 1) - 1} modes, but the patches have only "
            f"{max(len(functions.coherences) for _, functions in fits)}. Reduce `n_regimes`."
        )

    if selected is None:
        modes = fits[0][0]
        if count is None:
            logger.info(
                "Selected n_regimes=1: no partition is coherent, and separated by over %g and more than surrogates.",
                MIN_SEPARATION,
            )
        diagnostics = {**modes.diagnostics, **_describe_rejected_candidate(candidates)}
        return SelectedModel(model=modes.build_model(None), diagnostics=diagnostics)
    separation = selected.partition.separation
    logger.info(
        "Selected radius=%s: its coherence %.2f and separation %.2f have the best product of %d sizes.",
        selected.modes.shape.radii.tolist(),
        selected.coherence,
        separation,
        len(fits),
    )
    if count is None:
        logger.info(
            "Selected n_regimes=%d: the most that are coherent, and separated by over %g and more than surrogates.",
            selected.regime_count,
            MIN_SEPARATION,
        )
    diagnostics = {**selected.modes.diagnostics, "coherence": selected.coherence, "separation": separation}
    return SelectedModel(model=selected.modes.build_model(selected.partition), diagnostics=diagnostics)
