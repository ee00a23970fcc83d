"""Harmonic regression with vector autoregressive noise, by iterated generalised least squares on runs with gaps."""

from typing import NamedTuple

import attrs
import numpy as np

from chronotope.analysis.dynamics import variable_projection
from chronotope.analysis.timeseries.covariance import Moments, compute_ridge_whitening, extract_windows
from chronotope.analysis.timeseries.order_selection import compute_max_delays, select_autoregression
from chronotope.analysis.timeseries.segments import get_segment_length
from chronotope.numerics.arrays import Array

MAX_NOISE_ORDER = 8
"""Maximum order of the noise autoregression. An approximation suffices: each line's noise is also estimated locally."""
MAX_ITERATIONS = 5
"""Maximum number of alternations between fitting the noise and fitting the exponents."""
MAX_ERROR_INFLATION = 4
"""Upper bound on an error correction that diverges when the series outnumber the periodogram values."""


class HarmonicModel(NamedTuple):
    """A sum of exponentials in autoregressive noise."""

    exponents: Array
    taps: Array
    """The filter (lag, series, series) that whitens the noise to an identity covariance."""

    @property
    def order(self) -> int:
        return len(self.taps) - 1

    def compute_response(self, exponent: complex) -> Array:
        """Return the transfer matrix (series, series) that the filter applies to the pattern of an exponential."""
        return np.tensordot(np.exp(-exponent * np.arange(len(self.taps))), self.taps, 1)


