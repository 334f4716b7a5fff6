"""Recognise a quantised safetensors checkpoint, whose scales a cast would spoil."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gg.checkpoint._common.messages import bad_file, quoted
from gg.checkpoint._formats.header import TensorEntry
from gg.checkpoint._read.shards import Weights

DEQUANTIZE = "--dequantize (dequantize=True in Python)"
CONFIG_KEYS = ("quantization_config", "compression_config", "quantization")
_PACKED_TYPE = re.compile(r"[IU](8|16|32)|F[468](_.*)?")
# As GPTQ, AWQ, bitsandbytes, MLX, quanto and the fp8 and fp4 schemes name their scales.
_SCALE_NAME = re.compile(r"(?<!logit)(^|_)(scales?|absmax|SCB)(_|$)")
# Among floats, any such name counts: qscale_weight, wscales, weightScale.
_FLOAT_SCALE_NAME = re.compile(r"(?<!logit_)scale", re.IGNORECASE)


def refuse_quantized_config(path: Path, config: Mapping[str, object]) -> None:
    for key in CONFIG_KEYS:
        if entry := config.get(key):
            method = entry.get("quant_method") if isinstance(entry, dict) else None
            raise _refusal(
                path, f"it has a {key} entry" + f" for {quoted(str(method))}" * bool(method)
            )


def refuse_quantized_tensors(weights: Weights) -> None:
    """Look for packed weights with scales beside them. Integers or fp8 alone are just copied."""
    if found := find_scaled_weight([t for file in weights.files for t in file.header.tensors]):
        raise _refusal(weights.path, " scales ".join(map(quoted, found)))


def find_scaled_weight(tensors: Sequence[TensorEntry]) -> tuple[str, str] | None:
    """The names of some scales and of their integer or fp8 weight."""
    for tensor, packed in packed_companions(tensors):
        leaf = tensor.name.rpartition(".")[2]
        is_float = tensor.type.name.startswith(("F", "BF"))
        if _SCALE_NAME.search(leaf) or (is_float and _FLOAT_SCALE_NAME.search(leaf)):
            return tensor.name, packed.name
    return None


def packed_companions(tensors: Sequence[TensorEntry]) -> Iterator[tuple[TensorEntry, TensorEntry]]:
    """Each tensor that lies beside or under an integer or fp8 weight, and that weight."""
    packed_in: dict[str, list[TensorEntry]] = {}
    for tensor in filter(_is_packed, tensors):
        # Scales are a weight's siblings (x.weight_scale) or children (x.weight.absmax).
        for module in (tensor.name.rpartition(".")[0], tensor.name):
            packed_in.setdefault(module, []).append(tensor)
    for tensor in tensors:
        beside = packed_in.get(tensor.name.rpartition(".")[0], ())
        if packed := next((other for other in beside if other is not tensor), None):
            yield tensor, packed


def _is_packed(tensor: TensorEntry) -> bool:
    if tensor.type.name in ("I64", "U64"):  # these are nearly always positions or ids
        return "weight" in tensor.name.rpartition(".")[2] and len(tensor.shape) >= 2
    is_weight = len(tensor.shape) >= 2 or "weight" in tensor.name
    return is_weight and _PACKED_TYPE.fullmatch(tensor.type.name) is not None


def _refusal(path: Path, evidence: str) -> ValueError:
    return bad_file(
        path,
        f"the checkpoint is quantised ({evidence}), and a cast would spoil its scales. "
        f"Convert the unquantised model, or decode fp8 and MXFP4 with {DEQUANTIZE}",
    )
