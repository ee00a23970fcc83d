"""`FieldModes`, the labelled modes of one field: the base class of `Decomposition`, and each side of `CoupledModes`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, ClassVar, Self

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope import plots, storage
from chronotope.analysis.significance import jackknife
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory, running
from chronotope.data.cube import Cube
from chronotope.data.field import Field
from chronotope.data.layout import Labelled, Layout
from chronotope.data.timeline import Timeline
from chronotope.interfaces.view import check_window_length
from chronotope.models.basis import Basis
from chronotope.models.expansion import PointwiseExpansion, SeparableExpansion, make_selection_matrix
from chronotope.models.gap_projection import fill_by_projection
from chronotope.models.grid_transfer import ViewedField, prepare_new_field, transfer_expansion
from chronotope.models.out_of_sample import KernelModel, LinearModel
from chronotope.models.waveforms import compute_cube_statistics
from chronotope.numerics.arrays import Array, Facts, is_lazy
from chronotope.numerics.hankel import Trajectory
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.windows import compute_window_sums
from chronotope.results.base import Result
from chronotope.results.labeling import (
    build_dataset,
    collect_arrays,
    label_diagnostics,
    label_modes,
    label_patch,
    label_patterns,
    to_mode_table,
)
from chronotope.results.regression import ModeFields, Modes, ModeSeries
from chronotope.results.summary import Summary, format_sparklines

if TYPE_CHECKING:
    from chronotope.plots.figure_layout import AxesSpec, Figure

MIN_DISCLOSING_FRACTION = 0.99
"""The explained variance at which a reconstruction is within a tenth of a standard deviation of the field."""
MAX_LONG_NAME_LENGTH = 32
"""The longest `long_name`, in characters, that a figure shows in place of the variable's name."""


