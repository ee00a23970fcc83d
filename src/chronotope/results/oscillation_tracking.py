"""Evaluation of fitted oscillations on new data, and their forecast by the fitted linear system."""

from typing import NamedTuple

import attrs
import numpy as np

from chronotope.analysis.dynamics.koopman_eigenpairs import KoopmanEigenpairs
from chronotope.analysis.dynamics.rank_one_modes import OscillationFactors
from chronotope.analysis.dynamics.state_estimator import Control, StateEstimator
from chronotope.base.errors import ChronotopeError, warn
from chronotope.base.logs import get_logger
from chronotope.data.cube import Cube
from chronotope.data.inputs import Inputs, require_known_inputs, split_inputs
from chronotope.data.layout import Labelled
from chronotope.numerics.arrays import Array, invert_positive
from chronotope.results.field_modes import FieldModes
from chronotope.results.forecast import forecast_each_run, label_forecast

logger = get_logger(__name__)

NO_INPUTS_MESSAGE = 'These oscillations take no `inputs`. Fit them to {"state": x, "inputs": u} with "dmd".'


class TrackedRecord(NamedTuple):
    """A record with the eigenfunctions on it."""

    decomposition: FieldModes
    """The fitted modes, with the cube and the layout of the record."""
    eigenpairs: KoopmanEigenpairs
    """The fitted eigenpairs, with a basis on the record."""
    last_inputs: Array | None
    """As in `Control`."""


def fit_state_estimator(
    decomposition: FieldModes, eigenpairs: KoopmanEigenpairs, control: Control | None
) -> StateEstimator:
    """Fit the estimator of a linear system's `eigenpairs`, which are functions of the modes of `decomposition`."""
    layout = decomposition._layout
    inputs = control.inputs.align_values(layout) if control else None
    # The states of a controlled system are predicted from one window, and then corrected by the next sample.
    length = eigenpairs.lag + (control is not None) if layout.timeline.has_even_steps else None
    modes = (decomposition._basis.values[0], decomposition._expansion.patterns[0])  # type: ignore[union-attr]
    functions = eigenpairs.evaluate_functions()[0]
    return StateEstimator.fit(decomposition._cube, modes, functions, inputs, length, decomposition._record.seed)


def track_record(
    training: TrackedRecord,
    estimator: StateEstimator | None,
    control: Control | None,
    data: object,
    future: Inputs | None = None,
    steps: int = 0,
) -> TrackedRecord:
    """Evaluate the eigenfunctions on `data`: by `estimator`, or without one as combinations of the modes.

    If `data` have no inputs, they get those of `future`, the inputs for a forecast of `steps`, where these reach back.
    """
    field, input_data = split_inputs(data)
    if input_data is not None and control is None:
        raise ChronotopeError(NO_INPUTS_MESSAGE)
    decomposition = training.decomposition._evaluate_modes(field)[0]
    layout = decomposition._layout
    if layout.grids is not training.decomposition._layout.grids:
        raise ChronotopeError("Oscillations have a pattern on the training grid, so new data need that grid and mask.")
    eigenpairs = attrs.evolve(training.eigenpairs, covers_all_times=True)
    if estimator is None:
        return TrackedRecord(decomposition, attrs.evolve(eigenpairs, basis=decomposition._basis.load_arrays()), None)

    inputs = last_inputs = None
    if control is not None:
        inputs = np.full((len(layout.timeline.times), control.input_count), np.nan)
        if input_data is not None:
            inputs = control.inputs.convert_data(input_data).align_values(layout)
        elif future and (values := future.find_record_values(layout, len(inputs) + steps - 1)) is not None:
            inputs = values
        elif future and not future.has_times(layout) and max(layout.timeline.lengths) > 1:
            warn(
                "`history` has no inputs, so the first row of `inputs` is taken to be at its last time, and not one "
                'step later. To be explicit, give `history` as {"state": x, "inputs": u}.'
            )
        last_inputs = inputs[np.cumsum(layout.timeline.lengths) - 1]
    if estimator.length > 1:
        layout.timeline.require_even_steps(f"A window of {estimator.length} samples")
    functions, is_defined = estimator.evaluate_functions(decomposition._cube, inputs)
    basis = attrs.evolve(decomposition._basis, values=(functions - eigenpairs.offsets)[None], usable=is_defined[None])
    eigenpairs = attrs.evolve(eigenpairs, basis=basis, vectors=np.eye(functions.shape[1], dtype=complex))
    return TrackedRecord(decomposition, eigenpairs, last_inputs)


