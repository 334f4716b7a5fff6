"""Recognise a quantised safetensors checkpoint, whose scales a cast would spoil."""

import re
from collections.abc import Mapping
from pathlib import Path

from gg.checkpoint._header import TensorEntry
from gg.checkpoint._messages import bad_file, quoted
from gg.checkpoint._shards import Weights

_CONFIG_KEYS = ("quantization_config", "compression_config", "quantization")
_PACKED_TYPE = re.compile(r"[IU](8|16|32)|F[468](_.*)?")
# As GPTQ, AWQ, bitsandbytes, MLX, quanto and the fp8 and fp4 schemes name their scales.
_SCALE_NAME = re.compile(r"(?<!logit)(^|_)(scales?|absmax|SCB)(_|$)")


def refuse_quantized_config(path: Path, config: Mapping[str, object]) -> None:
    for key in _CONFIG_KEYS:
        if config.get(key):
            raise _refusal(path, f"it has a {key} entry")


def refuse_quantized_tensors(weights: Weights) -> None:
    """Look for packed weights with scales beside them. Integers or fp8 alone are just copied."""
    tensors = [tensor for file in weights.files for tensor in file.header.tensors]
    packed_in: dict[str, TensorEntry] = {}
    for tensor in tensors:
        is_weight = len(tensor.shape) >= 2 or "weight" in tensor.name
        if is_weight and _PACKED_TYPE.fullmatch(tensor.type.name):
            # Scales are a weight's siblings (x.weight_scale) or children (x.weight.absmax).
            packed_in.setdefault(tensor.name.rpartition(".")[0], tensor)
            packed_in[tensor.name] = tensor
    for tensor in tensors:
        module, _, leaf = tensor.name.rpartition(".")
        packed = packed_in.get(module)
        if packed and _SCALE_NAME.search(leaf):
            raise _refusal(weights.path, f"{quoted(tensor.name)} scales {quoted(packed.name)}")


def _refusal(path: Path, evidence: str) -> ValueError:
    return bad_file(
        path,
        f"the checkpoint is quantised ({evidence}), and a cast would spoil its scales. "
        "Convert the unquantised model instead",
    )
