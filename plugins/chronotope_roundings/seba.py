"""Rounding by the sparse eigenbasis approximation of Froyland, Rock and Sakellariou (2019)."""

from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_roundings.feature_matrix import (
    Sample,
    add_constant_column,
    assign_labels,
    compute_pivoted_rotation,
    count_random_starts,
    draw_samples,
    stack_features,
)

MIN_MEMBERSHIP = 0.1
"""A state is unassigned unless some sparse function exceeds this fraction of its own maximum there."""
MAX_RANDOM_STARTS = 3
"""The maximum number of random initial rotations."""
CONVERGENCE_TOLERANCE = 5e-7
"""The tolerance on the change in the rotation, to be multiplied by its number of entries. With many sets, the rotation
keeps changing slowly long after the labels have converged."""


@final
@attrs.frozen(kw_only=True)
class Seba(ct.Rounding):
    """Finds the cores of the sets, as sparse combinations of the functions. States between them stay unassigned.

    References
    ----------
    This is the sparse eigenbasis approximation of Froyland, Rock and Sakellariou (2019).
    """

    def labels(self, coupling: toolkit.Coupling, count: int) -> toolkit.Labels:
        memberships = compute_sparse_basis(*stack_features(coupling, count))
        return assign_labels(coupling, memberships, memberships.max(axis=1) > MIN_MEMBERSHIP)

    def memberships(self, coupling: toolkit.Coupling, count: int) -> tuple[ct.Array, ct.Array]:
        """Return the sparse functions or, for two sets, the negative and the positive part of the first function."""
        features, weights = stack_features(coupling, count)
        if count > 2:
            memberships = compute_sparse_basis(features, weights)
        else:
            memberships = np.maximum(features * [-1, 1], 0)
            memberships = memberships / memberships.max(axis=0)
        present, future = np.split(memberships, 2)
        return present, future


def _apply_soft_threshold(values: ct.Array) -> ct.Array:
    # The threshold is just below 1, the value of the constant function, which would otherwise vanish.
    return np.asarray(values - values.clip(-0.99, 0.99))


def _optimise_rotation(sample: Sample, rotation: ct.Array) -> ct.Array:
    """Alternate soft thresholding and polar decomposition from the initial `rotation` until it converges."""
    basis, weights = sample
    weighted_basis = basis.T * weights
    for _ in range(500):
        sparse_basis = _apply_soft_threshold(basis @ rotation)
        norms = np.sqrt(np.einsum("i,ij,ij->j", weights, sparse_basis, sparse_basis)) + 1e-300
        left, _, right = np.linalg.svd(weighted_basis @ sparse_basis / norms)
        previous_rotation = rotation
        rotation = left @ right
        if np.abs(rotation - previous_rotation).max() < CONVERGENCE_TOLERANCE * len(rotation) ** 2:
            break
    return rotation


def _compute_l1_norm(sample: Sample, rotation: ct.Array) -> float:
    basis, weights = sample
    return float((weights @ np.abs(basis @ rotation)).sum())


def compute_sparse_basis(features: ct.Array, weights: ct.Array) -> ct.Array:
    """Return non-negative functions (row, set) that each indicate one set and have a maximum of 1.

    The constant function and the orthonormal columns of `features` are rotated and soft-thresholded, so that each
    result is zero on most states.
    """
    rng = np.random.default_rng(0)
    basis = add_constant_column(features)
    set_count = basis.shape[1]
    small_sample, large_sample = draw_samples(basis, weights, rng)
    starts = [compute_pivoted_rotation(small_sample[0])]
    for _ in range(count_random_starts(set_count, MAX_RANDOM_STARTS)):
        starts.append(np.linalg.qr(rng.standard_normal((set_count, set_count)))[0])
    rotations = (_optimise_rotation(small_sample, start) for start in starts)
    best_rotation = min(rotations, key=lambda rotation: _compute_l1_norm(small_sample, rotation))
    sparse_basis = _apply_soft_threshold(basis @ _optimise_rotation(large_sample, best_rotation))
    signs = np.where(weights @ sparse_basis < 0, -1, 1)
    sparse_basis = np.maximum(sparse_basis * signs, 0)
    return np.asarray(sparse_basis / (sparse_basis.max(axis=0) + 1e-300))
