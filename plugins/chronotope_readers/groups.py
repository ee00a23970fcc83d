"""Selection of the group that contains the data in a netCDF file or a zarr store."""

import posixpath
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import xarray as xr

import chronotope as ct
from chronotope import toolkit

NO_DECODING: dict[str, Any] = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
"""The xarray options that leave decoding to the core, because a valid range applies to the packed values."""


def _has_data(group: xr.Dataset) -> bool:
    return bool(toolkit.data_names(group))


def _select_group_name(groups: Mapping[str, xr.Dataset], path: Path, options: ct.ReadOptions) -> str:
    """Return the absolute name of `options.group`, or else of the group with the data, preferring the root."""
    if options.group is not None:
        name = str(PurePosixPath("/", options.group))
        if name not in groups:
            raise toolkit.unknown("group", name, groups)
        return name
    if options.variables:
        candidates = [name for name, group in groups.items() if set(options.variables) <= set(group.variables)]
    else:
        candidates = [name for name, group in groups.items() if _has_data(group)]
    if "/" in candidates:
        return "/"
    if len(candidates) > 1:
        raise ct.ChronotopeError(
            f"{path} has data in several groups: {', '.join(candidates)}. Choose with group= (--group)."
        )
    candidates = candidates or [name for name, group in groups.items() if _has_data(group)]
    return candidates[0] if candidates else "/"


def _inherit_variables(dataset: xr.Dataset, ancestor: xr.Dataset) -> xr.Dataset:
    """Add the coordinates and auxiliary variables of `ancestor` whose sizes are compatible with `dataset`."""
    inherited = {
        name: variable
        for name, variable in ancestor.variables.items()
        if name not in dataset.variables
        and all(dataset.sizes.get(dim, size) == size for dim, size in variable.sizes.items())
    }
    data_names = set(toolkit.data_names(ancestor))
    dataset = dataset.assign({name: variable for name, variable in inherited.items() if name not in data_names})
    return dataset.set_coords([name for name in inherited if name in ancestor.coords])


def _add_referenced_coordinates(dataset: xr.Dataset, group_name: str, groups: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Add the coordinates in other groups that the CF attribute `coordinates` refers to by path."""
    for variable in dataset.data_vars.values():
        references = str(variable.attrs.get("coordinates") or variable.encoding.get("coordinates", "")).split()
        for reference in references:
            absolute_path = posixpath.normpath(posixpath.join(group_name, reference))
            source_group, coord_name = posixpath.split(absolute_path)
            if "/" in reference and coord_name in groups.get(source_group, ()):
                dataset = dataset.assign_coords({coord_name: groups[source_group].variables[coord_name]})
    return dataset


def select_data_group(groups: Mapping[str, xr.Dataset], path: Path, options: ct.ReadOptions) -> xr.Dataset:
    """Return `options.group`, or else the group with the data, including the coordinates that it inherits."""
    name = _select_group_name(groups, path, options)
    dataset = groups[name]
    for ancestor_name in PurePosixPath(name).parents:
        dataset = _inherit_variables(dataset, groups[str(ancestor_name)])
    dataset = _add_referenced_coordinates(dataset, name, groups)

    def close_groups() -> None:
        for group in groups.values():
            group.close()

    dataset = dataset.copy() if name == "/" else toolkit.noted(dataset, "left_out", f"every group but {name}")
    dataset.set_close(close_groups)
    return dataset