def rescale_series(factors: OscillationFactors, training_patterns: Array) -> Array:
    """Return the series of `factors`, on the scale and with the phase that belong to `training_patterns`."""
    shape = (len(training_patterns), len(factors.series), -1)
    training = training_patterns.astype(complex).reshape(shape)
    ratios = np.vecdot(training, factors.patterns.reshape(shape)) * invert_positive(np.vecdot(training, training).real)
    return np.asarray(factors.series * ratios.T[:, None])


def _find_driving_inputs(record: TrackedRecord, future: Inputs | None, origin: int, steps: int) -> Array:
    """Return the inputs (step, input) from the sample `origin` on: any that the history has, and then `future`."""
    layout = record.decomposition._layout
    timeline = layout.timeline
    assert record.last_inputs is not None
    values = np.full((steps, record.last_inputs.shape[1]), np.nan)
    if origin + 1 in np.cumsum(timeline.lengths):
        values[0] = record.last_inputs[timeline.run_numbers[origin]]
    record_values = future.find_record_values(layout, origin + steps) if future else None
    if future and future.has_times(layout):
        values[1:] = future.find_future_values(layout, origin, steps)[:-1]
        if record_values is not None and np.isfinite(record_values[origin]).all():
            values[0] = record_values[origin]
    elif future and record_values is not None:
        logger.info("Selected inputs=rows from %d on: they start as the training inputs do.", origin)
        values = future.values[origin : origin + steps]
    elif future:
        if (
            future.layout.is_untimed
            and future.layout.is_placed
            and not layout.starts_with_training
            and len(future.values) > origin + 1 + steps
        ):
            raise ChronotopeError(
                "`inputs` start as the training inputs do, but `history` starts elsewhere. Give only the future rows."
            )
        first_step = int(np.isfinite(values[0]).all())
        rows = future.values[: steps - first_step]
        values[first_step : first_step + len(rows)] = rows
    require_known_inputs(values)
    return values


def convert_future_inputs(control: Control | None, inputs: object) -> Inputs | None:
    """Read the `inputs` of a forecast, if there are any."""
    if inputs is None:
        return None
    if control is None:
        raise ChronotopeError(NO_INPUTS_MESSAGE)
    return control.inputs.convert_data(inputs)


def _build_field(record: TrackedRecord, functions: Array, is_usable: Array) -> Array:
    """Return the newest snapshots (time, site, channel) of the eigenfunctions `functions` (track, time, function)."""
    decomposition = record.decomposition
    is_complex = decomposition._layout.is_complex
    modes = (functions - record.eigenpairs.offsets) @ record.eigenpairs.compute_weighted_covectors(is_complex)
    usable = np.repeat(is_usable[:, None], modes.shape[1], axis=1)
    basis = attrs.evolve(decomposition._basis, values=modes if is_complex else modes.real, usable=usable)
    cube = decomposition._cube
    template = Cube(
        values=np.empty((modes.shape[1], *cube.offsets.shape), cube.values.dtype),
        offsets=cube.offsets,
        weights=cube.weights,
        follows=np.ones(modes.shape[1], bool),
        still=cube.still,
    )
    return decomposition._expansion.reconstruct_field(basis, template, np.eye(modes.shape[2]), True, direct=True)[0]


def forecast_record(record: TrackedRecord, control: Control | None, steps: int, future: Inputs | None) -> Labelled:
    """Iterate the linear system from the end of each run of `record`. See `Oscillations.forecast`."""
    layout = record.decomposition._layout
    timeline = layout.timeline
    eigenpairs = record.eigenpairs
    is_usable = eigenpairs.basis.usable

    def forecast_run(origin: int) -> Labelled:
        if not is_usable[:, origin].any():
            raise ChronotopeError("Each run of `history` must end in a whole window of samples without a gap.")
        driving_inputs = _find_driving_inputs(record, future, origin, steps) if control else np.zeros((steps, 0))
        state = eigenpairs.basis.values[:, origin] @ eigenpairs.vectors + eigenpairs.offsets
        states = []
        for step_inputs in driving_inputs:
            state = eigenpairs.multipliers * state + (control.compute_forcing(state, step_inputs) if control else 0)
            states.append(state)
        values = _build_field(record, np.stack(states, axis=1), is_usable[:, origin])
        leads = np.arange(1, steps + 1)
        times = timeline.cadence.advance_time(timeline.times[origin : origin + 1], leads, timeline.times)
        coords = {"lead": leads, layout.time_dim: ("lead", times)}
        site_coords = {"anomaly": layout.restored(values, times, baseline=False)}
        return label_forecast(layout.restored(values, times, baseline=True), layout, ["lead"], coords, site_coords)

    return forecast_each_run(timeline, np.asarray(is_usable.any(axis=0)), forecast_run)
