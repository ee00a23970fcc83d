"""The input of a forecaster: a field as unlabelled arrays, in units that all its variables share."""

import functools
from collections.abc import Callable, Mapping

import attrs
import numpy as np

from chronotope.data.cube import compute_column_weights, count_contiguous_samples
from chronotope.data.geometry.lattice import Lattice
from chronotope.numerics.arrays import Array


def guessed_at_gaps(values: Array, present: Array, follows: Array, memory: Array) -> Array:
    """Impute each gap by the AR(1) forecast from the last observation at its site.

    Parameters
    ----------
    values
        The anomalies, shaped (time, site, channel).
    present
        A mask (time, site) that is False at a gap.
    follows
        A mask (time) that is True where a sample is one step after the previous sample of the same run. No observation
        is carried across a False entry.
    memory
        The lag-1 autocorrelation (site, channel), by which the last observation is multiplied at each step of a gap.

    Returns
    -------
    Array
        A copy of `values` with the gaps imputed. A gap with no earlier observation in its segment holds 0.
    """
    time_indices = np.arange(len(values))[:, None]
    last_indices = np.maximum.accumulate(np.where(present | ~follows[:, None], time_indices, 0))
    last_values = np.where(present[..., None], values, 0)[last_indices, np.arange(values.shape[1])]
    elapsed_steps = (time_indices - last_indices)[..., None].astype(values.dtype)
    return np.asarray(last_values * memory.astype(values.dtype) ** elapsed_steps)


@attrs.frozen(kw_only=True, eq=False)
class Modes:
    """The modes of a result, evaluated along a record. A track is a site for VSA, and the entire field otherwise."""

    values: Array
    """(track, time, mode): the value of each mode."""
    measure: Array
    """(track, time): the weight of the window that ends at that time, or 0 if there is none."""
    per_site: bool
    """Whether a track is a site."""
    offsets: Array
    """(site, channel): the method treated the sites as exchangeable in `Past.values + offsets`."""


@attrs.frozen(kw_only=True, eq=False)
class Past:
    """A record to train on, or to forecast from. Separate runs are concatenated in time."""

    values: Array
    """(time, site, channel), in float64: the field minus its baseline, which is each site's mean and any seasonal
    cycle or trend that the user had removed. A gap at some sites is imputed from their earlier values."""
    present: Array
    """(time, site): False at a gap, and throughout a held-out segment."""
    follows: Array
    """(time): whether a sample is one step after the previous sample, in the same run."""
    weights: Array
    """(site), summing to 1."""
    means: Array
    """(site, channel): the site means in the baseline."""
    baseline: Callable[[Array], Array] | None = None
    """Maps an array of time indices to the baseline minus `means`, shaped (*indices, site, channel). The indices may
    extend beyond the last sample. It is None if the baseline consists of the means alone."""
    sizes: Array | float = 1.0
    """(site, channel): the factors that undo standardization, so that `(values + means) * sizes` has the same unit at
    all sites."""
    clock: Array
    """(time): the time of each sample, in steps from an epoch that all the records of one result share."""
    slopes: Array | float = 0.0
    """(site, channel): the trend in the baseline, per step of `clock`."""
    cycles: Mapping[str, float] = attrs.field(factory=dict)
    """The periods in steps of the `"year"`, the `"week"` and the `"day"`, if the record has dates. A period of two
    steps or fewer is omitted."""
    is_placed: bool = True
    """False if `clock` is arbitrary, as for a history without times. A rule must then not depend on `clock`."""
    lattice: Lattice | None = None
    """The adjacency of the sites. It is None if the variables have different grids."""
    modes: Callable[[], Modes] | None = None
    """Evaluates the result's modes on this record."""
    modes_span: int = 1
    """The number of samples on which one value of a mode depends."""
    inputs: Array | None = None
    """(time, input): the known series that drive the field. For a forecast they extend beyond the last sample."""

    @functools.cached_property
    def seen(self) -> Array:
        """(time): whether any site is present."""
        return np.asarray(self.present.any(axis=1))

    @functools.cached_property
    def ages(self) -> Array:
        """(time): the number of consecutive samples, each with some site present, that end at each time."""
        return count_contiguous_samples(self.seen, self.follows)

    @functools.cached_property
    def histories(self) -> Array:
        """(time): the index of each sample's history. A new history starts wherever `clock` does not increase."""
        return np.cumsum(np.diff(self.clock, prepend=-np.inf) <= 0)

    @property
    def has_overlaps(self) -> bool:
        """Whether some runs cover the same times, and so are not one history."""
        return bool(self.histories[-1])

    def by_history(self, values: Array) -> list[Array]:
        """Split `values`, which have a row for each time at which `seen` is True, into one array for each history."""
        starts = np.flatnonzero(np.diff(self.histories[self.seen])) + 1
        return np.split(values, starts)

    @property
    def snapshots(self) -> Array:
        """The values with a row for each time, shaped (time, site · channel)."""
        return self.values.reshape(len(self.values), -1)

    @property
    def column_weights(self) -> Array:
        """The weight of each column of `snapshots`. They sum to 1."""
        return compute_column_weights(self.weights, self.values.shape[2])

    def usual(self, positions: Array) -> Array:
        """Evaluate the full baseline at the time indices `positions`. It broadcasts to (*positions, site, channel)."""
        return self.means if self.baseline is None else self.means + self.baseline(positions)

    @property
    def levels(self) -> Array:
        """(time, site, channel): the values plus the baseline."""
        return np.asarray(self.values + self.usual(np.arange(len(self.values))))

    def origins(self, span: int, lead: int) -> Array:
        """Return the time indices at which `span` consecutive samples end, and after which `lead` more follow."""
        return np.flatnonzero(self.ages >= span + lead) - lead

    def later(self, origins: Array, steps: int) -> tuple[Array, Array]:
        """Return the time indices 1 to `steps` after `origins`, and whether each lies in the same run as its origin.

        Both are shaped (lead, origin). An index beyond the record is clipped to the last sample.
        """
        requested_indices = origins + np.arange(1, steps + 1)[:, None]
        run_indices = np.cumsum(~self.follows)
        target_indices = np.minimum(requested_indices, len(run_indices) - 1)
        is_same_run = (target_indices == requested_indices) & (run_indices[target_indices] == run_indices[origins])
        return target_indices, is_same_run
