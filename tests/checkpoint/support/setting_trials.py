"""The values to try for each setting. A setting that transformers gains must be added here.

Give each one values that would change the model's results if anything read them. Each is also
tried as null and left out, if the folder has it. A setting without values can't stand in a file.
"""

import json
from typing import NamedTuple

import llama_folders as folders
from tiny_models import FULL, IDS, NEXT_ID, PAD, SLIDING, START, STOP, TEMPLATE, TOOL, TURN

CONFIG, GENERATION = "config.json", "generation_config.json"
TOKENIZER, OPTIONS = "tokenizer.json", "tokenizer_config.json"
ABSENT = ...


class Group(NamedTuple):
    """Settings of one file, by their paths there. `context` has the changes that they need."""

    file: str
    values: dict
    context: dict = {}  # noqa: RUF012


def each(keys, *values):
    return dict.fromkeys(keys.split(), values)


OWN_CODE = {"AutoModelForCausalLM": "own.Model", "AutoConfig": "own.Config"}
LINEAR = {"rope_type": "linear", "factor": 2.0}
CONFIG_VALUES = {
    "architectures": (["MistralForCausalLM"], ["Qwen3ForSequenceClassification"], []),
    "model_type": ("mistral", "granite"),
    "auto_map": (OWN_CODE,),
    "configuration_files": (["config.4.0.0.json"],),
    "transformers_weights": ("model.safetensors", "other.safetensors"),
    "hidden_size": (32,),
    "intermediate_size": (16,),
    "vocab_size": (352, 332),
    "num_hidden_layers": (1, 3),
    "num_attention_heads": (2, 8),
    "num_key_value_heads": (1, 4),
    "head_dim": (8, 32),
    "hidden_act": ("gelu", "swish", "relu"),
    "max_position_embeddings": (200,),
    "rms_norm_eps": (0.1,),
    "is_causal": (False, True, None),
    **each("attention_bias mlp_bias tie_word_embeddings use_sliding_window", True),
    **each("sliding_window attention_chunk_size max_window_layers", 1, 8),
    "layer_types": (
        *([FULL, SLIDING], ["chunked_attention"] * 2),
        lambda types: (types or [FULL] * 2)[::-1],
        *(lambda types, at=at: [(types or [FULL])[at]] * len(types or "ab") for at in (0, -1)),
    ),
    "kv_sharing_modes": (["own", "reuse"],),
    "per_layer_config": (
        *({"1": {"rms_norm_eps": 0.1}}, {"0": {"head_dim": 8}}, {"1": {"head_dim": 8}}),
        lambda layers: {key: {"head_dim": 8, "num_key_value_heads": 4} for key in layers or ()},
    ),
    "rope_parameters": (LINEAR, {"full_attention": LINEAR}, {"rope_theta": 300.0}),
    "rope_scaling": (LINEAR, {"type": "linear", "factor": 2.0, "rope_theta": 300.0}, {}),
    "rope_theta": (300.0,),
    "default_rope_type": ("linear",),
    "partial_rotary_factor": (0.5,),
    "original_max_position_embeddings": (32,),
    **each("bos_token_id pad_token_id sep_token_id", IDS[TOOL]),
    "eos_token_id": (IDS[TOOL], [IDS[TOOL], 7]),
    **each("attention_dropout classifier_dropout hidden_dropout", 0.5),
    **each("init_std initializer_factor initializer_range logits_mup_width_multiplier", 0.5),
    **each("dtype torch_dtype", "bfloat16"),
    **each("attn_implementation experts_implementation", "eager"),
    **each("pretraining_tp chunk_size_feed_forward hc_count number_of_conv_states num_labels", 4),
    **each("embedding_size num_channels qk_head_dim unpadded_vocab_size", 8),
    **each("is_encoder_decoder gradient_checkpointing output_attentions", True),
    **each("output_hidden_states features_only token_classification_bias", True),
    **each("chain_hidden_post_norm mtp_hidden_states_first", True),
    **each("use_cache return_dict", False),
    "id2label": ({"0": "a"},),
    "label2id": ({"a": 0},),
    "out_indices": ([0],),
    "problem_type": ("regression",),
    "fusion_config": ({"patch_embeddings": True},),
    "transformers_version": ("4.40.0",),
    "name_or_path": ("owner/phi3",),
    **each("base_model_pp_plan base_model_tp_plan distributed_config encoder", {}),
    **each("is_heterogeneous sub_configs"),
    # Experts
    **each("num_experts num_local_experts", 6),
    **each("num_experts_per_tok top_k_experts", 1, 3, 9),
    **each("moe_intermediate_size shared_expert_intermediate_size", 16),
    **each("router_aux_loss_coef router_jitter_noise swiglu_alpha swiglu_limit", 0.5),
    **each("output_router_logits norm_topk_prob enable_moe_block", True, False),
    "decoder_sparse_step": (2,),
    "mlp_only_layers": ([0],),
    # SmolLM3 and Phi-3
    "no_rope_layers": ([1, 0, 1, 1], [1, 1, 1, 0, 0]),
    "no_rope_layer_interval": (2,),
    **each("resid_pdrop embd_pdrop attn_pdrop", 0.5),
    # Qwen3.5
    "linear_conv_kernel_dim": (1, 3),
    **each("linear_key_head_dim linear_value_head_dim", 8),
    "linear_num_key_heads": (1, 3, 4, 6),
    "linear_num_value_heads": (2, 4),
    **each("full_attention_interval sliding_window_pattern", 1, 2, 3),
    # Gemma
    "hidden_activation": ("gelu", "gelu_new", "silu"),
    **each("final_logit_softcapping attn_logit_softcapping rope_local_base_freq", 2.0),
    "query_pre_attn_scalar": (4,),
    "use_bidirectional_attention": (True, "all", "vision"),
    **each("attention_k_eq_v use_double_wide_mlp", True, False),
    "global_head_dim": (8,),
    "num_global_key_value_heads": (1, 4),
    "num_kv_shared_layers": (0, 1, 2, 3),
    "hidden_size_per_layer_input": (0, 4),
    "vocab_size_per_layer_input": (352,),
    # GPT-2, BERT and XLM-RoBERTa
    **{
        "n_embd": (32,),
        "n_inner": (16,),
        "n_layer": (1, 3),
        "n_head": (2, 3),
        "n_positions": (200,),
    },
    "activation_function": ("gelu_pytorch_tanh", "relu"),
    **each("layer_norm_epsilon layer_norm_eps", 0.1),
    **each("scale_attn_weights summary_use_proj summary_proj_to_labels", False),
    **each("scale_attn_by_inverse_layer_idx reorder_and_upcast_attn", True),
    **each("add_cross_attention is_decoder", True),
    **each("summary_first_dropout summary_last_dropout", 0.5),
    **each("hidden_dropout_prob attention_probs_dropout_prob", 0.5),
    **{"summary_type": ("mean",), "summary_activation": ("tanh",), "type_vocab_size": (1, 3)},
    "position_embedding_type": ("relative_key",),
}


