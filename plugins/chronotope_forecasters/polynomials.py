"""Polynomial least-squares regression in whitened principal coordinates, truncated by generalised cross-validation."""

import heapq
from typing import TypedDict

import numpy as np
import scipy.linalg

import chronotope as ct
from chronotope import toolkit

RANK_TOLERANCE = 1e-14
"""The standard deviation, relative to the largest, below which a principal direction is only rounding error."""
MAX_QR_TERMS = 400
"""The number of terms up to which the fit uses QR, which is accurate to rounding error. Larger fits use the normal
equations, which take a third of the time and give seven digits: one stage with so many terms gains fewer than that."""
QR_RIDGE = 1e-15
"""The ridge for QR, relative to the norm of each term. It bounds the coefficients of collinear terms."""
NORMAL_EQUATIONS_RIDGE = 1e-13
"""The ridge for the normal equations, relative to the squared norm of each term."""
EXTRAPOLATION_FACTOR = 2.0
"""In the nonlinear terms of an accurate fit, a coordinate is clipped at this multiple of its largest training value."""
MAX_EXTRAPOLATION_ERROR = 1e-2
"""The RMS residual, relative to the standard deviation of the field, below which a fit is accurate. A less accurate fit
includes noise, which would diverge, so its coordinates are clipped at their largest training values."""
BLOCK_SIZE = 128
"""The number of points whose terms fit in the CPU cache."""
MAX_PCA_SAMPLES = 2048


class Polynomial(TypedDict):
    """A vector-valued polynomial. It is a mapping, so that a rule that holds it can be saved."""

    centre: ct.Array
    axes: ct.Array
    """(input, coordinate): maps centred inputs to coordinates of unit variance."""
    limits: ct.Array
    """(coordinate): the magnitude at which each coordinate is clipped in the nonlinear terms."""
    products: ct.Array
    """(monomial, 2): the index of an earlier term, and that of the coordinate which multiplies it. The terms are 1, the
    coordinates, and then these monomials."""
    coefficients: ct.Array
    """(term, output)"""


def rank_monomials(deviations: ct.Array, degree_weight: float, count: int) -> ct.Array:
    """Return the `count` nonlinear monomials of highest priority, in the format of `Polynomial.products`.

    The priority is the product, over the factors, of `degree_weight` times the factor's relative entry in `deviations`.
    """
    factor_weights = (degree_weight * deviations / deviations[0]).tolist()
    coordinate_count = len(factor_weights)
    monomials: list[tuple[int, int]] = []
    # Each entry is (−priority, term, coordinate). Coordinates are appended in ascending order, so no monomial repeats.
    heap = [(-(weight**2), 1 + coordinate, coordinate) for coordinate, weight in enumerate(factor_weights)]
    heapq.heapify(heap)
    while degree_weight and len(monomials) < count:
        key, term, coordinate = heapq.heappop(heap)
        new_term = 1 + coordinate_count + len(monomials)
        heapq.heappush(heap, (key * factor_weights[coordinate], new_term, coordinate))
        if coordinate + 1 < coordinate_count:
            sibling_key = key / factor_weights[coordinate] * factor_weights[coordinate + 1]
            heapq.heappush(heap, (sibling_key, term, coordinate + 1))
        monomials.append((term, coordinate))
    return np.array(monomials, np.int64).reshape(-1, 2)


@ct.exact_jit
def _fill_terms(coordinates: ct.Array, limits: ct.Array, monomials: ct.Array, terms: ct.Array) -> None:
    """Fill `terms` (term, point) from `coordinates` (coordinate, point). Only the nonlinear terms are clipped."""
    coordinate_count, point_count = coordinates.shape
    terms[0] = 1.0
    for index in range(coordinate_count):
        for point in range(point_count):
            terms[1 + index, point] = min(max(coordinates[index, point], -limits[index]), limits[index])
    for index in range(len(monomials)):
        product = terms[1 + coordinate_count + index]
        parent = terms[monomials[index, 0]]
        factor = terms[1 + monomials[index, 1]]
        for point in range(point_count):
            product[point] = parent[point] * factor[point]
    for index in range(coordinate_count):
        for point in range(point_count):
            terms[1 + index, point] = coordinates[index, point]


@ct.exact_jit
def _sum_terms(coordinates: ct.Array, limits: ct.Array, monomials: ct.Array, coefficients: ct.Array) -> ct.Array:
    """Return the values (output, point) of a polynomial at `coordinates` (coordinate, point)."""
    sums = np.zeros((coefficients.shape[1], coordinates.shape[1]))
    terms = np.empty((len(coefficients), BLOCK_SIZE))
    for start in range(0, coordinates.shape[1], BLOCK_SIZE):
        block = coordinates[:, start : start + BLOCK_SIZE]
        _fill_terms(block, limits, monomials, terms)
        for output in range(len(sums)):
            block_sums = sums[output, start : start + BLOCK_SIZE]
            for term in range(len(terms) - 1, -1, -1):
                coefficient = coefficients[term, output]
                term_values = terms[term]
                for point in range(len(block_sums)):
                    block_sums[point] += coefficient * term_values[point]
    return sums


