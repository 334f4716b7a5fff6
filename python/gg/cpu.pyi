# A NumPy scalar is also a buffer, so its overloads overlap the arrays'. The first match is right.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Sequence
from typing import Any, Literal, NoReturn, SupportsIndex, TypeAlias, final, overload

import numpy as np
from numpy.typing import NDArray

from gg import Quantized
from gg._stub_types import ArrayInput, Buffer, Element, FloatType, Input, Number, Out

# The backend has its own four conversions, with base's signatures.
from gg.base import bf16_to_fp32 as bf16_to_fp32
from gg.base import fp16_to_fp32 as fp16_to_fp32
from gg.base import fp32_to_bf16 as fp32_to_bf16
from gg.base import fp32_to_fp16 as fp32_to_fp16

_Overflow: TypeAlias = Literal["ieee", "saturate", "raise"]
_Compute: TypeAlias = Literal["float32", "bf16", "int8"]
_Weight: TypeAlias = ArrayInput | Quantized | Packed
_Axis: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...] | None

@final
class Packed:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def format(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def compute(self) -> _Compute: ...
    def unpack(self) -> NDArray[Any] | Quantized: ...
    def __len__(self) -> int: ...
    def __array__(self, *args: object, **kwargs: object) -> NoReturn: ...

def pack(weight: ArrayInput | Quantized, /, *, compute: _Compute = "float32") -> Packed: ...
@overload
def cast(
    x: Number | np.generic, /, dtype: FloatType, *, out: None = None, overflow: _Overflow = "ieee"
) -> Any: ...
@overload
def cast(
    x: ArrayInput | Quantized,
    /,
    dtype: type[Element] | np.dtype[Element],
    *,
    out: None = None,
    overflow: _Overflow = "ieee",
) -> NDArray[Element]: ...
@overload
def cast(
    x: ArrayInput | Quantized,
    /,
    dtype: FloatType,
    *,
    out: None = None,
    overflow: _Overflow = "ieee",
) -> NDArray[Any]: ...
@overload
def cast(
    x: Input | Quantized, /, dtype: FloatType, *, out: Out, overflow: _Overflow = "ieee"
) -> Out: ...
@overload
def get_rows(
    table: _Weight, ids: Input, /, dtype: FloatType = "float32", *, out: None = None
) -> NDArray[Any]: ...
@overload
def get_rows(table: _Weight, ids: Input, /, dtype: FloatType = "float32", *, out: Out) -> Out: ...
def quantize(
    x: Input, /, format: str, *, importance: Input | None = None, out: Quantized | None = None
) -> Quantized: ...
def _factor(importance: Input, tokens: float, /) -> NDArray[np.float32]: ...
def _quantize_factored(
    x: Input,
    format: str,
    factor: NDArray[np.float32],
    /,
    out: Quantized | None = None,
    errors: NDArray[np.float32] | None = None,
) -> Quantized: ...
def _solve_factored(x: Input, factor: NDArray[np.float32], /) -> NDArray[np.float32]: ...
def vec_set(out: Out, /, value: Number | np.generic) -> Out: ...
@overload
def add(
    a: Number | np.generic,
    b: Number | np.generic,
    /,
    *,
    out: None = None,
    dtype: FloatType | None = None,
) -> Any: ...
@overload
def add(
    a: NDArray[Element], b: Input, /, *, out: None = None, dtype: None = None
) -> NDArray[Element]: ...
@overload
def add(
    a: Input, b: Input, /, *, out: None = None, dtype: FloatType | None = None
) -> NDArray[Any]: ...
@overload
def add(a: Input, b: Input, /, *, out: Out, dtype: FloatType | None = None) -> Out: ...

sub = add
mul = add
div = add

@overload
def sum(x: Input, /, axis: _Axis = None, *, keepdims: bool = False, out: None = None) -> Any: ...
@overload
def sum(x: Input, /, axis: _Axis = None, *, keepdims: bool = False, out: Out) -> Out: ...

mean = sum
max = sum
min = sum

def top_k(x: ArrayInput, /, k: SupportsIndex) -> tuple[NDArray[Any], NDArray[np.int64]]: ...
def search(
    queries: ArrayInput,
    table: _Weight,
    /,
    k: SupportsIndex,
    *,
    metric: Literal["dot", "cosine", "l2"] = "dot",
    where: ArrayInput | None = None,
) -> tuple[NDArray[np.float32], NDArray[np.int64]]: ...
@overload
def gelu(x: Element, /, *, out: None = None) -> Element: ...
@overload
def gelu(x: float, /, *, out: None = None) -> np.float32: ...
@overload
def gelu(x: NDArray[Element], /, *, out: None = None) -> NDArray[Element]: ...
@overload
def gelu(x: ArrayInput, /, *, out: None = None) -> NDArray[Any]: ...
@overload
def gelu(x: Input, /, *, out: Out) -> Out: ...

gelu_erf = gelu
gelu_quick = gelu
silu = gelu

@overload
def gelu_table(x: Number, /, *, out: None = None) -> np.float32: ...
@overload
def gelu_table(x: ArrayInput, /, *, out: None = None) -> NDArray[np.float32]: ...
@overload
def gelu_table(x: Input, /, *, out: Out) -> Out: ...
@overload
def linear(
    x: ArrayInput,
    weight: _Weight,
    /,
    bias: ArrayInput | None = None,
    *,
    out: None = None,
    dtype: Literal["float32"] = "float32",
) -> NDArray[np.float32]: ...
@overload
def linear(
    x: ArrayInput,
    weight: _Weight,
    /,
    bias: ArrayInput | None = None,
    *,
    out: None = None,
    dtype: FloatType,
) -> NDArray[Any]: ...
@overload
def linear(
    x: ArrayInput,
    weight: _Weight,
    /,
    bias: ArrayInput | None = None,
    *,
    out: Out,
    dtype: FloatType = "float32",
) -> Out: ...
@overload
def expert_linear(
    x: ArrayInput,
    weight: _Weight,
    ids: ArrayInput,
    /,
    bias: ArrayInput | None = None,
    *,
    out: None = None,
) -> NDArray[np.float32]: ...
@overload
def expert_linear(
    x: ArrayInput, weight: _Weight, ids: ArrayInput, /, bias: ArrayInput | None = None, *, out: Out
) -> Out: ...
def _fused_linear(
    x: ArrayInput,
    weight: _Weight,
    /,
    bias: ArrayInput | None = None,
    *,
    activation: str | None = None,
    up: Packed | None = None,
    up_bias: ArrayInput | None = None,
    residual: ArrayInput | None = None,
    out: NDArray[Any] | None = None,
    dtype: FloatType = "float32",
) -> NDArray[Any]: ...
def _linears(
    x: ArrayInput, weights: Sequence[Packed], biases: Sequence[ArrayInput | None], /
) -> tuple[NDArray[np.float32], ...]: ...
@overload
def softmax(
    x: ArrayInput, /, *, out: None = None, scale: Number = 1.0, causal: bool = False
) -> NDArray[Any]: ...
@overload
def softmax(x: ArrayInput, /, *, out: Out, scale: Number = 1.0, causal: bool = False) -> Out: ...
@overload
def layer_norm(
    x: ArrayInput,
    /,
    weight: ArrayInput | None = None,
    bias: ArrayInput | None = None,
    *,
    out: None = None,
    eps: Number = 1e-5,
) -> NDArray[Any]: ...
@overload
def layer_norm(
    x: ArrayInput,
    /,
    weight: ArrayInput | None = None,
    bias: ArrayInput | None = None,
    *,
    out: Out,
    eps: Number = 1e-5,
) -> Out: ...
@overload
def rms_norm(
    x: ArrayInput, /, weight: ArrayInput | None = None, *, out: None = None, eps: Number = 1e-5
) -> NDArray[Any]: ...
@overload
def rms_norm(
    x: ArrayInput, /, weight: ArrayInput | None = None, *, out: Out, eps: Number = 1e-5
) -> Out: ...
@overload
def attention(
    q: ArrayInput,
    k: ArrayInput | Quantized,
    v: ArrayInput | Quantized,
    /,
    *,
    mask: ArrayInput | None = None,
    causal: bool = False,
    scale: Number | None = None,
    window: SupportsIndex | None = None,
    softcap: Number | None = None,
    sinks: ArrayInput | None = None,
    out: None = None,
) -> NDArray[Any]: ...
@overload
def attention(
    q: ArrayInput,
    k: ArrayInput | Quantized,
    v: ArrayInput | Quantized,
    /,
    *,
    mask: ArrayInput | None = None,
    causal: bool = False,
    scale: Number | None = None,
    window: SupportsIndex | None = None,
    softcap: Number | None = None,
    sinks: ArrayInput | None = None,
    out: Out,
) -> Out: ...
@overload
def gated_delta(
    q: ArrayInput,
    k: ArrayInput,
    v: ArrayInput,
    decay: ArrayInput,
    beta: ArrayInput,
    state: ArrayInput,
    /,
    *,
    scale: Number | None = None,
    out: None = None,
) -> NDArray[Any]: ...
@overload
def gated_delta(
    q: ArrayInput,
    k: ArrayInput,
    v: ArrayInput,
    decay: ArrayInput,
    beta: ArrayInput,
    state: ArrayInput,
    /,
    *,
    scale: Number | None = None,
    out: Out,
) -> Out: ...
@overload
def rope(
    x: ArrayInput,
    cos: ArrayInput,
    sin: ArrayInput,
    /,
    *,
    interleaved: bool = False,
    out: None = None,
) -> NDArray[Any]: ...
@overload
def rope(
    x: ArrayInput, cos: ArrayInput, sin: ArrayInput, /, *, interleaved: bool = False, out: Out
) -> Out: ...
@overload
def swiglu(gate: ArrayInput, up: ArrayInput, /, *, out: None = None) -> NDArray[Any]: ...
@overload
def swiglu(gate: ArrayInput, up: ArrayInput, /, *, out: Out) -> Out: ...
@overload
def geglu(gate: ArrayInput, up: ArrayInput, /, *, out: None = None) -> NDArray[Any]: ...
@overload
def geglu(gate: ArrayInput, up: ArrayInput, /, *, out: Out) -> Out: ...
def isa() -> str: ...
def available_isas() -> list[str]: ...
def features() -> list[str]: ...
def set_isa(name: str) -> None: ...
def num_threads() -> int: ...
def set_num_threads(n: int) -> None: ...
def release_memory() -> None: ...
def _cast_bytes(
    src: Buffer | NDArray[Any],
    src_dtype: str,
    dst: Buffer | NDArray[Any],
    dst_dtype: str,
    saturate: bool,
    /,
) -> tuple[int, int, int, float]: ...
def _last_cache_bytes() -> int: ...
def _lanes() -> int: ...
def _lend_openmp(parallel: int, max_threads: int, thread_number: int, /) -> None: ...
def _use_lent_threads(on: bool, /) -> bool: ...
def _work_alone() -> None: ...
def _kept_bytes() -> int: ...
