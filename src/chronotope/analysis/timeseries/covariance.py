"""Sample covariance of delay windows, PCA whitening and ordinary least squares, for a few real or complex series."""

import attrs
import numpy as np

from chronotope.numerics.arrays import Array
from chronotope.numerics.whitening import compute_whitening_matrix

ROUNDING_VARIANCE = 1e-13
"""Rounding error, as a fraction of a series' variance. It is the ridge that keeps noise-free covariances invertible."""


def extract_windows(series: Array, end_indices: Array, length: int) -> Array:
    """Return the windows (window, length · series) of `series` (time, series), with the newest sample first."""
    return np.asarray(series[end_indices[:, None] - np.arange(length)].reshape(len(end_indices), -1))


def multiply_adjoint(left: Array, right: Array) -> Array:
    """Return `left`* `right`. Complex factors are viewed as real, so none is copied, and BLAS can use symmetry."""
    if not np.iscomplexobj(left):
        return multiply_real(left.T, right)
    left_parts = np.ascontiguousarray(left).view(left.real.dtype)
    products = (left_parts.T @ left_parts).view(left.dtype) if right is left else multiply_real(left_parts.T, right)
    return np.asarray(products[::2] - 1j * products[1::2])


def multiply_real(left: Array, right: Array) -> Array:
    """Return `left` @ `right`, without converting a real `left` to complex, which would double the cost."""
    if np.iscomplexobj(left) or not np.iscomplexobj(right):
        return np.asarray(left @ right)
    return np.asarray((left @ np.ascontiguousarray(right, complex).view(float)).view(complex))


@attrs.frozen(eq=False)
class Moments:
    """The sums of 1, x and x* x over windows x, which are row vectors. Moments of disjoint segments can be added."""

    count: float
    sums: Array
    products: Array

    @classmethod
    def from_windows(cls, series: Array, end_indices: Array, length: int) -> "Moments":
        """Accumulate the moments of the windows of `length` samples that end at the ascending `end_indices`.

        Only the products with the newest sample are summed over time. Along each block diagonal, the sums then differ
        only by the windows at the ends of each sequence of consecutive indices, so the cost is linear in `length`.
        """
        width = series.shape[1]
        first = end_indices[0]
        stop = end_indices[-1] + 1
        newest = series[first:stop]
        if len(end_indices) < len(newest):
            series = np.nan_to_num(series)
            newest = np.zeros_like(newest)
            newest[end_indices - first] = series[end_indices]
        lagged_series = (series[first - lag : stop - lag] for lag in range(1, length))
        is_first = np.diff(end_indices, prepend=-2) != 1
        entering = extract_windows(series, end_indices[is_first] - 1, length - 1)
        leaving = extract_windows(series, end_indices[np.roll(is_first, -1)], length - 1)
        changes = entering.conj().T @ entering - leaving.conj().T @ leaving

        products = np.empty((length * width, length * width), series.dtype)
        products[:width] = np.hstack(
            [multiply_adjoint(newest, newest), *(multiply_adjoint(newest, lagged) for lagged in lagged_series)]
        )
        products[:, :width] = products[:width].conj().T
        for start in range(0, len(changes), width):
            rows = slice(start, start + width)
            products[width:, width:][rows] = products[rows, :-width] + changes[rows]
        sum_changes = (entering - leaving).sum(axis=0).reshape(length - 1, width)
        sums = np.vstack([newest.sum(axis=0), sum_changes]).cumsum(axis=0)
        return cls(len(end_indices), sums.ravel(), products)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.count + other.count, self.sums + other.sums, self.products + other.products)

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(self.count - other.count, self.sums - other.sums, self.products - other.products)

    @property
    def mean(self) -> Array:
        return self.sums / self.count

    @property
    def covariance(self) -> Array:
        """The covariance about the mean of the windows. A regression that uses it has an intercept."""
        return np.asarray(self.products / self.count - np.outer(self.mean.conj(), self.mean))


def compute_ridge_whitening(covariance: Array) -> Array:
    """Return W such that W* C W = I, except in directions of rounding error, which a ridge shrinks."""
    return compute_whitening_matrix(covariance, ridge=ROUNDING_VARIANCE)


def fit_least_squares(inputs: Array, outputs: Array) -> tuple[Array, Array]:
    """Return the slopes (input, output) and the intercepts of the ordinary least-squares fit."""
    input_means = inputs.mean(axis=0)
    output_means = outputs.mean(axis=0)
    centred = inputs - input_means
    whitening = compute_ridge_whitening(multiply_adjoint(centred, centred) / len(inputs))
    slopes = whitening @ (whitening.conj().T @ multiply_adjoint(centred, outputs - output_means)) / len(inputs)
    return slopes, output_means - input_means @ slopes
