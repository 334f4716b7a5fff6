"""GPT-2, whose matrices transformers keeps transposed."""

from gg.checkpoint._models.families.decoder import (
    DECODER,
    KEYS,
    check_cache,
    check_layer_types,
    check_multiple,
    norm,
)
from gg.checkpoint._models.families.layouts import TRANSPOSED
from gg.checkpoint._models.families.schema import Family, Key, Part, biases
from gg.checkpoint._models.settings import Settings

_NAMES = {
    **{"num_hidden_layers": "n_layer", "max_position_embeddings": "n_positions"},
    **{"hidden_size": "n_embd", "num_attention_heads": "n_head"},
}
_HIDDEN, _INNER = ("n_embd",), ("n_inner",)
_TABLE = (("vocab_size",), _HIDDEN)
_LAYER = (
    norm("ln_1", "attn_norm", size=_HIDDEN),
    Part("attn.c_attn.weight", "attn_qkv.weight", ((3, *_HIDDEN), _HIDDEN), TRANSPOSED),
    Part("attn.c_proj.weight", "attn_output.weight", (_HIDDEN, _HIDDEN), TRANSPOSED),
    norm("ln_2", "ffn_norm", size=_HIDDEN),
    Part("mlp.c_fc.weight", "ffn_up.weight", (_INNER, _HIDDEN), TRANSPOSED),
    Part("mlp.c_proj.weight", "ffn_down.weight", (_HIDDEN, _INNER), TRANSPOSED),
)
_LAST_NORM = (norm("transformer.ln_f", "output_norm", size=_HIDDEN),)

GPT2 = Family(
    model_type="gpt2",
    architecture="gpt2",
    class_prefix="GPT2",
    heads={"LMHeadModel": "generates", "Model": "embeds"},
    keys={
        **{own: KEYS[usual] for usual, own in _NAMES.items()},
        "vocab_size": KEYS["vocab_size"],
        "n_inner": Key(Settings.count, ("feed_forward_length",), lambda c: 4 * c["n_embd"]),
        "layer_norm_epsilon": Key(Settings.number, ("attention.layer_norm_epsilon",)),
    },
    fixed={
        "activation_function": ("gelu_new", "gelu_pytorch_tanh"),
        **dict.fromkeys(("scale_attn_weights", "is_causal"), (True,)),
        **dict.fromkeys(("scale_attn_by_inverse_layer_idx", "add_cross_attention"), (False,)),
    },
    inert=DECODER.inert
    | {"resid_pdrop", "embd_pdrop", "attn_pdrop", "reorder_and_upcast_attn", "n_ctx"}
    | {"summary_type", "summary_use_proj", "summary_activation", "summary_proj_to_labels"}
    | {"summary_first_dropout", "summary_last_dropout", "task_specific_params"},
    checks=(lambda c: check_multiple(c, "n_embd", "n_head"), check_layer_types, check_cache),
    defaults={"n_positions": 1024, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": True},
    trunk="transformer.",
    embedding=Part("transformer.wte.weight", "token_embd.weight", _TABLE),
    layer_names=("transformer.h.{}.", "blk.{}."),
    layer=(*_LAYER, *biases(_LAYER)),
    others=(
        Part("transformer.wpe.weight", "position_embd.weight", (("n_positions",), _HIDDEN)),
        *(*_LAST_NORM, *biases(_LAST_NORM)),
    ),
    output=Part("lm_head.weight", "output.weight", _TABLE),
    aliases=_NAMES,
    derive=lambda config: {usual: config.count(own) for usual, own in _NAMES.items()},
    unused={r"\.attn\.(masked_)?bias$": "llama.cpp computes them"},
    needs_biases=True,
    tokenizer_class="GPT2Tokenizer",
)
