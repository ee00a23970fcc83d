"""Tests of MCA against the SVD of the full cross-covariance matrix."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from samples import make_ar1_noise, make_sst_field, make_wave_field


def make_coupled_fields(seed, time_count, left_site_count, right_site_count):
    rng = np.random.default_rng(seed)
    common_factors = make_ar1_noise(time_count, 3, 0.5, seed) * [3, 2, 1]
    return [
        common_factors @ rng.normal(size=(3, site_count)) + rng.normal(size=(time_count, site_count)) + 5
        for site_count in (left_site_count, right_site_count)
    ]


@given(st.integers(0, 1000), st.sampled_from([5, 70]), st.sampled_from([4, 50]), st.sampled_from(["f4", "f8"]))
def test_mca_matches_svd_of_weighted_cross_covariance(seed, left_site_count, right_site_count, dtype):
    arrays = [values.astype(dtype) for values in make_coupled_fields(seed, 40, left_site_count, right_site_count)]
    weights = [
        np.random.default_rng(seed).uniform(0.5, 2, site_count) for site_count in (left_site_count, right_site_count)
    ]
    left_field, right_field = (
        ct.Field(values, weights=site_weights) for values, site_weights in zip(arrays, weights, strict=True)
    )
    result = ct.decompose({"left": left_field, "right": right_field}, "mca", n_modes=3)

    sqrt_weights = [np.sqrt(site_weights / site_weights.sum()) for site_weights in weights]
    left_anomalies, right_anomalies = (
        (values - values.mean(axis=0, dtype=float)) * scale for values, scale in zip(arrays, sqrt_weights, strict=True)
    )
    left_vectors, singular_values, right_vectors = np.linalg.svd(left_anomalies.T @ right_anomalies / 40)
    expected_fractions = singular_values[:3] ** 2 / np.sum(singular_values**2)
    tolerance = 1e-7 if dtype == "f8" else 3e-3
    assert_allclose(result.singular_values, singular_values[:3], rtol=tolerance)
    assert_allclose(result.squared_covariance_fraction, expected_fractions, rtol=tolerance)
    for side, anomalies, scale, vectors in zip(
        (result.left, result.right),
        (left_anomalies, right_anomalies),
        sqrt_weights,
        (left_vectors[:, :3], right_vectors[:3].T),
        strict=True,
    ):
        assert_allclose(side.reconstruct(mean=False) * scale, anomalies @ vectors @ vectors.T, atol=10 * tolerance)
    assert_allclose((result.left.modes * result.right.modes).mean("time"), result.correlations, rtol=tolerance)


def test_mca_matches_xeofs():
    from xeofs.cross import MCA

    left, right = (
        xr.DataArray(values, {"time": np.arange(60), dim: np.arange(values.shape[1])}, ("time", dim))
        for values, dim in zip(make_coupled_fields(0, 60, 90, 20), "ab", strict=True)
    )
    reference = MCA(n_modes=3, use_pca=False, solver="full").fit(left, right, "time")
    result = ct.decompose({"left": left, "right": right}, n_modes=3)
    sides = (result.left, result.right)
    for side, components, scores in zip(sides, reference.components(), reference.scores(), strict=True):
        patterns = side.spatial_patterns.to_numpy()
        assert_allclose(abs(patterns) / np.linalg.norm(patterns, axis=1, keepdims=True), abs(components), atol=1e-6)
        assert_allclose(abs(side.modes), abs(scores / scores.std("time")), atol=1e-6)


def test_mca_centres_and_fits_fields_on_common_times(tmp_path):
    left = make_sst_field(72)
    right = xr.DataArray(
        make_wave_field(72, 30, seed=3), {"time": left["time"] + np.timedelta64(14, "D")}, ("time", "station")
    )
    right[40, 2] = np.nan
    result = ct.decompose({"left": left[:60], "right": right[20:].chunk(time=20)}, "mca", n_modes=2)
    common_indices = np.r_[20:40, 41:60]
    expected = ct.decompose({"left": left[common_indices], "right": right[common_indices]}, "mca", n_modes=2)
    assert result.diagnostics["shared_times"] == 39
    assert_allclose(result.singular_values, expected.singular_values)
    assert_allclose(result.left.modes[:, common_indices], expected.left.modes, atol=1e-8)
    assert_allclose(result.left.transform(left[:60]), result.left.modes, atol=1e-8)
    result.save(tmp_path / "mca.nc")
    xr.testing.assert_identical(ct.load(tmp_path / "mca.nc").to_dataset(), result.to_dataset())


def test_mca_accepts_two_variable_dataset_and_rejects_invalid_inputs():
    dataset = xr.Dataset({"a": make_sst_field(), "b": make_sst_field(seed=1) ** 2})
    expected = ct.decompose({"left": dataset["a"], "right": dataset["b"]})
    assert_allclose(ct.decompose(dataset, "mca").singular_values, expected.singular_values)
    invalid_inputs = {
        "two fields": make_sst_field(),
        "share no time": {"left": make_sst_field()[:20], "right": make_sst_field()[30:]},
    }
    for message, data in invalid_inputs.items():
        with pytest.raises(ct.ChronotopeError, match=message):
            ct.decompose(data, "mca")
    with pytest.raises(ct.ChronotopeError, match="mca"):
        ct.decompose({"left": make_sst_field(), "right": make_sst_field()}, "pod")


def test_mca_plot_and_dataframe_combine_different_calendars():
    noleap_field = make_sst_field(seed=1).convert_calendar("noleap")
    result = ct.decompose({"left": make_sst_field(), "right": noleap_field}, n_modes=1)
    assert result.plot().axes[2].get_xlim() == pytest.approx((2000, 2003.92), abs=0.01)
    assert_allclose(result.to_dataframe().loc["right", "mode_1"], result.right.modes[0])
