"""The coherent functions of patches of one size: the combinations of VSA's modes that neighbouring points share.

A point moves to a random neighbour in time and space, at about the radius of a patch. The leading eigenfunctions of
that walk, in the span of the modes, no longer depend on a wave's phase. They are estimated from groups of neighbouring
points, as the combinations with the largest intraclass correlation.
"""

import attrs
import numpy as np
import scipy.linalg
import scipy.sparse

from chronotope.base.runtime import parallel, spans
from chronotope.interfaces.coupling import Coupling
from chronotope.interfaces.decomposer import Stages
from chronotope.interfaces.rounding import Rounding, compute_checked_labels
from chronotope.models.regime_model import TILE_POINTS, RegimeModel, build_points, project_patches
from chronotope.models.regime_raster import PatchReader, compute_coverage, flag_observed
from chronotope.numerics.arrays import Array, Facts, invert_positive
from chronotope.numerics.nystrom import Extension
from chronotope.numerics.tiles import gram
from chronotope.solver.driver import solve_kernel

COMPONENT_COUNT = 32
LANDMARK_COUNT = 1000
MODE_COUNT = 200
GROUP_COUNT = 2000
GROUP_SIZE = 16
"""The sizes of the fit. More of any of them did not raise the adjusted Rand index on the development fields."""
MIN_MODE_COUNT = 16
MIN_PARTICIPATION = 0.01
"""The least participation ratio of a function, which for a regime's indicator is about its share. A smaller one marks a
few extreme patches, which are coherent only because they overlap."""
MIN_RELATIVE_VARIANCE = 1e-6
"""A combination of modes with less variance than this, relative to the largest, is rounding error in float32."""


@attrs.frozen(kw_only=True, eq=False)
class PatchShape:
    """The offsets (tap, axis) of a patch's samples from its centre, and its half-width along each axis."""

    offsets: Array
    radii: Array


@attrs.frozen(kw_only=True, eq=False)
class Groups:
    """Groups of neighbouring points with complete patches."""

    indices: Array
    """(group, member, 1 + axis): each point's index in the blocks."""
    dither: Array
    """(group, member): a random fraction of a step, by which each patch is moved in time. Without it, a high harmonic
    of a wave's phase can alias to a slow function, which would pass for a pair of regimes."""


@attrs.frozen(kw_only=True, eq=False)
class Partition:
    """A rounding of the leading coherent functions into regimes."""

    matrix: Array
    """(mode, regime): with `intercepts`, the map from the local mean of the modes to its barycentric coordinates among
    the regimes' centres."""
    intercepts: Array
    separation: float
    """The fraction of the functions' variance that lies between the regimes, in the direction where it is least."""


