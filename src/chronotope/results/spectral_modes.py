"""`SpectralModes`, the result of spectral proper orthogonal decomposition (SPOD)."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Self

import attrs
import numpy as np
import pandas as pd
import scipy.special
import xarray as xr

from chronotope import plots
from chronotope.analysis.timeseries.band_pass import project_spectra, reconstruct_band
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import each, running
from chronotope.data.cube import Cube
from chronotope.data.layout import Labelled, Layout, drop_units
from chronotope.data.timeline import Timeline
from chronotope.interfaces.decomposer import Stages
from chronotope.models.expansion import make_selection_matrix
from chronotope.models.normalization import find_peak_rows
from chronotope.numerics import complex_packing
from chronotope.numerics.arrays import Array, Facts
from chronotope.numerics.welch import Welch
from chronotope.results.base import Result
from chronotope.results.labeling import build_dataset, collect_arrays, to_mode_table
from chronotope.results.summary import Summary

if TYPE_CHECKING:
    from chronotope.plots.figure_layout import AxesSpec, Figure

CONFIDENCE_LEVEL = 0.95
"""The coverage of the chi-squared confidence interval of an eigenvalue."""
RANK_TOLERANCES = {4: 1e-6, 8: 1e-14}
"""The fraction of a frequency's first eigenvalue below which a mode is round-off, keyed by the item size in bytes."""
MAX_SUMMARY_FREQUENCIES = 12
"""The maximum number of frequencies in the printed table."""


