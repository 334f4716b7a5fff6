"""Qwen3 with experts in every layer."""

from gg.checkpoint._models.families import decoder, experts
from gg.checkpoint._models.families.decoder import ATTENTION_NORM, DECODER, MLP_NORM
from gg.checkpoint._models.families.qwen3 import QWEN3
from gg.checkpoint._models.families.schema import Rule
from gg.checkpoint._models.settings import Settings


def _check_window(config: Settings) -> None:
    if config.flag("use_sliding_window"):
        decoder.check_no_window(config, "sliding_window", where=" under use_sliding_window")
    if not config.items("layer_types"):
        decoder.check_no_window(config, "attention_chunk_size")


QWEN3_MOE = QWEN3._replace(
    model_type="qwen3_moe",
    architecture="qwen3moe",
    class_prefix="Qwen3Moe",
    keys={**QWEN3.keys, **experts.keys("num_experts"), "moe_intermediate_size": experts.SIZE},
    fixed={
        **QWEN3.fixed,
        **{"norm_topk_prob": (True,), "decoder_sparse_step": (1,), "mlp_only_layers": ([],)},
    },
    inert=QWEN3.inert | experts.INERT,
    checks=(*DECODER.checks, _check_window, experts.check_choice),
    defaults={
        **DECODER.defaults,
        **{"max_position_embeddings": 32768, "num_key_value_heads": 4, "sliding_window": 4096},
        **{"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": False},
        "intermediate_size": 6144,
    },
    layer=(
        *(ATTENTION_NORM, *decoder.attention(), *decoder.head_norms(), MLP_NORM),
        *experts.parts("num_experts", "moe_intermediate_size"),
    ),
    rules=(Rule(lambda config: {}, lambda keys, config: {"norm_topk_prob": True}),),
    aliases={"num_local_experts": "num_experts"},
)
