"""Finite Markov chains, and paths drawn from them."""

import bisect
from typing import final

import attrs
import numpy as np
from numpy.typing import ArrayLike

import chronotope as ct
from chronotope_sources.simulation import Simulation


def _build_ring_matrix(*holding_probabilities: float) -> ct.Array:
    """Return the transition matrix of a cycle, in which each state either persists or moves to the next."""
    exit_probabilities = 1 - np.array(holding_probabilities)
    return np.asarray(np.diag(holding_probabilities) + np.roll(np.diag(exit_probabilities), 1, axis=1))


NAMED_CHAINS = {
    "three-state": np.array([[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]]),
    "two-pairs": np.array([[90, 9, 1, 0], [9, 90, 0, 1], [1, 0, 90, 9], [0, 1, 9, 90]]) / 100,
    "ring": _build_ring_matrix(0.1, 0.3, 0.1, 0.3),
    "slow-ring": _build_ring_matrix(0.7, 0.9, 0.7, 0.9),
}


@final
@attrs.frozen(kw_only=True)
class FiniteChain(Simulation):
    """A small Markov chain, or its estimate from a sampled path.

    Parameters
    ----------
    chain
        A named chain, with states from 1: `"three-state"`, `"two-pairs"` (the default), `"ring"` or `"slow-ring"`.
    matrix
        Instead, a transition matrix, with states from 0.
    n_samples
        The length of a path to estimate the chain from. None gives the chain itself.
    lag
        The steps of the path in one transition.
    seed
        The seed that draws the path.
    noise
        The probability that a state of the path is replaced by a random one.
    """

    chain: str | None = attrs.field(default=None, validator=ct.validators.one_of(None, *NAMED_CHAINS))
    matrix: ArrayLike | None = None
    n_samples: int | None = attrs.field(default=None, validator=ct.validators.whole(2, None))
    lag: int = attrs.field(default=1, validator=ct.validators.whole(1))

    def __attrs_post_init__(self) -> None:
        if self.chain is not None and self.matrix is not None:
            raise ct.ChronotopeError("Give either `chain` or `matrix`, not both.")
        if self.noise > 1:
            raise ct.ChronotopeError(f"`noise` is a probability, so it must be at most 1, not {self.noise}.")
        if self.n_samples is None and (self.noise or self.lag > 1):
            raise ct.ChronotopeError(
                f"noise={self.noise} and lag={self.lag} apply only to a sampled path. Set `n_samples`."
            )

    def _build_exact_chain(self) -> ct.MarkovChain:
        if self.matrix is not None:
            return ct.MarkovChain(self.matrix)
        matrix = NAMED_CHAINS[self.chain or "two-pairs"]
        return ct.MarkovChain(matrix, range(1, len(matrix) + 1))

    def sample_path(self) -> ct.Array:
        """Draw the labels of `n_samples` successive states. The first is drawn from the chain's `present_law`."""
        if self.n_samples is None:
            raise ct.ChronotopeError("Set `n_samples` to draw a path.")
        chain = self._build_exact_chain()
        rng = np.random.default_rng(self.seed)
        matrix = chain.transitions
        cumulative_probabilities = np.cumsum(matrix.data).tolist()
        row_starts = matrix.indptr.tolist()
        successors = matrix.indices.tolist()
        states = [int(rng.choice(len(chain), p=chain.present_law))]
        for uniform in rng.random(self.n_samples - 1).tolist():
            # Each row sums to 1, so the cumulative probabilities of row i lie between i and i + 1.
            state = states[-1]
            entry = bisect.bisect(
                cumulative_probabilities, state + uniform, row_starts[state], row_starts[state + 1] - 1
            )
            states.append(successors[entry])
        is_corrupted = rng.random(self.n_samples) < self.noise
        random_states = rng.integers(len(chain), size=self.n_samples)
        return np.asarray(chain.states[np.where(is_corrupted, random_states, states)])

    def sample(self) -> ct.MarkovChain:
        if self.n_samples is None:
            return self._build_exact_chain()
        return ct.MarkovChain.from_labels(self.sample_path(), self.lag)
