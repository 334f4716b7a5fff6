"""gg's kernels on tensors: called directly when eager, and as operators when torch is recording."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gg import cpu
from gg.torch._arrays import DTYPES, as_array, as_tensor, optional_array, rounded
from gg.torch._masks import attend
from gg.torch._matrix import Matrix, find
from gg.torch._threads import on_torch_threads


def is_eager(x: object) -> bool:
    """Whether nothing records or transforms the calls on `x`, so that NumPy may take it."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.is_cpu
        and not torch._C._get_tracing_state()
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._are_functorch_transforms_active()
    )


def wants_gradient(*tensors: Tensor | None) -> bool:
    if forward_ad._current_level >= 0:
        return True
    if torch.is_grad_enabled():
        for tensor in tensors:
            if isinstance(tensor, Tensor) and tensor.requires_grad:
                return True
    return False


def refuse_gradient(*tensors: Tensor | None) -> None:
    if wants_gradient(*tensors):
        raise RuntimeError(
            "gg.torch: an accelerated layer has no gradient, but its input or weight requires "
            "one. Call the model under torch.no_grad(), or train the model before accelerating it"
        )


def result_type(x: Tensor) -> torch.dtype:
    """That of torch's own products."""
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype


@on_torch_threads
def multiply(
    x: Tensor, matrix: Matrix, rows: tuple[int, int], bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    inputs, weight = matrix.inputs(as_array(x)), matrix.rows(*rows)
    return as_tensor(cpu.linear(inputs, weight, optional_array(bias), dtype=DTYPES[dtype]))


@on_torch_threads
def multiply_by_experts(x: Tensor, matrix: Matrix, ids: Tensor, bias: Tensor | None) -> Tensor:
    return as_tensor(matrix.by_experts(as_array(x), ids.numpy(), optional_array(bias)))


@on_torch_threads
def look_up(ids: Tensor, matrix: Matrix, dtype: torch.dtype) -> Tensor:
    if matrix.is_plain:
        return as_tensor(cpu.get_rows(matrix.packed, ids.numpy(), DTYPES[dtype]))
    rows = cpu.get_rows(matrix.packed, ids.numpy(), "float32")
    rows = rows if matrix.columns is None else rows.take(matrix.columns.argsort(), -1)
    return rounded(rows if matrix.multiplier is None else rows * matrix.multiplier, dtype)


@on_torch_threads
def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> Tensor:
    out = _empty_attention(q, k, v)
    heads = as_array(out).swapaxes(1, 2)
    attend(as_array(q), as_array(k), as_array(v), optional_array(mask), causal, scale, heads)
    return out


def _empty_attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Tensor:
    return q.new_empty((q.shape[0], q.shape[2], q.shape[1], v.shape[3]))


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> Tensor:
    """The result is (batch, queries, heads, size). `mask` has four axes, and excludes `causal`."""
    refuse_gradient(q, k, v, mask)
    dtype = result_type(q)
    if dtype != q.dtype or dtype != k.dtype or dtype != v.dtype:
        q, k, v = q.to(dtype), k.to(dtype), v.to(dtype)
    result: Tensor = (_attention if is_eager(q) else attention_op)(q, k, v, mask, causal, scale)
    return result


attention_op = torch.library.custom_op("gg::attention", _attention, mutates_args=())
attention_op.register_fake(_empty_attention)


@torch.library.custom_op("gg::linear", mutates_args=())
def linear_op(
    x: Tensor, handle: Tensor, first: int, count: int, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """The product with `count` rows of a matrix."""
    return multiply(x, find(handle), (first, count), bias, dtype).contiguous()


@linear_op.register_fake
def _empty_linear(
    x: Tensor, handle: Tensor, first: int, count: int, bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    return x.new_empty((*x.shape[:-1], count), dtype=dtype)


@torch.library.custom_op("gg::expert_linear", mutates_args=())
def expert_linear_op(x: Tensor, handle: Tensor, n: int, ids: Tensor, bias: Tensor | None) -> Tensor:
    return multiply_by_experts(x, find(handle), ids, bias).contiguous()


@expert_linear_op.register_fake
def _empty_by_experts(
    x: Tensor, handle: Tensor, n: int, ids: Tensor, bias: Tensor | None
) -> Tensor:
    return x.new_empty((*ids.shape, n), dtype=torch.float32)


@torch.library.custom_op("gg::embedding", mutates_args=())
def embedding_op(ids: Tensor, handle: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    return look_up(ids, find(handle), dtype).contiguous()


@embedding_op.register_fake
def _empty_embedding(ids: Tensor, handle: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    return ids.new_empty((*ids.shape, width), dtype=dtype)


@torch.library.custom_op("gg::decode", mutates_args=())
def decode_op(handle: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    return find(handle).decode(dtype).contiguous()


@decode_op.register_fake
def _empty_decoded(handle: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    return handle.new_empty(shape, dtype=dtype)
