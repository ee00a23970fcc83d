"""`MarkovChain`: finite Markov chains, dense or sparse, with labelled states."""

import copy
import functools
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
import scipy.sparse.csgraph
import xarray as xr
from numpy.typing import ArrayLike

from chronotope.base.errors import ChronotopeError, unknown, warn
from chronotope.base.logs import get_logger
from chronotope.base.runtime import require_memory
from chronotope.data.annotations import counted
from chronotope.data.label_sequences import TimeStep, are_mostly_distinct, convert_to_sequences
from chronotope.data.reactive_flux import ReactiveFlux
from chronotope.numerics.arrays import Array, invert_positive
from chronotope.numerics.markov.recurrence import (
    find_recurrent_states,
    has_detailed_balance,
    restrict_to_states,
    solve_stationary_distribution,
)
from chronotope.numerics.markov.reversible_mle import fit_reversible_flows
from chronotope.numerics.markov.transition_paths import solve_committor, solve_passage_times
from chronotope.numerics.sparse import sparse_scaled
from chronotope.validators import require_whole

logger = get_logger(__name__)

MAX_DENSE_STATES = 1000
"""The largest number of states for which a chain from edges or labels returns `matrix` as a NumPy array."""

ROW_SUM_TOLERANCE = 1e-3
"""The largest deviation of a row sum from 1 that is attributed to rounding, and removed by normalisation."""

MAX_LISTED_STATES = 5
"""The number of states that a message gives as examples."""

MAX_DROPPED_FRACTION = 0.01
"""A restriction to the recurrent states warns if it drops more than this fraction of the flow."""

Matrix: TypeAlias = ArrayLike | scipy.sparse.sparray
"""A dense array, a sparse array, or a DataFrame whose labels name the states."""
StateSet: TypeAlias = Hashable | Iterable[Hashable]
"""A state, several states, or a Boolean mask of the states."""


def _align_frame_columns(frame: pd.DataFrame, description: str) -> pd.DataFrame:
    """Order the columns of `frame` as its rows. Raise if both are labelled, with different labels."""
    if set(frame.index) == set(frame.columns):
        return frame[frame.index]
    if not isinstance(frame.index, pd.RangeIndex) and not isinstance(frame.columns, pd.RangeIndex):
        unmatched = sorted(map(str, set(frame.index) ^ set(frame.columns)))[:4]
        raise ChronotopeError(
            f"The {description}'s rows and columns must name the same states, but differ in {unmatched}."
        )
    return frame


def _convert_square_matrix(
    source: Any, states: Iterable[Hashable] | None, description: str
) -> tuple[scipy.sparse.csr_array, Array]:
    """Validate `source` as a non-negative square matrix, and return it in CSR format with its row labels."""
    if isinstance(source, pd.DataFrame):
        source = _align_frame_columns(source, description)
        if states is None:
            states = source.columns if isinstance(source.index, pd.RangeIndex) else source.index
    if scipy.sparse.issparse(source):
        # A matrix with few entries may have any number of states, and each needs row pointers and a label.
        state_count = source.shape[0]
        require_memory(32 * state_count, f"The {description} of {state_count:,} states", "Use MarkovChain.from_edges.")
    try:
        values = source if scipy.sparse.issparse(source) else np.asarray(source)
        if values.dtype.kind == "c" or values.ndim != 2 or values.shape[0] != values.shape[1] or not values.shape[0]:
            raise ValueError(f"it is of shape {values.shape} and type {values.dtype}")
        matrix = scipy.sparse.csr_array(values.astype(float))
    except (TypeError, ValueError) as error:
        raise ChronotopeError(f"The {description} must be a square array of real numbers, but {error}.") from error
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise ChronotopeError(f"The {description} holds NaN or infinite entries.")
    if matrix.data.min(initial=0) < 0:
        reason = "is not stochastic: it has" if description == "transition matrix" else "has"
        raise ChronotopeError(f"The {description} {reason} negative entries, down to {matrix.data.min():g}.")
    if states is None:
        states = range(matrix.shape[0])
    elif not hasattr(states, "dtype"):
        states = list(states)
    labels = pd.Index(states, tupleize_cols=False)
    if len(labels) != matrix.shape[0] or not labels.is_unique:
        raise ChronotopeError(f"The {description} needs {matrix.shape[0]} different labels for its states.")
    return matrix, labels.to_numpy()


