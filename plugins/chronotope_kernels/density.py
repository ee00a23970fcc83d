"""Gaussian kernel density estimation of the sampling density σ (equation 41 of the VSA paper).

σ is computed as a sum over all points, as a sum over a weighted sample, or from a least-squares fit to log σ.
"""

import weakref
from typing import TypedDict

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_kernels.gaussian import FittedGaussian

MAX_CENTRES = 128
"""The maximum number of radial basis functions in the fit to log σ."""
MIN_RESOLVABLE_DENSITY = 4e-5
"""The density of a point with about one neighbour in the sample over which σ is summed."""
SELF_DISTANCE_TOLERANCE = 1e-5
"""The maximum float32 rounding error in the d² from a point to itself, relative to its squared norm."""


class SmoothDensity(TypedDict, total=False):
    """A least-squares fit to log σ. It is a mapping, so that it can be saved with a kernel."""

    centres: ct.Points
    """The centres of the Gaussian radial basis functions."""
    width: float
    """The bandwidth of the radial basis functions."""
    sizes: ct.Array
    """The mean squared norm and the mean squared speed of the points."""
    size_limits: ct.Array
    """The least and the greatest of each size over its mean, shaped (2, size). Beyond them, polynomials diverge."""
    coefficients: ct.Array
    range: ct.Array
    """The minimum and the maximum of the fitted values of log σ."""


_exact_density_cache: weakref.WeakKeyDictionary[ct.Points, dict[float, ct.Array]] = weakref.WeakKeyDictionary()
"""σ by points and bandwidth. Bandwidth selection and every discretization level calibrate on the same points."""
_sampled_density_cache: weakref.WeakKeyDictionary[ct.Points, dict[float, ct.Array]] = weakref.WeakKeyDictionary()
"""σ (track, window) by sample of terms and bandwidth, with 0 where it is not yet computed. Successive trial bandwidths
draw many of the same points."""


def compute_training_density(points: ct.Points, bandwidth: float) -> ct.Array:
    """Return σ at each of `points`, summed over all of them. The result is cached."""
    cache = _exact_density_cache.setdefault(points, {})
    if bandwidth not in cache:
        kernel = FittedGaussian(bandwidth=bandwidth)
        sums = toolkit.symmetric_product(kernel, points, points.weights[:, None], "Measuring density")
        cache[bandwidth] = np.maximum(sums[:, 0], points.weights)
    return cache[bandwidth]


def find_resolvable_bandwidth(points: ct.Points, bandwidth: float) -> float:
    """Increase the `bandwidth` ε₀ until 80% of the points have neighbours in a sample, if `points` are `numerous`."""
    if not points.numerous:
        return bandwidth
    points = toolkit.compressed(points)
    rng = np.random.default_rng(0)
    probes = points.random(256, rng)
    terms = points.random(16_384, rng)
    distances = ct.squared_distances(probes, terms)
    # A probe that is also a term must not count as its own neighbour.
    distances[terms.positions_of(probes)[:, None] == np.arange(len(terms))] = distances.max()
    while np.quantile(ct.decay(distances.copy(), 1 / bandwidth).mean(axis=1), 0.2) < MIN_RESOLVABLE_DENSITY:
        bandwidth *= 2**0.5
    return bandwidth


