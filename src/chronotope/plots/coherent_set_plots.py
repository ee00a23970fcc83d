"""Figures of coherent sets."""

import functools
from collections.abc import Sequence

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes

from chronotope.data.particles.positions import SPHERICAL_COORDINATES
from chronotope.numerics.arrays import Array
from chronotope.plots import artists
from chronotope.plots.cell_coordinates import CellCoordinates
from chronotope.plots.figure_layout import AxesSpec, Figure, Panel, animate_panels, draw_panels, split_rows
from chronotope.plots.maps import MapView, select_map_projection
from chronotope.plots.protocols import SetLabels, TrajectoryResult, TransferResult
from chronotope.validators import require_whole

MAX_MARKERS = 30_000
"""Maximum number of states that one panel shows."""
MIN_ASPECT = 0.25
"""Minimum ratio of a panel's height to its width. A flatter planar map is stretched to fit."""
MAX_ASPECT = 1.3
"""Maximum ratio of a panel's height to its width. A taller planar map is stretched to fit."""
UNASSIGNED_COLOUR = (0.85, 0.85, 0.85, 1)
"""RGBA colour of the states that are in no set."""


def get_set_colours(labels: Array) -> Array:
    """Return the RGBA colour (item, 4) of each set in `labels`. It is grey for −1."""
    # The dark colours come before the light ones, and the two greys are removed.
    palette = np.delete(matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2]), [7, 17], axis=0)
    return np.where(labels[:, None] < 0, UNASSIGNED_COLOUR, palette[labels % len(palette)])


def _sample_states(labels: xr.DataArray) -> tuple[Array, Array]:
    """Return the indices and colours of the states to draw. Unassigned states come first, so that they lie beneath."""
    indices = np.sort(np.random.default_rng(0).permutation(labels.sizes["state"])[:MAX_MARKERS])
    indices = indices[np.argsort(labels.to_numpy()[indices] >= 0, kind="stable")]
    return indices, get_set_colours(labels.to_numpy()[indices])


def _is_on_sphere(positions: xr.DataArray) -> bool:
    return tuple(positions["coordinate"].to_numpy()) == SPHERICAL_COORDINATES


def _sample_domain(positions: xr.DataArray) -> CellCoordinates:
    """Subsample the observed `positions` (…, coordinate), keeping the extremes, so that their map covers them all."""
    points = positions.to_numpy().reshape(-1, positions.sizes["coordinate"])
    points = points[~np.isnan(points[:, 0])]
    stride = len(points) // MAX_MARKERS + 1
    points = points[np.r_[: len(points) : stride, points.argmin(axis=0), points.argmax(axis=0)]]
    x, y = (xr.DataArray(points[:, axis], dims="dot", name=positions["coordinate"][axis].item()) for axis in (0, 1))
    return CellCoordinates(dims=("dot",), x=x, y=y, is_geographic=_is_on_sphere(positions), kind="stations")


def _make_map_panel(domain: CellCoordinates, positions: xr.DataArray, labels: xr.DataArray, title: str) -> Panel:
    """Make a panel of the states at `positions` (state, coordinate), on a map that covers `domain`."""
    indices, colours = _sample_states(labels)
    default_view = MapView(domain, select_map_projection(domain), is_particle_cloud=True)

    def draw_states(axes: Axes) -> None:
        projection = getattr(axes, "projection", None) if domain.is_geographic else None
        view = MapView(domain, projection, is_particle_cloud=True)
        x, y = positions.to_numpy()[indices, :2].T
        view.draw_particles(axes, x, y, colours)
        if not MIN_ASPECT <= view.aspect <= MAX_ASPECT and not domain.is_geographic:
            axes.set_aspect("auto")
        axes.set_title(title, fontsize="medium")

    aspect = float(np.clip(default_view.aspect, MIN_ASPECT, MAX_ASPECT))
    return Panel(draw_states, aspect, relative_width=2, projection=default_view.projection)


def _draw_planar_sets(axes: Axes, result: TransferResult, labels: xr.DataArray, side: str) -> None:
    """Draw the states of `side` at their first two coordinates, or else the first singular function against state."""
    indices, colours = _sample_states(labels)
    positions = result.positions(side)
    if positions.sizes["coordinate"] > 1:
        x, y = positions.to_numpy()[indices, :2].T
        x_label, y_label = map(artists.escape_text, positions["coordinate"].to_numpy()[:2])
        axes.set(xlabel=x_label, ylabel=y_label)
    else:
        functions, symbol = (result.present, "v₁") if side == "present" else (result.future, "u₁")
        x = artists.configure_axis(axes, "x", labels["state"])[indices]
        y = functions.to_numpy()[0, indices]
        axes.set_ylabel(symbol)
        axes.axhline(0, color="0.7", linewidth=0.6)
    artists.draw_scatter(axes, x, y, colours)
    axes.set_title(f"{side} sets", fontsize="medium")


