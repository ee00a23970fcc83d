"""`ReactiveFlux`: the flow of the transitions from one set of a Markov chain's states to another."""

import functools

import attrs
import pandas as pd
import scipy.sparse
import xarray as xr

from chronotope.numerics.arrays import Array
from chronotope.numerics.markov.transition_paths import find_pathways


@attrs.frozen(kw_only=True, eq=False, slots=False)
class ReactiveFlux:
    """The flow of the paths that go from a source to a target without returning, from `compute_reactive_flux`.

    Fluxes and rates are per `time_step.unit` for a chain from labels, and otherwise per transition.

    Attributes
    ----------
    rate
        The rate of the reaction: `total_flux` over the probability of having been in the source more recently.
    total_flux
        The mean number of such paths that start in each unit of time.
    net_flux
        The flux from each state to each other, less the reverse flux, or 0 if that is larger. It is a sparse array,
        shaped (state, state).
    forward_committor
        The probability of reaching the target before the source, shaped (state).
    backward_committor
        The probability of having been in the source more recently than in the target, shaped (state).
    masks
        The Boolean masks of the source and of the target, each shaped (state).
    max_pathways
        The most rows of `pathways`.
    """

    rate: float
    total_flux: float
    net_flux: scipy.sparse.csr_array = attrs.field(repr=False)
    forward_committor: xr.DataArray = attrs.field(repr=False)
    backward_committor: xr.DataArray = attrs.field(repr=False)
    masks: tuple[Array, Array] = attrs.field(repr=False)
    max_pathways: int = attrs.field(repr=False)

    @functools.cached_property
    def pathways(self) -> pd.DataFrame:
        """The leading pathways, largest first: a table of their `states`, `flux`, and `fraction` of the total flux."""
        states = self.forward_committor["state"].to_numpy()
        pathways = find_pathways(self.net_flux, *self.masks, self.max_pathways)
        rows = [(states[path].tolist(), flux, flux / self.total_flux) for path, flux in pathways]
        return pd.DataFrame(rows, columns=["states", "flux", "fraction"])
