"""The functions that build `CoherentSets` from a solved singular value problem, as the last step of a decomposer."""

from collections.abc import Sequence

import attrs
import numpy as np
import xarray as xr

from chronotope.analysis.trajectories.dynamic_laplacian import PathSolution
from chronotope.analysis.trajectories.paths import Paths
from chronotope.analysis.transfer.evaluation import evaluate_on_states
from chronotope.analysis.transfer.lagged_pairs import Particles, Series
from chronotope.data.annotations import counted
from chronotope.data.label_sequences import TimeStep
from chronotope.data.markov_chain import MarkovChain
from chronotope.data.particles.trajectories import Trajectories
from chronotope.interfaces.coupling import Coupling
from chronotope.interfaces.decomposer import Stages
from chronotope.models.kernel_map import KernelMap
from chronotope.models.normalization import choose_signs, normalise_modes
from chronotope.models.out_of_sample import LinearModel
from chronotope.numerics.arrays import Array, sum_over_time
from chronotope.numerics.points import Points
from chronotope.numerics.tiles import scale_columns
from chronotope.results.coherent_sets import CoherentSets
from chronotope.results.moving_sets import MovingSets
from chronotope.solver.driver import Solution


def _choose_pair_signs(present: Array, masses: Array) -> Array:
    """Choose ±1 for each pair of functions, so that `present` (state, mode) has positive skewness under `masses`."""
    values = np.nan_to_num(present) if np.isnan(present[:, 0]).any() else present

    def sum_cubes(rows: slice) -> tuple[Array]:
        block = np.ascontiguousarray(values[rows])
        return (masses[rows] @ (block * block * block),)

    (skewness,) = sum_over_time(sum_cubes, values)
    return choose_signs(values, np.zeros(values.shape[1]), skewness)


def chain_result(
    chain: MarkovChain,
    values: Array,
    present: Array,
    future: Array,
    errors: Array,
    stages: Stages,
    guides: tuple[Array, Array] | None = None,
) -> CoherentSets:
    """Build the coherent sets of a Markov chain from its singular triplets.

    Parameters
    ----------
    chain
        The chain that was decomposed.
    values
        The singular values, shaped (mode,), without the trivial value 1.
    present
        The singular functions of the present, shaped (state, mode), with NaN where a state has no mass. Their signs are
        normalised in place.
    future
        The singular functions of the future, in the same form as `present`.
    errors
        The error of each singular value, shaped (mode,).
    stages
        The components and the seed of the run, which the result records.
    guides
        Functions of the present and of the future that a rounding uses instead of `present` and `future`.

    Returns
    -------
    CoherentSets
        The labelled singular values and functions.
    """
    pair_signs = _choose_pair_signs(present, chain.present_law)
    scale_columns(present, pair_signs)
    scale_columns(future, pair_signs)
    coupling = Coupling(
        joint=chain.joint,
        values=values,
        functions=(present, future),
        sampled=False,
        observations=chain.observations,
        guides=guides,
    )
    metadata = chain.account | {
        "left_out": chain.account["left_out"] or "nothing",
        "lag": chain.lag,
        "transitions": chain.observations or chain.transitions.nnz,
        "eigenvalue_error": errors,
    }
    if chain.time_step != TimeStep():
        metadata |= {"time_step": chain.time_step.duration, "time_unit": chain.time_step.unit}
    states = xr.Dataset(coords={"state": chain.states})
    sequences = chain.sequences
    return CoherentSets(
        record=stages.record(),
        coupling=coupling,
        states=states,
        facts=metadata,
        observed_states=np.concatenate(sequences).astype(np.int32) if sequences else None,
        sequence_lengths=np.array([len(sequence) for sequence in sequences]) if sequences else None,
        is_reversible_estimate=chain._is_reversible_estimate,
    )


def filter_result(
    series: Series,
    values: Array,
    filters: Sequence[Array],
    means: Sequence[Array],
    errors: Array,
    stages: Stages,
) -> CoherentSets:
    """Build the coherent sets of a time series whose singular functions are linear filters of its windows.

    Parameters
    ----------
    series
        The lagged pairs of windows that were decomposed.
    values
        The singular values, shaped (mode,).
    filters
        The filters of the present and of the future, each shaped (lag, column, mode).
    means
        The mean windows of the present and of the future, each shaped (lag, column).
    errors
        The error of each singular value, shaped (mode,).
    stages
        The components and the seed of the run, which the result records.

    Returns
    -------
    CoherentSets
        The labelled singular values and functions.
    """
    # The filters of both sides are concatenated, so that one pass over the data applies them all.
    filtered_means = [np.tensordot(mean, side_filters) for side_filters, mean in zip(filters, means, strict=True)]
    combined_model = LinearModel(
        view=series.view,
        filters=np.concatenate(filters, axis=2),
        offsets=-np.concatenate(filtered_means),
        most_energy=float(series.flat.energies.max()),
    )
    functions, _, states = evaluate_on_states(series, combined_model, 0, None)

    joint = series.joint
    present_masses = np.diff(joint.indptr) / joint.nnz
    column_signs = np.tile(_choose_pair_signs(functions[:, : len(values)], present_masses), 2)
    scale_columns(functions, column_signs)
    present, future = np.hsplit(functions, 2)

    filters_by_side = np.split(combined_model.filters * column_signs, 2, axis=2)
    offsets_by_side = np.split(combined_model.offsets * column_signs, 2)
    models = [
        attrs.evolve(combined_model, filters=side_filters, offsets=side_offsets)
        for side_filters, side_offsets in zip(filters_by_side, offsets_by_side, strict=True)
    ]
    return CoherentSets(
        record=stages.record(),
        coupling=Coupling(joint=joint, values=values, functions=(present, future), sampled=True),
        states=states,
        facts={
            **series.layout.account,
            "lag": series.lag,
            "delays": len(filters[0]),
            "skipped_windows": series.skipped,
            "eigenvalue_error": errors,
        },
        source=series,
        maps=models,
    )


