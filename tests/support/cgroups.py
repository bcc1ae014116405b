"""Made-up cgroup trees, for Python's quota and libgla's."""


def _v1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": 100000}


TREES = {
    "v2 with no limit": ("0::/", {"cpu.max": "max 100000"}, None),
    "v2 in a container": ("0::/", {"cpu.max": "250000 100000"}, 3),
    "v2 nested": ("0::/a/b:c", {"a/cpu.max": "max 100000", "a/b:c/cpu.max": "50000 100000"}, 1),
    "v2 under a smaller parent": ("0::/a/b", {"a/cpu.max": "20 10", "a/b/cpu.max": "70 10"}, 2),
    "v2 beside a limited group": ("0::/a", {"a/cpu.max": "max 10", "b/cpu.max": "10 10"}, None),
    "v1 with no limit": ("1:cpu:/\n0::/", _v1(".", -1), None),
    "v1 nested": (
        "2:cpuset:/x\n1:cpu,cpuacct:/a/b",
        _v1("a", 400000) | _v1("a/b", -1) | _v1("x", 1),
        4,
    ),
    "v1 in a container": ("1:cpuacct,cpu:/docker/id", _v1(".", 150000), 2),
    "v1 nested in a container": ("1:cpu:/docker/id/job", _v1(".", 800000) | _v1("job", 500000), 5),
    "no cgroups": (None, {}, None),
}


def write_tree(root, tree):
    """Returns its quota."""
    groups, files, quota = TREES[tree]
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups} if groups else files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return quota
