"""Spatiotemporal patch embedding: the delay embedding of a site together with its neighbours."""

import itertools
from typing import ClassVar, Literal, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_embeddings.delay import Delay

MAX_NEIGHBOURS = 2000
"""The maximum number of sites in a patch. On a two-dimensional grid, that is a radius of 25 cells."""


def _find_neighbours(cube: ct.Cube, offsets: ct.Array, periods: tuple[int, ...]) -> ct.Array:
    """Return the sites (site, neighbour) at `offsets`, or the site itself where that is missing or nearly constant."""
    assert cube.lattice is not None
    candidates = cube.lattice.neighbours(offsets, periods)
    is_valid = (candidates >= 0) & cube.moving[candidates]
    return np.where(is_valid, candidates, np.arange(len(candidates))[:, None])


@final
@attrs.frozen(kw_only=True, eq=False)
class FittedPatch(ct.Embedding):
    """A patch embedding whose neighbours and delays are fixed."""

    neighbours: ct.Array
    """(site, neighbour): the site indices of each patch. The order of the directions is the same in all patches."""
    delays: int
    stride: int

    def embed(self, tracks: ct.Tracks) -> ct.Points:
        site_count, patch_size = self.neighbours.shape
        _, time_count, channel_count = tracks.series.shape
        required_bytes = 2 * patch_size * tracks.series.nbytes
        toolkit.require_memory(required_bytes, f"Patches of {patch_size} sites", "Use a smaller radius.")
        series = np.empty((site_count, time_count, patch_size, channel_count), tracks.series.dtype)
        contiguous_counts = np.array(tracks.age)
        for direction, neighbour_sites in enumerate(self.neighbours.T):
            series[:, :, direction] = tracks.series[neighbour_sites] / patch_size**0.5
            np.minimum(contiguous_counts, tracks.age[neighbour_sites], out=contiguous_counts)
        patches = attrs.evolve(tracks, series=series.reshape(site_count, time_count, -1), age=contiguous_counts)
        return ct.Points.of_windows(patches, self.delays, self.stride)

    @property
    def _is_centre(self) -> ct.Array:
        """Whether each direction only repeats the centre, since no site has a neighbour there."""
        return np.asarray((self.neighbours == np.arange(len(self.neighbours))[:, None]).all(axis=0))

    def get_neighbours(self) -> ct.Array:
        return np.column_stack([np.arange(len(self.neighbours)), self.neighbours[:, ~self._is_centre]])

    def _infer_periods(self, training: ct.Cube, offsets: ct.Array) -> tuple[int, ...]:
        """Return the periods of the axes that gave `neighbours`. A loaded result may lack the training values."""
        assert training.lattice is not None
        candidates = itertools.product(*[(0, size, size - 1) for size in training.lattice.cells.shape])
        return max(candidates, key=lambda item: np.sum(_find_neighbours(training, offsets, item) == self.neighbours))

    def adapt_to_sites(self, training: ct.Cube, cube: ct.Cube) -> "FittedPatch":
        lattice = cube.lattice
        assert lattice is not None
        assert training.lattice is not None
        if not lattice.is_spatial or lattice.dims != training.lattice.dims:
            raise ct.ChronotopeError(
                f'The embedding "patch" needs sites on a grid that extends along exactly {training.lattice.dims}, as '
                'in training. Use such a grid, or fit again with embedding="delay".'
            )
        # Offsets are listed by distance, so those of a patch are the first ones of any larger radius.
        patch_size = self.neighbours.shape[1]
        candidate_offsets = (training.lattice.offsets(radius) for radius in range(1, patch_size + 1))
        offsets = next(item for item in candidate_offsets if len(item) >= patch_size)[:patch_size]
        offsets[self._is_centre] = 0
        is_same_grid = lattice is training.lattice
        periods = self._infer_periods(training, offsets) if is_same_grid else lattice.periods(cube.values)
        adapted = attrs.evolve(self, neighbours=_find_neighbours(cube, offsets, periods))
        is_lost = adapted._is_centre & ~self._is_centre
        if is_lost.any():
            raise ct.ChronotopeError(
                f"The data are too narrow for the patch: no site has a neighbour at {offsets[is_lost][0].tolist()} "
                f"cells along {lattice.dims}. Use a larger region, or fit again with a smaller `radius`."
            )
        return adapted


@final
@attrs.frozen(kw_only=True)
class Patch(ct.Embedding):
    """Describes each point of VSA by the last few values of its site and of its neighbours on the grid.

    An axis is treated as periodic if the field is as smooth across its ends as next to them. A neighbour that is masked
    or beyond any other edge is replaced by the site itself.

    Parameters
    ----------
    radius
        The radius of a patch, in cells. On a map, 1 takes four neighbours, 1.5 takes eight, and 2 takes twelve.
    delays
        The number of samples in a window, or `"auto"`, as for `"delay"`.
    stride
        The time steps from one sample of a window to the next.
    """

    fitted_class: ClassVar[type[ct.Embedding] | None] = FittedPatch

    radius: float = attrs.field(default=1.0, validator=ct.validators.between(1))
    delays: int | Literal["auto"] = attrs.field(default="auto", validator=ct.validators.whole(1, "auto"))
    stride: int = attrs.field(default=1, validator=ct.validators.whole(1))

    def fit(self, cube: ct.Cube, per_site: bool) -> FittedPatch:
        lattice = cube.lattice
        if not per_site:
            raise ct.ChronotopeError(
                'The embedding "patch" is for VSA. A point of this method already holds every site: use "delay".'
            )
        if lattice is None or not lattice.is_spatial:
            raise ct.ChronotopeError(
                'The embedding "patch" needs sites on a grid, but these are stations, names or unstructured cells. '
                'Use "delay", or give the sites a numeric coordinate that orders them.'
            )
        offsets = lattice.offsets(self.radius)
        if len(offsets) > MAX_NEIGHBOURS:
            raise ct.ChronotopeError(
                f"radius={self.radius} gives patches of {len(offsets):,} sites, and the maximum is {MAX_NEIGHBOURS:,}. "
                "Lower `radius`."
            )
        neighbours = _find_neighbours(cube, offsets, lattice.periods(cube.values))
        delays = Delay(delays=self.delays, stride=self.stride).fit(cube, per_site).delays
        return FittedPatch(neighbours=neighbours, delays=int(delays), stride=self.stride)

    def embed(self, tracks: ct.Tracks) -> ct.Points:
        raise ct.ChronotopeError("Call `fit` to find the neighbours before `embed`.")
