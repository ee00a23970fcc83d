"""Mode coordinates and CF attributes for output arrays, and their assembly into tables and Datasets."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from chronotope.data.geometry.grid import Grid
from chronotope.data.geometry.lattice import Lattice
from chronotope.data.layout import Labelled
from chronotope.numerics.arrays import Array, Facts

LONG_NAMES = {
    "modes": "standardized series of each mode",
    "dual_modes": "dual of each mode",
    "eigenvalues": "eigenvalue",
    "explained_variance": "share of the variance",
    "weights": "weight of each site",
    "spatial_patterns": "{} for one standard deviation of the mode",
    "waveforms": "window that one unit of the mode adds",
    "linear_fraction": "fraction of the mode that a linear filter of its window explains",
    "slope": "{} for one standard deviation of the mode",
    "error": "standard error of {} for one standard deviation of the mode",
    "lower": "lower bound of {} for one standard deviation of the mode",
    "upper": "upper bound of {} for one standard deviation of the mode",
    "correlation": "correlation of {} with the mode",
    "p_value": "p-value",
    "significant": "significant, with a false discovery rate of 5%",
    "amplitudes": "relative amplitude",
    "phases": "phase",
    "frequencies": "frequency",
    "periods": "period",
    "growth_rates": "growth rate",
    "singular_values": "singular value",
}
"""The CF `long_name` of each output. The field's name replaces `{}`."""
DIMENSIONLESS = ("modes", "dual_modes", "explained_variance", "weights", "correlation", "p_value", "amplitudes")
"""The outputs whose CF unit is 1."""


def add_cf_attributes(array: xr.DataArray, name: str, field_name: str = "the field") -> xr.DataArray:
    """Add the `long_name` of the output `name` to `array`, and `units="1"` if that output is dimensionless."""
    long_name = LONG_NAMES.get(name, name.replace("_", " "))
    attributes = {"long_name": long_name.replace("{}", field_name)}
    if name in DIMENSIONLESS:
        attributes["units"] = "1"
    return array.assign_attrs(attributes)


def _ensure_long_name(array: xr.DataArray) -> xr.DataArray:
    return array if "long_name" in array.attrs else add_cf_attributes(array, str(array.name))


def to_mode_table(array: xr.DataArray, prefix: str) -> pd.DataFrame:
    """Convert `array` (mode, …) to a table with a column `PREFIX_NUMBER` for each mode, or two for a complex mode."""
    if array.dtype.kind == "c":
        real_table = to_mode_table(array.real, f"{prefix}_real")
        imaginary_table = to_mode_table(array.imag, f"{prefix}_imag")
        return pd.concat([real_table, imaginary_table], axis=1)
    array = array.transpose("mode", ...)
    index = array.isel(mode=0, drop=True).to_series().index
    columns = [f"{prefix}_{number}" for number in array["mode"].to_numpy()]
    return pd.DataFrame(array.to_numpy().reshape(len(columns), -1).T, index, columns)


def label_modes(values: Array | xr.DataArray, name: str, dim: str = "mode") -> xr.DataArray:
    """Return `values` as a read-only DataArray called `name`, whose dimension `dim` is numbered from 1."""
    array = values if isinstance(values, xr.DataArray) else xr.DataArray(values, dims=[dim])
    if isinstance(array.data, np.ndarray):
        array = array.copy(deep=False, data=array.data.view())
        array.data.flags.writeable = False
    array = array.assign_coords({dim: np.arange(1, array.sizes[dim] + 1)})
    return _ensure_long_name(array.rename(name))


def label_patterns(patterns: Labelled, name: str, field_name: str) -> Labelled:
    """Apply `label_modes` to a DataArray, or to each variable of a Dataset. A Dataset's variables keep their names."""
    if isinstance(patterns, xr.DataArray):
        return label_modes(add_cf_attributes(patterns, name, field_name), name)
    variables = {}
    for key, array in patterns.data_vars.items():
        variable_name = str(array.attrs.get("long_name", key))
        # A pattern is not the physical quantity that the variable's `standard_name` denotes.
        pattern = add_cf_attributes(_drop_attributes_except_units(array), name, variable_name)
        variables[key] = label_modes(pattern, str(key))
    return xr.Dataset(variables)


