"""Amplitude and phase panels of a complex pattern, and the labels of frequencies and periods."""

import attrs
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from chronotope.numerics.arrays import Array
from chronotope.plots import artists
from chronotope.plots.dispatch import PanelData, PanelFactory, is_map
from chronotope.plots.figure_layout import Panel
from chronotope.plots.protocols import HasTimeline

MIN_RELATIVE_AMPLITUDE = 0.1
"""Fraction of a pattern's largest amplitude below which its phase is unreliable, and is not drawn."""


def select_time_unit(result: HasTimeline, frequencies: Array) -> tuple[str, float]:
    """Select a time unit for `frequencies`. Return its singular name, and its length in the time unit of `result`."""
    nonzero_frequencies = np.abs(frequencies[frequencies != 0])
    if len(nonzero_frequencies):
        unit, unit_length = result._timeline.select_display_unit(1 / np.quantile(nonzero_frequencies, 0.25))
    else:
        unit, unit_length = result._timeline.select_display_unit(result._timeline.cadence.step)
    singular_unit = unit.removesuffix("s") if len(unit) > 3 else unit
    return artists.escape_text(singular_unit), unit_length


def format_mode_title(result: HasTimeline, mode_number: int, frequency: float) -> str:
    """Format a mode's number and period, and mark a negative `frequency`, which only a complex field can have."""
    title = f"mode {mode_number}"
    if frequency:
        title += f", period {artists.escape_text(result._timeline.format_duration(1 / abs(frequency)))}"
    if frequency < 0:
        title += " (f < 0)"
    return title


def make_amplitude_phase_panels(factory: PanelFactory, pattern: xr.DataArray, title: str) -> list[Panel]:
    """Make the panels of the modulus and the argument of `pattern`. A wave travels towards decreasing phase."""
    pattern = artists.slice_plane(pattern, ())
    amplitudes = abs(pattern)
    phases = pattern.copy(data=np.angle(pattern, deg=True))
    phases = phases.where(amplitudes >= MIN_RELATIVE_AMPLITUDE * amplitudes.max())
    units = pattern.attrs.get("units", "1")
    label = "amplitude" if units == "1" else artists.escape_text(units)
    amplitude_data = PanelData(values=amplitudes, title=f"{title}: amplitude")
    amplitude_panel = factory.make_panel(amplitude_data, centred=False, label=label)
    phase_data = PanelData(values=phases, title="phase")
    phase_panel = factory.make_panel(phase_data, label="degrees ahead", scale=artists.PHASE_SCALE)
    if is_map(pattern):
        return [amplitude_panel, phase_panel]

    def draw_amplitude_curve(axes: Axes) -> None:
        amplitude_panel.draw(axes)
        axes.set_ylim(0, 1.08 * float(amplitudes.max()) or 1)

    def draw_phase_markers(axes: Axes) -> None:
        phase_panel.draw(axes)
        axes.lines[-1].set(linewidth=0, markevery=None, markersize=3)
        x = np.asarray(axes.lines[-1].get_xdata(), float)
        axes.update_datalim([(np.nanmin(x), 0), (np.nanmax(x), 0)])
        axes.set(ylim=(-190, 190), yticks=range(-180, 181, 90))

    return [
        attrs.evolve(amplitude_panel, draw=draw_amplitude_curve),
        attrs.evolve(phase_panel, draw=draw_phase_markers),
    ]
