"""config.json: its family, and each of its settings written, found harmless or refused."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models import generation, rope
from gg.checkpoint._models.families import FAMILIES
from gg.checkpoint._models.families.schema import Family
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
LANGUAGE_MODEL, _BARE_MODEL = "ForCausalLM", "Model"


class Config(NamedTuple):
    family: Family
    settings: Settings  # with a value for each of the family's keys
    is_bare: bool  # it was saved without its output matrix, as embedders are
    metadata: dict[str, Any]  # without the architecture's prefix
    rope: rope.Rope
    unknown: list[str]  # the settings that nothing here has classed


def read_config(values: Mapping[str, Any]) -> Config:
    """Anything that llama.cpp would compute otherwise than transformers is refused."""
    family, is_bare = _family(Settings(values))
    if values.get("is_causal", True) is None:  # transformers' masks and kernels disagree on it
        raise FormatError("is_causal is null; expected true or false")
    resolved = {**family.defaults, **values}
    config, metadata = Settings(resolved), dict[str, Any]()
    for name, key in family.keys.items():
        resolved[name] = value = key.value(config, name, resolved)
        if not isinstance(value, bool) or value != key.default:
            metadata |= dict.fromkeys(key.gguf, value)
    config.expect({**_FIXED, **family.fixed})
    for check in family.checks:
        check(config)
    rotation = rope.from_config(config, family)
    unknown = Settings(values).others(
        *(family.keys, family.fixed, family.inert, family.switches),
        *(_FIXED, _READ_ELSEWHERE, _INERT, rope.CONFIG_KEYS, generation.KEYS),
    )
    unknown = [key for key in unknown if not key.startswith("_")] + rotation.unknown
    return Config(family, config, is_bare, metadata | rotation.metadata, rotation, unknown)


def _family(config: Settings) -> tuple[Family, bool]:
    model_type, classes = config.get("model_type"), config.items("architectures")
    lowered = [str(name).lower() for name in classes]  # early folders have LLaMAForCausalLM
    for family in FAMILIES:
        prefix = family.class_prefix.lower()
        heads = [name.removeprefix(prefix) for name in lowered if name.startswith(prefix)]
        if model_type != family.model_type and not (heads and model_type is None):
            continue
        if LANGUAGE_MODEL.lower() in heads or not classes:
            return family, False
        if _BARE_MODEL.lower() in heads:
            return family, True
        if any(head.endswith("classification") for head in heads) and model_type is not None:
            raise unsupported(
                f"architectures names {shown(classes[0])}, whose head scores texts",
                "language models and embedders",
            )
    names = [f"architectures names {shown(name)}" for name in classes[:1]]
    names += [] if model_type is None else [f"model_type is {shown(model_type)}"]
    known = ", ".join(f"{each.class_prefix} ({each.model_type})" for each in FAMILIES)
    raise unsupported(" and ".join(names) or "it has no model_type and no architectures", known)
