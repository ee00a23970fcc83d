"""Rounding by recursive spectral bisection on the signs of the functions."""

from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_roundings.feature_matrix import assign_labels, stack_features


@final
@attrs.frozen(kw_only=True)
class Sign(ct.Rounding):
    """Splits at zero by the first function. Each further one splits the set in which it varies most."""

    def labels(self, coupling: toolkit.Coupling, count: int) -> toolkit.Labels:
        features, weights = stack_features(coupling, count)
        labels = np.zeros(len(features), int)
        for new_label, function in enumerate(features.T, start=1):
            masses, sums, square_sums = (
                np.bincount(labels, weights * function**power, new_label) for power in range(3)
            )
            means = sums / np.maximum(masses, 1e-300)
            split_label = (square_sums - sums * means).argmax()
            labels[(labels == split_label) & (function > means[split_label] + 1e-9)] = new_label
        indicators = labels[:, None] == np.arange(count)
        return assign_labels(coupling, indicators.astype(np.float32))
