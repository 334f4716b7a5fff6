"""pack, Packed, and linear on a Packed."""

import copy
import doctest
import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import gg
from compare import assert_same_bits, assert_within
from float_formats import COMPUTE_TYPES, every_value, exact, random_values, rounded
from gg import cpu
from layouts import LAYOUTS, any_layout, wrote_only_inside
from processes import linux_only, run_python
from weights import FLOATS, KINDS, SCALES, random_weight, values_of

REPRODUCIBLE = [kind for kind in KINDS if kind[1] != "bf16"]
ONE_OF_EACH = [("float16", "float32"), ("bfloat16", "bf16"), ("Q5_0", "int8")]
every_kind = pytest.mark.parametrize(("name", "compute"), KINDS)
every_compute = pytest.mark.parametrize(("name", "compute"), ONE_OF_EACH)


def assert_is_product(result, x, weight, compute, bias=None):
    x, w, bias = exact(x), values_of(weight), 0.0 if bias is None else exact(bias)
    size = np.abs(x) @ np.abs(w).T
    bound = (x.shape[-1] + 2) * 2.0**-24 * (size + np.abs(bias))
    if compute == "bf16":
        bound += 2.0**-7 * size
    if compute == "int8":
        largest = np.abs(x).reshape(*x.shape[:-1], x.shape[-1] // 32, 32).max(-1)
        bound += largest.repeat(32, -1) @ np.abs(w).T / 250
    assert result.dtype.type is np.float32
    assert_within(result, x @ w.T + bias, bound)


def operands(name, m, n, k):
    weight = random_weight(name, n, k)
    x = random_values((m, weight.shape[1]), "float32", seed=1)
    return x, weight, random_values(n, "float32", seed=2)


@every_kind
def test_products_are_within_their_bound(isa, name, compute):
    for m, n, k in [(1, 67, 300), (2, 1, 31), (5, 33, 1100), (27, 17, 33)]:
        x, weight, bias = operands(name, m, n, k)
        x[:, 3] *= 100
        packed = cpu.pack(weight, compute=compute)
        assert_is_product(cpu.linear(x, packed, bias), x, weight, compute, bias)


@settings(max_examples=150)
@given(
    kind=st.sampled_from(KINDS),
    batch=array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5),
    n=st.integers(0, 70),
    k=st.integers(0, 70),
    x_type=st.sampled_from(COMPUTE_TYPES),
    bias_type=st.sampled_from([None, *COMPUTE_TYPES]),
    layouts=st.tuples(*[any_layout] * 4),
)
def test_any_shapes_types_and_layouts(kind, batch, n, k, x_type, bias_type, layouts):
    name, compute = kind
    weight = random_weight(name, n, k)
    x = random_values((*batch, weight.shape[1]), x_type, seed=1)
    bias = bias_type and random_values((n,), bias_type, seed=2)
    expected = cpu.linear(x, cpu.pack(weight, compute=compute), bias)
    assert_is_product(expected, x, weight, compute, bias)

    place = layouts[0].place
    placed = place(weight) if name in FLOATS else gg.Quantized(place(weight.data), name)
    out = layouts[1].blank((*batch, n), np.float32)
    packed, bias = cpu.pack(placed, compute=compute), bias_type and layouts[2].place(bias)
    assert cpu.linear(layouts[3].place(x), packed, bias, out=out) is out
    assert_same_bits(out.astype(np.float32), expected)
    assert wrote_only_inside(out)


@every_compute
@pytest.mark.parametrize("layout", ["fortran", "every-second", "byte-swapped"])
def test_large_operands_that_pass_through_buffers(name, compute, layout):
    cpu.set_num_threads(3)
    place = LAYOUTS[layout].place
    x, weight, bias = operands(name, 700, 150, 4200)
    placed = place(weight) if name in FLOATS else gg.Quantized(place(weight.data), name)
    out = LAYOUTS[layout].blank((700, 150), np.float32)
    cpu.linear(place(x), cpu.pack(placed, compute=compute), bias, out=out)
    assert_same_bits(out.astype(np.float32), cpu.linear(x, cpu.pack(weight, compute=compute), bias))
    assert_is_product(out[::99], x[::99], weight, compute, bias)


