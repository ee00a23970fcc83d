"""The memory and CPUs available to this process under the limits of the machine, its cgroups and its rlimits.

The files are those of Linux's Documentation/admin-guide/cgroup-v2.rst and cgroup-v1/memory.rst.
"""

import contextlib
import functools
import os
from pathlib import Path
from typing import NamedTuple

import psutil

from chronotope.base.integers import ceil_div

CGROUPS = Path("/sys/fs/cgroup")
"""The mount point of Linux's control groups (cgroups)."""
MEMBERSHIP = Path("/proc/self/cgroup")
"""The file that lists the cgroups of this process."""
UNLIMITED = 2**60
"""The number of bytes from which a limit is ignored. Version 1 of cgroups writes a number near 2⁶³ for no limit."""


class _MemoryFiles(NamedTuple):
    """The names that one version of cgroups uses for its memory controller."""

    limit_file: str
    usage_file: str
    reclaimable_keys: tuple[str, ...]
    """The keys in `memory.stat` for cached files, which Linux evicts before it kills a process."""


_MEMORY_FILES_BY_VERSION = (
    _MemoryFiles("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
    _MemoryFiles("memory.max", "memory.current", ("active_file", "inactive_file")),
)
_CPU_FILES_BY_VERSION = (("cpu.cfs_quota_us", "cpu.cfs_period_us"), ("cpu.max",))
"""The files that hold the CPU time that a cgroup may use in each period, and then that period."""


def _read_text(path: Path) -> str:
    """Return the text of `path`, or "" if it is unreadable: sandboxes and other systems omit some cgroup files."""
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _list_cgroup_directories(root: Path, membership_file: Path, controller: str) -> list[Path]:
    """List the directories under `root` that may hold limits of `controller`: this process's and their ancestors."""
    directories = []
    for line in _read_text(membership_file).splitlines():
        _, controllers, name = line.split(":", 2)
        # Version 2 has an empty field. Version 1 mounts a hierarchy under its list of controllers, or links to it.
        if not controllers or controller in controllers.split(","):
            cgroup = Path(name.lstrip("/"))
            mount_names = {controllers, controllers and controller}
            directories += [root / mount / ancestor for mount in mount_names for ancestor in (cgroup, *cgroup.parents)]
    return directories


@functools.cache
def _find_limited_cgroups(root: Path, membership_file: Path) -> list[tuple[Path, _MemoryFiles, int]]:
    """List the directory, file names and limit of each enclosing cgroup with a memory limit, such as a container."""
    cgroups = []
    for directory in _list_cgroup_directories(root, membership_file, "memory"):
        for files in _MEMORY_FILES_BY_VERSION:
            limit = _read_text(directory / files.limit_file).strip()
            if limit.isdigit() and int(limit) < UNLIMITED:
                cgroups.append((directory, files, int(limit)))
    return cgroups


def _get_cgroup_free_bytes(directory: Path, files: _MemoryFiles, limit: int) -> int:
    statistics = dict(line.split() for line in _read_text(directory / "memory.stat").splitlines() if line)
    used_bytes = int(_read_text(directory / files.usage_file) or 0)
    reclaimable_bytes = sum(int(statistics.get(key, 0)) for key in files.reclaimable_keys)
    return limit - max(used_bytes - reclaimable_bytes, 0)


@functools.cache
def _list_cpu_quotas(root: Path, membership_file: Path) -> list[int]:
    """List the quota of each enclosing cgroup that has one, as `docker run --cpus` sets it, rounded up to CPUs."""
    quotas = []
    for directory in _list_cgroup_directories(root, membership_file, "cpu"):
        for file_names in _CPU_FILES_BY_VERSION:
            fields = [field for name in file_names for field in _read_text(directory / name).split()]
            # Without a limit, the quota is "max" or -1.
            if len(fields) == 2 and fields[0].isdigit():
                quotas.append(ceil_div(int(fields[0]), int(fields[1])))
    return quotas


def count_usable_cpus() -> int:
    """Count the CPUs that this process can keep busy, under its affinity mask and the quotas of its cgroups."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cpu_count, *_list_cpu_quotas(CGROUPS, MEMBERSHIP)])


def _list_rlimit_free_bytes() -> list[int]:
    """List the bytes that remain under `ulimit -v` and `ulimit -d`, on the systems that enforce them."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return []
    process = psutil.Process()
    limits = {"vms": process.rlimit(psutil.RLIMIT_AS)[0], "data": process.rlimit(psutil.RLIMIT_DATA)[0]}
    return [
        limit - getattr(process.memory_info(), usage_field)
        for usage_field, limit in limits.items()
        if limit != psutil.RLIM_INFINITY
    ]


def free_memory() -> int:
    """Return the number of bytes that this process can still allocate.

    Returns
    -------
    int
        The minimum of what remains on the machine, in each enclosing control group, and under each resource limit.
    """
    cgroup_bytes = [_get_cgroup_free_bytes(*cgroup) for cgroup in _find_limited_cgroups(CGROUPS, MEMBERSHIP)]
    machine_bytes = int(psutil.virtual_memory().available)
    free_bytes = min(machine_bytes, *cgroup_bytes, *_list_rlimit_free_bytes(), UNLIMITED)
    return max(free_bytes, 0)
