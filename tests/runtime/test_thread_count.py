"""Choosing the number of threads."""

import numpy as np
import pytest

from gg import cpu
from gg._thread_count import default_thread_count, usable_cores
from processes import linux_only, run_python

PRINT_COUNT = "import gg.cpu; print(gg.cpu.num_threads())"


def count(root, files=None, cpus=8, **variables):
    for name, text in (files or {}).items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    return default_thread_count(variables, cpus, str(root))


def cgroup_v2(path="/", **limits):
    files = {"proc/self/cgroup": f"0::{path}"}
    folders = {"top": "", "parent": "a/", "leaf": "a/b/"}
    return files | {f"sys/fs/cgroup/{folders[key]}cpu.max": text for key, text in limits.items()}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 8),
        ({"GG_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, 3),
        ({"GG_NUM_THREADS": "12"}, 12),
        ({"GG_NUM_THREADS": "", "OMP_NUM_THREADS": "5"}, 5),
        ({"OMP_THREAD_LIMIT": "2"}, 2),
        ({"OMP_THREAD_LIMIT": "20"}, 8),
        ({"OMP_THREAD_LIMIT": "2", "OMP_NUM_THREADS": "5"}, 2),
        ({"OMP_THREAD_LIMIT": "2", "GG_NUM_THREADS": "3"}, 3),
        *[({"OMP_THREAD_LIMIT": bad}, 8) for bad in ["", "0", "-2", "2,2"]],
        ({"OMP_NUM_THREADS": "5,2,1"}, 5),
        ({"OMP_NUM_THREADS": " 5 "}, 5),
        *[({"OMP_NUM_THREADS": bad}, 8) for bad in ["", "0", "-2", "2.5", "3x", "3,x", ",3", "²"]],
    ],
    ids=ascii,
)
def test_the_variables_in_their_order(tmp_path, variables, expected):
    assert count(tmp_path, **variables) == expected


@pytest.mark.parametrize("bad", ["0", "-1", "two", "2.0", "2,2", "1_0", "²", "9" * 30], ids=ascii)
def test_a_bad_gg_num_threads_is_an_error(tmp_path, bad):
    with pytest.raises(ValueError, match="GG_NUM_THREADS"):
        count(tmp_path, GG_NUM_THREADS=bad, OMP_NUM_THREADS="2")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (cgroup_v2(top="400000 100000"), 4),
        (cgroup_v2(top="max 100000"), 8),
        (cgroup_v2(top="1600000 100000"), 8),
        (cgroup_v2(top="10000 100000"), 1),
        (cgroup_v2("/a/b", leaf="300000 100000"), 3),
        (cgroup_v2("/a/b", parent="200000 100000", leaf="600000 100000"), 2),
        (cgroup_v2("/a/b", parent="200000 100000", leaf="max 100000"), 2),
        (cgroup_v2("/seen/from/the/host", top="400000 100000"), 4),
        *[(cgroup_v2(top=bad), 8) for bad in ["", "nonsense", "100000 0"]],
        ({"proc/self/cgroup": "nonsense"}, 8),
    ],
)
def test_the_cgroup_quota(tmp_path, files, expected):
    assert count(tmp_path, files) == expected


@pytest.mark.parametrize(("quota", "expected"), [("300000", 3), ("-1", 8)])
@pytest.mark.parametrize("mount", ["cpu", "cpu,cpuacct", "cpuacct,cpu", "cpu,cpuacct/docker/abc"])
def test_the_quota_of_a_version_1_cgroup(tmp_path, mount, quota, expected):
    files = {
        "proc/self/cgroup": "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/",
        f"sys/fs/cgroup/{mount}/cpu.cfs_quota_us": quota,
        f"sys/fs/cgroup/{mount}/cpu.cfs_period_us": "100000",
    }
    assert count(tmp_path, files) == expected


def test_a_variable_overrides_the_quota(tmp_path):
    assert count(tmp_path, cgroup_v2(top="100000 100000"), OMP_NUM_THREADS="6") == 6


@pytest.mark.parametrize(
    ("siblings", "allowed", "expected"),
    [
        (["0,2", "1,3", "0,2", "1,3"], {0, 1, 2, 3}, 2),
        (["0,2", "1,3", "0,2", "1,3"], {0, 1}, 2),
        (["0,2", "1,3", "0,2", "1,3"], {1, 3}, 1),
        (["0-1", "0-1", "2", "3"], {0, 1, 2, 3}, 3),
        ([], {0, 1, 2, 3}, 4),
    ],
)
def test_a_core_counts_once(tmp_path, monkeypatch, siblings, allowed, expected):
    for number, text in enumerate(siblings):
        folder = tmp_path / f"sys/devices/system/cpu/cpu{number}/topology"
        folder.mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(text + "\n")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: allowed, raising=False)
    assert usable_cores(str(tmp_path)) == expected


def test_the_variables_set_the_start_value():
    assert run_python(PRINT_COUNT, GG_NUM_THREADS="5", OMP_NUM_THREADS="3") == "5"
    assert run_python(PRINT_COUNT, OMP_NUM_THREADS="3,1") == "3"
    assert run_python(PRINT_COUNT, OMP_NUM_THREADS="5", OMP_THREAD_LIMIT="4") == "4"


@linux_only
def test_affinity_limits_the_start_value():
    one_cpu = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert run_python(one_cpu + PRINT_COUNT) == "1"


def test_a_bad_variable_is_an_import_error():
    code = """
        import gg.base
        try:
            import gg.cpu
        except ImportError as error:
            print(error)
    """
    message = run_python(code, GG_NUM_THREADS="many")
    assert "GG_NUM_THREADS" in message
    assert "many" in message


@pytest.mark.parametrize("n", [1, 5, np.int64(3)])
def test_the_setter(n):
    cpu.set_num_threads(n)
    assert cpu.num_threads() == n


@pytest.mark.parametrize(
    ("error", "n"),
    [(ValueError, n) for n in (0, -1, 2**31, 2**70)] + [(TypeError, n) for n in (2.0, "2", None)],
)
def test_a_bad_count_changes_nothing(error, n):
    cpu.set_num_threads(3)
    with pytest.raises(error):
        cpu.set_num_threads(n)
    assert cpu.num_threads() == 3
