"""The eigengap heuristic for the number of coherent sets, with allowance for sampling and discretization error."""

import numpy as np
import scipy.sparse.csgraph

from chronotope.data.annotations import counted
from chronotope.interfaces.coupling import Coupling
from chronotope.numerics.arrays import Array

MIN_RELATIVE_GAP = 0.1
"""The minimum gap, as a fraction of 1 − σ for the smaller singular value σ. Below it, one more set would leak about as
little as the last."""
MIN_GAP_STANDARD_ERRORS = 3
"""The minimum gap in standard errors √((1 − σ²)/n). Sampling separates two equal singular values by about two."""
COMPARABLE_GAP_RATIO = 2 / 3
"""A gap of at least this fraction of the largest counts as equally large. Sampling can reorder such gaps, as it does
in the Bickley jet for the gap after the two sides of the jet and the gap after the vortices."""
HIGH_COHERENCE = 0.9
"""If the last singular value exceeds this value, there are probably more sets than modes."""
MAX_NOISE_LEVEL = 0.5
"""The limit of the formula for the noise level, which holds only for many samples in each state."""
MIN_EFFECTIVE_SAMPLES = 10
"""A function with a smaller effective support indicates states that are coherent only by chance."""


def are_lucky(functions: Array, masses: Array, samples: float) -> Array:
    """Detect functions that are localised on a few samples.

    The effective support of a function f is `samples` divided by the mean of f⁴, which is its participation ratio.

    Parameters
    ----------
    functions
        The functions, shaped (state, mode), each with a mean square of 1. NaN counts as 0.
    masses
        The probability of each state.
    samples
        The number of samples from which the functions were estimated. If it is infinite, no function is localised.

    Returns
    -------
    Array
        A Boolean array (mode,) that is True where the effective support is below min(10, `samples` / 100).
    """
    if not np.isfinite(samples):
        return np.zeros(functions.shape[1], bool)
    effective_support = samples / (masses @ np.nan_to_num(functions) ** 4)
    return np.asarray(effective_support < min(MIN_EFFECTIVE_SAMPLES, samples / 100))


def _select_modes(coupling: Coupling) -> Array:
    """Return the indices of the modes that count towards the number of sets."""
    if coupling.guides is None:
        return np.arange(len(coupling.values))
    return np.flatnonzero(~are_lucky(coupling.functions[0], coupling.masses[0], coupling.samples))


def compute_noise_level(present_count: int, future_count: int, observations: float) -> float:
    """Return the largest singular value of independent data, in bases of the given sizes that include the constant.

    It is the spectral edge of a random matrix, up to `MAX_NOISE_LEVEL`.
    """
    edge = (np.sqrt(present_count - 1) + np.sqrt(future_count - 1) + 1) / np.sqrt(observations)
    return float(min(edge, MAX_NOISE_LEVEL))


def _find_ties(coupling: Coupling, errors: Array) -> tuple[Array, Array]:
    """Return the singular values of the selected modes, and whether each but the last is tied with the next."""
    mode_indices = _select_modes(coupling)
    values = coupling.values[mode_indices]
    errors = errors[mode_indices]
    # A complete spectrum is followed by 0, and that gap gives one set for each state. This is informative only if the
    # states mostly persist, or if the chain was estimated from counts.
    is_complete = not coupling.sampled and len(coupling.values) == min(map(np.count_nonzero, coupling.masses)) - 1
    if is_complete and (coupling.values[-1] > 0.5 or coupling.observations):
        values = np.append(values, 0)
        errors = np.append(errors, 0)
    sampling_errors = MIN_GAP_STANDARD_ERRORS * np.sqrt((1 - values[1:] ** 2).clip(0) / coupling.samples)
    min_gaps = np.maximum(errors[:-1] + errors[1:] + sampling_errors + 1e-9, MIN_RELATIVE_GAP * (1 - values[1:]))
    present_count, future_count = map(np.count_nonzero, coupling.masses)
    is_noise = values[:-1] < compute_noise_level(int(present_count), int(future_count), coupling.observations or np.inf)
    return values, (-np.diff(values) <= min_gaps) | is_noise


def describe_supported_counts(coupling: Coupling, errors: Array, background_count: int = 0) -> str | None:
    """Describe the numbers of sets after which the spectrum has a gap, or return None if it has only one value.

    `errors` holds the error of each singular value. `background_count` of the clusters do not count as sets.
    """
    _, is_tied = _find_ties(coupling, errors)
    if not len(is_tied):
        return None
    if is_tied.all():
        return f"no number up to {len(is_tied) + 1 - background_count}, since the singular values tie"
    set_counts = np.flatnonzero(~is_tied) + 2 - background_count
    return ", ".join(map(str, set_counts))


def suggest_set_count(coupling: Coupling, errors: Array) -> int | None:
    """Return the largest number of sets that one of the largest gaps follows, or None if all singular values tie.

    Each gap is divided by √(1 − σ), where σ is the singular value after it.
    """
    values, is_tied = _find_ties(coupling, errors)
    if is_tied.all():
        return None
    gaps = -np.diff(values) / np.sqrt((1 - values[1:]).clip(1e-12))
    is_large = ~is_tied & (gaps >= COMPARABLE_GAP_RATIO * gaps[~is_tied].max())
    return int(np.flatnonzero(is_large)[-1]) + 2


def describe_tie(coupling: Coupling, errors: Array, cluster_count: int, background_count: int = 0) -> str | None:
    """Return a warning message if no spectral gap follows `cluster_count` clusters, and otherwise None.

    `background_count` of the clusters do not count as sets.
    """
    values, is_tied = _find_ties(coupling, errors)
    last_index = cluster_count - 2
    if last_index >= len(is_tied) or not is_tied[last_index]:
        return None
    message = (
        f"The last singular value in use for {counted(cluster_count - background_count, 'set')}, "
        f"{values[last_index]:.4g}, ties with the next, {values[last_index + 1]:.4g}, or with chance, so other sets "
        f"would do as well. The spectrum supports: {describe_supported_counts(coupling, errors, background_count)}."
    )
    if is_tied.all() and values[-1] > HIGH_COHERENCE:
        message += " A larger n_modes may reach a gap."
    return message


def describe_transient_set(coupling: Coupling, labels: Array, set_count: int) -> str | None:
    """Return a warning message if the record leaves some set and never returns, and otherwise None.

    The states must be consecutive in one record. `labels` holds the present set of each state, or −1.
    """
    rows, columns = coupling.joint.nonzero()
    # The label −1 indexes the last row and column, which are then dropped.
    has_transition = np.zeros((set_count + 1, set_count + 1), bool)
    has_transition[labels[rows], labels[columns]] = True
    has_transition = has_transition[:set_count, :set_count]
    _, components = scipy.sparse.csgraph.connected_components(has_transition, connection="strong")
    leaves_component = has_transition & (components[:, None] != components)
    transient_sets = np.flatnonzero(leaves_component.any(axis=1))
    if not len(transient_sets):
        return None
    return (
        f"The record never returns to set {transient_sets[0]} once it has left, so the sets may be stages of a drift."
    )
