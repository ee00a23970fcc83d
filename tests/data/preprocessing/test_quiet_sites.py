"""Tests for the standardization of new data at sites that were quiet in training."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.data.preprocessing.quiet_sites import refit_quiet_sites
from chronotope.data.transform import preprocess_new_data


def make_pulse_train(time_count, row_index, noise_std=0.0):
    """Return a pulse of height 5 on a background of 20, which circles along `row_index` of a 10 x 6 grid."""
    time, y, x = np.ogrid[:time_count, :10, :6]
    pulse = np.exp(-(((x - 0.43 * time + 3) % 6 - 3) ** 2 + (y - row_index) ** 2) / 2)
    noise = noise_std * np.random.default_rng(row_index).normal(size=pulse.shape)
    return xr.DataArray(20 + 5 * (pulse + noise), dims=("time", "y", "x"))


def preprocess_after_training(training_data, new_data):
    """Return the cube and the layout of `new_data`, and the cube of `training_data`."""
    training, layout = ct.Field(training_data).strip(per_site=True)
    return *preprocess_new_data(new_data, layout, training), training


@pytest.mark.parametrize("noise_std", [0, 0.005])
@pytest.mark.parametrize("chunks", [None, {"time": 25}])
def test_newly_active_sites_are_standardized_and_layout_restores_data(noise_std, chunks):
    new_data = make_pulse_train(60, 7, noise_std)
    new_data[5, 7, 2] = np.nan
    cube, layout, training = preprocess_after_training(
        make_pulse_train(120, 1, noise_std), new_data.chunk(chunks) if chunks else new_data
    )
    refitted_cube, refitted_layout = refit_quiet_sites(cube, layout, training)

    values = np.asarray(refitted_cube.with_gaps()).reshape(new_data.shape)
    expected = (new_data - new_data.mean("time")) / new_data.std("time")
    assert_allclose(values[:, 6:9], expected[:, 6:9], atol=1e-9)
    assert_allclose(values[:, :3], np.asarray(cube.values).reshape(new_data.shape)[:, :3])
    assert_allclose(refitted_layout.field(refitted_cube.with_gaps(), 0, baseline=True), new_data)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 2), (1e4, 0)], ids=["same", "shifted", "too large"])
def test_sites_keep_training_statistics_unless_a_structure_of_known_size_arrives(scale, shift):
    data = make_pulse_train(120, 1, 0.005)
    cube, layout, training = preprocess_after_training(data, 20 + shift + scale * (data[:40] - 20))
    refitted_cube, refitted_layout = refit_quiet_sites(cube, layout, training)
    assert_allclose(refitted_cube.values, cube.values)
    assert_allclose(refitted_layout.deviations, layout.deviations)


def test_vsa_reconstructs_structure_at_sites_that_were_quiet_in_training():
    result = ct.decompose(make_pulse_train(90, 1, 0.005), delays=8, workers=1)
    assert result.diagnostics["standardized"] == "each site"
    for row_index in (4, 8):
        error = result.reconstruct(data=make_pulse_train(50, row_index, 0.005)) - make_pulse_train(50, row_index)
        assert np.abs(error[:, row_index]).max() < 0.2 * 5
