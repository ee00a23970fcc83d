"""`NoiseModel`: the variance and the correlation of a field's noise, estimated from its smoothest patches.

Noise is in every patch, and structure is only in some, so the patches with the least structure bound it (Liu, Tanaka
and Okutomi, 2013). In a patch's cosine transform, structure and noise are measured on separate coefficients, so that
selecting by the one does not bias the other.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import attrs
import numpy as np
import scipy.fft
import scipy.linalg
import scipy.special

from chronotope.numerics.arrays import Array

MAX_PATCHES = 30_000
LEVEL_BIN_COUNT = 8
SMOOTH_FRACTION = 1 / 3
"""The fraction of the patches at each level that count as smooth."""
BAND_FRACTION = 0.25
"""The fraction of the coefficients, the strongest, that measure structure."""
WEAK_AXIS_FRACTION = 0.125
MIN_BIN_VALUES = 1000
"""The number of independent values that give a variance to within 5%."""
MAX_SLOPE = 1.85
"""The largest first coefficient of the noise's spectrum: a correlation near 0.7 between adjacent samples."""
FIT_TOLERANCE = 0.04
"""The relative error of the spectral model on true noise, beyond sampling error."""
MIN_VARIANCE_RATIO = 1.25
"""The least ratio of two levels' variances that shows growth. Extrapolating a smaller one would magnify its error."""
MIN_VARIANCE = 1e-6
"""The least variance, relative to the field's, that float32 covariances resolve."""


def _build_correlation(side: int, coefficients: Array) -> Array:
    """Return the correlation matrix of `side` samples of the spectrum exp(a cos ω + b cos 2ω) (Bloomfield, 1973)."""
    frequencies = np.linspace(0, np.pi, 65)
    covariances = scipy.fft.irfft(np.exp(coefficients @ np.cos(np.outer([1, 2], frequencies))))
    return np.asarray(scipy.linalg.toeplitz(covariances[:side] / covariances[0]))


def _to_coefficients(parameters: Array) -> Array:
    """Return Bloomfield's a and b for each (slope, curvature). A curvature of 1 is autoregressive, and −1 a mean."""
    slopes, curvatures = parameters.reshape(2, -1)
    return np.stack([slopes, curvatures * slopes**2 / 4], axis=1)


def _predict_log_powers(sides: Sequence[int], coefficients: Array) -> Array:
    """Return the log of the expected square of each cosine coefficient of a patch of noise with variance 1."""
    powers = [np.diag(scipy.fft.dctn(matrix, norm="ortho")) for matrix in map(_build_correlation, sides, coefficients)]
    return np.asarray(np.log(functools.reduce(np.kron, powers)))


def _fit_correlation(powers: Array, sides: Sequence[int], band: Array, sampling_error: float) -> Array:
    """Return the coefficients (axis, 2) of the noise spectrum that touches `powers` from below most widely in `band`.

    Each log power exceeds the noise's by sampling error alone, or with equal probability by an exponential amount of
    structure. The spectrum is white unless the Bayesian information criterion prefers the correlated one.
    """
    log_powers = np.log(powers[band])
    deviation = np.hypot(sampling_error, FIT_TOLERANCE)

    def compute_cost(parameters: Array) -> float:
        excesses = log_powers - parameters[0] - _predict_log_powers(sides, _to_coefficients(parameters[1:]))[band]
        noise_terms = -0.5 * (excesses / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi))
        structure_terms = scipy.special.log_ndtr(excesses / deviation) - np.abs(excesses)
        return -float(np.logaddexp(noise_terms, structure_terms).sum())

    def fit_level(parameters: Array) -> Array:
        excesses = log_powers - _predict_log_powers(sides, _to_coefficients(parameters))[band]
        starts = [np.append(level, parameters) for level in np.quantile(excesses, [0.05, 0.15, 0.3, 0.5])]
        return min(starts, key=compute_cost)

    axis_count = len(sides)
    max_slopes = np.where(np.array(sides) > 2, MAX_SLOPE, 0)
    bounds = [(None, None), *((0, slope) for slope in max_slopes), *[(-1, 1)] * axis_count]
    white = fit_level(np.zeros(2 * axis_count))
    starts = [white, fit_level(np.append(max_slopes / 2, np.zeros(axis_count)))]
    best = min(
        (scipy.optimize.minimize(compute_cost, start, bounds=bounds) for start in starts), key=lambda fit: fit.fun
    )
    is_correlated = compute_cost(white) - best.fun > axis_count * np.log(len(log_powers))
    return _to_coefficients(best.x[1:] if is_correlated else white[1:])


