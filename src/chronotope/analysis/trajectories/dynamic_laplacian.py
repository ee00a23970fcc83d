"""The space-time diffusion map of Banisch and Koltai (2017), which converges to Froyland's dynamic Laplacian."""

import attrs
import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

from chronotope.analysis.trajectories import coherent_cores, domain_checks
from chronotope.analysis.trajectories.averaged_kernel import MeshDiscretizer, TimeAveragedKernel
from chronotope.analysis.trajectories.bandwidth import (
    DEFAULT_PATCH_COUNT,
    detect_gaussian_bandwidth,
    match_gaussian_bandwidth,
    sample_cloud,
    select_bandwidth,
)
from chronotope.analysis.trajectories.particle_mesh import Mesh
from chronotope.analysis.trajectories.point_cloud import PointCloud
from chronotope.analysis.trajectories.snapshot_kernels import MeshGraph, NeighbourGraph, SnapshotKernels, TiledGraph
from chronotope.base.errors import ChronotopeError, warn
from chronotope.base.logs import get_logger
from chronotope.base.runtime import require_memory
from chronotope.data.annotations import counted
from chronotope.interfaces.decomposer import Stages
from chronotope.interfaces.discretizer import Discretizer
from chronotope.numerics.arrays import Array, Facts, invert_positive
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.numerics.sparse import sparse_scaled
from chronotope.solver.driver import Solution, solve_kernel

logger = get_logger(__name__)

EDGES_PER_PARTICLE = 12
"""The number of random edges that are sampled for each particle. Partitions are scored on these edges."""
SINKHORN_ITERATIONS = 6
"""The number of Sinkhorn iterations that equalise the particles' total weights on the sampled edges."""
MIN_DEGREE = 0.02
"""A particle with a smaller degree, summed over time, is isolated. One observation among neighbours contributes 1."""
MIN_SET_SIZE = 10
"""A set with fewer particles than this, and than a twentieth of all, is coherent only because it is isolated."""
PATCHES_PER_CORE = 16
"""In an open domain, the bandwidth divides a typical core into at least this many patches."""
MIN_OBSERVED_FRACTION = 0.4
"""If a smaller fraction of the positions is observed, many cores of an open domain go undetected."""
MAX_DEFAULT_MODES = 300
"""The default number of modes rises up to this value, to show every core or every connected component."""
MAX_SOLVES = 4
"""The maximum number of solves. After each, the particles on which an eigenfunction is localised are removed."""


@attrs.frozen(kw_only=True, eq=False)
class PathSolution:
    """The leading eigenfunctions of the kernel among particles, averaged over time."""

    solution: Solution
    """The eigenvalues and the eigenfunctions."""
    members: Array
    """The indices of the particles on which the functions are defined. The others have too few neighbours."""
    weights: Array
    """The weight of each member."""
    joint: scipy.sparse.csr_array
    """A symmetric sample (particle, particle) of the steps from a particle to a neighbour at a random time."""
    leaks: Array | None
    """In an open domain, 1 for each particle that is in no core and 0 for the others. In a closed domain, None."""
    reach: float
    """The kernel radius √ε, within which particles are neighbours."""
    facts: Facts
    """The selected settings, for the diagnostics."""


def _classify_boundary(cloud: PointCloud, is_open: bool | None) -> tuple[Array | None, str]:
    """Return the core label of each particle, or None for a closed domain, and a description of the boundary."""
    if is_open is None:
        has_left_region = domain_checks.has_left_initial_region(cloud)
        if not has_left_region:
            logger.info("Selected boundary=closed: the particles were not found to leave a common release region.")
            return None, "closed"
    elif not is_open:
        return None, "closed"

    core_labels = coherent_cores.detect_cores(cloud)
    if core_labels.any():
        is_in_core = core_labels > 0
        summary = f"{np.mean(is_in_core):.1%} of the particles are in {counted(int(core_labels.max()), 'core')}"
        if is_open is None:
            logger.info("Selected boundary=open: the particles leave their initial region, and %s.", summary)
        if cloud.is_observed[is_in_core].mean() < MIN_OBSERVED_FRACTION:
            warn(
                "Most of the positions are missing, so some cores may be undetected. To fill short gaps, read with "
                "max_gap=."
            )
        return core_labels, f"open: {summary} that stayed compact, and the others are in no set"

    reason = "no part of the cloud stays much more compact than the rest"
    remedy = "To find eddies, try another span of time, or particles that are closer together."
    if is_open:
        raise ChronotopeError(
            f'boundary="open" gives no sets, since {reason}. {remedy} boundary="closed" partitions all the particles.'
        )
    logger.info("Selected boundary=closed: the particles leave their initial region, but no core was detected.")
    warn(
        f"The particles leave their region, and {reason}. The sets therefore partition all the particles: check their "
        f"`radii`. {remedy}"
    )
    return None, f"closed, though the particles leave their region, since {reason}"


