"""softmax and the norms give one result on every CPU with FMA, in any layout and company."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from compare import assert_same_bits
from float_formats import COMPUTE_TYPES, random_values
from gg import cpu
from layouts import any_layout, wrote_only_inside

FUNCTIONS = {
    "softmax": functools.partial(cpu.softmax, scale=0.3),
    "causal": functools.partial(cpu.softmax, causal=True),
    "layer_norm": cpu.layer_norm,
    "rms_norm": cpu.rms_norm,
}
every_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
WITH_FMA = [isa for isa in cpu.available_isas() if isa not in ("sse2", "scalar")]


@every_function
@pytest.mark.parametrize("dtype", COMPUTE_TYPES)
@pytest.mark.skipif(len(WITH_FMA) < 2, reason="needs two instruction sets with FMA")
def test_instruction_sets_agree(function, dtype):
    for width in [*range(2, 150), 767, 768, 769, 5000, 70_001]:
        x = random_values((3, width), dtype, seed=width)
        cpu.set_isa(WITH_FMA[0])
        expected = function(x)
        cpu.set_isa(WITH_FMA[1])
        assert_same_bits(function(x), expected)


@every_function
@settings(max_examples=60)
@given(
    shape=array_shapes(min_dims=2, max_dims=4, max_side=11),
    dtype=st.sampled_from(COMPUTE_TYPES),
    layouts=st.tuples(any_layout, any_layout),
)
def test_layouts_agree(function, shape, dtype, layouts):
    x = random_values(shape, dtype)
    out = layouts[1].blank(shape, x.dtype)
    function(layouts[0].place(x), out=out)
    assert_same_bits(out, function(x))
    assert wrote_only_inside(out)


@every_function
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("axes", [(2, 1, 0), (0, 2, 1), (1, 2, 0), (2, 0, 1)])
def test_large_transposed_arrays_on_any_number_of_threads(function, dtype, axes):
    x = random_values((3, 211, 301), dtype).transpose(axes)
    expected = function(x.copy())
    for threads in (1, 3):
        cpu.set_num_threads(threads)
        assert_same_bits(function(x), expected)
        assert_same_bits(function(x, out=np.empty_like(expected)), expected)
    assert_same_bits(function(x, out=x), expected)


def test_a_row_does_not_depend_on_the_others(isa):
    x = random_values((70, 70), "float32")
    for name, function in FUNCTIONS.items():
        whole = function(x)
        for row in range(70):
            seen = row + 1 if name == "causal" else 70
            assert_same_bits(function(x[row : row + 1, :seen])[0], whole[row, :seen])
