"""gg.cpu.quantize in the formats of one or two bits and NVFP4, and those that it can't write."""

import gguf
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blocks import CODEBOOK_FORMATS, block_size, dequantized, random_blocks
from gg import cpu

TERNARY = ["TQ1_0", "TQ2_0", "Q2_0"]
LARGEST = dict.fromkeys([*TERNARY, "Q1_0"], 65504) | {"NVFP4": 6 * 448}
every_format = pytest.mark.parametrize("name", LARGEST)
FP4 = np.float64([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E4M3 = np.arange(1, 127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float64)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def round_trip(x, name, importance=None):
    return dequantized(cpu.quantize(x, name, importance=importance).data, name)


def by_ggmls_rule(x, name):
    """The scale is the mean magnitude in Q1_0, and elsewhere gives the peak the highest level."""
    groups = x.astype(np.float64).reshape(-1, 16 if name == "NVFP4" else block_size(name)[0])
    sizes = np.abs(groups)
    if name == "Q1_0":
        sizes = sizes.mean(axis=1, keepdims=True).astype(np.float16) + 0 * sizes
    elif name == "NVFP4":
        scales = E4M3[np.abs(sizes.max(axis=1, keepdims=True) / 6 - E4M3).argmin(axis=1), None]
        sizes = scales * FP4[np.abs((sizes / scales)[..., None] - FP4).argmin(axis=-1)]
    else:
        peaks = sizes.max(axis=1, keepdims=True)
        sizes = (sizes > peaks / 2) * peaks.astype(np.float16)
    return np.copysign(sizes, groups).reshape(x.shape)


def block_errors(y, x, name, weights=1):
    errors = weights * (y - x.astype(np.float64)) ** 2
    return errors.reshape(-1, block_size(name)[0]).sum(axis=1)


any_importance = st.none() | st.builds(
    lambda seed, spread, share: np.float32(
        10 ** np.random.default_rng(seed).uniform(-spread, spread, 512)
        * (np.random.default_rng(seed + 1).random(512) < share)
    ),
    st.integers(0, 2**32),
    st.sampled_from([0, 1, 30]),
    st.sampled_from([1, 0.5, 0.02, 0]),
)


@every_format
@settings(max_examples=30)
@given(seed=st.integers(0, 2**32), power=st.sampled_from([1, 3, 7]), exponent=st.floats(-2, 3))
def test_no_block_has_more_error_than_ggmls(name, seed, power, exponent):
    x = (1 + normal(5, 512, seed=seed)) ** power
    x *= np.float32(10**exponent / np.abs(x).max())
    ours, ggmls = (block_errors(y, x, name) for y in (round_trip(x, name), by_ggmls_rule(x, name)))
    # A subnormal fp16 scale is rounded up.
    assert np.all(ours <= 1.0001 * ggmls + 256 * 2.0**-48)


@pytest.mark.parametrize(
    ("name", "least"),
    # Of the best fixed quantisers of a normal variable, with two levels and with three.
    [("Q1_0", 0.3634), ("TQ1_0", 0.1902), ("TQ2_0", 0.1902)],
)
def test_normal_values_get_the_least_error_there_is(name, least):
    x = normal(256, 512)
    assert np.mean((round_trip(x, name) - x) ** 2) < least * x.var()


@pytest.mark.parametrize("name", ["Q2_0", "NVFP4"])
def test_normal_values_get_nearly_the_best_of_all_scales(name):
    x = normal(16, 512)
    if name == "NVFP4":
        groups, levels, scales = x.reshape(-1, 16, 1), np.r_[-FP4, FP4], E4M3
    else:
        groups, levels, scales = x.reshape(-1, 64, 1), np.arange(-1, 3), np.linspace(-2, 2, 200)
    each = [np.square(groups - scale * levels).min(axis=2).sum(axis=1) for scale in scales]
    assert np.sum((round_trip(x, name) - x) ** 2) < 1.015 * np.min(each, axis=0).sum()


@pytest.mark.parametrize("name", [*TERNARY, "Q1_0"])
@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    shares=st.sampled_from([(1, 1, 1), (1, 0, 1), (1, 200, 1), (1, 1, 0), (1, 0, 0)]),
    importance=any_importance,
)
def test_ternary_and_binary_weights_come_back_exactly(name, seed, shares, importance):
    rng, values = np.random.default_rng(seed), block_size(name)[0]
    odds = np.multiply(shares, (1, name != "Q1_0", 1))
    levels = rng.choice([-1, 0, 1], (9 * 512 // values, values), p=odds / odds.sum())
    any_finite_fp16 = rng.integers(0, 0x7C00, (len(levels), 1), np.uint16).view(np.float16)
    x = (levels * any_finite_fp16).astype(np.float32).reshape(9, 512)
    np.testing.assert_array_equal(round_trip(x, name, importance), x)


@pytest.mark.parametrize("name", ["TQ1_0", "TQ2_0"])
def test_ternary_weights_get_the_bytes_that_gguf_gives_them(isa, name):
    x = np.float32(np.random.default_rng(0).integers(-1, 2, (67, 512)) * 0.037)
    expected = gguf.quantize(x, gguf.GGMLQuantizationType[name])
    np.testing.assert_array_equal(cpu.quantize(x, name).data, expected)


def test_tq2_0_never_holds_its_spare_code():
    codes = cpu.quantize(normal(64, 256) ** 3, "TQ2_0").data[:, :64]
    assert not np.any(codes & codes >> 1 & 0x55)


@pytest.mark.parametrize("name", ["Q2_0", "NVFP4"])
def test_values_that_the_format_holds_are_kept(isa, name):
    data = random_blocks(name, (200,), 4)
    if name == "NVFP4":
        data.reshape(-1, 36)[:, :4] = np.random.default_rng(0).integers(0, 127, (800, 4))
    x = dequantized(data, name)
    np.testing.assert_array_equal(round_trip(x, name), x)


@every_format
def test_important_columns_come_out_closer(name):
    x, importance = normal(64, 512), np.ones(512, np.float32)
    importance[5 :: 16 if name == "NVFP4" else block_size(name)[0]] = 1e4
    plain, weighted = (round_trip(x, name, each) for each in (None, importance))
    errors = [block_errors(y, x, name, importance).sum() for y in (weighted, plain)]
    assert errors[0] < 0.5 * errors[1]


@every_format
@settings(max_examples=15)
@given(exponent=st.floats(-42, 2.7), importance=any_importance)
def test_every_instruction_set_gives_the_same_bytes_and_zeros_for_zeros(name, exponent, importance):
    x = normal(5, 512) * np.float32(10**exponent)
    x[1], x[3] = 0.0, -0.0
    results = set()
    for isa in cpu.available_isas():
        cpu.set_isa(isa)
        q = cpu.quantize(x, name, importance=importance)
        results.add(q.data.tobytes())
    assert len(results) == 1
    y = dequantized(q.data, name)
    assert np.isfinite(y).all()
    assert not y[1::2].any()


@every_format
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_value_is_reached_and_the_next_refused(name, sign):
    x = np.full((2, 256), sign * LARGEST[name], np.float32)
    np.testing.assert_array_equal(round_trip(x, name), x)
    x[1, 200] = np.nextafter(x[0, 0], x[0, 0] + x[0, 0])
    with pytest.raises(OverflowError, match=rf"x\[1, 200\] is .*{name}.*ends at {LARGEST[name]}"):
        cpu.quantize(x, name)


@pytest.mark.parametrize("name", CODEBOOK_FORMATS)
def test_a_format_with_a_codebook_is_refused_and_never_offered(name):
    with pytest.raises(ValueError, match=f"{name}, which gg reads but can't write.*llama-quantize"):
        cpu.quantize(normal(256), name)
    with pytest.raises(ValueError, match=r"expected one of .*TQ1_0") as caught:
        cpu.quantize(normal(256), "Q9")
    assert name not in str(caught.value)
