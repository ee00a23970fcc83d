"""Tests of two assumptions of the kernel methods: spatial homogeneity, and light tails.

Homogeneity of the site means and standard deviations is tested by an F test, with the sampling error estimated from
consecutive segments of the record (batch means). The same segments give the effective sample size, without which the
test cannot tell a difference between sites from a structure that has passed only some of them. Tails are tested by the
sample kurtosis and by participation ratios.
"""

from collections.abc import Iterable
from typing import NamedTuple

import attrs
import numpy as np

from chronotope.data.cube import Cube
from chronotope.numerics.arrays import Array, invert_positive, sum_over_time
from chronotope.numerics.autocorrelation import sum_lagged_products

SEGMENT_COUNT = 8
"""The number of segments of the record. The variation of a map between them estimates its sampling error."""
SIGNIFICANCE_LEVEL = 1e-5
"""The level of the F test. It is small because a slow drift makes the segments underestimate the sampling error."""
MIN_F_RATIO = 3
"""The minimum ratio of a map's variance to its sampling variance, for any number of sites."""
MIN_F_RATIO_TIMES_DOF = 120
"""The minimum of that ratio times the map's degrees of freedom.

A Kuramoto–Sivashinsky pattern that is stationary for a thousand samples reaches 100, and one such record in twelve
passes the F test alone.
"""
MIN_EFFECT_SIZE = 0.01
"""The effect size below which sites are homogeneous.

For the means, the effect size is their spatial variance over the field's variance. For the standard deviations, it is
their spatial variance over their squared mean.
"""
LARGE_MEAN_EFFECT_SIZE = 1
"""An effect size of the means that the Kuramoto–Sivashinsky pattern never reaches. Above it, `MIN_F_RATIO` suffices."""
LARGE_DEVIATION_EFFECT_SIZE = 0.12
"""The equivalent of `LARGE_MEAN_EFFECT_SIZE` for the standard deviations."""
MIN_EFFECTIVE_SAMPLES = 10
"""The effective sample size of a site below which the F test is invalid, because it needs independent segments.

A sinusoid reaches it in about two periods. One passage of a structure gives less.
"""
MAX_VALUE_KURTOSIS = 12
"""The kurtosis of values above which tails may be heavy. Gaussian values have 3, exponential 9, daily rain over 20."""
MAX_SNAPSHOT_KURTOSIS = 6
"""The equivalent of `MAX_VALUE_KURTOSIS` for the norms of snapshots. Snapshots of many values have nearly 1."""
MIN_TAIL_FRACTION = 0.15
"""The participation ratio of the squared energy over that of the energy, below which a tail is long.

It is 0.4 for a vortex, which is rare but bounded, 0.26 for Gaussian values, and under 0.1 for rain.
"""
MIN_TAIL_POINTS = 50
"""If fewer points carry the squared energy, they are outliers, or the end of a tail that the record cannot resolve."""
MAX_AUTOCORRELATION_DEFICIT = 0.3
"""A site whose lag-1 autocorrelation is this far below the variance-weighted mean holds noise."""
MAX_KURTOSIS_RATIO = 2
"""A site whose kurtosis is this multiple of the variance-weighted mean holds spikes."""


class HomogeneityTest(NamedTuple):
    """The result of testing whether a statistic differs between sites."""

    passes_f_test: bool
    effect_size: float
    """The largest effect size among the channels, as defined for `MIN_EFFECT_SIZE`."""
    effective_sample_size: float
    """The number of independent samples on which a site's statistic is based."""

    @property
    def is_significant(self) -> bool:
        """Whether the F test finds a difference, in a record that is long enough for it."""
        return self.passes_f_test and self.effective_sample_size >= MIN_EFFECTIVE_SAMPLES


class TailTest(NamedTuple):
    """The result of testing a variable for heavy tails."""

    is_heavy: bool
    kurtosis: float


def compute_spatial_variance(values: Array, weights: Array) -> float:
    """Return the weighted variance of `values` (site)."""
    return float(weights @ np.square(values - weights @ values))


