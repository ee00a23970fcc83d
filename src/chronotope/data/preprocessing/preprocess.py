"""The preprocessing sequence of a field, and the selection of its automatic options.

The steps are, in order: rescaling, baseline removal, normalisation of units, standardisation and imputation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from chronotope.base.logs import get_logger
from chronotope.data.conversion.cell_statistics import CellStatistics
from chronotope.data.conversion.flattening import FlatVariable, rescale_variable
from chronotope.data.cube import Cube
from chronotope.data.layout import Layout
from chronotope.data.preprocessing import centering, homogeneity
from chronotope.data.preprocessing.homogeneity import HomogeneityTest, SiteMoments, TailTest
from chronotope.data.restoration.gap_filler import GapFiller, sample_gaps
from chronotope.data.transforms import imputation
from chronotope.data.transforms.baseline import Baseline
from chronotope.data.transforms.rescaling import Rescaling
from chronotope.numerics.arrays import Array

logger = get_logger(__name__)

MAX_MEAN_VARIANCE_RATIO = 2
"""If the variance of the site means exceeds this multiple of the field's variance, they are removed without a test."""
MIN_RELATIVE_DEVIATION = 0.1
"""A site below this fraction of the field's standard deviation is not amplified if it holds only noise or spikes."""


@attrs.frozen(kw_only=True)
class PreprocessingOptions:
    """A field's preprocessing options, and the assumptions of the method, as in `Field` and `Field.strip`."""

    anomalies: str | None
    standardize: bool | str
    rescale: str | None
    base_mask: Array | None
    """Whether each time is in the base period, shaped (time), or None if there is no base period."""
    by_run: bool
    """Whether each run has its own baseline."""
    per_site: bool
    light_tails: bool


class _Decision(NamedTuple):
    """Whether a preprocessing step is applied, and the reason for the log."""

    is_applied: bool
    reason: str


class _Candidate(NamedTuple):
    """The field after one choice of rescalings, before imputation."""

    cube: Cube
    layout: Layout
    moments: SiteMoments | None
    mean_removal: _Decision | None
    """The automatic choice of `anomalies`, or None if the option is explicit."""
    standardization: _Decision
    deviation_test: HomogeneityTest | None
    """The comparison of the sites' standard deviations, or None if `standardize` did not depend on it."""


def _fit_baseline(variables: Sequence[FlatVariable], layout: Layout, time_mask: Array | None) -> Baseline:
    """Fit the terms of `layout.baseline` to `variables`, at the times in `time_mask` or else at all."""
    columns = layout.columns
    values = layout.side_by_side([variable.values for variable in variables])
    means = layout.side_by_side([variable.statistics.means for variable in variables])[columns]
    has_gaps = layout.side_by_side([variable.statistics.gap_counts for variable in variables])[columns] > 0
    return layout.baseline.fit_coefficients(layout.timeline.times, values, columns, means, has_gaps, time_mask)


def _fit_run_baselines(
    variables: Sequence[FlatVariable], layout: Layout, base_mask: Array | None
) -> tuple[Baseline, Array]:
    """Return the mean of the runs' own baselines, and each run's coefficients minus that mean."""
    timeline = layout.timeline
    terms = layout.baseline
    baselines = []
    for run, end in zip(timeline.runs, np.cumsum(timeline.lengths), strict=True):
        times = slice(end - run.sizes[timeline.dim], end)
        run_layout = attrs.evolve(layout, timeline=attrs.evolve(timeline, runs=(run,)))
        # This raises an error if the run is too short for its own seasonal cycle.
        Baseline.from_times(
            timeline.times[times], timeline.cadence.step, bool(terms.seasons), False, terms.cycle and terms.cycle[0]
        )
        run_variables = [
            variable._replace(
                values=variable.values[times], statistics=CellStatistics.from_values(variable.values[times])
            )
            for variable in variables
        ]
        baselines.append(_fit_baseline(run_variables, run_layout, None if base_mask is None else base_mask[times]))
    coefficients = np.array([baseline.coefficients for baseline in baselines])
    has_data = np.isfinite(coefficients)
    mean_coefficients = np.where(has_data, coefficients, 0).sum(axis=0) / has_data.sum(axis=0).clip(1)
    departure = None
    if base_mask is not None:
        # The anomalies of all the runs have a mean of 0 together, so that each keeps its change since the base period.
        departures = np.nan_to_num(np.array([baseline.departure for baseline in baselines]))
        departure = np.average(departures, axis=0, weights=timeline.lengths)
        coefficients[:, 0] += departure - departures
    mean_baseline = attrs.evolve(terms, coefficients=mean_coefficients, departure=departure)
    return mean_baseline, np.nan_to_num(coefficients - mean_coefficients)


