"""The labelled interface of `Decomposition.forecast` and `Decomposition.backtest`."""

from collections.abc import Callable, Mapping

import attrs
import numpy as np
import xarray as xr

from chronotope.analysis.forecasting.driver import ForecastDriver
from chronotope.analysis.forecasting.input_driver import InputForecastDriver
from chronotope.analysis.forecasting.metrics import BacktestScorer, predict_seasonal_cycle
from chronotope.base import defaults, settings
from chronotope.base.errors import ChronotopeError
from chronotope.base.logs import get_logger
from chronotope.base.runtime import require_memory
from chronotope.base.settings import Choice
from chronotope.data.annotations import counted
from chronotope.data.cube import Cube
from chronotope.data.field import Field
from chronotope.data.inputs import Inputs
from chronotope.data.layout import Labelled, Layout
from chronotope.data.preprocessing import refitting
from chronotope.data.timeline import Timeline
from chronotope.data.transform import preprocess_new_data, select_reading_options
from chronotope.interfaces.forecast_data import Past
from chronotope.interfaces.forecaster import Forecaster, predict_and_check
from chronotope.numerics.arrays import Array
from chronotope.validators import require_whole

logger = get_logger(__name__)


def compute_forecast(
    driver: ForecastDriver, history: object, steps: int, forecaster_spec: Choice, members: int, seed: int
) -> Labelled:
    """Forecast `steps` time steps from the end of each run of `history`. See `Decomposition.forecast`."""
    require_whole("steps", steps, 1)
    forecaster = settings.resolve_component("forecaster", forecaster_spec)
    driver.check_steps(steps)
    require_memory(32 * steps * members * driver.cube.offsets.size, f"{members:,} members", "Use fewer `members`.")
    cube, layout = (driver.cube, driver.layout) if history is None else _convert_new_data(history, driver)
    request = _ForecastRequest(driver, layout, forecaster, steps, members, np.random.default_rng(seed))
    has_data = np.ones(len(cube.values), bool) if cube.present is None else np.asarray(cube.present.any(axis=1))
    return forecast_each_run(
        layout.timeline, has_data, lambda end: request.forecast_run(driver.build_history(cube, layout, end, steps), end)
    )


def forecast_each_run(timeline: Timeline, has_data: Array, forecast_run: Callable[[int], Labelled]) -> Labelled:
    """Call `forecast_run` with the index of the last sample that `has_data`, in each run that is a separate history.

    A table of years by months is padded to December, so a run can end in samples that are entirely missing.
    """
    run_count = len(timeline.runs)
    run_indices = [run_count - 1] if timeline.is_chronological else list(range(run_count))
    run_ends = np.cumsum(timeline.lengths)[run_indices] - 1
    candidates = np.flatnonzero(has_data | ~timeline.is_consecutive)
    origins = candidates[np.searchsorted(candidates, run_ends, "right") - 1]
    forecasts = [forecast_run(origin) for origin in origins.tolist()]
    if timeline.is_chronological:
        return forecasts[0]

    dim = str(timeline.run_dim)
    combined: Labelled = xr.concat(forecasts, dim, coords="different", compat="equals")  # type: ignore[call-overload]
    combined = combined.assign_coords({dim: run_indices}).assign_coords(timeline.run_labels.coords)
    return combined.transpose("lead", ...)


def select_history_options(data: object, layout: Layout) -> Field:
    """Return `data` as a field that gets the baseline of the training `layout`, which a forecast restores."""
    field = data if isinstance(data, Field) else Field(data)
    refitting.require_compatible_scaling(field, layout)
    has_other_seasons = field.named_anomalies == "seasonal" and not layout.baseline.seasons
    if has_other_seasons or (field.detrend and not layout.baseline.trend):
        raise ChronotopeError(
            "A forecast is made from the baseline of the training data, which has no seasonal cycle or trend where "
            f"these data remove one. {refitting.BARE_DATA_REMEDY}"
        )
    return attrs.evolve(select_reading_options(field), missing=field.missing)


def _convert_new_data(data: object, driver: ForecastDriver) -> tuple[Cube, Layout]:
    """Preprocess `data` like the training data. Sites may be missing from it."""
    field = select_history_options(data, driver.layout)
    cube, layout = preprocess_new_data(field, driver.layout, driver.cube, may_lack_sites=True)
    layout.timeline.require_even_steps("A forecast")
    return cube, layout