def _exceeds_sampling_error(segment_maps: Array, full_map: Array, weights: Array, *, is_lenient: bool) -> bool:
    """Test whether `full_map` (site) varies more than `segment_maps` (segment, site) do about their mean.

    This is an F test. If `is_lenient`, the critical value is `MIN_F_RATIO`.
    """
    import scipy.special

    is_valid = ~np.isnan(segment_maps)
    mean_map = np.nansum(segment_maps, axis=0) / np.maximum(is_valid.sum(axis=0), 1)
    residuals = np.where(is_valid, segment_maps - mean_map, 0)
    residuals -= (residuals @ weights)[:, None]
    gram = (residuals * weights) @ residuals.T
    segment_dof = len(segment_maps) - 1
    sum_of_squares = np.trace(gram)
    if not sum_of_squares > 0:
        return True
    # Smooth maps correlate by chance, so their mean squared correlation estimates the number of independent sites.
    squared_correlation = (segment_dof * np.square(gram).sum() / sum_of_squares**2 - 1) / (segment_dof - 1)
    spatial_dof = np.clip(1 / max(squared_correlation, 1e-9), 1, max(len(weights) - 1, 1))
    critical_ratio = MIN_F_RATIO
    if not is_lenient:
        f_quantile = scipy.special.fdtri(spatial_dof, spatial_dof * segment_dof, 1 - SIGNIFICANCE_LEVEL)
        critical_ratio = max(f_quantile, MIN_F_RATIO_TIMES_DOF / spatial_dof, MIN_F_RATIO)
    threshold = critical_ratio * sum_of_squares / segment_dof / len(segment_maps)
    return bool(compute_spatial_variance(full_map, weights) > threshold)


