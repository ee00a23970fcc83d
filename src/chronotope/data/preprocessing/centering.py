"""Centring and scaling: the passes over a field's values that subtract its baseline and remove its units."""

from collections.abc import Sequence

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.data import units
from chronotope.data.conversion.flattening import FlatVariable
from chronotope.data.cube import Cube
from chronotope.data.layout import Layout
from chronotope.data.transforms.imputation import Filling
from chronotope.numerics.arrays import Array, computed, is_lazy, map_over_time


def build_anomaly_cube(variables: Sequence[FlatVariable], layout: Layout, weights: Array) -> Cube:
    """Build the cube of the rescaled `variables`, with the mask, the baseline and the scales of `layout`."""
    values = layout.side_by_side([variable.values for variable in variables])
    has_gaps = layout.side_by_side([variable.statistics.gap_counts for variable in variables])[layout.columns].any()
    channel_count = layout.channels
    baseline = layout.stack_run_baselines()
    columns = layout.columns
    selection = slice(None) if len(columns) == values.shape[1] else columns
    design = layout.build_run_design_matrix()
    scales = np.broadcast_to(layout.site_scales, (len(weights), channel_count))
    is_scaled = len(layout.variables) > 1 or layout.deviations is not None

    def compute_anomalies(times: slice, out: Array | None = None) -> Array:
        block = values[times][:, selection]
        block = np.subtract(block, baseline.evaluate_design(design[times], block), out=out)
        if is_scaled:
            block /= scales.ravel().astype(block.dtype)
        if has_gaps:
            block[np.isnan(block)] = 0
        return block

    def compute_presence(times: slice) -> Array:
        is_finite: Array = np.isfinite(values[times][:, selection])
        return is_finite.reshape(-1, len(weights), channel_count)

    means = baseline.coefficients[0].reshape(-1, channel_count) / scales
    if layout.anomalies is None:
        offsets = means
    elif baseline.departure is None:
        offsets = np.zeros_like(means)
    else:
        offsets = baseline.departure.reshape(means.shape) / scales
    if is_lazy(values):
        snapshots = compute_anomalies(slice(None))
    else:
        snapshots = np.empty((len(values), len(columns)), values.dtype)
    cube = Cube(
        values=snapshots.reshape(len(values), -1, channel_count),
        offsets=offsets,
        weights=weights,
        follows=layout.timeline.is_consecutive,
    )
    if has_gaps:
        is_observed = map_over_time(compute_presence, values, cube.values.shape, bool)
        present_channels = is_observed if channel_count > 1 else None
        cube = attrs.evolve(cube, present=np.all(is_observed, axis=2), present_channels=present_channels)
    if not is_lazy(values):
        cube.fill(compute_anomalies)
    return cube


def apply_filling(cube: Cube, layout: Layout) -> Cube:
    """Impute the gaps of `cube` with `layout.filling`, if any."""
    if layout.filling is None or cube.present is None:
        return cube
    cube = cube.loaded()
    is_observed = cube.flag_observed_columns()
    if isinstance(layout.filling, Filling):
        estimates, _ = layout.filling.predict(cube.snapshots, is_observed)
    else:
        estimates, _ = layout.filling.predict(cube.snapshots, is_observed, cube.follows, layout.timeline.times)
    return insert_estimates(cube, layout, estimates)


def insert_estimates(cube: Cube, layout: Layout, estimates: Array) -> Cube:
    """Apply `replace_gaps` with `estimates` (time, column), which are clipped at 0 for a non-negative variable."""
    estimates = estimates.reshape(cube.values.shape)
    if any(layout.nonnegative):
        design = layout.baseline.build_design_matrix(layout.timeline.times)
        baseline_values = layout.baseline.evaluate_design(design, cube.snapshots).reshape(-1, *cube.values.shape[1:])
        estimates = np.maximum(estimates, (layout.floors(rescaled=True) - baseline_values) / layout.site_scales)
    return replace_gaps(cube, estimates)


def replace_gaps(cube: Cube, estimates: Array) -> Cube:
    """Replace the gaps of `cube` by `estimates` (time, site, channel). An empty snapshot stays a gap."""
    is_observed = cube.flag_observed_columns()
    (has_data,) = computed(is_observed.any(axis=1, keepdims=True))
    is_imputed = (has_data & ~is_observed).reshape(cube.values.shape)
    return attrs.evolve(
        cube,
        values=np.where(is_imputed, estimates.astype(cube.values.dtype), cube.values),
        present=None if has_data.all() else np.broadcast_to(has_data, cube.values.shape[:2]),
        present_channels=None,
    )


def _compute_variances(cube: Cube, layout: Layout) -> Array:
    """Return each variable's weighted mean square, over the values that are present."""
    if len(layout.grids) == 1:
        return cube.channel_variances()
    return np.concatenate([cube.at_sites(part.sites).channel_variances() for part in layout.parts])


def _check_variances(variances: Array, cube: Cube, layout: Layout) -> None:
    """Raise if a variance overflowed, or is no larger than the rounding error of the variable's baseline."""
    if not np.isfinite(variances).all():
        raise ChronotopeError("The data are too large to square. Rescale them, or mask their fill values.")
    squares = np.square(layout.baseline.coefficients).sum(axis=0).reshape(-1, layout.channels)
    baseline_mean_squares = [
        np.average(squares[part.sites, part.channel], weights=cube.weights[part.sites]) for part in layout.parts
    ]
    tolerance = max(2 * float(np.finfo(cube.values.dtype).eps), 1e-13)
    constant_variables = np.flatnonzero(variances <= tolerance**2 * np.array(baseline_mean_squares))
    if len(constant_variables):
        name = layout.variables[constant_variables[0]]["name"]
        subject = f"variable `{name}`" if len(variances) > 1 else "field"
        condition = " once its baseline is removed" if len(layout.baseline.coefficients) > 1 else ""
        if len(cube.values) == 1:
            raise ChronotopeError(
                "The field has one time, so it is constant in time. Give a record of several snapshots."
            )
        raise ChronotopeError(f"The {subject} is constant in time{condition}, so it has no patterns to find.")


def normalize_variables(cube: Cube, layout: Layout) -> tuple[Cube, Layout]:
    """Scale each group of variables with the same units to variance 1. Raise if a variable is constant.

    A single variable is not scaled, and its variance is stored in the cube.
    """
    variances = _compute_variances(cube, layout)
    _check_variances(variances, cube, layout)
    if len(variances) == 1:
        return cube.with_variance(float(variances[0])), layout
    groups = [
        units.parse_units(variable["attrs"]["units"]) if "units" in variable["attrs"] else variable["name"]
        for variable in layout.variables
    ]
    group_variances = [variances[[other == group for other in groups]].mean() for group in groups]
    layout = attrs.evolve(layout, scales=np.sqrt(group_variances))
    divisors = layout.site_scales
    cube = attrs.evolve(cube, values=cube.values / divisors.astype(cube.values.dtype), offsets=cube.offsets / divisors)
    return cube, layout
