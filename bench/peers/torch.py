"""PyTorch on one thread in inference mode, on tensors that share the NumPy arrays' memory."""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from bench.harness import arrays
from bench.harness.arrays import Array
from bench.harness.contest import Call
from bench.peers.numpy import widened

torch.set_num_threads(1)
_INFERENCE_MODE = torch.inference_mode()
_INFERENCE_MODE.__enter__()


def _tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(arrays.bits(array)).view(getattr(torch, array.dtype.name))


def _calls(*spellings: str, returns: DTypeLike = np.float32, **operands: object) -> list[Call]:
    def read(result: torch.Tensor) -> Array:
        return result.view(torch.uint8).numpy().view(returns)

    names = {k: _tensor(v) if isinstance(v, np.ndarray) else v for k, v in operands.items()}
    return [Call(code, names, read=read) for code in spellings]


def cast(x: Array, dtype: np.dtype[Any], out: Array | None) -> list[Call]:
    if out is None:
        return _calls("x.to(dtype)", returns=dtype, x=x, dtype=getattr(torch, dtype.name))
    return _calls("out.copy_(x)", x=x, out=out)


def activation(name: str, x: Array, out: Array) -> list[Call]:
    # torch.nn.functional hides the `out` of these two.
    code = {
        "gelu": "gelu(x, approximate='tanh', out=out)",
        "gelu_erf": "gelu(x, out=out)",
        "silu": "silu(x, out=out)",
    }
    functions: Any = torch._C._nn
    if name not in code:
        return []
    return _calls(code[name], gelu=functions.gelu, silu=functions.silu, x=x, out=out)


def fill(value: float, out: Array) -> list[Call]:
    return _calls("out.fill_(value)", value=value, out=out)


def binary(name: str, x: Array, y: Array | float, out: Array) -> list[Call]:
    code = f"x.{name}_(y)" if x is out else "f(x, y, out=out)"
    return _calls(code, f=getattr(torch, name), x=x, y=np.asarray(y, x.dtype), out=out)


def reduce(name: str, x: Array, axis: int | None, out: None) -> list[Call]:
    spellings = {
        "sum": ["x.sum(axis)", "x.sum(axis, dtype=float32)"],
        "max": ["x.amax(axis)", *["x.max()"] * (axis is None)],
    }[name]
    names = {"x": _tensor(x), "axis": axis, "float32": torch.float32}
    return [
        Call(code, names, read=lambda y: y.float().numpy(), tolerance=2**-7) for code in spellings
    ]


def get_rows(table: Array, ids: Array, out: None) -> list[Call]:
    return _calls(
        "table.index_select(0, ids).float()",
        "embedding(table, ids).float()",
        embedding=torch.embedding,
        table=table,
        ids=ids,
    )


def linear(x: Array, weight: Array, out: Array) -> list[Call]:
    """On float32 weights."""
    return _calls("mm(x, w, out=out)", mm=torch.mm, x=x, w=widened(weight).T, out=out)


def linear_narrow(x: Array, weight: Array, out: None) -> list[Call]:
    """With everything in the weight's type, and the weight as (n, k), which torch is fastest on."""
    kind = arrays.type_name(weight.dtype)
    return _calls(
        "linear(x, w)",
        "mv(w, row)[None]",
        returns=weight.dtype,
        linear=torch.nn.functional.linear,
        mv=torch.mv,
        x=arrays.copied(x, kind),
        row=arrays.copied(x[0], kind),
        w=weight if weight.flags.c_contiguous else _tensor(weight).contiguous(),
    )


def softmax(x: Array, out: Array) -> list[Call]:
    return _calls("softmax(x, -1, out=out)", softmax=torch.softmax, x=x, out=out)


def norm(name: str, x: Array, parameters: list[Array], out: None) -> list[Call]:
    given = dict(zip(("weight", "bias"), parameters, strict=False))
    code = f"f(x, shape, {', '.join(given)}, 1e-5)"
    return _calls(code, returns=x.dtype, f=getattr(torch, name), x=x, shape=x.shape[-1:], **given)


def attention(q: Array, k: Array, v: Array, out: None) -> list[Call]:
    """Causal, in the cache's type. One query's grouped heads are folded into the queries."""
    narrow = arrays.copied(q, arrays.type_name(k.dtype))
    fused = torch.nn.functional.scaled_dot_product_attention
    names: dict[str, Any] = {"returns": k.dtype, "fused": fused, "k": k[None], "v": v[None]}
    if q.shape[1] > 1:
        return _calls("fused(q, k, v, is_causal=True)[0]", q=narrow[None], **names)
    return _calls(
        "fused(q, k, v).view(shape)",
        "((q @ k.mT).mul_(scale).softmax(-1) @ v).view(shape)",
        "((k @ q.mT).mT.mul(scale).softmax(-1) @ v).view(shape)",
        q=narrow.reshape(1, len(k), -1, q.shape[2]),
        shape=q.shape,
        scale=q.shape[2] ** -0.5,
        **names,
    )


def gated(name: str, gate: Array, up: Array, out: Array) -> list[Call]:
    [call] = activation({"swiglu": "silu", "geglu": "gelu"}[name], gate, out)
    return [Call(f"{call.code}.mul_(up)", {**call.names, "up": _tensor(up)})]
