"""Dense symmetric eigendecomposition, from LAPACK."""

from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit


@final
@attrs.frozen(kw_only=True)
class Dense(ct.Eigensolver):
    """Forms the matrix and diagonalises it. The cost is cubic, so it suits a few thousand points."""

    def check_size(self, size: int) -> None:
        toolkit.require_memory(40 * size**2, f"The dense eigensolver on {size:,} points", 'Use eigensolver="auto".')

    def eigenpairs(self, problem: ct.Eigenproblem, rng: np.random.Generator) -> ct.Eigenpairs:
        size = problem.operator.size
        self.check_size(size)
        if problem.operator.dense is not None:
            matrix = problem.operator.dense()
        else:
            matrix = np.empty((size, size))
            for columns in toolkit.spans(size, 512):
                matrix[:, columns] = problem.operator @ np.eye(size, columns.stop - columns.start, -columns.start)
            matrix = (matrix + matrix.T) / 2
        if problem.known is not None:
            # Deflate the known eigenvector, and move its eigenvalue to −2, below all the others.
            known_vector = problem.known
            image = matrix @ known_vector
            update = np.outer(known_vector, image - known_vector * (known_vector @ image - 2) / 2)
            matrix -= update + update.T
        values, vectors = toolkit.interruptible(lambda: np.linalg.eigh(matrix))
        values = values[::-1][: problem.count]
        vectors = vectors[:, ::-1][:, : problem.count].copy()
        return ct.Eigenpairs(values, vectors, toolkit.product(matrix, vectors))
