"""`match_modes`, which pairs the modes of two results by the correlation of their patterns."""

from typing import NamedTuple

import numpy as np
import scipy
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.geometry.grid import Grid
from chronotope.numerics.arrays import Array, invert_positive
from chronotope.results.field_modes import FieldModes
from chronotope.results.labeling import label_modes
from chronotope.results.oscillations import Oscillations
from chronotope.results.site_pairing import locate_cells


class _VariablePatterns(NamedTuple):
    """The patterns of one variable, in units of its own scale."""

    values: Array
    """Shaped (mode, lag, cell), with NaN at masked cells."""
    weights: Array
    grid: Grid


def _extract_patterns(result: FieldModes | Oscillations) -> dict[str, _VariablePatterns]:
    modes = result._decomposition if isinstance(result, Oscillations) else result
    layout = modes._layout
    patterns = result.spatial_patterns
    variables = {}
    for index, (variable, part) in enumerate(zip(layout.variables, layout.parts, strict=True)):
        if isinstance(patterns, xr.Dataset):
            array = patterns[variable["name"]]
        else:
            assert patterns is not None
            array = patterns.isel(variable=index) if layout.is_dataset else patterns
        grid = part.grid.to_cell_grid()
        values = array.transpose("mode", ..., *grid.space).to_numpy().reshape(array.sizes["mode"], -1, grid.size)
        weights = part.grid.label_values(modes._cube.weights[part.sites], []).real.to_numpy().ravel()
        variables[str(variable["name"])] = _VariablePatterns(values / layout.scales[index], weights, grid)
    return variables


def _pair_patterns(first: FieldModes | Oscillations, second: FieldModes | Oscillations) -> tuple[Array, Array, float]:
    """Return the weighted patterns (mode, value) of both results at their shared cells, and those cells' weight."""
    first_variables = _extract_patterns(first)
    second_variables = _extract_patterns(second)
    if len(first_variables) == len(second_variables) == 1:
        second_variables = dict(zip(first_variables, second_variables.values(), strict=True))
    if first_variables.keys() != second_variables.keys():
        raise ChronotopeError(
            f"`first` has the variables {list(first_variables)}, and `second` has {list(second_variables)}. Decompose "
            "the same ones."
        )
    pairs = []
    shared_fractions = []
    for name, (values, weights, grid) in first_variables.items():
        other = second_variables[name]
        if values.shape[1] != other.values.shape[1]:
            raise ChronotopeError(
                f"The patterns of `first` have {values.shape[1]} lags, and those of `second` have "
                f"{other.values.shape[1]}. Decompose both with the same `delays`."
            )
        try:
            cells = locate_cells(grid, other.grid)
        except ChronotopeError:
            raise ChronotopeError(
                f"No coordinate locates the sites of `first`, which has the dimensions {grid.space}, on the grid of "
                f"`second`, which has {other.grid.space}. Give both fields the same coordinates, in the same units."
            ) from None
        is_shared = (cells >= 0) & (weights > 0) & (other.weights[cells] > 0)
        shared_fractions.append(weights[is_shared].sum() / np.nansum(weights))
        scales = np.sqrt(weights[is_shared])
        shared_values = (values[..., is_shared], other.values[..., cells[is_shared]])
        pairs.append([(item * scales).reshape(len(item), item[0].size) for item in shared_values])
    first_patterns, second_patterns = map(np.hstack, zip(*pairs, strict=True))
    if not first_patterns.size:
        raise ChronotopeError("`first` and `second` have no site in common. Decompose regions that overlap.")
    return first_patterns, second_patterns, float(np.mean(shared_fractions))


def _pair_waveforms(first: xr.DataArray, second: xr.DataArray) -> tuple[Array, Array]:
    if first.shape[1:] != second.shape[1:]:
        raise ChronotopeError(
            f"The waveforms of `first` have the shape {first.shape[1:]}, and those of `second` {second.shape[1:]}. "
            "Decompose both with the same `delays` and embedding."
        )
    first_values, second_values = (item.fillna(0).to_numpy().reshape(len(item), -1) for item in (first, second))
    return first_values, second_values


def match_modes(first: FieldModes | Oscillations, second: FieldModes | Oscillations) -> xr.Dataset:
    """Pair the modes of two results, such as those of observations and of a model, by their patterns.

    Each mode is used once, and the pairs have the greatest total correlation. That is the weighted correlation without
    removing the spatial mean, over the cells of `first` that lie in a cell of `second`. VSA is matched by waveforms.

    Parameters
    ----------
    first
        A `Decomposition`, a side of MCA, or `Oscillations`.
    second
        Another, on any grid.

    Returns
    -------
    xarray.Dataset
        Along the modes of `first`: `match`, the number of the mode of `second`, or 0 if none is left; `sign`, the
        factor that aligns that mode's pattern, which is complex for complex patterns; and `correlation`, after it.
        The coordinate `fraction_used` is the weight of the cells of `first` that were compared.

    Examples
    --------
    >>> series = np.random.default_rng(0).normal(size=(500, 2))
    >>> patterns = np.array([[1, 1, 0, 0], [0, 0, 1, 1]])
    >>> first = ct.decompose(series * [2, 1] @ patterns, "pod")
    >>> ct.match_modes(first, ct.decompose(series * [1, 2] @ patterns, "pod"))["match"].values
    array([2, 1])
    """
    waveforms = []
    for name, result in (("first", first), ("second", second)):
        if not isinstance(result, FieldModes | Oscillations):
            raise ChronotopeError(
                f"`{name}` must be a Decomposition, Oscillations or a side of MCA, not {type(result).__name__}."
            )
        if isinstance(result, FieldModes) and result.waveforms is not None:
            waveforms.append(result.waveforms)
    if len(waveforms) == 1:
        raise ChronotopeError("The modes of VSA have no fixed patterns, so `first` and `second` must both be of VSA.")
    shared_fraction = 1.0
    if waveforms:
        first_values, second_values = _pair_waveforms(*waveforms)
    else:
        first_values, second_values, shared_fraction = _pair_patterns(first, second)
    first_units, second_units = (
        item * invert_positive(np.linalg.norm(item.astype(complex), axis=1, keepdims=True))
        for item in (first_values, second_values)
    )
    cosines = first_units @ second_units.conj().T
    rows, columns = scipy.optimize.linear_sum_assignment(np.abs(cosines), maximize=True)
    matches = np.zeros(len(cosines), int)
    matches[rows] = columns + 1
    matched_cosines = np.full(len(cosines), np.nan, cosines.dtype)
    matched_cosines[rows] = cosines[rows, columns]
    signs = np.sign(np.nan_to_num(matched_cosines))
    arrays = {
        "match": matches,
        "sign": signs if np.iscomplexobj(signs) else signs.astype(int),
        "correlation": np.abs(matched_cosines).clip(max=1),
    }
    return xr.Dataset(
        {name: label_modes(values, name).drop_attrs() for name, values in arrays.items()},
        {"fraction_used": shared_fraction},
    )
