"""Selection of a Dataset's data variables, as distinct from its metadata variables."""

import re
from collections.abc import Collection, Hashable

import xarray as xr

from chronotope.data.conversion.packing import is_scaled
from chronotope.data.geometry.cell_measures import get_cf_attribute
from chronotope.data.geometry.coordinates import ANGLES, is_angle
from chronotope.data.time import time_axis

STRUCTURE_ATTRIBUTE_PATTERN = (
    r"bounds|climatology|grid_mapping|cell_measures|node_count|part_node_count|interior_ring|nodes"
    r"|(node|edge|face|volume)_coordinates|(\w+_)connectivity|volume_shape_type"
)
"""The CF and UGRID attributes that name the variables that describe cells."""
ANCILLARY_ATTRIBUTES = ("ancillary_variables", "formula_terms")
"""The CF attributes that name the variables that qualify another variable."""
LAYOUT_ATTRIBUTES = ("sample_dimension", "instance_dimension", "ragged_row_count", "cf_role", "compress")
"""The attributes that mark a variable of counts, indices or ids."""
FLAG_STANDARD_NAME_PATTERN = r".*(status_flag|quality_flag|number_of_observations| standard_error| detection_minimum)"
"""The standard names, and their modifiers, of variables that qualify measurements."""


def _count_nonsingleton_dims(variable: xr.Variable) -> int:
    return sum(size > 1 for size in variable.shape)


def holds_times(name: Hashable, variable: xr.Variable) -> bool:
    """Return whether the attributes, the dtype or the `name` of `variable` identify it as time."""
    # `T` is a temperature far more often than a time.
    return time_axis.is_time_variable(variable) or (time_axis.is_time_name(name) and name != "T")


def promote_time_variables(dataset: xr.Dataset) -> xr.Dataset:
    """Convert the data variables of `dataset` that hold each sample's time to coordinates, as CF specifies."""
    vectors = {name: dataset.variables[name] for name in dataset.data_vars if dataset.variables[name].ndim == 1}
    names = [name for name, variable in vectors.items() if holds_times(name, variable)]
    calendar = dataset.attrs.get("config_calendar_type")
    if calendar:
        # MPAS writes its times as text, and names their calendar in a global attribute.
        dataset = dataset.assign({name: dataset[name].assign_attrs(calendar=calendar) for name in names})
    return dataset.set_coords(names) if 0 < len(names) < len(dataset.data_vars) else dataset


def _list_structure_names(dataset: xr.Dataset) -> set[Hashable]:
    """List the variables that describe the cells or the layout of other variables."""
    names: set[Hashable] = set()
    for name, variable in dataset.variables.items():
        for key, value in (variable.encoding | variable.attrs).items():
            if re.fullmatch(STRUCTURE_ATTRIBUTE_PATTERN, str(key)) and isinstance(value, str):
                names.update(value.split())
        if variable.attrs.keys() & LAYOUT_ATTRIBUTES or {"bnds", "bounds"} & set(str(name).split("_")):
            names.add(name)
    return names


def _is_auxiliary(name: Hashable, variable: xr.Variable) -> bool:
    """Return whether `variable` is a position, a time or a flag, which is data only in a dataset that has no other."""
    return (
        any(is_angle(name, variable.attrs, kind) for kind in ANGLES)
        or time_axis.is_time_variable(variable)
        or ("flag_meanings" in variable.attrs and not is_scaled(variable))
        or bool(re.fullmatch(FLAG_STANDARD_NAME_PATTERN, str(variable.attrs.get("standard_name"))))
    )


def list_omitted_variables(dataset: xr.Dataset, used_names: Collection[Hashable]) -> list[Hashable]:
    """List the variables of `dataset` that are not in `used_names`, other than scalars and the structure of cells."""
    excluded_names = _list_structure_names(dataset).union(used_names)
    return [name for name in dataset.data_vars if name not in excluded_names and dataset.variables[name].ndim]


def data_names(dataset: xr.Dataset) -> list[Hashable]:
    """List the numeric data variables of a dataset.

    Bounds, grid mappings, cell measures, mesh topologies, counts, indices and other metadata variables are omitted. So
    are positions, times and flags, unless the dataset holds nothing else.

    Parameters
    ----------
    dataset
        The dataset to inspect.

    Returns
    -------
    list of Hashable
        The names of the variables, in the dataset's order.
    """
    variables = dataset.variables
    ancillary_names = {
        name
        for variable in variables.values()
        for key in ANCILLARY_ATTRIBUTES
        for name in get_cf_attribute(variable, key).split()
    }
    names = [name for name in list_omitted_variables(dataset, ancillary_names) if variables[name].dtype.kind in "biufc"]
    return [name for name in names if not _is_auxiliary(name, variables[name])] or names


def varying(dataset: xr.Dataset, named_time: Hashable | None) -> list[Hashable]:
    """List the data variables of a dataset that have the time dimension.

    If the dataset has spatial fields, an integer series is treated as a model's step or day counter, and is omitted.

    Parameters
    ----------
    dataset
        The dataset to inspect.
    named_time
        The name of the time dimension or of a coordinate along it, or None to detect it.

    Returns
    -------
    list of Hashable
        The names of the variables, in the dataset's order. If no time dimension is found, no variable is omitted for
        lacking it.
    """
    names = data_names(dataset)
    dim_counts = {name: _count_nonsingleton_dims(dataset.variables[name]) for name in names}
    if named_time in dataset.dims or named_time in dataset.coords:
        time_dims = set(dataset[named_time].dims)
    else:
        names_by_dims = {dataset.variables[name].dims: name for name in names}
        most_dims_first = sorted(names_by_dims.values(), key=lambda name: -dim_counts[name])
        time_dims = next(
            filter(None, (time_axis.find_time_dim_candidates(dataset[name]) for name in most_dims_first)), set()
        )
    names = [name for name in names if not time_dims or time_dims & set(dataset.variables[name].dims)]
    has_fields = any(dim_counts[name] > 1 for name in names)
    return [
        name
        for name in names
        if dim_counts[name] > 1 or not has_fields or (time_dims and dataset.variables[name].dtype.kind not in "biu")
    ]


def list_default_variables(dataset: xr.Dataset, named_time: Hashable | None) -> list[Hashable]:
    """List the candidates for reading when the user names no variable: the spatial fields, or else the series."""
    names = varying(dataset, named_time)
    return [name for name in names if _count_nonsingleton_dims(dataset.variables[name]) > 1] or names


def label_like(template: xr.DataArray, name: Hashable, variable: xr.Variable) -> xr.DataArray:
    """Give `variable` the coordinates of `template`. A shallow copy avoids the constructor's alignment of indexes."""
    array = template.copy(deep=False, data=variable.data)
    array.name = name
    array.attrs = variable.attrs
    array.encoding = variable.encoding
    return array
