"""Tests for the effective sample size, and for the automatic preprocessing of records in which it is small."""

import logging

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import chronotope as ct
from chronotope.data.preprocessing.homogeneity import SiteMoments
from samples import make_ar1_noise


def compute_moments(data):
    return SiteMoments.from_cube(ct.Field(data, anomalies="mean").strip()[0])


def detect_preprocessing(data):
    """Return the anomaly type, whether sites are standardised, and the rescaling kind that VSA selects for `data`."""
    layout = ct.Field(data).strip(per_site=True, light_tails=True)[1]
    rescaling = layout.rescalings[0]
    return layout.anomalies, layout.deviations is not None, rescaling and rescaling.kind


def make_dipole(time_count, speed, seed=0):
    """Return a dipole that translates along a periodic domain of 300 sites, plus white noise."""
    time, x = np.ogrid[:time_count, :300]
    distance = ((x - speed * time + 130) % 300 - 150) / 4
    return distance * np.exp(-(distance**2)) + 0.01 * np.random.default_rng(seed).normal(size=distance.shape)


@pytest.mark.parametrize("autocorrelation", [0.5, 0.8])
def test_effective_sample_sizes_match_ar1_theory(autocorrelation):
    moments = compute_moments(make_ar1_noise(2000, 200, autocorrelation))
    expected = 2000 * (1 - autocorrelation) / (1 + autocorrelation)
    assert moments.mean_sample_size == pytest.approx(expected, rel=0.12)
    assert moments.variance_sample_size == pytest.approx(expected, rel=0.12)


def test_variance_of_one_event_has_small_effective_sample_size():
    """All of the energy is in one segment of eight, so the variance has a relative error of 1, as for two samples."""
    data = np.zeros((800, 3))
    data[300:400] = np.sin(np.arange(100) * np.pi / 10)[:, None]
    moments = compute_moments(data)
    assert moments.variance_sample_size == pytest.approx(2)
    assert moments.mean_sample_size > 800


@pytest.mark.parametrize(("time_count", "speed"), [(12, 0.8), (40, 0.5), (200, 0.5)])
@pytest.mark.parametrize("chunks", [None, {"time": 50}])
def test_structure_that_passes_some_sites_once_is_not_preprocessed(time_count, speed, chunks):
    data = xr.DataArray(7 + 3 * make_dipole(time_count, speed), dims=("time", "x"))
    assert detect_preprocessing(data.chunk(chunks) if chunks else data) == (None, False, None)


def test_short_record_on_steep_gradient_loses_only_its_means(caplog):
    with caplog.at_level(logging.INFO, "chronotope"):
        assert detect_preprocessing(make_dipole(40, 0.5) + np.linspace(0, 5, 300)) == ("mean", False, None)
    assert "Selected standardize=False: the record is too short" in caplog.text


def test_variance_mixture_is_standardized_in_long_record_and_not_rescaled_in_short_record():
    rng = np.random.default_rng(0)
    data = gaussian_filter(rng.normal(size=(400, 600)), (3, 0), mode="wrap") * np.exp(0.8 * rng.normal(size=600))
    assert detect_preprocessing(data) == ("mean", True, None)
    assert detect_preprocessing(data[:24]) == (None, False, None)


@pytest.mark.parametrize("cycle_count", [2, 3])
def test_complete_cycles_with_different_amplitudes_are_standardized(cycle_count):
    rng = np.random.default_rng(0)
    phase = 2 * np.pi * np.arange(12 * cycle_count)[:, None] / 12 + rng.uniform(0, 2 * np.pi, 400)
    data = np.linspace(0, 30, 400) + rng.uniform(0.3, 5, 400) * (np.sin(phase) + 0.1 * rng.normal(size=phase.shape))
    assert detect_preprocessing(data) == ("mean", True, None)


def test_isolated_outlier_does_not_reduce_effective_sample_size():
    data = make_ar1_noise(400, 30, 0.7)
    expected = compute_moments(data).variance_sample_size
    data[100, 3] = 500
    assert compute_moments(data).variance_sample_size > 0.5 * expected
