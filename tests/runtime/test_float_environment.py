"""The caller's rounding mode and flush-to-zero flags change no result, and are left as found."""

import itertools

import numpy as np
import pytest

import gg
from compare import assert_same_bits, assert_same_values
from float_environment import IS_SUPPORTED, SETTINGS, float_environment
from float_formats import DTYPES, FLOAT_TYPES, bits, from_bits, random_bits, random_values, rounded
from gg import base, cpu
from operations import CPU_ELEMENTWISE, ELEMENTWISE, LARGE_SHAPE, OPERATIONS
from processes import run_python

pytestmark = pytest.mark.skipif(not IS_SUPPORTED, reason="needs glibc on x86-64 or AArch64")
every_setting = pytest.mark.parametrize("setting", SETTINGS)


def sensitive_values(name, size):
    """Any bits, ordinary values, and subnormals."""
    subnormals = from_bits(bits(random_bits(size, name)) >> 9, name)
    return np.concatenate([random_bits(size, name), random_values(size, name), subnormals])


def assert_unaffected(call, settings=SETTINGS):
    expected = call()
    for setting in settings:
        with float_environment(setting):
            result = call()
        assert_same_values(result, expected)


@every_setting
def test_the_settings_do_affect_numpy(setting):
    x = np.float32([1, -1, 1, 1e-39])
    y = np.float32([2**-25, -(2**-25), -(2**-26), 1e-39])
    with float_environment(setting), np.errstate(all="ignore"):
        result = x + y
    assert result.tobytes() != (x + y).tobytes()


@pytest.mark.parametrize(
    "operation", [op for op in ELEMENTWISE if not op.name.endswith("raise")], ids=repr
)
def test_elementwise_results(isa, operation):
    x = sensitive_values(operation.source, 2003)
    assert_unaffected(lambda: operation.call(x))
    assert_unaffected(lambda: operation.call(x, out=operation.blank(x.shape)))
    assert_unaffected(lambda: operation.call(x[::-37]))


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(FLOAT_TYPES, 2)))
def test_every_cast_and_get_rows(isa, source, target):
    x = sensitive_values(source, 1001)
    assert_unaffected(lambda: cpu.cast(x, target, overflow="saturate"))
    assert_unaffected(lambda: cpu.get_rows(x.reshape(3, -1), [2, 0, 1], target))


@pytest.mark.parametrize("name", ["Q4_1", "Q5_0", "Q8_0", "Q2_K", "Q4_K", "Q6_K"])
def test_blocks(isa, name):
    row_bytes = 3 * gg._quantized.BLOCK_FORMATS[name][1]
    q = gg.Quantized(random_bits((30, row_bytes), "float8_e5m2").view(np.uint8), name)
    assert_unaffected(lambda: base.dequantize(q))
    assert_unaffected(lambda: cpu.cast(q, "float32"))


@every_setting
def test_what_counts_as_overflow(isa, setting):
    fits, overflows = np.array([2.0**128 - 2.0**103 - 2.0**80]), np.array([2.0**128 - 2.0**103])
    with float_environment(setting):
        result = cpu.cast(fits, "float32", overflow="raise")
        with pytest.raises(OverflowError):
            cpu.cast(overflows, "float32", overflow="raise")
    assert bits(result) == 0x7F7FFFFF


def test_the_smallest_fp16_with_flush_to_zero_on(isa):
    x = from_bits([0x0001], "float16")
    with float_environment("flush"):
        results = cpu.fp16_to_fp32(x), base.fp16_to_fp32(x)
    assert [bits(result)[0] for result in results] == [0x33800000] * 2


@every_setting
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("number", [0.1, -0.7, 1e-39, 2**24 + 1, 2**60 + 1, np.float32(1e-39)])
def test_numbers_and_lists(setting, dtype, number):
    ones, out = np.ones(1, DTYPES[dtype]), np.ones(1, DTYPES[dtype])
    with float_environment(setting):
        results = [cpu.vec_set(out, number), cpu.mul(ones, number), cpu.cast([number], dtype)]
        results.append(cpu.mul(ones, number, out=ones))
    for result in results:
        assert_same_bits(result, rounded([float(number)], dtype))
    assert_unaffected(lambda: cpu.gelu([number]), [setting])


@pytest.mark.parametrize("operation", CPU_ELEMENTWISE[::3], ids=repr)
def test_on_threads(operation):
    cpu.set_num_threads(3)
    x = operation.sample(LARGE_SHAPE)
    assert_unaffected(lambda: operation.call(x), ["flush+up"])


@pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
def test_the_setting_is_left_as_found_after_a_result_and_after_an_error(operation):
    x, wrong = operation.sample(), operation.blank((1,))
    expected = operation.call(x)
    with float_environment("flush+up"):
        result = operation.call(x)
        with pytest.raises(ValueError, match="shape"):
            operation.call(x, out=wrong)
    operation.assert_agree(result, expected)


def test_threads_and_tables_made_under_a_setting_do_not_keep_it():
    code = """
        import hashlib, numpy as np
        from contextlib import nullcontext
        from float_environment import float_environment
        from gg import cpu
        cpu.set_num_threads(3)
        x = np.linspace(-11, 11, 2**21, dtype=np.float32)
        with {}:
            cpu.gelu_table(x), cpu.gelu(x), cpu.silu(x.astype(np.float16))
        for result in cpu.gelu_table(x), cpu.gelu(x), cpu.silu(x.astype(np.float16)):
            print(hashlib.sha1(result).hexdigest())
    """
    changed, plain = (
        run_python(code.format(context))
        for context in ("float_environment('flush+up')", "nullcontext()")
    )
    assert changed == plain
