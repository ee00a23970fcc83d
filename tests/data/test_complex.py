"""Tests for complex-valued fields."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from samples import make_ar1_noise, make_sst_field


def make_complex_field():
    return (make_sst_field(60) + 1j * make_sst_field(60, seed=1).roll(time=4)).rename("q")


@given(st.integers(0, 1000), st.sampled_from([(30, 4), (12, 40)]), st.booleans())
def test_pod_matches_weighted_svd(seed, shape, standardize):
    field = (make_ar1_noise(*shape, 0.5, seed) + 2j * make_ar1_noise(*shape, 0.5, seed + 1) + 3j) * np.linspace(
        1, 2, shape[1]
    )
    weights = np.random.default_rng(seed).uniform(0.5, 2, shape[1])
    result = ct.decompose(ct.Field(field, weights=weights, standardize=standardize), "pod", n_modes=3)

    centred = field - field.mean(axis=0)
    standard_deviations = centred.std(axis=0) / 2**0.5 if standardize else 1
    scales = np.sqrt(weights / weights.sum()) / standard_deviations
    left_vectors, singular_values, right_vectors = np.linalg.svd(centred * scales, full_matrices=False)
    expected_reconstruction = left_vectors[:, :3] * singular_values[:3] @ right_vectors[:3] / scales

    assert_allclose(result.eigenvalues, singular_values[:3] ** 2 / len(field))
    assert_allclose(result.explained_variance, singular_values[:3] ** 2 / np.sum(singular_values**2))
    assert_allclose(result.reconstruct(mean=False), expected_reconstruction, atol=1e-7)
    assert_allclose(
        result.modes.to_numpy().T @ result.spatial_patterns.to_numpy(), result.reconstruct(mean=False), atol=1e-7
    )
    assert_allclose(result.transform(field), result.modes, atol=1e-7)


@pytest.mark.parametrize("method", ["pod", "dmd", "spod"])
def test_complex_field_supports_masks_datasets_chunks_and_serialization(method, tmp_path):
    field = make_complex_field().copy()
    field[:, 1, 1] = np.nan
    data = xr.Dataset({"q": field, "r": 2 * field.real})
    result = ct.decompose(data, method)
    assert result.diagnostics["masked_sites"] == 2

    reconstruction = result.reconstruct(mean=True)
    assert reconstruction["q"].dims == field.dims
    assert np.array_equal(reconstruction["q"].isnull(), field.isnull())
    assert abs(reconstruction - data).mean().to_dataarray().max() < 0.3

    chunked_result = ct.decompose(data.chunk(time=25), method)
    assert_allclose(chunked_result.reconstruct(mean=True)["q"], reconstruction["q"], atol=1e-5)

    result.to_dataset().to_netcdf(tmp_path / "plain.nc")
    result.save(tmp_path / "result.nc", include_data=True)
    xr.testing.assert_identical(ct.load(tmp_path / "result.nc").reconstruct(mean=True), reconstruction)
    assert result.plot().axes


def test_complex_field_weights_match_real_field_weights():
    assert_allclose(ct.decompose(make_complex_field(), "pod").weights, ct.decompose(make_sst_field(), "pod").weights)


def test_real_only_operations_reject_complex_field():
    result = ct.decompose(make_complex_field(), "pod")
    for operation in (
        lambda: ct.decompose(make_complex_field(), "mssa"),
        lambda: result.forecast(None, 1),
        lambda: result.transform(make_sst_field()),
    ):
        with pytest.raises(ct.ChronotopeError, match="complex"):
            operation()