def _make_spectrum_panel(result: TransferResult, partition: SetLabels) -> Panel:
    def draw_singular_values(axes: Axes) -> None:
        artists.draw_mode_values(axes, result.singular_values, result.diagnostics["eigenvalue_error"], "singular value")
        set_count = int(partition.present.max()) + 1
        axes.set_title(f"coherence {partition.coherence:.3f} of {set_count}", fontsize="medium")

    return Panel(draw_singular_values, relative_width=1.1)


def _make_radius_panel(radii: xr.DataArray) -> Panel:
    def draw_radii(axes: Axes) -> None:
        times = artists.configure_axis(axes, "x", radii["time"])
        for values, colour in zip(radii.to_numpy(), get_set_colours(radii["set"].to_numpy()), strict=True):
            axes.plot(times, values, color=colour)
        axes.set(ylabel=artists.format_label(radii.rename("radius")), ylim=(0, 1.1 * float(radii.max())))
        axes.set_title("the radius of each set", fontsize="medium")

    return Panel(draw_radii, relative_width=1.4)


def coherent_sets(result: TransferResult, partition: SetLabels, *, ax: AxesSpec = None) -> Figure:
    """Draw the present and the future sets side by side, and the singular values. Unassigned states are grey.

    Parameters
    ----------
    result
        The `CoherentSets` of a chain, of pairs or of a series.
    partition
        What its `partition` returns.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    labels_by_side = {"present": partition.present, "future": partition.future}
    if _is_on_sphere(result.positions("present")):
        positions = [result.positions(side) for side in labels_by_side]
        domain = _sample_domain(xr.concat(positions, "state", coords="minimal", compat="override"))
        panels = [
            _make_map_panel(domain, result.positions(side), labels, f"{side} sets")
            for side, labels in labels_by_side.items()
        ]
    else:
        panels = [
            Panel(functools.partial(_draw_planar_sets, result=result, labels=labels, side=side), 0.7, relative_width=2)
            for side, labels in labels_by_side.items()
        ]
    panels.append(_make_spectrum_panel(result, partition))
    return draw_panels([panels], ax, 13)


def _embed_trajectories(result: TrajectoryResult) -> xr.DataArray:
    """Return the trajectories. Particles on a line get the first singular function as their second coordinate."""
    trajectories = result.trajectories
    if trajectories.sizes["coordinate"] > 1:
        return trajectories
    # Adding 0 * trajectories broadcasts the function over time, and keeps NaN where a position is missing.
    heights = 0 * trajectories + result.present.isel(mode=0, drop=True).fillna(0)
    return xr.concat([trajectories, heights.assign_coords(coordinate=["v₁"])], "coordinate")


def _make_time_panel(domain: CellCoordinates, trajectories: xr.DataArray, partition: SetLabels, index: int) -> Panel:
    title = f"time {artists.format_time(trajectories['time'].to_numpy()[index])}"
    return _make_map_panel(domain, trajectories.isel(time=index), partition.present, title)


def moving_sets(result: TrajectoryResult, partition: SetLabels, times: Sequence[int], *, ax: AxesSpec = None) -> Figure:
    """Draw the sets of some trajectories at a few times, each on the same map, and the singular values.

    In open water, the last panel shows the radii of the sets instead.

    Parameters
    ----------
    result
        The `MovingSets` of the trajectories.
    partition
        What its `partition` returns.
    times
        The indices of the times to draw, as its `moments` gives them.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    trajectories = _embed_trajectories(result)
    domain = _sample_domain(trajectories.isel(time=list(times)))
    panels = [_make_time_panel(domain, trajectories, partition, index) for index in times]
    # The spectrum of an open domain has its gap by construction.
    if partition.radii is not None and result.diagnostics["boundary"].startswith("open"):
        panels.append(_make_radius_panel(partition.radii))
    else:
        panels.append(_make_spectrum_panel(result, partition))
    column_count = 4 if len(panels) == 4 else 3
    return draw_panels(split_rows(panels, column_count), ax, 13 if len(panels) > 2 else 9)


def animate_sets(
    result: TrajectoryResult, partition: SetLabels, frames: int = 120, *, ax: Axes | None = None
) -> FuncAnimation:
    """Animate the sets of some trajectories, from the first time to the last.

    Parameters
    ----------
    result
        The `MovingSets` of the trajectories.
    partition
        What its `partition` returns.
    frames
        The maximum number of times to show. They are spread evenly over the record.
    ax
        Your own matplotlib axes. By default there is a new figure.

    Returns
    -------
    matplotlib.animation.FuncAnimation
        The animation. Write it with `.save("name.gif")`.
    """
    require_whole("frames", frames, 2)
    trajectories = _embed_trajectories(result)
    time_indices = np.unique(np.linspace(0, trajectories.sizes["time"] - 1, frames).round().astype(int))
    trajectories = trajectories.isel(time=time_indices)
    make_frame = functools.partial(_make_time_panel, _sample_domain(trajectories), trajectories, partition)
    return animate_panels(make_frame, trajectories.sizes["time"], ax)
