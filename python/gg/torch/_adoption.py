"""How gg takes a module over: in place, by giving it a subclass of its class.

So the module keeps its identity, its names and its attributes, and `isinstance` still holds.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from torch import nn

Forward: TypeAlias = Callable[..., Any]

CACHE_ATTRIBUTE = "_gg_cache"
"""What a module keeps here is left out of copies and pickles."""


class Adopted(nn.Module):
    """Each kind of module that gg knows has a subclass of this, which is mixed into its class."""

    _gg_original: ClassVar[type[nn.Module]]

    @staticmethod
    def _gg_forward(original: type[nn.Module]) -> Forward | None:
        """The `forward` that replaces the original's, if any. Called once for each class."""
        return None

    def _get_name(self) -> str:
        return f"gg.{type(self).__name__}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        from gg.torch import _restore_module  # type: ignore[attr-defined]

        state = self.__getstate__()  # type: ignore[no-untyped-call]
        state.pop(CACHE_ATTRIBUTE, None)
        return _restore_module, (self._gg_original,), state


_subclasses: dict[type[nn.Module], type[Adopted]] = {}


def adopted_class(kind: type[Adopted], original: type[nn.Module]) -> type[Adopted]:
    if original in _subclasses:
        return _subclasses[original]
    names = {"__module__": original.__module__, "__qualname__": original.__qualname__}
    adopted: Any = type(original.__name__, (kind, original), names | {"_gg_original": original})
    forward = kind._gg_forward(original)
    adopted.forward = functools.wraps(original.forward)(forward) if forward else original.forward
    return _subclasses.setdefault(original, adopted)


def adopt(module: nn.Module, kind: type[Adopted]) -> None:
    module.__class__ = adopted_class(kind, original_class(module))


def disown(module: nn.Module) -> None:
    module.__class__ = original_class(module)
    vars(module).pop(CACHE_ATTRIBUTE, None)


def original_class(module: nn.Module) -> type[nn.Module]:
    original: type[nn.Module] = vars(type(module)).get("_gg_original", type(module))
    return original


def full_name(cls: type) -> str:
    """Classes are known by name, so that a model without transformers doesn't import it."""
    return f"{cls.__module__}.{cls.__qualname__}"


def has_own_forward(module: nn.Module) -> bool:
    return "forward" in vars(module)


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)