def _some(keys):
    return {key: CONFIG_VALUES[key] for key in keys.split()}


OLD_ROPE = {"rope_parameters": ABSENT, "rope_theta": 300.0}
QWEN_WINDOW = {"layer_types": ABSENT, "use_sliding_window": True, "sliding_window": 8}
CONFIG_GROUPS = [
    Group(CONFIG, CONFIG_VALUES),
    Group(
        CONFIG,
        _some("rope_scaling rope_theta rope_local_base_freq partial_rotary_factor"),
        {CONFIG: OLD_ROPE},
    ),
    Group(
        CONFIG, {"rope_scaling": (LINEAR,)}, {CONFIG: {"rope_parameters": {"rope_theta": 300.0}}}
    ),
    Group(
        CONFIG, {"max_window_layers": (0, 1, 2), "sliding_window": (256,)}, {CONFIG: QWEN_WINDOW}
    ),
    Group(
        CONFIG,
        each("num_hidden_layers", 1, 3, 7)
        | _some("full_attention_interval sliding_window_pattern no_rope_layer_interval"),
        {CONFIG: dict.fromkeys(("layer_types", "no_rope_layers", "per_layer_config"), ABSENT)},
    ),
    Group(CONFIG, _some("sliding_window attention_chunk_size"), {CONFIG: {"layer_types": ABSENT}}),
    Group(
        CONFIG,
        _some("global_head_dim num_global_key_value_heads attention_k_eq_v"),
        {CONFIG: {"per_layer_config": ABSENT}},
    ),
    Group(
        CONFIG, {"hidden_size": (32,), "num_key_value_heads": (4,)}, {CONFIG: {"head_dim": ABSENT}}
    ),
]

