"""C and Python run the same operators, and so give the same bits."""

import itertools
import struct

import numpy as np
import pytest

import gg
from blocks import SCALE_OFFSETS, random_blocks
from c_library import call
from compare import assert_same_bits
from float_formats import COMPUTE_TYPES, DTYPES, FLOAT_TYPES, random_values
from gg import cpu
from gg._quantized import WRITABLE_FORMATS
from gg.base import _TYPES
from processes import linux_only, run_python


@pytest.fixture(params=[1, 2], ids=["one thread", "two threads"])
def threads(request):
    assert call("set_threads", request.param) == 0
    yield
    call("set_threads", 1)


def blank(like):
    return np.full(like.shape, 7, like.dtype)


@pytest.mark.parametrize("n", [131, 300_007])
def test_elementwise_functions(isa, threads, n):
    x, y = random_values(n, "float32", seed=1), random_values(n, "float32", seed=2)
    cases = [(f"{name}_f32", x, getattr(cpu, name)(x)) for name in ACTIVATIONS]
    for name in ("fp16", "bf16"):
        narrow = cpu.cast(x, name)
        cases += [
            (f"fp32_to_{name}", x, narrow),
            (f"{name}_to_fp32", narrow, cpu.cast(narrow, "f32")),
        ]
    for name, source, expected in cases:
        call(name, source, z := blank(expected), n)
        assert_same_bits(z, expected)
    for name, operation in [("vec_add_f32", cpu.add), ("vec_mul_f32", cpu.mul)]:
        call(name, x, y, z := blank(x), n)
        assert_same_bits(z, operation(x, y))
    call("vec_add1_f32", x, z, 0.1, n)
    assert_same_bits(z, cpu.add(x, 0.1))
    call("vec_set_f32", z, 0.3, n)
    assert_same_bits(z, cpu.vec_set(blank(z), 0.3))
    call("vec_acc_f32", x, z, n)
    call("vec_acc1_f32", z, 0.7, n)
    assert_same_bits(z, cpu.add(cpu.add(x, 0.3), 0.7))


ACTIVATIONS = ["gelu", "gelu_erf", "gelu_quick", "silu", "gelu_table"]


def stored(name, rows, columns):
    if name in FLOAT_TYPES:
        return random_values((rows, columns), name, seed=2)
    values = gg.base._TYPES[name][1]
    return gg.Quantized(random_blocks(name, (rows,), columns // values), name)


@pytest.mark.parametrize("source", [*FLOAT_TYPES, *SCALE_OFFSETS])
def test_casts_and_look_ups(isa, source):
    table, ids = stored(source, 9, 256), np.array([8, 0, 3, 3])
    for target in FLOAT_TYPES:
        expected = cpu.cast(table, target, overflow="saturate")
        z = blank(expected)
        assert call("cast", table, source, z, target, 1, table.size) == 0
        assert_same_bits(z, expected)
        expected = cpu.get_rows(table, ids, target)
        z, row_bytes = blank(expected), table.nbytes // 9
        assert call("get_rows", table, source, 9, 256, row_bytes, ids, z, target, 4) == 0
        assert_same_bits(z, expected)


@pytest.mark.parametrize("name", WRITABLE_FORMATS)
def test_quantize(threads, name):
    x = random_values((300, 768), "bfloat16")[:, :512]
    for weights in (None, np.abs(random_values(512, "float32", seed=1))):
        expected = cpu.quantize(x, name, importance=weights).data
        z = blank(expected)
        assert call("quantize", x, "bfloat16", *x.shape, x.strides[0], weights, z, name, None) == 0
        np.testing.assert_array_equal(z, expected)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "Q4_K"])
@pytest.mark.parametrize("m", [1, 2, 8, 45])
def test_linear(isa, threads, name, m):
    """Large enough that a (k, n) weight is sliced along k."""
    n, k = 401, 768
    x, bias = random_values((m, k), "float32", seed=1), random_values(n, "float16", seed=3)
    layouts = [stored(name, n, k)] + ([stored(name, k, n).T] if name in FLOAT_TYPES else [])
    for layout, weight in enumerate(layouts):
        expected = cpu.linear(x, weight, bias)
        y = blank(expected)
        assert call("linear", x, weight, name, layout, bias, "float16", y, m, n, k) == 0
        assert_same_bits(y, expected)


