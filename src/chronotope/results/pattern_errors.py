"""The labelled interface of `Decomposition.bootstrap_patterns`."""

import functools

import numpy as np
import scipy.special
import xarray as xr

from chronotope.analysis.significance import jackknife
from chronotope.analysis.significance.pattern_bootstrap import MIN_BLOCK_COUNT, compute_pattern_errors
from chronotope.base.errors import ChronotopeError
from chronotope.models.expansion import SeparableExpansion
from chronotope.models.rotation import compute_rotation
from chronotope.numerics.hankel import Trajectory
from chronotope.results.field_modes import FieldModes
from chronotope.results.labeling import build_dataset, collect_arrays


def bootstrap_patterns(
    result: FieldModes, resample_count: int, level: float, block_length: int | None, seed: int
) -> xr.Dataset:
    """Return the patterns of `result` with their errors and intervals. See `Decomposition.bootstrap_patterns`."""
    cube = result._cube
    basis = result._basis
    expansion = result._expansion
    is_rotated = "rotation" in result._metadata
    if (
        result._kernel is not None
        or result._layout.is_complex
        or not isinstance(expansion, SeparableExpansion)
        or not (is_rotated or jackknife.are_principal_patterns(expansion.patterns, cube, result._eigenvalues))
    ):
        raise ChronotopeError(
            f'`bootstrap_patterns` needs "pod" or "mssa" of a real field, not this "{result._record.method}". '
            "For the errors of a map given its mode, use `regress`."
        )
    cube.require_values()
    is_usable = basis.usable[0]
    if is_usable.sum() < MIN_BLOCK_COUNT * (block_length or 1):
        raise ChronotopeError(
            f"A bootstrap needs {MIN_BLOCK_COUNT} blocks of block_length={block_length or 1}, but the modes have only "
            f"{is_usable.sum()} times."
        )
    rotate = functools.partial(compute_rotation, power=result._metadata["power"] or 1) if is_rotated else None
    estimate = compute_pattern_errors(
        Trajectory(cube.snapshots, basis.delays, basis.stride),
        cube.column_weights / cube.variance,
        is_usable,
        result._compute_duals()[0][is_usable].astype(float),
        output=result._build_original_trajectory(),
        rotate=rotate,
        resample_count=resample_count,
        block_length=block_length,
        rng=np.random.default_rng(seed),
    )
    patterns = result._project_original_field()
    half_widths = scipy.special.stdtrit(estimate.degrees_of_freedom, (1 + level) / 2) * estimate.errors
    arrays = {
        "spatial_patterns": patterns,
        "error": estimate.errors,
        "lower": patterns - half_widths,
        "upper": patterns + half_widths,
    }
    labelled = {name: result._label_patterns(values, name) for name, values in arrays.items()}
    facts = {"level": level, "n_resamples": resample_count, "block_length": estimate.block_length}
    return build_dataset(collect_arrays(**labelled), facts, result._record.method)
