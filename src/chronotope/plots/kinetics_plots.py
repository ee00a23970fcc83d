"""The figures of a coarse Markov model and of its Chapman–Kolmogorov test."""

import functools

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch

from chronotope.numerics.arrays import Array
from chronotope.plots import artists
from chronotope.plots.coherent_set_plots import get_set_colours
from chronotope.plots.figure_layout import AxesSpec, Figure, Panel, draw_panels, split_rows

MIN_RELATIVE_FLOW = 0.05
"""An arrow is drawn if it holds this fraction of its source's outflow or of its target's inflow."""
ARROW_CURVATURE = 0.14
"""Twice the deflection of an arrow, relative to its length. It separates the two directions."""
LABEL_FRACTIONS = np.array([0.5, 0.42, 0.58, 0.34, 0.66, 0.26, 0.74, 0.19])
"""The candidate positions of a label along its arrow, in order of preference."""
LABEL_CLEARANCE = 0.17
"""A label takes the first candidate that is this far from the nodes and the other labels, or else the farthest."""


def _place_label(start: complex, end: complex, obstacles: Array, radii: Array) -> complex:
    """Return a point on the arrow from `start` to `end` that is clear of the discs at `obstacles` with `radii`."""
    # The arrow is a quadratic Bézier curve, whose control point lies to the right of the chord.
    deflections = 2 * LABEL_FRACTIONS * (1 - LABEL_FRACTIONS) * ARROW_CURVATURE
    points = start + (end - start) * (LABEL_FRACTIONS - 1j * deflections)
    clearances = (np.abs(points[:, None] - obstacles) - radii).min(axis=1)
    return complex(points[np.minimum(clearances, LABEL_CLEARANCE).argmax()])


def coarse_model(model: xr.Dataset, *, ax: AxesSpec = None) -> Figure:
    """Draw a coarse model as a network. A node's area grows with its population, and an arrow's width with its rate.

    Parameters
    ----------
    model
        The `to_dataset()` of what `coarse_grain` returns.
    ax
        Your own matplotlib axes. By default there is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    populations = model["populations"].to_numpy()
    set_count = len(populations)
    if model["rates"].notnull().all():
        weights = model["rates"].to_numpy()
        title = f"Populations, and rates ({artists.escape_text(model['rates'].attrs['units'])})"
    else:
        weights = model["transition_matrix"].to_numpy() * (1 - np.eye(set_count))
        title = "Populations, and transition probabilities"
    flows = populations[:, None] * weights
    is_drawn = flows > MIN_RELATIVE_FLOW * np.minimum(flows.sum(axis=1, keepdims=True), flows.sum(axis=0))
    centres = -np.exp(-2j * np.pi * np.arange(set_count) / set_count)
    radii = min(0.3, 1.3 / set_count) * (0.55 + 0.45 * np.sqrt(populations / populations.max()))

    def draw_network(axes: Axes) -> None:
        colours = get_set_colours(np.arange(set_count))
        nodes = []
        for label, centre in enumerate(centres):
            nodes.append(axes.add_patch(Circle((centre.real, centre.imag), radii[label], fc=colours[label], alpha=0.5)))
            text = f"set {label}\n{100 * populations[label]:.3g}%"
            axes.text(centre.real, centre.imag, text, ha="center", va="center", fontsize="small")
        obstacles = centres
        for source, target in np.argwhere(is_drawn):
            start, end = centres[[source, target]]
            arrow = FancyArrowPatch(
                (start.real, start.imag),
                (end.real, end.imag),
                patchA=nodes[source],
                patchB=nodes[target],
                arrowstyle="-|>",
                connectionstyle=f"arc3,rad={ARROW_CURVATURE}",
                mutation_scale=14,
                linewidth=0.5 + 2.5 * np.sqrt(weights[source, target] / weights.max()),
                color=colours[source],
            )
            axes.add_patch(arrow)
            point = _place_label(start, end, obstacles, np.pad(radii, (0, len(obstacles) - set_count)))
            obstacles = np.append(obstacles, point)
            box = {"fc": "white", "ec": colours[source], "pad": 1.5, "lw": 0.6}
            text = f"{weights[source, target]:.2g}"
            axes.text(point.real, point.imag, text, ha="center", va="center", fontsize="x-small", bbox=box)
        axes.set(xlim=(-1.35, 1.35), ylim=(centres.imag.min() - 0.35, centres.imag.max() + 0.35), aspect="equal")
        axes.set_title(title, fontsize="medium")
        axes.set_axis_off()

    return draw_panels([[Panel(draw_network, (np.ptp(centres.imag) + 0.7) / 2.7)]], ax, min(5.5 + set_count / 2, 12))


def _draw_source_probabilities(axes: Axes, test: xr.Dataset, source: int) -> None:
    lags = test["lag_time"].to_numpy()
    targets = test["target"].to_numpy()
    for target, colour in zip(targets, get_set_colours(targets), strict=True):
        pair = test.sel(source=source, target=target)
        axes.plot(lags, pair["predicted"], color=colour, label=f"set {target}")
        axes.fill_between(lags, pair["predicted_lower"], pair["predicted_upper"], color=colour, alpha=0.18, linewidth=0)
        errors = [pair["observed"] - pair["observed_lower"], pair["observed_upper"] - pair["observed"]]
        axes.errorbar(lags, pair["observed"], errors, fmt="o", color=colour, markersize=3.5, linewidth=1)
    unit = artists.escape_text(test["lag_time"].attrs["units"])
    axes.set(xlabel=f"lag ({unit})", ylabel="probability", ylim=(-0.02, 1.02))
    axes.set_title(f"from set {source}", fontsize="medium")
    if source == 0:
        axes.legend(frameon=False, fontsize="x-small", ncols=len(targets) // 5 + 1)


def ck_test(test: xr.Dataset, *, ax: AxesSpec = None) -> Figure:
    """Draw a Chapman–Kolmogorov test, with a panel for each starting set. Lines are predicted, and points observed.

    Parameters
    ----------
    test
        The `to_dataset()` of what `run_ck_test` returns.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    panels = [
        Panel(functools.partial(_draw_source_probabilities, test=test, source=source), 0.85)
        for source in test["source"].to_numpy()
    ]
    column_count = 2 if len(panels) in (2, 4) else 3
    figure = draw_panels(split_rows(panels, column_count), ax, 3.8 * column_count)
    if ax is None:
        verdict = test.attrs["verdict"].partition(":")[0]
        figure.suptitle(f"Predicted (lines) and observed (points): {verdict}, p = {test.attrs['p_value']:.2g}")
    return figure
