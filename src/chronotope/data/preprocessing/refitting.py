"""Preprocessing of new data by the options of their own `Field`, in place of the statistics of the training data."""

from collections.abc import Sequence

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError, warn
from chronotope.base.logs import get_logger
from chronotope.data.conversion.flattening import FlatVariable
from chronotope.data.cube import Cube
from chronotope.data.field import Field
from chronotope.data.layout import Layout
from chronotope.data.preprocessing import preprocess
from chronotope.data.preprocessing.homogeneity import SiteMoments
from chronotope.data.transforms.baseline import Baseline, compute_base_period_mask

logger = get_logger(__name__)

BARE_DATA_REMEDY = "To prepare the new data as the training data were, pass them without that option."


def has_own_baseline(field: Field) -> bool:
    """Return whether the options of `field` say what to remove at each site."""
    return field.named_anomalies != "auto" or field.detrend


def require_compatible_scaling(field: Field, layout: Layout) -> None:
    """Raise if `standardize` or `rescale` would give the new data other units than those of the fitted model."""
    kinds = {rescaling and rescaling.kind for rescaling in layout.rescalings} or {None}
    for name, fitted_values in (("standardize", {layout.deviations is not None}), ("rescale", kinds)):
        value = getattr(field, name)
        if value != "auto" and fitted_values != {value}:
            raise ChronotopeError(
                f"The new data have {name}={value!r}, but the result was fitted with "
                f"{name}={', '.join(map(repr, fitted_values))}, so their units differ. {BARE_DATA_REMEDY}"
            )


def _make_unfitted_baseline(field: Field, layout: Layout) -> Baseline:
    """Return the terms that `field` removes. With `anomalies="auto"`, the seasonal terms are those of `layout`."""
    timeline = layout.timeline
    if field.anomalies == "auto" and not field.cycle:
        is_seasonal = layout.baseline.seasons is not None
        cycle = layout.baseline.cycle[0] if layout.baseline.cycle else None
    else:
        is_seasonal = field.named_anomalies == "seasonal"
        cycle = field.cycle
        if field.anomalies == "mean" and layout.baseline.seasons:
            warn(
                'The training data lost their seasonal cycle, but anomalies="mean" leaves any cycle of the new data in '
                'the projection. To remove their own, use anomalies="seasonal" or `cycle`.'
            )
    if len(timeline.times) < 2 and (field.named_anomalies is not None or field.detrend):
        raise ChronotopeError(f"The new data have one time, so their own anomalies would be 0. {BARE_DATA_REMEDY}")
    try:
        return Baseline.from_times(timeline.times, timeline.cadence.step, is_seasonal, field.detrend, cycle)
    except ChronotopeError as error:
        raise ChronotopeError(f"{error} {BARE_DATA_REMEDY}") from None


def refit_baseline(
    rescaled: Sequence[FlatVariable], variables: Sequence[FlatVariable], field: Field, layout: Layout
) -> Layout:
    """Return `layout`, which has the times of the new `variables`, with the baseline that `field` asks for."""
    are_anomalies = field.named_anomalies is None and layout.anomalies is not None
    if are_anomalies and any(layout.rescalings):
        raise ChronotopeError(
            "The result was fitted to a rescaled field, which anomalies in the field's units (anomalies=None) do not "
            f"determine. Give the full values. {BARE_DATA_REMEDY}"
        )
    base_mask = None
    if field.base_period is not None:
        base_mask = compute_base_period_mask(layout.timeline.times, field.base_period)
    unfitted = attrs.evolve(layout, baseline=_make_unfitted_baseline(field, layout))
    by_run = field.named_anomalies is not None and (field.baseline_by == "run" or layout.run_coefficients is not None)
    fitted = preprocess.fit_baselines(rescaled, variables, unfitted, base_mask, by_run=by_run)

    def set_constant_term(own: Baseline, training: Baseline) -> Baseline:
        coefficients = np.nan_to_num(own.coefficients)
        departure = 0 if training.departure is None else training.departure
        if are_anomalies:
            coefficients[0] = departure
        elif field.named_anomalies is None:
            coefficients[0] = training.coefficients[0]
        elif own.departure is not None:
            # The modes are centred on the training record's mean anomaly from its base period.
            coefficients[0] += departure - np.nan_to_num(own.departure)
        return attrs.evolve(own, coefficients=coefficients, departure=training.departure)

    logger.info(
        "Selected baseline=that of the new data: they have anomalies=%r and detrend=%s.",
        field.named_anomalies,
        field.detrend,
    )
    plain_baseline = None
    if fitted.plain_baseline and layout.plain_baseline:
        plain_baseline = set_constant_term(fitted.plain_baseline, layout.plain_baseline)
    baseline = set_constant_term(fitted.baseline, layout.baseline)
    return attrs.evolve(fitted, baseline=baseline, plain_baseline=plain_baseline)


def refit_deviations(cube: Cube, layout: Layout, training: Cube) -> Layout:
    """Return `layout` with the standard deviations of `cube`, except where either record is constant."""
    if len(cube.values) < 2:
        raise ChronotopeError(f"standardize=True needs more than one time of new data. {BARE_DATA_REMEDY}")
    factors = preprocess.compute_cell_deviations(SiteMoments.from_cube(cube), layout)
    return attrs.evolve(
        layout, deviations=layout.deviations * np.where(training.moving[:, None] & (factors > 0), factors, 1)
    )
