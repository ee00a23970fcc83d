"""Conformance checks for discretizers, normalizers and eigensolvers."""

import numpy as np

import chronotope as ct
from chronotope.testing.laws import (
    ReferenceEmbedding,
    ReferenceKernel,
    assert_law,
    check_component_class,
    is_close,
    make_small_field,
    make_small_points,
)


def check_discretizer(discretizer: ct.Discretizer) -> None:
    """Check that a discretizer's matrices are symmetric, and that its finest level approximates the exact kernel sums.

    Parameters
    ----------
    discretizer
        An instance of the discretizer, which is applied to a small set of points.
    """
    check_component_class(discretizer, ct.Discretizer)
    points = make_small_points()
    levels = list(discretizer.levels(ReferenceKernel(), points, np.random.default_rng(0)))
    assert_law(levels, discretizer, "it gives at least one level")
    for level in levels:
        matrix = level.matrix @ np.eye(len(level.nodes))
        assert_law(is_close(matrix.T, matrix), discretizer, "its matrix is symmetric")
        assert_law(np.isclose(level.nodes.weights.sum(), 1), discretizer, "its weights sum to 1")
    exact_sums = ReferenceKernel().block(level.nodes, points) @ points.weights
    # A discretizer that deliberately changes the operator declares that through `error`.
    is_accurate = level.error or is_close(matrix @ level.nodes.weights, exact_sums, 0.05)
    assert_law(is_accurate, discretizer, "its kernel sums approximate the sums over all the points")


def check_normalizer(normalizer: ct.Normalizer) -> None:
    """Check that a normalizer's scalings are positive, extend to new points, and make Markov rows sum to 1.

    Parameters
    ----------
    normalizer
        An instance of the normalizer, which is applied to a small set of points.
    """
    check_component_class(normalizer, ct.Normalizer)
    points = make_small_points()
    matrix = ReferenceKernel().block(points, points)
    weights = points.weights
    left, right = normalizer.scalings(lambda function: matrix @ (weights * function), weights)
    are_positive = left.shape == right.shape == weights.shape and np.all(left > 0) and np.all(right > 0)
    assert_law(are_positive, normalizer, "its scalings are positive, one for each point")
    ones = np.ones(len(weights))
    if normalizer.markov:
        assert_law(is_close(left * (matrix @ (weights * right)), ones), normalizer, "the rows sum to 1")
    if normalizer.two_step:
        is_stochastic = normalizer.markov and is_close(right * (matrix @ weights), ones)
        assert_law(is_stochastic, normalizer, "with `two_step`, the rows of the second step also sum to 1")

    stages = {"embedding": ReferenceEmbedding(), "kernel": ReferenceKernel(), "normalizer": normalizer}
    try:
        result = ct.decompose(make_small_field(), "nlsa", n_modes=3, progress=False, **stages)
    except ct.ChronotopeError as error:
        assert_law(False, normalizer, f"its scalings are known at new points. {error}")
    is_extensible = is_close(result.transform(make_small_field()), result.modes, 1e-4)
    assert_law(is_extensible, normalizer, "its scalings are known at new points")


def check_eigensolver(eigensolver: ct.Eigensolver) -> None:
    """Check that an eigensolver finds the largest eigenpairs, with multiplicity, and excludes a known eigenvector.

    Parameters
    ----------
    eigensolver
        An instance of the eigensolver, which is applied to a matrix with known eigenvalues.
    """
    check_component_class(eigensolver, ct.Eigensolver)
    rng = np.random.default_rng(0)
    eigenvalues = np.concatenate([[1, 0.9, 0.9, 0.7, 0.5], np.linspace(0.3, -0.2, 394), [-0.95]])
    size = len(eigenvalues)
    eigenvectors = np.linalg.qr(rng.standard_normal((size, size)))[0]
    matrix = (eigenvectors * eigenvalues) @ eigenvectors.T
    for known_vector, expected_values in ((None, eigenvalues[:4]), (eigenvectors[:, 0], eigenvalues[1:5])):
        problem = ct.Eigenproblem(operator=ct.Operator.of_matrix(matrix), count=4, accuracy=1e-7, known=known_vector)
        pairs = eigensolver.eigenpairs(problem, rng)
        assert_law(pairs.vectors.shape == (size, 4), eigensolver, "it returns `count` eigenpairs")
        images = matrix @ pairs.vectors
        assert_law(
            is_close(images, pairs.vectors * pairs.values, 1e-5), eigensolver, "its eigenpairs satisfy A v = λ v"
        )
        assert_law(is_close(pairs.images, images), eigensolver, "its images are A v")
        assert_law(is_close(pairs.vectors.T @ pairs.vectors, np.eye(4)), eigensolver, "its vectors are orthonormal")
        assert_law(
            is_close(pairs.values, expected_values),
            eigensolver,
            "its values are the largest, in descending order, with multiplicity and without that of `known`",
        )
