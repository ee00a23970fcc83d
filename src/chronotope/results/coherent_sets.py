"""`CoherentSets`, the singular functions of a transfer operator, and `Partition`, the sets derived from them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope import plots, storage
from chronotope.analysis.transfer import spectral_gap
from chronotope.analysis.transfer.evaluation import OutOfSampleModel, evaluate_on_states
from chronotope.analysis.transfer.lagged_pairs import Particles, Series
from chronotope.analysis.transfer.vamp_score import compute_vamp2_score, evaluate_on_chain
from chronotope.base import defaults, settings
from chronotope.base.errors import ChronotopeError, unknown, warn
from chronotope.base.logs import get_logger
from chronotope.base.runtime import running
from chronotope.base.settings import Choice
from chronotope.data.label_sequences import TimeStep
from chronotope.data.markov_chain import MarkovChain
from chronotope.data.particles.pairs import Pairs
from chronotope.data.particles.positions import make_coordinate_names
from chronotope.interfaces.coupling import Coupling
from chronotope.interfaces.rounding import Labels, Rounding, compute_checked_labels
from chronotope.numerics.arrays import Array, Facts
from chronotope.results.base import Result
from chronotope.results.coarse_model import ChapmanKolmogorovTest, CoarseModel
from chronotope.results.kinetics import Kinetics
from chronotope.results.labeling import build_dataset, label_diagnostics, label_modes, to_mode_table
from chronotope.results.regression import ModeSeries
from chronotope.results.summary import Summary
from chronotope.validators import require_whole

if TYPE_CHECKING:
    from chronotope.plots.figure_layout import AxesSpec, Figure

logger = get_logger(__name__)

SIDES = ("present", "future")
SetCount: TypeAlias = int | Literal["auto"]
"""A number of sets, or `"auto"` for `suggested_sets`."""


def parse_side(side: str) -> int:
    """Return the index of `side`: 0 for `"present"`, and 1 for `"future"`."""
    if side not in SIDES:
        raise unknown("side", side, SIDES)
    return SIDES.index(side)


def _renumber_sets(labels: Labels, n_sets: int) -> tuple[Array, Array]:
    """Renumber the sets of both sides in their order of first appearance among the present states. Keep −1."""
    first_indices = [np.argmax(labels[0] == label) for label in range(n_sets)]
    ranks = np.argsort(np.argsort(first_indices))
    new_labels = np.append(ranks, -1)
    return new_labels[labels[0]], new_labels[labels[1]]


@attrs.frozen(kw_only=True, eq=False)
class Partition:
    """Matching sets of the present and the future, as `CoherentSets.partition` returns them.

    Below, Aᵢ is set i of the present and Bᵢ that of the future, and p and q are their probabilities.

    Attributes
    ----------
    present
        Each state's set, counted from 0, or −1 if it is in none. It is shaped (state).
    future
        The same for the future. Set i of the present tends to move to set i of the future.
    coherence
        The sum over the sets of the probability of Bᵢ given Aᵢ. It equals the number of sets if none leaks.
    score
        The sum of P(Aᵢ ∩ Bᵢ)/√(p(Aᵢ) q(Bᵢ)), which equals the coherence for balanced pairs.
    bound
        The score that no partition of a chain can exceed, 1 + σ₁ + …. It is None for series and particles, whose σ
        belong to a linear or a blurred model.
    doubt
        Why the data do not support this number of sets, or None if they do.
    radii
        For trajectories, the root mean square distance of a set's particles from their centre, shaped (set, time). On a
        sphere it is in kilometres.
    """

    present: xr.DataArray = attrs.field(repr=False)
    future: xr.DataArray = attrs.field(repr=False)
    coherence: float
    score: float
    bound: float | None
    doubt: str | None = None
    radii: xr.DataArray | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True, eq=False, repr=False)
class CoherentSets(Result):
    """The singular functions of the transfer operator from present to future, and the coherent sets that they mark.

    A state is a chain's state, a particle, or a window of a time series, which is labelled by its newest time. Call
    `partition` to get the sets.
    """

    _format_tag: ClassVar[str] = "coherent-sets"

    _coupling: Coupling
    _states: xr.Dataset
    """A Dataset that holds only the coordinates of the dimension `state`."""
    _metadata: Facts = attrs.field(alias="facts")
    _source: Particles | Series | None = None
    """The lagged pairs that were decomposed. A Markov chain and trajectories have None."""
    _models: Sequence[OutOfSampleModel] = attrs.field(default=(), alias="maps")
    """The out-of-sample models of the present and of the future functions, if there is a `_source`."""
    _observed_states: Array | None = None
    """For a chain from labels, its concatenated sequences of state indices, with −1 at the gaps."""
    _sequence_lengths: Array | None = None
    _is_reversible_estimate: bool = False

    @property
    def singular_values(self) -> xr.DataArray:
        """The singular values σ, in decreasing order from at most 1, shaped (mode).

        A value near 1 marks a pair of sets that leaks little. The trivial value of the constant functions is left out.
        """
        return label_modes(self._coupling.values, "singular_values")

    def _label_singular_functions(self, side: str) -> xr.DataArray:
        functions = self._coupling.functions[parse_side(side)]
        return label_modes(xr.DataArray(functions.T, self._states.coords, ("mode", "state")), side)

    @property
    def present(self) -> xr.DataArray:
        """The functions v in P u = σ v, shaped (mode, state). They group present states by their common future."""
        return self._label_singular_functions("present")

    @property
    def future(self) -> xr.DataArray:
        """The functions u in P u = σ v, shaped (mode, state). They group future states by their common past."""
        return self._label_singular_functions("future")

    @property
    def timescales(self) -> xr.DataArray:
        """The slowest implied time scales of a chain or a time series, shaped (mode).

        Each is `−lag / log|λ|`, for an eigenvalue λ of the transfer operator. They are in the unit of the times, in
        steps for labels without even times, and otherwise in transitions. A chain's are those of its largest set of
        states that all lead to one another, so absorption does not count as relaxation.
        """
        return self._build_kinetics().estimate_timescales()

    def _build_kinetics(self) -> Kinetics:
        """Return the estimator of this result's kinetics. Raise for particles, which have none."""
        if self._coupling.sampled and not isinstance(self._source, Series):
            raise ChronotopeError(
                "Time scales and kinetics are for chains and time series. Particles cover a single time interval, so "
                "their transfer operator cannot be iterated."
            )
        return Kinetics(
            source=self._source if isinstance(self._source, Series) else self._build_chain(),
            coupling=self._coupling,
            states=self._states,
            metadata=self._metadata,
            record=self._record,
        )

    @property
    def _has_record(self) -> bool:
        """Whether the transitions can be counted again at other lags."""
        return isinstance(self._source, Series) or self._observed_states is not None

    def _build_chain(self) -> MarkovChain:
        """Rebuild the chain that was decomposed. Its states are labelled as in this result."""
        chain = MarkovChain._from_flows(self._coupling.joint, self._states["state"].to_numpy(), is_sparse=True)
        chain.observations = self._coupling.observations
        chain.lag = self._metadata.get("lag")
        if "time_step" in self._metadata:
            chain.time_step = TimeStep(self._metadata["time_step"], self._metadata["time_unit"])
        chain._is_reversible_estimate = self._is_reversible_estimate
        if self._observed_states is not None and self._sequence_lengths is not None:
            chain.sequences = np.split(self._observed_states, np.cumsum(self._sequence_lengths)[:-1])
        return chain

    @property
    def diagnostics(self) -> Facts:
        """A dictionary of what was chosen, and of how reliable the result is, such as its `supported_sets`."""
        return label_diagnostics(self._metadata | self._gap_diagnostics)

    @property
    def suggested_sets(self) -> int | None:
        """The number of sets after which the spectrum has its clearest gap, or None if it has no gap."""
        cluster_count = spectral_gap.suggest_set_count(self._coupling, self._singular_value_errors)
        return cluster_count - self._background_count if cluster_count else cluster_count

    @property
    def _background_count(self) -> int:
        """The number of clusters of the singular functions that are background, and not coherent sets."""
        return 0

    @property
    def _default_rounding(self) -> str:
        return defaults.ROUNDING

    @property
    def _singular_value_errors(self) -> Array:
        """The errors (mode,) that a spectral gap must exceed, in addition to the sampling error of the coupling."""
        return np.asarray(self._metadata["eigenvalue_error"])

    @property
    def _gap_diagnostics(self) -> Facts:
        supported_sets = spectral_gap.describe_supported_counts(
            self._coupling, self._singular_value_errors, self._background_count
        )
        return {"supported_sets": supported_sets, "suggested_sets": self.suggested_sets}

    def _diagnose_partition(self, present_labels: Array, n_sets: int) -> list[str]:
        """List the reasons why the data do not support the partition `present_labels` into `n_sets` sets."""
        cluster_count = n_sets + self._background_count
        reasons = [
            spectral_gap.describe_tie(
                self._coupling, self._singular_value_errors, cluster_count, self._background_count
            )
        ]
        is_sequence = isinstance(self._source, Series) or self._coupling.observations is not None
        if is_sequence:
            reasons.append(spectral_gap.describe_transient_set(self._coupling, present_labels, n_sets))
        return [reason for reason in reasons if reason]

    def bound(self, n_sets: int = 2) -> float:
        """Return 1 + σ₁ + …, the score that no partition of a chain can exceed.

        Parameters
        ----------
        n_sets
            The number of sets. The sum has that many terms.
        """
        return float(1 + self._coupling.values[: self._resolve_set_count(n_sets) - 1].sum())

    def _resolve_set_count(self, requested: SetCount) -> int:
        """Return the `requested` number of sets, or raise an error if the functions cannot be rounded to so many.

        `"auto"` gives `suggested_sets`, or the minimum without a gap.
        """
        min_sets = 2 - self._background_count
        require_whole("n_sets", requested, min_sets, "auto")
        mode_count = len(self._coupling.values)
        if requested == "auto":
            suggested_sets = self.suggested_sets
            n_sets = suggested_sets or min_sets
            reason = "the clearest gap among" if suggested_sets else "the minimum, as there is no clear gap among"
            logger.info("Selected n_sets=%d: %s the %d singular values.", n_sets, reason, mode_count)
        else:
            n_sets = requested
        state_count = min(int(np.count_nonzero(masses)) for masses in self._coupling.masses)
        max_sets = state_count - self._background_count
        if n_sets > max_sets:
            raise ChronotopeError(
                f"n_sets={n_sets} is too large: only {max_sets} can be filled, because no more states have positive "
                "probability on both sides."
            )
        max_sets = mode_count + min_sets - 1
        if n_sets > max_sets:
            is_linear = isinstance(self._source, Series) and "kernel" not in self._record.settings
            remedy = (
                ' If the series has too few columns, add kernel="gaussian" or use coarse_grain.' if is_linear else ""
            )
            raise ChronotopeError(
                f"n_sets={n_sets} is too large: with this result's {mode_count} modes, only {max_sets} can be filled. "
                f"Decompose with n_modes={n_sets - min_sets + 1}.{remedy}"
            )
        return n_sets

    def _compute_labels(self, rounding: Rounding, n_sets: int) -> Labels:
        return compute_checked_labels(rounding, self._coupling, n_sets)

    def _compute_memberships(self, rounding: Rounding, n_sets: int) -> tuple[Array, Array]:
        return rounding.memberships(self._coupling, n_sets)

    def partition(self, n_sets: SetCount = 2, rounding: Choice = defaults.ROUNDING) -> Partition:
        """Divide the states into matching sets of the present and the future.

        It warns where the spectrum does not support that number of sets.

        Parameters
        ----------
        n_sets
            The number of sets, which needs one mode fewer. `"auto"` takes `suggested_sets`.
        rounding
            How to turn the functions into sets: `"refined"`, `"grown"`, `"sign"`, `"kmeans"`, or `"seba"`, which leaves
            the states between the cores unassigned.

        Returns
        -------
        Partition
            Each state's set on each side, and how coherent the sets are.

        Examples
        --------
        >>> chain = ct.create("source", "finite-chain", chain="two-pairs").sample()
        >>> sets = ct.decompose(chain).partition(2)
        >>> sets.present.values, round(sets.coherence, 2)
        (array([0, 0, 1, 1]), 1.98)
        """
        rounding_method: Rounding = settings.resolve_component("rounding", rounding)
        n_sets = self._resolve_set_count(n_sets)
        with running():
            labels = self._compute_labels(rounding_method, n_sets)
        present, future = _renumber_sets(labels, n_sets)
        warning = " ".join(self._diagnose_partition(present, n_sets))
        if warning:
            warn(warning)
        coupling = self._coupling
        retention = coupling.overlaps(present, future, n_sets) / coupling.set_masses(present, 0, n_sets)
        return Partition(
            doubt=warning or None,
            present=xr.DataArray(present, self._states.coords, "state", "present_set"),
            future=xr.DataArray(future, self._states.coords, "state", "future_set"),
            coherence=float(np.sum(retention)),
            score=coupling.score(present, future, n_sets),
            bound=None if coupling.sampled else self.bound(n_sets),
        )

    def membership(
        self, n_sets: SetCount = 2, side: str = "present", rounding: Choice = defaults.MEMBERSHIP_ROUNDING
    ) -> xr.DataArray:
        """Measure how strongly each state belongs to each set.

        Parameters
        ----------
        n_sets
            The number of sets, or `"auto"` for `suggested_sets`.
        side
            `"present"` or `"future"`.
        rounding
            As in `partition`. Of the bundled roundings, only `"seba"` gives values between 0 and 1.

        Returns
        -------
        xarray.DataArray
            The memberships from 0 to 1, shaped (set, state).
        """
        n_sets = self._resolve_set_count(n_sets)
        with running():
            memberships = self._compute_memberships(settings.resolve_component("rounding", rounding), n_sets)
        # Number the sets in their order of first appearance among the present states, as `partition` does.
        present = memberships[0]
        is_dominant = (present == present.max(axis=1, keepdims=True)) & (present > 0)
        order = np.argsort(is_dominant.argmax(axis=0), kind="stable")
        values = memberships[parse_side(side)][:, order]
        array = xr.DataArray(values.T, self._states.coords, ("set", "state"), "membership")
        return array.assign_coords(set=np.arange(n_sets))

    def coarse_grain(self, n_sets: SetCount = "auto") -> CoarseModel:
        """Reduce a chain or a time series to a Markov model of a few metastable sets, by PCCA+.

        An irreversible chain is reduced through its real Schur vectors. A time series is first discretized by k-means
        on its singular functions. It warns where the data do not support that number of sets.

        Parameters
        ----------
        n_sets
            The number of sets. `"auto"` takes the clearest gap in the spectrum of the chain, and needs one.

        Returns
        -------
        CoarseModel
            The `memberships`, `populations`, `transition_matrix`, `rates` and `mfpt`, with 95% intervals if the chain
            was counted from data.

        References
        ----------
        Röblitz and Weber (2013) for PCCA+, and Reuter and others (2018) for irreversible chains.

        Examples
        --------
        >>> chain = ct.create("source", "finite-chain", chain="two-pairs").sample()
        >>> ct.decompose(chain).coarse_grain(2).populations.round(2).values
        array([0.5, 0.5])
        """
        return self._build_kinetics().coarse_grain(n_sets)

    def run_ck_test(self, n_sets: SetCount = "auto", lags: Iterable[int] | None = None) -> ChapmanKolmogorovTest:
        """Test whether the model of `coarse_grain` predicts the record at longer lags: the Chapman–Kolmogorov test.

        Parameters
        ----------
        n_sets
            As in `coarse_grain`.
        lags
            The lags to test, in time steps. Each must be a multiple of the model's lag. By default they reach twice
            the slowest time scale, as far as the record allows.

        Returns
        -------
        ChapmanKolmogorovTest
            The `predicted` and the `observed` probabilities with their intervals, and whether the model `passed`.

        References
        ----------
        Prinz and others (2011), Markov models of molecular kinetics: generation and validation.
        """
        return self._build_kinetics().run_ck_test(n_sets, lags)

    def _evaluate_transitions(self, data: object) -> tuple[Array, Array, Array, float]:
        """Return the present and future functions (transition, mode) in new `data`, their weights and their count."""
        if self._source is not None:
            if isinstance(self._source, Particles) and not isinstance(data, Pairs):
                raise ChronotopeError(f"`data` must be ct.Pairs, as the training data were, not {type(data).__name__}.")
            present, future = (self.transform(data, side).to_numpy().T for side in SIDES)
            if isinstance(self._source, Series):
                before, after = self._source.find_transitions(data)
                present = present[before]
                future = future[after]
            return present, future, np.ones(len(present)), len(present)
        if self._coupling.sampled:
            raise ChronotopeError("Trajectories have no VAMP-2 score. Use `validate_sets` on later times instead.")
        return evaluate_on_chain(self._coupling, self._states["state"].to_numpy(), self._metadata.get("lag"), data)

    def score(self, data: object, n_modes: int | None = None) -> float:
        """Compute the VAMP-2 score on held-out data. Of two models with the same lag, the higher is the better.

        Parameters
        ----------
        data
            Data that were not decomposed, of the same kind: labels or a chain, a time series, or `Pairs`.
        n_modes
            How many of the leading functions to score. The default is all. Compare models at the same number.

        Returns
        -------
        float
            1 plus the sum of the squared canonical correlations between the `present` and the `future` functions in
            `data`. It is near 1 if they predict nothing, and at most 1 + `n_modes`.

        References
        ----------
        Wu and Noé (2020), Variational approach for learning Markov processes from time series data.
        """
        require_whole("n_modes", n_modes, 1, None)
        if n_modes and n_modes > len(self._coupling.values):
            raise ChronotopeError(f"n_modes={n_modes} exceeds the {len(self._coupling.values)} modes of this result.")
        with running():
            present, future, weights, transition_count = self._evaluate_transitions(data)
            return compute_vamp2_score(present[:, :n_modes], future[:, :n_modes], weights, transition_count)

    def transform(self, new_data: object, side: str = "present") -> xr.DataArray:
        """Evaluate the singular functions on new particles or on a new series. A chain has no new states.

        Parameters
        ----------
        new_data
            Positions shaped (particle, coordinate), or a series with the same columns as the first.
        side
            `"present"` or `"future"`.

        Returns
        -------
        xarray.DataArray
            The functions, shaped (mode, state). The coordinate `outside` flags the states far from the training data.
        """
        if self._source is None:
            raise ChronotopeError("A chain has no new states to transform. Select from `present` or `future` instead.")
        side_index = parse_side(side)
        with running():
            values, is_outside, states = evaluate_on_states(
                self._source, self._models[side_index], side_index, new_data
            )
        functions = label_modes(xr.DataArray(values.T, states.coords, ("mode", "state")), side)
        return functions.assign_coords(outside=("state", is_outside))

    def positions(self, side: str = "present") -> xr.DataArray:
        """Return where each state lies, shaped (state, coordinate), for a figure.

        A series gives its first two columns, and a chain's states have no coordinates.

        Parameters
        ----------
        side
            `"present"` or `"future"`.
        """
        source = self._source
        positions = np.empty((self._states.sizes["state"], 0)) if source is None else source.positions[parse_side(side)]
        is_spherical = isinstance(source, Particles) and source.sphere
        names = make_coordinate_names(positions.shape[1], is_spherical)
        if isinstance(source, Series) and not source.layout.is_dataset:
            grid = source.layout.grids[0]
            if len(grid.space) == 1 and grid.space[0] in grid.labels.coords:
                column_labels = grid.labels[grid.space[0]].to_numpy()
                names = column_labels[grid.sites[: len(names)]].tolist()
        return xr.DataArray(positions, self._states.coords, ("state", "coordinate")).assign_coords(coordinate=names)

    def to_dataset(self) -> xr.Dataset:
        return build_dataset([self.singular_values, self.present, self.future], self.diagnostics, self._record.method)

    def to_dataframe(self) -> pd.DataFrame:
        """Return `present` and `future` as a table, with a row for each state."""
        return pd.concat([to_mode_table(self.present, "present"), to_mode_table(self.future, "future")], axis=1)

    def mode_series(self) -> ModeSeries:
        """Return the series that `regress` uses, which are `present`. Only a time series has them."""
        if not isinstance(self._source, Series):
            raise ChronotopeError(
                "`regress` and `composite` need modes in time, which only the coherent sets of a time series have."
            )
        timeline = self._source.layout.timeline
        states = self._states
        state_runs = states["run"].to_numpy() if "run" in states.coords else np.zeros(states.sizes["state"], int)
        state_keys = pd.MultiIndex.from_arrays([state_runs, states["state"].to_numpy()])
        sample_keys = pd.MultiIndex.from_arrays([timeline.run_numbers, timeline.labels])
        values = np.full((len(timeline.times), len(self._coupling.values)), np.nan)
        values[sample_keys.get_indexer(state_keys)] = self._coupling.functions[0]
        return ModeSeries(values, timeline)

    def summary(self) -> Summary:
        singular_values = self._coupling.values
        title = f"Coherent sets: {len(singular_values)} modes of {self._states.sizes['state']:,} states"
        columns = {
            "mode": range(1, len(singular_values) + 1),
            "singular value": singular_values,
            "numerical error": self._metadata["eigenvalue_error"],
        }
        saved_data = {"saved_windows": storage.describe_saved_windows(self)}
        if self._coupling.sampled and not isinstance(self._source, Series):
            saved_data = {"saved_positions": "a saved file keeps every position, which transform and the figures need"}
        return Summary.of(title, self._metadata | self._gap_diagnostics | saved_data, columns)

    def plot(self, n_sets: SetCount = "auto", rounding: Choice = defaults.ROUNDING, *, ax: AxesSpec = None) -> Figure:
        """Draw the present and the future sets side by side, and the singular values.

        Parameters
        ----------
        n_sets, rounding
            As in `partition`.
        ax
            Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default
            there is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which `savefig` writes.
        """
        return plots.coherent_sets(self, self.partition(n_sets, rounding), ax=ax)
