"""The invertible target transform of a forecast: baseline removal and RMS scaling of the field in its input units.

The transform is independent of any nonlinear rescaling under which the modes were computed.
"""

import functools
from collections.abc import Callable

import attrs
import numpy as np
import xarray as xr

from chronotope.analysis.forecasting import bounds, seasonal_baseline
from chronotope.data.cube import Cube
from chronotope.data.geometry.lattice import Lattice
from chronotope.data.layout import Layout
from chronotope.data.time import time_axis
from chronotope.data.time.sampling_interval import Cadence
from chronotope.interfaces.forecast_data import Modes, Past, guessed_at_gaps
from chronotope.numerics.arrays import Array
from chronotope.numerics.autocorrelation import estimate_autocorrelation, sum_lagged_products

DAYS_PER_YEAR = {
    "360_day": 360.0,
    "noleap": 365.0,
    "365_day": 365.0,
    "all_leap": 366.0,
    "366_day": 366.0,
    "julian": 365.25,
}
GREGORIAN_DAYS_PER_YEAR = 365.2425


def compute_time_steps(times: Array, cadence: Cadence) -> tuple[Array, dict[str, float]]:
    """Return `times` in steps of `cadence`, and the period in steps of each calendar cycle of more than two steps."""
    if not time_axis.is_date_array(times):
        return time_axis.to_numeric_times(times) / cadence.step, {}
    if cadence.months:
        dates = xr.DataArray(times).dt
        time_steps = (12 * dates.year + dates.month - 1).to_numpy() / cadence.months
        periods = {"year": 12 / cadence.months}
    else:
        days_per_step = 7 / 5 if cadence.business else cadence.step
        days_per_year = DAYS_PER_YEAR.get(getattr(times[0], "calendar", ""), GREGORIAN_DAYS_PER_YEAR)
        time_steps = time_axis.to_numeric_times(times) / days_per_step
        periods = {"year": days_per_year / days_per_step}
        if not cadence.business:
            periods |= {"week": 7 / days_per_step, "day": 1 / days_per_step}
    return time_steps, {name: period for name, period in periods.items() if period > 2}


def _compute_trend_increment(layout: Layout) -> float:
    """Return the increment per time step of the trend regressor of the baseline, or 0 if it has no trend."""
    if not layout.baseline.trend:
        return 0.0
    timeline = layout.timeline
    trend = layout.baseline.build_design_matrix(timeline.times)[:, -1]
    time_steps, _ = compute_time_steps(timeline.times, timeline.cadence)
    return float(np.ptp(trend) / np.ptp(time_steps))


