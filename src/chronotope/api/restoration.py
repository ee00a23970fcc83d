"""`denoise` and `fill_gaps`, which return a restored field on the input's coordinates."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
import xarray as xr

from chronotope.base import defaults, runtime
from chronotope.base.errors import ChronotopeError
from chronotope.base.settings import Choice
from chronotope.data.cube import Cube
from chronotope.data.field import Field
from chronotope.data.layout import Labelled, Layout
from chronotope.data.restoration.denoiser import Denoiser
from chronotope.data.restoration.gap_filler import GapFiller, sample_gaps, select_fitted_times
from chronotope.data.restoration.holdout import sample_time_blocks
from chronotope.data.transform import read_columns
from chronotope.data.transforms.baseline import Baseline, supports_seasons
from chronotope.interfaces.decomposer import Transitions
from chronotope.models.patch_modes import fit_patch_modes
from chronotope.numerics.arrays import Array, computed, is_lazy
from chronotope.numerics.patch_clusters import FeatureMapFitter
from chronotope.pipeline import RunOptions, compose_pipeline
from chronotope.validators import require_between

MAX_LOADED_VALUES = 2**21
"""The approximate size of the sample of a Dask array to which a denoiser is fitted, and of a block that is restored."""
DAYS_PER_HALF_YEAR = 182
MIN_BOUND_FRACTION = 0.005
"""The fraction of the values that must equal an extreme for it to be a bound, as 1 is for the cover of ice."""
BYTES_PER_VALUE = 160
"""The peak memory of a restoration, with a margin."""


def _to_field(data: object) -> Field:
    if isinstance(data, Transitions):
        raise ChronotopeError(f"Only a field can be restored, and the data are a {type(data).__name__}.")
    return data if isinstance(data, Field) else Field(data)


def _strip_field(field: Field, **overrides: Any) -> tuple[Cube, Layout, Array]:
    """Return the cube of `field` with its gaps, its layout, and its untransformed values (time, site, channel)."""
    field = attrs.evolve(field, missing="skip", **overrides)
    cube, layout = field.strip()
    if len({grid.space for grid in layout.grids}) > 1:
        raise ChronotopeError(f"The variables {layout.subject} have different dimensions. Restore each one separately.")
    layout.timeline.require_even_steps("A patch")
    if not is_lazy(cube.values):
        runtime.require_memory(BYTES_PER_VALUE * cube.values.size, "Restoring this field", "Open it in chunks.")
    return cube, layout, read_columns(field, layout).reshape(cube.values.shape)


def _resolve_kernel(kernel: Choice | None, seed: int) -> FeatureMapFitter | None:
    """Return the function that finds the modes of patches with `kernel` and VSA's other stages, if there is one."""
    if kernel is None:
        return None
    return functools.partial(fit_patch_modes, compose_pipeline(defaults.METHOD, {"kernel": kernel}).stages(None, seed))


