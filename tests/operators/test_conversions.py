"""The four named conversions, in gg.base and on each instruction set."""

import numpy as np
import pytest

from compare import assert_same_bits
from float_formats import DTYPES, bits, every_value, exact, from_bits, hard_values, rounded
from gg import base, cpu
from operations import BASE_CONVERSIONS, CPU_CONVERSIONS

NARROW = {"fp16": "float16", "bf16": "bfloat16"}


@pytest.fixture(params=["base", *cpu.available_isas()])
def module(request):
    if request.param == "base":
        return base
    cpu.set_isa(request.param)
    return cpu


def narrowed(x, name):
    """A NaN keeps its sign and its top payload bits, and becomes quiet."""
    codes = bits(x)
    if name == "float16":
        nan = (codes >> 16) & 0x8000 | 0x7E00 | (codes >> 13) & 0x3FF
    else:
        nan = codes >> 16 | 0x40
    return from_bits(np.where(np.isnan(exact(x)), nan, bits(rounded(exact(x), name))), name)


@pytest.mark.parametrize("short", NARROW)
def test_narrowing_on_and_beside_every_rounding_boundary(module, short):
    x = hard_values("float32", NARROW[short])
    assert_same_bits(getattr(module, f"fp32_to_{short}")(x), narrowed(x, NARROW[short]), x)


@pytest.mark.parametrize("short", NARROW)
def test_narrowing_keeps_the_top_of_each_nan_payload(module, short):
    payloads = np.concatenate([np.arange(1, 1 << 23, 1021), 1 << np.arange(23)])
    x = from_bits(np.concatenate([0x7F800000 | payloads, 0xFF800000 | payloads]), "float32")
    assert_same_bits(getattr(module, f"fp32_to_{short}")(x), narrowed(x, NARROW[short]), x)


def test_every_fp16_widens_exactly_and_nans_become_quiet(module):
    x = every_value("float16")
    codes = bits(x).astype(np.uint32)
    nan = (codes & 0x8000) << 16 | 0x7FC00000 | (codes & 0x3FF) << 13
    expected = np.where(np.isnan(exact(x)), nan, bits(rounded(exact(x), "float32")))
    assert_same_bits(module.fp16_to_fp32(x), from_bits(expected, "float32"), x)


def test_every_bf16_widens_by_a_plain_shift(module):
    x = every_value("bfloat16")
    expected = from_bits(bits(x).astype(np.uint32) << 16, "float32")
    assert_same_bits(module.bf16_to_fp32(x), expected, x)


@pytest.mark.parametrize(
    ("short", "cases"),
    [
        ("fp16", {0x7F800001: 0x7E00, 0xFFC12345: 0xFE09, 0x7FA00000: 0x7F00, 0x7FFFFFFF: 0x7FFF}),
        ("bf16", {0x7F800001: 0x7FC0, 0xFFC12345: 0xFFC1, 0x7FA00000: 0x7FE0, 0x7FFFFFFF: 0x7FFF}),
        ("fp16", {0x34200000: 0x0002, 0x34200001: 0x0003, 0x34600000: 0x0004}),
        ("fp16", {0x477FEFFF: 0x7BFF, 0x477FF000: 0x7C00}),
        ("bf16", {0x00400000: 0x0040, 0x00010000: 0x0001}),
    ],
    ids=["fp16-nan", "bf16-nan", "fp16-subnormal", "fp16-overflow", "bf16-subnormal"],
)
def test_values_that_other_libraries_got_wrong(module, short, cases):
    convert = getattr(module, f"fp32_to_{short}")
    x, expected = from_bits(list(cases), "float32"), from_bits(list(cases.values()), NARROW[short])
    assert_same_bits(convert(x), expected, x)
    for scalar, answer in zip(x, expected, strict=True):
        assert_same_bits(convert(scalar), answer)


def test_big_endian_input(module):
    assert bits(module.fp32_to_bf16(np.array([1.0], ">f4"))).tolist() == [0x3F80]


@pytest.mark.parametrize(
    ("short", "codes"), [("fp16", [0x3C00, 0xC000]), ("bf16", [0x3F80, 0xC000])]
)
@pytest.mark.parametrize("raw", ["<u2", ">u2"])
def test_uint16_is_raw_bits_in_and_out(module, short, codes, raw):
    widened = getattr(module, f"{short}_to_fp32")(np.array(codes, raw))
    assert_same_bits(widened, np.float32([1, -2]))
    out = np.zeros(2, raw)
    assert getattr(module, f"fp32_to_{short}")(widened, out=out) is out
    assert out.tolist() == codes


def test_a_uint16_scalar_is_raw_bits(module):
    assert_same_bits(module.fp16_to_fp32(np.uint16(0x3C00)), np.float32(1))
    assert_same_bits(module.bf16_to_fp32(np.uint16(0x3F80)), np.float32(1))


@pytest.mark.parametrize("operation", BASE_CONVERSIONS + CPU_CONVERSIONS, ids=repr)
def test_only_the_named_types_are_taken(operation):
    for other in [*DTYPES.values(), np.dtype(np.int16), np.dtype(np.uint32)]:
        if other != DTYPES[operation.source]:
            with pytest.raises(TypeError):
                operation.call(np.ones(4, other))
        if other != DTYPES[operation.result]:
            with pytest.raises(TypeError, match="out"):
                operation.call(operation.sample(4), out=np.ones(4, other))


def test_uint16_does_not_stand_for_float32(module):
    with pytest.raises(TypeError):
        module.fp32_to_fp16(np.ones(4, np.uint16))
    with pytest.raises(TypeError):
        module.fp16_to_fp32(np.ones(4, np.float16), out=np.ones(4, np.uint16))


def test_python_numbers_are_read_as_the_source_type(module):
    # Just above a tie of fp16, by less than float32 holds.
    value = 1 + 2**-11 + 2**-40
    assert bits(module.fp32_to_fp16(value)) == 0x3C00
    assert bits(module.fp32_to_fp16([value, 2])).tolist() == [0x3C00, 0x4000]
    assert module.fp16_to_fp32([value, 2]).tolist() == [1 + 2**-10, 2]
    assert module.bf16_to_fp32([1 + 2**-8 + 2**-40]).tolist() == [1 + 2**-7]


@pytest.mark.parametrize("operation", CPU_CONVERSIONS, ids=repr)
def test_cast_gives_the_named_conversions_bits(isa, operation):
    x = hard_values(operation.source, operation.result)
    assert_same_bits(cpu.cast(x, operation.result), operation.call(x), x)
