"""`CoarseModel`, the kinetics among metastable sets, and `ChapmanKolmogorovTest`, its validation."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import attrs
import pandas as pd
import xarray as xr

from chronotope import plots
from chronotope.data.annotations import counted
from chronotope.numerics.arrays import Array, Facts
from chronotope.results.base import Result
from chronotope.results.labeling import build_dataset, to_mode_table
from chronotope.results.summary import Summary, format_intervals

if TYPE_CHECKING:
    from chronotope.plots.figure_layout import AxesSpec, Figure

PAIR_DIMS = ("source", "target")
SIGNIFICANCE_LEVEL = 0.05
"""The p-value below which a model fails the Chapman–Kolmogorov test."""


def _label_interval(estimates: Array, dims: tuple[str, ...], name: str, long_name: str, units: str) -> xr.DataArray:
    """Label `estimates` (3, …), whose last two rows become the coordinates `lower` and `upper`."""
    estimate, lower, upper = estimates.copy()
    coords = {dim: range(dim == "mode", (dim == "mode") + size) for dim, size in zip(dims, estimate.shape, strict=True)}
    array = xr.DataArray(estimate, coords, dims, name, {"long_name": long_name, "units": units})
    return array.assign_coords(lower=(dims, lower), upper=(dims, upper))


def _split_interval(array: xr.DataArray) -> list[xr.DataArray]:
    """Return `array` and its bounds as separate arrays, which are named `NAME_lower` and `NAME_upper`."""
    estimate = array.drop_vars(["lower", "upper"])
    bounds = [
        estimate.copy(data=array[side].to_numpy())
        .rename(f"{array.name}_{side}")
        .assign_attrs(long_name=f"{side} end of the 95% interval")
        for side in ("lower", "upper")
    ]
    return [estimate, *bounds]


@attrs.frozen(kw_only=True, eq=False, repr=False)
class CoarseModel(Result):
    """A Markov model of the moves among a few metastable sets, from `CoherentSets.coarse_grain`.

    `populations`, `transition_matrix`, `rates`, `mfpt` and `timescales` each have the coordinates `lower` and `upper`,
    which bound a 95% interval. The bounds are NaN for a chain that was not counted from data, or from under 40 lags.
    """

    _format_tag: ClassVar[str] = "coarse-model"

    _memberships: Array
    """The memberships (state, set)."""
    _states: xr.Dataset
    """A Dataset that holds only the coordinates of the dimension `state`."""
    _estimates: dict[str, Array]
    """Each quantity with its bounds (3, …), with times in transitions."""
    _lag_time: float
    _unit: str
    _metadata: Facts

    @property
    def memberships(self) -> xr.DataArray:
        """Each state's membership of each set, shaped (set, state). They sum to 1, or are NaN at a state left out."""
        array = xr.DataArray(self._memberships.T.copy(), self._states.coords, ("set", "state"), "memberships")
        return array.assign_coords(set=range(array.sizes["set"]))

    @property
    def labels(self) -> xr.DataArray:
        """Each state's likeliest set, or −1 for a state that was left out, shaped (state)."""
        return self.memberships.idxmax("set").fillna(-1).astype(int).rename("labels")

    @property
    def populations(self) -> xr.DataArray:
        """The stationary probability of each set, shaped (set)."""
        return _label_interval(self._estimates["populations"], ("set",), "populations", "population", "1")

    @property
    def transition_matrix(self) -> xr.DataArray:
        """The probability of being in each set one lag after being in another, shaped (source, target)."""
        estimates = self._estimates["transition_matrix"]
        return _label_interval(estimates, PAIR_DIMS, "transition_matrix", "transition probability", "1")

    @property
    def rates(self) -> xr.DataArray:
        """The rate of direct moves between sets, shaped (source, target). They are NaN if the sets alternate."""
        return _label_interval(self._estimates["rates"] / self._lag_time, PAIR_DIMS, "rates", "rate", f"1/{self._unit}")

    @property
    def mfpt(self) -> xr.DataArray:
        """The mean first passage time from one set to another by any route, shaped (source, target)."""
        estimates = self._estimates["mfpt"] * self._lag_time
        return _label_interval(estimates, PAIR_DIMS, "mfpt", "mean first passage time", self._unit)

    @property
    def timescales(self) -> xr.DataArray:
        """The time scales of the exchange among the sets, slowest first, shaped (mode)."""
        estimates = self._estimates["timescales"] * self._lag_time
        return _label_interval(estimates, ("mode",), "timescales", "implied time scale", self._unit)

    def to_dataset(self) -> xr.Dataset:
        quantities = (self.populations, self.transition_matrix, self.rates, self.mfpt, self.timescales)
        arrays = [part for quantity in quantities for part in _split_interval(quantity)]
        return build_dataset([*arrays, self.memberships], self._metadata, self._record.method)

    def to_dataframe(self) -> pd.DataFrame:
        """Return each state's `memberships` and its likeliest set, as a table with a row for each state."""
        return to_mode_table(self.memberships.rename(set="mode"), "membership").assign(set=self.labels.to_numpy())

    def summary(self) -> Summary:
        set_count = self._memberships.shape[1]
        passage_times = self._estimates["mfpt"] * self._lag_time
        columns: dict[str, object] = {
            "set": range(set_count),
            "population": format_intervals(self._estimates["populations"]),
        }
        for target in range(set_count):
            cells = format_intervals(passage_times[..., target])
            cells[target] = "-"
            columns[f"time to set {target}"] = cells
        timescales = format_intervals(self._estimates["timescales"] * self._lag_time)
        title = f"Coarse model of {set_count} sets, with mean first passage times in {self._unit}"
        return Summary.of(title, self._metadata | {"time_scales": ", ".join(timescales)}, columns)

    def plot(self, *, ax: AxesSpec = None) -> Figure:
        """Draw the sets as a network, with their populations and the rates between them.

        Parameters
        ----------
        ax
            Your own matplotlib axes. By default there is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which `savefig` writes.
        """
        return plots.coarse_model(self.to_dataset(), ax=ax)


