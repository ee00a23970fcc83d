"""Cell widths along one axis, whose coordinates may be unsorted, non-uniform, duplicated or have gaps."""

import itertools
from typing import Literal

import attrs
import numpy as np

from chronotope.numerics.arrays import Array, find_nearest_indices

UNIFORM_TOLERANCE = 0.03
"""Maximum deviation of a coordinate from a uniform lattice, in steps. Gaussian latitudes deviate by up to 0.016."""
MIN_GAP_RATIO = 1.8
"""A step longer than this multiple of the adjacent steps spans a gap. One missing cell gives a ratio of 2."""
MAX_STRETCH_RATIO = 1.5
"""Maximum ratio of consecutive steps on a smoothly stretched grid. Models keep this ratio below 1.3."""


@attrs.frozen(kw_only=True, eq=False)
class CellExtents:
    """The extents of the cells along one axis, in the order and the units of their coordinates."""

    below: Array
    """The distance from each coordinate to the lower edge of its cell."""
    above: Array
    """The distance from each coordinate to the upper edge of its cell."""
    multiplicities: Array
    """The number of cells at each cell's coordinate, such as 2 for longitudes 0 and 360. They divide its width."""
    step: float | None
    """The lattice step if the cells lie on a uniform lattice, and otherwise None."""

    @property
    def widths(self) -> Array:
        return np.asarray((self.below + self.above) / self.multiplicities)


def _estimate_rounding_error(coordinates: Array, step: float) -> float:
    """Estimate the error in `coordinates` from storage as float32 or from printing with few decimals."""
    decimal_units = [
        unit
        for unit in (0.1, 0.01, 0.001)
        if 5 * unit < step and np.allclose(np.rint(coordinates / unit) * unit, coordinates, 1e-7, 0)
    ]
    float32_error = 2e-7 * np.abs(coordinates).max()
    return float(min(max([*decimal_units, float32_error]), step / 4))


def _is_locally_refined(multiples: Array, is_angular: bool) -> bool:
    """Return whether steps of these `multiples` form a locally refined grid, rather than a uniform grid with gaps."""
    changes = np.diff(multiples)[np.diff(multiples) != 0]
    if not len(changes) or np.any(np.diff(np.sign(changes)) < 0):
        return False
    if all(len(list(group)) > 1 for _, group in itertools.groupby(multiples)):
        return True
    return bool(not is_angular and len(multiples) > 2 and np.mean(multiples == 1) < 0.5)


def _fit_uniform_step(coordinates: Array, *, allow_gaps: bool, is_angular: bool) -> float | None:
    """Fit a uniform lattice to increasing `coordinates` by least squares. Return its step, or None if none fits."""
    steps = np.diff(coordinates)
    base_step = float(steps[steps < 1.4 * steps.min()].mean())
    multiples = np.rint(steps / base_step)
    if multiples.max() > 1 and (not allow_gaps or _is_locally_refined(multiples, is_angular)):
        return None
    indices = np.append(0, np.cumsum(multiples))
    step, intercept = np.polyfit(indices, coordinates - coordinates[0], 1)
    max_residual = np.abs(coordinates - coordinates[0] - intercept - step * indices).max()
    is_uniform = max_residual <= UNIFORM_TOLERANCE * step + _estimate_rounding_error(coordinates, step)
    # Any coordinates fit a sufficiently fine lattice, so on a sparsely occupied one the step must occur twice.
    is_step_confirmed = np.sum(multiples == 1) > 1 or indices[-1] < 10 * len(coordinates)
    return float(step) if is_uniform and is_step_confirmed else None


def _detect_gaps(steps: Array) -> Array:
    """Return a mask of the `steps` that span a gap in an otherwise smoothly stretched grid."""
    if len(steps) < 4:
        return np.zeros(len(steps), bool)
    # The first and the last step have one neighbour only, so the other is extrapolated.
    first_step, last_step = (near * max(near / far, 1) for near, far in (steps[1:3], steps[-2:-4:-1]))
    previous_steps = np.append(first_step, steps[:-1])
    next_steps = np.append(steps[1:], last_step)
    is_gap = steps > MIN_GAP_RATIO * np.maximum(previous_steps, next_steps)
    log_ratios = np.abs(np.diff(np.log(steps)))[~is_gap[1:] & ~is_gap[:-1]]
    is_smooth = log_ratios.max(initial=0) < np.log(MAX_STRETCH_RATIO)
    return np.asarray(is_gap & is_smooth)


