"""Model files put together byte by byte, so that a test can get any part of one wrong."""

import json
import struct

U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 = range(13)
GGML_F32, GGML_F16, GGML_Q4_0, GGML_Q8_0, GGML_IQ4_NL, GGML_BF16 = 0, 1, 2, 8, 20, 30


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def gguf_string(text):
    data = text if isinstance(text, bytes) else text.encode()
    return struct.pack("<Q", len(data)) + data


def gguf_array(value_type, count, payload=b""):
    return struct.pack("<IQ", value_type, count) + payload


def gguf_key(key, value_type, payload):
    return gguf_string(key) + struct.pack("<I", value_type) + payload


def gguf_tensor(name="w", dimensions=(8,), ggml_type=GGML_F32, offset=0):
    """`dimensions` are in ggml's order, the fastest first."""
    layout = f"<I{len(dimensions)}QIQ"
    return gguf_string(name) + struct.pack(layout, len(dimensions), *dimensions, ggml_type, offset)


def gguf_bytes(keys=(), tensors=(), data=b"", version=3, counts=None):
    counts = counts or (len(tensors), len(keys))
    header = b"GGUF" + struct.pack("<IQQ", version, *counts) + b"".join([*keys, *tensors])
    return header + bytes(-len(header) % 32) + data
