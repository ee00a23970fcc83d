"""Tests of the labels and the number of regimes, on fields whose regimes are known."""

import logging

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import chronotope as ct
from chronotope.analysis.regimes import selection
from chronotope.analysis.regimes.block_sample import MAX_SAMPLE_VALUES, BlockSample
from chronotope.analysis.regimes.coherent_functions import GROUP_SIZE, CoherentFunctions
from chronotope.analysis.regimes.spectra import randomise_phases
from chronotope.models.regime_background import subtract_background
from chronotope.models.regime_raster import Raster

SHAPE = (150, 60)
TIME, X = np.indices(SHAPE)
HALVES = (TIME >= 90).astype(int)


def add_noise(values, std=0.2):
    return values + std * np.random.default_rng(0).normal(size=values.shape)


def test_waveforms_with_one_spectrum_are_two_regimes(caplog):
    phase = 2 * np.pi * (X / 11 - TIME / 9)
    field = add_noise(np.cos(phase) + (HALVES - 0.5) * 1.4 * np.cos(2 * phase))
    with caplog.at_level(logging.INFO, "chronotope"):
        regimes = ct.decompose(field, "regimes", radius=2, workers=1)
    assert regimes.n_regimes == 2
    assert adjusted_rand_score(HALVES.ravel(), regimes.labels.to_numpy().ravel()) > 0.95
    assert_allclose(regimes.velocities, 11 / 9, rtol=0.03)
    assert "Selected n_regimes=2" in caplog.text
    # The first regime has the sharp troughs, and the second the sharp crests.
    assert np.sign((regimes.waveforms**3).mean(["lag", "space_offset"])).to_numpy().tolist() == [-1, 1]


@pytest.mark.long
def test_three_levels_are_three_regimes():
    expected = (TIME >= 50).astype(int) + (TIME >= 50) * (X >= 30)
    regimes = ct.decompose(add_noise(expected), "regimes", workers=1)
    assert regimes.n_regimes == 3
    assert adjusted_rand_score(expected.ravel(), regimes.labels.to_numpy().ravel()) > 0.85


@pytest.mark.parametrize(
    "field",
    [
        pytest.param(add_noise(np.zeros(SHAPE)), id="white noise"),
        pytest.param(scipy.ndimage.gaussian_filter(add_noise(0 * X), 3), id="smooth noise", marks=pytest.mark.long),
        pytest.param(np.cos(2 * np.pi * (X / 5.05 - TIME / 5.1)), id="aliased harmonic", marks=pytest.mark.long),
        pytest.param(add_noise(np.cos(2 * np.pi * (X / 60 - TIME / 90))), id="slow wave", marks=pytest.mark.long),
    ],
)
def test_homogeneous_field_has_one_regime(field):
    regimes = ct.decompose(field, "regimes", workers=1)
    assert regimes.n_regimes == 1
    assert (regimes.labels == 0).all()
    assert (regimes.memberships == 1).all()


@pytest.mark.long
@pytest.mark.parametrize("background", [TIME * (0.1 + X / 600), 2 * np.sin(TIME / 12)], ids=["trend", "slow cycle"])
def test_slow_background_neither_hides_nor_splits_regimes(background):
    field = add_noise(np.cos(2 * np.pi * (X / 10 + np.abs(TIME - 90) / 8)) + background)
    regimes = ct.decompose(field, "regimes", radius=2, workers=1)
    assert adjusted_rand_score(HALVES.ravel(), regimes.labels.to_numpy().ravel()) > 0.9
    assert_allclose(regimes.velocities.squeeze(), [10 / 8, -10 / 8], rtol=0.03)
    assert regimes.transform(field).equals(regimes.labels)


@pytest.mark.long
def test_one_wave_on_a_trend_keeps_its_velocity_and_period():
    regimes = ct.decompose(add_noise(np.cos(2 * np.pi * (X / 9 - TIME / 12)) - TIME / 10), "regimes", workers=1)
    assert regimes.n_regimes == 1
    assert_allclose([regimes.velocities.item(), regimes.periods.item()], [9 / 12, 12], rtol=0.03)


def test_background_of_a_line_with_gaps_is_that_line():
    rng = np.random.default_rng(0)
    lines = np.arange(80.0)[None, :, None] * rng.normal(size=5) + rng.normal(size=5)
    lines[rng.random(lines.shape) < 0.2] = np.nan
    assert_allclose(subtract_background(lines, 4), 0 * lines, atol=1e-3)


def test_count_that_fails_only_against_surrogates_is_reported(monkeypatch):
    monkeypatch.setattr(selection, "randomise_phases", lambda blocks, _: blocks)
    monkeypatch.setattr(selection, "SURROGATE_COUNTS", (2,))
    regimes = ct.decompose(add_noise(HALVES[50:130, :20]), "regimes", radius=2, workers=1)
    assert regimes.n_regimes == 1
    assert "rejected: n_regimes=2" in str(regimes)


def test_function_of_one_extreme_group_is_dropped():
    rng = np.random.default_rng(0)
    modes = rng.normal(size=(1000, GROUP_SIZE, 2))
    modes[..., 0] += rng.choice([-1, 1], (1000, 1))
    modes[0, :, 1] += 200
    # The first mode has equal variances within and between the groups.
    assert_allclose(CoherentFunctions.from_modes(modes).coherences, [0.5], atol=0.03)


def test_surrogate_keeps_cross_spectra_and_changes_values():
    blocks = np.random.default_rng(0).exponential(size=(1, 12, 9, 2))
    surrogate = randomise_phases(blocks, np.random.default_rng(1))
    original_spectra, spectra = (np.fft.fft2(item, axes=(1, 2)) for item in (blocks, surrogate))
    expected = original_spectra[..., :1] * original_spectra.conj()
    assert_allclose(spectra[..., :1] * spectra.conj(), expected, rtol=1e-4)
    assert abs(np.corrcoef(blocks.ravel(), surrogate.ravel())[0, 1]) < 0.3


def test_sample_of_large_field_is_bounded_and_spans_no_jump():
    cells = np.arange(300 * 200).reshape(300, 200)
    raster = Raster(cells=cells, site_cells=cells.ravel(), is_periodic=(False, True, False), is_spatial=True)
    follows = np.arange(5000) % 1000 != 0
    sample = BlockSample.draw(raster, follows, 1, np.random.default_rng(0))
    assert MAX_SAMPLE_VALUES / 2 < len(sample.windows) * np.prod(sample.shape) <= MAX_SAMPLE_VALUES
    assert all(follows[times][1:].all() for times, *_ in sample.windows)
    assert {times.start // 1000 for times, *_ in sample.windows} == set(range(5))
    assert sample.is_periodic == (False, False, False)
