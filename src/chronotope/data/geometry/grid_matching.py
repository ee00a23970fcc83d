"""Checks that a new grid has the spacing and the orientation of a training grid, whatever its size or mask."""

import collections
import itertools

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data import units
from chronotope.data.geometry import coordinates
from chronotope.data.geometry.grid import Grid
from chronotope.data.geometry.lattice import Lattice, is_spatial_axis
from chronotope.data.geometry.spacing import UNIFORM_TOLERANCE, compute_cell_extents
from chronotope.numerics.arrays import Array


def _label_mask(grid: Grid) -> xr.DataArray:
    """Return whether each cell of `grid` is a site."""
    return grid.label_values(np.ones(len(grid.sites), bool), [])


def _compute_axis_steps(coordinate: xr.DataArray) -> Array:
    """Return the steps on both sides of each cell along `coordinate`, ignoring any gaps in it."""
    values = coordinate.to_numpy()
    is_longitude = coordinates.is_angle(coordinate.name, coordinate.attrs, "longitude")
    extents = compute_cell_extents(values[np.isfinite(values)], "longitude" if is_longitude else "distance")
    return np.asarray(2 * np.concatenate([extents.below, extents.above]))


def _compute_curvilinear_steps(mask: xr.DataArray, latitude: xr.DataArray, longitude: xr.DataArray, dim: str) -> Array:
    """Return the distances in degrees between the sites of `mask` that are adjacent along `dim`."""
    latitude, longitude = xr.broadcast(latitude, longitude)
    has_data = mask.any([other for other in mask.dims if other not in latitude.dims]).transpose(*latitude.dims)
    points = coordinates.to_unit_vectors(np.where(has_data, latitude, np.nan), longitude.to_numpy())
    steps = np.degrees(np.linalg.norm(np.diff(points, axis=latitude.dims.index(dim)), axis=-1))
    return np.asarray(steps[np.isfinite(steps)])


def _measure_steps(grid: Grid) -> dict[str, Array]:
    """Return the steps between adjacent cells, by a description of each axis whose coordinates determine them."""
    mask = _label_mask(grid)
    axes = [mask[dim] for dim in grid.space if dim in mask.coords and is_spatial_axis(dim, mask[dim].to_numpy())]
    latitude, longitude = (coordinates.find_angle(mask, kind) for kind in coordinates.ANGLES)
    angles = [angle for angle in (latitude, longitude) if angle is not None and Lattice(grid=grid).is_spatial]
    axes += [mask[angle.name] for angle in angles if angle.ndim == 1]
    steps = {f"of `{axis.name}`": _compute_axis_steps(axis) for axis in axes if len(np.unique(axis)) > 1}
    if len(angles) == 2 and angles[0].ndim > 1:
        for dim in map(str, angles[0].dims):
            steps[f"in degrees along `{dim}`"] = _compute_curvilinear_steps(mask, angles[0], angles[1], dim)
    return {description: values for description, values in steps.items() if len(values)}


def _format_range(values: Array) -> str:
    return " to ".join(dict.fromkeys([f"{values.min():.3g}", f"{values.max():.3g}"]))


def require_same_spacing(grid: Grid, training_grid: Grid) -> None:
    """Raise if a step of `grid` is outside the range of the steps of `training_grid` along the same axis.

    Stations have no spacing, and an axis without a coordinate is assumed to have that of the other grid.
    """
    for dim in grid.space:
        is_labelled = dim in grid.labels.coords and dim in training_grid.labels.coords
        # Degrees have many spellings.
        if is_labelled and not any(
            coordinates.is_angle(dim, grid.labels[dim].attrs, kind) for kind in coordinates.ANGLES
        ):
            new_units, training_units = (item.labels[dim].attrs.get("units") for item in (grid, training_grid))
            units.require_same_units(new_units, training_units, dim, "the training data")
    training_steps = _measure_steps(training_grid)
    for description, steps in _measure_steps(grid).items():
        expected = training_steps.get(description, steps)
        tolerance = 1 + UNIFORM_TOLERANCE
        if steps.min() * tolerance < expected.min() or steps.max() > expected.max() * tolerance:
            raise ChronotopeError(
                f"The data are on another grid, with another spacing: the step {description} is "
                f"{_format_range(steps)}, and that of the training data was {_format_range(expected)}. Interpolate "
                "the data to the training spacing, or fit a model at theirs."
            )


def list_unoriented_dims(grid: Grid, training_grid: Grid) -> list[str]:
    """List the dimensions that only one of the grids has a coordinate for, unless that coordinate increases.

    Along these, the order of storage and the order of the coordinate imply different neighbours.
    """
    unoriented_dims = []
    for dim in grid.space:
        labels = [item.labels[dim].to_numpy() for item in (grid, training_grid) if dim in item.labels.coords]
        if len(labels) == 1 and np.any(labels[0][1:] < labels[0][:-1]):
            unoriented_dims.append(dim)
    return unoriented_dims


def _make_ambiguity_error(cause: str, training_grid: Grid) -> ChronotopeError:
    return ChronotopeError(
        f"{cause}. Give them the orientation of the training data, with time first. If they are on another grid, "
        f"pass an xr.DataArray with a coordinate for each of the dimensions {training_grid.space}."
    )


def require_unambiguous_shape(shape: tuple[int, ...], training_grid: Grid) -> None:
    """Raise if an unlabelled array of `shape` (time, *space) could be a transposed field on `training_grid`."""
    has_training_sizes = collections.Counter(training_grid.shape) <= collections.Counter(shape)
    if has_training_sizes and shape[1:] != training_grid.shape:
        cause = f"The data of shape {shape} may be transposed, since the training grid has {training_grid.shape}"
        raise _make_ambiguity_error(cause, training_grid)


def require_unambiguous_mask(
    has_data: Array, training_grid: Grid, labelled_dims: set[str], *, has_dim_names: bool
) -> None:
    """Raise if the mask `has_data` (*space) is that of `training_grid`, with unlabelled axes flipped or transposed."""
    training_mask = _label_mask(training_grid).to_numpy()
    free_axes = [axis for axis, dim in enumerate(training_grid.space) if dim not in labelled_dims]
    all_axes = range(has_data.ndim)
    axis_orders = [tuple(all_axes)] if has_dim_names else itertools.permutations(all_axes)
    flips = [axes for count in range(len(free_axes) + 1) for axes in itertools.combinations(free_axes, count)]
    for axis_order, flipped_axes in itertools.product(axis_orders, flips):
        is_reoriented = flipped_axes or axis_order != tuple(all_axes)
        if is_reoriented and np.array_equal(np.flip(has_data.transpose(axis_order), flipped_axes), training_mask):
            cause = "The data have another mask, which equals the training mask once they are flipped or transposed"
            raise _make_ambiguity_error(cause, training_grid)
