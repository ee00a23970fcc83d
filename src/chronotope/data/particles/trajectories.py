"""The `Trajectories` class: particle positions at common times."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from chronotope.base.errors import ChronotopeError
from chronotope.data.annotations import counted
from chronotope.data.particles import resampling
from chronotope.data.particles.pairs import Pairs
from chronotope.data.particles.positions import Periods, check_positions, describe_space, parse_periods, to_positions
from chronotope.data.time import time_axis
from chronotope.numerics.arrays import Array


@attrs.frozen(eq=False, init=False, repr=False)
class Trajectories:
    """The positions of particles at common times, whose coherent sets `decompose` finds.

    The particles may have gaps and different lifetimes. If each has its own times, use `from_fixes`.

    Parameters
    ----------
    positions
        The positions, shaped (particle, time, coordinate), with NaN where a particle is not observed.
    times
        Numbers, durations or dates, in order. They count from 0 by default.
    period
        The length of each periodic coordinate, with None for the others; or one length for all.
    sphere
        Whether the coordinates are a longitude and a latitude, in degrees. Distances are then in kilometres.
    ids
        A label for each particle. They count from 0 by default.
    notes
        Descriptions of how the positions were obtained, by topic, for the summary of a result.

    Examples
    --------
    >>> paths = ct.Trajectories(np.zeros((500, 20, 2)), times=6 * np.arange(20), sphere=True)
    >>> paths.between(0, 48)
    Trajectories(500 particles at 9 times, on a sphere)
    """

    positions: Array
    times: Array
    period: Periods
    sphere: bool
    ids: Array
    notes: Mapping[str, str]

    def __init__(
        self,
        positions: ArrayLike,
        times: ArrayLike | None = None,
        period: Periods = None,
        sphere: bool = False,
        *,
        ids: ArrayLike | None = None,
        notes: Mapping[str, str] | None = None,
    ) -> None:
        values = to_positions(positions)
        if values.ndim != 3 or not values.size or values.shape[1] < 2:
            raise ChronotopeError(
                f"`positions` must be (particle, time, coordinate), with at least two times, not {values.shape}."
            )
        if isinstance(positions, xr.DataArray):
            if time_axis.find_time_dim_candidates(positions) - {positions.dims[1]}:
                raise ChronotopeError(f"Transpose `positions` from {positions.dims} to (particle, time, coordinate).")
            if ids is None:
                ids = positions[positions.dims[0]]
            if times is None:
                times = positions[positions.dims[1]]
        check_positions(values, period, sphere)
        particle_count, time_count, coordinate_count = values.shape
        # A position with NaN in any coordinate is missing in all of them.
        values[np.isnan(values @ np.ones(coordinate_count))] = np.nan
        particle_ids = np.arange(particle_count) if ids is None else np.asarray(ids)
        if particle_ids.shape != (particle_count,) or not pd.Index(particle_ids).is_unique:
            raise ChronotopeError(f"`ids` must be {particle_count:,} different labels, one for each particle.")
        time_values = np.arange(time_count) if times is None else resampling.parse_times(times)
        if time_values.shape != (time_count,):
            raise ChronotopeError(
                f"`times` must contain the {time_count:,} times of `positions`, but has the shape {time_values.shape}. "
                "For particles that each have their own times, use Trajectories.from_fixes."
            )
        resampling.require_monotonic_times(time_values)
        self.__attrs_init__(values, time_values, period, bool(sphere), particle_ids, dict(notes or {}))

    @classmethod
    def from_fixes(
        cls,
        ids: ArrayLike,
        times: ArrayLike,
        positions: ArrayLike,
        period: Periods = None,
        sphere: bool = False,
        *,
        step: resampling.Duration = None,
        max_gap: resampling.Duration = None,
    ) -> "Trajectories":
        """Resample unordered fixes, each with a particle id, a time and a position, to common times.

        Fixes that share their times already keep them, unless `step` or `max_gap` is given. Others are interpolated
        along the shortest path from one fix to the next.

        Parameters
        ----------
        ids
            The particle that each fix belongs to, shaped (fix).
        times
            The time of each fix, shaped (fix).
        positions
            The position of each fix, shaped (fix, coordinate).
        period
            The length of each periodic coordinate, as in `Trajectories`.
        sphere
            Whether the coordinates are a longitude and a latitude, in degrees.
        step
            The interval between the common times: a number in the times' unit, which is days for dates, or text such as
            `"6h"`. The default is the median interval between a particle's fixes.
        max_gap
            The longest interval to interpolate across. The default is three median intervals. A particle that
            reports less often uses its own median.
        """
        values = to_positions(positions)
        if values.ndim != 2 or not np.shape(ids) == np.shape(times) == values.shape[:1]:
            raise ChronotopeError(
                f"Each fix needs an id, a time and a row of `positions`, but their shapes are {np.shape(ids)}, "
                f"{np.shape(times)} and {values.shape}."
            )
        check_positions(values, period, sphere)
        fixes = resampling.Fixes.from_records(
            ids, resampling.parse_times(times), values, parse_periods(period, values.shape[1]), sphere
        )
        resampled_positions, common_times, notes = fixes.resample(step, max_gap)
        return cls(resampled_positions, common_times, period, sphere, ids=fixes.particle_ids, notes=notes)

    def described(self, **words: str) -> "Trajectories":
        """Return a copy of these trajectories with additional `notes`.

        Parameters
        ----------
        **words
            The text of each note, by topic. The text of `left_out` is prepended to the existing note, and any other
            replaces the existing note.
        """
        exclusion_note = "; ".join(filter(None, [words.get("left_out"), self.notes.get("left_out")]))
        return attrs.evolve(self, notes={**self.notes, **words, "left_out": exclusion_note})

    def between(self, first: Any = None, last: Any = None) -> "Trajectories":
        """Return the trajectories in a time interval. Coherent sets are computed over all the times of their input.

        Parameters
        ----------
        first, last
            The inclusive bounds of the interval. The nearest times are used, and None means no bound.
        """
        start = 0 if first is None else resampling.find_nearest_time_index(self.times, first)
        stop = None if last is None else resampling.find_nearest_time_index(self.times, last) + 1
        return attrs.evolve(self, positions=self.positions[:, start:stop], times=self.times[start:stop])

    def pairs(self) -> Pairs:
        """Return the positions at the first time and at the last, as `Pairs`."""
        return Pairs(self.positions[:, 0], self.positions[:, -1], self.period, self.sphere)

    def __repr__(self) -> str:
        particle_count, time_count, coordinate_count = self.positions.shape
        space = describe_space(coordinate_count, self.sphere)
        return f"Trajectories({counted(particle_count, 'particle')} at {counted(time_count, 'time')}, {space})"
