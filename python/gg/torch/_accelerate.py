"""`accelerate`: finds the weights and the modules that gg understands, and takes them over."""

import fnmatch
import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from gg import cpu
from gg.torch._adoption import adopt, disown, has_hooks, has_own_forward, original_class
from gg.torch._arrays import DTYPES, as_array
from gg.torch._attention import Attention, is_on_sdpa
from gg.torch._experts import Experts, routers_of
from gg.torch._formats import EXACT, parse_format
from gg.torch._fused import Fused
from gg.torch._kinds import kind_of
from gg.torch._layers import Holder
from gg.torch._matrix import Matrix
from gg.torch._padding import IgnoresPadding
from gg.torch._weight import PackedWeight, is_whole, weight_on

Model = TypeVar("Model", bound=nn.Module)

# PEFT reads and merges these, and their rank is too low to gain from packing.
_ADAPTER_PARTS = ("lora_A", "lora_B")


def accelerate(model: Model, format: Any = "Q8_0", *, keep: str | Iterable[str] = ()) -> Model:
    """Make `model` an inference model on gg's kernels, in place, and return it.

    `format` is a block format such as "Q8_0" or "Q4_K", which is multiplied in int8; a float type;
    or "float32" for no rounding at all. `keep` holds globs of the names of modules to leave alone.
    What gg doesn't understand stays in torch, and `print(model)` shows what each module became.

    >>> model = gg.torch.accelerate(torch.nn.Sequential(torch.nn.Linear(64, 8)))
    >>> model[0]
    gg.Linear(in_features=64, out_features=8, bias=True, format=Q8_0)
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"accelerate: model is a {type(model).__name__}; expected a torch.nn.Module. For a "
            "pipeline, pass its .model"
        )
    format = parse_format("accelerate", format)
    for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
        if not tensor.is_cpu:
            raise ValueError(
                f"accelerate: {name} is on {tensor.device}, but gg runs on the CPU. Load the model "
                "there, or call model.cpu()"
            )
    kept = kept_modules("accelerate", model, keep)
    model.eval().requires_grad_(False)
    for weight in weights_of(model):
        if weight.is_understood(kept) and weight.is_multiplied():
            weight.pack(format)
    adopt_blocks(model, kept)
    return model


def kept_modules(function: str, model: nn.Module, keep: str | Iterable[str]) -> set[nn.Module]:
    named = list(model.named_modules(remove_duplicate=False))
    kept = [module for name, module in named if name.rpartition(".")[2] in _ADAPTER_PARTS]
    for glob in [keep] if isinstance(keep, str) else keep:
        if not isinstance(glob, str):
            raise TypeError(f"{function}: keep holds a {type(glob).__name__}; expected names")
        found = [module for name, module in named if fnmatch.fnmatchcase(name, glob)]
        if not found:
            near = [name for name, _ in named if glob.strip("*") in name] or [named[-1][0]]
            raise ValueError(
                f"{function}: keep has {glob!r}, which matches no module. A glob must match a "
                f"whole name from model.named_modules(), such as {near[0]!r}"
            )
        kept += found
    return {part for module in kept for part in module.modules()}


class _Place(NamedTuple):
    module: nn.Module
    name: str

    @property
    def kind(self) -> type[Holder] | None:
        kind = kind_of(original_class(self.module))
        return kind if kind and issubclass(kind, Holder) and self.name in kind._gg_weights else None

    @property
    def is_transposed(self) -> bool:
        return self.kind is not None and self.kind._gg_is_transposed(self.module)


class Weight:
    """A parameter or a buffer, and every place that holds it. It is packed for all or for none."""

    def __init__(self, places: list[_Place], is_router: bool) -> None:
        self._places, self._is_router = places, is_router

    @property
    def tensor(self) -> Any:
        return getattr(*self._places[0])

    def is_understood(self, kept: set[nn.Module]) -> bool:
        tensor = self.tensor
        return (
            (type(tensor) is nn.Parameter or is_whole(tensor))
            and tensor.layout == torch.strided
            and tensor.dtype in DTYPES
            and tensor.dim() == (3 if Experts in self._kinds() else 2)
            and tensor.numel() > 0
            and len({place.is_transposed for place in self._places}) == 1
            and all(
                place.kind
                and place.module not in kept
                and not (has_hooks(place.module) or has_own_forward(place.module))
                and getattr(place.module, "max_norm", None) is None
                for place in self._places
            )
        )

    def _kinds(self) -> list[Any]:
        return [place.kind for place in self._places]

    def is_multiplied(self) -> bool:
        return any(kind is not Holder for kind in self._kinds())

    def pack(self, format: str | None) -> None:
        tensor, transposed = self.tensor, self._places[0].is_transposed
        if self._is_router and format:  # A last bit there can choose another expert.
            format = EXACT
        if not is_whole(tensor, transposed):
            values = as_array(tensor.decode() if isinstance(tensor, PackedWeight) else tensor)
            rows = values.swapaxes(-1, -2) if transposed else values
            tensor = weight_on(Matrix(rows.shape, lambda: rows), tensor.dtype, transposed)
        tensor.matrix.pack(format)
        for place, kind in zip(self._places, self._kinds(), strict=True):
            adopt(place.module, kind)
        self.replace(tensor)

    def replace(self, tensor: Tensor) -> None:
        for module, name in self._places:
            setattr(module, name, tensor)


def weights_of(model: nn.Module) -> list[Weight]:
    places = defaultdict(list)
    for module in model.modules():
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None:
                identity = tensor.matrix if is_whole(tensor) else tensor  # type: ignore[attr-defined]
                places[id(identity)].append(_Place(module, name))
    routers = routers_of(model)
    return [Weight(each, each[0].module in routers) for each in places.values()]


def adopt_blocks(model: nn.Module, kept: set[nn.Module]) -> None:
    for module in reversed(list(model.modules())):  # children first
        kind = kind_of(original_class(module))
        if kind is None or module in kept or has_own_forward(module):
            continue
        if kind is IgnoresPadding or (kind is Attention and is_on_sdpa(module)):
            adopt(module, kind)
        elif issubclass(kind, Fused) and kept.isdisjoint(module.modules()):
            adopt(module, kind)
            if not module._gg_fuse():  # type: ignore[operator]
                disown(module)
    cpu.release_memory()
