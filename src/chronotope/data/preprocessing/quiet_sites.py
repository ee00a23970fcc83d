"""Standardization of new data at sites that were quiet in training, and that a structure has since reached."""

import attrs
import numpy as np

from chronotope.base.logs import get_logger
from chronotope.data.cube import Cube
from chronotope.data.layout import Layout
from chronotope.data.omitted_values import compute_site_statistics
from chronotope.numerics.arrays import Array, invert_positive, sum_over_time

logger = get_logger(__name__)


def _compute_site_moments(cube: Cube) -> tuple[Array, Array]:
    """Return the mean and the standard deviation (site, channel) of the observed values of `cube`."""

    def sum_block(times: slice) -> tuple[Array, ...]:
        block = cube.values[times].astype(float)
        is_observed = np.ones_like(block[..., 0]) if cube.present is None else cube.present[times]
        block = block * is_observed[..., None]
        return is_observed.sum(axis=0), block.sum(axis=0), (block * block).sum(axis=0)

    counts, sums, square_sums = sum_over_time(sum_block, cube.values)
    inverse_counts = invert_positive(counts.astype(float))[:, None]
    means = sums * inverse_counts
    return means, np.sqrt(np.maximum(square_sums * inverse_counts - means**2, 0))


def refit_quiet_sites(cube: Cube, layout: Layout, training: Cube) -> tuple[Cube, Layout]:
    """Standardize the new data `cube` by their own mean and deviation wherever the training values do not apply.

    A quiet site's training deviation measures noise, or the far tail of a structure. Dividing a whole structure by it
    gives values that no mode can represent. So a site is refitted if its new standard deviation exceeds every
    standardized training value, and yet is within the training anomalies in the field's units. Larger signals, and
    shifts of the mean, are left to be reported as extrapolations.

    The result at a refitted site depends on the whole of `cube`, so a forecast must not use it.
    """
    if layout.deviations is None or layout.anomalies is None:
        return cube, layout
    means, deviations = _compute_site_moments(cube)
    peaks, _ = compute_site_statistics(training.values)
    exceeds_standardized_range = deviations > peaks.max(axis=0)
    is_within_field_range = deviations * layout.deviations <= (peaks * layout.deviations).max(axis=0)
    is_refitted = exceeds_standardized_range & is_within_field_range
    if not is_refitted.any():
        return cube, layout
    logger.info(
        "Standardized %d sites by the new data: their deviations are at least %.3g times those in training.",
        is_refitted.any(axis=1).sum(),
        deviations[is_refitted].min(),
    )

    shifts = np.where(is_refitted, means, 0)
    factors = np.where(is_refitted, deviations, 1)
    values = (cube.values - shifts.astype(cube.values.dtype)) / factors.astype(cube.values.dtype)
    if cube.present is not None:
        values = values * cube.present[..., None]
    coefficients = layout.baseline.coefficients.copy()
    coefficients[0] += (shifts * layout.site_scales).ravel()
    baseline = attrs.evolve(layout.baseline, coefficients=coefficients)
    refitted_layout = attrs.evolve(layout, baseline=baseline, deviations=layout.deviations * factors)
    return attrs.evolve(cube, values=values, offsets=cube.offsets / factors), refitted_layout
