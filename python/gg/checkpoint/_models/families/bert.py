"""BERT, as an embedder or as a reranker."""

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.families.decoder import HIDDEN, INNER, KEYS, TABLE, check_multiple, norm
from gg.checkpoint._models.families.schema import Family, Key, Part, Rule, Values, biases, only
from gg.checkpoint._models.settings import Settings, shown

_SIZES = ("num_hidden_layers", "max_position_embeddings", "hidden_size", "intermediate_size")
_CAUSAL, _LABELS, _SQUARE = "attention.causal", "classifier.output_labels", (HIDDEN, HIDDEN)
_MOST_LABELS = 2**16
TYPES_KEY = "tokenizer.ggml.token_type_count"

_LAYER = (
    Part("attention.self.query.weight", "attn_q.weight", _SQUARE),
    Part("attention.self.key.weight", "attn_k.weight", _SQUARE),
    Part("attention.self.value.weight", "attn_v.weight", _SQUARE),
    Part("attention.output.dense.weight", "attn_output.weight", _SQUARE),
    norm("attention.output.LayerNorm", "attn_output_norm"),
    Part("intermediate.dense.weight", "ffn_up.weight", (INNER, HIDDEN)),
    Part("output.dense.weight", "ffn_down.weight", (HIDDEN, INNER)),
    norm("output.LayerNorm", "layer_output_norm"),
)


def outside_layers(trunk: str, positions: Part, dense: str, scorer: str) -> tuple[Part, ...]:
    """Both of a reranker's last modules are needed: llama.cpp puts a tanh between them."""
    types = f"{trunk}embeddings.token_type_embeddings.weight"
    with_biases = (
        norm(f"{trunk}embeddings.LayerNorm", "token_embd_norm"),
        *only(
            "scores",
            Part(f"{dense}.weight", "cls.weight", _SQUARE),
            Part(f"{scorer}.weight", "cls.output.weight", (("num_labels",), HIDDEN)),
        ),
    )
    return (
        *(positions, Part(types, "token_types.weight", (("type_vocab_size",), HIDDEN))),
        *(*with_biases, *biases(with_biases)),
    )


def _labels(config: Settings) -> list[str]:
    named = config.part("id2label").values
    count = Key(Settings.count, (), len(named) or 2, _MOST_LABELS).value(config, "num_labels", {})
    return [str(named.get(str(n), f"LABEL_{n}")) for n in range(count)]


def _write(config: Settings) -> Values:
    return {_CAUSAL: False} | ({_LABELS: _labels(config)} if config.get("scores") else {})


def _read(keys: Settings, config: Settings) -> Values:
    if keys.get(_CAUSAL) is not False:
        raise FormatError(f"{_CAUSAL} is {shown(keys.get(_CAUSAL))}; expected false for an encoder")
    labels = keys.items(_LABELS) or ["LABEL_0"]
    is_scorer = "cls.output.weight" in keys.get("tensors")
    return {"id2label": {str(n): str(name) for n, name in enumerate(labels)}} if is_scorer else {}


def _check_segments(config: Settings) -> str | None:
    if config.get("scores") and config.count("type_vocab_size") > 1:
        return (
            "the model marks the second text of a pair with a token type of its own, and llama.cpp "
            "gives both the first, whatever the file. So its scores for pairs differ, often by "
            "far. gg.torch.load gives the right ones, and llama.cpp does for XLM-RoBERTa"
        )
    return None


BERT = Family(
    model_type="bert",
    architecture="bert",
    class_prefix="Bert",
    heads={
        **{"Model": "embeds", "ForMaskedLM": "embeds", "ForPreTraining": "embeds"},
        "ForSequenceClassification": "scores",
    },
    keys={
        **{name: KEYS[name] for name in (*_SIZES, "vocab_size", "num_attention_heads")},
        "layer_norm_eps": Key(Settings.number, ("attention.layer_norm_epsilon",)),
        "type_vocab_size": Key(Settings.count, (TYPES_KEY,)),
    },
    fixed={
        # llama.cpp has only the approximation by tanh, which is within 0.0005 of the others.
        "hidden_act": ("gelu", "gelu_new", "gelu_pytorch_tanh"),
        **dict.fromkeys(("is_decoder", "add_cross_attention", "is_causal"), (False,)),
        "position_embedding_type": ("absolute",),
    },
    inert={
        *("hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"),
        *("sentence_transformers", "sbert_ce_default_activation_function", "output_past"),
        *("directionality", "pooler_fc_size", "pooler_num_attention_heads", "pooler_type"),
        *("embedding_size", "pooler_num_fc_layers", "pooler_size_per_head"),
    },
    checks=(lambda c: check_multiple(c, "hidden_size", "num_attention_heads"), _check_segments),
    defaults={"layer_norm_eps": 1e-12, "type_vocab_size": 2, "max_position_embeddings": 512},
    trunk="bert.",
    embedding=Part("bert.embeddings.word_embeddings.weight", "token_embd.weight", TABLE),
    layer_names=("bert.encoder.layer.{}.", "blk.{}."),
    layer=(*_LAYER, *biases(_LAYER)),
    others=outside_layers(
        "bert.",
        Part(
            "bert.embeddings.position_embeddings.weight",
            "position_embd.weight",
            (("max_position_embeddings",), HIDDEN),
        ),
        *("bert.pooler.dense", "classifier"),
    ),
    output=None,
    rules=(Rule(_write, _read, (_CAUSAL, _LABELS)),),
    derive=lambda config: {"num_labels": len(_labels(config))} if config.get("scores") else {},
    notes={"scores": "architectures names such a head", "num_labels": "or those of id2label"},
    renames=((r"LayerNorm\.gamma$", "LayerNorm.weight"), (r"LayerNorm\.beta$", "LayerNorm.bias")),
    unused={
        r"embeddings\.(position|token_type)_ids$": "llama.cpp computes them",
        r"^(cls|lm_head)\.|\.pooler\.": "an embedder has no use for them",
    },
    tokenizer_class="BertTokenizer",
)
