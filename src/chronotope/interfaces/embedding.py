"""The `Embedding` interface, which maps the recent values of a field to feature vectors."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.base.interface import Interface
from chronotope.data.cube import Cube
from chronotope.numerics.arrays import Array
from chronotope.numerics.points import Points
from chronotope.numerics.windows import Tracks


class Embedding(Interface, kind="embedding"):
    """Describes each point by features, which may be any function of the recent values at its site or at others.

    Laws: the weights sum to 1; the points lie on tracks of the same number and length as the input; no feature reads a
    gap, or across a discontinuity in time; and a point's features do not depend on the rest of the record.
    """

    fitted_class: ClassVar[type[Embedding] | None] = None
    """The class that `fit` returns, if it differs from this one. Its fields are arrays or scalars."""
    plain_windows: ClassVar[bool] = False
    """True declares that `embed` only slices the tracks into windows. It may then get tracks without their values, or
    with only some of them."""

    def fit(self, cube: Cube, per_site: bool) -> Embedding:
        """Return a copy with every automatic setting selected from the field in `cube`.

        With `per_site` a point is one site's window, as in VSA, and otherwise a window of complete snapshots.
        `cube.lattice` gives the adjacency of the sites.
        """
        return self

    @abstractmethod
    def embed(self, tracks: Tracks) -> Points:
        """Return a point for each usable window of `tracks`, as `Points.of_windows` builds them."""

    def get_neighbours(self) -> Array | None:
        """Return the sites (site, neighbour) that each window of VSA covers, or None if it covers only its own.

        The first neighbour is the site itself, and each column is one offset in space. Where a site has no such
        neighbour, the entry is the site itself. Waveforms and reconstructions then span the whole patch.
        """
        return None

    def adapt_to_sites(self, training: Cube, cube: Cube) -> Embedding:
        """Return this embedding, which VSA fitted to `training`, for the sites of the new data in `cube`.

        Both cubes have a `lattice`. It is one object if they differ only in which sites are `still`, and otherwise
        `cube` has another grid or mask. The features must keep their number, order and meaning. By default the
        embedding is unchanged, and refuses another grid if it has neighbours or a field with an entry for each site.
        """
        if cube.lattice is training.lattice:
            return self
        fields = attrs.asdict(self, recurse=False) if attrs.has(type(self)) else vars(self)  # type: ignore[arg-type]
        arrays = [value for value in fields.values() if isinstance(value, np.ndarray)]
        if self.get_neighbours() is not None or any(len(training.weights) in array.shape for array in arrays):
            raise ChronotopeError(
                f"The data are on another grid or mask, but the embedding {type(self).__name__} was fitted site by "
                "site. Use the training grid, or give the embedding a method `adapt_to_sites`."
            )
        return self
