"""Tests of feature embeddings and non-Markov normalizers in every method."""

import attrs
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chronotope as ct
import naive
from samples import fit_small_decomposition, make_ar1_noise, make_wave_field

GAUSSIAN = {"name": "gaussian", "bandwidth": 0.6}


@attrs.frozen(kw_only=True)
class TanhEmbedding(ct.Embedding):
    """An embedding that applies tanh to the series before it forms the delay windows."""

    def embed(self, tracks):
        return ct.Points.of_windows(attrs.evolve(tracks, series=np.tanh(tracks.series)), 4)


@attrs.frozen(kw_only=True)
class WindowEmbedding(ct.Embedding):
    def embed(self, tracks):
        return ct.Points.of_windows(tracks, 4)


def flatten_modes(modes):
    """Return `modes` as a matrix of shape (mode, point)."""
    return modes.to_numpy().reshape(len(modes), -1)


@pytest.mark.parametrize("chunks", [None, 20])
def test_vsa_computes_modes_from_features_and_coefficients_from_field(chunks):
    field = xr.DataArray(2 * make_wave_field(), dims=("time", "x"))
    field -= field.mean()
    data = field.chunk(chunks) if chunks else field
    result = ct.decompose(data, embedding=TanhEmbedding(), kernel=GAUSSIAN, n_modes=3)
    assert_allclose(result.modes, fit_small_decomposition(np.tanh(field), "vsa", kernel=GAUSSIAN).modes, atol=1e-5)
    expected_coefficients = flatten_modes(result.dual_modes) @ field[3:].to_numpy().ravel() / field[3:].size
    assert_allclose(result.coefficients, expected_coefficients, atol=1e-8)
    assert_allclose(result.transform(field), result.modes, atol=1e-5)


@pytest.mark.parametrize("method", ["mssa", "coherent-sets"])
def test_linear_method_accepts_window_embedding_and_rejects_feature_embedding(method):
    result = ct.decompose(make_wave_field(), method, embedding=WindowEmbedding(), n_modes=3)
    xr.testing.assert_allclose(result.to_dataset(), fit_small_decomposition(make_wave_field(), method).to_dataset())
    with pytest.raises(ct.ChronotopeError, match="embedding TanhEmbedding changes their values"):
        ct.decompose(make_wave_field(), method, embedding=TanhEmbedding())


@pytest.mark.parametrize("method", ["nlsa", "coherent-sets"])
def test_kernel_method_on_snapshots_uses_embedded_features(method):
    field = 3 * (make_wave_field() - make_wave_field().mean(axis=0))
    features = np.tanh(field / 6**0.5) * 6**0.5
    actual, expected = (
        ct.decompose(data, method, embedding=embedding, kernel=GAUSSIAN, n_modes=3).to_dataset()
        for data, embedding in ((field, TanhEmbedding()), (features, WindowEmbedding()))
    )
    variable_name = "eigenvalues" if method == "nlsa" else "singular_values"
    assert_allclose(actual[variable_name], expected[variable_name], atol=1e-6)


def make_travelling_wave(time_count=16, row_count=5, column_count=6):
    """Return a noisy travelling wave that is periodic along x and not along y."""
    time, y, x = np.ogrid[:time_count, :row_count, :column_count]
    values = np.sin(0.5 * time - 2 * np.pi * x / column_count + 0.6 * y)
    values = values + 0.02 * np.random.default_rng(0).standard_normal(values.shape)
    return xr.DataArray(values, {"y": np.arange(row_count), "x": np.arange(column_count)}, ("time", "y", "x"))


def test_patch_wraps_periodic_axis_and_uses_centre_value_at_boundaries_and_masks():
    field = make_travelling_wave()
    field[:, 2, 3] = np.nan
    values = field.to_numpy()
    padded = np.pad(values, [(0, 0), (1, 1), (0, 0)], constant_values=np.nan)
    stencil = [values, padded[:, :-2], padded[:, 2:], np.roll(values, 1, 2), np.roll(values, -1, 2)]
    filled_stencil = [np.where(np.isnan(neighbour), values, neighbour) for neighbour in stencil]
    patches = np.stack(filled_stencil, -1)[:, np.isfinite(values[0])]
    vectors = np.concatenate([patches[1:], patches[:-1]], -1).reshape(-1, 10) / 10**0.5
    measure = np.full(len(vectors), 1 / len(vectors))
    matrix = naive.normalise_kernel(np.exp(-naive.compute_squared_distances(vectors) / 0.6), measure)
    raw_field = ct.Field(field, anomalies=None, rescale=None)
    result = ct.decompose(raw_field, embedding="patch", delays=2, kernel=GAUSSIAN, n_modes=3)
    assert_allclose(result.eigenvalues, np.sort(np.linalg.eigvals(matrix).real)[-2:-5:-1], atol=1e-6)


