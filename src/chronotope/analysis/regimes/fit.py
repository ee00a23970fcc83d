"""The regimes of a field: the fit on a sample of blocks, the memberships of every sample, and their description."""

from collections.abc import Callable, Mapping

import attrs
import numpy as np

from chronotope.analysis.regimes import kinematics
from chronotope.analysis.regimes.axis_spacings import AxisSpacings, compute_axis_spacings, warn_of_uneven_axes
from chronotope.analysis.regimes.block_sample import BlockSample
from chronotope.analysis.regimes.coherent_functions import find_complete_patches
from chronotope.analysis.regimes.patch_shapes import list_patch_shapes
from chronotope.analysis.regimes.selection import CLEAR_SEPARATION, SelectedModel, select_model
from chronotope.analysis.regimes.spectra import centre_blocks, list_background_widths
from chronotope.analysis.regimes.waveforms import compute_waveforms, list_window_offsets
from chronotope.base.errors import ChronotopeError, unknown
from chronotope.base.logs import get_logger
from chronotope.base.runtime import parallel
from chronotope.data.cube import Cube
from chronotope.data.geometry.lattice import Lattice
from chronotope.interfaces.decomposer import Stages
from chronotope.interfaces.rounding import Rounding
from chronotope.interfaces.view import View
from chronotope.models.regime_background import subtract_background
from chronotope.models.regime_model import RegimeModel, compute_features, compute_labels
from chronotope.models.regime_raster import Raster, flag_observed, get_site_values, has_spatial_axes
from chronotope.numerics.arrays import Array, Facts, is_lazy

logger = get_logger(__name__)

CORE_MEMBERSHIP = 0.8
"""The membership at about one radius inside a straight boundary. A regime keeps at least half of its samples."""


@attrs.frozen(kw_only=True, eq=False)
class RegimeFit:
    """The regimes of a field, without labels. Times are in steps, and the spatial axes are those of its lattice."""

    view: View
    """The conversion of the field to the features of its patches."""
    periods: tuple[int, ...]
    """The period of each spatial axis in cells, or 0 if it does not wrap."""
    model: RegimeModel
    """The map from patches to memberships."""
    memberships: Array
    """(time, site, regime)"""
    statistics: Mapping[str, Array]
    """Each regime's `fractions`, `waveforms`, `velocities`, `periods` and `wavelengths`."""
    window_offsets: list[Array]
    """The offsets of the waveforms along time and each spatial axis."""
    diagnostics: Facts
    """The selected settings, and the evidence for the count."""


def _resolve_radii(radius: int | Mapping[str, int] | None, dims: list[str], sizes: tuple[int, ...]) -> dict[int, int]:
    """Return the half-widths that `radius` fixes, by the index of their dimension in `dims`."""
    if radius is None:
        return {}
    radii = radius if isinstance(radius, Mapping) else dict.fromkeys(dims, radius)
    for dim, value in radii.items():
        if dim not in dims:
            raise unknown("dimension in `radius`", dim, dims)
        size = sizes[dims.index(dim)]
        if 2 * value >= size:
            raise ChronotopeError(
                f"radius={value} along `{dim}` needs {2 * value + 1} samples, but the fit sees {size}. Give at most "
                f"{(size - 1) // 2}, as in radius={{{dim!r}: {(size - 1) // 2}}}."
            )
    return {dims.index(dim): value for dim, value in radii.items()}


def _list_embedding_taps(view: View, cube: Cube, lattice: Lattice) -> tuple[dict[int, int], dict[int, Array]]:
    """Return the half-widths and the offsets, by axis, that the embedding of `view` fixes."""
    windows = view.outline(cube).windows
    radii = {}
    taps = {}
    if windows.delays > 1:
        radii[0] = windows.span // 2
        taps[0] = np.arange(windows.delays) * windows.stride - windows.span // 2
    neighbours = view.embedding.get_neighbours()
    if neighbours is not None and has_spatial_axes(lattice):
        # The features hold the neighbours already.
        for axis, reach in enumerate(np.abs(lattice.infer_offsets(neighbours)).max(axis=0), 1):
            radii[axis] = int(reach)
            taps[axis] = np.zeros(1, int)
    return radii, taps


def _select_background(blocks: Array, select_for_blocks: Callable[[Array, int], SelectedModel]) -> SelectedModel:
    """Select a model of `blocks`, or of what a slow background leaves of them if that has more clear regimes.

    Among equal counts the best separated is taken. A trend is more coherent than any regime, and would take up the
    leading functions. `select_for_blocks` also takes the number of steps to leave out at each end in time, where the
    fit of the background distorts a wave.
    """

    def compute_rank(item: tuple[int, SelectedModel]) -> tuple[int, float]:
        separation = float(item[1].diagnostics.get("separation", 0))
        return len(item[1].model.intercepts) * (separation > CLEAR_SEPARATION), separation

    widths = [0, *list_background_widths(blocks)]
    fits = ((width, select_for_blocks(subtract_background(blocks, width), 2 * width)) for width in widths)
    best_width, best = max(fits, key=compute_rank)
    if not best_width:
        return best
    logger.info("Selected background_width=%d: the field's regimes are clearer without it.", best_width)
    return SelectedModel(
        model=attrs.evolve(best.model, background_width=best_width),
        diagnostics={**best.diagnostics, "background": f"removed, with a window of σ = {best_width} steps"},
    )


