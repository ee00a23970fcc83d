"""`Regimes`, the kind of local dynamics at each site and time of a field, and its builder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope import plots, storage
from chronotope.analysis.regimes.axis_spacings import compute_axis_spacings
from chronotope.analysis.regimes.fit import RegimeFit
from chronotope.base.runtime import running
from chronotope.data.annotations import counted
from chronotope.data.cube import Cube
from chronotope.data.geometry.lattice import Lattice
from chronotope.data.layout import Labelled, Layout, drop_units
from chronotope.data.timeline import Timeline
from chronotope.interfaces.decomposer import Stages
from chronotope.interfaces.view import View
from chronotope.models.grid_transfer import ViewedField, prepare_new_field, require_oriented_grid
from chronotope.models.regime_model import RegimeModel, compute_features, compute_labels
from chronotope.models.regime_raster import Raster, has_spatial_axes
from chronotope.numerics.arrays import Array, Facts, computed
from chronotope.results.base import Result
from chronotope.results.labeling import build_dataset
from chronotope.results.regime_events import tabulate_events
from chronotope.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes

    from chronotope.plots.figure_layout import AxesSpec, Figure


def _label_sites(values: Array, leading: list[str], layout: Layout) -> xr.DataArray:
    """Label `values` (*leading, time, site) with the coordinates of `layout`."""
    return layout.timeline.label_times(layout.grids[0].label_values(values, [*leading, layout.time_dim]))


def _build_labels(memberships: Array, layout: Layout) -> xr.DataArray:
    labels = _label_sites(compute_labels(memberships).astype(np.float32), [], layout)
    return labels.fillna(-1).astype(np.int8).rename("labels").assign_attrs(long_name="regime, or -1 where missing")


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Regimes(Result):
    """The regime of each site and time of a field, and what each regime looks like.

    The regimes are numbered from 0, about in order of size. For a field in Dask chunks, `labels`, `memberships` and
    `occupancy` are lazy.

    Examples
    --------
    A wave reverses half-way through the record.

    >>> time, x = np.ogrid[:200, :48]
    >>> wave = np.cos(2 * np.pi * (x / 12 - np.abs(time - 120) / 10))
    >>> regimes = ct.decompose(wave + 0.2 * np.random.default_rng(0).normal(size=wave.shape), "regimes")
    >>> regimes.labels[[50, 150], 0].values, regimes.velocities.round(1).values.ravel()
    (array([0, 1], dtype=int8), array([-1.2,  1.2]))
    """

    _format_tag: ClassVar[str] = "regimes"

    _cube: Cube
    _layout: Layout
    _view: View
    _axis_periods: tuple[int, ...]
    """The period of each axis of the lattice in cells, or 0 if it does not wrap."""
    _model: RegimeModel
    _memberships: Array
    """(time, site, regime)"""
    _statistics: Mapping[str, Array]
    """As in `RegimeFit`."""
    _window_offsets: list[Array]
    _metadata: Facts

    @property
    def _timeline(self) -> Timeline:
        return self._layout.timeline

    @property
    def _lattice(self) -> Lattice:
        return Lattice(grid=self._layout.grids[0])

    @property
    def _spatial_dims(self) -> list[str]:
        """The dimensions along which sites have neighbours, in the input's order."""
        lattice = self._lattice
        return [dim for dim in lattice.grid.space if dim in lattice.dims] if has_spatial_axes(lattice) else []

    def _label_regimes(self, array: xr.DataArray, name: str, long_name: str, units: str = "") -> xr.DataArray:
        attributes = {"long_name": long_name, "units": units} if units else {"long_name": long_name}
        return array.assign_coords(regime=np.arange(self.n_regimes)).rename(name).assign_attrs(attributes)

    def _get_length_units(self) -> str:
        """Return the units of lengths, or "" if the spatial coordinates have none or they do not convert."""
        return compute_axis_spacings(self._lattice).shared_units if self._spatial_dims else ""

    @property
    def n_regimes(self) -> int:
        """The number of regimes. It is 1 where there are none to tell apart."""
        return len(self._model.intercepts)

    @property
    def labels(self) -> xr.DataArray:
        """The regime of each sample, shaped `(time, *space)`, with −1 where the field is missing."""
        return _build_labels(self._memberships, self._layout)

    @property
    def memberships(self) -> xr.DataArray:
        """The share of each regime around each sample, shaped `(regime, time, *space)`. They sum to 1."""
        array = _label_sites(self._memberships.transpose(2, 0, 1), ["regime"], self._layout)
        return self._label_regimes(array, "memberships", "membership of each regime", "1")

    @property
    def occupancy(self) -> xr.DataArray:
        """Each regime's share of the observed space at each time, by the sites' weights, shaped `(regime, time)`."""
        labels = compute_labels(self._memberships)
        masses = np.stack([((labels == regime) * self._cube.weights).sum(axis=1) for regime in range(self.n_regimes)])
        totals = masses.sum(axis=0)
        shares = xr.DataArray(masses / np.where(totals > 0, totals, np.nan), dims=["regime", self._layout.time_dim])
        return self._label_regimes(self._timeline.label_times(shares), "occupancy", "share of space", "1")

    @property
    def waveforms(self) -> xr.DataArray:
        """Each regime's typical patch, shaped `(regime, lag, *offsets)`, as a departure from the mean or background.

        It is the mean of the regime's most repeated patch and of those in phase with it. `lag` counts steps back from
        the centre, and each `NAME_offset` counts cells. It has the field's units unless that was standardized or
        rescaled. A Dataset's variables lie along `variable`.
        """
        layout = self._layout
        time_offsets, *space_offsets = self._window_offsets
        coordinates = {"lag": ("lag", -time_offsets, {"long_name": "steps before the centre"})}
        for dim, offsets in zip(self._lattice.dims if self._spatial_dims else [], space_offsets, strict=False):
            attributes = {"long_name": f"offset towards higher {dim}", "units": "cells"}
            coordinates[f"{dim}_offset"] = (f"{dim}_offset", offsets, attributes)
        shape = [self.n_regimes, *(len(offsets) for _, offsets, _ in coordinates.values())]
        arrays = [
            xr.DataArray(
                self._statistics["waveforms"][..., channel].reshape(shape) * scale,
                coordinates,
                ["regime", *coordinates],
            )
            for channel, scale in enumerate(layout.scales)
        ]
        waveforms = layout.as_decomposed(layout.together(arrays)).sortby("lag")
        waveforms = waveforms.transpose("regime", ..., "lag", *(f"{dim}_offset" for dim in self._spatial_dims))
        waveforms = waveforms if layout.deviations is None else drop_units(waveforms)
        return self._label_regimes(waveforms, "waveforms", "typical patch")

    @property
    def velocities(self) -> xr.DataArray:
        """The velocity of each regime's pattern, shaped `(regime, axis)`, in the coordinates' units per unit of time.

        Straight crests move along their normal, and a standing pattern has 0. It is NaN for noise and for stations.
        Coordinates in units that convert, such as m and km, are converted to the one that `units` names.
        """
        dims = self._lattice.dims if self._spatial_dims else list(self._layout.grids[0].space)
        values = np.broadcast_to(self._statistics["velocities"], (self.n_regimes, len(dims)))
        array = xr.DataArray(values / self._timeline.cadence.step, {"axis": dims}, ["regime", "axis"])
        length_units = self._get_length_units()
        units = length_units and f"{length_units} / {self._timeline.unit}"
        return self._label_regimes(array.sel(axis=self._spatial_dims or dims), "velocities", "velocity", units)

    @property
    def periods(self) -> xr.DataArray:
        """The period at the peak of each regime's spectrum, in the time's units. It is NaN if there is no peak."""
        array = xr.DataArray(self._statistics["periods"] * self._timeline.cadence.step, dims=["regime"])
        return self._label_regimes(array, "periods", "period", self._timeline.unit)

    @property
    def wavelengths(self) -> xr.DataArray:
        """The wavelength at the peak of each regime's spatial spectrum, in the coordinates' units.

        It is NaN if there is no peak, or if the axes' units do not convert, as with depth and longitude.
        """
        array = xr.DataArray(self._statistics["wavelengths"].copy(), dims=["regime"])
        return self._label_regimes(array, "wavelengths", "wavelength", self._get_length_units())

    @property
    def data(self) -> Labelled:
        """The field that was decomposed, in its own units."""
        return self._layout.field(self._cube.with_gaps(), floored=True)

    @property
    def _has_data(self) -> bool:
        return self._cube.has_values

    @property
    def diagnostics(self) -> Facts:
        """A dictionary of how the data were read and what was chosen.

        `separation` is the fraction of variance that lies between the regimes, in the direction where it is least.
        Under 0.75 the regimes are arbitrary cuts of a continuum. `coherence` is the correlation of neighbouring points.
        `background` says if a slow background was removed. With one regime, `rejected` names any count that
        failed only the comparison with surrogates.
        """
        return dict(self._metadata)

    def transform(self, data: object) -> xr.DataArray:
        """Label new data with these regimes.

        Parameters
        ----------
        data
            A field with the same variables and time step. Its grid may have another size, with the same spacing.

        Returns
        -------
        xarray.DataArray
            The regime of each sample, as in `labels`.
        """
        with running(progress=None):
            cube, layout, view = prepare_new_field(data, ViewedField(self._cube, self._layout, self._view))
            lattice = Lattice(grid=layout.grids[0])
            periods = self._axis_periods
            if lattice.grid is not self._layout.grids[0]:
                require_oriented_grid(layout, self._layout)
                periods = lattice.periods(cube.values)
            raster = Raster.from_lattice(lattice, periods)
            return _build_labels(self._model.compute_memberships(compute_features(view, cube), cube, raster), layout)

    def list_events(self) -> pd.DataFrame:
        """List each connected region of a regime in time and space, in order of its start.

        Returns
        -------
        pandas.DataFrame
            The columns are `regime`; `run`, if there are several; `start`; `duration`, in the time's units;
            `centre_NAME` for each dimension of space; `size`, the number of samples; and `drift_NAME`, the velocity of
            the centre, in that coordinate's units. Dates and durations count days. An event ends at a jump in time, and
            continues across a periodic edge and across missing samples narrower than a patch. It has no centre or
            drift along a periodic axis that it encircles.
        """
        (labels,) = computed(compute_labels(self._memberships))
        return tabulate_events(labels, self._lattice, self._axis_periods, self._timeline, self._model.radii)

    def to_dataset(self) -> xr.Dataset:
        arrays = [self.labels, self.memberships, self.occupancy, self.waveforms]
        arrays += [self.velocities, self.periods, self.wavelengths]
        return build_dataset(arrays, self._metadata, self._record.method)

    def saved_dataset(self) -> xr.Dataset:
        return self.to_dataset().drop_vars("memberships")

    def to_dataframe(self) -> pd.DataFrame:
        """Return the table of `list_events`."""
        return self.list_events()

    def summary(self) -> Summary:
        columns: dict[str, object] = {
            "regime": range(self.n_regimes),
            "share": [f"{fraction:.1%}" for fraction in self._statistics["fractions"]],
            "period": [
                self._timeline.format_duration(item) if item > 0 else "none" for item in self.periods.to_numpy()
            ],
        }
        if self._spatial_dims:
            quantities = {"wavelength": self.wavelengths}
            for dim in self._spatial_dims:
                # The unit of time is shown even where lengths have none.
                units = f"{self._get_length_units() or f'{dim} units'} / {self._timeline.unit}"
                quantities[f"velocity along {dim}"] = self.velocities.sel(axis=dim).assign_attrs(units=units)
            for name, array in quantities.items():
                heading = f"{name} ({array.units})" if "units" in array.attrs else name
                columns[heading] = ["none" if np.isnan(value) else f"{value:.3g}" for value in array.to_numpy()]
        facts = {**self._metadata, "saved_windows": storage.describe_saved_windows(self)}
        return Summary.of(f"{counted(self.n_regimes, 'regime')} of {self._layout.subject}", facts, columns)

    def plot(self, *, ax: AxesSpec = None) -> Figure:
        """Draw the field, its labels, the regimes' shares against time, and their waveforms.

        A map is drawn at the time when the regimes are most evenly present.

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
        return plots.regimes(self, ax=ax)

    def animate(self, frames: int = 120, *, ax: Axes | None = None) -> FuncAnimation:
        """Animate the field, with the regimes in colour.

        Parameters
        ----------
        frames
            How many of the last times to show.
        ax
            Your own matplotlib axes. By default there is a new figure.

        Returns
        -------
        matplotlib.animation.FuncAnimation
            The animation. Write it with `.save("name.gif")`.
        """
        return plots.animate_regimes(self, frames, ax=ax)


def build_regimes(fit: RegimeFit, cube: Cube, layout: Layout, stages: Stages) -> Regimes:
    """Build the result of a fit of regimes.

    Parameters
    ----------
    fit
        What `fit_regimes` returned.
    cube
        The field that it was given.
    layout
        The labels of `cube`.
    stages
        The stages of the run.

    Returns
    -------
    Regimes
        The labelled result.
    """
    lattice = Lattice(grid=layout.grids[0])
    dims = [layout.time_dim, *lattice.dims] if has_spatial_axes(lattice) else [layout.time_dim]
    periodic_dims = [dim for dim, period in zip(dims[1:], fit.periods, strict=False) if period]
    metadata = {
        **layout.facts(),
        "patch": " × ".join(f"{2 * radius + 1} ({dim})" for dim, radius in zip(dims, fit.model.radii, strict=False)),
        "periodic": ", ".join(periodic_dims) or None,
        **fit.diagnostics,
    }
    return Regimes(
        record=stages.record(),
        cube=cube,
        layout=layout,
        view=fit.view,
        axis_periods=fit.periods,
        model=fit.model,
        memberships=fit.memberships,
        statistics=fit.statistics,
        window_offsets=fit.window_offsets,
        metadata=metadata,
    )
