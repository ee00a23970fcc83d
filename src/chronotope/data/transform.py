"""Preprocessing of new data with the mask and the transforms that were fitted to a result's training data."""

from typing import Any

import attrs
import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data import units
from chronotope.data.conversion import coercion, consistency, variables
from chronotope.data.conversion.coercion import CoercedInput
from chronotope.data.conversion.flattening import FlatVariable, flatten_runs
from chronotope.data.cube import Cube
from chronotope.data.field import Field, compute_layout_weights
from chronotope.data.geometry import grid_matching
from chronotope.data.geometry.coordinates import is_vertical
from chronotope.data.geometry.grid import Grid, GridMismatchError
from chronotope.data.layout import Layout
from chronotope.data.omitted_values import compute_site_statistics, has_same_start
from chronotope.data.preprocessing import centering, preprocess, refitting
from chronotope.data.time import time_axis
from chronotope.data.time.sampling_interval import Cadence
from chronotope.data.timeline import Timeline
from chronotope.data.transforms.baseline import Baseline
from chronotope.numerics.arrays import Array, computed

STILL_ENERGY_FACTOR = 4
"""The factor by which the peak and the total energy of a nearly constant site may exceed their training values.

It allows for sampling: the typical peak energy of Gaussian noise is about 5 variances in 30 samples, and 18 in 30,000.
"""


def _select_variables(data: Any, layout: Layout) -> Any:
    """Keep the variables of `layout`, and expand a scalar time coordinate to a dimension of length 1."""
    if coercion.is_run_list(data):
        return [_select_variables(run, layout) for run in data]
    if isinstance(data, xr.DataArray | xr.Dataset) and layout.time_dim in set(data.coords) - set(data.dims):
        data = data if data[layout.time_dim].ndim else data.expand_dims(layout.time_dim)
    names = [variable["name"] for variable in layout.variables]
    if isinstance(data, xr.Dataset) and all(name in data for name in names):
        return data.drop_vars([name for name in variables.varying(data, None) if name not in names])
    if isinstance(data, xr.Dataset) and layout.is_dataset:
        raise ChronotopeError(f"The data must be a Dataset with the variables {names}.")
    return data


def _coerce_field(field: Field, layout: Layout) -> CoercedInput:
    """Coerce the data of `field`, with the time and run dimensions of the training data as defaults."""
    data = _select_variables(field.data, layout)
    first_run = data[0] if coercion.is_run_list(data) else data
    dims = list(first_run.dims) if isinstance(first_run, xr.DataArray | xr.Dataset) else []
    names = [*getattr(first_run, "coords", ()), *getattr(first_run, "columns", ())]
    timeline = layout.timeline
    if field.time_dim:
        time_dim: str | None = field.time_dim
    elif timeline.named in names:
        time_dim = timeline.named
    else:
        time_dim = layout.time_dim if layout.time_dim in dims else None
    run_dim = timeline.run_dim if field.run_dim == "auto" and timeline.run_dim in dims else field.run_dim
    spatial_dims = {dim for grid in layout.grids for dim in grid.space}
    return CoercedInput.from_data(data, time_dim, run_dim, spatial_dims)


def _align_runs(coerced: CoercedInput, layout: Layout) -> list[list[xr.DataArray]]:
    """Align each run with the variables and grids of `layout`, and return the runs of each variable."""
    time_dim = layout.time_dim
    grids = [part.grid for part in layout.parts]
    runs = [
        consistency.align_run(
            run, layout.variables, grids, time_dim, by_name=coerced.is_labelled, reference_label="the training data"
        )
        for run in coerced.runs
    ]
    for run in runs:
        for array, grid in zip(run, grids, strict=True):
            _require_same_level(array, grid)
    if not coerced.has_times and not time_axis.is_date_array(layout.timeline.times):
        # Data without a time coordinate get the step of the training data.
        run_times = [layout.timeline.cadence.advance_time(np.zeros(1, int), np.arange(len(run[0]))) for run in runs]
        runs = [
            [array.assign_coords({time_dim: times}) for array in run]
            for run, times in zip(runs, run_times, strict=True)
        ]
    return [consistency.unify_run_times(list(arrays), time_dim) for arrays in zip(*runs, strict=True)]


def _resolve_cadence(runs: list[xr.DataArray], layout: Layout) -> Cadence:
    """Return the training cadence, and raise if `runs` have another. If only one side has dates, infer a new one."""
    timeline = layout.timeline
    run_times = [time_axis.get_times(run, timeline.dim) for run in runs]
    if time_axis.is_date_array(run_times[0]) != time_axis.is_date_array(timeline.times):
        if layout.baseline.seasons or layout.baseline.trend:
            raise ChronotopeError(
                "A seasonal cycle or a trend was removed, so new data need a time coordinate of the same kind."
            )
        return Cadence.from_times(run_times)
    if not time_axis.is_date_array(run_times[0]):
        new_units = runs[0][timeline.dim].attrs.get("units")
        training_units = timeline.runs[0][timeline.dim].attrs.get("units")
        units.require_same_units(new_units, training_units, timeline.dim, "the training data")
    timeline.cadence.require_same_step(run_times)
    return timeline.cadence


