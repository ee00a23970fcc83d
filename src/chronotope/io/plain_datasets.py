"""Conversion of an image, a mesh or a table of points, which have no CF metadata, to a field."""

import fnmatch
import math
import re
from collections.abc import Callable, Hashable
from pathlib import Path

import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError, unknown
from chronotope.data.annotations import copy_notes, format_names, noted
from chronotope.data.read_options import ReadOptions
from chronotope.data.tables.long_format import MIN_GRID_OCCUPANCY
from chronotope.data.tables.wide_format import FLAG_NAME_PATTERN
from chronotope.numerics.arrays import Array

NODE_DIM = "node"
CELL_DIM = "cell"
"""With `NODE_DIM`, the dimensions that list sites. Their coordinates are prefixed, as in `node_x` and `cell_size`."""
PARTIAL_AXIS_KEY = "chronotope_partial_axis"
"""The key in an axis's encoding that is True if a table's rows gave the axis, so that it may lack some lines."""
VALIDITY_NAME_PATTERN = r"chc|is_?valid|vector type|vtkvalidpointmask"
"""The columns in which Insight, DaVis, PIVlab and ParaView give a positive number for each valid vector."""
STATUS_NAME_PATTERN = r"flags|status"
"""The columns in which OpenPIV and DynamicStudio give a nonzero number for a rejected or a replaced vector."""
MAGNITUDE_NAME_PATTERN = r".*\|.+\||(.*[\W_])?(mag(nitude)?|speed|length)"
"""The names of the magnitude of a vector."""
PIXEL_UNITS = ("px", "pix", "pixel", "pixels", "px/frame")
METADATA_NAME_PATTERN = (
    rf"{VALIDITY_NAME_PATTERN}|{STATUS_NAME_PATTERN}|mask|{FLAG_NAME_PATTERN}|s(ig)?2n(oise)?|alpha channel"
    r"|correlation (value|coefficient)|peak ratio|uncertainty\b.*"
)
"""The names of variables that describe the quality of the data."""
COMPONENT_SUFFIX_PATTERN = r"[_:]([xyz]|\d+)"
"""The end of the name of a component, as in `U_x` and `U:0`."""
_NAME_WITH_UNITS_REGEX = re.compile(
    r"(.+?)\s*(?:\[(.*)\]|\(([^()]*)\)|\s(\w+/[\w^]+|[cmuµ]?m|px|pixels?))",
)


def split_units(label: str) -> tuple[str, str]:
    """Split a `label` such as `u [m/s]` or `X mm` into a name and its units, which are empty if it has none."""
    match = _NAME_WITH_UNITS_REGEX.fullmatch(label.strip())
    return (match[1], "".join(filter(None, match.groups()[1:]))) if match else (label.strip(), "")


def _infer_component_units(name: str) -> str:
    """Return units that the variable `name` shares with the other components of its vector or colour, or else ""."""
    if name in ("red", "green", "blue"):
        return "counts"
    if re.fullmatch(r"(velocity )?[uvw]|[uv][xyz]|[xyzuvw][- ]velocity", name.lower()):
        return "velocity units"
    match = re.fullmatch(rf"(.+){COMPONENT_SUFFIX_PATTERN}", name)
    return f"units of {match[1]}" if match else ""


def _split_labels(labels: list[str]) -> dict[str, tuple[str, str]]:
    """Map each of `labels` to its name and units. Labels such as `u(1)` and `u(2)`, which share a name, stay whole."""
    pairs = [split_units(label) for label in labels]
    names = [name for name, _ in pairs]
    return {
        label: pair if names.count(pair[0]) == 1 else (label, "") for label, pair in zip(labels, pairs, strict=True)
    }


def _match_labels(pattern: str, names_by_label: dict[str, str]) -> list[str]:
    """Return the labels that `pattern` selects: by label, by name, as the components of a vector, or as a wildcard."""
    tests: tuple[Callable[[str, str], object], ...] = (
        lambda label, name: pattern in (label, name),
        lambda _, name: re.fullmatch(re.escape(pattern) + COMPONENT_SUFFIX_PATTERN, name),
        lambda label, name: fnmatch.fnmatchcase(label, pattern) or fnmatch.fnmatchcase(name, pattern),
    )
    for test in tests:
        labels = [label for label, name in names_by_label.items() if test(label, name)]
        if labels:
            return labels
    raise unknown("variable", pattern, names_by_label.values())


def _get_stem(label: str) -> str:
    """Return the lowercase name in `label` without any units: `x` for `X (mm)[mm]`, and `u` for `U pix[pix]`."""
    return split_units(split_units(label)[0])[0].lower().removesuffix(" pix")


def _rank_units(label: str) -> int:
    """Return 2 if `label` has physical units, 1 if it is in pixels, and 0 if it has no units."""
    units = split_units(label)[1]
    return bool(units) + (units not in ("", *PIXEL_UNITS))


