"""Figures of oscillations, of their phase composites, and of significance tests."""

import functools
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from chronotope.base.errors import ChronotopeError
from chronotope.data.layout import Labelled
from chronotope.plots import artists, complex_patterns
from chronotope.plots.dispatch import PanelData, PanelFactory, is_map
from chronotope.plots.field_plots import draw_panel_grid, resolve_mode_numbers
from chronotope.plots.figure_layout import AxesSpec, Figure, Panel, draw_panels
from chronotope.plots.protocols import OscillationResult

DEFAULT_MODE_COUNT = 3
"""Number of oscillations that are drawn by default."""


def _draw_eigenvalues(axes: Axes, result: OscillationResult) -> None:
    """Draw growth rates against frequencies. An oscillation without a growth rate is a marker near the top edge."""
    frequencies = result.frequencies.to_numpy()
    growth_rates = result.growth_rates.to_numpy()
    unit, unit_length = complex_patterns.select_time_unit(result, frequencies)
    x = frequencies * unit_length
    y = growth_rates * unit_length
    x_errors = result.frequency_errors.to_numpy() * unit_length
    y_errors = result.growth_rate_errors.to_numpy() * unit_length
    has_rate = np.isfinite(growth_rates)
    axes.errorbar(
        x[has_rate],
        y[has_rate],
        y_errors[has_rate],
        x_errors[has_rate],
        "o",
        color=artists.PRIMARY_COLOUR,
        markersize=4,
        capsize=2,
    )
    # An axis whose values are all zero would otherwise span only their rounding error.
    x_extent = 0.0 if x.any() else 0.01 * unit_length
    y_extent = 0.0 if y[has_rate].any() else -0.01 * unit_length
    axes.update_datalim(np.array([[0, 0], [x_extent, y_extent]]))
    axes.axhline(0, color="0.5", linewidth=0.8)
    axes.axvline(0, color="0.5", linewidth=0.8)
    transform = axes.get_xaxis_transform()
    marker_height = 0.94  # As a fraction of the height of the axes.
    if not has_rate.all():
        heights = np.full(np.sum(~has_rate), marker_height)
        axes.plot(x[~has_rate], heights, "v", color="0.45", transform=transform, label="no growth rate")
        axes.set_ymargin(0.25)
        axes.legend(fontsize="small", loc="lower right")
    for index, frequency in enumerate(x):
        if has_rate[index]:
            anchor: dict[str, Any] = {"xy": (frequency, y[index])}
        else:
            anchor = {"xy": (frequency, marker_height), "xycoords": transform}
        axes.annotate(str(index + 1), xytext=(4, 3), textcoords="offset points", fontsize="small", **anchor)
    axes.set(xlabel=f"frequency (cycles per {unit})", ylabel=f"growth rate (per {unit})")
    axes.set_title("eigenvalues, with one standard error", fontsize="medium")
    axes.grid(alpha=0.3)


def _draw_residuals(axes: Axes, result: OscillationResult) -> None:
    artists.draw_mode_values(axes, result.residuals, None, "residual (0: exact, 1: no skill)")
    axes.set_ylim(0, max(1.1, 1.05 * float(result.residuals.max())))


def _select_series(result: OscillationResult, index: int) -> xr.DataArray:
    """Select the complex series of oscillation `index` in the first run. For VSA it has the space dimensions too."""
    series = result.amplitudes[index] * np.exp(1j * result.phases[index])
    return artists.select_first_variable(series, result.run_dim).drop_attrs(deep=False)


def _make_activity_panels(
    factory: PanelFactory, series: xr.DataArray, pattern: xr.DataArray, time_dim: str
) -> list[Panel]:
    """Make the panels that show where and when an oscillation is active, from its `series` at each site.

    One axis of space gives an image of the amplitude. A map gives the wave at the time of its largest energy, and the
    root mean square amplitude against time.
    """
    wave = artists.slice_plane(series * pattern, (time_dim,))
    amplitudes = abs(wave)
    units = pattern.attrs.get("units", "1")
    label = "amplitude" if units == "1" else artists.escape_text(units)
    if not is_map(wave.isel({time_dim: 0}, drop=True)):
        image_data = PanelData(values=amplitudes, title="local amplitude")
        return [factory.make_panel(image_data, x_dim=time_dim, centred=False, label=label)]
    rms_amplitudes = (amplitudes**2).mean([dim for dim in wave.dims if dim != time_dim]) ** 0.5
    snapshot = wave.isel({time_dim: int(rms_amplitudes.fillna(0).to_numpy().argmax())}).real
    snapshot_data = PanelData(values=snapshot, title=f"wave at {artists.format_time(snapshot[time_dim])}")
    curve_data = PanelData(values=rms_amplitudes, title="RMS amplitude")
    return [factory.make_panel(snapshot_data, label=label), factory.make_panel(curve_data, label=label)]


