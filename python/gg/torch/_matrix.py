"""What gg holds in a weight's place. Tied layers share one."""

import secrets
import weakref
from collections.abc import Callable
from typing import Any

import torch

from gg import cpu
from gg._quantized import BLOCK_FORMATS
from gg.torch._arrays import DTYPES, as_tensor
from gg.torch._formats import Values, pack_as
from gg.torch._threads import on_torch_threads

# Code that computes with `layer.weight` in torch keeps coming back. A look at it doesn't.
_DECODINGS_BEFORE_KEEPING = 3

_by_handle: weakref.WeakValueDictionary[int, "Matrix"] = weakref.WeakValueDictionary()


class Matrix:
    """An (n, k) weight. It reads its values through `read` until it is packed."""

    packed: cpu.Packed

    def __init__(self, shape: tuple[int, ...], read: Callable[[], Values]) -> None:
        self.shape, self.read = shape, read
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

    def hold(self, packed: cpu.Packed, format: str | None) -> None:
        self.packed, self.read, self.format = packed, packed.unpack, format
        self._forget_copies()

    @on_torch_threads
    def pack(self, format: str | None, values: Values | None = None) -> None:
        self.hold(pack_as(self.read() if values is None else values, format), format)

    def rows(self, first: int, count: int) -> cpu.Packed:
        if count == self.shape[0]:
            return self.packed
        if (first, count) not in self._parts:
            values = self.read()[first : first + count]
            self._parts[first, count] = cpu.pack(values, compute=self.packed.compute)
        return self._parts[first, count]

    @on_torch_threads
    def decode(self, dtype: torch.dtype) -> torch.Tensor:
        return as_tensor(cpu.cast(self.read(), DTYPES[dtype]))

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
        stored, compute = self.packed.format, self.packed.compute
        is_usual = compute == ("int8" if stored in BLOCK_FORMATS else "float32")
        return f"format={stored}" + ("" if is_usual else f", compute={compute}")


def find(handle: Any) -> Matrix:
    if (matrix := _by_handle.get(int(handle))) is None:
        raise RuntimeError(
            "gg.torch: this graph was recorded from an accelerated model that is gone, or that is "
            "in another process. Keep the model, or store it with torch.save"
        )
    return matrix