def _use_physical_positions(dataset: xr.Dataset) -> xr.Dataset:
    """Replace positions that are indices or pixels by any variable that has the same axis in better units."""
    for label in map(str, list(dataset.coords)):
        axis = _get_stem(label.removeprefix(f"{NODE_DIM}_"))
        aliases = [str(name) for name in dataset.data_vars if _get_stem(str(name)) == axis]
        best_label = max([label, *aliases], key=_rank_units)
        if best_label != label and dataset.variables[best_label].dims == dataset.variables[label].dims == (NODE_DIM,):
            physical_label = f"{NODE_DIM}_{axis} [{split_units(best_label)[1]}]"
            replaced = dataset.assign_coords({label: dataset.variables[best_label]}).drop_vars(aliases)
            dataset = replaced.rename({label: physical_label})
    return dataset


def _remove_redundant_labels(labels: list[str]) -> list[str]:
    """Remove from `labels` the variables in pixels that are also given in physical units, and vectors' magnitudes."""
    calibrated_stems = {_get_stem(label) for label in labels if _rank_units(label) == 2}
    labels = [label for label in labels if _rank_units(label) != 1 or _get_stem(label) not in calibrated_stems]
    vector_units = [units for label in labels if (units := _infer_component_units(_get_stem(label)))]
    has_vector = len(set(vector_units)) < len(vector_units)
    return [label for label in labels if not (has_vector and re.fullmatch(MAGNITUDE_NAME_PATTERN, _get_stem(label)))]


def _select_labels(dataset: xr.Dataset, names_by_label: dict[str, str], patterns: list[str], path: Path) -> list[str]:
    """Return the variables that `patterns` select or, by default, all the measurements at the first one's sites."""
    if patterns:
        labels = list(dict.fromkeys(label for pattern in patterns for label in _match_labels(pattern, names_by_label)))
    else:
        labels = [
            label for label, name in names_by_label.items() if not re.fullmatch(METADATA_NAME_PATTERN, name.lower())
        ]
        labels = _remove_redundant_labels(labels)
    if not labels:
        raise ChronotopeError(f"{path} contains no numeric data.")
    colocated_labels = [label for label in labels if dataset.variables[label].dims == dataset.variables[labels[0]].dims]
    if patterns and colocated_labels != labels:
        raise ChronotopeError(
            f"variable={patterns} selects data at both the nodes and the cells of {path}. Select either "
            f"{format_names(colocated_labels)} or the others."
        )
    return colocated_labels


def locate_on_grid(positions: list[Array], min_occupancy: float) -> tuple[list[Array], Array] | None:
    """Return the axes of the grid that the points with the coordinates `positions` lie on, and their flat indices.

    Return None if two points coincide, or if they occupy less than the fraction `min_occupancy` of the grid.
    """
    axes, indices = zip(*(np.unique(values, return_inverse=True) for values in positions), strict=True)
    shape = [len(axis) for axis in axes]
    point_count = len(positions[0])
    # Points that each have a grid line to themselves are scattered, however few they are.
    is_scattered = len(shape) > 1 and max(shape) == point_count
    if is_scattered or point_count < min_occupancy * math.prod(shape):
        return None
    flat_indices = np.asarray(np.ravel_multi_index(indices, shape))
    return (list(axes), flat_indices) if np.bincount(flat_indices).max() == 1 else None


def _get_site_coordinates(dataset: xr.Dataset, dim: Hashable) -> dict[str, xr.Variable]:
    """Return the coordinates along `dim` that vary, named without its prefix and their units."""
    coords = {}
    for label, coord in dataset.coords.variables.items():
        if coord.dims == (dim,) and (label == f"{dim}_size" or np.ptp(coord.data)):
            name, units = split_units(str(label).removeprefix(f"{dim}_"))
            coords[name] = xr.Variable(dim, coord.data, {"units": units} if units else {})
    return coords


