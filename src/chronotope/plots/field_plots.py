"""Publication figures of fields, spatial patterns, time series, regressions, composites and coupled modes."""

import functools
from collections.abc import Iterable, Sequence

import attrs
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from chronotope.base.errors import ChronotopeError
from chronotope.data.layout import Labelled
from chronotope.data.time import time_axis
from chronotope.models.expansion import make_selection_matrix
from chronotope.plots import artists
from chronotope.plots.dispatch import PanelData, PanelFactory, is_map, make_shared_scale
from chronotope.plots.figure_layout import AxesSpec, Figure, Panel, draw_panels, split_rows
from chronotope.plots.protocols import CoupledResult, FieldResult, require_modes

ONE_COLUMN_WIDTH = 5.2
"""Width of a one-column figure in inches, which a journal prints at about 90%."""
TWO_COLUMN_WIDTH = 8.0
"""Width of a two-column figure in inches, which a journal prints at about 90%."""


def resolve_mode_numbers(modes: int | Iterable[int] | None, mode_count: int, default_count: int) -> list[int]:
    """Return the numbers, from 1, of the requested `modes`, or of the first `default_count` if `modes` is None."""
    if modes is None:
        return list(range(1, min(mode_count, default_count) + 1))
    mode_numbers: list[int] = (np.flatnonzero(make_selection_matrix(modes, mode_count).diagonal()) + 1).tolist()
    if not mode_numbers:
        raise ChronotopeError(f"`modes` selects no modes to draw. Give at least one number from 1 to {mode_count}.")
    return mode_numbers


def _select_column_count(panel_count: int, aspect: float, max_columns: int) -> int:
    if aspect < 0.45 and panel_count <= 4:
        return 1
    if panel_count % max_columns != 0 and (aspect < 0.7 or panel_count == 4):
        return min(2, panel_count)
    return min(max_columns, panel_count)


def draw_panel_grid(
    panel_data: Sequence[PanelData],
    ax: AxesSpec,
    *,
    centred: bool = True,
    label: str | None = None,
    x_dim: str | None = None,
    max_columns: int = 3,
) -> Figure:
    """Draw `panel_data` on one colour scale, in a number of columns that suits the panels' aspect ratio."""
    factory = PanelFactory()
    scale = make_shared_scale(panel_data, centred)
    panels = [factory.make_panel(data, scale=scale, label=label, x_dim=x_dim) for data in panel_data]
    aspect = panels[0].aspect
    column_count = _select_column_count(len(panels), aspect, max_columns)
    if column_count == 1:
        width = ONE_COLUMN_WIDTH + 1.5 if aspect < 0.7 else ONE_COLUMN_WIDTH
    else:
        width = max(TWO_COLUMN_WIDTH, 3.1 * column_count + 0.8)
    return draw_panels(split_rows(panels, column_count), ax, width, share_colourbar=True)


def field(data: Labelled, *, title: str = "", significant: xr.DataArray | None = None, ax: AxesSpec = None) -> Figure:
    """Draw one snapshot of a field where its cells lie.

    Parameters
    ----------
    data
        A DataArray at one time, or a Dataset. A pair of velocity components gets arrows.
    title
        The text over the panel.
    significant
        A boolean array on the same grid. Its true cells get dots.
    ax
        Your own matplotlib axes. By default there is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    return draw_panel_grid([PanelData.from_field(data, artists.escape_text(title), significant)], ax, centred=False)


def select_pattern(result: FieldResult, mode_number: int, title_prefix: str = "mode") -> PanelData:
    """Select the spatial pattern of one mode.

    A map with lags is sliced at the lag of largest energy. Any other pattern keeps its lags, in order of time.
    """
    all_patterns = result.spatial_patterns
    if all_patterns is None:
        raise ChronotopeError(
            "VSA's modes have no fixed patterns. Use result.plot(), or draw one time of result.modes."
        )
    title = f"{title_prefix} {mode_number}, {float(result.explained_variance[mode_number - 1]):.1%} of the variance"
    pattern = all_patterns.sel(mode=mode_number, drop=True)
    if isinstance(pattern, xr.DataArray):
        pattern = pattern.rename(result._field_name)
    if "lag" not in pattern.dims:
        return PanelData.from_field(pattern, title)
    plane = artists.slice_plane(artists.select_first_variable(pattern), ("lag",))
    has_several_lags = plane.sizes["lag"] > 1
    if has_several_lags and not is_map(plane.isel(lag=0, drop=True)):
        steps = xr.Variable("lag", -plane["lag"].to_numpy(), {"units": "steps"})
        return PanelData(values=plane.assign_coords(lag=steps).sortby("lag"), title=title)
    energies = (abs(plane) ** 2).sum(set(plane.dims) - {"lag"})
    lag_index = int(energies.to_numpy().argmax())
    if has_several_lags:
        title += f", lag {-int(plane['lag'][lag_index])}"
    return PanelData.from_field(pattern.isel(lag=lag_index, drop=True), title)


def patterns(result: FieldResult, modes: int | Iterable[int] | None = None, *, ax: AxesSpec = None) -> Figure:
    """Draw the spatial patterns of some modes, in the field's units and on one scale of colours.

    Parameters
    ----------
    result
        A result of POD, MSSA or NLSA, or one side of MCA. A map with lags is drawn at its strongest.
    modes
        The numbers of the modes to draw, from 1. By default they are the first four.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    require_modes(result)
    mode_numbers = resolve_mode_numbers(modes, len(result.eigenvalues), 4)
    return draw_panel_grid([select_pattern(result, number) for number in mode_numbers], ax, x_dim="lag")


