"""Real representations of complex fields. Each cell becomes two consecutive sites: its real and imaginary parts."""

import numpy as np

from chronotope.numerics.arrays import Array


def to_complex_cells(columns: Array, channels: int) -> Array:
    """Combine the site pairs of `columns` (…, site · channel) into complex cells (…, cell · channel).

    The map is linear, also for complex `columns`.
    """
    parts = columns.reshape(*columns.shape[:-1], -1, 2, channels)
    return (parts[..., 0, :] + 1j * parts[..., 1, :]).reshape(*columns.shape[:-1], -1)


def to_site_pairs(values: Array, channels: int) -> Array:
    """Expand the complex cells of `values` (…, cell · channel) into site pairs (…, site · channel).

    For any complex a, the real part of a · result holds the real and imaginary parts of a · `values`.
    """
    cells = values.reshape(*values.shape[:-1], -1, channels)
    return np.stack([cells, -1j * cells], axis=-2).reshape(*values.shape[:-1], -1)


def to_interleaved(values: Array) -> Array:
    """View complex `values` (…, n) as a real array (…, 2 · n) of alternating real and imaginary parts."""
    return np.ascontiguousarray(values).view(values.real.dtype)


def from_interleaved(values: Array) -> Array:
    """Invert `to_interleaved`."""
    return np.ascontiguousarray(values).view(np.result_type(values.dtype, np.complex64))
