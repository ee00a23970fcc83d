"""`Layout`: the labels and fitted transforms of a field, used to validate new data and to label results."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import attrs
import numpy as np
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.cube import Cube
from chronotope.data.geometry.grid import Grid
from chronotope.data.geometry.lattice import Lattice
from chronotope.data.restoration.cell_array import CellArray
from chronotope.data.restoration.gap_filler import GapFiller
from chronotope.data.time import time_axis
from chronotope.data.timeline import Timeline
from chronotope.data.transforms.baseline import Baseline
from chronotope.data.transforms.imputation import Filling
from chronotope.data.transforms.rescaling import Rescaling
from chronotope.numerics.arrays import Array, Facts, multiply_factors

Labelled: TypeAlias = xr.DataArray | xr.Dataset
LabelledT = TypeVar("LabelledT", bound=Labelled)

STORAGE_ATTRIBUTES = [
    "cell_measures",
    "grid_mapping",
    "actual_range",
    "valid_range",
    "valid_min",
    "valid_max",
    "_FillValue",
    "missing_value",
]
"""Attributes that describe the input's values or its file, and do not apply to derived arrays."""


def drop_units(labelled: LabelledT) -> LabelledT:
    """Return `labelled` without its attributes and any `units` coordinate. Coordinates keep their attributes."""
    return labelled.drop_attrs().assign_coords(labelled.coords).drop_vars("units", errors="ignore")  # type: ignore[return-value]


class VariableSlice(NamedTuple):
    """The grid of one variable, and the sites and the channel that it occupies in a cube."""

    grid: Grid
    sites: slice
    channel: int


