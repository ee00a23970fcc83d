"""Drawing primitives: labels, colour scales, and images and curves of one labelled array on one matplotlib Axes."""

import re
from collections.abc import Hashable
from typing import Any

import matplotlib
import matplotlib.dates
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import MaxNLocator

from chronotope.base.integers import ceil_div
from chronotope.data.geometry.coordinates import find_angle
from chronotope.data.geometry.spacing import compute_cell_extents, unwrap_longitudes
from chronotope.data.time import time_axis
from chronotope.numerics.arrays import Array
from chronotope.plots.cell_coordinates import find_cell_coordinates

PRIMARY_COLOUR = "#22508c"
"""Colour of curves, bars and markers."""
ACCENT_COLOUR = "#c2452d"
"""Colour of highlighted values."""
STIPPLE_STYLE: dict[str, Any] = {
    "color": "black",
    "marker": "o",
    "markersize": 1.1,
    "markeredgewidth": 0,
    "linewidth": 0,
}
"""Style of the dots that mark significant cells."""
MAX_IMAGE_CELLS = 2000
"""Maximum number of cells along one side of an image. A printed figure cannot resolve more."""
PHASE_SCALE = {"cmap": matplotlib.colormaps["twilight_shifted"].with_extremes(bad="0.62"), "vmin": -180, "vmax": 180}
"""Cyclic colour scale for an angle in degrees."""


def escape_text(text: object) -> str:
    """Escape user-supplied `text`, so that matplotlib does not parse it as mathtext."""
    return str(text).replace("$", r"\$")


def format_label(array: xr.DataArray, default_name: str = "") -> str:
    """Format the name of `array` with its units, if it has any."""
    name = array.name if array.name is not None else default_name
    units = array.attrs.get("units")
    if str(units).strip() in ("", "1") or not units:
        return escape_text(name)
    short_units = str(units).replace("degrees_north", "°N").replace("degrees_east", "°E")
    return escape_text(f"{name} ({short_units})")


def format_time(label: object) -> str:
    """Format a time label as short, escaped text."""
    return escape_text(time_axis.format_time(label))


def select_first_variable(data: xr.DataArray | xr.Dataset, run_dim: str | None = None) -> xr.DataArray:
    """Select the first variable of `data`, and the first run if it has the dimension `run_dim`."""
    array = next(iter(data.data_vars.values())) if isinstance(data, xr.Dataset) else data
    if run_dim in array.dims:
        array = array.isel({run_dim: 0}, drop=True)
    return select_variable(array, 0) if "variable" in array.dims else array


def select_variable(array: xr.DataArray, index: int) -> xr.DataArray:
    """Select position `index` of the dimension `variable`, and give the result that variable's name and units."""
    variable = array.isel(variable=index)
    attributes = {"units": str(variable["units"].item())} if "units" in variable.coords else {}
    variable = variable.rename(str(variable["variable"].item())).assign_attrs(attributes)
    return variable.drop_vars(["variable", "units"], errors="ignore")


