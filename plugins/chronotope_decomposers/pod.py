"""Proper orthogonal decomposition, also known as EOF analysis and PCA."""

from collections.abc import Mapping
from typing import ClassVar, final

import attrs

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.covariance import compute_covariance_modes


@final
@attrs.frozen(kw_only=True)
class Pod(ct.Decomposer):
    """Proper orthogonal decomposition: the spatial patterns that hold the most variance, and their series.

    It is also known as EOF analysis and as PCA. Each site's mean is removed, and sites count by their weights. The
    field may be complex. It takes an eigensolver, and returns a `Decomposition`.

    Parameters
    ----------
    n_modes
        How many modes to find. None gives 10, or all if there are fewer.

    References
    ----------
    Lorenz (1956), Empirical orthogonal functions and statistical weather prediction. Statistical Forecasting Project,
    MIT, Scientific Report 1.
    """

    default_slots: ClassVar[Mapping[str, toolkit.Choice]] = {"eigensolver": "auto"}

    n_modes: int | None = attrs.field(default=None, validator=ct.validators.whole(1, None))

    def decompose(self, data: ct.Field, stages: ct.Stages) -> ct.Decomposition:
        return self.decompose_cube(*data.strip(complex_values=True), stages)

    def decompose_cube(self, cube: ct.Cube, layout: toolkit.Layout, stages: ct.Stages) -> ct.Decomposition:
        snapshot_embedding = ct.create("embedding", "delay", delays=1)
        field = toolkit.prepare_windows(cube, layout, snapshot_embedding, stages, values=False)
        return compute_covariance_modes(field, self.n_modes, stages)
