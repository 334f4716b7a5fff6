"""Which type each matrix of a GGUF file gets. A mix chooses as llama-quantize does."""

import math
import re
from collections.abc import Mapping
from typing import Any

from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME
from gg.checkpoint._formats.gguf_values import is_integer
from gg.checkpoint._models.recipes import Recipe

# For rows that aren't whole blocks of their format.
_IN_BLOCKS_OF_32 = {
    "Q2_K": "Q4_0",
    "Q3_K": "Q4_0",
    "Q4_K": "Q5_0",
    "Q5_K": "Q5_1",
    "Q6_K": "Q8_0",
    **dict.fromkeys(("IQ4_XS", "NVFP4"), "IQ4_NL"),
    **dict.fromkeys(("TQ1_0", "TQ2_0", "Q1_0", "Q2_0"), "Q4_0"),
}
# Matrices that steer a model, or that llama.cpp uses in something other than a product.
_SPARED = re.compile(
    r"_norm\.weight|ffn_gate_(inp|tid2eid)\.weight|^(position_embd|token_types)\.weight"
    r"|altup|laurel|per_layer_model_proj|engram_gate\.weight|indexer\.[kq]_proj\.weight"
    r"|ssm_conv1d|shortconv\.conv\.weight|conv2d_spatial\.weight|conv_dw|^a\.conv1d\."
    r"|time_mix_(first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight|attn_rel_b\.weight"
    r"|\.(position_embd|rel_pos|patch_embd|patch_merger)|sam\.(pos_embd|neck\.|net_)"
    r"|^a\.gen\.wav\.quant\.|a\.rvq\.codebook|mm\.a\.code_embd"
)
_INDEXER = r"indexer\.(attn_q_b|attn_k|proj)"
_SPARED_IN = {
    "glm5-next": rf"hc_|{_INDEXER}|indexer_compressor_(gate|ape)"
    r"|(ssm_([fg]_[ab]|beta)|attn_(kv_a_mqa|[kv]_b))\.weight",
    **dict.fromkeys(
        ("inkling2", "inkling2_loop"), r"(_conv|_clip|_res_query|attn_rel_bias)\.weight|\.loop_"
    ),
    "kimi-k31": _INDEXER,
    "limite": r"attn_(ve_)?gate\.weight|mudd_",
    "metis16": r"^depth_mem_|^cont_|stream_embd|attn_pass_lora|ffn_exp_embd|hc_",
    "vllm-decision2": r"^decision\.",
    "xing4_0": "hc_",
    "zaya1": "ffn_router_|cca_conv_grp",
}
_ALWAYS_Q8_0_IN = {
    "glm5-next": r"attn_q_[ab]|nextn\.eh_proj",
    "muse-spark": r"ffn_latent|attn_gate\.weight",
}
_LAYERS_OF_70B = {"llama": 80, "qwen2": 80, "deci": 80, "olmo": 80, "jais2": 68}

_VALUE_MATRIX = re.compile(r"attn_(v|qkv|qkv_gate|kv_b)\.weight")
_EXPERTS = re.compile(r"_(ch)?exps\.")
_LAYER = re.compile(r"blk\.(\d{1,9})\.")
_EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")

Shapes = Mapping[str, tuple[int, ...]]


def is_matrix(shape: tuple[int, ...]) -> bool:
    """ggml doesn't count leading axes of one."""
    return math.prod(shape[:-1]) != 1


def is_spared(name: str, architecture: str) -> bool:
    """Whether llama-quantize leaves a model's matrix as it is."""
    is_listed = _SPARED.search(name) is not None or _is_listed(name, _SPARED_IN, architecture)
    return is_listed or not name.endswith("weight")


def layer_of(name: str) -> int:
    match = _LAYER.match(name)
    return int(match[1]) if match else -1


def type_that_fits(wanted: str, row_length: int) -> str:
    for choice in (wanted, _IN_BLOCKS_OF_32.get(wanted, wanted)):
        if row_length % TYPES_BY_NAME[choice].block_values == 0:
            return choice
    return "F16"


def wanted_types(
    recipe: Recipe, matrices: Shapes, metadata: Mapping[str, Any], *, is_guided: bool
) -> dict[str, str]:
    """The type for each matrix, whether or not its rows fit. `is_guided` by an importance."""
    types = dict.fromkeys(matrices, recipe.base)
    if recipe.is_quantized and recipe.base != "Q8_0":
        for name in ["output.weight"] if "output.weight" in matrices else _EMBEDDINGS:
            if name in matrices:
                fits = matrices[name][-1] % TYPES_BY_NAME[recipe.base].block_values == 0
                types[name] = "Q6_K" if fits else "Q8_0"
    if recipe.is_mix:
        types |= _Mix(recipe, metadata, is_guided).exceptions(matrices)
    return types