def _rank_coefficients(powers: Array, sides: Sequence[int]) -> Array:
    """Order the coefficients by rising power, judged by the mean along each axis so that chance plays little part."""
    log_powers = np.log(powers).reshape(sides)
    axes = set(range(len(sides)))
    return np.argsort(sum(log_powers.mean(axis=tuple(axes - {axis}), keepdims=True) for axis in axes), axis=None)


def _measure_weak_axes(patches: Array, basis: Array, correlation: Array) -> Array:
    """Return the variance of the noise in `patches` (patch, entry), and the mean and mean square of its level.

    Each half of the patches, which are in time order, is measured along the weakest principal axes of the other half,
    within the rows of `basis`. Those axes avoid a sharp front, which has power at every frequency. They also avoid the
    noisier entries, so the level is weighted as they weight the entries. `correlation` is that of the noise.
    """
    halves = np.array_split(patches.astype(float), 2)
    axis_count = max(round(WEAK_AXIS_FRACTION * len(basis)), 1)
    moments = np.zeros(3)
    for training, test in itertools.permutations(halves):
        coefficients = training @ basis.T
        _, axes = scipy.linalg.eigh(coefficients.T @ coefficients, basis @ correlation @ basis.T)
        axes = basis.T @ axes[:, :axis_count]
        weights = np.square(axes).sum(axis=1) / np.square(axes).sum()
        moments += np.sum([np.square(test @ axes).mean(axis=1), test @ weights, test**2 @ weights], axis=1)
    variance, mean, mean_square = moments / len(patches)
    return np.array([variance, mean, max(mean_square - variance, mean**2)])


def _select_smooth_patches(levels: Array, energies: Array, bin_count: int) -> list[Array]:
    """Bin patches by their `levels`, and return the sorted indices of those with the least `energies` in each bin."""
    order = np.argsort(levels, kind="stable")
    # Rare extreme levels get bins of their own, as a sparse field of counts needs.
    masses = np.cumsum(np.abs(levels[order] - np.median(levels)) + levels.std() / 4 + MIN_VARIANCE, dtype=float)
    bins = np.split(order, np.searchsorted(masses, masses[-1] * np.arange(1, bin_count) / bin_count))
    return [
        np.sort(rows[np.argsort(energies[rows])[: math.ceil(SMOOTH_FRACTION * len(rows))]])
        for rows in bins
        if len(rows)
    ]


def _bound_variances(variances: Array) -> Array:
    """Lower each bin's variance to the least at any higher level. Structure adds to it, and noise does not fall."""
    return np.asarray(np.minimum.accumulate(variances[::-1])[::-1])


