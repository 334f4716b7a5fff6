import functools
import itertools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from compare import assert_same_bits, assert_same_values
from float_formats import (
    DTYPES,
    FLOAT_TYPES,
    bits,
    exact,
    from_bits,
    hard_values,
    overflows,
    random_bits,
    rounded,
)
from gg import cpu
from layouts import LAYOUTS
from operations import LARGE_SHAPE

PAIRS = list(itertools.permutations(FLOAT_TYPES, 2))
MODES = ["ieee", "saturate", "raise"]


@functools.cache
def answer(source, target, overflow):
    return rounded(exact(hard_values(source, target)), target, overflow)


@functools.cache
def overflowing(source, target):
    return overflows(exact(hard_values(source, target)), target)


@pytest.mark.parametrize("overflow", ["ieee", "saturate"])
@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_every_pair_rounds_once(isa, source, target, overflow):
    x = hard_values(source, target)
    result = cpu.cast(x, target, overflow=overflow)
    assert_same_values(result, answer(source, target, overflow), x, nan_sign=True)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_raise_stops_at_exactly_the_values_that_overflow(isa, source, target):
    x, bad = hard_values(source, target), overflowing(source, target)
    result = cpu.cast(x[~bad], target, overflow="raise")
    assert_same_values(result, answer(source, target, "ieee")[~bad], x[~bad], nan_sign=True)
    by_size = x[bad][np.argsort(np.abs(exact(x[bad])))]
    for value in [*by_size[:4], *by_size[-4:]]:
        with pytest.raises(OverflowError):
            cpu.cast(np.array([value], x.dtype), target, overflow="raise")


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_nan_payloads_are_the_same_on_every_instruction_set(source, target):
    x = hard_values(source, target)
    x = x[np.isnan(exact(x))]
    cpu.set_isa("scalar")
    expected = cpu.cast(x, target)
    for isa in cpu.available_isas():
        cpu.set_isa(isa)
        assert_same_bits(cpu.cast(x, target), expected, x)


@pytest.mark.parametrize("overflow", MODES)
@pytest.mark.parametrize("name", FLOAT_TYPES)
def test_a_cast_to_the_same_type_is_a_copy(isa, name, overflow):
    x = hard_values(name, "float16")
    for view in (x, x[::-3]):
        result = cpu.cast(view, name, overflow=overflow)
        assert_same_bits(result, view)
        assert not np.may_share_memory(result, x)


@pytest.mark.parametrize(
    ("x", "target", "overflow", "expected"),
    [
        (np.array([1 + 2**-11 + 2**-40]), "float16", "ieee", [0x3C01]),
        (np.array([1 + 2**-8 + 2**-40]), "bfloat16", "ieee", [0x3F81]),
        (from_bits([0x477F, 0x4780, 0x3300], "bfloat16"), "float16", "ieee", [0x7BF8, 0x7C00, 0]),
        (np.float32([464, 465, 1000]), "float8_e4m3fn", "ieee", [0x7E, 0x7F, 0x7F]),
        (np.float32([464, 465, 1000]), "float8_e4m3fn", "saturate", [0x7E, 0x7E, 0x7E]),
        (np.float32([np.inf, -np.inf]), "float8_e4m3fn", "saturate", [0x7E, 0xFE]),
        (np.float32([np.inf, -np.inf]), "float8_e5m2", "saturate", [0x7C, 0xFC]),
        (np.float32([np.inf, -np.inf]), "float16", "raise", [0x7C00, 0xFC00]),
        (np.array([1.0], ">f4"), "bfloat16", "ieee", [0x3F80]),
    ],
)
def test_values_that_other_libraries_got_wrong(isa, x, target, overflow, expected):
    assert bits(cpu.cast(x, target, overflow=overflow)).tolist() == expected


def test_python_numbers_and_lists_are_float64():
    value = 1 + 2**-11 + 2**-40
    assert_same_bits(cpu.cast(value, "float16"), from_bits(0x3C01, "float16"))
    assert bits(cpu.cast([[value], [2]], "float16")).tolist() == [[0x3C01], [0x4000]]
    assert cpu.cast((0.1, 1e300), "float64").tolist() == [0.1, 1e300]
    assert cpu.cast([1, 2], "float32").tolist() == [1, 2]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_raise_names_the_first_value_in_c_order(isa, layout):
    values = np.ones((13, 29), np.float32)
    values[0, 0], values[0, 1] = np.inf, np.nan
    values[7, 23], values[7, 24], values[11, 2] = -70144, 80128, 90112
    out = np.full(values.shape, 7, np.float16)
    with pytest.raises(OverflowError, match=r"\b7, 23\b") as error:
        cpu.cast(LAYOUTS[layout].place(values), "float16", out=out, overflow="raise")
    assert "-70144" in str(error.value)
    assert "float16" in str(error.value)
    assert np.all(out == 7)


