"""What every function takes and gives: any layout and any holder in, an ordinary array out."""

import array
import ctypes

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from compare import assert_same_bits
from float_formats import DTYPES, bits, exact
from gg import cpu
from layouts import LAYOUTS, Layout, any_layout, wrote_only_inside
from operations import BY_ROW, CPU_ELEMENTWISE, ELEMENTWISE, OPERATIONS

every_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
every_elementwise = pytest.mark.parametrize("operation", ELEMENTWISE, ids=repr)
with_native_types = pytest.mark.parametrize(
    "operation",
    [op for op in OPERATIONS if {op.source, op.result} <= {"float16", "float32", "float64"}],
    ids=repr,
)


def assert_ordinary(result):
    assert type(result) is np.ndarray
    assert result.flags.writeable
    assert result.flags.aligned
    assert result.flags.owndata
    assert result.dtype.isnative


def check_layouts(operation, shape, source_layout, out_layout):
    values = operation.sample(shape)
    expected = operation.call(values)
    x = source_layout.place(values)
    x.flags.writeable = False
    result = operation.call(x)
    assert result.dtype == DTYPES[operation.result]
    operation.assert_agree(result, expected)
    out = out_layout.blank(shape, DTYPES[operation.result])
    assert operation.call(x, out=out) is out
    operation.assert_agree(out, expected)
    assert wrote_only_inside(out)
    assert_same_bits(x, values)


@every_operation
def test_every_layout_gives_what_its_contiguous_copy_gives(isa, operation):
    for layout in LAYOUTS.values():
        check_layouts(operation, (3, 5, 37), layout, Layout())
        check_layouts(operation, (3, 5, 37), Layout(), layout)
        check_layouts(operation, (70, 67), layout, layout)


@settings(max_examples=400)
@given(
    operation=st.sampled_from(ELEMENTWISE),
    shape=st.one_of(
        array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7),
        array_shapes(min_dims=1, max_dims=2, max_side=300),
    ),
    source_layout=any_layout,
    out_layout=any_layout,
)
def test_any_shape_strides_offset_and_byte_order(isa, operation, shape, source_layout, out_layout):
    check_layouts(operation, shape, source_layout, out_layout)


@pytest.mark.parametrize("operation", CPU_ELEMENTWISE, ids=repr)
def test_a_result_does_not_depend_on_its_position_or_the_length(isa, operation):
    values = operation.sample(300)
    expected = bits(operation.call(values))
    for n in range(140):
        out = bits(operation.blank(300))
        wanted = out.copy()
        start, place = n % 13, n % 17
        wanted[place : place + n] = expected[start : start + n]
        operation.call(values[start : start + n], out=out[place : place + n].view(operation.result))
        assert np.array_equal(out, wanted)


@every_operation
@pytest.mark.parametrize("shape", [(1, 37), (5, 1), (1, 1)])
def test_a_broadcast_view(operation, shape):
    x = np.broadcast_to(operation.sample(shape), (5, 37))
    result = operation.call(x)
    assert_ordinary(result)
    operation.assert_agree(result, operation.call(x.copy()))


@every_operation
def test_a_sliding_window(operation):
    x = np.lib.stride_tricks.sliding_window_view(bits(operation.sample(50)), 20)
    x = x.view(DTYPES[operation.source])
    operation.assert_agree(operation.call(x), operation.call(x.copy()))


@every_operation
@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (2, 0, 3), (0, 0)])
def test_an_empty_array(operation, shape):
    result = operation.call(operation.sample(shape))
    assert (result.shape, result.dtype) == (shape, DTYPES[operation.result])
    assert operation.call(operation.sample(shape), out=result) is result


@every_operation
def test_as_many_axes_as_numpy_allows(operation):
    axes = 32 if np.__version__.startswith("1.") else 64
    x = operation.sample((2, 3, 8))[..., ::2]
    tall = x.reshape(2, *[1] * (axes - 3), 3, 4)
    operation.assert_agree(operation.call(tall).reshape(x.shape), operation.call(x))