def fit_baselines(
    rescaled: Sequence[FlatVariable],
    variables: Sequence[FlatVariable],
    layout: Layout,
    base_mask: Array | None,
    *,
    by_run: bool,
) -> Layout:
    """Return `layout` with its baseline fitted to the `rescaled` variables, and also to the original `variables`."""

    def fit_baseline(inputs: Sequence[FlatVariable]) -> tuple[Baseline, Array | None]:
        if by_run and len(layout.timeline.runs) > 1:
            return _fit_run_baselines(inputs, layout, base_mask)
        return _fit_baseline(inputs, layout, base_mask), None

    baseline, run_coefficients = fit_baseline(rescaled)
    plain_baseline = fit_baseline(variables)[0] if any(layout.rescalings) else None
    return attrs.evolve(layout, baseline=baseline, run_coefficients=run_coefficients, plain_baseline=plain_baseline)


def rescale_variables(variables: Sequence[FlatVariable], layout: Layout) -> list[FlatVariable]:
    """Apply the rescalings of `layout`, which a file of format 1 lacks."""
    return list(map(rescale_variable, variables, layout.rescalings or [None] * len(variables)))


def _center_variables(
    variables: Sequence[FlatVariable],
    layout: Layout,
    weights: Array,
    rescale_kinds: Sequence[str | None],
    options: PreprocessingOptions,
) -> tuple[Cube, Layout]:
    """Rescale each variable by its entry in `rescale_kinds`, subtract the baseline, and normalise the units."""
    rescalings = tuple(
        Rescaling.from_values(kind, variable.values) if kind else None
        for variable, kind in zip(variables, rescale_kinds, strict=True)
    )
    are_nonnegative = tuple(
        bool(np.nanmin(variable.statistics.minima) >= 0) and not layout.is_complex for variable in variables
    )
    layout = attrs.evolve(layout, rescalings=rescalings, nonnegative=are_nonnegative)
    rescaled = rescale_variables(variables, layout)
    layout = fit_baselines(rescaled, variables, layout, options.base_mask, by_run=options.by_run)
    cube = centering.build_anomaly_cube(rescaled, layout, weights)
    return centering.normalize_variables(cube, layout)


def compute_cell_deviations(moments: SiteMoments, layout: Layout) -> Array:
    """Return the standard deviations (site, channel). Both parts of a complex cell share one, which keeps its phase."""
    deviations = moments.standard_deviations
    if not layout.is_complex:
        return deviations
    return np.asarray(np.sqrt((deviations[::2] ** 2 + deviations[1::2] ** 2) / 2).repeat(2, axis=0))


