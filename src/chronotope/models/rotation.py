"""Varimax (Kaiser, 1958) and promax (Hendrickson and White, 1964) rotation."""

from collections.abc import Callable

import numpy as np

from chronotope.base.errors import ConvergenceError
from chronotope.base.runtime import parallel
from chronotope.numerics.arrays import Array, split_rows

MAX_ITERATIONS = 20_000
"""Maximum number of varimax iterations."""
CONVERGENCE_TOLERANCE = 1e-11
"""The iteration stops when no entry of the rotation changes by this much in one step."""
MAX_MODES_FOR_MOMENTS = 24
"""Up to this many modes, the fourth moments of the rows cost less than the hundreds of passes that they replace."""


def _make_direct_cubic_term(rows: Array) -> Callable[[Array], Array]:
    """Return the function R ↦ X* (|X R|² X R) for the `rows` X, which makes one pass over the rows per call."""
    blocks = split_rows(rows, 2**16)

    def compute_cubic_term(rotation: Array) -> Array:
        def compute_block_term(block: slice) -> Array:
            rotated = rows[block] @ rotation
            return np.asarray(rows[block].conj().T @ (rotated * (rotated * rotated.conj()).real))

        return sum(parallel(compute_block_term, blocks), np.zeros_like(rotation))

    return compute_cubic_term


def _make_moment_cubic_term(rows: Array) -> Callable[[Array], Array]:
    """Return the function R ↦ X* (|X R|² X R) for the `rows` X, which uses their precomputed fourth moments."""
    mode_count = rows.shape[1]
    first, second = np.triu_indices(mode_count)

    def compute_block_moments(block: slice) -> Array:
        columns = np.ascontiguousarray(rows[block].T)
        products = columns[first] * columns[second]
        return np.asarray(products.conj() @ products.T)

    moments = sum(parallel(compute_block_moments, split_rows(rows, 2**16)), np.zeros(1))
    pair_indices = np.zeros((mode_count, mode_count), int)
    pair_indices[first, second] = pair_indices[second, first] = np.arange(len(first))
    multiplicities = np.where(first == second, 1, 2)[:, None]

    def compute_cubic_term(rotation: Array) -> Array:
        contracted = moments @ (multiplicities * rotation[first] * rotation[second])
        return np.asarray(np.sum(contracted[pair_indices] * rotation.conj(), axis=1))

    return compute_cubic_term


def _fit_varimax(rows: Array) -> Array:
    """Maximise the variance of each column's squares, by a fixed-point iteration that starts from the identity."""
    row_count, mode_count = rows.shape
    make_cubic_term = _make_direct_cubic_term if mode_count > MAX_MODES_FOR_MOMENTS else _make_moment_cubic_term
    compute_cubic_term = make_cubic_term(rows)
    products = rows.conj().T @ rows
    rotation = np.eye(mode_count, dtype=rows.dtype)
    previous_criterion = -np.inf
    damping = 0.0
    for _ in range(MAX_ITERATIONS):
        images = products @ rotation
        gradient = compute_cubic_term(rotation) - images * np.sum(rotation.conj() * images, axis=0).real / row_count
        criterion = np.vdot(rotation, gradient).real
        # Undamped steps can oscillate around the maximum indefinitely, especially for two modes. Damped steps cannot.
        if criterion <= previous_criterion and not damping:
            damping = np.linalg.norm(gradient, 2) + 0.1 * row_count / mode_count
        left, _, right = np.linalg.svd(gradient + damping * rotation)
        previous_rotation = rotation
        previous_criterion = criterion
        rotation = left @ right
        if np.abs(rotation - previous_rotation).max() < CONVERGENCE_TOLERANCE:
            return np.asarray(rotation)
    raise ConvergenceError(
        f"Varimax did not converge in {MAX_ITERATIONS:,} iterations, because its criterion is nearly constant over the "
        f"rotations of these {mode_count} modes. Rotate fewer modes."
    )


def compute_rotation(loadings: Array, power: float) -> Array:
    """Return M such that `loadings @ M` are the rotated patterns (site, mode) of series with unit variance.

    The rotation is varimax if `power` is 1, and otherwise promax. Each row is first scaled to unit length (Kaiser's
    normalisation), so that all sites have equal weight.
    """
    rows = loadings.astype(np.result_type(loadings, float))
    # The rotation does not depend on the scale, and squares at the data's own scale may overflow or underflow.
    rows /= np.abs(rows).max()
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    is_nonzero = norms > 100 * np.finfo(loadings.dtype).eps * norms.max()
    rows *= is_nonzero / np.where(is_nonzero, norms, 1)
    rotation = _fit_varimax(rows)
    if power == 1:
        return rotation
    rotated = rows @ rotation
    target = rotated * (np.abs(rotated) / np.abs(rotated).max(axis=0)) ** (power - 1)
    oblique = np.linalg.solve(rotated.conj().T @ rotated, rotated.conj().T @ target)
    return np.asarray(rotation @ oblique * np.linalg.norm(np.linalg.inv(oblique), axis=1))
