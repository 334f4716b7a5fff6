"""DLPack with NumPy, and with producers that are made up to misbehave."""

import ctypes
import weakref

import ml_dtypes
import numpy as np
import pytest

import gg
from compare import assert_same_bits
from float_formats import DTYPES, FLOAT_TYPES, random_values
from gg import cpu
from layouts import LAYOUTS
from operations import OPERATIONS

NUMPY_IS_VERSIONED = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
STRIDED_LAYOUTS = ["contiguous", "fortran", "every-second", "column-slice"]


class Tensor:
    """Shows only DLPack, as a tensor of another library does."""

    def __init__(self, producer):
        self.producer = producer

    def __dlpack__(self, **options):
        return self.producer.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.producer.__dlpack_device__()


class OldTensor(Tensor):
    """Predates the versioned protocol."""

    def __dlpack__(self, stream=None):
        return self.producer.__dlpack__()


class GpuTensor(Tensor):
    def __dlpack_device__(self):
        return (2, 0)

    def __dlpack__(self, **options):
        raise AssertionError("the device was not asked first")


class EditedTensor(Tensor):
    """Changes one field of DLManagedTensorVersioned."""

    FIELDS = (
        ("major_version", 0, ctypes.c_uint32),
        ("flags", 24, ctypes.c_uint64),
        ("ndim", 48, ctypes.c_int32),
        ("type_code", 52, ctypes.c_uint8),
        ("lanes", 54, ctypes.c_uint16),
        ("strides", 64, ctypes.c_uint64),
        ("byte_offset", 72, ctypes.c_uint64),
    )

    def __init__(self, array, field, value):
        super().__init__(gg.to_dlpack(array))
        self.field, self.value = field, value

    def __dlpack__(self, **options):
        capsule = self.producer.__dlpack__(max_version=(1, 0))
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        get_pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
        _, offset, kind = next(field for field in self.FIELDS if field[0] == self.field)
        kind.from_address(get_pointer(capsule, b"dltensor_versioned") + offset).value = self.value
        return capsule


@pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
def test_every_function_takes_tensors_in_and_as_out(operation):
    x, target = operation.sample((5, 74))[:, ::2], operation.blank((37, 5)).T
    source, out = Tensor(gg.to_dlpack(x)), gg.to_dlpack(target)
    source.shape = x.shape
    result = operation.call(source)
    assert type(result) is np.ndarray
    operation.assert_agree(result, operation.call(x))
    assert operation.call(source, out=out) is out
    operation.assert_agree(target, result)


def test_ids_weights_and_fills_take_tensors():
    table, ids = np.float32([[1, 2], [3, 4]]), np.int32([1])
    assert cpu.get_rows(Tensor(table), Tensor(ids)).tolist() == [[3, 4]]
    assert cpu.linear(table[0], Tensor(table), Tensor(table[0])).tolist() == [6, 13]
    assert_same_bits(cpu.rms_norm(table, Tensor(table[1])), cpu.rms_norm(table, table[1]))
    out = gg.to_dlpack(table)
    assert cpu.vec_set(out, 9) is out
    assert np.all(table == 9)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("layout", STRIDED_LAYOUTS)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 5)])
def test_a_round_trip_is_a_view_of_the_same_type(dtype, layout, shape):
    array = LAYOUTS[layout].place(random_values(shape, dtype))
    view = gg.from_dlpack(gg.to_dlpack(array))
    assert type(view) is np.ndarray
    assert view.dtype == DTYPES[dtype]
    assert view.flags.writeable
    assert_same_bits(view, array)
    if array.size:
        assert (view.ctypes.data, view.strides) == (array.ctypes.data, array.strides)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i4", "u8", "?", "c8"])
def test_numpy_as_producer_and_as_consumer(dtype):
    array = np.arange(12).astype(dtype).reshape(3, 4)[:, 1::2]
    backwards = gg.from_dlpack(Tensor(array[::-1]))
    for view in (backwards[::-1], np.from_dlpack(gg.to_dlpack(array))):
        assert view.dtype == array.dtype
        assert (view.ctypes.data, view.strides) == (array.ctypes.data, array.strides)


def test_read_only_memory_stays_read_only():
    array = np.frombuffer(np.float32([1, 2]).tobytes(), np.float32)
    for tensor in [gg.to_dlpack(array), *[Tensor(array)] * NUMPY_IS_VERSIONED]:
        assert cpu.mul(tensor, 2).tolist() == [2, 4]
        assert not gg.from_dlpack(tensor).flags.writeable
        with pytest.raises(ValueError, match="read-only"):
            cpu.vec_set(tensor, 0)
    with pytest.raises(BufferError):
        gg.to_dlpack(array).__dlpack__()  # The old protocol can't say read-only.


def test_the_old_protocol_serves_for_input_only():
    array = np.float32([1, 2])
    assert cpu.mul(OldTensor(array), 2).tolist() == [2, 4]
    assert not gg.from_dlpack(OldTensor(array)).flags.writeable
    with pytest.raises(ValueError, match=r"out.*version"):
        cpu.mul(array, 2, out=OldTensor(array))
    assert array.tolist() == [1, 2]


def test_a_producers_copy_is_no_out():
    is_copied = 2
    with pytest.raises(ValueError, match=r"out.*cop"):
        cpu.vec_set(EditedTensor(np.zeros(2, np.float32), "flags", is_copied), 1)


