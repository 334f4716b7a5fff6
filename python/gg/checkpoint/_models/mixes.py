"""Which type each tensor of a GGUF file gets. A mix chooses as llama-quantize does."""

import math
import re
from collections.abc import Mapping
from typing import Any

from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME
from gg.checkpoint._formats.gguf_values import is_integer
from gg.checkpoint._models.recipes import Recipe

# For rows that aren't whole blocks of 256.
_IN_BLOCKS_OF_32 = {
    "Q2_K": "Q4_0",
    "Q3_K": "Q4_0",
    "Q4_K": "Q5_0",
    "Q5_K": "Q5_1",
    "Q6_K": "Q8_0",
    "IQ4_XS": "IQ4_NL",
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
_VALUE_MATRIX = re.compile(r"attn_(v|qkv|qkv_gate|kv_b)\.weight")
_LAYER = re.compile(r"blk\.(\d{1,9})\.")
_EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")

Shapes = Mapping[str, tuple[int, ...]]


def is_matrix(shape: tuple[int, ...]) -> bool:
    """ggml doesn't count leading axes of one."""
    return math.prod(shape[:-1]) != 1


def is_spared(name: str) -> bool:
    """Whether llama-quantize leaves a model's matrix as it is."""
    return not name.endswith("weight") or _SPARED.search(name) is not None


def layer_of(name: str) -> int:
    match = _LAYER.match(name)
    return int(match[1]) if match else -1


def type_that_fits(wanted: str, row_length: int) -> str:
    for choice in (wanted, _IN_BLOCKS_OF_32.get(wanted, wanted)):
        if row_length % TYPES_BY_NAME[choice].block_values == 0:
            return choice
    return "F16"


def wanted_types(recipe: Recipe, matrices: Shapes, metadata: Mapping[str, Any]) -> dict[str, str]:
    """The type for each matrix, whether or not its rows fit."""
    types = dict.fromkeys(matrices, recipe.base)
    if recipe.is_mix:
        types |= _Mix(recipe, metadata).raised_types(matrices)
    if recipe.is_quantized:
        is_falcon = metadata.get("general.architecture") == "falcon" and recipe.is_mix
        for name in ["output.weight"] if "output.weight" in matrices else _EMBEDDINGS:
            if name in matrices:
                fits = matrices[name][-1] % TYPES_BY_NAME[recipe.base].block_values == 0
                types[name] = "Q6_K" if fits and recipe.base != "Q8_0" and not is_falcon else "Q8_0"
    return types


def _deserves_more(layer: int, layers: int) -> bool:
    """The first and the last eighth of the layers, and every third between them."""
    return layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2


class _Mix:
    def __init__(self, recipe: Recipe, metadata: Mapping[str, Any]) -> None:
        self._name, self._base = recipe.name, recipe.base
        self._architecture = architecture = metadata.get("general.architecture")

        def count(key: str) -> int:
            value = metadata.get(f"{architecture}.{key}")
            return value if is_integer(value) else 0

        self._layers, self._experts = count("block_count"), count("expert_count")
        shares_heads = count("attention.head_count_kv") not in (0, count("attention.head_count"))
        self._is_70b = self._layers == 80 and (
            architecture in ("qwen2", "deci", "olmo") or (architecture == "llama" and shares_heads)
        )

    def raised_types(self, matrices: Shapes) -> dict[str, str]:
        names = sorted(matrices, key=lambda name: (layer_of(name), name))
        values = [name for name in names if _VALUE_MATRIX.search(name)]
        types = {name: self._for_values(i, len(values)) for i, name in enumerate(values)}
        downs = [name for name in names if "ffn_down" in name]
        for position, name in enumerate(downs):
            layer = layer_of(name) if self._experts > 1 else position
            types[name] = self._for_down(layer, self._layers or len(downs))
        if self._experts == 8:
            types |= {name: "Q8_0" for name in names if "attn_k.weight" in name}
            types |= {name: "Q5_K" for name in names if "attn_output.weight" in name}
        return types

    def _for_values(self, layer: int, layers: int) -> str:
        if self._experts == 8:
            return "Q8_0"
        if self._name.endswith("_M") and _deserves_more(layer, layers):
            return "Q6_K"
        return "Q5_K" if self._is_70b or (self._name == "Q4_K_S" and layer < 4) else self._base

    def _for_down(self, layer: int, layers: int) -> str:
        is_falcon = self._architecture == "falcon"
        if is_falcon and self._name == "Q4_K_M" and layer >= layers // 16:
            return "Q5_K" if _deserves_more(layer, layers) else self._base
        if self._name.endswith("_M") and _deserves_more(layer, layers):
            return "Q6_K"
        if self._name == "Q4_K_S" and layer < layers // 8 and not is_falcon:
            return "Q5_K"
        return self._base
