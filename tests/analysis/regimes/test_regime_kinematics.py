"""Tests of the velocity, period, wavelength and events of a regime, against their definitions."""

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.analysis.regimes import kinematics
from chronotope.analysis.regimes.events import fill_missing_labels, find_events
from chronotope.analysis.regimes.spectra import centre_blocks
from chronotope.models.regime_raster import Raster

TIME, X, Y = np.indices((60, 40, 36))
MASK = (np.hypot(X - 20, Y - 18) < 10 + TIME / 6)[None]
SPACINGS = np.array([2.0, 0.5])
IS_PERIODIC = (False, False, False)


def describe_motion(values):
    noise = 0.3 * np.random.default_rng(0).normal(size=values.shape)
    blocks = centre_blocks((values + noise)[None, ..., None], MASK)
    return (
        kinematics.estimate_velocity(blocks, MASK, IS_PERIODIC, SPACINGS),
        kinematics.estimate_period(blocks),
        kinematics.estimate_wavelength(blocks, IS_PERIODIC, SPACINGS),
    )


@pytest.mark.parametrize(("wavenumbers", "period"), [((0.05, -0.2), 13), ((0.1, 0), 4.5), ((0, 0.25), 11)])
def test_plane_wave_moves_along_its_normal_on_unequal_spacings(wavenumbers, period):
    wavenumbers = np.array(wavenumbers)
    cycles = np.stack([X, Y], axis=-1) * SPACINGS @ wavenumbers - TIME / period
    velocity, actual_period, wavelength = describe_motion(np.cos(2 * np.pi * cycles))
    expected = wavenumbers / (wavenumbers @ wavenumbers) / period
    assert np.linalg.norm(velocity - expected) < 0.05 * np.linalg.norm(expected)
    assert_allclose([actual_period, wavelength], [period, 1 / np.linalg.norm(wavenumbers)], rtol=0.03)


def test_standing_wave_has_no_velocity():
    velocity, period, _ = describe_motion(np.cos(TIME / 2) * np.cos(X / 1.5) * np.cos(Y / 1.5))
    assert_allclose(velocity, 0, atol=0.03)
    assert_allclose(period, 4 * np.pi, rtol=0.03)


def test_white_noise_has_no_velocity_period_or_wavelength():
    assert np.isnan(np.hstack(describe_motion(np.zeros(TIME.shape)))).all()


@pytest.mark.parametrize(("is_periodic", "sizes"), [(True, [30]), (False, [9, 21])])
def test_event_continues_only_across_periodic_edge(is_periodic, sizes):
    time, x = np.indices((14, 20))
    mask = ((x - time - 14) % 20 < 3) & (time >= 2) & (time < 12)
    raster = Raster(cells=x[0], site_cells=x[0], is_periodic=(False, is_periodic), is_spatial=True)
    events = find_events(mask, np.ones_like(mask), 0, raster)
    assert events.sizes.tolist() == sizes
    if is_periodic:
        assert (events.starts[0], events.durations[0]) == (2, 10)
        assert_allclose([events.centres[0, 0], events.drifts[0, 0]], [1.5, 1])


def make_line_raster(size, is_periodic):
    return Raster(cells=np.arange(size), site_cells=np.arange(size), is_periodic=(False, is_periodic), is_spatial=True)


@pytest.mark.parametrize(("encircling_steps", "expected"), [(1, [5.5, 0.0]), (8, [np.nan, np.nan])])
def test_steps_that_encircle_periodic_axis_give_no_centre(encircling_steps, expected):
    time, x = np.indices((12, 20))
    mask = ((x >= 3) & (x <= 8)) | ((time >= 2) & (time < 2 + encircling_steps))
    events = find_events(mask, np.ones_like(mask), 0, make_line_raster(20, True))
    assert_allclose([events.centres[0, 0], events.drifts[0, 0]], expected, atol=1e-9)


@pytest.mark.parametrize(("gap_length", "starts", "durations"), [(4, [1], [29]), (5, [1, 15], [9, 15])])
def test_event_continues_across_gap_narrower_than_patch(gap_length, starts, durations):
    labels = np.zeros((30, 16), np.int8)
    labels[np.random.default_rng(0).random(labels.shape) < 0.3] = -1
    labels[[0, *range(10, 10 + gap_length)]] = -1
    raster = make_line_raster(16, False)
    events = find_events(fill_missing_labels(labels, raster, np.array([2, 3])) == 0, labels >= 0, 0, raster)
    assert (events.starts.tolist(), events.durations.tolist()) == (starts, durations)
    assert events.sizes.sum() == np.count_nonzero(labels == 0)


@pytest.mark.parametrize(("size", "wavelength", "period"), [(9, 6, 7), (11, 5, -6), (15, 8, 6)])
def test_velocity_is_unbiased_on_short_axis(size, wavelength, period):
    time, x = np.indices((400, size))
    blocks = np.cos(2 * np.pi * (x / wavelength - time / period))[None, ..., None]
    velocity = kinematics.estimate_velocity(blocks, np.ones((1, 400, size), bool), (False, False), np.ones(1))
    assert_allclose(velocity, wavelength / period, rtol=0.02)


@pytest.mark.parametrize(("site_count", "expected"), [(24, (24,)), (16, (0,))])
def test_noisy_ring_is_periodic_and_part_of_it_is_not(site_count, expected):
    rng = np.random.default_rng(0)
    smooth = scipy.ndimage.gaussian_filter1d(rng.normal(size=(500, 24)), 2, mode="wrap")
    values = smooth / smooth.std() + 1.2 * rng.normal(size=smooth.shape)
    cube, _ = ct.Field(values[:, :site_count]).strip(per_site=True)
    assert cube.lattice.periods(cube.values) == expected