def attach_inputs(driver: ForecastDriver, inputs: object, forecaster_spec: Choice) -> tuple[ForecastDriver, Choice]:
    """Return a driver whose records have these `inputs`, and the forecaster that `forecaster_spec` then stands for."""
    if forecaster_spec == defaults.FORECASTER:
        forecaster_spec = "linear"
        logger.info("Selected forecaster=linear: it is the one that takes inputs.")
    if not settings.resolve_component("forecaster", forecaster_spec).takes_inputs:
        raise ChronotopeError(f'The forecaster {forecaster_spec!r} takes no `inputs`. Use forecaster="linear".')
    # The fit depends on the inputs, so it is not cached with the result.
    driver = InputForecastDriver(
        driver.cube, driver.layout, driver.basis, driver.model, {}, inputs=Inputs.from_data(inputs)
    )
    return driver, forecaster_spec


def require_common_baseline(layout: Layout) -> None:
    """Raise an error if each run has its own baseline, since a forecast restores only one."""
    if layout.run_coefficients is not None:
        raise ChronotopeError(
            'A forecast needs one baseline, but this result has baseline_by="run". Decompose the run that you want to '
            "forecast, or the anomalies from `Field.prepared()`."
        )


@attrs.frozen(eq=False)
class _ForecastRequest:
    """The settings that the forecasts of all runs share. `layout` is the layout of the history."""

    driver: ForecastDriver
    layout: Layout
    forecaster: Forecaster
    steps: int
    members: int
    rng: np.random.Generator

    def forecast_run(self, history: Past, end_index: int) -> Labelled:
        """Forecast from the last sample of `history`, which is at `end_index` in the timeline of `layout`."""
        targets = self.driver.target_transform
        origin = np.array([len(history.values) - 1])
        model = self.driver.fit_forecaster(self.forecaster, self.steps, history, origin)
        if model.rule.span > history.ages[-1]:
            raise ChronotopeError(
                f"`history` must end in {counted(model.rule.span, 'evenly spaced sample')} without a gap. Truncate it "
                'before its last gap, or fill the gaps with missing="interpolate".'
            )
        leads = np.arange(1, self.steps + 1)
        end_time = self.layout.timeline.times[end_index : end_index + 1]
        times = targets.compute_future_times(end_time, leads, self.layout)
        coords = {
            "lead": leads,
            self.layout.time_dim: ("lead", times),
            "forecaster": ("lead", model.rule.choices(self.steps)),
        }

        values = predict_and_check(model.rule, history, origin, self.steps)
        errors = model.compute_expected_rmse(values[:, 0], history)
        best_forecast = targets.to_input_units(values[:, 0], times)
        anomalies = best_forecast - targets.layout.restored(np.zeros_like(best_forecast), times, baseline=True)
        lowest, highest = targets.training_range
        newest = targets.to_input_units(history.values[-1:], end_time)
        is_extrapolated = (np.minimum(best_forecast, newest) < lowest) | (np.maximum(best_forecast, newest) > highest)
        if self.members:
            values = values + model.draw_perturbations(errors, self.members, self.rng)
        values = targets.to_input_units(values.reshape(-1, *values.shape[2:]), times.repeat(max(self.members, 1)))
        values = values.astype(self.driver.cube.values.dtype, copy=False)

        dims = ["lead"]
        if self.members:
            dims.append(self._member_dim)
            coords[self._member_dim] = np.arange(self.members)
            values = values.reshape(self.steps, self.members, *values.shape[1:])
        site_coords = {"error": errors * targets.scales, "extrapolated": is_extrapolated, "anomaly": anomalies}
        return label_forecast(values, self.layout, dims, coords, site_coords)

    @property
    def _member_dim(self) -> str:
        """The name of the ensemble dimension. Data from a model ensemble may already have one called `member`."""
        existing_dims = (self.layout.timeline.run_dim, *self.layout.grids[0].space)
        return "draw" if "member" in existing_dims else "member"