@attrs.frozen(kw_only=True, eq=False)
class Layout:
    """The labels and the fitted transforms that relate a field to its `Cube`.

    Variables with one grid and mask are channels of the same sites. Otherwise each has a separate grid, the cube has
    one channel, and their sites are concatenated.
    """

    timeline: Timeline
    """The times, their step and their runs."""
    grids: tuple[Grid, ...]
    """One grid that all the variables share, or one for each."""
    variables: tuple[Mapping[str, Any], ...]
    """The `name` and `attrs` of each variable."""
    is_dataset: bool
    """Whether the input was a Dataset."""
    scales: Array
    """The divisor of each variable, shaped (variable)."""
    rescalings: tuple[Rescaling | None, ...] = ()
    """For each variable, the monotonic transform that was applied before any other step, or None."""
    nonnegative: tuple[bool, ...] = ()
    """For each variable, whether it was never negative, as precipitation is."""
    baseline: Baseline
    """The fit that was subtracted at each site: the mean, with any seasonal cycle or trend."""
    run_coefficients: Array | None = None
    """With `baseline_by="run"`, each run's coefficients minus those of `baseline`, shaped (run, term, column)."""
    plain_baseline: Baseline | None = None
    """The baseline of the field before rescaling, or None if no variable was rescaled."""
    deviations: Array | None = None
    """The divisors that standardized the field, shaped (site, channel), or None if it was not standardized."""
    filling: Filling | GapFiller | None = None
    """The model that imputed the gaps, if there is one."""
    anomalies: str | None
    """The field's option `anomalies`, with `"auto"` resolved."""
    missing: str
    """The field's option `missing`."""
    fill_values: tuple[float, ...] | None
    """The values that were treated as missing."""
    account: Mapping[str, str]
    """A description of how the data were read, by topic."""
    is_placed: bool = attrs.field(default=True, metadata={"saved": False})
    """For new data, whether their times locate them relative to the training data."""
    starts_with_training: bool = attrs.field(default=True, metadata={"saved": False})
    """For new data, whether they are one run that starts with the first sample of the training data."""
    observed_fractions: Array | None = attrs.field(default=None, metadata={"saved": False})
    """For new data, the weight of the cells that each snapshot had before any gap was filled, shaped (time)."""

    def stack_run_baselines(self) -> Baseline:
        """Return `baseline` with the `run_coefficients` as further terms, for `build_run_design_matrix`."""
        if self.run_coefficients is None:
            return self.baseline
        return attrs.evolve(self.baseline, coefficients=np.vstack([self.baseline.coefficients, *self.run_coefficients]))

    def build_run_design_matrix(self) -> Array:
        """Build the design matrix of `baseline` at this layout's times, followed by any terms of each run."""
        design = self.baseline.build_design_matrix(self.timeline.times)
        if self.run_coefficients is None:
            return design
        run_numbers = self.timeline.run_numbers[:, None]
        return np.hstack([design, *(design * (run_numbers == run) for run in range(len(self.run_coefficients)))])

    @property
    def time_dim(self) -> str:
        """The name of the time dimension."""
        return self.timeline.dim

    @property
    def channels(self) -> int:
        """The number of variables at each site of the cube."""
        return len(self.variables) if len(self.grids) == 1 else 1

    @property
    def is_untimed(self) -> bool:
        """Whether the input had no time coordinate, so that the times are sample indices."""
        return self.account.get("time_axis", "").startswith(time_axis.UNTIMED_NOTE_PREFIX)

    @property
    def subject(self) -> str:
        """The names of the variables, for titles and messages."""
        names = [variable["attrs"].get("long_name") or variable["name"] for variable in self.variables]
        return ", ".join(str(name) for name in names if name is not None) or "the field"

    @property
    def is_complex(self) -> bool:
        """Whether each cell is two consecutive sites: its real part and its imaginary part."""
        return self.grids[0].is_complex

    @property
    def lattice(self) -> Lattice | None:
        """The adjacency of the sites, or None if the variables have separate grids."""
        return Lattice(grid=self.grids[0]) if len(self.grids) == 1 else None

    @property
    def parts(self) -> list[VariableSlice]:
        """The grid, the slice of sites and the channel of each variable."""
        if len(self.grids) == 1:
            return [VariableSlice(self.grids[0], slice(None), channel) for channel in range(self.channels)]
        site_counts = [len(grid.sites) for grid in self.grids]
        bounds = itertools.pairwise(np.cumsum([0, *site_counts]).tolist())
        return [
            VariableSlice(grid, slice(start, stop), 0) for grid, (start, stop) in zip(self.grids, bounds, strict=True)
        ]

    @property
    def site_scales(self) -> Array:
        """The factors that convert the cube's values to anomalies, broadcastable against (site, channel)."""
        if len(self.grids) == 1:
            scales = self.scales[None]
        else:
            scales = np.repeat(self.scales, [len(grid.sites) for grid in self.grids])[:, None]
        return scales if self.deviations is None else scales * self.deviations

    def fit_cell_array(self, cube: Cube) -> CellArray:
        """Arrange the in-memory `cube`, or some of its times, on the grids."""
        means = self.baseline.coefficients[0].reshape(cube.offsets.shape) / self.site_scales
        return CellArray.fit(cube, self.grids, means, self.deviations)

    def facts(self) -> Facts:
        """Describe how the data were read and preprocessed, for a result's diagnostics."""
        rescale_kinds = dict.fromkeys(rescaling.kind for rescaling in self.rescalings if rescaling)
        return {
            **self.account,
            "anomalies": self.anomalies,
            "standardized": None if self.deviations is None else "each site",
            "rescale": ", ".join(rescale_kinds) or None,
            "fill_rank": self.filling and self.filling.rank,
            "fill_error": self.filling and self.filling.error,
            **({} if self.run_coefficients is None else {"baseline_by": "run"}),
            "detrend": "linear" if self.baseline.trend else None,
            "masked_sites": sum(grid.size - len(grid.sites) for grid in map(Grid.to_cell_grid, self.grids)),
        }

    def side_by_side(self, arrays: Sequence[Array]) -> Array:
        """Join the variables' `arrays` (…, cell) as the columns of one flat field, masked cells included."""
        if len(arrays) == 1:
            return arrays[0]
        if len(self.grids) > 1:
            return np.concatenate(arrays, axis=-1)
        return np.stack(arrays, axis=-1).reshape(*arrays[0].shape[:-1], -1)

    @property
    def columns(self) -> Array:
        """The indices of the columns of `side_by_side` that the cube keeps."""
        site_masks = [np.bincount(part.grid.sites, minlength=part.grid.size) for part in self.parts]
        return np.flatnonzero(self.side_by_side(site_masks))

    def on_grids(self, values: Array, leading: Sequence[str]) -> list[xr.DataArray]:
        """Label `values`, shaped `(*leading, site, channel)`, as one array for each variable."""
        return [part.grid.label_values(values[..., part.sites, part.channel], leading) for part in self.parts]

    def by_variable(self, arrays: Sequence[xr.DataArray]) -> Labelled:
        """Give `arrays`, of which there is one for each variable, the input's names and attributes."""
        named_arrays = []
        for array, variable in zip(arrays, self.variables, strict=True):
            attributes = {key: value for key, value in variable["attrs"].items() if key not in STORAGE_ATTRIBUTES}
            named_arrays.append(array.rename(variable["name"]).assign_attrs(attributes))
        added_names = {name for array in named_arrays for name in (*array.coords, *array.dims)}
        for array in named_arrays:
            if self.is_dataset and array.name in added_names:
                raise ChronotopeError(
                    f"This result adds a coordinate `{array.name}`, so rename that variable of the data."
                )
        return xr.Dataset({array.name: array for array in named_arrays}) if self.is_dataset else named_arrays[0]

    def together(self, arrays: Sequence[xr.DataArray], *, with_units: bool = True) -> xr.DataArray:
        """Join `arrays` of one shape, one for each variable, along `variable` if the input was a Dataset.

        Unless `with_units` is false, they get the input's units, which are the coordinate `units` where they differ.
        """
        units = [str(variable["attrs"].get("units", "")) if with_units else "" for variable in self.variables]
        joined = arrays[0]
        if self.is_dataset:
            names = [str(variable["name"]) for variable in self.variables]
            joined = xr.concat(arrays, "variable", coords="minimal", compat="override").assign_coords(variable=names)
        if len(set(units)) > 1:
            return joined.assign_coords(units=("variable", units))
        return joined.assign_attrs({"units": units[0]} if units[0] else {})

    @property
    def has_one_shape(self) -> bool:
        """Whether the variables have the same dimensions. Their masks may differ."""
        return len({grid.space for grid in self.grids}) == 1

    def labelled_patterns(self, patterns: Array, leading: Sequence[str]) -> Labelled:
        """Label `patterns` `(*leading, site · channel)` in the input's units, unless it was rescaled.

        For a complex field, the real parts of `patterns` hold each cell's real and imaginary parts as two sites. A
        Dataset's variables lie along `variable` or, if they have different dimensions, stay a Dataset.
        """
        values = patterns.real if self.is_complex else patterns
        values = values.reshape(*patterns.shape[:-1], -1, self.channels)
        scales = self.site_scales.astype(values.real.dtype)
        arrays = self.on_grids(values if np.all(scales == 1) else values * scales, leading)
        joined = self.together(arrays) if self.has_one_shape else self.by_variable(arrays)
        return self.as_decomposed(joined.transpose(*leading[:1], ...))

    def as_decomposed(self, labelled: LabelledT) -> LabelledT:
        """Return `labelled`, without the input's units if the field was rescaled."""
        return drop_units(labelled) if any(self.rescalings) else labelled

    def labelled_weights(self, weights: Array) -> Labelled:
        """Label the site `weights`. They sum to 1 for each variable, if the variables have separate masks or grids."""
        arrays = [part.grid.label_values(weights[part.sites] * len(self.grids), []) for part in self.parts]
        if self.is_complex:
            arrays = [2 * array.real for array in arrays]
        if len(self.grids) == 1:
            return arrays[0].rename("weights")
        if self.has_one_shape:
            return self.together(arrays, with_units=False).rename("weights")
        return self.by_variable(arrays).drop_attrs()

    def _invert_rescalings(self, values: Array) -> Array:
        """Invert each variable's rescaling on `values` (time, site, channel)."""
        arrays = []
        for (grid, sites, channel), rescaling in zip(self.parts, self.rescalings, strict=True):
            array = values[:, sites, channel]
            arrays.append(array if rescaling is None else rescaling.invert_values(array, grid.sites))
        return self.side_by_side(arrays).reshape(values.shape)

    def floors(self, *, rescaled: bool = False) -> Array:
        """Return the lower bound of each (site, channel): 0 or −∞. With `rescaled`, the bounds are rescaled too."""
        site_count = sum(len(grid.sites) for grid in self.grids)
        lower_bounds = np.full((site_count, self.channels), -np.inf)
        for part, is_nonnegative, rescaling in zip(self.parts, self.nonnegative, self.rescalings, strict=False):
            if is_nonnegative:
                bound = rescaling.transform_values(np.zeros(1), part.grid.sites) if rescaled and rescaling else 0
                lower_bounds[part.sites, part.channel] = bound
        return lower_bounds

    def restored(self, values: Array, times: Array, baseline: bool, floored: bool = False) -> Array:
        """Return `values` (time, site, channel) in the input's units, as anomalies or with the `baseline` at `times`.

        With `floored`, the full values of the `nonnegative` variables are clipped at 0.
        """

        def evaluate_baseline(model: Baseline) -> Array:
            snapshots = values.reshape(len(values), -1)
            return model.evaluate_design(model.build_design_matrix(times), snapshots).reshape(-1, *values.shape[1:])

        values = values * self.site_scales.astype(values.dtype)
        if not baseline and self.plain_baseline is None:
            return values  # type: ignore[no-any-return]
        full_values: Array = values + evaluate_baseline(self.baseline)
        if self.plain_baseline is not None:
            full_values = self._invert_rescalings(full_values)
        if floored and any(self.nonnegative):
            full_values = np.maximum(full_values, self.floors().astype(full_values.dtype))
        if baseline or self.plain_baseline is None:
            return full_values
        return full_values - evaluate_baseline(self.plain_baseline)

    def field(self, values: Array, skip: int = 0, baseline: bool = True, floored: bool = False) -> Labelled:
        """Convert `values` (time, site, channel) to a field with the input's units, names and coordinates.

        `skip` is as in `labelled`, and `baseline` and `floored` are as in `restored`.
        """
        if baseline and self.run_coefficients is not None:
            run_terms = self.build_run_design_matrix()[:, len(self.baseline.coefficients) :]
            departures = multiply_factors(
                run_terms, np.concatenate(self.run_coefficients), values.reshape(len(values), -1)
            )
            values = values + (departures.reshape(values.shape) / self.site_scales).astype(values.dtype)
        return self.labelled(self.restored(values, self.timeline.times, baseline, floored), skip)

    def labelled(self, values: Array, skip: int = 0) -> Labelled:
        """Give `values` (time, site, channel) the input's names, coordinates and order of axes, and change no value.

        The first `skip` samples of each run are omitted.
        """
        arrays = self.on_grids(values, [self.time_dim])
        return self.by_variable(
            [
                self.timeline.label_times(array, skip).transpose(..., *part.grid.order, missing_dims="ignore")
                for array, part in zip(arrays, self.parts, strict=True)
            ]
        )
