import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from compare import assert_same_bits, assert_same_values
from float_formats import DTYPES, FLOAT_TYPES, exact, random_bits, random_values, rounded
from gg import cpu
from layouts import any_layout, wrote_only_inside
from processes import linux_only
from unreadable import with_unreadable

INTEGER_TYPES = [order + kind + size for order in "<>" for kind in "iu" for size in "1248"]


@pytest.mark.parametrize(("source", "target"), list(itertools.product(FLOAT_TYPES, repeat=2)))
def test_every_pair_of_types_rounds_once_and_overflows_as_ieee(isa, source, target):
    table, ids = random_bits((50, 77), source), np.array([49, 0, 7, 7, 23, 48])
    expected = rounded(exact(table[ids]), target)
    assert_same_values(cpu.get_rows(table, ids, target), expected, table[ids], nan_sign=True)


def test_the_default_type_is_float32():
    assert cpu.get_rows(np.ones((2, 2), np.float16), [1]).dtype == np.float32


@pytest.mark.parametrize("id_type", [*INTEGER_TYPES, "q", "Q"])
def test_ids_of_any_integer_type(id_type):
    table = random_values((300, 5), "float32")
    ids = np.array([min(np.iinfo(id_type).max, 299), 0, 3], id_type)
    assert_same_bits(cpu.get_rows(table, ids), table[ids])


@pytest.mark.parametrize(
    "ids", [2, np.int8(2), np.array(2), [2, 0], (2, 0), [[1], [2]], range(3), []], ids=repr
)
def test_ids_as_python_values(ids):
    table = random_values((3, 5), "float32")
    assert_same_bits(cpu.get_rows(table, ids), table[np.array(ids, np.intp)])


def test_one_id_of_a_vector_gives_a_scalar():
    result = cpu.get_rows(np.float16([4, 5, 6]), 1)
    assert type(result) is np.float32
    assert result == 5


@settings(max_examples=200)
@given(
    rows=st.integers(1, 9),
    row_shape=array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=20),
    ids_shape=array_shapes(min_dims=1, max_dims=2, min_side=0, max_side=5),
    types=st.tuples(st.sampled_from(FLOAT_TYPES), st.sampled_from(FLOAT_TYPES)),
    id_type=st.sampled_from(["i8", "i4", "u1", "u8"]),
    layouts=st.tuples(any_layout, any_layout, any_layout),
)
def test_any_shapes_and_layouts(isa, rows, row_shape, ids_shape, types, id_type, layouts):
    source, target = types
    values = random_values((rows, *row_shape), source)
    positions = np.random.default_rng(0).integers(0, rows, ids_shape).astype(id_type)
    expected = rounded(exact(values[positions]), target)
    table, ids = layouts[0].place(values), layouts[1].place(positions)
    assert_same_bits(cpu.get_rows(table, ids, target), expected)
    out = layouts[2].blank(ids_shape + row_shape, DTYPES[target])
    assert cpu.get_rows(table, ids, target, out=out) is out
    assert_same_bits(out, expected)
    assert wrote_only_inside(out)


@pytest.mark.parametrize(
    ("bad", "id_type"),
    [
        (729, "i8"),
        (-1, "i8"),
        (-1, "i1"),
        (729, ">u2"),
        (2**32, "i8"),
        (-(2**63), "i8"),
        (2**63, "u8"),
        (2**64 - 1, "u8"),
    ],
)
def test_an_id_outside_the_table_is_named_with_its_position(isa, bad, id_type):
    table, out = random_values((729, 8), "float16"), np.full((5, 8), 7, np.float32)
    ids = np.array([0, 1, 2, bad, bad], id_type)
    with pytest.raises(IndexError, match=rf"ids\[3\] is {bad}\b.* 729 rows"):
        cpu.get_rows(table, ids, out=out)
    assert np.all(out == 7)


def test_the_position_is_the_first_in_c_order():
    ids = np.asfortranarray([[0, 0, 9], [8, 0, 0]])
    with pytest.raises(IndexError, match=r"ids\[0, 2\] is 9"):
        cpu.get_rows(np.ones((3, 4), np.float32), ids)


def test_a_bad_last_id_among_many_leaves_out_untouched():
    cpu.set_num_threads(3)
    ids, out = np.zeros(20_000, np.int32), np.full((20_000, 64), 7, np.float32)
    ids[-1] = -1
    with pytest.raises(IndexError, match=r"ids\[19999\] is -1"):
        cpu.get_rows(np.ones((3, 64), np.float16), ids, out=out)
    assert np.all(out == 7)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_ids_are_checked_when_the_table_is_empty(shape):
    with pytest.raises(IndexError):
        cpu.get_rows(np.ones(shape, np.float32), [shape[0]])


@pytest.mark.parametrize("ids", [2**70, [0, 2**70], [0, -(2**70)], [-1, 2**63]], ids=repr)
def test_a_python_id_beyond_64_bits_is_outside_the_table(ids):
    with pytest.raises(IndexError):
        cpu.get_rows(np.ones((3, 4), np.float32), ids)


@pytest.mark.parametrize(
    "ids",
    [np.float32([1]), [1.0], 1.0, np.array([True]), [True], "1", None, np.ma.array([1], mask=[1])],
    ids=lambda ids: type(ids).__name__,
)
def test_ids_must_be_integers(ids):
    with pytest.raises(TypeError, match="ids"):
        cpu.get_rows(np.ones((3, 4), np.float32), ids)


def test_a_table_needs_an_axis():
    with pytest.raises(ValueError, match="table"):
        cpu.get_rows(np.ones((), np.float32), [0])


def test_out_may_overlap_the_ids(isa):
    table, out = random_values((9, 4), "float32"), np.zeros((3000, 4), np.float32)
    ids = out.reshape(-1).view(np.int64)[:3000]
    ids[:] = np.arange(3000) % 9
    expected = table[ids]
    assert_same_bits(cpu.get_rows(table, ids, out=out), expected)


@linux_only
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("dtype", ["<f2", ">f2"])
def test_only_the_rows_asked_for_are_read(isa, step, dtype):
    """Each row is a page, and reading an even one would end the process."""
    table = with_unreadable(np.indices((7, 2048))[0].astype(dtype), [0, 2, 4, 6])
    result = cpu.get_rows(table[:, ::step], [5, 1, 3])
    assert np.all(result == [[5], [1], [3]])
