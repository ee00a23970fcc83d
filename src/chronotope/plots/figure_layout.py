"""Figure layout: arranges panels on a new figure, or draws them on axes that the user supplies."""

import io
import itertools
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure as Figure

from chronotope.base.errors import ChronotopeError

AxesSpec: TypeAlias = Axes | Iterable[Axes] | None
"""The user's axes: one, or one for each panel in order. Any further panels are omitted."""
VERTICAL_MARGIN = 0.75
"""Height reserved for a panel's title, ticks and labels, in inches."""
HORIZONTAL_MARGIN = 0.75
"""Width reserved for a panel's ticks and labels, in inches."""
MAX_PANEL_HEIGHT = 3.4
"""Maximum height of a panel in a figure of several rows, in inches."""


class NotebookFigure(Figure):
    """A figure that a notebook can display without pyplot."""

    has_tight_bbox = False
    """Whether `savefig` by default crops empty margins, and includes any label that extends beyond them."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        if self.has_tight_bbox:
            options.setdefault("bbox_inches", "tight")
        super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@attrs.frozen
class Panel:
    """A deferred drawing, with the layout that it needs."""

    draw: Callable[[Axes], ScalarMappable | None]
    """A callback that draws on the axes, and returns the mappable for a colour bar, if it needs one."""
    aspect: float = 0.6
    """The ratio of height to width."""
    colourbar_label: str = ""
    relative_width: float = 1.0
    """The width relative to the other panels in the same row."""
    projection: Any = None
    """The cartopy projection for new axes, or None."""


def _compute_row_height(row: Sequence[Panel], figure_width: float, max_height: float, share_colourbar: bool) -> float:
    """Compute the height of a `row` of panels in inches, including its margin."""
    available_width = figure_width - 0.9 if share_colourbar else figure_width
    unit_width = available_width / sum(panel.relative_width for panel in row)
    heights = []
    for panel in row:
        has_colourbar = panel.colourbar_label and not share_colourbar
        margin = HORIZONTAL_MARGIN + 0.7 if has_colourbar else HORIZONTAL_MARGIN
        heights.append(panel.aspect * (unit_width * panel.relative_width - margin))
    return float(np.clip(max(heights), 0.9, max_height)) + VERTICAL_MARGIN


def _create_axes(rows: Sequence[Sequence[Panel]], figure_width: float, share_colourbar: bool) -> list[Axes]:
    """Create a figure with axes for each panel, in row-major order, followed by any axes that pad the last row."""
    if share_colourbar:
        # Padding a short last row keeps its panels aligned with the columns above.
        rows = [[*row, *rows[0][len(row) :]] for row in rows]
    max_height = MAX_PANEL_HEIGHT * 1.4 if len(rows) == 1 else MAX_PANEL_HEIGHT
    heights = [_compute_row_height(row, figure_width, max_height, share_colourbar) for row in rows]
    layout_engine: Literal["compressed", "constrained"] = "compressed" if share_colourbar else "constrained"
    figure = NotebookFigure(figsize=(figure_width, sum(heights)), dpi=110, layout=layout_engine)
    figure.has_tight_bbox = share_colourbar

    widths_by_row = [[panel.relative_width for panel in row] for row in rows]
    if all(widths == widths_by_row[0] for widths in widths_by_row):
        column_count = len(widths_by_row[0])
        height_ratios = [height - VERTICAL_MARGIN for height in heights]
        grid = figure.add_gridspec(len(rows), column_count, height_ratios=height_ratios, width_ratios=widths_by_row[0])
        specs = [grid[index] for index in range(len(rows) * column_count)]
    else:
        grid = figure.add_gridspec(len(rows), 1, height_ratios=heights)
        row_grids = [
            grid[index].subgridspec(1, len(widths), width_ratios=widths) for index, widths in enumerate(widths_by_row)
        ]
        specs = [row_grid[column] for row_grid in row_grids for column in range(row_grid.ncols)]
    panels = [panel for row in rows for panel in row]
    return [figure.add_subplot(spec, projection=panel.projection) for spec, panel in zip(specs, panels, strict=True)]


def _flatten_axes(ax: Axes | Iterable[Axes]) -> list[Axes]:
    axes_list = [ax] if isinstance(ax, Axes) or not isinstance(ax, Iterable) else [*np.ravel(list(ax))]
    if not axes_list or not all(isinstance(axes, Axes) for axes in axes_list):
        raise ChronotopeError(f"`ax` must be matplotlib axes, or a list or an array of them, not {ax!r:.80}.")
    return axes_list


def _select_colourbar_extend(mappables: Iterable[ScalarMappable]) -> str:
    """Select a colour bar's `extend`: the ends at which any of the `mappables` has values outside its limits."""
    has_underflow = False
    has_overflow = False
    for mappable in mappables:
        values: Any = mappable.get_array()
        low, high = mappable.get_clim()
        has_underflow |= bool((values < low).any())
        has_overflow |= bool((values > high).any())
    if has_underflow:
        return "both" if has_overflow else "min"
    return "max" if has_overflow else "neither"


