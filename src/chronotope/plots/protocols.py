"""Structural types of the results that the figures accept. Any result with these labelled arrays can be drawn."""

from collections.abc import Hashable
from typing import Protocol

import xarray as xr

from chronotope.base.errors import ChronotopeError
from chronotope.data.layout import Labelled
from chronotope.data.timeline import Timeline
from chronotope.numerics.arrays import Facts


class HasTimeModes(Protocol):
    """A result whose modes are functions of time."""

    @property
    def modes(self) -> xr.DataArray: ...
    @property
    def time_dim(self) -> str: ...
    @property
    def run_dim(self) -> str | None: ...


class FieldResult(HasTimeModes, Protocol):
    """The modes of one field, together with that field."""

    @property
    def eigenvalues(self) -> xr.DataArray: ...
    @property
    def explained_variance(self) -> xr.DataArray: ...
    @property
    def spatial_patterns(self) -> Labelled | None: ...
    @property
    def waveforms(self) -> xr.DataArray | None: ...
    @property
    def data(self) -> Labelled: ...
    @property
    def diagnostics(self) -> Facts: ...
    @property
    def _field_name(self) -> Hashable: ...
    @property
    def sampling_errors(self) -> xr.DataArray | None: ...
    @property
    def _has_data(self) -> bool: ...
    def reconstruct(self, *, mean: bool) -> Labelled: ...
    def centred(self) -> "FieldResult": ...


def require_modes(result: object) -> None:
    """Raise a ChronotopeError unless `result` is a decomposition of one field."""
    if not hasattr(result, "dual_modes"):
        raise ChronotopeError(
            f"`result` must hold the modes of one field, as a Decomposition does, but its type is "
            f"{type(result).__name__}. Use result.plot(), or for MCA pass result.left or result.right."
        )


class CoupledResult(Protocol):
    """Pairs of modes in two fields."""

    @property
    def left(self) -> FieldResult: ...
    @property
    def right(self) -> FieldResult: ...
    @property
    def correlations(self) -> xr.DataArray: ...
    @property
    def squared_covariance_fraction(self) -> xr.DataArray: ...


class HasTimeline(Protocol):
    """A result whose timeline can format its periods in a suitable unit."""

    @property
    def _timeline(self) -> Timeline: ...


class OscillationResult(HasTimeModes, HasTimeline, Protocol):
    """Complex modes with their eigenvalues."""

    @property
    def frequencies(self) -> xr.DataArray: ...
    @property
    def frequency_errors(self) -> xr.DataArray: ...
    @property
    def periods(self) -> xr.DataArray: ...
    @property
    def growth_rates(self) -> xr.DataArray: ...
    @property
    def growth_rate_errors(self) -> xr.DataArray: ...
    @property
    def residuals(self) -> xr.DataArray: ...
    @property
    def amplitudes(self) -> xr.DataArray: ...
    @property
    def phases(self) -> xr.DataArray: ...
    @property
    def spatial_patterns(self) -> Labelled: ...


class SpectralResult(HasTimeline, Protocol):
    """Modes at each frequency."""

    @property
    def eigenvalues(self) -> xr.DataArray: ...
    @property
    def spectrum(self) -> xr.DataArray: ...
    @property
    def spatial_patterns(self) -> Labelled: ...


class RegimeResult(HasTimeline, Protocol):
    """The regime of each site and time, with each regime's typical patch."""

    @property
    def labels(self) -> xr.DataArray: ...
    @property
    def occupancy(self) -> xr.DataArray: ...
    @property
    def waveforms(self) -> xr.DataArray: ...
    @property
    def data(self) -> Labelled: ...
    @property
    def _has_data(self) -> bool: ...


class TransferResult(Protocol):
    """The singular values and functions of a transfer operator."""

    @property
    def singular_values(self) -> xr.DataArray: ...
    @property
    def present(self) -> xr.DataArray: ...
    @property
    def future(self) -> xr.DataArray: ...
    @property
    def diagnostics(self) -> Facts: ...
    def positions(self, side: str) -> xr.DataArray: ...


class TrajectoryResult(TransferResult, Protocol):
    """Singular functions on particles, together with the particles' trajectories."""

    @property
    def trajectories(self) -> xr.DataArray: ...


class SetLabels(Protocol):
    """The set label of each state, at the present and the future time."""

    @property
    def present(self) -> xr.DataArray: ...
    @property
    def future(self) -> xr.DataArray: ...
    @property
    def coherence(self) -> float: ...
    @property
    def radii(self) -> xr.DataArray | None: ...
