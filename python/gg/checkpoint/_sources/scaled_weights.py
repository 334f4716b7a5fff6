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
# What any scheme may call the parts of a quantised weight, and ordinary parameters that sound so.
_PART_NAME = re.compile(r"scal(e|ing)|zero|g_idx|a(bs)?max|bitmask|quant|exponent", re.IGNORECASE)
_ORDINARY_NAME = re.compile(r"(logit|layer)_?scale|scale_shift|norm\w*\.scale$", re.IGNORECASE)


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


def find_stray_scales(
    tensors: Sequence[TensorEntry], weights: Sequence[TensorEntry]
) -> tuple[str, str] | None:
    """The names of a tensor that seems to belong to one of these fp8 `weights`, and of that one."""
    matrices = {w.name: w for w in weights if len(w.shape) >= 2 or "weight" in w.name}
    modules: dict[str, TensorEntry] = {}
    # Scales may be fp8 too, so a module's weight is the largest of its tensors.
    for weight in sorted(matrices.values(), key=lambda weight: weight.size):
        module = weight.name.rpartition(".")[0]
        modules[module] = modules[module.removesuffix(".weight")] = weight  # x.weight._data

    for tensor in tensors:
        name = tensor.name
        if name.endswith("bias") or _ORDINARY_NAME.search(name):
            continue
        starts = [0, *(match.end() for match in re.finditer(r"\.", name))]
        ends = [match.start() for match in re.finditer(r"[._:/]", name)]
        is_matrix = name in matrices and sum(extent > 1 for extent in tensor.shape) >= 2
        # It is named after the weight: x.weight_s, x.weight.meta or scales.x.weight.
        for part in (*(name[:end] for end in ends), *(name[start:] for start in starts[1:])):
            if part in matrices and tensor.size < matrices[part].size and not is_matrix:
                return name, part
        # It lies beside the weight, or in a helper of its module: x.weight_quantizer._amax.
        for depth, start in enumerate(starts[:-3:-1]):
            owner = modules.get(name[: max(start - 1, 0)])
            is_helper = depth == 0 or (start and owner and "weight" in owner.name)
            if owner and owner is not tensor and is_helper and _PART_NAME.search(name[start:]):
                return name, owner.name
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
        f"Convert the unquantised model, or decode fp8, MXFP4 and NVFP4 with {DEQUANTIZE}",
    )
