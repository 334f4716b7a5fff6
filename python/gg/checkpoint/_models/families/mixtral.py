"""Mixtral: Mistral with experts."""

from gg.checkpoint._models.families import experts
from gg.checkpoint._models.families.llama import ATTENTION
from gg.checkpoint._models.families.mistral import MISTRAL
from gg.checkpoint._models.families.schema import Rotary

MIXTRAL = MISTRAL._replace(
    model_type="mixtral",
    class_prefix="Mixtral",
    keys={**MISTRAL.keys, **experts.keys("num_local_experts")},
    inert=MISTRAL.inert | experts.INERT,
    checks=(*MISTRAL.checks, experts.check_choice),
    defaults={
        **MISTRAL.defaults,
        **{"rms_norm_eps": 1e-5, "sliding_window": None},
        **{"num_local_experts": 8, "num_experts_per_tok": 2},
    },
    layer=(
        *ATTENTION,
        *experts.parts("num_local_experts", "intermediate_size", ("w1", "w3", "w2")),
    ),
    rotary=Rotary(("default", "linear", "yarn", "llama3"), theta=1e6),
    aliases={"num_experts": "num_local_experts"},
    renames=((r"\.block_sparse_moe\.", ".mlp."),),
    wrapper=None,
    claims=lambda keys: keys.size("expert_count", 0) > 0,
)