@attrs.frozen(kw_only=True, eq=False)
class CoherentFunctions:
    """The coherent functions, with their values on each half of each group."""

    coherences: Array
    """(function): the correlation between neighbouring points, in descending order."""
    matrix: Array
    """(mode, function): the combination of the centred modes."""
    mode_means: Array
    values: Array
    """(2, group, function): the mean of each function over each half of a group."""

    @classmethod
    def from_modes(cls, modes: Array) -> "CoherentFunctions":
        """Compute the coherent functions from `modes` (group, member, mode)."""
        group_count, _, mode_count = modes.shape
        mode_means = modes.mean(axis=(0, 1), dtype=float)
        modes = modes - mode_means.astype(modes.dtype)
        halves = modes.reshape(group_count, 2, -1, mode_count).mean(axis=2, dtype=float).swapaxes(0, 1)
        covariance = gram(modes.reshape(-1, mode_count)) / (group_count * GROUP_SIZE)
        group_covariance = gram(halves.mean(axis=0)) / group_count
        neighbour_covariance = (GROUP_SIZE * group_covariance - covariance) / (GROUP_SIZE - 1)
        variances, directions = np.linalg.eigh(covariance)
        is_resolved = variances > MIN_RELATIVE_VARIANCE * variances[-1]
        whitening = directions[:, is_resolved] / np.sqrt(variances[is_resolved])
        coherences, rotation = np.linalg.eigh(whitening.T @ neighbour_covariance @ whitening)
        matrix = whitening @ rotation[:, ::-1]
        values = halves @ matrix
        squares = np.square(values.mean(axis=0))
        is_extended = np.square(squares.mean(axis=0)) >= MIN_PARTICIPATION * np.square(squares).mean(axis=0)
        return cls(
            coherences=coherences[::-1][is_extended],
            matrix=matrix[:, is_extended],
            mode_means=mode_means,
            values=values[..., is_extended],
        )

    def compute_partition(self, count: int, rounding: Rounding) -> Partition:
        """Round the leading `count` − 1 functions into `count` regimes, the largest first."""
        halves = self.values[..., : count - 1]
        group_count = halves.shape[1]
        present, future = halves / halves.std(axis=(0, 1))
        coupling = Coupling(
            joint=scipy.sparse.eye_array(group_count, format="csr") / group_count,
            values=np.mean(present * future, axis=0),
            functions=(present, future),
            sampled=True,
        )
        half_labels = np.array(compute_checked_labels(rounding, coupling, count))
        order = np.argsort(-np.bincount(half_labels[half_labels >= 0]), kind="stable")
        means = halves.mean(axis=0)
        centres = np.array([means[np.nonzero(half_labels == label)[1]].mean(axis=0) for label in order])
        barycentric = np.linalg.pinv(np.column_stack([centres, np.ones(count)]))

        labels = (means @ barycentric[:-1] + barycentric[-1]).argmax(axis=1)
        indicators = (labels[:, None] == np.arange(count)).astype(float)
        sums = indicators.T @ means
        between = sums.T @ (sums * invert_positive(indicators.sum(axis=0))[:, None])
        matrix = self.matrix[:, : count - 1] @ barycentric[:-1]
        return Partition(
            matrix=matrix,
            intercepts=barycentric[-1] - self.mode_means @ matrix,
            separation=float(scipy.linalg.eigvalsh(between, means.T @ means)[0]),
        )


@attrs.frozen(kw_only=True, eq=False)
class PatchModes:
    """VSA's modes on patches of one shape, and the groups of points on which they are compared."""

    shape: PatchShape
    is_periodic: tuple[bool, ...]
    projection: Array
    extension: Extension
    groups: Groups
    diagnostics: Facts

    def compute_functions(self, blocks: Array) -> CoherentFunctions:
        """Compute the coherent functions of `blocks`, which are those of the fit or a surrogate of them."""
        reader = PatchReader(blocks, self.is_periodic, self.shape.offsets)
        indices = self.groups.indices.reshape(-1, blocks.ndim - 1)
        dither = self.groups.dither.reshape(-1, 1).astype(blocks.dtype)

        def evaluate_modes(rows: slice) -> Array:
            previous, current, following = (reader.read_patches(indices[rows], shift) for shift in (-1, 0, 1))
            change = dither[rows] * (following - previous) / 2
            points = build_points(*(project_patches(item + change, self.projection) for item in (current, previous)))
            return self.extension.evaluate(points)[0]

        modes = np.concatenate(list(parallel(evaluate_modes, spans(len(indices), TILE_POINTS))))
        return CoherentFunctions.from_modes(modes.reshape(*self.groups.dither.shape, -1))

    def build_model(self, partition: Partition | None) -> RegimeModel:
        """Build the model of a `partition`, or of one regime if it is None."""
        extension = None
        intercepts = np.ones(1)
        if partition is not None:
            intercepts = partition.intercepts
            extension = self.extension.mixed(partition.matrix, np.zeros_like(intercepts))
        return RegimeModel(
            offsets=self.shape.offsets,
            radii=self.shape.radii,
            projection=self.projection,
            extension=extension,
            intercepts=intercepts,
        )


