"""`PanelFactory`: makes a map, an image or a curve from a labelled array, according to its dimensions."""

import functools
import operator
import re
from collections.abc import Hashable, Sequence
from typing import Any

import attrs
import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from chronotope.data.layout import Labelled
from chronotope.plots import artists
from chronotope.plots.cell_coordinates import CellCoordinates, find_cell_coordinates
from chronotope.plots.figure_layout import Panel
from chronotope.plots.maps import MapView, select_map_projection

COMPONENT_NAME_PAIRS = (("u", "v"), ("eastward", "northward"), ("zonal", "meridional"), ("x", "y"))
"""Substrings that distinguish the name of a velocity's x component from the name of its y component."""
_X_VELOCITY_PATTERN = (
    r"u(o|a|t|as|wnd|wind|vel|gos|gosa|_?x|_?\d+m?|_component\w*)?|v(el(ocity)?)?_?x|u_?x|tau_?x|\w*(eastward|zonal)\w*"
)


@attrs.frozen(kw_only=True, eq=False)
class PanelData:
    """The data of one panel."""

    values: xr.DataArray
    """Real values with at most two dimensions. For a velocity, they are its speed."""
    title: str = ""
    significant: xr.DataArray | None = None
    """A mask of the cells to mark as significant."""
    velocity: tuple[xr.DataArray, xr.DataArray] | None = None
    """The x and y components to draw as arrows."""

    @classmethod
    def from_field(cls, data: Labelled, title: str = "", significant: Labelled | None = None) -> "PanelData":
        """Select two variables of `data` that form a velocity on a map, or else the first. Only real parts are used."""
        arrays = _list_variables(data)
        if arrays[0].dtype.kind == "c":
            title = f"{title} (real part)"
        arrays = [artists.slice_plane(array.real, ()) for array in arrays]
        velocity = _find_velocity(arrays)
        if velocity is not None and find_cell_coordinates(velocity[0]) is not None:
            u, v = velocity
            speed = u.copy(data=np.hypot(u.to_numpy(), v.to_numpy())).rename("speed")
            mask = None if significant is None else _combine_component_masks(significant, velocity)
            return cls(values=speed, title=title, significant=mask, velocity=velocity)
        mask = None if significant is None else artists.slice_plane(artists.select_first_variable(significant), ())
        return cls(values=arrays[0], title=title, significant=mask)


def _list_variables(data: Labelled) -> list[xr.DataArray]:
    if isinstance(data, xr.Dataset):
        return list(data.data_vars.values())
    if "variable" in data.dims:
        return [artists.select_variable(data, index) for index in range(data.sizes["variable"])]
    return [data]


def _find_velocity(arrays: list[xr.DataArray]) -> tuple[xr.DataArray, xr.DataArray] | None:
    """Find the first two `arrays` whose names are those of velocity components, such as `uo` and `vo`."""
    arrays_by_name = {str(array.name).lower(): array for array in arrays}
    for name, u in arrays_by_name.items():
        if not re.fullmatch(_X_VELOCITY_PATTERN, name):
            continue
        for x_token, y_token in COMPONENT_NAME_PAIRS:
            v = arrays_by_name.get(name.replace(x_token, y_token, 1)) if x_token in name else None
            if v is not None and set(v.dims) == set(u.dims):
                return u, v.transpose(*u.dims)
    return None


def _combine_component_masks(significant: Labelled, velocity: tuple[xr.DataArray, xr.DataArray]) -> xr.DataArray:
    """Return the union of the masks that are named for the `velocity` components, or of all masks if none is."""
    masks = _list_variables(significant)
    component_names = [component.name for component in velocity]
    component_masks = [mask for mask in masks if mask.name in component_names] or masks
    return functools.reduce(operator.or_, (artists.slice_plane(mask, ()).astype(bool) for mask in component_masks))


def is_map(array: xr.DataArray) -> bool:
    """Return whether the snapshot `array` needs both axes of a plot."""
    return array.ndim == 2 or find_cell_coordinates(array) is not None


@attrs.define
class PanelFactory:
    """A factory of panels. It caches map views, so that panels on the same cells locate each pixel's cell only once."""

    _views: list[MapView] = attrs.Factory(list)

    def _get_view(self, cells: CellCoordinates, projection: Any) -> MapView:
        for view in self._views:
            if (
                view.projection == projection
                and view.cells.dims == cells.dims
                and view.cells.x.equals(cells.x)
                and view.cells.y.equals(cells.y)
            ):
                return view
        view = MapView(cells, projection)
        self._views.append(view)
        return view

    def make_panel(
        self,
        data: PanelData,
        *,
        x_dim: Hashable | None = None,
        centred: bool = True,
        label: str | None = None,
        scale: dict[str, Any] | None = None,
    ) -> Panel:
        """Make the panel of `data`. `x_dim` is the horizontal dimension of an image, and `label` names the values.

        The colours follow `scale`, or else a scale that is computed from `data`, around zero if `centred`.
        """
        array = data.values if data.values.ndim else data.values.expand_dims(site=["all"])
        label = artists.format_label(array) if label is None else label
        colour_scale = scale or make_shared_scale([data], centred)
        cells = None if x_dim in array.dims else find_cell_coordinates(array)
        projection = None if cells is None else select_map_projection(cells)

        def draw_data(axes: Axes) -> ScalarMappable | None:
            axes.set_title(data.title, fontsize="medium")
            if cells is not None:
                return self._draw_map(axes, data, cells, colour_scale)
            if array.ndim == 2:
                image = array.transpose(..., x_dim) if x_dim in array.dims else array
                return artists.draw_image(axes, image, colour_scale, data.significant)
            artists.draw_curve(axes, array, label, data.significant if data.values.ndim else None)
            return None

        aspect = 0.42 if cells is None else self._get_view(cells, projection).aspect
        has_colourbar = cells is not None or array.ndim == 2
        return Panel(draw_data, aspect, label if has_colourbar else "", projection=projection)

    def _draw_map(self, axes: Axes, data: PanelData, cells: CellCoordinates, scale: dict[str, Any]) -> ScalarMappable:
        def flatten_cells(array: xr.DataArray) -> Any:
            return array.transpose(*cells.dims).to_numpy().ravel()

        view = self._get_view(cells, getattr(axes, "projection", None) if cells.is_geographic else None)
        mappable = view.draw_values(axes, flatten_cells(data.values).astype(float), scale)
        if data.significant is not None:
            view.draw_stippling(axes, flatten_cells(data.significant).astype(bool))
        if data.velocity is not None:
            view.draw_arrows(axes, flatten_cells(data.velocity[0]), flatten_cells(data.velocity[1]))
        return mappable


def make_shared_scale(panel_data: Sequence[PanelData], centred: bool) -> dict[str, Any]:
    """Make one colour scale for several panels. A speed gets only light colours, so that its arrows stay visible."""
    values = np.concatenate([data.values.to_numpy().astype(float).ravel() for data in panel_data])
    if panel_data[0].velocity is None:
        return artists.make_colour_scale(values, centred)
    light_colours = matplotlib.colors.ListedColormap(matplotlib.colormaps["YlOrRd"](np.linspace(0, 0.75, 200)))
    return {
        "cmap": light_colours.with_extremes(bad="0.8"),
        "vmin": 0,
        "vmax": artists.make_colour_scale(values, centred=True)["vmax"],
    }
