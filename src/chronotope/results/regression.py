"""Lagged regression maps and composites of another field on the modes of a result."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import attrs
import numpy as np
import xarray as xr

from chronotope.analysis.significance import regression
from chronotope.analysis.timeseries.aligned_field import AlignedField
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory, running
from chronotope.data.field import Field
from chronotope.data.geometry.grid import Grid
from chronotope.data.layout import Labelled, Layout
from chronotope.data.timeline import Timeline
from chronotope.models.expansion import make_selection_matrix
from chronotope.numerics.arrays import Array
from chronotope.results.labeling import add_cf_attributes
from chronotope.results.site_pairing import pair_with_grid
from chronotope.validators import convert_to_list, require_whole

Lags = int | Iterable[int]


class ModeSeries(NamedTuple):
    """The modes of a result as real time series."""

    values: Array
    """The series, shaped (time, mode), with NaN where a mode has no value."""
    timeline: Timeline

    @classmethod
    def from_dataarray(cls, modes: xr.DataArray) -> "ModeSeries":
        """Convert the labelled array `modes` (mode, time)."""
        cube, layout = Field(modes.real, fill_values=[], missing="skip", weights=None, anomalies="mean").strip()
        if layout.grids[0].space != ("mode",):
            raise ChronotopeError(f"The modes must be time series, but they have the dimensions {modes.dims}.")
        return cls(cube.with_gaps()[..., 0], layout.timeline)

    def compute_z_scores(self) -> Array:
        """Standardize each series to a mean of 0 and a standard deviation of 1."""
        return _standardize_series(self.values)

    def align_field(self, data: object) -> AlignedField:
        """Pair `data` with the times of the modes."""
        return AlignedField.from_data(data, self.timeline)


class ModeFields(NamedTuple):
    """The modes of a result as one time series at each site."""

    values: Array
    """The series, shaped (time, mode, site), with NaN where a mode has no value."""
    timeline: Timeline
    grid: Grid

    @classmethod
    def from_tracks(cls, values: Array, layout: Layout) -> "ModeFields":
        """Convert `values` (site, time, mode) on the grid of `layout`. A site without any value is masked."""
        has_value = np.isfinite(values[..., 0]).any(axis=1)
        grid = attrs.evolve(layout.grids[0], sites=layout.grids[0].sites[has_value])
        return cls(values[has_value].transpose(1, 2, 0), layout.timeline, grid)

    def compute_z_scores(self) -> Array:
        """Standardize the series of each site to a mean of 0 and a standard deviation of 1."""
        z_scores: Array = np.empty(self.values.shape)
        for index in range(self.values.shape[1]):
            z_scores[:, index] = _standardize_series(self.values[:, index].astype(float))
        return z_scores

    def align_field(self, data: object) -> AlignedField:
        """Pair `data` with the times and the sites of the modes."""
        return pair_with_grid(AlignedField.from_data(data, self.timeline), self.grid)


Modes = ModeSeries | ModeFields


def _standardize_series(values: Array) -> Array:
    anomalies = values - np.nanmean(values, axis=0)
    return np.asarray(anomalies / np.nanstd(values, axis=0).clip(1e-300))


def _parse_lags(lags: Lags) -> Array:
    lag_steps = np.atleast_1d(np.asarray(convert_to_list("lags", lags) if isinstance(lags, Iterable) else lags))
    if lag_steps.ndim != 1 or not lag_steps.size or lag_steps.dtype.kind not in "iu":
        raise ChronotopeError(f"`lags` must be a whole number of time steps, or a list of them, not {lags!r}.")
    return lag_steps


def _regress_at_lags(
    series: Array, field: AlignedField, lag_steps: Array
) -> tuple[regression.RegressionFit, list[Array]]:
    """Regress `field` on each of `series` (time, series[, site]), at each of `lag_steps`.

    Return the fit, whose arrays are shaped (series, lag, site, channel), and the time indices used at each lag.
    """
    if field.layout.is_complex:
        raise ChronotopeError("The other field is complex. Pass its real and imaginary parts as a Dataset's variables.")
    shape = (series.shape[1], len(lag_steps), *field.cube.values.shape[1:])
    # Each statistic is held for each lag, and again when the lags are stacked.
    require_memory(16 * len(regression.RegressionFit._fields) * math.prod(shape), "This regression", "Use fewer lags.")
    fits = []
    times_by_lag = []
    has_values = np.isfinite(series).all(axis=1).reshape(len(series), -1).any(axis=1)
    for lag in lag_steps.tolist():
        sample_indices = field.find_sample_indices(lag)
        times = np.flatnonzero((sample_indices >= 0) & has_values)
        if len(times) < regression.MIN_SAMPLES:
            raise ChronotopeError(f"At lag {lag}, the two records share only {len(times)} times. Use a shorter lag.")
        if field.mode_sites is None:
            fit = regression.regress_field(series[times], field.cube, sample_indices[times])
        else:
            fit = regression.regress_site_pairs(series[times], field.mode_sites, field.cube, sample_indices[times])
        fits.append(fit)
        times_by_lag.append(times)
    statistics = [np.stack(by_lag, axis=1).reshape(shape) for by_lag in zip(*fits, strict=True)]
    return regression.RegressionFit(*statistics), times_by_lag


def _find_significant_sites(p_values: Array, layout: Layout) -> Array:
    """Apply the Benjamini–Hochberg procedure to each variable's map in `p_values` (…, site, channel) separately."""
    is_significant = np.zeros(p_values.shape, bool)
    for part in layout.parts:
        is_significant[..., part.sites, part.channel] = regression.find_discoveries(
            p_values[..., part.sites, part.channel]
        )
    return is_significant