@pytest.mark.parametrize("name", [*FLOATS[1:], *SCALES])
@pytest.mark.parametrize("m", [1, 32])
def test_no_weight_changes_its_value(isa, name, m):
    if name in FLOATS:
        values = exact(every_value(name))
        values = np.where(np.isfinite(values), values, 0).reshape(-1, 32)
        weight = rounded(values, name)
    else:
        weight = random_weight(name, 19, 32)
    packed, x = cpu.pack(weight), np.eye(weight.shape[1], dtype=np.float32)
    result = np.concatenate([cpu.linear(x[row : row + m], packed) for row in range(0, len(x), m)])
    assert np.array_equal(result, values_of(weight).T)


@pytest.mark.parametrize("m", [1, 9])
@pytest.mark.parametrize("exponent", [0, 1, 231, 232, 233, 250])
def test_int8_on_the_extreme_scales_of_mxfp4(isa, m, exponent):
    x, weight, _ = operands("MXFP4", m, 20, 64)
    weight.data[:, ::17] = exponent
    x *= np.float32(2.0 ** (-20 if exponent > 1 else 100))
    assert_is_product(cpu.linear(x, cpu.pack(weight, compute="int8")), x, weight, "int8")


@pytest.mark.parametrize("m", [1, 9])
def test_an_infinite_scale_gives_infinity(isa, m):
    blocks = np.ones((3, 34), np.uint8)
    blocks[:, :2] = np.float16([[np.inf], [-np.inf], [2]]).view(np.uint8)
    packed = cpu.pack(gg.Quantized(blocks, "Q8_0"), compute="int8")
    y = cpu.linear(np.full((m, 32), 127, np.float32), packed)
    assert y.tolist() == [[np.inf, -np.inf, 2 * 32 * 127]] * m


@pytest.mark.parametrize("m", [1, 9])
@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q6_K"])
def test_int8s_zeros_have_one_sign_everywhere(isa, name, m):
    x, weight, bias = operands(name, m, 50, 32)
    y = cpu.linear(0 * x, cpu.pack(weight, compute="int8"), -0.0 * abs(bias))
    assert_same_bits(y, np.zeros((m, 50), np.float32))


def test_every_exponent_of_mxfp4(isa):
    data = np.full((255, 17), 0x21, np.uint8)
    data[:, 0] = np.arange(255)
    result = cpu.linear(np.eye(32, dtype=np.float32)[16], cpu.pack(gg.Quantized(data, "MXFP4")))
    assert np.array_equal(result, 2.0 ** np.arange(-127, 128))


@pytest.mark.parametrize("name", SCALES)
@pytest.mark.parametrize("m", [1, 7])
def test_an_x_that_rounds_to_itself_leaves_only_float32s_error(isa, name, m):
    """The bound of "int8" is wide, and would hide a wrong code."""
    weight = random_weight(name, 21, 1024)
    x = np.random.default_rng(0).integers(-127, 128, (m, 1024)).astype(np.float32)
    x[:, 5::32] = 127
    assert_is_product(cpu.linear(x, cpu.pack(weight, compute="int8")), x, weight, "float32")


@pytest.mark.parametrize("m", [1, 5])
def test_bf16_rounds_both_operands_to_nearest(isa, m):
    x = np.tile(np.float32([1 + 2**-8 + 2**-20, 0]), (m, 1))
    packed = cpu.pack(np.float32([[1 + 3 * 2**-8, 9], [1 + 2**-8, 9]]), compute="bf16")
    assert cpu.linear(x, packed).tolist() == [[(1 + 2**-7) * (1 + 2**-6), 1 + 2**-7]] * m


@every_kind
def test_a_row_has_the_bits_that_it_has_alone(isa, name, compute):
    x, weight, bias = operands(name, 300, 19, 800)
    packed = cpu.pack(weight, compute=compute)
    whole = cpu.linear(x, packed, bias)
    assert_same_bits(np.stack([cpu.linear(row, packed, bias) for row in x]), whole)
    for count in (2, 3, 4, 8, 13, 63, 64):
        assert_same_bits(cpu.linear(x[-count:], packed, bias), whole[-count:])


