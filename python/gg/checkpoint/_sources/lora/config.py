"""adapter_config.json. Each field is honoured, known to change nothing, or refused."""

import math
import re
from collections.abc import Mapping
from types import NoneType
from typing import Any

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._formats.gguf_values import is_integer

MERGE_WITH_PEFT = "Merge it with PEFT's merge_and_unload, and convert that"

_NAMES = (list, str, NoneType)
# The types that each may have, and PEFT's default.
HONOURED: dict[str, tuple[tuple[type, ...], Any]] = {
    "peft_type": ((str,), None),
    "init_lora_weights": ((bool, str), True),
    "r": ((int,), 8),
    "lora_alpha": ((int, float), 8),
    "rank_pattern": ((dict, NoneType), None),
    "alpha_pattern": ((dict, NoneType), None),
    "use_rslora": ((bool,), False),
    "use_dora": ((bool,), False),
    "lora_bias": ((bool,), False),
    "fan_in_fan_out": ((bool,), False),
    "target_modules": (_NAMES, None),
    "exclude_modules": (_NAMES, None),
    "layers_to_transform": ((list, int, NoneType), None),
    "layers_pattern": (_NAMES, None),
    "modules_to_save": ((list, NoneType), None),
    "trainable_token_indices": ((list, dict, NoneType), None),
    "ensure_weight_tying": ((bool,), False),
}
INERT = {
    # Notes, and how to train or to load.
    *("auto_mapping", "base_model_name_or_path", "peft_version", "revision", "inference_mode"),
    *("lora_dropout", "runtime_config", "merge_weights"),
    # What these make trainable is among the adapter's tensors, each of which must find its place.
    *("bias", "task_type"),
    # These serve init_lora_weights, or a field that is refused.
    *("astra_config", "corda_config", "eva_config", "loftq_config", "lora_ga_config"),
    *("megatron_core", "qalora_group_size"),
}
_NEVER_MERGED = "so no weights can stand for it. Run it with PEFT"
REFUSED = {
    "alora_invocation_tokens": f"it acts only after certain tokens, {_NEVER_MERGED}",
    "arrow_config": f"it chooses among adapters for each token, {_NEVER_MERGED}",
    **dict.fromkeys(
        (
            *("enable_lora", "kasa_config", "layer_replication", "megatron_config"),
            *("monteclora_config", "target_parameters", "use_bdlora", "use_qalora"),
            "velora_config",
        ),
        f"gg can't merge such an adapter. {MERGE_WITH_PEFT}",
    ),
}
# The others, such as PiSSA, take the adapter's first value out of the base weights.
_PLAIN_STARTS = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")


