"""Coherent sets, from the singular functions of a transfer operator."""

import functools
from collections.abc import Mapping, Sequence
from typing import final

import attrs

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.cca import compute_canonical_correlations
from chronotope_decomposers.defaults import DEFAULT_MODE_COUNT
from chronotope_decomposers.markov_chain_svd import decompose_chain

logger = toolkit.get_logger("chronotope.decomposer")

IS_OPEN_BY_BOUNDARY = {"auto": None, "open": True, "closed": False}
"""Whether the domain is open, for each value of `boundary`. None leaves the decision to the solver."""
TRAJECTORY_NORMALIZER = {"name": "diffusion-maps", "alpha": 0.5}
"""The normalizer that gives each particle the same weight, however often it is observed."""


@final
@attrs.frozen(kw_only=True)
class CoherentSets(ct.Decomposer):
    """Coherent sets: sets of present states that move, nearly whole, into sets of future states.

    They come from the singular functions of the transfer operator of a `MarkovChain`, of `Pairs` or of a time series,
    and the result is `CoherentSets`. For a series this is canonical correlation analysis of past and future, known as
    VAMP, unless a `kernel` is given. For `Trajectories` it is a diffusion map averaged over time, and the result is
    `MovingSets`.

    Parameters
    ----------
    n_modes
        How many pairs of singular functions to find. None gives 10, or all if there are fewer.
    lag
        For a time series: the steps from the past window's newest sample to the future's oldest.
    period
        For a time series of angles: their period, or one for each column with None for the others.
    boundary
        For trajectories: `"closed"` if they fill one region throughout, which the sets then share out; or
        `"open"` if they mix with water that has no particles, so that the sets are the cores which stay together.
        `"auto"` is open for particles that are released together and leave their region.

    References
    ----------
    Froyland (2013), An analytic framework for identifying finite-time coherent sets in time-dependent dynamical
    systems. Physica D 250, 1–19.

    Wu and Noé (2020), Variational approach for learning Markov processes from time series data. Journal of Nonlinear
    Science 30, 23–66.

    Trajectories follow the space-time diffusion map of Banisch and Koltai (2017).
    """

    n_modes: int | None = attrs.field(default=None, validator=ct.validators.whole(1, None))
    lag: int = attrs.field(default=1, validator=ct.validators.whole(1))
    period: float | Sequence[float | None] | None = None
    boundary: str = attrs.field(default="auto", validator=ct.validators.one_of(*IS_OPEN_BY_BOUNDARY))

    def slots(self, data: toolkit.Data | None, given: Mapping[str, toolkit.Interface]) -> Mapping[str, toolkit.Choice]:
        slots: dict[str, toolkit.Choice] = {"eigensolver": "auto"}
        if isinstance(data, ct.MarkovChain):
            return slots
        if not isinstance(data, ct.Pairs | ct.Trajectories):
            slots["embedding"] = {"name": "delay", "delays": 1}
        if data is None or isinstance(data, ct.Pairs | ct.Trajectories) or "kernel" in given:
            slots |= {"kernel": "gaussian", "discretizer": "auto"}
        return slots

    def decompose(self, data: toolkit.Data, stages: ct.Stages) -> ct.CoherentSets:
        if isinstance(data, toolkit.Transitions) and (self.lag != 1 or self.period is not None):
            raise ct.ChronotopeError(
                f"`lag` and `period` are for time series, but lag={self.lag} and period={self.period!r} were given for "
                f"{type(data).__name__}. Set a chain's lag in MarkovChain.from_labels, and the period of particles in "
                "ct.Pairs or ct.Trajectories."
            )
        if isinstance(data, ct.Trajectories):
            return self._decompose_trajectories(data, stages)
        if self.boundary != "auto":
            raise ct.ChronotopeError(
                f"boundary={self.boundary!r} is for ct.Trajectories only. Omit `boundary` for other data."
            )
        if isinstance(data, ct.MarkovChain):
            return decompose_chain(data, self._resolve_mode_count, stages)
        source: toolkit.Particles | toolkit.Series
        if isinstance(data, ct.Pairs):
            source = toolkit.Particles.of(data)
        else:
            pair_windows = functools.partial(
                toolkit.Series.of, embedding=stages.embedding, lag=self.lag, period=self.period
            )
            source = toolkit.prepare_with_auto_fill(pair_windows, data.strip())[0]
            if "kernel" not in stages.components:
                logger.info("Selected estimator=linear CCA: the data are a time series, and no kernel was given.")
                return compute_canonical_correlations(source, self._resolve_mode_count, stages)
        point_sets = source.pairs()
        mode_count = self._resolve_mode_count(len(point_sets[0]) - 1)
        solution = toolkit.solve_transfer(*point_sets, stages, mode_count, fewer=self.n_modes is None)
        return toolkit.transfer_result(source, point_sets, solution, stages)

    def _decompose_trajectories(self, data: ct.Trajectories, stages: ct.Stages) -> ct.MovingSets:
        paths = toolkit.Paths.of(data)
        normalizer = toolkit.component("normalizer", TRAJECTORY_NORMALIZER)
        solver_stages = attrs.evolve(stages, components={**stages.components, "normalizer": normalizer})
        mode_count = self._resolve_mode_count(len(data.ids) - 1)
        is_open = IS_OPEN_BY_BOUNDARY[self.boundary]
        solution = toolkit.solve_paths(paths.cloud, is_open, solver_stages, mode_count, fewer=self.n_modes is None)
        return toolkit.paths_result(data, paths, solution, stages)

    def _resolve_mode_count(self, max_count: int) -> int:
        """Return `n_modes` or its default, and raise an error if that exceeds `max_count`."""
        mode_count = self.n_modes or max(min(DEFAULT_MODE_COUNT, max_count), 1)
        if mode_count > max_count:
            raise toolkit.too_many_modes(mode_count, max_count)
        return mode_count
