"""Canonical variate analysis (CVA) of past and future windows, which estimates a system's states (Larimore, 1990).

The past shares no observation noise with the future, so it is an instrumental variable for the state transition, as in
subspace DMD (Takeishi, Kawahara and Yairi, 2017). Random forcing does not bias that estimator either.
"""

import attrs
import numpy as np

from chronotope.analysis.timeseries.covariance import Moments, compute_ridge_whitening
from chronotope.numerics.arrays import Array

MAX_EXTRA_STATES = 4
"""Number of states beyond the significant correlations that are tested for whether they improve the prediction."""


@attrs.frozen(kw_only=True, eq=False)
class CanonicalVariates:
    """Linear combinations of a past window, in order of decreasing correlation with the future window."""

    series_count: int
    sample_count: float
    correlations: Array
    filters: Array
    """The matrix (delay · series, variate) that maps a window to variates of unit variance."""
    shifted_covariance: Array
    """The covariance (variate, variate) of the past's variates with the future's variates one step later."""
    window_covariance: Array
    """The joint covariance of one sample and the past window that precedes it."""

    @classmethod
    def from_moments(cls, moments: Moments, series_count: int, delays: int) -> "CanonicalVariates":
        """Compute the variates from the `moments` of windows of 2 · `delays` + 1 samples.

        If the windows have only two samples, each state is its own instrument, which gives ordinary least squares.
        Longer windows leave a gap between the past and the future.
        """
        covariance = moments.covariance
        width = series_count * delays
        shifted_future = slice(0, width)
        future = slice(series_count, series_count + width)
        past = slice(-width, None)
        past_whitening = compute_ridge_whitening(covariance[past, past])
        future_whitening = compute_ridge_whitening(covariance[future, future])
        left, correlations, right = np.linalg.svd(past_whitening.conj().T @ covariance[past, future] @ future_whitening)
        filters = past_whitening @ left
        return cls(
            series_count=series_count,
            sample_count=moments.count,
            correlations=correlations.clip(1e-12),
            filters=filters,
            shifted_covariance=filters.conj().T @ covariance[past, shifted_future] @ future_whitening @ right.conj().T,
            window_covariance=covariance[-width - series_count :, -width - series_count :],
        )

    def compute_instrumental_eigenpairs(self, order: int) -> tuple[Array, Array]:
        """Return the multipliers and eigenvectors (state, function) of the first `order` states, by instruments."""
        correlations = self.correlations[:order]
        multipliers, vectors = np.linalg.eig(self.shifted_covariance[:order, :order] / correlations[:, None])
        return multipliers.astype(complex), correlations[:, None] * vectors.astype(complex)

    def compute_eigenpairs(self, order: int) -> tuple[Array, Array]:
        """Return the multipliers and eigenvectors (state, function) of the first `order` states.

        Windows of several delays filter out the noise, so the regression of the states on their previous values is
        used, which has the lower variance. With one delay, the instrumental-variable estimate is used, unless no
        correlation is significant, since an instrument without a correlation gives arbitrary eigenvalues.
        """
        filters = self.filters[:, :order]
        if len(filters) == self.series_count and self.flag_significant_correlations().any():
            return self.compute_instrumental_eigenpairs(order)
        lagged_covariance = self.window_covariance[self.series_count :, : -self.series_count]
        multipliers, vectors = np.linalg.eig(filters.conj().T @ lagged_covariance @ filters)
        return multipliers.astype(complex), vectors.astype(complex)

    def count_significant_correlations(self) -> int:
        """Count the significant canonical correlations. The result is at least 1."""
        return max(int(self.flag_significant_correlations().sum()), 1)

    def flag_significant_correlations(self) -> Array:
        """Flag the canonical correlations that exceed those of independent samples."""
        dimension_ratio = min(len(self.filters) / self.sample_count, 0.5)
        # The threshold is the edge of Wachter's distribution. The exponent allows for overlapping windows.
        exponent = 1.3 + 0.15 * np.log(len(self.filters) / self.series_count)
        max_unexplained = max((1 - 2 * dimension_ratio) ** (2 * exponent) * np.exp(-6 / self.sample_count), 1e-3)
        return np.asarray(1 - self.correlations**2 < max_unexplained)

    def _compute_innovation_log_determinant(self, order: int) -> float:
        """Return the log determinant of the innovation covariance of the Kalman filter with `order` states."""
        covariance = self.window_covariance
        filters = self.filters[:, :order]
        padding = np.zeros((self.series_count, order))
        previous_states = np.vstack([padding, filters])
        next_states = np.vstack([filters, padding])
        newest_sample = np.eye(len(previous_states), self.series_count)
        regressors = np.hstack([previous_states, newest_sample])
        whitening = compute_ridge_whitening(regressors.conj().T @ covariance @ regressors)
        coefficients = whitening @ whitening.conj().T @ regressors.conj().T @ covariance @ next_states
        transition, gain = np.vsplit(coefficients, [order])
        # An unstable filter has no steady-state innovations to compare.
        if np.abs(np.linalg.eigvals(transition)).max() > 1.1:
            return np.inf
        observation = previous_states.conj().T @ covariance @ newest_sample
        taps = [np.eye(self.series_count)]
        for _ in range(len(filters) // self.series_count):
            taps.append(-gain @ observation)
            observation = transition @ observation
        innovation_filter = np.vstack(taps)
        return float(np.linalg.slogdet(innovation_filter.conj().T @ covariance @ innovation_filter)[1])

    def select_order(self) -> int:
        """Select the number of states of a forced system that minimises the penalised prediction error.

        The spurious correlations of long windows hide a weak state, but few coefficients are needed to describe it.
        """
        min_order = self.count_significant_correlations()
        orders = range(min_order, min(min_order + MAX_EXTRA_STATES, len(self.filters)) + 1)
        degrees_of_freedom = max(self.sample_count - len(self.window_covariance), 1)
        penalty = (5 * self.series_count + np.log(self.sample_count) / 2) / degrees_of_freedom
        return int(min(orders, key=lambda order: self._compute_innovation_log_determinant(order) + penalty * order))
