import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import formulas
from compare import assert_same_bits, assert_same_values, assert_within, half_step
from float_formats import COMPUTE_TYPES, DTYPES, exact, random_bits, random_values, rounded
from gg import cpu
from layouts import any_layout, wrote_only_inside

ACTIVATIONS = {"swiglu": "silu", "geglu": "gelu"}
every_type = pytest.mark.parametrize("dtype", COMPUTE_TYPES)
both_functions = pytest.mark.parametrize("name", ACTIVATIONS)


def test_bf16_is_rounded_once(isa):
    gate, up = (np.array([value], DTYPES["bfloat16"]) for value in (0.5, 3))
    assert exact(cpu.swiglu(gate, up)).item() == 0.93359375


@both_functions
@every_type
def test_every_length_against_float64(isa, name, dtype):
    for n in [*range(140), 5003]:
        gate, up = random_values(n, dtype, seed=n), random_values(n, dtype, seed=n + 1)
        expected = formulas.activation(ACTIVATIONS[name], exact(gate)) * exact(up)
        bound = np.abs(expected) * np.where(exact(gate) < -1, 257, 9) * 2.0**-23
        bound += half_step(np.abs(expected) + bound, dtype)
        assert_within(getattr(cpu, name)(gate, up), expected, bound)


@both_functions
@every_type
def test_any_bits_give_the_float32_activation_times_up(isa, name, dtype):
    gate, up = random_bits(70_001, dtype, seed=1), random_bits(70_001, dtype, seed=2)
    with np.errstate(all="ignore"):
        wide = getattr(cpu, ACTIVATIONS[name])(cpu.cast(gate, "float32")) * cpu.cast(up, "float32")
    assert_same_values(getattr(cpu, name)(gate, up), rounded(exact(wide), dtype))


@settings(max_examples=60)
@given(
    name=st.sampled_from(list(ACTIVATIONS)),
    shape=array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7),
    dtype=st.sampled_from(COMPUTE_TYPES),
    layouts=st.tuples(*[any_layout] * 3),
    in_place=st.integers(0, 1),
)
def test_any_shape_and_layout(isa, name, shape, dtype, layouts, in_place):
    dense = random_values(shape, dtype, seed=1), random_values(shape, dtype, seed=2)
    expected = getattr(cpu, name)(*dense)
    placed = [layout.place(each) for layout, each in zip(layouts, dense, strict=False)]
    out = layouts[2].blank(shape, DTYPES[dtype])
    for destination in (None, out, placed[in_place]):
        assert_same_bits(getattr(cpu, name)(*placed, out=destination), expected)
    assert wrote_only_inside(out)


@both_functions
def test_the_halves_of_one_product_on_threads(name):
    fused = random_values((700, 3000), "float32")
    gate, up = np.split(fused, 2, axis=1)
    expected = getattr(cpu, ACTIVATIONS[name])(gate) * up
    cpu.set_num_threads(3)
    assert_same_bits(getattr(cpu, name)(gate, up, out=gate), expected)


@both_functions
@pytest.mark.parametrize("shapes", [((3, 5), (5,)), ((3, 1), (3, 5)), ((3, 5), (1, 1)), ((5,), ())])
def test_operands_broadcast(name, shapes):
    gate, up = (random_values(shape, "float32", seed) for seed, shape in enumerate(shapes))
    assert_same_bits(getattr(cpu, name)(gate, up), getattr(cpu, ACTIVATIONS[name])(gate) * up)


@both_functions
def test_bad_arguments_are_named(name):
    function, x = getattr(cpu, name), np.ones((2, 3), np.float32)
    with pytest.raises(TypeError, match=rf"{name}: gate is float32.* up is float16"):
        function(x, x.astype(np.float16))
    with pytest.raises(TypeError, match="up is float64"):
        function(x, x.astype(np.float64))
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(3, 2\)"):
        function(x, x.T)