@pytest.mark.parametrize(
    ("name", "compute"), [("float16", "float32"), ("bfloat16", "bf16"), ("Q4_K", "int8")]
)
def test_linear_on_a_packed_weight(isa, threads, name, compute):
    n, k, handle = 201, 512, np.zeros(1, np.uintp)
    weight, bias = stored(name, n, k), random_values(n, "float16", seed=3)
    number = ["float32", "bf16", "int8"].index(compute)
    assert call("pack", weight, name, 0, weight.nbytes // n, n, k, number, handle) == 0
    packed = int(handle[0])
    for m in (1, 8, 130):
        x = random_values((m, k), "float32", seed=1)
        expected = cpu.linear(x, cpu.pack(weight, compute=compute), bias)
        y = blank(expected)
        assert call("linear_packed", x, "float32", 4 * k, packed, bias, "float16", y, 4 * n, m) == 0
        assert_same_bits(y, expected)
    call("packed_free", packed)


@pytest.mark.parametrize("x_type", COMPUTE_TYPES)
@pytest.mark.parametrize(("name", "layout"), [("float16", 0), ("bfloat16", 1), ("Q5_0", 0)])
def test_linear_on_rows_with_gaps(isa, x_type, name, layout):
    m, n, k = 23, 70, 96
    x = random_values((m, k + 5), x_type, seed=1)[:, :k]
    lying = stored(name, 2 * k, n)[::2] if layout else stored(name, 2 * n, k)[::2]
    data = lying.data if name == "Q5_0" else lying
    y = np.full((m, n + 3), 7, np.float32)

    def arguments(size=104, y_row_bytes=y.strides[0]):
        addresses = [x.ctypes.data, data.ctypes.data, 0, y.ctypes.data]
        strides = [x.strides[0], data.strides[0], y_row_bytes]
        types = [_TYPES[each][0] for each in (x_type, name, "float32")]
        fields = struct.pack("N4P6q4i", size, *addresses, *strides, m, n, k, *types, layout)
        return np.frombuffer(fields, np.uint64).copy()

    for refused in (arguments(size=96), arguments(y_row_bytes=4 * n - 4), None):
        assert call("linear_strided", refused) != 0
    assert (y == 7).all()
    assert call("linear_strided", arguments()) == 0
    assert_same_bits(y[:, :n], cpu.linear(x, lying.T if layout else lying))
    assert (y[:, n:] == 7).all()


def test_softmax_and_the_norms(isa, threads):
    shape = rows, columns = 201, 777
    for name, causal in itertools.product(COMPUTE_TYPES, [False, True]):
        x, weight = random_values(shape, name), random_values(columns, "float16", seed=1)
        z = np.empty(shape, DTYPES[name])
        assert call("softmax", x, z, name, 0.3, causal, rows, columns) == 0
        assert_same_bits(z, cpu.softmax(x, scale=0.3, causal=causal))
        assert call("layer_norm", x, weight, weight, "float16", z, name, 0.1, rows, columns) == 0
        assert_same_bits(z, cpu.layer_norm(x, weight, weight, eps=0.1))
        assert call("rms_norm", x, None, "float16", z, name, 1e-5, rows, columns) == 0
        assert_same_bits(z, cpu.rms_norm(x))


def arguments(layout, *members):
    """A struct of the header, which starts with its own size."""
    packed = struct.Struct(f"N{layout}0q")
    values = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in members]
    return np.frombuffer(packed.pack(packed.size, *values), np.uint8)


def strides_of(arrays, axes):
    return [stride for each in arrays for stride in each.strides[:axes]]


@pytest.mark.parametrize("name", [*COMPUTE_TYPES, "Q8_0", "Q4_0"])
def test_attention_on_a_slice_of_a_cache(isa, threads, name):
    q = random_values((2, 40, 6, 32), "float32").swapaxes(1, 2)
    store = cpu.cast if name in COMPUTE_TYPES else cpu.quantize
    k, v = store(random_values((2, 2, 3, 400, 32), "float32", seed=1), name)[:, :, :, :300]
    mask = np.broadcast_to(np.arange(300) % 5 != 0, (2, 6, 40, 300))
    arrays = q, *((k, v) if name in COMPUTE_TYPES else (k.data, v.data)), mask, blank(q)
    types = [_TYPES[each][0] for each in ("float32", name, "float32")]
    members = *arrays, *strides_of(arrays, 3), 2, 6, 3, 40, 300, 32, 32, *types, 1, 1, 0.3
    for options in ({}, {"window": 70, "sinks": q[0, 0, 0, :6], "softcap": 2.5}):
        last = options.values() or (0, 0, 0)
        assert call("attention", arguments("5P22q5ifqPf", *members, *last)) == 0
        expected = cpu.attention(q, k, v, mask=mask, causal=True, scale=0.3, **options)
        assert_same_bits(arrays[-1], expected)


