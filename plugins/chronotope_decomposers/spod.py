"""Spectral proper orthogonal decomposition, after Towne, Schmidt and Colonius (2018)."""

from collections.abc import Callable
from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.defaults import DEFAULT_MODE_COUNT

logger = toolkit.get_logger("chronotope.decomposer")

MIN_DEFAULT_BLOCKS = 12
"""The default block length is the largest power of two that gives at least this many blocks, so about 12 to 24."""
MIN_BLOCK_LENGTH = 4
"""Minimum number of samples in a block."""
WINDOWS: dict[str, Callable[[int], ct.Array]] = {
    "hamming": np.hamming,
    "hann": lambda length: np.hanning(length + 2)[1:-1],
    "boxcar": np.ones,
}


@final
@attrs.frozen(kw_only=True)
class Spod(ct.Decomposer):
    """Spectral POD: at each frequency, the patterns that hold the most variance.

    It suits flows and climates whose statistics are steady. The record is cut into overlapping blocks, none of which
    spans a gap or two runs. The field may be complex. It returns `SpectralModes`.

    Parameters
    ----------
    n_modes
        How many modes to find at each frequency. None gives 10, or all if there are fewer.
    block
        The number of samples in a block. More resolve finer frequencies, and leave fewer blocks to average. `"auto"` is
        the longest power of two that gives twelve half-overlapping blocks.
    overlap
        The share of a block that the next one repeats, from 0 to 0.95.
    window
        The taper of each block: `"hamming"`, `"hann"` or `"boxcar"`.

    References
    ----------
    The method is that of Towne, Schmidt and Colonius (2018).
    """

    n_modes: int | None = attrs.field(default=None, validator=ct.validators.whole(1, None))
    block: int | str = attrs.field(default="auto", validator=ct.validators.whole(MIN_BLOCK_LENGTH, "auto"))
    overlap: float = attrs.field(default=0.5, validator=ct.validators.between(0, 0.95))
    window: str = attrs.field(default="hamming", validator=ct.validators.one_of(*WINDOWS))

    def _select_block_length(self, contiguous_counts: ct.Array) -> int:
        if isinstance(self.block, int | np.integer):
            return int(self.block)
        max_length = contiguous_counts.max()
        length = MIN_BLOCK_LENGTH
        while 2 * length <= max_length:
            if len(toolkit.block_starts(contiguous_counts, 2 * length, 0.5)) < MIN_DEFAULT_BLOCKS:
                break
            length *= 2
        logger.info(
            "Selected block=%d: twice that length gives fewer than %d half-overlapping blocks.",
            length,
            MIN_DEFAULT_BLOCKS,
        )
        return length

    def _find_blocks(self, cube: ct.Cube) -> tuple[ct.Array, int]:
        """Return the start indices and the length of the blocks without gaps, and raise an error if too few remain."""
        counts_ignoring_holes = cube.ages_apart_from_holes()
        length = self._select_block_length(counts_ignoring_holes)
        starts = toolkit.block_starts(cube.ages(per_site=False)[0], length, self.overlap)
        max_block_count = len(toolkit.block_starts(counts_ignoring_holes, length, self.overlap))
        if 2 * len(starts) < max_block_count:
            raise toolkit.GapsError(
                f"Gaps leave only {len(starts):,} of {max_block_count:,} blocks of {length} samples, and at least half "
                'are needed. Use missing="fill" (--missing fill).'
            )
        if len(starts) < 2:
            raise ct.ChronotopeError(
                f"SPOD needs at least two blocks of {length} consecutive samples, and the data have {len(starts)}. Use "
                "a shorter `block`, or a longer record."
            )
        return starts, length

    def decompose(self, data: ct.Field, stages: ct.Stages) -> ct.SpectralModes:
        cube, layout = data.strip(complex_values=True)
        layout.timeline.require_even_steps("SPOD")
        [(cube, layout, starts, block_length)] = toolkit.prepare_with_auto_fill(
            lambda cube, layout: (cube, layout, *self._find_blocks(cube)), (cube, layout)
        )
        welch = toolkit.Welch(
            snapshots=cube.snapshots,
            starts=starts,
            window=WINDOWS[self.window](block_length),
            channels=layout.channels,
            is_complex=layout.is_complex,
        )
        cell_weights = cube.weights[::2] * 2 if layout.is_complex else cube.weights
        # Dividing by the variance keeps float32 products within range.
        column_scales = np.sqrt(np.repeat(cell_weights / layout.channels, layout.channels) / cube.variance)
        column_count = len(column_scales)
        max_modes = min(len(starts), column_count)
        mode_count = self.n_modes or min(DEFAULT_MODE_COUNT, max_modes)
        if mode_count > max_modes:
            raise ct.ChronotopeError(
                f"n_modes={mode_count} is too large: {len(starts):,} blocks of {column_count:,} columns give at most "
                f"{max_modes} modes at each frequency. Use fewer modes, or a shorter `block`."
            )
        bytes_per_mode = 2 * cube.values.itemsize * len(welch.frequencies) * column_count
        toolkit.require_memory(
            2 * bytes_per_mode * mode_count, "The patterns of every frequency", "Ask for fewer modes."
        )
        solve = _solve_by_snapshots if len(starts) < column_count else _solve_cross_spectral_matrix
        energies, patterns = solve(welch, column_scales, mode_count)
        return toolkit.spectral_result(cube, layout, welch, energies * cube.variance, patterns, stages)


