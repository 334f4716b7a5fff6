"""Match an adapter's modules with a model's tensors, so that the result computes what PEFT does."""

from collections.abc import Mapping
from typing import Any

from gg.checkpoint._common.messages import FormatError, blame, quoted, some_of
from gg.checkpoint._sources.lora import adapter as parts_of
from gg.checkpoint._sources.lora.adapter import Adapter
from gg.checkpoint._sources.lora.config import MERGE_WITH_PEFT
from gg.checkpoint._sources.lora.ends import HEAD, Ends
from gg.checkpoint._sources.lora.merged import LowRank, Shifted, Update, WithRows
from gg.checkpoint._sources.source import Source, Stored

_CONV1D = ("c_attn", "q_attn", "c_proj", "c_fc")  # GPT-2's layers, which are [inputs, outputs]
_ANOTHER_BASE = "Give the model that it was trained on"

Parts = Mapping[str, Stored]


def merge(
    adapter: Adapter, tensors: Mapping[str, Source], config: dict[str, Any], warnings: list[str]
) -> dict[str, Source]:
    """The model's tensors with the adapter's changes. `config` is brought in line with them.

    It is empty for a lone file.
    """
    with blame(adapter.path):
        merger = _Merger(adapter, tensors, config)
    if merger.untrained:
        warnings.append(
            f"the adapter has no tensors for modules that {adapter.config_path.name} names, so "
            f"they stay as they are: {some_of(merger.untrained)}"
        )
    return merger.tensors


