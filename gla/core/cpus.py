"""How many threads to use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def allowed_cpus() -> int:
    """The CPUs that this process may use: its affinity, capped by its quota."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return min(count, cpu_quota() or count)


def cpu_quota(root: Path = Path("/")) -> int | None:
    """The smallest quota on this process's cgroup path, in whole CPUs."""
    quotas = []
    for files in _quota_files(root):
        with contextlib.suppress(OSError, ValueError):  # no such file, or v2's "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0 and period > 0:  # v1 has -1 for no limit
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _quota_files(root: Path) -> Iterator[list[Path]]:
    """Those of the process's group and of each one above it, in cgroup v1 and v2."""
    try:
        groups = os.fsdecode((root / "proc/self/cgroup").read_bytes()).split("\n")
    except OSError:
        return
    for _, controllers, path in (group.split(":", 2) for group in groups if group):
        if not controllers:
            mount, names = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        parts = path.split("/")[1:]
        while parts and not os.path.exists(mount.joinpath(*parts)):
            del parts[0]  # a container may see only the end of its path
        for depth in range(len(parts) + 1):
            yield [mount.joinpath(*parts[:depth], name) for name in names]
