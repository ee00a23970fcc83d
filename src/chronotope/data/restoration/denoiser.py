"""`Denoiser`: two passes of patch filters, of which the second is fitted to the output of the first."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import numpy as np
import scipy

from chronotope.base.errors import ChronotopeError
from chronotope.base.logs import get_logger
from chronotope.data.cube import Cube
from chronotope.data.restoration import noise_model
from chronotope.data.restoration.cell_array import CellArray, Segments, list_segment_lengths
from chronotope.data.restoration.noise_model import NoiseModel
from chronotope.data.restoration.patch_filter import PatchFilter
from chronotope.data.restoration.stations import StationFilter, project_on_weak_axes, remove_shared_signal
from chronotope.numerics.arrays import Array
from chronotope.numerics.patch_clusters import FeatureMapFitter
from chronotope.numerics.patches import PatchGrid

logger = get_logger(__name__)


class _Pass(NamedTuple):
    """The size of one pass."""

    entry_count: int
    """The number of values in a patch of a line. A plane or a volume gets `EXTRA_AXIS_FACTOR` times as many."""
    cluster_count: int
    overlap: float
    """The number of patches that cover a sample."""


PASSES = (_Pass(160, 80, 60), _Pass(90, 240, 30))
"""Noise must be averaged over a large patch to tell clusters apart. A first estimate supports smaller, finer ones."""
EXTRA_AXIS_FACTOR = 1.4
NOISE_PATCH_SIDES = (16, 8, 4, 3)
"""The side of the patches that measure the noise, for one to four axes with time."""
NOISE_OVERLAP = 16
ROUGHNESS_ORDER = 4
"""The order of the differences in time that compare the noise of stations. It removes a smooth signal."""
MIN_NOISE_PATCHES = 16
EVENT_SIDES = (1, 3)
"""The sides of the boxes in which residuals are searched for events."""
MIN_EVENT_SCORE = 5
"""The number of standard deviations that Gaussian noise exceeds about once in two million samples."""


def _equalize_noise(cells: CellArray, field: Array, deviations: Array | None) -> CellArray:
    """Rescale the stations of `field` so that their noise is alike. Without `deviations`, it is judged by roughness."""
    separate_axes = [axis + 1 for axis, is_adjacent in enumerate(cells.is_adjacent) if not is_adjacent]
    if deviations is None:
        squares = np.square(np.diff(field, ROUGHNESS_ORDER, axis=0)) if separate_axes else field[:0]
    else:
        squares = cells.arrange(np.square(deviations * cells.scales))[None]
    pooled_axes = tuple(axis for axis in range(field.ndim - 1) if axis not in separate_axes)
    counts = np.count_nonzero(squares >= 0, axis=pooled_axes, keepdims=True)
    variances = np.nansum(squares, axis=pooled_axes, keepdims=True) / counts.clip(1)
    if not separate_axes or not variances.any():
        return cells
    typical_variance = np.median(variances[variances > 0])
    factors = np.sqrt(typical_variance / np.where(variances > 0, variances, typical_variance))
    factors = cells.collect(np.broadcast_to(factors, (1, *field.shape[1:])))[0]
    return attrs.evolve(cells, scales=cells.scales * factors, offsets=cells.offsets * factors)


def _select_weaker_noise(model: NoiseModel, unshared_model: NoiseModel) -> NoiseModel:
    """Return `unshared_model` if it has less noise. Its levels are of residuals, so its variance is made constant."""
    variance = float(unshared_model.compute_variances(np.zeros(1))[0])
    if variance >= model.variance_coefficients[0]:
        return model
    return attrs.evolve(unshared_model, variance_coefficients=np.array([variance, 0, 0]))


def _fit_noise(cells: CellArray, field: Array, is_consecutive: Array, rng: np.random.Generator) -> list[NoiseModel]:
    """Estimate the noise of each variable of `field`, from patches without gaps. They shrink until there are some."""
    axis_count = min(1 + sum(cells.is_adjacent), len(NOISE_PATCH_SIDES))
    max_sides = np.array(
        [list_segment_lengths(is_consecutive).max(), *np.where(cells.is_adjacent, field.shape[1:-1], 1)]
    )
    models = []
    for channel in range(field.shape[-1]):
        for side in range(NOISE_PATCH_SIDES[axis_count - 1], 1, -1):
            sides = np.minimum(side, max_sides).tolist()
            segments = Segments.from_flags(is_consecutive, sides[0])
            grid = cells.cover(segments.lengths, sides, NOISE_OVERLAP)
            indices = grid.sample(noise_model.MAX_PATCHES, rng)
            patches = grid.gather(segments.pad(field), indices)[:, channel :: field.shape[-1]]
            patches = patches[~np.isnan(patches).any(axis=1)]
            if len(patches) >= max(MIN_NOISE_PATCHES, 0.02 * len(indices)) and patches.shape[1] > 1:
                break
        else:
            raise ChronotopeError("The field has too few adjacent values to estimate its noise. Give `noise_std`.")
        overlap = max(len(indices) * grid.entry_count / field.size, 1)
        models.append(NoiseModel.fit(patches, sides, overlap))
    return models


def _run_passes(
    cells: CellArray,
    field: Array,
    is_consecutive: Array,
    shapes: Sequence[Sequence[int]],
    get_filter: Callable[[int, PatchGrid, Array], PatchFilter],
) -> Array:
    """Filter `field` with patches of each of `shapes`, and average the outputs, each of which guides the next pass.

    `get_filter` takes the index of a pass, its patches and its guide.
    """
    segments = Segments.from_flags(is_consecutive, max(sides[0] for sides in shapes))
    field = segments.pad(field)
    guide = cells.interpolate(field)
    total = np.zeros_like(field)
    for index, (size, sides) in enumerate(zip(PASSES, shapes, strict=True)):
        grid = cells.cover(segments.lengths, sides, size.overlap)
        guide = get_filter(index, grid, guide).apply(grid, np.where(np.isnan(field), guide, field), guide)
        total += guide
    return np.asarray(total[segments.times] / len(PASSES))


def _restore_events(cells: CellArray, noisy: Array, denoised: Array, noise_models: Sequence[NoiseModel]) -> None:
    """Put the `noisy` values back in `denoised` wherever their difference is too large to be noise.

    An event that happens once is in no cluster's covariance, so the filters would flatten it.
    """
    for channel, model in enumerate(noise_models):
        values = noisy[..., channel]
        estimates = denoised[..., channel]
        # The higher level allows for the long upper tail of counts.
        scores = np.nan_to_num((values - estimates) / np.sqrt(model.compute_variances(np.fmax(values, estimates))))
        for side in EVENT_SIDES:
            sides = np.where([True, *cells.is_adjacent], side, 1).tolist()
            limit = MIN_EVENT_SCORE * np.sqrt(model.build_correlation(sides).mean())
            is_event = np.abs(scipy.ndimage.uniform_filter(scores, sides, mode="constant")) > limit
            if is_event.any():
                is_event = scipy.ndimage.maximum_filter(is_event, sides) & ~np.isnan(values)
                estimates[is_event] = values[is_event]
                scores[is_event] = 0


@attrs.frozen(kw_only=True, eq=False)
class Denoiser:
    """The filters of a field."""

    cells: CellArray
    noise_models: Sequence[NoiseModel]
    filters: Sequence[PatchFilter]
    station_filter: StationFilter | None

    def _finish_field(self, field: Array, denoised: Array) -> Array:
        """Return the snapshots of the output `denoised` of the patch filters, after the steps that follow them."""
        if self.station_filter is not None:
            denoised = self.cells.arrange(self.station_filter.apply(self.cells.collect(denoised)))
        _restore_events(self.cells, field, denoised, self.noise_models)
        return self.cells.to_snapshots(denoised)

    def apply(self, snapshots: Array, is_observed: Array, is_consecutive: Array) -> Array:
        """Denoise the `snapshots` (time, column) of a cube."""
        field = self.cells.to_field(snapshots, is_observed)
        shapes = [patch_filter.sides for patch_filter in self.filters]
        denoised = _run_passes(self.cells, field, is_consecutive, shapes, lambda index, *_: self.filters[index])
        return self._finish_field(field, denoised)

    @property
    def reach(self) -> int:
        """The number of times on each side of a sample that its estimate depends on."""
        return sum(patch_filter.sides[0] - 1 for patch_filter in self.filters) + max(EVENT_SIDES) - 1

    @classmethod
    def fit(
        cls,
        cube: Cube,
        cells: CellArray,
        deviations: Array | None,
        count_sizes: Array,
        seed: int,
        fit_feature_map: FeatureMapFitter | None,
    ) -> tuple["Denoiser", Array, Array]:
        """Fit to an in-memory `cube`. Also return its denoised snapshots, and the noise's variance in each column.

        `deviations` holds the standard deviation of white noise in each column, or is None to estimate the noise.
        `count_sizes` holds the size of one event in each column of counts, and is NaN in any other.
        """
        rng = np.random.default_rng(seed)
        is_observed = cube.flag_observed_columns()
        lengths = list_segment_lengths(cube.follows)
        field = cells.to_field(cube.snapshots, is_observed)
        has_stations = not any(cells.is_adjacent)
        if has_stations and deviations is None:
            field = remove_shared_signal(cells, field)
        cells = _equalize_noise(cells, field, deviations)
        field = cells.to_field(cube.snapshots, is_observed)
        if deviations is None:
            noise_models = _fit_noise(cells, field, cube.follows, rng)
            if has_stations:
                unshared_models = _fit_noise(cells, project_on_weak_axes(cells, field), cube.follows, rng)
                noise_models = list(map(_select_weaker_noise, noise_models, unshared_models))
            event_sizes = cells.arrange(count_sizes * cells.scales, 0).reshape(-1, field.shape[-1]).max(axis=0)
            for channel in np.flatnonzero(event_sizes > 0):
                zero_level = float(np.nanmin(field[..., channel]))
                noise_models[channel] = noise_models[channel].limit_to_poisson(zero_level, float(event_sizes[channel]))
        else:
            variances = cells.arrange(np.square(deviations * cells.scales)).reshape(-1, field.shape[-1])
            noise_models = [NoiseModel.from_variance(value, field.ndim - 1) for value in np.nanmean(variances, axis=0)]
        variance = float(np.mean([model.variance_coefficients[0] for model in noise_models]))
        factor = EXTRA_AXIS_FACTOR if sum(cells.is_adjacent) > 1 else 1
        shapes = [cells.select_patch_shape(field, lengths, int(factor * size.entry_count), variance) for size in PASSES]
        logger.info("Selected patch=%s: its sides follow the correlation lengths in time and space.", shapes[0])

        filters: list[PatchFilter] = []

        def fit_filter(index: int, grid: PatchGrid, guide: Array) -> PatchFilter:
            cluster_count = PASSES[index].cluster_count
            filters.append(
                PatchFilter.fit(grid, guide, noise_models, cluster_count, rng, fit_feature_map, is_noisy=index == 0)
            )
            return filters[-1]

        denoised = _run_passes(cells, field, cube.follows, shapes, fit_filter)
        variances = np.stack(
            [model.compute_variances(denoised[..., index]).mean(axis=0) for index, model in enumerate(noise_models)],
            axis=-1,
        )
        column_variances = cells.collect(variances[None])[0] / cells.scales**2
        station_filter = StationFilter.fit(cells.collect(field), cells.collect(denoised)) if has_stations else None
        denoiser = cls(cells=cells, noise_models=noise_models, filters=filters, station_filter=station_filter)
        return denoiser, denoiser._finish_field(field, denoised), column_variances
