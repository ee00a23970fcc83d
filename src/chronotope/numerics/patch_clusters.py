"""`PatchClusters`: a partition of patches, by k-means on their leading principal components."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import attrs
import numpy as np

from chronotope.base.runtime import spans
from chronotope.numerics import kmeans
from chronotope.numerics.arrays import Array
from chronotope.numerics.patches import PatchGrid

FEATURE_COUNT = 32
"""The number of principal components in which patches are compared. From 24 to 60, errors differ by under 1%."""
KMEANS_ROWS_PER_CLUSTER = 60
LLOYD_ITERATIONS = 8
PATCHES_PER_TILE = 2048
"""The number of patches that are copied at once. A tile fits in the processor's cache."""

FeatureMap: TypeAlias = Callable[[Array], Array]
"""A nonlinear map to features (patch, feature) from the components (patch, 2, component) of consecutive patches."""
FeatureMapFitter: TypeAlias = Callable[[Array], FeatureMap]


def _group_labels(labels: Array, cluster_count: int) -> list[Array]:
    """Return the indices into `labels` of each cluster's members."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(1, cluster_count)))


def _project_pairs(grid: PatchGrid, values: Array, indices: Array, projection: Array) -> Array:
    """Project the patches at `indices`, and those one step earlier, to the shape (patch, 2, feature)."""
    earlier_grid = attrs.evolve(grid, starts=(grid.starts - 1).clip(0))
    return np.stack([item.gather(values, indices) @ projection for item in (earlier_grid, grid)], axis=1)


@attrs.frozen(kw_only=True, eq=False)
class PatchClusters:
    """Assigns a patch to the nearest centre, after a linear projection and any `feature_map`."""

    projection: Array
    """The map from a patch to its principal components, shaped (entry, component)."""
    centres: Array
    """The centres, shaped (cluster, feature)."""
    feature_map: FeatureMap | None = attrs.field(default=None, metadata={"saved": False})

    @classmethod
    def fit(
        cls,
        grid: PatchGrid,
        values: Array,
        axes: Array,
        cluster_count: int,
        rng: np.random.Generator,
        fit_feature_map: FeatureMapFitter | None,
    ) -> "PatchClusters":
        """Cluster a sample of the patches of `values`, in the first columns of `axes` (entry, component)."""
        projection = np.ascontiguousarray(axes[:, :FEATURE_COUNT], np.float32)
        indices = rng.permutation(grid.sample(KMEANS_ROWS_PER_CLUSTER * cluster_count, rng))
        feature_map = None
        if fit_feature_map is not None and cluster_count > 1:
            feature_map = fit_feature_map(_project_pairs(grid, values, indices, projection))
        clusters = cls(projection=projection, centres=np.empty(0), feature_map=feature_map)
        features = clusters._compute_features(grid, values, indices)
        weights = np.full(len(features), 1 / len(features))
        initial_centres = kmeans.initialise_centres(features, weights, cluster_count, rng)
        _, centres = kmeans.run_lloyd(features, weights, initial_centres, LLOYD_ITERATIONS)
        return attrs.evolve(clusters, centres=centres)

    def _compute_features(self, grid: PatchGrid, values: Array, indices: Array) -> Array:
        if self.feature_map is None:
            return np.asarray(grid.gather(values, indices) @ self.projection)
        return self.feature_map(_project_pairs(grid, values, indices, self.projection))

    def assign(self, grid: PatchGrid, values: Array, indices: Array) -> list[Array]:
        """Split the `indices` of patches of `values` by cluster."""
        labels = np.zeros(len(indices), np.int16)
        if len(self.centres) > 1:
            for tile in spans(len(indices), PATCHES_PER_TILE):
                features = self._compute_features(grid, values, indices[tile])
                labels[tile] = kmeans.compute_centre_scores(features, self.centres).argmax(axis=1)
        return [indices[members] for members in _group_labels(labels, len(self.centres))]

    def iterate_tiles(self, grid: PatchGrid, values: Array, indices: Array) -> Iterator[tuple[int, Array]]:
        """Yield each cluster's number with its members among `indices`, a tile at a time."""
        for cluster, members in enumerate(self.assign(grid, values, indices)):
            for tile in spans(len(members), PATCHES_PER_TILE):
                yield cluster, members[tile]


def compute_moments(patches: Array) -> tuple[Array, Array]:
    """Return the mean and the covariance of `patches` (patch, entry), in float64. Both are 0 if there is no patch."""
    count = max(len(patches), 1)
    mean = patches.sum(axis=0, dtype=float) / count
    anomalies = patches - mean.astype(patches.dtype)
    return mean, (anomalies.T @ anomalies).astype(float) / count
