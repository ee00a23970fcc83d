"""Modal expansions of a field: pointwise, with a coefficient per mode (VSA), or separable, with a pattern per mode."""

from collections.abc import Iterable, Iterator, Set

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.data.cube import Cube
from chronotope.models.basis import Basis
from chronotope.models.waveforms import WindowStatistics, average_windows
from chronotope.numerics.arrays import Array
from chronotope.numerics.hankel import Trajectory
from chronotope.validators import convert_to_list


@attrs.frozen(kw_only=True, eq=False)
class PointwiseExpansion:
    """The expansion window ≈ mean + Σ φⱼ(t, x) · waveformⱼ. At the newest lag it is equation 8 of the VSA paper."""

    coefficients: Array
    """The coefficients c, with shape (mode, channel): the waveforms at the newest lag of the site itself."""
    mean: Array
    """The constant eigenfunction's term (site, channel), minus the site means that the baseline restores."""
    waveforms: Array
    """The projections (lag, neighbour, channel, mode) of the windows on the dual modes. It is empty in a file of a
    format before 6, until the result is loaded."""
    mean_waveform: Array
    """The constant eigenfunction's waveform (lag, neighbour, channel), less its value at the site's newest lag."""
    neighbours: Array | None
    """The sites (site, neighbour) of each patch, with the site itself first, or None if a window has only that site."""

    @classmethod
    def from_statistics(
        cls, statistics: WindowStatistics, site_offsets: Array, neighbours: Array | None
    ) -> "PointwiseExpansion":
        """Build the expansion from the `statistics` of a cube to which `site_offsets` (site, channel) were added."""
        shape = (-1, 1 if neighbours is None else neighbours.shape[1], site_offsets.shape[1])
        mean_waveform = statistics.mean.reshape(shape)
        waveforms = statistics.waveforms.reshape(*mean_waveform.shape, -1)
        return cls(
            coefficients=waveforms[0, 0].T.copy(),
            mean=mean_waveform[0, 0] - site_offsets,
            waveforms=waveforms,
            mean_waveform=mean_waveform - mean_waveform[0, 0],
            neighbours=neighbours,
        )

    def reconstruct_field(
        self, basis: Basis, cube: Cube, mixing: Array, include_mean: bool, direct: bool
    ) -> tuple[Array, int]:
        """Reconstruct the field (time, site, channel) from the modes `basis.values @ mixing`.

        Also return the number of undefined samples at the start of each run. With `direct`, only lag 0 is used.
        """
        dtype = np.result_type(basis.values.dtype, cube.values.dtype)
        if direct:
            values = basis.values @ (mixing @ self.coefficients).astype(basis.values.dtype)
            values = np.where(basis.usable[..., None], values, np.nan)
        else:
            values = self._average_windows(basis, mixing, include_mean)
        values = values.astype(dtype, copy=False)
        if include_mean:
            values = values + self.mean[:, None].astype(dtype)
        if cube.still is not None:
            # A constant site has no modes, and stays at its baseline.
            values = np.where(cube.still[:, None, None], 0, values)
        return values.transpose(1, 0, 2), basis.span - 1 if direct else 0

    def _average_windows(self, basis: Basis, mixing: Array, include_mean: bool) -> Array:
        """Average the rebuilt windows that cover each sample (site, time, channel), without `mean`."""
        used_modes = np.flatnonzero(np.abs(mixing).sum(axis=1))
        constant = basis.usable[..., None].astype(basis.values.dtype)
        functions = np.concatenate([basis.values[..., used_modes], constant], axis=2)
        mean_waveform = self.mean_waveform if include_mean else np.zeros_like(self.mean_waveform)
        waveforms = np.concatenate([self.waveforms @ mixing[used_modes].T, mean_waveform[..., None]], axis=3)
        return average_windows(functions, basis.usable, waveforms.astype(constant.dtype), basis.stride, self.neighbours)


@attrs.frozen(kw_only=True, eq=False)
class SeparableExpansion:
    """The expansion window ≈ mean + Σ φⱼ(t) · patternⱼ. The field is the average of the overlapping windows."""

    patterns: Array
    """The projections (lag, column, mode) of the windows on the dual modes."""
    mean: Array
    """The pattern (lag, column, 1) of the constant eigenfunction."""

    def reconstruct_field(
        self, basis: Basis, cube: Cube, mixing: Array, include_mean: bool, direct: bool
    ) -> tuple[Array, int]:
        """Reconstruct the field (time, site, channel) from the modes `basis.values @ mixing`.

        Also return the number of undefined samples at the start of each run. With `direct`, only lag 0 is used.
        """
        used_modes = np.flatnonzero(np.abs(mixing).sum(axis=0))
        constant = np.full(len(cube.values), float(include_mean))
        functions = np.column_stack([basis.values[0] @ mixing[:, used_modes], constant])
        patterns = np.concatenate([self.patterns[..., used_modes], self.mean], axis=2)
        if direct:
            patterns = patterns[:1]
        trajectory = Trajectory(cube.snapshots, len(patterns), basis.stride)
        values = trajectory.average(functions, patterns, basis.usable[0])
        return values.reshape(cube.values.shape), basis.span - 1 if direct else 0


def make_selection_matrix(modes: int | Iterable[int] | None, mode_count: int) -> Array:
    """Return the diagonal 0/1 matrix that selects `modes`, which are numbered from 1. None selects all modes."""
    requested = convert_to_list("modes", modes) if isinstance(modes, Set | Iterator) else modes
    if isinstance(requested, range):
        # The numbers of a range are distinct, so this many include an invalid one if any is.
        requested = requested[: mode_count + 1]
    all_numbers = np.arange(1, mode_count + 1)
    numbers = all_numbers if requested is None else np.atleast_1d(np.asarray(requested))
    if numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 1 or numbers.max() > mode_count):
        raise ChronotopeError(f"`modes` must be integers from 1 to {mode_count}, not {modes!r}.")
    return np.diag(np.isin(all_numbers, numbers).astype(float))
