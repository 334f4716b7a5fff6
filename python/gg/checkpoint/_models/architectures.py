"""The architectures that gg writes for llama.cpp, as data."""

from collections.abc import Mapping
from typing import NamedTuple


class Part(NamedTuple):
    """One tensor: its name in GGUF, and its shape in the names of the model's sizes."""

    name: str
    shape: tuple[str, ...]
    required: bool = True
    rotated: bool = False  # its rows go through the rotary embedding


class Architecture(NamedTuple):
    name: str  # both transformers' model_type and GGUF's general.architecture
    model_class: str
    layer: Mapping[str, Part]  # by their names after model.layers.N.
    defaults: Mapping[str, int]  # of transformers, for keys that a config.json may lack
    rope_types: tuple[str, ...] = ("default", "linear", "yarn")
    # transformers turns element j of a head with j + size / 2. For some architectures llama.cpp
    # turns neighbours instead, so the rows that make those elements have to move.
    rotates_neighbours: bool = False
    has_free_head_size: bool = True  # or else llama.cpp takes it to be hidden / heads


EMBEDDING, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"
BEFORE_LAYERS = {EMBEDDING: Part("token_embd.weight", ("vocabulary", "hidden"))}
AFTER_LAYERS = {
    "model.norm.weight": Part("output_norm.weight", ("hidden",)),
    OUTPUT: Part("output.weight", ("vocabulary", "hidden"), required=False),
}

_LAYER = {
    "input_layernorm.weight": Part("attn_norm.weight", ("hidden",)),
    "self_attn.q_proj.weight": Part("attn_q.weight", ("queries", "hidden"), rotated=True),
    "self_attn.k_proj.weight": Part("attn_k.weight", ("keys", "hidden"), rotated=True),
    "self_attn.v_proj.weight": Part("attn_v.weight", ("keys", "hidden")),
    "self_attn.o_proj.weight": Part("attn_output.weight", ("hidden", "queries")),
    "post_attention_layernorm.weight": Part("ffn_norm.weight", ("hidden",)),
    "mlp.gate_proj.weight": Part("ffn_gate.weight", ("inner", "hidden")),
    "mlp.up_proj.weight": Part("ffn_up.weight", ("inner", "hidden")),
    "mlp.down_proj.weight": Part("ffn_down.weight", ("hidden", "inner")),
}
_QKV_BIASES = {
    "self_attn.q_proj.bias": Part("attn_q.bias", ("queries",), required=False, rotated=True),
    "self_attn.k_proj.bias": Part("attn_k.bias", ("keys",), required=False, rotated=True),
    "self_attn.v_proj.bias": Part("attn_v.bias", ("keys",), required=False),
}
_OTHER_BIASES = {
    "self_attn.o_proj.bias": Part("attn_output.bias", ("hidden",), required=False),
    "mlp.gate_proj.bias": Part("ffn_gate.bias", ("inner",), required=False),
    "mlp.up_proj.bias": Part("ffn_up.bias", ("inner",), required=False),
    "mlp.down_proj.bias": Part("ffn_down.bias", ("hidden",), required=False),
}
_QK_NORMS = {
    "self_attn.q_norm.weight": Part("attn_q_norm.weight", ("head",)),
    "self_attn.k_norm.weight": Part("attn_k_norm.weight", ("head",)),
}

ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture(
            "llama",
            "LlamaForCausalLM",
            _LAYER | _QKV_BIASES | _OTHER_BIASES,
            {"max_position_embeddings": 2048},
            rope_types=("default", "linear", "yarn", "llama3"),
            rotates_neighbours=True,
        ),
        Architecture(
            "qwen2",
            "Qwen2ForCausalLM",
            _LAYER | _QKV_BIASES,
            {"max_position_embeddings": 32768},
            has_free_head_size=False,
        ),
        Architecture(
            "qwen3",
            "Qwen3ForCausalLM",
            _LAYER | _QK_NORMS,
            {"max_position_embeddings": 32768, "head_dim": 128},
        ),
    )
}
