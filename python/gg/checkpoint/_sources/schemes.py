"""Quantised checkpoints that gg can decode: which tensors are weights, and which their scales."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gg._quantized import BLOCK_FORMATS
from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError, blame, check_limit, quoted, some_of
from gg.checkpoint._formats import json_text
from gg.checkpoint._formats.gguf_values import is_integer
from gg.checkpoint._read.shards import Weights
from gg.checkpoint._sources.decoders import FP4_GROUP, Decoded, PackedFp4, Scaled
from gg.checkpoint._sources.scaled_weights import CONFIG_KEYS, find_scaled_weight
from gg.checkpoint._sources.source import Source, Stored

COMFY_METADATA = "_quantization_metadata"
_METHODS = ("fp8", "fbgemm_fp8", "compressed-tensors", "mxfp4")
_COMFY_FORMATS = ("float8_e4m3fn", "float8_e5m2")
_SCALE_TYPES = ("F32", "F16", "BF16", "F8_E8M0", "U8")
_WIDE_FLOATS = ("F32", "F16", "BF16")
_USUAL_BLOCK = (128, 128)
_LONGEST_DESCRIPTION = 2**16
# What a quantised model keeps for its activations and its cache, and ComfyUI's markers.
_COMPANIONS = {
    *("input_scale", "input_scale_ub", "output_scale", "activation_scale", "scale_input"),
    *("qscale_act", "q_scale", "k_scale", "v_scale", "kv_scale", "prob_scale"),
    *("comfy_quant", "scaled_fp8"),
}
_COMPANION_ENDINGS = ("_activation_scale", "_input_scale", "_weight_scale_ub")
_UNKNOWN_PARTS = ("scale", "zero", "g_idx", "absmax", "bitmask")

Block = tuple[int, int]


class Scheme(NamedTuple):
    """What a configuration says of the quantised weights."""

    method: str | None = None
    blocks: tuple[Block, ...] = ()  # the rows and columns that one scale may cover


def read_scheme(config: Mapping[str, Any]) -> Scheme:
    """The scheme of one model's configuration. One that gg can't decode is a FormatError."""
    key = next((key for key in CONFIG_KEYS if config.get(key)), None)
    if key is None:
        return Scheme()
    entry = _object(config[key], key)
    method = entry.get("quant_method")
    if method not in _METHODS:
        bitsandbytes = entry.get("load_in_4bit") or entry.get("load_in_8bit")
        raise _unknown(
            quoted(str(method or "bitsandbytes"))
            if method or bitsandbytes
            else f"a scheme that its {key} entry doesn't name, as MLX's doesn't"
        )
    if method == "compressed-tensors":
        return Scheme(method, tuple(_compressed_tensors_blocks(entry)))
    size = entry.get("weight_block_size")
    return Scheme(method, (_block(size),) if size else ())


def _compressed_tensors_blocks(entry: Mapping[str, Any]) -> Iterator[Block]:
    if entry.get("format") not in ("float-quantized", "naive-quantized", "mixed-precision"):
        raise _unknown(f"compressed-tensors' format {quoted(str(entry.get('format')))}")
    if entry.get("transform_config"):
        raise _unknown("compressed-tensors' transforms")
    sparsity = _object(entry.get("sparsity_config") or {}, "sparsity_config")
    if sparsity.get("format", "dense") != "dense":
        raise _unknown(f"compressed-tensors' format {quoted(str(sparsity['format']))}")
    for group in _object(entry.get("config_groups") or {}, "config_groups").values():
        weights = _object(_object(group, "config_groups").get("weights") or {}, "weights")
        kind = f"{weights.get('type', 'float')}{weights.get('num_bits', 8)}"
        if kind != "float8":
            raise _unknown(f"compressed-tensors' {quoted(kind)} weights")
        if weights.get("strategy") == "block":
            yield _block(weights.get("block_structure"))
        elif weights.get("strategy") == "group":
            yield _block([1, weights.get("group_size")])


def _object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise FormatError(f"{what} is not a JSON object")
    return value


def _block(size: object) -> Block:
    if not (
        isinstance(size, list) and len(size) == 2 and all(is_integer(n) and n > 0 for n in size)
    ):
        raise FormatError(f"the scales' block size, {quoted(str(size))}, is not two counts")
    return size[0], size[1]


def _unknown(what: str) -> FormatError:
    return FormatError(
        f"it is quantised with {what}, which gg can't decode; it decodes ggml's blocks, fp8 and "
        "gpt-oss's MXFP4. Convert the unquantised model instead"
    )


def is_fp8(tensor: Source) -> bool:
    return tensor.type.name.startswith("F8_")


def is_encoded(tensor: Source) -> bool:
    """Whether the values are in blocks or in fp8, rather than in a type to compute with."""
    return is_fp8(tensor) or tensor.type.dtype is None


def stored_tensors(weights: Weights) -> dict[str, Stored]:
    return {t.name: Stored(file, t) for file in weights.files for t in file.header.tensors}


def decoded_tensors(weights: Weights, scheme: Scheme, warnings: list[str]) -> dict[str, Source]:
    """A checkpoint's tensors in their order, with the scales folded in and gone.

    A format that gg has no decoder for stays as it is stored.
    """
    with blame(weights.path):
        return _Decoding(weights, scheme, warnings).tensors


class _Decoding:
    def __init__(self, weights: Weights, scheme: Scheme, warnings: list[str]) -> None:
        self._stored = stored = stored_tensors(weights)
        self._scheme = scheme
        self._is_gguf = weights.files[0].header.format == "gguf"
        self._has_marker = any(name.rpartition(".")[2] == "scaled_fp8" for name in stored)
        self._used: set[str] = set()
        self._guessed: list[str] = []
        self._check_comfy_formats(weights)

        sources = {name: self._decoded(tensor) for name, tensor in stored.items()}
        is_scaled = bool(scheme.method or self._used or self._has_marker)
        dropped = [name for name in stored if is_scaled and self._is_companion(name)]
        gone = self._used.union(dropped)
        remaining = [source for name, source in sources.items() if name not in gone]
        self.tensors = {source.name: source for source in remaining}
        if not self._is_gguf:
            self._check_remainder(remaining)

        unscaled = [t.name for t in remaining if isinstance(t, Decoded) and is_fp8(t.stored)]
        if scheme.method == "mxfp4":
            unscaled += [t.name for t in remaining if t.name.endswith("_blocks")]
        if unscaled and scheme.method:
            raise FormatError(
                f"it is quantised with {quoted(scheme.method)}, but the scales of "
                f"{quoted(unscaled[0])} are missing"
            )
        for names, cause in (
            (dropped, "left out, since they serve only the quantised model"),
            (unscaled, "these fp8 tensors have no scales, and are taken as they are"),
            (self._guessed, "no configuration gives the scales' block size, so it is guessed for"),
        ):
            if names:
                warnings.append(f"{cause}: {some_of(names)}")

    def _decoded(self, tensor: Stored) -> Source:
        name = tensor.name
        if tensor.type.name in BLOCK_FORMATS and self._is_gguf:
            return Decoded(tensor)
        if name.endswith(("_blocks", ".blocks")) and tensor.type.name == "U8":
            scales = self._take_scales([name.removesuffix("blocks") + "scales"])
            return self._packed_fp4(tensor, scales) if scales else tensor
        stem = name.removesuffix("weight") if name.rpartition(".")[2] == "weight" else None
        if is_fp8(tensor) and tensor.type.dtype:
            names = [f"{name}_scale_inv", f"{name}_scale"]
            if stem is not None:
                names += [stem + leaf for leaf in ("scale", "qscale_weight", "scale_weight")]
            scales = self._take_scales(names)
        elif self._has_marker and stem is not None and tensor.type.name in _WIDE_FLOATS:
            scales = self._take_scales([stem + "scale_weight"])  # ComfyUI scales these too
        else:
            return tensor
        if scales is None:
            return Decoded(tensor) if is_fp8(tensor) else tensor
        return Scaled(tensor, scales, self._block_of(tensor, scales))

    def _take_scales(self, names: Iterable[str]) -> Stored | None:
        scales = next((self._stored[name] for name in names if name in self._stored), None)
        if scales is not None:
            if scales.type.name not in _SCALE_TYPES:
                raise _unknown(f"the {quoted(scales.type.name)} scales {quoted(scales.name)}")
            self._used.add(scales.name)
        return scales

    def _packed_fp4(self, blocks: Stored, scales: Stored) -> Source:
        is_power_of_two = scales.type.name in ("U8", "F8_E8M0")
        if blocks.shape != (*scales.shape, FP4_GROUP // 2) or len(scales.shape) < 2:
            raise _misfit(blocks, scales)
        if not is_power_of_two:
            raise _unknown(f"the {quoted(scales.type.name)} scales {quoted(scales.name)}")
        name = blocks.name[: -len("_blocks")]
        if name in self._stored:
            raise FormatError(f"it holds both {quoted(name)} and {quoted(blocks.name)}")
        # transformers wants its experts as [in, out]; OpenAI's own files name them with a dot.
        transposed = blocks.name.endswith("_blocks")
        if transposed:
            values = math.prod(scales.shape[-2:]) * FP4_GROUP
            check_limit(f"values in a matrix of {quoted(name)}", values, limits.MAX_FP4_MATRIX)
        return PackedFp4(name, blocks, scales, transposed=transposed)

    def _block_of(self, weight: Stored, scales: Stored) -> tuple[int, ...]:
        """How many values one scale covers, along each axis of the weight."""
        shape = tuple(max(extent, 1) for extent in weight.shape)
        if scales.size == 1 or weight.size == 0:
            return shape
        grid = scales.shape + (1,) * (len(shape) - len(scales.shape))
        if len(grid) != len(shape) or not scales.size:
            raise _misfit(weight, scales)
        if all(cells in (1, extent) for cells, extent in zip(grid, shape, strict=True)):
            return tuple(extent // cells for cells, extent in zip(grid, shape, strict=True))
        fitting = _blocks_that_fit(self._scheme.blocks, shape, grid)
        if not self._scheme.blocks and len(shape) >= 2:
            even = (max(shape[-2] // grid[-2], 1), max(shape[-1] // grid[-1], 1))
            divides = shape[-2] % grid[-2] == shape[-1] % grid[-1] == 0
            fitting = _blocks_that_fit([_USUAL_BLOCK, *[even] * divides], shape, grid)
            self._guessed.append(weight.name)
        if not fitting:
            raise _misfit(weight, scales)
        if len(fitting) > 1:
            sizes = " or ".join(str(list(block[-2:])) for block in sorted(fitting))
            raise FormatError(
                f"a scale of {quoted(weight.name)} could cover {sizes} values. Give the one that "
                "is right as quantization_config.weight_block_size in a config.json beside it"
            )
        return fitting.pop()

    def _is_companion(self, name: str) -> bool:
        module, _, leaf = name.rpartition(".")
        if self._is_gguf:  # where other formats have scales of these names that must stay
            return leaf == "input_scale" and f"{module}.scale" in self._used
        return leaf in _COMPANIONS or leaf.endswith(_COMPANION_ENDINGS)

    def _check_remainder(self, remaining: Sequence[Source]) -> None:
        """Whatever still looks like a part of a quantised weight belongs to another scheme."""
        stored = [tensor for tensor in remaining if isinstance(tensor, Stored)]
        if found := find_scaled_weight([tensor.entry for tensor in stored]):
            scale, weight = found
            raise _unknown(f"a scheme in which {quoted(scale)} scales {quoted(weight)}")
        modules = {
            t.name.rpartition(".")[0]
            for t in remaining
            if t.is_decoded and t.name.rpartition(".")[2] == "weight"
        }
        for tensor in stored:
            module, _, leaf = tensor.name.rpartition(".")
            is_sibling = module in modules and any(part in leaf for part in _UNKNOWN_PARTS)
            is_orphan = self._scheme.method and leaf.startswith("weight_scale")
            if is_sibling or is_orphan or tensor.type.name.startswith(("F4", "F6")):
                raise _unknown(f"a scheme that has the tensor {quoted(tensor.name)}")

    def _check_comfy_formats(self, weights: Weights) -> None:
        """ComfyUI's other formats look like these, but keep their scales in another order."""
        layers: list[object] = []
        for file in weights.files:
            if not self._is_gguf and (text := file.header.metadata.get(COMFY_METADATA)):
                described = json_text.parse_object(text.encode(errors="replace"), COMFY_METADATA)
                layers += _object(described.get("layers", {}), COMFY_METADATA).values()
        for name, tensor in self._stored.items():
            if name.rpartition(".")[2] == "comfy_quant":
                check_limit(f"bytes in {quoted(name)}", tensor.stored_bytes, _LONGEST_DESCRIPTION)
                layers.append(json_text.parse_object(tensor.read_all(), quoted(name)))
        for layer in layers:
            format = layer.get("format") if isinstance(layer, dict) else layer
            if format not in _COMFY_FORMATS:
                raise _unknown(f"ComfyUI's format {quoted(str(format))}")


def _blocks_that_fit(
    blocks: Iterable[Block], shape: Sequence[int], grid: Sequence[int]
) -> set[tuple[int, ...]]:
    """The last block along an axis may be short."""
    fitting = set()
    for block in blocks:
        steps = tuple(map(min, (1,) * (len(shape) - 2) + block[-len(shape) :], shape))
        if all(-(-n // step) == cells for n, step, cells in zip(shape, steps, grid, strict=True)):
            fitting.add(steps)
    return fitting


def _misfit(weight: Stored, scales: Stored) -> FormatError:
    return FormatError(
        f"the scales {quoted(scales.name)} of shape {list(scales.shape)} don't fit "
        f"{quoted(weight.name)} of shape {list(weight.shape)}"
    )
