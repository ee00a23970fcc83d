"""The arguments of an animation."""

import numpy as np
import pytest

import chronotope as ct
from samples import fit_small_decomposition


@pytest.mark.parametrize("frames", [0, -3, 2.5, "all"])
def test_invalid_frame_count_is_rejected(frames):
    result = fit_small_decomposition(np.random.default_rng(0).normal(size=(12, 3, 4)), "pod")
    with pytest.raises(ct.ChronotopeError, match="`frames` must be an integer of at least 1"):
        ct.plots.animate(result, frames=frames)