ROPE_TYPES = {
    "default": {},
    "linear": {"factor": 2.0},
    "dynamic": {"factor": 2.0},
    "yarn": {"factor": 4.0, "original_max_position_embeddings": 64},
    "longrope": {"short_factor": [1.5] * 8, "long_factor": [3.0] * 8, "factor": 4.0},
    "llama3": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    | {"original_max_position_embeddings": 64},
    "proportional": {"factor": 2.0},
}
ROPE_VALUES = {
    "rope_type": tuple(ROPE_TYPES),
    "type": ("linear",),
    "rope_theta": (300.0,),
    "factor": (3.0, 1.0, 0.5),
    "original_max_position_embeddings": (16,),
    "partial_rotary_factor": (0.5,),
    **each("attention_factor mscale mscale_all_dim low_freq_factor beta_slow", 2.0),
    **each("beta_fast high_freq_factor", 8.0),
    **each("short_factor long_factor", [2.0] * 8),
    "truncate": (False,),
    "mrope_section": ([2, 3, 3], [3, 3, 2]),
}


def rope_groups(kind, family, keys=ROPE_VALUES):
    """Where each kind of layer has a rope of its own, `kind` is that of the full ones."""
    rope = {"rope_type": kind, "rope_theta": 500.0} | ROPE_TYPES[kind]
    homes = ["rope_parameters"]
    if family.rotary.local_theta:
        rope = {FULL: rope, SLIDING: {"rope_type": "default", "rope_theta": 200.0}}
        homes = [f"rope_parameters/{layer}" for layer in rope][: 2 if kind == "default" else 1]
    values = {f"{home}/{key}": ROPE_VALUES[key] for home in homes for key in keys}
    values |= each("original_max_position_embeddings max_position_embeddings", 32)
    context = {
        "rope_parameters": rope,
        "original_max_position_embeddings": ABSENT,
        "partial_rotary_factor": 1.0,
    }
    if kind == "longrope":
        context["original_max_position_embeddings"] = 64
    return [
        Group(
            CONFIG, values, {CONFIG: context if family.rotary.share else {"rope_parameters": rope}}
        )
    ]


GENERATION_VALUES = {
    "eos_token_id": (IDS[TOOL], [7, 8], [IDS[STOP], 7, 8], [IDS[STOP], 7, 8, 9], 9999),
    "stop_strings": (TOOL, ["two words"]),
    **each("bos_token_id pad_token_id decoder_start_token_id", IDS[TOOL]),
    **each("forced_bos_token_id forced_eos_token_id", IDS[TOOL]),
    **each("do_sample use_cache", False),
    **each("temperature top_p min_p top_h typical_p epsilon_cutoff eta_cutoff", 0.3),
    **each("repetition_penalty encoder_repetition_penalty length_penalty guidance_scale", 2.0),
    **each("diversity_penalty penalty_alpha max_time", 0.9),
    **each("assistant_confidence_threshold assistant_ensemble_weight", 0.9),
    "top_k": (3, 0),
    **each("max_length max_new_tokens min_length min_new_tokens max_cache_len", 200),
    **each("num_beams num_beam_groups num_return_sequences prefill_chunk_size", 2),
    **each("no_repeat_ngram_size encoder_no_repeat_ngram_size assistant_early_exit", 1),
    **each("num_assistant_tokens assistant_lookbehind target_lookbehind", 2),
    **each("prompt_lookup_num_tokens max_matching_ngram_size", 2),
    **each("early_stopping renormalize_logits remove_invalid_values token_healing", True),
    **each("output_attentions output_hidden_states output_scores output_logits", True),
    **each("return_dict_in_generate is_assistant disable_compile low_memory use_mtp", True),
    **each("suppress_tokens begin_suppress_tokens", list(range(200))),
    **each("bad_words_ids force_words_ids", [[number] for number in range(200)]),
    "sequence_bias": ([[[7], 20.0]],),
    "exponential_decay_length_penalty": ([0, 9.0],),
    "watermarking_config": ({"bias": 9.0},),
    "cache_implementation": ("static",),
    "num_assistant_tokens_schedule": ("heuristic",),
    "speculation_type": ("dflash",),
    "dola_layers": ("high",),
    "transformers_version": ("4.40.0",),
    "cache_config": ({},),
    **each("compile_config constraints continuous_batching_config"),
}
_IN_CONFIG = ("eos_token_id", "do_sample", "temperature", "top_k", "suppress_tokens")
GENERATION_GROUPS = [
    Group(GENERATION, GENERATION_VALUES),
    Group(
        CONFIG,
        {key: GENERATION_VALUES[key] for key in _IN_CONFIG},
        {GENERATION: ABSENT, CONFIG: {"do_sample": True}},
    ),
]