def _arrange_sites(
    variables: dict[str, xr.Variable], positions: dict[str, xr.Variable]
) -> tuple[dict[str, xr.Variable], dict[str, xr.Variable]]:
    """Return `variables` (…, site) and their coordinates, reshaped to a grid if `positions` form one.

    The coordinate `size` in `positions` is the area or volume of each site of a mesh, whose grid must have no holes.
    """
    sizes = positions.pop("size", None)
    measure_attributes = {"cell_measures": "volume: cell_size" if len(positions) > 2 else "area: cell_size"}
    dims = list(reversed(positions))
    min_occupancy = MIN_GRID_OCCUPANCY if sizes is None else 1
    location = locate_on_grid([positions[dim].data for dim in dims], min_occupancy) if dims else None
    coords = positions
    if location is not None:
        axes, flat_indices = location
        shape = [len(axis) for axis in axes]

        def reshape_variable(variable: xr.Variable) -> xr.Variable:
            values = np.full((*variable.shape[:-1], math.prod(shape)), np.nan, np.result_type(variable.dtype, "f4"))
            values[..., flat_indices] = variable.data
            return xr.Variable(
                (*variable.dims[:-1], *dims), values.reshape(*variable.shape[:-1], *shape), variable.attrs
            )

        variables = {name: reshape_variable(variable) for name, variable in variables.items()}
        encoding = {PARTIAL_AXIS_KEY: sizes is None}
        coords = {
            dim: xr.Variable(dim, axis, positions[dim].attrs, encoding) for dim, axis in zip(dims, axes, strict=True)
        }
        # The nodes of a grid are weighted by the spacing of its axes, as in every other format.
        sizes = reshape_variable(sizes) if sizes is not None and sizes.dims == (CELL_DIM,) else None
    if sizes is None:
        return variables, coords
    for variable in variables.values():
        variable.attrs |= measure_attributes
    return variables, coords | {"cell_size": sizes}


def _find_placeholders(
    dataset: xr.Dataset, labels: list[str], names_by_label: dict[str, str]
) -> dict[str, xr.Variable]:
    """Return, for each status or mask variable, the sites that it marks and at which all `labels` are 0, if any.

    Programs disagree on whether a `mask` of 1 means masked or valid, so it applies only if it marks nothing else.
    """
    placeholder_masks = {}
    for label, name in names_by_label.items():
        marks = dataset.variables[label]
        if (
            re.fullmatch(f"{STATUS_NAME_PATTERN}|mask", name.lower())
            and marks.dims == dataset.variables[labels[0]].dims
        ):
            is_marked = marks.data != 0
            is_placeholder = is_marked & np.all([dataset.variables[other].data == 0 for other in labels], axis=0)
            if is_placeholder.any() and (name.lower() != "mask" or np.array_equal(is_placeholder, is_marked)):
                placeholder_masks[label] = xr.Variable(marks.dims, is_placeholder)
    return placeholder_masks


def convert_plain_dataset(dataset: xr.Dataset, path: Path, options: ReadOptions) -> xr.DataArray | xr.Dataset:
    """Select the variables of `dataset`, mask invalid vectors, and arrange listed sites on their grid, if any."""
    dataset = _use_physical_positions(dataset)
    name_units_pairs = _split_labels([str(label) for label in dataset.data_vars])
    names_by_label = {label: name for label, (name, _) in name_units_pairs.items()}
    labels = _select_labels(dataset, names_by_label, options.variables, path)
    validity_labels = [
        label for label, name in names_by_label.items() if re.fullmatch(VALIDITY_NAME_PATTERN, name.lower())
    ]
    placeholder_masks = _find_placeholders(dataset, labels, names_by_label)
    validity_masks = {label: dataset.variables[label] > 0 for label in validity_labels}
    validity_masks |= {label: ~mask for label, mask in placeholder_masks.items()}
    # Variables without common units are scaled separately, which would make a result depend on the choice of axes.
    component_units = [_infer_component_units(names_by_label[label]) for label in labels]
    variables = {}
    for label, shared_units in zip(labels, component_units, strict=True):
        name, units = name_units_pairs[label]
        if not units and component_units.count(shared_units) > 1:
            units = shared_units
        variable = dataset.variables[label].copy(deep=False)
        for mask_label in validity_masks.keys() - {label}:
            variable = variable.where(validity_masks[mask_label])
        variable.attrs = dataset.variables[label].attrs | ({"units": units} if units else {})
        variables[name] = variable

    dims = dataset.variables[labels[0]].dims
    coords = {
        str(name): coord
        for name, coord in dataset.coords.variables.items()
        if not {NODE_DIM, CELL_DIM} & set(coord.dims)
    }
    if dims[-1] in (NODE_DIM, CELL_DIM):
        variables, site_coords = _arrange_sites(variables, _get_site_coordinates(dataset, dims[-1]))
        coords |= site_coords
    selected = xr.Dataset(variables, coords)
    field = selected if len(variables) > 1 else selected[next(iter(variables))]
    if options.chunks is not None and "time" in field.dims and not field.chunks:
        field = field.chunk(options.chunks)
    notes = [f"the vectors whose `{names_by_label[label]}` is not positive" for label in validity_labels]
    notes += [f"the zero vectors whose `{names_by_label[label]}` is not 0" for label in placeholder_masks]
    omitted_names = [name for label, name in names_by_label.items() if label not in (*labels, *validity_masks)]
    if omitted_names and not options.variables:
        notes.append(format_names(omitted_names))
    return noted(copy_notes(dataset, field), "left_out", *notes)