def _compute_site_divisors(
    cube: Cube, layout: Layout, moments: SiteMoments, *, is_automatic: bool
) -> tuple[Array, Array]:
    """Return the divisors (site, channel) that standardize `cube`, and whether each site is nearly constant."""
    deviations = compute_cell_deviations(moments, layout)
    magnitudes = np.abs(layout.baseline.coefficients).max(axis=0).reshape(deviations.shape) / layout.site_scales
    tolerance = max(4 * float(np.finfo(cube.values.dtype).eps), 1e-11)
    is_constant = deviations <= tolerance * magnitudes
    divisors = deviations.copy()
    for _, sites, channel in layout.parts:
        site_deviations = deviations[sites, channel]
        field_deviation = np.sqrt(np.average(site_deviations**2, weights=cube.weights[sites]))
        min_deviation = MIN_RELATIVE_DEVIATION * field_deviation
        if is_automatic:
            is_constant[sites, channel] |= (site_deviations < min_deviation) & moments.flag_noise_sites(sites, channel)
        divisors[sites, channel] = np.where(is_constant[sites, channel], min_deviation, site_deviations)
    return divisors, is_constant.all(axis=1)


def _standardize_sites(cube: Cube, layout: Layout, moments: SiteMoments, *, is_automatic: bool) -> tuple[Cube, Layout]:
    """Divide each site by its standard deviation, and mark the nearly constant sites as `still`."""
    divisors, is_still = _compute_site_divisors(cube, layout, moments, is_automatic=is_automatic)
    cube = attrs.evolve(
        cube,
        values=cube.values / divisors.astype(cube.values.dtype),
        offsets=cube.offsets / divisors,
        still=is_still if is_still.any() else None,
        variance=float(cube.weights @ np.square(moments.standard_deviations / divisors).mean(axis=1)),
    )
    return cube, attrs.evolve(layout, deviations=divisors)


def _describe_test(statistic: str, test: HomogeneityTest) -> str:
    if test.passes_f_test and not test.is_significant:
        return (
            f"the record is too short to compare the site {statistic} "
            f"({test.effective_sample_size:.2g} effective samples, under {homogeneity.MIN_EFFECTIVE_SAMPLES})"
        )
    outcome = "differ" if test.is_significant else "do not differ"
    return f"the site {statistic} {outcome} significantly (F test, effect size {test.effect_size:.3g})"


def _select_standardization(deviation_test: HomogeneityTest | None, options: PreprocessingOptions) -> _Decision:
    """Resolve the option `standardize`."""
    if options.standardize != "auto":
        return _Decision(options.standardize is True, "the option is explicit")
    if not options.per_site:
        return _Decision(False, "the method does not compare sites")
    if deviation_test is None:
        return _Decision(False, "anomalies=None keeps the differences between sites")
    return _Decision(deviation_test.is_significant, _describe_test("standard deviations", deviation_test))


def _select_mean_removal(cube: Cube, mean_test: HomogeneityTest | None, *, is_standardized: bool) -> _Decision:
    """Resolve `anomalies="auto"`, for a cube whose `offsets` are the site means."""
    mean_variance = np.mean([homogeneity.compute_spatial_variance(means, cube.weights) for means in cube.offsets.T])
    comparison = f"{MAX_MEAN_VARIANCE_RATIO} times the variance in time ({cube.variance:.3g})"
    if mean_variance > MAX_MEAN_VARIANCE_RATIO * cube.variance:
        return _Decision(True, f"the variance of the site means ({mean_variance:.3g}) exceeds {comparison}")
    if mean_test is not None and mean_test.is_significant:
        return _Decision(True, _describe_test("means", mean_test))
    if is_standardized:
        return _Decision(True, "the sites are standardized")
    if mean_test is not None:
        return _Decision(False, _describe_test("means", mean_test))
    return _Decision(False, f"the variance of the site means ({mean_variance:.3g}) is at most {comparison}")


