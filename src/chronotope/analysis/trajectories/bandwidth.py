"""Bandwidth selection for the kernel among trajectories, from k-nearest-neighbour distances."""

import numpy as np
import scipy

from chronotope.analysis.trajectories.point_cloud import PointCloud, subsample_vectors
from chronotope.base.errors import ChronotopeError
from chronotope.base.logs import get_logger
from chronotope.numerics.arrays import Array
from chronotope.numerics.distances import squared_distances
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import kernel_matrix

logger = get_logger(__name__)

DEFAULT_PATCH_COUNT = 330
"""The approximate number of kernel-sized patches in the cloud, for any number of particles. The bandwidth therefore
does not change if most positions are missing, and more particles reduce the uncertainty of the sets at linear cost."""
MIN_NEIGHBOURS = 5
"""The minimum number of neighbours within √ε, observed or not. With fewer, random gaps create spurious sets."""
NEIGHBOUR_QUANTILE = 0.8
"""The fraction of the particles that must have `MIN_NEIGHBOURS` neighbours."""
TIME_COUNT = 7
"""The number of times at which distances are measured."""
MIN_SAMPLE_SIZE = 3000
"""The minimum number of particles among which neighbours are searched, if that many are observed."""
PROBE_COUNT = 300
"""The number of particles from which distances are measured at each time."""


def select_bandwidth(cloud: PointCloud, patch_count: float, *, log_selection: bool) -> float:
    """Return the Gaussian bandwidth ε that divides `cloud` into `patch_count` patches, or fewer if it is too sparse.

    `log_selection` is False if the result will not set the kernel's bandwidth.
    """
    first_times, last_times = cloud.lifetime_bounds
    times = cloud.select_quantile_times(TIME_COUNT)
    active_count = np.count_nonzero((first_times[:, None] <= times) & (times <= last_times[:, None]), axis=0).max()
    patch_distances = []
    neighbour_distances = []
    for time in times:
        _, vectors = cloud.get_snapshot(time)
        if len(vectors) < min(3, len(first_times)):
            continue
        sample = subsample_vectors(vectors, max(MIN_SAMPLE_SIZE, int(4 * min(patch_count, len(vectors)))))
        patch_rank = len(sample) / patch_count
        neighbour_rank = max(MIN_NEIGHBOURS * len(sample) / active_count, 1)
        fractional_ranks = np.clip([patch_rank, neighbour_rank], 0, len(sample) - 1)
        ranks = np.ceil(fractional_ranks)
        tree = scipy.spatial.KDTree(sample, balanced_tree=False)
        distances, _ = tree.query(subsample_vectors(sample, PROBE_COUNT), (ranks + 1).astype(int))
        # Interpolate to the fractional ranks, taking the squared distance as proportional to the rank.
        interpolated_squares = distances**2 * fractional_ranks / ranks
        patch_distances.append(interpolated_squares[:, 0])
        neighbour_distances.append(interpolated_squares[:, 1])
    if 2 * len(patch_distances) <= len(times):
        raise ChronotopeError(
            f"Too few particles are observed simultaneously: only {len(patch_distances)} of {len(times)} sampled "
            "times have enough positions to measure distances. Read them, or use Trajectories.from_fixes, with a "
            "longer step= or max_gap= (--step, --max-gap)."
        )
    patch_bandwidth = np.median(np.concatenate(patch_distances))
    min_bandwidth = np.quantile(np.concatenate(neighbour_distances), NEIGHBOUR_QUANTILE)
    bandwidth = max(patch_bandwidth, min_bandwidth)
    if not bandwidth > 0:
        raise ChronotopeError(
            "Most particles have the same position as several others, so no bandwidth can be selected. Remove the "
            "duplicates, or set the kernel's `bandwidth`."
        )
    if log_selection:
        logger.info(
            "Selected bandwidth=%.3g (as a Gaussian's ε): the larger of %.3g, which divides the cloud into %.0f "
            "patches, and %.3g, which gives %.0f%% of the particles %d neighbours.",
            bandwidth,
            patch_bandwidth,
            patch_count,
            min_bandwidth,
            100 * NEIGHBOUR_QUANTILE,
            MIN_NEIGHBOURS,
        )
    return float(bandwidth)


def sample_cloud(cloud: PointCloud, size: int) -> Array:
    """Return about `size` position vectors, from times throughout the record."""
    times = cloud.select_quantile_times(TIME_COUNT)
    return np.concatenate([subsample_vectors(cloud.get_snapshot(time)[1], size // len(times)) for time in times])


def match_gaussian_bandwidth(kernel: Kernel, sample: Points, bandwidth: float) -> Kernel:
    """Rescale a tunable `kernel` so that `sample` has as many neighbours as under a Gaussian of this `bandwidth`.

    The base-2 logarithm of the scale factor is found by bisection.
    """
    target_neighbours = np.exp(-squared_distances(sample, sample) / bandwidth).sum() - len(sample)
    prepared = kernel.prepare(sample)
    lower = -40.0
    upper = 40.0
    while upper - lower > 0.01:
        middle = (lower + upper) / 2
        matrix = kernel_matrix(kernel.wider(2**middle), prepared, prepared)
        neighbours = matrix.sum() / matrix.diagonal().mean() - len(sample)
        if neighbours < target_neighbours:
            lower = middle
        else:
            upper = middle
    return kernel.wider(2**upper)


def detect_gaussian_bandwidth(kernel: Kernel, sample: Points) -> float | None:
    """Return the bandwidth ε that `kernel` reports if it equals exp(−d²/ε) on `sample`, and otherwise None."""
    bandwidth = kernel.diagnostics().get("bandwidth")
    prepared = kernel.prepare(sample)
    if not isinstance(bandwidth, int | float):
        return None
    expected = np.exp(-squared_distances(sample, sample) / bandwidth)
    is_gaussian = np.allclose(kernel_matrix(kernel, prepared, prepared), expected, rtol=0, atol=1e-9)
    return float(bandwidth) if is_gaussian else None
