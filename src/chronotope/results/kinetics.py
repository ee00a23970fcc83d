"""`Kinetics`, which estimates the time scales, the coarse model and its test for `CoherentSets`."""

from collections.abc import Iterable
from typing import Literal

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope.analysis.transfer import coarse_kinetics, implied_timescales, spectral_gap
from chronotope.analysis.transfer.lagged_pairs import Series
from chronotope.analysis.transfer.microstates import discretize_series
from chronotope.analysis.transfer.slow_model import SlowModel
from chronotope.base import defaults
from chronotope.base.errors import ChronotopeError, warn
from chronotope.base.logs import get_logger
from chronotope.base.runtime import running
from chronotope.data.label_sequences import TimeStep
from chronotope.data.markov_chain import MarkovChain
from chronotope.interfaces.coupling import Coupling
from chronotope.interfaces.provenance import Provenance
from chronotope.numerics.arrays import Array, Facts
from chronotope.pipeline import compose_pipeline
from chronotope.results.coarse_model import ChapmanKolmogorovTest, CoarseModel
from chronotope.results.labeling import label_modes
from chronotope.results.timescales import convert_to_lags
from chronotope.validators import require_whole

logger = get_logger(__name__)

MIN_SPECTRUM_MODES = 10
"""The fewest modes in which `coarse_grain` looks for a gap. A series of one column has only one linear mode."""