def slice_plane(array: xr.DataArray, keep_dims: tuple[Hashable, ...]) -> xr.DataArray:
    """Reduce `array` to `keep_dims` and its map dimensions, or else its last two spatial dimensions.

    Every other dimension is sliced at its middle index.
    """
    array = array.squeeze([dim for dim in array.dims if array.sizes[dim] == 1 and dim not in keep_dims], drop=True)
    space_dims = [dim for dim in array.dims if dim not in keep_dims]
    cells = find_cell_coordinates(array.isel(dict.fromkeys(keep_dims, 0), drop=True, missing_dims="ignore"))
    sliced_dims = space_dims[:-2] if cells is None else [dim for dim in space_dims if dim not in cells.dims]
    return array.isel({dim: array.sizes[dim] // 2 for dim in sliced_dims})


def to_fractional_years(dates: xr.DataArray) -> Array:
    """Convert `dates` of any calendar to fractional years."""
    return np.asarray(dates.dt.year + (dates.dt.dayofyear - 1) / dates.dt.days_in_year)


def _compute_longitude_positions(longitudes: Array) -> Array | None:
    """Unwrap `longitudes` if their region crosses the wrap-around meridian. Return None if they have duplicates."""
    unwrapped = unwrap_longitudes(longitudes)
    if len(np.unique(unwrapped)) != len(longitudes):
        return None
    if np.ptp(unwrapped) > np.ptp(longitudes) - 1e-3:
        return longitudes
    return unwrapped - 360 if unwrapped.min() > 180 else unwrapped


def configure_axis(axes: Axes, axis_name: str, coordinate: xr.DataArray) -> Array:
    """Set the label and the ticks of the `"x"` or `"y"` axis, and return the position of each value of `coordinate`."""
    axis = getattr(axes, f"{axis_name}axis")
    labels = coordinate.to_numpy()
    axis.set_label_text("" if time_axis.is_date_array(labels) else format_label(coordinate))
    # matplotlib's dates, and the ticks around them, must lie in the years 1 to 9999.
    if labels.dtype.kind == "M" and coordinate.dt.year.min() > 1000 and coordinate.dt.year.max() < 9000:
        locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))
        return np.asarray(matplotlib.dates.date2num(labels))
    if time_axis.is_date_array(labels):
        axis.set_label_text("year")
        return to_fractional_years(coordinate)
    if labels.dtype.kind in "iufm":
        values = time_axis.to_numeric_times(labels)
        if find_angle(coordinate, "longitude") is not None:
            positions = _compute_longitude_positions(values)
            if positions is not None:
                return positions
        if labels.dtype.kind in "iu":
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        if np.all(np.diff(values) > 0) or np.all(np.diff(values) < 0):
            return values
    ticks = np.arange(0, len(labels), ceil_div(len(labels), 14))
    tick_labels = [escape_text(label)[:14] for label in labels[ticks]]
    axis.set_ticks(ticks, tick_labels, fontsize="small", rotation=90 if axis_name == "x" else 0)
    return np.arange(len(labels), dtype=float)


