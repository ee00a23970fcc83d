"""A check of grown sets against their trajectories. The operator averages over time, and hardly sees an escape."""

import attrs
import numpy as np

from chronotope.analysis.trajectories.point_cloud import PointCloud
from chronotope.interfaces.coupling import Coupling
from chronotope.interfaces.rounding import Labels
from chronotope.numerics.arrays import Array

STRAY_RADIUS_FACTOR = 2
"""A particle has strayed at this multiple of the distance from the core's centroid that holds nine tenths of the set.
No member of a uniform convex set is that far."""
MAX_STRAY_FRACTION = 0.15
"""If more of a rim strays, its other particles may stray where they are not observed, so the whole rim is removed."""


def remove_stray_rims(cloud: PointCloud, labels: Array, core_labels: Array) -> Array:
    """Return the grown `labels`, with the `core_labels` for each added particle that does not stay with its set."""
    result = labels.copy()
    for label in np.unique(labels[labels != core_labels]):
        members = np.flatnonzero(labels == label)
        is_rim = core_labels[members] != label
        offsets = cloud.get_vectors(members, slice(None)) - cloud.compute_centroids(members[~is_rim])
        distances = np.linalg.norm(offsets, axis=2)
        if np.isnan(distances).all():
            continue
        has_strayed = np.any(distances[is_rim] > STRAY_RADIUS_FACTOR * np.nanquantile(distances, 0.9), axis=1)
        removed = members[is_rim][has_strayed | (has_strayed.mean() > MAX_STRAY_FRACTION)]
        result[removed] = core_labels[removed]
    return result


@attrs.frozen(kw_only=True, eq=False)
class TrajectoryCoupling(Coupling):
    """The coupling among particles that a rounding receives. It checks rims against the positions in `cloud`."""

    cloud: PointCloud

    def trim_rims(self, labels: Labels, core_labels: Labels) -> Labels:
        trimmed_labels = remove_stray_rims(self.cloud, labels[0], core_labels[0])
        return trimmed_labels, trimmed_labels
