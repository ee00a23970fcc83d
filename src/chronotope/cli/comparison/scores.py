"""The fit of one pipeline of a comparison, and its scores according to the result's type."""

import threading
import time
from typing import Any

import attrs
import numpy as np
import psutil
import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.field import Field
from chronotope.data.layout import Labelled
from chronotope.data.transform import select_reading_options
from chronotope.interfaces.decomposer import Transitions
from chronotope.pipeline import Pipeline
from chronotope.results.base import Result
from chronotope.results.coherent_sets import CoherentSets
from chronotope.results.decomposition import Decomposition


def _profile_pipeline(pipeline: Pipeline, data: object) -> tuple[Result, dict[str, Any]]:
    """Run `pipeline` on `data`. Return the result, and a dictionary of the fit's duration and peak memory usage."""
    process = psutil.Process()
    rss_samples = []
    finished = threading.Event()

    def sample_memory() -> None:
        rss_samples.append(process.memory_info().rss)
        while not finished.wait(0.01):
            rss_samples.append(process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    start = time.perf_counter()
    result = pipeline.run(data, progress=False)
    seconds = time.perf_counter() - start
    finished.set()
    return result, {"seconds": seconds, "peak MB": round(max(rss_samples) / 1e6)}


def _split_train_test(field: Field, held_out_fraction: float) -> tuple[Field, list[Field]]:
    """Split each run in time. Return one training field of all the runs, and a list with one test field per run."""
    runs = field.data if isinstance(field.data, list) else [field.data]
    time_dim = field.strip()[1].time_dim
    if not all(isinstance(run, xr.DataArray | xr.Dataset) for run in runs):
        raise ChronotopeError(
            f"A comparison needs a DataArray or a Dataset, but the source returned {type(runs[0]).__name__}."
        )
    training_runs = []
    test_fields = []
    for run in runs:
        time_count = run.sizes[time_dim]
        run = run.sortby(time_dim) if time_dim in run.coords else run.assign_coords({time_dim: range(time_count)})
        split_index = round(time_count * (1 - held_out_fraction))
        training_runs.append(run.isel({time_dim: slice(split_index)}))
        test_fields.append(
            select_reading_options(attrs.evolve(field, data=run.isel({time_dim: slice(split_index, None)})))
        )
    training_field = attrs.evolve(field, data=training_runs if len(runs) > 1 else training_runs[0])
    return training_field, test_fields


def _compute_mean_squares(residuals: Labelled, weights: Any) -> list[float]:
    """Return a list with the weighted mean square of each variable in `residuals`."""
    if isinstance(residuals, xr.DataArray):
        return [float((residuals**2).weighted(weights.fillna(0)).mean())]
    if "variable" in weights.dims:
        weights = weights.to_dataset("variable")
    mean_squares = []
    for name in residuals:
        variable_weights = weights[name] if isinstance(weights, xr.Dataset) else weights
        mean_squares.extend(_compute_mean_squares(residuals[name], variable_weights))
    return mean_squares


def _compute_reconstruction_errors(result: Decomposition, test_fields: list[Field]) -> list[float]:
    """Return the relative reconstruction error for each number of modes.

    Only the second half of the held-out times is scored, where every delay window is complete.
    """
    time_dim = result.time_dim
    mode_count = len(result.eigenvalues)
    training_mean = result.filled.mean([name for name in (time_dim, result.run_dim) if name])
    # Row n holds the squared error of each variable with n modes. Row 0 is that of the training mean.
    squared_errors = np.zeros((mode_count + 1, 1))
    for test_field in test_fields:
        # Mask the fill values and decode the times as the result does, but apply no other preprocessing.
        expected = attrs.evolve(test_field, anomalies=None, standardize=False, rescale=None, weights=None).prepared()
        expected = expected.isel({time_dim: slice(expected.sizes[time_dim] // 2, None)})
        run_errors = [_compute_mean_squares(training_mean - expected, result.weights)]
        for last_mode in range(1, mode_count + 1):
            reconstruction = result.reconstruct(range(1, last_mode + 1), data=test_field)
            run_errors.append(_compute_mean_squares(reconstruction - expected, result.weights))
        squared_errors = squared_errors + run_errors
    # Every method has the same denominator, the error of the training mean.
    return list(map(float, np.sqrt(np.mean(squared_errors[1:] / squared_errors[0], axis=1))))


def evaluate_pipeline(pipeline: Pipeline, data: object, held_out_fraction: float) -> dict[str, Any]:
    """Fit `pipeline`, and return its row of the comparison table.

    The row of a `ct.Decomposition` also has the lists `explained` and `errors`, with one entry per number of modes.
    """
    test_fields: list[Field] = []
    if not isinstance(data, Transitions):
        field = data if isinstance(data, Field) else Field(data)
        data, test_fields = _split_train_test(field, held_out_fraction)
    result, cost = _profile_pipeline(pipeline, data)
    if isinstance(result, Decomposition):
        explained_variance = result.explained_variance.to_numpy().tolist()
        errors = _compute_reconstruction_errors(result, test_fields)
        row: dict[str, Any] = {
            "first eigenvalue": float(result.eigenvalues[0]),
            "largest explained variance": max(explained_variance),
            "held-out error": errors[-1],
        }
        return row | cost | {"explained": explained_variance, "errors": errors}
    if isinstance(result, CoherentSets):
        row = {"first singular value": float(result.singular_values[0]), "score of two sets": result.partition().score}
        return row | cost
    dataset = result.to_dataset()
    scalars = dataset.attrs | {name: array.item() for name, array in dataset.data_vars.items() if not array.ndim}
    row = {
        str(name): float(value)
        for name, value in scalars.items()
        if isinstance(value, int | float | np.floating | np.integer)
    }
    return row | cost
