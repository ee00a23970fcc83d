"""Maximum covariance analysis, also known as SVD analysis (Bretherton, Smith and Wallace, 1992)."""

import functools
from collections.abc import Mapping
from typing import ClassVar, final

import attrs
import numpy as np
import scipy.linalg
import xarray as xr

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.covariance import compute_gram_matrix
from chronotope_decomposers.defaults import DEFAULT_MODE_COUNT

logger = toolkit.get_logger("chronotope.decomposer")

MIN_FLOAT32_RATIO = 0.03
"""Smallest ratio of a singular value to the first at which the rounding error of float32 products is negligible."""


@final
@attrs.frozen(kw_only=True)
class Mca(ct.Decomposer):
    """Maximum covariance analysis: pairs of patterns in two fields, whose series have the greatest covariance.

    The data are `{"left": x, "right": y}`, or a Dataset of two variables. Each field has its own grid, and may be a
    `ct.Field` with its own options. The fit uses the times that they share. It takes an eigensolver, and returns
    `CoupledModes`.

    Parameters
    ----------
    n_modes
        How many pairs to find. None gives 10, or all if there are fewer.

    References
    ----------
    The method is the SVD analysis of Bretherton, Smith and Wallace (1992).
    """

    default_slots: ClassVar[Mapping[str, toolkit.Choice]] = {"eigensolver": "auto"}

    n_modes: int | None = attrs.field(default=None, validator=ct.validators.whole(1, None))

    def decompose(self, data: ct.Field, stages: ct.Stages) -> ct.CoupledModes:
        sides = [field.strip() for field in _split_fields(data)]
        left, right = toolkit.prepare_with_auto_fill(functools.partial(_extract_snapshots, stages=stages), *sides)
        shared_indices = toolkit.shared_samples(left, right)
        while True:
            left_factor = _factorise_field(left.cube, shared_indices[0])
            right_factor = _factorise_field(right.cube, shared_indices[1])
            cross_covariance = toolkit.gram(left_factor, right_factor)
            max_rank = min(cross_covariance.shape)
            mode_count = self.n_modes or min(DEFAULT_MODE_COUNT, max_rank)
            values, vectors = _compute_left_singular_pairs(cross_covariance, min(mode_count, max_rank), stages)
            has_float32 = any(field.cube.values.dtype == np.float32 for field in (left, right))
            if not has_float32 or (len(values) == mode_count and values[-1] > MIN_FLOAT32_RATIO * values[0]):
                break
            logger.info(
                "Selected dtype=float64: in float32, singular value %d is not above %g times the first.",
                mode_count,
                MIN_FLOAT32_RATIO,
            )
            left, right = (attrs.evolve(field, cube=field.cube.in_float64()) for field in (left, right))
        if len(values) < (self.n_modes or 1):
            raise toolkit.too_many_modes(mode_count, len(values))
        series = (left_factor @ vectors, right_factor @ (cross_covariance.T @ vectors))
        scale = float(np.sqrt(left.cube.variance * right.cube.variance))
        total_squared_covariance = scale**2 * float(np.vdot(cross_covariance, cross_covariance))
        return toolkit.coupled_result(
            (left, right), shared_indices, series, values * scale, total_squared_covariance, stages
        )


def _split_fields(data: ct.Field) -> list[ct.Field]:
    """Return the left and the right field of `data`. One that is not already a `ct.Field` inherits its options."""
    sources = data.data
    if isinstance(sources, xr.Dataset):
        names = toolkit.varying(sources, data.time_dim)
        if len(names) == 2:
            sources = {"left": toolkit.with_cells(sources, names[0]), "right": toolkit.with_cells(sources, names[1])}
    if not isinstance(sources, Mapping) or set(sources) != {"left", "right"}:
        raise ct.ChronotopeError(
            'MCA needs two fields: pass {"left": x, "right": y}, or a Dataset of two variables. On the command line, '
            "name the second file with --right."
        )
    fields = [
        source if isinstance(source, ct.Field) else attrs.evolve(data, data=source)
        for source in (sources["left"], sources["right"])
    ]
    return [attrs.evolve(field, missing=data.missing) if field.missing == "auto" else field for field in fields]


def _extract_snapshots(cube: ct.Cube, layout: toolkit.Layout, stages: ct.Stages) -> toolkit.Prepared:
    view = ct.View.fit(cube, ct.create("embedding", "delay", delays=1), per_site=False)
    return toolkit.Prepared.of(cube, layout, view, stages, values=False)


def _factorise_field(cube: ct.Cube, times: ct.Array) -> ct.Array:
    """Return F (time, column) such that F Fᵀ is the Gram matrix of the centred, weighted snapshots at `times`.

    F is the field itself, or the pivoted Cholesky factor if the field has more columns than times.
    """
    column_scales = np.sqrt(cube.column_weights / (len(times) * cube.variance))
    if len(column_scales) <= len(times):
        toolkit.require_memory(24 * len(times) * len(column_scales), "MCA of this field", "Take a smaller region.")
        values = toolkit.computed(cube.snapshots[times])[0] * column_scales
        return np.asarray(values - values.mean(axis=0))
    toolkit.require_memory(40 * len(times) ** 2, f"MCA of {len(times):,} times", "Average the fields in time.")
    products = compute_gram_matrix(cube.snapshots, column_scales, times, over_times=True)
    means = products.mean(axis=0)
    products += means.mean() - means - means[:, None]
    tolerance = 10 * np.finfo(cube.values.dtype).eps * products.diagonal().max()
    lower, pivots, rank, _ = scipy.linalg.lapack.dpstrf(products, tol=tolerance, lower=True)
    return np.asarray(np.tril(lower)[np.argsort(pivots), :rank])


def _compute_left_singular_pairs(matrix: ct.Array, count: int, stages: ct.Stages) -> tuple[ct.Array, ct.Array]:
    """Return up to `count` singular values of `matrix` that exceed rounding error, and their left vectors."""
    operator = ct.Operator(
        size=len(matrix),
        multiply=lambda block: toolkit.product(matrix, toolkit.gram(matrix, block)),
        dtype=matrix.dtype,
    )
    problem = ct.Eigenproblem(operator=operator, count=count, accuracy=1e-9)
    pairs = stages.eigensolver.solve(problem, stages.rng())
    is_resolved = pairs.values > max(problem.noise(pairs.values), 1e-24)
    return np.sqrt(pairs.values[is_resolved]), pairs.vectors[:, is_resolved]
