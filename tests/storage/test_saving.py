"""Results are saved losslessly and atomically, and corrupt files are rejected on loading."""

import datetime
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import attrs
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from samples import SCALED_KERNEL, fit_small_decomposition, make_sst_field, make_wave_field


def make_edge_case_inputs():
    incomplete_field = make_sst_field()
    incomplete_field[20, 2, 2] = np.nan
    dates = xr.date_range("0001-01-01", periods=48, freq="MS", calendar="360_day", use_cftime=True)
    return {
        "gaps": ct.Field(incomplete_field, anomalies="seasonal", detrend=True),
        "runs": [make_sst_field()[:25], make_sst_field(seed=1)[10:]],
        "variables": xr.Dataset(
            {
                "sst": make_sst_field(),
                "a/b $x$": make_sst_field(seed=1).assign_attrs(units="m", flag=True, nothing=None),
            }
        ),
        "calendar": make_sst_field().assign_coords(time=dates).expand_dims(level=[500]),
        "table": pd.DataFrame(make_wave_field(40, 3), columns=["é", "=1+1", "<b>"]),
        "series": make_wave_field(60, 1)[:, 0],
    }


def check_round_trip(result, tmp_path):
    """Save and load `result` twice, assert that it is unchanged, and return the loaded copy."""
    result.save(tmp_path / "first.nc")
    ct.load(tmp_path / "first.nc").save(tmp_path / "second.nc")
    loaded = ct.load(tmp_path / "second.nc")
    xr.testing.assert_identical(loaded.to_dataset(), result.to_dataset())
    assert repr(loaded) == repr(result)
    assert loaded.pipeline == result.pipeline
    return loaded


@pytest.mark.parametrize("name", make_edge_case_inputs())
def test_round_trip_preserves_decomposition(tmp_path, method, name):
    data = make_edge_case_inputs()[name]
    result = fit_small_decomposition(data, method, n_modes=1 if name == "series" else 3)
    loaded = check_round_trip(result, tmp_path)
    xr.testing.assert_allclose(loaded.transform(data), result.transform(data))
    xr.testing.assert_allclose(loaded.reconstruct(), result.reconstruct())
    xr.testing.assert_allclose(ct.load(tmp_path / "second.nc", data).forecast(data, 2), result.forecast(data, 2))
    assert_allclose(loaded.pipeline.run(data).eigenvalues, result.eigenvalues)
    assert loaded.plot()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("discretizer", ["landmarks", "sparse", {"name": "sparse", "neighbors": 40}], ids=str)
@pytest.mark.long
def test_transform_matches_after_loading_in_new_process(tmp_path, discretizer):
    result = fit_small_decomposition(
        make_wave_field(3000 if discretizer == "landmarks" else 100),
        "vsa",
        kernel=SCALED_KERNEL,
        discretizer=discretizer,
    )
    result.save(tmp_path / "result.nc")
    np.save(tmp_path / "new.npy", make_wave_field(seed=5))
    code = (
        "import chronotope as ct, numpy as np; np.save('out.npy', ct.load('result.nc').transform(np.load('new.npy')))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "out.npy"), result.transform(make_wave_field(seed=5)), atol=1e-5)


def test_round_trip_preserves_coherent_sets_and_oscillations(tmp_path):
    pairs = ct.Pairs(make_wave_field(90, 2), make_wave_field(90, 2, seed=1), period=(9, None))
    for data, options in [
        (ct.MarkovChain.from_labels(["a", 1, "a", "b", 1, 1]), {}),
        (pairs, {}),
        (make_wave_field(), {"delays": 2}),
        (make_wave_field(), {"kernel": "gaussian"}),
    ]:
        result = ct.decompose(data, "coherent-sets", **options)
        loaded = check_round_trip(result, tmp_path)
        assert loaded.partition().score == result.partition().score
        assert ct.load(tmp_path / "second.nc", data).plot()._repr_png_().startswith(b"\x89PNG")
        if not isinstance(data, ct.MarkovChain):
            assert_allclose(loaded.transform(data), result.present, atol=1e-4)

    oscillations = fit_small_decomposition(make_sst_field(), "vsa").koopman()
    xr.testing.assert_allclose(check_round_trip(oscillations, tmp_path).reconstruct(1), oscillations.reconstruct(1))


def test_load_raises_specific_error_for_invalid_newer_or_missing_file(tmp_path):
    path = tmp_path / "result.nc"
    fit_small_decomposition(make_sst_field(), "pod").save(path)
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[:-2000])
    (tmp_path / "text.nc").write_text("hello")
    make_sst_field().to_netcdf(tmp_path / "data.nc")
    with netCDF4.Dataset(path, "a") as file:
        file.chronotope_format = 99
    for name, message in [
        ("cut", "truncated"),
        ("text", "not netCDF"),
        ("data", "not a Chronotope result"),
        ("result", "version 99.*Upgrade"),
        ("none", "no file"),
    ]:
        with pytest.raises(ct.ChronotopeError, match=message):
            ct.load(tmp_path / f"{name}.nc")


