"""The `Rounding` interface, which converts singular functions to a partition of the states."""

from abc import abstractmethod
from typing import TypeAlias

import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.base.interface import Interface
from chronotope.interfaces.coupling import Coupling
from chronotope.numerics.arrays import Array

Labels: TypeAlias = tuple[Array, Array]
"""The set index of each state in the present and in the future: an integer from 0, or −1 for an unassigned state."""


class Rounding(Interface, kind="rounding"):
    """Finds matching sets of the present and the future.

    Laws: no set is empty on either side; a state without functions on a side is unassigned there; set i of the present
    maps to set i of the future; and the same coupling gives the same sets.
    """

    @abstractmethod
    def labels(self, coupling: Coupling, count: int) -> Labels:
        """Assign the states of `coupling` to `count` sets, from its leading `count` − 1 pairs of functions."""

    def memberships(self, coupling: Coupling, count: int) -> tuple[Array, Array]:
        """Return the degree, from 0 to 1, to which each state of `coupling` belongs to each of `count` sets.

        There is an array (state, set) for each side. By default they are the one-hot encoding of `labels`.
        """
        present, future = (labels[:, None] == np.arange(count) for labels in self.labels(coupling, count))
        return present.astype(float), future.astype(float)


def compute_checked_labels(rounding: Rounding, coupling: Coupling, count: int) -> Labels:
    """Return `rounding.labels(coupling, count)`, or raise an error if they are not a partition into `count` sets."""
    present, future = map(np.asarray, rounding.labels(coupling, count))
    method_name = f"{type(rounding).__name__}.labels"
    for side, labels in enumerate((present, future)):
        expected_shape = coupling.masses[side].shape
        if labels.shape != expected_shape or labels.dtype.kind != "i":
            raise ChronotopeError(
                f"{method_name} must return signed integers of shape {expected_shape}, not {labels.dtype} of shape "
                f"{labels.shape}."
            )
        if labels.min() < -1 or labels.max() >= count or not coupling.set_masses(labels, side, count).all():
            raise ChronotopeError(
                f"{method_name} must fill each of the sets 0 to {count - 1}, and return no other label than −1."
            )
    return present, future
