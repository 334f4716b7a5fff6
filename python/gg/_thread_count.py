"""How many threads gg.cpu may use."""

import operator
import os
from collections.abc import Iterator, Mapping
from typing import SupportsIndex

MAX_THREADS = 1024
_EXPECTED = f"expected a whole number from 1 to {MAX_THREADS}"


def checked(n: object) -> int:
    """The argument of `set_num_threads`."""
    if isinstance(n, bool) or not isinstance(n, SupportsIndex):
        raise TypeError(f"set_num_threads: n is {n!r}; {_EXPECTED}")
    count = operator.index(n)
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"set_num_threads: n is {count}; {_EXPECTED}")
    return count


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_cores(root: str = "/") -> int:
    """The physical cores among the usable CPUs. A core's second thread adds no speed."""
    if not hasattr(os, "sched_getaffinity"):
        return usable_cpus()
    folder = os.path.join(root, "sys/devices/system/cpu")
    return len(
        {
            _read(folder, f"cpu{cpu}/topology/thread_siblings_list") or cpu
            for cpu in os.sched_getaffinity(0)
        }
    )


def default_thread_count(environ: Mapping[str, str], cpus: int, root: str = "/") -> int:
    """GG_NUM_THREADS, else OpenMP's variables, else the cores that cgroups under `root` allow."""
    if ours := environ.get("GG_NUM_THREADS"):
        if not 1 <= _positive(ours) <= MAX_THREADS:
            raise ValueError(f"GG_NUM_THREADS is {ours!a}; {_EXPECTED}")
        return int(ours)
    most = min(_positive(environ.get("OMP_THREAD_LIMIT", "")) or MAX_THREADS, MAX_THREADS)
    levels = [_positive(level) for level in environ.get("OMP_NUM_THREADS", "").split(",")]
    if all(levels):
        return min(levels[0], most)
    return min(cpus, most, *_quotas(root))


def _positive(text: str) -> int:
    """The number that `text` spells, or 0."""
    text = text.strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else 0


def _read(*parts: str) -> str:
    try:
        with open(os.path.join(*parts), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _quotas(root: str) -> Iterator[int]:
    """The CPU quota, rounded up, of this process's cgroups and of each one above them."""
    mount = os.path.join(root, "sys/fs/cgroup")
    for line in _read(root, "proc/self/cgroup").splitlines() or ["0::/"]:
        controllers, _, path = line.partition(":")[2].partition(":")
        names = [name for name in path.split("/") if name]
        for depth in range(len(names) + 1):
            for quota, period in _limits(mount, controllers, "/".join(names[:depth])):
                if _positive(quota) and _positive(period):
                    yield -(-int(quota) // int(period))


def _limits(mount: str, controllers: str, group: str) -> Iterator[tuple[str, str]]:
    """One cgroup's quota and period, from each place where they may be."""
    if not controllers:
        quota, _, period = _read(mount, group, "cpu.max").partition(" ")
        yield quota, period
    elif "cpu" in controllers.split(","):
        # Version 1 names a mount after its controllers, in either order. "cpu" is often a link.
        for folder in {"cpu", controllers, ",".join(reversed(controllers.split(",")))}:
            place = os.path.join(mount, folder, group)
            yield _read(place, "cpu.cfs_quota_us"), _read(place, "cpu.cfs_period_us")
