"""The truncated singular value decomposition of a whitened transfer operator, which every coherent set method uses."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from chronotope.interfaces.eigensolver import Eigensolver
from chronotope.numerics.arrays import Array
from chronotope.numerics.eigenproblem import Eigenproblem
from chronotope.numerics.operators import Operator
from chronotope.numerics.tiles import product


def whitened_svd(
    forward: Callable[[Array], Array],
    backward: Callable[[Array], Array],
    size: int,
    count: int,
    eigensolver: Eigensolver,
    rng: np.random.Generator,
    *,
    constants: tuple[Array, Array] | None,
    accuracy: float,
    start: Array | None = None,
    **traits: Any,
) -> tuple[Array, Array, Array, Array]:
    """Compute the leading singular triplets of a matrix M from the eigenvectors of MᵀM.

    Parameters
    ----------
    forward
        A function that multiplies a block of vectors by M.
    backward
        A function that multiplies a block of vectors by Mᵀ.
    size
        The number of columns of M.
    count
        The number of singular triplets.
    eigensolver
        The eigensolver for MᵀM.
    rng
        The source of the eigensolver's random draws.
    constants
        The unit left and right singular vectors of the trivial triplet, or None if there is none. They are deflated
        explicitly, because σ = 1 may be repeated.
    accuracy
        The maximum relative residual, as in `Eigenproblem`.
    start
        An initial guess for the right singular vectors, shaped (size, columns).
    **traits
        Further arguments for the `Operator` of MᵀM, such as `dtype`.

    Returns
    -------
    values : numpy.ndarray
        The singular values σ, in descending order.
    left : numpy.ndarray
        The left singular vectors, as columns.
    right : numpy.ndarray
        The right singular vectors, as columns.
    errors : numpy.ndarray
        The estimated error of each singular value.
    """
    operator = Operator(size=size, multiply=lambda block: backward(forward(block)), **traits)
    known_vector = None if constants is None else constants[1]
    problem = Eigenproblem(operator=operator, count=count, accuracy=accuracy, known=known_vector, start=start)
    pairs = eigensolver.solve(problem, rng)
    right = pairs.vectors
    eigenvalue_errors = problem.errors(pairs)
    del pairs
    # Squaring loses the precision of small singular values. An SVD of M on the computed subspace recovers it, and
    # makes M · right = σ · left hold to rounding, with orthonormal left vectors even where σ is 0.
    images = np.asarray(forward(right), float)
    trivial_count = 0
    if constants is not None:
        images = np.column_stack([constants[0], images])
        trivial_count = 1
    basis, triangle = scipy.linalg.qr(images, mode="economic", overwrite_a=True, check_finite=False)
    left_rotation, values, right_rotation = np.linalg.svd(triangle[trivial_count:, trivial_count:])
    errors = np.minimum(np.sqrt(eigenvalue_errors), eigenvalue_errors / np.maximum(2 * values, 1e-300))
    return values, product(basis[:, trivial_count:], left_rotation), product(right, right_rotation.T), errors
