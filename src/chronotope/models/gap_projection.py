"""Estimation of the missing cells of new data, by a least-squares fit of a result's patterns to those present."""

import attrs
import numpy as np

from chronotope.base.runtime import spans
from chronotope.data.cube import Cube
from chronotope.data.preprocessing.centering import replace_gaps
from chronotope.models.basis import Basis
from chronotope.models.expansion import SeparableExpansion
from chronotope.numerics.arrays import Array, computed
from chronotope.numerics.hankel import Trajectory

MAX_PRODUCT_VALUES = 2**24
"""The number of products of two patterns' entries that are held in memory at once."""


def _compute_gap_products(is_gap: Array, patterns: Array, weighted_patterns: Array, stride: int) -> Array:
    """Return Pᵀ W P (time, mode, mode) over the entries of each window that `is_gap` (time, column) flags."""
    (has_gap,) = computed(is_gap.any(axis=0))
    patterns = patterns[:, has_gap]
    weighted_patterns = weighted_patterns[:, has_gap]
    gaps = Trajectory(is_gap[:, has_gap].astype(float), len(patterns), stride)
    mode_count = patterns.shape[2]
    blocks = []
    for modes in spans(mode_count, max(MAX_PRODUCT_VALUES // max(patterns.size, 1), 1)):
        products = weighted_patterns[..., modes, None] * patterns[..., None, :]
        blocks.append(gaps.apply(products.reshape(*patterns.shape[:2], -1)))
    return np.hstack(blocks).reshape(len(is_gap), mode_count, mode_count)


def fill_by_projection(cube: Cube, expansion: SeparableExpansion, stride: int, variance: float) -> Cube:
    """Replace the missing cells of `cube` by the fit of `expansion` to each window. Empty snapshots stay gaps.

    `variance` is that of the training field. The normal equations are solved exactly, except along combinations of
    patterns that the observed cells show less strongly than the unexplained variance of one cell. Those are damped,
    so that a large gap does not amplify that variance. A linear method then projects the result to the same fit.
    """
    if cube.present is None:
        return cube
    patterns = expansion.patterns.astype(np.result_type(expansion.patterns, float)) / np.sqrt(variance)
    if np.iscomplexobj(patterns):
        patterns = np.concatenate([patterns.real, -patterns.imag], axis=2)
    delays, column_count, mode_count = patterns.shape
    weighted_patterns = patterns * (cube.column_weights[:, None] / delays)
    is_observed = cube.flag_observed_columns()

    anomalies = (cube.snapshots - expansion.mean[0, :, 0]) * is_observed / np.sqrt(variance)
    right_sides = Trajectory(anomalies, delays, stride).apply(weighted_patterns)
    products = np.tensordot(weighted_patterns, patterns, ((0, 1), (0, 1)))
    eigenvalues, axes = np.linalg.eigh(
        products - _compute_gap_products(~is_observed, patterns, weighted_patterns, stride)
    )
    noise_variance = (1 - np.trace(products)) / max(column_count - mode_count / delays, 1)
    rounding_variance = 10 * np.finfo(expansion.patterns.dtype).eps
    components = np.einsum("tji,tj->ti", axes, right_sides) / eigenvalues.clip(max(noise_variance, rounding_variance))
    coefficients = np.einsum("tij,tj->ti", axes, components)

    span = (delays - 1) * stride + 1
    is_usable = cube.run_contiguous_counts >= span
    basis = Basis(
        values=coefficients[None] * np.sqrt(variance),
        usable=is_usable[None],
        density=np.ones((1, len(is_usable))),
        weights=np.ones(1),
        delays=delays,
        stride=stride,
    )
    real_expansion = attrs.evolve(expansion, patterns=patterns)
    # The newest lag needs no later data. The first samples of a run end no window, so they use later ones.
    estimates, _ = real_expansion.reconstruct_field(basis, cube, np.eye(mode_count), include_mean=True, direct=True)
    if span > 1:
        averages, _ = real_expansion.reconstruct_field(basis, cube, np.eye(mode_count), include_mean=True, direct=False)
        estimates = np.where(is_usable[:, None, None], estimates, np.nan_to_num(averages))
    return replace_gaps(cube, estimates)