@pytest.mark.parametrize("position", [0, 524_289, LARGE_SHAPE[0] * LARGE_SHAPE[1] - 1])
def test_raise_names_the_first_value_whichever_thread_finds_it(isa, position):
    cpu.set_num_threads(3)
    x = np.ones(LARGE_SHAPE, np.float32).ravel()
    x[position:] = 80128
    x[position] = 70144
    out = np.full(x.shape, 7, np.float16)
    with pytest.raises(OverflowError, match=rf"\[{position}\].*70144"):
        cpu.cast(x, "float16", out=out, overflow="raise")
    assert np.all(bits(out) == 0x4700)


def test_raise_finds_an_overflow_at_every_position(isa):
    for position in range(150):
        x = np.zeros(150, np.float32)
        x[position] = 65520
        with pytest.raises(OverflowError, match=rf"\[{position}\]"):
            cpu.cast(x, "float16", overflow="raise")


def test_raise_leaves_an_in_place_array_untouched(isa):
    x = rounded([1, 2, 65536], "bfloat16")
    with pytest.raises(OverflowError):
        cpu.cast(x, "float16", out=x.view(np.float16), overflow="raise")
    assert exact(x).tolist() == [1, 2, 65536]


def test_raise_on_a_scalar():
    with pytest.raises(OverflowError, match="70000"):
        cpu.cast(70000.0, "float16", overflow="raise")


@pytest.mark.parametrize(
    ("name", "aliases"),
    [
        ("float64", ["fp64", "f64"]),
        ("float32", ["fp32", "f32"]),
        ("float16", ["fp16", "f16", "half"]),
        ("bfloat16", ["bf16"]),
        ("float8_e4m3fn", []),
        ("float8_e5m2", []),
    ],
)
def test_every_spelling_of_a_dtype(name, aliases):
    x, dtype = np.float32([1.5]), DTYPES[name]
    names = [case(text) for text in [name, *aliases] for case in (str, str.upper, str.title)]
    for spelling in [dtype, dtype.type, *names]:
        assert cpu.cast(x, spelling).dtype == dtype
        assert cpu.cast(x, dtype=spelling).dtype == dtype
        assert cpu.get_rows(x[None], [0], spelling).dtype == dtype


@pytest.mark.parametrize(
    "dtype",
    ["float8", "fp8", "", "float32\0", "int8", "Q4_0", "é\ud800", np.int16, np.complex64, None, 4],
    ids=ascii,
)
def test_an_unknown_dtype_is_refused_with_the_choices(dtype):
    with pytest.raises((TypeError, ValueError), match=r"dtype.*bfloat16"):
        cpu.cast(np.float32([1]), dtype)


@pytest.mark.parametrize("overflow", ["clip", "", "ieee\0", None, True], ids=ascii)
def test_an_unknown_overflow_mode_is_refused_with_the_choices(overflow):
    with pytest.raises((TypeError, ValueError), match=r"overflow.*ieee.*saturate.*raise"):
        cpu.cast(np.float32([1]), "float16", overflow=overflow)


def test_out_must_have_the_dtype_asked_for():
    for wrong in (np.float32, np.uint16, DTYPES["bfloat16"]):
        with pytest.raises(TypeError, match="out"):
            cpu.cast(random_bits(4, "float32"), "float16", out=np.zeros(4, wrong))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize(
    "huge", [10**400, [1, -(10**400)], Fraction(10**400, 3)], ids=["int", "list", "fraction"]
)
def test_a_number_past_float64_overflows_too(dtype, huge):
    with pytest.raises(OverflowError, match=r"\bx\b.*saturate"):
        cpu.cast(huge, dtype, overflow="raise")
    largest = float(ml_dtypes.finfo(DTYPES[dtype]).max)
    assert np.abs(exact(cpu.cast(huge, dtype, overflow="saturate"))).max() == largest
    assert not np.isfinite(exact(cpu.cast(huge, dtype))).all()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("F8_E4M3", "float8_e4m3fn"), ("f8_e5m2", "float8_e5m2"), ("torch.bfloat16", "bfloat16")],
)
def test_the_names_that_files_and_torch_print(name, dtype):
    assert cpu.cast([1], name).dtype == DTYPES[dtype]
