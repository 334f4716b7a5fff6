"""gg.cpu.quantize. The gguf package decodes every result, and ggml's errors are the yardstick."""

import re
from typing import NamedTuple

import gguf
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gg
from compare import assert_same_bits
from float_environment import IS_SUPPORTED, SETTINGS, float_environment
from gg import base, cpu
from layouts import LAYOUTS, any_layout
from processes import linux_only, run_python

HALF = 65504.0


class Format(NamedTuple):
    bits: int  # of a code
    largest: float
    share_of_ggmls_error: float
    # ggml_quantize_chunk's RMS error on normal(512, 1024), without and with GRADED importance
    ggmls_error: float
    ggmls_weighted_error: float


FORMATS = {
    "Q4_0": Format(4, 8 * HALF, 0.96, 0.08590, 0.07619),
    "Q4_1": Format(4, 16 * HALF, 0.92, 0.07815, 0.06196),
    "Q5_0": Format(5, 16 * HALF, 0.96, 0.04274, 0.03781),
    "Q5_1": Format(5, 32 * HALF, 0.92, 0.03786, 0.03002),
    "Q8_0": Format(8, 127 * HALF, 1.0, 0.00536, 0.00537),
    "Q2_K": Format(2, 4 * 15 * HALF, 0.92, 0.29677, 0.22244),
    "Q3_K": Format(3, 4 * 32 * HALF, 0.97, 0.15084, 0.12906),
    "Q4_K": Format(4, 16 * 63 * HALF, 0.985, 0.07135, 0.06307),
    "Q5_K": Format(5, 32 * 63 * HALF, 0.985, 0.03610, 0.03238),
    "Q6_K": Format(6, 32 * 128 * HALF, 0.985, 0.01774, 0.01567),
    "IQ4_NL": Format(4, 127 * HALF, 0.99, 0.07612, 0.06899),
    "IQ4_XS": Format(4, 127 * 32 * HALF, 0.99, 0.07671, 0.06980),
    "MXFP4": Format(4, 6 * 2.0**125, 1.0, 0.11509, 0.11494),
}
OFFSET_REACH = {"Q4_1": HALF, "Q5_1": HALF, "Q2_K": 15 * HALF, "Q4_K": 63 * HALF, "Q5_K": 63 * HALF}
GRADED = np.tile(np.float32([1, 4, 16, 64]), 256)
every_format = pytest.mark.parametrize("name", FORMATS)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def uneven_importance(columns, seed=1):
    return np.exp(2 * normal(columns, seed=seed))


def block_values(name):
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][0]


def decoded(q):
    return gguf.dequantize(q.data, gguf.GGMLQuantizationType[q.format])


def round_trip(x, name, importance=None):
    return decoded(cpu.quantize(x, name, importance=importance))


def relative_error(y, x, weights=1):
    x = x.astype(np.float64)
    return np.sqrt(np.sum(weights * (y - x) ** 2) / np.sum(weights * x**2))


def assert_near(y, x, name):
    """Each block's RMS error is within a step of the grid that just spans its largest value."""
    x, y = (each.astype(np.float64).reshape(-1, block_values(name)) for each in (x, y))
    assert np.isfinite(y).all()
    share, floor = 2.0 ** (1 - FORMATS[name].bits), 2.0**-21
    if name == "MXFP4":
        share, floor = 0.2, 2.0**-128  # 5 lies between its levels 4 and 6
    bound = np.abs(x).max(axis=1) * share + floor
    np.testing.assert_array_less(np.sqrt(np.mean((y - x) ** 2, axis=1)), bound)


def assert_same_blocks(actual, expected):
    assert (actual.format, actual.shape) == (expected.format, expected.shape)
    np.testing.assert_array_equal(actual.data, expected.data)


@every_format
def test_the_error_is_below_ggmls(name):
    x, format = normal(512, 1024), FORMATS[name]
    error = relative_error(round_trip(x, name), x)
    assert error <= format.share_of_ggmls_error * format.ggmls_error
    assert relative_error(round_trip(x, name, GRADED), x, GRADED) <= format.ggmls_weighted_error


