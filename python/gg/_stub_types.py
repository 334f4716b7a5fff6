"""The argument types that the stubs share."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np


class Buffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


Number: TypeAlias = float | np.floating[Any] | np.integer[Any]
Writable: TypeAlias = np.ndarray[Any, Any] | SupportsDLPack | Buffer
ArrayInput: TypeAlias = Writable | Sequence[Any]
Input: TypeAlias = ArrayInput | Number | np.generic
FloatType: TypeAlias = str | np.dtype[Any] | type[Any]

Out = TypeVar("Out", bound=Writable)
Element = TypeVar("Element", bound=np.generic)