def draw_indices(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw `count` indices (point, axis) of `weights` in random order, by stratified sampling. Repeats are dropped."""
    cumulative_weights = np.cumsum(weights, dtype=float)
    quantiles = (np.arange(count) + rng.random(count)) / count
    flat_indices = np.unique(np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1], side="right"))
    return np.column_stack(np.unravel_index(rng.permutation(flat_indices), weights.shape))


def find_complete_patches(is_observed: Array, radii: Array, is_periodic: tuple[bool, ...]) -> Array:
    """Flag the points whose patch has at least the median coverage."""
    median = np.median(compute_coverage(is_observed, radii, is_periodic, "nearest")[is_observed])
    # Half of one sample allows for rounding error.
    min_coverage = float(median) - 0.5 / float(np.prod(2 * radii + 1))
    return is_observed & (compute_coverage(is_observed, radii, is_periodic, "constant") >= min_coverage)


def _draw_groups(weights: Array, radii: Array, is_periodic: tuple[bool, ...], rng: np.random.Generator) -> Groups:
    """Draw groups of points of positive weight, with Gaussian offsets of standard deviation `radii` from a centre."""
    centres = draw_indices(weights, min(GROUP_COUNT, 4 * int(np.count_nonzero(weights)) // GROUP_SIZE + 1), rng)
    steps = rng.normal(size=(len(centres), 4 * GROUP_SIZE, weights.ndim)) * [0, *radii]
    candidates = centres[:, None] + np.rint(steps).astype(int)
    candidates = np.where([False, *is_periodic], candidates % weights.shape, candidates)
    is_inside = ((candidates >= 0) & (candidates < weights.shape)).all(axis=2)
    candidates *= is_inside[..., None]
    is_valid = is_inside & (weights[tuple(np.moveaxis(candidates, 2, 0))] > 0)
    members = np.argsort(~is_valid, axis=1, kind="stable")[:, :GROUP_SIZE]
    indices = np.take_along_axis(candidates, members[..., None], axis=1)[is_valid.sum(axis=1) >= GROUP_SIZE]
    return Groups(indices=indices, dither=rng.uniform(-0.5, 0.5, indices.shape[:2]))


def _fit_projection(patches: Array) -> Array:
    """Return the leading principal directions of `patches`, shrunk so that noise does not set the distances.

    The noise variance is the median eigenvalue. The scale makes a squared distance the mean over a patch.
    """
    variances, directions = np.linalg.eigh(gram(patches) / len(patches))
    leading_variances = variances[::-1][:COMPONENT_COUNT]
    wiener_factors = (leading_variances - max(np.median(variances), 0)).clip(0) * invert_positive(leading_variances)
    projection = directions[:, ::-1][:, :COMPONENT_COUNT] * wiener_factors / np.sqrt(len(variances))
    return np.asarray(projection, patches.dtype)


def fit_patch_modes(
    blocks: Array, weights: Array, is_periodic: tuple[bool, ...], shape: PatchShape, stages: Stages
) -> PatchModes | None:
    """Fit VSA's modes to the patches of `blocks` (block, time, *space, feature), whose cells have `weights`.

    Return None if there are too few complete patches.
    """
    rng = stages.rng()
    is_complete = find_complete_patches(flag_observed(blocks), shape.radii, is_periodic)
    weights = weights * is_complete
    point_count = int(np.count_nonzero(weights))
    if not point_count:
        return None
    groups = _draw_groups(weights, shape.radii, is_periodic, rng)
    if len(groups.indices) < MIN_MODE_COUNT:
        return None

    reader = PatchReader(blocks, is_periodic, shape.offsets)
    projection = _fit_projection(reader.read_patches(groups.indices[:, :4].reshape(-1, weights.ndim)))
    landmarks = draw_indices(weights, min(LANDMARK_COUNT, point_count // 4), rng)
    points = build_points(*(project_patches(reader.read_patches(landmarks, shift), projection) for shift in (0, -1)))
    # With as many modes as disjoint patches, any function of the position would be a combination of modes.
    disjoint_count = point_count // int(np.prod(2 * shape.radii + 1))
    solution = solve_kernel(points, stages, int(np.clip(disjoint_count // 2, MIN_MODE_COUNT, MODE_COUNT)), fewer=True)
    return PatchModes(
        shape=shape,
        is_periodic=is_periodic,
        projection=projection,
        extension=solution.functions[0].extension,
        groups=groups,
        diagnostics={"bandwidth": solution.diagnostics["bandwidth"], "kernel_modes": len(solution.values)},
    )