@every_format
def test_gguf_decodes_the_blocks_as_we_do(name):
    q = cpu.quantize(normal(3, 5, 512), name.lower())
    assert (type(q), q.format, q.shape) == (gg.Quantized, name, (3, 5, 512))
    assert_same_bits(cpu.cast(q, "float32"), decoded(q))
    assert_same_bits(base.dequantize(q), decoded(q))


@every_format
def test_important_columns_come_out_closer(name):
    x, importance = normal(256, 512), np.ones(512, np.float32)
    importance[5::32] = 1e4
    plain, weighted = (round_trip(x, name, each)[:, 5::32] for each in (None, importance))
    gain = relative_error(weighted, x[:, 5::32]) / relative_error(plain, x[:, 5::32])
    # MXFP4 has nothing to choose but a power of two.
    assert gain < (0.99 if name == "MXFP4" else 0.5)


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in ("Q8_0", "MXFP4")])
def test_without_importance_large_values_count_more(name):
    x = normal(256, 512)
    large = np.abs(x) > 2.5
    stressed, plain = (round_trip(x, name, each) for each in (None, np.ones(512, np.float32)))
    assert relative_error(stressed[large], x[large]) < 0.95 * relative_error(plain[large], x[large])
    assert relative_error(plain, x) < relative_error(stressed, x)


@every_format
def test_only_the_ratios_of_importance_matter(name):
    x, importance = normal(8, 512), uneven_importance(512)
    expected = cpu.quantize(x, name, importance=importance)
    for factor in np.float32([2.0**-100, 2.0**100]):
        assert_same_blocks(cpu.quantize(x, name, importance=importance * factor), expected)


@every_format
def test_importance_of_zero_leaves_values_near_their_source(isa, name):
    x = normal(6, 768)
    for zeros in (slice(None), slice(256, 512), slice(32, 64), slice(16, 32)):
        importance = np.ones(768, np.float32)
        importance[zeros] = 0
        y = round_trip(x, name, importance)
        assert np.isfinite(y).all()
        assert relative_error(y[:, zeros], x[:, zeros]) < 1.5 * FORMATS[name].ggmls_error


@every_format
def test_tiny_values_give_about_zero(isa, name):
    for value in (1e-37, -1e-37, 1e-45, 1e-20):
        y = round_trip(np.full(256, value, np.float32), name)
        assert np.abs(y).max() <= 2 * abs(value)


@every_format
@pytest.mark.parametrize("importance", [None, np.ones(768, np.float32)])
def test_zeros_give_zeros(isa, name, importance):
    x = normal(3, 768)
    x[0], x[1], x[2, 256:512] = 0.0, -0.0, 0.0
    y = round_trip(x, name, importance)
    assert not y[x == 0].any()


@every_format
def test_a_group_of_zeros_inside_a_block_gives_zeros(name):
    x = normal(20, 256)
    x[:, 64:96] = 0
    assert not round_trip(x, name)[:, 64:96].any()


@every_format
@pytest.mark.parametrize("value", [1.0, -0.37, 3e-3, -6e4])
def test_one_value_among_zeros_and_equal_values(isa, name, value):
    lone, equal = np.eye(256, dtype=np.float32)[::5] * value, np.full(256, value, np.float32)
    tolerance = abs(value) * (0.2 if name == "MXFP4" else 0.02)
    for x in (lone, equal):
        np.testing.assert_allclose(round_trip(x, name), x, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", OFFSET_REACH)
@pytest.mark.parametrize("centre", [10, -10])
def test_an_offset_follows_values_far_from_zero(name, centre):
    x = centre + normal(8, 512) / 4
    assert (
        relative_error(round_trip(x, name) - centre, x - centre) < 2.5 * FORMATS[name].ggmls_error
    )


@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "MXFP4"])
def test_values_that_the_format_holds_are_kept(name):
    kind = gguf.GGMLQuantizationType[name]
    x = gguf.dequantize(gguf.quantize(normal(64, 256), kind), kind)
    np.testing.assert_array_equal(round_trip(x, name), x)


