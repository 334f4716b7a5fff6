"""Nothing is guessed: bad input gets an error that says what to do, and out is left alone."""

import re

import ml_dtypes
import numpy as np
import pytest

from compare import assert_same_bits
from float_formats import DTYPES
from gg import cpu
from operations import CPU_CONVERSIONS, ELEMENTWISE, OPERATIONS

every_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
NAMED_CONVERSIONS = tuple(op.name.rpartition(".")[2] for op in CPU_CONVERSIONS)


def assert_refused(error, pattern, operation, x, out=None):
    out = operation.blank() if out is None else out
    before = np.array(out)
    with pytest.raises(error, match=pattern):
        operation.call(x, out=out)
    assert np.array(out).tobytes() == before.tobytes()


@every_operation
def test_arrays_that_do_not_hold_real_floats(operation):
    dtypes = [
        bool,
        "i1",
        "u1",
        "i2",
        "i4",
        "u4",
        "i8",
        "c8",
        "V2",
        "V1",
        object,
        "S2",
        "U1",
        "m8[s]",
    ]
    dtypes += [[("a", "f4")], "float8_e4m3fnuz", "int4"]
    if not operation.name.endswith(NAMED_CONVERSIONS):
        dtypes.append("u2")
    if np.dtype(np.longdouble).itemsize > 8:
        dtypes.append(np.longdouble)
    for dtype in dtypes:
        wrong = np.zeros((5, 37), dtype)
        assert_refused(TypeError, r"^\w+: (x|a|b|table|gate) is .*float", operation, wrong)
        assert_refused(TypeError, r"^\w+: out is ", operation, operation.sample(), wrong)


@pytest.mark.parametrize(
    "operation", [op for op in OPERATIONS if not op.name.startswith(("cast", "get_rows"))], ids=repr
)
@pytest.mark.parametrize("dtype", ["float64", "float8_e5m2"])
def test_another_float_type_is_shown_the_way(operation, dtype):
    x = np.ones((5, 37), DTYPES[dtype])
    if dtype == "float64" or not re.search("add|sub|mul|div", operation.name):
        assert_refused(TypeError, rf"{dtype}.*gg\.cpu\.cast", operation, x)
    elif "dtype" not in operation.name:
        assert_refused(TypeError, rf"{dtype}.*Pass dtype=", operation, x)
    else:
        assert operation.call(x).shape == x.shape


def test_the_wording_of_a_type_error():
    with pytest.raises(TypeError) as error:
        cpu.gelu(np.ones(3))
    assert str(error.value) == (
        "gelu: x is float64; expected float32, float16 or bfloat16. "
        'Convert it with gg.cpu.cast(x, "float32")'
    )


def test_an_integer_array_points_to_astype():
    with pytest.raises(TypeError, match=r"int32.*astype"):
        cpu.cast(np.ones(3, np.int32), "float16")


@every_operation
def test_masked_arrays(operation):
    assert_refused(TypeError, r"masked.*filled", operation, np.ma.array(operation.sample()))
    assert_refused(
        TypeError, "masked", operation, operation.sample(), np.ma.array(operation.blank())
    )


@pytest.mark.parametrize("function", [cpu.gelu, cpu.fp32_to_fp16, lambda x: cpu.cast(x, "f16")])
@pytest.mark.parametrize(
    "x",
    [None, "1.5", b"\0\0\0\0", 1j, {1.0}, {1: 2}, object(), iter([1.0]), [None], ["1.5"], [1j]],
    ids=lambda x: type(x).__name__,
)
def test_objects_that_are_not_arrays_or_numbers(function, x):
    with pytest.raises(TypeError, match=r"\bx\b"):
        function(x)


def test_a_masked_array_inside_a_list():
    with pytest.raises(TypeError, match=r"x\[0\]\[1\] is a masked"):
        cpu.gelu([[[1.0], np.ma.array([2.0], mask=[True])]])


def test_a_ragged_list():
    with pytest.raises(ValueError, match="x is ragged"):
        cpu.gelu([[1.0], [1.0, 2.0]])


@every_operation
def test_out_of_the_wrong_shape(operation):
    for shape in [(5, 36), (37, 5), (185,), (1, 5, 37), (2, 5, 37), (1, 37), (), (0, 37)]:
        pattern = r"out .*shape.*\(5, 37\)"
        assert_refused(ValueError, pattern, operation, operation.sample(), operation.blank(shape))


@every_operation
def test_out_of_the_wrong_float_type(operation):
    for name, dtype in DTYPES.items():
        if name != operation.result:
            out = np.ones((5, 37), dtype)
            assert_refused(TypeError, f"out is {name}", operation, operation.sample(), out)


@every_operation
def test_a_read_only_out(operation):
    out = operation.blank()
    out.flags.writeable = False
    assert_refused(ValueError, "out .*read-only", operation, operation.sample(), out)


@every_operation
def test_an_out_whose_elements_share_memory(operation):
    row = operation.blank((37,))
    out = np.ndarray((5, 37), row.dtype, row, strides=(0, row.itemsize))
    assert_refused(ValueError, "out", operation, operation.sample(), out)


@every_operation
def test_an_out_that_could_only_be_written_through_a_copy(operation):
    class Convertible:
        def __array__(self, dtype=None, copy=None):
            return operation.blank()

    for out in (operation.blank().tolist(), (operation.blank(),), Convertible(), 0.0):
        with pytest.raises(TypeError, match="out"):
            operation.call(operation.sample(), out=out)


@pytest.mark.parametrize("operation", ELEMENTWISE, ids=repr)
def test_a_numpy_scalar_is_no_out(operation):
    out = operation.blank(())[()]
    with pytest.raises((TypeError, ValueError), match="out"):
        operation.call(operation.sample(()), out=out)
    assert_same_bits(out, operation.blank(()))


@every_operation
def test_a_result_too_large_for_memory(operation):
    x = np.broadcast_to(operation.sample((1, 1, 4)), (2, 2**54, 4))
    with pytest.raises(MemoryError):
        operation.call(x)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_what_np_save_leaves_is_advised_a_view_that_works(tmp_path, dtype):
    np.save(tmp_path / "x.npy", cpu.cast([1.0], dtype))
    x = np.load(tmp_path / "x.npy")
    with pytest.raises(TypeError, match=rf"x\.view\(ml_dtypes\.{dtype}\)") as error:
        cpu.cast(x, "float32")
    assert "astype" not in str(error.value)
    assert cpu.cast(x.view(getattr(ml_dtypes, dtype)), "float32").tolist() == [1.0]


def test_uint8_is_advised_the_view_before_astype():
    with pytest.raises(
        TypeError, match=r"raw bits.*view\(ml_dtypes.float8_e4m3fn\).*Quantized.*numbers.*astype"
    ):
        cpu.cast(np.uint8([56]), "float32")
