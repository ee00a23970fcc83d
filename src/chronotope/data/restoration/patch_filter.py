"""`PatchFilter`: a Wiener filter for each cluster of patches, as in Chatterjee and Milanfar (2012).

Each patch is shrunk towards its cluster's mean, and the overlapping estimates are averaged by their precision.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np
import scipy.linalg

from chronotope.base.runtime import parallel
from chronotope.data.restoration.noise_model import NoiseModel
from chronotope.numerics.arrays import Array
from chronotope.numerics.patch_clusters import FeatureMapFitter, PatchClusters, compute_moments
from chronotope.numerics.patches import PatchGrid

MAX_TRAINING_PATCHES = 120_000
MAX_BASIS_PATCHES = 20_000
MIN_PATCHES_PER_CLUSTER = 150
MAX_VARIANCE_PATCHES = 256
"""The number of a cluster's patches over which the variance of the noise is averaged."""
NOISE_MARGIN = 1.05
"""The allowance for an error in the variance of the noise."""
MIN_GAIN = 0.01
"""A direction is dropped if its Wiener gain is lower."""
MAX_RESIDUAL_RATIO = 1.4
"""What a filter removes from a patch beyond this multiple of the noise's energy is structure, and is restored."""


class _ClusterFilter(NamedTuple):
    """The estimate of a patch is `mean + (patch − mean) @ analysis @ synthesis`."""

    mean: Array
    analysis: Array
    synthesis: Array
    weights: Array
    """The weight of each entry of the estimate, shaped (1, entry)."""
    noise_energy: float
    """The expected sum of squares of the noise in a patch."""

    def estimate(self, patches: Array) -> Array:
        anomalies = patches - self.mean
        residuals = np.subtract(anomalies, anomalies @ self.analysis @ self.synthesis, out=anomalies)
        # Without this, an event that no cluster resembles would be erased, however far it stood above the noise.
        limit = np.float32(MAX_RESIDUAL_RATIO * self.noise_energy)
        residuals *= np.square(limit / np.maximum(np.vecdot(residuals, residuals), limit))[:, None]
        return np.subtract(patches, residuals, out=residuals)  # type: ignore[no-any-return]


def _compute_noise_edge(dimension: int, sample_count: int) -> float:
    """Return the largest sample eigenvalue of white noise with variance 1, by the Marchenko–Pastur law."""
    return float((1 + np.sqrt(dimension / sample_count)) ** 2)


def _build_correlation(noise_models: Sequence[NoiseModel], sides: Sequence[int]) -> Array:
    """Return the correlation of the noise between a patch's entries. The variables have independent noise."""
    selectors = map(np.diag, np.eye(len(noise_models)))
    terms = [
        np.kron(model.build_correlation(sides), selector)
        for model, selector in zip(noise_models, selectors, strict=True)
    ]
    return np.asarray(sum(terms))


@attrs.frozen(kw_only=True, eq=False)
class PatchFilter:
    """The clusters of a field's patches, and their filters."""

    sides: Sequence[int]
    clusters: PatchClusters
    filters: Sequence[_ClusterFilter]

    @classmethod
    def fit(
        cls,
        grid: PatchGrid,
        guide: Array,
        noise_models: Sequence[NoiseModel],
        cluster_count: int,
        rng: np.random.Generator,
        fit_feature_map: FeatureMapFitter | None,
        *,
        is_noisy: bool,
    ) -> "PatchFilter":
        """Fit filters to the patches of `guide`: the noisy field if `is_noisy`, and otherwise an estimate of it."""
        sides = grid.shape[:-1]
        correlation = _build_correlation(noise_models, sides)

        def compute_noise_covariance(patches: Array) -> Array:
            levels = patches[:: len(patches) // MAX_VARIANCE_PATCHES + 1].reshape(-1, *grid.shape)
            variances = [model.compute_variances(levels[..., channel]) for channel, model in enumerate(noise_models)]
            deviations = np.sqrt(np.stack(variances, axis=-1).mean(axis=0, dtype=float)).ravel()
            return np.asarray(correlation * np.outer(deviations, deviations))

        basis_patches = grid.gather(guide, grid.sample(MAX_BASIS_PATCHES, rng))
        noise_covariance = compute_noise_covariance(basis_patches)
        variances, axes = scipy.linalg.eigh(compute_moments(basis_patches)[1], noise_covariance)
        min_variance = NOISE_MARGIN * _compute_noise_edge(grid.entry_count, guide.size) if is_noisy else MIN_GAIN**2
        rank = max(int(np.count_nonzero(variances > min_variance)), 1)
        variances = variances[::-1][:rank]
        analysis = axes[:, ::-1][:, :rank]
        synthesis = analysis.T @ noise_covariance

        indices = grid.sample(MAX_TRAINING_PATCHES, rng)
        # Weak structure lets only a few kinds of patch be told apart. More clusters would fit the noise.
        capacity = np.log(variances.clip(1) if is_noisy else variances + 1).sum()
        cluster_count = max(
            min(len(indices) // MIN_PATCHES_PER_CLUSTER, int(np.exp(min(capacity, 20))), cluster_count), 1
        )
        projection = analysis * (1 - 1 / variances.clip(1)) if is_noisy else analysis
        clusters = PatchClusters.fit(grid, guide, projection, cluster_count, rng, fit_feature_map)

        def fit_cluster(members: Array) -> _ClusterFilter:
            patches = grid.gather(guide, members if len(members) else indices[:1])
            cluster_noise = compute_noise_covariance(patches)
            mean, covariance = compute_moments(patches @ analysis.astype(np.float32))
            reduced_noise = analysis.T @ cluster_noise @ analysis
            variances, axes = scipy.linalg.eigh(covariance, reduced_noise)
            if is_noisy:
                # The directions under the edge cannot be told apart, so they share their mean excess over the noise.
                is_resolved = variances > _compute_noise_edge(rank, len(patches))
                shared_variance = np.sum(variances, where=~is_resolved) / max(np.count_nonzero(~is_resolved), 1)
                variances = np.where(is_resolved, variances - 1, max(shared_variance - NOISE_MARGIN, 0))
            gains = variances / (np.abs(variances) + 1)
            axes = axes[:, gains > MIN_GAIN]
            gains = gains[gains > MIN_GAIN]
            patterns = axes.T @ reduced_noise @ synthesis
            error_variances = gains @ np.square(patterns) + 0.1 * np.diag(cluster_noise) / grid.entry_count
            return _ClusterFilter(
                mean=(global_mean + (mean - global_mean @ analysis) @ synthesis).astype(np.float32),
                analysis=(analysis @ axes).astype(np.float32),
                synthesis=(gains[:, None] * patterns).astype(np.float32),
                weights=(grid.taper / error_variances).astype(np.float32)[None],
                noise_energy=float(np.trace(cluster_noise)),
            )

        global_mean = basis_patches.mean(axis=0, dtype=float)
        filters = list(parallel(fit_cluster, clusters.assign(grid, guide, indices), "Fitting filters"))
        return cls(sides=sides, clusters=clusters, filters=filters)

    def apply(self, grid: PatchGrid, noisy: Array, guide: Array) -> Array:
        """Filter the field `noisy`, with each patch in the cluster of the same patch of `guide`."""

        def estimate_patches(indices: Array) -> Iterator[tuple[Array, Array, Array]]:
            for cluster, members in self.clusters.iterate_tiles(grid, guide, indices):
                cluster_filter = self.filters[cluster]
                yield members, cluster_filter.estimate(grid.gather(noisy, members)), cluster_filter.weights

        return grid.average(estimate_patches, noisy.shape, "Removing noise")[0]