def _add_lag_coordinates(dataset: xr.Dataset, lags: Lags, lag_steps: Array, sample_counts: list[int]) -> xr.Dataset:
    """Add the coordinates `lag` and `count`. Drop the dimension `lag` if the caller's `lags` is a scalar."""
    lag = ("lag", lag_steps, {"long_name": "time steps by which the field follows the mode", "units": "1"})
    dataset = dataset.assign_coords(lag=lag, count=("lag", sample_counts, {"long_name": "samples"}))
    return dataset if isinstance(lags, Iterable) else dataset.isel(lag=0)


def _label_statistic(values: Array, name: str, layout: Layout) -> dict[str, xr.DataArray]:
    """Label the statistic `values` (mode, lag, site, channel). Variables on different grids get one array each."""
    arrays = layout.on_grids(values, ["mode", "lag"])
    has_units = name in ("slope", "error")
    if layout.has_one_shape:
        combined = layout.together(arrays, with_units=has_units).transpose("mode", "lag", ...)
        return {name: add_cf_attributes(combined, name, layout.subject)}
    labelled = {}
    for array, variable in zip(arrays, layout.variables, strict=True):
        if has_units and "units" in variable["attrs"]:
            array = array.assign_attrs(units=variable["attrs"]["units"])
        labelled[f"{variable['name']}_{name}"] = add_cf_attributes(array, name, str(variable["name"]))
    return labelled


def compute_regression(modes: Modes, data: object, lags: Lags) -> xr.Dataset:
    """Regress `data` on each of `modes`. See `Result.regress`."""
    lag_steps = _parse_lags(lags)
    with running():
        field = modes.align_field(data)
        fit, times_by_lag = _regress_at_lags(modes.compute_z_scores(), field, lag_steps)
    statistics = {
        "slope": fit.slopes * field.layout.site_scales,
        "error": fit.slope_errors * field.layout.site_scales,
        "correlation": fit.correlations,
        "p_value": fit.p_values,
        "significant": _find_significant_sites(fit.p_values, field.layout),
    }
    variables: dict[str, xr.DataArray] = {}
    for name, values in statistics.items():
        variables |= _label_statistic(values, name, field.layout)
    dataset = xr.Dataset(variables, {"mode": np.arange(1, modes.values.shape[1] + 1)})
    dataset = dataset.set_coords([name for name in variables if name.endswith("significant")])
    return _add_lag_coordinates(dataset, lags, lag_steps, [len(times) for times in times_by_lag])


def _select_times(series: Array, above: float | None, below: float | None) -> Array:
    """Return the mask of the times at which `series` is between `above` and `below`. By default `above` is 1."""
    if above is None and below is None:
        above = 1
    lower = -np.inf if above is None else above
    upper = np.inf if below is None else below
    return np.asarray((series > lower) & (series < upper))


def _compute_composite_means(field: AlignedField, indicator: Array, lag_steps: Array) -> tuple[Array, Array]:
    """Average `field` where `indicator` is 1, and where it is not NaN. Both means are (lag, site, channel)."""
    group_mask = np.stack([indicator == 1, np.isfinite(indicator)], axis=1)
    means_by_lag = [field.compute_group_means(group_mask, lag) for lag in lag_steps.tolist()]
    selected_means, overall_means = np.stack(means_by_lag, axis=1)
    return selected_means, overall_means


def compute_composite(
    modes: Modes, data: object, mode: int, above: float | None, below: float | None, lags: Lags
) -> Labelled:
    """Average `data` over the times at which `mode` is between `above` and `below`. See `Result.composite`."""
    require_whole("mode", mode, 1)
    make_selection_matrix(mode, modes.values.shape[1])  # Raises an error if `mode` is out of range.
    lag_steps = _parse_lags(lags)
    series = modes.compute_z_scores()[:, mode - 1]
    is_selected = _select_times(series, above, below)
    with running():
        field = modes.align_field(data)
        # The p-value of a difference of means is that of a regression on the indicator of the selected times.
        indicator = np.where(np.isnan(series), np.nan, is_selected)
        fit, times_by_lag = _regress_at_lags(indicator[:, None], field, lag_steps)
        sample_counts = [math.ceil(field.count_samples(is_selected[times])) for times in times_by_lag]
        is_empty = min(sample_counts) < 1
        if is_empty or not all(field.count_samples(indicator[times] == 0) for times in times_by_lag):
            raise ChronotopeError(
                f"The thresholds `above` and `below` select {'none' if is_empty else 'all'} of the shared times. "
                f"Mode {mode} ranges from {np.nanmin(series):.2g} to {np.nanmax(series):.2g} standard deviations."
            )
        selected_means, overall_means = _compute_composite_means(field, indicator, lag_steps)

    layout = field.layout
    statistics = {
        "anomaly": (selected_means - overall_means) * layout.site_scales,
        "p_value": fit.p_values[0],
        "significant": _find_significant_sites(fit.p_values[0], layout),
    }
    composite = field.label_values(selected_means, ["lag"])
    dataset = composite if isinstance(composite, xr.Dataset) else composite.to_dataset(name="__field__")
    for name, values in statistics.items():
        for array, variable in zip(layout.on_grids(values, ["lag"]), layout.variables, strict=True):
            coordinate_name = f"{variable['name']}_{name}" if layout.is_dataset else name
            dataset.coords[coordinate_name] = array.variable
    dataset = _add_lag_coordinates(dataset, lags, lag_steps, sample_counts)
    return dataset if isinstance(composite, xr.Dataset) else dataset["__field__"].rename(composite.name)