def _require_same_level(data: xr.DataArray, grid: Grid) -> None:
    """Raise if the single height, depth or pressure of `data` differs from that of the training `grid`."""
    for name, coordinate in grid.labels.coords.items():
        expected = coordinate.squeeze()
        if expected.ndim or expected.dtype.kind not in "iuf" or not is_vertical(expected) or name not in data.coords:
            continue
        actual = data[name].squeeze() if coordinate.ndim else data[name]
        if not actual.ndim and actual.dtype.kind in "iuf" and not np.isclose(actual, expected, rtol=1e-5, atol=0):
            raise ChronotopeError(
                f"The data are at another level: `{name}` is {float(actual):g}, and that of the training data was "
                f'{float(expected):g}. To ignore the difference, drop it with .drop_vars("{name}").'
            )


def _require_training_mask(
    flat_variables: list[FlatVariable], layout: Layout, *, may_lack_sites: bool, may_add_sites: bool
) -> None:
    """Raise if the cells with data differ from the training sites."""
    masks = [variable.statistics.has_data for variable in flat_variables]
    if len(layout.grids) == 1:
        masks = [np.logical_and.reduce(masks)]
    for mask, grid in zip(masks, layout.grids, strict=True):
        is_site = np.isin(np.arange(grid.size), grid.sites)
        if layout.filling or may_lack_sites:
            # Cloud may cover a site for the whole of a short record.
            mask = mask | is_site
        # A site with no data in the base period has no anomalies, even if it has data at other times.
        if may_add_sites or layout.baseline.departure is not None:
            mask = mask & is_site
        consistency.require_same_mask(mask, grid)


def _require_training_weights(field: Field, flat_variables: list[FlatVariable], layout: Layout, weights: Array) -> None:
    """Raise if `field` has explicit weights that differ from the training `weights`, which define the modes."""
    if isinstance(field.weights, str):
        return
    snapshots = [time_axis.get_first_snapshot(variable.runs[0], layout.time_dim) for variable in flat_variables]
    if not np.allclose(compute_layout_weights(field.weights, snapshots, layout)[0], weights, rtol=1e-4, atol=0):
        raise ChronotopeError(
            "The `weights` of the new data differ from those with which the modes were fitted. "
            f"{refitting.BARE_DATA_REMEDY}"
        )


def _find_still_sites(cube: Cube, layout: Layout, training: Cube) -> Array | None:
    """Flag the nearly constant sites of `training` that depart no further from their baseline in `cube`."""
    sites = np.flatnonzero(~training.moving)
    peaks, means = np.square(compute_site_statistics(cube.values, sites))
    totals = means * len(cube.values)
    training_peaks, training_means = np.square(compute_site_statistics(training.values, sites))
    magnitudes = np.abs(layout.baseline.coefficients).max(axis=0).reshape(cube.offsets.shape) / layout.site_scales
    precision = max(float(np.finfo(item.values.dtype).eps) for item in (cube, training))
    rounding_energies = np.square(precision * magnitudes[sites])
    # A shorter record may hold all of the training energy, so that any part of the training data passes.
    sample_count = max(len(cube.values), len(training.values))
    has_low_peak = peaks <= STILL_ENERGY_FACTOR * (training_peaks + rounding_energies)
    has_low_total = totals <= STILL_ENERGY_FACTOR * (training_means + rounding_energies) * sample_count
    is_still = np.zeros(len(cube.weights), bool)
    is_still[sites] = (has_low_peak & has_low_total).all(axis=1)
    return is_still if is_still.any() else None


def _flatten_variables(field: Field, coerced: CoercedInput, layout: Layout) -> tuple[list[FlatVariable], Timeline]:
    """Return the variables of `coerced` on the grids of `layout`, and their timeline."""
    runs_by_variable = _align_runs(coerced, layout)
    cadence = _resolve_cadence(runs_by_variable[0], layout)
    fill_values = layout.fill_values if field.fill_values is None else field.fill_values
    missing = layout.missing if field.missing == "auto" else field.missing
    flat_variables = [flatten_runs(runs, fill_values, missing, cadence) for runs in runs_by_variable]
    return flat_variables, coerced.build_timeline(flat_variables[0].runs, cadence)