@attrs.frozen(kw_only=True, eq=False)
class SiteMoments:
    """The moments of each site, by segment of the record."""

    weights: Array
    counts: Array
    """The number of values, broadcastable against (segment, site, channel)."""
    sums: Array
    """The sums of the values, shaped (segment, site, channel)."""
    square_sums: Array
    """The sums of the squared values, shaped (segment, site, channel)."""
    power_sums: Array
    """The sums of the powers 2, 4 and 8, in units of the field's standard deviation, shaped (3, site, channel)."""
    lag1_autocorrelations: Array
    """The lag-1 autocorrelations, shaped (site, channel)."""

    @classmethod
    def from_cube(cls, cube: Cube) -> "SiteMoments":
        """Compute the moments in one pass over `cube`."""
        time_count = len(cube.values)
        segment_ids = np.arange(time_count) * min(SEGMENT_COUNT, time_count) // time_count
        indicators = (segment_ids == np.arange(segment_ids[-1] + 1)[:, None]).astype(float)

        def sum_block(times: slice) -> tuple[Array, ...]:
            block = cube.values[times].astype(float)
            block_indicators = indicators[:, times]
            if cube.present is None:
                counts = block_indicators.sum(axis=1, keepdims=True)
            else:
                counts = block_indicators @ cube.present[times].astype(float)
            squares = block * block
            fourth_powers = np.square(squares / cube.variance)
            return (
                counts[..., None],
                np.tensordot(block_indicators, block, 1),
                np.tensordot(block_indicators, squares, 1),
                sum_lagged_products(block, 1),
                (squares[1:] + squares[:-1]).sum(axis=0) / 2,
                fourth_powers.sum(axis=0),
                np.square(fourth_powers).sum(axis=0),
            )

        counts, sums, square_sums, lag_products, lag_squares, fourth_sums, eighth_sums = sum_over_time(
            sum_block, cube.values
        )
        return cls(
            weights=cube.weights,
            counts=counts,
            sums=sums,
            square_sums=square_sums,
            power_sums=np.stack([square_sums.sum(axis=0) / cube.variance, fourth_sums, eighth_sums]),
            lag1_autocorrelations=lag_products * invert_positive(lag_squares),
        )

    def flag_noise_sites(self, sites: slice, channel: int) -> Array:
        """Flag the `sites` that hold only noise or a few spikes, while the sites with most of the variance do not.

        A site whose signal merely has a small amplitude is not flagged.
        """
        second_sums, fourth_sums, _ = self.power_sums[:, sites, channel]
        counts = np.broadcast_to(self.counts.sum(axis=0)[:, 0], len(self.weights))[sites]
        kurtoses = counts * fourth_sums * invert_positive(second_sums**2)
        autocorrelations = self.lag1_autocorrelations[sites, channel]
        variance_weights = self.weights[sites] * second_sums
        mean_kurtosis = np.average(kurtoses, weights=variance_weights)
        mean_autocorrelation = np.average(autocorrelations, weights=variance_weights)
        is_noise = autocorrelations < mean_autocorrelation - MAX_AUTOCORRELATION_DEFICIT
        has_spikes = kurtoses > MAX_KURTOSIS_RATIO * mean_kurtosis
        return np.asarray(is_noise | has_spikes)

    def assess_tails(self, divisors: Array | None, site_mask: Array) -> list[TailTest]:
        """Test each channel for heavy tails at the sites in `site_mask`, after division by any `divisors`."""
        power_scales = 1 if divisors is None else (divisors / divisors.max()) ** np.array([2, 4, 8])[:, None, None]
        count = np.broadcast_to(self.counts.sum(axis=0), (len(site_mask), 1))[site_mask].sum()
        channel_power_sums = (
            (self.power_sums * invert_positive(np.asarray(power_scales, float)))[:, site_mask].sum(axis=1).T
        )
        return [_assess_power_sums(count, power_sums, MAX_VALUE_KURTOSIS) for power_sums in channel_power_sums]

    @property
    def standard_deviations(self) -> Array:
        """The root mean square over the full record, shaped (site, channel)."""
        return np.asarray(np.sqrt(self.square_sums.sum(axis=0) * invert_positive(self.counts.sum(axis=0))))

    def _divide_by_counts(self, sums: Array) -> Array:
        """Convert `sums` (segment, site, channel) to means, which are NaN in an empty segment."""
        return np.asarray(sums / np.where(self.counts > 0, self.counts, np.nan))

    def _estimate_sample_size(self, segment_statistics: Array, sample_variances: Array) -> float:
        """Estimate the effective sample size of a time average by batch means, pooled over sites and channels.

        `segment_statistics` (segment, site, channel) are the averages, and `sample_variances` (site, channel) is the
        variance of one independent sample. A site counts by the variance that its lag-1 autocorrelation explains, so
        that the result describes the structures, and not white noise or isolated outliers.
        """
        residuals = segment_statistics - np.nanmean(segment_statistics, axis=0)
        segment_dofs = np.isfinite(residuals).sum(axis=0) - 1
        sums_of_squares = np.nansum(self.counts * residuals**2, axis=0) / self.counts.sum(axis=0)
        relative_errors = sums_of_squares * invert_positive(segment_dofs * sample_variances)
        coherent_variances = self.weights[:, None] * self.power_sums[0] * self.lag1_autocorrelations**2
        total_error = np.sum(coherent_variances * relative_errors)
        return float(coherent_variances.sum() / total_error) if total_error > 0 else np.inf

    @property
    def mean_sample_size(self) -> float:
        """The effective sample size of a site's mean. It is small if the field evolves slowly."""
        return self._estimate_sample_size(self._divide_by_counts(self.sums), self.standard_deviations**2)

    @property
    def variance_sample_size(self) -> float:
        """The effective sample size of a site's variance. It is also small if the variance comes from one event."""
        segment_variances = self._divide_by_counts(self.square_sums) * invert_positive(self.standard_deviations**2)
        # The square of a standard Gaussian sample has variance 2.
        sample_size = self._estimate_sample_size(segment_variances, np.full(segment_variances.shape[1:], 2.0))
        return min(sample_size, self.mean_sample_size)

    def _merge_into_halves(self) -> "SiteMoments":
        """Return these moments for two segments.

        A cycle averages out within half of the record, but not within a segment shorter than its period. Only the
        halves then show that the statistics have converged. A slow drift makes the halves differ most of all.
        """
        starts = np.unique([0, len(self.sums) // 2])
        counts, sums, square_sums = (
            np.add.reduceat(array, starts) for array in (self.counts, self.sums, self.square_sums)
        )
        return attrs.evolve(self, counts=counts, sums=sums, square_sums=square_sums)

    def compare_means(self, means: Array) -> HomogeneityTest:
        """Test whether the `means` (site, channel) of some channel differ by more than their sampling error."""
        effect_sizes = [
            compute_spatial_variance(channel_means, self.weights) / (self.weights @ deviations**2)
            for channel_means, deviations in zip(means.T, self.standard_deviations.T, strict=True)
        ]
        are_lenient = [effect_size > LARGE_MEAN_EFFECT_SIZE for effect_size in effect_sizes]
        passes_f_test = self._compare_maps(self._divide_by_counts(self.sums), means, effect_sizes, are_lenient)
        sample_size = max(self.mean_sample_size, self._merge_into_halves().mean_sample_size)
        return HomogeneityTest(passes_f_test, float(max(effect_sizes)), sample_size)

    def compare_deviations(self, *, means_differ: bool) -> HomogeneityTest:
        """Test whether the standard deviations differ by more than their sampling error.

        If `means_differ`, the sites are already known to be inhomogeneous, and less evidence is required.
        """
        segment_deviations = np.sqrt(self._divide_by_counts(self.square_sums))
        deviations = np.nansum(segment_deviations, axis=0) / np.isfinite(segment_deviations).sum(axis=0)
        effect_sizes = [
            compute_spatial_variance(channel_deviations, self.weights) / (self.weights @ channel_deviations) ** 2
            for channel_deviations in deviations.T
        ]
        are_lenient = [means_differ or effect_size > LARGE_DEVIATION_EFFECT_SIZE for effect_size in effect_sizes]
        passes_f_test = self._compare_maps(segment_deviations, deviations, effect_sizes, are_lenient)
        sample_size = max(self.variance_sample_size, self._merge_into_halves().variance_sample_size)
        return HomogeneityTest(passes_f_test, float(max(effect_sizes)), sample_size)

    def _compare_maps(
        self, segment_maps: Array, full_maps: Array, effect_sizes: list[float], are_lenient: list[bool]
    ) -> bool:
        """Run the F test on each channel of `full_maps` (site, channel) whose effect size is not negligible."""
        return len(segment_maps) > 2 and any(
            _exceeds_sampling_error(segment_maps[..., channel], full_maps[:, channel], self.weights, is_lenient=lenient)
            for channel, lenient in enumerate(are_lenient)
            if effect_sizes[channel] > MIN_EFFECT_SIZE
        )


def _assess_power_sums(count: float, power_sums: Iterable[float], max_kurtosis: float) -> TailTest:
    """Test `count` values for heavy tails, from the sums of their powers 2, 4 and 8."""
    second, fourth, eighth = power_sums
    if not eighth > 0:
        # The powers of a negligible variable underflow.
        return TailTest(False, 0.0)
    # A participation ratio is the effective number of points that carry a sum.
    energy_participation = second**2 / fourth
    min_tail_participation = max(MIN_TAIL_FRACTION * energy_participation, MIN_TAIL_POINTS)
    is_heavy = count > max_kurtosis * energy_participation and fourth**2 / eighth < min_tail_participation
    return TailTest(bool(is_heavy), float(count / energy_participation))


def assess_snapshot_tails(energies: Array) -> TailTest:
    """Test whether a few times have far higher `energies` (time) than the others."""
    energies = energies / energies.max()
    power_sums = [np.sum(energies**power) for power in (1, 2, 4)]
    return _assess_power_sums(len(energies), power_sums, MAX_SNAPSHOT_KURTOSIS)
