"""Tests for varimax and promax rotation."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.models.rotation import compute_rotation
from samples import fit_small_decomposition, make_ar1_noise, make_sst_field, make_wave_field


def make_localized_field(seed=0, pattern_count=4, site_count=40):
    """Return a field and its Gaussian spatial patterns.

    Each pattern has an independent time series. The series have similar variances, so POD mixes the patterns.
    """
    centres = np.linspace(4, site_count - 5, pattern_count)[:, None]
    width = 0.3 * site_count / pattern_count
    patterns = np.exp(-(((np.arange(site_count) - centres) / width) ** 2))
    field = make_ar1_noise(300, pattern_count, 0.3, seed) @ patterns + 0.03 * make_ar1_noise(
        300, site_count, 0, seed + 1
    )
    return field, patterns


@pytest.mark.parametrize(
    ("power", "mode_count", "is_complex"), [(1, 4, False), (3, 4, False), (1, 26, False), (2, 3, True)]
)
def test_rotation_matches_xeofs(power, mode_count, is_complex):
    from xeofs import single

    site_count = 10 * mode_count
    values = make_localized_field(pattern_count=mode_count, site_count=site_count)[0]
    if is_complex:
        values = values + 1j * make_localized_field(5, mode_count, site_count)[0]
    field = xr.DataArray(values, {"time": np.arange(300), "site": np.arange(site_count)}, ("time", "site"))

    model_class = single.ComplexEOF if is_complex else single.EOF
    rotator_class = single.ComplexEOFRotator if is_complex else single.EOFRotator
    reference_model = model_class(n_modes=mode_count, solver="full").fit(field, "time")
    reference = rotator_class(n_modes=mode_count, power=power, rtol=1e-15, max_iter=9999).fit(reference_model)

    result = ct.decompose(field, "pod", n_modes=mode_count).rotate(mode_count, power)
    patterns = result.spatial_patterns / np.sqrt((abs(result.spatial_patterns) ** 2).sum("site"))
    phase_factors = (patterns.conj() * reference.components().conj()).sum("site")
    assert_allclose(patterns * phase_factors, reference.components().conj(), atol=1e-6)
    assert_allclose(result.explained_variance, reference.explained_variance_ratio(), rtol=1e-6)
    assert_allclose(abs(result.modes), abs(reference.scores(normalized=True)) * 300**0.5, atol=1e-5)


@given(st.integers(0, 1000), st.integers(2, 5), st.sampled_from([1, 2, 4]), st.sampled_from(["pod", "mssa"]))
def test_rotation_preserves_span_and_transform_reproduces_modes(seed, mode_count, power, method):
    field = make_localized_field(seed, 5)[0]
    result = fit_small_decomposition(field, method, n_modes=5)
    rotated = result.rotate(mode_count, power)
    assert_allclose(rotated.reconstruct(), result.reconstruct(range(1, mode_count + 1)), atol=1e-8)
    assert_allclose(rotated.transform(field), rotated.modes, atol=1e-5)

    modes = rotated.modes.to_numpy()
    dual_modes = rotated.dual_modes.to_numpy()
    assert_allclose(dual_modes @ modes.T / modes.shape[1], np.eye(mode_count), atol=1e-8)
    assert_allclose((modes**2).mean(axis=1), 1)
    assert (np.diff(rotated.eigenvalues) <= 0).all()


@pytest.mark.parametrize("mode_count", [2, 4])
def test_varimax_separates_localized_patterns_mixed_by_pod(mode_count):
    field, true_patterns = make_localized_field(pattern_count=mode_count)

    def compute_worst_match_correlation(decomposition):
        correlations = np.corrcoef(decomposition.spatial_patterns, true_patterns)[:mode_count, mode_count:]
        return correlations.max(axis=0).min()

    result = ct.decompose(field, "pod", n_modes=mode_count)
    pod_correlation = compute_worst_match_correlation(result)
    varimax_correlation = compute_worst_match_correlation(result.rotate())
    assert pod_correlation < 0.98 < 0.998 < varimax_correlation


def test_rotated_result_supports_save_significance_and_forecast(tmp_path):
    rotated = fit_small_decomposition(make_sst_field(), "pod").rotate(3, power=2)
    rotated.save(tmp_path / "rotated.nc", include_data=True)
    loaded = ct.load(tmp_path / "rotated.nc")
    xr.testing.assert_identical(loaded.to_dataset(), rotated.to_dataset())
    assert loaded.significance(3)["sampling_error"].size == 3
    assert np.isfinite(loaded.forecast(None, 1)[0, 1:]).all()


def test_rotate_rejects_invalid_arguments_and_unsupported_results():
    pod_result = fit_small_decomposition(make_wave_field(), "pod")
    calls_by_message = {
        "n_modes=5": lambda: pod_result.rotate(5),
        "power": lambda: pod_result.rotate(2, 0),
        "already": lambda: pod_result.rotate().rotate(),
        "pod": fit_small_decomposition(make_wave_field(), "nlsa").rotate,
    }
    for message, call in calls_by_message.items():
        with pytest.raises(ct.ChronotopeError, match=message):
            call()


@pytest.mark.parametrize("scale", [2.0**70, 2.0**-80])
def test_promax_does_not_depend_on_the_scale_of_single_precision_loadings(scale):
    loadings = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)
    np.testing.assert_allclose(compute_rotation(loadings * np.float32(scale), 2), compute_rotation(loadings, 2))