def evaluate_polynomial(polynomial: Polynomial, inputs: ct.Array) -> ct.Array:
    """Return the values (point, output) of `polynomial` at `inputs` (point, input)."""
    coordinates = polynomial["axes"].T @ (inputs - polynomial["centre"]).T
    return _sum_terms(coordinates, polynomial["limits"], polynomial["products"], polynomial["coefficients"]).T


def fit_polynomial(inputs: ct.Array, targets: ct.Array, degree_weight: float, max_monomials: int) -> Polynomial:
    """Regress `targets` (point, output) on `inputs` (point, input), with up to `max_monomials` nonlinear terms.

    The terms are ranked by `rank_monomials`, and generalised cross-validation selects how many are kept.
    """
    point_count = len(inputs)
    centre = inputs.mean(axis=0)
    axes, deviations = _fit_whitening(inputs, centre)
    coordinates = axes.T @ (inputs - centre).T
    limits = np.abs(coordinates).max(axis=1)
    monomials = rank_monomials(deviations, degree_weight, min(max_monomials, point_count // 4))

    affine_count = 1 + len(deviations)
    term_count = affine_count + len(monomials)
    augmented = np.empty((term_count + targets.shape[1], point_count))
    _fill_terms(coordinates, limits, monomials, augmented[:term_count])
    augmented[term_count:] = targets.T
    triangle = _compute_triangular_factor(augmented, term_count)

    sequential_squares = np.square(triangle[:, term_count:]).sum(axis=1)
    selected_count = _select_term_count(sequential_squares, point_count, term_count)
    if sequential_squares[selected_count:].sum() < point_count * MAX_EXTRAPOLATION_ERROR**2:
        limits *= EXTRAPOLATION_FACTOR
    coefficients = np.zeros((max(selected_count, affine_count), targets.shape[1]))
    coefficients[:selected_count] = scipy.linalg.solve_triangular(
        triangle[:selected_count, :selected_count], triangle[:selected_count, term_count:]
    )
    monomials = monomials[: len(coefficients) - affine_count].copy()
    return Polynomial(centre=centre, axes=axes, limits=limits, products=monomials, coefficients=coefficients)


def _fit_whitening(inputs: ct.Array, centre: ct.Array) -> tuple[ct.Array, ct.Array]:
    """Return the PCA whitening matrix (input, coordinate) of a sample of `inputs`, and the standard deviations."""
    sample = inputs[:: toolkit.ceil_div(len(inputs), MAX_PCA_SAMPLES)] - centre
    deviations, axes = toolkit.fit_pca_by_svd(sample)
    rank = max(np.count_nonzero(deviations > RANK_TOLERANCE * deviations[0]), 1)
    deviations = deviations[:rank].clip(1e-100)
    return np.ascontiguousarray(axes[:, :rank] / deviations), deviations


def _compute_triangular_factor(augmented: ct.Array, term_count: int) -> ct.Array:
    """Return the R factor of `augmented.T`, with a ridge. Its first `term_count` columns are the terms."""
    if term_count <= MAX_QR_TERMS:
        ridge = np.eye(term_count, len(augmented)) * (QR_RIDGE * np.linalg.norm(augmented, axis=1) + 1e-100)
        return np.asarray(np.linalg.qr(np.vstack([augmented.T, ridge]), "r"))
    gram = augmented @ augmented.T
    gram[np.diag_indices_from(gram)] += NORMAL_EQUATIONS_RIDGE * gram.diagonal() + 1e-200
    return np.asarray(np.linalg.cholesky(gram).T)


def _select_term_count(sequential_squares: ct.Array, sample_count: int, max_count: int) -> int:
    """Return the number of leading terms that minimises the generalised cross-validation score.

    `sequential_squares` are the reductions of the residual sum of squares by each term in turn. Neighbouring patches
    are correlated, so each sample counts as one half.
    """
    residual_squares = np.append(np.cumsum(sequential_squares[::-1])[::-1], 0)[1 : max_count + 1]
    residual_fractions = 1 - 2 * np.arange(1, max_count + 1) / sample_count
    scores = np.where(residual_fractions > 0.1, residual_squares / residual_fractions.clip(0.1) ** 2, np.inf)
    return int(np.argmin(scores)) + 1
