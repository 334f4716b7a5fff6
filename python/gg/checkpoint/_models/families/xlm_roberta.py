"""XLM-RoBERTa: a BERT that counts its positions from past the padding token's id."""

import numpy as np

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.families.bert import BERT, TYPES_KEY, outside_layers
from gg.checkpoint._models.families.decoder import HIDDEN, TABLE
from gg.checkpoint._models.families.layouts import Layout, Order
from gg.checkpoint._models.families.schema import Key, Part, Rule, Values
from gg.checkpoint._models.settings import Settings

_ALL = "max_position_embeddings"
_USED = "(max_position_embeddings - pad_token_id - 1)"
_PAD_KEY = "tokenizer.ggml.padding_token_id"
_LAST_ROWS = Order(
    lambda count, config: np.arange(count) + config.count(_ALL) - count,
    lambda count, config: config.count(_ALL),
)


def _derive(config: Settings) -> Values:
    used = config.count(_ALL) - config.size("pad_token_id", None) - 1
    if used < 1:
        raise FormatError(f"{_ALL} leaves no position past pad_token_id")
    return BERT.derive(config) | {_USED: used}


def _read(keys: Settings, config: Settings) -> Values:
    padding = keys.size(_PAD_KEY)
    return {_ALL: keys.count("context_length") + padding + 1, "pad_token_id": padding}


XLM_ROBERTA = BERT._replace(
    model_type="xlm-roberta",
    class_prefix="XLMRoberta",
    keys={**BERT.keys, _ALL: Key(Settings.count, ())},
    defaults={**BERT.defaults, "pad_token_id": 1},
    trunk="roberta.",
    embedding=Part("roberta.embeddings.word_embeddings.weight", "token_embd.weight", TABLE),
    layer_names=("roberta.encoder.layer.{}.", "blk.{}."),
    others=outside_layers(
        "roberta.",
        Part(
            "roberta.embeddings.position_embeddings.weight",
            "position_embd.weight",
            ((_USED,), HIDDEN),
            Layout(rows=_LAST_ROWS),
        ),
        *("classifier.dense", "classifier.out_proj"),
    ),
    rules=(
        *BERT.rules,
        Rule(lambda config: {"context_length": config.count(_USED)}, _read, ("context_length",)),
    ),
    derive=_derive,
    # No key tells the two apart. They differ only in the positions after a padding token.
    claims=lambda keys: (
        keys.get(TYPES_KEY) == 1
        and keys.get(_PAD_KEY) == 1
        and keys.get("tokenizer.ggml.model") != "bert"
    ),
    tokenizer_class="XLMRobertaTokenizer",
)
