"""Errors of patterns, eigenvalues and slopes; the matching and the signs of modes; the test and rotation of MCA."""

import numpy as np
import pytest
import scipy.signal
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from samples import fit_small_decomposition, make_wave_field

BUMPS = np.exp(-(((np.linspace(0, 1, 24) - [[0.25], [0.75]]) / 0.2) ** 2)) * [[2], [1.2]]


def draw_red_noise(rng, shape, autocorrelation):
    return scipy.signal.lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], rng.standard_normal(shape), 0)


def draw_field(seed, autocorrelation=0.6, time_count=300):
    rng = np.random.default_rng(seed)
    series = draw_red_noise(rng, (time_count, 26), autocorrelation)
    return series[:, :2] @ BUMPS + 0.5 * series[:, 2:]


@pytest.mark.long
@pytest.mark.parametrize("name", ["pod", "varimax", "promax", "mssa"])
def test_bootstrap_error_matches_the_spread_over_independent_records(name):
    def fit_record(seed):
        result = ct.decompose(
            draw_field(seed), **({"method": "mssa", "delays": 2} if name == "mssa" else {"method": "pod"}), n_modes=2
        )
        return result.rotate(power=1 if name == "varimax" else 3) if name.endswith("max") else result

    results = [fit_record(seed) for seed in range(25)]
    spread = np.std([result.spatial_patterns[0] for result in results], axis=0, ddof=1)
    errors = [result.bootstrap_patterns(25)["error"][0] for result in results[:4]]
    assert 0.7 < np.sqrt(np.mean(np.square(errors)) / np.mean(spread**2)) < 1.35


def test_bootstrap_follows_units_masks_and_signs():
    data = xr.DataArray(draw_field(0), dims=("time", "x"), attrs={"units": "K"}).where(np.arange(24) != 3)
    result = ct.decompose(data, "pod", n_modes=2)
    bounds = result.bootstrap_patterns(20)
    scaled = ct.decompose(1e6 * data, "pod", n_modes=2).flip_signs(2).bootstrap_patterns(20)
    assert_allclose(scaled["error"], 1e6 * bounds["error"], rtol=1e-6)
    assert_allclose(scaled["lower"][1], -1e6 * bounds["upper"][1], rtol=1e-6)
    assert bounds["error"].attrs["units"] == "K"
    assert bounds["error"].isnull().sum() == 2
    with pytest.raises(ct.ChronotopeError, match="use `regress`"):
        fit_small_decomposition(make_wave_field(), "nlsa").bootstrap_patterns()


def test_sampling_error_follows_the_rule_of_north_for_red_noise():
    results = [ct.decompose(draw_field(seed, 0.6, 1000), "pod", n_modes=2) for seed in range(8)]
    relative_errors = np.array([result.sampling_errors / result.eigenvalues for result in results])
    expected = np.sqrt(2 / 1000 * (1 + 0.36) / (1 - 0.36))
    assert np.sqrt(np.mean(relative_errors**2)) == pytest.approx(expected, rel=0.15)
    assert "sampling error" in results[0].summary().columns


def test_error_of_a_slope_follows_the_formula_for_red_noise():
    rng = np.random.default_rng(0)
    index = draw_red_noise(rng, (2000, 1), 0.8)
    regression = ct.decompose(index, "pod").regress(5 * index + 2 * draw_red_noise(rng, (2000, 50), 0.5))
    assert regression["error"].mean() == pytest.approx(2 * np.sqrt((1 + 0.4) / (1 - 0.4) / 2000), rel=0.08)


def test_regression_pairs_a_window_with_its_centre():
    index = draw_red_noise(np.random.default_rng(0), (600, 1), 0.9)
    correlations = ct.decompose(index, "mssa", delays=11, n_modes=1).regress(index, range(-7, 8))["correlation"]
    assert abs(correlations).squeeze().idxmax("lag") == 0