def _make_scalar_panel(
    factory: PanelFactory, result: OscillationResult, patterns: xr.DataArray, index: int, title: str
) -> Panel:
    """Make the panel of oscillation `index` of a scalar series, whose pattern is one complex number."""
    coefficient = patterns[index].item()
    data = PanelData(values=(coefficient * _select_series(result, index)).real.squeeze(drop=True), title=title)
    panel = factory.make_panel(data, label=artists.escape_text(patterns.attrs.get("units", "")))
    return attrs.evolve(panel, aspect=0.12)


def oscillations(result: OscillationResult, modes: int | Iterable[int] | None = None, *, ax: AxesSpec = None) -> Figure:
    """Draw the growth rates against the frequencies, and the amplitude, phase and series of some oscillations.

    An oscillation of VSA has no single series, so its panels show where and when it is active.

    Parameters
    ----------
    result
        The `Oscillations` from DMD or `koopman()`.
    modes
        The numbers of the modes to draw, from 1. By default they are the first three with a finite period.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    has_period = np.isfinite(result.periods.to_numpy())
    if modes is None:
        # If no mode oscillates, the first modes are drawn instead.
        modes = np.flatnonzero(has_period | ~has_period.any())[:DEFAULT_MODE_COUNT] + 1
    patterns = artists.select_first_variable(result.spatial_patterns)
    eigenvalue_panel = Panel(functools.partial(_draw_eigenvalues, result=result), 0.3, relative_width=2)
    residual_panel = Panel(functools.partial(_draw_residuals, result=result))
    rows = [[eigenvalue_panel, residual_panel]]
    factory = PanelFactory()
    for number in resolve_mode_numbers(modes, len(has_period), DEFAULT_MODE_COUNT):
        index = number - 1
        title = complex_patterns.format_mode_title(result, number, float(result.frequencies[index]))
        if patterns[0].size == 1:
            rows.append([_make_scalar_panel(factory, result, patterns, index, title)])
            continue
        series = _select_series(result, index)
        if series.ndim > 1:
            series_panels = _make_activity_panels(factory, series, patterns[index], result.time_dim)
        else:
            series_data = PanelData(values=series.real, title="amplitude · cos(phase)")
            series_panels = [factory.make_panel(series_data, label="")]
        rows.append([*complex_patterns.make_amplitude_phase_panels(factory, patterns[index], title), *series_panels])
    return draw_panels(rows, ax, 13)


def cycle(composite: Labelled, *, ax: AxesSpec = None) -> Figure:
    """Draw the phases of an oscillation in order, less their mean, on one scale of colours.

    Parameters
    ----------
    composite
        What `Oscillations.composite` returns. A complex field shows its real part.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    if "phase" not in composite.dims:
        raise ChronotopeError(
            "`composite` has no dimension `phase`, so it is not the composite of an oscillation. For a composite of "
            "high or low times, use ct.plots.composite."
        )
    with xr.set_options(keep_attrs=True):
        anomalies = (composite - composite.mean("phase")).real
    plane = artists.slice_plane(artists.select_first_variable(anomalies), ("phase",))
    if not is_map(plane.isel(phase=0, drop=True)):
        return draw_panel_grid([PanelData(values=plane, title="departure from the cycle's mean")], ax, x_dim="phase")
    panel_data = []
    for index in range(plane.sizes["phase"]):
        snapshot = anomalies.isel(phase=index)
        title = f"{float(snapshot['phase']):g}°, {int(snapshot['count']):,} samples"
        panel_data.append(PanelData.from_field(snapshot, title))
    label = f"departure of {artists.format_label(panel_data[0].values, 'the field')}"
    return draw_panel_grid(panel_data, ax, label=label, max_columns=4)


def significance(values: xr.DataArray, *, ax: AxesSpec = None) -> Figure:
    """Draw the p-values of some modes, and any eigenvalues with their errors from the finite record.

    Parameters
    ----------
    values
        What a result's `significance` returns.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """

    def draw_eigenvalues(axes: Axes) -> None:
        artists.draw_mode_values(axes, values["eigenvalue"], values["sampling_error"], "eigenvalue")
        degenerate = values[~values["distinct"].to_numpy()]
        axes.plot(
            degenerate["mode"],
            degenerate["eigenvalue"],
            "o",
            color=artists.ACCENT_COLOUR,
            markersize=4,
            zorder=3,
            label="not distinct from a neighbour",
        )
        axes.legend(fontsize="small")

    def draw_p_values(axes: Axes) -> None:
        artists.draw_mode_values(
            axes, values, None, "p-value against red noise" if "period" in values.coords else "p-value"
        )
        axes.axhline(0.05, color=artists.ACCENT_COLOUR, linestyle=":")
        axes.set(yscale="log", ylim=(min(float(values.min()), 0.05) / 2, 1.4))

    callbacks = [draw_eigenvalues, draw_p_values] if "eigenvalue" in values.coords else [draw_p_values]
    panels = [Panel(callback, 0.7) for callback in callbacks]
    return draw_panels([panels], ax, 4.3 * len(panels))
