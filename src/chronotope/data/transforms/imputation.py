"""Low-rank imputation of scattered gaps by probabilistic PCA, with a cross-validated rank.

The rank is chosen as by Beckers and Rixen (2003).
"""

import math
from collections.abc import Callable

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.base.logs import get_logger
from chronotope.base.runtime import each, parallel, require_memory, spans, tracked
from chronotope.data.transforms.ppca import Factorization, compute_outer_products, sum_selected_matrices
from chronotope.numerics.arrays import Array

logger = get_logger(__name__)

CANDIDATE_RANKS = (1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64)
MIN_STOPPING_RANK = 16
"""A rise in the error does not stop the search below this rank, since under heavy cloud it can rise and then fall."""
MAX_NOISE_RATIO = 0.75
"""Nor does the search stop while a step in rank shrinks the unexplained variance by this factor. A moving structure is
filled worse with each pattern, until there are enough to span it."""
HOLDOUT_FRACTION = 0.05
"""The fraction of the values that are held out to score each rank."""
MAX_LOCAL_HOLDOUT_FRACTION = 0.3
"""The approximate maximum fraction of one snapshot or column that is held out, so that it stays representative."""
MIN_SAMPLE_ITEMS = 1024
"""The number of items (times or columns, whichever are more numerous) on which the rank is chosen."""
MIN_SAMPLE_VALUES = 2**16
"""The sample is enlarged beyond `MIN_SAMPLE_ITEMS` until it holds this many values."""
MIN_EFFECTIVE_FRACTION = 0.25
"""The lower bound on the effective number of items, as a fraction of all items. It bounds the cost."""
MIN_VALUES_PER_COLUMN = 64
"""The number of values of each column, if available, in a sample of times: one per pattern of the highest rank."""
SNAPSHOT_BATCH_SIZE = 256


