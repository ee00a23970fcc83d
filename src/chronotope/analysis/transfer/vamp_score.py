"""The VAMP-2 score of singular functions on held-out transitions (Wu and Noé 2020)."""

import numpy as np
import pandas as pd

from chronotope.base.errors import ChronotopeError, warn
from chronotope.data.markov_chain import MAX_DROPPED_FRACTION, MarkovChain
from chronotope.interfaces.coupling import Coupling
from chronotope.numerics.arrays import Array
from chronotope.numerics.tiles import gram
from chronotope.numerics.whitening import compute_whitening_matrix

MAX_CHANCE_SCORE = 0.1
"""A score warns if independent data would add more than this to it."""


def compute_vamp2_score(present: Array, future: Array, weights: Array, transition_count: float) -> float:
    """Return 1 + ‖C₀₀^−½ C₀₁ C₁₁^−½‖², for the functions (transition, mode) before and after weighted transitions."""
    is_complete = np.isfinite(present[:, 0] + future[:, 0])
    mode_count = present.shape[1]
    if np.count_nonzero(is_complete) <= mode_count:
        raise ChronotopeError(
            f"`data` has {np.count_nonzero(is_complete)} distinct transitions, which is too few to score {mode_count} "
            "modes. Give more data, or a smaller `n_modes`."
        )
    # Each squared canonical correlation of independent data is about mode_count / transition_count.
    chance_score = mode_count**2 / transition_count
    if chance_score > MAX_CHANCE_SCORE:
        warn(
            f"`data` has only {transition_count:,} transitions, so chance adds about {chance_score:.2g} to the score "
            f"of {mode_count} modes. Give more data, or a smaller `n_modes`."
        )
    weights = weights[is_complete] / weights[is_complete].sum()
    values = np.hstack([present[is_complete], future[is_complete]]).astype(float)
    values -= weights @ values
    covariance = gram(values, values, weights)
    present_whitening, future_whitening = (
        compute_whitening_matrix(covariance[side, side], absolute_cutoff=1e-10)
        for side in (slice(mode_count), slice(mode_count, None))
    )
    return 1 + float(np.sum(np.square(present_whitening.T @ covariance[:mode_count, mode_count:] @ future_whitening)))


def evaluate_on_chain(
    coupling: Coupling, states: Array, lag: int | None, data: object
) -> tuple[Array, Array, Array, float]:
    """Return the arguments of `compute_vamp2_score` for `data`, which is a chain or a record of labels.

    `coupling` holds the functions of the training chain, which has the labels `states` and was counted at `lag`.
    """
    chain = data if isinstance(data, MarkovChain) else MarkovChain.from_labels(data, lag or 1)
    if lag and chain.lag and chain.lag != lag:
        raise ChronotopeError(f"`data` was counted at lag={chain.lag}, but this result has lag={lag}.")
    indices = pd.Index(states, tupleize_cols=False).get_indexer(chain.states)
    unknown_fraction = chain.present_law[indices < 0].sum()
    if unknown_fraction > MAX_DROPPED_FRACTION:
        warn(
            f"{unknown_fraction:.0%} of `data` is in states that this result lacks, such as "
            f"{chain.states[indices.argmin()]}. The score treats them as one state, where each function is 0."
        )
    joint = chain.joint.tocoo()
    # A state that the training data lack gets the mean of each function, which is 0.
    present, future = (
        np.nan_to_num(functions[indices[ends]]) * (indices[ends, None] >= 0)
        for functions, ends in zip(coupling.functions, joint.coords, strict=True)
    )
    return present, future, joint.data, chain.observations or np.inf
