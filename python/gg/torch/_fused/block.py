"""What all fused blocks share: the proof, the watch for changes, and the way back to torch."""

import inspect
import itertools
import operator
import sys
from collections.abc import Collection
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from gg.torch import _operators as operators
from gg.torch._adoption import CACHE_ATTRIBUTE, Adopted, Forward, has_own_forward, original_class
from gg.torch._arrays import Array, as_array, float32, rounded
from gg.torch._threads import on_torch_threads
from gg.torch._weight import is_whole

_LIBRARY_MODULES = ("torch.nn.modules.", "transformers.activations", "transformers.pytorch_utils")
_CAPTURE = "output_capturing_hook"
# Of what a block changes. Where values are rounded between products, a last bit can grow to this.
_EXACT_TOLERANCE, _ROUNDED_TOLERANCE = 2e-4, 4e-2


class Unfit(Exception):
    """The module isn't what its plan expects."""


class Plan:
    """How gg runs a module. The constructor and the proof raise if it can't."""

    CLASSES: ClassVar[Collection[str]]
    """Each as "family.Class"."""
    ARGUMENTS: ClassVar[Collection[str]] = ()
    """Those of the original's, after the first, that `run` handles or that have no effect."""

    def __init__(self, module: Any) -> None:
        raise NotImplementedError

    def prove(self, module: Any, dtype: torch.dtype) -> None:
        raise NotImplementedError

    def run(self, module: Any, x: Tensor, options: dict[str, Any], dtype: torch.dtype) -> Any:
        """None hands the call to the original, so it must come before any side effect."""
        raise NotImplementedError


class ArrayPlan(Plan):
    """A plan from hidden states to hidden states, in float32."""

    width: int
    chooses_experts = False

    def __call__(self, x: Array, options: dict[str, Any]) -> Array | None:
        raise NotImplementedError

    def trials(self, x: Tensor, random: torch.Generator) -> list[dict[str, Any]]:
        """The options of each call in the proof."""
        return [{}]

    def unchanged(self, x: Tensor) -> Tensor | float:
        """The part of the result that is only the input, and so proves nothing."""
        return 0.0

    def run(self, module: Any, x: Tensor, options: dict[str, Any], dtype: torch.dtype) -> Any:
        if x.dtype is not dtype or (array := as_array(x)).shape[-1:] != (self.width,):
            return None
        result = self(float32(array), options | {"module": module}) if array.size else None
        return None if result is None else rounded(result, dtype)

    def prove(self, module: Any, dtype: torch.dtype) -> None:
        random = torch.Generator().manual_seed(0)
        x = torch.randn(2, 5, self.width, generator=random, dtype=dtype, device="cpu")
        for options in self.trials(x, random):
            expected = module._gg_original.forward(module, x, **options)
            result = self.run(module, x, options, dtype)
            self.expect_close(module, result, expected, self.unchanged(x))

    def expect_close(self, module: Any, result: Any, expected: Any, unchanged: Any = 0.0) -> None:
        if type(result) is not Tensor or type(expected) is not Tensor:
            raise Unfit
        dtype = result.dtype
        if (expected.shape, expected.dtype) != (result.shape, dtype):
            raise Unfit
        packs = (p for each in module.parameters() if is_whole(each) for p in each.matrix.packs)
        is_exact = next(module.parameters()).dtype is torch.float32
        is_exact &= all(packed.compute == "float32" for packed in packs)
        tolerance = _EXACT_TOLERANCE if is_exact else _ROUNDED_TOLERANCE
        expected = expected.float()
        # A last bit can choose another expert for a token, so then it is most tokens that count.
        axis = -1 if self.chooses_experts else None
        last_bits = 4 * torch.finfo(dtype).eps * expected.norm(dim=axis)
        allowed = tolerance * (expected - unchanged).norm(dim=axis) + last_bits
        if not ((result - expected).norm(dim=axis) <= allowed).float().mean() > 0.5:
            raise Unfit


def key_of(module: nn.Module) -> str:
    cls = original_class(module)
    return f"{cls.__module__.rpartition('.modeling_')[2]}.{cls.__name__}"