def reproducible_results():
    for name, compute in REPRODUCIBLE:
        x, weight, bias = operands(name, 14, 37, 1000)
        packed = cpu.pack(weight, compute=compute)
        yield from (cpu.linear(rows, packed, bias).tobytes() for rows in (x, x[0]))


HASHES = """
    import zlib
    from gg import cpu
    from test_pack import reproducible_results

    for isa in set(cpu.available_isas()) - {"sse2", "scalar"}:
        cpu.set_isa(isa)
        print(zlib.crc32(b"".join(reproducible_results())))
"""


@pytest.mark.skipif(cpu.available_isas()[0] in ("sse2", "scalar"), reason="needs FMA")
def test_one_result_on_every_instruction_set_with_features_on_and_off():
    hashes = []
    for disabled in ("", "avx_vnni,avx512_vnni,avx512_bf16,dotprod"):
        tests = os.path.dirname(__file__)
        hashes += run_python(HASHES, cwd=tests, GG_DISABLE_FEATURES=disabled).split()
    assert len(hashes) >= 2
    assert len(set(hashes)) == 1


@every_compute
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 2051, 1030), (4, 1031, 520), (100, 40, 600), (461, 70, 300)]
)
def test_the_bits_do_not_depend_on_the_thread_count(name, compute, m, n, k):
    x, weight, bias = operands(name, m, n, k)
    cpu.set_num_threads(1)
    expected = cpu.linear(x, cpu.pack(weight, compute=compute), bias)
    assert_is_product(expected, x, weight, compute, bias)
    for threads in (2, 3, 7):
        cpu.set_num_threads(threads)
        assert_same_bits(cpu.linear(x, cpu.pack(weight, compute=compute), bias), expected)


def one_block(name, *fields):
    data = b"".join(np.asarray(field).tobytes() for field in fields)
    return gg.Quantized(np.frombuffer(data, np.uint8)[None], name)


@pytest.mark.parametrize("compute", ["float32", "int8"])
@pytest.mark.parametrize("m", [1, 4])
def test_sums_that_overflow_narrow_types(isa, compute, m):
    def product(value, weight):
        return cpu.linear(np.full((m, 32), value, np.float32), cpu.pack(weight, compute=compute))

    ones = one_block("Q4_1", np.float16([0, 1]), np.zeros(16, np.uint8))
    np.testing.assert_allclose(product(3000, ones), 96_000, rtol=1e-6)
    lowest = one_block("Q8_0", np.float16(1), np.full(32, -128, np.int8))
    assert np.all(product(-127, lowest) == 520_192)


@pytest.mark.parametrize("name", ["Q4_1", "Q5_1", "Q2_K", "Q4_K", "Q5_K"])
def test_weights_that_cancel_against_their_minimum_give_zero(isa, name):
    """The bound is then zero, however large the two terms are."""
    d = np.float16(1.337)
    minimum = np.float16(-8 * d)  # NumPy 1 widens the product
    weight = {
        "Q4_1": lambda: one_block(name, [d, minimum], np.full(16, 0x88, np.uint8)),
        "Q5_1": lambda: one_block(name, [d, minimum], np.uint8([0] * 4 + [0x88] * 16)),
        "Q2_K": lambda: one_block(name, np.uint8([0xFF] * 16 + [0x55] * 64), [d, d]),
        "Q4_K": lambda: one_block(name, [d, d], np.uint8([0xFF] * 12 + [0x11] * 128)),
        "Q5_K": lambda: one_block(name, [d, d], np.uint8([0xFF] * 12 + [0] * 32 + [0x11] * 128)),
    }[name]()
    assert not values_of(weight).any()
    x = np.abs(random_values((9, weight.shape[1]), "float32"))
    assert not cpu.linear(x, cpu.pack(weight, compute="int8")).any()


@every_kind
def test_a_row_of_zeros_gives_the_bias(name, compute):
    x, weight, bias = operands(name, 4, 5, 40)
    x[1] = 0
    assert_same_bits(cpu.linear(x, cpu.pack(weight, compute=compute), bias)[1], bias)


