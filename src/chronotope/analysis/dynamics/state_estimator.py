"""Causal estimation of a linear system's eigenfunctions on new data, by regression on windows of its components.

Subspace DMD defines its eigenfunctions as such filters, so the regression recovers them. Steady cycles and transients
are fitted to a whole record, and the regression gives their best linear estimate from the past alone.
"""

import attrs
import numpy as np
import scipy.linalg

from chronotope.analysis.dynamics.koopman_eigenpairs import KoopmanEigenpairs
from chronotope.analysis.timeseries.covariance import extract_windows, fit_least_squares
from chronotope.analysis.timeseries.order_selection import MAX_WINDOW_COLUMNS
from chronotope.analysis.timeseries.pca import compute_prewhitened_components
from chronotope.base.errors import warn
from chronotope.base.logs import demote_logs, get_logger
from chronotope.base.runtime import spans
from chronotope.data.cube import Cube, count_contiguous_samples
from chronotope.data.inputs import Inputs
from chronotope.data.layout import Layout
from chronotope.numerics import complex_packing
from chronotope.numerics.arrays import Array
from chronotope.numerics.hankel import Trajectory

logger = get_logger(__name__)

MAX_WINDOWS = 2**14
"""The number of windows in one regression, or in one batch of its evaluation."""
COMPONENT_COUNT = 30
"""The number of the field's components among which DMD selects its own."""
NEGLIGIBLE_ERROR = 1e-3
"""A relative root mean square error that is attributed to rounding in float32."""
MIN_VARIANCE_GAIN = 0.005
"""The fraction of the variance that a doubled window must add, which is about 3° of phase."""
MAX_SILENT_ERROR = 0.1
"""The relative error of an estimate from one snapshot above which a warning reports it."""


def _split_complex_columns(columns: Array) -> Array:
    return np.hstack([columns.real, columns.imag]) if np.iscomplexobj(columns) else columns


def _fit_component_filters(cube: Cube, components: Array, patterns: Array, seed: int) -> Array:
    """Return the filters (column, component) that give `components` (time, component), which have these `patterns`.

    They are sought among the patterns, as for POD, and then also among the field's prewhitened patterns, as for DMD.
    """
    contiguous_counts = cube.ages(per_site=False)[0]
    is_usable = contiguous_counts > 0
    column_scales = np.sqrt(cube.column_weights / cube.variance)[:, None]
    targets = components[is_usable] - components[is_usable].mean(axis=0)

    def fit_filters(directions: Array) -> tuple[Array, float]:
        directions = _split_complex_columns(directions / np.linalg.norm(directions, axis=0))
        candidates = scipy.linalg.orth(directions) * column_scales
        series = Trajectory(cube.snapshots).apply(candidates[None])[is_usable].astype(float)
        series -= series.mean(axis=0)
        slopes = np.linalg.lstsq(series, targets, rcond=10 * np.finfo(cube.values.dtype).eps)[0]
        return candidates @ slopes, float(np.std(targets - series @ slopes))

    directions = patterns * column_scales
    filters, error = fit_filters(directions)
    if error < NEGLIGIBLE_ERROR:
        return filters
    is_complex = np.iscomplexobj(components)
    count = max(COMPONENT_COUNT, components.shape[1])
    with demote_logs():
        axes = compute_prewhitened_components(cube, contiguous_counts, count, np.random.default_rng(seed), is_complex)
    further_directions = axes.patterns
    if is_complex:
        further_directions = complex_packing.to_site_pairs(further_directions.T, cube.values.shape[2]).T
    return fit_filters(np.hstack([directions, further_directions]))[0]


def _count_window_samples(cube: Cube, inputs: Array | None) -> Array:
    """Count the consecutive snapshots that end at each time, all of which but the newest have their `inputs`."""
    is_consecutive = cube.follows.copy()
    if inputs is not None:
        is_consecutive[1:] &= np.isfinite(inputs[:-1]).all(axis=1)
    return count_contiguous_samples(cube.ages(per_site=False)[0] > 0, is_consecutive)


def _build_regressors(components: Array, inputs: Array | None, times: Array, length: int) -> Array:
    """Return the windows of `length` samples that end at `times`, with all their inputs but the newest."""
    windows = extract_windows(components, times, length)
    if inputs is None or length == 1:
        return windows
    return np.hstack([windows, extract_windows(inputs, times - 1, length - 1)])


