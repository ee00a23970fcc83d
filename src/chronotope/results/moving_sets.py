"""`MovingSets`, the coherent sets of particle trajectories."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope import plots
from chronotope.analysis.trajectories.domain_checks import is_unmixed
from chronotope.analysis.trajectories.held_out_dispersion import compare_with_controls
from chronotope.analysis.trajectories.paths import Paths
from chronotope.analysis.trajectories.rim_strays import TrajectoryCoupling
from chronotope.analysis.trajectories.small_set_modes import find_small_set_modes
from chronotope.base import defaults
from chronotope.base.errors import ChronotopeError
from chronotope.base.settings import Choice
from chronotope.data.particles import resampling
from chronotope.data.particles.positions import make_coordinate_names
from chronotope.data.particles.trajectories import Trajectories
from chronotope.interfaces.rounding import Labels, Rounding, compute_checked_labels
from chronotope.numerics.arrays import Array, Facts
from chronotope.results.coherent_sets import CoherentSets, Partition, SetCount, parse_side
from chronotope.results.labeling import label_modes, to_mode_table

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes

    from chronotope.plots.figure_layout import AxesSpec, Figure

SPARSE_OBSERVATION_COUNT = 2
"""The median number of observations of a particle at or below which `partition` warns.

With so few, the sets of the double gyre depend on which positions are missing.
"""
SAMPLING_ERROR_FACTOR = 2
"""The factor c in the sampling error c (1 − σ) / √n of a singular value σ, for n randomly placed particles."""


@attrs.frozen(kw_only=True, eq=False, repr=False)
class MovingSets(CoherentSets):
    """The coherent sets of trajectories: groups of particles that stay together.

    They come from the kernel among the particles, averaged over time. A particle keeps its set, so `present` and
    `future` are the same, and `singular_values` are the eigenvalues of that average.
    """

    _format_tag: ClassVar[str] = "moving-sets"

    _paths: Paths
    _background_indicator: Array | None = attrs.field(alias="leaks")
    """In an open domain, 1 for a particle outside every coherent core and 0 otherwise. In a closed domain, None."""
    _neighbour_radius: float = attrs.field(alias="reach")
    """The distance within which two particles are neighbours."""

    @property
    def trajectories(self) -> xr.DataArray:
        """The positions, shaped (state, time, coordinate), with NaN where a particle is not observed."""
        names = make_coordinate_names(self._paths.places.shape[2], self._paths.sphere)
        coords = {"state": self._states["state"], "time": self._paths.times, "coordinate": names}
        return xr.DataArray(self._paths.places, coords, ("state", "time", "coordinate"), "trajectories")

    @property
    def _background_count(self) -> int:
        return 0 if self._background_indicator is None else 1

    @property
    def _default_rounding(self) -> str:
        return defaults.ROUNDING_OF_CORES if self._background_count else defaults.ROUNDING_OF_TRAJECTORIES

    @property
    def suggested_sets(self) -> int | None:
        """The number of sets before the spectrum's clearest gap, plus any smaller sets that later modes mark.

        In open water it is the number of cores. It is None if there is no gap, or if the particles leave their region
        and have no core. Any gap then separates filaments that have no neighbours.
        """
        if self._background_count:
            return super().suggested_sets
        return (len(self._set_modes) + 1) if self._set_modes else None

    @functools.cached_property
    def _set_modes(self) -> list[int]:
        """The indices of the modes that mark the suggested sets of a closed domain."""
        gap_count = super().suggested_sets
        if not gap_count or not self._is_confined:
            return []
        observation_counts = self._paths.cloud.is_observed.sum(axis=1)
        return [*range(gap_count - 1), *find_small_set_modes(self._coupling, gap_count - 1, observation_counts)]

    def _build_rounding_coupling(self) -> TrajectoryCoupling:
        """Return the coupling to round, in which the modes of small sets precede the inner modes of larger ones."""
        coupling = self._coupling
        order = list(dict.fromkeys([*self._set_modes, *range(len(coupling.values))]))
        functions = coupling.functions[0] if order == sorted(order) else coupling.functions[0][:, order]
        return TrajectoryCoupling(
            joint=coupling.joint,
            values=coupling.values[order],
            functions=(functions, functions),
            sampled=True,
            cloud=self._paths.cloud,
        )

    @property
    def _is_confined(self) -> bool:
        """Whether the particles stay in their region, so that the gaps of the spectrum are evidence for sets."""
        return bool(self._metadata["boundary"] == "closed")

    @property
    def _gap_diagnostics(self) -> Facts:
        return super()._gap_diagnostics | ({} if self._is_confined else {"supported_sets": None})

    @property
    def _singular_value_errors(self) -> Array:
        particle_count = np.count_nonzero(self._coupling.known[0])
        sampling_errors = SAMPLING_ERROR_FACTOR * (1 - self._coupling.values) / np.sqrt(particle_count)
        return np.asarray(self._metadata["eigenvalue_error"] + sampling_errors)

    def _find_coherent_clusters(self, memberships: Array) -> Array:
        """Return the indices of the clusters in `memberships` (state, cluster) that are coherent sets.

        In an open domain, the cluster with the largest fraction of background particles is left out.
        """
        cluster_indices = np.arange(memberships.shape[1])
        if self._background_indicator is None:
            return cluster_indices
        background_fractions = self._background_indicator @ memberships / memberships.sum(axis=0).clip(1e-300)
        return np.delete(cluster_indices, np.argmax(background_fractions))

    def _diagnose_partition(self, present_labels: Array, n_sets: int) -> list[str]:
        # The suggested sets need no gap after them, since the small ones are marked by localised modes.
        is_suggested = n_sets == len(self._set_modes) + 1 > 1
        reasons = [] if is_suggested else super()._diagnose_partition(present_labels, n_sets)
        cloud = self._paths.cloud
        rows, columns = self._coupling.joint.nonzero()
        is_closed = self._background_indicator is None
        if is_closed and not self._is_confined:
            reasons.append("The particles leave their region and have no core, so the sets may only be filaments.")
        elif is_closed and np.any(present_labels[rows] != present_labels[columns]) and is_unmixed(cloud):
            reasons.append(
                "Most particles keep their distances from their neighbours, so the sets may only reflect the shape of "
                'the cloud. Use a longer time interval, or look for eddies with boundary="open".'
            )
        median_observation_count = np.median(cloud.is_observed.sum(axis=1))
        if median_observation_count <= SPARSE_OBSERVATION_COUNT < len(self._paths.times) / 2:
            reasons.append(
                "Half of the particles are observed at most twice, so the boundaries of the sets are largely "
                "determined by sampling noise."
            )
        return reasons

    def _compute_labels(self, rounding: Rounding, n_sets: int) -> Labels:
        cluster_count = n_sets + self._background_count
        cluster_labels = compute_checked_labels(rounding, self._build_rounding_coupling(), cluster_count)[0]
        coherent_clusters = self._find_coherent_clusters(cluster_labels[:, None] == np.arange(cluster_count))
        # The extra last entry maps the label −1 of an unassigned particle to itself.
        cluster_to_set = np.full(cluster_count + 1, -1)
        cluster_to_set[coherent_clusters] = np.arange(n_sets)
        labels = cluster_to_set[cluster_labels]
        return labels, labels

    def _compute_memberships(self, rounding: Rounding, n_sets: int) -> tuple[Array, Array]:
        cluster_count = n_sets + self._background_count
        memberships = rounding.memberships(self._build_rounding_coupling(), cluster_count)[0]
        memberships = memberships * self._coupling.known[0][:, None]
        memberships = memberships[:, self._find_coherent_clusters(memberships)]
        return memberships, memberships

    def partition(self, n_sets: SetCount = "auto", rounding: Choice | None = None) -> Partition:
        """Divide the particles into sets that stay together.

        Parameters
        ----------
        n_sets
            The number of sets, or `"auto"` for `suggested_sets`. In open water it may be 1, and the particles outside
            the cores are in no set.
        rounding
            How to turn the functions into sets: `"grown"`, `"kmeans"`, `"refined"`, `"sign"`, or `"seba"`, which leaves
            the particles between the cores unassigned. None is `"grown"`, or `"kmeans"` in open water.

        Returns
        -------
        Partition
            Each particle's set, or −1 for none, with the `radii` of the sets at each time.
        """
        partition = super().partition(n_sets, rounding or self._default_rounding)
        labels = partition.present.to_numpy()
        set_count = labels.max() + 1
        coords = {"set": np.arange(set_count), "time": self._paths.times}
        radii = xr.DataArray(self._paths.radii(labels, set_count), coords, ("set", "time"), "radii")
        if self._paths.sphere:
            radii = radii.assign_attrs(units="km")
        return attrs.evolve(partition, radii=radii)

    def membership(
        self, n_sets: SetCount = "auto", side: str = "present", rounding: Choice = defaults.MEMBERSHIP_ROUNDING
    ) -> xr.DataArray:
        """Measure how strongly each particle belongs to each set.

        Parameters
        ----------
        n_sets, rounding
            As in `partition`. Of the bundled roundings, only `"seba"` gives values between 0 and 1.
        side
            `"present"` or `"future"`, which are the same here.

        Returns
        -------
        xarray.DataArray
            The memberships from 0 to 1, shaped (set, state).
        """
        return super().membership(n_sets, side, rounding)

    def validate_sets(
        self, trajectories: Trajectories, n_sets: SetCount = "auto", rounding: Choice | None = None
    ) -> xr.Dataset:
        """Measure how well the sets stay together after the times that were decomposed, beside other water.

        Parameters
        ----------
        trajectories
            The same particles over a longer interval. Only the times from this result's last onward are used.
        n_sets, rounding
            As in `partition`.

        Returns
        -------
        xarray.Dataset
            For each set, `stretching` is the largest growth factor of its radius. `leakage` is the fraction of its
            particles that end over 1.3 times as far from its centre as any began. `control_stretching` and
            `control_leakage` are the medians of up to 99 discs of other particles with the set's area, and `rank` is
            the fraction of these patches that stretch no more than the set.
        """
        if not isinstance(trajectories, Trajectories) or not np.array_equal(trajectories.ids, self._states["state"]):
            raise ChronotopeError(
                f"`trajectories` must be ct.Trajectories of the same {self._states.sizes['state']:,} particles, with "
                f"the same ids, not {trajectories!r:.80}."
            )
        last_time = self._paths.times[-1]
        if trajectories.times[-1] == last_time:
            raise ChronotopeError(
                "`trajectories` has no times after those that were decomposed. Hold some out, as in "
                "ct.decompose(trajectories.between(last=...)).validate_sets(trajectories)."
            )
        labels = self.partition(n_sets, rounding).present.to_numpy()
        set_count = labels.max() + 1
        statistics = compare_with_controls(Paths.of(trajectories.between(last_time)).cloud, labels, set_count)
        names = ("stretching", "leakage", "control_stretching", "control_leakage", "rank")
        variables = {name: ("set", values) for name, values in zip(names, statistics, strict=True)}
        return xr.Dataset(variables, {"set": np.arange(set_count)})

    def _find_time_index(self, side: str, time: Any) -> int:
        """Find the index of the recorded time nearest to `time`. For None, `side` selects the first or last."""
        if time is not None:
            return resampling.find_nearest_time_index(self._paths.times, time)
        return 0 if parse_side(side) == 0 else len(self._paths.times) - 1

    def _find_time_indices(self, times: Any = None) -> list[int]:
        """Find the indices of the recorded times nearest to `times`, which is one time or a sequence.

        None selects the first and the last time with at least half the maximum number of observed particles.
        """
        if times is None:
            return self._paths.cloud.well_observed_range
        requested_times: Sequence[Any] = times if np.ndim(times) else [times]
        if not len(requested_times):
            raise ChronotopeError("`times` is empty. Give at least one, or None for the first and the last.")
        return [resampling.find_nearest_time_index(self._paths.times, time) for time in requested_times]

    def positions(self, side: str = "present", time: Any = None) -> xr.DataArray:
        """Return where the particles are at one time, shaped (state, coordinate).

        Parameters
        ----------
        side
            `"present"` for the first time, or `"future"` for the last.
        time
            Another time, in place of `side`. The nearest recorded one is taken.
        """
        return self.trajectories.isel(time=self._find_time_index(side, time))

    def transform(self, new_data: object, side: str = "present", time: Any = None) -> xr.DataArray:
        """Interpolate the functions to other particles.

        Parameters
        ----------
        new_data
            `Trajectories` at some of the same times, or positions at one time, shaped (particle, coordinate).
        side, time
            The time of those positions, as in `positions`.

        Returns
        -------
        xarray.DataArray
            The functions, shaped (mode, state). The coordinate `outside` flags the particles that come near none of the
            first ones.
        """
        cloud, time_indices, ids = self._paths.like(new_data, self._find_time_index(side, time))
        functions = self._coupling.functions[0]
        values, is_outside = self._paths.interpolated(functions, cloud, time_indices, self._neighbour_radius)
        coords = {"state": ids, "outside": ("state", is_outside)}
        return label_modes(xr.DataArray(values.T, coords, ("mode", "state")), side)

    def to_dataframe(self) -> pd.DataFrame:
        """Return `present` as a table, with a row for each particle."""
        return to_mode_table(self.present, "present")

    def plot(
        self,
        n_sets: SetCount = "auto",
        rounding: Choice | None = None,
        *,
        times: Any = None,
        ax: AxesSpec = None,
    ) -> Figure:
        """Draw the sets on a map at some times, and the singular values.

        Parameters
        ----------
        n_sets, rounding
            As in `partition`.
        times
            The times to draw. By default they are the first and the last with at least half as many particles as the
            busiest.
        ax
            Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default
            there is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which `savefig` writes.
        """
        return plots.moving_sets(self, self.partition(n_sets, rounding), self._find_time_indices(times), ax=ax)

    def animate(
        self,
        n_sets: SetCount = "auto",
        rounding: Choice | None = None,
        *,
        frames: int = 120,
        ax: Axes | None = None,
    ) -> FuncAnimation:
        """Animate the sets as they move.

        Parameters
        ----------
        n_sets, rounding
            As in `partition`.
        frames
            The most times to show. They are spread evenly over the record.
        ax
            Your own matplotlib axes. By default there is a new figure.

        Returns
        -------
        matplotlib.animation.FuncAnimation
            The animation. Write it with `.save("name.gif")`.
        """
        return plots.animate_sets(self, self.partition(n_sets, rounding), frames, ax=ax)
