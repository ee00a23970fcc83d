"""`SlowModel`: the Petrov–Galerkin projection of a transfer operator on its slowest processes."""

import functools
from collections.abc import Callable

import attrs
import numpy as np

from chronotope.analysis.transfer.block_bootstrap import resample_operator, sum_group_moments
from chronotope.analysis.transfer.dominant_subspace import compute_dominant_subspace
from chronotope.data.markov_chain import MarkovChain
from chronotope.numerics.arrays import Array


@attrs.frozen(eq=False, slots=False)
class SlowModel:
    """The functions f that span the dominant invariant subspace of an irreducible chain, on which P f = f operator."""

    chain: MarkovChain
    functions: Array
    """The functions (state, function). Their span includes the constant."""
    operator: Array

    @classmethod
    def from_chain(cls, chain: MarkovChain, count: int) -> "SlowModel":
        """Project `chain` on its `count` dominant eigenvalues, 1 included, and on the conjugate of the last."""
        subspace = compute_dominant_subspace(chain.transitions, count)
        return cls(chain, subspace.basis, subspace.operator)

    def change_basis(self, coefficients: Array) -> "SlowModel":
        """Return the same model for the combinations `functions @ coefficients`."""
        operator = np.linalg.solve(coefficients, self.operator @ coefficients)
        return SlowModel(self.chain, self.functions @ coefficients, operator)

    @functools.cached_property
    def _test_functions(self) -> Array:
        """The left invariant subspace, divided by the number of transitions that were counted from each state."""
        chain = self.chain
        if chain._is_reversible_estimate:
            left_vectors = chain.stationary[:, None] * self.functions
        else:
            left_vectors = compute_dominant_subspace(chain.transitions, len(self.operator), chain.stationary).basis
        before, _ = chain.steps(chain.lag or 1)
        return np.asarray(left_vectors / np.bincount(before, minlength=len(chain)).clip(1)[:, None])

    def sum_moments(self, lag: int) -> Array:
        """Return the `sum_group_moments` of the chain's record at `lag` steps."""
        return sum_group_moments(self._test_functions, self.functions, *self.chain.steps(lag), lag)

    def resample(self, rng: np.random.Generator, constrain: Callable[[Array], Array] = np.asarray) -> Array | None:
        """Return bootstrap replicates of `operator`, or None if the chain has no record, or too short a one."""
        if self.chain.sequences is None or len(self.chain) == 1:
            return None
        return resample_operator(self.operator, self.sum_moments(self.chain.lag or 1), rng, constrain)
