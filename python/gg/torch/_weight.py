"""The tensor that stands where a weight stood, for the code that reads `layer.weight`."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from gg import cpu
from gg._quantized import BLOCK_FORMATS
from gg.torch import _operators as operators
from gg.torch._arrays import DTYPES, as_array
from gg.torch._matrix import Matrix, find, side_by_side, stacked

_aten = torch.ops.aten
# Blocks follow these with their scales. Rounding again would lose most of a small sum.
_SCALINGS = (_aten.mul_.Tensor, _aten.div_.Tensor)
_JOININGS = (_aten.stack.default, _aten.cat.default)


class PackedWeight(Tensor):
    """A read-only view of a `Matrix`, with a shape, strides and a dtype, but no memory.

    `F.linear` and `F.embedding` on it run on gg. Any other operator gets its decoded values.
    """

    matrix: Matrix
    handle: Tensor
    matrix_shape: tuple[int, ...]
    rows: tuple[int, int] | None
    """The first and the number of the matrix's rows or experts, if the view is just those."""
    is_transposed: bool
    """Whether it is the transpose of those rows."""

    @staticmethod
    def __new__(
        cls: type["PackedWeight"], handle: Tensor, matrix_shape: tuple[int, ...], like: Tensor
    ) -> "PackedWeight":
        size: Any
        size, strides, offset = like.shape, like.stride(), like.storage_offset()
        self: PackedWeight = Tensor._make_wrapper_subclass(
            cls, size, strides, offset, dtype=like.dtype, device=torch.device("cpu")
        )
        self.handle, self.matrix_shape, self.rows = handle, matrix_shape, None
        if type(handle) is Tensor:  # and not the compiler's stand-in
            self.matrix = find(handle.numpy())
        width, pitch = matrix_shape[-1], math.prod(matrix_shape[1:])
        self.is_transposed = strides[-2:] == (1, width) and width != 1
        if self.is_transposed:
            size, strides = _last_two_swapped(size), _last_two_swapped(strides)
        is_laid_out = strides == (*(pitch, width)[: len(matrix_shape) - 1], 1)
        if is_laid_out and size[1:] == matrix_shape[1:] and offset % pitch == 0:
            self.rows = (int(offset // pitch), size[0])
        return self

    def __init__(self, handle: Tensor, matrix_shape: tuple[int, ...], like: Tensor) -> None:
        pass

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.linear and len(args) > 1 and holds_rows(args[1], False):
            return linear(*args, **kwargs)
        is_look_up = func is nn.functional.embedding and kwargs.get("max_norm") is None
        if is_look_up and is_whole(args[1], False):
            return embedding(args[0], args[1])
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if func in _JOININGS and (matrix := _joined_on_disk(func, *args, **kwargs)):
            return weight_on(matrix, args[0][0].dtype)
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result  # Under inference_mode, composite operators come here whole.
        if func is _aten.copy_.default and is_whole(args[0]):
            return args[0]._assign(args[1])
        if func in _SCALINGS and is_whole(args[0]) and isinstance(args[1], int | float):
            return args[0]._assign(func(args[0].decode(), *args[1:]))
        if func.is_view and func is not _aten.view.dtype and isinstance(args[0], cls):
            return args[0]._view(func, args[1:], kwargs)
        names = (argument.name for argument in func._schema.arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                tree_map_only(cls, _refuse_change, given.get(argument.name))
        args, kwargs = tree_map_only(cls, cls._values, (args, kwargs))
        return func(*args, **kwargs)

    def _strided(self, flat: Tensor) -> Tensor:
        return flat.as_strided(self.shape, self.stride(), self.storage_offset())

    def _view(self, func: Any, args: Any, kwargs: Any) -> Any:
        with torch._C._DisableTorchDispatch():
            whole = torch.empty(self.matrix_shape, dtype=self.dtype, device="meta")
            views = func(self._strided(whole), *args, **kwargs)
        # A view of an ordinary tensor can't be an inference tensor.
        with torch.inference_mode(self.is_inference()):
            return tree_map_only(
                Tensor, lambda view: PackedWeight(self.handle, self.matrix_shape, view), views
            )

    def _values(self) -> Tensor:
        if operators.is_eager(self.handle):
            return self._strided(self.matrix.decoded(self.dtype))
        return self._strided(operators.decode_op(self.handle, list(self.matrix_shape), self.dtype))

    def _assign(self, values: Tensor) -> "PackedWeight":
        values = values.detach().to("cpu", self.dtype, copy=True).expand(self.shape)
        rows = values.mT if self.is_transposed else values
        # Rounding decoded blocks again would move them.
        if not torch.equal(rows, self.matrix.decode(self.dtype)):
            self.matrix.pack(self.matrix.format, as_array(rows))
        return self

    def decode(self) -> Tensor:
        """An ordinary tensor with the same values."""
        return self._strided(self.matrix.decode(self.dtype)).contiguous()

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if not is_whole(self) or (values.shape, values.dtype) != (self.shape, self.dtype):
            _refuse_change(self)
        self._assign(values)

    def numpy(self, *, force: bool = False) -> Any:
        array = self.decode().numpy()
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return self.decode().tolist()

    def __dlpack__(self, **options: Any) -> Any:
        return self.decode().__dlpack__(**options)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"PackedWeight(shape={tuple(self.shape)}, dtype={self.dtype})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not is_whole(self):
            return self.decode().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]
        matrix = self.matrix
        more = () if matrix.is_plain else (matrix.packs[1:], matrix.columns, matrix.multiplier)
        return restore_weight, (matrix.packed, self.dtype, self.is_transposed, *more)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not is_whole(self):
            return self.decode()
        if id(self.matrix) not in memo:  # A Packed never changes, so the copy shares it.
            matrix = self.matrix
            memo[id(matrix)] = _holding(matrix.packs, matrix.columns, matrix.multiplier)
        return weight_on(memo[id(self.matrix)], self.dtype, self.is_transposed)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["handle"], (self.matrix_shape, self.dtype, self.storage_offset())

    @staticmethod
    def __tensor_unflatten__(inner: Any, context: Any, size: Any, strides: Any) -> "PackedWeight":
        matrix_shape, dtype, offset = context
        with torch._C._DisableTorchDispatch():
            like = torch.empty(matrix_shape, dtype=dtype, device="meta")
            like = like.as_strided(size, strides, offset)
        return PackedWeight(inner["handle"], matrix_shape, like)


def _last_two_swapped(sizes: Any) -> tuple[int, ...]:
    return (*sizes[:-2], sizes[-1], sizes[-2])


def _joined_on_disk(func: Any, weights: Any, dim: int = 0) -> Matrix | None:
    """transformers joins a checkpoint's experts as it places them, which mustn't read them all."""
    if not all(is_whole(each, False) and hasattr(each, "matrix") for each in weights):
        return None
    matrices = [each.matrix for each in weights]
    if any(each.packs or not each.is_plain or each.shape != matrices[0].shape for each in matrices):
        return None
    if (func, len(matrices[0].shape), dim) == (_aten.stack.default, 2, 0):
        return stacked(matrices)
    is_beside = (func, len(matrices[0].shape), dim) == (_aten.cat.default, 3, 1)
    return side_by_side(matrices) if is_beside else None


def _refuse_change(weight: PackedWeight) -> None:
    raise RuntimeError(
        "gg.torch: a packed weight can't be changed in place. Change the model, or merge its "
        "adapter, before accelerating it; or replace whole weights with load_state_dict"
    )


def holds_rows(weight: object, transposed: bool) -> bool:
    return (
        isinstance(weight, PackedWeight)
        and weight.rows is not None
        and len(weight.matrix_shape) == 2
        and weight.is_transposed == transposed
    )


def is_whole(weight: Any, transposed: bool | None = None) -> bool:
    return (
        isinstance(weight, PackedWeight)
        and weight.rows == (0, weight.matrix_shape[0])
        and transposed in (None, weight.is_transposed)
    )


def weight_on(matrix: Matrix, dtype: torch.dtype, transposed: bool = False) -> PackedWeight:
    """A frozen parameter."""
    with torch.inference_mode(False):
        like = torch.empty(matrix.shape, dtype=dtype, device="meta")
        weight = PackedWeight(matrix.handle, matrix.shape, like.mT if transposed else like)
    weight._is_param = True
    return weight


def _holding(packs: tuple[cpu.Packed, ...], columns: Any, multiplier: Any) -> Matrix:
    packed = packs[0]
    shape = (*packed.shape[:-2], sum(each.shape[-2] for each in packs), packed.shape[-1])
    matrix = Matrix(shape, packed.unpack, columns, multiplier)
    is_exact = packed.compute == "float32" and packed.format in BLOCK_FORMATS
    matrix.hold(packs, "float32" if is_exact else packed.format)
    return matrix


def restore_weight(
    packed: cpu.Packed,
    dtype: torch.dtype,
    transposed: bool,
    beside: tuple[cpu.Packed, ...] = (),
    columns: Any = None,
    multiplier: Any = None,
) -> PackedWeight:
    """Pickles call this as `gg.torch._restore_weight`, so its arguments can only grow."""
    return weight_on(_holding((packed, *beside), columns, multiplier), dtype, transposed)


restore_weight.__module__, restore_weight.__qualname__ = "gg.torch", "_restore_weight"


def linear(x: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor:
    """The product with the weight's `rows`, whether or not it shows them transposed."""
    operators.refuse_gradient(x, weight, bias)
    dtype = operators.result_type(x)
    first, count = weight.rows
    if not operators.is_eager(x):
        result: Tensor = operators.linear_op(x, weight.handle, first, count, bias, dtype)
        return result
    if x.dtype not in DTYPES or x.shape[-1:] != weight.matrix_shape[1:]:
        raise RuntimeError(
            f"gg.torch: a layer's input is {x.dtype} of shape {tuple(x.shape)}; expected float32, "
            f"bfloat16 or float16, with {weight.matrix_shape[1]} values in the last axis"
        )
    return operators.multiply(x, weight.matrix, weight.rows, bias, dtype)


def embedding(ids: Tensor, weight: Any) -> Tensor:
    operators.refuse_gradient(weight)
    if operators.is_eager(ids):
        return operators.look_up(ids, weight.matrix, weight.dtype)
    rows: Tensor = operators.embedding_op(ids, weight.handle, weight.matrix_shape[1], weight.dtype)
    return rows
