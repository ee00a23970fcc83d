"""The figure and the animation of regimes."""

import functools
from typing import Any

import attrs
import matplotlib.colors
import matplotlib.patches
import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from chronotope.data.layout import Labelled
from chronotope.plots import artists
from chronotope.plots.dispatch import PanelData, PanelFactory, is_map
from chronotope.plots.figure_layout import AxesSpec, Figure, Panel, animate_panels, draw_panels, split_rows
from chronotope.plots.protocols import RegimeResult
from chronotope.validators import require_whole

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#5d3a9b", "#8c6d31", "#333333")
"""The regimes' colours. The first seven are those of Okabe and Ito, for readers who are colour-blind."""
SHADE_COUNT = 24
"""The number of shades of each regime's colour in an animation."""
MAX_WAVEFORM_COLUMNS = 4


def _get_colours(count: int) -> Any:
    return matplotlib.colors.to_rgba_array([COLOURS[regime % len(COLOURS)] for regime in range(count)])


def _make_label_scale(colours: Any, count: int) -> dict[str, Any]:
    return {"cmap": ListedColormap(colours).with_extremes(bad="0.8"), "vmin": -0.5, "vmax": count - 0.5}


def _select_plane(result: RegimeResult, data: Labelled) -> xr.DataArray:
    """Return one variable, run and plane of `data`, which lie on the times and sites of `result`."""
    timeline = result._timeline
    return artists.slice_plane(artists.select_first_variable(data, timeline.run_dim), (timeline.dim,))


def _select_labels(result: RegimeResult) -> xr.DataArray:
    """Return a plane of the labels, with NaN where they are missing."""
    labels = _select_plane(result, result.labels)
    return labels.where(labels >= 0).drop_attrs().assign_coords(labels.coords)


