"""The forecast driver for a field that known inputs drive, which attaches them to each record."""

import attrs
import numpy as np

from chronotope.analysis.forecasting.driver import ForecastDriver
from chronotope.base.errors import ChronotopeError
from chronotope.data.cube import Cube
from chronotope.data.inputs import Inputs, require_known_inputs
from chronotope.data.layout import Layout
from chronotope.interfaces.forecast_data import Past
from chronotope.numerics.arrays import Array


@attrs.frozen(eq=False)
class InputForecastDriver(ForecastDriver):
    """A driver whose `inputs` cover the training data, the history and the forecast."""

    inputs: Inputs = attrs.field(kw_only=True)

    def _align_inputs(self, layout: Layout, origin: int, steps: int) -> Array:
        """Return the inputs at the samples of `layout` up to `origin`, and at `steps` more. Unknown ones are NaN."""
        if self.inputs.has_times(layout):
            future = self.inputs.find_future_values(layout, origin, steps) if steps else self.inputs.values[:0]
            return np.vstack([self.inputs.align_values(layout)[: origin + 1], future])
        if len(layout.timeline.runs) > 1 or not layout.starts_with_training:
            raise ChronotopeError(
                "Without time coordinates, `inputs` are paired by index, so `history` must be None or start where the "
                "training data start, in one run. Otherwise give the data and the inputs their times."
            )
        values = self.inputs.values[: origin + 1 + steps]
        return np.pad(values, ((0, origin + 1 + steps - len(values)), (0, 0)), constant_values=np.nan)

    def build_training_record(self) -> Past:
        record = ForecastDriver.build_training_record(self)
        values = self._align_inputs(self.layout, len(record.values) - 1, 0)
        unknown_count = np.count_nonzero(np.isnan(values[record.seen]).any(axis=1))
        if unknown_count:
            raise ChronotopeError(
                f"`inputs` must cover the training data as well as the forecast, but they lack {unknown_count:,} of "
                'its times. Extend them, or fill their gaps with ct.Field(inputs, missing="interpolate").'
            )
        # The rule must model a cycle that was removed from the field, because the inputs still contain it.
        cycle = self.layout.baseline.cycle
        cycles = (
            {**record.cycles, "cycle": cycle[0]} if cycle and cycle[0] not in record.cycles.values() else record.cycles
        )
        return attrs.evolve(record, inputs=np.nan_to_num(values), cycles=cycles)

    def build_history(self, cube: Cube, layout: Layout, origin: int, steps: int) -> Past:
        record = ForecastDriver.build_history(self, cube, layout, origin, steps)
        values = self._align_inputs(layout, origin, steps)
        require_known_inputs(values[origin:])
        return attrs.evolve(record, inputs=values[-len(record.values) - steps :])
