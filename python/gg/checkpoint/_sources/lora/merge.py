"""Match an adapter's modules with a model's tensors, so that the result computes what PEFT does."""

from collections.abc import Mapping
from typing import Any

from gg.checkpoint._common.messages import FormatError, blame, quoted, some_of
from gg.checkpoint._sources.lora import adapter as parts_of
from gg.checkpoint._sources.lora.adapter import Adapter
from gg.checkpoint._sources.lora.config import MERGE_WITH_PEFT
from gg.checkpoint._sources.lora.merged import LowRank, Shifted, Update, WithRows
from gg.checkpoint._sources.source import Source, Stored, are_equal

_HEAD = "lm_head"
_EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings", "embed_in", "shared", "embeddings")
_HEADLESS = ("Model", "Classification", "QuestionAnswering", "MultipleChoice")
_WITH_LM_HEAD = ("ForCausalLM", "LMHeadModel")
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
        self.tensors = dict(tensors)
        self._modules = {name.rpartition(".")[0] for name in tensors}
        self._embedding = self._find_embedding()
        # A tied model stores one tensor for two modules, and PEFT adapts each of them by itself.
        is_shared = self._shares_its_embedding() and self._can_untie()
        if is_shared:
            self._modules.add(_HEAD)
            self.tensors[f"{_HEAD}.weight"] = tensors[f"{self._embedding}.weight"]

        self._names = {self._stored_name(module): module for module in adapter.modules}
        if len(self._names) < len(adapter.modules):
            raise FormatError("it holds one module under two names")
        changes = {stored: adapter.modules[module] for stored, module in self._names.items()}
        if self._is_tied():
            self._share(changes)
        for stored, parts in changes.items():
            self._adapt(stored, parts)
        self._settle_vocabulary()
        self._settle_tie(is_shared)

        is_named_alike = all(stored == module for stored, module in self._names.items())
        self.untrained = [
            module
            for module in sorted(self._modules - changes.keys())
            if is_named_alike and f"{module}.weight" in tensors and self._lora.lists(module)
        ]

    def _find_embedding(self) -> str | None:
        found = [m for m in self._modules if m.rpartition(".")[2] in _EMBEDDINGS]
        found = [module for module in found if f"{module}.weight" in self._base]
        return min(found, key=lambda module: (len(module), module), default=None)

    def _classes(self) -> list[str]:
        classes = self._config.get("architectures")
        return list(map(str, classes)) if isinstance(classes, list) else []

    def _shares_its_embedding(self) -> bool:
        """Whether an output layer may use the embedding, without a tensor of its own."""
        classes = self._classes()
        is_headless = classes and all(
            name.endswith(_HEADLESS) and not name.endswith(_WITH_LM_HEAD) for name in classes
        )
        may_be_tied = self._config.get("tie_word_embeddings", True) and not is_headless
        return bool(self._embedding and may_be_tied and _HEAD not in self._modules)

    def _can_untie(self) -> bool:
        has_class = any(name.endswith(_WITH_LM_HEAD) for name in self._classes())
        return has_class and str(self._embedding).endswith(("embed_tokens", "wte"))

    def _is_tied(self) -> bool:
        head = self.tensors.get(f"{_HEAD}.weight")
        if head is None or self._embedding is None:
            return False
        embedding = self._base[f"{self._embedding}.weight"]
        is_said_to_be = self._config.get("tie_word_embeddings", True)
        return head is embedding or bool(is_said_to_be and are_equal(head, embedding))

    def _stored_name(self, module: str) -> str:
        """transformers adds or drops the base model's prefix, such as "model.", when it loads."""
        if module in self._modules:
            return module
        if (bare := module.partition(".")[2]) and bare in self._modules:
            return bare
        longer = [name for name in self._modules if name.partition(".")[2] == module]
        if len(longer) != 1:
            raise FormatError(
                f"it changes the module {quoted(module)}, which the model lacks. {_ANOTHER_BASE}. "
                f"If this is that model: {MERGE_WITH_PEFT}"
            )
        return longer[0]

    def _share(self, changes: dict[str, dict[str, Stored]]) -> None:
        """What PEFT does to one of two tied modules that reaches the other."""
        embedding = str(self._embedding)
        for one, other in ((embedding, _HEAD), (_HEAD, embedding)):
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
        if field and not (stored == _HEAD and self._lora.keeps_ties):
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
        is_by_token = name.rpartition(".")[0] in (self._embedding, _HEAD) and new.shape
        _check_shape(new, (new.shape[0], *old.shape[1:]) if is_by_token else old.shape, "the model")
        self.tensors[name] = Stored(new.file, new.entry._replace(name=name))

    def _with_rows(self, base: Source, rows: Stored, module: str) -> Source:
        tokens = self._lora.trained_tokens(module)
        if tokens is None and module == _HEAD:
            tokens = self._lora.trained_tokens(self._names.get(str(self._embedding), ""))
        if (
            tokens is None
            or len(base.shape) != 2
            or not all(0 <= t < base.shape[0] for t in tokens)
        ):
            raise FormatError(f"its trainable_token_indices name no rows of {quoted(module)}")
        _check_shape(rows, (len(tokens), base.shape[1]), "the model and trainable_token_indices")
        return WithRows(base, rows, tokens)

    def _settle_vocabulary(self) -> None:
        """An adapter that added tokens brings whole embeddings."""
        embedding = self._base.get(f"{self._embedding}.weight")
        names = (f"{self._embedding}.weight", f"{_HEAD}.weight", f"{_HEAD}.bias")
        sizes = {name: self.tensors[name].shape[:1] for name in names if name in self.tensors}
        olds = {name: self._base.get(name, embedding) for name in sizes}
        if all(old and old.shape[:1] == sizes[name] for name, old in olds.items()):
            return
        if len(set(sizes.values())) > 1:
            raise FormatError(
                "it changes the size of the vocabulary, but holds only one of the embedding and "
                f"the output, so they would differ in size. {MERGE_WITH_PEFT}"
            )
        if embedding is None or (self._config.get("vocab_size"),) != embedding.shape[:1]:
            raise FormatError(
                "it changes the size of the vocabulary, and gg finds no vocab_size to change in a "
                "config.json. Convert the model's folder, or merge it with PEFT"
            )
        (self._config["vocab_size"],) = sizes[names[0]]

    def _settle_tie(self, is_shared: bool) -> None:
        embedding, head = f"{self._embedding}.weight", f"{_HEAD}.weight"
        if embedding not in self._base:
            return
        is_changed = any(self.tensors.get(n) is not self._base.get(n) for n in (embedding, head))
        if head not in self.tensors:
            if is_changed and self._shares_its_embedding():
                raise FormatError(
                    f"it changes {quoted(embedding)}, which the model may also use as its output, "
                    "and gg can't tell how to part the two. Convert the model's folder, with its "
                    "config.json, or save the model with tie_word_embeddings=False first"
                )
        elif is_changed and self._config.get("tie_word_embeddings", True):
            ends = self.tensors[embedding], self.tensors[head]
            if ends[0] is not ends[1] and not are_equal(*ends):
                self._config["tie_word_embeddings"] = False
            elif is_shared:
                del self.tensors[head]


def _check_shape(tensor: Stored, shape: tuple[int, ...], cause: str) -> None:
    if tensor.shape != shape:
        raise FormatError(
            f"tensor {quoted(tensor.name)} has the shape {list(tensor.shape)}, not the "
            f"{list(shape)} of {cause}. {_ANOTHER_BASE}"
        )
