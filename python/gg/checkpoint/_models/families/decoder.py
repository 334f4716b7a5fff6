"""What Llama and the decoders like it share: RMS norms, rotary attention and a gated MLP."""

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.families.schema import Family, Key, Layout, Part
from gg.checkpoint._models.settings import Settings, shown, unrunnable

_HEAD_KEYS = ("attention.key_length", "attention.value_length", "rope.dimension_count")
KEYS = {
    "num_hidden_layers": Key(Settings.count, ("block_count",), most=512),  # llama.cpp's limit
    "max_position_embeddings": Key(Settings.count, ("context_length",)),
    "hidden_size": Key(Settings.count, ("embedding_length",)),
    "intermediate_size": Key(Settings.count, ("feed_forward_length",)),
    "vocab_size": Key(Settings.count, ("vocab_size",), most=1_000_000),
    "num_attention_heads": Key(Settings.count, ("attention.head_count",)),
    "num_key_value_heads": Key(
        Settings.count, ("attention.head_count_kv",), lambda c: c["num_attention_heads"]
    ),
    "head_dim": Key(
        Settings.count, _HEAD_KEYS, lambda c: c["hidden_size"] // c["num_attention_heads"], 2**16
    ),
    "rms_norm_eps": Key(Settings.number, ("attention.layer_norm_rms_epsilon",)),
    "is_causal": Key(Settings.flag, ("attention.causal",), True),
}

HIDDEN, INNER, HEAD = ("hidden_size",), ("intermediate_size",), ("head_dim",)
QUERIES, VALUES = ("num_attention_heads", *HEAD), ("num_key_value_heads", *HEAD)
_TABLE = (("vocab_size",), HIDDEN)


def layer(rotated: Layout) -> tuple[Part, ...]:
    return (
        Part("input_layernorm.weight", "attn_norm.weight", (HIDDEN,)),
        Part("self_attn.q_proj.weight", "attn_q.weight", (QUERIES, HIDDEN), rotated),
        Part("self_attn.k_proj.weight", "attn_k.weight", (VALUES, HIDDEN), rotated),
        Part("self_attn.v_proj.weight", "attn_v.weight", (VALUES, HIDDEN)),
        Part("self_attn.o_proj.weight", "attn_output.weight", (HIDDEN, QUERIES)),
        Part("post_attention_layernorm.weight", "ffn_norm.weight", (HIDDEN,)),
        Part("mlp.gate_proj.weight", "ffn_gate.weight", (INNER, HIDDEN)),
        Part("mlp.up_proj.weight", "ffn_up.weight", (INNER, HIDDEN)),
        Part("mlp.down_proj.weight", "ffn_down.weight", (HIDDEN, INNER)),
    )


def biases(parts: tuple[Part, ...], *modules: str, switch: str | None = None) -> tuple[Part, ...]:
    """Those of the matrices among `parts` whose names start with one of `modules`."""
    return tuple(
        Part(_bias_of(part.name), _bias_of(part.gguf), part.shape[:1], part.layout, switch)
        for part in parts
        if part.name.startswith(modules)
    )


def _bias_of(weight: str) -> str:
    return weight.removesuffix("weight") + "bias"


def check_heads(config: Settings) -> None:
    heads, shared = config.count("num_attention_heads"), config.count("num_key_value_heads")
    if heads % shared:
        raise FormatError(
            f"num_attention_heads is {heads}, no multiple of num_key_value_heads, {shared}"
        )
    if config.count("head_dim") % 2:
        raise FormatError(f"head_dim is {config.count('head_dim')}, but rope turns pairs of values")


def check_layer_types(config: Settings) -> None:
    for kind in config.items("layer_types"):
        if kind != "full_attention":
            raise unrunnable(f"layer_types holds {shown(kind)}")


def check_no_window(config: Settings, *keys: str, where: str = "") -> None:
    """Without layer_types, these settings limit how far back transformers looks."""
    context = config.count("max_position_embeddings")
    for key in () if config.items("layer_types") else keys:
        if config.count(key, context) < context:
            way_out = (
                f"To convert it for texts of that length, set max_position_embeddings to {key}"
            )
            raise unrunnable(f"{key} is {config.count(key)}{where}", way_out)


# No family itself: each of them replaces the three names, and whatever else differs.
DECODER = Family(
    model_type="",
    architecture="",
    class_prefix="",
    keys=KEYS,
    fixed={"hidden_act": ("silu", "swish")},
    inert={"layer_types", "sliding_window", "attention_chunk_size"},
    checks=(check_heads, check_layer_types),
    defaults={"rms_norm_eps": 1e-6},
    trunk="model.",
    embedding=Part("model.embed_tokens.weight", "token_embd.weight", _TABLE),
    layer_names=("model.layers.{}.", "blk.{}."),
    layer=layer(Layout()),
    after_layers=(Part("model.norm.weight", "output_norm.weight", (HIDDEN,)),),
    output=Part("lm_head.weight", "output.weight", _TABLE),
    rope_types=("default", "linear", "yarn"),
)
