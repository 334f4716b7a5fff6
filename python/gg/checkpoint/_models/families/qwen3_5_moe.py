"""Qwen3.5 with experts, and one more that every token uses."""

from gg.checkpoint._models.families import decoder, experts
from gg.checkpoint._models.families.qwen3_5 import ATTENTION, QWEN3_5
from gg.checkpoint._models.families.schema import Key, Part, Wrapper, without
from gg.checkpoint._models.settings import Settings

_SHARED = "shared_expert_intermediate_size"

QWEN3_5_MOE = QWEN3_5._replace(
    model_type="qwen3_5_moe_text",
    architecture="qwen35moe",
    class_prefix="Qwen3_5Moe",
    keys={
        **without(QWEN3_5.keys, "intermediate_size"),
        **experts.keys("num_experts"),
        "moe_intermediate_size": experts.SIZE,
        _SHARED: Key(Settings.count, ("expert_shared_feed_forward_length",)),
    },
    inert=QWEN3_5.inert | experts.INERT | {"intermediate_size"},
    checks=(*QWEN3_5.checks, experts.check_choice),
    defaults={**QWEN3_5.defaults, "num_key_value_heads": 2, "num_experts_per_tok": 8},
    layer=(
        *ATTENTION,
        *experts.parts("num_experts", "moe_intermediate_size"),
        *decoder.mlp("mlp.shared_expert", "_shexp", (_SHARED,)),
        Part("mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight", ((1,), decoder.HIDDEN)),
    ),
    wrapper=Wrapper("qwen3_5_moe", "Qwen3_5Moe", is_tied=False),
)
