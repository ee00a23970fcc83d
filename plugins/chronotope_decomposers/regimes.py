"""Regimes: the coherent sets of the points of vector-valued spectral analysis."""

from collections.abc import Mapping
from typing import ClassVar, final

import attrs

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.defaults import KERNEL_SLOTS

MAX_REGIMES = 100


def _check_count(_: object, __: object, count: int | None) -> None:
    ct.validators.require_whole("n_regimes", count, 1, None)
    ct.validators.require_between("n_regimes", count, 1, MAX_REGIMES, None)


def _check_radius(_: object, __: object, radius: int | Mapping[str, int] | None) -> None:
    if isinstance(radius, Mapping):
        for dim, value in radius.items():
            ct.validators.require_whole(f"radius[{dim!r}]", value, 0)
    else:
        ct.validators.require_whole("radius", radius, 1, None)


@final
@attrs.frozen(kw_only=True)
class Regimes(ct.Decomposer):
    """Labels each site and time by its kind of local dynamics, such as waves that go left or right.

    A point is the patch of the field around one site and time. The regimes are the sets of points that a step to a
    neighbour in space and time seldom leaves, found among VSA's modes. They may differ in direction, scale, level or
    waveform alone. It takes every stage, and returns `Regimes`. A patch holds the features of the embedding, and an
    embedding with `delays` or neighbours fixes its duration or its extent.

    Parameters
    ----------
    n_regimes
        How many regimes to find. None takes the most, up to 10, that are better separated than those of a Gaussian
        field with the same spectrum, which may be 1.
    radius
        The half-width of a patch in samples: one for time and every axis of space, or a mapping by dimension. It is
        also the width over which the memberships are smoothed. None tries a few multiples of the correlation lengths.
    rounding
        The rounding that turns the coherent functions into sets, as a name or a mapping with `name`.

    References
    ----------
    Giannakis, Ourmazd, Slawinska and Zhao, Spatiotemporal pattern extraction by spectral analysis of vector-valued
    observables. arXiv:1711.02798.

    Froyland (2013), An analytic framework for identifying finite-time coherent sets in time-dependent dynamical
    systems. Physica D 250, 1–19.
    """

    default_slots: ClassVar[Mapping[str, toolkit.Choice]] = {
        **KERNEL_SLOTS,
        "embedding": {"name": "delay", "delays": 1},
        "kernel": "gaussian",
        "discretizer": "exact",
    }

    n_regimes: int | None = attrs.field(default=None, validator=_check_count)
    radius: int | Mapping[str, int] | None = attrs.field(default=None, validator=_check_radius)
    rounding: toolkit.Choice = "kmeans"

    def decompose(self, data: ct.Field, stages: ct.Stages) -> ct.Regimes:
        rounding = toolkit.component("rounding", self.rounding)
        cube, layout = data.strip(per_site=True, light_tails=stages.kernel.nonnegative)
        fit = toolkit.fit_regimes(cube, layout.time_dim, stages, rounding, count=self.n_regimes, radius=self.radius)
        return toolkit.build_regimes(fit, cube, layout, stages)
