"""Tests of the memory guard, the thread pool and the progress bar in different runtime environments."""

import io
import os
import subprocess
import sys
import types

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl

import chronotope as ct
from chronotope.base import limits
from samples import fit_small_decomposition, make_wave_field


@pytest.mark.parametrize(
    ("cgroup_line", "directory", "counter_names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/job/step", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_free_memory_is_cgroup_limit_minus_unreclaimable_usage(
    tmp_path, monkeypatch, cgroup_line, directory, counter_names
):
    limit_file, usage_file, inactive_key = counter_names
    (tmp_path / directory).mkdir()
    contents = {limit_file: "9000000\n", usage_file: "7000000\n", "memory.stat": f"anon 5\n{inactive_key} 1000000\n"}
    for file_name, text in contents.items():
        (tmp_path / directory / file_name).write_text(text)
    (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/job\n{cgroup_line}\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "cgroup")
    assert ct.toolkit.free_memory() == 3_000_000
    with pytest.raises(ct.ChronotopeError, match="GB of memory"):
        fit_small_decomposition(make_wave_field(3000, 100), "pod")


def mock_cgroups(monkeypatch, directory, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "CGROUPS", directory)
    monkeypatch.setattr(limits, "MEMBERSHIP", directory / "membership")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": 900, "memory.current": 800, "memory.stat": "active_file 500\ninactive_file 50"}, 650),
        ("0::/a/b", {"a/memory.max": 900, "a/memory.current": 100, "a/b/memory.max": "max"}, 800),
        ("0::/", {"memory.max": 900}, 900),
        ("2:memory,cpu:/docker/1f", {"memory/memory.limit_in_bytes": 900, "memory/memory.usage_in_bytes": 200}, 700),
    ],
)
def test_free_memory_counts_page_cache_and_tolerates_absent_files(tmp_path, monkeypatch, membership, files, expected):
    mock_cgroups(monkeypatch, tmp_path, membership, files)
    assert ct.toolkit.free_memory() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/app", {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": 200000, "cpu,cpuacct/cpu.cfs_period_us": 50000}, 4),
        ("3:cpuacct,cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_cpu_count_is_limited_by_cgroup_quota(tmp_path, monkeypatch, membership, files, expected):
    mock_cgroups(monkeypatch, tmp_path, membership, files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert limits.count_usable_cpus() == expected


@pytest.mark.parametrize("progress", [None, True])
@pytest.mark.parametrize("is_closed", [False, True])
def test_work_completes_without_standard_error(monkeypatch, progress, is_closed):
    closed_stream = io.StringIO()
    closed_stream.close()
    monkeypatch.setattr(sys, "stderr", closed_stream if is_closed else None)
    with ct.toolkit.running(1, progress):
        assert list(ct.toolkit.tracked([1, 2], "Counting")) == [1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda field: ct.timescales(field, range(1, 10**30, 2)), "`lags` has more than"),
        (lambda field: fit_small_decomposition(field, "pod").reconstruct(range(10**15, 0, -1)), "`modes` must be"),
        (lambda _: ct.MarkovChain(scipy.sparse.coo_array(([1], ([10**15], [10**15])))), "GB of memory"),
        (lambda _: ct.decompose(np.broadcast_to(1.0, (9, 10**14)), "pod"), "GB of memory"),
    ],
)
def test_oversized_request_is_rejected(call, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        call(make_wave_field())


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces this limit.")
def test_free_memory_respects_address_space_limit():
    code = "import psutil, resource, chronotope as ct; ct.toolkit.free_memory()\n"
    code += "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1))\n"
    code += "print(ct.toolkit.free_memory())"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert int(process.stdout) == pytest.approx(10**8, rel=0.05)


def test_blas_is_single_threaded_in_workers_and_restored_afterwards():
    def get_blas_thread_counts(_=None):
        return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}

    fit_small_decomposition(make_wave_field(), "pod")
    with threadpoolctl.threadpool_limits(2, "blas"):
        initial_counts = get_blas_thread_counts()
        with ct.toolkit.running(2):
            assert list(ct.toolkit.parallel(get_blas_thread_counts, range(4))) == [{1}] * 4
        assert get_blas_thread_counts() == initial_counts


def test_parallel_prefetches_bounded_number_of_items():
    items = iter(range(1000))
    with ct.toolkit.running(2):
        results = ct.toolkit.parallel(abs, items)
        assert [next(results) for _ in range(3)] == [0, 1, 2]
        assert next(items) < 12


def test_progress_bar_uses_one_line_in_notebook(monkeypatch, capsys):
    fit_small_decomposition(make_wave_field(600), "vsa")
    assert not capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    fit_small_decomposition(make_wave_field(600), "vsa")
    stderr = capsys.readouterr().err
    assert "100%" in stderr
    assert stderr.count("\n") == 1
    assert stderr.count("\x1b") == 0
