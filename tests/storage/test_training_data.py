"""A saved result leaves out its training field and its directory, and `data` restores the field."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.numerics.points import Points
from chronotope.storage.training_data import list_parts
from samples import make_sst_field, make_wave_field

REMEDY = r"ct.load\(path, data=.*include_data=True"


def count_saved_values(path):
    with netCDF4.Dataset(path) as file:
        return max(variable.size for name, variable in file["chronotope"].variables.items() if name != "tree")


@pytest.mark.parametrize("method", ["pod", "mssa", "dmd", "spod", "mca"])
@pytest.mark.parametrize("rescale", [None, "log1p"])
def test_linear_result_is_saved_without_field_and_keeps_its_arrays(tmp_path, method, rescale):
    values = make_wave_field(150, 120)
    data = ct.Field({"left": values, "right": values[:, ::-1] ** 2} if method == "mca" else values, rescale=rescale)
    result = ct.decompose(data, method, n_modes=2, **({"delays": 3} if method == "mssa" else {}))
    result.save(tmp_path / "result.nc")
    assert count_saved_values(tmp_path / "result.nc") < values.size / 4

    loaded = ct.load(tmp_path / "result.nc")
    xr.testing.assert_identical(loaded.to_dataset(), result.to_dataset())
    restored = ct.load(tmp_path / "result.nc", data=data)
    if method == "mca":
        result, loaded, restored = result.left, loaded.left, restored.left
    xr.testing.assert_allclose(loaded.reconstruct(), result.reconstruct())
    xr.testing.assert_allclose(restored.reconstruct(), result.reconstruct())


def test_calls_that_need_the_field_name_the_remedy_and_work_with_data(tmp_path):
    data = make_sst_field(60)
    data[7, 2, 3] = np.nan
    result = ct.decompose(ct.Field(data, anomalies="seasonal"), "pod", n_modes=2)
    result.forecast(None, 1, "persistence")
    result.save(tmp_path / "result.nc")
    loaded = ct.load(tmp_path / "result.nc")
    restored = ct.load(tmp_path / "result.nc", data=data)
    assert not loaded._forecasters
    for call in (
        lambda item: item.data,
        lambda item: item.rotate().modes,
        lambda item: item.koopman().periods,
        lambda item: item.forecast(None, 1, "persistence"),
    ):
        with pytest.raises(ct.ChronotopeError, match=REMEDY):
            call(loaded)
        xr.testing.assert_allclose(call(restored), call(result))


def test_load_rejects_other_data_and_accepts_rounded_data(tmp_path):
    data = make_wave_field(200, 30)
    ct.decompose(data, "pod").save(tmp_path / "result.nc")
    assert_allclose(ct.load(tmp_path / "result.nc", data.astype(np.float32)).filled, data, atol=1e-6)
    revised = data.copy()
    revised[120, 11] += 0.5
    for other, reason in [
        (revised, "checksum"),
        (data[::-1], "checksum"),
        (data[:, ::-1], "checksum"),
        (data[1:], "199"),
    ]:
        with pytest.raises(ct.ChronotopeError, match=reason):
            ct.load(tmp_path / "result.nc", other)


def test_load_rejects_other_times(tmp_path):
    data = make_sst_field()
    ct.decompose(data, "pod").save(tmp_path / "result.nc")
    with pytest.raises(ct.ChronotopeError, match="other times"):
        ct.load(tmp_path / "result.nc", data.assign_coords(time=data.indexes["time"].shift(3)))


def test_summary_says_when_the_modes_rebuild_the_field():
    data = np.random.default_rng(0).standard_normal((50, 4))
    assert "rebuilds the field" in str(ct.decompose(data, "pod"))
    assert "rebuilds the field" not in str(ct.decompose(data, "pod", n_modes=3))


def test_kernel_method_keeps_only_the_samples_of_its_landmarks(tmp_path):
    data = make_wave_field(3000, 6)
    options = {"kernel": {"name": "gaussian", "bandwidth": 2.0}, "discretizer": {"name": "landmarks", "tolerance": 0.1}}
    result = ct.decompose(data, "vsa", delays=4, n_modes=2, **options)
    result.save(tmp_path / "result.nc")
    loaded = ct.load(tmp_path / "result.nc")
    (support,) = list_parts(loaded, Points)
    kept_fraction = np.mean(support.windows.tracks.series != 0)
    assert 4 * len(support) / 2 / data.size < kept_fraction <= 5 * len(support) / data.size < 0.5
    assert f"up to {5 * len(support) / data.size:.0%}" in str(loaded)
    xr.testing.assert_allclose(loaded.transform(data[:50] + 0.1), result.transform(data[:50] + 0.1))


@pytest.mark.parametrize("include_data", [False, True])
def test_saved_file_names_no_directory(tmp_path, include_data):
    directory = tmp_path / "confidential"
    directory.mkdir()
    make_sst_field().to_netcdf(directory / "sst.nc")
    source = {"name": "file", "path": str(directory / "sst.nc")}
    ct.Pipeline(source=source, decomposer="pod").run().save(tmp_path / "result.nc", include_data)
    with netCDF4.Dataset(tmp_path / "result.nc") as file:
        assert "confidential" not in str(file.__dict__) + file["chronotope/tree"][:].tobytes().decode()
    assert ct.load(tmp_path / "result.nc").pipeline.to_dict()["source"]["path"] == "sst.nc"


def test_saved_pod_is_under_40_snapshots(tmp_path):
    """That is 2% of a record of 2,000 times."""
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((40, 12)) @ rng.standard_normal((12, 64_800))).astype(np.float32)
    coordinates = {"lat": np.arange(-89.5, 90), "lon": np.arange(360.0)}
    field = xr.DataArray(values.reshape(40, 180, 360), coordinates, ("time", "lat", "lon"))
    ct.decompose(field, "pod").save(tmp_path / "result.nc")
    assert 10 < (tmp_path / "result.nc").stat().st_size / values[0].nbytes < 38