def _find_core(mask: Array, memberships: Array) -> Array:
    """Remove from a regime's `mask` the boundary, where the `memberships` are low and other regimes leak in."""
    if not mask.any():
        return mask
    return np.asarray(mask & (memberships >= min(np.median(memberships[mask]), CORE_MEMBERSHIP)))


def _describe_motion(
    blocks: Array, mask: Array, is_periodic: tuple[bool, ...], spacings: AxisSpacings | None
) -> tuple[Array, float, float]:
    """Return the velocity, the period and the wavelength of `blocks` within `mask`. Stations have no `spacings`."""
    velocity = np.full(mask.ndim - 2, np.nan)
    # A constant site would be an edge that does not move.
    mask = mask & (np.fmax.reduce(blocks, axis=1) > np.fmin.reduce(blocks, axis=1)).any(axis=-1)[:, None]
    if not mask.any():
        return velocity, np.nan, np.nan
    centred = centre_blocks(blocks, mask)
    period = kinematics.estimate_period(centred)
    if spacings is None:
        return velocity, period, np.nan
    if not spacings.is_commensurable:
        # Without a distance across the axes there is no wavelength, and the crests' normal is defined in cells.
        cell_velocity = kinematics.estimate_velocity(centred, mask, is_periodic, np.ones_like(spacings.steps))
        return cell_velocity * spacings.steps, period, np.nan
    wavelength = kinematics.estimate_wavelength(centred, is_periodic, spacings.steps)
    return kinematics.estimate_velocity(centred, mask, is_periodic, spacings.steps), period, wavelength


def fit_regimes(
    cube: Cube,
    time_dim: str,
    stages: Stages,
    rounding: Rounding,
    *,
    count: int | None = None,
    radius: int | Mapping[str, int] | None = None,
) -> RegimeFit:
    """Find the regimes of a field: the coherent sets of its centred patches.

    Parameters
    ----------
    cube
        The field, from `Field.strip(per_site=True)`.
    time_dim
        The name of its time dimension.
    stages
        The embedding, kernel, discretizer, normalizer and eigensolver.
    rounding
        The rounding of the coherent functions into sets.
    count
        The number of regimes. None selects it.
    radius
        The half-width of a patch in samples: one for every axis, or a mapping by dimension. None selects them.

    Returns
    -------
    RegimeFit
        The model, the memberships and each regime's statistics, for `build_regimes`.
    """
    lattice = cube.lattice
    assert lattice is not None
    rng = stages.rng()
    view = View.fit(cube, stages.embedding, per_site=True, centred=stages.kernel.centred)
    features = compute_features(view, cube)
    periods = lattice.periods(cube.values)
    raster = Raster.from_lattice(lattice, periods)
    sample = BlockSample.draw(raster, cube.follows, features.shape[2], rng)
    blocks = sample.extract_blocks(features)
    weights = sample.extract_weights(cube.weights)

    is_spatial = has_spatial_axes(lattice)
    if is_spatial:
        warn_of_uneven_axes(lattice)
    radii, taps = _list_embedding_taps(view, cube, lattice)
    radii = _resolve_radii(radius, [time_dim, *lattice.dims] if is_spatial else [time_dim], sample.shape) | radii
    radii = radii if is_spatial else radii | {1: 0}

    def select_for_blocks(values: Array, margin: int) -> SelectedModel:
        margins = margin * np.eye(len(sample.shape), dtype=int)[0]
        is_inner = not margin or find_complete_patches(flag_observed(values), margins, sample.is_periodic)
        shapes = list_patch_shapes(values, sample.is_periodic, radii, taps)
        return select_model(values, weights * is_inner, sample.is_periodic, shapes, stages, rounding, count)

    selected = _select_background(blocks, select_for_blocks)
    model = selected.model
    memberships = model.compute_memberships(features, cube, raster)

    if is_lazy(memberships):
        block_memberships = model.compute_block_memberships(blocks, sample.is_periodic)
    else:
        block_memberships = sample.extract_blocks(memberships)
    if not view.embedding.plain_windows:
        blocks = sample.extract_blocks(get_site_values(cube, view.offsets, view.dtype))
    blocks = subtract_background(blocks, model.background_width)
    is_observed = flag_observed(blocks)
    labels = np.where(is_observed, compute_labels(block_memberships), -1)
    masks = [labels == regime for regime in range(len(model.intercepts))]
    if is_lazy(memberships):
        masses = np.array([np.sum(mask * weights) for mask in masks])
    else:
        site_labels = compute_labels(memberships)
        masses = np.array([np.sum(site_labels == regime, axis=0) @ cube.weights for regime in range(len(masks))])

    masks = [_find_core(mask, block_memberships[..., regime]) for regime, mask in enumerate(masks)]
    spacings = compute_axis_spacings(lattice) if is_spatial else None
    motions = parallel(
        lambda mask: _describe_motion(blocks, mask, sample.is_periodic, spacings), masks, "Describing the regimes"
    )
    velocities, time_periods, wavelengths = map(np.array, zip(*motions, strict=True))

    window_offsets = list_window_offsets(model.radii, sample.shape)
    statistics = {
        "fractions": masses / masses.sum(),
        "waveforms": compute_waveforms(blocks, masks, weights, sample.is_periodic, window_offsets, rng),
        "velocities": velocities,
        "periods": time_periods,
        "wavelengths": wavelengths,
    }
    return RegimeFit(
        view=view,
        periods=periods,
        model=model,
        memberships=memberships,
        statistics=statistics,
        window_offsets=window_offsets,
        diagnostics=selected.diagnostics,
    )