def _compute_descending_eigenpairs(matrices: ct.Array) -> tuple[ct.Array, ct.Array]:
    values, vectors = np.linalg.eigh(matrices)
    return values[:, ::-1].clip(0), vectors[..., ::-1]


def _solve_by_snapshots(welch: toolkit.Welch, column_scales: ct.Array, mode_count: int) -> tuple[ct.Array, ct.Array]:
    """Apply the method of snapshots. Return all eigenvalues, and the patterns (frequency, mode, column).

    Each pattern is the sum of the blocks' transforms, weighted by an eigenvector.
    """
    block_count = len(welch.starts)
    real_dtype = welch.snapshots.dtype

    def compute_products(columns: slice, transforms: ct.Array) -> ct.Array:
        scales = column_scales[columns]
        if np.ptp(scales) == 0 and real_dtype == np.float64:
            factor = scales[0] ** 2
        else:
            transforms *= scales.astype(real_dtype)
            factor = np.float64(1)
        return np.asarray(transforms @ transforms.swapaxes(1, 2) * factor)

    # The two axes of length 2 index the real and the imaginary part.
    products = welch.sum_over_columns(compute_products).reshape(-1, 2, block_count, 2, block_count)
    energies, vectors = _compute_descending_eigenpairs(
        products[:, 0, :, 0] + products[:, 1, :, 1] + 1j * (products[:, 1, :, 0] - products[:, 0, :, 1])
    )
    patterns = np.empty((len(energies), mode_count, len(column_scales)), np.result_type(real_dtype, np.complex64))
    rows = vectors[..., :mode_count].conj().swapaxes(1, 2)
    real_form = np.block([[rows.real, -rows.imag], [rows.imag, rows.real]]).astype(real_dtype)

    def write_patterns(columns: slice, transforms: ct.Array) -> int:
        patterns[..., columns].real, patterns[..., columns].imag = np.split(real_form @ transforms, 2, axis=1)
        return 0

    welch.sum_over_columns(write_patterns)
    return energies, patterns


def _solve_cross_spectral_matrix(
    welch: toolkit.Welch, column_scales: ct.Array, mode_count: int
) -> tuple[ct.Array, ct.Array]:
    """Return the result of `_solve_by_snapshots` from the cross-spectral matrix, for more blocks than columns."""
    scaled = welch.sum_over_columns(lambda _, transforms: transforms * column_scales, whole=True)
    real, imaginary = np.split(scaled, 2, axis=1)
    transforms = real + 1j * imaginary
    energies, vectors = _compute_descending_eigenpairs(transforms.swapaxes(1, 2) @ transforms.conj())
    return energies, vectors[..., :mode_count].swapaxes(1, 2) * np.sqrt(energies[:, :mode_count, None]) / column_scales
