"""The way back: the transformers model that a GGUF file holds, whoever wrote it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import FormatError, StrPath, blame, quoted, some_of
from gg.checkpoint._models.embedder import POOLING_TYPES, RANK
from gg.checkpoint._models.families import FAMILIES
from gg.checkpoint._models.families.schema import Family, Task, Values
from gg.checkpoint._models.generation import sampling_settings
from gg.checkpoint._models.mixes import layer_of
from gg.checkpoint._models.origins import Fetch, Origin, Piece, Shaped, pieces_of
from gg.checkpoint._models.rope import reading as rope
from gg.checkpoint._models.settings import Fixed, Settings, shown
from gg.checkpoint._models.vocabularies import special

_DRAFTING = "nextn_predict_layers"  # the last of block_count, which only draft tokens ahead
# Converters write these for models that have none of it.
_FIXED: Fixed = {
    **dict.fromkeys(("expert_count", "expert_used_count"), (0,)),
    "tensor_data_layout": ("Meta AI original pth",),
    **rope.GGUF_FIXED,
}
# Converters write these too, but llama.cpp reads them only for families whose tables list them.
_UNREAD = {"attention.sliding_window", "feed_forward_length", "classifier.output_labels"}
# Keys outside the architecture's own that change what the tensors mean.
_FOREIGN_PREFIXES = ("prism.", "adapter.")


class StoredModel(NamedTuple):
    family: Family
    task: Task
    config: Values  # for AutoConfig.for_model
    generation: Values  # for GenerationConfig
    tensors: dict[str, Origin]  # by their names in the model of config's architectures
    zeros: dict[str, tuple[int, ...]]  # the biases that transformers' model has and the file lacks
    pooling: str | None  # an embedder's, by its name in sentence-transformers


def describe(
    metadata: Mapping[str, Any], file: Mapping[str, Shaped], fetch: Fetch, path: StrPath
) -> StoredModel:
    """What transformers needs to compute what llama.cpp would, or a ValueError about `path`.

    `fetch` gives a tensor's values, and is asked only for the rope's.
    """
    with blame(path):
        metadata = {key: _as_written(value) for key, value in metadata.items()}
        family, keys = _family(Settings(metadata), file)
        task: Task = "generates" if family.output else "embeds"
        if "scores" in family.heads.values() and "cls.output.weight" in file:
            task = "scores"
        values = _settings(family, keys, file)
        complete = dict(values)
        family.complete(complete, task)
        config = Settings(complete)
        _refuse_the_rest(family, task, keys, metadata, config)
        divisors = {n: _floats(fetch, n) for n in rope.tensor_names(family.rotary) if n in file}
        if family.rotary:
            values |= rope.to_config(keys, config, family.rotary, divisors)
        for place in family.places(config):
            if switch := place.part.switch:
                complete[switch] = values[switch] = values.get(switch) or place.gguf in file
        tensors, zeros = _tensors(family, config, file)
        _refuse_surplus(family, keys, config, {*divisors, *_names_in(tensors)}, file)
        ids = special.stored_ids(metadata, config.count("vocab_size"))
    values |= ids | {"architectures": [family.class_name(task)]}
    if task == "embeds":  # the bare model
        tensors = {name.removeprefix(family.trunk): origin for name, origin in tensors.items()}
        zeros = {name.removeprefix(family.trunk): shape for name, shape in zeros.items()}
    pooling = next(
        (n for n, type in POOLING_TYPES.items() if type == keys.get("pooling_type")), None
    )
    generation = ids | sampling_settings(metadata)
    return StoredModel(family, task, values, generation, tensors, zeros, pooling)


def _as_written(value: Any) -> Any:
    """A float32 as the short number that it was rounded from: 1e-05 for 9.99999974e-06."""
    return float(str(np.float32(value))) if type(value) is float else value


def _family(metadata: Settings, file: Mapping[str, Shaped]) -> tuple[Family, Settings]:
    """With the keys that describe it: its own without their prefix, and the tokenizer's."""
    if metadata.get("general.type", "model") != "model":
        raise FormatError(f"it is no model: general.type is {shown(metadata.get('general.type'))}")
    name = metadata.text("general.architecture")
    values = {
        key.removeprefix(f"{name}."): value
        for key, value in metadata.values.items()
        if key.startswith((f"{name}.", "tokenizer."))
    }
    keys = Settings(values | {"tensors": file})
    for family in reversed(FAMILIES):
        if family.architecture == name and family.claims(keys):
            return family, keys
    known = ", ".join(dict.fromkeys(family.architecture for family in FAMILIES))
    raise FormatError(
        f"its architecture is {quoted(name)}, and gg loads only these from GGUF: {known}. "
        "Load the model's Hugging Face folder instead"
    )


