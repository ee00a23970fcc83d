"""Validation and Euclidean embedding of positions in a plane, in a periodic box or on the sphere."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import counted
from chronotope.data.geometry.coordinates import MAX_ABS_DEGREES, Angle, to_unit_vectors
from chronotope.numerics.arrays import Array

EARTH_RADIUS = 6371.0
"""The mean radius of the Earth in kilometres, the unit of every distance on the sphere."""
SPHERICAL_COORDINATES: tuple[Angle, Angle] = ("longitude", "latitude")
"""The coordinates of a position on the sphere, in order."""
STRAY_DISTANCE_RATIO = 10
"""Positions are stray if they are this many times farther from the median than all the others."""
MAX_STRAY_VALUES = 10
"""The most distinct stray values, if that is under a twentieth of the particles. More would be a set of their own."""
MEDIAN_SAMPLE_SIZE = 100_000
"""The approximate number of positions from which that median is estimated."""

Periods: TypeAlias = float | Sequence[float | None] | Array | None
"""One period for all coordinates, or one for each, with None for a coordinate that is not periodic."""


def to_positions(positions: ArrayLike) -> Array:
    """Copy `positions` to a float array, with NaN for masked values. A vector becomes a single column."""
    try:
        if isinstance(positions, np.ma.MaskedArray):
            values = np.ma.filled(positions.astype(float), np.nan)
        else:
            values = np.asarray(positions)
        if values.dtype.kind == "c":
            raise ValueError("they are complex")
        values = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise ChronotopeError(f"Positions must be an array of real numbers: {error}.") from error
    return values[:, None] if values.ndim == 1 else values


def parse_periods(period: Any, coordinate_count: int) -> Array:
    """Convert `period` to an array (coordinate,), with 0 for each coordinate that is not periodic."""
    entries = list(period) if np.ndim(period) else [period] * coordinate_count
    try:
        values = np.array([0 if entry is None else entry for entry in entries], float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape != (coordinate_count,) or not np.all(np.isfinite(values) & (values >= 0)):
        raise ChronotopeError(
            f"`period` must be a positive number, or {coordinate_count} of them with None where a coordinate is not "
            f"periodic, not {period!r}."
        )
    return values


def embed_periodic_coordinates(positions: Array, period: Array) -> Array:
    """Map each periodic coordinate to a circle of circumference `period`, which preserves short distances."""
    is_periodic = period > 0
    if not is_periodic.any():
        return positions
    radius = period[is_periodic] / (2 * np.pi)
    angles = positions[..., is_periodic] / radius
    return np.concatenate([positions[..., ~is_periodic], radius * np.cos(angles), radius * np.sin(angles)], axis=-1)


def embed_positions(positions: Array, period: Array, sphere: bool) -> Array:
    """Embed `positions` (…, coordinate) in Euclidean space, preserving short distances across boundaries and poles."""
    if sphere:
        return EARTH_RADIUS * to_unit_vectors(positions[..., 1], positions[..., 0])
    return embed_periodic_coordinates(positions, period)


def to_longitude_latitude(vectors: Array, min_longitude: float) -> Array:
    """Convert `vectors` (…, 3) to longitudes and latitudes (…, 2) in degrees, with longitudes from `min_longitude`."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    longitudes = (np.degrees(np.arctan2(y, x)) - min_longitude) % 360 + min_longitude
    latitudes = np.degrees(np.arctan2(z, np.hypot(x, y)))
    return np.stack([longitudes, latitudes], axis=-1)


def infer_min_longitude(longitudes: Array) -> float:
    """Return the lower bound of the range that `longitudes` use: 0 if any exceeds 180, and otherwise −180."""
    return 0.0 if np.any(longitudes > 180) else -180.0


def make_coordinate_names(coordinate_count: int, sphere: bool) -> list[str]:
    """Return the labels of the position coordinates in a result."""
    if sphere:
        return list(SPHERICAL_COORDINATES)
    return [f"coordinate {index + 1}" for index in range(coordinate_count)]


def describe_space(coordinate_count: int, sphere: bool) -> str:
    """Describe the space of the positions, for a summary."""
    return "on a sphere" if sphere else f"in {counted(coordinate_count, 'coordinate')}"


def check_positions(positions: Array, period: Periods, sphere: bool) -> None:
    """Raise an error if `positions` (…, coordinate) are invalid in the space that `period` and `sphere` define."""
    if np.isinf(positions).any():
        raise ChronotopeError("The positions contain infinite values. Use NaN for a missing position.")
    parse_periods(period, positions.shape[-1])
    if not isinstance(sphere, bool | np.bool_):
        raise ChronotopeError(f"`sphere` must be True or False, not {sphere!r}.")
    if not sphere:
        return
    if positions.shape[-1] != 2 or period is not None:
        raise ChronotopeError(
            "With sphere=True, positions are a longitude and a latitude and take no `period`, but these have "
            f"{positions.shape[-1]} coordinates and period={period!r}."
        )
    for axis, angle_name in enumerate(SPHERICAL_COORDINATES):
        angles = positions[..., axis]
        is_out_of_range = np.abs(angles) > MAX_ABS_DEGREES[angle_name]
        if is_out_of_range.any():
            raise ChronotopeError(
                f"{angles[is_out_of_range][0]:g} is not a valid {angle_name}. With sphere=True, positions are a "
                "longitude and then a latitude, in degrees, with NaN where they are missing."
            )


def find_stray_positions(positions: Array, period: Array, sphere: bool) -> Array:
    """Return a mask of the stray `positions` (particle, …, coordinate): blunders, or codes for a missing value.

    One of them would set the centre and the scale of the whole cloud.
    """
    no_positions = np.zeros(positions.shape[:-1], bool)
    points = positions.reshape(-1, len(period))
    sample = points[:: len(points) // MEDIAN_SAMPLE_SIZE + 1]
    sample = sample[np.isfinite(sample).all(axis=1)]
    if sphere or period.all() or not len(sample):
        return no_positions
    centre = np.median(sample, axis=0)
    distances = np.zeros(len(points))
    for axis in np.flatnonzero(period == 0):
        np.maximum(distances, np.abs(points[:, axis] - centre[axis]), out=distances)
    near_distance = STRAY_DISTANCE_RATIO * np.median(np.abs(sample - centre)[:, period == 0].max(axis=1))
    # Equal values count once, so a code is stray however often it occurs.
    levels = np.append(distances[distances <= near_distance].max(), np.unique(distances[distances > near_distance]))
    levels = levels[-1 - np.clip(len(positions) // 20, 1, MAX_STRAY_VALUES) :]
    gaps = np.flatnonzero((levels[1:] / STRAY_DISTANCE_RATIO > levels[:-1]) & (levels[:-1] > 0))
    return (distances > levels[gaps[0]]).reshape(no_positions.shape) if len(gaps) else no_positions


def describe_stray_positions(strays: Array) -> str:
    """Describe the stray positions `strays` (position, coordinate), for a message."""
    example = ", ".join(f"{value:g}" for value in strays[0])
    return (
        f"{counted(len(strays), 'position')}, such as ({example}), over {STRAY_DISTANCE_RATIO} times farther from the "
        "median than all the others"
    )