def _normalise_sides(views: Sequence[Points], solution: Solution) -> list[KernelMap]:
    """Normalise the functions of both sides of `solution` in place, and return their out-of-sample models."""
    models = []
    signs_by_side = []
    for points, functions in zip(views, solution.functions, strict=True):
        normalisation = normalise_modes(functions.values, points.weights, functions.density, markov=True)
        # `normalise_modes` chooses each side's signs independently, but a pair must keep its relative sign. Both sides
        # therefore take the signs that were chosen for the present.
        signs_by_side.append(np.sign(normalisation.matrix.diagonal()))
        corrections = signs_by_side[-1] * signs_by_side[0]
        matrix = normalisation.matrix * corrections
        models.append(KernelMap.from_functions(functions, points, matrix, normalisation.offsets * corrections))
        scale_columns(functions.values, corrections)
    return models


def transfer_result(
    source: Particles | Series, views: Sequence[Points], solution: Solution, stages: Stages
) -> CoherentSets:
    """Build the coherent sets of lagged pairs from the singular triplets of a kernel transfer operator.

    Parameters
    ----------
    source
        The pairs of particle positions, or of windows of a time series, that were decomposed.
    views
        The points of the present and of the future.
    solution
        The singular triplets from `solve_transfer`. The functions are normalised in place.
    stages
        The components and the seed of the run, which the result records.

    Returns
    -------
    CoherentSets
        The labelled singular values and functions.
    """
    models = _normalise_sides(views, solution)
    if isinstance(source, Particles) and len(source.kept) == len(source.positions[0]):
        present = solution.functions[0].values
        future = solution.functions[1].values
        states = xr.Dataset(coords={"state": source.kept})
    else:
        present, _, states = evaluate_on_states(source, models[0], 0, None)
        future, _, _ = evaluate_on_states(source, models[1], 1, None)
    metadata = (
        {**source.layout.account, "lag": source.lag, "skipped_windows": source.skipped}
        if isinstance(source, Series)
        else source.account
    )
    return CoherentSets(
        record=stages.record(),
        coupling=Coupling(joint=source.joint, values=solution.values, functions=(present, future), sampled=True),
        states=states,
        facts=metadata | solution.diagnostics,
        source=source,
        maps=models,
    )


def _describe_excluded_particles(data: Trajectories, paths: Paths, included_count: int) -> str:
    """Describe the particles that have no function values, for the diagnostic `left_out`."""
    unobserved_count = int(np.sum(paths.cloud.lifetime_bounds[0] < 0))
    isolated_count = len(data.ids) - included_count - unobserved_count
    counts = {"never seen": unobserved_count, "with too few neighbours": isolated_count}
    descriptions = [data.notes.get("left_out")]
    descriptions += [f"{counted(count, 'particle')} {reason}" for reason, count in counts.items() if count]
    return "; ".join(filter(None, descriptions)) or "nothing"


def paths_result(data: Trajectories, paths: Paths, found: PathSolution, stages: Stages) -> MovingSets:
    """Build the coherent sets of trajectories from the eigenpairs of their time-averaged kernel.

    Parameters
    ----------
    data
        The trajectories that were decomposed.
    paths
        The same trajectories, converted by `Paths.of`.
    found
        The eigenpairs from `solve_paths`. The eigenfunctions are normalised in place.
    stages
        The components and the seed of the run, which the result records.

    Returns
    -------
    MovingSets
        The labelled eigenvalues and functions. The functions are NaN at the particles that were excluded.
    """
    (eigenfunctions,) = found.solution.functions
    normalise_modes(eigenfunctions.values, found.weights, eigenfunctions.density, markov=True)
    functions = np.full((len(data.ids), eigenfunctions.values.shape[1]), np.nan, eigenfunctions.values.dtype)
    functions[found.members] = eigenfunctions.values
    coupling = Coupling(joint=found.joint, values=found.solution.values, functions=(functions, functions), sampled=True)
    exclusions = {"left_out": _describe_excluded_particles(data, paths, len(found.members))}
    return MovingSets(
        record=stages.record(),
        coupling=coupling,
        states=xr.Dataset(coords={"state": data.ids}),
        facts=paths.account | dict(data.notes) | exclusions | found.facts,
        paths=paths,
        leaks=found.leaks,
        reach=found.reach,
    )
