"""The kinetics among a chain's metastable sets, and their Chapman–Kolmogorov test (Prinz and others 2011).

The memberships χ span an invariant subspace, so P χ = χ T for a small matrix T whose rows sum to 1. It has the slow
eigenvalues of P, and every coarse quantity follows from it. All times here are in transitions.
"""

import bisect

import numpy as np
import scipy.special

from chronotope.analysis.transfer import block_bootstrap
from chronotope.analysis.transfer.block_bootstrap import resample_operator, solve_projection, stack_interval
from chronotope.analysis.transfer.implied_timescales import estimate_timescales
from chronotope.analysis.transfer.pcca import compute_membership_coefficients
from chronotope.analysis.transfer.slow_model import SlowModel
from chronotope.base.errors import ChronotopeError
from chronotope.data.markov_chain import MarkovChain
from chronotope.numerics.arrays import Array

MIN_CRISPNESS = 0.5
"""A set is blurred if its members have a smaller mean membership, ⟨χ, χ⟩/⟨χ, 1⟩, on a scale from the set's
population to 1. The two halves of one harmonic well have about 0.15."""
TEST_LAG_COUNT = 7
"""The number of default lags of the test, in geometric progression."""
MIN_TEST_MULTIPLE = 10
"""The default lags reach this multiple of the model's lag, or twice its slowest time scale if that is longer."""
MIN_TRANSITIONS_PER_LAG = 100
"""A default lag needs this many times its length in transitions, which gives twenty blocks."""


def fit_metastable_sets(chain: MarkovChain, set_count: int) -> SlowModel:
    """Return the model of an irreducible `chain` whose functions are its PCCA+ memberships, in order of appearance."""
    if set_count > len(chain):
        raise ChronotopeError(
            f"n_sets={set_count} is too large: the largest strongly connected set of states has {len(chain)}. "
            "Ask for fewer sets or, for absorbing states, use MarkovChain.compute_committor."
        )
    model = SlowModel.from_chain(chain, set_count)
    if len(model.operator) > set_count:
        alternatives = " or ".join(f"n_sets={count}" for count in (set_count - 1, set_count + 1) if count > 1)
        raise ChronotopeError(
            f"n_sets={set_count} splits a pair of complex eigenvalues, which describe one cycle or, if small, "
            f"noise. Their modulus is {np.abs(np.linalg.eigvals(model.operator)).min():.2g}. Use {alternatives}."
        )
    coefficients = compute_membership_coefficients(model.functions, chain.stationary)
    labels = (model.functions @ coefficients).argmax(axis=1)
    first_states = (labels[:, None] == np.arange(set_count)).argmax(axis=0)
    return model.change_basis(coefficients[:, np.argsort(first_states, kind="stable")])


def describe_fast_exchange(model: SlowModel) -> str | None:
    """Return a warning message if some sets of `model` exchange within one lag, and otherwise None."""
    timescale = estimate_timescales(model.operator, None, len(model.operator) - 1)[0, -1]
    if timescale >= 1:
        return None
    return (
        f"Some of the {len(model.operator)} sets exchange in {timescale:.2g} lags, so they are not metastable, and "
        "their rates are not resolved. Use fewer sets or a shorter lag."
    )


def describe_overlap(model: SlowModel) -> str | None:
    """Return a warning message if some set of `model` is blurred into the others, and otherwise None."""
    distribution = model.chain.stationary
    populations = distribution @ model.functions
    crispness = (distribution @ np.square(model.functions) / populations - populations) / (1 - populations)
    if crispness.min() >= MIN_CRISPNESS:
        return None
    return (
        f"The sets overlap: set {crispness.argmin()} has a crispness of only {crispness.min():.2f}, so no barrier may "
        "surround it. Use fewer sets, or coarser states that are each seen more often."
    )


def _compute_populations(matrices: Array) -> Array:
    """Return the stationary distribution π of each of `matrices` T, from π (I − T + 1 1ᵀ) = 1ᵀ."""
    return np.asarray(np.linalg.pinv(np.eye(matrices.shape[-1]) - matrices + 1).sum(axis=-2))


def _compute_passage_times(matrices: Array) -> Array:
    """Return the mean first passage times (Zⱼⱼ − Zᵢⱼ)/πⱼ, where Z is the fundamental matrix. A negative one is NaN."""
    populations = _compute_populations(matrices)[..., None, :]
    fundamental = np.linalg.pinv(np.eye(matrices.shape[-1]) - matrices + populations)
    times = (np.linalg.diagonal(fundamental)[..., None, :] - fundamental) / populations
    return np.where(times < 0, np.nan, times)


def _remove_negative_entries(matrices: Array) -> Array:
    """Make `matrices` stochastic. The overlap of the memberships makes T slightly negative between distant sets."""
    clipped = matrices.clip(0)
    return np.asarray(clipped / clipped.sum(axis=-1, keepdims=True))


