"""`GapFiller`: several methods of filling gaps, weighted by how well each fills hidden copies of the real gaps."""

from collections.abc import Sequence

import attrs
import numpy as np

from chronotope.base.logs import demote_logs, get_logger
from chronotope.base.runtime import spans
from chronotope.data.cube import Cube
from chronotope.data.restoration.cell_array import CellArray, Segments, list_segment_lengths
from chronotope.data.restoration.climatology import Climatology
from chronotope.data.restoration.holdout import draw_holdout, resize_gaps, sample_time_blocks
from chronotope.data.restoration.patch_mixture import PatchMixture
from chronotope.data.restoration.stacking import Stack
from chronotope.data.transforms.baseline import Baseline
from chronotope.data.transforms.imputation import Filling, fit_filling
from chronotope.numerics.arrays import Array, computed, invert_positive
from chronotope.numerics.patch_clusters import FeatureMapFitter

logger = get_logger(__name__)

METHOD_NAMES = ("low rank", "interpolation", "climatology", "anomaly interpolation", "kriging", "patches")
MAX_FITTED_VALUES = 2**19
"""The approximate number of values to which the patches and the weights are fitted."""
MAX_PATCH_ENTRIES = 300
"""The size of a patch. A larger one spans wider gaps, at a cost that grows as its cube."""
MIN_VALUES_PER_ENTRY = 40
"""The number of observed values that each entry of a patch needs for its covariances."""
CLUSTER_COUNT = 30
MIN_GAIN = 0.02
MIN_REFITTED_WEIGHT = 0.2
"""The mean weight above which the low-rank fill, the slowest to fit, is fitted again with the hidden values."""
VALUES_PER_TILE = 2**16


def select_fitted_times(cube: Cube) -> Array:
    """Return the times of `cube` to fit to. In a large field they are a sample, which favours times with gaps."""
    is_observed = cube.flag_observed_columns()
    (counts,) = computed(is_observed.sum(axis=1))
    gap_counts = (is_observed.shape[1] - counts) * (counts > 0)
    return sample_time_blocks(
        gap_counts + (gap_counts.mean() + 1e-9) * (counts > 0), is_observed.shape[1], MAX_FITTED_VALUES
    )


def sample_gaps(cube: Cube, *, fills_empty_times: bool) -> Array:
    """Flag the gaps (time, column) of `cube` to copy. In a large field they are those of a few blocks of times.

    Unless `fills_empty_times`, a snapshot with no values is not counted as a gap.
    """
    is_observed = cube.flag_observed_columns()
    is_gap = ~is_observed & (fills_empty_times | is_observed.any(axis=1, keepdims=True))
    (gap_counts,) = computed(is_gap.sum(axis=1))
    return np.asarray(is_gap[sample_time_blocks(gap_counts, is_gap.shape[1], MAX_FITTED_VALUES)])


def _interpolate_in_time(fields: Sequence[Array], is_consecutive: Array) -> tuple[list[Array], Array]:
    """Interpolate the NaN that `fields` share, linearly in each segment. Also return a unit random walk's variance.

    Where a site has no value in a segment, the estimate is 0 and the variance is infinite.
    """
    is_observed = ~np.isnan(fields[0])
    time_count = len(is_observed)
    segment_numbers = np.cumsum(~is_consecutive, dtype=np.int32)
    times = np.arange(time_count, dtype=np.int32).reshape(-1, *[1] * (is_observed.ndim - 1))
    previous_times = np.maximum.accumulate(np.where(is_observed, times, 0))
    next_times = np.minimum.accumulate(np.where(is_observed, times, time_count - 1)[::-1])[::-1]
    totals = [np.zeros_like(field) for field in fields]
    precisions = np.zeros_like(fields[0])
    for neighbour_times in (previous_times, next_times):
        is_usable = np.take_along_axis(is_observed, neighbour_times, axis=0)
        is_usable &= segment_numbers[neighbour_times] == segment_numbers[times]
        weights = is_usable / np.abs(neighbour_times - times).clip(1).astype(np.float32)
        precisions += weights
        for field, total in zip(fields, totals, strict=True):
            total += weights * np.nan_to_num(np.take_along_axis(field, neighbour_times, axis=0))
    variances = invert_positive(precisions)
    return [total * variances for total in totals], np.where(precisions > 0, variances, np.inf)


