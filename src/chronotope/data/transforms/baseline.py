"""`Baseline`: the least-squares fit of each site's mean, seasonal cycle and linear trend."""

from collections.abc import Sequence

import attrs
import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.time import time_axis
from chronotope.data.transforms.ppca import compute_outer_products
from chronotope.numerics.arrays import Array, multiply_factors, sum_over_time
from chronotope.numerics.seasonal_fit import build_harmonic_terms, invert_normal_matrix

HARMONIC_COUNT = 4
"""The number of harmonics in a seasonal cycle that is sampled more often than monthly."""
MIN_BASE_PERIOD_COVERAGE = 0.8
"""The fraction of a base period that the record must cover. Omitting two years of thirty hardly changes a climate."""
MAX_INDICATOR_PERIOD = 24
"""A cycle of up to this many steps, such as months or hours, has a mean for each step. A longer one has harmonics."""


def _build_indicator_columns(positions: Array, period: int) -> list[Array]:
    return [positions == position for position in range(1, period)]


def _build_harmonic_columns(phases: Array) -> list[Array]:
    """Return the cosine and the sine of each harmonic, for `phases` in cycles."""
    return list(build_harmonic_terms(phases, np.arange(1, HARMONIC_COUNT + 1)).T)


def compute_base_period_mask(times: Array, period: Sequence[object]) -> Array:
    """Return whether each of `times` is in `period`, both ends included.

    For dates, the ends may be years, or text such as `"1981-03"`.
    """
    has_dates = time_axis.is_date_array(times)
    order = np.argsort(times, kind="stable")
    try:
        first, last = (str(end).zfill(4) if has_dates and isinstance(end, int | np.integer) else end for end in period)
        if first is None or last is None:
            raise TypeError
        indices = xr.DataArray(order, {"time": times[order]}, "time").sel(time=slice(first, last)).to_numpy()
    except (ValueError, TypeError, KeyError) as error:
        raise ChronotopeError(
            f"`base_period` must be a first and a last time, such as (1981, 2010), not {period!r}."
        ) from error

    def to_number(time: object) -> float:
        # Dates are compared by year, since `period` need not be more precise.
        return float(str(time)[:4] if has_dates else time_axis.to_numeric_times(np.array([time]))[0])

    start = to_number(first)
    end = to_number(last)
    inclusive_year = 1 if has_dates else 0
    overlap = min(end, to_number(times.max())) - max(start, to_number(times.min())) + inclusive_year
    if not len(indices) or overlap < MIN_BASE_PERIOD_COVERAGE * (end - start + inclusive_year):
        raise ChronotopeError(
            f"Much of the base period {tuple(period)} lies outside the record, which runs from "
            f"{time_axis.format_time_span(times)}. Choose one within it."
        )
    return np.isin(np.arange(len(times)), indices)


def supports_seasons(times: Array, step: float) -> bool:
    """Return whether `times`, a `step` apart, are dates that span about two years or more."""
    return time_axis.is_date_array(times) and bool(np.ptp(time_axis.to_numeric_times(times)) + step >= 700)


def _invert_smoothly(normal_matrices: Array, design: Array) -> Array:
    """Return generalised inverses of `normal_matrices` (column, term, term) that give the smoothest fits in time.

    A season that a column never observes is then interpolated between its neighbours in `design` (time, term).
    """
    inverses = invert_normal_matrix(normal_matrices)
    identity = np.eye(design.shape[1])
    null_spaces = identity - inverses @ normal_matrices
    is_singular = np.trace(null_spaces, axis1=1, axis2=2) > 0.5
    null_spaces = null_spaces[is_singular]
    steps = np.diff(design, axis=0)
    roughness = steps.T @ steps
    corrections = (
        invert_normal_matrix(null_spaces @ roughness @ null_spaces + 1e-9 * identity) @ null_spaces @ roughness
    )
    inverses[is_singular] = (identity - null_spaces @ corrections) @ inverses[is_singular]
    return inverses


