"""The `Pairs` class: particle positions before and after a flow."""

import attrs

from chronotope.base.errors import ChronotopeError
from chronotope.data.particles.positions import Periods, check_positions, to_positions
from chronotope.numerics.arrays import Array


@attrs.frozen(eq=False)
class Pairs:
    """The positions of particles before and after a flow, whose coherent sets `decompose` finds.

    For particles that are seen at more than two times, use `Trajectories`.

    Parameters
    ----------
    start
        The first positions, shaped (particle, coordinate). The coordinates should share a unit.
    end
        The same particles later, in the same shape. One with NaN at its start or its end is put in no set.
    period
        The length of each periodic coordinate, with None for the others; or one length for all.
    sphere
        Whether the coordinates are a longitude and a latitude, in degrees.

    Examples
    --------
    >>> start = np.random.default_rng(0).uniform(size=(200, 2))
    >>> pairs = ct.Pairs(start, (start + 0.3) % 1, period=1)
    >>> ct.decompose(pairs, n_modes=2, kernel={"name": "gaussian", "bandwidth": 0.02}).present.shape
    (2, 200)
    """

    start: Array = attrs.field(converter=to_positions, repr=lambda values: f"array{values.shape}")
    end: Array = attrs.field(converter=to_positions, repr=False)
    period: Periods = None
    sphere: bool = False

    def __attrs_post_init__(self) -> None:
        if self.start.ndim != 2 or self.start.shape != self.end.shape or not self.start.size:
            raise ChronotopeError(
                f"`start` and `end` must both be (particle, coordinate), not {self.start.shape} and {self.end.shape}."
            )
        row_count, column_count = self.start.shape
        if row_count <= 3 < column_count:
            raise ChronotopeError(
                f"`start` and `end` have the shape {self.start.shape}: transpose them to (particle, coordinate)."
            )
        for positions in (self.start, self.end):
            check_positions(positions, self.period, self.sphere)
