import os

import pytest

from gla.core import cpus
from tests.support.cgroups import TREES, write_tree


@pytest.mark.parametrize("tree", TREES)
def test_the_quota_is_the_smallest_on_the_cgroup_path(tmp_path, tree):
    expected = write_tree(tmp_path, tree)
    assert cpus.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "count"), [(None, 8), (3, 3), (20, 8)])
def test_the_cpus_allowed_follow_affinity_and_quota(monkeypatch, quota, count):
    monkeypatch.setattr(cpus, "cpu_quota", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert cpus.allowed_cpus() == count
