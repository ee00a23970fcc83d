"""`PatchMixture`: a Gaussian for each cluster of patches, which fills gaps by conditional means.

This is the piecewise linear estimator of Yu, Sapiro and Mallat (2012). With one cluster it is kriging in a moving
window, with a covariance that is measured and not modelled.
"""

import functools
from collections.abc import Iterator

import attrs
import numpy as np

from chronotope.base.runtime import parallel, spans
from chronotope.data.restoration.cell_array import CellArray
from chronotope.numerics.arrays import Array
from chronotope.numerics.patch_clusters import PATCHES_PER_TILE, FeatureMapFitter, PatchClusters, compute_moments
from chronotope.numerics.patches import PatchGrid

MAX_TRAINING_PATCHES = 30_000
MIN_PATCHES_PER_ENTRY = 2.5
"""The mean number of training patches in a cluster, for each entry of a patch, below which clusters are fewer."""
PRIOR_PATCH_COUNT = 3
"""The covariance of all patches counts as this many members of each cluster, which keeps a small one nonsingular."""
RELATIVE_NUGGET = 2e-4
"""White noise that is added to each covariance, relative to its mean variance. It exceeds float32 rounding."""
MIN_NUGGET = 1e-5
"""The least white noise, relative to the field's variance."""
OVERLAP = 9
"""The number of patches whose estimates are averaged at a sample."""


@attrs.frozen(kw_only=True, eq=False)
class PatchMixture:
    """The mean and the covariance of the patches in each cluster."""

    sides: tuple[int, ...]
    """The sides of a patch, in time and then in space."""
    clusters: PatchClusters
    means: Array
    """Shaped (cluster, entry)."""
    covariances: Array
    """Shaped (cluster, entry, entry), in float32."""

    @classmethod
    def fit(
        cls,
        grid: PatchGrid,
        field: Array,
        cluster_count: int,
        rng: np.random.Generator,
        fit_feature_map: FeatureMapFitter | None = None,
    ) -> "PatchMixture":
        """Fit at most `cluster_count` Gaussians to the patches of `field`, whose gaps hold estimates."""
        indices = grid.sample(MAX_TRAINING_PATCHES, rng)
        global_mean, global_covariance = compute_moments(grid.gather(field, indices))
        cluster_count = int(np.clip(len(indices) / (MIN_PATCHES_PER_ENTRY * grid.entry_count), 1, cluster_count))
        axes = np.linalg.eigh(global_covariance)[1][:, ::-1]
        clusters = PatchClusters.fit(grid, field, axes, cluster_count, rng, fit_feature_map)

        def fit_cluster(members: Array) -> tuple[Array, Array]:
            mean, covariance = compute_moments(grid.gather(field, members))
            prior_weight = PRIOR_PATCH_COUNT / (PRIOR_PATCH_COUNT + len(members))
            return mean if len(members) else global_mean, covariance + prior_weight * (global_covariance - covariance)

        means, covariances = zip(*parallel(fit_cluster, clusters.assign(grid, field, indices)), strict=True)
        return cls(
            sides=grid.shape[:-1],
            clusters=clusters,
            means=np.array(means),
            covariances=np.array(covariances, np.float32),
        )

    @functools.cached_property
    def _matrices(self) -> list[tuple[Array, Array]]:
        """Each cluster's covariance with its nugget, and the inverse, in float64."""

        def regularize(covariance: Array) -> tuple[Array, Array]:
            nugget = MIN_NUGGET + RELATIVE_NUGGET * np.diag(covariance).mean()
            covariance = covariance + nugget * np.eye(len(covariance))
            return covariance, np.linalg.inv(covariance)

        return list(parallel(regularize, list(self.covariances)))

    def fill(self, cells: CellArray, segment_lengths: Array, guide: Array, is_unknown: Array) -> tuple[Array, Array]:
        """Return `guide` with new estimates where `is_unknown`, and a measure of their variance.

        The earlier estimates in `guide` only decide each patch's cluster. Masked cells are unknown too.
        """
        from chronotope.numerics.patches_jit import condition_patches

        grid = cells.cover(segment_lengths, self.sides, OVERLAP)
        is_gap = is_unknown & cells.is_valid
        taper = grid.taper
        matrices = self._matrices

        def estimate_patches(indices: Array) -> Iterator[tuple[Array, Array, Array]]:
            tiles = spans(len(indices), PATCHES_PER_TILE)
            has_gap = np.concatenate([grid.gather(is_gap, indices[tile]).any(axis=1) for tile in tiles])
            for cluster, members in self.clusters.iterate_tiles(grid, guide, indices[has_gap]):
                is_missing = grid.gather(is_unknown, members)
                anomalies = (grid.gather(guide, members) - self.means[cluster]) * ~is_missing
                variances = np.full(anomalies.shape, np.inf)
                condition_patches(*matrices[cluster], is_missing, anomalies, variances)
                yield members, anomalies + self.means[cluster], taper / variances

        estimates, weights = grid.average(estimate_patches, guide.shape, "Filling gaps")
        return np.where(is_gap, estimates, guide), 1 / weights.clip(np.finfo(np.float32).eps)
