"""gpt-oss's MXFP4 experts as ggml's blocks: the same codes and scales, in another order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gg.checkpoint._common.messages import FormatError, bad_file, quoted
from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME
from gg.checkpoint._sources.rearranged import Transposed
from gg.checkpoint._sources.source import Bytes, Reader, Source, Span, Stored

MXFP4 = TYPES_BY_NAME["MXFP4"]
_CODE_BYTES, _NAN_SCALE = 16, 255


class Repacked(Source):
    """[experts, out, in], from [experts, out, groups, 16] codes and a scale for each group."""

    type = MXFP4

    def __init__(self, name: str, blocks: Stored, scales: Stored) -> None:
        self._blocks, self._scales = blocks, scales
        self.name, self.path, self.offset = name, blocks.path, blocks.offset
        self.shape = (*scales.shape[:-1], scales.shape[-1] * MXFP4.block_values)
        self.stored_bytes = blocks.stored_bytes + scales.stored_bytes

    def read(self, reader: Reader, span: Span) -> Bytes:
        first, count = self.start_of(span) // MXFP4.block_values, span.size // MXFP4.block_values
        result = np.empty((count, MXFP4.block_bytes), np.uint8)
        result[:, 0] = self._scales.read_bytes(reader, first, count)
        if result[:, 0].max() == _NAN_SCALE:  # which ggml would take for a number
            cause = f"tensor {quoted(self._scales.name)} holds a NaN"
            raise bad_file(self._scales.path, f"{cause}. Get a sound copy of the weights")
        # A byte holds values 2j and 2j + 1 here, and j and j + 16 in ggml.
        pairs = self._blocks.read_bytes(reader, first * _CODE_BYTES, count * _CODE_BYTES)
        low, high = pairs.reshape(count, 2, -1).swapaxes(0, 1)
        result[:, 1::2] = (low & 0x0F) | (high << 4)
        result[:, 2::2] = (low >> 4) | (high & 0xF0)
        return result.reshape(-1)


def is_repacked(config: Mapping[str, Any]) -> bool:
    scheme = config.get("quantization_config")
    is_mxfp4 = isinstance(scheme, dict) and scheme.get("quant_method") == "mxfp4"
    return is_mxfp4 and config.get("model_type") == "gpt_oss"


def repacked_tensors(stored: Mapping[str, Stored]) -> dict[str, Source]:
    """Each pair of codes and scales as one tensor, under transformers' name and in its shape."""
    tensors: dict[str, Source] = dict(stored)
    for blocks in (tensor for tensor in stored.values() if tensor.name.endswith("_blocks")):
        name = blocks.name.removesuffix("_blocks")
        scales = stored.get(f"{name}_scales")
        if scales is None:
            raise FormatError(f"the scales of {quoted(blocks.name)} are missing")
        are_bytes = blocks.type.name == "U8" and scales.type.name in ("U8", "F8_E8M0")
        if not are_bytes or len(scales.shape) != 3 or blocks.shape != (*scales.shape, _CODE_BYTES):
            raise FormatError(
                f"{quoted(blocks.name)} is {quoted(blocks.type.name)} {list(blocks.shape)} and its "
                f"scales are {quoted(scales.type.name)} {list(scales.shape)}, which is no MXFP4"
            )
        if name in stored:
            raise FormatError(f"it holds both {quoted(name)} and {quoted(blocks.name)}")
        del tensors[blocks.name], tensors[scales.name]
        tensors[name] = Transposed(Repacked(name, blocks, scales))
    return tensors
