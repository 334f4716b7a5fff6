"""ggml's tensor types, by the numbers that GGUF files give them."""

import re

from gg._quantized import BLOCK_FORMATS
from gg.checkpoint._formats.header import StorageType

_PLAIN = {
    0: StorageType("F32", 4, "float32"),
    1: StorageType("F16", 2, "float16"),
    24: StorageType("I8", 1, "int8"),
    25: StorageType("I16", 2, "int16"),
    26: StorageType("I32", 4, "int32"),
    27: StorageType("I64", 8, "int64"),
    28: StorageType("F64", 8, "float64"),
    30: StorageType("BF16", 2, "bfloat16"),
    43: StorageType("F8_E4M3", 1, "float8_e4m3fn"),
}

_BLOCK_NAMES = {
    2: "Q4_0",
    3: "Q4_1",
    6: "Q5_0",
    7: "Q5_1",
    8: "Q8_0",
    9: "Q8_1",
    10: "Q2_K",
    11: "Q3_K",
    12: "Q4_K",
    13: "Q5_K",
    14: "Q6_K",
    15: "Q8_K",
    16: "IQ2_XXS",
    17: "IQ2_XS",
    18: "IQ3_XXS",
    19: "IQ1_S",
    20: "IQ4_NL",
    21: "IQ3_S",
    22: "IQ2_S",
    23: "IQ4_XS",
    29: "IQ1_M",
    34: "TQ1_0",
    35: "TQ2_0",
    39: "MXFP4",
    40: "NVFP4",
    41: "Q1_0",
    42: "Q2_0",
}

# Values and bytes of the blocks that ggml rounds activations to. We can't decode them, but they are
# still sized and checked.
_OTHER_BLOCKS = {"Q8_1": (32, 36), "Q8_K": (256, 292)}


def _block_type(name: str) -> StorageType:
    values, nbytes = BLOCK_FORMATS.get(name) or _OTHER_BLOCKS[name]
    return StorageType(name, nbytes, block_values=values)


_TYPES = _PLAIN | {number: _block_type(name) for number, name in _BLOCK_NAMES.items()}
TYPES_BY_NAME = {storage.name: storage for storage in _TYPES.values()}
TYPE_NUMBERS = {storage.name: number for number, storage in _TYPES.items()}
_UNKNOWN = re.compile(r"TYPE_(\d{1,9})")


def storage_type(number: int) -> StorageType:
    return _TYPES.get(number) or StorageType(f"TYPE_{number}")


def type_number(storage: StorageType) -> int | None:
    """None for a type that only safetensors has."""
    unknown = _UNKNOWN.fullmatch(storage.name)
    return int(unknown[1]) if unknown else TYPE_NUMBERS.get(storage.name)
