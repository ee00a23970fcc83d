"""`Inputs`: known series that drive a field, and their alignment with its times."""

import contextlib
from typing import Any

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.data.cube import Cube
from chronotope.data.field import Field
from chronotope.data.layout import Layout
from chronotope.data.time_alignment import match_samples
from chronotope.data.transform import preprocess_new_data, select_reading_options
from chronotope.numerics.arrays import Array


def split_inputs(data: object) -> tuple[Field, Any]:
    """Separate a field from the inputs that drive it.

    Parameters
    ----------
    data
        A field or `{"state": x, "inputs": u}`, bare or inside a `Field`.

    Returns
    -------
    Field
        The state.
    object
        The inputs as they were given, or None.
    """
    field = data if isinstance(data, Field) else Field(data)
    if not isinstance(field.data, dict):
        return field, None
    if set(field.data) != {"state", "inputs"}:
        raise ChronotopeError(f'A field with inputs must have the keys "state" and "inputs", not {list(field.data)}.')
    state = field.data["state"]
    return state if isinstance(state, Field) else attrs.evolve(field, data=state), field.data["inputs"]


@attrs.frozen(kw_only=True, eq=False)
class Inputs:
    """Input series, minus their baseline. Without times on both sides, they are paired with a field by index."""

    cube: Cube
    """The unlabelled values."""
    layout: Layout
    """The labels and the baseline of `cube`."""

    @classmethod
    def from_data(cls, data: object, state: Field | None = None) -> "Inputs":
        """Read `data`. Unless they are a `Field`, they lose the same kind of cycle and trend as the field `state`."""
        field = data if isinstance(data, Field) else Field(data)
        if state is not None and not isinstance(data, Field):
            names = ("anomalies", "detrend", "cycle", "baseline_by")
            field = attrs.evolve(field, **{name: getattr(state, name) for name in names})
        missing = "skip" if field.missing == "auto" else field.missing
        try:
            cube, layout = attrs.evolve(field, weights=None, missing=missing).strip()
        except ChronotopeError as error:
            raise ChronotopeError(f"Cannot use `inputs`. {error}") from None
        return cls(cube=cube.loaded(), layout=layout)

    def convert_data(self, data: object) -> "Inputs":
        """Read other values `data` of the same inputs, with the baseline of these."""
        shape = self.layout.grids[0].shape
        if isinstance(data, np.ndarray) and data.ndim and data[:1].size == np.prod(shape) == 1:
            data = data.reshape(-1, *shape)
        field = select_reading_options(data if isinstance(data, Field) else Field(data))
        try:
            cube, layout = preprocess_new_data(field, self.layout, self.cube, may_lack_sites=True)
        except ChronotopeError as error:
            raise ChronotopeError(f"`inputs` do not match the training inputs. {error}") from None
        return Inputs(cube=cube.loaded(), layout=layout)

    @property
    def values(self) -> Array:
        """The values (time, input), with NaN at gaps."""
        return self.cube.with_gaps().reshape(len(self.cube.values), -1).astype(float)

    def has_times(self, layout: Layout) -> bool:
        """Return whether these inputs are paired by time with a field that has this `layout`."""
        return not (self.layout.is_untimed or layout.is_untimed)

    def _select_rows(self, rows: Array) -> Array:
        return np.where(rows[:, None] >= 0, self.values[rows], np.nan)

    def align_values(self, layout: Layout) -> Array:
        """Return the inputs (time, input) at the times of `layout`, with NaN where there is none."""
        if self.has_times(layout):
            return self._select_rows(match_samples(layout.timeline, self.layout))
        lengths = layout.timeline.lengths
        own_lengths = self.layout.timeline.lengths
        if len(own_lengths) != len(lengths) or not np.isin(np.subtract(lengths, own_lengths), [0, 1]).all():
            raise ChronotopeError(
                f"Without time coordinates, `inputs` need a row for each sample of the state ({lengths}), or one "
                f"fewer, but they have {own_lengths}. Time must be the first axis."
            )
        runs = np.split(self.values, np.cumsum(own_lengths)[:-1])
        padding = [((0, length - len(run)), (0, 0)) for run, length in zip(runs, lengths, strict=True)]
        return np.vstack([np.pad(run, pad, constant_values=np.nan) for run, pad in zip(runs, padding, strict=True)])

    def find_record_values(self, layout: Layout, count: int) -> Array | None:
        """Return the inputs at the times of `layout`, or None unless their times or their start locate them there.

        Without times, they must start as the training inputs do, and have at least `count` rows.
        """
        if self.has_times(layout):
            # Inputs that all lie in the future share no time with the field.
            with contextlib.suppress(ChronotopeError):
                return self.align_values(layout)
        elif (
            self.layout.is_untimed
            and self.layout.is_placed
            and layout.starts_with_training
            and len(self.cube.values) >= count
        ):
            rows = np.arange(len(layout.timeline.times))
            return self._select_rows(np.where(rows < len(self.cube.values), rows, -1))
        return None

    def find_future_values(self, layout: Layout, origin: int, steps: int) -> Array:
        """Return the inputs 1 to `steps` steps after the sample `origin` of `layout`, by time. Unknown ones are NaN."""
        rows = np.full(steps, -1)
        first_row = match_samples(layout.timeline, self.layout, lag=1)[origin]
        if first_row >= 0:
            is_consecutive = np.append(True, self.cube.follows[first_row + 1 : first_row + steps])
            count = np.logical_and.accumulate(is_consecutive).sum()
            rows[:count] = first_row + np.arange(count)
        return self._select_rows(rows)


def require_known_inputs(values: Array) -> None:
    """Raise an error if `values` (time, input), which start at the last time of a history, have a gap."""
    unknown_rows = np.flatnonzero(np.isnan(values).any(axis=1))
    if len(unknown_rows):
        raise ChronotopeError(
            f"This forecast needs `inputs` at {len(values)} times from the last one of the history on, but "
            f"{len(unknown_rows)} of those are missing, first at step {unknown_rows[0]}. Extend `inputs`."
        )
