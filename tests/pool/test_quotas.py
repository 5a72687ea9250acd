"""A container's or a job's limits, read from mock cgroup files."""

import builtins
import os

import proclimits
import pytest

import nmjax
from nmjax.core import memory
from nmjax.pool import devices

MIB = 2**20


@pytest.fixture(autouse=True)
def _read_afresh():
    caches = (
        devices._usable_cores.cache_clear,
        memory.host_memory.cache_clear,
        proclimits.clear_cache,
    )
    for clear in caches:
        clear()
    yield
    for clear in caches:
        clear()


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize(
    ("files", "pools"),
    [
        ({"cpu.max": "1000000 100000"}, 10),
        ({"cpu/cpu.cfs_quota_us": 1150000, "cpu/cpu.cfs_period_us": 100000}, 12),
        ({"cpu.max": "max 100000"}, 48),
    ],
    ids=["v2", "v1", "no quota"],
)
def test_there_is_a_pool_for_each_core_of_the_quota(files, pools, tmp_path, monkeypatch):
    def redirected(function):
        def call(path, *args, **kwargs):
            if str(path).startswith("/sys/fs/cgroup/"):
                path = tmp_path / str(path).removeprefix("/sys/fs/cgroup/")
            return function(path, *args, **kwargs)

        return call

    write(tmp_path, files)
    monkeypatch.setattr(builtins, "open", redirected(open))
    monkeypatch.setattr(os.path, "exists", redirected(os.path.exists))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(48)))
    assert len(devices.pool_devices()) == pools


def limit_memory(version, limit, root, monkeypatch):
    """The limit is on the job, and the process is in a step of it, as under SLURM."""
    group, mount, limit_file, usage_file, unlimited = {
        1: (
            "4:memory",
            "cgroup cgroup rw,memory",
            "limit_in_bytes",
            "usage_in_bytes",
            2**63 - 4096,
        ),
        2: ("0:", "cgroup2 cgroup2 rw", "max", "current", "max"),
    }[version]
    files = {"cgroup": f"{group}:/job/step", "mountinfo": f"30 25 0:26 / {root}/fs rw - {mount}"}
    for level, size in {"job": limit or unlimited, "job/step": unlimited}.items():
        files[f"fs/{level}/memory.{limit_file}"] = size
        files[f"fs/{level}/memory.{usage_file}"] = MIB
        files[f"fs/{level}/memory.stat"] = "inactive_file 0\ntotal_inactive_file 0"
    write(root, files)
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_CGROUP", root / "cgroup")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_MOUNTINFO", root / "mountinfo")


@pytest.mark.parametrize("version", [1, 2])
def test_results_that_outgrow_the_quota_are_refused(version, tmp_path, monkeypatch):
    limit_memory(version, 512 * MIB, tmp_path, monkeypatch)
    assert memory.host_memory() == 512 * MIB
    with pytest.raises(ValueError, match=r"there are 0\.5 GiB of memory"):
        nmjax.run_trials(nmjax.problems.xor(), nmjax.nmbbp(), trials=10**7)


@pytest.mark.parametrize("version", [1, 2])
def test_with_no_quota_the_memory_is_the_machines(version, tmp_path, monkeypatch):
    limit_memory(version, None, tmp_path, monkeypatch)
    assert memory.host_memory() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
