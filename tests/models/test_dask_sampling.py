"""Tests that a Dask-backed field gives the same results as an in-memory field, without being fully loaded."""

import os
import pickle
import signal
import threading

import attrs
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import chronotope as ct
import naive
from chronotope.models import dask_sampling
from chronotope.pipeline import compose_pipeline
from samples import fit_small_decomposition, make_sst_field, make_wave_field

KERNEL = {"name": "scaled-gaussian", "bandwidth": 0.6, "density_bandwidth": 0.2, "dimension": 3}


@pytest.fixture(scope="module")
def cluster():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "memory_limit": "600MB",
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with LocalCluster(**settings) as local_cluster, Client(local_cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("chunks", [{"time": 10}, {"time": 25, "lat": 2, "lon": 3}], ids=str)
def test_chunked_results_are_lazy_and_match_eager_results(method, chunks, tmp_path):
    data = make_sst_field(60)
    data[30, 2, 2] = np.nan
    eager, lazy = (
        fit_small_decomposition(ct.Field(array, anomalies="seasonal"), method) for array in (data, data.chunk(chunks))
    )
    assert lazy.reconstruct().chunks
    if method == "vsa":
        assert lazy.modes.chunks
    assert_allclose(lazy.eigenvalues, eager.eigenvalues, rtol=1e-6)
    assert_allclose(lazy.modes, eager.modes, atol=1e-4)
    assert_allclose(lazy.reconstruct(), eager.reconstruct(), atol=1e-4)
    assert_allclose(eager.transform(data.chunk(chunks)), eager.transform(data), atol=1e-4)
    assert_allclose(lazy.forecast(data, 2), eager.forecast(data, 2), atol=1e-4)
    assert_allclose(lazy.koopman().frequencies, eager.koopman().frequencies, atol=1e-7)

    lazy.save(tmp_path / "lazy.nc", include_data=True)
    assert_allclose(ct.load(tmp_path / "lazy.nc").transform(data), eager.transform(data), atol=1e-4)
    reconstruction = ct.load(tmp_path / "lazy.nc", chunks="auto").reconstruct()
    assert reconstruction.chunks
    assert_allclose(reconstruction, eager.reconstruct(), atol=1e-4)


@pytest.mark.long
def test_chunked_field_is_never_fully_materialised(method):
    """Every result that the Dask scheduler returns to the caller is much smaller than the field."""
    time = da.arange(400, chunks=200)[:, None]
    x = da.arange(40_000, chunks=10_000)
    values = (da.cos(time / 5 + x / 3000) + da.sin(time / 13) * da.cos(x / 700)).astype(np.float32)
    field = xr.DataArray(values, {"time": pd.date_range("2000", periods=400, freq="2D")}, ("time", "x"))
    result_sizes = []

    def compute_and_record_size(graph, keys, **_):
        results = dask.get(graph, keys)
        result_sizes.append(sum(np.size(array) for array in dask.core.flatten(results, (list, tuple))))
        return results

    with dask.config.set(scheduler=compute_and_record_size):
        options = {"kernel": KERNEL} if method in ("vsa", "nlsa") else {}
        result = fit_small_decomposition(
            ct.Field(field, anomalies="seasonal", detrend=True), method, n_modes=2, **options
        )
        assert np.isfinite(result.reconstruct()[-5:, :5]).all()
        assert result.transform(field).sizes["mode"] == 2
    assert 0 < max(result_sizes) < field.size / 4


def test_window_sample_is_independent_of_site_order_and_chunks(monkeypatch):
    field = make_wave_field(200, 12, noise=0.3)
    permutation = np.random.default_rng(0).permutation(12)
    view = fit_small_decomposition(field[:20], "vsa", kernel=KERNEL)._model.view
    monkeypatch.setattr(dask_sampling, "compute_pool_size", lambda span: 500)
    cubes = (
        ct.Field(da.from_array(values, chunks)).strip()[0]
        for values, chunks in ((field, (100, 12)), (field[:, permutation], (200, 5)))
    )
    view = attrs.evolve(view, offsets=0 * view.offsets)
    original, permuted = (dask_sampling.sample_windows(cube, view, 4, np.random.default_rng(0))[0] for cube in cubes)
    assert_allclose(permuted.vectors, original.vectors, atol=1e-6)


def test_chunked_gap_interpolation_matches_eager_interpolation():
    data = make_sst_field(60)
    data[28:32, 2, 2] = np.nan
    eager, lazy = (
        fit_small_decomposition(ct.Field(array, missing="interpolate"), "pod")
        for array in (data, data.chunk(time=10, lat=2))
    )
    assert_allclose(lazy.reconstruct(), eager.reconstruct())


def test_file_source_generates_noise_lazily_per_chunk(tmp_path):
    clean = xr.DataArray(make_wave_field(4000, 50), dims=("time", "x"))
    clean.to_netcdf(tmp_path / "clean.nc")
    noisy = ct.create("source", "file", path=tmp_path / "clean.nc", chunks={"time": 500}, noise=0.5).sample()
    assert len(pickle.dumps(noisy.data)) < clean.nbytes / 10
    assert (noisy - clean).std() == pytest.approx(0.5 * float(clean.std()), rel=0.01)


def test_in_memory_method_rejects_chunked_field_larger_than_free_memory(monkeypatch):
    monkeypatch.setattr("chronotope.base.runtime.free_memory", lambda: 10_000)
    with pytest.raises(ct.ChronotopeError, match="Loading this field from its chunks needs"):
        ct.decompose(da.from_array(make_wave_field(1000), 100), "coherent-sets")


@pytest.mark.parametrize("stages", [{}, {"kernel": "covariance", "normalizer": "none"}], ids=str)
def test_nlsa_on_long_chunked_record_matches_eager_result(stages):
    field = make_wave_field(4300, 8, noise=0.3)
    eager, lazy = (
        fit_small_decomposition(data, "nlsa", delays=40, n_modes=4, **stages)
        for data in (field, da.from_array(field, 1000))
    )
    assert_allclose(lazy.eigenvalues, eager.eigenvalues, atol=1e-4)


@pytest.mark.long
def test_distributed_vsa_matches_eager_result_after_worker_is_killed(cluster, tmp_path):
    field = xr.DataArray(make_wave_field(5000, 120, noise=0.3).astype(np.float32), dims=("time", "x"))
    field[2000, 5] = np.nan
    field.to_dataset(name="u").chunk(time=500, x=40).to_zarr(tmp_path / "u.zarr", consolidated=False)
    # The fourth and fifth eigenvalues differ by less than their errors, so only the span of five modes is determined.
    options = {"delays": 12, "n_modes": 5, "kernel": KERNEL}
    eager = ct.decompose(field, **options)
    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        lazy = ct.decompose(ct.read(tmp_path / "u.zarr", chunks={}), **options)
        modes = lazy.modes.compute()
        worker_pid = next(iter(cluster.run(os.getpid).values()))
        kill_timer = threading.Timer(0.3, os.kill, (worker_pid, signal.SIGKILL))
        kill_timer.start()
        lazy.modes.to_dataset().chunk(time=1000).to_zarr(tmp_path / "modes.zarr", consolidated=False)
        kill_timer.join()
        cluster.wait_for_workers(2)
        dual_modes = lazy.dual_modes.compute()
        reconstruction = lazy.reconstruct().compute()
    assert_allclose(xr.open_zarr(tmp_path / "modes.zarr", consolidated=False)["modes"], modes, atol=1e-6)
    tolerance = lazy.diagnostics["eigenvalue_error"] + eager.diagnostics["eigenvalue_error"]
    assert np.all(abs(lazy.eigenvalues - eager.eigenvalues) <= tolerance)
    assert np.array_equal(modes.isnull(), eager.modes.isnull())
    assert naive.compute_min_cosine(modes.fillna(0), eager.modes.fillna(0)) > 0.999
    assert_allclose((dual_modes * modes.rename(mode="other")).mean(("time", "x")), np.eye(5), atol=0.01)
    assert (reconstruction - eager.reconstruct()).std() < 0.03
    assert_allclose(lazy.transform(field), modes, atol=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("method", ["pod", "vsa"])
def test_distributed_fit_handles_field_larger_than_worker_memory(cluster, method):
    """The field repeats every 1,000 sites, so an in-memory fit of one spatial period is an equivalent problem."""
    time = da.arange(300, chunks=300)[:, None]
    x = da.arange(1_000_000, chunks=8000) % 1000
    field = da.cos(time / 5) * (1 + x / 1000) + da.sin(time / 5) * da.cos(x / 100)
    assert field.nbytes >= 4 * 600e6
    options = {"n_modes": 2} | ({"kernel": KERNEL} if method == "vsa" else {})
    expected = fit_small_decomposition(field[:, :1000].compute(scheduler="sync"), method, **options)
    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        result = fit_small_decomposition(field, method, **options)
        reconstructed_block = result.reconstruct()[-50:, :100].to_numpy()
    assert_allclose(result.eigenvalues, expected.eigenvalues, atol=0.01 if method == "vsa" else 1e-9)
    assert_allclose(reconstructed_block, expected.reconstruct()[-50:, :100], atol=0.1 if method == "vsa" else 1e-6)


@pytest.mark.long
def test_cli_submits_tasks_to_scheduler(cluster, shell, tmp_path):
    make_sst_field().to_netcdf(tmp_path / "sea.nc")
    initial_task_count = cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    process = shell(
        "decompose", tmp_path / "sea.nc", "--method", "pod", "--scheduler", cluster.scheduler.address, "-o", "out.nc"
    )
    assert process.returncode == 0, process.stderr
    assert cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > initial_task_count
    assert_allclose(ct.load(tmp_path / "out.nc").reconstruct(), ct.decompose(make_sst_field(), "pod").reconstruct())


def test_large_field_with_fewer_windows_than_the_pool_is_sampled(monkeypatch):
    """Constant sites, such as the background of an image, add values but no windows."""
    monkeypatch.setattr(dask_sampling, "compute_pool_size", lambda _: 600)
    values = np.pad(np.asarray(make_wave_field()), ((0, 0), (0, 14)))
    field = ct.Field(da.from_array(values))
    stages = compose_pipeline("vsa", {"delays": 4}).stages(field, 0)
    prepared = ct.toolkit.prepare_windows(*field.strip(per_site=True), stages.embedding, stages, per_site=True)
    tracks = prepared.points.windows.tracks
    assert tracks.is_pool
    assert len(tracks.series) == 6 * (70 - 3) - 1