def _map_time_blocks(restore: Callable[..., Array], cube: Cube, reach: int, output_count: int, *series: Array) -> Array:
    """Call `restore(snapshots, is_observed, is_consecutive, *series)` on `cube`. It returns (output, time, column).

    A Dask array is restored lazily, in blocks of whole snapshots with `reach` more times on each side.
    """
    arrays = (cube.snapshots, cube.flag_observed_columns(), cube.follows, *series)
    if not is_lazy(cube.values):
        return restore(*arrays)
    import dask
    import dask.array as da

    time_count, column_count = cube.snapshots.shape
    lazy_restore = dask.delayed(restore)  # type: ignore[attr-defined]
    blocks = []
    for times in runtime.spans(time_count, max(MAX_LOADED_VALUES // column_count, 4 * reach)):
        padded = range(max(times.start - reach, 0), min(times.stop + reach, time_count))
        task = lazy_restore(*(array[padded.start : padded.stop] for array in arrays))
        block = da.from_delayed(task, (output_count, len(padded), column_count), cube.values.dtype)
        blocks.append(block[:, times.start - padded.start : times.stop - padded.start])
    return da.concatenate(blocks, axis=1)  # type: ignore[no-any-return]


def _convert_to_input_units(snapshots: Array, layout: Layout, raw_values: Array) -> Array:
    """Undo the preprocessing of `snapshots`, and clip each variable to any bounds that its `raw_values` show."""
    snapshots = snapshots.astype(raw_values.dtype).reshape(raw_values.shape)
    values = layout.restored(snapshots, layout.timeline.times, baseline=True, floored=True)
    bounds = np.empty((2, *raw_values.shape[1:]), values.dtype)
    for _, sites, channel in layout.parts:
        observed = raw_values[:, sites, channel]
        extremes = computed(np.nanmin(observed), np.nanmax(observed))
        count, *ties = computed(np.isfinite(observed).sum(), *((observed == value).sum() for value in extremes))
        is_bound = np.array(ties) > 1 + MIN_BOUND_FRACTION * count
        bounds[:, sites, channel] = np.where(is_bound, extremes, [-np.inf, np.inf])[:, None]
    return values.clip(*bounds)


def _label_field(layout: Layout, values: Array) -> Labelled:
    """Label `values` (time, site, channel), and add no time coordinate where the input had none."""
    field = layout.labelled(values)
    return field.drop_vars(layout.time_dim) if layout.is_untimed else field


def _list_noise_deviations(noise_std: float | Mapping[str, float], layout: Layout) -> Array:
    """Return the standard deviation of the noise in each column of the cube."""
    if layout.deviations is not None or any(layout.rescalings):
        raise ChronotopeError("`noise_std` is in the input's units, so the field cannot be standardized or rescaled.")
    names = [variable["name"] for variable in layout.variables]
    if isinstance(noise_std, Mapping) and set(noise_std) != set(names):
        raise ChronotopeError(f"`noise_std` has the keys {list(noise_std)}, but the variables are {names}.")
    deviations = np.empty_like(layout.floors())
    for variable, (_, sites, channel) in zip(layout.variables, layout.parts, strict=True):
        name = variable["name"]
        value = noise_std[name] if isinstance(noise_std, Mapping) else noise_std
        require_between(f"noise_std[{name!r}]" if isinstance(noise_std, Mapping) else "noise_std", value, 0)
        deviations[sites, channel] = value
    return np.ravel(deviations / layout.site_scales)


def _measure_counts(raw_values: Array, layout: Layout) -> Array:
    """Return the size of 1 in each column of the cube, or NaN unless its variable is whole numbers from 0 up."""
    sizes = np.full(raw_values.shape[1:], np.nan)
    if layout.deviations is None and not any(layout.rescalings):
        for _, sites, channel in layout.parts:
            values = raw_values[:, sites, channel]
            minimum, has_fractions = computed(np.nanmin(values), np.any(np.floor(values) < values))
            sizes[sites, channel] = 1 if minimum == 0 and not has_fractions else np.nan
    return np.ravel(sizes / layout.site_scales)


def denoise(
    data: object,
    noise_std: float | Mapping[str, float] | None = None,
    *,
    kernel: Choice | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: bool | None = None,
) -> Labelled:
    """Remove noise from a field, by filtering each patch in space and time with the patches that resemble it.

    Parameters
    ----------
    data
        A field, as for `decompose`. Dask input is fitted on a sample of its times, and the result is lazy.
    noise_std
        The standard deviation of white noise, in the input's units, or a mapping of these by variable. None estimates
        the noise, which may then be mildly correlated, or grow with the signal.
    kernel
        A kernel, as for VSA, in whose leading modes the patches are clustered. None takes their principal components,
        which is faster.
    seed
        The seed of the samples and the clusters.
    workers
        The number of threads. None uses every available CPU.
    progress
        Whether to show a progress bar. None shows it in a terminal or a notebook.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        The field on the input's coordinates, with its gaps. The attribute `noise_std` of each variable is the root
        mean square of the noise that was assumed, after any `rescale`.

    Examples
    --------
    >>> time, x = np.ogrid[:200, :40]
    >>> wave = np.sign(np.sin(time / 5 - x / 3))
    >>> noisy = wave + np.random.default_rng(0).normal(0, 0.5, wave.shape)
    >>> bool(np.std(ct.denoise(noisy) - wave) < 0.2)
    True
    """
    RunOptions(seed=seed, workers=workers)
    fit_modes = _resolve_kernel(kernel, seed)
    with runtime.running(workers, progress):
        cube, layout, raw_values = _strip_field(_to_field(data))
        sample = cube
        if is_lazy(cube.values):
            (counts,) = computed(cube.flag_observed_columns().sum(axis=1))
            sample = cube.at_times(sample_time_blocks(counts, cube.offsets.size, MAX_LOADED_VALUES)).loaded()
        deviations = None if noise_std is None else _list_noise_deviations(noise_std, layout)
        count_sizes = _measure_counts(raw_values, layout)
        denoiser, snapshots, variances = Denoiser.fit(
            sample, layout.fit_cell_array(sample), deviations, count_sizes, seed, fit_modes
        )
        if is_lazy(cube.values):
            (snapshots,) = _map_time_blocks(functools.partial(_denoise_block, denoiser), cube, denoiser.reach, 1)
        values = _convert_to_input_units(snapshots, layout, raw_values)
        field = _label_field(layout, np.where(np.isnan(raw_values), raw_values, values))
    variances = variances.reshape(cube.offsets.shape) * layout.site_scales**2
    for array, (_, sites, channel) in zip(_list_variables(field), layout.parts, strict=True):
        array.attrs["noise_std"] = float(np.sqrt(variances[sites, channel].mean()))
    return field


def _denoise_block(denoiser: Denoiser, snapshots: Array, is_observed: Array, is_consecutive: Array) -> Array:
    return denoiser.apply(snapshots, is_observed, is_consecutive).astype(snapshots.dtype)[None]


def _fill_block(filler: GapFiller, snapshots: Array, *arrays: Array) -> Array:
    estimates, variances = filler.predict(snapshots, *arrays)
    return np.stack([estimates, np.sqrt(variances)], dtype=snapshots.dtype, casting="same_kind")


def _select_climatology_terms(field: Field, layout: Layout) -> Baseline:
    """Return the unfitted baseline that the options of `field` ask for, with the seasons wherever the dates allow."""
    times = layout.timeline.times
    step = layout.timeline.cadence.step
    is_seasonal = field.named_anomalies == "seasonal" or (supports_seasons(times, step) and step < DAYS_PER_HALF_YEAR)
    return Baseline.from_times(times, step, is_seasonal, field.detrend, field.cycle)


def _list_variables(field: Labelled) -> list[xr.DataArray]:
    return list(field.data_vars.values()) if isinstance(field, xr.Dataset) else [field]


def fill_gaps(
    data: object, *, kernel: Choice | None = None, workers: int | None = None, progress: bool | None = None
) -> Labelled:
    """Fill the gaps of a field, and give the error of each filled value.

    Patches, kriging, interpolation in time, the climatology and a low-rank fill are weighted by how well each fills
    hidden copies of the real gaps. A cell that is never observed is masked, and stays NaN.

    Parameters
    ----------
    data
        A field, as for `decompose`. Dask input is fitted on a sample of its times, and the result is lazy.
    kernel
        A kernel, as for VSA, in whose leading modes the patches are clustered. None takes their principal components,
        which is faster.
    workers
        The number of threads. None uses every available CPU.
    progress
        Whether to show a progress bar. None shows it in a terminal or a notebook.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        The field on the input's coordinates, with its observed values unchanged. The coordinate `error` is 0 at those.
        In a gap, 90% of true values lie within 1.645 times `error`. A Dataset has `NAME_error` for each variable.

    Examples
    --------
    >>> time, x = np.ogrid[:200, :40]
    >>> wave = np.sin(time / 5 - x / 3)
    >>> filled = ct.fill_gaps(np.where((time % 50 < 5) & (x < 20), np.nan, wave))
    >>> bool(np.abs(filled - wave).max() < 0.01)
    True
    """
    RunOptions(seed=0, workers=workers)
    fit_modes = _resolve_kernel(kernel, 0)
    with runtime.running(workers, progress):
        field = _to_field(data)
        # A baseline that is fitted around the gaps can be wrong in them, so it is one of the methods instead.
        cube, layout, raw_values = _strip_field(field, anomalies="mean", detrend=False, cycle=None, base_period=None)
        values = raw_values
        errors = np.zeros_like(raw_values)
        if cube.present is not None:
            times = layout.timeline.times
            indices = select_fitted_times(cube) if is_lazy(cube.values) else slice(None)
            sample = cube.at_times(indices).loaded()
            terms = _select_climatology_terms(field, layout)
            cells = layout.fit_cell_array(sample)
            is_gap = sample_gaps(cube, fills_empty_times=True)
            filler = GapFiller.fit(sample, times[indices], cells, terms, is_gap, fit_modes)
            estimates, deviations = _map_time_blocks(
                functools.partial(_fill_block, filler), cube, filler.reach, 2, times
            )
            values = np.where(np.isnan(raw_values), _convert_to_input_units(estimates, layout, raw_values), raw_values)
            errors = deviations.reshape(values.shape) * layout.site_scales.astype(values.dtype)
            if any(layout.rescalings):
                upper, lower = (
                    _convert_to_input_units(estimates + sign * deviations, layout, raw_values) for sign in (1, -1)
                )
                errors = (upper - lower) / 2
    coordinates = {
        f"{array.name}_error" if layout.is_dataset else "error": array.variable
        for array in _list_variables(_label_field(layout, errors))
    }
    return _label_field(layout, values).assign_coords(coordinates)