@given(st.permutations(range(6)), st.permutations(range(5)))
def test_patch_depends_on_coordinates_and_not_on_storage_order(column_order, row_order):
    options = {"embedding": {"name": "patch", "radius": 1.5}, "delays": 1, "kernel": GAUSSIAN, "n_modes": 2}
    field = make_travelling_wave(8)
    shuffled = field.isel(x=list(column_order), y=list(row_order)).transpose("x", "time", "y")
    expected = ct.decompose(field, **options).eigenvalues
    assert_allclose(ct.decompose(shuffled, **options).eigenvalues, expected, atol=1e-6)


def test_patch_skips_windows_with_missing_neighbours_and_is_serialised(tmp_path):
    field = make_travelling_wave(30)
    field[10, 2, 0] = np.nan
    result = fit_small_decomposition(field, "vsa", embedding="patch", kernel=GAUSSIAN, delays=2)
    assert result.diagnostics["skipped_windows"] == 5 * 2
    assert result.modes[0, :, 2, 5].isnull().sum() == 2
    result.save(tmp_path / "patch.nc")
    assert_allclose(ct.load(tmp_path / "patch.nc").transform(field), result.modes, atol=1e-5)


@pytest.mark.parametrize(
    ("data", "method", "message"),
    [
        (make_travelling_wave(), "nlsa", "is for VSA"),
        (make_travelling_wave(), "mssa", "is for VSA"),
        (make_travelling_wave().assign_coords(x=list("abcdef")), "vsa", "needs sites on a grid"),
        (make_travelling_wave().isel(y=0, drop=True).rename(x="station"), "vsa", "needs sites on a grid"),
    ],
)
def test_patch_requires_vsa_and_gridded_sites(data, method, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        ct.decompose(data, method, embedding="patch")


@attrs.frozen(kw_only=True)
class RegularisedNormalizer(ct.Normalizer):
    markov = False
    left_exponent: float
    right_exponent: float

    def scalings(self, integrate, weights):
        degrees = integrate(np.ones_like(weights)) + 0.05
        return 2 * degrees**-self.left_exponent, degrees**-self.right_exponent


@pytest.mark.parametrize(("left_exponent", "right_exponent"), [(0.5, 0.5), (0.8, 0.1), (0, 0.5)])
def test_transform_applies_scalings_of_non_markov_normalizer(left_exponent, right_exponent, tmp_path):
    field = make_wave_field(330) - make_wave_field(330)[:300].mean(axis=0)
    normalizer = RegularisedNormalizer(left_exponent=left_exponent, right_exponent=right_exponent)
    result = fit_small_decomposition(field[:300], "nlsa", kernel=GAUSSIAN, normalizer=normalizer)
    vectors = naive.build_points(field, np.ones(6), 4, False)[0]
    kernel = np.exp(-naive.compute_squared_distances(vectors) / 0.6)[:, :297] / 297
    degrees = kernel.sum(axis=1) + 0.05
    operator = 2 * degrees[:, None] ** -left_exponent * kernel * degrees[:297] ** -right_exponent
    expected = operator @ result.modes.to_numpy().T / result.eigenvalues.to_numpy()
    result.save(tmp_path / "out.nc")
    assert_allclose(expected[:297].T, result.modes, atol=1e-5)
    assert_allclose(ct.load(tmp_path / "out.nc").transform(field), expected.T, atol=1e-3)
    windows = naive.build_windows(field[:300], 4)
    assert_allclose(result.spatial_patterns, np.einsum("kt,tsl->kls", result.dual_modes, windows) / 297, atol=1e-8)


def test_automatic_delay_count_ignores_seasonal_cycle():
    red_noise = make_ar1_noise(1200, 8, 0.93)
    phases = 2 * np.pi * np.arange(1200)[:, None] / 12 + np.arange(8)
    seasonal_field = red_noise + 15 * np.cos(phases) + 4 * np.cos(2 * phases)
    noise_delays, seasonal_delays = (
        ct.decompose(field, "mssa").diagnostics["delays"] for field in (red_noise, seasonal_field)
    )
    assert seasonal_delays == pytest.approx(noise_delays, rel=0.1)
    assert noise_delays == pytest.approx(-4 / np.log(0.93), rel=0.25)
