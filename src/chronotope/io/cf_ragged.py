"""CF ragged arrays, which store the samples of all instances along one dimension (CF 9.3.3 and 9.3.4)."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.io import cf_masking
from chronotope.numerics.arrays import Array

ROW_SIZE_PATTERN = r"row_?size"
"""The names of the count variable of a contiguous ragged array, which some drifter archives leave unmarked."""


class RaggedLayout(NamedTuple):
    """The assignment of the samples along one dimension to the instances along another."""

    name: Hashable
    """The name of the count variable or the index variable."""
    instance_dim: Hashable
    indices: Array
    """The index of each sample's instance, or -1 for a sample that was never written."""


def _is_count_variable(name: Hashable, variable: xr.Variable) -> bool:
    # `ragged_row_count` is from the draft of CF 1.6, which GNOME follows.
    is_marked = "sample_dimension" in variable.attrs or "ragged_row_count" in variable.attrs
    return is_marked or bool(re.fullmatch(ROW_SIZE_PATTERN, str(name).lower()))


def _load_integers(dataset: xr.Dataset, name: Hashable) -> Array:
    """Load a count or index variable of the undecoded `dataset`, with -1 for each missing or negative value."""
    values = cf_masking.load_variable(dataset, name, use_valid_range=False).to_numpy()
    return np.where(values >= 0, values, -1).astype(np.int64)


def _parse_count_variable(dataset: xr.Dataset, name: Hashable) -> dict[Hashable, RaggedLayout]:
    variable = dataset.variables[name]
    instance_dim = variable.dims[0]
    counts = _load_integers(dataset, name).clip(0)
    total = counts.sum()
    sample_dim = variable.attrs.get("sample_dimension")
    other_sizes = {dim: size for dim, size in dataset.sizes.items() if dim != instance_dim}
    if sample_dim in other_sizes:
        sample_dims = [sample_dim] if total <= other_sizes[sample_dim] else []
    else:
        # Some archives name no sample dimension, or a wrong one.
        sample_dims = [dim for dim, size in other_sizes.items() if size == total]
    if not sample_dims:
        raise ChronotopeError(
            f"`{name}` counts {total:,} positions along its sample dimension, but the dimensions are {other_sizes}."
        )
    indices = np.arange(len(counts)).repeat(counts)
    return {
        dim: RaggedLayout(name, instance_dim, np.pad(indices, (0, other_sizes[dim] - total), constant_values=-1))
        for dim in sample_dims
    }


def _parse_index_variable(dataset: xr.Dataset, name: Hashable) -> RaggedLayout:
    instance_dim = dataset.variables[name].attrs["instance_dimension"]
    indices = _load_integers(dataset, name)
    # xarray omits a dimension that no variable has.
    if indices.max(initial=-1) >= dataset.sizes.get(instance_dim, np.inf):
        raise ChronotopeError(f"`{name}` contains {indices.max()}, which is not a valid index along `{instance_dim}`.")
    return RaggedLayout(name, instance_dim, indices)


def find_ragged_layouts(dataset: xr.Dataset) -> dict[Hashable, RaggedLayout]:
    """Find the layout of each sample dimension of the undecoded `dataset`."""
    layouts: dict[Hashable, RaggedLayout] = {}
    for name, variable in dataset.variables.items():
        if variable.ndim == 1 and "instance_dimension" in variable.attrs:
            layouts[variable.dims[0]] = _parse_index_variable(dataset, name)
        elif variable.ndim == 1 and _is_count_variable(name, variable):
            layouts = _parse_count_variable(dataset, name) | layouts
    return layouts


def compose_layouts(layouts: dict[Hashable, RaggedLayout], dims: tuple[Hashable, ...]) -> dict[Hashable, xr.Variable]:
    """Return the index of each sample in `dims` along every instance dimension above it, such as its profile's station.

    A sample that belongs to no instance has the index -1.
    """
    indexers: dict[Hashable, xr.Variable] = {}
    for sample_dim in dims:
        dim = sample_dim
        indices = None
        while dim in layouts and layouts[dim].instance_dim not in (*dims, *indexers):
            layout = layouts[dim]
            indices = layout.indices if indices is None else np.where(indices < 0, -1, layout.indices[indices])
            dim = layout.instance_dim
            indexers[dim] = xr.Variable(sample_dim, indices)
    return indexers


def require_instances(layouts: dict[Hashable, RaggedLayout], is_orphaned: Array, name: Hashable) -> None:
    """Raise if any value of the variable `name` has a time, but no instance in `layouts`."""
    if is_orphaned.any():
        layout_names = " and ".join(f"`{layout.name}`" for layout in layouts.values())
        raise ChronotopeError(
            f"{np.count_nonzero(is_orphaned):,} values of `{name}` have no valid index or count in {layout_names}."
        )
