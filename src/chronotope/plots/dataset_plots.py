"""The generic figure of an xarray Dataset."""

import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.plots import artists
from chronotope.plots.cell_coordinates import find_cell_coordinates
from chronotope.plots.dispatch import PanelData, PanelFactory
from chronotope.plots.figure_layout import AxesSpec, Figure, Panel, draw_panels, split_rows

MAX_PANELS = 6
REPLICATE_DIMS = ("run", "member", "variable")
"""Dimensions that are sliced first when an array has more than two. `mode` is sliced next."""


def _make_array_panel(factory: PanelFactory, array: xr.DataArray) -> Panel:
    title = artists.escape_text(array.name)
    label = artists.format_label(array)
    if array.dtype.kind == "c":
        array = abs(array)
        title = f"|{title}|"
        label = f"modulus of {label}"
    array = array.squeeze(drop=True)
    dims_by_priority = sorted(array.dims, key=lambda dim: (dim not in REPLICATE_DIMS, dim != "mode"))
    sliced_dims = dims_by_priority[: max(array.ndim - 2, 0)]
    for dim in sliced_dims:
        title += f", {artists.escape_text(dim)} = {artists.format_time(array[dim][0])}"
    array = array.isel(dict.fromkeys(sliced_dims, 0)).astype(float)
    x_dim = array.dims[0] if array.ndim == 2 and find_cell_coordinates(array) is None else None
    return factory.make_panel(PanelData(values=array, title=title), x_dim=x_dim, centred=False, label=label)


def dataset(arrays: xr.Dataset, *, ax: AxesSpec = None) -> Figure:
    """Draw the first six arrays of numbers in a Dataset, each as a curve or an image.

    A complex array shows its modulus. One of over two dimensions is cut at its first run, then mode, then any other.

    Parameters
    ----------
    arrays
        Any xarray Dataset.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    numeric_arrays = [
        array for array in arrays.data_vars.values() if array.ndim and array.size and array.dtype.kind in "biufc"
    ]
    if not numeric_arrays:
        raise ChronotopeError("The dataset has no non-empty numeric array with at least one dimension to plot.")
    factory = PanelFactory()
    panels = [_make_array_panel(factory, array) for array in numeric_arrays[:MAX_PANELS]]
    return draw_panels(split_rows(panels, 2), ax, 6 * min(len(panels), 2))
