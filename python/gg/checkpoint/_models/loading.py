"""The way back: the transformers model that a GGUF file holds, whoever wrote it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import FormatError, StrPath, blame, quoted, some_of
from gg.checkpoint._models import rope
from gg.checkpoint._models.config import LANGUAGE_MODEL
from gg.checkpoint._models.embedder import POOLING_TYPES
from gg.checkpoint._models.families import FAMILIES
from gg.checkpoint._models.families.schema import Family
from gg.checkpoint._models.generation import sampling_settings
from gg.checkpoint._models.settings import Fixed, Settings, shown
from gg.checkpoint._models.vocabularies import special
from gg.checkpoint._read.mapping import Checkpoint

# Converters write these for models that have none of it.
_FIXED: Fixed = {
    **dict.fromkeys(("expert_count", "expert_used_count", "nextn_predict_layers"), (0,)),
    "pooling_type": (0, *POOLING_TYPES.values()),
    "tensor_data_layout": ("Meta AI original pth",),
    **rope.GGUF_FIXED,
}
# Mistral's files have this, but llama.cpp reads it only for families whose table lists it.
_UNREAD = {"attention.sliding_window"}
# Keys outside the architecture's own that change what the tensors mean.
_FOREIGN_PREFIXES = ("prism.", "adapter.")


class Origin(NamedTuple):
    """Where one of transformers' tensors lies: `checkpoint[name]`, or `checkpoint[name][rows]`."""

    name: str
    rows: NDArray[np.intp] | None


class StoredModel(NamedTuple):
    config: dict[str, Any]  # for AutoConfig.for_model
    generation: dict[str, Any]  # for GenerationConfig
    tensors: dict[str, Origin]  # by their names in the model for causal language modelling
    zeros: list[str]  # the biases that transformers' model has and the file lacks
    pooling: str | None  # an embedder's, by its name in sentence-transformers


def describe(checkpoint: Checkpoint, path: StrPath) -> StoredModel:
    """What transformers needs to compute what llama.cpp would, or a ValueError about `path`."""
    with blame(path):
        metadata = {key: _as_written(value) for key, value in checkpoint.metadata.items()}
        family = _family(Settings(metadata))
        prefix = f"{family.architecture}."
        own = (key for key in metadata if key.startswith(prefix))
        keys = Settings({key.removeprefix(prefix): metadata[key] for key in own})
        values = _settings(family, keys, checkpoint)
        _refuse_the_rest(family, keys, metadata)
        config = Settings(values)
        for check in family.checks:
            check(config)
        if family.rope_types:
            divisors = _floats(checkpoint, rope.DIVISORS) if rope.DIVISORS in checkpoint else None
            values["rope_parameters"] = rope.to_config(keys, config, divisors)
        tensors, zeros = _tensors(family, values, checkpoint)
        ids = special.stored_ids(metadata, config.count("vocab_size"))
    pooling = next(
        (n for n, type in POOLING_TYPES.items() if type == keys.get("pooling_type")), None
    )
    return StoredModel(values | ids, ids | sampling_settings(metadata), tensors, zeros, pooling)


def _as_written(value: Any) -> Any:
    """A float32 as the short number that it was rounded from: 1e-05 for 9.99999974e-06."""
    return float(str(np.float32(value))) if type(value) is float else value


def _family(metadata: Settings) -> Family:
    if metadata.get("general.type", "model") != "model":
        raise FormatError(f"it is no model: general.type is {shown(metadata.get('general.type'))}")
    name = metadata.text("general.architecture")
    for family in FAMILIES:
        if family.architecture == name:
            return family
    known = ", ".join(family.architecture for family in FAMILIES)
    raise FormatError(
        f"its architecture is {quoted(name)}, and gg loads only these from GGUF: {known}. "
        "Load the model's Hugging Face folder instead"
    )


def _settings(family: Family, keys: Settings, checkpoint: Checkpoint) -> dict[str, Any]:
    values: dict[str, Any] = {
        "model_type": family.model_type,
        "architectures": [family.class_prefix + LANGUAGE_MODEL],
        "tie_word_embeddings": family.output.gguf not in checkpoint,
    }
    if family.embedding.gguf not in checkpoint:
        raise _missing(family.embedding.gguf)
    # llama.cpp counts the tokens itself, so the key may be absent, or stale.
    rows = math.prod(checkpoint[family.embedding.gguf].shape[:-1])
    keys = Settings({**keys.values, "vocab_size": rows})
    for name, key in family.keys.items():
        first, *copies = key.gguf
        value = key.value(keys, first, values)
        if differing := next(keys.departures(dict.fromkeys(copies, (value,))), None):
            raise FormatError(
                f"{differing} but {first} is {value}, and transformers has one {name}"
            )
        if not isinstance(value, bool) or value != key.default:
            values[name] = value
    for part in family.parts(Settings(values)):
        if part.switch:
            values[part.switch] = values.get(part.switch, False) or part.gguf in checkpoint
    return values


def _refuse_the_rest(family: Family, keys: Settings, metadata: Mapping[str, Any]) -> None:
    known = {name for key in family.keys.values() for name in key.gguf}
    strange = [quoted(key) for key in keys.others(known, rope.GGUF_KEYS, _FIXED, _UNREAD)]
    strange += [quoted(key) for key in metadata if key.startswith(_FOREIGN_PREFIXES)]
    if strange := [*keys.departures(_FIXED), *strange]:
        raise FormatError(
            f"gg's {family.architecture} has nothing for this metadata, and might compute another "
            f"model without it: {', '.join(strange[:4])}. Run the file in llama.cpp instead"
        )


def _tensors(
    family: Family, values: Mapping[str, Any], checkpoint: Checkpoint
) -> tuple[dict[str, Origin], list[str]]:
    config, tensors, zeros = Settings(values), dict[str, Origin](), list[str]()
    for part in family.parts(config):
        if part.gguf in checkpoint:
            shape = checkpoint[part.gguf].shape
            part.check_shape(part.gguf, shape, config)
            tensors[part.name] = Origin(part.gguf, part.layout.rows(shape[0], config))
        elif part.is_bias:
            zeros += [part.name] * (part.switch is None or config.flag(part.switch))
        elif part is not family.output:
            raise _missing(part.gguf)
    placed = {origin.name for origin in tensors.values()} | {rope.DIVISORS}
    if surplus := [name for name in checkpoint if name not in placed]:
        raise FormatError(
            f"transformers' {family.class_prefix} has no place for {some_of(surplus)}, so it would "
            "compute another model. Run the file in llama.cpp instead"
        )
    return tensors, zeros


def _floats(checkpoint: Checkpoint, name: str) -> NDArray[Any]:
    tensor = checkpoint[name]
    if not isinstance(tensor, np.ndarray):
        raise FormatError(f"tensor {quoted(name)} is {tensor.format}; expected floats")
    return tensor


def _missing(name: str) -> FormatError:
    return FormatError(f"the model needs the tensor {quoted(name)}, which the file lacks")
