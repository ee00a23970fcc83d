"""Measures of how a field's energy, and a trial's modes, are localised among the sites and times."""

import numpy as np

from chronotope.numerics.arrays import Array
from chronotope.numerics.distances import squared_distances
from chronotope.numerics.points import Points
from chronotope.solver.spectrum import Spectrum

TYPICAL_PARTICIPATION = 0.3
"""The participation ratio of a typical field's energy. It is 1/3 for Gaussian values, and more for windows of them."""
MIN_EPISODES = 30
"""The number of non-overlapping windows over which the energy must be spread. Energy in fewer is due to outliers."""
REST_DISTANCE = 0.03
"""The d², relative to its mean, below which two windows count as the same rest state plus noise."""
MIN_REST_FRACTION = 0.25
"""The fraction of the points in one rest state above which a field is intermittent. Gaussian values have under 0.2."""
PROBE_SITE_COUNT = 48
"""The number of sites at which the static fraction is estimated."""
PROBE_TIME_COUNT = 64
"""The number of times at each of those sites."""
PROBE_MODE_COUNT = 3
"""The number of leading modes whose static fraction is estimated."""


def estimate_active_fraction(points: Points) -> float:
    """Estimate the fraction of `points` at which the field is active, which bounds any mode's participation ratio.

    The result is about 0.2 for a single vortex, and 1 for most fields.
    """
    if points.geometry.active_fraction is None:
        energies = points.energies.astype(float)
        energies /= energies.max() or 1
        participation = (points.weights @ energies) ** 2 / max(points.weights @ energies**2, 1e-300)
        min_active_points = MIN_EPISODES * points.windows.span * points.windows.tracks.share
        is_recurrent = participation * len(points) >= min_active_points
        points.geometry.active_fraction = min(participation / TYPICAL_PARTICIPATION, 1.0) if is_recurrent else 1.0
    return float(points.geometry.active_fraction)


def is_intermittent(points: Points) -> bool:
    """Return whether the sites of a field are nearly at rest except while a structure passes them."""
    if len(points.windows.tracks.weights) == 1:
        return False
    if points.geometry.is_intermittent is None:
        rng = np.random.default_rng(0)
        probes = points.spread(128, rng)
        sample = points.spread(1024, rng)
        distances = squared_distances(probes, sample)
        mean_distance = probes.weights @ distances @ sample.weights
        rest_fraction = np.max((distances < REST_DISTANCE * mean_distance) @ sample.weights)
        points.geometry.is_intermittent = bool(
            rest_fraction > MIN_REST_FRACTION or estimate_active_fraction(points) < 0.5
        )
    return points.geometry.is_intermittent


def estimate_static_fraction(spectrum: Spectrum, points: Points) -> float:
    """Estimate the largest fraction of the variance of a combination of the leading modes that is constant in time.

    The estimate is the largest eigenvalue of the covariance of the standardised modes' time means, on a sample of sites
    and times. Unlike the fraction of a single mode, it is invariant to rotations of modes with equal eigenvalues.
    """
    windows = points.windows
    if len(windows.tracks.weights) == 1 or windows.tracks.is_pool:
        return 0.0
    rng = np.random.default_rng(0)
    tracks = points.track[points.spread_positions(PROBE_SITE_COUNT, rng)]
    # Steps of the golden ratio cover the record evenly, and do not alias with any period.
    golden_steps = np.arange(PROBE_TIME_COUNT) * (5**0.5 - 1) / 2
    quantiles = (golden_steps + rng.random((PROBE_SITE_COUNT, 1))) % 1
    times = []
    for track, track_quantiles in zip(tracks, quantiles, strict=True):
        end_times = np.flatnonzero(windows.tracks.age[track] >= windows.span)
        times.append(end_times[(track_quantiles * len(end_times)).astype(int)])
    probes = points.elsewhere(tracks.repeat(PROBE_TIME_COUNT), np.concatenate(times))
    mode_weights = compute_leading_mode_weights(spectrum.values[: spectrum.resolved_count])
    values = spectrum.sides[0].roughly_at(probes)[:, : len(mode_weights)]
    site_means = values.reshape(PROBE_SITE_COUNT, PROBE_TIME_COUNT, -1).mean(axis=1)
    scaled_means = (site_means - site_means.mean(axis=0)) * np.sqrt(mode_weights / (values.var(axis=0) + 1e-300))
    return float(np.linalg.norm(scaled_means, ord=2) ** 2 / PROBE_SITE_COUNT)


def compute_leading_mode_weights(eigenvalues: Array) -> Array:
    """Return a weight of 1 for each of the first `PROBE_MODE_COUNT` modes, and a weight from 0 to 1 for the next one.

    That weight is linear in the mode's eigenvalue between those of its two neighbours. So the weights are equal where
    a small change in the data can swap the mode with the preceding one, and 0 where it can swap it with the next.
    """
    if len(eigenvalues) < PROBE_MODE_COUNT + 2:
        return np.ones(min(len(eigenvalues), PROBE_MODE_COUNT))
    upper, middle, lower = eigenvalues[PROBE_MODE_COUNT - 1 : PROBE_MODE_COUNT + 2]
    return np.append(np.ones(PROBE_MODE_COUNT), np.interp(middle, [lower, upper], [0, 1]))
