"""`Result`, the abstract base class of every result."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Self

import attrs
import pandas as pd
import xarray as xr

from chronotope import plots, storage
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import running
from chronotope.data.layout import Labelled
from chronotope.interfaces.provenance import HasProvenance
from chronotope.pipeline import Pipeline
from chronotope.results import regression
from chronotope.results.labeling import to_mode_table
from chronotope.results.summary import Summary

if TYPE_CHECKING:
    from chronotope.plots.figure_layout import AxesSpec, Figure


def _format_shape(array: xr.DataArray) -> str:
    return ", ".join(f"{dim}: {size}" for dim, size in array.sizes.items())


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Result(HasProvenance, ABC):
    """What every method returns: labelled arrays that can be printed, plotted, saved and related to other data.

    A plugin's own result needs its fields and `to_dataset`, and may override the rest. Its fields are saved, and may be
    scalars, arrays, xarray objects, other results, and lists and mappings of these.
    """

    @abstractmethod
    def to_dataset(self) -> xr.Dataset:
        """Return the result's labelled arrays together, as an xarray Dataset."""

    @property
    def pipeline(self) -> Pipeline:
        """The `Pipeline` with every setting of the run, the seed included, so that it can be repeated."""
        return Pipeline(seed=self._record.seed, **(self._record.components or self._record.settings))

    def summary(self) -> Summary:
        """Return the `Summary` that is printed: how the data were read, what was chosen, and a table."""
        dataset = self.to_dataset()
        scalars = {str(name): array.to_numpy()[()] for name, array in dataset.data_vars.items() if not array.ndim}
        shapes = {str(name): _format_shape(array) for name, array in dataset.data_vars.items() if array.ndim}
        attributes = {str(key): value for key, value in dataset.attrs.items()}
        notes = {**self._record.account, **attributes, **scalars}
        return Summary.of(self._record.method, notes, {"array": list(shapes), "shape": list(shapes.values())})

    def plot(self, *, ax: AxesSpec = None) -> Figure:
        """Draw the first arrays of `to_dataset()`, each as a curve or an image.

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
        return plots.dataset(self.to_dataset(), ax=ax)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the modes as a pandas table, with a column for each. A result without modes gives its first array."""
        dataset = self.to_dataset()
        array = dataset["modes"] if "modes" in dataset else next(iter(dataset.data_vars.values()))
        return to_mode_table(array, "mode") if "mode" in array.dims else array.to_dataframe()

    def mode_series(self) -> regression.Modes:
        """Return the time series that `regress` and `composite` use. By default they are the dataset's `modes`."""
        dataset = self.to_dataset()
        if "modes" not in dataset or "mode" not in dataset["modes"].dims:
            raise ChronotopeError(
                f'The result of "{self._record.method}" has no modes that are time series: its dataset needs a '
                "variable `modes` with the dimension `mode`."
            )
        return regression.ModeSeries.from_dataarray(dataset["modes"])

    def regress(self, other: object, lags: regression.Lags = 0) -> xr.Dataset:
        """Regress another field on each mode, at the times that they share.

        If the modes were found in that very field, it is bound to resemble them, and the p-values only describe.
        A mode with a window is paired with the time at the window's centre, so a lag shorter than half of the window
        is no evidence of prediction.

        A mode of VSA has a series at each site. Each site of `other` is regressed on the series of the cell that
        contains it, and is NaN if there is none. One index is regressed on every site's, which gives a map.

        Parameters
        ----------
        other
            A field on any grid, or one index, with the result's time step. Nothing is removed from it unless you ask,
            as with `ct.Field(other, anomalies="seasonal")`.
        lags
            The time steps by which the field follows the mode. A list adds the dimension `lag`.

        Returns
        -------
        xarray.Dataset
            It holds `slope`, `error`, `correlation` and `p_value`, each shaped `(mode, *space)`. The slope and its
            standard `error` are in the field's units, for one standard deviation of the mode. The error and the
            two-sided t-test allow for autocorrelation. The coordinate `significant` marks each map under a false
            discovery rate of 5%, after Benjamini and Hochberg. A Dataset's variables lie along `variable` or, on
            different grids, lead the names.

        Examples
        --------
        >>> index = np.random.default_rng(0).normal(size=100)
        >>> result = ct.decompose(np.outer(index, [1, 2]), "pod", n_modes=1)
        >>> result.regress(np.outer(index, [3, -1]))["correlation"].round(3).values
        array([[ 1., -1.]])
        """
        return regression.compute_regression(self.mode_series(), other, lags)

    def composite(
        self,
        other: object,
        mode: int,
        above: float | None = None,
        *,
        below: float | None = None,
        lags: regression.Lags = 0,
    ) -> Labelled:
        """Average another field over the times when a mode is high, or low.

        For VSA, each site has its own times, as in `regress`, and `count` is the mean number at a site, rounded up.

        Parameters
        ----------
        other
            A field on any grid, or one index, as in `regress`.
        mode
            The mode's number, from 1.
        above
            Only times when the mode is over this many standard deviations count. It is 1, unless `below` is given.
        below
            Only times when the mode is under this many count. Give −1 for the opposite phase.
        lags
            The time steps by which the field follows the mode. A list adds the dimension `lag`.

        Returns
        -------
        xarray.DataArray or xarray.Dataset
            The mean at each site, in the field's units. Its coordinates are the `anomaly` from the mean of all shared
            times, that anomaly's `p_value` and `significant` as in `regress`, and the `count` of samples. In a Dataset,
            the first three begin with each variable's name.

        Examples
        --------
        >>> field = np.outer(np.tile([3.0, -1, -1, -1], 25), [1, 2])
        >>> high = ct.decompose(field, "pod", n_modes=1).composite(field + 10, mode=1)
        >>> high.round(3).values, high["anomaly"].round(3).values, int(high["count"])
        (array([13., 16.]), array([3., 6.]), 25)
        """
        return regression.compute_composite(self.mode_series(), other, mode, above, below, lags)

    def save(self, path: str | os.PathLike[str], include_data: bool = False) -> None:
        """Write the result to a netCDF file, which `load` opens again and other programs can read.

        Parameters
        ----------
        path
            The file. An earlier one is replaced only once the new one is complete.
        include_data
            Whether to store the training field too. Without it, a loaded result still transforms and reconstructs, and
            a kernel method keeps the windows that `transform` needs, which its summary reports.

        Examples
        --------
        >>> samples = np.random.default_rng(0).normal(size=(50, 8))
        >>> ct.decompose(samples, "pod", n_modes=3).save("modes.nc")
        >>> xr.load_dataset("modes.nc")["spatial_patterns"].shape
        (3, 8)
        """
        with running():
            storage.save_result(self.without_dataset(), self.saved_dataset(), path, include_data=include_data)

    def saved_dataset(self) -> xr.Dataset:
        """Return the Dataset that is written to the root group of a saved file, for other programs to read."""
        return self.to_dataset()

    def without_dataset(self) -> Self:
        """Return this result without the large arrays that `saved_dataset()` holds, so that none is saved twice."""
        return self

    def with_dataset(self, dataset: xr.Dataset) -> Self:
        """Restore the arrays that `without_dataset` removed, when a result is loaded.

        Parameters
        ----------
        dataset
            The Dataset that `saved_dataset()` returned, as read from the file.
        """
        return self

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.summary().as_html()
