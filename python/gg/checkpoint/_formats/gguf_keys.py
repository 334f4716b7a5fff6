"""The types that llama.cpp needs of the keys that it reads. It loads no file with another."""

import math
from typing import Any

import numpy as np

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._formats.gguf_values import (
    INTEGER_RANGES,
    Float64,
    TypedInt,
    TypedList,
    ValueType,
    typed,
)

ARCHITECTURE = "general.architecture"

# A word that ends in a colon goes before those that follow it. "*" is the architecture's name.
_KEYS = {
    ValueType.UINT32: """
        general.: alignment file_type quantization_version
        tokenizer.ggml.: token_type_count
        imatrix.: chunk_count chunk_size
        *.: block_count block_size context_length conv_group_size conv_kernel_size
            decoder_block_count decoder_start_token_id dense_2_feat_in dense_2_feat_out
            dense_3_feat_in dense_3_feat_out embedding_length embedding_length_out
            embedding_length_per_layer_input expert_chunk_feed_forward_length expert_count
            expert_feed_forward_length expert_gating_func expert_group_count
            expert_group_used_count expert_latent_length expert_shared_count
            expert_shared_feed_forward_length expert_used_count experts_per_group features_length
            feed_forward_length full_attention_interval hash_layer_count interleave_moe_layer_step
            leading_dense_block_count moe_every_n_layers moe_latent_size n_deepstack_layers
            nextn_predict_layers num_loops pooling_type rescale_every_n_layers router_hidden_size
            target_hidden_size time_decay_extra_dim time_mix_extra_dim token_shift_count vocab_size
            vocab_size_unpadded classifier.pooling_type kda.head_dim shortconv.l_cache wkv.head_size
        *.attention.: compress_ratios decay_lora_rank gate_lora_rank group_norm_groups head_count
            head_count_kv iclr_lora_rank indexer.block_size indexer.head_count indexer.key_length
            indexer.top_k key_length key_length_mla key_length_swa kv_lora_rank output_group_count
            output_lora_rank q_lora_rank relative_buckets_count shared_kv_layers sliding_window
            sliding_window_pattern temperature_length value_length value_length_mla
            value_length_swa value_residual_mix_lora_rank
        *.convnext.: block_count embedding_length
        *.hyper_connection.: count low_rank sinkhorn_iterations
        *.posnet.: block_count embedding_length
        *.rope.: dimension_count dimension_count_swa scaling.original_context_length
        *.ssm.: conv_kernel group_count inner_size state_size time_step_rank
    """,
    ValueType.FLOAT32: """
        general.sampling.: min_p mirostat_eta mirostat_tau penalty_repeat temp top_p
            xtc_probability xtc_threshold
        tokenizer.ggml.: scores
        adapter.lora.: alpha
        xielu.: alpha_n alpha_p beta eps
        *.: attn_logit_softcapping embedding_scale expert_group_scale expert_weights_scale
            final_logit_softcapping logit_scale post_norm_epsilon residual_scale
            router_logit_softcapping swiglu_clamp swiglu_clamp_exp swiglu_clamp_shexp
            hyper_connection.epsilon kda.gate_lower_bound ssm.norm_epsilon
        *.attention.: clamp_kqv compress_rope_freq_base group_norm_epsilon layer_norm_epsilon
            layer_norm_rms_epsilon max_alibi_bias output_scale scale temperature_scale value_scale
        *.rope.: freq_base freq_base_swa scale_linear
        *.rope.scaling.: alpha attn_factor factor yarn_attn_factor yarn_beta_fast yarn_beta_slow
            yarn_ext_factor yarn_log_multiplier
    """,
    ValueType.BOOL: """
        tokenizer.ggml.: add_bos_token add_eos_token add_sep_token add_space_prefix clean_spaces
            normalizer.lowercase normalizer.nfc normalizer.strip_accents remove_extra_whitespaces
        *.: attention.causal expert_weights_norm rope.scaling.finetuned ssm.dt_b_c_rms swin_norm
            use_parallel_residual
    """,
    ValueType.INT32: """
        general.sampling.: mirostat penalty_last_n top_k
        tokenizer.ggml.: suppress_tokens token_type
        split.: tensors.count
        *.: deepstack_mapping rope.dimension_sections target_layers
    """,
    ValueType.UINT16: "split.: count no",
    ValueType.UINT8: "tokenizer.ggml.: precompiled_charsmap",
    ValueType.STRING: """
        general.: architecture name sampling.sequence type
        tokenizer.: chat_template ggml.merges ggml.model ggml.pre ggml.tokens
        *.: classifier.output_labels hidden_activation rope.scaling.type
    """,
}


def _table() -> dict[str, ValueType]:
    table, prefix = {}, ""
    for value_type, words in _KEYS.items():
        for word in words.split():
            if word.endswith(":"):
                prefix = word[:-1]
            else:
                table[prefix + word] = value_type
    return table


_TYPES = _table()
# Text by custom. llama.cpp only shows them, so some files hold numbers there.
_DESCRIPTIONS = {
    f"general.{name}"
    for name in (
        "author",
        "basename",
        "description",
        "finetune",
        "license",
        "size_label",
        "version",
    )
}


def needed_type(key: str, architecture: object) -> ValueType | None:
    """That of the value, or of a list's elements. Without an architecture, any will do."""
    if key.startswith("tokenizer.ggml.") and key.endswith("_token_id"):
        return ValueType.UINT32
    if key.startswith("tokenizer.chat_template.") or key in _DESCRIPTIONS:
        return ValueType.STRING
    first, _, rest = key.partition(".")
    is_of_model = not isinstance(architecture, str) or first == architecture
    return _TYPES.get(key, _TYPES.get(f"*.{rest}") if is_of_model else None)


def typed_value(key: str, value: Any, architecture: object) -> Any:
    """The value in the type that llama.cpp needs. One that a file gave its type keeps that.

    A value that doesn't fit is a FormatError, unless there is no architecture, and so no model.
    """
    needed = needed_type(key, architecture)
    if needed is None or key in _DESCRIPTIONS or isinstance(value, (TypedInt, Float64, TypedList)):
        return value
    plain = _plain(value)
    try:
        if not isinstance(plain, (list, tuple)):
            return typed(_fitted(plain, needed), needed)
        if plain and all(isinstance(_plain(item), bool) for item in plain):
            return value  # a flag for each layer
        return TypedList(needed, [_fitted(_plain(item), needed) for item in plain])
    except FormatError as error:
        if not isinstance(architecture, str):
            return value
        raise FormatError(
            f"metadata {quoted(key)} has {error}, but llama.cpp needs a {needed.name.lower()} there"
        ) from None


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, (np.generic, np.ndarray)) else value


def _fitted(value: Any, needed: ValueType) -> Any:
    if isinstance(value, str):
        if needed == ValueType.STRING:
            return value
        raise FormatError(f"the text {quoted(value)}")
    if not isinstance(value, (int, float)):
        raise FormatError(f"a {type(value).__name__}")
    if needed == ValueType.BOOL and value in (0, 1):
        return bool(value)
    is_finite = isinstance(value, int) or math.isfinite(value)
    if not isinstance(value, bool):
        if needed == ValueType.FLOAT32 and (not is_finite or abs(value) < 2**128 - 2**103):
            return float(value)
        if is_finite and value == int(value) and int(value) in INTEGER_RANGES.get(needed, ()):
            return int(value)
    raise FormatError(f"the value {value}")