def make_colour_scale(values: Array, centred: bool) -> dict[str, Any]:
    """Make a diverging scale around zero if `centred` or if `values` have both signs, or else a sequential one."""
    finite_values = values[np.isfinite(values)]
    stride = len(finite_values) // 2**17 + 1
    low, high = np.quantile(finite_values[::stride], [0.003, 0.997]) if len(finite_values) else (-1, 1)
    if centred or low < 0 < high:
        limit = max(-low, high) or 1.0
        return {"cmap": matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.8"), "vmin": -limit, "vmax": limit}
    return {"cmap": matplotlib.colormaps["viridis"].with_extremes(bad="0.8"), "vmin": low, "vmax": high}


def _compute_cell_edges(centres: Array) -> tuple[Array, Array]:
    """Compute the edges of the cells at sorted `centres`, with an extra, empty cell in each gap.

    Also return the index of the cell that follows each gap.
    """
    extents = compute_cell_extents(centres, "distance")
    lower = centres - extents.below
    upper = centres + extents.above
    gap_indices = 1 + np.flatnonzero(lower[1:] - upper[:-1] > extents.below[1:])
    edges = np.append(lower, upper[-1])
    return np.insert(edges, gap_indices, upper[gap_indices - 1]), gap_indices


def draw_image(
    axes: Axes, array: xr.DataArray, scale: dict[str, Any], significant: xr.DataArray | None = None
) -> ScalarMappable:
    """Draw a two-dimensional `array` with its last dimension along x, and stipple the `significant` cells."""
    subsample = {dim: slice(None, None, ceil_div(size, MAX_IMAGE_CELLS)) for dim, size in array.sizes.items()}
    array = array.isel(subsample)
    y_dim, x_dim = array.dims
    y = configure_axis(axes, "y", array[y_dim])
    x = configure_axis(axes, "x", array[x_dim])
    values = array.to_numpy()[np.ix_(np.argsort(y), np.argsort(x))]
    x_edges, x_gaps = _compute_cell_edges(np.sort(x))
    y_edges, y_gaps = _compute_cell_edges(np.sort(y))
    values = np.insert(values, y_gaps, np.nan, axis=0)
    values = np.insert(values, x_gaps, np.nan, axis=1)
    mappable = axes.pcolorfast(x_edges, y_edges, np.ma.masked_invalid(values), **scale)
    if significant is not None:
        row_slice, column_slice = (slice(None, None, ceil_div(len(positions), 40)) for positions in (y, x))
        is_significant = significant.isel(subsample).transpose(*array.dims).to_numpy()
        rows, columns = np.nonzero(is_significant[row_slice, column_slice])
        axes.plot(x[column_slice][columns], y[row_slice][rows], **STIPPLE_STYLE)
    if _is_positive_down(array[y_dim]):
        axes.invert_yaxis()
    return mappable


def _is_positive_down(coordinate: xr.DataArray) -> bool:
    return bool(coordinate.attrs.get("positive") == "down" or re.match("depth|plev|pres", str(coordinate.name).lower()))


def insert_line_breaks(x: Array, y: Array) -> tuple[Array, Array]:
    """Insert NaN into `x` and `y` at each step of `x` that is much longer than the median step."""
    steps = np.abs(np.diff(x))
    median_step = np.quantile(steps, 0.5, method="lower")
    # A stretched axis has no typical step, so it gets no breaks.
    is_uniform = np.isclose(steps, median_step, rtol=0.25).mean() >= 0.5
    jumps = 1 + np.flatnonzero((steps > 1.5 * median_step) & is_uniform)
    return np.insert(x, jumps, np.nan), np.insert(y, jumps, np.nan)


def draw_curve(
    axes: Axes, array: xr.DataArray, label: str = "", significant: xr.DataArray | None = None, **style: Any
) -> None:
    """Draw a one-dimensional `array`. The line breaks where the coordinate jumps, as from one winter to the next."""
    coordinate = array[array.dims[0]]
    x = configure_axis(axes, "x", coordinate)
    y = array.to_numpy().astype(float)
    if significant is not None:
        is_significant = significant.to_numpy()
        axes.plot(x[is_significant], y[is_significant], "o", color=ACCENT_COLOUR, markersize=3.5, zorder=3)
    is_categorical = not time_axis.is_quantitative(coordinate.to_numpy())
    if not is_categorical and len(x) > 2:
        x, y = insert_line_breaks(x, y)
    # A point that is on no line segment would be invisible without a marker.
    padded_is_finite = np.pad(np.isfinite(y), 1)
    has_neighbour = padded_is_finite[:-2] | padded_is_finite[2:]
    needs_marker = np.isfinite(y) & (is_categorical | ~has_neighbour)
    default_style: dict[str, Any] = {
        "color": PRIMARY_COLOUR,
        "linewidth": 0 if is_categorical else 0.9,
        "marker": "o",
        "markersize": 6 if is_categorical else 2,
        "markevery": needs_marker.tolist(),
    }
    axes.plot(x, y, **(default_style | style))
    axes.margins(x=0.04 if is_categorical else 0.005)
    axes.set_ylabel(label)


def draw_scatter(axes: Axes, x: Array, y: Array, colours: Array) -> None:
    """Draw a scatter plot whose marker size decreases with the number of points."""
    marker_size = np.clip(60_000 / max(len(x), 1), 2, 45)
    axes.scatter(x, y, s=marker_size, c=colours, linewidths=0, rasterized=len(x) > 2000)


def draw_mode_values(axes: Axes, values: xr.DataArray, errors: xr.DataArray | None, label: str) -> None:
    """Draw `values` against the mode number, with any `errors` as error bars."""
    modes = values["mode"].to_numpy()
    axes.errorbar(modes, values.to_numpy(), errors, fmt="o", color=PRIMARY_COLOUR, markersize=4, capsize=2)
    axes.set(xlabel="mode", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)
