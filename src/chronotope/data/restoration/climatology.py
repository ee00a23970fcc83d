"""`Climatology`: each site's mean, seasonal cycle and trend, as an estimate of its gaps."""

import attrs
import numpy as np

from chronotope.data.transforms.baseline import Baseline
from chronotope.numerics.arrays import Array
from chronotope.numerics.seasonal_fit import fit_terms

MIN_SAMPLES_PER_TERM = 0.01
"""The floor on the number of values behind a term, which bounds the variance in a season that was never observed."""


@attrs.frozen(kw_only=True, eq=False)
class Climatology:
    """A baseline that is fitted to the observed values, with its uncertainty."""

    baseline: Baseline
    count_coefficients: Array
    """The same terms fitted to the observation mask, times the number of samples per term, shaped (term, column)."""
    variances: Array
    """The variance of each column about the baseline."""

    @classmethod
    def fit(cls, baseline: Baseline, snapshots: Array, is_observed: Array, times: Array) -> "Climatology":
        """Fit the terms of `baseline` to `snapshots` (time, column)."""
        counts = is_observed.sum(axis=0)
        means = np.sum(snapshots, axis=0, where=is_observed) / counts.clip(1)
        values = np.where(is_observed, snapshots, np.nan)
        baseline = baseline.fit_coefficients(times, values, np.arange(len(means)), means, counts < len(times))
        design = baseline.build_design_matrix(times)
        squares = np.nansum(np.square(values - baseline.evaluate_design(design, snapshots), dtype=float), axis=0)
        # One more value, with the mean variance, keeps that of a rarely observed column from being 0.
        variances = (squares + squares.sum() / counts.sum()) / ((counts - design.shape[1]).clip(0) + 1)
        count_coefficients = fit_terms(design, is_observed) * len(times) / design.shape[1]
        return cls(baseline=baseline, count_coefficients=count_coefficients, variances=variances)

    def predict(self, snapshots: Array, times: Array) -> tuple[Array, Array]:
        """Return the baseline of `snapshots` at `times` and its sampling variance, broadcastable to (time, column)."""
        design = self.baseline.build_design_matrix(times)
        counts = (design @ self.count_coefficients).clip(MIN_SAMPLES_PER_TERM)
        return self.baseline.evaluate_design(design, snapshots), self.variances / counts

    def subtract_means(self, means: Array) -> "Climatology":
        """Return the climatology of the values from which `means` (column) are subtracted."""
        coefficients = self.baseline.coefficients.copy()
        coefficients[0] -= means
        return attrs.evolve(self, baseline=attrs.evolve(self.baseline, coefficients=coefficients))