@attrs.frozen(kw_only=True, eq=False)
class Kinetics:
    """A decomposed chain or time series, with the parts of its result that the kinetics need."""

    source: MarkovChain | Series
    coupling: Coupling
    states: xr.Dataset
    metadata: Facts
    record: Provenance

    @property
    def _lag_time(self) -> TimeStep:
        """The duration of one transition."""
        if isinstance(self.source, Series):
            return TimeStep(self.source.duration, self.source.layout.timeline.unit)
        return self.source._lag_time

    def estimate_timescales(self) -> xr.DataArray:
        """Return `CoherentSets.timescales`."""
        values = self.coupling.values
        with running():
            if isinstance(self.source, Series):
                (estimates,), _ = implied_timescales.estimate_series_timescales(
                    [(self.source, self.coupling)],
                    np.random.default_rng(self.record.seed),
                    has_kernel="kernel" in self.record.settings,
                    mode_count=self.record.settings["decomposer"].get("n_modes"),
                )
                scales = estimates[0]
            else:
                recurrent_chain = self.source.restrict_to_recurrent()
                if recurrent_chain is self.source and recurrent_chain.is_reversible:
                    scales = implied_timescales.convert_to_timescales(values)
                else:
                    scales = implied_timescales.estimate_chain_timescales(recurrent_chain, len(values), None)[0]
        lag_time, unit = self._lag_time
        return label_modes(lag_time * scales, "timescales").assign_attrs(units=unit, long_name="implied time scale")

    def _select_set_count(self, chain: MarkovChain, n_sets: int | Literal["auto"]) -> tuple[int, str | None]:
        """Return the number of sets, and why the spectrum of `chain` does not support it, or None if it does.

        `chain` is the one that is reduced, which may be a part or a discretization of the `source`.
        """
        coupling = self.coupling
        errors = self.metadata["eigenvalue_error"]
        if chain is not self.source and len(chain) > 1:
            mode_count = max(len(coupling.values), MIN_SPECTRUM_MODES, 0 if n_sets == "auto" else n_sets)
            options = {"n_modes": min(mode_count, len(chain) - 1)}
            spectrum = compose_pipeline(defaults.METHOD_FOR_TRANSITIONS, options).run(chain)
            coupling = spectrum._coupling
            errors = spectrum._singular_value_errors
        set_count = spectral_gap.suggest_set_count(coupling, errors) if n_sets == "auto" else n_sets
        if set_count is None:
            raise ChronotopeError(
                'n_sets="auto" needs a gap in the spectrum, and there is none, so the data may have no metastable '
                "sets. To reduce them anyway, give a number as `n_sets` (--sets)."
            )
        if n_sets == "auto":
            logger.info("Selected n_sets=%d: the clearest gap in the spectrum of %d states.", set_count, len(chain))
        return set_count, spectral_gap.describe_tie(coupling, errors, set_count)

    def _fit_metastable_sets(
        self, n_sets: int | Literal["auto"], rng: np.random.Generator
    ) -> tuple[SlowModel, Array, Facts]:
        """Return the model whose functions are the memberships, each state's index in it or −1, and its diagnostics."""
        require_whole("n_sets", n_sets, 2, "auto")
        if isinstance(self.source, Series):
            chain, state_indices = discretize_series(self.source, self.coupling, rng)
        else:
            chain = self.source
            state_indices = np.arange(len(chain))
        recurrent_chain = chain.restrict_to_recurrent()
        set_count, missing_gap = self._select_set_count(recurrent_chain, n_sets)
        model = coarse_kinetics.fit_metastable_sets(recurrent_chain, set_count)
        recurrent_indices = pd.Index(recurrent_chain.states, tupleize_cols=False).get_indexer(chain.states)
        reasons = [
            coarse_kinetics.describe_fast_exchange(model) or coarse_kinetics.describe_overlap(model),
            missing_gap,
        ]
        doubt = " ".join(filter(None, reasons))
        if doubt:
            warn(doubt)
        omissions = [self.metadata["left_out"], recurrent_chain.account["left_out"]]
        estimator = "reversible " if chain._is_reversible_estimate else ""
        origin = "" if chain is self.source else " from k-means on the singular functions"
        lag_time, unit = self._lag_time
        metadata = {
            "chain": f"a {estimator}chain of {len(recurrent_chain):,} states{origin}",
            "lag": f"{lag_time:g} {unit}" if chain.lag else None,
            "left_out": "; ".join(item for item in omissions if item not in ("", "nothing")) or "nothing",
            "doubt": doubt or None,
        }
        return model, np.append(recurrent_indices, -1)[state_indices], metadata

    def coarse_grain(self, n_sets: int | Literal["auto"]) -> CoarseModel:
        """Return `CoherentSets.coarse_grain(n_sets)`."""
        rng = np.random.default_rng(self.record.seed)
        with running():
            model, state_indices, metadata = self._fit_metastable_sets(n_sets, rng)
            estimates = coarse_kinetics.estimate_coarse_kinetics(model, rng)
        memberships = model.functions.clip(0, 1)[state_indices]
        memberships[state_indices < 0] = np.nan
        lag_time, unit = self._lag_time
        return CoarseModel(
            record=self.record,
            memberships=memberships,
            states=self.states,
            estimates=estimates,
            lag_time=lag_time,
            unit=unit,
            metadata=metadata,
        )

    def run_ck_test(self, n_sets: int | Literal["auto"], lags: Iterable[int] | None) -> ChapmanKolmogorovTest:
        """Return `CoherentSets.run_ck_test(n_sets, lags)`."""
        lag_time, unit = self._lag_time
        if isinstance(self.source, MarkovChain) and self.source.sequences is None:
            raise ChronotopeError(
                "The Chapman–Kolmogorov test needs a record at several lags, and this chain has none. Decompose "
                "MarkovChain.from_labels(...) or a time series."
            )
        model_lag = self.source.shift if isinstance(self.source, Series) else self.metadata["lag"]
        if lags is not None:
            unique_lags = convert_to_lags(lags)
            if np.any(unique_lags % model_lag) or unique_lags[-1] == model_lag:
                raise ChronotopeError(
                    f"`lags` must be multiples of the model's lag of {model_lag} steps, with one above it, such as "
                    f"{[model_lag, 2 * model_lag, 5 * model_lag]}, not {unique_lags.tolist()}."
                )
        rng = np.random.default_rng(self.record.seed)
        with running():
            model, _, metadata = self._fit_metastable_sets(n_sets, rng)
            if lags is None:
                unique_lags = coarse_kinetics.select_test_lags(model)
            predicted, observed, p_value = coarse_kinetics.run_chapman_kolmogorov_test(model, unique_lags, rng)
        return ChapmanKolmogorovTest(
            record=self.record,
            p_value=p_value,
            lags=unique_lags,
            lag_times=unique_lags * (lag_time / model_lag),
            predicted=predicted,
            observed=observed,
            unit=unit,
            metadata=metadata,
        )