def test_flipped_signs_negate_modes_and_keep_the_reconstruction(method):
    data = make_wave_field()
    result = fit_small_decomposition(data, method)
    flipped = result.flip_signs([2])
    signs = xr.where(result.modes["mode"] == 2, -1, 1)
    assert_allclose(flipped.transform(data), result.modes * signs, atol=1e-4)
    assert_allclose(flipped.dual_modes, result.dual_modes * signs)
    assert_allclose(flipped.reconstruct([2]), result.reconstruct([2]), atol=1e-9)
    assert ct.match_modes(result, flipped)["sign"].to_numpy().tolist() == signs.to_numpy().tolist()


def test_match_modes_pairs_patterns_on_different_grids():
    def fit_grid(longitudes, amplitudes):
        patterns = np.cos(np.radians(longitudes) * np.arange(1, len(amplitudes) + 1)[:, None])
        series = np.linalg.qr(np.random.default_rng(0).standard_normal((200, len(amplitudes))))[0]
        values = (series * amplitudes @ patterns)[:, None].repeat(2, axis=1)
        return ct.decompose(xr.DataArray(values, {"lat": [-5, 5], "lon": longitudes}, ("time", "lat", "lon")), "pod")

    first = fit_grid(np.arange(0.0, 360, 5), [3, 2, 1])
    second = fit_grid(np.arange(-179.0, 180, 2), [1, 2])
    matches = ct.match_modes(first, second)
    assert matches["match"].to_numpy().tolist() == [2, 1, 0]
    assert_allclose(matches["correlation"], [1, 1, np.nan], atol=0.005)
    assert ct.match_modes(first, fit_grid(np.arange(0.0, 90, 5), [1, 2]))["fraction_used"] == pytest.approx(0.25)
    at_origin = [result.spatial_patterns.sel(lat=5, lon=0, method="nearest").to_numpy() for result in (first, second)]
    assert (matches["sign"][:2] == np.sign(at_origin[0][:2] * at_origin[1][::-1])).all()


@pytest.mark.long
def test_mca_test_rejects_a_twentieth_of_unrelated_pairs_and_finds_a_link():
    rng = np.random.default_rng(0)
    pairs = draw_red_noise(rng, (60, 100, 2, 12), 0.7).transpose(1, 2, 0, 3)
    p_values = np.array([ct.decompose({"left": x, "right": y}, n_modes=1).significance(39)[0] for x, y in pairs])
    assert 0.01 <= np.mean(p_values <= 0.05) <= 0.11
    assert 0.42 < p_values.mean() < 0.6
    linked = ct.decompose({"left": draw_field(1), "right": draw_field(1) + draw_field(2)}, n_modes=2)
    assert linked.summary().columns["p-value"] == ["0.005", "0.005"]


@pytest.mark.parametrize("power", [1, 3])
def test_rotated_mca_separates_sources_and_keeps_its_identities(power):
    rng = np.random.default_rng(0)
    series = rng.standard_normal((400, 2))
    blocks = np.kron(np.eye(2), np.ones(5))
    left, right = (scale * (series @ blocks + 0.3 * rng.standard_normal((400, 10))) for scale in (1, 50))
    result = ct.decompose({"left": left, "right": right}, n_modes=2)
    rotated = result.rotate(power=power)
    for side, original, data, scale in [(rotated.left, result.left, left, 1), (rotated.right, result.right, right, 50)]:
        patterns = abs(side.spatial_patterns.to_numpy()) / scale
        assert_allclose(patterns[np.argsort(-patterns[:, 0])], blocks, atol=0.15)
        assert_allclose(side.reconstruct(), original.reconstruct(), atol=1e-9)
        assert_allclose(side.transform(data), side.modes, atol=1e-9)
        assert_allclose(side.modes.std("time"), 1)
        directions = side.spatial_patterns / np.linalg.norm(side.spatial_patterns, axis=1, keepdims=True)
        assert_allclose(side.explained_variance, (data @ directions.to_numpy().T).var(axis=0) / data.var(axis=0).sum())
    assert_allclose(rotated.correlations, (rotated.left.modes * rotated.right.modes).mean("time"))
