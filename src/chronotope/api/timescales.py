"""`timescales`, the implied time scale test of a Markov model (Prinz and others 2011)."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from chronotope.analysis.transfer.implied_timescales import (
    DEFAULT_MODE_COUNT,
    estimate_chain_timescales,
    estimate_series_timescales,
)
from chronotope.analysis.transfer.lagged_pairs import Series
from chronotope.base import defaults
from chronotope.base.errors import ChronotopeError
from chronotope.base.logs import get_logger
from chronotope.base.runtime import running, tracked
from chronotope.data.conversion.coercion import is_run_list
from chronotope.data.label_sequences import are_mostly_distinct
from chronotope.data.markov_chain import MarkovChain
from chronotope.interfaces.coupling import Coupling
from chronotope.interfaces.decomposer import Transitions
from chronotope.interfaces.provenance import Provenance
from chronotope.numerics.arrays import Array, Facts
from chronotope.pipeline import RunOptions, compose_pipeline, pop_run_options
from chronotope.results.coherent_sets import CoherentSets
from chronotope.results.timescales import Timescales, convert_to_lags

logger = get_logger(__name__)


def _split_runs(data: Any) -> Any:
    """Return `data` as a sequence of runs. A string is one run of characters."""
    if isinstance(data, str):
        return [list(data)]
    # A list of lists is a list of runs if it has more columns than rows, and otherwise one table.
    is_nested_runs = isinstance(data, list) and isinstance(data[0], list) and len(data[0]) > len(data)
    return data if is_run_list(data) or is_nested_runs else [data]


def _is_multivariate(run: Any) -> bool:
    return isinstance(run, xr.Dataset) or sum(size > 1 for size in np.shape(run)) > 1


def _has_discrete_values(values: Array) -> bool:
    """Return whether `values` are Booleans, integers, text, objects, or floats with integer values or NaN."""
    if values.dtype.kind == "f":
        return np.array_equal(values, np.rint(values), equal_nan=True)
    return values.dtype.kind in "biuOSUT"


def _parse_state_sequences(data: object) -> list[Any] | None:
    """Convert `data` to sequences of states if each run is one column of integers or text. Otherwise return None."""
    if not isinstance(data, str | list | tuple | np.ndarray | pd.Series | pd.DataFrame | xr.DataArray) or not len(data):
        return None
    runs = _split_runs(data)
    if any(_is_multivariate(run) for run in runs):
        return None
    if not all(_has_discrete_values(np.asarray(run)) for run in runs):
        return None
    if all(np.asarray(run).dtype.kind in "iuf" for run in runs):
        values = np.concatenate([np.ravel(run) for run in runs])
        if are_mostly_distinct(len(pd.unique(values)), int(np.isfinite(values).sum())):
            logger.info("Selected kind=series: most of the integers are distinct, so they are not states.")
            return None
    # A labelled run keeps its times, so that it is split at their gaps.
    return [
        run.squeeze() if isinstance(run, pd.Series | pd.DataFrame | xr.DataArray) else np.ravel(run) for run in runs
    ]


def timescales(data: object, lags: Iterable[int], *, reversible: bool = False, **options: Any) -> Timescales:
    """Estimate the slowest time scales of a record at several lags, with their 95% intervals.

    An implied time scale is `−lag / log|λ|`, for an eigenvalue λ of the transfer operator at that lag. It can be
    trusted from the lag at which it stops rising. Without a `kernel`, a time series is projected on linear functions,
    unless a chain of states from k-means shows a significantly slower process.

    Parameters
    ----------
    data
        A sequence of states, as whole numbers or text; a list of such sequences; or a chain that was counted from them.
        Anything else, including whole numbers that seldom repeat, is a time series, as `decompose` takes it.
    lags
        The lags to try, in time steps.
    reversible
        Whether to fit the maximum-likelihood chain with detailed balance, as suits an equilibrium. It applies only to
        sequences of states.
    **options
        The options of `decompose` for `"coherent-sets"`, such as `n_modes`, `period` and `kernel`. With any option
        other than `n_modes` and the options of `Pipeline.run`, integer data are read as a time series.

    Returns
    -------
    Timescales
        The arrays `timescales`, `lower` and `upper`, shaped (lag, mode). They are in the unit of the time coordinate,
        or in steps for states without evenly spaced times.

    References
    ----------
    Prinz and others (2011), Markov models of molecular kinetics: generation and validation. J. Chem. Phys. 134, 174105.

    Examples
    --------
    This process relaxes at a rate of 1, and is sampled every 0.1 units of time.

    >>> series = ct.create("source", "ornstein-uhlenbeck", drift=1, n_samples=5000).sample()
    >>> ct.timescales(series, [1, 2, 5]).timescales.sel(mode=1).round().values
    array([1., 1., 1.])
    """
    unique_lags = convert_to_lags(lags)
    if "lag" in options:
        raise ChronotopeError("`timescales` has no option `lag`. Give the lags as `lags`.")
    run_options = RunOptions(**pop_run_options(options))

    has_series_options = bool(options.keys() - {"n_modes"})
    sequences = None if has_series_options else _parse_state_sequences(data)
    if sequences:
        data = MarkovChain.from_labels(sequences)
    if isinstance(data, MarkovChain) and data.sequences is not None:
        is_reversible = reversible or data._is_reversible_estimate
        return _estimate_from_states(data, unique_lags, is_reversible, options, run_options)
    if isinstance(data, Transitions):
        raise ChronotopeError(
            f"`data` must hold a sequence of states or a time series, and {data!r} holds neither. For the time scales "
            "of a chain at its own lag, use ct.decompose(chain).timescales."
        )
    if reversible:
        raise ChronotopeError(
            "`reversible` applies only to sequences of states, which are integers or text, but `data` was read as a "
            "time series."
        )
    return _estimate_from_series(data, unique_lags, options, run_options)


def _estimate_from_states(
    chain: MarkovChain, lags: Array, reversible: bool, options: dict[str, Any], run_options: RunOptions
) -> Timescales:
    """Fit a maximum-likelihood Markov chain to the state sequences of `chain`, at each of `lags`."""
    stages = compose_pipeline(defaults.METHOD_FOR_TRANSITIONS, options).stages(chain, run_options.seed)
    unsupported_options = options.keys() - {"n_modes"}
    if unsupported_options:
        raise ChronotopeError(
            f"The time scales of a sequence of states take no {', '.join(sorted(unsupported_options))}. "
            "The only method option is `n_modes`."
        )
    mode_count = options.get("n_modes")
    if not mode_count:
        mode_count = max(min(DEFAULT_MODE_COUNT, len(chain) - 1), 1)
        logger.info(
            "Selected n_modes=%d: the default of %d, limited by %d states.", mode_count, DEFAULT_MODE_COUNT, len(chain)
        )

    rng = np.random.default_rng(run_options.seed)
    estimates = []
    omissions = [chain.account["left_out"]]
    with running(run_options.workers, run_options.progress):
        for lag in tracked(lags.tolist(), "Trying lags"):
            lagged_chain = MarkovChain._from_sequences(cast(list[Array], chain.sequences), chain.states, lag)
            lagged_chain = lagged_chain._fit_reversible() if reversible else lagged_chain.restrict_to_recurrent()
            estimates.append(estimate_chain_timescales(lagged_chain, mode_count, rng))
            if lagged_chain.account["left_out"]:
                omissions.append(f"at lag {lag}, {lagged_chain.account['left_out']}")
    qualifier = " reversible" if reversible else ""
    metadata = {
        "read_as": chain.account["read_as"],
        "left_out": "; ".join(filter(None, omissions)) or "nothing",
        "chain": f"the likeliest{qualifier} one, on the states that all lead to one another",
    }
    duration, unit = chain.time_step
    return _build_timescales(estimates, lags, lags * duration, unit, metadata, stages.record())


def _estimate_from_series(data: object, lags: Array, options: dict[str, Any], run_options: RunOptions) -> Timescales:
    """Compute the coherent sets of the time series `data`, and their implied time scales, at each of `lags`."""
    lag_times = []
    records = []

    def decompose_at_lag(lag: int) -> tuple[Series, Coupling]:
        pipeline = compose_pipeline(defaults.METHOD_FOR_TRANSITIONS, options | {"lag": lag})
        sets: CoherentSets = pipeline.run(data, seed=run_options.seed)
        series = cast(Series, sets._source)
        lag_times.append(series.duration)
        records.append((sets._record, series.layout))
        return series, sets._coupling

    with running(run_options.workers, run_options.progress):
        estimates, basis = estimate_series_timescales(
            map(decompose_at_lag, tracked(lags.tolist(), "Trying lags")),
            np.random.default_rng(run_options.seed),
            has_kernel="kernel" in options,
            mode_count=options.get("n_modes"),
        )
    record, layout = records[-1]
    unit = layout.timeline.unit
    metadata = {**layout.account, "basis": basis}
    return _build_timescales(estimates, lags, np.array(lag_times, float), unit, metadata, record)


def _build_timescales(
    estimates: list[Array], lags: Array, lag_times: Array, unit: str, metadata: Facts, record: Provenance
) -> Timescales:
    """Build the result, with only the modes that are present at every lag.

    `estimates` has one array (3, mode) for each lag: the time scales and their lower and upper bounds, in units of that
    lag. `lag_times` holds the lags in `unit`.
    """
    mode_count = min(estimate.shape[1] for estimate in estimates)
    scales = np.array([estimate[:, :mode_count] for estimate in estimates]) * lag_times[:, None, None]
    lacks_interval = np.isnan(scales[:, 1, 0]) & ~np.isnan(scales[:, 0, 0])
    if lacks_interval.any():
        first_lag = lags[lacks_interval.argmax()]
        metadata["intervals"] = f"none from lag {first_lag}, for which the record is too short to resample"
    return Timescales(record=record, lags=lags, lag_times=lag_times, scales=scales, unit=unit, facts=metadata)
