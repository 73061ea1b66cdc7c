"""The cores and memory that this process may use, within the limits of its control groups."""

import contextlib
import ctypes
import functools
import math
import os
import sys
from pathlib import Path, PurePosixPath

import numpy as np

_CGROUP_ROOT, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_ASSUMED_MEMORY = 8 << 30  # where the system does not say
_HEAP_BYTES = 16 << 20


def _cgroup_folders(controller: str) -> list[Path]:
    """The process's own groups and those above them, in cgroup v2 and v1. Each may set a limit."""
    groups = {"": "/", controller: "/"}
    with contextlib.suppress(OSError, ValueError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, names, group = line.split(":", 2)
            groups |= {name: group for name in names.split(",") if name in groups}
    return [
        _CGROUP_ROOT.joinpath(name, *level.parts[1:])
        for name, group in groups.items()
        for level in (PurePosixPath(group), *PurePosixPath(group).parents)
    ]


def _read_limit(*files: Path) -> float:
    """A number, or a quota over its period. Infinite if it is absent, "max" or -1."""
    try:
        limit, period, *_ = [int(word) for file in files for word in file.read_text().split()] + [1]
    except (OSError, ValueError):
        return math.inf
    return limit / period if limit > 0 and period > 0 else math.inf


@functools.cache
def _cpu_quota() -> float:
    return min(
        _read_limit(*(folder / name for name in names))
        for folder in _cgroup_folders("cpu")
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    )


def usable_cores() -> int:
    """The cores in the affinity mask, or the CPU quota rounded up if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _cpu_quota()))


def _physical_memory() -> int:
    if sys.platform == "win32":
        # MEMORYSTATUSEX is eight 64-bit words. Its own size is first, and the total second.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def usable_memory() -> float:
    """The machine's memory in bytes, or the container's limit if that is less."""
    physical = 0
    with contextlib.suppress(AttributeError, OSError, ValueError):
        physical = _physical_memory()
    limits = [
        _read_limit(folder / name)
        for folder in _cgroup_folders("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    return min(physical if physical > 0 else _ASSUMED_MEMORY, *limits)


def keep_freed_memory() -> None:
    """Free one large block. glibc then reuses smaller ones, which spares their page faults."""
    np.empty(_HEAP_BYTES, np.uint8)
