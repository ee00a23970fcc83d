"""Thick-restart block Lanczos, which minimises the passes over an operator that multiplies blocks efficiently."""

import numpy as np

import chronotope as ct
from chronotope import toolkit

BASIS_BYTES = 8e8
"""The memory budget for the Krylov basis and its image under the operator."""


def make_initial_block(problem: ct.Eigenproblem, width: int, rng: np.random.Generator) -> ct.Array:
    """Return `width` deflated starting vectors: the columns of `problem.start`, padded with random columns."""
    start = np.empty((problem.operator.size, 0)) if problem.start is None else problem.start[:, :width]
    return problem.deflate(np.hstack([start, rng.standard_normal((len(start), width - start.shape[1]))]))


def _orthonormalise_block(problem: ct.Eigenproblem, block: ct.Array, basis: ct.Array) -> ct.Array:
    """Return orthonormal columns for the directions that `block` adds to `basis`."""
    block = block / np.maximum(np.linalg.norm(block, axis=0), np.finfo(block.dtype).tiny)
    # The second pass removes the rounding error of the first.
    for min_squared_norm in (100 * np.finfo(basis.dtype).eps, 0.1):
        block = problem.deflate(block).astype(basis.dtype)
        if basis.size:
            block -= toolkit.product(basis, toolkit.gram(basis, block))
        whitening = toolkit.compute_whitening_matrix(toolkit.gram(block), absolute_cutoff=min_squared_norm)
        block = toolkit.product(block, whitening)
    return block


def run_block_lanczos(problem: ct.Eigenproblem, rng: np.random.Generator, max_passes: int) -> ct.Eigenpairs:
    """Compute the leading eigenpairs by extending a basis with the residuals of its Ritz vectors.

    A block is wide enough to hold every copy of a repeated eigenvalue.
    """
    size = problem.operator.size
    count = problem.count
    # Guard vectors speed up the convergence of the last requested ones, and BLAS processes eight columns at a time.
    guard_count = max(2, count // 8)
    width = min(8 * toolkit.ceil_div(count + guard_count, 8), problem.dimension)
    dtype = np.dtype(problem.operator.dtype if problem.accuracy >= 1e-4 else np.float64)
    bytes_per_block = 2 * size * width * dtype.itemsize
    capacity = width * int(np.clip(BASIS_BYTES // bytes_per_block, 3, 6))
    basis = np.empty((size, capacity), dtype)
    images = np.empty((size, capacity), dtype)
    projection = np.zeros((capacity, capacity))
    basis_size = 0
    block = _orthonormalise_block(problem, make_initial_block(problem, width, rng), basis[:, :0])
    for _ in range(max_passes):
        new_columns = slice(basis_size, basis_size + block.shape[1])
        basis_size = new_columns.stop
        images[:, new_columns] = problem.apply(block)
        basis[:, new_columns] = block

        # Rayleigh–Ritz step, with the Ritz values in descending order.
        projection[:basis_size, new_columns] = toolkit.gram(basis[:, :basis_size], images[:, new_columns])
        values, rotation = np.linalg.eigh(projection[:basis_size, :basis_size], UPLO="U")
        values = values[::-1]
        rotation = rotation[:, ::-1]
        ritz_vectors = toolkit.product(basis[:, :basis_size], rotation[:, :width])
        ritz_images = toolkit.product(images[:, :basis_size], rotation[:, :width])

        # Squared residuals could leave the range of float32, so divide by the largest Ritz value.
        scale = float(np.abs(values).max()) or 1.0
        residuals = (ritz_images - ritz_vectors * values[:width].astype(dtype)) / scale
        is_unconverged = scale * np.linalg.norm(residuals, axis=0) > 0.8 * problem.limits(values[:width])
        if not is_unconverged[:count].any():
            break
        block = _orthonormalise_block(problem, residuals[:, is_unconverged], basis[:, :basis_size])
        if not block.size:
            break

        if basis_size + block.shape[1] > capacity:
            # Thick restart: keep only the leading Ritz vectors.
            restart_size = max(capacity // 3, width + width // 2)
            for array in (basis, images):
                array[:, :restart_size] = toolkit.product(array[:, :basis_size], rotation[:, :restart_size])
            projection[:restart_size, :restart_size] = np.diag(values[:restart_size])
            basis_size = restart_size
    return ct.Eigenpairs(values[:count], ritz_vectors[:, :count].astype(float), ritz_images[:, :count].astype(float))
