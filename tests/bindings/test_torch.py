import contextlib
import gc
import weakref

import numpy as np
import pytest

import gg
from compare import assert_same_bits
from float_formats import DTYPES, FLOAT_TYPES, bits, exact, random_values
from gg import cpu
from operations import OPERATIONS

torch = pytest.importorskip("torch")


def tensor_of(array):
    """A copy in torch's own memory, made without gg."""
    raw = torch.from_numpy(np.ascontiguousarray(array).view(np.uint8)).clone()
    return raw.view(getattr(torch, array.dtype.name))


def array_of(tensor, dtype):
    return tensor.contiguous().view(torch.uint8).numpy().view(DTYPES[dtype])


def test_a_bf16_tensor_is_read_without_a_copy():
    tensor = torch.tensor([1, 2, 3], dtype=torch.bfloat16)
    view = gg.from_dlpack(tensor)
    assert view.dtype == DTYPES["bfloat16"]
    assert bits(view).tolist() == [0x3F80, 0x4000, 0x4040]
    assert view.ctypes.data == tensor.data_ptr()
    view[0] = 5
    assert cpu.bf16_to_fp32(tensor).tolist() == tensor.tolist() == [5, 2, 3]


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_each_type_goes_both_ways_as_a_view(dtype):
    array = random_values((4, 6), dtype)
    tensor = torch.from_dlpack(gg.to_dlpack(array.T[1::2]))
    assert tensor.dtype == getattr(torch, dtype)
    assert tensor.data_ptr() == array.T[1::2].ctypes.data
    assert tensor.double().tolist() == exact(array.T[1::2]).tolist()
    assert_same_bits(gg.from_dlpack(tensor_of(array).T[1::2]), array.T[1::2])


@pytest.mark.parametrize("dtype", ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"])
def test_the_fp8_types_without_kernels_go_both_ways(dtype):
    tensor = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype))
    array = gg.from_dlpack(tensor)
    np.testing.assert_array_equal(array.astype(np.float32), tensor.float().numpy())
    back = torch.from_dlpack(gg.to_dlpack(array))
    assert (back.dtype, back.data_ptr()) == (tensor.dtype, tensor.data_ptr())


@pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
def test_every_function_takes_tensors_in_and_as_out(operation):
    x = operation.sample()
    expected, out = operation.call(x), tensor_of(operation.blank((37, 5))).T
    operation.assert_agree(operation.call(tensor_of(x)), expected)
    assert operation.call(tensor_of(x), out=out) is out
    operation.assert_agree(array_of(out, operation.result), expected)


def test_ids_expanded_empty_and_scalar_tensors():
    table = torch.arange(6, dtype=torch.bfloat16).reshape(3, 2)
    assert cpu.get_rows(table, torch.tensor([2, 0])).tolist() == [[4, 5], [0, 1]]
    assert cpu.cast(table[1].expand(2, 2), "float32").tolist() == [[2, 3], [2, 3]]
    assert cpu.gelu(torch.empty(0, 3)).shape == (0, 3)
    assert cpu.cast(table[2, 1], "float32") == 5


def test_two_tensors_over_the_same_memory():
    tensor = torch.arange(5000.0)
    cpu.mul(tensor[:-1], 2, out=tensor[1:])
    assert tensor[1:].tolist() == list(range(0, 9998, 2))


@pytest.mark.parametrize("call", [gg.from_dlpack, cpu.gelu, lambda t: cpu.vec_set(t, 0)])
def test_a_tensor_that_requires_gradients_points_to_detach(call):
    for tensor in (torch.ones(2, requires_grad=True), torch.nn.Parameter(torch.ones(2))):
        with pytest.raises((TypeError, ValueError, BufferError), match=r"detach\(\)"):
            call(tensor)
        assert tensor.tolist() == [1, 1]


@pytest.mark.parametrize(
    "tensor",
    [torch.ones(2, device="meta"), torch.ones(2).to_sparse(), torch.ones(2, dtype=torch.int32)],
    ids=["meta", "sparse", "integer"],
)
def test_a_tensor_with_no_floats_in_memory_is_refused(tensor):
    with pytest.raises((TypeError, ValueError, BufferError), match=r"gelu: x"):
        cpu.gelu(tensor)


def test_a_lazily_negated_tensor_is_not_read_with_the_wrong_sign():
    negated = torch.tensor([1 + 2j]).conj().imag
    assert negated.is_neg()
    with pytest.raises((TypeError, ValueError, BufferError), match="resolve_neg"):
        cpu.cast(negated, "float32")


def test_a_tensor_keeps_its_array_alive_and_no_longer():
    array = cpu.cast(np.ones(2**20, np.float32), "bfloat16")
    alive, tensor = weakref.ref(array), torch.from_dlpack(gg.to_dlpack(array))[1:]
    del array
    gc.collect()
    assert alive() is not None
    assert bool((tensor == 1).all())
    del tensor
    assert alive() is None


def test_a_view_keeps_its_tensor_alive_and_no_longer():
    memory = np.full(4, 0x3F80, np.int16)
    alive, view = weakref.ref(memory), gg.from_dlpack(torch.from_numpy(memory).view(torch.bfloat16))
    del memory
    gc.collect()
    assert alive() is not None
    assert exact(view).tolist() == [1] * 4
    del view
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_dtype_may_be_torchs(name):
    assert gg.cpu.cast([1], getattr(torch, name)).dtype.name == name
    with pytest.raises(TypeError, match=r"dtype is torch\.int8"):
        gg.cpu.cast([1], torch.int8)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_plain_tensors_and_parameters_never_pass_through_pythons_dlpack(monkeypatch, dtype):
    array = random_values((4, 6), dtype)
    monkeypatch.setattr(torch.Tensor, "__dlpack__", None)
    with torch.inference_mode():
        inferred = tensor_of(array)
    for tensor in (tensor_of(array), torch.nn.Parameter(tensor_of(array), False), inferred):
        assert_same_bits(cpu.cast(tensor.T[1::2], dtype), array.T[1::2])
        assert_same_bits(cpu.cast(tensor, dtype), array)


def test_integer_and_boolean_tensors():
    table = torch.arange(6.0).reshape(1, 3, 2)
    for dtype in (torch.int64, torch.int32, torch.int16, torch.uint8):
        assert cpu.get_rows(table[0], torch.tensor([2], dtype=dtype)).tolist() == [[4, 5]]
    only_second = torch.tensor([False, True, False])
    assert cpu.attention(table[:, :1], table, table, mask=only_second).tolist() == [[[2, 3]]]


def test_a_subclass_is_asked_for_its_own_dlpack():
    class Tensor(torch.Tensor):  # named like torch's
        def __dlpack__(self, **options):
            return torch.full((2,), 7.0).__dlpack__(**options)

    assert cpu.cast(torch.ones(2).as_subclass(Tensor), "float32").tolist() == [7, 7]


def test_a_tensor_inside_vmap_is_refused():
    with pytest.raises(TypeError, match="gelu: x"):
        torch.vmap(cpu.gelu)(torch.ones(3, 2))


def test_an_expanded_tensor_is_no_out():
    with pytest.raises(ValueError, match="share memory"):
        cpu.vec_set(torch.zeros(1).expand(3), 1)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex64])
def test_a_call_lets_go_of_its_tensor_even_if_it_fails(dtype):
    memory = np.ones(4, dtype)
    alive, tensor = weakref.ref(memory), torch.from_numpy(memory)
    with contextlib.suppress(TypeError):
        cpu.gelu(tensor, out=tensor)
    del memory, tensor
    gc.collect()
    assert alive() is None