def _fit_kernel(
    kernel: Kernel, cloud: PointCloud, patch_count: float, stages: Stages
) -> tuple[SnapshotKernels, float, bool]:
    """Fit `kernel` to `cloud`, and fix its bandwidth.

    Return the snapshot kernels, the bandwidth ε of an equally wide Gaussian, and whether the kernel is that Gaussian.
    """
    vectors = sample_cloud(cloud, 2048)
    centre = vectors.mean(axis=0)
    points = Points.of_vectors(vectors - centre)
    subsample = Points.of_vectors(points.vectors[:: len(points) // 150 + 1])
    kernel = kernel.fit(subsample).calibrate(points, len(points), stages.rng())
    gaussian_bandwidth = detect_gaussian_bandwidth(kernel, subsample)
    if gaussian_bandwidth and not kernel.tunable:
        bandwidth = gaussian_bandwidth
    else:
        bandwidth = select_bandwidth(cloud, patch_count, log_selection=kernel.tunable)
    if kernel.tunable:
        if gaussian_bandwidth:
            kernel = kernel.wider(bandwidth / gaussian_bandwidth)
        else:
            kernel = match_gaussian_bandwidth(kernel, points[::2], bandwidth)
    snapshots = SnapshotKernels(kernel.fixed(), cloud, centre, float(vectors.var(axis=0).sum()))
    return snapshots, bandwidth, bool(gaussian_bandwidth)


def _compute_component_sizes(sources: Array, targets: Array, particle_count: int) -> tuple[Array, Array]:
    """Return the size of each connected component of the edges, and the size of each particle's component."""
    shape = (particle_count, particle_count)
    adjacency = scipy.sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), shape)
    _, components = scipy.sparse.csgraph.connected_components(adjacency, directed=False)
    sizes = np.bincount(components)
    return sizes, sizes[components]


def _drop_isolated_particles(graph: NeighbourGraph, keep_mask: Array) -> tuple[Array, Array]:
    """Remove particles from `keep_mask` until every degree reaches `MIN_DEGREE`. Return the mask and the degrees."""
    degrees = graph.compute_degrees(keep_mask)
    while (keep_mask & (degrees < MIN_DEGREE)).any():
        keep_mask = keep_mask & (degrees >= MIN_DEGREE)
        degrees = graph.compute_degrees(keep_mask)
    return keep_mask, degrees


def _find_localised_members(functions: Array, weights: Array, min_set_size: float) -> Array:
    """Return a mask of the members that support a function with a participation ratio below `min_set_size` / 2."""
    squares = np.square(functions - weights @ functions)
    fractions = squares / squares.sum(axis=0)
    participation_ratios = 1 / np.square(fractions).sum(axis=0)
    localised_fractions = fractions[:, participation_ratios < min_set_size / 2]
    return np.asarray((localised_fractions > 0.2 * localised_fractions.max(axis=0)).any(axis=1))


def _build_joint_distribution(
    sources: Array, targets: Array, members: Array, particle_count: int
) -> scipy.sparse.csr_array:
    """Return the symmetric distribution of the edges among `members`, Sinkhorn-scaled to near-uniform marginals."""
    is_member = np.isin(np.arange(particle_count), members, kind="table")
    keep_mask = is_member[sources] & is_member[targets]
    sources = sources[keep_mask]
    targets = targets[keep_mask]
    directed = scipy.sparse.csr_array((np.ones(len(sources)), (sources, targets)), (particle_count, particle_count))
    adjacency = directed + directed.T
    scales = np.ones(particle_count)
    for _ in range(SINKHORN_ITERATIONS):
        scales = np.sqrt(scales * invert_positive(adjacency @ scales))
    total_weight = scales @ (adjacency @ scales)
    return sparse_scaled(adjacency, scales / total_weight, scales)


def _replace_component(stages: Stages, kind: str, component: Kernel | Discretizer) -> Stages:
    return attrs.evolve(stages, components={**stages.components, kind: component})


