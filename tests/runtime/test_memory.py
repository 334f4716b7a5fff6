"""Freed results are kept for reuse, up to a cap, and results stay ordinary arrays."""

import os
import pickle

import numpy as np
import pytest

from gg import cpu
from processes import linux_only, run_python

MIB = 2**20
CAP = 256 * MIB


@linux_only
def test_ten_thousand_calls_grow_the_process_by_no_more_than_the_cap():
    code = """
        import numpy as np, resource
        from gg import cpu
        def resident():
            with open("/proc/self/statm") as statm:
                return int(statm.read().split()[1]) * resource.getpagesize()
        rng = np.random.default_rng(0)
        x = np.ones(2**24, np.float32)
        sizes = 2 ** np.where(rng.random(10_000) < 0.015, rng.uniform(18, 24, 10_000),
                              rng.uniform(0, 18, 10_000))
        start, living = resident(), [None] * 4
        for turn, size in enumerate(sizes.astype(int)):
            living[turn % 4] = cpu.cast(x[:size], ["f16", "f32", "f64"][turn % 3])
        del living
        print(resident() - start)
        cpu.release_memory()
        print(resident() - start)
    """
    grown, after_release = map(int, run_python(code).split())
    assert grown <= CAP
    assert after_release < 16 * MIB


def test_freed_results_are_reused_up_to_the_cap_and_released_on_request():
    x = np.ones(8 * MIB, np.float32)
    cpu.release_memory()
    address = cpu.cast(x, "float32").ctypes.data
    assert cpu._kept_bytes() >= x.nbytes
    assert cpu.cast(x, "float32").ctypes.data == address
    results = [cpu.cast(x, "float32") for _ in range(10)]
    assert len({result.ctypes.data for result in results}) == 10
    del results
    assert 0 < cpu._kept_bytes() <= CAP
    cpu.release_memory()
    assert cpu._kept_bytes() == 0


@pytest.mark.parametrize("size", [10, 100_000, 3 * MIB])
def test_a_view_keeps_its_result_alive(size):
    x = np.ones(size, np.float32)
    view = cpu.mul(x, 2)[1:]
    cpu.mul(x, 3)
    cpu.release_memory()
    assert np.all(view == 2)


@pytest.mark.parametrize("size", [10, 100_000, 3 * MIB])
@pytest.mark.parametrize("new_size", [0, 7, 3 * MIB - 1, 5 * MIB])
def test_a_result_can_be_resized(size, new_size):
    cpu.add(np.ones(5 * MIB, np.float32), 1)  # Leaves a dirty block for the resize to reuse.
    x = np.arange(size, dtype=np.float32)
    result = cpu.add(x, 0)
    assert result.flags.owndata
    assert result.base is None
    result.resize(new_size, refcheck=False)
    assert np.array_equal(result[:size], x[:new_size])
    assert not result[size:].any()


@pytest.mark.parametrize("step", [1000, -1000])
def test_resizing_in_a_loop_makes_no_new_results(step):
    result = cpu.add(np.arange(MIB, dtype=np.float32), 0)
    cpu.release_memory()
    for _ in range(200):
        result.resize(result.size + step, refcheck=False)
        assert cpu._kept_bytes() == 0  # each copy would have left its source here
    assert np.array_equal(result[:MIB], np.arange(min(MIB, result.size)))
    assert not result[MIB:].any()


def test_a_result_cut_down_gives_its_memory_back():
    result = cpu.add(np.ones(8 * MIB, np.float32), 1)
    result.resize(MIB, refcheck=False)
    cpu.release_memory()
    del result
    assert cpu._kept_bytes() == 4 * MIB


def test_a_result_survives_a_resize_that_fails():
    result = cpu.add(np.ones(MIB, np.float32), 1)
    with pytest.raises(MemoryError):
        result.resize(2**58, refcheck=False)
    assert (result.size, result.min(), result.max()) == (MIB, 2, 2)


@pytest.mark.skipif(not os.path.isdir("/sys/kernel/mm/transparent_hugepage"), reason="needs them")
@pytest.mark.parametrize("setting", ["0", "1"])
def test_huge_pages_follow_numpys_variable(setting):
    code = """
        import numpy as np, pathlib
        from gg import cpu
        result = cpu.cast(np.ones(2**22, np.float32), "float32")
        for line in pathlib.Path("/proc/self/smaps").read_text().splitlines():
            name, *flags = line.split()
            if not name.endswith(":"):
                start, end = (int(bound, 16) for bound in name.split("-"))
            elif name == "VmFlags:" and start <= result.ctypes.data < end:
                print(int("hg" in flags))
    """
    assert run_python(code, NUMPY_MADVISE_HUGEPAGE=setting) == setting


def test_a_result_pickles_as_a_plain_array():
    result = cpu.mul(np.ones(MIB, np.float32), 2)
    assert pickle.dumps(result) == pickle.dumps(np.full(MIB, 2, np.float32))
    result.__setstate__(np.arange(3.0).__reduce__()[2])
    assert result.tolist() == [0, 1, 2]


def test_numpys_own_arrays_keep_numpys_allocator():
    x = np.ones(2 * MIB, np.float32)
    cpu.gelu(x)
    with pytest.raises(MemoryError):
        cpu.gelu(np.broadcast_to(x, (2**35, x.size)))
    cpu.release_memory()
    x.copy()
    assert cpu._kept_bytes() == 0