@pytest.mark.parametrize("operation", [op for op in OPERATIONS if "_rows" not in op.name], ids=repr)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_result_is_an_ordinary_array_in_the_inputs_memory_order(operation, layout):
    x = LAYOUTS[layout].place(operation.sample((3, 4, 5)))
    result = operation.call(x)
    assert_ordinary(result)
    if not operation.name.startswith("linear"):
        assert result.strides == np.empty_like(x, result.dtype).strides


@every_elementwise
def test_a_scalar_gives_a_scalar(operation):
    values = operation.sample(3)
    for x in (values[1], values[1, ...]):
        result = operation.call(x)
        assert type(result) is DTYPES[operation.result].type
        assert_same_bits(result, operation.call(values)[1])
        out = operation.blank(())
        assert operation.call(x, out=out) is out
        assert_same_bits(out, result)


@every_operation
def test_a_memory_map_at_an_odd_offset(operation, tmp_path):
    values, header = operation.sample(), 14291
    expected = operation.call(values)
    (tmp_path / "in").write_bytes(bytes(header) + values.tobytes())
    x = np.memmap(tmp_path / "in", values.dtype, "r", header, values.shape)
    result = operation.call(x)
    assert_ordinary(result)
    operation.assert_agree(result, expected)

    out = np.memmap(tmp_path / "out", expected.dtype, "w+", header, expected.shape)
    assert operation.call(x, out=out) is out
    out.flush()
    written = np.frombuffer((tmp_path / "out").read_bytes()[header:], expected.dtype)
    operation.assert_agree(written.reshape(expected.shape), expected)

    with pytest.raises(ValueError, match="read-only"):
        operation.call(x, out=np.memmap(tmp_path / "out", out.dtype, "r", header, out.shape))


@with_native_types
def test_a_memoryview_in_and_as_out(operation):
    x, target = operation.sample((6, 37))[::-2], operation.blank((3, 74))[:, ::2]
    expected, out = operation.call(x), memoryview(target)
    operation.assert_agree(operation.call(memoryview(x).toreadonly()), expected)
    assert operation.call(memoryview(x), out=out) is out
    operation.assert_agree(target, expected)
    with pytest.raises(ValueError, match="read-only"):
        operation.call(x, out=out.toreadonly())


@pytest.mark.parametrize(
    "make", [lambda: array.array("f", [1, 2]), lambda: (ctypes.c_float * 2)(1, 2)]
)
def test_other_buffers_in_and_as_out(make):
    holder = make()
    assert cpu.cast(holder, "float16").tolist() == [1, 2]
    assert cpu.add(holder, holder, out=holder) is holder
    assert list(holder) == [2, 4]
    assert cpu.vec_set(holder, 5) is holder
    assert list(holder) == [5, 5]


def test_a_buffer_is_released_after_the_call():
    holder = array.array("f", [1, 2])
    cpu.mul(holder, 3, out=holder)
    with pytest.raises(ValueError, match="shape"):
        cpu.gelu(holder, out=np.zeros(3, np.float32))
    holder.append(0)  # An array that is still exported can't grow.
    assert list(holder) == [3, 6, 0]


@every_operation
def test_a_subclass_gives_a_plain_array(operation):
    class Tagged(np.ndarray):
        pass

    x, out = operation.sample(), operation.blank().view(Tagged)
    assert_ordinary(operation.call(x.view(Tagged)))
    assert operation.call(x, out=out) is out
    operation.assert_agree(out, operation.call(x))


@pytest.mark.parametrize("operation", BY_ROW, ids=repr)
def test_leading_axes_are_a_batch(isa, operation):
    x = operation.sample((6, 1, 37))
    operation.assert_agree(operation.call(x)[:, 0], operation.call(x[:, 0]))


def test_the_row_functions_read_lists_as_float32():
    values = [[0.1, 2, -3], [4, 5, 6.7]]
    x = np.float32(values)
    for function in (cpu.softmax, cpu.layer_norm, cpu.rms_norm):
        assert_same_bits(function(values), function(x))
    assert_same_bits(cpu.linear(values, values, [1, 2]), cpu.linear(x, x, np.float32([1, 2])))
    assert_same_bits(cpu.get_rows(values, [1]), x[[1]])
    assert exact(cpu.add([1, 2], [3, 4])).tolist() == [4, 6]
