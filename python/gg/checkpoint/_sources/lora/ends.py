"""A model's two ends, the embedding and the output, which may be one tensor.

PEFT adapts each of two tied modules by itself, so a merged model may need both, and more tokens.
"""

from collections.abc import Mapping
from typing import Any

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._sources.lora.config import MERGE_WITH_PEFT
from gg.checkpoint._sources.source import Source, are_equal

HEAD = "lm_head"
_HEAD_WEIGHT = f"{HEAD}.weight"
_EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings", "tok_embeddings", "embed_in", "shared")
_WITH_LM_HEAD = ("ForCausalLM", "LMHeadModel")
_HEADLESS = ("Model", "Classification", "QuestionAnswering", "MultipleChoice")


class Ends:
    """`config` is brought in line with the merged tensors. It is empty for a lone file."""

    def __init__(self, tensors: Mapping[str, Source], config: dict[str, Any]) -> None:
        self._config = config
        listed = config.get("architectures")
        classes = list(map(str, listed)) if isinstance(listed, list) else []
        has_lm_head = any(name.endswith(_WITH_LM_HEAD) for name in classes)
        is_headless = classes and not has_lm_head and all(c.endswith(_HEADLESS) for c in classes)
        # The default differs from class to class, and an untied model stores its output.
        self._may_be_tied = bool(config.get("tie_word_embeddings", True)) and not is_headless

        weights = [n for n, t in tensors.items() if n.endswith(".weight") and len(t.shape) == 2]
        named = [name for name in weights if name.split(".")[-2] in _EMBEDDINGS]
        sized = [name for name in weights if tensors[name].shape[0] == config.get("vocab_size")]
        self._embeddings = named or [name for name in sized if name != _HEAD_WEIGHT]
        self._weight = self._embeddings[0] if len(self._embeddings) == 1 else ""
        self.embedding = self._weight.removesuffix(".weight") or None

        self.tensors = dict(tensors)  # with a head of its own, if the model shares one
        self._is_shared = self._may_be_tied and has_lm_head and _HEAD_WEIGHT not in tensors
        self._is_shared &= str(self.embedding).endswith(("embed_tokens", "wte"))
        if self._is_shared:
            self.tensors[_HEAD_WEIGHT] = tensors[self._weight]

    def are_tied(self) -> bool:
        return self._may_be_tied and self._are_alike(self.tensors)

    def _are_alike(self, tensors: Mapping[str, Source]) -> bool:
        embedding, head = tensors.get(self._weight), tensors.get(_HEAD_WEIGHT)
        return bool(embedding and head and (embedding is head or are_equal(embedding, head)))

    def settle(self, merged: dict[str, Source]) -> None:
        """Part the two ends if they differ now, and else leave them as they were stored."""
        self._settle_size(merged)
        names = (*self._embeddings, _HEAD_WEIGHT)
        changed = [name for name in names if merged.get(name) is not self.tensors.get(name)]
        if changed and self._may_be_tied:
            if not (self._weight and _HEAD_WEIGHT in merged):
                raise FormatError(
                    f"it changes {quoted(changed[0])}, which may serve as both the embedding and "
                    "the output, and gg can't tell how to part the two. Convert the model's "
                    "folder, or save the model with tie_word_embeddings=False first"
                )
            if not self._are_alike(merged):
                self._config["tie_word_embeddings"] = False
                return
        if self._is_shared:
            del merged[_HEAD_WEIGHT]

    def _settle_size(self, merged: Mapping[str, Source]) -> None:
        """An adapter that added tokens brings whole ends."""
        names = [name for name in (self._weight, _HEAD_WEIGHT, f"{HEAD}.bias") if name in merged]
        if all(merged[name].shape == self.tensors[name].shape for name in names):
            return
        if len({merged[name].shape[0] for name in names}) > 1:
            raise FormatError(
                "it changes the size of the vocabulary, but holds only one of the embedding and "
                f"the output, so they would differ in size. {MERGE_WITH_PEFT}"
            )
        if not self._weight or self._config.get("vocab_size") != self.tensors[names[0]].shape[0]:
            raise FormatError(
                "it changes the size of the vocabulary, and gg finds no vocab_size to change in a "
                "config.json. Convert the model's folder, or merge it with PEFT"
            )
        self._config["vocab_size"] = merged[self._weight].shape[0]
