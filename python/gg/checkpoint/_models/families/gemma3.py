"""Gemma 3, which norms before and after each block, and has windows in five layers of six."""

from gg.checkpoint._models.families import decoder, windows, wrappers
from gg.checkpoint._models.families.decoder import DECODER, KEYS, norm
from gg.checkpoint._models.families.layouts import PLUS_ONE, Layout
from gg.checkpoint._models.families.schema import Part, Rotary, Rule, Values, Wrapper, without
from gg.checkpoint._models.settings import Settings, unrunnable

_CAP, _SCALAR = "final_logit_softcapping", "query_pre_attn_scalar"
# The key is always written, since llama.cpp's Gemma 4 would take 30 without it.
SOFTCAP = Rule(
    lambda config: {_CAP: 0.0 if config.get(_CAP) is None else config.number(_CAP)},
    lambda keys, config: {_CAP: keys.number(_CAP) if keys.get(_CAP) else None},
    (_CAP,),
)


def norms(layout: Layout) -> tuple[Part, ...]:
    return (
        norm("input_layernorm", "attn_norm", layout),
        norm("post_attention_layernorm", "post_attention_norm", layout),
        norm("pre_feedforward_layernorm", "ffn_norm", layout),
        norm("post_feedforward_layernorm", "post_ffw_norm", layout),
    )


def _scalar(config: Settings) -> int:
    """llama.cpp knows the model of 27B, which scales its scores otherwise, by its 62 layers."""
    if config.count("num_hidden_layers") == 62:
        return config.count("hidden_size") // config.count("num_attention_heads")
    return config.count("head_dim")


def _write_scalar(config: Settings) -> Values:
    if config.number(_SCALAR) != _scalar(config):
        usual = f"{_scalar(config)} (head_dim, but for 62 layers)"
        raise unrunnable(f"{_SCALAR} is {config.number(_SCALAR):g} and not {usual}")
    return {}


def _derive(config: Settings) -> Values:
    period = config.count("sliding_window_pattern", 6)
    return {"layer_types": windows.layer_types(config, windows.SLIDING, period)}


GEMMA3 = DECODER._replace(
    model_type="gemma3_text",
    architecture="gemma3",
    class_prefix="Gemma3",
    heads={"ForCausalLM": "generates", "TextModel": "embeds"},
    keys={**without(KEYS, "is_causal"), "sliding_window": windows.KEY},
    fixed={
        **{"hidden_activation": ("gelu_pytorch_tanh", "gelu_new"), "attn_logit_softcapping": ()},
        **{
            "attention_bias": (False,),
            "use_bidirectional_attention": (False,),
            "is_causal": (True,),
        },
    },
    inert=DECODER.inert | {_CAP, _SCALAR, "sliding_window_pattern", "hidden_act"},
    checks=(decoder.check_heads,),
    # A multimodal folder's text_config leaves out all that has its default.
    defaults={
        **{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "head_dim": 256},
        **{"num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4},
        **{"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "sliding_window": 4096},
        **{_SCALAR: 256, "tie_word_embeddings": True},
    },
    layer=(*norms(PLUS_ONE), *decoder.attention(), *decoder.head_norms(PLUS_ONE), *decoder.mlp()),
    others=(norm("model.norm", "output_norm", PLUS_ONE),),
    rotary=Rotary(("default", "linear"), theta=1e6, local_theta=1e4),
    rules=(
        *(windows.periodic(6), SOFTCAP),
        Rule(_write_scalar, lambda keys, config: {_SCALAR: _scalar(config)}),
    ),
    derive=_derive,
    renames=wrappers.RENAMES,
    unused=wrappers.UNUSED,
    wrapper=Wrapper("gemma3", "Gemma3", is_tied=True),
    tokenizer_class="GemmaTokenizer",
)