def _build_candidate(
    variables: Sequence[FlatVariable],
    layout: Layout,
    weights: Array,
    rescale_kinds: Sequence[str | None],
    options: PreprocessingOptions,
) -> _Candidate:
    """Preprocess `variables` with `rescale_kinds`, and resolve the options `anomalies` and `standardize`."""
    cube, layout = _center_variables(variables, layout, weights, rescale_kinds, options)
    moments = SiteMoments.from_cube(cube) if options.per_site or options.standardize is True else None
    # Unless `anomalies` is explicit, the cube's offsets are still the site means.
    mean_test = None if moments is None or options.anomalies is None else moments.compare_means(cube.offsets)
    deviation_test = None
    if moments is not None and mean_test is not None and options.standardize == "auto":
        deviation_test = moments.compare_deviations(means_differ=mean_test.passes_f_test)
    standardization = _select_standardization(deviation_test, options)
    mean_removal = None
    if options.anomalies == "auto":
        mean_removal = _select_mean_removal(cube, mean_test, is_standardized=standardization.is_applied)
        if mean_removal.is_applied:
            cube = cube.with_offsets(np.zeros_like(cube.offsets))
            layout = attrs.evolve(layout, anomalies="mean")
    if moments is not None and standardization.is_applied:
        cube, layout = _standardize_sites(cube, layout, moments, is_automatic=options.standardize == "auto")
    return _Candidate(cube, layout, moments, mean_removal, standardization, deviation_test)


def _assess_value_tails(candidate: _Candidate, moments: SiteMoments) -> list[TailTest]:
    """Test the values of each variable for heavy tails."""
    cube = candidate.cube
    tests = moments.assess_tails(candidate.layout.deviations, cube.moving)
    deviation_test = candidate.deviation_test
    if deviation_test is None or deviation_test.is_significant or not deviation_test.passes_f_test:
        return tests
    # The sites of a short record keep their different variances. A mixture of variances has a high kurtosis, but its
    # tail is the structures, which rescaling would flatten. So the tails must be heavy within the sites too.
    divisors, is_still = _compute_site_divisors(cube, candidate.layout, moments, is_automatic=True)
    within_site_tests = moments.assess_tails(divisors, ~is_still)
    return [within if pooled.is_heavy else pooled for pooled, within in zip(tests, within_site_tests, strict=True)]


def _assess_tails(candidate: _Candidate, *, per_site: bool) -> list[TailTest]:
    """Test each variable for heavy tails among the method's points: values if `per_site`, and otherwise snapshots."""
    cube = candidate.cube
    layout = candidate.layout
    if per_site and candidate.moments is not None:
        return _assess_value_tails(candidate, candidate.moments)
    cubes = [cube] if len(layout.grids) == 1 else [cube.at_sites(part.sites) for part in layout.parts]
    return [homogeneity.assess_snapshot_tails(energies) for item in cubes for energies in item.channel_energies.T]


def _select_next_rescaling(kind: str | None, test: TailTest, is_nonnegative: bool) -> str | None:
    """Return the rescaling to try after `kind`. It is `kind` itself unless the tails are still heavy."""
    if not test.is_heavy:
        return kind
    # A square root preserves more of a non-negative variable's scale than ranks do, so it is tried first.
    return "sqrt" if kind is None and is_nonnegative else "rank"


def _select_rescalings(
    variables: Sequence[FlatVariable], layout: Layout, weights: Array, options: PreprocessingOptions
) -> _Candidate:
    """Resolve `rescale="auto"`: strengthen each variable's rescaling until its tails are light or it is ranked."""
    kinds: list[str | None] = [None] * len(variables)
    candidate = _build_candidate(variables, layout, weights, kinds, options)
    if not options.light_tails:
        logger.info("Selected rescale=None: the method does not require light tails.")
        return candidate
    initial_tests = _assess_tails(candidate, per_site=options.per_site)
    tests = initial_tests
    while True:
        next_kinds = list(map(_select_next_rescaling, kinds, tests, candidate.layout.nonnegative))
        if next_kinds == kinds:
            break
        kinds = next_kinds
        candidate = _build_candidate(variables, layout, weights, kinds, options)
        tests = _assess_tails(candidate, per_site=options.per_site)
    for variable, kind, initial_test, test in zip(layout.variables, kinds, initial_tests, tests, strict=True):
        _log_rescaling(variable["name"], kind, initial_test, test)
    return candidate


