"""Reference implementations in float64 that form every matrix explicitly. This module does not import Chronotope."""

import itertools

import numpy as np


def build_windows(field, delays, stride=1):
    """Return the delay windows of `field` as an array (time, site, lag), with the most recent sample first."""
    span = (delays - 1) * stride + 1
    return np.stack([field[span - 1 - lag * stride : len(field) - lag * stride] for lag in range(delays)], axis=-1)


def build_points(field, weights, delays, per_site, stride=1):
    """Return delay vectors whose squared distances are d², their phase speeds ξ, and their probability measure ρ."""
    weights = weights / weights.sum()
    increments = np.diff(field, axis=0)
    increments = np.vstack([increments[:1], increments])
    vectors = build_windows(field, delays, stride) / np.sqrt(delays)
    velocities = build_windows(increments, delays, stride) / np.sqrt(delays)
    time_count = len(vectors)
    if per_site:
        vectors = vectors.reshape(-1, delays)
        velocities = velocities.reshape(-1, delays)
        measure = np.tile(weights, time_count)
    else:
        site_scales = np.sqrt(weights)[:, None]
        vectors = (vectors * site_scales).reshape(time_count, -1)
        velocities = (velocities * site_scales).reshape(time_count, -1)
        measure = np.ones(time_count)
    return vectors, np.linalg.norm(velocities, axis=1), measure / measure.sum()


def compute_squared_distances(vectors):
    """Return the matrix of squared Euclidean distances between the rows of `vectors`."""
    return np.stack([np.square(vectors - vector).sum(axis=1) for vector in vectors])


def build_kernel_matrix(
    name, vectors, speeds, measure, bandwidth=None, density_bandwidth=None, dimension=None, speed=True
):
    """Return the matrix of the covariance, Gaussian or scaled Gaussian kernel, according to `name`."""
    if name == "covariance":
        return vectors @ vectors.T
    distances = compute_squared_distances(vectors)
    if name == "gaussian":
        return np.exp(-distances / bandwidth)
    density = np.exp(-distances / density_bandwidth) @ measure
    speed_factor = np.maximum(speeds, measure @ speeds / 10) if speed else 1
    scale = (density * speed_factor) ** (1 / dimension)
    scale /= measure @ scale
    return np.exp(-np.outer(scale, scale) * distances / bandwidth)


def normalise_kernel(matrix, measure, name="diffusion-maps", alpha=1):
    """Return the operator matrix for the kernel `matrix` and the normaliser `name`, including the `measure` factor."""
    if name == "none":
        return matrix * measure
    if name == "bistochastic":
        scale = np.ones(len(measure))
        for _ in range(300):
            scale = np.sqrt(scale / (matrix @ (measure * scale)))
        return np.outer(scale, scale * measure) * matrix
    if name == "two-step":
        left_normalised = matrix / (matrix @ measure)[:, None]
        return left_normalised * (measure / (left_normalised.T @ measure)) @ left_normalised.T * measure
    right_normalised = matrix * measure / (matrix @ measure) ** alpha
    return right_normalised / right_normalised.sum(axis=1, keepdims=True)


def compute_spectrum(field, weights, delays, per_site, mode_count, kernel_settings, normalizer=None, stride=1):
    """Return the eigenvalues, the modes (point, mode) and the measure, computed with a non-symmetric eigensolver.

    The points are ordered by time and then by site.
    """
    normalizer = normalizer or {"name": "diffusion-maps"}
    if kernel_settings["name"] == "covariance":
        field = field - field.mean(axis=0)
    vectors, speeds, measure = build_points(field, weights, delays, per_site, stride)
    settings = dict(kernel_settings)
    matrix = build_kernel_matrix(settings.pop("name"), vectors, speeds, measure, **settings)
    eigenvalues, eigenvectors = np.linalg.eig(normalise_kernel(matrix, measure, **normalizer))
    # The leading eigenvector of a Markov operator is constant, and is not a mode.
    first_index = 1 if normalizer["name"] != "none" else 0
    order = np.argsort(-eigenvalues.real)[first_index:][:mode_count]
    modes = eigenvectors[:, order].real
    return eigenvalues[order].real, modes / np.sqrt(measure @ modes**2), measure


def average_windows(modes, patterns):
    """Reconstruct a field from `modes` (window, mode) and `patterns` (mode, lag, site) by diagonal averaging."""
    delays = patterns.shape[1]
    time_count = len(modes) + delays - 1
    totals = np.zeros((time_count, patterns.shape[2]))
    window_counts = np.zeros(time_count)
    for window, lag in itertools.product(range(len(modes)), range(delays)):
        time_index = window + delays - 1 - lag
        totals[time_index] += modes[window] @ patterns[:, lag]
        window_counts[time_index] += 1
    return totals / window_counts[:, None]


def score_partition(joint, present_labels, future_labels):
    """Return the coherence score of a pair of partitions under the joint distribution `joint` (present, future)."""
    present_mass = joint.sum(axis=1)
    future_mass = joint.sum(axis=0)
    return sum(
        joint[np.ix_(present_labels == label, future_labels == label)].sum()
        / np.sqrt(present_mass[present_labels == label].sum() * future_mass[future_labels == label].sum())
        for label in range(present_labels.max() + 1)
    )


def find_best_score(joint):
    """Return the maximum coherence score over all pairs of two-set partitions, by exhaustive search."""
    indicators = np.array(list(itertools.product((0.0, 1.0), repeat=len(joint))))[1:-1]
    present_mass = indicators @ joint.sum(axis=1)
    future_mass = indicators @ joint.sum(axis=0)
    set_overlaps = indicators @ joint @ indicators.T
    complement_overlaps = (1 - indicators) @ joint @ (1 - indicators).T
    set_scores = set_overlaps / np.sqrt(np.outer(present_mass, future_mass))
    complement_scores = complement_overlaps / np.sqrt(np.outer(1 - present_mass, 1 - future_mass))
    return (set_scores + complement_scores).max()


def compute_min_cosine(inner, outer):
    """Return the smallest cosine of the principal angles between the row spaces of `inner` and `outer`.

    It is 1 if the row space of `inner` is contained in the row space of `outer`.
    """

    def compute_orthonormal_basis(functions):
        rows = np.reshape(np.asarray(functions, float), (len(functions), -1))
        return np.linalg.qr(rows.T)[0]

    cosines = np.linalg.svd(compute_orthonormal_basis(inner).T @ compute_orthonormal_basis(outer), compute_uv=False)
    return cosines.min()