def make_series_panel(result: FieldResult, mode_number: int) -> Panel:
    """Make the panel of one mode against time, for the first run."""
    mode = artists.select_first_variable(result.modes, result.run_dim).sel(mode=mode_number, drop=True)
    data = PanelData.from_field(mode, f"mode {mode_number}")
    return PanelFactory().make_panel(data, label="standard deviations", x_dim=result.time_dim)


def series(result: FieldResult, modes: int | Iterable[int] | None = None, *, ax: AxesSpec = None) -> Figure:
    """Draw some modes against time.

    Parameters
    ----------
    result
        A result of POD, MSSA or NLSA, or one side of MCA.
    modes
        The numbers of the modes to draw, from 1. By default they are the first three.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    require_modes(result)
    if result.spatial_patterns is None:
        raise ChronotopeError("VSA's modes are not time series, because they also vary in space. Use result.plot().")
    mode_numbers = resolve_mode_numbers(modes, len(result.eigenvalues), 3)
    panels = [attrs.evolve(make_series_panel(result, number), aspect=0.2) for number in mode_numbers]
    return draw_panels(split_rows(panels, 1), ax, TWO_COLUMN_WIDTH)


def _split_lags(values: Labelled, significant: Labelled, title: str) -> list[PanelData]:
    """Split `values` into one panel for each lag.

    A scalar index, or one spatial axis with more than four lags, gets a single panel with the lags along x.
    """
    if "lag" not in values.dims:
        return [PanelData.from_field(values, title, significant)]
    plane = artists.slice_plane(artists.select_first_variable(values), ("lag",))
    if plane.ndim == 1 or (plane.sizes["lag"] > 4 and not is_map(plane.isel(lag=0, drop=True))):
        steps = xr.Variable("lag", plane["lag"].to_numpy(), {"units": "steps"})
        plane = plane.assign_coords(lag=steps).sortby("lag")
        mask = artists.slice_plane(artists.select_first_variable(significant), ("lag",)).sortby("lag")
        return [PanelData(values=plane, title=title, significant=mask)]
    panel_data = []
    for lag in np.sort(values["lag"].to_numpy()).tolist():
        lag_title = f"{title}, lag {lag:+d}".replace("+0", "0").replace("-", "−")
        panel_data.append(PanelData.from_field(values.sel(lag=lag), lag_title, significant.sel(lag=lag)))
    return panel_data


def _collect_quantity(data: Labelled, prefixes: Iterable[str], quantity: str) -> xr.Dataset:
    """Collect one `quantity` of several variables under the variables' names, so that `u_slope` becomes `u`."""
    return xr.Dataset({prefix.removesuffix("_"): data[prefix + quantity] for prefix in prefixes})