@pytest.mark.parametrize("name", ["Q2_K", "Q3_K"])
def test_ternary_weights_are_kept(name):
    x = np.random.default_rng(0).integers(-1, 2, (16, 512)).astype(np.float32) * 0.03
    assert relative_error(round_trip(x, name), x) < 0.01


def test_q8_0_never_holds_minus_128():
    q = cpu.quantize(normal(256, 256), "Q8_0", importance=uneven_importance(256))
    assert q.data.reshape(-1, 34)[:, 2:].view(np.int8).min() == -127


SHAPES_OF_VALUES = {
    "bell": lambda rng, n: rng.normal(size=n),
    "positive": lambda rng, n: rng.random(n),
    "negative": lambda rng, n: -rng.exponential(size=n),
    "outliers": lambda rng, n: rng.standard_cauchy(n),
    "sparse": lambda rng, n: rng.normal(size=n) * (np.arange(n) % 37 == 0),
    "narrow": lambda rng, n: 1 + rng.normal(size=n) * 1e-4,
    "steps": lambda rng, n: np.repeat(rng.normal(size=n // 16), 16),
    "uneven groups": lambda rng, n: (
        rng.normal(size=n) * 0.1 ** rng.integers(0, 9, n // 16).repeat(16)
    ),
}


@st.composite
def matrices(draw):
    """Of any shape of distribution, with a largest magnitude from 1e-38 to 1e38."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = SHAPES_OF_VALUES[draw(st.sampled_from(list(SHAPES_OF_VALUES)))](rng, 1536)
    exponent = draw(st.one_of(st.floats(-38, 38), st.floats(-9, 9)))
    return (values / np.abs(values).max() * 10**exponent).astype(np.float32).reshape(3, 512)


any_importance = st.builds(
    lambda seed, spread, share: np.float32(
        10 ** np.random.default_rng(seed).uniform(-spread, spread, 512)
        * (np.random.default_rng(seed + 1).random(512) < share)
    ),
    st.integers(0, 2**32),
    st.sampled_from([0, 1, 5, 38]),
    st.sampled_from([1, 0.5, 0.02]),
)


def is_out_of_reach(x, name):
    x = x.astype(np.float64).reshape(-1, block_values(name))
    if name not in OFFSET_REACH:
        return np.abs(x).max() > FORMATS[name].largest
    offset = OFFSET_REACH[name]
    span = FORMATS[name].largest - offset

    def fits(x):
        low, high = x.min(axis=1), x.max(axis=1)
        return (low >= -offset) & (high - np.minimum(low, offset) <= span)

    return not np.all(fits(x) | fits(-x))


@every_format
@settings(max_examples=80)
@given(x=matrices())
def test_any_scale_is_refused_or_comes_back_near(name, x):
    if is_out_of_reach(x, name):
        with pytest.raises(OverflowError):
            cpu.quantize(x, name)
    else:
        q = cpu.quantize(x, name)
        assert_near(decoded(q), x, name)
        assert_same_bits(cpu.cast(q, "float32"), decoded(q))


@every_format
@settings(max_examples=50)
@given(x=matrices(), importance=any_importance)
def test_any_importance_gives_finite_values_and_little_weighted_error(name, x, importance):
    if is_out_of_reach(x, name):
        return
    y = round_trip(x, name, importance)
    assert np.isfinite(y).all()
    weights = importance.astype(np.float64).reshape(-1, block_values(name))
    weights /= np.maximum(weights.max(axis=1, keepdims=True), 1e-300)
    assert_near(x + (y - x) * np.sqrt(weights).ravel(), x, name)


@every_format
@settings(max_examples=25)
@given(x=matrices(), importance=st.none() | any_importance)
def test_every_instruction_set_gives_the_same_bytes(name, x, importance):
    if is_out_of_reach(x, name):
        return
    results = set()
    for isa in cpu.available_isas():
        cpu.set_isa(isa)
        results.add(cpu.quantize(x, name, importance=importance).data.tobytes())
    assert len(results) == 1


@every_format
@pytest.mark.parametrize("blocks", [1, 3, 37])
def test_a_rows_bytes_depend_on_no_other_row_and_no_thread(name, blocks):
    columns = blocks * block_values(name)
    x, importance = normal(300_000 // columns, columns), uneven_importance(columns)
    cpu.set_num_threads(1)
    whole = cpu.quantize(x, name, importance=importance)
    for row in (0, 1, 17, len(x) - 1):
        assert_same_blocks(cpu.quantize(x[row], name, importance=importance), whole[row])
    for threads in (2, 5):
        cpu.set_num_threads(threads)
        assert_same_blocks(cpu.quantize(x, name, importance=importance), whole)


@given(
    layout=any_layout,
    importance_layout=any_layout,
    dtype=st.sampled_from([np.float32, np.float16, ml_dtypes.bfloat16]),
    name=st.sampled_from(["Q5_0", "Q4_K"]),
    shape=st.sampled_from([(256,), (7, 768), (3, 1, 5, 256), (2, 9216), (70, 256)]),
)
def test_any_layout_and_type_gives_the_bytes_of_its_float32_values(
    layout, importance_layout, dtype, name, shape
):
    x, importance = normal(*shape).astype(dtype), np.abs(normal(shape[-1])).astype(dtype)
    expected = cpu.quantize(x.astype(np.float32), name, importance=importance.astype(np.float32))
    actual = cpu.quantize(layout.place(x), name, importance=importance_layout.place(importance))
    assert_same_blocks(actual, expected)


def test_broadcast_rows_and_dlpack():
    row = normal(512)
    expected = cpu.quantize(np.tile(row, (20, 1)), "Q6_K")
    assert_same_blocks(cpu.quantize(np.broadcast_to(row, (20, 512)), "Q6_K"), expected)
    assert_same_blocks(cpu.quantize(gg.to_dlpack(np.tile(row, (20, 1))), "Q6_K"), expected)


@pytest.mark.parametrize("shape", [(0, 256), (3, 0), (0,), (2, 0, 512)])
def test_empty_arrays(shape):
    q = cpu.quantize(np.zeros(shape, np.float32), "Q4_K", importance=np.ones(shape[-1], np.float32))
    assert (q.shape, q.nbytes) == (shape, 0)


@pytest.mark.skipif(not IS_SUPPORTED, reason="needs glibc's fenv")
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_callers_float_settings_change_nothing(setting):
    x = normal(2, 512) * np.float32([[1], [1e-38]])
    importance = uneven_importance(512) * np.float32(1e-40)
    for name in FORMATS:
        with float_environment(setting):
            actual = cpu.quantize(x, name, importance=importance)
        assert_same_blocks(actual, cpu.quantize(x, name, importance=importance))


@every_format
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_value_is_reached_and_the_next_refused(isa, name, sign):
    largest = np.float32(sign * FORMATS[name].largest)
    x = np.ones((2, 512), np.float32)
    x[1, 256:] = largest
    np.testing.assert_allclose(round_trip(x, name)[1, 256:], largest, rtol=0.01)
    x[1, 300] = np.nextafter(largest, largest * np.float32(1.1))
    with pytest.raises(OverflowError, match=rf"quantize: x\[1, 300\] is .*{name}"):
        cpu.quantize(x, name)


@pytest.mark.parametrize("name", OFFSET_REACH)
def test_no_offset_reaches_a_block_that_is_large_on_both_sides(name):
    x = np.zeros(256, np.float32)
    x[3], x[7] = OFFSET_REACH[name], -2 * OFFSET_REACH[name]
    assert_near(round_trip(x, name), x, name)
    x[3] *= 1.5
    with pytest.raises(OverflowError, match=r"x\[7\] is -"):
        cpu.quantize(x, name)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("layout", ["contiguous", "fortran", "reversed"])
def test_the_first_value_that_is_not_finite_is_named(isa, bad, dtype, layout):
    cpu.set_num_threads(3)
    x = np.ones((4, 100, 1024), dtype)
    x[1, 98, 1023] = x[2, 0, 0] = x[3, 99, 5] = bad
    for name in ("Q4_1", "Q6_K", "MXFP4"):
        with pytest.raises(ValueError, match=re.escape(f"quantize: x[1, 98, 1023] is {bad}")):
            cpu.quantize(LAYOUTS[layout].place(x), name)


def test_rows_that_hold_no_whole_blocks_get_the_formats_that_fit():
    with pytest.raises(ValueError, match="576") as caught:
        cpu.quantize(normal(2, 576), "Q4_K")
    offered = set(re.findall(r"\w+", str(caught.value))) & set(FORMATS) - {"Q4_K"}
    assert offered == {name for name in FORMATS if block_values(name) == 32}
    with pytest.raises(ValueError, match=r"no format.*multiple of 32"):
        cpu.quantize(normal(2, 100), "Q8_0")


ONES = np.ones(64, np.float32)


@pytest.mark.parametrize(
    ("x", "format", "importance", "error", "message"),
    [
        (ONES, "Q4_K_M", None, ValueError, "format is 'Q4_K_M'; expected one of Q4_0, .*MXFP4"),
        (ONES, "float16", None, ValueError, "format is 'float16'"),
        (ONES, "Q8_0\0", None, ValueError, "format is"),
        (ONES, 8, None, ValueError, "format is 8"),
        (np.ones(64), "Q8_0", None, TypeError, "x is float64.*cast"),
        (np.ones(64, np.int8), "Q8_0", None, TypeError, "x is int8"),
        (gg.Quantized(bytes(34), "Q8_0"), "Q4_0", None, TypeError, "cast"),
        (np.ones((), np.float32), "Q8_0", None, ValueError, "axis"),
        (ONES, "Q8_0", ONES[:32], ValueError, r"importance has shape \(32,\).*64"),
        (ONES, "Q8_0", ONES[None], ValueError, r"importance has shape \(1, 64\)"),
        (ONES, "Q8_0", np.ones(64), TypeError, "importance is float64"),
        (ONES, "Q8_0", np.r_[ONES[1:], np.float32(-1)], ValueError, r"importance\[63\] is -1"),
        (ONES, "Q8_0", ONES * np.nan, ValueError, r"importance\[0\] is nan"),
        (ONES, "Q8_0", ONES * np.inf, ValueError, r"importance\[0\] is inf"),
    ],
)
def test_bad_arguments_say_what_is_wrong(x, format, importance, error, message):
    with pytest.raises(error, match=f"quantize: .*{message}"):
        cpu.quantize(x, format, importance=importance)


@linux_only
@pytest.mark.parametrize("mebibytes", [32, pytest.param(1024, marks=pytest.mark.full)])
def test_it_needs_little_memory_beyond_its_result(mebibytes, request):
    code = f"""
        import numpy as np
        from gg import cpu
        from resident_memory import peak_growth
        memory = np.full({mebibytes} * 2**19, 0.5, np.float16)
        wide = memory.view(np.float32)
        cpu.set_num_threads(2)
        cpu.quantize(wide[: 2**20], "Q8_0")
        calls = [
            lambda: cpu.quantize(wide.reshape(-1, 4096), "Q4_K"),
            lambda: cpu.quantize(memory.reshape(256, -1).T, "Q8_0"),
            lambda: cpu.quantize(memory, "Q8_0", importance=memory),
        ]
        print(max(growth - q.nbytes for q, growth in map(peak_growth, calls)))
    """
    assert int(run_python(code)) < 8 * 2**20
