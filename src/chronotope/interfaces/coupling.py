"""`Coupling`: the joint distribution of present and future states, which scores a pair of partitions."""

import functools

import attrs
import numpy as np
import scipy.sparse

from chronotope.base.runtime import parallel
from chronotope.numerics.arrays import Array, invert_positive
from chronotope.numerics.sparse import row_strips
from chronotope.numerics.tiles import product


@attrs.frozen(kw_only=True, eq=False)
class Coupling:
    """A joint distribution, with its singular functions. Side 0 is the present, and side 1 is the future."""

    joint: scipy.sparse.csr_array
    """CSR (present state, future state), summing to 1."""
    values: Array
    """(mode): the singular values."""
    functions: tuple[Array, Array]
    """The singular functions v and u, each (state, mode). They are NaN at a state that is unassigned on that side."""
    sampled: bool
    """Whether each state was observed once, so that its transition probabilities come from the singular functions."""
    observations: int | None = None
    """The number of transitions from which a chain was estimated."""
    guides: tuple[Array, Array] | None = None
    """Regularised `functions`, shrunk to zero at rarely observed states. If present, the search for sets uses them."""

    @functools.cached_property
    def masses(self) -> tuple[Array, Array]:
        """The marginal probabilities p and q of the states, in the present and in the future."""
        return self.joint.sum(axis=1), self.joint.sum(axis=0)

    @functools.cached_property
    def known(self) -> tuple[Array, Array]:
        """For each side, a mask of the states that are assigned a label."""
        return np.isfinite(self.functions[0][:, 0]), np.isfinite(self.functions[1][:, 0])

    @functools.cached_property
    def _transposed_joint(self) -> scipy.sparse.csr_array:
        return self.joint.T.tocsr()

    @property
    def least_mass(self) -> float:
        """The minimum probability of a set in a search. A set of a few samples can be perfectly coherent by chance."""
        return min(20 / self.joint.nnz, 0.1) if self.sampled else 1e-12

    @property
    def samples(self) -> float:
        """The number of pairs from which the joint distribution was estimated. It is infinite for an exact one."""
        if self.sampled:
            return int(self.joint.nnz)
        return self.observations or np.inf

    def chance(self, sizes: Array) -> Array:
        """Return the sampling error of each pair's term in the score. `sizes` are the products p(Aᵢ) q(Bᵢ).

        A search subtracts this error, so that it prefers the larger of two perfectly coherent sets.
        """
        return np.asarray((self.samples * np.sqrt(sizes)) ** -0.5)

    def leading(self, side: int, count: int) -> Array:
        """Return the first `count` functions of a `side`, with 0 at unassigned states."""
        values = (self.guides or self.functions)[side][:, :count]
        return values if self.known[side].all() else np.nan_to_num(values)

    def _aggregate_joint(self, labels: Array, side: int, count: int) -> Array:
        """Return the joint distribution (state of the other side, set), with the states of `side` summed by set."""
        joint = self.joint if side == 1 else self._transposed_joint
        set_indices = (labels + 1).astype(np.min_scalar_type(count))

        def aggregate_rows(rows: scipy.sparse.csr_array) -> Array:
            columns = set_indices[rows.indices].astype(rows.indptr.dtype)
            relabelled = type(rows)((rows.data, columns, rows.indptr), (rows.shape[0], count + 1))
            # `toarray` sums duplicate entries. Column 0 holds the unassigned states.
            return np.asarray(relabelled.toarray()[:, 1:])

        return np.concatenate(list(parallel(aggregate_rows, [rows for _, rows in row_strips(joint)])))

    def affinities(self, labels: Array, side: int, count: int) -> Array:
        """Return the probability of each of `count` sets on one `side`, given each state of the other side.

        `labels` holds each state's set. The shape is (state, set).
        """
        if not self.sampled:
            return np.asarray(
                self._aggregate_joint(labels, side, count) * invert_positive(self.masses[1 - side])[:, None]
            )
        assigned_states = np.flatnonzero(labels >= 0)
        rank = len(self.values)
        weighted_indicators = scipy.sparse.coo_array(
            (self.masses[side][assigned_states], (labels[assigned_states], assigned_states)), shape=(count, len(labels))
        )
        coefficients = self.values * (weighted_indicators @ self.leading(side, rank))
        probabilities = product(self.leading(1 - side, rank), coefficients.T)
        probabilities += weighted_indicators.sum(axis=1)
        return probabilities

    def set_masses(self, labels: Array, side: int, count: int) -> Array:
        """Return the probability of each of `count` sets on a `side`, where `labels` holds each state's set."""
        return np.bincount(labels + 1, self.masses[side], count + 1)[1:]

    def trim_rims(self, labels: tuple[Array, Array], core_labels: tuple[Array, Array]) -> tuple[Array, Array]:
        """Return the `labels` that a rounding grew from `core_labels`, less any growth that the data contradict.

        Only the coupling of trajectories has data beyond `joint`, so any other returns `labels`.
        """
        return labels

    def overlaps(self, present: Array, future: Array, count: int) -> Array:
        """Return P(Aᵢ ∩ Bᵢ) for each of `count` pairs of sets, from the labels `present` and `future`."""
        index_dtype = np.min_scalar_type(count)
        present_sets = (present + 1).astype(index_dtype)
        future_sets = (future + 1).astype(index_dtype)

        def sum_overlaps(strip: tuple[slice, scipy.sparse.csr_array]) -> Array:
            row_slice, rows = strip
            entry_sets = np.repeat(present_sets[row_slice], np.diff(rows.indptr))
            # Entries whose two sets differ go to bin 0, with the unassigned states.
            return np.bincount(entry_sets * (entry_sets == future_sets[rows.indices]), rows.data, count + 1)[1:]

        return np.asarray(sum(parallel(sum_overlaps, row_strips(self.joint))))

    def score(self, present: Array, future: Array, count: int, *, less_chance: bool = False) -> float:
        """Return Σ P(Aᵢ ∩ Bᵢ)/√(p(Aᵢ) q(Bᵢ)) over `count` pairs of sets, or −∞ if a set is empty.

        `present` and `future` hold each state's set. With `less_chance`, each term's sampling error is subtracted.
        """
        mass_products = self.set_masses(present, 0, count) * self.set_masses(future, 1, count)
        if not mass_products.min() > 0:
            return -np.inf
        terms = self.overlaps(present, future, count) / np.sqrt(mass_products)
        if less_chance:
            terms = terms - self.chance(mass_products)
        return float(np.sum(terms))