def label_patch(values: Array, leading_dims: list[str], neighbours: Array | None, grid: Grid) -> xr.DataArray:
    """Arrange `values` (*leading_dims, neighbour) by each neighbour's offset, with NaN outside the patch.

    Each axis of `grid` gives a dimension `NAME_offset`, in cells. Without `neighbours` there is none.
    """
    if neighbours is None:
        return xr.DataArray(values[..., 0], dims=leading_dims)
    lattice = Lattice(grid=grid)
    offsets = lattice.infer_offsets(neighbours)
    first_offsets = offsets.min(axis=0)
    patch = np.full((*values.shape[:-1], *(np.ptp(offsets, axis=0) + 1)), np.nan)
    patch[..., *(offsets - first_offsets).T] = values
    coordinates = {
        f"{dim}_offset": (f"{dim}_offset", first + np.arange(size), {"long_name": f"cells towards higher {dim}"})
        for dim, first, size in zip(lattice.dims, first_offsets, patch.shape[len(leading_dims) :], strict=True)
    }
    offset_dims = [f"{dim}_offset" for dim in grid.space if dim in lattice.dims]
    return xr.DataArray(patch, coordinates, [*leading_dims, *coordinates]).transpose(*leading_dims, *offset_dims)


def _drop_attributes_except_units(array: xr.DataArray) -> xr.DataArray:
    copy = array.copy(deep=False)
    copy.attrs = {key: value for key, value in array.attrs.items() if key == "units"}
    return copy


def collect_arrays(**outputs: Labelled | None) -> list[xr.DataArray]:
    """List the `outputs` that are not None, named by their keywords. A Dataset gives one `VARIABLE_KEYWORD` each."""
    arrays = [output.rename(keyword) for keyword, output in outputs.items() if isinstance(output, xr.DataArray)]
    for keyword, output in outputs.items():
        if isinstance(output, xr.Dataset):
            arrays += [array.rename(f"{name}_{keyword}") for name, array in output.items()]
    return arrays


def label_diagnostics(metadata: Facts) -> Facts:
    """Return `metadata` with each one-dimensional array labelled by mode."""
    return {
        key: label_modes(value, key) if getattr(value, "ndim", 0) == 1 else value for key, value in metadata.items()
    }


def _split_complex(array: xr.DataArray) -> list[xr.DataArray]:
    if array.dtype.kind != "c":
        return [array]
    return [array.real.rename(f"{array.name}_real"), array.imag.rename(f"{array.name}_imag")]


def _rename_conflicting_coordinates(array: xr.DataArray, outputs: dict[Hashable, xr.DataArray]) -> xr.DataArray:
    """Add the prefix `input_` to each coordinate or dimension of `array` that has the name of a different output."""
    names = [
        name
        for name in dict.fromkeys([*array.dims, *array.coords])
        if name in outputs and not array[name].variable.equals(outputs[name].variable)
    ]
    return array.rename({name: f"input_{name}" for name in names}) if names else array


def build_dataset(arrays: list[xr.DataArray], diagnostics: Facts, method: str) -> xr.Dataset:
    """Combine `arrays` and `diagnostics` in a Dataset. Scalar diagnostics become attributes.

    A complex array becomes `NAME_real` and `NAME_imag`, because netCDF has no complex type.
    """
    arrays = arrays + [value for value in diagnostics.values() if isinstance(value, xr.DataArray)]
    real_arrays = [part for array in arrays for part in _split_complex(array)]
    variables = {array.name: _ensure_long_name(array) for array in real_arrays}
    variables = {name: _rename_conflicting_coordinates(array, variables) for name, array in variables.items()}
    scalars = {key: value for key, value in diagnostics.items() if isinstance(value, str | int | float)}
    return xr.Dataset(variables, attrs={"Conventions": "CF-1.8", "method": method, **scalars})
