"""What Llama and the decoders like it share: RMS norms, rotary attention and a gated MLP."""

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.families.layouts import PLAIN, Layout
from gg.checkpoint._models.families.schema import Family, Key, Part, Rotary
from gg.checkpoint._models.settings import Settings, shown, unrunnable

HEAD_KEYS = ("attention.key_length", "attention.value_length")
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
        Settings.count, HEAD_KEYS, lambda c: c["hidden_size"] // c["num_attention_heads"], 2**16
    ),
    "rms_norm_eps": Key(Settings.number, ("attention.layer_norm_rms_epsilon",)),
    "is_causal": Key(Settings.flag, ("attention.causal",), True),
}

HIDDEN, INNER, HEAD = ("hidden_size",), ("intermediate_size",), ("head_dim",)
QUERIES, VALUES = ("num_attention_heads", *HEAD), ("num_key_value_heads", *HEAD)
TABLE = (("vocab_size",), HIDDEN)


def norm(module: str, gguf: str, layout: Layout = PLAIN, size: tuple[str, ...] = HIDDEN) -> Part:
    return Part(f"{module}.weight", f"{gguf}.weight", (size,), layout)


def attention(rotated: Layout = PLAIN) -> tuple[Part, ...]:
    return (
        Part("self_attn.q_proj.weight", "attn_q.weight", (QUERIES, HIDDEN), rotated),
        Part("self_attn.k_proj.weight", "attn_k.weight", (VALUES, HIDDEN), rotated),
        Part("self_attn.v_proj.weight", "attn_v.weight", (VALUES, HIDDEN)),
        Part("self_attn.o_proj.weight", "attn_output.weight", (HIDDEN, QUERIES)),
    )


def head_norms(layout: Layout = PLAIN) -> tuple[Part, ...]:
    return tuple(norm(f"self_attn.{x}_norm", f"attn_{x}_norm", layout, HEAD) for x in "qk")


def mlp(module: str = "mlp", suffix: str = "", inner: tuple[str, ...] = INNER) -> tuple[Part, ...]:
    return (
        Part(f"{module}.gate_proj.weight", f"ffn_gate{suffix}.weight", (inner, HIDDEN)),
        Part(f"{module}.up_proj.weight", f"ffn_up{suffix}.weight", (inner, HIDDEN)),
        Part(f"{module}.down_proj.weight", f"ffn_down{suffix}.weight", (HIDDEN, inner)),
    )


ATTENTION_NORM = norm("input_layernorm", "attn_norm")
MLP_NORM = norm("post_attention_layernorm", "ffn_norm")


def check_heads(config: Settings) -> None:
    check_multiple(config, "num_attention_heads", "num_key_value_heads")
    if config.count("head_dim") % 2:
        raise FormatError(f"head_dim is {config.count('head_dim')}, but rope turns pairs of values")


def check_multiple(config: Settings, whole: str, part: str) -> None:
    if config.count(whole) % config.count(part):
        raise FormatError(
            f"{whole} is {config.count(whole)}, no multiple of {part}, {config.count(part)}"
        )


def check_head_size(config: Settings) -> None:
    head = config.count("head_dim")
    if head * config.count("num_attention_heads") != config.count("hidden_size"):
        raise unrunnable(f"head_dim is {head} and not hidden_size / num_attention_heads")


def check_layer_types(config: Settings) -> None:
    for kind in config.items("layer_types"):
        if kind != "full_attention":
            raise unrunnable(f"layer_types holds {shown(kind)}")


def check_no_window(config: Settings, *keys: str, where: str = "") -> None:
    """These settings limit how far back transformers looks."""
    context = config.count("max_position_embeddings")
    for key in keys:
        if config.count(key, context) < context:
            way_out = (
                f"To convert it for texts of that length, set max_position_embeddings to {key}"
            )
            raise unrunnable(f"{key} is {config.count(key)}{where}", way_out)


def check_cache(config: Settings) -> None:
    """Layers may have no window, but without layer_types the cache forgets all outside one."""
    if not config.items("layer_types"):
        check_no_window(config, "sliding_window", "attention_chunk_size")


# No family itself: each of them replaces the three names, and whatever else differs.
DECODER = Family(
    model_type="",
    architecture="",
    class_prefix="",
    heads={"ForCausalLM": "generates", "Model": "embeds"},
    keys=KEYS,
    fixed={"hidden_act": ("silu", "swish")},
    inert={"layer_types", "sliding_window", "attention_chunk_size"},
    checks=(check_heads, check_layer_types),
    defaults={"rms_norm_eps": 1e-6},
    trunk="model.",
    embedding=Part("model.embed_tokens.weight", "token_embd.weight", TABLE),
    layer_names=("model.layers.{}.", "blk.{}."),
    layer=(ATTENTION_NORM, *attention(), MLP_NORM, *mlp()),
    others=(norm("model.norm", "output_norm"),),
    output=Part("lm_head.weight", "output.weight", TABLE),
    rotary=Rotary(("default", "linear", "yarn")),
    unused={r"rotary_emb\.inv_freq$": "llama.cpp computes them"},
)