@pytest.mark.parametrize("name", COMPUTE_TYPES)
def test_gated_delta_on_heads_that_lie_side_by_side(isa, threads, name):
    q, k = random_values((2, 2, 70, 2, 32), "float16").swapaxes(2, 3) / np.float16(32)
    v = random_values((2, 70, 4, 40), name, seed=1).swapaxes(1, 2)
    decay, beta = np.random.default_rng(0).random((2, 2, 70, 4), np.float32).swapaxes(2, 3)
    state = random_values((2, 4, 32, 40), "float32", seed=2)
    arrays = q, k, v, -decay, beta, state.copy(), blank(v)
    members = *arrays, *strides_of(arrays, 3), 2, 4, 2, 70, 32, 40, _TYPES["float16"][0]
    assert call("gated_delta", arguments("7P27q2if", *members, _TYPES[name][0], 0.3)) == 0
    assert_same_bits(arrays[6], cpu.gated_delta(*arrays[:5], state, scale=0.3))
    assert_same_bits(arrays[5], state)


@pytest.mark.parametrize("transposed", [False, True])
def test_expert_linear(isa, threads, transposed):
    x, stored = random_values((30, 1, 96), "bfloat16"), random_values((5, 96, 96), "float16")
    ids, bias = np.random.default_rng(0).integers(0, 5, (30, 3)), stored[:, 0].copy()
    y = np.full((30, 3, 96), 7, np.float32)
    strides = x.strides[0], 0, *strides_of((stored, y), 2)
    types = [_TYPES[each][0] for each in ("bfloat16", "float16", "float16")]
    members = x, stored, 0, ids, bias, y, *strides, 30, 3, 5, 96, 96, *types, transposed
    assert call("expert_linear", arguments("6P11q4i", *members)) == 0
    weight = stored.swapaxes(1, 2) if transposed else stored
    assert_same_bits(y, cpu.expert_linear(x, weight, ids, bias))


@pytest.mark.parametrize("name", COMPUTE_TYPES)
def test_rope_and_the_gated_activations(isa, threads, name):
    x, (cos, sin) = random_values((300, 9, 70), name), random_values((2, 300, 1, 33), "float32")
    z = blank(x)
    for interleaved in (False, True):
        strides = *x.strides[:2], cos.strides[0], 0, *z.strides[:2]
        members = x, cos, sin, z, *strides, *x.shape, 33, gg.base._TYPES[name][0], interleaved
        assert call("rope", arguments("4P10q2i", *members)) == 0
        assert_same_bits(z, cpu.rope(x, cos, sin, interleaved=interleaved))
    gate, up = np.split(x.reshape(300, -1), 2, axis=1)
    for function in ("swiglu", "geglu"):
        z = blank(gate)
        assert call(function, gate, up, z, name, *z.shape, gate.strides[0], z.strides[0]) == 0
        assert_same_bits(z, getattr(cpu, function)(gate, up))


@linux_only
def test_c_stays_on_its_thread_until_that_thread_asks_for_more():
    code = """
        import os, threading
        import numpy as np
        from c_library import call

        x, y = np.ones((600, 600), np.float32), np.empty((600, 600), np.float32)

        def workers_after_linear():
            assert call("linear", x, x, "float32", 0, None, "float32", y, 600, 600, 600) == 0
            assert (y == 600).all()
            return len(set(os.listdir("/proc/self/task")) - before - {str(other.native_id)})

        other = threading.Thread(target=call, args=("set_threads", 4))
        other.start()
        other.join()
        before = set(os.listdir("/proc/self/task"))
        print(workers_after_linear())
        call("set_threads", 2)
        print(workers_after_linear())
    """
    assert run_python(code, GG_NUM_THREADS="3").split() == ["0", "1"]