def _fit_mixtures(
    cells: CellArray,
    field: Array,
    guide: Array,
    is_consecutive: Array,
    sides: Sequence[int],
    cluster_counts: Sequence[int],
    fit_feature_map: FeatureMapFitter | None,
) -> tuple[PatchMixture, PatchMixture]:
    """Fit one Gaussian, and a mixture, to the patches of `field`, whose NaN are estimated in `guide`.

    First, a mixture of each of `cluster_counts` is fitted in turn, and improves those estimates.
    """
    rng = np.random.default_rng(0)
    segments = Segments.from_flags(is_consecutive, sides[0])
    is_unknown = np.isnan(segments.pad(field))
    guide = cells.interpolate(segments.pad(guide))
    grid = cells.cover(segments.lengths, sides, np.inf)
    for cluster_count in cluster_counts:
        guide, _ = PatchMixture.fit(grid, guide, cluster_count, rng, fit_feature_map).fill(
            cells, segments.lengths, guide, is_unknown
        )
    return PatchMixture.fit(grid, guide, 1, rng), PatchMixture.fit(grid, guide, CLUSTER_COUNT, rng, fit_feature_map)


@attrs.frozen(kw_only=True, eq=False)
class Estimators:
    """The fitted methods of `METHOD_NAMES`."""

    cells: CellArray
    low_rank: Filling
    low_rank_means: Array
    """The means (column) about which `low_rank` varies."""
    climatology: Climatology
    gaussian: PatchMixture
    mixture: PatchMixture
    max_distance: int
    """The length of the longest fitted segment. No hidden value is further from an observed one."""

    def estimate(
        self, snapshots: Array, is_observed: Array, is_consecutive: Array, times: Array
    ) -> tuple[Array, Array]:
        """Return each method's estimates and variances (gap, method), in the units and the order of `cells`."""
        cells = self.cells
        field = cells.to_field(snapshots, is_observed)
        is_gap = np.isnan(field) & cells.is_valid
        estimates = np.empty((np.count_nonzero(is_gap), len(METHOD_NAMES)), np.float32)
        variances = np.empty_like(estimates)

        def store(method: str, method_estimates: Array, method_variances: Array) -> None:
            estimates[:, METHOD_NAMES.index(method)] = method_estimates[is_gap]
            variances[:, METHOD_NAMES.index(method)] = method_variances[is_gap]

        means, spreads = self.low_rank.predict(snapshots - self.low_rank_means, is_observed)
        store("low rank", cells.to_field(means + self.low_rank_means), cells.arrange(spreads * cells.scales**2))
        del means, spreads
        means, mean_variances = self.climatology.predict(snapshots, times)
        means = np.broadcast_to(cells.to_field(means), field.shape)
        mean_variances = cells.arrange((mean_variances * cells.scales**2).astype(np.float32))
        site_variances = cells.arrange(self.climatology.variances * cells.scales**2).astype(np.float32)
        store("climatology", means, site_variances + mean_variances)
        (values, anomalies), distances = _interpolate_in_time([field, field - means], is_consecutive)
        np.minimum(distances, self.max_distance, out=distances)
        store("interpolation", values, distances * site_variances)
        store("anomaly interpolation", means + anomalies, distances * site_variances + mean_variances)
        del means, mean_variances, values, anomalies, distances

        segments = Segments.from_flags(is_consecutive, self.mixture.sides[0])
        field = segments.pad(field)
        guide = cells.interpolate(field)
        for method, model in (("kriging", self.gaussian), ("patches", self.mixture), ("patches", self.mixture)):
            guide, guide_variances = model.fill(cells, segments.lengths, guide, np.isnan(field))
            store(method, guide[segments.times], guide_variances[segments.times])
        return estimates, variances


