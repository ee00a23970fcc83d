"""Tapered periodograms of a segmented record, and the red-noise spectra that are fitted to them."""

import numpy as np
import scipy.fft

from chronotope.analysis.timeseries.segments import get_segment_length
from chronotope.base.integers import ceil_div
from chronotope.numerics.arrays import Array

TAPER_FRACTION = 0.1
"""The fraction of each segment under the split cosine bell, as Bloomfield (2000) recommends."""
MIN_CYCLES = 3
"""Fewer cycles than this in the longest segment are a trend, which a polynomial with as many extrema removes."""
MIN_GAIN = 0.01
"""Frequencies at which the prefilter passes a smaller fraction of its peak power hold mostly leakage."""
CLIP_RATIO = 4
"""The fit clips power at this multiple of the null, which 2% of the periodogram values of noise exceed."""
SECOND_POLE_PENALTY = 1
"""The gain in log likelihood from which a null gets a second pole. It is Akaike's penalty for one parameter."""
MAX_COARSE_GRID_SIZE = 24
"""The number of values of each coefficient where all three vary, which gives at most 4,600 spectra."""


class Periodogram:
    """The sum of the segments' tapered periodograms, at two frequencies per Fourier bin, over the prefilter's gain."""

    def __init__(self, segments: list[slice], is_usable: Array, prefilter: Array) -> None:
        import scipy.signal

        self.segments = [(rows, rows.start + np.flatnonzero(is_usable[rows])) for rows in segments]
        self.tapers = [scipy.signal.windows.tukey(get_segment_length(rows), TAPER_FRACTION) for rows in segments]
        self.time_count = len(is_usable)
        self.prefilter = prefilter
        self.fft_length = 2 * scipy.fft.next_fast_len(max(map(get_segment_length, segments)), real=True)
        bins = np.arange(2 * MIN_CYCLES, self.fft_length // 2)
        gains = np.abs(np.polyval(prefilter, np.exp(2j * np.pi * bins / self.fft_length))) ** 2
        is_passed = gains > MIN_GAIN * gains.max(initial=0)
        self.bins = bins[is_passed]
        self.gains = gains[is_passed].astype(np.float32)
        self.frequencies = self.bins / self.fft_length

    def build_bases(self, cycles: list[float]) -> list[Array]:
        """Return each segment's orthonormal basis (time, term) of trends and of sinusoids with frequencies `cycles`."""
        bases = []
        for _, times in self.segments:
            trends = np.vander((times - times.mean()) / len(times), MIN_CYCLES + 2)
            phases = 2 * np.pi * np.outer(times, cycles)
            bases.append(np.linalg.qr(np.hstack([trends, np.cos(phases), np.sin(phases)]))[0])
        return bases

    def compute_residuals(self, series: Array, bases: list[Array]) -> Array:
        """Return `series` (series, time) minus its projection on `bases`, with 0 at gaps."""
        residuals = np.zeros(series.shape, np.float32)
        for (_, times), basis in zip(self.segments, bases, strict=True):
            values = series.take(times, axis=1)
            residuals[:, times] = values - values @ basis @ basis.T
        return residuals

    def compute_spectra(self, series: Array, bases: list[Array]) -> Array:
        """Return the spectra (series, frequency) of the residuals of `series` (series, time)."""
        residuals = self.compute_residuals(series, bases)
        power = np.full((len(series), len(self.bins)), np.finfo(np.float32).eps)
        for (rows, _), taper in zip(self.segments, self.tapers, strict=True):
            transforms = scipy.fft.rfft(residuals[:, rows] * taper.astype(np.float32), self.fft_length)
            power += np.abs(transforms.take(self.bins, axis=1)) ** 2
        return np.asarray(power / self.gains)

    def simulate_series(self, coefficients: Array, count: int, rng: np.random.Generator) -> Array:
        """Return `count` prefiltered series (series, time) of noise with the `coefficients` of a `NullFamily`."""
        import scipy.ndimage
        import scipy.signal

        ar, ma, second_ar = coefficients
        margin = len(self.prefilter)
        innovations = rng.standard_normal((count, self.time_count + 2 * margin))
        if second_ar:
            innovations[:, 0] /= np.sqrt(1 - second_ar**2)
            innovations = scipy.signal.lfilter([1], [1, -second_ar], innovations)
        # These initial states are exactly stationary for one pole, and of the stationary magnitude for two.
        states = rng.standard_normal((count, 1)) * (ar + ma) / np.sqrt(1 - ar**2) / (1 - second_ar)
        series = scipy.signal.lfilter([1, ma], [1, -ar], innovations, zi=states)[0]
        return np.asarray(scipy.ndimage.convolve1d(series, self.prefilter)[:, margin:-margin])


def _compute_arma_spectra(coefficients: Array, frequencies: Array) -> Array:
    ar, ma, second_ar = coefficients.T[..., None].astype(np.float32)
    sines = (4 * np.sin(np.pi * frequencies) ** 2).astype(np.float32)
    denominators = ((1 - ar) ** 2 + ar * sines) * ((1 - second_ar) ** 2 + second_ar * sines)
    return np.asarray(((1 + ma) ** 2 - ma * sines) / denominators)


def _enumerate_coefficients(ar_grid: Array, ma_grid: Array, second_ar_grid: Array) -> Array:
    """Return the combinations (spectrum, 3) whose spectra do not increase, with the larger pole first."""
    triples = np.stack(np.meshgrid(ar_grid, ma_grid, second_ar_grid), axis=-1).reshape(-1, 3)
    ar, ma, second_ar = triples.T
    return np.asarray(triples[(ar + ma >= 0) & (ar >= second_ar)])


class NullFamily:
    """The spectra that `null` allows. AR(1) plus white noise is ARMA(1, 1) with a negative MA coefficient.

    With `allow_second_pole`, it also holds the ARMA(2, 1) spectra with real poles and no peak, such as
    those of AR(1) noise that drives an AR(1) system, or of a sum of two AR(1) series.

    The coefficients lie on a grid whose spacing is their standard error, so a fit is one matrix product.
    """

    def __init__(self, null: str, periodogram: Periodogram, *, allow_second_pole: bool = False) -> None:
        self.frequencies = periodogram.frequencies
        step = periodogram.time_count**-0.5
        grid = np.sin(np.arange(0, np.pi / 2 - step / 2, step))
        zero = np.zeros(1)
        ma_grid = {"ar1+white": -grid, "arma": np.union1d(-grid, grid)}.get(null, zero)
        grids = [(zero if null == "white" else grid, ma_grid, zero)]
        if allow_second_pole:
            coarse_grid = grid[:: -max(ceil_div(len(grid), MAX_COARSE_GRID_SIZE), 2)]
            grids += [(grid, zero, grid[1:]), (coarse_grid, -coarse_grid, coarse_grid)]
        self.coefficients = np.vstack([_enumerate_coefficients(*axes) for axes in grids])
        # The spectra are smooth in log frequency, so the likelihood is evaluated on groups of frequencies.
        self.group_starts = np.unique(np.geomspace(1, len(self.frequencies), 64, endpoint=False).astype(int)) - 1
        group_sizes = np.diff(self.group_starts, append=len(self.frequencies))
        centres = np.add.reduceat(self.frequencies, self.group_starts) / group_sizes
        shapes = _compute_arma_spectra(self.coefficients, centres)
        geometric_means = np.exp(np.average(np.log(shapes), axis=1, weights=group_sizes))
        # The log likelihood is minus the logarithm of the sum in `fit_spectra`, times the number of Fourier bins.
        penalties = np.exp((self.coefficients[:, 2] > 0) * SECOND_POLE_PENALTY / (len(self.frequencies) / 2))
        self.reciprocals = (penalties * geometric_means / shapes.T).astype(np.float32)

    def fit_spectra(self, spectra: Array) -> tuple[Array, Array]:
        """Return the nulls and coefficients that maximise the Whittle likelihood of the winsorised `spectra`."""
        clipped = spectra
        for _ in range(3):
            group_sums = np.add.reduceat(clipped, self.group_starts, axis=1).astype(np.float32)
            coefficients = self.coefficients[(group_sums @ self.reciprocals).argmin(axis=1)]
            shapes = _compute_arma_spectra(coefficients, self.frequencies)
            nulls = shapes * np.mean(clipped / shapes, axis=1, keepdims=True)
            clipped = np.minimum(spectra, CLIP_RATIO * nulls)
        return nulls, coefficients

    def compute_deviance(self, spectra: Array) -> float:
        """Return the loss that `fit_spectra` minimises: a negative log likelihood, logarithmic in clipped power."""
        ratios = spectra / self.fit_spectra(spectra)[0]
        clipped = np.minimum(ratios, CLIP_RATIO)
        return float(np.sum(clipped + CLIP_RATIO * np.log(ratios / clipped) - np.log(ratios)) / 2)
