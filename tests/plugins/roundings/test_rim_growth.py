"""Tests that the default roundings recover a whole set whose nested cores are equally coherent."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import chronotope as ct
from chronotope_roundings.rim_growth import _find_knee

pytestmark = pytest.mark.filterwarnings("ignore::chronotope.ChronotopeWarning")


def test_chain_partition_includes_rims_of_two_diffusive_sets():
    """Two lines of states diffuse, and each ends in a pool that mixes at once."""
    weights = np.zeros((400, 400))
    weights[140:, 140:] = 3 / 260
    for line in (np.r_[0:60, 140], np.r_[60:140, 141]):
        for step in (1, 2, 3):
            weights[line[:-step], line[step:]] = 0.5
    result = ct.decompose(ct.MarkovChain.from_graph(np.maximum(weights, weights.T)))
    expected = np.repeat([0, 1, 2], [60, 80, 260])
    assert adjusted_rand_score(expected, result.partition(3, "kmeans").present) < 0.8
    assert adjusted_rand_score(expected, result.partition(3).present) > 0.95


def test_trajectory_partition_includes_rim_of_rotating_disc_with_missing_positions():
    rng = np.random.default_rng(7)
    start = rng.uniform(-1, 1, 1500) + 1j * rng.uniform(-1, 1, 1500)
    is_inside = abs(start) < 0.5
    positions = start[:, None] * np.exp(1j * np.arange(14))
    positions[~is_inside] = np.column_stack([rng.permutation(start[~is_inside]) for _ in range(14)])
    positions[rng.random(positions.shape) < 0.4] = np.nan
    result = ct.decompose(ct.Trajectories(np.dstack([positions.real, positions.imag])))
    assert adjusted_rand_score(is_inside, result.partition(2, "kmeans").present) < 0.8
    assert adjusted_rand_score(is_inside, result.partition(2).present) > 0.93


@pytest.mark.parametrize(("sample_count", "expected_size"), [(30_000, 0.05), (np.inf, None)])
def test_hump_within_sampling_error_does_not_hide_knee(sample_count, expected_size):
    """The hump exceeds 2.5% of the size by 0.0003, and its standard error is 0.0004 in 30,000 samples."""
    sizes = np.linspace(0, 1, 2001)
    leakages = np.interp(sizes, [0, 0.02, 0.05, 0.5, 1], [0, 0.00555, 0.004, 0.25, 0])
    knee = _find_knee(sizes, leakages, 0.03, sample_count)
    assert (knee and round(sizes[knee], 3)) == expected_size


def test_small_eddies_beyond_spectral_gap_get_their_own_sets():
    rng = np.random.default_rng(3)
    start = rng.uniform(0, 6, 2500) + 1j * rng.uniform(0, 6, 2500)
    positions = start[:, None].repeat(15, axis=1)
    expected = np.zeros(len(start), int)
    for label, (centre, radius) in enumerate([(2 + 2j, 1.5), (4.8 + 1.5j, 0.55), (4 + 4.8j, 0.55)], start=1):
        is_inside = abs(start - centre) < radius
        offsets = start[is_inside, None] - centre
        positions[is_inside] = centre + offsets * np.exp(1j * np.arange(15) * (1 + abs(offsets)))
        expected[is_inside] = label
    positions[expected == 0] = np.column_stack([rng.permutation(start[expected == 0]) for _ in range(15)])
    result = ct.decompose(ct.Trajectories(np.dstack([positions.real, positions.imag])))
    assert result.suggested_sets == 4
    assert adjusted_rand_score(expected, result.partition().present) > 0.95
