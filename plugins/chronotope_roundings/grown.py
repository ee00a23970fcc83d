"""Rounding by k-means, with each set then grown to its rim."""

from typing import final

import attrs

import chronotope as ct
from chronotope import toolkit
from chronotope_roundings.kmeans import Kmeans
from chronotope_roundings.rim_growth import grow_to_rims


@final
@attrs.frozen(kw_only=True)
class Grown(ct.Rounding):
    """Clusters the states by k-means, and grows each set to where its leakage starts to rise steeply, if it does."""

    def labels(self, coupling: toolkit.Coupling, count: int) -> toolkit.Labels:
        return grow_to_rims(coupling, Kmeans().labels(coupling, count), count)