@pytest.mark.parametrize("failure_mode", ["killed", "full"])
def test_save_preserves_existing_file_when_killed_or_disk_is_full(tmp_path, failure_mode):
    fit_small_decomposition(make_sst_field(), "pod").save(tmp_path / "result.nc")
    original_bytes = (tmp_path / "result.nc").read_bytes()
    # A write beyond RLIMIT_FSIZE fails if SIGXFSZ is ignored, and terminates the process otherwise.
    code = f"""
import resource, signal, numpy as np, chronotope as ct
result = ct.decompose(np.random.default_rng(0).random((300, 300)), "pod")
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if failure_mode == "killed" else "SIG_IGN"})
resource.setrlimit({resource.RLIMIT_CORE}, (0, 0))
resource.setrlimit({resource.RLIMIT_FSIZE}, (200_000, 200_000))
result.save("result.nc")
"""
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (tmp_path / "result.nc").read_bytes() == original_bytes
    if failure_mode == "killed":
        assert process.returncode == -signal.SIGXFSZ
    else:
        assert "ChronotopeError: Could not write" in process.stderr
        assert os.listdir(tmp_path) == ["result.nc"]  # noqa: PTH208


def test_save_rejects_overwriting_input_file(tmp_path):
    make_sst_field().to_netcdf(tmp_path / "sea.nc")
    result = ct.Pipeline(source={"name": "file", "path": tmp_path / "sea.nc"}, decomposer="pod").run()
    with pytest.raises(ct.ChronotopeError, match="overwrite the input"):
        result.save(tmp_path / "sea.nc")

    make_sst_field().to_netcdf(tmp_path / "opened.nc")
    with pytest.raises(ct.ChronotopeError, match="overwrite the input"):
        fit_small_decomposition(xr.load_dataarray(tmp_path / "opened.nc"), "pod").save(tmp_path / "opened.nc")


@pytest.mark.parametrize("byte_count", [1, 64, 4096])
def test_load_detects_corruption_at_any_offset(tmp_path, byte_count):
    intact_path = tmp_path / "intact.nc"
    corrupt_path = tmp_path / "corrupt.nc"
    fit_small_decomposition(make_sst_field(), "vsa").save(intact_path)
    contents = intact_path.read_bytes()
    for start in np.linspace(0, len(contents) - byte_count - 30, 40).astype(int):
        stop = start + byte_count
        flipped_bytes = bytes(byte ^ 1 for byte in contents[start:stop])
        corrupt_path.write_bytes(contents[:start] + flipped_bytes + contents[stop:])
        with pytest.raises(ct.ChronotopeError, match="damaged"):
            ct.load(corrupt_path)


