"""What gg holds in a weight's place. Tied layers share one."""

import secrets
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from gg import cpu
from gg._quantized import BLOCK_FORMATS
from gg.torch._arrays import DTYPES, Array, as_tensor, float32
from gg.torch._formats import Values, format_of, joined, pack_as
from gg.torch._threads import on_torch_threads

# Code that computes with `layer.weight` in torch keeps coming back. A look at it doesn't.
_DECODINGS_BEFORE_KEEPING = 3

_by_handle: weakref.WeakValueDictionary[int, "Matrix"] = weakref.WeakValueDictionary()


class Matrix:
    """An (n, k) weight or a stack of experts. It gets its values from `read` until it is packed.

    `read` may give a tuple of parts, which lie side by side along n. The weight is the stored one
    times its `multiplier`, which has one value, or one for each expert, and is a tuple where the
    parts have their own. Column j of the stored weight multiplies the input's `columns[j]`.
    """

    packed: cpu.Packed

    def __init__(
        self,
        shape: tuple[int, ...],
        read: Callable[[], Values | tuple[Values, ...]],
        columns: Array | None = None,
        multiplier: Array | tuple[Array | None, ...] | None = None,
    ) -> None:
        self.shape, self.read, self.columns, self.multiplier = shape, read, columns, multiplier
        self.packs: tuple[cpu.Packed, ...] = ()
        self.format: str | None = None
        self.last_saved: tuple[str, weakref.ref[torch.Tensor]] | None = None
        self._forget_copies()
        # A graph names its weights by these. A count would name another weight in another process.
        number = secrets.randbits(63)
        with torch.inference_mode(False):
            self.handle = torch.tensor(number, device="cpu")
        _by_handle[number] = self

    def _forget_copies(self) -> None:
        self._decodings = 0
        self._decoded: dict[torch.dtype, torch.Tensor] = {}
        self._parts: dict[tuple[int, int], cpu.Packed] = {}

    @property
    def is_plain(self) -> bool:
        """Whether the stored values are the weight's, so that a kernel may take `packed` alone."""
        return self.columns is None and self.multiplier is None and len(self.packs) < 2

    def hold(self, packs: tuple[cpu.Packed, ...], format: str | None) -> None:
        self.packs, self.packed, self.format = packs, packs[0], format
        self.read = packs[0].unpack if len(packs) == 1 else lambda: tuple(p.unpack() for p in packs)
        self._forget_copies()

    @on_torch_threads
    def pack(self, format: str | None, values: Values | None = None) -> None:
        """`values` replace the weight."""
        parts = _as_tuple(self.read() if values is None else values)
        if values is not None:
            self.columns = self.multiplier = None
        if len(set(map(format_of, parts))) == 1 and not isinstance(self.multiplier, tuple):
            parts = (joined(parts, -2),)
        self.hold(tuple(pack_as(part, format) for part in parts), format)

    def _multipliers(self, count: int) -> tuple[Array | None, ...]:
        return self.multiplier if isinstance(self.multiplier, tuple) else (self.multiplier,) * count

    def inputs(self, x: Array) -> Array:
        """What an (n, k) weight's `packed` is multiplied by, in place of `x`."""
        x = x if self.columns is None else x.take(self.columns, -1)
        (multiplier,) = self._multipliers(1)
        return x if multiplier is None else cpu.mul(float32(x), multiplier)

    def by_experts(self, x: Array, ids: Array, bias: Array | None) -> Array:
        """`cpu.expert_linear` with this stack."""
        if self.is_plain:
            return cpu.expert_linear(x, self.packed, ids, bias)
        x = x if self.columns is None else x.take(self.columns, -1)
        results = [cpu.expert_linear(x, packed, ids) for packed in self.packs]
        for result, multiplier in zip(results, self._multipliers(len(results)), strict=True):
            if multiplier is not None:
                result *= np.broadcast_to(multiplier, self.shape[:1])[ids][..., None]
        result = np.concatenate(results, -1)
        return result if bias is None else result + float32(bias)[ids]

    def rows(self, first: int, count: int) -> cpu.Packed:
        if count == self.shape[0]:
            return self.packed
        if (first, count) not in self._parts:
            values = self.packed.unpack()[first : first + count]
            self._parts[first, count] = cpu.pack(values, compute=self.packed.compute)
        return self._parts[first, count]

    @on_torch_threads
    def decode(self, dtype: torch.dtype) -> torch.Tensor:
        parts = list(_as_tuple(self.read()))
        for index, multiplier in enumerate(self._multipliers(len(parts))):
            if multiplier is not None:
                factors = multiplier.reshape(-1, *[1] * (len(self.shape) - 1))
                parts[index] = cpu.cast(parts[index], "float32") * factors
        values = cpu.cast(joined(parts, -2), DTYPES[dtype])
        return as_tensor(
            values if self.columns is None else values.take(self.columns.argsort(), -1)
        )

    def decoded(self, dtype: torch.dtype) -> torch.Tensor:
        """Like `decode`, but the result may be shared, and must not be changed."""
        if (values := self._decoded.get(dtype)) is None:
            with torch.inference_mode(False):
                values = self.decode(dtype)
            self._decodings += 1
            if self._decodings >= _DECODINGS_BEFORE_KEEPING:
                self._decoded = {dtype: values}
        return values

    def describe(self) -> str:
        stored, compute = "+".join(each.format for each in self.packs), self.packed.compute
        is_usual = compute == ("int8" if self.packed.format in BLOCK_FORMATS else "float32")
        return f"format={stored}" + ("" if is_usual else f", compute={compute}")


def _as_tuple(values: Values | tuple[Values, ...]) -> tuple[Values, ...]:
    return values if isinstance(values, tuple) else (values,)


def stacked(matrices: Sequence[Matrix]) -> Matrix:
    """Of plain matrices that are still to be read, as are those of `side_by_side`."""

    def read() -> Values:
        return joined([part[None] for each in matrices for part in _as_tuple(each.read())], 0)

    return Matrix((len(matrices), *matrices[0].shape), read)


def side_by_side(stacks: Sequence[Matrix]) -> Matrix:
    experts, _, width = stacks[0].shape
    shape = (experts, sum(each.shape[1] for each in stacks), width)
    return Matrix(shape, lambda: tuple(part for each in stacks for part in _as_tuple(each.read())))


def find(handle: Any) -> Matrix:
    if (matrix := _by_handle.get(int(handle))) is None:
        raise RuntimeError(
            "gg.torch: this graph was recorded from an accelerated model that is gone, or that is "
            "in another process. Keep the model, or store it with torch.save"
        )
    return matrix
