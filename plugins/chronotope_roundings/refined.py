"""Rounding by alternating maximisation of the coherence score, initialised by the other roundings."""

from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_roundings.feature_matrix import assign_labels, stack_features
from chronotope_roundings.kmeans import Kmeans
from chronotope_roundings.rim_growth import compute_nested_masses, grow_to_rims
from chronotope_roundings.seba import compute_sparse_basis
from chronotope_roundings.sign import Sign


@final
@attrs.frozen(kw_only=True)
class Refined(ct.Rounding):
    """Searches for the partition with the best score.

    It starts from the signs and a sweep of thresholds or, for more than two sets, from k-means and SEBA too. Each start
    is improved by taking the best future sets for its present ones, and back. Each set of the best is then grown to
    where its leakage starts to rise steeply, if it does.
    """

    def labels(self, coupling: toolkit.Coupling, count: int) -> toolkit.Labels:
        starts = [Sign().labels(coupling, count)]
        if count == 2:
            starts.append(_sweep_thresholds(coupling))
        else:
            starts.append(Kmeans().labels(coupling, count))
            starts.append(assign_labels(coupling, compute_sparse_basis(*stack_features(coupling, count))))
        results = (_refine_labels(coupling, start, count) for start in starts)
        _, labels = max(results, key=lambda result: round(result[0], 12))
        return grow_to_rims(coupling, labels, count)


def _find_best_cut(
    coupling: toolkit.Coupling, masses: ct.Array, both_inside: ct.Array, both_outside: ct.Array, other_masses: ct.Array
) -> int:
    """Return the index of the best-scoring candidate among nested candidates for set 1.

    Each array holds one probability per candidate: `masses` of the candidate, `both_inside` of both sides being in
    set 1, `both_outside` of both being in set 0, and `other_masses` of the other side's set 1.
    """
    min_mass = coupling.least_mass
    is_valid = (np.minimum(masses, other_masses) > min_mass) & (np.maximum(masses, other_masses) < 1 - min_mass)
    inside_product = np.where(is_valid, masses * other_masses, 1)
    outside_product = np.where(is_valid, (1 - masses) * (1 - other_masses), 1)
    coherence = both_inside / np.sqrt(inside_product) + both_outside / np.sqrt(outside_product)
    scores = coherence - coupling.chance(inside_product) - coupling.chance(outside_product)
    return int(np.where(is_valid, scores, -np.inf).argmax())


def _sweep_thresholds(coupling: toolkit.Coupling) -> toolkit.Labels:
    """Return two sets from the best threshold that is common to the leading singular functions v and u."""
    features, masses = stack_features(coupling, 2)
    order = np.argsort(-features[:, 0], kind="stable")
    present_masses, future_masses, both_inside = compute_nested_masses(coupling.joint, masses, order)
    both_outside = 1 - present_masses - future_masses + both_inside
    cut_index = _find_best_cut(coupling, present_masses, both_inside, both_outside, future_masses)
    is_inside = np.zeros(len(order), bool)
    is_inside[order[: cut_index + 1]] = True
    return assign_labels(coupling, np.column_stack([~is_inside, is_inside]).astype(np.float32))


def _optimise_other_side(coupling: toolkit.Coupling, labels: toolkit.Labels, side: int, set_count: int) -> ct.Array:
    """Return the labels of the other side that best match the fixed labels of `side`."""
    other_side = 1 - side
    affinities = coupling.affinities(labels[side], side, set_count)
    masses = coupling.masses[other_side]
    fixed_set_masses = coupling.set_masses(labels[side], side, set_count)
    if set_count == 2:
        order = np.argsort(-affinities[:, 1], kind="stable")
        candidate_masses = np.cumsum(masses[order])
        both_inside = np.cumsum((masses * affinities[:, 1])[order])
        both_outside = fixed_set_masses[0] - candidate_masses + both_inside
        fixed_masses = np.full(len(candidate_masses), fixed_set_masses[1])
        cut_index = _find_best_cut(coupling, candidate_masses, both_inside, both_outside, fixed_masses)
        new_labels = np.zeros(len(masses), int)
        new_labels[order[: cut_index + 1]] = 1
    else:
        # Assign each state to the set in which the gradient of the score is largest.
        old_labels = labels[other_side]
        set_masses = coupling.set_masses(old_labels, other_side, set_count)
        state_overlaps = masses * affinities[np.arange(len(old_labels)), old_labels]
        set_overlaps = np.bincount(old_labels + 1, state_overlaps, set_count + 1)[1:]
        affinities -= set_overlaps / (2 * set_masses)
        affinities /= np.sqrt(fixed_set_masses * set_masses)
        new_labels = affinities.argmax(axis=1)
    return np.where(coupling.known[other_side], new_labels, -1)


def _refine_labels(coupling: toolkit.Coupling, labels: toolkit.Labels, set_count: int) -> tuple[float, toolkit.Labels]:
    """Optimise the future and the present labels alternately while the score rises. Return the score and the labels."""
    score = coupling.score(*labels, set_count, less_chance=True)
    stalled_iterations = 0
    for iteration in range(40):
        side = iteration % 2
        other_labels = _optimise_other_side(coupling, labels, side, set_count)
        proposal = (labels[0], other_labels) if side == 0 else (other_labels, labels[1])
        gain = coupling.score(*proposal, set_count, less_chance=True) - score
        if gain > 1e-12:
            score = score + gain
            labels = proposal
        stalled_iterations = 0 if gain > 1e-4 else stalled_iterations + 1
        if stalled_iterations == 2:
            break
    return score, labels
