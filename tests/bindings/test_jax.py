import numpy as np
import pytest

import gg
from compare import assert_same_bits
from float_formats import COMPUTE_TYPES, exact, random_values
from gg import cpu

pytestmark = pytest.mark.full


@pytest.fixture
def jnp():
    return pytest.importorskip("jax.numpy")


@pytest.mark.parametrize("dtype", [*COMPUTE_TYPES, "float8_e4m3fn", "float8_e5m2"])
def test_each_type_goes_both_ways(jnp, dtype):
    array = random_values((4, 6), dtype)
    theirs = jnp.asarray(array)
    view = gg.from_dlpack(theirs)
    assert_same_bits(view, array)
    assert view.ctypes.data == theirs.unsafe_buffer_pointer()
    assert cpu.cast(theirs, "float64").tolist() == exact(array).tolist()
    assert_same_bits(np.asarray(jnp.from_dlpack(gg.to_dlpack(array))), array)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_immutable_array_is_no_out(jnp, dtype):
    theirs = jnp.ones(4, dtype)
    with pytest.raises(ValueError, match="out"):
        cpu.vec_set(theirs, 0)
    assert theirs.tolist() == [1] * 4
