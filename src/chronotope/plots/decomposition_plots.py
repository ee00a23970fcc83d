"""Figures of a `Decomposition`: its overview, spectrum, bandwidth curve and animation."""

import functools
import itertools
from collections.abc import Iterable

import attrs
import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from chronotope.base.errors import ChronotopeError
from chronotope.models.expansion import make_selection_matrix
from chronotope.plots import artists
from chronotope.plots.dispatch import PanelData, PanelFactory, is_map
from chronotope.plots.field_plots import make_series_panel, resolve_mode_numbers, select_pattern
from chronotope.plots.figure_layout import AxesSpec, Figure, Panel, animate_panels, draw_panels, split_rows
from chronotope.plots.protocols import FieldResult, require_modes
from chronotope.validators import require_whole

EMPTY_PANEL = Panel(Axes.set_axis_off, 0)
"""A placeholder that completes a row."""
MAX_MARKED_LAGS = 16
"""A waveform with fewer lags than this has a marker at each."""
WAVEFORMS_PER_ROW = 5
"""The most waveforms that fit side by side."""


def _draw_eigenvalues(axes: Axes, result: FieldResult) -> None:
    errors = result.sampling_errors
    errors = result.diagnostics["eigenvalue_error"] if errors is None else errors
    artists.draw_mode_values(axes, result.eigenvalues, errors, "eigenvalue")