@attrs.frozen(kw_only=True, eq=False)
class NoiseModel:
    """Noise of one variable, whose variance is a + b x + c x² at a level x above `base_level`."""

    variance_coefficients: Array
    """The nonnegative a, b and c."""
    base_level: float
    spectrum_coefficients: Array
    """The coefficients of the spectrum along each axis, shaped (axis, 2). They are 0 for white noise."""
    count_scale: tuple[float, float] | None = None
    """For counts of events, the level of no event and the size of one. The variance is then at most Poisson's."""

    @classmethod
    def from_variance(cls, variance: float, axis_count: int) -> "NoiseModel":
        """Return white noise of a constant `variance`."""
        return cls(
            variance_coefficients=np.array([variance, 0, 0]),
            base_level=0,
            spectrum_coefficients=np.zeros((axis_count, 2)),
        )

    @classmethod
    def fit(cls, patches: Array, sides: Sequence[int], overlap: float) -> "NoiseModel":
        """Estimate the noise in complete `patches` (patch, entry) with `sides`, in time order.

        Each sample is in about `overlap` of the patches.
        """
        axes = range(1, len(sides) + 1)
        spectra = scipy.fft.dctn(patches.reshape(-1, *sides), axes=axes, norm="ortho").reshape(patches.shape)
        squares = np.square(spectra) + MIN_VARIANCE
        order = _rank_coefficients(squares.mean(axis=0), sides)
        noise_band, structure_band = np.split(order[order > 0], [math.ceil((1 - BAND_FRACTION) * (len(order) - 1))])
        levels = patches.mean(axis=1)
        energies = squares[:, structure_band].sum(axis=1)
        value_count = SMOOTH_FRACTION * patches.size / overlap
        bins = _select_smooth_patches(levels, energies, int(np.clip(value_count / MIN_BIN_VALUES, 1, LEVEL_BIN_COUNT)))

        basis = functools.reduce(np.kron, [scipy.fft.dct(np.eye(side), norm="ortho", axis=0) for side in sides])
        base_level = float(levels[bins[0]].mean())

        def measure_bins(spectrum_coefficients: Array) -> Array:
            correlation = functools.reduce(np.kron, map(_build_correlation, sides, spectrum_coefficients))
            return np.array(
                [_measure_weak_axes(patches[rows] - base_level, basis[noise_band], correlation) for rows in bins]
            )

        # A bin above its bound holds structure, whose spectrum would pass for correlated noise.
        white_variances = measure_bins(np.zeros((len(sides), 2)))[:, 0]
        is_bound = white_variances <= (1 + 2 * FIT_TOLERANCE) * _bound_variances(white_variances)
        rows = np.concatenate(list(itertools.compress(bins, is_bound)))
        powers = squares[rows].mean(axis=0, dtype=float)
        spectrum_coefficients = _fit_correlation(powers, sides, noise_band, np.sqrt(2 * overlap / len(rows)))

        moments = measure_bins(spectrum_coefficients)
        moments = moments[np.argsort(moments[:, 1])]
        variances = _bound_variances(moments[:, 0]) + MIN_VARIANCE
        grows_with_level = variances[-1] > MIN_VARIANCE_RATIO * variances[0]
        design = np.column_stack([np.ones(len(bins)), grows_with_level * moments[:, 1:]])
        tolerances = variances + variances.mean()
        variance_coefficients, _ = scipy.optimize.nnls(design / tolerances[:, None], variances / tolerances)
        return cls(
            variance_coefficients=variance_coefficients,
            base_level=base_level,
            spectrum_coefficients=spectrum_coefficients,
        )

    def compute_variances(self, levels: Array) -> Array:
        """Return the variance of the noise at each of the `levels`."""
        constant, linear, quadratic = self.variance_coefficients.tolist()
        excesses = (levels - self.base_level).clip(0)
        variances = constant + excesses * (linear + quadratic * excesses)
        if self.count_scale is not None:
            zero_level, event_size = self.count_scale
            variances = np.minimum(variances, event_size * (levels - zero_level))
        return np.asarray(variances.clip(MIN_VARIANCE))

    def limit_to_poisson(self, zero_level: float, event_size: float) -> "NoiseModel":
        """Treat the values as counts, unless they have a noise of one event at the lowest level, as a camera's do.

        Counts vary by more than Poisson's law where the events come in bursts, which are structure.
        """
        if self.variance_coefficients[0] >= event_size * (event_size + self.base_level - zero_level):
            return self
        return attrs.evolve(self, count_scale=(zero_level, event_size))

    def build_correlation(self, sides: Sequence[int]) -> Array:
        """Return the correlation matrix of the noise in a patch with `sides`."""
        return functools.reduce(np.kron, map(_build_correlation, sides, self.spectrum_coefficients))
