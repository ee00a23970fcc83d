"""Variational Bayesian PCA of a matrix with missing values (Ilin and Raiko, 2010).

Each snapshot's scores and each column's loadings are fitted to the observed values, and each update accounts for the
posterior covariance of the other factor. Gaps are never imputed during the fit, where estimates would count as data.
"""

import functools
from typing import NamedTuple

import attrs
import numpy as np

from chronotope.base.runtime import Item, parallel, spans
from chronotope.numerics.arrays import Array

CONVERGENCE_TOLERANCE = 1e-3
"""The iteration stops when the mean squared change, gaps included, is below this fraction of the posterior variance."""
MAX_ITERATIONS = 40
"""The maximum number of iterations at one rank."""
MAX_ITERATIONS_TIMES_RANK = 400
"""The limit on the iterations times the rank. Higher ranks start from a nearly converged fit, and need fewer."""
MIN_DETERMINED_FRACTION = 0.05
"""The fraction of a score's variance that the data must determine for its component to be kept."""
MIN_NOISE_VARIANCE = 1e-10
"""The lower bound on the noise variance, relative to the field's variance."""


def sum_selected_matrices(mask: Array, matrices: Array) -> Array:
    """Sum the symmetric `matrices` (item, rank, rank) that each row of `mask` (row, item) selects."""
    rows, columns = np.triu_indices(matrices.shape[1])
    sums = np.empty((len(mask), *matrices.shape[1:]))
    upper_sums = mask.astype(float) @ matrices[:, rows, columns]
    sums[:, rows, columns] = upper_sums
    sums[:, columns, rows] = upper_sums
    return sums


def compute_outer_products(rows: Array) -> Array:
    """Return the outer product of each of `rows` (row, rank) with itself, shaped (row, rank, rank)."""
    return np.asarray(rows[:, :, None] * rows[:, None])


class _GaussianPrior(NamedTuple):
    """The independent Gaussian prior of one snapshot's scores or one column's loadings. Both fields are (1 + rank)."""

    means: Array
    variances: Array

    def compute_posterior(
        self, normal_matrices: Array, right_sides: Array, noise_variance: float
    ) -> tuple[Array, Array]:
        """Return the posterior means (item, 1 + rank) and covariances, given each item's normal equations."""
        scales = np.sqrt(np.outer(self.variances, self.variances))
        inverses = np.linalg.inv(normal_matrices * scales + noise_variance * np.eye(len(scales))) * scales
        residuals = right_sides - normal_matrices @ self.means
        return self.means + np.einsum("nij,nj->ni", inverses, residuals), noise_variance * inverses


