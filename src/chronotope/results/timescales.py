"""`Timescales`, the implied time scales of a transfer operator as a function of the lag."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope import plots
from chronotope.numerics.arrays import Array, Facts
from chronotope.results.base import Result
from chronotope.results.labeling import build_dataset
from chronotope.results.summary import Summary, format_intervals
from chronotope.validators import convert_to_list, require_whole

if TYPE_CHECKING:
    from chronotope.plots.figure_layout import AxesSpec, Figure

MAX_SUMMARY_MODES = 3
"""The maximum number of modes in the printed table."""


def convert_to_lags(lags: Iterable[int] | int) -> Array:
    """Validate the argument `lags`, and return its distinct values in ascending order."""
    requested_lags = convert_to_list("lags", lags) if isinstance(lags, Iterable) else [lags]
    # An empty list is reported like a lag of 0.
    for lag in requested_lags or [0]:
        require_whole("lags", lag, 1)
    return np.unique(requested_lags)


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Timescales(Result):
    """The time scales that each lag implies. One can be trusted from the lag at which it stops rising.

    Each array is (lag, mode), slowest first. `lag` counts steps, and the coordinate `lag_time` is in the scales' unit.
    """

    _format_tag: ClassVar[str] = "timescales"

    _lags: Array
    """The lags in time steps, shaped (lag,)."""
    _lag_times: Array
    """The lags in `_unit`, shaped (lag,)."""
    _estimates: Array = attrs.field(alias="scales")
    """The time scales in `_unit`, shaped (lag, 3, mode). Axis 1 holds the estimate and its lower and upper bounds."""
    _unit: str
    _metadata: Facts = attrs.field(alias="facts")

    def _label_statistic(self, index: int, name: str, long_name: str) -> xr.DataArray:
        """Return `_estimates[:, index]` as a labelled array (lag, mode)."""
        coords = {
            "lag": self._lags,
            "lag_time": ("lag", self._lag_times, {"units": self._unit}),
            "mode": np.arange(1, self._estimates.shape[2] + 1),
        }
        attributes = {"units": self._unit, "long_name": long_name}
        return xr.DataArray(self._estimates[:, index].copy(), coords, ("lag", "mode"), name, attributes)

    @property
    def timescales(self) -> xr.DataArray:
        """The implied time scales, `−lag / log|λ|` for each eigenvalue λ of the transfer operator."""
        return self._label_statistic(0, "timescales", "implied time scale")

    @property
    def lower(self) -> xr.DataArray:
        """The lower bound of a 95% interval, which is 0 within the noise. Under 40 lags of data give NaN."""
        return self._label_statistic(1, "lower", "lower end of the 95% interval")

    @property
    def upper(self) -> xr.DataArray:
        """The upper bound of the same 95% interval as `lower`."""
        return self._label_statistic(2, "upper", "upper end of the 95% interval")

    def to_dataset(self) -> xr.Dataset:
        return build_dataset([self.timescales, self.lower, self.upper], self._metadata, self._record.method)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the time scales and their intervals as a table, with a row for each lag and mode."""
        return self.to_dataset().to_dataframe(["lag", "mode"])

    def summary(self) -> Summary:
        columns: dict[str, object] = {"lag in steps": self._lags}
        for mode in range(min(self._estimates.shape[2], MAX_SUMMARY_MODES)):
            columns[f"mode {mode + 1}"] = format_intervals(self._estimates[..., mode].T)
        return Summary.of(f"Implied time scales in {self._unit}, with 95% intervals", self._metadata, columns)

    def plot(self, *, ax: AxesSpec = None) -> Figure:
        """Draw the slowest time scales against lag, with their intervals.

        Parameters
        ----------
        ax
            Your own matplotlib axes. By default there is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which `savefig` writes.
        """
        return plots.timescales(self.to_dataset(), ax=ax)