def regression(found: xr.Dataset, mode: int = 1, *, show: str = "slope", ax: AxesSpec = None) -> Figure:
    """Draw a field's regression on one mode, at each lag, with dots where it is significant.

    Parameters
    ----------
    found
        What a result's `regress` returns.
    mode
        The mode's number, from 1.
    show
        `"slope"` or `"correlation"`.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    if show not in ("slope", "correlation"):
        raise ChronotopeError(f'`show` must be "slope" or "correlation", not {show!r}.')
    names = [str(name) for name in found.data_vars if str(name).endswith(show)] if isinstance(found, xr.Dataset) else []
    if not names:
        raise ChronotopeError(f"`found` has no variable `{show}`. Pass the Dataset that `regress` returns.")
    statistics = found
    if "mode" in found.dims:
        make_selection_matrix(mode, int(found["mode"].max()))  # This validates `mode`.
        statistics = found.sel(mode=mode)
    prefixes = [name.removesuffix(show) for name in names]
    values, significant = (
        statistics[quantity] if names == [show] else _collect_quantity(statistics, prefixes, quantity)
        for quantity in (show, "significant")
    )
    panel_data = _split_lags(values, significant, f"mode {int(statistics['mode'])}")
    label = show if show == "correlation" else artists.format_label(panel_data[0].values.rename("slope"))
    return draw_panel_grid(panel_data, ax, label=label, x_dim="lag")


def composite(means: Labelled, *, ax: AxesSpec = None) -> Figure:
    """Draw the anomaly of a composite, at each lag, with dots where it is significant.

    Parameters
    ----------
    means
        What `Result.composite` returns. For the phases of an oscillation, use `cycle`.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    is_dataset = isinstance(means, xr.Dataset)
    arrays = {f"{name}_": array for name, array in means.items()} if isinstance(means, xr.Dataset) else {"": means}
    if not all(f"{prefix}anomaly" in means.coords for prefix in arrays):
        raise ChronotopeError(
            "`means` has no `anomaly` coordinate, so it is not a composite of high or low times. For a composite by "
            "phase, use ct.plots.cycle."
        )
    anomalies = [
        array.copy(data=means[f"{prefix}anomaly"].transpose(*array.dims).data) for prefix, array in arrays.items()
    ]
    values = xr.Dataset({array.name: array for array in anomalies}) if len(anomalies) > 1 else anomalies[0]
    significant = _collect_quantity(means, arrays, "significant") if is_dataset else means["significant"]
    panel_data = _split_lags(values, significant, f"{int(means['count'].max()):,} samples")
    label = f"anomaly of {artists.format_label(panel_data[0].values, 'the field')}"
    return draw_panel_grid(panel_data, ax, label=label, x_dim="lag")


def _convert_dates_to_years(mode: xr.DataArray) -> xr.DataArray:
    """Index `mode` by fractional years instead of dates, so that series in two calendars can share an axis."""
    times = mode[mode.dims[0]]
    if not time_axis.is_date_array(times.to_numpy()):
        return mode
    return xr.DataArray(mode.data, {"year": artists.to_fractional_years(times)}, "year")


def _draw_coupled_series(axes: Axes, result: CoupledResult, mode_number: int) -> None:
    """Draw the left and the right series of one pair of modes, over the times that both cover."""
    has_two_calendars = len({side.modes[side.time_dim].dtype.kind for side in (result.left, result.right)}) > 1
    sides = (("left", result.left, artists.PRIMARY_COLOUR), ("right", result.right, artists.ACCENT_COLOUR))
    for name, side, colour in sides:
        mode = artists.select_first_variable(side.modes, side.run_dim).sel(mode=mode_number)
        artists.draw_curve(axes, _convert_dates_to_years(mode) if has_two_calendars else mode, color=colour)
        axes.lines[-1].set_label(name)
    x_ranges = np.array([[np.nanmin(line.get_xdata()), np.nanmax(line.get_xdata())] for line in axes.lines[-2:]])
    axes.set_xlim(x_ranges[:, 0].max(), x_ranges[:, 1].min())
    fraction = float(result.squared_covariance_fraction[mode_number - 1])
    correlation = float(result.correlations[mode_number - 1])
    axes.set_title(f"{fraction:.0%} of the squared covariance, r = {correlation:.2f}", fontsize="medium")
    axes.legend(fontsize="small", ncols=2)


def coupled_modes(result: CoupledResult, modes: int | Iterable[int] | None = None, *, ax: AxesSpec = None) -> Figure:
    """Draw the left pattern, the right one and both series, for some pairs of MCA.

    Parameters
    ----------
    result
        The `CoupledModes` from MCA.
    modes
        The numbers of the pairs to draw, from 1. By default they are the first two.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    factory = PanelFactory()
    rows = []
    for number in resolve_mode_numbers(modes, len(result.correlations), 2):
        left_panel = factory.make_panel(select_pattern(result.left, number, "left"))
        right_panel = factory.make_panel(select_pattern(result.right, number, "right"))
        series_panel = Panel(functools.partial(_draw_coupled_series, result=result, mode_number=number), 0.4)
        rows.append([left_panel, right_panel, series_panel])
    return draw_panels(rows, ax, 14)