def sample_density_terms(points: ct.Points, bandwidth: float, budget: int, rng: np.random.Generator) -> ct.Points:
    """Draw the weighted sample of `points` over which σ is summed."""
    # A point has so few neighbours that the sum uses more terms than `budget` if they are cheap to evaluate.
    term_count = max(4 * budget, 2**22 // (points.windows.rank + 64))
    # Consecutive points of a track within half of the kernel's width are equivalent to one term.
    path_length = len(points) / points.windows.tracks.share * float(points.weights @ points.speeds)
    distinct_count = 2 * path_length / bandwidth**0.5
    if distinct_count:
        term_count = min(term_count, max(int(distinct_count), budget))
    return toolkit.pooled(points, term_count, rng)


@attrs.frozen(kw_only=True)
class _LeaveOneOutGaussian(ct.Kernel):
    """The Gaussian kernel without the one column that is the row's own point, identified by its distance."""

    bandwidth: float

    def block(self, rows: ct.Points, columns: ct.Points) -> ct.Array:
        distances = ct.squared_distances(rows, columns)
        nearest = np.arange(len(rows)), distances.argmin(axis=1)
        is_same_point = distances[nearest] <= SELF_DISTANCE_TOLERANCE * rows.squares
        distances[nearest] += 1e3 * self.bandwidth * is_same_point
        return ct.decay(distances, 1 / self.bandwidth)


def compute_kernel_sums(kernel: ct.Kernel, terms: ct.Points, points: ct.Points) -> ct.Array:
    """Return the sum of `kernel` over the weighted `terms` at each of `points`."""
    extension = toolkit.Extension(kernel=kernel, support=terms, coefficients=terms.weights[:, None])
    return extension.evaluate(points, "Measuring density")[0][:, 0].astype(float)


def compute_exact_density(terms: ct.Points, bandwidth: float, points: ct.Points) -> ct.Array:
    """Return σ at arbitrary `points`, where `terms` holds all the training points."""
    return compute_kernel_sums(FittedGaussian(bandwidth=bandwidth), terms, points)


def compute_sampled_density(terms: ct.Points, bandwidth: float, points: ct.Points) -> ct.Array:
    """Return σ at arbitrary `points`, summed over the weighted sample `terms`.

    Each point contributes its own weight to its density, whether or not it is in the sample.
    """
    if points.windows.tracks is not terms.windows.tracks:
        self_weights = points.own_weights * terms.unit / points.unit
        return np.asarray(compute_kernel_sums(_LeaveOneOutGaussian(bandwidth=bandwidth), terms, points) + self_weights)
    track_count, time_count = terms.windows.tracks.age.shape
    first_time = terms.windows.span - 1
    cache_by_bandwidth = _sampled_density_cache.setdefault(terms, {})
    cache = cache_by_bandwidth.setdefault(bandwidth, np.zeros((track_count, time_count - first_time)))
    uncached = points[np.flatnonzero(cache[points.track, points.time - first_time] == 0)]
    if len(uncached):
        term_indices = terms.positions_of(uncached)
        sums = compute_kernel_sums(FittedGaussian(bandwidth=bandwidth), terms, uncached)
        neighbour_sums = sums - terms.weights[term_indices] * (term_indices >= 0)
        cache[uncached.track, uncached.time - first_time] = np.maximum(neighbour_sums, 0) + uncached.own_weights
    return np.asarray(cache[points.track, points.time - first_time])


def _compute_sizes(points: ct.Points) -> ct.Array:
    """Return the squared norm and the squared speed of `points`, shaped (2, point)."""
    return np.stack([points.squares, np.square(points.speeds, dtype=float)])


def _compute_features(fit: SmoothDensity, points: ct.Points) -> tuple[ct.Array, ct.Array]:
    """Return two blocks of regressors (point, feature): wide Gaussians, and monomials in log norm and log speed."""
    points = points.in_basis(fit["centres"].windows.basis)
    radial_features = ct.gaussian(points, fit["centres"], 1 / fit["width"])
    relative_sizes = _compute_sizes(points) / fit["sizes"][:, None]
    log_norm, log_speed = np.log(relative_sizes.clip(*fit["size_limits"][..., None])).astype(points.dtype) / 3
    norm_square = log_norm * log_norm
    speed_square = log_speed * log_speed
    monomials = [
        np.ones_like(log_norm),
        log_norm,
        log_speed,
        norm_square,
        log_norm * log_speed,
        speed_square,
        norm_square * log_norm,
        speed_square * log_speed,
    ]
    return radial_features, np.stack(monomials).T


def fit_smooth_density(
    probes: ct.Points, density: ct.Array, bandwidth: float, rng: np.random.Generator
) -> SmoothDensity:
    """Fit the logarithm of `density`, which holds σ at `probes`, by ridge regression."""
    centres = probes.spread(min(MAX_CENTRES, len(probes) // 16 + 1), rng)
    neighbour_rank = min(4, len(centres) - 1)
    squared_spacings = np.partition(ct.squared_distances(centres, centres), neighbour_rank)[:, neighbour_rank]
    sizes = _compute_sizes(probes)
    mean_sizes = sizes.mean(axis=1) + 1e-300
    fit: SmoothDensity = {
        "centres": centres,
        "width": max(float(np.median(squared_spacings)), bandwidth),
        "sizes": mean_sizes,
        "size_limits": (np.stack([sizes.min(axis=1), sizes.max(axis=1)]) / mean_sizes).clip(1e-3, 1e2),
    }
    features = np.hstack(_compute_features(fit, probes), dtype=float)
    log_density = np.log(density)
    normal_matrix = features.T @ features + 1e-3 * np.eye(features.shape[1])
    fit["coefficients"] = np.linalg.solve(normal_matrix, features.T @ log_density)
    fit["range"] = np.array([log_density.min(), log_density.max()])
    return fit


def evaluate_smooth_density(fit: SmoothDensity, points: ct.Points) -> ct.Array:
    """Return σ at arbitrary `points`, from the result `fit` of `fit_smooth_density`."""
    radial_coefficients, tail_coefficients = np.split(fit["coefficients"].astype(points.dtype), [len(fit["centres"])])

    def evaluate_batch(batch: slice) -> ct.Array:
        radial_features, monomials = _compute_features(fit, points[batch])
        return np.asarray(radial_features @ radial_coefficients + monomials @ tail_coefficients)

    log_density = np.concatenate(list(toolkit.parallel(evaluate_batch, toolkit.spans(len(points), 2048))))
    return np.exp(log_density.clip(*fit["range"]), dtype=float)  # type: ignore[no-any-return]