def unwrap_longitudes(longitudes: Array) -> Array:
    """Shift `longitudes` by multiples of 360° so that they increase eastwards from the end of their widest gap."""
    wrapped = longitudes % 360
    ordered = np.sort(wrapped)
    gaps = np.diff(ordered, prepend=ordered[-1] - 360)
    west = ordered[np.argmax(gaps.round(3))]
    return np.where(wrapped < west, wrapped + 360, wrapped)


def _compute_adjacent_steps(coordinates: Array, allow_gaps: bool) -> tuple[Array, Array]:
    """Compute the steps before and after each of the increasing `coordinates`.

    A step that is missing or spans a gap is replaced with the step on the other side, or else interpolated.
    """
    steps = np.diff(coordinates)
    steps = np.where(_detect_gaps(steps) & allow_gaps, np.nan, steps)
    before = np.append(np.nan, steps)
    after = np.append(steps, np.nan)
    before = np.where(np.isnan(before), after, before)
    after = np.where(np.isnan(after), before, after)
    is_isolated = np.isnan(before)
    interpolated = np.interp(coordinates[is_isolated], coordinates[~is_isolated], before[~is_isolated])
    before[is_isolated] = interpolated
    after[is_isolated] = interpolated
    return before, after


def compute_cell_extents(values: Array, kind: Literal["latitude", "longitude", "vertical", "distance"]) -> CellExtents:
    """Compute cells whose edges lie halfway between the coordinates `values`, except that no cell spans a gap.

    A vertical axis has no gaps: its levels are spaced non-uniformly, and each represents the layer around it.
    """
    values = unwrap_longitudes(values) if kind == "longitude" else values.astype(float)
    coordinates, inverse = np.unique(values, return_inverse=True)
    if kind == "longitude" and len(coordinates) > 2:
        is_distinct = np.append(True, np.diff(coordinates) > 1e-3 * np.median(np.diff(coordinates)))
        coordinates = coordinates[is_distinct]
        inverse = (np.cumsum(is_distinct) - 1)[inverse]
    allow_gaps = kind != "vertical"
    step: float | None = 1.0
    if len(coordinates) > 1:
        step = _fit_uniform_step(coordinates, allow_gaps=allow_gaps, is_angular=kind != "distance")
    if step is None:
        before, after = _compute_adjacent_steps(coordinates, allow_gaps)
    else:
        before = after = np.full(len(coordinates), step)
    return CellExtents(
        below=before[inverse] / 2, above=after[inverse] / 2, multiplicities=np.bincount(inverse)[inverse], step=step
    )


def compute_band_areas(south: Array, north: Array) -> Array:
    """Compute the area on the unit sphere between the latitudes `south` and `north`, per radian of longitude."""
    return np.asarray(np.abs(np.sin(np.radians(north.clip(-90, 90))) - np.sin(np.radians(south.clip(-90, 90)))))


def _find_gaussian_weights(latitudes: Array, step: float) -> Array | None:
    """Return the Gauss–Legendre quadrature weights of `latitudes` if they belong to a Gaussian grid, or else None."""
    node_count = round(180 / step - 0.5)
    # The step of a uniform grid divides 180°, and the step of a Gaussian grid leaves a remainder of half a step.
    if not 4 <= node_count <= 4096 or abs(180 / step - 0.5 - node_count) > 0.25:
        return None
    import scipy.special

    nodes, weights = scipy.special.roots_legendre(node_count)
    node_latitudes = np.degrees(np.arcsin(nodes))
    nearest = find_nearest_indices(node_latitudes, latitudes)
    return weights[nearest] if np.abs(node_latitudes[nearest] - latitudes).max() < 0.005 * step else None


def compute_latitude_weights(latitudes: Array) -> Array:
    """Compute the area of the band around each of the `latitudes`, per radian of longitude. A pole gets its cap."""
    extents = compute_cell_extents(latitudes, "latitude")
    areas = None if extents.step is None else _find_gaussian_weights(latitudes, extents.step)
    if areas is None:
        areas = compute_band_areas(latitudes - extents.below, latitudes + extents.above)
    return np.asarray(areas / extents.multiplicities)
