"""Eigendecomposition of the covariance of delay windows, directly or by the method of snapshots, for POD and MSSA."""

import contextlib

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.defaults import DEFAULT_MODE_COUNT

logger = toolkit.get_logger("chronotope.decomposer")

MIN_FLOAT32_RATIO = 1e-3
"""Smallest ratio of an eigenvalue to the first at which the rounding error of float32 products is negligible."""
MIN_EXPECTED_COST = 900
"""The size of a Gram matrix that costs as much as six products, which even a steep spectrum needs."""

Eigenfunctions = tuple[ct.Array, ct.Array, ct.Array]
"""The eigenvalues that exceed rounding error, the eigenfunctions (time, mode), and the eigenvalues' errors."""


def compute_covariance_modes(field: toolkit.Prepared, n_modes: int | None, stages: ct.Stages) -> ct.Decomposition:
    """Solve in the precision of `field`, and again in float64 if float32 cannot resolve the weakest mode."""
    cube = field.cube
    layout = field.layout
    real_dimension = field.points.windows.delays * len(cube.column_weights)
    max_rank = min(real_dimension // 2 if layout.is_complex else real_dimension, len(field.points))
    mode_count = n_modes or min(DEFAULT_MODE_COUNT, max_rank)
    if mode_count > max_rank:
        raise toolkit.too_many_modes(mode_count, max_rank)
    solve = _solve_complex_field if layout.is_complex else _solve_real_field
    if cube.values.dtype == np.float32:
        with contextlib.suppress(ct.ConvergenceError):
            values, functions, errors = solve(field, mode_count, stages)
            if len(values) == mode_count and values[-1] > MIN_FLOAT32_RATIO * values[0]:
                return toolkit.linear_result(field, values, functions, errors, stages)
        logger.info(
            "Selected dtype=float64: in float32, eigenvalue %d did not converge or is not above %g times the first.",
            mode_count,
            MIN_FLOAT32_RATIO,
        )
        field = attrs.evolve(field, cube=cube.in_float64())
    values, functions, errors = solve(field, mode_count, stages)
    if len(values) < (n_modes or 1):
        raise toolkit.too_many_modes(mode_count, len(values))
    return toolkit.linear_result(field, values, functions[:, : len(values)], errors[: len(values)], stages)


def _solve_real_field(field: toolkit.Prepared, count: int, stages: ct.Stages) -> Eigenfunctions:
    windows = field.points.windows
    trajectory = toolkit.Trajectory(field.cube.snapshots, windows.delays, windows.stride)
    return _solve_covariance(field.cube, trajectory, field.points.time, count, stages)


def _solve_complex_field(field: toolkit.Prepared, count: int, stages: ct.Stages) -> Eigenfunctions:
    """Solve the real problem for the field followed by i times the field, which has each eigenvalue twice."""
    cube = field.cube
    parts = cube.values.reshape(len(cube.values), -1, 2, cube.values.shape[2])
    rotated = np.stack([-parts[:, :, 1], parts[:, :, 0]], axis=2).reshape(cube.snapshots.shape)
    trajectory = toolkit.Trajectory(np.concatenate([cube.snapshots, rotated]))
    times = np.append(field.points.time, field.points.time + len(rotated))
    values, functions, errors = _solve_covariance(cube, trajectory, times, 2 * count, stages)
    functions = functions[:, : len(values)]
    first_half, second_half = np.split(functions / np.linalg.norm(functions, axis=0), 2)
    modes, singular_values, _ = np.linalg.svd(
        (first_half - 1j * second_half) * np.sqrt(2 * values), full_matrices=False
    )
    mode_count = len(values) // 2
    return singular_values[:mode_count] ** 2, modes[:, :mode_count], 4 * errors[::2][:mode_count]


def _solve_covariance(
    cube: ct.Cube, trajectory: toolkit.Trajectory, times: ct.Array, count: int, stages: ct.Stages
) -> Eigenfunctions:
    """Solve the smaller eigenproblem: X W Xᵀ over `times`, or W^½ Xᵀ X W^½ over the columns and lags."""
    delays = trajectory.delays
    # Dividing by the variance keeps float32 products within range.
    column_scales = np.sqrt(cube.column_weights / (delays * len(times) * cube.variance))[:, None]
    dimension = delays * len(column_scales)
    over_times = len(times) <= dimension

    def to_patterns(block: ct.Array) -> ct.Array:
        functions = np.zeros((len(trajectory.snapshots), block.shape[1]))
        functions[times] = block
        return np.asarray(trajectory.project(functions) * column_scales).reshape(dimension, -1)

    def to_series(block: ct.Array) -> ct.Array:
        functions = trajectory.apply(block.reshape(delays, len(column_scales), -1) * column_scales)
        return functions if len(times) == len(functions) else functions[times]

    def multiply_block(block: ct.Array) -> ct.Array:
        return to_series(to_patterns(block)) if over_times else to_patterns(to_series(block))

    operator = ct.Operator(size=min(dimension, len(times)), multiply=multiply_block, dtype=cube.values.dtype)
    if delays == 1:
        operator = _add_gram_cache(operator, trajectory.snapshots, column_scales[:, 0], times, over_times)
    problem = ct.Eigenproblem(operator=operator, count=count, accuracy=2e-4 if operator.dtype == np.float32 else 1e-7)
    pairs = stages.eigensolver.solve(problem, stages.rng())
    values = pairs.values[pairs.values > problem.noise(pairs.values) / 4]
    functions = pairs.vectors if over_times else to_series(pairs.vectors).astype(float, copy=False)
    return values * cube.variance, functions, problem.errors(pairs) * cube.variance


def compute_gram_matrix(snapshots: ct.Array, column_scales: ct.Array, times: ct.Array, over_times: bool) -> ct.Array:
    """Return X Xᵀ if `over_times`, and otherwise Xᵀ X, where X is `snapshots[times] * column_scales`."""
    size = len(times) if over_times else len(column_scales)
    cast_scales = column_scales.astype(snapshots.dtype)
    has_all_times = np.array_equal(times, np.arange(len(snapshots)))
    rows = slice(None) if has_all_times else times
    if toolkit.is_lazy(snapshots):
        scaled = snapshots[rows] * cast_scales
        return toolkit.chunked_gram(scaled.T if over_times else scaled)
    if not over_times and snapshots.dtype == np.float64 and has_all_times:
        # Scaling the result avoids a scaled copy of the snapshots.
        return np.asarray(toolkit.gram(snapshots) * np.outer(column_scales, column_scales))

    def compute_batch_products(batch: slice) -> ct.Array:
        block = snapshots[rows, batch] * cast_scales[batch] if over_times else (snapshots[times[batch]] * cast_scales).T
        return np.asarray(block @ block.T)

    batches = toolkit.spans(len(column_scales) if over_times else len(times), max(2**20 // size, 2 * size))
    return sum(toolkit.parallel(compute_batch_products, batches), np.zeros((size, size)))


def _add_gram_cache(
    operator: ct.Operator, snapshots: ct.Array, column_scales: ct.Array, times: ct.Array, over_times: bool
) -> ct.Operator:
    """Wrap `operator` to switch to the Gram matrix once its products have cost as much as forming that matrix.

    A decaying spectrum needs few products, and a flat one needs many. In both cases this rule costs at most twice the
    optimum. A pass over Dask chunks is so expensive that the matrix is formed immediately.
    """
    accumulated_cost = 0.0
    gram_matrix = None

    def multiply_block(block: ct.Array) -> ct.Array:
        nonlocal accumulated_cost, gram_matrix
        # A product with few columns is limited by memory bandwidth, and costs as much as one with about 24 columns.
        accumulated_cost += 4 * max(block.shape[1], 24)
        fits_in_memory = 40 * operator.size**2 < toolkit.free_memory()
        saves_passes = toolkit.is_lazy(snapshots) and operator.size < 20_000
        is_cheaper = saves_passes or accumulated_cost + MIN_EXPECTED_COST > operator.size
        if gram_matrix is None and fits_in_memory and is_cheaper:
            logger.debug("Selected operator=Gram matrix: at size %d it costs less than more products.", operator.size)
            gram_matrix = compute_gram_matrix(snapshots, column_scales, times, over_times)
        return operator.multiply(block) if gram_matrix is None else toolkit.product(gram_matrix, block)

    return attrs.evolve(operator, multiply=multiply_block)