def _add_panel_letter(axes: Axes, letter: str) -> None:
    title = axes.get_title()
    axes.set_title("")
    axes.set_title(f"({letter}) {title}", loc="left", fontsize="medium")


def draw_panels(
    rows: Sequence[Sequence[Panel]], ax: AxesSpec, width: float, *, share_colourbar: bool = False
) -> Figure:
    """Draw `rows` of panels on the axes `ax`, or on a new figure that is `width` inches wide.

    With `share_colourbar`, the panels have one colour scale, and a new figure gets one colour bar and panel letters.
    """
    panels = [panel for row in rows for panel in row]
    if ax is None:
        axes_list = _create_axes(rows, width, share_colourbar)
        for padding_axes in axes_list[len(panels) :]:
            padding_axes.remove()
    else:
        axes_list = _flatten_axes(ax)
    axes_list = axes_list[: len(panels)]
    has_shared_layout = share_colourbar and ax is None

    colourbars = []
    for letter, axes, panel in zip(itertools.cycle(string.ascii_lowercase), axes_list, panels, strict=False):
        mappable = panel.draw(axes)
        if mappable is not None:
            colourbars.append((axes, mappable, panel.colourbar_label))
        if has_shared_layout and len(panels) > 1:
            _add_panel_letter(axes, letter)

    if has_shared_layout and colourbars:
        extend = _select_colourbar_extend(mappable for _, mappable, _ in colourbars)
        axes, mappable, label = colourbars[0]
        axes.figure.colorbar(
            mappable, ax=axes_list, label=label, extend=extend, shrink=0.95, aspect=12 + 7 * len(rows), pad=0.02
        )
    else:
        for axes, mappable, label in colourbars:
            colourbar_axes = axes.inset_axes((1.03, 0, 0.035, 1))
            axes.figure.colorbar(mappable, cax=colourbar_axes, label=label, extend=_select_colourbar_extend([mappable]))
    return axes_list[0].figure.figure


def split_rows(panels: Sequence[Panel], column_count: int) -> list[Sequence[Panel]]:
    """Split `panels` into rows of `column_count`. The last row may be shorter."""
    return [panels[start : start + column_count] for start in range(0, len(panels), column_count)]


def animate_panels(make_frame: Callable[[int], Panel], frame_count: int, ax: Axes | None) -> FuncAnimation:
    """Animate the panels from `make_frame(0)` to `make_frame(frame_count - 1)` on one Axes."""
    figure = draw_panels([[make_frame(0)]], ax, 7)
    axes = ax or figure.axes[0]

    def draw_frame(index: int) -> list[Axes]:
        for artist in [*axes.images, *axes.lines, *axes.collections, *axes.artists]:
            artist.remove()
        make_frame(index).draw(axes)
        return [axes]

    return FuncAnimation(figure, draw_frame, frame_count, interval=120)