def label_forecast(
    values: Array, layout: Layout, dims: list[str], coords: Mapping[str, object], site_coords: Mapping[str, Array]
) -> Labelled:
    """Label `values` (*dims, site, channel), with `site_coords` (lead, site, channel) as coordinates of each."""
    fields = [field.assign_coords(coords) for field in layout.on_grids(values, dims)]
    for name, array in site_coords.items():
        is_flag = array.dtype == bool
        labelled_arrays = layout.on_grids(array.astype(np.float32) if is_flag else array, ["lead"])
        for field, variable, labelled in zip(fields, layout.variables, labelled_arrays, strict=True):
            prefix = f"{variable['name']}_" if layout.is_dataset else ""
            field.coords[prefix + name] = abs(labelled.variable) > 0 if is_flag else labelled.variable
    return layout.by_variable(fields)


def _compute_scoring_weights(cube: Cube, layout: Layout, index: xr.DataArray | None) -> Array:
    """Compute the weights (site · channel, variable) with which each variable is scored. Each column sums to 1."""
    weights = np.zeros((*cube.values.shape[1:], len(layout.variables)))
    for variable_index, (grid, sites, channel) in enumerate(layout.parts):
        site_weights = cube.weights[sites]
        if index is not None and grid.space:
            if not set(index.dims) <= set(grid.space):
                raise ChronotopeError(f"`index` has the dimensions {index.dims}, but the grid has {grid.space}.")
            weight_map = grid.label_values(site_weights, [])
            site_weights = np.nan_to_num(grid.extract_site_values(weight_map * index.reindex_like(weight_map)))
            if site_weights.sum() == 0:
                raise ChronotopeError("`index` gives no weight to any site that has data.")
        weights[sites, channel, variable_index] = site_weights / site_weights.sum()
    return weights.reshape(-1, len(layout.variables))


def compute_backtest(
    driver: ForecastDriver, data: object, steps: int, index: xr.DataArray | None, forecaster_spec: Choice
) -> xr.Dataset:
    """Score a forecaster and the naive baselines on `data`, from every origin. See `Decomposition.backtest`."""
    require_whole("steps", steps, 1)
    forecaster = settings.resolve_component("forecaster", forecaster_spec)
    driver.check_steps(steps)
    targets = driver.target_transform
    cube, layout = _convert_new_data(data, driver)
    test_data = driver.build_record(cube.loaded(), layout, layout.timeline.times)

    # The best forecaster may need a long history. It is used if most of the candidate origins have that much.
    candidate_origins = test_data.origins(1, steps)
    model = (
        driver.fit_forecaster(forecaster, steps, test_data, candidate_origins).rule if len(candidate_origins) else None
    )
    if model is None or test_data.ages.max() < model.span + steps:
        required_length = steps + (driver.basis.span if model is None else model.span)
        raise ChronotopeError(
            f"The data need {required_length} samples without a gap for steps={steps}. Use longer data or fewer steps."
        )

    training_data = driver.build_training_record()
    scorer = BacktestScorer(
        past=test_data,
        seasonal_cycle=predict_seasonal_cycle(training_data, test_data),
        weights=_compute_scoring_weights(cube, layout, index),
        scales=targets.scales,
        scores_spatial_mean=index is not None,
        lower_bounds=targets.compute_lower_bounds(layout.timeline.times),
    )
    origins = test_data.origins(model.span, 1)
    models = {"forecast": model}
    for name, baseline_spec in defaults.NAIVE_FORECASTERS.items():
        models[name] = settings.resolve_component("forecaster", baseline_spec).fit(training_data, steps, 1)

    errors = {}
    correlations = {}
    for name, scored_model in models.items():
        rms_errors, anomaly_correlations = scorer.compute_scores(scored_model, origins, steps)
        errors[name] = _label_scores(rms_errors, layout)
        correlations[f"{name}_correlation"] = _label_scores(anomaly_correlations, layout).drop_attrs(deep=False)
    coords = {"lead": np.arange(1, steps + 1), "forecaster": ("lead", model.choices(steps))}
    return xr.Dataset(errors | correlations, coords, {"history": model.span, "origins": len(origins)})


def _label_scores(scores: Array, layout: Layout) -> xr.DataArray:
    """Label `scores` (lead, variable)."""
    return layout.together([xr.DataArray(column, dims="lead") for column in scores.T])