class MarkovChain:
    """A finite Markov chain, whose coherent sets `decompose` finds.

    To make one from a graph or from a record of states, use `from_graph`, `from_edges` or `from_labels`.

    Parameters
    ----------
    matrix
        The transition matrix P, shaped (state, state): dense, sparse, or a DataFrame whose labels name the states. Row
        i holds the probabilities of the state that follows state i, and must sum to 1 within 0.001.
    states
        A label for each state. By default they count from 0.

    Examples
    --------
    >>> weather = ct.MarkovChain([[0.9, 0.1], [0.3, 0.7]], states=["dry", "wet"])
    >>> weather.stationary.round(2)
    array([0.75, 0.25])
    >>> ct.decompose(weather).singular_values.round(2).values
    array([0.6])
    """

    def __init__(self, matrix: Matrix, states: Iterable[Hashable] | None = None) -> None:
        transitions, labels = _convert_square_matrix(matrix, states, "transition matrix")
        row_sums = transitions.sum(axis=1)
        if np.abs(row_sums - 1).max() > ROW_SUM_TOLERANCE:
            worst_row = np.abs(row_sums - 1).argmax()
            remedy = 'For counts or weights, use MarkovChain.from_graph or, for a file, kind="graph" (--kind).'
            if np.abs(transitions.sum(axis=0) - 1).max() <= ROW_SUM_TOLERANCE:
                remedy = "Its columns sum to 1 instead of its rows: transpose it."
            raise ChronotopeError(
                f"The transition matrix is not stochastic: row {labels[worst_row]} sums to {row_sums[worst_row]:g}. "
                f"{remedy}"
            )
        self._init_attributes(transitions, labels, scipy.sparse.issparse(matrix), None)

    def _init_attributes(
        self, weights: scipy.sparse.csr_array, states: Array, is_sparse: bool, distribution: Array | None
    ) -> None:
        self.transitions = sparse_scaled(weights, invert_positive(weights.sum(axis=1)))
        """The transition matrix P as a CSR array. A state with no outgoing weight has an empty row."""
        self.states = states
        self._is_sparse = is_sparse
        self._present_distribution = distribution
        self.observations: int | None = None
        """For a chain from labels, the number of transitions that were counted."""
        self.sequences: list[Array] | None = None
        """For a chain from labels, each sequence as indices into `states`, with −1 at the gaps."""
        self.lag: int | None = None
        """For a chain from labels, the number of sequence steps in one transition."""
        self.time_step = TimeStep()
        """For a chain from labels, the `duration` of one sequence step and its `unit`, in which times are reported."""
        self._is_reversible_estimate = False
        """Whether the chain was estimated from labels under detailed balance."""
        self.account = {"read_as": "a transition matrix", "weights": "its own probabilities", "left_out": ""}
        """A description of how the chain was read, by topic, for the summary of a result."""

    def described(self, left_out: str = "", **words: str) -> "MarkovChain":
        """Return a copy of this chain with an updated `account`.

        Parameters
        ----------
        left_out
            A description of omitted data, which is appended to the existing one.
        **words
            Descriptions that replace the existing ones, by topic.
        """
        chain = copy.copy(self)
        omissions = "; ".join(filter(None, [self.account["left_out"], left_out]))
        chain.account = self.account | words | {"left_out": omissions}
        return chain

    @classmethod
    def _from_flows(cls, flows: scipy.sparse.csr_array, states: Array, is_sparse: bool) -> "MarkovChain":
        if not flows.nnz:
            raise ChronotopeError("There are no transitions: every weight is zero.")
        chain = cls.__new__(cls)
        chain._init_attributes(flows, states, is_sparse, flows.sum(axis=1) / flows.sum())
        return chain

    @classmethod
    def from_graph(cls, weights: Matrix, states: Iterable[Hashable] | None = None) -> "MarkovChain":
        """Make the random walk on a graph, from its adjacency matrix.

        A state's probability in the present is in proportion to the sum of its row.

        Parameters
        ----------
        weights
            The weight of the edge from each row to each column, dense or sparse. None may be negative.
        states
            A label for each node. By default they count from 0.
        """
        flows, labels = _convert_square_matrix(weights, states, "adjacency matrix")
        chain = cls._from_flows(flows, labels, scipy.sparse.issparse(weights))
        return chain.described(read_as="a graph's adjacency matrix", weights="its entries")

    @classmethod
    def from_edges(
        cls, sources: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None, directed: bool = True
    ) -> "MarkovChain":
        """Make the random walk on a graph, from its list of edges.

        Parameters
        ----------
        sources, targets
            The labels of the nodes at which each edge starts and ends.
        weights
            Each edge's weight, which is 1 by default. The weights of repeated edges are summed.
        directed
            If false, each edge stands for both directions.
        """
        (source_indices, target_indices), states = _factorize_labels([sources, targets])
        values = np.ones(len(source_indices)) if weights is None else np.asarray(weights, float)
        has_missing_node = min(source_indices.min(initial=0), target_indices.min(initial=0)) < 0
        if not len(source_indices) == len(target_indices) == len(values) or has_missing_node:
            raise ChronotopeError("Every edge needs a source, a target and, if any has one, a weight.")
        flows = scipy.sparse.csr_array((values, (source_indices, target_indices)), shape=(len(states), len(states)))
        if not directed:
            flows = flows + flows.T - scipy.sparse.diags_array(flows.diagonal())
        flows, labels = _convert_square_matrix(flows, states, "edge list")
        chain = cls._from_flows(flows, labels, len(states) > MAX_DENSE_STATES)
        weight_source = "1 for each edge" if weights is None else "given"
        return chain.described(read_as=f"{'directed' if directed else 'undirected'} edges", weights=weight_source)

    @classmethod
    def from_labels(
        cls, labels: Any, lag: int = 1, fill_values: Iterable[Hashable] | None = None, *, reversible: bool = False
    ) -> "MarkovChain":
        """Estimate a chain by counting the transitions in a record of states.

        Parameters
        ----------
        labels
            A sequence of states, as numbers or text, or a list of sequences. None and NaN are gaps, and no transition
            starts or ends at one. A Series or a DataArray is split where its times jump. Its unit of time is
            that of all time scales and rates, unless the times are uneven.
        lag
            The steps of the sequence in one transition.
        fill_values
            Other labels that mean a gap. By default, −1 is one among labels that count from 0, since clustering marks
            an unassigned sample that way.
        reversible
            Whether to fit the maximum-likelihood chain with detailed balance, as suits an equilibrium. It has only the
            largest set of states that all lead to one another.

        Examples
        --------
        >>> ct.MarkovChain.from_labels(["a", "a", "b", "a"]).matrix
        array([[0.5, 0.5],
               [1. , 0. ]])
        """
        require_whole("lag", lag, 1)
        sequences, time_step = convert_to_sequences(labels)
        sequences, states = _factorize_labels(sequences)
        label_count = sum(map(len, sequences))
        if states.dtype.kind == "f" and np.any(states % 1) and are_mostly_distinct(len(states), label_count):
            raise ChronotopeError(
                f"`labels` has {len(states):,} different fractional values among {label_count:,}, so they are not "
                'states. Bin them, or decompose them as a time series with the method "coherent-sets".'
            )
        if fill_values is None and states.tolist() == [-1, 0, 1]:
            warn(
                "Among the labels −1, 0 and 1, −1 is taken for an unassigned sample. If it is a state, give "
                "fill_values=[] to MarkovChain.from_labels. Otherwise give fill_values=[-1]."
            )

        is_gap = pd.Index(states).isin(_infer_gap_labels(states) if fill_values is None else list(fill_values))
        sequences = _select_states(sequences, ~is_gap)
        gap_count = sum(int(np.sum(sequence < 0)) for sequence in sequences)
        reason = " or ".join(["missing", *map(str, states[is_gap])])
        chain = cls._from_sequences(sequences, states[~is_gap], lag).described(
            read_as=f"{counted(len(sequences), 'sequence')} of labels",
            left_out=f"{counted(gap_count, 'label')} ({reason})" if gap_count else "",
        )
        chain.time_step = time_step
        return chain._fit_reversible() if reversible else chain

    @classmethod
    def _from_sequences(cls, sequences: list[Array], states: Array, lag: int) -> "MarkovChain":
        """Count the transitions of `lag` steps in `sequences` of indices into `states`, with −1 at the gaps."""
        before, after = _extract_transitions(sequences, lag)
        counts = scipy.sparse.csr_array((np.ones(len(before)), (before, after)), shape=(len(states), len(states)))
        chain = cls._from_flows(counts, states, len(states) > MAX_DENSE_STATES)
        chain.observations = len(before)
        chain.sequences = sequences
        chain.lag = lag
        return chain.described(weights=f"the counts of transitions at lag {lag}")

    def _replace_flows(self, flows: scipy.sparse.csr_array, states: Array) -> "MarkovChain":
        """Return a chain with other `flows` and `states`, and this chain's record and `account`."""
        chain = self._from_flows(flows, states, self._is_sparse)
        for name in ("observations", "sequences", "lag", "time_step", "_is_reversible_estimate", "account"):
            setattr(chain, name, getattr(self, name))
        return chain

    def _restrict(self, mask: Array, *, quiet: bool = False) -> "MarkovChain":
        """Return the chain on the states of `mask`, conditional on staying among them, and report the other states."""
        flows = restrict_to_states(self.joint, mask)
        kept_fraction = flows.sum()
        chain = self._replace_flows(flows, self.states[mask])
        if self.observations:
            chain.observations = round(self.observations * kept_fraction)
        if self.sequences is not None:
            chain.sequences = _select_states(self.sequences, mask)
        dropped = f"{counted(int(np.sum(~mask)), 'state')}, with {100 * (1 - kept_fraction):.2g}% of the transitions"
        logger.info(
            "Selected states=%d: the largest set that all lead to one another, without %s.", len(chain), dropped
        )
        if kept_fraction < 1 - MAX_DROPPED_FRACTION and not quiet:
            warn(
                f"Only the largest set of states that all lead to one another is used. That leaves out {dropped}, "
                f"such as {self.states[~mask][:MAX_LISTED_STATES].tolist()}. Analyse other sets separately."
            )
        return chain.described(left_out=f"{dropped}, outside the largest set that all lead to one another")

    def restrict_to_recurrent(self, *, quiet: bool = False) -> "MarkovChain":
        """Return the chain on its largest set of states that all lead to one another, conditional on staying there.

        Parameters
        ----------
        quiet
            Whether to omit the warning if that drops over 1% of the transitions.
        """
        return self if self._is_irreducible else self._restrict(find_recurrent_states(self.joint), quiet=quiet)

    def _fit_reversible(self) -> "MarkovChain":
        """Return the maximum-likelihood chain with detailed balance, for this chain's flows as counts."""
        counted_chain = self.restrict_to_recurrent()
        chain = counted_chain._replace_flows(fit_reversible_flows(counted_chain.joint), counted_chain.states)
        chain._is_reversible_estimate = True
        return chain.described(weights=f"the likeliest reversible chain for {self.account['weights']}")

    def steps(self, lag: int) -> tuple[Array, Array]:
        """Return the transitions of a chain from labels, as the indices into `states` before and after each.

        Parameters
        ----------
        lag
            The steps of the sequence in one transition.
        """
        if self.sequences is None:
            raise ChronotopeError("This chain was not counted from labels, so it has no other lags.")
        return _extract_transitions(self.sequences, lag)

    def __len__(self) -> int:
        return len(self.states)

    def __repr__(self) -> str:
        return f"MarkovChain({len(self)} states, {self.transitions.nnz} transitions)"

    @property
    def _lag_time(self) -> TimeStep:
        """The duration of one transition."""
        if self.lag is None:
            return TimeStep(unit="transitions")
        return TimeStep(self.lag * self.time_step.duration, self.time_step.unit)

    @property
    def matrix(self) -> Array | scipy.sparse.csr_array:
        """The transition matrix P. It is sparse if it was given so, or was counted on over 1,000 states."""
        return self.transitions if self._is_sparse else self.transitions.toarray()

    @functools.cached_property
    def _is_irreducible(self) -> bool:
        return bool(scipy.sparse.csgraph.connected_components(self.transitions, connection="strong")[0] == 1)

    @functools.cached_property
    def stationary(self) -> Array:
        """The stationary distribution π, with π P = π. It is unique if the chain has exactly one closed class."""
        if self._is_irreducible:
            return solve_stationary_distribution(self.transitions)
        _, classes = scipy.sparse.csgraph.connected_components(self.transitions, connection="strong")
        rows, columns = self.transitions.nonzero()
        source_classes = classes[rows]
        closed_classes = np.setdiff1d(source_classes, source_classes[source_classes != classes[columns]])
        if len(closed_classes) != 1:
            raise ChronotopeError(
                f"This chain has {len(closed_classes)} closed classes of states, so it has no unique stationary "
                "distribution. `present_law` is the distribution that the analysis uses."
            )
        members = np.flatnonzero(classes == closed_classes[0])
        distribution = np.zeros(len(self))
        distribution[members] = solve_stationary_distribution(self.transitions[members][:, members])
        return distribution

    @property
    def present_law(self) -> Array:
        """The probability p of each state in the present, by which the analysis weights the states.

        For a transition matrix it is the stationary distribution if the chain is irreducible, and otherwise uniform.
        For a graph it is proportional to each node's outgoing weight, and for labels to the counts.
        """
        if self._present_distribution is not None:
            return self._present_distribution
        return self.stationary if self._is_irreducible else np.full(len(self), 1 / len(self))

    @property
    def future_law(self) -> Array:
        """The probability q = p P of each state one transition later."""
        return self.push_forward(self.present_law)

    @property
    def joint(self) -> scipy.sparse.csr_array:
        """The probability of each pair of present and future states, diag(p) P, as a sparse array."""
        return sparse_scaled(self.transitions, self.present_law)

    def reversed(self) -> "MarkovChain":
        """Return the chain backwards in time, diag(q)⁻¹ Pᵀ diag(p), which is P's adjoint."""
        return self._from_flows(self.joint.T.tocsr(), self.states, self._is_sparse)

    @property
    def is_reversible(self) -> bool:
        """Whether detailed balance holds: p(i) P(i, j) = p(j) P(j, i)."""
        return has_detailed_balance(self.joint)

    def _convert_state_values(self, source: ArrayLike, state_axis: int) -> Array:
        values = np.asarray(source.reindex(self.states) if isinstance(source, pd.Series) else source, float)
        if values.ndim not in (1, 2) or values.shape[state_axis] != len(self):
            raise ChronotopeError(f"Expected a value for each of {len(self)} states, not the shape {values.shape}.")
        return values

    def pull_back(self, observable: ArrayLike) -> Array:
        """Return P f, the expected value of a function one transition after each state.

        Parameters
        ----------
        observable
            The function f, shaped (state), or (state, function) for several.
        """
        return np.asarray(self.transitions @ self._convert_state_values(observable, 0))

    def push_forward(self, law: ArrayLike) -> Array:
        """Return p P, the probability of each state one transition later.

        Parameters
        ----------
        law
            The probabilities p now, shaped (state), or (law, state) for several.
        """
        return np.asarray(self._convert_state_values(law, -1) @ self.transitions)

    def _to_mask(self, members: StateSet) -> Array:
        requested: Any
        if hasattr(members, "__array__"):
            requested = np.atleast_1d(np.asarray(members))
        else:
            requested = list(members) if isinstance(members, Iterable) and not isinstance(members, str) else [members]
        if len(requested) == len(self) and np.asarray(requested).dtype == bool and self.states.dtype != bool:
            return np.asarray(requested)
        if len(requested) == len(self) > 2 and pd.Index(requested, tupleize_cols=False).isin([0, 1]).all():
            raise ChronotopeError("A mask of the states must be Boolean, not 0 and 1. Convert it with .astype(bool).")
        indices = pd.Index(self.states, tupleize_cols=False).get_indexer(pd.Index(requested, tupleize_cols=False))
        if np.any(indices < 0):
            raise unknown("state", requested[int(indices.argmin())], self.states[:1000])
        return np.bincount(indices, minlength=len(self)) > 0

    def _compute_conditional_probability(self, future_mask: Array, present_mask: Array) -> float:
        masses = self.present_law * present_mask
        if masses.sum() == 0:
            raise ChronotopeError("The present set, or its complement, has no probability to condition on.")
        return float(masses @ self.pull_back(future_mask) / masses.sum())

    def probability(self, future_set: StateSet, given: StateSet) -> float:
        """Return the probability of moving into one set of states, from within another.

        Parameters
        ----------
        future_set
            The states to arrive in: a label, several, or a boolean mask.
        given
            The states to start from, likewise. They are weighted by `present_law`.
        """
        return self._compute_conditional_probability(self._to_mask(future_set), self._to_mask(given))

    def coherence(self, present_set: StateSet, future_set: StateSet) -> float:
        """Return P(B given A) + P(not B given not A), which is 2 for a pair of sets that never leaks.

        Parameters
        ----------
        present_set
            The set A: a label, several, or a boolean mask.
        future_set
            The set B, likewise.
        """
        present_mask = self._to_mask(present_set)
        future_mask = self._to_mask(future_set)
        set_probability = self._compute_conditional_probability(future_mask, present_mask)
        complement_probability = self._compute_conditional_probability(~future_mask, ~present_mask)
        return set_probability + complement_probability

    def _prepare_passage(
        self, source: StateSet, target: StateSet, *, needs_recurrence: bool = False
    ) -> tuple["MarkovChain", Array, Array, Array]:
        """Return the chain on which to study a passage, the mask of its states here, and its `source` and `target`.

        A counted chain is restricted to its recurrent states if both sets have some. Its other states are the loose
        ends of the record, and would absorb.
        """
        is_source = self._to_mask(source)
        is_target = self._to_mask(target)
        if not is_source.any() or not is_target.any() or np.any(is_source & is_target):
            raise ChronotopeError(
                f"`source` and `target` must be disjoint and not empty, but have {is_source.sum()} and "
                f"{is_target.sum()} states, and share {np.sum(is_source & is_target)}."
            )
        if (needs_recurrence or self.observations) and not self._is_irreducible:
            is_kept = find_recurrent_states(self.joint)
            if is_source[is_kept].any() and is_target[is_kept].any():
                return self._restrict(is_kept), is_kept, is_source[is_kept], is_target[is_kept]
            if needs_recurrence:
                raise ChronotopeError(
                    "A reactive flux needs a `source` and a `target` in the largest set of states that all lead to one "
                    "another. For an absorbing target, use compute_committor or compute_mfpt."
                )
        return self, np.ones(len(self), bool), is_source, is_target

    def _label_states(self, values: Array, is_kept: Array, name: str) -> xr.DataArray:
        """Label the `values` of the states in `is_kept`, with NaN for the other states."""
        all_values = np.full(len(self), np.nan)
        all_values[is_kept] = values
        return xr.DataArray(all_values, {"state": self.states}, "state", name)

    def compute_committor(self, source: StateSet, target: StateSet) -> xr.DataArray:
        """Compute the probability of reaching `target` before `source`, from each state.

        Parameters
        ----------
        source, target
            Two disjoint sets of states, each a label, several, or a boolean mask.

        Returns
        -------
        xarray.DataArray
            The committor, shaped (state). It is 0 at a state that reaches neither set. In a chain from labels, it is
            NaN at a state that the record does not connect to both sets in both directions.

        Examples
        --------
        >>> walk = ct.MarkovChain.from_edges([0, 1, 2, 3], [1, 2, 3, 4], directed=False)
        >>> walk.compute_committor([0], [4]).round(2).values
        array([0.  , 0.25, 0.5 , 0.75, 1.  ])
        """
        chain, is_kept, is_source, is_target = self._prepare_passage(source, target)
        return self._label_states(solve_committor(chain.transitions, is_source, is_target), is_kept, "committor")

    def compute_mfpt(self, source: StateSet, target: StateSet) -> float:
        """Compute the mean first passage time from `source` to `target`.

        Parameters
        ----------
        source, target
            Two disjoint sets of states, each a label, several, or a boolean mask. The source's states are weighted by
            `stationary` or, in a chain that is not irreducible, equally.

        Returns
        -------
        float
            The time, in `time_step.unit` for a chain from labels and otherwise in transitions. It is infinite, with a
            warning, if the chain may never arrive.
        """
        chain, _, is_source, is_target = self._prepare_passage(source, target)
        times = solve_passage_times(chain.transitions, is_target)[is_source]
        if np.isinf(times).any():
            warn(
                "The mean passage time is infinite: from `source`, the chain can enter states that never lead to "
                "`target`. To condition on avoiding them, use chain.restrict_to_recurrent()."
            )
        weights = chain.stationary[is_source] if chain._is_irreducible and len(times) > 1 else None
        return float(np.average(times, weights=weights) * self._lag_time.duration)

    def compute_reactive_flux(self, source: StateSet, target: StateSet, n_pathways: int = 10) -> ReactiveFlux:
        """Compute the flow of the paths from `source` to `target`, in the stationary state.

        Parameters
        ----------
        source, target
            Two disjoint sets of states, each a label, several, or a boolean mask.
        n_pathways
            The most pathways to list.

        Returns
        -------
        ReactiveFlux
            The `net_flux`, the `rate` and the leading `pathways`.

        References
        ----------
        Metzner, Schütte and Vanden-Eijnden (2009), Transition path theory for Markov jump processes.
        """
        require_whole("n_pathways", n_pathways, 1)
        chain, is_kept, is_source, is_target = self._prepare_passage(source, target, needs_recurrence=True)
        flows = sparse_scaled(chain.transitions, chain.stationary)
        forward = solve_committor(chain.transitions, is_source, is_target)
        if has_detailed_balance(flows):
            backward = 1 - forward
        else:
            reversed_chain = self._from_flows(flows.T.tocsr(), chain.states, is_sparse=True)
            backward = solve_committor(reversed_chain.transitions, is_target, is_source)
        gross_flux = sparse_scaled(flows, backward / self._lag_time.duration, forward)
        total_flux = float(gross_flux.sum(axis=1)[is_source].sum())
        net_flux = (gross_flux - gross_flux.T).maximum(0).tocoo()
        coordinates = tuple(np.flatnonzero(is_kept)[indices] for indices in net_flux.coords)
        return ReactiveFlux(
            rate=total_flux / float(chain.stationary @ backward),
            total_flux=total_flux,
            net_flux=scipy.sparse.csr_array((net_flux.data, coordinates), self.transitions.shape),
            forward_committor=self._label_states(forward, is_kept, "forward_committor"),
            backward_committor=self._label_states(backward, is_kept, "backward_committor"),
            masks=(self._to_mask(source), self._to_mask(target)),
            max_pathways=n_pathways,
        )


