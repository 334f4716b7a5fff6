"""config.json: its family, and each of its settings written, found harmless or refused."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models import generation
from gg.checkpoint._models.families import FAMILIES, wrappers
from gg.checkpoint._models.families.schema import Family, Place, Task, Values
from gg.checkpoint._models.rope import writing as rope
from gg.checkpoint._models.settings import Fixed, Settings, shown, unsupported

# What transformers' shared code reads, in a model of any family.
_FIXED: Fixed = {
    "configuration_files": (),  # other files stand in for this one
    "is_encoder_decoder": (False,),
    "kv_sharing_modes": (),
    "per_layer_config": ({},),
}
_READ_ELSEWHERE = {
    *("model_type", "architectures", "auto_map", "tie_word_embeddings", "tokenizer_class"),
    *("transformers_weights", "quantization_config"),
}
_INERT = {
    # Only training reads these.
    *("attention_dropout", "gradient_checkpointing", "initializer_range", "pretraining_tp"),
    # These say how to compute the same results, or which of them to return.
    *("attn_implementation", "experts_implementation", "chunk_size_feed_forward", "dtype"),
    *("torch_dtype", "fusion_config", "return_dict", "torchscript", "use_bfloat16"),
    # These are for other heads.
    *("id2label", "label2id", "num_labels", "problem_type", "finetuning_task"),
    # And these are notes, or were written by transformers 4 into every file.
    *("transformers_version", "name_or_path", "transformers.js_config", "is_llama_config"),
    *("unsloth_fixed", "unsloth_version", "add_cross_attention", "cross_attention_hidden_size"),
    *("is_decoder", "pruned_heads", "tf_legacy_loss", "tie_encoder_decoder", "sep_token_id"),
}
TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")


class Config(NamedTuple):
    family: Family
    task: Task  # that of the head with which it was saved
    text: Values  # the text model's settings, as they were given
    settings: Settings  # the same, with a value for each of the family's keys and all it derives
    metadata: Values
    rope: rope.Rope
    unknown: list[str]  # the settings that nothing here has classed
    warnings: list[str]

    @property
    def class_name(self) -> str:
        return self.family.class_name(self.task)

    def places(self) -> Iterator[Place]:
        return self.family.places(self.settings)


def read_config(values: Mapping[str, Any]) -> Config:
    """Anything that llama.cpp would compute otherwise than transformers is refused."""
    outer = Settings(values)
    family, task = _family(outer)
    is_wrapped = outer.get("model_type") not in (None, family.model_type)
    text = _unwrapped(outer, family) if is_wrapped else dict(values)
    if text.get("is_causal", True) is None:  # transformers' masks and kernels disagree on it
        raise FormatError("is_causal is null; expected true or false")
    aliased = {name: text[alias] for alias, name in family.aliases.items() if text.get(alias)}
    resolved = {**family.defaults, **text, **aliased}
    config, keys = Settings(resolved), Values()
    for name, key in family.keys.items():
        resolved[name] = value = key.value(config, name, resolved)
        if not isinstance(value, bool) or value != key.default:
            keys |= dict.fromkeys(key.gguf, value)
    shared = {name: allowed for name, allowed in _FIXED.items() if name not in family.inert}
    config.expect({**shared, **family.fixed})
    warnings = family.complete(resolved, task)
    for rule in family.rules:
        keys |= rule.write(config)
    rotation = rope.from_config(config, family)
    metadata = {family.full_key(key): value for key, value in (keys | rotation.metadata).items()}

    common = (_FIXED, _READ_ELSEWHERE, _INERT, generation.KEYS)
    own = (family.keys, family.fixed, family.inert, family.switches, family.aliases)
    unknown = Settings(text).others(*common, *own, rope.CONFIG_KEYS) + rotation.unknown
    if is_wrapped:  # whose own settings may repeat the text model's, but never change them
        unknown += outer.others(*common, wrappers.SETTINGS, text)
    unknown = [key for key in unknown if not key.startswith("_")]
    warnings += rotation.warnings
    return Config(family, task, text, config, metadata, rotation, unknown, warnings)


def _unwrapped(outer: Settings, family: Family) -> Values:
    assert family.wrapper is not None
    outer.expect(_FIXED)
    inner = outer.part("text_config")
    if (kind := inner.get("model_type", family.model_type)) != family.model_type:
        raise unsupported(
            f"the model_type of its text_config is {shown(kind)}",
            f"{family.model_type} within {family.wrapper.model_type}",
        )
    # Each of transformers' classes follows one of the two, and keeps an output matrix that differs.
    is_tied = outer.flag("tie_word_embeddings", family.wrapper.is_tied)
    return {
        **inner.values,
        **{key: outer.get(key) for key in TOKEN_IDS if outer.get(key) is not None},
        "model_type": family.model_type,
        "tie_word_embeddings": is_tied or inner.flag("tie_word_embeddings"),
    }


def _classes(family: Family, model_type: object) -> dict[str, Task]:
    """Those that a folder of `model_type` may name, in lower case: some say LLaMAForCausalLM."""
    classes: dict[str, Task] = {}
    if model_type in (None, family.model_type):
        classes = {family.class_prefix + head: task for head, task in family.heads.items()}
    elif family.wrapper and model_type == family.wrapper.model_type:
        classes = {family.wrapper.class_prefix + h: task for h, task in wrappers.HEADS.items()}
    return {name.lower(): task for name, task in classes.items()}


def _family(config: Settings) -> tuple[Family, Task]:
    model_type, named = config.get("model_type"), config.items("architectures")
    lowered = [str(name).lower() for name in named]
    for family in FAMILIES:
        classes = _classes(family, model_type)
        tasks = [task for name, task in classes.items() if name in lowered]
        if tasks or (classes and model_type is not None and not named):
            return family, (tasks or list(classes.values()))[0]
        prefix = family.class_prefix.lower()
        heads = [name for name in lowered if name.startswith(prefix) and classes and model_type]
        if any(head.endswith("forsequenceclassification") for head in heads):
            raise unsupported(
                f"architectures names {shown(named[0])}, whose head scores texts",
                "language models, embedders, and the rerankers of BERT and XLM-RoBERTa",
            )
    names = [f"architectures names {shown(name)}" for name in named[:1]]
    names += [] if model_type is None else [f"model_type is {shown(model_type)}"]
    raise unsupported(
        " and ".join(names) or "it has no model_type and no architectures", _known(model_type)
    )


def _known(model_type: object) -> str:
    if own := next((family for family in FAMILIES if family.model_type == model_type), None):
        return ", ".join(own.class_prefix + head for head in own.heads) + " of that family"
    return ", ".join(family.model_type.removesuffix("_text") for family in FAMILIES)