NEW = "<new>"
NEW_TOKEN = {key: value for key, value in folders.added_token(0, NEW).items() if key != "id"}
CLEAN_UP = "clean_up_tokenization_spaces"
ROLES = "bos_token eos_token unk_token sep_token pad_token cls_token mask_token image_token"
OPTION_VALUES = {
    **each(ROLES, TURN, NEW, "a", {"__type": "AddedToken", **NEW_TOKEN}),
    **each("extra_special_tokens additional_special_tokens", [NEW, "<other>"], {"x_token": NEW}),
    "model_specific_special_tokens": ({"x_token": NEW},),
    "added_tokens_decoder": ({},),
    f"added_tokens_decoder/{NEXT_ID}": (NEW_TOKEN,),
    f"added_tokens_decoder/{NEXT_ID + 2}": (NEW_TOKEN,),
    f"added_tokens_decoder/{IDS[TOOL]}/content": (NEW,),
    **each(
        " ".join(
            f"added_tokens_decoder/{IDS[TOOL]}/{flag}" for flag in NEW_TOKEN if flag != "content"
        ),
        True,
    ),
    **each("add_bos_token add_eos_token", True, False),
    **each(f"add_prefix_space split_special_tokens fix_mistral_regex {CLEAN_UP}", True),
    **each(f"{CLEAN_UP}_for_bpe_even_though_it_will_corrupt_output", True),
    **each("sanitize_control_tokens verbose legacy", True),
    "tokenizer_class": (
        *("GPT2Tokenizer", "Qwen2TokenizerFast", "LlamaTokenizerFast", "TokenizersBackend"),
        *("GPTNeoXTokenizer", "OwnTokenizer"),
    ),
    "auto_map": ({"AutoTokenizer": ["own.Tokenizer", None]},),
    "chat_template": (
        "{{ pad_token }}",
        [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}],
        [{"name": "tool_use", "template": "b"}],
        {"default": "a", "rag": "b"},
    ),
    "fast_tokenizer_files": (["tokenizer.4.0.0.json"],),
    "init_inputs": (["a"],),
    "vocab": ({"a": 0},),
    "merges": ([],),
    **each("max_len model_max_length unk_id", 8),
    **each("padding_side truncation_side", "left"),
    **each("backend name_or_path processor_class tokenizer_file vocab_file merges_file", "a"),
    **each("chat_control_tokens files_loaded", [TOOL]),
    "model_input_names": (["input_ids"],),
    **each("response_schema response_template", {}),
    **each("gguf_file post_processor tokenizer tokenizer_object"),
    **each("tokenizer_padding tokenizer_truncation"),
}
OLD_FILES = {OPTIONS: {"added_tokens_decoder": ABSENT}}
_OLDER_GROUPS = [
    ("added_tokens.json", {NEW: (NEXT_ID, NEXT_ID + 2, IDS[TOOL]), TOOL: (IDS[TOOL],)}),
    (
        "special_tokens_map.json",
        {
            **each("bos_token eos_token mask_token", TURN, NEW_TOKEN),
            **each("extra_special_tokens additional_special_tokens", [NEW]),
        },
    ),
]
OPTION_GROUPS = [
    Group(OPTIONS, OPTION_VALUES),
    *(Group(*group, context) for group in _OLDER_GROUPS for context in ({}, OLD_FILES)),
    Group(CONFIG, {"tokenizer_class": ("GPT2Tokenizer",)}, {OPTIONS: {"tokenizer_class": ABSENT}}),
    Group("chat_template.json", {"chat_template": ("a", TEMPLATE)}),
    Group("chat_template.jinja", {"": ("a", TEMPLATE)}),
    Group("additional_chat_templates/tool_use.jinja", {"": ("a",)}),
    *(Group(file, {"": ()}) for file in (OPTIONS, TOKENIZER, GENERATION, CONFIG)),
]

