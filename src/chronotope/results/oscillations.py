"""`Oscillations`, the result of DMD and of `Decomposition.koopman`."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Self

import attrs
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from chronotope import plots
from chronotope.analysis.dynamics.koopman_eigenpairs import KoopmanEigenpairs
from chronotope.analysis.dynamics.rank_one_modes import OscillationFactors, compute_oscillation_factors
from chronotope.analysis.dynamics.state_estimator import Control, StateEstimator
from chronotope.analysis.significance import red_noise
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory, running
from chronotope.data.inputs import Inputs, split_inputs
from chronotope.data.layout import Labelled
from chronotope.data.timeline import Timeline
from chronotope.models.expansion import make_selection_matrix
from chronotope.numerics.arrays import Array, Facts, computed, invert_positive
from chronotope.results.base import Result
from chronotope.results.field_modes import FieldModes
from chronotope.results.forecast import require_common_baseline, select_history_options
from chronotope.results.labeling import build_dataset, collect_arrays, label_modes, label_patterns, to_mode_table
from chronotope.results.oscillation_tracking import (
    TrackedRecord,
    convert_future_inputs,
    fit_state_estimator,
    forecast_record,
    rescale_series,
    track_record,
)
from chronotope.results.regression import ModeFields, Modes, ModeSeries
from chronotope.results.summary import Summary
from chronotope.validators import require_whole

if TYPE_CHECKING:
    from chronotope.plots.figure_layout import AxesSpec, Figure


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Oscillations(Result):
    """Patterns that each oscillate at one frequency and grow or decay at one rate, from DMD or `koopman()`.

    An oscillation's part of a real field is about `(spatial_patterns * amplitudes * exp(1j * phases)).real`, and one
    mode stands for a conjugate pair. In a complex field it is the complex product. Modes are numbered from 1.
    For VSA, each site has its own amplitudes and phases.
    """

    _format_tag: ClassVar[str] = "oscillations"

    _decomposition: FieldModes
    _eigenpairs: KoopmanEigenpairs = attrs.field(alias="shift")
    _metadata: Facts = attrs.field(factory=dict, alias="facts")
    _saved_slopes: Array | None = attrs.field(default=None, alias="slopes")
    """The `_rescaling_slopes`, which a file holds because it may lack the field."""
    _saved_estimator: StateEstimator | None = attrs.field(default=None, alias="estimator")
    """The `_estimator`, for the same reason."""
    _control: Control | None = None
    """The effect of the inputs, for DMD with control."""

    @property
    def time_dim(self) -> str:
        """The name of the time dimension."""
        return self._decomposition.time_dim

    @property
    def run_dim(self) -> str | None:
        """The name of the dimension of separate runs, if there is one."""
        return self._decomposition.run_dim

    @property
    def _timeline(self) -> Timeline:
        """The times, runs and sampling interval of the training data."""
        return self._decomposition._layout.timeline

    @property
    def time_unit(self) -> str:
        """The unit of the periods and rates: days for dates, and otherwise that of the time coordinate."""
        return self._timeline.unit

    @property
    def lag(self) -> int:
        """The number of time steps ahead at which the `residuals` are measured, which is one window."""
        return self._eigenpairs.lag

    @property
    def diagnostics(self) -> Facts:
        """A dictionary of how the data were read, and of what was chosen."""
        inputs = {} if self._control is None else {"inputs": self._control.input_count}
        return self._decomposition._layout.facts() | self._metadata | inputs

    def _label_rates(self, rates_per_step: Array, name: str) -> xr.DataArray:
        """Convert `rates_per_step` (mode,) to rates per `time_unit`, and label them."""
        rates = rates_per_step / self._timeline.cadence.step
        return label_modes(rates, name).assign_attrs(units=f"1/{self.time_unit}")

    @property
    def frequencies(self) -> xr.DataArray:
        """The frequencies in cycles per `time_unit`, shaped (mode).

        A mode that only decays has a frequency of 0, and so does one of `koopman()` whose oscillation only the window
        made. In a complex field the frequencies are signed.
        """
        angular_frequencies = self._eigenpairs.exponents.imag * self._eigenpairs.has_frequency
        if not self._decomposition._layout.is_complex:
            angular_frequencies = abs(angular_frequencies)
        return self._label_rates(angular_frequencies / (2 * np.pi), "frequencies")

    @property
    def frequency_errors(self) -> xr.DataArray:
        """The standard error of each frequency, from the finite and noisy record, in the same unit and shape.

        It is NaN for a mode whose oscillation only the window made.
        """
        errors = np.where(self._eigenpairs.has_frequency, self._eigenpairs.exponent_errors.imag, np.nan)
        return self._label_rates(errors / (2 * np.pi), "frequency_errors")

    @property
    def periods(self) -> xr.DataArray:
        """The periods in `time_unit`, shaped (mode). A mode that only decays has an infinite period."""
        with np.errstate(divide="ignore"):
            periods = 1 / abs(self.frequencies.to_numpy())
        return label_modes(periods, "periods").assign_attrs(units=self.time_unit)

    @property
    def growth_rates(self) -> xr.DataArray:
        """The exponential growth rates per `time_unit`, shaped (mode).

        A rate is negative for a mode that decays or loses its phase, and NaN where it cannot be measured.
        """
        rates = np.where(self._eigenpairs.has_rate, self._eigenpairs.exponents.real, np.nan)
        return self._label_rates(rates, "growth_rates")

    @property
    def growth_rate_errors(self) -> xr.DataArray:
        """The standard error of each growth rate, in the same unit and shape."""
        errors = np.where(self._eigenpairs.has_rate, self._eigenpairs.exponent_errors.real, np.nan)
        return self._label_rates(errors, "growth_rate_errors")

    @property
    def residuals(self) -> xr.DataArray:
        """The relative error of predicting each mode `lag` steps ahead, shaped (mode).

        Near 0, the oscillation keeps its phase. Near 1, its period is only typical.
        """
        return label_modes(self._eigenpairs.misfits, "residuals")

    @property
    def modes(self) -> xr.DataArray:
        """The complex eigenfunctions, shaped (mode, time), or `(mode, time, *space)` if they come from VSA."""
        return self._decomposition._label_functions(
            self._eigenpairs.basis, self._eigenpairs.evaluate_functions(), "modes"
        )

    @functools.cached_property
    def _factors(self) -> OscillationFactors:
        """The factorisation of each oscillation into complex series and a complex pattern."""
        decomposition = self._decomposition.compute() if self._is_per_site else self._decomposition
        with running():
            return compute_oscillation_factors(
                self._eigenpairs, decomposition._expansion, decomposition._cube, decomposition._layout.is_complex
            )

    @property
    def _is_per_site(self) -> bool:
        """Whether each site has its own series, as in VSA."""
        return self._decomposition._model.view.per_site

    def _to_positive_frequencies(self, series: Array) -> Array:
        """Return `series` (…, mode), conjugated where a complex field gives them a negative frequency."""
        return np.where(self._eigenpairs.multipliers.imag < 0, series.conj(), series)

    def _label_series(self, values: Array, name: str) -> xr.DataArray:
        """Convert `values` (track, time, mode) to a labelled array (mode, time), or for VSA `(mode, time, *space)`."""
        dims = ["mode", self.time_dim]
        if self._is_per_site:
            array = self._decomposition._layout.grids[0].label_values(values.T, dims)
            return label_modes(self._timeline.label_times(array), name)
        skipped_count = 0 if self._eigenpairs.covers_all_times else self._eigenpairs.basis.span - 1
        return label_modes(self._timeline.label_times(xr.DataArray(values[0].T, dims=dims), skipped_count), name)

    def _to_mode_series(self, values: Array) -> Modes:
        """Attach the timeline, and for VSA the grid, to `values` (track, time, mode)."""
        if self._is_per_site:
            return ModeFields.from_tracks(values, self._decomposition._layout)
        return ModeSeries(values[0], self._timeline)

    @property
    def amplitudes(self) -> xr.DataArray:
        """The amplitude of each oscillation, shaped (mode, time), with a mean square of 1.

        For VSA the shape is `(mode, time, *space)`, and the mean square is 1 at each site.
        """
        return self._label_series(np.abs(self._factors.series), "amplitudes")

    @property
    def phases(self) -> xr.DataArray:
        """The phases, shaped like `amplitudes`, in radians from −π to π. At 0 an oscillation's pattern is strongest."""
        return self._label_series(np.angle(self._factors.series), "phases").assign_attrs(units="radians")

    @property
    def spatial_patterns(self) -> Labelled:
        """The complex pattern of each oscillation, shaped `(mode, *space)`, in the input's units.

        The modulus is a site's typical amplitude, and the angle is its lead in phase.
        """
        layout = self._decomposition._layout
        patterns = self._factors.patterns
        if any(layout.rescalings):
            layout = attrs.evolve(layout, rescalings=(None,) * len(layout.variables))
            patterns = patterns * self._rescaling_slopes
        return label_patterns(layout.labelled_patterns(patterns, ["mode"]), "spatial_patterns", layout.subject)

    @functools.cached_property
    def _rescaling_slopes(self) -> Array:
        """The least-squares slopes (column,) of the original field on the rescaled field.

        They convert a pattern of the rescaled field to a pattern of the original field.
        """
        if self._saved_slopes is not None:
            return self._saved_slopes
        cube = self._decomposition._cube
        layout = self._decomposition._layout
        is_observed = True if cube.present is None else cube.present[..., None]
        original = layout.restored(cube.values, self._timeline.times, baseline=False) * is_observed / layout.site_scales
        cross_products, squares = computed(
            (original * cube.values).sum(axis=0, dtype=float), (cube.values * cube.values).sum(axis=0, dtype=float)
        )
        return np.asarray(cross_products * invert_positive(squares)).ravel()

    def mode_series(self) -> Modes:
        """Return the series that `regress` uses: each oscillation's amplitude times the cosine of its phase.

        For VSA the phase includes the site's lead, so that each site's series is the wave at that site.
        """
        if self._is_per_site:
            return self._to_mode_series(self._factors.compute_local_waves(self._decomposition._cube.weights))
        return self._to_mode_series(self._factors.series.real)

    def composite(  # type: ignore[override]
        self, data: object, mode: int, bins: int = 8, *, above: float = 0.0
    ) -> Labelled:
        """Average a field in each phase of an oscillation, which shows its life cycle.

        For VSA, each site of `data` is averaged by the `phases` of the cell that contains it, as in `regress`.

        Parameters
        ----------
        data
            Any field that shares times with the result, on any grid; or None for the one that was decomposed.
            `ct.Field(data, anomalies="seasonal")` gives the means of its anomalies.
        mode
            The oscillation's number, from 1.
        bins
            How many phases. The first is centred on 0, and they follow one another in time.
        above
            Only times with a greater amplitude count.

        Returns
        -------
        xarray.DataArray or xarray.Dataset
            The means in the field's units, shaped `(phase, *space)`. `phase` is in degrees, and the coordinate `count`
            holds the samples in each: for VSA, their mean number at a site.

        Examples
        --------
        >>> time, x = np.ogrid[:200, :5]
        >>> wave = np.cos(0.3 * time - x)
        >>> ct.decompose(wave, "dmd").composite(wave, 1).dims
        ('phase', 'space')
        """
        require_whole("bins", bins, 2)
        require_whole("mode", mode, 1)
        make_selection_matrix(mode, len(self._eigenpairs.multipliers))  # Raises an error if `mode` is out of range.
        oscillations = self._to_mode_series(self._to_positive_frequencies(self._factors.series))
        series = oscillations.values[:, mode - 1]
        if bins > series.size:
            raise ChronotopeError(f"`bins` must be at most the {series.size:,} samples of the mode, not {bins:,}.")
        require_memory(9 * bins * series.size, f"A composite with bins={bins:,}", "Use fewer bins.")
        nearest_bins = np.rint(np.angle(series) * bins / (2 * np.pi)) % bins
        bin_indices = np.where(np.abs(series) > above, nearest_bins, -1)
        with running():
            field = oscillations.align_field(self._decomposition._compact_runs().data if data is None else data)
            bin_indices[field.find_sample_indices() < 0] = -1
            is_in_bin = np.stack([bin_indices == index for index in range(bins)], axis=1)
            counts = field.count_samples(is_in_bin)
            if not counts.any():
                raise ChronotopeError(
                    f"The amplitude of mode {mode} exceeds above={above:g} at none of the times of `data`. "
                    "Use a lower `above`."
                )
            means = field.label_values(field.compute_group_means(is_in_bin), ["phase"])
        phase = ("phase", 360 * np.arange(bins) / bins, {"units": "degrees"})
        # Rounding the cumulative counts keeps their total.
        whole_counts = np.diff(np.rint(counts.cumsum()).astype(int), prepend=0)
        return means.assign_coords(phase=phase, count=("phase", whole_counts))

    def significance(
        self,
        n_surrogates: int = red_noise.DEFAULT_SURROGATE_COUNT,
        *,
        null: str = "ar1+white",
        prefilter: ArrayLike | None = None,
        seed: int = 0,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> xr.DataArray:
        """Test for a peak at each oscillation's frequency, against red noise.

        Parameters
        ----------
        n_surrogates
            How many records of noise to draw. The least possible p-value is 1/(n_surrogates + 1).
        null
            The noise in each component of the field: `"ar1+white"`, `"ar1"`, `"white"` or `"arma"`.
        prefilter
            The weights of a filter that you applied along time. The surrogates pass through it too.
        seed
            The seed that draws them.
        workers
            The number of threads. The default is every usable core.
        progress
            Whether to show progress bars. By default they show in a terminal or a notebook.

        Returns
        -------
        xarray.DataArray
            The p-values, shaped (mode), with the coordinate `period`.
        """
        self._timeline.require_even_steps("The significance test")
        cube = self._decomposition._cube
        series = np.nan_to_num(self._factors.compute_weighted_series(cube.column_weights))
        with running(workers, progress):
            test_result = red_noise.compute_red_noise_p_values(
                cube,
                series,
                null=null,
                prefilter=prefilter,
                surrogate_count=n_surrogates,
                seed=seed,
                frequencies=np.abs(self._eigenpairs.exponents.imag) / (2 * np.pi),
            )
        return label_modes(test_result.p_values, "p_value").assign_coords(period=self.periods.variable)

    def reconstruct(self, modes: int | Iterable[int] | None = None, mean: bool = False) -> Labelled:
        """Rebuild the field from some of its oscillations.

        Parameters
        ----------
        modes
            An oscillation's number, from 1, or a list of them. None takes all.
        mean
            Whether to put back the mean, and any seasonal cycle or trend that was removed.

        Returns
        -------
        xarray.DataArray or xarray.Dataset
            The field, with the input's units, dimensions and coordinates.
        """
        decomposition = self._decomposition
        eigenpairs = self._eigenpairs
        covectors = eigenpairs.compute_weighted_covectors(decomposition._layout.is_complex)
        selected_covectors = make_selection_matrix(modes, len(covectors)) @ covectors
        # The oscillations are centred on an equilibrium that can differ from the time mean, and `mean` adds that too.
        offset_covectors = selected_covectors - covectors if mean else selected_covectors
        offset = np.broadcast_to(eigenpairs.offsets, len(covectors)) @ offset_covectors

        projector = eigenpairs.vectors @ selected_covectors
        if not np.iscomplexobj(eigenpairs.basis.values):
            projector = projector.real
        values = eigenpairs.basis.values @ projector + offset
        if not decomposition._layout.is_complex:
            values = values.real.astype(decomposition._basis.values.dtype)
        basis = attrs.evolve(decomposition._basis, values=values)
        return decomposition._reconstruct_from_basis(basis, np.eye(values.shape[2]), mean)

    @functools.cached_property
    def _estimator(self) -> StateEstimator | None:
        """The map from new data to a linear system's eigenfunctions, or None if they combine the modes."""
        if self._saved_estimator or not np.iscomplexobj(self._eigenpairs.basis.values):
            return self._saved_estimator
        with running():
            return fit_state_estimator(self._decomposition, self._eigenpairs, self._control)

    def _track_record(self, data: object, future: Inputs | None = None, steps: int = 0) -> TrackedRecord:
        """Evaluate the eigenfunctions on `data`. None stands for the training data."""
        last_inputs = self._control.last_inputs if self._control else None
        training = TrackedRecord(self._decomposition, self._eigenpairs, last_inputs)
        return training if data is None else track_record(training, self._estimator, self._control, data, future, steps)

    def transform(self, new_data: object) -> xr.Dataset:
        """Find the amplitude and the phase of each oscillation in other data, without fitting again.

        For DMD and POD, a value depends only on the samples up to its time, so it is a real-time index. For a method
        with windows that holds for the newest value, and earlier ones average the windows that cover them.

        Parameters
        ----------
        new_data
            A field on the training grid, as in `Decomposition.transform`. For DMD with control, it is
            `{"state": x, "inputs": u}`.

        Returns
        -------
        xarray.Dataset
            `amplitudes` and `phases` at the new times, on the scale of the training data. They are NaN until the
            first whole window of samples.

        Examples
        --------
        >>> time, x = np.ogrid[:203, :5]
        >>> wave = np.cos(0.3 * time - x)
        >>> ct.decompose(wave[:200], "dmd").transform(wave)["phases"][0, -2:].diff("time").round(3).values
        array([0.3])
        """
        if new_data is None:
            raise ChronotopeError("`new_data` must be a field, not None. The training data give `amplitudes`.")
        with running():
            record = self._track_record(new_data)
            on_new_data = attrs.evolve(self, decomposition=record.decomposition, shift=record.eigenpairs)
            series = rescale_series(on_new_data._factors, self._factors.patterns)
        amplitudes = on_new_data._label_series(np.abs(series), "amplitudes")
        phases = on_new_data._label_series(np.angle(series), "phases").assign_attrs(units="radians")
        dataset = xr.Dataset({"amplitudes": amplitudes, "phases": phases})
        if self._is_per_site:
            return dataset
        fractions = xr.DataArray(record.decomposition._layout.observed_fractions, dims=self.time_dim)
        return dataset.assign_coords(fraction_used=on_new_data._timeline.label_times(fractions).variable)

    def forecast(self, history: object, steps: int, *, inputs: object = None) -> Labelled:
        """Predict the field by the linear model, in which each oscillation keeps its frequency and growth rate.

        It has no error estimate. `Decomposition.forecast` selects a model on held-out times, and gives one.

        Parameters
        ----------
        history
            The data up to now, as in `transform`, but always with the training baseline. None continues the training
            data.
        steps
            How many time steps to forecast.
        inputs
            For DMD with control, the future inputs, or all from the start. The input at one time drives the next.
            Without times, future ones continue those of `history`: if it has none at its last time, that is their
            first row.

        Returns
        -------
        xarray.DataArray or xarray.Dataset
            The field in the input's units, shaped `(lead, *space)`. The coordinate `anomaly` omits the baseline.

        Examples
        --------
        >>> time, x = np.ogrid[:205, :4]
        >>> wave = np.cos(0.3 * time - x)
        >>> np.allclose(ct.decompose(wave[:200], "dmd").forecast(None, steps=5), wave[200:])
        True
        """
        require_whole("steps", steps, 1)
        layout = self._decomposition._layout
        require_common_baseline(layout)
        require_memory(64 * steps * self._decomposition._cube.offsets.size, f"{steps:,} steps", "Reduce `steps`.")
        if history is not None:
            field, past_inputs = split_inputs(history)
            field = select_history_options(field, layout)
            history = field if past_inputs is None else {"state": field, "inputs": past_inputs}
        with running():
            future = convert_future_inputs(self._control, inputs)
            return forecast_record(self._track_record(history, future, steps), self._control, steps, future)

    def to_dataset(self) -> xr.Dataset:
        """Return the arrays as a Dataset. Complex ones come as real and imaginary parts, as netCDF needs."""
        arrays = [self.frequencies, self.frequency_errors, self.periods, self.growth_rates, self.growth_rate_errors]
        arrays += [self.residuals, self.amplitudes, self.phases]
        # All the arrays share one time axis, which starts before the first window ends.
        functions = np.where(self._eigenpairs.basis.usable[..., None], self._eigenpairs.evaluate_functions(), np.nan)
        arrays += collect_arrays(modes=self._label_series(functions, "modes"), spatial_patterns=self.spatial_patterns)
        return build_dataset(arrays, self.diagnostics | {"lag": self.lag}, self._record.method)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the amplitudes and the phases as a table, with a row for each time, or for VSA each time and site."""
        table = pd.concat([to_mode_table(self.amplitudes, "amplitude"), to_mode_table(self.phases, "phase")], axis=1)
        return table.dropna(how="all") if self._is_per_site else table

    def saved_dataset(self) -> xr.Dataset:
        return attrs.evolve(self, decomposition=self._decomposition._compact_runs()).to_dataset()

    def without_dataset(self) -> Self:
        slopes = self._rescaling_slopes if any(self._decomposition._layout.rescalings) else None
        return attrs.evolve(self, slopes=slopes, estimator=self._estimator)

    def _compute_relative_amplitudes(self) -> Array:
        """Return the root mean square of each oscillation's part of the field, over that of the field."""
        cube = self._decomposition._cube
        is_rotating = (self._eigenpairs.multipliers.imag != 0) | self._decomposition._layout.is_complex
        mean_squares = np.abs(self._factors.patterns / np.sqrt(cube.variance)) ** 2 @ cube.column_weights
        return np.asarray(np.sqrt(mean_squares / np.where(is_rotating, 2, 1)))

    def summary(self) -> Summary:
        periods = self.periods.to_numpy()
        finite_periods = periods[np.isfinite(periods)]
        reference_period = finite_periods[0] if len(finite_periods) else self._timeline.cadence.step
        unit, unit_length = self._timeline.select_display_unit(reference_period)
        columns = {
            "mode": self.periods["mode"],
            "period": [self._timeline.format_duration(period) for period in periods],
            "frequency": self.frequencies * unit_length,
            "its error": self.frequency_errors * unit_length,
            "growth rate": self.growth_rates * unit_length,
            "growth error": self.growth_rate_errors * unit_length,
            "relative amplitude": self._compute_relative_amplitudes(),
            "residual": self.residuals,
        }
        method = self._record.method.upper()
        title = "DMD" if method == "DMD" else f"Oscillations in {len(self._decomposition._eigenvalues)} {method} modes"
        notes = self.diagnostics | {"unit_of_rates": f"1/{unit}", "residual_lag": self.lag}
        notes |= self._decomposition._describe_saved_data()
        return Summary.of(title, notes, columns)

    def plot(self, modes: int | Iterable[int] | None = None, *, ax: AxesSpec = None) -> Figure:
        """Draw the growth rates against the frequencies, and where and when some oscillations are active.

        Parameters
        ----------
        modes
            The numbers of the modes to draw, from 1. By default they are the first three that oscillate.
        ax
            Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default
            there is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which `savefig` writes.
        """
        return plots.oscillations(self, modes, ax=ax)