@attrs.frozen(kw_only=True, eq=False)
class Factorization:
    """The approximation of a (time, column) matrix by `scores @ loadings.T`.

    The first score is always 1, so the first loadings are the column means. The other scores have zero means and,
    including their posterior covariances, an identity covariance. Posterior covariances take far more memory than the
    matrix, so they are stored only for its shorter axis. The factor of the longer axis is refitted in blocks.
    """

    is_tall: bool
    """Whether the times outnumber the columns."""
    short_factor: Array
    """The posterior means along the shorter axis, shaped (item, 1 + rank)."""
    long_factor: Array
    """The posterior means along the longer axis, shaped (item, 1 + rank)."""
    short_covariances: Array
    """The posterior covariances along the shorter axis, shaped (item, 1 + rank, 1 + rank)."""
    prior_variances: Array
    """The prior variances of the loadings, shaped (1 + rank)."""
    noise_variance: float

    @classmethod
    def from_shape(cls, time_count: int, column_count: int, *, is_tall: bool) -> "Factorization":
        """Make the model of rank 0, for a matrix of variance 1."""
        short_factor, long_factor = _swap_if_tall(is_tall, np.ones((time_count, 1)), np.zeros((column_count, 1)))
        return cls(
            is_tall=is_tall,
            short_factor=short_factor,
            long_factor=long_factor,
            short_covariances=np.zeros((len(short_factor), 1, 1)),
            prior_variances=np.ones(1),
            noise_variance=1.0,
        )

    @property
    def rank(self) -> int:
        """The number of components, excluding the means."""
        return len(self.prior_variances) - 1

    @property
    def scores(self) -> Array:
        """The posterior means of the scores, shaped (time, 1 + rank)."""
        return self.long_factor if self.is_tall else self.short_factor

    @property
    def loadings(self) -> Array:
        """The posterior means of the loadings, shaped (column, 1 + rank)."""
        return self.short_factor if self.is_tall else self.long_factor

    @property
    def reconstruction(self) -> Array:
        """The fitted matrix, shaped (time, column)."""
        return np.asarray(self.scores @ self.loadings.T)

    @property
    def _determined_fractions(self) -> Array:
        """The fraction of each score's variance that its posterior means account for, shaped (1 + rank)."""
        return np.asarray(np.mean(self.scores**2, axis=0))

    def add_components(self, values: Array, is_observed: Array, rank: int) -> "Factorization":
        """Extend the model to `rank` with the leading singular vectors of the residuals, by subspace iteration."""
        residuals = (values - self.reconstruction) * is_observed
        new_count = rank - self.rank
        largest_rows = np.argsort(-np.vecdot(residuals, residuals))[: new_count + 4]
        subspace = residuals @ residuals[largest_rows].T
        for _ in range(2):
            subspace = residuals @ (residuals.T @ np.linalg.qr(subspace)[0])
        new_scores = np.linalg.svd(subspace, full_matrices=False)[0][:, :new_count] * len(values) ** 0.5
        new_loadings = residuals.T @ new_scores / is_observed.sum(axis=0).clip(1)[:, None]
        new_short, new_long = _swap_if_tall(self.is_tall, new_scores, new_loadings)
        return attrs.evolve(
            self,
            short_factor=np.hstack([self.short_factor, new_short]),
            long_factor=np.hstack([self.long_factor, new_long]),
            short_covariances=np.pad(self.short_covariances, ((0, 0), (0, new_count), (0, new_count))),
            prior_variances=np.append(self.prior_variances, np.full(new_count, self.noise_variance)),
        )

    def update_factors(self, values: Array, is_observed: Array) -> "Factorization":
        """Run one iteration: refit the long factor, then the noise variance, then the short factor.

        `values` is (time, column), and is 0 where `is_observed` is false. Its longer axis may have other items than in
        the previous iteration.
        """
        unit_vector = np.eye(1 + self.rank)[0]
        score_prior = _GaussianPrior(unit_vector, 1 - unit_vector)
        loading_prior = _GaussianPrior(np.zeros_like(unit_vector), self.prior_variances)
        short_prior, long_prior = _swap_if_tall(self.is_tall, score_prior, loading_prior)
        if self.is_tall:
            values = values.T
            is_observed = is_observed.T
        short_moments = compute_outer_products(self.short_factor) + self.short_covariances
        long_factor = np.empty((values.shape[1], 1 + self.rank))

        def update_block(items: slice) -> list[Array]:
            """Refit `long_factor[items]`, and return the block's sufficient statistics for the other updates."""
            block = values[:, items].astype(float)
            mask = is_observed[:, items]
            normal_matrices = sum_selected_matrices(mask.T, short_moments)
            right_sides = block.T @ self.short_factor
            long_factor[items], covariances = long_prior.compute_posterior(
                normal_matrices, right_sides, self.noise_variance
            )
            means = long_factor[items]
            moments = compute_outer_products(means) + covariances
            squared_error = np.vdot(block, block) - 2 * np.vdot(means, right_sides) + np.vdot(normal_matrices, moments)
            return [sum_selected_matrices(mask, moments), block @ means, moments.sum(axis=0), squared_error]

        block_size = max(2**20 // max(short_moments[0].size, len(values)), 256)
        block_statistics = parallel(update_block, spans(len(long_factor), block_size))
        normal_matrices, right_sides, long_moment_sum, squared_error = functools.reduce(
            lambda totals, statistics: list(map(np.add, totals, statistics)), block_statistics
        )
        noise_variance = max(float(squared_error) / np.count_nonzero(is_observed), MIN_NOISE_VARIANCE)
        short_factor, short_covariances = short_prior.compute_posterior(normal_matrices, right_sides, noise_variance)
        model = attrs.evolve(
            self,
            short_factor=short_factor,
            long_factor=long_factor,
            short_covariances=short_covariances,
            noise_variance=noise_variance,
        )
        return model._whiten_scores(long_moment_sum / len(long_factor))

    def _whiten_scores(self, long_moments: Array) -> "Factorization":
        """Reparametrise the fit so that the scores match their prior and the loadings are uncorrelated.

        `long_moments` is the second-moment matrix of the long factor. Without this step, the iteration takes hundreds
        of passes to find the same basis (Luttinen and Ilin, 2010).
        """
        short_factor = self.short_factor
        short_moments = short_factor.T @ short_factor / len(short_factor) + self.short_covariances.mean(axis=0)
        score_moments, loading_moments = _swap_if_tall(self.is_tall, short_moments, long_moments)
        transform = np.linalg.cholesky(score_moments)
        _, eigenvectors = np.linalg.eigh(transform[:, 1:].T @ loading_moments @ transform[:, 1:])
        transform[:, 1:] = transform[:, 1:] @ eigenvectors[:, ::-1]
        short_transform, long_transform = _swap_if_tall(self.is_tall, np.linalg.inv(transform).T, transform)
        loading_variances = np.sum(transform * (loading_moments @ transform), axis=0)
        return attrs.evolve(
            self,
            short_factor=short_factor @ short_transform,
            long_factor=self.long_factor @ long_transform,
            short_covariances=short_transform.T @ self.short_covariances @ short_transform,
            # The column means have a wide prior, so that they are not shrunk.
            prior_variances=np.append(1, loading_variances[1:].clip(1e-6 * MIN_NOISE_VARIANCE)),
        )

    def iterate_to_convergence(self, values: Array, is_observed: Array) -> "Factorization":
        """Repeat `update_factors` with Nesterov momentum until the reconstruction converges."""
        current = self
        extrapolated = self
        steps_since_restart = 0
        for _ in range(min(MAX_ITERATIONS, MAX_ITERATIONS_TIMES_RANK // self.rank)):
            previous = current
            current = extrapolated.update_factors(values, is_observed)
            posterior_variance = current.noise_variance + (1 - current._determined_fractions) @ current.prior_variances
            if _compute_squared_distance(current, previous) < CONVERGENCE_TOLERANCE * posterior_variance * values.size:
                break
            # Each iteration rotates the components, so the previous factor is mapped to the current basis.
            basis_change = np.linalg.lstsq(previous.short_factor, current.short_factor)[0]
            step = current.short_factor - previous.short_factor @ basis_change
            is_improving = current.noise_variance < 1.02 * previous.noise_variance
            steps_since_restart = steps_since_restart + 1 if is_improving else 0
            momentum = steps_since_restart / (steps_since_restart + 3)
            extrapolated = attrs.evolve(current, short_factor=current.short_factor + momentum * step)
        return current

    def prune_components(self) -> "Factorization":
        """Remove the components that the priors have shrunk to zero. The means and the first component are kept."""
        keep_mask = (self._determined_fractions > MIN_DETERMINED_FRACTION) | (np.arange(1 + self.rank) < 2)
        return attrs.evolve(
            self,
            short_factor=self.short_factor[:, keep_mask],
            long_factor=self.long_factor[:, keep_mask],
            short_covariances=self.short_covariances[:, keep_mask][..., keep_mask],
            prior_variances=self.prior_variances[keep_mask],
        )


def _compute_squared_distance(first: Factorization, second: Factorization) -> float:
    """Return the squared Frobenius distance between two reconstructions, without forming them."""
    short_factors = np.hstack([first.short_factor, second.short_factor])
    long_factors = np.hstack([first.long_factor, -second.long_factor])
    return float(np.vdot(short_factors.T @ short_factors, long_factors.T @ long_factors))


def _swap_if_tall(is_tall: bool, first: Item, second: Item) -> tuple[Item, Item]:
    """Reorder a pair from (scores, loadings) to (short factor, long factor), or the reverse."""
    return (second, first) if is_tall else (first, second)
