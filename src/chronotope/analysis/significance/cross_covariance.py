"""A randomisation test of the singular values of two fields' cross-covariance.

The cosine transform nearly diagonalises the covariance in time of a stationary series (Ahmed, Natarajan and Rao, 1974).
Random signs on one field's coefficients therefore keep its spectrum and its spatial covariance, and destroy any link
with the other. Each pair is tested after the earlier ones are removed (Winkler and others, 2020, NeuroImage 220).
"""

import numpy as np
import scipy.fft

from chronotope.analysis.timeseries.pca import compute_principal_components
from chronotope.base.runtime import parallel
from chronotope.data.cube import Cube
from chronotope.numerics.arrays import Array, invert_positive

DEFAULT_SURROGATE_COUNT = 199
EXTRA_COMPONENTS = 15
"""The number of each field's principal components beyond the tested pairs. The rest add little covariance."""
MAX_SIGN_GROUPS = 512
"""The number of independent signs. In a longer record, coefficients that are this many apart share one."""


def _compute_coefficients(cube: Cube, times: Array, count: int, rng: np.random.Generator) -> Array:
    """Return the cosine coefficients (frequency, component) of the leading components of `cube`, without the mean."""
    time_mask = np.isin(np.arange(len(cube.values)), times)
    series = compute_principal_components(cube, time_mask, count, rng).series[times]
    return np.asarray(scipy.fft.dct(series, axis=0, norm="ortho")[1:])


def _remove_earlier_series(coefficients: Array, mode: int) -> Array:
    """Return the residuals of the `coefficients` (frequency, pair) from `mode` on, regressed on the earlier pairs.

    An error in an earlier pattern leaks that pair's series into the others. Each frequency is weighted by the inverse
    of its power, so that the regression does not use up the few dominant frequencies of red noise.
    """
    weighted = coefficients * invert_positive(np.linalg.norm(coefficients, axis=1, keepdims=True))
    slopes = np.linalg.lstsq(weighted[:, :mode], weighted[:, mode:])[0]
    return np.asarray(coefficients[:, mode:] - coefficients[:, :mode] @ slopes)


def compute_coupling_p_values(
    cubes: tuple[Cube, Cube], shared_indices: Array, mode_count: int, surrogate_count: int, seed: int
) -> Array:
    """Return the p-value (mode) that a pair, and every earlier one, is due to a link between the two `cubes`.

    `shared_indices` (side, time) are the samples that they share.
    """
    rng = np.random.default_rng(seed)
    left, right = (
        _compute_coefficients(cube, times, mode_count + EXTRA_COMPONENTS, rng)
        for cube, times in zip(cubes, shared_indices, strict=True)
    )
    left_axes, singular_values, right_axes = np.linalg.svd(left.T @ right)
    left = left @ left_axes
    right = right @ right_axes.T
    group_count = min(len(left), MAX_SIGN_GROUPS)
    signs = rng.choice([-1.0, 1.0], (surrogate_count, group_count))

    def compute_p_value(mode: int) -> float:
        first = _remove_earlier_series(left, mode)
        second = _remove_earlier_series(right, mode)
        terms = np.array([first[group::group_count].T @ second[group::group_count] for group in range(group_count)])
        surrogates = np.tensordot(signs, terms, 1)
        largest_squares = np.linalg.eigvalsh(surrogates @ surrogates.mT)[:, -1]
        observed_square = np.linalg.norm(terms.sum(axis=0), 2) ** 2
        is_as_large = largest_squares >= observed_square * (1 - np.sqrt(np.finfo(float).eps))
        return float((1 + is_as_large.sum()) / (1 + surrogate_count))

    p_values = np.ones(mode_count)
    tested_count = min(mode_count, len(singular_values))
    p_values[:tested_count] = list(parallel(compute_p_value, range(tested_count)))
    return np.maximum.accumulate(p_values)