class _Binding:
    """A module's plan, if it has one, and the state of the module that this holds for."""

    def __init__(self, module: nn.Module) -> None:
        self.plan: Plan | None = None
        inner = list(module.modules())[1:]
        slots: list[tuple[Any, str]] = []
        for part in (module, *inner):
            slots += [(d, name) for d in (part._modules, part._parameters) for name in d]
        lists = (part for part in inner if isinstance(part, nn.ModuleList))
        slots += [(each._modules, str(len(each))) for each in lists]  # where `append` would write
        # The module's own attributes hold this object, and a cycle would keep its weights alive.
        slots += [(vars(part), name) for part in inner for name in ("training", "forward")]
        self._training = module.training
        self._dicts, self._names = [each[0] for each in slots], [each[1] for each in slots]
        self._values = list(map(dict.get, self._dicts, self._names))
        self.parameters = list(module.parameters())
        self._viewed = [each for each in self.parameters if type(each) is nn.Parameter]
        self._addresses = list(map(Tensor.data_ptr, self._viewed))
        self._hooks: list[Any] = [_global_forward_hooks, _global_forward_pre_hooks]
        self._hooks += [part._forward_pre_hooks for part in inner]
        self._output_hooks = [part._forward_hooks for part in inner]
        self.dtype: Any = self.parameters[0].dtype if self.parameters else None

    def is_current(self, module: nn.Module) -> bool:
        values = map(dict.get, self._dicts, self._names)
        return (
            module.training is self._training
            and all(map(operator.is_, values, self._values))
            and list(map(Tensor.data_ptr, self._viewed)) == self._addresses
        )

    def is_watched(self) -> bool:
        """Whether a hook waits for a module that the plan wouldn't call."""
        if any(self._hooks):
            return True
        if not any(self._output_hooks):
            return False
        hooks = itertools.chain.from_iterable(map(dict.values, self._output_hooks))
        return any(getattr(hook, "__name__", "") != _CAPTURE for hook in hooks) or _is_capturing()


def _is_capturing() -> bool:
    """transformers leaves its own hooks behind. They are idle unless a call wants more outputs."""
    collector = getattr(
        sys.modules.get("transformers.utils.output_capturing"), "_active_collector", None
    )
    return collector is None or any("hidden_states" not in key for key in collector.get() or ())


class Fused(Adopted):
    _gg_plan: ClassVar[type[Plan]]

    def _get_name(self) -> str:
        return f"gg.Fused{type(self).__name__}"

    def _gg_fuse(self) -> bool:
        """Make the plan and prove it. If hooks would see the proof, a later call does it."""
        vars(self).pop(CACHE_ATTRIBUTE, None)
        binding = _Binding(self)
        try:
            _check_parts(self, binding)
            plan = self._gg_plan(self)
            if binding.is_watched():
                return True
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                on_torch_threads(plan.prove)(self, binding.dtype)
            binding.plan = plan
        # Another release of transformers may name or call things differently.
        except (Unfit, AttributeError, LookupError, TypeError, ValueError, RuntimeError):
            pass
        vars(self)[CACHE_ATTRIBUTE] = binding
        return binding.plan is not None

    @classmethod
    def _gg_forward(cls, original: type[nn.Module]) -> Forward:
        in_torch = original.forward
        _, first, *names = (
            name
            for name, parameter in inspect.signature(in_torch).parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
        )
        unknown = [name for name in names if name not in cls._gg_plan.ARGUMENTS]

        def forward(self: Fused, *args: Any, **kwargs: Any) -> Any:
            x: Any = args[0] if args else kwargs.get(first)
            if operators.is_eager(x) and len(args) <= 1 + len(names):
                options = dict(zip(names, args[1:], strict=False), **kwargs)
                is_known = not unknown or all(options.get(name) is None for name in unknown)
                if is_known and (result := _run(self, x, options)) is not None:
                    return result
            return in_torch(self, *args, **kwargs)

        return forward


@on_torch_threads
def _run(module: Fused, x: Tensor, options: dict[str, Any]) -> Any:
    if torch.is_autocast_enabled("cpu"):
        return None
    binding = vars(module).get(CACHE_ATTRIBUTE)
    if binding is None or not binding.is_current(module):
        module._gg_fuse()
        binding = vars(module).get(CACHE_ATTRIBUTE)
    if binding is None or binding.plan is None or binding.is_watched():
        return None
    if _wants_gradient(x, binding, options):
        return None
    return binding.plan.run(module, x, options, binding.dtype)


def _wants_gradient(x: Tensor, binding: _Binding, options: dict[str, Any]) -> bool:
    if not torch.is_grad_enabled():
        return operators.wants_gradient()
    given = (v if isinstance(v, tuple) else (v,) for v in options.values())
    with torch._C.DisableTorchFunctionSubclass():
        return operators.wants_gradient(x, *binding.parameters, *itertools.chain(*given))


def _check_parts(module: nn.Module, binding: _Binding) -> None:
    # In fp16, some layers clamp their results.
    if binding.dtype not in (torch.float32, torch.bfloat16):
        raise Unfit
    for each in binding.parameters:
        is_plain = type(each) is nn.Parameter and each.is_cpu
        if each.dtype != binding.dtype or not (is_plain or is_whole(each)):
            raise Unfit
    known = (type(module).__module__, *_LIBRARY_MODULES)
    for part in module.modules():
        if part.training or has_own_forward(part) or not type(part).__module__.startswith(known):
            raise Unfit
