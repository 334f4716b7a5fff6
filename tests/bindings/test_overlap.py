"""Where out overlaps an input, the result is what separate arrays would give."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from float_formats import DTYPES, bits
from gg import cpu
from operations import CPU_OPERATIONS, LARGE_SHAPE, OPERATIONS

ARRANGEMENTS = {
    "plain": lambda a: a[:, : a.shape[1] // 2],
    "dense": lambda a: a.reshape(-1)[: a.size // 2].reshape(len(a), -1),
    "reversed": lambda a: ARRANGEMENTS["dense"](a)[::-1, ::-1],
    "transposed": lambda a: a.reshape(-1)[: a.size // 2].reshape(-1, len(a)).T,
    "every-second": lambda a: a[:, ::2],
    "swapped": lambda a: ARRANGEMENTS["dense"](a).view(a.dtype.newbyteorder()),
}


def check_overlap(operation, shape, source, out):
    """source and out are each a byte offset into one buffer, and an arrangement."""
    rows, columns = shape
    widest = max(DTYPES[operation.source].itemsize, DTYPES[operation.result].itemsize)
    memory = np.zeros(2 * rows * columns * widest + 1024, np.uint8)

    def view(dtype, offset, arrangement):
        whole = np.ndarray((rows, 2 * columns), DTYPES[dtype], memory, offset)
        return ARRANGEMENTS[arrangement](whole)

    values, x = operation.sample(shape), view(operation.source, *source)
    x.view(bits(values).dtype)[...] = bits(values) if x.dtype.isnative else bits(values).byteswap()
    out = view(operation.result, *out)
    assert operation.call(x, out=out) is out
    operation.assert_agree(out, operation.call(values))


@pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
def test_the_same_address(isa, operation):
    for arrangement in ARRANGEMENTS:
        check_overlap(operation, (3, 137), (0, arrangement), (0, arrangement))
        check_overlap(operation, (35, 35), (0, "dense"), (0, arrangement))


@pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
@pytest.mark.parametrize("shift", [1, 8, 512])
def test_shifted_either_way(operation, shift):
    check_overlap(operation, (3, 5003), (shift, "dense"), (0, "dense"))
    check_overlap(operation, (3, 5003), (0, "dense"), (shift, "dense"))


@pytest.mark.parametrize("operation", CPU_OPERATIONS[::4], ids=repr)
@pytest.mark.parametrize("offsets", [(0, 0), (0, 8), (8, 0)])
def test_on_threads(operation, offsets):
    cpu.set_num_threads(3)
    check_overlap(operation, LARGE_SHAPE, (offsets[0], "dense"), (offsets[1], "dense"))


placement = st.tuples(
    st.one_of(st.integers(0, 16), st.integers(0, 128).map(lambda n: 8 * n)),
    st.sampled_from(list(ARRANGEMENTS)),
)


@settings(max_examples=250)
@given(
    operation=st.sampled_from(OPERATIONS),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 300)),
    source=placement,
    out=placement,
)
def test_any_overlap(isa, operation, shape, source, out):
    check_overlap(operation, shape, source, out)


def test_in_place_between_types_of_one_width(isa):
    x = np.arange(201, dtype=np.float16)
    out = cpu.cast(x, "bfloat16", out=x.view(DTYPES["bfloat16"]))
    assert out.astype(np.float32).tolist() == list(range(201))