def _log_rescaling(name: object, kind: str | None, initial_test: TailTest, final_test: TailTest) -> None:
    subject = "the field" if name is None else f"`{name}`"
    if kind is None:
        logger.info("Selected rescale=None: %s has no heavy tails (kurtosis %.3g).", subject, final_test.kurtosis)
    else:
        logger.info(
            "Selected rescale=%r: %s has heavy tails (kurtosis %.3g, and %.3g after rescaling).",
            kind,
            subject,
            initial_test.kurtosis,
            final_test.kurtosis,
        )


def _subtract_means(cube: Cube, layout: Layout, means: Array) -> tuple[Cube, Layout]:
    """Move the `means` (column) from the values of `cube` to its baseline."""
    snapshots = (cube.snapshots - means.astype(cube.values.dtype)) * cube.flag_observed_columns()
    means = means.reshape(cube.offsets.shape)
    coefficients = layout.baseline.coefficients.copy()
    coefficients[0] += (means * layout.site_scales).ravel()
    offsets = cube.offsets + means if layout.anomalies is None else cube.offsets
    cube = attrs.evolve(cube, values=snapshots.reshape(cube.values.shape), offsets=offsets)
    return cube, attrs.evolve(layout, baseline=attrs.evolve(layout.baseline, coefficients=coefficients))


def impute_gaps(cube: Cube, layout: Layout) -> tuple[Cube, Layout]:
    """Impute the gaps, and update the site means from those of the observed values to those of the full record."""
    layout = attrs.evolve(layout, missing="fill")
    if len(cube.weights) == 1:
        return cube, layout
    cube = cube.loaded()
    is_observed = cube.flag_observed_columns()
    has_data = np.any(is_observed, axis=1)
    is_gap = ~is_observed & has_data[:, None]
    if not is_gap.any():
        low_rank, means = imputation.fit_filling(cube.snapshots, is_observed, cube.variance)
        return _subtract_means(cube, attrs.evolve(layout, filling=low_rank), means)
    times = layout.timeline.times
    # New data may have no dates, so the climatology is only the mean.
    terms = Baseline(seasons=None, trend=None)
    filler = GapFiller.fit(cube, times, layout.fit_cell_array(cube), terms, sample_gaps(cube, fills_empty_times=False))
    if not filler.beats_low_rank:
        # The model of patches is large, and is not worth saving with the result.
        layout = attrs.evolve(layout, filling=filler.estimators.low_rank)
        cube, layout = _subtract_means(cube, layout, filler.estimators.low_rank_means)
        return centering.apply_filling(cube, layout), layout
    estimates, variances = filler.predict(cube.snapshots, is_observed, cube.follows, times)
    cube = centering.insert_estimates(cube, layout, estimates)
    means = cube.snapshots[has_data].mean(axis=0, dtype=float)
    error = np.sqrt(filler.stack.mean_square_factor * variances[is_gap].mean() / cube.variance)
    filler = attrs.evolve(filler.subtract_means(means), error=float(error))
    return _subtract_means(cube, attrs.evolve(layout, filling=filler), means)


def preprocess_variables(
    variables: Sequence[FlatVariable], layout: Layout, weights: Array, options: PreprocessingOptions
) -> tuple[Cube, Layout]:
    """Return the cube of `variables`, and `layout` with the fitted transforms. Each automatic choice is logged."""
    if options.rescale == "auto":
        candidate = _select_rescalings(variables, layout, weights, options)
    else:
        candidate = _build_candidate(variables, layout, weights, [options.rescale] * len(variables), options)
    if candidate.mean_removal is not None:
        logger.info("Selected anomalies=%r: %s.", candidate.layout.anomalies, candidate.mean_removal.reason)
    if options.standardize == "auto":
        decision = candidate.standardization
        logger.info("Selected standardize=%s: %s.", decision.is_applied, decision.reason)
    if layout.missing == "fill":
        return impute_gaps(candidate.cube, candidate.layout)
    return candidate.cube, candidate.layout