def _compute_rates(matrices: Array) -> Array:
    """Return the off-diagonal part of log T, clipped at 0.

    It is NaN if some eigenvalue turns by a quarter of a circle or more in one lag, which no small rates describe.
    """
    values, vectors = np.linalg.eig(matrices)
    is_resolved = np.all(values.real > 0, axis=-1, keepdims=True)
    logarithms = np.log(np.where(is_resolved, values, 1))
    generators = (vectors * logarithms[..., None, :] @ np.linalg.pinv(vectors)).real
    rates = generators.clip(0) * (1 - np.eye(matrices.shape[-1]))
    return np.where(is_resolved[..., None], rates, np.nan)


def _symmetrise_flux(matrices: Array) -> Array:
    """Average the fluxes in the two directions between each two sets, which keeps the populations."""
    populations = _compute_populations(matrices)[..., None]
    fluxes = populations * matrices
    return np.asarray((fluxes + fluxes.mT) / (2 * populations))


def _resample_coarse_matrix(model: SlowModel, rng: np.random.Generator) -> Array | None:
    return model.resample(rng, _symmetrise_flux) if model.chain._is_reversible_estimate else model.resample(rng)


def estimate_coarse_kinetics(model: SlowModel, rng: np.random.Generator) -> dict[str, Array]:
    """Return each coarse quantity of `model` by name, with the bounds of its interval along a first axis of 3."""
    replicates = _resample_coarse_matrix(model, rng)
    statistics = {
        "populations": lambda matrices: _compute_populations(matrices).clip(0, 1),
        "transition_matrix": _remove_negative_entries,
        "rates": _compute_rates,
        "mfpt": _compute_passage_times,
    }
    estimates = {
        name: stack_interval(compute(model.operator), None if replicates is None else compute(replicates))
        for name, compute in statistics.items()
    }
    return estimates | {"timescales": estimate_timescales(model.operator, replicates, len(model.operator) - 1)}


def select_test_lags(model: SlowModel) -> Array:
    """Return the default lags in steps: up to twice the slowest time scale, as far as the record allows."""
    chain = model.chain
    model_lag = chain.lag or 1
    lengths = np.array([np.count_nonzero(sequence >= 0) for sequence in chain.sequences or ()])
    slowest_timescale = estimate_timescales(model.operator, None, 1)[0, 0]
    max_multiple = int(min(max(2 * slowest_timescale, MIN_TEST_MULTIPLE), lengths.max() / model_lag))

    def is_too_long(lag: int) -> bool:
        return bool((lengths - lag).clip(0).sum() < MIN_TRANSITIONS_PER_LAG * lag)

    allowed_count = bisect.bisect(model_lag * np.arange(1, max_multiple + 1), False, key=is_too_long)
    return np.unique(model_lag * np.geomspace(1, max(allowed_count, 2), TEST_LAG_COUNT).round().astype(int))


def run_chapman_kolmogorov_test(model: SlowModel, lags: Array, rng: np.random.Generator) -> tuple[Array, Array, float]:
    """Compare the powers of T with its estimates at longer `lags`, which are multiples of the chain's, in steps.

    Return the predicted and the observed probabilities, each (3, lag, set, set) with their bounds, and the p-value of
    the largest difference. That is measured in the observation's sampling error, with Bonferroni's correction.
    """
    chain = model.chain
    replicates = _resample_coarse_matrix(model, rng)
    populations = _compute_populations(model.operator)[:, None]
    interval_z_score = scipy.special.ndtri(0.5 + block_bootstrap.CONFIDENCE_LEVEL / 2)
    predictions = []
    observations = []
    max_z_score = 0.0
    for lag in lags.tolist():
        moments = model.sum_moments(lag)
        matrix = solve_projection(moments.sum(axis=(1, 2)))
        matrix_replicates = resample_operator(matrix, moments, rng)
        if matrix_replicates is None or replicates is None:
            min_lags = block_bootstrap.MIN_BLOCKS * block_bootstrap.LAGS_PER_BLOCK
            raise ChronotopeError(
                f"The record is too short to test the lag {lag}: it needs about {min_lags * lag:,} transitions "
                "of that length. Give shorter `lags`, or fit the model at a shorter lag."
            )
        power = lag // chain.lag
        predicted = stack_interval(*(np.linalg.matrix_power(item, power) for item in (model.operator, replicates)))
        observed = stack_interval(matrix, matrix_replicates)
        differences = predicted[0] - matrix
        errors = np.where(differences < 0, matrix - observed[1], observed[2] - matrix) / interval_z_score
        # The bootstrap gives no error to a transition that was never seen, so the effect of one event is added.
        event_size = lag / (chain.observations * populations)
        max_z_score = max(max_z_score, float(np.max(np.abs(differences) / np.hypot(errors, event_size))))
        predictions.append(predicted)
        observations.append(observed)
    comparison_count = np.count_nonzero(lags > chain.lag) * len(populations) * (len(populations) - 1)
    p_value = min(2 * comparison_count * scipy.special.ndtr(-max_z_score), 1.0)
    return np.stack(predictions, axis=1).clip(0, 1), np.stack(observations, axis=1).clip(0, 1), float(p_value)
