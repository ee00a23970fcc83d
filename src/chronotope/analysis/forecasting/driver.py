"""The forecast driver: memoized, cross-validated fitting of forecasters to a decomposed field.

It works on unlabelled arrays. It builds the records that forecasters read, and caches the fitted forecasters.
"""

import functools
import json

import attrs
import numpy as np

from chronotope.analysis.forecasting.cross_validation import (
    MIN_PAIRS,
    ValidatedForecaster,
    check_max_lead,
    cross_validate,
    trial_of,
)
from chronotope.analysis.forecasting.target_transform import TargetTransform, compute_time_steps
from chronotope.base import settings
from chronotope.base.errors import ChronotopeError
from chronotope.data.cube import Cube
from chronotope.data.layout import Layout
from chronotope.interfaces.forecast_data import Modes, Past, guessed_at_gaps
from chronotope.interfaces.forecaster import Forecaster
from chronotope.models.basis import Basis
from chronotope.models.out_of_sample import KernelModel, LinearModel
from chronotope.numerics.arrays import Array

MAX_HISTORY_LENGTH = 64
"""The number of samples that a forecaster may read, unless the window of the decomposition is longer."""
DEFAULT_HORIZONS = (12, 24)
"""A request is rounded up to the first of these numbers of steps that covers it, so that a slightly longer request
seldom needs another fit."""


