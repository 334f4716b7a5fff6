"""No temporaries, a capped store of freed results, and results that are ordinary arrays."""

import ctypes
import gc
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import gg
from gg import base, cpu
from layouts import LAYOUTS
from processes import linux_only, run_python

MIB = 2**20
CAP = 256 * MIB
SHAPE = (2503, 2001)  # At two bytes a value, a temporary would be nine times the allowance.


def resident(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024


def peak_growth(call):
    """The call's result, and how far it raised the resident size at its peak."""
    call()  # Loads the code and starts the threads.
    gc.collect()
    cpu.release_memory()
    # Memory that malloc has freed but kept would hide a temporary.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    result = call()
    return result, resident("VmHWM") - before


def assert_needs_only_its_result(call, scratch=MIB):
    cpu.set_num_threads(2)
    result, growth = peak_growth(lambda: call(None))
    assert growth <= result.nbytes + scratch
    assert peak_growth(lambda: call(result))[1] <= scratch


@linux_only
def test_the_measure_sees_a_temporary():
    x = np.ones(SHAPE, np.float16)
    assert peak_growth(lambda: x.copy().max())[1] > x.nbytes - MIB


@linux_only
@pytest.mark.parametrize(
    "layout", ["contiguous", "fortran", "column-slice", "odd-offset", "byte-swapped-odd-stride"]
)
def test_no_call_makes_a_temporary_of_the_arrays_size(layout):
    x = LAYOUTS[layout].place(np.ones(SHAPE, np.float16))
    ids, row = np.arange(len(x), dtype=np.int32), np.ones(SHAPE[1], np.float16)
    for call in [
        lambda out: cpu.cast(x, "bfloat16", out=out),
        lambda out: cpu.cast(x, "float8_e4m3fn", out=out, overflow="raise"),
        lambda out: cpu.get_rows(x, ids, out=out),
        lambda out: cpu.get_rows(x, ids[:3], out=out),
        lambda out: base.fp16_to_fp32(x, out=out),
        lambda out: cpu.add(x, row, out=out),
        lambda out: cpu.softmax(x, out=out),
        lambda out: cpu.layer_norm(x, row, row, out=out),
    ]:
        assert_needs_only_its_result(call)
    for in_place in [cpu.gelu, cpu.rms_norm, lambda x, out: cpu.mul(x, x, out=out)]:
        assert peak_growth(lambda: in_place(x, out=x))[1] <= MIB  # noqa: B023
    assert peak_growth(lambda: cpu.vec_set(x, 1))[1] <= MIB


@linux_only
def test_a_strided_out_is_not_written_through_a_copy():
    x, out = np.ones(SHAPE, np.float32), LAYOUTS["every-second"].blank(SHAPE, np.float32)
    ids = np.arange(len(x))
    for call in [cpu.gelu, cpu.softmax, lambda x, out: cpu.get_rows(x, ids, out=out)]:
        assert peak_growth(lambda: call(x, out=out))[1] <= MIB  # noqa: B023


@linux_only
def test_interleaved_views_do_not_count_as_overlapping():
    x = np.ones((*SHAPE, 2), np.float16)
    assert peak_growth(lambda: cpu.mul(x[..., 0], 1, out=x[..., 1]))[1] <= MIB


@linux_only
def test_many_narrow_ids_are_not_widened_at_once():
    table, ids = np.ones((9, 1), np.float16), np.zeros(SHAPE, np.uint8)
    assert_needs_only_its_result(lambda out: cpu.get_rows(table, ids, "float16", out=out))


@linux_only
@pytest.mark.parametrize("layout", ["contiguous", "fortran"])
def test_blocks_are_not_widened_at_once(layout):
    q = gg.Quantized(LAYOUTS[layout].place(np.zeros((2503, 34 * 64), np.uint8)), "Q8_0")
    assert_needs_only_its_result(lambda out: cpu.cast(q, "float16", out=out))
    assert_needs_only_its_result(lambda out: cpu.get_rows(q, [5, 7], "float16", out=out))
    assert_needs_only_its_result(lambda out: base.dequantize(q, out=out))


@linux_only
@pytest.mark.parametrize("layout", ["contiguous", "fortran", "odd-offset", "every-second"])
@pytest.mark.parametrize("rows", [1, 24])
def test_linear_makes_no_copy_of_the_weight(layout, rows):
    weight = LAYOUTS[layout].place(np.ones((4001, 4001), np.float16))
    x = np.ones((rows, 4001), np.float32)
    assert_needs_only_its_result(lambda out: cpu.linear(x, weight, out=out), scratch=2 * 8 * MIB)


@linux_only
def test_linear_makes_no_copy_of_a_strided_x_or_out():
    x, weight = np.ones((1_000_003, 16), np.float32), np.ones((8, 8), np.float16)
    out = np.ones_like(x)
    cpu.set_num_threads(2)
    assert peak_growth(lambda: cpu.linear(x[:, ::2], weight, out=out[:, ::2]))[1] <= 2 * 8 * MIB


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