def _draw_explained_variance(axes: Axes, result: FieldResult) -> None:
    axes.bar(result.explained_variance["mode"], 100 * result.explained_variance, color=artists.PRIMARY_COLOUR)
    axes.set(xlabel="mode", ylabel="explained variance (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_slope_curve(axes: Axes, result: FieldResult) -> None:
    bandwidths, slopes = result.diagnostics["slope_curve"]
    selected_bandwidth = result.diagnostics["bandwidth"]
    axes.semilogx(bandwidths, slopes, color=artists.PRIMARY_COLOUR)
    axes.axvline(bandwidths[slopes.argmax()], color="0.5", linestyle=":", label="max slope")
    axes.axvline(selected_bandwidth, color=artists.ACCENT_COLOUR, label=f"chosen: {selected_bandwidth:.3g}")
    axes.set(xlabel="bandwidth ε", ylabel="d log κ / d log ε")
    axes.legend(fontsize="small", loc="upper left")


def _make_diagnostic_panels(result: FieldResult) -> list[Panel]:
    """Make the panels of the eigenvalues, the explained variance and, if `result` has one, the slope curve."""
    callbacks = [_draw_eigenvalues, _draw_explained_variance]
    if "slope_curve" in result.diagnostics:
        callbacks.append(_draw_slope_curve)
    aspect = 0.2 * len(callbacks) - 0.05
    return [Panel(functools.partial(callback, result=result), aspect) for callback in callbacks]


def spectrum(result: FieldResult, *, ax: AxesSpec = None) -> Figure:
    """Draw the eigenvalues with their sampling errors, or a kernel's solver errors, and the explained variances.

    Parameters
    ----------
    result
        A `Decomposition`.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    require_modes(result)
    panels = [attrs.evolve(panel, aspect=0.7) for panel in _make_diagnostic_panels(result)[:2]]
    return draw_panels([panels], ax, 8)


def bandwidth_curve(result: FieldResult, *, ax: AxesSpec = None) -> Figure:
    """Draw the slope of the kernel's sum against its bandwidth, and mark the bandwidth that was chosen.

    Parameters
    ----------
    result
        A result of VSA or NLSA whose bandwidth was not given as a number.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    if "slope_curve" not in result.diagnostics:
        raise ChronotopeError("There is no bandwidth curve: this result has no kernel, or its bandwidth was given.")
    return draw_panels([_make_diagnostic_panels(result)[2:]], ax, 4.5)


def _select_field_data(result: FieldResult, modes: xr.DataArray) -> tuple[PanelData, xr.DataArray | None]:
    """Select the field to draw, and the time at which it is drawn.

    Only the times of `modes` are used, so that the panels line up. A map is drawn at the time of largest anomaly
    energy. Any other field is drawn against time, and its time is None.
    """
    time_dim = result.time_dim
    has_anomalies = result.diagnostics.get("anomalies") is not None
    title = "anomalies" if has_anomalies else "field"
    if result._has_data:
        data = result.data
    else:
        data = result.reconstruct(mean=not has_anomalies)
        title += " (reconstructed)"
    data = data.isel({result.run_dim: 0}, drop=True, missing_dims="ignore")
    field = artists.slice_plane(artists.select_first_variable(data), (time_dim,))
    field = field.sel({time_dim: modes[time_dim]})
    if not is_map(field.isel({time_dim: 0}, drop=True)):
        return PanelData(values=field.real, title=title), None
    space_dims = [dim for dim in field.dims if dim != time_dim]
    energies = (abs(field - field.mean(time_dim)) ** 2).mean(space_dims)
    map_time = field[time_dim][int(np.nanargmax(energies))]
    return PanelData.from_field(data.sel({time_dim: map_time}), f"{title}, {artists.format_time(map_time)}"), map_time


def _select_mode_data(
    result: FieldResult, modes: xr.DataArray, mode_number: int, map_time: xr.DataArray | None
) -> PanelData:
    """Select one of the spatiotemporal `modes`, at `map_time` or, if that is None, at all times."""
    mode = artists.slice_plane(modes.sel(mode=mode_number, drop=True), (result.time_dim,))
    if map_time is not None:
        mode = mode.sel({result.time_dim: map_time})
    title = f"mode {mode_number}: {float(result.explained_variance[mode_number - 1]):.1%} of the variance"
    return PanelData(values=mode, title=title)


def _select_patch_plane(patch: xr.DataArray) -> xr.DataArray:
    """Select the plane through the centre of `patch`, along two of its axes in time and space, that varies most."""
    patch = patch.squeeze(drop=True)
    sliced_dims = itertools.combinations(patch.dims, max(patch.ndim - 2, 0))
    planes = [patch.sel(dict.fromkeys(dims, 0), drop=True) for dims in sliced_dims]
    return max(planes, key=lambda plane: float(plane.var()))


def _make_waveform_panel(result: FieldResult, waveforms: xr.DataArray, mode_number: int) -> Panel:
    """Make the panel of one mode's waveform, against the time from the window's centre.

    Each variable of a single site is a curve. A patch is an image of its first variable.
    """
    if "variable" in waveforms.dims and "units" not in waveforms.attrs:
        # Variables without a common unit share an axis, so each is drawn relative to its peak over all the modes.
        peaks = abs(waveforms).max(set(waveforms.dims) - {"variable"})
        waveforms = (waveforms / peaks).drop_attrs().assign_attrs(units="relative")
    lags = waveforms["lag"].to_numpy()
    step_dim = "steps from centre"
    waveform = waveforms.sel(mode=mode_number, drop=True).assign_coords(lag=lags[-1] // 2 - lags)
    waveform = waveform.sortby("lag").rename(lag=step_dim)
    title = f"waveform {mode_number}: {float(result.diagnostics['linear_fraction'][mode_number - 1]):.0%} linear"
    if set(waveform.dims) - {step_dim, "variable"}:
        plane = _select_patch_plane(artists.select_first_variable(waveform))
        return PanelFactory().make_panel(PanelData(values=plane, title=title), x_dim=step_dim, label="")

    def draw_curves(axes: Axes) -> None:
        by_variable = waveform.transpose(step_dim, ...).to_numpy().reshape(len(lags), -1)
        axes.axhline(0, color="0.8", linewidth=0.8)
        curves = axes.plot(waveform[step_dim], by_variable, marker="." if len(lags) < MAX_MARKED_LAGS else "")
        if len(curves) > 1:
            axes.legend(curves, map(artists.escape_text, waveform["variable"].to_numpy()), fontsize="x-small")
        axes.set(xlabel=step_dim, ylabel=artists.escape_text(waveform.attrs.get("units", "")))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.set_title(title, fontsize="medium")

    return Panel(draw_curves, 0.7)


def overview(result: FieldResult, modes: int | Iterable[int] | None = None, *, ax: AxesSpec = None) -> Figure:
    """Draw the field beside its leading modes, and the spectrum, as `Decomposition.plot` does.

    VSA's modes are drawn at the centres of their windows, in line with the field, and each one's waveform follows.

    Parameters
    ----------
    result
        A `Decomposition`.
    modes
        The numbers of the modes to draw, from 1. By default they are the first four, or five for VSA.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    require_modes(result)
    time_dim = result.time_dim
    has_patterns = result.spatial_patterns is not None
    waveforms = result.waveforms
    if waveforms is not None:
        result = result.centred()
    mode_numbers = resolve_mode_numbers(modes, len(result.eigenvalues), 4 if has_patterns else 5)
    mode_values = artists.select_first_variable(result.modes, result.run_dim)
    field_data, map_time = _select_field_data(result, mode_values)
    factory = PanelFactory()
    field_panel = factory.make_panel(field_data, x_dim=time_dim, centred=field_data.title.startswith("anomalies"))
    if has_patterns:
        rows = [[attrs.evolve(field_panel, aspect=0.13)] if map_time is None else [field_panel, EMPTY_PANEL]]
        for number in mode_numbers:
            pattern_panel = factory.make_panel(select_pattern(result, number), x_dim="lag")
            rows.append([pattern_panel, make_series_panel(result, number)])
    else:
        panels = [field_panel]
        for number in mode_numbers:
            mode_data = _select_mode_data(result, mode_values, number, map_time)
            panels.append(factory.make_panel(mode_data, x_dim=time_dim, label="standard deviations"))
        if len(panels) % 2:
            panels.append(EMPTY_PANEL)
        rows = [list(row) for row in split_rows(panels, 2)]
    max_aspect = 0.3 if map_time is None else 0.5
    rows = [[attrs.evolve(panel, aspect=min(panel.aspect, max_aspect)) for panel in row] for row in rows]
    if waveforms is not None:
        waveform_panels = [_make_waveform_panel(result, waveforms, number) for number in mode_numbers]
        waveform_panels += [EMPTY_PANEL] * (-len(waveform_panels) % WAVEFORMS_PER_ROW)
        rows += [list(row) for row in split_rows(waveform_panels, WAVEFORMS_PER_ROW)]
    return draw_panels([*rows, _make_diagnostic_panels(result)], ax, 12)


def animate(result: FieldResult, mode: int = 1, frames: int = 120, *, ax: Axes | None = None) -> FuncAnimation:
    """Animate a mode of VSA on a map, with each window at its centre time.

    Parameters
    ----------
    result
        A result of VSA on two dimensions of space.
    mode
        The mode's number, from 1.
    frames
        How many of the last times to show.
    ax
        Your own matplotlib axes. By default there is a new figure.

    Returns
    -------
    matplotlib.animation.FuncAnimation
        The animation. Write it with `.save("name.gif")`.
    """
    require_modes(result)
    require_whole("mode", mode, 1)
    require_whole("frames", frames, 1)
    make_selection_matrix(mode, len(result.eigenvalues))  # This validates `mode`.
    time_dim = result.time_dim
    values = artists.select_first_variable(result.centred().modes, result.run_dim).sel(mode=mode)
    values = artists.slice_plane(values, (time_dim,))
    if not is_map(values.isel({time_dim: 0}, drop=True)):
        raise ChronotopeError("Only VSA modes on two dimensions of space can be animated. Use `plot` for others.")
    values = values.isel({time_dim: slice(-frames, None)}).compute()
    factory = PanelFactory()
    scale = artists.make_colour_scale(values.to_numpy(), centred=True)

    def make_frame(index: int) -> Panel:
        title = f"mode {mode}, {artists.format_time(values[time_dim][index])}"
        data = PanelData(values=values.isel({time_dim: index}), title=title)
        return factory.make_panel(data, scale=scale, label="standard deviations")

    return animate_panels(make_frame, values.sizes[time_dim], ax)
