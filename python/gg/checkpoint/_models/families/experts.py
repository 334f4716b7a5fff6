"""What mixtures of experts share. transformers joins their gates to their up projections."""

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.families.decoder import HIDDEN
from gg.checkpoint._models.families.layouts import Layout, half
from gg.checkpoint._models.families.schema import Key, Part
from gg.checkpoint._models.settings import Settings

COUNT = Key(Settings.count, ("expert_count",), most=512)  # llama.cpp's limit
SIZE = Key(Settings.count, ("expert_feed_forward_length",))
# Only training reads these.
INERT = {"output_router_logits", "router_aux_loss_coef", "router_jitter_noise"}


def keys(count: str) -> dict[str, Key]:
    return {count: COUNT, "num_experts_per_tok": Key(Settings.count, ("expert_used_count",))}


def parts(
    count: str, size: str, apart: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj")
) -> tuple[Part, ...]:
    """`apart` names the three matrices in a folder that stores each expert by itself."""
    gate, up, down = (f"mlp.experts.{{}}.{name}.weight" for name in apart)
    joined, wide = "mlp.experts.gate_up_proj", ((count,), (size,), HIDDEN)
    return (
        Part("mlp.gate.weight", "ffn_gate_inp.weight", ((count,), HIDDEN)),
        Part(joined, "ffn_gate_exps.weight", wide, Layout(rows=half(0)), each=gate),
        Part(joined, "ffn_up_exps.weight", wide, Layout(rows=half(1)), each=up),
        Part(
            "mlp.experts.down_proj", "ffn_down_exps.weight", ((count,), HIDDEN, (size,)), each=down
        ),
    )


def check_choice(config: Settings, chosen: str = "num_experts_per_tok") -> None:
    name = "num_experts" if config.get("num_experts") else "num_local_experts"
    if config.count(chosen) > config.count(name):
        raise FormatError(f"{chosen} is {config.count(chosen)}, but {name} is {config.count(name)}")
