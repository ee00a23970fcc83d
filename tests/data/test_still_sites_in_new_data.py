"""Sites that were nearly constant in training have modes wherever new data vary there."""

import numpy as np
import pytest
import xarray as xr

import chronotope as ct

ACTIVE_SITES = slice(0, 6)
CONSTANT_SITES = slice(6, 10)


def make_field(active_sites):
    time, x = np.ogrid[:60, :10]
    values = np.full((60, 10), 0.3)
    values[:, active_sites] += np.sin(0.5 * time - 0.9 * x)[:, active_sites]
    return xr.DataArray(values, dims=["time", "x"])


@pytest.fixture(scope="module", params=["delay", "patch"])
def result(request):
    field = ct.Field(make_field(ACTIVE_SITES), standardize=True)
    return ct.decompose(field, embedding=request.param, delays=4, n_modes=3, workers=1)


@pytest.mark.parametrize("times", [slice(None), slice(20, 30)])
def test_transform_of_training_data_equals_modes(result, times):
    assert result.diagnostics["still_sites"] == 4
    actual = result.transform(make_field(ACTIVE_SITES)[times])
    expected = result.modes[:, times][:, : actual.shape[1]]
    # The kernel's speed at the first window of a part lacks the sample before it.
    first_index = 1 if times.start else 0
    np.testing.assert_allclose(actual[:, first_index:], expected[:, first_index:], atol=1e-4)


def test_rounding_to_float32_keeps_sites_still(result):
    modes = result.transform(make_field(ACTIVE_SITES).astype("float32"))
    assert np.isnan(modes[..., CONSTANT_SITES]).all()


@pytest.mark.parametrize("chunks", [None, {"time": 20, "x": 5}])
def test_only_sites_that_stay_constant_lack_modes(result, chunks):
    new_data = make_field(slice(0, 8))
    modes = result.transform(new_data if chunks is None else new_data.chunk(chunks))
    assert np.isfinite(modes[..., :8]).all()
    assert np.isnan(modes[..., 8:]).all()


def test_loaded_result_transforms_newly_active_sites_alike(result, tmp_path):
    result.save(tmp_path / "result.nc")
    field = make_field(range(make_field(ACTIVE_SITES).shape[1]))
    np.testing.assert_allclose(ct.load(tmp_path / "result.nc").transform(field), result.transform(field), atol=1e-4)
