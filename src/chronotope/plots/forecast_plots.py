"""Figures of forecasts and of their skill."""

import functools

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from chronotope.base.errors import ChronotopeError
from chronotope.plots import artists
from chronotope.plots.dispatch import PanelData, PanelFactory, is_map
from chronotope.plots.figure_layout import AxesSpec, Figure, Panel, draw_panels

CORRELATION_SUFFIX = "_correlation"
"""Suffix of the backtest variables that hold anomaly correlations."""


def forecast(field: xr.DataArray | xr.Dataset, *, ax: AxesSpec = None) -> Figure:
    """Draw a forecast beside its error: against lead or, for a map, as an anomaly at the last lead.

    Parameters
    ----------
    field
        What `forecast` returns. Only the first variable, run and member are drawn.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    values = artists.select_first_variable(field)
    prefix = "" if isinstance(field, xr.DataArray) else f"{values.name}_"
    names = [name for name in (f"{prefix}anomaly", f"{prefix}error") if name in values.coords]
    if not names:
        raise ChronotopeError("`field` must be what `forecast` returns, with its coordinate `anomaly` or `error`.")
    sliced_dims = [dim for dim in values.dims if dim not in values[names[0]].dims or dim in ("run", "member", "draw")]
    slice_text = "".join(f", first {artists.escape_text(dim)}" for dim in sliced_dims)
    values = artists.slice_plane(values.isel(dict.fromkeys(sliced_dims, 0)), ("lead",))
    label = artists.format_label(values)
    lead_text = ""
    # On a map, the contrast between the sites' means would hide what is forecast.
    shows_anomaly = False
    if is_map(values.isel(lead=0, drop=True)):
        lead_text = f" at lead {int(values['lead'][-1])}"
        values = values.isel(lead=-1)
        shows_anomaly = f"{prefix}anomaly" in names
    if shows_anomaly:
        data = PanelData(values=values[f"{prefix}anomaly"], title="forecast anomaly" + lead_text)
    else:
        data = PanelData(values=values, title="forecast" + slice_text + lead_text)
    factory = PanelFactory()
    panels = [factory.make_panel(data, x_dim="lead", centred=shows_anomaly, label=label)]
    if f"{prefix}error" in names:
        data = PanelData(values=values[f"{prefix}error"], title="its error" + lead_text)
        panels.append(factory.make_panel(data, x_dim="lead", centred=False, label=label))
    return draw_panels([panels], ax, 11)


def _draw_scores(axes: Axes, scores: xr.Dataset, suffix: str) -> None:
    """Draw the error of each forecaster if `suffix` is "", or its correlation if it is `CORRELATION_SUFFIX`."""
    names = [name for name in map(str, scores.data_vars) if not name.endswith(CORRELATION_SUFFIX)]
    for index, name in enumerate(names):
        if name + suffix in scores:
            values = artists.select_first_variable(scores[name + suffix])
            axes.plot(
                values["lead"],
                values,
                color=f"C{index}",
                label=artists.escape_text(name.replace("_", " ")),
                linewidth=2.2 if name == "forecast" else 1.2,
                marker="o" if values.size == 1 else "",
            )
    axes.set_xlabel("lead (steps)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if suffix:
        axes.set(ylabel="anomaly correlation", ylim=(None, 1.02))
    else:
        axes.set(ylabel=artists.format_label(values.rename("root mean square error")), ylim=(0, None))
        axes.legend()


def backtest(scores: xr.Dataset, *, ax: AxesSpec = None) -> Figure:
    """Draw the error and the anomaly correlation of each kind of forecast against lead.

    Parameters
    ----------
    scores
        What `Decomposition.backtest` returns.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    error_panel = Panel(functools.partial(_draw_scores, scores=scores, suffix=""), 0.67)
    correlation_panel = Panel(functools.partial(_draw_scores, scores=scores, suffix=CORRELATION_SUFFIX), 0.67)
    return draw_panels([[error_panel, correlation_panel]], ax, 10)