@attrs.frozen(kw_only=True, eq=False)
class Filling:
    """A probabilistic PCA model: a snapshot is `patterns @ scores` with standard Gaussian scores, plus white noise."""

    patterns: Array
    """The loadings, shaped (column, rank)."""
    noise: float
    """The variance of the noise."""
    error: float
    """The RMS error in the gaps over the field's standard deviation, estimated from held-out values."""

    @property
    def rank(self) -> int:
        """The number of patterns."""
        return int(self.patterns.shape[1])

    def _split_columns(self) -> list[slice]:
        return spans(len(self.patterns), 2**22 // self.rank**2)

    def _compute_gram_matrices(self, mask: Array) -> Array:
        """Return the Gram matrices (time, rank, rank) of the patterns, over the columns in `mask` (time, column)."""
        return np.asarray(
            sum(
                sum_selected_matrices(mask[:, columns], compute_outer_products(self.patterns[columns]))
                for columns in self._split_columns()
            )
        )

    def _compute_normal_matrices(self, is_observed: Array) -> Array:
        return self._compute_gram_matrices(is_observed) + self.noise * np.eye(self.rank)

    def predict_snapshots(self, values: Array, is_observed: Array) -> Array:
        """Return the conditional mean of each snapshot given its observed `values`. All shapes are (time, column)."""
        normal_matrices = self._compute_normal_matrices(is_observed)
        right_sides = (values * is_observed) @ self.patterns
        scores = np.linalg.solve(normal_matrices, right_sides[..., None])[..., 0]
        return np.asarray(scores @ self.patterns.T)

    def predict_squared_errors(self, is_observed: Array, is_target: Array) -> Array:
        """Return each snapshot's conditional variance given its observed values, summed over its target values."""
        normal_matrices = self._compute_normal_matrices(is_observed)
        traces = np.linalg.solve(normal_matrices, self._compute_gram_matrices(is_target)).trace(axis1=1, axis2=2)
        return np.asarray(self.noise * (is_target.sum(axis=1) + traces))

    def predict(self, snapshots: Array, is_observed: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of each value given the rest of its snapshot, shaped (time, column)."""
        means = np.empty_like(snapshots)
        variances = np.empty_like(snapshots)

        def predict_batch(times: slice) -> None:
            covariances = np.linalg.inv(self._compute_normal_matrices(is_observed[times]))
            right_sides = (snapshots[times] * is_observed[times]) @ self.patterns
            means[times] = np.einsum("tij,tj->ti", covariances, right_sides) @ self.patterns.T
            for columns in self._split_columns():
                products = compute_outer_products(self.patterns[columns]).reshape(-1, self.rank**2)
                variances[times, columns] = self.noise * (1 + covariances.reshape(-1, self.rank**2) @ products.T)

        each(predict_batch, spans(len(snapshots), SNAPSHOT_BATCH_SIZE), "Filling gaps")
        return means, variances


def _draw_holdout_mask(values: Array, is_observed: Array) -> Array:
    """Select observed values to hold out, by copying the gaps of other times.

    Contiguous gaps, such as clouds, are harder to fill than single pixels. Times and columns are sorted by energy, so
    that the result does not depend on their order in `values` (time, column).
    """
    rng = np.random.default_rng(0)
    times = np.argsort(np.square(values).sum(axis=1, dtype=float))
    columns = np.argsort(np.square(values).sum(axis=0, dtype=float))
    times = rng.permutation(times[is_observed[times].any(axis=1)])
    is_held_out = np.zeros(is_observed.shape, bool)
    is_held_out[times] = is_observed[times]

    # Under heavy cloud, a value is held out only if several other times all lack it.
    log_gap_fraction = np.log1p(1e-9 - is_observed.mean())
    donor_count = max(int(np.ceil(np.log(MAX_LOCAL_HOLDOUT_FRACTION) / log_gap_fraction)), 1)
    for shift in range(1, donor_count + 1):
        is_held_out[times] &= ~is_observed[np.roll(times, shift)]

    # Nearly every time lacks a station with a short record, so without a limit all its values would be held out.
    column_limits = MAX_LOCAL_HOLDOUT_FRACTION * is_observed.sum(axis=0)
    is_held_out[times] &= is_held_out[times].cumsum(axis=0, dtype=np.int32) <= column_limits

    target_count = HOLDOUT_FRACTION * is_observed.sum()
    surplus_times = times[np.cumsum(is_held_out[times].sum(axis=1)) > target_count][1:]
    is_held_out[surplus_times] = False

    # If the gaps are few, or always at the same sites, random values make up the shortfall.
    shortfall = int(target_count) + 1 - int(is_held_out.sum())
    if shortfall > 0:
        indices = (rng.choice(times, shortfall), rng.choice(columns, shortfall))
        is_held_out[indices] = is_observed[indices]
    if not is_held_out.any():
        is_held_out[times[0], columns[is_observed[times[0], columns].argmax()]] = True
    return is_held_out


def _to_filling(model: Factorization, scale: float = 1, error: float = np.nan) -> Filling:
    """Convert `model` to a `Filling` for values that are `scale` times the fitted ones."""
    return Filling(patterns=model.loadings[:, 1:] * scale, noise=model.noise_variance * scale**2, error=error)


def _compute_holdout_error(residuals: Array, is_training: Array, is_held_out: Array) -> float:
    """Return the RMS of the held-out `residuals`, with each snapshot weighted by its squared count of training values.

    A snapshot that is nearly empty after the holdout is filled badly at any rank, and would dominate a plain mean.
    """
    weights = np.square(is_training.sum(axis=1) + 1.0)
    square_sums = np.square(residuals, where=is_held_out, out=np.zeros_like(residuals)).sum(axis=1, dtype=float)
    return float(np.sqrt(weights @ square_sums / (weights @ is_held_out.sum(axis=1))))


def _map_time_batches(function: Callable[[slice], Array], time_count: int) -> Array:
    return np.hstack(list(parallel(function, spans(time_count, SNAPSHOT_BATCH_SIZE))))


def _predict_gap_mse(filling: Filling, is_observed: Array) -> float:
    """Return the mean squared error in the gaps that `filling` implies, if it is the true model."""
    squared_errors = _map_time_batches(
        lambda times: filling.predict_squared_errors(is_observed[times], ~is_observed[times]), len(is_observed)
    )
    if is_observed.all():
        return filling.noise
    return float(squared_errors.sum() / np.count_nonzero(~is_observed))


def _compute_holdout_mse(
    model: Factorization, values: Array, is_training: Array, is_held_out: Array
) -> tuple[float, float]:
    """Return the measured mean squared error at the held-out values, and the one that `model` predicts."""
    filling = _to_filling(model)
    counts = is_held_out.sum(axis=1)
    measured = np.sum(np.square(model.reconstruction - values), axis=1, where=is_held_out)
    predicted = _map_time_batches(
        lambda times: filling.predict_squared_errors(is_training[times], is_held_out[times]), len(values)
    )
    # A snapshot that is far harder to fill than the real gaps is unrepresentative, and is down-weighted.
    gap_mse = _predict_gap_mse(filling, is_training | is_held_out)
    weights = np.square(gap_mse / np.maximum(predicted / counts.clip(1), gap_mse))
    total_weight = weights @ counts
    return float(weights @ measured / total_weight), float(weights @ predicted / total_weight)


def _estimate_jackknife_variance(
    holdout_model: Factorization, full_model: Factorization, values: Array, is_observed: Array, is_held_out: Array
) -> float:
    """Estimate the variance in the gaps that is due to the patterns' sampling error, by a delete-d jackknife."""

    def predict_batch(model: Factorization, times: slice) -> Array:
        means = model.loadings[:, 0]
        return np.asarray(means + _to_filling(model).predict_snapshots(values[times] - means, is_observed[times]))

    def sum_squared_changes(times: slice) -> Array:
        changes = predict_batch(holdout_model, times) - predict_batch(full_model, times)
        return np.asarray(np.sum(np.square(changes), axis=1, where=~is_observed[times]))

    gap_count = max(np.count_nonzero(~is_observed), 1)
    mean_squared_change = _map_time_batches(sum_squared_changes, len(values)).sum() / gap_count
    return float(mean_squared_change * (is_observed.sum() / max(is_held_out.sum(), 1) - 1))


def _cross_validate_rank(values: Array, is_training: Array, is_held_out: Array, *, is_tall: bool) -> Factorization:
    """Fit the training values at increasing ranks, and return the model that best predicts the held-out values."""
    training_values = values * is_training
    model = Factorization.from_shape(*values.shape, is_tall=is_tall)
    best_model = model
    best_error = np.inf
    ranks = [rank for rank in CANDIDATE_RANKS if rank == 1 or rank < min(values.shape)]
    for rank in tracked(ranks, "Choosing the rank of the fill"):
        previous_noise = model.noise_variance
        model = model.add_components(training_values, is_training, rank)
        model = model.iterate_to_convergence(training_values, is_training).prune_components()
        error = _compute_holdout_error(model.reconstruction - values, is_training, is_held_out)
        logger.debug("Fill rank %d has a held-out error of %.3g standard deviations.", model.rank, error)
        if error < 0.98 * best_error:
            best_model = model
            best_error = error
        elif model.noise_variance > MAX_NOISE_RATIO * previous_noise and (
            rank >= max(2 * best_model.rank, MIN_STOPPING_RANK) or model.rank < rank
        ):
            break
    logger.info(
        "Selected fill_rank=%d: its held-out error is %.3g standard deviations, and no rank up to %d is 2%% better.",
        best_model.rank,
        best_error,
        rank,
    )
    return best_model


def _sample_items(values: Array, is_observed: Array, *, is_tall: bool) -> Array:
    """Return the indices of a systematic sample of the times if `is_tall`, and otherwise of the columns.

    Items are sorted by energy, so that the sample does not depend on their order in `values` (time, column).
    """
    energies = np.square(values).sum(axis=1 if is_tall else 0, dtype=float)
    # Nearly constant items, such as frozen sea, carry no information on the rank, and are not counted.
    effective_count = max(energies.sum() ** 2 / (energies @ energies), MIN_EFFECTIVE_FRACTION * len(energies))
    sample_size = max(MIN_SAMPLE_ITEMS, MIN_SAMPLE_VALUES // min(values.shape))
    stride = math.ceil(effective_count / sample_size)
    order = np.concatenate([np.argsort(energies)[start::stride] for start in range(stride)])
    is_selected = np.arange(len(order)) < len(order) / stride
    if is_tall:
        # Add times for each station with a short record, whose error would otherwise be overestimated.
        is_undersampled = is_observed[order[is_selected]].sum(axis=0) < MIN_VALUES_PER_COLUMN
        scarce_mask = is_observed[:, is_undersampled][order]
        is_selected |= np.any(
            scarce_mask & (scarce_mask.cumsum(axis=0, dtype=np.int32) <= MIN_VALUES_PER_COLUMN), axis=1
        )
    return order[is_selected]


def fit_filling(snapshots: Array, is_observed: Array, variance: float) -> tuple[Filling, Array]:
    """Fit a `Filling` to anomalies of a given `variance`, and return it with the columns' means after filling.

    `snapshots` (time, column) are 0 where `is_observed` is false.
    """
    require_memory(6 * snapshots.nbytes, "Filling the gaps", "Take a smaller region.")
    has_data = is_observed.any(axis=1)
    scale = variance**0.5
    values = snapshots[has_data] / scale
    is_observed = is_observed[has_data]
    is_tall = len(values) > values.shape[1]

    indices = _sample_items(values, is_observed, is_tall=is_tall)
    sample = values[indices] if is_tall else values[:, indices]
    sample_mask = is_observed[indices] if is_tall else is_observed[:, indices]
    is_held_out = _draw_holdout_mask(sample, sample_mask)
    is_training = sample_mask & ~is_held_out
    if not is_training.any():
        raise ChronotopeError("The field has too few observed values to fill its gaps and to test that fill.")
    holdout_model = _cross_validate_rank(sample, is_training, is_held_out, is_tall=is_tall)
    model = holdout_model.iterate_to_convergence(sample, sample_mask)
    measured_mse, predicted_mse = _compute_holdout_mse(holdout_model, sample, is_training, is_held_out)
    sample_variance = _estimate_jackknife_variance(holdout_model, model, sample, sample_mask, is_held_out)

    # The last two iterations fit the patterns to every time, which reduces their variance in proportion.
    pattern_variance = sample_variance * len(sample) / len(values)
    model = model.update_factors(values, is_observed).update_factors(values, is_observed)

    # The held-out values lie near observed ones, and underestimate the patterns' error. The jackknife includes the
    # drift of the iteration, and overestimates it. The geometric mean of the two is used.
    excess_mse = max(measured_mse - predicted_mse, 0)
    pattern_mse = np.sqrt(excess_mse * max(pattern_variance, excess_mse))
    gap_mse = _predict_gap_mse(_to_filling(model), is_observed)
    error = np.sqrt(gap_mse * min(measured_mse / predicted_mse, 1) + pattern_mse)
    return _to_filling(model, scale, float(error)), model.loadings[:, 0] * scale
