"""A VSA model applies to a grid of another size, extent or mask, unless something was fitted site by site."""

import functools

import attrs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct

SITE_COUNT = 12
EMBEDDINGS = ["delay", "patch"]


def make_ring(site_count=SITE_COUNT, period=SITE_COUNT, time_count=50):
    """Return a pulse train on a ring, with an offset of 5 and site means that differ by sampling."""
    time, x = np.ogrid[:time_count, :site_count]
    values = 5 + np.exp(2 * np.cos(2 * np.pi * (x - 0.83 * time) / period))
    return xr.DataArray(values, {"time": np.arange(time_count), "x": 0.5 * np.arange(site_count)}, name="u")


def make_map(row_count=5, column_count=7):
    """Return a plane wave that is periodic along neither axis, with `y` decreasing."""
    time, y, x = np.ogrid[:30, :row_count, :column_count]
    coordinates = {"time": np.arange(30), "y": -2.0 * np.arange(row_count), "x": 0.5 * np.arange(column_count)}
    return xr.DataArray(np.sin(0.7 * time - 0.4 * x - 0.5 * y), coordinates)


def tile_ring(data, count=2):
    tiled = xr.concat([data] * count, "x")
    return tiled.assign_coords(x=100 + 0.5 * np.arange(tiled.sizes["x"]))


def fit_model(data, method="vsa", embedding="delay", **options):
    field = ct.Field(data, **{"anomalies": None, "standardize": False} | options)
    stages = {"kernel": {"name": "gaussian", "bandwidth": 2.0}} if method == "vsa" else {}
    return ct.decompose(field, method, embedding=embedding, delays=4, n_modes=3, workers=1, **stages)


@functools.cache
def fit_ring(embedding):
    return fit_model(make_ring(), embedding=embedding)


@functools.cache
def fit_map(embedding):
    return fit_model(make_map(), embedding=embedding)


def assert_outputs_are_tiled(result, data, new_data):
    """Assert that the outputs on `new_data`, which is `data` tiled along `x`, are the tiled outputs on `data`."""
    xr.testing.assert_allclose(result.transform(new_data), tile_ring(result.transform(data)), atol=1e-5)
    for options in ({}, {"direct": True}, {"modes": 2}):
        expected = tile_ring(result.reconstruct(data=data, **options))
        xr.testing.assert_allclose(result.reconstruct(data=new_data, **options), expected, atol=1e-5)


@pytest.mark.parametrize("embedding", EMBEDDINGS)
@pytest.mark.parametrize("chunks", [None, {"time": 25, "x": 10}])
def test_tiled_periodic_domain_gives_tiled_outputs(embedding, chunks):
    new_data = tile_ring(make_ring())
    assert_outputs_are_tiled(fit_ring(embedding), make_ring(), new_data.chunk(chunks) if chunks else new_data)


def test_dask_input_gives_lazy_outputs():
    new_data = tile_ring(make_ring()).chunk(time=25)
    assert fit_ring("delay").transform(new_data).chunks
    assert fit_ring("delay").reconstruct(data=new_data).chunks


def test_default_options_apply_to_bare_array_of_another_size():
    values = make_ring(6, period=6).values
    result = ct.decompose(values, n_modes=3, workers=1)
    assert_allclose(result.transform(np.tile(values, 3)), np.tile(result.modes, 3), atol=1e-4)


@pytest.mark.parametrize("embedding", EMBEDDINGS)
def test_outputs_are_shift_equivariant_on_periodic_domain(embedding):
    result = fit_ring(embedding)
    new_data = make_ring(17, period=17)
    for evaluate in (result.transform, lambda data: result.reconstruct(data=data)):
        assert_allclose(evaluate(new_data.roll(x=5)), evaluate(new_data).roll(x=5), atol=1e-8)


def test_patch_wider_than_half_of_training_ring_keeps_its_offsets():
    data = make_ring(6, period=6)
    result = fit_model(data, embedding={"name": "patch", "radius": 4})
    new_data = make_ring(17, period=6)
    assert_allclose(result.transform(new_data)[..., 6:12], result.modes, atol=1e-5)


def test_several_variables_runs_and_rescaling_survive_save_and_load(tmp_path):
    dataset = xr.Dataset({"u": make_ring(), "v": 100 * make_ring().roll(x=2) ** 2})
    data = xr.concat([dataset, dataset.roll(x=3)], pd.Index([1, 2], name="member"))
    fit_model(data, embedding="patch", rescale="sqrt", run_dim="member").save(tmp_path / "result.nc")
    assert_outputs_are_tiled(ct.load(tmp_path / "result.nc"), data, tile_ring(data))


@pytest.mark.parametrize("embedding", EMBEDDINGS)
def test_larger_map_in_another_order_has_training_modes_in_training_interior(embedding):
    result = fit_map(embedding)
    new_data = make_map(7, 9).sortby("y").transpose("x", "time", "y")
    actual = result.transform(new_data)
    assert_allclose(actual["y"], new_data["y"])
    expected = result.modes[..., :-1, :-1]
    assert_allclose(actual.sel(y=expected["y"], x=expected["x"]), expected, atol=1e-5)


def test_other_mask_changes_only_masked_sites():
    result = fit_map("delay")
    is_kept = make_map()["x"] != 1
    assert_allclose(result.transform(make_map().where(is_kept)), result.modes.where(is_kept), atol=1e-5)
    for mean in (True, False):
        actual = result.reconstruct(mean=mean, data=make_map().where(is_kept).values)
        xr.testing.assert_allclose(actual, result.reconstruct(mean=mean).where(is_kept), atol=1e-5)


