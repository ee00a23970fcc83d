"""Factorisation of each oscillation into a complex series and a complex pattern, by power iteration.

A separable expansion has one series, which gives a rank-one approximation. A pointwise expansion (VSA) has a series at
each site, which is exact for one channel, and otherwise the best rank-one approximation of that site's channels.
"""

from typing import NamedTuple

import numpy as np

from chronotope.analysis.dynamics.koopman_eigenpairs import KoopmanEigenpairs
from chronotope.data.cube import Cube
from chronotope.models.basis import Basis
from chronotope.models.expansion import PointwiseExpansion, SeparableExpansion
from chronotope.models.normalization import find_peak_rows
from chronotope.models.waveforms import average_windows
from chronotope.numerics.arrays import Array

MIN_STANDING_FRACTION = 0.05
"""If a smaller fraction of a pattern's energy varies with phase, as in a travelling wave, no phase is strongest."""
MIN_RELATIVE_MEAN = 0.1
"""Minimum spatial mean, relative to a pattern's root mean square, that determines the pattern's sign."""


class OscillationFactors(NamedTuple):
    """The factors of some oscillations. Each contributes approximately the real part of its series times its pattern.

    A track is one site for a pointwise expansion, and otherwise the entire field.
    """

    series: Array
    """The series (track, time, oscillation), with a mean square of 1 in each track, and NaN where undefined."""
    patterns: Array
    """The patterns (oscillation, column)."""
    phase_factors: Array
    """The factors (oscillation,) of modulus 1 that were applied to the series to normalise their phases."""

    def compute_weighted_series(self, column_weights: Array) -> Array:
        """Scale `series` so that each track's mean square is its fraction of the oscillation's weighted energy."""
        energies = np.abs(self.patterns) ** 2 * column_weights
        track_energies = energies.reshape(len(energies), len(self.series), -1).sum(axis=2).T
        totals = track_energies.sum(axis=0)
        fractions = np.divide(track_energies, totals, out=np.ones_like(track_energies), where=totals > 0)
        return np.asarray(self.series * np.sqrt(fractions).astype(self.series.real.dtype)[:, None])

    def compute_local_waves(self, site_weights: Array) -> Array:
        """Return each oscillation's real wave (site, time, oscillation) in its strongest channel, up to a site's scale.

        The expansion must be pointwise.
        """
        patterns = self.patterns.reshape(len(self.patterns), len(site_weights), -1)
        strongest_channels = (site_weights @ np.abs(patterns) ** 2).argmax(axis=1)
        leads = np.angle(patterns[np.arange(len(patterns)), :, strongest_channels])
        return np.asarray((self.series * np.exp(1j * leads.T).astype(self.series.dtype)[:, None]).real)


def _factorise_rank_one(matrix: Array, column_weights: Array) -> tuple[Array, Array]:
    """Return the two vectors whose outer product best approximates `matrix` under `column_weights`."""
    strongest_row = int(np.argmax(np.abs(matrix) ** 2 @ column_weights))
    left = np.eye(1, len(matrix), strongest_row, matrix.dtype)[0]
    for _ in range(50):
        previous = left
        left = matrix @ ((left.conj() @ matrix).conj() * column_weights).astype(matrix.dtype)
        left /= np.linalg.norm(left) or 1
        if np.linalg.norm(left - previous) < 1e-5:
            break
    return left, left.conj() @ matrix


def _factorise_separable(
    eigenpairs: KoopmanEigenpairs, expansion: SeparableExpansion, cube: Cube, covectors: Array
) -> tuple[Array, Array]:
    """Return the series and patterns for a separable expansion.

    The windows that cover each time are averaged, as in `reconstruct`, so that a series is in phase with the field.
    """
    basis = eigenpairs.basis

    def sum_covering_windows(values: Array, lag_profile: Array) -> Array:
        taps = np.zeros(basis.span, lag_profile.dtype)
        taps[:: basis.stride] = lag_profile
        return np.convolve(values, taps[::-1])[basis.span - 1 :]

    window_counts = sum_covering_windows(basis.usable[0], np.ones(basis.delays))
    is_covered = window_counts > 0 if eigenpairs.covers_all_times else basis.usable[0]
    averaging_weights = np.where(is_covered, 1 / window_counts.clip(1), np.nan)
    series = []
    patterns = []
    for function, covector in zip(eigenpairs.evaluate_functions()[0].T, covectors, strict=True):
        lag_profile, pattern = _factorise_rank_one(expansion.patterns @ covector, cube.column_weights)
        series.append(sum_covering_windows(function, lag_profile) * averaging_weights)
        patterns.append(pattern)
    return np.column_stack(series)[None], np.array(patterns)