@pytest.mark.parametrize("size", [1e-37, 1e-34, 1e-20, 1e-18, 1e30])
def test_int8_follows_xs_size_from_block_to_block(isa, size):
    x, weight, _ = operands("Q8_0", 4, 9, 96)
    x *= np.float32(size)
    x[:, 32:64] *= np.float32(1e-3)
    x[1, :32] = x[1, 64:] = 0
    assert_is_product(cpu.linear(x, cpu.pack(weight, compute="int8")), x, weight, "int8")


@every_compute
@pytest.mark.parametrize("m", [2, 15])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_stay_in_their_row(isa, name, compute, m, bad):
    x, weight, _ = operands(name, m, 11, 45)
    packed = cpu.pack(weight, compute=compute)
    clean = cpu.linear(x, packed)
    x[1, -1] = bad
    result = cpu.linear(x, packed)
    assert not np.isfinite(result[1]).any()
    assert_same_bits(np.delete(result, 1, 0), np.delete(clean, 1, 0))


@every_compute
@pytest.mark.parametrize("shared", ["x", "bias"])
def test_out_may_be_an_operand(name, compute, shared):
    x, weight, bias = operands(name, 700, 96, 96)
    packed = cpu.pack(weight, compute=compute)
    expected = cpu.linear(x, packed, bias)
    out = x if shared == "x" else np.tile(bias, (700, 1))
    assert_same_bits(cpu.linear(x, packed, out[0] if shared == "bias" else bias, out=out), expected)


@every_kind
def test_what_a_packed_says_of_itself(name, compute):
    weight = random_weight(name, 48, 512)
    packed = cpu.pack(weight, compute=compute)
    assert isinstance(packed, cpu.Packed)
    assert (packed.shape, packed.compute) == ((48, 512), compute)
    halves = compute == "bf16" and name == "float32"
    assert packed.nbytes == (weight.nbytes // 2 if halves else weight.nbytes)
    kept = "bfloat16" if compute == "bf16" and name in COMPUTE_TYPES else name
    assert repr(packed) == f"Packed(shape=(48, 512), weight={kept!r}, compute={compute!r})"


def test_a_packed_is_an_immutable_copy():
    weight = np.ones((3, 4), np.float16)
    packed, source = cpu.pack(weight), weakref.ref(weight)
    weight[...] = 5
    del weight
    assert source() is None
    assert cpu.linear(np.ones(4, np.float32), packed).tolist() == [4, 4, 4]
    for name in ("shape", "nbytes", "compute", "other"):
        with pytest.raises(AttributeError):
            setattr(packed, name, 1)
    with pytest.raises(TypeError):
        cpu.Packed()
    with pytest.raises(TypeError, match="Packed"):
        cpu.gelu(packed)


@linux_only
def test_weights_that_share_pages_are_freed_one_by_one():
    code = """
        import resource
        import numpy as np
        from gg import cpu

        def resident():
            with open("/proc/self/statm") as sizes:
                return int(sizes.read().split()[1]) * resource.getpagesize() / 2**20

        x, ones = np.ones(1000, np.float32), np.ones((80, 1000), np.float32)
        before = resident()
        weights = {i: cpu.pack(i * ones) for i in range(200)}  # 62.5 MiB
        held = resident() - before
        weights = {i: weights[i] for i in range(3, 200, 20)}
        assert all(np.all(cpu.linear(x, w) == 1000 * i) for i, w in weights.items())
        print(held, resident() - before)
    """
    held, left = map(float, run_python(code).split())
    assert 60 < held < 1.15 * 62.5
    assert left < 10


def test_the_example_in_packeds_docstring():
    examples = doctest.DocTestFinder().find(cpu.Packed, globs={"np": np, "gg": gg})[0]
    assert doctest.DocTestRunner().run(examples) == (0, 2)


@every_kind
@pytest.mark.parametrize("shape", [(35, 4300), (0, 5), (3, 0)])
def test_a_packed_pickles_as_its_weight(name, compute, shape):
    x, weight, _ = operands(name, 3, *shape)
    packed = cpu.pack(weight, compute=compute)
    stored = packed.__reduce__()[1][0]
    if name in SCALES:
        assert (stored.format, stored.data.tobytes()) == (name, weight.data.tobytes())
    else:
        narrow = compute == "bf16" and name in COMPUTE_TYPES
        assert_same_bits(stored, rounded(exact(weight), "bfloat16") if narrow else weight)
    for twin in (pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed)):
        assert repr(twin) == repr(packed)
        assert_same_bits(cpu.linear(x, twin), cpu.linear(x, packed))


