"""Out-of-sample extension of a solution from a discretization's nodes to all points."""

import attrs
import numpy as np

from chronotope.base.errors import warn
from chronotope.base.logs import get_logger
from chronotope.interfaces.discretizer import Discretization, Side
from chronotope.numerics.arrays import Array
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.nystrom import Extension
from chronotope.numerics.points import Points
from chronotope.solver.time_interpolation import evaluate_with_interpolation

logger = get_logger(__name__)


@attrs.frozen(kw_only=True, eq=False)
class ExtendedFunctions:
    """Eigenfunctions or singular functions on every point, with their extension to other points."""

    values: Array
    """(point, function): the values of the functions."""
    density: Array
    """(point): the stationary density π. The functions are nearly orthonormal under weights · density."""
    extension: Extension
    log_density: Array | None = None
    """The coefficients for log π, if the extension was fitted on a sample."""
    min_denominator: float
    """The extension's smallest denominator on the training points."""
    rms_errors: Array
    """(function): the root mean square error of extending each function from the nodes to all points."""


def extend_to_all_points(side: Side, points: Points, count: int) -> ExtendedFunctions:
    """Evaluate the leading `count` functions of `side` on all `points`."""
    if side.level.centres is None:
        return _truncate_functions(side, points, count)
    # The Nyström extension over every node would cost too much, so fit one with a smaller support.
    targets = np.column_stack([side.functions[:, :count], np.log(side.density)])
    extension, rms_errors = _fit_reduced_extension(side.level, side.level.centres, targets, side.extension.is_markov)
    values, denominators = evaluate_with_interpolation(extension, points, "Extending to every point")
    node_log_density = targets[:, -1]
    density = np.exp(np.clip(values[:, -1], node_log_density.min(), node_log_density.max()), dtype=float)
    is_covered = denominators != 0
    if not is_covered.all():
        # A mode is 0 at a new point that no landmark covers, so assign these the mean that normalisation subtracts.
        values[~is_covered] = np.average(values[is_covered], axis=0, weights=(points.weights * density)[is_covered])
        warn(
            f"The kernel is 0 between every landmark and {np.count_nonzero(~is_covered):,} of the points, so their "
            'modes are set to 0. Look for outliers, or give rescale="rank" (--rescale).'
        )
    return ExtendedFunctions(
        values=values[:, :-1],
        density=density,
        extension=attrs.evolve(extension, coefficients=extension.coefficients[:, :-1]),
        log_density=extension.coefficients[:, -1],
        min_denominator=float(denominators[is_covered].min()),
        rms_errors=rms_errors[:-1],
    )


def _truncate_functions(side: Side, points: Points, count: int) -> ExtendedFunctions:
    """Return the leading `count` functions of a `side` whose nodes are all of the `points`."""
    functions = side.functions[:, :count]
    # Copy a subset of the columns, so that the memory of the others can be freed.
    is_subset = functions.shape != side.functions.shape
    return ExtendedFunctions(
        values=functions.astype(points.dtype, copy=is_subset),
        density=side.density,
        extension=attrs.evolve(side.extension, coefficients=side.extension.coefficients[:, :count]),
        min_denominator=float(side.totals.min()),
        rms_errors=np.zeros(count) if side.misfit is None else side.misfit[:count],
    )


def _fit_reduced_extension(
    level: Discretization, candidates: Array, targets: Array, is_markov: bool
) -> tuple[Extension, Array]:
    """Fit `targets` (node, function) on a growing prefix of the node indices `candidates`.

    The support grows until the error meets the tolerance of `level` or stops falling. Return the extension and the
    root mean square error of each function.
    """
    kernel = level.kernel.rough()
    nodes = kernel.prepare(level.nodes)
    size = min(256, len(candidates))
    previous_error = np.inf
    while True:
        centres = _add_uncovered_nodes(kernel, nodes, candidates[:size]) if is_markov else np.sort(candidates[:size])
        extension, rms_errors = Extension.fit(kernel, nodes[centres], nodes, targets, normalised=is_markov)
        error = rms_errors.max()
        logger.debug("Fitted the extension on %d centres, with a root mean square error of %.2g.", len(centres), error)
        is_accurate = error**2 <= max(level.tolerance, 1e-3) / 2
        has_stalled = error > 0.9 * previous_error
        if size == len(candidates) or is_accurate or has_stalled:
            return extension, rms_errors
        previous_error = error
        growth_factor = 2 if error**2 < 2 * level.tolerance else 4
        size = min(size * growth_factor, len(candidates))


def _add_uncovered_nodes(kernel: Kernel, nodes: Points, centres: Array) -> Array:
    """Return the sorted indices `centres`, plus at most as many nodes whose similarity to every centre is 0."""
    support = nodes[np.sort(centres)]
    kernel_sum = Extension(kernel=kernel, support=support, coefficients=np.ones((len(support), 1)))
    sums, _ = kernel_sum.evaluate(nodes)
    uncovered_indices = np.flatnonzero(sums[:, 0] == 0)
    return np.union1d(centres, uncovered_indices[: len(centres)])