PADDING = {"strategy": {"Fixed": 300}, "direction": "Right", "pad_to_multiple_of": None}
PADDING |= {"pad_id": IDS[PAD], "pad_type_id": 0, "pad_token": PAD}
TOKENIZER_VALUES = {
    "version": ("2.0",),
    "truncation": (
        {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
    ),
    "padding": (PADDING,),
    "added_tokens": ([],),
    "added_tokens/4/id": (NEXT_ID + 1,),
    "added_tokens/4/content": (NEW, "a"),
    **{f"added_tokens/4/{flag}": (True,) for flag in NEW_TOKEN if flag != "content"},
    "model/type": ("WordLevel",),
    "model/dropout": (0.9,),
    "model/unk_token": (PAD,),
    **each("model/continuing_subword_prefix model/end_of_word_suffix", "##"),
    **each("model/fuse_unk model/byte_fallback model/ignore_merges", True, False),
    "model/merges": ([], lambda merges: [*merges, *merges[:40]], lambda merges: merges[::-1]),
    "model/vocab": (lambda vocab: {"Ā" * 2 if t == "~" else t: n for t, n in vocab.items()},),
    "normalizer": (),
    "pre_tokenizer": (
        *map(folders.split_by, (folders.LLAMA3_REGEX, folders.QWEN2_REGEX, r"\s+")),
        *(folders.byte_level(), folders.DIGITS_THEN_GPT2),
    ),
    "pre_tokenizer/pretokenizers/0/behavior": ("Removed",),
    "pre_tokenizer/pretokenizers/0/invert": (True,),
    "pre_tokenizer/pretokenizers/1/add_prefix_space": (True,),
    "pre_tokenizer/pretokenizers/1/use_regex": (True,),
    "pre_tokenizer/pretokenizers/1/trim_offsets": (False,),
    "post_processor": (
        folders.adding((TURN, IDS[TURN])),
        folders.adding((START, IDS[START]), (STOP, IDS[STOP])),
        folders.adding(None, (PAD, IDS[PAD])),
    ),
    "decoder": (),
    "decoder/add_prefix_space": (True,),
}
_STEP_ARGUMENTS = {
    "Precompiled": None,  # it needs a table from SentencePiece
    "Replace": ("a", "b"),
    "Sequence": ([],),
    "CharDelimiterSplit": ("a",),
    "Split": ("a", "isolated"),
    **each("BertProcessing RobertaProcessing", (STOP, IDS[STOP]), (START, IDS[START])),
}


def tokenizer_groups(steps):
    """`steps` has tokenizers' classes for each stage."""
    instances = {
        stage: tuple(
            json.loads(step(*arguments).__getstate__())
            for step in classes
            if (arguments := _STEP_ARGUMENTS.get(step.__name__, ())) is not None
        )
        for stage, classes in steps.items()
    }
    lacks_a_byte = {"model/vocab": lambda v: {"ĀĀ" if t == "<" else t: n for t, n in v.items()}}
    return [
        Group(TOKENIZER, TOKENIZER_VALUES),
        Group(TOKENIZER, instances),
        Group(TOKENIZER, {k: v for k, v in TOKENIZER_VALUES.items() if "added" in k}, OLD_FILES),
        Group(TOKENIZER, {"model/unk_token": ("a",)}, {TOKENIZER: lacks_a_byte}),
        Group(
            TOKENIZER,
            {"pre_tokenizer": TOKENIZER_VALUES["pre_tokenizer"]},
            {TOKENIZER: {"model/ignore_merges": False}},
        ),
    ]