def read_columns(field: Field, layout: Layout) -> Array:
    """Return the values (time, site · channel) of `field`, which made `layout`, with no transform applied."""
    coerced = CoercedInput.from_data(field.data, field.time_dim, field.run_dim)
    flat_variables, _ = _flatten_variables(field, coerced, layout)
    return layout.side_by_side([variable.values for variable in flat_variables])[:, layout.columns]


def select_reading_options(field: Field) -> Field:
    """Return `field` with only the options that say how to read its data, so that it gets the training baseline."""
    return Field(field.data, time_dim=field.time_dim, run_dim=field.run_dim, fill_values=field.fill_values)


def _compute_observed_fractions(cube: Cube) -> Array:
    if cube.present is None:
        return np.ones(len(cube.values))
    return computed(1 - ~cube.flag_observed_columns() @ cube.column_weights)[0].clip(0)


def _fill_gaps(cube: Cube, layout: Layout, missing: str) -> Cube:
    """Impute the gaps of new data with the training model or, if `missing` asks for it, with a model of their own."""
    if missing == "skip":
        return cube
    if missing != "fill" or layout.filling or cube.present is None:
        return centering.apply_filling(cube, layout)
    filled, centred_layout = preprocess.impute_gaps(cube, layout)
    # `impute_gaps` centres the cube on its own mean, which must be undone.
    means = (centred_layout.baseline.coefficients[0] - layout.baseline.coefficients[0]).reshape(cube.offsets.shape)
    return centering.replace_gaps(cube, filled.values + means / layout.site_scales)


def _build_cube(variables: list[FlatVariable], field: Field, layout: Layout, training: Cube) -> tuple[Cube, Layout]:
    """Preprocess `variables` with the transforms of `layout`, except those that the options of `field` replace."""
    refitting.require_compatible_scaling(field, layout)
    rescaled = preprocess.rescale_variables(variables, layout)
    if refitting.has_own_baseline(field):
        layout = refitting.refit_baseline(rescaled, variables, field, layout)
    cube = centering.build_anomaly_cube(rescaled, layout, training.weights)
    if field.standardize is True:
        layout = refitting.refit_deviations(cube, layout, training)
        cube = centering.build_anomaly_cube(rescaled, layout, training.weights)
    layout = attrs.evolve(layout, observed_fractions=_compute_observed_fractions(cube))
    if not layout.observed_fractions.any():  # type: ignore[union-attr]
        raise ChronotopeError("The new data are all missing at the sites of the training data.")
    cube = _fill_gaps(cube.with_variance(training.variance), layout, field.missing)
    return cube.in_float64() if cube.values.itemsize < training.values.itemsize else cube, layout


def _select_run_baselines(field: Field, timeline: Timeline, layout: Layout) -> Layout:
    """Return `layout` with the training baseline of each run of `field`: by label, or else in order."""
    training = layout.timeline
    indices = np.arange(len(timeline.runs)) if len(timeline.runs) == len(training.runs) else np.array([-1])
    if training.run_dim in training.run_labels.indexes and training.run_dim in getattr(field.data, "coords", ()):
        labels = training.run_labels.indexes[training.run_dim]
        if labels.is_unique:
            indices = labels.get_indexer(np.atleast_1d(field.data[training.run_dim]))
    if indices.min() < 0:
        raise ChronotopeError(
            f'The result has baseline_by="run", so bare data must hold its {len(training.runs)} runs in order, or have '
            'their labels. For other runs, say what to remove from each, as in ct.Field(data, anomalies="seasonal").'
        )
    assert layout.run_coefficients is not None
    return attrs.evolve(layout, run_coefficients=layout.run_coefficients[indices])