@attrs.frozen(kw_only=True, eq=False)
class TargetTransform:
    """Converts cubes to the records that forecasters read, and forecasts back to the field.

    Inverting a nonlinear rescaling of a forecast would give the median, which for precipitation is far below the mean.
    The target is therefore the input field minus its baseline, divided by separate linear scales.
    """

    layout: Layout
    """The layout of the training data, without rescalings, and with the scales and any deviations of the target."""
    lag1_autocorrelation: Array
    """(site, channel), clipped to [0, 1]."""
    training_range: Array
    """(2, site, channel): the lowest and the highest training value, in the input units."""
    refit_period: float | None = None
    """The period in steps of the baseline's seasonal terms, which are refitted jointly with a drift, or None."""
    baseline_correction: Array | None = None
    """(term, site · channel): what that refit added to the coefficients of the baseline, in the units of the target."""

    @classmethod
    def from_cube(cls, cube: Cube, layout: Layout) -> "TargetTransform":
        """Fit the transform to an in-memory training `cube` and its `layout`."""
        values = layout.restored(cube.with_gaps().astype(float), layout.timeline.times, True)
        target_layout = attrs.evolve(
            layout,
            nonnegative=bounds.find_nonnegative_variables(values, layout),
            rescalings=(None,) * len(layout.variables),
            baseline=layout.plain_baseline or layout.baseline,
            plain_baseline=None,
            deviations=None,
        )
        anomalies = np.nan_to_num(layout.restored(cube.with_gaps().astype(float), layout.timeline.times, False))
        sums_of_squares = sum_lagged_products(anomalies, 0)
        lag1_autocorrelation = estimate_autocorrelation(anomalies, 1, cube.follows[1:]).clip(0, 1)

        if any(layout.rescalings) or layout.deviations is not None:
            variable_squares = [
                np.average(sums_of_squares[sites, channel], weights=cube.weights[sites])
                for _, sites, channel in target_layout.parts
            ]
            scales = np.sqrt(np.array(variable_squares) / len(anomalies))
        else:
            scales = layout.scales * cube.variance**0.5
        target_layout = attrs.evolve(target_layout, scales=scales)

        if layout.deviations is not None:
            counts = len(anomalies) if cube.present is None else cube.present.sum(axis=0).clip(1)[:, None]
            deviations = np.sqrt(sums_of_squares / counts) / target_layout.site_scales
            has_variance = cube.moving[:, None] & (deviations > 0)
            target_layout = attrs.evolve(target_layout, deviations=np.where(has_variance, deviations, 1))
        training_range = bounds.compute_training_range(values)
        return cls(layout=target_layout, lag1_autocorrelation=lag1_autocorrelation, training_range=training_range)

    def correct_for_drift(self, build_training_record: Callable[["TargetTransform"], Past]) -> "TargetTransform":
        """Return this transform with the bias of any drift in the training record removed from its seasonal terms."""
        baseline = self.layout.baseline
        timeline = self.layout.timeline
        if baseline.cycle:
            period: float | None = baseline.cycle[0]
        else:
            period = compute_time_steps(timeline.times, timeline.cadence)[1].get("year")
        if not (baseline.seasons and period):
            return self
        past = build_training_record(self)
        correction = seasonal_baseline.compute_baseline_correction(
            past, baseline.build_design_matrix(timeline.times), period
        )
        column_scales = np.broadcast_to(self.scales, self._snapshot_shape).ravel()
        coefficients = baseline.coefficients + correction * column_scales
        layout = attrs.evolve(self.layout, baseline=attrs.evolve(baseline, coefficients=coefficients))
        return attrs.evolve(self, layout=layout, refit_period=period, baseline_correction=correction)

    @property
    def _snapshot_shape(self) -> tuple[int, ...]:
        return self.lag1_autocorrelation.shape

    @property
    def scales(self) -> Array:
        """The factors that convert target values to anomalies. They broadcast against (site, channel)."""
        return self.layout.site_scales

    @functools.cached_property
    def means(self) -> Array:
        """See `Past.means`."""
        baseline = self.layout.baseline
        means = baseline.build_design_matrix(self.layout.timeline.times).mean(axis=0) @ baseline.coefficients
        return np.asarray(means.reshape(self._snapshot_shape) / self.scales)

    @functools.cached_property
    def slopes(self) -> Array:
        """See `Past.slopes`."""
        slopes = self.layout.baseline.coefficients[-1] * _compute_trend_increment(self.layout)
        return np.asarray(slopes.reshape(self._snapshot_shape) / self.scales)

    @functools.cached_property
    def _lattice(self) -> Lattice | None:
        return self.layout.lattice

    @property
    def has_varying_baseline(self) -> bool:
        """Whether the baseline has terms other than the site means."""
        return len(self.layout.baseline.coefficients) > 1

    def compute_future_times(self, start: Array, leads: Array, layout: Layout) -> Array:
        """Return the times `leads` steps after the single time in `start`, for a history with this `layout`."""
        return layout.timeline.cadence.advance_time(start, leads, layout.timeline.times, self.layout.timeline.times)

    def _evaluate_baseline(self, times: Array, layout: Layout, time_indices: Array) -> Array:
        """Implement `Past.baseline` for a record at `times`."""
        baseline = self.layout.baseline
        future_leads = np.arange(1, time_indices.max() + 2 - len(times))
        time_segments = [times]
        if len(future_leads):
            time_segments.append(self.compute_future_times(times[-1:], future_leads, layout))
        values = (
            np.vstack([baseline.build_design_matrix(segment) for segment in time_segments])[time_indices]
            @ baseline.coefficients
        )
        return np.asarray(values.reshape(*time_indices.shape, *self._snapshot_shape) / self.scales - self.means)

    def build_record(
        self, cube: Cube, times: Array, layout: Layout, get_modes: Callable[[], Modes], modes_span: int
    ) -> Past:
        """Transform an in-memory `cube`, which has these `times` and this `layout`."""
        values = layout.restored(cube.values.astype(float), times, False) / self.scales
        if self.baseline_correction is not None:
            values -= (self.layout.baseline.build_design_matrix(times) @ self.baseline_correction).reshape(values.shape)
        if cube.present is not None:
            values = guessed_at_gaps(values, cube.present, cube.follows, self.lag1_autocorrelation)
        time_steps, periods = compute_time_steps(times, layout.timeline.cadence)
        return Past(
            values=values,
            present=np.broadcast_to(True, values.shape[:2]) if cube.present is None else cube.present,
            follows=cube.follows,
            weights=cube.weights,
            means=self.means,
            baseline=functools.partial(self._evaluate_baseline, times, layout) if self.has_varying_baseline else None,
            sizes=1.0 if self.layout.deviations is None else self.layout.deviations,
            clock=time_steps,
            is_placed=layout.is_placed,
            slopes=self.slopes,
            cycles=periods if layout.is_placed else {},
            lattice=self._lattice,
            modes=get_modes,
            modes_span=modes_span,
        )

    def to_input_units(self, values: Array, times: Array) -> Array:
        """Convert `values` (time, site, channel) at `times` to the input units. Nonnegative variables are clipped."""
        return self.layout.restored(values, times, True, floored=True)

    def compute_lower_bounds(self, times: Array) -> Array | None:
        """Return the lower bounds (time, site, channel) of the target, or None if no variable is nonnegative."""
        if not any(self.layout.nonnegative):
            return None
        baseline_values = self.layout.restored(np.zeros((len(times), *self._snapshot_shape)), times, True)
        return np.asarray((self.layout.floors() - baseline_values) / self.scales)
