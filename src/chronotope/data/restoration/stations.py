"""What stations share. A patch of stations is a window in time, so the denoiser uses their covariance separately."""

import itertools

import attrs
import numpy as np

from chronotope.data.restoration.cell_array import CellArray
from chronotope.numerics.arrays import Array, invert_positive

MAX_REGRESSION_TIMES = 512
STRONG_AXIS_FRACTION = 0.75
"""The fraction of the stations' principal axes, the strongest, that is left out when their noise is measured."""


def _decompose_sample(values: Array) -> tuple[Array, Array, int]:
    """Return the singular values, the patterns and the length of a regular sample of `values` (time, column)."""
    sample = values[:: len(values) // MAX_REGRESSION_TIMES + 1].astype(float)
    _, singular_values, patterns = np.linalg.svd(sample, full_matrices=False)
    return singular_values, patterns, len(sample)


def remove_shared_signal(cells: CellArray, field: Array) -> Array:
    """Subtract from each station of `field` its ridge regression on the others, fitted to their changes in time.

    Weather can be as rough in time as noise is, but noise is independent between stations.
    """
    values = cells.collect(cells.interpolate(field))
    singular_values, patterns, time_count = _decompose_sample(np.diff(values, axis=0))
    # With as many stations as times, the ridge is the threshold of Gavish and Donoho (2014) on singular values.
    ridge = (2.86 * min(values.shape[1] / time_count, 1) * np.median(singular_values)) ** 2 + 1e-6
    gains = singular_values**2 / (singular_values**2 + ridge)
    residuals = (values - values @ patterns.T * gains @ patterns) / (1 - gains @ np.square(patterns)).clip(1e-12)
    return np.where(np.isnan(field), field, cells.arrange(residuals.astype(field.dtype)))


def project_on_weak_axes(cells: CellArray, field: Array) -> Array:
    """Project each variable of `field` on its stations' weakest principal axes, scaled to keep white noise's variance.

    The stations must have equal noise. Each half of the record takes its axes from the other, so chance picks none.
    """
    is_observed = ~np.isnan(field).reshape(len(field), -1, field.shape[-1])
    projected = cells.interpolate(field).reshape(is_observed.shape).copy()
    for channel, is_valid in enumerate(cells.is_valid.reshape(is_observed.shape[1:]).T):
        halves = np.array_split(projected[:, is_valid, channel], 2)
        residuals = []
        for values, other_values in itertools.permutations(halves):
            patterns = _decompose_sample(other_values)[1][: int(STRONG_AXIS_FRACTION * values.shape[1])]
            noise_gains = (1 - np.square(patterns).sum(axis=0)).clip(1e-12)
            residuals.append((values - values @ patterns.T @ patterns) / np.sqrt(noise_gains))
        # An interpolated value brings no noise of its own.
        fractions = is_observed[:, is_valid, channel].mean(axis=1, keepdims=True).clip(1e-12)
        projected[:, is_valid, channel] = np.concatenate(residuals) / np.sqrt(fractions)
    return np.where(is_observed, projected, np.nan).reshape(field.shape)


@attrs.frozen(kw_only=True, eq=False)
class StationFilter:
    """Rescales the principal components of stations that were denoised one by one.

    What a filter removed from one station correlates with its estimate at another only through their signals. So the
    regression of the one on the other, without each station's own term, is unbiased (Stein, 1981). For Gaussian
    stations without memory, the result is the Wiener filter across them.
    """

    means: Array
    patterns: Array
    """Orthonormal rows, shaped (pattern, column)."""
    gains: Array
    """The factor of each pattern, and then that of whatever they leave out."""

    @classmethod
    def fit(cls, noisy: Array, denoised: Array) -> "StationFilter":
        """Take the patterns from the first half of `denoised` (time, column), and their gains from the second."""
        means = denoised.mean(axis=0, dtype=float)
        first_half, estimates = np.array_split(denoised - means, 2)
        residuals = np.nan_to_num(noisy - denoised)[len(first_half) :]
        _, patterns, _ = _decompose_sample(first_half)
        components = estimates @ patterns.T
        own_products = np.vecdot(estimates.T, residuals.T)
        products = np.vecdot(components.T, patterns @ residuals.T) - np.square(patterns) @ own_products
        energies = np.square(components).sum(axis=0)
        # Patterns whose ranks are within a factor of 2 share a gain, which keeps its sampling error small.
        groups = np.ceil(np.log2(np.arange(len(patterns)) + 1)).astype(int)
        groups = np.append(groups, groups[-1])
        group_products = np.bincount(groups, np.append(products, -products.sum()))
        group_energies = np.bincount(groups, np.append(energies, np.square(estimates).sum() - energies.sum()))
        gains = (1 + group_products * invert_positive(group_energies)).clip(0)
        return cls(means=means, patterns=patterns, gains=gains[groups])

    def apply(self, denoised: Array) -> Array:
        """Filter `denoised` (time, column) across its columns."""
        anomalies = denoised - self.means
        components = anomalies @ self.patterns.T * (self.gains[:-1] - self.gains[-1])
        return np.asarray(self.means + self.gains[-1] * anomalies + components @ self.patterns, denoised.dtype)