def preprocess_new_data(
    data: object, layout: Layout, training: Cube, *, may_lack_sites: bool = False
) -> tuple[Cube, Layout]:
    """Convert `data` to a cube with the training mask, baseline and scales, and return `layout` with the new times.

    A `Field` gets the baseline that its own options name. With `may_lack_sites`, a training site that has no value in
    `data` is a gap, and labelled data may have values at masked cells. Another mask raises a `GridMismatchError`.
    """
    field = data if isinstance(data, Field) else Field(data)
    coerced = _coerce_field(field, layout)
    flat_variables, timeline = _flatten_variables(field, coerced, layout)
    # Without coordinates, only the mask can show that an axis is reversed.
    has_coordinates = all(
        dim in grid.labels.coords and dim in array.coords
        for array, (grid, _, _) in zip(coerced.runs[0].values(), layout.parts, strict=False)
        for dim in grid.to_cell_grid().space
    )
    _require_training_mask(
        flat_variables, layout, may_lack_sites=may_lack_sites, may_add_sites=may_lack_sites and has_coordinates
    )
    _require_training_weights(field, flat_variables, layout, training.weights)
    has_own_baseline = refitting.has_own_baseline(field)
    if layout.run_coefficients is not None and not has_own_baseline:
        layout = _select_run_baselines(field, timeline, layout)

    has_same_time_type = time_axis.is_date_array(timeline.times) == time_axis.is_date_array(layout.timeline.times)
    training_timeline = layout.timeline
    cube, layout = _build_cube(flat_variables, field, attrs.evolve(layout, timeline=timeline), training)
    if training.still is not None:
        cube = attrs.evolve(cube, still=_find_still_sites(cube, layout, training))

    has_known_origin = has_same_time_type and (
        coerced.has_times or has_same_start(cube.values, training.values, training.variance)
    )
    starts_with_training = (
        has_known_origin
        and len(timeline.runs) == 1
        and (
            not coerced.has_times
            or time_axis.to_numeric_times(timeline.times[:1]) == time_axis.to_numeric_times(training_timeline.times[:1])
        )
    )
    account = {"time_axis": "" if coerced.has_times else time_axis.UNTIMED_NOTE_PREFIX}
    layout = attrs.evolve(
        layout, is_placed=has_known_origin, starts_with_training=bool(starts_with_training), account=account
    )
    if not has_known_origin and not has_own_baseline and (layout.baseline.trend or layout.baseline.cycle):
        raise ChronotopeError(
            "A trend or a cycle was removed from the training data, and these data have no time coordinate at which "
            "to evaluate it. Give them one that continues that of the training data, as in "
            "xr.DataArray(values, {'time': ...})."
        )
    return cube, layout


def _build_new_grid(array: xr.DataArray, training_grid: Grid) -> Grid:
    """Return the grid of `array` (time, *space) with no cell masked. It has the training labels if they match."""
    try:
        training_grid.align_data(array)
    except GridMismatchError:
        snapshot = time_axis.get_first_snapshot(array, array.dims[0]).transpose(*training_grid.space)
        return Grid.from_snapshot(snapshot, training_grid.order)
    return attrs.evolve(training_grid, sites=np.arange(training_grid.size))


def _pool_baseline(baseline: Baseline, weights: Array, site_count: int) -> Baseline:
    """Replace the site means in `baseline` with their mean under `weights`, repeated for `site_count` sites."""
    overall_means = weights @ baseline.coefficients.reshape(len(weights), -1)
    return attrs.evolve(baseline, coefficients=np.tile(overall_means, (1, site_count)))


def preprocess_on_new_grid(data: object, layout: Layout, training: Cube) -> tuple[Cube, Layout]:
    """Convert `data` to a cube on its own grid and mask, and return `layout` with that grid and the new times.

    `layout` must have one grid, and no transform that was fitted site by site. The cube holds the departures from the
    overall training mean, and its sites have equal weights.
    """
    field = data if isinstance(data, Field) else Field(data)
    coerced = _coerce_field(field, layout)
    (training_grid,) = layout.grids
    first_run = consistency.match_variables(
        coerced.runs[0],
        layout.variables,
        [part.grid for part in layout.parts],
        layout.time_dim,
        by_name=coerced.is_labelled,
        reference_label="the training data",
    )
    array = first_run[0]
    labelled_dims = {dim for dim in training_grid.space if dim in array.coords}
    has_dim_names = coerced.is_labelled or bool(labelled_dims)
    if not has_dim_names:
        grid_matching.require_unambiguous_shape(array.shape, training_grid)
    _require_same_level(array, training_grid)
    grid = _build_new_grid(array, training_grid)
    try:
        flat_variables, timeline = _flatten_variables(field, coerced, attrs.evolve(layout, grids=(grid,)))
    except GridMismatchError as mismatch:
        raise ChronotopeError(f"All runs must share the grid of the first one. {mismatch}") from None

    has_data = np.logical_and.reduce([variable.statistics.has_data for variable in flat_variables])
    if not has_data.any():
        raise ChronotopeError("The data are all missing: no site has a value of every variable.")
    grid = attrs.evolve(grid, sites=np.flatnonzero(has_data))
    grid_matching.require_same_spacing(grid, training_grid)
    mask = has_data.reshape(grid.shape)
    grid_matching.require_unambiguous_mask(mask, training_grid, labelled_dims, has_dim_names=has_dim_names)

    site_count = len(grid.sites)
    layout = attrs.evolve(
        layout,
        timeline=timeline,
        grids=(grid,),
        baseline=_pool_baseline(layout.baseline, training.weights, site_count),
        plain_baseline=layout.plain_baseline and _pool_baseline(layout.plain_baseline, training.weights, site_count),
    )
    weights = np.full(site_count, 1 / site_count)
    return _build_cube(flat_variables, field, layout, attrs.evolve(training, weights=weights))