@attrs.frozen(kw_only=True, eq=False, repr=False)
class ChapmanKolmogorovTest(Result):
    """A coarse model's predictions for longer lags, beside the data at those lags, from `CoherentSets.run_ck_test`.

    `predicted` and `observed` are shaped (lag, source, target). Their coordinates `lower` and `upper` bound a 95%
    interval.

    Attributes
    ----------
    p_value
        An upper bound on the probability that sampling alone gives a Markov chain so large a difference.
    """

    _format_tag: ClassVar[str] = "chapman-kolmogorov-test"

    p_value: float
    _lags: Array
    """The lags in time steps."""
    _lag_times: Array
    """The lags in `_unit`."""
    _predicted: Array
    """The predicted probabilities with their bounds (3, lag, source, target)."""
    _observed: Array
    """The observed probabilities, in the same form."""
    _unit: str
    _metadata: Facts

    def _label_probabilities(self, estimates: Array, name: str) -> xr.DataArray:
        array = _label_interval(estimates, ("lag", *PAIR_DIMS), name, f"{name} probability", "1")
        return array.assign_coords(lag=self._lags, lag_time=("lag", self._lag_times, {"units": self._unit}))

    @property
    def predicted(self) -> xr.DataArray:
        """The probability of each set some lag after each other, from the powers of the model's transition matrix."""
        return self._label_probabilities(self._predicted, "predicted")

    @property
    def observed(self) -> xr.DataArray:
        """The same probabilities, estimated from the record at each lag."""
        return self._label_probabilities(self._observed, "observed")

    @property
    def passed(self) -> bool:
        """Whether the predictions are within the sampling error of the observations: `p_value` is at least 0.05."""
        return self.p_value >= SIGNIFICANCE_LEVEL

    @property
    def _diagnostics(self) -> Facts:
        verdict = "passed" if self.passed else "failed: use a longer lag or finer states"
        return self._metadata | {"p_value": self.p_value, "verdict": verdict}

    def to_dataset(self) -> xr.Dataset:
        arrays = [*_split_interval(self.predicted), *_split_interval(self.observed)]
        return build_dataset(arrays, self._diagnostics, self._record.method)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the probabilities and their intervals as a table, with a row for each lag and pair of sets."""
        return self.to_dataset().to_dataframe(["lag", *PAIR_DIMS])

    def summary(self) -> Summary:
        set_count = self._observed.shape[-1]
        columns: dict[str, object] = {"lag": self._lags.repeat(set_count), "set": [*range(set_count)] * len(self._lags)}
        for name, estimates in (("predicted", self._predicted), ("observed", self._observed)):
            columns[name] = format_intervals(estimates.diagonal(axis1=2, axis2=3).reshape(3, -1))
        title = f"Chapman-Kolmogorov test of {counted(set_count, 'set')}: the probability of being in the same set"
        return Summary.of(title, self._diagnostics, columns)

    def plot(self, *, ax: AxesSpec = None) -> Figure:
        """Draw the predicted and the observed probabilities against lag, with a panel for each starting set.

        Parameters
        ----------
        ax
            Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default
            there is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which `savefig` writes.
        """
        return plots.ck_test(self.to_dataset(), ax=ax)