@every_compute
def test_a_packed_works_after_set_isa(isa, name, compute):
    x, weight, _ = operands(name, 7, 20, 70)
    packed = cpu.pack(weight, compute=compute)
    for other in cpu.available_isas():
        cpu.set_isa(other)
        assert_is_product(cpu.linear(x, packed), x, weight, compute)


@every_compute
def test_many_threads_share_a_packed(name, compute):
    cpu.set_num_threads(2)
    x, weight, _ = operands(name, 40, 300, 600)
    packed = cpu.pack(weight, compute=compute)
    expected = cpu.linear(x, packed)
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(lambda i: cpu.linear(x[: 1 + i % 40], packed), range(120)):
            assert_same_bits(result, expected[: len(result)])


@linux_only
def test_a_packed_survives_a_fork():
    code = """
        import os, warnings
        import numpy as np
        from gg import cpu

        warnings.simplefilter("ignore", DeprecationWarning)
        cpu.set_num_threads(2)
        x, packed = np.ones((9, 2048), np.float32), cpu.pack(np.ones((1024, 2048), np.float16))
        cpu.linear(x, packed)
        if os.fork() == 0:
            os._exit(0 if np.all(cpu.linear(x, packed) == 2048) else 1)
        print(os.wait()[1], cpu.linear(x, packed).min())
    """
    assert run_python(code) == "0 2048.0"


@pytest.mark.parametrize(
    ("error", "weight", "compute", "message"),
    [
        (ValueError, np.ones(4, np.float16), "float32", r"weight has shape \(4,\)"),
        (ValueError, np.ones((1, 1, 2, 4), np.float16), "float32", "weight has shape"),
        (ValueError, random_weight("Q4_0", 2, 32)[0], "int8", r"weight has shape \(32,\)"),
        (TypeError, np.ones((2, 4)), "float32", "weight is float64"),
        (TypeError, None, "float32", "weight"),
        (TypeError, cpu.pack(np.ones((1, 1), np.float32)), "float32", "weight is packed already"),
        (TypeError, np.ones((2, 32), np.float16), "int8", "weight is float16.*quantize"),
        (TypeError, random_weight("Q4_0", 2, 32), "bf16", 'weight is Q4_0.*"int8"'),
        (ValueError, np.ones((2, 4), np.float16), "int4", "compute is 'int4'"),
        (ValueError, np.ones((2, 4), np.float16), 8, "compute is 8"),
    ],
)
def test_a_bad_argument_of_pack_is_named(error, weight, compute, message):
    with pytest.raises(error, match=f"pack: {message}"):
        cpu.pack(weight, compute=compute)


def test_a_weight_too_large_for_memory():
    with pytest.raises(MemoryError):
        cpu.pack(np.broadcast_to(np.float16(1), (2**30, 2**30)))


@pytest.mark.parametrize(
    ("error", "argument", "value"),
    [
        (ValueError, "x", np.ones((2, 5), np.float32)),
        (ValueError, "x", np.ones((), np.float32)),
        (TypeError, "x", np.ones((2, 4))),
        (ValueError, "bias", np.ones(4, np.float16)),
        (TypeError, "bias", np.ones(3)),
    ],
)
def test_a_bad_operand_of_linear_is_named(error, argument, value):
    x, weight, bias = operands("float16", 2, 3, 4)
    arguments = {"x": x, "weight": cpu.pack(weight), "bias": bias, argument: value}
    out = np.full((2, 3), 7, np.float32)
    with pytest.raises(error, match=rf"linear: .*\b{argument}\b"):
        cpu.linear(*arguments.values(), out=out)
    assert np.all(out == 7)