@attrs.frozen(kw_only=True, eq=False, repr=False)
class SpectralModes(Result):
    """The result of SPOD: at each frequency, the orthogonal patterns that hold the most variance.

    Modes count from 1. Choose a frequency as in `result.spatial_patterns.sel(frequency=0.1, method="nearest")`.
    """

    _format_tag: ClassVar[str] = "spectral-modes"

    _layout: Layout
    _cube: Cube
    _frequencies_per_step: Array = attrs.field(alias="cycles")
    """The frequencies in cycles per time step, shaped (frequency,)."""
    _densities: Array
    """All eigenvalues of the spectral density, in variance per (cycle per time step), shaped (frequency, mode)."""
    _degrees_of_freedom: Array = attrs.field(alias="freedom")
    """The degrees of freedom of the eigenvalues at each frequency, shaped (frequency,)."""
    _patterns: Array
    """The leading eigenvectors, shaped (frequency, mode, cell · channel), each with a weighted mean square of 1."""
    _metadata: Facts = attrs.field(alias="facts")
    _saved_coefficients: Array | None = attrs.field(default=None, alias="coefficients")
    """The `_coefficients`, which a file holds because it may lack the field."""

    @property
    def _timeline(self) -> Timeline:
        """The times, runs and sampling interval of the training data."""
        return self._layout.timeline

    @functools.cached_property
    def _coefficients(self) -> Array:
        """The projections of the field's Fourier components on the patterns, shaped (run, component, mode)."""
        if self._saved_coefficients is not None:
            return self._saved_coefficients
        with running():
            return project_spectra(self._cube, self._layout, self._frequencies_per_step, self._patterns)

    def without_dataset(self) -> Self:
        return attrs.evolve(self, coefficients=self._coefficients)

    @property
    def _mode_count(self) -> int:
        """The number of modes at each frequency whose patterns are kept."""
        return int(self._patterns.shape[1])

    @property
    def time_unit(self) -> str:
        """The unit of the periods: days for dates, and otherwise that of the time coordinate."""
        return self._timeline.unit

    @property
    def diagnostics(self) -> Facts:
        """A dictionary of how the data were read, and of the length and the number of the blocks."""
        return self._layout.facts() | self._metadata

    @property
    def frequencies(self) -> xr.DataArray:
        """The frequencies in cycles per `time_unit`, with the coordinate `period`. Complex data give signed ones."""
        values = self._frequencies_per_step / self._timeline.cadence.step
        frequency = xr.Variable("frequency", values, {"units": f"1/{self.time_unit}"})
        with np.errstate(divide="ignore"):
            period = xr.Variable("frequency", 1 / np.abs(values), {"units": self.time_unit})
        return xr.DataArray(frequency, {"frequency": frequency, "period": period}, name="frequencies")

    @property
    def _coords(self) -> dict[str, xr.Variable]:
        """The coordinates `frequency`, `period` and `mode`."""
        coords = {str(name): coordinate.variable for name, coordinate in self.frequencies.coords.items()}
        coords["mode"] = xr.Variable("mode", np.arange(1, self._mode_count + 1))
        return coords

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The variance per unit of frequency in each mode, shaped (frequency, mode).

        The coordinates `lower` and `upper` bound its 95% chi-squared interval, which holds for an eigenvalue that is
        well separated from the next.
        """
        values = self._densities[:, : self._mode_count] * self._timeline.cadence.step
        degrees_of_freedom = self._degrees_of_freedom[:, None]
        tail_probability = (1 - CONFIDENCE_LEVEL) / 2
        lower = values * degrees_of_freedom / scipy.special.chdtri(degrees_of_freedom, tail_probability)
        upper = values * degrees_of_freedom / scipy.special.chdtri(degrees_of_freedom, 1 - tail_probability)
        dims = ("frequency", "mode")
        coords = {**self._coords, "lower": (dims, lower), "upper": (dims, upper)}
        return xr.DataArray(values, coords, dims, "eigenvalues")

    @property
    def spectrum(self) -> xr.DataArray:
        """The weighted mean of the sites' spectral densities, shaped (frequency): the sum of all the eigenvalues."""
        values = self._densities.sum(axis=1) * self._timeline.cadence.step
        return xr.DataArray(values, self.frequencies.coords, name="spectrum")

    @property
    def explained_variance(self) -> xr.DataArray:
        """The fraction of the total variance in each mode at each frequency, shaped (frequency, mode)."""
        fractions = self._densities[:, : self._mode_count] / self._densities.sum()
        return xr.DataArray(fractions, self._coords, ("frequency", "mode"), "explained_variance")

    @property
    def spatial_patterns(self) -> Labelled:
        """The complex patterns, shaped `(frequency, mode, *space)`, each with a weighted mean square of 1.

        The wave at frequency f is the real part of the pattern times exp(2πi f t).
        """
        layout = self._layout
        patterns = self._patterns.view()
        patterns.flags.writeable = False
        if layout.is_complex:
            patterns = complex_packing.to_site_pairs(patterns, layout.channels)
        labelled = layout.labelled_patterns(patterns, ["frequency", "mode"]).assign_coords(self._coords)
        labelled = drop_units(labelled)
        if isinstance(labelled, xr.DataArray):
            return labelled.rename("spatial_patterns").assign_attrs(long_name="pattern", units="1")
        return labelled

    @property
    def weights(self) -> Labelled:
        """The sites' weights, which sum to 1."""
        return self._layout.labelled_weights(self._cube.weights)

    def reconstruct(
        self,
        modes: int | Iterable[int] | None = None,
        mean: bool = False,
        *,
        frequencies: tuple[float, float] | None = None,
        periods: tuple[float, float] | None = None,
    ) -> Labelled:
        """Rebuild the field from some modes, within a band of frequencies.

        Parameters
        ----------
        modes
            Their numbers, from 1. None takes all that were found.
        mean
            Whether to put back the mean, and any seasonal cycle or trend.
        frequencies
            The two ends of the band, in cycles per `time_unit`. Without a band, every frequency counts.
        periods
            The two ends of the band as periods in `time_unit`, in place of `frequencies`. In a complex field it takes
            both directions.

        Returns
        -------
        xarray.DataArray or xarray.Dataset
            The field, with the input's units, dimensions and coordinates. A narrow band fades near the ends of a run.

        Examples
        --------
        >>> time, x = np.ogrid[:400, :6]
        >>> result = ct.decompose(np.cos(time / 2 - x) + np.cos(time / 9 + x), "spod")
        >>> result.reconstruct(1, periods=(8, 20)).shape
        (400, 6)
        """
        is_selected = make_selection_matrix(modes, self._mode_count).diagonal() > 0
        low, high = self._parse_band(frequencies, periods)

        def is_in_band(frequencies_per_step: Array) -> Array:
            if periods is not None:
                frequencies_per_step = np.abs(frequencies_per_step)
            return np.asarray((frequencies_per_step >= low) & (frequencies_per_step <= high))

        with running():
            values = reconstruct_band(
                self._cube,
                self._layout,
                self._frequencies_per_step,
                self._patterns[:, is_selected],
                self._coefficients[..., is_selected],
                is_in_band,
            )
        return self._layout.field(values, baseline=mean)

    def _parse_band(
        self, frequencies: tuple[float, float] | None, periods: tuple[float, float] | None
    ) -> tuple[float, float]:
        """Convert the band `frequencies` or `periods` to its lower and upper edge, in cycles per time step."""
        if frequencies is None and periods is None:
            return -np.inf, np.inf
        edges = np.asarray(periods if frequencies is None else frequencies)
        is_numeric_pair = edges.shape == (2,) and edges.dtype.kind in "iuf"
        has_both = frequencies is not None and periods is not None
        if has_both or not is_numeric_pair or (periods is not None and edges.min() < 0):
            raise ChronotopeError(
                "Give a band as either `frequencies` or `periods`: a pair of numbers, of which only frequencies may be "
                f"negative. Got frequencies={frequencies!r} and periods={periods!r}."
            )
        step = self._timeline.cadence.step
        with np.errstate(divide="ignore"):
            low, high = np.sort(step / edges if frequencies is None else step * edges)
        nyquist_frequency = 0.5
        overlaps_spectrum = low <= nyquist_frequency and high >= self._frequencies_per_step[0]
        min_width = 0.5 / len(self._cube.values)
        if not (low < high and overlaps_spectrum and high - low > min_width):
            raise ChronotopeError(
                f"The band {tuple(edges.tolist())} contains no frequency of this record, whose periods range from "
                f"{2 * step:g} to {step * max(self._timeline.lengths):g} {self.time_unit}."
            )
        return low, high

    def to_dataset(self) -> xr.Dataset:
        arrays = [self.eigenvalues, self.spectrum, self.explained_variance]
        arrays += collect_arrays(spatial_patterns=self.spatial_patterns, weights=self.weights)
        return build_dataset(arrays, self.diagnostics, self._record.method)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the eigenvalues as a table, with a row for each frequency."""
        return to_mode_table(self.eigenvalues, "mode")

    def summary(self) -> Summary:
        """Return the `Summary` that is printed, which lists the frequencies with the largest first eigenvalues."""
        ranking = np.argsort(-self._densities[:, 0], kind="stable")
        indices = np.sort(ranking[:MAX_SUMMARY_FREQUENCIES])
        leading = self.eigenvalues[indices, 0]
        columns = {
            "frequency": leading["frequency"],
            "period": [self._timeline.format_duration(period) for period in leading["period"].to_numpy()],
            "first eigenvalue": leading,
            "lower": leading["lower"],
            "upper": leading["upper"],
            "its share there": leading / self.spectrum[indices].clip(1e-300),
        }
        title = f"SPOD: {self._mode_count} modes at each of {len(self._frequencies_per_step):,} frequencies"
        return Summary.of(title, self.diagnostics | {"time_unit": self.time_unit}, columns)

    def plot(self, *, ax: AxesSpec = None) -> Figure:
        """Draw each mode's energy against frequency, and the first mode's pattern at its peaks.

        Parameters
        ----------
        ax
            Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default
            there is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which `savefig` writes.
        """
        return plots.spectral_modes(self, ax=ax)


def spectral_result(
    cube: Cube, layout: Layout, welch: Welch, energies: Array, patterns: Array, stages: Stages
) -> SpectralModes:
    """Build the result of SPOD from the eigenpairs of the cross-spectral density at each frequency.

    Parameters
    ----------
    cube
        The values of the field.
    layout
        The coordinates and the preprocessing of the field.
    welch
        The blocks, the taper and the frequencies of the Welch estimate.
    energies
        All eigenvalues of the two-sided density, shaped (frequency, mode).
    patterns
        The leading eigenvectors, shaped (frequency, mode, column). The weighted mean square of each equals its
        eigenvalue. They are normalised in place.
    stages
        The components and the seed of the run, which the result records.

    Returns
    -------
    SpectralModes
        The labelled eigenvalues and patterns.
    """
    mode_count = patterns.shape[1]

    def normalise_patterns(frequency_index: int) -> None:
        """Scale each pattern to a mean square of 1 and a real, positive peak. Set a round-off pattern to zero."""
        vectors = patterns[frequency_index]
        eigenvalues = energies[frequency_index, :mode_count]
        peaks = vectors[np.arange(mode_count), find_peak_rows(vectors.T)]
        is_resolved = eigenvalues > RANK_TOLERANCES[cube.values.itemsize] * eigenvalues[0]
        norms = np.sqrt(np.where(is_resolved, eigenvalues, 1))
        factors = np.exp(-1j * np.angle(peaks)) * is_resolved / norms
        vectors *= factors[:, None]

    each(normalise_patterns, range(len(patterns)))
    # A complex Fourier coefficient has two degrees of freedom, and a real one has one.
    has_complex_coefficients = (welch.sides == 2) | layout.is_complex
    metadata = {"block": len(welch.window), "blocks": len(welch.starts), "independent_blocks": welch.independent_blocks}
    return SpectralModes(
        record=stages.record(),
        layout=layout,
        cube=cube,
        cycles=welch.frequencies,
        densities=energies * welch.sides[:, None],
        freedom=welch.independent_blocks * np.where(has_complex_coefficients, 2, 1),
        patterns=patterns,
        facts=metadata,
    )