@attrs.frozen(kw_only=True, eq=False, repr=False)
class FieldModes(Result):
    """The modes of a field. Each has a weighted mean square of 1, and they are numbered from 1."""

    _format_tag: ClassVar[str] = "field-modes"

    # The alias of each field is its constructor keyword and its name in a saved file.
    _layout: Layout
    _cube: Cube
    _basis: Basis
    _model: KernelModel | LinearModel
    _expansion: PointwiseExpansion | SeparableExpansion
    _kernel: Kernel | None
    """The fitted kernel, or None for a linear method."""
    _eigenvalues: Array = attrs.field(alias="values")
    _variance_fractions: Array = attrs.field(alias="explained")
    _dual_scales: Array
    """The map from the density-weighted modes to their duals: a diagonal (mode,), or a matrix (mode, mode)."""
    _metadata: Facts = attrs.field(alias="facts")
    _is_centred: bool = False
    """Whether a window is labelled by its centre time, instead of its newest time."""
    _original_patterns: Array | None = None
    """The result of `_project_original_field`, which a file holds because it may lack the field."""

    def __attrs_post_init__(self) -> None:
        """Compute the waveforms and the statistics of whole windows, which a file of a format before 6 lacks."""
        expansion = self._expansion
        if not isinstance(expansion, PointwiseExpansion) or expansion.waveforms.size or not self._basis.values.size:
            return
        view = self._model.view
        neighbours = None
        # Without the plugin of its embedding, a result still loads, and its windows cover only their own sites.
        with contextlib.suppress(ChronotopeError):
            neighbours = view.embedding.get_neighbours()
        with running():
            statistics = compute_cube_statistics(self._cube, view, self._basis, self._dual_scales, neighbours)
        completed = PointwiseExpansion.from_statistics(statistics, view.offsets, neighbours)
        # The class is frozen once it is initialised.
        object.__setattr__(
            self, "_expansion", attrs.evolve(completed, coefficients=expansion.coefficients, mean=expansion.mean)
        )
        object.__setattr__(self, "_variance_fractions", statistics.variance_fractions)
        object.__setattr__(self, "_metadata", self._metadata | {"linear_fraction": statistics.linear_fractions})

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The eigenvalue of each mode, from the largest down, shaped (mode).

        For POD and MSSA they are weighted variances. For VSA and NLSA they are those of the normalised kernel, which by
        default are under 1 and have no unit.
        """
        return label_modes(self._eigenvalues, "eigenvalues")

    @property
    def explained_variance(self) -> xr.DataArray:
        """The fraction of the variance in each mode alone, from 0 to 1, shaped (mode).

        A method with delays measures the variance of entire windows. The modes of VSA and NLSA are not orthogonal, so
        their fractions need not add up.
        """
        return label_modes(self._variance_fractions, "explained_variance")

    @functools.cached_property
    def modes(self) -> xr.DataArray:
        """The modes φ, shaped `(mode, time, *space)` for VSA, and (mode, time) otherwise.

        Each has a weighted mean square of 1 and no unit. For POD they are the standardized principal components. A
        window is labelled by its newest time, unless the result is `centred`, and one that includes a gap is NaN.
        """
        return self._label_functions(self._basis, self._basis.values, "modes")

    @property
    def dual_modes(self) -> xr.DataArray:
        """The duals φ′, shaped like `modes`. The weighted mean of φ′ᵢ φⱼ is 1 if i = j, and otherwise 0."""
        return self._label_functions(self._basis, self._compute_duals(), "dual_modes")

    def _compute_duals(self) -> Array:
        weighted_modes = self._basis.values * self._basis.density[..., None]
        scales = self._dual_scales.astype(self._basis.values.dtype)
        duals: Array = weighted_modes * scales if scales.ndim == 1 else weighted_modes @ scales
        return duals

    @property
    def coefficients(self) -> xr.DataArray | None:
        """The coefficient c of each mode of VSA in the sum F ≈ mean + Σ c φ. It is None for the other methods.

        It is shaped (mode), and is in the units of the field as it was decomposed.
        """
        if not isinstance(self._expansion, PointwiseExpansion):
            return None
        by_channel = (self._expansion.coefficients * self._layout.scales).T
        coefficients = self._layout.together([xr.DataArray(channel, dims="mode") for channel in by_channel])
        coefficients = coefficients.transpose("mode", ...)
        if self._layout.deviations is not None:
            coefficients = coefficients.drop_attrs()
        return self._layout.as_decomposed(label_modes(coefficients, "coefficients"))

    @property
    def waveforms(self) -> xr.DataArray | None:
        """The local signal that each mode of VSA stands for, shaped (mode, lag). It is None for the other methods.

        It is the window that one unit of the mode adds, in the field's units. `lag` counts steps into the past. A patch
        adds a dimension such as `lat_offset` for each axis, in cells. If the sites were standardized, the units are
        those of a site with the root mean square deviation. After a `rescale`, they are those of the rescaled field.
        """
        expansion = self._expansion
        if not isinstance(expansion, PointwiseExpansion):
            return None
        layout = self._layout
        site_scales = np.broadcast_to(layout.site_scales, self._cube.offsets.shape)
        weights = self._cube.weights * self._cube.moving
        scales = np.sqrt(np.average(site_scales**2, axis=0, weights=weights))
        by_channel = (expansion.waveforms * scales[:, None]).transpose(2, 3, 0, 1)
        arrays = [label_patch(values, ["mode", "lag"], expansion.neighbours, layout.grids[0]) for values in by_channel]
        waveforms = layout.together(arrays).transpose("mode", ...).assign_coords(lag=self._lag_coordinate)
        return layout.as_decomposed(label_modes(waveforms, "waveforms"))

    @property
    def _lag_coordinate(self) -> xr.Variable:
        lags = np.arange(0, self._basis.span, self._basis.stride)
        return xr.Variable("lag", lags, {"long_name": "time steps before the newest sample"})

    @property
    def spatial_patterns(self) -> Labelled | None:
        """The map of each mode, shaped `(mode, *space)`. It is None for VSA, whose `modes` vary in space themselves.

        They are in the input's units, for one standard deviation of the mode. NLSA and MSSA add the dimension `lag`, in
        steps into the past. A Dataset's variables lie along `variable` or, if they have different dimensions, stay a
        Dataset.
        """
        if not isinstance(self._expansion, SeparableExpansion):
            return None
        return self._label_patterns(self._project_original_field(), "spatial_patterns")

    def _label_patterns(self, patterns: Array, name: str) -> Labelled:
        """Label `patterns` (lag, column, mode), which are projections of `_build_original_trajectory`."""
        layout = self._layout
        if any(layout.rescalings):
            layout = attrs.evolve(layout, scales=np.ones_like(layout.scales), deviations=None, rescalings=())
        labelled = layout.labelled_patterns(patterns.transpose(2, 0, 1), ["mode", "lag"])
        labelled = labelled.assign_coords(lag=self._lag_coordinate)
        labelled = label_patterns(labelled, name, layout.subject)
        return labelled if "embedding" in self._record.settings else labelled.isel(lag=0, drop=True)

    def _build_original_trajectory(self) -> Trajectory:
        """Return the windows of the field, with any rescaling undone."""
        field = self._cube.values
        if any(self._layout.rescalings):
            field = self._layout.restored(field, self._layout.timeline.times, baseline=False)
        return Trajectory(field.reshape(len(field), -1), self._basis.delays, self._basis.stride)

    def _project_original_field(self) -> Array:
        """Project the field, with its rescaling undone, on the dual modes. Return patterns (lag, column, mode)."""
        if isinstance(self._expansion, SeparableExpansion) and not any(self._layout.rescalings):
            return self._expansion.patterns
        if self._original_patterns is not None:
            return self._original_patterns
        with running():
            return self._build_original_trajectory().project(self._compute_duals()[0] / self._basis.usable.sum())

    def _mix_modes(self, matrix: Array) -> Self:
        """Return this result with the patterns `patterns @ matrix` of its first `len(matrix)` modes.

        The series transform by the inverse transpose, so that together those modes rebuild the same field. The caller
        updates the eigenvalues, the duals and the diagnostics.
        """
        count = len(matrix)
        series_matrix = np.linalg.inv(matrix).T

        def mix_last_axis(array: Array, mixing: Array) -> Array:
            mixed: Array = array[..., :count] @ mixing.astype(array.dtype)
            return mixed

        expansion = self._expansion
        if isinstance(expansion, SeparableExpansion):
            expansion = attrs.evolve(expansion, patterns=mix_last_axis(expansion.patterns, matrix))
        else:
            waveforms = mix_last_axis(expansion.waveforms, matrix)
            expansion = attrs.evolve(expansion, waveforms=waveforms, coefficients=matrix.T @ expansion.coefficients)
        model = self._model
        if isinstance(model, LinearModel):
            offsets = np.broadcast_to(model.offsets, model.filters.shape[2])[:count] @ series_matrix
            model = attrs.evolve(model, filters=mix_last_axis(model.filters, series_matrix), offsets=offsets)
        else:
            extension = model.functions.extension.mixed(series_matrix, np.zeros(count))
            model = attrs.evolve(model, functions=attrs.evolve(model.functions, extension=extension))
        patterns = self._original_patterns
        return attrs.evolve(
            self,
            basis=attrs.evolve(self._basis, values=mix_last_axis(self._basis.values, series_matrix)),
            expansion=expansion,
            model=model,
            original_patterns=None if patterns is None else mix_last_axis(patterns, matrix),
        )

    def flip_signs(self, modes: int | Iterable[int]) -> Self:
        """Return this result with some modes and their patterns negated, as when El Niño should be positive.

        Parameters
        ----------
        modes
            A mode's number, from 1, or a list of them.

        Examples
        --------
        >>> result = ct.decompose(np.outer([-1, 1, -1, 1], [1, 2]), "pod")
        >>> result.flip_signs(1).spatial_patterns.round(3).values
        array([[-1., -2.]])
        """
        signs = 1 - 2 * make_selection_matrix(modes, len(self._eigenvalues)).diagonal()
        scales = self._dual_scales
        dual_scales = scales if scales.ndim == 1 else scales * np.outer(signs, signs)
        return attrs.evolve(self._mix_modes(np.diag(signs)), dual_scales=dual_scales)

    @property
    def sampling_errors(self) -> xr.DataArray | None:
        """The standard error of each eigenvalue of a linear method from the finite record, shaped (mode).

        It is a jackknife over ten blocks of time, widened as far as a mode's memory fills a block. For VSA and NLSA it
        is None, and `significance` refits to find it.
        """
        if self._kernel is not None:
            return None
        # A variance is the mean square of its series, and to first order the error of its pattern does not change it.
        errors = []
        for index, eigenvalue in enumerate(self._eigenvalues):
            basis = attrs.evolve(self._basis, values=self._basis.values[..., index : index + 1])
            replicates = jackknife.compute_projected_replicates(basis, np.ones(1))
            errors.append(eigenvalue * jackknife.compute_errors_and_separation(replicates, basis)[0][0])
        return label_modes(np.array(errors), "sampling_errors")

    @property
    def diagnostics(self) -> Facts:
        """A dictionary of how the data were read, what was chosen, and how accurate the result is.

        Its keys include `delays`, `bandwidth`, `eigenvalue_error` (the error of the approximation) and `participation`
        (about the fraction of the data that supports a mode).
        """
        return label_diagnostics(self._metadata)

    @property
    def weights(self) -> Labelled:
        """The sites' weights, which sum to 1: for each variable, where those have their own masks or grids."""
        return self._layout.labelled_weights(self._cube.weights)

    @property
    def _field_name(self) -> Hashable:
        """The field's name in a figure: the first variable's `long_name` if that is short, and otherwise its name."""
        variable = self._layout.variables[0]
        long_name = str(variable["attrs"].get("long_name", ""))
        name: Hashable = long_name if 0 < len(long_name) <= MAX_LONG_NAME_LENGTH else variable["name"]
        return name

    @property
    def _timeline(self) -> Timeline:
        """The times, runs and sampling interval of the training data."""
        return self._layout.timeline

    @property
    def time_dim(self) -> str:
        """The name of the time dimension."""
        return self._layout.time_dim

    @property
    def run_dim(self) -> str | None:
        """The name of the dimension of separate runs, if there is one."""
        return self._layout.timeline.run_dim

    @property
    def data(self) -> Labelled:
        """The field that was decomposed, without the components that `anomalies` and `detrend` removed."""
        if self._layout.anomalies is None and any(self._layout.rescalings):
            return self.filled
        values = self._cube.with_gaps() + self._cube.offsets.astype(self._cube.values.dtype)
        return self._layout.field(values, baseline=False)

    @property
    def _has_data(self) -> bool:
        return self._cube.has_values

    @property
    def filled(self) -> Labelled:
        """The input field, with any gaps that `missing` filled."""
        return self._layout.field(self._cube.with_gaps())

    def _label_functions(self, basis: Basis, values: Array, name: str, layout: Layout | None = None) -> xr.DataArray:
        """Label `values` (track, time, function) like `modes`, with NaN where `basis` has no window.

        `layout` holds the coordinates of new data. The default is the layout of the training data.
        """
        layout = layout or self._layout
        needs_mask = (
            self._is_centred
            or is_lazy(basis.usable)
            or not basis.usable[:, layout.timeline.get_kept_indices(basis.span - 1)].all()
        )
        if needs_mask:
            values = np.where(basis.usable[..., None], values, np.nan)
        return label_modes(self._add_coordinates(values.transpose(2, 1, 0), ["mode"], layout), name)

    def _add_coordinates(self, values: Array, leading_dims: list[str], layout: Layout) -> xr.DataArray:
        """Add time coordinates to `values` (*leading_dims, time, track), and for VSA the grid's coordinates too."""
        dims = [*leading_dims, layout.time_dim]
        if self._model.view.per_site:
            array = layout.grids[0].label_values(values, dims)
        else:
            array = xr.DataArray(values[..., 0], dims=dims)
        first_window_end = self._basis.span - 1
        offset = self._centre_offset
        if not offset:
            return layout.timeline.label_times(array, first_window_end)
        # The samples before a run's first window are NaN, and the roll moves them to the end of the previous run.
        labelled = layout.timeline.label_times(array.roll({layout.time_dim: -offset}), first_window_end - offset)
        return labelled.isel({layout.time_dim: slice(None, -offset)})

    @property
    def _centre_offset(self) -> int:
        """The number of time steps from a window's label to its newest sample."""
        return (self._basis.span - 1) // 2 if self._is_centred else 0

    def centred(self) -> Self:
        """Return this result with each window labelled by its centre, so that a mode lines up with an index.

        The label is (span − 1)//2 steps before the newest sample, and so the mode there depends on later data: do not
        use it to predict. `modes`, `transform` and the figures follow it. `regress` and `composite` always use centres.
        """
        return attrs.evolve(self, is_centred=True)

    def mode_series(self) -> Modes:
        """Return the series that `regress` uses: the real modes, each at the centre of its window."""
        basis = self._basis.load_arrays()
        values = np.roll(np.where(basis.usable[..., None], basis.values.real, np.nan), -((basis.span - 1) // 2), axis=1)
        if self._model.view.per_site:
            return ModeFields.from_tracks(values, self._layout)
        return ModeSeries(values[0].astype(float), self._timeline)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the modes as a table, with a row for each time, or for VSA each time and site that has modes."""
        modes = self._compact_runs().modes
        table = to_mode_table(modes, "mode")
        has_space_dims = modes.ndim > (2 if self.run_dim is None else 3)
        return table.dropna(how="all") if has_space_dims else table

    def _fill_missing_cells(self, cube: Cube) -> Cube:
        """Fit the patterns to the cells that each window of new data has. VSA has a window at each site instead."""
        if isinstance(self._expansion, PointwiseExpansion):
            return cube
        return fill_by_projection(cube, self._expansion, self._basis.stride, self._cube.variance)

    def _evaluate_modes(self, data: object) -> tuple[Self, Array]:
        """Evaluate the modes on new `data`. Return this result with their field and modes, and the outlier mask."""
        training_view = self._model.view
        cube, layout, view = prepare_new_field(data, ViewedField(self._cube, self._layout, training_view))
        check_window_length(layout, self._basis.span)
        if not (isinstance(data, Field) and data.missing == "skip"):
            cube = self._fill_missing_cells(cube)
        model = attrs.evolve(self._model, view=view)
        basis, is_outside = model.evaluate(cube)
        expansion = self._expansion
        if isinstance(expansion, PointwiseExpansion):
            expansion = transfer_expansion(expansion, training_view, view)
        return attrs.evolve(self, cube=cube, layout=layout, basis=basis, model=model, expansion=expansion), is_outside

    def transform(self, new_data: object) -> xr.DataArray:
        """Evaluate the modes on other data, such as later years, without fitting again.

        Parameters
        ----------
        new_data
            A field with the training data's grid, units and time step, and at least one window long. Bare data get the
            training baseline, and a `Field` gets the one that its options name. For VSA the grid may have another size
            or extent at the same spacing, unless site means, trends, standard deviations or a gap filling were fitted.

        Returns
        -------
        xarray.DataArray
            The modes at the new times and sites, shaped like `modes`. The coordinate `outside` flags the points that
            lie far from the training data, whose values are extrapolations. Except in VSA, missing cells are estimated
            by least squares on the others, and `fraction_used` is the weight of the cells that each window has.

        Examples
        --------
        >>> samples = np.random.default_rng(0).normal(size=(80, 6))
        >>> result = ct.decompose(samples[:60], "pod", n_modes=2)
        >>> result.transform(samples[60:]).shape
        (2, 20)
        """
        with running():
            on_new_data, is_outside = self._evaluate_modes(new_data)
        basis = on_new_data._basis
        layout = on_new_data._layout
        outside = self._add_coordinates(is_outside.T, [], layout)
        modes = self._label_functions(basis, basis.values, "modes", layout)
        return modes.assign_coords({"outside": outside.variable} | self._label_used_fractions(layout))

    def _label_used_fractions(self, layout: Layout) -> dict[str, xr.Variable]:
        """Return the coordinate `fraction_used` of new data with this `layout`, unless each site has its own modes."""
        if self._model.view.per_site or layout.observed_fractions is None:
            return {}
        basis = self._basis
        missing_fractions = (
            compute_window_sums(1 - layout.observed_fractions, basis.delays, basis.stride) / basis.delays
        )
        return {"fraction_used": self._add_coordinates(1 - missing_fractions[:, None], [], layout).variable}

    def reconstruct(
        self, modes: int | Iterable[int] | None = None, mean: bool = True, *, direct: bool = False, data: object = None
    ) -> Labelled:
        """Rebuild the field from some of its modes.

        Parameters
        ----------
        modes
            A mode's number, from 1, or a list of them. None takes all.
        mean
            Whether to put back the mean, and any seasonal cycle or trend that was removed.
        direct
            Whether to use each window's newest sample alone, which needs no later data. By default, all the windows
            that cover a sample are averaged.
        data
            Other data to rebuild, as `transform` takes them. The default is the training data.

        Returns
        -------
        xarray.DataArray or xarray.Dataset
            The field, with the input's units, dimensions and coordinates. With `direct`, it starts at the end of the
            first window.

        Examples
        --------
        >>> time, x = np.ogrid[:200, :8]
        >>> wave = 20 + np.cos(2 * np.pi * (time / 20 - x / 8))
        >>> np.allclose(ct.decompose(wave, "pod").reconstruct([1, 2]), wave)
        True
        """
        selection_matrix = make_selection_matrix(modes, len(self._eigenvalues))
        if data is None:
            return self._reconstruct_from_basis(self._basis, selection_matrix, mean, direct)
        with running():
            on_new_data, _ = self._evaluate_modes(data)
        return on_new_data._reconstruct_from_basis(on_new_data._basis, selection_matrix, mean, direct)

    def _reconstruct_from_basis(self, basis: Basis, mixing_matrix: Array, mean: bool, direct: bool = False) -> Labelled:
        """Reconstruct the field from `basis`, which holds the values of the modes at the times of this result's cube.

        `mixing_matrix` (mode, mode) selects or combines the modes. `mean` and `direct` are as in `reconstruct`.
        """
        # POD and MSSA are not clipped at a lower bound, so that they equal the linear projections of other programs.
        apply_lower_bounds = self._kernel is not None or any(self._layout.rescalings)
        if not self._cube.has_values and not is_lazy(basis.values):
            require_memory(
                3 * self._cube.values.nbytes, "This reconstruction", "Load the result with `data` in chunks."
            )
        with running():
            values, skipped_count = self._expansion.reconstruct_field(basis, self._cube, mixing_matrix, mean, direct)
            return self._layout.field(values, skipped_count, baseline=mean, floored=apply_lower_bounds)

    def compute(self) -> Self:
        """Return this result with its field and modes in memory, if they were in Dask chunks."""
        if not is_lazy(self._cube.values) and not is_lazy(self._basis.values):
            return self
        required_bytes = 2 * (self._cube.values.nbytes + self._basis.values.nbytes)
        require_memory(required_bytes, "Loading this result", "Decompose a smaller region.")
        return attrs.evolve(self, cube=self._cube.loaded(), basis=self._basis.load_arrays())

    def to_dataset(self) -> xr.Dataset:
        arrays = [self.eigenvalues, self.explained_variance, self.modes, self.dual_modes]
        arrays += collect_arrays(
            coefficients=self.coefficients,
            waveforms=self.waveforms,
            spatial_patterns=self.spatial_patterns,
            weights=self.weights,
        )
        return build_dataset(arrays, self.diagnostics, self._record.method)

    def _compact_runs(self) -> Self:
        """Return this result with its runs concatenated in time, if a run dimension would be mostly padding."""
        layout = attrs.evolve(self._layout, timeline=self._layout.timeline.concatenate_sparse_runs())
        return attrs.evolve(self, layout=layout)

    def saved_dataset(self) -> xr.Dataset:
        return self._compact_runs().to_dataset()

    @property
    def _is_basis_in_dataset(self) -> bool:
        """Whether a file stores the basis only once, as the variable `modes`. Only VSA's basis is large enough."""
        return self._model.view.per_site and not self._is_centred

    def without_dataset(self) -> Self:
        if isinstance(self._expansion, SeparableExpansion) and any(self._layout.rescalings):
            return attrs.evolve(self, original_patterns=self._project_original_field())
        if not self._is_basis_in_dataset:
            return self
        empty = np.empty(0)
        return attrs.evolve(self, basis=attrs.evolve(self._basis, values=empty, usable=empty))

    def with_dataset(self, dataset: xr.Dataset) -> Self:
        if not self._is_basis_in_dataset:
            return self
        modes = dataset["modes"].data
        grid = self._layout.grids[0]
        has_run_dim = modes.ndim > 2 + len(grid.shape)
        values = self._layout.timeline.concatenate_run_values(modes, self._basis.span - 1, has_run_dim)
        if len(grid.sites) < grid.size:
            values = values[..., grid.sites]
        values = values.transpose(2, 1, 0)
        usable = ~np.isnan(values[..., 0])
        values = np.where(usable[..., None], values, 0)
        if not is_lazy(values):
            values = np.ascontiguousarray(values)
        return attrs.evolve(self, basis=attrs.evolve(self._basis, values=values, usable=usable))

    def _describe_saved_data(self) -> Facts:
        """Return the notes on how much of the training field a saved file would disclose."""
        notes = {"saved_windows": storage.describe_saved_windows(self)}
        if self._kernel is None and self._variance_fractions.sum() > MIN_DISCLOSING_FRACTION:
            notes["saved_modes"] = "they hold nearly all of the variance, so a saved file rebuilds the field"
        return notes

    def summary(self) -> Summary:
        size = f"{len(self._cube.values):,} times at {len(self._cube.weights):,} sites"
        title = f"{self._record.method.upper()}: {len(self._eigenvalues)} modes of {size}"
        columns = {
            "mode": range(1, len(self._eigenvalues) + 1),
            "eigenvalue": self._eigenvalues,
            "sampling error": self.sampling_errors,
            "error": None if self._kernel is None else self._metadata["eigenvalue_error"],
            "explained variance": self._variance_fractions,
            "participation": self._metadata["participation"],
        }
        if isinstance(self._expansion, PointwiseExpansion):
            columns["linear fraction"] = self._metadata["linear_fraction"]
            columns["waveform"] = format_sparklines(self._expansion.waveforms[::-1, 0, 0].T)
        return Summary.of(title, self._metadata | self._describe_saved_data(), columns)

    def plot(self, modes: int | Iterable[int] | None = None, *, ax: AxesSpec = None) -> Figure:
        """Draw the field beside its leading modes, and the spectrum.

        Parameters
        ----------
        modes
            The numbers of the modes to draw, from 1. By default they are the first four, or five for VSA.
        ax
            Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default
            there is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which `savefig` writes.
        """
        return plots.overview(self, modes, ax=ax)
