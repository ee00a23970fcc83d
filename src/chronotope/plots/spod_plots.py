"""The figure of a spectral proper orthogonal decomposition (SPOD)."""

import functools

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from chronotope.numerics.arrays import Array
from chronotope.plots import artists, complex_patterns
from chronotope.plots.dispatch import PanelFactory
from chronotope.plots.figure_layout import AxesSpec, Figure, Panel, draw_panels
from chronotope.plots.protocols import SpectralResult

MIN_RELATIVE_ENERGY = 1e-3
"""Fraction of the main peak's energy below which the pattern of a spectral line is not drawn."""


def _select_peaks(densities: Array, lower_bounds: Array, frequencies: Array) -> Array:
    """Return the sorted indices of the maximum of the premultiplied spectrum, and of the highest other spectral line.

    A line is a local maximum of `densities` whose lower confidence bound exceeds the local median.
    """
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(densities, 3, mode="edge"), 7)
    is_line = (densities == windows.max(axis=1)) & (lower_bounds > np.median(windows, axis=1)) & (frequencies != 0)
    lines = np.flatnonzero(is_line)
    energies = densities * np.abs(frequencies)
    main_peak = energies.argmax()
    lines = lines[energies[lines] > MIN_RELATIVE_ENERGY * energies.max()]
    lines = lines[np.abs(lines - main_peak) > 1]
    highest_line = lines[np.argsort(-densities[lines], kind="stable")[:1]]
    return np.sort(np.append(highest_line, main_peak))


def _draw_spectra(axes: Axes, result: SpectralResult, peaks: Array) -> None:
    frequencies = result.eigenvalues["frequency"].to_numpy()
    unit, unit_length = complex_patterns.select_time_unit(result, frequencies[peaks])
    is_two_sided = frequencies.min() < 0
    is_drawn = (frequencies > 0) | is_two_sided
    x = frequencies[is_drawn] * unit_length
    eigenvalues = result.eigenvalues
    leading = eigenvalues[is_drawn, 0]
    axes.plot(x, result.spectrum[is_drawn] / unit_length, ":", color="black", linewidth=1, label="all modes")
    axes.plot(x, leading / unit_length, color=artists.PRIMARY_COLOUR, label="mode 1, with its 95% interval")
    lower = leading["lower"] / unit_length
    upper = leading["upper"] / unit_length
    axes.fill_between(x, lower, upper, color=artists.PRIMARY_COLOUR, alpha=0.2, linewidth=0)
    greys = matplotlib.colormaps["Greys"](np.linspace(0.7, 0.3, eigenvalues.sizes["mode"]))
    for index in range(1, eigenvalues.sizes["mode"]):
        label = "later modes" if index == 1 else None
        axes.plot(x, eigenvalues[is_drawn, index] / unit_length, color=greys[index], linewidth=0.8, label=label)
    peak_densities = eigenvalues[peaks, 0] / unit_length
    axes.plot(frequencies[peaks] * unit_length, peak_densities, "o", color=artists.ACCENT_COLOUR, markersize=5)
    axes.set(xscale="linear" if is_two_sided else "log", xlabel=f"frequency (cycles per {unit})")
    axes.set(yscale="log", ylabel="variance per unit of frequency")
    bottom = max(axes.get_ylim()[0], 1e-9 * float(leading.max()) / unit_length)
    top = 3 * float(result.spectrum.max()) / unit_length
    axes.set_ylim(bottom=bottom, top=top)
    axes.margins(x=0)
    axes.legend(fontsize="small")
    axes.grid(alpha=0.3)


def spectral_modes(result: SpectralResult, *, ax: AxesSpec = None) -> Figure:
    """Draw each mode's energy against frequency, and the first mode's amplitude and phase at its peaks.

    Parameters
    ----------
    result
        The `SpectralModes` from SPOD.
    ax
        Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default there
        is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, which `savefig` writes.
    """
    leading = result.eigenvalues[:, 0]
    peaks = _select_peaks(leading.to_numpy(), leading["lower"].to_numpy(), leading["frequency"].to_numpy())
    patterns = artists.select_first_variable(result.spatial_patterns)
    factory = PanelFactory()
    rows = [[Panel(functools.partial(_draw_spectra, result=result, peaks=peaks), 0.33)]]
    for peak in peaks:
        title = complex_patterns.format_mode_title(result, 1, float(leading["frequency"][peak]))
        rows.append(complex_patterns.make_amplitude_phase_panels(factory, patterns[peak, 0], title))
    return draw_panels(rows, ax, 10)
