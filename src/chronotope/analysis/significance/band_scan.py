"""A scan statistic: the power in bands of every width and frequency, against the fitted null and its surrogates."""

from collections.abc import Iterable, Iterator

import numpy as np

from chronotope.analysis.significance.spectra import NullFamily, Periodogram
from chronotope.base.integers import ceil_div
from chronotope.base.runtime import parallel, spans
from chronotope.numerics.arrays import Array

PILOT_COUNT = 499
"""Number of simulated series that standardise the statistics, to an accuracy of 3%."""


def _enumerate_bands(frequency_count: int) -> Array:
    """Return the central indices and the widths (2, band) of triangular bands, beginning with single frequencies."""
    bands = []
    for width in [1, *np.rint(2 ** np.arange(1.5, np.log2(frequency_count / 2), 1 / 2)).astype(int)]:
        centres = np.arange(width - 1, frequency_count - width + 1, ceil_div(width, 4))
        bands.append([centres, np.full_like(centres, width)])
    return np.hstack(bands)


class BandScan:
    """The nulls of `components` (component, time), which include the terms in `bases`, and scores against them."""

    def __init__(
        self,
        components: Array,
        periodogram: Periodogram,
        family: NullFamily,
        bases: list[Array],
        rng: np.random.Generator,
    ) -> None:
        self.periodogram = periodogram
        self.family = family
        self.bases = bases
        self.rng = rng
        self.indices, self.index_widths = _enumerate_bands(len(periodogram.bins))
        self.centres = periodogram.frequencies[self.indices]
        self.widths = (self.index_widths + 1) / periodogram.fft_length
        # These prior odds give each octave an equal share of the false alarms, and component k a share of 1/k.
        self.log_priors = np.log(self.widths / self.centres / np.arange(1, len(components) + 1)[:, None])
        self.spectra = periodogram.compute_spectra(components, bases)
        self.nulls, self.coefficients = family.fit_spectra(self.spectra)
        self.statistics = self.compute_statistics(self.spectra / self.nulls)
        # The fit absorbs part of a broad band's variance, so a pilot sample standardises each statistic.
        pilot_count = ceil_div(PILOT_COUNT, len(components))
        pilot = (values for *_, values in self._simulate_statistics(range(len(components)), pilot_count))
        moments = sum(np.sum([values, values**2], axis=1, dtype=float) for values in pilot)
        self.means, squares = np.asarray(moments) / (pilot_count * len(components))
        self.deviations = np.sqrt(squares - self.means**2).clip(np.finfo(np.float32).eps)

    def compute_statistics(self, ratios: Array) -> Array:
        """Return the cube root of each band's mean of `ratios`, which is nearly Gaussian, and lastly the misfit."""
        # A triangular sum is a second difference of the second prefix sums.
        sums = np.pad(ratios.cumsum(axis=1, dtype=float).cumsum(axis=1), ((0, 0), (2, 0)))
        before, middle, after = (sums.take(self.indices + 1 + sign * self.index_widths, axis=1) for sign in (-1, 0, 1))
        means = np.divide(before - 2 * middle + after, self.index_widths**2, dtype=np.float32)
        # NumPy vectorises exp and log, which together are several times faster than cbrt.
        cube_roots = np.exp(np.log(means.clip(np.finfo(np.float32).tiny)) / 3)
        return np.column_stack([cube_roots, -np.log(ratios).mean(axis=1)])

    def compute_log_odds(self, statistics: Array, rows: int | slice = 0) -> Array:
        """Return the log odds (series, band) of a peak, with the prior odds of the components `rows`."""
        z_scores = ((statistics - self.means) / self.deviations)[:, :-1]
        return np.asarray(z_scores * np.abs(z_scores) / 2 + self.log_priors[rows])

    def _simulate_statistics(self, rows: Iterable[int], count: int) -> Iterator[tuple[int, slice, Array]]:
        def simulate_batch(task: tuple[int, slice, np.random.Generator]) -> tuple[int, slice, Array]:
            row, batch, rng = task
            series = self.periodogram.simulate_series(self.coefficients[row], batch.stop - batch.start, rng)
            spectra = self.periodogram.compute_spectra(series, self.bases)
            return row, batch, self.compute_statistics(spectra / self.family.fit_spectra(spectra)[0])

        batches = spans(count, ceil_div(2**16, self.periodogram.time_count))
        tasks = [(row, batch, self.rng.spawn(1)[0]) for row in rows for batch in batches]
        return parallel(simulate_batch, tasks, "Drawing red noise")

    def simulate_maxima(self, masks: Array, count: int) -> Array:
        """Return the largest log odds (mask, surrogate) of `count` surrogates in `masks` (mask, component, band)."""
        maxima = np.full((len(masks), count), -np.inf)
        for row, batch, statistics in self._simulate_statistics(np.flatnonzero(masks.any(axis=(0, 2))), count):
            log_odds = self.compute_log_odds(statistics, row)
            for index in np.flatnonzero(masks[:, row].any(axis=1)):
                maxima[index, batch] = np.maximum(maxima[index, batch], log_odds[:, masks[index, row]].max(axis=1))
        return maxima
