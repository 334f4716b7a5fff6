"""A transformers model as llama.cpp wants it: its tensors renamed, and its config as metadata."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gg.checkpoint._common.messages import FormatError, check_limit, quoted, some_of
from gg.checkpoint._models.architectures import (
    AFTER_LAYERS,
    ARCHITECTURES,
    BEFORE_LAYERS,
    EMBEDDING,
    OUTPUT,
    Architecture,
    Part,
)
from gg.checkpoint._models.rope import read_rope
from gg.checkpoint._models.settings import Settings, shown, unsupported
from gg.checkpoint._sources.source import Computed, Interleaved, Reader, Source

_PIECE_VALUES = 2**18
_MAX_HEAD_SIZE = 2**16
_MAX_TOKENS = 1_000_000
# Older checkpoints store the rope's frequencies, which follow from the configuration.
_DERIVED = "rotary_emb.inv_freq"


class Model:
    """What a config.json describes. Anything that llama.cpp would compute otherwise is refused."""

    def __init__(self, path: Path, values: Mapping[str, Any]) -> None:
        self._path = path
        self._architecture = architecture = _architecture(Settings(values))
        self.config = config = Settings({**architecture.defaults, **values})
        self._layers, hidden = config.count("num_hidden_layers"), config.count("hidden_size")
        heads = config.count("num_attention_heads")
        key_heads = config.count("num_key_value_heads", heads)
        head = config.count("head_dim", hidden // heads)
        check_limit("values in a head", head, _MAX_HEAD_SIZE)
        if head % 2 or heads % key_heads:
            raise FormatError(f"{heads} heads of size {head} can't share {key_heads} rotated keys")
        if not architecture.has_free_head_size and heads * head != hidden:
            raise unsupported(f"its head_dim is {head}", "heads of hidden_size / their number")
        _check_layers(config, self._layers)

        self.vocabulary_size = config.count("vocab_size")
        check_limit("tokens", self.vocabulary_size, _MAX_TOKENS)
        inner, context = config.count("intermediate_size"), config.count("max_position_embeddings")
        self._sizes = {
            **{"vocabulary": self.vocabulary_size, "hidden": hidden, "inner": inner},
            **{"head": head, "queries": heads * head, "keys": key_heads * head},
        }
        self._rope = read_rope(config, architecture, head, context)
        settings = {
            "block_count": self._layers,
            "context_length": context,
            "embedding_length": hidden,
            "feed_forward_length": inner,
            "vocab_size": self.vocabulary_size,
            "attention.head_count": heads,
            "attention.head_count_kv": key_heads,
            "attention.key_length": head,
            "attention.value_length": head,
            "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
            **self._rope.metadata,
        }
        self.metadata: dict[str, Any] = {
            "general.architecture": architecture.name,
            "general.type": "model",
            "general.name": _name_of(path.parent),
            **{f"{architecture.name}.{key}": value for key, value in settings.items()},
        }

    def arrange(self, tensors: Mapping[str, Source], warnings: list[str]) -> dict[str, Source]:
        """The checkpoint's tensors under their GGUF names, each checked against the config."""
        left, arranged = dict(tensors), dict[str, Source]()
        self._untie(left, warnings)
        if self._rope.divisors is not None:
            name = "rope_freqs.weight"
            arranged[name] = Computed(name, self._path, self._rope.divisors)
        for name, part in self._parts():
            if name in left:
                arranged[part.name] = self._checked(left.pop(name), part)
            elif part.required:
                raise _missing(name)
        if surplus := [name for name in left if not name.endswith(_DERIVED)]:
            raise FormatError(
                f"llama.cpp's {self._architecture.name} of {self._layers} layers has no place for "
                f"{some_of(surplus)}, so it would compute another model"
            )
        if left:
            warnings.append(f"left out, since llama.cpp computes them: {some_of(list(left))}")
        return arranged

    def _parts(self) -> Iterator[tuple[str, Part]]:
        yield from BEFORE_LAYERS.items()
        for layer in range(self._layers):
            for name, part in self._architecture.layer.items():
                yield f"model.layers.{layer}.{name}", part._replace(name=f"blk.{layer}.{part.name}")
        yield from AFTER_LAYERS.items()

    def _checked(self, tensor: Source, part: Part) -> Source:
        shape = tuple(self._sizes[size] for size in part.shape)
        if tensor.shape != shape:
            raise FormatError(
                f"tensor {quoted(tensor.name)} has the shape {list(tensor.shape)}, but "
                f"{self._path.name} makes it {list(shape)}"
            )
        if not tensor.type.is_float:
            raise FormatError(
                f"tensor {quoted(tensor.name)} is {quoted(tensor.type.name)}, no float"
            )
        if part.rotated and self._architecture.rotates_neighbours:
            return Interleaved(tensor, self._sizes["head"])
        return tensor

    def _untie(self, tensors: dict[str, Source], warnings: list[str]) -> None:
        """Leave a tied model with its embedding alone, whichever of the two it stores."""
        if not self.config.get("tie_word_embeddings", False):
            if OUTPUT not in tensors:
                raise _missing(OUTPUT)
        elif OUTPUT in tensors:
            if EMBEDDING not in tensors:
                tensors[EMBEDDING] = tensors.pop(OUTPUT)
            elif _are_equal(tensors[EMBEDDING], tensors[OUTPUT]):
                del tensors[OUTPUT]
                warnings.append(f"{OUTPUT} is left out, since it is tied to the embedding")
            else:
                warnings.append(f"{OUTPUT} is kept: it is said to be tied, but it differs")


def _architecture(config: Settings) -> Architecture:
    model_type, classes = config.get("model_type"), config.items("architectures")
    for architecture in ARCHITECTURES.values():
        has_class = architecture.model_class.lower() in [str(name).lower() for name in classes]
        if (has_class or not classes) and model_type == architecture.name:
            return architecture
        if has_class and model_type is None:
            return architecture
    names = [shown(name) for name in classes[:1]]
    names += [] if model_type is None else [f"model_type {shown(model_type)}"]
    known = ", ".join(f"{each.model_class} ({each.name})" for each in ARCHITECTURES.values())
    raise unsupported(
        f"the architecture is {' with '.join(names)}" if names else "it names no architecture",
        known,
    )


def _check_layers(config: Settings, layers: int) -> None:
    activation = config.get("hidden_act", "silu")
    if activation not in ("silu", "swish"):
        raise unsupported(f"its activation is {shown(activation)}", "silu")
    kinds = config.items("layer_types")
    if not kinds and config.get("use_sliding_window") and config.get("sliding_window"):
        kinds = ["sliding_attention"] * (config.count("max_window_layers", 28, least=0) < layers)
    for kind in kinds:
        if kind != "full_attention":
            raise unsupported(f"it has {shown(kind)} layers", "full attention")


def _missing(name: str) -> FormatError:
    return FormatError(f"the model needs the tensor {quoted(name)}, which its weights lack")


def _name_of(folder: Path) -> str:
    folder = folder.absolute()
    if folder.parent.name == "snapshots":  # Hugging Face's cache: models--OWNER--NAME/snapshots/ID
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.resolve().name


def _are_equal(first: Source, second: Source) -> bool:
    if (first.type, first.shape) != (second.type, second.shape):
        return False
    with Reader() as one, Reader() as other:
        spans = first.spans(_PIECE_VALUES)
        return all(np.array_equal(first.read(one, s), second.read(other, s)) for s in spans)