class LoraConfig:
    """Modules are named as in the model that PEFT wrapped."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        if values.get("peft_type") != "LORA":
            kind = quoted(str(values.get("peft_type")))
            raise FormatError(
                f"its peft_type is {kind}, and gg merges only LORA. {MERGE_WITH_PEFT}"
            )
        for field, value in values.items():
            _check_field(field, value)
        self._values = {field: default for field, (_, default) in HONOURED.items()} | dict(values)
        start = str(self._values["init_lora_weights"])
        if start.lower() not in _PLAIN_STARTS:
            raise FormatError(
                f"its init_lora_weights is {quoted(start)}, so it may have been trained on changed "
                "base weights. Save it with PEFT's path_initial_model_for_weight_conversion, or "
                "merge it with merge_and_unload"
            )
        # An adapter may list every one of thousands of modules, as EVA's do.
        self._choices = {
            field: choice if isinstance(choice, str) else frozenset(map(str, choice or ()))
            for field in ("target_modules", "exclude_modules")
            for choice in [self._values[field]]
        }
        self._patterns = {
            field: [
                (_compiled(rf"(.*\.)?({pattern})$", field), value)
                for pattern, value in (self._values[field] or {}).items()
            ]
            for field in ("rank_pattern", "alpha_pattern")
        }
        self.is_dora: bool = self._values["use_dora"]
        self.has_biases: bool = self._values["lora_bias"]
        self.fan_in_fan_out: bool = self._values["fan_in_fan_out"]
        self.keeps_ties: bool = self._values["ensure_weight_tying"]

    def rank(self, module: str) -> int:
        rank = self._by_pattern("rank_pattern", module, "r")
        if not is_integer(rank) or rank < 1:
            raise FormatError(f"the rank r of {quoted(module)} is {quoted(str(rank))}, not a count")
        return rank

    def scale(self, module: str) -> float:
        alpha, rank = self._by_pattern("alpha_pattern", module, "lora_alpha"), self.rank(module)
        if type(alpha) not in (int, float) or not abs(alpha) < 2**100:
            raise FormatError(f"the lora_alpha of {quoted(module)} is {quoted(str(alpha))}")
        return float(alpha / (math.sqrt(rank) if self._values["use_rslora"] else rank))

    def why_not_targeted(self, module: str) -> str | None:
        """The field that keeps PEFT from adapting a module, if one does."""
        targets = self._choices["target_modules"]
        if self._selects("exclude_modules", module):
            return "exclude_modules"
        if self.is_saved_whole(module):
            return "modules_to_save"
        if not self._names_its_targets():
            return None
        if not self._selects("target_modules", module):
            return "target_modules"
        layers = self._values["layers_to_transform"]
        if isinstance(targets, str) or module in targets or layers in (None, []):
            return None
        is_chosen = self._layer_of(module) in ([layers] if isinstance(layers, int) else layers)
        return None if is_chosen else "layers_to_transform"

    def lists(self, module: str) -> bool:
        """Whether the adapter should have tensors for a module."""
        is_target = self._names_its_targets() and not self.why_not_targeted(module)
        return is_target or self.is_saved_whole(module)

    def is_saved_whole(self, module: str) -> bool:
        """Whether the module, or one that holds it, is a copy that belongs to the adapter."""
        return any(f".{name}." in f".{module}." for name in self._values["modules_to_save"] or ())

    def trained_tokens(self, module: str) -> list[int] | None:
        indices = self._values["trainable_token_indices"]
        if isinstance(indices, dict):
            indices = next((v for name, v in indices.items() if name in _endings(module)), None)
        if indices is not None and not (
            isinstance(indices, list) and all(map(is_integer, indices))
        ):
            raise FormatError("its trainable_token_indices are not lists of integers")
        return indices

    def _names_its_targets(self) -> bool:
        """PEFT saves what these two came to, but a configuration may be written by hand."""
        return self._values["target_modules"] not in (None, "all-linear")

    def _selects(self, field: str, module: str) -> bool:
        choice = self._choices[field]
        if isinstance(choice, str):
            return _compiled(choice, field).fullmatch(module) is not None
        return not choice.isdisjoint(_endings(module))

    def _by_pattern(self, field: str, module: str, default_field: str) -> Any:
        values = (value for pattern, value in self._patterns[field] if pattern.match(module))
        return next(values, self._values[default_field])

    def _layer_of(self, module: str) -> int | None:
        names = self._values["layers_pattern"]
        lists = [
            rf"(?:^|.*?\.){name}"
            for name in ([names] if isinstance(names, str) else names or ())
            if name
        ]
        for start in lists or [r".*?\.[^.]*"]:
            if match := _compiled(rf"{start}\.(?P<layer>\d+)\.", "layers_pattern").match(module):
                return int(match["layer"])
        return None


def _check_field(field: str, value: object) -> None:
    if field in HONOURED:
        if type(value) not in HONOURED[field][0]:
            raise FormatError(f"its {field} is {quoted(str(value))}, which PEFT doesn't take")
    elif field in REFUSED:
        # An empty object stands for a variant with its default settings.
        if value not in (None, False, []):
            raise FormatError(f"it sets {field}: {REFUSED[field]}")
    elif field not in INERT:
        raise FormatError(
            f"it has the field {quoted(field)}, which gg doesn't know. If that changes nothing "
            f"in the model, delete it from the file. If it does: {MERGE_WITH_PEFT}"
        )


def _endings(module: str) -> list[str]:
    """a.b.c, b.c and c."""
    parts = module.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def _compiled(pattern: str, field: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise FormatError(f"its {field} holds no regular expression: {error}") from None
