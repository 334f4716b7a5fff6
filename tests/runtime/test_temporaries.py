"""No call needs memory the size of its arrays, beyond its result.

The peaks are measured in a fresh process, where malloc has no freed memory to hide one in.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gg
from gg import base, cpu
from layouts import LAYOUTS
from processes import linux_only, run_python
from resident_memory import peak_growth

pytestmark = linux_only

MIB = 2**20
THREADS = 2
LINEAR_SCRATCH = THREADS * 8 * MIB
SHAPE = (1503, 1401)  # At two bytes a value, a temporary would be four times the allowance.


def excess(call, allowance):
    """The most bytes used beyond the allowance and the result, without out and then with it."""
    call()  # Loads the code and starts the threads.
    result, growth = peak_growth(call)
    allocated = 0 if "out" in call.keywords else result.nbytes
    return max(growth - allocated, peak_growth(partial(call, out=result))[1]) - allowance


def float_calls():
    ids, row = np.arange(SHAPE[0], dtype=np.int32), np.ones(SHAPE[1], np.float16)
    for name in ["contiguous", "fortran", "column-slice", "odd-offset", "byte-swapped-odd-stride"]:
        x, out = (LAYOUTS[name].place(np.ones(SHAPE, np.float16)) for _ in range(2))
        yield f"cast of {name}", partial(cpu.cast, x, "float32")
        yield f"raising cast of {name}", partial(cpu.cast, x, "float8_e4m3fn", overflow="raise")
        yield f"all rows of {name}", partial(cpu.get_rows, x, ids)
        yield f"three rows of {name}", partial(cpu.get_rows, x, ids[:3])
        yield f"rows into {name}", partial(cpu.get_rows, x, ids, "float16", out=out)
        yield f"base on {name}", partial(base.fp16_to_fp32, x)
        yield f"add a row to {name}", partial(cpu.add, x, row)
        yield f"softmax into {name}", partial(cpu.softmax, x, out=out)
        yield f"layer_norm of {name}", partial(cpu.layer_norm, x, row, row)
        yield f"gelu in place in {name}", partial(cpu.gelu, x, out=x)
        yield f"rms_norm in place in {name}", partial(cpu.rms_norm, x, out=x)
        yield f"mul in place in {name}", partial(cpu.mul, x, x, out=x)
        yield f"fill {name}", partial(lambda out: cpu.vec_set(out, 1), out=x)
    pairs = np.ones((*SHAPE, 2), np.float16)
    yield "interleaved views", partial(cpu.mul, pairs[..., 0], 1, out=pairs[..., 1])
    yield "narrow ids", partial(cpu.get_rows, row[:, None], np.ones(SHAPE, np.uint8), "float16")


def block_calls():
    for name in ["contiguous", "fortran"]:
        q = gg.Quantized(LAYOUTS[name].place(np.zeros((1503, 34 * 64), np.uint8)), "Q8_0")
        yield f"cast of {name}", partial(cpu.cast, q, "float16")
        yield f"rows of {name}", partial(cpu.get_rows, q, [5, 7], "float16")
        yield f"dequantize {name}", partial(base.dequantize, q)


def linear_calls():
    ones = np.ones((3203, 3203), np.float16)
    for name in ["contiguous", "fortran", "odd-offset", "every-second"]:
        weight = LAYOUTS[name].place(ones)
        for rows in (1, 24):
            x = np.ones((rows, len(ones)), np.float32)
            yield f"{rows} rows by {name}", partial(cpu.linear, x, weight)
    x, out = (np.ones((700_001, 16), np.float32)[:, ::2] for _ in range(2))
    yield "strided x and out", partial(cpu.linear, x, ones[:8, :8], out=out)
    yield "the same, packed", partial(cpu.linear, x, cpu.pack(ones[:8, :8]), out=out)
    yield "many rows, packed", partial(cpu.linear, ones, cpu.pack(ones[:8]))


def wasteful_calls():
    x = np.ones(SHAPE, np.float16)
    yield "a copy", partial(lambda out: cpu.gelu(x.copy(), out=out), out=x)


def print_excesses():
    cpu.set_num_threads(THREADS)
    groups = {float_calls: MIB, block_calls: MIB, linear_calls: LINEAR_SCRATCH, wasteful_calls: MIB}
    results = {
        calls.__name__: {name: excess(call, allowance) for name, call in calls()}
        for calls, allowance in groups.items()
    }
    print(json.dumps(results))


@pytest.fixture(scope="module")
def excesses():
    code = "import test_temporaries; test_temporaries.print_excesses()"
    return json.loads(run_python(code, cwd=Path(__file__).parent, MALLOC_MMAP_THRESHOLD_="65536"))


def test_the_measure_sees_a_temporary(excesses):
    assert excesses["wasteful_calls"]["a copy"] > 0


@pytest.mark.parametrize("group", ["float_calls", "block_calls", "linear_calls"])
def test_calls_stay_within_their_allowance(excesses, group):
    assert excesses[group]
    assert {name: excess for name, excess in excesses[group].items() if excess > 0} == {}
