"""Vector-valued spectral analysis, after Giannakis, Ourmazd, Slawinska and Zhao."""

from collections.abc import Mapping
from typing import ClassVar, final

import attrs

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.defaults import DEFAULT_MODE_COUNT, KERNEL_SLOTS


@final
@attrs.frozen(kw_only=True)
class Vsa(ct.Decomposer):
    """Vector-valued spectral analysis: modes that vary in space and time together.

    Each site at each time is a point, described by that site's recent values. The modes are the leading eigenfunctions
    of a kernel among these points, so one mode covers every shifted copy of a pattern. It suits structures that move,
    or come and go, where all sites obey the same dynamics. It takes every stage, and returns a `Decomposition`.

    Parameters
    ----------
    n_modes
        How many modes to find. None gives 10, or all if there are fewer.

    References
    ----------
    Giannakis, Ourmazd, Slawinska and Zhao, Spatiotemporal pattern extraction by spectral analysis of vector-valued
    observables. arXiv:1711.02798.
    """

    default_slots: ClassVar[Mapping[str, toolkit.Choice]] = KERNEL_SLOTS

    n_modes: int | None = attrs.field(default=None, validator=ct.validators.whole(1, None))

    def decompose(self, data: ct.Field, stages: ct.Stages) -> ct.Decomposition:
        return self.decompose_cube(*data.strip(per_site=True, light_tails=stages.kernel.nonnegative), stages)

    def decompose_cube(self, cube: ct.Cube, layout: toolkit.Layout, stages: ct.Stages) -> ct.Decomposition:
        field = toolkit.prepare_windows(
            cube, layout, stages.embedding, stages, per_site=True, centred=stages.kernel.centred
        )
        solution = toolkit.solve_kernel(
            field.points,
            stages,
            self.n_modes or DEFAULT_MODE_COUNT,
            fewer=self.n_modes is None,
            avoid_maps=layout.anomalies is not None,
        )
        return toolkit.pointwise_result(field, solution, stages)
