"""Delete-a-block jackknife standard errors of a decomposition's eigenvalues."""

from collections.abc import Callable

import attrs
import numpy as np
import scipy.fft
import scipy.special

from chronotope.base.runtime import tracked
from chronotope.data.cube import Cube
from chronotope.models.basis import Basis
from chronotope.numerics.arrays import Array, invert_positive

JACKKNIFE_BLOCKS = 10
"""Number of blocks of the record that the jackknife leaves out in turn."""
SIGNIFICANCE_LEVEL = 0.05
MEMORY_SLOPE = 3
"""The relative increase of an error per unit of a mode's coherence within blocks. In simulations of AR(1) noise, it
gives 90% intervals their coverage down to records of about 15 e-folding times."""


def _split_into_blocks(basis: Basis) -> list[Array]:
    window_ends = np.flatnonzero(basis.usable.any(axis=0))
    return np.array_split(window_ends, min(JACKKNIFE_BLOCKS, len(window_ends)))


def compute_refitted_replicates(cube: Cube, basis: Basis, compute_eigenvalues: Callable[[Cube], Array]) -> list[Array]:
    """Return the jackknife replicates, by calling `compute_eigenvalues` on `cube` with each block left out."""
    times = np.arange(len(cube.values))
    blocks = tracked(_split_into_blocks(basis), "Leaving out stretches")
    return [compute_eigenvalues(attrs.evolve(cube, wanted=~np.isin(times, block))) for block in blocks]


def are_principal_patterns(patterns: Array, cube: Cube, variances: Array) -> bool:
    """Test whether `patterns` (lag, column, mode) are orthogonal with squared norms `variances`, as in POD and MSSA."""
    rows = (patterns.real * np.sqrt(cube.column_weights / len(patterns))[:, None]).reshape(-1, len(variances))
    normalised_products = rows.T @ rows / np.sqrt(np.outer(variances, variances))
    return bool(np.allclose(normalised_products, np.eye(len(variances)), atol=0.01))


def compute_projected_replicates(basis: Basis, variances: Array) -> list[Array]:
    """Return the jackknife replicates of principal components' `variances`, within the span of those components.

    The orthogonal complement of that span contributes only at second order.
    """
    blocks = [basis.values[0, times] * np.sqrt(variances) for times in _split_into_blocks(basis)]
    products = np.array([block.conj().T @ block for block in blocks])
    sample_count = sum(map(len, blocks))
    replicates = np.linalg.eigvalsh(products.sum(axis=0) - products)[:, ::-1]
    return [values / max(sample_count - len(block), 1) for values, block in zip(replicates, blocks, strict=True)]


def _compute_memory_factors(basis: Basis) -> Array:
    """Return the factors (mode,) by which the jackknife underestimates errors, since its blocks are not independent.

    A mode's coherence is the largest share of its variance in one Fourier component of the blocks, less the share for
    white noise. For red noise, that component is the block mean, whose share tends to 1 as the memory exceeds a block.
    The sample variance is then also biased low, and is smallest in the records that give it the smallest error.
    """
    blocks = _split_into_blocks(basis)
    length = len(blocks[0])
    factors = []
    for series in np.moveaxis(basis.values, 2, 0):
        usable_series = np.where(basis.usable, series, 0)
        powers = sum(np.square(np.abs(scipy.fft.fft(usable_series[:, times], length))).sum(axis=0) for times in blocks)
        coherence = (np.max(powers) - np.mean(powers)) * invert_positive(np.sum(powers))
        factors.append(1 + MEMORY_SLOPE * coherence)
    return np.array(factors)


def compute_errors_and_separation(replicates: list[Array], basis: Basis) -> tuple[Array, Array]:
    """Return each eigenvalue's standard error, and whether both adjacent gaps are significant.

    Between equal eigenvalues, the squared log ratio over its variance is χ² with two degrees of freedom.
    Where possible, the `replicates` hold an extra eigenvalue, so that the last mode of `basis` has a neighbour.
    """
    memory_factors = _compute_memory_factors(basis)
    mode_count = len(memory_factors)
    length = max(mode_count, *map(len, replicates))
    values = np.array([np.pad(replicate, (0, length - len(replicate))) for replicate in replicates])
    errors = values.std(axis=0) * np.sqrt(len(values) - 1)
    logarithms = np.log(values.clip(np.finfo(values.dtype).eps * values.max()))
    # The bias and the skewness cancel in a ratio of eigenvalues, so its variance needs the factor only once.
    variances = logarithms.var(axis=0) * (len(values) - 1) * memory_factors.take(np.arange(length), mode="clip")
    critical_ratio = 2 * scipy.special.fdtri(2, len(values) - 1, 1 - SIGNIFICANCE_LEVEL)
    is_gap_unresolved = np.diff(logarithms.mean(axis=0)) ** 2 <= critical_ratio * (variances[:-1] + variances[1:])
    is_degenerate = np.append(is_gap_unresolved, False) | np.append(False, is_gap_unresolved)
    return errors[:mode_count] * memory_factors, ~is_degenerate[:mode_count]