def _select_states(sequences: list[Array], mask: Array) -> list[Array]:
    """Renumber the state indices in `sequences` to count only the states of `mask`. The others become gaps."""
    # The appended entry maps the index −1 of a gap to itself.
    new_indices = np.append(np.where(mask, np.cumsum(mask) - 1, -1), -1)
    return [new_indices[sequence] for sequence in sequences]


def _extract_transitions(sequences: list[Array], lag: int) -> tuple[Array, Array]:
    """Return the state indices before and after each transition of `lag` steps that has no gap at either end."""
    before = np.concatenate([sequence[:-lag] for sequence in sequences])
    after = np.concatenate([sequence[lag:] for sequence in sequences])
    is_observed = (before >= 0) & (after >= 0)
    if not is_observed.any():
        raise ChronotopeError(f"There are no transitions: no sequence has two valid labels lag={lag} steps apart.")
    return before[is_observed], after[is_observed]


def _infer_gap_labels(states: Array) -> list[int]:
    """Return [−1] if −1 is the lowest of the sorted integer `states`, unless they are the spins −1 and 1."""
    starts_at_minus_one = states.dtype.kind in "if" and len(states) > 0 and states[0] == -1 and not np.any(states % 1)
    return [-1] if starts_at_minus_one and states.tolist() != [-1, 1] else []


def _factorize_labels(sequences: list[Any]) -> tuple[list[Array], Array]:
    """Return `sequences` as indices into their sorted distinct labels, with −1 where missing, and those labels."""
    series = [pd.Series(item, dtype=object if isinstance(item, list | tuple) else None) for item in sequences]
    try:
        indices, states = pd.factorize(pd.concat(series), sort=True)
    except TypeError as error:
        raise ChronotopeError(f"Labels must be numbers or text, in flat sequences: {error}.") from error
    boundaries = np.cumsum([len(item) for item in series])[:-1]
    return np.split(indices, boundaries), states.infer_objects().to_numpy()
