"""The spacing of each spatial axis, in one unit where the axes' units convert to each other."""

from typing import NamedTuple

import numpy as np

from chronotope.base.errors import warn
from chronotope.data.geometry.lattice import Lattice
from chronotope.data.units import compute_conversion_factor
from chronotope.models.regime_raster import compute_axis_positions, compute_spacing
from chronotope.numerics.arrays import Array

MAX_STEP_DEVIATION = 0.1
"""The relative deviation of a step from the median beyond which a velocity there misses its target accuracy of 10%."""


class AxisSpacings(NamedTuple):
    """The median step along each axis of a lattice."""

    steps: Array
    units: list[str]
    """The units of each step, or "" where they are unstated."""

    @property
    def is_commensurable(self) -> bool:
        """Whether distances along different axes can be compared. Unstated units match any."""
        return len(set(self.units) - {""}) <= 1

    @property
    def shared_units(self) -> str:
        """The units of every axis, or "" if they differ."""
        return self.units[0] if len(set(self.units)) == 1 else ""


def compute_axis_spacings(lattice: Lattice) -> AxisSpacings:
    """Compute the spacings of a spatial `lattice`, in the units of its first axis if every stated unit converts."""
    labels = lattice.grid.labels
    steps = np.array([compute_spacing(compute_axis_positions(lattice, axis)) for axis in range(len(lattice.dims))])
    units = [str(labels[dim].attrs.get("units", "")) if dim in labels.coords else "" for dim in lattice.dims]
    units = ["degrees" if unit.startswith("degree") else unit for unit in units]
    target_units = next(filter(None, units), "")
    factors = [compute_conversion_factor(unit or target_units, target_units) for unit in units]
    if None in factors:
        return AxisSpacings(steps, units)
    return AxisSpacings(steps * np.array(factors), [unit and target_units for unit in units])


def warn_of_uneven_axes(lattice: Lattice) -> None:
    """Warn of each axis of a spatial `lattice` whose steps differ, since patches and shifts count cells."""
    for axis, dim in enumerate(lattice.dims):
        positions = compute_axis_positions(lattice, axis)
        steps = np.diff(positions)
        spacing = compute_spacing(positions)
        if np.abs(steps - spacing).max() > MAX_STEP_DEVIATION * spacing:
            warn(
                f"The steps of `{dim}` range from {steps.min():.3g} to {steps.max():.3g}, but patches, velocities and "
                f"wavelengths assume the median step, {spacing:.3g}. Interpolate the field to an even grid."
            )