def test_other_stations_have_modes_of_their_own_series():
    data = make_ring().rename(x="station").assign_coords(station=np.arange(SITE_COUNT) ** 2)
    result = fit_model(data)
    assert_allclose(result.transform(data[:, [11, 0, 4]]), result.modes[..., [11, 0, 4]], atol=1e-5)


def test_patch_reads_neighbours_that_were_constant_in_training():
    time, x = np.ogrid[:60, :14]
    wave = np.sin(2 * np.pi * (time / 12 - x / 24))
    result = fit_model(np.where(x < 8, wave, 0), embedding="patch", anomalies="mean", standardize=True)
    # A constant site is divided by a smaller deviation, so this field has unit variance at all sites once standardized.
    divisors = result._layout.deviations[:, 0]
    modes = result.transform(wave * divisors / divisors[0])
    assert_allclose(modes[:, 5:-1, 11], modes[:, 1:-5, 3], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anomalies": "mean"}, "site's means.*anomalies=None"),
        ({"anomalies": "seasonal", "cycle": 5}, "seasonal cycles.*anomalies=None"),
        ({"detrend": True}, "trends.*detrend=False"),
        ({"standardize": True}, "standard deviations.*standardize=False"),
        ({"missing": "fill"}, 'fill gaps.*missing="skip"'),
        ({"method": "mssa"}, "Only VSA"),
    ],
)
def test_model_with_site_fits_names_cause_and_remedy(options, message):
    with pytest.raises(ct.ChronotopeError, match=f"another grid: `x` has 24 points, not 12.*{message}"):
        fit_model(make_ring(), **options).transform(tile_ring(make_ring()))


def test_centred_kernel_and_site_medians_are_refused():
    field = ct.Field(make_ring(), anomalies=None)
    result = ct.decompose(field, kernel="covariance", normalizer="none", delays=4, n_modes=2, workers=1)
    with pytest.raises(ct.ChronotopeError, match="centred kernel"):
        result.transform(tile_ring(make_ring()))
    with pytest.raises(ct.ChronotopeError, match=r"medians.*rescale=None"):
        fit_model(make_ring() + 10 * make_ring()["x"], rescale="rank").transform(tile_ring(make_ring()))


@attrs.frozen(eq=False)
class SiteScaledEmbedding(ct.Embedding):
    scales: np.ndarray

    def embed(self, tracks):
        return ct.Points.of_windows(attrs.evolve(tracks, series=tracks.series * self.scales[:, None, None]), 4)


def test_embedding_with_site_parameters_is_refused():
    embedding = SiteScaledEmbedding(np.linspace(1, 2, SITE_COUNT))
    result = ct.decompose(ct.Field(make_ring(), anomalies=None), embedding=embedding, n_modes=2, workers=1)
    with pytest.raises(ct.ChronotopeError, match="adapt_to_sites"):
        result.transform(make_ring().assign_coords(x=make_ring()["x"] + 1))


@pytest.mark.parametrize(
    ("embedding", "new_data", "message"),
    [
        ("delay", make_map(5, 14)[..., ::2], "step of `x` is 1, and that of the training data was 0.5"),
        ("delay", make_map().values.transpose(0, 2, 1), "may be transposed"),
        ("delay", make_map().values.transpose(1, 2, 0), "may be transposed"),
        ("delay", [make_map(6, 8), make_map(6, 9)], "All runs must share"),
        ("delay", make_map(6, 8) * np.nan, "all missing"),
        ("patch", make_map(6, 8).values, "that of `y` is ambiguous"),
        ("patch", make_map(1, 8), "extends along exactly"),
        ("patch", make_map(6, 8).where(lambda data: data["y"] == 0), "too narrow"),
    ],
)
def test_incompatible_or_ambiguous_grid_is_refused(embedding, new_data, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        fit_map(embedding).transform(new_data)


def test_reoriented_bare_array_is_not_taken_for_another_mask():
    values = make_map(5, 5).values
    values[:, 0, :2] = np.nan
    result = fit_model(values)
    for new_values in (values[:, ::-1], values.transpose(0, 2, 1)):
        with pytest.raises(ct.ChronotopeError, match="flipped or transposed"):
            result.transform(new_values)


def test_curvilinear_spacing_and_level_are_checked():
    data = make_map(8, 10).drop_vars(["x", "y"]).expand_dims(depth=[5.0], axis=1)
    y, x = np.mgrid[:8, :10]
    data = data.assign_coords(lat=(("y", "x"), 10.5 + y + 0.2 * x), lon=(("y", "x"), 30.5 + x - 0.2 * y))
    result = fit_model(data[..., :4, :5])
    assert_allclose(result.transform(data)[..., :4, :5], result.modes, atol=1e-5)
    with pytest.raises(ct.ChronotopeError, match="in degrees along `x`"):
        result.transform(data[..., ::2])
    with pytest.raises(ct.ChronotopeError, match="another level"):
        result.transform(data.assign_coords(depth=[50.0]))


def test_forecast_needs_training_grid():
    with pytest.raises(ct.ChronotopeError, match="another grid"):
        fit_ring("delay").forecast(tile_ring(make_ring()), 2, "linear")
