"""Cholesky orthogonalisation of modes, and scale and sign conventions that depend on neither solver nor seed."""

import attrs
import numpy as np

from chronotope.base.errors import ConvergenceError
from chronotope.numerics.arrays import Array, sum_over_time
from chronotope.numerics.low_rank_factor import inverse_of_upper
from chronotope.numerics.tiles import gram, scale_columns

MIN_SIGN_CORRELATION = 0.1
"""Minimum magnitude of the correlation with the field that determines the sign of a mode."""
MIN_SIGN_SKEWNESS = 0.3
"""Minimum magnitude of the skewness that determines the sign of a mode."""
ORTHOGONALITY_TOLERANCE = 50
"""Correlation, in machine epsilons, below which a matrix product would not make the functions more orthogonal."""
MAX_SEARCHED_VALUES = 2**17
"""Maximum number of a function's values that are searched for its first large value."""


@attrs.frozen(kw_only=True, eq=False)
class NormalForm:
    """The affine map modes = functions @ matrix + offsets, and statistics of the resulting modes."""

    matrix: Array
    offsets: Array
    dual_scales: Array
    """The factors (mode,) that give the dual modes: φ′ = π φ · dual_scales."""
    participation: Array
    """The participation ratios (mode,): the squared second moment divided by the fourth moment."""
    centred_participation: Array
    """The participation ratio of the centred mode, for a nearly constant mode of a Markov operator, and otherwise 1."""


def _compute_orthogonalisation(values: Array, measure: Array, markov: bool) -> tuple[Array, Array, bool]:
    """Return the matrix and the offsets that orthonormalise `values` under `measure`, and whether it is diagonal."""
    means = gram(values, measure[:, None])[:, 0] * markov
    overlaps = gram(values, weights=measure) - np.outer(means, means)
    norms = np.sqrt(np.abs(overlaps.diagonal()))
    tolerances = ORTHOGONALITY_TOLERANCE * np.finfo(values.dtype).eps * np.outer(norms, norms)
    is_diagonal = bool(np.all(np.abs(np.triu(overlaps, 1)) < tolerances))
    try:
        matrix = np.diag(1 / norms) if is_diagonal else inverse_of_upper(np.linalg.cholesky(overlaps).T)
    except np.linalg.LinAlgError as error:
        raise ConvergenceError(
            f"The {values.shape[1]} modes are linearly dependent: some are supported on too few landmarks to be "
            'extended to the other points. Look for outliers, or try a wider bandwidth or discretizer="exact".'
        ) from error
    return matrix, -means @ matrix, is_diagonal


def normalise_modes(
    values: Array,
    weights: Array,
    density: Array,
    *,
    markov: bool,
    reference: Array | None = None,
    energies: Array | None = None,
) -> NormalForm:
    """Convert `values` (point, function) to normal form, in place.

    The functions are orthogonalised under `weights` · `density` in order, after the constant if `markov` is True, so
    the leading ones do not depend on how many follow. Each is then scaled to a weighted mean square of 1, with the sign
    from `choose_signs`. `reference` is the field at each point, in units of its root mean square, and `energies` is
    passed to `choose_signs`.
    """
    measure = weights * density / (weights @ density)
    matrix, offsets, is_diagonal = _compute_orthogonalisation(values, measure, markov)
    field = np.zeros(len(values)) if reference is None else reference
    cast_matrix = matrix.astype(values.dtype)
    cast_offsets = offsets.astype(values.dtype)

    def transform_and_sum_block(rows: slice) -> tuple[Array, ...]:
        """Orthogonalise `rows` in place, and return their products with the field and their first four moments."""
        block = values[rows] * cast_matrix.diagonal() if is_diagonal else values[rows] @ cast_matrix
        block += cast_offsets
        values[rows] = block
        block_weights = weights[rows].astype(values.dtype)
        weighted_field = (weights[rows] * field[rows]).astype(values.dtype)
        squares = block * block
        sums = (
            weighted_field @ block,
            block_weights @ block,
            block_weights @ squares,
            block_weights @ (squares * block),
            block_weights @ (squares * squares),
        )
        return tuple(total.astype(float) for total in sums)

    field_products, first, second, third, fourth = sum_over_time(transform_and_sum_block, values)
    scales = second**-0.5
    if energies is not None:
        # The sign of the field breaks the tie between a window and its negative.
        energies = energies * (1 + 1e-3 * np.sign(field))
    scales *= choose_signs(values, field_products * scales, third * scales**3, energies)
    scale_columns(values, scales)

    central_fourth = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
    centred_participation = (second - first**2) ** 2 / central_fourth.clip(1e-300)
    is_nearly_constant = markov & (first**2 > 0.9 * second)
    return NormalForm(
        matrix=matrix * scales,
        offsets=offsets * scales,
        dual_scales=second / (weights @ density),
        participation=second**2 / fourth,
        centred_participation=np.where(is_nearly_constant, centred_participation, 1),
    )


def _find_first_large_values(values: Array, energies: Array | None) -> Array:
    """Return the first value of each column that exceeds 0.7 times its root mean square in magnitude."""
    if energies is None:
        candidates = values[:MAX_SEARCHED_VALUES]
    else:
        strongest = np.argpartition(-energies, min(len(energies), 4096) - 1)[:4096]
        candidates = values[strongest[np.argsort(-energies[strongest], kind="stable")]]
    thresholds = 0.7 * np.sqrt(np.einsum("ij,ij->j", candidates, candidates) / len(candidates))
    is_large = np.abs(candidates[:1000]) > thresholds
    if not is_large.any(axis=0).all():
        is_large = np.abs(candidates) > thresholds
    return np.asarray(candidates[is_large.argmax(axis=0), np.arange(values.shape[1])])


def choose_signs(values: Array, correlations: Array, skewness: Array, energies: Array | None = None) -> Array:
    """Return ±1 for each column of `values`, to make positive the first of three statistics that is clearly non-zero.

    The statistics are the correlation with the field, the skewness, and the first large value. With `energies`, the
    points are searched in order of decreasing energy, so that the result does not depend on their order.
    """
    fallbacks = np.where(np.abs(skewness) > MIN_SIGN_SKEWNESS, skewness, _find_first_large_values(values, energies))
    statistics = np.where(np.abs(correlations) > MIN_SIGN_CORRELATION, correlations, fallbacks)
    return np.where(statistics < 0, -1.0, 1.0)


def find_peak_rows(patterns: Array) -> Array:
    """Return the row of greatest modulus in each column. Of rows that tie within rounding error, take the first."""
    moduli = np.abs(patterns)
    return np.asarray(np.argmax(moduli >= (1 - 1e-4) * moduli.max(axis=0), axis=0))
