"""Growth of each set to its rim, which is the knee in the curve of its leakage against its size.

Within an eddy that does not mix, every nested core is about equally coherent, so neither a score nor a midpoint between
cluster centres finds the eddy's edge. The leakage stays flat up to that edge, and rises steeply beyond it.
"""

import numpy as np
import scipy.sparse

import chronotope as ct
from chronotope import toolkit
from chronotope_roundings.feature_matrix import stack_features

MAX_MARGINAL_LEAKAGE = 0.25
"""A set grows while less than this fraction of the added probability leaks. The fraction is under 0.15 within the
planted eddies of the calibration and in the double gyre, and 0.45 to 1 in the well-mixed water around an eddy."""
RISE_PER_TAKEN_FRACTION = 1.5
"""A rim that takes more of its neighbour needs a sharper knee, or it is only another partition. The rise in slope is
about the fraction taken at the double gyre's separatrix, and over four times that at the edge of a planted eddy."""
MAX_INNER_HUMP = 0.025
"""A set does not grow if a part of it leaks more than the whole does, by this fraction of its size. Such a set mixes,
so the functions are level on it and already step at its edge. The fraction is 0.25 for perfect mixing."""
MIN_RIM_STATES = 10
"""A rim with fewer states, counting both sides, does not resolve the curve. The set then keeps its score's optimum."""


def compute_nested_masses(
    joint: scipy.sparse.csr_array, masses: ct.Array, order: ct.Array
) -> tuple[ct.Array, ct.Array, ct.Array]:
    """Return p(A), q(B) and P(A ∩ B) for each prefix of `order`, which lists rows of the stacked feature matrix."""
    state_count = joint.shape[0]
    row_count = len(order)
    ranks = np.full(len(masses), row_count, np.int32)
    ranks[order] = np.arange(row_count)
    is_present = order < state_count
    present_states = np.flatnonzero(ranks[:state_count] < row_count)
    rows = joint if len(present_states) == state_count else joint[present_states]
    # A transition lies inside the set once the prefix includes both of its states.
    transition_ranks = np.maximum(
        np.repeat(ranks[present_states], np.diff(rows.indptr)), ranks[state_count:][rows.indices]
    )
    overlaps = np.cumsum(np.bincount(transition_ranks, rows.data, row_count + 1)[:row_count])
    ordered_masses = masses[order]
    return np.cumsum(ordered_masses * is_present), np.cumsum(ordered_masses * ~is_present), overlaps


def _find_knee(sizes: ct.Array, leakages: ct.Array, initial_size: float, sample_count: float) -> int | None:
    """Return the index of the knee among nested sets beyond `initial_size`, or None if the curve has no knee there.

    `sample_count` is the number of transitions from which the `leakages` were estimated.
    """
    first, last = np.searchsorted(sizes, [initial_size, (initial_size + sizes[-1]) / 2])
    if last - first < MIN_RIM_STATES:
        return None
    knee = int(first + np.argmax(MAX_MARGINAL_LEAKAGE * sizes[first:last] - leakages[first:last]))
    width = min(sizes[knee], sizes[-1] - sizes[knee]) / 2
    inner_slope, outer_slope = np.diff(np.interp(sizes[knee] + width * np.arange(-1, 2), sizes, leakages)) / width
    taken_fraction = (sizes[knee] - initial_size) / (sizes[-1] - initial_size)
    min_rise = max(MAX_MARGINAL_LEAKAGE, RISE_PER_TAKEN_FRACTION * taken_fraction)
    is_knee = abs(inner_slope) < MAX_MARGINAL_LEAKAGE and outer_slope - max(inner_slope, 0) > min_rise
    peak_leakage = leakages[: knee + 1].max(initial=0)
    standard_error = np.sqrt(peak_leakage / sample_count)
    is_mixed = peak_leakage - leakages[knee] > MAX_INNER_HUMP * sizes[knee] + 2 * standard_error
    return knee if is_knee and not is_mixed and knee - first >= MIN_RIM_STATES else None


def grow_to_rims(coupling: toolkit.Coupling, labels: toolkit.Labels, set_count: int) -> toolkit.Labels:
    """Grow each set into the set to which it leaks most, in the order of the functions, if its leakage has a knee."""
    features, masses = stack_features(coupling, set_count)
    joint = coupling.joint
    stacked_labels = np.concatenate(labels)
    # The last row and column collect the label −1.
    bins = stacked_labels % (set_count + 1)
    pair_indices = np.repeat(bins[: joint.shape[0]], np.diff(joint.indptr)) * (set_count + 1)
    pair_indices += bins[joint.shape[0] :][joint.indices]
    exchanges = np.bincount(pair_indices, joint.data, (set_count + 1) ** 2).reshape(set_count + 1, -1)[:-1, :-1]
    set_masses = np.bincount(bins, masses, set_count + 1)[:-1]
    np.fill_diagonal(exchanges, -1)
    # A set that does not leak at all grows into the largest other set.
    neighbours = (exchanges + exchanges.T + 1e-12 * set_masses).argmax(axis=1)
    for label, neighbour in enumerate(neighbours):
        inner_rows, outer_rows = (np.flatnonzero(stacked_labels == item) for item in (label, neighbour))
        inner_centre, outer_centre = (
            masses[rows] @ features[rows] / masses[rows].sum() for rows in (inner_rows, outer_rows)
        )
        rows = np.concatenate([inner_rows, outer_rows])
        order = rows[np.argsort(features[rows] @ (outer_centre - inner_centre), kind="stable")]
        present_masses, future_masses, overlaps = compute_nested_masses(joint, masses, order)
        sizes = (present_masses + future_masses) / 2
        knee = _find_knee(sizes, sizes - overlaps, masses[inner_rows].sum() / 2, coupling.samples)
        if knee is not None:
            stacked_labels[order] = np.where(np.arange(len(order)) <= knee, label, neighbour)
    present, future = np.split(stacked_labels, 2)
    return coupling.trim_rims((present, future), labels)