def _replace_colourbar_with_legend(panel: Panel, colours: Any) -> Panel:
    """Return `panel` with a legend of the regimes' `colours` instead of a colour bar."""

    def draw_with_legend(axes: Axes) -> None:
        panel.draw(axes)
        handles = [matplotlib.patches.Patch(color=colour, label=str(regime)) for regime, colour in enumerate(colours)]
        axes.legend(handles=handles, title="regime", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    return attrs.evolve(panel, draw=draw_with_legend)


def _draw_occupancy(axes: Axes, occupancy: xr.DataArray) -> None:
    times = artists.configure_axis(axes, "x", occupancy[occupancy.dims[1]])
    curves = np.array([artists.insert_line_breaks(times.astype(float), shares) for shares in occupancy.to_numpy()])
    axes.stackplot(curves[0, 0], curves[:, 1], colors=_get_colours(len(occupancy)), linewidth=0)
    axes.set(ylabel="share of space", ylim=(0, 1))
    axes.margins(x=0)


def _slice_waveform(waveform: xr.DataArray) -> xr.DataArray:
    """Slice `waveform` through its centre, to the two dimensions along which it varies most."""
    dims = sorted(waveform.dims, key=lambda dim: float(waveform.var([dim]).mean()))
    return waveform.sel(dict.fromkeys(dims[:-2], 0), drop=True)


def _make_waveform_panels(waveforms: xr.DataArray, factory: PanelFactory) -> list[Panel]:
    """Make a panel for each waveform: against time on a line, and at its centre time on a map."""
    planes = artists.select_first_variable(waveforms)
    planes = planes.squeeze([dim for dim in planes.dims[2:] if planes.sizes[dim] == 1], drop=True)
    if planes.ndim > 3:
        planes = planes.sel(lag=0, drop=True)
    else:
        planes = planes.assign_coords(lag=-planes["lag"]).rename(lag="step").sortby("step")
    scale = artists.make_colour_scale(planes.to_numpy(), centred=True)
    panels = []
    for regime, plane in enumerate(planes):
        data = PanelData(values=_slice_waveform(plane.drop_vars("regime")), title=f"waveform of regime {regime}")
        panel = factory.make_panel(data, x_dim="step", scale=scale, label="anomaly")
        panels.append(attrs.evolve(panel, aspect=0.8))
    return panels


def regimes(result: RegimeResult, *, ax: AxesSpec = None) -> Figure:
    """Draw a field, its regimes, their shares against time, and their waveforms.

    Parameters
    ----------
    result
        The `Regimes`. A map is drawn at the time when the regimes are most evenly present.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    time_dim = result._timeline.dim
    labels = _select_labels(result)
    occupancy = artists.select_first_variable(result.occupancy, result._timeline.run_dim).compute()
    colours = _get_colours(len(occupancy))
    suffix = ""
    selection = {}
    has_map = is_map(labels.isel({time_dim: 0}, drop=True))
    if has_map:
        index = int(np.argmin(np.square(occupancy.fillna(1).to_numpy()).sum(axis=0)))
        suffix = f", {artists.escape_text(time_dim)} {artists.format_time(labels[time_dim][index])}"
        selection = {time_dim: index}

    factory = PanelFactory()
    panels = []
    if result._has_data:
        field = _select_plane(result, result.data).transpose(*labels.dims).isel(selection)
        field_data = PanelData(values=field.compute(), title=f"field{suffix}")
        panels.append(factory.make_panel(field_data, x_dim=time_dim, centred=False))
    label_data = PanelData(values=labels.isel(selection).compute(), title=f"regimes{suffix}")
    label_panel = factory.make_panel(
        label_data, x_dim=time_dim, scale=_make_label_scale(colours, len(colours)), label="regime"
    )
    panels.append(_replace_colourbar_with_legend(label_panel, colours))
    rows = [panels] if has_map else [[attrs.evolve(panel, aspect=0.22)] for panel in panels]
    rows.append([Panel(functools.partial(_draw_occupancy, occupancy=occupancy), 0.12)])
    waveform_rows = split_rows(_make_waveform_panels(result.waveforms, factory), MAX_WAVEFORM_COLUMNS)
    return draw_panels([*rows, *waveform_rows], ax, 10)


def animate_regimes(result: RegimeResult, frames: int = 120, *, ax: Axes | None = None) -> FuncAnimation:
    """Animate a field with its regimes. On a map, the hue is the regime and the lightness is the field.

    Parameters
    ----------
    result
        The `Regimes`.
    frames
        How many of the last times to show.
    ax
        Your own matplotlib axes. By default there is a new figure.

    Returns
    -------
    matplotlib.animation.FuncAnimation
        The animation. Write it with `.save("name.gif")`.
    """
    require_whole("frames", frames, 2)
    time_dim = result._timeline.dim
    last_times = {time_dim: slice(-frames, None)}
    labels = _select_labels(result).isel(last_times).compute()
    field = _select_plane(result, result.data).transpose(*labels.dims).isel(last_times).compute()
    colours = _get_colours(len(result.waveforms))
    low, high = np.nanquantile(field, [0.003, 0.997])
    levels = ((field - low) / ((high - low) or 1)).clip(0.01, 0.99)
    # Each regime has one unit of the colour scale, over which its colour goes from pale to full.
    strengths = np.linspace(0.2, 1, SHADE_COUNT)[:, None]
    scale = _make_label_scale((1 - strengths * (1 - colours[:, None])).reshape(-1, 4), len(colours))
    codes = labels + levels - 0.5
    factory = PanelFactory()

    def draw_profile(axes: Axes, index: int) -> None:
        profile = field.isel({time_dim: index}, drop=True)
        profile = profile if profile.ndim else profile.expand_dims(site=["all"])
        positions = artists.configure_axis(axes, "x", profile[profile.dims[0]])
        point_colours = _make_label_scale(colours, 1)["cmap"](
            np.ma.masked_invalid(np.ravel(labels[index]) + 0.5) / len(colours)
        )
        axes.scatter(positions, profile, s=12, c=point_colours, linewidths=0)
        axes.set(ylim=(field.min(), field.max()), ylabel=artists.format_label(field), title=format_title(index))

    def format_title(index: int) -> str:
        return f"{artists.escape_text(time_dim)} {artists.format_time(field[time_dim][index])}"

    def make_frame(index: int) -> Panel:
        snapshot = codes.isel({time_dim: index})
        if is_map(snapshot):
            panel = factory.make_panel(PanelData(values=snapshot, title=format_title(index)), scale=scale)
        else:
            panel = Panel(functools.partial(draw_profile, index=index), 0.45)
        return _replace_colourbar_with_legend(panel, colours)

    return animate_panels(make_frame, field.sizes[time_dim], ax)