def _is_listed(name: str, patterns: Mapping[str, str], architecture: str) -> bool:
    return architecture in patterns and re.search(patterns[architecture], name) is not None


def _deserves_more(layer: int, layers: int) -> bool:
    """The first and the last eighth of the layers, and every third between them."""
    return layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2


class _Mix:
    def __init__(self, recipe: Recipe, metadata: Mapping[str, Any], is_guided: bool) -> None:
        self._name, self._base, self._is_guided = recipe.name, recipe.base, is_guided
        self._architecture = architecture = str(metadata.get("general.architecture"))
        self._is_falcon = architecture == "falcon"

        def count(key: str, default: int = 0) -> int:
            value = metadata.get(f"{architecture}.{key}")
            first = value[0] if isinstance(value, list) and value else value  # one for each layer
            return first if is_integer(first) else default

        self._layers, self._experts = count("block_count"), count("expert_count")
        heads = count("attention.head_count")
        key_heads = count("attention.head_count_kv", heads)
        self._has_few_keys = 0 < 4 * key_heads <= heads
        is_65b = architecture == "llama" and key_heads == heads
        self._is_70b = self._layers == _LAYERS_OF_70B.get(architecture) and not is_65b

    def exceptions(self, matrices: Shapes) -> dict[str, str]:
        """The types in which the mix may differ from its base format alone."""
        names = sorted(matrices, key=lambda name: (layer_of(name), name))
        if self._name == "MXFP4_MOE":
            return {name: "MXFP4" if _EXPERTS.search(name) else "Q8_0" for name in names}

        values = [name for name in names if _VALUE_MATRIX.search(name)]
        types = {name: self._for_values(i, len(values)) for i, name in enumerate(values)}
        downs = [name for name in names if "ffn_down" in name]
        for position, name in enumerate(downs):
            layer = layer_of(name) if self._experts > 1 else position
            types[name] = self._for_down(layer, self._layers or len(downs))
        outputs = ["output.weight"] if "output.weight" in matrices else _EMBEDDINGS
        for name in names:
            if "attn_output.weight" in name:
                types[name] = self._for_attention_output()
            elif (
                (self._experts == 8 and "attn_k.weight" in name)
                or (self._is_falcon and name in outputs)
                or _is_listed(name, _ALWAYS_Q8_0_IN, self._architecture)
            ):
                types[name] = "Q8_0"
        return types

    def _for_values(self, layer: int, layers: int) -> str:
        if self._experts == 8:
            return "Q8_0"
        chosen = self._base
        match self._name:
            case "Q2_K" | "Q2_K_S" if self._has_few_keys:
                chosen = "Q4_K"
            case "Q2_K":
                chosen = "Q3_K"
            case "Q3_K_M":
                chosen = "Q5_K" if layer < 2 else "Q4_K"
            case "Q3_K_L":
                chosen = "Q5_K"
            case "IQ4_NL" | "IQ4_XS" if self._has_few_keys:
                chosen = "Q5_K"
            case "Q4_K_S" if layer < 4:
                chosen = "Q5_K"
            case "Q4_K_M" | "Q5_K_M" if _deserves_more(layer, layers):
                chosen = "Q6_K"
        return "Q5_K" if self._is_70b and chosen in ("Q3_K", "Q4_K") else chosen

    def _for_down(self, layer: int, layers: int) -> str:
        is_first, is_early = layer < layers // 16, layer < layers // 8
        deserves_more = _deserves_more(layer, layers)
        match self._name:
            case "Q2_K":
                return "Q3_K"
            case "Q2_K_S" if is_early:
                return "Q4_K"
            case "Q3_K_M" if deserves_more or not self._is_falcon:
                return "Q5_K" if is_first else "Q4_K"
            case "Q3_K_L":
                return "Q4_K" if self._is_falcon else "Q5_K"
            case "Q4_K_S" if is_early and not self._is_falcon:
                return "Q5_K"
            case "Q4_K_M" if deserves_more and self._is_falcon and not is_first:
                return "Q5_K"
            case "Q4_K_M" | "Q5_K_M" if deserves_more:
                return "Q6_K"
            case "IQ4_NL" | "IQ4_XS" if is_early and not self._is_guided:
                return "Q5_K"
            case "Q4_0" | "Q5_0" if is_early and self._is_guided:
                return self._name.replace("_0", "_1")
        return self._base

    def _for_attention_output(self) -> str:
        if self._is_falcon:
            raised = {"Q3_K_L": "Q4_K"}
        elif self._experts == 8:
            names = ("Q2_K", "Q3_K_S", "Q3_K_M", "Q4_K_S", "Q4_K_M", "IQ4_NL", "IQ4_XS")
            raised = dict.fromkeys(names, "Q5_K")
        else:
            raised = {"Q2_K": "Q3_K", "Q3_K_M": "Q4_K", "Q3_K_L": "Q5_K"}
        return raised.get(self._name, self._base)
