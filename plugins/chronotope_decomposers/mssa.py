"""Multichannel singular spectrum analysis, also known as extended EOF analysis."""

from collections.abc import Mapping
from typing import ClassVar, final

import attrs

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.covariance import compute_covariance_modes


@final
@attrs.frozen(kw_only=True)
class Mssa(ct.Decomposer):
    """Multichannel singular spectrum analysis: POD of whole windows, which gives patterns in space and lag.

    It is also known as extended EOF analysis. An oscillation appears as a pair of modes. It takes an embedding, whose
    `delays` set the window, and an eigensolver, and returns a `Decomposition`.

    Parameters
    ----------
    n_modes
        How many modes to find. None gives 10, or all if there are fewer.

    References
    ----------
    Ghil and others (2002), Advanced spectral methods for climatic time series. Reviews of Geophysics 40(1).
    """

    default_slots: ClassVar[Mapping[str, toolkit.Choice]] = {"embedding": "delay", "eigensolver": "auto"}

    n_modes: int | None = attrs.field(default=None, validator=ct.validators.whole(1, None))

    def decompose(self, data: ct.Field, stages: ct.Stages) -> ct.Decomposition:
        return self.decompose_cube(*data.strip(), stages)

    def decompose_cube(self, cube: ct.Cube, layout: toolkit.Layout, stages: ct.Stages) -> ct.Decomposition:
        field = toolkit.prepare_windows(cube, layout, stages.embedding, stages, values=False)
        return compute_covariance_modes(field, self.n_modes, stages)
