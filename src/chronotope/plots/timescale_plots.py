"""The figure of implied time scales against lag."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from chronotope.numerics.arrays import Array
from chronotope.plots import artists
from chronotope.plots.figure_layout import AxesSpec, Figure, Panel, draw_panels

MAX_MODES = 6
"""Maximum number of time scales that are drawn."""
MAX_LINEAR_LAG_RATIO = 30
"""If the ratio of the largest to the smallest lag exceeds this value, the lag axis is logarithmic."""


def _shade_unresolved_region(axes: Axes, lags: Array, bottom: float) -> Array:
    """Set the scale of the lag axis, shade the time scales that are below the lag, and return the x limits."""
    if lags.max() > MAX_LINEAR_LAG_RATIO * lags.min():
        x = np.geomspace(0.8 * lags.min(), 1.25 * lags.max())
        axes.set_xscale("log")
    else:
        x = np.linspace(0, 1.03 * lags.max(), 200)
        axes.set_xscale("linear")
    axes.fill_between(x, bottom, x.clip(bottom), color="0.6", alpha=0.4, linewidth=0)
    return x[[0, -1]]


def timescales(found: xr.Dataset, *, ax: AxesSpec = None) -> Figure:
    """Draw the six slowest time scales against lag, with their intervals. The grey region is below the lag.

    Parameters
    ----------
    found
        The `to_dataset()` of what `ct.timescales` returns.
    ax
        Your own matplotlib axes. By default there is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    lags = found["lag_time"].to_numpy()
    unit = artists.escape_text(found["timescales"].attrs["units"])
    values = found["timescales"].to_numpy()[:, :MAX_MODES]
    visible_values = np.append(values[np.isfinite(values) & (values > 0)], lags)
    bottom = visible_values.min() / 2
    top = 4 * visible_values.max()

    def draw_timescales(axes: Axes) -> None:
        for mode in found["mode"].to_numpy()[:MAX_MODES]:
            estimates = found.sel(mode=mode)
            (line,) = axes.plot(lags, estimates["timescales"], "o-", markersize=4, label=f"mode {mode}")
            lower = estimates["lower"].clip(bottom, top)
            upper = estimates["upper"].clip(bottom, top)
            axes.fill_between(lags, lower, upper, color=line.get_color(), alpha=0.18, linewidth=0)
        x_limits = _shade_unresolved_region(axes, lags, bottom)
        axes.set(yscale="log", ylim=(bottom, top), xlim=x_limits, xlabel=f"lag ({unit})")
        axes.set_ylabel(f"time scale ({unit})")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
        axes.grid(alpha=0.3)

    return draw_panels([[Panel(draw_timescales, 0.65)]], ax, 7.5)
