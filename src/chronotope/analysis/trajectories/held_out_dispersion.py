"""The stretching and the leakage of sets of particles over held-out times, beside control patches of the same size."""

import numpy as np
import scipy

from chronotope.analysis.trajectories.coherent_cores import MAX_CORE_GROWTH, MIN_DISC_SIZE
from chronotope.analysis.trajectories.point_cloud import PointCloud, select_spread_indices
from chronotope.numerics.arrays import Array

CONTROL_COUNT = 99
"""The number of control patches for each set."""
MAX_PATCH_SAMPLE_SIZE = 500
"""The number of particles that represent a larger patch."""


def _measure_dispersion(cloud: PointCloud, members: Array) -> tuple[float, float]:
    """Return the stretching and the leakage of `members`, which are all observed at the first time.

    The stretching is the largest growth of the radius of gyration. The leakage is the fraction of members that are last
    seen farther from the median position than `MAX_CORE_GROWTH` times the initial extent.
    """
    members = members[select_spread_indices(cloud.get_vectors(members, 0), MAX_PATCH_SAMPLE_SIZE)]
    is_observed = cloud.is_observed[members]
    is_usable = is_observed.sum(axis=0) >= min(MIN_DISC_SIZE / 2, len(members))
    is_observed = is_observed[:, is_usable]
    if is_usable.sum() < 2:
        return np.nan, np.nan
    vectors = cloud.get_vectors(members, slice(None))[:, is_usable]
    # Each time is compared with the initial positions of the particles that are observed then.
    initial_vectors = np.where(is_observed[..., None], vectors[:, :1], np.nan)
    variances, initial_variances = (np.nanvar(item, axis=0).sum(axis=1) for item in (vectors, initial_vectors))
    if not initial_variances.all():
        return np.nan, np.nan
    distances = np.linalg.norm(vectors - np.nanmedian(vectors, axis=0), axis=2)
    last_times = is_observed.shape[1] - 1 - is_observed[:, ::-1].argmax(axis=1)
    last_distances = distances[np.arange(len(members)), last_times][last_times > 0]
    leakage = np.mean(last_distances > MAX_CORE_GROWTH * distances[:, 0].max())
    return float(np.sqrt(np.max(variances / initial_variances))), float(leakage)


def compare_with_controls(cloud: PointCloud, labels: Array, set_count: int) -> Array:
    """Return each set's stretching and leakage, the medians of its controls, and its rank among them (5, set).

    A control is a disc of other particles at the first time, with the set's area. Its particles are from no set, or
    from any other if the sets cover the cloud. The rank is the fraction of patches, the set included, that stretch no
    more than the set. A statistic is NaN if too few particles are observed.
    """
    particles, vectors = cloud.get_snapshot(0)
    labels = labels[particles]
    is_background = labels < 0
    statistics = np.full((5, set_count), np.nan)
    for label in range(set_count):
        is_member = labels == label
        if is_member.sum() < 2:
            continue
        statistics[:2, label] = _measure_dispersion(cloud, particles[is_member])
        is_candidate = is_background if is_background.sum() >= is_member.sum() else ~is_member
        candidate_vectors = vectors[is_candidate]
        centres = candidate_vectors[select_spread_indices(candidate_vectors, CONTROL_COUNT)]
        # A uniform disc's radius is √2 times its radius of gyration.
        radius = np.sqrt(2 * vectors[is_member].var(axis=0).sum())
        patches = scipy.spatial.KDTree(candidate_vectors, balanced_tree=False).query_ball_point(centres, radius)
        patches = [particles[is_candidate][patch] for patch in patches if len(patch) >= MIN_DISC_SIZE / 2]
        controls = np.reshape([_measure_dispersion(cloud, patch) for patch in patches], (-1, 2))
        controls = controls[~np.isnan(controls[:, 0])]
        if len(controls) and not np.isnan(statistics[0, label]):
            statistics[2:4, label] = np.median(controls, axis=0)
            statistics[4, label] = (1 + np.sum(controls[:, 0] <= statistics[0, label])) / (1 + len(controls))
    return statistics