@attrs.frozen(eq=False)
class HarmonicRegression:
    """The data of a harmonic regression, with the methods that fit and assess a `HarmonicModel`."""

    series: Array
    """The values (time, series)."""
    contiguous_counts: Array
    """The number of consecutive samples that end at each time."""
    runs: list[slice]
    """The runs that are long enough to fit. A line keeps its phase across the gaps within a run."""

    @property
    def max_run_length(self) -> int:
        return max(map(get_segment_length, self.runs))

    @property
    def exponents_per_line(self) -> int:
        return 1 if np.iscomplexobj(self.series) else 2

    def append_conjugates(self, values: Array, exponents: Array | None = None) -> Array:
        """Return `values` (line, …), followed for real series by the conjugates of those that oscillate.

        `exponents` are the exponents of the lines, and by default `values` themselves.
        """
        oscillates = (values if exponents is None else exponents).imag != 0
        return np.concatenate([values, values[oscillates].conj()][: self.exponents_per_line])

    def split_runs(self, values: Array, min_count: int = 1) -> list[Array]:
        """Split `values` (time, series) into runs, with NaN where `contiguous_counts` is below `min_count`."""
        return [np.where((self.contiguous_counts[run] >= min_count)[:, None], values[run], np.nan) for run in self.runs]

    def filter_runs(self, taps: Array) -> list[Array]:
        """Apply the filter `taps` (lag, series, series) to each run, with NaN where its window is incomplete."""
        values = sum(np.roll(self.series, lag, axis=0) @ tap for lag, tap in enumerate(taps))
        return self.split_runs(np.asarray(values), len(taps))

    def _compute_basis(self, run: slice, exponents: Array, times: Array) -> Array:
        """Return an orthonormal basis (time, column) for the lines and a constant. It is real for real series."""
        terms = variable_projection.evaluate_exponentials(np.arange(get_segment_length(run)), exponents)[times]
        columns = terms if self.exponents_per_line == 1 else np.hstack([terms.real, terms.imag[:, exponents.imag != 0]])
        return variable_projection.compute_qr(np.column_stack([columns, np.ones(len(times))]))[0]

    def compute_residuals(self, exponents: Array) -> Array:
        """Return the residuals (time, series) of each run's least-squares fit, and 0 at all other times."""
        residuals = np.zeros_like(self.series)
        for run in self.runs:
            times = np.flatnonzero(self.contiguous_counts[run])
            basis = self._compute_basis(run, exponents, times)
            values = self.series[run][times]
            residuals[run][times] = values - basis @ (basis.conj().T @ values)
        return residuals

    def fit_noise_model(self, exponents: Array, order: int | None = None) -> HarmonicModel:
        """Regress each sample on the exponentials and on `order` previous samples. None selects the order."""
        series_count = self.series.shape[1]
        if order is None:
            max_order = min(compute_max_delays(series_count, self.contiguous_counts), MAX_NOISE_ORDER)
            order = select_autoregression(self.compute_residuals(exponents), self.contiguous_counts, max_order).order
        run_products = []
        for run in self.runs:
            end_indices = np.flatnonzero(self.contiguous_counts[run] > order)
            if not len(end_indices):
                continue
            values = self.series[run]
            basis = self._compute_basis(run, exponents, end_indices)
            projections = basis.conj().T @ extract_windows(values, end_indices, order + 1)
            products = Moments.from_windows(values, end_indices, order + 1).products
            run_products.append(products - projections.conj().T @ projections)
        covariance = np.sum(run_products, axis=0) / np.count_nonzero(self.contiguous_counts > order)

        newest = slice(None, series_count)
        past = slice(series_count, None)
        past_whitening = compute_ridge_whitening(covariance[past, past])
        explained = past_whitening.conj().T @ covariance[past, newest]
        error_whitening = compute_ridge_whitening(covariance[newest, newest] - explained.conj().T @ explained)
        taps = np.vstack([np.eye(series_count), -past_whitening @ explained]) @ error_whitening
        return HarmonicModel(exponents, taps.reshape(-1, series_count, series_count))

    def _refine_exponents(self, runs: list[Array], exponents: Array) -> Array:
        """Refine `exponents` by least squares on `runs`. For real series, a real exponent stays real."""
        fit = variable_projection.run_levenberg_marquardt(runs, self.append_conjugates(exponents))
        refined = fit.exponents[: len(exponents)]
        return np.where((exponents.imag == 0) & (self.exponents_per_line == 2), refined.real, refined)

    def refine_model(self, exponents: Array) -> HarmonicModel:
        """Fit the noise model and the exponents alternately, starting from `exponents`."""
        for _ in range(MAX_ITERATIONS):
            model = self.fit_noise_model(exponents)
            exponents = self._refine_exponents(self.filter_runs(model.taps), exponents)
            if np.array_equal(exponents, model.exponents):
                break
        return model

    def extend_model(self, model: HarmonicModel, exponent: complex) -> HarmonicModel:
        """Add a line near `exponent` to `model`.

        The autoregression absorbs a strong line whose exponent is inexact, and the alternation then stalls. It
        therefore starts from the ordinary least-squares exponents if their likelihood is higher.
        """
        exponents = np.append(model.exponents, exponent)
        starts = [exponents, self._refine_exponents(self.split_runs(self.series), exponents)]
        log_likelihoods = [np.linalg.slogdet(self.fit_noise_model(start, model.order).taps[0])[1] for start in starts]
        return self.refine_model(starts[int(np.argmax(log_likelihoods))])

    def count_degrees_of_freedom(self, model: HarmonicModel) -> int:
        """Return the number of samples minus the number of amplitudes and constants in `model`."""
        parameter_count = (self.exponents_per_line * len(model.exponents) + 1) * len(self.runs)
        return int(np.count_nonzero(self.contiguous_counts > model.order)) - parameter_count

    def compute_log_likelihood_ratio(self, model: HarmonicModel, line_index: int) -> float:
        """Return the log likelihood ratio for one line of `model`, with Bartlett's correction for the coefficients."""
        null_model = self.fit_noise_model(np.delete(model.exponents, line_index), model.order)
        log_determinant_change = np.linalg.slogdet(model.taps[0])[1] - np.linalg.slogdet(null_model.taps[0])[1]
        corrected_count = self.count_degrees_of_freedom(model) - self.series.shape[1] * (model.order + 0.5)
        return float(2 * log_determinant_change * corrected_count / self.exponents_per_line)

    def compute_error_inflation(self, model: HarmonicModel) -> float:
        """Return the factor by which errors are underestimated in the minimum-noise combination of the series.

        An autoregressive spectrum is equivalent to a mean of several periodogram values (Berk, 1974), and each
        additional series uses up one of them (Capon and Goodman, 1970).
        """
        effective_count = self.count_degrees_of_freedom(model) / (self.exponents_per_line * model.order)
        return effective_count / max(effective_count - self.series.shape[1] + 1, effective_count / MAX_ERROR_INFLATION)