class _Merger:
    def __init__(
        self, adapter: Adapter, tensors: Mapping[str, Source], config: dict[str, Any]
    ) -> None:
        self._lora, self._config, self._base = adapter.config, config, tensors
        ends = Ends(tensors, config)
        self.tensors, self._embedding = dict(ends.tensors), ends.embedding
        self._modules = {name.rpartition(".")[0] for name in self.tensors}
        self._by_ending: dict[str, list[str]] = {}
        for module in self._modules:
            self._by_ending.setdefault(module.partition(".")[2], []).append(module)

        self._names = {self._stored_name(module): module for module in adapter.modules}
        if len(self._names) < len(adapter.modules):
            raise FormatError("it holds one module under two names")
        changes = {stored: adapter.modules[module] for stored, module in self._names.items()}
        if changes.keys() & {self._embedding, HEAD} and ends.are_tied():
            self._share(changes)
        for stored, parts in changes.items():
            self._adapt(stored, parts)
        ends.settle(self.tensors)

        is_named_alike = all(stored == module for stored, module in self._names.items())
        self.untrained = [
            module
            for module in sorted(self._modules - changes.keys())
            if is_named_alike and f"{module}.weight" in tensors and self._lora.lists(module)
        ]

    def _stored_name(self, module: str) -> str:
        """transformers adds or drops the base model's prefix, such as "model.", when it loads."""
        if module in self._modules:
            return module
        if (bare := module.partition(".")[2]) and bare in self._modules:
            return bare
        longer = self._by_ending.get(module, [])
        if len(longer) != 1:
            raise FormatError(
                f"it changes the module {quoted(module)}, which the model lacks. {_ANOTHER_BASE}. "
                f"If this is that model: {MERGE_WITH_PEFT}"
            )
        return longer[0]

    def _share(self, changes: dict[str, dict[str, Stored]]) -> None:
        """What PEFT does to one of two tied modules that reaches the other."""
        embedding = str(self._embedding)
        is_adapted = parts_of.EMBEDDING_DOWN in changes.get(embedding, {})
        if self._lora.keeps_ties and is_adapted and parts_of.DOWN not in changes.get(HEAD, {}):
            raise FormatError(
                f"it sets ensure_weight_tying, but lacks the update of {quoted(HEAD)} that PEFT "
                f"saves with that. {MERGE_WITH_PEFT}"
            )
        for one, other in ((embedding, HEAD), (HEAD, embedding)):
            parts, module = changes.get(one, {}), self._names.get(one, one)
            shared = {}
            is_in_place = self._lora.keeps_ties or not self._lora.is_saved_whole(module)
            if "weight" in parts and is_in_place:
                shared["weight"] = parts["weight"]
            if parts_of.TOKENS in parts and one == embedding:
                shared[parts_of.TOKENS] = parts[parts_of.TOKENS]
            if shared and not self._lora.is_saved_whole(self._names.get(other, other)):
                changes[other] = shared | changes.get(other, {})

    def _adapt(self, stored: str, given: Parts) -> None:
        module, parts = self._names.get(stored, stored), dict(given)
        weight, bias = f"{stored}.weight", f"{stored}.bias"
        for leaf in [part for part in parts if not part.startswith(("lora_", "token_adapter."))]:
            self._replace(f"{stored}.{leaf}", parts.pop(leaf))
        if rows := parts.pop(parts_of.TOKENS, None):
            self.tensors[weight] = self._with_rows(self._float(weight, rows), rows, module)
        if not parts:
            return

        field = self._lora.why_not_targeted(module)
        if field and not (stored == HEAD and self._lora.keeps_ties):
            raise FormatError(
                f"it has tensors for {quoted(module)}, which its {field} leaves out, so PEFT "
                "would ignore them. Use the configuration that it was saved with"
            )
        is_embedding = parts_of.EMBEDDING_DOWN in parts or parts_of.EMBEDDING_UP in parts
        self._check_parts(module, parts, is_embedding)
        down = parts[parts_of.EMBEDDING_DOWN if is_embedding else parts_of.DOWN]
        up = parts[parts_of.EMBEDDING_UP if is_embedding else parts_of.UP]
        base, scale = self._float(weight, down), self._lora.scale(module)
        is_transposed = is_embedding or self._is_transposed(stored, base, down)
        if len(base.shape) != 2:
            raise FormatError(
                f"{quoted(module)} is no linear layer or embedding. {MERGE_WITH_PEFT}"
            )
        outputs, inputs = base.shape[::-1] if is_transposed else base.shape
        rank = self._lora.rank(module)
        for tensor in parts.values():
            shape = (
                (rank, inputs)
                if tensor is down
                else (outputs, rank)
                if tensor is up
                else (outputs,)
            )
            _check_shape(tensor, shape, f"the model and a rank r of {rank}")
        update = Update(down, up, scale, is_transposed, parts.get(parts_of.MAGNITUDES))
        self.tensors[weight] = LowRank(base, update)
        if shift := parts.get(parts_of.UP_BIAS):
            _check_shape(shift, self._float(bias, shift).shape, "the model")
            self.tensors[bias] = Shifted(self.tensors[bias], shift, scale)

    def _check_parts(self, module: str, parts: Parts, is_embedding: bool) -> None:
        lora = self._lora
        for part, is_needed, why in (
            (parts_of.DOWN, not is_embedding, ""),
            (parts_of.UP, not is_embedding, ""),
            (parts_of.EMBEDDING_DOWN, is_embedding, ""),
            (parts_of.EMBEDDING_UP, is_embedding, ""),
            (parts_of.UP_BIAS, lora.has_biases, f", though lora_bias is {lora.has_biases}"),
            (parts_of.MAGNITUDES, lora.is_dora, f", though use_dora is {lora.is_dora}"),
        ):
            if is_needed != (part in parts):
                verb = "lacks" if is_needed else "has"
                raise FormatError(f"it {verb} the tensor {quoted(f'{module}.{part}')}{why}")
        if lora.has_biases and lora.is_dora:
            raise FormatError("it has both lora_bias and use_dora, which PEFT doesn't take")

    def _is_transposed(self, stored: str, base: Source, down: Stored) -> bool:
        """PEFT sets fan_in_fan_out by each layer's class, whatever the configuration says."""
        if len(set(base.shape)) > 1:
            return down.shape[-1:] == base.shape[:1]
        if stored.rpartition(".")[2] in _CONV1D:
            # The layer that makes queries, keys and values has more outputs than inputs.
            for name, tensor in self._base.items():
                if name.endswith("c_attn.weight") and len(set(tensor.shape)) == 2:
                    return tensor.shape[0] < tensor.shape[1]
        is_of_transformers = "model_type" in self._config and "auto_map" not in self._config
        return self._lora.fan_in_fan_out and not is_of_transformers

    def _float(self, name: str, change: Stored) -> Source:
        tensor = self.tensors.get(name)
        if tensor is None:
            raise FormatError(
                f"its {quoted(change.name)} changes {quoted(name)}, which the model lacks, so no "
                "merged model can stand for it"
            )
        if not tensor.type.is_float:
            raise FormatError(
                f"it changes {quoted(name)}, which is {quoted(tensor.type.name)}. Give the "
                "unquantised model, or decode this one with --dequantize"
            )
        return tensor

    def _replace(self, name: str, new: Stored) -> None:
        old = self.tensors.get(name)
        if old is None or old.type.is_float or new.type != old.type:
            old = self._float(name, new)
            if not new.type.is_float:
                raise FormatError(f"tensor {quoted(new.name)} is {quoted(new.type.name)}, no float")
        is_by_token = name.rpartition(".")[0] in (self._embedding, HEAD) and old.shape
        _check_shape(
            new,
            (*(new.shape or old.shape)[:1], *old.shape[1:]) if is_by_token else old.shape,
            "the model",
        )
        self.tensors[name] = Stored(new.file, new.entry._replace(name=name))

    def _with_rows(self, base: Source, rows: Stored, module: str) -> Source:
        tokens = self._lora.trained_tokens(module)
        if tokens is None and module == HEAD:
            tokens = self._lora.trained_tokens(self._names.get(str(self._embedding), ""))
        if (
            tokens is None
            or len(base.shape) != 2
            or not all(0 <= t < base.shape[0] for t in tokens)
        ):
            raise FormatError(f"its trainable_token_indices name no rows of {quoted(module)}")
        _check_shape(rows, (len(tokens), base.shape[1]), "the model and trainable_token_indices")
        return WithRows(base, rows, tokens)


def _check_shape(tensor: Stored, shape: tuple[int, ...], cause: str) -> None:
    if tensor.shape != shape:
        raise FormatError(
            f"tensor {quoted(tensor.name)} has the shape {list(tensor.shape)}, not the "
            f"{list(shape)} of {cause}. {_ANOTHER_BASE}"
        )
