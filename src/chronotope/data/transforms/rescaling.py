"""Monotonic transforms that compress heavy tails: the signed square root, the signed `log1p`, and normal scores."""

from collections.abc import Callable

import attrs
import numpy as np

from chronotope.numerics.arrays import Array, computed, is_lazy

KINDS = ("sqrt", "log1p", "rank")
KNOT_COUNT = 2049
"""The size of the table of normal scores. Knots are evenly spaced in the score, so each extreme value has one."""
MAX_SAMPLE_SIZE = 2**24
"""The approximate number of values that are sorted. A larger field is subsampled in time."""


def _interpolate_table(values: Array, inputs: Array, outputs: Array) -> Array:
    """Interpolate the table from `inputs` to `outputs` linearly, and extrapolate with its mean slope."""
    mean_slope = np.ptp(outputs) / np.ptp(inputs)
    extrapolation = (values - np.clip(values, inputs[0], inputs[-1])) * mean_slope
    return np.asarray(np.interp(values, inputs, outputs) + extrapolation, values.dtype)


def _select_cell_centres(sample: Array) -> Array | None:
    """Return the cell medians of `sample` (time, cell) if they differ so much that pooled ranks would rank the cells.

    Return None otherwise, and also if the minimum is 0, since the cells then share that lower bound.
    """
    has_data = ~np.isnan(sample).all(axis=0)
    lower_quartiles, medians, upper_quartiles = np.nanquantile(sample[:, has_data], [0.25, 0.5, 0.75], axis=0)
    if np.nanmin(sample) == 0 or np.std(medians) <= np.median(upper_quartiles - lower_quartiles):
        return None
    centres = np.zeros(sample.shape[1], sample.dtype)
    centres[has_data] = medians
    return centres


def _build_score_table(sample: Array) -> Array:
    """Return two rows: knots from `sample`, and the normal scores of their ranks. Ties get their midrank."""
    import scipy.special

    sorted_values = np.sort(sample[~np.isnan(sample)])
    count = len(sorted_values)
    max_score = -scipy.special.ndtri(0.5 / count)
    probabilities = scipy.special.ndtr(np.linspace(-max_score, max_score, KNOT_COUNT))
    indices = (probabilities * count).astype(int).clip(0, count - 1)
    knots = np.unique(sorted_values[indices])
    ranks = (np.searchsorted(sorted_values, knots, "left") + np.searchsorted(sorted_values, knots, "right")) / 2
    table = np.stack([knots, scipy.special.ndtri(ranks / count)])
    # A constant sample has one knot, and interpolation needs two.
    return table if len(knots) > 1 else table + np.array([0, 1])


@attrs.frozen(kw_only=True, eq=False)
class Rescaling:
    """One of `KINDS`, fitted to a variable. The root and the logarithm are extended to negatives as odd functions."""

    kind: str
    table: Array | None = None
    """For `"rank"`, the knots and their normal scores, shaped (2, knot)."""
    centres: Array | None = None
    """The values that are subtracted before ranking, shaped (cell), or None."""

    @classmethod
    def from_values(cls, kind: str, values: Array) -> "Rescaling":
        """Fit the transform `kind` to `values` (time, cell), which are NaN at gaps."""
        if kind != "rank":
            return cls(kind=kind)
        odd_stride = max(values.size // MAX_SAMPLE_SIZE, 1) | 1
        (sample,) = computed(values[::odd_stride])
        centres = _select_cell_centres(sample)
        table = _build_score_table(sample if centres is None else sample - centres)
        return cls(kind=kind, table=table, centres=centres)

    def transform_values(self, values: Array, cells: Array | slice = slice(None)) -> Array:
        """Apply the transform to `values` (…, cell), whose last axis corresponds to `cells`."""
        return _map_blocks(self._transform_block, values if self.centres is None else values - self.centres[cells])

    def invert_values(self, values: Array, cells: Array) -> Array:
        """Apply the inverse of `transform_values`."""
        restored = _map_blocks(self._invert_block, values)
        return restored if self.centres is None else restored + self.centres[cells]

    def _transform_block(self, values: Array) -> Array:
        if self.table is not None:
            knots, scores = self.table
            return _interpolate_table(values, knots, scores)
        function = np.sqrt if self.kind == "sqrt" else np.log1p
        return np.asarray(np.copysign(function(np.abs(values)), values))

    def _invert_block(self, values: Array) -> Array:
        if self.table is not None:
            knots, scores = self.table
            return _interpolate_table(values, scores, knots)
        function = np.square if self.kind == "sqrt" else np.expm1
        return np.asarray(np.copysign(function(np.abs(values)), values))


def _map_blocks(function: Callable[[Array], Array], values: Array) -> Array:
    return values.map_blocks(function, dtype=values.dtype) if is_lazy(values) else function(values)  # type: ignore[attr-defined]