def compute_leading_series(eigenpairs: KoopmanEigenpairs) -> Array:
    """Return the leading series (time, oscillation) of eigenfunctions of site and time, up to a factor."""
    basis = eigenpairs.basis
    observed_weights = basis.weights @ basis.usable
    scales = np.where(observed_weights > 0, observed_weights.max() / observed_weights.clip(1e-300), np.nan)
    functions = eigenpairs.evaluate_functions().T
    series = [_factorise_rank_one(np.ascontiguousarray(function), basis.weights)[0] for function in functions]
    return np.asarray(np.column_stack(series) * scales[:, None])


def _average_complex_windows(function: Array, waveform: Array, basis: Basis, neighbours: Array | None) -> Array:
    """Return the complex field (site, time, channel) of `function` (site, time) times `waveform`, as in `reconstruct`.

    `waveform` is shaped (lag, neighbour, channel).
    """
    # `average_windows` keeps real parts, so the imaginary parts are further channels: Im z = Re(−i z).
    waveforms = np.concatenate([waveform, -1j * waveform], axis=2).astype(function.dtype)
    parts = average_windows(function[..., None], basis.usable, waveforms[..., None], basis.stride, neighbours)
    real_part, imaginary_part = np.split(parts, 2, axis=2)
    return np.asarray(real_part + 1j * imaginary_part)


def _factorise_pointwise(
    eigenpairs: KoopmanEigenpairs, expansion: PointwiseExpansion, cube: Cube, covectors: Array
) -> tuple[Array, Array]:
    """Return the series and patterns for a pointwise expansion.

    A site's series is the leading principal component of its channels. Its lead in phase, over the leading series of
    all the sites, is moved to the pattern.
    """
    basis = eigenpairs.basis
    # Each eigenfunction is overwritten by its series, so that only one array of this size exists.
    series = eigenpairs.evaluate_functions()
    patterns = []
    for index, covector in enumerate(covectors):
        waveform = expansion.waveforms @ covector
        # Dividing by the magnitude keeps float32 squares within range.
        magnitude = np.abs(waveform).max() or 1
        field = _average_complex_windows(series[..., index], waveform / magnitude, basis, expansion.neighbours)
        field[~cube.moving] = 0
        filled = np.nan_to_num(field)
        channel_vectors = np.linalg.eigh(filled.conj().mT @ filled).eigenvectors[..., -1]
        components = np.einsum("stc,sc->st", field, channel_vectors)
        _, leading_map = _factorise_rank_one(np.nan_to_num(components.T), basis.weights)
        lead_factors = np.exp(1j * np.angle(leading_map))[:, None]
        series[..., index] = components / lead_factors
        patterns.append(magnitude * (lead_factors * channel_vectors.conj()).ravel())
    return series, np.array(patterns)


def _compute_phase_factors(patterns: Array, weights: Array, is_complex: bool) -> Array:
    """Return exp(i · phase) for the phase at which each pattern is strongest, with a positive mean or else peak."""
    peaks = patterns[np.arange(len(patterns)), find_peak_rows(patterns.T)]
    energies = np.abs(patterns) ** 2 @ weights
    pseudo_variances = patterns**2 @ weights
    is_standing = np.abs(pseudo_variances) > MIN_STANDING_FRACTION * energies
    factors = np.exp(1j * np.where(is_standing, np.angle(pseudo_variances) / 2, np.angle(peaks)))
    means = (patterns @ weights / factors).real
    use_mean = (np.abs(means) > MIN_RELATIVE_MEAN * np.sqrt(energies)) & (not is_complex)
    sign_references = np.where(use_mean, means, (peaks / factors).real)
    return np.asarray(np.where(sign_references < 0, -factors, factors))


def compute_oscillation_factors(
    eigenpairs: KoopmanEigenpairs, expansion: PointwiseExpansion | SeparableExpansion, cube: Cube, is_complex: bool
) -> OscillationFactors:
    """Compute the normalised series and the pattern of each oscillation."""
    covectors = eigenpairs.compute_weighted_covectors(is_complex)
    if isinstance(expansion, PointwiseExpansion):
        series, patterns = _factorise_pointwise(eigenpairs, expansion, cube, covectors)
    else:
        series, patterns = _factorise_separable(eigenpairs, expansion, cube, covectors)
    sample_counts = np.isfinite(series).sum(axis=1).clip(1)
    norms = np.sqrt(np.nansum(np.abs(series) ** 2, axis=1, dtype=float) / sample_counts)
    column_norms = norms.T.repeat(patterns.shape[1] // len(series), axis=1)
    # A factor that all the columns share does not affect the phase at which the pattern is strongest.
    relative_norms = column_norms / column_norms.max(axis=1, keepdims=True).clip(1e-300)
    phase_factors = _compute_phase_factors(patterns * relative_norms, cube.column_weights, is_complex)
    series *= (phase_factors / np.where(norms > 0, norms, 1))[:, None]
    return OscillationFactors(series, patterns * (column_norms / phase_factors[:, None]), phase_factors)
