"""`Grid`: the spatial coordinates and the mask of one or more variables, and the alignment of new data to them."""

from collections.abc import Hashable, Sequence

import attrs
import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.geometry.coordinates import is_angle
from chronotope.numerics import complex_packing
from chronotope.numerics.arrays import Array

RESERVED_DIMS = ("mode", "lag", "lead", "run", "oscillation")
"""Names of the dimensions that results add."""
COMPLEX_PART_DIM = "complex_part"
"""Name of the last dimension of an unlabelled complex field, where each cell is a real and an imaginary site."""


class GridMismatchError(ChronotopeError):
    """Data have the dimensions of a grid, but other sizes, other coordinates or another mask."""


def extract_coordinates(data: xr.DataArray, dims: Sequence[Hashable], include_scalars: bool) -> xr.Dataset:
    """Load the coordinates of `data` that depend only on `dims`, without their file encodings or `bounds` attributes.

    Scalar coordinates are included only on request, and never those with a reserved name.
    """
    coordinates = {}
    for name, variable in data.coords.variables.items():
        if set(variable.dims) <= set(dims) and (variable.ndim or (include_scalars and name not in RESERVED_DIMS)):
            attributes = {key: value for key, value in variable.attrs.items() if key != "bounds"}
            coordinates[name] = xr.Variable(variable.dims, variable.to_numpy(), attributes)
    return xr.Dataset(coords=coordinates)


def get_missing_value(values: Array | xr.DataArray) -> float:
    """Return the marker of a missing value for the dtype of `values`: False if it is Boolean, and otherwise NaN."""
    return False if values.dtype == bool else np.nan


@attrs.frozen(kw_only=True, eq=False)
class Grid:
    """An array of spatial cells. The cells that have data are the sites."""

    order: tuple[str, ...]
    """The dimensions of the input in their original order, including time and runs."""
    space: tuple[str, ...]
    """The spatial dimensions."""
    shape: tuple[int, ...]
    """The size of each spatial dimension."""
    labels: xr.Dataset
    """The spatial coordinates."""
    sites: Array
    """The flat indices of the cells that are not masked."""

    @classmethod
    def from_snapshot(cls, snapshot: xr.DataArray, order: tuple[str, ...]) -> "Grid":
        """Build the grid of `snapshot`, a field at one time, with no cell masked."""
        return cls(
            order=order,
            space=tuple(map(str, snapshot.dims)),
            shape=snapshot.shape,
            labels=extract_coordinates(snapshot, snapshot.dims, include_scalars=True),
            sites=np.arange(snapshot.size),
        )

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def is_complex(self) -> bool:
        return self.space[-1:] == (COMPLEX_PART_DIM,)

    def to_cell_grid(self) -> "Grid":
        """Return this grid with one site for each unmasked cell, whether or not the field is complex."""
        if not self.is_complex:
            return self
        return attrs.evolve(self, space=self.space[:-1], shape=self.shape[:-1], sites=self.sites[::2] // 2)

    def label_values(self, values: Array, leading: Sequence[str]) -> xr.DataArray:
        """Convert `values` (*leading, site) to a DataArray (*leading, *space).

        Masked cells become NaN, and the real and imaginary sites of a complex cell become one complex number.
        """
        for name in leading:
            if name in self.space or (name in self.labels.variables and self.labels.variables[name].ndim):
                raise ChronotopeError(
                    f"This result adds a dimension `{name}`, so rename that dimension or coordinate of the data."
                )
        if self.is_complex:
            return self.to_cell_grid().label_values(complex_packing.to_complex_cells(values, 1), leading)
        if len(self.sites) < self.size:
            site_indices = np.zeros(self.size, int)
            site_indices[self.sites] = np.arange(len(self.sites))
            is_site = np.isin(np.arange(self.size), self.sites)
            values = np.where(is_site, values[..., site_indices], get_missing_value(values))
        values = values.reshape((*values.shape[:-1], *self.shape))
        labels = self.labels.drop_vars(leading, errors="ignore")
        return xr.DataArray(values, dims=[*leading, *self.space], coords=labels.coords)

    def extract_site_values(self, data: xr.DataArray) -> Array:
        """Extract the values (…, site) from `data` (…, *space). This is the inverse of `label_values`."""
        values = data.transpose(..., *self.space).to_numpy()
        leading_shape = values.shape[: values.ndim - len(self.shape)]
        return values.reshape(*leading_shape, -1)[..., self.sites]

    def align_data(self, data: xr.DataArray) -> xr.DataArray:
        """Reorder the dimensions and cells of `data` (time, *space) to match this grid. Raise if the grids differ."""
        if (COMPLEX_PART_DIM in data.dims) != self.is_complex:
            actual, expected = ("real", "complex") if self.is_complex else ("complex", "real")
            raise ChronotopeError(f"The data are {actual}, but the reference data are {expected}.")
        if set(data.dims[1:]) != set(self.space):
            raise ChronotopeError(f"The data have the space dimensions {data.dims[1:]}, but the grid has {self.space}.")
        for dim, size in zip(self.space, self.shape, strict=True):
            if data.sizes[dim] != size:
                raise GridMismatchError(
                    f"The data are on another grid: `{dim}` has {data.sizes[dim]} points, not {size}."
                )
            if dim in data.coords and dim in self.labels.coords:
                values, reference = _get_comparable_values(data[dim], self.labels[dim])
                if not _are_labels_equal(values, reference):
                    reference_ranks = np.argsort(np.argsort(reference))
                    data = data.isel({dim: np.argsort(values)[reference_ranks]})
        data = data.transpose(data.dims[0], *self.space)
        for name, coordinate in self.labels.coords.items():
            if coordinate.ndim and name in data.coords and not _are_coordinates_equal(data[name], coordinate):
                raise GridMismatchError(f"The data are on another grid: the values of `{name}` differ.")
        return data


def _get_comparable_values(coordinate: xr.DataArray, reference: xr.DataArray) -> tuple[Array, Array]:
    """Return the values of both coordinates, with longitudes wrapped into the range of `reference`."""
    values = coordinate.to_numpy()
    reference_values = reference.to_numpy()
    are_numeric = values.dtype.kind in "iuf" and reference_values.dtype.kind in "iuf"
    if are_numeric and is_angle(reference.name, reference.attrs, "longitude"):
        west = float(np.nanmin(reference_values)) - 1e-3
        if float(np.nanmax(reference_values)) - west < 360:
            values = (values - west) % 360 + west
    return values, reference_values


def _are_coordinates_equal(coordinate: xr.DataArray, reference: xr.DataArray) -> bool:
    if set(coordinate.dims) != set(reference.dims):
        return False
    return _are_labels_equal(*_get_comparable_values(coordinate.transpose(*reference.dims), reference))


def _are_labels_equal(values: Array, reference: Array) -> bool:
    """Return whether labels are equal up to rounding error. Integers, such as station numbers, must match exactly."""
    if values.dtype.kind not in "iuf" or reference.dtype.kind not in "iuf":
        return bool(np.array_equal(values, reference))
    if np.array_equal(values, reference, equal_nan=True):
        return True
    steps = np.diff(np.unique(reference[np.isfinite(reference)]).astype(float)) if reference.ndim == 1 else np.empty(0)
    rounding_error = 1e-6 * float(np.nanmax(np.abs(reference)))
    tolerance = min(rounding_error, np.median(steps) / 10) if len(steps) else rounding_error
    are_integers = not np.any(values % 1) and not np.any(reference % 1)
    return not are_integers and bool(np.allclose(values, reference, rtol=0, atol=tolerance, equal_nan=True))
