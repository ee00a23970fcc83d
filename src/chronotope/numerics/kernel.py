"""The `Kernel` interface. It is in a lower layer than the other interfaces, because tiles and operators use it."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar, Protocol, Self

import numpy as np

from chronotope.base.interface import Interface
from chronotope.numerics.arrays import Array, Facts
from chronotope.numerics.points import Points


class Tuning(Protocol):
    """The methods by which the driver selects a fitted kernel's bandwidth. A kernel that overrides none has none.

    Laws: a `tunable` kernel's `wider(2)` makes points more similar, and is tunable too; `fixed()` has the same values,
    and is not tunable.
    """

    @property
    def tunable(self) -> bool:
        """Whether the bandwidth is only an initial value, which the driver should adjust."""
        return False

    def wider(self, factor: float) -> Self:
        """Return this kernel with its bandwidth multiplied by `factor`."""
        return self

    def fixed(self) -> Self:
        """Return this kernel with its current bandwidth, no longer `tunable`."""
        return self


class Calibration(Protocol):
    """The methods by which a fitted kernel estimates sums over the data, such as a density, for each level.

    Law: with a budget of half the points, the kernel and its `rough()` are close to the kernel calibrated on them all.
    """

    def calibrate(self, points: Points, budget: int, rng: np.random.Generator) -> Self:
        """Return this kernel, ready to `prepare` about `budget` of the `points`.

        The calibration is exact if `budget` covers all of the points. `rng` draws any sample.
        """
        return self

    def rough(self) -> Self:
        """Return an approximation of this calibrated kernel whose `prepare` is cheap enough for every point."""
        return self


class Kernel(Interface, Tuning, Calibration, kind="kernel"):
    """Similarities between points. Only `block` is required; `Tuning` and `Calibration` list the optional methods.

    Laws: k(x, y) = k(y, x); every value is finite; a value depends only on its two points, not on
    the block that contains them; and no value is negative unless `nonnegative` is false.
    """

    nonnegative: ClassVar[bool] = True
    centred: ClassVar[bool] = False
    """Whether VSA removes each site's mean before it passes the points to this kernel."""
    fitted_class: ClassVar[type[Kernel] | None] = None
    """The class that `fit` returns, if it is a different one. Its fields are arrays, scalars or `Points`."""

    @abstractmethod
    def block(self, rows: Points, columns: Points) -> Array:
        """Return the similarity of each point of `rows` to each of `columns`, shaped (rows, columns).

        Each argument has up to about a thousand points, and several threads call this method concurrently. Return the
        points' `dtype`.
        """

    def fit(self, points: Points) -> Kernel:
        """Return a kernel with every automatic setting selected from `points`, which are all of the data."""
        return self

    def prepare(self, points: Points) -> Points:
        """Attach the values that `block` needs for each point, through `points.with_values`."""
        return points

    def diagnostics(self) -> Facts:
        """Return the settings that `fit` selected, for the result's diagnostics."""
        return {}
