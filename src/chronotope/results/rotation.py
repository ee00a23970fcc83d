"""Varimax (Kaiser 1958) and promax (Hendrickson and White 1964) rotation of the modes of POD and MSSA."""

from typing import TypeVar

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.models.expansion import SeparableExpansion
from chronotope.models.normalization import choose_signs, find_peak_rows
from chronotope.models.out_of_sample import LinearModel
from chronotope.models.rotation import compute_rotation
from chronotope.numerics import complex_packing
from chronotope.numerics.arrays import Array, Facts
from chronotope.results.field_modes import FieldModes

FieldModesT = TypeVar("FieldModesT", bound=FieldModes)


def compute_loadings(result: FieldModes, patterns: Array) -> Array:
    """Weight `patterns` (lag, column, mode), and flatten them to a loading matrix (lag · column, mode)."""
    layout = result._layout
    columns_per_value = 2 if layout.is_complex else 1
    weights = np.sqrt(result._cube.column_weights * columns_per_value / len(patterns)).astype(patterns.real.dtype)
    loadings = (patterns * weights[:, None]).reshape(-1, patterns.shape[2])
    return complex_packing.to_complex_cells(loadings.real.T, layout.channels).T if layout.is_complex else loadings


def _orient_rotation(result: FieldModes, patterns: Array, rotation: Array) -> Array:
    """Scale the columns of `rotation` so that the rotated modes follow the sign or phase convention of the others."""
    mode_count = len(rotation)
    if result._layout.is_complex:
        rotated_patterns = patterns[0] @ rotation
        peaks = rotated_patterns[find_peak_rows(rotated_patterns), np.arange(mode_count)]
        return np.asarray(rotation * np.exp(-1j * np.angle(peaks)))
    cube = result._cube
    usable = result._basis.usable[0]
    series = result._basis.values[0][:, :mode_count]
    rotated_series = series[usable] @ np.linalg.inv(rotation).T
    reference = cube.spatial_means[usable] / np.sqrt(cube.variance)
    correlations = reference @ rotated_series / len(rotated_series)
    skewness = np.mean(rotated_series**3, axis=0)
    return np.asarray(rotation * choose_signs(rotated_series, correlations, skewness, cube.energies[usable]))


def require_rotatable(result: FieldModes, mode_count: int) -> None:
    """Raise an error if `result` is already rotated, or has fewer than `mode_count` modes."""
    if "rotation" in result._metadata:
        raise ChronotopeError("These modes are already rotated. Call rotate on the unrotated result.")
    if mode_count > len(result._eigenvalues):
        raise ChronotopeError(
            f"This result has {len(result._eigenvalues)} modes, so it cannot rotate {mode_count}. "
            f"Decompose with n_modes={mode_count}."
        )


def describe_rotation(power: float) -> Facts:
    """Return the diagnostics that name a rotation."""
    return {"rotation": "varimax" if power == 1 else "promax", "power": None if power == 1 else power}


def rotate_modes(result: FieldModesT, mode_count: int, power: float) -> FieldModesT:
    """Rotate the first `mode_count` modes by varimax, or by promax if `power` > 1. Sort them by decreasing variance."""
    expansion = result._expansion
    model = result._model
    if not isinstance(expansion, SeparableExpansion) or not isinstance(model, LinearModel):
        raise ChronotopeError(
            f'Only the modes of "pod" and "mssa" can be rotated, not those of "{result._record.method}".'
        )
    require_rotatable(result, mode_count)

    patterns = expansion.patterns[..., :mode_count]
    rotation = compute_rotation(compute_loadings(result, patterns), power)
    variances = np.sum(np.abs(rotation) ** 2 * result._eigenvalues[:mode_count, None], axis=0)
    rotation = rotation[:, np.argsort(-variances, kind="stable")]
    rotation = _orient_rotation(result, patterns, rotation)
    variances = np.sort(variances)[::-1]

    rotated = result._mix_modes(rotation)
    series = rotated._basis.values[0][rotated._basis.usable[0]]
    metadata = {
        **describe_rotation(power),
        "eigenvalue_error": np.abs(rotation.T) ** 2 @ result._metadata["eigenvalue_error"][:mode_count],
        "participation": 1 / np.mean(np.abs(series) ** 4, axis=0),
    }
    return attrs.evolve(
        rotated,
        values=variances,
        explained=variances * result._variance_fractions[0] / result._eigenvalues[0],
        # Promax series are correlated, so each dual is a linear combination of all of them.
        dual_scales=np.ones(mode_count) if power == 1 else rotation.T @ rotation.conj(),
        facts=result._metadata | metadata,
    )
