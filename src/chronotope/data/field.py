"""`Field`: spatiotemporal data with their preprocessing options, and their conversion to a `Cube` and a `Layout`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import require_memory
from chronotope.data.annotations import get_notes
from chronotope.data.conversion import consistency
from chronotope.data.conversion.coercion import CoercedInput
from chronotope.data.conversion.flattening import FlatVariable, flatten_runs, mask_undefined_baseline
from chronotope.data.cube import Cube
from chronotope.data.geometry.grid import COMPLEX_PART_DIM, Grid
from chronotope.data.geometry.weights import compute_site_weights
from chronotope.data.layout import Labelled, Layout
from chronotope.data.preprocessing import preprocess
from chronotope.data.read_report import build_read_report
from chronotope.data.time import time_axis
from chronotope.data.time.sampling_interval import Cadence
from chronotope.data.transforms import rescaling
from chronotope.data.transforms.baseline import Baseline, compute_base_period_mask
from chronotope.numerics.arrays import Array
from chronotope.validators import one_of, whole

MISSING_POLICIES = ("auto", "skip", "interpolate", "fill")
"""The allowed values of the option `missing`."""


def _check_weights(_: object, __: object, value: object) -> None:
    if isinstance(value, str) and value != "auto":
        raise ChronotopeError(f'`weights` must be "auto", None or an array, not {value!r}.')


def convert_fill_values(value: ArrayLike | None) -> tuple[float, ...] | None:
    """Convert one fill value or several to a tuple of floats. None is returned unchanged."""
    if value is None:
        return None
    if np.asarray(value).dtype.kind not in "iuf":
        raise ChronotopeError(f"`fill_values` must be a list of numbers, such as [-999], not {value!r}.")
    return tuple(float(code) for code in np.ravel(value))


@attrs.frozen(eq=False)
class Field:
    """Data that vary in time and space, with the options that say how to read and prepare them.

    Bare data get the default options. Reconstructions and forecasts undo the preparation. `transform` prepares bare
    data as the training data were, and a `Field` by its own options.

    Parameters
    ----------
    data
        A DataArray, a Dataset, an array or a DataFrame with time first, or a list of these for separate runs.
    time_dim
        The time dimension, or a coordinate along it. It is needed only where attributes, types and names do not tell.
    run_dim
        A dimension of separate runs, which no window spans. `"auto"` finds an ensemble's members, and None takes them
        for space.
    weights
        The weight of each site: `"auto"` for the sizes of the cells, None for equal weights, an array, or a mapping of
        these by variable.
    fill_values
        Codes that mean missing, such as `[-999]`. A value that looks like a code and is not among them is refused,
        unless the list is empty.
    missing
        What to do about gaps. `"skip"` leaves out each window that touches a gap or a jump in time. `"interpolate"`
        fills both linearly in time, and `"fill"` fills gaps as `fill_gaps` does. `"auto"` skips, but fills
        where skipping would cost over half of the windows.
    anomalies
        What to remove at each site: None, `"mean"` or `"seasonal"`. For VSA, `"auto"` removes the means where they
        differ by more than sampling explains, or dominate the variance. NLSA, POD and MSSA always remove them.
    standardize
        Whether to divide each site by its standard deviation. `"auto"` does so for VSA, where the deviations differ by
        more than sampling explains. It never does in a record too short to tell a site's scale from the passage of a
        structure.
    rescale
        A rising function to apply first: None, `"sqrt"`, `"log1p"`, or `"rank"` for the Gaussian scores of the ranks.
        `"auto"` acts only for VSA and NLSA on heavy tails. It takes the root of amounts that are never negative, and
        ranks if that is not enough, or for any other field.
    detrend
        Whether to remove each site's linear trend.
    base_period
        The first and the last time whose mean, or seasonal cycle, the anomalies are measured from, such as
        `(1981, 2010)`.
    cycle
        The number of steps in a seasonal cycle to remove, such as 12, for data without dates.
    baseline_by
        `"run"` removes each run's own mean, cycle and trend, as common EOFs of several models need. By default the runs
        share them.

    Attributes
    ----------
    account
        How the data were read, in words, once a method has read them.

    Examples
    --------
    >>> rain = np.array([[1.0, 5.0], [-999.0, 7.0], [3.0, 9.0]])
    >>> ct.Field(rain, fill_values=[-999], missing="interpolate", anomalies="mean").prepared().values
    array([[-1., -2.],
           [ 0.,  0.],
           [ 1.,  2.]])
    """

    data: Any = attrs.field(repr=lambda data: type(data).__name__)
    time_dim: str | None = attrs.field(default=None, kw_only=True)
    run_dim: str | None = attrs.field(default="auto", kw_only=True)
    weights: Any = attrs.field(default="auto", kw_only=True, validator=_check_weights)
    fill_values: Sequence[float] | None = attrs.field(default=None, kw_only=True, converter=convert_fill_values)
    missing: str = attrs.field(default="auto", kw_only=True, validator=one_of(*MISSING_POLICIES))
    anomalies: str | None = attrs.field(
        default="auto", kw_only=True, validator=one_of(None, "mean", "seasonal", "auto")
    )
    standardize: bool | str = attrs.field(default="auto", kw_only=True, validator=one_of(True, False, "auto"))
    rescale: str | None = attrs.field(default="auto", kw_only=True, validator=one_of(None, *rescaling.KINDS, "auto"))
    detrend: bool = attrs.field(default=False, kw_only=True)
    base_period: Sequence[Any] | None = attrs.field(default=None, kw_only=True)
    cycle: int | None = attrs.field(default=None, kw_only=True, validator=whole(2, None))
    baseline_by: str | None = attrs.field(default=None, kw_only=True, validator=one_of(None, "run"))

    account: dict[str, str] = attrs.field(factory=dict, init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.data, Field):
            raise ChronotopeError("The data are already a ct.Field. Use its `data`, or give all the options at once.")
        if self.cycle and self.anomalies not in ("auto", "seasonal"):
            raise ChronotopeError(f"`cycle` removes a seasonal cycle, so `anomalies` cannot be {self.anomalies!r}.")
        if self.baseline_by and self.anomalies is None:
            raise ChronotopeError('baseline_by="run" removes the mean of each run, so `anomalies` cannot be None.')
        if self.base_period is not None and (self.detrend or self.anomalies is None):
            raise ChronotopeError(
                "A `base_period` defines anomalies, so it cannot be combined with anomalies=None or `detrend`."
            )

    @property
    def named_anomalies(self) -> str | None:
        """The option `anomalies`, with `"auto"` resolved if `cycle`, `base_period` or `baseline_by` determines it."""
        if self.anomalies != "auto":
            return self.anomalies
        if self.cycle:
            return "seasonal"
        return "auto" if self.base_period is None and self.baseline_by is None else "mean"

    def prepared(self) -> Labelled:
        """Return the field with its options applied, for a method that works on labelled data.

        Time is the first dimension, and increases. Masked cells and gaps are NaN, and so is one added sample at each
        jump in time. Separate runs lie along a separate dimension. Each variable keeps its units, unless the field was
        standardized or rescaled.

        Examples
        --------
        >>> ct.Field(np.array([[1.0, 5.0], [3.0, 9.0]]), anomalies="mean").prepared().values
        array([[-1., -2.],
               [ 1.,  2.]])
        """
        cube, layout = self.strip(complex_values=True)
        scales = attrs.evolve(layout, deviations=None).site_scales
        values = (cube.with_gaps() + cube.offsets.astype(cube.values.dtype)) * scales.astype(cube.values.dtype)
        field = layout.labelled(values).transpose(layout.time_dim, ...)
        field = layout.timeline.mark_jumps(field)
        has_units = layout.deviations is None and not any(layout.rescalings)
        return field if has_units else field.drop_attrs().assign_coords(field.coords)

    def site_weights(self) -> Labelled:
        """Return the weight of each site of `prepared()`. They sum to 1, and are NaN at masked cells."""
        cube, layout = self.strip(complex_values=True)
        return layout.labelled_weights(cube.weights)

    def strip(
        self, *, per_site: bool = False, light_tails: bool = False, complex_values: bool = False
    ) -> tuple[Cube, Layout]:
        """Preprocess the field and remove its labels, for a method that works on unlabelled arrays.

        Parameters
        ----------
        per_site
            True for a method that compares sites, as VSA does. The variables become channels of the sites where all
            have data, and the automatic options make the sites statistically homogeneous.
        light_tails
            True for a method that is sensitive to outliers. `rescale="auto"` then compresses heavy tails.
        complex_values
            True for a method that takes a complex field. Each cell is then two sites: its real and its imaginary part.

        Returns
        -------
        Cube
            The unlabelled values.
        Layout
            The labels and the fitted transforms, which convert a result back to the input's form.
        """
        coerced = CoercedInput.from_data(self.data, self.time_dim, self.run_dim)
        first_run = _align_dim_order(coerced.runs[0], require_one_grid=per_site)
        if COMPLEX_PART_DIM in first_run[0].dims and not (complex_values and self.rescale in (None, "auto")):
            raise ChronotopeError(
                'The data are complex, which only "pod", "dmd" and "spod" take, and without `rescale`. For another '
                "method, pass the real and imaginary parts as a Dataset's variables."
            )
        time_dim = str(first_run[0].dims[0])
        variables = tuple({"name": array.name, "attrs": dict(array.attrs)} for array in first_run)
        snapshots = [time_axis.get_first_snapshot(array, time_dim) for array in first_run]
        # Each cell has an index, a weight and several statistics in memory, even if the values are chunked.
        cell_count = sum(snapshot.size for snapshot in snapshots)
        require_memory(64 * cell_count, f"A grid of {cell_count:,} cells", "Take a smaller region, or coarsen it.")
        grids = [Grid.from_snapshot(snapshot, coerced.dim_orders[snapshot.name]) for snapshot in snapshots]

        other_runs = [
            consistency.align_run(
                run, variables, grids, time_dim, by_name=coerced.is_labelled, reference_label="the first run"
            )
            for run in coerced.runs[1:]
        ]
        runs_by_variable = [
            consistency.unify_run_times(list(runs), time_dim) for runs in zip(first_run, *other_runs, strict=True)
        ]
        cadence = Cadence.from_times([time_axis.get_times(run, time_dim) for run in runs_by_variable[0]])
        flat_variables = [flatten_runs(runs, self.fill_values, self.missing, cadence) for runs in runs_by_variable]
        timeline = coerced.build_timeline(flat_variables[0].runs, cadence)

        anomalies = None if self.named_anomalies == "auto" else self.named_anomalies
        baseline = Baseline.from_times(timeline.times, cadence.step, anomalies == "seasonal", self.detrend, self.cycle)
        base_mask = None
        if self.base_period is not None:
            base_mask = compute_base_period_mask(timeline.times, self.base_period)
            flat_variables = [
                mask_undefined_baseline(variable, baseline, timeline.times, base_mask) for variable in flat_variables
            ]

        has_common_weights = not isinstance(self.weights, Mapping)
        layout = Layout(
            timeline=timeline,
            grids=_mask_grids(grids, flat_variables, may_share=has_common_weights, must_share=per_site),
            variables=variables,
            is_dataset=coerced.is_dataset,
            scales=np.ones(len(first_run)),
            baseline=baseline,
            anomalies=anomalies,
            missing=self.missing,
            fill_values=convert_fill_values(self.fill_values),
            account={},
        )
        weights, weight_sources = compute_layout_weights(self.weights, snapshots, layout)
        options = preprocess.PreprocessingOptions(
            anomalies=self.named_anomalies,
            base_mask=base_mask,
            by_run=self.baseline_by == "run",
            standardize=self.standardize,
            rescale=self.rescale,
            per_site=per_site,
            light_tails=light_tails,
        )
        cube, layout = preprocess.preprocess_variables(flat_variables, layout, weights, options)

        read_report = build_read_report(layout, flat_variables, weight_sources, first_run)
        if self.base_period is not None:
            read_report["base_period"] = " to ".join(map(str, self.base_period))
        layout = attrs.evolve(layout, account=read_report)
        self.account.update(layout.account)
        return cube.with_lattice(layout.lattice), layout


def compute_layout_weights(option: Any, snapshots: list[xr.DataArray], layout: Layout) -> tuple[Array, list[str]]:
    """Return the site weights for this `option`, with an equal total for each grid, and each grid's source of them."""
    grid_weights = []
    sources = []
    for snapshot, grid in zip(snapshots, layout.grids, strict=False):
        spec = option.get(snapshot.name, "auto") if isinstance(option, Mapping) else option
        cells = snapshot.isel({COMPLEX_PART_DIM: 0}, missing_dims="ignore")
        sites_per_cell = 2 if grid.is_complex else 1
        weights, source = compute_site_weights(cells, spec if cells.ndim else "auto", grid.to_cell_grid().sites)
        grid_weights.append(np.repeat(weights / sites_per_cell, sites_per_cell))
        sources.append(source)
    return np.concatenate(grid_weights) / len(grid_weights), sources