@attrs.frozen(kw_only=True, eq=False)
class GapFiller:
    """Fills the gaps of a cube, with a variance for each value."""

    estimators: Estimators
    stack: Stack
    beats_low_rank: bool
    """Whether the held-out error is `MIN_GAIN` below that of the low-rank fill alone."""
    error: float = np.nan
    """The RMS error in the gaps over the field's standard deviation, estimated from held-out values."""

    @property
    def rank(self) -> int:
        """The number of patterns of the low-rank method."""
        return self.estimators.low_rank.rank

    @property
    def reach(self) -> int:
        """The number of extra times on each side that a block of times needs, for its patches to be complete."""
        return 2 * self.estimators.mixture.sides[0]

    @classmethod
    def fit(
        cls,
        cube: Cube,
        times: Array,
        cells: CellArray,
        terms: Baseline,
        is_gap: Array,
        fit_feature_map: FeatureMapFitter | None = None,
    ) -> "GapFiller":
        """Fit to an in-memory `cube` at `times`, with a climatology that has the `terms` of an unfitted baseline.

        `is_gap` is from `sample_gaps`.
        """
        sample_indices = select_fitted_times(cube)
        sample = cube.at_times(sample_indices)
        is_observed = sample.flag_observed_columns()
        is_copied = resize_gaps(is_gap, is_observed)
        is_hidden = draw_holdout(cells.arrange(is_observed, False), cells.arrange(is_copied, False))
        is_training = is_observed & ~cells.collect(is_hidden)
        with demote_logs():
            low_rank, means = fit_filling(sample.snapshots * is_training, is_training, cube.variance)
        field = cells.to_field(sample.snapshots, is_training)
        entry_count = min(MAX_PATCH_ENTRIES, int(is_observed.sum()) // MIN_VALUES_PER_ENTRY)
        segment_lengths = list_segment_lengths(sample.follows)
        sides = cells.select_patch_shape(field, segment_lengths, entry_count)
        gaussian, mixture = _fit_mixtures(
            cells, field, field, sample.follows, sides, [1, CLUSTER_COUNT // 3], fit_feature_map
        )
        is_unhidden = cube.flag_observed_columns().copy()
        is_unhidden[sample_indices] = is_training
        climatology = Climatology.fit(terms, cube.snapshots, is_unhidden, times)
        trial = Estimators(
            cells=cells,
            low_rank=low_rank,
            low_rank_means=means,
            climatology=climatology,
            gaussian=gaussian,
            mixture=mixture,
            max_distance=int(segment_lengths.max()),
        )

        estimates, variances = trial.estimate(sample.snapshots, is_training, sample.follows, times[sample_indices])
        is_estimated = cells.arrange(~is_training, False)
        is_scored = is_hidden[is_estimated]
        observed_field = cells.to_field(sample.snapshots, is_observed)
        stack = Stack.fit(estimates[is_scored], variances[is_scored], observed_field[is_hidden])
        field[is_estimated], _, weights = stack.combine(estimates, variances)
        mean_weights = weights[is_scored].mean(axis=0)
        residuals = np.vstack([field[is_hidden], estimates[is_scored].T]) - observed_field[is_hidden]
        error, *method_errors = np.sqrt(np.mean(np.square(residuals), axis=1))
        summary = ", ".join(map("{} {:.2f} (error {:.3g})".format, METHOD_NAMES, mean_weights, method_errors))
        logger.info("Selected fill_weights=%s: together their held-out error is %.3g.", summary, error)

        beats_low_rank = bool(error < (1 - MIN_GAIN) * method_errors[0])
        if mean_weights[0] > MIN_REFITTED_WEIGHT or not beats_low_rank:
            low_rank, means = fit_filling(cube.snapshots, cube.flag_observed_columns(), cube.variance)
        guide = np.where(is_hidden, observed_field, field)
        gaussian, mixture = _fit_mixtures(
            cells, observed_field, guide, sample.follows, sides, [CLUSTER_COUNT], fit_feature_map
        )
        climatology = Climatology.fit(terms, cube.snapshots, cube.flag_observed_columns(), times)
        estimators = attrs.evolve(
            trial, low_rank=low_rank, low_rank_means=means, climatology=climatology, gaussian=gaussian, mixture=mixture
        )
        return cls(estimators=estimators, stack=stack, beats_low_rank=beats_low_rank)

    def predict(self, snapshots: Array, is_observed: Array, is_consecutive: Array, times: Array) -> tuple[Array, Array]:
        """Return the estimates and their variances, shaped (time, column). Both are meaningless where `is_observed`."""
        estimates, variances = self.estimators.estimate(snapshots, is_observed, is_consecutive, times)
        combined = np.empty((2, len(estimates)), np.float32)
        for tile in spans(len(estimates), VALUES_PER_TILE):
            combined[:, tile] = self.stack.combine(estimates[tile], variances[tile])[:2]
        cells = self.estimators.cells
        is_gap = cells.arrange(~is_observed, False)
        fields = np.zeros((2, *is_gap.shape), np.float32)
        fields[:, is_gap] = combined
        return cells.to_snapshots(fields[0]), cells.collect(fields[1]) / cells.scales**2

    def subtract_means(self, means: Array) -> "GapFiller":
        """Return the filler of the cube from which `means` (column) are subtracted."""
        cells = self.estimators.cells
        estimators = attrs.evolve(
            self.estimators,
            cells=attrs.evolve(cells, offsets=cells.offsets + means * cells.scales),
            low_rank_means=self.estimators.low_rank_means - means,
            climatology=self.estimators.climatology.subtract_means(means),
        )
        return attrs.evolve(self, estimators=estimators)