def _settings(family: Family, keys: Settings, file: Mapping[str, Shaped]) -> Values:
    values: Values = {"model_type": family.model_type}
    if family.output:
        values["tie_word_embeddings"] = family.output.gguf not in file
    if family.embedding.gguf not in file:
        raise _missing(family.embedding.gguf)
    # llama.cpp counts the tokens itself, so the key may be absent, or stale.
    rows = math.prod(file[family.embedding.gguf].shape[:-1])
    layers = keys.count("block_count") - keys.size(_DRAFTING)
    keys = Settings({**keys.values, "vocab_size": rows, "block_count": layers})
    for name, key in family.keys.items():
        if not key.gguf:
            continue
        first, *copies = key.gguf
        value = key.value(keys, first, values)
        if differing := next(keys.departures(dict.fromkeys(copies, (value,))), None):
            raise FormatError(
                f"{differing} but {first} is {value}, and transformers has one {name}"
            )
        if not isinstance(value, bool) or value != key.default:
            values[name] = value
    for rule in family.rules:
        values |= rule.read(keys, Settings(values))
    return values


def _refuse_the_rest(
    family: Family, task: Task, keys: Settings, metadata: Mapping[str, Any], config: Settings
) -> None:
    known = {name for key in family.keys.values() for name in key.gguf}
    known |= {name for rule in family.rules for name in rule.gguf}
    heads = config.count("num_attention_heads")
    implied: Fixed = {
        **_FIXED,
        "pooling_type": (0, RANK) if task == "scores" else (0, *POOLING_TYPES.values()),
        "attention.causal": (True,),
        "attention.head_count_kv": (heads,),
        **dict.fromkeys(
            ("attention.key_length", "attention.value_length"),
            (config.count("hidden_size") // heads,),
        ),
    }
    fixed = {key: allowed for key, allowed in implied.items() if key not in known}
    others = keys.others(known, fixed, rope.GGUF_KEYS, _UNREAD, (_DRAFTING, "tensors"))
    strange = [quoted(key) for key in others if not key.startswith("tokenizer.")]
    strange += [quoted(key) for key in metadata if key.startswith(_FOREIGN_PREFIXES)]
    if strange := [*keys.departures(fixed), *strange]:
        raise FormatError(
            f"gg's {family.architecture} has nothing for this metadata, and might compute another "
            f"model without it: {', '.join(strange[:4])}. Run the file in llama.cpp instead"
        )


def _tensors(
    family: Family, config: Settings, file: Mapping[str, Shaped]
) -> tuple[dict[str, Origin], dict[str, tuple[int, ...]]]:
    places = {place.gguf: place for place in family.places(config)}
    tensors, zeros = dict[str, Origin](), dict[str, tuple[int, ...]]()
    for place in places.values():
        part = place.part
        if pieces := pieces_of(place, places, file):
            earlier: tuple[Piece, ...] = tensors[place.name].pieces if place.name in tensors else ()
            shapes = (place.whole_shape, place.own_shape)
            tensors[place.name] = Origin(
                (*earlier, *pieces), *shapes, place.transposed, part.layout.recoding
            )
        elif place.is_bias:
            if part.switch is None or config.flag(part.switch):
                zeros[place.name] = place.own_shape
        elif part is not family.output:
            raise _missing(place.gguf)
    return tensors, zeros


def _names_in(tensors: Mapping[str, Origin]) -> set[str]:
    """With the factors that a quantised model keeps for its inputs, which change no result."""
    pieces = [piece for origin in tensors.values() for piece in origin.pieces]
    inputs = {piece.name.removesuffix("weight") + "input_scale" for piece in pieces}
    return {name for piece in pieces for name in (piece.name, piece.scale) if name} | inputs


def _refuse_surplus(
    family: Family, keys: Settings, config: Settings, placed: set[str], file: Mapping[str, Shaped]
) -> None:
    drafting = range(config.count("num_hidden_layers"), keys.count("block_count"))
    surplus = [
        name
        for name in file
        if name not in placed
        and layer_of(name) not in drafting
        and not family.is_unread(name, config)
    ]
    if surplus:
        raise FormatError(
            f"transformers' {family.class_prefix} has no place for {some_of(surplus)}, so it would "
            "compute another model. Run the file in llama.cpp instead"
        )


def _floats(fetch: Fetch, name: str) -> NDArray[Any]:
    tensor = fetch(name)
    if not isinstance(tensor, np.ndarray):
        raise FormatError(f"tensor {quoted(name)} is {tensor.format}; expected floats")
    return tensor


def _missing(name: str) -> FormatError:
    return FormatError(f"the model needs the tensor {quoted(name)}, which the file lacks")
