"""`MapView`: rasterises a snapshot on a map by inverse mapping.

Each pixel takes the value of the cell that contains it. One routine therefore serves every grid and projection, and
no cell polygon has to be split at the projection's boundary or at a pole.
"""

import functools
from typing import Any

import attrs
import matplotlib.path
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator

from chronotope.numerics.arrays import Array
from chronotope.plots import artists, projections
from chronotope.plots.cell_coordinates import CellCoordinates

RASTER_PIXEL_COUNT = 1000
"""Number of pixels along the longer side of a map, which gives 300 per inch in a journal column."""
MAX_PROJECTED_POINTS = 200_000
"""Maximum number of cell centres that are projected to find the bounds of a map."""
STIPPLE_COUNT = 48
"""Number of stipple dots along the longer side of a map."""
ARROW_COUNT = 32
"""Number of arrows along the longer side of a map."""


def select_map_projection(cells: CellCoordinates) -> Any:
    """Select a cartopy projection for `cells`, or return None if they are planar or cartopy is not installed."""
    return projections.Region.from_points(*cells.centres).select_projection() if cells.is_geographic else None


@attrs.frozen(eq=False)
class MapView:
    """Cells under one projection. If `projection` is None, the map coordinates are the cells' x and y."""

    cells: CellCoordinates
    projection: Any
    is_particle_cloud: bool = False
    """Whether the points are particles, whose small markers need only a narrow margin."""

    @functools.cached_property
    def region(self) -> projections.Region:
        return projections.Region.from_points(*self.cells.centres)

    def _to_map_coordinates(self, x: Array, y: Array) -> tuple[Array, Array]:
        if not self.cells.is_geographic:
            return x, y
        if self.projection is None:
            central_longitude = self.region.central_longitude
            return (x - central_longitude + 180) % 360 + central_longitude - 180, y
        points = self.projection.transform_points(self.projection.as_geodetic(), x, y)
        points[~np.isfinite(points)] = np.nan
        return points[..., 0], points[..., 1]

    def _from_map_coordinates(self, x: Array, y: Array) -> tuple[Array, Array]:
        if self.projection is None:
            return x, y
        points = self.projection.as_geodetic().transform_points(self.projection, x, y)
        points[~np.isfinite(points)] = np.nan
        return points[..., 0], points[..., 1]

    def _compute_margins(self, side_lengths: Array, point_count: int) -> Array:
        """Compute the margins in x and y around a bounding box with these `side_lengths`."""
        longer_side = side_lengths.max()
        if self.is_particle_cloud:
            margins = 0.03 * side_lengths + 0.01 * longer_side
        elif self.cells.kind == "stations":
            margins = np.maximum(0.12 * longer_side, (0.45 * longer_side - side_lengths) / 2)
        else:
            return np.asarray(side_lengths * min(0.03 + 2 / np.sqrt(point_count), 0.6))
        # A single point would otherwise give a map of zero size.
        return np.asarray(margins + 1 if longer_side == 0 else margins)

    @functools.cached_property
    def _padded_bounds(self) -> Array:
        """The bounding box [[left, right], [bottom, top]] of the cell centres, with a margin."""
        x, y = (values[:: 1 + values.size // MAX_PROJECTED_POINTS] for values in self.cells.centres)
        bounds = np.array([[np.nanmin(values), np.nanmax(values)] for values in self._to_map_coordinates(x, y)])
        bounds += np.outer(self._compute_margins(np.ptp(bounds, axis=1), len(x)), [-1, 1])
        if self.projection is not None:
            limits = np.array([self.projection.x_limits, self.projection.y_limits])
        elif self.cells.is_geographic:
            central_longitude = self.region.central_longitude
            limits = np.array([[central_longitude - 180, central_longitude + 180], [-90, 90]])
        else:
            return bounds
        return limits if self.region.is_global else bounds.clip(limits[:, :1], limits[:, 1:])

    @functools.cached_property
    def _raster(self) -> tuple[Array, Array]:
        """The cell index of each pixel (row, column), or −1, and the bounds, both cropped to the pixels with a cell."""
        bounds = self._padded_bounds
        side_lengths = np.ptp(bounds, axis=1)
        pixel_counts = [max(round(RASTER_PIXEL_COUNT * length / side_lengths.max()), 2) for length in side_lengths]
        x_edges, y_edges = (
            np.linspace(low, high, count + 1) for (low, high), count in zip(bounds, pixel_counts, strict=True)
        )
        pixel_centres = [(edges[1:] + edges[:-1]) / 2 for edges in (x_edges, y_edges)]
        cell_indices = self.cells.locate_cells(*self._from_map_coordinates(*np.meshgrid(*pixel_centres)))
        if cell_indices.max() < 0 or (self.cells.is_geographic and self.region.is_global):
            return cell_indices, bounds
        has_cell = cell_indices >= 0
        left, last_column = np.flatnonzero(has_cell.any(axis=0))[[0, -1]]
        bottom, last_row = np.flatnonzero(has_cell.any(axis=1))[[0, -1]]
        right = last_column + 1
        top = last_row + 1
        return cell_indices[bottom:top, left:right], np.array([x_edges[[left, right]], y_edges[[bottom, top]]])

    @property
    def bounds(self) -> Array:
        """The axis limits [[left, right], [bottom, top]], in map coordinates."""
        return self._padded_bounds if self.cells.kind == "stations" else self._raster[1]

    @property
    def _unit_aspect(self) -> float:
        """The drawn length of a unit of y divided by that of a unit of x. It is 1 unless both are in degrees."""
        if self.projection is not None or not self.cells.is_geographic:
            return 1.0
        return 1 / max(float(np.cos(np.radians(self.region.central_latitude))), 0.5)

    @property
    def aspect(self) -> float:
        """The ratio of the map's height to its width."""
        width, height = np.ptp(self.bounds, axis=1)
        return float(self._unit_aspect * height / width)

    def _sample_points(self, count: int) -> tuple[Array, Array, Array]:
        """Return x, y and the cell index of each station, or of a uniform grid with about `count` points a side."""
        if self.cells.kind == "stations":
            x, y = self._to_map_coordinates(*self.cells.centres)
            return x, y, np.arange(len(x))
        cell_indices, bounds = self._raster
        (left, right), (bottom, top) = bounds
        row_count, column_count = cell_indices.shape
        stride = max(max(row_count, column_count) // count, 1)
        rows, columns = np.mgrid[stride // 2 : row_count : stride, stride // 2 : column_count : stride]
        has_cell = cell_indices[rows, columns] >= 0
        rows = rows[has_cell]
        columns = columns[has_cell]
        x = left + (right - left) * (columns + 0.5) / column_count
        y = bottom + (top - bottom) * (rows + 0.5) / row_count
        return x, y, cell_indices[rows, columns]

    def draw_values(self, axes: Axes, values: Array, scale: dict[str, Any]) -> ScalarMappable:
        """Colour each cell by its entry in `values`, which is flattened in the order of `cells.dims`."""
        mappable: ScalarMappable
        if self.cells.kind == "stations":
            marker_size = np.clip(6000 / len(values), 6, 90)
            x, y = self._to_map_coordinates(*self.cells.centres)
            mappable = axes.scatter(
                x, y, marker_size, values, edgecolors="0.2", linewidths=0.4, zorder=3, plotnonfinite=True, **scale
            )
        else:
            cell_indices, bounds = self._raster
            pixels = values[cell_indices]
            alpha = (cell_indices >= 0).astype(float)
            mappable = axes.imshow(
                pixels, origin="lower", extent=tuple(bounds.ravel()), alpha=alpha, interpolation="nearest", **scale
            )
            mappable.set_array(np.ma.masked_where((cell_indices < 0) | np.isnan(pixels), pixels))
        self._decorate_axes(axes)
        return mappable

    def draw_particles(self, axes: Axes, x: Array, y: Array, colours: Array) -> None:
        """Draw particles in their `colours`, with later particles on top of earlier ones."""
        artists.draw_scatter(axes, *self._to_map_coordinates(x, y), colours)
        self._decorate_axes(axes)

    def draw_stippling(self, axes: Axes, mask: Array) -> None:
        """Stipple the cells, or mark the stations, where the flat `mask` is True."""
        x, y, cell_indices = self._sample_points(STIPPLE_COUNT)
        style = artists.STIPPLE_STYLE
        if self.cells.kind == "stations":
            style = style | {"markersize": 3, "zorder": 4}
        is_marked = mask[cell_indices]
        axes.plot(x[is_marked], y[is_marked], scalex=False, scaley=False, **style)

    def _project_velocity(self, x: Array, y: Array, east: Array, north: Array) -> tuple[Array, Array]:
        """Rotate velocities at the map coordinates (`x`, `y`) into the projection's axes, preserving their speeds."""
        import cartopy.crs

        longitude, latitude = self._from_map_coordinates(x, y)
        speeds = np.hypot(east, north)
        # cartopy transforms a displacement in degrees, and a degree of longitude is shorter by cos(latitude).
        longitude_rates = east / np.cos(np.radians(latitude)).clip(1e-3)
        u, v = self.projection.transform_vectors(
            cartopy.crs.PlateCarree(), longitude, latitude.clip(-89.9, 89.9), longitude_rates, north
        )
        lengths = np.hypot(u, v).clip(1e-300)
        return u * speeds / lengths, v * speeds / lengths

    def draw_arrows(self, axes: Axes, east: Array, north: Array) -> None:
        """Draw a velocity field, scaled so that an arrow at the 98th percentile of speed about reaches the next one."""
        x, y, cell_indices = self._sample_points(ARROW_COUNT)
        u = east[cell_indices]
        v = north[cell_indices]
        if self.projection is not None:
            u, v = self._project_velocity(x, y, u, v)
        speeds = np.hypot(u, v)
        reference_speed = float(np.nanquantile(np.append(speeds, 0), 0.98)) or 1.0
        is_visible = speeds > 0.06 * reference_speed
        longer_side = max(self.aspect, 1)  # In units of the map's width.
        Axes.quiver(
            axes,
            x[is_visible],
            y[is_visible],
            u[is_visible],
            v[is_visible],
            pivot="middle",
            headwidth=4,
            zorder=4,
            scale=reference_speed * ARROW_COUNT / longer_side / 1.15,
            scale_units="width",
            width=0.003 * longer_side,
        )

    def _decorate_axes(self, axes: Axes) -> None:
        """Set the limits of `axes`, and add axis labels to a planar map, or coastlines and a graticule to another."""
        (left, right), (bottom, top) = self.bounds
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect=self._unit_aspect)
        if not self.cells.is_geographic:
            axes.set(xlabel=artists.format_label(self.cells.x), ylabel=artists.format_label(self.cells.y))
            return
        self._draw_coastlines(axes)
        if self.projection is None or type(self.projection).__name__ == "PlateCarree":
            self._set_degree_ticks(axes)
        else:
            self._draw_graticule(axes)

    def _draw_coastlines(self, axes: Axes) -> None:
        (left, right), (bottom, top) = self.bounds
        x = y = np.empty(0)
        if projections.has_cartopy():
            x, y = self._to_map_coordinates(*projections.load_coastlines(self.region).T.copy())
        is_drawn = abs(x - (left + right) / 2) < 2 * (right - left)
        is_drawn &= abs(y - (bottom + top) / 2) < 2 * (top - bottom)
        # Break each line where it wraps from one side of the projection to the other.
        full_width = 360 if self.projection is None else np.ptp(self.projection.x_limits)
        is_drawn[1:] &= ~(np.abs(np.diff(x)) > full_width / 6)
        # Keep one NaN vertex after each drawn segment, as a separator.
        keep_mask = is_drawn | np.roll(is_drawn, 1)
        x = np.where(is_drawn, x, np.nan)
        axes.plot(x[keep_mask], y[keep_mask], color="0.15", linewidth=0.5, scalex=False, scaley=False)

    def _set_degree_ticks(self, axes: Axes) -> None:
        """Set longitude and latitude ticks on a map whose coordinates are in degrees."""
        (left, right), (bottom, top) = self.bounds
        offset = 0.0
        if self.projection is not None:
            origin_longitudes, _ = self._from_map_coordinates(np.zeros(1), np.zeros(1))
            offset = float(origin_longitudes[0])
        steps = [1, 2, 3, 6, 9, 10]
        x_locator = MaxNLocator(3 if self.aspect > 1 else 5, steps=steps)
        y_locator = MaxNLocator(5, steps=steps)
        x_ticks = np.array(x_locator.tick_values(left + offset, right + offset)) - offset
        y_ticks = np.array(y_locator.tick_values(bottom, top))
        axes.set_xticks(x_ticks[(x_ticks >= left - 0.3) & (x_ticks <= right + 0.3)])
        axes.set_yticks(y_ticks[(y_ticks >= bottom - 0.3) & (y_ticks <= top + 0.3)])
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: _format_angle((x + offset + 180) % 360 - 180, "WE")))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: _format_angle(y, "SN")))
        axes.tick_params(labelsize="small")

    def _draw_graticule(self, axes: Any) -> None:
        """Draw meridians and parallels on cartopy `axes`, and give a map that is centred on a pole a round boundary."""
        (left, right), (bottom, top) = self.bounds
        is_regional = not (self.region.is_polar_cap or self.region.is_global)
        gridlines = axes.gridlines(
            color="0.4",
            linewidth=0.4,
            alpha=0.5,
            x_inline=False,
            y_inline=False,
            rotate_labels=False,
            draw_labels={"bottom": "x", "left": "y"} if is_regional else False,
        )
        if is_regional:
            # For a region that crosses the date line, cartopy's default meridians are spaced for the whole globe.
            meridians = MaxNLocator(6, steps=[1, 2, 3, 6, 10]).tick_values(self.region.west - 1, self.region.east + 1)
            gridlines.xlocator = FixedLocator(((np.asarray(meridians) + 180) % 360 - 180).tolist())
        gridlines.xlabel_style = gridlines.ylabel_style = {"size": "small"}
        if self.region.is_polar_cap and abs(left + right) + abs(bottom + top) < 0.05 * (right - left):
            angles = np.linspace(0, 2 * np.pi, 181)
            circle = matplotlib.path.Path(0.5 + 0.5 * np.column_stack([np.cos(angles), np.sin(angles)]))
            axes.set_boundary(circle, transform=axes.transAxes)


def _format_angle(degrees: float, hemispheres: str) -> str:
    """Format an angle with the first letter of `hemispheres` if it is negative, and the second if it is positive."""
    magnitude = round(abs(degrees), 6)
    hemisphere = "" if magnitude in (0, 180) else hemispheres[int(degrees > 0)]
    return f"{magnitude:g}°{hemisphere}"
