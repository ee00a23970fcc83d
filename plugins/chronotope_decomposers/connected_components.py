"""The connected components of a Markov chain's transition graph, each of which is a perfectly coherent set."""

import attrs
import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

import chronotope as ct


@attrs.frozen(eq=False)
class ConnectedComponents:
    """The connected components of the bipartite graph of present and future states, in order of decreasing mass.

    Each component after the first adds a singular value σ = 1, and no iterative solver can resolve a multiplicity of
    hundreds. Those singular vectors are therefore constructed in closed form, and only the others are computed.
    """

    masses: ct.Array
    """The probability of each component, which is the same for present and future states."""
    indicators: tuple[scipy.sparse.csr_array, scipy.sparse.csr_array]
    """The unit vectors (state, component) for the present and the future, proportional to √p on each component."""

    @classmethod
    def from_transitions(
        cls, matrix: scipy.sparse.csr_array, root_masses: tuple[ct.Array, ct.Array]
    ) -> "ConnectedComponents":
        """Find the components of `matrix` (present, future), given the square roots of the two distributions."""
        present_count, future_count = matrix.shape
        node_count = present_count + future_count
        pointers = np.append(matrix.indptr, np.full(future_count, matrix.nnz, matrix.indptr.dtype))
        graph = scipy.sparse.csr_array(
            (matrix.data, matrix.indices + present_count, pointers), (node_count, node_count)
        )
        component_count, labels = scipy.sparse.csgraph.connected_components(graph, connection="weak")
        present_labels, future_labels = np.split(labels, [present_count])
        masses = np.bincount(present_labels, root_masses[0] ** 2, component_count)
        order = np.argsort(-masses.round(12), kind="stable")
        ranks = np.argsort(order)

        def build_indicators(roots: ct.Array, state_labels: ct.Array) -> scipy.sparse.csr_array:
            values = roots / np.sqrt(masses[state_labels])
            coordinates = (np.arange(len(state_labels)), ranks[state_labels])
            return scipy.sparse.csr_array((values, coordinates), (len(state_labels), component_count))

        present = build_indicators(root_masses[0], present_labels)
        future = build_indicators(root_masses[1], future_labels)
        return cls(masses[order], (present, future))

    def __len__(self) -> int:
        return len(self.masses)

    def compute_contrasts(self, side: int, count: int) -> ct.Array:
        """Return orthonormal singular vectors (state, count), each contrasting one component with all later ones.

        These are weighted Helmert contrasts. `side` is 0 for the present states and 1 for the future states.
        """
        later_masses = np.cumsum(self.masses[::-1])[::-1][1 : count + 1]
        coefficients = -np.sqrt(self.masses[:, None]) * np.tri(len(self), count, -1) / later_masses
        coefficients[np.diag_indices(count)] = self.masses[:count] ** -0.5
        return np.asarray(self.indicators[side] @ (coefficients / np.linalg.norm(coefficients, axis=0)))

    def remove_means(self, side: int, block: ct.Array) -> ct.Array:
        """Subtract from each column of `block` its mean on each component."""
        return np.asarray(block - self.indicators[side] @ (self.indicators[side].T @ block))
