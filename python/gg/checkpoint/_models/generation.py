"""How a model generates unless told otherwise: where it stops, and how it samples."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from gg.checkpoint._common.messages import FormatError, blame, printable
from gg.checkpoint._formats.gguf_values import Int32, is_integer
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.settings import Fixed, Settings, shown

_PREFIX = "general.sampling."
# Each setting's name in GGUF, and the value that transformers samples with when it is absent.
_SAMPLING: dict[str, tuple[str, float | None]] = {
    "temperature": ("temp", 1.0),
    "top_k": ("top_k", 50),
    "top_p": ("top_p", 1.0),
    "min_p": ("min_p", 0.0),
    "repetition_penalty": ("penalty_repeat", None),
}
# These choose other tokens and have no key in GGUF. Each comes with the values that turn it off.
_WITHOUT_KEY: Fixed = {
    **dict.fromkeys(("num_beams", "num_beam_groups", "typical_p", "guidance_scale"), (1,)),
    **dict.fromkeys(("encoder_repetition_penalty", "top_h"), (1,)),
    **dict.fromkeys(("min_length", "min_new_tokens", "epsilon_cutoff", "eta_cutoff"), (0,)),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), (0,)),
    **dict.fromkeys(("penalty_alpha", "token_healing", "assistant_ensemble_weight"), (0,)),
    **dict.fromkeys(("is_assistant", "assistant_early_exit"), (0,)),
    **dict.fromkeys(("bad_words_ids", "force_words_ids", "sequence_bias", "constraints"), ([],)),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens"), ([],)),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "dola_layers"), ()),
    **dict.fromkeys(("exponential_decay_length_penalty", "watermarking_config"), ()),
}
_INERT = {
    # The program that runs a file sets how much it generates, and what it returns.
    *("max_length", "max_new_tokens", "max_time", "num_return_sequences", "output_attentions"),
    *("output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate"),
    # These only tune a beam search, or belong to an encoder's decoder.
    *("early_stopping", "length_penalty", "diversity_penalty", "decoder_start_token_id"),
    # These are ways to reach the same tokens.
    *("use_cache", "cache_implementation", "cache_config", "max_cache_len", "low_memory"),
    *("compile_config", "disable_compile", "continuous_batching_config", "prefill_chunk_size"),
    *("renormalize_logits", "remove_invalid_values", "use_mtp", "speculation_type"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule"),
    *("assistant_confidence_threshold", "assistant_lookbehind"),
    *("target_lookbehind", "prompt_lookup_num_tokens", "max_matching_ngram_size"),
    *("bos_token_id", "pad_token_id", "transformers_version", "_from_model_config", "_commit_hash"),
}
KEYS = {"eos_token_id", "stop_strings", "do_sample", *_SAMPLING, *_WITHOUT_KEY, *_INERT}


class Generation(NamedTuple):
    is_used: bool  # an embedder generates nothing
    stop_ids: list[int]
    stop_strings: list[str]
    metadata: dict[str, Any]


def read_generation(folder: ModelFolder, is_used: bool) -> Generation:
    """transformers takes these from config.json only if there is no generation_config.json."""
    own, config = folder.find("generation_config.json"), Settings(folder.config)
    path, given = (own, folder.settings(own)) if own else (folder.config_path, config)
    with blame(path):
        stop_ids = _stop_ids(given)
        strings = given.get("stop_strings")
        strings = [strings] if isinstance(strings, str) else given.items("stop_strings")
        metadata = _sampling(given) if is_used else {}
    with blame(folder.config_path):
        stop_ids = stop_ids or _stop_ids(config)  # or else nothing would ever stop it
    if is_used:
        folder.warn_of_unknown(own, given.others(KEYS))
        if lost := list(given.departures(_WITHOUT_KEY)):
            folder.warnings.append(
                f"GGUF has no key for these settings of {printable(path.name)}, so llama.cpp "
                f"generates without them: {'; '.join(lost)}"
            )
        if folder.find("custom_generate"):
            folder.warnings.append("the model's own code in custom_generate is left out")
    return Generation(is_used, stop_ids, list(map(str, strings)), metadata)


def _stop_ids(given: Settings) -> list[int]:
    value = given.get("eos_token_id", [])
    ids = value if isinstance(value, list) else [value]
    if not all(map(is_integer, ids)):
        raise FormatError(
            f"eos_token_id is {shown(value)}; expected a token's id, or a list of ids"
        )
    return ids


def _sampling(given: Settings) -> dict[str, Any]:
    samples, metadata = given.flag("do_sample"), dict[str, Any]()
    for key, (name, default) in _SAMPLING.items():
        if given.get(key, default if samples else None) is None:
            continue
        if key == "top_k":  # vLLM's files say -1 for no limit, and llama.cpp reads that too
            metadata[name] = Int32(given.count(key, 50, least=-1))
        else:
            metadata[name] = 0.0 if given.get(key, default) == 0 else given.number(key, default)
    if given.get("do_sample") is False:
        metadata["temp"] = 0.0
    return {_PREFIX + name: value for name, value in metadata.items()}


def sampling_settings(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The way back: a GGUF's sampling defaults, for transformers' GenerationConfig."""
    given = Settings(metadata)
    settings: dict[str, Any] = {}
    for key, (name, _) in _SAMPLING.items():
        value = given.get(_PREFIX + name)
        if isinstance(value, (int, float)) and math.isfinite(value):
            settings[key] = max(int(value), 0) if key == "top_k" else max(float(value), 0.0)
    penalty = {key: settings.pop(key) for key in ["repetition_penalty"] if settings.get(key)}
    if not settings or settings.get("temperature") == 0:
        return penalty
    return {"do_sample": True, **settings, **penalty}
