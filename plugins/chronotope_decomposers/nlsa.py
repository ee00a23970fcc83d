"""Nonlinear Laplacian spectral analysis, after Giannakis and Majda."""

from collections.abc import Mapping
from typing import ClassVar, final

import attrs

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.defaults import DEFAULT_MODE_COUNT, KERNEL_SLOTS


@final
@attrs.frozen(kw_only=True)
class Nlsa(ct.Decomposer):
    """Nonlinear Laplacian spectral analysis: modes in time, each with a pattern in space and lag.

    Each time is a point, described by the whole field's recent history, and the modes are the leading eigenfunctions of
    a kernel among these points. It suits cycles, their harmonics, and regimes. It takes every stage, and returns a
    `Decomposition`.

    Parameters
    ----------
    n_modes
        How many modes to find. None gives 10, or all if there are fewer.

    References
    ----------
    Giannakis and Majda (2012), Nonlinear Laplacian spectral analysis for time series with intermittency and
    low-frequency variability. Proceedings of the National Academy of Sciences 109, 2222–2227.
    """

    default_slots: ClassVar[Mapping[str, toolkit.Choice]] = KERNEL_SLOTS

    n_modes: int | None = attrs.field(default=None, validator=ct.validators.whole(1, None))

    def decompose(self, data: ct.Field, stages: ct.Stages) -> ct.Decomposition:
        return self.decompose_cube(*data.strip(light_tails=stages.kernel.nonnegative), stages)

    def decompose_cube(self, cube: ct.Cube, layout: toolkit.Layout, stages: ct.Stages) -> ct.Decomposition:
        field = toolkit.prepare_windows(cube, layout, stages.embedding, stages)
        mode_count = self.n_modes or DEFAULT_MODE_COUNT
        solution = toolkit.solve_kernel(field.points, stages, mode_count, fewer=self.n_modes is None)
        return toolkit.separable_result(field, solution, stages)
