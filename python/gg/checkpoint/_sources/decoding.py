"""Which tensors of a quantised checkpoint are weights, and which their scales."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from gg._quantized import BLOCK_FORMATS
from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError, blame, check_limit, quoted, some_of
from gg.checkpoint._formats import json_text
from gg.checkpoint._read.shards import Weights
from gg.checkpoint._sources.decoders import (
    FP4_GROUP,
    NVFP4_GROUP,
    Decoded,
    Nvfp4,
    PackedFp4,
    Scaled,
)
from gg.checkpoint._sources.scaled_weights import find_scaled_weight, find_stray_scales
from gg.checkpoint._sources.schemes import (
    COMFY_METADATA,
    Block,
    Scheme,
    is_fp8,
    json_object,
    undecodable,
)
from gg.checkpoint._sources.source import Source, Stored, stored_tensors

_COMFY_FORMATS = ("float8_e4m3fn", "float8_e5m2")
_SCALE_TYPES = ("F32", "F16", "BF16", "F8_E8M0", "U8")
_WIDE_FLOATS = ("F32", "F16", "BF16")
_USUAL_BLOCK = (128, 128)
_LONGEST_DESCRIPTION = 2**16
# What a quantised model keeps for its activations and its cache, and ComfyUI's markers.
_COMPANIONS = {
    *("input_scale", "input_scale_ub", "output_scale", "activation_scale", "scale_input"),
    *("qscale_act", "q_scale", "k_scale", "v_scale", "kv_scale", "prob_scale"),
    *("input_global_scale", "comfy_quant", "scaled_fp8"),
}
_COMPANION_ENDINGS = ("_activation_scale", "_input_scale", "_weight_scale_ub")


def decoded_tensors(weights: Weights, scheme: Scheme, warnings: list[str]) -> dict[str, Source]:
    """A checkpoint's tensors in their order, with the scales folded in and gone.

    A format that gg has no decoder for stays as it is stored.
    """
    with blame(weights.path):
        return _Decoding(weights, scheme, warnings).tensors


class _Decoding:
    def __init__(self, weights: Weights, scheme: Scheme, warnings: list[str]) -> None:
        self._stored = stored = stored_tensors(weights)
        self._scheme, self._method = scheme, scheme.method if scheme.is_certain else None
        self._is_gguf = weights.files[0].header.format == "gguf"
        self._has_marker = any(name.rpartition(".")[2] == "scaled_fp8" for name in stored)
        self._used: set[str] = set()
        self._guessed: list[str] = []
        self._is_described = self._check_comfy_formats(weights)
        if scheme.refusal and any(map(is_fp8, stored.values())):
            raise FormatError(scheme.refusal)

        sources = {name: self._decoded(tensor) for name, tensor in stored.items()}
        is_scaled = bool(self._method or self._used or self._has_marker)
        dropped = [name for name in stored if is_scaled and self._is_companion(name)]
        gone = self._used.union(dropped)
        remaining = [source for name, source in sources.items() if name not in gone]
        self.tensors = {source.name: source for source in remaining}
        if not self._is_gguf:
            self._check_remainder({n: s for n, s in sources.items() if n not in gone})

        unscaled = [t.name for t in remaining if isinstance(t, Decoded) and is_fp8(t.stored)]
        if self._method == "mxfp4":
            unscaled += [t.name for t in remaining if t.name.endswith("_blocks")]
        elif self._method in ("modelopt", "compressed-tensors"):
            unscaled += [t.name for t in remaining if _holds_fp4_pairs(t)]
        if unscaled:
            self._check_unscaled(unscaled, weights)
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
            return self._blocks(tensor)
        if _holds_fp4_pairs(tensor):
            return self._nvfp4(tensor)
        if name.endswith(("_blocks", ".blocks")) and tensor.type.name == "U8":
            scales = self._take_scales([name.removesuffix("blocks") + "scales"])
            return self._packed_fp4(tensor, scales) if scales else tensor
        stem = name.removesuffix("weight") if name.rpartition(".")[2] == "weight" else None
        if is_fp8(tensor) and tensor.type.dtype:
            names = [f"{name}_scale_inv", f"{name}_scale", f"{name}_weight_scale"]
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
                raise undecodable(f"the {quoted(scales.type.name)} scales {quoted(scales.name)}")
            self._used.add(scales.name)
        return scales

    def _blocks(self, blocks: Stored) -> Source:
        is_scaled = blocks.type.name == "NVFP4" and blocks.name.endswith(".weight")
        multiplier = self._take_scales([blocks.name.removesuffix("weight") + "scale"] * is_scaled)
        if multiplier is None:
            return Decoded(blocks)
        return Scaled(blocks, multiplier, self._block_of(blocks, multiplier))

    def _nvfp4(self, pairs: Stored) -> Source:
        """Bytes without both its kinds of scale are of some other scheme, and stay as they are."""
        name = pairs.name.removesuffix("_packed")
        divides = name != pairs.name  # compressed-tensors keeps the reciprocal of ModelOpt's
        names = f"{name}_scale", name + ("_global_scale" if divides else "_scale_2")
        scales = self._stored.get(names[0])
        if scales is None or scales.type.name != "F8_E4M3":
            return pairs
        overall = self._take_scales(names[1:])
        if overall is None:
            return pairs
        if pairs.shape != (*scales.shape[:-1], math.prod(scales.shape[-1:]) * NVFP4_GROUP // 2):
            raise _misfit(pairs, scales)
        if overall.size != 1 or overall.type.name not in _WIDE_FLOATS:
            raise _misfit(pairs, overall)
        if divides and name in self._stored:
            raise FormatError(f"it holds both {quoted(name)} and {quoted(pairs.name)}")
        self._used.add(scales.name)
        return Nvfp4(name, pairs, scales, overall, divides=divides)

    def _packed_fp4(self, blocks: Stored, scales: Stored) -> Source:
        is_power_of_two = scales.type.name in ("U8", "F8_E8M0")
        if blocks.shape != (*scales.shape, FP4_GROUP // 2) or len(scales.shape) < 2:
            raise _misfit(blocks, scales)
        if not is_power_of_two:
            raise undecodable(f"the {quoted(scales.type.name)} scales {quoted(scales.name)}")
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
        grid = scales.shape
        if len(grid) == 2 * len(shape) and set(grid[1::2]) == {1}:  # ModelOpt's, made to broadcast
            grid = grid[::2]
        grid += (1,) * (len(shape) - len(grid))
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
        if re.search(r"(^|\.)([kv])_proj\.\2_bias$", name):  # ModelOpt's offsets for the cache
            return True
        return leaf in _COMPANIONS or leaf.endswith(_COMPANION_ENDINGS)

    def _check_remainder(self, remaining: Mapping[str, Source]) -> None:
        """Whatever still looks like a part of a quantised weight belongs to another scheme."""
        stored = [tensor for tensor in remaining.values() if isinstance(tensor, Stored)]
        remaining = {name: t for name, t in remaining.items() if not isinstance(t, PackedFp4)}
        entries = [self._stored[old].entry._replace(name=t.name) for old, t in remaining.items()]
        decoded = {t.name for t in remaining.values() if t.is_decoded}
        found = find_scaled_weight([tensor.entry for tensor in stored]) or find_stray_scales(
            entries, [entry for entry in entries if entry.name in decoded]
        )
        if found:
            scale, weight = found
            raise undecodable(f"a scheme in which {quoted(scale)} scales {quoted(weight)}")
        for tensor in stored:
            is_orphan = self._method and tensor.name.rpartition(".")[2].startswith("weight_scale")
            if is_orphan or tensor.type.name.startswith(("F4", "F6")):
                raise undecodable(f"a scheme that has the tensor {quoted(tensor.name)}")

    def _check_unscaled(self, names: list[str], weights: Weights) -> None:
        """fp8 is taken as it is only if nothing says that it has scales somewhere."""
        matrices = [name for name in names if len(self._stored[name].shape) >= 2]
        notes = [
            key
            for key in weights.metadata
            if key in self._stored or ("quantization" in key.lower() and key != COMFY_METADATA)
        ]
        evidence = None
        if self._method:
            evidence = f"it is quantised with {quoted(self._method)}"
        elif self._is_gguf or not matrices:
            return
        elif self._scheme.method:
            evidence = f"the model in its folder is quantised with {quoted(self._scheme.method)}"
        elif self._used and not self._has_marker and not self._is_described:
            evidence = f"it has scales such as {quoted(min(self._used))}"
        elif notes:
            evidence = f"its metadata has {quoted(notes[0])}"
        if evidence:
            raise FormatError(
                f"{evidence}, but the scales of {quoted((matrices or names)[0])} are missing. "
                "Convert the whole model's folder, or the unquantised model"
            )

    def _check_comfy_formats(self, weights: Weights) -> bool:
        """ComfyUI's other formats look like these, but keep their scales in another order.

        Returns whether the file lists its scaled layers, beside which there may be plain fp8.
        """
        layers: list[object] = []
        for file in weights.files:
            if not self._is_gguf and (text := file.header.metadata.get(COMFY_METADATA)):
                described = json_text.parse_object(text.encode(errors="replace"), COMFY_METADATA)
                layers += json_object(described.get("layers", {}), COMFY_METADATA).values()
        for name, tensor in self._stored.items():
            if name.rpartition(".")[2] == "comfy_quant":
                check_limit(f"bytes in {quoted(name)}", tensor.stored_bytes, _LONGEST_DESCRIPTION)
                layers.append(json_text.parse_object(tensor.read_all(), quoted(name)))
        for layer in layers:
            format = layer.get("format") if isinstance(layer, dict) else layer
            if format not in _COMFY_FORMATS:
                raise undecodable(f"ComfyUI's format {quoted(str(format))}")
        return bool(layers)


def _holds_fp4_pairs(tensor: Source) -> bool:
    is_weight = tensor.name.rpartition(".")[2] in ("weight", "weight_packed")
    return is_weight and tensor.type.name == "U8" and len(tensor.shape) >= 2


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