@pytest.mark.parametrize(("flags", "writeable"), [(2, True), (3, False)])
def test_a_producers_copy_is_writeable_unless_it_says_otherwise(flags, writeable):
    tensor = EditedTensor(np.zeros(2, np.float32), "flags", flags)
    assert gg.from_dlpack(tensor).flags.writeable == writeable


# In the order of their codes in dlpack.h, from 7.
FP8_TYPES = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]


@pytest.mark.parametrize(("code", "name"), list(enumerate(FP8_TYPES, 7)))
def test_every_fp8_type_goes_both_ways(code, name):
    dtype, codes = getattr(ml_dtypes, f"float8_{name}"), np.arange(256, dtype=np.uint8)
    for tensor in (EditedTensor(codes, "type_code", code), gg.to_dlpack(codes.view(dtype))):
        view = gg.from_dlpack(tensor)
        assert (view.dtype, view.shape, view.ctypes.data) == (dtype, (256,), codes.ctypes.data)
        if name not in ("e4m3fn", "e5m2"):
            with pytest.raises(TypeError, match=rf"x is float8_{name}, .*astype\(np.float32\)"):
                cpu.cast(tensor, "float32")


def test_absent_strides_and_a_byte_offset():
    memory = np.arange(8, dtype=np.float32)
    array = memory[:6].reshape(2, 3)
    assert gg.from_dlpack(EditedTensor(array, "strides", 0)).tolist() == array.tolist()
    assert gg.from_dlpack(EditedTensor(array, "byte_offset", 8)).tolist() == (array + 2).tolist()


@pytest.mark.parametrize(
    "call",
    [gg.from_dlpack, cpu.gelu, lambda t: cpu.gelu([1.0], out=t), lambda t: cpu.vec_set(t, 0)],
)
def test_a_gpu_tensor_is_refused_with_the_way_out(call):
    with pytest.raises((TypeError, ValueError, BufferError), match=r"\.cpu\(\)"):
        call(GpuTensor(np.zeros(1, np.float32)))


@pytest.mark.parametrize(
    ("field", "value"),
    [("major_version", 2), ("type_code", 99), ("lanes", 4), ("ndim", -1)],
)
def test_a_tensor_that_cannot_be_read_is_refused_and_freed(field, value):
    array = np.zeros(4, np.float32)
    alive = weakref.ref(array)
    with pytest.raises((TypeError, ValueError, BufferError)):
        cpu.gelu(EditedTensor(array, field, value))
    del array
    assert alive() is None


def test_a_capsule_is_used_once_only():
    class Repeats(Tensor):
        capsule = np.ones(2, np.float32).__dlpack__()

        def __dlpack__(self, **options):
            return self.capsule

    tensor = Repeats(np.ones(2, np.float32))
    view = gg.from_dlpack(tensor)
    for capsule in (Repeats.capsule, "not a capsule"):
        tensor.capsule = capsule
        with pytest.raises((TypeError, ValueError, BufferError)):
            gg.from_dlpack(tensor)
    assert view.tolist() == [1, 1]


@pytest.mark.parametrize(
    "hold",
    [
        lambda array: gg.from_dlpack(Tensor(array))[1:],
        lambda array: gg.from_dlpack(OldTensor(array)),
        lambda array: gg.from_dlpack(gg.to_dlpack(array)),
        lambda array: np.from_dlpack(gg.to_dlpack(array)),
        lambda array: gg.to_dlpack(array).__dlpack__(),
        lambda array: gg.to_dlpack(array).__dlpack__(max_version=(1, 0)),
    ],
)
def test_memory_lives_as_long_as_either_side_needs_it_and_no_longer(hold):
    array = np.ones(4, np.float32)
    alive, holder = weakref.ref(array), hold(array)
    del array
    assert alive() is not None
    del holder
    assert alive() is None


def test_a_call_keeps_no_hold_on_its_tensors():
    array = np.ones(4, np.float32)
    alive, result = weakref.ref(array), cpu.mul(Tensor(array), 2)
    del array
    assert alive() is None
    assert result.tolist() == [2] * 4


def test_the_options_of_the_protocol():
    class Asking(Tensor):
        def __dlpack__(self, **options):
            return self.producer.__dlpack__(max_version=(1, 0), copy=True, dl_device=(1, 0))

    array = random_values(4, "bfloat16")
    tensor = gg.to_dlpack(array)
    assert tensor.__dlpack_device__() == (1, 0)
    copied = gg.from_dlpack(Asking(tensor))
    assert_same_bits(copied, array)
    assert not np.shares_memory(copied, array)
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(2, 0))


@pytest.mark.parametrize(
    "array",
    [
        LAYOUTS["byte-swapped"].place(np.ones(3, np.float32)),
        LAYOUTS["odd-stride"].place(np.ones(3, np.float32)),
        np.ones(3, np.float32)[::-1],  # torch would abort the process
        np.zeros(3, object),
        np.zeros(3, "V2"),
        np.ma.array([1.0]),
        [1.0],
    ],
    ids=["byte-swapped", "odd-stride", "reversed", "object", "void", "masked", "list"],
)
def test_what_a_consumer_could_not_read_is_refused(array):
    with pytest.raises((TypeError, ValueError, BufferError)):
        gg.to_dlpack(array).__dlpack__(max_version=(1, 0))


def test_from_dlpack_needs_a_tensor():
    with pytest.raises(TypeError, match="__dlpack__"):
        gg.from_dlpack([1.0])