def test_load_accepts_added_attribute_and_rejects_modified_value(tmp_path):
    path = tmp_path / "result.nc"
    result = fit_small_decomposition(make_sst_field(), "vsa")
    result.save(path)
    with netCDF4.Dataset(path, "a") as file:
        file.author = "A. Scientist"
    xr.testing.assert_equal(ct.load(path).reconstruct(), result.reconstruct())

    with netCDF4.Dataset(path, "a") as file:
        file["modes"][1, 20, 2, 2] = 0
    with pytest.raises(ct.ChronotopeError, match=r"damaged.*`modes` fail their checksum"):
        ct.load(path)


def test_lazy_result_is_unchanged_when_its_file_is_replaced(tmp_path):
    path = tmp_path / "result.nc"
    original, replacement = (
        fit_small_decomposition(make_sst_field(seed=seed).chunk(time=20), "vsa") for seed in (0, 1)
    )
    original.save(path, include_data=True)
    lazy_result = ct.load(path, chunks="auto")
    lazy_result.save(path, include_data=True)
    xr.testing.assert_allclose(ct.load(path).reconstruct(), original.reconstruct())

    replacement.save(path)
    xr.testing.assert_allclose(lazy_result.reconstruct(), original.reconstruct())
    xr.testing.assert_allclose(lazy_result.data, original.data)
    xr.testing.assert_allclose(ct.load(path).modes, replacement.modes)


def test_save_load_and_read_are_thread_safe(tmp_path):
    code = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np, xarray as xr, chronotope as ct
data = xr.DataArray(np.random.default_rng(0).random((200, 24)), dims=("time", "x"))
data.to_netcdf("data.nc")
results = [ct.decompose(data, "pod"), ct.decompose(data.chunk(time=50), "pod")]
def run_task(index):
    results[index % 2].save(f"{index % 3}.nc", include_data=True)
    assert np.allclose(ct.load(f"{index % 3}.nc", chunks="auto" if index % 4 else None).data, data)
    assert np.allclose(ct.read("data.nc"), data)
list(ThreadPoolExecutor(4).map(run_task, range(24)))
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=200)


def test_round_trip_preserves_non_netcdf_names_labels_and_attributes(tmp_path, method):
    attributes = {
        "made": datetime.datetime(2020, 1, 2, 3, 4, 5, 6),
        "from": Path("a/b"),
        "raw": b"\xff",
        "% seen": {1, 2},
        "NAME": [1, "a", None, [2.5]],
        "span": pd.Timedelta("3ns"),
    }
    coords = {
        "% depth ": pd.interval_range(0, 6),
        "a/b": ("% depth ", np.arange(6)),
        "a_b": ("% depth ", -np.arange(6)),
    }
    data = xr.DataArray(make_wave_field(), coords, ("t/s", "% depth "), attrs=attributes)
    result = fit_small_decomposition(ct.Field(data, time_dim="t/s"), method)
    reconstruction = check_round_trip(result, tmp_path).reconstruct()
    assert reconstruction.attrs == attributes
    assert list(reconstruction["% depth "].to_numpy()) == list(coords["% depth "])
    assert reconstruction["a/b"].to_numpy().tolist() == list(range(6))


def test_save_rejects_unserialisable_value_or_wrong_suffix_without_writing(tmp_path):
    @attrs.frozen(kw_only=True)
    class CustomKernel(ct.Kernel):
        profile: object

        def block(self, rows, columns):
            return self.profile(-ct.squared_distances(rows, columns))

    for result, message in [
        (
            fit_small_decomposition(make_wave_field(), "nlsa", kernel=CustomKernel(profile=np.exp)),
            r"kernel\.profile`, which is a ufunc",
        ),
        (fit_small_decomposition(make_sst_field().assign_attrs(owner=object()), "pod"), r"attrs\.owner`"),
    ]:
        with pytest.raises(ct.ChronotopeError, match=message):
            result.save(tmp_path / "result.nc")
    with pytest.raises(ct.ChronotopeError, match=r"End the name in \.nc"):
        fit_small_decomposition(make_sst_field(), "pod").save(tmp_path / "result.CSV")
    assert not list(tmp_path.iterdir())