def _align_dim_order(run: Mapping[Hashable, xr.DataArray], *, require_one_grid: bool) -> list[xr.DataArray]:
    """Return the variables of `run`, transposed to the first one's order if they all have the same dimensions."""
    arrays = list(run.values())
    dims = arrays[0].dims
    if all(set(array.dims) == set(dims) for array in arrays):
        return [array if array.dims == dims else array.transpose(*dims) for array in arrays]
    if require_one_grid:
        shapes = "; ".join(f"`{array.name}` has {array.dims}" for array in arrays)
        raise ChronotopeError(
            f"This method needs its variables on one grid, but {shapes}. Select some, interpolate them to one grid, "
            "or use NLSA, POD or MSSA."
        )
    return arrays


def _mask_grids(
    grids: list[Grid], flat_variables: list[FlatVariable], *, may_share: bool, must_share: bool
) -> tuple[Grid, ...]:
    """Set each grid's sites to the cells with data. Return one grid if the variables share it, or else one each."""
    masks = [variable.statistics.has_data for variable in flat_variables]
    has_same_dims = len({grid.space for grid in grids}) == 1
    has_same_sites = has_same_dims and all(np.array_equal(mask, masks[0]) for mask in masks)
    if must_share or (may_share and has_same_sites):
        grids = grids[:1]
        masks = [np.logical_and.reduce(masks)]
    if not all(mask.any() for mask in masks):
        raise ChronotopeError(f"The data are all missing: {_explain_empty_mask(flat_variables)}.")
    return tuple(attrs.evolve(grid, sites=np.flatnonzero(mask)) for grid, mask in zip(grids, masks, strict=True))


def _explain_empty_mask(flat_variables: list[FlatVariable]) -> str:
    empty_arrays = [variable.runs[0] for variable in flat_variables if not variable.statistics.has_data.any()]
    if not empty_arrays:
        return "no site has a value of every variable"
    array = empty_arrays[0]
    reason = "no site has a value" if array.name is None else f"`{array.name}` has no value"
    return reason + "".join(f" (left out: {text})" for text in get_notes(array, "left_out"))


def rebuild_field(cube: Cube, layout: Layout) -> Field:
    """Label a preprocessed `cube` as a field that needs no more preprocessing. Times outside `cube.wanted` are gaps."""
    values = cube.with_gaps() + cube.offsets.astype(cube.values.dtype)
    if cube.wanted is not None:
        values = np.where(cube.wanted[:, None, None], values, np.nan)
    weights = {
        variable["name"]: part.grid.label_values(cube.weights[part.sites], []).real.fillna(0)
        for variable, part in zip(layout.variables, layout.parts, strict=True)
    }
    return Field(
        layout.labelled(values),
        time_dim=layout.time_dim,
        run_dim=layout.timeline.run_dim,
        weights=weights,
        fill_values=[],
        missing="skip",
        anomalies=None,
        standardize=False,
        rescale=None,
    )