@attrs.frozen(eq=False)
class ForecastDriver:
    """The parts of a decomposition that forecasting needs, with its cache of fitted forecasters."""

    cube: Cube
    layout: Layout
    basis: Basis
    model: KernelModel | LinearModel
    saved_cache: dict[str, ValidatedForecaster]
    """The fitted forecasters that belong to the result, and are saved with it."""
    _unsaved_caches: dict[tuple[type, ...], dict[str, ValidatedForecaster]] = attrs.field(factory=dict, init=False)

    @functools.cached_property
    def target_transform(self) -> TargetTransform:
        transform = TargetTransform.from_cube(self.cube.loaded(), self.layout)
        return transform.correct_for_drift(self._transform_training_data)

    def build_training_record(self) -> Past:
        """Build the training record."""
        return self._transform_training_data(self.target_transform)

    def _transform_training_data(self, transform: TargetTransform) -> Past:
        get_modes = functools.cache(lambda: self._build_modes(self.basis.load_arrays()))
        times = self.layout.timeline.times
        return transform.build_record(self.cube.loaded(), times, self.layout, get_modes, self.basis.span)

    def build_record(self, cube: Cube, layout: Layout, times: Array) -> Past:
        """Build the record of an in-memory `cube`, whose samples are at `times`."""
        get_modes = functools.cache(lambda: self._build_modes(self.model.evaluate(self._fill_gaps(cube))[0]))
        return self.target_transform.build_record(cube, times, layout, get_modes, self.basis.span)

    def build_history(self, cube: Cube, layout: Layout, origin: int, steps: int) -> Past:
        """Build the record of the samples of `cube` that a forecast from the time index `origin` can read."""
        start = max(origin - max(2 * self.max_history_length, steps), 0)
        time_slice = slice(start, origin + 1)
        recent = cube.at_times(time_slice).loaded()
        is_newest = np.arange(len(recent.values)) == len(recent.values) - 1
        return self.build_record(attrs.evolve(recent, wanted=is_newest), layout, layout.timeline.times[time_slice])

    def _fill_gaps(self, cube: Cube) -> Cube:
        """Impute the missing sites of `cube`. A time at which every site is missing remains a gap."""
        if cube.present is None:
            return cube
        values = guessed_at_gaps(cube.values, cube.present, cube.follows, self.target_transform.lag1_autocorrelation)
        is_observed = np.broadcast_to(cube.present.any(axis=1, keepdims=True), cube.present.shape)
        return attrs.evolve(cube, values=values, present=is_observed)

    def _build_modes(self, basis: Basis) -> Modes:
        view = self.model.view
        means = self.target_transform.means
        # A centred view has no offsets.
        offsets = (means - self.cube.weights @ means) * view.offsets.any()
        return Modes(values=basis.values, measure=basis.measure, per_site=view.per_site, offsets=offsets)

    @functools.cached_property
    def _contiguous_counts(self) -> Array:
        """The number of consecutive samples that end at each training time at which any site is observed."""
        counts = self.cube.ages_apart_from_holes()
        return counts[counts > 0]

    @functools.cached_property
    def max_history_length(self) -> int:
        """The number of samples that a forecaster may read. It leaves most training times usable as origins."""
        median_count = int(np.median(self._contiguous_counts))
        return max(self.basis.span, min(median_count // 3, MAX_HISTORY_LENGTH))

    def check_steps(self, steps: int) -> None:
        """Raise an error if the training data are unevenly spaced, or too short for the lead `steps`."""
        self.layout.timeline.require_even_steps("A forecast")
        check_max_lead(self.layout.timeline.lengths, steps)

    @functools.cached_property
    def _ensemble_end(self) -> float:
        """The last time step of training runs that overlap in time, or infinity for a single history."""
        timeline = self.layout.timeline
        time_steps, _ = compute_time_steps(timeline.times, timeline.cadence)
        return float(time_steps.max()) if np.any(np.diff(time_steps) <= 0) else np.inf

    def fit_forecaster(self, forecaster: Forecaster, steps: int, past: Past, origins: Array) -> ValidatedForecaster:
        """Return `forecaster`, fitted for at least `steps` steps from the median of `origins` in `past`.

        Each fit is cached. If the best rule needs a longer history than `past` has, the forecaster is refitted with a
        lower limit. That limit is a power of two, so that histories of many lengths need few fits. A rule that cannot
        meet the limit is returned unchanged.
        """
        window_length = self.basis.span
        available_length = int(np.median(past.ages[origins]))
        # Within the times of the training runs, as for a repeated transient, the other runs show the future.
        passes_ensemble_end = bool(past.is_placed and np.median(past.clock[origins]) + steps > self._ensemble_end)
        get_or_fit = functools.partial(self._get_or_fit, forecaster, steps, passes_ensemble_end)

        history_limit = self._select_history_limit(steps)
        result = get_or_fit(history_limit, has_times=True)
        if result.rule.span > history_limit:
            raise ChronotopeError(
                f"The forecaster reads {result.rule.span} samples of history, but for steps={steps:,} the training "
                f"data are too short to allow more than {history_limit}. Reduce `steps`, or use a longer record."
            )
        if not past.is_placed and result.uses_clock:
            result = get_or_fit(history_limit, has_times=False)
        if 0 < available_length < result.rule.span:
            history_limit = 2 ** int(np.log2(available_length))
            if window_length <= available_length:
                history_limit = max(history_limit, window_length)
            result = get_or_fit(history_limit, has_times=past.is_placed)
        return result

    def _select_history_limit(self, steps: int) -> int:
        """Return the longest candidate history that leaves `MIN_PAIRS` training pairs at the lead `steps`."""
        for length in (self.max_history_length, self.basis.span):
            if np.sum(self._contiguous_counts >= length + steps) >= MIN_PAIRS:
                return length
        return 1

    def _get_or_fit(
        self, forecaster: Forecaster, steps: int, passes_ensemble_end: bool, history_limit: int, *, has_times: bool
    ) -> ValidatedForecaster:
        key = self._make_cache_key(forecaster, history_limit, has_times, passes_ensemble_end)
        # A class that no installed package provides may be redefined under the same name, as in a notebook.
        user_classes = settings.list_runtime_classes("forecaster", forecaster, key)
        cache = self._unsaved_caches.setdefault(user_classes, {}) if user_classes else self.saved_cache
        if key not in cache or cache[key].steps < steps:
            past = self.build_training_record()
            if not has_times:
                past = attrs.evolve(past, cycles={}, is_placed=False)
            horizon = next((length for length in DEFAULT_HORIZONS if steps <= length <= past.ages.max() // 10), steps)
            terms = self.target_transform.layout.baseline.build_design_matrix(self.layout.timeline.times)
            trial = trial_of(past, terms, horizon, history_limit, forwards=passes_ensemble_end)
            cache[key] = cross_validate(forecaster, past, terms, trial, self.target_transform.refit_period)
        return cache[key]

    def _make_cache_key(
        self, forecaster: Forecaster, history_limit: int, has_times: bool, passes_ensemble_end: bool
    ) -> str:
        """Return the key of a fit. Saved results contain these keys, so their format must not change."""
        fields: list[object] = [settings.describe_component("forecaster", forecaster), history_limit, has_times]
        # A saved rule is valid only for the baseline and the folds with which it was fitted.
        if self.target_transform.has_varying_baseline:
            fields += [len(self.target_transform.layout.baseline.coefficients), self.target_transform.refit_period]
        if passes_ensemble_end:
            fields.append("leads on")
        return json.dumps(fields, default=repr)