@attrs.frozen(kw_only=True, eq=False)
class StateEstimator:
    """Estimates eigenfunctions from a field's components, and from any inputs."""

    filters: Array
    """The matrix (column, component) that maps a snapshot to its components."""
    length: int
    """The number of samples in a window."""
    coefficients: Array
    """The matrix (regressor + 1, function) that maps a window to the eigenfunctions. Its last row is the intercept."""
    snapshot_coefficients: Array
    """The same for one snapshot without inputs."""
    snapshot_error: float
    """The largest root mean square error of an eigenfunction that is estimated from one snapshot."""

    @classmethod
    def fit(
        cls,
        cube: Cube,
        modes: tuple[Array, Array],
        functions: Array,
        inputs: Array | None,
        length: int | None,
        seed: int,
    ) -> "StateEstimator":
        """Fit `functions` (time, function), of variance 1, to the components of `cube` and the `inputs` (time, input).

        `modes` are the series (time, component) and the patterns (column, component) of those components. The window
        starts at `length` samples, and is doubled while that helps. None allows only one sample.
        """
        filters = _fit_component_filters(cube, *modes, seed)
        components = Trajectory(cube.snapshots).apply(filters[None]).astype(filters.dtype)
        contiguous_counts = _count_window_samples(cube, inputs)

        def fit_window(length: int) -> tuple[Array, Array]:
            """Return the coefficients, and Akaike's final prediction error of each function."""
            times = np.flatnonzero(contiguous_counts >= length)
            times = times[:: 1 + len(times) // MAX_WINDOWS]
            regressors = _build_regressors(components, inputs, times, length)
            slopes, intercepts = fit_least_squares(regressors, functions[times])
            variances = np.var(functions[times] - regressors @ slopes, axis=0)
            return np.vstack([slopes, intercepts]), variances * (len(times) + len(slopes)) / max(
                len(times) - len(slopes), 1
            )

        snapshot_coefficients, snapshot_variances = fit_window(1)
        width = components.shape[1] + (0 if inputs is None else inputs.shape[1])
        best_length = length or 1
        coefficients, variances = fit_window(best_length)
        while length and 2 * best_length * width <= min(
            MAX_WINDOW_COLUMNS, np.sum(contiguous_counts >= 2 * best_length) / 2
        ):
            longer_coefficients, longer_variances = fit_window(2 * best_length)
            if np.max(variances - longer_variances) < MIN_VARIANCE_GAIN:
                break
            best_length *= 2
            coefficients, variances = longer_coefficients, longer_variances
        if snapshot_variances.max() < NEGLIGIBLE_ERROR**2:
            best_length, coefficients = 1, snapshot_coefficients
        logger.info(
            "Selected window=%d samples for the phases of new data: their largest relative error is %.2g.",
            best_length,
            np.sqrt(variances.max()),
        )
        return cls(
            filters=filters.astype(
                np.result_type(cube.values.dtype, np.complex64 if np.iscomplexobj(filters) else np.float32)
            ),
            length=best_length,
            coefficients=coefficients,
            snapshot_coefficients=snapshot_coefficients,
            snapshot_error=float(np.sqrt(snapshot_variances.max())),
        )

    def evaluate_functions(self, cube: Cube, inputs: Array | None) -> tuple[Array, Array]:
        """Return the eigenfunctions (time, function) on `cube`, and the mask (time) of those that are defined.

        If the newest snapshot ends no window, every time without one is estimated from its own snapshot.
        """
        components = Trajectory(cube.snapshots).apply(self.filters[None])
        contiguous_counts = _count_window_samples(cube, inputs)
        is_observed = contiguous_counts > 0
        is_defined = contiguous_counts >= self.length
        functions = np.zeros((len(components), self.coefficients.shape[1]), complex)
        times = np.flatnonzero(is_defined)
        for batch in spans(len(times), MAX_WINDOWS) if len(times) else []:
            regressors = _build_regressors(components, inputs, times[batch], self.length)
            functions[times[batch]] = regressors @ self.coefficients[:-1] + self.coefficients[-1]
        if is_defined[is_observed][-1:].all():
            return functions, is_defined
        if self.snapshot_error > MAX_SILENT_ERROR:
            warn(
                f"The data do not end in {self.length} consecutive samples{'' if inputs is None else ' with inputs'}, "
                "so the oscillations are estimated from single snapshots, with a relative error of up to "
                f"{self.snapshot_error:.0%}. Include the earlier samples."
            )
        is_short = is_observed & ~is_defined
        functions[is_short] = components[is_short] @ self.snapshot_coefficients[:-1] + self.snapshot_coefficients[-1]
        return functions, is_observed


@attrs.frozen(kw_only=True, eq=False)
class Control:
    """The step of a controlled system: f(t + 1) = λ f(t) + (u(t), Re f(t), Im f(t)) `gains` + `intercepts`.

    The terms in f couple eigenfunctions that were decorrelated because the record does not resolve their eigenvalues.
    """

    inputs: Inputs
    """The training inputs."""
    gains: Array
    """Shaped (input + 2 · function, function)."""
    intercepts: Array
    last_inputs: Array
    """The inputs (run, input) at the last sample of each training run, with NaN where they are unknown."""

    @classmethod
    def fit(cls, inputs: Inputs, cube: Cube, layout: Layout, eigenpairs: KoopmanEigenpairs) -> "Control":
        """Regress the changes of the eigenfunctions on the `inputs` of the field `cube`, which has this `layout`."""
        values = inputs.align_values(layout)
        functions = eigenpairs.evaluate_functions()[0]
        times = np.flatnonzero(_count_window_samples(cube, values) > eigenpairs.lag + 1)
        deviations = values[times - 1].std(axis=0)
        scales = np.append(np.where(deviations > 0, deviations, 1), np.ones(2 * functions.shape[1]))
        regressors = np.hstack([values[times - 1], _split_complex_columns(functions[times - 1])])
        changes = functions[times] - eigenpairs.multipliers * functions[times - 1]
        gains, intercepts = fit_least_squares(regressors / scales, changes)
        last_inputs = values[np.cumsum(layout.timeline.lengths) - 1]
        return cls(inputs=inputs, gains=gains / scales[:, None], intercepts=intercepts, last_inputs=last_inputs)

    @property
    def input_count(self) -> int:
        return int(self.last_inputs.shape[1])

    def compute_forcing(self, functions: Array, inputs: Array) -> Array:
        """Return f(t + 1) − λ f(t), for the `functions` (1, function) and the `inputs` (input) at the time t."""
        return np.asarray(np.append(inputs, _split_complex_columns(functions)) @ self.gains + self.intercepts)