def solve_paths(cloud: PointCloud, is_open: bool | None, stages: Stages, count: int, *, fewer: bool) -> PathSolution:
    """Compute the leading eigenfunctions of the normalised, time-averaged kernel among particles.

    Parameters
    ----------
    cloud
        The particle positions, such as `Paths.cloud`.
    is_open
        Whether the domain is open, so that the sets are the cores that stay compact. None detects this from `cloud`.
    stages
        The components of the run. If the discretizer is `"auto"`, a particle mesh replaces it where one applies.
    count
        The number of eigenfunctions.
    fewer
        Whether `count` is only a default. The result may then have fewer eigenfunctions if the data allow no more, or
        additional ones to show every core or connected component.

    Returns
    -------
    PathSolution
        The eigenfunctions, the particles on which they are defined, and the edges on which partitions are scored.
    """
    particle_count = len(cloud.is_observed)
    required_bytes = 60 * cloud.is_observed.size + 3000 * particle_count
    require_memory(required_bytes, f"{cloud.is_observed.size:,} positions", "Use fewer times.")
    core_labels, boundary = _classify_boundary(cloud, is_open)
    patch_count: float = DEFAULT_PATCH_COUNT
    if core_labels is not None:
        typical_core_size = coherent_cores.compute_typical_core_size(core_labels)
        patch_count = max(patch_count, PATCHES_PER_CORE * particle_count / typical_core_size)
    snapshots, bandwidth, is_gaussian = _fit_kernel(stages.kernel, cloud, patch_count, stages)

    graph: NeighbourGraph
    prefers_mesh = is_gaussian and stages.record().settings["discretizer"]["name"] == "auto"
    if prefers_mesh and Mesh.is_applicable(cloud.period, bandwidth):
        logger.info("Selected discretizer=mesh: the kernel is a Gaussian in %d coordinates.", len(cloud.period))
        graph = MeshGraph.from_cloud(cloud, bandwidth)
        stages = _replace_component(stages, "discretizer", MeshDiscretizer(graph))
    else:
        graph = TiledGraph.from_snapshots(snapshots, stages.rng())
    sources, targets = graph.sample_edges(EDGES_PER_PARTICLE, stages.rng())

    is_ever_observed = cloud.lifetime_bounds[0] >= 0
    observed_count = np.count_nonzero(is_ever_observed)
    min_set_size = min(MIN_SET_SIZE, observed_count / 20)
    component_sizes, size_by_particle = _compute_component_sizes(sources, targets, particle_count)
    # A particle with no sampled edge may still have neighbours, so its degree decides below.
    keep_mask = is_ever_observed & ((size_by_particle == 1) | (size_by_particle >= min_set_size))
    if fewer:
        if core_labels is None:
            cluster_count = np.count_nonzero(component_sizes >= max(min_set_size, 2))
        else:
            cluster_count = core_labels.max() + 1
        count = max(count, min(int(cluster_count) + 1, MAX_DEFAULT_MODES))

    for _ in range(MAX_SOLVES):
        keep_mask, degrees = _drop_isolated_particles(graph, keep_mask)
        members = np.flatnonzero(keep_mask)
        if len(members) < max(observed_count / 2, 3):
            raise ChronotopeError(
                f"Only {len(members):,} of {particle_count:,} particles have several neighbours within the kernel "
                f"radius of {bandwidth**0.5:.3g}. Give a wider bandwidth, or more particles."
            )
        kernel = TimeAveragedKernel(
            snapshots=snapshots,
            scales=graph.scales,
            members=members,
            degrees=degrees[members],
            groups=None if core_labels is None else core_labels[members],
        )
        # A discretizer that samples the trajectories stratifies them by their first and last positions.
        endpoints = np.hstack(
            [cloud.get_vectors(members, times[members]) - snapshots.centre for times in cloud.lifetime_bounds]
        )
        points = Points.of_vectors(endpoints.astype(snapshots.dtype))
        solution = solve_kernel(points, _replace_component(stages, "kernel", kernel), count, fewer=fewer)
        functions = solution.functions[0]
        weights = points.weights * functions.density
        is_localised = _find_localised_members(functions.values, weights / weights.sum(), min_set_size)
        if not is_localised.any():
            break
        keep_mask[members[is_localised]] = False

    kernel_diagnostics = {key: value for key, value in snapshots.kernel.diagnostics().items() if key == "bandwidth"}
    return PathSolution(
        solution=solution,
        members=members,
        weights=points.weights,
        joint=_build_joint_distribution(sources, targets, members, particle_count),
        leaks=None if core_labels is None else (core_labels == 0).astype(float),
        reach=bandwidth**0.5,
        facts={"boundary": boundary} | solution.diagnostics | kernel_diagnostics,
    )