@attrs.frozen(kw_only=True, eq=False)
class Baseline:
    """An ordinary least-squares fit in time at each site: a constant, then any seasonal terms, then any trend."""

    seasons: str | None
    """The form of the seasonal terms: `"months"`, `"harmonics"`, `"cycle"` or None."""
    cycle: tuple[int, float, float] | None = None
    """For a cycle in steps: the number of steps, the step size, and a time at which a cycle starts."""
    trend: tuple[float, float] | None
    """The time at which the trend term is zero, and the interval over which it increases by 1."""
    coefficients: Array = attrs.field(factory=lambda: np.empty(0))
    """The fitted coefficients, shaped (term, site · channel)."""
    departure: Array | None = None
    """The record's mean anomaly from any base period, shaped (site · channel). The constant term includes it."""

    @classmethod
    def from_times(
        cls, times: Array, step: float, seasonal: bool, detrend: bool, cycle: int | None = None
    ) -> "Baseline":
        """Make an unfitted baseline for `times`. Raise if they are too short for the seasonal terms."""
        numeric_times = time_axis.to_numeric_times(times)
        duration = np.ptp(numeric_times)
        trend = (float(numeric_times.mean()), float(duration) or 1.0) if detrend else None
        if cycle:
            if duration < (2 * cycle - 1.5) * step:
                raise ChronotopeError(f"cycle={cycle} needs two whole cycles of data, which are {2 * cycle} samples.")
            return cls(seasons="cycle", cycle=(cycle, step, float(numeric_times[0])), trend=trend)
        if not seasonal:
            return cls(seasons=None, trend=trend)
        if not time_axis.is_date_array(times):
            raise ChronotopeError(
                f'anomalies="seasonal" needs dates, but the times are of type {times.dtype}. Or give the steps in a '
                "year, as in cycle=12."
            )
        if not supports_seasons(times, step):
            raise ChronotopeError(
                f'anomalies="seasonal" needs two years of data, not {duration + step:.0f} days. Use "mean".'
            )
        return cls(seasons="months" if step > 27 else "harmonics", trend=trend)

    def build_design_matrix(self, times: Array) -> Array:
        """Build the design matrix at `times`, shaped (time, term)."""
        columns = [np.ones(len(times))]
        if self.cycle:
            period, step, origin = self.cycle
            positions = np.rint((time_axis.to_numeric_times(times) - origin) / step) % period
            if period <= MAX_INDICATOR_PERIOD:
                columns += _build_indicator_columns(positions, period)
            else:
                columns += _build_harmonic_columns(positions / period)
        elif self.seasons == "months":
            columns += _build_indicator_columns(xr.DataArray(times).dt.month.to_numpy() - 1, 12)
        elif self.seasons:
            dates = xr.DataArray(times).dt
            days_into_year = (dates.dayofyear - 1 + dates.hour / 24).to_numpy()
            columns += _build_harmonic_columns(days_into_year / dates.days_in_year.to_numpy())
        if self.trend:
            origin, time_scale = self.trend
            columns.append((time_axis.to_numeric_times(times) - origin) / time_scale)
        return np.column_stack(columns)

    def find_underdetermined_columns(self, times: Array, values: Array, columns: Array, base_mask: Array) -> Array:
        """Find the `columns` of `values` (time, column) whose design has a lower rank in `base_mask` than overall.

        Such a column has no data in the base period, or none in a season that its record has.
        """
        if not len(columns):
            return columns
        design = self.build_design_matrix(times)
        term_count = design.shape[1]
        term_products = compute_outer_products(design).reshape(len(design), -1)

        def sum_normal_matrices(rows: slice) -> tuple[Array, Array]:
            is_observed = np.isfinite(values[rows][:, columns])
            return (term_products[rows].T * base_mask[rows]) @ is_observed, term_products[rows].T @ is_observed

        base_ranks, full_ranks = (
            np.linalg.matrix_rank(matrices.T.reshape(-1, term_count, term_count), rtol=1e-10, hermitian=True)
            for matrices in sum_over_time(sum_normal_matrices, values)
        )
        return np.asarray(columns[base_ranks < full_ranks])

    def fit_coefficients(
        self, times: Array, values: Array, columns: Array, means: Array, has_gaps: Array, base_mask: Array | None = None
    ) -> "Baseline":
        """Fit the `columns` of `values` (time, column), ignoring gaps and any times outside `base_mask`.

        `means` and `has_gaps` have one entry for each of `columns`.
        """
        full_design = self.build_design_matrix(times)
        design = full_design if base_mask is None else full_design * base_mask[:, None]
        term_count = design.shape[1]
        if base_mask is not None and np.linalg.matrix_rank(design) < np.linalg.matrix_rank(full_design):
            raise ChronotopeError("The base period does not cover the whole seasonal cycle. Choose a longer one.")
        coefficients = np.zeros((term_count, len(columns)))
        departure = None
        if term_count > 1 or base_mask is not None:
            term_products = compute_outer_products(design).reshape(len(design), -1)

            def sum_normal_equations(rows: slice) -> tuple[Array, Array, Array]:
                block = values[rows][:, columns] - means
                is_observed = np.isfinite(block[:, has_gaps]).astype(float)
                return (
                    design[rows].T @ np.nan_to_num(block),
                    term_products[rows].T @ is_observed,
                    full_design[rows].T @ is_observed,
                )

            right_sides, normal_matrices, term_sums = sum_over_time(sum_normal_equations, values)
            # Columns without gaps share one normal matrix, and each column with gaps has a separate one.
            coefficients = invert_normal_matrix(design.T @ design) @ right_sides
            inverses = _invert_smoothly(normal_matrices.T.reshape(-1, term_count, term_count), full_design)
            coefficients[:, has_gaps] = np.einsum("sij,js->is", inverses, right_sides[:, has_gaps])
            if base_mask is not None:
                departure = -full_design.mean(axis=0) @ coefficients
                departure[has_gaps] = -np.sum(term_sums * coefficients[:, has_gaps], axis=0) / term_sums[0]
                coefficients[0] += departure
        coefficients[0] += means
        return attrs.evolve(self, coefficients=coefficients, departure=departure)

    def evaluate_design(self, design: Array, like: Array) -> Array:
        """Evaluate the baseline at the rows of `design`, with the dtype and chunks of `like` (time, site · channel).

        A constant baseline returns a single row, which broadcasts over time.
        """
        if len(self.coefficients) == 1:
            return self.coefficients.astype(like.dtype)
        return multiply_factors(design, self.coefficients, like).astype(like.dtype, copy=False)
